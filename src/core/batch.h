/* Making a batch from the handles that the program passed. */
#pragma once
#include "observations.h"

/* Whether the request is in the batch already. Each batch has a higher stamp than the last, and a request
 * keeps the highest that has taken it in. So a lower stamp proves that the request is new here. The members
 * are searched only for a repeat, or if another thread is batching the request too. */
static inline bool stagetimer_is_member_(const stagetimer_batch_ *batch, stagetimer_request_ *request) {
    for (uint64_t stamp = STAGETIMER_LOAD_(request->last_batch); stamp < batch->stamp;) {
        if (STAGETIMER_REPLACE_(request->last_batch, &stamp, batch->stamp)) {
            return false;
        }
    }
    return stagetimer_serves_(&batch->accumulator.handle, &request->accumulator.handle);
}

/* A batch is timed in the most exact way that any member is. Returns false for a member that cannot be timed
 * with the others, since its clock is another. */
static inline bool stagetimer_adapt_batch_(stagetimer_batch_ *batch, stagetimer_accumulator_ *member) {
    stagetimer_settings_ **settings = &batch->accumulator.settings;
    if (batch->member_count && !stagetimer_same_clock_(*settings, member->settings)) {
        stagetimer_note_missing_(member, STAGETIMER_MISSING_CLOCK_);
        return false;
    }
    if (!batch->member_count || stagetimer_exactness_(member->settings) > stagetimer_exactness_(*settings)) {
        stagetimer_update_settings_(settings, member->handle.pipeline, member->settings);
    }
    return true;
}

/* NULL members, repeats and those that are off are left out, and a batch among them stands for its own. */
STAGETIMER_NOINLINE_ void stagetimer_add_member_(stagetimer_batch_ *batch, stagetimer *given) {
    stagetimer_pipeline_ *pipeline = batch->accumulator.handle.pipeline;
    const stagetimer_batch_ *inner = stagetimer_is_valid_(given) ? stagetimer_as_batch_(given) : NULL;
    stagetimer_request_ *request = stagetimer_is_valid_(given) ? stagetimer_as_request_(given) : NULL;
    for (size_t i = 0; inner && i < inner->member_count; i++) {
        stagetimer_add_member_(batch, &inner->members[i]->accumulator.handle);
    }
    if (stagetimer_is_valid_(given) && !inner && (!request || given->pipeline != pipeline)) {
        stagetimer_raise_(pipeline, STAGETIMER_MIXED_BATCH_);
    }
    if (!request || given->pipeline != pipeline || STAGETIMER_LOAD_(given->off) ||
        (request->accumulator.settings != batch->accumulator.settings &&
         !stagetimer_adapt_batch_(batch, &request->accumulator))) {
        return;
    }
    void *members = batch->member_count < batch->member_capacity
                        ? batch->members
                        : stagetimer_grow_(batch->members, &batch->member_capacity, batch->member_count,
                                           sizeof(stagetimer_request_ *));
    if (!members) {
        stagetimer_note_missing_(&request->accumulator, STAGETIMER_MISSING_MEMORY_);
        return;
    }
    batch->members = (stagetimer_request_ **)members;
    if (!stagetimer_is_member_(batch, request)) {
        stagetimer_hold_(given);
        batch->members[batch->member_count++] = request;
    }
}

/* A batch of the pipeline, with one reference. It is off if it has no member. NULL without memory. */
static inline stagetimer *stagetimer_make_batch_(const stagetimer_thread_ *thread,
                                                 stagetimer_pipeline_ *pipeline, stagetimer *const *requests,
                                                 size_t count) {
    stagetimer_shard_ *shard = stagetimer_shard_of_(pipeline, thread);
    stagetimer_accumulator_ *taken = shard ? stagetimer_take_from_shard_(shard, STAGETIMER_A_BATCH_) : NULL;
    stagetimer_batch_ *batch = (stagetimer_batch_ *)(void *)taken;
    if (!batch) {
        return NULL;
    }
    batch->stamp = STAGETIMER_ADD_(pipeline->batches_made, 1);
    for (size_t i = 0; i < count; i++) {
        stagetimer_add_member_(batch, requests[i]);
    }
    STAGETIMER_STORE_(taken->handle.off, !batch->member_count);
    const stagetimer_observation_ size = {{NULL, NULL, NULL, STAGETIMER_BATCH_SERIES_},
                                          stagetimer_is_on_(&taken->handle),
                                          (double)batch->member_count};
    stagetimer_observe_(shard, &size);
    return &taken->handle;
}
