/* What the device does at a scope's two ends: a sync, a marker, or nothing. */
#pragma once
#include "collect.h"
#include "measures.h"

/* By a sync, or for `marker`. Returns stage flags. */
STAGETIMER_NOINLINE_ unsigned stagetimer_wait_for_device_(stagetimer_lane_ *lane, void *marker) {
    if (STAGETIMER_RARELY_(lane->settings->chosen.measures & STAGETIMER_MEASURE_CPU &&
                           lane->thread->readings)) {
        return stagetimer_measure_wait_(lane, marker);
    }
    return marker ? stagetimer_poll_(lane->settings, marker, true) : stagetimer_sync_(lane->settings);
}

static inline void stagetimer_begin_interval_(stagetimer_frame_ *frame, size_t reserve) {
    stagetimer_settings_ *settings = frame->lane->settings;
    stagetimer_collect_queue_(settings->pipeline, STAGETIMER_IF_READY_);
    stagetimer_interval_ *interval = stagetimer_take_interval_(settings, reserve);
    if (!interval) {
        frame->stage_flags = STAGETIMER_DEVICE_SKIPPED;
        return;
    }
    memset(&interval->time, 0, sizeof interval->time);
    interval->time.enqueued_ticks = stagetimer_lane_now_(frame->lane);
    frame->stage_flags = stagetimer_enqueue_marker_(settings, &interval->markers[0]);
    frame->pending = &interval->pending;
    frame->flags |= STAGETIMER_MARKED_;
}

/* An op never syncs, but gets markers while it is traced. */
STAGETIMER_NOINLINE_ void stagetimer_begin_on_device_(stagetimer_frame_ *frame) {
    stagetimer_settings_ *settings = frame->lane->settings;
    const bool is_stage = frame->name->kind == STAGETIMER_STAGE_;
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
        frame->stage_flags = stagetimer_wait_for_device_(frame->lane, NULL);
    } else if (timing != STAGETIMER_HOST && stagetimer_has_events_(&settings->chosen.desc.device)) {
        stagetimer_begin_interval_(frame, is_stage ? 0 : STAGETIMER_STAGE_RESERVE_);
    }
}

STAGETIMER_NOINLINE_ void stagetimer_end_on_device_(stagetimer_frame_ *frame) {
    stagetimer_settings_ *settings = frame->lane->settings;
    if (frame->flags & STAGETIMER_SYNCS_) {
        if (STAGETIMER_RARELY_(!STAGETIMER_LOAD_(settings->found.timing)) &&
            stagetimer_decide_timing_(settings) == STAGETIMER_DEVICE_NOT_ASKED_) {
            frame->stage_flags |= STAGETIMER_DEVICE_SKIPPED;
        }
        if (stagetimer_timing_of_(settings) != STAGETIMER_HOST) {
            frame->stage_flags |= stagetimer_wait_for_device_(frame->lane, NULL);
        }
        return;
    }
    stagetimer_interval_ *interval = stagetimer_interval_of_(frame->pending);
    frame->stage_flags |= stagetimer_is_inherited_(interval) ? (unsigned)STAGETIMER_DEVICE_SKIPPED : 0U;
    if (!frame->stage_flags) {
        frame->stage_flags = stagetimer_enqueue_marker_(settings, &interval->markers[1]);
    }
    /* The request's one wait comes before its clock stops, so that its total is its true latency. */
    if (!frame->stage_flags && frame->flags & STAGETIMER_IS_REQUEST_) {
        stagetimer_wait_for_device_(frame->lane, interval->markers[1]);
    }
    interval->paused_ns = frame->flags & STAGETIMER_HAS_PAUSES_
                              ? (int64_t)stagetimer_to_ns_(frame->paused_ticks, stagetimer_rate_(settings))
                              : 0;
}

STAGETIMER_NOINLINE_ void stagetimer_queue_interval_locked_(const stagetimer_frame_ *frame) {
    stagetimer_interval_ *interval = stagetimer_interval_of_(frame->pending);
    stagetimer_queue_ *queue = stagetimer_queue_of_(interval);
    stagetimer_lane_ *lane = frame->lane;
    const stagetimer_engine_ *engine = stagetimer_engine_of_(lane->thread->process);
    interval->lane = lane;
    interval->name = frame->name;
    interval->is_counted = false;
    interval->profile = lane->profile;
    interval->time.thread = lane->thread->serial;
    interval->time.host_ticks = frame->start_ticks;
    interval->time.path =
        frame->flags & STAGETIMER_TRACED_ && engine ? engine->profile.path_locked(frame) : 0;
    stagetimer_lock_(&queue->lock);
    interval->time.order = interval->pending.ticket = STAGETIMER_ADD_(queue->tickets, 1);
    if (!stagetimer_is_inherited_(interval)) {
        stagetimer_append_(&queue->waiting, &interval->in_queue);
        queue->waiting_count++;
    }
    stagetimer_unlock_(&queue->lock);
}

static inline void stagetimer_discard_interval_(const stagetimer_frame_ *frame) {
    stagetimer_unpin_(stagetimer_interval_of_(frame->pending));
}

/* For stagetimer_begin_pause_. */
STAGETIMER_COLD_ bool stagetimer_drain_device_(const stagetimer_frame_ *frame) {
    stagetimer_settings_ *settings = frame->lane->settings;
    if (!STAGETIMER_LOAD_(settings->found.timing) || stagetimer_in_hook_(frame->lane->thread)) {
        return false;
    }
    return frame->flags & STAGETIMER_SYNCS_ ? !stagetimer_sync_(settings)
                                            : stagetimer_wait_by_marker_(settings, NULL);
}
