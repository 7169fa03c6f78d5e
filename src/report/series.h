/* A set of series: histograms, each with a key that says what it is of. A pipeline's summary is one, and so
 * is the copy that a reader makes. */
#pragma once
#include "../core/observations.h"

static inline bool stagetimer_is_outcome_(int kind) {
    return kind < STAGETIMER_STAGE_SERIES_;
}

typedef struct stagetimer_series_ {
    stagetimer_series_key_ key;
    /* Of an outcome, also the requests that the histogram leaves out. Of a stage, its parts so far. */
    uint64_t requests;
    /* In a page of metrics, a sample and when it was taken. In the summary, a stage's time in one request,
     * while that is being added up. */
    double amount;
    int64_t ticks;
    struct stagetimer_series_ *gathered_before;
    stagetimer_histogram_ histogram;
    struct stagetimer_series_ *next, *next_in_bucket; /* the second is atomic */
} stagetimer_series_;

/* All zeros is an empty set. */
typedef struct {
    stagetimer_series_ *first, *last; /* in first-seen order */
    size_t count;
    stagetimer_series_ *buckets[256]; /* atomic */
} stagetimer_series_set_;

STAGETIMER_ALWAYS_INLINE_ size_t stagetimer_series_bucket_(const stagetimer_series_key_ *key) {
    const uintptr_t mixed =
        (uintptr_t)key->labels * 5 + (uintptr_t)key->stage * 3 + (uintptr_t)key->value + (uintptr_t)key->kind;
    return (uint32_t)mixed * 0x9E3779B1U >> 24;
}

/* NULL if there is none. A key never changes, so stagetimer_dump calls it with no lock. */
STAGETIMER_NOINLINE_ stagetimer_series_ *stagetimer_find_series_(const stagetimer_series_set_ *set,
                                                                 const stagetimer_series_key_ *key) {
    stagetimer_series_ *series = STAGETIMER_LOAD_(set->buckets[stagetimer_series_bucket_(key)]);
    while (series && (series->key.stage != key->stage || series->key.labels != key->labels ||
                      series->key.value != key->value || series->key.kind != key->kind)) {
        series = series->next_in_bucket;
    }
    return series;
}

/* For a key that the set does not have. NULL without memory. */
static inline stagetimer_series_ *stagetimer_add_series_(stagetimer_series_set_ *set,
                                                         const stagetimer_series_key_ *key) {
    stagetimer_series_ **bucket = &set->buckets[stagetimer_series_bucket_(key)];
    stagetimer_series_ *series = (stagetimer_series_ *)calloc(1, sizeof *series);
    if (series) {
        series->key = *key;
        series->next_in_bucket = *bucket;
        STAGETIMER_STORE_(*bucket, series);
        *(set->last ? &set->last->next : &set->first) = series;
        set->last = series;
        set->count++;
    }
    return series;
}

/* Finds or adds a series. NULL without memory. */
STAGETIMER_COLD_ stagetimer_series_ *stagetimer_series_for_(stagetimer_series_set_ *set,
                                                            const stagetimer_series_key_ *key) {
    stagetimer_series_ *series = stagetimer_find_series_(set, key);
    return series ? series : stagetimer_add_series_(set, key);
}

/* Adds a series to the one of `set` that has these labels instead. Returns false without memory. */
STAGETIMER_COLD_ bool stagetimer_merge_series_(stagetimer_series_set_ *set, const stagetimer_series_ *part,
                                               const stagetimer_name_ *labels) {
    stagetimer_series_key_ key = part->key;
    key.labels = labels;
    stagetimer_series_ *sum = stagetimer_series_for_(set, &key);
    if (sum) {
        sum->requests += part->requests;
    }
    return sum && stagetimer_add_histogram_(&sum->histogram, &part->histogram);
}

/* Frees what it holds, and leaves it empty. */
STAGETIMER_COLD_ void stagetimer_clear_series_(stagetimer_series_set_ *set) {
    while (set->first) {
        stagetimer_series_ *series = set->first;
        set->first = series->next;
        stagetimer_free_histogram_(&series->histogram);
        free(series);
    }
    memset(set, 0, sizeof *set);
}

/* How many requests with these labels have had the outcome. */
STAGETIMER_COLD_ uint64_t stagetimer_outcome_count_(const stagetimer_series_set_ *set,
                                                    const stagetimer_name_ *labels, int outcome) {
    const stagetimer_series_key_ key = {labels, NULL, NULL, outcome};
    const stagetimer_series_ *series = stagetimer_find_series_(set, &key);
    return series ? series->requests : 0;
}

/* One series for each set of labels, one by one: that of its first outcome. NULL starts and ends. */
STAGETIMER_COLD_ const stagetimer_series_ *stagetimer_next_labelled_(const stagetimer_series_set_ *set,
                                                                     const stagetimer_series_ *series) {
    while ((series = series ? series->next : set->first) != NULL) {
        int outcome = STAGETIMER_SUCCEEDED;
        while (outcome < STAGETIMER_CANCELLED &&
               !stagetimer_outcome_count_(set, series->key.labels, outcome)) {
            outcome++;
        }
        if (series->key.labels && series->key.kind == outcome) {
            break;
        }
    }
    return series;
}

static inline const char *stagetimer_outcome_name_(int outcome) {
    return outcome == STAGETIMER_SUCCEEDED ? "succeeded"
           : outcome == STAGETIMER_FAILED  ? "failed"
                                           : "cancelled";
}
