/* The op aggregator, for the header and the command alike. Plain events go into a tree of call paths:
 * stagetimer_child_ finds an event's path and stagetimer_ops_add_ counts it. After stagetimer_ops_finish_
 * the op table, the stacks and the workbook read it. */
#pragma once
#include "../core/tree.h"

typedef struct {
    stagetimer_tree_ tree;
    const char *device; /* names the device columns; NULL leaves them out */
} stagetimer_ops_;

/* A sorted grouping. Its rows are tree.nodes[0] to tree.nodes[count - 1]. */
typedef struct {
    stagetimer_tree_ tree;
    size_t count;
} stagetimer_rows_;

/* An event's device time includes that of the events inside it, as its host time does. */
static inline void stagetimer_ops_add_(stagetimer_tree_ *tree, uint32_t path, uint64_t host_ns,
                                       uint64_t device_ns) {
    if (path) {
        tree->nodes[path].totals.calls++;
        tree->nodes[path].totals.total += host_ns;
        tree->nodes[path].totals.device_ns += device_ns;
    }
}

/* Derives the self times. A scope that was not timed on the device gets the sum of those inside it. */
STAGETIMER_COLD_ void stagetimer_ops_finish_(stagetimer_tree_ *tree) {
    for (uint32_t at = 1; at < tree->count; at++) {
        tree->nodes[at].totals.self = 0;
        tree->nodes[at].totals.self_device_ns = 0;
    }
    /* Children come first this way, and leave their sums in their parent's self fields. */
    for (uint32_t at = tree->count; at-- > 2;) {
        stagetimer_totals_ *totals = &tree->nodes[at].totals;
        stagetimer_totals_ *parent = &tree->nodes[tree->nodes[at].parent].totals;
        totals->device_ns = STAGETIMER_MAX_(totals->device_ns, totals->self_device_ns);
        totals->self = stagetimer_minus_(totals->total, totals->self);
        totals->self_device_ns = totals->device_ns - totals->self_device_ns;
        parent->self += totals->total;
        parent->self_device_ns += totals->device_ns;
    }
}

/* Largest key first; `order` holds it. */
static inline int stagetimer_compare_ops_(const void *a, const void *b) {
    const stagetimer_node_ *left = (const stagetimer_node_ *)a;
    const stagetimer_node_ *right = (const stagetimer_node_ *)b;
    if (left->order != right->order) {
        return left->order > right->order ? -1 : 1;
    }
    if (left->totals.self != right->totals.self) {
        return left->totals.self > right->totals.self ? -1 : 1;
    }
    return left->path < right->path ? -1 : 1;
}

/* Returns false without memory. The caller frees rows->tree either way. */
STAGETIMER_COLD_ bool stagetimer_ops_rows_(stagetimer_rows_ *rows, stagetimer_ops_ *ops,
                                           stagetimer_grouping by, stagetimer_sort sort) {
    memset(rows, 0, sizeof *rows);
    if (!stagetimer_group_(&rows->tree, &ops->tree, by)) {
        return false;
    }
    for (uint32_t at = 2; at < rows->tree.count; at++) {
        const stagetimer_totals_ *row = &rows->tree.nodes[at].totals;
        const uint64_t keys[] = {row->self_device_ns, row->self,      row->total,
                                 row->self_device_ns, row->device_ns, row->calls};
        rows->tree.nodes[at].order = keys[sort];
    }
    rows->count = stagetimer_sort_rows_(&rows->tree, stagetimer_compare_ops_);
    return true;
}

static inline const char *stagetimer_op_name_(const stagetimer_ops_ *ops, uint32_t path) {
    return ops->tree.nodes[path].name->plain->text;
}

static inline const char *stagetimer_op_shapes_(const stagetimer_ops_ *ops, uint32_t path) {
    const stagetimer_name_ *name = ops->tree.nodes[path].name;
    return name->kind == STAGETIMER_SHAPE_ ? name->text : "";
}

/* A path's innermost frames, outermost first. Returns how many. */
STAGETIMER_COLD_ size_t stagetimer_op_stack_(const stagetimer_ops_ *ops, uint32_t path,
                                             const char *frames[STAGETIMER_STACK_FRAMES_]) {
    const size_t count = STAGETIMER_MIN_(ops->tree.nodes[path].depth, (uint32_t)STAGETIMER_STACK_FRAMES_);
    for (size_t i = count; i-- > 0; path = ops->tree.nodes[path].parent) {
        frames[i] = stagetimer_op_name_(ops, path);
    }
    return count;
}
