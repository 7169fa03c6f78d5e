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

/* The calling thread, if its scopes are known to be on. */
STAGETIMER_ALWAYS_INLINE_ stagetimer_thread_ *stagetimer_thread_if_on_(void) {
    stagetimer_gate_ *gate = STAGETIMER_THIS_GATE_;
    return stagetimer_known_on_(gate) ? stagetimer_thread_of_(gate) : NULL;
}

/* Names are never freed, so one is not made for shapes that the profile would leave out. */
static inline const stagetimer_name_ *
stagetimer_shaped_name_(stagetimer_thread_ *thread, const stagetimer_name_ *op, const char *shapes) {
    stagetimer_pipeline_ *pipeline = thread->lane->target->pipeline;
    if (thread->takes_new_shapes) {
        return stagetimer_name_of_(pipeline, shapes, STAGETIMER_SHAPE_, op, false);
    }
    const stagetimer_name_ *known =
        stagetimer_intern_(&thread->process->names, shapes, strlen(shapes), STAGETIMER_SHAPE_, op, false);
    stagetimer_count_trouble_(&pipeline->troubles, STAGETIMER_TOO_MANY_SHAPES_, !known);
    return known ? known : op;
}

/* Opens a scope with a literal name if there is a `site`, and otherwise with `text`. `shapes` may be NULL. */
STAGETIMER_NOINLINE_ stagetimer_scope stagetimer_open_slowly_(stagetimer_site_ *site, const char *text,
                                                              stagetimer_kind_ kind, const char *shapes) {
    STAGETIMER_BEFORE_SLOW_SCOPE_();
    const STAGETIMER_CALLER_ caller = stagetimer_enter_thread_();
    stagetimer_thread_ *thread = caller.thread;
    if (!stagetimer_is_recording_(thread)) {
        return 0;
    }
    stagetimer_pipeline_ *pipeline = thread->lane->target->pipeline;
    const stagetimer_name_ *name =
        site ? STAGETIMER_LOAD_(site->name) : stagetimer_known_name_(thread, text, kind);
    if (!name || name->table != &thread->process->names) {
        name = stagetimer_name_of_(pipeline, site ? site->text : text, kind, NULL, site != NULL);
        if (site && name != stagetimer_other_for_(thread->process, kind)) {
            STAGETIMER_STORE_(site->name, name);
        }
    }
    if (shapes && *shapes && thread->gate.wants_shapes) {
        name = stagetimer_shaped_name_(thread, name, shapes);
    }
    return stagetimer_open_frame_(thread, name, 0, 0);
}

/* The macros' way is split into small functions, each for one clock, so that none pays for another's
 * registers. */
STAGETIMER_NOINLINE_ stagetimer_scope stagetimer_open_site_new_node_(stagetimer_site_ *site,
                                                                     stagetimer_thread_ *thread) {
    const stagetimer_scope scope =
        stagetimer_open_new_node_(thread, STAGETIMER_LOAD_(site->name), thread->scope_flags);
    return scope ? scope : stagetimer_open_slowly_(site, NULL, site->kind, NULL);
}

STAGETIMER_NOINLINE_ stagetimer_scope stagetimer_open_site_monotonic_(stagetimer_site_ *site,
                                                                      stagetimer_thread_ *thread,
                                                                      const stagetimer_name_ *name) {
    const stagetimer_scope scope =
        stagetimer_open_known_node_(thread, name, thread->scope_flags | STAGETIMER_NO_COUNTER_);
    return STAGETIMER_RARELY_(!scope) ? stagetimer_open_site_new_node_(site, thread) : scope;
}

STAGETIMER_FOR_MACROS_ stagetimer_scope stagetimer_open_site_(stagetimer_site_ *site,
                                                              stagetimer_gate_ *gate) {
    stagetimer_thread_ *thread = stagetimer_thread_of_(gate);
    const stagetimer_name_ *name = STAGETIMER_LOAD_(site->name);
    if (STAGETIMER_RARELY_(!name || !stagetimer_known_on_(gate) || thread->slow_kinds >> site->kind & 1)) {
        return stagetimer_open_slowly_(site, NULL, site->kind, NULL);
    }
    if (STAGETIMER_RARELY_(thread->scope_flags & STAGETIMER_NO_COUNTER_)) {
        return stagetimer_open_site_monotonic_(site, thread, name);
    }
    const stagetimer_scope scope = stagetimer_open_known_node_(thread, name, thread->scope_flags);
    return STAGETIMER_RARELY_(!scope) ? stagetimer_open_site_new_node_(site, thread) : scope;
}

STAGETIMER_NOINLINE_ stagetimer_scope stagetimer_open_text_(const char *text, stagetimer_kind_ kind,
                                                            const char *shapes) {
    stagetimer_thread_ *thread = stagetimer_thread_if_on_();
    const stagetimer_name_ *name = thread ? stagetimer_known_name_(thread, text, kind) : NULL;
    if (name && shapes && *shapes && thread->gate.wants_shapes) {
        name = stagetimer_intern_(&thread->process->names, shapes, strlen(shapes), STAGETIMER_SHAPE_, name,
                                  false);
    }
    const stagetimer_scope scope = name ? stagetimer_open_quickly_(thread, name, 0) : 0;
    return scope ? scope : stagetimer_open_slowly_(NULL, text, kind, shapes);
}

STAGETIMER_API_ stagetimer_scope stagetimer_push(const char *stage) {
    return stagetimer_known_off_(STAGETIMER_THIS_GATE_)
               ? 0
               : stagetimer_open_text_(stage, STAGETIMER_STAGE_, NULL);
}

STAGETIMER_API_ stagetimer_scope stagetimer_push_op(const char *op, const char *shapes) {
    return stagetimer_known_off_(STAGETIMER_THIS_GATE_) ? 0
                                                        : stagetimer_open_text_(op, STAGETIMER_OP_, shapes);
}

STAGETIMER_API_ bool stagetimer_wants_shapes(void) {
    if (!stagetimer_may_want_shapes_()) {
        return false;
    }
    const STAGETIMER_CALLER_ caller = stagetimer_enter_thread_();
    return stagetimer_is_recording_(caller.thread) && caller.thread->gate.wants_shapes;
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
    stagetimer_thread_ *thread = stagetimer_thread_if_on_();
    const stagetimer_name_ *known =
        thread && length
            ? stagetimer_intern_(&thread->process->names, name.text, length, STAGETIMER_STAGE_, NULL, false)
            : NULL;
    const stagetimer_scope scope = known ? stagetimer_open_quickly_(thread, known, 0) : 0;
    return scope ? scope : stagetimer_open_slowly_(NULL, name.text, STAGETIMER_STAGE_, NULL);
}

STAGETIMER_FOR_MACROS_ stagetimer_scope stagetimer_open_shaped_(stagetimer_site_ *site, const char *format,
                                                                ...) {
    stagetimer_formatted_ shapes;
    va_list arguments;
    va_start(arguments, format);
    stagetimer_format_name_(&shapes, format, arguments);
    va_end(arguments);
    return STAGETIMER_LOAD_(site->name) ? stagetimer_open_text_(site->text, STAGETIMER_OP_, shapes.text)
                                        : stagetimer_open_slowly_(site, NULL, STAGETIMER_OP_, shapes.text);
}

/* A step inside another is timed as a stage, but is no step of the series or of a profile's window. */
STAGETIMER_NOINLINE_ stagetimer_scope stagetimer_open_step_slowly_(int64_t index) {
    STAGETIMER_BEFORE_SLOW_SCOPE_();
    const STAGETIMER_CALLER_ caller = stagetimer_enter_thread_();
    stagetimer_thread_ *thread = caller.thread;
    if (!stagetimer_is_recording_(thread)) {
        return 0;
    }
    const stagetimer_engine_ *engine = stagetimer_engine_of_(thread->process);
    const bool is_outermost = !thread->lane->in_step;
    if (is_outermost && STAGETIMER_LOAD_(thread->lane->profile) && engine) {
        engine->profile.step_begins(thread, index);
    }
    return stagetimer_open_frame_(thread, thread->process->own.step, is_outermost ? STAGETIMER_IS_STEP_ : 0,
                                  index);
}

STAGETIMER_API_ stagetimer_scope stagetimer_push_step(int64_t index) {
    stagetimer_thread_ *thread = stagetimer_thread_if_on_();
    if (thread && !thread->lane->in_step && !STAGETIMER_LOAD_(thread->lane->profile) &&
        stagetimer_has_room_(thread)) {
        thread->top[1].step = index;
        const stagetimer_scope scope =
            stagetimer_open_quickly_(thread, thread->process->own.step, STAGETIMER_IS_STEP_);
        if (scope) {
            thread->lane->in_step = true;
            return scope;
        }
    }
    return stagetimer_known_off_(STAGETIMER_THIS_GATE_) ? 0 : stagetimer_open_step_slowly_(index);
}

/* The calling thread's frame for a handle. If it has none, the scope may be another thread's. */
static inline stagetimer_frame_ *stagetimer_own_frame_(stagetimer_thread_ *thread, stagetimer_scope scope) {
    stagetimer_frame_ *frame = thread ? stagetimer_find_frame_(thread, scope) : NULL;
    if (thread && !frame && thread->slot != scope % (1U << STAGETIMER_SLOT_BITS_)) {
        stagetimer_end_from_elsewhere_(thread->process, scope);
    }
    return frame && !stagetimer_in_hook_(thread) ? frame : NULL;
}

/* Ends a scope and whatever is still open inside it. */
STAGETIMER_NOINLINE_ void stagetimer_close_slowly_(stagetimer_scope scope) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_thread_();
    const stagetimer_frame_ *frame = stagetimer_own_frame_(caller.thread, scope);
    if (!frame || !caller.thread) {
        return;
    }
    if (frame == caller.thread->top) {
        stagetimer_close_frame_(caller.thread);
    } else {
        stagetimer_unwind_(caller.thread, frame - 1);
    }
}

/* Whether the scope is the thread's top frame, and has no flag from `slow_flags` up. */
STAGETIMER_ALWAYS_INLINE_ bool stagetimer_is_plain_top_(const stagetimer_thread_ *thread,
                                                        stagetimer_scope scope, unsigned slow_flags) {
    return thread && thread->top->handle == scope && thread->top->flags < slow_flags;
}

STAGETIMER_ALWAYS_INLINE_ void stagetimer_close_with_(stagetimer_thread_ *thread, unsigned flags) {
    uint64_t end_ticks;
    if (STAGETIMER_RARELY_(!stagetimer_close_quickly_(thread, flags, &end_ticks))) {
        stagetimer_close_slowly_(thread->top->handle);
    }
}

STAGETIMER_NOINLINE_ void stagetimer_close_monotonic_(stagetimer_thread_ *thread) {
    stagetimer_close_with_(thread, (thread->top->flags & STAGETIMER_TRACED_) | STAGETIMER_NO_COUNTER_);
}

STAGETIMER_NOINLINE_ void stagetimer_close_step_(stagetimer_thread_ *thread) {
    stagetimer_close_with_(thread, thread->top->flags | STAGETIMER_IS_STEP_);
}

STAGETIMER_FOR_MACROS_ void stagetimer_close_scope_(stagetimer_scope scope, stagetimer_gate_ *gate) {
    stagetimer_thread_ *thread = stagetimer_thread_of_(gate);
    if (!STAGETIMER_RARELY_(!stagetimer_is_plain_top_(thread, scope, STAGETIMER_NO_COUNTER_))) {
        stagetimer_close_with_(thread, thread->top->flags & STAGETIMER_TRACED_);
    } else if (stagetimer_is_plain_top_(thread, scope, STAGETIMER_IS_STEP_)) {
        stagetimer_close_monotonic_(thread);
    } else if (stagetimer_is_plain_top_(thread, scope, STAGETIMER_HOOKED_)) {
        stagetimer_close_step_(thread);
    } else {
        stagetimer_close_slowly_(scope);
    }
}
