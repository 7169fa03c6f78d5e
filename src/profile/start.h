/* Starting a profile: checking its description, filling in the defaults, and beginning to record. */
#pragma once
#include "../base/gzip.h"
#include "capture.h"
#include "ranks.h"

static inline const char *stagetimer_profile_fault_(const stagetimer_profile_desc *desc) {
    if (desc->steps < -1 || desc->warmup_steps < STAGETIMER_NO_WARMUP) {
        return "steps and warmup_steps must be -1 or more";
    }
    if (desc->outputs > (STAGETIMER_TRACE | STAGETIMER_TABLE | STAGETIMER_STACKS | STAGETIMER_WORKBOOK)) {
        return "outputs has an unknown bit";
    }
    if (desc->ranks && *desc->ranks && stagetimer_listed_(desc->ranks, 0) < 0) {
        return "ranks must be a list like \"0,2-3\"";
    }
    if (desc->capture.suffix && (strchr(desc->capture.suffix, '/') || strlen(desc->capture.suffix) >= 64)) {
        return "the capture's suffix must be under 64 bytes and have no slash";
    }
    if (desc->slower_than_ns && (desc->steps || desc->capture.start)) {
        return "slower_than_ns cannot be combined with steps or a capture";
    }
    return NULL;
}

/* Resolves and creates the folder for a profile's files. */
STAGETIMER_COLD_ bool stagetimer_choose_folder_(const stagetimer *timer, char folder[STAGETIMER_PATH_SIZE_],
                                                const char *dir) {
    stagetimer_word_ given = {dir, dir ? strlen(dir) : 0};
    given = given.length ? given : stagetimer_env_("STAGETIMER_PROFILE_DIR");
    given = given.length ? given : stagetimer_env_("SGLANG_TORCH_PROFILER_DIR");
    given = given.length ? given : stagetimer_trim_("logs", 4);
    int error = stagetimer_absolute_(folder, given);
    error = error ? error : stagetimer_make_folder_(folder);
    if (error) {
        stagetimer_log_(timer, STAGETIMER_ERROR, "cannot write to %.*s: %s; set %s to a writable folder",
                        (int)STAGETIMER_MIN_(given.length, 1000U), given.at, strerror(error),
                        dir && *dir ? "dir" : "STAGETIMER_PROFILE_DIR");
    }
    return !error;
}

static inline void stagetimer_fill_profile_(stagetimer_profile_ *profile,
                                            const stagetimer_profile_desc *given) {
    stagetimer_profile_desc *desc = &profile->desc;
    *desc = *given;
    desc->outputs = desc->outputs ? desc->outputs : (unsigned)STAGETIMER_TRACE;
    desc->max_files = desc->max_files ? desc->max_files : 100;
    desc->warmup_steps = desc->warmup_steps ? STAGETIMER_MAX_(desc->warmup_steps, 0) : desc->steps > 0;
    profile->budget.limit =
        desc->max_bytes ? STAGETIMER_MIN_(desc->max_bytes, SIZE_MAX / 2) : (size_t)256 << 20;
    stagetimer_copy_text_(profile->id, sizeof profile->id,
                          desc->id && *desc->id ? desc->id : "profile_trace");
    stagetimer_copy_text_(profile->suffix, sizeof profile->suffix,
                          desc->capture.suffix ? desc->capture.suffix : "");
    desc->dir = desc->id = desc->ranks = NULL;
    profile->refs = 1;
    profile->busy = true;
}

/* Gzip, if the file that starts the profile has zlib, or one whose switches count for the timer. */
static inline const stagetimer_codec_ *stagetimer_codec_locked_(const stagetimer *timer,
                                                                const stagetimer_engine_ *starter) {
    const stagetimer_codec_ *codec = (const stagetimer_codec_ *)starter->codec;
    for (const stagetimer_engine_ *engine = timer->state->engine; engine && !*codec->suffix;
         engine = engine->next) {
        if (engine == timer->shared->maker || (engine->names_default && timer == &timer->state->timer)) {
            codec = (const stagetimer_codec_ *)engine->codec;
        }
    }
    return codec;
}

/* Takes the timer's one place for a profile. */
static inline bool stagetimer_install_(stagetimer *timer, stagetimer_profile_ *profile, stagetimer *follows) {
    stagetimer_lock_(timer->state);
    const bool vacant = !timer->shared->profile && timer->users;
    if (vacant) {
        timer->shared->profile = profile;
        profile->settings = timer->settings;
        profile->settings->refs++;
        profile->serial = STAGETIMER_ADD_(timer->state->sequence, 1);
        profile->codec = stagetimer_codec_locked_(timer, profile->starter);
        profile->follows = stagetimer_hold_locked_(follows);
    }
    stagetimer_unlock_(timer->state);
    return vacant;
}

static inline stagetimer_status stagetimer_launch_(stagetimer *timer, stagetimer_profile_ *profile) {
    const stagetimer_profile_desc *desc = &profile->desc;
    const bool started = desc->steps || stagetimer_start_capture_(profile); /* a window starts it later */
    if (started) {
        const char *what = stagetimer_is_flight_(profile) ? "slow and failed requests"
                           : desc->steps > 0              ? "a window of steps"
                           : desc->steps                  ? "every step"
                                                          : "every stage";
        stagetimer_log_(timer, STAGETIMER_INFO, "profiling %s of %s into %s", what,
                        profile->settings->desc.name, profile->folder);
    }
    stagetimer_restart_(&profile->whole, &profile->budget, stagetimer_now_(profile->settings, 0),
                        stagetimer_system_ns_(STAGETIMER_REALTIME_));
    stagetimer_lock_(timer->state);
    profile->recording = started;
    profile->busy = false;
    if (!started) {
        timer->shared->profile = NULL;
        stagetimer_drop_profile_locked_(profile);
    }
    stagetimer_changed_locked_(timer->state);
    stagetimer_unlock_(timer->state);
    return started ? STAGETIMER_OK : STAGETIMER_CAPTURE_FAILED;
}

/* `follows` may be NULL. */
STAGETIMER_COLD_ stagetimer_status stagetimer_start_(stagetimer *timer, const stagetimer_profile_desc *desc,
                                                     const stagetimer_engine_ *starter, stagetimer *follows,
                                                     bool from_variables) {
    const char *fault = stagetimer_profile_fault_(desc);
    stagetimer_profile_ *profile = fault ? NULL : (stagetimer_profile_ *)calloc(1, sizeof *profile);
    if (!profile) {
        stagetimer_log_(timer, STAGETIMER_ERROR, "cannot start the profile: %s",
                        fault ? fault : "out of memory");
        return fault ? STAGETIMER_INVALID_ARGUMENT : STAGETIMER_OUT_OF_MEMORY;
    }
    stagetimer_status status = STAGETIMER_OK;
    stagetimer_fill_profile_(profile, desc);
    profile->starter = starter;
    profile->from_variables = from_variables;
    stagetimer_find_rank_(timer, &profile->rank, &profile->world_size);
    if (!desc->ranks || stagetimer_listed_(desc->ranks, profile->rank)) {
        if (!stagetimer_choose_folder_(timer, profile->folder, desc->dir)) {
            status = STAGETIMER_IO_ERROR;
        } else if (stagetimer_install_(timer, profile, follows)) {
            stagetimer_write_at_exit_();
            return stagetimer_launch_(timer, profile);
        } else {
            status = STAGETIMER_BUSY;
        }
    }
    if (status == STAGETIMER_BUSY && !from_variables) {
        stagetimer_log_(timer, STAGETIMER_WARNING,
                        "cannot start the profile: another is already running; stop it first");
    }
    free(profile);
    return status;
}
