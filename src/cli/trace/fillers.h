/* What filled an interval between steps. */
#pragma once
#include "intervals.h"

/* Whose work a slice is. */
typedef struct {
    int64_t request, batch_size; /* 0 if the trace does not say */
    uint32_t process;
} slice_owner;

typedef struct {
    slices *all;
    slice_owner *owners; /* of each slice */
    map request_numbers; /* of those that have an id */
    LIST(const char *) request_ids;
} ownership;

ownership find_owners(slices *all);
/* "request 42" by its id if it has one, "a batch of 8", or NULL. */
const char *owner_words(ownership *known, uint32_t at);
/* `step` is the slice that ends the interval. */
void fill_interval(step_interval *interval, ownership *known, uint32_t step);
