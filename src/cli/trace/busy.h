/* How much of a trace's time each device was at work. Work that overlaps, as on two streams, counts once. */
#pragma once
#include "slices.h"

typedef struct {
    const char *name; /* "cuda 0", or "rank 1: cuda 0" */
    uint64_t busy_ns;
    bool is_by_scopes; /* the trace has only its scopes' ends, so it may have idled between them */
} device_use;

typedef LIST(device_use) device_uses;

/* `device` is what the trace's devices are called. */
device_uses measure_devices(slices *all, const char *device);
