/* The flush, which is the one way that figures leave a binding's slots. Any thread may do it, under the
 * task's lock: the task's own when the binding ends, a reader, a scrape, or a request's finish. What has been
 * flushed is in the pipeline's totals and in each request, and no longer in the slots, so nothing counts
 * twice. */
#pragma once
#include "sharing.h"

/* Each waiting step costs a flush some time for each member, and the task waits meanwhile. So a large batch
 * hands its steps over once their number times its size is this. */
enum { STAGETIMER_STEPS_TO_DELIVER_ = 2048 };

/* Adds to the totals of one of a binding's slots, and to no payer. */
STAGETIMER_COLD_ void stagetimer_add_slot_to_totals_(const stagetimer_slot_ *slot,
                                                     stagetimer_totals_ totals) {
    const stagetimer_sum_ sum = {slot->path->plain, NULL, stagetimer_place_in_totals_(slot->binding), 0,
                                 totals};
    stagetimer_add_to_totals_(&slot->binding->payers, &sum, 1, false);
}

/* For a call that is being counted. The totals take other bindings' scopes off its self time, whichever
 * request those scopes were for. */
static inline void stagetimer_cover_in_totals_(const stagetimer_slot_ *slot, uint64_t others_ticks) {
    if (STAGETIMER_RARELY_(others_ticks)) {
        stagetimer_add_slot_to_totals_(slot, stagetimer_covering_(stagetimer_to_ns_(
                                                 others_ticks, stagetimer_rate_(slot->binding->settings))));
    }
}

/* One of a linked binding's paths, as the link's payer has it. NULL without memory. Such a path is only a
 * shorter form of one that the limit on paths has let in, so the limit does not apply. */
STAGETIMER_COLD_ const stagetimer_path_ *stagetimer_path_for_(const stagetimer_link_ *link,
                                                              const stagetimer_path_ *path) {
    if (!link->base || path->depth == link->binding->root.path->depth) {
        return link->base ? link->base : path->plain;
    }
    stagetimer_paths_ *paths = &link->accumulator->handle.process->paths;
    const stagetimer_path_ *parent = stagetimer_path_for_(link, path->parent);
    return parent ? stagetimer_intern_path_(paths, parent, path->name->plain, true) : NULL;
}

/* Adds one part of a linked binding's work to the payer's `sums`. Returns false without memory. A part at the
 * binding's root lowers the self time of the scope around the binding. That part is left out if the scope is
 * another task's, since the two tasks ran side by side. */
STAGETIMER_COLD_ bool stagetimer_add_for_link_(stagetimer_sums_ *sums, const stagetimer_link_ *link,
                                               const stagetimer_path_ *path, const stagetimer_totals_ *part) {
    const bool is_in_other_task =
        link->place & STAGETIMER_CONCURRENT_ && link->around_ticks == STAGETIMER_NOT_YET_;
    if (is_in_other_task && path->depth == link->binding->root.path->depth) {
        return true;
    }
    path = stagetimer_path_for_(link, path);
    return path && stagetimer_add_sum_(sums, path, link->place, *part);
}

/* Some work on its way to those who pay for it. */
typedef struct {
    stagetimer_sums_ *sums; /* all have one place */
    uint64_t outermost_ns;
    bool folds;
    stagetimer_record_ *records[2]; /* counted: for the members' own threads, and for beside them */
    stagetimer_folding_ folding;
} stagetimer_delivery_of_sums_;

static inline void stagetimer_begin_delivery_(stagetimer_delivery_of_sums_ *delivery, stagetimer_sums_ *sums,
                                              uint64_t outermost_ns, bool folds) {
    delivery->sums = sums;
    delivery->outermost_ns = outermost_ns;
    delivery->folds = folds;
    delivery->records[0] = delivery->records[1] = delivery->folding.result = NULL;
}

static inline void stagetimer_end_delivery_(const stagetimer_delivery_of_sums_ *delivery) {
    stagetimer_release_record_(delivery->records[0]);
    stagetimer_release_record_(delivery->records[1]);
    stagetimer_release_record_(delivery->folding.result);
}

/* Gives one payer the sums, which must not be empty. A batch's members share one record if the sums have the
 * same place in each. A lone payer that has nothing yet takes over the memory of the sums. Needs the
 * accumulator's lock. */
static inline void stagetimer_deliver_locked_(stagetimer_delivery_of_sums_ *delivery,
                                              const stagetimer_link_ *link, bool is_alone) {
    stagetimer_accumulator_ *accumulator = link->accumulator;
    stagetimer_sums_ *sums = delivery->sums;
    stagetimer_record_ **record = &delivery->records[(link->place & STAGETIMER_BESIDE_) != 0];
    const bool is_shared = !is_alone && (!*record || stagetimer_sums_of_(*record)->place == link->place);
    bool added = true;
    if (STAGETIMER_RARELY_(sums->items[0].place != link->place) && !(is_shared && *record)) {
        for (uint32_t i = 0; i < sums->count; i++) {
            sums->items[i].place = link->place;
        }
    }
    if (STAGETIMER_RARELY_(link->base)) {
        for (const stagetimer_sum_ *sum = sums->items; sum < sums->items + sums->count; sum++) {
            added &= stagetimer_add_for_link_(&accumulator->sums, link, sum->path, &sum->totals);
        }
    } else if (is_shared) {
        *record = *record ? *record : stagetimer_new_record_(sums);
        added =
            stagetimer_append_record_(&accumulator->records, *record, delivery->folds, &delivery->folding);
    } else if (is_alone && !accumulator->sums.count) {
        const stagetimer_sums_ empty = accumulator->sums;
        accumulator->sums = *sums;
        *sums = empty;
    } else {
        added = stagetimer_add_sums_(&accumulator->sums, sums->items, sums->count);
    }
    if (STAGETIMER_RARELY_(!added)) {
        stagetimer_note_missing_(accumulator, STAGETIMER_MISSING_MEMORY_);
    }
    accumulator->covered_ns +=
        link->place & (STAGETIMER_BESIDE_ | STAGETIMER_CONCURRENT_) ? 0 : delivery->outermost_ns;
}

STAGETIMER_NOINLINE_ void stagetimer_flush_locked_(stagetimer_binding_ *binding);

/* Takes a slot's new live time from its namesakes in other bindings. Each of those is flushed first, since
 * `ahead_ns` belongs to a slot's next call. A request's forward is no part of another's. */
STAGETIMER_COLD_ void stagetimer_take_from_namesakes_locked_(const stagetimer_slot_ *slot, uint64_t ns) {
    const stagetimer_binding_ *binding = slot->binding;
    const stagetimer_path_ *path = slot->path;
    if (!path->namesake_depth || path->namesake_depth > binding->root.path->depth ||
        path->name->kind != STAGETIMER_STAGE_ || path->name == binding->task->process->own.forward ||
        !STAGETIMER_LOAD_(binding->is_bound)) {
        return;
    }
    for (const stagetimer_frame_ *frame = binding->frame; frame->below; frame = frame->below) {
        if (stagetimer_is_namesake_(frame, slot)) {
            const stagetimer_sum_ sum = {frame->slot->path->plain, NULL, 0, 0, stagetimer_live_time_(ns, 0)};
            stagetimer_flush_locked_(frame->slot->binding);
            frame->slot->ahead_ns += ns;
            frame->slot->needs_care = true;
            stagetimer_add_to_totals_(&binding->payers, &sum, 1, false);
        }
    }
}

/* Completes the sum of a slot that needs care. Returns whether the sum is plain work for the totals. */
STAGETIMER_COLD_ bool stagetimer_correct_sum_locked_(stagetimer_sum_ *sum, stagetimer_slot_ *slot) {
    const stagetimer_name_ *forward = slot->binding->task->process->own.forward;
    const bool is_whole = stagetimer_is_own_forward_(slot->path, sum->place, forward);
    stagetimer_totals_ *totals = &sum->totals;
    /* A request's time is its latency, which includes its wait in the device's queue. */
    totals->reported_ns = is_whole ? totals->total_ns : totals->reported_ns;
    totals->live_ns = stagetimer_minus_(totals->reported_ns, slot->ahead_ns);
    /* A later call on a faster stream may have come first. */
    slot->ahead_ns =
        slot->binding->pending.first ? stagetimer_minus_(slot->ahead_ns, totals->reported_ns) : 0;
    if (slot->path->namesake_depth) {
        stagetimer_take_from_namesakes_locked_(slot, totals->live_ns);
    }
    return is_whole || !(stagetimer_is_value_(slot->name) || slot->path->name == forward);
}

/* Empties the touched slots into the binding's `flushed`. Returns the time of its outermost scopes. */
static inline uint64_t stagetimer_drain_locked_(stagetimer_binding_ *binding, double rate, bool *is_plain) {
    const stagetimer_payers_ *payers = &binding->payers;
    const stagetimer_path_ *base = binding->root.path;
    const uint32_t place = stagetimer_place_in_totals_(binding);
    stagetimer_sums_ *sums = &binding->flushed;
    stagetimer_sum_ lost;
    uint64_t outermost_ns = 0;
    stagetimer_clear_sums_(sums);
    const bool has_room = stagetimer_reserve_sums_(sums, binding->touched_count + 1);
    for (uint32_t i = 0; i < binding->touched_count; i++) {
        stagetimer_slot_ *slot = binding->touched[i];
        stagetimer_sum_ *sum = has_room ? &sums->items[sums->count++] : &lost;
        sum->path = slot->path->plain;
        sum->labels = NULL;
        sum->place = place;
        sum->totals.batch_size = payers->count > 1 ? (unsigned)payers->count - 1 : 0;
        stagetimer_drain_slot_locked_(&sum->totals, slot, rate);
        outermost_ns += slot->parent == base ? sum->totals.total_ns : 0;
        sum->totals.live_ns = sum->totals.reported_ns;
        if (STAGETIMER_RARELY_(slot->needs_care)) {
            *is_plain &= stagetimer_correct_sum_locked_(sum, slot);
        }
    }
    binding->touched_count = 0;
    if (STAGETIMER_RARELY_(!has_room)) {
        stagetimer_note_missing_in_(payers->target, STAGETIMER_MISSING_MEMORY_);
    }
    return has_room ? outermost_ns : 0;
}

/* A request takes a binding's scopes off the self time of the scope around them at once, although the call of
 * that scope may be open and not counted yet. This notes how much the latest such call has lost, so that a
 * reader can make up for it. Needs the accumulator's lock. */
STAGETIMER_COLD_ void stagetimer_note_covered_call_locked_(const stagetimer_link_ *link, uint64_t ns) {
    const stagetimer_sum_ key = {stagetimer_path_for_(link, link->binding->root.path), NULL,
                                 link->place | STAGETIMER_LATEST_CALL_, 0, stagetimer_covering_(0)};
    stagetimer_sums_ *sums = &link->accumulator->sums;
    stagetimer_sum_ *note = stagetimer_reserve_sums_(sums, 1) ? stagetimer_search_sums_(sums, &key) : NULL;
    const int64_t start_ticks = (int64_t)link->around_ticks;
    if (!note) {
        stagetimer_note_missing_(link->accumulator, STAGETIMER_MISSING_MEMORY_);
    } else if (start_ticks >= note->totals.first_ticks) {
        note->totals.self_ns =
            (int64_t)ns + (start_ticks == note->totals.first_ticks ? note->totals.self_ns : 0);
        note->totals.first_ticks = start_ticks;
    }
}

STAGETIMER_NOINLINE_ void stagetimer_flush_locked_(stagetimer_binding_ *binding) {
    const stagetimer_payers_ *payers = &binding->payers;
    stagetimer_delivery_of_sums_ delivery;
    bool is_plain = true;
    STAGETIMER_CHECK_(stagetimer_is_locked_(&binding->task->lock));
    if (!binding->touched_count && !binding->steps.count) {
        return;
    }
    const double rate = stagetimer_rate_(binding->settings);
    const uint64_t outermost_ns = stagetimer_drain_locked_(binding, rate, &is_plain);
    stagetimer_add_to_totals_(payers, binding->flushed.items, binding->flushed.count, is_plain);
    const stagetimer_path_ *base = binding->root.path;
    const uint32_t place = stagetimer_place_in_totals_(binding);
    if (outermost_ns && !binding->is_concurrent && (base->parent || !(place & STAGETIMER_HAS_FORWARD_))) {
        const stagetimer_sum_ around = {base->plain, NULL, place, 0, stagetimer_covering_(outermost_ns)};
        binding->flushed.items[binding->flushed.count++] = around;
    }
    stagetimer_begin_delivery_(&delivery, &binding->flushed, outermost_ns,
                               payers->count > 1 && ++binding->flushes % STAGETIMER_FOLD_EVERY_ == 0);
    for (size_t i = 0; i < payers->count && binding->flushed.count; i++) {
        const stagetimer_link_ *link = &payers->links[i];
        if (!STAGETIMER_LOAD_(link->is_done)) {
            stagetimer_lock_(&link->accumulator->lock);
            stagetimer_deliver_locked_(&delivery, link, payers->count == 1);
            if (STAGETIMER_RARELY_(link->around_ticks != STAGETIMER_NOT_YET_)) {
                stagetimer_note_covered_call_locked_(link, outermost_ns);
            }
            stagetimer_unlock_(&link->accumulator->lock);
        }
    }
    if (payers->count > 1) {
        stagetimer_end_delivery_(&delivery);
    }
    if (binding->steps.count) {
        stagetimer_flush_steps_locked_(binding, rate, NULL);
    }
}

/* Needs the task's lock. */
static inline void stagetimer_add_step_locked_(stagetimer_binding_ *binding,
                                               const stagetimer_step_record_ *step) {
    if (binding->steps.count >= STAGETIMER_STEPS_IN_RUN_) {
        stagetimer_flush_locked_(binding);
    } else if (binding->steps.count * binding->payers.count >= STAGETIMER_STEPS_TO_DELIVER_) {
        stagetimer_flush_steps_locked_(binding, stagetimer_rate_(binding->settings), NULL);
    }
    if (!stagetimer_append_step_(&binding->steps, step)) {
        stagetimer_raise_(stagetimer_pipeline_of_(binding), STAGETIMER_NO_MEMORY_);
    }
    if (STAGETIMER_LOAD_(binding->has_company)) {
        stagetimer_flush_locked_(binding);
    }
}
