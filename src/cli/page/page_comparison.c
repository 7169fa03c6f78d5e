/* The page for a comparison. */
#include "chart.h"
#include "page.h"

enum { MOST_ROWS = 200 };

static const char *const side_colours[SIDES] = {"base", "new"};

static const char *side_title(const run_logs *runs, const run_logs *other) {
    const char *path = runs->at[0]->name;
    const char *name = strcmp(base_name(path), base_name(other->at[0]->name)) ? base_name(path) : path;
    return runs->count > 1 ? format("%s and %u more", name, runs->count - 1) : name;
}

static void put_tiles(sink *out, const comparison *made) {
    uint32_t counts[VERDICTS] = {0};
    for (uint32_t i = 0; i < made->rows.count; i++) {
        counts[made->rows.at[i].found.verdict]++;
    }
    stagetimer_putf_(out,
                     "<div class=tile><small>Verdict</small><b class=%s>%s regression%s</b><small>%u better, "
                     "%u within noise</small></div>\n",
                     counts[WORSE] ? "bad" : "good", counts[WORSE] ? format("%u", counts[WORSE]) : "No",
                     plural(counts[WORSE]), counts[BETTER], counts[NOISE]);
    for (side each = BASE; each < SIDES; each++) {
        const uint32_t runs = made->sides[each].count;
        const uint32_t count = made->succeeded[each];
        const char *noun = compares_traces(made)                      ? "trace"
                           : made->sides[each].at[0]->lines_are_calls ? "line"
                                                                      : "request";
        html_tile(out, each == BASE ? "Base" : "New", format("%u %s%s", count, noun, plural(count)),
                  compares_traces(made) ? "" : format("successful, in %u run%s", runs, plural(runs)));
    }
    html_end_tiles(out);
}

static amounts pooled(const run_samples *runs) {
    amounts all = {0};
    for (uint32_t run = 0; run < runs->count; run++) {
        for (uint32_t i = 0; i < runs->at[run].count; i++) {
            APPEND(all, runs->at[run].at[i]);
        }
    }
    amounts_sort(&all);
    return all;
}

static void put_bars(sink *out, const compared_row *row) {
    const double *figures = row->found.amounts;
    const double larger = STAGETIMER_MAX_(figures[BASE], figures[NEW]);
    for (side each = BASE; each < SIDES; each++) {
        const double whole = counts_requests(row) ? row->requests[each] : larger;
        html_bar(out, whole > 0 ? figures[each] / whole : 0, side_colours[each]);
    }
}

/* A trace and a benchmark's result give one figure for each run. */
static bool has_spreads(const comparison *made) {
    const bool has_runs = made->sides[BASE].count > 1 || made->sides[NEW].count > 1;
    const bool has_requests = made->succeeded[BASE] > 1 || made->succeeded[NEW] > 1;
    return has_runs || (has_requests && made->sides[BASE].at[0]->form != FORM_RESULT);
}

static void put_plot(sink *out, const comparison *made, const compared_row *row) {
    if (counts_requests(row) || !has_spreads(made) || (row->requests[BASE] <= 1 && row->requests[NEW] <= 1)) {
        put_bars(out, row);
        return;
    }
    amounts all[SIDES];
    distribution spreads[SIDES];
    for (side each = BASE; each < SIDES; each++) {
        all[each] = pooled(&row->runs[each]);
        const double tail =
            all[each].count ? amounts_percentile(&all[each], made->unit == UNIT_RATE ? 10 : 90) : 0;
        spreads[each] = (distribution){&all[each], row->found.amounts[each], tail, side_colours[each]};
    }
    chart_distribution(out, made->unit, &spreads[BASE], &spreads[NEW]);
    release(all[BASE].at);
    release(all[NEW].at);
}

static void put_row(sink *out, const comparison *made, const compared_row *row) {
    const row_cells cells = cells_of(made, row);
    const char *tone = row->found.verdict == WORSE ? "bad" : row->found.verdict == BETTER ? "good" : "dim";
    stagetimer_put_(out, "<tr><td class=name>");
    html_name(out, row->name);
    if (*cells.at[CELL_CALLS]) {
        stagetimer_putf_(out, "<br><small>calls: %s</small>", cells.at[CELL_CALLS]);
    }
    stagetimer_putf_(
        out, "</td><td>%s</td><td>%s</td><td class=wide>%s</td><td class=%s>%s</td><td class=verdict>",
        cells.at[CELL_BASE], cells.at[CELL_NEW], cells.at[CELL_CHANGE], tone, cells.at[CELL_PERCENT]);
    if (*cells.at[CELL_VERDICT]) {
        stagetimer_putf_(out, "<span class='badge %s'>%s</span>", tone, cells.at[CELL_VERDICT]);
    }
    stagetimer_put_(out, "</td><td class=plot>");
    put_plot(out, made, row);
    stagetimer_put_(out, "</td></tr>\n");
}

/* The regressions come first, so that the limit never hides one behind rows that passed. */
static void put_rows(sink *out, const comparison *made) {
    uint32_t shown = 0;
    stagetimer_putf_(
        out,
        "<div class=scroll><table class=plots><tr><th class=name>%s</th><th>Base</th><th>New</th><th "
        "class=wide>Change</th><th>%%</th><th class=verdict>Verdict</th><th class=plot></th></tr>\n",
        compares_traces(made) ? "Stage or op" : "Stage");
    for (int is_worse = 1; is_worse >= 0; is_worse--) {
        for (uint32_t i = 0; i < made->rows.count && shown < MOST_ROWS; i++) {
            if ((made->rows.at[i].found.verdict == WORSE) == is_worse) {
                put_row(out, made, &made->rows.at[i]);
                shown++;
            }
        }
    }
    stagetimer_put_(out, "</table></div>\n");
    html_more(out, made->rows.count, shown, "rows");
}

void write_comparison_page(const char *path, const comparison *made) {
    const run_logs *sides = made->sides;
    sink conclusion = new_sink();
    sink *out = page_open(path, "Comparison",
                          format("%s \xe2\x86\x92 %s", side_title(&sides[BASE], &sides[NEW]),
                                 side_title(&sides[NEW], &sides[BASE])));
    put_tiles(out, made);
    html_section(out, compares_traces(made) ? "Stages and ops" : "Stage by stage", NULL);
    put_conclusion(&conclusion, made, put_quoted_name);
    stagetimer_put_(out, "<p>");
    html_lines(out, text_of(&conclusion), "", " ");
    stagetimer_putf_(out,
                     "</p><p class=note><span class=key><i class=base></i>base, above</span><span "
                     "class=key><i class=new></i>new, below</span>%s</p>\n",
                     has_spreads(made) ? format("The solid line is the row's figure, and the dashed one p%d.",
                                                made->unit == UNIT_RATE ? 10 : 90)
                                       : "");
    put_rows(out, made);
    page_close(out);
}
