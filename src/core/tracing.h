/* What a task's scopes must do besides reading the clock, and the buffer of their trace events. Which scopes
 * are traced, and where the events go, is the profile's business. */
#pragma once
#include "slots.h"

/* In what the profile's `update_tracing_locked` returns, beside a frame's flags. */
enum { STAGETIMER_WITH_SHAPES_ = 1 << 30 };

static inline void stagetimer_flush_events_locked_(stagetimer_task *task) {
    STAGETIMER_CHECK_(stagetimer_is_locked_(&task->lock));
    if (STAGETIMER_RARELY_(task->event_count)) {
        const stagetimer_profile_calls_ *profile = STAGETIMER_LOAD_(task->process->parts.profile);
        if (profile) {
            profile->take_events_locked(task);
        }
        task->event_count = 0;
    }
}

/* Gives a task its buffer, which is small for a created task, since there may be thousands. Returns false
 * without memory. Needs its lock. */
static inline bool stagetimer_has_event_buffer_locked_(stagetimer_task *task) {
    if (!task->events) {
        const uint32_t limit = task->is_own ? 512 : 32;
        task->events =
            (stagetimer_event_ *)malloc((limit + 2 + STAGETIMER_MAX_NOTES_) * sizeof *task->events);
        task->event_limit = task->events ? limit : 0;
    }
    return task->events != NULL;
}

/* Works out which scopes need more than the clock, for these flags of the next scope. */
static inline void stagetimer_set_scope_flags_(stagetimer_task *task, unsigned flags) {
    const stagetimer_settings_ *settings = task->binding ? task->binding->settings : NULL;
    task->scope_flags = flags;
    task->slow_kinds = ~0U;
    task->only_syncs = false;
    if (!settings || settings->chosen.desc.now_ns || flags & STAGETIMER_NAMES_REQUEST_ ||
        STAGETIMER_LOAD_(task->process->clock.source) == STAGETIMER_IMITATED_TICKS_) {
        return;
    }
    const stagetimer_choices_ *chosen = &settings->chosen;
    const bool has_device = stagetimer_has_device_(settings);
    const bool has_other_hooks = chosen->desc.log_stages || chosen->range || chosen->measures;
    if (!has_device || !(flags & STAGETIMER_TRACED_)) {
        task->slow_kinds = has_device || has_other_hooks ? 1U << STAGETIMER_STAGE_ : 0;
        task->only_syncs =
            has_device && !has_other_hooks && stagetimer_timing_of_(settings) == STAGETIMER_SYNC;
    }
}

/* `flags` are the profile's. */
static inline void stagetimer_apply_tracing_(stagetimer_task *task, uintptr_t epoch, unsigned flags) {
    const unsigned clock_flag =
        stagetimer_uses_counter_(&task->process->clock) ? 0U : (unsigned)STAGETIMER_NO_COUNTER_;
    /* The fast path would count a scope that another task has given up, and 0 keeps it away. */
    task->flags_epoch = STAGETIMER_LOAD_(task->has_lost_scope) ? 0 : epoch;
    task->gate.wants_shapes = flags & STAGETIMER_WITH_SHAPES_;
    stagetimer_set_scope_flags_(task, (flags & ~(unsigned)STAGETIMER_WITH_SHAPES_) | clock_flag);
}

/* Works out what the task's scopes must do, now that its binding or the epoch has changed. */
STAGETIMER_COLD_ void stagetimer_update_scope_flags_locked_(stagetimer_task *task) {
    STAGETIMER_CHECK_(stagetimer_is_locked_(&task->lock));
    const stagetimer_profile_calls_ *profile = STAGETIMER_LOAD_(task->process->parts.profile);
    const uintptr_t epoch = STAGETIMER_LOAD_(task->process->epoch);
    const bool may_trace = profile && STAGETIMER_LOAD_(task->process->profiles_started);
    stagetimer_apply_tracing_(task, epoch, may_trace ? profile->update_tracing_locked(task) : 0);
}

/* The same, which needs no lock in a process that has never had a profile. */
static inline void stagetimer_update_scope_flags_(stagetimer_task *task) {
    const uintptr_t epoch = STAGETIMER_LOAD_(task->process->epoch);
    if (!STAGETIMER_LOAD_(task->process->profiles_started)) {
        stagetimer_apply_tracing_(task, epoch, 0);
        return;
    }
    stagetimer_lock_task_(task);
    stagetimer_update_scope_flags_locked_(task);
    stagetimer_unlock_(&task->lock);
}

/* A scope's event and its notes, with `flags` for the frame's. Returns how many that makes. Needs the task's
 * lock. */
STAGETIMER_COLD_ uint32_t stagetimer_describe_scope_locked_(stagetimer_event_ *events,
                                                            const stagetimer_frame_ *frame, unsigned flags,
                                                            uint64_t end_ticks) {
    stagetimer *target = frame->slot->binding->payers.target;
    stagetimer_request_ *request = stagetimer_as_request_(target);
    uint32_t count = 0;
    events[count++] = stagetimer_pack_event_(
        frame->start_ticks, stagetimer_minus_(end_ticks, frame->start_ticks), frame->slot->path_number);
    if (flags & STAGETIMER_WAS_SUSPENDED_) {
        events[count++] = stagetimer_pack_note_(STAGETIMER_NOTE_SUSPENDED_, 0);
    }
    if (flags & STAGETIMER_IS_STEP_) {
        events[count++] = stagetimer_pack_note_(STAGETIMER_NOTE_STEP_, (uint64_t)frame->step);
    }
    if (flags & STAGETIMER_IS_REQUEST_ && request && STAGETIMER_LOAD_(request->labels)) {
        stagetimer_lock_(&request->accumulator.lock);
        const stagetimer_name_ *labels = stagetimer_labels_for_trace_(target->pipeline, request->labels);
        stagetimer_unlock_(&request->accumulator.lock);
        events[count] = stagetimer_pack_note_(STAGETIMER_NOTE_LABELS_, (uintptr_t)labels);
        count += labels != NULL;
    }
    if (flags & STAGETIMER_NAMES_REQUEST_) {
        events[count++] =
            target->role == STAGETIMER_A_BATCH_
                ? stagetimer_pack_note_(STAGETIMER_NOTE_BATCH_, stagetimer_member_count_(target))
                : stagetimer_pack_note_(STAGETIMER_NOTE_REQUEST_, request ? request->number : 0);
    }
    return count;
}

/* Says that `count` more events have been put into the buffer. */
static inline void stagetimer_buffered_locked_(stagetimer_task *task, uint32_t count) {
    task->event_count += count;
    if (task->event_count >= task->event_limit) {
        stagetimer_flush_events_locked_(task);
    }
}
