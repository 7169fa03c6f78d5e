/* The op aggregator, for the header and the command alike. Plain events go into a tree of call paths:
 * stagetimer_child_ finds an event's path and stagetimer_ops_add_ counts it. After stagetimer_ops_finish_
 * the op table, the stacks and the workbook read it. */
#pragma once
#include "../base/tree.h"

enum { STAGETIMER_STACK_FRAMES_ = 8 };

typedef struct {
    uint64_t calls, total_ns, self_ns, device_ns, self_device_ns;
    unsigned flags; /* the caller's own; a row has those of all its paths */
} stagetimer_op_;

typedef struct {
    stagetimer_tree_ tree; /* of stagetimer_op_ */
    const char *device;    /* names the device columns; NULL leaves them out */
} stagetimer_ops_;

typedef struct {
    stagetimer_op_ totals;
    uint32_t path; /* one of those that it sums */
    uint64_t sort_key;
} stagetimer_op_row_;

typedef struct {
    stagetimer_op_row_ *items;
    size_t count;
} stagetimer_op_rows_;

static inline stagetimer_ops_ stagetimer_new_ops_(void) {
    const stagetimer_ops_ ops = {stagetimer_new_tree_(sizeof(stagetimer_op_)), NULL};
    return ops;
}

/* A name from a plain number and a string, for a caller that tells its names apart itself and has more of
 * them than a table of names is made for. Numbers that count up keep a large tree's buckets in order, which
 * makes it faster. `op` is given for shapes only. The name and its text must outlive the trees that use them.
 */
static inline void stagetimer_init_op_name_(stagetimer_name_ *name, uint32_t number, const char *text,
                                            bool is_stage, const stagetimer_name_ *op) {
    memset(name, 0, sizeof *name);
    name->hash = number;
    name->kind = op ? STAGETIMER_SHAPE_ : is_stage ? STAGETIMER_STAGE_ : STAGETIMER_OP_;
    name->text = text;
    name->length = strlen(text);
    name->plain = op ? op : name;
}

static inline stagetimer_op_ *stagetimer_op_at_(const stagetimer_tree_ *tree, uint32_t path) {
    return (stagetimer_op_ *)tree->items + path;
}

/* An event's device time includes that of the events inside it, as its host time does. */
static inline void stagetimer_ops_add_(stagetimer_tree_ *tree, uint32_t path, uint64_t host_ns,
                                       uint64_t device_ns) {
    stagetimer_op_ *op = stagetimer_op_at_(tree, path);
    op->calls++;
    op->total_ns += host_ns;
    op->device_ns += device_ns;
}

/* Derives the self times, once. A scope that was not timed on the device gets the sum of those inside it. */
STAGETIMER_COLD_ void stagetimer_ops_finish_(stagetimer_tree_ *tree) {
    /* Children come first this way. Until its own turn, a parent's self fields hold their sums. */
    for (uint32_t at = tree->count; at-- > STAGETIMER_FIRST_NODE_;) {
        stagetimer_op_ *op = stagetimer_op_at_(tree, at);
        stagetimer_op_ *parent = stagetimer_op_at_(tree, tree->nodes[at].parent);
        op->device_ns = STAGETIMER_MAX_(op->device_ns, op->self_device_ns);
        op->self_ns = stagetimer_minus_(op->total_ns, op->self_ns);
        op->self_device_ns = op->device_ns - op->self_device_ns;
        parent->self_ns += op->total_ns;
        parent->self_device_ns += op->device_ns;
    }
}

/* `recursive`: the time is already part of an outer call's, so only the calls and the self times count. */
static inline void stagetimer_sum_op_(stagetimer_op_ *sum, const stagetimer_op_ *part, bool recursive) {
    sum->calls += part->calls;
    sum->total_ns += recursive ? 0 : part->total_ns;
    sum->self_ns += part->self_ns;
    sum->device_ns += recursive ? 0 : part->device_ns;
    sum->self_device_ns += part->self_device_ns;
    sum->flags |= part->flags;
}

/* Sums the paths into `groups`, a tree of rows that is keyed by their innermost frames. `row_of` has room for
 * each path's row. */
static inline bool stagetimer_group_ops_(stagetimer_tree_ *groups, uint32_t *row_of,
                                         const stagetimer_tree_ *tree, stagetimer_grouping by) {
    const stagetimer_node_ *nodes = tree->nodes;
    const int frames = by == STAGETIMER_BY_STACK ? STAGETIMER_STACK_FRAMES_ : 1;
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < tree->count; at++) {
        if (!stagetimer_op_at_(tree, at)->calls) {
            continue;
        }
        uint32_t group = STAGETIMER_ROOT_;
        uint32_t up = at;
        for (int frame = 0; frame < frames && up != STAGETIMER_ROOT_; frame++, up = nodes[up].parent) {
            group = stagetimer_child_(groups, group,
                                      by == STAGETIMER_BY_SHAPE ? nodes[up].name : nodes[up].name->plain);
        }
        if (!group) {
            return false;
        }
        for (up = nodes[at].parent; up != STAGETIMER_ROOT_ && row_of[up] != group;) {
            up = nodes[up].parent;
        }
        stagetimer_op_row_ *row = (stagetimer_op_row_ *)groups->items + group;
        row_of[at] = group;
        row->path = at; /* NOLINT(clang-analyzer-core.NullDereference): a tree with a node has items */
        stagetimer_sum_op_(&row->totals, stagetimer_op_at_(tree, at), up != STAGETIMER_ROOT_);
    }
    return true;
}

static inline int stagetimer_costliest_op_first_(const void *a, const void *b) {
    const stagetimer_op_row_ *left = (const stagetimer_op_row_ *)a;
    const stagetimer_op_row_ *right = (const stagetimer_op_row_ *)b;
    if (left->sort_key != right->sort_key) {
        return STAGETIMER_COMPARE_(right->sort_key, left->sort_key);
    }
    if (left->totals.self_ns != right->totals.self_ns) {
        return STAGETIMER_COMPARE_(right->totals.self_ns, left->totals.self_ns);
    }
    return STAGETIMER_COMPARE_(left->path, right->path);
}

/* One row for each name, each name and shape, or each stack, with its key but in no order. The caller frees
 * `items`, which is NULL without memory. */
STAGETIMER_COLD_ stagetimer_op_rows_ stagetimer_unsorted_op_rows_(const stagetimer_ops_ *ops,
                                                                  stagetimer_grouping by,
                                                                  stagetimer_sort sort) {
    stagetimer_op_rows_ rows = {NULL, 0};
    stagetimer_tree_ groups = stagetimer_new_tree_(sizeof(stagetimer_op_row_));
    uint32_t *row_of = (uint32_t *)calloc(ops->tree.count + 1, sizeof *row_of);
    if (row_of && stagetimer_group_ops_(&groups, row_of, &ops->tree, by)) {
        rows.items = (stagetimer_op_row_ *)calloc(groups.count + 1, sizeof *rows.items);
    }
    for (uint32_t at = STAGETIMER_FIRST_NODE_; rows.items && at < groups.count; at++) {
        stagetimer_op_row_ row = ((const stagetimer_op_row_ *)groups.items)[at];
        const uint64_t keys[] = {row.totals.self_device_ns, row.totals.self_ns,   row.totals.total_ns,
                                 row.totals.self_device_ns, row.totals.device_ns, row.totals.calls};
        row.sort_key = keys[sort];
        if (row.totals.calls) {
            rows.items[rows.count++] = row;
        }
    }
    free(row_of);
    stagetimer_free_tree_(&groups);
    return rows;
}

/* The same rows, the costliest first. */
STAGETIMER_COLD_ stagetimer_op_rows_ stagetimer_op_rows_of_(const stagetimer_ops_ *ops,
                                                            stagetimer_grouping by, stagetimer_sort sort) {
    const stagetimer_op_rows_ rows = stagetimer_unsorted_op_rows_(ops, by, sort);
    if (rows.count) {
        qsort(rows.items, rows.count, sizeof *rows.items, stagetimer_costliest_op_first_);
    }
    return rows;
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
