/* What every call of the library does first and last, unless the fast path serves it: it finds the thread's
 * record, keeps errno, and logs the troubles that came up.
 *
 * It also notices a call that has interrupted another, as when a signal handler calls exit and an exit
 * handler then uses the library. The thread may hold any of our locks at that point, so such a call does
 * nothing. */
#pragma once
#include "first_use.h"

typedef struct {
    stagetimer *timer;          /* NULL if the call is to do nothing with it */
    stagetimer_thread_ *thread; /* NULL then too, and without memory */
    stagetimer_task *task;      /* the one that the thread runs */
    int *error_number;
    int saved_errno;
    uint32_t last_error;
} stagetimer_caller_;

/* Returns false if the call has interrupted another. */
STAGETIMER_ALWAYS_INLINE_ bool stagetimer_enter_process_(stagetimer_caller_ *caller,
                                                         stagetimer_process_ *process) {
    stagetimer_notice_fork_(process);
    stagetimer_thread_ *thread = stagetimer_find_thread_(process);
    if (thread &&
        STAGETIMER_RARELY_(thread->inside || __atomic_load_n(&thread->task->lock.holder, __ATOMIC_RELAXED) ==
                                                 STAGETIMER_HELD_BY_FAST_PATH_)) {
        return false;
    }
    caller->thread =
        thread && STAGETIMER_LOAD_(thread->has_key) ? thread : stagetimer_attach_thread_(process);
    if (caller->thread) {
        caller->thread->inside = true;
        caller->task = caller->thread->task;
    }
    return true;
}

/* For a call that is given a handle. */
STAGETIMER_NOINLINE_ stagetimer_caller_ stagetimer_enter_(stagetimer *timer) {
    stagetimer_caller_ caller = {NULL, NULL, NULL, &errno, errno, stagetimer_last_error_()};
    caller.timer =
        stagetimer_is_valid_(timer) && stagetimer_enter_process_(&caller, timer->process) ? timer : NULL;
    return caller;
}

/* For a call that is about the calling thread, or the whole process. */
STAGETIMER_NOINLINE_ stagetimer_caller_ stagetimer_enter_thread_(void) {
    stagetimer_caller_ caller = {NULL, NULL, NULL, &errno, errno, stagetimer_last_error_()};
    const stagetimer_task *task = stagetimer_task_of_(STAGETIMER_THIS_GATE_);
    stagetimer_process_ *process = task ? task->process : stagetimer_this_process_();
    if (process) {
        stagetimer_enter_process_(&caller, process);
    }
    return caller;
}

static inline void stagetimer_leave_(const stagetimer_caller_ *caller) {
    if (caller->timer) {
        stagetimer_log_troubles_(caller->timer->pipeline);
    }
    if (caller->thread) {
        caller->thread->inside = false;
    }
    *caller->error_number = caller->saved_errno;
    stagetimer_set_last_error_(caller->last_error);
}

/* Declares a caller that leaves when its block exits. */
#define STAGETIMER_CALLER_ __attribute__((cleanup(stagetimer_leave_))) stagetimer_caller_
