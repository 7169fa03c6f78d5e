/* A running profile, and how threads' scopes get into it. Threads learn of it through the epoch, and buffer
 * their events; it visits them only to stop. Its fields are under the mutex unless they say otherwise. */
#pragma once
#include "../base/file.h"
#include "../core/read.h"
#include "../device/events.h"
#include "recording.h"

typedef struct stagetimer_profile_ {
    size_t refs;
    stagetimer_settings_ *settings; /* counted; constant, as are the next eight */
    const stagetimer_engine_ *starter;
    stagetimer_profile_desc desc; /* with its defaults filled in */
    const stagetimer_codec_ *codec;
    unsigned rank, world_size;
    uint64_t serial;
    char id[STAGETIMER_NAME_SIZE_];
    char suffix[64]; /* the capture's */
    bool recording;
    bool busy;      /* a thread is starting or stopping it, and has the next four fields to itself */
    bool capturing; /* its capture has started and not stopped */
    stagetimer_status capture_status;
    char capture_path[STAGETIMER_PATH_SIZE_]; /* temporary; "" if there is no file */
    char folder[STAGETIMER_PATH_SIZE_];
    bool inherited;      /* from before a fork */
    bool from_variables; /* STAGETIMER_PROFILE started it */
    stagetimer *follows; /* counted: the one request that it records, if there is one */
    /* The step window: */
    uint64_t steps_seen, loop_steps;
    int64_t step_index;
    const stagetimer_lane_ *stepper; /* the lane whose open step is being recorded */
    stagetimer_tree_ paths;          /* once it has stopped, with their totals */
    stagetimer_budget_ budget;
    stagetimer_recording_ whole;
    unsigned unwritten; /* outputs that failed, and wait for stagetimer_profile_save */
    bool has_device;    /* it has device times */
    /* The flight recorder, which gives each request a recording: */
    stagetimer_recording_ *flights, *spare_flights;
    size_t kept_bytes;
    unsigned files;
} stagetimer_profile_;

static inline bool stagetimer_is_flight_(const stagetimer_profile_ *profile) {
    return profile->desc.slower_than_ns != 0;
}

/* The profile that is recording the lane's pipeline, if it is on the same clock. */
static inline stagetimer_profile_ *stagetimer_profile_of_locked_(const stagetimer_lane_ *lane) {
    stagetimer_profile_ *profile = lane ? lane->target->shared->profile : NULL;
    return profile && profile->recording && profile->settings->desc.now_ns == lane->settings->desc.now_ns
               ? profile
               : NULL;
}

/* Whether a scope that begins in the lane now is recorded. */
static inline bool stagetimer_traces_locked_(const stagetimer_profile_ *profile,
                                             const stagetimer_lane_ *lane) {
    if (stagetimer_is_flight_(profile)) {
        return lane->target->role != STAGETIMER_UNATTRIBUTED_;
    }
    return (!profile->desc.steps || profile->stepper) &&
           (!profile->follows || stagetimer_serves_(lane, profile->follows));
}

STAGETIMER_SHARED_ uint32_t stagetimer_extend_locked_(stagetimer_profile_ *profile, uint32_t parent,
                                                      const stagetimer_name_ *name) {
    const stagetimer *timer = profile->settings->timer;
    name = stagetimer_affordable_(timer, &profile->paths, parent, name);
    const uint32_t path =
        stagetimer_child_(&profile->paths, parent, name, stagetimer_other_for_(timer->state, name));
    if (!path || profile->paths.nodes[path].name != name) {
        stagetimer_raise_(timer, profile->paths.count < STAGETIMER_MAX_PATHS_ ? STAGETIMER_DROP_MEMORY_
                                                                              : STAGETIMER_DROP_PATH_);
    }
    return path;
}

/* The path of the pipeline's scopes on a thread, up to `last`. */
STAGETIMER_SHARED_ uint32_t stagetimer_path_locked_(stagetimer_profile_ *profile,
                                                    const stagetimer_thread_ *thread,
                                                    const stagetimer_frame_ *last) {
    uint32_t path = STAGETIMER_ROOT_;
    for (const stagetimer_frame_ *frame = thread->frames + 1; frame <= last; frame++) {
        if (!(frame->flags & STAGETIMER_NOT_SCOPE_) &&
            frame->lane->target->pipeline == profile->settings->timer) {
            path = stagetimer_extend_locked_(profile, path, frame->lane->tree.nodes[frame->node].name);
        }
    }
    return path;
}

STAGETIMER_SHARED_ uint32_t stagetimer_next_path_(stagetimer_thread_ *thread, const stagetimer_name_ *name) {
    stagetimer_lock_(thread->state);
    stagetimer_profile_ *profile = stagetimer_profile_of_locked_(thread->lane);
    uint32_t path = 0;
    if (profile && profile->serial == thread->lane->profile) {
        const uint32_t parent =
            thread->top->path ? thread->top->path : stagetimer_path_locked_(profile, thread, thread->top);
        path = stagetimer_extend_locked_(profile, parent, name);
    }
    stagetimer_unlock_(thread->state);
    return path;
}

/* The path of a scope that was open when the profile started. It is recorded from there on, clipped. */
static inline uint32_t stagetimer_late_path_locked_(stagetimer_profile_ *profile,
                                                    const stagetimer_thread_ *thread,
                                                    const stagetimer_frame_ *frame) {
    const bool traced = profile && !profile->desc.steps && stagetimer_traces_locked_(profile, frame->lane);
    return traced ? stagetimer_path_locked_(profile, thread, frame) : 0;
}

static inline uint64_t stagetimer_serial_of_(const stagetimer_profile_ *profile) {
    return profile ? profile->serial : 0;
}

STAGETIMER_SHARED_ void stagetimer_retrace_frames_locked_(stagetimer_thread_ *thread) {
    stagetimer_frame_ *const first =
        thread->traced_at == thread->state->epoch ? thread->top : thread->frames + 1;
    for (stagetimer_frame_ *frame = first; frame <= thread->top; frame++) {
        stagetimer_profile_ *profile = stagetimer_profile_of_locked_(frame->lane);
        if (frame->lane && !(frame->flags & STAGETIMER_NOT_SCOPE_) &&
            frame->lane->profile != stagetimer_serial_of_(profile)) {
            frame->path = stagetimer_late_path_locked_(profile, thread, frame);
            frame->flags |= STAGETIMER_ANNOUNCES_;
        }
    }
    for (stagetimer_frame_ *frame = first; frame <= thread->top; frame++) {
        if (frame->lane) {
            frame->lane->profile = stagetimer_serial_of_(stagetimer_profile_of_locked_(frame->lane));
        }
    }
    const stagetimer_profile_ *profile = stagetimer_profile_of_locked_(thread->lane);
    thread->tracing = thread->must_announce = profile && stagetimer_traces_locked_(profile, thread->lane);
    thread->wants_shapes = thread->tracing && !profile->desc.omit_shapes;
}

/* A scope's event, and its notes. Returns how many that makes. */
STAGETIMER_SHARED_ uint32_t stagetimer_describe_(stagetimer_event_ *events, const stagetimer_frame_ *frame,
                                                 uint32_t path, uint64_t end) {
    const stagetimer_lane_ *lane = frame->lane;
    uint32_t count = 0;
    events[count++] = stagetimer_pack_(frame->start, stagetimer_minus_(end, frame->start), path);
    if (frame->flags & STAGETIMER_IS_STEP_) {
        events[count++] = stagetimer_pack_(STAGETIMER_NOTE_STEP_, (uint64_t)frame->step, 0);
    }
    if (frame->flags & STAGETIMER_ANNOUNCES_ || path != frame->path) {
        const bool batch = lane->target->role == STAGETIMER_BATCH_;
        const uint64_t value = batch                                  ? lane->link_count - 1
                               : stagetimer_is_request_(lane->target) ? lane->number
                                                                      : 0;
        events[count++] =
            stagetimer_pack_(batch ? STAGETIMER_NOTE_BATCH_ : STAGETIMER_NOTE_REQUEST_, value, 0);
    }
    return count;
}

/* The `i`th recording that work for `target` may go to. A batch's work goes into a profile once, and into the
 * flight recording of each member. There are no more than the target's members plus one. */
static inline stagetimer_recording_ *stagetimer_destination_locked_(stagetimer_profile_ *profile,
                                                                    const stagetimer *target, size_t i) {
    if (!stagetimer_is_flight_(profile)) {
        return i ? NULL : &profile->whole;
    }
    return i ? target->members[i - 1]->recording : target->recording;
}

static inline void stagetimer_count_drops_(const stagetimer *timer, const stagetimer_recording_ *recording,
                                           uint64_t dropped) {
    if (dropped) {
        const stagetimer_trouble_ cause =
            recording->starved ? STAGETIMER_DROP_MEMORY_ : STAGETIMER_DROP_EVENT_;
        STAGETIMER_ADD_(timer->shared->dropped[cause], dropped - 1);
        stagetimer_raise_(timer, cause);
    }
}

/* The caller holds the thread's lock too. */
STAGETIMER_SHARED_ void stagetimer_take_events_locked_(stagetimer_thread_ *thread) {
    const stagetimer *target = thread->lane->target;
    stagetimer_profile_ *profile = stagetimer_profile_of_locked_(thread->lane);
    for (size_t i = 0; profile && i <= target->member_count; i++) {
        stagetimer_recording_ *recording = stagetimer_destination_locked_(profile, target, i);
        stagetimer_count_drops_(
            target, recording,
            recording ? stagetimer_record_(recording, thread, thread->events, thread->event_count) : 0);
    }
    thread->event_count = 0;
}

/* Takes a thread's buffered events, and its open scopes as if they ended at `end`: all that the profile
 * records, or those of one lane. */
STAGETIMER_SHARED_ void stagetimer_visit_locked_(stagetimer_profile_ *profile,
                                                 stagetimer_recording_ *recording, stagetimer_thread_ *thread,
                                                 const stagetimer_lane_ *only, uint64_t end) {
    stagetimer_seize_locked_(thread);
    if (thread->event_count) {
        stagetimer_take_events_locked_(thread);
    }
    for (const stagetimer_frame_ *frame = STAGETIMER_LOAD_(thread->top); frame > thread->frames; frame--) {
        if (frame->flags & STAGETIMER_NOT_SCOPE_ || stagetimer_profile_of_locked_(frame->lane) != profile ||
            (only && frame->lane != only)) {
            continue;
        }
        stagetimer_event_ events[1 + STAGETIMER_MAX_NOTES_];
        const uint32_t path = frame->lane->profile == profile->serial
                                  ? frame->path
                                  : stagetimer_late_path_locked_(profile, thread, frame);
        const uint32_t count =
            path && frame->start <= end ? stagetimer_describe_(events, frame, path, end) : 0;
        stagetimer_count_drops_(frame->lane->target, recording,
                                stagetimer_record_(recording, thread, events, count));
    }
    stagetimer_spin_unlock_(&thread->lock);
}

/* Gives a span to the recordings that it belongs in, or only to that one of them. */
STAGETIMER_SHARED_ void stagetimer_give_span_locked_(const stagetimer_open_span_ *span, uint64_t end,
                                                     const stagetimer_recording_ *only) {
    const stagetimer *target = span->request;
    stagetimer_profile_ *profile = target->shared->profile;
    const stagetimer_crossing_ crossing = {span->name, STAGETIMER_LOAD_(span->start), end,
                                           stagetimer_is_request_(target) ? target->number : 0, NULL};
    if (!profile || !profile->recording || profile->desc.steps ||

        profile->settings->desc.now_ns != target->settings->desc.now_ns || target->off ||
        crossing.start > end) {
        return;
    }
    for (size_t i = 0; i <= target->member_count; i++) {
        stagetimer_recording_ *recording = stagetimer_destination_locked_(profile, target, i);
        if (profile->follows) {
            recording = profile->follows == (i ? target->members[i - 1] : target) ? &profile->whole : NULL;
        }
        if (recording && (!only || recording == only)) {
            stagetimer_count_drops_(target, recording,
                                    stagetimer_record_crossing_(recording, crossing, target->id));
        }
    }
}

static inline void stagetimer_take_span_locked_(const stagetimer_open_span_ *span, uint64_t end) {
    stagetimer_give_span_locked_(span, end, NULL);
}

/* Fixes the recording's length, and clips the spans that are still open. */
STAGETIMER_COLD_ void stagetimer_end_recording_locked_(const stagetimer_profile_ *profile,
                                                       stagetimer_recording_ *recording, uint64_t end) {
    recording->length = (int64_t)stagetimer_minus_(end, recording->origin);
    recording->rate = stagetimer_rate_locked_(profile->settings);
    for (const stagetimer_open_span_ *span = profile->settings->timer->shared->spans; span;
         span = span->next) {
        stagetimer_give_span_locked_(span, end, recording);
    }
}

/* Ends the recording. The epoch changes first, so that no thread can add an event behind our back. */
STAGETIMER_COLD_ void stagetimer_cease_(stagetimer_profile_ *profile) {
    stagetimer_state_ *state = profile->settings->timer->state;
    const uint64_t end = stagetimer_now_(profile->settings, profile->whole.origin);
    stagetimer_lock_(state);
    if (profile->recording) {
        stagetimer_changed_locked_(state);
        stagetimer_end_recording_locked_(profile, &profile->whole, end);
        for (stagetimer_thread_ *thread = state->threads; thread; thread = thread->next) {
            stagetimer_visit_locked_(profile, &profile->whole, thread, NULL, end);
        }
        profile->recording = false;
    }
    stagetimer_unlock_(state);
}

/* Device times come late, so they are taken until the profile is written. They cannot be clipped, so a scope
 * that was open at either edge has none of its own. */
STAGETIMER_COLD_ void stagetimer_take_interval_locked_(const stagetimer_interval_ *interval) {
    const stagetimer *target = interval->lane->target;
    stagetimer_profile_ *profile = target->shared->profile;
    const stagetimer_slice_ slice = {interval->thread, interval->enqueued, interval->host_start,
                                     interval->at_ns,  interval->ns,       0,
                                     interval->ticket, interval->path};
    for (size_t i = 0; stagetimer_serial_of_(profile) == interval->profile && i <= target->member_count;
         i++) {
        stagetimer_recording_ *recording = stagetimer_destination_locked_(profile, target, i);
        recording = recording && (int64_t)(interval->host_start - recording->origin) >= 0 ? recording : NULL;
        stagetimer_count_drops_(target, recording,
                                recording ? stagetimer_record_slice_(recording, &slice) : 0);
        profile->has_device = true;
    }
}

STAGETIMER_COLD_ void stagetimer_drop_profile_locked_(stagetimer_profile_ *profile) {
    if (!profile || --profile->refs) {
        return;
    }
    profile->whole.next = profile->flights;
    for (stagetimer_recording_ *recording = &profile->whole, *next; recording; recording = next) {
        next = recording->next;
        stagetimer_restart_(recording, &profile->budget, 0, 0);
        stagetimer_shrink_(recording);
        free(recording == &profile->whole ? NULL : recording);
    }
    stagetimer_drop_locked_(profile->follows);
    stagetimer_drop_settings_locked_(profile->settings);
    free(profile->paths.nodes);
    free(profile);
}
