#include "trace_tables.h"
#include "src/cli/base/amount.h"
#include "src/formats/ops_table.h"

static stagetimer_table_ spans_table(const profile *made, size_t count) {
    const stagetimer_op_rows_ *rows = op_rows(&made->spans, STAGETIMER_BY_NAME, STAGETIMER_SORT_CPU, count);
    stagetimer_table_ table = new_table("Span or request,Total,Mean,# of Calls", 1);
    for (size_t i = 0; i < count && i < rows->count; i++) {
        const stagetimer_op_ *totals = &rows->items[i].totals;
        name_cell(&table, stagetimer_op_name_(&made->spans, rows->items[i].path));
        stagetimer_duration_cell_(&table, STAGETIMER_PLAIN_, totals->total_ns);
        stagetimer_duration_cell_(&table, STAGETIMER_PLAIN_, totals->total_ns / totals->calls);
        stagetimer_cellf_(&table, STAGETIMER_PLAIN_, "%ju", totals->calls);
    }
    return table;
}

static stagetimer_table_ counts_table(const profile *made, size_t count) {
    stagetimer_table_ table = new_table("Count,In,Total,Rate", 3);
    for (size_t i = 0; i < count; i++) {
        const count_total *total = &made->counts.at[i];
        name_cell(&table, total->name);
        name_cell(&table, total->stage ? total->stage->text : "(no stage)");
        amount_cell(&table, STAGETIMER_PLAIN_, unit_of(total->name), total->amount);
        sink *rate = stagetimer_cell_(&table, STAGETIMER_PLAIN_, "");
        if (total->stage_ns) {
            put_amount(rate, unit_of(total->name), total->amount * 1e9 / (double)total->stage_ns);
            stagetimer_put_(rate, "/s");
        }
    }
    return table;
}

static stagetimer_table_ gauges_table(const profile *made, size_t count) {
    const series *gauges = &made->values.gauges;
    stagetimer_table_ table = new_table("Gauge,Lowest,Highest,Last,Readings", 1);
    for (size_t i = 0; i < count; i++) {
        const samples *levels = &gauges->lists.at[i];
        const unit kind = unit_of(gauges->names.at[i]);
        const bounds found = samples_bounds(levels);
        name_cell(&table, gauges->names.at[i]);
        amount_cell(&table, STAGETIMER_PLAIN_, kind, found.low);
        amount_cell(&table, STAGETIMER_PLAIN_, kind, found.high);
        amount_cell(&table, STAGETIMER_PLAIN_, kind, levels->at[levels->count - 1].amount);
        stagetimer_cellf_(&table, STAGETIMER_PLAIN_, "%u", levels->count);
    }
    return table;
}

static stagetimer_table_ marks_table(const profile *made, size_t count) {
    const series *marks = &made->values.marks;
    stagetimer_table_ table = new_table("Mark,First at,Times", 1);
    for (size_t i = 0; i < count; i++) {
        name_cell(&table, marks->names.at[i]);
        stagetimer_duration_cell_(&table, STAGETIMER_PLAIN_,
                                  (uint64_t)(marks->lists.at[i].at[0].at - made->start_ns));
        stagetimer_cellf_(&table, STAGETIMER_PLAIN_, "%u", marks->lists.at[i].count);
    }
    return table;
}

size_t side_table_rows(const profile *made, side_table which) {
    const size_t counts[SIDE_TABLES] = {
        (size_t)stagetimer_minus_(made->spans.tree.count, STAGETIMER_FIRST_NODE_), made->counts.count,
        made->values.gauges.lists.count, made->values.marks.lists.count};
    return counts[which];
}

stagetimer_table_ make_side_table(const profile *made, side_table which, size_t limit) {
    static stagetimer_table_ (*const makers[SIDE_TABLES])(const profile *, size_t) = {
        spans_table, counts_table, gauges_table, marks_table};
    return makers[which](made, STAGETIMER_MIN_(side_table_rows(made, which), limit));
}

static void put_busy_devices(sink *out, const profile *made) {
    stagetimer_putf_(out, "Busy, of the trace's %ju<time>: ", length_of(made));
    for (uint32_t i = 0; i < made->devices.count; i++) {
        const device_use *use = &made->devices.at[i];
        stagetimer_putf_(out, "%s%s<text> %s%.1f%% (%ju<time>)", i ? ", " : "", use->name,
                         use->is_by_scopes ? "at most " : "",
                         stagetimer_percent_(use->busy_ns, length_of(made)), use->busy_ns);
    }
    stagetimer_put_(out, "\n");
}

/* In the words of the library's warning of a stall. */
static void put_interval(sink *out, const profile *made, const step_interval *one) {
    stagetimer_putf_(out, "at %ju<time>, %s<text>", (uint64_t)(one->start - made->start_ns),
                     interval_title(one));
    for (uint32_t i = 0; i < one->fillers.count; i++) {
        if (is_listed(one, i)) {
            stagetimer_putf_(out, "%s%ju<time> %s<text>", i ? ", " : ":\n  ", one->fillers.at[i].ns,
                             one->fillers.at[i].words);
        }
    }
    if (unlisted_fillers(one)) {
        stagetimer_putf_(out, ", %s", unlisted_fillers(one));
    }
    stagetimer_put_(out, "\n");
}

static void put_intervals(sink *out, const profile *made, size_t limit) {
    const step_intervals *intervals = &made->intervals;
    const uint32_t count = intervals->all.count;
    if (count) {
        stagetimer_putf_(out, "\nThe longest of %u interval%s between steps, whose median is %ju<time>:\n",
                         count, plural(count), whole_ns(intervals->all.at[count / 2].amount));
    }
    for (uint32_t i = 0; i < intervals->longest.count && i < limit; i++) {
        put_interval(out, made, &intervals->longest.at[i]);
    }
}

void put_trace_text(sink *out, const profile *made, const op_view *view, FILE *stream) {
    const size_t shown = STAGETIMER_MIN_(view->rows->count, view->limit);
    stagetimer_table_ table = stagetimer_ops_table_(&made->ops, view->rows, shown, view->by);
    const char *gap = "";
    put_table(out, &table, stream);
    stagetimer_ops_footer_(out, &made->ops, view->rows, shown);
    for (side_table which = SPANS_TABLE; which < SIDE_TABLES; which++) {
        if (side_table_rows(made, which)) {
            gap = "\n";
            stagetimer_put_(out, gap);
            table = make_side_table(made, which, view->limit);
            put_table(out, &table, stream);
            put_more(out, side_table_rows(made, which), view->limit);
        }
    }
    if (made->devices.count) {
        stagetimer_put_(out, gap);
        put_busy_devices(out, made);
    }
    put_intervals(out, made, view->limit);
}

static void put_times(sink *out, const char *device, uint64_t self_ns, uint64_t total_ns) {
    stagetimer_putf_(out, ",\"self_%s<json>_time_total_us\":%ju<us>,\"%s<json>_time_total_us\":%ju<us>",
                     device, self_ns, device, total_ns);
}

static void put_row(sink *out, const stagetimer_ops_ *ops, const stagetimer_op_row_ *row,
                    stagetimer_grouping by) {
    stagetimer_putf_(out, "{\"name\":\"%s<json>\",\"count\":%ju,\"device_type\":\"%s<json>\"",
                     stagetimer_op_name_(ops, row->path), row->totals.calls,
                     ops->device && row->totals.device_ns ? ops->device : "cpu");
    put_times(out, "cpu", row->totals.self_ns, row->totals.total_ns);
    if (ops->device) {
        put_times(out, ops->device, row->totals.self_device_ns, row->totals.device_ns);
    }
    if (by == STAGETIMER_BY_SHAPE) {
        stagetimer_putf_(out, ",\"input_shapes\":\"%s<json>\"", stagetimer_op_shapes_(ops, row->path));
    } else if (by == STAGETIMER_BY_STACK) {
        const char *frames[STAGETIMER_STACK_FRAMES_];
        const size_t depth = stagetimer_op_stack_(ops, row->path, frames);
        stagetimer_put_(out, ",\"stack\":\"");
        for (size_t i = 0; i < depth; i++) {
            stagetimer_putf_(out, "%s%s<json>", i ? "\\n" : "", frames[i]);
        }
        stagetimer_put_(out, "\"");
    }
    stagetimer_put_(out, "}");
}

void put_ops_json(sink *out, const stagetimer_ops_ *ops, const op_view *view) {
    stagetimer_put_(out, "[");
    for (size_t i = 0; i < view->rows->count && i < view->limit; i++) {
        stagetimer_put_(out, i ? ",\n" : "\n");
        put_row(out, ops, &view->rows->items[i], view->by);
    }
    stagetimer_put_(out, "\n]\n");
}
