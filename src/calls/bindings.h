/* FORWARD, USE and USE_BATCH, as macros and as pushes; and pop, which ends any kind of frame. */
#pragma once
#include "../core/batch.h"
#include "../core/request.h"
#include "scopes.h"

enum { STAGETIMER_SUSPICIOUS_JOINS_ = 32, STAGETIMER_LARGE_BATCH_ = 32 };

static inline stagetimer_caller_ stagetimer_enter_for_(stagetimer *timer) {
    return stagetimer_is_valid_(timer) ? stagetimer_enter_(timer) : stagetimer_enter_thread_();
}

/* Whether the caller may push a FORWARD or USE. If another's variable is where this one's is going, its block
 * was left by a longjmp, and no outer scope may ever come to end it. */
static inline bool stagetimer_may_bind_(const stagetimer_caller_ *caller, const void *variable) {
    stagetimer_task *task = caller->task;
    if (stagetimer_in_hook_(caller->thread) || task->is_off) {
        return false;
    }
    if (STAGETIMER_LOAD_(task->has_lost_scope)) {
        stagetimer_drop_lost_scopes_(task);
    }
    STAGETIMER_EACH_FRAME_(frame, task) {
        if (variable && frame->flags & STAGETIMER_NOT_A_SCOPE_ && frame->block.variable == variable) {
            stagetimer_unwind_(task, frame->below);
        }
    }
    return stagetimer_has_room_(task,
                                caller->timer ? caller->timer : &task->process->default_pipeline->handle);
}

/* A library's request that runs inside the program's own is one op there, named after the library's pipeline.
 * Returns the flag for the binding that follows. */
STAGETIMER_COLD_ unsigned stagetimer_open_own_row_(stagetimer_task *task, stagetimer *target) {
    const stagetimer_settings_ *settings = stagetimer_as_accumulator_(target)->settings;
    if (!stagetimer_is_on_(target) || !stagetimer_is_recording_(task) ||
        !stagetimer_is_work_(task->binding->payers.target)) {
        return 0;
    }
    const stagetimer_name_ *name = stagetimer_name_of_(
        stagetimer_pipeline_of_(task->binding), settings->chosen.desc.name, STAGETIMER_OP_, NULL, false);
    if (!stagetimer_open_frame_(task, name, 0, 0)) {
        return 0;
    }
    if (!stagetimer_make_room_for_frame_(task)) {
        stagetimer_close_frame_(task, 0);
        return 0;
    }
    return STAGETIMER_IN_OWN_ROW_;
}

/* Pops a FORWARD or USE. The frame of a FORWARD holds a reference to what it is for. */
STAGETIMER_NOINLINE_ void stagetimer_close_binding_frame_(stagetimer_task *task, stagetimer_outcome outcome) {
    const stagetimer_frame_ *frame = task->top;
    stagetimer *forward = frame->block.forward;
    stagetimer_request_ *started =
        frame->flags & STAGETIMER_IS_REQUEST_ ? stagetimer_as_request_(forward) : NULL;
    const bool finishes = started && stagetimer_begin_finish_(started, outcome);
    stagetimer_batch_ *batch = frame->slot ? stagetimer_as_batch_(frame->slot->binding->payers.target) : NULL;
    stagetimer_hold_(batch ? &batch->accumulator.handle : NULL);
    task->blocks--;
    if (task->is_own) {
        stagetimer_publish_work_(stagetimer_thread_of_(task), frame->block.outer_forward,
                                 frame->block.outer_serving, frame->flags & STAGETIMER_IS_FORWARD_ ? -1 : 0);
    } else if (!task->blocks) {
        STAGETIMER_SUBTRACT_(task->process->bound_tasks, 1);
    }
    stagetimer_change_ambient_epoch_(task->process);
    stagetimer_pop_block_(task);
    if (finishes) {
        stagetimer_finish_request_(started, stagetimer_thread_of_(task));
    }
    stagetimer_release_(forward);
    if (batch) {
        stagetimer_disband_if_idle_(batch, task);
        stagetimer_release_(&batch->accumulator.handle);
    }
}

/* Pushes a FORWARD or USE of `target`, which may be NULL. `flags` are for its frame; a FORWARD takes over the
 * caller's reference. `inside` is as for stagetimer_bind_. */
STAGETIMER_NOINLINE_ stagetimer_frame_ *stagetimer_push_binding_(stagetimer_task *task, stagetimer *target,
                                                                 unsigned flags, const void *variable,
                                                                 const stagetimer_slot_ *inside) {
    stagetimer_thread_ *thread = stagetimer_thread_of_(task);
    const bool is_forward = flags & STAGETIMER_IS_FORWARD_;
    if (STAGETIMER_RARELY_(task->blocks && task->binding && stagetimer_is_work_(target) &&
                           stagetimer_pipeline_of_(task->binding) != target->pipeline)) {
        flags |= stagetimer_open_own_row_(task, target);
    }
    stagetimer_frame_ *frame = stagetimer_bind_(
        task, target, flags & STAGETIMER_IS_REQUEST_ ? STAGETIMER_STARTS_ : STAGETIMER_JOINS_, inside);
    frame->flags |= flags;
    frame->block.close = stagetimer_close_binding_frame_;
    frame->block.variable = variable;
    frame->block.forward = is_forward ? target : NULL;
    frame->block.outer_forward = thread->forward;
    frame->block.outer_serving = thread->serving;
    frame->block.outer_gate = STAGETIMER_THIS_GATE_;
    stagetimer_push_block_(task, frame);
    if (task->is_own) {
        /* A FORWARD of NULL works for something that is off. That is published as a pipeline, which no
         * request can be taken for. */
        stagetimer *serving = frame->slot && stagetimer_is_work_(target) ? target : thread->serving;
        stagetimer_publish_work_(thread, is_forward ? target : thread->forward,
                                 serving || !is_forward ? serving : &task->process->default_pipeline->handle,
                                 is_forward);
    } else if (!task->blocks) {
        STAGETIMER_ADD_(task->process->bound_tasks, 1);
    }
    task->blocks++;
    stagetimer_change_ambient_epoch_(task->process);
    return frame;
}

/* A request that leads a batch must still be the one that its task reads. */
static inline void stagetimer_remember_joined_(stagetimer_task *task, stagetimer *target) {
    if (!stagetimer_is_work_(target) || (target->role == STAGETIMER_A_BATCH_ && task->blocks > 1) ||
        !task->binding) {
        return;
    }
    stagetimer_shard_ *shard = task->binding->payers.shard;
    stagetimer_lock_(&shard->lock);
    stagetimer *earlier = stagetimer_remember_used_locked_(shard, task, target);
    stagetimer_unlock_(&shard->lock);
    stagetimer_release_(earlier);
}

/* Opens the stage "forward". A new request's clock starts with it. */
static inline void stagetimer_open_forward_stage_(stagetimer_task *task, stagetimer_request_ *started) {
    const stagetimer_name_ *key = task->process->own.beside;
    const unsigned flags = started ? (unsigned)STAGETIMER_IS_REQUEST_ : 0U;
    if (started) {
        stagetimer_request_began_(started);
    }
    if (!stagetimer_refresh_(task)) {
        return;
    }
    if (task->slow_kinds || !stagetimer_open_quickly_(task, key, flags)) {
        if (started) { /* so that it has an age if it hangs in its first sync */
            STAGETIMER_STORE_(started->accumulator.start_ticks, stagetimer_binding_now_(task->binding));
        }
        if (!stagetimer_open_frame_(task, key, flags, 0)) {
            return;
        }
    }
    if (started) {
        STAGETIMER_STORE_(started->accumulator.start_ticks, task->top->start_ticks);
    }
}

/* A pushed forward that was never popped makes all later ones on its thread join it. That cannot be told from
 * a program that means them to, so it only gets a warning, once many have come with no stage around them. */
STAGETIMER_COLD_ void stagetimer_count_pushed_join_(const stagetimer_task *task, const stagetimer *joined) {
    stagetimer_frame_ *outer = task->top->below;
    if (outer && outer->flags & STAGETIMER_IS_REQUEST_ && outer->flags & STAGETIMER_NOT_A_SCOPE_ &&
        !outer->block.variable && ++outer->block.joins == STAGETIMER_SUSPICIOUS_JOINS_) {
        stagetimer_raise_(joined->pipeline, STAGETIMER_NEVER_ENDS_);
    }
}

STAGETIMER_FOR_MACROS_ stagetimer_scope stagetimer_open_forward_(stagetimer *timer, void *variable,
                                                                 int exceptions) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_for_(timer);
    stagetimer_task *task = caller.task;
    if (!task || !stagetimer_may_bind_(&caller, variable)) {
        return 0;
    }
    timer = caller.timer;
    stagetimer *joined =
        timer && timer->role == STAGETIMER_A_PIPELINE_ ? stagetimer_enclosing_(task, timer->pipeline) : timer;
    stagetimer_request_ *started =
        timer && !joined ? stagetimer_start_request_(task, timer->pipeline, false) : NULL;
    if (joined && !variable) {
        stagetimer_count_pushed_join_(task, joined);
    }
    stagetimer_frame_ *frame = stagetimer_push_binding_(
        task, started ? &started->accumulator.handle : stagetimer_hold_(joined),
        STAGETIMER_IS_FORWARD_ | (started ? (unsigned)STAGETIMER_IS_REQUEST_ : 0U), variable, NULL);
    frame->block.exceptions = exceptions;
    STAGETIMER_THIS_GATE_ = &task->gate;
    stagetimer_remember_joined_(task, joined);
    stagetimer_open_forward_stage_(task, started);
    return frame->handle;
}

/* With `as_batch`, binds to a new batch of `count` requests; otherwise to the one handle in `requests`. */
STAGETIMER_NOINLINE_ stagetimer_scope stagetimer_use_(stagetimer *const *requests, size_t count,
                                                      bool as_batch, const void *variable) {
    stagetimer *first = NULL;
    for (size_t i = 0; requests && i < count && !first; i++) {
        first = stagetimer_is_valid_(requests[i]) ? requests[i] : NULL;
    }
    const STAGETIMER_CALLER_ caller = stagetimer_enter_for_(first);
    stagetimer_task *task = caller.task;
    if (!task || !stagetimer_may_bind_(&caller, variable)) {
        return 0;
    }
    stagetimer *target = !first     ? NULL
                         : as_batch ? stagetimer_make_batch_(caller.thread, first->pipeline, requests, count)
                                    : stagetimer_charged_for_(task, first);
    const stagetimer_frame_ *frame = stagetimer_push_binding_(task, target, 0, variable, NULL);
    STAGETIMER_THIS_GATE_ = &task->gate;
    stagetimer_remember_joined_(task, target);
    stagetimer_release_(target);
    stagetimer_refresh_(task);
    return frame->handle;
}

STAGETIMER_FOR_MACROS_ stagetimer_scope stagetimer_open_use_(stagetimer *request, void *variable) {
    return stagetimer_use_(&request, 1, false, variable);
}

/* An exit from a signal handler that has interrupted the library loses the running profile. A large batch
 * takes tens of microseconds to begin and to end at every step, so the signal waits until that is done. */
static inline bool stagetimer_defers_signals_(const stagetimer_task *task, size_t members) {
    return STAGETIMER_RARELY_(members >= STAGETIMER_LARGE_BATCH_) && task &&
           STAGETIMER_LOAD_(task->process->profiles_started);
}

STAGETIMER_FOR_MACROS_ stagetimer_scope stagetimer_open_batch_(stagetimer *const *requests, size_t count,
                                                               void *variable) {
    stagetimer_signals_ before;
    if (!stagetimer_defers_signals_(stagetimer_task_of_(STAGETIMER_THIS_GATE_), count)) {
        return stagetimer_use_(requests, count, true, variable);
    }
    stagetimer_defer_exit_signals_(&before);
    const stagetimer_scope scope = stagetimer_use_(requests, count, true, variable);
    stagetimer_restore_signals_(&before);
    return scope;
}

STAGETIMER_API_ stagetimer_scope stagetimer_push_forward(stagetimer *timer) {
    return stagetimer_open_forward_(timer, NULL, INT32_MAX);
}

STAGETIMER_API_ stagetimer_scope stagetimer_push_use(stagetimer *const *requests, size_t count) {
    return count == 1 ? stagetimer_use_(requests, 1, false, NULL)
                      : stagetimer_open_batch_(requests, count, NULL);
}

/* An exception is leaving the block. A forward that joined another leaves the verdict to that one, which may
 * yet catch it. */
STAGETIMER_COLD_ void stagetimer_fail_binding_(const stagetimer_frame_ *frame) {
    const stagetimer *target = frame->slot ? frame->slot->binding->payers.target : NULL;
    stagetimer_request_ *request;
    for (size_t i = 0; (request = stagetimer_request_at_(target, i)) != NULL; i++) {
        if (stagetimer_as_batch_(target) || request->is_explicit || frame->flags & STAGETIMER_IS_REQUEST_) {
            stagetimer_give_outcome_(request, STAGETIMER_FAILED);
        }
    }
}

/* Ends the top frame, which is a scope. Returns its length in ticks. */
static inline uint64_t stagetimer_close_top_scope_(stagetimer_task *task) {
    stagetimer_frame_ *frame = task->top;
    const uint64_t inner_ticks = frame->below->inner_ticks;
    return frame->flags < STAGETIMER_HOOKED_ && stagetimer_close_flagged_(task, frame)
               ? frame->below->inner_ticks - inner_ticks
               : stagetimer_close_frame_(task, 0);
}

/* Ends a frame of any kind, and what is open inside it. `exceptions` is how many are in flight now. Returns
 * the nanoseconds of a scope or a forward if `timed`, and otherwise 0. */
STAGETIMER_NOINLINE_ uint64_t stagetimer_close_any_(stagetimer_scope scope, int exceptions, bool timed) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_thread_();
    stagetimer_task *task = caller.task;
    stagetimer_frame_ *frame = stagetimer_own_frame_(task, scope);
    if (!frame) {
        return 0;
    }
    const bool is_block = frame->flags & STAGETIMER_NOT_A_SCOPE_;
    const stagetimer_frame_ *stage = stagetimer_stage_of_(task, frame);
    uint64_t ns = 0;
    if (is_block && exceptions > frame->block.exceptions) {
        stagetimer_fail_binding_(frame);
    }
    if (STAGETIMER_RARELY_(task->top != (stage ? stage : frame))) {
        stagetimer_unwind_(task, stage ? stage : frame);
    }
    if (stage) {
        const stagetimer_settings_ *settings = task->binding->settings;
        const uint64_t ticks = stagetimer_close_top_scope_(task);
        ns = timed ? stagetimer_to_ns_(ticks, stagetimer_rate_(settings)) : 0;
    }
    if (is_block) {
        stagetimer_gate_ *outer_gate = frame->block.outer_gate;
        stagetimer_close_block_(task, STAGETIMER_SUCCEEDED);
        /* A plugin with a state of its own goes back to that. */
        if (!outer_gate ? task->process != STAGETIMER_LOAD_(stagetimer_process_v3_)
                        : stagetimer_task_of_(outer_gate)->process != task->process) {
            STAGETIMER_THIS_GATE_ = outer_gate;
        }
    }
    return ns;
}

/* Whether `scope` is a large batch with nothing open inside. Ending such a batch calls no device. */
static inline bool stagetimer_ends_large_batch_(const stagetimer_task *task, stagetimer_scope scope) {
    return task && task->top->flags == (STAGETIMER_NOT_A_SCOPE_ | STAGETIMER_OWNS_BINDING_) &&
           task->top->handle == scope &&
           stagetimer_defers_signals_(task, stagetimer_member_count_(task->binding->payers.target));
}

STAGETIMER_COLD_ void stagetimer_close_large_batch_(stagetimer_scope scope, int exceptions) {
    stagetimer_signals_ before;
    stagetimer_defer_exit_signals_(&before);
    stagetimer_close_any_(scope, exceptions, false);
    stagetimer_restore_signals_(&before);
}

STAGETIMER_FOR_MACROS_ void stagetimer_close_binding_(stagetimer_scope scope, int exceptions) {
    if (stagetimer_ends_large_batch_(stagetimer_task_of_(STAGETIMER_THIS_GATE_), scope)) {
        stagetimer_close_large_batch_(scope, exceptions);
    } else if (scope) {
        stagetimer_close_any_(scope, exceptions, false);
    }
}

STAGETIMER_API_ uint64_t stagetimer_pop(stagetimer_scope scope) {
    stagetimer_task *task = stagetimer_task_of_(STAGETIMER_THIS_GATE_);
    if (!scope) {
        return 0;
    }
    stagetimer_frame_ *frame = task ? task->top : NULL;
    if (frame && frame->handle == scope && frame->flags < STAGETIMER_HOOKED_ &&
        !stagetimer_task_is_in_hook_(task)) {
        const uint64_t inner_ticks = frame->below->inner_ticks;
        if (stagetimer_close_flagged_(task, frame)) {
            const uint64_t ticks = frame->below->inner_ticks - inner_ticks;
            return stagetimer_to_ns_(ticks, stagetimer_rate_at_(task->process, frame->start_ticks + ticks));
        }
    }
    if (frame && stagetimer_ends_large_batch_(task, scope)) {
        stagetimer_close_large_batch_(scope, 0);
        return 0;
    }
    return stagetimer_close_any_(scope, 0, true);
}

STAGETIMER_API_ stagetimer *stagetimer_current(void) {
    const stagetimer_task *task = stagetimer_task_of_(STAGETIMER_THIS_GATE_);
    return task && task->blocks && task->binding ? task->binding->payers.target : NULL;
}
