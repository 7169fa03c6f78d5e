/* Which steps of a stagetimer trace follow one another.
 *
 * A request's steps do, on whatever threads. A trace does not list a batch's members, so the steps of batches
 * follow one another on their thread, for as long as some request stays open. The flight recorder marks the
 * stall that it wrote a trace for, and that mark names both steps and the request. */
#pragma once
#include "owners.h"

/* From the end of one step to the end of the next. A step that has a time on the device ends there. */
typedef struct {
    int64_t start, end;
    uint32_t from, to; /* the two steps' slices on the host */
    uint32_t mark;     /* the flight recorder's span for it, or NONE */
} gap;

typedef LIST(gap) gaps;

/* From the longest. A trace that has dropped events may lack requests, so no time in it is taken for idle. */
gaps find_gaps(const ownership *known, bool has_dropped_events);
