/* The step window: a profile that records only inside some steps of one request. It cannot know that a step
 * was the last, so it closes when the next one begins or the scope around the loop ends. */
#pragma once
#include "stop.h"

/* The caller has made the profile `busy`. A request's files wait until its clock has stopped. */
STAGETIMER_COLD_ void stagetimer_close_window_(stagetimer_profile_ *profile) {
    stagetimer *timer = profile->settings->timer;
    const uint64_t serial = profile->serial;
    stagetimer_cease_(profile);
    if (profile->capturing) {
        stagetimer_quiesce_(profile);
        stagetimer_errand_ errand = stagetimer_begin_errand_(profile->settings);
        stagetimer_stop_capture_(profile);
        stagetimer_end_errand_(&errand);
    }
    stagetimer_lock_(timer->state);
    const bool due = !stagetimer_is_request_(profile->follows) || profile->follows->finished;
    profile->busy = false;
    stagetimer_unlock_(timer->state);
    if (due) {
        stagetimer_stop_(timer, serial, true);
    }
}

/* The caller has made the profile `busy`. */
static inline void stagetimer_open_window_(stagetimer_profile_ *profile) {
    stagetimer *timer = profile->settings->timer;
    const uint64_t serial = profile->serial;
    stagetimer_quiesce_(profile); /* or the capture would hold the warm-up's work */
    stagetimer_errand_ errand = stagetimer_begin_errand_(profile->settings);
    const bool started = stagetimer_start_capture_(profile);
    stagetimer_end_errand_(&errand);
    stagetimer_lock_(timer->state);
    profile->busy = false;
    stagetimer_unlock_(timer->state);
    if (!started) {
        stagetimer_stop_(timer, serial, false);
    }
}

/* The lane's profile, if it has a window that this lane's steps count for. The first request to run a step
 * is the one that it follows. */
static inline stagetimer_profile_ *stagetimer_window_of_locked_(const stagetimer_lane_ *lane, bool adopt) {
    stagetimer_profile_ *profile = stagetimer_profile_of_locked_(lane);
    if (!profile || !profile->desc.steps) {
        return NULL;
    }
    if (!profile->follows && adopt) {
        profile->follows = stagetimer_hold_locked_(lane->links[lane->link_count > 1].request);
    }
    const bool counts =
        stagetimer_serves_(lane, profile->follows) && (!profile->stepper || profile->stepper == lane);
    return counts ? profile : NULL;
}

/* Marks the scope around the step, and counts the steps that it has held. */
static inline void stagetimer_mark_loop_locked_(stagetimer_profile_ *profile, stagetimer_thread_ *thread,
                                                bool is_new) {
    stagetimer_frame_ *frame = thread->top;
    while (frame->lane == thread->lane && frame->flags & STAGETIMER_NOT_SCOPE_) {
        frame--;
    }
    if (frame->lane == thread->lane) {
        profile->loop_steps = frame->flags & STAGETIMER_IS_LOOP_ ? profile->loop_steps + is_new : 1;
        frame->flags |= STAGETIMER_IS_LOOP_;
    }
}

STAGETIMER_SHARED_ void stagetimer_step_began_(stagetimer_thread_ *thread, int64_t index) {
    const int saved_errno = errno;
    bool opens = false;
    bool closes = false;
    stagetimer_lock_(thread->state);
    stagetimer_profile_ *profile = stagetimer_window_of_locked_(thread->lane, true);
    if (profile && !profile->busy) {
        const bool is_new = !profile->steps_seen || index != profile->step_index;
        profile->steps_seen += is_new;
        profile->step_index = index;
        const uint64_t place = stagetimer_minus_(profile->steps_seen, (uint64_t)profile->desc.warmup_steps);
        closes = profile->desc.steps > 0 && place > (uint64_t)profile->desc.steps;
        opens = is_new && place == 1 && profile->desc.capture.start;
        profile->busy = opens || closes;
        profile->stepper = place && !closes ? thread->lane : NULL;
        stagetimer_mark_loop_locked_(profile, thread, is_new);
        stagetimer_changed_locked_(thread->state);
        stagetimer_retrace_locked_(thread);
    }
    stagetimer_unlock_(thread->state);
    if (closes) {
        stagetimer_close_window_(profile);
    } else if (opens) {
        stagetimer_open_window_(profile);
    }
    errno = saved_errno;
}

/* `frame` is a step, or the scope around the steps. */
STAGETIMER_SHARED_ void stagetimer_step_ended_(const stagetimer_frame_ *frame) {
    stagetimer_state_ *state = frame->lane->thread->state;
    stagetimer_lock_(state);
    stagetimer_profile_ *profile = stagetimer_window_of_locked_(frame->lane, false);
    /* A scope that has held only one step may be inside the loop, as in an engine that is called for each. */
    const bool closes =
        profile && !profile->busy && frame->flags & STAGETIMER_IS_LOOP_ && profile->loop_steps > 1;
    if (profile) {
        profile->stepper = NULL;
        profile->busy = profile->busy || closes;
        stagetimer_changed_locked_(state);
    }
    stagetimer_unlock_(state);
    if (closes) {
        stagetimer_close_window_(profile);
    }
}
