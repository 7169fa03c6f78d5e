/* The requests in flight, as text and as JSON. stagetimer_dump writes the text from a signal handler, so
 * whatever it calls takes no lock, allocates nothing and needs little stack. */
#pragma once
#include "../base/table.h"
#include "../host/caller.h"
#include "activity.h"
#include "summary.h"

/* A stage is stuck once it has been open for this many times its p99, if enough requests have given one. */
enum { STAGETIMER_STUCK_TIMES_ = 3, STAGETIMER_STUCK_EVIDENCE_ = 5, STAGETIMER_STUCK_LEAST_NS_ = 10000000 };

/* One request at one moment. */
typedef struct {
    const stagetimer_pipeline_ *pipeline;
    stagetimer_present_ present;
    stagetimer_activity_ activity;
} stagetimer_in_flight_;

/* Reads what a request is doing. Returns false for any other handle, and if the request is not open. */
STAGETIMER_COLD_ bool stagetimer_is_in_flight_(stagetimer_in_flight_ *open, const stagetimer *timer) {
    const stagetimer_request_ *request = stagetimer_as_request_(timer);
    if (!request || !stagetimer_copy_activity_(&open->activity, request)) {
        return false;
    }
    open->pipeline = timer->pipeline;
    open->present = stagetimer_present_of_(request->accumulator.settings);
    return true;
}

/* 0 if too few requests have given one. */
STAGETIMER_RACY_ uint64_t stagetimer_p99_of_(const stagetimer_histogram_ *histogram) {
    return histogram->count < STAGETIMER_STUCK_EVIDENCE_
               ? 0
               : (uint64_t)STAGETIMER_MAX_(stagetimer_percentile_(histogram, 99), 1);
}

/* If a stage of this age is stuck, its p99 among requests with the same labels; otherwise 0. A step's is that
 * of one step. */
static inline uint64_t stagetimer_stuck_by_(const stagetimer_in_flight_ *request,
                                            const stagetimer_name_ *stage, uint64_t age_ns) {
    stagetimer_process_ *process = request->pipeline->handle.process;
    const stagetimer_summary_ *summary = STAGETIMER_LOAD_(request->pipeline->summary);
    const stagetimer_name_ *given = &request->activity.labels.set;
    const stagetimer_name_ *labels =
        given->length
            ? stagetimer_intern_(&process->names, given->text, given->length, STAGETIMER_LABELS_, NULL, false)
            : NULL;
    const bool is_step = stage == process->own.step;
    const stagetimer_series_key_ key = {labels, is_step ? NULL : stage, NULL,
                                        is_step ? STAGETIMER_ONE_STEP_SERIES_ : STAGETIMER_STAGE_SERIES_};
    STAGETIMER_ADD_(process->dumps, 1);
    const stagetimer_series_set_ *set = summary ? STAGETIMER_LOAD_(summary->set) : NULL;
    const stagetimer_series_ *series =
        set && (labels || !given->length) ? stagetimer_find_series_(set, &key) : NULL;
    const uint64_t p99_ns = series ? stagetimer_p99_of_(&series->histogram) : 0;
    STAGETIMER_SUBTRACT_(process->dumps, 1);
    return age_ns >= STAGETIMER_STUCK_LEAST_NS_ && age_ns / STAGETIMER_STUCK_TIMES_ > p99_ns ? p99_ns : 0;
}

/* The stage whose p99 says whether this one is stuck, or NULL. A step's p99 is always the host's. */
static inline const stagetimer_name_ *stagetimer_judged_as_(const stagetimer_open_stage_ *stage) {
    return stage->has_markers && !stage->is_step ? NULL : stage->name;
}

/* How long something has been open, and whether it is stuck. `stage` may be NULL. */
STAGETIMER_COLD_ void stagetimer_put_age_(stagetimer_text_ *out, const stagetimer_in_flight_ *request,
                                          const stagetimer_name_ *stage, uint64_t start_ticks, bool as_json) {
    const uint64_t age_ns = stagetimer_age_(&request->present, &request->activity, start_ticks);
    if (age_ns == STAGETIMER_UNKNOWN_) {
        return;
    }
    const uint64_t p99_ns = stagetimer_stuck_by_(request, stage, age_ns);
    stagetimer_putf_(out, as_json ? ",\"age_ms\":%ju<ms>" : " for %ju<time>", age_ns);
    if (p99_ns) {
        stagetimer_putf_(
            out, as_json ? ",\"stuck\":true,\"p99_ms\":%ju<ms>" : " (stuck: its p99 is %ju<time>)", p99_ns);
    }
}

/* A line for each task, and for each span. */
STAGETIMER_COLD_ void stagetimer_put_open_stages_(stagetimer_text_ *out,
                                                  const stagetimer_in_flight_ *request) {
    const stagetimer_activity_ *activity = &request->activity;
    for (size_t i = 0; i < activity->count; i++) {
        const stagetimer_open_stage_ *stage = &activity->stages[i];
        char thread[STAGETIMER_THREAD_NAME_SIZE_];
        bool is_own = false;
        if (!stage->task) {
            stagetimer_put_(out, "  span: ");
        } else if (!i || stage->task != stage[-1].task) {
            const size_t number = stagetimer_identify_task_(stage->task, thread, &is_own);
            stagetimer_putf_(out,
                             *thread ? "  %s %zu (%s<text>): " : "  %s %zu%s: ", is_own ? "thread" : "task",
                             number, thread);
        }
        stagetimer_putf_(out, "%s<text>", stage->name->text);
        if (stage->is_step) {
            stagetimer_putf_(out, " %jd", stage->step);
        }
        stagetimer_put_age_(out, request, stagetimer_judged_as_(stage), stage->start_ticks, false);
        stagetimer_put_(out, stage->task && i + 1 < activity->count && stage[1].task == stage->task ? " > "
                                                                                                    : "\n");
    }
    if (activity->left_out) {
        stagetimer_putf_(out, "  and %zu more\n", activity->left_out);
    }
}

/* The same as an array. */
STAGETIMER_COLD_ void stagetimer_put_open_stages_json_(stagetimer_text_ *out,
                                                       const stagetimer_in_flight_ *request) {
    stagetimer_put_(out, "[");
    for (size_t i = 0; i < request->activity.count; i++) {
        const stagetimer_open_stage_ *stage = &request->activity.stages[i];
        char thread[STAGETIMER_THREAD_NAME_SIZE_];
        stagetimer_putf_(out, "%s{\"name\":\"%s<json>\"", i ? "," : "", stage->name->text);
        if (stage->task) {
            bool is_own = false;
            const size_t number = stagetimer_identify_task_(stage->task, thread, &is_own);
            stagetimer_putf_(out, is_own ? ",\"thread\":%zu,\"thread_name\":\"%s<json>\"" : ",\"task\":%zu%s",
                             number, thread);
        } else {
            stagetimer_put_(out, ",\"span\":true");
        }
        if (stage->is_step) {
            stagetimer_putf_(out, ",\"step\":%jd", stage->step);
        }
        stagetimer_put_age_(out, request, stagetimer_judged_as_(stage), stage->start_ticks, true);
        stagetimer_put_(out, "}");
    }
    stagetimer_put_(out, "]");
}

static inline void stagetimer_put_in_flight_(stagetimer_text_ *out, const stagetimer_in_flight_ *request) {
    const stagetimer_activity_ *activity = &request->activity;
    stagetimer_putf_(out, "request %s<text>", activity->id);
    stagetimer_put_labels_text_(out, &activity->labels.set);
    stagetimer_put_(out, ": open");
    stagetimer_put_age_(out, request, request->pipeline->handle.process->own.forward, activity->start_ticks,
                        false);
    stagetimer_put_(out, "\n");
    stagetimer_put_open_stages_(out, request);
}

static inline void stagetimer_put_in_flight_json_(stagetimer_text_ *out,
                                                  const stagetimer_in_flight_ *request) {
    const stagetimer_activity_ *activity = &request->activity;
    stagetimer_putf_(out, "{\"id\":\"%s<json>\",\"labels\":", activity->id);
    stagetimer_put_labels_json_(out, &activity->labels.set);
    stagetimer_put_age_(out, request, request->pipeline->handle.process->own.forward, activity->start_ticks,
                        true);
    stagetimer_put_(out, ",\"open\":");
    stagetimer_put_open_stages_json_(out, request);
    stagetimer_put_(out, "}");
}

STAGETIMER_COLD_ void stagetimer_put_open_(stagetimer_text_ *out, const stagetimer_pipeline_ *pipeline,
                                           stagetimer_present_ present, bool as_json) {
    stagetimer_in_flight_ request;
    stagetimer_open_walk_ walk = stagetimer_begin_open_walk_(pipeline);
    char *name = request.activity.id; /* borrowed, to save stack */
    request.pipeline = pipeline;
    request.present = present;
    stagetimer_copy_name_racily_(name, pipeline->name, sizeof pipeline->name);
    if (!as_json) {
        size_t open = 0;
        for (stagetimer_open_walk_ counting = walk; stagetimer_next_open_(&counting, NULL);) {
            open++;
        }
        stagetimer_putf_(out, "%s<text>: %zu request%s in flight\n", name, open, open == 1 ? "" : "s");
        if (!stagetimer_is_on_(&pipeline->handle)) {
            stagetimer_put_(out, "timing is switched off, so new requests are not listed\n");
        }
        while (stagetimer_next_open_(&walk, &request.activity)) {
            stagetimer_put_in_flight_(out, &request);
        }
        return;
    }
    stagetimer_putf_(out, "{\"pipeline\":\"%s<json>\",\"requests\":[", name);
    for (const uint64_t start = out->length; stagetimer_next_open_(&walk, &request.activity);) {
        stagetimer_put_(out, stagetimer_comma_(out, start));
        stagetimer_put_in_flight_json_(out, &request);
    }
    stagetimer_put_(out, "]}");
}

STAGETIMER_COLD_ stagetimer_present_ stagetimer_present_in_(stagetimer_pipeline_ *pipeline) {
    stagetimer_settings_ *settings = stagetimer_current_settings_(pipeline);
    const stagetimer_present_ present = stagetimer_present_of_(settings);
    stagetimer_release_settings_(settings);
    return present;
}

STAGETIMER_API_ stagetimer_status stagetimer_print_open(stagetimer *timer, FILE *stream) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_text_ out = stagetimer_report_text_();
    if (!stream) {
        return STAGETIMER_INVALID_ARGUMENT;
    }
    if (!caller.timer) {
        stagetimer_put_(&out, "stagetimer: nothing to show: the timer is NULL, so timing is off\n");
        return stagetimer_emit_(&out, stream);
    }
    stagetimer_flush_shards_(timer->pipeline);
    stagetimer_put_open_(&out, timer->pipeline, stagetimer_present_in_(timer->pipeline), false);
    return stagetimer_emit_(&out, stream);
}

STAGETIMER_API_ size_t stagetimer_format_open(stagetimer *timer, char *buf, size_t cap) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_text_ out = stagetimer_buffer_text_(buf, cap);
    if (caller.timer) {
        stagetimer_flush_shards_(timer->pipeline);
        stagetimer_put_open_(&out, timer->pipeline, stagetimer_present_in_(timer->pipeline), true);
    } else {
        stagetimer_put_(&out, "{\"pipeline\":\"\",\"requests\":[]}");
    }
    return stagetimer_terminate_(&out);
}

typedef struct {
    stagetimer_text_ text; /* first, so that its drain finds the descriptor */
    int descriptor;
} stagetimer_descriptor_text_;

static inline int stagetimer_descriptor_drain_(stagetimer_text_ *text) {
    const size_t used = text->used;
    text->used = 0;
    return stagetimer_write_all_(((stagetimer_descriptor_text_ *)(void *)text)->descriptor, text->data, used);
}

/* It cannot call a hook, so a pipeline with a clock of its own gets no ages. */
static inline void stagetimer_put_all_open_(stagetimer_text_ *out, stagetimer_process_ *process) {
    const stagetimer_present_ present = {stagetimer_ticks_(&process->clock),
                                         stagetimer_load_double_(&process->clock.ns_per_tick), false};
    STAGETIMER_ADD_(process->dumps, 1);
    for (const stagetimer_entry_ *entry = STAGETIMER_LOAD_(process->pipelines.first); entry;
         entry = STAGETIMER_LOAD_(entry->next)) {
        const stagetimer_pipeline_ *pipeline = STAGETIMER_OWNER_(entry, stagetimer_pipeline_, in_process);
        if (STAGETIMER_LOAD_(pipeline->started)) {
            stagetimer_put_open_(out, pipeline, present, false);
        }
    }
    STAGETIMER_SUBTRACT_(process->dumps, 1);
}

STAGETIMER_API_ void stagetimer_dump(int fd) {
    const int saved_errno = errno;
    const int cancel = stagetimer_forbid_cancel_();
    stagetimer_process_ *process = STAGETIMER_LOAD_(stagetimer_process_v3_);
    char block[512];
    stagetimer_descriptor_text_ out = {{block, sizeof block, 0, 0, stagetimer_descriptor_drain_, 0, true},
                                       stagetimer_from_program_(fd)};
    if (process) {
        stagetimer_put_all_open_(&out.text, process);
    }
    if (!out.text.length) {
        stagetimer_put_(&out.text, "stagetimer: no request has started\n");
    }
    stagetimer_descriptor_drain_(&out.text);
    stagetimer_restore_cancel_(cancel);
    errno = saved_errno;
}
