/* `stagetimer compare`: each stage's change between two sides, and whether it is a regression. */
#include "command.h"
#include "src/cli/log/log.h"
#include "src/cli/io/output.h"
#include "src/cli/page/page.h"
#include "src/cli/compare/trace_run.h"

enum { TRACE_ROWS = 50 };

static const char base_option[] = "--base";
static const char new_option[] = "--new";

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
    sink *markdown; /* or NULL */
    stagetimer_table_ table;
    bool has_calls;
} printing;

static void put_row(printing *shown, stagetimer_style_ style, const row_cells *cells) {
    const bool is_heading = style == STAGETIMER_BOLD_;
    for (size_t i = 0; i < CELLS; i++) {
        if (i == CELL_CALLS && !shown->has_calls) {
            continue;
        }
        if (!shown->markdown) {
            stagetimer_put_fitted_(stagetimer_cell_(&shown->table, style, ""), cells->at[i], 70);
            continue;
        }
        stagetimer_put_(shown->markdown, i ? " " : "| ");
        (i || is_heading ? stagetimer_put_ : put_code_span)(shown->markdown, cells->at[i]);
        stagetimer_put_(shown->markdown, i + 1 < CELLS ? " |" : " |\n");
    }
    if (is_heading && shown->markdown) {
        stagetimer_putf_(shown->markdown, "|:--|--:|--:|--:|--:|%s:--|\n", shown->has_calls ? "--:|" : "");
    }
}

/* A trace can have thousands of ops, so past the costliest only those with a verdict are shown. */
static bool is_shown(const comparison *made, uint32_t row) {
    const verdict found = made->rows.at[row].found.verdict;
    return !compares_traces(made) || row < TRACE_ROWS || found == WORSE || found == BETTER;
}

static void put_rows(sink *out, const comparison *made, bool as_markdown, FILE *stream) {
    printing shown = {.markdown = as_markdown ? out : NULL};
    uint32_t hidden = 0;
    for (uint32_t i = 0; i < made->rows.count && !shown.has_calls; i++) {
        shown.has_calls = is_shown(made, i) && *cells_of(made, &made->rows.at[i]).at[CELL_CALLS];
    }
    const size_t columns = shown.has_calls ? CELLS : CELLS - 1;
    shown.table = stagetimer_new_table_(columns, 1U | 1U << (columns - 1));
    put_row(&shown, STAGETIMER_BOLD_,
            &(row_cells){{compares_traces(made) ? "Stage or op" : "Stage", "Base", "New", "Change", "%",
                          "Calls", "Verdict"}});
    for (uint32_t i = 0; i < made->rows.count; i++) {
        const verdict found = made->rows.at[i].found.verdict;
        if (is_shown(made, i)) {
            const row_cells cells = cells_of(made, &made->rows.at[i]);
            put_row(&shown,
                    found == WORSE    ? STAGETIMER_YELLOW_
                    : found == BETTER ? STAGETIMER_CYAN_
                                      : STAGETIMER_PLAIN_,
                    &cells);
        }
        hidden += !is_shown(made, i);
    }
    put_table(out, &shown.table, stream);
    stagetimer_put_(out, "\n");
    if (hidden) {
        stagetimer_putf_(out, "%u more row%s neither better nor worse.\n", hidden,
                         hidden == 1 ? " is" : "s are");
    }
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

static double parse_stat(const char *value) {
    const int word = stagetimer_choice_(word_of(value), "min, median, max");
    double percent = word * 50;
    const bool is_valid = word >= 0 || ((*value | 0x20) == 'p' && is_digit(value[1]) &&
                                        json_number(word_of(value + 1), &percent));
    if (!is_valid || percent > 100) {
        fail("--stat is '%s', but must be a percentile such as p90 or p99.9, or one of min, median, max",
             value);
    }
    return percent;
}

typedef struct {
    const char *path;
    side side;
} named_run;

typedef LIST(named_run) named_runs;

/* Two files, or any number after each of --base and --new. */
static named_runs find_runs(char *const *files, size_t count) {
    named_runs runs = {0};
    uint32_t counts[SIDES + 1] = {0};
    side current = SIDES;
    for (size_t i = 0; i < count; i++) {
        if (files[i] == base_option || files[i] == new_option) {
            current = files[i] == base_option ? BASE : NEW;
        } else {
            APPEND(runs, ((named_run){files[i], current}));
            counts[current]++;
        }
    }
    if (current == SIDES && count == 2) {
        runs.at[0].side = BASE;
        runs.at[1].side = NEW;
    } else if (current == SIDES) {
        fail("compare takes 2 files, not %zu; for more, use --base FILE... --new FILE...", count);
    } else if (counts[SIDES] || !counts[BASE] || !counts[NEW]) {
        fail("compare needs each file after --base or --new, and at least one after each");
    } else if (runs.count > 2 && STAGETIMER_MIN_(counts[BASE], counts[NEW]) < 3) {
        warn("with fewer than 3 runs on a side, noise between runs can pass for a change");
    }
    return runs;
}

static void read_runs(run_logs sides[SIDES], const named_runs *runs) {
    LIST(const profile *) traces = {0};
    for (uint32_t i = 0; i < runs->count; i++) {
        const named_run *run = &runs->at[i];
        input in = input_open(source_open(run->path));
        const bool is_trace = input_peek(&in) != EOF && trace_is_next(&in);
        if (i && is_trace != (traces.count > 0)) {
            fail("%s is a trace and %s is not; compare traces with traces, and logs with logs",
                 is_trace ? run->path : runs->at[0].path, is_trace ? runs->at[0].path : run->path);
        }
        if (is_trace) {
            APPEND(traces, profile_read(in, LEAVE_OUT_WARM_UP));
        } else {
            APPEND(sides[run->side], log_read(in));
        }
    }
    run_log **divided = trace_runs(traces.at, traces.count);
    for (uint32_t i = 0; i < traces.count; i++) {
        APPEND(sides[runs->at[i].side], divided[i]);
    }
}

/* A benchmark's client and a server's log do not measure the same times. */
static void require_one_kind_of_log(const run_logs sides[SIDES]) {
    const run_log *first = sides[BASE].at[0];
    for (side each = BASE; each < SIDES; each++) {
        for (uint32_t i = 0; i < sides[each].count; i++) {
            const run_log *other = sides[each].at[i];
            if ((other->form == FORM_RESULT) != (first->form == FORM_RESULT)) {
                fail("%s is a benchmark's result and %s is not; compare results with results",
                     (first->form == FORM_RESULT ? first : other)->name,
                     (first->form == FORM_RESULT ? other : first)->name);
            }
        }
    }
}

static exit_status run(char **arguments) {
    const char *tolerance = "10%";
    const char *min_delta = "1ms";
    const char *stat = NULL;
    const char *page = NULL;
    bool as_markdown = false;
    comparison_rule rule = {.metric = METRIC_TIME};
    const option options[] = {{base_option, NULL, NULL},         {new_option, NULL, NULL},
                              {"--tolerance", &tolerance, NULL}, {"--min-delta", &min_delta, NULL},
                              {"--stat", &stat, NULL},           {"--by", &rule.labels, NULL},
                              {"--metric", &rule.metric, NULL},  {"--markdown", NULL, &as_markdown},
                              {"--html", &page, NULL},           {NULL, NULL, NULL}};
    const named_runs runs =
        find_runs(arguments, parse_arguments(&compare_command, arguments, options, 0, SIZE_MAX));
    rule.tolerance = parse_tolerance(tolerance);
    rule.min_delta_ns = (double)parse_duration("--min-delta", min_delta);
    rule.percent = stat ? parse_stat(stat) : -1;
    run_logs sides[SIDES] = {{0}, {0}};
    read_runs(sides, &runs);
    require_one_kind_of_log(sides);
    FILE *stream = output_check_all(&page, 1);
    const comparison made = compare_runs(sides, &rule);
    if (stat && compares_traces(&made)) {
        fail("--stat is for logs: a trace gives one figure for each op");
    }
    if (page) {
        write_comparison_page(page, &made);
    }
    sink results = new_report();
    put_rows(&results, &made, as_markdown, stream);
    put_conclusion(&results, &made, as_markdown ? put_code_span : put_quoted_name);
    output_commit(&results, stream);
    return made.regressions ? EXIT_FOUND : EXIT_FINE;
}

const command compare_command = {
    "compare", "Show each stage's change between two builds, and fail on a regression",
    "Usage: stagetimer compare BASE NEW [OPTION...]\n"
    "       stagetimer compare --base FILE... --new FILE... [OPTION...]\n\n"
    "Each file is one run: a log of requests, a benchmark's result, or a trace. Exits 1 if more requests\n"
    "fail, or if a stage's median or tail is worse by more than both thresholds and more than noise. A\n"
    "warm-up is left out. On a shared machine, give several alternating runs of each side.\n\n"
    "  --tolerance P%    the change to allow (default 10%)\n"
    "  --min-delta TIME  ignore changes of time up to this (default 1ms)\n"
    "  --stat pN         judge this percentile only, such as p99\n"
    "  --by LABEL,...    judge each kind of request apart\n"
    "  --metric NAME     judge a value, such as cpu_seconds or host_bytes, or a rate, such as tokens/s\n"
    "  --markdown        print a Markdown table\n"
    "  --html FILE       also write a page with both sides' distributions\n\n"
    "Examples:\n"
    "  stagetimer compare main.jsonl branch.jsonl --by resolution\n"
    "  stagetimer compare --base main-*.jsonl --new branch-*.jsonl --html compare.html\n"
    "  ./server 2>&1 | stagetimer compare main.log - --markdown\n",
    run};
