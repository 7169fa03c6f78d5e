/* A vendor's capture beside a profile. The caller has made the profile `busy`. */
#pragma once
#include "output.h"
#include <dirent.h>

/* A capture may be a folder. */
STAGETIMER_COLD_ void stagetimer_remove_all_(char path[STAGETIMER_PATH_SIZE_]) {
    const size_t length = strlen(path);
    DIR *folder =
        unlink(path) && errno != ENOENT ? opendir(path) : NULL; /* a link is removed, not followed */
    if (!folder) {
        return;
    }
    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;) {
        const size_t name_size = strlen(entry->d_name) + 1;
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
            length + name_size < STAGETIMER_PATH_SIZE_) {
            path[length] = '/';
            memcpy(path + length + 1, entry->d_name, name_size);
            stagetimer_remove_all_(path);
            path[length] = '\0';
        }
    }
    closedir(folder);
    rmdir(path);
}

static inline void stagetimer_discard_capture_(stagetimer_profile_ *profile) {
    if (profile->capture_path[0]) {
        stagetimer_remove_all_(profile->capture_path);
        profile->capture_path[0] = '\0';
    }
}

/* Host-only timing has never probed the device, and no other hook may run before that. */
static inline bool stagetimer_passes_probe_(stagetimer_settings_ *settings) {
    const stagetimer_device *device = &settings->desc.device;
    char why[256];
    stagetimer_hook_ hook;
    if (!device->probe || !stagetimer_enter_device_(&hook, settings)) {
        return !device->probe;
    }
    const int missing = device->probe(device->user, why, sizeof why);
    stagetimer_leave_device_(&hook, settings, "probe", 0);
    return !missing;
}

/* Waits for the timer's device. Stopping a capture with work in flight can crash its tool, so that waits
 * even if timing is host only. */
STAGETIMER_COLD_ void stagetimer_quiesce_(const stagetimer_profile_ *profile) {
    stagetimer_settings_ *settings = stagetimer_hold_settings_(profile->settings->timer);
    if (stagetimer_has_device_(settings) && !STAGETIMER_LOAD_(settings->resolved)) {
        stagetimer_resolve_(settings);
    }
    if (settings->timing == STAGETIMER_HOST ? profile->capturing && stagetimer_passes_probe_(settings)
                                            : stagetimer_timing_of_(settings) != STAGETIMER_HOST) {
        stagetimer_sync_(settings);
    }
    stagetimer_drop_settings_(settings);
}

STAGETIMER_COLD_ bool stagetimer_start_capture_(stagetimer_profile_ *profile) {
    const stagetimer_capture *capture = &profile->desc.capture;
    stagetimer *timer = profile->settings->timer;
    stagetimer_hook_ hook;
    char why[512] = "";
    int code = -1;
    if (!capture->start) {
        return true;
    }
    if (capture->suffix) {
        stagetimer_temporary_name_(profile->capture_path, profile->folder, profile->suffix);
    }
    if (stagetimer_enter_(&hook, timer)) {
        code = capture->start(capture->user, capture->suffix ? profile->capture_path : NULL, why, sizeof why);
        stagetimer_leave_(&hook);
    }
    profile->capturing = !code;
    if (code) {
        stagetimer_discard_capture_(profile);
        stagetimer_log_(timer, STAGETIMER_ERROR,
                        "cannot start the capture (error %d), so the profile does not start%s%.511s", code,
                        *why ? ": " : "", why);
    }
    return !code;
}

/* The device must be idle. */
STAGETIMER_COLD_ void stagetimer_stop_capture_(stagetimer_profile_ *profile) {
    const stagetimer_capture *capture = &profile->desc.capture;
    stagetimer_hook_ hook;
    if (profile->capturing && capture->stop && stagetimer_enter_(&hook, profile->settings->timer)) {
        const int code = capture->stop(capture->user);
        stagetimer_leave_(&hook);
        if (code) {
            profile->capture_status = STAGETIMER_CAPTURE_FAILED;
            stagetimer_discard_capture_(profile);
            stagetimer_log_(profile->settings->timer, STAGETIMER_ERROR,
                            "the capture failed to stop, with error %d", code);
        }
    }
    profile->capturing = false;
}

/* A capture that cannot be given its name is left under its temporary one, rather than lost. */
static inline void stagetimer_deliver_capture_(stagetimer_job_ *job, stagetimer_profile_ *profile) {
    stagetimer *timer = profile->settings->timer;
    if (profile->capture_path[0] && access(profile->capture_path, F_OK)) {
        stagetimer_log_(timer, STAGETIMER_WARNING, "the capture wrote no %s file", profile->suffix);
    } else if (profile->capture_path[0] &&
               !stagetimer_deliver_(job, STAGETIMER_CAPTURE_FILE_, profile->capture_path, 0)) {
        stagetimer_log_(timer, STAGETIMER_WARNING, "the capture is left at %s", profile->capture_path);
    }
    profile->capture_path[0] = '\0';
}
