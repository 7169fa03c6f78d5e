/* The stand-in for Metal's capture classes, on GNUstep's Foundation. */
#pragma once
#include <stdbool.h>

typedef struct {
    bool has_device, links_core_graphics, capturing;
    int open_pools, live_objects; /* devices and descriptors */
} metal_state;

extern metal_state metal;

void *new_command_queue(void);
