/* Matches the events that begin slices with those that end them, in time's order rather than the file's:
 * B with E on a thread, and b with e (or the older S with F) by category, id and name. */
#pragma once
#include "src/cli/base/map.h"
#include "trace.h"

typedef struct {
    int64_t ns;
    uint32_t key, event;
    uint32_t item;    /* the caller's number for a beginning; NONE for an end */
    uint32_t partner; /* after pairs_match, the position of the other mark, or NONE */
} pair_mark;

typedef struct {
    map keys;
    LIST(pair_mark) marks;
} pairs;

#define BEGIN_PHASES "BbS"
#define END_PHASES "EeF"

/* What names an event's track: its process and thread, or its async id. Returns how many values that is. */
size_t track_of(const trace_event *event, json values[4]);
void pairs_add(pairs *all, const trace_event *event, uint32_t item);
void pairs_match(pairs *all);
