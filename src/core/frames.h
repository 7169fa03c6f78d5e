/* A scope's begin and end in full, with hooks, limits and repairs. The fast path in calls/fast.h leaves to
 * these whatever it cannot do by arithmetic alone. */
#pragma once
#include "binding.h"
#include "log.h"

/* Adds a child to the lane's tree, unless a limit makes it one that is there. Unless it is `timed`, it only
 * remembers that `targets` filters the name out. */
STAGETIMER_NOINLINE_ uint32_t stagetimer_add_to_lane_(stagetimer_lane_ *lane, uint32_t parent,
                                                      const stagetimer_name_ *name, bool timed) {
    const uint64_t now_ticks = stagetimer_ticks_(&lane->thread->process->clock);
    stagetimer_lock_thread_(lane->thread);
    const uint32_t at =
        stagetimer_child_within_(lane->target->pipeline, &lane->tree, parent, name, STAGETIMER_MAX_PATHS_);
    if (at && timed && !stagetimer_lane_at_(lane, at)->order) {
        stagetimer_start_node_(lane, at, now_ticks);
    }
    stagetimer_unlock_(&lane->thread->lock);
    if (!at && lane->tree.count < STAGETIMER_MAX_PATHS_) {
        stagetimer_note_missing_in_(lane->target, STAGETIMER_MISSING_MEMORY_);
    }
    return timed ? at : (uint32_t)STAGETIMER_NO_NODE_;
}

STAGETIMER_COLD_ uint32_t stagetimer_unusual_node_(stagetimer_thread_ *thread, const stagetimer_name_ *name) {
    const stagetimer_own_names_ *own = &thread->process->own;
    stagetimer_lane_ *lane = thread->lane;
    const uint32_t parent = thread->top->node;
    const uint32_t depth = lane->tree.nodes[parent].depth;
    if (depth >= STAGETIMER_MAX_DEPTH_ || !stagetimer_has_room_(thread)) {
        stagetimer_raise_(lane->target->pipeline, STAGETIMER_TOO_DEEP_);
        if (depth > STAGETIMER_MAX_DEPTH_ || !stagetimer_has_room_(thread)) {
            return STAGETIMER_NO_NODE_;
        }
        name = stagetimer_other_for_(thread->process, name->kind);
    }
    const uint32_t at = stagetimer_find_(&lane->tree, parent, name);
    if (at) {
        return stagetimer_lane_at_(lane, at)->order ? at : (uint32_t)STAGETIMER_NO_NODE_;
    }
    const bool timed = name->kind != STAGETIMER_STAGE_ ||
                       stagetimer_is_targeted_(lane->settings, name->text) || name == own->forward ||
                       name == own->step || name == own->other;
    return timed || lane->tree.count < STAGETIMER_MAX_PATHS_
               ? stagetimer_add_to_lane_(lane, parent, name, timed)
               : (uint32_t)STAGETIMER_NO_NODE_;
}

/* Runs the hooks that come before a scope's start. */
static inline void stagetimer_before_start_(stagetimer_thread_ *thread, stagetimer_frame_ *frame) {
    const stagetimer_engine_ *engine = stagetimer_engine_of_(thread->process);
    const stagetimer_settings_ *settings = frame->lane->settings;
    const bool is_stage = frame->name->kind == STAGETIMER_STAGE_;
    frame->flags |= STAGETIMER_HOOKED_;
    frame->stage_flags = 0;
    if (engine && stagetimer_has_device_(settings) && (is_stage || frame->flags & STAGETIMER_TRACED_)) {
        engine->device.begin(frame);
    }
    if (is_stage && settings->chosen.range) {
        settings->chosen.range(frame->name->text);
    }
    if (is_stage && engine && settings->chosen.measures) {
        engine->measure.begin(frame);
    }
}

/* Opens a scope on a thread whose scopes are on. Returns its handle, or 0 if it is not timed. */
STAGETIMER_NOINLINE_ stagetimer_scope stagetimer_open_frame_(stagetimer_thread_ *thread,
                                                             const stagetimer_name_ *name, unsigned flags,
                                                             int64_t step) {
    stagetimer_lane_ *lane = thread->lane;
    uint32_t at = stagetimer_find_(&lane->tree, thread->top->node, name);
    if (!stagetimer_lane_at_(lane, at)->is_quick || !stagetimer_has_room_(thread)) {
        at = stagetimer_unusual_node_(thread, name);
    }
    stagetimer_log_troubles_(lane->target->pipeline);
    if (!at) {
        return 0;
    }
    stagetimer_frame_ *frame =
        stagetimer_fill_frame_(thread, lane->tree.nodes[at].name, at, flags | thread->scope_flags);
    frame->step = step;
    lane->in_step = lane->in_step || flags & STAGETIMER_IS_STEP_;
    if (thread->scope_flags & STAGETIMER_NAMES_REQUEST_) {
        stagetimer_set_scope_flags_(thread, thread->scope_flags & ~(unsigned)STAGETIMER_NAMES_REQUEST_);
    }
    if (thread->slow_kinds >> frame->name->kind & 1) {
        stagetimer_before_start_(thread, frame);
    }
    if (!(frame->flags & STAGETIMER_MEASURED_)) {
        frame->start_ticks = stagetimer_lane_now_(lane);
    }
    STAGETIMER_STORE_(thread->top, frame);
    return frame->handle;
}

/* Sets a scope aside until the device has answered. It keeps its lane, and so its request, alive. */
static inline void stagetimer_defer_locked_(const stagetimer_frame_ *frame, const stagetimer_engine_ *engine,
                                            uint64_t total_ticks, size_t step) {
    stagetimer_pending_ *pending = frame->pending;
    pending->total_ticks = total_ticks;
    pending->self_ticks = total_ticks - frame->inner_ticks;
    pending->node = frame->node;
    pending->stage_flags = frame->stage_flags;
    pending->step = step;
    STAGETIMER_ADD_(frame->lane->refs, 1);
    engine->device.queue_locked(frame);
    stagetimer_append_(&frame->lane->pending, &pending->in_lane);
}

/* Counts the top scope and pops it. Returns its length. */
static inline uint64_t stagetimer_commit_(stagetimer_thread_ *thread, const stagetimer_engine_ *engine,
                                          uint64_t now_ticks) {
    stagetimer_frame_ *frame = thread->top;
    stagetimer_lane_ *lane = frame->lane;
    if (STAGETIMER_RARELY_(now_ticks < frame->start_ticks + frame->inner_ticks)) {
        stagetimer_raise_(lane->target->pipeline, STAGETIMER_CLOCK_STEPPED_BACK_);
        now_ticks = frame->start_ticks + frame->inner_ticks;
    }
    const uint64_t self_ticks =
        stagetimer_minus_(now_ticks - frame->start_ticks - frame->inner_ticks,
                          frame->flags & STAGETIMER_HAS_PAUSES_ ? frame->paused_ticks : 0);
    const uint64_t total_ticks = self_ticks + frame->inner_ticks;
    stagetimer_lock_thread_(thread);
    if (STAGETIMER_LOAD_(thread->process->epoch) != thread->flags_epoch) {
        stagetimer_update_scope_flags_locked_(thread);
    }
    const size_t step = frame->flags & STAGETIMER_IS_STEP_
                            ? stagetimer_add_step_locked_(frame, now_ticks, total_ticks)
                            : STAGETIMER_NO_STEP_;
    if (frame->flags & STAGETIMER_MARKED_ && engine) {
        stagetimer_defer_locked_(frame, engine, total_ticks, step);
    } else {
        stagetimer_lane_totals_ *totals = stagetimer_lane_at_(lane, frame->node);
        stagetimer_count_call_(totals, total_ticks, self_ticks);
        totals->flags |= frame->flags & STAGETIMER_HOOKED_ ? frame->stage_flags : 0;
    }
    if (frame->flags & STAGETIMER_TRACED_) {
        stagetimer_buffered_locked_(thread, stagetimer_describe_scope_(thread->events + thread->event_count,
                                                                       frame, frame->flags, now_ticks));
    }
    frame[-1].inner_ticks += total_ticks;
    STAGETIMER_STORE_(thread->top, frame - 1);
    stagetimer_unlock_(&thread->lock);
    return total_ticks;
}

/* Pops the top scope without counting it. What ended inside it stays counted. */
STAGETIMER_COLD_ void stagetimer_give_up_(stagetimer_thread_ *thread, const stagetimer_engine_ *engine) {
    stagetimer_frame_ *frame = thread->top;
    stagetimer_lock_thread_(thread);
    frame[-1].inner_ticks += frame->inner_ticks;
    STAGETIMER_STORE_(thread->top, frame - 1);
    stagetimer_unlock_(&thread->lock);
    if (frame->flags & STAGETIMER_MARKED_ && engine) {
        engine->device.discard(frame);
    }
}

/* Ends the top frame, which is a scope. Returns its length in ticks. */
STAGETIMER_NOINLINE_ uint64_t stagetimer_close_frame_(stagetimer_thread_ *thread) {
    const stagetimer_engine_ *engine = stagetimer_engine_of_(thread->process);
    stagetimer_frame_ *frame = thread->top;
    stagetimer_lane_ *lane = frame->lane;
    const stagetimer_settings_ *settings = lane->settings;
    const bool is_stage = frame->name->kind == STAGETIMER_STAGE_;
    const bool is_timed = !stagetimer_ended_elsewhere_(frame);
    uint64_t ticks = 0;
    if (is_timed) {
        if (frame->flags & (STAGETIMER_SYNCS_ | STAGETIMER_MARKED_) && engine) {
            engine->device.end(frame);
        }
        const bool is_measured = frame->flags & STAGETIMER_MEASURED_ && engine;
        ticks = stagetimer_commit_(thread, engine,
                                   is_measured ? engine->measure.end(frame) : stagetimer_lane_now_(lane));
    } else {
        stagetimer_give_up_(thread, engine);
    }
    if (STAGETIMER_RARELY_(frame->flags & STAGETIMER_MARKED_) &&
        STAGETIMER_LOAD_(settings->pipeline->destroyed) && engine) {
        engine->device.collect(stagetimer_as_accumulator_(lane->target), false); /* nobody else will */
    }
    lane->in_step = lane->in_step && !(frame->flags & STAGETIMER_IS_STEP_);
    if (is_stage && settings->chosen.range) {
        settings->chosen.range(NULL);
    }
    if (is_stage && is_timed && settings->chosen.desc.log_stages && !(frame->flags & STAGETIMER_MARKED_)) {
        stagetimer_log_took_(settings, frame->name, stagetimer_to_ns_(ticks, stagetimer_rate_(settings)));
    }
    if (frame->flags & (STAGETIMER_IS_STEP_ | STAGETIMER_WATCHED_) && STAGETIMER_LOAD_(lane->profile) &&
        engine) {
        engine->profile.scope_ended(frame);
    }
    stagetimer_log_troubles_(lane->target->pipeline);
    return ticks;
}

/* Ends the top frame, of either kind. A binding that started a request gives it `outcome`, unless it has
 * another than success already. */
static inline void stagetimer_close_top_(stagetimer_thread_ *thread, stagetimer_outcome outcome) {
    const stagetimer_frame_ *frame = thread->top;
    if (!(frame->flags & STAGETIMER_BINDING_)) {
        stagetimer_close_frame_(thread);
    } else if (frame->binding.close) {
        frame->binding.close(thread, outcome);
    } else {
        stagetimer_unbind_(thread);
    }
}

/* Ends every frame above `last`: those that a pop, a longjmp, an exception that crossed C or the thread's
 * exit has skipped. */
STAGETIMER_NOINLINE_ void stagetimer_unwind_(stagetimer_thread_ *thread, const stagetimer_frame_ *last) {
    while (thread->top > last) {
        stagetimer_close_top_(thread, STAGETIMER_CANCELLED);
    }
}

/* For a scope that is not the calling thread's. If it is open on another, that one gives it up when it next
 * looks. */
STAGETIMER_COLD_ void stagetimer_end_from_elsewhere_(stagetimer_process_ *process, stagetimer_scope handle) {
    stagetimer_thread_ *owner = STAGETIMER_LOAD_(process->threads);
    while (owner && owner->slot != handle % (1U << STAGETIMER_SLOT_BITS_)) {
        owner = owner->next;
    }
    if (!owner) {
        return;
    }
    stagetimer_lock_thread_(owner);
    stagetimer_frame_ *frame = stagetimer_find_frame_(owner, handle);
    stagetimer *target = frame && frame->lane ? stagetimer_hold_(frame->lane->target) : NULL;
    if (frame) {
        STAGETIMER_STORE_(frame->ended_elsewhere, handle);
        STAGETIMER_STORE_(owner->has_lost_scope, true);
        stagetimer_change_epoch_(process);
    }
    if (frame && frame->flags & STAGETIMER_BINDING_ && frame < STAGETIMER_LOAD_(owner->top) &&
        frame[1].name == process->own.forward && !(frame[1].flags & STAGETIMER_BINDING_)) {
        STAGETIMER_STORE_(frame[1].ended_elsewhere, frame[1].handle); /* FORWARD is two frames */
    }
    stagetimer_unlock_(&owner->lock);
    if (target) {
        stagetimer_note_missing_in_(target, STAGETIMER_MISSING_SCOPE_);
        stagetimer_raise_(target->pipeline, STAGETIMER_ENDED_ELSEWHERE_);
        stagetimer_log_troubles_(target->pipeline);
        stagetimer_release_(target);
    }
}

/* Pops the frames that other threads have ended, as far as none that is still in use lies above them. Returns
 * whether any is left. */
STAGETIMER_COLD_ bool stagetimer_drop_lost_scopes_(stagetimer_thread_ *thread) {
    bool any_left = false;
    (void)STAGETIMER_EXCHANGE_(thread->has_lost_scope, false);
    while (thread->top > thread->frames && stagetimer_ended_elsewhere_(thread->top)) {
        stagetimer_unwind_(thread, thread->top - 1);
    }
    for (const stagetimer_frame_ *frame = thread->top; frame > thread->frames; frame--) {
        any_left = any_left || stagetimer_ended_elsewhere_(frame);
    }
    if (any_left) {
        STAGETIMER_STORE_(thread->has_lost_scope, true);
    }
    return any_left;
}
