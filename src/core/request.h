/* A request's life: its start, its outcome and its finish. */
#pragma once
#include "attribution.h"
#include "cut.h"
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
