/* A request's life: its start, where a lane belongs in it, and its finish. */
#pragma once
#include "attribution.h"
#include "recent.h"

/* With one reference. It stays off if its pipeline is off now. Without memory it is NULL, and the thread is
 * left with no request to read rather than with an earlier one. */
STAGETIMER_NOINLINE_ stagetimer_request_ *
stagetimer_start_request_(stagetimer_thread_ *thread, stagetimer_pipeline_ *pipeline, bool is_explicit) {
    stagetimer_shard_ *shard = stagetimer_shard_of_(pipeline, thread);
    stagetimer_accumulator_ *taken =
        shard ? stagetimer_take_from_shard_(shard, STAGETIMER_A_REQUEST_, NULL) : NULL;
    if (!taken) {
        stagetimer_forget_recent_(pipeline, false);
        return NULL;
    }
    stagetimer_request_ *request = (stagetimer_request_ *)(void *)taken;
    request->is_explicit = is_explicit;
    request->has_own_clock = taken->settings->chosen.desc.now_ns != NULL;
    request->number = STAGETIMER_ADD_(pipeline->started, 1);
    request->switched_off = STAGETIMER_LOAD_(pipeline->handle.switched_off);
    request->unattributed_visits = STAGETIMER_LOAD_(thread->process->unattributed_visits);
    request->outcome = STAGETIMER_SUCCEEDED;
    request->id[0] = '\0';
    STAGETIMER_STORE_(request->recording_profile, 0);
    if (request->labels) {
        request->labels->count = 0;
        STAGETIMER_STORE_(request->label_set, NULL);
    }
    const bool is_off = STAGETIMER_LOAD_(pipeline->handle.off);
    STAGETIMER_STORE_(taken->handle.off, is_off);
    STAGETIMER_STORE_(taken->handle.switched_off, is_off);
    STAGETIMER_STORE_(request->progress, STAGETIMER_OPEN_);
    if (!STAGETIMER_LOAD_(pipeline->concurrent) && STAGETIMER_ADD_(pipeline->open, 1) > 1) {
        (void)STAGETIMER_EXCHANGE_(pipeline->concurrent, true);
    }
    shard->started_by = thread->serial;
    stagetimer_remember_used_(shard, thread, &taken->handle);
    return request;
}

/* Its id, or else its number. */
static inline void stagetimer_id_locked_(const stagetimer_request_ *request, char id[STAGETIMER_NAME_SIZE_]) {
    stagetimer_text_ text = stagetimer_buffer_text_(id, STAGETIMER_NAME_SIZE_);
    if (request->id[0]) {
        stagetimer_put_(&text, request->id);
    } else {
        stagetimer_put_fixed_(&text, request->number, 0);
    }
    stagetimer_terminate_(&text);
}

/* The node of the request's tree that a node of the linked lane is merged into. */
STAGETIMER_NOINLINE_ uint32_t stagetimer_counterpart_locked_(const stagetimer_link_ *link, uint32_t at) {
    if (at == STAGETIMER_ROOT_) {
        return link->root_node;
    }
    const stagetimer_node_ *node = &link->lane->tree.nodes[at];
    return stagetimer_child_within_(link->accumulator->handle.pipeline, &link->accumulator->tree,
                                    stagetimer_counterpart_locked_(link, node->parent), node->name->plain,
                                    STAGETIMER_MAX_PATHS_);
}

/* Decides where a new lane's scopes belong in one request: under the scope that the thread already has open
 * for it; or else right under its forward, if no other thread counts as its own. */
STAGETIMER_NOINLINE_ void stagetimer_place_link_locked_(stagetimer_link_ *link) {
    stagetimer_request_ *request = (stagetimer_request_ *)(void *)link->accumulator;
    const stagetimer_thread_ *thread = link->lane->thread;
    STAGETIMER_EACH_(const stagetimer_link_, outer, link->accumulator->links, in_accumulator) {
        if (!outer->is_bound) {
            break;
        }
        if (outer->lane->thread == thread && !outer->lane->ambient) {
            const stagetimer_frame_ *frame = thread->top;
            while (frame->lane != outer->lane) {
                frame--;
            }
            link->root_node = stagetimer_counterpart_locked_(outer, frame->node);
            link->beside = outer->beside;
            return;
        }
    }
    if (!request->own_lane && stagetimer_is_open_(request)) {
        request->own_lane = link->lane;
        link->root_node =
            request->is_explicit ? (uint32_t)STAGETIMER_FORWARD_NODE_ : (uint32_t)STAGETIMER_ROOT_;
        link->beside = false;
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
    stagetimer_unlock_(&request->accumulator.lock);
    return is_first;
}

/* Takes from a lane that outlives the request what has ended so far. What ends later is no part of its total.
 * Pending scopes up to `last_ticket` ended in time, so their device time is missing. */
STAGETIMER_COLD_ void stagetimer_cut_link_locked_(stagetimer_link_ *link, uint64_t last_ticket) {
    stagetimer_merge_early_locked_(link);
    /* By the copy, not the lane: another thread may have counted such a scope since, too late for the total.
     */
    const bool is_owed = link->merged.first_owed <= last_ticket;
    if (is_owed) {
        stagetimer_note_missing_(link->accumulator, STAGETIMER_MISSING_DEVICE_TIME_);
    }
    if (link->is_bound || !is_owed) {
        link->root_node = STAGETIMER_BESIDE_NODE_;
        link->beside = true;
    }
}

/* Whether its pipeline or it was switched off, or a stage had no device call. */
static inline void stagetimer_find_missing_locked_(stagetimer_request_ *request) {
    stagetimer_accumulator_ *accumulator = &request->accumulator;
    const stagetimer_tree_ *tree = &accumulator->tree;
    if (STAGETIMER_LOAD_(accumulator->handle.switched_off) ||
        STAGETIMER_LOAD_(accumulator->handle.pipeline->handle.switched_off) != request->switched_off) {
        stagetimer_note_missing_(accumulator, STAGETIMER_MISSING_SWITCHED_OFF_);
    }
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < tree->count; at++) {
        if (stagetimer_totals_at_(tree, at)->flags & (STAGETIMER_SYNC_FAILED | STAGETIMER_DEVICE_SKIPPED) &&
            tree->nodes[at].name->kind == STAGETIMER_STAGE_) {
            stagetimer_note_missing_(accumulator, STAGETIMER_MISSING_DEVICE_TIME_);
        }
    }
}

/* An explicit request has no forward scope, so its own clock gives that stage. What its stages cover has been
 * taken off the self time already. */
static inline void stagetimer_time_explicit_locked_(stagetimer_request_ *request, uint64_t ns) {
    stagetimer_totals_ *forward = stagetimer_totals_at_(&request->accumulator.tree, STAGETIMER_FORWARD_NODE_);
    const uint64_t covered_ns = (uint64_t)-forward->self_ns;
    /* Its stages were converted at slightly other rates, and must not add up to more than it for that. */
    ns = covered_ns > ns && covered_ns - ns <= ns / 256 + 16 ? covered_ns : ns;
    forward->calls = forward->order = 1;
    forward->total_ns = forward->min_ns = forward->max_ns = ns;
    forward->self_ns += (int64_t)ns;
}

/* `ticks` is an explicit request's length. Returns its whole latency. */
static inline uint64_t stagetimer_seal_(stagetimer_request_ *request, const stagetimer_engine_ *engine,
                                        uint64_t last_ticket, uint64_t ticks) {
    stagetimer_accumulator_ *accumulator = &request->accumulator;
    const bool on = !STAGETIMER_LOAD_(accumulator->handle.off);
    stagetimer_lock_(&accumulator->lock);
    STAGETIMER_EACH_(stagetimer_link_, link, accumulator->links, in_accumulator) {
        stagetimer_cut_link_locked_(link, last_ticket);
    }
    stagetimer_trim_steps_locked_(accumulator, STAGETIMER_MAX_STEPS_);
    stagetimer_find_missing_locked_(request);
    if (request->is_explicit) {
        stagetimer_remove_(&accumulator->spans, &request->span.in_target);
    }
    if (request->is_explicit && on) {
        stagetimer_time_explicit_locked_(request,
                                         stagetimer_to_ns_(ticks, stagetimer_rate_(accumulator->settings)));
    }
    if (request->is_explicit && on && engine) {
        engine->profile.add_span_locked(&request->span, STAGETIMER_LOAD_(request->span.start_ticks) + ticks);
    }
    stagetimer_totals_ *forward = stagetimer_totals_at_(&accumulator->tree, STAGETIMER_FORWARD_NODE_);
    const uint64_t ns = forward->reported_ns = forward->total_ns;
    STAGETIMER_STORE_(request->progress, STAGETIMER_FINISHED_);
    if (on && engine) {
        engine->report.summarize_locked(request);
    }
    stagetimer_unlock_(&accumulator->lock);
    return ns;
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

/* For the caller that stagetimer_begin_finish_ chose. */
STAGETIMER_NOINLINE_ void stagetimer_finish_request_(stagetimer_request_ *request,
                                                     stagetimer_thread_ *thread) {
    stagetimer_accumulator_ *accumulator = &request->accumulator;
    stagetimer_pipeline_ *pipeline = accumulator->handle.pipeline;
    stagetimer_process_ *process = accumulator->handle.process;
    stagetimer_settings_ *settings = accumulator->settings;
    const stagetimer_engine_ *engine = stagetimer_engine_of_(process);
    const uint64_t last_ticket =
        engine && STAGETIMER_LOAD_(pipeline->queue) ? engine->device.collect(accumulator, true) : 0;
    const uint64_t ticks = request->is_explicit
                               ? stagetimer_ticks_since_(settings, STAGETIMER_LOAD_(accumulator->start_ticks))
                               : 0;
    const uint64_t ns = stagetimer_seal_(request, engine, last_ticket, ticks);
    if (!STAGETIMER_LOAD_(pipeline->concurrent)) {
        STAGETIMER_SUBTRACT_(pipeline->open, 1);
    }
    if (!STAGETIMER_LOAD_(accumulator->handle.off)) {
        const uint64_t now_ticks = stagetimer_ticks_(&process->clock);
        stagetimer_remember_finished_(request,
                                      thread ? stagetimer_next_order_(thread, now_ticks) : now_ticks);
        if (request->is_explicit && settings->chosen.desc.log_stages) {
            stagetimer_log_took_(settings, process->own.forward, ns);
        }
        if (settings->chosen.desc.targets) {
            stagetimer_check_targets_(settings);
        }
        if (request->unattributed_visits != STAGETIMER_LOAD_(process->unattributed_visits) &&
            !(STAGETIMER_LOAD_(pipeline->troubles.raised) >> STAGETIMER_UNBOUND_THREAD_ & 1)) {
            stagetimer_raise_(pipeline, STAGETIMER_UNBOUND_THREAD_);
        }
        if (engine) {
            engine->report.request_ended(request);
        }
    }
    if (engine) {
        engine->profile.request_ended(request);
    }
    stagetimer_log_troubles_(pipeline);
}
