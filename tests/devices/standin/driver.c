/* The stand-in for CUDA's driver, libcuda.so.1. Until the runtime has started it, every call fails. */
#include "machine.h"
#include <stdlib.h>

enum { NOT_INITIALIZED = 3, BAD_DEVICE = 101, BAD_CONTEXT = 201, CAPTURE_UNSUPPORTED = 900 };

#define ENTER()                                                                                              \
    if (!machine.is_started) {                                                                               \
        return NOT_INITIALIZED;                                                                              \
    }

int cuCtxGetCurrent(void **context) {
    ENTER()
    *context = this_thread()->context;
    return 0;
}

int cuCtxPushCurrent_v2(void *context) {
    host_thread *thread = this_thread();
    ENTER()
    if (!context || thread->push_count == MAX_PUSHED) {
        abort();
    }
    thread->pushed[thread->push_count++] = thread->context;
    set_context(context);
    return 0;
}

int cuCtxPopCurrent_v2(void **context) {
    host_thread *thread = this_thread();
    if (!thread->push_count) {
        abort();
    }
    *context = thread->context;
    set_context(thread->pushed[--thread->push_count]);
    return 0;
}

/* It is asked only of named streams, and needs no current context for those. */
int cuStreamIsCapturing(void *stream, int *status) {
    ENTER()
    *status = ((queue *)stream)->capturer != NULL;
    return 0;
}

/* The default streams belong to whichever context is current. Asking a stream that captures ruins its graph.
 */
int cuStreamGetCtx(void *stream, void **context) {
    ENTER()
    if ((uintptr_t)stream > 2 && ((queue *)stream)->capturer) {
        ((queue *)stream)->graph_ruined = true;
        return CAPTURE_UNSUPPORTED;
    }
    *context = (uintptr_t)stream > 2 ? &machine.contexts[((queue *)stream)->device] : this_thread()->context;
    return *context ? 0 : BAD_CONTEXT;
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
    ENTER()
    if (device >= machine.devices) {
        return BAD_DEVICE;
    }
    *flags = 0;
    *active = machine.contexts[device].active;
    return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    ENTER()
    machine.contexts[device].active = true;
    machine.contexts[device].retained++;
    *context = &machine.contexts[device];
    return 0;
}

int cuDevicePrimaryCtxRelease_v2(int device) {
    ENTER()
    machine.contexts[device].retained--;
    return 0;
}
