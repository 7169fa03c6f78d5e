#include "comparison.h"
#include "gathering.h"

typedef struct {
    comparison *made;
    thresholds limits;
    bool shares_a_stage;
} comparing;

/* "decode (p90, median run) [resolution=1024]". `percentile` and `labels` may be "". */
static const char *row_name(const char *stage, const char *percentile, const finding *found,
                            const char *labels) {
    const char *run = !found->is_of_median_run ? "" : *percentile ? ", median run" : "median run";
    const char *name = *percentile || *run ? format("%s (%s%s)", stage, percentile, run) : stage;
    return *labels ? format("%s [%s]", name, labels) : name;
}

static void add_row(comparison *made, const compared_row *row) {
    made->regressions += row->found.verdict == WORSE;
    APPEND(made->rows, *row);
}

static void compare_outcomes(comparison *made, const gathered_kind *kind, outcome how) {
    const bool is_failed = how == OUTCOME_FAILED;
    const uint32_t wrong[SIDES] = {kind->outcomes[BASE][how], kind->outcomes[NEW][how]};
    compared_row row = {.kind = is_failed ? ROW_FAILED : ROW_CANCELLED,
                        .requests = {requests_in(kind->outcomes[BASE]), requests_in(kind->outcomes[NEW])}};
    if (wrong[BASE] || wrong[NEW]) {
        row.found = (finding){{wrong[BASE], wrong[NEW]}, judge_share(wrong, row.requests, is_failed), false};
        row.name = row_name(is_failed ? "(failed)" : "(cancelled)", "", &row.found, kind->labels);
        add_row(made, &row);
    }
}

/* Adds a row for the first tail that has regressed. */
static void check_tails(comparing *work, compared_row row, const gathered_stage *stage, const char *labels) {
    for (size_t tail = 0; tail < TAILS; tail++) {
        const unsigned percent =
            work->limits.lower_is_worse ? percents_beyond[tail] : 100 - percents_beyond[tail];
        row.found = judge_tail(stage->tails[tail], percent, &work->limits);
        if (row.found.verdict == WORSE) {
            row.kind = ROW_TAIL;
            row.name = row_name(stage->name, format("p%u", percent), &row.found, labels);
            add_row(work->made, &row);
            return;
        }
    }
}

/* Whether the new side's requests run a stage a tenth as often as the base's, or less. */
static bool has_vanished(const gathered_kind *kind, const gathered_stage *stage) {
    const double base = (double)stage->requests[BASE] * kind->outcomes[NEW][OUTCOME_SUCCEEDED];
    const double changed = (double)stage->requests[NEW] * kind->outcomes[BASE][OUTCOME_SUCCEEDED];
    return stage->requests[BASE] && changed * 10 <= base;
}

static void compare_stage(comparing *work, const gathered_kind *kind, const gathered_stage *stage) {
    const comparison_rule *rule = &work->made->rule;
    compared_row row = {.kind = ROW_STAGE};
    for (side each = BASE; each < SIDES; each++) {
        row.runs[each] = stage->runs[each];
        row.requests[each] = stage->requests[each];
        row.calls[each] = stage->calls[each] / STAGETIMER_MAX_(stage->runs[each].count, 1U);
    }
    row.found = judge_percentile(row.runs, rule->percent < 0 ? 50 : rule->percent, &work->limits);
    row.name = row_name(stage->name, "", &row.found, kind->labels);
    work->shares_a_stage = work->shares_a_stage || row.found.verdict < ADDED;
    add_row(work->made, &row);
    if (has_vanished(kind, stage)) {
        APPEND(work->made->vanished, row.name);
    }
    if (rule->percent < 0 && row.found.verdict < WORSE) {
        check_tails(work, row, stage, kind->labels);
    }
}

static void compare_kind(comparing *work, const gathered_kind *kind) {
    for (uint32_t i = 0; i < kind->stages.count; i++) {
        if (kind->stages.at[i].requests[BASE] || kind->stages.at[i].requests[NEW]) {
            compare_stage(work, kind, &kind->stages.at[i]);
        }
    }
    compare_outcomes(work->made, kind, OUTCOME_FAILED);
    compare_outcomes(work->made, kind, OUTCOME_CANCELLED);
    for (side each = BASE; each < SIDES; each++) {
        work->made->succeeded[each] += kind->outcomes[each][OUTCOME_SUCCEEDED];
        work->made->warm_ups[each] += kind->outcomes[each][OUTCOME_WARM_UP];
    }
}

static NORETURN void refuse_sides(const comparison *made) {
    const run_log *base = made->sides[BASE].at[0];
    const run_log *changed = made->sides[NEW].at[0];
    for (side each = BASE; each < SIDES; each++) {
        if (!made->succeeded[each]) {
            fail("%s has no times of a whole, successful request%s", made->sides[each].at[0]->name,
                 made->warm_ups[each] ? " but its warm-up" : "");
        }
    }
    if (!made->rows.count) {
        fail("%s and %s have no %s to compare", base->name, changed->name,
             made->rule.percent < 0 ? "figures" : format("p%g", made->rule.percent));
    }
    uint32_t last = made->rows.count - 1;
    while (last && counts_requests(&made->rows.at[last])) {
        last--;
    }
    fail("%s and %s have no stage in common%s: the first has \"%s\", and the second \"%s\"", base->name,
         changed->name, made->rule.labels ? " under the same labels" : "", made->rows.at[0].name,
         made->rows.at[last].name);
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

/* A crash writes nothing to a log, so a short run may be all that shows it. */
static void warn_of_short_runs(const run_logs *runs) {
    uint32_t most = 0;
    for (uint32_t i = 0; i < runs->count; i++) {
        most = STAGETIMER_MAX_(most, successes_in(runs->at[i]));
    }
    for (uint32_t i = 0; i < runs->count; i++) {
        const uint32_t count = successes_in(runs->at[i]);
        if (is_far_fewer(count, most)) {
            warn("%s has only %u successful request%s, and another run of its side has %u", runs->at[i]->name,
                 count, plural(count), most);
        }
    }
}

comparison compare_runs(const run_logs sides[SIDES], const comparison_rule *rule) {
    comparison made = {.rule = *rule, .sides = {sides[BASE], sides[NEW]}};
    const gathered_kinds kinds = gather_runs(&made);
    comparing work = {
        .made = &made,
        .limits = {rule->tolerance, made.unit == UNIT_TIME ? rule->min_delta_ns : 0, made.unit == UNIT_RATE}};
    for (uint32_t i = 0; i < kinds.count; i++) {
        compare_kind(&work, &kinds.at[i]);
    }
    if (!work.shares_a_stage && !made.regressions) {
        refuse_sides(&made);
    }
    if (!compares_traces(&made)) {
        warn_of_calls(&made);
        warn_of_short_runs(&sides[BASE]);
        warn_of_short_runs(&sides[NEW]);
    }
    warn_of_blind_spots(&made);
    return made;
}
