/* A trace, summed up. Its slices go into the header's own op aggregator, so that both give the same rows. */
#pragma once
#include "busy.h"
#include "intervals.h"
#include "rows.h"
#include "runs.h"
#include "values.h"

/* Flags in the aggregator's totals. */
enum {
    PATH_STAGE = 1,
    PATH_KERNEL = 2,
    PATH_CREDITED = 4, /* a kernel whose time is its launcher's self time */
    PATH_NOT_WORK = 8, /* it has no self time */
    PATH_SESSION = 16, /* it is as long as the recording */
    PATH_REPEATED = 32 /* it ran during the requests, steps or runs, and not just before or after them */
};

/* Whether a profile is for showing all that happened, or for comparing what repeats. */
typedef enum { KEEP_WARM_UP, LEAVE_OUT_WARM_UP } warm_up_policy;

typedef struct {
    const char *name;
    const stagetimer_name_ *stage; /* that it was counted in, or NULL */
    double amount;
    uint64_t stage_ns;
} count_total;

typedef struct {
    int64_t start_ns, index;
    uint64_t host_ns, device_ns;
} step_time;

typedef struct {
    trace *reader;
    slices *slices; /* without their list, once finished */
    values values;
    warm_up_policy policy;
    /* Once finished: */
    stagetimer_ops_ ops, spans;
    LIST(count_total) counts;
    LIST(step_time) steps; /* by start */
    repeats repeats;       /* only with LEAVE_OUT_WARM_UP */
    step_intervals intervals;
    device_uses devices;
    int64_t start_ns, end_ns;
} profile;

profile *profile_open(input in);
/* A trace_handler. */
void profile_add(void *user, const trace_event *event);
/* Warns about whatever cannot be counted as it is. */
void profile_finish(profile *made);
/* All three. */
profile *profile_read(input in, warm_up_policy policy);
/* Finds or adds a child in any tree. */
uint32_t path_under(stagetimer_tree_ *tree, uint32_t parent, const stagetimer_name_ *name);
