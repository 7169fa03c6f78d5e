/* Requests: opening and finishing them, and the program's references to them. */
#pragma once
#include "frames.h"

/* Remembers the request as the one that this thread reads. */
STAGETIMER_SHARED_ void stagetimer_seat_at_locked_(const stagetimer_thread_ *thread, stagetimer *request,
                                                   bool starts) {
    stagetimer_shared_ *shared = request->shared;
    if (!thread || !request->pipeline->users || request->role == STAGETIMER_UNATTRIBUTED_) {
        return;
    }
    const size_t count = shared->seat_count;
    if (thread->slot >= count) {
        void *seats =
            stagetimer_grow_(shared->seats, &shared->seat_count, thread->slot, sizeof *shared->seats);
        if (!seats) {
            shared->concurrent = true; /* it could not tell later that this thread has started a request */
            stagetimer_raise_(request, STAGETIMER_DROP_MEMORY_);
            return;
        }
        shared->seats = (stagetimer_seat_ *)seats;
        memset(shared->seats + count, 0, (shared->seat_count - count) * sizeof *shared->seats);
    }
    stagetimer_seat_ *seat = &shared->seats[thread->slot];
    stagetimer *earlier = seat->request;
    seat->has_started = starts || (seat->has_started && seat->thread == thread->serial);
    seat->thread = thread->serial;
    seat->request = stagetimer_hold_locked_(request);
    stagetimer_drop_locked_(earlier);
}

/* A request or a batch, with one reference; NULL without memory. */
STAGETIMER_SHARED_ stagetimer *stagetimer_new_request_locked_(stagetimer *pipeline, stagetimer_role_ role) {
    stagetimer_state_ *state = pipeline->state;
    stagetimer *request = state->spare_requests;
    if (request) {
        state->spare_requests = request->next;
        state->spare_count--;
        memset(request, 0, offsetof(stagetimer, tree));
        request->steps.count = 0;
        request->id[0] = '\0';
    } else if ((request = (stagetimer *)calloc(1, sizeof *request)) == NULL) {
        stagetimer_raise_(pipeline, STAGETIMER_DROP_MEMORY_);
        return NULL;
    }
    request->layout = STAGETIMER_LAYOUT_;
    request->role = role;
    request->state = state;
    request->pipeline = stagetimer_hold_locked_(pipeline);
    request->shared = pipeline->shared;
    request->refs = 1;
    request->settings = pipeline->settings;
    request->settings->refs++;
    if (!stagetimer_plant_locked_(request)) {
        stagetimer_raise_(pipeline, STAGETIMER_DROP_MEMORY_);
        stagetimer_drop_locked_(request);
        return NULL;
    }
    return request;
}

/* A request that starts while its pipeline is off stays off. Without memory, the thread is left with no
 * request to read, rather than with an earlier one. */
STAGETIMER_SHARED_ stagetimer *stagetimer_start_request_locked_(const stagetimer_thread_ *thread,
                                                                stagetimer *pipeline, stagetimer_role_ role) {
    stagetimer_shared_ *shared = pipeline->shared;
    stagetimer *request = stagetimer_new_request_locked_(pipeline, role);
    stagetimer_seat_ *seat = stagetimer_seat_locked_(pipeline, thread);
    if (request) {
        request->off = pipeline->off;
        request->switches = pipeline->switches;
        request->number = ++shared->started;
        shared->concurrent = ++shared->open > 1 || shared->concurrent;
        stagetimer_seat_at_locked_(thread, request, true);
        stagetimer_ambient_changed_locked_(pipeline->state);
    } else if (seat) {
        stagetimer_drop_locked_(seat->request);
        stagetimer_drop_locked_(shared->latest);
        seat->request = shared->latest = NULL;
    }
    return request;
}

STAGETIMER_COLD_ void stagetimer_check_targets_(const stagetimer_settings_ *settings) {
    const char *targets = settings->desc.targets;
    const unsigned char *matched = settings->matched;
    for (stagetimer_word_ target; (target = stagetimer_next_item_(&targets)).length; matched++) {
        if (!STAGETIMER_LOAD_(*matched)) {
            stagetimer_log_(
                settings->timer, STAGETIMER_WARNING,
                "the target \"%.*s\" matched no stage of the first request; check its spelling, and "
                "that the call is wrapped",
                (int)target.length, target.at);
        }
    }
}

static inline void stagetimer_list_span_locked_(stagetimer_open_span_ *span, stagetimer *request,
                                                const stagetimer_name_ *name) {
    span->request = request;
    span->name = name;
    span->start = UINT64_MAX;
    span->next = request->shared->spans;
    span->previous = &request->shared->spans;
    if (span->next) {
        span->next->previous = &span->next;
    }
    request->shared->spans = span;
}

/* Takes a span off the list, and offers it to the profile. */
static inline void stagetimer_unlist_span_locked_(const stagetimer_open_span_ *span, uint64_t ticks) {
    const stagetimer_engine_ *engine = stagetimer_engine_of_(span->request->state);
    *span->previous = span->next;
    if (span->next) {
        span->next->previous = span->previous;
    }
    if (engine && !span->request->off) {
        engine->span_locked(span, span->start + ticks);
    }
}

static inline void stagetimer_seal_locked_(stagetimer *request, uint64_t ticks,
                                           const stagetimer_engine_ *engine) {
    stagetimer_shared_ *shared = request->shared;
    stagetimer_settle_locked_(request);
    for (stagetimer_link_ *link = request->links; link; link = link->next) {
        if (link->lane->bound) {
            link->into = STAGETIMER_BESIDE_NODE_; /* what ends from now on is no part of the total */
            link->beside = true;
        }
    }
    request->partial =
        request->switches != request->pipeline->switches || stagetimer_awaits_device_locked_(request);
    request->finished = true;
    shared->open--;
    if (request->role == STAGETIMER_EXPLICIT_REQUEST_) {
        stagetimer_unlist_span_locked_(&request->span, ticks);
    }
    if (request->off) {
        return;
    }
    if (request->role == STAGETIMER_EXPLICIT_REQUEST_) {
        stagetimer_node_ *forward = &request->tree.nodes[STAGETIMER_FORWARD_NODE_];
        const uint64_t ns = stagetimer_to_ns_(ticks, stagetimer_rate_locked_(request->settings));
        const uint64_t self_ns = stagetimer_minus_(ns, request->covered_ns);
        stagetimer_count_call_(&forward->totals, request->covered_ns + self_ns, self_ns);
        forward->order = 0;
    }
    if (request->pipeline->users) {
        stagetimer_drop_locked_(shared->latest);
        shared->latest = stagetimer_hold_locked_(request);
        if (engine) {
            engine->summarize_locked(request);
        }
    }
}

/* The length of something that began at `start`, on any thread. */
STAGETIMER_COLD_ uint64_t stagetimer_since_(const stagetimer_settings_ *settings, uint64_t start) {
    const uint64_t now = stagetimer_now_(settings, start);
    if (now < start) {
        stagetimer_raise_(settings->timer, STAGETIMER_CLOCK_BACK_);
    }
    return stagetimer_minus_(now, start);
}

/* The caller has set `finishing`, and hands over a reference. */
STAGETIMER_SHARED_ void stagetimer_finish_(stagetimer *request) {
    stagetimer_state_ *state = request->state;
    stagetimer_settings_ *settings = request->settings;
    const stagetimer_engine_ *engine = stagetimer_engine_of_(state);
    const bool is_explicit = request->role == STAGETIMER_EXPLICIT_REQUEST_;
    if (engine && stagetimer_has_device_(settings)) {
        engine->collect(settings, request, true);
    }
    const uint64_t ticks =
        is_explicit ? stagetimer_since_(settings, STAGETIMER_LOAD_(request->span.start)) : 0;
    stagetimer_lock_(state);
    stagetimer_seal_locked_(request, ticks, engine);
    const bool on = !request->off;
    const bool profiled = request->shared->profile != NULL;
    const bool check_targets = on && settings->desc.targets && !settings->targets_checked;
    settings->targets_checked = settings->targets_checked || on;
    stagetimer_unlock_(state);
    if (on && is_explicit && settings->desc.log_stages) {
        stagetimer_log_took_(settings, state->forward, ticks, 0);
    }
    if (check_targets) {
        stagetimer_targeted_(settings, "forward");
        stagetimer_check_targets_(settings);
    }
    if (engine) {
        engine->request_ended(request, on, profiled);
    }
    stagetimer_complain_(request);
    stagetimer_drop_(request);
}

static inline bool stagetimer_is_request_(const stagetimer *timer) {
    return stagetimer_valid_(timer) &&
           (timer->role == STAGETIMER_FORWARD_REQUEST_ || timer->role == STAGETIMER_EXPLICIT_REQUEST_);
}

/* Names the request in reports and files. NULL restores the default, its sequence number. */
STAGETIMER_API_ void stagetimer_set_id(stagetimer *request, const char *id) {
    if (stagetimer_is_request_(request)) {
        stagetimer_lock_(request->state);
        stagetimer_copy_text_(request->id, sizeof request->id, id ? id : "");
        stagetimer_unlock_(request->state);
    }
}

/* For a batch, sets every member's. It has no effect once the request has finished. */
STAGETIMER_API_ void stagetimer_set_outcome(stagetimer *request, stagetimer_outcome outcome) {
    if (stagetimer_valid_(request)) {
        stagetimer_lock_(request->state);
        for (size_t i = 0; i <= request->member_count; i++) {
            stagetimer *member = i ? request->members[i - 1] : request;
            if (!member->finishing) {
                member->outcome = (unsigned)outcome <= STAGETIMER_CANCELLED ? outcome : STAGETIMER_FAILED;
            }
        }
        stagetimer_unlock_(request->state);
    }
}

/* A request that outlives a block or moves between threads. Finish it, then destroy it. */
STAGETIMER_API_ stagetimer *stagetimer_request(stagetimer *pipeline, const char *id) {
    if (!stagetimer_valid_(pipeline)) {
        return NULL;
    }
    stagetimer_state_ *state = pipeline->state;
    const stagetimer_engine_ *engine = stagetimer_engine_of_(state);
    const stagetimer_thread_ *thread = stagetimer_thread_in_(state);
    stagetimer_lock_(state);
    stagetimer *request =
        stagetimer_start_request_locked_(thread, pipeline->pipeline, STAGETIMER_EXPLICIT_REQUEST_);
    if (request) {
        request->users = 1;
        stagetimer_list_span_locked_(&request->span, request, state->forward);
        stagetimer_copy_text_(request->id, sizeof request->id, id ? id : "");
    }
    const bool on = stagetimer_is_on_locked_(request);
    const bool profiled = pipeline->shared->profile != NULL;
    stagetimer_unlock_(state);
    if (request) {
        if (on && engine) {
            engine->request_began(request, profiled);
        }
        STAGETIMER_STORE_(request->span.start, stagetimer_now_(request->settings, 0));
    }
    stagetimer_complain_(pipeline);
    return request;
}

/* Stops the request's clock; it stays readable until it is destroyed. A second call does nothing. A
 * forward's request only takes the outcome, and finishes with its block. */
STAGETIMER_API_ void stagetimer_finish(stagetimer *request, stagetimer_outcome outcome) {
    if (!stagetimer_is_request_(request)) {
        return;
    }
    stagetimer_set_outcome(request, outcome);
    stagetimer_lock_(request->state);
    const bool finishes = request->role == STAGETIMER_EXPLICIT_REQUEST_ && !request->finishing;
    request->finishing = request->finishing || finishes;
    request->refs += finishes;
    stagetimer_unlock_(request->state);
    if (finishes) {
        stagetimer_finish_(request);
    }
}

static inline bool stagetimer_is_counted_(const stagetimer *timer) {
    return stagetimer_valid_(timer) && timer != &timer->state->timer && timer != &timer->state->unattributed;
}

STAGETIMER_API_ stagetimer *stagetimer_retain(stagetimer *timer) {
    if (stagetimer_is_counted_(timer)) {
        stagetimer_lock_(timer->state);
        timer->refs++;
        timer->users++;
        stagetimer_unlock_(timer->state);
    }
    return timer;
}

/* Forgets the pipeline's ended requests, or all of them. */
STAGETIMER_COLD_ void stagetimer_forget_locked_(stagetimer_shared_ *shared, bool all) {
    for (size_t slot = 0; slot < shared->seat_count; slot++) {
        stagetimer *request = shared->seats[slot].request;
        if (request &&
            (all || request->finished || (request->role == STAGETIMER_BATCH_ && !request->links))) {
            shared->seats[slot].request = NULL;
            stagetimer_drop_locked_(request);
        }
    }
    stagetimer_drop_locked_(shared->latest);
    shared->latest = NULL;
}

STAGETIMER_COLD_ void stagetimer_retire_(stagetimer *pipeline) {
    stagetimer_state_ *state = pipeline->state;
    stagetimer_shared_ *shared = pipeline->shared;
    const stagetimer_engine_ *engine = stagetimer_engine_of_(state);
    if (engine) {
        engine->retire(pipeline);
    }
    stagetimer_complain_(pipeline);
    stagetimer_end_hooks_(pipeline);
    stagetimer_lock_(state);
    stagetimer **place = &state->pipelines;
    while (*place != pipeline) {
        place = &(*place)->next;
    }
    *place = pipeline->next;
    stagetimer_forget_locked_(shared, true);
    free(shared->seats);
    shared->seats = NULL;
    shared->seat_count = 0;
    stagetimer_unlock_(state);
}

/* Drops one reference. With a pipeline's last, its profile is written and its hooks never run again, though
 * its requests stay usable. With an unfinished request's last, it counts as cancelled. */
STAGETIMER_API_ void stagetimer_destroy(stagetimer *timer) {
    if (!stagetimer_is_counted_(timer)) {
        return;
    }
    stagetimer_lock_(timer->state);
    const bool last = !--timer->users;
    const bool finishes = last && timer->role == STAGETIMER_EXPLICIT_REQUEST_ && !timer->finishing;
    if (finishes) {
        timer->finishing = true;
        timer->outcome = timer->outcome == STAGETIMER_FAILED ? STAGETIMER_FAILED : STAGETIMER_CANCELLED;
    }
    stagetimer_unlock_(timer->state);
    if (finishes) {
        stagetimer_finish_(timer);
        return;
    }
    if (last && timer->role == STAGETIMER_PIPELINE_) {
        stagetimer_retire_(timer);
    }
    stagetimer_drop_(timer);
}

/* Switches a pipeline, or one request. Scopes that are open still end. */
STAGETIMER_API_ void stagetimer_set_enabled(stagetimer *timer, bool enabled) {
    if (stagetimer_valid_(timer)) {
        stagetimer_lock_(timer->state);
        timer->off = !enabled;
        timer->switches += !enabled;
        stagetimer_changed_locked_(timer->state);
        stagetimer_unlock_(timer->state);
    }
}
