/* What profiles do as a request begins and ends, and after a fork. Without a profile, a request takes no lock
 * here. */
#pragma once
#include "variables.h"

static inline bool stagetimer_has_live_profile_(const stagetimer_pipeline_ *pipeline) {
    const stagetimer_profiles_ *profiles = STAGETIMER_LOAD_(pipeline->profiles);
    return profiles && STAGETIMER_LOAD_(profiles->live.first);
}

STAGETIMER_NOINLINE_ void stagetimer_profile_request_began_(stagetimer_request_ *request) {
    stagetimer_pipeline_ *pipeline = request->accumulator.handle.pipeline;
    stagetimer_variables_ *variables = STAGETIMER_LOAD_(pipeline->variables);
    variables = variables ? variables : stagetimer_read_variables_(pipeline);
    if (variables && variables->profiles) {
        stagetimer_start_from_variables_(variables, request);
    }
    if (stagetimer_has_live_profile_(pipeline)) {
        stagetimer_begin_flight_recording_(request);
    }
}

STAGETIMER_NOINLINE_ void stagetimer_profile_request_ended_(stagetimer_request_ *request) {
    const stagetimer *timer = &request->accumulator.handle;
    if (STAGETIMER_LOAD_(request->recording_profile)) {
        stagetimer_end_flight_recording_(request);
    }
    stagetimer_profiles_ *profiles = stagetimer_lock_live_profiles_(timer->pipeline);
    if (!profiles) {
        return;
    }
    const bool is_flight = profiles->running && profiles->running->mode == STAGETIMER_FLIGHT_MODE_;
    stagetimer_profile_ *profile = stagetimer_hold_profile_(is_flight ? NULL : profiles->running);
    const bool is_followed = profile && profile->follows == timer;
    stagetimer_unlock_profiles_(profiles);
    if (is_followed) {
        stagetimer_stop_profile_(profile, STAGETIMER_STOP_AND_WRITE_);
    } else if (profile) {
        stagetimer_tie_clocks_(profile, NULL);
    }
    stagetimer_release_profile_(profile);
}

/* What a lost thread was changing is never followed or freed. A new serial makes lanes and requests forget it
 * too. */
static inline void stagetimer_abandon_contents_(stagetimer_profile_ *profile) {
    const stagetimer_recorded_ recorded = profile->whole.recorded;
    memset(&profile->paths, 0, sizeof profile->paths);
    memset(&profile->flight, 0, sizeof profile->flight);
    memset(&profile->whole, 0, sizeof profile->whole);
    profile->whole.budget = &profile->budget;
    profile->whole.recorded.origin_ticks = recorded.origin_ticks;
    profile->whole.recorded.wall_ns = recorded.wall_ns;
    profile->budget.used = 0;
    profile->serial = ++profile->pipeline->handle.process->profiles_started;
}

/* A clock that is a hook cannot be called here, so such a recording keeps its origin. */
static inline void stagetimer_restart_in_child_(const stagetimer_profile_ *profile,
                                                stagetimer_recording_ *recording) {
    const bool keeps_origin = profile->settings->chosen.desc.now_ns != NULL;
    stagetimer_restart_recording_(
        recording, keeps_origin ? recording->recorded.origin_ticks : stagetimer_now_(profile->settings, 0),
        keeps_origin ? recording->recorded.wall_ns : stagetimer_system_ns_(STAGETIMER_REALTIME_));
}

/* The child goes on with the running profile, but with none of the parent's events, and not with its capture.
 * A thread that forks in the middle of a stop or a start, from a hook, is left to finish that. */
STAGETIMER_COLD_ void stagetimer_repair_profiles_(stagetimer_profiles_ *profiles,
                                                  const stagetimer_thread_ *self) {
    const bool was_locked = stagetimer_break_lock_(&profiles->lock);
    stagetimer_profile_ *profile = profiles->running;
    stagetimer_repair_list_(&profiles->live);
    if (self && self->writes && !was_locked) {
        return;
    }
    stagetimer_release_profile_(was_locked ? NULL : profiles->last);
    profiles->last = NULL;
    memset(&profiles->live, 0, sizeof profiles->live);
    profiles->running = profile = profile && profile->state == STAGETIMER_RECORDING_ ? profile : NULL;
    if (!profile) {
        return;
    }
    stagetimer_append_(&profiles->live, &profile->in_live);
    if (was_locked) {
        stagetimer_abandon_contents_(profile);
    }
    stagetimer_restart_in_child_(profile, &profile->whole);
    STAGETIMER_EACH_(stagetimer_recording_, recording, profile->flight.attached, in_flight) {
        stagetimer_restart_in_child_(profile, recording);
        /* A lost thread's request never ends, and is not one that hung. */
        recording->is_claimed = recording->is_claimed || !stagetimer_is_open_(recording->request);
        profile->refs += recording->is_claimed;
    }
    memset(&profile->desc.capture, 0, sizeof profile->desc.capture);
    memset(&profile->capture, 0, sizeof profile->capture);
    profile->busy = NULL;
    profile->deferred = STAGETIMER_KEEP_GOING_;
    profile->is_inherited = true;
}
