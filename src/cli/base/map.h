/* Numbers distinct keys 0, 1, 2... in the order they are first seen. Unlike the header's table of names it
 * grows, since a trace can have millions of tracks. All zeros is an empty map. */
#pragma once
#include "json.h"

typedef struct {
    uint32_t hash, number; /* number + 1, or 0 if the slot is free */
} map_slot;

typedef struct {
    sink keys;
    LIST(size_t) ends;
    map_slot *slots;
    uint32_t slot_count;
    uint32_t latest; /* the number that was last returned */
} map;

/* The key is the values' texts, each ended by NUL, so that 7 and "7" are the same. */
uint32_t map_values(map *table, const json *values, size_t count);
uint32_t map_text(map *table, stagetimer_word_ text);
/* The key is the bytes of an object that has no padding, such as an array of numbers. */
uint32_t map_object(map *table, const void *object, size_t size);
/* Valid until the next key is looked up. */
const char *map_key(const map *table, uint32_t number);

static inline uint32_t map_count(const map *table) {
    return table->ends.count;
}
