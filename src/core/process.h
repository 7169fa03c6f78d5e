/* The state that the whole process shares. A steady request only reads it.
 *
 * Tasks learn of changes through two epochs. A task remembers the epoch at which it last worked out what its
 * scopes must do, and works it out again when that epoch has changed. */
#pragma once
#include "../base/clock.h"
#include "../base/line_log.h"
#include "../base/list.h"
#include "engine.h"

enum { STAGETIMER_CACHE_LINE_ = 64, STAGETIMER_TASKS_A_PAGE_ = 1024 };

/* The names that the library itself gives. `inner_forward` is for a stage that the program named "forward",
 * and `beside` is empty, which no user's name is. */
typedef struct {
    const stagetimer_name_ *forward, *inner_forward, *step, *other, *other_op, *other_count, *beside;
} stagetimer_own_names_;

/* Memory that is no longer used, but that a stagetimer_dump may still be reading. */
typedef struct stagetimer_unfreed_ {
    void *memory;
    struct stagetimer_unfreed_ *next;
} stagetimer_unfreed_;

struct stagetimer_process_ {
    /* Constant: */
    stagetimer_own_names_ own;
    stagetimer_pipeline_ *default_pipeline;
    stagetimer_accumulator_ *unattributed;
    stagetimer_clock_ clock; /* has its own rules */
    /* Atomic, and seldom changed: */
    uintptr_t epoch; /* odd; a timer was switched or configured, or a profile began or stopped recording */
    stagetimer_parts_ parts;
    stagetimer_task *tasks;         /* only ever added to; threads' own are among them */
    stagetimer_thread_ *threads;    /* likewise */
    stagetimer_thread_ *forwarders; /* likewise: those of them that have ever had a FORWARD */
    stagetimer_atomic64_ profiles_started;
    void *(*before_writing)(void);
    void (*after_writing)(void *);
    unsigned suspensions; /* of device calls */
    unsigned waiters;     /* for a thread that was preempted while it held its task's lock */
    unsigned forks_under_way, forks_survived;
    int forking_pid;
    int forked_pid; /* this process's if it is a forked child, and otherwise 0 */
    /* Atomic, and changed as requests come and go, but only by tasks and by threads with no binding: */
    char before_ambient[STAGETIMER_CACHE_LINE_];
    uintptr_t ambient_epoch; /* as `epoch`, or a binding began or ended. Odd while some task depends on it */
    unsigned unattributed_visits;
    unsigned bound_tasks; /* created tasks that are inside a FORWARD or USE */
    unsigned dumps;       /* readers that follow pointers without a lock */
    stagetimer_unfreed_ *unfreed;
    char after_ambient[STAGETIMER_CACHE_LINE_];
    stagetimer_spinlock_ lock; /* guards the rest, and changes to the lists of threads and tasks */
    stagetimer_engine_ *engines;
    stagetimer_list_ pipelines;
    stagetimer_thread_ *unused_threads;
    stagetimer_task *unused_tasks;
    uint64_t threads_started;
    const void *key_owner; /* atomic: the file whose code runs when a thread exits */
    stagetimer_key_ key;
    unsigned rank, world_size;     /* world_size is 0 until the program sets them */
    stagetimer_line_log_ line_log; /* has its own lock */
    /* device/measures.h. The lock guards the list, and the system's mark of the highest memory: */
    stagetimer_spinlock_ peak_lock;
    stagetimer_list_ open_readings;
    uint64_t old_peak_bytes; /* what the mark was left at */
    bool cannot_reset_peak;  /* atomic */
    /* These need no lock: */
    stagetimer_names_ names;
    stagetimer_paths_ paths;
    /* Atomic, as their items are: each task, by its number. */
    stagetimer_task **task_pages[STAGETIMER_TASKS_A_PAGE_];
};

/* Every file and library that the linker joins shares it. */
STAGETIMER_SHARED_ stagetimer_process_ *stagetimer_process_v3_; /* NOLINT(misc-definitions-in-headers) */

/* Makes every task look again before its next scope begins or ends. */
STAGETIMER_NOINLINE_ void stagetimer_change_epoch_(stagetimer_process_ *process) {
    STAGETIMER_ADD_(process->epoch, 2);
    STAGETIMER_ADD_(process->ambient_epoch, 2);
}

/* The same for tasks with no binding. If none has looked since the last time, there is nothing to write. */
static inline void stagetimer_change_ambient_epoch_(stagetimer_process_ *process) {
    uintptr_t epoch = STAGETIMER_LOAD_AFTER_(process->ambient_epoch);
    if (STAGETIMER_RARELY_(epoch & 1)) {
        STAGETIMER_REPLACE_(process->ambient_epoch, &epoch, epoch + 1); /* or another thread has changed it */
    }
}

/* Returns the ambient epoch, and asks to be told of the next change. */
static inline uintptr_t stagetimer_watch_ambient_epoch_(stagetimer_process_ *process) {
    const uintptr_t epoch = STAGETIMER_LOAD_AFTER_(process->ambient_epoch);
    return epoch & 1 ? epoch : __atomic_or_fetch(&process->ambient_epoch, 1, __ATOMIC_SEQ_CST);
}

/* Nanoseconds a tick, for a time that ended at `now_ticks`. */
static inline double stagetimer_rate_at_(stagetimer_process_ *process, uint64_t now_ticks) {
    if (STAGETIMER_RARELY_(stagetimer_check_is_due_(&process->clock, now_ticks)) &&
        stagetimer_check_clock_(&process->clock)) {
        stagetimer_change_epoch_(process);
    }
    return stagetimer_load_double_(&process->clock.ns_per_tick);
}

/* Frees memory that a dump could reach until a moment ago. A dump may be stuck in a write, so nobody waits
 * for one: the memory is set aside, and a later call frees it. */
STAGETIMER_NOINLINE_ void stagetimer_free_after_dumps_(stagetimer_process_ *process, void *memory) {
    stagetimer_unfreed_ *unfreed =
        STAGETIMER_LOAD_(process->unfreed) ? STAGETIMER_EXCHANGE_(process->unfreed, NULL) : NULL;
    const bool is_read = STAGETIMER_ADD_(process->dumps, 0) != 0;
    stagetimer_unfreed_ *added = is_read && memory ? (stagetimer_unfreed_ *)malloc(sizeof *added) : NULL;
    if (added) {
        added->memory = memory;
        added->next = unfreed;
        unfreed = added;
    } else if (!is_read) {
        free(memory);
    }
    for (stagetimer_unfreed_ *next; unfreed; unfreed = next) {
        next = unfreed->next;
        if (is_read) {
            while (!STAGETIMER_REPLACE_(process->unfreed, &unfreed->next, unfreed)) {
            }
        } else {
            free(unfreed->memory);
            free(unfreed);
        }
    }
}

/* Chooses each part from the engines on offer. One that reads variables comes first, so that a library that
 * reads none takes nothing away from its host. */
STAGETIMER_COLD_ void stagetimer_choose_parts_locked_(stagetimer_process_ *process) {
    stagetimer_parts_ chosen = {NULL, NULL, NULL, NULL, NULL};
    for (const stagetimer_engine_ *engine = process->engines; engine && !chosen.variables;
         engine = engine->next) {
        const stagetimer_parts_ *parts = &engine->parts;
        chosen.report = chosen.report ? chosen.report : parts->report;
        chosen.device = chosen.device ? chosen.device : parts->device;
        chosen.measure = chosen.measure ? chosen.measure : parts->measure;
        chosen.profile = chosen.profile && !parts->variables ? chosen.profile : parts->profile;
        chosen.variables = parts->variables;
    }
    STAGETIMER_STORE_(process->parts.report, chosen.report);
    STAGETIMER_STORE_(process->parts.device, chosen.device);
    STAGETIMER_STORE_(process->parts.measure, chosen.measure);
    STAGETIMER_STORE_(process->parts.profile, chosen.profile);
    STAGETIMER_STORE_(process->parts.variables, chosen.variables);
}

/* Tells each part that a pipeline is being destroyed, or with `forked` that this is a forked child. */
STAGETIMER_COLD_ void stagetimer_tell_parts_(const stagetimer_process_ *process,
                                             stagetimer_pipeline_ *pipeline, bool forked) {
    /* Each of these begins with its lifetime calls. A profile that stops still needs the device. */
    const void *const parts[] = {STAGETIMER_LOAD_(process->parts.profile),
                                 STAGETIMER_LOAD_(process->parts.device),
                                 STAGETIMER_LOAD_(process->parts.report)};
    for (size_t i = 0; i < STAGETIMER_COUNT_(parts); i++) {
        const stagetimer_lifetime_calls_ *calls = (const stagetimer_lifetime_calls_ *)parts[i];
        if (calls) {
            (forked ? calls->forked : calls->destroyed)(pipeline);
        }
    }
}
