/* Trace events, as tasks buffer them and profiles keep them. */
#pragma once
#include "../base/platform.h"

/* An ended scope in 16 bytes: the low 54 bits of its start and of its length, in ticks, and half of its
 * path's number in the 10 bits that each leaves.
 *
 * With path 0 it is a note, which says more about the event before it. */
typedef struct {
    uint64_t start, length;
} stagetimer_event_;

typedef enum {
    STAGETIMER_NOTE_STEP_,      /* its index */
    STAGETIMER_NOTE_REQUEST_,   /* the number of the request that it and the events after it are for, or 0 */
    STAGETIMER_NOTE_BATCH_,     /* likewise, the size of the batch */
    STAGETIMER_NOTE_LABELS_,    /* the address of its request's labels */
    STAGETIMER_NOTE_SUSPENDED_, /* its task was, in the middle of it */
    STAGETIMER_NOTE_AMOUNT_     /* the bits of a count or a gauge */
} stagetimer_note_;

enum { STAGETIMER_MAX_NOTES_ = 3 }; /* for one event */

STAGETIMER_ALWAYS_INLINE_ stagetimer_event_ stagetimer_pack_event_(uint64_t start_ticks, uint64_t ticks,
                                                                   uint32_t node) {
    const stagetimer_event_ event = {start_ticks << 10 | node >> 10, ticks << 10 | (node & 1023)};
    return event;
}

STAGETIMER_ALWAYS_INLINE_ uint32_t stagetimer_event_node_(stagetimer_event_ event) {
    return (uint32_t)((event.start & 1023) << 10 | (event.length & 1023));
}

static inline stagetimer_event_ stagetimer_pack_note_(stagetimer_note_ note, uint64_t value) {
    return stagetimer_pack_event_((value >> 32) << 8 | (uint64_t)note, value & UINT32_MAX, 0);
}

static inline stagetimer_note_ stagetimer_note_kind_(stagetimer_event_ note) {
    return (stagetimer_note_)(note.start >> 10 & 255);
}

static inline uint64_t stagetimer_note_value_(stagetimer_event_ note) {
    return (note.start >> 18) << 32 | note.length >> 10;
}
