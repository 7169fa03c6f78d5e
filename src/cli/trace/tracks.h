/* A trace's processes and tracks, and what their names say about them. */
#pragma once
#include "pairs.h"
#include "producers.h"

typedef struct {
    const char *name, *label; /* from metadata, or NULL */
    const char *rank;         /* "rank 1: " in a merged trace, and otherwise "" */
    bool is_ours, is_judged;
    const producer_rule *rule; /* once it is judged */
} process;

typedef struct {
    const char *name;   /* from metadata, or NULL */
    const char *device; /* the number that its kernels give their device, or NULL */
} track;

/* All zeros is an empty set. */
typedef struct {
    map track_keys, pids;
    LIST(track) tracks;
    LIST(process) processes;
    bool is_rocprofs;
} tracks;

uint32_t tracks_number(tracks *all, const trace_event *event);
/* Takes note of a metadata event. */
void tracks_describe(tracks *all, const trace_event *event);
/* These two are valid until another process is looked up. */
process *process_of_event(tracks *all, const trace_event *event);
process *process_of_track(tracks *all, uint32_t number);
/* The place of a track's process among the processes. */
uint32_t process_number(tracks *all, uint32_t number);
/* The rule for the track's slices whose categories have none, or NULL. */
const producer_rule *track_rule(tracks *all, uint32_t number);
/* "process / thread", for a message. */
const char *track_title(tracks *all, uint32_t number);
