/* FORWARD, USE and USE_BATCH, as macros and as pushes; and pop, which ends any kind of frame. */
#pragma once
#include "../core/batch.h"
#include "../core/request.h"
#include "scopes.h"

static inline stagetimer_caller_ stagetimer_enter_for_(stagetimer *timer) {
    return stagetimer_is_valid_(timer) ? stagetimer_enter_(timer) : stagetimer_enter_thread_();
}

/* Whether the caller may push a binding. If another's variable is where this one's is going, its block was
 * left by a longjmp, and no outer scope may ever come to end it. */
static inline bool stagetimer_may_bind_(const stagetimer_caller_ *caller, const void *variable) {
    stagetimer_thread_ *thread = caller->thread;
    if (!thread || stagetimer_in_hook_(thread)) {
        return false;
    }
    if (STAGETIMER_LOAD_(thread->has_lost_scope)) {
        stagetimer_drop_lost_scopes_(thread);
    }
    for (const stagetimer_frame_ *frame = thread->top; variable && frame > thread->frames; frame--) {
        if (frame->flags & STAGETIMER_BINDING_ && frame->binding.variable == variable) {
            stagetimer_unwind_(thread, frame - 1);
        }
    }
    if (!stagetimer_has_room_(thread)) {
        stagetimer_raise_(caller->timer ? caller->timer->pipeline : thread->process->default_pipeline,
                          STAGETIMER_TOO_DEEP_);
    }
    return stagetimer_has_room_(thread);
}

static inline void stagetimer_pop_binding_(stagetimer_thread_ *thread, int forwards) {
    const stagetimer_binding_ *binding = &thread->top->binding;
    stagetimer_publish_work_(thread, binding->outer_forward, binding->outer_serving, -forwards);
    thread->bindings--;
    stagetimer_unbind_(thread);
}

STAGETIMER_NOINLINE_ void stagetimer_close_use_(stagetimer_thread_ *thread, stagetimer_outcome outcome) {
    (void)outcome;
    stagetimer_pop_binding_(thread, 0);
}

/* The frame holds a reference to the thread's `forward`. */
STAGETIMER_NOINLINE_ void stagetimer_close_forward_(stagetimer_thread_ *thread, stagetimer_outcome outcome) {
    stagetimer *forward = thread->forward;
    stagetimer_request_ *started =
        thread->top->flags & STAGETIMER_IS_REQUEST_ ? stagetimer_as_request_(forward) : NULL;
    const bool finishes = started && stagetimer_begin_finish_(started, outcome);
    stagetimer_pop_binding_(thread, 1);
    if (finishes) {
        stagetimer_finish_request_(started, thread);
    }
    stagetimer_release_(forward);
}

/* Fills a binding to `target`, which may be NULL, for stagetimer_push_binding_. */
static inline stagetimer_frame_ *stagetimer_fill_explicit_binding_(stagetimer_thread_ *thread,
                                                                   stagetimer *target, const void *variable) {
    stagetimer_frame_ *frame = stagetimer_bind_(thread, target, false, stagetimer_place_link_locked_);
    frame->binding.variable = variable;
    frame->binding.outer_forward = thread->forward;
    frame->binding.outer_serving = thread->serving;
    frame->binding.outer_gate = STAGETIMER_THIS_GATE_;
    return frame;
}

/* A FORWARD of NULL works for something that is off. That is published as a pipeline, which no request can be
 * taken for. */
static inline void stagetimer_push_binding_(stagetimer_thread_ *thread, stagetimer_frame_ *frame,
                                            stagetimer *forward, int forwards) {
    stagetimer *target = frame->lane ? frame->lane->target : NULL;
    const bool is_work = target && target->role != STAGETIMER_THE_UNATTRIBUTED_;
    stagetimer *serving = is_work ? target : thread->serving;
    if (!serving && forwards) {
        serving = &thread->process->default_pipeline->handle;
    }
    STAGETIMER_THIS_GATE_ = &thread->gate;
    stagetimer_set_top_(thread, frame);
    thread->bindings++;
    stagetimer_publish_work_(thread, forward, serving, forwards);
}

/* A request that leads a batch must still be the one that its thread reads. */
static inline void stagetimer_remember_joined_(const stagetimer_thread_ *thread, stagetimer *target) {
    if (target && (target->role == STAGETIMER_A_REQUEST_ ||
                   (target->role == STAGETIMER_A_BATCH_ && thread->bindings == 1))) {
        stagetimer_shard_ *shard = stagetimer_shard_of_(target->pipeline, thread);
        if (shard) {
            stagetimer_remember_used_(shard, thread, target);
        }
    }
}

/* Opens the stage "forward". A new request's clock starts with it. */
static inline void stagetimer_open_forward_stage_(stagetimer_thread_ *thread, stagetimer_request_ *started) {
    const stagetimer_engine_ *engine = stagetimer_engine_of_(thread->process);
    const stagetimer_name_ *name = thread->process->own.forward;
    stagetimer_accumulator_ *accumulator = started ? &started->accumulator : NULL;
    if (started && engine && stagetimer_is_on_(&accumulator->handle)) {
        engine->profile.request_began(started);
    }
    if (!stagetimer_refresh_(thread)) {
        return;
    }
    const unsigned flags = started ? (unsigned)STAGETIMER_IS_REQUEST_ : 0U;
    if (!stagetimer_open_quickly_(thread, name, flags)) {
        if (started) { /* so that it has an age if it hangs in its first sync */
            STAGETIMER_STORE_(accumulator->start_ticks, stagetimer_lane_now_(thread->lane));
        }
        if (!stagetimer_open_frame_(thread, name, flags, 0)) {
            return;
        }
    }
    if (started) {
        STAGETIMER_STORE_(accumulator->start_ticks, thread->top->start_ticks);
    }
}

STAGETIMER_FOR_MACROS_ stagetimer_scope stagetimer_open_forward_(stagetimer *timer, void *variable,
                                                                 int exceptions) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_for_(timer);
    stagetimer_thread_ *thread = caller.thread;
    if (!stagetimer_may_bind_(&caller, variable)) {
        return 0;
    }
    timer = caller.timer;
    stagetimer *joined = timer && timer->role == STAGETIMER_A_PIPELINE_
                             ? stagetimer_enclosing_(thread, timer->pipeline)
                             : timer;
    stagetimer_request_ *started =
        timer && !joined ? stagetimer_start_request_(thread, timer->pipeline, false) : NULL;
    stagetimer *target = started ? &started->accumulator.handle : stagetimer_hold_(joined);
    stagetimer_frame_ *frame = stagetimer_fill_explicit_binding_(thread, target, variable);
    frame->flags |= started ? (unsigned)STAGETIMER_IS_REQUEST_ : 0U;
    frame->binding.close = stagetimer_close_forward_;
    frame->binding.exceptions = exceptions;
    stagetimer_push_binding_(thread, frame, target, 1);
    stagetimer_remember_joined_(thread, joined);
    stagetimer_open_forward_stage_(thread, started);
    return frame->handle;
}

/* With `as_batch`, binds to a new batch of `count` requests; otherwise to the one handle in `requests`. */
STAGETIMER_NOINLINE_ stagetimer_scope stagetimer_use_(stagetimer *const *requests, size_t count,
                                                      bool as_batch, const void *variable) {
    stagetimer *first = NULL;
    for (size_t i = 0; requests && i < count && !first; i++) {
        first = stagetimer_is_valid_(requests[i]) ? requests[i] : NULL;
    }
    const STAGETIMER_CALLER_ caller = stagetimer_enter_for_(first);
    stagetimer_thread_ *thread = caller.thread;
    if (!stagetimer_may_bind_(&caller, variable)) {
        return 0;
    }
    const stagetimer_engine_ *engine = stagetimer_engine_of_(thread->process);
    stagetimer *target = !first     ? NULL
                         : as_batch ? stagetimer_make_batch_(thread, first, requests, count)
                                    : stagetimer_charged_for_(thread, first);
    stagetimer_frame_ *frame = stagetimer_fill_explicit_binding_(thread, target, variable);
    frame->binding.close = stagetimer_close_use_;
    stagetimer_push_binding_(thread, frame, thread->forward, 0);
    stagetimer_remember_joined_(thread, target);
    if (as_batch && engine && stagetimer_is_on_(target)) {
        engine->report.batch_began(stagetimer_as_batch_(target));
    }
    stagetimer_release_(target);
    stagetimer_refresh_(thread);
    return frame->handle;
}

STAGETIMER_FOR_MACROS_ stagetimer_scope stagetimer_open_use_(stagetimer *request, void *variable) {
    return stagetimer_use_(&request, 1, false, variable);
}

STAGETIMER_FOR_MACROS_ stagetimer_scope stagetimer_open_batch_(stagetimer *const *requests, size_t count,
                                                               void *variable) {
    return stagetimer_use_(requests, count, true, variable);
}

STAGETIMER_API_ stagetimer_scope stagetimer_push_forward(stagetimer *timer) {
    return stagetimer_open_forward_(timer, NULL, INT32_MAX);
}

STAGETIMER_API_ stagetimer_scope stagetimer_push_use(stagetimer *const *requests, size_t count) {
    return stagetimer_use_(requests, count, count != 1, NULL);
}

/* An exception is leaving the block. A forward that joined another leaves the verdict to that one, which may
 * yet catch it. */
STAGETIMER_COLD_ void stagetimer_fail_binding_(const stagetimer_frame_ *frame) {
    stagetimer *target = frame->lane ? frame->lane->target : NULL;
    for (size_t i = 0; target && i <= stagetimer_member_count_(target); i++) {
        stagetimer_request_ *request = stagetimer_as_request_(&stagetimer_charged_at_(target, i)->handle);
        if (request && (i || request->is_explicit || frame->flags & STAGETIMER_IS_REQUEST_)) {
            stagetimer_give_outcome_(request, STAGETIMER_FAILED);
        }
    }
}

/* Ends a frame of any kind, and what is open inside it. `exceptions` is how many are in flight now. Returns
 * the nanoseconds of a scope or a forward if `timed`, and otherwise 0. */
STAGETIMER_NOINLINE_ uint64_t stagetimer_close_any_(stagetimer_scope scope, int exceptions, bool timed) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_thread_();
    stagetimer_thread_ *thread = caller.thread;
    const stagetimer_frame_ *frame = stagetimer_own_frame_(thread, scope);
    if (!frame) {
        return 0;
    }
    const bool is_binding = frame->flags & STAGETIMER_BINDING_;
    const stagetimer_frame_ *stage = is_binding ? frame + 1 : frame;
    const bool has_stage =
        !is_binding || (frame->binding.close != stagetimer_close_use_ && stage <= thread->top &&
                        stage->name == thread->process->own.forward && !(stage->flags & STAGETIMER_BINDING_));
    uint64_t ns = 0;
    if (is_binding && exceptions > frame->binding.exceptions) {
        stagetimer_fail_binding_(frame);
    }
    stagetimer_unwind_(thread, has_stage ? stage : frame);
    if (has_stage) {
        const uint64_t ticks = stagetimer_close_frame_(thread);
        ns = timed ? stagetimer_to_ns_(ticks, stagetimer_rate_(stage->lane->settings)) : 0;
    }
    if (is_binding) {
        stagetimer_gate_ *outer_gate = frame->binding.outer_gate;
        stagetimer_close_top_(thread, STAGETIMER_SUCCEEDED);
        STAGETIMER_THIS_GATE_ = outer_gate || thread->process != STAGETIMER_LOAD_(stagetimer_process_v2_)
                                    ? outer_gate
                                    : &thread->gate;
    }
    return ns;
}

STAGETIMER_FOR_MACROS_ void stagetimer_close_binding_(stagetimer_scope scope, int exceptions) {
    if (scope) {
        stagetimer_close_any_(scope, exceptions, false);
    }
}

STAGETIMER_API_ uint64_t stagetimer_pop(stagetimer_scope scope) {
    stagetimer_thread_ *thread = stagetimer_thread_of_(STAGETIMER_THIS_GATE_);
    uint64_t end_ticks;
    if (!scope) {
        return 0;
    }
    if (stagetimer_is_plain_top_(thread, scope, STAGETIMER_HOOKED_) && !stagetimer_in_hook_(thread) &&
        stagetimer_close_quickly_(thread, thread->top->flags, &end_ticks)) {
        return stagetimer_to_ns_(end_ticks - thread->top[1].start_ticks,
                                 stagetimer_rate_at_(thread->process, end_ticks));
    }
    return stagetimer_close_any_(scope, 0, true);
}

STAGETIMER_API_ stagetimer *stagetimer_current(void) {
    const stagetimer_thread_ *thread = stagetimer_thread_of_(STAGETIMER_THIS_GATE_);
    return thread && thread->bindings && thread->lane ? thread->lane->target : NULL;
}
