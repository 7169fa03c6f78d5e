/* How far the device has got with scopes that it has not answered for. A finish needs that for the scopes
 * that it cuts short, and so do the live metrics. Such a scope has run since the device reached its first
 * marker. */
#pragma once
#include "collect.h"

/* Whether to ask for a scope's start. The device is still in `oldest`, the binding's oldest pending scope, so
 * it can have begun only that scope and those around it. */
static inline bool stagetimer_may_have_begun_(const stagetimer_pending_ *pending, uint64_t start_ticks,
                                              const stagetimer_pending_ *oldest) {
    return pending->start_state == STAGETIMER_NOT_BEGUN_ &&
           (!oldest || start_ticks <= oldest->call.start_ticks);
}

/* Unpins the interval too. */
static inline void stagetimer_find_start_(stagetimer_interval_ *interval, stagetimer_task *task) {
    const uint64_t asked_ticks = stagetimer_now_(interval->settings, 0);
    stagetimer_reached_ start = {0, 0, 0};
    const unsigned flags = stagetimer_is_inherited_(interval)
                               ? (unsigned)STAGETIMER_SYNC_FAILED
                               : stagetimer_poll_(interval->settings, interval->markers[0], false);
    if (!flags) {
        stagetimer_device_time_ time;
        memset(&time, 0, sizeof time);
        start = stagetimer_place_on_device_(interval, &time);
    } else if (flags == STAGETIMER_DEVICE_SKIPPED && !STAGETIMER_LOAD_(task->process->suspensions)) {
        STAGETIMER_STORE_(interval->not_before_ticks, asked_ticks);
    }
    stagetimer_lock_task_(task);
    if (interval->pending.start_state == STAGETIMER_NOT_BEGUN_ && flags != STAGETIMER_DEVICE_SKIPPED) {
        interval->pending.start = start;
        interval->pending.start_state = start.clock ? STAGETIMER_BEGUN_ : STAGETIMER_START_LOST_;
    }
    stagetimer_unlock_(&task->lock);
    stagetimer_unpin_(interval);
}

/* For a held binding. */
STAGETIMER_COLD_ void stagetimer_find_progress_in_(const stagetimer_binding_ *binding, uint64_t last_ticket) {
    stagetimer_interval_ *pinned[2 * STAGETIMER_MAX_FRAMES_];
    size_t count = 0;
    stagetimer_collect_binding_(binding, last_ticket, STAGETIMER_DO_NOT_WAIT_);
    stagetimer_lock_task_(binding->task);
    const stagetimer_pending_ *oldest =
        STAGETIMER_OWNER_(binding->pending.first, stagetimer_pending_, in_binding);
    STAGETIMER_EACH_(stagetimer_pending_, pending, binding->pending, in_binding) {
        if (count < STAGETIMER_MAX_FRAMES_ &&
            stagetimer_may_have_begun_(pending, pending->call.start_ticks, oldest)) {
            pinned[count++] = stagetimer_pin_(pending);
        }
    }
    STAGETIMER_EACH_FRAME_(frame, binding->task) {
        if (frame->flags & STAGETIMER_MARKED_ && stagetimer_is_scope_of_(frame, binding) &&
            stagetimer_may_have_begun_(frame->pending, frame->start_ticks, oldest)) {
            pinned[count++] = stagetimer_pin_(frame->pending);
        }
    }
    stagetimer_unlock_(&binding->task->lock);
    while (count) {
        stagetimer_find_start_(pinned[--count], binding->task);
    }
}

/* The engine's `find_progress`, for a pipeline that has a queue. For the pipeline's totals, it asks about
 * every binding. */
STAGETIMER_COLD_ bool stagetimer_find_progress_(stagetimer_accumulator_ *accumulator) {
    const stagetimer_pipeline_ *pipeline = accumulator->handle.pipeline;
    const stagetimer_thread_ *thread = stagetimer_find_thread_(pipeline->handle.process);
    const stagetimer_queue_ *queue = STAGETIMER_LOAD_(pipeline->queue);
    const uint64_t last_ticket = STAGETIMER_LOAD_(queue->tickets);
    if (!thread || stagetimer_in_hook_(thread) || STAGETIMER_LOAD_(pipeline->handle.process->suspensions)) {
        return false;
    }
    /* Earlier markers come first, since they may correct the anchor that later ones go by. */
    stagetimer_collect_queue_(pipeline, STAGETIMER_DO_NOT_WAIT_);
    if (accumulator->handle.role == STAGETIMER_THE_TOTALS_) {
        for (stagetimer_binding_ *each = NULL; (each = stagetimer_next_binding_(pipeline, each)) != NULL;) {
            stagetimer_find_progress_in_(each, last_ticket);
        }
    }
    for (stagetimer_link_ *link = NULL; (link = stagetimer_next_held_link_(accumulator, link)) != NULL;) {
        stagetimer_find_progress_in_(link->binding, last_ticket);
    }
    return !STAGETIMER_LOAD_(pipeline->handle.process->suspensions);
}
