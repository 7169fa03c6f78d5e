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

/* Whether the node is the first with its name in the lane, under any scope. */
static inline bool stagetimer_is_first_of_name_(const stagetimer_lane_ *lane, uint32_t at) {
    uint32_t first = STAGETIMER_FIRST_NODE_;
    while (lane->tree.nodes[first].name != lane->tree.nodes[at].name) {
        first++;
    }
    return first == at;
}

static inline void stagetimer_trace_value_(stagetimer_thread_ *thread, uint32_t at, double amount,
                                           uint64_t now_ticks) {
    uint64_t bits;
    memcpy(&bits, &amount, sizeof bits);
    stagetimer_lock_thread_(thread);
    thread->events[thread->event_count] = stagetimer_pack_event_(now_ticks, 0, at);
    thread->events[thread->event_count + 1] = stagetimer_pack_note_(STAGETIMER_NOTE_AMOUNT_, bits);
    stagetimer_buffered_locked_(thread, 2);
    stagetimer_unlock_(&thread->lock);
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
    const bool is_new = !totals->calls;
    if (is_new) {
        stagetimer_lock_thread_(thread);
        stagetimer_store_double_(&totals->amount, amount);
        totals->mark_ticks = now_ticks;
        totals->calls = 1;
        stagetimer_unlock_(&thread->lock);
    } else {
        stagetimer_update_value_(totals, name->kind, amount);
    }
    if (traced &&
        (name->kind != STAGETIMER_MARK_VALUE_ || (is_new && stagetimer_is_first_of_name_(lane, at)))) {
        stagetimer_trace_value_(thread, at, amount, now_ticks);
    }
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
    static const char *const kinds[] = {"count", "gauge", "mark", "measure"};
    const stagetimer_name_ *taken = stagetimer_find_value_(pipeline->handle.process, text);
    if (!taken || taken->kind == kind) {
        return stagetimer_name_of_(pipeline, text, kind, NULL, is_ours);
    }
    if (STAGETIMER_ADD_(pipeline->troubles.counts[STAGETIMER_MIXED_VALUE_], 1) == 1) {
        stagetimer_log_(pipeline, STAGETIMER_WARNING,
                        "\"%s\" is a %s, and cannot be a %s too; rename one of them", taken->text,
                        kinds[taken->kind - STAGETIMER_COUNT_VALUE_], kinds[kind - STAGETIMER_COUNT_VALUE_]);
    }
    return NULL;
}
