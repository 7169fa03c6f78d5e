/* SUSPEND_DEVICE. It is a frame, so that a longjmp, a cancellation or a fork cannot leave every device
 * suspended for good. */
#pragma once
#include "scopes.h"

/* The handle of a suspension that could have no frame: inside a hook, or with no room. No scope has it. */
enum { STAGETIMER_FRAMELESS_SUSPENSION_ = 1 };

STAGETIMER_COLD_ void stagetimer_close_suspension_(stagetimer_thread_ *thread, stagetimer_outcome outcome) {
    (void)outcome;
    stagetimer_resume_devices_(thread->process);
    stagetimer_unbind_(thread);
}

STAGETIMER_FOR_MACROS_ stagetimer_scope stagetimer_suspend_(void) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_thread_();
    stagetimer_thread_ *thread = caller.thread;
    if (!thread) {
        return 0;
    }
    stagetimer_suspend_devices_(thread);
    if (stagetimer_in_hook_(thread) || !stagetimer_has_room_(thread)) {
        return STAGETIMER_FRAMELESS_SUSPENSION_;
    }
    stagetimer_frame_ *frame = stagetimer_fill_binding_(thread);
    frame->flags |= STAGETIMER_SUSPENDS_;
    frame->binding.close = stagetimer_close_suspension_;
    stagetimer_set_top_(thread, frame);
    return frame->handle;
}

STAGETIMER_FOR_MACROS_ void stagetimer_resume_(const stagetimer_scope *scope) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_thread_();
    if (*scope == STAGETIMER_FRAMELESS_SUSPENSION_ && caller.thread) {
        stagetimer_resume_devices_(caller.thread->process);
    } else if (*scope) {
        const stagetimer_frame_ *frame = stagetimer_own_frame_(caller.thread, *scope);
        if (frame) {
            stagetimer_unwind_(caller.thread, frame - 1);
        }
    }
}
