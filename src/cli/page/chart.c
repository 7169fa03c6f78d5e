#include "chart.h"

/* Shapes are drawn in these units, and then stretched. */
#define WIDTH 1000
#define HEIGHT 200
/* In pixels. */
#define TOP_MARGIN 8
#define LABEL_HEIGHT 20

static double fraction_of(bounds span, double amount) {
    const double fraction = span.high > span.low ? (amount - span.low) / (span.high - span.low) : 0.5;
    return fraction > 0 ? STAGETIMER_MIN_(fraction, 1) : 0;
}

static double x_of(const chart *drawn, double amount) {
    return fraction_of(drawn->x.span, amount) * WIDTH;
}

static double y_of(const chart *drawn, double amount) {
    return (1 - fraction_of(drawn->y.span, amount)) * HEIGHT;
}

/* The least round step that covers `length` in `most` steps or fewer. */
static double round_step(unit kind, double length, unsigned most) {
    static const double decimal[] = {2, 2.5, 2}; /* from 1 to 2, to 5, to 10 */
    double step = kind == UNIT_TIME || kind == UNIT_BYTES ? 1 : 1e-9;
    for (size_t i = 0; step * most < length * (1 - 1e-9); i++) {
        step *= kind == UNIT_BYTES ? 2 : decimal[i % STAGETIMER_COUNT_(decimal)];
    }
    return step;
}

/* The least whole number of steps that reaches `amount`, which is not negative. */
static double steps_to(double amount, double step) {
    const double steps = amount / step - 1e-9;
    return steps > 0 ? (double)((uint64_t)steps + 1) : 0;
}

/* An amount without the zeros that end its decimals: "2.5 ms". */
static void put_tick(sink *out, unit kind, double amount) {
    const char *text = amount == 0 ? "0" : amount_text(kind, amount);
    const size_t number = strspn(text, "-0123456789.");
    size_t kept = number;
    while (memchr(text, '.', kept) && (text[kept - 1] == '0' || text[kept - 1] == '.')) {
        kept--;
    }
    stagetimer_put_bytes_(out, text, kept);
    stagetimer_put_(out, text + number);
}

static void put_y_axis(chart *drawn, unsigned height) {
    bounds *span = &drawn->y.span;
    *span = (bounds){STAGETIMER_MIN_(span->low, 0),
                     span->high > 0 || span->low < 0 ? STAGETIMER_MAX_(span->high, 0) : 1};
    const double step = round_step(drawn->y.unit, span->high - span->low, height / 30);
    const int first = -(int)steps_to(-span->low, step);
    const int last = (int)steps_to(span->high, step);
    *span = (bounds){first * step, last * step};
    for (int tick = first; tick <= last; tick++) {
        const double y = TOP_MARGIN + (1 - fraction_of(*span, tick * step)) * height;
        stagetimer_putf_(
            drawn->out,
            "<line class=grid x2='100%%' y1='%.0f.5' y2='%.0f.5'/><text x='-8' y='%.0f' text-anchor='end'>",
            y, y, y + 4);
        put_tick(drawn->out, drawn->y.unit, tick * step);
        stagetimer_put_(drawn->out, "</text>");
    }
}

static void put_x_axis(const chart *drawn, unsigned height) {
    const bounds span = drawn->x.span;
    const double step = round_step(drawn->x.unit, STAGETIMER_MAX_(span.high - span.low, 6), 6);
    for (unsigned tick = (unsigned)steps_to(STAGETIMER_MAX_(span.low, 0), step); tick * step <= span.high;
         tick++) {
        const double fraction = fraction_of(span, tick * step);
        stagetimer_putf_(drawn->out, "<text x='%.2f%%' y='%u' text-anchor='%s'>", fraction * 100,
                         TOP_MARGIN + height + 16, fraction > 0.96 ? "end" : "middle");
        put_tick(drawn->out, drawn->x.unit, tick * step);
        stagetimer_put_(drawn->out, "</text>");
    }
}

static void open_stretched(sink *out, unsigned top, unsigned height) {
    stagetimer_putf_(out, "<svg y='%u' height='%u' viewBox='0 0 %d %d' preserveAspectRatio='none'>", top,
                     height, WIDTH, HEIGHT);
}

chart chart_open(sink *out, axis x, axis y, unsigned height, const char *description) {
    chart drawn = {out, x, y};
    stagetimer_putf_(out, "<div class=axes><svg role=img aria-label='%s' width='100%%' height='%u'>",
                     description, TOP_MARGIN + height + LABEL_HEIGHT);
    put_y_axis(&drawn, height);
    put_x_axis(&drawn, height);
    open_stretched(out, TOP_MARGIN, height);
    return drawn;
}

void chart_close(const chart *drawn) {
    stagetimer_put_(drawn->out, "</svg></svg></div>\n");
}

/* The levels within one column become a stroke through their extremes, so no peak is lost. */
static void put_level_path(const chart *drawn, const samples *levels, int64_t origin) {
    const double column = 2;
    for (const sample *level = levels->at, *end = level + levels->count; level < end;) {
        const double x = x_of(drawn, (double)(level->at - origin));
        const sample *first = level;
        while (level < end && x_of(drawn, (double)(level->at - origin)) < x + column) {
            level++;
        }
        const bounds reached = samples_bounds(&(samples){(sample *)first, (uint32_t)(level - first), 0});
        stagetimer_putf_(drawn->out, first == levels->at ? "M%.1f %.0f" : "H%.1fV%.0f", x,
                         y_of(drawn, first->amount));
        if (reached.low < reached.high) {
            stagetimer_putf_(drawn->out, "V%.0fV%.0fV%.0f", y_of(drawn, reached.low),
                             y_of(drawn, reached.high), y_of(drawn, level[-1].amount));
        }
    }
    stagetimer_putf_(drawn->out, "H%d", WIDTH);
}

void chart_levels(const chart *drawn, const samples *levels, int64_t origin, const char *colour) {
    stagetimer_putf_(drawn->out, "<path class='wash %s' d='", colour);
    put_level_path(drawn, levels, origin);
    stagetimer_putf_(drawn->out, "V%.0fH%.1fZ'/><path class='stroke %s' d='", y_of(drawn, 0),
                     x_of(drawn, (double)(levels->at[0].at - origin)), colour);
    put_level_path(drawn, levels, origin);
    stagetimer_put_(drawn->out, "'/>");
}

/* Of the dots in one small cell only the first is drawn, since it covers the others. */
void chart_dots(const chart *drawn, const samples *dots, const char *colour) {
    enum { CELL = 5, COLUMNS = WIDTH / CELL + 1, ROWS = HEIGHT / CELL + 1 };
    bool *is_drawn = allocate((size_t)COLUMNS * ROWS, sizeof *is_drawn);
    stagetimer_putf_(drawn->out, "<path class='dots %s' d='", colour);
    for (uint32_t i = 0; i < dots->count; i++) {
        const double x = x_of(drawn, (double)dots->at[i].at);
        const double y = y_of(drawn, dots->at[i].amount);
        bool *cell = &is_drawn[(size_t)y / CELL * COLUMNS + (size_t)x / CELL];
        if (!*cell) {
            stagetimer_putf_(drawn->out, "M%.0f %.0fh0", x, y);
        }
        *cell = true;
    }
    stagetimer_put_(drawn->out, "'/>");
    release(is_drawn);
}

void chart_bar(const chart *drawn, bounds x, double amount, const char *colour, const char *tip) {
    const double width = x_of(drawn, x.high) - x_of(drawn, x.low);
    const double top = y_of(drawn, amount);
    stagetimer_putf_(drawn->out,
                     "<rect class='solid %s' x='%.1f' y='%.1f' width='%.1f' height='%.1f'><title>", colour,
                     x_of(drawn, x.low) + width * 0.1, top, width * 0.8, HEIGHT - top);
    html_name(drawn->out, tip);
    stagetimer_put_(drawn->out, "</title></rect>");
}

/* The command does without the maths library, and a chart needs only three digits. */
static double rough_log2(double amount) {
    int exponent = 0;
    for (; amount >= 2; exponent++) {
        amount /= 2;
    }
    const double ratio = (amount - 1) / (amount + 1);
    return exponent + 2.8854 * ratio * (1 + ratio * ratio / 3 + ratio * ratio * ratio * ratio / 5);
}

/* Logarithmic for amounts that lie far apart, or one outlier would push all the others into a corner. */
static bool is_logarithmic(bounds span) {
    return span.low > 1e-100 && span.high > 8 * span.low;
}

static double place_in(bounds span, double amount) {
    if (is_logarithmic(span)) {
        return fraction_of((bounds){0, rough_log2(span.high / span.low)}, rough_log2(amount / span.low));
    }
    return fraction_of(span, amount);
}

#define BINS 40
#define BIN_WIDTH 25 /* so that they fill the width */

static void put_mark(sink *out, const char *classes, bounds span, double amount, int from, int to) {
    const double x = place_in(span, amount) * (WIDTH - BIN_WIDTH) + BIN_WIDTH / 2.0;
    stagetimer_putf_(out, "<path class='%s' d='M%.0f %dV%d'/>", classes, x, from, to);
}

/* Its bars go from the height `from`, and the tallest reaches `to`. */
static void put_histogram(sink *out, const distribution *side, bounds span, int from, int to) {
    uint32_t counts[BINS] = {0};
    uint32_t most = 1;
    for (uint32_t i = 0; i < side->amounts->count; i++) {
        const uint32_t count = ++counts[(size_t)(place_in(span, side->amounts->at[i]) * (BINS - 1) + 0.5)];
        most = STAGETIMER_MAX_(most, count);
    }
    stagetimer_putf_(out, "<path class='solid %s' d='", side->colour);
    for (int bin = 0; bin < BINS; bin++) {
        if (counts[bin]) { /* even one request in a million shows */
            const double height = (to - from) * (0.08 + 0.8 * counts[bin] / most);
            stagetimer_putf_(out, "M%d %dv%.0fh%dV%dz", bin * BIN_WIDTH + 2, from, height, BIN_WIDTH - 4,
                             from);
        }
    }
    stagetimer_put_(out, "'/>");
    if (side->amounts->count) {
        put_mark(out, "mark tail", span, side->dashed_mark, from, to);
        put_mark(out, "mark", span, side->solid_mark, from, to);
    }
}

void chart_distribution(sink *out, unit kind, const distribution *upper, const distribution *lower) {
    const unsigned height = lower ? 52 : 28;
    const int middle = lower ? HEIGHT / 2 : HEIGHT;
    const bounds above = amounts_bounds(upper->amounts);
    const bounds below = lower ? amounts_bounds(lower->amounts) : above;
    const bounds span = {STAGETIMER_MIN_(above.low, below.low), STAGETIMER_MAX_(above.high, below.high)};
    stagetimer_putf_(out,
                     "<div class=spread><svg role=img aria-label='Distribution' width='100%%' height='%u'>",
                     height + 15);
    open_stretched(out, 0, height);
    stagetimer_putf_(out, "<path class=grid d='M0 %dH%d'/>", middle, WIDTH);
    put_histogram(out, upper, span, middle, 0);
    if (lower) {
        put_histogram(out, lower, span, middle, HEIGHT);
    }
    stagetimer_putf_(out, "</svg><text y='%u'>%s</text><text x='100%%' y='%u' text-anchor='end'>%s</text>",
                     height + 12, amount_text(kind, span.low), height + 12, amount_text(kind, span.high));
    if (is_logarithmic(span)) {
        stagetimer_putf_(out, "<text x='50%%' y='%u' text-anchor='middle'>log scale</text>", height + 12);
    }
    stagetimer_put_(out, "</svg></div>");
}
