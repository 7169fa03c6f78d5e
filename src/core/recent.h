/* Which request a pipeline's timer stands for when it is read: the one that the thread last used, or the one
 * that finished last. Each shard remembers its own. */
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

STAGETIMER_NOINLINE_ void stagetimer_remember_used_(stagetimer_shard_ *shard,
                                                    const stagetimer_thread_ *thread, stagetimer *timer) {
    stagetimer_lock_(&shard->lock);
    stagetimer *earlier = stagetimer_remember_locked_(shard, &shard->last_used, timer);
    shard->used_by = thread->serial;
    stagetimer_unlock_(&shard->lock);
    stagetimer_release_(earlier);
}

static inline void stagetimer_remember_finished_(stagetimer_request_ *request, uint64_t now_ticks) {
    stagetimer_shard_ *shard = request->accumulator.shard;
    stagetimer_lock_(&shard->lock);
    stagetimer *earlier =
        stagetimer_remember_locked_(shard, &shard->last_finished, &request->accumulator.handle);
    shard->finished_ticks = now_ticks;
    stagetimer_unlock_(&shard->lock);
    stagetimer_release_(earlier);
}

/* These two return a reference, or NULL. */
static inline stagetimer *stagetimer_last_used_(const stagetimer_pipeline_ *pipeline,
                                                const stagetimer_thread_ *thread) {
    stagetimer_shard_ *shard = stagetimer_find_shard_(pipeline, thread);
    stagetimer *used = NULL;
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
