/* Latent diffusion with nothing to train or download. The VAE is a truncated cosine transform of each
 * patch. The data distribution is a mixture of Gaussians centred on drawn scenes and weighted by the
 * prompt, so the ideal denoiser, which a real model learns, has a closed form. */
#include "model.h"

#include "picture.h"
#include "stagetimer.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_SIZE = 1024,
    PATCH = 8,
    PATCH_VALUES = PATCH * PATCH * 3,
    LUMA_BANDS = 9, /* a patch keeps the frequencies (u, v) with u + v below this */
    CHROMA_BANDS = 6,
    CHANNELS = 43 + 2 * 21, /* how many frequencies that leaves */
    SCENES = (int)SKY_COUNT * (int)LAND_COUNT,
    CONCEPTS = (int)SKY_COUNT + (int)LAND_COUNT,
    SYNONYMS = 8,
    VOCABULARY = CONCEPTS * SYNONYMS,
    CONTEXT = 77, /* prompts are cut or padded to this many words, as CLIP's are */
    WORD_BYTES = 24,
    TEXT_WIDTH = 4096
};

static const float pi = 3.14159265f;

/* The skies and then the lands, in the order of their enums. */
static const char *const vocabulary[CONCEPTS][SYNONYMS] = {
    {"sunset", "sunrise", "red", "orange", "dusk", "dawn", "evening", "twilight"},
    {"night", "moon", "moonlit", "moonlight", "stars", "starry", "midnight", "dark"},
    {"day", "noon", "sunny", "blue", "yellow", "bright", "summer", "morning"},
    {"aurora", "borealis", "northern", "lights", "polar", "arctic", "green", "glow"},
    {"sea", "ocean", "waves", "water", "lake", "bay", "coast", "beach"},
    {"mountains", "peaks", "alps", "summit", "ridge", "snow", "rocks", "valley"},
    {"desert", "dunes", "sand", "sahara", "dry", "arid", "barren", "wasteland"},
    {"forest", "trees", "pines", "woods", "firs", "spruce", "taiga", "jungle"},
};

struct tokens {
    int count;
    char words[CONTEXT][WORD_BYTES];
};

struct embedding {
    float concepts[CONCEPTS]; /* about 1 for each word that names the concept */
};

/* Values are indexed [row][channel][column], so that a transform along either axis is one matmul. */
struct latent {
    int count;
    float values[]; /* then two scratch arrays of the same length, so that a step never allocates */
};

struct model {
    int size;
    int grid;  /* patches along a side */
    int count; /* values in a latent */
    float word_keys[TEXT_WIDTH * VOCABULARY];
    float encoder[PATCH_VALUES * CHANNELS];
    float decoder[CHANNELS * PATCH_VALUES];
    float *dct, *dct_inverse; /* [grid][grid] */
    float *variances;         /* [count]: how a picture's spectrum varies around its scene's */
    float *scenes;            /* [SCENES][count]: spectra */
    float storage[];
};

static float *new_floats(int count) {
    return calloc((size_t)count, sizeof(float));
}

/* out[rows][columns] = a[rows][inner] * b[inner][columns] */
static void matmul(float *restrict out, const float *a, const float *b, int rows, int inner, int columns) {
    STAGETIMER_OPF("matmul", "[[%d, %d], [%d, %d]]", rows, inner, inner, columns);
    memset(out, 0, (size_t)(rows * columns) * sizeof *out);
    for (int i = 0; i < rows; i++) {
        for (int k = 0; k < inner; k++) {
            for (int j = 0; j < columns; j++) {
                out[i * columns + j] += a[i * inner + k] * b[k * columns + j];
            }
        }
    }
}

static void softmax(float *logits, int count) {
    STAGETIMER_OPF("softmax", "[[%d]]", count);
    float largest = logits[0];
    float sum = 0;
    for (int i = 1; i < count; i++) {
        largest = fmaxf(largest, logits[i]);
    }
    for (int i = 0; i < count; i++) {
        /* Weights near zero would give denormal products, which are slow on many processors. */
        logits[i] = largest - logits[i] < 30 ? expf(logits[i] - largest) : 0;
        sum += logits[i];
    }
    for (int i = 0; i < count; i++) {
        logits[i] /= sum;
    }
}

/* An entry of the orthonormal DCT-II matrix. */
static float cosine(int frequency, int position, int length) {
    const float angle = pi * (float)(frequency * (2 * position + 1)) / (float)(2 * length);
    return sqrtf((frequency ? 2.0f : 1.0f) / (float)length) * cosf(angle);
}

/* Text */

tokens *tokenize(const char *prompt) {
    tokens *result = prompt ? calloc(1, sizeof *result) : NULL;
    if (!result) {
        return NULL;
    }
    const unsigned char *next = (const unsigned char *)prompt;
    while (*next && result->count < CONTEXT) {
        int length = 0;
        for (; isalpha(*next); next++) {
            if (length < WORD_BYTES - 1) {
                result->words[result->count][length++] = (char)tolower(*next);
            }
        }
        if (length) {
            result->count++;
        } else {
            next++;
        }
    }
    return result;
}

/* Adds a unit vector of hashed letter trigrams, which puts "mountain" close to "mountains". */
static void embed_word(float *vector, int stride, const char *word) {
    const size_t length = strlen(word);
    uint32_t trigram = (unsigned char)word[0];
    for (size_t i = 1; i <= length; i++) {
        trigram = (trigram << 8 | (unsigned char)word[i]) & 0xffffff;
        const int slot = (int)(uniform(trigram) * (float)TEXT_WIDTH) % TEXT_WIDTH;
        vector[(ptrdiff_t)slot * stride] += 1 / sqrtf((float)length);
    }
}

embedding *encode_text(const model *m, const tokens *prompt) {
    if (!m || !prompt) {
        return NULL;
    }
    float *queries = new_floats(CONTEXT * TEXT_WIDTH);
    embedding *text = queries ? calloc(1, sizeof *text) : NULL;
    if (text) {
        float similarity[CONTEXT * VOCABULARY];
        for (int i = 0; i < prompt->count; i++) {
            embed_word(queries + (ptrdiff_t)i * TEXT_WIDTH, 1, prompt->words[i]);
        }
        matmul(similarity, queries, m->word_keys, CONTEXT, TEXT_WIDTH, VOCABULARY);
        /* The power silences words that share only a trigram or two. */
        for (int i = 0; i < prompt->count * VOCABULARY; i++) {
            text->concepts[i % VOCABULARY / SYNONYMS] += powf(similarity[i], 4);
        }
    }
    free(queries);
    return text;
}

/* VAE. Its matmuls have one row a patch; these two functions map their entries to pixels and latents. */

static int pixel_index(const model *m, int entry) {
    const int patch = entry / PATCH_VALUES;
    const int y = patch / m->grid * PATCH + entry % PATCH_VALUES / (3 * PATCH);
    return 3 * (y * m->size + patch % m->grid * PATCH) + entry % (3 * PATCH);
}

static int latent_index(const model *m, int entry) {
    const int patch = entry / CHANNELS;
    return (patch / m->grid * CHANNELS + entry % CHANNELS) * m->grid + patch % m->grid;
}

latent *vae_encode(const model *m, const image *picture) {
    if (!m || !picture || picture->size != m->size) {
        return NULL;
    }
    const int patches = m->grid * m->grid;
    float *pixels = new_floats(patches * PATCH_VALUES);
    latent *z = pixels ? malloc(sizeof *z + 3 * (size_t)m->count * sizeof(float)) : NULL;
    if (z) {
        float *codes = z->values + m->count;
        z->count = m->count;
        for (int i = 0; i < patches * PATCH_VALUES; i++) {
            pixels[i] = (float)picture->rgb[pixel_index(m, i)] / 255 - 0.5f;
        }
        matmul(codes, pixels, m->encoder, patches, PATCH_VALUES, CHANNELS);
        for (int i = 0; i < m->count; i++) {
            z->values[latent_index(m, i)] = codes[i];
        }
    }
    free(pixels);
    return z;
}

static bool fits(const model *m, const latent *z) {
    return m && z && z->count == m->count;
}

image *vae_decode(const model *m, const latent *z) {
    if (!fits(m, z)) {
        return NULL;
    }
    const int patches = m->grid * m->grid;
    float *codes = new_floats(m->count + patches * PATCH_VALUES);
    image *picture = codes ? image_new(m->size) : NULL;
    if (picture) {
        float *pixels = codes + m->count;
        for (int i = 0; i < m->count; i++) {
            codes[i] = z->values[latent_index(m, i)];
        }
        matmul(pixels, codes, m->decoder, patches, CHANNELS, PATCH_VALUES);
        for (int i = 0; i < patches * PATCH_VALUES; i++) {
            picture->rgb[pixel_index(m, i)] = to_byte(pixels[i] + 0.5f);
        }
    }
    free(codes);
    return picture;
}

/* Diffusion. A noisy latent is a clean one plus sigma times unit Gaussian noise. */

/* Distances between scenes grow with the picture's side, so the noise that hides them must too. */
static float noise_level(const model *m, int step, int steps) {
    const float remaining = (float)(steps - step) / (float)steps;
    return 0.25f * (float)m->size * powf(remaining, 3);
}

void add_noise(const model *m, latent *z, unsigned seed) {
    if (!fits(m, z)) {
        return;
    }
    const float sigma = noise_level(m, 0, 1);
    for (int i = 0; i < m->count; i++) {
        const uint64_t key = (uint64_t)seed << 32 | 2 * (uint64_t)i;
        z->values[i] += sigma * sqrtf(-2 * logf(uniform(key))) * cosf(2 * pi * uniform(key + 1));
    }
}

/* The spectrum is the cosine transform across patches. There the mixture's covariance is diagonal. */
static void to_spectrum(const model *m, float *out, const float *values, float *scratch) {
    matmul(scratch, m->dct, values, m->grid, m->grid, CHANNELS * m->grid);
    matmul(out, scratch, m->dct_inverse, CHANNELS * m->grid, m->grid, m->grid);
}

static void from_spectrum(const model *m, float *out, const float *spectrum, float *scratch) {
    matmul(scratch, m->dct_inverse, spectrum, m->grid, m->grid, CHANNELS * m->grid);
    matmul(out, scratch, m->dct, CHANNELS * m->grid, m->grid, m->grid);
}

/* The log of each scene's posterior probability, up to a constant. */
static void score_scenes(const model *m, float *logits, const float *spectrum, const embedding *text,
                         float sigma) {
    STAGETIMER_OPF("cdist", "[[1, %d], [%d, %d]]", m->count, SCENES, m->count);
    const float guidance = 100; /* strong enough for one word to overrule the input picture */
    for (int k = 0; k < SCENES; k++) {
        const float *scene = m->scenes + (ptrdiff_t)k * m->count;
        const float prior = text->concepts[k / LAND_COUNT] + text->concepts[SKY_COUNT + k % LAND_COUNT];
        double distance = 0;
        for (int i = 0; i < m->count; i++) {
            const float difference = spectrum[i] - scene[i];
            distance += (double)(difference * difference / (m->variances[i] + sigma * sigma));
        }
        logits[k] = guidance * prior - (float)distance / 2;
    }
}

/* Replaces a noisy spectrum with the posterior mean of the clean one. */
static void predict_clean(const model *m, float *spectrum, const embedding *text, float sigma, float *mean) {
    float weights[SCENES];
    score_scenes(m, weights, spectrum, text, sigma);
    softmax(weights, SCENES);
    matmul(mean, weights, m->scenes, 1, SCENES, m->count);
    for (int i = 0; i < m->count; i++) {
        spectrum[i] = mean[i] + (spectrum[i] - mean[i]) * m->variances[i] / (m->variances[i] + sigma * sigma);
    }
}

void denoise_step(const model *m, latent *z, const embedding *text, int step, int steps) {
    if (!fits(m, z) || !text || step < 0 || step >= steps) {
        return;
    }
    const float sigma = noise_level(m, step, steps);
    const float noise_kept = noise_level(m, step + 1, steps) / sigma;
    float *clean = z->values + m->count;
    float *scratch = clean + m->count;
    to_spectrum(m, clean, z->values, scratch);
    predict_clean(m, clean, text, sigma, scratch);
    from_spectrum(m, clean, clean, scratch);
    /* DDIM: keep the direction of the predicted noise, and shrink it to the next level. */
    for (int i = 0; i < m->count; i++) {
        z->values[i] = clean[i] + noise_kept * (z->values[i] - clean[i]);
    }
}

/* Loading */

static void set_vae_channel(model *m, int channel, const float *hue, int u, int v) {
    for (int i = 0; i < PATCH_VALUES; i++) {
        const float weight = hue[i % 3] * cosine(u, i / 3 % PATCH, PATCH) * cosine(v, i / 3 / PATCH, PATCH);
        m->encoder[i * CHANNELS + channel] = weight;
        m->decoder[channel * PATCH_VALUES + i] = weight;
    }
}

static void build_vae(model *m) {
    /* Brightness and two colour differences. They are orthonormal, so the decoder is a transpose. */
    static const float hues[3][3] = {
        {0.57735f, 0.57735f, 0.57735f}, {0.70711f, 0, -0.70711f}, {0.40825f, -0.81650f, 0.40825f}};
    int channel = 0;
    for (int hue = 0; hue < 3; hue++) {
        for (int v = 0; v < PATCH; v++) {
            for (int u = 0; u < PATCH; u++) {
                if (u + v < (hue ? CHROMA_BANDS : LUMA_BANDS)) {
                    set_vae_channel(m, channel++, hues[hue], u, v);
                }
            }
        }
    }
}

static void build_covariance(model *m) {
    for (int v = 0; v < m->grid; v++) {
        for (int u = 0; u < m->grid; u++) {
            /* Patch brightness (channel 0) varies in wide, low shapes, so each seed shades it anew. */
            const float falloff = 1 + (float)(4 * u * u + v * v) / 16;
            const float deviation = 0.006f * (float)m->size / (falloff * falloff);
            m->variances[v * CHANNELS * m->grid + u] = deviation * deviation;
            m->dct[v * m->grid + u] = cosine(v, u, m->grid);
            m->dct_inverse[v * m->grid + u] = cosine(u, v, m->grid);
        }
    }
}

static bool learn_scene(model *m, int k) {
    image *picture = draw_scene(m->size, (sky_kind)(k / LAND_COUNT), (land_kind)(k % LAND_COUNT));
    latent *z = vae_encode(m, picture);
    free(picture);
    if (!z) {
        return false;
    }
    to_spectrum(m, m->scenes + (ptrdiff_t)k * m->count, z->values, z->values + m->count);
    free(z);
    return true;
}

static model *new_model(int size) {
    const int grid = size / PATCH;
    const int count = grid * grid * CHANNELS;
    model *m = calloc(1, sizeof *m + (size_t)(2 * grid * grid + (1 + SCENES) * count) * sizeof(float));
    if (!m) {
        return NULL;
    }
    m->size = size;
    m->grid = grid;
    m->count = count;
    m->dct = m->storage;
    m->dct_inverse = m->dct + (ptrdiff_t)grid * grid;
    m->variances = m->dct_inverse + (ptrdiff_t)grid * grid;
    m->scenes = m->variances + count;
    return m;
}

model *model_load(int size) {
    model *m = size >= PATCH && size <= MAX_SIZE && size % PATCH == 0 ? new_model(size) : NULL;
    if (!m) {
        return NULL;
    }
    for (int i = 0; i < VOCABULARY; i++) {
        embed_word(m->word_keys + i, VOCABULARY, vocabulary[i / SYNONYMS][i % SYNONYMS]);
    }
    build_vae(m);
    build_covariance(m);
    for (int k = 0; k < SCENES; k++) {
        if (!learn_scene(m, k)) {
            model_free(m);
            return NULL;
        }
    }
    return m;
}

void model_free(model *m) {
    free(m);
}

image *image_sketch(const model *m) {
    return m ? draw_sketch(m->size) : NULL;
}
