/* A profile, and a pipeline's profiles.
 *
 * Starting and stopping call hooks, and no thread may wait for another that is in one. So a profile that
 * stops gives up its pipeline's one place at once, and stays among the live ones only until it has taken what
 * is still on its way. */
#pragma once
#include "../base/file.h"
#include "../core/shard.h"
#include "flight.h"
#include "window.h"

typedef enum { STAGETIMER_WHOLE_MODE_, STAGETIMER_WINDOW_MODE_, STAGETIMER_FLIGHT_MODE_ } stagetimer_mode_;

/* A stop takes a profile through the last two: stagetimer_stop_recording_ collects, and then the profile is
 * retired from the live ones and written. */
typedef enum {
    STAGETIMER_STARTING_, /* its capture is */
    STAGETIMER_RECORDING_,
    STAGETIMER_COLLECTING_,     /* it has its end, and takes what was buffered or open then */
    STAGETIMER_AWAITING_DEVICE_ /* it takes only device times */
} stagetimer_profile_state_;

typedef enum {
    STAGETIMER_KEEP_GOING_,
    STAGETIMER_STOP_AND_DISCARD_,
    STAGETIMER_STOP_AND_WRITE_
} stagetimer_stop_;

/* A vendor's capture. It belongs to the thread that the profile is `busy` with, or that has stopped it. */
typedef struct {
    const struct stagetimer_finder_ *finder; /* of kernels, or NULL: it runs as one more capture */
    bool is_running;
    stagetimer_status status;
    char suffix[64];
    char path[STAGETIMER_PATH_SIZE_]; /* temporary; empty if there is no file */
} stagetimer_capturing_;

typedef struct stagetimer_profile_ {
    size_t refs; /* atomic */
    /* Constant while it is live: */
    stagetimer_mode_ mode;
    stagetimer_pipeline_ *pipeline;
    stagetimer_settings_ *settings; /* counted */
    const stagetimer_engine_ *starter;
    stagetimer_profile_desc desc; /* with its defaults filled in, and without its strings */
    const stagetimer_codec_ *codec;
    unsigned rank, world_size;
    uint32_t shape_limit;    /* new shapes are recorded while the process has fewer paths */
    uint64_t started_before; /* how many requests the pipeline had started */
    uint64_t serial;         /* higher than any earlier profile's in the process */
    bool from_variables;     /* STAGETIMER_PROFILE started it */
    bool is_inherited;       /* from before a fork */
    char id[STAGETIMER_NAME_SIZE_];
    char folder[STAGETIMER_PATH_SIZE_];
    stagetimer_capturing_ capture;
    /* Under the lock of its pipeline's profiles while it is live: */
    stagetimer_entry_ in_live;
    stagetimer_profile_state_ state;
    const stagetimer_thread_ *busy; /* with its capture's hooks; a stop is left to that thread meanwhile */
    stagetimer_stop_ deferred;
    stagetimer *follows;         /* counted: the one request that it records, if there is one */
    uint64_t end_ticks;          /* UINT64_MAX while it records */
    bool has_device_times;       /* atomic */
    stagetimer_recording_ whole; /* a flight recorder's has only its two ends */
    stagetimer_window_ window;
    stagetimer_flight_ flight;
    /* Once it has stopped: */
    stagetimer_ops_ ops; /* constant */
    char device[STAGETIMER_DEVICE_NAME_SIZE_];
    unsigned unwritten; /* outputs that failed, and wait for stagetimer_profile_save */
} stagetimer_profile_;

typedef struct stagetimer_profiles_ {
    stagetimer_spinlock_ lock;
    stagetimer_list_ live;        /* oldest first; each is counted */
    stagetimer_profile_ *running; /* the one of those that has the pipeline's place */
    stagetimer_profile_ *last;    /* counted: the last that was written */
    bool is_closed;               /* its pipeline is being destroyed */
    bool has_tried_variables;     /* for the flight recorder, which they start only once */
} stagetimer_profiles_;

static inline bool stagetimer_has_live_profile_(const stagetimer_pipeline_ *pipeline) {
    const stagetimer_profiles_ *profiles = STAGETIMER_LOAD_(pipeline->profiles);
    return profiles && STAGETIMER_LOAD_(profiles->live.first);
}

/* Locks a pipeline's profiles if any is live. Otherwise it returns NULL, having written nothing. */
static inline stagetimer_profiles_ *stagetimer_lock_live_profiles_(const stagetimer_pipeline_ *pipeline) {
    stagetimer_profiles_ *profiles = STAGETIMER_LOAD_(pipeline->profiles);
    if (!profiles || !STAGETIMER_LOAD_(profiles->live.first)) {
        return NULL;
    }
    stagetimer_lock_(&profiles->lock);
    return profiles;
}

static inline void stagetimer_unlock_profiles_(stagetimer_profiles_ *profiles) {
    if (profiles) {
        stagetimer_unlock_(&profiles->lock);
    }
}

static inline stagetimer_spinlock_ *stagetimer_lock_of_(const stagetimer_profile_ *profile) {
    /* Through a variable, since nvcc crashes on the address of a member behind an atomic load. */
    stagetimer_profiles_ *profiles = STAGETIMER_LOAD_(profile->pipeline->profiles);
    return &profiles->lock;
}

/* The live profile with this serial, if it has got no further than `state`. `profiles` may be NULL. */
STAGETIMER_NOINLINE_ stagetimer_profile_ *
stagetimer_find_profile_locked_(const stagetimer_profiles_ *profiles, uint64_t serial,
                                stagetimer_profile_state_ state) {
    for (stagetimer_entry_ *entry = profiles ? profiles->live.last : NULL; entry; entry = entry->previous) {
        stagetimer_profile_ *profile = STAGETIMER_OWNER_(entry, stagetimer_profile_, in_live);
        if (profile->serial == serial) {
            return profile->state <= state ? profile : NULL;
        }
    }
    return NULL;
}

/* The newest profile, if it has begun to record, has got no further than `state`, and is on the clock of
 * these settings. No profile starts while another is collecting. */
STAGETIMER_COLD_ stagetimer_profile_ *stagetimer_recorder_locked_(const stagetimer_profiles_ *profiles,
                                                                  const stagetimer_settings_ *settings,
                                                                  stagetimer_profile_state_ state) {
    stagetimer_profile_ *profile =
        STAGETIMER_OWNER_(profiles ? profiles->live.last : NULL, stagetimer_profile_, in_live);
    return profile && profile->state != STAGETIMER_STARTING_ && profile->state <= state &&
                   stagetimer_same_clock_(profile->settings, settings)
               ? profile
               : NULL;
}

static inline bool stagetimer_is_running_profile_(const stagetimer_profile_ *profile) {
    stagetimer_lock_(stagetimer_lock_of_(profile));
    const bool is_running = profile->state == STAGETIMER_RECORDING_;
    stagetimer_unlock_(stagetimer_lock_of_(profile));
    return is_running;
}

static inline stagetimer_profile_ *stagetimer_hold_profile_(stagetimer_profile_ *profile) {
    if (profile) {
        STAGETIMER_ADD_(profile->refs, 1);
    }
    return profile;
}

/* No lock may be held. */
STAGETIMER_COLD_ void stagetimer_release_profile_(stagetimer_profile_ *profile) {
    if (!profile || STAGETIMER_SUBTRACT_(profile->refs, 1)) {
        return;
    }
    stagetimer_free_recorded_(&profile->whole.recorded);
    stagetimer_empty_flight_(&profile->flight);
    stagetimer_free_tree_(&profile->ops.tree);
    stagetimer_release_settings_(profile->settings);
    stagetimer_release_(profile->follows);
    free(profile);
}
