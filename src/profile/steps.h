/* Telling a step window of the steps, and doing what it says. */
#pragma once
#include "stop.h"

/* A batch that finds no request followed yet makes that its first member that has not finished. */
static inline stagetimer *stagetimer_request_to_follow_(const stagetimer_lane_ *lane) {
    for (size_t i = lane->link_count > 1; i < lane->link_count; i++) {
        const stagetimer_request_ *request = stagetimer_as_request_(&lane->links[i].accumulator->handle);
        if (!request || stagetimer_is_open_(request)) {
            return &lane->links[i].accumulator->handle;
        }
    }
    return NULL;
}

/* The profile whose window counts this lane's steps, or NULL. The first request to run a step is the one that
 * it follows. */
static inline stagetimer_profile_ *stagetimer_window_for_locked_(const stagetimer_profiles_ *profiles,
                                                                 const stagetimer_lane_ *lane, bool adopts) {
    stagetimer_profile_ *profile = stagetimer_recorder_locked_(profiles, lane->settings);
    if (!profile || profile->mode != STAGETIMER_WINDOW_MODE_) {
        return NULL;
    }
    if (!profile->follows && adopts) {
        profile->follows = stagetimer_hold_(stagetimer_request_to_follow_(lane));
    }
    return profile->follows && stagetimer_serves_(lane, profile->follows) &&
                   stagetimer_window_listens_to_(&profile->window, lane)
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

/* Whether scopes are recorded has changed, on every
 * thread. */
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
    stagetimer_change_epoch_(thread->process);
    if (has_work) {
        (move == STAGETIMER_WINDOW_CLOSES_ ? stagetimer_close_window_ : stagetimer_open_window_)(profile);
        stagetimer_release_profile_(profile);
    }
}

STAGETIMER_NOINLINE_ void stagetimer_step_begins_(stagetimer_thread_ *thread, int64_t index) {
    stagetimer_profiles_ *profiles = stagetimer_lock_live_profiles_(thread->lane->target->pipeline);
    stagetimer_profile_ *profile = stagetimer_window_for_locked_(profiles, thread->lane, true);
    stagetimer_frame_ *loop = thread->top;
    if (!profile || profile->busy) {
        stagetimer_unlock_profiles_(profiles);
        return;
    }
    while (loop->lane == thread->lane && loop->flags & STAGETIMER_BINDING_) {
        loop--;
    }
    loop = loop->lane == thread->lane ? loop : NULL;
    stagetimer_unlock_and_move_window_(
        profile, thread,
        stagetimer_window_step_begins_(&profile->window, thread->lane, index, loop ? loop->handle : 0));
    stagetimer_lock_thread_(thread);
    if (loop) {
        stagetimer_watch_frame_locked_(loop);
    }
    stagetimer_update_scope_flags_locked_(thread);
    stagetimer_unlock_(&thread->lock);
}

STAGETIMER_NOINLINE_ void stagetimer_scope_ended_(const stagetimer_frame_ *frame) {
    stagetimer_profiles_ *profiles = stagetimer_lock_live_profiles_(frame->lane->target->pipeline);
    stagetimer_profile_ *profile = stagetimer_window_for_locked_(profiles, frame->lane, false);
    if (profile) {
        stagetimer_unlock_and_move_window_(profile, frame->lane->thread,
                                           stagetimer_window_scope_ended_(&profile->window, frame->handle));
    } else {
        stagetimer_unlock_profiles_(profiles);
    }
}
