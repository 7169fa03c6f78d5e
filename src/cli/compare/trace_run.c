#include "trace_run.h"

/* How all the traces of a comparison are divided. */
typedef struct {
    trace_divisor divisor;
    map names;               /* starts with the ops that repeat in any trace */
    uint32_t repeated_names; /* how many those are */
} dividing;

static uint32_t count_of(const profile *from, trace_divisor divisor) {
    return divisor == PER_TRACE ? 1 : from->repeats.counts[divisor];
}

static bool all_have(const profile *const *traces, size_t count, trace_divisor divisor) {
    for (size_t i = 0; i < count; i++) {
        if (!count_of(traces[i], divisor) ||
            (divisor == PER_RUN && strcmp(traces[i]->repeats.run_name, traces[0]->repeats.run_name) != 0)) {
            return false;
        }
    }
    return true;
}

static trace_divisor common_divisor(const profile *const *traces, size_t count) {
    trace_divisor divisor = PER_REQUEST;
    while (!all_have(traces, count, divisor)) {
        divisor++;
    }
    return divisor;
}

static void add_number(run_log *run, uint32_t stage, const char *name, double amount) {
    add_value(run, stage, name, amount, false, EACH_REQUEST);
}

static void add_op(run_log *run, const char *name, uint64_t ns, uint64_t calls, double divisor) {
    const uint32_t stage = stage_named(run, name);
    add_time(run, stage, (double)ns / divisor, !strcmp(name, "forward (span)"));
    add_number(run, stage, METRIC_CALLS, (double)calls / divisor);
}

/* What ran only before or after the repeats, such as the loading of a model, is not divided among them. Work
 * that was launched and not waited for also runs after them, but has a call for each. */
static void note_repeated_ops(dividing *how, const stagetimer_ops_ *ops, uint32_t count) {
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < ops->tree.count; at++) {
        const stagetimer_op_ *totals = stagetimer_op_at_(&ops->tree, at);
        if (totals->flags & PATH_REPEATED || (count > 1 && totals->calls >= count)) {
            map_text(&how->names, word_of(stagetimer_op_name_(ops, at)));
        }
    }
    how->repeated_names = map_count(&how->names);
}

static void add_ops(run_log *run, dividing *how, const stagetimer_ops_ *ops, const char *suffix,
                    double count) {
    const stagetimer_op_rows_ *rows = op_rows(ops, STAGETIMER_BY_NAME, STAGETIMER_SORT_DEFAULT, SIZE_MAX);
    for (const stagetimer_op_row_ *row = rows->items; row < rows->items + rows->count; row++) {
        const char *name = stagetimer_op_name_(ops, row->path);
        const stagetimer_op_ *totals = &row->totals;
        const double divisor = map_text(&how->names, word_of(name)) < how->repeated_names ? count : 1;
        if (totals->flags & PATH_SESSION) {
            continue;
        }
        if (totals->total_ns || !totals->device_ns) {
            add_op(run, *suffix ? format("%s%s", name, suffix) : name, totals->total_ns, totals->calls,
                   divisor);
        }
        if (totals->device_ns) {
            /* A compiled kernel is often called the same as the op whose device time includes it. */
            const char *kind = totals->flags & PATH_KERNEL ? " kernel" : "";
            add_op(run, format("%s (%s%s)", name, ops->device, kind), totals->device_ns, totals->calls,
                   divisor);
        }
    }
}

static void add_values(run_log *run, const profile *from, double divisor) {
    const series *gauges = &from->values.gauges;
    for (uint32_t i = 0; i < from->counts.count; i++) {
        const count_total *count = &from->counts.at[i];
        const uint32_t stage = stage_named(run, count->stage ? count->stage->text : "(no stage)");
        add_number(run, stage, count->name, count->amount / divisor);
        if (count->stage_ns) {
            add_number(run, stage, format("%s/s", count->name),
                       count->amount * 1e9 / (double)count->stage_ns);
        }
    }
    for (uint32_t i = 0; i < gauges->lists.count; i++) {
        add_number(run, stage_named(run, "(highest)"), gauges->names.at[i],
                   samples_bounds(&gauges->lists.at[i]).high);
    }
}

static run_log *trace_run(const profile *from, dividing *how) {
    static const char *const scopes[] = {"in the mean request", "in the mean step", "in the mean run",
                                         "in the whole trace"};
    const double count = count_of(from, how->divisor);
    run_log *run = new_run(from->reader->in.file->name, FORM_TRACE);
    run->scope = scopes[how->divisor];
    run->lacks_warm_up = from->repeats.warm_up.end > from->repeats.warm_up.start;
    begin_plain_request(run);
    add_ops(run, how, &from->ops, "", count);
    add_ops(run, how, &from->spans, " (span)", count);
    if (!run->columns.count) {
        fail("%s has no slices to compare", run->name);
    }
    add_values(run, from, count);
    return run;
}

run_log **trace_runs(const profile *const *traces, size_t count) {
    dividing how = {.divisor = common_divisor(traces, count)};
    run_log **runs = allocate(count, sizeof(run_log *));
    for (size_t i = 0; i < count; i++) {
        note_repeated_ops(&how, &traces[i]->ops, count_of(traces[i], how.divisor));
        note_repeated_ops(&how, &traces[i]->spans, count_of(traces[i], how.divisor));
    }
    for (size_t i = 0; i < count; i++) {
        runs[i] = trace_run(traces[i], &how);
    }
    return runs;
}
