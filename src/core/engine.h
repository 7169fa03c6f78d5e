/* What the core calls in the layers above it. It goes by pointer so that a file that only opens scopes does
 * not contain them. Every file that names or creates a timer offers its own copy, and the first on offer
 * runs. */
#pragma once
#include "../base/names.h"
#include "types.h"

/* Called for the scopes that have a device. */
typedef struct {
    void (*begin)(stagetimer_frame_ *frame);
    void (*end)(stagetimer_frame_ *frame);
    /* For a scope that has ended with markers, under its thread's lock; and for one that was given up. */
    void (*queue_locked)(const stagetimer_frame_ *frame);
    void (*discard)(const stagetimer_frame_ *frame);
    /* Counts the accumulator's pending scopes that are ready, or with `wait` all that have ended so far.
     * Returns the ticket of the last that has. */
    uint64_t (*collect)(stagetimer_accumulator_ *accumulator, bool wait);
} stagetimer_device_calls_;

/* Called for stages when measures are on. Some readings belong inside a stage's time, so these two read its
 * clock: `begin` sets the start if it marks the frame as measured, and `end` returns the end. */
typedef struct {
    void (*begin)(stagetimer_frame_ *frame);
    uint64_t (*end)(stagetimer_frame_ *frame);
} stagetimer_measure_calls_;

typedef struct {
    void (*summarize_locked)(stagetimer_request_ *request); /* under its lock, as it finishes */
    void (*request_ended)(stagetimer_request_ *request);
    void (*batch_began)(stagetimer_batch_ *batch);
} stagetimer_report_calls_;

/* A scope's time on its device, for the trace. */
typedef struct {
    uint64_t thread; /* its serial */
    uint64_t enqueued_ticks,
        host_ticks;    /* when its first marker was enqueued, and when it began on the host */
    int64_t at_ns, ns; /* its start on the device's own clock, and its length */
    uint64_t order;    /* of the scopes' ends */
    uint32_t path;     /* in the profile; 0 for a marker that only ties the two clocks together */
    uint32_t device;
} stagetimer_device_time_;

typedef struct {
    void (*request_began)(stagetimer_request_ *request);
    void (*request_ended)(stagetimer_request_ *request);
    /* Called in a lane that a profile has reached: before an outermost step, and after a step or a watched
     * scope. */
    void (*step_begins)(stagetimer_thread_ *thread, int64_t index);
    void (*scope_ended)(const stagetimer_frame_ *frame);
    /* Under the thread's lock. `update_tracing` brings its lanes in line with the running profiles, and
     * returns the flags for its next scope. `flush` takes its events. */
    unsigned (*update_tracing_locked)(stagetimer_thread_ *thread);
    void (*flush_locked)(stagetimer_thread_ *thread);
    uint32_t (*path_locked)(const stagetimer_frame_ *frame);
    void (*add_device_time_locked)(const stagetimer_lane_ *lane, uint64_t profile,
                                   const stagetimer_device_time_ *time);
    /* Under its accumulator's lock. */
    void (*add_span_locked)(stagetimer_open_span_ *span, uint64_t end_ticks);
} stagetimer_profile_calls_;

/* For the parts of a pipeline that the layers above own. */
typedef struct {
    void (*destroyed)(stagetimer_pipeline_ *pipeline); /* its hooks still run */
    void (*freed)(stagetimer_pipeline_ *pipeline);
    void (*forked)(stagetimer_pipeline_ *pipeline); /* in the child */
} stagetimer_lifetime_calls_;

/* What a file's build switches provide. */
typedef struct {
    const struct stagetimer_codec_ *trace_codec;
    stagetimer_device (*default_device)(void); /* or NULL */
    void (*range)(const char *name);           /* or NULL: opens a vendor's range, or closes it for NULL */
    const struct stagetimer_finder_ *(*finder)(void); /* or NULL: of kernels */
} stagetimer_switches_;

struct stagetimer_engine_ {
    stagetimer_device_calls_ device;
    stagetimer_measure_calls_ measure;
    stagetimer_report_calls_ report;
    stagetimer_profile_calls_ profile;
    stagetimer_lifetime_calls_ lifetime;
    stagetimer_switches_ switches;
    /* Under the process's lock: */
    bool names_default; /* so its switches count for the default timer */
    stagetimer_engine_ *next;
};
