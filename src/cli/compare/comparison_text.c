/* The words for a comparison. */
#include "comparison.h"

static const char *amount_of(const comparison *made, const compared_row *row, side which) {
    if (!row->requests[which]) {
        return "";
    }
    const double amount = row->found.amounts[which];
    return counts_requests(row) ? format("%g of %u", amount, row->requests[which])
                                : amount_text(made->unit, amount);
}

static const char *word_for(const comparison *made, const compared_row *row) {
    static const char *const words[VERDICTS] = {"", "noise", "faster", "REGRESSION", "new", "missing"};
    if (row->found.verdict == BETTER && counts_requests(row)) {
        return "fewer";
    }
    const bool is_speed = made->unit == UNIT_TIME || made->unit == UNIT_RATE;
    return row->found.verdict == BETTER && !is_speed ? "lower" : words[row->found.verdict];
}

row_cells cells_of(const comparison *made, const compared_row *row) {
    const double base = row->found.amounts[BASE];
    const double change = row->found.amounts[NEW] - base;
    const char *sign = change < 0 ? "-" : "+";
    row_cells cells = {
        {row->name, amount_of(made, row, BASE), amount_of(made, row, NEW), "", "", "", word_for(made, row)}};
    if (row->found.verdict >= ADDED || counts_requests(row)) {
        return cells;
    }
    cells.at[CELL_CHANGE] = format("%s%s", sign, amount_text(made->unit, magnitude(change)));
    if (base != 0) {
        cells.at[CELL_PERCENT] = format("%s%.1f%%", sign, magnitude(change * 100 / base));
    }
    if (calls_differ(row)) {
        cells.at[CELL_CALLS] = format("%g<si> to %g<si>", row->calls[BASE], row->calls[NEW]);
    }
    return cells;
}

static void put_reasons(sink *out, const comparison *made) {
    static const char *const reasons[] = {
        [ROW_STAGE] = "",
        [ROW_TAIL] = "The tail is worse, where the median is not: see the rows with a percentile.\n",
        [ROW_FAILED] = "More requests fail.\n",
        [ROW_CANCELLED] = "More requests are cancelled or left unfinished.\n"};
    bool is_said[STAGETIMER_COUNT_(reasons)] = {false};
    for (uint32_t i = 0; i < made->rows.count; i++) {
        const compared_row *row = &made->rows.at[i];
        if (row->found.verdict == WORSE && !is_said[row->kind]) {
            stagetimer_put_(out, reasons[row->kind]);
            is_said[row->kind] = true;
        }
    }
}

static void put_what_is_shown(sink *out, const comparison *made) {
    const bool is_time = !strcmp(made->rule.metric, METRIC_TIME);
    if (compares_traces(made)) {
        stagetimer_putf_(out, "Each figure is %s<text> %s.\n",
                         is_time ? "an op's time, with the ops inside it," : made->rule.metric,
                         made->sides[BASE].at[0]->scope);
    } else if (made->rule.percent >= 0 || !is_time) {
        stagetimer_putf_(out, "Each figure is the p%g of %s<text>%s.\n",
                         made->rule.percent < 0 ? 50 : made->rule.percent,
                         is_time ? "the times" : made->rule.metric,
                         made->unit == UNIT_RATE ? ", where lower is worse" : "");
    }
}

void put_conclusion(sink *out, const comparison *made) {
    const uint32_t runs[SIDES] = {made->sides[BASE].count, made->sides[NEW].count};
    put_what_is_shown(out, made);
    put_reasons(out, made);
    stagetimer_put_(out, made->regressions ? format("%u", made->regressions) : "No");
    stagetimer_putf_(out, " regression%s above %g%%", plural(made->regressions), made->rule.tolerance * 100);
    if (made->unit == UNIT_TIME) {
        stagetimer_putf_(out, " and %ju<time>", whole_ns(made->rule.min_delta_ns));
    }
    stagetimer_put_(out, ".");
    if (!compares_traces(made)) {
        stagetimer_putf_(out, " %s: %u base, %u new.",
                         made->sides[BASE].at[0]->lines_are_calls ? "Lines" : "Requests",
                         made->succeeded[BASE], made->succeeded[NEW]);
    }
    if (runs[BASE] > 1 || runs[NEW] > 1) {
        stagetimer_putf_(out, " Runs: %u base, %u new; each figure is the best run's.", runs[BASE],
                         runs[NEW]);
    }
    stagetimer_put_(out, "\n");
}
