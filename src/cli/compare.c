/* `stagetimer compare`: each stage's change between two runs, and whether it is a regression. */
#include "command.h"
#include "requests.h"

typedef enum { SAME, NOISE, FASTER, SLOWER, ADDED, MISSING, VERDICTS } verdict;

typedef struct {
    double tolerance; /* as a fraction of the base */
    int64_t min_delta_ns;
} thresholds;

enum { COLUMNS = 6 };

static int64_t median(const samples *sorted) {
    return sorted->count ? (sorted->at[(sorted->count - 1) / 2].ns + sorted->at[sorted->count / 2].ns) / 2
                         : 0;
}

/* Whether the 95% confidence intervals of two medians are apart. Each runs between the samples that are
 * sqrt(n) places from the middle, which assumes nothing about how times are distributed. The shorter run sets
 * the width of both. Up to eight samples that is all of them, so the slowest is left out from four on:
 * otherwise one warm-up request would hide any regression. */
static bool are_apart(const samples *fast, const samples *slow) {
    const uint64_t least = STAGETIMER_MIN_(fast->count, slow->count);
    uint64_t outside = 0;
    while (2 * (outside + 1) < least &&
           (least - 2 * (outside + 1)) * (least - 2 * (outside + 1)) >= 4 * least) {
        outside++;
    }
    const uint64_t above = STAGETIMER_MAX_(outside * fast->count / least, fast->count >= 4 ? 1U : 0U);
    return fast->at[fast->count - 1 - above].ns < slow->at[outside * slow->count / least].ns;
}

static verdict judge(const samples *base, const samples *changed, const thresholds *limits) {
    if (!base->count || !changed->count) {
        return base->count ? MISSING : ADDED;
    }
    const int64_t delta = median(changed) - median(base);
    const int64_t size = delta < 0 ? -delta : delta;
    /* Half a nanosecond keeps a change of exactly the tolerance within it, however the product rounds. */
    if (size <= limits->min_delta_ns || (double)size <= limits->tolerance * (double)median(base) + 0.5) {
        return SAME;
    }
    if (delta > 0) {
        return are_apart(base, changed) ? SLOWER : NOISE;
    }
    return are_apart(changed, base) ? FASTER : NOISE;
}

/* A name in a code span, where Markdown gives meaning only to backticks and, in a table, to bars. */
static void put_code_span(sink *out, const char *name) {
    size_t longest = 0;
    for (const char *at = name; *at; at += strcspn(at, "`")) {
        longest = STAGETIMER_MAX_(longest, strspn(at, "`"));
        at += strspn(at, "`");
    }
    const char *padding = longest || !*name ? " " : "";
    stagetimer_put_repeated_(out, "`", longest + 1);
    stagetimer_put_(out, padding);
    while (*name) {
        stagetimer_put_(out, *name == '|' ? "\\" : "");
        stagetimer_put_character_(out, &name);
    }
    stagetimer_put_(out, padding);
    stagetimer_put_repeated_(out, "`", longest + 1);
}

typedef struct {
    bool is_markdown;
    sink text;
    stagetimer_table_ table;
} comparison;

static void add_row(comparison *shown, stagetimer_style_ style, const char *const cells[COLUMNS]) {
    const bool is_heading = style == STAGETIMER_BOLD_;
    for (size_t i = 0; i < COLUMNS; i++) {
        if (!shown->is_markdown) {
            stagetimer_put_fitted_(stagetimer_cell_(&shown->table, style, ""), cells[i], 70);
            continue;
        }
        stagetimer_put_(&shown->text, i ? " " : "| ");
        (i || is_heading ? stagetimer_put_ : put_code_span)(&shown->text, cells[i]);
        stagetimer_put_(&shown->text, i + 1 < COLUMNS ? " |" : " |\n");
    }
    if (is_heading && shown->is_markdown) {
        stagetimer_put_(&shown->text, "|:--|--:|--:|--:|--:|:--|\n");
    }
}

static verdict add_stage(comparison *shown, const char *name, const samples *base, const samples *changed,
                         const thresholds *limits) {
    static const char *const words[VERDICTS] = {"", "noise", "faster", "REGRESSION", "new", "missing"};
    const verdict result = judge(base, changed, limits);
    const int64_t delta = median(changed) - median(base);
    const char *sign = delta < 0 ? "-" : "+";
    const char *const cells[COLUMNS] = {
        name,
        base->count ? duration_text((uint64_t)median(base)) : "",
        changed->count ? duration_text((uint64_t)median(changed)) : "",
        result < ADDED ? format("%s%s", sign, duration_text((uint64_t)(delta < 0 ? -delta : delta))) : "",
        result < ADDED && median(base) ? format("%+.1f%%", (double)delta * 100 / (double)median(base)) : "",
        words[result]};
    add_row(shown,
            result == SLOWER   ? STAGETIMER_YELLOW_
            : result == FASTER ? STAGETIMER_CYAN_
                               : STAGETIMER_PLAIN_,
            cells);
    return result;
}

static uint32_t most_samples(const timings *all) {
    uint32_t most = 0;
    for (uint32_t i = 0; i < all->stages.count; i++) {
        most = STAGETIMER_MAX_(most, all->stages.at[i].count);
    }
    return most;
}

/* Adds the base's stages in their order, then the new ones. Returns how many are regressions. */
static uint32_t add_stages(comparison *shown, timings runs[2], const thresholds *limits) {
    uint32_t regressions = 0;
    for (int run = 0; run < 2; run++) {
        for (uint32_t i = 0; i < runs[run].stages.count; i++) {
            const char *name = format("%s", map_key(&runs[run].names, i));
            const samples *base = timings_sorted(&runs[0], name);
            if (!run || !base->count) {
                regressions += add_stage(shown, name, base, timings_sorted(&runs[1], name), limits) == SLOWER;
            }
        }
    }
    return regressions;
}

static bool share_a_stage(timings runs[2]) {
    bool shared = false;
    for (uint32_t i = 0; i < runs[0].stages.count && !shared; i++) {
        shared = timings_sorted(&runs[1], map_key(&runs[0].names, i))->count > 0;
    }
    return shared;
}

/* The percent sign is required, since 0.1 could mean a tenth of either. */
static double parse_tolerance(const char *value) {
    char *end;
    const double percent = strtod(value, &end);
    if (end == value || !(percent >= 0 && percent < 1e9) ||
        (strcmp(end + strspn(end, " "), "%") != 0 && strcmp(value, "0") != 0)) {
        fail("--tolerance is '%s', but must be a percentage with its sign, such as 10%%", value);
    }
    return percent / 100;
}

static exit_status run(char **arguments) {
    static const char *const headings[COLUMNS] = {"Stage", "Base", "New", "Change", "%", "Verdict"};
    const char *tolerance = "10%";
    const char *min_delta = "1ms";
    comparison shown = {false, new_sink(), stagetimer_new_table_(COLUMNS, 1U | 1U << (COLUMNS - 1))};
    const option options[] = {{"--tolerance", &tolerance, NULL},
                              {"--min-delta", &min_delta, NULL},
                              {"--markdown", NULL, &shown.is_markdown},
                              {NULL, NULL, NULL}};
    parse_arguments(&compare_command, arguments, options, 2, 2);
    const thresholds limits = {parse_tolerance(tolerance), parse_duration("--min-delta", min_delta)};
    const request_file *base = requests_read(arguments[0]);
    const request_file *changed = requests_read(arguments[1]);
    timings runs[2] = {requests_timings(base, changed), requests_timings(changed, base)};
    if (!share_a_stage(runs)) {
        fail("%s and %s have no stage in common: they start with \"%.100s\" and \"%.100s\"", base->name,
             changed->name, map_key(&runs[0].names, 0), map_key(&runs[1].names, 0));
    }
    add_row(&shown, STAGETIMER_BOLD_, headings);
    const uint32_t regressions = add_stages(&shown, runs, &limits);
    sink *out = &shown.text;
    stagetimer_put_table_(out, &shown.table, stagetimer_wants_colour_(stdout));
    stagetimer_put_(out, regressions ? format("\n%" PRIu32, regressions) : "\nNo");
    stagetimer_put_(
        out, format(" regression%s above %g%% and %s. Requests: %" PRIu32 " base, %" PRIu32 " new.\n",
                    plural(regressions), limits.tolerance * 100, duration_text((uint64_t)limits.min_delta_ns),
                    most_samples(&runs[0]), most_samples(&runs[1])));
    print(out, stdout);
    return regressions ? EXIT_FOUND : EXIT_FINE;
}

const command compare_command = {
    "compare", "Show each stage's change between two runs, and fail on a regression",
    "Usage: stagetimer compare BASE NEW [OPTION...]\n\n"
    "Each file holds performance dumps, stage_durations objects, or a log with \"took\" lines. A stage has\n"
    "regressed if its median grew by more than both thresholds, and by more than the requests' own noise.\n"
    "Exits 1 if any has.\n\n"
    "  --tolerance P%    the growth to allow (default 10%)\n"
    "  --min-delta TIME  ignore changes up to this (default 1ms)\n"
    "  --markdown        print a Markdown table\n\n"
    "Examples:\n"
    "  stagetimer compare main.json branch.json --tolerance 5%\n"
    "  ./server 2>&1 | stagetimer compare main.log - --markdown\n",
    run};
