/* Twins are two traces of one process: ours, and another profiler's. While PyTorch's profiler runs, the
 * Python package repeats each scope in it as an annotation. Joining twins keeps each scope once, and puts it
 * where its annotation was, so that the other profiler's ops lie inside it whatever the two clocks say. */
#pragma once
#include "src/cli/base/map.h"
#include "store.h"

typedef enum { ROLE_OTHER, ROLE_SCOPE, ROLE_ANNOTATION, ROLE_FRAME, ROLE_LEFT_OUT } event_role;

/* Where a stored event goes, and what it is to a twin. */
typedef struct {
    uint32_t process;      /* numbered within its own trace */
    uint32_t thread, name; /* numbered in a map that both twins share; NONE if it has none that matters */
    uint8_t role;          /* an event_role, kept narrow since there are millions */
    bool has_moved;        /* to `thread`, so the tid in its text is out of date */
} event_place;

typedef struct {
    stored_event *events; /* with times from an origin that both twins share */
    event_place *places;
    uint32_t count;
    uint32_t process; /* the one that the twins share */
} twin;

event_place place_of(const trace_event *event, uint32_t process, map *words);
/* Changes the times and threads of our events, and gives ROLE_LEFT_OUT to those of theirs that must go. */
void join_twins(twin ours, twin theirs);
