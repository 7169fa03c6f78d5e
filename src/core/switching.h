/* Which task a thread runs, and a created task's life. A task that is destroyed keeps its frames, its number
 * and its track for the next one, so a server's tasks need only as many tracks as it has had at once. */
#pragma once
#include "frames.h"

/* NULL without memory. */
STAGETIMER_NOINLINE_ stagetimer_task *stagetimer_new_task_(stagetimer_process_ *process) {
    stagetimer_lock_(&process->lock);
    stagetimer_task *task = process->unused_tasks;
    if (task) {
        process->unused_tasks = task->next_unused;
    } else if (stagetimer_has_room_for_task_locked_(process) &&
               (task = (stagetimer_task *)calloc(1, sizeof *task)) != NULL) {
        stagetimer_list_task_locked_(process, task);
    }
    stagetimer_unlock_(&process->lock);
    return task;
}

/* Takes a task for the thread, unless another thread is running it. */
static inline bool stagetimer_claim_task_(stagetimer_task *task, stagetimer_thread_ *thread) {
    unsigned char expected = STAGETIMER_UNCLAIMED_;
    if (STAGETIMER_REPLACE_(task->claim, &expected, STAGETIMER_CLAIMED_)) {
        STAGETIMER_STORE_(task->thread, thread);
    }
    return stagetimer_thread_of_(task) == thread;
}

/* Lets go of a claimed task. Returns false if the task is doomed, and so is still the caller's to end. */
static inline bool stagetimer_unclaim_task_(stagetimer_task *task) {
    unsigned char expected = STAGETIMER_CLAIMED_;
    STAGETIMER_STORE_(task->thread, NULL);
    return STAGETIMER_REPLACE_(task->claim, &expected, STAGETIMER_UNCLAIMED_);
}

static inline void stagetimer_make_current_(stagetimer_thread_ *thread, stagetimer_task *task) {
    thread->task = task;
    STAGETIMER_THIS_GATE_ = &task->gate;
}

/* Ends all that a task has open, and keeps the task for reuse. The task must be doomed, and the thread
 * must be running a different one. */
STAGETIMER_NOINLINE_ void stagetimer_end_task_(stagetimer_thread_ *thread, stagetimer_task *task) {
    stagetimer_task *const running = thread->task;
    stagetimer_gate_ *const gate = STAGETIMER_THIS_GATE_;
    STAGETIMER_STORE_(task->thread, thread);
    task->gate.on_at = 0; /* a finalizer may do this inside a hook, where scopes are off */
    stagetimer_make_current_(thread, task);
    stagetimer_empty_task_(task);
    thread->task = running;
    STAGETIMER_THIS_GATE_ = gate;
    STAGETIMER_STORE_(task->thread, NULL);
    STAGETIMER_STORE_(task->claim, STAGETIMER_UNCLAIMED_);
    stagetimer_lock_(&task->process->lock);
    task->next_unused = task->process->unused_tasks;
    task->process->unused_tasks = task;
    stagetimer_unlock_(&task->process->lock);
}

/* For the breakdown of a stall: a task's stage has held up its thread only if it was never suspended. */
STAGETIMER_COLD_ void stagetimer_note_suspension_(stagetimer_task *task) {
    stagetimer_lock_task_(task);
    stagetimer_flush_events_locked_(task);
    STAGETIMER_EACH_FRAME_(frame, task) {
        frame->flags |= frame->flags & STAGETIMER_NOT_A_SCOPE_ ? 0U : (unsigned)STAGETIMER_WAS_SUSPENDED_;
    }
    stagetimer_unlock_(&task->lock);
}

/* Makes the thread run a task that it has claimed, and lets go of the one that it ran. */
static inline void stagetimer_run_task_(stagetimer_thread_ *thread, stagetimer_task *task) {
    stagetimer_task *const before = thread->task;
    stagetimer_make_current_(thread, task);
    if (before == task) {
        return;
    }
    before->switches++;
    if (STAGETIMER_RARELY_(before->scope_flags & STAGETIMER_TRACED_) && !before->is_own && before->binding &&
        STAGETIMER_LOAD_(stagetimer_pipeline_of_(before->binding)->stall_ns)) {
        stagetimer_note_suspension_(before);
    }
    if (!before->is_own && STAGETIMER_RARELY_(!stagetimer_unclaim_task_(before))) {
        stagetimer_end_task_(thread, before);
    }
}
