/* Requests in JSON: performance dumps, SGLang's baselines, and vllm-omni's stage_durations. */
#pragma once
#include "requests.h"

typedef struct {
    run_log *dumps, *durations;
    /* Places in the latest value, for the caller to report and to clear: */
    const char *error_at, *error;
    const char *odd_at; /* what kept an object from being stage_durations */
} dump_reader;

/* Finds the requests in a value, and returns whether it had any. A flat object counts as stage_durations
 * only where it stands `alone` or under that key. */
bool dumps_read(dump_reader *read, json value, bool alone);
