/* The summary as structs, as JSON and as a table. */
#pragma once
#include "../core/pipeline_totals.h"
#include "../base/table.h"
#include "../core/recent.h"
#include "../host/caller.h"
#include "summary.h"

enum { STAGETIMER_FIGURES_ = 5 };

static inline const char *stagetimer_figure_name_(size_t figure) {
    static const char *const names[STAGETIMER_FIGURES_] = {"mean", "p50", "p90", "p99", "max"};
    return names[figure];
}

STAGETIMER_COLD_ double stagetimer_figure_(const stagetimer_series_ *series, size_t figure) {
    static const unsigned percents[STAGETIMER_FIGURES_] = {0, 50, 90, 99, 100};
    const stagetimer_histogram_ *histogram = &series->histogram;
    return figure ? stagetimer_percentile_(histogram, percents[figure])
                  : histogram->sum / (double)histogram->count;
}

/* Whether a series belongs in the list of stages for these labels, or with `values` in that of values. */
static inline bool stagetimer_is_listed_(const stagetimer_series_ *series, const stagetimer_name_ *labels,
                                         bool values) {
    return series->key.labels == labels && series->histogram.count && series->key.stage &&
           (series->key.value != NULL) == values;
}

STAGETIMER_API_ size_t stagetimer_summary(stagetimer *timer, stagetimer_stage_summary *out, size_t cap) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_series_set_ set;
    size_t count = 0;
    memset(&set, 0, sizeof set);
    if (caller.timer) {
        stagetimer_copy_summary_(&set, timer->pipeline, false);
    }
    for (const stagetimer_series_ *series = set.first; series; series = series->next) {
        if (stagetimer_is_listed_(series, NULL, false) && count++ < cap && out) {
            uint64_t ns[STAGETIMER_FIGURES_];
            for (size_t figure = 0; figure < STAGETIMER_FIGURES_; figure++) {
                ns[figure] = (uint64_t)stagetimer_figure_(series, figure);
            }
            const stagetimer_stage_summary stage = {
                series->key.stage->text, series->histogram.count, ns[0], ns[1], ns[2], ns[3], ns[4]};
            out[count - 1] = stage;
        }
    }
    stagetimer_clear_series_(&set);
    return count;
}

STAGETIMER_API_ uint64_t stagetimer_requests(stagetimer *timer, stagetimer_outcome outcome) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    if (caller.timer) {
        stagetimer_flush_shards_(timer->pipeline);
    }
    stagetimer_summary_ *summary = caller.timer ? STAGETIMER_LOAD_(timer->pipeline->summary) : NULL;
    if (!summary || (unsigned)outcome > STAGETIMER_CANCELLED) {
        return 0;
    }
    uint64_t count = 0;
    stagetimer_lock_(&summary->lock);
    for (const stagetimer_series_ *series = summary->set ? summary->set->first : NULL; series;
         series = series->next) {
        count += series->key.kind == (int)outcome ? series->requests : 0;
    }
    stagetimer_unlock_(&summary->lock);
    return count;
}

/* A pipeline's summary, copied. */
typedef struct {
    char name[STAGETIMER_NAME_SIZE_];
    stagetimer_series_set_ all, by_labels;
    bool failed; /* for lack of memory */
} stagetimer_digest_;

static inline void stagetimer_copy_pipeline_name_(char name[STAGETIMER_NAME_SIZE_],
                                                  stagetimer_pipeline_ *pipeline) {
    stagetimer_lock_(&pipeline->lock);
    memcpy(name, pipeline->name, sizeof pipeline->name);
    stagetimer_unlock_(&pipeline->lock);
}

STAGETIMER_COLD_ void stagetimer_open_digest_(stagetimer_digest_ *digest, const stagetimer *timer) {
    memset(digest, 0, sizeof *digest);
    if (!timer) {
        return;
    }
    stagetimer_copy_pipeline_name_(digest->name, timer->pipeline);
    digest->failed = !stagetimer_copy_summary_(&digest->by_labels, timer->pipeline, true);
    for (const stagetimer_series_ *series = digest->by_labels.first; series && !digest->failed;
         series = series->next) {
        digest->failed = !stagetimer_merge_series_(&digest->all, series, NULL);
        stagetimer_count_trouble_(&timer->pipeline->troubles, STAGETIMER_NO_MEMORY_, digest->failed);
    }
    if (digest->failed) {
        stagetimer_clear_series_(&digest->all);
        stagetimer_clear_series_(&digest->by_labels);
    }
}

static inline void stagetimer_close_digest_(stagetimer_digest_ *digest) {
    stagetimer_clear_series_(&digest->all);
    stagetimer_clear_series_(&digest->by_labels);
}

static inline bool stagetimer_is_in_ns_(const stagetimer_series_ *series) {
    return !series->key.value || series->key.value->kind == STAGETIMER_MARK_VALUE_;
}

static inline void stagetimer_put_series_json_(stagetimer_text_ *out, const stagetimer_series_ *series) {
    static const char *const kinds[] = {"count", "gauge", "mark", "measure"};
    const stagetimer_series_key_ *key = &series->key;
    stagetimer_putf_(out, "{\"name\":\"%s<json>\"", (key->value ? key->value : key->stage)->text);
    if (key->value) {
        stagetimer_putf_(out, ",\"stage\":\"%s<json>\",\"kind\":\"%s\"", key->stage->text,
                         key->kind == STAGETIMER_RATE_SERIES_
                             ? "rate"
                             : kinds[key->value->kind - STAGETIMER_COUNT_VALUE_]);
    }
    stagetimer_putf_(out, ",\"requests\":%ju", series->histogram.count);
    for (size_t figure = 0; figure < STAGETIMER_FIGURES_; figure++) {
        const double amount = stagetimer_figure_(series, figure);
        if (stagetimer_is_in_ns_(series)) {
            stagetimer_putf_(out, ",\"%s_ms\":%ju<ms>", stagetimer_figure_name_(figure), (uint64_t)amount);
        } else {
            stagetimer_putf_(out, ",\"%s\":%g", stagetimer_figure_name_(figure), amount);
        }
    }
    stagetimer_put_(out, "}");
}

/* The outcomes, the stages, and the values if there are any. */
STAGETIMER_COLD_ void stagetimer_put_group_json_(stagetimer_text_ *out, const stagetimer_series_set_ *set,
                                                 const stagetimer_name_ *labels) {
    for (int outcome = 0; outcome <= STAGETIMER_CANCELLED; outcome++) {
        stagetimer_putf_(out, ",\"%s\":%ju", stagetimer_outcome_name_(outcome),
                         stagetimer_outcome_count_(set, labels, outcome));
    }
    stagetimer_put_(out, ",\"stages\":[");
    for (int values = 0; values < 2; values++) {
        const char *before = values ? "],\"values\":[" : "";
        for (const stagetimer_series_ *series = set->first; series; series = series->next) {
            if (stagetimer_is_listed_(series, labels, values)) {
                stagetimer_put_(out, before);
                stagetimer_put_series_json_(out, series);
                before = ",";
            }
        }
    }
    stagetimer_put_(out, "]");
}

STAGETIMER_API_ size_t stagetimer_format_summary(stagetimer *timer, char *buf, size_t cap) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_text_ out = stagetimer_buffer_text_(buf, cap);
    stagetimer_digest_ digest;
    bool has_labels = false;
    stagetimer_open_digest_(&digest, caller.timer);
    stagetimer_putf_(&out, "{\"pipeline\":\"%s<json>\"", digest.name);
    stagetimer_put_group_json_(&out, &digest.all, NULL);
    for (const stagetimer_series_ *each = NULL;
         (each = stagetimer_next_labelled_(&digest.by_labels, each)) != NULL; has_labels = true) {
        stagetimer_putf_(&out, ",%s{\"labels\":", has_labels ? "" : "\"by_labels\":[");
        stagetimer_put_labels_json_(&out, each->key.labels);
        stagetimer_put_group_json_(&out, &digest.by_labels, each->key.labels);
        stagetimer_put_(&out, "}");
    }
    stagetimer_put_(&out, has_labels ? "]}" : "}");
    stagetimer_close_digest_(&digest);
    return stagetimer_terminate_(&out);
}

/* "decode", "tokens in decode", "tokens/s in decode", or a mark's name. */
static inline void stagetimer_put_series_name_(stagetimer_text_ *out, const stagetimer_series_key_ *key) {
    if (key->value) {
        stagetimer_put_fitted_(out, key->value->text, 32);
        if (key->value->kind == STAGETIMER_MARK_VALUE_) {
            return;
        }
        stagetimer_put_(out, key->kind == STAGETIMER_RATE_SERIES_ ? "/s in " : " in ");
    }
    stagetimer_put_fitted_(out, key->stage->text, 48);
}

static inline void stagetimer_put_series_row_(stagetimer_table_ *table, const stagetimer_series_ *series,
                                              uint64_t unit_ns) {
    stagetimer_put_series_name_(stagetimer_cell_(table, STAGETIMER_PLAIN_, ""), &series->key);
    stagetimer_cellf_(table, STAGETIMER_PLAIN_, "%ju", series->histogram.count);
    for (size_t figure = 0; figure < STAGETIMER_FIGURES_; figure++) {
        if (stagetimer_is_in_ns_(series)) {
            stagetimer_time_cell_(table, STAGETIMER_PLAIN_, (uint64_t)stagetimer_figure_(series, figure),
                                  unit_ns);
        } else {
            stagetimer_cellf_(table, STAGETIMER_PLAIN_, "%g<si>", stagetimer_figure_(series, figure));
        }
    }
}

/* The rows of the stages, or with `values` of the values, under their headings. Measures would outnumber all
 * the rest, so they are left to the JSON and the metrics. */
STAGETIMER_COLD_ void stagetimer_put_series_rows_(stagetimer_table_ *table, const stagetimer_series_set_ *set,
                                                  const stagetimer_name_ *labels, bool values,
                                                  uint64_t unit_ns) {
    bool has_headings = false;
    for (const stagetimer_series_ *series = set->first; series; series = series->next) {
        if (!stagetimer_is_listed_(series, labels, values) ||
            (values && stagetimer_measure_of_(series->key.value) >= 0)) {
            continue;
        }
        if (!has_headings) {
            stagetimer_cell_(table, STAGETIMER_DIM_, values ? "value" : "stage");
            stagetimer_cell_(table, STAGETIMER_DIM_, "requests");
            for (size_t figure = 0; figure < STAGETIMER_FIGURES_; figure++) {
                stagetimer_cell_(table, STAGETIMER_DIM_, stagetimer_figure_name_(figure));
            }
        }
        has_headings = true;
        stagetimer_put_series_row_(table, series, unit_ns);
    }
}

/* One unit serves all the tables, so that they can be compared. */
static inline uint64_t stagetimer_summary_unit_(const stagetimer_series_set_ *all) {
    double longest_ns = 0;
    for (const stagetimer_series_ *series = all->first; series; series = series->next) {
        if (stagetimer_is_listed_(series, NULL, false)) {
            longest_ns = STAGETIMER_MAX_(longest_ns, series->histogram.max);
        }
    }
    return stagetimer_unit_for_((uint64_t)longest_ns);
}

/* The table of the requests with these labels, or for NULL of all. */
STAGETIMER_COLD_ void stagetimer_put_group_(stagetimer_text_ *out, const stagetimer_digest_ *digest,
                                            const stagetimer_name_ *labels, bool colour) {
    const stagetimer_series_set_ *set = labels ? &digest->by_labels : &digest->all;
    const stagetimer_series_key_ key = {labels, NULL, NULL, STAGETIMER_SUCCEEDED};
    const stagetimer_series_ *succeeded = stagetimer_find_series_(set, &key);
    const uint64_t unit_ns = stagetimer_summary_unit_(&digest->all);
    stagetimer_table_ table = stagetimer_new_table_(2 + STAGETIMER_FIGURES_, 1);
    stagetimer_putf_(out, "%s%s<text>%s", colour ? "\033[1m" : "", digest->name,
                     labels ? "" : ", all requests");
    stagetimer_put_labels_text_(out, labels);
    stagetimer_putf_(out, "%s (%ju succeeded, %ju failed, %ju cancelled)\n", colour ? "\033[0m" : "",
                     stagetimer_outcome_count_(set, labels, STAGETIMER_SUCCEEDED),
                     stagetimer_outcome_count_(set, labels, STAGETIMER_FAILED),
                     stagetimer_outcome_count_(set, labels, STAGETIMER_CANCELLED));
    stagetimer_put_series_rows_(&table, set, labels, false, unit_ns);
    stagetimer_put_series_rows_(&table, set, labels, true, unit_ns);
    stagetimer_put_table_(out, &table, colour);
    if (succeeded && succeeded->requests > succeeded->histogram.count) {
        stagetimer_putf_(out, "left out: %ju that succeeded with time missing\n",
                         succeeded->requests - succeeded->histogram.count);
    }
}

static inline bool stagetimer_has_outcomes_(const stagetimer_series_set_ *all) {
    return stagetimer_outcome_count_(all, NULL, STAGETIMER_SUCCEEDED) ||
           stagetimer_outcome_count_(all, NULL, STAGETIMER_FAILED) ||
           stagetimer_outcome_count_(all, NULL, STAGETIMER_CANCELLED);
}

STAGETIMER_API_ stagetimer_status stagetimer_print_summary(stagetimer *timer, FILE *stream) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    if (!stream) {
        return STAGETIMER_INVALID_ARGUMENT;
    }
    const bool colour = stagetimer_wants_colour_(stream);
    stagetimer_text_ out = stagetimer_report_text_();
    stagetimer_digest_ digest;
    stagetimer_open_digest_(&digest, caller.timer);
    stagetimer_fail_text_(&out, digest.failed ? ENOMEM : 0);
    if (stagetimer_has_outcomes_(&digest.all)) {
        stagetimer_put_group_(&out, &digest, NULL, colour);
    } else {
        stagetimer_put_(&out, "stagetimer: nothing to show: no request has finished with timing on since the "
                              "timer was created or reset\n");
    }
    for (const stagetimer_series_ *each = NULL;
         (each = stagetimer_next_labelled_(&digest.by_labels, each)) != NULL;) {
        stagetimer_put_(&out, "\n");
        stagetimer_put_group_(&out, &digest, each->key.labels, colour);
    }
    stagetimer_close_digest_(&digest);
    return stagetimer_emit_(&out, stream);
}

static inline void stagetimer_reset_unattributed_(stagetimer_accumulator_ *unattributed) {
    stagetimer_flush_into_(unattributed);
    stagetimer_lock_(&unattributed->lock);
    stagetimer_empty_accumulator_(unattributed);
    STAGETIMER_STORE_(unattributed->missing, STAGETIMER_NOTHING_MISSING_);
    stagetimer_unlock_(&unattributed->lock);
}

STAGETIMER_API_ void stagetimer_reset(stagetimer *timer) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    if (!caller.timer || stagetimer_is_work_(timer)) {
        return;
    }
    stagetimer_pipeline_ *pipeline = timer->pipeline;
    const stagetimer_device_calls_ *device = STAGETIMER_LOAD_(timer->process->parts.device);
    const bool is_unattributed = timer->role == STAGETIMER_THE_UNATTRIBUTED_;
    if (is_unattributed ||
        (timer == &timer->process->default_pipeline->handle && !STAGETIMER_LOAD_(pipeline->started))) {
        if (device) {
            device->collect(timer->process->unattributed, true);
        }
        stagetimer_reset_unattributed_(timer->process->unattributed);
    }
    if (!is_unattributed) {
        if (device) { /* or scopes that ended before the reset would be counted after it */
            device->collect(pipeline->totals, true);
        }
        stagetimer_forget_recent_(pipeline, false);
        stagetimer_update_totals_(pipeline);
        stagetimer_clear_totals_(pipeline);
        stagetimer_reset_summary_(pipeline);
    }
}
