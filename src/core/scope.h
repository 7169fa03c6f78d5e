/* The fast path: a scope whose node exists and needs no hook costs two counter reads, one hash lookup and
 * its thread's own lock. It allocates nothing and makes no system call. */
#pragma once
#include "frames.h"

/* A macro's own record of its literal name. */
typedef struct {
    const stagetimer_name_ *name; /* atomic: NULL until it is interned */
    const char *text;
    stagetimer_kind_ kind;
} stagetimer_site_;

STAGETIMER_HOT_ stagetimer_frame_ *stagetimer_try_push_(stagetimer_thread_ *thread,
                                                        const stagetimer_name_ *name) {
    stagetimer_lane_ *lane = thread->lane;
    stagetimer_frame_ *frame = thread->top + 1;
    const uint32_t at = stagetimer_find_(&lane->tree, frame[-1].node, name);
    const stagetimer_node_ *node = &lane->tree.nodes[at];
    /* A node is ready only for the frame that it last had, so this also says that there is room. */
    if (STAGETIMER_RARELY_(node->ready != thread->stamp)) {
        return NULL;
    }
    frame->lane = lane;
    frame->node = at;
    frame->path = node->path;
    frame->flags = 0;
    frame->children = 0;
    frame->start = stagetimer_counter_();
    STAGETIMER_STORE_(thread->top, frame);
    return frame;
}

/* Literal names are bounded by the program's size, so they are admitted past the limit on names. */
STAGETIMER_HOT_ const stagetimer_name_ *stagetimer_site_name_(const stagetimer_thread_ *thread,
                                                              stagetimer_site_ *site) {
    const stagetimer_name_ *name = STAGETIMER_LOAD_(site->name);
    if (!name || name->table != &thread->state->names) {
        const int saved_errno = errno;
        name = stagetimer_name_of_(thread->lane->target, site->text, site->kind, NULL, SIZE_MAX);
        STAGETIMER_STORE_(site->name, name == stagetimer_other_for_(thread->state, name) ? NULL : name);
        errno = saved_errno;
    }
    return name;
}

STAGETIMER_SHARED_ stagetimer_frame_ *stagetimer_open_slowly_(stagetimer_site_ *site) {
    stagetimer_thread_ *thread = stagetimer_recording_thread_();
    return thread ? stagetimer_push_(thread, stagetimer_site_name_(thread, site), 0, 0) : NULL;
}

STAGETIMER_SHARED_ stagetimer_frame_ *stagetimer_open_quickly_(stagetimer_site_ *site,
                                                               stagetimer_thread_ *thread, uintptr_t epoch) {
    const stagetimer_name_ *name = STAGETIMER_LOAD_(site->name);
    stagetimer_frame_ *frame =
        STAGETIMER_RARELY_(!name || epoch != thread->on_at) ? NULL : stagetimer_try_push_(thread, name);
    return STAGETIMER_RARELY_(!frame) ? stagetimer_open_slowly_(site) : frame;
}

STAGETIMER_HOT_ stagetimer_frame_ *stagetimer_open_(stagetimer_site_ *site) {
    stagetimer_thread_ *thread = stagetimer_self_v1_;
    if (STAGETIMER_RARELY_(!thread)) {
        return stagetimer_open_slowly_(site);
    }
    const uintptr_t epoch = __atomic_load_n(thread->watch, __ATOMIC_RELAXED);
    return epoch == thread->off_at ? NULL : stagetimer_open_quickly_(site, thread, epoch);
}

STAGETIMER_SHARED_ void stagetimer_close_quickly_(stagetimer_thread_ *thread, stagetimer_frame_ *frame) {
    if (STAGETIMER_RARELY_(!thread || thread->top != frame || frame->flags)) {
        stagetimer_end_frame_(thread, frame);
        return;
    }
    const uint64_t total = stagetimer_counter_() - frame->start;
    const uint64_t self = total - frame->children;
    if (STAGETIMER_RARELY_((int64_t)self < 0 || !stagetimer_spin_try_(&thread->lock))) {
        stagetimer_end_frame_(thread, frame);
        return;
    }
    /* Checked under the lock: a profile that stops changes the epoch, and then visits each thread. */
    if (STAGETIMER_RARELY_(__atomic_load_n(&thread->state->epoch, __ATOMIC_RELAXED) != thread->traced_at)) {
        stagetimer_spin_unlock_(&thread->lock);
        stagetimer_end_frame_(thread, frame);
        return;
    }
    stagetimer_count_call_(&frame->lane->tree.nodes[frame->node].totals, total, self);
    frame[-1].children += total;
    uint32_t events = 0;
    if (frame->path) {
        thread->events[thread->event_count] = stagetimer_pack_(frame->start, total, frame->path);
        events = ++thread->event_count;
    }
    STAGETIMER_STORE_(thread->top, frame - 1);
    stagetimer_spin_unlock_(&thread->lock);
    if (STAGETIMER_RARELY_(events >= STAGETIMER_EVENT_BATCH_)) {
        stagetimer_flush_(thread);
    }
}

STAGETIMER_HOT_ void stagetimer_close_(stagetimer_frame_ *const *guard) {
    if (*guard) {
        stagetimer_close_quickly_(stagetimer_self_v1_, *guard);
    }
}

/* Opens a scope whose name, or for an op its shapes, are formatted now. */
STAGETIMER_SHARED_ STAGETIMER_PRINTF_(3, 0) stagetimer_frame_ *stagetimer_open_formatted_(
    stagetimer_thread_ *thread, const stagetimer_name_ *op, const char *format, va_list arguments) {
    const stagetimer_kind_ kind = op ? STAGETIMER_SHAPE_ : STAGETIMER_STAGE_;
    char text[2 * STAGETIMER_NAME_SIZE_];
    const int saved_errno = errno;
    const int length = format ? vsnprintf(text, sizeof text, format, arguments) : 0;
    /* The table has only repaired names, so one that is found there needs no repair. */
    const stagetimer_name_ *name =
        length <= 0 ? op
        : length < STAGETIMER_NAME_SIZE_
            ? stagetimer_intern_(&thread->state->names, text, (size_t)length, kind, op, 0)
            : NULL;
    if (!name) {
        name = stagetimer_name_of_(thread->lane->target, length > 0 ? text : "", kind, op,
                                   STAGETIMER_MAX_NAMES_);
    }
    errno = saved_errno;
    name = stagetimer_affordable_(thread->lane->target, &thread->lane->tree, thread->top->node, name);
    stagetimer_frame_ *frame = stagetimer_try_push_(thread, name);
    return frame ? frame : stagetimer_push_(thread, name, 0, 0);
}

STAGETIMER_SHARED_ STAGETIMER_PRINTF_(1, 2) stagetimer_frame_ *stagetimer_open_named_(const char *format,
                                                                                      ...) {
    stagetimer_thread_ *thread = stagetimer_recording_thread_();
    va_list arguments;
    va_start(arguments, format);
    stagetimer_frame_ *frame = thread ? stagetimer_open_formatted_(thread, NULL, format, arguments) : NULL;
    va_end(arguments);
    return frame;
}

STAGETIMER_HOT_ bool stagetimer_may_want_shapes_(void) {
    const stagetimer_thread_ *thread = stagetimer_self_v1_;
    return !stagetimer_known_off_(thread) && (!stagetimer_known_on_(thread) || thread->wants_shapes);
}

STAGETIMER_SHARED_ STAGETIMER_PRINTF_(2, 3) stagetimer_frame_ *stagetimer_open_shaped_(stagetimer_site_ *site,
                                                                                       const char *format,
                                                                                       ...) {
    stagetimer_thread_ *thread = stagetimer_recording_thread_();
    if (!thread) {
        return NULL;
    }
    va_list arguments;
    va_start(arguments, format);
    stagetimer_frame_ *frame = stagetimer_open_formatted_(thread, stagetimer_site_name_(thread, site),
                                                          thread->wants_shapes ? format : NULL, arguments);
    va_end(arguments);
    return frame;
}

/* A step inside another is timed as a stage, but is no step of the series or of a profile's window. */
STAGETIMER_SHARED_ stagetimer_frame_ *stagetimer_open_step_(int64_t index) {
    stagetimer_thread_ *thread = stagetimer_recording_thread_();
    if (!thread) {
        return NULL;
    }
    const stagetimer_engine_ *engine = stagetimer_engine_of_(thread->state);
    const bool outermost = !stagetimer_inside_(thread->lane, STAGETIMER_IS_STEP_);
    if (outermost && thread->lane->profile && engine) {
        engine->step_began(thread, index);
    }
    return stagetimer_push_(thread, thread->state->step, outermost ? (unsigned)STAGETIMER_IS_STEP_ : 0U,
                            index);
}
