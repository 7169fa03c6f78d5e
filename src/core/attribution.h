/* Which request a thread's scopes are charged to. The answer is kept in its gate until an epoch changes.
 *
 * Each thread publishes what its bindings are for, in `forward` and `serving`. A thread with no binding looks
 * at all of those, so threads that do have one share nothing. */
#pragma once
#include "frames.h"

/* Says what the thread works for. `forwards` is how many more FORWARDs it has open. Others take their
 * references under its lock, so it must take that once before it lets go of what it published earlier.
 * Unbinding does. */
static inline void stagetimer_publish_work_(stagetimer_thread_ *thread, stagetimer *forward,
                                            stagetimer *serving, int forwards) {
    if (STAGETIMER_RARELY_(forwards > 0 && !thread->is_forwarder)) {
        thread->is_forwarder = true;
        while (!STAGETIMER_REPLACE_(thread->process->forwarders, &thread->next_forwarder, thread)) {
        }
    }
    STAGETIMER_STORE_(thread->forward, forward);
    STAGETIMER_STORE_(thread->forwards, thread->forwards + (unsigned)forwards);
    (void)STAGETIMER_EXCHANGE_(thread->serving, serving);
    stagetimer_change_ambient_epoch_(thread->process);
}

/* A reference to one of another thread's published fields. */
STAGETIMER_COLD_ stagetimer *stagetimer_hold_published_(stagetimer_thread_ *thread,
                                                        stagetimer *const *field) {
    stagetimer_lock_thread_(thread);
    stagetimer *timer = stagetimer_hold_(STAGETIMER_LOAD_(*field));
    stagetimer_unlock_(&thread->lock);
    return timer;
}

/* The one thread that has a FORWARD open, or NULL if none or several have. */
STAGETIMER_COLD_ stagetimer_thread_ *stagetimer_lone_forwarder_(const stagetimer_process_ *process) {
    stagetimer_thread_ *found = NULL;
    for (stagetimer_thread_ *thread = STAGETIMER_LOAD_AFTER_(process->forwarders); thread;
         thread = thread->next_forwarder) {
        if (STAGETIMER_LOAD_AFTER_(thread->serving) && STAGETIMER_LOAD_(thread->forwards)) {
            if (found) {
                return NULL;
            }
            found = thread;
        }
    }
    return found;
}

/* Whether a thread is bound to work that is not charged to `forward`. */
STAGETIMER_COLD_ bool stagetimer_works_for_another_(stagetimer_thread_ *thread, const stagetimer *forward) {
    const stagetimer *seen = STAGETIMER_LOAD_AFTER_(thread->serving);
    stagetimer *serving =
        seen && seen != forward ? stagetimer_hold_published_(thread, &thread->serving) : NULL;
    bool is_charged = !serving || serving->role == STAGETIMER_A_PIPELINE_;
    for (size_t i = 0; !is_charged && i <= stagetimer_member_count_(serving); i++) {
        is_charged = &stagetimer_charged_at_(serving, i)->handle == forward;
    }
    stagetimer_release_(serving);
    return !is_charged;
}

/* A reference to the process's one open forward if the thread can be taken for a worker of it, and otherwise
 * to the unattributed time. NULL if that forward is off. With `unless_others_work`, no thread may work for
 * anything else. */
STAGETIMER_COLD_ stagetimer *stagetimer_guess_request_(const stagetimer_thread_ *thread,
                                                       bool unless_others_work) {
    const stagetimer_process_ *process = thread->process;
    stagetimer_thread_ *forwarder = stagetimer_lone_forwarder_(process);
    stagetimer *forward = forwarder ? stagetimer_hold_published_(forwarder, &forwarder->forward) : NULL;
    const stagetimer_shard_ *shard = forward ? stagetimer_find_shard_(forward->pipeline, thread) : NULL;
    bool in_doubt = !forwarder || (forward && STAGETIMER_LOAD_(forward->pipeline->concurrent)) ||
                    (shard && shard->started_by == thread->serial);
    for (stagetimer_thread_ *other = STAGETIMER_LOAD_(process->threads);
         unless_others_work && other && !in_doubt; other = other->next) {
        in_doubt = stagetimer_works_for_another_(other, forward);
    }
    if (in_doubt) {
        stagetimer_release_(forward);
    }
    return in_doubt ? stagetimer_hold_(&process->unattributed->handle) : forward;
}

static inline bool stagetimer_lane_fits_(const stagetimer_lane_ *lane, stagetimer *target) {
    const stagetimer_accumulator_ *accumulator = stagetimer_as_accumulator_(target);
    return lane && lane->target == target && lane->resets == STAGETIMER_LOAD_(accumulator->resets) &&
           (accumulator->settings || lane->settings == STAGETIMER_LOAD_(target->pipeline->settings));
}

/* Each request that is open now notices the count when it finishes, and warns. One that may never finish
 * should warn too, so some thread's is asked to at once; but only now and then, since that means looking at
 * every thread. */
static inline void stagetimer_warn_of_unbound_(stagetimer_process_ *process) {
    const unsigned visits = STAGETIMER_ADD_(process->unattributed_visits, 1);
    stagetimer_thread_ *worker = visits < 64 || visits % 64 == 0 ? STAGETIMER_LOAD_(process->threads) : NULL;
    while (worker && !STAGETIMER_LOAD_(worker->serving)) {
        worker = worker->next;
    }
    stagetimer *served = worker ? stagetimer_hold_published_(worker, &worker->serving) : NULL;
    if (served && stagetimer_is_on_(served) && served->role != STAGETIMER_A_PIPELINE_) {
        stagetimer_raise_(served->pipeline, STAGETIMER_UNBOUND_THREAD_);
        stagetimer_log_troubles_(served->pipeline);
    }
    stagetimer_release_(served);
}

/* Gives a thread with no binding of its own the lane that it should have. Returns whether its scopes are on.
 */
STAGETIMER_COLD_ bool stagetimer_bind_ambient_(stagetimer_thread_ *thread) {
    stagetimer *target = stagetimer_guess_request_(thread, true);
    while (thread->top->flags & STAGETIMER_BINDING_ && !thread->top->binding.close &&
           !stagetimer_lane_fits_(thread->lane, target)) {
        stagetimer_unbind_(thread);
    }
    bool on = stagetimer_is_on_(target);
    if (on && !stagetimer_lane_fits_(thread->lane, target) && stagetimer_has_room_(thread)) {
        stagetimer_set_top_(thread, stagetimer_bind_(thread, target, true, NULL));
    }
    if (on && target->role == STAGETIMER_THE_UNATTRIBUTED_) {
        stagetimer_warn_of_unbound_(thread->process);
    }
    if (target) {
        stagetimer_log_troubles_(target->pipeline);
    }
    on = on && thread->lane && thread->lane->target == target;
    stagetimer_release_(target);
    return on;
}

/* Works out whether the thread's scopes are on, and readies its lane for them. */
STAGETIMER_NOINLINE_ bool stagetimer_refresh_(stagetimer_thread_ *thread) {
    stagetimer_process_ *process = thread->process;
    const uintptr_t bound_epoch = STAGETIMER_LOAD_(process->epoch);
    if (STAGETIMER_RARELY_(STAGETIMER_LOAD_(process->waiters))) {
        stagetimer_yield_();
    }
    const bool look_again = STAGETIMER_LOAD_(thread->has_lost_scope) && stagetimer_drop_lost_scopes_(thread);
    const uintptr_t epoch = thread->bindings ? bound_epoch : stagetimer_watch_ambient_epoch_(process);
    const bool on = thread->bindings ? thread->lane && stagetimer_is_on_(thread->lane->target)
                                     : stagetimer_bind_ambient_(thread);
    stagetimer_update_scope_flags_(thread);
    const bool is_settled = !look_again && thread->flags_epoch == bound_epoch;
    thread->gate.epoch = thread->bindings ? &process->epoch : &process->ambient_epoch;
    thread->gate.on_at = on && is_settled ? epoch : 0;
    thread->gate.off_at = !on && is_settled ? epoch : 0;
    return on;
}

/* Whether the thread's scopes are on. If so, its lane is ready for one. */
static inline bool stagetimer_is_recording_(stagetimer_thread_ *thread) {
    return thread && (stagetimer_known_on_(&thread->gate) ||
                      (!stagetimer_in_hook_(thread) && !stagetimer_known_off_(&thread->gate) &&
                       stagetimer_refresh_(thread)));
}

/* The request or batch of this pipeline that the thread is inside, if any. */
static inline stagetimer *stagetimer_enclosing_(const stagetimer_thread_ *thread,
                                                const stagetimer_pipeline_ *pipeline) {
    for (const stagetimer_frame_ *frame = thread->top; thread->bindings && frame > thread->frames; frame--) {
        const stagetimer_lane_ *lane = frame->lane;
        if (frame->flags & STAGETIMER_OWNS_LANE_ && !lane->ambient && lane->target->pipeline == pipeline &&
            lane->target->role != STAGETIMER_THE_UNATTRIBUTED_ && !stagetimer_ended_elsewhere_(frame)) {
            return lane->target;
        }
    }
    return NULL;
}

/* A reference to the pipeline's open forward, if the thread can be taken for a worker of it. */
STAGETIMER_COLD_ stagetimer *stagetimer_guess_request_of_(const stagetimer_thread_ *thread,
                                                          const stagetimer_pipeline_ *pipeline) {
    stagetimer *forward = stagetimer_guess_request_(thread, false);
    if (forward && forward->pipeline == pipeline && forward->role != STAGETIMER_THE_UNATTRIBUTED_) {
        return forward;
    }
    stagetimer_release_(forward);
    return NULL;
}

/* A reference to what a handle stands for when something is charged to it: for a pipeline, its request that
 * this thread would otherwise be charging. */
STAGETIMER_NOINLINE_ stagetimer *stagetimer_charged_for_(const stagetimer_thread_ *thread,
                                                         stagetimer *timer) {
    if (timer->role != STAGETIMER_A_PIPELINE_) {
        return stagetimer_hold_(timer);
    }
    stagetimer *request = stagetimer_hold_(stagetimer_enclosing_(thread, timer->pipeline));
    request = request ? request : stagetimer_guess_request_of_(thread, timer->pipeline);
    return request || !stagetimer_is_on_(timer) ? request
                                                : stagetimer_hold_(&timer->process->unattributed->handle);
}
