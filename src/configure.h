/* Making a pipeline's settings from the program's choices and the build switches, and replacing them. */
#pragma once
#include "core/log.h"

/* Which of the choices a change is of. */
enum {
    STAGETIMER_NEW_DESC_ = 1,
    STAGETIMER_NEW_DEVICE_ = 2,
    STAGETIMER_NEW_TIMING_ = 4,
    STAGETIMER_NEW_MEASURES_ = 8,
    STAGETIMER_NEW_LOG_ = 16
};

/* Needs the process's lock, which also keeps two changes from losing one another. NULL without memory. */
STAGETIMER_COLD_ stagetimer_settings_ *stagetimer_derive_settings_locked_(stagetimer_pipeline_ *pipeline,
                                                                          stagetimer_choices_ choices) {
    const stagetimer_process_ *process = pipeline->handle.process;
    stagetimer_device *device = &choices.desc.device;
    choices.range = NULL;
    for (const stagetimer_engine_ *engine = process->engines; engine; engine = engine->next) {
        if (stagetimer_switches_count_locked_(engine, pipeline)) {
            choices.range = choices.range ? choices.range : engine->switches.range;
            if (pipeline == process->default_pipeline && engine->switches.default_device &&
                !stagetimer_is_a_device_(device)) {
                *device = engine->switches.default_device();
            }
        }
    }
    return stagetimer_new_settings_(pipeline, &pipeline->troubles, &choices);
}

static inline stagetimer_choices_
stagetimer_changed_choices_(stagetimer_choices_ choices, const stagetimer_choices_ *given, unsigned changes) {
    if (changes & STAGETIMER_NEW_DESC_) {
        choices.desc = given->desc;
        choices.log_user = given->desc.user;
    }
    if (changes & (STAGETIMER_NEW_DESC_ | STAGETIMER_NEW_DEVICE_)) {
        choices.desc.device = given->desc.device;
        choices.automatic_device = !stagetimer_is_a_device_(&given->desc.device);
    } else if (choices.automatic_device && stagetimer_is_a_device_(&choices.desc.device)) {
        memset(&choices.desc.device, 0, sizeof choices.desc.device); /* the file that gave it may have gone */
    }
    if (changes & STAGETIMER_NEW_LOG_) {
        choices.desc.log = given->desc.log;
        choices.log_user = given->log_user;
    }
    choices.timing = changes & STAGETIMER_NEW_TIMING_ ? given->timing : choices.timing;
    choices.measures = changes & STAGETIMER_NEW_MEASURES_ ? given->measures : choices.measures;
    return choices;
}

/* What is known stays known, as far as the change leaves it true, so that nothing is probed or warned of
 * twice. */
static inline void stagetimer_keep_findings_(stagetimer_findings_ *found, const stagetimer_findings_ *earlier,
                                             unsigned changes) {
    found->targets_checked = !(changes & STAGETIMER_NEW_DESC_) && STAGETIMER_LOAD_(earlier->targets_checked);
    if (changes & (STAGETIMER_NEW_LOG_ | STAGETIMER_NEW_MEASURES_)) {
        found->timing = STAGETIMER_LOAD_(earlier->timing);
        found->presence = STAGETIMER_LOAD_(earlier->presence);
        found->warnings = STAGETIMER_LOAD_(earlier->warnings);
    }
}

/* With no `changes`, it only applies the build switches anew. Unless just the log or the measures change, it
 * waits for the device's answers, after which the program may free what the earlier device used. */
STAGETIMER_COLD_ stagetimer_status stagetimer_change_settings_(stagetimer_pipeline_ *pipeline,
                                                               const stagetimer_choices_ *given,
                                                               unsigned changes) {
    stagetimer_process_ *process = pipeline->handle.process;
    stagetimer_lock_(&process->lock);
    stagetimer_settings_ *earlier = STAGETIMER_LOAD_(pipeline->settings);
    stagetimer_settings_ *settings = stagetimer_derive_settings_locked_(
        pipeline, stagetimer_changed_choices_(earlier->chosen, given, changes));
    const bool loses_device = settings && changes & STAGETIMER_NEW_DESC_ &&
                              settings->chosen.automatic_device && !earlier->chosen.automatic_device;
    if (settings) {
        pipeline->copy = strcmp(pipeline->name, settings->chosen.desc.name) ? 0 : pipeline->copy;
        stagetimer_keep_findings_(&settings->found, &earlier->found, changes);
        stagetimer_replace_settings_(pipeline, settings);
    }
    stagetimer_unlock_(&process->lock);
    if (!settings) {
        return STAGETIMER_OUT_OF_MEMORY;
    }
    stagetimer_change_epoch_(process);
    if (loses_device) {
        stagetimer_log_(pipeline, STAGETIMER_WARNING,
                        "stagetimer_configure has taken away the device %s; put it in the description, or "
                        "call stagetimer_set_device afterwards",
                        earlier->chosen.desc.device.name);
    }
    const stagetimer_device_calls_ *device = STAGETIMER_LOAD_(process->parts.device);
    if (device) {
        device->settings_changed(pipeline, !(changes & (STAGETIMER_NEW_LOG_ | STAGETIMER_NEW_MEASURES_)));
    }
    stagetimer_release_settings_(earlier);
    return STAGETIMER_OK;
}
