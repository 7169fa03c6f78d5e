/* Whose work each slice of a stagetimer trace is, and where each stage was timed. */
#pragma once
#include "slices.h"

typedef struct {
    int64_t request, batch_size; /* 0 if the trace does not say */
    uint32_t process;
    bool uses_events; /* whether the owner's stages were timed by device events */
} slice_owner;

typedef struct {
    slices *all;
    const uint32_t *links; /* from link_slices */
    slice_owner *owners;   /* of each slice */
    map request_numbers;   /* of those that have an id */
    LIST(const char *) request_ids;
} ownership;

ownership find_owners(slices *all, const uint32_t *links);
/* "request 42" by its id if it has one, "a batch of 8", or NULL. */
const char *owner_words(ownership *known, uint32_t at);
/* The slice's track, or for a span the track of the thread that began it. */
uint32_t thread_of(const slices *all, uint32_t at);

/* The slice of a stage on its device, or NULL. A stage has one only if it was timed by events. */
static inline const slice *on_device(const ownership *known, uint32_t at) {
    const slice *list = known->all->list.at;
    return list[at].kind == SLICE_STAGE && known->links[at] != NONE ? &list[known->links[at]] : NULL;
}

static inline int64_t step_index(const slices *all, uint32_t step) {
    return all->notes.at[all->list.at[step].note].step;
}

static inline bool is_called(const slice *one, const char *name) {
    return !strcmp(one->name->plain->text, name);
}
