/* This file's copy of the engine: offered to the process when the file first names or creates a timer or
 * starts a profile, and withdrawn if its library is unloaded. */
#pragma once
#include "device/boundaries.h"
#include "device/runtimes/all.h"
#include "profile/requests.h"
#include "profile/window.h"
#include "report/summary.h"

typedef struct {
    stagetimer_engine_ engine;
    int offered;              /* atomic: 1 once it is, 2 once its switches count for the default timer too */
    stagetimer_state_ *guest; /* atomic: a host's state, in which this plugin has started a profile */
} stagetimer_offer_;

static inline stagetimer_offer_ *stagetimer_here_(void) {
    static stagetimer_offer_ offer;
    return &offer;
}

STAGETIMER_COLD_ void stagetimer_wind_up_(stagetimer *pipeline) {
    stagetimer_stop_(pipeline, 0, true);
    stagetimer_shelve_(pipeline, NULL);
    stagetimer_settings_ *settings = stagetimer_hold_settings_(pipeline);
    stagetimer_retire_markers_(settings);
    stagetimer_lock_(pipeline->state);
    stagetimer_drop_settings_locked_(settings);
    stagetimer_free_summary_locked_(pipeline->shared);
    stagetimer_unlock_(pipeline->state);
}

/* Makes a timer's settings from a description and from the build switches that count for it. */
STAGETIMER_COLD_ stagetimer_settings_ *stagetimer_derive_locked_(stagetimer *timer, stagetimer_desc desc,
                                                                 stagetimer_timing timing) {
    const bool is_default = timer == &timer->state->timer;
    const bool automatic = !desc.device.sync && !desc.device.mark && !desc.device.probe;
    void (*range)(const char *) = NULL;
    for (const stagetimer_engine_ *engine = timer->state->engine; engine; engine = engine->next) {
        if (is_default ? engine->names_default : engine == timer->shared->maker) {
            range = range ? range : engine->range;
            if (is_default && engine->default_device && !desc.device.sync && automatic) {
                desc.device = engine->default_device();
            }
        }
    }
    stagetimer_settings_ *settings = stagetimer_new_settings_(timer, &desc);
    if (settings) {
        settings->timing = timing;
        settings->range = range;
        settings->automatic_device = automatic;
    }
    return settings;
}

/* Replaces a pipeline's settings. What is NULL stays as it is. */
STAGETIMER_COLD_ stagetimer_status stagetimer_update_(stagetimer *timer, const stagetimer_desc *desc,
                                                      const stagetimer_device *device,
                                                      const stagetimer_timing *timing) {
    stagetimer_state_ *state = timer->state;
    stagetimer_lock_(state);
    stagetimer_settings_ *old = timer->settings;
    stagetimer_desc wanted = desc ? *desc : old->desc;
    if (device) {
        wanted.device = *device;
    } else if (!desc && old->automatic_device) {
        memset(&wanted.device, 0, sizeof wanted.device);
    }
    stagetimer_settings_ *settings = stagetimer_derive_locked_(timer, wanted, timing ? *timing : old->timing);
    if (settings) {
        settings->targets_checked = !desc && old->targets_checked;
        timer->settings = settings;
        if (timer == &state->timer) {
            state->unattributed.settings = settings;
            settings->refs++;
            old->refs--;
        }
        stagetimer_changed_locked_(state);
    }
    stagetimer_unlock_(state);
    if (!settings) {
        return STAGETIMER_OUT_OF_MEMORY;
    }
    stagetimer_retire_markers_(old);
    stagetimer_drop_settings_(old);
    return STAGETIMER_OK;
}

/* Holds a pipeline that needs this file's code: for its profile, or with `for_settings` for its switches. */
STAGETIMER_COLD_ stagetimer *stagetimer_dependant_(stagetimer_state_ *state, bool for_settings) {
    const stagetimer_engine_ *engine = &stagetimer_here_()->engine;
    stagetimer_lock_(state);
    stagetimer *timer = state->pipelines;
    for (; timer; timer = timer->next) {
        const stagetimer_profile_ *profile = timer->shared->profile;
        stagetimer_profile_ *last = timer->shared->last_profile;
        if (for_settings && last && last->codec == engine->codec) {
            last->codec = NULL;
        }
        if (for_settings ? timer->shared->maker == engine
                         : profile && (profile->starter == engine || profile->codec == engine->codec)) {
            timer->shared->maker = for_settings ? NULL : timer->shared->maker;
            break;
        }
    }
    stagetimer_hold_locked_(timer);
    stagetimer_unlock_(state);
    return timer;
}

/* At exit, or when the library is unloaded: writes the profiles that need this file's code. */
STAGETIMER_COLD_ void stagetimer_write_pending_(void) {
    stagetimer_offer_ *offer = stagetimer_here_();
    stagetimer_state_ *const states[] = {STAGETIMER_LOAD_(stagetimer_state_v1_),
                                         STAGETIMER_LOAD_(offer->guest)};
    for (size_t i = 0; i < 2 && states[i]; i++) {
        stagetimer_status status = STAGETIMER_OK;
        for (stagetimer *timer;
             status != STAGETIMER_BUSY && (timer = stagetimer_dependant_(states[i], false)) != NULL;
             stagetimer_drop_(timer)) {
            status = stagetimer_stop_(timer, 0, true);
        }
    }
    STAGETIMER_STORE_(stagetimer_this_unit_()->at_exit, &stagetimer_write_pending_); /* for a later profile */
}

/* The last thing that a library's file does. */
STAGETIMER_COLD_ void stagetimer_withdraw_(void) {
    stagetimer_offer_ *offer = stagetimer_here_();
    stagetimer_state_ *state = STAGETIMER_LOAD_(stagetimer_state_v1_);
    stagetimer_state_ *const states[] = {state, STAGETIMER_LOAD_(offer->guest)};
    stagetimer_write_pending_();
    stagetimer_lock_(state);
    for (stagetimer_engine_ **place = &state->engine; *place; place = &(*place)->next) {
        if (*place == &offer->engine) {
            STAGETIMER_STORE_(*place, offer->engine.next);
            break;
        }
    }
    stagetimer_unlock_(state);
    for (size_t i = 0; i < 2 && states[i]; i++) {
        for (stagetimer *timer; (timer = stagetimer_dependant_(states[i], true)) != NULL;
             stagetimer_drop_(timer)) {
            stagetimer_update_(timer, NULL, NULL, NULL);
        }
    }
    if (offer->engine.range || offer->engine.default_device) {
        stagetimer_update_(&state->timer, NULL, NULL, NULL);
    }
}

/* The first engine to be offered is the one that runs, since it is the likeliest to stay. */
STAGETIMER_COLD_ void stagetimer_offer_engine_(stagetimer_state_ *state, bool names_default) {
    const stagetimer_engine_ engine = {stagetimer_device_begin_,
                                       stagetimer_device_end_,
                                       stagetimer_device_done_,
                                       stagetimer_collect_,
                                       stagetimer_request_began_,
                                       stagetimer_summarize_locked_,
                                       stagetimer_request_ended_,
                                       stagetimer_retrace_frames_locked_,
                                       stagetimer_next_path_,
                                       stagetimer_describe_,
                                       stagetimer_take_events_locked_,
                                       stagetimer_take_span_locked_,
                                       stagetimer_take_interval_locked_,
                                       stagetimer_step_began_,
                                       stagetimer_step_ended_,
                                       stagetimer_forked_locked_,
                                       stagetimer_wind_up_,
                                       stagetimer_trace_codec_(),
                                       STAGETIMER_DEFAULT_DEVICE_,
                                       STAGETIMER_RANGE_,
                                       false,
                                       NULL};
    const int saved_errno = errno;
    stagetimer_offer_ *offer = stagetimer_here_();
    stagetimer_lock_(state);
    const int before = offer->offered;
    stagetimer_engine_ **place = &state->engine;
    while (*place && *place != &offer->engine) {
        place = &(*place)->next;
    }
    if (!offer->engine.retire) {
        offer->engine = engine;
        STAGETIMER_STORE_(stagetimer_this_unit_()->at_exit, &stagetimer_write_pending_);
    }
    if (!*place) {
        offer->engine.next = NULL;
        STAGETIMER_STORE_(*place, &offer->engine);
    }
    offer->engine.names_default = offer->engine.names_default || names_default;
    STAGETIMER_STORE_(offer->offered, STAGETIMER_MAX_(before, 1));
    stagetimer_unlock_(state);
    STAGETIMER_STORE_(stagetimer_this_unit_()->withdraw,
                      STAGETIMER_UNLOADABLE_ ? stagetimer_withdraw_ : NULL);
    if (names_default && (engine.range || engine.default_device)) {
        stagetimer_update_(&state->timer, NULL, NULL, NULL);
    }
    if (names_default) {
        STAGETIMER_STORE_(offer->offered, 2);
    }
    errno = saved_errno;
}

/* The process's state, with this file's engine on offer. NULL only without memory. */
static inline stagetimer_state_ *stagetimer_with_engine_(bool names_default) {
    stagetimer_state_ *state = stagetimer_process_();
    if (state && STAGETIMER_LOAD_(stagetimer_here_()->offered) <= (int)names_default &&
        !stagetimer_unit_is_(STAGETIMER_GONE_)) {
        stagetimer_offer_engine_(state, names_default);
    }
    return state;
}
