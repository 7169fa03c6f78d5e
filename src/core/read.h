/* Reading a request: which one a handle means, and a copy of it that can be formatted without a lock. */
#pragma once
#include "span.h"

typedef struct {
    stagetimer *timer;              /* the handle that was read */
    stagetimer_settings_ *settings; /* counted; NULL for a NULL timer */
    stagetimer_tree_ tree;
    stagetimer_step *steps;
    size_t step_count;
    stagetimer_role_ role; /* STAGETIMER_PIPELINE_ if there was no request to read */
    stagetimer_outcome outcome;
    bool off, finished;
    bool failed; /* for lack of memory */
    char id[STAGETIMER_NAME_SIZE_];
} stagetimer_view_;

STAGETIMER_COLD_ stagetimer *stagetimer_read_locked_(stagetimer *timer, const stagetimer_thread_ *thread) {
    stagetimer_state_ *state = timer->state;
    if (timer->role != STAGETIMER_PIPELINE_) {
        return timer;
    }
    if (timer == &state->timer && !timer->shared->started) {
        return &state->unattributed;
    }
    const stagetimer_seat_ *seat = stagetimer_seat_locked_(timer, thread);
    if (seat && seat->request) {
        return seat->request;
    }
    stagetimer *open = stagetimer_ambient_locked_(state, thread);
    return open && open->pipeline == timer && open != &state->unattributed ? open : timer->shared->latest;
}

static inline void stagetimer_id_locked_(const stagetimer *request, char id[STAGETIMER_NAME_SIZE_]) {
    stagetimer_text_ text = stagetimer_buffer_text_(id, STAGETIMER_NAME_SIZE_);
    if (request->id[0]) {
        stagetimer_put_(&text, request->id);
    } else if (stagetimer_is_request_(request)) {
        stagetimer_put_count_(&text, request->number);
    }
    stagetimer_terminate_(&text);
}

static inline void stagetimer_fill_view_locked_(stagetimer_view_ *view, const stagetimer *request) {
    stagetimer_settle_locked_(request);
    const size_t step_bytes = request->steps.count * sizeof *view->steps;
    view->role = request->role;
    view->outcome = request->outcome;
    view->off = request->off || (request->pipeline->off && !request->finished);
    view->finished = request->finished;
    stagetimer_id_locked_(request, view->id);
    view->steps = step_bytes ? (stagetimer_step *)malloc(step_bytes) : NULL;
    for (; view->steps && view->step_count < request->steps.count; view->step_count++) {
        view->steps[view->step_count] = request->steps.items[view->step_count].step;
    }
    view->failed = (step_bytes && !view->steps) ||
                   !stagetimer_tree_copy_(&view->tree, &request->tree, request->tree.capacity);
}

/* Unattributed scopes have no request whose end waits for the device, so reading them does. */
STAGETIMER_COLD_ void stagetimer_open_view_(stagetimer_view_ *view, stagetimer *timer) {
    memset(view, 0, sizeof *view);
    if (!stagetimer_valid_(timer)) {
        view->off = true;
        return;
    }
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a valid timer is not NULL */
    stagetimer_state_ *state = timer->state;
    const stagetimer_engine_ *engine = stagetimer_engine_of_(state);
    const stagetimer_thread_ *thread = stagetimer_thread_in_(state);
    stagetimer_lock_(state);
    stagetimer *request = stagetimer_hold_locked_(stagetimer_read_locked_(timer, thread));
    view->timer = timer;
    view->off = timer->off;
    view->settings = request ? request->settings : timer->settings;
    view->settings->refs++;
    if (request && engine && view->settings->markers) {
        stagetimer_unlock_(state);
        engine->collect(view->settings, request, request == &state->unattributed);
        stagetimer_lock_(state);
    }
    if (request) {
        stagetimer_fill_view_locked_(view, request);
    }
    stagetimer_drop_locked_(request);
    stagetimer_unlock_(state);
    if (view->failed) {
        stagetimer_raise_(timer, STAGETIMER_DROP_MEMORY_);
    }
    stagetimer_complain_(timer);
}

STAGETIMER_COLD_ void stagetimer_close_view_(stagetimer_view_ *view) {
    free(view->tree.nodes);
    free(view->steps);
    if (view->settings) {
        stagetimer_drop_settings_(view->settings);
    }
}

/* Turns the view's tree into one row for each name, in first-seen order. Returns how many there are. */
STAGETIMER_COLD_ size_t stagetimer_flatten_(stagetimer_view_ *view) {
    stagetimer_tree_ rows = {NULL, NULL, 0, 0};
    if (!stagetimer_group_(&rows, &view->tree, STAGETIMER_BY_NAME)) {
        stagetimer_raise_(view->timer, STAGETIMER_DROP_MEMORY_);
        stagetimer_complain_(view->timer);
        stagetimer_tree_free_(&rows);
        view->failed = true;
    }
    free(view->tree.nodes);
    view->tree = rows;
    return stagetimer_sort_rows_(&view->tree, stagetimer_first_seen_);
}

/* Copies up to `cap` stages, in first-seen order, and returns how many exist. */
STAGETIMER_API_ size_t stagetimer_stages(stagetimer *timer, stagetimer_stage *out, size_t cap) {
    stagetimer_view_ view;
    stagetimer_open_view_(&view, timer);
    const size_t count = stagetimer_flatten_(&view);
    for (size_t i = 0; out && i < count && i < cap; i++) {
        const stagetimer_name_ *name = view.tree.nodes[i].name;
        const stagetimer_totals_ *row = &view.tree.nodes[i].totals;
        const unsigned flags = row->flags | (name->kind == STAGETIMER_OP_ ? (unsigned)STAGETIMER_IS_OP : 0U);
        const stagetimer_stage stage = {name->text, row->calls,     row->total, row->self,      row->min,
                                        row->max,   row->device_ns, flags,      row->batch_size};
        out[i] = stage;
    }
    stagetimer_close_view_(&view);
    return count;
}

/* 0 if it did not run. Timed by events, the larger of its host and device times. */
STAGETIMER_API_ double stagetimer_seconds(stagetimer *timer, const char *stage) {
    char name[STAGETIMER_NAME_SIZE_];
    stagetimer_view_ view;
    const stagetimer_node_ *found = NULL;
    stagetimer_copy_text_(name, sizeof name, stage ? stage : "");
    stagetimer_open_view_(&view, timer);
    for (size_t i = stagetimer_flatten_(&view); i-- > 0;) {
        const stagetimer_node_ *row = &view.tree.nodes[i];
        if (!strcmp(row->name->text, name) && (!found || row->name->kind == STAGETIMER_STAGE_)) {
            found = row;
        }
    }
    const double seconds = found ? (double)stagetimer_cost_(&found->totals) / 1e9 : 0;
    stagetimer_close_view_(&view);
    return seconds;
}

/* Copies up to `cap` of the request's first 10,000 steps, as they ran, and returns how many exist. */
STAGETIMER_API_ size_t stagetimer_steps(stagetimer *timer, stagetimer_step *out, size_t cap) {
    stagetimer_view_ view;
    stagetimer_open_view_(&view, timer);
    const size_t count = view.step_count;
    for (size_t i = 0; out && i < count && i < cap; i++) {
        out[i] = view.steps[i];
    }
    stagetimer_close_view_(&view);
    return count;
}

/* The pipeline's last finished request, or NULL. Destroy it after use. */
STAGETIMER_API_ stagetimer *stagetimer_latest(stagetimer *pipeline) {
    if (!stagetimer_valid_(pipeline)) {
        return NULL;
    }
    stagetimer_lock_(pipeline->state);
    stagetimer *latest = stagetimer_hold_locked_(pipeline->shared->latest);
    if (latest) {
        latest->users++;
    }
    stagetimer_unlock_(pipeline->state);
    return latest;
}

/* What was timed outside any request. It has the default timer's settings. */
STAGETIMER_API_ stagetimer *stagetimer_unattributed(void) {
    stagetimer_state_ *state = stagetimer_process_();
    return state ? &state->unattributed : NULL;
}
