/* The fast path: a scope that needs no hook costs two reads of the clock, one hash lookup and its task's own
 * lock. It allocates nothing and makes no system call. Each function here either does its whole job, or
 * changes nothing and leaves the job to the slow path. */
#pragma once
#include "../core/tracing.h"
#include "../device/hooks.h"

STAGETIMER_ALWAYS_INLINE_ uint64_t stagetimer_quick_now_(unsigned flags) {
    return flags & STAGETIMER_NO_COUNTER_ ? stagetimer_monotonic_ns_() : stagetimer_counter_();
}

/* The slot for a scope, on a task that is known to be on. NULL if the binding has never had that scope, or if
 * the task has no frame to spare. */
STAGETIMER_ALWAYS_INLINE_ stagetimer_slot_ *stagetimer_ready_slot_(const stagetimer_task *task,
                                                                   const stagetimer_name_ *key) {
    return task->top->above ? stagetimer_find_slot_(task->binding, task->top->slot, key) : NULL;
}

STAGETIMER_ALWAYS_INLINE_ stagetimer_scope stagetimer_open_slot_(stagetimer_task *task,
                                                                 stagetimer_slot_ *slot, unsigned flags) {
    stagetimer_frame_ *frame = stagetimer_fill_frame_(task, slot, flags);
    const stagetimer_scope scope = frame->handle;
    frame->start_ticks = stagetimer_quick_now_(flags);
    STAGETIMER_STORE_(task->top, frame);
    if (!scope) {
        __builtin_unreachable(); /* which spares the callers a test */
    }
    return scope;
}

/* The log runs as a hook, and so must be inside a call of the library. */
STAGETIMER_COLD_ unsigned stagetimer_sync_went_wrong_(stagetimer_task *task, int code) {
    stagetimer_thread_ *thread = stagetimer_thread_of_(task);
    const bool was_inside = thread->inside;
    thread->inside = true;
    const unsigned flags = stagetimer_device_answer_(task->binding->settings, "sync", code);
    thread->inside = was_inside;
    return flags;
}

/* Calls the sync hook of a device that is known to have one. Returns stage flags. */
STAGETIMER_ALWAYS_INLINE_ unsigned stagetimer_sync_quickly_(stagetimer_task *task) {
    const stagetimer_settings_ *settings = task->binding->settings;
    stagetimer_thread_ *thread = stagetimer_thread_of_(task);
    int *const error_number = thread->error_number;
    const int saved_errno = *error_number;
    const uint32_t last_error = stagetimer_last_error_();
    stagetimer_hook_ hook;
    if (!stagetimer_enter_hook_as_(&hook, thread, settings->pipeline, true)) {
        return STAGETIMER_DEVICE_SKIPPED;
    }
    const int code = settings->chosen.desc.device.sync(settings->chosen.desc.device.user);
    stagetimer_leave_hook_(&hook);
    const unsigned flags = STAGETIMER_RARELY_(code) ? stagetimer_sync_went_wrong_(task, code) : 0;
    *error_number = saved_errno;
    stagetimer_set_last_error_(last_error);
    return flags;
}

STAGETIMER_NOINLINE_ stagetimer_scope stagetimer_open_with_sync_(stagetimer_task *task,
                                                                 stagetimer_slot_ *slot, unsigned flags) {
    const unsigned stage_flags = stagetimer_sync_quickly_(task);
    task->top->above->stage_flags = stage_flags;
    return stagetimer_open_slot_(task, slot, flags | STAGETIMER_SYNCS_);
}

/* Opens a scope on a task that is known to be on. `flags` adds to the task's. Returns 0 if the slow path
 * must. */
STAGETIMER_ALWAYS_INLINE_ stagetimer_scope stagetimer_open_quickly_(stagetimer_task *task,
                                                                    const stagetimer_name_ *key,
                                                                    unsigned flags) {
    stagetimer_slot_ *slot = stagetimer_ready_slot_(task, key);
    if (STAGETIMER_RARELY_(!slot)) {
        return 0;
    }
    if (STAGETIMER_RARELY_(task->slow_kinds >> key->kind & 1)) {
        return task->only_syncs ? stagetimer_open_with_sync_(task, slot, flags | task->scope_flags) : 0;
    }
    return stagetimer_open_slot_(task, slot, flags | task->scope_flags);
}

/* Ends the top frame, whose `flags` include none of the slow ones. Returns false if the slow path must end
 * the frame instead. */
STAGETIMER_ALWAYS_INLINE_ bool stagetimer_close_quickly_(stagetimer_task *task, stagetimer_frame_ *frame,
                                                         unsigned flags) {
    const uint64_t end_ticks = stagetimer_quick_now_(flags);
    const uint64_t total_ticks = end_ticks - frame->start_ticks;
    const uint64_t self_ticks = total_ticks - frame->inner_ticks;
    if (STAGETIMER_RARELY_((int64_t)self_ticks < 0 ||
                           !stagetimer_try_lock_(&task->lock, STAGETIMER_HELD_BY_FAST_PATH_))) {
        return false;
    }
    stagetimer_slot_ *slot = frame->slot;
    /* The epoch is checked under the lock: a profile that stops changes it, and then visits each task. */
    if (STAGETIMER_RARELY_(__atomic_load_n(&task->process->epoch, __ATOMIC_RELAXED) != task->flags_epoch ||
                           (flags & STAGETIMER_IS_STEP_ &&
                            (slot->binding->profile || STAGETIMER_LOAD_(slot->binding->has_company) ||
                             slot->binding->steps.count == slot->binding->steps.capacity)) ||
                           (flags & STAGETIMER_TRACED_ && task->event_count >= task->event_limit))) {
        stagetimer_unlock_(&task->lock);
        return false;
    }
    if (flags & STAGETIMER_TRACED_) {
        task->events[task->event_count++] =
            stagetimer_pack_event_(frame->start_ticks, total_ticks, slot->path_number);
    }
    stagetimer_count_call_locked_(slot, frame->start_ticks, end_ticks, total_ticks, self_ticks);
    if (flags & STAGETIMER_IS_STEP_) {
        stagetimer_steps_ *steps = &slot->binding->steps;
        stagetimer_describe_step_(&steps->items[steps->count++], frame, end_ticks, total_ticks);
        slot->binding->in_step = false;
    }
    stagetimer_frame_ *below = frame->below;
    below->inner_ticks += total_ticks;
    STAGETIMER_STORE_(task->top, below);
    stagetimer_unlock_(&task->lock);
    return true;
}

/* The same for any flags below the slow ones. */
STAGETIMER_NOINLINE_ bool stagetimer_close_flagged_(stagetimer_task *task, stagetimer_frame_ *frame) {
    if (frame->flags & STAGETIMER_SYNCS_) {
        if (STAGETIMER_RARELY_(stagetimer_thread_of_(task)->hooks || frame->stage_flags)) {
            return false;
        }
        frame->stage_flags = stagetimer_sync_quickly_(task) | STAGETIMER_HAS_SYNCED_;
        if (STAGETIMER_RARELY_(frame->stage_flags != STAGETIMER_HAS_SYNCED_ ||
                               frame->flags >= STAGETIMER_HOOKED_)) {
            return false;
        }
    }
    return frame->flags & STAGETIMER_IS_STEP_
               ? stagetimer_close_quickly_(task, frame, frame->flags | STAGETIMER_IS_STEP_)
               : stagetimer_close_quickly_(task, frame, frame->flags & ~(unsigned)STAGETIMER_IS_STEP_);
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
stagetimer_known_name_(const stagetimer_task *task, const char *text, stagetimer_kind_ kind) {
    const stagetimer_name_ **recent = stagetimer_recent_name_(stagetimer_thread_of_(task), text);
    if (STAGETIMER_RARELY_(!text || !*text)) {
        return NULL;
    }
    if (STAGETIMER_RARELY_(!*recent || (*recent)->kind != kind || strcmp((*recent)->text, text) != 0)) {
        *recent = stagetimer_intern_(&task->process->names, text, strlen(text), kind, NULL, false);
    }
    return *recent;
}
