#include "warm_ups.h"

enum { REQUESTS_THAT_FOLLOW = 100, MOST_WARM_UPS = 3 };

/* A stage of a few microseconds is often twice as slow at first, which says nothing about the request. */
static double least_gap_ns(const request *first) {
    const double millisecond = 1e6;
    return first->total_ns > 0 ? STAGETIMER_MIN_(first->total_ns / 10, millisecond) : millisecond;
}

/* Makes each worker's first successful request a warm-up, and notes that it is one only on suspicion. */
static void suspect_first_requests(run_log *run, bool *is_suspect) {
    uint32_t workers = 0;
    for (uint32_t i = 0; i < run->kinds.count; i++) {
        workers = STAGETIMER_MAX_(workers, run->kinds.at[i].worker + 1);
    }
    bool *has_begun = allocate(workers, sizeof *has_begun);
    for (uint32_t i = 0; i < run->requests.count; i++) {
        request *one = &run->requests.at[i];
        bool *worker_has_begun = &has_begun[run->kinds.at[one->kind].worker];
        if (one->outcome == OUTCOME_SUCCEEDED && !*worker_has_begun) {
            one->outcome = OUTCOME_WARM_UP;
            is_suspect[i] = *worker_has_begun = true;
        }
    }
    release(has_begun);
}

static bool are_steady(const amounts *sorted) {
    return sorted->count >= 3 &&
           amounts_percentile(sorted, 75) < amounts_percentile(sorted, 25) * UNLIKE_FACTOR;
}

/* Returns whether it found a warm-up. */
static bool confirm_suspects(request_groups *groups, const column *times, bool *is_suspect,
                             bool needs_steady) {
    bool found = false;
    deal_column(groups, times, OUTCOME_SUCCEEDED, REQUESTS_THAT_FOLLOW);
    for (figure_walk walk = {.of = times}; next_figure(&walk);) {
        const amounts *later =
            is_suspect[walk.request] ? &groups->list.at[group_of(groups, walk.request)].dealt : NULL;
        if (later && (!needs_steady || are_steady(later)) &&
            is_unlike(walk.amount, later, least_gap_ns(&groups->run->requests.at[walk.request]))) {
            is_suspect[walk.request] = false;
            found = true;
        }
    }
    return found;
}

/* A server's own warm-up is often followed by a benchmark's. But requests that grow one after another are a
 * sweep of sizes, so only the very first needs no steady requests after it. */
void mark_warm_ups(run_log *run, const char *labels) {
    request_groups groups = group_requests(run, pipeline_names(run), labels);
    bool *is_suspect = allocate(run->requests.count, sizeof *is_suspect);
    bool found = run->form != FORM_RESULT && run->form != FORM_TRACE;
    for (int round = 0; round < MOST_WARM_UPS && found; round++) {
        found = false;
        suspect_first_requests(run, is_suspect);
        for (uint32_t i = 0; i < run->columns.count; i++) {
            if (run->units.at[run->columns.at[i].metric] == UNIT_TIME) {
                found |= confirm_suspects(&groups, &run->columns.at[i], is_suspect, round > 0);
            }
        }
        for (uint32_t i = 0; i < run->requests.count; i++) {
            run->requests.at[i].outcome = is_suspect[i] ? OUTCOME_SUCCEEDED : run->requests.at[i].outcome;
            is_suspect[i] = false;
        }
    }
    forget_dealt(&groups);
    release(is_suspect);
}
