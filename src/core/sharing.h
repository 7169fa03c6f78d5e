/* How work enters a pipeline's totals: shared out by the labels of the requests that it was done for. */
#pragma once
#include "step_delivery.h"

/* Once a shard has this many sums, new work counts under labels whose values are (other). */
enum { STAGETIMER_LABELLED_SUMS_ = 1 << 16 };

/* The requests that share some work, by their labels. */
typedef struct {
    size_t count, members;
    bool gets_counts;
    struct {
        const stagetimer_name_ *labels;
        size_t members;
    } groups[STAGETIMER_LABEL_SET_PLACES_];
} stagetimer_sharers_;

static inline void stagetimer_add_sharer_(stagetimer_sharers_ *sharers, const stagetimer_name_ *labels) {
    size_t at = 0;
    while (at < sharers->count && sharers->groups[at].labels != labels) {
        at++;
    }
    if (at == sharers->count && at < STAGETIMER_COUNT_(sharers->groups)) {
        sharers->groups[sharers->count].labels = labels;
        sharers->groups[sharers->count++].members = 0;
    }
    sharers->groups[STAGETIMER_MIN_(at, sharers->count - 1)].members++;
    sharers->members++;
}

/* A batch's work is shared by the members that have not finished. If all have, they all share its time, and
 * nobody gets its counts. Work for no request has no labels. */
static inline void stagetimer_find_sharers_(stagetimer_sharers_ *sharers, const stagetimer_payers_ *payers) {
    sharers->count = sharers->members = 0;
    for (int round = 0; !sharers->members; round++) {
        sharers->gets_counts = !round;
        for (size_t i = payers->count > 1; i < payers->count; i++) {
            if (!i || round || !STAGETIMER_LOAD_(payers->links[i].is_done)) {
                stagetimer_add_sharer_(sharers, stagetimer_counted_labels_(payers->links[i].accumulator));
            }
        }
        if (!payers->count) {
            stagetimer_add_sharer_(sharers, NULL);
        }
    }
}

/* Splits `whole` evenly among `all` members, and returns the part of those from number `from` up to `to`. The
 * parts add up exactly: 10 among 3 gives 3, 3 and 4. */
static inline uint64_t stagetimer_part_of_(uint64_t whole, size_t from, size_t to, size_t all) {
    return whole / all * (to - from) + whole % all * to / all - whole % all * from / all;
}

/* Adds one sum to a shard's totals, shared out by labels. Its live time and its measures are split evenly
 * among the members, and its calls count once. A count is each member's. */
STAGETIMER_NOINLINE_ bool stagetimer_share_out_locked_(stagetimer_shard_ *shard, const stagetimer_sum_ *sum,
                                                       const stagetimer_sharers_ *sharers) {
    const stagetimer_kind_ kind = sum->path->name->kind;
    const bool is_value = stagetimer_is_value_(sum->path->name);
    const size_t all = sharers->members;
    bool added = true;
    if (kind == STAGETIMER_COUNT_VALUE_ && !sharers->gets_counts) {
        return true;
    }
    if (kind == STAGETIMER_OP_ || kind == STAGETIMER_GAUGE_VALUE_ || kind == STAGETIMER_MARK_VALUE_) {
        return stagetimer_add_sums_(&shard->totals, sum, 1); /* the metrics have no labels for these */
    }
    for (size_t i = 0, from = 0; i < sharers->count; from += sharers->groups[i++].members) {
        const size_t to = from + sharers->groups[i].members;
        const double weight = (double)(to - from) / (kind == STAGETIMER_COUNT_VALUE_ ? 1 : (double)all);
        stagetimer_sum_ part = *sum;
        part.labels = sharers->groups[i].labels;
        if (part.labels && shard->totals.count >= STAGETIMER_LABELLED_SUMS_) {
            stagetimer_raise_(shard->pipeline, STAGETIMER_TOO_MANY_LABELS_);
            part.labels = stagetimer_intern_labels_(shard->pipeline->handle.process, part.labels, true, true);
        }
        if (is_value) {
            part.totals.amount *= weight;
            part.totals.exported *= weight;
        } else if (sharers->count > 1) {
            part.totals = i ? stagetimer_live_time_(0, sum->totals.flags) : sum->totals;
            part.totals.live_ns = stagetimer_part_of_(sum->totals.live_ns, from, to, all);
        }
        added &= stagetimer_add_sums_(&shard->totals, &part, 1);
    }
    return added;
}

/* Adds work to its pipeline's totals. `is_plain` says that it has no value, and no FORWARD but its own. */
STAGETIMER_NOINLINE_ void stagetimer_add_to_totals_(const stagetimer_payers_ *payers,
                                                    const stagetimer_sum_ *sums, size_t count,
                                                    bool is_plain) {
    stagetimer_shard_ *shard = payers->shard;
    const stagetimer_name_ *forward = payers->target->process->own.forward;
    stagetimer_sharers_ sharers;
    bool added = true;
    stagetimer_find_sharers_(&sharers, payers);
    is_plain = is_plain && sharers.count == 1 && !sharers.groups[0].labels;
    stagetimer_lock_(&shard->lock);
    if (is_plain) {
        added = stagetimer_add_sums_(&shard->totals, sums, count);
    }
    for (const stagetimer_sum_ *sum = sums; !is_plain && sum < sums + count; sum++) {
        /* A FORWARD that joined a request is part of that request's time, which counts when it finishes. */
        const bool has_joined = sum->path->name == forward && stagetimer_is_work_(payers->target) &&
                                !stagetimer_is_own_forward_(sum->path, sum->place, forward);
        const stagetimer_request_ *first = has_joined ? stagetimer_request_at_(payers->target, 0) : NULL;
        if (!has_joined) {
            added &= stagetimer_share_out_locked_(shard, sum, &sharers);
        } else if (first && first->is_explicit) { /* whose time lies beside the stages, and not around them */
            added &= stagetimer_add_sum_(&shard->totals, sum->path, STAGETIMER_JOINED_,
                                         stagetimer_live_time_(sum->totals.live_ns, STAGETIMER_HAS_JOINED_));
        }
    }
    stagetimer_unlock_(&shard->lock);
    if (!added) {
        stagetimer_note_missing_(shard->pipeline->totals, STAGETIMER_MISSING_MEMORY_);
    }
}

/* The place that a binding's work has in the totals. For a batch, that is the place in its first member. */
static inline uint32_t stagetimer_place_in_totals_(const stagetimer_binding_ *binding) {
    const stagetimer_payers_ *payers = &binding->payers;
    return payers->count ? payers->links[payers->count > 1].place : binding->root.path->depth;
}

/* Stages of one name may nest on a task: an engine has "decode" open for the totals, and inside it "decode"
 * for a batch. The metrics show only the outermost stage's path. So the inner stage takes its time and
 * measures away from the namesakes around it, and adds them at those paths under its own labels. Under events
 * the outer call may be counted first, so the outer call keeps everything.
 *
 * Returns whether `frame`, which lies around the slot's calls, is such a namesake. */
static inline bool stagetimer_is_namesake_(const stagetimer_frame_ *frame, const stagetimer_slot_ *slot) {
    if (frame->flags & STAGETIMER_NOT_A_SCOPE_ || stagetimer_frame_name_(frame) != slot->path->name) {
        return false;
    }
    const stagetimer_settings_ *outer = frame->slot->binding->settings;
    const stagetimer_settings_ *inner = slot->binding->settings;
    return outer->pipeline == inner->pipeline && stagetimer_same_clock_(outer, inner) &&
           stagetimer_timing_of_(outer) != STAGETIMER_EVENTS &&
           stagetimer_timing_of_(inner) != STAGETIMER_EVENTS;
}
