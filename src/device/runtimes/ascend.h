/* Huawei's Ascend, found at run time: sync without events, and a capture by its profiler. */
#pragma once
#include "library.h"

typedef struct {
    int (*sync_device)(void);
    int (*sync_stream)(void *stream);
    int (*count_devices)(uint32_t *count);
    int (*get_device)(int32_t *device);
    int (*capture_info)(void *stream, int *status, void **graph); /* NULL in releases without graphs */
    int (*exchange_mode)(int *mode);                              /* likewise */
} stagetimer_acl_calls_;

static inline stagetimer_acl_calls_ *stagetimer_acl_(void) {
    static stagetimer_acl_calls_ calls;
    return &calls;
}

static inline int stagetimer_acl_probe_(void *stream, char *why, size_t why_size) {
    static const char *const files[] = {"libascendcl.so", NULL};
    static const char *const names[] = {"aclrtSynchronizeDevice",
                                        "aclrtSynchronizeStream",
                                        "aclrtGetDeviceCount",
                                        "aclrtGetDevice",
                                        "?aclmdlRICaptureGetInfo",
                                        "?aclmdlRICaptureThreadExchangeMode",
                                        NULL};
    uint32_t count = 0;
    (void)stream;
    if (stagetimer_bind_library_(stagetimer_acl_(), files, names, why, why_size)) {
        return -1;
    }
    const int code = stagetimer_acl_()->count_devices(&count);
    snprintf(why, why_size, code ? "no driver or no device (error %d)" : "no device", code);
    return code ? code : -!count;
}

static inline int stagetimer_acl_sync_all_(void *user) {
    (void)user;
    return stagetimer_acl_()->sync_device();
}

static inline int stagetimer_acl_sync_(void *stream) {
    const stagetimer_acl_calls_ *call = stagetimer_acl_();
    int capturing = 0;
    int mode = 2; /* relaxed, so that the sync cannot ruin another stream's graph */
    void *graph = NULL;
    if (call->capture_info && !call->capture_info(stream, &capturing, &graph) && capturing) {
        return STAGETIMER_NOT_NOW;
    }
    const bool relaxed = call->exchange_mode && !call->exchange_mode(&mode);
    const int code = call->sync_stream(stream);
    if (relaxed) {
        call->exchange_mode(&mode);
    }
    return code;
}

STAGETIMER_API_ stagetimer_device stagetimer_ascend(void) {
    return stagetimer_plain_device_("npu", NULL, stagetimer_acl_sync_all_, stagetimer_acl_probe_);
}

STAGETIMER_API_ stagetimer_device stagetimer_ascend_stream(void *stream) {
    return stagetimer_plain_device_("npu", stream, stagetimer_acl_sync_, stagetimer_acl_probe_);
}

typedef struct {
    int (*init)(const char *folder, size_t length);
    void *(*create)(uint32_t *devices, uint32_t count, int metrics, const void *events, uint64_t data);
    int (*start)(const void *config);
    int (*stop)(const void *config);
    int (*destroy)(const void *config);
    int (*finalize)(void);
    void *config; /* of the one capture that a process can have: `init` refuses a second */
} stagetimer_aclprof_calls_;

static inline stagetimer_aclprof_calls_ *stagetimer_aclprof_(void) {
    static stagetimer_aclprof_calls_ calls;
    return &calls;
}

/* Undoes `create` and `init`. Returns `code`, or if that is 0 the result of writing the data. */
static inline int stagetimer_aclprof_close_(int code) {
    const stagetimer_aclprof_calls_ *call = stagetimer_aclprof_();
    if (call->config) {
        call->destroy(call->config);
    }
    const int written = call->finalize();
    return code ? code : written;
}

static inline int stagetimer_aclprof_start_(void *user, const char *path, char *why, size_t why_size) {
    static const char *const files[] = {"libmsprofiler.so", "libascendcl.so", NULL};
    static const char *const names[] = {"aclprofInit", "aclprofCreateConfig",  "aclprofStart",
                                        "aclprofStop", "aclprofDestroyConfig", "aclprofFinalize",
                                        NULL};
    enum { stagetimer_pipe_utilization_ = 1, stagetimer_calls_tasks_and_metrics_ = 7 };
    stagetimer_aclprof_calls_ *call = stagetimer_aclprof_();
    int32_t current = 0;
    if (stagetimer_acl_probe_(user, why, why_size) ||
        stagetimer_bind_library_(call, files, names, why, why_size)) {
        return -1;
    }
    int code = stagetimer_because_(stagetimer_acl_()->get_device(&current),
                                   "this thread has no device; call aclrtSetDevice first", why, why_size);
    code = code ? code : stagetimer_because_(mkdir(path, 0750), "cannot make its folder", why, why_size);
    code = code ? code
                : stagetimer_because_(call->init(path, strlen(path)),
                                      "aclprofInit failed; is another profiler running?", why, why_size);
    if (code) {
        return code;
    }
    uint32_t device = (uint32_t)current;
    call->config =
        call->create(&device, 1, stagetimer_pipe_utilization_, NULL, stagetimer_calls_tasks_and_metrics_);
    code = call->config ? stagetimer_because_(call->start(call->config), "aclprofStart failed", why, why_size)
                        : stagetimer_because_(-1, "aclprofCreateConfig failed", why, why_size);
    return code ? stagetimer_aclprof_close_(code) : 0;
}

static inline int stagetimer_aclprof_stop_(void *user) {
    (void)user;
    return stagetimer_aclprof_close_(stagetimer_aclprof_()->stop(stagetimer_aclprof_()->config));
}

STAGETIMER_API_ stagetimer_capture stagetimer_ascend_capture(void) {
    const stagetimer_capture capture = {".msprof", NULL, stagetimer_aclprof_start_, stagetimer_aclprof_stop_};
    return capture;
}
