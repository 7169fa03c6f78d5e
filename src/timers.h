/* Getting a timer, configuring it, and starting its profile. */
#pragma once
#include "engine.h"

/* The timer that needs no set-up. NULL only without memory. */
STAGETIMER_API_ stagetimer *stagetimer_default(void) {
    stagetimer_state_ *state = stagetimer_with_engine_(true);
    return state ? &state->timer : NULL;
}

/* `desc` may be NULL. Returns NULL, which is "off", without memory. */
STAGETIMER_API_ stagetimer *stagetimer_create(const stagetimer_desc *desc) {
    typedef struct {
        stagetimer timer;
        stagetimer_shared_ shared;
    } stagetimer_pipeline_;
    stagetimer_state_ *state = stagetimer_with_engine_(false);
    stagetimer_pipeline_ *pipeline = state ? (stagetimer_pipeline_ *)calloc(1, sizeof *pipeline) : NULL;
    stagetimer_desc defaults;
    memset(&defaults, 0, sizeof defaults);
    if (!pipeline) {
        return NULL;
    }
    stagetimer *timer = &pipeline->timer;
    stagetimer_init_pipeline_(timer, state, &pipeline->shared);
    pipeline->shared.maker = &stagetimer_here_()->engine;
    stagetimer_lock_(state);
    timer->settings =
        stagetimer_derive_locked_(timer, desc ? *desc : defaults, stagetimer_env_timing_(timer));
    if (timer->settings) {
        timer->next = state->pipelines;
        state->pipelines = timer;
    }
    stagetimer_unlock_(state);
    if (!timer->settings) {
        free(pipeline);
        return NULL;
    }
    stagetimer_complain_(timer);
    return timer;
}

/* These three change a pipeline, for the requests that start afterwards. */
STAGETIMER_API_ stagetimer_status stagetimer_configure(stagetimer *timer, const stagetimer_desc *desc) {
    stagetimer_desc defaults;
    memset(&defaults, 0, sizeof defaults);
    return stagetimer_valid_(timer) ? stagetimer_update_(timer->pipeline, desc ? desc : &defaults, NULL, NULL)
                                    : STAGETIMER_OK;
}

STAGETIMER_API_ stagetimer_status stagetimer_set_device(stagetimer *timer, stagetimer_device device) {
    return stagetimer_valid_(timer) ? stagetimer_update_(timer->pipeline, NULL, &device, NULL)
                                    : STAGETIMER_OK;
}

STAGETIMER_API_ stagetimer_status stagetimer_set_timing(stagetimer *timer, stagetimer_timing timing) {
    if ((unsigned)timing > STAGETIMER_HOST) {
        return STAGETIMER_INVALID_ARGUMENT;
    }
    return stagetimer_valid_(timer) ? stagetimer_update_(timer->pipeline, NULL, NULL, &timing)
                                    : STAGETIMER_OK;
}

/* Starts the pipeline's profile; it has one at a time. `desc` may be NULL. Given a request, a step window
 * follows that one, rather than the first to run a step. */
STAGETIMER_API_ stagetimer_status stagetimer_profile_start(stagetimer *timer,
                                                           const stagetimer_profile_desc *desc) {
    stagetimer_profile_desc defaults;
    memset(&defaults, 0, sizeof defaults);
    if (!stagetimer_valid_(timer)) {
        return STAGETIMER_OK;
    }
    const stagetimer_state_ *own = stagetimer_with_engine_(false);
    if (!own) {
        return STAGETIMER_OUT_OF_MEMORY;
    }
    if (own != timer->state) {
        STAGETIMER_STORE_(stagetimer_here_()->guest, timer->state);
    }
    stagetimer *follows = desc && desc->steps && stagetimer_is_request_(timer) ? timer : NULL;
    return stagetimer_start_(timer->pipeline, desc ? desc : &defaults, &stagetimer_here_()->engine, follows,
                             false);
}

/* Writes the outputs that the last profile could not write into another folder. */
STAGETIMER_API_ stagetimer_status stagetimer_profile_save(stagetimer *timer, const char *dir) {
    if (!stagetimer_valid_(timer)) {
        return STAGETIMER_OK;
    }
    stagetimer_lock_(timer->state);
    stagetimer_profile_ *profile = timer->shared->last_profile;
    profile = profile && profile->unwritten ? profile : NULL;
    if (profile) {
        timer->shared->last_profile = NULL;
        profile->codec = profile->codec ? profile->codec : stagetimer_plain_();
    }
    stagetimer_unlock_(timer->state);
    if (!profile) {
        return STAGETIMER_NO_PROFILE;
    }
    stagetimer_errand_ errand = stagetimer_begin_errand_(profile->settings);
    const stagetimer_status status = stagetimer_choose_folder_(timer, profile->folder, dir)
                                         ? stagetimer_write_profile_(profile)
                                         : STAGETIMER_IO_ERROR;
    stagetimer_end_errand_(&errand);
    stagetimer_shelve_(timer->pipeline, profile);
    return status;
}
