/* A scope's begin and end in full, with hooks, limits and repairs. The fast path in calls/fast.h leaves to
 * these whatever it cannot do by arithmetic alone. */
#pragma once
#include "binding.h"

static inline bool stagetimer_has_room_for_shapes_(const stagetimer_task *task) {
    return STAGETIMER_LOAD_(task->process->paths.count) < task->shape_limit;
}

/* The slot for a scope that the task's binding has no slot for, or NULL if the scope is not timed. A FORWARD
 * has the empty name as its key, which keeps it apart from a stage that the program named "forward". */
STAGETIMER_COLD_ stagetimer_slot_ *stagetimer_new_scope_slot_(stagetimer_task *task,
                                                              const stagetimer_name_ *key) {
    const stagetimer_own_names_ *own = &task->process->own;
    const stagetimer_slot_ *outer = task->top->slot;
    stagetimer *target = task->binding->payers.target;
    if (outer->path->depth >= STAGETIMER_MAX_DEPTH_) {
        stagetimer_raise_(target->pipeline, STAGETIMER_TOO_DEEP_);
        key = stagetimer_other_for_(task->process, key->kind);
    }
    if (key->kind == STAGETIMER_SHAPE_ && !stagetimer_has_room_for_shapes_(task) &&
        !stagetimer_intern_path_(&task->process->paths, outer->path, key, false)) {
        stagetimer_raise_(target->pipeline, STAGETIMER_TOO_MANY_SHAPES_);
        key = key->plain;
    }
    const bool is_timed = key->kind != STAGETIMER_STAGE_ || key == own->beside ||
                          stagetimer_is_targeted_(task->binding->settings, key->text) || key == own->step ||
                          key == own->other;
    if (!is_timed || outer->path->depth > STAGETIMER_MAX_DEPTH_) {
        return NULL;
    }
    return stagetimer_slot_for_(outer, key,
                                key == own->beside ? own->forward : stagetimer_stage_name_(target, key));
}

/* Makes sure that there is a frame above the top, or says why not. */
static inline bool stagetimer_has_room_(const stagetimer_task *task, stagetimer *target) {
    if (stagetimer_make_room_for_frame_(task)) {
        return true;
    }
    if (task->top->depth + 1 == STAGETIMER_MAX_FRAMES_) {
        stagetimer_raise_(target->pipeline, STAGETIMER_TOO_DEEP_);
    } else if (target->role == STAGETIMER_A_PIPELINE_) {
        stagetimer_raise_(target->pipeline, STAGETIMER_NO_MEMORY_);
    } else {
        stagetimer_note_missing_in_(target, STAGETIMER_MISSING_MEMORY_);
    }
    return false;
}

/* The open scope that a frame's handle stands for: the frame itself, or a FORWARD's stage. NULL if there is
 * none. The caller runs the task, or has its lock. */
static inline stagetimer_frame_ *stagetimer_stage_of_(const stagetimer_task *task, stagetimer_frame_ *frame) {
    if (!(frame->flags & STAGETIMER_NOT_A_SCOPE_)) {
        return frame;
    }
    stagetimer_frame_ *above = frame != STAGETIMER_LOAD_(task->top) ? frame->above : NULL;
    const bool is_stage = frame->flags & STAGETIMER_IS_FORWARD_ && above &&
                          !(above->flags & STAGETIMER_NOT_A_SCOPE_) &&
                          above->slot->name == task->process->own.beside;
    return is_stage ? above : NULL;
}

/* Runs the hooks that come before a scope's start. */
static inline void stagetimer_before_start_(const stagetimer_task *task, stagetimer_frame_ *frame) {
    const stagetimer_device_calls_ *device = STAGETIMER_LOAD_(task->process->parts.device);
    const stagetimer_measure_calls_ *measure = STAGETIMER_LOAD_(task->process->parts.measure);
    const stagetimer_settings_ *settings = task->binding->settings;
    const bool is_stage = stagetimer_frame_name_(frame)->kind == STAGETIMER_STAGE_;
    frame->flags |= STAGETIMER_HOOKED_;
    frame->stage_flags = 0;
    if (device && stagetimer_has_device_(settings) && (is_stage || frame->flags & STAGETIMER_TRACED_)) {
        device->begin(frame);
    }
    if (is_stage && settings->chosen.range) {
        settings->chosen.range(stagetimer_frame_name_(frame)->text);
    }
    if (is_stage && measure && settings->chosen.measures) {
        measure->begin(frame);
    }
}

/* Opens a scope on a task whose scopes are on. Returns its handle, or 0 if it is not timed. */
STAGETIMER_NOINLINE_ stagetimer_scope stagetimer_open_frame_(stagetimer_task *task,
                                                             const stagetimer_name_ *key, unsigned flags,
                                                             int64_t step) {
    stagetimer_binding_ *binding = task->binding;
    stagetimer_slot_ *slot = stagetimer_find_slot_(binding, task->top->slot, key);
    slot = slot ? slot : stagetimer_new_scope_slot_(task, key);
    slot = slot && stagetimer_has_room_(task, binding->payers.target) ? slot : NULL;
    stagetimer_log_troubles_(stagetimer_pipeline_of_(binding));
    if (!slot) {
        return 0;
    }
    stagetimer_frame_ *frame = stagetimer_fill_frame_(task, slot, flags | task->scope_flags);
    frame->step = step;
    binding->in_step = binding->in_step || flags & STAGETIMER_IS_STEP_;
    /* This also notices a device that the last stage has probed. */
    stagetimer_set_scope_flags_(task, task->scope_flags & ~(unsigned)STAGETIMER_NAMES_REQUEST_);
    if (task->slow_kinds >> slot->path->name->kind & 1) {
        stagetimer_before_start_(task, frame);
    }
    if (!(frame->flags & STAGETIMER_MEASURED_)) {
        frame->start_ticks = stagetimer_binding_now_(binding);
    }
    STAGETIMER_STORE_(task->top, frame);
    return frame->handle;
}

/* Sets a scope aside until the device has answered. It keeps its binding, and so its request, alive. */
static inline void stagetimer_defer_locked_(const stagetimer_frame_ *frame,
                                            const stagetimer_device_calls_ *device,
                                            const stagetimer_step_record_ *call) {
    stagetimer_pending_ *pending = frame->pending;
    pending->slot = frame->slot;
    pending->call = *call;
    pending->self_ticks = call->host_ticks - frame->inner_ticks;
    pending->others_ticks = stagetimer_others_ticks_(frame);
    pending->stage_flags = frame->stage_flags & (STAGETIMER_SYNC_FAILED | STAGETIMER_DEVICE_SKIPPED);
    pending->is_step = frame->flags & STAGETIMER_IS_STEP_;
    STAGETIMER_ADD_(frame->slot->binding->refs, 1);
    device->queue_locked(frame);
    stagetimer_append_(&frame->slot->binding->pending, &pending->in_binding);
}

/* Counts the top scope, with these stage flags besides its own, and pops it. Returns its length. */
static inline uint64_t stagetimer_commit_(stagetimer_task *task, const stagetimer_device_calls_ *device,
                                          uint64_t now_ticks, unsigned stage_flags) {
    stagetimer_frame_ *frame = task->top;
    stagetimer_slot_ *slot = frame->slot;
    stagetimer_step_record_ call;
    if (STAGETIMER_RARELY_(now_ticks < frame->start_ticks + frame->inner_ticks)) {
        stagetimer_raise_(stagetimer_pipeline_of_(slot->binding), STAGETIMER_CLOCK_STEPPED_BACK_);
        now_ticks = frame->start_ticks + frame->inner_ticks;
    }
    const uint64_t ticks = stagetimer_ticks_in_(frame, now_ticks);
    stage_flags |= frame->flags & (STAGETIMER_SYNCS_ | STAGETIMER_HOOKED_) ? frame->stage_flags : 0;
    stagetimer_describe_step_(&call, frame, now_ticks, ticks);
    stagetimer_lock_task_(task);
    if (STAGETIMER_LOAD_(task->process->epoch) != task->flags_epoch) {
        stagetimer_update_scope_flags_locked_(task);
    }
    const bool is_deferred = frame->flags & STAGETIMER_MARKED_ && device;
    if (is_deferred) {
        stagetimer_defer_locked_(frame, device, &call);
    } else {
        stagetimer_count_call_locked_(slot, frame->start_ticks, now_ticks, ticks, ticks - frame->inner_ticks);
        stagetimer_cover_in_totals_(slot, stagetimer_others_ticks_(frame));
    }
    slot->flags |= stage_flags & ~((unsigned)STAGETIMER_HAS_SYNCED_ | STAGETIMER_DEVICE_TIMED);
    if (frame->flags & STAGETIMER_IS_STEP_) {
        call.awaits_device = is_deferred;
        stagetimer_add_step_locked_(slot->binding, &call);
    }
    if (frame->flags & STAGETIMER_TRACED_) {
        stagetimer_buffered_locked_(task, stagetimer_describe_scope_locked_(task->events + task->event_count,
                                                                            frame, frame->flags, now_ticks));
    }
    frame->below->inner_ticks += ticks;
    STAGETIMER_STORE_(task->top, frame->below);
    stagetimer_unlock_(&task->lock);
    return ticks;
}

/* Pops the top scope without counting it. What ended inside it stays counted. */
STAGETIMER_COLD_ void stagetimer_give_up_(stagetimer_task *task, const stagetimer_device_calls_ *device,
                                          const stagetimer_measure_calls_ *measure) {
    stagetimer_frame_ *frame = task->top;
    stagetimer_lock_task_(task);
    frame->below->inner_ticks += frame->inner_ticks;
    if (!frame->slot->calls && !frame->slot->binding->pending.first) {
        frame->slot->ahead_ns = 0; /* or the next call would lose that time */
    }
    STAGETIMER_STORE_(task->top, frame->below);
    stagetimer_unlock_(&task->lock);
    if (frame->flags & STAGETIMER_MARKED_ && device) {
        device->discard(frame);
    }
    if (frame->flags & STAGETIMER_MEASURED_ && measure) {
        measure->discard(frame);
    }
}

/* Ends the top frame, which is a scope, and adds `stage_flags` to the stage's flags. Returns the scope's
 * length in ticks. */
STAGETIMER_NOINLINE_ uint64_t stagetimer_close_frame_(stagetimer_task *task, unsigned stage_flags) {
    const stagetimer_device_calls_ *device = STAGETIMER_LOAD_(task->process->parts.device);
    const stagetimer_measure_calls_ *measure = STAGETIMER_LOAD_(task->process->parts.measure);
    const stagetimer_profile_calls_ *profile = STAGETIMER_LOAD_(task->process->parts.profile);
    stagetimer_frame_ *frame = task->top;
    stagetimer_binding_ *binding = task->binding;
    const stagetimer_settings_ *settings = binding->settings;
    const stagetimer_name_ *name = stagetimer_frame_name_(frame);
    const bool is_timed = !stagetimer_ended_elsewhere_(frame);
    uint64_t ticks = 0;
    if (is_timed) {
        if (frame->flags & (STAGETIMER_SYNCS_ | STAGETIMER_MARKED_) && device &&
            !(frame->stage_flags & STAGETIMER_HAS_SYNCED_)) {
            device->end(frame);
        }
        const bool is_measured = frame->flags & STAGETIMER_MEASURED_ && measure;
        ticks = stagetimer_commit_(
            task, device, is_measured ? measure->end(frame) : stagetimer_binding_now_(binding), stage_flags);
    } else {
        stagetimer_give_up_(task, device, measure);
    }
    if (STAGETIMER_RARELY_(frame->flags & STAGETIMER_MARKED_) &&
        STAGETIMER_LOAD_(settings->pipeline->destroyed) && device) {
        device->collect(stagetimer_as_accumulator_(binding->payers.target), false); /* nobody else will */
    }
    binding->in_step = binding->in_step && !(frame->flags & STAGETIMER_IS_STEP_);
    if (name->kind == STAGETIMER_STAGE_ && settings->chosen.range) {
        settings->chosen.range(NULL);
    }
    if (name->kind == STAGETIMER_STAGE_ && is_timed && settings->chosen.desc.log_stages &&
        !(frame->flags & STAGETIMER_MARKED_)) {
        stagetimer_log_took_(settings, name, stagetimer_to_ns_(ticks, stagetimer_rate_(settings)));
    }
    if (frame->flags & (STAGETIMER_IS_STEP_ | STAGETIMER_WATCHED_) && STAGETIMER_LOAD_(binding->profile) &&
        profile) {
        profile->scope_ended(frame);
    }
    stagetimer_log_troubles_(settings->pipeline);
    return ticks;
}

/* Ends the top frame, which is not a scope. A FORWARD that started a request gives it `outcome`, unless it
 * has another than success already. */
static inline void stagetimer_close_block_(stagetimer_task *task, stagetimer_outcome outcome) {
    const stagetimer_frame_ *frame = task->top;
    const bool has_own_row = frame->flags & STAGETIMER_IN_OWN_ROW_;
    if (frame->block.close) {
        frame->block.close(task, outcome);
    } else {
        stagetimer_pop_block_(task);
    }
    if (STAGETIMER_RARELY_(has_own_row)) {
        stagetimer_close_frame_(task, 0);
    }
}

STAGETIMER_COLD_ void stagetimer_warn_of_missed_pop_(stagetimer_pipeline_ *pipeline,
                                                     const stagetimer_name_ *name) {
    if (stagetimer_is_first_(pipeline, STAGETIMER_MISSED_POP_)) {
        stagetimer_log_(
            pipeline, STAGETIMER_WARNING,
            "\"%s\" was never popped, so its time runs until the scope around it ends; pop it on every path, "
            "and do not leave its block by longjmp",
            name->plain->text);
    }
}

/* Ends the top scope although the program has not, and remembers it, in case its own end comes after all. */
static inline void stagetimer_cut_scope_short_(stagetimer_task *task) {
    const stagetimer_frame_ *frame = task->top;
    stagetimer *target = task->binding->payers.target;
    if (!task->cut_short) {
        task->cut_short =
            (stagetimer_cut_short_ *)calloc(STAGETIMER_CUT_SHORT_KEPT_, sizeof *task->cut_short);
    }
    if (task->cut_short && !stagetimer_ended_elsewhere_(frame)) {
        stagetimer_cut_short_ *oldest =
            &task->cut_short[task->cut_short_count++ % STAGETIMER_CUT_SHORT_KEPT_];
        stagetimer_release_(oldest->target);
        oldest->handle = frame->handle;
        oldest->target = stagetimer_hold_(target);
    }
    /* A macro's scope that is open at its task's end is no slip. Otherwise a longjmp has skipped its end. */
    const bool was_jumped_over = !task->is_ending && frame->slot->name != task->process->own.beside;
    const bool is_missed =
        (frame->flags & STAGETIMER_PUSHED_ || was_jumped_over) && !stagetimer_ended_elsewhere_(frame);
    stagetimer_close_frame_(task, is_missed ? (unsigned)STAGETIMER_NOT_POPPED : 0U);
    if (is_missed && !stagetimer_is_work_(target)) { /* a request warns when it finishes, if it succeeds */
        stagetimer_warn_of_missed_pop_(target->pipeline, stagetimer_frame_name_(frame));
    }
}

/* Ends every frame above `last`: those that a pop, a longjmp, an exception that crossed C or the task's end
 * has skipped. */
STAGETIMER_COLD_ void stagetimer_unwind_(stagetimer_task *task, const stagetimer_frame_ *last) {
    while (task->top->depth > last->depth) {
        if (task->top->flags & STAGETIMER_NOT_A_SCOPE_) {
            stagetimer_close_block_(task, STAGETIMER_CANCELLED);
        } else {
            stagetimer_cut_scope_short_(task);
        }
    }
}

/* Ends all that a task has open, and lets go of all that it holds. */
STAGETIMER_NOINLINE_ void stagetimer_empty_task_(stagetimer_task *task) {
    if (task->top->below) {
        task->is_ending = true;
        stagetimer_unwind_(task, &task->bottom);
        task->is_ending = false;
    }
    for (size_t i = 0; task->cut_short && i < STAGETIMER_CUT_SHORT_KEPT_; i++) {
        stagetimer_release_(task->cut_short[i].target);
    }
    free(task->cut_short);
    stagetimer_release_(task->last_used);
    task->cut_short = NULL;
    task->last_used = NULL;
    task->gate.on_at = task->gate.off_at = 0;
}

/* Tells a request that it has lost time, and lets go of it. */
STAGETIMER_COLD_ void stagetimer_spoil_(stagetimer *target, stagetimer_missing_ why,
                                        stagetimer_trouble_ trouble) {
    if (target) {
        stagetimer_note_missing_in_(target, why);
        stagetimer_raise_(target->pipeline, trouble);
        stagetimer_log_troubles_(target->pipeline);
        stagetimer_release_(target);
    }
}

/* For the end of a scope that is not open on the calling task. If an outer scope has ended it, its time is
 * wrong. If it is open on another task, that one gives it up when it next looks. */
STAGETIMER_COLD_ void stagetimer_end_stray_scope_(stagetimer_task *task, stagetimer_scope handle) {
    stagetimer_task *owner = stagetimer_task_with_(task->process, handle);
    for (size_t i = 0; task->cut_short && i < STAGETIMER_CUT_SHORT_KEPT_; i++) {
        stagetimer *target = task->cut_short[i].target;
        if (task->cut_short[i].handle == handle) {
            task->cut_short[i].target = NULL;
            stagetimer_spoil_(target, STAGETIMER_MISSING_END_, STAGETIMER_LATE_POP_);
        }
    }
    if (!owner || owner == task) {
        return;
    }
    stagetimer_lock_task_(owner);
    stagetimer_frame_ *frame = stagetimer_find_frame_(owner, handle);
    stagetimer *target = frame && frame->slot ? stagetimer_hold_(frame->slot->binding->payers.target) : NULL;
    if (frame) {
        STAGETIMER_STORE_(frame->ended_elsewhere, handle);
        STAGETIMER_STORE_(owner->has_lost_scope, true);
        stagetimer_change_epoch_(task->process);
    }
    stagetimer_frame_ *stage = frame ? stagetimer_stage_of_(owner, frame) : NULL;
    if (stage) { /* FORWARD is two frames */
        STAGETIMER_STORE_(stage->ended_elsewhere, stage->handle);
    }
    stagetimer_unlock_(&owner->lock);
    stagetimer_spoil_(target, STAGETIMER_MISSING_SCOPE_, STAGETIMER_ENDED_ELSEWHERE_);
}

/* Pops the frames that other tasks have ended, as far as none that is still in use lies above them. Returns
 * whether any is left. */
STAGETIMER_COLD_ bool stagetimer_drop_lost_scopes_(stagetimer_task *task) {
    bool any_left = false;
    (void)STAGETIMER_EXCHANGE_(task->has_lost_scope, false);
    while (task->top->below && stagetimer_ended_elsewhere_(task->top)) {
        stagetimer_unwind_(task, task->top->below);
    }
    STAGETIMER_EACH_FRAME_(frame, task) {
        any_left = any_left || stagetimer_ended_elsewhere_(frame);
    }
    if (any_left) {
        STAGETIMER_STORE_(task->has_lost_scope, true);
    }
    return any_left;
}
