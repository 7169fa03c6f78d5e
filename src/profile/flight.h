/* The flight recorder: every request records into recycled memory, and only a slow or failed one is written.
 */
#pragma once
#include "stop.h"

STAGETIMER_SHARED_ void stagetimer_board_(stagetimer *request) {
    const uint64_t origin = stagetimer_now_(request->settings, 0);
    stagetimer_lock_(request->state);
    stagetimer_profile_ *profile = request->shared->profile;
    if (profile && profile->recording && stagetimer_is_flight_(profile)) {
        stagetimer_recording_ *flight = profile->spare_flights;
        if (flight) {
            profile->spare_flights = flight->next_spare;
        } else if ((flight = (stagetimer_recording_ *)calloc(1, sizeof *flight)) != NULL) {
            flight->next = profile->flights;
            profile->flights = flight;
        } else {
            stagetimer_raise_(request, STAGETIMER_DROP_MEMORY_);
        }
        if (flight) {
            stagetimer_restart_(flight, &profile->budget, origin, 0);
            flight->request = request;
        }
        request->recording = flight;
    }
    stagetimer_unlock_(request->state);
}

/* The pool keeps no more than a quarter of the budget for reuse. */
static inline void stagetimer_recycle_locked_(stagetimer_profile_ *profile, stagetimer_recording_ *flight) {
    stagetimer_restart_(flight, &profile->budget, 0, 0);
    profile->kept_bytes -= flight->kept_bytes;
    flight->kept_bytes = flight->slice_capacity * sizeof *flight->slices +
                         flight->crossing_capacity * sizeof *flight->crossings +
                         flight->extra_capacity * sizeof *flight->extras;
    for (size_t i = 0; i < flight->track_capacity; i++) {
        flight->kept_bytes += flight->tracks[i].capacity * sizeof(stagetimer_event_);
    }
    if (profile->kept_bytes + flight->kept_bytes > profile->budget.limit / 4) {
        stagetimer_shrink_(flight);
    }
    profile->kept_bytes += flight->kept_bytes;
    flight->next_spare = profile->spare_flights;
    profile->spare_flights = flight;
}

STAGETIMER_COLD_ void stagetimer_write_flight_(stagetimer *request, stagetimer_profile_ *profile,
                                               stagetimer_recording_ *flight) {
    char id[STAGETIMER_NAME_SIZE_];
    char device[64];
    stagetimer_job_ job = {profile, flight, {{NULL, NULL, 0, 0}, NULL}, id, 0, 0, STAGETIMER_OK, ""};
    stagetimer_errand_ errand = stagetimer_begin_errand_(request->settings);
    flight->wall_ns = stagetimer_system_ns_(STAGETIMER_REALTIME_) -
                      (uint64_t)stagetimer_since_origin_ns_(flight, errand.start);
    stagetimer_gather_device_(profile, flight, request);
    stagetimer_lock_(request->state);
    stagetimer_id_locked_(request, id);
    job.ops.device = stagetimer_device_name_locked_(profile, device);
    const bool copied = stagetimer_tree_copy_(&job.ops.tree, &profile->paths, profile->paths.capacity);
    stagetimer_unlock_(request->state);
    if (copied) {
        stagetimer_aggregate_(&job.ops.tree, flight);
        stagetimer_write_outputs_(&job, profile->desc.outputs);
    } else {
        stagetimer_raise_(request, STAGETIMER_DROP_MEMORY_);
    }
    stagetimer_tree_free_(&job.ops.tree);
    stagetimer_end_errand_(&errand);
}

STAGETIMER_SHARED_ void stagetimer_land_(stagetimer *request) {
    const uint64_t end = stagetimer_now_(request->settings, 0);
    stagetimer_lock_(request->state);
    stagetimer_profile_ *profile = request->shared->profile;
    stagetimer_recording_ *flight = request->recording;
    if (!flight) {
        stagetimer_unlock_(request->state);
        return;
    }
    const uint64_t ns = stagetimer_cost_(&request->tree.nodes[STAGETIMER_FORWARD_NODE_].totals);
    const bool notable =
        !request->off && (request->outcome == STAGETIMER_FAILED || ns > profile->desc.slower_than_ns);
    const bool written = notable && profile->files < profile->desc.max_files;
    if (written) {
        stagetimer_end_recording_locked_(profile, flight, end);
        for (const stagetimer_link_ *link = request->links; link; link = link->next) {
            stagetimer_visit_locked_(profile, flight, link->lane->thread, link->lane, end);
        }
    } else if (notable) {
        stagetimer_raise_(request, STAGETIMER_DROP_FILE_);
    }
    request->recording = NULL;
    flight->request = NULL;
    profile->refs++;
    if (written) {
        profile->files++;
        stagetimer_unlock_(request->state);
        stagetimer_write_flight_(request, profile, flight);
        stagetimer_lock_(request->state);
    }
    stagetimer_recycle_locked_(profile, flight);
    stagetimer_drop_profile_locked_(profile);
    stagetimer_unlock_(request->state);
}
