/* What the device does at a scope's two ends: a sync, a marker, or nothing. */
#pragma once
#include "measures.h"
#include "progress.h"

/* By a sync, or for `marker`. Returns stage flags. */
STAGETIMER_COLD_ unsigned stagetimer_wait_for_device_(stagetimer_binding_ *binding, void *marker) {
    if (STAGETIMER_RARELY_(binding->settings->chosen.measures & STAGETIMER_MEASURE_CPU)) {
        return stagetimer_measure_wait_(binding, marker);
    }
    return marker ? stagetimer_poll_(binding->settings, marker, true) : stagetimer_sync_(binding->settings);
}

static inline void stagetimer_begin_interval_(stagetimer_frame_ *frame, bool is_stage) {
    stagetimer_settings_ *settings = frame->slot->binding->settings;
    bool has_no_work = false;
    stagetimer_collect_queue_(settings->pipeline, STAGETIMER_DO_NOT_WAIT_);
    stagetimer_interval_ *interval =
        stagetimer_take_interval_(settings, is_stage ? 0 : STAGETIMER_STAGE_RESERVE_);
    if (!interval) {
        frame->stage_flags = STAGETIMER_DEVICE_SKIPPED;
        return;
    }
    memset(&interval->time, 0, sizeof interval->time);
    interval->time.enqueued_ticks = stagetimer_binding_now_(frame->slot->binding);
    STAGETIMER_STORE_(interval->not_before_ticks, interval->time.enqueued_ticks);
    frame->stage_flags = stagetimer_enqueue_marker_(settings, &interval->markers[0], &has_no_work);
    if (has_no_work) { /* a stage may be the one that starts the device on this thread, so its end syncs */
        stagetimer_unpin_(interval);
        frame->stage_flags = 0;
        frame->flags |= is_stage ? (unsigned)STAGETIMER_SYNCS_ : 0U;
        return;
    }
    interval->pending.start_state = frame->stage_flags ? STAGETIMER_START_LOST_ : STAGETIMER_NOT_BEGUN_;
    frame->pending = &interval->pending;
    frame->flags |= STAGETIMER_MARKED_;
}

/* An op never syncs, but gets markers while it is traced. */
STAGETIMER_COLD_ void stagetimer_begin_on_device_(stagetimer_frame_ *frame) {
    stagetimer_settings_ *settings = frame->slot->binding->settings;
    const bool is_stage = stagetimer_frame_name_(frame)->kind == STAGETIMER_STAGE_;
    if (!is_stage && !stagetimer_traces_markers_(frame)) {
        return;
    }
    if (STAGETIMER_RARELY_(!STAGETIMER_LOAD_(settings->found.timing))) {
        const stagetimer_presence_ presence = stagetimer_decide_timing_(settings);
        /* The stage may be the one that starts the device, so its end asks again. */
        frame->flags |= presence == STAGETIMER_DEVICE_ASLEEP_ && is_stage ? (unsigned)STAGETIMER_SYNCS_ : 0U;
        frame->stage_flags =
            presence == STAGETIMER_DEVICE_NOT_ASKED_ ? (unsigned)STAGETIMER_DEVICE_SKIPPED : 0U;
        if (presence != STAGETIMER_DEVICE_THERE_) {
            return;
        }
    }
    const stagetimer_timing timing = stagetimer_timing_of_(settings);
    if (timing == STAGETIMER_SYNC && is_stage) {
        frame->flags |= STAGETIMER_SYNCS_;
        frame->stage_flags = stagetimer_wait_for_device_(frame->slot->binding, NULL);
    } else if (timing != STAGETIMER_HOST && stagetimer_has_events_(&settings->chosen.desc.device)) {
        stagetimer_begin_interval_(frame, is_stage);
    }
}

/* Whether a scope's two markers are on one device. Notes which those are. */
static inline bool stagetimer_is_on_one_device_(stagetimer_interval_ *interval) {
    const uint32_t first = stagetimer_device_of_(interval->settings, interval->markers[0]);
    const uint32_t last = stagetimer_device_of_(interval->settings, interval->markers[1]);
    __atomic_fetch_or(&stagetimer_queue_of_(interval)->devices, 1U << first % 32 | 1U << last % 32,
                      __ATOMIC_RELEASE);
    return first == last;
}

/* A request's one wait comes before its clock stops, so that its total is its true latency. Its last marker
 * says nothing of other devices, so with several it waits for its scopes too. */
static inline void stagetimer_wait_for_request_(stagetimer_binding_ *binding,
                                                const stagetimer_interval_ *interval) {
    const uint32_t devices = STAGETIMER_LOAD_(stagetimer_queue_of_(interval)->devices);
    stagetimer_wait_for_device_(binding, interval->markers[1]);
    if (devices & (devices - 1)) {
        stagetimer_collect_(binding->payers.links[0].accumulator, true);
    }
}

/* No time lies between markers on two devices. A request has been waited for, so it keeps its host time, and
 * its first marker still ties that device's clock to the host's. */
static inline void stagetimer_drop_markers_(stagetimer_frame_ *frame) {
    stagetimer_interval_ *interval = stagetimer_interval_of_(frame->pending);
    stagetimer_binding_ *binding = frame->slot->binding;
    const stagetimer_profile_calls_ *profile = STAGETIMER_LOAD_(binding->task->process->parts.profile);
    const bool is_request = frame->flags & STAGETIMER_IS_REQUEST_;
    const bool ties = is_request && stagetimer_traces_markers_(frame) && profile &&
                      !stagetimer_poll_(binding->settings, interval->markers[0], true);
    stagetimer_device_time_ tie = interval->time;
    tie.host_ticks = frame->start_ticks;
    if (ties) {
        stagetimer_place_on_device_(interval, &tie);
    }
    stagetimer_lock_task_(binding->task);
    if (ties) {
        profile->add_device_time_locked(binding, binding->profile, &tie, 0);
    }
    frame->flags &= ~(unsigned)STAGETIMER_MARKED_;
    stagetimer_unlock_(&binding->task->lock);
    frame->stage_flags = is_request ? 0U : (unsigned)STAGETIMER_DEVICE_SKIPPED;
    stagetimer_unpin_(interval);
}

STAGETIMER_COLD_ void stagetimer_end_on_device_(stagetimer_frame_ *frame) {
    stagetimer_settings_ *settings = frame->slot->binding->settings;
    if (frame->flags & STAGETIMER_SYNCS_) {
        if (STAGETIMER_RARELY_(!STAGETIMER_LOAD_(settings->found.timing)) &&
            stagetimer_decide_timing_(settings) == STAGETIMER_DEVICE_NOT_ASKED_) {
            frame->stage_flags |= STAGETIMER_DEVICE_SKIPPED;
        }
        if (stagetimer_timing_of_(settings) != STAGETIMER_HOST && settings->chosen.desc.device.sync) {
            frame->stage_flags |= stagetimer_wait_for_device_(frame->slot->binding, NULL);
        } else if (stagetimer_timing_of_(settings) != STAGETIMER_HOST &&
                   !stagetimer_wait_by_marker_(settings, NULL)) {
            frame->stage_flags |= STAGETIMER_DEVICE_SKIPPED;
        }
        return;
    }
    stagetimer_interval_ *interval = stagetimer_interval_of_(frame->pending);
    frame->stage_flags |= stagetimer_is_inherited_(interval) ? (unsigned)STAGETIMER_DEVICE_SKIPPED : 0U;
    if (!frame->stage_flags) {
        frame->stage_flags = stagetimer_enqueue_marker_(settings, &interval->markers[1], NULL);
    }
    const bool has_moved = !frame->stage_flags && !stagetimer_is_on_one_device_(interval);
    if (!frame->stage_flags && frame->flags & STAGETIMER_IS_REQUEST_) {
        stagetimer_wait_for_request_(frame->slot->binding, interval);
    }
    if (has_moved) {
        stagetimer_drop_markers_(frame);
        return;
    }
    interval->paused_ns =
        (int64_t)stagetimer_to_ns_(stagetimer_paused_ticks_(frame), stagetimer_rate_(settings));
}

STAGETIMER_COLD_ void stagetimer_queue_interval_locked_(const stagetimer_frame_ *frame) {
    stagetimer_interval_ *interval = stagetimer_interval_of_(frame->pending);
    stagetimer_queue_ *queue = stagetimer_queue_of_(interval);
    stagetimer_binding_ *binding = frame->slot->binding;
    interval->task = binding->task;
    interval->pending.is_counted = false;
    interval->profile = binding->profile;
    interval->runner = stagetimer_thread_of_(binding->task)->own.track;
    interval->time.thread = binding->task->track;
    interval->time.host_ticks = frame->start_ticks;
    interval->time.path = stagetimer_traces_markers_(frame) ? frame->slot->path_number : 0;
    stagetimer_lock_(&queue->lock);
    interval->time.order = interval->pending.ticket = STAGETIMER_ADD_(queue->tickets, 1);
    if (!stagetimer_is_inherited_(interval)) {
        stagetimer_append_(&queue->waiting, &interval->in_queue);
        queue->waiting_count++;
        queue->last_thread = stagetimer_thread_of_(binding->task)->serial;
    }
    stagetimer_unlock_(&queue->lock);
}

static inline void stagetimer_discard_interval_(const stagetimer_frame_ *frame) {
    stagetimer_unpin_(stagetimer_interval_of_(frame->pending));
}

/* For stagetimer_begin_pause_. */
STAGETIMER_COLD_ bool stagetimer_drain_device_(const stagetimer_frame_ *frame) {
    stagetimer_settings_ *settings = frame->slot->binding->settings;
    if (!STAGETIMER_LOAD_(settings->found.timing) ||
        stagetimer_in_hook_(stagetimer_thread_of_(frame->slot->binding->task))) {
        return false;
    }
    return frame->flags & STAGETIMER_SYNCS_ ? !stagetimer_sync_(settings)
                                            : stagetimer_wait_by_marker_(settings, NULL);
}

/* Waits for an open scope's work so far. The device is then known to be at this very moment, which gives the
 * scope's start exactly. The scope's end uses the second marker again. */
static inline void stagetimer_wait_for_so_far_(const stagetimer_frame_ *frame) {
    stagetimer_interval_ *interval = stagetimer_interval_of_(frame->pending);
    stagetimer_binding_ *binding = frame->slot->binding;
    stagetimer_device_time_ time = interval->time;
    if (frame->stage_flags || stagetimer_is_inherited_(interval) ||
        stagetimer_enqueue_marker_(binding->settings, &interval->markers[1], NULL) ||
        stagetimer_wait_for_device_(binding, interval->markers[1]) ||
        !stagetimer_is_on_one_device_(interval) ||
        stagetimer_elapsed_(binding->settings, "elapsed", interval->markers[0], interval->markers[1],
                            &time.ns)) {
        return;
    }
    const stagetimer_reached_ now = {stagetimer_binding_now_(binding), 0, 0};
    stagetimer_reached_ start = stagetimer_place_on_device_(interval, &time);
    start.ticks = stagetimer_moment_after_(now, -time.ns, stagetimer_rate_(binding->settings)).ticks;
    stagetimer_lock_task_(binding->task);
    interval->pending.start = start;
    interval->pending.start_state = STAGETIMER_BEGUN_;
    stagetimer_unlock_(&binding->task->lock);
}

/* Without this, a stage that is open at a request's last token would have only the time of its launches. */
STAGETIMER_COLD_ void stagetimer_catch_up_(stagetimer_task *task, const stagetimer_request_ *request) {
    const stagetimer_binding_ *synced = NULL;
    STAGETIMER_EACH_FRAME_(frame, task) {
        stagetimer_binding_ *binding = stagetimer_binding_of_(frame);
        if (!(frame->flags & (STAGETIMER_SYNCS_ | STAGETIMER_MARKED_)) ||
            !stagetimer_serves_(binding->payers.target, &request->accumulator.handle)) {
            continue;
        }
        if (frame->flags & STAGETIMER_MARKED_) {
            stagetimer_wait_for_so_far_(frame);
        } else if (binding != synced && stagetimer_timing_of_(binding->settings) != STAGETIMER_HOST) {
            stagetimer_wait_for_device_(binding, NULL);
            synced = binding;
        }
    }
}

static inline const stagetimer_device_calls_ *stagetimer_device_part_(void) {
    static const stagetimer_device_calls_ calls = {
        {stagetimer_close_queue_, stagetimer_forget_queue_after_fork_},
        stagetimer_begin_on_device_,
        stagetimer_end_on_device_,
        stagetimer_queue_interval_locked_,
        stagetimer_discard_interval_,
        stagetimer_collect_,
        stagetimer_find_progress_,
        stagetimer_catch_up_,
        stagetimer_device_settings_changed_};
    return &calls;
}
