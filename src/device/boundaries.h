/* What the device does at a scope's two ends: a sync, a marker, or nothing. */
#pragma once
#include "events.h"

STAGETIMER_SHARED_ void stagetimer_device_begin_(stagetimer_frame_ *frame, bool op) {
    stagetimer_settings_ *settings = frame->lane->settings;
    if (!STAGETIMER_LOAD_(settings->resolved) && !stagetimer_resolve_(settings)) {
        frame->stage_flags = STAGETIMER_DEVICE_SKIPPED;
        return;
    }
    const stagetimer_timing timing = stagetimer_timing_of_(settings);
    if (timing == STAGETIMER_SYNC && !op) {
        frame->flags |= STAGETIMER_SYNCS_;
        frame->stage_flags = stagetimer_sync_(settings);
        return;
    }
    if (timing == STAGETIMER_HOST || !stagetimer_has_events_(settings)) {
        return;
    }
    stagetimer_collect_(settings, NULL, false);
    stagetimer_interval_ *interval = stagetimer_take_interval_(settings, op ? STAGETIMER_STAGE_RESERVE_ : 0);
    if (!interval) {
        frame->stage_flags = STAGETIMER_DEVICE_SKIPPED;
        return;
    }
    interval->enqueued = stagetimer_lane_now_(frame->lane);
    interval->stage_flags = stagetimer_mark_(settings, &interval->markers[0]);
    frame->interval = interval;
    frame->flags |= STAGETIMER_MARKED_;
}

STAGETIMER_SHARED_ void stagetimer_device_end_(stagetimer_frame_ *frame) {
    stagetimer_settings_ *settings = frame->lane->settings;
    if (frame->flags & STAGETIMER_SYNCS_) {
        frame->stage_flags |= stagetimer_sync_(settings);
        return;
    }
    stagetimer_interval_ *interval = frame->interval;
    if (!interval->stage_flags) {
        interval->stage_flags = stagetimer_mark_(settings, &interval->markers[1]);
    }
    /* The request's one wait comes before its clock stops, so that its total is its true latency. */
    if (!interval->stage_flags && frame->flags & STAGETIMER_IS_REQUEST_) {
        stagetimer_poll_(settings, interval->markers[1], true);
    }
    frame->stage_flags |= interval->stage_flags;
}

/* Queues the interval of a scope that has been counted. It keeps the lane, and so the request, alive. */
STAGETIMER_SHARED_ void stagetimer_device_done_(const stagetimer_frame_ *frame, uint64_t ticks) {
    stagetimer_lane_ *lane = frame->lane;
    stagetimer_interval_ *interval = frame->interval;
    interval->lane = lane;
    interval->name = lane->tree.nodes[frame->node].name;
    interval->node = frame->node;
    interval->path = frame->path;
    interval->profile = lane->profile;
    interval->host_start = frame->start;
    interval->ticks = ticks;
    interval->excused_ns = 0;
    interval->is_step = frame->flags & STAGETIMER_IS_STEP_;
    interval->step = frame->step;
    interval->next = NULL;
    interval->claimed = false;
    stagetimer_lock_(lane->thread->state);
    stagetimer_markers_ *markers = lane->settings->markers;
    if (frame->flags & STAGETIMER_EXCUSED_) {
        interval->excused_ns =
            (int64_t)stagetimer_to_ns_(frame->excused, stagetimer_rate_locked_(lane->settings));
    }
    interval->thread = lane->thread->serial;
    interval->ticket = markers->tickets = STAGETIMER_ADD_(lane->thread->state->sequence, 1);
    *(markers->last ? &markers->last->next : &markers->first) = interval;
    markers->last = interval;
    lane->refs++;
    stagetimer_unlock_(lane->thread->state);
}
