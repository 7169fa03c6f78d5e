/* The stand-in for the CUDA runtime, or with AS_HIP for HIP 6, where each call overwrites the last error. */
#include "machine.h"

#ifdef AS_HIP
#define API(name) hip##name
enum { SUCCESS_IS_STORED = true };
#else
#include "cuda_runtime_api.h"
#define API(name) cuda##name
enum { SUCCESS_IS_STORED = false };
#endif

enum { NO_DEVICE = 100, BAD_HANDLE = 400, NOT_READY = 600, CAPTURE_RUINED = 900, CAPTURE_IMPLICIT = 906 };

static int answer(int code) {
    if (SUCCESS_IS_STORED || (code && code != NOT_READY)) {
        this_thread()->last_error = code;
    }
    return code;
}

/* A call that is made to fail leaves its outputs untouched. */
#define ENTER()                                                                                              \
    const int failure = called(__func__);                                                                    \
    if (failure) {                                                                                           \
        return answer(failure);                                                                              \
    }

static queue *queue_of(void *stream) {
    return (uintptr_t)stream > 1 ? stream : &machine.queues[this_thread()->device];
}

int API(PeekAtLastError)(void) {
    ENTER()
    return this_thread()->last_error;
}

int API(GetLastError)(void) {
    ENTER()
    const int code = this_thread()->last_error;
    this_thread()->last_error = 0;
    return code;
}

int API(ThreadExchangeStreamCaptureMode)(int *mode) {
    ENTER()
    const int before = this_thread()->capture_mode;
    this_thread()->capture_mode = *mode;
    *mode = before;
    return answer(0);
}

int API(GetDeviceCount)(int *count) {
    ENTER()
    *count = machine.devices;
    return answer(machine.devices ? 0 : NO_DEVICE);
}

int API(GetDevice)(int *device) {
    ENTER()
    *device = this_thread()->device;
    return answer(0);
}

int API(SetDevice)(int device) {
    ENTER()
    this_thread()->device = device;
    return answer(0);
}

int API(DeviceSynchronize)(void) {
    ENTER()
    return answer(sync_device(this_thread()->device) ? CAPTURE_RUINED : 0);
}

int API(StreamSynchronize)(void *stream) {
    ENTER()
    return answer(sync_queue(queue_of(stream)) ? CAPTURE_RUINED : 0);
}

int API(StreamIsCapturing)(void *stream, int *status) {
    ENTER()
    const queue *asked = queue_of(stream);
    for (int i = 0; asked != stream && i < machine.queue_count; i++) {
        const queue *other = &machine.queues[i];
        if (other->device == asked->device && other->capturer && !other->non_blocking) {
            return answer(CAPTURE_IMPLICIT);
        }
    }
    *status = asked->capturer != NULL;
    return answer(0);
}

int API(EventCreateWithFlags)(void **made, unsigned flags) {
    ENTER()
    *made = flags ? NULL : new_event(this_thread()->device);
    return answer(0);
}

int API(EventRecord)(void *handle, void *stream) {
    ENTER()
    if (live_event(handle)->device != queue_of(stream)->device) {
        return answer(BAD_HANDLE);
    }
    record_event(handle, queue_of(stream));
    return answer(0);
}

int API(EventQuery)(void *handle) {
    ENTER()
    return answer(make_unsafe_call()                      ? CAPTURE_RUINED
                  : has_passed(live_event(handle)->at_ns) ? 0
                                                          : NOT_READY);
}

int API(EventSynchronize)(void *handle) {
    ENTER()
    wait_until(live_event(handle)->at_ns);
    return answer(make_unsafe_call() ? CAPTURE_RUINED : 0);
}

int API(EventElapsedTime)(float *ms, void *from, void *to) {
    ENTER()
    const event *first = live_event(from);
    const event *second = live_event(to);
    if (!first->recorded_in || !second->recorded_in || first->device != second->device) {
        return answer(BAD_HANDLE);
    }
    if (!has_passed(first->at_ns) || !has_passed(second->at_ns)) {
        return answer(NOT_READY);
    }
    *ms = (float)((double)(int64_t)(second->at_ns - first->at_ns) / 1e6);
    return answer(0);
}

int API(EventDestroy)(void *handle) {
    ENTER()
    destroy_event(handle);
    return answer(0);
}

#ifdef AS_HIP
int hipGetStreamDeviceId(void *stream) {
    return queue_of(stream)->device;
}
#else
int cudaStreamGetDevice(void *stream, int *device) {
    ENTER()
    *device = queue_of(stream)->device;
    return answer(0);
}

int cudaProfilerStart(void) {
    return answer(called(__func__));
}

int cudaProfilerStop(void) {
    return answer(called(__func__));
}
#endif
