/* The stand-in for libascendcl.so. With OLD it is a release that has no graphs, no reusable events and no
 * last error. */
#include "machine.h"

enum { BAD_PARAMETER = 107000, NO_CONTEXT = 107002, OTHER_CONTEXT = 107003, CAPTURE_RUINED = 107027 };
enum { TIMELINE = 8, HBM = 1 };

/* A failure stays in the thread's last error until that is read. */
static int answer(int code) {
    this_thread()->last_error = code ? code : this_thread()->last_error;
    return code;
}

/* Nothing creates a context by itself. */
#define ENTER()                                                                                              \
    const int failure = called(__func__);                                                                    \
    if (failure || !this_thread()->context) {                                                                \
        return answer(failure ? failure : NO_CONTEXT);                                                       \
    }

static queue *queue_of(void *stream) {
    return stream ? stream : &machine.queues[this_thread()->device];
}

int aclrtGetDeviceCount(uint32_t *count) {
    *count = (uint32_t)machine.devices;
    return answer(called(__func__));
}

int aclrtGetDevice(int32_t *device) {
    ENTER()
    *device = this_thread()->device;
    return 0;
}

int aclrtGetCurrentContext(void **context) {
    ENTER()
    *context = this_thread()->context;
    return 0;
}

/* A thread cannot go back to having none. */
int aclrtSetCurrentContext(void *context) {
    if (context) {
        set_context(context);
    }
    return answer(context ? called(__func__) : BAD_PARAMETER);
}

int aclrtSynchronizeDevice(void) {
    ENTER()
    return sync_device(this_thread()->device) ? CAPTURE_RUINED : 0;
}

int aclrtSynchronizeStream(void *stream) {
    ENTER()
    return queue_of(stream)->device != this_thread()->device ? OTHER_CONTEXT
           : sync_queue(queue_of(stream))                    ? CAPTURE_RUINED
                                                             : 0;
}

int aclrtGetMemInfo(int kind, size_t *free_bytes, size_t *total_bytes) {
    ENTER()
    *total_bytes = kind == HBM ? (size_t)1 << 30 : 0;
    *free_bytes = kind == HBM ? *total_bytes - (size_t)this_thread()->context->used_bytes : 0;
    return 0;
}

int aclrtRecordEvent(void *handle, void *stream) {
    ENTER()
    record_event(live_event(handle), queue_of(stream));
    return 0;
}

int aclrtQueryEventStatus(void *handle, int *status) {
    ENTER()
    *status = has_passed(live_event(handle)->at_ns);
    return make_unsafe_call() ? CAPTURE_RUINED : 0;
}

int aclrtSynchronizeEvent(void *handle) {
    ENTER()
    wait_until(live_event(handle)->at_ns);
    return make_unsafe_call() ? CAPTURE_RUINED : 0;
}

/* What a reversed pair gives is not documented, so it is an error here. */
int aclrtEventElapsedTime(float *ms, void *from, void *to) {
    ENTER()
    const event *first = live_event(from);
    const event *second = live_event(to);
    *ms = (float)((double)(second->at_ns - first->at_ns) / 1e6);
    return first->at_ns <= second->at_ns && has_passed(second->at_ns) ? 0 : BAD_PARAMETER;
}

int aclrtDestroyEvent(void *handle) {
    ENTER()
    destroy_event(handle);
    return 0;
}

#ifndef OLD
int aclrtPeekAtLastError(int level) {
    return level ? BAD_PARAMETER : this_thread()->last_error;
}

int aclrtGetLastError(int level) {
    const int code = aclrtPeekAtLastError(level);
    this_thread()->last_error = level ? this_thread()->last_error : 0;
    return code;
}

int aclrtCreateEventExWithFlag(void **made, uint32_t flags) {
    ENTER()
    *made = flags & TIMELINE ? new_event(this_thread()->device) : NULL;
    return 0;
}

int aclmdlRICaptureGetInfo(void *stream, int *status, void **graph) {
    ENTER()
    *status = queue_of(stream)->capturer != NULL;
    *graph = NULL;
    return 0;
}

int aclmdlRICaptureThreadExchangeMode(int *mode) {
    const int before = this_thread()->capture_mode;
    this_thread()->capture_mode = *mode;
    *mode = before;
    return called(__func__);
}
#endif
