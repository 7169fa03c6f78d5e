/* What a trace has beside its slices: gauges, marks, and the counts that were made outside any slice. */
#pragma once
#include "src/cli/base/series.h"
#include "tracks.h"

/* All zeros is an empty set. */
typedef struct {
    series gauges, marks, counts; /* by time and none empty, once finished */
    map gauge_keys;
    LIST(uint32_t) gauge_numbers; /* for each key, its place among the gauges */
} values;

void values_add(values *all, tracks *named, const trace_event *event);
/* Sorts the samples, and returns how many it left out for their stray times. */
uint32_t values_finish(values *all, const trace *reader);
