/* Stages that are not scopes: spans, which may end on another thread, and times measured elsewhere. */
#pragma once
#include "binding.h"

/* Holds what `timer` stands for, unless that or the stage is off. */
STAGETIMER_COLD_ stagetimer_span stagetimer_open_span_(stagetimer *timer, const char *stage) {
    stagetimer_span span = {NULL, NULL, 0, 0, 0};
    const stagetimer_thread_ *thread = stagetimer_valid_(timer) ? stagetimer_thread_in_(timer->state) : NULL;
    if (!thread || thread->hook_depth) {
        return span;
    }
    stagetimer_lock_(timer->state);
    stagetimer *request = stagetimer_charged_locked_(thread, timer);
    if (stagetimer_is_on_locked_(request)) {
        const stagetimer_name_ *name =
            stagetimer_name_of_(request, stage, STAGETIMER_STAGE_, NULL, STAGETIMER_MAX_NAMES_);
        if (!request->settings->desc.targets || stagetimer_targeted_(request->settings, name->text)) {
            stagetimer_settle_locked_(request);
            span.request_ = stagetimer_hold_locked_(request);
            span.name_ = name;
            span.covered_ns_ = request->covered_ns;
        }
    }
    stagetimer_unlock_(timer->state);
    return span;
}

/* The unattributed request's settings change with the default timer's, so they must be held. */
STAGETIMER_COLD_ stagetimer_settings_ *stagetimer_hold_settings_(const stagetimer *timer) {
    stagetimer_lock_(timer->state);
    stagetimer_settings_ *settings = timer->settings;
    settings->refs++;
    stagetimer_unlock_(timer->state);
    return settings;
}

STAGETIMER_COLD_ void stagetimer_drop_settings_(stagetimer_settings_ *settings) {
    stagetimer_state_ *state = settings->timer->state;
    stagetimer_lock_(state);
    stagetimer_drop_settings_locked_(settings);
    stagetimer_unlock_(state);
}

/* A span counts as a share of its request only if nothing that does has overlapped it. */
static inline bool stagetimer_span_is_alone_locked_(const stagetimer *request, const stagetimer_span *span) {
    stagetimer_lane_ *lane = request->own_lane;
    bool alone = request->role == STAGETIMER_EXPLICIT_REQUEST_ && !request->finished;
    if (alone && lane) {
        stagetimer_spin_lock_(&lane->thread->lock);
        alone = !stagetimer_inside_(lane, 0);
        stagetimer_spin_unlock_(&lane->thread->lock);
    }
    stagetimer_settle_locked_(request);
    return alone && request->covered_ns == span->covered_ns_;
}

/* `measured_ns` is NULL for a span that ends now. */
STAGETIMER_COLD_ void stagetimer_close_span_(stagetimer *request, const stagetimer_span *span,
                                             const uint64_t *measured_ns) {
    stagetimer_state_ *state = request->state;
    const stagetimer_engine_ *engine = stagetimer_engine_of_(state);
    const stagetimer_name_ *name = (const stagetimer_name_ *)span->name_;
    stagetimer_settings_ *settings = stagetimer_hold_settings_(request);
    const uint64_t ticks = measured_ns ? 0 : stagetimer_since_(settings, span->start_);
    stagetimer_lock_(state);
    const uint64_t ns =
        measured_ns ? *measured_ns : stagetimer_to_ns_(ticks, stagetimer_rate_locked_(settings));
    const bool alone = !measured_ns && stagetimer_span_is_alone_locked_(request, span);
    const stagetimer_totals_ totals = {
        1, ns, ns, ns, ns, 0, 0, STAGETIMER_IS_SPAN, (unsigned)request->member_count};
    const uint64_t order = measured_ns ? STAGETIMER_ADD_(state->sequence, 1) : span->order_;
    for (size_t i = 0; i <= request->member_count; i++) {
        stagetimer *member = i ? request->members[i - 1] : request;
        const uint32_t parent = alone ? STAGETIMER_FORWARD_NODE_ : STAGETIMER_BESIDE_NODE_;
        stagetimer_charge_locked_(member, stagetimer_plant_locked_(member) ? parent : 0, name, &totals,
                                  order);
    }
    if (engine && !measured_ns) {
        engine->span_locked(request, name, span->start_, span->start_ + ticks);
    }
    stagetimer_unlock_(state);
    if (settings->desc.log_stages) {
        stagetimer_log_took_(settings, name, 0, ns);
    }
    stagetimer_complain_(request);
    stagetimer_drop_settings_(settings);
    stagetimer_drop_(request);
}

/* Begins a stage that any thread may end. It makes no device call. */
static inline stagetimer_span stagetimer_begin(stagetimer *timer, const char *stage) {
    stagetimer_span span = stagetimer_open_span_(timer, stage);
    if (span.request_) {
        stagetimer_settings_ *settings = stagetimer_hold_settings_(span.request_);
        span.order_ = STAGETIMER_ADD_(timer->state->sequence, 1);
        span.start_ = stagetimer_now_(settings, 0);
        stagetimer_drop_settings_(settings);
    }
    return span;
}

/* A second call does nothing. */
static inline void stagetimer_end(stagetimer_span *span) {
    stagetimer *request = span ? __atomic_exchange_n(&span->request_, NULL, __ATOMIC_ACQ_REL) : NULL;
    if (stagetimer_valid_(request)) {
        stagetimer_close_span_(request, span, NULL);
    }
}

/* Adds one call of a stage that was measured elsewhere. */
static inline void stagetimer_add(stagetimer *timer, const char *stage, uint64_t ns) {
    const stagetimer_span span = stagetimer_open_span_(timer, stage);
    if (span.request_) {
        stagetimer_close_span_(span.request_, &span, &ns);
    }
}
