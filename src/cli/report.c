/* `stagetimer report`: the op table, workbook and stacks of any trace. */
#include "command.h"
#include "output.h"
#include "tally.h"
#include "../formats/ops_table.h"
#include "../formats/stacks.h"
#include "../formats/workbook.h"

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

static void put_times(sink *out, const char *device, uint64_t self_ns, uint64_t total_ns) {
    for (int total = 0; total < 2; total++) {
        stagetimer_put_(out, total ? ",\"" : ",\"self_");
        stagetimer_put_json_(out, device);
        stagetimer_put_(out, "_time_total_us\":");
        stagetimer_put_fixed_(out, total ? total_ns : self_ns, 3);
    }
}

static void put_row(sink *out, const stagetimer_ops_ *ops, const stagetimer_op_row_ *row,
                    stagetimer_grouping by) {
    stagetimer_put_(out, "{\"name\":");
    json_put_string(out, stagetimer_op_name_(ops, row->path));
    stagetimer_put_(out, ",\"count\":");
    stagetimer_put_fixed_(out, row->totals.calls, 0);
    stagetimer_put_(out, ",\"device_type\":");
    json_put_string(out, ops->device && row->totals.device_ns ? ops->device : "cpu");
    put_times(out, "cpu", row->totals.self_ns, row->totals.total_ns);
    if (ops->device) {
        put_times(out, ops->device, row->totals.self_device_ns, row->totals.device_ns);
    }
    if (by == STAGETIMER_BY_SHAPE) {
        stagetimer_put_(out, ",\"input_shapes\":");
        json_put_string(out, stagetimer_op_shapes_(ops, row->path));
    } else if (by == STAGETIMER_BY_STACK) {
        const char *frames[STAGETIMER_STACK_FRAMES_];
        const size_t depth = stagetimer_op_stack_(ops, row->path, frames);
        stagetimer_put_(out, ",\"stack\":\"");
        for (size_t i = 0; i < depth; i++) {
            stagetimer_put_(out, i ? "\\n" : "");
            stagetimer_put_json_(out, frames[i]);
        }
        stagetimer_put_(out, "\"");
    }
    stagetimer_put_(out, "}");
}

static void put_rows(sink *out, stagetimer_ops_ *ops, const stagetimer_ops_desc *view) {
    const stagetimer_op_rows_ *rows = tally_rows(ops, view->by, view->sort);
    stagetimer_put_(out, "[");
    for (size_t i = 0; i < rows->count && (!view->limit || i < view->limit); i++) {
        stagetimer_put_(out, i ? ",\n" : "\n");
        put_row(out, ops, &rows->items[i], view->by);
    }
    stagetimer_put_(out, "\n]\n");
}

typedef enum { WORKBOOK, CPU_STACKS, DEVICE_STACKS, FILE_KINDS } file_kind;

/* Returns whether one of the files takes standard output. */
static bool check_files(const char *const paths[FILE_KINDS]) {
    bool takes_stdout = false;
    for (int kind = 0; kind < FILE_KINDS; kind++) {
        for (int other = 0; paths[kind] && other < kind; other++) {
            if (paths[other] && !strcmp(paths[other], paths[kind])) {
                fail("%s is named for two outputs", paths[kind]);
            }
        }
        if (paths[kind]) {
            output_check(paths[kind]);
            takes_stdout = takes_stdout || !strcmp(paths[kind], "-");
        }
    }
    return takes_stdout;
}

static void write_files(const char *const paths[FILE_KINDS], stagetimer_ops_ *ops) {
    for (int kind = 0; kind < FILE_KINDS; kind++) {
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
    output_commit();
}

static exit_status run(char **arguments) {
    const char *by = "name";
    const char *order = NULL;
    const char *limit = NULL;
    const char *paths[FILE_KINDS] = {NULL};
    bool as_json = false;
    const option options[] = {{"--by", &by, NULL},
                              {"--sort", &order, NULL},
                              {"--limit", &limit, NULL},
                              {"--json", NULL, &as_json},
                              {"--xlsx", &paths[WORKBOOK], NULL},
                              {"--stacks", &paths[CPU_STACKS], NULL},
                              {"--device-stacks", &paths[DEVICE_STACKS], NULL},
                              {NULL, NULL, NULL}};
    parse_arguments(&report_command, arguments, options, 1, 1);
    const stagetimer_ops_desc view = {.by =
                                          (stagetimer_grouping)parse_choice("--by", by, "name, shape, stack"),
                                      .sort = order ? parse_sort(order) : STAGETIMER_SORT_DEFAULT,
                                      .limit = limit ? parse_limit(limit) : 0};
    trace *reader = trace_open(source_open(arguments[0]));
    FILE *stream = check_files(paths) ? stderr : stdout;
    slices *all = slices_new();
    trace_read(reader, slices_add, all);
    stagetimer_ops_ *ops = tally(all, reader);
    if (paths[DEVICE_STACKS] && !ops->device) {
        fail("%s has no device time for --device-stacks", reader->in.file->name);
    }
    write_files(paths, ops);
    sink out = new_sink();
    if (as_json) {
        put_rows(&out, ops, &view);
    } else {
        stagetimer_put_ops_table_(&out, ops, &view, stagetimer_wants_colour_(stream));
    }
    print(&out, stream);
    return EXIT_FINE;
}

const command report_command = {
    "report", "Tabulate the ops of any Chrome trace",
    "Usage: stagetimer report TRACE [OPTION...]\n\n"
    "Prints the op table of a Chrome trace. Kernels' time is credited to the ops that launched them.\n\n"
    "  --by name|shape|stack  what makes a row (default name)\n"
    "  --sort KEY             self-cpu, cpu, self-device, device, calls, or a column of the workbook\n"
    "                         (default self-device, then self-cpu)\n"
    "  --limit N|all          how many rows (default 50, or all with --json)\n"
    "  --json                 print an array of rows, with the workbook's column names\n"
    "  --xlsx FILE            also write an Excel workbook with all three groupings\n"
    "  --stacks FILE          also write folded stacks of CPU time, for a flame graph\n"
    "  --device-stacks FILE   the same for device time\n\n"
    "Examples:\n"
    "  stagetimer report run.trace.json.gz --by shape --limit 10\n"
    "  stagetimer report run.trace.json.gz --xlsx ops.xlsx --stacks stacks.txt\n",
    run};
