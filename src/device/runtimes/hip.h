/* AMD's HIP, found at run time. */
#pragma once
#include "gpu.h"

static inline stagetimer_gpu_calls_ *stagetimer_hip_calls_(void) {
    static stagetimer_gpu_calls_ calls;
    return &calls;
}

/* In versions 5 and 6, HIP's last error is the result of the last call, even of one that succeeded. */
static inline stagetimer_visit_ stagetimer_hip_visit_(void) {
    return stagetimer_gpu_enter_(stagetimer_hip_calls_(), true);
}

static inline int stagetimer_hip_probe_(void *stream, char *why, size_t why_size) {
    static const char *const files[] = {"libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6",
                                        "libamdhip64.so.5", NULL};
    /* clang-format off */
    static const char *const names[] = {
        "hipPeekAtLastError", "hipGetLastError", "hipThreadExchangeStreamCaptureMode", "hipGetDeviceCount",
        "hipGetDevice", "hipSetDevice", "hipDeviceSynchronize", "hipStreamSynchronize",
        "hipStreamIsCapturing", "hipEventCreateWithFlags", "hipEventRecord", "hipEventQuery",
        "hipEventSynchronize", "hipEventElapsedTime", "hipEventDestroy", "hipGetStreamDeviceId", NULL};
    /* clang-format on */
    (void)stream;
    const int missing = stagetimer_bind_library_(stagetimer_hip_calls_(), files, names, why, why_size);
    return missing ? missing : stagetimer_gpu_probe_(stagetimer_hip_visit_(), why, why_size);
}

STAGETIMER_GPU_HOOKS_(hip)

STAGETIMER_API_ stagetimer_device stagetimer_hip(void) {
    return stagetimer_hip_device_(NULL, stagetimer_hip_sync_all_);
}

STAGETIMER_API_ stagetimer_device stagetimer_hip_stream(void *stream) {
    return stagetimer_hip_device_(stream, stagetimer_hip_sync_);
}
