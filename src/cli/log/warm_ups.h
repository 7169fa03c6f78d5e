/* Finds the warm-ups that a log does not announce. */
#pragma once
#include "groups.h"

/* Each worker's first request becomes a warm-up if one of its times is unlike those of the requests that
 * follow, and then so may its next two. Only requests with the same values of `labels`, which may be NULL,
 * are held against each other. */
void mark_warm_ups(run_log *run, const char *labels);
