/* The CTAs of a Proton trace: warps folded into them, split into invocations, and packed into slots. */
#pragma once
#include "pairs.h"

/* One launch of one CTA. Its fields are numbers in the maps of the same names, or NONE if the process that
 * it stands for is not a CTA. */
typedef struct {
    uint32_t process, sm, label;
} cta_launch;

/* A stretch of time in which a launch has events, with no gap in it. */
typedef struct {
    int64_t start, end;
    uint32_t launch;
    uint32_t event; /* its earliest, which breaks ties */
    uint32_t slot;
} cta_run;

typedef struct {
    int64_t start, end;
    cta_run *ctas; /* by start, one for each launch */
    uint32_t count, sms;
    uint32_t peak; /* the most CTAs on one SM at once */
    double mean;   /* CTAs on an SM, over the invocation's time and the SMs that it used */
} invocation;

typedef struct {
    int64_t gap_ns;
    map launch_keys, processes, sms, labels; /* "kernel Core3", "Core3", "CTA7" */
    LIST(cta_launch) launches;
    sink last_pid, last_args;
    LIST(cta_run) runs;
    pairs pairs;
    bool may_fold; /* whether more events may join the last run */
    LIST(invocation) invocations;
} ctas;

/* Returns the event's CTA, valid until the next call, or NULL if it is not on one. */
const cta_launch *ctas_add(ctas *all, const trace_event *event);
void ctas_finish(ctas *all);
