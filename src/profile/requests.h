/* What happens as a request begins and ends, most of it asked for by variables: profiles with no code, and
 * the performance log. A timer reads those variables at its first request. */
#pragma once
#include "../report/json.h"
#include "flight.h"
#include "start.h"

typedef struct stagetimer_environment_ {
    bool profiles;
    stagetimer_profile_desc desc;
    char ranks[256], requests[256];
    char perf_log[STAGETIMER_PATH_SIZE_];
    int flight_started, skipped, log_failed, log_torn; /* atomic */
} stagetimer_environment_;

/* Returns false for a bad value. */
static inline bool stagetimer_read_mode_(stagetimer_environment_ *environment, stagetimer_word_ mode) {
    const char *colon = (const char *)memchr(mode.at, ':', mode.length);
    const int named = stagetimer_choice_(mode, "stages,steps,-1,0,off,false,no");
    stagetimer_profile_desc *desc = &environment->desc;
    uint64_t steps = 0;
    if (named >= 0 || !mode.length) {
        environment->profiles = named >= 0 && named <= 2;
        desc->steps = named > 0 ? -1 : 0;
        return true;
    }
    if (colon) {
        const size_t head = (size_t)(colon - mode.at);
        environment->profiles =
            stagetimer_choice_(stagetimer_trim_(mode.at, head), "slow") == 0 &&
            stagetimer_parse_duration_(stagetimer_trim_(colon + 1, mode.length - head - 1),
                                       &desc->slower_than_ns);
        desc->slower_than_ns = STAGETIMER_MAX_(desc->slower_than_ns, 1U);
    } else if (stagetimer_parse_count_(mode, &steps) && steps <= INT32_MAX) {
        environment->profiles = true;
        desc->steps = (int)steps;
    }
    return environment->profiles;
}

static inline bool stagetimer_read_outputs_(unsigned *outputs) {
    const char *list = stagetimer_env_("STAGETIMER_PROFILE_OUTPUTS").at;
    bool good = true;
    for (stagetimer_word_ item; (item = stagetimer_next_item_(&list)).length;) {
        const int output = stagetimer_choice_(item, "trace,table,stacks,workbook");
        *outputs |= output < 0 ? 0 : 1U << output;
        good = good && output >= 0;
    }
    return good;
}

STAGETIMER_COLD_ bool stagetimer_read_list_(char list[256], const char *variable, const char *otherwise) {
    const stagetimer_word_ given = stagetimer_env_(variable);
    const bool good = given.length && strlen(given.at) < 256 && stagetimer_listed_(given.at, 0) >= 0;
    stagetimer_copy_text_(list, 256, good ? given.at : otherwise);
    return good || !given.length;
}

STAGETIMER_COLD_ stagetimer_environment_ *stagetimer_read_environment_(const stagetimer *timer) {
    static const char *const variables[][2] = {
        {"STAGETIMER_PROFILE", "stages, steps, a number of steps, or slow:250ms"},
        {"STAGETIMER_PROFILE_OUTPUTS", "any of trace,table,stacks,workbook"},
        {"STAGETIMER_PROFILE_RANKS", "a list like 0,2-3, or all"},
        {"STAGETIMER_PROFILE_REQUESTS", "a list like 2,5-7, or all"},
        {"STAGETIMER_PERF_LOG", "a shorter path"}};
    const stagetimer_word_ perf_log = stagetimer_env_("STAGETIMER_PERF_LOG");
    stagetimer_environment_ *environment = (stagetimer_environment_ *)calloc(1, sizeof *environment);
    stagetimer_environment_ *winner = NULL;
    if (!environment) {
        stagetimer_raise_(timer, STAGETIMER_DROP_MEMORY_);
        return NULL;
    }
    const bool good[] = {stagetimer_read_mode_(environment, stagetimer_env_(variables[0][0])),
                         stagetimer_read_outputs_(&environment->desc.outputs),
                         stagetimer_read_list_(environment->ranks, variables[2][0], "all"),
                         stagetimer_read_list_(environment->requests, variables[3][0], "1"),
                         !perf_log.length || !stagetimer_absolute_(environment->perf_log, perf_log)};
    environment->desc.ranks = environment->ranks;
    if (!good[4]) {
        environment->perf_log[0] = '\0';
    }
    if (!__atomic_compare_exchange_n(&timer->shared->environment, &winner, environment, false,
                                     __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) {
        free(environment);
        return winner;
    }
    for (size_t i = 0; i < STAGETIMER_COUNT_(good); i++) {
        if (!good[i]) {
            stagetimer_reject_variable_(timer, variables[i][0], variables[i][1]);
        }
    }
    return environment;
}

/* One write to a file opened for appending, so that lines stay whole among processes. The file is opened
 * each time, so that it can be rotated. */
STAGETIMER_COLD_ void stagetimer_log_request_(stagetimer *request, stagetimer_environment_ *environment) {
    const int flags = O_WRONLY | O_APPEND | O_CREAT | O_NONBLOCK | STAGETIMER_CLOEXEC_;
    stagetimer_errand_ errand = stagetimer_begin_errand_(request->settings);
    stagetimer_text_ line = stagetimer_heap_text_();
    /* A write that failed may have left half a line, which must not swallow this one. */
    stagetimer_put_(&line, __atomic_exchange_n(&environment->log_torn, 0, __ATOMIC_ACQ_REL) ? "\n" : "");
    const bool whole = stagetimer_put_perf_dump_(&line, request);
    stagetimer_put_(&line, "\n");
    int descriptor = open(environment->perf_log, flags, 0666);
    if (descriptor < 0 && errno == ENOENT) {
        char folder[STAGETIMER_PATH_SIZE_];
        memcpy(folder, environment->perf_log, sizeof folder);
        *strrchr(folder, '/') = '\0';
        stagetimer_make_folder_(folder);
        descriptor = open(environment->perf_log, flags, 0666);
    }
    int error = descriptor < 0         ? errno
                : !whole || line.error ? ENOMEM
                                       : stagetimer_write_all_(descriptor, line.data, line.used);
    if (descriptor >= 0 && close(descriptor) && !error) {
        error = errno;
    }
    if (error) {
        STAGETIMER_STORE_(environment->log_torn, 1);
    }
    if (error && !__atomic_exchange_n(&environment->log_failed, 1, __ATOMIC_ACQ_REL)) {
        stagetimer_log_(request, STAGETIMER_ERROR,
                        "cannot append to %s: %s; set STAGETIMER_PERF_LOG to a writable file",
                        environment->perf_log, strerror(error));
    }
    free(line.data);
    stagetimer_end_errand_(&errand);
}

/* `profiled`: the pipeline had a profile a moment ago. Without one, these two take no lock. */
STAGETIMER_SHARED_ void stagetimer_request_began_(stagetimer *request, bool profiled) {
    stagetimer_environment_ *environment = STAGETIMER_LOAD_(request->shared->environment);
    environment = environment ? environment : stagetimer_read_environment_(request);
    const stagetimer_engine_ *engine = stagetimer_engine_of_(request->state);
    const bool flight = environment && environment->desc.slower_than_ns;
    const bool wanted = engine && environment && environment->profiles &&
                        (flight ? !STAGETIMER_LOAD_(environment->flight_started) &&
                                      STAGETIMER_ADD_(environment->flight_started, 1) == 1
                                : stagetimer_listed_(environment->requests, request->number) > 0);
    if (wanted) {
        const stagetimer_status status = profiled ? STAGETIMER_BUSY
                                                  : stagetimer_start_(request->pipeline, &environment->desc,
                                                                      engine, flight ? NULL : request, true);
        if (status == STAGETIMER_BUSY && !__atomic_exchange_n(&environment->skipped, 1, __ATOMIC_ACQ_REL)) {
            stagetimer_log_(
                request, STAGETIMER_WARNING,
                "STAGETIMER_PROFILE skips the requests that start while another profile is running");
        }
        profiled = true;
    }
    if (profiled) {
        stagetimer_board_(request);
    }
}

STAGETIMER_COLD_ void stagetimer_profiled_request_ended_(stagetimer *request) {
    stagetimer_lock_(request->state);
    stagetimer_profile_ *profile = request->shared->profile;
    const uint64_t due = profile && profile->follows == request ? profile->serial : 0;
    const bool ties = profile && !due && profile->has_device && !stagetimer_is_flight_(profile);
    if (ties) {
        profile->refs++;
    }
    stagetimer_unlock_(request->state);
    if (due) {
        stagetimer_stop_(request->pipeline, due, true);
    } else if (ties) {
        stagetimer_gather_device_(profile, &profile->whole, request);
        stagetimer_lock_(request->state);
        stagetimer_drop_profile_locked_(profile);
        stagetimer_unlock_(request->state);
    }
}

STAGETIMER_SHARED_ void stagetimer_request_ended_(stagetimer *request, bool on, bool profiled) {
    stagetimer_environment_ *environment = STAGETIMER_LOAD_(request->shared->environment);
    if (on && environment && environment->perf_log[0]) {
        stagetimer_log_request_(request, environment);
    }
    if (profiled) {
        stagetimer_land_(request);
        stagetimer_profiled_request_ended_(request);
    }
}

/* The child goes on with the profile, but with none of the parent's events, and not with its capture. */
STAGETIMER_COLD_ void stagetimer_forked_locked_(stagetimer *pipeline) {
    stagetimer_profile_ *profile = pipeline->shared->profile;
    stagetimer_forget_markers_locked_(pipeline->settings);
    stagetimer_drop_profile_locked_(pipeline->shared->last_profile);
    pipeline->shared->last_profile = NULL;
    if (!profile) {
        return;
    }
    const bool own_clock = profile->settings->desc.now_ns != NULL; /* a hook cannot be called here */
    profile->whole.next = profile->flights;
    for (stagetimer_recording_ *recording = &profile->whole; recording; recording = recording->next) {
        stagetimer_restart_(recording, &profile->budget,
                            own_clock ? recording->origin : stagetimer_ticks_(pipeline->state->clock.counter),
                            own_clock ? recording->wall_ns : stagetimer_system_ns_(STAGETIMER_REALTIME_));
    }
    memset(&profile->desc.capture, 0, sizeof profile->desc.capture);
    profile->capture_path[0] = '\0';
    profile->capturing = profile->busy = false;
    profile->inherited = true;
}
