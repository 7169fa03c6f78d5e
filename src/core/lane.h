/* A lane: what one thread has timed under one binding, in ticks. Its contents are under its thread's lock.
 * Readers copy them and never change them, so reading one member of a batch costs the others nothing. */
#pragma once
#include "accumulator.h"
#include "hooks.h"

#define STAGETIMER_NO_STEP_ SIZE_MAX

/* What a lane keeps for each call path. */
typedef struct {
    uint64_t calls, total_ticks, self_ticks, min_ticks, max_ticks;
    bool is_quick;  /* the fast path may open it: it is timed, and not past the limit on depth */
    uint32_t path;  /* the profile's: its node there, or 0 */
    uint64_t order; /* 0 if `targets` filters it out */
    uint64_t device_ns,
        device_timed_ticks; /* of the calls that the device timed: their time there, and here */
    unsigned flags;
    stagetimer_atomic_double_ amount; /* a count or a gauge; its thread changes it without the lock */
    uint64_t mark_ticks;
} stagetimer_lane_totals_;

/* A scope that has ended with markers. It is counted when the device has answered, so that no total ever has
 * a call's host time without its device time. */
typedef struct stagetimer_pending_ {
    stagetimer_entry_ in_lane;
    uint64_t ticket; /* its place among the pipeline's */
    uint64_t total_ticks, self_ticks;
    uint32_t node;
    unsigned stage_flags;
    size_t step; /* its place among the lane's steps */
} stagetimer_pending_;

/* A lane's totals at one moment, in nanoseconds, by the lane's own node numbers. */
typedef struct {
    const stagetimer_name_ *name; /* without shapes */
    uint32_t parent;
    uint32_t merged_into; /* its node in the tree that it was last merged into */
    stagetimer_totals_ totals;
    uint64_t mark_ticks;
    bool is_scope; /* rather than a value */
} stagetimer_copied_node_;

typedef struct {
    stagetimer_copied_node_ *nodes;
    size_t count, capacity;
    size_t step_count; /* how many of the lane's steps were complete */
    uint64_t
        first_owed; /* the lowest ticket of a stage that was pending, and so is left out; or UINT64_MAX */
    double ns_per_tick;
    uint64_t outermost_ns; /* of the scopes right under its root */
} stagetimer_lane_copy_;

/* Under its accumulator's lock. */
typedef struct {
    stagetimer_entry_ in_accumulator;
    stagetimer_accumulator_ *accumulator; /* held by the lane's target */
    stagetimer_lane_ *lane;
    uint32_t root_node; /* the node of the accumulator's tree that the lane's root is */
    bool beside;        /* it is not the request's own thread */
    bool is_bound;
    stagetimer_lane_copy_
        merged; /* what it has taken already, if it finished or was reset before the lane closed */
} stagetimer_link_;

struct stagetimer_lane_ {
    stagetimer_tree_ tree; /* of stagetimer_lane_totals_ */
    stagetimer_steps_ steps;
    size_t steps_merged;          /* by some link, so they must not change */
    stagetimer_list_ pending;     /* oldest first */
    stagetimer_atomic64_ profile; /* the profile's: the serial of the one that its events go to, or 0 */
    uint64_t
        handed_over; /* the profile's: the serial of the last that has stopped and taken its open scopes */
    uint64_t outermost_ticks; /* of its outermost scopes, once its binding has been popped */
    size_t refs;              /* atomic: its binding, and each pending scope */
    /* Constant while it is in use: */
    stagetimer_thread_ *thread;
    stagetimer *target;             /* counted */
    stagetimer_settings_ *settings; /* the target's; counted if that has none of its own */
    stagetimer_link_ *links;        /* the target, then a batch's members */
    size_t link_count, link_capacity;
    unsigned resets; /* the target's */
    bool ambient;    /* it is for a thread with no FORWARD or USE */
    /* Its thread's own: */
    bool in_step;
    uint64_t latest_ticks, skew_ticks; /* they keep a replaced clock from running backwards */
    stagetimer_lane_copy_ copy;        /* for whoever closes it */
    stagetimer_lane_ *next_in_thread, *next_spare;
};

STAGETIMER_ALWAYS_INLINE_ stagetimer_lane_totals_ *stagetimer_lane_at_(const stagetimer_lane_ *lane,
                                                                       uint32_t at) {
    return (stagetimer_lane_totals_ *)lane->tree.items + at;
}

/* Time in a lane never runs backwards: after a step back it carries on from where it was. */
STAGETIMER_NOINLINE_ uint64_t stagetimer_replaced_now_(stagetimer_lane_ *lane) {
    uint64_t now = stagetimer_now_(lane->settings, lane->latest_ticks - lane->skew_ticks) + lane->skew_ticks;
    if (now < lane->latest_ticks) {
        stagetimer_raise_(lane->target->pipeline, STAGETIMER_CLOCK_STEPPED_BACK_);
        lane->skew_ticks += lane->latest_ticks - now;
        now = lane->latest_ticks;
    }
    return lane->latest_ticks = now;
}

static inline uint64_t stagetimer_lane_now_(stagetimer_lane_ *lane) {
    return lane->settings->chosen.desc.now_ns ? stagetimer_replaced_now_(lane)
                                              : stagetimer_ticks_(&lane->thread->process->clock);
}

/* Readies a new node, before any reader can see it. */
static inline void stagetimer_start_node_(stagetimer_lane_ *lane, uint32_t at, uint64_t now_ticks) {
    stagetimer_lane_totals_ *totals = stagetimer_lane_at_(lane, at);
    totals->min_ticks = UINT64_MAX;
    totals->is_quick = lane->tree.nodes[at].depth <= STAGETIMER_MAX_DEPTH_;
    totals->order = stagetimer_next_order_(lane->thread, now_ticks);
}

STAGETIMER_ALWAYS_INLINE_ void stagetimer_count_call_(stagetimer_lane_totals_ *totals, uint64_t total_ticks,
                                                      uint64_t self_ticks) {
    totals->calls++;
    totals->total_ticks += total_ticks;
    totals->self_ticks += self_ticks;
    if (STAGETIMER_RARELY_(total_ticks < totals->min_ticks)) {
        totals->min_ticks = total_ticks;
    }
    if (STAGETIMER_RARELY_(total_ticks > totals->max_ticks)) {
        totals->max_ticks = total_ticks;
    }
}

/* For a batch, of every member. */
STAGETIMER_COLD_ void stagetimer_note_missing_in_(stagetimer *target, stagetimer_missing_ why) {
    for (size_t i = 0; i <= stagetimer_member_count_(target); i++) {
        stagetimer_note_missing_(stagetimer_charged_at_(target, i), why);
    }
}

STAGETIMER_ALWAYS_INLINE_ void stagetimer_describe_step_(stagetimer_step_record_ *step,
                                                         const stagetimer_frame_ *frame, uint64_t end_ticks,
                                                         uint64_t total_ticks) {
    const stagetimer_step_record_ described = {frame->step,
                                               frame->start_ticks,
                                               end_ticks,
                                               total_ticks,
                                               0,
                                               0,
                                               frame[-1].name,
                                               (unsigned)frame->handle & 0x7FFF,
                                               0,
                                               0};
    *step = described;
}

/* Whether the lane's next step is a new one that there is room for. */
STAGETIMER_ALWAYS_INLINE_ bool stagetimer_step_is_plain_(const stagetimer_lane_ *lane, int64_t index) {
    const stagetimer_steps_ *steps = &lane->steps;
    return steps->count < STAGETIMER_MIN_(steps->capacity, (size_t)STAGETIMER_MAX_STEPS_) &&
           (!steps->count || steps->items[steps->count - 1].index != index);
}

/* Returns its place in the lane's series. A step that comes twice in a row with one index is one step. */
static inline size_t stagetimer_add_step_locked_(const stagetimer_frame_ *frame, uint64_t end_ticks,
                                                 uint64_t total_ticks) {
    stagetimer_lane_ *lane = frame->lane;
    stagetimer_steps_ *steps = &lane->steps;
    stagetimer_step_record_ step;
    stagetimer_describe_step_(&step, frame, end_ticks, total_ticks);
    if (steps->count > lane->steps_merged && !steps->is_cut &&
        steps->items[steps->count - 1].index == step.index) {
        stagetimer_join_steps_(&steps->items[steps->count - 1], &step, false);
        return steps->count - 1;
    }
    const bool full = steps->count == STAGETIMER_MAX_STEPS_;
    if (!full && stagetimer_append_step_(steps, &step)) {
        return steps->count - 1;
    }
    stagetimer_cut_steps_(steps, step.start_ticks);
    stagetimer_raise_(lane->target->pipeline, full ? STAGETIMER_TOO_MANY_STEPS_ : STAGETIMER_NO_MEMORY_);
    return STAGETIMER_NO_STEP_;
}

static inline stagetimer_pending_ *stagetimer_oldest_pending_locked_(const stagetimer_lane_ *lane) {
    STAGETIMER_CHECK_(stagetimer_is_locked_(&lane->thread->lock));
    return STAGETIMER_OWNER_(lane->pending.first, stagetimer_pending_, in_lane);
}

/* Counts a pending scope. With stage flags it has no device time. The caller releases the lane for it. */
static inline void stagetimer_count_pending_locked_(stagetimer_lane_ *lane,
                                                    const stagetimer_pending_ *pending, uint64_t device_ns,
                                                    unsigned stage_flags) {
    STAGETIMER_CHECK_(stagetimer_is_locked_(&lane->thread->lock));
    stagetimer_lane_totals_ *totals = stagetimer_lane_at_(lane, pending->node);
    stagetimer_remove_(&lane->pending, &pending->in_lane);
    stagetimer_count_call_(totals, pending->total_ticks, pending->self_ticks);
    totals->flags |= stage_flags ? stage_flags : (unsigned)STAGETIMER_DEVICE_TIMED;
    if (stage_flags) {
        return;
    }
    totals->device_ns += device_ns;
    totals->device_timed_ticks += pending->total_ticks;
    if (pending->step < lane->steps.count) {
        lane->steps.items[pending->step].device_ns += device_ns;
        lane->steps.items[pending->step].device_timed = true;
    }
}

/* Whether the lane's work is charged to the request. */
static inline bool stagetimer_serves_(const stagetimer_lane_ *lane, const stagetimer *request) {
    for (size_t i = 0; i < lane->link_count; i++) {
        if (&lane->links[i].accumulator->handle == request) {
            return true;
        }
    }
    return false;
}
