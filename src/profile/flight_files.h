/* What the flight recorder does with a request: it gives it a recording as it begins, and writes that if it
 * turns out slow or failed, or is overdue when the recorder stops. */
#pragma once
#include "../core/request.h"
#include "capture.h"
#include "recorder.h"

/* A thread counts as writing from before it claims something until that is on the disk, and an exit waits for
 * it. */
static inline void stagetimer_count_writes_(const stagetimer_process_ *process, int change) {
    stagetimer_thread_ *thread = stagetimer_find_thread_(process);
    if (thread) {
        STAGETIMER_ADD_(thread->writes, (unsigned)change);
    }
}

static inline void stagetimer_begin_flight_recording_(stagetimer_request_ *request) {
    const stagetimer_settings_ *settings = request->accumulator.settings;
    const uint64_t now_ticks = stagetimer_now_(settings, 0);
    stagetimer_profiles_ *profiles = stagetimer_lock_live_profiles_(settings->pipeline);
    stagetimer_profile_ *profile = stagetimer_recorder_locked_(profiles, settings);
    if (profile && profile->mode == STAGETIMER_FLIGHT_MODE_) {
        stagetimer_attach_recording_(&profile->flight, &profile->budget, request, profile->serial, now_ticks);
    }
    stagetimer_unlock_profiles_(profiles);
}

/* Whether there is a file left for a request that deserves one. It takes it. */
static inline bool stagetimer_reserve_file_locked_(stagetimer_profile_ *profile) {
    const bool is_left = profile->flight.files < profile->desc.max_files;
    profile->flight.files += is_left;
    stagetimer_count_trouble_(&profile->pipeline->troubles, STAGETIMER_TOO_MANY_FILES_, !is_left);
    return is_left;
}

STAGETIMER_NOINLINE_ void stagetimer_recycle_(stagetimer_profile_ *profile,
                                              stagetimer_recording_ *recording) {
    stagetimer_lock_(stagetimer_lock_of_(profile));
    const bool is_kept = stagetimer_recycle_recording_(&profile->flight, recording);
    stagetimer_unlock_(stagetimer_lock_of_(profile));
    if (!is_kept) {
        stagetimer_free_recording_(recording);
    }
}

/* Requests need the lock too, so it is held only for a plain copy of the nodes, which never change. */
static inline bool stagetimer_copy_paths_(stagetimer_tree_ *copy, const stagetimer_profile_ *profile) {
    stagetimer_lock_(stagetimer_lock_of_(profile));
    stagetimer_tree_ paths = profile->paths;
    stagetimer_unlock_(stagetimer_lock_of_(profile));
    paths.nodes = (stagetimer_node_ *)calloc(paths.count + 1, sizeof *paths.nodes);
    for (uint32_t at = 0; paths.nodes && at < paths.count; at += 4096) {
        stagetimer_lock_(stagetimer_lock_of_(profile));
        memcpy(paths.nodes + at, profile->paths.nodes + at,
               STAGETIMER_MIN_(paths.count - at, 4096U) * sizeof *paths.nodes);
        stagetimer_unlock_(stagetimer_lock_of_(profile));
    }
    const bool copied = paths.nodes && stagetimer_copy_tree_(copy, &paths, paths.capacity);
    free(paths.nodes);
    return copied;
}

/* Writes a detached recording that has its end, and recycles it. */
STAGETIMER_COLD_ void stagetimer_write_flight_(stagetimer_profile_ *profile, stagetimer_recording_ *recording,
                                               stagetimer_request_ *request) {
    stagetimer_recorded_ *recorded = &recording->recorded;
    stagetimer_ops_ ops = stagetimer_new_ops_();
    stagetimer_job_ job;
    char id[STAGETIMER_NAME_SIZE_];
    char device[STAGETIMER_DEVICE_NAME_SIZE_];
    recorded->wall_ns = stagetimer_system_ns_(STAGETIMER_REALTIME_) -
                        (uint64_t)stagetimer_since_origin_ns_(
                            recorded, stagetimer_now_(profile->settings, recorded->origin_ticks));
    stagetimer_lock_(&request->accumulator.lock);
    stagetimer_id_locked_(request, id);
    stagetimer_unlock_(&request->accumulator.lock);
    const bool copied = stagetimer_copy_paths_(&ops.tree, profile);
    ops.device =
        stagetimer_device_name_(device, profile->pipeline, STAGETIMER_LOAD_(profile->has_device_times));
    job.id = id;
    if (copied) {
        stagetimer_aggregate_(&ops.tree, recorded);
        stagetimer_write_outputs_(&job, profile, recording, &ops, profile->desc.outputs);
    } else {
        stagetimer_raise_(profile->pipeline, STAGETIMER_NO_MEMORY_);
    }
    stagetimer_free_tree_(&ops.tree);
    stagetimer_recycle_(profile, recording);
}

/* Takes what threads that are still bound to a finished request have buffered or open for it, and its open
 * spans. */
static inline void stagetimer_take_unfinished_work_(stagetimer_profile_ *profile,
                                                    stagetimer_recording_ *recording,
                                                    stagetimer_accumulator_ *accumulator,
                                                    uint64_t end_ticks) {
    stagetimer_lock_(&accumulator->lock);
    STAGETIMER_EACH_(const stagetimer_link_, link, accumulator->links, in_accumulator) {
        stagetimer_thread_ *thread = link->lane->thread;
        stagetimer_lock_thread_(thread);
        stagetimer_flush_events_locked_(thread);
        stagetimer_lock_(stagetimer_lock_of_(profile));
        for (const stagetimer_frame_ *frame = STAGETIMER_LOAD_(thread->top); frame > thread->frames;
             frame--) {
            if (frame->lane == link->lane) {
                stagetimer_clip_frame_locked_(profile, frame, end_ticks, recording);
            }
        }
        stagetimer_unlock_(stagetimer_lock_of_(profile));
        stagetimer_unlock_(&thread->lock);
    }
    stagetimer_lock_(stagetimer_lock_of_(profile));
    STAGETIMER_EACH_(const stagetimer_open_span_, span, accumulator->spans, in_target) {
        if (span->profile < profile->serial) {
            stagetimer_give_span_locked_(profile, span, end_ticks);
        }
    }
    stagetimer_detach_recording_(&profile->flight, recording);
    stagetimer_unlock_(stagetimer_lock_of_(profile));
    stagetimer_unlock_(&accumulator->lock);
}

STAGETIMER_COLD_ void stagetimer_write_finished_(stagetimer_profile_ *profile,
                                                 stagetimer_recording_ *recording,
                                                 stagetimer_request_ *request) {
    uint64_t end_ticks = stagetimer_now_(profile->settings, recording->recorded.origin_ticks);
    stagetimer_take_unfinished_work_(profile, recording, &request->accumulator, end_ticks);
    stagetimer_lock_(stagetimer_lock_of_(profile));
    /* A recorder that is stopping has taken nothing since. */
    end_ticks =
        profile->state == STAGETIMER_RECORDING_ ? end_ticks : STAGETIMER_MIN_(end_ticks, profile->end_ticks);
    stagetimer_unlock_(stagetimer_lock_of_(profile));
    stagetimer_end_recording_(recording, end_ticks, stagetimer_rate_(profile->settings));
    const stagetimer_pause_ pause =
        stagetimer_begin_pause_(request->accumulator.settings, stagetimer_drain_device_);
    stagetimer_tie_clocks_(profile, recording);
    stagetimer_write_flight_(profile, recording, request);
    stagetimer_end_pause_(&pause);
}

STAGETIMER_COLD_ uint64_t stagetimer_age_of_(const stagetimer_accumulator_ *accumulator) {
    const uint64_t ticks = stagetimer_minus_(stagetimer_now_(accumulator->settings, 0),
                                             STAGETIMER_LOAD_(accumulator->start_ticks));
    return stagetimer_to_ns_(ticks, stagetimer_rate_(accumulator->settings));
}

/* For a request that has finished, and had a recording a moment ago. */
STAGETIMER_NOINLINE_ void stagetimer_end_flight_recording_(stagetimer_request_ *request) {
    stagetimer_accumulator_ *accumulator = &request->accumulator;
    stagetimer_lock_(&accumulator->lock);
    const stagetimer_totals_ forward = *stagetimer_totals_at_(&accumulator->tree, STAGETIMER_FORWARD_NODE_);
    stagetimer_unlock_(&accumulator->lock);
    /* Under a suspension, the forward may still be waiting to be counted. */
    const uint64_t ns = forward.calls ? forward.total_ns : stagetimer_age_of_(accumulator);
    stagetimer_profiles_ *profiles = stagetimer_lock_live_profiles_(accumulator->handle.pipeline);
    stagetimer_profile_ *profile = stagetimer_hold_profile_(stagetimer_find_profile_locked_(
        profiles, STAGETIMER_LOAD_(request->recording_profile), STAGETIMER_AWAITING_DEVICE_));
    stagetimer_recording_ *recording = profile ? request->recording : NULL;
    const bool is_written = recording && !STAGETIMER_LOAD_(accumulator->handle.off) &&
                            (request->outcome == STAGETIMER_FAILED || ns > profile->desc.slower_than_ns) &&
                            stagetimer_reserve_file_locked_(profile);
    if (is_written) {
        recording->is_claimed = true;
        stagetimer_count_writes_(accumulator->handle.process, 1);
    } else if (recording) {
        stagetimer_detach_recording_(&profile->flight, recording);
    }
    stagetimer_unlock_profiles_(profiles);
    if (is_written) {
        stagetimer_write_finished_(profile, recording, request);
        stagetimer_count_writes_(accumulator->handle.process, -1);
    } else if (recording) {
        stagetimer_recycle_(profile, recording);
    }
    stagetimer_release_profile_(profile);
}

/* Detaches the recordings of a flight recorder that has stopped recording. With `write`, those of the
 * requests that are already past the threshold are written: they are the ones that hung. */
STAGETIMER_COLD_ void stagetimer_end_all_flight_recordings_(stagetimer_profile_ *profile, bool write) {
    const double rate = stagetimer_rate_(profile->settings);
    for (;;) {
        stagetimer_lock_(stagetimer_lock_of_(profile));
        stagetimer_recording_ *recording =
            STAGETIMER_OWNER_(profile->flight.attached.first, stagetimer_recording_, in_flight);
        while (recording && recording->is_claimed) {
            recording = STAGETIMER_OWNER_(recording->in_flight.next, stagetimer_recording_, in_flight);
        }
        if (!recording) {
            stagetimer_unlock_(stagetimer_lock_of_(profile));
            return;
        }
        stagetimer_request_ *request = recording->request;
        stagetimer_end_recording_(recording, profile->end_ticks, rate);
        const bool is_overdue = write && !STAGETIMER_LOAD_(request->accumulator.handle.off) &&
                                stagetimer_to_ns_((uint64_t)recording->recorded.length_ticks, rate) >
                                    profile->desc.slower_than_ns &&
                                stagetimer_reserve_file_locked_(profile);
        stagetimer *held = is_overdue ? stagetimer_hold_(&request->accumulator.handle) : NULL;
        stagetimer_detach_recording_(&profile->flight, recording);
        stagetimer_unlock_(stagetimer_lock_of_(profile));
        if (is_overdue) {
            stagetimer_write_flight_(profile, recording, request);
        } else {
            stagetimer_recycle_(profile, recording);
        }
        stagetimer_release_(held);
    }
}
