#include "gathering.h"
#include "src/cli/log/warm_ups.h"
#include "trace_run.h"

const unsigned percents_beyond[TAILS] = {10, 1};

typedef struct {
    comparison *made;
    gathered_kinds kinds;
    map kind_numbers, prefix_numbers;
    /* Of the run at hand: */
    run_log *run;
    side side;
    request_groups groups;
} gathering;

static bool has_bare_names(const run_log *run) {
    return run->form == FORM_DUMP || run->form == FORM_RESULT;
}

/* A dump's names lack the pipeline's, which those of the other forms start with. */
static bool calls_for_prefix(const run_log *other, const char *prefix) {
    for (uint32_t i = 0; !has_bare_names(other) && i < map_count(&other->stages); i++) {
        if (starts_with(map_key(&other->stages, i), prefix)) {
            return true;
        }
    }
    return has_bare_names(other) && other->tags_are_pipelines && map_count(&other->pipelines) > 1;
}

/* For each of a run's pipelines, what goes before its stages' names. */
static const char *const *prefixes_for(const comparison *made, const run_log *run) {
    const char **prefixes = allocate(map_count(&run->pipelines), sizeof *prefixes);
    for (uint32_t i = 0; i < map_count(&run->pipelines); i++) {
        const char *prefix = format("%s.", map_key(&run->pipelines, i));
        prefixes[i] = "";
        for (side each = BASE; each < SIDES && has_bare_names(run); each++) {
            for (uint32_t other = 0; other < made->sides[each].count; other++) {
                prefixes[i] = calls_for_prefix(made->sides[each].at[other], prefix) ? prefix : prefixes[i];
            }
        }
    }
    return prefixes;
}

static void require_metric(const run_log *run, const char *metric) {
    enum { MOST_LISTED = 20 };
    if (!successes_in(run) || find_metric(run, metric) != NONE) {
        return;
    }
    sink known = new_sink();
    for (uint32_t i = 0; i < map_count(&run->metrics) && i < MOST_LISTED; i++) {
        stagetimer_putf_(&known, "%s%s", i ? ", " : "", map_key(&run->metrics, i));
    }
    fail("no request in %s has the metric '%s'; its metrics are: %s", run->name, metric, text_of(&known));
}

static gathered_kind *kind_of(gathering *work, const request_group *group) {
    const uint32_t number = map_text(&work->kind_numbers, word_of(group->labels));
    if (number == work->kinds.count) {
        APPEND(work->kinds, ((gathered_kind){.labels = group->labels}));
    }
    return &work->kinds.at[number];
}

static gathered_stage *stage_of(gathering *work, const request_group *group, const column *figures,
                                const char *suffix) {
    gathered_kind *kind = kind_of(work, group);
    char *name = format("%s%s%s", group->pipeline, map_key(&work->run->stages, figures->stage), suffix);
    const uint32_t number = map_text(&kind->stage_numbers, word_of(name));
    if (number == kind->stages.count) {
        const gathered_stage stage = {.name = name,
                                      .pipeline = map_text(&work->prefix_numbers, word_of(group->pipeline)),
                                      .order = number,
                                      .is_whole = figures->is_whole};
        APPEND(kind->stages, stage);
    } else {
        release(name);
    }
    return &kind->stages.at[number];
}

/* A tail is judged where about two requests lie beyond it: p90 from 20 and p99 from 200, less a warm-up. */
static bool is_long_enough(uint32_t requests, size_t tail) {
    return requests + 1 >= 200 / percents_beyond[tail];
}

static void add_judged(gathering *work, request_group *group, const column *figures, const char *suffix) {
    const bool is_stated = figures->statistic != EACH_REQUEST;
    const uint32_t requests = is_stated ? group->outcomes[OUTCOME_SUCCEEDED] : group->dealt.count;
    gathered_stage *stage = stage_of(work, group, figures, suffix);
    APPEND(stage->runs[work->side], group->dealt);
    stage->requests[work->side] += requests;
    stage->calls[work->side] += work->run->lines_are_calls ? requests : 0;
    for (size_t tail = 0; tail < TAILS && !is_stated && is_long_enough(requests, tail); tail++) {
        APPEND(stage->tails[tail][work->side], group->dealt);
    }
    group->dealt = (amounts){NULL, 0, 0};
}

static void add_stated_tail(gathering *work, request_group *group, const column *figures) {
    for (size_t tail = 0; tail < TAILS; tail++) {
        if (figures->statistic == 100 - percents_beyond[tail] &&
            is_long_enough(group->outcomes[OUTCOME_SUCCEEDED], tail)) {
            APPEND(stage_of(work, group, figures, "")->tails[tail][work->side], group->dealt);
            group->dealt = (amounts){NULL, 0, 0};
        }
    }
}

static bool states_median(const run_log *run, const column *figures) {
    for (uint32_t i = 0; i < run->columns.count; i++) {
        const column *other = &run->columns.at[i];
        if (other->metric == figures->metric && other->stage == figures->stage && other->statistic == 50) {
            return true;
        }
    }
    return false;
}

/* Of a benchmark's figures the median is judged, or the mean where it states no median. */
static void add_column(gathering *work, const column *figures) {
    const double asked = work->made->rule.percent;
    const bool is_judged =
        figures->statistic == EACH_REQUEST || figures->statistic == (asked < 0 ? 50 : asked);
    const bool stands_in =
        asked < 0 && figures->statistic == STATED_MEAN && !states_median(work->run, figures);
    deal_column(&work->groups, figures, OUTCOME_SUCCEEDED, NONE);
    for (uint32_t i = 0; i < work->groups.recipients.count; i++) {
        request_group *group = &work->groups.list.at[work->groups.recipients.at[i]];
        if (is_judged || stands_in) {
            add_judged(work, group, figures, stands_in ? " (mean)" : "");
        } else if (asked < 0) {
            add_stated_tail(work, group, figures);
        }
    }
}

static void gather_run(gathering *work) {
    comparison *made = work->made;
    run_log *run = work->run;
    const uint32_t metric = find_metric(run, made->rule.metric);
    const uint32_t calls = run->form == FORM_TRACE ? find_metric(run, METRIC_CALLS) : NONE;
    require_labels(run, made->rule.labels);
    mark_warm_ups(run, made->rule.labels);
    require_metric(run, made->rule.metric);
    made->unit = metric == NONE ? made->unit : run->units.at[metric];
    made->warm_ups[work->side] += run->lacks_warm_up;
    work->groups = group_requests(run, prefixes_for(made, run), made->rule.labels);
    for (uint32_t i = 0; i < work->groups.list.count; i++) {
        const request_group *group = &work->groups.list.at[i];
        for (outcome each = OUTCOME_SUCCEEDED; each < OUTCOMES; each++) {
            kind_of(work, group)->outcomes[work->side][each] += group->outcomes[each];
        }
    }
    for (uint32_t i = 0; i < run->columns.count; i++) {
        const column *figures = &run->columns.at[i];
        if (figures->metric == metric) {
            add_column(work, figures);
        }
        if (figures->metric == calls) { /* a trace is one request */
            stage_of(work, work->groups.list.at, figures, "")->calls[work->side] += figures->amounts.at[0];
        }
    }
    forget_figures(run);
}

static int in_table_order(const void *a, const void *b) {
    const gathered_stage *left = a;
    const gathered_stage *right = b;
    return left->pipeline != right->pipeline   ? COMPARE(left->pipeline, right->pipeline)
           : left->is_whole != right->is_whole ? COMPARE(right->is_whole, left->is_whole)
                                               : COMPARE(left->order, right->order);
}

gathered_kinds gather_runs(comparison *made) {
    gathering work = {.made = made};
    for (work.side = BASE; work.side < SIDES; work.side++) {
        for (uint32_t i = 0; i < made->sides[work.side].count; i++) {
            work.run = made->sides[work.side].at[i];
            gather_run(&work);
        }
    }
    for (uint32_t i = 0; i < work.kinds.count; i++) {
        SORT(work.kinds.at[i].stages, in_table_order);
    }
    return work.kinds;
}
