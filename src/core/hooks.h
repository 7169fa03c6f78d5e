/* Calls into the program. While a hook runs, the thread's scopes are off, it cannot be cancelled, and the
 * hook's pipeline cannot be destroyed under it. */
#pragma once
#include "pipeline.h"
#include "thread.h"

/* A thread's `hooks` is how many it is in, plus this for each that calls a device. */
enum { STAGETIMER_DEVICE_HOOK_ = 256 };

static inline unsigned stagetimer_hook_depth_(unsigned hooks) {
    return hooks % STAGETIMER_DEVICE_HOOK_;
}

static inline bool stagetimer_calls_device_(unsigned hooks) {
    return hooks >= STAGETIMER_DEVICE_HOOK_;
}

/* The thread as it was before. */
typedef struct {
    stagetimer_thread_ *thread;
    uintptr_t on_at;
    unsigned hooks;
    int cancel;
    bool inside;
} stagetimer_hook_;

static inline bool stagetimer_in_hook_(const stagetimer_thread_ *thread) {
    return __atomic_load_n(&thread->hooks, __ATOMIC_RELAXED) != 0;
}

/* Returns false if the hook must not run. Either this sees that the pipeline is destroyed or that devices are
 * suspended, or whoever does that sees the hook and waits for it. */
STAGETIMER_ALWAYS_INLINE_ bool stagetimer_enter_hook_as_(stagetimer_hook_ *hook, stagetimer_thread_ *thread,
                                                         stagetimer_pipeline_ *pipeline, bool calls_device) {
    const unsigned hooks = thread ? __atomic_load_n(&thread->hooks, __ATOMIC_RELAXED) : 0;
    if (!thread || stagetimer_hook_depth_(hooks) == STAGETIMER_MAX_HOOK_DEPTH_) {
        return false;
    }
    STAGETIMER_STORE_(thread->hooked[stagetimer_hook_depth_(hooks)], pipeline);
    (void)STAGETIMER_EXCHANGE_(thread->hooks, hooks + 1 + (calls_device ? STAGETIMER_DEVICE_HOOK_ : 0));
    if (STAGETIMER_LOAD_AFTER_(pipeline->destroyed) ||
        (calls_device && STAGETIMER_LOAD_AFTER_(thread->own.process->suspensions))) {
        STAGETIMER_STORE_(thread->hooks, hooks);
        return false;
    }
    hook->thread = thread;
    hook->on_at = thread->task->gate.on_at;
    hook->inside = thread->inside;
    hook->hooks = hooks;
    hook->cancel = stagetimer_forbid_cancel_();
    thread->task->gate.on_at = 0;
    thread->inside = false;
    return true;
}

STAGETIMER_COLD_ bool stagetimer_enter_hook_(stagetimer_hook_ *hook, stagetimer_pipeline_ *pipeline) {
    return stagetimer_enter_hook_as_(hook, stagetimer_find_thread_(pipeline->handle.process), pipeline,
                                     false);
}

static inline void stagetimer_leave_hook_(const stagetimer_hook_ *hook) {
    hook->thread->inside = hook->inside;
    hook->thread->task->gate.on_at = hook->on_at;
    STAGETIMER_STORE_(hook->thread->hooks, hook->hooks);
    stagetimer_restore_cancel_(hook->cancel);
}

/* For a thread that exits, or was lost to a fork, in the middle of one. */
static inline void stagetimer_forget_hooks_(stagetimer_thread_ *thread) {
    STAGETIMER_STORE_(thread->hooks, 0);
}

/* From here on no hook of the pipeline runs. Waits for those that other threads are in. */
STAGETIMER_COLD_ void stagetimer_end_hooks_(stagetimer_pipeline_ *pipeline) {
    const stagetimer_process_ *process = pipeline->handle.process;
    const stagetimer_thread_ *self = stagetimer_find_thread_(process);
    (void)STAGETIMER_EXCHANGE_(pipeline->destroyed, true);
    for (stagetimer_thread_ *thread = STAGETIMER_LOAD_(process->threads); thread; thread = thread->next) {
        unsigned attempt = 0;
        for (unsigned level = 0;
             thread != self && level < stagetimer_hook_depth_(STAGETIMER_LOAD_AFTER_(thread->hooks));) {
            if (STAGETIMER_LOAD_(thread->hooked[level]) == pipeline && !stagetimer_others_were_killed_()) {
                stagetimer_back_off_(attempt++);
            } else {
                level++;
            }
        }
    }
}

/* From here on no hook calls a device, until stagetimer_resume_devices_. Waits for those that do. */
static inline void stagetimer_suspend_devices_(const stagetimer_thread_ *self) {
    STAGETIMER_ADD_(self->own.process->suspensions, 1);
    for (stagetimer_thread_ *thread = STAGETIMER_LOAD_(self->own.process->threads); thread;
         thread = thread->next) {
        for (unsigned attempt = 0;
             thread != self && stagetimer_calls_device_(STAGETIMER_LOAD_AFTER_(thread->hooks)) &&
             !stagetimer_others_were_killed_();
             attempt++) {
            stagetimer_back_off_(attempt);
        }
    }
}

static inline void stagetimer_resume_devices_(stagetimer_process_ *process) {
    STAGETIMER_CHECK_(STAGETIMER_LOAD_(process->suspensions) > 0);
    STAGETIMER_SUBTRACT_(process->suspensions, 1);
}

/* The pipeline's clock, in ticks; `otherwise` if that is a hook and the pipeline has been destroyed. */
STAGETIMER_NOINLINE_ uint64_t stagetimer_now_(const stagetimer_settings_ *settings, uint64_t otherwise) {
    const stagetimer_desc *desc = &settings->chosen.desc;
    stagetimer_hook_ hook;
    if (!desc->now_ns) {
        return stagetimer_ticks_(&settings->pipeline->handle.process->clock);
    }
    if (stagetimer_enter_hook_(&hook, settings->pipeline)) {
        otherwise = desc->now_ns(desc->user);
        stagetimer_leave_hook_(&hook);
    }
    return otherwise;
}

/* Nanoseconds for each of those ticks. */
STAGETIMER_NOINLINE_ double stagetimer_rate_(const stagetimer_settings_ *settings) {
    stagetimer_process_ *process = settings->pipeline->handle.process;
    return settings->chosen.desc.now_ns ? 1 : stagetimer_rate_at_(process, stagetimer_counter_());
}

/* The length of something that began at `start_ticks`, on any thread. */
STAGETIMER_NOINLINE_ uint64_t stagetimer_ticks_since_(const stagetimer_settings_ *settings,
                                                      uint64_t start_ticks) {
    const uint64_t now = stagetimer_now_(settings, start_ticks);
    if (now < start_ticks) {
        stagetimer_raise_(settings->pipeline, STAGETIMER_CLOCK_STEPPED_BACK_);
    }
    return stagetimer_minus_(now, start_ticks);
}
