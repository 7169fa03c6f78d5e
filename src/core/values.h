/* Counts, gauges, marks and measures. Each is a node of the lane's tree, under the scope that it was given
 * in. */
#pragma once
#include "frames.h"

/* Readers take a value's amount in one load, so its thread can change it without the lock. */
STAGETIMER_ALWAYS_INLINE_ void stagetimer_update_value_(stagetimer_lane_totals_ *totals,
                                                        stagetimer_kind_ kind, double amount) {
    stagetimer_store_double_(&totals->amount,
                             stagetimer_combine_(kind, stagetimer_load_double_(&totals->amount), amount));
}

/* Gives a value under a node of the thread's lane. `now_ticks` matters for a mark, and if it is `traced`. */
STAGETIMER_NOINLINE_ void stagetimer_give_value_(stagetimer_thread_ *thread, uint32_t parent,
                                                 const stagetimer_name_ *name, double amount,
                                                 uint64_t now_ticks, bool traced) {
    stagetimer_lane_ *lane = thread->lane;
    uint32_t at = stagetimer_find_(&lane->tree, parent, name);
    at = at ? at : stagetimer_add_to_lane_(lane, parent, name, true);
    if (!at) {
        return;
    }
    stagetimer_lane_totals_ *totals = stagetimer_lane_at_(lane, at);
    const bool is_first = !totals->calls;
    if (!is_first) {
        stagetimer_update_value_(totals, name->kind, amount);
    }
    if (!is_first && (!traced || name->kind == STAGETIMER_MARK_VALUE_)) {
        return;
    }
    stagetimer_lock_thread_(thread);
    if (is_first) {
        stagetimer_store_double_(&totals->amount, amount);
        totals->mark_ticks = now_ticks;
        totals->calls = 1;
    }
    if (traced) {
        uint64_t bits;
        memcpy(&bits, &amount, sizeof bits);
        thread->events[thread->event_count] = stagetimer_pack_event_(now_ticks, 0, at);
        thread->events[thread->event_count + 1] = stagetimer_pack_note_(STAGETIMER_NOTE_AMOUNT_, bits);
        stagetimer_buffered_locked_(thread, 2);
    }
    stagetimer_unlock_(&thread->lock);
}

/* The value that has this name, of whichever kind, or NULL. */
STAGETIMER_COLD_ const stagetimer_name_ *stagetimer_find_value_(stagetimer_process_ *process,
                                                                const char *text) {
    char copy[STAGETIMER_NAME_SIZE_];
    const size_t length = stagetimer_copy_text_(copy, sizeof copy, text && *text ? text : "(unnamed)");
    const stagetimer_name_ *name = NULL;
    for (int kind = STAGETIMER_COUNT_VALUE_; !name && kind <= STAGETIMER_MEASURE_VALUE_; kind++) {
        name = stagetimer_intern_(&process->names, copy, length, (stagetimer_kind_)kind, NULL, false);
    }
    return name;
}

/* NULL past the limit, and if the name is another kind's: outputs have one key for each name. */
STAGETIMER_COLD_ const stagetimer_name_ *stagetimer_value_name_(stagetimer_pipeline_ *pipeline,
                                                                const char *text, stagetimer_kind_ kind,
                                                                bool is_ours) {
    const stagetimer_name_ *taken = stagetimer_find_value_(pipeline->handle.process, text);
    if (taken && taken->kind != kind) {
        stagetimer_raise_(pipeline, STAGETIMER_MIXED_VALUE_);
        return NULL;
    }
    return stagetimer_name_of_(pipeline, text, kind, NULL, is_ours);
}
