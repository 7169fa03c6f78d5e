/* The op table, with PyTorch's columns. */
#pragma once
#include "../base/table.h"
#include "ops.h"

STAGETIMER_COLD_ void stagetimer_ops_headings_(stagetimer_table_ *table, const char *device) {
    static const char *const around[][2] = {
        {"Self ", " %"}, {"Self ", ""}, {"", " total %"}, {"", " total"}, {"", " time avg"}};
    for (size_t i = 0; i < STAGETIMER_COUNT_(around); i++) {
        stagetimer_text_ *cell = stagetimer_cell_(table, STAGETIMER_BOLD_, around[i][0]);
        const size_t start = cell->used;
        stagetimer_put_visible_(cell, device);
        for (size_t at = start; at < cell->used; at++) {
            cell->data[at] =
                (char)(cell->data[at] - (cell->data[at] >= 'a' && cell->data[at] <= 'z' ? 32 : 0));
        }
        stagetimer_put_(cell, around[i][1]);
    }
}

STAGETIMER_COLD_ void stagetimer_ops_times_(stagetimer_table_ *table, uint64_t self_ns, uint64_t total_ns,
                                            uint64_t calls, uint64_t all_ns) {
    stagetimer_put_percent_(stagetimer_cell_(table, STAGETIMER_PLAIN_, ""), self_ns, all_ns);
    stagetimer_duration_cell_(table, STAGETIMER_PLAIN_, self_ns);
    stagetimer_put_percent_(stagetimer_cell_(table, STAGETIMER_PLAIN_, ""), total_ns, all_ns);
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

static inline void stagetimer_ops_footer_(stagetimer_text_ *out, const stagetimer_ops_ *ops,
                                          const stagetimer_totals_ *all, size_t hidden_rows) {
    if (hidden_rows) {
        stagetimer_put_(out, STAGETIMER_ELLIPSIS_ " and ");
        stagetimer_put_count_(out, hidden_rows);
        stagetimer_put_(out, " more\n");
    }
    stagetimer_put_(out, "Self time in all: ");
    stagetimer_put_duration_(out, all->self);
    stagetimer_put_(out, " on the CPU");
    if (ops->device) {
        stagetimer_put_(out, ", ");
        stagetimer_put_duration_(out, all->self_device_ns);
        stagetimer_put_(out, " on ");
        stagetimer_put_visible_(out, ops->device);
    }
    stagetimer_put_(out, "\n");
}

STAGETIMER_COLD_ void stagetimer_put_ops_table_(stagetimer_text_ *out, stagetimer_ops_ *ops,
                                                const stagetimer_ops_desc *desc, bool colour) {
    static const char *const details[] = {"", "Input Shapes", "Stack"};
    stagetimer_rows_ rows;
    if (!stagetimer_ops_rows_(&rows, ops, desc->by, desc->sort)) {
        out->error = ENOMEM;
    }
    stagetimer_node_ all;
    memset(&all, 0, sizeof all);
    for (size_t i = 0; i < rows.count; i++) {
        stagetimer_sum_(&all, &rows.tree.nodes[i].totals, 0, true);
    }
    const size_t columns = ops->device ? 13 : 8;
    stagetimer_table_ table = stagetimer_new_table_(columns, 1U | 1U << (columns - 1));
    stagetimer_cell_(&table, STAGETIMER_BOLD_, "Name");
    stagetimer_ops_headings_(&table, "CPU");
    if (ops->device) {
        stagetimer_ops_headings_(&table, ops->device);
    }
    stagetimer_cell_(&table, STAGETIMER_BOLD_, "# of Calls");
    stagetimer_cell_(&table, STAGETIMER_BOLD_, details[desc->by]);
    const size_t limit = desc->limit ? desc->limit : 50;
    const size_t shown = STAGETIMER_MIN_(rows.count, limit);
    for (size_t i = 0; i < shown; i++) {
        const stagetimer_totals_ *row = &rows.tree.nodes[i].totals;
        const uint32_t path = rows.tree.nodes[i].path;
        stagetimer_put_fitted_(stagetimer_cell_(&table, STAGETIMER_PLAIN_, ""),
                               stagetimer_op_name_(ops, path), 55);
        stagetimer_ops_times_(&table, row->self, row->total, row->calls, all.totals.self);
        if (ops->device) {
            stagetimer_ops_times_(&table, row->self_device_ns, row->device_ns, row->calls,
                                  all.totals.self_device_ns);
        }
        stagetimer_put_count_(stagetimer_cell_(&table, STAGETIMER_PLAIN_, ""), row->calls);
        stagetimer_ops_detail_(&table, ops, path, desc->by);
    }
    stagetimer_put_table_(out, &table, colour);
    stagetimer_ops_footer_(out, ops, &all.totals, rows.count - shown);
    stagetimer_tree_free_(&rows.tree);
}
