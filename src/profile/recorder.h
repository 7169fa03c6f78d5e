/* How threads' scopes, spans and device times get into a profile. Threads learn of it through the epoch, and
 * buffer their events. Functions that are given a thread, a lane or a frame need that thread's lock. */
#pragma once
#include "../core/tracing.h"
#include "profile.h"

/* Whether a scope that begins in the lane now is recorded. */
static inline bool stagetimer_traces_locked_(const stagetimer_profile_ *profile,
                                             const stagetimer_lane_ *lane) {
    if (profile->mode == STAGETIMER_FLIGHT_MODE_) {
        return lane->target->role != STAGETIMER_THE_UNATTRIBUTED_;
    }
    return (profile->mode == STAGETIMER_WHOLE_MODE_ || profile->window.recording_lane) &&
           (!profile->follows || stagetimer_serves_(lane, profile->follows));
}

/* A scope that was open when the profile started is recorded from there on, clipped; but a window has only
 * its steps. */
static inline bool stagetimer_traces_earlier_locked_(const stagetimer_profile_ *profile,
                                                     const stagetimer_lane_ *lane) {
    return profile->mode != STAGETIMER_WINDOW_MODE_ && stagetimer_traces_locked_(profile, lane);
}

static inline bool stagetimer_has_room_for_shapes_locked_(const stagetimer_profile_ *profile) {
    return profile->paths.count < profile->path_limit / 2;
}

/* The profile's path for a node of a lane that is bound, or 0 without room. It goes on from the path of the
 * pipeline's scope that the binding lies in. */
STAGETIMER_NOINLINE_ uint32_t stagetimer_path_locked_(stagetimer_profile_ *profile,
                                                      const stagetimer_lane_ *lane, uint32_t at) {
    const bool is_cached = STAGETIMER_LOAD_(lane->profile) == profile->serial;
    uint32_t path = is_cached ? *stagetimer_path_of_(lane, at) : 0;
    if (path) {
        return path;
    }
    if (at != STAGETIMER_ROOT_) {
        const stagetimer_node_ *node = &lane->tree.nodes[at];
        path = stagetimer_child_within_(profile->pipeline, &profile->paths,
                                        stagetimer_path_locked_(profile, lane, node->parent), node->name,
                                        profile->path_limit);
    } else {
        const stagetimer_frame_ *outer = NULL;
        for (const stagetimer_frame_ *frame = lane->thread->frames + 1; frame->lane != lane; frame++) {
            outer = frame->lane && frame->lane->target->pipeline == profile->pipeline ? frame : outer;
        }
        path =
            outer ? stagetimer_path_locked_(profile, outer->lane, outer->node) : (uint32_t)STAGETIMER_ROOT_;
    }
    if (is_cached) {
        *stagetimer_path_of_(lane, at) = path;
    }
    return path;
}

/* Whether each node of the lane has the same number as its path. That holds for as long as all requests meet
 * the same scopes in the same order. */
static inline bool stagetimer_nodes_are_paths_(const stagetimer_lane_ *lane) {
    const uint32_t count = STAGETIMER_LOAD_(lane->tree.count);
    uint32_t at = STAGETIMER_FIRST_NODE_;
    while (at < count && *stagetimer_path_of_(lane, at) == at) {
        at++;
    }
    return at == count;
}

/* Replaces events' nodes by their paths for as long as the lane knows those. Returns how many it did. */
static inline size_t stagetimer_translate_known_(const stagetimer_profile_ *profile,
                                                 const stagetimer_lane_ *lane, stagetimer_event_ *events,
                                                 size_t count) {
    const stagetimer_lane_totals_ *cache = stagetimer_lane_at_(lane, 0);
    size_t done = 0;
    if (STAGETIMER_LOAD_(lane->profile) != profile->serial) {
        return 0;
    }
    for (uint32_t path; done < count && (path = cache[stagetimer_event_node_(events[done])].path) != 0;
         done++) {
        events[done] = stagetimer_with_node_(events[done], path);
    }
    return done;
}

/* Replaces events' nodes by their paths, and leaves out those that have none. Returns how many are left. */
STAGETIMER_HOT_ size_t stagetimer_translate_locked_(stagetimer_profile_ *profile,
                                                    const stagetimer_lane_ *lane, stagetimer_event_ *events,
                                                    size_t count) {
    size_t kept = 0;
    bool is_lost = false; /* the last event, and so its notes */
    /* Looking at every node saves time only if there are more events. */
    if (STAGETIMER_LOAD_(lane->profile) == profile->serial && STAGETIMER_LOAD_(lane->tree.count) < count &&
        stagetimer_nodes_are_paths_(lane)) {
        return count;
    }
    for (size_t i = 0; i < count; i++) {
        if (kept == i) {
            i += stagetimer_translate_known_(profile, lane, events + i, count - i);
            kept = i;
        }
        if (i < count) {
            const uint32_t node = stagetimer_event_node_(events[i]);
            const uint32_t path = node ? stagetimer_path_locked_(profile, lane, node) : 0;
            is_lost = node ? !path : is_lost;
            events[kept] = stagetimer_with_node_(events[i], path);
            kept += !is_lost;
        }
    }
    return kept;
}

/* Gives a lane's events to the recordings that they belong in, or `only` to that one. */
STAGETIMER_NOINLINE_ void stagetimer_give_events_locked_(stagetimer_profile_ *profile,
                                                         const stagetimer_lane_ *lane,
                                                         stagetimer_event_ *events, size_t count,
                                                         const stagetimer_recording_ *only) {
    const bool had_room = stagetimer_has_room_for_shapes_locked_(profile);
    count = stagetimer_translate_locked_(profile, lane, events, count);
    if (had_room && !stagetimer_has_room_for_shapes_locked_(profile)) {
        stagetimer_change_epoch_(profile->pipeline->handle.process);
    }
    for (size_t i = 0; i < stagetimer_destination_count_(profile, lane->target); i++) {
        stagetimer_recording_ *recording = stagetimer_destination_locked_(profile, lane->target, i);
        if (recording && (!only || recording == only)) {
            stagetimer_record_events_(profile->pipeline, recording, lane->thread, events, count);
        }
    }
}

STAGETIMER_NOINLINE_ void stagetimer_take_events_locked_(stagetimer_thread_ *thread) {
    const stagetimer_lane_ *lane = thread->lane;
    stagetimer_profiles_ *profiles = stagetimer_lock_live_profiles_(lane->target->pipeline);
    stagetimer_profile_ *profile =
        stagetimer_find_profile_locked_(profiles, lane->profile, STAGETIMER_COLLECTING_);
    if (profile && lane->handed_over < profile->serial) {
        stagetimer_give_events_locked_(profile, lane, thread->events, thread->event_count, NULL);
    }
    stagetimer_unlock_profiles_(profiles);
}

/* Records an open scope as if it ended at `end_ticks`. */
STAGETIMER_COLD_ void stagetimer_clip_frame_locked_(stagetimer_profile_ *profile,
                                                    const stagetimer_frame_ *frame, uint64_t end_ticks,
                                                    const stagetimer_recording_ *only) {
    const stagetimer_lane_ *lane = frame->lane;
    const bool has_heard =
        lane->profile == profile->serial; /* so the frame's own flags say whether it is traced */
    stagetimer_event_ events[1 + STAGETIMER_MAX_NOTES_];
    if (!(frame->flags & STAGETIMER_BINDING_) && lane->handed_over < profile->serial &&
        frame->start_ticks <= end_ticks && stagetimer_same_clock_(lane->settings, profile->settings) &&
        (has_heard ? frame->flags & STAGETIMER_TRACED_ : stagetimer_traces_earlier_locked_(profile, lane))) {
        const unsigned flags = frame->flags | (has_heard ? 0U : (unsigned)STAGETIMER_NAMES_REQUEST_);
        stagetimer_give_events_locked_(profile, lane, events,
                                       stagetimer_describe_scope_(events, frame, flags, end_ticks), only);
    }
}

/* Gives the pipeline's profiles that are collecting the thread's open scopes, once. The thread does so itself
 * if it notices first, and otherwise the one that stops the profile does. Its buffer must be empty. */
STAGETIMER_COLD_ void stagetimer_hand_over_locked_(const stagetimer_thread_ *thread,
                                                   const stagetimer_profiles_ *profiles) {
    const stagetimer_frame_ *top = STAGETIMER_LOAD_(thread->top);
    STAGETIMER_EACH_(stagetimer_profile_, profile, profiles->live, in_live) {
        for (const stagetimer_frame_ *frame = top;
             profile->state == STAGETIMER_COLLECTING_ && frame > thread->frames; frame--) {
            if (frame->lane && frame->lane->target->pipeline == profile->pipeline) {
                stagetimer_clip_frame_locked_(profile, frame, profile->end_ticks, NULL);
                if (frame->flags & STAGETIMER_OWNS_LANE_) {
                    stagetimer_note_handed_over_locked_(frame->lane, profile->serial);
                }
            }
        }
    }
}

static inline unsigned stagetimer_tracing_flags_locked_(const stagetimer_profile_ *profile) {
    const int shapes = STAGETIMER_WITH_SHAPES_ |
                       (stagetimer_has_room_for_shapes_locked_(profile) ? STAGETIMER_WITH_NEW_SHAPES_ : 0);
    return (unsigned)((int)(STAGETIMER_TRACED_ | STAGETIMER_NAMES_REQUEST_) |
                      (profile->desc.omit_shapes ? 0 : shapes));
}

/* Brings the lane of a binding in line with its pipeline's profile. Returns the flags for the lane's next
 * scope. */
static inline unsigned stagetimer_update_lane_tracing_locked_(stagetimer_thread_ *thread,
                                                              stagetimer_frame_ *binding) {
    stagetimer_lane_ *lane = binding->lane;
    stagetimer_profiles_ *profiles = stagetimer_lock_live_profiles_(lane->target->pipeline);
    const stagetimer_profile_ *profile = stagetimer_recorder_locked_(profiles, lane->settings);
    const uint64_t serial = profile ? profile->serial : 0;
    if (profiles && (!profile || profiles->live.first != profiles->live.last)) {
        stagetimer_hand_over_locked_(thread, profiles);
    }
    if (lane->profile != serial) {
        const bool traced = profile && stagetimer_traces_earlier_locked_(profile, lane);
        stagetimer_assign_lane_locked_(lane, serial);
        for (stagetimer_frame_ *frame = binding + 1; frame <= thread->top; frame++) {
            if (frame->lane == lane && !(frame->flags & STAGETIMER_BINDING_)) {
                stagetimer_trace_frame_locked_(frame, traced);
            }
        }
    }
    const unsigned flags =
        profile && stagetimer_traces_locked_(profile, lane) ? stagetimer_tracing_flags_locked_(profile) : 0;
    stagetimer_unlock_profiles_(profiles);
    return flags;
}

STAGETIMER_NOINLINE_ unsigned stagetimer_update_thread_tracing_locked_(stagetimer_thread_ *thread) {
    unsigned flags = 0;
    stagetimer_flush_events_locked_(thread);
    for (stagetimer_frame_ *frame = thread->frames + 1; frame <= thread->top; frame++) {
        if (frame->flags & STAGETIMER_OWNS_LANE_) {
            const unsigned lane_flags = stagetimer_update_lane_tracing_locked_(thread, frame);
            flags = frame->lane == thread->lane ? lane_flags : flags;
        }
    }
    return flags;
}

STAGETIMER_NOINLINE_ uint32_t stagetimer_frame_path_locked_(const stagetimer_frame_ *frame) {
    stagetimer_profiles_ *profiles = stagetimer_lock_live_profiles_(frame->lane->target->pipeline);
    stagetimer_profile_ *profile =
        stagetimer_find_profile_locked_(profiles, frame->lane->profile, STAGETIMER_RECORDING_);
    const uint32_t path = profile ? stagetimer_path_locked_(profile, frame->lane, frame->node) : 0;
    stagetimer_unlock_profiles_(profiles);
    return path;
}

/* Device times come late, so they are taken until the profile is written. They cannot be clipped, so a scope
 * that was open at either edge has none of its own. */
STAGETIMER_NOINLINE_ void stagetimer_add_device_time_locked_(const stagetimer_lane_ *lane, uint64_t serial,
                                                             const stagetimer_device_time_ *time) {
    stagetimer_profiles_ *profiles = stagetimer_lock_live_profiles_(lane->target->pipeline);
    stagetimer_profile_ *profile =
        stagetimer_find_profile_locked_(profiles, serial, STAGETIMER_AWAITING_DEVICE_);
    for (size_t i = 0; profile && i < stagetimer_destination_count_(profile, lane->target); i++) {
        stagetimer_recording_ *recording = stagetimer_destination_locked_(profile, lane->target, i);
        if (recording && (int64_t)(time->host_ticks - recording->recorded.origin_ticks) >= 0) {
            stagetimer_record_device_time_(profile->pipeline, recording, time);
            STAGETIMER_STORE_(profile->has_device_times, true);
        }
    }
    stagetimer_unlock_profiles_(profiles);
}

/* Needs the lock of the span's accumulator too. */
STAGETIMER_COLD_ void stagetimer_give_span_locked_(stagetimer_profile_ *profile,
                                                   const stagetimer_open_span_ *span, uint64_t end_ticks) {
    const stagetimer_request_ *request = stagetimer_as_request_(span->target);
    const stagetimer_recorded_span_ recorded = {
        span->name,
        request && span == &request->span ? STAGETIMER_LOAD_(request->label_set) : NULL,
        STAGETIMER_LOAD_(span->start_ticks),
        end_ticks,
        request ? request->number : 0,
        NULL};
    bool is_followed = !profile->follows;
    for (size_t i = 0; !is_followed && i <= stagetimer_member_count_(span->target); i++) {
        is_followed = &stagetimer_charged_at_(span->target, i)->handle == profile->follows;
    }
    if (!is_followed || profile->mode == STAGETIMER_WINDOW_MODE_ || STAGETIMER_LOAD_(span->target->off) ||
        !stagetimer_same_clock_(profile->settings, span->settings) || recorded.start_ticks > end_ticks) {
        return;
    }
    for (size_t i = 0; i < stagetimer_destination_count_(profile, span->target); i++) {
        stagetimer_recording_ *recording = stagetimer_destination_locked_(profile, span->target, i);
        if (recording) {
            stagetimer_record_span_(profile->pipeline, recording, recorded, request ? request->id : "");
        }
    }
}

/* Gives a span to each profile that has not had it: to those that are collecting as far as their ends, and
 * with `has_ended` to the one that is recording. Needs the lock of its accumulator. */
STAGETIMER_NOINLINE_ void stagetimer_offer_span_locked_(stagetimer_open_span_ *span, uint64_t end_ticks,
                                                        bool has_ended) {
    stagetimer_profiles_ *profiles = stagetimer_lock_live_profiles_(span->target->pipeline);
    if (!profiles) {
        return;
    }
    STAGETIMER_EACH_(stagetimer_profile_, profile, profiles->live, in_live) {
        const bool is_collecting = profile->state == STAGETIMER_COLLECTING_;
        if (span->profile < profile->serial &&
            (is_collecting || (has_ended && profile->state == STAGETIMER_RECORDING_))) {
            stagetimer_give_span_locked_(
                profile, span, is_collecting ? STAGETIMER_MIN_(end_ticks, profile->end_ticks) : end_ticks);
            span->profile = profile->serial;
        }
    }
    stagetimer_unlock_profiles_(profiles);
}

static inline void stagetimer_add_span_locked_(stagetimer_open_span_ *span, uint64_t end_ticks) {
    stagetimer_offer_span_locked_(span, end_ticks, true);
}

static inline void stagetimer_clip_spans_(stagetimer_accumulator_ *accumulator) {
    stagetimer_lock_(&accumulator->lock);
    STAGETIMER_EACH_(stagetimer_open_span_, span, accumulator->spans, in_target) {
        stagetimer_offer_span_locked_(span, UINT64_MAX, false);
    }
    stagetimer_unlock_(&accumulator->lock);
}

/* Gives a profile that is recording its end. The caller goes on with stagetimer_stop_recording_. */
static inline void stagetimer_begin_ceasing_locked_(stagetimer_profile_ *profile, uint64_t end_ticks) {
    profile->state = STAGETIMER_COLLECTING_;
    profile->end_ticks = end_ticks;
    stagetimer_end_recording_(&profile->whole, end_ticks, stagetimer_rate_(profile->settings));
    stagetimer_change_epoch_(profile->pipeline->handle.process);
}

static inline bool stagetimer_is_bound_to_locked_(const stagetimer_thread_ *thread,
                                                  const stagetimer_pipeline_ *pipeline) {
    const stagetimer_frame_ *frame = STAGETIMER_LOAD_(thread->top);
    while (frame > thread->frames && !(frame->lane && frame->lane->target->pipeline == pipeline)) {
        frame--;
    }
    return frame > thread->frames;
}

/* Takes what every thread has buffered or open, one thread at a time. The epoch has changed, so none can add
 * an event behind our back. No hook runs. */
STAGETIMER_COLD_ void stagetimer_stop_recording_(stagetimer_profile_ *profile) {
    stagetimer_pipeline_ *pipeline = profile->pipeline;
    stagetimer_process_ *process = pipeline->handle.process;
    for (stagetimer_thread_ *thread = STAGETIMER_LOAD_(process->threads); thread; thread = thread->next) {
        stagetimer_lock_thread_(thread);
        stagetimer_flush_events_locked_(thread);
        stagetimer_profiles_ *profiles = stagetimer_is_bound_to_locked_(thread, pipeline)
                                             ? stagetimer_lock_live_profiles_(pipeline)
                                             : NULL;
        if (profiles) {
            stagetimer_hand_over_locked_(thread, profiles);
        }
        stagetimer_unlock_profiles_(profiles);
        stagetimer_unlock_(&thread->lock);
    }
    for (stagetimer_accumulator_ *each = NULL;
         (each = stagetimer_next_accumulator_(pipeline, each)) != NULL;) {
        stagetimer_clip_spans_(each);
    }
    if (pipeline == process->default_pipeline) {
        stagetimer_clip_spans_(process->unattributed);
    }
    stagetimer_lock_(stagetimer_lock_of_(profile));
    profile->state = STAGETIMER_AWAITING_DEVICE_;
    stagetimer_unlock_(stagetimer_lock_of_(profile));
}
