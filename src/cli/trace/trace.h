/* The one reader of Chrome traces. It hands over one event at a time, and keeps none. */
#pragma once
#include "src/cli/io/input.h"
#include "strays.h"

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
    bool is_ours;
    int64_t dropped_events;
    sink extras; /* the keys beside the events, except the base time: "key":value, each with a comma */
    usual_times times;
} trace;

typedef void trace_handler(void *user, const trace_event *event);

/* Whether the text at hand is meant as a trace, rather than as a log. It reads nothing away. */
bool trace_is_next(input *in);
trace *trace_open(input in);
void trace_read(trace *reader, trace_handler *handler, void *user);

static inline bool has_phase(const trace_event *event, const char *phases) {
    while (*phases && *phases != event->phase) {
        phases++;
    }
    return *phases;
}
