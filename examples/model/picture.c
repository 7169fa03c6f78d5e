/* Draws landscapes and writes PNG files. A scene is a colour for each point of the unit square, with y
 * pointing down, so it can be drawn at any size. */
#include "picture.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    float r, g, b;
} color;

typedef struct {
    float x, y;
    float pixel; /* a pixel's width, over which edges are softened */
} point;

typedef struct {
    color zenith, horizon;
    color disc; /* the sun or the moon */
    float disc_x, disc_y, disc_radius;
    color light; /* what the land is lit with */
} sky_style;

static const sky_style sky_styles[SKY_COUNT] = {
    {{.30f, .18f, .45f}, {1, .74f, .38f}, {.93f, .16f, .10f}, .50f, .45f, .13f, {.85f, .50f, .50f}},
    {{.01f, .02f, .10f}, {.16f, .24f, .46f}, {.97f, .96f, .86f}, .70f, .21f, .085f, {.24f, .30f, .50f}},
    {{.18f, .46f, .88f}, {.76f, .90f, .98f}, {1, .93f, .45f}, .26f, .20f, .08f, {1, 1, 1}},
    {{.02f, .02f, .12f}, {.05f, .25f, .32f}, {.85f, .95f, .95f}, .20f, .11f, .03f, {.15f, .34f, .40f}},
};

static const color white = {1, 1, 1};
static const float horizon_y = 0.62f;

static color mix(color from, color to, float amount) {
    const float t = amount < 0 ? 0 : amount > 1 ? 1 : amount;
    return (color){from.r + (to.r - from.r) * t, from.g + (to.g - from.g) * t, from.b + (to.b - from.b) * t};
}

static color lit(color surface, sky_kind sky) {
    const color light = sky_styles[sky].light;
    return (color){surface.r * light.r, surface.g * light.g, surface.b * light.b};
}

/* How much of a pixel a shape covers, when the pixel's centre lies `depth` inside it. */
static float coverage(point p, float depth) {
    return 0.5f + depth / (1.5f * p.pixel);
}

static float distance(float dx, float dy) {
    return sqrtf(dx * dx + dy * dy);
}

/* A triangle wave between 0 and 1 with a period of 1. */
static float zigzag(float x) {
    return 2 * fabsf(x - floorf(x) - 0.5f);
}

/* One star in each cell of a grid, so that a pixel has only one to consider. */
static float star(point p) {
    const float cells = 9;
    const float column = floorf(p.x * cells);
    const float row = floorf(p.y * cells);
    const uint64_t key = 3 * (uint64_t)(row * cells + column);
    const float dx = p.x - (column + 0.1f + 0.8f * uniform(key)) / cells;
    const float dy = p.y - (row + 0.1f + 0.8f * uniform(key + 1)) / cells;
    return uniform(key + 2) * (1.3f - distance(dx, dy) / 0.006f);
}

static float aurora(point p) {
    const float height = 0.33f + 0.06f * sinf(7 * p.x + 1) - 0.10f * (p.x - 0.5f) - p.y;
    const float rays = 0.8f + 0.15f * sinf(50 * p.x + 3 * sinf(17 * p.x));
    return rays * expf(height > 0 ? -9 * height : 45 * height);
}

static color sky_at(point p, sky_kind sky) {
    const sky_style *style = &sky_styles[sky];
    const float outside = distance(p.x - style->disc_x, p.y - style->disc_y) - style->disc_radius;
    color c = mix(style->zenith, style->horizon, p.y / horizon_y);
    if (sky == SKY_NIGHT || sky == SKY_AURORA) {
        c = mix(c, white, star(p));
    }
    if (sky == SKY_AURORA) {
        c = mix(c, (color){.25f, 1, .60f}, aurora(p));
    }
    c = mix(c, style->disc, 0.3f * expf(-1.5f * outside / style->disc_radius));
    return mix(c, style->disc, coverage(p, -outside));
}

static color sea_at(point p, sky_kind sky) {
    const sky_style *style = &sky_styles[sky];
    const float depth = p.y - horizon_y;
    if (depth < 0) {
        return sky_at(p, sky);
    }
    /* The logarithm crowds the waves towards the horizon, as perspective does. */
    const float phase = 48 * logf(depth + 0.12f);
    const float wave = sinf(phase + 1.2f * sinf(14 * p.x + 0.37f * phase));
    const float spread = style->disc_radius * (0.75f + 0.45f * wave + depth);
    const color water = mix(style->horizon, lit((color){.04f, .27f, .52f}, sky), 0.6f + depth + 0.07f * wave);
    return mix(water, style->disc, (1 - fabsf(p.x - style->disc_x) / spread) * (1.1f + 0.5f * wave));
}

/* The height of a skyline. Layer 0 is the farthest. */
static float skyline_y(land_kind land, float x, float layer) {
    if (land == LAND_MOUNTAINS) {
        return 0.60f + 0.13f * layer - 0.22f * zigzag(x * (1.9f - 0.3f * layer) + 0.55f + 0.43f * layer) -
               0.04f * zigzag(x * 6.3f + 0.3f * layer) - 0.01f * zigzag(x * 19);
    }
    if (land == LAND_DESERT) {
        return 0.60f + 0.12f * layer + 0.035f * sinf(x * (7 - layer) + 2.4f * layer);
    }
    const float tree = x * (19 - 6 * layer) + 0.3f * layer;
    const float height = (0.09f + 0.06f * layer) * (0.6f + 0.4f * uniform((uint64_t)(tree + 20 * layer)));
    return 0.63f + 0.15f * layer + 0.025f * sinf(5 * x + 2 * layer) - height * (1 - zigzag(tree));
}

static color land_at(point p, sky_kind sky, land_kind land) {
    static const color grounds[LAND_COUNT] = {
        [LAND_MOUNTAINS] = {.22f, .25f, .34f},
        [LAND_DESERT] = {.90f, .60f, .28f},
        [LAND_FOREST] = {.05f, .30f, .14f},
    };
    color c = sky_at(p, sky);
    for (int i = 0; i < 3; i++) {
        const float layer = (float)i;
        const float depth = p.y - skyline_y(land, p.x, layer);
        color ground = mix(grounds[land], (color){0, 0, 0}, 1.3f * depth);
        if (land == LAND_MOUNTAINS && i == 0) {
            ground = mix(ground, white, coverage(p, 0.45f + 0.025f * zigzag(p.x * 17) - p.y));
        }
        const float haze = 0.2f * (2 - layer);
        c = mix(c, mix(lit(ground, sky), sky_styles[sky].horizon, haze), coverage(p, depth));
    }
    return c;
}

static color sketch_at(point p) {
    const float to_circle = fabsf(distance(p.x - 0.5f, p.y - 0.4f) - 0.13f);
    const float to_horizon = fabsf(p.y - horizon_y - 0.01f * sinf(30 * p.x));
    const color paper = p.y < horizon_y ? (color){.85f, .62f, .48f} : (color){.30f, .28f, .38f};
    return mix(paper, (color){.1f, .1f, .1f}, coverage(p, 0.006f - fminf(to_circle, to_horizon)));
}

static point pixel_centre(int size, int index) {
    const float pixel = 1 / (float)size;
    const int row = index / size;
    return (point){((float)(index % size) + 0.5f) * pixel, ((float)row + 0.5f) * pixel, pixel};
}

static void set_pixel(image *picture, int index, color c) {
    picture->rgb[(ptrdiff_t)3 * index] = to_byte(c.r);
    picture->rgb[3 * index + 1] = to_byte(c.g);
    picture->rgb[3 * index + 2] = to_byte(c.b);
}

image *image_new(int size) {
    image *picture = malloc(sizeof *picture + (size_t)(3 * size * size));
    if (picture) {
        picture->size = size;
    }
    return picture;
}

image *draw_scene(int size, sky_kind sky, land_kind land) {
    image *picture = image_new(size);
    for (int i = 0; picture && i < size * size; i++) {
        const point p = pixel_centre(size, i);
        set_pixel(picture, i, land == LAND_SEA ? sea_at(p, sky) : land_at(p, sky, land));
    }
    return picture;
}

image *draw_sketch(int size) {
    image *picture = image_new(size);
    for (int i = 0; picture && i < size * size; i++) {
        set_pixel(picture, i, sketch_at(pixel_centre(size, i)));
    }
    return picture;
}

/* PNG. Write errors stay in the stream, and image_save checks them once. */

typedef struct {
    FILE *file;
    uint32_t crc;                   /* of the open chunk */
    uint32_t adler_low, adler_high; /* of the data inside the deflate blocks */
} png_writer;

static void put_bytes(png_writer *png, const uint8_t *bytes, size_t count) {
    fwrite(bytes, 1, count, png->file);
    for (size_t i = 0; i < count; i++) {
        png->crc ^= bytes[i];
        for (int bit = 0; bit < 8; bit++) {
            png->crc = (png->crc >> 1) ^ (png->crc & 1 ? 0xedb88320u : 0);
        }
    }
}

static void put_u32(png_writer *png, uint32_t value) {
    const uint8_t bytes[] = {(uint8_t)(value >> 24), (uint8_t)(value >> 16), (uint8_t)(value >> 8),
                             (uint8_t)value};
    put_bytes(png, bytes, sizeof bytes);
}

static void put_block_data(png_writer *png, const uint8_t *bytes, size_t count) {
    put_bytes(png, bytes, count);
    for (size_t i = 0; i < count; i++) {
        png->adler_low = (png->adler_low + bytes[i]) % 65521;
        png->adler_high = (png->adler_high + png->adler_low) % 65521;
    }
}

static void begin_chunk(png_writer *png, const char *type, uint32_t length) {
    put_u32(png, length);
    png->crc = UINT32_MAX;
    put_bytes(png, (const uint8_t *)type, strlen(type));
}

static void end_chunk(png_writer *png) {
    put_u32(png, ~png->crc);
}

static void put_header(png_writer *png, uint32_t size) {
    static const uint8_t signature[] = {0x89, 'P', 'N', 'G', '\r', '\n', 0x1a, '\n'};
    static const uint8_t eight_bit_rgb[] = {8, 2, 0, 0, 0};
    put_bytes(png, signature, sizeof signature);
    begin_chunk(png, "IHDR", 8 + sizeof eight_bit_rgb);
    put_u32(png, size);
    put_u32(png, size);
    put_bytes(png, eight_bit_rgb, sizeof eight_bit_rgb);
    end_chunk(png);
}

/* One stored block a row: a row always fits in a block's 65,535 bytes, and a picture does not. */
static void put_rows(png_writer *png, const uint8_t *rgb, uint32_t size) {
    static const uint8_t zlib_header[] = {0x78, 0x01};
    static const uint8_t no_filter = 0;
    const uint32_t row_bytes = 3 * size;
    const uint32_t length = 1 + row_bytes;
    uint8_t block[] = {0, (uint8_t)length, (uint8_t)(length >> 8), (uint8_t)~length, (uint8_t)(~length >> 8)};
    begin_chunk(png, "IDAT", (uint32_t)(sizeof zlib_header + size * (sizeof block + length) + 4));
    put_bytes(png, zlib_header, sizeof zlib_header);
    for (uint32_t y = 0; y < size; y++) {
        block[0] = y == size - 1; /* the last-block flag */
        put_bytes(png, block, sizeof block);
        put_block_data(png, &no_filter, 1);
        put_block_data(png, rgb + (size_t)y * row_bytes, row_bytes);
    }
    put_u32(png, png->adler_high << 16 | png->adler_low);
    end_chunk(png);
}

bool image_save(const image *picture, const char *path) {
    png_writer png = {.file = picture && path ? fopen(path, "wb") : NULL, .adler_low = 1};
    if (!png.file) {
        return false;
    }
    put_header(&png, (uint32_t)picture->size);
    put_rows(&png, picture->rgb, (uint32_t)picture->size);
    begin_chunk(&png, "IEND", 0);
    end_chunk(&png);
    const bool written = !ferror(png.file);
    return fclose(png.file) == 0 && written;
}
