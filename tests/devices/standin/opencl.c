/* The stand-in for libOpenCL.so.1, for what PoCL does not do: it fails on demand, and it holds a marker back
 * until its queue is flushed. With OLD it is OpenCL 1.1. */
#include "machine.h"
#include <string.h>

enum { COMPLETE = 0, QUEUED = 3, NO_PROFILING = -7, BAD_VALUE = -30 };
enum { PROPERTIES = 0x1093, STATUS = 0x11d3, END = 0x1283, OUT_OF_ORDER = 1, PROFILING_ENABLE = 2 };

static void submit_markers(queue *flushed) {
    for (event *each = machine.events; each < machine.events + machine.made_events; each++) {
        if (each->recorded_in == flushed && !each->submitted) {
            record_event(each, flushed);
            each->submitted = true;
        }
    }
}

static int reply(bool known, const void *value, size_t size, void *out, size_t room, size_t *written) {
    if (!known || room < size) {
        return BAD_VALUE;
    }
    memcpy(out, value, size);
    if (written) {
        *written = size;
    }
    return 0;
}

int clFlush(void *handle) {
    submit_markers(handle);
    return called(__func__);
}

int clFinish(void *handle) {
    submit_markers(handle);
    sync_queue(handle);
    return called(__func__);
}

int clGetCommandQueueInfo(void *handle, unsigned what, size_t room, void *out, size_t *written) {
    const queue *asked = handle;
    const uint64_t properties =
        (asked->profiling ? PROFILING_ENABLE : 0U) | (asked->out_of_order ? OUT_OF_ORDER : 0U);
    return reply(what == PROPERTIES, &properties, sizeof properties, out, room, written);
}

#ifndef OLD
int clEnqueueMarkerWithWaitList(void *handle, unsigned count, void *const *after, void **marker) {
    const int failure = count || after ? BAD_VALUE : called(__func__);
    if (!failure) {
        event *made = new_event(0);
        made->recorded_in = handle;
        *marker = made;
    }
    return failure;
}
#endif

int clWaitForEvents(unsigned count, void *const *handles) {
    for (unsigned i = 0; i < count; i++) {
        const event *awaited = live_event(handles[i]);
        submit_markers(awaited->recorded_in);
        wait_until(awaited->at_ns);
    }
    return called(__func__);
}

/* A command that failed has its error as its status. */
int clGetEventInfo(void *handle, unsigned what, size_t room, void *out, size_t *written) {
    const event *asked = live_event(handle);
    const int failure = called(__func__);
    const int status = failure ? failure : asked->submitted && has_passed(asked->at_ns) ? COMPLETE : QUEUED;
    return reply(what == STATUS, &status, sizeof status, out, room, written);
}

/* The device's clock has an origin of its own. */
int clGetEventProfilingInfo(void *handle, unsigned what, size_t room, void *out, size_t *written) {
    const event *asked = live_event(handle);
    const uint64_t ns = asked->at_ns + (UINT64_C(1) << 60);
    if (!asked->recorded_in->profiling || !asked->submitted || !has_passed(asked->at_ns)) {
        return NO_PROFILING;
    }
    return reply(what == END, &ns, sizeof ns, out, room, written);
}

int clReleaseEvent(void *handle) {
    destroy_event(handle);
    return called(__func__);
}
