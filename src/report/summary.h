/* The summary over all of a pipeline's requests. A request is turned into observations as it finishes, and
 * those go into histograms. */
#pragma once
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
    stagetimer_series_set_ *set;   /* atomic; NULL until it is needed, and after a reset */
    stagetimer_tree_ stages;       /* the names that it has */
    stagetimer_series_set_ counts; /* the highest that a scrape has seen each count at */
    unsigned resets;               /* atomic */
} stagetimer_summary_;

/* NULL without memory. */
static inline stagetimer_summary_ *stagetimer_summary_of_(stagetimer_pipeline_ *pipeline) {
    stagetimer_summary_ *summary = STAGETIMER_LOAD_(pipeline->summary);
    return summary
               ? summary
               : (stagetimer_summary_ *)stagetimer_make_part_(pipeline, &pipeline->summary, sizeof *summary);
}

/* Whether the summary and the metrics tell a stage apart. They do for the first 512, and for (other). */
STAGETIMER_COLD_ bool stagetimer_admit_stage_locked_(stagetimer_pipeline_ *pipeline,
                                                     const stagetimer_name_ *stage) {
    stagetimer_summary_ *summary = STAGETIMER_LOAD_(pipeline->summary);
    stagetimer_tree_ *stages = &summary->stages;
    const stagetimer_own_names_ *own = &pipeline->handle.process->own;
    const bool has_room = stages->count < (uint32_t)STAGETIMER_FIRST_NODE_ + STAGETIMER_SUMMARY_STAGES_;
    const bool is_admitted =
        stage == own->other || stagetimer_look_up_(stages, STAGETIMER_ROOT_, stage) ||
        ((has_room || stage == own->forward) && stagetimer_child_(stages, STAGETIMER_ROOT_, stage));
    stagetimer_count_trouble_(&pipeline->troubles, STAGETIMER_NO_MEMORY_, has_room && !is_admitted);
    return is_admitted;
}

/* Adds a series, if the limits allow. Past the limits, a stage's time goes to the series of (other), and a
 * value gets no series. */
STAGETIMER_COLD_ stagetimer_series_ *stagetimer_new_series_locked_(stagetimer_pipeline_ *pipeline,
                                                                   stagetimer_series_key_ key) {
    const stagetimer_summary_ *summary = STAGETIMER_LOAD_(pipeline->summary);
    stagetimer_series_set_ *set = summary->set;
    const bool is_full =
        set->count + (key.value ? STAGETIMER_SERIES_FOR_TIMES_ : 0) >= STAGETIMER_SUMMARY_SERIES_;
    if (key.stage && (is_full || !stagetimer_admit_stage_locked_(pipeline, key.stage))) {
        stagetimer_raise_(pipeline, STAGETIMER_SUMMARY_FULL_);
        if (key.value) {
            return NULL;
        }
        key.stage = pipeline->handle.process->own.other;
    }
    stagetimer_series_ *series = stagetimer_series_for_(set, &key);
    stagetimer_count_trouble_(&pipeline->troubles, STAGETIMER_NO_MEMORY_, !series);
    return series;
}

/* The engine's `summarize_locked`. A stage may have several observations in one request. They are added up,
 * and go into the histogram when the request's outcome comes. */
STAGETIMER_NOINLINE_ void stagetimer_summarize_locked_(stagetimer_shard_ *shard) {
    stagetimer_pipeline_ *pipeline = shard->pipeline;
    stagetimer_summary_ *summary = stagetimer_summary_of_(pipeline);
    const stagetimer_observation_ *const end = shard->observations + shard->observation_count;
    stagetimer_series_ *gathered = NULL;
    shard->observation_count = 0;
    if (!summary) {
        return;
    }
    stagetimer_lock_(&summary->lock);
    if (!summary->set) {
        STAGETIMER_STORE_(summary->set, (stagetimer_series_set_ *)calloc(1, sizeof *summary->set));
    }
    bool added = summary->set != NULL;
    for (const stagetimer_observation_ *seen = shard->observations; summary->set && seen < end; seen++) {
        stagetimer_series_ *series = stagetimer_find_series_(summary->set, &seen->key);
        series = series ? series : stagetimer_new_series_locked_(pipeline, seen->key);
        if (series && seen->key.kind == STAGETIMER_STAGE_SERIES_) {
            if (!series->requests++) {
                series->amount = 0;
                series->gathered_before = gathered;
                gathered = series;
            }
            series->amount += seen->sum;
            continue;
        }
        if (series) {
            series->requests++;
            added &= !seen->count || stagetimer_add_to_histogram_(&series->histogram, seen->sum, seen->count,
                                                                  seen->key.kind == STAGETIMER_BATCH_SERIES_);
        }
        for (; gathered && stagetimer_is_outcome_(seen->key.kind); gathered = gathered->gathered_before) {
            gathered->requests = 0;
            added &= stagetimer_add_to_histogram_(&gathered->histogram, gathered->amount, 1, false);
        }
    }
    stagetimer_unlock_(&summary->lock);
    if (!added) {
        stagetimer_raise_(pipeline, STAGETIMER_NO_MEMORY_);
    }
}

STAGETIMER_ALWAYS_INLINE_ void stagetimer_put_observation_(stagetimer_observation_ **next,
                                                           stagetimer_series_key_ key, double amount) {
    const stagetimer_observation_ seen = {key, 1, amount};
    *(*next)++ = seen;
}

/* Each value is observed in the stage that it belongs to, so that sums over stages count it once. A mark is
 * the request's, and counts for any outcome: a stream that is cancelled has had its first token too. */
STAGETIMER_COLD_ void stagetimer_observe_values_(stagetimer_observation_ **next, const stagetimer_rows_ *rows,
                                                 const stagetimer_request_ *request, bool is_whole) {
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < rows->values.count; at++) {
        const stagetimer_row_value_ *value = stagetimer_row_value_at_(rows, at);
        stagetimer_series_key_ key = {STAGETIMER_LOAD_(request->counted_labels),
                                      stagetimer_stage_of_value_(rows, at), rows->values.nodes[at].name,
                                      STAGETIMER_VALUE_SERIES_};
        const int measure = key.stage ? stagetimer_measure_of_(key.value) : -1;
        const bool is_mark = key.value->kind == STAGETIMER_MARK_VALUE_;
        double rate = 0;
        if (is_mark && key.stage == request->accumulator.handle.process->own.forward) {
            stagetimer_put_observation_(next, key, (double)(int64_t)(value->amount * 1e9 + 0.5));
        } else if (!is_mark && value->has_own && is_whole && measure < STAGETIMER_GROWTH_BYTES_ &&
                   measure != STAGETIMER_DEVICE_WAIT_CPU_SECONDS_ && stagetimer_is_finite_(value->own)) {
            stagetimer_put_observation_(next, key, measure < 0 ? value->own : value->amount);
        }
        if (is_whole && stagetimer_rate_of_(rows, at, &rate) && stagetimer_is_finite_(rate)) {
            key.kind = STAGETIMER_RATE_SERIES_;
            stagetimer_put_observation_(next, key, rate);
        }
    }
}

/* Leaves `rows` empty without memory. */
STAGETIMER_COLD_ void stagetimer_rows_of_locked_(stagetimer_rows_ *rows, const stagetimer_request_ *request) {
    const stagetimer *timer = &request->accumulator.handle;
    const stagetimer_time_base_ base = {STAGETIMER_LOAD_(request->accumulator.start_ticks),
                                        request->ns_per_tick};
    stagetimer_tree_ tree = stagetimer_new_totals_tree_();
    *rows = stagetimer_new_rows_();
    if (!stagetimer_plant_(&tree, &request->accumulator.sums, timer, base) ||
        !stagetimer_fill_rows_(rows, &tree, &timer->process->own)) {
        stagetimer_raise_(timer->pipeline, STAGETIMER_NO_MEMORY_);
        stagetimer_free_rows_(rows);
    }
    stagetimer_free_tree_(&tree);
}

/* The engine's `request_ended_locked`. Only a request that has values needs its tree. */
STAGETIMER_NOINLINE_ void stagetimer_observe_request_locked_(stagetimer_request_ *request) {
    const stagetimer_sums_ *sums = &request->accumulator.sums;
    const stagetimer_sum_ *const end = sums->items ? sums->items + sums->count : NULL;
    stagetimer_shard_ *shard = request->accumulator.shard;
    const stagetimer_name_ *forward = request->accumulator.handle.process->own.forward;
    const stagetimer_name_ *labels = STAGETIMER_LOAD_(request->counted_labels);
    const bool is_complete = request->was_complete;
    const bool has_latency = is_complete && request->latency_ns != STAGETIMER_NOT_YET_;
    const bool is_whole = is_complete && request->outcome == STAGETIMER_SUCCEEDED;
    stagetimer_rows_ rows;
    rows.values.count = 0;
    if (request->has_values) {
        stagetimer_rows_of_locked_(&rows, request);
    }
    if (!is_complete) {
        stagetimer_raise_(shard->pipeline, STAGETIMER_TIME_MISSING_);
    }
    stagetimer_lock_(&shard->lock);
    stagetimer_observation_ *next =
        stagetimer_room_to_observe_locked_(shard, sums->count + 2 * rows.values.count + 2);
    if (next) {
        stagetimer_series_key_ key = {labels, forward, NULL, STAGETIMER_STAGE_SERIES_};
        if (is_whole && has_latency) {
            stagetimer_put_observation_(&next, key, (double)(int64_t)request->latency_ns);
        }
        for (const stagetimer_sum_ *sum = sums->items; is_whole && sum < end; sum++) {
            key.stage = sum->path->name;
            if (key.stage->kind == STAGETIMER_STAGE_ && key.stage != forward && sum->totals.calls &&
                !stagetimer_recurses_(sum->path, sum->place)) {
                stagetimer_put_observation_(&next, key, (double)(int64_t)sum->totals.reported_ns);
            }
        }
        if (rows.values.count) {
            stagetimer_observe_values_(&next, &rows, request, is_whole);
        }
        const stagetimer_observation_ outcome = {
            {labels, NULL, NULL, (int)request->outcome}, has_latency, (double)(int64_t)request->latency_ns};
        *next++ = outcome;
        shard->observation_count = (size_t)(next - shard->observations);
    }
    if (next && (request->latency_ns >= STAGETIMER_SHORT_REQUEST_NS_ ||
                 shard->observation_count >= STAGETIMER_OBSERVATIONS_AT_ONCE_)) {
        stagetimer_summarize_locked_(shard);
    }
    stagetimer_unlock_(&shard->lock);
    if (request->has_values) {
        stagetimer_free_rows_(&rows);
    }
}

/* Brings the summary up to date. */
STAGETIMER_COLD_ void stagetimer_flush_shards_(const stagetimer_pipeline_ *pipeline) {
    for (stagetimer_shard_ *shard = NULL; (shard = stagetimer_next_shard_(pipeline, shard)) != NULL;) {
        stagetimer_lock_(&shard->lock);
        if (shard->observation_count) {
            stagetimer_summarize_locked_(shard);
        }
        stagetimer_unlock_(&shard->lock);
    }
}

/* Adds the pipeline's series to `copy`, each with its labels or all as one. The lock is held for one series
 * at a time, so a reset in between ends the copy. Returns false without memory. */
STAGETIMER_COLD_ bool stagetimer_copy_summary_(stagetimer_series_set_ *copy, stagetimer_pipeline_ *pipeline,
                                               bool with_labels) {
    stagetimer_flush_shards_(pipeline);
    stagetimer_summary_ *summary = STAGETIMER_LOAD_(pipeline->summary);
    bool copied = true;
    if (!summary) {
        return true;
    }
    stagetimer_lock_(&summary->lock);
    const unsigned resets = summary->resets;
    for (const stagetimer_series_ *series = summary->set ? summary->set->first : NULL; series && copied;
         series = summary->resets == resets ? series->next : NULL) {
        copied = stagetimer_merge_series_(copy, series, with_labels ? series->key.labels : NULL);
        stagetimer_pass_lock_(&summary->lock);
    }
    stagetimer_unlock_(&summary->lock);
    if (!copied) {
        stagetimer_raise_(pipeline, STAGETIMER_NO_MEMORY_);
        stagetimer_clear_series_(copy);
    }
    return copied;
}

/* Forgets the histograms, and which stages and labels they tell apart. */
STAGETIMER_COLD_ void stagetimer_reset_summary_(stagetimer_pipeline_ *pipeline) {
    stagetimer_process_ *process = pipeline->handle.process;
    stagetimer_summary_ *summary = STAGETIMER_LOAD_(pipeline->summary);
    stagetimer_lock_(&pipeline->lock);
    pipeline->label_sets.count = pipeline->label_sets.succeeded = pipeline->label_sets.others = 0;
    stagetimer_unlock_(&pipeline->lock);
    if (!summary) {
        return;
    }
    stagetimer_lock_(&summary->lock);
    stagetimer_series_set_ *set = STAGETIMER_EXCHANGE_(summary->set, NULL);
    stagetimer_free_tree_(&summary->stages);
    stagetimer_clear_series_(&summary->counts);
    STAGETIMER_ADD_(summary->resets, 1);
    stagetimer_unlock_(&summary->lock);
    for (stagetimer_series_ *series = set ? set->first : NULL, *next; series; series = next) {
        next = series->next;
        for (stagetimer_page_ *page = series->histogram.pages, *next_page; page; page = next_page) {
            next_page = page->next;
            stagetimer_free_after_dumps_(process, page);
        }
        stagetimer_free_after_dumps_(process, series);
    }
    stagetimer_free_after_dumps_(process, set);
}

/* A summary that a lost thread was changing is never freed. */
STAGETIMER_COLD_ void stagetimer_summary_forked_(stagetimer_pipeline_ *pipeline) {
    if (pipeline->summary && stagetimer_break_lock_(&pipeline->summary->lock)) {
        memset(pipeline->summary, 0, sizeof *pipeline->summary);
    }
    stagetimer_reset_summary_(pipeline);
}

static inline const stagetimer_report_calls_ *stagetimer_report_part_(void) {
    static const stagetimer_report_calls_ calls = {{stagetimer_reset_summary_, stagetimer_summary_forked_},
                                                   stagetimer_observe_request_locked_,
                                                   stagetimer_summarize_locked_};
    return &calls;
}
