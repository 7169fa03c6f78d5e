/* The one public handle, and the pipeline behind it. */
#pragma once
#include "process.h"
#include "settings.h"

enum {
    STAGETIMER_SHARD_BUCKETS_ = 64,
    STAGETIMER_MAX_LABEL_SETS_ = 64,
    STAGETIMER_LABEL_SET_PLACES_ = 2 * STAGETIMER_MAX_LABEL_SETS_ + 16 /* see core/labels.h */
};

typedef enum {
    STAGETIMER_A_PIPELINE_,
    STAGETIMER_A_REQUEST_,
    STAGETIMER_A_BATCH_,
    STAGETIMER_THE_UNATTRIBUTED_,
    STAGETIMER_THE_TOTALS_
} stagetimer_role_;

/* The first field of a pipeline and of an accumulator. */
struct stagetimer {
    uint32_t layout; /* first in every version; 0 once it has no references */
    /* Constant: */
    stagetimer_role_ role;
    stagetimer_process_ *process;
    stagetimer_pipeline_ *pipeline;
    /* Atomic: */
    size_t refs;  /* a pipeline's totals use the pipeline's */
    size_t users; /* those of the references that the program holds */
    bool off;
    unsigned switched_off;               /* how often */
    stagetimer_atomic64_ on_since_ticks; /* when it was last switched on again, or 0 */
};

/* The combinations of labels that a pipeline's summary and metrics tell apart. */
typedef struct {
    size_t count, succeeded, others;
    size_t admitted, made; /* the new sets since the pipeline was created: for those, and for traces */
    struct {
        const stagetimer_name_ *set;
        bool has_succeeded;
    } items[STAGETIMER_LABEL_SET_PLACES_];
} stagetimer_label_sets_;

struct stagetimer_pipeline_ {
    stagetimer handle;
    stagetimer_accumulator_ *totals; /* constant; only a handle, since the shards hold the figures */
    /* Atomic, and seldom changed: */
    bool destroyed;  /* so its hooks no longer run */
    bool concurrent; /* it has had two requests open at once */
    stagetimer_settings_ *settings;
    stagetimer_atomic64_ stall_ns;                        /* of its running flight recorder, or 0 */
    stagetimer_shard_ *shards[STAGETIMER_SHARD_BUCKETS_]; /* core/shard.h */
    /* Atomic, and set once. Each belongs to the module of its name. */
    struct stagetimer_summary_ *summary;
    struct stagetimer_queue_ *queue;
    struct stagetimer_profiles_ *profiles;
    struct stagetimer_variables_ *variables;
    stagetimer_troubles_ troubles;
    /* The lock guards the three fields after it, a change of `settings`, and taking a reference to those. */
    stagetimer_spinlock_ lock;
    char name[STAGETIMER_NAME_SIZE_];
    stagetimer_label_sets_ label_sets;
    stagetimer_tree_ value_names; /* those that it has had, since each has one kind */
    /* Under the process's lock: */
    stagetimer_entry_ in_process;
    unsigned copy; /* tells pipelines of one name apart in the metrics, from 1 up; 0 until it is scraped */
    const stagetimer_engine_ *maker; /* whose build switches count */
    /* Atomic, and the one cache line that all its requests write: */
    char before_counts[STAGETIMER_CACHE_LINE_];
    stagetimer_atomic64_ started, batches_made;
    stagetimer_atomic64_ device_answers;
    size_t open; /* kept only until it is `concurrent` */
    char after_counts[STAGETIMER_CACHE_LINE_];
};

/* A handle from a header with another layout is off, rather than misread. */
static inline bool stagetimer_is_valid_(const stagetimer *timer) {
    return timer && timer->layout == STAGETIMER_LAYOUT_;
}

static inline bool stagetimer_is_on_(const stagetimer *timer) {
    return timer && !STAGETIMER_LOAD_(timer->off) && !STAGETIMER_LOAD_(timer->pipeline->handle.off);
}

static inline void stagetimer_switch_handle_(stagetimer *timer, bool on) {
    STAGETIMER_ADD_(timer->switched_off, !on);
    STAGETIMER_STORE_(timer->off, !on);
    stagetimer_change_epoch_(timer->process);
}

/* The handle whose references keep this one alive. */
static inline stagetimer *stagetimer_keeper_of_(stagetimer *timer) {
    return timer->role == STAGETIMER_THE_TOTALS_ ? &timer->pipeline->handle : timer;
}

static inline stagetimer *stagetimer_hold_(stagetimer *timer) {
    if (timer) {
        STAGETIMER_ADD_(stagetimer_keeper_of_(timer)->refs, 1);
    }
    return timer;
}

/* Takes a reference to something that was found in a list, unless it has lost its last one. */
/* NOLINTNEXTLINE(readability-non-const-parameter): the builtin writes to it */
STAGETIMER_NOINLINE_ bool stagetimer_try_hold_(size_t *count) {
    size_t refs = STAGETIMER_LOAD_(*count);
    while (refs && !STAGETIMER_REPLACE_(*count, &refs, refs + 1)) {
    }
    return refs != 0;
}

/* Safe under any lock: the warning itself waits for stagetimer_log_troubles_. */
static inline void stagetimer_raise_(stagetimer_pipeline_ *pipeline, stagetimer_trouble_ trouble) {
    stagetimer_count_trouble_(&pipeline->troubles, trouble, 1);
}

/* For a trouble whose warning the caller words itself. Returns whether this is the first. */
static inline bool stagetimer_is_first_(stagetimer_pipeline_ *pipeline, stagetimer_trouble_ trouble) {
    return STAGETIMER_ADD_(pipeline->troubles.counts[trouble], 1) == 1;
}

/* The caller releases them. */
STAGETIMER_NOINLINE_ stagetimer_settings_ *stagetimer_current_settings_(stagetimer_pipeline_ *pipeline) {
    stagetimer_lock_(&pipeline->lock);
    stagetimer_settings_ *settings = stagetimer_hold_settings_(pipeline->settings);
    stagetimer_unlock_(&pipeline->lock);
    return settings;
}

/* Makes `settings` the pipeline's, which takes over the caller's reference. Returns the earlier settings, for
 * the caller to release. */
STAGETIMER_COLD_ stagetimer_settings_ *stagetimer_replace_settings_(stagetimer_pipeline_ *pipeline,
                                                                    stagetimer_settings_ *settings) {
    stagetimer_lock_(&pipeline->lock);
    stagetimer_settings_ *earlier = STAGETIMER_EXCHANGE_(pipeline->settings, settings);
    memcpy(pipeline->name, settings->chosen.desc.name, sizeof pipeline->name);
    stagetimer_unlock_(&pipeline->lock);
    return earlier;
}

/* Has the pipeline read variables from now on, and applies those that are no part of its settings. */
STAGETIMER_COLD_ void stagetimer_begin_reading_variables_(stagetimer_pipeline_ *pipeline) {
    STAGETIMER_STORE_(pipeline->troubles.reads_variables, true);
    if (!stagetimer_env_switch_(&pipeline->troubles, STAGETIMER_BAD_ENABLED_, true)) {
        STAGETIMER_STORE_(pipeline->handle.off, true);
    }
    /* These two are read elsewhere, where there is no log to report them to. */
    stagetimer_env_switch_(&pipeline->troubles, STAGETIMER_BAD_ASCII_, false);
    stagetimer_env_choice_(&pipeline->troubles, STAGETIMER_BAD_CLOCK_, "auto,monotonic");
}

/* Gives one of the pipeline's `void *` parts its zeroed memory, unless another thread has. NULL without
 * memory. */
STAGETIMER_COLD_ void *stagetimer_make_part_(stagetimer_pipeline_ *pipeline, void *field, size_t size) {
    void *part = calloc(1, size);
    void *earlier = NULL;
    if (!part) {
        stagetimer_raise_(pipeline, STAGETIMER_NO_MEMORY_);
    } else if (!STAGETIMER_REPLACE_(*(void **)field, &earlier, part)) {
        free(part);
        return earlier;
    }
    return part;
}

/* Whether a file's build switches count for the pipeline: it made it, or names it as the default. Needs the
 * process's lock. */
static inline bool stagetimer_switches_count_locked_(const stagetimer_engine_ *engine,
                                                     const stagetimer_pipeline_ *pipeline) {
    return pipeline == pipeline->handle.process->default_pipeline ? engine->names_default
                                                                  : engine == pipeline->maker;
}
