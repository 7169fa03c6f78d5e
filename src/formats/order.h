/* Puts a finished recording in the order that viewers need, and its device time on the host's clock. */
#pragma once
#include "recording.h"

static inline bool stagetimer_encloses_(const stagetimer_tree_ *paths, stagetimer_event_ outer,
                                        stagetimer_event_ inner) {
    const int64_t lead = (int64_t)((inner.start >> 10 << 10) - (outer.start >> 10 << 10));
    return lead >= 0 && paths->nodes[stagetimer_event_node_(outer)].depth <
                            paths->nodes[stagetimer_event_node_(inner)].depth;
}

/* From the order of ends to the order of starts, parents first, in place and in one pass. Read backwards, a
 * parent comes before its children; it waits on a stack, with its notes, until they have all been moved.
 * Afterwards an event's notes come before it. */
STAGETIMER_HOT_ void stagetimer_sort_track_(stagetimer_track_ *track, const stagetimer_tree_ *paths) {
    stagetimer_event_ waiting[(STAGETIMER_MAX_FRAMES_ + 2) * (1 + STAGETIMER_MAX_NOTES_)];
    stagetimer_event_ *events = track->events;
    size_t held = 0;
    size_t out = track->count;
    for (size_t end = track->count; end || held;) {
        size_t at = end;
        while (at && !stagetimer_event_node_(events[--at])) {
        }
        if (held && (!end || !stagetimer_encloses_(paths, waiting[held - 1], events[at]))) {
            do {
                events[--out] = waiting[--held];
            } while (held && !stagetimer_event_node_(waiting[held - 1]));
            continue;
        }
        while (end > at) {
            waiting[held++] = events[--end];
        }
    }
}

static inline int stagetimer_by_enqueueing_(const void *a, const void *b) {
    const stagetimer_device_time_ *left = &((const stagetimer_slice_ *)a)->time;
    const stagetimer_device_time_ *right = &((const stagetimer_slice_ *)b)->time;
    return left->device != right->device
               ? STAGETIMER_COMPARE_(left->device, right->device)
               : STAGETIMER_COMPARE_((int64_t)(left->enqueued_ticks - right->enqueued_ticks), 0);
}

/* Each thread has a track on each device. */
static inline int stagetimer_compare_tracks_(const stagetimer_device_time_ *left,
                                             const stagetimer_device_time_ *right) {
    return left->thread != right->thread ? STAGETIMER_COMPARE_(left->thread, right->thread)
                                         : STAGETIMER_COMPARE_(left->device, right->device);
}

static inline int stagetimer_by_track_and_key_(const void *a, const void *b) {
    const stagetimer_slice_ *left = (const stagetimer_slice_ *)a;
    const stagetimer_slice_ *right = (const stagetimer_slice_ *)b;
    const int by_track = stagetimer_compare_tracks_(&left->time, &right->time);
    return by_track ? by_track : STAGETIMER_COMPARE_(left->key, right->key);
}

static inline int stagetimer_by_track_and_start_(const void *a, const void *b) {
    const stagetimer_device_time_ *left = &((const stagetimer_slice_ *)a)->time;
    const stagetimer_device_time_ *right = &((const stagetimer_slice_ *)b)->time;
    return stagetimer_compare_tracks_(left, right) || left->host_ticks == right->host_ticks
               ? stagetimer_by_track_and_key_(a, b)
               : STAGETIMER_COMPARE_((int64_t)(left->host_ticks - right->host_ticks), 0);
}

/* `key` is the offset between the clocks that a slice demands. A neighbour on the same device demands its own
 * too, less 125 ppm of drift. Slices that were enqueued together share one offset however long they ran, or
 * they would overlap. */
static inline void stagetimer_pass_offset_(const stagetimer_recorded_ *recorded, stagetimer_slice_ *to,
                                           const stagetimer_slice_ *from) {
    if (to->time.device == from->time.device) {
        const int64_t on_device_ns = llabs(to->time.at_ns - from->time.at_ns);
        const int64_t on_host_ns = stagetimer_recorded_ns_(
            recorded, llabs((int64_t)(to->time.enqueued_ticks - from->time.enqueued_ticks)));
        const int64_t demanded = from->key - STAGETIMER_MIN_(on_device_ns, on_host_ns) / 8000;
        to->key = STAGETIMER_MAX_(to->key, demanded);
    }
}

/* A marker is reached no earlier than it was enqueued, and on an idle queue no later. So the offset between a
 * device's clock and the host's is the largest that any nearby marker demands. If a queue is never idle, not
 * even at a request's end, the device's track is therefore early by the queue's shortest delay. */
static inline void stagetimer_align_slices_(const stagetimer_recorded_ *recorded) {
    stagetimer_slice_ *slices = recorded->slices;
    const size_t count = recorded->slice_count;
    qsort(slices, count, sizeof *slices, stagetimer_by_enqueueing_);
    for (size_t i = 0; i < count; i++) {
        slices[i].key =
            stagetimer_since_origin_ns_(recorded, slices[i].time.enqueued_ticks) - slices[i].time.at_ns;
    }
    for (size_t i = 1; i < count; i++) {
        stagetimer_pass_offset_(recorded, &slices[i], &slices[i - 1]);
    }
    for (size_t i = count - 1; i > 0; i--) {
        stagetimer_pass_offset_(recorded, &slices[i - 1], &slices[i]);
    }
    for (size_t i = 0; i < count; i++) {
        const int64_t host_ns =
            STAGETIMER_MAX_(stagetimer_since_origin_ns_(recorded, slices[i].time.host_ticks), 0);
        slices[i].time.at_ns = STAGETIMER_MAX_(slices[i].time.at_ns + slices[i].key, host_ns);
        slices[i].key = (int64_t)slices[i].time.order;
    }
}

/* Rounding, and a new offset, can make slices overlap by a hair. Going backwards through their ends, each is
 * fitted into its parent and in front of its next sibling, moving rather than shrinking where there is room.
 */
static inline void stagetimer_nest_slices_(const stagetimer_recorded_ *recorded,
                                           const stagetimer_tree_ *paths) {
    struct {
        const stagetimer_device_time_ *time;
        int64_t free_until;
    } open[STAGETIMER_MAX_FRAMES_ + 2] = {{NULL, 0}};
    stagetimer_slice_ *slices = recorded->slices;
    size_t depth = 0;
    qsort(slices, recorded->slice_count, sizeof *slices, stagetimer_by_track_and_key_);
    for (size_t i = recorded->slice_count; i-- > 0 && slices[i].time.path;) {
        stagetimer_device_time_ *time = &slices[i].time;
        if (i + 1 == recorded->slice_count || stagetimer_compare_tracks_(time, &slices[i + 1].time)) {
            depth = 0;
            open[0].free_until = INT64_MAX;
        }
        while (depth && (paths->nodes[open[depth].time->path].depth >= paths->nodes[time->path].depth ||
                         (int64_t)(time->host_ticks - open[depth].time->host_ticks) < 0)) {
            depth--;
        }
        /* Not before its scope starts on the host: viewers drop an arrow that points backwards. */
        const int64_t host_ns = stagetimer_since_origin_ns_(recorded, time->host_ticks);
        const int64_t earliest = STAGETIMER_MAX_(depth ? open[depth].time->at_ns : 0,
                                                 STAGETIMER_MIN_(host_ns, open[depth].free_until));
        time->at_ns =
            STAGETIMER_MAX_(STAGETIMER_MIN_(time->at_ns, open[depth].free_until - time->ns), earliest);
        time->ns = STAGETIMER_MIN_(time->ns, open[depth].free_until - time->at_ns);
        slices[i].key = time->at_ns * 512 + (int64_t)depth;
        open[depth++].free_until = time->at_ns;
        open[depth].time = time;
        open[depth].free_until = time->at_ns + time->ns;
    }
    qsort(slices, recorded->slice_count, sizeof *slices, stagetimer_by_track_and_start_);
}

static inline void stagetimer_sort_recording_(stagetimer_recorded_ *recorded, const stagetimer_tree_ *paths) {
    for (size_t i = 0; i < recorded->track_count && !recorded->is_sorted; i++) {
        stagetimer_sort_track_(&recorded->tracks[i], paths);
    }
    if (recorded->slice_count && !recorded->is_sorted) {
        stagetimer_align_slices_(recorded);
        stagetimer_nest_slices_(recorded, paths);
    }
    recorded->is_sorted = true;
}
