/* FORWARD, USE and USE_BATCH: frames that charge the scopes above them to a request. */
#pragma once
#include "request.h"

typedef struct {
    stagetimer_frame_ *frame;     /* NULL if nothing was pushed */
    stagetimer_thread_ *previous; /* differs from the frame's thread only in a plugin with its own state */
    int exceptions;               /* in flight when the block began */
} stagetimer_binding_;

/* The request or batch of this pipeline that the thread is inside, if any. */
STAGETIMER_SHARED_ stagetimer *stagetimer_enclosing_(const stagetimer_thread_ *thread,
                                                     const stagetimer *pipeline) {
    for (const stagetimer_frame_ *frame = thread->top; thread->bindings && frame > thread->frames; frame--) {
        const stagetimer_lane_ *lane = frame->lane;
        if (lane && !lane->ambient && lane->target->pipeline == pipeline &&
            lane->target->role != STAGETIMER_UNATTRIBUTED_) {
            return lane->target;
        }
    }
    return NULL;
}

/* What a handle stands for when something is charged to it: for a pipeline, its request that this thread
 * would otherwise be charging. */
STAGETIMER_SHARED_ stagetimer *stagetimer_charged_locked_(const stagetimer_thread_ *thread,
                                                          stagetimer *timer) {
    if (timer->role != STAGETIMER_PIPELINE_) {
        return timer;
    }
    stagetimer *request = stagetimer_enclosing_(thread, timer);
    request = request ? request : stagetimer_ambient_locked_(timer->state, thread);
    return request && request->pipeline == timer ? request : timer->off ? NULL : &timer->state->unattributed;
}

/* The thread for a new binding, or NULL inside a hook. If a binding's variable is where this one's is going,
 * its block was left by a longjmp, and no outer scope may ever come to end it. */
STAGETIMER_SHARED_ stagetimer_thread_ *stagetimer_binding_thread_(stagetimer_binding_ *binding,
                                                                  const stagetimer *timer, uintptr_t guard) {
    stagetimer_thread_ *thread = timer ? stagetimer_thread_in_(timer->state) : stagetimer_this_thread_();
    if (!thread || thread->hook_depth) {
        return NULL;
    }
    binding->previous = stagetimer_self_v1_;
    stagetimer_self_v1_ = thread;
    for (stagetimer_frame_ *frame = thread->top; frame > thread->frames; frame--) {
        if (frame->flags & STAGETIMER_NOT_SCOPE_ && frame->guard == guard) {
            stagetimer_unwind_(thread, frame - 1);
        }
    }
    return thread;
}

/* The node of the request's tree that a node of the linked lane is settled into. */
STAGETIMER_COLD_ uint32_t stagetimer_counterpart_locked_(const stagetimer_link_ *link, uint32_t at) {
    if (at == STAGETIMER_ROOT_) {
        return link->into;
    }
    const stagetimer_node_ *node = &link->lane->tree.nodes[at];
    return stagetimer_child_(&link->request->tree, stagetimer_counterpart_locked_(link, node->parent),
                             node->name->plain, stagetimer_other_for_(link->request->state, node->name));
}

/* Decides where a new lane's scopes belong in one request: under the scope that the thread already has open
 * for it; or else right under its forward, if no other thread counts as its own. */
static inline void stagetimer_place_link_locked_(stagetimer_link_ *link, stagetimer_frame_ *binding) {
    stagetimer *request = link->request;
    const stagetimer_thread_ *thread = link->lane->thread;
    for (stagetimer_frame_ *frame = binding - 1; thread->bindings && frame > thread->frames; frame--) {
        const stagetimer_link_ *outer =
            frame->lane && !frame->lane->ambient ? stagetimer_serves_(frame->lane, request) : NULL;
        if (outer) {
            link->into = stagetimer_counterpart_locked_(outer, frame->node);
            link->beside = outer->beside;
            if (frame->lane->settings->desc.now_ns == link->lane->settings->desc.now_ns &&
                (!binding->parent || binding->parent < frame)) {
                binding->parent = frame;
            }
            return;
        }
    }
    if (!request->own_lane && !request->finishing) {
        request->own_lane = link->lane;
        link->into = request->role == STAGETIMER_FORWARD_REQUEST_ ? (uint32_t)STAGETIMER_ROOT_
                                                                  : (uint32_t)STAGETIMER_FORWARD_NODE_;
        link->beside = false;
    }
}

static inline void
stagetimer_enter_binding_locked_(stagetimer_binding_ *binding, stagetimer_thread_ *thread, stagetimer *target,
                                 uintptr_t guard, void (*close)(stagetimer_thread_ *, stagetimer_frame_ *)) {
    binding->frame = stagetimer_bind_locked_(thread, target, false);
    if (!binding->frame) {
        stagetimer_self_v1_ = binding->previous;
        return;
    }
    for (size_t i = 0; binding->frame->flags & STAGETIMER_OWNS_LANE_ && i < thread->lane->link_count; i++) {
        if (stagetimer_is_request_(thread->lane->links[i].request)) {
            stagetimer_place_link_locked_(&thread->lane->links[i], binding->frame);
        }
    }
    binding->frame->guard = guard;
    binding->frame->close = close;
    thread->bindings++;
    /* A request that leads a batch must still be the one that its thread reads. */
    if (target && (target->role != STAGETIMER_BATCH_ || thread->bindings == 1)) {
        stagetimer_seat_at_locked_(thread, target, false);
    }
    stagetimer_conclude_locked_(thread, stagetimer_bound_on_locked_(thread));
}

STAGETIMER_SHARED_ void stagetimer_close_use_(stagetimer_thread_ *thread, stagetimer_frame_ *frame) {
    (void)frame;
    stagetimer_lock_(thread->state);
    thread->bindings--;
    stagetimer_unbind_locked_(thread);
    stagetimer_unlock_(thread->state);
}

STAGETIMER_SHARED_ void stagetimer_close_forward_(stagetimer_thread_ *thread, stagetimer_frame_ *frame) {
    stagetimer_state_ *state = thread->state;
    stagetimer_lock_(state);
    stagetimer *request = frame->flags & STAGETIMER_IS_REQUEST_ ? thread->forward : NULL;
    stagetimer *joined = request ? NULL : thread->forward;
    if (request) {
        request->finishing = true;
        if (frame != thread->leaving && request->outcome == STAGETIMER_SUCCEEDED) {
            request->outcome = STAGETIMER_CANCELLED; /* its block was jumped out of */
        }
    }
    thread->forward = frame->outer_forward;
    if (!--thread->forwards) {
        state->forwarding--;
        state->forwarding_bits ^= (uintptr_t)thread;
    }
    stagetimer_ambient_changed_locked_(state);
    thread->bindings--;
    stagetimer_unbind_locked_(thread);
    stagetimer_drop_locked_(joined);
    stagetimer_unlock_(state);
    if (request) {
        stagetimer_finish_(request);
    }
}

/* Binds the thread to a new request, or to the one that it joins. Returns the request if it is new. */
static inline stagetimer *stagetimer_bind_forward_locked_(stagetimer_binding_ *binding,
                                                          stagetimer_thread_ *thread, stagetimer *timer,
                                                          uintptr_t guard) {
    stagetimer_state_ *state = thread->state;
    stagetimer *joined =
        timer && timer->role == STAGETIMER_PIPELINE_ ? stagetimer_enclosing_(thread, timer) : timer;
    stagetimer *started = timer && !joined && stagetimer_has_room_(thread)
                              ? stagetimer_start_request_locked_(thread, timer, STAGETIMER_FORWARD_REQUEST_)
                              : NULL;
    stagetimer_enter_binding_locked_(binding, thread, joined ? joined : started, guard,
                                     stagetimer_close_forward_);
    if (binding->frame) {
        binding->frame->flags |= started ? (unsigned)STAGETIMER_IS_REQUEST_ : 0U;
        binding->frame->outer_forward = thread->forward;
        thread->forward = started ? started : stagetimer_hold_locked_(joined);
        if (!thread->forwards++) {
            state->forwarding++;
            state->forwarding_bits ^= (uintptr_t)thread;
        }
        stagetimer_ambient_changed_locked_(state);
    }
    if (started && !thread->lane) {
        started->off = true; /* without memory for a lane it would count as a request of no time */
    }
    return started;
}

STAGETIMER_SHARED_ stagetimer_binding_ stagetimer_forward_(stagetimer *timer, uintptr_t guard,
                                                           int exceptions) {
    const int saved_errno = errno;
    stagetimer_binding_ binding = {NULL, NULL, exceptions};
    timer = stagetimer_valid_(timer) ? timer : NULL;
    stagetimer_thread_ *thread = stagetimer_binding_thread_(&binding, timer, guard);
    if (thread) {
        const stagetimer_engine_ *engine = stagetimer_engine_of_(thread->state);
        stagetimer_lock_(thread->state);
        stagetimer *started = stagetimer_bind_forward_locked_(&binding, thread, timer, guard);
        const bool on = stagetimer_is_on_locked_(started);
        const bool profiled = on && started->shared->profile;
        stagetimer_unlock_(thread->state);
        if (on && engine) {
            engine->request_began(started, profiled);
        }
        if (binding.frame && stagetimer_recording_thread_()) {
            stagetimer_push_(thread, thread->state->forward,
                             started ? STAGETIMER_IS_REQUEST_ : STAGETIMER_SLOW_, 0);
        } else if (timer) {
            stagetimer_complain_(timer);
        }
    }
    errno = saved_errno;
    return binding;
}

/* NULL members, repeats and those that are off are left out, and a batch among them stands for its own. */
STAGETIMER_SHARED_ void stagetimer_gather_locked_(stagetimer *batch, stagetimer *const *requests,
                                                  size_t count) {
    for (size_t i = 0; i < count; i++) {
        stagetimer *member = requests[i];
        if (stagetimer_valid_(member) && member->role == STAGETIMER_BATCH_ && member->state == batch->state) {
            stagetimer_gather_locked_(batch, member->members, member->member_count);
        }
        if (!stagetimer_is_request_(member) || member->pipeline != batch->pipeline) {
            if (stagetimer_is_request_(member)) {
                stagetimer_raise_(batch, STAGETIMER_MIXED_BATCH_);
            }
            continue;
        }
        if (member->off || member->batch == batch->number) {
            continue;
        }
        void *members = stagetimer_grow_(batch->members, &batch->member_capacity, batch->member_count,
                                         sizeof(stagetimer *));
        if (!members) {
            stagetimer_raise_(batch, STAGETIMER_DROP_MEMORY_);
            break;
        }
        batch->members = (stagetimer **)members;
        batch->members[batch->member_count++] = stagetimer_hold_locked_(member);
        member->batch = batch->number;
    }
}

/* With `batch`, binds to a new batch of `count` requests; otherwise to the one handle in `requests`. */
STAGETIMER_SHARED_ stagetimer_binding_ stagetimer_use_all_(stagetimer *const *requests, size_t count,
                                                           bool batch, uintptr_t guard) {
    const int saved_errno = errno;
    stagetimer_binding_ binding = {NULL, NULL, 0};
    stagetimer *first = NULL;
    for (size_t i = 0; requests && i < count && !first; i++) {
        first = stagetimer_valid_(requests[i]) ? requests[i] : NULL;
    }
    stagetimer_thread_ *thread = stagetimer_binding_thread_(&binding, first, guard);
    if (thread) {
        stagetimer_lock_(thread->state);
        stagetimer *made =
            first && batch ? stagetimer_new_request_locked_(first->pipeline, STAGETIMER_BATCH_) : NULL;
        if (made) {
            made->number = STAGETIMER_ADD_(thread->state->sequence, 1);
            stagetimer_gather_locked_(made, requests, count);
            made->off = !made->member_count;
            if (made->member_count) { /* it is timed as its first member would be */
                stagetimer_drop_settings_locked_(made->settings);
                made->settings = made->members[0]->settings;
                made->settings->refs++;
            }
        }
        stagetimer *target = first && !batch ? stagetimer_charged_locked_(thread, first) : made;
        stagetimer_enter_binding_locked_(&binding, thread, target, guard, stagetimer_close_use_);
        stagetimer_drop_locked_(made);
        stagetimer_unlock_(thread->state);
    }
    errno = saved_errno;
    return binding;
}

static inline stagetimer_binding_ stagetimer_use_(stagetimer *request, uintptr_t guard) {
    return stagetimer_use_all_(&request, 1, false, guard);
}

/* `exceptions`: how many are in flight now. More than at the start means that one is leaving the block. */
STAGETIMER_SHARED_ void stagetimer_leave_binding_(const stagetimer_binding_ *binding, int exceptions) {
    stagetimer_thread_ *thread = stagetimer_self_v1_;
    stagetimer_frame_ *frame = binding->frame;
    if (!stagetimer_is_open_(thread, frame)) {
        return;
    }
    /* A forward that joined another leaves the verdict to that one, which may yet catch the exception. */
    if (exceptions > binding->exceptions && frame->lane &&
        (frame->flags & STAGETIMER_IS_REQUEST_ || frame->lane->target->role != STAGETIMER_FORWARD_REQUEST_)) {
        stagetimer_set_outcome(frame->lane->target, STAGETIMER_FAILED);
    }
    thread->leaving = frame;
    stagetimer_end_frame_(thread, frame);
    thread->leaving = NULL;
    stagetimer_self_v1_ = binding->previous;
}

static inline void stagetimer_end_use_(const stagetimer_binding_ *binding) {
    stagetimer_leave_binding_(binding, 0);
}

/* The request or batch of this thread's innermost FORWARD or USE. Borrowed until that block ends. */
STAGETIMER_API_ stagetimer *stagetimer_current(void) {
    const stagetimer_thread_ *thread = stagetimer_self_v1_;
    return thread && thread->bindings && thread->lane ? thread->lane->target : NULL;
}
