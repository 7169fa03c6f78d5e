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
                         is_time ? "the time of a stage or an op, with all that is inside it,"
                                 : made->rule.metric,
                         made->sides[BASE].at[0]->scope);
    } else if (made->sides[BASE].at[0]->form == FORM_RESULT && made->rule.percent < 0) {
        stagetimer_putf_(out,
                         "Each figure is the median of %s<text> that the benchmark states, unless its row "
                         "says otherwise.\n",
                         is_time ? "the times" : made->rule.metric);
    } else {
        stagetimer_putf_(out, "Each figure is the %s of %s<text>%s.\n",
                         made->rule.percent < 0 ? "median" : format("p%g", made->rule.percent),
                         is_time ? "the times" : made->rule.metric,
                         made->unit == UNIT_RATE ? ", where lower is worse" : "");
    }
}

void put_quoted_name(sink *out, const char *name) {
    stagetimer_put_(out, "\"");
    stagetimer_put_fitted_(out, name, 70);
    stagetimer_put_(out, "\"");
}

/* Names the first few, in a sentence without its capital and its full stop. */
static void put_vanished(sink *out, const comparison *made, name_writer *put_name) {
    enum { MOST_NAMED = 5 };
    stagetimer_put_(out, "the new side seldom or never runs ");
    for (uint32_t i = 0; i < made->vanished.count && i < MOST_NAMED; i++) {
        stagetimer_put_(out, i ? ", " : "");
        put_name(out, made->vanished.at[i]);
    }
    if (made->vanished.count > MOST_NAMED) {
        stagetimer_putf_(out, " and %u more", made->vanished.count - MOST_NAMED);
    }
}

/* The same kind of sentence if one side has far fewer requests, and otherwise NULL. */
static const char *far_fewer(const comparison *made) {
    const side less = made->succeeded[NEW] < made->succeeded[BASE] ? NEW : BASE;
    const uint32_t other = made->succeeded[less == NEW ? BASE : NEW];
    if (compares_traces(made) || !is_far_fewer(made->succeeded[less], other)) {
        return NULL;
    }
    return format("the %s side has far fewer successful requests, %u against %u",
                  less == NEW ? "new" : "base", made->succeeded[less], other);
}

void warn_of_blind_spots(const comparison *made) {
    if (far_fewer(made)) {
        warn("%s; a crash leaves a short log, and does not count as a failure", far_fewer(made));
    }
    if (made->vanished.count) {
        sink names = new_report();
        put_vanished(&names, made, put_quoted_name);
        warn("%s; work that is skipped or renamed cannot be judged", text_of(&names));
    }
}

static void put_blind_spots(sink *out, const comparison *made, name_writer *put_name) {
    if (far_fewer(made)) {
        stagetimer_putf_(out, " Beware: %s.", far_fewer(made));
    }
    if (made->vanished.count) {
        stagetimer_put_(out, " Beware: ");
        put_vanished(out, made, put_name);
        stagetimer_put_(out, ".");
    }
}

void put_conclusion(sink *out, const comparison *made, name_writer *put_name) {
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
    if (made->warm_ups[BASE] || made->warm_ups[NEW]) {
        stagetimer_putf_(out, " Warm-ups left out: %u base, %u new.", made->warm_ups[BASE],
                         made->warm_ups[NEW]);
    }
    if (runs[BASE] > 1 || runs[NEW] > 1) {
        stagetimer_putf_(out,
                         " Runs: %u base, %u new; a figure is the best run's unless its row says otherwise.",
                         runs[BASE], runs[NEW]);
    }
    put_blind_spots(out, made, put_name);
    stagetimer_put_(out, "\n");
}
