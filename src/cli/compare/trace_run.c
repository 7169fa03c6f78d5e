#include "trace_run.h"

/* The calls of "forward" that are inside no other scope. */
static uint64_t forwards_in(const stagetimer_tree_ *tree) {
    uint64_t count = 0;
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < tree->count; at++) {
        if (tree->nodes[at].parent == STAGETIMER_ROOT_ &&
            !strcmp(tree->nodes[at].name->plain->text, "forward")) {
            count += stagetimer_op_at_(tree, at)->calls;
        }
    }
    return count;
}

static uint64_t count_of(const profile *from, trace_divisor divisor) {
    if (divisor == PER_REQUEST) {
        /* An explicit request is a span, and a thread that joins it may have a forward too. */
        const uint64_t spans = forwards_in(&from->spans.tree);
        return !from->reader->is_ours ? 0 : spans ? spans : forwards_in(&from->ops.tree);
    }
    return divisor == PER_STEP ? from->steps.count : 1;
}

trace_divisor common_divisor(const profile *const *traces, size_t count) {
    trace_divisor divisor = PER_REQUEST;
    for (size_t i = 0; i < count;) {
        if (count_of(traces[i], divisor)) {
            i++;
        } else {
            divisor++;
            i = 0;
        }
    }
    return divisor;
}

static void add_op(run_log *run, const char *name, uint64_t ns, uint64_t calls, double divisor) {
    const uint32_t stage = stage_named(run, name);
    add_time(run, stage, (double)ns / divisor);
    add_value(run, stage, METRIC_CALLS, (double)calls / divisor, false);
}

static void add_ops(run_log *run, const stagetimer_ops_ *ops, const char *suffix, double divisor) {
    const stagetimer_op_rows_ *rows = op_rows(ops, STAGETIMER_BY_NAME, STAGETIMER_SORT_DEFAULT, SIZE_MAX);
    for (const stagetimer_op_row_ *row = rows->items; row < rows->items + rows->count; row++) {
        const char *name = stagetimer_op_name_(ops, row->path);
        const stagetimer_op_ *totals = &row->totals;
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
        add_value(run, stage, count->name, count->amount / divisor, false);
        if (count->stage_ns) {
            add_value(run, stage, format("%s/s", count->name), count->amount * 1e9 / (double)count->stage_ns,
                      false);
        }
    }
    for (uint32_t i = 0; i < gauges->lists.count; i++) {
        add_value(run, stage_named(run, "(highest)"), gauges->names.at[i],
                  samples_bounds(&gauges->lists.at[i]).high, false);
    }
}

const run_log *trace_run(const profile *from, trace_divisor divisor) {
    static const char *const scopes[] = {"in the mean request", "in the mean step", "in the whole trace"};
    const double count = (double)count_of(from, divisor);
    run_log *run = allocate(1, sizeof *run);
    *run = (run_log){.name = from->reader->in.file->name, .form = FORM_TRACE, .scope = scopes[divisor]};
    begin_request(run, map_text(&run->pipelines, word_of("")), OUTCOME_SUCCEEDED);
    add_ops(run, &from->ops, "", count);
    add_ops(run, &from->spans, " (span)", count);
    if (!run->figures.count) {
        fail("%s has no slices to compare", run->name);
    }
    add_values(run, from, count);
    return run;
}
