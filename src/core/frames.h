/* A scope's begin and end in full, with hooks, limits and repairs. The fast path in scope.h leaves to these
 * whatever it cannot do by arithmetic alone. */
#pragma once
#include "attribution.h"

/* Time in a lane never runs backwards: after a step back it carries on from where it was. */
STAGETIMER_SHARED_ uint64_t stagetimer_lane_now_(stagetimer_lane_ *lane) {
    uint64_t now = stagetimer_now_(lane->settings, lane->latest - lane->skew) + lane->skew;
    if (STAGETIMER_RARELY_(now < lane->latest) && lane->settings->desc.now_ns) {
        stagetimer_raise_(lane->target, STAGETIMER_CLOCK_BACK_);
        lane->skew += lane->latest - now;
        now = lane->latest;
    }
    return lane->latest = now;
}

/* A user's name, repaired and cut. Past `limit` a name is (other), and shapes are left out. */
STAGETIMER_COLD_ const stagetimer_name_ *stagetimer_name_of_(const stagetimer *timer, const char *text,
                                                             stagetimer_kind_ kind,
                                                             const stagetimer_name_ *op, size_t limit) {
    char copy[STAGETIMER_NAME_SIZE_];
    if (!text || !*text) {
        stagetimer_raise_(timer, STAGETIMER_NO_NAME_);
        text = "(unnamed)";
    }
    stagetimer_names_ *names = &timer->state->names;
    const size_t length = stagetimer_copy_text_(copy, sizeof copy, text);
    const stagetimer_name_ *name = stagetimer_intern_(names, copy, length, kind, op, limit);
    if (!name) {
        const bool full = STAGETIMER_LOAD_(names->counts[op != NULL]) >= limit;
        stagetimer_raise_(timer, !full ? STAGETIMER_DROP_MEMORY_
                                 : op  ? STAGETIMER_DROP_SHAPE_
                                       : STAGETIMER_DROP_NAME_);
    }
    return name ? name : op ? op : kind == STAGETIMER_OP_ ? timer->state->other_op : timer->state->other;
}

/* The node for a scope that is about to begin, or 0. One that `targets` filters out is given no order. */
static inline uint32_t stagetimer_node_for_(stagetimer_thread_ *thread, const stagetimer_name_ *name) {
    stagetimer_state_ *state = thread->state;
    stagetimer_lane_ *lane = thread->lane;
    const uint32_t parent = thread->top->node;
    const uint32_t depth = lane->tree.nodes[parent].depth;
    if (depth >= STAGETIMER_MAX_DEPTH_ || !stagetimer_has_room_(thread)) {
        stagetimer_raise_(lane->target, STAGETIMER_DROP_DEPTH_);
        if (depth > STAGETIMER_MAX_DEPTH_ || !stagetimer_has_room_(thread)) {
            return 0;
        }
        name = stagetimer_other_for_(state, name);
    }
    uint32_t at = stagetimer_find_(&lane->tree, parent, name);
    if (at) {
        return lane->tree.nodes[at].order == UINT64_MAX ? 0 : at;
    }
    const bool timed = !lane->settings->desc.targets || name->kind != STAGETIMER_STAGE_ ||
                       stagetimer_targeted_(lane->settings, name->text) || name == state->forward ||
                       name == state->step || name == state->other;
    const bool full = lane->tree.count >= STAGETIMER_MAX_PATHS_;
    if (full && !timed) {
        return 0;
    }
    stagetimer_spin_lock_(&thread->lock);
    at = stagetimer_child_(&lane->tree, parent, name, stagetimer_other_for_(state, name));
    if (at && timed && lane->tree.nodes[at].order == UINT64_MAX) {
        lane->tree.nodes[at].order = STAGETIMER_ADD_(state->sequence, 1);
    }
    stagetimer_spin_unlock_(&thread->lock);
    if (!at || full) {
        stagetimer_raise_(lane->target, full ? STAGETIMER_DROP_PATH_ : STAGETIMER_DROP_MEMORY_);
    }
    return timed ? at : 0;
}

/* Fills the frame above the top and runs the hooks that come before its start. */
static inline void stagetimer_prepare_(stagetimer_thread_ *thread, uint32_t at, unsigned flags) {
    const stagetimer_engine_ *engine = stagetimer_engine_of_(thread->state);
    stagetimer_lane_ *lane = thread->lane;
    const stagetimer_settings_ *settings = lane->settings;
    stagetimer_node_ *node = &lane->tree.nodes[at];
    stagetimer_frame_ *frame = thread->top + 1;
    const bool op = node->name->kind != STAGETIMER_STAGE_;
    const bool device = engine && stagetimer_has_device_(settings) && (!op || thread->tracing);
    const bool hooked = device || settings->desc.now_ns || !thread->state->clock.counter ||
                        (!op && (settings->desc.log_stages || settings->range));
    if ((node->ready | 1) != thread->stamp) {
        node->path = thread->tracing && engine ? engine->path(thread, node->name) : 0;
    }
    /* One below the stamp: the path is known, but the fast path may not use the node. */
    node->ready = thread->stamp - (hooked || node->depth > STAGETIMER_MAX_DEPTH_);
    frame->lane = lane;
    frame->node = at;
    frame->path = node->path;
    frame->children = frame->stage_flags = 0;
    frame->flags = flags | (hooked ? (unsigned)STAGETIMER_SLOW_ : 0U) |
                   (frame->path && thread->must_announce ? (unsigned)STAGETIMER_ANNOUNCES_ : 0U);
    thread->must_announce = false;
    if (device) {
        engine->device_begin(frame, op);
    }
    if (!op && settings->range) {
        settings->range(node->name->text);
    }
}

/* `thread` is from stagetimer_recording_thread_. Returns NULL if the scope is not timed. */
STAGETIMER_SHARED_ stagetimer_frame_ *
stagetimer_push_(stagetimer_thread_ *thread, const stagetimer_name_ *name, unsigned flags, int64_t step) {
    const int saved_errno = errno;
    stagetimer_frame_ *frame = NULL;
    const uint32_t at = stagetimer_node_for_(thread, name);
    stagetimer_complain_(thread->lane->target);
    if (at) {
        stagetimer_prepare_(thread, at, flags);
        frame = thread->top + 1;
        frame->step = step;
        frame->start = stagetimer_lane_now_(thread->lane);
        STAGETIMER_STORE_(thread->top, frame);
    }
    errno = saved_errno;
    return frame;
}

STAGETIMER_COLD_ void stagetimer_flush_(stagetimer_thread_ *thread) {
    const int saved_errno = errno;
    stagetimer_lock_(thread->state);
    stagetimer_flush_locked_(thread);
    stagetimer_unlock_(thread->state);
    stagetimer_complain_(thread->lane->target);
    errno = saved_errno;
}

/* Counts the top scope and pops it. Returns its length in ticks. */
static inline uint64_t stagetimer_commit_(stagetimer_thread_ *thread, const stagetimer_engine_ *engine,
                                          uint64_t now) {
    stagetimer_state_ *state = thread->state;
    stagetimer_frame_ *frame = thread->top;
    stagetimer_lane_ *lane = frame->lane;
    const uint64_t excused = frame->flags & STAGETIMER_EXCUSED_ ? frame->excused : 0;
    if (now < frame->start + frame->children) {
        stagetimer_raise_(lane->target, STAGETIMER_CLOCK_BACK_);
        now = frame->start + frame->children;
    }
    const uint64_t self = stagetimer_minus_(now - frame->start - frame->children, excused);
    const uint64_t total = self + frame->children;
    stagetimer_spin_lock_(&thread->lock);
    if (STAGETIMER_LOAD_(state->epoch) != thread->traced_at) {
        stagetimer_spin_unlock_(&thread->lock);
        stagetimer_lock_(state);
        stagetimer_retrace_locked_(thread);
        stagetimer_spin_lock_(&thread->lock);
        stagetimer_unlock_(state);
    }
    stagetimer_totals_ *totals = &lane->tree.nodes[frame->node].totals;
    stagetimer_count_call_(totals, total, self);
    totals->flags |= frame->flags & STAGETIMER_SLOW_ ? frame->stage_flags : 0;
    if ((frame->flags & (STAGETIMER_IS_STEP_ | STAGETIMER_MARKED_)) == STAGETIMER_IS_STEP_) {
        const stagetimer_dated_step_ step = {{frame->step, total, 0}, frame->start};
        stagetimer_add_step_(&lane->steps, lane->target, &step);
    }
    if (frame->path && engine) {
        thread->event_count +=
            engine->describe(thread->events + thread->event_count, frame, frame->path, now);
    }
    const bool full = thread->event_count >= STAGETIMER_EVENT_BATCH_;
    frame[-1].children += total;
    STAGETIMER_STORE_(thread->top, frame - 1);
    stagetimer_spin_unlock_(&thread->lock);
    if (full) {
        stagetimer_flush_(thread);
    }
    return total;
}

/* Ends the top frame, which is a scope. */
STAGETIMER_SHARED_ void stagetimer_pop_(stagetimer_thread_ *thread) {
    const stagetimer_engine_ *engine = stagetimer_engine_of_(thread->state);
    stagetimer_frame_ *frame = thread->top;
    stagetimer_lane_ *lane = frame->lane;
    const stagetimer_settings_ *settings = lane->settings;
    if (frame->flags & (STAGETIMER_SYNCS_ | STAGETIMER_MARKED_) && engine) {
        engine->device_end(frame);
    }
    const uint64_t ticks = stagetimer_commit_(thread, engine, stagetimer_lane_now_(lane));
    const stagetimer_name_ *name = lane->tree.nodes[frame->node].name;
    if (name->kind == STAGETIMER_STAGE_ && settings->range) {
        settings->range(NULL);
    }
    if (frame->flags & STAGETIMER_MARKED_ && engine) {
        engine->device_done(frame, ticks); /* logs the line when the device has answered */
    } else if (name->kind == STAGETIMER_STAGE_ && settings->desc.log_stages) {
        stagetimer_log_took_(settings, name, ticks, 0);
    }
    if (frame->flags & (STAGETIMER_IS_STEP_ | STAGETIMER_IS_LOOP_) && lane->profile && engine) {
        engine->step_ended(frame);
    }
    stagetimer_complain_(lane->target);
}

/* Ends every frame above `last`, also those that a longjmp, an exception that crossed C or the thread's exit
 * has skipped. */
STAGETIMER_SHARED_ void stagetimer_unwind_(stagetimer_thread_ *thread, const stagetimer_frame_ *last) {
    STAGETIMER_STORE_(thread->hook_depth, 0); /* no hook is running, even if one was jumped out of */
    STAGETIMER_STORE_(thread->device_calls, 0);
    while (thread->top > last) {
        stagetimer_frame_ *frame = thread->top;
        if (!(frame->flags & STAGETIMER_NOT_SCOPE_)) {
            stagetimer_pop_(thread);
        } else if (frame->close) {
            frame->close(thread, frame);
        } else {
            stagetimer_lock_(thread->state);
            stagetimer_unbind_locked_(thread);
            stagetimer_unlock_(thread->state);
        }
    }
}

/* A coroutine may bring a frame that is gone already, or that is another thread's. */
static inline bool stagetimer_is_open_(const stagetimer_thread_ *thread, const stagetimer_frame_ *frame) {
    return thread && (uintptr_t)frame > (uintptr_t)thread->frames &&
           (uintptr_t)frame <= (uintptr_t)thread->top;
}

/* Ends a frame and whatever is still open above it. */
STAGETIMER_SHARED_ void stagetimer_end_frame_(stagetimer_thread_ *thread, stagetimer_frame_ *frame) {
    if (stagetimer_is_open_(thread, frame)) {
        const int saved_errno = errno;
        stagetimer_unwind_(thread, frame - 1);
        errno = saved_errno;
    }
}
