/* Starting a profile: checking its description, filling in the defaults, and beginning to record. */
#pragma once
#include "../base/gzip.h"
#include "ranks.h"
#include "stop.h"

/* An eighth of max_bytes is for the paths. Each costs about this much, with its name, slot and totals.
 * A tiny budget still gets enough of them for any pipeline's stages. */
enum { STAGETIMER_BYTES_A_PATH_ = 256, STAGETIMER_FEWEST_PATHS_ = 512 };

static inline const char *stagetimer_profile_fault_(const stagetimer_profile_desc *desc) {
    if (desc->steps < -1 || desc->warmup_steps < STAGETIMER_NO_WARMUP) {
        return "steps and warmup_steps must be -1 or more";
    }
    if (desc->outputs & ~stagetimer_all_outputs_()) {
        return "outputs has an unknown bit";
    }
    if (desc->ranks && *desc->ranks && stagetimer_listed_(desc->ranks, 0) < 0) {
        return "ranks must be a list like \"0,2-3\"";
    }
    if (desc->capture.suffix &&
        (strpbrk(desc->capture.suffix, STAGETIMER_SEPARATORS_) || strlen(desc->capture.suffix) >= 64)) {
        return "the capture's suffix must be under 64 bytes and have no slash";
    }
    if ((desc->slower_than_ns || desc->stall_ns) && (desc->steps || desc->capture.start)) {
        return "slower_than_ns and stall_ns cannot be combined with steps or a capture";
    }
    return NULL;
}

static inline void stagetimer_fill_profile_(stagetimer_profile_ *profile,
                                            const stagetimer_profile_desc *given) {
    stagetimer_profile_desc *desc = &profile->desc;
    const size_t max_bytes =
        given->max_bytes ? STAGETIMER_MIN_(given->max_bytes, SIZE_MAX / 2) : (size_t)256 << 20;
    const size_t paths =
        STAGETIMER_MAX_(max_bytes / 8 / STAGETIMER_BYTES_A_PATH_, (size_t)STAGETIMER_FEWEST_PATHS_);
    *desc = *given;
    desc->outputs = desc->outputs ? desc->outputs : (unsigned)STAGETIMER_TRACE;
    desc->max_files = desc->max_files ? desc->max_files : 100;
    desc->dir = desc->id = desc->ranks = NULL;
    stagetimer_copy_text_(profile->id, sizeof profile->id,
                          given->id && *given->id ? given->id : "profile_trace");
    stagetimer_copy_text_(profile->capture.suffix, sizeof profile->capture.suffix,
                          desc->capture.suffix ? desc->capture.suffix : "");
    profile->refs = 1;
    profile->mode = desc->slower_than_ns || desc->stall_ns ? STAGETIMER_FLIGHT_MODE_
                    : desc->steps                          ? STAGETIMER_WINDOW_MODE_
                                                           : STAGETIMER_WHOLE_MODE_;
    profile->shape_limit = (uint32_t)STAGETIMER_MIN_(
        STAGETIMER_LOAD_(profile->pipeline->handle.process->paths.count) + paths / 2,
        (size_t)STAGETIMER_MAX_PATHS_ / 2);
    profile->whole.limit = max_bytes - max_bytes / 8;
    profile->flight.limit =
        profile->whole.limit / 2; /* the rest is for the copy that a file is written from */
    profile->flight.allowance_ns = STAGETIMER_ALLOWANCE_NS_;
    profile->end_ticks = UINT64_MAX;
    profile->window.steps = desc->steps;
    profile->window.warmup_steps =
        desc->warmup_steps ? STAGETIMER_MAX_(desc->warmup_steps, 0) : desc->steps > 0;
    profile->ops = stagetimer_new_ops_();
}

/* Gzip, if the file that starts the profile has zlib, or one whose switches count for the pipeline. */
static inline const stagetimer_codec_ *stagetimer_choose_codec_(const stagetimer_pipeline_ *pipeline,
                                                                const stagetimer_engine_ *starter) {
    stagetimer_process_ *process = pipeline->handle.process;
    const stagetimer_codec_ *codec = starter->switches.trace_codec;
    stagetimer_lock_(&process->lock);
    for (const stagetimer_engine_ *engine = process->engines; engine && !*codec->suffix;
         engine = engine->next) {
        codec = stagetimer_switches_count_locked_(engine, pipeline) ? engine->switches.trace_codec : codec;
    }
    stagetimer_unlock_(&process->lock);
    return codec;
}

/* Takes the pipeline's one place. Unless the profile starts with a capture, it records from that moment; so a
 * request that finds the place taken finds a profile that takes it in. */
static inline stagetimer_status stagetimer_install_(stagetimer_profile_ *profile, stagetimer_thread_ *thread,
                                                    stagetimer *follows) {
    stagetimer_pipeline_ *pipeline = profile->pipeline;
    stagetimer_profiles_ *profiles = STAGETIMER_LOAD_(pipeline->profiles);
    profiles = profiles ? profiles
                        : (stagetimer_profiles_ *)stagetimer_make_part_(pipeline, &pipeline->profiles,
                                                                        sizeof *profiles);
    if (!profiles || !thread) {
        return STAGETIMER_OUT_OF_MEMORY;
    }
    const bool is_once = profile->from_variables && profile->mode == STAGETIMER_FLIGHT_MODE_;
    stagetimer_restart_recording_(&profile->whole, stagetimer_now_(profile->settings, 0),
                                  stagetimer_system_ns_(STAGETIMER_REALTIME_));
    profile->flight.whole_from_ticks = profile->whole.recorded.origin_ticks;
    profile->started_before = profile->from_variables ? 0 : STAGETIMER_LOAD_(pipeline->started);
    stagetimer_lock_(&profiles->lock);
    /* Collecting runs no hook, so it soon ends. */
    for (unsigned attempt = 0;
         profiles->live.last && !profiles->running && !stagetimer_others_were_killed_() &&
         STAGETIMER_OWNER_(profiles->live.last, stagetimer_profile_, in_live)->state ==
             STAGETIMER_COLLECTING_;
         attempt++) {
        stagetimer_unlock_(&profiles->lock);
        stagetimer_back_off_(attempt);
        stagetimer_lock_(&profiles->lock);
    }
    const bool was_tried = is_once && profiles->has_tried_variables;
    const bool is_vacant =
        !profiles->running && !profiles->is_closed && STAGETIMER_LOAD_(pipeline->handle.users) && !was_tried;
    profiles->has_tried_variables = profiles->has_tried_variables || is_once;
    if (is_vacant) {
        profile->serial = STAGETIMER_ADD_(pipeline->handle.process->profiles_started, 1);
        profile->follows = stagetimer_hold_(follows);
        profile->state = stagetimer_has_capture_(profile) && profile->mode == STAGETIMER_WHOLE_MODE_
                             ? STAGETIMER_STARTING_
                             : STAGETIMER_RECORDING_;
        if (profile->state == STAGETIMER_STARTING_) {
            stagetimer_begin_busy_locked_(profile, thread);
        }
        stagetimer_append_(&profiles->live, &stagetimer_hold_profile_(profile)->in_live);
        profiles->running = profile;
        STAGETIMER_STORE_(pipeline->stall_ns, profile->desc.stall_ns);
        stagetimer_change_epoch_(pipeline->handle.process);
    }
    stagetimer_unlock_(&profiles->lock);
    return is_vacant ? STAGETIMER_OK : was_tried ? STAGETIMER_NO_PROFILE : STAGETIMER_BUSY;
}

static inline void stagetimer_log_start_(const stagetimer_profile_ *profile) {
    const char *what =
        profile->desc.stall_ns
            ? (profile->desc.slower_than_ns ? "stalls, and slow and failed requests" : "stalls")
        : profile->mode == STAGETIMER_FLIGHT_MODE_ ? "slow and failed requests"
        : profile->mode == STAGETIMER_WHOLE_MODE_  ? "every stage"
        : profile->desc.steps > 0                  ? "a window of steps"
                                                   : "every step";
    stagetimer_log_(profile->pipeline, STAGETIMER_INFO, "profiling %s of %s into %s", what,
                    profile->settings->chosen.desc.name, profile->folder);
}

/* For a profile that has the place, and waits for its capture. */
static inline stagetimer_status stagetimer_start_with_capture_(stagetimer_profile_ *profile) {
    stagetimer_profiles_ *profiles = profile->pipeline->profiles;
    const bool started = stagetimer_start_capture_(profile);
    if (started) {
        stagetimer_log_start_(profile);
    }
    const uint64_t origin_ticks = stagetimer_now_(profile->settings, 0);
    stagetimer_lock_(&profiles->lock);
    stagetimer_restart_recording_(&profile->whole, origin_ticks, stagetimer_system_ns_(STAGETIMER_REALTIME_));
    profile->state = started ? STAGETIMER_RECORDING_ : STAGETIMER_AWAITING_DEVICE_;
    profiles->running = started ? profile : NULL;
    stagetimer_change_epoch_(profile->pipeline->handle.process);
    stagetimer_unlock_(&profiles->lock);
    if (!started) {
        stagetimer_retire_profile_(profile);
        STAGETIMER_SUBTRACT_(profile->refs, 1); /* the live ones'; the caller has another */
    }
    stagetimer_end_busy_(profile, STAGETIMER_KEEP_GOING_);
    return started ? STAGETIMER_OK : STAGETIMER_CAPTURE_FAILED;
}

/* `follows` may be NULL. STAGETIMER_NO_PROFILE means that the variables have started their flight recorder
 * before. */
STAGETIMER_COLD_ stagetimer_status stagetimer_start_profile_(stagetimer_pipeline_ *pipeline,
                                                             const stagetimer_profile_desc *desc,
                                                             const stagetimer_engine_ *starter,
                                                             stagetimer *follows, bool from_variables) {
    const char *flaw = stagetimer_profile_fault_(desc);
    stagetimer_profile_ *profile = flaw ? NULL : (stagetimer_profile_ *)calloc(1, sizeof *profile);
    if (!profile) {
        stagetimer_log_(pipeline, STAGETIMER_ERROR, "cannot start the profile: %s",
                        flaw ? flaw : "out of memory");
        return flaw ? STAGETIMER_INVALID_ARGUMENT : STAGETIMER_OUT_OF_MEMORY;
    }
    profile->pipeline = pipeline;
    stagetimer_fill_profile_(profile, desc);
    profile->settings = stagetimer_current_settings_(pipeline);
    profile->starter = starter;
    profile->codec = stagetimer_choose_codec_(pipeline, starter);
    profile->from_variables = from_variables;
    stagetimer_find_rank_(pipeline, &profile->rank, &profile->world_size);
    const bool is_this_rank = !desc->ranks || stagetimer_listed_(desc->ranks, profile->rank);
    profile->capture.finder = is_this_rank ? stagetimer_choose_finder_(profile) : NULL;
    stagetimer_status status =
        !is_this_rank ? STAGETIMER_OK
        : stagetimer_choose_folder_(pipeline, profile->folder, desc->dir)
            ? stagetimer_install_(profile, stagetimer_find_thread_(pipeline->handle.process), follows)
            : STAGETIMER_IO_ERROR;
    if (is_this_rank && !status) {
        stagetimer_write_at_exit_();
        if (stagetimer_has_capture_(profile) && profile->mode == STAGETIMER_WHOLE_MODE_) {
            status = stagetimer_start_with_capture_(profile);
        } else {
            stagetimer_log_start_(profile);
        }
    } else if (status == STAGETIMER_BUSY && !from_variables) {
        stagetimer_log_(pipeline, STAGETIMER_WARNING,
                        "cannot start the profile: another is already running; stop it first");
    }
    stagetimer_release_profile_(profile);
    return status;
}
