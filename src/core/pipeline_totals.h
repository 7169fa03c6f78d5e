/* A pipeline's totals, which lie in its shards: reading them, and starting them again. */
#pragma once
#include "binding.h"

/* Work that has added counts to the totals, but not yet its time. */
typedef struct {
    stagetimer_sums_ *sums; /* get that time, as unmatched */
    uint64_t now_ticks;
    bool failed; /* for lack of memory */
} stagetimer_unended_;

STAGETIMER_COLD_ void stagetimer_note_unended_(stagetimer_unended_ *unended, const stagetimer_path_ *path,
                                               const stagetimer_settings_ *settings, uint64_t ticks,
                                               bool is_span) {
    stagetimer_totals_ note = stagetimer_unmatched_(stagetimer_to_ns_(ticks, stagetimer_rate_(settings)));
    note.flags = is_span ? (unsigned)STAGETIMER_IS_SPAN : 0U;
    unended->failed |=
        !stagetimer_add_sum_(unended->sums, path, is_span ? (uint32_t)STAGETIMER_BESIDE_ : 0U, note);
}

/* In a forked child, the parent's requests never end, and have added nothing. */
static inline bool stagetimer_is_parents_(const stagetimer_request_ *request) {
    return request &&
           STAGETIMER_LOAD_(request->forks_survived) != request->accumulator.handle.process->forks_survived;
}

/* The binding's open scopes, and those that wait for the device. */
static inline void stagetimer_note_scopes_locked_(stagetimer_unended_ *unended,
                                                  const stagetimer_binding_ *binding) {
    if (stagetimer_is_parents_(stagetimer_request_at_(binding->payers.target, 0))) {
        return;
    }
    STAGETIMER_EACH_FRAME_(frame, binding->task) {
        if (stagetimer_is_scope_of_(frame, binding)) {
            stagetimer_note_unended_(unended, frame->slot->path, binding->settings,
                                     stagetimer_ticks_in_(frame, unended->now_ticks), false);
        }
    }
    STAGETIMER_EACH_(const stagetimer_pending_, pending, binding->pending, in_binding) {
        stagetimer_note_unended_(unended, pending->slot->path, binding->settings,
                                 stagetimer_minus_(unended->now_ticks, pending->call.start_ticks), false);
    }
}

/* A request of stagetimer_request has no scope for its own time. */
static inline void stagetimer_note_requests_(stagetimer_unended_ *unended, stagetimer_shard_ *shard) {
    stagetimer_lock_(&shard->lock);
    STAGETIMER_EACH_(const stagetimer_request_, request, shard->open, in_open) {
        const uint64_t start_ticks = STAGETIMER_LOAD_(request->accumulator.start_ticks);
        if (request->is_explicit && start_ticks < unended->now_ticks && request->span.path &&
            !stagetimer_is_parents_(request)) {
            stagetimer_note_unended_(unended, request->span.path, request->accumulator.settings,
                                     unended->now_ticks - start_ticks, true);
        }
    }
    stagetimer_unlock_(&shard->lock);
}

/* Brings the pipeline's totals up to date, and holds one task's lock at a time. `unended` may be NULL. */
STAGETIMER_COLD_ void stagetimer_flush_pipeline_(const stagetimer_pipeline_ *pipeline,
                                                 stagetimer_unended_ *unended) {
    for (stagetimer_shard_ *shard = NULL; (shard = stagetimer_next_shard_(pipeline, shard)) != NULL;) {
        for (stagetimer_binding_ *each = STAGETIMER_LOAD_(shard->bindings); each;
             each = each->next_in_shard) {
            if (stagetimer_try_hold_(&each->refs)) {
                stagetimer_lock_task_(each->task);
                stagetimer_flush_locked_(each);
                if (unended) {
                    stagetimer_note_scopes_locked_(unended, each);
                }
                stagetimer_unlock_(&each->task->lock);
                stagetimer_release_binding_(each);
            }
        }
        if (unended) {
            stagetimer_note_requests_(unended, shard);
        }
    }
}

/* Adds every shard's part of the pipeline's totals to `sums`. Returns false without memory. */
STAGETIMER_COLD_ bool stagetimer_copy_totals_(stagetimer_sums_ *sums, const stagetimer_pipeline_ *pipeline) {
    bool copied = true;
    for (stagetimer_shard_ *shard = NULL;
         copied && (shard = stagetimer_next_shard_(pipeline, shard)) != NULL;) {
        stagetimer_lock_(&shard->lock);
        copied = stagetimer_reserve_sums_(sums, shard->totals.count);
        if (copied && shard->totals.count) {
            memcpy(sums->items + sums->count, shard->totals.items, shard->totals.count * sizeof *sums->items);
            sums->count += shard->totals.count;
        }
        stagetimer_unlock_(&shard->lock);
    }
    return copied;
}

/* Starts the pipeline's totals, and the counters of its metrics, from nothing. A scope that is open now will
 * bring its whole time when it ends, so the first shard keeps a note of how much of that time came before. */
STAGETIMER_COLD_ void stagetimer_clear_totals_(stagetimer_pipeline_ *pipeline, uint64_t now_ticks) {
    stagetimer_sums_ open = {NULL, 0, 0, 0, 0};
    stagetimer_unended_ unended = {&open, now_ticks, false};
    stagetimer_flush_pipeline_(pipeline, &unended);
    STAGETIMER_STORE_(pipeline->totals->missing,
                      unended.failed ? STAGETIMER_MISSING_MEMORY_ : STAGETIMER_NOTHING_MISSING_);
    for (stagetimer_shard_ *shard = NULL; (shard = stagetimer_next_shard_(pipeline, shard)) != NULL;) {
        stagetimer_lock_(&shard->lock);
        stagetimer_free_sums_(&shard->totals);
        shard->totals = open;
        shard->observation_count = 0;
        stagetimer_unlock_(&shard->lock);
        memset(&open, 0, sizeof open);
    }
}
