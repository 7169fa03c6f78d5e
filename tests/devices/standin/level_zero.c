/* The stand-in for libze_loader.so.1, which a NULL handle crashes. With OLD it is 1.8, which cannot wait for
 * a list or tell its context. */
#include "machine.h"
#include <stdlib.h>

enum { NOT_READY = 1, BAD_ARGUMENT = 0x78000004, YES = 0x78000022, NO = 0x78000023, CAPTURING = 0x78000025 };

enum { CYCLES_A_SECOND = 19200000, VALID_BITS = 36 };

/* The device's clock wraps 55 ms into a test, and its other bits hold rubbish. */
static uint64_t timestamp_at(uint64_t ns) {
    const uint64_t wrap = (uint64_t)1 << VALID_BITS;
    const int64_t cycles = ((int64_t)ns - 1055000000) / 1000 * CYCLES_A_SECOND / 1000000;
    return (uint64_t)cycles % wrap + (uint64_t)machine.calls * wrap;
}

typedef struct {
    int type;
    const void *next;
    uint32_t fields[3];
} description;

typedef struct {
    int type;
    void *next;
    uint32_t ids[6];
    uint64_t largest_allocation;
    uint32_t sizes[7];
    uint64_t timer_resolution;
    uint32_t valid_bits, kernel_valid_bits;
    char uuid[16], name[256];
} device_properties;

/* Where each event's timestamp goes, once the device has got there. */
static uint64_t *destinations[MAX_EVENTS];

#define ENTER()                                                                                              \
    const int failure = called(__func__);                                                                    \
    if (failure) {                                                                                           \
        return failure;                                                                                      \
    }

static int wait_for(uint64_t at_ns, uint64_t timeout_ns) {
    if (timeout_ns == UINT64_MAX && !has_passed(at_ns)) {
        wait_until(at_ns);
    }
    return has_passed(at_ns) ? 0 : NOT_READY;
}

int zeCommandQueueSynchronize(void *handle, uint64_t timeout_ns) {
    ENTER()
    return wait_for(((queue *)handle)->idle_at_ns, timeout_ns);
}

#ifndef OLD
int zeCommandListHostSynchronize(void *handle, uint64_t timeout_ns) {
    ENTER()
    return ((queue *)handle)->capturer ? CAPTURING : wait_for(((queue *)handle)->idle_at_ns, timeout_ns);
}

int zeCommandListIsGraphCaptureEnabledExt(void *list) {
    return ((queue *)list)->capturer ? YES : NO;
}

int zeCommandListGetContextHandle(void *list, void **context) {
    ENTER()
    *context = &machine.contexts[((queue *)list)->device];
    return 0;
}

int zeCommandListGetDeviceHandle(void *list, void **device) {
    ENTER()
    *device = &machine.contexts[((queue *)list)->device].device;
    return 0;
}
#endif

/* The resolution is in cycles a second only under the newer type, and otherwise in whole nanoseconds. */
int zeDeviceGetProperties(void *device, device_properties *properties) {
    ENTER()
    properties->timer_resolution = properties->type == 0x20006 ? CYCLES_A_SECOND : 52;
    properties->valid_bits = VALID_BITS;
    properties->name[sizeof properties->name - 1] = '\0';
    return device && !properties->next ? 0 : BAD_ARGUMENT;
}

int zeMemAllocHost(void *context, const description *desc, size_t size, size_t alignment, void **memory) {
    ENTER()
    if (!context || desc->type != 0x16 || alignment != 8) {
        return BAD_ARGUMENT;
    }
    *memory = calloc(1, size);
    machine.live_allocations++;
    return 0;
}

int zeMemFree(void *context, void *memory) {
    free(memory);
    machine.live_allocations -= context && memory;
    return 0;
}

/* A pool is its context here. Only a host-visible one lets the host wait. */
int zeEventPoolCreate(void *context, const description *desc, uint32_t count, void **devices, void **pool) {
    ENTER()
    if (desc->type != 0x10 || desc->fields[0] != 1 || !desc->fields[1] || (count && !*devices)) {
        return BAD_ARGUMENT;
    }
    *pool = context;
    machine.live_allocations++;
    return 0;
}

int zeEventPoolDestroy(void *pool) {
    machine.live_allocations -= pool != NULL;
    return 0;
}

int zeEventCreate(void *pool, const description *desc, void **made) {
    ENTER()
    *made = desc->type == 0x11 && desc->fields[1] == 4 ? new_event(((device_context *)pool)->device) : NULL;
    return 0;
}

/* Neither may happen to an event that the device has yet to signal. */
int zeEventDestroy(void *handle) {
    if (!has_passed(live_event(handle)->at_ns)) {
        abort();
    }
    destroy_event(handle);
    return 0;
}

int zeEventHostReset(void *handle) {
    ENTER()
    if (!has_passed(live_event(handle)->at_ns)) {
        abort();
    }
    live_event(handle)->recorded_in = NULL;
    return 0;
}

int zeEventHostSynchronize(void *handle, uint64_t timeout_ns) {
    ENTER()
    const event *awaited = live_event(handle);
    if (!awaited->recorded_in) {
        abort(); /* it would never be signalled */
    }
    const int code = wait_for(awaited->at_ns, timeout_ns);
    for (int i = 0; i < machine.made_events; i++) {
        if (destinations[i] && machine.events[i].live && has_passed(machine.events[i].at_ns)) {
            *destinations[i] = timestamp_at(machine.events[i].at_ns);
        }
    }
    return code;
}

int zeCommandListAppendBarrier(void *list, void *signal, uint32_t count, void **after) {
    ENTER()
    ((queue *)list)->appender = this_thread();
    ((queue *)list)->graph_nodes += ((queue *)list)->capturer != NULL;
    return signal || count || after ? BAD_ARGUMENT : 0;
}

/* Lists are out of order: only a barrier keeps the timestamp behind the work before it. An event that was not
 * reset stays signalled. A list that captures a graph only records the command, and signals nothing. */
int zeCommandListAppendWriteGlobalTimestamp(void *list, uint64_t *stamp, void *signal, uint32_t count,
                                            void **after) {
    ENTER()
    event *signalled = live_event(signal);
    if (((queue *)list)->capturer) {
        ((queue *)list)->graph_nodes++;
    } else if (!signalled->recorded_in) {
        record_event(signalled, list);
        signalled->at_ns = ((queue *)list)->appender ? signalled->at_ns : machine_now();
        destinations[signalled - machine.events] = stamp;
    }
    return count || after ? BAD_ARGUMENT : 0;
}
