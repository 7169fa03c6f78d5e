/* Life in the host's process: the first use, and threads that start, exit, fork or lose our code. */
#pragma once
#include "../base/unit.h"
#include "lane.h"

#ifdef __linux__
#include <sys/prctl.h>
#endif

/* The one loop among the modules: a thread's exit ends its scopes, whose hooks need the thread's record. */
STAGETIMER_SHARED_ void stagetimer_unwind_(stagetimer_thread_ *thread, const stagetimer_frame_ *last);

STAGETIMER_COLD_ const stagetimer_name_ *stagetimer_own_name_(stagetimer_state_ *state, const char *text,
                                                              stagetimer_kind_ kind) {
    return stagetimer_intern_(&state->names, text, strlen(text), kind, NULL, SIZE_MAX);
}

STAGETIMER_COLD_ stagetimer_state_ *stagetimer_new_state_(void) {
    stagetimer_state_ *state = (stagetimer_state_ *)calloc(1, sizeof *state);
    if (!state) {
        return NULL;
    }
    int cancel;
    stagetimer_desc desc;
    memset(&desc, 0, sizeof desc);
    pthread_mutex_init(&state->mutex, NULL);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
    stagetimer_clock_init_(&state->clock,
                           stagetimer_choice_(stagetimer_env_("STAGETIMER_CLOCK"), "auto,monotonic") != 1);
    pthread_setcancelstate(cancel, &cancel);
    state->epoch = state->ambient_epoch = 1;
    state->forward = stagetimer_own_name_(state, "forward", STAGETIMER_STAGE_);
    state->step = stagetimer_own_name_(state, "step", STAGETIMER_STAGE_);
    state->other = stagetimer_own_name_(state, "(other)", STAGETIMER_STAGE_);
    state->other_op = stagetimer_own_name_(state, "(other)", STAGETIMER_OP_);
    state->beside = stagetimer_own_name_(state, "", STAGETIMER_STAGE_); /* no user's name is empty */
    state->names.counts[0] = 0;
    state->pipelines = &state->timer;
    stagetimer_init_pipeline_(&state->timer, state, &state->shared);
    state->timer.settings = stagetimer_new_settings_(&state->timer, &desc);
    if (state->timer.settings) {
        state->timer.settings->refs++;
        state->timer.settings->automatic_device = true;
        state->timer.settings->timing = stagetimer_env_timing_(&state->timer);
    }
    state->unattributed = state->timer;
    state->unattributed.role = STAGETIMER_UNATTRIBUTED_;
    state->unattributed.off = false;
    stagetimer_state_ *winner = NULL;
    if (state->forward && state->step && state->other && state->other_op && state->beside &&
        state->timer.settings &&
        __atomic_compare_exchange_n(&stagetimer_state_v1_, &winner, state, false, __ATOMIC_ACQ_REL,
                                    __ATOMIC_ACQUIRE)) {
        return state;
    }
    for (size_t i = 0; i < STAGETIMER_NAME_BUCKETS_; i++) {
        free(state->names.buckets[i]); /* those five names fall into different buckets */
    }
    free(state->timer.settings);
    free(state);
    return winner;
}

/* The log hook cannot run on a thread that has no record, so this goes to stderr, once. */
STAGETIMER_COLD_ void stagetimer_warn_unheard_(void) {
    static int warned;
    if (!__atomic_exchange_n(&warned, 1, __ATOMIC_RELAXED)) {
        int cancel;
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
        fputs("stagetimer: a thread is not timed: out of memory, or its timer's library was unloaded\n",
              stderr);
        pthread_setcancelstate(cancel, &cancel);
    }
}

static inline void stagetimer_retire_thread_locked_(stagetimer_thread_ *thread) {
    thread->serial = 0;
    thread->next_unused = thread->state->unused_threads;
    thread->state->unused_threads = thread;
}

/* A scope in a later destructor of the thread takes a record anew, and so brings us back here. */
STAGETIMER_COLD_ void stagetimer_thread_exits_(void *record) {
    stagetimer_thread_ *thread = (stagetimer_thread_ *)record;
    stagetimer_self_v1_ = thread;
    stagetimer_unwind_(thread, thread->frames);
    stagetimer_self_v1_ = NULL;
    stagetimer_lock_(thread->state);
    stagetimer_retire_thread_locked_(thread);
    stagetimer_unlock_(thread->state);
}

/* The state, if this file's code is the one that runs at a fork and when a thread exits. */
static inline stagetimer_state_ *stagetimer_kept_here_(void) {
    stagetimer_state_ *state = STAGETIMER_LOAD_(stagetimer_state_v1_);
    return STAGETIMER_LOAD_(state->keeper) == stagetimer_this_unit_() ? state : NULL;
}

STAGETIMER_COLD_ void stagetimer_before_fork_(void) {
    stagetimer_state_ *state = stagetimer_kept_here_();
    if (state) {
        stagetimer_lock_(state);
        for (stagetimer_thread_ *thread = state->threads; thread; thread = thread->next) {
            stagetimer_seize_locked_(thread);
        }
    }
}

/* The child has only the forking thread. What the others had open is dropped, without any hook. */
STAGETIMER_COLD_ void stagetimer_after_fork_(bool child) {
    stagetimer_state_ *state = stagetimer_kept_here_();
    if (!state) {
        return;
    }
    for (stagetimer_thread_ *thread = state->threads; thread; thread = thread->next) {
        thread->event_count = child ? 0 : thread->event_count;
        stagetimer_spin_unlock_(&thread->lock);
        if (!child || !thread->serial || thread == stagetimer_self_v1_ ||
            thread == pthread_getspecific(state->key)) {
            continue;
        }
        while (thread->top > thread->frames) {
            const stagetimer_frame_ *frame = thread->top;
            if (frame->flags & STAGETIMER_OWNS_LANE_ && frame->lane->links[0].into == STAGETIMER_ROOT_) {
                frame->lane->target->shared->open--;
            }
            state->suspended -= (frame->flags & STAGETIMER_SUSPENDS_) != 0;
            stagetimer_unbind_locked_(thread);
        }
        state->forwarding -= thread->forwards > 0;
        state->forwarding_bits ^= thread->forwards ? (uintptr_t)thread : 0;
        thread->forwards = thread->bindings = thread->hook_depth = thread->device_calls = 0;
        stagetimer_retire_thread_locked_(thread);
    }
    for (stagetimer *timer = state->pipelines; child && state->engine && timer; timer = timer->next) {
        state->engine->forked_locked(timer);
    }
    stagetimer_changed_locked_(state);
    stagetimer_unlock_(state);
}

STAGETIMER_COLD_ void stagetimer_in_parent_(void) {
    stagetimer_after_fork_(false);
}

STAGETIMER_COLD_ void stagetimer_in_child_(void) {
    stagetimer_after_fork_(true);
}

/* Runs when a library is unloaded. Each thread's next scope finds another keeper. */
STAGETIMER_COLD_ void stagetimer_keeper_leaves_(void) {
    stagetimer_state_ *state = STAGETIMER_LOAD_(stagetimer_state_v1_);
    stagetimer_lock_(state);
    pthread_key_delete(state->key);
    STAGETIMER_STORE_(state->keeper, NULL);
    for (stagetimer_thread_ *thread = state->threads; thread; thread = thread->next) {
        STAGETIMER_STORE_(thread->keyed, false);
    }
    stagetimer_changed_locked_(state);
    stagetimer_unlock_(state);
}

STAGETIMER_COLD_ void stagetimer_keep_(stagetimer_state_ *state) {
    stagetimer_unit_ *unit = stagetimer_this_unit_();
    stagetimer_lock_(state);
    const bool keeps = !state->keeper && !stagetimer_unit_is_(STAGETIMER_GONE_) &&
                       !pthread_key_create(&state->key, stagetimer_thread_exits_);
    if (keeps) {
        STAGETIMER_STORE_(unit->resign, STAGETIMER_UNLOADABLE_ ? stagetimer_keeper_leaves_ : NULL);
        STAGETIMER_STORE_(state->keeper, unit);
    }
    stagetimer_unlock_(state);
    if (keeps && !stagetimer_unit_is_(STAGETIMER_LEAVING_)) {
        pthread_atfork(stagetimer_before_fork_, stagetimer_in_parent_, stagetimer_in_child_);
    }
}

/* NULL only without memory. It has a keeper at once, since a plugin that is passed a handle cannot be one. */
STAGETIMER_SHARED_ stagetimer_state_ *stagetimer_process_(void) {
    stagetimer_state_ *state = STAGETIMER_LOAD_(stagetimer_state_v1_);
    if (!state || !STAGETIMER_LOAD_(state->keeper)) {
        const int saved_errno = errno;
        state = state ? state : stagetimer_new_state_();
        if (state) {
            stagetimer_keep_(state);
        } else {
            stagetimer_warn_unheard_();
        }
        errno = saved_errno;
    }
    return state;
}

static inline void stagetimer_thread_name_(char name[32]) {
    name[0] = '\0';
#ifdef __linux__
    prctl(PR_GET_NAME, name, 0, 0, 0);
#elif defined(__APPLE__) && (!defined(_POSIX_C_SOURCE) || defined(_DARWIN_C_SOURCE))
    pthread_getname_np(pthread_self(), name, 32);
#endif
}

static inline stagetimer_thread_ *stagetimer_new_thread_locked_(stagetimer_state_ *state) {
    stagetimer_thread_ *thread = state->unused_threads;
    if (thread) {
        state->unused_threads = thread->next_unused;
    } else if ((thread = (stagetimer_thread_ *)calloc(1, sizeof *thread)) != NULL) {
        thread->state = state;
        thread->watch = &state->epoch;
        thread->top = thread->frames;
        thread->next = state->threads;
        thread->slot = thread->next ? thread->next->slot + 1 : 0;
        STAGETIMER_STORE_(state->threads, thread);
    } else {
        return NULL;
    }
    thread->serial = ++state->thread_serial;
    thread->on_at = thread->off_at = 0;
    stagetimer_thread_name_(thread->name);
    return thread;
}

STAGETIMER_COLD_ stagetimer_thread_ *stagetimer_attach_(stagetimer_state_ *state) {
    const int saved_errno = errno;
    const bool own = state == STAGETIMER_LOAD_(stagetimer_state_v1_);
    stagetimer_thread_ *thread = stagetimer_self_v1_;
    if (own) {
        stagetimer_keep_(state);
    }
    thread = thread && thread->state == state ? thread : NULL;
    stagetimer_lock_(state);
    if (state->keeper) {
        thread = thread ? thread : (stagetimer_thread_ *)pthread_getspecific(state->key);
        const bool is_new = !thread;
        thread = is_new ? stagetimer_new_thread_locked_(state) : thread;
        if (thread && !pthread_setspecific(state->key, thread)) {
            STAGETIMER_STORE_(thread->keyed, true);
        } else if (thread && is_new) {
            stagetimer_retire_thread_locked_(thread);
            thread = NULL;
        }
    }
    stagetimer_unlock_(state);
    if (own && !stagetimer_self_v1_) {
        stagetimer_self_v1_ = thread;
    }
    if (!thread) {
        stagetimer_raise_(&state->timer, STAGETIMER_DROP_MEMORY_);
        stagetimer_warn_unheard_();
    }
    errno = saved_errno;
    return thread;
}

/* The calling thread's record. A plugin that the linker kept apart from its host has a state of its own,
 * and reaches the host's through the handles that it is passed. NULL only without memory. */
static inline stagetimer_thread_ *stagetimer_thread_in_(stagetimer_state_ *state) {
    stagetimer_thread_ *thread = stagetimer_self_v1_;
    return thread && thread->state == state && STAGETIMER_LOAD_(thread->keyed) ? thread
                                                                               : stagetimer_attach_(state);
}

static inline stagetimer_thread_ *stagetimer_this_thread_(void) {
    stagetimer_thread_ *thread = stagetimer_self_v1_;
    if (thread && STAGETIMER_LOAD_(thread->keyed)) {
        return thread;
    }
    stagetimer_state_ *state = thread ? thread->state : stagetimer_process_();
    return state ? stagetimer_attach_(state) : NULL;
}
