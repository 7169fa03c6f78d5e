/* Calling a device's hooks. Those that answer with stage flags return 0 for success,
 * STAGETIMER_DEVICE_SKIPPED for "not now" and STAGETIMER_SYNC_FAILED for an error. */
#pragma once
#include "../core/log.h"

/* What settings warn about once, in their `found.warnings`. */
enum { STAGETIMER_WARNED_OF_TIMING_ = 1, STAGETIMER_WARNED_OF_ERROR_ = 2 };

/* A built-in device's answer for a thread that has not started it, and so has queued nothing. */
enum { STAGETIMER_NO_WORK_ = STAGETIMER_NOT_NOW + 1 };

/* For a built-in device's hook: whether its thread is starting or stopping a profile, and so waits for the
 * other threads' work too. */
static inline bool stagetimer_syncs_for_a_profile_(void) {
    const stagetimer_task *task = stagetimer_task_of_(STAGETIMER_THIS_GATE_);
    return task && STAGETIMER_LOAD_(stagetimer_thread_of_(task)->writes);
}

static inline bool stagetimer_is_first_warning_(stagetimer_settings_ *settings, unsigned warning) {
    return !(__atomic_fetch_or(&settings->found.warnings, warning, __ATOMIC_ACQ_REL) & warning);
}

STAGETIMER_COLD_ bool stagetimer_enter_device_(stagetimer_hook_ *hook, const stagetimer_settings_ *settings) {
    return stagetimer_enter_hook_as_(hook, stagetimer_find_thread_(settings->pipeline->handle.process),
                                     settings->pipeline, true);
}

/* Turns a hook's answer into stage flags. The first error is logged, unless `call` is NULL. */
STAGETIMER_COLD_ unsigned stagetimer_device_answer_(stagetimer_settings_ *settings, const char *call,
                                                    int code) {
    if (!code || code == STAGETIMER_NOT_NOW || code == STAGETIMER_NO_WORK_) {
        return code ? (unsigned)STAGETIMER_DEVICE_SKIPPED : 0U;
    }
    if (call && stagetimer_is_first_warning_(settings, STAGETIMER_WARNED_OF_ERROR_)) {
        stagetimer_log_(settings->pipeline, STAGETIMER_WARNING,
                        "%s %s failed with error %d; flagged stages may have only their host time",
                        settings->chosen.desc.device.name, call, code);
    }
    return STAGETIMER_SYNC_FAILED;
}

STAGETIMER_COLD_ unsigned stagetimer_leave_device_(const stagetimer_hook_ *hook,
                                                   stagetimer_settings_ *settings, const char *call,
                                                   int code) {
    stagetimer_leave_hook_(hook);
    return stagetimer_device_answer_(settings, call, code);
}

static inline bool stagetimer_has_events_(const stagetimer_device *device) {
    return device->mark && device->poll && device->elapsed && device->release;
}

/* No other hook of a device runs until this has found it there. */
STAGETIMER_COLD_ stagetimer_presence_ stagetimer_probe_(stagetimer_settings_ *settings) {
    const stagetimer_device *device = &settings->chosen.desc.device;
    const stagetimer_presence_ known = (stagetimer_presence_)STAGETIMER_LOAD_(settings->found.presence);
    char why[256] = "";
    stagetimer_hook_ hook;
    if (known != STAGETIMER_DEVICE_NOT_ASKED_) {
        return known;
    }
    if (!device->probe) {
        return STAGETIMER_DEVICE_THERE_;
    }
    if (!stagetimer_enter_device_(&hook, settings)) {
        return STAGETIMER_DEVICE_NOT_ASKED_;
    }
    const int code = device->probe(device->user, why, sizeof why);
    stagetimer_leave_hook_(&hook);
    if (code == STAGETIMER_NOT_NOW) {
        return STAGETIMER_DEVICE_ASLEEP_;
    }
    const stagetimer_presence_ found = code ? STAGETIMER_DEVICE_MISSING_ : STAGETIMER_DEVICE_THERE_;
    STAGETIMER_STORE_(settings->found.presence, (int)found);
    if (code && settings->chosen.timing != STAGETIMER_HOST &&
        stagetimer_is_first_warning_(settings, STAGETIMER_WARNED_OF_TIMING_)) {
        stagetimer_log_(settings->pipeline, STAGETIMER_WARNING,
                        "%s is unavailable: %.255s; timing is host only", device->name, why);
    }
    return found;
}

/* Decides the timing, if the device answers. That waits for the first stage, so that a timer that is off, or
 * host only, never calls a driver. */
STAGETIMER_COLD_ stagetimer_presence_ stagetimer_decide_timing_(stagetimer_settings_ *settings) {
    const stagetimer_device *device = &settings->chosen.desc.device;
    const stagetimer_presence_ presence = stagetimer_probe_(settings);
    const bool wants_events = settings->chosen.timing == STAGETIMER_EVENTS;
    if (presence == STAGETIMER_DEVICE_MISSING_) {
        STAGETIMER_STORE_(settings->found.timing, 1 + STAGETIMER_HOST);
    }
    if (presence != STAGETIMER_DEVICE_THERE_) {
        return presence;
    }
    const bool by_events = stagetimer_has_events_(device) && (wants_events || !device->sync);
    const stagetimer_timing timing = by_events      ? STAGETIMER_EVENTS
                                     : device->sync ? STAGETIMER_SYNC
                                                    : STAGETIMER_HOST;
    STAGETIMER_STORE_(settings->found.timing, 1 + (int)timing);
    if (wants_events && !by_events && stagetimer_is_first_warning_(settings, STAGETIMER_WARNED_OF_TIMING_)) {
        stagetimer_log_(settings->pipeline, STAGETIMER_WARNING, "cannot time by events: %s; timing is %s",
                        device->sync ? "the device has none" : "the timer has no device",
                        device->sync ? "by sync" : "host only");
    }
    return presence;
}

static inline unsigned stagetimer_sync_(stagetimer_settings_ *settings) {
    const stagetimer_device *device = &settings->chosen.desc.device;
    stagetimer_hook_ hook;
    return stagetimer_enter_device_(&hook, settings)
               ? stagetimer_leave_device_(&hook, settings, "sync",
                                          device->sync ? device->sync(device->user) : 0)
               : (unsigned)STAGETIMER_DEVICE_SKIPPED;
}

/* `has_no_work`, which may be NULL, tells a thread that has not started the device from other reasons to
 * skip. */
STAGETIMER_COLD_ unsigned stagetimer_enqueue_marker_(stagetimer_settings_ *settings, void **marker,
                                                     bool *has_no_work) {
    const stagetimer_device *device = &settings->chosen.desc.device;
    stagetimer_hook_ hook;
    if (!stagetimer_enter_device_(&hook, settings)) {
        return STAGETIMER_DEVICE_SKIPPED;
    }
    const int code = device->mark(device->user, marker);
    if (has_no_work) {
        *has_no_work = code == STAGETIMER_NO_WORK_;
    }
    return stagetimer_leave_device_(&hook, settings, "mark", code);
}

STAGETIMER_COLD_ unsigned stagetimer_poll_(stagetimer_settings_ *settings, void *marker, bool wait) {
    const stagetimer_device *device = &settings->chosen.desc.device;
    stagetimer_hook_ hook;
    if (!stagetimer_enter_device_(&hook, settings)) {
        /* A suspension ends, but a destroyed timer will never get its answer. */
        return STAGETIMER_LOAD_(settings->pipeline->destroyed) ? STAGETIMER_SYNC_FAILED
                                                               : STAGETIMER_DEVICE_SKIPPED;
    }
    return stagetimer_leave_device_(&hook, settings, "poll", device->poll(device->user, marker, wait));
}

/* With a NULL `call`, an error is not logged. */
STAGETIMER_COLD_ unsigned stagetimer_elapsed_(stagetimer_settings_ *settings, const char *call, void *from,
                                              void *to, int64_t *ns) {
    const stagetimer_device *device = &settings->chosen.desc.device;
    stagetimer_hook_ hook;
    return stagetimer_enter_device_(&hook, settings)
               ? stagetimer_leave_device_(&hook, settings, call, device->elapsed(device->user, from, to, ns))
               : (unsigned)STAGETIMER_DEVICE_SKIPPED;
}

/* These two only look at or free a marker, which a graph capture allows. */
STAGETIMER_COLD_ uint32_t stagetimer_device_of_(const stagetimer_settings_ *settings, void *marker) {
    const stagetimer_device *device = &settings->chosen.desc.device;
    stagetimer_hook_ hook;
    int number = 0;
    if (device->device_of && stagetimer_enter_hook_(&hook, settings->pipeline)) {
        number = device->device_of(device->user, marker);
        stagetimer_leave_hook_(&hook);
    }
    return (uint32_t)STAGETIMER_MAX_(number, 0);
}

STAGETIMER_COLD_ void stagetimer_release_marker_(const stagetimer_settings_ *settings, void *marker) {
    const stagetimer_device *device = &settings->chosen.desc.device;
    stagetimer_hook_ hook;
    if (marker && stagetimer_enter_hook_(&hook, settings->pipeline)) {
        device->release(device->user, marker);
        stagetimer_leave_hook_(&hook);
    }
}

/* The bytes in use on the device, or STAGETIMER_UNKNOWN_. */
static inline uint64_t stagetimer_device_bytes_(stagetimer_settings_ *settings) {
    const stagetimer_device *device = &settings->chosen.desc.device;
    stagetimer_hook_ hook;
    uint64_t bytes = 0;
    return device->memory && stagetimer_probe_(settings) == STAGETIMER_DEVICE_THERE_ &&
                   stagetimer_enter_device_(&hook, settings) &&
                   !stagetimer_leave_device_(&hook, settings, NULL, device->memory(device->user, &bytes))
               ? bytes
               : STAGETIMER_UNKNOWN_;
}
