/* Bindings: frames that send the scopes above them to a lane. Binding opens the lane and links it to its
 * accumulators. It closes, and is merged into them, when it is unbound and has no pending scope left. */
#pragma once
#include "merge.h"
#include "shard.h"
#include "tracing.h"

STAGETIMER_COLD_ stagetimer_lane_ *stagetimer_new_lane_(stagetimer_thread_ *thread) {
    stagetimer_lane_ *lane = (stagetimer_lane_ *)calloc(1, sizeof *lane);
    if (lane) {
        lane->tree = stagetimer_new_tree_(sizeof(stagetimer_lane_totals_));
        lane->thread = thread;
        lane->next_in_thread = thread->lanes;
        STAGETIMER_STORE_(thread->lanes, lane);
    }
    return lane;
}

STAGETIMER_COLD_ bool stagetimer_make_room_for_links_(stagetimer_lane_ *lane, size_t count) {
    stagetimer_link_ *links = (stagetimer_link_ *)calloc(count + count / 4, sizeof *links);
    stagetimer_link_ *earlier = lane->links;
    if (links) {
        lane->links = links;
        lane->link_capacity = count + count / 4;
        free(earlier && stagetimer_dumps_have_ended_(lane->thread->process) ? earlier : NULL);
    }
    return links != NULL;
}

/* Frees all but the lane itself, which a thread that has pinned one of its intervals may still look at. */
STAGETIMER_COLD_ void stagetimer_shrink_lane_(stagetimer_lane_ *lane) {
    stagetimer_free_tree_(&lane->tree);
    stagetimer_clear_steps_(&lane->steps, 0);
    free(lane->copy.nodes);
    memset(&lane->copy, 0, sizeof lane->copy);
    STAGETIMER_STORE_(lane->link_count, 0);
    if (stagetimer_dumps_have_ended_(lane->thread->process)) {
        free(lane->links);
        lane->links = NULL;
        lane->link_capacity = 0;
    }
}

/* A few spares keep their memory, unless they have grown so large that their tree has been freed. */
static inline void stagetimer_spare_lane_(stagetimer_lane_ *lane) {
    if (STAGETIMER_RARELY_(!lane->tree.count || STAGETIMER_LOAD_(lane->thread->spare_lane_count) >= 8)) {
        stagetimer_shrink_lane_(lane);
    }
    stagetimer_lock_thread_(lane->thread);
    STAGETIMER_STORE_(lane->thread->spare_lane_count,
                      lane->thread->spare_lane_count + (lane->tree.count > 0));
    lane->next_spare = lane->thread->spare_lanes;
    STAGETIMER_STORE_(lane->thread->spare_lanes, lane);
    stagetimer_unlock_(&lane->thread->lock);
}

/* A lane for `target` that is not linked yet. NULL without memory. */
static inline stagetimer_lane_ *stagetimer_take_lane_(stagetimer_thread_ *thread, stagetimer *target) {
    const stagetimer_accumulator_ *accumulator = stagetimer_as_accumulator_(target);
    const size_t link_count = 1 + stagetimer_member_count_(target);
    stagetimer_lock_thread_(thread);
    stagetimer_lane_ *lane = thread->spare_lanes ? thread->spare_lanes : stagetimer_new_lane_(thread);
    thread->spare_lanes = lane ? lane->next_spare : NULL;
    STAGETIMER_STORE_(thread->spare_lane_count, thread->spare_lane_count - (lane && lane->tree.count));
    stagetimer_unlock_(&thread->lock);
    if (!lane) {
        return NULL;
    }
    if (!stagetimer_prepare_tree_(&lane->tree) ||
        (lane->link_capacity < link_count && !stagetimer_make_room_for_links_(lane, link_count))) {
        stagetimer_spare_lane_(lane);
        return NULL;
    }
    lane->target = stagetimer_hold_(target);
    lane->settings = accumulator->settings ? accumulator->settings : stagetimer_settings_for_(accumulator);
    STAGETIMER_STORE_(lane->link_count, link_count);
    lane->resets = STAGETIMER_LOAD_(accumulator->resets);
    lane->steps_merged = lane->copy.count = 0;
    lane->latest_ticks = lane->skew_ticks = lane->handed_over = lane->outermost_ticks = 0;
    lane->in_step = false;
    STAGETIMER_STORE_(lane->profile, 0);
    STAGETIMER_STORE_(lane->refs, 1);
    *stagetimer_path_of_(lane, STAGETIMER_ROOT_) = 0;
    return lane;
}

/* Links the lane to the `i`th accumulator that pays for its target. `place` may choose where in a request's
 * tree it belongs; otherwise that is beside the request's own thread. */
static inline void stagetimer_link_lane_(stagetimer_lane_ *lane, size_t i,
                                         void (*place)(stagetimer_link_ *link)) {
    stagetimer_accumulator_ *accumulator = stagetimer_charged_at_(lane->target, i);
    stagetimer_link_ *link = &lane->links[i];
    link->accumulator = accumulator;
    link->lane = lane;
    link->beside = accumulator->handle.role == STAGETIMER_A_REQUEST_;
    link->root_node = link->beside ? STAGETIMER_BESIDE_NODE_ : STAGETIMER_FORWARD_NODE_;
    link->is_bound = true;
    memset(&link->merged, 0, sizeof link->merged);
    stagetimer_lock_(&accumulator->lock);
    if (place && link->beside) {
        place(link);
    }
    stagetimer_insert_(&accumulator->links, NULL, &link->in_accumulator);
    stagetimer_unlock_(&accumulator->lock);
}

/* Makes a frame that is not a scope the top one, or the one under it. */
STAGETIMER_NOINLINE_ void stagetimer_set_top_(stagetimer_thread_ *thread, stagetimer_frame_ *top) {
    stagetimer_lock_thread_(thread);
    stagetimer_flush_events_locked_(thread);
    if (top < thread->top) {
        const bool ends_lane = thread->top->flags & STAGETIMER_OWNS_LANE_;
        *(ends_lane ? &thread->lane->outermost_ticks : &top->inner_ticks) += thread->top->inner_ticks;
    }
    STAGETIMER_STORE_(thread->top, top);
    thread->lane = top->lane;
    stagetimer_unlock_(&thread->lock);
    thread->gate.on_at = thread->gate.off_at = 0;
}

/* Fills the frame above the top as a binding that changes nothing. */
static inline stagetimer_frame_ *stagetimer_fill_binding_(stagetimer_thread_ *thread) {
    stagetimer_frame_ *frame =
        stagetimer_fill_frame_(thread, thread->top->name, thread->top->node, STAGETIMER_BINDING_);
    memset(&frame->binding, 0, sizeof frame->binding);
    return frame;
}

/* Fills the frame above the top as a binding to `target`. The scopes above it go nowhere if that is NULL, and
 * on into the same lane if they were going there already. The caller makes it the top. */
STAGETIMER_NOINLINE_ stagetimer_frame_ *stagetimer_bind_(stagetimer_thread_ *thread, stagetimer *target,
                                                         bool ambient,
                                                         void (*place)(stagetimer_link_ *link)) {
    const stagetimer_lane_ *outer = thread->lane;
    stagetimer_frame_ *frame = stagetimer_fill_binding_(thread);
    if (outer && !ambient && !outer->ambient && outer->target == target) {
        return frame;
    }
    stagetimer_lane_ *lane = frame->lane = target ? stagetimer_take_lane_(thread, target) : NULL;
    frame->node = STAGETIMER_ROOT_;
    if (lane) {
        frame->flags |= STAGETIMER_OWNS_LANE_;
        lane->ambient = ambient;
        for (size_t i = 0; i < lane->link_count; i++) {
            stagetimer_link_lane_(lane, i, place);
        }
    } else if (target) {
        stagetimer_raise_(target->pipeline, STAGETIMER_NO_MEMORY_);
        stagetimer_note_missing_in_(target, STAGETIMER_MISSING_MEMORY_);
    }
    return frame;
}

static inline void stagetimer_unbind_link_locked_(stagetimer_link_ *link) {
    stagetimer_accumulator_ *accumulator = link->accumulator;
    stagetimer_request_ *request = stagetimer_as_request_(&accumulator->handle);
    link->is_bound = false;
    accumulator->accounted_ticks +=
        link->root_node == STAGETIMER_FORWARD_NODE_ ? link->lane->outermost_ticks : 0;
    if (request && request->own_lane == link->lane) {
        request->own_lane = NULL;
    }
}

/* Merges a lane that nothing writes to any more. For one that is still bound, it is the unbinding too. */
STAGETIMER_NOINLINE_ void stagetimer_close_lane_(stagetimer_lane_ *lane) {
    stagetimer *target = lane->target;
    const double rate = stagetimer_rate_(lane->settings);
    for (size_t i = 0; i < lane->link_count; i++) {
        stagetimer_link_ *link = &lane->links[i];
        stagetimer_lock_(&link->accumulator->lock);
        if (link->is_bound) {
            stagetimer_unbind_link_locked_(link);
        }
        stagetimer_merge_finally_locked_(link, rate);
        stagetimer_unlock_(&link->accumulator->lock);
    }
    STAGETIMER_CHECK_(!lane->pending.first);
    if (target->role == STAGETIMER_THE_UNATTRIBUTED_) {
        stagetimer_release_settings_(lane->settings);
    }
    stagetimer_clear_tree_(&lane->tree, STAGETIMER_FIRST_NODE_);
    stagetimer_clear_steps_(&lane->steps, (size_t)2 * STAGETIMER_MAX_STEPS_);
    stagetimer_spare_lane_(lane);
    stagetimer_release_(target);
}

/* No lock may be held. */
static inline void stagetimer_release_lane_(stagetimer_lane_ *lane) {
    if (!STAGETIMER_SUBTRACT_(lane->refs, 1)) {
        stagetimer_close_lane_(lane);
    }
}

/* Leaves the lane to be closed by whoever counts its last pending scope. */
STAGETIMER_COLD_ void stagetimer_leave_to_device_(stagetimer_lane_ *lane) {
    for (size_t i = 0; i < lane->link_count; i++) {
        stagetimer_link_ *link = &lane->links[i];
        stagetimer_lock_(&link->accumulator->lock);
        stagetimer_unbind_link_locked_(link);
        stagetimer_remove_(&link->accumulator->links, &link->in_accumulator);
        stagetimer_append_(&link->accumulator->links, &link->in_accumulator);
        stagetimer_unlock_(&link->accumulator->lock);
    }
    stagetimer_release_lane_(lane);
}

/* Pops the top frame, which is a binding. */
STAGETIMER_NOINLINE_ void stagetimer_unbind_(stagetimer_thread_ *thread) {
    stagetimer_frame_ *frame = thread->top;
    STAGETIMER_CHECK_(frame->flags & STAGETIMER_BINDING_);
    stagetimer_set_top_(thread, frame - 1);
    if (!(frame->flags & STAGETIMER_OWNS_LANE_)) {
        return;
    }
    if (STAGETIMER_LOAD_(frame->lane->refs) == 1) {
        stagetimer_close_lane_(frame->lane);
    } else {
        stagetimer_leave_to_device_(frame->lane);
    }
}
