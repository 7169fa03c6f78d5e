/* Forking. We take no lock before a fork: the host's own handlers may be waiting for a thread that needs it.
 *
 * So the child finds the other threads stopped anywhere, and repairs what they leave. A lock that is held
 * says that what it guards may be half changed. That is never freed or followed, only replaced. What the lost
 * threads held stays held, which is a leak in the child and no harm. */
#pragma once
#include "../core/pipeline_totals.h"

/* A binding that a lost thread was changing gives nobody anything more. A lost thread's open scopes never
 * end, and are the parent's. */
static inline void stagetimer_repair_binding_(stagetimer_binding_ *binding, const stagetimer_thread_ *self) {
    const stagetimer_task *task = binding->task;
    const bool is_lost = binding->is_bound && task->thread && task->thread != self;
    const bool was_locked = stagetimer_is_locked_(&task->lock);
    if (was_locked) {
        memset(&binding->pending, 0, sizeof binding->pending);
        memset(&binding->steps, 0, sizeof binding->steps);
        memset(&binding->flushed, 0, sizeof binding->flushed);
        binding->touched_count = 0;
        binding->refs++; /* so that it is never reused */
        stagetimer_note_missing_in_(binding->payers.target, STAGETIMER_MISSING_FORKED_);
    }
    for (size_t i = 0; was_locked && i < binding->payers.count; i++) {
        binding->payers.links[i].is_done = true;
    }
    if (binding->is_bound && task->thread == self) {
        stagetimer_adopt_requests_(binding);
    }
    binding->is_bound = binding->is_bound && !is_lost;
}

static inline void stagetimer_repair_accumulator_(stagetimer_accumulator_ *accumulator) {
    if (stagetimer_break_lock_(&accumulator->lock)) {
        stagetimer_repair_list_(&accumulator->links);
        memset(&accumulator->sums, 0, sizeof accumulator->sums);
        memset(&accumulator->steps, 0, sizeof accumulator->steps);
        memset(&accumulator->records, 0, sizeof accumulator->records);
        stagetimer_note_missing_(accumulator, STAGETIMER_MISSING_FORKED_);
    }
}

static inline void stagetimer_repair_shard_(stagetimer_shard_ *shard, const stagetimer_thread_ *self) {
    if (stagetimer_break_lock_(&shard->lock)) {
        stagetimer_repair_list_(&shard->open);
        memset(&shard->totals, 0, sizeof shard->totals);
        shard->spare_requests = shard->spare_batches = NULL;
        shard->spare_bindings = NULL;
        shard->observations = NULL;
        shard->observation_count = shard->observation_capacity = 0;
        shard->in_use++;
        stagetimer_hold_(&shard->pipeline->handle); /* so that nothing of it is ever freed */
    }
    for (stagetimer_accumulator_ *each = shard->accumulators; each; each = each->next_in_shard) {
        const stagetimer_request_ *request = stagetimer_as_request_(&each->handle);
        stagetimer_repair_accumulator_(each);
        /* A lost thread's FORWARD never ends, and must not make the child's requests look concurrent. */
        shard->pipeline->open -= request && !request->is_explicit && stagetimer_is_open_(request) &&
                                 request->owner && request->owner->task->is_own &&
                                 request->owner->task->thread != self;
    }
    for (stagetimer_binding_ *each = shard->bindings; each; each = each->next_in_shard) {
        if (each->refs) {
            stagetimer_repair_binding_(each, self);
        }
    }
}

static inline void stagetimer_repair_task_(stagetimer_task *task, const stagetimer_thread_ *self) {
    stagetimer_break_lock_(&task->lock);
    task->event_count = 0;
    if (task->thread && task->thread != self) {
        task->top = &task->bottom;
        task->binding = NULL;
        task->blocks = 0;
    }
    task->process->bound_tasks += !task->is_own && task->blocks;
    STAGETIMER_EACH_FRAME_(frame, task) {
        task->process->suspensions += (frame->flags & STAGETIMER_SUSPENDS_) != 0;
    }
}

/* The parent's markers give the child no answer. Their scopes are counted now, or they would come into the
 * child's totals later. */
static inline void stagetimer_give_up_pending_(const stagetimer_pipeline_ *pipeline) {
    for (stagetimer_binding_ *each = NULL; (each = stagetimer_next_binding_(pipeline, each)) != NULL;) {
        while (each->pending.first) {
            stagetimer_lock_task_(each->task);
            stagetimer_count_pending_locked_(
                STAGETIMER_OWNER_(each->pending.first, stagetimer_pending_, in_binding), 0, NULL,
                STAGETIMER_DEVICE_SKIPPED);
            stagetimer_unlock_(&each->task->lock);
            stagetimer_release_binding_(each);
        }
    }
}

/* What the parent has done is the parent's to report, so the child's totals and metrics start empty. */
static inline void stagetimer_start_pipeline_afresh_(stagetimer_pipeline_ *pipeline) {
    stagetimer_tell_parts_(pipeline->handle.process, pipeline, true);
    stagetimer_give_up_pending_(pipeline);
    const bool clock_is_a_hook = pipeline->settings->chosen.desc.now_ns != NULL; /* which must not run here */
    const stagetimer_live_moment_ now = {
        pipeline->settings, clock_is_a_hook ? 0 : stagetimer_ticks_(&pipeline->handle.process->clock), false,
        true};
    stagetimer_update_totals_to_(&now);
    stagetimer_clear_totals_(pipeline);
    for (unsigned trouble = 0; stagetimer_about_(trouble)->reason; trouble++) {
        pipeline->troubles.counts[trouble] = 0;
    }
}

STAGETIMER_COLD_ void stagetimer_repair_after_fork_(stagetimer_process_ *process) {
    stagetimer_thread_ *self = stagetimer_find_thread_(process);
    process->forks_under_way = process->waiters = process->dumps = process->suspensions =
        process->bound_tasks = 0;
    process->forks_survived++;
    process->forked_pid = stagetimer_pid_();
    stagetimer_break_lock_(&process->clock.lock);
    stagetimer_break_lock_(&process->peak_lock);
    stagetimer_repair_list_(&process->open_readings);
    stagetimer_repair_line_log_(&process->line_log);
    if (stagetimer_break_lock_(&process->lock)) {
        stagetimer_repair_list_(&process->pipelines);
        process->unused_threads = NULL;
        process->unused_tasks = NULL;
    }
    stagetimer_repair_accumulator_(process->unattributed);
    STAGETIMER_EACH_(stagetimer_pipeline_, pipeline, process->pipelines, in_process) {
        if (stagetimer_break_lock_(&pipeline->lock)) {
            memset(&pipeline->value_names, 0, sizeof pipeline->value_names);
        }
        stagetimer_repair_accumulator_(pipeline->totals);
        for (stagetimer_shard_ *shard = NULL; (shard = stagetimer_next_shard_(pipeline, shard)) != NULL;) {
            stagetimer_repair_shard_(shard, self);
        }
    }
    for (stagetimer_task *task = process->tasks; task; task = task->next) {
        stagetimer_repair_task_(task, self);
    }
    for (stagetimer_thread_ *thread = process->threads; thread; thread = thread->next) {
        if (thread != self) {
            thread->forward = thread->serving = NULL;
            thread->forwards = thread->writes = 0;
            stagetimer_forget_hooks_(thread);
        } else {
            stagetimer_identify_thread_(thread);
        }
    }
    STAGETIMER_EACH_(stagetimer_pipeline_, pipeline, process->pipelines, in_process) {
        stagetimer_start_pipeline_afresh_(pipeline);
    }
    stagetimer_change_epoch_(process);
}

STAGETIMER_COLD_ void stagetimer_before_fork_(void) {
    stagetimer_process_ *process = STAGETIMER_LOAD_(stagetimer_process_v3_);
    STAGETIMER_STORE_(process->forking_pid, stagetimer_pid_());
    STAGETIMER_ADD_(process->forks_under_way, 1);
}

STAGETIMER_COLD_ void stagetimer_after_fork_in_parent_(void) {
    stagetimer_process_ *process = STAGETIMER_LOAD_(stagetimer_process_v3_);
    STAGETIMER_SUBTRACT_(process->forks_under_way, 1);
}

STAGETIMER_COLD_ void stagetimer_after_fork_in_child_(void) {
    if (stagetimer_process_v3_->forks_under_way) {
        stagetimer_repair_after_fork_(stagetimer_process_v3_);
    }
}

/* For a handler of the host's that runs in the child before ours. */
static inline void stagetimer_notice_fork_(stagetimer_process_ *process) {
    if (STAGETIMER_RARELY_(STAGETIMER_LOAD_(process->forks_under_way)) &&
        STAGETIMER_LOAD_(process->forking_pid) != stagetimer_pid_()) {
        stagetimer_repair_after_fork_(process);
    }
}
