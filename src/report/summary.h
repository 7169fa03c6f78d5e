/* The summary over all of a pipeline's requests. A request is turned into observations as it finishes. Those
 * wait in its shard until there are many or somebody reads, so that short requests on different threads share
 * nothing. */
#pragma once
#include "../core/labels.h"
#include "../core/recent.h"
#include "../device/measures.h"
#include "rows.h"
#include "series.h"

enum {
    STAGETIMER_SUMMARY_STAGES_ = 512,
    STAGETIMER_SUMMARY_SERIES_ = 4096,
    STAGETIMER_SERIES_FOR_TIMES_ = 1024,   /* of those, so that values never crowd out the stages' times */
    STAGETIMER_SHORT_REQUEST_NS_ = 1000000 /* a longer one goes into the summary at once */
};

typedef struct stagetimer_summary_ {
    stagetimer_spinlock_ lock;
    stagetimer_series_set_ *set; /* atomic; NULL until it is needed, and after a reset */
    stagetimer_tree_ stages;     /* the names that it has */
    unsigned resets;
} stagetimer_summary_;

typedef struct {
    stagetimer_series_key_ key;
    double amount;
    bool is_counted_only; /* it stays out of the histogram */
} stagetimer_observation_;

/* Under its shard's lock. */
typedef struct stagetimer_observations_ {
    stagetimer_rows_ rows; /* scratch */
    double other_ns;       /* of the stages of the request being added that the summary has no room for */
    bool has_other;
    size_t count;
    stagetimer_observation_ items[256]; /* request by request; each one's outcome comes last */
} stagetimer_observations_;

/* Adds a series, if the limits allow. Outcomes, batches and (other) are always allowed. */
STAGETIMER_COLD_ stagetimer_series_ *stagetimer_new_series_locked_(stagetimer_pipeline_ *pipeline,
                                                                   const stagetimer_series_key_ *key) {
    stagetimer_summary_ *summary = pipeline->summary;
    if (key->stage && (key->value || key->stage != pipeline->handle.process->own.other)) {
        if (summary->set->count + (key->value ? STAGETIMER_SERIES_FOR_TIMES_ : 0) >=
                STAGETIMER_SUMMARY_SERIES_ ||
            (summary->stages.count >= (uint32_t)STAGETIMER_FIRST_NODE_ + STAGETIMER_SUMMARY_STAGES_ &&
             !stagetimer_find_(&summary->stages, STAGETIMER_ROOT_, key->stage))) {
            stagetimer_raise_(pipeline, STAGETIMER_SUMMARY_FULL_);
            return NULL;
        }
        stagetimer_child_(&summary->stages, STAGETIMER_ROOT_, key->stage);
    }
    stagetimer_series_ *series = stagetimer_add_series_(summary->set, key);
    if (!series) {
        stagetimer_raise_(pipeline, STAGETIMER_NO_MEMORY_);
    }
    return series;
}

/* Returns false if it has no series. */
static inline bool stagetimer_add_observation_locked_(stagetimer_pipeline_ *pipeline,
                                                      const stagetimer_observation_ *seen) {
    stagetimer_series_ *series = stagetimer_find_series_(pipeline->summary->set, &seen->key);
    series = series ? series : stagetimer_new_series_locked_(pipeline, &seen->key);
    if (!series) {
        return false;
    }
    series->requests++;
    series->total += STAGETIMER_MAX_(seen->amount, 0); /* it is a counter, which must never fall */
    if (!seen->is_counted_only &&
        !stagetimer_observe_(&series->histogram, seen->amount, seen->key.kind == STAGETIMER_BATCH_SERIES_)) {
        stagetimer_raise_(pipeline, STAGETIMER_NO_MEMORY_);
    }
    return true;
}

/* Moves a shard's observations into the summary. */
STAGETIMER_NOINLINE_ void stagetimer_flush_observations_locked_(const stagetimer_shard_ *shard) {
    stagetimer_pipeline_ *pipeline = shard->pipeline;
    stagetimer_observations_ *observations = shard->observations;
    stagetimer_summary_ *summary = STAGETIMER_LOAD_(pipeline->summary);
    const stagetimer_name_ *other = pipeline->handle.process->own.other;
    stagetimer_lock_(&summary->lock);
    if (!summary->set) {
        STAGETIMER_STORE_(summary->set, (stagetimer_series_set_ *)calloc(1, sizeof *summary->set));
        stagetimer_count_trouble_(&pipeline->troubles, STAGETIMER_NO_MEMORY_, !summary->set);
    }
    for (size_t i = 0; summary->set && i < observations->count; i++) {
        const stagetimer_observation_ *seen = &observations->items[i];
        const bool is_stage = seen->key.kind == STAGETIMER_STAGE_SERIES_;
        const bool is_other = is_stage && seen->key.stage == other;
        const bool added = !is_other && stagetimer_add_observation_locked_(pipeline, seen);
        if (is_stage && !added) {
            observations->other_ns += seen->amount;
            observations->has_other = true;
        }
        if (observations->has_other && stagetimer_is_outcome_(seen->key.kind)) {
            const stagetimer_observation_ rest = {
                {seen->key.labels, other, NULL, STAGETIMER_STAGE_SERIES_}, observations->other_ns, false};
            stagetimer_add_observation_locked_(pipeline, &rest);
            observations->other_ns = 0;
            observations->has_other = false;
        }
    }
    stagetimer_unlock_(&summary->lock);
    observations->count = 0;
}

static inline void stagetimer_observe_locked_(const stagetimer_shard_ *shard, stagetimer_series_key_ key,
                                              double amount, bool is_counted_only) {
    stagetimer_observations_ *observations = shard->observations;
    const stagetimer_observation_ seen = {key, amount, is_counted_only};
    if (observations->count == STAGETIMER_COUNT_(observations->items)) {
        stagetimer_flush_observations_locked_(shard);
    }
    observations->items[observations->count++] = seen;
}

STAGETIMER_COLD_ bool stagetimer_allocate_observations_locked_(stagetimer_shard_ *shard) {
    stagetimer_pipeline_ *pipeline = shard->pipeline;
    if (!STAGETIMER_LOAD_(pipeline->summary) &&
        !stagetimer_make_part_(pipeline, &pipeline->summary, sizeof(stagetimer_summary_))) {
        return false;
    }
    shard->observations = (stagetimer_observations_ *)calloc(1, sizeof *shard->observations);
    if (shard->observations) {
        shard->observations->rows = stagetimer_new_rows_();
    } else {
        stagetimer_raise_(pipeline, STAGETIMER_NO_MEMORY_);
    }
    return shard->observations != NULL;
}

/* Locks the shard, unless it can take no observations. */
static inline bool stagetimer_lock_for_observing_(stagetimer_shard_ *shard) {
    stagetimer_lock_(&shard->lock);
    const bool can = !STAGETIMER_LOAD_(shard->pipeline->destroyed) &&
                     (shard->observations || stagetimer_allocate_observations_locked_(shard));
    if (!can) {
        stagetimer_unlock_(&shard->lock);
    }
    return can;
}

/* Each value is observed in the stage that it belongs to, so that sums over stages count it once; but a mark
 * is the request's. Counts add up over every request, since a cancelled one's tokens were made too. */
STAGETIMER_COLD_ void stagetimer_observe_values_locked_(const stagetimer_shard_ *shard,
                                                        const stagetimer_name_ *labels, bool is_whole) {
    const stagetimer_rows_ *rows = &shard->observations->rows;
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < rows->values.count; at++) {
        const stagetimer_row_value_ *value = stagetimer_row_value_at_(rows, at);
        stagetimer_series_key_ key = {labels, stagetimer_stage_of_value_(rows, at),
                                      rows->values.nodes[at].name, STAGETIMER_VALUE_SERIES_};
        const int measure = key.stage ? stagetimer_measure_of_(key.value) : -1;
        const stagetimer_kind_ kind = key.value->kind;
        double rate = 0;
        if (kind == STAGETIMER_MARK_VALUE_ && is_whole &&
            key.stage == shard->pipeline->handle.process->own.forward) {
            stagetimer_observe_locked_(shard, key, (double)(int64_t)(value->amount * 1e9 + 0.5), false);
        } else if (kind != STAGETIMER_MARK_VALUE_ && value->has_own &&
                   (is_whole || kind == STAGETIMER_COUNT_VALUE_) && measure < STAGETIMER_GROWTH_BYTES_ &&
                   measure != STAGETIMER_DEVICE_WAIT_CPU_SECONDS_ && stagetimer_is_finite_(value->own)) {
            stagetimer_observe_locked_(shard, key, measure < 0 ? value->own : value->amount, !is_whole);
        }
        if (is_whole && stagetimer_rate_of_(rows, at, &rate) && stagetimer_is_finite_(rate)) {
            key.kind = STAGETIMER_RATE_SERIES_;
            stagetimer_observe_locked_(shard, key, rate, false);
        }
    }
}

/* The labels that the summary files a request under. Past the limit each value is (other), and past a limit
 * on those too it has none. */
STAGETIMER_COLD_ const stagetimer_name_ *
stagetimer_labels_for_summary_locked_(const stagetimer_request_ *request) {
    stagetimer_pipeline_ *pipeline = request->accumulator.handle.pipeline;
    const stagetimer_name_ *set = STAGETIMER_LOAD_(request->label_set);
    if (stagetimer_admit_label_set_(pipeline, set, false)) {
        return set;
    }
    stagetimer_raise_(pipeline, STAGETIMER_TOO_MANY_LABELS_);
    set = stagetimer_label_set_(pipeline, request->labels, true);
    return stagetimer_admit_label_set_(pipeline, set, true) ? set : NULL;
}

STAGETIMER_NOINLINE_ void stagetimer_summarize_locked_(stagetimer_request_ *request) {
    stagetimer_accumulator_ *accumulator = &request->accumulator;
    stagetimer_shard_ *shard = accumulator->shard;
    const stagetimer_totals_ *forward = stagetimer_totals_at_(&accumulator->tree, STAGETIMER_FORWARD_NODE_);
    const stagetimer_name_ *labels =
        STAGETIMER_LOAD_(request->label_set) ? stagetimer_labels_for_summary_locked_(request) : NULL;
    const bool is_complete = !STAGETIMER_LOAD_(accumulator->missing);
    if (!is_complete) {
        stagetimer_raise_(shard->pipeline, STAGETIMER_TIME_MISSING_);
    }
    if (!stagetimer_lock_for_observing_(shard)) {
        return;
    }
    stagetimer_rows_ *rows = &shard->observations->rows;
    const bool has_rows = stagetimer_fill_rows_(rows, &accumulator->tree, &accumulator->handle.process->own);
    const bool is_whole = has_rows && is_complete && request->outcome == STAGETIMER_SUCCEEDED;
    for (uint32_t at = STAGETIMER_FIRST_NODE_; is_whole && at < rows->times.count; at++) {
        const stagetimer_series_key_ key = {labels, rows->times.nodes[at].name, NULL,
                                            STAGETIMER_STAGE_SERIES_};
        const stagetimer_totals_ *totals = stagetimer_totals_at_(&rows->times, at);
        if (totals->calls && key.stage->kind == STAGETIMER_STAGE_) {
            stagetimer_observe_locked_(shard, key, (double)(int64_t)totals->reported_ns, false);
        }
    }
    if (!has_rows) {
        stagetimer_raise_(shard->pipeline, STAGETIMER_NO_MEMORY_);
    } else if (rows->values.count > STAGETIMER_FIRST_NODE_) {
        stagetimer_observe_values_locked_(shard, labels, is_whole);
    }
    const stagetimer_series_key_ outcome = {labels, NULL, NULL, (int)request->outcome};
    stagetimer_observe_locked_(shard, outcome, (double)(int64_t)forward->total_ns,
                               !is_complete || !forward->calls);
    /* Before the buffer is full, so that a thread seldom has to wait for another's turn. */
    if (forward->total_ns >= STAGETIMER_SHORT_REQUEST_NS_ ||
        (shard->observations->count >= STAGETIMER_COUNT_(shard->observations->items) / 4 &&
         !stagetimer_is_locked_(&shard->pipeline->summary->lock))) {
        stagetimer_flush_observations_locked_(shard);
    }
    stagetimer_empty_tree_(&rows->times, STAGETIMER_FIRST_NODE_);
    if (rows->values.count) {
        stagetimer_clear_tree_(&rows->values, STAGETIMER_FIRST_NODE_);
    }
    stagetimer_unlock_(&shard->lock);
}

STAGETIMER_NOINLINE_ void stagetimer_summarize_batch_(stagetimer_batch_ *batch) {
    const stagetimer_series_key_ key = {NULL, NULL, NULL, STAGETIMER_BATCH_SERIES_};
    if (stagetimer_lock_for_observing_(batch->accumulator.shard)) {
        stagetimer_observe_locked_(batch->accumulator.shard, key, (double)batch->member_count, false);
        stagetimer_unlock_(&batch->accumulator.shard->lock);
    }
}

/* Brings the summary up to date. */
STAGETIMER_COLD_ void stagetimer_flush_shards_(const stagetimer_pipeline_ *pipeline) {
    for (stagetimer_shard_ *shard = NULL; (shard = stagetimer_next_shard_(pipeline, shard)) != NULL;) {
        stagetimer_lock_(&shard->lock);
        if (shard->observations && shard->observations->count) {
            stagetimer_flush_observations_locked_(shard);
        }
        stagetimer_unlock_(&shard->lock);
    }
}

/* Adds the pipeline's series to `copy`, each with its labels or all as one. The lock is held for one series
 * at a time, so a reset in between ends the copy. Returns false without memory. */
STAGETIMER_COLD_ bool stagetimer_copy_summary_(stagetimer_series_set_ *copy, stagetimer_pipeline_ *pipeline,
                                               bool with_labels) {
    stagetimer_summary_ *summary = STAGETIMER_LOAD_(pipeline->summary);
    bool copied = true;
    if (!summary) {
        return true;
    }
    stagetimer_flush_shards_(pipeline);
    stagetimer_lock_(&summary->lock);
    const unsigned resets = summary->resets;
    for (const stagetimer_series_ *series = summary->set ? summary->set->first : NULL; series && copied;
         series = summary->resets == resets ? series->next : NULL) {
        copied = stagetimer_merge_series_(copy, series, with_labels ? series->key.labels : NULL);
        stagetimer_unlock_(&summary->lock);
        stagetimer_lock_(&summary->lock);
    }
    stagetimer_unlock_(&summary->lock);
    if (!copied) {
        stagetimer_raise_(pipeline, STAGETIMER_NO_MEMORY_);
        stagetimer_clear_series_(copy);
    }
    return copied;
}

STAGETIMER_COLD_ void stagetimer_reset_summary_(stagetimer_pipeline_ *pipeline) {
    stagetimer_summary_ *summary = STAGETIMER_LOAD_(pipeline->summary);
    if (!summary) {
        return;
    }
    stagetimer_flush_shards_(pipeline);
    for (stagetimer_shard_ *shard = NULL; (shard = stagetimer_next_shard_(pipeline, shard)) != NULL;) {
        stagetimer_lock_(&shard->lock);
        if (shard->observations) {
            stagetimer_free_rows_(&shard->observations->rows);
        }
        stagetimer_unlock_(&shard->lock);
    }
    stagetimer_lock_(&summary->lock);
    stagetimer_series_set_ *set = STAGETIMER_EXCHANGE_(summary->set, NULL);
    stagetimer_free_tree_(&summary->stages);
    summary->resets++;
    stagetimer_unlock_(&summary->lock);
    stagetimer_forget_label_sets_(pipeline);
    if (set && stagetimer_dumps_have_ended_(pipeline->handle.process)) {
        stagetimer_clear_series_(set);
        free(set);
    }
}

/* One that a lost thread was changing starts afresh. */
static inline void stagetimer_repair_summary_(stagetimer_summary_ *summary) {
    if (summary && stagetimer_break_lock_(&summary->lock)) {
        memset(summary, 0, sizeof *summary);
    }
}
