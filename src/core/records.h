/* Records, which a batch's members share. A member keeps a short list of them. Every so often the newest ones
 * are folded into one, and members that have the same records share the result too. So a step costs a member
 * one pointer, however many scopes it has, and a stream's memory stays flat. */
#pragma once
#include "totals.h"

enum { STAGETIMER_FOLD_EVERY_ = 16, STAGETIMER_MAX_RECORDS_ = 2 * STAGETIMER_FOLD_EVERY_ + 1 };

/* Its sums follow it. */
typedef struct {
    size_t refs; /* atomic */
    size_t count;
} stagetimer_record_;

typedef struct {
    uint32_t count;
    uint32_t folded; /* how many of the first are results of folding */
    stagetimer_record_ *items[STAGETIMER_MAX_RECORDS_];
} stagetimer_records_;

static inline const stagetimer_sum_ *stagetimer_sums_of_(const stagetimer_record_ *record) {
    return (const stagetimer_sum_ *)(const void *)(record + 1);
}

/* A copy with one reference. NULL without memory. */
STAGETIMER_NOINLINE_ stagetimer_record_ *stagetimer_new_record_(const stagetimer_sums_ *sums) {
    const size_t bytes = sums->count * sizeof *sums->items;
    stagetimer_record_ *record = sums->items ? (stagetimer_record_ *)malloc(sizeof *record + bytes) : NULL;
    if (record) {
        record->refs = 1;
        record->count = sums->count;
        memcpy(record + 1, sums->items, bytes);
    }
    return record;
}

static inline void stagetimer_release_record_(stagetimer_record_ *record) {
    if (record && !STAGETIMER_SUBTRACT_(record->refs, 1)) {
        free(record);
    }
}

/* Lets go of the records from `first` on. */
static inline void stagetimer_drop_records_(stagetimer_records_ *records, uint32_t first) {
    while (records->count > first) {
        stagetimer_release_record_(records->items[--records->count]);
    }
    records->folded = STAGETIMER_MIN_(records->folded, first);
}

/* Adds the records from `first` on to `sums`. Returns false if memory ran out for some. */
STAGETIMER_NOINLINE_ bool stagetimer_add_records_(stagetimer_sums_ *sums, const stagetimer_records_ *records,
                                                  uint32_t first) {
    bool added = true;
    for (uint32_t i = first; i < records->count; i++) {
        added &=
            stagetimer_gather_sums_(sums, stagetimer_sums_of_(records->items[i]), records->items[i]->count);
    }
    return added;
}

/* The last folding, which the next member may share. */
typedef struct {
    stagetimer_record_ *result; /* counted; NULL before the first */
    size_t count;
    stagetimer_record_ *folded[STAGETIMER_MAX_RECORDS_]; /* only compared */
} stagetimer_folding_;

/* Folds the records that have not been folded yet; or all of them, once there are many. Returns false without
 * memory. */
STAGETIMER_NOINLINE_ bool stagetimer_fold_records_(stagetimer_records_ *records, stagetimer_folding_ *last) {
    const uint32_t first = records->folded < STAGETIMER_FOLD_EVERY_ ? records->folded : 0;
    const size_t count = records->count - first;
    const size_t bytes = count * sizeof(stagetimer_record_ *);
    if (!last->result || last->count != count || memcmp(last->folded, records->items + first, bytes) != 0) {
        stagetimer_sums_ sums = {NULL, 0, 0, 0, 0};
        stagetimer_release_record_(last->result);
        last->result = stagetimer_add_records_(&sums, records, first) ? stagetimer_new_record_(&sums) : NULL;
        last->count = count;
        memcpy(last->folded, records->items + first, bytes);
        free(sums.items);
    }
    if (last->result) {
        stagetimer_drop_records_(records, first);
        STAGETIMER_ADD_(last->result->refs, 1);
        records->items[records->count++] = last->result;
        records->folded = records->count;
    }
    return last->result != NULL;
}

/* With `folds`, or if the list is full, it folds too. Returns false without memory. */
static inline bool stagetimer_append_record_(stagetimer_records_ *records, stagetimer_record_ *record,
                                             bool folds, stagetimer_folding_ *last) {
    if (!record || records->count == STAGETIMER_MAX_RECORDS_) {
        return false;
    }
    STAGETIMER_ADD_(record->refs, 1);
    records->items[records->count++] = record;
    if (folds || records->count == STAGETIMER_MAX_RECORDS_) {
        stagetimer_fold_records_(records, last); /* without memory, the next one tries again */
    }
    return true;
}
