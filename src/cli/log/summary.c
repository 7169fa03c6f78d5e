#include "summary.h"

enum { MOST_CAUSES = 5, MOST_METRICS = 64 };

typedef enum { BAND_OTHER, BAND_MEDIAN, BAND_SLOWEST } band;

typedef struct {
    const run_log *run;
    band *bands; /* of each request, in the part at hand */
    uint32_t band_sizes[BAND_SLOWEST + 1];
} summing;

/* The slowest tenth, and 2% either side of the median, so that no single request's accidents decide. */
static void mark_bands(summing *work, const samples *totals) {
    const uint32_t middle = percentile_place(totals->count, 50);
    const uint32_t reach = totals->count / 50;
    const uint32_t slowest = STAGETIMER_MAX_(totals->count / 10, 1U);
    for (uint32_t i = 0; i < totals->count; i++) {
        const bool is_median = i + reach >= middle && i <= middle + reach;
        work->bands[totals->at[i].at] = i >= totals->count - slowest ? BAND_SLOWEST
                                        : is_median                  ? BAND_MEDIAN
                                                                     : BAND_OTHER;
    }
    work->band_sizes[BAND_MEDIAN] = 2 * reach + 1;
    work->band_sizes[BAND_SLOWEST] = slowest;
}

/* A request that did not run the stage counts as zero. */
static tail_share share_of(const summing *work, const char *stage, const samples *times) {
    double sums[BAND_SLOWEST + 1] = {0};
    for (uint32_t i = 0; i < times->count; i++) {
        sums[work->bands[times->at[i].at]] += times->at[i].amount;
    }
    return (tail_share){stage, sums[BAND_MEDIAN] / work->band_sizes[BAND_MEDIAN],
                        sums[BAND_SLOWEST] / work->band_sizes[BAND_SLOWEST]};
}

static int most_added_first(const void *a, const void *b) {
    const tail_share *left = a;
    const tail_share *right = b;
    return added_ns(left) != added_ns(right) ? COMPARE(added_ns(right), added_ns(left))
                                             : strcmp(left->stage, right->stage);
}

static void explain_tail(summing *work, summary_part *part) {
    const request_group *group = part->group;
    if (group->totals.count < 2) {
        return;
    }
    mark_bands(work, &group->totals);
    const uint32_t total_stage = work->run->requests.at[group->totals.at[0].at].total_stage;
    part->whole = share_of(work, map_key(&work->run->stages, total_stage), &group->totals);
    part->slow_requests = added_ns(&part->whole) >= 1 ? work->band_sizes[BAND_SLOWEST] : 0;
    for (uint32_t i = 0; i < group->stages.lists.count && part->slow_requests; i++) {
        const tail_share share = share_of(work, group->stages.names.at[i], &group->stages.lists.at[i]);
        const bool is_part =
            strcmp(share.stage, part->whole.stage) != 0 && strcmp(share.stage, MEAN_STEP) != 0;
        if (is_part && added_ns(&share) >= added_ns(&part->whole) / 50) {
            APPEND(part->causes, share);
        }
    }
    SORT(part->causes, most_added_first);
    part->causes.count = STAGETIMER_MIN_(part->causes.count, (uint32_t)MOST_CAUSES);
}

/* The outermost stage, or the last memory checkpoint. */
static bool is_whole_request(const char *stage) {
    return !strcmp(stage, "forward") || !strcmp(stage, "after_forward");
}

/* The parts from `first` on are the groups of `rule`, which come out in the same order for any metric. */
static void add_values(log_summary *made, uint32_t first, grouping_rule rule, uint32_t metric) {
    const run_log *run = made->run;
    rule.metric = map_key(&run->metrics, metric);
    const unit kind = run->units.at[metric];
    const request_groups groups = group_requests(run, &rule);
    for (uint32_t i = 0; first + i < made->parts.count; i++) {
        const series *stages = &groups.list.at[i].stages;
        bool has_whole = false;
        for (uint32_t stage = 0; stage < stages->names.count; stage++) {
            has_whole = has_whole || is_whole_request(stages->names.at[stage]);
        }
        for (uint32_t stage = 0; stage < stages->names.count; stage++) {
            if (kind == UNIT_RATE || !has_whole || is_whole_request(stages->names.at[stage])) {
                APPEND(
                    made->parts.at[first + i].values,
                    ((summary_value){rule.metric, stages->names.at[stage], kind, &stages->lists.at[stage]}));
            }
        }
    }
    release(groups.of_request);
}

static void add_parts(log_summary *made, const char *labels) {
    const run_log *run = made->run;
    const grouping_rule rule = {METRIC_TIME, labels, true, NULL};
    const uint32_t first = made->parts.count;
    summing work = {.run = run, .bands = allocate(run->requests.count, sizeof(band))};
    made->finest = group_requests(run, &rule);
    for (uint32_t i = 0; i < made->finest.list.count; i++) {
        summary_part part = {.group = &made->finest.list.at[i]};
        explain_tail(&work, &part);
        APPEND(made->parts, part);
    }
    for (uint32_t metric = 0; metric < run->units.count && metric < MOST_METRICS; metric++) {
        if (strcmp(map_key(&run->metrics, metric), METRIC_TIME) != 0) {
            add_values(made, first, rule, metric);
        }
    }
}

log_summary summarize(const run_log *run, const char *labels) {
    log_summary made = {.run = run};
    require_labels(run, labels);
    add_parts(&made, NULL);
    labels = labels ? labels : label_keys(run);
    if (labels) {
        add_parts(&made, labels);
    }
    if (run->units.count > MOST_METRICS) {
        warn("%s has %u metrics; showing the first %d", run->name, run->units.count, MOST_METRICS);
    }
    for (uint32_t i = 0; i < run->requests.count; i++) {
        made.outcomes[run->requests.at[i].outcome]++;
    }
    return made;
}
