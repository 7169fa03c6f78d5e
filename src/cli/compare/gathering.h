/* Brings together what all the runs of both sides have for each kind of request and each stage. */
#pragma once
#include "comparison.h"

/* The percents of the requests that lie beyond each tail. */
enum { TAILS = 2 };
extern const unsigned percents_beyond[TAILS];

typedef struct {
    const char *name;
    uint32_t pipeline, order; /* in which they were first seen */
    bool is_whole;
    run_samples runs[SIDES];
    run_samples tails[TAILS][SIDES]; /* of the runs that are long enough for each tail */
    uint32_t requests[SIDES];
    double calls[SIDES]; /* of all runs */
} gathered_stage;

typedef struct {
    const char *labels; /* "resolution=1024", or "" */
    uint32_t outcomes[SIDES][OUTCOMES];
    LIST(gathered_stage) stages; /* by pipeline, with each one's whole request first */
    map stage_numbers;
} gathered_kind;

typedef LIST(gathered_kind) gathered_kinds;

/* Sets the comparison's unit. The runs have no figures afterwards. */
gathered_kinds gather_runs(comparison *made);
