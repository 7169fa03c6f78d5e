/* Filling a recording within a budget, which pays for all the memory that it holds. What does not fit is
 * summed by path instead, so that the totals stay exact. Everything here runs under the profile's lock. */
#pragma once
#include "../core/accumulator.h"
#include "../formats/recording.h"

typedef enum {
    STAGETIMER_EVENTS_ITEM_,
    STAGETIMER_DEVICE_ITEM_,
    STAGETIMER_SPAN_ITEM_
} stagetimer_item_kind_;

/* What a profile is given at one time: some events of one task, a scope's time on its device, or a span. */
typedef struct {
    stagetimer_item_kind_ kind;
    const stagetimer_event_ *events;
    size_t count;
    const char *id; /* of its request; may be empty */
    /* For the causes of a stall: the number of its request, and the track of the thread that ran it; or 0. */
    uint64_t request, runner;
    union {
        struct {
            uint64_t thread;
            bool by_events; /* so its stages have times on the device too */
            char name[STAGETIMER_THREAD_NAME_SIZE_];
        } track;
        stagetimer_device_time_ time;
        stagetimer_recorded_span_ span;
    } as;
} stagetimer_item_;

static inline stagetimer_item_ stagetimer_new_item_(stagetimer_item_kind_ kind) {
    const stagetimer_item_ item = {kind, NULL, 0, "", 0, 0, {{0, false, ""}}};
    return item;
}

typedef struct {
    stagetimer_recorded_ recorded;
    size_t bytes, limit;
    int64_t full_at;       /* ticks since the origin; INT64_MAX until the budget runs out */
    bool starved, inexact; /* memory ran out for some events; there was none even for their totals */
} stagetimer_recording_;

/* How much more it may take. The last sixteenth is for the scopes that are open when the rest runs out. */
static inline size_t stagetimer_affordable_(const stagetimer_recording_ *recording, bool from_reserve) {
    return (size_t)stagetimer_minus_(recording->limit - (from_reserve ? 0 : recording->limit / 16),
                                     recording->bytes);
}

/* Makes an array hold `needed` items, and a quarter more if the budget allows. NULL on failure. */
STAGETIMER_COLD_ void *stagetimer_make_room_(stagetimer_recording_ *recording, void *items, size_t *capacity,
                                             size_t needed, size_t item_size, bool from_reserve) {
    const size_t affordable = *capacity + stagetimer_affordable_(recording, from_reserve) / item_size;
    if ((!from_reserve && recording->full_at != INT64_MAX) || needed > affordable) {
        return NULL;
    }
    if (needed <= *capacity) {
        return items;
    }
    /* Half of the rest at most, so that other threads' tracks find some too. */
    const size_t wanted = needed + STAGETIMER_MIN_(from_reserve ? 0 : needed / 4, (affordable - needed) / 2);
    void *grown = realloc(items, wanted * item_size);
    recording->starved = recording->starved || !grown;
    if (grown) {
        recording->bytes += (wanted - *capacity) * item_size;
        *capacity = wanted;
    }
    return grown;
}

/* A profile has paid for these along with its paths. */
STAGETIMER_COLD_ void stagetimer_add_overflow_(stagetimer_recording_ *recording, uint32_t path,
                                               stagetimer_overflow_ part) {
    stagetimer_recorded_ *recorded = &recording->recorded;
    const size_t before = recorded->overflow_capacity;
    void *overflow = stagetimer_grow_(recorded->overflow, &recorded->overflow_capacity, path, sizeof part);
    recorded->dropped++;
    if (!overflow) {
        recording->starved = recording->inexact = true;
        return;
    }
    recorded->overflow = (stagetimer_overflow_ *)overflow;
    memset(recorded->overflow + before, 0, (recorded->overflow_capacity - before) * sizeof part);
    recorded->overflow[path].calls += part.calls;
    recorded->overflow[path].ticks += part.ticks;
    recorded->overflow[path].device_ns += part.device_ns;
}

/* Only recent tracks are searched, or short-lived threads would make this quadratic. An older one just
 * continues in a new one. */
static inline stagetimer_track_ *stagetimer_find_track_(const stagetimer_recorded_ *recorded,
                                                        const stagetimer_item_ *item) {
    for (size_t i = recorded->track_count; i-- > 0 && recorded->track_count - i < 1024;) {
        if (recorded->tracks[i].thread == item->as.track.thread) {
            return &recorded->tracks[i];
        }
    }
    return NULL;
}

/* NULL without memory or budget. */
static inline stagetimer_track_ *stagetimer_add_track_(stagetimer_recording_ *recording,
                                                       const stagetimer_item_ *item) {
    stagetimer_recorded_ *recorded = &recording->recorded;
    const size_t before = recorded->track_capacity;
    void *tracks = stagetimer_make_room_(recording, recorded->tracks, &recorded->track_capacity,
                                         recorded->track_count < before ? before : before + 1 + before / 4,
                                         sizeof *recorded->tracks, true);
    if (!tracks) {
        return NULL;
    }
    recorded->tracks = (stagetimer_track_ *)tracks;
    memset(recorded->tracks + before, 0, (recorded->track_capacity - before) * sizeof *recorded->tracks);
    stagetimer_track_ *track = &recorded->tracks[recorded->track_count++];
    track->thread = item->as.track.thread;
    memcpy(track->name, item->as.track.name, sizeof track->name);
    return track;
}

/* Returns false if they do not all fit. */
STAGETIMER_COLD_ bool stagetimer_append_events_(stagetimer_recording_ *recording,
                                                const stagetimer_item_ *item, const stagetimer_event_ *events,
                                                size_t count, bool from_reserve) {
    stagetimer_track_ *track = stagetimer_find_track_(&recording->recorded, item);
    if (!track && (from_reserve || recording->full_at == INT64_MAX)) {
        track = stagetimer_add_track_(recording, item);
    }
    void *room = track ? stagetimer_make_room_(recording, track->events, &track->capacity,
                                               track->count + count, sizeof *events, from_reserve)
                       : NULL;
    if (!room) {
        return false;
    }
    track->events = (stagetimer_event_ *)room;
    memcpy(track->events + track->count, events, count * sizeof *events);
    track->count += count;
    if (!from_reserve) {
        int64_t start = 0;
        while (!stagetimer_event_node_(events[--count])) {
        }
        stagetimer_event_ends_(&recording->recorded, events[count], &start, &track->kept_until);
    }
    return true;
}

/* Past the budget only the scopes that were open at that moment are kept, so that every kept event has its
 * parents. */
static inline void stagetimer_record_one_by_one_(stagetimer_recording_ *recording,
                                                 const stagetimer_item_ *item) {
    const stagetimer_event_ *events = item->events;
    const size_t count = item->count;
    const stagetimer_track_ *track = stagetimer_find_track_(&recording->recorded, item);
    int64_t kept_until = track ? track->kept_until : 0;
    for (size_t at = 0, size = 1; at < count; at += size) {
        int64_t start = 0;
        int64_t end = 0;
        for (size = 1; at + size < count && !stagetimer_event_node_(events[at + size]);) {
            size++;
        }
        if (!stagetimer_event_ends_(&recording->recorded, events[at], &start, &end)) {
            continue;
        }
        if (recording->full_at == INT64_MAX &&
            stagetimer_append_events_(recording, item, events + at, size, false)) {
            kept_until = end;
            continue;
        }
        recording->full_at = recording->full_at == INT64_MAX ? end : recording->full_at;
        const bool was_open = start < kept_until || (start < recording->full_at && recording->full_at < end);
        if (!was_open || !stagetimer_append_events_(recording, item, events + at, size, true)) {
            const stagetimer_overflow_ part = {1, (uint64_t)(end - start), 0};
            stagetimer_add_overflow_(recording, stagetimer_event_node_(events[at]), part);
        }
    }
}

STAGETIMER_COLD_ void stagetimer_count_dropped_(stagetimer_pipeline_ *pipeline,
                                                const stagetimer_recording_ *recording, uint64_t before) {
    stagetimer_count_trouble_(&pipeline->troubles,
                              recording->starved ? STAGETIMER_NO_MEMORY_ : STAGETIMER_PROFILE_FULL_,
                              recording->recorded.dropped - before);
}

STAGETIMER_COLD_ void stagetimer_record_device_time_(stagetimer_pipeline_ *pipeline,
                                                     stagetimer_recording_ *recording,
                                                     const stagetimer_device_time_ *time) {
    stagetimer_recorded_ *recorded = &recording->recorded;
    void *slices = stagetimer_make_room_(recording, recorded->slices, &recorded->slice_capacity,
                                         recorded->slice_count + 1, sizeof *recorded->slices, !time->path);
    if (slices) {
        recorded->slices = (stagetimer_slice_ *)slices;
        recorded->slices[recorded->slice_count++].time = *time;
    } else if (time->path) {
        const stagetimer_overflow_ part = {0, 0, (uint64_t)time->ns};
        stagetimer_add_overflow_(recording, time->path, part);
        stagetimer_count_dropped_(pipeline, recording, recorded->dropped - 1);
    }
}

static inline void stagetimer_record_span_(stagetimer_pipeline_ *pipeline, stagetimer_recording_ *recording,
                                           stagetimer_recorded_span_ span, const char *id) {
    stagetimer_recorded_ *recorded = &recording->recorded;
    const size_t id_size = *id ? strlen(id) + 1 : 0;
    void *spans = stagetimer_make_room_(recording, recorded->spans, &recorded->span_capacity,
                                        recorded->span_count + 1, sizeof span, false);
    recorded->spans = spans ? (stagetimer_recorded_span_ *)spans : recorded->spans;
    if (!spans || stagetimer_affordable_(recording, false) < id_size) {
        stagetimer_count_dropped_(pipeline, recording, recorded->dropped);
        recorded->dropped++;
        return;
    }
    span.id = id_size ? (char *)malloc(id_size) : NULL;
    recording->starved = recording->starved || (id_size && !span.id);
    if (span.id) {
        memcpy(span.id, id, id_size);
        recording->bytes += id_size;
    }
    recorded->spans[recorded->span_count++] = span;
}

/* Counts what it drops as troubles of the pipeline. */
STAGETIMER_COLD_ void stagetimer_record_item_(stagetimer_pipeline_ *pipeline,
                                              stagetimer_recording_ *recording,
                                              const stagetimer_item_ *item) {
    const uint64_t before = recording->recorded.dropped;
    if (item->kind == STAGETIMER_DEVICE_ITEM_) {
        stagetimer_record_device_time_(pipeline, recording, &item->as.time);
    } else if (item->kind == STAGETIMER_SPAN_ITEM_) {
        stagetimer_record_span_(pipeline, recording, item->as.span, item->id);
    } else if (!stagetimer_append_events_(recording, item, item->events, item->count, false)) {
        stagetimer_record_one_by_one_(recording, item);
        stagetimer_count_dropped_(pipeline, recording, before);
    }
}

STAGETIMER_COLD_ void stagetimer_free_recorded_(stagetimer_recorded_ *recorded) {
    for (size_t i = 0; i < recorded->track_capacity; i++) {
        free(recorded->tracks[i].events);
    }
    for (size_t i = 0; i < recorded->span_count; i++) {
        free(recorded->spans[i].id);
    }
    free(recorded->tracks);
    free(recorded->slices);
    free(recorded->spans);
    free(recorded->kernels);
    free(recorded->overflow);
    memset(recorded, 0, sizeof *recorded);
}

/* Empties a recording, and gives it its start. */
STAGETIMER_COLD_ void stagetimer_restart_recording_(stagetimer_recording_ *recording, uint64_t origin_ticks,
                                                    uint64_t wall_ns) {
    stagetimer_free_recorded_(&recording->recorded);
    recording->recorded.origin_ticks = origin_ticks;
    recording->recorded.wall_ns = wall_ns;
    recording->recorded.length_ticks = recording->full_at = INT64_MAX;
    recording->bytes = 0;
    recording->starved = recording->inexact = false;
}

static inline void stagetimer_end_recording_(stagetimer_recording_ *recording, uint64_t end_ticks,
                                             double ns_per_tick) {
    recording->recorded.length_ticks =
        (int64_t)stagetimer_minus_(end_ticks, recording->recorded.origin_ticks);
    recording->recorded.ns_per_tick = ns_per_tick;
}
