/* The page for a log. */
#include "chart.h"
#include "page.h"

enum { MOST_STAGES = 40, MOST_VALUES = 20 };

/* The first groups have a colour each, and the rest share the next. */
enum { GROUP_COLOURS = 5, WARM_UP_COLOUR = GROUP_COLOURS, FAILED_COLOUR, CANCELLED_COLOUR, COLOURS };

static const char *const colours[COLOURS] = {"c0", "c1", "c2", "c3", "c4", "warm", "bad", "c5"};

static void put_tiles(sink *out, const log_summary *made) {
    amounts totals = {0};
    sink outcomes = new_sink();
    for (uint32_t i = 0; i < made->run->requests.count; i++) {
        const request *one = &made->run->requests.at[i];
        if (one->outcome == OUTCOME_SUCCEEDED && one->total_ns >= 0) {
            APPEND(totals, one->total_ns);
        }
    }
    amounts_sort(&totals);
    put_outcomes(&outcomes, made->outcomes);
    html_tile(out, made->run->lines_are_calls ? "Lines" : "Requests",
              format("%u", requests_in(made->outcomes)), text_of(&outcomes));
    if (totals.count) {
        html_tile(out, "p50", amount_text(UNIT_TIME, amounts_percentile(&totals, 50)),
                  format("mean %s", amount_text(UNIT_TIME, amounts_mean(&totals))));
        html_tile(out, "p90", amount_text(UNIT_TIME, amounts_percentile(&totals, 90)),
                  "nine in ten are no slower");
        html_tile(out, "p99", amount_text(UNIT_TIME, amounts_percentile(&totals, 99)),
                  format("max %s", amount_text(UNIT_TIME, amounts_percentile(&totals, 100))));
    }
    release(totals.at);
    html_end_tiles(out);
}

static void sort_into_colours(samples dots[COLOURS], const log_summary *made) {
    static const unsigned by_outcome[OUTCOMES] = {[OUTCOME_WARM_UP] = WARM_UP_COLOUR,
                                                  [OUTCOME_FAILED] = FAILED_COLOUR,
                                                  [OUTCOME_CANCELLED] = CANCELLED_COLOUR};
    for (uint32_t i = 0; i < made->run->requests.count; i++) {
        const request *one = &made->run->requests.at[i];
        const uint32_t colour = one->outcome == OUTCOME_SUCCEEDED
                                    ? STAGETIMER_MIN_(group_of(made->finest, i), GROUP_COLOURS - 1U)
                                    : by_outcome[one->outcome];
        if (one->total_ns >= 0 && one->outcome != OUTCOME_INCOMPLETE) {
            APPEND(dots[colour], ((sample){one->total_ns, (int64_t)i + 1}));
        }
    }
}

/* The successful requests set the axis, or else one that hung until it was cancelled would flatten them. */
static double top_of_axis(const samples dots[COLOURS]) {
    double slowest_ns = -1;
    for (unsigned colour = 0; colour < COLOURS && (colour != GROUP_COLOURS || slowest_ns < 0); colour++) {
        slowest_ns = STAGETIMER_MAX_(slowest_ns, samples_bounds(&dots[colour]).high);
    }
    return slowest_ns;
}

static void put_key(sink *out, const log_summary *made, unsigned colour, const samples *dots, double top_ns) {
    static const char *const others[COLOURS] = {
        [WARM_UP_COLOUR] = "warm-up", [FAILED_COLOUR] = "failed", [CANCELLED_COLOUR] = "cancelled"};
    const bool is_shared = colour == GROUP_COLOURS - 1 && made->finest->list.count > GROUP_COLOURS;
    const char *name = others[colour] ? others[colour]
                       : is_shared    ? "others"
                                      : group_name(&made->finest->list.at[colour]);
    const double slowest_ns = samples_bounds(dots).high;
    stagetimer_putf_(out, "<span class=key><i class=%s></i>", colours[colour]);
    html_name(out, *name ? name : "succeeded");
    if (slowest_ns > top_ns) {
        stagetimer_putf_(out, " (those at the top edge took up to %ju<time>)", whole_ns(slowest_ns));
    }
    stagetimer_put_(out, "</span>");
}

static void put_latency(sink *out, const log_summary *made) {
    samples dots[COLOURS] = {{0}};
    sort_into_colours(dots, made);
    const double top_ns = top_of_axis(dots);
    if (top_ns < 0) {
        return;
    }
    html_section(out, "Latency over the run", "A dot for each request, in the log's order.");
    const chart drawn = chart_open(out, (axis){UNIT_PLAIN, {0.5, made->run->requests.count + 0.5}},
                                   (axis){UNIT_TIME, {0, top_ns}}, 190, "Latency of each request");
    for (unsigned colour = 0; colour < COLOURS; colour++) {
        chart_dots(&drawn, &dots[colour], colours[colour]);
    }
    chart_close(&drawn);
    stagetimer_put_(out, "<p class=note>");
    for (unsigned colour = 0; colour < COLOURS; colour++) {
        if (dots[colour].count) {
            put_key(out, made, colour, &dots[colour], drawn.y.span.high);
        }
        release(dots[colour].at);
    }
    stagetimer_put_(out, "</p>\n");
}

static void put_distribution(sink *out, const summary_part *part, const summary_row *row) {
    amounts times = {0};
    for (figure_walk walk = {.of = row->figures}; next_figure(&walk);) {
        if (part->groups->run->requests.at[walk.request].outcome == OUTCOME_SUCCEEDED &&
            group_of(part->groups, walk.request) == part->number) {
            APPEND(times, walk.amount);
        }
    }
    chart_distribution(out, UNIT_TIME, &(distribution){&times, row->amounts[P50], row->amounts[P90], "c0"},
                       NULL);
    release(times.at);
}

static void put_stages(sink *out, const summary_part *part) {
    const bool is_stated = part->groups->run->form == FORM_RESULT;
    const statistic last = has_warm_ups(&part->stages) ? WARM_UP_MEAN : HIGHEST;
    stagetimer_putf_(out,
                     "<div class=scroll><table class=plots><tr><th class=name>Stage</th><th "
                     "class=wide>Requests</th><th class=wide>Mean</th><th>p50</th><th>p90</th><th>p99</th>"
                     "<th class=wide>Max</th>%s<th class=plot>%s</th></tr>\n",
                     last == WARM_UP_MEAN ? "<th class=wide>Warm-up</th>" : "",
                     is_stated ? "" : "Distribution, with p50 solid and p90 dashed");
    for (uint32_t i = 0; i < part->stages.count && i < MOST_STAGES; i++) {
        const summary_row *row = &part->stages.at[i];
        stagetimer_put_(out, "<tr><td class=name>");
        html_name(out, stage_in(part, row));
        stagetimer_putf_(out, "</td><td class=wide>%u</td>", row->requests);
        for (statistic each = MEAN; each <= last; each++) {
            stagetimer_putf_(out, "<td%s>%s</td>", each >= P50 && each <= P99 ? "" : " class=wide",
                             row->has[each] ? amount_text(UNIT_TIME, row->amounts[each]) : "");
        }
        stagetimer_put_(out, "<td class=plot>");
        if (!is_stated && row->requests) {
            put_distribution(out, part, row);
        }
        stagetimer_put_(out, "</td></tr>\n");
    }
    stagetimer_put_(out, "</table></div>\n");
    html_more(out, part->stages.count, MOST_STAGES, "stages");
}

static void put_causes(sink *out, const summary_part *part) {
    stagetimer_put_(out, "<h3>What makes the slowest slow</h3><p class=note>");
    put_tail_sentence(out, part);
    stagetimer_put_(out, "</p>");
    if (!part->causes.count) {
        return;
    }
    stagetimer_put_(
        out,
        "<div class=scroll><table class=plots><tr><th class=name>Stage</th><th "
        "class=wide>If typical</th><th>If slow</th><th>Adds</th><th>Share</th><th class=plot></th></tr>\n");
    for (uint32_t i = 0; i < part->causes.count; i++) {
        const cause *one = &part->causes.at[i];
        stagetimer_put_(out, "<tr><td class=name>");
        html_name(out, one->name);
        stagetimer_putf_(
            out, "</td><td class=wide>%ju<time></td><td>%ju<time></td><td>%s</td><td>%s</td><td class=plot>",
            whole_ns(one->typical_ns), whole_ns(one->slowest_ns), amount_text(UNIT_TIME, added_ns(one)),
            one->has_share ? format("%d%%", one->percent) : "");
        if (one->percent > 0) {
            html_bar(out, one->percent / 100.0, "c1");
        }
        stagetimer_put_(out, "</td></tr>\n");
    }
    stagetimer_putf_(
        out,
        "</table></div>\n<p class=note>The times are means, over the requests nearest the middle and "
        "over the slowest tenth. %s</p>\n",
        tail_footnote(part));
}

static void put_part(sink *out, const summary_part *part) {
    sink outcomes = new_sink();
    const char *name = group_name(group_in(part));
    put_outcomes(&outcomes, group_in(part)->outcomes);
    html_section(out, *name ? name : "Stages", text_of(&outcomes));
    if (part->stages.count) {
        put_stages(out, part);
    }
    if (part->slow_requests) {
        put_causes(out, part);
    }
    if (part->values.count) {
        stagetimer_table_ table = values_table(part, MOST_VALUES);
        stagetimer_put_(out, "<h3>Values</h3>");
        html_table(out, &table);
        html_more(out, part->values.count, MOST_VALUES, "values");
    }
}

void write_log_page(const char *path, const log_summary *made) {
    sink *out = page_open(path, "Performance log", base_name(made->run->name));
    put_tiles(out, made);
    put_latency(out, made);
    for (uint32_t i = 0; i < made->parts.count && i < PAGE_PARTS; i++) {
        put_part(out, &made->parts.at[i]);
    }
    html_more(out, made->all_parts, PAGE_PARTS, "groups of requests");
    page_close(out);
}
