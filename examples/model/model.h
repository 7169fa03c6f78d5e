/* A small latent diffusion pipeline that gives the examples real work to time.
 *
 * A model is read-only once loaded, so threads may share it. Every other object is one block, released
 * with free(). A function that cannot allocate returns NULL, and one that is given NULL returns NULL or
 * does nothing, so a caller need only check the last result. */
#ifndef MODEL_H
#define MODEL_H

#include <stdbool.h>

typedef struct model model;
typedef struct image image;
typedef struct tokens tokens;
typedef struct embedding embedding;
typedef struct latent latent;

/* For pictures of size x size pixels. NULL unless size is a multiple of 8, from 8 to 1024. */
model *model_load(int size);
void model_free(model *m);

/* The input picture. It and the seed decide whatever the prompt leaves open. */
image *image_sketch(const model *m);
bool image_save(const image *picture, const char *path);

/* The model knows four skies (sunset, night, day, aurora) and four lands (sea, mountains, desert,
 * forest), each by several words. */
tokens *tokenize(const char *prompt);
embedding *encode_text(const model *m, const tokens *prompt);

latent *vae_encode(const model *m, const image *picture);
image *vae_decode(const model *m, const latent *z);

/* Call add_noise once, then denoise_step for each step from 0 to steps - 1. */
void add_noise(const model *m, latent *z, unsigned seed);
void denoise_step(const model *m, latent *z, const embedding *text, int step, int steps);

#endif
