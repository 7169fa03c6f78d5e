/* What the model's own files share: pixels, and the scenes that stand in for a training set. */
#ifndef PICTURE_H
#define PICTURE_H

#include "model.h"

#include <math.h>
#include <stddef.h>
#include <stdint.h>

struct image {
    int size;
    uint8_t rgb[]; /* rows from the top, three bytes a pixel */
};

typedef enum { SKY_SUNSET, SKY_NIGHT, SKY_DAY, SKY_AURORA, SKY_COUNT } sky_kind;
typedef enum { LAND_SEA, LAND_MOUNTAINS, LAND_DESERT, LAND_FOREST, LAND_COUNT } land_kind;

image *image_new(int size);
image *draw_scene(int size, sky_kind sky, land_kind land);
image *draw_sketch(int size);

static inline uint8_t to_byte(float level) {
    return level <= 0 ? 0 : level >= 1 ? 255 : (uint8_t)lroundf(level * 255);
}

/* Randomness without state, in (0, 1]: the same key gives the same number on every thread. */
static inline float uniform(uint64_t key) {
    for (int i = 0; i < 3; i++) {
        key = (key + 1) * 0x9e3779b97f4a7c15u;
        key ^= key >> 29;
    }
    return (float)((key >> 40) + 1) / (1 << 24);
}

#endif
