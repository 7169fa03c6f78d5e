/* Scopes with markers, as the core sees them: counting one when the device has answered, and what can be said
 * of one before that. Everything here needs the task's lock. */
#pragma once
#include "flush.h"

/* Counts a pending scope. With stage flags it has no device time. The caller releases the binding for it. */
STAGETIMER_COLD_ void stagetimer_count_pending_locked_(stagetimer_pending_ *pending, uint64_t device_ns,
                                                       const stagetimer_reached_ *end, unsigned stage_flags) {
    stagetimer_slot_ *slot = pending->slot;
    stagetimer_binding_ *binding = slot->binding;
    stagetimer_step_record_ call = pending->call;
    pending->is_counted = true;
    stagetimer_remove_(&binding->pending, &pending->in_binding);
    STAGETIMER_ADD_(stagetimer_pipeline_of_(binding)->device_answers, 1);
    /* A later call may have been counted before this one. */
    const uint64_t last_ticks =
        slot->calls ? STAGETIMER_MAX_(slot->last_ticks, call.end_ticks) : call.end_ticks;
    stagetimer_count_call_locked_(slot, call.start_ticks, last_ticks, call.host_ticks, pending->self_ticks);
    stagetimer_cover_in_totals_(slot, pending->others_ticks);
    slot->first_ticks = STAGETIMER_MIN_(slot->first_ticks, call.start_ticks);
    call.device_timed = !stage_flags;
    call.device_ns = stage_flags ? 0 : device_ns;
    call.is_answer = true;
    slot->flags |= stage_flags ? stage_flags : (unsigned)STAGETIMER_DEVICE_TIMED;
    slot->device_ns += call.device_ns;
    slot->device_timed_ticks += stage_flags ? 0 : call.host_ticks;
    if (pending->is_step && stagetimer_append_step_(&binding->steps, &call)) {
        stagetimer_flush_steps_locked_(binding, stagetimer_rate_(binding->settings), end);
    } else if (pending->is_step) {
        stagetimer_note_missing_in_(binding->payers.target, STAGETIMER_MISSING_MEMORY_);
    }
    if (!binding->pending.first && !STAGETIMER_LOAD_(binding->is_bound)) {
        stagetimer_flush_locked_(binding);
    }
}

/* A scope's time on the device up to `now_ticks`, if the device has not reached its last marker by then. */
STAGETIMER_COLD_ uint64_t stagetimer_device_so_far_(const stagetimer_pending_ *pending, uint64_t now_ticks,
                                                    uint64_t paused_ticks, double rate) {
    return pending->start_state == STAGETIMER_BEGUN_
               ? stagetimer_to_ns_(stagetimer_minus_(now_ticks, pending->start.ticks + paused_ticks), rate)
               : 0;
}

static inline uint64_t stagetimer_paused_in_(const stagetimer_step_record_ *call) {
    return stagetimer_minus_(call->end_ticks - call->start_ticks, call->host_ticks);
}

/* Where a request's figures are cut off, by its finish or by a reader. */
typedef struct {
    uint64_t end_ticks;
    uint64_t
        last_ticket; /* the device should have answered up to here; all of them if it could not be asked */
    unsigned flags;  /* for a scope whose time on the device is not known */
} stagetimer_cut_;

/* Gives a call with markers its time on the device up to the cut. */
STAGETIMER_COLD_ void stagetimer_cut_on_device_(stagetimer_totals_ *call, const stagetimer_pending_ *pending,
                                                const stagetimer_cut_ *cut, uint64_t paused_ticks,
                                                double rate) {
    if (pending->start_state == STAGETIMER_START_LOST_ || cut->last_ticket == UINT64_MAX) {
        call->flags |= cut->flags;
    } else {
        call->device_ns = call->reported_ns =
            stagetimer_device_so_far_(pending, cut->end_ticks, paused_ticks, rate);
        call->flags |= STAGETIMER_DEVICE_TIMED;
    }
}

/* Adds a call that a linked binding's slot has not counted to `sums`. Returns false without memory. */
STAGETIMER_COLD_ bool stagetimer_add_call_for_link_(stagetimer_sums_ *sums, const stagetimer_link_ *link,
                                                    const stagetimer_slot_ *slot, stagetimer_totals_ *call) {
    const stagetimer_totals_ covering = stagetimer_covering_(call->total_ns);
    call->batch_size = (unsigned)link->binding->payers.count - 1;
    return stagetimer_add_for_link_(sums, link, slot->path, call) &&
           (slot->parent != link->binding->root.path ||
            stagetimer_add_for_link_(sums, link, slot->parent, &covering));
}

/* Adds a linked binding's pending scopes to `sums`. Returns false without memory. */
STAGETIMER_COLD_ bool stagetimer_add_pending_locked_(stagetimer_sums_ *sums, const stagetimer_link_ *link,
                                                     const stagetimer_cut_ *cut) {
    const stagetimer_binding_ *binding = link->binding;
    const double rate = stagetimer_rate_(binding->settings);
    bool added = true;
    STAGETIMER_EACH_(const stagetimer_pending_, pending, binding->pending, in_binding) {
        const uint64_t ns = stagetimer_to_ns_(pending->call.host_ticks, rate);
        stagetimer_totals_ call =
            stagetimer_one_call_(ns, stagetimer_to_ns_(pending->self_ticks, rate), pending->call.start_ticks,
                                 pending->call.end_ticks, pending->stage_flags);
        if (!call.flags && pending->ticket <= cut->last_ticket) {
            call.flags = cut->flags;
        } else if (!call.flags) { /* it has ended on the host while the finish was waiting for earlier ones */
            stagetimer_cut_on_device_(&call, pending, cut, stagetimer_paused_in_(&pending->call), rate);
        }
        call.flags |= pending->slot->flags & STAGETIMER_NOT_POPPED;
        added &= stagetimer_add_call_for_link_(sums, link, pending->slot, &call);
    }
    return added;
}
