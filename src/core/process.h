/* The state that the whole process shares. A steady request only reads it.
 *
 * Threads learn of changes through two epochs. A thread remembers the epoch at which it last worked out what
 * its scopes must do, and works it out again when that has changed. */
#pragma once
#include "../base/clock.h"
#include "../base/line_log.h"
#include "../base/list.h"
#include "engine.h"

enum { STAGETIMER_CACHE_LINE_ = 64 };

/* The names that the library itself gives to scopes. */
typedef struct {
    const stagetimer_name_ *forward, *step, *other, *other_op, *beside;
} stagetimer_own_names_;

struct stagetimer_process_ {
    /* Constant: */
    stagetimer_own_names_ own;
    stagetimer_pipeline_ *default_pipeline;
    stagetimer_accumulator_ *unattributed;
    stagetimer_clock_ clock; /* has its own rules */
    /* Atomic, and seldom changed: */
    uintptr_t epoch; /* odd; a timer was switched or configured, or a profile began or stopped recording */
    stagetimer_engine_ *engine;
    stagetimer_thread_ *threads;    /* only ever added to */
    stagetimer_thread_ *forwarders; /* likewise: those of them that have ever had a FORWARD */
    stagetimer_atomic64_ profiles_started;
    unsigned suspensions; /* of device calls */
    unsigned waiters;     /* for a thread that was preempted while it held its lock */
    unsigned dumps;       /* under way */
    unsigned forks_under_way, forks_survived;
    int forking_pid;
    /* Atomic, and changed as requests come and go, but only while a thread with no binding is opening scopes:
     */
    char before_ambient[STAGETIMER_CACHE_LINE_];
    uintptr_t ambient_epoch; /* that, or a binding began or ended. Odd while some thread depends on it */
    unsigned unattributed_visits;
    char after_ambient[STAGETIMER_CACHE_LINE_];
    stagetimer_spinlock_ lock; /* guards the rest, and changes to the lists of engines and threads */
    stagetimer_list_ pipelines;
    stagetimer_thread_ *unused_threads;
    uint64_t threads_started;
    const void *key_owner; /* atomic: the file whose code runs when a thread exits */
    stagetimer_key_ key;
    unsigned rank, world_size;     /* world_size is 0 until the program sets them */
    stagetimer_line_log_ line_log; /* has its own lock */
    stagetimer_names_ names;       /* needs no lock */
};

/* Every file and library that the linker joins shares one of each. */
STAGETIMER_SHARED_ stagetimer_process_ *stagetimer_process_v2_; /* NOLINT(misc-definitions-in-headers) */

/* NULL if no file that is still loaded has offered one. */
static inline const stagetimer_engine_ *stagetimer_engine_of_(const stagetimer_process_ *process) {
    return STAGETIMER_LOAD_(process->engine);
}

/* Makes every thread look again before its next scope begins or ends. */
STAGETIMER_NOINLINE_ void stagetimer_change_epoch_(stagetimer_process_ *process) {
    STAGETIMER_ADD_(process->epoch, 2);
    STAGETIMER_ADD_(process->ambient_epoch, 2);
}

/* The same for threads with no binding. If none has looked since the last time, there is nothing to write. */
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

/* stagetimer_dump follows pointers without a lock. Memory that it could reach is first made unreachable, and
 * freed only if this then returns true. A dump that is stuck in a write makes it a leak rather than a hang.
 */
STAGETIMER_COLD_ bool stagetimer_dumps_have_ended_(stagetimer_process_ *process) {
    for (unsigned attempt = 0; attempt < 5000; attempt++) {
        if (!STAGETIMER_ADD_(process->dumps, 0)) {
            return true;
        }
        stagetimer_back_off_(attempt);
    }
    return false;
}

/* Puts an engine last among those on offer, unless it is there. */
static inline void stagetimer_add_engine_locked_(stagetimer_process_ *process, stagetimer_engine_ *engine) {
    stagetimer_engine_ **place = &process->engine;
    while (*place && *place != engine) {
        place = &(*place)->next;
    }
    if (!*place) {
        engine->next = NULL;
        STAGETIMER_STORE_(*place, engine);
    }
}

static inline void stagetimer_remove_engine_(stagetimer_process_ *process, const stagetimer_engine_ *engine) {
    stagetimer_engine_ **place = &process->engine;
    stagetimer_lock_(&process->lock);
    while (*place && *place != engine) {
        place = &(*place)->next;
    }
    if (*place) {
        STAGETIMER_STORE_(*place, engine->next);
    }
    stagetimer_unlock_(&process->lock);
}

static inline void stagetimer_set_process_rank_(stagetimer_process_ *process, unsigned rank,
                                                unsigned world_size) {
    stagetimer_lock_(&process->lock);
    process->rank = rank;
    process->world_size = world_size;
    stagetimer_unlock_(&process->lock);
}
