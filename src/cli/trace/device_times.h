/* When each stage of a stagetimer trace ran on a device.
 *
 * A stage that was timed by events has a slice there. A profile that found kernels has no such slices, so the
 * times that events would have given are worked out from the kernels. That is done only for a process whose
 * host ran ahead. If it waited for its kernels in each stage, the host's times are already right. */
#pragma once
#include "slices.h"

typedef struct {
    int64_t start, end;
    const char *device; /* what tells it from the process's other devices, or NULL */
    bool is_known;
    bool is_of_kernels; /* it was worked out from the stage's kernels */
    bool may_be_lost;   /* it has no kernel, in a trace that may have dropped some */
} device_time;

/* One for each finished slice. `links` are from link_slices. */
device_time *find_device_times(slices *all, const uint32_t *links, bool has_dropped_events);
