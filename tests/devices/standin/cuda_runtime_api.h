/* The stand-in for the CUDA toolkit's header. */
#pragma once
#include <stddef.h>

#define CUDART_VERSION 13000
#define cudaStreamLegacy ((cudaStream_t)0x1) /* NOLINT(performance-no-int-to-ptr) */

typedef int cudaError_t;
typedef void *cudaStream_t;

cudaError_t cudaPeekAtLastError(void);
cudaError_t cudaGetLastError(void);
cudaError_t cudaThreadExchangeStreamCaptureMode(int *mode);
cudaError_t cudaGetDeviceCount(int *count);
cudaError_t cudaGetDevice(int *device);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaDeviceSynchronize(void);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, int *status);
cudaError_t cudaStreamGetDevice(cudaStream_t stream, int *device);
cudaError_t cudaEventCreateWithFlags(void **made, unsigned flags);
cudaError_t cudaEventRecord(void *handle, cudaStream_t stream);
cudaError_t cudaEventQuery(void *handle);
cudaError_t cudaEventSynchronize(void *handle);
cudaError_t cudaEventElapsedTime(float *ms, void *from, void *to);
cudaError_t cudaEventDestroy(void *handle);
cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes);
