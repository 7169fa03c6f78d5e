/* The stand-in for the CUDA runtime, or with HIP_MAJOR for that version of HIP. */
#include "machine.h"

/* Before HIP 7, each call overwrites the last error. HIP 6.0 also ignores the relaxed capture mode. */
#ifdef HIP_MAJOR
#define API(name) hip##name
enum { SUCCESS_IS_STORED = HIP_MAJOR < 7, IGNORES_RELAXED_MODE = HIP_MAJOR < 7, HAS_CONTEXTS = false };
#else
#include "cuda_runtime_api.h"
#define API(name) cuda##name
enum { SUCCESS_IS_STORED = false, IGNORES_RELAXED_MODE = false, HAS_CONTEXTS = true };
#endif

enum {
    NO_DRIVER = 35,
    NO_DEVICE = 100,
    BAD_HANDLE = 400,
    NOT_READY = 600,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_IMPLICIT = 906
};

static int answer(int code) {
    if (SUCCESS_IS_STORED || (code && code != NOT_READY)) {
        this_thread()->last_error = code;
    }
    return code;
}

/* Any call starts the driver. One that is made to fail leaves its outputs untouched. */
#define ENTER_WITHOUT_CONTEXT()                                                                              \
    const int failure = start_driver() ? called(__func__) : NO_DRIVER;                                       \
    if (failure) {                                                                                           \
        return answer(failure);                                                                              \
    }

/* In CUDA most calls also create a context. HIP has none to create. */
#define ENTER()                                                                                              \
    ENTER_WITHOUT_CONTEXT()                                                                                  \
    if (HAS_CONTEXTS) {                                                                                      \
        need_context();                                                                                      \
    }

static bool is_refused_by_a_capture(void) {
    for (int i = 0; IGNORES_RELAXED_MODE && i < machine.queue_count; i++) {
        if (machine.queues[i].capturer) {
            return true;
        }
    }
    return false;
}

static queue *queue_of(void *stream) {
    return (uintptr_t)stream > 2 ? stream : &machine.queues[this_thread()->device];
}

int API(PeekAtLastError)(void) {
    ENTER_WITHOUT_CONTEXT()
    return this_thread()->last_error;
}

int API(GetLastError)(void) {
    ENTER_WITHOUT_CONTEXT()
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
    ENTER_WITHOUT_CONTEXT()
    *count = machine.devices;
    return answer(machine.devices ? 0 : NO_DEVICE);
}

int API(GetDevice)(int *device) {
    ENTER_WITHOUT_CONTEXT()
    *device = this_thread()->device;
    return answer(0);
}

int API(SetDevice)(int device) {
    ENTER_WITHOUT_CONTEXT()
    this_thread()->device = device;
    if (HAS_CONTEXTS) {
        use_device(device);
    }
    return answer(0);
}

int API(DeviceSynchronize)(void) {
    ENTER()
    return answer(sync_device(this_thread()->device) ? CAPTURE_UNSUPPORTED : 0);
}

int API(StreamSynchronize)(void *stream) {
    ENTER()
    return answer(is_refused_by_a_capture() || sync_queue(queue_of(stream)) ? CAPTURE_UNSUPPORTED : 0);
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
    return answer(make_unsafe_call()                      ? CAPTURE_UNSUPPORTED
                  : has_passed(live_event(handle)->at_ns) ? 0
                                                          : NOT_READY);
}

int API(EventSynchronize)(void *handle) {
    ENTER()
    wait_until(live_event(handle)->at_ns);
    return answer(make_unsafe_call() ? CAPTURE_UNSUPPORTED : 0);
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

/* It reads the thread's current device, whichever device a stream is on. */
int API(MemGetInfo)(size_t *free_bytes, size_t *total_bytes) {
    ENTER()
    *total_bytes = (size_t)1 << 30;
    *free_bytes = *total_bytes - (size_t)machine.contexts[this_thread()->device].used_bytes;
    return answer(make_unsafe_call() ? CAPTURE_UNSUPPORTED : 0);
}

#ifdef HIP_MAJOR
int hipGetStreamDeviceId(void *stream) {
    return queue_of(stream)->device;
}

#if HIP_MAJOR >= 7
int hipLaunchKernelExC(const void *config, const void *function, void **arguments) {
    return answer(!config || !function || !arguments);
}
#endif

/* Of the library under HIP, which the first call of HIP's starts. */
int hsa_system_get_info(int attribute, void *value) {
    *(uint16_t *)value = !attribute;
    return machine.is_started ? 0 : 0x100B;
}
#else
int cudaStreamGetDevice(void *stream, int *device) {
    ENTER()
    *device = queue_of(stream)->device;
    return answer(queue_of(stream)->capturer ? CAPTURE_UNSUPPORTED : 0);
}

int cudaProfilerStart(void) {
    ENTER()
    return answer(0);
}

int cudaProfilerStop(void) {
    ENTER()
    return answer(0);
}
#endif
