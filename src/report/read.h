/* One request as numbers and structs. */
#pragma once
#include "../host/caller.h"
#include "view.h"

static inline stagetimer_stage stagetimer_public_stage_(const stagetimer_name_ *name,
                                                        const stagetimer_totals_ *totals, unsigned depth) {
    const unsigned flags = (totals->flags & ~(unsigned)STAGETIMER_ON_THE_DEVICE_) |
                           (name->kind == STAGETIMER_OP_ ? (unsigned)STAGETIMER_IS_OP : 0U);
    const stagetimer_stage stage = {
        name->text,         totals->calls,  totals->total_ns,  stagetimer_self_ns_(totals),
        totals->min_ns,     totals->max_ns, totals->device_ns, flags,
        totals->batch_size, depth};
    return stage;
}

STAGETIMER_API_ size_t stagetimer_stages(stagetimer *timer, stagetimer_stage *out, size_t cap) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_view_ view;
    stagetimer_open_view_(&view, caller.timer);
    for (size_t i = 0; out && i < view.row_count && i < cap; i++) {
        out[i] =
            stagetimer_public_stage_(stagetimer_row_name_(&view, i), stagetimer_row_totals_(&view, i), 0);
    }
    stagetimer_close_view_(&view);
    return view.row_count;
}

typedef struct {
    const stagetimer_tree_ *tree;
    const uint32_t *ordered; /* from stagetimer_order_nodes_ */
    size_t ordered_count;
    const uint32_t
        *first_child; /* for each node, its place in those plus 1; or 0 if no scope has ended inside it */
    stagetimer_stage *out;
    size_t cap, count;
} stagetimer_walk_;

/* A scope that is still open is listed, with no calls, if one inside it has ended. */
STAGETIMER_COLD_ void stagetimer_walk_tree_(stagetimer_walk_ *walk, uint32_t at, unsigned depth,
                                            bool is_listed) {
    const stagetimer_node_ *nodes = walk->tree->nodes;
    const stagetimer_totals_ *totals = stagetimer_totals_at_(walk->tree, at);
    if (stagetimer_is_value_(nodes[at].name) || !(totals->calls || walk->first_child[at])) {
        return;
    }
    if (is_listed && walk->out && walk->count < walk->cap) {
        walk->out[walk->count] = stagetimer_public_stage_(nodes[at].name, totals, depth);
    }
    walk->count += is_listed;
    for (size_t i = walk->first_child[at];
         i && i <= walk->ordered_count && nodes[walk->ordered[i - 1]].parent == at; i++) {
        const bool is_beside = walk->ordered[i - 1] == STAGETIMER_BESIDE_NODE_;
        stagetimer_walk_tree_(walk, walk->ordered[i - 1], depth + !is_beside, !is_beside);
    }
}

STAGETIMER_API_ size_t stagetimer_tree(stagetimer *timer, stagetimer_stage *out, size_t cap) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_view_ view;
    stagetimer_open_view_(&view, caller.timer);
    size_t count = 0;
    uint32_t *ordered = stagetimer_order_nodes_(&view.tree, &count);
    uint32_t *first_child = (uint32_t *)calloc(view.tree.count + 1, sizeof *first_child);
    stagetimer_walk_ walk = {&view.tree, ordered, count, first_child, out, cap, 0};
    /* Backwards, children come before their parents. */
    for (size_t i = first_child ? count : 0; i > 0; i--) {
        const stagetimer_node_ *node = &view.tree.nodes[ordered[i - 1]];
        if (first_child[ordered[i - 1]] ||
            (stagetimer_totals_at_(&view.tree, ordered[i - 1])->calls && !stagetimer_is_value_(node->name))) {
            first_child[node->parent] = (uint32_t)i;
        }
    }
    if (count && first_child) {
        stagetimer_walk_tree_(&walk, STAGETIMER_FORWARD_NODE_, 0, view.timer->role == STAGETIMER_A_REQUEST_);
    } else if (view.tree.count) {
        stagetimer_raise_(view.timer->pipeline, STAGETIMER_NO_MEMORY_);
    }
    free(first_child);
    free(ordered);
    stagetimer_close_view_(&view);
    return walk.count;
}

/* The stage of this name that is a child of the tree's root, or else the op. */
STAGETIMER_COLD_ uint32_t stagetimer_row_named_(const stagetimer_tree_ *rows, const stagetimer *timer,
                                                const char *text) {
    char copy[STAGETIMER_NAME_SIZE_];
    const size_t length = stagetimer_copy_text_(copy, sizeof copy, text ? text : "");
    uint32_t at = 0;
    for (int kind = STAGETIMER_STAGE_; timer && length && !at && kind <= STAGETIMER_OP_; kind++) {
        at = stagetimer_look_up_(
            rows, STAGETIMER_ROOT_,
            stagetimer_intern_(&timer->process->names, copy, length, (stagetimer_kind_)kind, NULL, false));
    }
    return at;
}

STAGETIMER_API_ double stagetimer_seconds(stagetimer *timer, const char *stage) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_view_ view;
    stagetimer_open_view_(&view, caller.timer);
    const uint32_t at = stagetimer_row_named_(&view.rows.times, view.timer, stage);
    const double seconds = at ? (double)stagetimer_totals_at_(&view.rows.times, at)->reported_ns / 1e9 : 0;
    stagetimer_close_view_(&view);
    return seconds;
}

STAGETIMER_API_ double stagetimer_value(stagetimer *timer, const char *stage, const char *name) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_view_ view;
    stagetimer_open_view_(&view, caller.timer);
    const uint32_t at = stagetimer_row_named_(&view.rows.values, view.timer, stage);
    const stagetimer_row_value_ *value =
        at ? stagetimer_value_in_(&view, view.rows.values.nodes[at].name, name) : NULL;
    const double amount = value ? value->amount : 0;
    stagetimer_close_view_(&view);
    return amount;
}

STAGETIMER_API_ size_t stagetimer_steps(stagetimer *timer, stagetimer_step *out, size_t cap) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_view_ view;
    stagetimer_open_view_(&view, caller.timer);
    for (size_t i = 0; out && i < view.steps.count && i < cap; i++) {
        const stagetimer_step_record_ *record = &view.steps.items[i];
        const stagetimer_step step = {record->index, record->host_ns, record->device_ns};
        out[i] = step;
    }
    stagetimer_close_view_(&view);
    return view.steps.count;
}
