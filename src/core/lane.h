/* Lanes: opening one for a request or a batch, settling its totals into them, and binding it to a thread.
 * Settling moves the totals, so it may happen at any time and nothing is counted twice. */
#pragma once
#include "settings.h"

/* Keeps the steps in the order they began, since lanes and device times arrive in any. A step that comes
 * twice in a row with one index is one step. */
STAGETIMER_COLD_ void stagetimer_add_step_(stagetimer_series_ *series, const stagetimer *timer,
                                           const stagetimer_dated_step_ *added) {
    size_t at = series->count;
    while (at && series->items[at - 1].start > added->start) {
        at--;
    }
    if (at && series->items[at - 1].step.index == added->step.index) {
        series->items[at - 1].step.total_ns += added->step.total_ns;
        series->items[at - 1].step.device_ns += added->step.device_ns;
        return;
    }
    const bool full = series->count == STAGETIMER_MAX_STEPS_;
    void *items =
        full ? NULL : stagetimer_grow_(series->items, &series->capacity, series->count, sizeof *added);
    if (items) {
        series->items = (stagetimer_dated_step_ *)items;
        memmove(series->items + at + 1, series->items + at, (series->count++ - at) * sizeof *added);
        series->items[at] = *added;
    } else {
        stagetimer_raise_(timer, full ? STAGETIMER_DROP_STEP_ : STAGETIMER_DROP_MEMORY_);
    }
}

/* Gives a request's tree its two fixed nodes. */
static inline bool stagetimer_plant_locked_(stagetimer *request) {
    const stagetimer_state_ *state = request->state;
    const uint32_t forward = stagetimer_child_(&request->tree, STAGETIMER_ROOT_, state->forward, NULL);
    return stagetimer_child_(&request->tree, forward, state->beside, NULL) != 0;
}

/* Adds totals, in nanoseconds, to a child in a request's tree. Returns the child. */
STAGETIMER_SHARED_ uint32_t stagetimer_charge_locked_(stagetimer *request, uint32_t parent,
                                                      const stagetimer_name_ *name,
                                                      const stagetimer_totals_ *totals, uint64_t order) {
    uint32_t at =
        stagetimer_child_(&request->tree, parent, name, stagetimer_other_for_(request->state, name));
    if (!at && stagetimer_is_other_(&request->tree, parent)) {
        request->tree.nodes[parent].totals.self += totals->self; /* its total has this time already */
        at = parent;
    } else if (at) {
        stagetimer_sum_(&request->tree.nodes[at], totals, order, false);
        request->covered_ns += parent == STAGETIMER_FORWARD_NODE_ ? totals->total : 0;
    }
    if (totals->calls && (!at || request->tree.nodes[at].name != name)) {
        const bool full = request->tree.count >= STAGETIMER_MAX_PATHS_;
        stagetimer_raise_(request, full ? STAGETIMER_DROP_PATH_ : STAGETIMER_DROP_MEMORY_);
    }
    return at;
}

static inline void stagetimer_merge_locked_(stagetimer_lane_ *lane, const stagetimer_link_ *link,
                                            double rate) {
    stagetimer_node_ *nodes = lane->tree.nodes;
    const bool last = link == &lane->links[lane->link_count - 1];
    nodes[STAGETIMER_ROOT_].twin = link->into;
    for (uint32_t at = 2; at < lane->tree.count; at++) {
        stagetimer_totals_ totals = nodes[at].totals;
        if (totals.calls) {
            totals.total = stagetimer_to_ns_(totals.total, rate);
            totals.self = stagetimer_to_ns_(totals.self, rate);
            totals.min = stagetimer_to_ns_(totals.min, rate);
            totals.max = stagetimer_to_ns_(totals.max, rate);
            totals.flags |= link->beside ? (unsigned)STAGETIMER_OTHER_THREAD : 0U;
            totals.batch_size = (unsigned)lane->link_count - 1;
        }
        nodes[at].twin = stagetimer_charge_locked_(
            link->request, nodes[nodes[at].parent].twin, nodes[at].name->plain, &totals,
            lane->number == lane->target->number ? nodes[at].order : UINT64_MAX - 1);
        if (last) {
            stagetimer_totals_clear_(&nodes[at].totals);
        }
    }
    for (size_t i = 0; i < lane->steps.count; i++) {
        stagetimer_dated_step_ dated = lane->steps.items[i];
        dated.step.total_ns = stagetimer_to_ns_(dated.step.total_ns, rate);
        stagetimer_add_step_(&link->request->steps, link->request, &dated);
    }
}

STAGETIMER_SHARED_ void stagetimer_settle_lane_locked_(stagetimer_lane_ *lane) {
    stagetimer_seize_locked_(lane->thread);
    const double rate = stagetimer_rate_locked_(lane->settings);
    for (size_t i = 0; i < lane->link_count; i++) {
        stagetimer_merge_locked_(lane, &lane->links[i], rate);
    }
    lane->steps.count = 0;
    stagetimer_spin_unlock_(&lane->thread->lock);
}

/* Afterwards the request's tree has every stage that has ended. */
static inline void stagetimer_settle_locked_(const stagetimer *request) {
    for (const stagetimer_link_ *link = request->links; link; link = link->next) {
        stagetimer_settle_lane_locked_(link->lane);
    }
}

static inline void stagetimer_link_locked_(stagetimer_lane_ *lane, stagetimer *request) {
    stagetimer_link_ *link = &lane->links[lane->link_count++];
    link->request = stagetimer_hold_locked_(request);
    link->lane = lane;
    link->beside = request->role < STAGETIMER_BATCH_; /* until a binding finds it a better place */
    link->into = link->beside ? STAGETIMER_BESIDE_NODE_ : STAGETIMER_FORWARD_NODE_;
    link->next = request->links;
    link->previous = &request->links;
    if (link->next) {
        link->next->previous = &link->next;
    }
    request->links = link;
}

static inline stagetimer_lane_ *stagetimer_open_lane_locked_(stagetimer_thread_ *thread, stagetimer *target,
                                                             bool ambient) {
    if (!thread->spare_lanes) {
        thread->spare_lanes = (stagetimer_lane_ *)calloc(1, sizeof *thread->spare_lanes);
    }
    stagetimer_lane_ *lane = thread->spare_lanes;
    void *links =
        lane ? stagetimer_grow_(lane->links, &lane->link_capacity, target->member_count, sizeof *lane->links)
             : NULL;
    if (links) {
        lane->links = (stagetimer_link_ *)links;
    }
    if (!links || (!lane->tree.count && !stagetimer_tree_copy_(&lane->tree, &lane->tree, 0)) ||
        (target->tree.count <= STAGETIMER_BESIDE_NODE_ && !stagetimer_plant_locked_(target))) {
        stagetimer_raise_(target, STAGETIMER_DROP_MEMORY_);
        return NULL;
    }
    thread->spare_lanes = lane->next_spare;
    lane->thread = thread;
    lane->target = target;
    lane->settings = target->settings;
    lane->settings->refs++;
    lane->refs = 1;
    lane->number = target->number;
    lane->profile = lane->latest = lane->skew = 0;
    lane->ambient = ambient;
    lane->bound = true;
    for (size_t i = 0; i <= target->member_count; i++) {
        stagetimer_link_locked_(lane, i ? target->members[i - 1] : target);
    }
    return lane;
}

STAGETIMER_SHARED_ void stagetimer_drop_lane_locked_(stagetimer_lane_ *lane) {
    if (--lane->refs) {
        return;
    }
    stagetimer_settle_lane_locked_(lane);
    stagetimer_drop_settings_locked_(lane->settings);
    while (lane->link_count) {
        const stagetimer_link_ *link = &lane->links[--lane->link_count];
        *link->previous = link->next;
        if (link->next) {
            link->next->previous = link->previous;
        }
        stagetimer_drop_locked_(link->request);
    }
    stagetimer_tree_clear_(&lane->tree);
    lane->next_spare = lane->thread->spare_lanes;
    lane->thread->spare_lanes = lane;
}

/* Hands a thread's events to the profile that they belong to. */
STAGETIMER_SHARED_ void stagetimer_flush_locked_(stagetimer_thread_ *thread) {
    const stagetimer_engine_ *engine = stagetimer_engine_of_(thread->state);
    stagetimer_seize_locked_(thread);
    if (thread->event_count && engine) {
        engine->flush_locked(thread);
    }
    thread->event_count = 0;
    stagetimer_spin_unlock_(&thread->lock);
}

static inline void stagetimer_set_top_locked_(stagetimer_thread_ *thread, stagetimer_frame_ *top) {
    if (thread->lane && thread->lane->profile) {
        stagetimer_flush_locked_(thread);
    }
    STAGETIMER_STORE_(thread->top, top);
    thread->lane = top->lane;
    thread->on_at = thread->off_at = 0;
}

static inline bool stagetimer_has_room_(const stagetimer_thread_ *thread) {
    return thread->top + 1 < thread->frames + STAGETIMER_MAX_FRAMES_;
}

/* Pushes a binding, if there is room. Scopes above it go to `target`: nowhere if that is NULL, and on into
 * the same lane if they were going there already. */
STAGETIMER_SHARED_ stagetimer_frame_ *stagetimer_bind_locked_(stagetimer_thread_ *thread, stagetimer *target,
                                                              bool ambient) {
    if (!stagetimer_has_room_(thread)) {
        stagetimer_raise_(target ? target : &thread->state->timer, STAGETIMER_DROP_DEPTH_);
        return NULL;
    }
    stagetimer_lane_ *lane = thread->lane;
    stagetimer_frame_ *frame = thread->top + 1;
    const bool same = lane && !ambient && !lane->ambient && lane->target == target;
    frame->lane = same ? lane : target ? stagetimer_open_lane_locked_(thread, target, ambient) : NULL;
    frame->node = same ? thread->top->node : (uint32_t)STAGETIMER_ROOT_;
    frame->flags = STAGETIMER_NOT_SCOPE_ | (frame->lane && !same ? (unsigned)STAGETIMER_OWNS_LANE_ : 0U);
    frame->children = frame->path = 0;
    frame->close = NULL;
    frame->guard = 0;
    frame->parent = NULL;
    stagetimer_set_top_locked_(thread, frame);
    return frame;
}

STAGETIMER_SHARED_ void stagetimer_unbind_locked_(stagetimer_thread_ *thread) {
    stagetimer_frame_ *frame = thread->top;
    stagetimer_lane_ *lane = frame->lane;
    stagetimer_set_top_locked_(thread, frame - 1);
    if (!(frame->flags & STAGETIMER_OWNS_LANE_)) {
        frame[-1].children += frame->children;
        return;
    }
    if (frame->parent) {
        frame->parent->children += frame->children;
    }
    lane->bound = false;
    for (size_t i = 0; i < lane->link_count; i++) {
        stagetimer *request = lane->links[i].request;
        request->own_lane = request->own_lane == lane ? NULL : request->own_lane;
    }
    stagetimer_drop_lane_locked_(lane);
}

/* Whether some of the request's scopes are still waiting for their device time. */
static inline bool stagetimer_awaits_device_locked_(const stagetimer *request) {
    for (const stagetimer_link_ *link = request->links; link; link = link->next) {
        if (link->lane->refs > (size_t)link->lane->bound) {
            return true;
        }
    }
    return false;
}

/* The lane's link to the request, or NULL. */
static inline const stagetimer_link_ *stagetimer_serves_(const stagetimer_lane_ *lane,
                                                         const stagetimer *request) {
    for (size_t i = 0; i < lane->link_count; i++) {
        if (lane->links[i].request == request) {
            return &lane->links[i];
        }
    }
    return NULL;
}

/* Whether the thread has a scope open in `lane` with all of `flags`, or, if those are 0, any scope. */
STAGETIMER_COLD_ bool stagetimer_inside_(const stagetimer_lane_ *lane, unsigned flags) {
    const stagetimer_thread_ *thread = lane->thread;
    for (const stagetimer_frame_ *frame = STAGETIMER_LOAD_(thread->top); frame > thread->frames; frame--) {
        if (frame->lane == lane && (frame->flags & (flags | STAGETIMER_NOT_SCOPE_)) == flags) {
            return true;
        }
    }
    return false;
}
