/* The program's calls on requests, and its references to handles. */
#pragma once
#include "../core/labels.h"
#include "../core/request.h"
#include "../host/caller.h"

/* The requests that a call on a handle is about, one by one: itself, or a batch's members. NULL after the
 * last. */
static inline stagetimer_request_ *stagetimer_request_number_(const stagetimer *timer, size_t i) {
    const stagetimer_batch_ *batch = stagetimer_as_batch_(timer);
    return batch ? (i < batch->member_count ? batch->members[i] : NULL)
           : i   ? NULL
                 : stagetimer_as_request_(timer);
}

static inline void stagetimer_give_id_(stagetimer_request_ *request, const char *id) {
    stagetimer_lock_(&request->accumulator.lock);
    stagetimer_copy_text_(request->id, sizeof request->id, id ? id : "");
    stagetimer_unlock_(&request->accumulator.lock);
}

STAGETIMER_API_ void stagetimer_set_id(stagetimer *request, const char *id) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(request);
    if (stagetimer_as_request_(caller.timer)) {
        stagetimer_give_id_(stagetimer_as_request_(request), id);
    }
}

STAGETIMER_API_ void stagetimer_set_outcome(stagetimer *request, stagetimer_outcome outcome) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(request);
    stagetimer_request_ *each;
    for (size_t i = 0; (each = stagetimer_request_number_(caller.timer, i)) != NULL; i++) {
        stagetimer_give_outcome_(each, outcome);
    }
}

static inline void stagetimer_give_label_(stagetimer_request_ *request, const char *key, const char *value) {
    stagetimer_pipeline_ *pipeline = request->accumulator.handle.pipeline;
    stagetimer_lock_(&request->accumulator.lock);
    if (!request->labels) {
        STAGETIMER_STORE_(request->labels, (stagetimer_labels_ *)calloc(1, sizeof *request->labels));
    }
    if (!request->labels) {
        stagetimer_raise_(pipeline, STAGETIMER_NO_MEMORY_);
    } else if (stagetimer_is_open_(request) && !stagetimer_change_label_(request->labels, key, value)) {
        stagetimer_raise_(pipeline, STAGETIMER_TOO_MANY_LABELS_);
    } else if (stagetimer_is_open_(request)) {
        const stagetimer_name_ *set = stagetimer_label_set_(pipeline, request->labels, false);
        STAGETIMER_STORE_(request->label_set, set || !request->labels->count
                                                  ? set
                                                  : stagetimer_label_set_(pipeline, request->labels, true));
    }
    stagetimer_unlock_(&request->accumulator.lock);
}

STAGETIMER_API_ void stagetimer_set_label(stagetimer *request, const char *key, const char *value) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(request);
    const char *flaw = caller.timer ? stagetimer_key_fault_(key) : NULL;
    stagetimer_request_ *each;
    if (flaw && !STAGETIMER_EXCHANGE_(request->pipeline->warned_of_key, true)) {
        stagetimer_log_(request->pipeline, STAGETIMER_WARNING, "ignoring the label \"%.200s\": %s",
                        key ? key : "", flaw);
    }
    for (size_t i = 0; !flaw && (each = stagetimer_request_number_(caller.timer, i)) != NULL; i++) {
        stagetimer_give_label_(each, key, value ? value : "");
    }
}

STAGETIMER_API_ stagetimer *stagetimer_request(stagetimer *pipeline, const char *id) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(pipeline);
    stagetimer_request_ *request =
        caller.timer ? stagetimer_start_request_(caller.thread, pipeline->pipeline, true) : NULL;
    if (!request) {
        return NULL;
    }
    stagetimer_accumulator_ *accumulator = &request->accumulator;
    const stagetimer_engine_ *engine = stagetimer_engine_of_(pipeline->process);
    STAGETIMER_STORE_(accumulator->handle.users, 1);
    stagetimer_change_ambient_epoch_(pipeline->process);
    if (id) {
        stagetimer_give_id_(request, id);
    }
    if (engine && stagetimer_is_on_(&accumulator->handle)) {
        engine->profile.request_began(request);
    }
    const uint64_t now_ticks = stagetimer_now_(accumulator->settings, 0);
    stagetimer_lock_(&accumulator->lock);
    request->span.target = &accumulator->handle;
    request->span.settings = accumulator->settings;
    request->span.name = pipeline->process->own.forward;
    request->span.profile = 0;
    STAGETIMER_STORE_(request->span.start_ticks, now_ticks);
    STAGETIMER_STORE_(accumulator->start_ticks, now_ticks);
    stagetimer_append_(&accumulator->spans, &request->span.in_target);
    stagetimer_unlock_(&accumulator->lock);
    return &accumulator->handle;
}

STAGETIMER_API_ void stagetimer_finish(stagetimer *request, stagetimer_outcome outcome) {
    STAGETIMER_CALLER_ caller = stagetimer_enter_(request);
    stagetimer_request_ *finished = stagetimer_as_request_(caller.timer);
    if (!finished) {
        return;
    }
    stagetimer_give_outcome_(finished, outcome);
    if (finished->is_explicit && stagetimer_begin_finish_(finished, STAGETIMER_SUCCEEDED)) {
        stagetimer_hold_(request); /* a hook, or another thread, may destroy it meanwhile */
        stagetimer_finish_request_(finished, caller.thread);
        stagetimer_release_(request);
        caller.timer = NULL;
    }
}

/* The default timer and the unattributed time last as long as the process. */
static inline bool stagetimer_is_counted_(const stagetimer *timer) {
    return stagetimer_is_valid_(timer) && timer != &timer->process->default_pipeline->handle &&
           timer->role != STAGETIMER_THE_UNATTRIBUTED_;
}

STAGETIMER_API_ stagetimer *stagetimer_retain(stagetimer *timer) {
    if (stagetimer_is_counted_(timer)) {
        STAGETIMER_ADD_(stagetimer_hold_(timer)->users, 1);
    }
    return timer;
}

static inline void stagetimer_destroy_pipeline_(stagetimer_pipeline_ *pipeline) {
    const stagetimer_engine_ *engine = stagetimer_engine_of_(pipeline->handle.process);
    if (engine) {
        engine->lifetime.destroyed(pipeline);
    }
    stagetimer_log_troubles_(pipeline);
    stagetimer_end_hooks_(pipeline);
    stagetimer_forget_recent_(pipeline, true);
}

STAGETIMER_API_ void stagetimer_destroy(stagetimer *timer) {
    STAGETIMER_CALLER_ caller = stagetimer_enter_(stagetimer_is_counted_(timer) ? timer : NULL);
    stagetimer_request_ *request = stagetimer_as_request_(caller.timer);
    if (!caller.timer) {
        return;
    }
    STAGETIMER_CHECK_(STAGETIMER_LOAD_(timer->users) > 0);
    const bool is_last = !STAGETIMER_SUBTRACT_(timer->users, 1);
    if (is_last && request && request->is_explicit &&
        stagetimer_begin_finish_(request, STAGETIMER_CANCELLED)) {
        stagetimer_finish_request_(request, caller.thread);
    } else if (is_last && timer->role == STAGETIMER_A_PIPELINE_) {
        stagetimer_destroy_pipeline_(timer->pipeline);
    }
    caller.timer = NULL;
    stagetimer_release_(timer);
}

STAGETIMER_API_ void stagetimer_set_enabled(stagetimer *timer, bool enabled) {
    if (stagetimer_is_valid_(timer)) {
        stagetimer_switch_handle_(timer, enabled);
    }
}

STAGETIMER_API_ stagetimer *stagetimer_latest(stagetimer *pipeline) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(pipeline);
    stagetimer *latest = caller.timer ? stagetimer_last_finished_(pipeline->pipeline) : NULL;
    if (latest) {
        STAGETIMER_ADD_(latest->users, 1);
    }
    return latest;
}

STAGETIMER_API_ stagetimer *stagetimer_unattributed(void) {
    const stagetimer_process_ *process = stagetimer_this_process_();
    return process ? &process->unattributed->handle : NULL;
}

STAGETIMER_API_ const char *stagetimer_strerror(stagetimer_status status) {
    static const char *const texts[] = {"no error",
                                        "invalid argument",
                                        "out of memory",
                                        "a file could not be written",
                                        "a profile is already running",
                                        "the capture failed",
                                        "there is no profile to use"};
    return (size_t)status < STAGETIMER_COUNT_(texts) ? texts[status] : "unknown status";
}
