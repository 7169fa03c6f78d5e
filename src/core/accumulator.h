/* What scopes are charged to. Its own tree holds the lanes that have closed; the lanes that are linked to it
 * hold the rest, and a reader adds the two. */
#pragma once
#include "naming.h"
#include "steps.h"
#include "totals.h"

/* For a start that has not been read yet. */
#define STAGETIMER_NOT_YET_ UINT64_MAX

/* Why some of a request's time is missing. */
typedef enum {
    STAGETIMER_NOTHING_MISSING_,
    STAGETIMER_MISSING_SWITCHED_OFF_,
    STAGETIMER_MISSING_DEVICE_TIME_,
    STAGETIMER_MISSING_SCOPE_, /* one ended on another thread */
    STAGETIMER_MISSING_MEMORY_,
    STAGETIMER_MISSING_FORKED_
} stagetimer_missing_;

struct stagetimer_accumulator_ {
    stagetimer handle;
    stagetimer_settings_
        *settings;            /* counted, and constant while it is in use. The unattributed one has none */
    stagetimer_shard_ *shard; /* that it belongs to for good. The unattributed one has none */
    stagetimer_accumulator_ *next_in_shard, *next_spare;
    /* Atomic: */
    stagetimer_atomic64_ start_ticks; /* of a request */
    int missing;                      /* a stagetimer_missing_ */
    unsigned resets;
    stagetimer_spinlock_ lock; /* guards the rest, its links, its spans and what a request adds to it */
    stagetimer_tree_ tree;     /* of stagetimer_totals_ */
    stagetimer_steps_ steps;
    stagetimer_list_
        links; /* those of bound lanes, newest first; then those that wait for the device, oldest first */
    stagetimer_list_ spans; /* that are open */
    stagetimer_open_span_ *spare_spans;
    uint64_t accounted_ticks; /* what its ended spans and lanes have taken as their share so far */
};

struct stagetimer_open_span_ {
    stagetimer *target; /* first in every version; counted */
    stagetimer_entry_ in_target;
    stagetimer_open_span_ *next_spare;
    stagetimer_settings_ *settings; /* counted */
    const stagetimer_name_ *name;
    stagetimer_atomic64_ start_ticks; /* atomic */
    uint64_t order;
    uint64_t accounted_ticks; /* of its target when it began */
    uint64_t profile;         /* the serial of the last that it was given to */
};

static inline stagetimer_accumulator_ *stagetimer_as_accumulator_(stagetimer *timer) {
    STAGETIMER_CHECK_(!timer || timer->role != STAGETIMER_A_PIPELINE_);
    return (stagetimer_accumulator_ *)(void *)timer;
}

static inline void stagetimer_init_accumulator_(stagetimer_accumulator_ *accumulator,
                                                stagetimer_pipeline_ *pipeline, stagetimer_role_ role) {
    accumulator->handle.role = role;
    accumulator->handle.process = pipeline->handle.process;
    accumulator->handle.pipeline = pipeline;
    accumulator->start_ticks = STAGETIMER_NOT_YET_;
    accumulator->tree = stagetimer_new_totals_tree_();
}

/* Gives a tree its two fixed nodes, unless it has them. Returns false without memory. */
static inline bool stagetimer_add_fixed_nodes_(stagetimer_tree_ *tree, const stagetimer_process_ *process) {
    return tree->count >= STAGETIMER_FIRST_STAGE_NODE_ ||
           stagetimer_child_(tree, stagetimer_child_(tree, STAGETIMER_ROOT_, process->own.forward),
                             process->own.beside);
}

/* Forgets what has been merged into it. */
static inline void stagetimer_empty_accumulator_(stagetimer_accumulator_ *accumulator) {
    stagetimer_empty_tree_(&accumulator->tree, STAGETIMER_FIRST_STAGE_NODE_);
    stagetimer_clear_steps_(&accumulator->steps, 1024);
    accumulator->accounted_ticks = 0;
}

/* The first reason is kept. */
static inline void stagetimer_note_missing_(stagetimer_accumulator_ *accumulator, stagetimer_missing_ why) {
    int nothing = STAGETIMER_NOTHING_MISSING_;
    STAGETIMER_REPLACE_(accumulator->missing, &nothing, (int)why);
}

/* The settings for what is charged to it now. The caller releases them. */
static inline stagetimer_settings_ *stagetimer_settings_for_(const stagetimer_accumulator_ *accumulator) {
    return accumulator->settings ? stagetimer_hold_settings_(accumulator->settings)
                                 : stagetimer_current_settings_(accumulator->handle.pipeline);
}

/* ---- The two kinds that come and go ---- */

enum { STAGETIMER_MAX_LABELS_ = 8, STAGETIMER_LABEL_SIZE_ = 64 };

/* Sorted by key. */
typedef struct {
    size_t count;
    struct {
        char key[STAGETIMER_LABEL_SIZE_], value[STAGETIMER_LABEL_SIZE_];
    } items[STAGETIMER_MAX_LABELS_];
} stagetimer_labels_;

typedef enum {
    STAGETIMER_UNUSED_,
    STAGETIMER_OPEN_,
    STAGETIMER_FINISHING_, /* its outcome is final */
    STAGETIMER_FINISHED_
} stagetimer_progress_;

struct stagetimer_request_ {
    stagetimer_accumulator_ accumulator;
    int progress;                      /* atomic: a stagetimer_progress_ */
    stagetimer_atomic64_ last_batch;   /* atomic: the highest stamp of a batch that took it in */
    const stagetimer_name_ *label_set; /* atomic: its labels as one name, for the trace; or NULL */
    /* Constant while it is in use: */
    bool is_explicit;   /* from stagetimer_request, rather than FORWARD */
    bool has_own_clock; /* its settings', for a reader that may not follow that pointer */
    uint64_t number;
    unsigned switched_off, unattributed_visits; /* the counts of these names, at its start */
    /* Under the accumulator's lock: */
    stagetimer_outcome outcome;
    const stagetimer_lane_ *own_lane; /* one lane at a time counts as the request's own thread */
    stagetimer_open_span_ span;       /* an explicit request's own, for the trace */
    stagetimer_labels_ *labels;       /* NULL until it has had one */
    char id[STAGETIMER_NAME_SIZE_];
    /* The profile's, under its lock: where the request's own events go, while the profile has this serial. */
    struct stagetimer_recording_ *recording;
    stagetimer_atomic64_ recording_profile; /* atomic */
};

struct stagetimer_batch_ {
    stagetimer_accumulator_ accumulator;
    stagetimer_request_ **members; /* counted, and constant while it is in use */
    size_t member_count, member_capacity;
    uint64_t stamp; /* higher than any earlier batch's */
};

/* These two return NULL for any other kind of handle. */
static inline stagetimer_request_ *stagetimer_as_request_(const stagetimer *timer) {
    return timer && timer->role == STAGETIMER_A_REQUEST_ ? (stagetimer_request_ *)(void *)(stagetimer *)timer
                                                         : NULL;
}

static inline stagetimer_batch_ *stagetimer_as_batch_(const stagetimer *timer) {
    return timer && timer->role == STAGETIMER_A_BATCH_ ? (stagetimer_batch_ *)(void *)(stagetimer *)timer
                                                       : NULL;
}

static inline size_t stagetimer_member_count_(const stagetimer *timer) {
    const stagetimer_batch_ *batch = stagetimer_as_batch_(timer);
    return batch ? batch->member_count : 0;
}

/* What work for `target` is charged to: for 0 the target itself, and from 1 on a batch's members. */
static inline stagetimer_accumulator_ *stagetimer_charged_at_(stagetimer *target, size_t i) {
    return i ? &stagetimer_as_batch_(target)->members[i - 1]->accumulator
             : stagetimer_as_accumulator_(target);
}

static inline bool stagetimer_is_open_(const stagetimer_request_ *request) {
    return STAGETIMER_LOAD_(request->progress) == STAGETIMER_OPEN_;
}

static inline bool stagetimer_is_finished_(const stagetimer_request_ *request) {
    return STAGETIMER_LOAD_(request->progress) == STAGETIMER_FINISHED_;
}
