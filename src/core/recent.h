/* Which request a pipeline's timer stands for when it is read: the one that the task last used, or the one
 * that finished last. A shard remembers those of its thread, and a created task remembers its own. */
#pragma once
#include "shard.h"

/* Puts `timer` in one of a shard's two places, and returns what to release once the shard is unlocked. A
 * pipeline that has been destroyed remembers nothing, since nobody would release it. */
static inline stagetimer *stagetimer_remember_locked_(stagetimer_shard_ *shard, stagetimer **place,
                                                      stagetimer *timer) {
    STAGETIMER_CHECK_(stagetimer_is_locked_(&shard->lock));
    stagetimer *earlier = *place;
    *place = STAGETIMER_LOAD_(shard->pipeline->handle.users) ? stagetimer_hold_(timer) : NULL;
    return earlier;
}

/* Likewise. The shard is that of the task's thread. */
static inline stagetimer *stagetimer_remember_used_locked_(stagetimer_shard_ *shard, stagetimer_task *task,
                                                           stagetimer *timer) {
    if (task->is_own) {
        shard->used_by = stagetimer_thread_of_(task)->serial;
    }
    return stagetimer_remember_locked_(shard, task->is_own ? &shard->last_used : &task->last_used, timer);
}

/* A batch that is only remembered can be read, but never used again. So it lets go of its members, whose
 * memory would otherwise last until the task's next batch. The caller holds it once. */
static inline void stagetimer_disband_if_idle_(stagetimer_batch_ *batch, const stagetimer_task *task) {
    stagetimer *timer = &batch->accumulator.handle;
    stagetimer_shard_ *shard = batch->accumulator.shard;
    stagetimer_lock_(&shard->lock);
    const bool is_idle =
        (shard->last_used == timer || task->last_used == timer) && STAGETIMER_LOAD_(timer->refs) == 2;
    stagetimer_unlock_(&shard->lock);
    while (is_idle && batch->member_count) {
        stagetimer_release_(&batch->members[--batch->member_count]->accumulator.handle);
    }
}

/* These two return a reference, or NULL. */
static inline stagetimer *stagetimer_last_used_(const stagetimer_pipeline_ *pipeline,
                                                const stagetimer_task *task) {
    const stagetimer_thread_ *thread = stagetimer_thread_of_(task);
    stagetimer_shard_ *shard = task->is_own ? stagetimer_find_shard_(pipeline, thread) : NULL;
    stagetimer *used =
        task->last_used && task->last_used->pipeline == pipeline ? stagetimer_hold_(task->last_used) : NULL;
    if (shard) {
        stagetimer_lock_(&shard->lock);
        used = shard->used_by == thread->serial ? stagetimer_hold_(shard->last_used) : NULL;
        stagetimer_unlock_(&shard->lock);
    }
    return used;
}

STAGETIMER_COLD_ stagetimer *stagetimer_last_finished_(const stagetimer_pipeline_ *pipeline) {
    stagetimer *latest = NULL;
    uint64_t latest_ticks = 0;
    for (stagetimer_shard_ *shard = NULL; (shard = stagetimer_next_shard_(pipeline, shard)) != NULL;) {
        stagetimer *earlier = NULL;
        stagetimer_lock_(&shard->lock);
        if (shard->last_finished && (!latest || shard->finished_ticks > latest_ticks)) {
            earlier = latest;
            latest = stagetimer_hold_(shard->last_finished);
            latest_ticks = shard->finished_ticks;
        }
        stagetimer_unlock_(&shard->lock);
        stagetimer_release_(earlier);
    }
    return latest;
}

/* Forgets the pipeline's ended requests and batches, or all of them. */
STAGETIMER_COLD_ void stagetimer_forget_recent_(const stagetimer_pipeline_ *pipeline, bool all) {
    for (stagetimer_shard_ *shard = NULL; (shard = stagetimer_next_shard_(pipeline, shard)) != NULL;) {
        stagetimer_lock_(&shard->lock);
        stagetimer *used = shard->last_used;
        const stagetimer_request_ *request = stagetimer_as_request_(used);
        const bool has_ended =
            used && (request ? stagetimer_is_finished_(request)
                             : !STAGETIMER_LOAD_(stagetimer_as_accumulator_(used)->links.first));
        used = all || has_ended ? stagetimer_remember_locked_(shard, &shard->last_used, NULL) : NULL;
        stagetimer *finished = stagetimer_remember_locked_(shard, &shard->last_finished, NULL);
        stagetimer_unlock_(&shard->lock);
        stagetimer_release_(used);
        stagetimer_release_(finished);
    }
}
