/* A trace's slices, paired, sorted and nested on their tracks, and what is wrong with them. slices.c collects
 * them, and nesting.c finishes them. */
#pragma once
#include "names.h"
#include "tracks.h"

typedef struct {
    int64_t start, end;
    const stagetimer_name_ *name;
    uint32_t track, event;
    uint32_t parent;      /* the innermost slice that holds all of this one, or NONE */
    uint32_t correlation; /* shared by a launch and its kernels, or NONE */
    uint32_t note;        /* its place among the notes, or NONE */
    uint8_t kind;         /* a slice_kind, kept narrow since there are millions */
    char phase;
    bool has_category; /* one that decides its kind; otherwise its track does */
    bool is_ours;
} slice;

typedef struct {
    const stagetimer_name_ *name;
    double amount;
} counted;

/* What few slices have. */
typedef struct {
    bool is_step;
    int64_t step;
    bool names_request;          /* which may be 0, for work that is for no request */
    int64_t request, batch_size; /* whose work it is, with the slices inside it; 0 if it does not say */
    const char *request_id;
    uint32_t thread; /* the track that began a span, which has a track of its own */
    LIST(const stagetimer_name_ *)
    stack; /* the scopes around it that are not in the trace, outermost first */
    LIST(counted) counts;
} slice_note;

typedef enum {
    FAULT_NO_TIME,
    FAULT_NEGATIVE,
    FAULT_UNCLOSED,
    FAULT_UNOPENED,
    FAULT_STRAY,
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

typedef struct {
    int64_t ns;
    uint32_t track; /* NONE while it is not known */
    uint32_t depth; /* of the slice that it means, from 1; 0 if it does not say */
} flow_end;

/* An arrow from a host slice to the start of a device slice. */
typedef struct {
    flow_end host, device;
    uint32_t id;
} flow;

typedef struct {
    LIST(slice) list; /* when finished: by track, then by start, outermost first */
    LIST(slice_note) notes;
    LIST(slice_fault) faults;
    LIST(flow) flows;
    LIST(flow_end) flow_starts; /* the latest for each id */
    tracks tracks;
    names names;
    pairs pairs;
    map correlations, flow_ids, categories, launcher_names;
    LIST(const producer_rule *) category_rules;
    LIST(uint32_t) latest_launchers; /* for each of launcher_names, a correlation */
    const char *device;              /* as far as the categories and tracks tell */
    uint32_t cut_frames;
    bool has_shapes;
    sink scratch;
    sink shapeless_args; /* the last ones, unless they had shapes */
} slices;

/* A Python frame may cross an annotation's edge, since the annotation begins and ends inside calls. */
typedef enum { KEEP_FRAMES, CUT_FRAMES } frame_policy;

slices *slices_new(void);
/* A trace_handler. */
void slices_add(void *user, const trace_event *event);
void slices_add_fault(slices *all, fault_kind kind, const slice *faulty, const slice *other);
void slices_finish(slices *all, const trace *reader, frame_policy frames);
