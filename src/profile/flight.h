/* The flight recorder's recordings: each open request has one, and a finished one's is recycled. Everything
 * here runs under the profile's lock. */
#pragma once
#include "../core/accumulator.h"
#include "recording.h"

typedef struct {
    stagetimer_list_ attached, spares;
    size_t spare_bytes; /* no more than a quarter of the budget */
    unsigned files;     /* that have been written */
} stagetimer_flight_;

/* The request's recording in the profile that has this serial, or NULL. */
static inline stagetimer_recording_ *stagetimer_recording_of_(const stagetimer_accumulator_ *accumulator,
                                                              uint64_t serial) {
    const stagetimer_request_ *request = stagetimer_as_request_(&accumulator->handle);
    return request && STAGETIMER_LOAD_(request->recording_profile) == serial ? request->recording : NULL;
}

static inline void stagetimer_attach_recording_(stagetimer_flight_ *flight, stagetimer_budget_ *budget,
                                                stagetimer_request_ *request, uint64_t serial,
                                                uint64_t now_ticks) {
    stagetimer_recording_ *recording =
        STAGETIMER_OWNER_(flight->spares.last, stagetimer_recording_, in_flight);
    const bool is_affordable = budget->limit - budget->used >= sizeof *recording;
    if (recording) {
        stagetimer_remove_(&flight->spares, &recording->in_flight);
        flight->spare_bytes -= sizeof *recording + recording->bytes;
    } else if ((recording = is_affordable ? (stagetimer_recording_ *)calloc(1, sizeof *recording) : NULL) !=
               NULL) {
        recording->budget = budget;
        budget->used += sizeof *recording;
    } else {
        stagetimer_raise_(request->accumulator.handle.pipeline,
                          is_affordable ? STAGETIMER_NO_MEMORY_ : STAGETIMER_PROFILE_FULL_);
        return;
    }
    stagetimer_restart_recording_(recording, now_ticks, 0);
    stagetimer_append_(&flight->attached, &recording->in_flight);
    recording->request = request;
    recording->is_claimed = false;
    request->recording = recording;
    STAGETIMER_STORE_(request->recording_profile, serial);
}

/* From here on nothing is added to it. */
static inline void stagetimer_detach_recording_(stagetimer_flight_ *flight,
                                                stagetimer_recording_ *recording) {
    stagetimer_remove_(&flight->attached, &recording->in_flight);
    STAGETIMER_STORE_(recording->request->recording_profile, 0);
    recording->request = NULL;
}

/* For one that is detached. Returns false if it is not kept, and the caller is to free it. */
static inline bool stagetimer_recycle_recording_(stagetimer_flight_ *flight,
                                                 stagetimer_recording_ *recording) {
    stagetimer_restart_recording_(recording, 0, 0);
    const size_t bytes = sizeof *recording + recording->bytes;
    if (flight->spare_bytes + bytes > recording->budget->limit / 4) {
        recording->budget->used -= bytes;
        return false;
    }
    flight->spare_bytes += bytes;
    stagetimer_append_(&flight->spares, &recording->in_flight);
    return true;
}

static inline void stagetimer_free_recording_(stagetimer_recording_ *recording) {
    stagetimer_free_recorded_(&recording->recorded);
    free(recording);
}

/* None may be attached. */
static inline void stagetimer_free_flight_(stagetimer_flight_ *flight) {
    STAGETIMER_CHECK_(!flight->attached.first);
    for (stagetimer_entry_ *entry = flight->spares.first; entry;) {
        stagetimer_recording_ *recording = STAGETIMER_OWNER_(entry, stagetimer_recording_, in_flight);
        entry = entry->next;
        stagetimer_free_recording_(recording);
    }
}
