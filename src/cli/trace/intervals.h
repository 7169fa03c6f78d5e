/* The longest intervals in a stagetimer trace from the end of one step to the end of the next, and what
 * filled each. They are the pauses between a stream's tokens. The rules are those of the library's warning of
 * a stall. A step whose host ran ahead ends when the device finished it. */
#pragma once
#include "src/cli/base/series.h"
#include "slices.h"

enum { MOST_INTERVALS = 5, NAMED_FILLERS = 6 };

typedef struct {
    const char *words; /* "in prefill for request 57", or "unaccounted" */
    uint64_t ns;
} filler;

typedef struct {
    int64_t start, end;
    uint32_t filler; /* its place among the interval's */
} filled_time;

typedef struct {
    int64_t start, end;
    const char *whose; /* "request 42", or "a batch of 8" */
    int64_t from_step, to_step;
    uint32_t others;         /* how many other intervals were mostly at the same time */
    LIST(filler) fillers;    /* from the longest; they add up to the interval */
    uint32_t unaccounted;    /* the place of that filler, or NONE */
    LIST(filled_time) times; /* in order */
} step_interval;

typedef struct {
    samples all; /* each one's length at its start, from the longest */
    LIST(step_interval) longest;
} step_intervals;

/* For finished slices, and their links from link_slices. */
step_intervals find_intervals(slices *all, const uint32_t *links, bool has_dropped_events);
/* Whether a filler is listed: one of the longest causes, or what is unaccounted. */
bool is_listed(const step_interval *one, uint32_t filler_number);
/* "3.00 ms in 2 more" for the others, or NULL. */
const char *unlisted_fillers(const step_interval *one);
/* "request 42 took 410.00 ms from step 17 to step 18" */
const char *interval_title(const step_interval *one);
