/* What profiles do as a request ends, and after a fork. Without a profile, a request takes no lock
 * here. */
#pragma once
#include "steps.h"

STAGETIMER_NOINLINE_ void stagetimer_profile_request_ended_(stagetimer_request_ *request) {
    const stagetimer *timer = &request->accumulator.handle;
    stagetimer_profiles_ *profiles = stagetimer_lock_live_profiles_(timer->pipeline);
    if (!profiles) {
        return;
    }
    /* A flight recorder that is stopping may not have seen this request among the open ones. */
    stagetimer_profile_ *profile =
        stagetimer_hold_profile_(STAGETIMER_OWNER_(profiles->live.last, stagetimer_profile_, in_live));
    const bool is_running = profile && profile == profiles->running;
    const bool is_followed = is_running && profile->follows == timer;
    stagetimer_unlock_profiles_(profiles);
    if (is_followed) {
        stagetimer_stop_profile_(profile, STAGETIMER_STOP_AND_WRITE_);
    } else if (profile && profile->mode == STAGETIMER_FLIGHT_MODE_) {
        stagetimer_judge_request_(profile, request);
    } else if (is_running) {
        stagetimer_tie_clocks_(profile, NULL);
    }
    stagetimer_release_profile_(profile);
}

/* What a lost thread was changing is never followed or freed. A clock that is a hook cannot be called here,
 * so a recording on such a clock keeps its origin. */
static inline void stagetimer_restart_in_child_(stagetimer_profile_ *profile, bool was_locked) {
    stagetimer_recorded_ *recorded = &profile->whole.recorded;
    const bool keeps_origin = profile->settings->chosen.desc.now_ns != NULL;
    const uint64_t origin_ticks =
        keeps_origin ? recorded->origin_ticks : stagetimer_now_(profile->settings, 0);
    const uint64_t wall_ns = keeps_origin ? recorded->wall_ns : stagetimer_system_ns_(STAGETIMER_REALTIME_);
    if (was_locked) {
        memset(recorded, 0, sizeof *recorded);
        memset(&profile->flight.kept, 0, sizeof profile->flight.kept);
        memset(&profile->flight.waiting, 0, sizeof profile->flight.waiting);
    }
    stagetimer_restart_recording_(&profile->whole, origin_ticks, wall_ns);
    stagetimer_empty_flight_(&profile->flight);
    profile->flight.whole_from_ticks = origin_ticks;
}

/* The child goes on with the running profile, but with none of the parent's events, and not with its capture.
 * A thread that forks in the middle of a stop or a start, from a hook, is left to finish that. */
STAGETIMER_COLD_ void stagetimer_repair_profiles_(stagetimer_pipeline_ *pipeline) {
    const stagetimer_thread_ *self = stagetimer_find_thread_(pipeline->handle.process);
    stagetimer_profiles_ *profiles = pipeline->profiles;
    if (!profiles) {
        return;
    }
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
    stagetimer_restart_in_child_(profile, was_locked);
    memset(&profile->desc.capture, 0, sizeof profile->desc.capture);
    memset(&profile->capture, 0, sizeof profile->capture);
    profile->busy = NULL;
    profile->deferred = STAGETIMER_KEEP_GOING_;
    profile->is_inherited = true;
}

static inline const stagetimer_profile_calls_ *stagetimer_profile_part_(void) {
    static const stagetimer_profile_calls_ calls = {{stagetimer_close_profiles_, stagetimer_repair_profiles_},
                                                    stagetimer_profile_request_ended_,
                                                    stagetimer_step_begins_,
                                                    stagetimer_scope_ended_,
                                                    stagetimer_watch_binding_,
                                                    stagetimer_note_pause_,
                                                    stagetimer_update_task_tracing_locked_,
                                                    stagetimer_take_events_locked_,
                                                    stagetimer_add_device_time_locked_,
                                                    stagetimer_add_span_locked_};
    return &calls;
}
