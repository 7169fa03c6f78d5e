/* The first use in a process and on a thread, and a thread's exit. */
#pragma once
#include "../core/switching.h"
#include "fork.h"
#include "unit.h"

STAGETIMER_COLD_ const stagetimer_name_ *stagetimer_own_name_(stagetimer_process_ *process, const char *text,
                                                              stagetimer_kind_ kind) {
    return stagetimer_intern_(&process->names, text, strlen(text), kind, NULL, true);
}

/* Returns false without memory. */
static inline bool stagetimer_init_process_(stagetimer_process_ *process) {
    stagetimer_own_names_ *own = &process->own;
    stagetimer_choices_ choices;
    process->epoch = 1;
    process->ambient_epoch = 2;
    own->forward = stagetimer_own_name_(process, "forward", STAGETIMER_STAGE_);
    own->inner_forward = stagetimer_own_name_(process, "forward (inner)", STAGETIMER_STAGE_);
    own->step = stagetimer_own_name_(process, "step", STAGETIMER_STAGE_);
    own->other = stagetimer_own_name_(process, "(other)", STAGETIMER_STAGE_);
    own->other_op = stagetimer_own_name_(process, "(other)", STAGETIMER_OP_);
    own->other_count = stagetimer_own_name_(process, "(other)", STAGETIMER_COUNT_VALUE_);
    own->beside = stagetimer_own_name_(process, "", STAGETIMER_STAGE_);
    memset(process->names.counts, 0, sizeof process->names.counts); /* the limits are for users' names */
    stagetimer_init_paths_(&process->paths, own->forward);
    stagetimer_pipeline_ *pipeline = process->default_pipeline = stagetimer_new_pipeline_(process);
    process->unattributed = pipeline ? stagetimer_new_accumulator_(pipeline, STAGETIMER_THE_UNATTRIBUTED_,
                                                                   sizeof *process->unattributed)
                                     : NULL;
    if (!own->forward || !own->inner_forward || !own->step || !own->other || !own->other_op ||
        !own->other_count || !own->beside || !process->unattributed) {
        return false;
    }
    stagetimer_init_clock_(&process->clock, !stagetimer_env_choice_(&pipeline->troubles,
                                                                    STAGETIMER_BAD_CLOCK_, "auto,monotonic"));
    process->unattributed->handle.refs = 1;
    stagetimer_append_(&process->pipelines, &pipeline->in_process);
    stagetimer_default_choices_(&choices, &pipeline->troubles);
    stagetimer_settings_ *settings = stagetimer_new_settings_(pipeline, &pipeline->troubles, &choices);
    if (settings) {
        stagetimer_replace_settings_(pipeline, settings);
    }
    return settings != NULL;
}

/* Threads may race to make it, and all get the winner's. NULL without memory. */
static inline stagetimer_process_ *stagetimer_new_process_(void) {
    stagetimer_process_ *process = (stagetimer_process_ *)calloc(1, sizeof *process);
    stagetimer_process_ *winner = NULL;
    if (!process || (stagetimer_init_process_(process) &&
                     STAGETIMER_REPLACE_(stagetimer_process_v3_, &winner, process))) {
        return process;
    }
    stagetimer_free_names_(&process->names);
    free(process->default_pipeline ? process->default_pipeline->settings : NULL);
    free(process->default_pipeline ? process->default_pipeline->totals : NULL);
    free(process->default_pipeline);
    free(process->unattributed);
    free(process);
    return winner;
}

/* The log hook cannot run on a thread that has no record, so this goes to stderr, once. */
STAGETIMER_COLD_ void stagetimer_warn_without_log_(void) {
    static const char line[] =
        "stagetimer: a thread is not timed: out of memory, or its timer's library was unloaded\n";
    static bool warned;
    if (!STAGETIMER_EXCHANGE_(warned, true)) {
        stagetimer_write_stream_(stderr, line, strlen(line));
    }
}

static inline void stagetimer_retire_thread_locked_(stagetimer_thread_ *thread) {
    thread->serial = 0;
    thread->next_unused = thread->own.process->unused_threads;
    thread->own.process->unused_threads = thread;
}

/* A scope in a later destructor of the thread takes a record anew, and so brings us back here. */
STAGETIMER_COLD_ void stagetimer_thread_exits_(void *record) {
    stagetimer_thread_ *thread = (stagetimer_thread_ *)record;
    stagetimer_forget_hooks_(thread);
    thread->inside = true;
    stagetimer_run_task_(thread, &thread->own);
    stagetimer_empty_task_(&thread->own);
    thread->inside = false;
    STAGETIMER_CHECK_(!thread->own.blocks && !thread->forwards && !thread->serving);
    STAGETIMER_THIS_GATE_ = NULL;
    stagetimer_lock_(&thread->own.process->lock);
    stagetimer_retire_thread_locked_(thread);
    stagetimer_unlock_(&thread->own.process->lock);
}

/* Runs when a library is unloaded. Each thread's next scope makes its own file the key's owner. */
STAGETIMER_COLD_ void stagetimer_give_up_key_(void) {
    stagetimer_process_ *process = STAGETIMER_LOAD_(stagetimer_process_v3_);
    /* At exit, this thread may have been interrupted with the lock held. The key can stay then. */
    const stagetimer_thread_ *self = stagetimer_find_thread_(process);
    if (self && self->inside) {
        return;
    }
    stagetimer_lock_(&process->lock);
    STAGETIMER_STORE_(process->key_owner, NULL);
    stagetimer_delete_key_(process->key);
    for (stagetimer_thread_ *thread = process->threads; thread; thread = thread->next) {
        STAGETIMER_STORE_(thread->has_key, false);
    }
    stagetimer_unlock_(&process->lock);
    stagetimer_change_epoch_(process);
}

/* Makes this file's code the one that runs at a fork and when a thread exits. The handlers for a fork come
 * first, so that none finds the lock held without them, and it does no harm to have them twice. */
static inline void stagetimer_take_key_(stagetimer_process_ *process) {
    stagetimer_unit_ *unit = stagetimer_this_unit_();
    if (!stagetimer_unit_is_(STAGETIMER_UNLOADING_)) {
        stagetimer_at_fork_(stagetimer_before_fork_, stagetimer_after_fork_in_parent_,
                            stagetimer_after_fork_in_child_);
    }
    stagetimer_lock_(&process->lock);
    if (!process->key_owner && !stagetimer_unit_is_(STAGETIMER_UNLOADED_) &&
        stagetimer_create_key_(&process->key, stagetimer_thread_exits_)) {
        STAGETIMER_STORE_(unit->give_up_key, STAGETIMER_UNLOADABLE_ ? stagetimer_give_up_key_ : NULL);
        STAGETIMER_STORE_(process->key_owner, unit);
    }
    stagetimer_unlock_(&process->lock);
}

STAGETIMER_COLD_ stagetimer_process_ *stagetimer_set_up_process_(void) {
    const int saved_errno = errno;
    const uint32_t last_error = stagetimer_last_error_();
    stagetimer_process_ *process = STAGETIMER_LOAD_(stagetimer_process_v3_);
    process = process ? process : stagetimer_new_process_();
    if (!process) {
        stagetimer_warn_without_log_();
    } else if (!STAGETIMER_LOAD_(process->key_owner)) {
        stagetimer_take_key_(process);
    }
    errno = saved_errno;
    stagetimer_set_last_error_(last_error);
    return process;
}

/* NULL only without memory. Its key has an owner at once, since a plugin that is passed a handle cannot be
 * one. */
static inline stagetimer_process_ *stagetimer_this_process_(void) {
    stagetimer_process_ *process = STAGETIMER_LOAD_(stagetimer_process_v3_);
    return process && STAGETIMER_LOAD_(process->key_owner) ? process : stagetimer_set_up_process_();
}

static inline stagetimer_thread_ *stagetimer_new_thread_locked_(stagetimer_process_ *process) {
    stagetimer_thread_ *thread = process->unused_threads;
    if (thread) {
        process->unused_threads = thread->next_unused;
    } else {
        thread = stagetimer_has_room_for_task_locked_(process)
                     ? (stagetimer_thread_ *)calloc(1, sizeof *thread)
                     : NULL;
        if (!thread) {
            return NULL;
        }
        thread->own.is_own = true;
        thread->own.thread = thread;
        thread->task = &thread->own;
        thread->number = process->threads ? process->threads->number + 1 : 0;
        thread->next = process->threads;
        stagetimer_list_task_locked_(process, &thread->own);
        STAGETIMER_STORE_(process->threads, thread);
    }
    thread->serial = ++process->threads_started;
    stagetimer_identify_thread_(thread);
    return thread;
}

/* Gives the calling thread a record in the process, and sees to it that its exit is noticed. NULL without
 * memory. */
STAGETIMER_COLD_ stagetimer_thread_ *stagetimer_attach_thread_(stagetimer_process_ *process) {
    const bool is_ours = process == STAGETIMER_LOAD_(stagetimer_process_v3_);
    if (is_ours) {
        stagetimer_this_process_();
    }
    stagetimer_lock_(&process->lock);
    stagetimer_thread_ *thread = stagetimer_find_thread_(process);
    if (process->key_owner) {
        const bool is_new = !thread;
        thread = is_new ? stagetimer_new_thread_locked_(process) : thread;
        if (thread && stagetimer_set_key_value_(process->key, thread)) {
            STAGETIMER_STORE_(thread->has_key, true);
        } else if (thread && is_new) {
            stagetimer_retire_thread_locked_(thread);
            thread = NULL;
        }
    }
    stagetimer_unlock_(&process->lock);
    if (is_ours && !STAGETIMER_THIS_GATE_ && thread) {
        STAGETIMER_THIS_GATE_ = &thread->task->gate;
    }
    if (!thread) {
        stagetimer_raise_(process->default_pipeline, STAGETIMER_NO_MEMORY_);
        stagetimer_warn_without_log_();
    }
    return thread;
}
