/* The flight recorder's memory: the pipeline's latest items, each stored once whatever a batch's size, and
 * the files that wait to be written. Everything here runs under the profile's lock. */
#pragma once
#include "recording.h"

/* A copy of an item. Its events follow it, then the numbers of its requests, and then its id. */
typedef struct {
    stagetimer_entry_ in_list;
    uint64_t sequence;     /* among the recorder's; for a glimpse, that of the next */
    uint64_t latest_ticks; /* no item before it in the recorder ends later */
    size_t bytes;
    size_t request_count;
    stagetimer_item_ item;
} stagetimer_kept_;

/* Some of the recorder's items, as they stood at one moment. What was open then is not in the recorder yet,
 * so the extract has its own glimpses of that. */
typedef struct {
    stagetimer_entry_ in_waiting;
    uint64_t request; /* its number; 0 for all the pipeline's work */
    uint64_t origin_ticks, end_ticks;
    uint64_t first_sequence, last_sequence; /* the recorder's, before and after the glimpses were taken */
    stagetimer_list_ glimpses;              /* of stagetimer_kept_ */
    size_t bytes;
    bool is_stall;
    char id[STAGETIMER_NAME_SIZE_];
} stagetimer_extract_;

typedef struct {
    stagetimer_list_ kept;    /* oldest first */
    stagetimer_list_ waiting; /* of stagetimer_extract_, oldest first */
    size_t bytes, limit;      /* of both */
    size_t waiting_bytes;
    uint64_t sequence; /* of the next item */
    uint64_t latest_ticks;
    uint64_t whole_from_ticks; /* nothing that ended since has been forgotten */
    unsigned files;            /* that have been written, or wait */
    /* What serving threads may still spend on writing, and when that was worked out: */
    int64_t allowance_ns;
    uint64_t allowance_ticks;
    uint64_t stall_from_ticks, stall_to_ticks; /* the last that was reported */
} stagetimer_flight_;

static inline stagetimer_kept_ *stagetimer_kept_at_(const stagetimer_entry_ *entry) {
    return STAGETIMER_OWNER_(entry, stagetimer_kept_, in_list);
}

/* The low halves of the numbers of the requests that an item was for. */
static inline uint32_t *stagetimer_requests_of_(const stagetimer_kept_ *kept) {
    return (uint32_t *)(void *)((stagetimer_event_ *)(void *)((stagetimer_kept_ *)kept + 1) +
                                kept->item.count);
}

static inline bool stagetimer_is_for_(const stagetimer_kept_ *kept, uint64_t request) {
    const uint32_t *numbers = stagetimer_requests_of_(kept);
    size_t at = 0;
    while (at < kept->request_count && numbers[at] != (uint32_t)request) {
        at++;
    }
    return at < kept->request_count;
}

/* A copy of an item that is charged to `target`, which may be NULL. It needs no lock. NULL without memory. */
static inline stagetimer_kept_ *stagetimer_copy_item_(const stagetimer_item_ *item,
                                                      const stagetimer *target) {
    const stagetimer_batch_ *batch = stagetimer_as_batch_(target);
    const size_t request_count = batch ? batch->member_count : stagetimer_as_request_(target) != NULL;
    const size_t id_size = strlen(item->id) + 1;
    const size_t bytes = sizeof(stagetimer_kept_) + item->count * sizeof *item->events +
                         request_count * sizeof(uint32_t) + id_size;
    stagetimer_kept_ *kept = (stagetimer_kept_ *)malloc(bytes);
    if (!kept) {
        return NULL;
    }
    kept->bytes = bytes + 16; /* with the allocator's own */
    kept->request_count = request_count;
    kept->item = *item;
    uint32_t *numbers = stagetimer_requests_of_(kept);
    for (size_t i = 0; i < request_count; i++) {
        numbers[i] = (uint32_t)(batch ? batch->members[i] : stagetimer_as_request_(target))->number;
    }
    if (item->count) {
        kept->item.events =
            (stagetimer_event_ *)memcpy(kept + 1, item->events, item->count * sizeof *item->events);
    }
    kept->item.id = (const char *)memcpy(numbers + request_count, item->id, id_size);
    return kept;
}

/* Forgets the oldest items until the recorder is within its limit. */
static inline void stagetimer_forget_oldest_(stagetimer_flight_ *flight) {
    stagetimer_kept_ *next = stagetimer_kept_at_(flight->kept.first);
    while (next && flight->bytes > flight->limit) {
        stagetimer_kept_ *oldest = next;
        next = stagetimer_kept_at_(oldest->in_list.next);
        stagetimer_remove_(&flight->kept, &oldest->in_list);
        flight->bytes -= oldest->bytes;
        flight->whole_from_ticks = STAGETIMER_MAX_(flight->whole_from_ticks, oldest->latest_ticks + 1);
        free(oldest);
    }
}

/* `end_ticks` is the end of the item's last event. */
static inline void stagetimer_keep_(stagetimer_flight_ *flight, stagetimer_kept_ *kept, uint64_t end_ticks) {
    kept->sequence = flight->sequence++;
    kept->latest_ticks = flight->latest_ticks = STAGETIMER_MAX_(flight->latest_ticks, end_ticks);
    stagetimer_append_(&flight->kept, &kept->in_list);
    flight->bytes += kept->bytes;
    stagetimer_forget_oldest_(flight);
}

static inline void stagetimer_add_glimpse_(const stagetimer_flight_ *flight, stagetimer_extract_ *extract,
                                           stagetimer_kept_ *glimpse) {
    glimpse->sequence = flight->sequence;
    stagetimer_append_(&extract->glimpses, &glimpse->in_list);
    extract->bytes += glimpse->bytes;
}

/* Whether one of the recorder's items belongs to an extract. Of those that came while the glimpses were being
 * taken, a glimpse may stand for it already. Device times come late, so the visitor must choose among them.
 */
static inline bool stagetimer_belongs_to_(const stagetimer_extract_ *extract, const stagetimer_kept_ *kept) {
    const stagetimer_item_ *item = &kept->item;
    if (item->kind == STAGETIMER_DEVICE_ITEM_) {
        return true;
    }
    for (const stagetimer_kept_ *glimpse = stagetimer_kept_at_(extract->glimpses.first);
         glimpse &&
         kept->sequence - extract->first_sequence < extract->last_sequence - extract->first_sequence;
         glimpse = stagetimer_kept_at_(glimpse->in_list.next)) {
        if (glimpse->sequence <= kept->sequence && glimpse->item.kind == item->kind &&
            (item->kind == STAGETIMER_SPAN_ITEM_
                 ? glimpse->item.as.span.start_ticks == item->as.span.start_ticks
                 : glimpse->item.as.track.thread == item->as.track.thread)) {
            return false;
        }
    }
    return kept->sequence < extract->last_sequence;
}

/* Now and then lets other threads have the lock. Returns `kept`, or if that is gone the oldest item. */
static inline const stagetimer_kept_ *stagetimer_give_way_(const stagetimer_flight_ *flight,
                                                           stagetimer_spinlock_ *lock,
                                                           const stagetimer_kept_ *kept) {
    const uint64_t sequence = kept->sequence;
    if (sequence % 16) {
        return kept;
    }
    stagetimer_pass_lock_(lock);
    const stagetimer_kept_ *oldest = stagetimer_kept_at_(flight->kept.first);
    return oldest && oldest->sequence <= sequence ? kept : oldest;
}

/* Calls `visit` under the lock for each item of an extract, in the order that each track's events ended.
 * Returns false if some may have been forgotten. The caller does not hold the lock. */
STAGETIMER_COLD_ bool stagetimer_visit_extract_(const stagetimer_flight_ *flight, stagetimer_spinlock_ *lock,
                                                const stagetimer_extract_ *extract,
                                                void (*visit)(void *user, const stagetimer_kept_ *kept),
                                                void *user) {
    stagetimer_lock_(lock);
    const uint64_t end_sequence = flight->sequence;
    const stagetimer_kept_ *kept = stagetimer_kept_at_(flight->kept.last);
    while (kept && kept->in_list.previous &&
           stagetimer_kept_at_(kept->in_list.previous)->latest_ticks >= extract->origin_ticks) {
        kept = stagetimer_give_way_(flight, lock, stagetimer_kept_at_(kept->in_list.previous));
    }
    bool is_whole = flight->whole_from_ticks <= extract->origin_ticks;
    while (kept && kept->sequence < end_sequence) {
        if (stagetimer_belongs_to_(extract, kept) &&
            (!extract->request || stagetimer_is_for_(kept, extract->request))) {
            visit(user, kept);
        }
        const stagetimer_kept_ *next = stagetimer_kept_at_(kept->in_list.next);
        const uint64_t sequence = next ? next->sequence : 0;
        kept = next ? stagetimer_give_way_(flight, lock, next) : NULL;
        is_whole = is_whole && (!next || (kept && kept->sequence == sequence));
    }
    STAGETIMER_EACH_(const stagetimer_kept_, glimpse, extract->glimpses, in_list) {
        visit(user, glimpse);
    }
    stagetimer_unlock_(lock);
    return is_whole;
}

static inline void stagetimer_free_kept_(stagetimer_list_ *list) {
    for (stagetimer_kept_ *kept = stagetimer_kept_at_(list->first), *next; kept; kept = next) {
        next = stagetimer_kept_at_(kept->in_list.next);
        free(kept);
    }
    memset(list, 0, sizeof *list);
}

STAGETIMER_COLD_ void stagetimer_free_extract_(stagetimer_extract_ *extract) {
    stagetimer_free_kept_(&extract->glimpses);
    free(extract);
}

/* Takes the extract that has waited longest, or NULL. */
STAGETIMER_COLD_ stagetimer_extract_ *stagetimer_take_waiting_(stagetimer_flight_ *flight) {
    stagetimer_extract_ *extract = STAGETIMER_OWNER_(flight->waiting.first, stagetimer_extract_, in_waiting);
    if (extract) {
        stagetimer_remove_(&flight->waiting, &extract->in_waiting);
        flight->bytes -= extract->bytes;
        flight->waiting_bytes -= extract->bytes;
    }
    return extract;
}

STAGETIMER_COLD_ void stagetimer_empty_flight_(stagetimer_flight_ *flight) {
    while (flight->waiting.first) {
        stagetimer_free_extract_(stagetimer_take_waiting_(flight));
    }
    stagetimer_free_kept_(&flight->kept);
    flight->bytes = flight->waiting_bytes = 0;
}
