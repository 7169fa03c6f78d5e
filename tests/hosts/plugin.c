#include "plugin.h"

static bool times_its_unloading;

static void stage(callback *inside, void *argument) {
    STAGETIMER_SCOPE("plugin.stage");
    STAGETIMER_OP("plugin.op");
    if (inside) {
        inside(argument);
    }
}

static void use(stagetimer *handle, callback *inside, void *argument) {
    STAGETIMER_USE(handle);
    stage(inside, argument);
}

static void forward(stagetimer *handle, callback *inside, void *argument) {
    STAGETIMER_FORWARD(handle);
    stage(inside, argument);
}

/* With a priority, it runs after the library's handlers for its unloading. */
__attribute__((destructor(200))) static void unload_late(void) {
    if (times_its_unloading) {
        forward(stagetimer_default(), NULL, NULL);
    }
}

__attribute__((destructor)) static void unload(void) {
    unload_late();
}

const plugin plugin_exports = {stage,
                               use,
                               forward,
                               stagetimer_default,
                               stagetimer_create,
                               stagetimer_profile_start,
                               stagetimer_seconds,
                               stagetimer_destroy,
                               &times_its_unloading};
