/* What the core calls in the layers above it. It goes by pointer so that a file does not contain the parts
 * that it cannot use. Every file that names or creates a timer offers its own copies, and of each part the
 * first on offer runs. */
#pragma once
#include "totals.h"
#include "types.h"

/* What each part does with its share of a pipeline. */
typedef struct {
    void (*destroyed)(stagetimer_pipeline_ *pipeline); /* its hooks still run */
    void (*forked)(stagetimer_pipeline_ *pipeline);    /* in the child */
} stagetimer_lifetime_calls_;

typedef struct {
    stagetimer_lifetime_calls_ lifetime;
    /* Under the request's lock, as it finishes. */
    void (*request_ended_locked)(stagetimer_request_ *request);
    /* Under the shard's lock: moves its observations into the summary. */
    void (*summarize_locked)(stagetimer_shard_ *shard);
} stagetimer_report_calls_;

typedef struct {
    stagetimer_lifetime_calls_ lifetime;
    /* For a scope that has a device. */
    void (*begin)(stagetimer_frame_ *frame);
    void (*end)(stagetimer_frame_ *frame);
    /* For a scope that has ended with markers, under its task's lock; and for one that was given up. */
    void (*queue_locked)(const stagetimer_frame_ *frame);
    void (*discard)(const stagetimer_frame_ *frame);
    /* Counts the accumulator's pending scopes that are ready, or with `wait` all that have ended so far.
     * Returns the ticket of the last that has. */
    uint64_t (*collect)(stagetimer_accumulator_ *accumulator, bool wait);
    /* Counts the accumulator's scopes that are ready, and finds when the device began those that it is in the
     * middle of. It never waits. Returns false if the device cannot be asked now. */
    bool (*find_progress)(stagetimer_accumulator_ *accumulator);
    /* For a request that finishes on a task which has scopes open for it: waits for their work so far. */
    void (*catch_up)(stagetimer_task *task, const stagetimer_request_ *request);
    /* Gives the markers of earlier settings back to the runtime. With `wait`, it first waits until the device
     * has reached them. */
    void (*settings_changed)(stagetimer_pipeline_ *pipeline, bool wait);
} stagetimer_device_calls_;

/* Some readings belong inside a stage's time, so `begin` and `end` read its clock: `begin` sets the start if
 * it marks the frame as measured, and `end` returns the end. */
typedef struct {
    void (*begin)(stagetimer_frame_ *frame);
    uint64_t (*end)(stagetimer_frame_ *frame);
    void (*discard)(const stagetimer_frame_ *frame);
    /* At both ends of a pause, so that the task's open stages are not billed for its CPU time. Returns that
     * end's moment on the clock of `settings`. */
    uint64_t (*skip)(const stagetimer_task *task, const stagetimer_settings_ *settings, bool begins);
    /* For the task on which a request finishes, before the request's clock stops. */
    void (*catch_up)(stagetimer_task *task, const stagetimer_request_ *request);
    /* For an open stage that a finish cuts short, under both locks: gives the link's request the measures so
     * far. Returns stage flags for those that the request lacks. */
    unsigned (*clip_locked)(const stagetimer_frame_ *frame, const stagetimer_link_ *link);
} stagetimer_measure_calls_;

/* A scope's time on its device, for the trace. */
typedef struct {
    uint64_t thread;         /* the track of its task */
    uint64_t enqueued_ticks; /* when its first marker was enqueued */
    uint64_t host_ticks;     /* when it began on the host */
    uint64_t reached_ticks;  /* when it began on the device, as far as was known at its answer */
    int64_t at_ns, ns;       /* its start on the device's own clock, and its length */
    uint64_t order;          /* of the scopes' ends */
    uint32_t path;           /* its number; 0 for a marker that only ties the two clocks together */
    uint32_t device;
} stagetimer_device_time_;

typedef struct {
    stagetimer_lifetime_calls_ lifetime;
    void (*request_ended)(stagetimer_request_ *request);
    /* Only for a binding that a profile has reached. The first is called before an outermost step, and the
     * second after a step or a watched scope. */
    void (*step_begins)(stagetimer_task *task, int64_t index);
    void (*scope_ended)(stagetimer_frame_ *frame);
    /* When the device has answered for a step. `runner` is the track of the thread that ran the step. A
     * scrape or a finish may have asked the device, and must not be the one to write a file. */
    void (*step_answered)(stagetimer_binding_ *binding, uint64_t runner, bool may_write);
    void (*paused)(const stagetimer_settings_ *settings, uint64_t start_ticks, uint64_t end_ticks);
    /* Under the task's lock. `update_tracing` brings its bindings in line with the running profiles, and
     * returns the flags for its next scope. */
    unsigned (*update_tracing_locked)(stagetimer_task *task);
    void (*take_events_locked)(stagetimer_task *task);
    void (*add_device_time_locked)(const stagetimer_binding_ *binding, uint64_t profile,
                                   const stagetimer_device_time_ *time, uint64_t runner);
    /* Under its accumulator's lock. */
    void (*add_span_locked)(stagetimer_open_span_ *span, uint64_t end_ticks);
} stagetimer_profile_calls_;

/* What only a variable can turn on: a profile with no code, and the performance log. */
typedef struct {
    void (*request_began)(stagetimer_request_ *request);
    void (*request_ended)(stagetimer_request_ *request);
} stagetimer_variable_calls_;

/* Each is NULL where the part is not on offer. */
typedef struct {
    const stagetimer_report_calls_ *report;
    const stagetimer_device_calls_ *device;
    const stagetimer_measure_calls_ *measure;
    const stagetimer_profile_calls_ *profile;
    const stagetimer_variable_calls_ *variables;
} stagetimer_parts_;

/* What a file's build switches provide. */
typedef struct {
    const struct stagetimer_codec_ *trace_codec;
    stagetimer_device (*default_device)(void); /* or NULL */
    void (*range)(const char *name);           /* or NULL: opens a vendor's range, or closes it for NULL */
    const struct stagetimer_finder_ *(*finder)(void); /* or NULL: of kernels */
} stagetimer_switches_;

/* One file's offer. It is changed under the process's lock. */
struct stagetimer_engine_ {
    stagetimer_parts_ parts;
    stagetimer_switches_ switches;
    bool names_default; /* so its switches count for the default timer */
    stagetimer_engine_ *next;
};
