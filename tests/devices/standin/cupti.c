/* The stand-in for libcupti.so.13. It writes records at the byte offsets of the toolkit's headers, and hands
 * full buffers back late, newest first, on a thread of its own. With OLD it is a version before 13.2, which
 * cannot tell what is being recorded. */
#include "machine.h"
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { FINISHED = 12, INCOMPLETE = 21, OTHER_SUBSCRIBER = 39, UNKNOWN = 999 };
enum {
    COPY_KIND = 1,
    FILL_KIND = 2,
    KERNEL_KIND = 10,
    PEER_KIND = 22,
    DRIVER_DOMAIN = 1,
    RUNTIME_DOMAIN = 2
};
enum { MAX_BUFFERS = 256, LATE_BUFFERS = 3 };

typedef struct {
    int site;
    const char *function;
    const void *parameters, *result, *symbol, *context;
    uint32_t context_id;
    uint64_t *user_data;
    uint32_t correlation;
} callback_data;

typedef struct {
    uint8_t *data;
    size_t size, filled;
    uint64_t finished_at_ns; /* of its last work */
} buffer;

static void (*on_call)(void *, int, uint32_t, const void *);
static void *subscriber_user;
static void (*request)(uint8_t **, size_t *, size_t *);
static void (*complete)(void *, uint32_t, uint8_t *, size_t, size_t);
static int domains;
static uint32_t calls = UINT32_MAX - 40; /* about to wrap */
static size_t dropped;
static buffer buffers[MAX_BUFFERS];
static int buffer_count;

/* Calls are not seen in the order of their numbers, as when threads overtake each other. */
static uint32_t number_of(uint32_t call) {
    return call ^ 1;
}

static uint64_t clock_at(uint64_t ns) {
    return 1700000000000000000U + ns * machine.cupti.ticks_a_ns;
}

static void put32(uint8_t *at, uint32_t value) {
    memcpy(at, &value, sizeof value);
}

static void put64(uint8_t *at, uint64_t value) {
    memcpy(at, &value, sizeof value);
}

static size_t size_of(const uint8_t *record) {
    return *record == KERNEL_KIND ? machine.cupti.kernel_record_size : *record == PEER_KIND ? 88 : 80;
}

/* Work that has not finished has no times. */
static void hand_back(const buffer *full) {
    for (uint8_t *record = full->data; record < full->data + full->filled; record += size_of(record)) {
        uint64_t end;
        memcpy(&end, record + 24, sizeof end);
        if (end > clock_at(machine_now())) {
            memset(record + 16, 0, 16);
        }
    }
    machine.cupti.held_bytes -= full->size;
    complete(NULL, 0, full->data, full->size, full->filled);
}

static void *deliver(void *also_unfinished) {
    for (int i = buffer_count - 1; i >= 0; i--) {
        if (also_unfinished || has_passed(buffers[i].finished_at_ns)) {
            hand_back(&buffers[i]);
            memmove(buffers + i, buffers + i + 1, (size_t)(--buffer_count - i) * sizeof *buffers);
        }
    }
    return NULL;
}

/* Room for a record, or NULL. */
static uint8_t *new_record(size_t size, uint64_t end_ns) {
    if (!buffer_count || buffers[buffer_count - 1].filled + size > buffers[buffer_count - 1].size) {
        buffer fresh = {0};
        size_t max_records = 0;
        pthread_t worker;
        if (buffer_count >= LATE_BUFFERS && !machine.cupti.holds_buffers &&
            !pthread_create(&worker, NULL, deliver, NULL)) {
            pthread_join(worker, NULL);
        }
        request(&fresh.data, &fresh.size, &max_records);
        if ((!fresh.data && machine.cupti.version < 27) || (uintptr_t)fresh.data % 8 ||
            buffer_count == MAX_BUFFERS) {
            abort();
        }
        if (!fresh.data) {
            dropped++;
            return NULL;
        }
        for (int i = 0; i < buffer_count; i++) {
            if (buffers[i].data == fresh.data) {
                abort(); /* a buffer is CUPTI's until it has been handed back */
            }
        }
        buffers[buffer_count++] = fresh;
        machine.cupti.held_bytes += fresh.size;
        if (machine.cupti.held_bytes > machine.cupti.most_held_bytes) {
            machine.cupti.most_held_bytes = machine.cupti.held_bytes;
        }
    }
    buffer *last = &buffers[buffer_count - 1];
    last->finished_at_ns = end_ns > last->finished_at_ns ? end_ns : last->finished_at_ns;
    last->filled += size;
    return memset(last->data + last->filled - size, 0xA5, size);
}

static void write_record(const submission *call, int node) {
    static const struct {
        uint8_t kind, direction, device, stream, correlation, graph;
    } layouts[] = {[KERNEL] = {KERNEL_KIND, 0, 40, 48, 92, 156},
                   [UPLOAD] = {COPY_KIND, 1, 32, 40, 44, 72},
                   [PEER_COPY] = {PEER_KIND, 10, 32, 40, 60, 80},
                   [FILL] = {FILL_KIND, 0xA5, 32, 40, 44, 72}};
    const work *done = &call->nodes[node];
    const uint64_t end_ns = call->starts_ns[node] + done->ns;
    const uint8_t kind = layouts[done->kind].kind;
    uint8_t *record = machine.cupti.enabled_kinds >> kind & 1 ? new_record(size_of(&kind), end_ns) : NULL;
    if (!record) {
        return;
    }
    put32(record, kind);
    record[1] = !--machine.cupti.incomplete_record; /* which leaves it without a valid kind */
    record[4] = layouts[done->kind].direction;
    put64(record + (done->kind == KERNEL ? 104 : 8),
          done->kind == KERNEL ? (uintptr_t)done->name : done->bytes);
    put64(record + 16, clock_at(call->starts_ns[node]));
    put64(record + 24, clock_at(end_ns));
    put32(record + layouts[done->kind].device, (uint32_t)call->into->device);
    put32(record + layouts[done->kind].stream, (uint32_t)(call->into - machine.queues) + 10);
    put32(record + layouts[done->kind].correlation,
          number_of(calls + (uint32_t)(call->is_graph ? machine.cupti.graph_id_error : 0)));
    put32(record + layouts[done->kind].graph, call->is_graph);
}

static void call_back(int domain, int site, const char *function) {
    const callback_data data = {.site = site, .function = function, .correlation = number_of(calls)};
    if (domains >> domain & 1) {
        on_call(subscriber_user, domain, 0, &data);
    }
}

/* The runtime calls the driver. Every other launch goes to the driver directly, as Triton's do. */
static void observe(const submission *call) {
    static const char *const names[][2] = {{"cudaLaunchKernel", "cuLaunchKernel"},
                                           {"cudaMemcpyAsync", "cuMemcpyHtoDAsync_v2"},
                                           {"cudaMemcpyPeerAsync", "cuMemcpyPeerAsync"},
                                           {"cudaMemsetAsync", "cuMemsetD8Async"},
                                           {"cudaGraphLaunch", "cuGraphLaunch"}};
    const char *const *name = names[call->is_graph ? 4 : call->nodes[0].kind];
    if (++calls % 2) {
        call_back(RUNTIME_DOMAIN, 0, name[0]);
    }
    call_back(DRIVER_DOMAIN, 0, name[1]);
    for (int node = 0; call->starts_ns && node < call->count; node++) {
        write_record(call, node);
    }
    call_back(DRIVER_DOMAIN, 1, name[1]);
}

static void observe_capture(bool begins) {
    calls++;
    for (int site = 0; site < 2; site++) {
        call_back(RUNTIME_DOMAIN, site, begins ? "cudaStreamBeginCapture" : "cudaStreamEndCapture");
        call_back(DRIVER_DOMAIN, site, begins ? "cuStreamBeginCapture_v2" : "cuStreamEndCapture");
    }
}

/* Without a driver, version 13.2 overflows the stack here. */
int cuptiGetVersion(uint32_t *version) {
    if (!start_driver()) {
        abort();
    }
    *version = machine.cupti.version;
    return called(__func__);
}

int cuptiGetTimestamp(uint64_t *now) {
    *now = clock_at(machine_now());
    return 0;
}

int cuptiSubscribe(void **subscriber, void (*callback)(void *, int, uint32_t, const void *), void *user) {
    if (called(__func__) || !start_driver()) {
        return UNKNOWN;
    }
    if (machine.cupti.is_subscribed || machine.cupti.has_other_subscriber) {
        return OTHER_SUBSCRIBER;
    }
    machine.cupti.is_subscribed = true;
    machine.capture_observer = observe_capture;
    on_call = callback;
    subscriber_user = user;
    *subscriber = &on_call;
    return 0;
}

int cuptiUnsubscribe(void *subscriber) {
    machine.cupti.is_subscribed = subscriber != &on_call;
    domains = 0;
    return called(__func__);
}

int cuptiEnableDomain(uint32_t enable, void *subscriber, int domain) {
    domains |= (enable && subscriber == &on_call) << domain;
    return called(__func__);
}

int cuptiActivityRegisterCallbacks(void (*on_request)(uint8_t **, size_t *, size_t *),
                                   void (*on_complete)(void *, uint32_t, uint8_t *, size_t, size_t)) {
    machine.observer = observe;
    request = on_request;
    complete = on_complete;
    return called(__func__);
}

int cuptiActivityEnable(int kind) {
    const int failure = called(__func__);
    machine.cupti.enabled_kinds |= !failure << kind;
    return failure;
}

int cuptiActivityDisable(int kind) {
    machine.cupti.enabled_kinds &= ~(1 << kind);
    return called(__func__);
}

#ifndef OLD
int cuptiActivityGetEnabledKinds(void *subscriber, const int *kinds, const uint32_t *size, uint32_t *count) {
    *count = (uint32_t)__builtin_popcount((unsigned)machine.cupti.enabled_kinds);
    return subscriber || kinds || size;
}
#endif

/* It never waits for the device. */
int cuptiActivityFlushAll(uint32_t forced) {
    deliver(forced ? &forced : NULL);
    return called(__func__);
}

int cuptiActivityGetNextRecord(uint8_t *data, size_t filled, void **record) {
    uint8_t *next = *record ? (uint8_t *)*record + size_of(*record) : data;
    if (!machine.is_started) {
        abort();
    }
    if (next < data + filled && next[1]) {
        return INCOMPLETE;
    }
    *record = next < data + filled ? next : *record;
    return next < data + filled ? 0 : FINISHED;
}

int cuptiActivityGetNumDroppedRecords(void *context, uint32_t stream, size_t *count) {
    *count = context || stream ? 0 : dropped;
    dropped = 0;
    return called(__func__);
}
