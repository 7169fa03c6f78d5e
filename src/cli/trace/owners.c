#include "owners.h"

static const slice_note *note_at(const slices *all, uint32_t at) {
    return all->list.at[at].note == NONE ? NULL : &all->notes.at[all->list.at[at].note];
}

uint32_t thread_of(const slices *all, uint32_t at) {
    const slice_note *note = note_at(all, at);
    return note && all->list.at[at].kind == SLICE_SPAN ? note->thread : all->list.at[at].track;
}

/* Requests are numbered in each process. */
static uint32_t number_of_request(ownership *known, uint32_t at) {
    const int64_t key[] = {known->owners[at].process, known->owners[at].request};
    const uint32_t number = map_object(&known->request_numbers, key, sizeof key);
    if (number == known->request_ids.count) {
        APPEND(known->request_ids, NULL);
    }
    return number;
}

/* Work that is for a batch, or for no request, is taken to be timed alike on each track. */
static uint32_t number_of_timing(map *numbers, const ownership *known, uint32_t at) {
    const slice_owner owner = known->owners[at];
    const int64_t key[] = {owner.request, owner.request ? owner.process : known->all->list.at[at].track};
    return map_object(numbers, key, sizeof key);
}

/* A trace does not name its timing, and a stage that was still open when the trace was cut has no slice on
 * the device. So a request counts as running ahead if any of its stages has one. */
static void find_timings(ownership *known) {
    map numbers = {0};
    for (uint32_t at = 0; at < known->all->list.count; at++) {
        if (on_device(known, at)) {
            number_of_timing(&numbers, known, at);
        }
    }
    const uint32_t with_times = map_count(&numbers);
    for (uint32_t at = 0; with_times && at < known->all->list.count; at++) {
        known->owners[at].runs_ahead = number_of_timing(&numbers, known, at) < with_times;
    }
}

ownership find_owners(slices *all, const device_time *times) {
    ownership known = {.all = all, .times = times, .owners = allocate(all->list.count, sizeof(slice_owner))};
    for (uint32_t at = 0; at < all->list.count; at++) {
        const slice_note *note = note_at(all, at);
        if (note && (note->names_request || note->batch_size)) {
            known.owners[at] = (slice_owner){.request = note->request, .batch_size = note->batch_size};
        } else if (all->list.at[at].parent != NONE) {
            known.owners[at] = known.owners[all->list.at[at].parent];
        }
        known.owners[at].process = process_number(&all->tracks, thread_of(all, at));
        if (note && note->request_id) {
            const uint32_t number = number_of_request(&known, at);
            known.request_ids.at[number] = note->request_id;
        }
    }
    find_timings(&known);
    return known;
}

const char *owner_words(ownership *known, uint32_t at) {
    const slice_owner owner = known->owners[at];
    if (!owner.request) {
        return owner.batch_size ? format("a batch of %jd", owner.batch_size) : NULL;
    }
    const uint32_t number = number_of_request(known, at);
    const char *id = known->request_ids.at[number];
    return id ? format("request %s", id) : format("request %jd", owner.request);
}
