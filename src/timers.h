/* The public functions that bring the engine with them: getting a timer, configuring it, and starting its
 * profile. */
#pragma once
#include "engine.h"

STAGETIMER_API_ stagetimer *stagetimer_default(void) {
    stagetimer_process_ *process =
        stagetimer_with_engine_(STAGETIMER_NAMES_DEFAULT_ | STAGETIMER_FOR_ANY_TIMER_);
    return process ? &process->default_pipeline->handle : NULL;
}

STAGETIMER_API_ stagetimer *stagetimer_create(const stagetimer_desc *desc) {
    stagetimer_process_ *process =
        stagetimer_with_engine_(STAGETIMER_FOR_ANY_TIMER_ | STAGETIMER_OFFERS_DEVICE_);
    STAGETIMER_CALLER_ caller = stagetimer_enter_(process ? &process->unattributed->handle : NULL);
    stagetimer_pipeline_ *pipeline = caller.timer ? stagetimer_new_pipeline_(process) : NULL;
    stagetimer_choices_ choices;
    caller.timer = NULL;
    if (!pipeline) {
        return NULL;
    }
    stagetimer_default_choices_(&choices, &pipeline->troubles);
    stagetimer_choices_ given = choices;
    given.desc = desc ? *desc : choices.desc;
    pipeline->maker = stagetimer_this_engine_();
    stagetimer_lock_(&process->lock);
    stagetimer_settings_ *settings = stagetimer_derive_settings_locked_(
        pipeline, stagetimer_changed_choices_(choices, &given, STAGETIMER_NEW_DESC_));
    if (settings) {
        stagetimer_replace_settings_(pipeline, settings);
        stagetimer_append_(&process->pipelines, &pipeline->in_process);
    }
    stagetimer_unlock_(&process->lock);
    if (!settings) {
        free(pipeline->totals);
        free(pipeline);
        return NULL;
    }
    return caller.timer = &pipeline->handle;
}

/* `given` has the fields that `changes` names. */
STAGETIMER_COLD_ stagetimer_status stagetimer_change_(stagetimer *timer, const stagetimer_choices_ *given,
                                                      unsigned changes) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    return caller.timer ? stagetimer_change_settings_(timer->pipeline, given, changes) : STAGETIMER_OK;
}

STAGETIMER_API_ stagetimer_status stagetimer_configure(stagetimer *timer, const stagetimer_desc *desc) {
    stagetimer_choices_ given;
    memset(&given, 0, sizeof given);
    given.desc = desc ? *desc : given.desc;
    stagetimer_with_engine_(STAGETIMER_OFFERS_DEVICE_);
    return stagetimer_change_(timer, &given, STAGETIMER_NEW_DESC_);
}

STAGETIMER_API_ stagetimer_status stagetimer_set_device(stagetimer *timer, stagetimer_device device) {
    stagetimer_choices_ given;
    given.desc.device = device;
    stagetimer_with_engine_(STAGETIMER_OFFERS_DEVICE_);
    return stagetimer_change_(timer, &given, STAGETIMER_NEW_DEVICE_);
}

STAGETIMER_API_ stagetimer_status stagetimer_set_timing(stagetimer *timer, stagetimer_timing timing) {
    stagetimer_choices_ given;
    given.timing = timing;
    return (unsigned)timing > STAGETIMER_HOST ? STAGETIMER_INVALID_ARGUMENT
                                              : stagetimer_change_(timer, &given, STAGETIMER_NEW_TIMING_);
}

STAGETIMER_API_ stagetimer_status stagetimer_set_measures(stagetimer *timer, unsigned measures) {
    stagetimer_choices_ given;
    given.measures = measures;
    stagetimer_with_engine_(STAGETIMER_OFFERS_MEASURE_);
    return measures > (STAGETIMER_MEASURE_CPU | STAGETIMER_MEASURE_MEMORY)
               ? STAGETIMER_INVALID_ARGUMENT
               : stagetimer_change_(timer, &given, STAGETIMER_NEW_MEASURES_);
}

STAGETIMER_API_ stagetimer_status stagetimer_set_log(
    stagetimer *timer, void (*log)(void *user, stagetimer_level, const char *line), void *user) {
    stagetimer_choices_ given;
    given.desc.log = log;
    given.log_user = user;
    return stagetimer_change_(timer, &given, STAGETIMER_NEW_LOG_);
}

STAGETIMER_API_ stagetimer_status stagetimer_profile_start(stagetimer *timer,
                                                           const stagetimer_profile_desc *desc) {
    const stagetimer_process_ *own =
        stagetimer_is_valid_(timer)
            ? stagetimer_with_engine_(STAGETIMER_FOR_ANY_TIMER_ | STAGETIMER_OFFERS_DEVICE_ |
                                      STAGETIMER_OFFERS_PROFILE_)
            : NULL;
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_offer_ *offer = stagetimer_this_offer_();
    stagetimer_profile_desc defaults;
    memset(&defaults, 0, sizeof defaults);
    if (!caller.timer || !own || !(STAGETIMER_LOAD_(offer->offered) & STAGETIMER_OFFERS_PROFILE_)) {
        return caller.timer ? STAGETIMER_OUT_OF_MEMORY : STAGETIMER_OK;
    }
    if (own != timer->process) {
        STAGETIMER_STORE_(offer->host, timer->process);
    }
    stagetimer *follows = desc && desc->steps && stagetimer_as_request_(timer) ? timer : NULL;
    if (follows && !stagetimer_is_open_(stagetimer_as_request_(follows))) {
        stagetimer_log_(timer->pipeline, STAGETIMER_ERROR,
                        "cannot start the profile: its request has finished, and will run no more steps");
        return STAGETIMER_INVALID_ARGUMENT;
    }
    return stagetimer_start_profile_(timer->pipeline, desc ? desc : &defaults, stagetimer_this_engine_(),
                                     follows, false);
}
