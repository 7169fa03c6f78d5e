/* Work of ours, such as writing a file, that the task's open scopes are not billed for. A thread cannot be
 * cancelled in the middle of it. */
#pragma once
#include "slots.h"

typedef struct {
    const stagetimer_settings_ *settings; /* whose clock it is timed by */
    stagetimer_thread_ *thread;           /* may be NULL */
    stagetimer_task *task;                /* NULL if the time is not taken off */
    uint64_t start_ticks;
    void (*after_writing)(void *); /* the program's hook, with its argument; or NULL */
    void *argument;
    int cancel;
} stagetimer_pause_;

/* The moment at which a pause begins or ends. */
static inline uint64_t stagetimer_edge_of_pause_(const stagetimer_pause_ *pause, bool begins) {
    const stagetimer_task *task = pause->task;
    const stagetimer_measure_calls_ *measure = task ? STAGETIMER_LOAD_(task->process->parts.measure) : NULL;
    return measure ? measure->skip(task, pause->settings, begins) : stagetimer_now_(pause->settings, 0);
}

/* A device goes on working while the host pauses, so a scope that it times would read too short. `drain`
 * waits for one such scope's device, and returns whether it could. Without it, the pause stays in the scopes'
 * time. */
STAGETIMER_COLD_ stagetimer_pause_ stagetimer_begin_pause_(const stagetimer_settings_ *settings,
                                                           bool (*drain)(const stagetimer_frame_ *frame)) {
    const stagetimer_process_ *process = settings->pipeline->handle.process;
    stagetimer_thread_ *thread = stagetimer_find_thread_(process);
    stagetimer_pause_ pause = {settings, thread, NULL, 0, NULL, NULL, stagetimer_forbid_cancel_()};
    const stagetimer_settings_ *drained = NULL;
    if (!thread || thread->pauses++ || stagetimer_in_hook_(thread)) {
        return pause; /* an outer pause, or the scope whose hook this is, has the time already */
    }
    pause.task = thread->task;
    STAGETIMER_EACH_FRAME_(frame, thread->task) {
        if (pause.task && frame->flags & (STAGETIMER_SYNCS_ | STAGETIMER_MARKED_) &&
            frame->slot->binding->settings != drained) {
            drained = frame->slot->binding->settings;
            pause.task = drain && drain(frame) ? pause.task : NULL;
        }
    }
    pause.start_ticks = stagetimer_edge_of_pause_(&pause, true);
    stagetimer_lock_task_(thread->task);
    thread->task->paused_at_ticks = pause.task ? pause.start_ticks : 0;
    stagetimer_unlock_(&thread->task->lock);
    void *(*const before_writing)(void) = STAGETIMER_LOAD_(process->before_writing);
    pause.after_writing = before_writing ? STAGETIMER_LOAD_(process->after_writing) : NULL;
    pause.argument = before_writing ? before_writing() : NULL;
    return pause;
}

STAGETIMER_COLD_ void stagetimer_end_pause_(const stagetimer_pause_ *pause) {
    const stagetimer_process_ *process = pause->settings->pipeline->handle.process;
    const stagetimer_profile_calls_ *profile = STAGETIMER_LOAD_(process->parts.profile);
    stagetimer_task *task = pause->task;
    if (pause->after_writing) {
        pause->after_writing(pause->argument);
    }
    const uint64_t end_ticks = stagetimer_edge_of_pause_(pause, false);
    if (task) {
        stagetimer_lock_task_(task);
        task->paused_at_ticks = 0;
        STAGETIMER_EACH_FRAME_(frame, task) {
            if (!(frame->flags & STAGETIMER_NOT_A_SCOPE_) &&
                stagetimer_same_clock_(frame->slot->binding->settings, pause->settings)) {
                frame->paused_ticks =
                    stagetimer_minus_(end_ticks, pause->start_ticks) + stagetimer_paused_ticks_(frame);
                frame->flags |= STAGETIMER_HAS_PAUSES_;
            }
        }
        stagetimer_unlock_(&task->lock);
    }
    if (pause->thread && !--pause->thread->pauses && !stagetimer_in_hook_(pause->thread) && profile) {
        profile->paused(pause->settings, pause->start_ticks, end_ticks);
    }
    stagetimer_restore_cancel_(pause->cancel);
}
