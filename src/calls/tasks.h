/* The program's calls on tasks. */
#pragma once
#include "bindings.h"

STAGETIMER_API_ stagetimer_task *stagetimer_task_create(void) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_thread_();
    return caller.task ? stagetimer_new_task_(caller.task->process) : NULL;
}

STAGETIMER_API_ stagetimer_task *stagetimer_task_create_inside(stagetimer_scope scope) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_thread_();
    stagetimer_task *task = caller.task ? stagetimer_new_task_(caller.task->process) : NULL;
    stagetimer_task *parent = task && scope ? stagetimer_task_with_(task->process, scope) : NULL;
    if (!parent) {
        return task;
    }
    stagetimer_lock_task_(parent);
    stagetimer_frame_ *frame = stagetimer_find_frame_(parent, scope);
    const stagetimer_frame_ *stage = frame ? stagetimer_stage_of_(parent, frame) : NULL;
    const stagetimer_slot_ *inside = stage ? stage->slot : frame ? frame->slot : NULL;
    stagetimer_binding_ *binding =
        inside && stagetimer_try_hold_(&inside->binding->refs) ? inside->binding : NULL;
    stagetimer_unlock_(&parent->lock);
    if (frame && stagetimer_make_room_for_frame_(task)) {
        stagetimer_claim_task_(task, caller.thread);
        stagetimer_push_binding_(task, binding ? binding->payers.target : NULL, 0, NULL, inside);
        stagetimer_remember_joined_(task, binding ? binding->payers.target : NULL);
        stagetimer_unclaim_task_(task);
    }
    stagetimer_release_binding_(binding);
    return task;
}

/* Another thread is running the refused task, so that task's pipeline cannot be read here. The warning goes
 * to the caller's pipeline, or to the default timer. */
STAGETIMER_COLD_ void stagetimer_warn_of_running_task_(const stagetimer_task *running) {
    stagetimer_pipeline_ *pipeline =
        running->binding ? stagetimer_pipeline_of_(running->binding) : running->process->default_pipeline;
    stagetimer_raise_(pipeline, STAGETIMER_TASK_IS_RUNNING_);
    stagetimer_log_troubles_(pipeline);
}

/* A thread that is refused a task runs a stand-in task whose scopes are off. Its work is then not charged to
 * the wrong request. */
STAGETIMER_NOINLINE_ stagetimer_task *stagetimer_switch_slowly_(stagetimer_task *task) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_thread_();
    stagetimer_thread_ *thread = caller.thread;
    stagetimer_task *before = caller.task && !caller.task->is_own ? caller.task : NULL;
    if (!thread || stagetimer_in_hook_(thread)) {
        return before;
    }
    if (task && (task->process != thread->own.process || !stagetimer_claim_task_(task, thread))) {
        stagetimer_warn_of_running_task_(thread->task);
        thread->stand_in = thread->stand_in ? thread->stand_in : stagetimer_new_task_(thread->own.process);
        task = thread->stand_in && stagetimer_claim_task_(thread->stand_in, thread) ? thread->stand_in : NULL;
        if (task) {
            task->is_off = true;
        }
    }
    stagetimer_run_task_(thread, task ? task : &thread->own);
    return before;
}

STAGETIMER_API_ stagetimer_task *stagetimer_task_switch(stagetimer_task *task) {
    stagetimer_task *before = stagetimer_task_of_(STAGETIMER_THIS_GATE_);
    stagetimer_thread_ *thread = before ? stagetimer_thread_of_(before) : NULL;
    if (STAGETIMER_RARELY_(
            !thread || stagetimer_in_hook_(thread) || STAGETIMER_LOAD_(before->claim) == STAGETIMER_DOOMED_ ||
            (task && (task->process != before->process || !stagetimer_claim_task_(task, thread))))) {
        return stagetimer_switch_slowly_(task);
    }
    const bool was_own = before->is_own;
    stagetimer_run_task_(thread, task ? task : &thread->own);
    return was_own ? NULL : before;
}

/* A task that another thread is running, or that this one is in a hook of, ends when it is switched away
 * from. */
STAGETIMER_API_ void stagetimer_task_destroy(stagetimer_task *task) {
    STAGETIMER_CALLER_ caller = stagetimer_enter_(task ? &task->process->unattributed->handle : NULL);
    stagetimer_thread_ *thread = caller.thread;
    caller.timer = NULL;
    if (!thread || task->is_off) {
        return;
    }
    if (STAGETIMER_EXCHANGE_(task->claim, STAGETIMER_DOOMED_) == STAGETIMER_UNCLAIMED_) {
        stagetimer_end_task_(thread, task);
    } else if (task != thread->task) {
        stagetimer_warn_of_running_task_(thread->task);
    } else if (!stagetimer_in_hook_(thread)) {
        stagetimer_run_task_(thread, &thread->own);
    }
}
