/* Work of ours, such as writing a file, that the thread's open scopes are not billed for. A thread cannot be
 * cancelled in the middle of it. */
#pragma once
#include "lane.h"

typedef struct {
    const stagetimer_settings_ *settings; /* whose clock it is timed by */
    stagetimer_thread_ *thread;           /* NULL if the time is not taken off */
    uint64_t start_ticks;
    int cancel;
} stagetimer_pause_;

/* A device goes on working while the host pauses, so a scope that it times would read too short. `drain`
 * waits for one such scope's device, and returns whether it could. Without it, the pause stays in the scopes'
 * time. */
STAGETIMER_COLD_ stagetimer_pause_ stagetimer_begin_pause_(const stagetimer_settings_ *settings,
                                                           bool (*drain)(const stagetimer_frame_ *frame)) {
    stagetimer_pause_ pause = {settings, stagetimer_find_thread_(settings->pipeline->handle.process), 0,
                               stagetimer_forbid_cancel_()};
    const stagetimer_settings_ *drained = NULL;
    if (pause.thread && stagetimer_in_hook_(pause.thread)) {
        pause.thread = NULL; /* the hook may be running in a pause already */
    }
    for (const stagetimer_frame_ *frame = pause.thread ? pause.thread->top : NULL;
         pause.thread && frame > pause.thread->frames; frame--) {
        if (frame->flags & (STAGETIMER_SYNCS_ | STAGETIMER_MARKED_) && frame->lane->settings != drained) {
            drained = frame->lane->settings;
            pause.thread = drain && drain(frame) ? pause.thread : NULL;
        }
    }
    pause.start_ticks = stagetimer_now_(settings, 0);
    return pause;
}

STAGETIMER_COLD_ void stagetimer_end_pause_(const stagetimer_pause_ *pause) {
    stagetimer_thread_ *thread = pause->thread;
    const uint64_t ticks = stagetimer_minus_(stagetimer_now_(pause->settings, 0), pause->start_ticks);
    if (thread) {
        stagetimer_lock_thread_(thread);
        for (stagetimer_frame_ *frame = thread->top; frame > thread->frames; frame--) {
            if (!(frame->flags & STAGETIMER_BINDING_) &&
                stagetimer_same_clock_(frame->lane->settings, pause->settings)) {
                frame->paused_ticks =
                    ticks + (frame->flags & STAGETIMER_HAS_PAUSES_ ? frame->paused_ticks : 0);
                frame->flags |= STAGETIMER_HAS_PAUSES_;
            }
        }
        stagetimer_unlock_(&thread->lock);
    }
    stagetimer_restore_cancel_(pause->cancel);
}
