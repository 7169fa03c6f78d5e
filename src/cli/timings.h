/* Stages' times by name, with one sample for each request or rank. */
#pragma once
#include "map.h"

typedef struct {
    int64_t ns;
    uint32_t owner; /* the request or rank */
} sample;

typedef LIST(sample) samples;

typedef struct {
    map names;
    LIST(samples) stages; /* numbered as their names */
} timings;

/* A stage's repeats add up while its owner stays the same. */
void timings_add(timings *all, const char *stage, uint32_t owner, int64_t ns);
/* A stage's samples from the fastest. It is added, with none, if it is not there. */
const samples *timings_sorted(timings *all, const char *stage);
