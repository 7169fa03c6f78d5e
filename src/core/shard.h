/* A pipeline's part for one thread, and the lifetime of handles.
 *
 * A request or batch belongs to the shard that made it until the pipeline is freed, and is reused in between.
 * So walking the shards finds every open request without a list that threads would share, and a steady
 * request touches no reference count but its own. A shard holds its pipeline while any of them is in use. */
#pragma once
#include "accumulator.h"
#include "thread.h"

enum { STAGETIMER_SPARE_BYTES_ = 256 << 10 }; /* of trees and steps, that a shard keeps with its spares */

struct stagetimer_shard_ {
    /* Constant: */
    stagetimer_pipeline_ *pipeline;
    size_t slot; /* its thread's */
    stagetimer_shard_ *next;
    /* Its thread's own: */
    uint64_t started_by;                   /* the serial of the last thread in this slot to start a request */
    stagetimer_accumulator_ *accumulators; /* atomic: only ever added to */
    stagetimer_spinlock_ lock;             /* guards the rest */
    stagetimer_accumulator_ *spare_requests, *spare_batches;
    size_t in_use, spare_bytes;
    stagetimer *last_used;     /* counted: what its thread last started or joined */
    uint64_t used_by;          /* that thread's serial */
    stagetimer *last_finished; /* counted */
    uint64_t finished_ticks;
    struct stagetimer_observations_ *observations; /* report/summary.h */
};

/* The pipeline's shards, one by one. NULL starts and ends. */
STAGETIMER_COLD_ stagetimer_shard_ *stagetimer_next_shard_(const stagetimer_pipeline_ *pipeline,
                                                           const stagetimer_shard_ *shard) {
    stagetimer_shard_ *next = shard ? shard->next : NULL;
    for (size_t bucket = shard ? shard->slot % STAGETIMER_SHARD_BUCKETS_ + 1 : 0;
         !next && bucket < STAGETIMER_SHARD_BUCKETS_; bucket++) {
        next = STAGETIMER_LOAD_(pipeline->shards[bucket]);
    }
    return next;
}

/* Likewise its requests and batches, also those that are not in use. */
STAGETIMER_COLD_ stagetimer_accumulator_ *
stagetimer_next_accumulator_(const stagetimer_pipeline_ *pipeline,
                             const stagetimer_accumulator_ *accumulator) {
    stagetimer_accumulator_ *next = accumulator ? accumulator->next_in_shard : NULL;
    const stagetimer_shard_ *shard = accumulator ? accumulator->shard : NULL;
    while (!next && (shard = stagetimer_next_shard_(pipeline, shard)) != NULL) {
        next = STAGETIMER_LOAD_(shard->accumulators);
    }
    return next;
}

/* NULL if the thread has none. */
static inline stagetimer_shard_ *stagetimer_find_shard_(const stagetimer_pipeline_ *pipeline,
                                                        const stagetimer_thread_ *thread) {
    stagetimer_shard_ *shard =
        thread ? STAGETIMER_LOAD_(pipeline->shards[thread->slot % STAGETIMER_SHARD_BUCKETS_]) : NULL;
    while (shard && shard->slot != thread->slot) {
        shard = shard->next;
    }
    return shard;
}

STAGETIMER_COLD_ stagetimer_shard_ *stagetimer_new_shard_(stagetimer_pipeline_ *pipeline,
                                                          const stagetimer_thread_ *thread) {
    stagetimer_shard_ *shard = thread ? (stagetimer_shard_ *)calloc(1, sizeof *shard) : NULL;
    if (!shard) {
        stagetimer_raise_(pipeline, STAGETIMER_NO_MEMORY_);
        return NULL;
    }
    shard->pipeline = pipeline;
    shard->slot = thread->slot;
    while (!STAGETIMER_REPLACE_(pipeline->shards[shard->slot % STAGETIMER_SHARD_BUCKETS_], &shard->next,
                                shard)) {
    }
    return shard;
}

/* NULL without memory. */
static inline stagetimer_shard_ *stagetimer_shard_of_(stagetimer_pipeline_ *pipeline,
                                                      const stagetimer_thread_ *thread) {
    stagetimer_shard_ *shard = stagetimer_find_shard_(pipeline, thread);
    return shard ? shard : stagetimer_new_shard_(pipeline, thread);
}

static inline void stagetimer_free_accumulator_(stagetimer_accumulator_ *accumulator) {
    const stagetimer_request_ *request = stagetimer_as_request_(&accumulator->handle);
    while (accumulator->spare_spans) {
        stagetimer_open_span_ *span = accumulator->spare_spans;
        accumulator->spare_spans = span->next_spare;
        free(span);
    }
    stagetimer_release_settings_(accumulator->settings);
    free(request ? (void *)request->labels : (void *)stagetimer_as_batch_(&accumulator->handle)->members);
    free(accumulator->tree.nodes);
    free(accumulator->steps.items);
    free(accumulator);
}

STAGETIMER_COLD_ void stagetimer_free_pipeline_(stagetimer_pipeline_ *pipeline) {
    stagetimer_process_ *process = pipeline->handle.process;
    const stagetimer_engine_ *engine = stagetimer_engine_of_(process);
    stagetimer_lock_(&process->lock);
    stagetimer_remove_(&process->pipelines, &pipeline->in_process);
    stagetimer_unlock_(&process->lock);
    if (!stagetimer_dumps_have_ended_(process)) {
        return;
    }
    if (engine) {
        engine->lifetime.freed(pipeline);
    }
    for (stagetimer_shard_ *shard = stagetimer_next_shard_(pipeline, NULL), *next; shard; shard = next) {
        STAGETIMER_CHECK_(!shard->in_use);
        next = stagetimer_next_shard_(pipeline, shard);
        while (shard->accumulators) {
            stagetimer_accumulator_ *accumulator = shard->accumulators;
            shard->accumulators = accumulator->next_in_shard;
            stagetimer_free_accumulator_(accumulator);
        }
        free(shard->observations);
        free(shard);
    }
    void *const parts[] = {pipeline->summary, pipeline->queue, pipeline->profiles, pipeline->variables,
                           pipeline->perf_log};
    for (size_t i = 0; i < STAGETIMER_COUNT_(parts); i++) {
        free(parts[i]);
    }
    stagetimer_release_settings_(pipeline->settings);
    free(pipeline);
}

static inline size_t stagetimer_contents_bytes_(const stagetimer_accumulator_ *accumulator) {
    return accumulator->tree.capacity * (sizeof(stagetimer_node_) + sizeof(stagetimer_totals_)) +
           accumulator->steps.capacity * sizeof(stagetimer_step_record_);
}

/* Returns whether its shard has none in use any more. */
static inline bool stagetimer_return_to_shard_(stagetimer_accumulator_ *accumulator) {
    stagetimer_shard_ *shard = accumulator->shard;
    stagetimer_accumulator_ **spares =
        accumulator->handle.role == STAGETIMER_A_BATCH_ ? &shard->spare_batches : &shard->spare_requests;
    STAGETIMER_CHECK_(!accumulator->links.first && !accumulator->spans.first);
    accumulator->handle.layout = 0;
    stagetimer_lock_(&shard->lock);
    stagetimer_empty_accumulator_(accumulator);
    if (STAGETIMER_RARELY_(shard->spare_bytes + stagetimer_contents_bytes_(accumulator) >
                           STAGETIMER_SPARE_BYTES_)) {
        stagetimer_free_tree_(&accumulator->tree);
        stagetimer_clear_steps_(&accumulator->steps, 0);
    }
    shard->spare_bytes += stagetimer_contents_bytes_(accumulator);
    accumulator->next_spare = *spares;
    STAGETIMER_STORE_(*spares, accumulator);
    const bool was_last = !--shard->in_use;
    stagetimer_unlock_(&shard->lock);
    return was_last;
}

/* Lets go of one reference to any handle, or to none. No lock may be held. */
STAGETIMER_NOINLINE_ void stagetimer_release_(stagetimer *timer) {
    STAGETIMER_CHECK_(!timer || STAGETIMER_LOAD_(timer->refs) > 0);
    if (!timer || STAGETIMER_SUBTRACT_(timer->refs, 1)) {
        return;
    }
    stagetimer_pipeline_ *pipeline = timer->pipeline;
    stagetimer_batch_ *batch = stagetimer_as_batch_(timer);
    while (batch && batch->member_count) {
        stagetimer_release_(&batch->members[--batch->member_count]->accumulator.handle);
    }
    if (timer->role == STAGETIMER_A_PIPELINE_) {
        stagetimer_free_pipeline_(pipeline);
    } else if (stagetimer_return_to_shard_(stagetimer_as_accumulator_(timer))) {
        stagetimer_release_(&pipeline->handle);
    }
}

/* Only the shard's own thread calls it. */
STAGETIMER_COLD_ stagetimer_accumulator_ *stagetimer_new_accumulator_(stagetimer_shard_ *shard,
                                                                      stagetimer_role_ role) {
    stagetimer_accumulator_ *accumulator = (stagetimer_accumulator_ *)calloc(
        1, role == STAGETIMER_A_BATCH_ ? sizeof(stagetimer_batch_) : sizeof(stagetimer_request_));
    if (accumulator) {
        stagetimer_init_accumulator_(accumulator, shard->pipeline, role);
        accumulator->shard = shard;
        accumulator->next_in_shard = shard->accumulators;
        STAGETIMER_STORE_(shard->accumulators, accumulator);
    }
    return accumulator;
}

/* An empty request or batch, with one reference and with `settings`, or for NULL the pipeline's. NULL without
 * memory. */
STAGETIMER_NOINLINE_ stagetimer_accumulator_ *
stagetimer_take_from_shard_(stagetimer_shard_ *shard, stagetimer_role_ role, stagetimer_settings_ *settings) {
    stagetimer_pipeline_ *pipeline = shard->pipeline;
    stagetimer_accumulator_ **spares =
        role == STAGETIMER_A_BATCH_ ? &shard->spare_batches : &shard->spare_requests;
    stagetimer_lock_(&shard->lock);
    stagetimer_accumulator_ *taken = *spares;
    if (taken) {
        *spares = taken->next_spare;
        shard->spare_bytes -= stagetimer_contents_bytes_(taken);
    } else {
        taken = stagetimer_new_accumulator_(shard, role);
    }
    if (taken && !shard->in_use++) {
        stagetimer_hold_(&pipeline->handle);
    }
    stagetimer_unlock_(&shard->lock);
    if (!taken) {
        stagetimer_raise_(pipeline, STAGETIMER_NO_MEMORY_);
        return NULL;
    }
    if (taken->settings != (settings ? settings : STAGETIMER_LOAD_(pipeline->settings))) {
        stagetimer_settings_ *earlier = taken->settings;
        taken->settings =
            settings ? stagetimer_hold_settings_(settings) : stagetimer_current_settings_(pipeline);
        stagetimer_release_settings_(earlier);
    }
    const bool has_nodes = stagetimer_add_fixed_nodes_(&taken->tree, pipeline->handle.process);
    taken->handle.layout = STAGETIMER_LAYOUT_;
    STAGETIMER_STORE_(taken->handle.off, false);
    STAGETIMER_STORE_(taken->handle.switched_off, 0);
    STAGETIMER_STORE_(taken->start_ticks, STAGETIMER_NOT_YET_);
    STAGETIMER_STORE_(taken->missing, STAGETIMER_NOTHING_MISSING_);
    STAGETIMER_STORE_(taken->handle.refs, 1);
    if (!has_nodes) {
        stagetimer_raise_(pipeline, STAGETIMER_NO_MEMORY_);
        stagetimer_release_(&taken->handle);
    }
    return has_nodes ? taken : NULL;
}

/* The process's pipelines that have not been destroyed, one by one. NULL starts and ends. Each is held until
 * it is passed back, so no lock is held in between. */
STAGETIMER_COLD_ stagetimer_pipeline_ *stagetimer_next_pipeline_(stagetimer_process_ *process,
                                                                 stagetimer_pipeline_ *previous) {
    stagetimer_pipeline_ *next = previous;
    stagetimer_lock_(&process->lock);
    do {
        next = STAGETIMER_OWNER_(next ? next->in_process.next : process->pipelines.first,
                                 stagetimer_pipeline_, in_process);
    } while (next && (STAGETIMER_LOAD_(next->destroyed) || !stagetimer_try_hold_(&next->handle)));
    stagetimer_unlock_(&process->lock);
    stagetimer_release_(previous ? &previous->handle : NULL);
    return next;
}
