#include "comparison.h"
#include "trace_run.h"

typedef struct {
    request_groups groups;
    request_groups calls; /* of a trace */
    side side;
    const run_log *log;
} grouped_run;

typedef struct {
    comparison *made;
    LIST(grouped_run) runs;
    thresholds limits;
    bool shares_a_stage;
} comparing;

static bool has_several_pipelines(const run_log *run) {
    return run->form == FORM_DUMP && run->tags_are_pipelines && map_count(&run->pipelines) > 1;
}

/* A dump's names lack the pipeline's, which those of the other forms start with. */
static bool calls_for_prefix(const run_log *other, const char *prefix) {
    for (uint32_t i = 0; other->form != FORM_DUMP && i < map_count(&other->stages); i++) {
        if (starts_with(map_key(&other->stages, i), prefix)) {
            return true;
        }
    }
    return has_several_pipelines(other);
}

static const char *const *prefixes_for(const comparing *work, const run_log *run) {
    if (run->form != FORM_DUMP) {
        return NULL;
    }
    const char **prefixes = allocate(map_count(&run->pipelines), sizeof *prefixes);
    for (uint32_t i = 0; i < map_count(&run->pipelines); i++) {
        const char *prefix = format("%s.", map_key(&run->pipelines, i));
        prefixes[i] = "";
        for (uint32_t other = 0; other < work->runs.count; other++) {
            prefixes[i] = calls_for_prefix(work->runs.at[other].log, prefix) ? prefix : prefixes[i];
        }
    }
    return prefixes;
}

static bool has_success(const run_log *run) {
    return run->figures.count > 0;
}

static void require_metric(const run_log *run, const char *metric) {
    enum { MOST_LISTED = 20 };
    if (!has_success(run) || find_metric(run, metric) != NONE) {
        return;
    }
    sink known = new_sink();
    for (uint32_t i = 0; i < map_count(&run->metrics) && i < MOST_LISTED; i++) {
        stagetimer_putf_(&known, "%s%s", i ? ", " : "", map_key(&run->metrics, i));
    }
    fail("no request in %s has the metric '%s'; its metrics are: %s", run->name, metric, text_of(&known));
}

static void group_runs(comparing *work) {
    comparison *made = work->made;
    for (side each = BASE; each < SIDES; each++) {
        for (uint32_t i = 0; i < made->sides[each].count; i++) {
            APPEND(work->runs, ((grouped_run){.side = each, .log = made->sides[each].at[i]}));
        }
    }
    for (uint32_t i = 0; i < work->runs.count; i++) {
        grouped_run *run = &work->runs.at[i];
        const grouping_rule rule = {made->rule.metric, made->rule.labels, false,
                                    prefixes_for(work, run->log)};
        const uint32_t metric = find_metric(run->log, rule.metric);
        require_metric(run->log, rule.metric);
        require_labels(run->log, rule.labels);
        run->groups = group_requests(run->log, &rule);
        if (run->log->form == FORM_TRACE) {
            run->calls = group_requests(run->log, &(grouping_rule){.metric = METRIC_CALLS});
        }
        made->unit = metric == NONE ? made->unit : run->log->units.at[metric];
    }
}

static const char *row_name(const char *stage, const char *group) {
    return *group ? format("%s [%s]", stage, group) : stage;
}

static void add_row(comparison *made, const compared_row *row) {
    made->regressions += row->found.verdict == WORSE;
    APPEND(made->rows, *row);
}

static void compare_outcomes(comparing *work, const char *group, row_kind kind) {
    compared_row row = {.name = row_name(kind == ROW_FAILED ? "(failed)" : "(cancelled)", group),
                        .kind = kind};
    uint32_t wrong[SIDES] = {0, 0};
    for (uint32_t i = 0; i < work->runs.count; i++) {
        grouped_run *run = &work->runs.at[i];
        const uint32_t *outcomes = group_named(&run->groups, group)->outcomes;
        wrong[run->side] += outcomes[kind == ROW_FAILED ? OUTCOME_FAILED : OUTCOME_CANCELLED];
        row.requests[run->side] += requests_in(outcomes);
    }
    if (wrong[BASE] || wrong[NEW]) {
        row.found =
            (finding){{wrong[BASE], wrong[NEW]}, judge_share(wrong, row.requests, kind == ROW_FAILED)};
        add_row(work->made, &row);
    }
}

/* A tail is judged where every run has two requests or more beyond it. */
static void check_tails(comparing *work, compared_row row, const char *stage, const char *group) {
    static const unsigned percents_beyond[] = {10, 1};
    uint32_t fewest = NONE;
    for (side each = BASE; each < SIDES; each++) {
        for (uint32_t i = 0; i < row.runs[each].count; i++) {
            fewest = STAGETIMER_MIN_(fewest, row.runs[each].at[i].count);
        }
    }
    for (size_t i = 0; i < STAGETIMER_COUNT_(percents_beyond) && fewest >= 200 / percents_beyond[i]; i++) {
        const unsigned percent = work->limits.lower_is_worse ? percents_beyond[i] : 100 - percents_beyond[i];
        row.found = judge_tail(row.runs, percent, &work->limits);
        if (row.found.verdict == WORSE) {
            row.kind = ROW_TAIL;
            row.name = row_name(format("%s (p%u)", stage, percent), group);
            add_row(work->made, &row);
            return;
        }
    }
}

static double calls_in(grouped_run *run, const char *stage, const samples *times) {
    if (run->log->form == FORM_TRACE) {
        return samples_mean(series_named(&group_named(&run->calls, "")->stages, stage));
    }
    return run->log->lines_are_calls ? times->count : 0;
}

static void compare_stage(comparing *work, const char *group, const char *stage) {
    const comparison_rule *rule = &work->made->rule;
    compared_row row = {.name = row_name(stage, group), .kind = ROW_STAGE};
    for (uint32_t i = 0; i < work->runs.count; i++) {
        grouped_run *run = &work->runs.at[i];
        const samples found = *series_named(&group_named(&run->groups, group)->stages, stage);
        if (found.count) {
            APPEND(row.runs[run->side], found);
            row.requests[run->side] += found.count;
            row.calls[run->side] += calls_in(run, stage, &found);
        }
    }
    for (side each = BASE; each < SIDES; each++) {
        row.calls[each] /= STAGETIMER_MAX_(row.runs[each].count, 1U);
    }
    row.found = judge_percentile(row.runs, rule->percent < 0 ? 50 : rule->percent, &work->limits);
    work->shares_a_stage = work->shares_a_stage || row.found.verdict < ADDED;
    add_row(work->made, &row);
    if (rule->percent < 0 && row.found.verdict < WORSE) {
        check_tails(work, row, stage, group);
    }
}

static void compare_group(comparing *work, const char *group) {
    map seen = {0};
    compare_outcomes(work, group, ROW_FAILED);
    compare_outcomes(work, group, ROW_CANCELLED);
    for (uint32_t i = 0; i < work->runs.count; i++) {
        const series *stages = &group_named(&work->runs.at[i].groups, group)->stages;
        for (uint32_t stage = 0; stage < stages->names.count; stage++) {
            const uint32_t known = map_count(&seen);
            if (map_text(&seen, word_of(stages->names.at[stage])) == known) {
                compare_stage(work, group, stages->names.at[stage]);
            }
        }
    }
    for (uint32_t i = 0; i < work->runs.count; i++) {
        grouped_run *run = &work->runs.at[i];
        work->made->succeeded[run->side] += group_named(&run->groups, group)->outcomes[OUTCOME_SUCCEEDED];
    }
}

static NORETURN void refuse_sides(const comparison *made) {
    const run_log *base = made->sides[BASE].at[0];
    const run_log *changed = made->sides[NEW].at[0];
    if (!has_success(base) || !has_success(changed) || !made->rows.count) {
        fail("%s has no times of a whole, successful request",
             has_success(base) ? changed->name : base->name);
    }
    fail("%s and %s have no stage in common%s: the first has \"%s\", and the second \"%s\"", base->name,
         changed->name, made->rule.labels ? " under the same labels" : "", made->rows.at[0].name,
         made->rows.at[made->rows.count - 1].name);
}

/* One call may take as long as before while a request makes twice as many. */
static void warn_of_calls(const comparison *made) {
    enum { MOST_WARNINGS = 5 };
    for (uint32_t i = 0, warned = 0; i < made->rows.count && warned < MOST_WARNINGS; i++) {
        const compared_row *row = &made->rows.at[i];
        if (row->kind == ROW_STAGE && calls_differ(row)) {
            warn("\"%s\" went from %g<si> calls to %g<si>, which is %g<si> times as many; only the time of "
                 "one call is judged",
                 row->name, row->calls[BASE], row->calls[NEW], row->calls[NEW] / row->calls[BASE]);
            warned++;
        }
    }
}

comparison compare_runs(const run_logs sides[SIDES], const comparison_rule *rule) {
    comparison made = {.rule = *rule, .sides = {sides[BASE], sides[NEW]}};
    comparing work = {.made = &made};
    map seen = {0};
    group_runs(&work);
    work.limits = (thresholds){rule->tolerance, made.unit == UNIT_TIME ? rule->min_delta_ns : 0,
                               made.unit == UNIT_RATE};
    for (uint32_t i = 0; i < work.runs.count; i++) {
        const request_groups *groups = &work.runs.at[i].groups;
        for (uint32_t group = 0; group < groups->list.count; group++) {
            const uint32_t known = map_count(&seen);
            if (map_text(&seen, word_of(groups->list.at[group].name)) == known) {
                compare_group(&work, groups->list.at[group].name);
            }
        }
    }
    if (!work.shares_a_stage && !made.regressions) {
        refuse_sides(&made);
    }
    if (!compares_traces(&made)) {
        warn_of_calls(&made);
    }
    return made;
}
