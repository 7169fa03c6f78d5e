/* Opening and closing scopes, for the macros and for push and pop. Each entry tries the fast path, and falls
 * back on one slow function. */
#pragma once
#include "../core/attribution.h"
#include "../host/caller.h"
#include "fast.h"

/* Where a file has a default device, its first scope must give that to the default timer. */
#ifdef STAGETIMER_CUDA
#define STAGETIMER_BEFORE_SLOW_SCOPE_() (void)stagetimer_default()
#else
#define STAGETIMER_BEFORE_SLOW_SCOPE_() (void)0
#endif

/* The calling thread's task, if its scopes are known to be on. */
STAGETIMER_ALWAYS_INLINE_ stagetimer_task *stagetimer_task_if_on_(void) {
    stagetimer_gate_ *gate = STAGETIMER_THIS_GATE_;
    return stagetimer_known_on_(gate) ? stagetimer_task_of_(gate) : NULL;
}

/* Names are never freed, so one is not made for shapes that the profile would leave out. */
static inline const stagetimer_name_ *
stagetimer_shaped_name_(const stagetimer_task *task, const stagetimer_name_ *op, const char *shapes) {
    stagetimer_pipeline_ *pipeline = stagetimer_pipeline_of_(task->binding);
    if (stagetimer_has_room_for_shapes_(task)) {
        return stagetimer_name_of_(pipeline, shapes, STAGETIMER_SHAPE_, op, false);
    }
    const stagetimer_name_ *known =
        stagetimer_intern_(&task->process->names, shapes, strlen(shapes), STAGETIMER_SHAPE_, op, false);
    stagetimer_count_trouble_(&pipeline->troubles, STAGETIMER_TOO_MANY_SHAPES_, !known);
    return known ? known : op;
}

/* Opens a scope with a literal name if there is a `site`, and otherwise with `text`. `shapes` may be NULL. */
STAGETIMER_NOINLINE_ stagetimer_scope stagetimer_open_slowly_(stagetimer_site_ *site, const char *text,
                                                              stagetimer_kind_ kind, const char *shapes,
                                                              unsigned flags) {
    STAGETIMER_BEFORE_SLOW_SCOPE_();
    const STAGETIMER_CALLER_ caller = stagetimer_enter_thread_();
    stagetimer_task *task = caller.task;
    if (!stagetimer_is_recording_(task)) {
        return 0;
    }
    const stagetimer_name_ *name =
        site ? STAGETIMER_LOAD_(site->name) : stagetimer_known_name_(task, text, kind);
    if (!name || name->table != &task->process->names) {
        name = stagetimer_name_of_(stagetimer_pipeline_of_(task->binding), site ? site->text : text, kind,
                                   NULL, site != NULL);
        if (site && name != stagetimer_other_for_(task->process, kind)) {
            STAGETIMER_STORE_(site->name, name);
        }
    }
    if (shapes && *shapes && task->gate.wants_shapes) {
        name = stagetimer_shaped_name_(task, name, shapes);
    }
    return stagetimer_open_frame_(task, name, flags, 0);
}

/* For a task that is on, and whose scope needs a sync or the monotonic clock. It is a function of its own, so
 * that a plain scope does not pay for its registers. */
STAGETIMER_NOINLINE_ stagetimer_scope stagetimer_open_flagged_site_(stagetimer_site_ *site,
                                                                    stagetimer_task *task,
                                                                    const stagetimer_name_ *name) {
    const stagetimer_scope scope = stagetimer_open_quickly_(task, name, 0);
    return scope ? scope : stagetimer_open_slowly_(site, NULL, site->kind, NULL, 0);
}

STAGETIMER_FOR_MACROS_ stagetimer_scope stagetimer_open_site_(stagetimer_site_ *site) {
    stagetimer_task *task = stagetimer_task_if_on_();
    const stagetimer_name_ *name = STAGETIMER_LOAD_(site->name);
    if (STAGETIMER_RARELY_(!task || !name)) {
        return stagetimer_open_slowly_(site, NULL, site->kind, NULL, 0);
    }
    if (STAGETIMER_RARELY_(task->slow_kinds | (task->scope_flags & STAGETIMER_NO_COUNTER_))) {
        return stagetimer_open_flagged_site_(site, task, name);
    }
    stagetimer_slot_ *slot = stagetimer_ready_slot_(task, name);
    if (STAGETIMER_RARELY_(!slot)) {
        return stagetimer_open_slowly_(site, NULL, site->kind, NULL, 0);
    }
    return stagetimer_open_slot_(task, slot, task->scope_flags & ~(unsigned)STAGETIMER_NO_COUNTER_);
}

STAGETIMER_NOINLINE_ stagetimer_scope stagetimer_open_text_(const char *text, stagetimer_kind_ kind,
                                                            const char *shapes, unsigned flags) {
    stagetimer_task *task = stagetimer_task_if_on_();
    const stagetimer_name_ *name = task ? stagetimer_known_name_(task, text, kind) : NULL;
    if (name && shapes && *shapes && task->gate.wants_shapes) {
        name =
            stagetimer_intern_(&task->process->names, shapes, strlen(shapes), STAGETIMER_SHAPE_, name, false);
    }
    const stagetimer_scope scope = name ? stagetimer_open_quickly_(task, name, flags) : 0;
    return scope ? scope : stagetimer_open_slowly_(NULL, text, kind, shapes, flags);
}

STAGETIMER_API_ stagetimer_scope stagetimer_push(const char *stage) {
    return stagetimer_known_off_(STAGETIMER_THIS_GATE_)
               ? 0
               : stagetimer_open_text_(stage, STAGETIMER_STAGE_, NULL, STAGETIMER_PUSHED_);
}

STAGETIMER_API_ stagetimer_scope stagetimer_push_op(const char *op, const char *shapes) {
    return stagetimer_known_off_(STAGETIMER_THIS_GATE_)
               ? 0
               : stagetimer_open_text_(op, STAGETIMER_OP_, shapes, STAGETIMER_PUSHED_);
}

STAGETIMER_API_ bool stagetimer_wants_shapes(void) {
    if (!stagetimer_may_want_shapes_()) {
        return false;
    }
    const STAGETIMER_CALLER_ caller = stagetimer_enter_thread_();
    return stagetimer_is_recording_(caller.task) && caller.task->gate.wants_shapes;
}

/* Twice a name's size, so that one that is too long is cut by our rules. */
typedef struct {
    char text[2 * STAGETIMER_NAME_SIZE_];
} stagetimer_formatted_;

/* Returns its length. */
static inline STAGETIMER_PRINTF_(2, 0) size_t
    stagetimer_format_name_(stagetimer_formatted_ *name, const char *format, va_list arguments) {
    const int saved_errno = errno;
    const int length = format ? vsnprintf(name->text, sizeof name->text, format, arguments) : -1;
    if (length < 0) {
        name->text[0] = '\0';
    }
    errno = saved_errno;
    return (size_t)STAGETIMER_MIN_(STAGETIMER_MAX_(length, 0), (int)sizeof name->text - 1);
}

STAGETIMER_FOR_MACROS_ stagetimer_scope stagetimer_open_named_(const char *format, ...) {
    stagetimer_formatted_ name;
    if (stagetimer_known_off_(STAGETIMER_THIS_GATE_)) {
        return 0;
    }
    va_list arguments;
    va_start(arguments, format);
    const size_t length = stagetimer_format_name_(&name, format, arguments);
    va_end(arguments);
    stagetimer_task *task = stagetimer_task_if_on_();
    const stagetimer_name_ *known =
        task && length
            ? stagetimer_intern_(&task->process->names, name.text, length, STAGETIMER_STAGE_, NULL, false)
            : NULL;
    const stagetimer_scope scope = known ? stagetimer_open_quickly_(task, known, 0) : 0;
    return scope ? scope : stagetimer_open_slowly_(NULL, name.text, STAGETIMER_STAGE_, NULL, 0);
}

STAGETIMER_FOR_MACROS_ stagetimer_scope stagetimer_open_shaped_(stagetimer_site_ *site, const char *format,
                                                                ...) {
    stagetimer_formatted_ shapes;
    va_list arguments;
    va_start(arguments, format);
    stagetimer_format_name_(&shapes, format, arguments);
    va_end(arguments);
    return STAGETIMER_LOAD_(site->name) ? stagetimer_open_text_(site->text, STAGETIMER_OP_, shapes.text, 0)
                                        : stagetimer_open_slowly_(site, NULL, STAGETIMER_OP_, shapes.text, 0);
}

/* A step inside another is timed as a stage, but is no step of the list or of a profile's window. */
STAGETIMER_COLD_ stagetimer_scope stagetimer_open_step_slowly_(int64_t index, unsigned flags) {
    STAGETIMER_BEFORE_SLOW_SCOPE_();
    const STAGETIMER_CALLER_ caller = stagetimer_enter_thread_();
    stagetimer_task *task = caller.task;
    if (!stagetimer_is_recording_(task)) {
        return 0;
    }
    const stagetimer_profile_calls_ *profile = STAGETIMER_LOAD_(task->process->parts.profile);
    const bool is_outermost = !task->binding->in_step;
    if (is_outermost && STAGETIMER_LOAD_(task->binding->profile) && profile) {
        profile->step_begins(task, index);
    }
    return stagetimer_open_frame_(task, task->process->own.step,
                                  flags | (is_outermost ? (unsigned)STAGETIMER_IS_STEP_ : 0U), index);
}

STAGETIMER_NOINLINE_ stagetimer_scope stagetimer_open_step_with_(int64_t index, unsigned flags) {
    stagetimer_task *task = stagetimer_task_if_on_();
    if (task && !task->binding->in_step && !STAGETIMER_LOAD_(task->binding->profile) && task->top->above) {
        task->top->above->step = index;
        const stagetimer_scope scope =
            stagetimer_open_quickly_(task, task->process->own.step, flags | STAGETIMER_IS_STEP_);
        if (scope) {
            task->binding->in_step = true;
            return scope;
        }
    }
    return stagetimer_known_off_(STAGETIMER_THIS_GATE_) ? 0 : stagetimer_open_step_slowly_(index, flags);
}

STAGETIMER_FOR_MACROS_ stagetimer_scope stagetimer_open_step_(int64_t index) {
    return stagetimer_open_step_with_(index, 0);
}

STAGETIMER_API_ stagetimer_scope stagetimer_push_step(int64_t index) {
    return stagetimer_open_step_with_(index, STAGETIMER_PUSHED_);
}

/* The calling task's frame for a handle, or NULL. */
static inline stagetimer_frame_ *stagetimer_own_frame_(stagetimer_task *task, stagetimer_scope scope) {
    stagetimer_frame_ *frame = task ? stagetimer_find_frame_(task, scope) : NULL;
    if (task && !frame) {
        stagetimer_end_stray_scope_(task, scope);
    }
    return frame && !stagetimer_task_is_in_hook_(task) ? frame : NULL;
}

/* Ends a scope and whatever is still open inside it. */
STAGETIMER_NOINLINE_ void stagetimer_close_slowly_(stagetimer_scope scope) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_thread_();
    const stagetimer_frame_ *frame = stagetimer_own_frame_(caller.task, scope);
    if (!frame || !caller.task) {
        return;
    }
    if (frame != caller.task->top) {
        stagetimer_unwind_(caller.task, frame);
    }
    stagetimer_close_frame_(caller.task, 0);
}

STAGETIMER_NOINLINE_ void stagetimer_close_flagged_scope_(stagetimer_task *task, stagetimer_frame_ *frame) {
    if (frame->flags >= STAGETIMER_HOOKED_ || !stagetimer_close_flagged_(task, frame)) {
        stagetimer_close_slowly_(frame->handle);
    }
}

STAGETIMER_FOR_MACROS_ void stagetimer_close_scope_(stagetimer_scope scope) {
    stagetimer_task *task = stagetimer_task_of_(STAGETIMER_THIS_GATE_);
    if (STAGETIMER_RARELY_(!task || task->top->handle != scope)) {
        stagetimer_close_slowly_(scope);
        return;
    }
    stagetimer_frame_ *frame = task->top;
    if (STAGETIMER_RARELY_(frame->flags >= STAGETIMER_NO_COUNTER_)) {
        stagetimer_close_flagged_scope_(task, frame);
    } else if (STAGETIMER_RARELY_(
                   !stagetimer_close_quickly_(task, frame, frame->flags & STAGETIMER_TRACED_))) {
        stagetimer_close_slowly_(frame->handle);
    }
}
