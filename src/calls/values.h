/* stagetimer_count, _gauge and _mark. */
#pragma once
#include "../core/values.h"
#include "scopes.h"

STAGETIMER_NOINLINE_ void stagetimer_value_slowly_(const char *text, stagetimer_kind_ kind, double amount) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_thread_();
    stagetimer_task *task = caller.task;
    if (!stagetimer_is_recording_(task)) {
        return;
    }
    stagetimer_pipeline_ *pipeline = stagetimer_pipeline_of_(task->binding);
    const stagetimer_name_ *name = stagetimer_known_name_(task, text, kind);
    const bool traced = task->scope_flags & STAGETIMER_TRACED_;
    name = name ? name : stagetimer_name_of_(pipeline, text, kind, NULL, false);
    const uint64_t now_ticks =
        traced || kind == STAGETIMER_MARK_VALUE_ ? stagetimer_binding_now_(task->binding) : 0;
    stagetimer_give_value_(task, task->top->slot, name, amount, now_ticks, traced);
    stagetimer_log_troubles_(pipeline);
}

/* Outside a profile, a value that already has a slot needs only its task's lock. The first call for a mark
 * also reads the clock. */
STAGETIMER_ALWAYS_INLINE_ void stagetimer_take_value_(const char *text, stagetimer_kind_ kind,
                                                      double amount) {
    stagetimer_task *task = stagetimer_task_if_on_();
    if (!stagetimer_is_finite_(amount)) {
        return;
    }
    const stagetimer_name_ *name =
        task && !(task->scope_flags & STAGETIMER_TRACED_) ? stagetimer_known_name_(task, text, kind) : NULL;
    stagetimer_slot_ *slot = name ? stagetimer_find_slot_(task->binding, task->top->slot, name) : NULL;
    const uint64_t now_ticks =
        slot && kind == STAGETIMER_GAUGE_VALUE_ ? stagetimer_ticks_(&task->process->clock) : 0;
    if (slot && stagetimer_try_lock_(&task->lock, STAGETIMER_HELD_BY_FAST_PATH_)) {
        const bool is_taken = kind != STAGETIMER_MARK_VALUE_ || slot->calls;
        if (is_taken) {
            stagetimer_update_value_locked_(slot, kind, amount, now_ticks);
        }
        stagetimer_unlock_(&task->lock);
        if (is_taken) {
            return;
        }
    }
    if (!stagetimer_known_off_(STAGETIMER_THIS_GATE_)) {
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
