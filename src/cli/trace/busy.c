#include "busy.h"

typedef struct {
    int64_t start, end;
} interval;

typedef LIST(interval) intervals;

typedef struct {
    map names;
    LIST(intervals) work; /* numbered as the names */
} devices;

static int earliest_first(const void *a, const void *b) {
    return COMPARE(((const interval *)a)->start, ((const interval *)b)->start);
}

static uint64_t length_of_union(intervals *work) {
    uint64_t ns = 0;
    int64_t covered_until = INT64_MIN;
    SORT(*work, earliest_first);
    for (const interval *next = work->at; next < work->at + work->count; next++) {
        if (next->end > covered_until) {
            ns += (uint64_t)(next->end - STAGETIMER_MAX_(next->start, covered_until));
            covered_until = next->end;
        }
    }
    return ns;
}

/* A track's device is known by its slices' "device", by its process's label, or for ours by its own name. */
static intervals *work_of_track(devices *found, slices *all, const slice *first, const char *device) {
    const track *on = &all->tracks.tracks.at[first->track];
    const process *owner = process_of_track(&all->tracks, first->track);
    const char *label_number = owner->label ? owner->label + strcspn(owner->label, "0123456789") : "";
    const char *number = on->device && *on->device ? on->device : label_number;
    const bool is_named = first->is_ours && on->name && !*number;
    all->scratch.used = 0;
    stagetimer_putf_(&all->scratch, "%s%s%s%s", owner->rank, is_named ? on->name : device, *number ? " " : "",
                     number);
    const uint32_t at = map_text(&found->names, word_of(text_of(&all->scratch)));
    if (at == found->work.count) {
        APPEND(found->work, ((intervals){NULL, 0, 0}));
    }
    return &found->work.at[at];
}

static device_uses measure_kind(slices *all, slice_kind kind, const char *device) {
    devices found = {0};
    device_uses uses = {0};
    intervals *work = NULL;
    uint32_t track_number = NONE;
    for (uint32_t i = 0; i < all->list.count; i++) {
        const slice *one = &all->list.at[i];
        if (one->kind != kind) {
            continue;
        }
        work = work && one->track == track_number ? work : work_of_track(&found, all, one, device);
        track_number = one->track;
        interval *last = work->count ? &work->at[work->count - 1] : NULL;
        if (last && one->start <= last->end && one->end >= last->start) { /* less to sort */
            *last =
                (interval){STAGETIMER_MIN_(last->start, one->start), STAGETIMER_MAX_(last->end, one->end)};
        } else {
            APPEND(*work, ((interval){one->start, one->end}));
        }
    }
    for (uint32_t i = 0; i < found.work.count; i++) {
        const device_use use = {word_text(word_of(map_key(&found.names, i))),
                                length_of_union(&found.work.at[i]), kind == SLICE_DEVICE};
        APPEND(uses, use);
        release(found.work.at[i].at);
    }
    return uses;
}

device_uses measure_devices(slices *all, const char *device) {
    const device_uses by_kernels = measure_kind(all, SLICE_KERNEL, device);
    return by_kernels.count ? by_kernels : measure_kind(all, SLICE_DEVICE, device);
}
