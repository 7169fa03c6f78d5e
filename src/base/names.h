/* Names, each stored once, so that they compare by address. A name is a copy and is never removed, so it
 * outlives the plugin or the buffer that it came from. Neither finding nor adding one takes a lock. */
#pragma once
#include "../gate.h"
#include "platform.h"

enum { STAGETIMER_NAME_SIZE_ = 256, STAGETIMER_NAME_BUCKETS_ = 1 << 15 };

typedef struct stagetimer_name_ {
    uint32_t hash;
    stagetimer_kind_ kind;
    const char *text;
    size_t length;
    const struct stagetimer_name_ *plain; /* for an op's shapes, the op; otherwise the name itself */
    const struct stagetimer_names_ *table;
    struct stagetimer_name_ *next;
} stagetimer_name_;

/* All zeros is an empty table. */
typedef struct stagetimer_names_ {
    size_t counts[STAGETIMER_KINDS_]; /* atomic */
    stagetimer_name_ *buckets[STAGETIMER_NAME_BUCKETS_];
} stagetimer_names_;

static inline bool stagetimer_is_value_(const stagetimer_name_ *name) {
    return name->kind >= STAGETIMER_COUNT_VALUE_ && name->kind <= STAGETIMER_MEASURE_VALUE_;
}

static inline uint32_t stagetimer_hash_(const char *text, size_t length, uint64_t seed) {
    const uint64_t odd = 0x9E3779B97F4A7C15U;
    uint64_t tail = 0;
    for (; length >= 8; text += 8, length -= 8) {
        uint64_t word;
        memcpy(&word, text, 8);
        seed = (seed ^ word) * odd;
        seed ^= seed >> 32;
    }
    while (length--) {
        tail = tail << 8 | (unsigned char)text[length];
    }
    seed = (seed ^ tail) * odd;
    return (uint32_t)((seed ^ seed >> 32) * odd >> 32);
}

/* Finds a name, or with `add` adds it. `op` is given for shapes only. NULL if it is missing, or without
 * memory. */
STAGETIMER_NOINLINE_ const stagetimer_name_ *stagetimer_intern_(stagetimer_names_ *table, const char *text,
                                                                size_t length, stagetimer_kind_ kind,
                                                                const stagetimer_name_ *op, bool add) {
    const uint32_t hash = stagetimer_hash_(text, length, op ? op->hash : (uint32_t)kind);
    stagetimer_name_ **bucket = &table->buckets[hash % STAGETIMER_NAME_BUCKETS_];
    for (;;) {
        stagetimer_name_ *first = STAGETIMER_LOAD_(*bucket);
        for (const stagetimer_name_ *name = first; name; name = name->next) {
            if (name->hash == hash && name->length == length && name->kind == kind &&
                (!op || name->plain == op) && !memcmp(name->text, text, length)) {
                return name;
            }
        }
        stagetimer_name_ *added = add ? (stagetimer_name_ *)calloc(1, sizeof *added + length + 1) : NULL;
        if (!added) {
            return NULL;
        }
        added->hash = hash;
        added->kind = kind;
        added->text = (const char *)memcpy(added + 1, text, length);
        added->length = length;
        added->plain = op ? op : added;
        added->table = table;
        added->next = first;
        if (STAGETIMER_REPLACE_(*bucket, &first, added)) {
            STAGETIMER_ADD_(table->counts[kind], 1);
            return added;
        }
        free(added); /* another thread changed the bucket, perhaps by adding this very name */
    }
}

/* For a table that no other thread has seen. */
static inline void stagetimer_free_names_(stagetimer_names_ *table) {
    for (size_t i = 0; i < STAGETIMER_NAME_BUCKETS_; i++) {
        while (table->buckets[i]) {
            stagetimer_name_ *name = table->buckets[i];
            table->buckets[i] = name->next;
            free(name);
        }
    }
}
