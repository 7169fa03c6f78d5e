/* Reading a request: which one a handle means, and a copy of it that can be formatted without a lock. */
#pragma once
#include "../core/request.h"
#include "../core/values.h"
#include "../device/measures.h"
#include "activity.h"
#include "rows.h"

/* Among a copy's stage flags: some call has ended on the host, and the device has not answered for it yet. */
enum { STAGETIMER_ON_THE_DEVICE_ = 1 << 16 };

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
    uint32_t *row_order; /* the rows that are reported, in first-seen order */
    size_t row_count;
    stagetimer_outcome outcome;
    stagetimer_missing_ missing;
    const stagetimer_name_ *labels;
    bool off, finished;
    bool failed; /* for lack of memory */
    char id[STAGETIMER_NAME_SIZE_];
} stagetimer_view_;

/* A reference to what a handle stands for when it is read, or NULL. */
STAGETIMER_COLD_ stagetimer *stagetimer_read_as_(stagetimer *timer) {
    const stagetimer_pipeline_ *pipeline = timer->pipeline;
    const stagetimer_thread_ *thread = stagetimer_find_thread_(timer->process);
    if (timer->role != STAGETIMER_A_PIPELINE_) {
        return stagetimer_hold_(timer);
    }
    if (pipeline == timer->process->default_pipeline && !STAGETIMER_LOAD_(pipeline->started)) {
        return stagetimer_hold_(&timer->process->unattributed->handle);
    }
    stagetimer *request = stagetimer_last_used_(pipeline, thread);
    request = request || !thread ? request : stagetimer_guess_request_of_(thread, pipeline);
    return request ? request : stagetimer_last_finished_(pipeline);
}

/* Until the device answers, a scope that has ended is shown with its time on the host. */
static inline void stagetimer_add_pending_locked_(stagetimer_lane_copy_ *copy, const stagetimer_lane_ *lane,
                                                  unsigned flags) {
    STAGETIMER_EACH_(const stagetimer_pending_, pending, lane->pending, in_lane) {
        const uint64_t ns = stagetimer_to_ns_(pending->total_ticks, copy->ns_per_tick);
        stagetimer_totals_ call;
        memset(&call, 0, sizeof call);
        call.calls = 1;
        call.total_ns = call.min_ns = call.max_ns = call.reported_ns = ns;
        call.self_ns = (int64_t)stagetimer_to_ns_(pending->self_ticks, copy->ns_per_tick);
        call.flags = pending->stage_flags ? pending->stage_flags : flags;
        stagetimer_add_times_(&copy->nodes[pending->node].totals, &call, false);
        copy->outermost_ns += copy->nodes[pending->node].parent == STAGETIMER_ROOT_ ? ns : 0;
    }
}

static inline bool stagetimer_copy_accumulator_locked_(stagetimer_view_ *view,
                                                       const stagetimer_accumulator_ *accumulator,
                                                       bool with_steps) {
    const bool is_given_up = view->finished && view->missing == STAGETIMER_MISSING_DEVICE_TIME_;
    stagetimer_lane_copy_ copy = {NULL, 0, 0, 0, 0, 0, 0};
    bool copied = stagetimer_copy_tree_(&view->tree, &accumulator->tree, accumulator->tree.capacity) &&
                  stagetimer_add_fixed_nodes_(&view->tree, accumulator->handle.process);
    for (size_t i = 0; copied && with_steps && i < accumulator->steps.count; i++) {
        copied = stagetimer_append_step_(&view->steps, &accumulator->steps.items[i]);
    }
    view->steps.is_cut = accumulator->steps.is_cut;
    view->steps.cut_ticks = accumulator->steps.cut_ticks;
    STAGETIMER_EACH_(const stagetimer_link_, link, accumulator->links, in_accumulator) {
        stagetimer_lane_ *lane = link->lane;
        const double rate = stagetimer_rate_for_(link, stagetimer_rate_(lane->settings));
        stagetimer_lock_thread_(lane->thread);
        copied = copied && stagetimer_copy_lane_(&copy, lane, rate);
        if (copied) {
            stagetimer_add_pending_locked_(&copy, lane,
                                           is_given_up ? (unsigned)STAGETIMER_DEVICE_SKIPPED
                                                       : (unsigned)STAGETIMER_ON_THE_DEVICE_);
        }
        if (copied && with_steps) {
            stagetimer_merge_steps_(&view->steps, link, &copy);
        }
        stagetimer_unlock_(&lane->thread->lock);
        if (copied) {
            stagetimer_merge_totals_(&view->tree, link, &copy);
        }
    }
    free(copy.nodes);
    return copied;
}

/* For sorting nodes: by group, then by key, then by number. */
typedef struct {
    uint32_t node, group;
    uint64_t key;
} stagetimer_ranked_;

static inline int stagetimer_by_rank_(const void *a, const void *b) {
    const stagetimer_ranked_ *left = (const stagetimer_ranked_ *)a;
    const stagetimer_ranked_ *right = (const stagetimer_ranked_ *)b;
    return left->group != right->group ? STAGETIMER_COMPARE_(left->group, right->group)
           : left->key != right->key   ? STAGETIMER_COMPARE_(left->key, right->key)
                                       : STAGETIMER_COMPARE_(left->node, right->node);
}

/* A tree's nodes, by parent and then in first-seen order. The caller frees them. NULL without memory. */
STAGETIMER_COLD_ uint32_t *stagetimer_order_nodes_(const stagetimer_tree_ *tree, size_t *count) {
    stagetimer_ranked_ *ranked = (stagetimer_ranked_ *)calloc(tree->count + 1, sizeof *ranked);
    uint32_t *nodes = ranked ? (uint32_t *)calloc(tree->count + 1, sizeof *nodes) : NULL;
    *count = nodes ? stagetimer_minus_(tree->count, STAGETIMER_FIRST_NODE_) & UINT32_MAX : 0;
    for (uint32_t i = 0; i < *count; i++) {
        const uint32_t at = STAGETIMER_FIRST_NODE_ + i;
        ranked[i].node = at;
        ranked[i].group = tree->nodes[at].parent;
        ranked[i].key = stagetimer_totals_at_(tree, at)->order - 1; /* so 0, "never seen", comes last */
    }
    if (*count) {
        qsort(ranked, *count, sizeof *ranked, stagetimer_by_rank_);
    }
    for (size_t i = 0; i < *count; i++) {
        nodes[i] = ranked[i].node;
    }
    free(ranked);
    return nodes;
}

/* A mark that was given under several scopes has a node under each. Keeps only the earliest. Returns false
 * without memory. */
static inline bool stagetimer_keep_first_marks_(const stagetimer_tree_ *tree) {
    stagetimer_tree_ earliest = stagetimer_new_tree_(sizeof(stagetimer_totals_ *)); /* by name */
    uint32_t entry = STAGETIMER_ROOT_;
    for (uint32_t at = STAGETIMER_FIRST_STAGE_NODE_; at < tree->count; at++) {
        stagetimer_totals_ *mark = stagetimer_totals_at_(tree, at);
        if (tree->nodes[at].name->kind != STAGETIMER_MARK_VALUE_ || !mark->calls) {
            continue;
        }
        entry = stagetimer_child_(&earliest, STAGETIMER_ROOT_, tree->nodes[at].name);
        if (!entry) {
            break;
        }
        stagetimer_totals_ **first = (stagetimer_totals_ **)earliest.items + entry;
        if (!*first) {
            *first = mark;
        } else if (mark->amount < (*first)->amount) {
            (*first)->calls = 0;
            *first = mark;
        } else {
            mark->calls = 0;
        }
    }
    stagetimer_free_tree_(&earliest);
    return entry != 0;
}

/* A FORWARD that joined an open request is not that request's total, so it has no row until the request has
 * one. */
static inline bool stagetimer_make_rows_(stagetimer_view_ *view) {
    const stagetimer_own_names_ *own = &view->timer->process->own;
    const bool hides_forward = view->timer->role == STAGETIMER_A_REQUEST_ &&
                               !stagetimer_totals_at_(&view->tree, STAGETIMER_FORWARD_NODE_)->calls;
    size_t count = 0;
    view->row_order = stagetimer_fill_rows_(&view->rows, &view->tree, own)
                          ? stagetimer_order_nodes_(&view->rows.times, &count)
                          : NULL;
    for (size_t i = 0; i < count; i++) {
        if (hides_forward && view->rows.times.nodes[view->row_order[i]].name == own->forward) {
            stagetimer_totals_at_(&view->rows.times, view->row_order[i])->reported_ns = 0;
        } else {
            view->row_order[view->row_count++] = view->row_order[i];
        }
    }
    return view->row_order != NULL;
}

/* `timer` may be NULL. Unattributed scopes have no request whose finish waits for the device, so reading them
 * does. */
STAGETIMER_COLD_ void stagetimer_open_view_(stagetimer_view_ *view, stagetimer *timer,
                                            stagetimer_extent_ extent) {
    memset(view, 0, sizeof *view);
    view->tree = stagetimer_new_totals_tree_();
    view->rows = stagetimer_new_rows_();
    view->timer = timer ? stagetimer_read_as_(timer) : NULL;
    view->off = !stagetimer_is_on_(timer);
    if (!view->timer) {
        view->settings = timer ? stagetimer_current_settings_(timer->pipeline) : NULL;
        return;
    }
    stagetimer_accumulator_ *accumulator = stagetimer_as_accumulator_(view->timer);
    const stagetimer_request_ *request = stagetimer_as_request_(view->timer);
    const stagetimer_engine_ *engine = stagetimer_engine_of_(view->timer->process);
    view->settings = stagetimer_settings_for_(accumulator);
    if (engine && STAGETIMER_LOAD_(view->timer->pipeline->queue)) {
        engine->device.collect(accumulator, extent != STAGETIMER_READY_TOTALS_ &&
                                                view->timer->role == STAGETIMER_THE_UNATTRIBUTED_);
    }
    stagetimer_lock_(&accumulator->lock);
    view->missing = (stagetimer_missing_)STAGETIMER_LOAD_(accumulator->missing);
    if (request) {
        view->outcome = request->outcome;
        view->finished = stagetimer_is_finished_(request);
        view->labels = STAGETIMER_LOAD_(request->label_set);
        stagetimer_id_locked_(request, view->id);
    }
    view->off = view->finished ? STAGETIMER_LOAD_(view->timer->off) : !stagetimer_is_on_(view->timer);
    const bool copied =
        stagetimer_copy_accumulator_locked_(view, accumulator, extent == STAGETIMER_TOTALS_AND_STEPS_);
    stagetimer_unlock_(&accumulator->lock);
    stagetimer_order_steps_(&view->steps);
    view->failed = !copied || !stagetimer_keep_first_marks_(&view->tree) || !stagetimer_make_rows_(view);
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

/* An open request has no shares, and no rates either: a count may be there before its stage's time is. */
static inline bool stagetimer_is_running_(const stagetimer_view_ *view) {
    return view->timer->role == STAGETIMER_A_REQUEST_ && !view->finished;
}

static inline const stagetimer_name_ *stagetimer_row_name_(const stagetimer_view_ *view, size_t i) {
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a view that failed has no rows to ask for */
    return view->rows.times.nodes[view->row_order[i]].name;
}

static inline const stagetimer_totals_ *stagetimer_row_totals_(const stagetimer_view_ *view, size_t i) {
    return stagetimer_totals_at_(&view->rows.times, view->row_order[i]);
}

/* One value of a stage, or NULL. */
STAGETIMER_COLD_ const stagetimer_row_value_ *
stagetimer_value_in_(const stagetimer_view_ *view, const stagetimer_name_ *stage, const char *name) {
    const stagetimer_tree_ *values = &view->rows.values;
    const uint32_t row = stagetimer_look_up_(values, STAGETIMER_ROOT_, stage);
    const uint32_t at =
        row ? stagetimer_look_up_(values, row, stagetimer_find_value_(view->timer->process, name)) : 0;
    return at ? stagetimer_row_value_at_(&view->rows, at) : NULL;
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

/* What the view's request is doing, if it is open. */
static inline bool stagetimer_activity_of_(const stagetimer_view_ *view, stagetimer_activity_ *activity) {
    const stagetimer_request_ *request = stagetimer_as_request_(view->timer);
    return request && !view->finished && stagetimer_copy_activity_(activity, request);
}
