/* SUSPEND_DEVICE. It is a frame, so that a longjmp, a cancellation or a fork cannot leave every device
 * suspended for good. */
#pragma once
#include "scopes.h"

/* The handle of a suspension that could have no frame: inside a hook, or with no room. No scope has it. */
enum { STAGETIMER_FRAMELESS_SUSPENSION_ = 1 };

STAGETIMER_COLD_ void stagetimer_close_suspension_(stagetimer_task *task, stagetimer_outcome outcome) {
    (void)outcome;
    stagetimer_resume_devices_(task->process);
    stagetimer_pop_block_(task);
}

STAGETIMER_FOR_MACROS_ stagetimer_scope stagetimer_suspend_(void) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_thread_();
    if (!caller.task) {
        return 0;
    }
    stagetimer_suspend_devices_(caller.thread);
    if (stagetimer_in_hook_(caller.thread) || !stagetimer_make_room_for_frame_(caller.task)) {
        return STAGETIMER_FRAMELESS_SUSPENSION_;
    }
    stagetimer_frame_ *frame = stagetimer_fill_block_(caller.task);
    frame->flags |= STAGETIMER_SUSPENDS_;
    frame->block.close = stagetimer_close_suspension_;
    stagetimer_push_block_(caller.task, frame);
    return frame->handle;
}

STAGETIMER_FOR_MACROS_ void stagetimer_resume_(const stagetimer_scope *scope) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_thread_();
    if (*scope == STAGETIMER_FRAMELESS_SUSPENSION_ && caller.task) {
        stagetimer_resume_devices_(caller.task->process);
    } else if (*scope) {
        const stagetimer_frame_ *frame = stagetimer_own_frame_(caller.task, *scope);
        if (frame) {
            stagetimer_unwind_(caller.task, frame->below);
        }
    }
}
