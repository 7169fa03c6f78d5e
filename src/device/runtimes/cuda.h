/* CUDA, under STAGETIMER_CUDA. It is called directly, since nvcc links its runtime statically, where dlsym
 * finds nothing. */
#pragma once
#include "gpu.h"

#ifdef STAGETIMER_CUDA
#include <cuda_runtime_api.h>

/* These are in every runtime, but their header is a package of its own. */
#ifdef __cplusplus
extern "C" {
#endif
cudaError_t cudaProfilerStart(void);
cudaError_t cudaProfilerStop(void);
#ifdef __cplusplus
}
#endif

static inline int stagetimer_cuda_device_of_(void *stream) {
    int device = -1;
#if CUDART_VERSION >= 12080
    cudaStreamGetDevice((cudaStream_t)stream, &device);
#endif
    (void)stream;
    return device;
}

/* CUDA's handles are pointers and its enumerations are ints, so only the spelling of the types differs. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define STAGETIMER_CUDA_CALL_(function, parameters) (int(*) parameters)(void (*)(void))(function)

static inline stagetimer_visit_ stagetimer_cuda_visit_(void) {
    static const stagetimer_gpu_calls_ calls = {
        STAGETIMER_CUDA_CALL_(cudaPeekAtLastError, (void)),
        STAGETIMER_CUDA_CALL_(cudaGetLastError, (void)),
        STAGETIMER_CUDA_CALL_(cudaThreadExchangeStreamCaptureMode, (int *)),
        STAGETIMER_CUDA_CALL_(cudaGetDeviceCount, (int *)),
        STAGETIMER_CUDA_CALL_(cudaGetDevice, (int *)),
        STAGETIMER_CUDA_CALL_(cudaSetDevice, (int)),
        STAGETIMER_CUDA_CALL_(cudaDeviceSynchronize, (void)),
        STAGETIMER_CUDA_CALL_(cudaStreamSynchronize, (void *)),
        STAGETIMER_CUDA_CALL_(cudaStreamIsCapturing, (void *, int *)),
        STAGETIMER_CUDA_CALL_(cudaEventCreateWithFlags, (void **, unsigned)),
        STAGETIMER_CUDA_CALL_(cudaEventRecord, (void *, void *)),
        STAGETIMER_CUDA_CALL_(cudaEventQuery, (void *)),
        STAGETIMER_CUDA_CALL_(cudaEventSynchronize, (void *)),
        STAGETIMER_CUDA_CALL_(cudaEventElapsedTime, (float *, void *, void *)),
        STAGETIMER_CUDA_CALL_(cudaEventDestroy, (void *)),
        stagetimer_cuda_device_of_};
    return stagetimer_gpu_enter_(&calls, false);
}

static inline int stagetimer_cuda_probe_(void *stream, char *why, size_t why_size) {
    (void)stream;
    return stagetimer_gpu_probe_(stagetimer_cuda_visit_(), why, why_size);
}

STAGETIMER_GPU_HOOKS_(cuda)

STAGETIMER_API_ stagetimer_device stagetimer_cuda(void) {
    return stagetimer_cuda_device_(cudaStreamLegacy, stagetimer_cuda_sync_all_);
}

STAGETIMER_FOR_MACROS_ stagetimer_device stagetimer_cuda_named_stream_(void *stream) {
    return stagetimer_cuda_device_(stream, stagetimer_cuda_sync_);
}

#ifdef STAGETIMER_IMPLEMENTATION
STAGETIMER_FOR_MACROS_ void stagetimer_implementation_with_STAGETIMER_CUDA_(void) {
}
#endif

#define STAGETIMER_DEFAULT_DEVICE_ stagetimer_cuda

static inline int stagetimer_cuda_start_(void *user, const char *path, char *why, size_t why_size) {
    (void)path;
    const int missing = stagetimer_cuda_probe_(user, why, why_size);
    if (missing) {
        return missing;
    }
    const stagetimer_visit_ visit = stagetimer_cuda_visit_();
    const int code = (int)cudaProfilerStart();
    stagetimer_gpu_leave_(visit, code);
    return stagetimer_because_(code, "cudaProfilerStart failed", why, why_size);
}

static inline int stagetimer_cuda_stop_(void *user) {
    (void)user;
    const stagetimer_visit_ visit = stagetimer_cuda_visit_();
    const int code = stagetimer_gpu_leave_(visit, (int)cudaProfilerStop());
    return code == STAGETIMER_NOT_NOW ? 0 : code; /* a runtime that unloads ends the range itself */
}

STAGETIMER_API_ stagetimer_capture stagetimer_cuda_capture(void) {
    const stagetimer_capture capture = {NULL, NULL, stagetimer_cuda_start_, stagetimer_cuda_stop_};
    return capture;
}
#endif
