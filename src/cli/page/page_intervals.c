/* The part of a trace's page that shows the intervals between steps. */
#include "chart.h"
#include "page.h"

enum { STRIP_HEIGHT = 18, COLUMNS = 400 };

static const char *const colours[NAMED_FILLERS] = {"c1", "c0", "c2", "c3", "c4", "warm"};

/* The words that each colour stood for last, so that a filler keeps its colour from strip to strip. */
typedef const char *palette[NAMED_FILLERS];

static bool is_named_in(const step_interval *one, const char *words) {
    for (uint32_t i = 0; words && i < one->fillers.count && i <= NAMED_FILLERS; i++) {
        if (is_listed(one, i) && !strcmp(one->fillers.at[i].words, words)) {
            return true;
        }
    }
    return false;
}

static const char *colour_of(palette meanings, const step_interval *one, uint32_t filler_number) {
    const char *words = one->fillers.at[filler_number].words;
    size_t spare = NAMED_FILLERS;
    if (!is_listed(one, filler_number) || filler_number == one->unaccounted) {
        return "c5";
    }
    for (size_t i = 0; i < NAMED_FILLERS; i++) {
        if (meanings[i] && !strcmp(meanings[i], words)) {
            return colours[i];
        }
        if (!is_named_in(one, meanings[i]) && (spare == NAMED_FILLERS || (meanings[spare] && !meanings[i]))) {
            spare = i;
        }
    }
    meanings[spare] = words;
    return colours[spare];
}

static void put_overview(sink *out, const profile *made) {
    const step_intervals *intervals = &made->intervals;
    samples dots = {0};
    samples listed = {0};
    for (uint32_t i = 0; i < intervals->all.count; i++) {
        APPEND(dots, ((sample){intervals->all.at[i].amount, intervals->all.at[i].at - made->start_ns}));
    }
    for (const step_interval *one = intervals->longest.at;
         one < intervals->longest.at + intervals->longest.count; one++) {
        APPEND(listed, ((sample){(double)(one->end - one->start), one->start - made->start_ns}));
    }
    const chart drawn =
        chart_open(out, (axis){UNIT_TIME, {0, (double)length_of(made)}},
                   (axis){UNIT_TIME, {0, samples_bounds(&listed).high}}, 120, "Intervals between steps");
    chart_dots(&drawn, &dots, "c0");
    chart_dots(&drawn, &listed, "bad");
    chart_close(&drawn);
    stagetimer_put_(out,
                    "<p class=note><span class=key><i class=c0></i>an interval, at its start</span><span "
                    "class=key><i class=bad></i>the longest, drawn below</span></p>\n");
    release(dots.at);
}

/* Times that are too short to see are drawn as part of the next one. */
static void put_strip(sink *out, palette meanings, const step_interval *one, uint64_t longest_ns) {
    int64_t start = one->start;
    stagetimer_putf_(out, "<svg role=img aria-label='What filled the interval' width='100%%' height='%d'>",
                     STRIP_HEIGHT);
    for (const filled_time *time = one->times.at; time < one->times.at + one->times.count; time++) {
        if ((uint64_t)(time->end - start) <= longest_ns / COLUMNS && time->end < one->end) {
            continue;
        }
        stagetimer_putf_(out, "<rect class='solid %s' x='%.2f%%' width='%.2f%%' height='100%%'/>",
                         colour_of(meanings, one, time->filler),
                         stagetimer_percent_((uint64_t)(start - one->start), longest_ns),
                         stagetimer_percent_((uint64_t)(time->end - start), longest_ns));
        start = time->end;
    }
    stagetimer_put_(out, "</svg>\n");
}

static void put_keys(sink *out, palette meanings, const step_interval *one) {
    stagetimer_put_(out, "<p class=note>");
    for (uint32_t i = 0; i < one->fillers.count; i++) {
        if (is_listed(one, i)) {
            stagetimer_putf_(out, "<span class=key><i class=%s></i>%ju<time> ", colour_of(meanings, one, i),
                             one->fillers.at[i].ns);
            html_name(out, one->fillers.at[i].words);
            stagetimer_put_(out, "</span>");
        }
    }
    if (unlisted_fillers(one)) {
        stagetimer_putf_(out, "<span class=key><i class=c5></i>%s</span>", unlisted_fillers(one));
    }
    stagetimer_put_(out, "</p>\n");
}

void put_intervals_section(sink *out, const profile *made) {
    const step_interval *longest = made->intervals.longest.at;
    if (!made->intervals.longest.count) {
        return;
    }
    html_section(
        out, "Intervals between steps",
        "From the end of one step to the end of the next. Each strip shows what filled one, from left to "
        "right and on one scale.");
    palette meanings = {NULL};
    put_overview(out, made);
    for (const step_interval *one = longest; one < longest + made->intervals.longest.count; one++) {
        stagetimer_putf_(out, "<h3>At %ju<time>, ", (uint64_t)(one->start - made->start_ns));
        html_name(out, interval_title(one));
        stagetimer_put_(out, "</h3>");
        put_strip(out, meanings, one, (uint64_t)(longest->end - longest->start));
        put_keys(out, meanings, one);
    }
}
