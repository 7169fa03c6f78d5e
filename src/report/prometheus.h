/* The metrics in Prometheus's text format. */
#pragma once
#include "live.h"

/* The histograms come first. */
typedef enum {
    STAGETIMER_STAGE_METRIC_,
    STAGETIMER_LATENCY_METRIC_,
    STAGETIMER_MARK_METRIC_,
    STAGETIMER_INTERVAL_METRIC_,
    STAGETIMER_BATCH_METRIC_,
    STAGETIMER_SECONDS_METRIC_,
    STAGETIMER_CALLS_METRIC_,
    STAGETIMER_COUNT_METRIC_,
    STAGETIMER_MEASURE_METRIC_,
    STAGETIMER_GAUGE_METRIC_,
    STAGETIMER_LEVEL_METRIC_,
    STAGETIMER_IN_STAGE_METRIC_,
    STAGETIMER_REQUESTS_METRIC_,
    STAGETIMER_DROPPED_METRIC_,
    STAGETIMER_OPEN_METRIC_,
    STAGETIMER_OLDEST_METRIC_,
    STAGETIMER_METRICS_
} stagetimer_metric_;

typedef struct {
    const char *name, *type, *help;
} stagetimer_metric_row_;

static inline const stagetimer_metric_row_ *stagetimer_metric_row_of_(int metric) {
    static const stagetimer_metric_row_ rows[STAGETIMER_METRICS_] = {
        {"stage_duration_seconds", "histogram", "Time in a stage, for each successful request that ran it."},
        {"request_duration_seconds", "histogram", "Latency of finished requests."},
        {"mark_seconds", "histogram", "Time from a finished request's start to a mark."},
        {"step_interval_seconds", "histogram",
         "Time from the end of a request's step to the end of its next."},
        {"batch_size", "histogram", "Requests in each batch."},
        {"stage_seconds_total", "counter",
         "Time in a stage, with open calls so far. A batch's is split among its members."},
        {"stage_calls_total", "counter", "Calls of a stage. A batch's count once."},
        {"count_total", "counter", "Counts, also of requests in flight."},
        {"measure_total", "counter",
         "CPU measures, with those of inner stages. A batch's are split among its members."},
        {"highest_level", "gauge", "The highest level of a gauge in a successful request."},
        {"level", "gauge", "The latest level of a gauge."},
        {"requests_in_stage", "gauge", "Requests that are in a stage or span now."},
        {"requests_total", "counter", "Finished requests."},
        {"dropped_total", "counter", "Detail that was lost to a limit."},
        {"open_requests", "gauge", "Requests in flight."},
        {"oldest_request_age_seconds", "gauge", "The age of the oldest request in flight, or 0."}};
    return &rows[metric];
}

/* -1 for a series that only the summary shows. */
static inline int stagetimer_metric_of_(const stagetimer_series_key_ *key) {
    switch (key->kind) {
    case STAGETIMER_STAGE_SERIES_:
        return STAGETIMER_STAGE_METRIC_;
    case STAGETIMER_BATCH_SERIES_:
        return STAGETIMER_BATCH_METRIC_;
    case STAGETIMER_INTERVAL_SERIES_:
        return STAGETIMER_INTERVAL_METRIC_;
    case STAGETIMER_VALUE_SERIES_:
        return key->value->kind == STAGETIMER_MARK_VALUE_    ? STAGETIMER_MARK_METRIC_
               : key->value->kind == STAGETIMER_GAUGE_VALUE_ ? STAGETIMER_GAUGE_METRIC_
                                                             : -1;
    case STAGETIMER_SECONDS_SERIES_:
        return STAGETIMER_SECONDS_METRIC_;
    case STAGETIMER_CALLS_SERIES_:
        return STAGETIMER_CALLS_METRIC_;
    case STAGETIMER_COUNTER_SERIES_:
        return key->value->kind == STAGETIMER_COUNT_VALUE_ ? STAGETIMER_COUNT_METRIC_
                                                           : STAGETIMER_MEASURE_METRIC_;
    case STAGETIMER_LEVEL_SERIES_:
        return STAGETIMER_LEVEL_METRIC_;
    case STAGETIMER_IN_STAGE_SERIES_:
        return STAGETIMER_IN_STAGE_METRIC_;
    default:
        return stagetimer_is_outcome_(key->kind) ? STAGETIMER_LATENCY_METRIC_ : -1;
    }
}

/* Writes a sample's name and labels, and leaves the brace open. `key` may be NULL. */
STAGETIMER_COLD_ void stagetimer_put_sample_name_(stagetimer_text_ *out, int metric, const char *suffix,
                                                  const stagetimer_exported_ *exported,
                                                  const stagetimer_series_key_ *key) {
    stagetimer_putf_(out, "stagetimer_%s%s{pipeline=\"%s<label>\"", stagetimer_metric_row_of_(metric)->name,
                     suffix, exported->name);
    if (exported->copy > 1) {
        stagetimer_putf_(out, ",pipeline_copy=\"%u\"", exported->copy);
    }
    if (key && key->stage && metric != STAGETIMER_MARK_METRIC_) {
        stagetimer_putf_(out, ",stage=\"%s<label>\"", key->stage->text);
    }
    if (key && key->value) {
        stagetimer_putf_(out, ",name=\"%s<label>\"", key->value->text);
    }
    if (key && stagetimer_is_outcome_(key->kind)) {
        stagetimer_putf_(out, ",outcome=\"%s\"", stagetimer_outcome_name_(key->kind));
    }
    for (const char *label = NULL; key && (label = stagetimer_next_label_(key->labels, label)) != NULL;) {
        stagetimer_putf_(out, ",%s=\"%s<label>\"", label, stagetimer_label_value_(label));
    }
}

static inline void stagetimer_put_histogram_(stagetimer_text_ *out, int metric,
                                             const stagetimer_exported_ *exported,
                                             const stagetimer_series_ *series) {
    const stagetimer_histogram_ *histogram = &series->histogram;
    const bool of_sizes = metric == STAGETIMER_BATCH_METRIC_;
    const stagetimer_bounds_ *bounds = stagetimer_bounds_of_(of_sizes);
    uint64_t within = 0;
    for (size_t bound = 0; bound < bounds->count; bound++) {
        uint64_t value = (uint64_t)bounds->items[bound];
        int decimals = of_sizes ? 0 : 9;
        for (; decimals && value % 10 == 0; decimals--) { /* "0.01", since a bound is a label's text */
            value /= 10;
        }
        within += histogram->within[bound];
        stagetimer_put_sample_name_(out, metric, "_bucket", exported, &series->key);
        stagetimer_put_(out, ",le=\"");
        stagetimer_put_fixed_(out, value, decimals);
        stagetimer_putf_(out, "\"} %ju\n", within);
    }
    stagetimer_put_sample_name_(out, metric, "_bucket", exported, &series->key);
    stagetimer_putf_(out, ",le=\"+Inf\"} %ju\n", histogram->count);
    stagetimer_put_sample_name_(out, metric, "_sum", exported, &series->key);
    stagetimer_put_(out, "} ");
    stagetimer_put_fixed_(out, (uint64_t)STAGETIMER_MIN_(histogram->sum, 1e19), of_sizes ? 0 : 9);
    stagetimer_put_(out, "\n");
    stagetimer_put_sample_name_(out, metric, "_count", exported, &series->key);
    stagetimer_putf_(out, "} %ju\n", histogram->count);
}

/* The samples of a metric that come from one series each. */
static inline void stagetimer_put_series_samples_(stagetimer_text_ *out, int metric,
                                                  const stagetimer_exported_ *exported) {
    for (const stagetimer_series_ *series = exported->set.first; series; series = series->next) {
        if (stagetimer_metric_of_(&series->key) != metric) {
            continue;
        }
        if (metric <= STAGETIMER_BATCH_METRIC_) {
            stagetimer_put_histogram_(out, metric, exported, series);
        } else {
            stagetimer_put_sample_name_(out, metric, "", exported, &series->key);
            stagetimer_putf_(out, "} %g\n",
                             metric == STAGETIMER_GAUGE_METRIC_     ? series->histogram.max
                             : metric == STAGETIMER_SECONDS_METRIC_ ? series->amount / 1e9
                                                                    : series->amount);
        }
    }
}

/* Every outcome, so that a rate of failures exists before the first. */
STAGETIMER_COLD_ void stagetimer_put_outcomes_(stagetimer_text_ *out, const stagetimer_exported_ *exported,
                                               const stagetimer_name_ *labels) {
    for (stagetimer_series_key_ key = {labels, NULL, NULL, 0}; key.kind <= STAGETIMER_CANCELLED; key.kind++) {
        stagetimer_put_sample_name_(out, STAGETIMER_REQUESTS_METRIC_, "", exported, &key);
        stagetimer_putf_(out, "} %ju\n", stagetimer_outcome_count_(&exported->set, labels, key.kind));
    }
}

static inline void stagetimer_put_metric_(stagetimer_text_ *out, int metric,
                                          const stagetimer_exported_ *exported) {
    if (metric == STAGETIMER_REQUESTS_METRIC_) {
        stagetimer_put_outcomes_(out, exported, NULL);
        for (const stagetimer_series_ *each = NULL;
             (each = stagetimer_next_labelled_(&exported->set, each)) != NULL;) {
            stagetimer_put_outcomes_(out, exported, each->key.labels);
        }
    } else if (metric == STAGETIMER_DROPPED_METRIC_) {
        for (unsigned trouble = 0; stagetimer_about_(trouble)->reason; trouble++) {
            stagetimer_put_sample_name_(out, metric, "", exported, NULL);
            stagetimer_putf_(out, ",reason=\"%s\"} %ju\n", stagetimer_about_(trouble)->reason,
                             exported->dropped[trouble]);
        }
    } else if (metric == STAGETIMER_OPEN_METRIC_) {
        stagetimer_put_sample_name_(out, metric, "", exported, NULL);
        stagetimer_putf_(out, "} %ju\n", exported->open);
    } else if (metric == STAGETIMER_OLDEST_METRIC_) {
        stagetimer_put_sample_name_(out, metric, "", exported, NULL);
        stagetimer_putf_(out, "} %ju<s>\n", exported->oldest_ns);
    } else {
        stagetimer_put_series_samples_(out, metric, exported);
    }
}

/* Writes the list and frees it. Part of a page would read as counters that were reset, so unless it is
 * `whole` the page is empty. */
STAGETIMER_COLD_ size_t stagetimer_put_metrics_(stagetimer_text_ out, stagetimer_exported_ *list,
                                                bool whole) {
    for (int metric = 0; list && whole && metric < STAGETIMER_METRICS_; metric++) {
        const stagetimer_metric_row_ *row = stagetimer_metric_row_of_(metric);
        stagetimer_putf_(&out, "# HELP stagetimer_%s %s\n# TYPE stagetimer_%s %s\n", row->name, row->help,
                         row->name, row->type);
        for (const stagetimer_exported_ *exported = list; exported; exported = exported->next) {
            stagetimer_put_metric_(&out, metric, exported);
        }
    }
    while (list) {
        stagetimer_exported_ *exported = list;
        list = list->next;
        stagetimer_clear_series_(&exported->set);
        free(exported);
    }
    return stagetimer_terminate_(&out);
}

STAGETIMER_API_ size_t stagetimer_format_prometheus(stagetimer *timer, char *buf, size_t cap) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_exported_ *list = NULL;
    const bool whole = caller.timer && stagetimer_export_(&list, timer->pipeline, false);
    return stagetimer_put_metrics_(stagetimer_buffer_text_(buf, cap), list, whole);
}

/* The default timer is left out until it has had some work, since the program may never use it. */
STAGETIMER_API_ size_t stagetimer_format_prometheus_all(char *buf, size_t cap) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_thread_();
    stagetimer_exported_ *list = NULL;
    bool whole = true;
    for (stagetimer_pipeline_ *each = NULL;
         caller.thread && (each = stagetimer_next_pipeline_(caller.task->process, each)) != NULL;) {
        if (each != caller.task->process->default_pipeline || stagetimer_next_shard_(each, NULL)) {
            whole = stagetimer_export_(&list, each, true) && whole;
        }
    }
    return stagetimer_put_metrics_(stagetimer_buffer_text_(buf, cap), list, whole);
}
