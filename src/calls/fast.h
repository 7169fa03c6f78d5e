/* The fast path: a scope that needs no hook costs two reads of the clock, one hash lookup and its thread's
 * own lock. It allocates nothing and makes no system call. Each function here does all of its job or none of
 * it. */
#pragma once
#include "../core/tracing.h"

STAGETIMER_ALWAYS_INLINE_ uint64_t stagetimer_quick_now_(unsigned flags) {
    return flags & STAGETIMER_NO_COUNTER_ ? stagetimer_monotonic_ns_() : stagetimer_counter_();
}

/* Opens a scope on a thread that is known to be on, if its lane has seen it before. Returns 0 if it has not.
 */
STAGETIMER_ALWAYS_INLINE_ stagetimer_scope stagetimer_open_known_node_(stagetimer_thread_ *thread,
                                                                       const stagetimer_name_ *name,
                                                                       unsigned flags) {
    const uint32_t at = stagetimer_find_(&thread->lane->tree, thread->top->node, name);
    if (STAGETIMER_RARELY_(!stagetimer_lane_at_(thread->lane, at)->is_quick)) {
        return 0;
    }
    stagetimer_frame_ *frame = stagetimer_fill_frame_(thread, name, at, flags);
    const stagetimer_scope scope = frame->handle;
    frame->start_ticks = stagetimer_quick_now_(flags);
    STAGETIMER_STORE_(thread->top, frame);
    if (!scope) {
        __builtin_unreachable(); /* which spares the callers a test */
    }
    return scope;
}

/* The same for a scope that is new to its lane, as each is once in every request, if no limit or filter is
 * near. */
STAGETIMER_NOINLINE_ stagetimer_scope stagetimer_open_new_node_(stagetimer_thread_ *thread,
                                                                const stagetimer_name_ *name,
                                                                unsigned flags) {
    stagetimer_lane_ *lane = thread->lane;
    stagetimer_tree_ *tree = &lane->tree;
    const uint32_t parent = thread->top->node;
    if (tree->count >= STAGETIMER_MIN_(tree->capacity, (uint32_t)STAGETIMER_MAX_PATHS_ / 2) ||
        tree->nodes[parent].depth >= STAGETIMER_MAX_DEPTH_ || lane->settings->chosen.desc.targets ||
        name->table != &thread->process->names) {
        return 0;
    }
    const uint32_t at = stagetimer_fill_node_(tree, parent, name);
    stagetimer_frame_ *frame = stagetimer_fill_frame_(thread, name, at, flags);
    frame->start_ticks = stagetimer_quick_now_(flags);
    stagetimer_start_node_(lane, at, frame->start_ticks);
    STAGETIMER_STORE_(tree->count, at + 1);
    STAGETIMER_STORE_(thread->top, frame);
    return frame->handle;
}

/* Either of those, unless the scope has a hook. `flags` adds to the thread's. */
STAGETIMER_ALWAYS_INLINE_ stagetimer_scope stagetimer_open_quickly_(stagetimer_thread_ *thread,
                                                                    const stagetimer_name_ *name,
                                                                    unsigned flags) {
    if (thread->slow_kinds >> name->kind & 1) {
        return 0;
    }
    const stagetimer_scope scope = stagetimer_open_known_node_(thread, name, flags | thread->scope_flags);
    return scope ? scope : stagetimer_open_new_node_(thread, name, flags | thread->scope_flags);
}

/* Ends the top frame, whose flags are `flags` and none of the slow ones. Returns false if the slow path must.
 */
STAGETIMER_ALWAYS_INLINE_ bool stagetimer_close_quickly_(stagetimer_thread_ *thread, unsigned flags,
                                                         uint64_t *end_ticks) {
    stagetimer_frame_ *frame = thread->top;
    *end_ticks = stagetimer_quick_now_(flags);
    const uint64_t total_ticks = *end_ticks - frame->start_ticks;
    const uint64_t self_ticks = total_ticks - frame->inner_ticks;
    if (STAGETIMER_RARELY_((int64_t)self_ticks < 0 ||
                           !stagetimer_try_lock_(&thread->lock, STAGETIMER_HELD_BY_FAST_PATH_))) {
        return false;
    }
    stagetimer_lane_ *lane = frame->lane;
    /* The epoch is checked under the lock: a profile that stops changes it, and then visits each thread. */
    if (STAGETIMER_RARELY_(
            __atomic_load_n(&thread->process->epoch, __ATOMIC_RELAXED) != thread->flags_epoch ||
            (flags & STAGETIMER_IS_STEP_ &&
             (lane->profile || !stagetimer_step_is_plain_(lane, frame->step))) ||
            (flags & STAGETIMER_TRACED_ && thread->event_count >= STAGETIMER_EVENT_BUFFER_ - 1))) {
        stagetimer_unlock_(&thread->lock);
        return false;
    }
    if (flags & STAGETIMER_TRACED_) {
        thread->events[thread->event_count++] =
            stagetimer_pack_event_(frame->start_ticks, total_ticks, frame->node);
    }
    stagetimer_count_call_(stagetimer_lane_at_(lane, frame->node), total_ticks, self_ticks);
    frame[-1].inner_ticks += total_ticks;
    if (flags & STAGETIMER_IS_STEP_) {
        stagetimer_describe_step_(&lane->steps.items[lane->steps.count++], frame, *end_ticks, total_ticks);
        lane->in_step = false;
    }
    STAGETIMER_STORE_(thread->top, frame - 1);
    stagetimer_unlock_(&thread->lock);
    return true;
}

/* Where the thread remembers the name that it last found at this address. The text there may have changed
 * since. */
STAGETIMER_ALWAYS_INLINE_ const stagetimer_name_ **stagetimer_recent_name_(stagetimer_thread_ *thread,
                                                                           const char *text) {
    return &thread->recent_names[(uint32_t)(uintptr_t)text * 0x9E3779B1U >> 24 &
                                 (STAGETIMER_RECENT_NAMES_ - 1)];
}

/* A run-time name that the process has already, or NULL. The table has only repaired names, so one that is
 * found there needs no repair. */
STAGETIMER_ALWAYS_INLINE_ const stagetimer_name_ *
stagetimer_known_name_(stagetimer_thread_ *thread, const char *text, stagetimer_kind_ kind) {
    const stagetimer_name_ **recent = stagetimer_recent_name_(thread, text);
    if (STAGETIMER_RARELY_(!text || !*text)) {
        return NULL;
    }
    if (STAGETIMER_RARELY_(!*recent || (*recent)->kind != kind || strcmp((*recent)->text, text) != 0)) {
        *recent = stagetimer_intern_(&thread->process->names, text, strlen(text), kind, NULL, false);
    }
    return *recent;
}
