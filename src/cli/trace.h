/* The one reader of Chrome traces. It hands over one event at a time, and keeps none. */
#pragma once
#include "input.h"

/* Its values point into the window, and last until the next event. */
typedef struct {
    json text, name, cat, ph, pid, tid, ts, dur, id, id2, args;
    int64_t start_ns, duration_ns; /* 0 without `ts` and `dur` */
    uint32_t number;               /* from 0 */
    char phase;
} trace_event;

enum { TRACE_SAMPLES = 256 };

typedef struct {
    input in;
    uint32_t events;
    int64_t base_ns, rank; /* -1 if the trace does not say */
    const char *device;
    bool is_ours;
    int64_t dropped_events;
    sink extras; /* the keys beside the events, except the base time: "key":value, each with a comma */
    /* For telling strays: the starts of every `stride`th event that has one, and what is known of all. */
    int64_t samples[TRACE_SAMPLES];
    uint32_t sample_count, stride, timed_events;
    int64_t median_ns, first_nonzero_ns;
} trace;

typedef void trace_handler(void *user, const trace_event *event);

/* Whether the text at hand is meant as a trace, rather than as a log. It reads nothing away. */
bool trace_is_next(input *in);
trace *trace_open(input in);
void trace_read(trace *reader, trace_handler *handler, void *user);
/* After reading: whether an event's times lie so far from the others' that they cannot be right. */
bool trace_is_stray(const trace *reader, int64_t start_ns, int64_t end_ns);

static inline bool has_phase(const trace_event *event, const char *phases) {
    while (*phases && *phases != event->phase) {
        phases++;
    }
    return *phases;
}
