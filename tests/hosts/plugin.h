/* What a plugin offers its host. The tests link plugin.c in several ways, and against two versions. */
#pragma once
#include "stagetimer.h"

typedef void callback(void *argument);

typedef struct {
    /* The stage "plugin.stage" with the op "plugin.op" in it, around `inside`, which may be NULL. */
    void (*stage)(callback *inside, void *argument);
    /* That stage, under STAGETIMER_USE and under STAGETIMER_FORWARD. */
    void (*use)(stagetimer *handle, callback *inside, void *argument);
    void (*forward)(stagetimer *handle, callback *inside, void *argument);
    /* The plugin's own copies of these functions: */
    stagetimer *(*default_timer)(void);
    stagetimer *(*create)(const stagetimer_desc *desc);
    stagetimer_status (*profile_start)(stagetimer *timer, const stagetimer_profile_desc *desc);
    double (*seconds)(stagetimer *timer, const char *stage);
    void (*destroy)(stagetimer *timer);
    bool *times_its_unloading; /* set it, and its destructors run requests on the default timer */
} plugin;

extern const plugin plugin_exports __attribute__((visibility("default")));
