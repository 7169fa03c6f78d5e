#include "device_times.h"

/* CUPTI's clock is only fitted to the host's, so a kernel may seem to end a little after the wait for it. */
enum { CLOCK_ERROR_NS = 100000 };

/* Of the kernels that were launched inside a slice, at any depth: the first to start and the last to end. */
typedef struct {
    const slice *first, *last;
} launched;

static bool is_stage(const slice *one) {
    return one->is_ours && one->kind == SLICE_STAGE;
}

static void add_kernels(launched *to, launched more) {
    to->first = !to->first || more.first->start < to->first->start ? more.first : to->first;
    to->last = !to->last || more.last->end > to->last->end ? more.last : to->last;
}

static launched *find_launched(const slices *all, const uint32_t *links) {
    const slice *list = all->list.at;
    launched *inside = allocate(all->list.count, sizeof *inside);
    for (uint32_t at = 0; at < all->list.count; at++) {
        if (list[at].kind == SLICE_KERNEL && links[at] != NONE && list[links[at]].is_ours) {
            add_kernels(&inside[links[at]], (launched){&list[at], &list[at]});
        }
    }
    /* A slice comes after its parent, so going backwards finishes each before its parent needs it. */
    for (uint32_t at = all->list.count; at--;) {
        if (inside[at].first && list[at].parent != NONE) {
            add_kernels(&inside[list[at].parent], inside[at]);
        }
    }
    return inside;
}

/* For each process, whether one of its stages ended before its kernels did. slices_finish has numbered every
 * process that has a slice. */
static bool *find_processes_ahead(slices *all, const launched *inside) {
    bool *ahead = allocate(all->tracks.processes.count, sizeof *ahead);
    for (uint32_t at = 0; at < all->list.count; at++) {
        const slice *one = &all->list.at[at];
        if (is_stage(one) && inside[at].last && inside[at].last->end - one->end > CLOCK_ERROR_NS) {
            ahead[process_number(&all->tracks, one->track)] = true;
        }
    }
    return ahead;
}

/* A stage begins on the device once the host has entered it and the stream has finished the kernel before the
 * stage's first. It ends once the host has left it and its last kernel has ended. */
static device_time time_of_kernels(const slices *all, const slice *stage, launched inside) {
    const slice *first = inside.first;
    const bool is_queued = first > all->list.at && first[-1].track == first->track;
    const int64_t free_at = is_queued ? STAGETIMER_MIN_(first[-1].end, first->start) : INT64_MIN;
    return (device_time){.start = STAGETIMER_MAX_(stage->start, free_at),
                         .end = STAGETIMER_MAX_(stage->end, inside.last->end),
                         .device = all->tracks.tracks.at[first->track].device,
                         .is_of_kernels = true,
                         .is_known = true};
}

/* A stage without kernels keeps the device waiting from when its thread's earlier kernels have ended. */
static device_time time_without_kernels(const slice *stage, int64_t busy_until, bool has_dropped_events) {
    return (device_time){.start = STAGETIMER_MAX_(stage->start, busy_until),
                         .end = stage->end,
                         .is_known = stage->end >= busy_until,
                         .may_be_lost = has_dropped_events};
}

/* When the kernels have ended of the slices that a thread had left before it entered this one. `before` is
 * the answer for the previous slice in the list. */
static int64_t busy_until_at(const slices *all, const launched *inside, uint32_t at, int64_t before) {
    const slice *list = all->list.at;
    if (!at || list[at - 1].track != list[at].track) {
        return INT64_MIN;
    }
    for (uint32_t left = at - 1; left != NONE && left != list[at].parent; left = list[left].parent) {
        before = inside[left].last ? STAGETIMER_MAX_(before, inside[left].last->end) : before;
    }
    return before;
}

device_time *find_device_times(slices *all, const uint32_t *links, bool has_dropped_events) {
    device_time *times = allocate(all->list.count, sizeof *times);
    launched *inside = find_launched(all, links);
    bool *is_ahead = find_processes_ahead(all, inside);
    int64_t busy_until = INT64_MIN;
    for (uint32_t at = 0; at < all->list.count; at++) {
        const slice *one = &all->list.at[at];
        busy_until = busy_until_at(all, inside, at, busy_until);
        if (is_stage(one) && links[at] != NONE) {
            /* Each thread has a track on each device, and the track is named after the device. */
            const slice *its = &all->list.at[links[at]];
            times[at] = (device_time){.start = its->start,
                                      .end = its->end,
                                      .device = all->tracks.tracks.at[its->track].name,
                                      .is_known = true};
        } else if (is_stage(one) && is_ahead[process_number(&all->tracks, one->track)]) {
            times[at] = inside[at].first ? time_of_kernels(all, one, inside[at])
                                         : time_without_kernels(one, busy_until, has_dropped_events);
        }
    }
    release(is_ahead);
    release(inside);
    return times;
}
