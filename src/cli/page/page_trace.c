/* The page for a trace. */
#include "chart.h"
#include "src/cli/trace/outline.h"
#include "page.h"
#include "src/formats/ops_table.h"

enum {
    MOST_DEVICES = 8,
    MOST_STAGES = 100,
    MOST_STAGE_LEVELS = 10,
    MOST_FRAMES = 800,
    MOST_FRAME_LEVELS = 64,
    MOST_BARS = 300,
    MOST_GAUGES = 12,
    MOST_ROWS = 200,
    FRAME_HEIGHT = 22,
    INDENT = 14
};

static const char *time_text(uint64_t ns) {
    return amount_text(UNIT_TIME, (double)ns);
}

static void put_tiles(sink *out, const profile *made, const op_view *view) {
    const stagetimer_op_ all = stagetimer_sum_rows_(view->rows);
    html_tile(out, "Length", time_text(length_of(made)), format("%ju call%s", all.calls, plural(all.calls)));
    html_tile(out, "On the host", time_text(all.self_ns), "self time of all threads");
    if (made->ops.device) {
        html_tile(out, format("On %s", made->ops.device), time_text(all.self_device_ns),
                  "self time of all streams");
    }
    for (uint32_t i = 0; i < made->devices.count && i < MOST_DEVICES; i++) {
        const device_use *use = &made->devices.at[i];
        html_tile(out, format("Busy: %s", use->name),
                  format("%.1f%%", stagetimer_percent_(use->busy_ns, length_of(made))),
                  format("%s%s", use->is_by_scopes ? "at most " : "", time_text(use->busy_ns)));
    }
    if (view->rows->count) {
        const stagetimer_op_row_ *top =
            op_rows(&made->ops, STAGETIMER_BY_NAME, STAGETIMER_SORT_DEFAULT, 1)->items;
        const bool by_device = all.self_device_ns > 0;
        const double percent = by_device ? stagetimer_percent_(top->totals.self_device_ns, all.self_device_ns)
                                         : stagetimer_percent_(top->totals.self_ns, all.self_ns);
        html_tile(out, by_device ? "Most self time on the device" : "Most self time",
                  format("%.1f%%", percent), stagetimer_op_name_(&made->ops, top->path));
    }
    html_end_tiles(out);
}

/* The end of a stage's row: its time on the device, its share and its bars. */
static void put_share(sink *out, const outline_node *stage, const outline *all, bool has_device) {
    const double whole_time = (double)STAGETIMER_MAX_(all->weight_ns, 1U);
    if (has_device) {
        stagetimer_putf_(out, "<td>%ju<time></td>", stage->device_ns);
    }
    stagetimer_putf_(out, "<td class=wide>%.1f%%</td><td class=plot>",
                     stagetimer_percent_(stage->weight_ns, all->weight_ns));
    html_bar(out, (double)(stage->total_ns && has_device ? stage->total_ns : stage->weight_ns) / whole_time,
             "c0");
    if (has_device) {
        html_bar(out, (double)stage->device_ns / whole_time, "c2");
    }
    stagetimer_put_(out, "</td></tr>\n");
}

static void put_stage(sink *out, const outline_node *stage, const outline *all, bool has_device) {
    stagetimer_putf_(out, "<tr><td class=name style='padding-left:%upx'>", stage->depth * INDENT);
    html_name(out, stage->name->text);
    if (stage->calls) {
        stagetimer_putf_(out, "</td><td>%ju</td><td class=wide>%ju<time></td><td>%ju<time></td>",
                         stage->calls, stage->total_ns / stage->calls, stage->total_ns);
    } else { /* around the recorded steps, but not recorded itself */
        stagetimer_put_(out, "</td><td></td><td class=wide></td><td></td>");
    }
    put_share(out, stage, all, has_device);
}

/* What is left of an outermost stage after the stages inside it, as in the library's own table. */
static void put_unaccounted(sink *out, const outline_node *stage, const outline *all, bool has_device) {
    const outline_node *rest =
        &(outline_node){.depth = stage->depth + 1,
                        .total_ns = stagetimer_minus_(stage->total_ns, stage->inside.total_ns),
                        .device_ns = stagetimer_minus_(stage->device_ns, stage->inside.device_ns),
                        .weight_ns = stage->weight_ns - stage->inside.weight_ns};
    stagetimer_putf_(out,
                     "<tr><td class='name dim' style='padding-left:%upx'>(unaccounted)</td><td></td><td "
                     "class=wide></td><td>%ju<time></td>",
                     rest->depth * INDENT, rest->total_ns);
    put_share(out, rest, all, has_device);
}

static void put_stages(sink *out, const profile *made) {
    const outline stages = make_outline(&made->ops, OUTLINE_STAGES, MOST_STAGES, MOST_STAGE_LEVELS);
    const bool has_device = made->ops.device != NULL;
    if (!stages.nodes.count) {
        return;
    }
    html_section(
        out, stages.has_stages ? "Stages" : "Outermost calls",
        "Each one's time includes all that is inside it. What no row inside it covers is unaccounted.");
    stagetimer_putf_(
        out,
        "<div class=scroll><table class=plots><tr><th class=name>Name</th><th>Calls</th><th "
        "class=wide>Mean</th><th>%s</th>%s<th class=wide>Share</th><th class=plot>%s</th></tr>\n",
        has_device ? "Host" : "Total", has_device ? "<th>Device</th>" : "",
        has_device
            ? "<span class=key><i class=c0></i>host</span><span class=key><i class=c2></i>device</span>"
            : "");
    for (uint32_t i = 0, outermost = 0; i < stages.nodes.count; i++) {
        const outline_node *stage = &stages.nodes.at[i];
        put_stage(out, stage, &stages, has_device);
        outermost = stage->depth ? outermost : i;
        if (stage->depth && (i + 1 == stages.nodes.count || !stage[1].depth) &&
            stages.nodes.at[outermost].calls) {
            put_unaccounted(out, &stages.nodes.at[outermost], &stages, has_device);
        }
    }
    stagetimer_put_(out, "</table></div>\n");
    html_more(out, stages.paths, stages.nodes.count, "stages");
}

/* A frame's label is HTML, so that the browser ends it with an ellipsis at whatever width the window gives.
 */
static void put_frame(sink *out, const outline_node *frame, uint64_t whole_time) {
    const double percent = stagetimer_percent_(frame->weight_ns, whole_time);
    const stagetimer_name_ *name = frame->name;
    const unsigned colour =
        name->kind == STAGETIMER_STAGE_ ? 0 : 1 + stagetimer_hash_(name->text, name->length, 0) % 4;
    stagetimer_putf_(out, "<svg class=c%u x='%.3f%%' y='%u' width='%.3f%%' height='%d'><title>", colour,
                     stagetimer_percent_(frame->offset_ns, whole_time), frame->depth * FRAME_HEIGHT, percent,
                     FRAME_HEIGHT);
    html_name(out, name->text);
    stagetimer_putf_(out, "\n%ju<time>, %.1f%%</title><rect width='100%%' height='100%%' rx='3'/>",
                     frame->weight_ns, percent);
    if (percent >= 3.5) {
        stagetimer_putf_(out, "<foreignObject width='100%%' height='100%%'><div%s>",
                         percent < 10 ? " class=wide" : "");
        html_name(out, name->text);
        stagetimer_put_(out, "</div></foreignObject>");
    }
    stagetimer_put_(out, "</svg>\n");
}

static void put_flame(sink *out, const profile *made, outline_kind kind) {
    const outline frames = make_outline(&made->ops, kind, MOST_FRAMES, MOST_FRAME_LEVELS);
    const uint64_t least_ns = frames.weight_ns / 400 + 1;
    uint32_t levels = 0;
    if (!frames.weight_ns) {
        return;
    }
    for (uint32_t i = 0; i < frames.nodes.count; i++) {
        levels = frames.nodes.at[i].weight_ns < least_ns
                     ? levels
                     : STAGETIMER_MAX_(levels, frames.nodes.at[i].depth + 1);
    }
    html_section(out,
                 kind == OUTLINE_DEVICE ? "Flame graph of the device"
                 : made->ops.device     ? "Flame graph of the host"
                                        : "Flame graph",
                 levels ? "Callers are above, and width is time. Point at a frame for its figures; the "
                          "narrowest are left out."
                        : "Every frame is too narrow to draw.");
    stagetimer_putf_(out, "<svg class=flame role=img aria-label='Flame graph' width='100%%' height='%u'>\n",
                     levels * FRAME_HEIGHT);
    for (uint32_t i = 0; i < frames.nodes.count; i++) {
        if (frames.nodes.at[i].weight_ns >= least_ns) {
            put_frame(out, &frames.nodes.at[i], frames.weight_ns);
        }
    }
    stagetimer_put_(out, "</svg>\n");
}

static uint64_t step_ns(const step_time *step, bool on_device) {
    return on_device ? step->device_ns : step->host_ns;
}

/* A bar is the slowest of `each` steps in a row. */
static void put_step_chart(sink *out, const profile *made, uint32_t each, bool on_device) {
    const step_time *steps = made->steps.at;
    const uint32_t count = made->steps.count;
    uint64_t longest_ns = 0;
    for (uint32_t i = 0; i < count; i++) {
        longest_ns = STAGETIMER_MAX_(longest_ns, step_ns(&steps[i], on_device));
    }
    if (on_device && !longest_ns) {
        return;
    }
    stagetimer_put_(out, on_device          ? "<h3>On the device</h3>"
                         : made->ops.device ? "<h3>On the host</h3>"
                                            : "");
    const chart drawn = chart_open(out, (axis){UNIT_PLAIN, {0.5, count + 0.5}},
                                   (axis){UNIT_TIME, {0, (double)longest_ns}}, 120, "Time of each step");
    for (uint32_t first = 0; first < count; first += each) {
        const uint32_t end = STAGETIMER_MIN_(first + each, count);
        const step_time *slowest = &steps[first];
        for (uint32_t i = first; i < end; i++) {
            slowest = step_ns(&steps[i], on_device) > step_ns(slowest, on_device) ? &steps[i] : slowest;
        }
        const uint64_t ns = step_ns(slowest, on_device);
        chart_bar(&drawn, (bounds){first + 0.5, end + 0.5}, (double)ns, on_device ? "c2" : "c0",
                  format("step %jd: %ju<time>", slowest->index, ns));
    }
    chart_close(&drawn);
}

static void put_steps(sink *out, const profile *made) {
    const uint32_t count = made->steps.count;
    const uint32_t each = (count + MOST_BARS - 1) / MOST_BARS;
    if (count) {
        html_section(out, "Steps",
                     format("%u step%s, in the order they began.%s", count, plural(count),
                            each > 1 ? format(" A bar is the slowest of %u.", each) : ""));
        put_step_chart(out, made, each, false);
        put_step_chart(out, made, each, true);
    }
}

static void put_gauge(sink *out, const profile *made, uint32_t number) {
    const char *name = made->values.gauges.names.at[number];
    const samples *levels = &made->values.gauges.lists.at[number];
    const axis y = {unit_of(name), samples_bounds(levels)};
    stagetimer_put_(out, "<h3>");
    html_name(out, name);
    stagetimer_putf_(out, " <small>highest %s</small></h3>", amount_text(y.unit, y.span.high));
    const chart drawn =
        chart_open(out, (axis){UNIT_TIME, {0, (double)length_of(made)}}, y, 90, "Level over time");
    chart_levels(&drawn, levels, made->start_ns, y.unit == UNIT_BYTES ? "c3" : "c1");
    chart_close(&drawn);
}

static void put_gauges(sink *out, const profile *made) {
    const series *gauges = &made->values.gauges;
    uint32_t shown = 0;
    if (gauges->lists.count) {
        html_section(out, "Memory and counters", "Over the time of the trace.");
    }
    for (int is_memory = 1; is_memory >= 0; is_memory--) {
        for (uint32_t i = 0; i < gauges->lists.count && shown < MOST_GAUGES; i++) {
            if ((unit_of(gauges->names.at[i]) == UNIT_BYTES) == is_memory) {
                put_gauge(out, made, i);
                shown++;
            }
        }
    }
    html_more(out, gauges->lists.count, shown, "counters");
}

/* The stages have their own section. Their rows go last here, unshown, so that the shares stay those of all.
 */
static void put_ops(sink *out, const profile *made, const op_view *view) {
    const size_t limit = STAGETIMER_MIN_(view->limit, (size_t)MOST_ROWS);
    size_t stages = 0;
    for (size_t i = 0; i < view->rows->count; i++) {
        stages += (view->rows->items[i].totals.flags & PATH_STAGE) != 0;
    }
    const stagetimer_op_rows_ *rows = op_rows(&made->ops, view->by, view->order, limit + stages);
    size_t shown = 0;
    for (stagetimer_op_row_ *row = rows->items; row < rows->items + rows->count && shown < limit; row++) {
        if (!(row->totals.flags & PATH_STAGE)) {
            const stagetimer_op_row_ op = *row;
            *row = rows->items[shown];
            rows->items[shown++] = op;
        }
    }
    if (shown) {
        stagetimer_table_ table = stagetimer_ops_table_(&made->ops, rows, shown, view->by);
        html_section(
            out, "Ops",
            "The columns are PyTorch's. CPU time there is wall time on the host, and self time leaves "
            "out the ops inside.");
        html_table(out, &table);
        html_more(out, rows->count - stages, shown, "rows");
    }
}

static void put_side_tables(sink *out, const profile *made) {
    static const char *const titles[SIDE_TABLES] = {"Spans", "Counts", "Gauges", "Marks"};
    enum { MOST_SIDE_ROWS = 50 };
    for (side_table which = SPANS_TABLE; which < SIDE_TABLES; which++) {
        if (side_table_rows(made, which) && which != GAUGES_TABLE) {
            html_section(out, titles[which], NULL);
            stagetimer_table_ table = make_side_table(made, which, MOST_SIDE_ROWS);
            html_table(out, &table);
            html_more(out, side_table_rows(made, which), MOST_SIDE_ROWS, "rows");
        }
    }
}

void write_trace_page(const char *path, const profile *made, const op_view *view) {
    sink *out = page_open(path, "Trace", base_name(made->reader->in.file->name));
    put_tiles(out, made, view);
    put_stages(out, made);
    put_flame(out, made, OUTLINE_HOST);
    if (made->ops.device) {
        put_flame(out, made, OUTLINE_DEVICE);
    }
    put_steps(out, made);
    put_intervals_section(out, made);
    put_gauges(out, made);
    put_ops(out, made, view);
    put_side_tables(out, made);
    page_close(out);
}
