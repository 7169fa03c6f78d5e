/* Stopping a profile, and what can be done with it afterwards. Files are written with no lock held, so
 * other requests keep running. */
#pragma once
#include "capture.h"

static inline uint64_t stagetimer_steps_recorded_(const stagetimer_profile_ *profile) {
    const uint64_t recorded = stagetimer_minus_(profile->steps_seen, (uint64_t)profile->desc.warmup_steps);
    return profile->desc.steps > 0 ? STAGETIMER_MIN_(recorded, (uint64_t)profile->desc.steps) : recorded;
}

/* Waits for the device times that are still out, of one request or of all, and ties the device's clock to the
 * host's. A request does not wait for others' work to do that. */
STAGETIMER_COLD_ void stagetimer_gather_device_(stagetimer_profile_ *profile,
                                                stagetimer_recording_ *recording, const stagetimer *request) {
    stagetimer *timer = profile->settings->timer;
    stagetimer_settings_ *settings = stagetimer_hold_settings_(timer);
    stagetimer_slice_ tie = {0, 0, 0, 0, 0, 0, 0, 0};
    stagetimer_collect_(settings, request, true);
    stagetimer_lock_(timer->state);
    const bool wanted = profile->has_device && settings->markers && !(request && settings->markers->taken);
    stagetimer_unlock_(timer->state);
    if (wanted && stagetimer_anchor_(settings, &tie.enqueued, &tie.at_ns)) {
        stagetimer_lock_(timer->state);
        if (timer->shared->profile == profile) {
            stagetimer_record_slice_(recording, &tie);
        }
        stagetimer_unlock_(timer->state);
    }
    stagetimer_drop_settings_(settings);
}

static inline const char *stagetimer_device_name_locked_(const stagetimer_profile_ *profile, char name[64]) {
    stagetimer_copy_text_(name, 64, profile->settings->timer->settings->desc.device.name);
    return !profile->has_device ? NULL : strcmp(name, "cpu") != 0 ? name : "device";
}

/* Writes a stopped profile's outputs, and keeps its events only if some failed. */
STAGETIMER_COLD_ stagetimer_status stagetimer_write_profile_(stagetimer_profile_ *profile) {
    stagetimer_state_ *state = profile->settings->timer->state;
    char device[64];
    stagetimer_lock_(state);
    stagetimer_job_ job = {profile,
                           &profile->whole,
                           {profile->paths, stagetimer_device_name_locked_(profile, device)},
                           profile->id,
                           profile->desc.steps > 0 ? (uint64_t)profile->desc.steps
                                                   : stagetimer_steps_recorded_(profile),
                           0,
                           profile->capture_status,
                           ""};
    stagetimer_unlock_(state);
    profile->unwritten = stagetimer_write_outputs_(&job, profile->unwritten);
    profile->capture_status = STAGETIMER_OK;
    stagetimer_deliver_capture_(&job, profile);
    if (!(profile->unwritten & STAGETIMER_TRACE)) {
        stagetimer_restart_(&profile->whole, &profile->budget, 0, 0);
        stagetimer_shrink_(&profile->whole);
    }
    return job.status;
}

/* Makes the profile the one that stagetimer_print_ops and stagetimer_profile_save use. */
STAGETIMER_COLD_ void stagetimer_shelve_(stagetimer *timer, stagetimer_profile_ *profile) {
    stagetimer_lock_(timer->state);
    stagetimer_profile_ *earlier = timer->shared->last_profile;
    const bool loses_events = earlier && earlier->unwritten && profile;
    timer->shared->last_profile = timer->users ? profile : NULL;
    stagetimer_drop_profile_locked_(timer->users ? NULL : profile);
    stagetimer_drop_profile_locked_(earlier);
    stagetimer_unlock_(timer->state);
    if (loses_events) {
        stagetimer_log_(timer, STAGETIMER_WARNING,
                        "the earlier profile, which could not be written, is discarded");
    }
}

static inline void stagetimer_report_window_(const stagetimer_profile_ *profile) {
    const stagetimer *timer = profile->settings->timer;
    const unsigned long long recorded = stagetimer_steps_recorded_(profile);
    if (profile->desc.steps && !profile->steps_seen) {
        stagetimer_log_(
            timer, STAGETIMER_WARNING,
            "no step ran, so the profile is empty; put STAGETIMER_STEP in the loop, or profile every stage");
    } else if (profile->desc.steps > 0 && recorded < (uint64_t)profile->desc.steps) {
        stagetimer_log_(timer, STAGETIMER_WARNING,
                        "the loop ended early: recorded %llu of %d steps, after a warm-up of %d", recorded,
                        profile->desc.steps, profile->desc.warmup_steps);
    }
}

/* Makes the running profile `busy` and returns it, unless it is not `serial`; 0 is any. */
STAGETIMER_COLD_ stagetimer_profile_ *stagetimer_claim_(stagetimer *timer, uint64_t serial,
                                                        stagetimer_status *status) {
    const stagetimer_thread_ *thread = stagetimer_thread_in_(timer->state);
    for (unsigned attempt = 0;; attempt++) {
        stagetimer_lock_(timer->state);
        stagetimer_profile_ *profile = timer->shared->profile;
        profile = profile && (!serial || profile->serial == serial) ? profile : NULL;
        const bool busy = profile && profile->busy;
        if (profile) {
            profile->busy = true;
        }
        stagetimer_unlock_(timer->state);
        if (!busy) {
            return profile;
        }
        if (!thread || thread->hook_depth) { /* this very thread may be the busy one */
            *status = STAGETIMER_BUSY;
            return NULL;
        }
        stagetimer_back_off_(attempt);
    }
}

/* Takes a profile that has ceased out of its timer. Returns whether it has anything to write. */
static inline bool stagetimer_uninstall_(stagetimer *timer, stagetimer_profile_ *profile) {
    stagetimer_lock_(timer->state);
    timer->shared->profile = NULL;
    for (stagetimer_recording_ *flight = profile->flights; flight; flight = flight->next) {
        if (flight->request) {
            flight->request->recording = NULL;
            flight->request = NULL;
        }
    }
    const stagetimer *follows = profile->follows;
    if (profile->from_variables && follows && (follows->id[0] || follows->number > 1)) {
        stagetimer_id_locked_(follows, profile->id);
    }
    stagetimer_drop_locked_(profile->follows);
    profile->follows = NULL;
    const bool idle = !profile->whole.track_count && !profile->whole.crossing_count &&
                      !profile->whole.dropped && !profile->capture_path[0];
    const bool wanted = !stagetimer_is_flight_(profile) && !(idle && (timer->off || profile->inherited));
    stagetimer_unlock_(timer->state);
    return wanted;
}

STAGETIMER_COLD_ stagetimer_status stagetimer_stop_(stagetimer *timer, uint64_t serial, bool write) {
    stagetimer_status status = STAGETIMER_OK;
    stagetimer_profile_ *profile = stagetimer_claim_(timer, serial, &status);
    if (!profile) {
        return status;
    }
    stagetimer_settings_ *settings =
        stagetimer_hold_settings_(timer); /* the profile may go before the errand */
    stagetimer_quiesce_(profile);
    stagetimer_cease_(profile);
    stagetimer_errand_ errand = stagetimer_begin_errand_(settings);
    stagetimer_stop_capture_(profile);
    stagetimer_gather_device_(profile, &profile->whole, NULL);
    write = stagetimer_uninstall_(timer, profile) && write;
    stagetimer_log_(timer, STAGETIMER_INFO,
                    write || stagetimer_is_flight_(profile) ? "profile stopped"
                                                            : "profile stopped; nothing is written");
    if (write) {
        stagetimer_report_window_(profile);
        stagetimer_aggregate_(&profile->paths, &profile->whole);
        profile->unwritten = profile->desc.outputs;
        status = stagetimer_write_profile_(profile);
        stagetimer_shelve_(timer, profile);
    } else {
        stagetimer_discard_capture_(profile);
        stagetimer_lock_(timer->state);
        stagetimer_drop_profile_locked_(profile);
        stagetimer_unlock_(timer->state);
    }
    stagetimer_complain_(timer);
    stagetimer_end_errand_(&errand);
    stagetimer_drop_settings_(settings);
    return status;
}

/* Syncs the device, stops the profile and writes its outputs. With none running it does nothing. */
STAGETIMER_API_ stagetimer_status stagetimer_profile_stop(stagetimer *timer) {
    return stagetimer_valid_(timer) ? stagetimer_stop_(timer->pipeline, 0, true) : STAGETIMER_OK;
}

/* Stops the profile and writes nothing. Also frees what an earlier one kept. */
STAGETIMER_API_ void stagetimer_profile_discard(stagetimer *timer) {
    if (stagetimer_valid_(timer)) {
        stagetimer_stop_(timer->pipeline, 0, false);
        stagetimer_shelve_(timer->pipeline, NULL);
    }
}

/* True from a profile's start until its files are about to be written. */
STAGETIMER_API_ bool stagetimer_profile_running(stagetimer *timer) {
    if (!stagetimer_valid_(timer)) {
        return false;
    }
    stagetimer_lock_(timer->state);
    const bool running = timer->shared->profile != NULL;
    stagetimer_unlock_(timer->state);
    return running;
}

/* Prints the op table of the last profile that stopped. `desc` may be NULL. */
STAGETIMER_API_ stagetimer_status stagetimer_print_ops(stagetimer *timer, FILE *stream,
                                                       const stagetimer_ops_desc *desc) {
    const stagetimer_ops_desc defaults = {STAGETIMER_BY_NAME, STAGETIMER_SORT_DEFAULT, 0};
    desc = desc ? desc : &defaults;
    if (!stream || (unsigned)desc->by > STAGETIMER_BY_STACK || (unsigned)desc->sort > STAGETIMER_SORT_CALLS) {
        return STAGETIMER_INVALID_ARGUMENT;
    }
    if (!stagetimer_valid_(timer)) {
        return STAGETIMER_OK;
    }
    char device[64];
    stagetimer_ops_ ops = {{NULL, NULL, 0, 0}, NULL};
    stagetimer_text_ out = stagetimer_heap_text_();
    stagetimer_lock_(timer->state);
    const stagetimer_profile_ *profile = timer->shared->last_profile;
    if (profile) {
        ops.device = stagetimer_device_name_locked_(profile, device);
        out.error = stagetimer_tree_copy_(&ops.tree, &profile->paths, profile->paths.capacity) ? 0 : ENOMEM;
    }
    stagetimer_unlock_(timer->state);
    if (!profile) {
        return STAGETIMER_NO_PROFILE;
    }
    stagetimer_put_ops_table_(&out, &ops, desc, stagetimer_wants_colour_(stream));
    stagetimer_tree_free_(&ops.tree);
    return stagetimer_emit_(&out, stream);
}
