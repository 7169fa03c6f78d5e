/* The summary in Prometheus's text format. */
#pragma once
#include "summary.h"

/* Writes `name{pipeline="...",label="value"`, and leaves the brace open. */
STAGETIMER_COLD_ void stagetimer_put_series_(stagetimer_text_ *out, const stagetimer_digest_ *digest,
                                             const char *name, const char *label, const char *value) {
    stagetimer_put_(out, name);
    stagetimer_put_(out, "{pipeline=\"");
    stagetimer_put_label_(out, digest->name);
    stagetimer_put_(out, "\",");
    stagetimer_put_(out, label);
    stagetimer_put_(out, "=\"");
    stagetimer_put_label_(out, value);
    stagetimer_put_(out, "\"");
}

STAGETIMER_COLD_ void stagetimer_put_sample_(stagetimer_text_ *out, uint64_t value, int decimals) {
    stagetimer_put_(out, "} ");
    stagetimer_put_fixed_(out, value, decimals);
    stagetimer_put_(out, "\n");
}

static inline void stagetimer_put_histogram_(stagetimer_text_ *out, const stagetimer_digest_ *digest,
                                             const stagetimer_digest_row_ *row) {
    uint64_t within = 0;
    for (size_t bound = 0; bound <= STAGETIMER_BOUNDS_; bound++) {
        stagetimer_put_series_(out, digest, "stagetimer_stage_duration_seconds_bucket", "stage",
                               row->stage.name);
        stagetimer_put_(out, ",le=\"");
        if (bound < STAGETIMER_BOUNDS_) {
            uint64_t value = stagetimer_bound_ns_(bound);
            int decimals = 9;
            for (; decimals && value % 10 == 0; decimals--) {
                value /= 10;
            }
            stagetimer_put_fixed_(out, value, decimals);
        }
        stagetimer_put_(out, bound < STAGETIMER_BOUNDS_ ? "\"" : "+Inf\"");
        within += row->tally.within[bound];
        stagetimer_put_sample_(out, within, 0);
    }
    stagetimer_put_series_(out, digest, "stagetimer_stage_duration_seconds_sum", "stage", row->stage.name);
    stagetimer_put_sample_(out, row->tally.sum_ns, 9);
    stagetimer_put_series_(out, digest, "stagetimer_stage_duration_seconds_count", "stage", row->stage.name);
    stagetimer_put_sample_(out, row->tally.count, 0);
}

/* Over all requests, with snprintf's contract. Empty for a NULL timer. */
STAGETIMER_API_ size_t stagetimer_format_prometheus(stagetimer *timer, char *buf, size_t cap) {
    static const char *const reasons[STAGETIMER_DROPS_] = {
        "depth", "names", "paths", "shapes", "steps", "markers", "memory", "events", "files", "summary"};
    stagetimer_text_ out = stagetimer_buffer_text_(buf, cap);
    stagetimer_digest_ digest;
    if (!stagetimer_valid_(timer)) {
        return stagetimer_terminate_(&out);
    }
    stagetimer_open_digest_(&digest, timer);
    stagetimer_put_(
        &out,
        "# HELP stagetimer_stage_duration_seconds Time in a stage, for each successful request that ran it.\n"
        "# TYPE stagetimer_stage_duration_seconds histogram\n");
    for (size_t i = 0; i < digest.count; i++) {
        stagetimer_put_histogram_(&out, &digest, &digest.rows[i]);
    }
    stagetimer_put_(
        &out,
        "# HELP stagetimer_requests_total Finished requests.\n# TYPE stagetimer_requests_total counter\n");
    for (int outcome = 0; outcome < 3; outcome++) {
        stagetimer_put_series_(&out, &digest, "stagetimer_requests_total", "outcome",
                               stagetimer_outcome_name_(outcome));
        stagetimer_put_sample_(&out, digest.outcomes[outcome], 0);
    }
    stagetimer_put_(&out, "# HELP stagetimer_dropped_total Detail that was lost to a limit.\n# TYPE "
                          "stagetimer_dropped_total counter\n");
    for (int reason = 0; reason < STAGETIMER_DROPS_; reason++) {
        stagetimer_put_series_(&out, &digest, "stagetimer_dropped_total", "reason", reasons[reason]);
        stagetimer_put_sample_(&out, STAGETIMER_LOAD_(timer->shared->dropped[reason]), 0);
    }
    free(digest.rows);
    return stagetimer_terminate_(&out);
}
