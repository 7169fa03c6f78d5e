/* What goes into the histograms of a pipeline's summary. Observations wait in a shard until there are many or
 * somebody reads, so that short requests on different threads share nothing. */
#pragma once
#include "../base/histogram.h"
#include "shard.h"

enum { STAGETIMER_OBSERVATIONS_AT_ONCE_ = 128 };

typedef enum {
    /* First, each stagetimer_outcome stands for the latency of the requests that had it. */
    STAGETIMER_STAGE_SERIES_ = STAGETIMER_CANCELLED + 1,
    STAGETIMER_BATCH_SERIES_,
    STAGETIMER_INTERVAL_SERIES_, /* between steps */
    STAGETIMER_ONE_STEP_SERIES_,
    STAGETIMER_VALUE_SERIES_, /* a mark's is in nanoseconds */
    STAGETIMER_RATE_SERIES_,
    /* These are only in a page of metrics: */
    STAGETIMER_SECONDS_SERIES_,
    STAGETIMER_CALLS_SERIES_,
    STAGETIMER_COUNTER_SERIES_,
    STAGETIMER_LEVEL_SERIES_,
    STAGETIMER_IN_STAGE_SERIES_
} stagetimer_series_kind_;

typedef struct {
    const stagetimer_name_ *labels, *stage, *value; /* each may be NULL */
    int kind;
} stagetimer_series_key_;

/* A request's observations lie together, and its outcome comes last. Those of one stage are added up. */
typedef struct stagetimer_observation_ {
    stagetimer_series_key_ key;
    uint32_t count; /* of amounts, which lie in one of Prometheus's buckets; 0 stays out of the histogram */
    double sum;
} stagetimer_observation_;

/* Returns room for `count` more observations, which the caller fills and counts. NULL without memory. */
static inline stagetimer_observation_ *stagetimer_room_to_observe_locked_(stagetimer_shard_ *shard,
                                                                          size_t count) {
    void *items = shard->observation_count + count <= shard->observation_capacity
                      ? shard->observations
                      : stagetimer_grow_(shard->observations, &shard->observation_capacity,
                                         shard->observation_count + count, sizeof *shard->observations);
    if (!items) {
        stagetimer_raise_(shard->pipeline, STAGETIMER_NO_MEMORY_);
        return NULL;
    }
    shard->observations = (stagetimer_observation_ *)items;
    return shard->observations + shard->observation_count;
}

/* For an observation that is no part of a finished request's. */
STAGETIMER_NOINLINE_ void stagetimer_observe_(stagetimer_shard_ *shard, const stagetimer_observation_ *seen) {
    const stagetimer_report_calls_ *report = STAGETIMER_LOAD_(shard->pipeline->handle.process->parts.report);
    if (!report || !seen->count) {
        return;
    }
    stagetimer_lock_(&shard->lock);
    stagetimer_observation_ *room = stagetimer_room_to_observe_locked_(shard, 1);
    if (room) {
        *room = *seen;
        shard->observation_count++;
    }
    if (shard->observation_count >= STAGETIMER_OBSERVATIONS_AT_ONCE_) {
        report->summarize_locked(shard);
    }
    stagetimer_unlock_(&shard->lock);
}

/* Makes one observation of times in a row that fall into one bucket, as the steps of a loop or a batch do. */
typedef struct {
    stagetimer_observation_ seen;
    uint64_t sum_ns;             /* which becomes its sum when it is observed */
    uint64_t above_ns, width_ns; /* the bucket */
    bool is_muted;               /* its times stay out of the histogram */
} stagetimer_tally_;

static inline void stagetimer_observe_tally_(stagetimer_shard_ *shard, stagetimer_tally_ *tally) {
    tally->seen.sum = (double)(int64_t)tally->sum_ns;
    tally->seen.count = tally->is_muted ? 0 : tally->seen.count;
    stagetimer_observe_(shard, &tally->seen);
}

STAGETIMER_COLD_ void stagetimer_restart_tally_(stagetimer_tally_ *tally, stagetimer_shard_ *shard,
                                                const stagetimer_name_ *labels, uint64_t ns) {
    const stagetimer_bounds_ *bounds = stagetimer_bounds_of_(false);
    const size_t bound = stagetimer_bound_of_(bounds, (double)ns);
    stagetimer_observe_tally_(shard, tally);
    tally->seen.key.labels = labels;
    tally->seen.count = 0;
    tally->sum_ns = 0;
    tally->above_ns = bound ? (uint64_t)bounds->items[bound - 1] + 1 : 0;
    tally->width_ns = bound < bounds->count ? (uint64_t)bounds->items[bound] + 1 - tally->above_ns : 0;
}

STAGETIMER_ALWAYS_INLINE_ void stagetimer_tally_time_(stagetimer_tally_ *tally, stagetimer_shard_ *shard,
                                                      const stagetimer_name_ *labels, uint64_t ns) {
    if (STAGETIMER_RARELY_(ns - tally->above_ns >= tally->width_ns || labels != tally->seen.key.labels)) {
        stagetimer_restart_tally_(tally, shard, labels, ns);
    }
    tally->seen.count++;
    tally->sum_ns += ns;
}
