/* This file's copy of the engine. It is offered to the process when the file first names or creates a timer
 * or starts a profile, and withdrawn if its library is unloaded. */
#pragma once
#include "configure.h"
#include "vendors/all.h"
#include "profile/found_kernels.h"
#include "profile/requests.h"
#include "profile/steps.h"
#include "report/perf_log.h"

STAGETIMER_COLD_ void stagetimer_pipeline_destroyed_(stagetimer_pipeline_ *pipeline) {
    stagetimer_close_profiles_(pipeline);
    stagetimer_collect_queue_(pipeline, STAGETIMER_WAIT_OR_GIVE_UP_);
    if (STAGETIMER_LOAD_(pipeline->queue)) {
        stagetimer_release_markers_(pipeline->queue, true);
    }
    stagetimer_reset_summary_(pipeline);
}

STAGETIMER_COLD_ void stagetimer_pipeline_forked_(stagetimer_pipeline_ *pipeline) {
    stagetimer_repair_shards_(pipeline);
    stagetimer_repair_summary_(pipeline->summary);
    stagetimer_repair_line_log_(&pipeline->handle.process->line_log);
    if (pipeline->queue) {
        stagetimer_forget_queue_after_fork_(pipeline->queue);
    }
    if (pipeline->profiles) {
        stagetimer_repair_profiles_(pipeline->profiles, stagetimer_find_thread_(pipeline->handle.process));
    }
}

static inline void stagetimer_fill_engine_(stagetimer_engine_ *engine) {
    engine->device.begin = stagetimer_begin_on_device_;
    engine->device.end = stagetimer_end_on_device_;
    engine->device.queue_locked = stagetimer_queue_interval_locked_;
    engine->device.discard = stagetimer_discard_interval_;
    engine->device.collect = stagetimer_collect_;
    engine->measure.begin = stagetimer_begin_measures_;
    engine->measure.end = stagetimer_end_measures_;
    engine->report.summarize_locked = stagetimer_summarize_locked_;
    engine->report.request_ended = stagetimer_log_request_;
    engine->report.batch_began = stagetimer_summarize_batch_;
    engine->profile.request_began = stagetimer_profile_request_began_;
    engine->profile.request_ended = stagetimer_profile_request_ended_;
    engine->profile.step_begins = stagetimer_step_begins_;
    engine->profile.scope_ended = stagetimer_scope_ended_;
    engine->profile.update_tracing_locked = stagetimer_update_thread_tracing_locked_;
    engine->profile.flush_locked = stagetimer_take_events_locked_;
    engine->profile.path_locked = stagetimer_frame_path_locked_;
    engine->profile.add_device_time_locked = stagetimer_add_device_time_locked_;
    engine->profile.add_span_locked = stagetimer_add_span_locked_;
    engine->lifetime.destroyed = stagetimer_pipeline_destroyed_;
    engine->lifetime.freed = stagetimer_reset_summary_;
    engine->lifetime.forked = stagetimer_pipeline_forked_;
    engine->switches.trace_codec = stagetimer_trace_codec_();
    engine->switches.default_device = STAGETIMER_DEFAULT_DEVICE_;
    engine->switches.range = STAGETIMER_RANGE_;
    engine->switches.finder = STAGETIMER_FINDER_;
}

typedef enum {
    STAGETIMER_NOT_OFFERED_,
    STAGETIMER_OFFERED_,
    STAGETIMER_OFFERED_FOR_DEFAULT_
} stagetimer_offering_;

typedef struct {
    stagetimer_engine_ engine;
    int offering;              /* atomic: a stagetimer_offering_ */
    stagetimer_process_ *host; /* atomic: another state, in which this plugin has started a profile */
} stagetimer_offer_;

static inline stagetimer_offer_ *stagetimer_this_offer_(void) {
    static stagetimer_offer_ offer;
    return &offer;
}

/* A normal exit waits for other threads' writes. One that is in a hook may be waiting for the exiting thread,
 * so such time is limited to about a second. */
STAGETIMER_COLD_ void stagetimer_wait_for_writes_(const stagetimer_process_ *process,
                                                  const stagetimer_thread_ *self) {
    int patience_ms = 1000;
    for (const stagetimer_thread_ *thread = STAGETIMER_LOAD_(process->threads); thread;
         thread = thread->next) {
        int unlimited = 1;
        while (thread != self && STAGETIMER_LOAD_(thread->writes) &&
               stagetimer_spend_patience_(stagetimer_in_hook_(thread) ? &patience_ms : &unlimited)) {
            unlimited = 1;
        }
    }
}

/* Writes the profiles that need this file's code. A call that interrupted the library, as from a signal
 * handler, writes none. */
STAGETIMER_COLD_ void stagetimer_write_pending_in_(stagetimer_process_ *process) {
    const stagetimer_engine_ *engine = &stagetimer_this_offer_()->engine;
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(
        process && STAGETIMER_LOAD_(process->profiles_started) ? &process->unattributed->handle : NULL);
    const int cancel = stagetimer_forbid_cancel_();
    for (stagetimer_pipeline_ *each = NULL;
         caller.timer && (each = stagetimer_next_pipeline_(process, each)) != NULL;) {
        stagetimer_profile_ *profile = stagetimer_running_profile_(each);
        if (profile && (profile->starter == engine || profile->codec == engine->switches.trace_codec)) {
            stagetimer_stop_profile_(profile, STAGETIMER_STOP_AND_WRITE_);
        }
        stagetimer_release_profile_(profile);
    }
    if (caller.timer) {
        stagetimer_wait_for_writes_(process, caller.thread);
    }
    stagetimer_restore_cancel_(cancel);
}

/* At exit, or when the library is unloaded. */
STAGETIMER_COLD_ void stagetimer_write_pending_(void) {
    stagetimer_write_pending_in_(STAGETIMER_LOAD_(stagetimer_process_v2_));
    stagetimer_write_pending_in_(STAGETIMER_LOAD_(stagetimer_this_offer_()->host));
    STAGETIMER_STORE_(stagetimer_this_unit_()->at_exit, &stagetimer_write_pending_); /* for a later profile */
}

/* Leaves no pointer into this file in a state's pipelines. */
STAGETIMER_COLD_ void stagetimer_withdraw_from_(stagetimer_process_ *process) {
    stagetimer_engine_ *engine = &stagetimer_this_offer_()->engine;
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(process ? &process->unattributed->handle : NULL);
    if (!caller.timer) {
        return;
    }
    stagetimer_remove_engine_(process, engine);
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
    stagetimer_write_pending_();
    stagetimer_withdraw_from_(STAGETIMER_LOAD_(stagetimer_process_v2_));
    stagetimer_withdraw_from_(STAGETIMER_LOAD_(stagetimer_this_offer_()->host));
}

/* The first engine to be offered is the one that runs, since it is the likeliest to stay. */
STAGETIMER_COLD_ void stagetimer_offer_engine_(stagetimer_process_ *process, stagetimer_offering_ offering) {
    stagetimer_offer_ *offer = stagetimer_this_offer_();
    stagetimer_engine_ *engine = &offer->engine;
    STAGETIMER_CALLER_ caller = stagetimer_enter_(&process->unattributed->handle);
    if (!caller.timer) {
        return;
    }
    caller.timer = NULL; /* the program may be about to set its log */
    stagetimer_lock_(&process->lock);
    if (!engine->lifetime.destroyed) {
        stagetimer_fill_engine_(engine);
        STAGETIMER_STORE_(stagetimer_this_unit_()->at_exit, &stagetimer_write_pending_);
    }
    stagetimer_add_engine_locked_(process, engine);
    engine->names_default = engine->names_default || offering == STAGETIMER_OFFERED_FOR_DEFAULT_;
    stagetimer_unlock_(&process->lock);
    STAGETIMER_STORE_(stagetimer_this_unit_()->withdraw_engine,
                      STAGETIMER_UNLOADABLE_ ? stagetimer_withdraw_ : NULL);
    if (offering == STAGETIMER_OFFERED_FOR_DEFAULT_ &&
        (engine->switches.range || engine->switches.default_device)) {
        stagetimer_change_settings_(process->default_pipeline, NULL, 0);
    }
    for (int before = STAGETIMER_NOT_OFFERED_;
         before < (int)offering && !STAGETIMER_REPLACE_(offer->offering, &before, (int)offering);) {
    }
}

/* The process's state, with this file's engine on offer. NULL only without memory. */
static inline stagetimer_process_ *stagetimer_with_engine_(stagetimer_offering_ offering) {
    stagetimer_process_ *process = stagetimer_this_process_();
    if (process && STAGETIMER_LOAD_(stagetimer_this_offer_()->offering) < (int)offering &&
        !stagetimer_unit_is_(STAGETIMER_UNLOADED_)) {
        stagetimer_offer_engine_(process, offering);
    }
    return process;
}
