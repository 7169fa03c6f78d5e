/* Counts, gauges, marks and measures. Each has a slot of its own, under the scope that it was given in. */
#pragma once
#include "frames.h"

/* `now_ticks` is the moment of a mark on its binding's clock, or that of a gauge on the process's. */
STAGETIMER_ALWAYS_INLINE_ void stagetimer_update_value_locked_(stagetimer_slot_ *slot, stagetimer_kind_ kind,
                                                               double amount, uint64_t now_ticks) {
    if (STAGETIMER_RARELY_(!slot->calls)) {
        stagetimer_touch_locked_(slot, now_ticks);
        slot->calls = 1;
        slot->amount = amount;
    } else {
        slot->amount = stagetimer_combine_(kind, slot->amount, amount);
    }
    if (kind == STAGETIMER_GAUGE_VALUE_) {
        slot->level = amount;
        slot->last_ticks = now_ticks;
    }
}

/* Whether the binding has had no value of this name since its last flush, under any scope. */
static inline bool stagetimer_is_first_of_name_locked_(const stagetimer_slot_ *slot) {
    uint32_t i = 0;
    while (i < slot->binding->touched_count && slot->binding->touched[i]->name != slot->name) {
        i++;
    }
    return i == slot->binding->touched_count;
}

/* Gives a value under a slot of the task's binding. `now_ticks` matters for a mark, and if it is `traced`. */
STAGETIMER_NOINLINE_ void stagetimer_give_value_(stagetimer_task *task, const stagetimer_slot_ *outer,
                                                 const stagetimer_name_ *name, double amount,
                                                 uint64_t now_ticks, bool traced) {
    stagetimer_slot_ *slot = name ? stagetimer_find_slot_(task->binding, outer, name) : NULL;
    if (name && !slot) {
        name = stagetimer_claim_value_name_(stagetimer_pipeline_of_(task->binding), name);
        slot = name ? stagetimer_slot_for_(outer, name, name) : NULL;
    }
    if (!slot) {
        return;
    }
    uint64_t bits;
    memcpy(&bits, &amount, sizeof bits);
    stagetimer_lock_task_(task);
    if (traced && (name->kind != STAGETIMER_MARK_VALUE_ || stagetimer_is_first_of_name_locked_(slot))) {
        task->events[task->event_count] = stagetimer_pack_event_(now_ticks, 0, slot->path_number);
        task->events[task->event_count + 1] = stagetimer_pack_note_(STAGETIMER_NOTE_AMOUNT_, bits);
        stagetimer_buffered_locked_(task, 2);
    }
    stagetimer_update_value_locked_(
        slot, name->kind, amount,
        name->kind == STAGETIMER_GAUGE_VALUE_ ? stagetimer_ticks_(&task->process->clock) : now_ticks);
    stagetimer_unlock_(&task->lock);
}
