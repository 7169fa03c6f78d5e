/* One request as JSON: vllm-omni's stage_durations and SGLang's performance dump. Both are one line of ASCII,
 * and leave ops out. */
#pragma once
#include "open.h"
#include "view.h"

STAGETIMER_API_ size_t stagetimer_format_json(stagetimer *timer, char *buf, size_t cap) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_text_ out = stagetimer_buffer_text_(buf, cap);
    stagetimer_view_ view;
    stagetimer_open_view_(&view, caller.timer, STAGETIMER_TOTALS_);
    stagetimer_put_(&out, "{");
    for (size_t i = 0; i < view.row_count; i++) {
        if (stagetimer_row_name_(&view, i)->kind == STAGETIMER_STAGE_) {
            stagetimer_putf_(&out, "%s\"%s<json>.%s<json>\":%ju<s>", stagetimer_comma_(&out, 1),
                             view.settings->chosen.desc.name, stagetimer_row_name_(&view, i)->text,
                             stagetimer_row_totals_(&view, i)->reported_ns);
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

/* Gets a value's amount, or its rate. Returns false if the dump has none for this node of the values. */
static inline bool stagetimer_dumped_figure_(const stagetimer_view_ *view, uint32_t at, bool as_rate,
                                             double *figure) {
    const stagetimer_name_ *stage = stagetimer_stage_of_value_(&view->rows, at);
    if (!stage || stage->kind != STAGETIMER_STAGE_ || stage == view->timer->process->own.beside) {
        return false;
    }
    if (as_rate) {
        return stagetimer_has_rates_(view) && stagetimer_rate_of_(&view->rows, at, figure);
    }
    const stagetimer_row_value_ *value = stagetimer_row_value_at_(&view->rows, at);
    *figure = value->amount;
    return value->has_amount && stagetimer_is_reported_(view->rows.values.nodes[at].name);
}

/* ,"values":{"decode":{"tokens":128}}, or the same for rates. Nothing if there are none. */
STAGETIMER_COLD_ void stagetimer_put_values_json_(stagetimer_text_ *out, const stagetimer_view_ *view,
                                                  bool rates) {
    const stagetimer_tree_ *values = &view->rows.values;
    const stagetimer_name_ *last_stage = NULL;
    stagetimer_ranked_ *ranked =
        values->count ? (stagetimer_ranked_ *)calloc(values->count, sizeof *ranked) : NULL;
    if (!ranked) {
        stagetimer_count_trouble_(&view->timer->pipeline->troubles, STAGETIMER_NO_MEMORY_, values->count > 0);
        return;
    }
    /* Brings each stage's values together. */
    for (uint32_t at = 0; at < values->count; at++) {
        ranked[at].node = at;
        ranked[at].group = values->nodes[at].parent;
    }
    qsort(ranked, values->count, sizeof *ranked, stagetimer_by_rank_);
    for (uint32_t i = STAGETIMER_FIRST_NODE_; i < values->count; i++) {
        const uint32_t at = ranked[i].node;
        const stagetimer_name_ *stage = stagetimer_stage_of_value_(&view->rows, at);
        double figure = 0;
        if (!stagetimer_dumped_figure_(view, at, rates, &figure)) {
            continue;
        }
        if (!last_stage) {
            stagetimer_putf_(out, ",\"%s\":{\"%s<json>\":{", rates ? "rates" : "values", stage->text);
        } else if (stage != last_stage) {
            stagetimer_putf_(out, "},\"%s<json>\":{", stage->text);
        } else {
            stagetimer_put_(out, ",");
        }
        stagetimer_putf_(out, "\"%s<json>\":%g", values->nodes[at].name->text, figure);
        last_stage = stage;
    }
    stagetimer_put_(out, last_stage ? "}}" : "");
    free(ranked);
}

/* ,"marks":["first_token"], which tells a reader that those values are times. */
static inline void stagetimer_put_marks_json_(stagetimer_text_ *out, const stagetimer_view_ *view) {
    const stagetimer_tree_ *values = &view->rows.values;
    const uint64_t start = out->length;
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < values->count; at++) {
        if (values->nodes[at].name->kind == STAGETIMER_MARK_VALUE_ &&
            stagetimer_stage_of_value_(&view->rows, at) == view->timer->process->own.forward) {
            stagetimer_putf_(out, ",%s\"%s<json>\"", out->length > start ? "" : "\"marks\":[",
                             values->nodes[at].name->text);
        }
    }
    stagetimer_put_(out, out->length > start ? "]" : "");
}

/* SGLang's figures are an allocator's, and we know only what is in use, so "allocated" and "reserved" are the
 * same. */
STAGETIMER_COLD_ void stagetimer_put_checkpoint_(stagetimer_text_ *out, const char *prefix, const char *stage,
                                                 double bytes, double peak_bytes) {
    const double mib = 1 << 20;
    stagetimer_putf_(out,
                     "%s%s<json>\":{\"allocated_mb\":%.2f,\"reserved_mb\":%.2f,\"peak_allocated_mb\":%.2f,"
                     "\"peak_reserved_mb\":%.2f}",
                     prefix, stage, bytes / mib, bytes / mib, peak_bytes / mib, peak_bytes / mib);
}

/* Of the device if it gave any figure, and otherwise of the host. */
static inline void stagetimer_put_memory_json_(stagetimer_text_ *out, const stagetimer_view_ *view) {
    const stagetimer_name_ *forward = view->timer->process->own.forward;
    const int side = /* each of the device's measures follows the host's */
        stagetimer_value_in_(view, forward, stagetimer_measure_name_(STAGETIMER_END_BYTES_ + 1)) != NULL;
    const stagetimer_row_value_ *peak =
        stagetimer_value_in_(view, forward, stagetimer_measure_name_(STAGETIMER_PEAK_BYTES_ + side));
    double end = 0;
    double growth = 0;
    double stage_peak = 0;
    if (!peak) {
        return;
    }
    stagetimer_putf_(out, ",\"peak_memory_mb\":%.2f,\"memory_checkpoints\":{", peak->amount / (1 << 20));
    const uint64_t start = out->length;
    if (stagetimer_measure_in_(view, forward, STAGETIMER_END_BYTES_ + side, &end) &&
        stagetimer_measure_in_(view, forward, STAGETIMER_GROWTH_BYTES_ + side, &growth)) {
        stagetimer_put_checkpoint_(out, "\"before_", "forward", end - growth, end - growth);
    }
    for (size_t i = 1; i <= view->row_count; i++) {
        const stagetimer_name_ *stage =
            stagetimer_row_name_(view, i % view->row_count); /* so forward comes last */
        if (stagetimer_measure_in_(view, stage, STAGETIMER_END_BYTES_ + side, &end) &&
            stagetimer_measure_in_(view, stage, STAGETIMER_PEAK_BYTES_ + side, &stage_peak)) {
            stagetimer_put_checkpoint_(out, out->length > start ? ",\"after_" : "\"after_", stage->text, end,
                                       stage_peak);
        }
    }
    stagetimer_put_(out, "}");
}

/* The keys that are there only when they have something to say. */
static inline void stagetimer_put_dump_extras_(stagetimer_text_ *out, const stagetimer_view_ *view) {
    stagetimer_in_flight_ open;
    stagetimer_put_(out, view->missing ? ",\"incomplete\":true" : "");
    if (view->labels.set.length) {
        stagetimer_put_(out, ",\"labels\":");
        stagetimer_put_labels_json_(out, &view->labels.set);
    }
    stagetimer_put_values_json_(out, view, false);
    stagetimer_put_marks_json_(out, view);
    stagetimer_put_values_json_(out, view, true);
    stagetimer_put_memory_json_(out, view);
    if (view->longest.ns) {
        stagetimer_putf_(out, ",\"longest_step_interval_ms\":%ju<ms>", view->longest.ns);
    }
    if (stagetimer_is_in_flight_(&open, view->timer)) {
        stagetimer_put_(out, ",\"open\":");
        stagetimer_put_open_stages_json_(out, &open);
    }
}

/* Returns false if memory ran out. */
STAGETIMER_COLD_ bool stagetimer_put_perf_dump_(stagetimer_text_ *out, stagetimer *timer) {
    const stagetimer_word_ commit =
        timer ? stagetimer_variable_of_(&timer->pipeline->troubles, "STAGETIMER_COMMIT")
              : stagetimer_env_("STAGETIMER_COMMIT");
    stagetimer_view_ view;
    stagetimer_open_view_(&view, timer, STAGETIMER_TOTALS_AND_STEPS_);
    stagetimer_put_(out, "{\"timestamp\":\"");
    stagetimer_put_timestamp_(out, stagetimer_system_ns_(STAGETIMER_REALTIME_));
    stagetimer_putf_(out,
                     "\",\"request_id\":\"%s<json>\",\"commit_hash\":\"%s<json>\",\"tag\":\"%s<json>\","
                     "\"outcome\":\"%s\",\"total_duration_ms\":%ju<ms>,\"steps\":[",
                     view.id, commit.length ? commit.at : "N/A",
                     view.settings ? view.settings->chosen.desc.name : "",
                     view.finished ? stagetimer_outcome_name_((int)view.outcome) : "unfinished",
                     stagetimer_total_of_(&view));
    const uint64_t start = out->length;
    for (size_t i = 0; i < view.row_count; i++) {
        const stagetimer_name_ *name = stagetimer_row_name_(&view, i);
        if (name->kind == STAGETIMER_STAGE_ && (i || name != view.timer->process->own.forward)) {
            const stagetimer_totals_ *totals = stagetimer_row_totals_(&view, i);
            stagetimer_putf_(out, "%s{\"name\":\"%s<json>\",\"duration_ms\":%ju<ms>%s}",
                             stagetimer_comma_(out, start), name->text, totals->reported_ns,
                             totals->flags & STAGETIMER_NOT_POPPED ? ",\"never_popped\":true" : "");
        }
    }
    stagetimer_put_(out, "],\"denoise_steps_ms\":[");
    for (size_t i = 0; i < view.steps.count; i++) {
        stagetimer_putf_(out, "%s{\"step\":%jd,\"duration_ms\":%ju<ms>}", i ? "," : "",
                         view.steps.items[i].index, stagetimer_step_ns_(&view.steps.items[i]));
    }
    stagetimer_put_(out, "]");
    if (view.timer) {
        stagetimer_put_dump_extras_(out, &view);
    }
    stagetimer_put_(out, "}");
    stagetimer_close_view_(&view);
    return !view.failed;
}

STAGETIMER_API_ size_t stagetimer_format_perf_dump(stagetimer *timer, char *buf, size_t cap) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_text_ out = stagetimer_buffer_text_(buf, cap);
    stagetimer_put_perf_dump_(&out, caller.timer);
    return stagetimer_terminate_(&out);
}
