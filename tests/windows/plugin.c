/* A DLL with a bare include, and so a state of its own. */
#include "stagetimer.h"

/* NULL is the DLL's own default timer. */
__declspec(dllexport) void plugin_serve(stagetimer *timer) {
    STAGETIMER_FORWARD(timer ? timer : stagetimer_default());
    STAGETIMER_SCOPE("plugin.stage");
}

__declspec(dllexport) void plugin_use(stagetimer *request) {
    STAGETIMER_USE(request);
    STAGETIMER_SCOPE("plugin.stage");
}

__declspec(dllexport) void plugin_profile(stagetimer *timer) {
    stagetimer_profile_start(timer ? timer : stagetimer_default(),
                             &(stagetimer_profile_desc){.id = "plugin", .max_bytes = 1 << 20});
}
