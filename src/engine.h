/* This file's copy of the engine. Its parts are offered to the process when the file first names or creates a
 * timer, or turns a feature on; and are withdrawn if its library is unloaded. */
#pragma once
#include "configure.h"
#include "profile/found_kernels.h"
#include "profile/requests.h"
#include "profile/variables.h"
#include "vendors/all.h"

enum {
    STAGETIMER_OFFERS_REPORT_ = 1,
    STAGETIMER_OFFERS_DEVICE_ = 2,
    STAGETIMER_OFFERS_MEASURE_ = 4,
    STAGETIMER_OFFERS_PROFILE_ = 8,
    STAGETIMER_OFFERS_VARIABLES_ = 16,
    STAGETIMER_NAMES_DEFAULT_ = 32,
    /* A variable can turn on any feature. Without variables, a file has only the parts that its calls need.
     */
    STAGETIMER_FOR_ANY_TIMER_ =
        STAGETIMER_READS_ENVIRONMENT_ ? STAGETIMER_NAMES_DEFAULT_ - 1 : STAGETIMER_OFFERS_REPORT_
};

/* Every field is atomic. */
typedef struct {
    unsigned offered;
    stagetimer_process_ *host;     /* another state, in which this plugin has started a profile */
    void (*finish_profiles)(void); /* set with the profile's part */
} stagetimer_offer_;

static inline stagetimer_offer_ *stagetimer_this_offer_(void) {
    static stagetimer_offer_ offer;
    return &offer;
}

/* A normal exit waits for other threads' writes. One that is in a hook may be waiting for the exiting thread,
 * so such time is limited to about a second. */
static inline void stagetimer_wait_for_writes_(const stagetimer_process_ *process,
                                               const stagetimer_thread_ *self) {
    int patience_ms = 1000;
    for (const stagetimer_thread_ *thread = STAGETIMER_LOAD_(process->threads); thread;
         thread = thread->next) {
        while (thread != self && STAGETIMER_LOAD_(thread->writes) && !stagetimer_others_were_killed_() &&
               (!stagetimer_in_hook_(thread) || patience_ms-- > 0)) {
            stagetimer_sleep_us_(1000);
        }
    }
}

/* For an exit from a signal handler. It takes no lock. */
static inline void stagetimer_say_profile_is_lost_(stagetimer_process_ *process) {
    static const char line[] =
        "stagetimer: the profile is not saved, because exit may have been called from a signal handler that "
        "interrupted the library or a device; stop the profile from the main loop, and then exit\n";
    bool has_profile = false;
    STAGETIMER_ADD_(process->dumps, 1);
    for (const stagetimer_entry_ *entry = STAGETIMER_LOAD_(process->pipelines.first); entry;
         entry = STAGETIMER_LOAD_(entry->next)) {
        has_profile = has_profile || stagetimer_has_live_profile_(
                                         STAGETIMER_OWNER_(entry, stagetimer_pipeline_, in_process));
    }
    STAGETIMER_SUBTRACT_(process->dumps, 1);
    if (has_profile) {
        stagetimer_write_all_(stagetimer_from_program_(2), line, sizeof line - 1);
    }
}

/* A signal may have interrupted the device's runtime while that held a lock, so an exit from a handler calls
 * no device. A capture cannot be stopped without the device, and its profile is then lost. So for a capture,
 * a signal that is blocked only for sigwait, and has no handler, does not count. */
static inline void stagetimer_stop_at_exit_(stagetimer_profile_ *profile) {
    stagetimer_process_ *process = profile->pipeline->handle.process;
    stagetimer_settings_ *settings = stagetimer_current_settings_(profile->pipeline);
    const bool has_capture = stagetimer_has_capture_(profile);
    const bool spares_device =
        (has_capture || stagetimer_has_device_(settings)) &&
        stagetimer_may_be_in_handler_(has_capture ? stagetimer_caught_signals_() : UINT64_MAX);
    const bool loses_times =
        profile->mode != STAGETIMER_FLIGHT_MODE_ || stagetimer_timing_of_(settings) == STAGETIMER_EVENTS;
    stagetimer_release_settings_(settings);
    if (spares_device && has_capture) {
        stagetimer_say_profile_is_lost_(process);
        return;
    }
    if (spares_device && loses_times) {
        stagetimer_log_(
            profile->pipeline, STAGETIMER_WARNING,
            "exit may have been called from a signal handler, so the profile does not wait for the "
            "device, and may lack the last device times");
    }
    STAGETIMER_ADD_(process->suspensions, spares_device);
    stagetimer_stop_profile_(profile, STAGETIMER_STOP_AND_WRITE_);
    STAGETIMER_SUBTRACT_(process->suspensions, spares_device);
}

/* Writes the profiles that need this file's code. A call that interrupted the library, as from a signal
 * handler, writes none. */
STAGETIMER_COLD_ void stagetimer_write_pending_in_(stagetimer_process_ *process) {
    const stagetimer_engine_ *engine = stagetimer_this_engine_();
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(
        process && STAGETIMER_LOAD_(process->profiles_started) ? &process->unattributed->handle : NULL);
    const int cancel = stagetimer_forbid_cancel_();
    for (stagetimer_pipeline_ *each = NULL;
         caller.timer && (each = stagetimer_next_pipeline_(process, each)) != NULL;) {
        stagetimer_profile_ *profile = stagetimer_running_profile_(each);
        if (profile && (profile->starter == engine || profile->codec == engine->switches.trace_codec)) {
            stagetimer_stop_at_exit_(profile);
        }
        stagetimer_release_profile_(profile);
    }
    if (caller.timer) {
        stagetimer_wait_for_writes_(process, caller.thread);
    } else if (process) {
        stagetimer_say_profile_is_lost_(process);
    }
    stagetimer_restore_cancel_(cancel);
}

/* At exit, or when the library is unloaded. */
STAGETIMER_COLD_ void stagetimer_write_pending_(void) {
    stagetimer_write_pending_in_(STAGETIMER_LOAD_(stagetimer_process_v3_));
    stagetimer_write_pending_in_(STAGETIMER_LOAD_(stagetimer_this_offer_()->host));
    STAGETIMER_STORE_(stagetimer_this_unit_()->at_exit, &stagetimer_write_pending_); /* for a later profile */
}

/* Leaves no pointer into this file in a state's pipelines. */
STAGETIMER_COLD_ void stagetimer_withdraw_from_(stagetimer_process_ *process) {
    stagetimer_engine_ *engine = stagetimer_this_engine_();
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(process ? &process->unattributed->handle : NULL);
    if (!caller.timer) {
        return;
    }
    stagetimer_lock_(&process->lock);
    for (stagetimer_engine_ **place = &process->engines; *place;) {
        if (*place == engine) {
            *place = engine->next;
        } else {
            place = &(*place)->next;
        }
    }
    stagetimer_choose_parts_locked_(process);
    stagetimer_unlock_(&process->lock);
    for (stagetimer_pipeline_ *each = NULL; (each = stagetimer_next_pipeline_(process, each)) != NULL;) {
        stagetimer_forget_codec_(each, engine->switches.trace_codec);
        stagetimer_lock_(&process->lock);
        const bool had_switches = stagetimer_switches_count_locked_(engine, each);
        each->maker = each->maker == engine ? NULL : each->maker;
        stagetimer_unlock_(&process->lock);
        if (had_switches && (engine->switches.range || engine->switches.default_device)) {
            stagetimer_change_settings_(each, NULL, 0);
        }
    }
}

/* The last thing that a library's file does. */
STAGETIMER_COLD_ void stagetimer_withdraw_(void) {
    void (*const finish_profiles)(void) = STAGETIMER_LOAD_(stagetimer_this_offer_()->finish_profiles);
    if (finish_profiles) {
        finish_profiles();
    }
    stagetimer_withdraw_from_(STAGETIMER_LOAD_(stagetimer_process_v3_));
    stagetimer_withdraw_from_(STAGETIMER_LOAD_(stagetimer_this_offer_()->host));
}

static inline const stagetimer_variable_calls_ *stagetimer_variables_part_(void) {
    static const stagetimer_variable_calls_ calls = {stagetimer_obey_variables_, stagetimer_log_request_};
    return &calls;
}

/* For the default timer, if a file that reads no variables was the first to use the library. */
static inline void stagetimer_apply_variables_(stagetimer_pipeline_ *pipeline) {
    stagetimer_choices_ given;
    stagetimer_begin_reading_variables_(pipeline);
    stagetimer_default_choices_(&given, &pipeline->troubles);
    stagetimer_change_settings_(pipeline, &given,
                                (given.timing ? (unsigned)STAGETIMER_NEW_TIMING_ : 0U) |
                                    (given.measures ? (unsigned)STAGETIMER_NEW_MEASURES_ : 0U));
}

/* Adds to this file's offer the parts of `more` that are not NULL, which `wanted` names. Of each part the
 * first to be offered runs, since its file is the likeliest to stay. */
STAGETIMER_COLD_ void stagetimer_offer_parts_(stagetimer_process_ *process, unsigned wanted,
                                              stagetimer_parts_ more,
                                              const struct stagetimer_finder_ *(*finder)(void),
                                              void (*finish_profiles)(void)) {
    stagetimer_engine_ *engine = stagetimer_this_engine_();
    stagetimer_parts_ *parts = &engine->parts;
    stagetimer_engine_ **place = &process->engines;
    STAGETIMER_CALLER_ caller = stagetimer_enter_(&process->unattributed->handle);
    if (!caller.timer) {
        return;
    }
    caller.timer = NULL; /* the program may be about to set its log */
    stagetimer_lock_(&process->lock);
    while (*place && *place != engine) {
        place = &(*place)->next;
    }
    if (!*place) {
        engine->switches.trace_codec = stagetimer_trace_codec_();
        engine->switches.default_device = STAGETIMER_DEFAULT_DEVICE_;
        engine->switches.range = STAGETIMER_RANGE_;
        *place = engine;
    }
    if (more.profile && !parts->profile) {
        engine->switches.finder = finder;
        STAGETIMER_STORE_(stagetimer_this_offer_()->finish_profiles, finish_profiles);
        STAGETIMER_STORE_(stagetimer_this_unit_()->at_exit, finish_profiles);
    }
    parts->report = more.report ? more.report : parts->report;
    parts->device = more.device ? more.device : parts->device;
    parts->measure = more.measure ? more.measure : parts->measure;
    parts->profile = more.profile ? more.profile : parts->profile;
    parts->variables = more.variables ? more.variables : parts->variables;
    engine->names_default = engine->names_default || wanted & STAGETIMER_NAMES_DEFAULT_;
    stagetimer_choose_parts_locked_(process);
    stagetimer_unlock_(&process->lock);
    STAGETIMER_STORE_(stagetimer_this_unit_()->withdraw_engine,
                      STAGETIMER_UNLOADABLE_ ? stagetimer_withdraw_ : NULL);
    if (STAGETIMER_READS_ENVIRONMENT_ &&
        !STAGETIMER_LOAD_(process->default_pipeline->troubles.reads_variables)) {
        stagetimer_apply_variables_(process->default_pipeline);
    } else if (wanted & STAGETIMER_NAMES_DEFAULT_ &&
               (engine->switches.range || engine->switches.default_device)) {
        stagetimer_change_settings_(process->default_pipeline, NULL, 0);
    }
    __atomic_or_fetch(&stagetimer_this_offer_()->offered, wanted, __ATOMIC_RELEASE);
}

/* The process's state, with these of this file's parts on offer. `wanted` is a constant, so the compiler
 * leaves out the other parts. NULL only without memory. */
STAGETIMER_ALWAYS_INLINE_ stagetimer_process_ *stagetimer_with_engine_(unsigned wanted) {
    stagetimer_device (*const default_device)(void) = STAGETIMER_DEFAULT_DEVICE_;
    stagetimer_process_ *process = stagetimer_this_process_();
    const bool profiles = wanted & STAGETIMER_OFFERS_PROFILE_;
    if (process &&
        STAGETIMER_RARELY_((STAGETIMER_LOAD_(stagetimer_this_offer_()->offered) & wanted) != wanted) &&
        !stagetimer_unit_is_(STAGETIMER_UNLOADED_)) {
        const stagetimer_parts_ more = {
            wanted & STAGETIMER_OFFERS_REPORT_ ? stagetimer_report_part_() : NULL,
            wanted & STAGETIMER_OFFERS_DEVICE_ || default_device ? stagetimer_device_part_() : NULL,
            wanted & STAGETIMER_OFFERS_MEASURE_ ? stagetimer_measure_part_() : NULL,
            profiles ? stagetimer_profile_part_() : NULL,
            wanted & STAGETIMER_OFFERS_VARIABLES_ ? stagetimer_variables_part_() : NULL};
        const struct stagetimer_finder_ *(*const finder)(void) = STAGETIMER_FINDER_;
        stagetimer_offer_parts_(process, wanted, more, profiles ? finder : NULL,
                                profiles ? stagetimer_write_pending_ : NULL);
    }
    return process;
}
