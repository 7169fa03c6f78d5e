/* Whose work each slice of a stagetimer trace is. */
#pragma once
#include "slices.h"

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
/* The slice's track, or for a span the track of the thread that began it. */
uint32_t thread_of(const slices *all, uint32_t at);

static inline int64_t step_index(const slices *all, uint32_t step) {
    return all->notes.at[all->list.at[step].note].step;
}

static inline bool is_called(const slice *one, const char *name) {
    return !strcmp(one->name->plain->text, name);
}
