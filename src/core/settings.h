/* A pipeline's description, with the environment applied. A change makes new settings, and open requests keep
 * those that they started with. */
#pragma once
#include "../base/env.h"
#include "../base/names.h"
#include "../base/utf8.h"
#include "troubles.h"
#include "types.h"

enum { STAGETIMER_DEVICE_NAME_SIZE_ = 64 };

/* What the program has asked for. */
typedef struct {
    stagetimer_desc desc;
    void *log_user; /* `desc.user`, unless stagetimer_set_log gave another */
    stagetimer_timing timing;
    unsigned measures;
    bool automatic_device;           /* the program gave none, so a build switch may */
    void (*range)(const char *name); /* a build switch's */
} stagetimer_choices_;

typedef enum {
    STAGETIMER_DEVICE_NOT_ASKED_, /* yet, or because device calls are suspended */
    STAGETIMER_DEVICE_THERE_,
    STAGETIMER_DEVICE_MISSING_,
    STAGETIMER_DEVICE_ASLEEP_ /* the program has not started it yet, so it has no work */
} stagetimer_presence_;

/* What has been found out since. Every field is atomic. */
typedef struct {
    int timing;        /* 0 until the device is probed; then 1 + the timing in use */
    int presence;      /* a stagetimer_presence_: not asked, there or missing */
    unsigned warnings; /* device/hooks.h */
    bool targets_checked;
} stagetimer_findings_;

struct stagetimer_settings_ {
    size_t refs;                /* atomic */
    stagetimer_choices_ chosen; /* constant; its strings follow this struct */
    stagetimer_findings_ found;
    stagetimer_pipeline_ *pipeline; /* whoever holds the settings holds this too */
    unsigned char *matched;         /* atomic: a flag for each target */
};

/* One of a pipeline's variables. Its length is 0 if it is unset, or if the pipeline reads none. */
static inline stagetimer_word_ stagetimer_variable_of_(const stagetimer_troubles_ *troubles,
                                                       const char *name) {
    return STAGETIMER_LOAD_(troubles->reads_variables) ? stagetimer_env_(name) : stagetimer_trim_("", 0);
}

/* A variable that is on or off. A bad value is reported, and leaves `value` as it is. */
STAGETIMER_COLD_ bool stagetimer_env_switch_(stagetimer_troubles_ *troubles, stagetimer_trouble_ if_bad,
                                             bool value) {
    const stagetimer_word_ word = stagetimer_variable_of_(troubles, stagetimer_about_(if_bad)->variable);
    const int given = stagetimer_switch_(word);
    stagetimer_count_trouble_(troubles, if_bad, given < 0 && word.length);
    return given < 0 ? value : given == 1;
}

/* A variable's place among the choices. If it is unset or bad, that is the first. */
STAGETIMER_COLD_ int stagetimer_env_choice_(stagetimer_troubles_ *troubles, stagetimer_trouble_ if_bad,
                                            const char *choices) {
    const stagetimer_word_ word = stagetimer_variable_of_(troubles, stagetimer_about_(if_bad)->variable);
    const int given = stagetimer_choice_(word, choices);
    stagetimer_count_trouble_(troubles, if_bad, given < 0 && word.length);
    return STAGETIMER_MAX_(given, 0);
}

/* What a new pipeline has until the program says otherwise. */
STAGETIMER_COLD_ void stagetimer_default_choices_(stagetimer_choices_ *choices,
                                                  stagetimer_troubles_ *troubles) {
    memset(choices, 0, sizeof *choices);
    choices->automatic_device = true;
    choices->timing =
        (stagetimer_timing)stagetimer_env_choice_(troubles, STAGETIMER_BAD_TIMING_, "sync,events,host");
    const char *list = stagetimer_variable_of_(troubles, "STAGETIMER_MEASURE").at;
    for (stagetimer_word_ item; (item = stagetimer_next_item_(&list)).length;) {
        const int measure = stagetimer_choice_(item, "cpu,memory");
        choices->measures |= measure < 0 ? 0 : 1U << measure;
        stagetimer_count_trouble_(troubles, STAGETIMER_BAD_MEASURE_,
                                  measure < 0 && stagetimer_switch_(item) != 0);
    }
}

/* With one reference. NULL without memory. */
STAGETIMER_COLD_ stagetimer_settings_ *stagetimer_new_settings_(stagetimer_pipeline_ *pipeline,
                                                                stagetimer_troubles_ *troubles,
                                                                const stagetimer_choices_ *choices) {
    const stagetimer_desc *given = &choices->desc;
    const stagetimer_word_ overriding = stagetimer_variable_of_(troubles, "STAGETIMER_TARGETS");
    const char *targets = overriding.length ? overriding.at : given->targets ? given->targets : "";
    const size_t size = strlen(targets) + 1;
    stagetimer_settings_ *settings = (stagetimer_settings_ *)calloc(
        1, sizeof *settings + STAGETIMER_NAME_SIZE_ + STAGETIMER_DEVICE_NAME_SIZE_ + 2 * size);
    if (!settings) {
        return NULL;
    }
    char *name = (char *)(settings + 1);
    char *device_name = name + STAGETIMER_NAME_SIZE_;
    char *targets_copy = device_name + STAGETIMER_DEVICE_NAME_SIZE_;
    stagetimer_copy_text_(name, STAGETIMER_NAME_SIZE_,
                          given->name && *given->name ? given->name : "Pipeline");
    stagetimer_copy_text_(device_name, STAGETIMER_DEVICE_NAME_SIZE_,
                          given->device.name && *given->device.name ? given->device.name : "device");
    memcpy(targets_copy, targets, size);
    settings->refs = 1;
    settings->pipeline = pipeline;
    settings->matched = (unsigned char *)targets_copy + size;
    settings->chosen = *choices;
    stagetimer_desc *desc = &settings->chosen.desc;
    desc->name = name;
    desc->device.name = device_name;
    desc->targets = stagetimer_next_item_(&targets).length ? targets_copy : NULL;
    desc->log_stages = stagetimer_env_switch_(troubles, STAGETIMER_BAD_LOG_, given->log_stages);
    return settings;
}

static inline stagetimer_settings_ *stagetimer_hold_settings_(stagetimer_settings_ *settings) {
    STAGETIMER_ADD_(settings->refs, 1);
    return settings;
}

STAGETIMER_NOINLINE_ void stagetimer_release_settings_(stagetimer_settings_ *settings) {
    STAGETIMER_CHECK_(!settings || STAGETIMER_LOAD_(settings->refs) > 0);
    if (settings && !STAGETIMER_SUBTRACT_(settings->refs, 1)) {
        free(settings);
    }
}

/* Whether a stage is timed. Notes which targets it matches. */
STAGETIMER_COLD_ bool stagetimer_is_targeted_(const stagetimer_settings_ *settings, const char *name) {
    const char *targets = settings->chosen.desc.targets;
    bool targeted = !targets;
    unsigned char *matched = settings->matched;
    for (stagetimer_word_ target; targets && (target = stagetimer_next_item_(&targets)).length; matched++) {
        if (stagetimer_matches_(target, name)) {
            STAGETIMER_STORE_(*matched, 1);
            targeted = true;
        }
    }
    return targeted;
}

static inline bool stagetimer_is_a_device_(const stagetimer_device *device) {
    return device->sync || device->mark || device->probe;
}

/* Whether stages call a device: until it has been probed, whether they might. */
static inline bool stagetimer_has_device_(const stagetimer_settings_ *settings) {
    const stagetimer_choices_ *chosen = &settings->chosen;
    return chosen->timing != STAGETIMER_HOST &&
           STAGETIMER_LOAD_(settings->found.timing) != 1 + STAGETIMER_HOST &&
           (stagetimer_is_a_device_(&chosen->desc.device) || chosen->timing == STAGETIMER_EVENTS);
}

/* The timing in use. It is "host only" until the device has been probed. */
static inline stagetimer_timing stagetimer_timing_of_(const stagetimer_settings_ *settings) {
    const int found = STAGETIMER_LOAD_(settings->found.timing);
    return found ? (stagetimer_timing)((unsigned)found - 1) : STAGETIMER_HOST;
}

/* Higher for settings that time more exactly, or more. */
static inline unsigned stagetimer_exactness_(const stagetimer_settings_ *settings) {
    const stagetimer_choices_ *chosen = &settings->chosen;
    const unsigned by_device = !stagetimer_has_device_(settings)   ? 0
                               : chosen->timing == STAGETIMER_SYNC ? 2
                                                                   : 1;
    return by_device * 8 + (chosen->desc.targets ? 0 : 4) + chosen->measures;
}

/* Whether their ticks can be compared. */
static inline bool stagetimer_same_clock_(const stagetimer_settings_ *a, const stagetimer_settings_ *b) {
    return a->chosen.desc.now_ns == b->chosen.desc.now_ns;
}
