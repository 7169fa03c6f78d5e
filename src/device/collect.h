/* Asking the device about the intervals that wait, and counting their scopes. */
#pragma once
#include "../core/binding.h"
#include "intervals.h"

/* With more than this waiting, the oldest may be on a slow stream while later ones are ready. */
enum { STAGETIMER_SHORT_QUEUE_ = 16 };

typedef enum {
    STAGETIMER_DO_NOT_WAIT_,
    STAGETIMER_WAIT_,
    STAGETIMER_WAIT_OR_GIVE_UP_ /* waiting; and if the device cannot be asked now, without its time */
} stagetimer_wait_mode_;

static inline void stagetimer_collect_up_to_(stagetimer_queue_ *queue, uint64_t last_ticket,
                                             stagetimer_wait_mode_ wait_mode, bool at_cursor);

/* Counts a pinned interval's scope, unless another thread has. With stage flags it has no device time. */
static inline void stagetimer_count_interval_(stagetimer_interval_ *interval,
                                              const stagetimer_device_time_ *time,
                                              const stagetimer_reached_ *end, unsigned stage_flags) {
    stagetimer_queue_ *queue = stagetimer_queue_of_(interval);
    const stagetimer_settings_ *settings = interval->settings;
    const stagetimer_profile_calls_ *profile = STAGETIMER_LOAD_(interval->task->process->parts.profile);
    stagetimer_lock_task_(interval->task);
    if (interval->pending.is_counted) {
        stagetimer_unlock_(&interval->task->lock);
        return;
    }
    stagetimer_binding_ *binding = interval->pending.slot->binding;
    const stagetimer_name_ *name = interval->pending.slot->path->name;
    stagetimer_count_pending_locked_(&interval->pending, (uint64_t)time->ns, end, stage_flags);
    if (time->path && !stage_flags && profile) {
        profile->add_device_time_locked(binding, interval->profile, time, interval->runner);
    }
    if (!stagetimer_is_inherited_(interval)) {
        stagetimer_lock_(&queue->lock);
        queue->cursor = queue->cursor == &interval->in_queue ? queue->cursor->next : queue->cursor;
        stagetimer_remove_(&queue->waiting, &interval->in_queue);
        queue->waiting_count--;
        interval->pins--;
        stagetimer_unlock_(&queue->lock);
    }
    stagetimer_unlock_(&interval->task->lock);
    if (interval->pending.is_step && interval->profile && profile && !stagetimer_is_inherited_(interval)) {
        if (STAGETIMER_LOAD_(
                settings->pipeline->stall_ns)) { /* other requests' stages may be a stall's causes */
            stagetimer_collect_up_to_(queue, interval->pending.ticket, STAGETIMER_DO_NOT_WAIT_, false);
        }
        profile->step_answered(binding, interval->runner, false);
    }
    stagetimer_release_binding_(binding);
    if (name->kind == STAGETIMER_STAGE_ && settings->chosen.desc.log_stages) {
        const bool by_host = stage_flags || name == interval->task->process->own.forward;
        stagetimer_log_took_(
            settings, name,
            by_host ? stagetimer_to_ns_(interval->pending.call.host_ticks, stagetimer_rate_(settings))
                    : (uint64_t)time->ns);
    }
}

/* Counts a pinned interval's scope, and unpins it. Returns false if the device has not answered. */
STAGETIMER_COLD_ bool stagetimer_resolve_interval_(stagetimer_interval_ *interval,
                                                   stagetimer_wait_mode_ wait_mode) {
    stagetimer_settings_ *settings = interval->settings;
    stagetimer_device_time_ time = interval->time;
    unsigned flags = stagetimer_is_inherited_(interval) ? (unsigned)STAGETIMER_DEVICE_SKIPPED
                                                        : interval->pending.stage_flags;
    stagetimer_reached_ end = {0, 0, 0};
    bool is_answered = true;
    if (!flags) {
        flags = stagetimer_poll_(settings, interval->markers[1], wait_mode != STAGETIMER_DO_NOT_WAIT_);
        flags = flags ? flags
                      : stagetimer_elapsed_(settings, "elapsed", interval->markers[0], interval->markers[1],
                                            &time.ns);
        is_answered = flags != STAGETIMER_DEVICE_SKIPPED || wait_mode == STAGETIMER_WAIT_OR_GIVE_UP_;
    }
    if (!flags) { /* also where nobody needs the place, since each marker may correct its anchor */
        const stagetimer_reached_ start = stagetimer_place_on_device_(interval, &time);
        end = stagetimer_moment_after_(start, time.ns, stagetimer_rate_(settings));
    }
    time.ns = STAGETIMER_MAX_(time.ns - interval->paused_ns, 0);
    if (is_answered) {
        stagetimer_count_interval_(interval, &time, &end, flags);
    }
    stagetimer_unpin_(interval);
    return is_answered;
}

/* Pins the oldest waiting interval if its ticket is `last_ticket` or less; or the one at the cursor, which
 * then moves on and goes round. */
static inline stagetimer_interval_ *stagetimer_pin_waiting_(stagetimer_queue_ *queue, uint64_t last_ticket,
                                                            bool at_cursor) {
    stagetimer_lock_(&queue->lock);
    stagetimer_entry_ *entry = queue->waiting.first;
    if (at_cursor) {
        entry = queue->waiting_count <= STAGETIMER_SHORT_QUEUE_ ? NULL
                : queue->cursor                                 ? queue->cursor
                                                                : entry;
        queue->cursor = entry ? entry->next : NULL;
    }
    stagetimer_interval_ *interval = STAGETIMER_OWNER_(entry, stagetimer_interval_, in_queue);
    interval = interval && interval->pending.ticket <= last_ticket ? interval : NULL;
    if (interval) {
        interval->pins++;
    }
    stagetimer_unlock_(&queue->lock);
    return interval;
}

static inline void stagetimer_collect_up_to_(stagetimer_queue_ *queue, uint64_t last_ticket,
                                             stagetimer_wait_mode_ wait_mode, bool at_cursor) {
    stagetimer_interval_ *interval;
    while ((interval = stagetimer_pin_waiting_(queue, last_ticket, at_cursor)) != NULL &&
           stagetimer_resolve_interval_(interval, wait_mode)) {
    }
}

/* Counts the pipeline's scopes that have ended so far, from the oldest on, until the device does not answer.
 * Then it does the same from the cursor on, so that a slow stream holds up no other's. */
STAGETIMER_COLD_ void stagetimer_collect_queue_(const stagetimer_pipeline_ *pipeline,
                                                stagetimer_wait_mode_ wait_mode) {
    stagetimer_queue_ *queue = STAGETIMER_LOAD_(pipeline->queue);
    const stagetimer_thread_ *thread = stagetimer_find_thread_(pipeline->handle.process);
    if (!queue || !thread || (stagetimer_in_hook_(thread) && wait_mode != STAGETIMER_WAIT_OR_GIVE_UP_)) {
        return;
    }
    const uint64_t last_ticket = STAGETIMER_LOAD_(queue->tickets);
    stagetimer_collect_up_to_(queue, last_ticket, wait_mode, false);
    stagetimer_collect_up_to_(queue, last_ticket, wait_mode, true);
}

static inline stagetimer_interval_ *stagetimer_pin_(stagetimer_pending_ *pending) {
    stagetimer_interval_ *interval = stagetimer_interval_of_(pending);
    stagetimer_queue_ *queue = stagetimer_queue_of_(interval);
    stagetimer_lock_(&queue->lock);
    interval->pins++;
    stagetimer_unlock_(&queue->lock);
    return interval;
}

/* Counts a held binding's pending scopes up to `last_ticket`, until the device does not answer. */
STAGETIMER_COLD_ void stagetimer_collect_binding_(const stagetimer_binding_ *binding, uint64_t last_ticket,
                                                  stagetimer_wait_mode_ wait_mode) {
    stagetimer_interval_ *interval;
    do {
        stagetimer_lock_task_(binding->task);
        stagetimer_pending_ *oldest =
            /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a scope that was counted has left this list */
            STAGETIMER_OWNER_(binding->pending.first, stagetimer_pending_, in_binding);
        interval = oldest && oldest->ticket <= last_ticket ? stagetimer_pin_(oldest) : NULL;
        stagetimer_unlock_(&binding->task->lock);
    } while (interval && stagetimer_resolve_interval_(interval, wait_mode));
}

/* The engine's `collect`: only this accumulator's scopes, so that no request waits for another's work. A
 * pipeline's totals have all its scopes. */
STAGETIMER_COLD_ uint64_t stagetimer_collect_(stagetimer_accumulator_ *accumulator, bool wait) {
    const stagetimer_wait_mode_ mode = wait ? STAGETIMER_WAIT_ : STAGETIMER_DO_NOT_WAIT_;
    stagetimer_queue_ *queue = STAGETIMER_LOAD_(accumulator->handle.pipeline->queue);
    const stagetimer_thread_ *thread = stagetimer_find_thread_(accumulator->handle.process);
    const uint64_t last_ticket = queue ? STAGETIMER_LOAD_(queue->tickets) : 0;
    const bool may_ask = queue && thread && !stagetimer_in_hook_(thread);
    if (accumulator->handle.role == STAGETIMER_THE_TOTALS_) {
        stagetimer_collect_queue_(accumulator->handle.pipeline, mode);
    }
    for (stagetimer_link_ *link = NULL;
         may_ask && (link = stagetimer_next_held_link_(accumulator, link)) != NULL;) {
        stagetimer_collect_binding_(link->binding, last_ticket, mode);
    }
    return last_ticket;
}

STAGETIMER_COLD_ void stagetimer_device_settings_changed_(stagetimer_pipeline_ *pipeline, bool wait) {
    if (wait) {
        stagetimer_collect_queue_(pipeline, STAGETIMER_WAIT_);
    }
    if (STAGETIMER_LOAD_(pipeline->queue)) {
        stagetimer_release_markers_(pipeline->queue, wait, false);
    }
}

STAGETIMER_COLD_ void stagetimer_close_queue_(stagetimer_pipeline_ *pipeline) {
    stagetimer_collect_queue_(pipeline, STAGETIMER_WAIT_OR_GIVE_UP_);
    if (STAGETIMER_LOAD_(pipeline->queue)) {
        stagetimer_release_markers_(pipeline->queue, true, true);
    }
}
