/* Putting a request's steps in order, since its tasks hand theirs over in any order. */
#pragma once
#include "../core/steps.h"

enum { STAGETIMER_STEP_LAG_ = 64 }; /* how far one thread may be behind another that runs the same steps */

static inline uint64_t stagetimer_step_ns_(const stagetimer_step_record_ *step) {
    return step->device_timed ? step->device_ns : step->host_ns;
}

/* Makes two runs of one step into one. One after the other they add up; side by side, the longer counts. */
static inline void stagetimer_join_steps_(stagetimer_step_record_ *step, const stagetimer_step_record_ *again,
                                          bool side_by_side) {
    if (!side_by_side) {
        step->host_ns += again->host_ns;
        step->device_ns += again->device_ns;
    } else {
        step->host_ns = STAGETIMER_MAX_(step->host_ns, again->host_ns);
        step->device_ns = STAGETIMER_MAX_(step->device_ns, again->device_ns);
    }
    step->device_timed |= again->device_timed;
    step->end_ticks = STAGETIMER_MAX_(step->end_ticks, again->end_ticks);
}

static inline int stagetimer_earlier_step_first_(const void *a, const void *b) {
    const stagetimer_step_record_ *left = (const stagetimer_step_record_ *)a;
    const stagetimer_step_record_ *right = (const stagetimer_step_record_ *)b;
    return left->start_ticks != right->start_ticks
               ? STAGETIMER_COMPARE_(left->start_ticks, right->start_ticks)
               : STAGETIMER_COMPARE_(left->place, right->place);
}

/* Whether two threads' steps can be the same step. A worker may have no scope around its own. */
static inline bool stagetimer_are_twins_(const stagetimer_step_record_ *a, const stagetimer_step_record_ *b) {
    return a->index == b->index && (a->around == b->around || !a->around || !b->around);
}

/* Whether a step is the one before it, entered again. `next` is the step after, or NULL. In prefill > 0,
 * decode > 0, decode > 1, the second begins a new loop. In cond > 0, uncond > 0, cond > 1, it does not. In a
 * loop whose steps have had two such parts so far, the caller passes no `next`. */
static inline bool stagetimer_repeats_step_(const stagetimer_step_record_ *before,
                                            const stagetimer_step_record_ *step,
                                            const stagetimer_step_record_ *next) {
    const bool begins_loop =
        step->around != before->around && next && next->around == step->around && next->index != step->index;
    return step->task == before->task ? step->index == before->index && !begins_loop
                                      : stagetimer_are_twins_(step, before);
}

/* Where a thread stands in a series that is being put in order. */
typedef struct {
    size_t next;     /* the entry after the one that its last step went to */
    bool is_lagging; /* that entry was another thread's */
} stagetimer_step_cursor_;

/* The entry among the first `count` in which another thread has run `step` side by side, or `count`. A thread
 * that lags is known by going on where it left off, or by starting while the other is still in a step. */
static inline size_t stagetimer_find_twin_step_(const stagetimer_step_record_ *items, size_t count,
                                                const stagetimer_step_record_ *step,
                                                const stagetimer_step_cursor_ *cursor) {
    if (cursor->is_lagging && cursor->next < count && stagetimer_are_twins_(&items[cursor->next], step)) {
        return cursor->next;
    }
    const bool overlaps = count && step->start_ticks < items[count - 1].end_ticks;
    for (size_t at = count; overlaps && at-- > cursor->next && count - at <= STAGETIMER_STEP_LAG_;) {
        if (stagetimer_are_twins_(&items[at], step) && items[at].task != step->task) {
            return at;
        }
    }
    return count;
}

/* Sorts the steps by their starts, joins those that are one, and keeps the first 10,000. `cut_ticks` is
 * the start of the first step that the request did not keep, after which no step repeats a kept one. */
static inline void stagetimer_order_steps_(stagetimer_steps_ *steps, uint64_t cut_ticks) {
    stagetimer_step_cursor_ cursors[STAGETIMER_STEP_LAG_];
    stagetimer_step_record_ *items = steps->items;
    size_t count = 0;
    size_t moves_at = 0; /* as in stagetimer_last_step_ */
    memset(cursors, 0, sizeof cursors);
    bool is_sorted = true;
    for (size_t i = 0; i < steps->count; i++) {
        items[i].place = (uint32_t)i;
        is_sorted = is_sorted && (!i || items[i - 1].start_ticks <= items[i].start_ticks);
    }
    if (!is_sorted) {
        qsort(items, steps->count, sizeof *items, stagetimer_earlier_step_first_);
    }
    for (size_t i = 0; i < steps->count; i++) {
        const stagetimer_step_record_ step = items[i];
        stagetimer_step_cursor_ *cursor = &cursors[step.task % STAGETIMER_COUNT_(cursors)];
        size_t at = stagetimer_find_twin_step_(items, count, &step, cursor);
        cursor->is_lagging = at < count;
        if (at < count) {
            stagetimer_join_steps_(&items[at], &step, true);
        } else if (count &&
                   stagetimer_repeats_step_(&items[count - 1], &step,
                                            i + 1 < steps->count && count != moves_at ? &items[i + 1]
                                                                                      : NULL) &&
                   step.start_ticks < cut_ticks) {
            stagetimer_join_steps_(&items[--at], &step, false);
            moves_at = step.around != items[at].around ? count + 1 : moves_at;
        } else if (count < STAGETIMER_MAX_STEPS_) {
            items[count++] = step;
        } else {
            cut_ticks = STAGETIMER_MIN_(cut_ticks, step.start_ticks);
        }
        cursor->next = at + 1;
    }
    steps->count = count;
}
