/* The accumulator: totals by call path. Nodes are numbered in the order they were added, so a parent always
 * comes before its children. Node 0 stands for "not recorded" and node 1 is the root. */
#pragma once
#include "names.h"

enum { STAGETIMER_ROOT_ = 1, STAGETIMER_MAX_PATHS_ = 1 << 17, STAGETIMER_STACK_FRAMES_ = 8 };

typedef struct {
    uint64_t calls, total, self, min, max; /* ticks while a thread records; nanoseconds everywhere else */
    uint64_t device_ns, self_device_ns;
    unsigned flags, batch_size;
} stagetimer_totals_;

typedef struct {
    const stagetimer_name_ *name;
    uint32_t parent;
    uint32_t next;  /* in its hash bucket */
    uint32_t ready; /* in a lane: the thread's stamp when it last found that this node needs no hook */
    uint32_t path;  /* in a lane: its node in the profile. In a grouping: one of the nodes that it sums */
    stagetimer_totals_ totals;
    uint64_t order; /* when it was first seen */
    uint32_t twin;  /* scratch: its node in the tree that it is being merged into */
    uint32_t depth;
} stagetimer_node_;

/* All zeros is an empty tree. */
typedef struct {
    stagetimer_node_ *nodes;
    uint32_t *buckets; /* twice the capacity, in the same allocation */
    uint32_t count, capacity;
} stagetimer_tree_;

STAGETIMER_HOT_ uint32_t *stagetimer_bucket_(const stagetimer_tree_ *tree, uint32_t parent,
                                             const stagetimer_name_ *name) {
    return &tree->buckets[(name->hash + parent * 0x9E3779B1U) & (2 * tree->capacity - 1)];
}

/* The tree must have its root. */
STAGETIMER_HOT_ uint32_t stagetimer_find_(const stagetimer_tree_ *tree, uint32_t parent,
                                          const stagetimer_name_ *name) {
    uint32_t at = *stagetimer_bucket_(tree, parent, name);
    while (STAGETIMER_RARELY_(tree->nodes[at].name != name || tree->nodes[at].parent != parent) && at) {
        at = tree->nodes[at].next;
    }
    return at;
}

/* Makes `copy`, which may be the tree itself, a tree with the same nodes and room for `capacity`. */
STAGETIMER_COLD_ bool stagetimer_tree_copy_(stagetimer_tree_ *copy, const stagetimer_tree_ *tree,
                                            uint32_t capacity) {
    stagetimer_tree_ made = {NULL, NULL, STAGETIMER_MAX_(tree->count, 2U), STAGETIMER_MAX_(capacity, 16U)};
    made.nodes = (stagetimer_node_ *)calloc(made.capacity, sizeof *made.nodes + 2 * sizeof *made.buckets);
    if (!made.nodes) {
        return false;
    }
    made.buckets = (uint32_t *)(void *)(made.nodes + made.capacity);
    for (uint32_t at = 2; at < tree->count; at++) {
        uint32_t *bucket = stagetimer_bucket_(&made, tree->nodes[at].parent, tree->nodes[at].name);
        made.nodes[at] = tree->nodes[at];
        made.nodes[at].next = *bucket;
        *bucket = at;
    }
    free(copy->nodes);
    *copy = made;
    return true;
}

static inline void stagetimer_tree_free_(stagetimer_tree_ *tree) {
    free(tree->nodes);
    memset(tree, 0, sizeof *tree);
}

/* Empties the tree, and keeps its memory unless that is a lot. */
STAGETIMER_SHARED_ void stagetimer_tree_clear_(stagetimer_tree_ *tree) {
    if (tree->capacity > 4096) {
        stagetimer_tree_free_(tree);
    }
    for (; tree->count > 2; tree->count--) {
        const stagetimer_node_ *node = &tree->nodes[tree->count - 1];
        *stagetimer_bucket_(tree, node->parent, node->name) = 0;
    }
}

static inline void stagetimer_totals_clear_(stagetimer_totals_ *totals) {
    memset(totals, 0, sizeof *totals);
    totals->min = UINT64_MAX;
}

static inline bool stagetimer_is_other_(const stagetimer_tree_ *tree, uint32_t at) {
    return at > STAGETIMER_ROOT_ && !strcmp(tree->nodes[at].name->text, "(other)");
}

/* Finds or adds a child. In a full tree it is the child called `other`, unless that is NULL; what runs
 * inside that one is already part of its time, and gets node 0. So does anything without memory. */
STAGETIMER_SHARED_ uint32_t stagetimer_child_(stagetimer_tree_ *tree, uint32_t parent,
                                              const stagetimer_name_ *name, const stagetimer_name_ *other) {
    if (!parent || !name || (!tree->count && !stagetimer_tree_copy_(tree, tree, 0))) {
        return 0;
    }
    uint32_t at = stagetimer_find_(tree, parent, name);
    if (!at && other && tree->count >= STAGETIMER_MAX_PATHS_) {
        return stagetimer_is_other_(tree, parent) ? 0 : stagetimer_child_(tree, parent, other, NULL);
    }
    if (at || (tree->count == tree->capacity && !stagetimer_tree_copy_(tree, tree, 2 * tree->capacity))) {
        return at;
    }
    at = tree->count++;
    uint32_t *bucket = stagetimer_bucket_(tree, parent, name);
    const stagetimer_node_ node = {name,       parent, *bucket,
                                   0,          0,      {0, 0, 0, UINT64_MAX, 0, 0, 0, 0, 0},
                                   UINT64_MAX, 0,      tree->nodes[parent].depth + 1};
    tree->nodes[at] = node;
    *bucket = at;
    return at;
}

STAGETIMER_HOT_ void stagetimer_count_call_(stagetimer_totals_ *totals, uint64_t total, uint64_t self) {
    totals->calls++;
    totals->total += total;
    totals->self += self;
    if (STAGETIMER_RARELY_(total < totals->min)) {
        totals->min = total;
    }
    if (STAGETIMER_RARELY_(total > totals->max)) {
        totals->max = total;
    }
}

/* `recursive`: the time is already part of an outer call's, so only the calls and the self time count. */
STAGETIMER_SHARED_ void stagetimer_sum_(stagetimer_node_ *sum, const stagetimer_totals_ *part, uint64_t order,
                                        bool recursive) {
    stagetimer_totals_ *totals = &sum->totals;
    totals->calls += part->calls;
    totals->total += recursive ? 0 : part->total;
    totals->self += part->self;
    totals->min = STAGETIMER_MIN_(totals->min, part->min);
    totals->max = STAGETIMER_MAX_(totals->max, part->max);
    totals->device_ns += recursive ? 0 : part->device_ns;
    totals->self_device_ns += part->self_device_ns;
    totals->flags |= part->flags & ~(recursive ? (unsigned)STAGETIMER_DEVICE_TIMED : 0U);
    totals->batch_size = STAGETIMER_MAX_(totals->batch_size, part->batch_size);
    sum->order = STAGETIMER_MIN_(sum->order, order);
}

/* Sums a tree's nodes into the empty tree `rows`, by name, by name and shape, or by their innermost frames.
 * The rows are its nodes with calls. Returns false without memory. */
STAGETIMER_SHARED_ bool stagetimer_group_(stagetimer_tree_ *rows, stagetimer_tree_ *tree,
                                          stagetimer_grouping by) {
    stagetimer_node_ *nodes = tree->nodes;
    const int frames = by == STAGETIMER_BY_STACK ? STAGETIMER_STACK_FRAMES_ : 1;
    for (uint32_t at = 2; at < tree->count; at++) {
        nodes[at].twin = 0;
        if (!nodes[at].totals.calls) {
            continue;
        }
        uint32_t row = STAGETIMER_ROOT_;
        uint32_t up = at;
        for (int frame = 0; frame < frames && up != STAGETIMER_ROOT_; frame++, up = nodes[up].parent) {
            row = stagetimer_child_(rows, row,
                                    by == STAGETIMER_BY_SHAPE ? nodes[up].name : nodes[up].name->plain, NULL);
        }
        if (!row) {
            return false;
        }
        up = nodes[at].parent;
        while (up != STAGETIMER_ROOT_ && nodes[up].twin != row) {
            up = nodes[up].parent;
        }
        nodes[at].twin = row;
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a tree with a row has nodes */
        rows->nodes[row].path = at;
        stagetimer_sum_(&rows->nodes[row], &nodes[at].totals, nodes[at].order, up != STAGETIMER_ROOT_);
    }
    return true;
}

/* Moves the rows of a grouping to the front of its nodes, sorted, and returns how many there are. The
 * tree is good only for reading those and for freeing afterwards. */
STAGETIMER_COLD_ size_t stagetimer_sort_rows_(stagetimer_tree_ *rows,
                                              int (*compare)(const void *, const void *)) {
    size_t count = 0;
    for (uint32_t at = 2; at < rows->count; at++) {
        if (rows->nodes[at].totals.calls) {
            rows->nodes[count++] = rows->nodes[at];
        }
    }
    if (count) {
        qsort(rows->nodes, count, sizeof *rows->nodes, compare);
    }
    return count;
}

static inline int stagetimer_first_seen_(const void *a, const void *b) {
    const uint64_t left = ((const stagetimer_node_ *)a)->order;
    const uint64_t right = ((const stagetimer_node_ *)b)->order;
    return (left > right) - (left < right);
}
