/* Which host slice each piece of device work came from, by correlation numbers and by flows. */
#pragma once
#include "slices.h"

/* For each finished slice, the one that it is joined to, or NONE. A kernel leads to its launch. One of our
 * scopes and its slice on the device lead to each other. */
uint32_t *link_slices(const slices *all);
