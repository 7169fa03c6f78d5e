/* Device time without stalling. A scope enqueues a marker at each end; the pair waits in a queue until the
 * device has passed it, and its time is then added to the scope's lane. */
#pragma once
#include "sync.h"

enum {
    STAGETIMER_MAX_INTERVALS_ = 2048,
    STAGETIMER_STAGE_RESERVE_ = 256 /* of those, so that a flood of ops never starves the stages */
};

/* Whoever takes or claims one has it to themselves. It keeps its markers for its next use. */
typedef struct stagetimer_interval_ {
    void *markers[2];
    struct stagetimer_interval_ *next;
    bool claimed;
    uint64_t ticket; /* its place in the queue */
    stagetimer_lane_ *lane;
    const stagetimer_name_ *name;
    uint32_t node, path;
    uint64_t profile, thread;             /* serials */
    uint64_t enqueued, host_start, ticks; /* host ticks */
    bool is_step;
    int64_t step;
    unsigned stage_flags;
    int64_t excused_ns;
    int64_t ns;    /* its length */
    int64_t at_ns; /* its start, on the device's clock */
} stagetimer_interval_;

typedef struct stagetimer_markers_ {
    stagetimer_interval_ *first, *last, *spare;
    size_t made, taken;
    uint64_t tickets;
    /* Runtimes only tell the time between two markers, and less precisely the further apart those are. So
     * positions are measured from an anchor, which moves on every second. Whoever sets `placing` has it to
     * themselves. */
    bool placing;
    void *anchor;
    int64_t anchor_ns;
    stagetimer_interval_ intervals[STAGETIMER_MAX_INTERVALS_];
} stagetimer_markers_;

STAGETIMER_SHARED_ stagetimer_interval_ *stagetimer_take_interval_(stagetimer_settings_ *settings,
                                                                   size_t reserve) {
    stagetimer_interval_ *interval = NULL;
    stagetimer_lock_(settings->timer->state);
    if (!settings->markers) {
        settings->markers = (stagetimer_markers_ *)calloc(1, sizeof *settings->markers);
    }
    stagetimer_markers_ *markers = settings->markers;
    if (markers && markers->taken + reserve < STAGETIMER_MAX_INTERVALS_) {
        interval = markers->spare ? markers->spare : &markers->intervals[markers->made++];
        markers->spare = interval->next;
        markers->taken++;
    } else {
        stagetimer_raise_(settings->timer, markers ? STAGETIMER_DROP_MARKER_ : STAGETIMER_DROP_MEMORY_);
    }
    stagetimer_unlock_(settings->timer->state);
    return interval;
}

STAGETIMER_COLD_ void stagetimer_release_marker_(const stagetimer_settings_ *settings, void **marker) {
    stagetimer_hook_ hook;
    if (*marker && stagetimer_enter_(&hook, settings->timer)) {
        settings->desc.device.release(settings->desc.device.user, *marker);
        stagetimer_leave_(&hook);
    }
    *marker = NULL;
}

/* Once the settings have been replaced, markers go back to the runtime rather than to the pool. */
STAGETIMER_SHARED_ void stagetimer_return_interval_(stagetimer_settings_ *settings,
                                                    stagetimer_interval_ *interval) {
    stagetimer_lock_(settings->timer->state);
    const bool retired = settings->retired;
    if (retired) {
        stagetimer_unlock_(settings->timer->state);
        stagetimer_release_marker_(settings, &interval->markers[0]);
        stagetimer_release_marker_(settings, &interval->markers[1]);
        stagetimer_lock_(settings->timer->state);
    }
    interval->next = settings->markers->spare;
    settings->markers->spare = interval;
    settings->markers->taken--;
    stagetimer_unlock_(settings->timer->state);
}

/* These three return stage flags. */
STAGETIMER_SHARED_ unsigned stagetimer_mark_(stagetimer_settings_ *settings, void **marker) {
    const stagetimer_device *device = &settings->desc.device;
    stagetimer_hook_ hook;
    return stagetimer_enter_device_(&hook, settings)
               ? stagetimer_leave_device_(&hook, settings, "mark", device->mark(device->user, marker))
               : (unsigned)STAGETIMER_DEVICE_SKIPPED;
}

STAGETIMER_SHARED_ unsigned stagetimer_poll_(stagetimer_settings_ *settings, void *marker, bool wait) {
    const stagetimer_device *device = &settings->desc.device;
    stagetimer_hook_ hook;
    if (!stagetimer_enter_device_(&hook, settings)) {
        /* A suspension ends, but a destroyed timer will never get its answer. */
        return STAGETIMER_LOAD_(settings->timer->shared->destroyed) ? STAGETIMER_SYNC_FAILED
                                                                    : STAGETIMER_DEVICE_SKIPPED;
    }
    return stagetimer_leave_device_(&hook, settings, "poll", device->poll(device->user, marker, wait));
}

/* A NULL `call` makes an error no news. */
STAGETIMER_SHARED_ unsigned stagetimer_elapsed_(stagetimer_settings_ *settings, const char *call, void *from,
                                                void *to, int64_t *ns) {
    const stagetimer_device *device = &settings->desc.device;
    stagetimer_hook_ hook;
    if (!stagetimer_enter_device_(&hook, settings)) {
        return STAGETIMER_DEVICE_SKIPPED;
    }
    const int code = device->elapsed(device->user, from, to, ns);
    return stagetimer_leave_device_(&hook, settings, call, code && !call ? (int)STAGETIMER_NOT_NOW : code);
}

/* Once the settings are retired, the last to want the anchor releases it. */
STAGETIMER_COLD_ void stagetimer_leave_anchor_(stagetimer_settings_ *settings, bool placing) {
    stagetimer_markers_ *markers = settings->markers;
    void *anchor = NULL;
    stagetimer_lock_(settings->timer->state);
    markers->placing = markers->placing && !placing;
    if (settings->retired && !markers->placing) {
        anchor = markers->anchor;
        markers->anchor = NULL;
    }
    stagetimer_unlock_(settings->timer->state);
    stagetimer_release_marker_(settings, &anchor);
}

/* Finds where an interval's first marker is on the device's clock. With no usable anchor (there is none yet,
 * or it is another device's), that clock starts out as the host's. Never called from inside a hook. */
STAGETIMER_COLD_ void stagetimer_place_(stagetimer_settings_ *settings, stagetimer_interval_ *interval) {
    stagetimer_markers_ *markers = settings->markers;
    stagetimer_lock_(settings->timer->state);
    for (unsigned attempt = 0; markers->placing; attempt++) {
        stagetimer_unlock_(settings->timer->state);
        stagetimer_back_off_(attempt);
        stagetimer_lock_(settings->timer->state);
    }
    markers->placing = true;
    interval->at_ns = (int64_t)stagetimer_to_ns_(interval->enqueued, stagetimer_rate_locked_(settings));
    stagetimer_unlock_(settings->timer->state);
    int64_t since_ns = 0;
    const bool anchored = markers->anchor && !stagetimer_elapsed_(settings, NULL, markers->anchor,
                                                                  interval->markers[0], &since_ns);
    interval->at_ns = anchored ? markers->anchor_ns + since_ns : interval->at_ns;
    if (!anchored || since_ns > 1000000000) {
        void *old = markers->anchor;
        markers->anchor = interval->markers[0];
        markers->anchor_ns = interval->at_ns;
        interval->markers[0] = old;
    }
    stagetimer_leave_anchor_(settings, true);
}

static inline void stagetimer_credit_locked_(stagetimer_markers_ *markers, stagetimer_interval_ *interval) {
    stagetimer_interval_ *before = NULL;
    for (stagetimer_interval_ *at = markers->first; at != interval; at = at->next) {
        before = at;
    }
    *(before ? &before->next : &markers->first) = interval->next;
    markers->last = interval->next ? markers->last : before;
    stagetimer_lane_ *lane = interval->lane;
    const stagetimer_engine_ *engine = stagetimer_engine_of_(lane->target->state);
    stagetimer_seize_locked_(lane->thread);
    stagetimer_totals_ *totals = &lane->tree.nodes[interval->node].totals;
    totals->device_ns += (uint64_t)interval->ns;
    totals->flags |= interval->stage_flags ? interval->stage_flags : (unsigned)STAGETIMER_DEVICE_TIMED;
    if (interval->is_step) {
        const stagetimer_dated_step_ step = {{interval->step, interval->ticks, (uint64_t)interval->ns},
                                             interval->host_start};
        stagetimer_add_step_(&lane->steps, lane->target, &step);
    }
    stagetimer_spin_unlock_(&lane->thread->lock);
    if (interval->path && !interval->stage_flags && engine) {
        engine->interval_locked(interval);
    }
    stagetimer_drop_lane_locked_(lane);
}

/* Finishes a claimed interval, unless the device has not got there. */
static inline bool stagetimer_redeem_(stagetimer_settings_ *settings, stagetimer_interval_ *interval,
                                      bool wait) {
    stagetimer_state_ *state = settings->timer->state;
    const unsigned polled =
        interval->stage_flags ? 0 : stagetimer_poll_(settings, interval->markers[1], wait);
    if (polled == STAGETIMER_DEVICE_SKIPPED) {
        return false;
    }
    interval->stage_flags |= polled;
    if (!interval->stage_flags) {
        interval->stage_flags = stagetimer_elapsed_(settings, "elapsed", interval->markers[0],
                                                    interval->markers[1], &interval->ns);
    }
    interval->ns = interval->stage_flags || interval->ns < interval->excused_ns
                       ? 0
                       : interval->ns - interval->excused_ns;
    if (interval->path && !interval->stage_flags) {
        stagetimer_place_(settings, interval);
    }
    if (interval->name->kind == STAGETIMER_STAGE_ && settings->desc.log_stages) {
        stagetimer_log_took_(settings, interval->name, interval->ticks, (uint64_t)interval->ns);
    }
    stagetimer_lock_(state);
    stagetimer_credit_locked_(settings->markers, interval);
    stagetimer_unlock_(state);
    stagetimer_return_interval_(settings, interval);
    return true;
}

/* The device cannot be asked now, so the request ends with only these stages' host times. */
STAGETIMER_COLD_ void stagetimer_flag_pending_locked_(const stagetimer_interval_ *interval,
                                                      const stagetimer *request) {
    for (; interval; interval = interval->next) {
        if (stagetimer_serves_(interval->lane, request)) {
            stagetimer_seize_locked_(interval->lane->thread);
            interval->lane->tree.nodes[interval->node].totals.flags |= STAGETIMER_DEVICE_SKIPPED;
            stagetimer_spin_unlock_(&interval->lane->thread->lock);
        }
    }
}

/* Finishes the intervals that are queued now, of one request or of all: those that are ready, or with
 * `wait` every one. The caller holds the settings. */
STAGETIMER_SHARED_ void stagetimer_collect_(stagetimer_settings_ *settings, const stagetimer *request,
                                            bool wait) {
    stagetimer_state_ *state = settings->timer->state;
    const stagetimer_thread_ *thread = stagetimer_thread_in_(state);
    stagetimer_lock_(state);
    stagetimer_markers_ *markers = thread && !thread->hook_depth ? settings->markers : NULL;
    const uint64_t newest = markers ? markers->tickets : 0;
    for (unsigned attempt = 0; markers;) {
        stagetimer_interval_ *interval = markers->first;
        while (interval && request && !stagetimer_serves_(interval->lane, request)) {
            interval = interval->next;
        }
        if (!interval || interval->ticket > newest || (interval->claimed && !wait)) {
            break;
        }
        const bool mine = !interval->claimed;
        interval->claimed = true;
        stagetimer_unlock_(state);
        const bool stuck =
            mine ? !stagetimer_redeem_(settings, interval, wait) : (stagetimer_back_off_(attempt++), false);
        stagetimer_lock_(state);
        if (stuck) {
            interval->claimed = false;
            stagetimer_flag_pending_locked_(wait ? interval : NULL, request);
            break;
        }
    }
    stagetimer_unlock_(state);
}

/* Gives every marker back to the runtime, when the settings are replaced or their timer is destroyed. */
STAGETIMER_COLD_ void stagetimer_retire_markers_(stagetimer_settings_ *settings) {
    stagetimer_collect_(settings, NULL, true);
    stagetimer_lock_(settings->timer->state);
    stagetimer_markers_ *markers = settings->markers;
    stagetimer_interval_ *spare = markers ? markers->spare : NULL;
    settings->retired = true;
    for (const stagetimer_interval_ *interval = spare; interval; interval = interval->next) {
        markers->taken++;
        markers->spare = NULL;
    }
    stagetimer_unlock_(settings->timer->state);
    while (spare) {
        stagetimer_interval_ *next = spare->next;
        stagetimer_return_interval_(settings, spare);
        spare = next;
    }
    if (markers) {
        stagetimer_leave_anchor_(settings, false);
    }
}

/* In a forked child the markers belong to the parent's runtime, which it must not call. */
static inline void stagetimer_forget_markers_locked_(stagetimer_settings_ *settings) {
    stagetimer_markers_ *markers = settings->markers;
    if (markers) {
        markers->anchor = NULL;
        markers->placing = false;
        for (size_t i = 0; i < markers->made; i++) {
            markers->intervals[i].markers[0] = markers->intervals[i].markers[1] = NULL;
            markers->intervals[i].stage_flags = STAGETIMER_DEVICE_SKIPPED;
            markers->intervals[i].claimed = false;
        }
    }
}

/* Ties the device's clock to the host's, by a marker on a queue that has just been drained. */
STAGETIMER_COLD_ bool stagetimer_anchor_(stagetimer_settings_ *settings, uint64_t *enqueued, int64_t *at_ns) {
    const stagetimer_thread_ *thread = stagetimer_thread_in_(settings->timer->state);
    stagetimer_interval_ *interval =
        thread && !thread->hook_depth ? stagetimer_take_interval_(settings, 0) : NULL;
    if (!interval) {
        return false;
    }
    *enqueued = interval->enqueued = stagetimer_now_(settings, 0);
    const bool placed = !stagetimer_mark_(settings, &interval->markers[0]) &&
                        !stagetimer_poll_(settings, interval->markers[0], true);
    if (placed) {
        stagetimer_place_(settings, interval);
        *at_ns = interval->at_ns;
    }
    stagetimer_return_interval_(settings, interval);
    return placed;
}
