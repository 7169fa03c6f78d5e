/* Which request a task's scopes are charged to. The answer is kept in its gate until an epoch changes.
 *
 * Each thread publishes what its own task's bindings are for, in `forward` and `serving`. A thread with no
 * binding looks at all of those, so threads that do have one share nothing. A created task is never guessed
 * into a request, and no thread is guessed into a created task's. */
#pragma once
#include "frames.h"

/* Says what the thread works for. `forwards` is how many more FORWARDs it has open. Other threads take their
 * references to a published handle under the lock of the thread's own task. So before the thread releases a
 * handle that it published earlier, it must take that lock once; stagetimer_pop_block_ does. */
static inline void stagetimer_publish_work_(stagetimer_thread_ *thread, stagetimer *forward,
                                            stagetimer *serving, int forwards) {
    if (STAGETIMER_RARELY_(forwards > 0 && !thread->is_forwarder)) {
        thread->is_forwarder = true;
        while (!STAGETIMER_REPLACE_(thread->own.process->forwarders, &thread->next_forwarder, thread)) {
        }
    }
    STAGETIMER_STORE_(thread->forward, forward);
    STAGETIMER_STORE_(thread->forwards, thread->forwards + (unsigned)forwards);
    (void)STAGETIMER_EXCHANGE_(thread->serving, serving);
}

/* A reference to one of another thread's published fields. */
STAGETIMER_COLD_ stagetimer *stagetimer_hold_published_(stagetimer_thread_ *thread,
                                                        stagetimer *const *field) {
    stagetimer_lock_task_(&thread->own);
    stagetimer *timer = stagetimer_hold_(STAGETIMER_LOAD_(*field));
    stagetimer_unlock_(&thread->own.lock);
    return timer;
}

/* The one thread that has a FORWARD open, or NULL if none or several have. */
static inline stagetimer_thread_ *stagetimer_lone_forwarder_(const stagetimer_process_ *process) {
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
static inline bool stagetimer_works_for_another_(stagetimer_thread_ *thread, const stagetimer *forward) {
    const stagetimer *seen = STAGETIMER_LOAD_AFTER_(thread->serving);
    stagetimer *serving =
        seen && seen != forward ? stagetimer_hold_published_(thread, &thread->serving) : NULL;
    const bool is_another = stagetimer_is_work_(serving) && !stagetimer_serves_(serving, forward);
    stagetimer_release_(serving);
    return is_another;
}

/* A reference to the process's one open forward if the task can be taken for a worker of it, and otherwise to
 * the unattributed time. NULL if that forward is off. With `unless_others_work`, no task may work for
 * anything else. */
STAGETIMER_COLD_ stagetimer *stagetimer_guess_request_(const stagetimer_task *task, bool unless_others_work) {
    const stagetimer_process_ *process = task->process;
    const stagetimer_thread_ *thread = stagetimer_thread_of_(task);
    stagetimer_thread_ *forwarder = task->is_own ? stagetimer_lone_forwarder_(process) : NULL;
    stagetimer *forward = forwarder ? stagetimer_hold_published_(forwarder, &forwarder->forward) : NULL;
    const stagetimer_shard_ *shard = forward ? stagetimer_find_shard_(forward->pipeline, thread) : NULL;
    bool in_doubt = !forwarder || (forward && STAGETIMER_LOAD_(forward->pipeline->concurrent)) ||
                    (shard && shard->started_by == thread->serial) ||
                    (unless_others_work && STAGETIMER_LOAD_AFTER_(process->bound_tasks));
    for (stagetimer_thread_ *other = STAGETIMER_LOAD_(process->threads);
         unless_others_work && other && !in_doubt; other = other->next) {
        in_doubt = stagetimer_works_for_another_(other, forward);
    }
    if (in_doubt) {
        stagetimer_release_(forward);
    }
    return in_doubt ? stagetimer_hold_(&process->unattributed->handle) : forward;
}

static inline bool stagetimer_binding_fits_(const stagetimer_binding_ *binding, stagetimer *target) {
    return binding && binding->payers.target == target &&
           (stagetimer_as_accumulator_(target)->settings ||
            binding->settings == STAGETIMER_LOAD_(target->pipeline->settings));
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
    if (served && stagetimer_is_work_(served) && stagetimer_is_on_(served)) {
        stagetimer_raise_(served->pipeline, STAGETIMER_UNBOUND_THREAD_);
        stagetimer_log_troubles_(served->pipeline);
    }
    stagetimer_release_(served);
}

/* Gives a task with no FORWARD or USE the binding that it should have. Returns whether its scopes are on. */
STAGETIMER_COLD_ bool stagetimer_bind_ambient_(stagetimer_task *task) {
    stagetimer *target = stagetimer_guess_request_(task, true);
    while (task->top->flags & STAGETIMER_NOT_A_SCOPE_ && !task->top->block.close &&
           !stagetimer_binding_fits_(task->binding, target)) {
        stagetimer_pop_block_(task);
    }
    bool on = stagetimer_is_on_(target) && !task->is_off;
    if (on && !stagetimer_binding_fits_(task->binding, target) && stagetimer_has_room_(task, target)) {
        stagetimer_push_block_(task, stagetimer_bind_(task, target, STAGETIMER_AMBIENT_, NULL));
    }
    if (on && target->role == STAGETIMER_THE_UNATTRIBUTED_) {
        stagetimer_warn_of_unbound_(task->process);
    }
    if (target) {
        stagetimer_log_troubles_(target->pipeline);
    }
    on = on && task->binding && task->binding->payers.target == target;
    stagetimer_release_(target);
    return on;
}

/* Works out whether the task's scopes are on, and readies its binding for them. */
STAGETIMER_NOINLINE_ bool stagetimer_refresh_(stagetimer_task *task) {
    stagetimer_process_ *process = task->process;
    const uintptr_t bound_epoch = STAGETIMER_LOAD_(process->epoch);
    if (STAGETIMER_RARELY_(STAGETIMER_LOAD_(process->waiters))) {
        stagetimer_yield_();
    }
    const bool look_again = STAGETIMER_LOAD_(task->has_lost_scope) && stagetimer_drop_lost_scopes_(task);
    const uintptr_t epoch = task->blocks ? bound_epoch : stagetimer_watch_ambient_epoch_(process);
    const bool on = task->blocks ? task->binding && stagetimer_is_on_(task->binding->payers.target)
                                 : stagetimer_bind_ambient_(task);
    if (STAGETIMER_RARELY_(process->forks_survived) && task->binding) {
        stagetimer_adopt_requests_(task->binding); /* the task may have been suspended at the fork */
    }
    stagetimer_update_scope_flags_(task);
    const bool is_settled = !look_again && task->flags_epoch == bound_epoch;
    task->gate.epoch = task->blocks ? &process->epoch : &process->ambient_epoch;
    task->gate.on_at = on && is_settled ? epoch : 0;
    task->gate.off_at = !on && is_settled ? epoch : 0;
    return on;
}

static inline bool stagetimer_task_is_in_hook_(const stagetimer_task *task) {
    return stagetimer_in_hook_(stagetimer_thread_of_(task));
}

/* Whether the task's scopes are on. If so, its binding is ready for one. */
static inline bool stagetimer_is_recording_(stagetimer_task *task) {
    return task && (stagetimer_known_on_(&task->gate) ||
                    (!stagetimer_task_is_in_hook_(task) && !stagetimer_known_off_(&task->gate) &&
                     stagetimer_refresh_(task)));
}

/* The request or batch of this pipeline that the task is inside, if any. */
static inline stagetimer *stagetimer_enclosing_(const stagetimer_task *task,
                                                const stagetimer_pipeline_ *pipeline) {
    STAGETIMER_EACH_FRAME_(frame, task) {
        const stagetimer_binding_ *binding =
            frame->flags & STAGETIMER_OWNS_BINDING_ ? frame->slot->binding : NULL;
        if (binding && !binding->is_ambient && stagetimer_pipeline_of_(binding) == pipeline &&
            stagetimer_is_work_(binding->payers.target) && !stagetimer_ended_elsewhere_(frame)) {
            return binding->payers.target;
        }
    }
    return NULL;
}

/* A reference to the pipeline's open forward, if the task can be taken for a worker of it. */
STAGETIMER_COLD_ stagetimer *stagetimer_guess_request_of_(const stagetimer_task *task,
                                                          const stagetimer_pipeline_ *pipeline) {
    stagetimer *forward = stagetimer_guess_request_(task, false);
    if (stagetimer_is_work_(forward) && forward->pipeline == pipeline) {
        return forward;
    }
    stagetimer_release_(forward);
    return NULL;
}

/* A reference to what a handle stands for when something is charged to it. For a pipeline, that is the
 * request, or the totals, that this task would otherwise be charging. */
STAGETIMER_NOINLINE_ stagetimer *stagetimer_charged_for_(const stagetimer_task *task, stagetimer *timer) {
    if (timer->role != STAGETIMER_A_PIPELINE_) {
        return stagetimer_hold_(timer);
    }
    stagetimer *request = stagetimer_hold_(stagetimer_enclosing_(task, timer->pipeline));
    if (!request && task->binding && task->binding->payers.target == &timer->pipeline->totals->handle) {
        return stagetimer_hold_(task->binding->payers.target);
    }
    request = request ? request : stagetimer_guess_request_of_(task, timer->pipeline);
    return request || !stagetimer_is_on_(timer) ? request
                                                : stagetimer_hold_(&timer->process->unattributed->handle);
}
