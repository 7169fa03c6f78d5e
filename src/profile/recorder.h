/* How tasks' scopes, spans and device times get into a profile. Tasks learn of it through the epoch, and
 * buffer their events. Functions that are given a task, a binding or a frame need that task's lock. */
#pragma once
#include "../core/binding.h"
#include "profile.h"

/* Whether a scope that begins in the binding now is recorded. */
static inline bool stagetimer_traces_locked_(const stagetimer_profile_ *profile,
                                             const stagetimer_binding_ *binding) {
    return (profile->mode != STAGETIMER_WINDOW_MODE_ || profile->window.recording) &&
           (!profile->follows || stagetimer_serves_(binding->payers.target, profile->follows));
}

/* Whether an open scope is recorded. One that was open when the profile started is, from there on; but a
 * window has only its steps. Needs the profile's lock too. */
static inline bool stagetimer_is_traced_locked_(const stagetimer_profile_ *profile,
                                                const stagetimer_frame_ *frame) {
    const stagetimer_binding_ *binding = frame->slot->binding;
    if (binding->profile == profile->serial) {
        return frame->flags & STAGETIMER_TRACED_;
    }
    return profile->mode != STAGETIMER_WINDOW_MODE_ && stagetimer_traces_locked_(profile, binding) &&
           stagetimer_same_clock_(binding->settings, profile->settings);
}

/* Gives a profile an item that is charged to `target` and ends at `end_ticks`; or gives it to one extract, as
 * a glimpse. Needs the profile's lock. */
STAGETIMER_COLD_ void stagetimer_give_item_locked_(stagetimer_profile_ *profile, const stagetimer_item_ *item,
                                                   const stagetimer *target, uint64_t end_ticks,
                                                   stagetimer_extract_ *extract) {
    if (profile->mode != STAGETIMER_FLIGHT_MODE_) {
        stagetimer_record_item_(profile->pipeline, &profile->whole, item);
        return;
    }
    stagetimer_kept_ *kept = stagetimer_copy_item_(item, target);
    if (!kept) {
        stagetimer_raise_(profile->pipeline, STAGETIMER_NO_MEMORY_);
        profile->flight.whole_from_ticks = STAGETIMER_MAX_(profile->flight.whole_from_ticks, end_ticks + 1);
    } else if (extract) {
        stagetimer_add_glimpse_(&profile->flight, extract, kept);
    } else {
        stagetimer_keep_(&profile->flight, kept, end_ticks);
    }
}

/* An item of a binding's. A stall's warning names requests by their ids, so the item may point to `id`. */
STAGETIMER_COLD_ stagetimer_item_ stagetimer_item_of_(stagetimer_item_kind_ kind,
                                                      const stagetimer_binding_ *binding, uint64_t runner,
                                                      char id[STAGETIMER_NAME_SIZE_]) {
    stagetimer_request_ *request = stagetimer_as_request_(binding->payers.target);
    stagetimer_item_ item = stagetimer_new_item_(kind);
    item.request = request ? request->number : 0;
    item.runner = runner;
    if (request && STAGETIMER_LOAD_(stagetimer_pipeline_of_(binding)->stall_ns)) {
        stagetimer_lock_(&request->accumulator.lock);
        item.id = (const char *)memcpy(id, request->id, strlen(request->id) + 1);
        stagetimer_unlock_(&request->accumulator.lock);
    }
    return item;
}

/* Gives some of a binding's events, of which the last is the latest, to the profile with this serial. */
STAGETIMER_COLD_ void stagetimer_give_events_locked_(const stagetimer_binding_ *binding, uint64_t serial,
                                                     const stagetimer_event_ *events, size_t count,
                                                     stagetimer_extract_ *extract) {
    const stagetimer_pipeline_ *pipeline = stagetimer_pipeline_of_(binding);
    const stagetimer_task *task = binding->task;
    const stagetimer_thread_ *runner = STAGETIMER_LOAD_(task->thread);
    char id[STAGETIMER_NAME_SIZE_];
    stagetimer_item_ item =
        stagetimer_item_of_(STAGETIMER_EVENTS_ITEM_, binding, runner ? runner->own.track : 0, id);
    item.events = events;
    item.count = count;
    item.as.track.thread = task->track;
    item.as.track.by_events = stagetimer_timing_of_(binding->settings) == STAGETIMER_EVENTS;
    memcpy(item.as.track.name, task->is_own ? ((const stagetimer_thread_ *)(const void *)task)->name : "task",
           task->is_own ? sizeof item.as.track.name : sizeof "task");
    while (!stagetimer_event_node_(events[--count])) {
    }
    stagetimer_profiles_ *profiles = stagetimer_lock_live_profiles_(pipeline);
    stagetimer_profile_ *profile = stagetimer_find_profile_locked_(profiles, serial, STAGETIMER_COLLECTING_);
    if (profile && binding->handed_over < serial) {
        int64_t start = 0;
        int64_t end = 0;
        stagetimer_event_ends_(&profile->whole.recorded, events[count], &start, &end);
        stagetimer_give_item_locked_(profile, &item, binding->payers.target,
                                     profile->whole.recorded.origin_ticks + (uint64_t)end, extract);
    }
    stagetimer_unlock_profiles_(profiles);
}

STAGETIMER_NOINLINE_ void stagetimer_take_events_locked_(stagetimer_task *task) {
    stagetimer_give_events_locked_(task->binding, task->binding->profile, task->events, task->event_count,
                                   NULL);
}

/* Gives a profile what a task has buffered, and its open scopes as if they ended at `end_ticks`: all those of
 * the pipeline, or those that are charged to `only`. Without an extract the profile is stopping, and gets
 * nothing more from those bindings. */
STAGETIMER_COLD_ void stagetimer_clip_task_locked_(const stagetimer_profile_ *profile, stagetimer_task *task,
                                                   const stagetimer *only, uint64_t end_ticks,
                                                   stagetimer_extract_ *extract) {
    stagetimer_flush_events_locked_(task);
    STAGETIMER_EACH_FRAME_(frame, task) {
        stagetimer_binding_ *binding = stagetimer_binding_of_(frame);
        if (!binding || (only && !stagetimer_serves_(binding->payers.target, only)) ||
            stagetimer_pipeline_of_(binding) != profile->pipeline) {
            continue;
        }
        if (frame->flags & STAGETIMER_OWNS_BINDING_ && !extract) {
            binding->handed_over = profile->serial;
        }
        stagetimer_lock_(stagetimer_lock_of_(profile));
        const bool is_traced = !(frame->flags & STAGETIMER_NOT_A_SCOPE_) && frame->start_ticks <= end_ticks &&
                               stagetimer_is_traced_locked_(profile, frame);
        stagetimer_unlock_(stagetimer_lock_of_(profile));
        if (is_traced) {
            stagetimer_event_ events[1 + STAGETIMER_MAX_NOTES_];
            const unsigned flags =
                frame->flags |
                (binding->profile == profile->serial ? 0U : (unsigned)STAGETIMER_NAMES_REQUEST_);
            stagetimer_give_events_locked_(binding, profile->serial, events,
                                           stagetimer_describe_scope_locked_(events, frame, flags, end_ticks),
                                           extract);
        }
    }
}

/* Brings a binding in line with its pipeline's profile. Returns the flags for its next scope. */
static inline unsigned stagetimer_update_binding_tracing_locked_(stagetimer_binding_ *binding) {
    stagetimer_task *task = binding->task;
    stagetimer_profiles_ *profiles = stagetimer_lock_live_profiles_(stagetimer_pipeline_of_(binding));
    const stagetimer_profile_ *profile =
        stagetimer_recorder_locked_(profiles, binding->settings, STAGETIMER_COLLECTING_);
    const unsigned traced = STAGETIMER_TRACED_ | STAGETIMER_NAMES_REQUEST_;
    unsigned flags = 0;
    if (profile && !stagetimer_has_event_buffer_locked_(task)) {
        stagetimer_raise_(profile->pipeline, STAGETIMER_NO_MEMORY_);
        profile = NULL;
    }
    if (binding->profile != (profile ? profile->serial : 0)) {
        STAGETIMER_EACH_FRAME_(frame, task) {
            if (stagetimer_is_scope_of_(frame, binding)) {
                const bool is_traced = profile && stagetimer_is_traced_locked_(profile, frame);
                frame->flags = is_traced ? frame->flags | traced : frame->flags & ~traced;
            }
        }
        STAGETIMER_STORE_(binding->profile, profile ? profile->serial : 0);
    }
    if (profile && binding == task->binding && stagetimer_traces_locked_(profile, binding)) {
        flags = traced | (profile->desc.omit_shapes ? 0U : (unsigned)STAGETIMER_WITH_SHAPES_);
        task->shape_limit = profile->shape_limit;
    }
    stagetimer_unlock_profiles_(profiles);
    return flags;
}

STAGETIMER_COLD_ unsigned stagetimer_update_task_tracing_locked_(stagetimer_task *task) {
    unsigned flags = 0;
    stagetimer_flush_events_locked_(task);
    STAGETIMER_EACH_FRAME_(frame, task) {
        flags |= frame->flags & STAGETIMER_OWNS_BINDING_
                     ? stagetimer_update_binding_tracing_locked_(frame->slot->binding)
                     : 0;
    }
    return flags;
}

/* Device times come late, so they are taken until the profile is written. They cannot be clipped, so a scope
 * that was open at either edge has none of its own. */
STAGETIMER_COLD_ void stagetimer_add_device_time_locked_(const stagetimer_binding_ *binding, uint64_t serial,
                                                         const stagetimer_device_time_ *time,
                                                         uint64_t runner) {
    const stagetimer_reached_ start = {time->reached_ticks, 0, 0};
    const stagetimer_reached_ end =
        stagetimer_moment_after_(start, time->ns, stagetimer_rate_(binding->settings));
    char id[STAGETIMER_NAME_SIZE_];
    stagetimer_item_ item = stagetimer_item_of_(STAGETIMER_DEVICE_ITEM_, binding, runner, id);
    stagetimer_profiles_ *profiles = stagetimer_lock_live_profiles_(stagetimer_pipeline_of_(binding));
    stagetimer_profile_ *profile =
        stagetimer_find_profile_locked_(profiles, serial, STAGETIMER_AWAITING_DEVICE_);
    if (profile && (int64_t)(time->host_ticks - profile->whole.recorded.origin_ticks) >= 0) {
        item.as.time = *time;
        stagetimer_give_item_locked_(profile, &item, binding->payers.target, end.ticks, NULL);
        STAGETIMER_STORE_(profile->has_device_times, true);
    }
    stagetimer_unlock_profiles_(profiles);
}

/* Gives a span, as far as `end_ticks`, to the profile that is recording or collecting, unless that has had
 * it; or gives an extract a glimpse. Needs the lock of the span's target, or for a glimpse of any that pays
 * for it. */
STAGETIMER_COLD_ void stagetimer_give_span_locked_(stagetimer_open_span_ *span, uint64_t end_ticks,
                                                   stagetimer_extract_ *extract) {
    stagetimer *target = span->payers.target;
    const stagetimer_request_ *request = stagetimer_as_request_(target);
    if (!stagetimer_has_live_profile_(target->pipeline) || !STAGETIMER_LOAD_(span->path) ||
        STAGETIMER_LOAD_(target->off)) {
        return;
    }
    const stagetimer_recorded_span_ recorded = {
        span->path->name,
        request && span == &request->span ? stagetimer_labels_for_trace_(target->pipeline, request->labels)
                                          : NULL,
        span->start_ticks,
        end_ticks,
        request ? request->number : 0,
        0,
        NULL};
    stagetimer_item_ item = stagetimer_new_item_(STAGETIMER_SPAN_ITEM_);
    item.as.span = recorded;
    item.id = request ? request->id : "";
    stagetimer_profiles_ *profiles = stagetimer_lock_live_profiles_(target->pipeline);
    stagetimer_profile_ *profile =
        stagetimer_recorder_locked_(profiles, span->settings, STAGETIMER_COLLECTING_);
    if (profile && span->profile < profile->serial && profile->mode != STAGETIMER_WINDOW_MODE_ &&
        (!profile->follows || stagetimer_serves_(target, profile->follows)) &&
        span->start_ticks <= STAGETIMER_MIN_(end_ticks, profile->end_ticks)) {
        span->profile = extract ? span->profile : profile->serial;
        stagetimer_give_item_locked_(profile, &item, target, end_ticks, extract);
    }
    stagetimer_unlock_profiles_(profiles);
}

static inline void stagetimer_add_span_locked_(stagetimer_open_span_ *span, uint64_t end_ticks) {
    stagetimer_give_span_locked_(span, end_ticks, NULL);
}

/* Gives the open spans of an accumulator as if they ended at `end_ticks`; with `shared`, its batches' too. */
STAGETIMER_COLD_ void stagetimer_clip_spans_(stagetimer_accumulator_ *accumulator, bool shared,
                                             uint64_t end_ticks, stagetimer_extract_ *extract) {
    stagetimer_request_ *request = stagetimer_as_request_(&accumulator->handle);
    stagetimer_lock_(&accumulator->lock);
    if (request && stagetimer_has_open_span_locked_(request)) {
        stagetimer_give_span_locked_(&request->span, end_ticks, extract);
    }
    STAGETIMER_EACH_(const stagetimer_link_, link, accumulator->links, in_accumulator) {
        if (link->span && (shared || link == link->span->payers.links)) {
            stagetimer_give_span_locked_(link->span, end_ticks, extract);
        }
    }
    stagetimer_unlock_(&accumulator->lock);
}

/* Gives a profile, or one extract, all that its pipeline has buffered or open, one task at a time. No hook
 * runs. */
STAGETIMER_COLD_ void stagetimer_clip_all_(const stagetimer_profile_ *profile, uint64_t end_ticks,
                                           stagetimer_extract_ *extract) {
    stagetimer_process_ *process = profile->pipeline->handle.process;
    for (stagetimer_task *task = STAGETIMER_LOAD_(process->tasks); task; task = task->next) {
        stagetimer_lock_task_(task);
        stagetimer_clip_task_locked_(profile, task, NULL, end_ticks, extract);
        stagetimer_unlock_(&task->lock);
    }
    for (stagetimer_accumulator_ *each = NULL;
         (each = stagetimer_next_payer_(profile->pipeline, each)) != NULL;) {
        stagetimer_clip_spans_(each, false, end_ticks, extract);
    }
}

/* Gives a profile that is recording its end. The caller goes on with stagetimer_stop_recording_. */
static inline void stagetimer_begin_ceasing_locked_(stagetimer_profile_ *profile, uint64_t end_ticks) {
    profile->state = STAGETIMER_COLLECTING_;
    profile->end_ticks = end_ticks;
    stagetimer_end_recording_(&profile->whole, end_ticks, stagetimer_rate_(profile->settings));
    STAGETIMER_STORE_(profile->pipeline->stall_ns, 0);
}

/* Tasks go on recording until each has been visited. What lies past the profile's end is cut off later. */
STAGETIMER_COLD_ void stagetimer_stop_recording_(stagetimer_profile_ *profile) {
    stagetimer_clip_all_(profile, profile->end_ticks, NULL);
    stagetimer_lock_(stagetimer_lock_of_(profile));
    profile->state = STAGETIMER_AWAITING_DEVICE_;
    stagetimer_unlock_(stagetimer_lock_of_(profile));
    stagetimer_change_epoch_(profile->pipeline->handle.process);
}
