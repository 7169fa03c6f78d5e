/* A trace's slices, paired, sorted and nested on their tracks, and what is wrong with them. */
#pragma once
#include "pairs.h"
#include "../base/names.h"

typedef enum {
    SLICE_OP,
    SLICE_STAGE,
    SLICE_LAUNCH,  /* a call into a device's runtime */
    SLICE_SESSION, /* PyTorch's marker for the whole profile */
    /* The rest are on the device's tracks. */
    SLICE_DEVICE, /* one of our scopes, as the device saw it */
    SLICE_KERNEL, /* also copies and fills */
    SLICE_WAIT,
    SLICE_MIRROR /* PyTorch's copy of a host annotation, drawn over its kernels */
} slice_kind;

typedef struct {
    int64_t start, end;
    const stagetimer_name_ *name;
    uint32_t track, event;
    uint32_t parent;      /* the innermost slice that holds all of this one, or NONE */
    uint32_t correlation; /* shared by a launch and its kernels, or NONE */
    slice_kind kind;
    char phase;
} slice;

typedef enum {
    FAULT_NO_TIME,
    FAULT_NEGATIVE,
    FAULT_UNCLOSED,
    FAULT_UNOPENED,
    FAULT_OVERLAP,
    FAULT_ORDER, /* a child that starts with its parent comes first in the file */
    FAULT_KINDS
} fault_kind;

typedef struct {
    fault_kind kind;
    uint32_t event, other_event;
    const stagetimer_name_ *name, *other_name;
    int64_t excess_ns;
} slice_fault;

/* An arrow from the start of a host slice to the start of a device slice. */
typedef struct {
    uint32_t tracks[2];
    int64_t ns[2];
} flow;

typedef struct {
    LIST(slice) list; /* when finished: by track, then by start, outermost first */
    LIST(slice_fault) faults;
    LIST(flow) flows;
    map tracks, correlations, flow_ids;
    pairs pairs;
    const char *device; /* as far as the categories tell */
    sink scratch;
    sink shapeless_args; /* the last ones, unless they had shapes */
    stagetimer_names_ names;
} slices;

slices *slices_new(void);
/* A trace_handler. */
void slices_add(void *user, const trace_event *event);
void slices_finish(slices *all, const source *file);
