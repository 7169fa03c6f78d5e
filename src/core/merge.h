/* From a lane to its accumulators. The lane is first copied into nanoseconds, which is the one place where a
 * request's ticks are converted, and the copy is then added to each tree. */
#pragma once
#include "lane.h"

static inline void stagetimer_convert_(stagetimer_totals_ *to, const stagetimer_lane_totals_ *from,
                                       double rate) {
    to->calls = from->calls;
    to->total_ns = stagetimer_to_ns_(from->total_ticks, rate);
    to->min_ns = from->calls > 1 ? stagetimer_to_ns_(from->min_ticks, rate) : to->total_ns;
    to->max_ns = from->calls > 1 ? stagetimer_to_ns_(from->max_ticks, rate) : to->total_ns;
    to->self_ns = (int64_t)stagetimer_to_ns_(from->self_ticks, rate);
    to->reported_ns =
        from->device_timed_ticks
            ? from->device_ns + stagetimer_to_ns_(from->total_ticks - from->device_timed_ticks, rate)
            : from->device_ns + to->total_ns;
    to->order = from->order;
    to->flags = from->flags;
    to->device_ns = from->device_ns;
    to->amount = stagetimer_load_double_(&from->amount);
}

/* The lane must be locked, or closed. Returns false without memory. */
STAGETIMER_NOINLINE_ bool stagetimer_copy_lane_(stagetimer_lane_copy_ *copy, const stagetimer_lane_ *lane,
                                                double rate) {
    const stagetimer_tree_ *tree = &lane->tree;
    const uint32_t count = STAGETIMER_LOAD_(tree->count);
    void *nodes = count < copy->capacity
                      ? copy->nodes
                      : stagetimer_grow_(copy->nodes, &copy->capacity, count, sizeof *copy->nodes);
    if (!nodes) {
        return false;
    }
    copy->nodes = (stagetimer_copied_node_ *)nodes;
    copy->count = count;
    copy->ns_per_tick = rate;
    copy->outermost_ns = 0;
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < count; at++) {
        stagetimer_copied_node_ *node = &copy->nodes[at];
        node->name = tree->nodes[at].name->plain;
        node->parent = tree->nodes[at].parent;
        node->mark_ticks = stagetimer_lane_at_(lane, at)->mark_ticks;
        node->totals.batch_size = (unsigned)lane->link_count - 1;
        node->is_scope = !stagetimer_is_value_(node->name);
        stagetimer_convert_(&node->totals, stagetimer_lane_at_(lane, at), rate);
        copy->outermost_ns += node->parent == STAGETIMER_ROOT_ ? node->totals.total_ns : 0;
    }
    copy->step_count = lane->steps.count;
    copy->first_owed = UINT64_MAX;
    STAGETIMER_EACH_(const stagetimer_pending_, pending, lane->pending, in_lane) {
        copy->step_count = STAGETIMER_MIN_(copy->step_count, pending->step);
        if (tree->nodes[pending->node].name->kind == STAGETIMER_STAGE_) {
            copy->first_owed = STAGETIMER_MIN_(copy->first_owed, pending->ticket);
        }
    }
    return true;
}

/* What is new in a node since an earlier copy. Its shortest and longest calls may be earlier ones. */
STAGETIMER_COLD_ void stagetimer_subtract_(stagetimer_totals_ *now, const stagetimer_totals_ *earlier,
                                           stagetimer_kind_ kind) {
    if (kind > STAGETIMER_SHAPE_) {
        const bool has_changed = now->amount > earlier->amount || now->amount < earlier->amount;
        now->calls = has_changed || !earlier->calls ? now->calls : 0;
        now->amount -= kind == STAGETIMER_GAUGE_VALUE_ ? 0 : earlier->amount;
        return;
    }
    now->calls -= earlier->calls;
    now->total_ns = stagetimer_minus_(now->total_ns, earlier->total_ns);
    now->self_ns -= earlier->self_ns;
    now->reported_ns = stagetimer_minus_(now->reported_ns, earlier->reported_ns);
    now->device_ns -= earlier->device_ns;
    now->min_ns = now->calls == 1 ? now->total_ns : now->min_ns;
    now->max_ns = STAGETIMER_MIN_(now->max_ns, now->total_ns);
    now->order = now->calls ? now->order : 0;
}

/* A mark counts from each request's own start, so it is nothing to a batch. */
STAGETIMER_COLD_ void stagetimer_merge_value_(stagetimer_totals_ *sum, const stagetimer_copied_node_ *node,
                                              double amount, const stagetimer_link_ *link, double rate) {
    const stagetimer_accumulator_ *accumulator = link->accumulator;
    const uint64_t start_ticks = STAGETIMER_LOAD_(accumulator->start_ticks);
    if (node->name->kind != STAGETIMER_MARK_VALUE_) {
        stagetimer_add_amount_(sum, node->name->kind, amount);
    } else if (start_ticks != STAGETIMER_NOT_YET_ &&
               stagetimer_same_clock_(accumulator->settings, link->lane->settings)) {
        const uint64_t ns = stagetimer_to_ns_(stagetimer_minus_(node->mark_ticks, start_ticks), rate);
        stagetimer_add_amount_(sum, STAGETIMER_MARK_VALUE_, (double)ns / 1e9);
    }
}

/* A node of the copy that has no place in the tree. If it is inside (other), its time is that one's own. */
STAGETIMER_COLD_ void stagetimer_merge_nowhere_(stagetimer_tree_ *tree, stagetimer_copied_node_ *node,
                                                uint32_t parent, int64_t self_ns,
                                                const stagetimer_link_ *link) {
    if (tree->count < STAGETIMER_MAX_PATHS_) {
        stagetimer_note_missing_(link->accumulator, STAGETIMER_MISSING_MEMORY_);
    } else if (parent) {
        stagetimer_totals_at_(tree, parent)->self_ns += self_ns;
        node->merged_into = parent;
    }
}

/* For a node that is a value, has been merged in part, or has no place in the tree. */
STAGETIMER_NOINLINE_ void stagetimer_merge_unusual_(stagetimer_tree_ *tree, const stagetimer_link_ *link,
                                                    const stagetimer_lane_copy_ *copy, size_t at) {
    stagetimer_copied_node_ *node = &copy->nodes[at];
    stagetimer_totals_ *sum = stagetimer_totals_at_(tree, node->merged_into);
    stagetimer_totals_ news = node->totals;
    if (at < link->merged.count) {
        stagetimer_subtract_(&news, &link->merged.nodes[at].totals, node->name->kind);
    }
    if (!node->merged_into) {
        stagetimer_merge_nowhere_(tree, node, copy->nodes[node->parent].merged_into, news.self_ns, link);
    } else if (!stagetimer_is_value_(node->name)) {
        stagetimer_add_times_(sum, &news, false);
        sum->flags |= news.calls && link->beside ? (unsigned)STAGETIMER_OTHER_THREAD : 0U;
    } else if (news.calls) {
        stagetimer_merge_value_(sum, node, news.amount, link, copy->ns_per_tick);
    }
}

/* Adds what the link has not taken yet to `tree`, which is its accumulator's or a copy of that. A batch does
 * this for every node and member, so the common case is kept short. */
STAGETIMER_NOINLINE_ void stagetimer_merge_totals_(stagetimer_tree_ *tree, const stagetimer_link_ *link,
                                                   const stagetimer_lane_copy_ *copy) {
    stagetimer_copied_node_ *const nodes = copy->nodes;
    const size_t count = copy->count;
    const bool is_usual = !link->beside && !link->merged.count;
    stagetimer_tree_ now = *tree; /* in registers, which a store to an item cannot change */
    uint32_t to = STAGETIMER_ROOT_;
    nodes[STAGETIMER_ROOT_].merged_into = link->root_node;
    for (stagetimer_copied_node_ *node = nodes + STAGETIMER_FIRST_NODE_; node < nodes + count; node++) {
        const uint32_t parent = nodes[node->parent].merged_into;
        /* Each step of a batch runs the same scopes, so the next node is mostly the next one there too. */
        if (STAGETIMER_RARELY_(++to >= now.count || now.nodes[to].name != node->name ||
                               now.nodes[to].parent != parent)) {
            to = stagetimer_child_within_(link->accumulator->handle.pipeline, tree, parent, node->name,
                                          STAGETIMER_MAX_PATHS_);
            now = *tree;
        }
        node->merged_into = to;
        if (STAGETIMER_RARELY_(!(is_usual & node->is_scope) || !to)) {
            stagetimer_merge_unusual_(tree, link, copy, (size_t)(node - nodes));
        } else {
            stagetimer_add_times_(stagetimer_totals_at_(&now, to), &node->totals, false);
        }
    }
    /* The scope that the binding lies in is another lane's, and knows nothing of these children. */
    if (link->root_node > STAGETIMER_ROOT_ && link->root_node != STAGETIMER_BESIDE_NODE_) {
        stagetimer_totals_at_(tree, link->root_node)->self_ns -=
            (int64_t)(copy->outermost_ns - link->merged.outermost_ns);
    }
}

/* Likewise for steps. The lane must still be locked, or closed. */
STAGETIMER_NOINLINE_ void stagetimer_merge_steps_(stagetimer_steps_ *steps, const stagetimer_link_ *link,
                                                  const stagetimer_lane_copy_ *copy) {
    const stagetimer_steps_ *given = &link->lane->steps;
    for (size_t i = link->merged.step_count; i < copy->step_count; i++) {
        stagetimer_step_record_ step = given->items[i];
        step.host_ns = stagetimer_to_ns_(step.host_ticks, copy->ns_per_tick);
        if (!stagetimer_append_step_(steps, &step)) {
            stagetimer_raise_(link->accumulator->handle.pipeline, STAGETIMER_NO_MEMORY_);
        }
    }
    if (given->is_cut) {
        stagetimer_cut_steps_(steps, given->cut_ticks);
    }
}

/* Keeps the accumulator's series from growing far past its limit. */
static inline void stagetimer_trim_steps_locked_(stagetimer_accumulator_ *accumulator, size_t limit) {
    if (STAGETIMER_RARELY_(accumulator->steps.count > limit)) {
        stagetimer_count_trouble_(&accumulator->handle.pipeline->troubles, STAGETIMER_TOO_MANY_STEPS_,
                                  stagetimer_order_steps_(&accumulator->steps));
    }
}

/* The rate for a link's next copy, which must be that of the one that is subtracted from it. */
static inline double stagetimer_rate_for_(const stagetimer_link_ *link, double rate) {
    return link->merged.count ? link->merged.ns_per_tick : rate;
}

STAGETIMER_COLD_ void stagetimer_lose_lane_(const stagetimer_link_ *link) {
    stagetimer_raise_(link->accumulator->handle.pipeline, STAGETIMER_NO_MEMORY_);
    stagetimer_note_missing_(link->accumulator, STAGETIMER_MISSING_MEMORY_);
}

/* Merges what a lane that stays open has so far. The link remembers it, so that it is not counted twice. */
STAGETIMER_COLD_ void stagetimer_merge_early_locked_(stagetimer_link_ *link) {
    stagetimer_accumulator_ *accumulator = link->accumulator;
    stagetimer_lane_ *lane = link->lane;
    stagetimer_lane_copy_ copy = {NULL, 0, 0, 0, 0, 0, 0};
    STAGETIMER_CHECK_(stagetimer_is_locked_(&accumulator->lock));
    const double rate = stagetimer_rate_for_(link, stagetimer_rate_(lane->settings));
    stagetimer_lock_thread_(lane->thread);
    const bool copied = stagetimer_copy_lane_(&copy, lane, rate);
    if (copied) {
        stagetimer_merge_steps_(&accumulator->steps, link, &copy);
        lane->steps_merged = STAGETIMER_MAX_(lane->steps_merged, copy.step_count);
    }
    stagetimer_unlock_(&lane->thread->lock);
    if (!copied) {
        stagetimer_lose_lane_(link);
        return;
    }
    stagetimer_merge_totals_(&accumulator->tree, link, &copy);
    stagetimer_copied_node_ *earlier = link->merged.nodes;
    link->merged = copy;
    free(earlier);
}

/* Merges the rest of a lane that has closed, and takes the link out of its accumulator. The lane's own copy
 * serves all its links, unless one needs another rate. */
static inline void stagetimer_merge_finally_locked_(stagetimer_link_ *link, double rate) {
    stagetimer_accumulator_ *accumulator = link->accumulator;
    stagetimer_lane_copy_ *copy = &link->lane->copy;
    STAGETIMER_CHECK_(stagetimer_is_locked_(&accumulator->lock));
    rate = stagetimer_rate_for_(link, rate);
    const bool is_ready = copy->count && !(copy->ns_per_tick < rate || copy->ns_per_tick > rate);
    if (is_ready || stagetimer_copy_lane_(copy, link->lane, rate)) {
        stagetimer_merge_totals_(&accumulator->tree, link, copy);
        if (link->lane->steps.count) {
            stagetimer_merge_steps_(&accumulator->steps, link, copy);
            stagetimer_trim_steps_locked_(accumulator, (size_t)3 * STAGETIMER_MAX_STEPS_);
        }
    } else {
        stagetimer_lose_lane_(link);
    }
    stagetimer_remove_(&accumulator->links, &link->in_accumulator);
    if (link->merged.nodes) {
        free(link->merged.nodes);
    }
}
