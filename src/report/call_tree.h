/* Sums as a tree of call paths, as one request sees them or as its pipeline's totals do. */
#pragma once
#include "../core/accumulator.h"

/* The two nodes that every such tree has: the request itself, and under it whatever ran beside its own
 * thread. Any node with no calls says nothing itself: its scope is still open. */
enum {
    STAGETIMER_FORWARD_NODE_ = STAGETIMER_FIRST_NODE_,
    STAGETIMER_BESIDE_NODE_,
    STAGETIMER_FIRST_STAGE_NODE_
};

static inline stagetimer_tree_ stagetimer_new_totals_tree_(void) {
    return stagetimer_new_tree_(sizeof(stagetimer_totals_));
}

static inline stagetimer_totals_ *stagetimer_totals_at_(const stagetimer_tree_ *tree, uint32_t at) {
    return (stagetimer_totals_ *)tree->items + at;
}

static inline uint64_t stagetimer_self_ns_(const stagetimer_totals_ *totals) {
    return (uint64_t)STAGETIMER_MAX_(totals->self_ns, 0);
}

/* An op has markers only while a profile records. Its other calls have only the time of their launches, which
 * cannot be added to time on the device. `at` may be no node. */
static inline bool stagetimer_is_partly_timed_(const stagetimer_tree_ *tree, uint32_t at) {
    const stagetimer_totals_ *totals = stagetimer_totals_at_(tree, at);
    return at && tree->nodes[at].name->kind == STAGETIMER_OP_ && totals->flags & STAGETIMER_DEVICE_TIMED &&
           totals->reported_ns != totals->device_ns;
}

/* Where a request's moments are counted from. */
typedef struct {
    uint64_t start_ticks; /* STAGETIMER_NOT_YET_ for anything that is not a request */
    double ns_per_tick;
} stagetimer_time_base_;

/* 0 for anything that is not a request. */
STAGETIMER_COLD_ int64_t stagetimer_ns_since_(stagetimer_time_base_ base, int64_t ticks) {
    const int64_t since = ticks - (int64_t)base.start_ticks;
    const int64_t ns = (int64_t)stagetimer_to_ns_((uint64_t)(since < 0 ? -since : since), base.ns_per_tick);
    return base.start_ticks == STAGETIMER_NOT_YET_ ? 0 : since < 0 ? -ns : ns;
}

/* The node for a path, with those around it. No node without memory. */
STAGETIMER_COLD_ uint32_t stagetimer_node_for_(stagetimer_tree_ *tree, const stagetimer_path_ *path,
                                               uint32_t place) {
    if (path->depth <= (place & STAGETIMER_FOREIGN_DEPTH_)) {
        return place & STAGETIMER_BESIDE_ ? STAGETIMER_BESIDE_NODE_ : STAGETIMER_FORWARD_NODE_;
    }
    if (stagetimer_is_own_forward_(path, place, tree->nodes[STAGETIMER_FORWARD_NODE_].name)) {
        return STAGETIMER_FORWARD_NODE_;
    }
    return stagetimer_child_(tree, stagetimer_node_for_(tree, path->parent, place), path->name);
}

/* Whether a mark's sum is the earliest of its name. One that was given under several scopes has several. */
static inline bool stagetimer_is_first_mark_(const stagetimer_sums_ *sums, const stagetimer_sum_ *mark) {
    for (const stagetimer_sum_ *other = sums->items; other < sums->items + sums->count; other++) {
        const int64_t lead = mark->totals.first_ticks - other->totals.first_ticks;
        if (other->path->name == mark->path->name && (lead > 0 || (lead == 0 && other < mark))) {
            return false;
        }
    }
    return true;
}

/* A node with no calls starts when the first scope inside it does. */
static inline void stagetimer_fill_gaps_(const stagetimer_tree_ *tree) {
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < tree->count; at++) {
        stagetimer_totals_ *totals = stagetimer_totals_at_(tree, at);
        totals->first_ticks = totals->calls ? totals->first_ticks : INT64_MAX;
    }
    for (uint32_t at = tree->count; at-- > STAGETIMER_FIRST_STAGE_NODE_;) {
        const stagetimer_totals_ *totals = stagetimer_totals_at_(tree, at);
        stagetimer_totals_ *parent = stagetimer_totals_at_(tree, tree->nodes[at].parent);
        if (!parent->calls && !stagetimer_is_value_(tree->nodes[at].name)) {
            parent->first_ticks = STAGETIMER_MIN_(parent->first_ticks, totals->first_ticks);
        }
    }
}

/* Gives an open request's scopes back the self time that their open calls have lost. */
static inline void stagetimer_uncover_open_calls_(stagetimer_tree_ *tree, const stagetimer_sums_ *sums) {
    for (const stagetimer_sum_ *note = sums->items; note && note < sums->items + sums->count; note++) {
        const uint32_t at =
            note->place & STAGETIMER_LATEST_CALL_ ? stagetimer_node_for_(tree, note->path, note->place) : 0;
        stagetimer_totals_ *totals = stagetimer_totals_at_(tree, at);
        if (at && totals->calls && totals->last_ticks <= note->totals.first_ticks) {
            totals->self_ns += note->totals.self_ns;
        }
    }
}

/* Fills an empty tree with the sums of `timer`. Returns false without memory. */
STAGETIMER_COLD_ bool stagetimer_plant_(stagetimer_tree_ *tree, const stagetimer_sums_ *sums,
                                        const stagetimer *timer, stagetimer_time_base_ base) {
    const stagetimer_own_names_ *own = &timer->process->own;
    if (!stagetimer_child_(tree, stagetimer_child_(tree, STAGETIMER_ROOT_, own->forward), own->beside) ||
        !tree->nodes) {
        return false;
    }
    for (const stagetimer_sum_ *sum = sums->items; sum && sum < sums->items + sums->count; sum++) {
        const stagetimer_name_ *name = sum->path->name;
        const bool is_mark = name->kind == STAGETIMER_MARK_VALUE_;
        stagetimer_totals_ part = sum->totals;
        /* The totals have whole paths. Only their spans overlap by design. A request that a task started
         * inside another's forward is no recursion, so it goes to the top. */
        const uint32_t place = timer->role != STAGETIMER_THE_TOTALS_ ? sum->place
                               : part.flags & STAGETIMER_IS_SPAN     ? sum->place & STAGETIMER_BESIDE_
                               : name == own->forward && sum->path->namesake_depth ? sum->path->depth - 1
                                                                                   : 0;
        const bool is_foreign =
            place & STAGETIMER_HAS_FORWARD_ && sum->path->depth <= (place & STAGETIMER_FOREIGN_DEPTH_);
        if (is_foreign || place & STAGETIMER_LATEST_CALL_ ||
            (is_mark && (base.start_ticks == STAGETIMER_NOT_YET_ || !stagetimer_is_first_mark_(sums, sum)))) {
            continue;
        }
        const uint32_t at = stagetimer_node_for_(tree, sum->path, place);
        if (!at) {
            return false;
        }
        part.live_ns = timer->role == STAGETIMER_THE_TOTALS_ ? part.live_ns : part.reported_ns;
        if (is_mark) {
            part.amount = (double)STAGETIMER_MAX_(stagetimer_ns_since_(base, part.first_ticks), 0) / 1e9;
        }
        if (place & (STAGETIMER_BESIDE_ | STAGETIMER_CONCURRENT_) && part.calls &&
            !(part.flags & STAGETIMER_IS_SPAN)) {
            part.flags |= STAGETIMER_OTHER_THREAD;
        }
        if (stagetimer_is_value_(name)) {
            stagetimer_add_value_(stagetimer_totals_at_(tree, at), &part, name->kind);
        } else {
            stagetimer_add_times_(stagetimer_totals_at_(tree, at), &part, false);
        }
    }
    stagetimer_uncover_open_calls_(tree, sums);
    stagetimer_fill_gaps_(tree);
    return true;
}

/* For sorting nodes: by group, then by key, then by number. */
typedef struct {
    uint32_t node, group;
    int64_t key;
} stagetimer_ranked_;

static inline int stagetimer_by_rank_(const void *a, const void *b) {
    const stagetimer_ranked_ *left = (const stagetimer_ranked_ *)a;
    const stagetimer_ranked_ *right = (const stagetimer_ranked_ *)b;
    return left->group != right->group ? STAGETIMER_COMPARE_(left->group, right->group)
           : left->key != right->key   ? STAGETIMER_COMPARE_(left->key, right->key)
                                       : STAGETIMER_COMPARE_(left->node, right->node);
}

/* The nodes of a tree of totals: by parent, and then as they first began, with `forward` before the rest. The
 * caller frees them. NULL without memory. */
STAGETIMER_COLD_ stagetimer_ranked_ *
stagetimer_order_nodes_(const stagetimer_tree_ *tree, const stagetimer_own_names_ *own, size_t *count) {
    stagetimer_ranked_ *ranked = (stagetimer_ranked_ *)calloc(tree->count + 1, sizeof *ranked);
    *count = 0;
    for (uint32_t at = STAGETIMER_FIRST_NODE_; ranked && at < tree->count; at++) {
        const stagetimer_name_ *name = tree->nodes[at].name;
        const stagetimer_ranked_ rank = {at, tree->nodes[at].parent,
                                         name == own->forward ? INT64_MIN
                                         : name == own->beside
                                             ? INT64_MAX
                                             : stagetimer_totals_at_(tree, at)->first_ticks};
        ranked[(*count)++] = rank;
    }
    if (ranked) {
        qsort(ranked, *count, sizeof *ranked, stagetimer_by_rank_);
    }
    return ranked;
}
