/* A finish cuts off a request's work. The scopes and spans that are still open count up to that moment, and
 * a batch gives the request nothing afterwards. */
#pragma once
#include "pipeline_totals.h"

/* Gives the link's request an open step, as if that ended with `call`. If the request has failed or is
 * cancelled, the step brought no token, and stays out of the histograms. */
static inline void stagetimer_clip_step_locked_(const stagetimer_link_ *link, const stagetimer_frame_ *frame,
                                                const stagetimer_totals_ *call, uint64_t ticks, double rate) {
    stagetimer_step_record_ parts[2];
    const bool has_answer = call->flags & STAGETIMER_DEVICE_TIMED;
    const stagetimer_steps_ steps = {parts, 1U + has_answer, 2};
    stagetimer_delivery_of_steps_ delivery = stagetimer_begin_steps_(&steps, rate);
    delivery.intervals.is_muted = delivery.lengths.is_muted =
        stagetimer_as_request_(&link->accumulator->handle)->outcome != STAGETIMER_SUCCEEDED;
    stagetimer_describe_step_(&parts[0], frame, (uint64_t)call->last_ticks, ticks);
    parts[1] = parts[0];
    parts[0].awaits_device = parts[1].is_answer = parts[1].device_timed = has_answer;
    parts[1].device_ns = call->device_ns;
    if (has_answer && frame->pending->start_state == STAGETIMER_BEGUN_) {
        const stagetimer_reached_ start = frame->pending->start;
        const uint64_t since_ticks = stagetimer_minus_(parts[0].end_ticks, start.ticks);
        delivery.answer =
            stagetimer_moment_after_(start, (int64_t)stagetimer_to_ns_(since_ticks, rate), rate);
    }
    stagetimer_deliver_steps_locked_(&delivery, link);
    stagetimer_end_steps_(&delivery, link->binding->payers.shard);
}

/* Counts a linked binding's open scopes as if they ended at the cut, for this payer alone. Returns
 * whether it has any. Needs both locks. */
static inline bool stagetimer_clip_scopes_locked_(const stagetimer_link_ *link, const stagetimer_cut_ *cut) {
    const uint64_t end_ticks = cut->end_ticks;
    stagetimer_binding_ *binding = link->binding;
    stagetimer_accumulator_ *accumulator = link->accumulator;
    const stagetimer_measure_calls_ *measure = STAGETIMER_LOAD_(binding->task->process->parts.measure);
    const double rate = stagetimer_rate_(binding->settings);
    /* The time of the scopes right inside the next frame. Some may lie above a FORWARD or USE in between. */
    uint64_t inner_ticks = 0;
    bool added = true;
    bool has_any = false;
    STAGETIMER_EACH_FRAME_(frame, binding->task) {
        if (stagetimer_binding_of_(frame) != binding) {
            continue;
        }
        inner_ticks += frame->flags & STAGETIMER_OWNS_BINDING_ ? 0 : frame->inner_ticks;
        if (frame->flags & STAGETIMER_NOT_A_SCOPE_ || stagetimer_ended_elsewhere_(frame)) {
            continue;
        }
        const uint64_t ticks = STAGETIMER_MAX_(stagetimer_ticks_in_(frame, end_ticks), inner_ticks);
        stagetimer_totals_ call =
            stagetimer_one_call_(stagetimer_to_ns_(ticks, rate), stagetimer_to_ns_(ticks - inner_ticks, rate),
                                 frame->start_ticks, STAGETIMER_MAX_(end_ticks, frame->start_ticks), 0);
        if (frame->flags & STAGETIMER_MARKED_) {
            stagetimer_cut_on_device_(&call, frame->pending, cut, stagetimer_paused_ticks_(frame), rate);
        }
        call.flags |= frame->flags & STAGETIMER_MEASURED_ && measure ? measure->clip_locked(frame, link) : 0;
        added &= stagetimer_add_call_for_link_(&accumulator->sums, link, frame->slot, &call);
        if (frame->slot->parent == binding->root.path &&
            !(link->place & (STAGETIMER_BESIDE_ | STAGETIMER_CONCURRENT_))) {
            accumulator->covered_ns += call.total_ns;
        }
        if (frame->flags & STAGETIMER_IS_STEP_) {
            stagetimer_clip_step_locked_(link, frame, &call, ticks, rate);
        }
        inner_ticks = ticks;
        has_any = true;
    }
    if (!added) {
        stagetimer_note_missing_(accumulator, STAGETIMER_MISSING_MEMORY_);
    }
    return has_any;
}

/* Settles a finishing request with a binding that outlives it, after that binding's flush. If the binding is
 * a batch's, or has open scopes, the request gets the time up to the cut and nothing later. Any other
 * binding goes on charging the request, beside its own thread. Pending scopes up to the cut's ticket ended
 * before the finish, so the request lacks their device time. Needs the task's lock. */
STAGETIMER_COLD_ void stagetimer_cut_link_locked_(stagetimer_link_ *link, const stagetimer_cut_ *cut) {
    stagetimer_binding_ *binding = link->binding;
    stagetimer_accumulator_ *accumulator = link->accumulator;
    const bool is_bound = STAGETIMER_LOAD_(binding->is_bound);
    bool is_owed = false;
    if (STAGETIMER_LOAD_(link->is_done)) {
        return;
    }
    STAGETIMER_EACH_(const stagetimer_pending_, pending, binding->pending, in_binding) {
        is_owed |=
            pending->ticket <= cut->last_ticket && pending->slot->path->name->kind == STAGETIMER_STAGE_;
    }
    if (is_bound && binding->payers.count > 1) { /* the member shares its batch's time only up to here */
        const stagetimer_live_moment_ now = {binding->settings, cut->end_ticks,
                                             cut->last_ticket != UINT64_MAX, false};
        stagetimer_add_live_scopes_locked_(binding, &now);
    }
    stagetimer_lock_(&accumulator->lock);
    if (is_bound && (stagetimer_clip_scopes_locked_(link, cut) || binding->payers.count > 1)) {
        STAGETIMER_STORE_(link->is_done, true);
        if (!stagetimer_add_pending_locked_(&accumulator->sums, link, cut)) {
            stagetimer_note_missing_(accumulator, STAGETIMER_MISSING_MEMORY_);
        }
    } else if (is_owed) {
        stagetimer_note_missing_(accumulator, STAGETIMER_MISSING_DEVICE_TIME_);
    } else if (!binding->pending.first) { /* or ops that ended before the finish would move too */
        link->place = binding->root.path->depth | STAGETIMER_BESIDE_;
        link->base = NULL;
        link->around_ticks = STAGETIMER_NOT_YET_;
    }
    stagetimer_unlock_(&accumulator->lock);
}

/* A span takes a share of an explicit request only if nothing else that takes one overlapped it. Returns its
 * place there. Needs the request's lock. */
static inline uint32_t stagetimer_place_span_locked_(const stagetimer_link_ *link, uint64_t ns) {
    stagetimer_accumulator_ *accumulator = link->accumulator;
    const stagetimer_request_ *request = stagetimer_as_request_(link->span->payers.target);
    if (!request || !request->is_explicit || stagetimer_is_finished_(request) ||
        STAGETIMER_LOAD_(link->is_done) || link->span->covered_ns != accumulator->covered_ns ||
        !stagetimer_add_sum_(&accumulator->sums, link->span->path->parent, 0, stagetimer_covering_(ns))) {
        return STAGETIMER_BESIDE_;
    }
    accumulator->covered_ns += ns;
    return 0;
}

/* Counts the request's open spans as if they ended at `end_ticks`. A span that is this request's alone ends
 * there for the totals too: a client that has hung up waits in no queue. This also cuts the request off from
 * a batch that began during the finish, too late for stagetimer_cut_link_locked_. Returns false without
 * memory. */
STAGETIMER_COLD_ bool stagetimer_close_links_locked_(stagetimer_request_ *request, uint64_t end_ticks) {
    bool added = true;
    STAGETIMER_EACH_(stagetimer_link_, link, request->accumulator.links, in_accumulator) {
        stagetimer_open_span_ *span = link->span;
        if (span && STAGETIMER_LOAD_(span->path) && !STAGETIMER_LOAD_(link->is_done)) {
            const uint64_t ticks = stagetimer_minus_(end_ticks, span->start_ticks);
            const uint64_t ns = stagetimer_to_ns_(ticks, request->ns_per_tick);
            stagetimer_totals_ call = stagetimer_one_call_(ns, ns, span->start_ticks,
                                                           span->start_ticks + ticks, STAGETIMER_IS_SPAN);
            call.batch_size = (unsigned)stagetimer_member_count_(span->payers.target);
            added &= stagetimer_add_sum_(&request->accumulator.sums, span->path,
                                         stagetimer_place_span_locked_(link, ns), call);
            if (link == span->payers.links && span->ahead_ns != UINT64_MAX) {
                call.live_ns = stagetimer_minus_(ns, span->ahead_ns);
                const stagetimer_sum_ sum = {span->path, NULL, STAGETIMER_BESIDE_, 0, call};
                stagetimer_add_to_totals_(&span->payers, &sum, 1, true);
                span->ahead_ns = UINT64_MAX;
            }
            STAGETIMER_STORE_(link->is_done, true);
        } else if (!span && link->binding->payers.count > 1 && STAGETIMER_LOAD_(link->binding->is_bound)) {
            STAGETIMER_STORE_(link->is_done, true);
        }
    }
    return added;
}

/* Gives the totals the time so far of the spans of the request's batches, while the request still shares it.
 * A batch's lock comes before its member's, so the batches are found one at a time. */
STAGETIMER_COLD_ void stagetimer_share_batch_spans_(stagetimer_accumulator_ *member, uint64_t end_ticks) {
    const stagetimer_live_moment_ now = {member->settings, end_ticks, false, false};
    for (size_t done = 0, seen = 1; seen > done; done++) {
        stagetimer *batch = NULL;
        seen = 0;
        stagetimer_lock_(&member->lock);
        STAGETIMER_EACH_(const stagetimer_link_, link, member->links, in_accumulator) {
            if (link->span && link != link->span->payers.links && seen++ == done) {
                batch = stagetimer_hold_(link->span->payers.target);
            }
        }
        stagetimer_unlock_(&member->lock);
        if (batch) {
            stagetimer_add_live_spans_(stagetimer_as_accumulator_(batch), &now);
            stagetimer_release_(batch);
        }
    }
}

/* Waits for the work of a finishing request, and settles the request with the bindings that it still has.
 * Returns the moment of its end. */
STAGETIMER_NOINLINE_ uint64_t stagetimer_cut_request_(stagetimer_request_ *request,
                                                      const stagetimer_thread_ *thread) {
    stagetimer_accumulator_ *accumulator = &request->accumulator;
    const stagetimer_device_calls_ *device = STAGETIMER_LOAD_(accumulator->handle.process->parts.device);
    const stagetimer_measure_calls_ *measure = STAGETIMER_LOAD_(accumulator->handle.process->parts.measure);
    const bool may_catch_up =
        thread && STAGETIMER_LOAD_(accumulator->links.first) && !stagetimer_in_hook_(thread);
    const uint64_t start_ticks = request->is_explicit ? request->span.start_ticks : 0;
    stagetimer_cut_ cut = {0, 0, STAGETIMER_DEVICE_SKIPPED};
    if (device && may_catch_up) {
        device->catch_up(thread->task, request);
    }
    const bool has_markers = device && STAGETIMER_LOAD_(accumulator->handle.pipeline->queue);
    cut.last_ticket = has_markers ? device->collect(accumulator, true) : 0;
    if (measure && may_catch_up) {
        measure->catch_up(thread->task, request);
    }
    cut.end_ticks = start_ticks + stagetimer_ticks_since_(accumulator->settings, start_ticks);
    if (has_markers && !device->find_progress(accumulator)) {
        cut.last_ticket = UINT64_MAX;
    }
    for (stagetimer_link_ *link = NULL; (link = stagetimer_next_link_(accumulator, link)) != NULL;) {
        stagetimer_cut_link_locked_(link, &cut);
    }
    if (STAGETIMER_LOAD_(accumulator->links.first)) {
        stagetimer_share_batch_spans_(accumulator, cut.end_ticks);
    }
    return cut.end_ticks;
}
