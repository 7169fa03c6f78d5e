/* Whose work each slice of a stagetimer trace is, and where each stage was timed. */
#pragma once
#include "device_times.h"

typedef struct {
    int64_t request, batch_size; /* 0 if the trace does not say */
    uint32_t process;
    bool runs_ahead; /* whether the owner's stages have times on a device, so that the host's are only
                        launches */
} slice_owner;

typedef struct {
    slices *all;
    const device_time *times; /* from find_device_times */
    slice_owner *owners;      /* of each slice */
    map request_numbers;      /* of those that have an id */
    LIST(const char *) request_ids;
} ownership;

ownership find_owners(slices *all, const device_time *times);
/* "request 42" by its id if it has one, "a batch of 8", or NULL. */
const char *owner_words(ownership *known, uint32_t at);
/* The slice's track, or for a span the track of the thread that began it. */
uint32_t thread_of(const slices *all, uint32_t at);

/* The time of a stage on its device, or NULL. */
static inline const device_time *on_device(const ownership *known, uint32_t at) {
    return known->times[at].is_known ? &known->times[at] : NULL;
}

static inline int64_t step_index(const slices *all, uint32_t step) {
    return all->notes.at[all->list.at[step].note].step;
}

static inline bool is_called(const slice *one, const char *name) {
    return !strcmp(one->name->plain->text, name);
}
