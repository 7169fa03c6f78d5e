/* Warnings about the slices of a trace that cannot be counted as they stand. */
#pragma once
#include "slices.h"

/* For finished slices. `stray_values` is how many other events were left out for their times. */
void warn_of_doubts(slices *all, const trace *reader, uint32_t stray_values);
