/* One request as numbers and structs. */
#pragma once
#include "../host/caller.h"
#include "view.h"

STAGETIMER_COLD_ stagetimer_stage stagetimer_public_stage_(const stagetimer_view_ *view,
                                                           const stagetimer_name_ *name,
                                                           const stagetimer_totals_ *totals, unsigned depth) {
    const unsigned flags = (totals->flags & STAGETIMER_PUBLIC_FLAGS_) |
                           (name->kind == STAGETIMER_OP_ ? (unsigned)STAGETIMER_IS_OP : 0U);
    stagetimer_stage stage = {name->text,
                              totals->calls,
                              totals->total_ns,
                              stagetimer_self_ns_(totals),
                              totals->min_ns,
                              totals->max_ns,
                              totals->device_ns,
                              flags,
                              totals->batch_size,
                              depth,
                              0,
                              0};
    if (totals->calls) {
        stage.first_start_ns = stagetimer_ns_since_(view->base, totals->first_ticks);
        stage.last_end_ns = stagetimer_ns_since_(view->base, totals->last_ticks);
    }
    return stage;
}

STAGETIMER_API_ size_t stagetimer_stages(stagetimer *timer, stagetimer_stage *out, size_t cap) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_view_ view;
    stagetimer_open_view_(&view, caller.timer, STAGETIMER_TOTALS_);
    for (size_t i = 0; out && i < view.row_count && i < cap; i++) {
        out[i] = stagetimer_public_stage_(&view, stagetimer_row_name_(&view, i),
                                          stagetimer_row_totals_(&view, i), 0);
    }
    stagetimer_close_view_(&view);
    return view.row_count;
}

/* Among the nodes that are listed; 0 if there is none. */
typedef struct {
    uint32_t first_child, next_sibling;
} stagetimer_kin_;

/* A walk through a tree, for stagetimer_tree. */
typedef struct {
    const stagetimer_view_ *view;
    stagetimer_kin_ *kin; /* for each node */
    stagetimer_stage *out;
    size_t cap, count;
} stagetimer_walk_;

/* Links the scopes that have ended, and the open ones around those. Returns false without memory. */
static inline bool stagetimer_link_kin_(const stagetimer_walk_ *walk) {
    size_t count = 0;
    const stagetimer_tree_ *tree = &walk->view->tree;
    stagetimer_ranked_ *ordered = stagetimer_order_nodes_(tree, &walk->view->timer->process->own, &count);
    /* Backwards, children come before their parents, and later siblings before earlier ones. */
    for (size_t i = count; i-- > 0;) {
        const uint32_t at = ordered[i].node;
        const stagetimer_node_ *node = &tree->nodes[at];
        const bool has_ended = stagetimer_totals_at_(tree, at)->calls && !stagetimer_is_value_(node->name);
        if (has_ended || walk->kin[at].first_child) {
            walk->kin[at].next_sibling = walk->kin[node->parent].first_child;
            walk->kin[node->parent].first_child = at;
        }
    }
    free(ordered);
    return count > 0;
}

/* Lists what is inside `parent`. Other threads' stages come right under forward, as its own do. */
STAGETIMER_COLD_ void stagetimer_list_children_(stagetimer_walk_ *walk, uint32_t parent, unsigned depth) {
    const stagetimer_tree_ *tree = &walk->view->tree;
    for (uint32_t at = walk->kin[parent].first_child; at; at = walk->kin[at].next_sibling) {
        if (at == STAGETIMER_BESIDE_NODE_) {
            stagetimer_list_children_(walk, at, depth);
            continue;
        }
        if (walk->count < walk->cap) {
            walk->out[walk->count] = stagetimer_public_stage_(walk->view, tree->nodes[at].name,
                                                              stagetimer_totals_at_(tree, at), depth);
        }
        walk->count++;
        stagetimer_list_children_(walk, at, depth + 1);
    }
}

STAGETIMER_API_ size_t stagetimer_tree(stagetimer *timer, stagetimer_stage *out, size_t cap) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_view_ view;
    stagetimer_open_view_(&view, caller.timer, STAGETIMER_TOTALS_);
    stagetimer_walk_ walk = {&view, NULL, out, out ? cap : 0, 0};
    if (view.tree.count) {
        walk.kin = (stagetimer_kin_ *)calloc(view.tree.count, sizeof *walk.kin);
        if (!walk.kin || !stagetimer_link_kin_(&walk)) {
            stagetimer_raise_(view.timer->pipeline, STAGETIMER_NO_MEMORY_);
        } else if (view.timer->role == STAGETIMER_A_REQUEST_) {
            stagetimer_list_children_(&walk, STAGETIMER_ROOT_, 0);
        } else {
            stagetimer_list_children_(&walk, STAGETIMER_FORWARD_NODE_,
                                      view.timer->role != STAGETIMER_THE_TOTALS_);
        }
    }
    free(walk.kin);
    stagetimer_close_view_(&view);
    return walk.count;
}

STAGETIMER_API_ double stagetimer_seconds(stagetimer *timer, const char *stage) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_view_ view;
    stagetimer_open_view_(&view, caller.timer, STAGETIMER_TOTALS_);
    const uint32_t at = stagetimer_child_named_(&view.rows.times, STAGETIMER_ROOT_, view.timer, stage, false);
    const bool is_age = view.timer && stagetimer_is_running_(&view) && stage && !strcmp(stage, "forward");
    uint64_t ns = is_age ? stagetimer_total_of_(&view) : 0;
    if (at && !is_age) {
        const stagetimer_totals_ *totals = stagetimer_totals_at_(&view.rows.times, at);
        ns = stagetimer_is_partly_timed_(&view.rows.times, at) ? totals->total_ns : totals->reported_ns;
    }
    stagetimer_close_view_(&view);
    return (double)ns / 1e9;
}

STAGETIMER_API_ double stagetimer_value(stagetimer *timer, const char *stage, const char *name) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_view_ view;
    stagetimer_open_view_(&view, caller.timer, STAGETIMER_TOTALS_);
    const uint32_t at =
        stagetimer_child_named_(&view.rows.values, STAGETIMER_ROOT_, view.timer, stage, false);
    const stagetimer_row_value_ *value =
        at ? stagetimer_value_in_(&view, view.rows.values.nodes[at].name, name) : NULL;
    const double amount = value ? value->amount : 0;
    stagetimer_close_view_(&view);
    return amount;
}

STAGETIMER_API_ size_t stagetimer_steps(stagetimer *timer, stagetimer_step *out, size_t cap) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_view_ view;
    stagetimer_open_view_(&view, caller.timer, STAGETIMER_TOTALS_AND_STEPS_);
    for (size_t i = 0; out && i < view.steps.count && i < cap; i++) {
        const stagetimer_step_record_ *record = &view.steps.items[i];
        const stagetimer_step step = {record->index, record->host_ns, record->device_ns};
        out[i] = step;
    }
    stagetimer_close_view_(&view);
    return view.steps.count;
}
