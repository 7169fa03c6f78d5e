/* The page for a log. */
#include "chart.h"
#include "page.h"

enum { MOST_PARTS = 12, MOST_STAGES = 40, MOST_VALUES = 20, COLOURS = 6 };

static void put_tiles(sink *out, const log_summary *made) {
    samples totals = {0};
    sink outcomes = new_sink();
    for (uint32_t i = 0; i < made->run->requests.count; i++) {
        const request *one = &made->run->requests.at[i];
        if (one->outcome == OUTCOME_SUCCEEDED && one->total_ns >= 0) {
            APPEND(totals, ((sample){one->total_ns, i}));
        }
    }
    samples_sort_by_amount(&totals);
    put_outcomes(&outcomes, made->outcomes);
    html_tile(out, made->run->lines_are_calls ? "Lines" : "Requests", format("%u", made->run->requests.count),
              text_of(&outcomes));
    if (totals.count) {
        html_tile(out, "Median", amount_text(UNIT_TIME, samples_percentile(&totals, 50)),
                  format("mean %s", amount_text(UNIT_TIME, samples_mean(&totals))));
        html_tile(out, "p90", amount_text(UNIT_TIME, samples_percentile(&totals, 90)),
                  "nine in ten are no slower");
        html_tile(out, "p99", amount_text(UNIT_TIME, samples_percentile(&totals, 99)),
                  format("slowest %s", amount_text(UNIT_TIME, samples_percentile(&totals, 100))));
    }
    html_end_tiles(out);
}

/* The first groups have a colour each, the rest share the next, and the requests that went wrong have the
 * last. */
static void sort_into_colours(samples dots[COLOURS + 1], const log_summary *made) {
    for (uint32_t i = 0; i < made->run->requests.count; i++) {
        const request *one = &made->run->requests.at[i];
        const uint32_t colour = one->outcome == OUTCOME_SUCCEEDED
                                    ? STAGETIMER_MIN_(made->finest.of_request[i], COLOURS - 1U)
                                    : COLOURS;
        if (one->total_ns >= 0 && one->outcome != OUTCOME_INCOMPLETE) {
            APPEND(dots[colour], ((sample){one->total_ns, (int64_t)i + 1}));
        }
    }
}

static const char *colour_name(unsigned colour) {
    return colour == COLOURS ? "bad" : format("c%u", colour);
}

static void put_latency(sink *out, const log_summary *made) {
    samples dots[COLOURS + 1] = {{0}};
    double slowest_ns = -1;
    sort_into_colours(dots, made);
    for (unsigned colour = 0; colour <= COLOURS; colour++) {
        slowest_ns = STAGETIMER_MAX_(slowest_ns, samples_bounds(&dots[colour]).high);
    }
    if (slowest_ns < 0) {
        return;
    }
    html_section(out, "Latency over the run", "A dot for each request, in the log's order.");
    const chart drawn = chart_open(out, (axis){UNIT_PLAIN, {0.5, made->run->requests.count + 0.5}},
                                   (axis){UNIT_TIME, {0, slowest_ns}}, 190, "Latency of each request");
    for (unsigned colour = 0; colour <= COLOURS; colour++) {
        chart_dots(&drawn, &dots[colour], colour_name(colour));
    }
    chart_close(&drawn);
    stagetimer_put_(out, "<p class=note>");
    for (unsigned colour = 0; colour <= COLOURS; colour++) {
        if (dots[colour].count) {
            const bool is_shared = colour == COLOURS - 1 && made->finest.list.count > COLOURS;
            const char *name = colour == COLOURS ? "failed or cancelled"
                               : is_shared       ? "others"
                                                 : made->finest.list.at[colour].name;
            stagetimer_putf_(out, "<span class=key><i class=%s></i>", colour_name(colour));
            html_name(out, *name ? name : "succeeded");
            stagetimer_put_(out, "</span>");
        }
    }
    stagetimer_put_(out, "</p>\n");
}

static void put_stages(sink *out, const series *stages) {
    stagetimer_put_(
        out, "<div class=scroll><table class=plots><tr><th class=name>Stage</th><th "
             "class=wide>Requests</th><th>p50</th><th>p90</th><th>p99</th>"
             "<th class=wide>Max</th><th class=plot>Distribution, with p50 solid and p90 dashed</th></tr>\n");
    for (uint32_t i = 0; i < stages->lists.count && i < MOST_STAGES; i++) {
        const samples *times = &stages->lists.at[i];
        const distribution spread = {times, samples_percentile(times, 50), samples_percentile(times, 90),
                                     "c0"};
        stagetimer_put_(out, "<tr><td class=name>");
        html_name(out, stages->names.at[i]);
        stagetimer_putf_(
            out,
            "</td><td class=wide>%u</td><td>%ju<time></td><td>%ju<time></td><td>%ju<time></td><td "
            "class=wide>%ju<time></td><td class=plot>",
            times->count, whole_ns(spread.solid_mark), whole_ns(spread.dashed_mark),
            whole_ns(samples_percentile(times, 99)), whole_ns(samples_percentile(times, 100)));
        chart_distribution(out, UNIT_TIME, &spread, NULL);
        stagetimer_put_(out, "</td></tr>\n");
    }
    stagetimer_put_(out, "</table></div>\n");
    html_more(out, stages->lists.count, MOST_STAGES, "stages");
}

static void put_causes(sink *out, const summary_part *part) {
    stagetimer_put_(out, "<h3>What makes the slowest slow</h3><p class=note>");
    put_tail_sentence(out, part);
    stagetimer_put_(out, "</p>");
    if (!part->causes.count) {
        return;
    }
    stagetimer_put_(
        out, "<div class=scroll><table class=plots><tr><th class=name>Stage</th><th "
             "class=wide>Median</th><th>Slowest</th><th>Adds</th><th>Share</th><th class=plot></th></tr>\n");
    for (uint32_t i = 0; i < part->causes.count; i++) {
        const tail_share *cause = &part->causes.at[i];
        const double share = added_ns(cause) / added_ns(&part->whole);
        stagetimer_put_(out, "<tr><td class=name>");
        html_name(out, cause->stage);
        stagetimer_putf_(
            out,
            "</td><td class=wide>%ju<time></td><td>%ju<time></td><td>%ju<time></td><td>%.0f%%</td><td "
            "class=plot>",
            whole_ns(cause->median_ns), whole_ns(cause->slowest_ns), whole_ns(added_ns(cause)), share * 100);
        html_bar(out, share, "c1");
        stagetimer_put_(out, "</td></tr>\n");
    }
    stagetimer_put_(out, "</table></div>\n");
}

static void put_part(sink *out, const summary_part *part) {
    sink outcomes = new_sink();
    put_outcomes(&outcomes, part->group->outcomes);
    html_section(out, *part->group->name ? part->group->name : "Stages", text_of(&outcomes));
    if (part->group->stages.lists.count) {
        put_stages(out, &part->group->stages);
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
    for (uint32_t i = 0; i < made->parts.count && i < MOST_PARTS; i++) {
        put_part(out, &made->parts.at[i]);
    }
    html_more(out, made->parts.count, MOST_PARTS, "groups of requests");
    page_close(out);
}
