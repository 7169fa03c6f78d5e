/* The built-in devices and captures, and what this file's build switches give to timers. */
#pragma once

/* A function that returns the default timer's device, and one that opens a vendor's range for a name or
 * closes it for NULL. */
#define STAGETIMER_DEFAULT_DEVICE_ NULL
#define STAGETIMER_RANGE_ NULL
