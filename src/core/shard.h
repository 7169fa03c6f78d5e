/* A pipeline's part for one thread, and the lifetime of handles.
 *
 * A request, a batch or a binding belongs to the shard that made it until the pipeline is freed, and is
 * reused in between. So walking the shards finds every one without a list that threads would share, and a
 * steady request touches no reference count but its own. A shard holds its pipeline while a request or batch
 * is in use. */
#pragma once
#include "slots.h"

/* The memory for sums, slots and steps that a shard's spare requests and bindings may keep. */
enum { STAGETIMER_SPARE_BYTES_ = 256 << 10 };

struct stagetimer_shard_ {
    /* Constant: */
    stagetimer_pipeline_ *pipeline;
    size_t thread; /* its number */
    stagetimer_shard_ *next;
    /* Its thread's own: */
    uint64_t started_by; /* the serial of the last thread with this number to start a request */
    stagetimer_accumulator_ *accumulators; /* atomic: only ever added to */
    stagetimer_binding_ *bindings;         /* likewise */
    const stagetimer_request_ *walked_to;  /* atomic: a hint of report/activity.h */
    stagetimer_spinlock_ lock;             /* guards the rest */
    stagetimer_accumulator_ *spare_requests, *spare_batches;
    stagetimer_binding_ *spare_bindings;
    size_t in_use, spare_bytes;
    stagetimer_list_ open;     /* its requests that have not finished, oldest first */
    stagetimer *last_used;     /* counted: what its thread last started or joined */
    uint64_t used_by;          /* that thread's serial */
    stagetimer *last_finished; /* counted */
    uint64_t finished_ticks;
    stagetimer_sums_ totals; /* its part of the pipeline's totals and of the metrics' counters */
    struct stagetimer_observation_ *observations; /* core/observations.h */
    size_t observation_count, observation_capacity;
};

/* The pipeline's shards, one by one. NULL starts and ends. */
STAGETIMER_COLD_ stagetimer_shard_ *stagetimer_next_shard_(const stagetimer_pipeline_ *pipeline,
                                                           const stagetimer_shard_ *shard) {
    stagetimer_shard_ *next = shard ? shard->next : NULL;
    for (size_t bucket = shard ? shard->thread % STAGETIMER_SHARD_BUCKETS_ + 1 : 0;
         !next && bucket < STAGETIMER_SHARD_BUCKETS_; bucket++) {
        next = STAGETIMER_LOAD_(pipeline->shards[bucket]);
    }
    return next;
}

/* Likewise all that its work can be charged to: its requests and batches, also those that are not in use;
 * then for the default timer the unattributed time; and last its totals. */
STAGETIMER_COLD_ stagetimer_accumulator_ *stagetimer_next_payer_(const stagetimer_pipeline_ *pipeline,
                                                                 const stagetimer_accumulator_ *payer) {
    const stagetimer_process_ *process = pipeline->handle.process;
    stagetimer_accumulator_ *next = payer ? payer->next_in_shard : NULL;
    const stagetimer_shard_ *shard = payer ? payer->shard : NULL;
    if (payer && !shard) {
        return payer == pipeline->totals ? NULL : pipeline->totals;
    }
    while (!next && (shard = stagetimer_next_shard_(pipeline, shard)) != NULL) {
        next = STAGETIMER_LOAD_(shard->accumulators);
    }
    return next ? next : pipeline == process->default_pipeline ? process->unattributed : pipeline->totals;
}

/* NULL if the thread has none. */
static inline stagetimer_shard_ *stagetimer_find_shard_(const stagetimer_pipeline_ *pipeline,
                                                        const stagetimer_thread_ *thread) {
    stagetimer_shard_ *shard =
        thread ? STAGETIMER_LOAD_(pipeline->shards[thread->number % STAGETIMER_SHARD_BUCKETS_]) : NULL;
    while (shard && shard->thread != thread->number) {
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
    shard->thread = thread->number;
    while (!STAGETIMER_REPLACE_(pipeline->shards[shard->thread % STAGETIMER_SHARD_BUCKETS_], &shard->next,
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
    stagetimer_process_ *process = accumulator->handle.process;
    const stagetimer_request_ *request = stagetimer_as_request_(&accumulator->handle);
    stagetimer_release_settings_(accumulator->settings);
    free(accumulator->sums.items);
    stagetimer_free_after_dumps_(process, request
                                              ? (void *)request->labels
                                              : (void *)stagetimer_as_batch_(&accumulator->handle)->members);
    stagetimer_free_after_dumps_(process, accumulator);
}

static inline void stagetimer_free_shard_(stagetimer_process_ *process, stagetimer_shard_ *shard) {
    STAGETIMER_CHECK_(!shard->in_use);
    for (stagetimer_accumulator_ *each = shard->accumulators, *next; each; each = next) {
        next = each->next_in_shard;
        stagetimer_free_accumulator_(each);
    }
    for (stagetimer_binding_ *each = shard->bindings, *next; each; each = next) {
        next = each->next_in_shard;
        stagetimer_shrink_binding_(process, each);
        stagetimer_release_settings_(each->settings);
        stagetimer_free_after_dumps_(process, each);
    }
    free(shard->totals.items);
    free(shard->observations);
    stagetimer_free_after_dumps_(process, shard);
}

STAGETIMER_COLD_ void stagetimer_free_pipeline_(stagetimer_pipeline_ *pipeline) {
    stagetimer_process_ *process = pipeline->handle.process;
    const stagetimer_report_calls_ *report = STAGETIMER_LOAD_(process->parts.report);
    stagetimer_lock_(&process->lock);
    stagetimer_remove_(&process->pipelines, &pipeline->in_process);
    stagetimer_unlock_(&process->lock);
    if (report) {
        report->lifetime.destroyed(pipeline); /* again, since a reader may have used the summary since */
    }
    for (stagetimer_shard_ *shard = stagetimer_next_shard_(pipeline, NULL), *next; shard; shard = next) {
        next = stagetimer_next_shard_(pipeline, shard);
        stagetimer_free_shard_(process, shard);
    }
    stagetimer_release_settings_(pipeline->settings);
    void *const parts[] = {
        pipeline->totals->sums.items, pipeline->totals,    pipeline->summary,           pipeline->queue,
        pipeline->profiles,           pipeline->variables, pipeline->value_names.nodes, pipeline};
    for (size_t i = 0; i < STAGETIMER_COUNT_(parts); i++) {
        stagetimer_free_after_dumps_(process, parts[i]);
    }
}

/* Whether the shard keeps so much more memory with its spares. If so, it is counted. */
static inline bool stagetimer_keeps_bytes_locked_(stagetimer_shard_ *shard, size_t bytes) {
    const bool keeps = shard->spare_bytes + bytes <= STAGETIMER_SPARE_BYTES_;
    shard->spare_bytes += keeps ? bytes : 0;
    return keeps;
}

static inline size_t stagetimer_sums_bytes_(const stagetimer_sums_ *sums) {
    return sums->capacity * sizeof *sums->items;
}

static inline stagetimer_accumulator_ **stagetimer_spares_of_(stagetimer_shard_ *shard,
                                                              stagetimer_role_ role) {
    return role == STAGETIMER_A_BATCH_ ? &shard->spare_batches : &shard->spare_requests;
}

/* Returns whether its shard has none in use any more. */
static inline bool stagetimer_return_to_shard_(stagetimer_accumulator_ *accumulator) {
    stagetimer_shard_ *shard = accumulator->shard;
    stagetimer_accumulator_ **spares = stagetimer_spares_of_(shard, accumulator->handle.role);
    STAGETIMER_CHECK_(!accumulator->links.first);
    accumulator->handle.layout = 0;
    stagetimer_empty_accumulator_(accumulator);
    stagetimer_lock_(&shard->lock);
    if (STAGETIMER_RARELY_(
            !stagetimer_keeps_bytes_locked_(shard, stagetimer_sums_bytes_(&accumulator->sums)))) {
        stagetimer_free_sums_(&accumulator->sums);
    }
    accumulator->next_spare = *spares;
    STAGETIMER_STORE_(*spares, accumulator);
    const bool was_last = !--shard->in_use;
    stagetimer_unlock_(&shard->lock);
    return was_last;
}

/* Lets go of one reference to any handle, or to none. No lock may be held. */
STAGETIMER_NOINLINE_ void stagetimer_release_(stagetimer *timer) {
    timer = timer ? stagetimer_keeper_of_(timer) : NULL;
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

/* Makes *held a reference to `settings`, or for NULL to the pipeline's. Returns whether that changed it. */
static inline bool stagetimer_update_settings_(stagetimer_settings_ **held, stagetimer_pipeline_ *pipeline,
                                               stagetimer_settings_ *settings) {
    stagetimer_settings_ *earlier = *held;
    if (earlier == (settings ? settings : STAGETIMER_LOAD_(pipeline->settings))) {
        return false;
    }
    *held = settings ? stagetimer_hold_settings_(settings) : stagetimer_current_settings_(pipeline);
    stagetimer_release_settings_(earlier);
    return true;
}

/* An empty request or batch, with one reference and with the pipeline's settings. Only the shard's own thread
 * calls it. NULL without memory. */
static inline stagetimer_accumulator_ *stagetimer_take_from_shard_(stagetimer_shard_ *shard,
                                                                   stagetimer_role_ role) {
    stagetimer_pipeline_ *pipeline = shard->pipeline;
    stagetimer_accumulator_ **spares = stagetimer_spares_of_(shard, role);
    const size_t size = role == STAGETIMER_A_BATCH_ ? sizeof(stagetimer_batch_) : sizeof(stagetimer_request_);
    stagetimer_lock_(&shard->lock);
    stagetimer_accumulator_ *taken = *spares;
    if (taken) {
        *spares = taken->next_spare;
        shard->spare_bytes -= stagetimer_sums_bytes_(&taken->sums);
    } else if ((taken = stagetimer_new_accumulator_(pipeline, role, size)) != NULL) {
        taken->shard = shard;
        taken->next_in_shard = shard->accumulators;
        STAGETIMER_STORE_(shard->accumulators, taken);
    }
    if (taken && !shard->in_use++) {
        stagetimer_hold_(&pipeline->handle);
    }
    stagetimer_unlock_(&shard->lock);
    if (!taken) {
        stagetimer_raise_(pipeline, STAGETIMER_NO_MEMORY_);
        return NULL;
    }
    stagetimer_update_settings_(&taken->settings, pipeline, NULL);
    taken->handle.layout = STAGETIMER_LAYOUT_;
    STAGETIMER_STORE_(taken->handle.off, false);
    STAGETIMER_STORE_(taken->handle.switched_off, 0);
    STAGETIMER_STORE_(taken->start_ticks, STAGETIMER_NOT_YET_);
    STAGETIMER_STORE_(taken->missing, STAGETIMER_NOTHING_MISSING_);
    STAGETIMER_STORE_(taken->handle.refs, 1);
    return taken;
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
    } while (next && (STAGETIMER_LOAD_(next->destroyed) || !stagetimer_try_hold_(&next->handle.refs)));
    stagetimer_unlock_(&process->lock);
    stagetimer_release_(previous ? &previous->handle : NULL);
    return next;
}
