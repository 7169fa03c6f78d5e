/* stagetimer_count, _gauge and _mark. */
#pragma once
#include "../core/values.h"
#include "scopes.h"

STAGETIMER_NOINLINE_ void stagetimer_value_slowly_(const char *text, stagetimer_kind_ kind, double amount) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_thread_();
    stagetimer_thread_ *thread = caller.thread;
    if (!stagetimer_is_recording_(thread)) {
        return;
    }
    stagetimer_pipeline_ *pipeline = thread->lane->target->pipeline;
    const stagetimer_name_ *name = stagetimer_known_name_(thread, text, kind);
    const bool traced = thread->scope_flags & STAGETIMER_TRACED_;
    name = name ? name : stagetimer_value_name_(pipeline, text, kind, false);
    if (name) {
        const uint64_t now_ticks =
            traced || kind == STAGETIMER_MARK_VALUE_ ? stagetimer_lane_now_(thread->lane) : 0;
        stagetimer_give_value_(thread, thread->top->node, name, amount, now_ticks, traced);
    }
    stagetimer_log_troubles_(pipeline);
}

/* Outside a profile, a value that its lane has had before takes no lock and reads no clock. */
STAGETIMER_ALWAYS_INLINE_ void stagetimer_take_value_(const char *text, stagetimer_kind_ kind,
                                                      double amount) {
    stagetimer_thread_ *thread = stagetimer_thread_if_on_();
    if (!stagetimer_is_finite_(amount)) {
        return;
    }
    const stagetimer_name_ *name = thread && !(thread->scope_flags & STAGETIMER_TRACED_)
                                       ? stagetimer_known_name_(thread, text, kind)
                                       : NULL;
    const uint32_t at = name ? stagetimer_find_(&thread->lane->tree, thread->top->node, name) : 0;
    if (at) {
        stagetimer_update_value_(stagetimer_lane_at_(thread->lane, at), kind, amount);
    } else if (!stagetimer_known_off_(STAGETIMER_THIS_GATE_)) {
        stagetimer_value_slowly_(text, kind, amount);
    }
}

STAGETIMER_API_ void stagetimer_count(const char *name, double amount) {
    stagetimer_take_value_(name, STAGETIMER_COUNT_VALUE_, amount);
}

STAGETIMER_API_ void stagetimer_gauge(const char *name, double level) {
    stagetimer_take_value_(name, STAGETIMER_GAUGE_VALUE_, level);
}

STAGETIMER_API_ void stagetimer_mark(const char *name) {
    stagetimer_take_value_(name, STAGETIMER_MARK_VALUE_, 0);
}
