/* A histogram of durations in fixed memory. Each power of two has 64 buckets, so the middle of a bucket is
 * within 0.8% of every value in it. */
#pragma once
#include "../base/platform.h"

enum {
    STAGETIMER_BUCKETS_ = 64 * 44, /* up to 2^49 ns, which is six days */
    STAGETIMER_BOUNDS_ = 19        /* Prometheus's buckets, without +Inf */
};

typedef struct {
    uint64_t count, sum_ns, min_ns, max_ns;
    uint64_t within[STAGETIMER_BOUNDS_ + 1]; /* counted apart, because they must be exact */
} stagetimer_tally_;

typedef struct {
    stagetimer_tally_ tally;
    uint64_t buckets[STAGETIMER_BUCKETS_];
} stagetimer_histogram_;

/* 1, 2.5 and 5 in each decade from 0.5 ms to 500 s. */
static inline uint64_t stagetimer_bound_ns_(size_t bound) {
    static const uint32_t us[STAGETIMER_BOUNDS_] = {
        500,     1000,    2500,    5000,     10000,    25000,    50000,     100000,    250000,   500000,
        1000000, 2500000, 5000000, 10000000, 25000000, 50000000, 100000000, 250000000, 500000000};
    return (uint64_t)us[bound] * 1000;
}

static inline void stagetimer_observe_(stagetimer_histogram_ *histogram, uint64_t ns) {
    stagetimer_tally_ *tally = &histogram->tally;
    const unsigned shift = 57U - (unsigned)__builtin_clzll(ns | 64);
    const uint64_t bucket = (uint64_t)shift * 64 + (ns >> shift);
    size_t bound = 0;
    while (bound < STAGETIMER_BOUNDS_ && ns > stagetimer_bound_ns_(bound)) {
        bound++;
    }
    histogram->buckets[STAGETIMER_MIN_(bucket, STAGETIMER_BUCKETS_ - 1U)]++;
    tally->within[bound]++;
    tally->min_ns = tally->count++ ? STAGETIMER_MIN_(tally->min_ns, ns) : ns;
    tally->max_ns = STAGETIMER_MAX_(tally->max_ns, ns);
    tally->sum_ns += ns;
}

/* The smallest value that `percent` of the values do not exceed. */
STAGETIMER_COLD_ uint64_t stagetimer_percentile_(const stagetimer_histogram_ *histogram, unsigned percent) {
    const stagetimer_tally_ *tally = &histogram->tally;
    const uint64_t rank = (tally->count * percent + 99) / 100;
    unsigned bucket = 0;
    for (uint64_t seen = histogram->buckets[0]; seen < rank; seen += histogram->buckets[bucket]) {
        bucket++;
    }
    const unsigned shift = bucket < 128 ? 0 : bucket / 64 - 1;
    const uint64_t middle = ((uint64_t)(bucket - shift * 64) << shift) + ((uint64_t)1 << shift >> 1);
    return rank == tally->count ? tally->max_ns
                                : STAGETIMER_MAX_(STAGETIMER_MIN_(middle, tally->max_ns), tally->min_ns);
}
