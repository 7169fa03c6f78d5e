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

typedef struct {
    input in;
    uint32_t events;
    int64_t base_ns, rank; /* -1 if the trace does not say */
    const char *device;
    sink extras; /* the keys beside the events, except the base time: "key":value, each with a comma */
} trace;

typedef void trace_handler(void *user, const trace_event *event);

trace *trace_open(source *file);
void trace_read(trace *reader, trace_handler *handler, void *user);

static inline bool has_phase(const trace_event *event, const char *phases) {
    while (*phases && *phases != event->phase) {
        phases++;
    }
    return *phases;
}
