/* The compiler and the system, as os/ presents them, and the few helpers that every module uses. */
#pragma once
#include "../os/measures.h"
#include "../os/paths.h"
#include "../os/process.h"

/* By its bits, since -ffast-math takes isfinite for always true. */
STAGETIMER_ALWAYS_INLINE_ bool stagetimer_is_finite_(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (bits >> 52 & 0x7FF) != 0x7FF;
}

static inline uint64_t stagetimer_minus_(uint64_t a, uint64_t b) {
    return a > b ? a - b : 0;
}

/* Makes room for item number `count` of a growing array. Returns the array, or NULL with it untouched. */
STAGETIMER_COLD_ void *stagetimer_grow_(void *items, size_t *capacity, size_t count, size_t item_size) {
    if (count < *capacity) {
        return items;
    }
    const size_t wanted = STAGETIMER_MAX_(count + 8, *capacity * 2);
    void *grown =
        wanted > count && wanted <= SIZE_MAX / 2 / item_size ? realloc(items, wanted * item_size) : NULL;
    if (grown) {
        *capacity = wanted;
    }
    return grown;
}
