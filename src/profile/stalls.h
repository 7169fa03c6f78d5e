/* Stalls: an interval between two of a request's steps that passes the flight recorder's threshold gives one
 * warning and one file. */
#pragma once
#include "breakdown.h"
#include "flight_files.h"

enum { STAGETIMER_LEAD_IN_NS_ = 1000000000 }; /* of a stall's file */

/* Whether a stall is more than the last one over again, as another request that it held up sees it. Two
 * stalls are the same if neither has a threshold's worth of time that the other lacks. */
static inline bool stagetimer_is_new_stall_(stagetimer_profile_ *profile,
                                            const stagetimer_interval_between_ *interval) {
    stagetimer_flight_ *flight = &profile->flight;
    const double rate = stagetimer_rate_(profile->settings);
    stagetimer_lock_(stagetimer_lock_of_(profile));
    const uint64_t shared_ticks =
        stagetimer_minus_(STAGETIMER_MIN_(interval->to_ticks, flight->stall_to_ticks),
                          STAGETIMER_MAX_(interval->from_ticks, flight->stall_from_ticks));
    const uint64_t longer_ticks = STAGETIMER_MAX_(interval->to_ticks - interval->from_ticks,
                                                  flight->stall_to_ticks - flight->stall_from_ticks);
    const bool is_new = stagetimer_to_ns_(longer_ticks - shared_ticks, rate) > profile->desc.stall_ns;
    if (is_new) {
        flight->stall_from_ticks = interval->from_ticks;
        flight->stall_to_ticks = interval->to_ticks;
    }
    stagetimer_unlock_(stagetimer_lock_of_(profile));
    return is_new;
}

/* How many other open requests ended their last step at about the stall's start, and are overdue too. One
 * that stopped much earlier has only gone on to a later stage. */
static inline size_t stagetimer_count_held_up_(const stagetimer_profile_ *profile,
                                               const stagetimer_interval_between_ *interval, double rate) {
    const uint64_t stall_ns = profile->desc.stall_ns;
    stagetimer_open_walk_ walk = stagetimer_begin_open_walk_(profile->pipeline);
    size_t count = 0;
    for (stagetimer_request_ *request; (request = stagetimer_next_open_(&walk, NULL)) != NULL;) {
        if (stagetimer_try_hold_(&request->accumulator.handle.refs)) {
            const stagetimer_step_list_ *steps = &request->accumulator.steps;
            stagetimer_lock_(&request->accumulator.lock);
            const uint64_t waited_ns =
                stagetimer_to_ns_(stagetimer_minus_(interval->to_ticks, steps->last.end_ticks), rate);
            count += steps->last.count && waited_ns > stall_ns && waited_ns <= interval->ns + stall_ns &&
                     interval->ns <= waited_ns + stall_ns;
            stagetimer_unlock_(&request->accumulator.lock);
            stagetimer_release_(&request->accumulator.handle);
        }
    }
    return count;
}

/* What a stall's warning has found out for its file. */
typedef struct {
    uint64_t writing_ns;  /* how much of the stall was the library's own writing */
    uint64_t start_ticks; /* the stall's start, or the launch of its work if that is earlier */
} stagetimer_warned_;

/* `runner` is the track of the thread that ran the step which ended the stall. */
static inline stagetimer_warned_ stagetimer_warn_of_stall_(stagetimer_profile_ *profile, uint64_t runner,
                                                           const stagetimer_stall_ *stall,
                                                           stagetimer_extract_ *extract, const char *id) {
    const stagetimer_process_ *process = profile->pipeline->handle.process;
    const stagetimer_interval_between_ *interval = &stall->interval;
    const double rate = stagetimer_rate_(profile->settings);
    const size_t held_up = stall->count + stagetimer_count_held_up_(profile, interval, rate);
    stagetimer_tree_ paths = stagetimer_new_tree_(0);
    stagetimer_breakdown_ breakdown;
    memset(&breakdown, 0, sizeof breakdown);
    breakdown.from_ticks = interval->from_ticks;
    breakdown.length = (int64_t)(interval->to_ticks - interval->from_ticks);
    breakdown.request = stall->request->number;
    breakdown.thread = runner;
    breakdown.paths = &paths;
    breakdown.own = &process->own;
    breakdown.rate = rate;
    breakdown.failed = !extract || !stagetimer_copy_paths_(&paths, &process->paths);
    char line[4096];
    stagetimer_text_ out = stagetimer_buffer_text_(line, sizeof line);
    out.ascii = true;
    stagetimer_putf_(&out, "request %s took %ju<time> from step %jd to step %jd", id, interval->ns,
                     interval->from_index, interval->to_index);
    const bool is_whole = !extract || breakdown.failed ||
                          stagetimer_visit_extract_(&profile->flight, stagetimer_lock_of_(profile), extract,
                                                    stagetimer_find_causes_, &breakdown);
    stagetimer_put_breakdown_(&out, &breakdown, process->forked_pid);
    if (held_up > 1) {
        stagetimer_putf_(&out, "; the stall held up %zu requests", held_up);
    }
    stagetimer_put_(&out, is_whole ? "" : "; the recorder lacks its beginning");
    stagetimer_terminate_(&out);
    stagetimer_log_(profile->pipeline, STAGETIMER_WARNING, "%s", line);
    int64_t writing_ticks = 0;
    for (size_t i = 0; i < breakdown.count; i++) {
        writing_ticks += breakdown.causes[i].blame == STAGETIMER_BY_WRITING_ ? breakdown.causes[i].ticks : 0;
    }
    stagetimer_free_tree_(&paths);
    free(breakdown.causes);
    const stagetimer_warned_ warned = {stagetimer_to_ns_((uint64_t)writing_ticks, rate),
                                       interval->from_ticks +
                                           (uint64_t)STAGETIMER_MIN_(breakdown.first_launch, 0)};
    return warned;
}

/* The file has every thread's work from a little before the stall, and a span that marks it. */
static inline void stagetimer_report_stall_(stagetimer_profile_ *profile, uint64_t runner,
                                            const stagetimer_stall_ *stall) {
    const stagetimer_interval_between_ *interval = &stall->interval;
    const stagetimer_pause_ pause = stagetimer_begin_pause_(profile->settings, NULL);
    const uint64_t lead_in_ticks =
        (uint64_t)((double)STAGETIMER_LEAD_IN_NS_ / stagetimer_rate_(profile->settings));
    stagetimer_extract_ *extract =
        stagetimer_new_extract_(profile, NULL, interval->from_ticks, interval->to_ticks);
    stagetimer_item_ mark = stagetimer_new_item_(STAGETIMER_SPAN_ITEM_);
    const stagetimer_recorded_span_ span = {
        stagetimer_intern_(&profile->pipeline->handle.process->names, "stall", 5, STAGETIMER_OP_, NULL, true),
        NULL,
        interval->from_ticks,
        interval->to_ticks,
        stall->request->number,
        0,
        NULL};
    char id[STAGETIMER_NAME_SIZE_];
    stagetimer_lock_(&stall->request->accumulator.lock);
    stagetimer_id_locked_(stall->request, id);
    stagetimer_unlock_(&stall->request->accumulator.lock);
    /* A stall that only our writing caused gets no file, since writing that file would cause the next. */
    const stagetimer_warned_ warned = stagetimer_warn_of_stall_(profile, runner, stall, extract, id);
    if (extract && span.name && interval->ns > warned.writing_ns + profile->desc.stall_ns &&
        stagetimer_reserve_file_(profile)) {
        mark.as.span = span;
        mark.id = id;
        extract->is_stall = true;
        memcpy(extract->id, "stall-", sizeof "stall-");
        stagetimer_copy_text_(extract->id + strlen(extract->id), sizeof extract->id - strlen(extract->id),
                              id);
        extract->origin_ticks = STAGETIMER_MAX_(stagetimer_minus_(warned.start_ticks, lead_in_ticks),
                                                profile->whole.recorded.origin_ticks);
        stagetimer_lock_(stagetimer_lock_of_(profile));
        stagetimer_give_item_locked_(profile, &mark, NULL, interval->to_ticks, extract);
        stagetimer_unlock_(stagetimer_lock_of_(profile));
        stagetimer_make_wait_(profile, extract);
    } else if (extract) {
        stagetimer_free_extract_(extract);
    }
    stagetimer_end_pause_(&pause);
}

/* Returns whether the stall was new, and so was reported. */
static inline bool stagetimer_judge_stall_(stagetimer_profile_ *profile, uint64_t runner,
                                           const stagetimer_stall_ *stall) {
    const bool is_new = stall->interval.from_ticks >= profile->whole.recorded.origin_ticks &&
                        stagetimer_is_new_stall_(profile, &stall->interval);
    if (is_new) {
        stagetimer_report_stall_(profile, runner, stall);
    }
    return is_new;
}

/* After a step of the binding, or the device's answer for one, while a flight recorder runs. In a batch, the
 * member that waited longest stands for all. But a preempted member that rejoins may have waited for seconds
 * while the others ran, and its wait is then a stall apart from theirs. */
static inline void stagetimer_watch_step_(stagetimer_profile_ *profile, stagetimer_binding_ *binding,
                                          uint64_t runner, bool may_write) {
    stagetimer_stall_ shortest;
    stagetimer_stall_ longest;
    bool is_news = false;
    shortest.count = 0;
    if (profile->desc.stall_ns) {
        stagetimer_lock_task_(binding->task);
        if (binding->steps.count) {
            stagetimer_flush_steps_locked_(binding, stagetimer_rate_(binding->settings), NULL);
        }
        shortest = binding->shortest_stall;
        longest = binding->longest_stall;
        binding->shortest_stall.count = 0;
        stagetimer_unlock_(&binding->task->lock);
    }
    if (shortest.count) {
        const bool are_apart = longest.interval.ns - shortest.interval.ns > profile->desc.stall_ns;
        longest.count = are_apart ? longest.count : shortest.count;
        is_news = stagetimer_judge_stall_(profile, runner, &longest);
        is_news |= are_apart && stagetimer_judge_stall_(profile, runner, &shortest);
    }
    if (may_write || profile->settings->chosen.desc.on_waiting) {
        stagetimer_write_as_allowed_(profile, is_news);
    }
}
