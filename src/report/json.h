/* One request as JSON: vllm-omni's stage_durations and SGLang's performance dump. Both are one line of
 * ASCII, and leave ops out. */
#pragma once
#include "../core/read.h"

/* {"Flux.vae.decode":0.048213}, with snprintf's contract. */
STAGETIMER_API_ size_t stagetimer_format_json(stagetimer *timer, char *buf, size_t cap) {
    stagetimer_text_ out = stagetimer_buffer_text_(buf, cap);
    stagetimer_view_ view;
    stagetimer_open_view_(&view, timer);
    const size_t count = stagetimer_flatten_(&view);
    stagetimer_put_(&out, "{");
    for (size_t i = 0; i < count; i++) {
        const stagetimer_node_ *row = &view.tree.nodes[i];
        if (row->name->kind == STAGETIMER_STAGE_) {
            stagetimer_put_(&out, out.length > 1 ? ",\"" : "\"");
            stagetimer_put_json_(&out, view.settings->desc.name);
            stagetimer_put_(&out, ".");
            stagetimer_put_json_(&out, row->name->text);
            stagetimer_put_(&out, "\":");
            stagetimer_put_seconds_(&out, stagetimer_cost_(&row->totals));
        }
    }
    stagetimer_put_(&out, "}");
    stagetimer_close_view_(&view);
    return stagetimer_terminate_(&out);
}

/* ISO 8601, in UTC. The calendar's years begin in March here, which puts the leap day last. */
STAGETIMER_COLD_ void stagetimer_put_timestamp_(stagetimer_text_ *out, uint64_t ns) {
    const unsigned second = (unsigned)(ns / 1000000000 % 86400);
    const unsigned days = (unsigned)(ns / 1000000000 / 86400) + 719468; /* since 1 March of the year 0 */
    const unsigned century = (4 * days + 3) / 146097;
    const unsigned quarters = (4 * days + 3) % 146097 | 3;
    const unsigned fifths = 5 * (quarters % 1461 / 4) + 2;
    const unsigned month = fifths / 153;
    char text[96];
    snprintf(text, sizeof text, "%04u-%02u-%02uT%02u:%02u:%02u.%06u+00:00",
             100 * century + quarters / 1461 + (month >= 10), (month + 2) % 12 + 1, fifths % 153 / 5 + 1,
             second / 3600, second / 60 % 60, second % 60, (unsigned)(ns / 1000 % 1000000));
    stagetimer_put_(out, text);
}

static inline const char *stagetimer_outcome_name_(int outcome) {
    return outcome == STAGETIMER_SUCCEEDED ? "succeeded"
           : outcome == STAGETIMER_FAILED  ? "failed"
                                           : "cancelled";
}

static inline void stagetimer_put_dump_head_(stagetimer_text_ *out, const stagetimer_view_ *view) {
    const char *commit = getenv("STAGETIMER_COMMIT");
    stagetimer_put_(out, "{\"timestamp\":\"");
    stagetimer_put_timestamp_(out, stagetimer_system_ns_(STAGETIMER_REALTIME_));
    stagetimer_put_(out, "\",\"request_id\":\"");
    stagetimer_put_json_(out, view->id);
    stagetimer_put_(out, "\",\"commit_hash\":\"");
    stagetimer_put_json_(out, commit && *commit ? commit : "N/A");
    stagetimer_put_(out, "\",\"tag\":\"");
    stagetimer_put_json_(out, view->settings ? view->settings->desc.name : "");
    stagetimer_put_(out, "\",\"outcome\":\"");
    stagetimer_put_(out, view->finished ? stagetimer_outcome_name_((int)view->outcome) : "unfinished");
    stagetimer_put_(out, "\",\"total_duration_ms\":");
}

/* Returns false if memory ran out. */
STAGETIMER_COLD_ bool stagetimer_put_perf_dump_(stagetimer_text_ *out, stagetimer *timer) {
    stagetimer_view_ view;
    stagetimer_open_view_(&view, timer);
    const size_t count = stagetimer_flatten_(&view);
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a NULL timer has no rows */
    const bool has_total = count && view.tree.nodes[0].name == timer->state->forward;
    stagetimer_put_dump_head_(out, &view);
    stagetimer_put_fixed_(out, has_total ? stagetimer_cost_(&view.tree.nodes[0].totals) : 0, 6);
    stagetimer_put_(out, ",\"steps\":[");
    const uint64_t start = out->length;
    for (size_t i = has_total; i < count; i++) {
        if (view.tree.nodes[i].name->kind == STAGETIMER_STAGE_) {
            stagetimer_put_(out, out->length > start ? ",{\"name\":\"" : "{\"name\":\"");
            stagetimer_put_json_(out, view.tree.nodes[i].name->text);
            stagetimer_put_(out, "\",\"duration_ms\":");
            stagetimer_put_fixed_(out, stagetimer_cost_(&view.tree.nodes[i].totals), 6);
            stagetimer_put_(out, "}");
        }
    }
    stagetimer_put_(out, "],\"denoise_steps_ms\":[");
    for (size_t i = 0; i < view.step_count; i++) {
        const stagetimer_step *step = &view.steps[i];
        stagetimer_put_(out, i ? ",{\"step\":" : "{\"step\":");
        stagetimer_put_signed_(out, step->index);
        stagetimer_put_(out, ",\"duration_ms\":");
        stagetimer_put_fixed_(out, STAGETIMER_MAX_(step->total_ns, step->device_ns), 6);
        stagetimer_put_(out, "}");
    }
    stagetimer_put_(out, "]}");
    stagetimer_close_view_(&view);
    return !view.failed;
}

STAGETIMER_API_ size_t stagetimer_format_perf_dump(stagetimer *timer, char *buf, size_t cap) {
    stagetimer_text_ out = stagetimer_buffer_text_(buf, cap);
    stagetimer_put_perf_dump_(&out, timer);
    return stagetimer_terminate_(&out);
}
