/* Reading a request: which one a handle means, and a copy of it that can be formatted without a lock. */
#pragma once
#include "../core/pipeline_totals.h"
#include "../core/request.h"
#include "../core/values.h"
#include "rows.h"
#include "step_order.h"

/* How much work a reader wants done. */
typedef enum {
    STAGETIMER_READY_TOTALS_, /* without waiting for the device */
    STAGETIMER_TOTALS_,
    STAGETIMER_TOTALS_AND_STEPS_
} stagetimer_extent_;

typedef struct {
    stagetimer *timer;              /* counted: what is read. NULL if there is no request to read */
    stagetimer_settings_ *settings; /* counted; NULL for a NULL timer */
    stagetimer_tree_ tree;          /* of stagetimer_totals_ */
    stagetimer_steps_ steps;        /* in order */
    stagetimer_rows_ rows;
    stagetimer_ranked_ *row_order; /* the rows that are reported, in first-seen order */
    size_t row_count;
    stagetimer_outcome outcome;
    stagetimer_missing_ missing;
    stagetimer_time_base_ base;
    stagetimer_interval_between_ longest; /* between its steps */
    uint64_t cut_ticks;                   /* of its list of steps */
    stagetimer_labels_ labels;
    bool off, finished;
    bool is_in_percentiles; /* it finished with no time missing */
    bool lacks_device;      /* totals whose device could not be asked how far it has got */
    bool failed;            /* for lack of memory */
    char id[STAGETIMER_NAME_SIZE_];
} stagetimer_view_;

/* A reference to what a handle stands for when it is read, or NULL. */
static inline stagetimer *stagetimer_read_as_(stagetimer *timer) {
    const stagetimer_pipeline_ *pipeline = timer->pipeline;
    const stagetimer_thread_ *thread = stagetimer_find_thread_(timer->process);
    if (timer->role != STAGETIMER_A_PIPELINE_) {
        return stagetimer_hold_(timer);
    }
    if (pipeline == timer->process->default_pipeline && !STAGETIMER_LOAD_(pipeline->started)) {
        return stagetimer_hold_(&timer->process->unattributed->handle);
    }
    stagetimer *request = thread ? stagetimer_last_used_(pipeline, thread->task) : NULL;
    if (thread && !thread->task->is_own) {
        return request; /* any other would be another handler's */
    }
    request = request || !thread ? request : stagetimer_guess_request_of_(thread->task, pipeline);
    return request ? request : stagetimer_last_finished_(pipeline);
}

/* Returns false without memory. */
static inline bool stagetimer_copy_steps_locked_(stagetimer_view_ *view, const stagetimer_step_list_ *list) {
    bool copied = true;
    view->steps.count = 0;
    view->longest = list->longest;
    view->cut_ticks = list->is_cut ? list->cut_ticks : UINT64_MAX;
    for (size_t i = 0; i < list->run_count; i++) {
        const stagetimer_step_run_ *run = list->runs[i];
        for (size_t at = 0; copied && at < run->count; at++) {
            stagetimer_step_record_ step = ((const stagetimer_step_record_ *)(const void *)(run + 1))[at];
            step.host_ns = stagetimer_to_ns_(step.host_ticks, run->ns_per_tick);
            copied = step.awaits_device || stagetimer_append_step_(&view->steps, &step);
        }
    }
    return copied;
}

static inline void stagetimer_copy_request_locked_(stagetimer_view_ *view,
                                                   const stagetimer_request_ *request) {
    view->outcome = request->outcome;
    view->finished = stagetimer_is_finished_(request);
    view->is_in_percentiles = view->finished && request->was_complete;
    view->base.start_ticks = STAGETIMER_LOAD_(request->accumulator.start_ticks);
    view->base.ns_per_tick = view->finished ? request->ns_per_tick : stagetimer_rate_(view->settings);
    if (request->labels) {
        view->labels = *request->labels;
    }
    view->labels.set.text = view->labels.text;
    stagetimer_id_locked_(request, view->id);
}

/* Copies all that is charged to an accumulator. Until the device answers, a scope that has ended is shown
 * with its time on the host; an answer that comes meanwhile would count it twice, so then this starts again.
 * Returns false without memory. */
static inline bool stagetimer_copy_accumulator_(stagetimer_view_ *view, stagetimer_sums_ *sums,
                                                stagetimer_accumulator_ *accumulator, bool with_steps) {
    const stagetimer_request_ *request = stagetimer_as_request_(view->timer);
    const bool is_given_up = request && stagetimer_is_finished_(request) &&
                             STAGETIMER_LOAD_(accumulator->missing) == STAGETIMER_MISSING_DEVICE_TIME_;
    const stagetimer_cut_ cut = {0, UINT64_MAX,
                                 is_given_up ? (unsigned)STAGETIMER_DEVICE_SKIPPED
                                             : (unsigned)STAGETIMER_ON_THE_DEVICE_};
    for (int attempts_left = 8;; attempts_left--) {
        const uint64_t answers = STAGETIMER_LOAD_(view->timer->pipeline->device_answers);
        bool copied = true;
        stagetimer_clear_sums_(sums);
        for (stagetimer_link_ *link = NULL; (link = stagetimer_next_link_(accumulator, link)) != NULL;) {
            copied &= !attempts_left || STAGETIMER_LOAD_(link->is_done) ||
                      stagetimer_add_pending_locked_(sums, link, &cut);
        }
        const bool has_pending = sums->count > 0;
        stagetimer_lock_(&accumulator->lock);
        if (request) {
            stagetimer_copy_request_locked_(view, request);
        }
        copied = copied && stagetimer_add_sums_(sums, accumulator->sums.items, accumulator->sums.count) &&
                 stagetimer_add_records_(sums, &accumulator->records, 0) &&
                 (!with_steps || stagetimer_copy_steps_locked_(view, &accumulator->steps));
        stagetimer_unlock_(&accumulator->lock);
        if (!has_pending || answers == STAGETIMER_LOAD_(view->timer->pipeline->device_answers)) {
            return copied;
        }
    }
}

/* A FORWARD that joined an open request is not that request's total, so it has no row until the request has
 * one. */
static inline bool stagetimer_make_rows_(stagetimer_view_ *view) {
    const stagetimer_own_names_ *own = &view->timer->process->own;
    const bool hides_forward = view->timer->role == STAGETIMER_A_REQUEST_ &&
                               !stagetimer_totals_at_(&view->tree, STAGETIMER_FORWARD_NODE_)->calls;
    size_t count = 0;
    view->row_order = stagetimer_fill_rows_(&view->rows, &view->tree, own)
                          ? stagetimer_order_nodes_(&view->rows.times, own, &count)
                          : NULL;
    for (size_t i = 0; i < count; i++) {
        if (hides_forward && view->rows.times.nodes[view->row_order[i].node].name == own->forward) {
            stagetimer_totals_at_(&view->rows.times, view->row_order[i].node)->reported_ns = 0;
        } else {
            view->row_order[view->row_count++] = view->row_order[i];
        }
    }
    return view->row_order != NULL;
}

/* `timer` may be NULL. The totals and the unattributed time have no finish that waits for the device, so
 * reading them does. */
STAGETIMER_COLD_ void stagetimer_open_view_(stagetimer_view_ *view, stagetimer *timer,
                                            stagetimer_extent_ extent) {
    memset(view, 0, sizeof *view);
    view->tree = stagetimer_new_totals_tree_();
    view->rows = stagetimer_new_rows_();
    view->base.start_ticks = STAGETIMER_NOT_YET_;
    view->timer = timer ? stagetimer_read_as_(timer) : NULL;
    view->off = !stagetimer_is_on_(timer);
    if (!view->timer) {
        view->settings = timer ? stagetimer_current_settings_(timer->pipeline) : NULL;
        return;
    }
    stagetimer_accumulator_ *accumulator = stagetimer_as_accumulator_(view->timer);
    const stagetimer_device_calls_ *device = STAGETIMER_LOAD_(view->timer->process->parts.device);
    stagetimer_sums_ sums = {NULL, 0, 0, 0, 0};
    view->settings = stagetimer_settings_for_(accumulator);
    if (device && STAGETIMER_LOAD_(view->timer->pipeline->queue)) {
        device->collect(accumulator, extent != STAGETIMER_READY_TOTALS_ && !stagetimer_is_work_(view->timer));
    }
    const bool is_totals = view->timer->role == STAGETIMER_THE_TOTALS_;
    view->lacks_device = is_totals && !stagetimer_update_totals_(view->timer->pipeline);
    const bool copied = is_totals ? stagetimer_copy_totals_(&sums, view->timer->pipeline)
                                  : stagetimer_copy_accumulator_(view, &sums, accumulator,
                                                                 extent == STAGETIMER_TOTALS_AND_STEPS_);
    view->missing = (stagetimer_missing_)STAGETIMER_LOAD_(accumulator->missing);
    view->off = view->finished ? STAGETIMER_LOAD_(view->timer->off) : !stagetimer_is_on_(view->timer);
    stagetimer_order_steps_(&view->steps, view->cut_ticks);
    view->failed = !copied || !stagetimer_plant_(&view->tree, &sums, view->timer, view->base) ||
                   !stagetimer_make_rows_(view);
    free(sums.items);
    if (view->failed) {
        stagetimer_raise_(view->timer->pipeline, STAGETIMER_NO_MEMORY_);
        stagetimer_free_tree_(&view->tree);
        stagetimer_free_rows_(&view->rows);
        view->steps.count = 0;
    }
}

STAGETIMER_COLD_ void stagetimer_close_view_(stagetimer_view_ *view) {
    stagetimer_free_tree_(&view->tree);
    stagetimer_free_rows_(&view->rows);
    free(view->row_order);
    free(view->steps.items);
    stagetimer_release_settings_(view->settings);
    stagetimer_release_(view->timer);
}

static inline bool stagetimer_is_running_(const stagetimer_view_ *view) {
    return view->timer->role == STAGETIMER_A_REQUEST_ && !view->finished;
}

/* A count may be there without its stage's time: in an open request, in a request that has time missing, and
 * in totals that lack the device. */
static inline bool stagetimer_has_rates_(const stagetimer_view_ *view) {
    return !stagetimer_is_running_(view) && !view->missing && !view->lacks_device;
}

static inline const stagetimer_name_ *stagetimer_row_name_(const stagetimer_view_ *view, size_t i) {
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a view that failed has no rows to ask for */
    return view->rows.times.nodes[view->row_order[i].node].name;
}

static inline const stagetimer_totals_ *stagetimer_row_totals_(const stagetimer_view_ *view, size_t i) {
    return stagetimer_totals_at_(&view->rows.times, view->row_order[i].node);
}

/* The child that has a user's name: a value, or else a stage or an op. No node if there is none. */
STAGETIMER_COLD_ uint32_t stagetimer_child_named_(const stagetimer_tree_ *tree, uint32_t parent,
                                                  const stagetimer *timer, const char *text, bool is_value) {
    char copy[STAGETIMER_NAME_SIZE_];
    const size_t length = stagetimer_copy_text_(copy, sizeof copy, text ? text : "");
    const int last = is_value ? STAGETIMER_MEASURE_VALUE_ : STAGETIMER_OP_;
    uint32_t at = 0;
    for (int kind = is_value ? STAGETIMER_COUNT_VALUE_ : STAGETIMER_STAGE_;
         timer && length && !at && kind <= last; kind++) {
        at = stagetimer_look_up_(
            tree, parent,
            stagetimer_intern_(&timer->process->names, copy, length, (stagetimer_kind_)kind, NULL, false));
    }
    return at;
}

/* One value of a stage, or NULL. */
STAGETIMER_COLD_ const stagetimer_row_value_ *
stagetimer_value_in_(const stagetimer_view_ *view, const stagetimer_name_ *stage, const char *name) {
    const stagetimer_tree_ *values = &view->rows.values;
    const uint32_t row = stagetimer_look_up_(values, STAGETIMER_ROOT_, stage);
    const uint32_t at = row ? stagetimer_child_named_(values, row, view->timer, name, true) : 0;
    const stagetimer_row_value_ *value = at ? stagetimer_row_value_at_(&view->rows, at) : NULL;
    return value && (value->has_amount || value->has_own) ? value : NULL;
}

/* A measure that the stage took itself. Returns false if it did not. */
STAGETIMER_COLD_ bool stagetimer_measure_in_(const stagetimer_view_ *view, const stagetimer_name_ *stage,
                                             int measure, double *amount) {
    const stagetimer_row_value_ *value = stagetimer_value_in_(view, stage, stagetimer_measure_name_(measure));
    const bool is_there = value && value->has_own;
    *amount = !is_there ? 0 : measure >= STAGETIMER_END_BYTES_ ? value->own : value->amount;
    return is_there;
}

/* Whether reports list a value: all but the measures that only serve to work out other figures. */
static inline bool stagetimer_is_reported_(const stagetimer_name_ *value) {
    const int measure = stagetimer_measure_of_(value);
    return measure < STAGETIMER_END_BYTES_ && measure != STAGETIMER_DEVICE_WAIT_CPU_SECONDS_;
}

/* The latency of the view's request, or its age so far. For anything else, 0. */
STAGETIMER_COLD_ uint64_t stagetimer_total_of_(const stagetimer_view_ *view) {
    if (!view->settings || !view->tree.count || view->base.start_ticks == STAGETIMER_NOT_YET_ ||
        (view->off && !view->row_count)) {
        return 0;
    }
    return view->finished ? stagetimer_totals_at_(&view->tree, STAGETIMER_FORWARD_NODE_)->reported_ns
                          : stagetimer_to_ns_(stagetimer_ticks_since_(view->settings, view->base.start_ticks),
                                              view->base.ns_per_tick);
}
