/* The summary over all of a pipeline's requests. A request is folded in once, when it finishes. */
#pragma once
#include "../base/table.h"
#include "histogram.h"
#include "json.h"

enum { STAGETIMER_SUMMARY_STAGES_ = 512 };

typedef struct stagetimer_summary_ {
    uint64_t outcomes[3];
    stagetimer_tree_ names; /* a stage's node is its place in `histograms` */
    stagetimer_tree_ rows;  /* scratch */
    stagetimer_histogram_ *histograms[STAGETIMER_SUMMARY_STAGES_ + 3];
} stagetimer_summary_;

typedef struct {
    stagetimer_stage_summary stage;
    stagetimer_tally_ tally;
} stagetimer_digest_row_;

/* A copy that can be formatted without a lock. */
typedef struct {
    char name[STAGETIMER_NAME_SIZE_];
    uint64_t outcomes[3];
    stagetimer_digest_row_ *rows;
    size_t count;
    bool failed; /* for lack of memory */
} stagetimer_digest_;

static inline void stagetimer_observe_stage_(stagetimer_summary_ *summary, const stagetimer *request,
                                             const stagetimer_name_ *name, uint64_t ns) {
    const uint32_t at = stagetimer_child_(&summary->names, STAGETIMER_ROOT_, name, NULL);
    if (at && !summary->histograms[at]) {
        summary->histograms[at] = (stagetimer_histogram_ *)calloc(1, sizeof(stagetimer_histogram_));
    }
    if (summary->histograms[at]) {
        stagetimer_observe_(summary->histograms[at], ns);
    } else {
        stagetimer_raise_(request, STAGETIMER_DROP_MEMORY_);
    }
}

STAGETIMER_SHARED_ void stagetimer_summarize_locked_(stagetimer *request) {
    stagetimer_shared_ *shared = request->shared;
    if (!shared->summary) {
        shared->summary = (stagetimer_summary_ *)calloc(1, sizeof *shared->summary);
    }
    stagetimer_summary_ *summary = shared->summary;
    const bool whole = request->outcome == STAGETIMER_SUCCEEDED && !request->partial;
    if (!summary || (whole && !stagetimer_group_(&summary->rows, &request->tree, STAGETIMER_BY_NAME))) {
        stagetimer_raise_(request, STAGETIMER_DROP_MEMORY_);
    }
    if (!summary) {
        return;
    }
    stagetimer_totals_ other = {0, 0, 0, 0, 0, 0, 0, 0, 0};
    for (uint32_t at = 2; at < summary->rows.count; at++) {
        const stagetimer_node_ *row = &summary->rows.nodes[at];
        if (row->name->kind != STAGETIMER_STAGE_) {
            continue;
        }
        const bool fits = summary->names.count < STAGETIMER_SUMMARY_STAGES_ + 2 ||
                          stagetimer_find_(&summary->names, STAGETIMER_ROOT_, row->name);
        if (fits && row->name != request->state->other) {
            stagetimer_observe_stage_(summary, request, row->name, stagetimer_cost_(&row->totals));
            continue;
        }
        other.calls++;
        other.total += stagetimer_cost_(&row->totals);
        if (row->name != request->state->other) {
            stagetimer_raise_(request, STAGETIMER_DROP_SUMMARY_);
        }
    }
    if (other.calls) {
        stagetimer_observe_stage_(summary, request, request->state->other, other.total);
    }
    summary->outcomes[request->outcome]++;
    stagetimer_tree_clear_(&summary->rows);
}

STAGETIMER_COLD_ void stagetimer_free_summary_locked_(stagetimer_shared_ *shared) {
    stagetimer_summary_ *summary = shared->summary;
    if (summary) {
        for (uint32_t at = 2; at < summary->names.count; at++) {
            free(summary->histograms[at]);
        }
        free(summary->names.nodes);
        free(summary->rows.nodes);
        free(summary);
    }
    shared->summary = NULL;
}

static inline void stagetimer_digest_locked_(stagetimer_digest_ *digest, const stagetimer_summary_ *summary) {
    memcpy(digest->outcomes, summary->outcomes, sizeof digest->outcomes);
    digest->rows = (stagetimer_digest_row_ *)calloc(summary->names.count + 1, sizeof *digest->rows);
    digest->failed = !digest->rows;
    for (uint32_t at = 2; digest->rows && at < summary->names.count; at++) {
        const stagetimer_histogram_ *histogram = summary->histograms[at];
        if (histogram) {
            const stagetimer_tally_ *tally = &histogram->tally;
            const stagetimer_stage_summary stage = {summary->names.nodes[at].name->text,
                                                    tally->count,
                                                    tally->sum_ns / tally->count,
                                                    stagetimer_percentile_(histogram, 50),
                                                    stagetimer_percentile_(histogram, 90),
                                                    stagetimer_percentile_(histogram, 99),
                                                    tally->max_ns};
            digest->rows[digest->count].stage = stage;
            digest->rows[digest->count++].tally = *tally;
        }
    }
}

/* The caller frees `rows`. */
STAGETIMER_COLD_ void stagetimer_open_digest_(stagetimer_digest_ *digest, const stagetimer *timer) {
    memset(digest, 0, sizeof *digest);
    if (!stagetimer_valid_(timer)) {
        return;
    }
    stagetimer_lock_(timer->state);
    stagetimer_copy_text_(digest->name, sizeof digest->name, timer->pipeline->settings->desc.name);
    if (timer->shared->summary) {
        stagetimer_digest_locked_(digest, timer->shared->summary);
    }
    stagetimer_unlock_(timer->state);
    if (digest->failed) {
        stagetimer_raise_(timer, STAGETIMER_DROP_MEMORY_);
        stagetimer_complain_(timer);
    }
}

/* Copies up to `cap` stages' percentiles, and returns how many stages there are. */
STAGETIMER_API_ size_t stagetimer_summary(stagetimer *timer, stagetimer_stage_summary *out, size_t cap) {
    stagetimer_digest_ digest;
    stagetimer_open_digest_(&digest, timer);
    for (size_t i = 0; out && i < digest.count && i < cap; i++) {
        out[i] = digest.rows[i].stage;
    }
    free(digest.rows);
    return digest.count;
}

/* How many requests have finished with this outcome. */
STAGETIMER_API_ uint64_t stagetimer_requests(stagetimer *timer, stagetimer_outcome outcome) {
    if (!stagetimer_valid_(timer) || (unsigned)outcome > STAGETIMER_CANCELLED) {
        return 0;
    }
    stagetimer_lock_(timer->state);
    const uint64_t count = timer->shared->summary ? timer->shared->summary->outcomes[outcome] : 0;
    stagetimer_unlock_(timer->state);
    return count;
}

static inline const char *stagetimer_figure_(const stagetimer_stage_summary *stage, size_t figure,
                                             uint64_t *ns) {
    static const char *const names[] = {"mean", "p50", "p90", "p99", "max"};
    const uint64_t values[] = {stage->mean_ns, stage->p50_ns, stage->p90_ns, stage->p99_ns, stage->max_ns};
    *ns = values[figure];
    return names[figure];
}

/* {"pipeline":"Flux","succeeded":9,"failed":1,"cancelled":0,"stages":[{"name":"forward","requests":9,
 * "mean_ms":...,"p50_ms":...,"p90_ms":...,"p99_ms":...,"max_ms":...}]} */
STAGETIMER_API_ size_t stagetimer_format_summary(stagetimer *timer, char *buf, size_t cap) {
    stagetimer_text_ out = stagetimer_buffer_text_(buf, cap);
    stagetimer_digest_ digest;
    stagetimer_open_digest_(&digest, timer);
    stagetimer_put_(&out, "{\"pipeline\":\"");
    stagetimer_put_json_(&out, digest.name);
    for (int outcome = 0; outcome < 3; outcome++) {
        stagetimer_put_(&out, outcome ? ",\"" : "\",\"");
        stagetimer_put_(&out, stagetimer_outcome_name_(outcome));
        stagetimer_put_(&out, "\":");
        stagetimer_put_count_(&out, digest.outcomes[outcome]);
    }
    stagetimer_put_(&out, ",\"stages\":[");
    for (size_t i = 0; i < digest.count; i++) {
        stagetimer_put_(&out, i ? ",{\"name\":\"" : "{\"name\":\"");
        stagetimer_put_json_(&out, digest.rows[i].stage.name);
        stagetimer_put_(&out, "\",\"requests\":");
        stagetimer_put_count_(&out, digest.rows[i].stage.requests);
        for (size_t figure = 0; figure < 5; figure++) {
            uint64_t ns = 0;
            stagetimer_put_(&out, ",\"");
            stagetimer_put_(&out, stagetimer_figure_(&digest.rows[i].stage, figure, &ns));
            stagetimer_put_(&out, "_ms\":");
            stagetimer_put_fixed_(&out, ns, 6);
        }
        stagetimer_put_(&out, "}");
    }
    stagetimer_put_(&out, "]}");
    free(digest.rows);
    return stagetimer_terminate_(&out);
}

static inline void stagetimer_put_percentiles_(stagetimer_text_ *out, const stagetimer_digest_ *digest,
                                               bool colour) {
    stagetimer_table_ table = stagetimer_new_table_(7, 1);
    uint64_t ns = 0;
    stagetimer_cell_(&table, STAGETIMER_DIM_, "stage");
    stagetimer_cell_(&table, STAGETIMER_DIM_, "requests");
    for (size_t figure = 0; figure < 5; figure++) {
        stagetimer_cell_(&table, STAGETIMER_DIM_, stagetimer_figure_(&digest->rows[0].stage, figure, &ns));
    }
    for (size_t i = 0; i < digest->count; i++) {
        stagetimer_put_fitted_(stagetimer_cell_(&table, STAGETIMER_PLAIN_, ""), digest->rows[i].stage.name,
                               48);
        stagetimer_put_count_(stagetimer_cell_(&table, STAGETIMER_PLAIN_, ""),
                              digest->rows[i].stage.requests);
        for (size_t figure = 0; figure < 5; figure++) {
            stagetimer_figure_(&digest->rows[i].stage, figure, &ns);
            stagetimer_duration_cell_(&table, STAGETIMER_PLAIN_, ns);
        }
    }
    stagetimer_put_table_(out, &table, colour);
}

STAGETIMER_API_ stagetimer_status stagetimer_print_summary(stagetimer *timer, FILE *stream) {
    if (!stream) {
        return STAGETIMER_INVALID_ARGUMENT;
    }
    const bool colour = stagetimer_wants_colour_(stream);
    stagetimer_text_ out = stagetimer_heap_text_();
    stagetimer_digest_ digest;
    stagetimer_open_digest_(&digest, timer);
    out.error = digest.failed ? ENOMEM : 0;
    if (digest.outcomes[0] + digest.outcomes[1] + digest.outcomes[2]) {
        stagetimer_put_(&out, colour ? "\033[1m" : "");
        stagetimer_put_visible_(&out, digest.name);
        stagetimer_put_(&out, colour ? ", all requests\033[0m" : ", all requests");
        for (int outcome = 0; outcome < 3; outcome++) {
            stagetimer_put_(&out, outcome ? ", " : " (");
            stagetimer_put_count_(&out, digest.outcomes[outcome]);
            stagetimer_put_(&out, " ");
            stagetimer_put_(&out, stagetimer_outcome_name_(outcome));
        }
        stagetimer_put_(&out, ")\n");
    } else {
        stagetimer_put_(&out, "stagetimer: nothing to show: no request has finished with timing on since the "
                              "timer was created or reset\n");
    }
    if (digest.count) {
        stagetimer_put_percentiles_(&out, &digest, colour);
    }
    free(digest.rows);
    return stagetimer_emit_(&out, stream);
}

/* Forgets a pipeline's ended requests and its summary, or what was timed outside any request. An open
 * request, and one that the program holds, are left as they are. */
STAGETIMER_API_ void stagetimer_reset(stagetimer *timer) {
    if (!stagetimer_valid_(timer)) {
        return;
    }
    stagetimer_state_ *state = timer->state;
    stagetimer *unattributed = &state->unattributed;
    stagetimer_lock_(state);
    if (timer == unattributed || (timer == &state->timer && !timer->shared->started)) {
        stagetimer_settle_locked_(unattributed);
        stagetimer_tree_clear_(&unattributed->tree);
        stagetimer_plant_locked_(unattributed);
        unattributed->covered_ns = unattributed->steps.count = 0;
        unattributed->number++; /* threads take new lanes, which see the names afresh */
        stagetimer_ambient_changed_locked_(state);
    } else if (timer->role == STAGETIMER_PIPELINE_) {
        stagetimer_forget_locked_(timer->shared, false);
        stagetimer_free_summary_locked_(timer->shared);
    }
    stagetimer_unlock_(state);
}
