/* Stopping a profile, and what can be done with it afterwards. Files are written with no lock held, so other
 * requests keep running. */
#pragma once
#include "../host/caller.h"
#include "flight_files.h"

/* Writes a stopped profile's unwritten outputs, and keeps its events only if some failed. */
STAGETIMER_COLD_ stagetimer_status stagetimer_write_profile_(stagetimer_profile_ *profile) {
    stagetimer_job_ job;
    job.id = profile->id;
    job.status = profile->capture.status;
    profile->capture.status = STAGETIMER_OK;
    profile->unwritten =
        stagetimer_write_outputs_(&job, profile, &profile->whole, &profile->ops, profile->unwritten);
    stagetimer_deliver_capture_(&job, &profile->capture);
    if (!profile->unwritten) {
        stagetimer_free_recorded_(&profile->whole.recorded);
    }
    return job.status;
}

/* Makes the profile, or none, the one that stagetimer_print_ops and stagetimer_profile_save use. It takes the
 * caller's reference. */
STAGETIMER_COLD_ void stagetimer_keep_as_last_(stagetimer_pipeline_ *pipeline, stagetimer_profile_ *profile) {
    stagetimer_profiles_ *profiles = STAGETIMER_LOAD_(pipeline->profiles);
    if (!profiles) {
        return;
    }
    stagetimer_lock_(&profiles->lock);
    stagetimer_profile_ *earlier = profiles->last;
    const bool loses_events = earlier && earlier->unwritten && profile;
    profiles->last = profiles->is_closed ? NULL : profile;
    profile = profiles->is_closed ? profile : NULL;
    stagetimer_unlock_(&profiles->lock);
    stagetimer_release_profile_(profile);
    stagetimer_release_profile_(earlier);
    if (loses_events) {
        stagetimer_log_(pipeline, STAGETIMER_WARNING,
                        "the earlier profile, which could not be written, is discarded");
    }
}

static inline void stagetimer_warn_of_short_window_(stagetimer_pipeline_ *pipeline,
                                                    const stagetimer_window_ *window) {
    const unsigned long long recorded = stagetimer_steps_recorded_(window);
    if (window->steps && !window->steps_seen) {
        stagetimer_log_(
            pipeline, STAGETIMER_WARNING,
            "no step ran, so the profile is empty; put STAGETIMER_STEP in the loop, or profile every stage");
    } else if (window->steps > 0 && recorded < (uint64_t)window->steps) {
        stagetimer_log_(pipeline, STAGETIMER_WARNING,
                        "the loop ended early: recorded %llu of %d steps, after a warm-up of %d", recorded,
                        window->steps, window->warmup_steps);
    }
}

/* Takes a profile that has stopped recording off the live ones. From then on only the caller touches it, but
 * for a flight recorder's memory. */
static inline void stagetimer_retire_profile_(stagetimer_profile_ *profile) {
    stagetimer_lock_(stagetimer_lock_of_(profile));
    stagetimer_remove_(&profile->pipeline->profiles->live, &profile->in_live);
    stagetimer *follows = profile->follows;
    profile->follows = NULL;
    stagetimer_unlock_(stagetimer_lock_of_(profile));
    stagetimer_request_ *request = stagetimer_as_request_(follows);
    if (profile->from_variables && request) {
        stagetimer_lock_(&request->accumulator.lock);
        if (request->id[0] || request->number > 1) {
            stagetimer_id_locked_(request, profile->id);
        }
        stagetimer_unlock_(&request->accumulator.lock);
    }
    stagetimer_release_(follows);
}

/* An empty profile is written too, unless there is a plain reason for it. */
static inline bool stagetimer_is_worth_writing_(const stagetimer_profile_ *profile) {
    const stagetimer_recorded_ *recorded = &profile->whole.recorded;
    const bool is_empty =
        !recorded->track_count && !recorded->span_count && !recorded->dropped && !profile->capture.path[0];
    return !is_empty || !(STAGETIMER_LOAD_(profile->pipeline->handle.off) || profile->is_inherited);
}

/* For a stopped profile that is not a flight recorder. Takes over the live list's reference. */
STAGETIMER_COLD_ stagetimer_status stagetimer_finish_profile_(stagetimer_profile_ *profile, bool write) {
    stagetimer_pipeline_ *pipeline = profile->pipeline;
    stagetimer_stop_capture_(profile);
    stagetimer_collect_queue_(pipeline, STAGETIMER_WAIT_);
    stagetimer_tie_clocks_(profile, NULL);
    stagetimer_retire_profile_(profile);
    write = write && stagetimer_is_worth_writing_(profile);
    const bool has_totals =
        write && stagetimer_copy_paths_(&profile->ops.tree, &pipeline->handle.process->paths);
    if (!has_totals) {
        stagetimer_log_(pipeline, write ? STAGETIMER_ERROR : STAGETIMER_INFO,
                        "profile stopped; nothing is written%s", write ? ": out of memory" : "");
        stagetimer_discard_capture_(&profile->capture);
        stagetimer_release_profile_(profile);
        return write ? STAGETIMER_OUT_OF_MEMORY : STAGETIMER_OK;
    }
    stagetimer_log_(pipeline, STAGETIMER_INFO, "profile stopped");
    stagetimer_warn_of_short_window_(pipeline, &profile->window);
    stagetimer_aggregate_(&profile->ops.tree, &profile->whole.recorded);
    if (!profile->ops.device) { /* found kernels have named theirs */
        profile->ops.device = stagetimer_device_name_(profile->device, pipeline, profile->has_device_times);
    }
    profile->unwritten = profile->desc.outputs;
    const stagetimer_status status = stagetimer_write_profile_(profile);
    stagetimer_keep_as_last_(pipeline, profile);
    return status;
}

static inline stagetimer_status stagetimer_finish_flight_(stagetimer_profile_ *profile, bool write) {
    stagetimer_status status = STAGETIMER_OK;
    if (write) {
        stagetimer_ask_for_hung_(profile);
    }
    while (write && stagetimer_write_next_(profile, false, &status)) {
    }
    stagetimer_retire_profile_(profile);
    stagetimer_log_(profile->pipeline, STAGETIMER_INFO, "profile stopped");
    stagetimer_release_profile_(profile);
    return status;
}

/* The caller holds the profile. It does nothing if another thread has stopped it, and leaves the stop to a
 * thread that is in one of its capture's hooks. */
STAGETIMER_COLD_ stagetimer_status stagetimer_stop_profile_(stagetimer_profile_ *profile,
                                                            stagetimer_stop_ how) {
    stagetimer_pipeline_ *pipeline = profile->pipeline;
    stagetimer_profiles_ *profiles = pipeline->profiles;
    stagetimer_process_ *process = pipeline->handle.process;
    const bool is_flight = profile->mode == STAGETIMER_FLIGHT_MODE_;
    stagetimer_status status = STAGETIMER_OK;
    const int cancel = stagetimer_forbid_cancel_();
    stagetimer_count_writes_(process, 1);
    if (is_flight) { /* it does not wait for the device, which may be what a request hangs on */
        stagetimer_collect_queue_(pipeline, STAGETIMER_DO_NOT_WAIT_);
    } else {
        stagetimer_quiesce_(pipeline, profile->desc.capture.start != NULL);
    }
    const uint64_t end_ticks = stagetimer_now_(profile->settings, 0);
    stagetimer_lock_(&profiles->lock);
    const bool is_ours = profiles->running == profile && !profile->busy;
    const bool stops_recording = is_ours && profile->state == STAGETIMER_RECORDING_;
    if (is_ours) {
        profiles->running = NULL;
    } else if (profile->busy && profile->busy == stagetimer_find_thread_(process)) {
        status = STAGETIMER_BUSY;
    } else if (!profile->deferred) {
        profile->deferred = how;
    }
    if (stops_recording) {
        stagetimer_begin_ceasing_locked_(profile, end_ticks);
    }
    stagetimer_unlock_(&profiles->lock);
    if (stops_recording) {
        stagetimer_stop_recording_(profile);
    }
    if (is_ours) {
        const stagetimer_pause_ pause =
            stagetimer_begin_pause_(profile->settings, is_flight ? NULL : stagetimer_drain_device_);
        status = (is_flight ? stagetimer_finish_flight_
                            : stagetimer_finish_profile_)(profile, how == STAGETIMER_STOP_AND_WRITE_);
        stagetimer_log_troubles_(pipeline);
        stagetimer_end_pause_(&pause);
    }
    stagetimer_count_writes_(process, -1);
    stagetimer_restore_cancel_(cancel);
    return status;
}

/* Makes the profile busy with the calling thread, which an exit then waits for. */
static inline void stagetimer_begin_busy_locked_(stagetimer_profile_ *profile, stagetimer_thread_ *thread) {
    profile->busy = thread;
    STAGETIMER_ADD_(thread->writes, 1);
}

/* Then stops it if another thread asked for that meanwhile, or else as `how` says. */
STAGETIMER_COLD_ void stagetimer_end_busy_(stagetimer_profile_ *profile, stagetimer_stop_ how) {
    stagetimer_lock_(stagetimer_lock_of_(profile));
    profile->busy = NULL;
    how = profile->deferred && how != STAGETIMER_STOP_AND_DISCARD_ ? profile->deferred : how;
    stagetimer_unlock_(stagetimer_lock_of_(profile));
    if (how) {
        stagetimer_stop_profile_(profile, how);
    }
    stagetimer_count_writes_(profile->pipeline->handle.process, -1);
}

/* A reference to the pipeline's running profile, or NULL. */
STAGETIMER_COLD_ stagetimer_profile_ *stagetimer_running_profile_(const stagetimer_pipeline_ *pipeline) {
    stagetimer_profiles_ *profiles = stagetimer_lock_live_profiles_(pipeline);
    stagetimer_profile_ *profile = stagetimer_hold_profile_(profiles ? profiles->running : NULL);
    stagetimer_unlock_profiles_(profiles);
    return profile;
}

STAGETIMER_COLD_ stagetimer_status stagetimer_stop_running_(const stagetimer_pipeline_ *pipeline,
                                                            stagetimer_stop_ how) {
    stagetimer_profile_ *profile = stagetimer_running_profile_(pipeline);
    const stagetimer_status status = profile ? stagetimer_stop_profile_(profile, how) : STAGETIMER_OK;
    stagetimer_release_profile_(profile);
    return status;
}

/* For a pipeline that is being destroyed. */
STAGETIMER_COLD_ void stagetimer_close_profiles_(stagetimer_pipeline_ *pipeline) {
    const stagetimer_thread_ *self = stagetimer_find_thread_(pipeline->handle.process);
    stagetimer_profiles_ *profiles = STAGETIMER_LOAD_(pipeline->profiles);
    if (profiles) {
        stagetimer_lock_(&profiles->lock);
        profiles->is_closed = true;
        /* A stop that is left to another thread would come after the hooks have ended, and so never reach the
         * capture. */
        for (unsigned attempt = 0; profiles->running && profiles->running->busy &&
                                   profiles->running->busy != self && !stagetimer_others_were_killed_();
             attempt++) {
            stagetimer_unlock_(&profiles->lock);
            stagetimer_back_off_(attempt);
            stagetimer_lock_(&profiles->lock);
        }
        stagetimer_unlock_(&profiles->lock);
        stagetimer_stop_running_(pipeline, STAGETIMER_STOP_AND_WRITE_);
        stagetimer_keep_as_last_(pipeline, NULL);
    }
}

STAGETIMER_API_ stagetimer_status stagetimer_profile_stop(stagetimer *timer) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    return caller.timer ? stagetimer_stop_running_(timer->pipeline, STAGETIMER_STOP_AND_WRITE_)
                        : STAGETIMER_OK;
}

STAGETIMER_API_ void stagetimer_profile_discard(stagetimer *timer) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    if (caller.timer) {
        stagetimer_stop_running_(timer->pipeline, STAGETIMER_STOP_AND_DISCARD_);
        stagetimer_keep_as_last_(timer->pipeline, NULL);
    }
}

/* Writes a running flight recorder's waiting files, or with `snapshot` one file of all its events. */
STAGETIMER_COLD_ stagetimer_status stagetimer_write_now_(stagetimer *timer, bool snapshot) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_profile_ *profile = caller.timer ? stagetimer_running_profile_(timer->pipeline) : NULL;
    stagetimer_status status = STAGETIMER_OK;
    if (!profile || profile->mode != STAGETIMER_FLIGHT_MODE_) {
        stagetimer_release_profile_(profile);
        return caller.timer ? STAGETIMER_NO_PROFILE : STAGETIMER_OK;
    }
    stagetimer_count_writes_(timer->process, 1);
    stagetimer_collect_queue_(timer->pipeline, STAGETIMER_DO_NOT_WAIT_); /* its answers may show a stall */
    const stagetimer_pause_ pause = stagetimer_begin_pause_(profile->settings, NULL);
    if (snapshot) {
        stagetimer_lock_(stagetimer_lock_of_(profile));
        const uint64_t origin_ticks = profile->flight.whole_from_ticks;
        stagetimer_unlock_(stagetimer_lock_of_(profile));
        stagetimer_extract_ *extract =
            stagetimer_new_extract_(profile, NULL, origin_ticks, stagetimer_now_(profile->settings, 0));
        if (extract) {
            memcpy(extract->id, "snapshot", sizeof "snapshot");
        }
        status = extract ? stagetimer_write_extract_(profile, extract, false) : STAGETIMER_OUT_OF_MEMORY;
    }
    while (!snapshot && stagetimer_write_next_(profile, false, &status)) {
    }
    stagetimer_end_pause_(&pause);
    stagetimer_count_writes_(timer->process, -1);
    stagetimer_release_profile_(profile);
    return status;
}

STAGETIMER_API_ stagetimer_status stagetimer_profile_snapshot(stagetimer *timer) {
    return stagetimer_write_now_(timer, true);
}

STAGETIMER_API_ stagetimer_status stagetimer_profile_flush(stagetimer *timer) {
    return stagetimer_write_now_(timer, false);
}

STAGETIMER_API_ bool stagetimer_profile_running(stagetimer *timer) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_profiles_ *profiles = caller.timer ? stagetimer_lock_live_profiles_(timer->pipeline) : NULL;
    const bool is_running = profiles && profiles->running;
    stagetimer_unlock_profiles_(profiles);
    return is_running;
}

/* A reference to the last profile that was written, or NULL. With `to_save`, only if some of its outputs
 * failed, and then it is the caller's alone until it is kept again. */
STAGETIMER_COLD_ stagetimer_profile_ *stagetimer_last_profile_(const stagetimer_pipeline_ *pipeline,
                                                               bool to_save) {
    stagetimer_profiles_ *profiles = STAGETIMER_LOAD_(pipeline->profiles);
    if (!profiles) {
        return NULL;
    }
    stagetimer_lock_(&profiles->lock);
    stagetimer_profile_ *profile = profiles->last;
    if (!to_save) {
        stagetimer_hold_profile_(profile);
    } else if (profile && profile->unwritten) {
        profiles->last = NULL;
    } else {
        profile = NULL;
    }
    stagetimer_unlock_(&profiles->lock);
    return profile;
}

STAGETIMER_API_ stagetimer_status stagetimer_profile_save(stagetimer *timer, const char *dir) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_profile_ *profile = caller.timer ? stagetimer_last_profile_(timer->pipeline, true) : NULL;
    if (!profile) {
        return caller.timer ? STAGETIMER_NO_PROFILE : STAGETIMER_OK;
    }
    stagetimer_count_writes_(timer->process, 1);
    const stagetimer_pause_ pause = stagetimer_begin_pause_(profile->settings, stagetimer_drain_device_);
    const stagetimer_status status = stagetimer_choose_folder_(timer->pipeline, profile->folder, dir)
                                         ? stagetimer_write_profile_(profile)
                                         : STAGETIMER_IO_ERROR;
    stagetimer_end_pause_(&pause);
    stagetimer_count_writes_(timer->process, -1);
    stagetimer_keep_as_last_(timer->pipeline, profile);
    return status;
}

STAGETIMER_API_ stagetimer_status stagetimer_print_ops(stagetimer *timer, FILE *stream,
                                                       const stagetimer_ops_desc *desc) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    const stagetimer_ops_desc defaults = {STAGETIMER_BY_NAME, STAGETIMER_SORT_DEFAULT, 0};
    desc = desc ? desc : &defaults;
    if (!stream || (unsigned)desc->by > STAGETIMER_BY_STACK || (unsigned)desc->sort > STAGETIMER_SORT_CALLS) {
        return STAGETIMER_INVALID_ARGUMENT;
    }
    stagetimer_profile_ *profile = caller.timer ? stagetimer_last_profile_(timer->pipeline, false) : NULL;
    if (!profile) {
        return caller.timer ? STAGETIMER_NO_PROFILE : STAGETIMER_OK;
    }
    stagetimer_text_ out = stagetimer_report_text_();
    stagetimer_put_ops_table_(&out, &profile->ops, desc, stagetimer_wants_colour_(stream));
    stagetimer_release_profile_(profile);
    return stagetimer_emit_(&out, stream);
}

/* For a file that is unloaded: a profile that waits to be saved is then written plain. */
static inline void stagetimer_forget_codec_(const stagetimer_pipeline_ *pipeline,
                                            const stagetimer_codec_ *codec) {
    stagetimer_profiles_ *profiles = STAGETIMER_LOAD_(pipeline->profiles);
    if (profiles) {
        stagetimer_lock_(&profiles->lock);
        if (profiles->last && profiles->last->codec == codec) {
            profiles->last->codec = NULL;
        }
        stagetimer_unlock_(&profiles->lock);
    }
}
