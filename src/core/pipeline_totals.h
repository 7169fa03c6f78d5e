/* A pipeline's totals, which lie in its shards: reading them, and starting them again. */
#pragma once
#include "binding.h"

/* Notes in `open` how long each of the binding's open scopes has taken until `now_ticks`. */
static inline void stagetimer_note_open_scopes_locked_(stagetimer_sums_ *open,
                                                       const stagetimer_binding_ *binding,
                                                       uint64_t now_ticks) {
    STAGETIMER_EACH_FRAME_(frame, binding->task) {
        if (stagetimer_is_scope_of_(frame, binding)) {
            const uint64_t ns = stagetimer_to_ns_(stagetimer_ticks_in_(frame, now_ticks),
                                                  stagetimer_rate_(binding->settings));
            if (!stagetimer_add_sum_(open, frame->slot->path, 0, stagetimer_unmatched_(ns))) {
                stagetimer_note_missing_(stagetimer_pipeline_of_(binding)->totals,
                                         STAGETIMER_MISSING_MEMORY_);
            }
        }
    }
}

/* Brings the pipeline's totals up to date, and holds one task's lock at a time. Unless `open` is NULL, it
 * gets the scopes that are still open. */
STAGETIMER_COLD_ void stagetimer_flush_pipeline_(const stagetimer_pipeline_ *pipeline, stagetimer_sums_ *open,
                                                 uint64_t now_ticks) {
    for (const stagetimer_shard_ *shard = NULL; (shard = stagetimer_next_shard_(pipeline, shard)) != NULL;) {
        for (stagetimer_binding_ *each = STAGETIMER_LOAD_(shard->bindings); each;
             each = each->next_in_shard) {
            if (stagetimer_try_hold_(&each->refs)) {
                stagetimer_lock_task_(each->task);
                stagetimer_flush_locked_(each);
                if (open) {
                    stagetimer_note_open_scopes_locked_(open, each, now_ticks);
                }
                stagetimer_unlock_(&each->task->lock);
                stagetimer_release_binding_(each);
            }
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
    STAGETIMER_STORE_(pipeline->totals->missing, STAGETIMER_NOTHING_MISSING_);
    stagetimer_flush_pipeline_(pipeline, &open, now_ticks);
    for (stagetimer_shard_ *shard = NULL; (shard = stagetimer_next_shard_(pipeline, shard)) != NULL;) {
        stagetimer_lock_(&shard->lock);
        stagetimer_free_sums_(&shard->totals);
        shard->totals = open;
        shard->observation_count = 0;
        stagetimer_unlock_(&shard->lock);
        memset(&open, 0, sizeof open);
    }
}
