/* `stagetimer report`: the ops of a trace, or the summary of a log. */
#include "command.h"
#include "src/cli/log/log.h"
#include "src/cli/io/output.h"
#include "src/cli/page/page.h"
#include "src/cli/trace/trace_tables.h"
#include "src/formats/stacks.h"
#include "src/formats/workbook.h"

typedef enum { PAGE, WORKBOOK, CPU_STACKS, DEVICE_STACKS, FILE_KINDS } file_kind;

typedef struct {
    const char *by; /* a grouping for a trace, or labels for a log */
    stagetimer_sort order;
    size_t limit;
    bool as_json;
    const char *paths[FILE_KINDS];
    FILE *stream; /* for the results */
} report_options;

/* Takes our short keys, the workbook's column names, and PyTorch's, which lack their "_us". */
static stagetimer_sort parse_sort(const char *key) {
    static const struct {
        const char *pattern;
        stagetimer_sort order;
    } columns[] = {{"self_cpu_time_total*", STAGETIMER_SORT_SELF_CPU},
                   {"cpu_time_total*", STAGETIMER_SORT_CPU},
                   {"self_*_time_total*", STAGETIMER_SORT_SELF_DEVICE},
                   {"*_time_total*", STAGETIMER_SORT_DEVICE},
                   {"count", STAGETIMER_SORT_CALLS},
                   {"self_cpu", STAGETIMER_SORT_SELF_CPU},
                   {"self_device", STAGETIMER_SORT_SELF_DEVICE}};
    for (size_t i = 0; i < STAGETIMER_COUNT_(columns); i++) {
        if (stagetimer_matches_(word_of(columns[i].pattern), key)) {
            return columns[i].order;
        }
    }
    return (stagetimer_sort)(1 + parse_choice("--sort", key, "self-cpu, cpu, self-device, device, calls"));
}

static size_t parse_limit(const char *value) {
    uint64_t limit = SIZE_MAX;
    if (strcmp(value, "all") != 0 && (!stagetimer_parse_count_(word_of(value), &limit) || !limit)) {
        fail("--limit is '%s', but must be a number of rows above 0, or all", value);
    }
    return (size_t)STAGETIMER_MIN_(limit, SIZE_MAX);
}

static void write_op_files(const char *const paths[FILE_KINDS], const stagetimer_ops_ *ops) {
    for (file_kind kind = WORKBOOK; kind < FILE_KINDS; kind++) {
        if (paths[kind]) {
            sink *out = output_open(paths[kind]);
            if (kind == WORKBOOK) {
                stagetimer_put_workbook_(out, ops, true, true);
            } else {
                stagetimer_put_stacks_(out, ops, kind == DEVICE_STACKS);
            }
            output_close(out);
        }
    }
}

static void report_trace(sink *results, input in, const report_options *asked) {
    const stagetimer_grouping by =
        (stagetimer_grouping)parse_choice("--by", asked->by ? asked->by : "name", "name, shape, stack");
    const profile *made = profile_read(in, KEEP_WARM_UP);
    if (asked->paths[DEVICE_STACKS] && !made->ops.device) {
        fail("%s has no device time for --device-stacks", in.file->name);
    }
    if (by == STAGETIMER_BY_SHAPE && !made->slices->has_shapes) {
        warn("%s has no shapes, so the rows are by name; record them with STAGETIMER_OPF, or PyTorch's "
             "record_shapes=True",
             in.file->name);
    }
    const op_view view = {by, asked->order, op_rows(&made->ops, by, asked->order, asked->limit),
                          asked->limit};
    write_op_files(asked->paths, &made->ops);
    if (asked->paths[PAGE]) {
        write_trace_page(asked->paths[PAGE], made, &view);
    }
    if (asked->as_json) {
        put_ops_json(results, &made->ops, &view);
    } else {
        put_trace_text(results, made, &view, asked->stream);
    }
}

static void report_log(sink *results, input in, const report_options *asked) {
    run_log *run = log_read(in);
    if (asked->order || asked->paths[WORKBOOK] || asked->paths[CPU_STACKS] || asked->paths[DEVICE_STACKS]) {
        fail("%s is a log, and --sort, --xlsx and the stacks are for traces", run->name);
    }
    const log_summary made = summarize(
        run, asked->by, asked->as_json ? SIZE_MAX : STAGETIMER_MAX_(asked->limit, (size_t)PAGE_PARTS));
    if (asked->paths[PAGE]) {
        write_log_page(asked->paths[PAGE], &made);
    }
    if (asked->as_json) {
        put_summary_json(results, &made, asked->limit);
    } else {
        put_summary_text(results, &made, asked->limit, asked->stream);
    }
}

static exit_status run(char **arguments) {
    const char *order = NULL;
    const char *limit = NULL;
    report_options asked = {0};
    const option options[] = {{"--by", &asked.by, NULL},
                              {"--sort", &order, NULL},
                              {"--limit", &limit, NULL},
                              {"--json", NULL, &asked.as_json},
                              {"--html", &asked.paths[PAGE], NULL},
                              {"--xlsx", &asked.paths[WORKBOOK], NULL},
                              {"--stacks", &asked.paths[CPU_STACKS], NULL},
                              {"--device-stacks", &asked.paths[DEVICE_STACKS], NULL},
                              {NULL, NULL, NULL}};
    parse_arguments(&report_command, arguments, options, 1, 1);
    asked.order = order ? parse_sort(order) : STAGETIMER_SORT_DEFAULT;
    asked.limit = limit ? parse_limit(limit) : asked.as_json ? SIZE_MAX : 50;
    input in = input_open(source_open(arguments[0]));
    asked.stream = output_check_all(asked.paths, FILE_KINDS);
    sink results = new_report();
    if (trace_is_next(&in)) {
        report_trace(&results, in, &asked);
    } else {
        report_log(&results, in, &asked);
    }
    output_commit(&results, asked.stream);
    return EXIT_FINE;
}

const command report_command = {
    "report", "Tabulate the ops of any Chrome trace, or sum up a log of requests",
    "Usage: stagetimer report FILE [OPTION...]\n\n"
    "For a trace, prints the op table, with device time credited to the ops that launched it, and the\n"
    "longest intervals between steps. For a log or a benchmark's result, prints each stage's percentiles,\n"
    "and which stages make the slowest requests slow.\n\n"
    "  --by name|shape|stack  for a trace, what makes a row (default name)\n"
    "  --by LABEL,...         for a log, the labels to split it by (default all)\n"
    "  --sort KEY             self-cpu, cpu, self-device, device, calls, or a column of the workbook\n"
    "                         (default self-device, then self-cpu)\n"
    "  --limit N|all          how many rows in a table (default 50, or all with --json)\n"
    "  --json                 print an array of rows\n"
    "  --html FILE            also write a page with charts, which needs no other file\n"
    "  --xlsx FILE            also write an Excel workbook with all three groupings\n"
    "  --stacks FILE          also write folded stacks of time on the host, for a flame graph\n"
    "  --device-stacks FILE   the same for device time\n\n"
    "Examples:\n"
    "  stagetimer report run.trace.json.gz --by shape --limit 10\n"
    "  stagetimer report run.trace.json.gz --html report.html --xlsx ops.xlsx\n"
    "  stagetimer report requests.jsonl --by resolution\n",
    run};
