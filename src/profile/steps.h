/* Telling a profile of the steps, and doing what its window says. */
#pragma once
#include "stalls.h"
#include "stop.h"

/* A batch that finds no request followed yet makes that its first member that has not finished. */
static inline stagetimer *stagetimer_request_to_follow_(stagetimer *target) {
    stagetimer_request_ *request;
    for (size_t i = 0; (request = stagetimer_request_at_(target, i)) != NULL; i++) {
        if (stagetimer_is_open_(request)) {
            return &request->accumulator.handle;
        }
    }
    return stagetimer_is_work_(target) ? NULL : target;
}

/* The profile whose window counts this binding's steps, or NULL. The first request to run a step is the one
 * that it follows. */
static inline stagetimer_profile_ *stagetimer_window_for_locked_(const stagetimer_profiles_ *profiles,
                                                                 const stagetimer_binding_ *binding,
                                                                 bool adopts) {
    stagetimer_profile_ *profile =
        stagetimer_recorder_locked_(profiles, binding->settings, STAGETIMER_RECORDING_);
    if (!profile || profile->mode != STAGETIMER_WINDOW_MODE_) {
        return NULL;
    }
    if (!profile->follows && adopts) {
        profile->follows = stagetimer_hold_(stagetimer_request_to_follow_(binding->payers.target));
    }
    return profile->follows && stagetimer_serves_(binding->payers.target, profile->follows) &&
                   stagetimer_window_listens_to_(&profile->window, binding)
               ? profile
               : NULL;
}

/* A request's files wait until its clock has stopped. */
static inline void stagetimer_close_window_(stagetimer_profile_ *profile) {
    const uint64_t end_ticks = stagetimer_now_(profile->settings, 0);
    stagetimer_lock_(stagetimer_lock_of_(profile));
    stagetimer_begin_ceasing_locked_(profile, end_ticks);
    const stagetimer_request_ *request = stagetimer_as_request_(profile->follows);
    stagetimer_unlock_(stagetimer_lock_of_(profile));
    stagetimer_stop_recording_(profile);
    if (profile->capture.is_running) {
        stagetimer_quiesce_(profile->pipeline, true);
        const stagetimer_pause_ pause = stagetimer_begin_pause_(profile->settings, stagetimer_drain_device_);
        stagetimer_stop_capture_(profile);
        stagetimer_end_pause_(&pause);
    }
    stagetimer_end_busy_(profile, !request || stagetimer_is_finished_(request) ? STAGETIMER_STOP_AND_WRITE_
                                                                               : STAGETIMER_KEEP_GOING_);
}

static inline void stagetimer_open_window_(stagetimer_profile_ *profile) {
    stagetimer_quiesce_(profile->pipeline, false); /* or the capture would hold the warm-up's work */
    const stagetimer_pause_ pause = stagetimer_begin_pause_(profile->settings, stagetimer_drain_device_);
    const bool started = stagetimer_start_capture_(profile);
    stagetimer_end_pause_(&pause);
    stagetimer_end_busy_(profile, started ? STAGETIMER_KEEP_GOING_ : STAGETIMER_STOP_AND_DISCARD_);
}

/* Whether scopes are recorded has changed, on every task. */
STAGETIMER_COLD_ void stagetimer_unlock_and_move_window_(stagetimer_profile_ *profile,
                                                         stagetimer_thread_ *thread,
                                                         stagetimer_window_move_ move) {
    const bool has_work =
        !profile->busy && (move == STAGETIMER_WINDOW_CLOSES_ ||
                           (move == STAGETIMER_WINDOW_OPENS_ && stagetimer_has_capture_(profile)));
    if (has_work) {
        stagetimer_begin_busy_locked_(stagetimer_hold_profile_(profile), thread);
    }
    stagetimer_unlock_(stagetimer_lock_of_(profile));
    stagetimer_change_epoch_(thread->own.process);
    if (has_work) {
        (move == STAGETIMER_WINDOW_CLOSES_ ? stagetimer_close_window_ : stagetimer_open_window_)(profile);
        stagetimer_release_profile_(profile);
    }
}

STAGETIMER_COLD_ void stagetimer_step_begins_(stagetimer_task *task, int64_t index) {
    const stagetimer_binding_ *binding = task->binding;
    stagetimer_profiles_ *profiles = stagetimer_lock_live_profiles_(stagetimer_pipeline_of_(binding));
    stagetimer_profile_ *profile = stagetimer_window_for_locked_(profiles, binding, true);
    stagetimer_frame_ *loop = task->top;
    if (!profile || profile->busy) {
        stagetimer_unlock_profiles_(profiles);
        return;
    }
    while (stagetimer_binding_of_(loop) == binding && loop->flags & STAGETIMER_NOT_A_SCOPE_) {
        loop = loop->below;
    }
    loop = stagetimer_binding_of_(loop) == binding ? loop : NULL;
    stagetimer_unlock_and_move_window_(
        profile, stagetimer_thread_of_(task),
        stagetimer_window_step_begins_(&profile->window, binding, index, loop ? loop->handle : 0));
    stagetimer_lock_task_(task);
    if (loop) {
        loop->flags |= STAGETIMER_WATCHED_;
    }
    stagetimer_update_scope_flags_locked_(task);
    stagetimer_unlock_(&task->lock);
}

STAGETIMER_COLD_ void stagetimer_watch_binding_(stagetimer_binding_ *binding, uint64_t runner,
                                                bool may_write) {
    stagetimer_profiles_ *profiles = stagetimer_lock_live_profiles_(stagetimer_pipeline_of_(binding));
    stagetimer_profile_ *profile =
        stagetimer_recorder_locked_(profiles, binding->settings, STAGETIMER_RECORDING_);
    profile = stagetimer_hold_profile_(
        profile && (profile->desc.stall_ns || profile->flight.waiting.first) ? profile : NULL);
    stagetimer_unlock_profiles_(profiles);
    if (profile) {
        stagetimer_watch_step_(profile, binding, runner, may_write);
        stagetimer_release_profile_(profile);
    }
}

STAGETIMER_COLD_ void stagetimer_scope_ended_(stagetimer_frame_ *frame) {
    stagetimer_binding_ *binding = frame->slot->binding;
    stagetimer_profiles_ *profiles = stagetimer_lock_live_profiles_(stagetimer_pipeline_of_(binding));
    stagetimer_profile_ *profile = stagetimer_window_for_locked_(profiles, binding, false);
    if (profile) {
        stagetimer_unlock_and_move_window_(profile, stagetimer_thread_of_(binding->task),
                                           stagetimer_window_scope_ended_(&profile->window, frame->handle));
    } else {
        stagetimer_unlock_profiles_(profiles);
        stagetimer_watch_binding_(binding, stagetimer_thread_of_(binding->task)->own.track, true);
    }
}
