/* Handing a binding's steps to the requests that pay for them, and the intervals between a request's steps. A
 * step that is timed by events ends when the device reaches its last marker, however long before that the
 * host had launched the step's work. */
#pragma once
#include "observations.h"

/* Past this many, a request's oldest step no longer waits for the device's answer. */
enum { STAGETIMER_MAX_LINED_UP_ = 4096 };

/* Steps on their way to those who pay for them. */
typedef struct {
    const stagetimer_steps_ *steps;
    double rate;
    stagetimer_reached_ answer; /* the end of the last step, if that step is an answer */
    stagetimer_step_run_ *run;  /* counted; made when the first payer keeps them */
    stagetimer_tally_ intervals, lengths;
} stagetimer_delivery_of_steps_;

static inline stagetimer_delivery_of_steps_ stagetimer_begin_steps_(const stagetimer_steps_ *steps,
                                                                    double rate) {
    const stagetimer_delivery_of_steps_ delivery = {
        steps,
        rate,
        {0, 0, 0},
        NULL,
        {{{NULL, NULL, NULL, STAGETIMER_INTERVAL_SERIES_}, 0, 0}, 0, 0, 0, false},
        {{{NULL, NULL, NULL, STAGETIMER_ONE_STEP_SERIES_}, 0, 0}, 0, 0, 0, false}};
    return delivery;
}

static inline void stagetimer_end_steps_(stagetimer_delivery_of_steps_ *delivery, stagetimer_shard_ *shard) {
    stagetimer_observe_tally_(shard, &delivery->intervals);
    stagetimer_observe_tally_(shard, &delivery->lengths);
    stagetimer_release_run_(delivery->run);
}

STAGETIMER_COLD_ void stagetimer_note_long_interval_locked_(const stagetimer_link_ *link,
                                                            const stagetimer_interval_between_ *interval,
                                                            uint64_t stall_ns) {
    stagetimer_step_list_ *list = &link->accumulator->steps;
    stagetimer_stall_ *shortest = &link->binding->shortest_stall;
    stagetimer_stall_ *longest = &link->binding->longest_stall;
    const uint64_t ns = interval->ns;
    list->longest = ns > list->longest.ns ? *interval : list->longest;
    if (ns <= stall_ns) {
        return;
    }
    const stagetimer_stall_ stall = {*interval, stagetimer_as_request_(&link->accumulator->handle), 0};
    const size_t count = shortest->count + 1;
    *longest = count == 1 || ns > longest->interval.ns ? stall : *longest;
    *shortest = count == 1 || ns < shortest->interval.ns ? stall : *shortest;
    longest->count += ns == longest->interval.ns;
    shortest->count = count;
}

static inline bool stagetimer_lies_between_(uint64_t ticks, uint64_t from_ticks, uint64_t to_ticks) {
    return from_ticks <= ticks && ticks <= to_ticks;
}

/* Observes the intervals of the steps from `step` up to `end`, and stops at the first step that is timed by
 * events. Returns where it stopped. A step may have ended unseen at `gap_ticks`, so an interval that contains
 * that moment is left out. Needs the lock of the payer's accumulator, as the functions after this one do. */
STAGETIMER_HOT_ const stagetimer_step_record_ *
stagetimer_observe_steps_locked_(stagetimer_delivery_of_steps_ *delivery, const stagetimer_link_ *link,
                                 const stagetimer_step_record_ *step, const stagetimer_step_record_ *end,
                                 uint64_t gap_ticks) {
    stagetimer_step_list_ *list = &link->accumulator->steps;
    stagetimer_shard_ *shard = link->binding->payers.shard;
    const stagetimer_request_ *request = stagetimer_as_request_(&link->accumulator->handle);
    const stagetimer_name_ *labels = request ? STAGETIMER_LOAD_(request->counted_labels) : NULL;
    const uint64_t threshold_ns = STAGETIMER_LOAD_(shard->pipeline->stall_ns);
    const uint64_t stall_ns = threshold_ns ? threshold_ns : UINT64_MAX;
    /* The loop runs for every step, so it keeps what it needs in variables. */
    const double rate = delivery->rate;
    stagetimer_last_step_ last = list->last;
    for (; step < end && !STAGETIMER_RARELY_(step->awaits_device || step->is_answer); step++) {
        const bool repeats = STAGETIMER_RARELY_(step->index == last.index && last.count);
        /* A step that another task has run too, or that comes after a later one, starts no interval. */
        if (STAGETIMER_RARELY_(step->end_ticks < last.end_ticks || (repeats && step->task != last.task))) {
            continue;
        }
        /* After prefill > 0 and decode > 0, decode > 1 shows that those were two steps, and not one twice. */
        if (STAGETIMER_RARELY_(last.has_moved) && !repeats && step->around == last.around) {
            if (request && !stagetimer_lies_between_(gap_ticks, last.first_part_ticks, last.end_ticks)) {
                stagetimer_tally_time_(&delivery->intervals, shard, labels,
                                       stagetimer_to_ns_(last.end_ticks - last.first_part_ticks, rate));
            }
            last.first_part_ticks = last.end_ticks;
            last.count++;
        }
        /* A step that is entered twice has one interval, from the first part of the step before to its own
         * first part. A later part is only watched for a stall. */
        const uint64_t from_ticks = repeats ? last.end_ticks : last.first_part_ticks;
        const uint64_t ns = stagetimer_to_ns_(step->end_ticks - from_ticks, rate);
        if (request) {
            stagetimer_tally_time_(&delivery->lengths, shard, labels,
                                   stagetimer_to_ns_(step->host_ticks, rate));
        }
        if (request && last.count && !stagetimer_lies_between_(gap_ticks, from_ticks, step->end_ticks)) {
            if (!repeats) {
                stagetimer_tally_time_(&delivery->intervals, shard, labels, ns);
            }
            if (STAGETIMER_RARELY_(ns > list->longest.ns || ns > stall_ns)) {
                const stagetimer_interval_between_ interval = {ns, from_ticks, step->end_ticks, last.index,
                                                               step->index};
                stagetimer_note_long_interval_locked_(link, &interval, stall_ns);
            }
        }
        last.count += !repeats;
        if (STAGETIMER_RARELY_(last.count > STAGETIMER_MAX_STEPS_ && !list->is_cut)) {
            list->is_cut = true;
            list->cut_ticks = step->start_ticks;
        }
        last.index = step->index;
        last.end_ticks = step->end_ticks;
        last.first_part_ticks = repeats ? last.first_part_ticks : step->end_ticks;
        last.task = step->task;
        last.has_moved = false;
        if (repeats && step->around != last.around) {
            last.has_moved = last.moves_at != last.count;
            last.moves_at = last.count + 1;
        }
        last.around = step->around;
    }
    list->last = last;
    return step;
}

/* Takes the first step out of the line, and observes its interval. */
static inline void stagetimer_leave_line_locked_(stagetimer_delivery_of_steps_ *delivery,
                                                 const stagetimer_link_ *link) {
    stagetimer_last_step_ *last = &link->accumulator->steps.last;
    stagetimer_step_line_ *line = link->accumulator->steps.line;
    stagetimer_step_record_ step = line->items[line->first].step;
    const stagetimer_reached_ end = line->items[line->first].end;
    line->has_gap |= line->items[line->first++].follows_gap;
    if (end.clock && end.clock == line->last_end.clock && last->end_ticks == line->last_end.ticks) {
        /* The estimates for the host's clock get better as answers come, so the last end is placed anew. */
        last->end_ticks = stagetimer_moment_after_(end, line->last_end.ns - end.ns, delivery->rate).ticks;
        last->first_part_ticks += last->end_ticks - line->last_end.ticks;
        line->last_end.ticks = last->end_ticks;
    }
    step.end_ticks = end.clock ? end.ticks : step.end_ticks;
    /* A step with no markers, as in a graph capture, keeps its end on the host. If that lies before the last
     * step's end on the device, then the host was running ahead, and the step's true end is not known. */
    if (step.awaits_device || (step.device_timed && !end.clock) || step.end_ticks < last->end_ticks) {
        line->has_gap = line->has_gap || !end.clock;
        return;
    }
    stagetimer_observe_steps_locked_(delivery, link, &step, &step + 1,
                                     line->has_gap ? step.end_ticks : STAGETIMER_NOT_YET_);
    line->has_gap = false;
    line->last_end = last->end_ticks == step.end_ticks ? end : line->last_end;
}

/* Puts a step at the end of the line, or gives an answer to its step there. Returns false without memory. */
static inline bool stagetimer_join_line_(stagetimer_step_line_ *line, const stagetimer_step_record_ *step,
                                         stagetimer_reached_ answer, uint64_t gap_ticks) {
    for (size_t i = line->first; step->is_answer && i < line->count; i++) {
        stagetimer_step_record_ *waiting = &line->items[i].step;
        if (waiting->awaits_device && waiting->start_ticks == step->start_ticks &&
            waiting->index == step->index && waiting->task == step->task) {
            waiting->awaits_device = false;
            waiting->device_timed = step->device_timed;
            line->items[i].end = answer;
            break;
        }
    }
    if (step->is_answer) {
        return true;
    }
    if (line->first > line->count / 2) {
        line->count -= line->first;
        memmove(line->items, line->items + line->first, line->count * sizeof *line->items);
        line->first = 0;
    }
    const stagetimer_lined_up_ added = {
        *step, {0, 0, 0}, stagetimer_lies_between_(gap_ticks, line->joined_ticks, step->end_ticks)};
    line->joined_ticks = step->end_ticks;
    void *items = stagetimer_grow_(line->items, &line->capacity, line->count, sizeof added);
    if (items) {
        line->items = (stagetimer_lined_up_ *)items;
        line->items[line->count++] = added;
    }
    return items != NULL;
}

/* For the steps from `step` on, in a request that has a step which is timed by events. The device may answer
 * in any order, so the steps wait in a line. */
STAGETIMER_COLD_ void stagetimer_line_up_locked_(stagetimer_delivery_of_steps_ *delivery,
                                                 const stagetimer_link_ *link,
                                                 const stagetimer_step_record_ *step, uint64_t gap_ticks) {
    stagetimer_step_list_ *list = &link->accumulator->steps;
    list->line = list->line ? list->line : (stagetimer_step_line_ *)calloc(1, sizeof *list->line);
    stagetimer_step_line_ *line = list->line;
    bool has_joined = line != NULL;
    for (; line && step < delivery->steps->items + delivery->steps->count; step++) {
        has_joined &= stagetimer_join_line_(line, step, delivery->answer, gap_ticks);
        while (line->first < line->count && (!line->items[line->first].step.awaits_device ||
                                             line->count - line->first > STAGETIMER_MAX_LINED_UP_)) {
            stagetimer_leave_line_locked_(delivery, link);
        }
    }
    if (!has_joined) {
        stagetimer_note_missing_(link->accumulator, STAGETIMER_MISSING_MEMORY_);
    }
}

/* Adds the steps to one payer's list, and observes the intervals between them. */
STAGETIMER_NOINLINE_ void stagetimer_deliver_steps_locked_(stagetimer_delivery_of_steps_ *delivery,
                                                           const stagetimer_link_ *link) {
    stagetimer_step_list_ *list = &link->accumulator->steps;
    stagetimer_pipeline_ *pipeline = link->accumulator->handle.pipeline;
    const stagetimer_step_record_ *steps = delivery->steps->items;
    const stagetimer_step_record_ *const end = steps + delivery->steps->count;
    const bool is_kept = list->part_count < STAGETIMER_MAX_STEP_PARTS_ &&
                         (!list->is_cut || steps[0].start_ticks < list->cut_ticks);
    const uint64_t count_before = STAGETIMER_MAX_(list->last.count, (uint64_t)STAGETIMER_MAX_STEPS_);
    /* The last moment at which timing was off. If it never was, this wraps round to STAGETIMER_NOT_YET_. */
    const uint64_t gap_ticks = STAGETIMER_MAX_(STAGETIMER_LOAD_(link->accumulator->handle.on_since_ticks),
                                               STAGETIMER_LOAD_(pipeline->handle.on_since_ticks)) -
                               1;
    if (STAGETIMER_RARELY_(link->is_in_step)) {
        return;
    }
    if (STAGETIMER_RARELY_(!is_kept && !list->is_cut)) {
        list->is_cut = true;
        list->cut_ticks = steps[0].start_ticks;
    }
    steps = list->line ? steps : stagetimer_observe_steps_locked_(delivery, link, steps, end, gap_ticks);
    if (STAGETIMER_RARELY_(steps < end)) {
        stagetimer_line_up_locked_(delivery, link, steps, gap_ticks);
    }
    if (list->is_cut && link->accumulator->handle.role != STAGETIMER_A_BATCH_) {
        stagetimer_count_trouble_(&pipeline->troubles, STAGETIMER_TOO_MANY_STEPS_,
                                  list->last.count > count_before ? list->last.count - count_before
                                                                  : !is_kept && !end[-1].awaits_device);
    }
    if (is_kept) {
        delivery->run = delivery->run ? delivery->run : stagetimer_new_run_(delivery->steps, delivery->rate);
        if (!stagetimer_append_run_(list, delivery->run)) {
            stagetimer_raise_(pipeline, STAGETIMER_NO_MEMORY_);
        }
    }
}

/* Needs the task's lock, and no accumulator's. `answer` is NULL unless the last step is an answer. */
STAGETIMER_NOINLINE_ void stagetimer_flush_steps_locked_(stagetimer_binding_ *binding, double rate,
                                                         const stagetimer_reached_ *answer) {
    const stagetimer_payers_ *payers = &binding->payers;
    stagetimer_delivery_of_steps_ delivery = stagetimer_begin_steps_(&binding->steps, rate);
    if (answer) {
        delivery.answer = *answer;
    }
    for (const stagetimer_link_ *link = payers->links; link && link < payers->links + payers->count; link++) {
        if (!STAGETIMER_LOAD_(link->is_done)) {
            stagetimer_counted_labels_(link->accumulator); /* the watch for stalls flushes only the steps */
            stagetimer_lock_(&link->accumulator->lock);
            stagetimer_deliver_steps_locked_(&delivery, link);
            stagetimer_unlock_(&link->accumulator->lock);
        }
    }
    stagetimer_end_steps_(&delivery, payers->shard);
    binding->steps.count = 0;
}
