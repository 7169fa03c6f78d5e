/* Stages that are not scopes: spans, which may end on another thread, and times measured elsewhere. */
#pragma once
#include "binding.h"

/* Fills `span` and holds what `timer` stands for, unless that or the stage is off. */
STAGETIMER_COLD_ bool stagetimer_aim_span_locked_(stagetimer_open_span_ *span,
                                                  const stagetimer_thread_ *thread, stagetimer *timer,
                                                  const char *stage) {
    stagetimer *request = thread && !thread->hook_depth ? stagetimer_charged_locked_(thread, timer) : NULL;
    if (!stagetimer_is_on_locked_(request)) {
        return false;
    }
    span->name = stagetimer_name_of_(request, stage, STAGETIMER_STAGE_, NULL, STAGETIMER_MAX_NAMES_);
    if (request->settings->desc.targets && !stagetimer_targeted_(request->settings, span->name->text)) {
        return false;
    }
    stagetimer_settle_locked_(request);
    span->request = stagetimer_hold_locked_(request);
    span->order = STAGETIMER_ADD_(timer->state->sequence, 1);
    span->covered_ns = stagetimer_awaits_device_locked_(request) ? UINT64_MAX : request->covered_ns;
    return true;
}

/* A span counts as a share of its request only if nothing that does has overlapped it, on the host
 * or, for all we know, on the device. */
static inline bool stagetimer_span_is_alone_locked_(const stagetimer_open_span_ *span) {
    const stagetimer *request = span->request;
    stagetimer_lane_ *lane = request->own_lane;
    bool alone = request->role == STAGETIMER_EXPLICIT_REQUEST_ && !request->finished;
    if (alone && lane) {
        stagetimer_seize_locked_(lane->thread);
        alone = !stagetimer_inside_(lane, 0);
        stagetimer_spin_unlock_(&lane->thread->lock);
    }
    stagetimer_settle_locked_(request);
    return alone && request->covered_ns == span->covered_ns && !stagetimer_awaits_device_locked_(request);
}

STAGETIMER_COLD_ void stagetimer_charge_span_locked_(const stagetimer_open_span_ *span, uint64_t ns,
                                                     bool alone) {
    stagetimer *request = span->request;
    const stagetimer_totals_ totals = {
        1, ns, ns, ns, ns, 0, 0, STAGETIMER_IS_SPAN, (unsigned)request->member_count};
    const uint32_t parent = alone ? STAGETIMER_FORWARD_NODE_ : STAGETIMER_BESIDE_NODE_;
    for (size_t i = 0; i <= request->member_count; i++) {
        stagetimer *member = i ? request->members[i - 1] : request;
        stagetimer_charge_locked_(member, stagetimer_plant_locked_(member) ? parent : 0, span->name, &totals,
                                  span->order);
    }
}

/* Logs a span that has been charged, and lets go of its request. */
STAGETIMER_COLD_ void stagetimer_announce_span_(const stagetimer_open_span_ *span,
                                                stagetimer_settings_ *settings, uint64_t ns) {
    if (settings->desc.log_stages) {
        stagetimer_log_took_(settings, span->name, 0, ns);
    }
    stagetimer_complain_(span->request);
    stagetimer_drop_settings_(settings);
    stagetimer_drop_(span->request);
}

/* Begins a stage that any thread may end. It makes no device call. */
STAGETIMER_API_ stagetimer_span stagetimer_begin(stagetimer *timer, const char *stage) {
    stagetimer_span span = {NULL};
    if (!stagetimer_valid_(timer)) {
        return span;
    }
    const stagetimer_thread_ *thread = stagetimer_thread_in_(timer->state);
    stagetimer_open_span_ *open = (stagetimer_open_span_ *)calloc(1, sizeof *open);
    stagetimer_lock_(timer->state);
    if (open && stagetimer_aim_span_locked_(open, thread, timer, stage)) {
        stagetimer_list_span_locked_(open, open->request, open->name);
        span.open_ = open;
    }
    stagetimer_unlock_(timer->state);
    if (span.open_) {
        stagetimer_settings_ *settings = stagetimer_hold_settings_(open->request);
        STAGETIMER_STORE_(open->start, stagetimer_now_(settings, 0));
        stagetimer_drop_settings_(settings);
    } else if (open) {
        free(open);
    } else {
        stagetimer_raise_(timer, STAGETIMER_DROP_MEMORY_);
    }
    return span;
}

/* A second call does nothing. */
STAGETIMER_API_ void stagetimer_end(stagetimer_span *span) {
    stagetimer_open_span_ *open = span ? __atomic_exchange_n(&span->open_, NULL, __ATOMIC_ACQ_REL) : NULL;
    if (!open || !stagetimer_valid_(open->request)) {
        return;
    }
    stagetimer_state_ *state = open->request->state;
    stagetimer_settings_ *settings = stagetimer_hold_settings_(open->request);
    const uint64_t ticks = stagetimer_since_(settings, open->start);
    stagetimer_lock_(state);
    const uint64_t ns = stagetimer_to_ns_(ticks, stagetimer_rate_locked_(settings));
    stagetimer_charge_span_locked_(open, ns, stagetimer_span_is_alone_locked_(open));
    stagetimer_unlist_span_locked_(open, ticks);
    stagetimer_unlock_(state);
    stagetimer_announce_span_(open, settings, ns);
    free(open);
}

/* Adds one call of a stage that was measured elsewhere. */
STAGETIMER_API_ void stagetimer_add(stagetimer *timer, const char *stage, uint64_t ns) {
    if (!stagetimer_valid_(timer)) {
        return;
    }
    const stagetimer_thread_ *thread = stagetimer_thread_in_(timer->state);
    stagetimer_open_span_ span;
    stagetimer_lock_(timer->state);
    const bool on = stagetimer_aim_span_locked_(&span, thread, timer, stage);
    if (on) {
        stagetimer_charge_span_locked_(&span, ns, false);
    }
    stagetimer_unlock_(timer->state);
    if (on) {
        stagetimer_announce_span_(&span, stagetimer_hold_settings_(span.request), ns);
    }
}
