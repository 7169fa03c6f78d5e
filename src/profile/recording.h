/* A recording: the events of one trace, kept compact and within a budget. What does not fit is summed by
 * path instead, so the totals stay exact. */
#pragma once
#include "../core/state.h"
#include "ops.h"

typedef enum { STAGETIMER_NOTE_STEP_ = 1, STAGETIMER_NOTE_REQUEST_, STAGETIMER_NOTE_BATCH_ } stagetimer_note_;

/* One thread's events, in the order they ended until they are sorted. */
typedef struct {
    uint64_t thread;
    char name[32];
    stagetimer_event_ *events;
    size_t count, capacity;
    int64_t kept_until; /* where the last event that fitted ends */
} stagetimer_track_;

/* A scope's time on the device. With path 0 it only ties the two clocks together. */
typedef struct {
    uint64_t thread;
    uint64_t enqueued, host_start; /* ticks */
    int64_t at_ns, ns;             /* on the device's clock, until it is moved to the host's */
    int64_t offset_ns;
    uint64_t order; /* of the scopes' ends */
    uint32_t path;
} stagetimer_slice_;

typedef struct {
    const stagetimer_name_ *name;
    uint64_t start, end, request;
    char *id; /* owned; may be NULL */
} stagetimer_crossing_;

typedef struct {
    uint64_t calls, ticks, device_ns;
} stagetimer_extra_;

/* All the recordings of a profile draw on one. */
typedef struct {
    size_t used, limit;
} stagetimer_budget_;

typedef struct stagetimer_recording_ {
    stagetimer_budget_ *budget;
    size_t bytes;
    uint64_t origin, wall_ns; /* the same moment, in ticks and since 1970 */
    int64_t length;           /* ticks; INT64_MAX until it ends */
    int64_t full_at;          /* likewise, until the budget runs out */
    double rate;
    uint64_t dropped;
    bool sorted;
    bool starved, inexact; /* memory ran out for some events; even for their totals */
    size_t track_count, slice_count, crossing_count;
    /* Kept when it is recycled: */
    stagetimer_track_ *tracks;
    stagetimer_slice_ *slices;
    stagetimer_crossing_ *crossings;
    stagetimer_extra_ *extras; /* by path: dropped events, and all device time */
    size_t track_capacity, slice_capacity, crossing_capacity, extra_capacity;
    size_t kept_bytes; /* of all that, when it was last recycled */
    struct stagetimer_recording_ *next, *next_spare;
    stagetimer *request;
} stagetimer_recording_;

static inline uint32_t stagetimer_event_path_(stagetimer_event_ event) {
    return (uint32_t)((event.start & 1023) << 10 | (event.length & 1023));
}

/* An event's ends in ticks since the origin, clipped to the recording. False if it is wholly outside. */
static inline bool stagetimer_event_ends_(const stagetimer_recording_ *recording, stagetimer_event_ event,
                                          int64_t *start, int64_t *end) {
    const int64_t first = (int64_t)(event.start - (recording->origin << 10)) >> 10;
    const int64_t last = first + (int64_t)(event.length >> 10);
    *start = STAGETIMER_MAX_(first, 0);
    *end = STAGETIMER_MIN_(last, recording->length);
    return *start <= *end;
}

static inline int64_t stagetimer_recorded_ns_(const stagetimer_recording_ *recording, int64_t ticks) {
    return (int64_t)stagetimer_to_ns_((uint64_t)ticks, recording->rate);
}

/* Takes from the budget. Its last sixteenth is for the scopes that are open when the rest runs out. */
static inline bool stagetimer_afford_(stagetimer_recording_ *recording, size_t bytes, bool from_reserve) {
    stagetimer_budget_ *budget = recording->budget;
    if (budget->used + bytes > budget->limit - (from_reserve ? 0 : budget->limit / 16) ||
        (!from_reserve && recording->full_at != INT64_MAX)) {
        return false;
    }
    budget->used += bytes;
    recording->bytes += bytes;
    return true;
}

/* Passes on an allocation's result, so that its failure is not taken for the budget's. */
static inline void *stagetimer_obtained_(stagetimer_recording_ *recording, void *memory) {
    recording->starved = recording->starved || !memory;
    return memory;
}

/* Like stagetimer_grow_, for arrays whose unused items must be zero. */
STAGETIMER_COLD_ void *stagetimer_grow_zeroed_(void *items, size_t *capacity, size_t count,
                                               size_t item_size) {
    const size_t before = *capacity;
    char *grown = (char *)stagetimer_grow_(items, capacity, count, item_size);
    if (grown) {
        memset(grown + before * item_size, 0, (*capacity - before) * item_size);
    }
    return grown;
}

STAGETIMER_SHARED_ void stagetimer_add_extra_(stagetimer_recording_ *recording, uint32_t path,
                                              stagetimer_extra_ extra) {
    void *extras =
        path < recording->extra_capacity
            ? recording->extras
            : stagetimer_grow_zeroed_(recording->extras, &recording->extra_capacity, path, sizeof extra);
    if (!extras) {
        recording->starved = recording->inexact = true;
        return;
    }
    recording->extras = (stagetimer_extra_ *)extras;
    recording->extras[path].calls += extra.calls;
    recording->extras[path].ticks += extra.ticks;
    recording->extras[path].device_ns += extra.device_ns;
}

/* Only recent tracks are searched, or short-lived threads would make this quadratic. An older one just
 * continues in a new one. */
static inline stagetimer_track_ *stagetimer_find_track_(const stagetimer_recording_ *recording,
                                                        const stagetimer_thread_ *thread) {
    for (size_t i = recording->track_count; i-- > 0 && recording->track_count - i < 1024;) {
        if (recording->tracks[i].thread == thread->serial) {
            return &recording->tracks[i];
        }
    }
    return NULL;
}

/* The thread's track, with room for `count` more events; NULL without memory or budget. */
STAGETIMER_SHARED_ stagetimer_track_ *stagetimer_track_for_(stagetimer_recording_ *recording,
                                                            const stagetimer_thread_ *thread, size_t count) {
    stagetimer_track_ *track = stagetimer_find_track_(recording, thread);
    if (!track) {
        void *tracks =
            stagetimer_afford_(recording, sizeof *track, true)
                ? stagetimer_obtained_(recording,
                                       stagetimer_grow_zeroed_(recording->tracks, &recording->track_capacity,
                                                               recording->track_count, sizeof *track))
                : NULL;
        if (!tracks) {
            return NULL;
        }
        recording->tracks = (stagetimer_track_ *)tracks;
        track = &recording->tracks[recording->track_count++];
        track->thread = thread->serial;
        track->count = 0;
        track->kept_until = 0;
        memcpy(track->name, thread->name, sizeof track->name);
    }
    if (track->count + count > track->capacity) {
        /* Doubling, but never past what the budget could still pay for. */
        const size_t affordable =
            (recording->budget->limit - recording->budget->used) / sizeof *track->events;
        const size_t capacity = track->count + count + STAGETIMER_MIN_(track->count, affordable);
        void *events =
            stagetimer_obtained_(recording, realloc(track->events, capacity * sizeof *track->events));
        if (!events) {
            return NULL;
        }
        track->events = (stagetimer_event_ *)events;
        track->capacity = capacity;
    }
    return track;
}

static inline bool stagetimer_append_(stagetimer_recording_ *recording, const stagetimer_thread_ *thread,
                                      const stagetimer_event_ *events, size_t count, bool from_reserve) {
    stagetimer_track_ *track = stagetimer_afford_(recording, count * sizeof *events, from_reserve)
                                   ? stagetimer_track_for_(recording, thread, count)
                                   : NULL;
    if (track) {
        memcpy(track->events + track->count, events, count * sizeof *events);
        track->count += count;
    }
    if (track && !from_reserve) {
        int64_t start = 0;
        while (!stagetimer_event_path_(events[--count])) {
        }
        stagetimer_event_ends_(recording, events[count], &start, &track->kept_until);
    }
    return track != NULL;
}

/* Adds a thread's events, and returns how many were dropped. Past the budget only the scopes that were open
 * at that moment are kept, so that every kept event has its parents. */
STAGETIMER_SHARED_ uint64_t stagetimer_record_(stagetimer_recording_ *recording,
                                               const stagetimer_thread_ *thread,
                                               const stagetimer_event_ *events, size_t count) {
    const uint64_t before = recording->dropped;
    if (!count || stagetimer_append_(recording, thread, events, count, false)) {
        return 0;
    }
    const stagetimer_track_ *track = stagetimer_find_track_(recording, thread);
    int64_t kept_until = track ? track->kept_until : 0;
    for (size_t at = 0, size = 1; at < count; at += size) {
        int64_t start = 0;
        int64_t end = 0;
        for (size = 1; at + size < count && !stagetimer_event_path_(events[at + size]);) {
            size++;
        }
        if (!stagetimer_event_ends_(recording, events[at], &start, &end)) {
            continue;
        }
        if (stagetimer_append_(recording, thread, events + at, size, false)) {
            kept_until = end;
            continue;
        }
        recording->full_at = recording->full_at == INT64_MAX ? end : recording->full_at;
        const bool was_open = start < kept_until || (start < recording->full_at && recording->full_at < end);
        if (!was_open || !stagetimer_append_(recording, thread, events + at, size, true)) {
            const stagetimer_extra_ extra = {1, (uint64_t)(end - start), 0};
            stagetimer_add_extra_(recording, stagetimer_event_path_(events[at]), extra);
            recording->dropped++;
        }
    }
    return recording->dropped - before;
}

/* These two return how many events were dropped. */
STAGETIMER_COLD_ uint64_t stagetimer_record_slice_(stagetimer_recording_ *recording,
                                                   const stagetimer_slice_ *slice) {
    const stagetimer_extra_ extra = {0, 0, (uint64_t)slice->ns};
    stagetimer_add_extra_(recording, slice->path, extra);
    void *slices =
        stagetimer_afford_(recording, sizeof *slice, false)
            ? stagetimer_obtained_(recording, stagetimer_grow_(recording->slices, &recording->slice_capacity,
                                                               recording->slice_count, sizeof *slice))
            : NULL;
    if (!slices) {
        recording->dropped += slice->path != 0;
        return slice->path != 0;
    }
    recording->slices = (stagetimer_slice_ *)slices;
    recording->slices[recording->slice_count++] = *slice;
    return 0;
}

STAGETIMER_COLD_ uint64_t stagetimer_record_crossing_(stagetimer_recording_ *recording,
                                                      stagetimer_crossing_ crossing, const char *id) {
    const size_t id_size = *id ? strlen(id) + 1 : 0;
    void *crossings =
        stagetimer_afford_(recording, sizeof crossing + id_size, false)
            ? stagetimer_obtained_(recording,
                                   stagetimer_grow_(recording->crossings, &recording->crossing_capacity,
                                                    recording->crossing_count, sizeof crossing))
            : NULL;
    if (!crossings) {
        recording->dropped++;
        return 1;
    }
    crossing.id = id_size ? (char *)stagetimer_obtained_(recording, malloc(id_size)) : NULL;
    if (crossing.id) {
        memcpy(crossing.id, id, id_size);
    }
    recording->crossings = (stagetimer_crossing_ *)crossings;
    recording->crossings[recording->crossing_count++] = crossing;
    return 0;
}

/* Empties a recording and returns its bytes to the budget. It keeps its memory. */
STAGETIMER_SHARED_ void stagetimer_restart_(stagetimer_recording_ *recording, stagetimer_budget_ *budget,
                                            uint64_t origin, uint64_t wall_ns) {
    for (size_t i = 0; i < recording->crossing_count; i++) {
        free(recording->crossings[i].id);
    }
    if (recording->extras) {
        memset(recording->extras, 0, recording->extra_capacity * sizeof *recording->extras);
    }
    budget->used -= recording->bytes;
    memset(recording, 0, offsetof(stagetimer_recording_, tracks));
    recording->budget = budget;
    recording->origin = origin;
    recording->wall_ns = wall_ns;
    recording->length = recording->full_at = INT64_MAX;
}

/* Frees the memory of a recording that has been emptied. */
STAGETIMER_COLD_ void stagetimer_shrink_(stagetimer_recording_ *recording) {
    for (size_t i = 0; i < recording->track_capacity; i++) {
        free(recording->tracks[i].events);
    }
    free(recording->tracks);
    free(recording->slices);
    free(recording->crossings);
    free(recording->extras);
    memset(&recording->tracks, 0,
           offsetof(stagetimer_recording_, next) - offsetof(stagetimer_recording_, tracks));
}

/* Adds the recording's totals to a copy of the profile's paths. */
STAGETIMER_BULK_ void stagetimer_aggregate_(stagetimer_tree_ *tree, const stagetimer_recording_ *recording) {
    for (size_t i = 0; i < recording->track_count; i++) {
        const stagetimer_track_ *track = &recording->tracks[i];
        for (size_t at = 0; at < track->count; at++) {
            int64_t start = 0;
            int64_t end = 0;
            if (stagetimer_event_ends_(recording, track->events[at], &start, &end)) {
                const int64_t ns =
                    stagetimer_recorded_ns_(recording, end) - stagetimer_recorded_ns_(recording, start);
                stagetimer_ops_add_(tree, stagetimer_event_path_(track->events[at]), (uint64_t)ns, 0);
            }
        }
    }
    for (uint32_t path = 2; path < recording->extra_capacity && path < tree->count; path++) {
        tree->nodes[path].totals.calls += recording->extras[path].calls;
        tree->nodes[path].totals.total += stagetimer_to_ns_(recording->extras[path].ticks, recording->rate);
        tree->nodes[path].totals.device_ns += recording->extras[path].device_ns;
    }
    stagetimer_ops_finish_(tree);
}
