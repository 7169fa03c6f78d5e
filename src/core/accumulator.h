/* What scopes are charged to. An accumulator holds what its bindings have flushed: a single request's work in
 * its own sums, and a batch's in records. A reader first has the bindings that are linked to it flush. */
#pragma once
#include "labels.h"
#include "records.h"
#include "steps.h"

/* For a start that has not been read yet. */
#define STAGETIMER_NOT_YET_ UINT64_MAX

/* Why some of a request's time is missing. */
typedef enum {
    STAGETIMER_NOTHING_MISSING_,
    STAGETIMER_MISSING_SWITCHED_OFF_,
    STAGETIMER_MISSING_DEVICE_TIME_,
    STAGETIMER_MISSING_SCOPE_, /* one ended on another task */
    STAGETIMER_MISSING_END_,   /* one ended after an outer one had ended it */
    STAGETIMER_MISSING_CLOCK_, /* it was in a batch with requests on another clock */
    STAGETIMER_MISSING_MEMORY_,
    STAGETIMER_MISSING_FORKED_
} stagetimer_missing_;

struct stagetimer_accumulator_ {
    stagetimer handle;
    /* Only a request and a batch have these two: */
    stagetimer_settings_ *settings; /* counted, and constant while it is in use */
    stagetimer_shard_ *shard;       /* that it belongs to for good */
    stagetimer_accumulator_ *next_in_shard, *next_spare;
    /* Atomic: */
    stagetimer_atomic64_ start_ticks; /* of a request */
    int missing;                      /* a stagetimer_missing_ */
    stagetimer_spinlock_ lock;        /* guards the rest, its links, and what a request adds to it */
    stagetimer_sums_ sums;
    stagetimer_list_ links; /* oldest first */
    /* The time of its own thread's bindings and spans. If this grows during a span, something overlapped. */
    uint64_t covered_ns;
    stagetimer_step_list_ steps;
    stagetimer_records_ records;
};

/* Joins a binding or a span to one accumulator. A binding's link is changed under both its task's lock and
 * the accumulator's, so either is enough to read it. */
struct stagetimer_link_ {
    stagetimer_entry_ in_accumulator;
    stagetimer_accumulator_ *accumulator; /* held by the target */
    stagetimer_binding_ *binding;         /* one of these two is NULL */
    stagetimer_open_span_ *span;
    /* Where the binding's scopes belong in the accumulator. `base` is nearly always NULL. Otherwise it
     * replaces the path that the binding lies in: if request A is used again inside its own stage "a" and
     * request B's stage "b", then A's scope a > b > c has the base a, and counts as a > c. */
    const stagetimer_path_ *base;
    uint64_t around_ticks; /* the start of the request's innermost scope around the binding, or NOT_YET_ */
    uint32_t place;        /* core/totals.h */
    bool is_done;          /* atomic: the accumulator has had all that it will get from here */
    bool is_in_step;       /* the binding lies in a step of the request, so its own steps are left out */
};

/* Who pays for some work. The first link is the target's own, and a batch has one more for each member. A
 * pipeline's totals get all its work anyway, so they have a link only to a span, by which a scrape finds it.
 */
typedef struct {
    stagetimer *target;       /* counted */
    stagetimer_shard_ *shard; /* whose totals get the work */
    stagetimer_link_ *links;
    size_t count;
} stagetimer_payers_;

struct stagetimer_open_span_ {
    stagetimer_payers_ payers;      /* its target is first in every version */
    stagetimer_settings_ *settings; /* counted */
    const stagetimer_path_ *path;   /* atomic: NULL until it has its start, which this publishes */
    uint64_t start_ticks;
    uint64_t covered_ns; /* of its target when it began */
    uint64_t
        ahead_ns; /* under its target's lock: the totals' live time of it; UINT64_MAX once it has ended */
    unsigned forks_survived; /* the process's count when it began */
    uint64_t profile;        /* the serial of the last that it was given to */
};

static inline stagetimer_accumulator_ *stagetimer_as_accumulator_(stagetimer *timer) {
    STAGETIMER_CHECK_(!timer || timer->role != STAGETIMER_A_PIPELINE_);
    return (stagetimer_accumulator_ *)(void *)timer;
}

/* With no references. NULL without memory. */
STAGETIMER_COLD_ stagetimer_accumulator_ *stagetimer_new_accumulator_(stagetimer_pipeline_ *pipeline,
                                                                      stagetimer_role_ role, size_t size) {
    stagetimer_accumulator_ *accumulator = (stagetimer_accumulator_ *)calloc(1, size);
    if (accumulator) {
        accumulator->handle.layout = STAGETIMER_LAYOUT_;
        accumulator->handle.role = role;
        accumulator->handle.process = pipeline->handle.process;
        accumulator->handle.pipeline = pipeline;
        accumulator->start_ticks = STAGETIMER_NOT_YET_;
    }
    return accumulator;
}

/* With one reference, and no settings yet. NULL without memory. */
STAGETIMER_COLD_ stagetimer_pipeline_ *stagetimer_new_pipeline_(stagetimer_process_ *process) {
    stagetimer_pipeline_ *pipeline = (stagetimer_pipeline_ *)calloc(1, sizeof *pipeline);
    if (!pipeline) {
        return NULL;
    }
    pipeline->handle.layout = STAGETIMER_LAYOUT_;
    pipeline->handle.process = process;
    pipeline->handle.pipeline = pipeline;
    pipeline->handle.refs = pipeline->handle.users = 1;
    pipeline->totals =
        stagetimer_new_accumulator_(pipeline, STAGETIMER_THE_TOTALS_, sizeof *pipeline->totals);
    if (!pipeline->totals) {
        free(pipeline);
        return NULL;
    }
    if (STAGETIMER_READS_ENVIRONMENT_) {
        stagetimer_begin_reading_variables_(pipeline);
    }
    return pipeline;
}

/* Forgets what has been flushed into it. */
static inline void stagetimer_empty_accumulator_(stagetimer_accumulator_ *accumulator) {
    stagetimer_clear_sums_(&accumulator->sums);
    stagetimer_drop_records_(&accumulator->records, 0);
    if (accumulator->steps.last.count || accumulator->steps.runs || accumulator->steps.line) {
        stagetimer_free_step_list_(&accumulator->steps);
    }
    accumulator->covered_ns = 0;
}

/* The first reason is kept. */
STAGETIMER_COLD_ void stagetimer_note_missing_(stagetimer_accumulator_ *accumulator,
                                               stagetimer_missing_ why) {
    int nothing = STAGETIMER_NOTHING_MISSING_;
    STAGETIMER_REPLACE_(accumulator->missing, &nothing, (int)why);
    stagetimer_count_trouble_(&accumulator->handle.pipeline->troubles, STAGETIMER_NO_MEMORY_,
                              why == STAGETIMER_MISSING_MEMORY_);
}

/* The settings for what is charged to it now. The caller releases them. */
static inline stagetimer_settings_ *stagetimer_settings_for_(const stagetimer_accumulator_ *accumulator) {
    return accumulator->settings ? stagetimer_hold_settings_(accumulator->settings)
                                 : stagetimer_current_settings_(accumulator->handle.pipeline);
}

/* ---- The two kinds that come and go ---- */

typedef enum {
    STAGETIMER_UNUSED_,
    STAGETIMER_OPEN_,
    STAGETIMER_FINISHING_, /* its outcome is final */
    STAGETIMER_FINISHED_
} stagetimer_progress_;

struct stagetimer_request_ {
    stagetimer_accumulator_ accumulator;
    stagetimer_entry_ in_open; /* under its shard's lock, until it has finished */
    /* Atomic: */
    stagetimer_atomic64_ listed_as;         /* its number while it is in that list, and otherwise 0 */
    int progress;                           /* a stagetimer_progress_ */
    unsigned forks_survived;                /* the process's count when it was last worked on */
    stagetimer_atomic64_ written_as;        /* its number, once the flight recorder has asked for its files */
    stagetimer_atomic64_ last_batch;        /* the highest stamp of a batch that took it in */
    const stagetimer_name_ *counted_labels; /* those that the metrics file it under, unless... */
    bool has_new_labels;                    /* ...these have changed since */
    /* Constant while it is in use: */
    bool is_explicit;   /* from stagetimer_request, rather than FORWARD */
    bool has_own_clock; /* its settings', for a reader that may not follow that pointer */
    int forked_pid;     /* of the child that started it, or 0 */
    uint64_t number;
    unsigned switched_off, unattributed_visits; /* the counts of these names, at its start */
    /* Under the accumulator's lock: */
    stagetimer_outcome outcome;
    uint64_t latency_ns;              /* once it has finished */
    double ns_per_tick;               /* likewise */
    bool has_values, was_complete;    /* likewise */
    const stagetimer_binding_ *owner; /* while this is bound, it counts as the request's own thread */
    stagetimer_open_span_ span;       /* an explicit request's own, for the trace */
    stagetimer_labels_ *labels;       /* NULL until it has had one */
    char id[STAGETIMER_NAME_SIZE_];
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

/* Whether it is a request or a batch, rather than something that lasts as long as its pipeline. */
static inline bool stagetimer_is_work_(const stagetimer *timer) {
    return timer && (timer->role == STAGETIMER_A_REQUEST_ || timer->role == STAGETIMER_A_BATCH_);
}

static inline size_t stagetimer_member_count_(const stagetimer *timer) {
    const stagetimer_batch_ *batch = stagetimer_as_batch_(timer);
    return batch ? batch->member_count : 0;
}

/* The requests that a handle stands for, one by one: itself, or a batch's members. NULL after the last. */
static inline stagetimer_request_ *stagetimer_request_at_(const stagetimer *timer, size_t i) {
    const stagetimer_batch_ *batch = stagetimer_as_batch_(timer);
    if (batch) {
        return i < batch->member_count ? batch->members[i] : NULL;
    }
    return i ? NULL : stagetimer_as_request_(timer);
}

/* Whether work for `target` is charged to `timer`. */
STAGETIMER_NOINLINE_ bool stagetimer_serves_(const stagetimer *target, const stagetimer *timer) {
    bool serves = target == timer;
    for (size_t i = 0; !serves && i < stagetimer_member_count_(target); i++) {
        serves = &stagetimer_request_at_(target, i)->accumulator.handle == timer;
    }
    return serves;
}

/* For a batch, of every member too. */
STAGETIMER_COLD_ void stagetimer_note_missing_in_(stagetimer *target, stagetimer_missing_ why) {
    stagetimer_note_missing_(stagetimer_as_accumulator_(target), why);
    for (size_t i = 0; i < stagetimer_member_count_(target); i++) {
        stagetimer_note_missing_(&stagetimer_request_at_(target, i)->accumulator, why);
    }
}

static inline bool stagetimer_is_open_(const stagetimer_request_ *request) {
    return STAGETIMER_LOAD_(request->progress) == STAGETIMER_OPEN_;
}

static inline bool stagetimer_is_finished_(const stagetimer_request_ *request) {
    return STAGETIMER_LOAD_(request->progress) == STAGETIMER_FINISHED_;
}

/* Whether the request is an explicit one that has started and not finished. Needs its lock. */
static inline bool stagetimer_has_open_span_locked_(const stagetimer_request_ *request) {
    return STAGETIMER_LOAD_(request->listed_as) && !stagetimer_is_finished_(request) &&
           request->is_explicit && STAGETIMER_LOAD_(request->accumulator.start_ticks) != STAGETIMER_NOT_YET_;
}

/* A request's id: the one that it was given, or else its number. A forked child puts its process id first. */
STAGETIMER_COLD_ void stagetimer_make_id_(char id[STAGETIMER_NAME_SIZE_], int forked_pid, uint64_t number) {
    stagetimer_text_ text = stagetimer_buffer_text_(id, STAGETIMER_NAME_SIZE_);
    if (forked_pid) {
        stagetimer_putf_(&text, "%d-", forked_pid);
    }
    stagetimer_putf_(&text, "%ju", number);
    stagetimer_terminate_(&text);
}

static inline void stagetimer_id_locked_(const stagetimer_request_ *request, char id[STAGETIMER_NAME_SIZE_]) {
    if (request->id[0]) {
        memcpy(id, request->id, strlen(request->id) + 1);
    } else {
        stagetimer_make_id_(id, request->forked_pid, request->number);
    }
}

/* Works out which labels the metrics file the request under. Needs its lock. */
STAGETIMER_COLD_ void stagetimer_count_labels_locked_(stagetimer_request_ *request) {
    const bool succeeds = !stagetimer_is_open_(request) && request->outcome == STAGETIMER_SUCCEEDED;
    const stagetimer_name_ *set = &request->labels->set;
    STAGETIMER_STORE_(
        request->counted_labels,
        set->length ? stagetimer_admit_labels_(request->accumulator.handle.pipeline, set, succeeds) : NULL);
    STAGETIMER_STORE_(request->has_new_labels, false);
}

/* The labels that the metrics file an accumulator's work under now. */
static inline const stagetimer_name_ *stagetimer_counted_labels_(stagetimer_accumulator_ *accumulator) {
    stagetimer_request_ *request = stagetimer_as_request_(&accumulator->handle);
    if (request && STAGETIMER_RARELY_(STAGETIMER_LOAD_(request->has_new_labels))) {
        stagetimer_lock_(&accumulator->lock);
        stagetimer_count_labels_locked_(request);
        stagetimer_unlock_(&accumulator->lock);
    }
    return request ? STAGETIMER_LOAD_(request->counted_labels) : NULL;
}

/* How many links work for `target` has. */
static inline size_t stagetimer_link_count_(const stagetimer *target) {
    return target->role == STAGETIMER_THE_TOTALS_ ? 0 : 1 + stagetimer_member_count_(target);
}

/* Fills the payers' `i`th link, and returns it with its accumulator locked. The caller gives it a place. */
static inline stagetimer_link_ *stagetimer_link_and_lock_(const stagetimer_payers_ *payers, size_t i,
                                                          stagetimer_binding_ *binding,
                                                          stagetimer_open_span_ *span) {
    stagetimer_link_ *link = &payers->links[i];
    stagetimer_request_ *request = stagetimer_request_at_(payers->target, i ? i - 1 : 0);
    link->accumulator = i ? &request->accumulator : stagetimer_as_accumulator_(payers->target);
    link->binding = binding;
    link->span = span;
    link->base = NULL;
    link->around_ticks = STAGETIMER_NOT_YET_;
    link->is_in_step = false;
    if (request) {
        STAGETIMER_STORE_(request->forks_survived, payers->target->process->forks_survived);
    }
    stagetimer_lock_(&link->accumulator->lock);
    /* A batch gives nothing to a member that has finished. */
    STAGETIMER_STORE_(link->is_done, i && stagetimer_is_finished_(request));
    stagetimer_append_(&link->accumulator->links, &link->in_accumulator);
    return link;
}

static inline void stagetimer_unlink_(const stagetimer_payers_ *payers) {
    for (size_t i = 0; i < payers->count; i++) {
        const stagetimer_link_ *link = &payers->links[i];
        stagetimer_request_ *request = stagetimer_as_request_(&link->accumulator->handle);
        stagetimer_lock_(&link->accumulator->lock);
        stagetimer_remove_(&link->accumulator->links, &link->in_accumulator);
        if (request && request->owner == link->binding) {
            request->owner = NULL;
        }
        stagetimer_unlock_(&link->accumulator->lock);
    }
}
