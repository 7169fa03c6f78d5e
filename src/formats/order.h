/* Puts a finished recording in the order that viewers need, and its device time on the host's clock. */
#pragma once
#include "recording.h"

static inline bool stagetimer_encloses_(const stagetimer_tree_ *paths, stagetimer_event_ outer,
                                        stagetimer_event_ inner) {
    const int64_t lead = (int64_t)((inner.start >> 10 << 10) - (outer.start >> 10 << 10));
    return lead >= 0 && paths->nodes[stagetimer_event_path_(outer)].depth <
                            paths->nodes[stagetimer_event_path_(inner)].depth;
}

/* From the order of ends to the order of starts, parents first, in place and in one pass. Read backwards, a
 * parent comes before its children; it waits on a stack, with its notes, until they have all been moved. */
STAGETIMER_BULK_ void stagetimer_sort_track_(stagetimer_track_ *track, const stagetimer_tree_ *paths) {
    stagetimer_event_ waiting[(STAGETIMER_MAX_FRAMES_ + 1) * (1 + STAGETIMER_MAX_NOTES_)];
    stagetimer_event_ *events = track->events;
    size_t held = 0;
    size_t out = track->count;
    for (size_t end = track->count; end || held;) {
        size_t at = end;
        while (at && !stagetimer_event_path_(events[--at])) {
        }
        if (held && (!end || !stagetimer_encloses_(paths, waiting[held - 1], events[at]))) {
            do {
                events[--out] = waiting[--held];
            } while (held && !stagetimer_event_path_(waiting[held - 1]));
            continue;
        }
        while (end > at) {
            waiting[held++] = events[--end];
        }
    }
}

static inline int stagetimer_by_enqueue_(const void *a, const void *b) {
    const int64_t lead =
        (int64_t)(((const stagetimer_slice_ *)a)->enqueued - ((const stagetimer_slice_ *)b)->enqueued);
    return (lead > 0) - (lead < 0);
}

/* By thread, and then in the order that the scopes ended. */
static inline int stagetimer_by_thread_(const void *a, const void *b) {
    const stagetimer_slice_ *left = (const stagetimer_slice_ *)a;
    const stagetimer_slice_ *right = (const stagetimer_slice_ *)b;
    if (left->thread != right->thread) {
        return left->thread < right->thread ? -1 : 1;
    }
    return left->order < right->order ? -1 : 1;
}

static inline int64_t stagetimer_since_origin_ns_(const stagetimer_recording_ *recording, uint64_t ticks) {
    const int64_t since = (int64_t)(ticks - recording->origin);
    return since < 0 ? -stagetimer_recorded_ns_(recording, -since)
                     : stagetimer_recorded_ns_(recording, since);
}

/* A marker is reached no earlier than it was enqueued, and on an idle queue no later. So the offset between
 * the clocks is the largest that any nearby marker demands, "nearby" allowing for 125 ppm of drift. */
static inline void stagetimer_align_slices_(stagetimer_recording_ *recording) {
    stagetimer_slice_ *slices = recording->slices;
    const size_t count = recording->slice_count;
    qsort(slices, count, sizeof *slices, stagetimer_by_enqueue_);
    for (size_t i = 0; i < count; i++) {
        slices[i].offset_ns = stagetimer_since_origin_ns_(recording, slices[i].enqueued) - slices[i].at_ns;
    }
    for (size_t pass = 1; pass < 2 * count - 1; pass++) {
        const stagetimer_slice_ *from = &slices[pass < count ? pass - 1 : 2 * count - 1 - pass];
        stagetimer_slice_ *to = &slices[pass < count ? pass : 2 * count - 2 - pass];
        const int64_t demanded = from->offset_ns - llabs(to->at_ns - from->at_ns) / 8000;
        to->offset_ns = STAGETIMER_MAX_(to->offset_ns, demanded);
    }
    for (size_t i = 0; i < count; i++) {
        const int64_t host_ns =
            STAGETIMER_MAX_(stagetimer_since_origin_ns_(recording, slices[i].host_start), 0);
        slices[i].at_ns = STAGETIMER_MAX_(slices[i].at_ns + slices[i].offset_ns, host_ns);
    }
}

static inline int stagetimer_by_start_(const void *a, const void *b) {
    const stagetimer_slice_ *left = (const stagetimer_slice_ *)a;
    const stagetimer_slice_ *right = (const stagetimer_slice_ *)b;
    if (left->thread != right->thread) {
        return left->thread < right->thread ? -1 : 1;
    }
    if (left->host_start != right->host_start) {
        return (int64_t)(left->host_start - right->host_start) < 0 ? -1 : 1;
    }
    return left->offset_ns < right->offset_ns ? -1 : 1;
}

/* Rounding, and a new offset, can make slices overlap by a hair. Going backwards, each is fitted into its
 * parent and in front of its next sibling, moving rather than shrinking where there is room. */
static inline void stagetimer_nest_slices_(stagetimer_recording_ *recording, const stagetimer_tree_ *paths) {
    struct {
        const stagetimer_slice_ *slice;
        int64_t free_until;
    } open[STAGETIMER_MAX_FRAMES_ + 2] = {{NULL, 0}};
    stagetimer_slice_ *slices = recording->slices;
    size_t depth = 0;
    qsort(slices, recording->slice_count, sizeof *slices, stagetimer_by_thread_);
    for (size_t i = recording->slice_count; i-- > 0 && slices[i].path;) {
        stagetimer_slice_ *slice = &slices[i];
        if (i + 1 == recording->slice_count || slice->thread != slice[1].thread) {
            depth = 0;
            open[0].free_until = INT64_MAX;
        }
        while (depth && (paths->nodes[open[depth].slice->path].depth >= paths->nodes[slice->path].depth ||
                         (int64_t)(slice->host_start - open[depth].slice->host_start) < 0)) {
            depth--;
        }
        /* Not before its scope starts on the host: viewers drop an arrow that points backwards. */
        const int64_t host_ns = stagetimer_since_origin_ns_(recording, slice->host_start);
        const int64_t earliest = STAGETIMER_MAX_(depth ? open[depth].slice->at_ns : 0,
                                                 STAGETIMER_MIN_(host_ns, open[depth].free_until));
        slice->at_ns =
            STAGETIMER_MAX_(STAGETIMER_MIN_(slice->at_ns, open[depth].free_until - slice->ns), earliest);
        slice->ns = STAGETIMER_MIN_(slice->ns, open[depth].free_until - slice->at_ns);
        slice->offset_ns = slice->at_ns * 512 + (int64_t)depth; /* from here on, only a key to sort by */
        open[depth++].free_until = slice->at_ns;
        open[depth].slice = slice;
        open[depth].free_until = slice->at_ns + slice->ns;
    }
    qsort(slices, recording->slice_count, sizeof *slices, stagetimer_by_start_);
}

STAGETIMER_COLD_ void stagetimer_sort_recording_(stagetimer_recording_ *recording,
                                                 const stagetimer_tree_ *paths) {
    for (size_t i = 0; i < recording->track_count && !recording->sorted; i++) {
        stagetimer_sort_track_(&recording->tracks[i], paths);
    }
    if (recording->slice_count && !recording->sorted) {
        stagetimer_align_slices_(recording);
        stagetimer_nest_slices_(recording, paths);
    }
    recording->sorted = true;
}
