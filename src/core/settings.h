/* A timer's settings, with the environment applied, and the lifetime of handles. */
#pragma once
#include "../base/env.h"
#include "../base/utf8.h"
#include "state.h"

/* A variable that is on or off. A bad value is reported, and leaves `value` as it is. */
STAGETIMER_COLD_ bool stagetimer_env_switch_(const stagetimer *timer, const char *variable,
                                             stagetimer_trouble_ trouble, bool value) {
    const stagetimer_word_ word = stagetimer_env_(variable);
    const int given = stagetimer_switch_(word);
    if (given < 0 && word.length) {
        stagetimer_raise_(timer, trouble);
    }
    return given < 0 ? value : given == 1;
}

static inline stagetimer_timing stagetimer_env_timing_(const stagetimer *timer) {
    const stagetimer_word_ given = stagetimer_env_("STAGETIMER_TIMING");
    const int timing = stagetimer_choice_(given, "sync,events,host");
    if (timing < 0 && given.length) {
        stagetimer_raise_(timer, STAGETIMER_BAD_TIMING_);
    }
    return timing < 0 ? STAGETIMER_SYNC : (stagetimer_timing)timing;
}

STAGETIMER_COLD_ stagetimer_settings_ *stagetimer_new_settings_(stagetimer *timer,
                                                                const stagetimer_desc *desc) {
    const stagetimer_word_ given = stagetimer_env_("STAGETIMER_TARGETS");
    const char *targets = given.length ? given.at : desc->targets ? desc->targets : "";
    const size_t size = strlen(targets) + 1;
    stagetimer_settings_ *settings =
        (stagetimer_settings_ *)calloc(1, sizeof *settings + 2 * (STAGETIMER_NAME_SIZE_ + size));
    if (!settings) {
        return NULL;
    }
    char *name = (char *)(settings + 1);
    char *device = name + STAGETIMER_NAME_SIZE_;
    char *copy = device + STAGETIMER_NAME_SIZE_;
    stagetimer_copy_text_(name, STAGETIMER_NAME_SIZE_, desc->name && *desc->name ? desc->name : "Pipeline");
    stagetimer_copy_text_(device, 64, desc->device.name && *desc->device.name ? desc->device.name : "device");
    memcpy(copy, targets, size);
    settings->refs = 1;
    settings->timer = timer;
    settings->matched = (unsigned char *)copy + size;
    settings->desc = *desc;
    settings->desc.name = name;
    settings->desc.device.name = device;
    settings->desc.targets = stagetimer_next_item_(&targets).length ? copy : NULL;
    settings->desc.log_stages =
        stagetimer_env_switch_(timer, "STAGETIMER_LOG", STAGETIMER_BAD_LOG_, desc->log_stages);
    return settings;
}

/* Whether a stage is timed. Notes which targets it matches. */
STAGETIMER_COLD_ bool stagetimer_targeted_(const stagetimer_settings_ *settings, const char *name) {
    const char *targets = settings->desc.targets;
    bool targeted = false;
    unsigned char *matched = settings->matched;
    for (stagetimer_word_ target; (target = stagetimer_next_item_(&targets)).length; matched++) {
        if (stagetimer_matches_(target, name)) {
            STAGETIMER_STORE_(*matched, 1);
            targeted = true;
        }
    }
    return targeted;
}

/* Whether stages call a device: until it has been probed, whether they might. */
static inline bool stagetimer_has_device_(const stagetimer_settings_ *settings) {
    const stagetimer_device *device = &settings->desc.device;
    return settings->timing != STAGETIMER_HOST &&
           STAGETIMER_LOAD_(settings->resolved) != 1 + STAGETIMER_HOST &&
           (device->sync || device->mark || device->probe || settings->timing == STAGETIMER_EVENTS);
}

static inline void stagetimer_drop_settings_locked_(stagetimer_settings_ *settings) {
    if (settings && !--settings->refs) {
        free(settings->markers);
        free(settings);
    }
}

STAGETIMER_COLD_ void stagetimer_init_pipeline_(stagetimer *timer, stagetimer_state_ *state,
                                                stagetimer_shared_ *shared) {
    timer->layout = STAGETIMER_LAYOUT_;
    timer->state = state;
    timer->pipeline = timer;
    timer->shared = shared;
    timer->refs = timer->users = 1;
    timer->off = !stagetimer_env_switch_(timer, "STAGETIMER_ENABLED", STAGETIMER_BAD_ENABLED_, true);
    if (stagetimer_env_("STAGETIMER_CLOCK").length &&
        stagetimer_choice_(stagetimer_env_("STAGETIMER_CLOCK"), "auto,monotonic") < 0) {
        stagetimer_raise_(timer, STAGETIMER_BAD_CLOCK_);
    }
}

STAGETIMER_SHARED_ void stagetimer_drop_locked_(stagetimer *timer) {
    if (!timer || --timer->refs) {
        return;
    }
    stagetimer_state_ *state = timer->state;
    stagetimer_drop_settings_locked_(timer->settings);
    while (timer->member_count) {
        stagetimer_drop_locked_(timer->members[--timer->member_count]);
    }
    if (timer->role != STAGETIMER_PIPELINE_) {
        stagetimer_drop_locked_(timer->pipeline);
    } else {
        free(timer->shared->environment);
    }
    if (timer->role != STAGETIMER_PIPELINE_ && state->spare_count < 256 && timer->steps.capacity < 1024) {
        timer->layout = 0;
        timer->next = state->spare_requests;
        state->spare_requests = timer;
        state->spare_count++;
        stagetimer_tree_clear_(&timer->tree);
        return;
    }
    free(timer->tree.nodes);
    free(timer->steps.items);
    free(timer->members);
    free(timer);
}

static inline stagetimer *stagetimer_hold_locked_(stagetimer *timer) {
    if (timer) {
        timer->refs++;
    }
    return timer;
}

STAGETIMER_COLD_ void stagetimer_drop_(stagetimer *timer) {
    stagetimer_state_ *state = timer->state;
    stagetimer_lock_(state);
    stagetimer_drop_locked_(timer);
    stagetimer_unlock_(state);
}

/* A pipeline's settings, and the unattributed request's, can be replaced at any time, so they must be held.
 */
STAGETIMER_COLD_ stagetimer_settings_ *stagetimer_hold_settings_(const stagetimer *timer) {
    stagetimer_lock_(timer->state);
    stagetimer_settings_ *settings = timer->settings;
    settings->refs++;
    stagetimer_unlock_(timer->state);
    return settings;
}

STAGETIMER_COLD_ void stagetimer_drop_settings_(stagetimer_settings_ *settings) {
    stagetimer_state_ *state = settings->timer->state;
    stagetimer_lock_(state);
    stagetimer_drop_settings_locked_(settings);
    stagetimer_unlock_(state);
}

static inline bool stagetimer_is_on_locked_(const stagetimer *timer) {
    return timer && !timer->off && !timer->pipeline->off;
}
