/* What a trace repeats: its requests, a model's runs, or its steps. `compare` divides by their number, so
 * that a longer recording is no regression. */
#pragma once
#include "slices.h"

/* In the order of preference. */
typedef enum { PER_REQUEST, PER_STEP, PER_RUN, PER_TRACE } trace_divisor;

typedef struct {
    int64_t start, end;
} period;

typedef struct {
    uint32_t counts[PER_TRACE]; /* without those that begin in the warm-up */
    const char *run_name;       /* of the slice that is a run, or NULL */
    period all;                 /* from the first one's start to the last one's end */
    period warm_up;             /* the first one, if that is unlike the others; otherwise empty */
} repeats;

/* For finished slices. */
repeats find_repeats(const slices *all);
