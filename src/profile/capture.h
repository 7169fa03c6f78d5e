/* A vendor's capture beside a profile, and waiting for the device around it. */
#pragma once
#include "../core/pause.h"
#include "../device/scopes.h"
#include "files.h"
#include "kernels.h"

static inline void stagetimer_discard_capture_(stagetimer_capturing_ *capture) {
    if (capture->path[0]) {
        stagetimer_remove_all_(capture->path);
        capture->path[0] = '\0';
    }
}

/* Waits for the pipeline's device. Stopping a capture with work in flight can crash its tool, so with
 * `for_capture` it waits even if timing is host only. */
STAGETIMER_COLD_ void stagetimer_quiesce_(stagetimer_pipeline_ *pipeline, bool for_capture) {
    stagetimer_settings_ *settings = stagetimer_current_settings_(pipeline);
    if (stagetimer_has_device_(settings) && !STAGETIMER_LOAD_(settings->found.timing)) {
        stagetimer_decide_timing_(settings);
    }
    if (stagetimer_timing_of_(settings) != STAGETIMER_HOST ||
        (for_capture && stagetimer_probe_(settings) == STAGETIMER_DEVICE_THERE_)) {
        stagetimer_sync_(settings);
    }
    stagetimer_release_settings_(settings);
}

STAGETIMER_COLD_ bool stagetimer_start_capture_(stagetimer_profile_ *profile) {
    const stagetimer_capture *hooks = &profile->desc.capture;
    stagetimer_capturing_ *capture = &profile->capture;
    stagetimer_hook_ hook;
    char why[512] = "";
    int code = hooks->start ? -1 : 0;
    if (hooks->start && hooks->suffix) {
        stagetimer_temporary_name_(capture->path, profile->folder, capture->suffix);
    }
    if (hooks->start && stagetimer_enter_hook_(&hook, profile->pipeline)) {
        code = hooks->start(hooks->user, hooks->suffix ? capture->path : NULL, why, sizeof why);
        stagetimer_leave_hook_(&hook);
    }
    capture->is_running = !code;
    if (!code && capture->finder) {
        capture->finder->start(profile);
    }
    if (code) {
        stagetimer_discard_capture_(capture);
        stagetimer_log_(profile->pipeline, STAGETIMER_ERROR,
                        "cannot start the capture (error %d), so the profile does not start%s%.511s", code,
                        *why ? ": " : "", why);
    }
    return !code;
}

/* The device must be idle. */
STAGETIMER_COLD_ void stagetimer_stop_capture_(stagetimer_profile_ *profile) {
    const stagetimer_capture *hooks = &profile->desc.capture;
    stagetimer_capturing_ *capture = &profile->capture;
    stagetimer_hook_ hook;
    if (capture->is_running && capture->finder) {
        capture->finder->stop(profile);
    }
    if (capture->is_running && hooks->start && hooks->stop &&
        stagetimer_enter_hook_(&hook, profile->pipeline)) {
        const int code = hooks->stop(hooks->user);
        stagetimer_leave_hook_(&hook);
        if (code) {
            capture->status = STAGETIMER_CAPTURE_FAILED;
            stagetimer_discard_capture_(capture);
            stagetimer_log_(profile->pipeline, STAGETIMER_ERROR, "the capture failed to stop, with error %d",
                            code);
        }
    }
    capture->is_running = false;
}

/* A capture that cannot be given its name is left under its temporary one, rather than lost. */
static inline void stagetimer_deliver_capture_(stagetimer_job_ *job, stagetimer_capturing_ *capture) {
    stagetimer_pipeline_ *pipeline = job->profile->pipeline;
    if (capture->path[0] && !stagetimer_exists_(capture->path)) {
        stagetimer_log_(pipeline, STAGETIMER_WARNING, "the capture wrote no %s file", capture->suffix);
    } else if (capture->path[0] &&
               !stagetimer_announce_(job, stagetimer_deliver_(job, capture->path, "", capture->suffix), "",
                                     capture->suffix)) {
        stagetimer_log_(pipeline, STAGETIMER_WARNING, "the capture is left at %s", capture->path);
    }
    capture->path[0] = '\0';
}

/* Ties the device's clock to the host's, by a marker on a queue that is empty. A request does not wait for
 * others' work to do that. With no `recording`, it goes to the profile's own while that is live. */
STAGETIMER_COLD_ void stagetimer_tie_clocks_(stagetimer_profile_ *profile, stagetimer_recording_ *recording) {
    stagetimer_pipeline_ *pipeline = profile->pipeline;
    stagetimer_queue_ *queue = STAGETIMER_LOAD_(pipeline->queue);
    const stagetimer_thread_ *thread = stagetimer_find_thread_(pipeline->handle.process);
    stagetimer_settings_ *settings = stagetimer_current_settings_(pipeline);
    stagetimer_device_time_ tie;
    if (queue && thread && !stagetimer_in_hook_(thread) && STAGETIMER_LOAD_(profile->has_device_times) &&
        stagetimer_timing_of_(settings) != STAGETIMER_HOST &&
        stagetimer_has_events_(&settings->chosen.desc.device) && stagetimer_may_tie_(queue, thread) &&
        stagetimer_wait_by_marker_(settings, &tie)) {
        stagetimer_lock_(stagetimer_lock_of_(profile));
        if (recording || stagetimer_find_profile_locked_(pipeline->profiles, profile->serial,
                                                         STAGETIMER_AWAITING_DEVICE_)) {
            stagetimer_record_device_time_(pipeline, recording ? recording : &profile->whole, &tie);
        }
        stagetimer_unlock_(stagetimer_lock_of_(profile));
    }
    stagetimer_release_settings_(settings);
}
