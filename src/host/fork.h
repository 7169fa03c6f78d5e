/* Forking. We take no lock before a fork: the host's own handlers may be waiting for a thread that needs it.
 *
 * So the child finds the other threads stopped anywhere, and repairs what they leave. A lock that is held
 * says that what it guards may be half changed. That is never freed or followed, only replaced. What the lost
 * threads held stays held, which is a leak in the child and no harm. */
#pragma once
#include "../core/binding.h"

static inline void stagetimer_forget_lane_contents_(stagetimer_lane_ *lane, bool is_lost) {
    stagetimer_repair_list_(&lane->pending);
    memset(&lane->steps, 0, sizeof lane->steps);
    if (is_lost) {
        memset(&lane->pending, 0, sizeof lane->pending);
        lane->tree = stagetimer_new_tree_(lane->tree.item_size);
        STAGETIMER_ADD_(lane->refs, 1);
    }
}

static inline void stagetimer_repair_thread_(stagetimer_thread_ *thread, bool is_lost) {
    const bool was_locked = stagetimer_break_lock_(&thread->lock);
    thread->event_count = 0;
    for (stagetimer_lane_ *lane = thread->lanes; was_locked && lane; lane = lane->next_in_thread) {
        stagetimer_forget_lane_contents_(lane, is_lost);
    }
    if (is_lost) {
        thread->top = thread->frames;
        thread->lane = NULL;
        thread->forward = thread->serving = NULL;
        thread->forwards = thread->writes = 0;
        stagetimer_forget_hooks_(thread);
    }
}

/* A request that a lost thread's FORWARD started will never finish, so it is taken off the open ones. */
STAGETIMER_COLD_ void stagetimer_repair_accumulator_(stagetimer_accumulator_ *accumulator,
                                                     const stagetimer_thread_ *self) {
    stagetimer_request_ *request = stagetimer_as_request_(&accumulator->handle);
    if (stagetimer_break_lock_(&accumulator->lock)) {
        stagetimer_repair_list_(&accumulator->links);
        stagetimer_repair_list_(&accumulator->spans);
        memset(&accumulator->steps, 0, sizeof accumulator->steps);
        accumulator->tree = stagetimer_new_totals_tree_();
        stagetimer_add_fixed_nodes_(&accumulator->tree, accumulator->handle.process);
        stagetimer_note_missing_(accumulator, STAGETIMER_MISSING_FORKED_);
        STAGETIMER_EACH_(stagetimer_link_, link, accumulator->links, in_accumulator) {
            link->root_node = STAGETIMER_MIN_(link->root_node, (uint32_t)STAGETIMER_BESIDE_NODE_);
            memset(&link->merged, 0, sizeof link->merged);
        }
    }
    STAGETIMER_EACH_(const stagetimer_link_, link, accumulator->links, in_accumulator) {
        if (!link->lane->tree.count) { /* its thread was changing it */
            stagetimer_note_missing_(accumulator, STAGETIMER_MISSING_FORKED_);
        }
    }
    if (request && request->own_lane && request->own_lane->thread != self) {
        request->own_lane = NULL;
    }
    if (request && !request->is_explicit && stagetimer_is_open_(request) &&
        !(self && accumulator->shard->slot == self->slot)) {
        request->progress = STAGETIMER_UNUSED_;
        accumulator->handle.pipeline->open--;
    }
}

/* The core's own parts. It is the engine that calls this, since without one there is no request. */
STAGETIMER_COLD_ void stagetimer_repair_shards_(stagetimer_pipeline_ *pipeline) {
    const stagetimer_thread_ *self = stagetimer_find_thread_(pipeline->handle.process);
    for (stagetimer_shard_ *shard = NULL; (shard = stagetimer_next_shard_(pipeline, shard)) != NULL;) {
        if (stagetimer_break_lock_(&shard->lock)) {
            shard->spare_requests = shard->spare_batches = NULL;
            shard->observations = NULL;
            shard->in_use++;
            stagetimer_hold_(&pipeline->handle); /* so that nothing of it is ever freed */
        }
    }
    for (stagetimer_accumulator_ *each = NULL;
         (each = stagetimer_next_accumulator_(pipeline, each)) != NULL;) {
        stagetimer_repair_accumulator_(each, self);
    }
}

STAGETIMER_COLD_ void stagetimer_repair_after_fork_(stagetimer_process_ *process) {
    const stagetimer_engine_ *engine = process->engine;
    const stagetimer_thread_ *self = stagetimer_find_thread_(process);
    process->forks_under_way = process->waiters = process->dumps = process->suspensions = 0;
    process->forks_survived++;
    stagetimer_break_lock_(&process->clock.lock);
    if (stagetimer_break_lock_(&process->lock)) {
        stagetimer_repair_list_(&process->pipelines);
        process->unused_threads = NULL;
    }
    for (stagetimer_thread_ *thread = process->threads; thread; thread = thread->next) {
        stagetimer_repair_thread_(thread, thread != self && thread->serial);
    }
    for (const stagetimer_frame_ *frame = self ? self->top : NULL; self && frame > self->frames; frame--) {
        process->suspensions += (frame->flags & STAGETIMER_SUSPENDS_) != 0;
    }
    stagetimer_repair_accumulator_(process->unattributed, self);
    STAGETIMER_EACH_(stagetimer_pipeline_, pipeline, process->pipelines, in_process) {
        stagetimer_break_lock_(&pipeline->lock);
        if (engine) {
            engine->lifetime.forked(pipeline);
        }
    }
    stagetimer_change_epoch_(process);
}

STAGETIMER_COLD_ void stagetimer_before_fork_(void) {
    stagetimer_process_ *process = STAGETIMER_LOAD_(stagetimer_process_v2_);
    STAGETIMER_STORE_(process->forking_pid, stagetimer_pid_());
    STAGETIMER_ADD_(process->forks_under_way, 1);
}

STAGETIMER_COLD_ void stagetimer_after_fork_in_parent_(void) {
    stagetimer_process_ *process = STAGETIMER_LOAD_(stagetimer_process_v2_);
    STAGETIMER_SUBTRACT_(process->forks_under_way, 1);
}

STAGETIMER_COLD_ void stagetimer_after_fork_in_child_(void) {
    if (stagetimer_process_v2_->forks_under_way) {
        stagetimer_repair_after_fork_(stagetimer_process_v2_);
    }
}

/* For a handler of the host's that runs in the child before ours. */
static inline void stagetimer_notice_fork_(stagetimer_process_ *process) {
    if (STAGETIMER_RARELY_(STAGETIMER_LOAD_(process->forks_under_way)) &&
        STAGETIMER_LOAD_(process->forking_pid) != stagetimer_pid_()) {
        stagetimer_repair_after_fork_(process);
    }
}
