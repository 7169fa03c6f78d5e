/* Which request a thread's scopes are charged to. The answer is kept until an epoch changes. */
#pragma once
#include "hooks.h"

/* The pipeline's record of this thread, or NULL if it has none. */
static inline stagetimer_seat_ *stagetimer_seat_locked_(const stagetimer *timer,
                                                        const stagetimer_thread_ *thread) {
    const stagetimer_shared_ *shared = timer->shared;
    const bool seated =
        thread && thread->slot < shared->seat_count && shared->seats[thread->slot].thread == thread->serial;
    return seated ? &shared->seats[thread->slot] : NULL;
}

/* Where scopes go on a thread with no binding: to the process's one open forward if there can be no doubt,
 * or else to no request. NULL if that one forward is off. */
STAGETIMER_COLD_ stagetimer *stagetimer_ambient_locked_(stagetimer_state_ *state,
                                                        const stagetimer_thread_ *thread) {
    if (state->forwarding != 1) {
        return &state->unattributed;
    }
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    stagetimer *request = ((const stagetimer_thread_ *)state->forwarding_bits)->forward;
    const stagetimer_seat_ *seat = request ? stagetimer_seat_locked_(request, thread) : NULL;
    return request && (request->shared->concurrent || (seat && seat->has_started)) ? &state->unattributed
                                                                                   : request;
}

static inline bool stagetimer_lane_fits_(const stagetimer_lane_ *lane, const stagetimer *target) {
    return lane && target && lane->target == target && lane->settings == target->settings &&
           lane->number == target->number;
}

/* Returns the pipeline that has a warning to give, if any. */
static inline stagetimer *stagetimer_bind_ambient_locked_(stagetimer_thread_ *thread, bool *on) {
    stagetimer_state_ *state = thread->state;
    stagetimer *target = stagetimer_ambient_locked_(state, thread);
    while (thread->top->flags & STAGETIMER_NOT_SCOPE_ && !thread->top->close &&
           !stagetimer_lane_fits_(thread->lane, target)) {
        stagetimer_unbind_locked_(thread);
    }
    *on = stagetimer_is_on_locked_(target);
    if (*on && !stagetimer_lane_fits_(thread->lane, target)) {
        *on = stagetimer_bind_locked_(thread, target, true) && thread->lane;
    }
    for (stagetimer *timer = state->pipelines; *on && target == &state->unattributed && timer;
         timer = timer->next) {
        if (timer->shared->open && !timer->off) {
            stagetimer_raise_(timer, STAGETIMER_UNBOUND_);
            return timer;
        }
    }
    return target ? target->pipeline : NULL;
}

/* Brings the open frames in line with the profiles that are running now. */
STAGETIMER_SHARED_ void stagetimer_retrace_locked_(stagetimer_thread_ *thread) {
    const stagetimer_engine_ *engine = stagetimer_engine_of_(thread->state);
    thread->tracing = thread->wants_shapes = false;
    if (engine) {
        engine->retrace_locked(thread);
    }
    thread->traced_at = thread->state->epoch;
    thread->stamp += 2;
    thread->stamp |= 1; /* new nodes have 0 */
}

static inline void stagetimer_conclude_locked_(stagetimer_thread_ *thread, bool on) {
    stagetimer_retrace_locked_(thread);
    thread->watch = thread->bindings ? &thread->state->epoch : &thread->state->ambient_epoch;
    thread->on_at = on ? *thread->watch : 0;
    thread->off_at = on ? 0 : *thread->watch;
}

static inline bool stagetimer_bound_on_locked_(const stagetimer_thread_ *thread) {
    return thread->lane && stagetimer_is_on_locked_(thread->lane->target);
}

STAGETIMER_COLD_ bool stagetimer_refresh_(stagetimer_thread_ *thread) {
    const int saved_errno = errno;
    stagetimer_lock_(thread->state);
    bool on = stagetimer_bound_on_locked_(thread);
    stagetimer *troubled =
        thread->bindings ? NULL : stagetimer_hold_locked_(stagetimer_bind_ambient_locked_(thread, &on));
    stagetimer_conclude_locked_(thread, on);
    stagetimer_unlock_(thread->state);
    if (troubled) {
        stagetimer_complain_(troubled);
        stagetimer_drop_(troubled);
    }
    errno = saved_errno;
    return on;
}

STAGETIMER_HOT_ bool stagetimer_known_off_(const stagetimer_thread_ *thread) {
    return thread && __atomic_load_n(thread->watch, __ATOMIC_RELAXED) == thread->off_at;
}

STAGETIMER_HOT_ bool stagetimer_known_on_(const stagetimer_thread_ *thread) {
    return thread && __atomic_load_n(thread->watch, __ATOMIC_RELAXED) == thread->on_at;
}

/* The calling thread, with its lane ready for a scope; NULL if its scopes are off. */
STAGETIMER_SHARED_ stagetimer_thread_ *stagetimer_recording_thread_(void) {
    stagetimer_thread_ *thread = stagetimer_this_thread_();
    if (stagetimer_known_on_(thread)) {
        return thread;
    }
    return thread && !thread->hook_depth && !stagetimer_known_off_(thread) && stagetimer_refresh_(thread)
               ? thread
               : NULL;
}
