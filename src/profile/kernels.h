/* Whether a profile finds kernels by itself, and who does that for it. The finder is in vendors/, and only
 * files with STAGETIMER_CUDA have one. */
#pragma once
#include "../core/log.h"
#include "profile.h"

/* They are called where a capture's hooks are. If `start` fails, it warns and the profile goes on. */
typedef struct stagetimer_finder_ {
    void (*start)(stagetimer_profile_ *profile);
    void (*stop)(stagetimer_profile_ *profile);
} stagetimer_finder_;

STAGETIMER_COLD_ void stagetimer_go_on_without_kernels_(const stagetimer_profile_ *profile, const char *why) {
    stagetimer_log_(profile->pipeline, STAGETIMER_WARNING, "the profile goes on without finding kernels: %s",
                    why);
}

/* NULL unless the description or the variable asks for one. */
static inline const stagetimer_finder_ *stagetimer_choose_finder_(const stagetimer_profile_ *profile) {
    stagetimer_process_ *process = profile->pipeline->handle.process;
    const stagetimer_word_ variable =
        stagetimer_variable_of_(&profile->pipeline->troubles, "STAGETIMER_PROFILE_KERNELS");
    const stagetimer_finder_ *(*finder)(void) = profile->starter->switches.finder;
    if (variable.length && stagetimer_switch_(variable) < 0) {
        stagetimer_reject_variable_(profile->pipeline, "STAGETIMER_PROFILE_KERNELS", "1 or 0");
    }
    if (!profile->desc.kernels && stagetimer_switch_(variable) != 1) {
        return NULL;
    }
    stagetimer_lock_(&process->lock);
    for (const stagetimer_engine_ *engine = process->engines; engine && !finder; engine = engine->next) {
        finder = engine->switches.finder;
    }
    stagetimer_unlock_(&process->lock);
    if (!finder || profile->mode == STAGETIMER_FLIGHT_MODE_) {
        stagetimer_go_on_without_kernels_(profile, finder ? "the flight recorder cannot"
                                                          : "build with STAGETIMER_CUDA");
        return NULL;
    }
    return finder();
}

/* Whether something must be started and stopped with the recording. */
static inline bool stagetimer_has_capture_(const stagetimer_profile_ *profile) {
    return profile->desc.capture.start || profile->capture.finder;
}
