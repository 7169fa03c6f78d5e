/* A recording: the events of one trace, as a profile fills it and the writers read it. */
#pragma once
#include "../core/thread.h"
#include "ops.h"

/* One task's events, in the order they ended until they are sorted. */
typedef struct {
    uint64_t thread; /* its task's track */
    char name[STAGETIMER_THREAD_NAME_SIZE_];
    stagetimer_event_ *events;
    size_t count, capacity;
    int64_t kept_until; /* where the last event that fitted ends */
} stagetimer_track_;

typedef struct {
    stagetimer_device_time_ time; /* once it is sorted, `at_ns` is since the origin, on the host's clock */
    int64_t key;                  /* for sorting */
} stagetimer_slice_;

typedef struct {
    const stagetimer_name_ *name, *labels;
    uint64_t start_ticks, end_ticks;
    uint64_t request; /* its number, or 0 */
    uint64_t thread;  /* the track of the library's own writing; otherwise 0 */
    char *id;         /* owned; may be NULL */
} stagetimer_recorded_span_;

/* A kernel, a copy or a fill that was found. */
typedef struct {
    int64_t at_ns, ns; /* since the origin, once the recording has them all */
    uint64_t bytes;
    uint64_t thread, scope_ticks; /* the track of the task that launched it, and the start of its scope */
    const char *category;
    const stagetimer_name_ *name;
    uint32_t depth; /* of that scope; 0 if it has none */
    uint32_t device, stream;
} stagetimer_kernel_;

struct stagetimer_track_writer_;

/* The totals of one path's events that did not fit, or of its found kernels. */
typedef struct {
    uint64_t calls, ticks, device_ns;
} stagetimer_overflow_;

typedef struct {
    uint64_t origin_ticks, wall_ns; /* the same moment, on its clock and since 1970 */
    int64_t length_ticks;           /* INT64_MAX until it ends */
    double ns_per_tick;
    uint64_t dropped;
    bool is_sorted;
    bool lacks_beginning;                                         /* the flight recorder had forgotten it */
    void (*put_kernels)(struct stagetimer_track_writer_ *writer); /* set by whoever found some */
    size_t track_count, slice_count, span_count, kernel_count;
    stagetimer_track_ *tracks;
    stagetimer_slice_ *slices;
    stagetimer_recorded_span_ *spans;
    stagetimer_kernel_ *kernels;
    stagetimer_overflow_ *overflow; /* by path */
    size_t track_capacity, slice_capacity, span_capacity, kernel_capacity, overflow_capacity;
} stagetimer_recorded_;

/* An event's ends in ticks since the origin, clipped to the recording. False if it is wholly outside. */
static inline bool stagetimer_event_ends_(const stagetimer_recorded_ *recorded, stagetimer_event_ event,
                                          int64_t *start, int64_t *end) {
    const int64_t first = (int64_t)(event.start - (recorded->origin_ticks << 10)) >> 10;
    const int64_t last = first + (int64_t)(event.length >> 10);
    *start = STAGETIMER_MAX_(first, 0);
    *end = STAGETIMER_MIN_(last, recorded->length_ticks);
    return *start <= *end;
}

static inline int64_t stagetimer_recorded_ns_(const stagetimer_recorded_ *recorded, int64_t ticks) {
    return (int64_t)stagetimer_to_ns_((uint64_t)ticks, recorded->ns_per_tick);
}

static inline int64_t stagetimer_since_origin_ns_(const stagetimer_recorded_ *recorded, uint64_t ticks) {
    const int64_t since = (int64_t)(ticks - recorded->origin_ticks);
    return since < 0 ? -stagetimer_recorded_ns_(recorded, -since) : stagetimer_recorded_ns_(recorded, since);
}

/* Adds the totals of a recording that has ended to a tree of its paths. Values' events are no calls. */
STAGETIMER_HOT_ void stagetimer_aggregate_(stagetimer_tree_ *ops, const stagetimer_recorded_ *recorded) {
    for (size_t i = 0; i < recorded->track_count; i++) {
        const stagetimer_track_ *track = &recorded->tracks[i];
        for (size_t at = 0; at < track->count; at++) {
            const uint32_t path = stagetimer_event_node_(track->events[at]);
            int64_t start = 0;
            int64_t end = 0;
            if (path && stagetimer_event_ends_(recorded, track->events[at], &start, &end)) {
                stagetimer_ops_add_(ops, path,
                                    (uint64_t)(stagetimer_recorded_ns_(recorded, end) -
                                               stagetimer_recorded_ns_(recorded, start)),
                                    0);
            }
        }
    }
    for (size_t i = 0; i < recorded->slice_count; i++) {
        stagetimer_op_at_(ops, recorded->slices[i].time.path)->device_ns +=
            (uint64_t)recorded->slices[i].time.ns;
    }
    for (uint32_t path = STAGETIMER_FIRST_NODE_; path < ops->count; path++) {
        stagetimer_op_ *op = stagetimer_op_at_(ops, path);
        if (path < recorded->overflow_capacity) {
            op->calls += recorded->overflow[path].calls;
            op->total_ns += stagetimer_to_ns_(recorded->overflow[path].ticks, recorded->ns_per_tick);
            op->device_ns += recorded->overflow[path].device_ns;
        }
        op->calls = stagetimer_is_value_(ops->nodes[path].name) ? 0 : op->calls;
    }
    stagetimer_ops_finish_(ops);
}

/* All that the files of a profile are made from. */
typedef struct {
    const stagetimer_recorded_ *recorded; /* sorted */
    const stagetimer_ops_ *ops;           /* its paths, with their totals */
    const char *pipeline;
    unsigned rank, world_size;
    bool omit_shapes, omit_stacks;
} stagetimer_result_;
