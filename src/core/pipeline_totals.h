/* A pipeline's totals, which lie in its shards: bringing them up to date, reading them, and starting them
 * again.
 *
 * A call that has not ended gives the totals its time so far, as live time. Its slot or span remembers how
 * much that was, and the call's end adds only the rest. So the metrics' counters rise while a long call runs,
 * never fall, and have each moment once. Each part goes under the labels that the request has when the part
 * is added. */
#pragma once
#include "binding.h"

/* The moment that live time is brought up to. */
typedef struct {
    const stagetimer_settings_ *settings; /* whose clock it is on */
    uint64_t ticks;
    bool knows_device; /* the device has just said how far it has got */
    bool is_fork;      /* the time up to here is the parent's, and the child is about to forget it */
} stagetimer_live_moment_;

/* Adds time of a request of stagetimer_request. Requests overlap one another and their stages, so in the
 * totals a request is a span. */
STAGETIMER_NOINLINE_ void stagetimer_add_request_to_totals_(stagetimer_request_ *request,
                                                            stagetimer_totals_ time) {
    stagetimer_accumulator_ *accumulator = &request->accumulator;
    stagetimer_link_ link = {{NULL, NULL}, accumulator, NULL, NULL, NULL, 0, 0, false, false};
    const stagetimer_payers_ payers = {&accumulator->handle, accumulator->shard, &link, 1};
    stagetimer_sum_ sum = {request->span.path, NULL, STAGETIMER_HAS_FORWARD_ | STAGETIMER_BESIDE_, 0, time};
    sum.totals.flags = STAGETIMER_IS_SPAN;
    stagetimer_add_to_totals_(&payers, &sum, 1, true);
}

/* Whether an open call's time counts up to `now`. `forks_survived` is that of the call's request or span. A
 * forked child may never end what its parent began, so the child counts only what it has worked on. */
static inline bool stagetimer_is_live_(const stagetimer_live_moment_ *now,
                                       const stagetimer_settings_ *settings, unsigned forks_survived) {
    return stagetimer_same_clock_(settings, now->settings) &&
           (now->is_fork || forks_survived == settings->pipeline->handle.process->forks_survived);
}

/* How much of a call's time so far is new to the totals. */
static inline uint64_t stagetimer_move_ahead_(uint64_t *ahead_ns, uint64_t so_far_ns) {
    const uint64_t ns = stagetimer_minus_(so_far_ns, *ahead_ns);
    *ahead_ns += ns;
    return ns;
}

STAGETIMER_COLD_ void stagetimer_add_live_call_locked_(stagetimer_slot_ *slot, uint64_t so_far_ns) {
    const uint64_t ns = stagetimer_move_ahead_(&slot->ahead_ns, so_far_ns);
    if (ns) {
        slot->needs_care = true;
        stagetimer_add_slot_to_totals_(slot, stagetimer_live_time_(ns, 0));
        stagetimer_take_from_namesakes_locked_(slot, ns);
    }
}

/* Flushes a binding, and adds the time of its open scopes and of those that the device is in the middle of. A
 * request's time is its latency, also where the request has markers. A forked child cannot use its parent's
 * markers. The bindings inside this one come first, since they may take time from its stages. Returns false,
 * and adds no time, if any of them or this one is not live. */
STAGETIMER_COLD_ bool stagetimer_add_live_scopes_locked_(stagetimer_binding_ *binding,
                                                         const stagetimer_live_moment_ *now) {
    const stagetimer_live_moment_ on_host = {now->settings, now->ticks, false, now->is_fork};
    const stagetimer_request_ *request = stagetimer_request_at_(binding->payers.target, 0);
    bool is_live = stagetimer_is_live_(now, binding->settings,
                                       request ? STAGETIMER_LOAD_(request->forks_survived)
                                               : binding->task->process->forks_survived);
    STAGETIMER_EACH_FRAME_(frame, binding->task) {
        const stagetimer_frame_ *around =
            frame->flags & STAGETIMER_OWNS_BINDING_ ? frame->slot->binding->around : NULL;
        if (around && around->slot->binding == binding) {
            is_live &= stagetimer_add_live_scopes_locked_(frame->slot->binding, &on_host);
        }
    }
    stagetimer_flush_locked_(binding);
    if (!is_live) {
        return false;
    }
    const double rate = stagetimer_rate_(binding->settings);
    const uint64_t paused_at_ticks = binding->task->paused_at_ticks;
    const uint64_t ticks = paused_at_ticks ? STAGETIMER_MIN_(paused_at_ticks, now->ticks) : now->ticks;
    STAGETIMER_EACH_FRAME_(frame, binding->task) {
        if (!stagetimer_is_scope_of_(frame, binding) || stagetimer_ended_elsewhere_(frame)) {
            continue;
        }
        if (!(frame->flags & STAGETIMER_MARKED_) || frame->flags & STAGETIMER_IS_REQUEST_ || now->is_fork) {
            stagetimer_add_live_call_locked_(frame->slot,
                                             stagetimer_to_ns_(stagetimer_ticks_in_(frame, ticks), rate));
        } else if (now->knows_device) {
            stagetimer_add_live_call_locked_(
                frame->slot,
                stagetimer_device_so_far_(frame->pending, ticks, stagetimer_paused_ticks_(frame), rate));
        }
    }
    STAGETIMER_EACH_(const stagetimer_pending_, pending, binding->pending, in_binding) {
        if (now->knows_device && !pending->stage_flags) {
            stagetimer_add_live_call_locked_(
                pending->slot,
                stagetimer_device_so_far_(pending, now->ticks, stagetimer_paused_in_(&pending->call), rate));
        }
    }
    return true;
}

/* What is new of an open span's time. Needs the lock of the span's target. */
STAGETIMER_COLD_ uint64_t stagetimer_live_span_ns_locked_(stagetimer_open_span_ *span,
                                                          const stagetimer_live_moment_ *now,
                                                          unsigned forks_survived) {
    stagetimer_request_ *request = stagetimer_as_request_(span->payers.target);
    if (!STAGETIMER_LOAD_(span->path) || !stagetimer_is_live_(now, span->settings, forks_survived)) {
        return 0;
    }
    /* Adding to the totals would otherwise count the labels, and take the lock that is held already. */
    if (request && STAGETIMER_LOAD_(request->has_new_labels)) {
        stagetimer_count_labels_locked_(request);
    }
    const uint64_t ticks = stagetimer_minus_(now->ticks, span->start_ticks);
    return stagetimer_move_ahead_(&span->ahead_ns,
                                  stagetimer_to_ns_(ticks, stagetimer_rate_(span->settings)));
}

/* The open spans whose target is the accumulator, and an explicit request's own time. */
STAGETIMER_COLD_ void stagetimer_add_live_spans_(stagetimer_accumulator_ *accumulator,
                                                 const stagetimer_live_moment_ *now) {
    stagetimer_request_ *request = stagetimer_as_request_(&accumulator->handle);
    uint64_t ns;
    stagetimer_lock_(&accumulator->lock);
    if (request && stagetimer_has_open_span_locked_(request) && !STAGETIMER_LOAD_(accumulator->handle.off) &&
        (ns = stagetimer_live_span_ns_locked_(&request->span, now,
                                              STAGETIMER_LOAD_(request->forks_survived)))) {
        stagetimer_add_request_to_totals_(request, stagetimer_live_time_(ns, 0));
    }
    STAGETIMER_EACH_(const stagetimer_link_, link, accumulator->links, in_accumulator) {
        stagetimer_open_span_ *span = link->span;
        if (span && link == span->payers.links &&
            (ns = stagetimer_live_span_ns_locked_(span, now, span->forks_survived))) {
            const stagetimer_sum_ sum = {span->path, NULL, STAGETIMER_BESIDE_, 0,
                                         stagetimer_live_time_(ns, STAGETIMER_IS_SPAN)};
            stagetimer_add_to_totals_(&span->payers, &sum, 1, true);
        }
    }
    stagetimer_unlock_(&accumulator->lock);
}

/* Flushes all the pipeline's bindings, and adds the live time. It holds one task's lock at a time, and calls
 * no hook. */
STAGETIMER_COLD_ void stagetimer_update_totals_to_(const stagetimer_live_moment_ *now) {
    const stagetimer_pipeline_ *pipeline = now->settings->pipeline;
    for (stagetimer_binding_ *each = NULL; (each = stagetimer_next_binding_(pipeline, each)) != NULL;) {
        stagetimer_lock_task_(each->task);
        stagetimer_add_live_scopes_locked_(each, now);
        stagetimer_unlock_(&each->task->lock);
    }
    for (stagetimer_accumulator_ *each = NULL; (each = stagetimer_next_payer_(pipeline, each)) != NULL;) {
        stagetimer_add_live_spans_(each, now);
    }
}

/* Brings the pipeline's totals up to the present, as far as its device has got. Returns false if stages are
 * timed by events, and the device could not be asked. */
STAGETIMER_COLD_ bool stagetimer_update_totals_(stagetimer_pipeline_ *pipeline) {
    const stagetimer_device_calls_ *device = STAGETIMER_LOAD_(pipeline->handle.process->parts.device);
    stagetimer_settings_ *settings = stagetimer_current_settings_(pipeline);
    stagetimer_live_moment_ now = {settings, stagetimer_now_(settings, 0), false, false};
    now.knows_device = device && STAGETIMER_LOAD_(pipeline->queue) && device->find_progress(pipeline->totals);
    stagetimer_update_totals_to_(&now);
    const bool is_current = now.knows_device || stagetimer_timing_of_(settings) != STAGETIMER_EVENTS;
    stagetimer_release_settings_(settings);
    return is_current;
}

/* Adds every shard's part of the pipeline's totals to `sums`. Returns false without memory. */
STAGETIMER_COLD_ bool stagetimer_copy_totals_(stagetimer_sums_ *sums, const stagetimer_pipeline_ *pipeline) {
    bool copied = true;
    for (stagetimer_shard_ *shard = NULL;
         copied && (shard = stagetimer_next_shard_(pipeline, shard)) != NULL;) {
        stagetimer_lock_(&shard->lock);
        copied = stagetimer_reserve_sums_(sums, shard->totals.count);
        if (copied && shard->totals.count) {
            memcpy(sums->items + sums->count, shard->totals.items, shard->totals.count * sizeof *sums->items);
            sums->count += shard->totals.count;
        }
        stagetimer_unlock_(&shard->lock);
    }
    return copied;
}

/* Starts the pipeline's totals, and the counters of its metrics, from nothing. The caller has brought them up
 * to date. */
STAGETIMER_COLD_ void stagetimer_clear_totals_(stagetimer_pipeline_ *pipeline) {
    STAGETIMER_STORE_(pipeline->totals->missing, STAGETIMER_NOTHING_MISSING_);
    for (stagetimer_shard_ *shard = NULL; (shard = stagetimer_next_shard_(pipeline, shard)) != NULL;) {
        stagetimer_lock_(&shard->lock);
        stagetimer_free_sums_(&shard->totals);
        shard->observation_count = 0;
        stagetimer_unlock_(&shard->lock);
    }
}
