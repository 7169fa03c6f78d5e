/* A request's life: its start, its outcome and its finish. */
#pragma once
#include "attribution.h"
#include "pipeline_totals.h"
#include "recent.h"

/* Starts a request, with one reference. The request stays off if its pipeline is off now. Without memory this
 * returns NULL, and forgets the earlier request, so that the task cannot read that one by mistake. */
STAGETIMER_NOINLINE_ stagetimer_request_ *
stagetimer_start_request_(stagetimer_task *task, stagetimer_pipeline_ *pipeline, bool is_explicit) {
    stagetimer_shard_ *shard = stagetimer_shard_of_(pipeline, task ? stagetimer_thread_of_(task) : NULL);
    stagetimer_accumulator_ *taken = shard ? stagetimer_take_from_shard_(shard, STAGETIMER_A_REQUEST_) : NULL;
    if (!taken || !task) {
        stagetimer_forget_recent_(pipeline, false);
        return NULL;
    }
    stagetimer_request_ *request = (stagetimer_request_ *)(void *)taken;
    request->is_explicit = is_explicit;
    request->has_own_clock = taken->settings->chosen.desc.now_ns != NULL;
    request->forked_pid = task->process->forked_pid;
    request->number = STAGETIMER_ADD_(pipeline->started, 1);
    request->switched_off = STAGETIMER_LOAD_(pipeline->handle.switched_off);
    request->unattributed_visits = STAGETIMER_LOAD_(task->process->unattributed_visits);
    request->outcome = STAGETIMER_SUCCEEDED;
    request->id[0] = '\0';
    if (request->labels) {
        request->labels->set.length = 0;
        STAGETIMER_STORE_(request->counted_labels, NULL);
    }
    const bool is_off = STAGETIMER_LOAD_(pipeline->handle.off);
    STAGETIMER_STORE_(taken->handle.off, is_off);
    STAGETIMER_STORE_(taken->handle.switched_off, is_off);
    STAGETIMER_STORE_(request->forks_survived, task->process->forks_survived);
    STAGETIMER_STORE_(request->progress, STAGETIMER_OPEN_);
    if (!STAGETIMER_LOAD_(pipeline->concurrent) && STAGETIMER_ADD_(pipeline->open, 1) > 1) {
        (void)STAGETIMER_EXCHANGE_(pipeline->concurrent, true);
    }
    shard->started_by = stagetimer_thread_of_(task)->serial;
    stagetimer_lock_(&shard->lock);
    STAGETIMER_STORE_(request->in_open.next, NULL);
    STAGETIMER_STORE_(request->listed_as, request->number);
    stagetimer_append_(&shard->open, &request->in_open);
    stagetimer *earlier = stagetimer_remember_used_locked_(shard, task, &taken->handle);
    stagetimer_unlock_(&shard->lock);
    stagetimer_release_(earlier);
    return request;
}

/* For a request that has its id, and whose clock has not started: a variable may want it profiled. */
static inline void stagetimer_request_began_(stagetimer_request_ *request) {
    const stagetimer *timer = &request->accumulator.handle;
    const stagetimer_variable_calls_ *variables = STAGETIMER_LOAD_(timer->process->parts.variables);
    if (variables && stagetimer_is_on_(timer)) {
        variables->request_began(request);
    }
}

/* Has no effect once its outcome is final. */
static inline void stagetimer_give_outcome_(stagetimer_request_ *request, stagetimer_outcome outcome) {
    stagetimer_lock_(&request->accumulator.lock);
    if (stagetimer_is_open_(request)) {
        request->outcome = (unsigned)outcome <= STAGETIMER_CANCELLED ? outcome : STAGETIMER_FAILED;
    }
    stagetimer_unlock_(&request->accumulator.lock);
}

/* Makes its outcome final: the one that it has, or `otherwise` if that is still success. Returns whether the
 * caller is the first to do so, and so must finish it. */
static inline bool stagetimer_begin_finish_(stagetimer_request_ *request, stagetimer_outcome otherwise) {
    stagetimer_lock_(&request->accumulator.lock);
    const bool is_first = stagetimer_is_open_(request);
    if (is_first) {
        request->outcome = request->outcome == STAGETIMER_SUCCEEDED ? otherwise : request->outcome;
        STAGETIMER_STORE_(request->progress, STAGETIMER_FINISHING_);
    }
    if (is_first && request->labels) {
        stagetimer_count_labels_locked_(request);
    }
    stagetimer_unlock_(&request->accumulator.lock);
    return is_first;
}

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
STAGETIMER_COLD_ bool stagetimer_clip_scopes_locked_(const stagetimer_link_ *link,
                                                     const stagetimer_cut_ *cut) {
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
        call.batch_size = (unsigned)binding->payers.count - 1;
        if (frame->flags & STAGETIMER_MARKED_) {
            stagetimer_cut_on_device_(&call, frame->pending, cut, stagetimer_paused_ticks_(frame), rate);
        }
        call.flags |= frame->flags & STAGETIMER_MEASURED_ && measure ? measure->clip_locked(frame, link) : 0;
        added &= stagetimer_add_sum_(&accumulator->sums, frame->slot->path, link->place, call);
        if (frame->slot->parent == binding->root.path && !binding->is_concurrent) {
            added &= stagetimer_add_sum_(&accumulator->sums, binding->root.path, link->place,
                                         stagetimer_covering_(call.total_ns));
            accumulator->covered_ns += link->place & STAGETIMER_BESIDE_ ? 0 : call.total_ns;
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
    const stagetimer_binding_ *binding = link->binding;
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
    } else {
        link->place = binding->root.path->depth | STAGETIMER_BESIDE_;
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

/* The time of the stages that lie right inside an explicit request. */
STAGETIMER_COLD_ uint64_t stagetimer_outermost_ns_(const stagetimer_sums_ *sums) {
    int64_t ns = 0;
    for (uint32_t i = 0; i < sums->count; i++) {
        const stagetimer_sum_ *sum = &sums->items[i];
        const bool is_request = sum->path->depth <= (sum->place & STAGETIMER_FOREIGN_DEPTH_);
        ns -= is_request && !(sum->place & STAGETIMER_BESIDE_) ? sum->totals.self_ns : 0;
    }
    return (uint64_t)ns;
}

/* An explicit request has no forward scope, so its own clock gives that stage. What its stages cover has been
 * taken off the self time already. Returns false without memory. */
static inline bool stagetimer_time_explicit_locked_(stagetimer_request_ *request, uint64_t end_ticks,
                                                    stagetimer_sum_ *forward) {
    stagetimer_accumulator_ *accumulator = &request->accumulator;
    const stagetimer_profile_calls_ *profile = STAGETIMER_LOAD_(accumulator->handle.process->parts.profile);
    const uint64_t start_ticks = request->span.start_ticks;
    uint64_t ns = stagetimer_to_ns_(end_ticks - start_ticks, request->ns_per_tick);
    const uint64_t covered_ns =
        accumulator->covered_ns > ns ? stagetimer_outermost_ns_(&accumulator->sums) : 0;
    /* Its stages were converted at slightly other rates, and must not add up to more than it for that. */
    ns = covered_ns > ns && covered_ns - ns <= ns / 256 + 16 ? covered_ns : ns;
    forward->path = request->span.path;
    forward->labels = NULL;
    forward->place = STAGETIMER_HAS_FORWARD_;
    forward->totals = stagetimer_one_call_(ns, ns, start_ticks, end_ticks, 0);
    forward->totals.live_ns = stagetimer_minus_(ns, request->span.ahead_ns);
    if (profile) {
        profile->add_span_locked(&request->span, end_ticks);
    }
    return stagetimer_add_sums_(&accumulator->sums, forward, 1);
}

/* Finds the request's latency. Marks the request as incomplete if timing was switched off part-way, or if a
 * stage lacks its device call. Returns the name of a scope that was never popped, or NULL. */
static inline const stagetimer_name_ *stagetimer_review_locked_(stagetimer_request_ *request) {
    stagetimer_accumulator_ *accumulator = &request->accumulator;
    const stagetimer_name_ *forward = accumulator->handle.process->own.forward;
    const stagetimer_name_ *not_popped = NULL;
    const unsigned lacks_device = STAGETIMER_SYNC_FAILED | STAGETIMER_DEVICE_SKIPPED;
    if (STAGETIMER_LOAD_(accumulator->handle.switched_off) ||
        STAGETIMER_LOAD_(accumulator->handle.pipeline->handle.switched_off) != request->switched_off) {
        stagetimer_note_missing_(accumulator, STAGETIMER_MISSING_SWITCHED_OFF_);
    }
    request->latency_ns = STAGETIMER_NOT_YET_;
    request->has_values = false;
    for (uint32_t i = 0; i < accumulator->sums.count; i++) {
        const stagetimer_sum_ *sum = &accumulator->sums.items[i];
        if (STAGETIMER_RARELY_(sum->totals.flags)) {
            not_popped = sum->totals.flags & STAGETIMER_NOT_POPPED ? sum->path->name : not_popped;
            if (sum->totals.flags & lacks_device && sum->path->name->kind == STAGETIMER_STAGE_) {
                stagetimer_note_missing_(accumulator, STAGETIMER_MISSING_DEVICE_TIME_);
            }
        }
        if (stagetimer_is_own_forward_(sum->path, sum->place, forward) && sum->totals.calls) {
            request->latency_ns = sum->totals.total_ns;
        }
        request->has_values |= stagetimer_is_value_(sum->path->name);
    }
    request->was_complete = !STAGETIMER_LOAD_(accumulator->missing);
    return not_popped;
}

/* Gives the request its last figures, and the summary its times. Returns the name of a scope that was never
 * popped, or NULL. */
static inline const stagetimer_name_ *stagetimer_seal_(stagetimer_request_ *request, uint64_t end_ticks) {
    stagetimer_accumulator_ *accumulator = &request->accumulator;
    const stagetimer_report_calls_ *report = STAGETIMER_LOAD_(accumulator->handle.process->parts.report);
    const bool on = !STAGETIMER_LOAD_(accumulator->handle.off);
    stagetimer_sum_ forward;
    bool added = true;
    stagetimer_lock_(&accumulator->lock);
    request->ns_per_tick = stagetimer_rate_(accumulator->settings);
    if (accumulator->records.count) {
        added = stagetimer_add_records_(&accumulator->sums, &accumulator->records, 0);
        stagetimer_drop_records_(&accumulator->records, 0);
    }
    if (STAGETIMER_RARELY_(accumulator->links.first)) {
        added &= stagetimer_close_links_locked_(request, end_ticks);
    }
    const bool has_own_time = request->is_explicit && on && request->span.path;
    added &= !has_own_time || stagetimer_time_explicit_locked_(request, end_ticks, &forward);
    if (!added) {
        stagetimer_note_missing_(accumulator, STAGETIMER_MISSING_MEMORY_);
    }
    const stagetimer_name_ *not_popped = stagetimer_review_locked_(request);
    STAGETIMER_STORE_(request->progress, STAGETIMER_FINISHED_);
    if (on && report) {
        report->request_ended_locked(request);
    }
    stagetimer_unlock_(&accumulator->lock);
    if (has_own_time) {
        stagetimer_add_request_to_totals_(request, forward.totals);
    }
    return not_popped;
}

STAGETIMER_COLD_ void stagetimer_check_targets_(stagetimer_settings_ *settings) {
    const char *targets = settings->chosen.desc.targets;
    const unsigned char *matched = settings->matched;
    if (STAGETIMER_LOAD_(settings->found.targets_checked) ||
        STAGETIMER_EXCHANGE_(settings->found.targets_checked, true)) {
        return;
    }
    stagetimer_is_targeted_(settings, "forward");
    for (stagetimer_word_ target; (target = stagetimer_next_item_(&targets)).length; matched++) {
        if (!STAGETIMER_LOAD_(*matched)) {
            stagetimer_log_(
                settings->pipeline, STAGETIMER_WARNING,
                "the target \"%.*s\" matched no stage of the first request; check its spelling, and "
                "that the call is wrapped",
                (int)target.length, target.at);
        }
    }
}

/* Takes a finished request off the open ones. Unless it is off, it is its pipeline's latest. */
static inline void stagetimer_retire_request_(stagetimer_request_ *request, stagetimer_thread_ *thread) {
    stagetimer *timer = &request->accumulator.handle;
    stagetimer_shard_ *shard = request->accumulator.shard;
    stagetimer *earlier = NULL;
    /* Finishes are ordered by the time, so that threads need no common counter. */
    uint64_t order = stagetimer_ticks_(&timer->process->clock);
    if (thread) {
        order = thread->last_order = STAGETIMER_MAX_(order, thread->last_order + 1);
    }
    if (!STAGETIMER_LOAD_(timer->pipeline->concurrent)) {
        STAGETIMER_SUBTRACT_(timer->pipeline->open, 1);
    }
    stagetimer_lock_(&shard->lock);
    stagetimer_remove_(&shard->open, &request->in_open);
    STAGETIMER_STORE_(request->listed_as, 0);
    if (!STAGETIMER_LOAD_(timer->off)) {
        earlier = stagetimer_remember_locked_(shard, &shard->last_finished, timer);
        shard->finished_ticks = order;
    }
    stagetimer_unlock_(&shard->lock);
    stagetimer_release_(earlier);
}

/* What a request that was on has to say once it has finished. */
static inline void stagetimer_log_finish_(stagetimer_request_ *request, const stagetimer_name_ *not_popped) {
    stagetimer_settings_ *settings = request->accumulator.settings;
    stagetimer_pipeline_ *pipeline = settings->pipeline;
    const stagetimer_process_ *process = pipeline->handle.process;
    const stagetimer_variable_calls_ *variables = STAGETIMER_LOAD_(process->parts.variables);
    if (request->is_explicit && settings->chosen.desc.log_stages) {
        stagetimer_log_took_(settings, process->own.forward, request->latency_ns);
    }
    if (settings->chosen.desc.targets) {
        stagetimer_check_targets_(settings);
    }
    if (not_popped && request->outcome == STAGETIMER_SUCCEEDED) {
        stagetimer_warn_of_missed_pop_(pipeline, not_popped);
    }
    if (request->unattributed_visits != STAGETIMER_LOAD_(process->unattributed_visits) &&
        !(STAGETIMER_LOAD_(pipeline->troubles.raised) >> STAGETIMER_UNBOUND_THREAD_ & 1)) {
        stagetimer_raise_(pipeline, STAGETIMER_UNBOUND_THREAD_);
    }
    if (variables) {
        variables->request_ended(request);
    }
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

/* For the caller that stagetimer_begin_finish_ chose. `thread` may be NULL. */
STAGETIMER_NOINLINE_ void stagetimer_finish_request_(stagetimer_request_ *request,
                                                     stagetimer_thread_ *thread) {
    const stagetimer_accumulator_ *accumulator = &request->accumulator;
    stagetimer_pipeline_ *pipeline = accumulator->handle.pipeline;
    const stagetimer_profile_calls_ *profile = STAGETIMER_LOAD_(accumulator->handle.process->parts.profile);
    const bool needs_end = request->is_explicit || STAGETIMER_LOAD_(accumulator->links.first);
    const stagetimer_name_ *not_popped =
        stagetimer_seal_(request, needs_end ? stagetimer_cut_request_(request, thread) : 0);
    stagetimer_retire_request_(request, thread);
    if (!STAGETIMER_LOAD_(accumulator->handle.off)) {
        stagetimer_log_finish_(request, not_popped);
    }
    if (profile && STAGETIMER_LOAD_(pipeline->profiles)) {
        profile->request_ended(request);
    }
    stagetimer_log_troubles_(pipeline);
}
