/* What a request keeps for each call path, in nanoseconds, and how that adds up by name. */
#pragma once
#include "../base/tree.h"

/* The two nodes that every such tree has: the request itself, and under it whatever ran beside its own
 * thread. */
enum {
    STAGETIMER_FORWARD_NODE_ = STAGETIMER_FIRST_NODE_,
    STAGETIMER_BESIDE_NODE_,
    STAGETIMER_FIRST_STAGE_NODE_
};

/* A node with no calls says nothing: its scope is still open, or it is left from an earlier request. */
typedef struct {
    uint64_t calls; /* for a value, 1 once it has been given */
    uint64_t total_ns, min_ns, max_ns;
    int64_t self_ns; /* below 0 for a while, if a binding inside it was merged before it was */
    uint64_t
        reported_ns; /* each call's time on the device if it was timed there, and otherwise on the host */
    uint64_t order;  /* when it was first seen; 0 if it has not been */
    unsigned flags, batch_size;
    uint64_t device_ns;
    double amount; /* of a value */
} stagetimer_totals_;

static inline stagetimer_tree_ stagetimer_new_totals_tree_(void) {
    return stagetimer_new_tree_(sizeof(stagetimer_totals_));
}

static inline stagetimer_totals_ *stagetimer_totals_at_(const stagetimer_tree_ *tree, uint32_t at) {
    return (stagetimer_totals_ *)tree->items + at;
}

static inline uint64_t stagetimer_self_ns_(const stagetimer_totals_ *totals) {
    return (uint64_t)STAGETIMER_MAX_(totals->self_ns, 0);
}

/* `recursive`: the time is already part of an outer call's, so only the calls and the self time count. */
STAGETIMER_ALWAYS_INLINE_ void stagetimer_add_times_(stagetimer_totals_ *__restrict sum,
                                                     const stagetimer_totals_ *__restrict part,
                                                     bool recursive) {
    if (STAGETIMER_RARELY_(part->order - 1 < sum->order - 1)) { /* 0 comes last */
        sum->order = part->order;
    }
    if (STAGETIMER_RARELY_(!part->calls)) {
        return;
    }
    if (STAGETIMER_RARELY_(!sum->calls || part->min_ns < sum->min_ns)) {
        sum->min_ns = part->min_ns;
    }
    if (STAGETIMER_RARELY_(part->max_ns > sum->max_ns)) {
        sum->max_ns = part->max_ns;
    }
    if (STAGETIMER_RARELY_(part->batch_size > sum->batch_size)) {
        sum->batch_size = part->batch_size;
    }
    sum->calls += part->calls;
    sum->total_ns += recursive ? 0 : part->total_ns;
    sum->self_ns += part->self_ns;
    sum->reported_ns += recursive ? 0 : part->reported_ns;
    sum->device_ns += recursive ? 0 : part->device_ns;
    sum->flags |= part->flags & ~(recursive ? (unsigned)STAGETIMER_DEVICE_TIMED : 0U);
}

/* Two amounts of one value, as one. */
STAGETIMER_ALWAYS_INLINE_ double stagetimer_combine_(stagetimer_kind_ kind, double a, double b) {
    return kind == STAGETIMER_GAUGE_VALUE_  ? STAGETIMER_MAX_(a, b)
           : kind == STAGETIMER_MARK_VALUE_ ? STAGETIMER_MIN_(a, b)
                                            : a + b;
}

static inline void stagetimer_add_amount_(stagetimer_totals_ *sum, stagetimer_kind_ kind, double amount) {
    sum->amount = sum->calls ? stagetimer_combine_(kind, sum->amount, amount) : amount;
    sum->calls = 1;
}

/* Whether the node is inside an ended call of the same name. */
static inline bool stagetimer_is_recursive_(const stagetimer_tree_ *tree, uint32_t at) {
    uint32_t up = tree->nodes[at].parent;
    while (up != STAGETIMER_ROOT_ &&
           (tree->nodes[up].name != tree->nodes[at].name || !stagetimer_totals_at_(tree, up)->calls)) {
        up = tree->nodes[up].parent;
    }
    return up != STAGETIMER_ROOT_;
}

/* Sums a tree's scopes by name, as the children of the root of `rows`. Returns false without memory. */
STAGETIMER_NOINLINE_ bool stagetimer_sum_by_name_(stagetimer_tree_ *rows, const stagetimer_tree_ *tree) {
    uint32_t row = STAGETIMER_ROOT_;
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < tree->count; at++) {
        const stagetimer_totals_ *totals = stagetimer_totals_at_(tree, at);
        const stagetimer_name_ *name = tree->nodes[at].name;
        if (!totals->calls || stagetimer_is_value_(name)) {
            continue;
        }
        /* Rows that are left from the last request are mostly in the same order. */
        if (++row >= rows->count || rows->nodes[row].name != name) {
            row = stagetimer_child_(rows, STAGETIMER_ROOT_, name);
        }
        if (!row) {
            return false;
        }
        stagetimer_totals_ *sum = stagetimer_totals_at_(rows, row);
        if (sum->calls) {
            stagetimer_add_times_(sum, totals, stagetimer_is_recursive_(tree, at));
        } else {
            *sum = *totals; /* parents come first, so the first of a name is inside no other */
        }
    }
    return true;
}
