/* A thread's record: which task it runs, and what it is doing in the library. A record is never freed: an
 * exited thread's serves the next one. */
#pragma once
#include "task.h"

enum { STAGETIMER_RECENT_NAMES_ = 64, STAGETIMER_MAX_HOOK_DEPTH_ = 4 };

/* Fields are the thread's own unless they say otherwise. */
struct stagetimer_thread_ {
    stagetimer_task own;
    stagetimer_task *task;     /* the one that it runs */
    stagetimer_task *stand_in; /* for a task that another thread is running; NULL until it is needed */
    bool inside;               /* a call of the library, and not in a hook of it */
    bool is_forwarder;         /* it is in the process's list of those, before the next one */
    stagetimer_thread_ *next_forwarder;
    unsigned pauses;
    uint64_t last_order;
    int *error_number; /* its errno */
    /* Atomic, for other threads to read: */
    bool has_key;        /* so its exit will be noticed */
    unsigned hooks;      /* core/hooks.h */
    unsigned writes;     /* profiles that it is stopping or writing */
    unsigned forwards;   /* open FORWARDs of its own task */
    stagetimer *forward; /* what the innermost of those is for; NULL if that is off */
    stagetimer *serving; /* the same for any binding, for core/attribution.h */
    stagetimer_pipeline_ *hooked[STAGETIMER_MAX_HOOK_DEPTH_];
    /* Changed under the process's lock, while no thread has the record: */
    size_t number;
    uint64_t serial; /* 0 while the record is unused */
    char name[STAGETIMER_THREAD_NAME_SIZE_];
    stagetimer_thread_ *next, *next_unused;
    const stagetimer_name_ *recent_names[STAGETIMER_RECENT_NAMES_];
};

/* The calling thread's record in a process, or NULL if it has none. A plugin that the linker kept apart from
 * its host has a state of its own, and reaches the host's through the handles that it is passed. */
static inline stagetimer_thread_ *stagetimer_find_thread_(const stagetimer_process_ *process) {
    const stagetimer_task *task = stagetimer_task_of_(STAGETIMER_THIS_GATE_);
    if (STAGETIMER_RARELY_(!task || task->process != process)) {
        return STAGETIMER_LOAD_(process->key_owner)
                   ? (stagetimer_thread_ *)stagetimer_key_value_(process->key)
                   : NULL;
    }
    return __atomic_load_n(&task->thread, __ATOMIC_RELAXED);
}

/* For the task that the caller runs. */
STAGETIMER_ALWAYS_INLINE_ stagetimer_thread_ *stagetimer_thread_of_(const stagetimer_task *task) {
    return __atomic_load_n(&task->thread, __ATOMIC_RELAXED);
}

/* Gives the thread's own task the system's number for the thread, so that other tools' traces line up. */
static inline void stagetimer_identify_thread_(stagetimer_thread_ *thread) {
    const uint64_t id = stagetimer_thread_id_();
    thread->own.track = id && id < 1U << 23 ? id : thread->serial;
    stagetimer_thread_name_(thread->name);
    thread->error_number = &errno;
}
