/* Tells the events whose times lie so far from the others' that they cannot be right. */
#pragma once
#include "src/cli/base/runtime.h"

enum { TIME_SAMPLES = 256 };

/* All zeros is a trace with no events yet. */
typedef struct {
    int64_t samples[TIME_SAMPLES]; /* the starts of evenly spaced events */
    uint32_t sample_count, events;
    unsigned halvings;        /* of the samples, each time they were full */
    int64_t first_nonzero_ns; /* 0 while there is none */
    bool has_zero;
    /* Once finished: */
    int64_t median_ns;
    bool zero_is_real;
} usual_times;

void strays_note(usual_times *times, int64_t start_ns);
/* `zero_is_real` for a trace that is known to start at zero, however long it then pauses. */
void strays_finish(usual_times *times, bool zero_is_real);
bool is_stray(const usual_times *times, int64_t start_ns, int64_t end_ns);
