/* What tells the producers of traces apart: one table of the categories and tracks that mean something. */
#pragma once
#include "src/cli/base/runtime.h"

typedef enum {
    SLICE_OP,
    SLICE_STAGE,
    SLICE_FRAME,   /* a Python function */
    SLICE_LAUNCH,  /* a call into a device's runtime */
    SLICE_REPEAT,  /* a second view of a thread's time, if the trace has the first */
    SLICE_SESSION, /* a marker for the whole profile */
    SLICE_SPAN,    /* one of our spans or explicit requests, which no thread spends its time on */
    /* The rest are on a device. */
    SLICE_DEVICE,  /* a scope, as the device saw it */
    SLICE_KERNEL,  /* also copies and fills */
    SLICE_WAIT,    /* time that is no work of its own: a wait, or a range drawn over kernels */
    SLICE_UNKNOWN, /* on what looks like a device's track */
    SLICE_MIRROR   /* nothing that ran: a copy of an annotation, or an analysis */
} slice_kind;

/* What a rule looks at. A slice's category decides first, and then its track. rocprof's processes have
 * names that anyone might use, so their rules hold only in a trace that has its "CPU HIP API" or the like. */
typedef enum {
    BY_CATEGORY,
    BY_THREAD,
    BY_PROCESS,
    BY_ROCPROF_PROCESS,
    BY_LABEL,
    BY_KERNEL_NAME,
    BY_FLOW_CATEGORY
} rule_subject;

enum {
    RULE_OURS = 1,             /* the header writes it, with the arguments that docs/outputs.md describes */
    RULE_NAMED_BY_KERNELS = 2, /* the kernels that follow it give its name as their "parent_name" */
    RULE_REPEATS_KERNELS =
        4 /* the streams' own tracks have the same kernels, if the trace has those tracks */
};

typedef struct {
    const char *pattern; /* in lower case; 0 stands for any number, and * for any text */
    rule_subject subject;
    slice_kind kind;
    const char *device; /* names the device columns, if it tells */
    unsigned flags;
    const char *shapes_key; /* if it is not "Input Dims" */
} producer_rule;

/* The first rule that matches, or NULL. */
const producer_rule *rule_for(rule_subject subject, const char *text);

static inline bool is_on_device(slice_kind kind) {
    return kind >= SLICE_DEVICE;
}
