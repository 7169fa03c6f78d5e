/* The op table, with PyTorch's columns. */
#pragma once
#include "../base/table.h"
#include "ops.h"

STAGETIMER_COLD_ void stagetimer_ops_headings_(stagetimer_table_ *table, const char *device) {
    static const char *const around[][2] = {
        {"Self ", " %"}, {"Self ", ""}, {"", " total %"}, {"", " total"}, {"", " time avg"}};
    char upper[STAGETIMER_NAME_SIZE_];
    stagetimer_copy_text_(upper, sizeof upper, device);
    for (char *at = upper; *at; at++) {
        *at = (char)(*at >= 'a' && *at <= 'z' ? *at - 'a' + 'A' : *at);
    }
    for (size_t i = 0; i < STAGETIMER_COUNT_(around); i++) {
        stagetimer_cellf_(table, STAGETIMER_BOLD_, "%s%s<text>%s", around[i][0], upper, around[i][1]);
    }
}

STAGETIMER_COLD_ void stagetimer_ops_times_(stagetimer_table_ *table, uint64_t self_ns, uint64_t total_ns,
                                            uint64_t calls, uint64_t all_ns) {
    stagetimer_cellf_(table, STAGETIMER_PLAIN_, "%.1f%%", stagetimer_percent_(self_ns, all_ns));
    stagetimer_duration_cell_(table, STAGETIMER_PLAIN_, self_ns);
    stagetimer_cellf_(table, STAGETIMER_PLAIN_, "%.1f%%", stagetimer_percent_(total_ns, all_ns));
    stagetimer_duration_cell_(table, STAGETIMER_PLAIN_, total_ns);
    stagetimer_duration_cell_(table, STAGETIMER_PLAIN_, total_ns / calls);
}

/* The last column: the row's shapes or its stack. */
static inline void stagetimer_ops_detail_(stagetimer_table_ *table, const stagetimer_ops_ *ops, uint32_t path,
                                          stagetimer_grouping by) {
    stagetimer_text_ *cell = stagetimer_cell_(table, STAGETIMER_PLAIN_, "");
    const char *frames[STAGETIMER_STACK_FRAMES_];
    const size_t depth = by == STAGETIMER_BY_STACK ? stagetimer_op_stack_(ops, path, frames) : 0;
    for (size_t i = 0; i < depth; i++) {
        stagetimer_put_(cell, i ? " > " : "");
        stagetimer_put_fitted_(cell, frames[i], 40);
    }
    stagetimer_put_fitted_(cell, by == STAGETIMER_BY_SHAPE ? stagetimer_op_shapes_(ops, path) : "", 120);
}

/* The self times of all the rows. */
static inline stagetimer_op_ stagetimer_sum_rows_(const stagetimer_op_rows_ *rows) {
    stagetimer_op_ all = {0, 0, 0, 0, 0, 0};
    for (size_t i = 0; i < rows->count; i++) {
        stagetimer_sum_op_(&all, &rows->items[i].totals, true);
    }
    return all;
}

/* The first `shown` rows, with their shares of all of them. */
STAGETIMER_COLD_ stagetimer_table_ stagetimer_ops_table_(const stagetimer_ops_ *ops,
                                                         const stagetimer_op_rows_ *rows, size_t shown,
                                                         stagetimer_grouping by) {
    static const char *const details[] = {"", "Input Shapes", "Stack"};
    const stagetimer_op_ all = stagetimer_sum_rows_(rows);
    const size_t columns = ops->device ? 13 : 8;
    stagetimer_table_ table = stagetimer_new_table_(columns, 1U | 1U << (columns - 1));
    stagetimer_cell_(&table, STAGETIMER_BOLD_, "Name");
    stagetimer_ops_headings_(&table, "CPU");
    if (ops->device) {
        stagetimer_ops_headings_(&table, ops->device);
    }
    stagetimer_cell_(&table, STAGETIMER_BOLD_, "# of Calls");
    stagetimer_cell_(&table, STAGETIMER_BOLD_, details[by]);
    for (size_t i = 0; i < shown; i++) {
        const stagetimer_op_ *row = &rows->items[i].totals;
        stagetimer_put_fitted_(stagetimer_cell_(&table, STAGETIMER_PLAIN_, ""),
                               stagetimer_op_name_(ops, rows->items[i].path), 55);
        stagetimer_ops_times_(&table, row->self_ns, row->total_ns, row->calls, all.self_ns);
        if (ops->device) {
            stagetimer_ops_times_(&table, row->self_device_ns, row->device_ns, row->calls,
                                  all.self_device_ns);
        }
        stagetimer_cellf_(&table, STAGETIMER_PLAIN_, "%ju", row->calls);
        stagetimer_ops_detail_(&table, ops, rows->items[i].path, by);
    }
    return table;
}

/* The columns say CPU, as PyTorch's do. Their time is wall time, so the sentence says host. */
static inline void stagetimer_ops_footer_(stagetimer_text_ *out, const stagetimer_ops_ *ops,
                                          const stagetimer_op_rows_ *rows, size_t shown) {
    const stagetimer_op_ all = stagetimer_sum_rows_(rows);
    if (shown < rows->count) {
        stagetimer_putf_(out, "%s and %zu more\n", stagetimer_ellipsis_(out), rows->count - shown);
    }
    stagetimer_putf_(out, "Self time in all: %ju<time> on the host", all.self_ns);
    if (ops->device) {
        stagetimer_putf_(out, ", %ju<time> on %s<text>", all.self_device_ns, ops->device);
    }
    stagetimer_put_(out, "\n");
}

STAGETIMER_COLD_ void stagetimer_put_ops_table_(stagetimer_text_ *out, const stagetimer_ops_ *ops,
                                                const stagetimer_ops_desc *desc, bool colour) {
    const stagetimer_op_rows_ rows = stagetimer_op_rows_of_(ops, desc->by, desc->sort);
    const size_t limit = desc->limit ? desc->limit : 50;
    const size_t shown = STAGETIMER_MIN_(rows.count, limit);
    stagetimer_table_ table = stagetimer_ops_table_(ops, &rows, shown, desc->by);
    stagetimer_fail_text_(out, rows.items ? 0 : ENOMEM);
    stagetimer_put_table_(out, &table, colour);
    stagetimer_ops_footer_(out, ops, &rows, shown);
    free(rows.items);
}
