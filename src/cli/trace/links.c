#include "links.h"

/* The first slice that starts at or after `ns` on a track, or else the first of a later track. */
static uint32_t first_at(const slices *all, uint32_t track_number, int64_t ns) {
    uint32_t low = 0;
    for (uint32_t high = all->list.count; low < high;) {
        const uint32_t middle = low + (high - low) / 2;
        const slice *probe = &all->list.at[middle];
        if (probe->track < track_number || (probe->track == track_number && probe->start < ns)) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

static bool starts_at(const slices *all, uint32_t at, flow_end end) {
    return at < all->list.count && all->list.at[at].track == end.track && all->list.at[at].start == end.ns;
}

/* From 1, and with the scopes around it that are only named in a "stack". */
static uint32_t depth_of(const slices *all, uint32_t at) {
    uint32_t depth = 0;
    for (; at != NONE; at = all->list.at[at].parent) {
        const uint32_t note = all->list.at[at].note;
        depth++;
        if (note != NONE && all->notes.at[note].stack.count) {
            return depth + all->notes.at[note].stack.count;
        }
    }
    return depth;
}

/* The slice that a flow starts in: the one at its depth that starts with it, or else the innermost around it.
 */
static uint32_t launcher_at(const slices *all, flow_end start) {
    uint32_t at = first_at(all, start.track, start.ns + 1) - 1;
    if (at == NONE || all->list.at[at].track != start.track) {
        return NONE;
    }
    for (uint32_t tied = at; start.depth && starts_at(all, tied, start); tied--) {
        if (depth_of(all, tied) == start.depth) {
            return tied;
        }
    }
    while (at != NONE && all->list.at[at].end < start.ns) {
        at = all->list.at[at].parent;
    }
    return at;
}

/* Several scopes may start together, on either side, so their names and their order tell which is meant. */
static bool link_scope(const slices *all, uint32_t *links, uint32_t device, flow_end start) {
    const char *name = all->list.at[device].name->plain->text;
    for (uint32_t at = first_at(all, start.track, start.ns); starts_at(all, at, start); at++) {
        const slice *host = &all->list.at[at];
        if (links[at] == NONE && !is_on_device(host->kind) && !strcmp(host->name->plain->text, name)) {
            links[at] = device;
            links[device] = at;
            return true;
        }
    }
    return false;
}

static bool link_kernel(const slices *all, uint32_t *links, uint32_t kernel, flow_end start) {
    const uint32_t host = launcher_at(all, start);
    if (host == NONE || is_on_device(all->list.at[host].kind)) {
        return false;
    }
    /* Ascend draws two arrows to a kernel, and the one from the op says more than the one from the runtime.
     */
    if (links[kernel] != NONE &&
        (all->list.at[links[kernel]].kind != SLICE_REPEAT || all->list.at[host].kind == SLICE_REPEAT)) {
        return false;
    }
    links[kernel] = host;
    return true;
}

static void follow_flow(const slices *all, uint32_t *links, flow_end start, flow_end end) {
    bool is_linked = start.track == NONE;
    for (uint32_t at = first_at(all, end.track, end.ns); !is_linked && starts_at(all, at, end); at++) {
        if (all->list.at[at].kind == SLICE_KERNEL) {
            is_linked = link_kernel(all, links, at, start);
        } else if (all->list.at[at].kind == SLICE_DEVICE && links[at] == NONE) {
            is_linked = link_scope(all, links, at, start);
        }
    }
}

static uint32_t *list_of_none(size_t count) {
    return memset(resize(NULL, count, sizeof(uint32_t)), 0xFF, count * sizeof(uint32_t));
}

uint32_t *link_slices(const slices *all) {
    uint32_t *links = list_of_none(all->list.count);
    uint32_t *launches = list_of_none(map_count(&all->correlations));
    for (uint32_t i = 0; i < all->list.count; i++) {
        const slice *one = &all->list.at[i];
        if (one->correlation != NONE && one->kind != SLICE_KERNEL) {
            launches[one->correlation] = i;
        }
    }
    for (uint32_t i = 0; i < all->list.count; i++) {
        const slice *one = &all->list.at[i];
        if (one->correlation != NONE && one->kind == SLICE_KERNEL) {
            links[i] = launches[one->correlation];
        }
    }
    for (uint32_t i = 0; i < all->flows.count; i++) {
        const flow *arrow = &all->flows.at[i];
        follow_flow(all, links, arrow->host.track == NONE ? all->flow_starts.at[arrow->id] : arrow->host,
                    arrow->device);
    }
    release(launches);
    return links;
}
