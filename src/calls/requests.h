/* The program's calls on requests, and its references to handles. */
#pragma once
#include "../core/pipeline_totals.h"
#include "../core/request.h"
#include "../host/caller.h"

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
    for (size_t i = 0; (each = stagetimer_request_at_(caller.timer, i)) != NULL; i++) {
        stagetimer_give_outcome_(each, outcome);
    }
}

static inline void stagetimer_give_label_(stagetimer_request_ *request, const char *key, const char *value) {
    stagetimer_pipeline_ *pipeline = request->accumulator.handle.pipeline;
    stagetimer_lock_(&request->accumulator.lock);
    stagetimer_labels_ *labels =
        request->labels ? request->labels : (stagetimer_labels_ *)calloc(1, sizeof *labels);
    if (!labels) {
        stagetimer_raise_(pipeline, STAGETIMER_NO_MEMORY_);
    } else if (!request->labels) {
        labels->set.text = labels->text;
        STAGETIMER_STORE_(request->labels, labels);
    }
    if (labels && stagetimer_is_open_(request)) {
        stagetimer_count_trouble_(&pipeline->troubles, STAGETIMER_TOO_MANY_LABELS_,
                                  !stagetimer_change_label_(labels, key, value));
        STAGETIMER_STORE_(request->has_new_labels, true);
    }
    stagetimer_unlock_(&request->accumulator.lock);
}

STAGETIMER_API_ void stagetimer_set_label(stagetimer *request, const char *key, const char *value) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(request);
    const char *flaw = caller.timer ? stagetimer_key_fault_(key) : NULL;
    stagetimer_request_ *each;
    if (flaw && stagetimer_is_first_(request->pipeline, STAGETIMER_BAD_LABEL_KEY_)) {
        stagetimer_log_(request->pipeline, STAGETIMER_WARNING, "ignoring the label \"%.200s\": %s",
                        key ? key : "", flaw);
    }
    for (size_t i = 0; !flaw && (each = stagetimer_request_at_(caller.timer, i)) != NULL; i++) {
        stagetimer_give_label_(each, key, value ? value : "");
    }
}

STAGETIMER_API_ stagetimer *stagetimer_request(stagetimer *pipeline, const char *id) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(pipeline);
    stagetimer_request_ *request =
        caller.timer ? stagetimer_start_request_(caller.task, pipeline->pipeline, true) : NULL;
    if (!request) {
        return NULL;
    }
    stagetimer_accumulator_ *accumulator = &request->accumulator;
    stagetimer_process_ *process = pipeline->process;
    STAGETIMER_STORE_(accumulator->handle.users, 1);
    stagetimer_change_ambient_epoch_(pipeline->process);
    if (id) {
        stagetimer_give_id_(request, id);
    }
    stagetimer_request_began_(request);
    const stagetimer_path_ *path =
        stagetimer_intern_path_(&process->paths, &process->paths.root, process->own.forward, true);
    const uint64_t now_ticks = stagetimer_now_(accumulator->settings, 0);
    stagetimer_lock_(&accumulator->lock);
    request->span.payers.target = &accumulator->handle;
    request->span.settings = accumulator->settings;
    request->span.path = path;
    request->span.profile = request->span.ahead_ns = 0;
    request->span.start_ticks = now_ticks;
    STAGETIMER_STORE_(accumulator->start_ticks, now_ticks);
    stagetimer_unlock_(&accumulator->lock);
    if (!path) {
        stagetimer_note_missing_(accumulator, STAGETIMER_MISSING_MEMORY_);
    }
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

/* The default timer and the unattributed time last as long as the process, and totals as their pipeline. */
static inline bool stagetimer_is_counted_(const stagetimer *timer) {
    return stagetimer_is_valid_(timer) && timer != &timer->process->default_pipeline->handle &&
           timer->role < STAGETIMER_THE_UNATTRIBUTED_;
}

STAGETIMER_API_ stagetimer *stagetimer_retain(stagetimer *timer) {
    if (stagetimer_is_counted_(timer)) {
        STAGETIMER_ADD_(stagetimer_hold_(timer)->users, 1);
    }
    return timer;
}

static inline void stagetimer_destroy_pipeline_(stagetimer_pipeline_ *pipeline) {
    stagetimer_tell_parts_(pipeline->handle.process, pipeline, false);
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

/* Only the latest moment is kept, so steps that wait in a binding are first judged by the moment before. */
static inline void stagetimer_note_switching_on_(stagetimer *timer) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    if (caller.timer && timer->role == STAGETIMER_A_PIPELINE_) {
        stagetimer_update_totals_(timer->pipeline);
    } else if (caller.timer) {
        stagetimer_flush_into_(stagetimer_as_accumulator_(timer));
    }
    stagetimer_settings_ *settings = caller.timer ? stagetimer_current_settings_(timer->pipeline) : NULL;
    STAGETIMER_STORE_(timer->on_since_ticks, settings ? stagetimer_now_(settings, 0) : 0);
    stagetimer_release_settings_(settings);
}

STAGETIMER_API_ void stagetimer_set_enabled(stagetimer *timer, bool enabled) {
    if (stagetimer_is_valid_(timer) && enabled && STAGETIMER_LOAD_(timer->off)) {
        stagetimer_note_switching_on_(timer);
    }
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

STAGETIMER_API_ stagetimer *stagetimer_totals(stagetimer *pipeline) {
    return stagetimer_is_valid_(pipeline) ? &pipeline->pipeline->totals->handle : NULL;
}

STAGETIMER_API_ void stagetimer_set_writing_hooks(void *(*before)(void), void (*after)(void *)) {
    stagetimer_process_ *process = stagetimer_this_process_();
    if (process) {
        STAGETIMER_STORE_(process->after_writing, after);
        STAGETIMER_STORE_(process->before_writing, after ? before : NULL);
    }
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
