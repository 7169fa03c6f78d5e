/* Calling a device: probing it, synchronizing, and suspending every call while the host captures a graph. */
#pragma once
#include "../core/macros.h"

/* Either this sees the suspension, or the suspender sees this call and waits for it. */
STAGETIMER_SHARED_ bool stagetimer_enter_device_(stagetimer_hook_ *hook,
                                                 const stagetimer_settings_ *settings) {
    if (!stagetimer_enter_(hook, settings->timer)) {
        return false;
    }
    __atomic_add_fetch(&hook->thread->device_calls, 1, __ATOMIC_SEQ_CST);
    if (!__atomic_load_n(&hook->thread->state->suspended, __ATOMIC_SEQ_CST)) {
        return true;
    }
    __atomic_sub_fetch(&hook->thread->device_calls, 1, __ATOMIC_SEQ_CST);
    stagetimer_leave_(hook);
    return false;
}

static inline bool stagetimer_first_time_(stagetimer_settings_ *settings, int warning) {
    return !(__atomic_fetch_or(&settings->warned, warning, __ATOMIC_ACQ_REL) & warning);
}

/* Turns a hook's answer into stage flags. The first error is logged. */
STAGETIMER_SHARED_ unsigned stagetimer_leave_device_(stagetimer_hook_ *hook, stagetimer_settings_ *settings,
                                                     const char *call, int code) {
    __atomic_sub_fetch(&hook->thread->device_calls, 1, __ATOMIC_SEQ_CST);
    stagetimer_leave_(hook);
    if (!code || code == STAGETIMER_NOT_NOW) {
        return code ? (unsigned)STAGETIMER_DEVICE_SKIPPED : 0U;
    }
    if (stagetimer_first_time_(settings, 2)) {
        stagetimer_log_(settings->timer, STAGETIMER_WARNING,
                        "%s %s failed with error %d; flagged stages may have only their host time",
                        settings->desc.device.name, call, code);
    }
    return STAGETIMER_SYNC_FAILED;
}

static inline bool stagetimer_has_events_(const stagetimer_settings_ *settings) {
    const stagetimer_device *device = &settings->desc.device;
    return device->mark && device->poll && device->elapsed && device->release;
}

/* Decides the timing at the first use, so that a timer that is off, or host only, never wakes a driver.
 * Returns false if it cannot be decided now. */
STAGETIMER_COLD_ bool stagetimer_resolve_(stagetimer_settings_ *settings) {
    const stagetimer_device *device = &settings->desc.device;
    char why[256] = "";
    int missing = 0;
    stagetimer_hook_ hook;
    if (device->probe) {
        if (!stagetimer_enter_device_(&hook, settings)) {
            return false;
        }
        missing = device->probe(device->user, why, sizeof why);
        stagetimer_leave_device_(&hook, settings, "probe", 0);
    }
    const bool events =
        stagetimer_has_events_(settings) && (settings->timing == STAGETIMER_EVENTS || !device->sync);
    const stagetimer_timing timing = missing        ? STAGETIMER_HOST
                                     : events       ? STAGETIMER_EVENTS
                                     : device->sync ? STAGETIMER_SYNC
                                                    : STAGETIMER_HOST;
    STAGETIMER_STORE_(settings->resolved, 1 + (int)timing);
    if (missing && stagetimer_first_time_(settings, 1)) {
        stagetimer_log_(settings->timer, STAGETIMER_WARNING, "%s is unavailable: %.255s; timing is host only",
                        device->name, why);
    } else if (!missing && settings->timing == STAGETIMER_EVENTS && !events &&
               stagetimer_first_time_(settings, 1)) {
        stagetimer_log_(settings->timer, STAGETIMER_WARNING, "cannot time by events: %s; timing is %s",
                        device->sync ? "the device has none" : "the timer has no device",
                        device->sync ? "by sync" : "host only");
    }
    return true;
}

/* The timing in use. It is "host only" until the device has been probed. */
static inline stagetimer_timing stagetimer_timing_of_(const stagetimer_settings_ *settings) {
    const int resolved = STAGETIMER_LOAD_(settings->resolved);
    return resolved ? (stagetimer_timing)(resolved - 1) : STAGETIMER_HOST;
}

/* Returns stage flags. */
STAGETIMER_SHARED_ unsigned stagetimer_sync_(stagetimer_settings_ *settings) {
    const stagetimer_device *device = &settings->desc.device;
    stagetimer_hook_ hook;
    if (!stagetimer_enter_device_(&hook, settings)) {
        return STAGETIMER_DEVICE_SKIPPED;
    }
    return stagetimer_leave_device_(&hook, settings, "sync", device->sync ? device->sync(device->user) : 0);
}

typedef struct {
    stagetimer_thread_ *thread; /* NULL without memory */
    stagetimer_frame_ *frame;   /* NULL inside a hook, or with no room */
} stagetimer_suspension_;

STAGETIMER_COLD_ void stagetimer_close_suspension_(stagetimer_thread_ *thread, stagetimer_frame_ *frame) {
    (void)frame;
    stagetimer_lock_(thread->state);
    __atomic_sub_fetch(&thread->state->suspended, 1, __ATOMIC_SEQ_CST);
    stagetimer_unbind_locked_(thread);
    stagetimer_unlock_(thread->state);
}

/* It is a frame, so that a longjmp, a cancellation or a fork cannot leave every device suspended for good. */
STAGETIMER_API_ stagetimer_suspension_ stagetimer_suspend_(void) {
    stagetimer_thread_ *self = stagetimer_this_thread_();
    stagetimer_suspension_ suspension = {self, NULL};
    if (!self) {
        return suspension;
    }
    const int saved_errno = errno;
    stagetimer_lock_(self->state);
    __atomic_add_fetch(&self->state->suspended, 1, __ATOMIC_SEQ_CST);
    if (!self->hook_depth && stagetimer_has_room_(self)) {
        stagetimer_frame_ *frame = suspension.frame = self->top + 1;
        memset(frame, 0, sizeof *frame);
        frame->lane = self->lane;
        frame->node = self->top->node;
        frame->flags = STAGETIMER_NOT_SCOPE_ | STAGETIMER_SUSPENDS_;
        frame->close = stagetimer_close_suspension_;
        stagetimer_set_top_locked_(self, frame);
    }
    stagetimer_unlock_(self->state);
    for (stagetimer_thread_ *thread = STAGETIMER_LOAD_(self->state->threads); thread; thread = thread->next) {
        for (unsigned attempt = 0; thread != self && __atomic_load_n(&thread->device_calls, __ATOMIC_SEQ_CST);
             attempt++) {
            stagetimer_back_off_(attempt);
        }
    }
    errno = saved_errno;
    return suspension;
}

static inline void stagetimer_resume_(const stagetimer_suspension_ *suspension) {
    if (suspension->frame) {
        stagetimer_end_frame_(stagetimer_self_v1_, suspension->frame);
    } else if (suspension->thread) {
        __atomic_sub_fetch(&suspension->thread->state->suspended, 1, __ATOMIC_SEQ_CST);
    }
}

/* Until its block exits, no timer on any thread calls its device. Put it around a graph capture. */
#define STAGETIMER_SUSPEND_DEVICE()                                                                          \
    STAGETIMER_UNIQUE_(STAGETIMER_GUARD_, stagetimer_suspension_, stagetimer_resume_, stagetimer_suspend_())
