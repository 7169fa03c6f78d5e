/* What the core does for a profile: it marks the frames that are traced, and buffers their events. Which
 * those are, and where the events go, is the profile's business. */
#pragma once
#include "lane.h"

/* In what the profile's `update_tracing_locked` returns, beside a frame's flags. */
enum { STAGETIMER_WITH_SHAPES_ = 1 << 30, STAGETIMER_WITH_NEW_SHAPES_ = 1 << 29 };

static inline void stagetimer_flush_events_locked_(stagetimer_thread_ *thread) {
    STAGETIMER_CHECK_(stagetimer_is_locked_(&thread->lock));
    const stagetimer_engine_ *engine = stagetimer_engine_of_(thread->process);
    if (thread->event_count && engine) {
        engine->profile.flush_locked(thread);
    }
    thread->event_count = 0;
}

/* A bit for each kind of name whose scopes have a hook or another reason to take the slow path. */
static inline unsigned stagetimer_slow_kinds_(const stagetimer_lane_ *lane, unsigned scope_flags) {
    const stagetimer_choices_ *chosen = &lane->settings->chosen;
    const bool has_device = stagetimer_has_device_(lane->settings);
    const bool has_lost_counter =
        STAGETIMER_LOAD_(lane->thread->process->clock.source) == STAGETIMER_IMITATED_TICKS_;
    if (chosen->desc.now_ns || has_lost_counter || scope_flags & STAGETIMER_NAMES_REQUEST_ ||
        (has_device && scope_flags & STAGETIMER_TRACED_)) {
        return ~0U;
    }
    return has_device || chosen->desc.log_stages || chosen->range || chosen->measures
               ? 1U << STAGETIMER_STAGE_
               : 0;
}

static inline void stagetimer_set_scope_flags_(stagetimer_thread_ *thread, unsigned flags) {
    thread->scope_flags = flags;
    /* The fast path does not look for room, so there must be enough for the deepest scope that it can open.
     */
    const bool has_room =
        thread->lane && thread->top - thread->frames + STAGETIMER_MAX_DEPTH_ -
                                (ptrdiff_t)thread->lane->tree.nodes[thread->top->node].depth <
                            STAGETIMER_MAX_FRAMES_;
    thread->slow_kinds = has_room ? stagetimer_slow_kinds_(thread->lane, flags) : ~0U;
}

/* `flags` are the profile's. */
STAGETIMER_NOINLINE_ void stagetimer_apply_tracing_(stagetimer_thread_ *thread, uintptr_t epoch,
                                                    unsigned flags) {
    const unsigned clock_flag =
        stagetimer_uses_counter_(&thread->process->clock) ? 0U : (unsigned)STAGETIMER_NO_COUNTER_;
    /* The fast path would count a scope that another thread has given up, and 0 keeps it away. */
    thread->flags_epoch = STAGETIMER_LOAD_(thread->has_lost_scope) ? 0 : epoch;
    thread->gate.wants_shapes = flags & STAGETIMER_WITH_SHAPES_;
    thread->takes_new_shapes = flags & STAGETIMER_WITH_NEW_SHAPES_;
    const unsigned shape_flags = STAGETIMER_WITH_SHAPES_ | STAGETIMER_WITH_NEW_SHAPES_;
    stagetimer_set_scope_flags_(thread, (flags & ~shape_flags) | clock_flag);
}

/* Works out what the thread's scopes must do, now that its lane or the epoch has changed. */
STAGETIMER_NOINLINE_ void stagetimer_update_scope_flags_locked_(stagetimer_thread_ *thread) {
    STAGETIMER_CHECK_(stagetimer_is_locked_(&thread->lock));
    const stagetimer_engine_ *engine = stagetimer_engine_of_(thread->process);
    const uintptr_t epoch = STAGETIMER_LOAD_(thread->process->epoch);
    const bool may_trace = engine && STAGETIMER_LOAD_(thread->process->profiles_started);
    stagetimer_apply_tracing_(thread, epoch, may_trace ? engine->profile.update_tracing_locked(thread) : 0);
}

/* The same, which needs no lock in a process that has never had a profile. */
static inline void stagetimer_update_scope_flags_(stagetimer_thread_ *thread) {
    const uintptr_t epoch = STAGETIMER_LOAD_(thread->process->epoch);
    if (!STAGETIMER_LOAD_(thread->process->profiles_started)) {
        stagetimer_apply_tracing_(thread, epoch, 0);
        return;
    }
    stagetimer_lock_thread_(thread);
    stagetimer_update_scope_flags_locked_(thread);
    stagetimer_unlock_(&thread->lock);
}

/* The next five are for the profile, under the thread's lock. */

/* From now on the lane's events go to this profile, or for 0 to none. */
static inline void stagetimer_assign_lane_locked_(stagetimer_lane_ *lane, uint64_t profile) {
    STAGETIMER_CHECK_(stagetimer_is_locked_(&lane->thread->lock));
    STAGETIMER_STORE_(lane->profile, profile);
    for (uint32_t at = 0; at < lane->tree.count; at++) {
        stagetimer_lane_at_(lane, at)->path = 0;
    }
}

static inline void stagetimer_note_handed_over_locked_(stagetimer_lane_ *lane, uint64_t profile) {
    lane->handed_over = STAGETIMER_MAX_(lane->handed_over, profile);
}

static inline uint32_t *stagetimer_path_of_(const stagetimer_lane_ *lane, uint32_t at) {
    return &stagetimer_lane_at_(lane, at)->path;
}

/* Only the frame's own thread may call these two. */
static inline void stagetimer_trace_frame_locked_(stagetimer_frame_ *frame, bool traced) {
    const unsigned flags = STAGETIMER_TRACED_ | STAGETIMER_NAMES_REQUEST_;
    frame->flags = traced ? frame->flags | flags : frame->flags & ~flags;
}

static inline void stagetimer_watch_frame_locked_(stagetimer_frame_ *frame) {
    frame->flags |= STAGETIMER_WATCHED_;
}

/* A scope's event and its notes, with `flags` for the frame's. Returns how many that makes. */
STAGETIMER_NOINLINE_ uint32_t stagetimer_describe_scope_(stagetimer_event_ *events,
                                                         const stagetimer_frame_ *frame, unsigned flags,
                                                         uint64_t end_ticks) {
    const stagetimer_lane_ *lane = frame->lane;
    const stagetimer_request_ *request = stagetimer_as_request_(lane->target);
    uint32_t count = 0;
    events[count++] = stagetimer_pack_event_(frame->start_ticks,
                                             stagetimer_minus_(end_ticks, frame->start_ticks), frame->node);
    if (flags & STAGETIMER_IS_STEP_) {
        events[count++] = stagetimer_pack_note_(STAGETIMER_NOTE_STEP_, (uint64_t)frame->step);
    }
    if (flags & STAGETIMER_IS_REQUEST_ && request && STAGETIMER_LOAD_(request->label_set)) {
        events[count++] =
            stagetimer_pack_note_(STAGETIMER_NOTE_LABELS_, (uintptr_t)STAGETIMER_LOAD_(request->label_set));
    }
    if (flags & STAGETIMER_NAMES_REQUEST_) {
        events[count++] =
            lane->link_count > 1
                ? stagetimer_pack_note_(STAGETIMER_NOTE_BATCH_, lane->link_count - 1)
                : stagetimer_pack_note_(STAGETIMER_NOTE_REQUEST_, request ? request->number : 0);
    }
    return count;
}

/* Says that `count` more events have been put into the buffer. */
static inline void stagetimer_buffered_locked_(stagetimer_thread_ *thread, uint32_t count) {
    thread->event_count += count;
    if (thread->event_count >= STAGETIMER_EVENT_BUFFER_) {
        stagetimer_flush_events_locked_(thread);
    }
}
