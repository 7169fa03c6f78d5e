#include "tally.h"

typedef struct {
    const slice *list;
    uint32_t count;
    uint32_t *partner; /* for each slice, the one that a flow or a correlation joins it to, + 1 */
    uint32_t *path;    /* for each slice, its node */
    stagetimer_tree_ *tree;
} tallying;

/* The first slice that starts at or after `ns` on a track. */
static uint32_t first_at(const tallying *work, uint32_t track, int64_t ns) {
    uint32_t low = 0;
    for (uint32_t high = work->count; low < high;) {
        const uint32_t middle = low + (high - low) / 2;
        const slice *probe = &work->list[middle];
        if (probe->track < track || (probe->track == track && probe->start < ns)) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

static bool starts_at(const tallying *work, uint32_t at, const flow *arrow, int side) {
    return at < work->count && work->list[at].track == arrow->tracks[side] &&
           work->list[at].start == arrow->ns[side];
}

/* Several slices may start where a flow does, so names and correlations tell which it means. */
static void follow_flow(tallying *work, const flow *arrow) {
    const uint32_t first_host = first_at(work, arrow->tracks[0], arrow->ns[0]);
    for (uint32_t to = first_at(work, arrow->tracks[1], arrow->ns[1]); starts_at(work, to, arrow, 1); to++) {
        const slice *device = &work->list[to];
        for (uint32_t from = first_host; !work->partner[to] && starts_at(work, from, arrow, 0); from++) {
            const slice *host = &work->list[from];
            const bool launched = device->kind == SLICE_KERNEL && host->kind == SLICE_LAUNCH &&
                                  host->correlation == device->correlation;
            const bool same_scope = device->kind == SLICE_DEVICE && host->kind < SLICE_DEVICE &&
                                    !work->partner[from] && host->name->plain == device->name->plain;
            if (launched || same_scope) {
                work->partner[to] = from + 1;
                work->partner[from] = to + 1;
                return;
            }
        }
    }
}

/* Flows come first, since in a merged trace the ranks' correlation numbers repeat. */
static void join_device_to_host(tallying *work, const slices *all) {
    uint32_t *launches = allocate(map_count(&all->correlations), sizeof *launches);
    for (uint32_t i = 0; i < all->flows.count; i++) {
        follow_flow(work, &all->flows.at[i]);
    }
    for (uint32_t i = 0; i < work->count; i++) {
        if (work->list[i].kind == SLICE_LAUNCH && work->list[i].correlation != NONE) {
            launches[work->list[i].correlation] = i + 1;
        }
    }
    for (uint32_t i = 0; i < work->count; i++) {
        if (work->list[i].kind == SLICE_KERNEL && work->list[i].correlation != NONE && !work->partner[i]) {
            work->partner[i] = launches[work->list[i].correlation];
        }
    }
}

/* Counts a slice as a call from the slice `caller`, which may be NONE. */
static void count_call(tallying *work, uint32_t at, uint32_t caller, unsigned flags) {
    const slice *call = &work->list[at];
    const uint64_t ns = (uint64_t)(call->end - call->start);
    const uint32_t parent = caller != NONE && work->path[caller] ? work->path[caller] : STAGETIMER_ROOT_;
    const uint32_t path = work->path[at] = stagetimer_child_(work->tree, parent, call->name);
    if (!path) {
        fail("out of memory");
    }
    stagetimer_ops_add_(work->tree, path, call->kind < SLICE_DEVICE ? ns : 0,
                        call->kind < SLICE_DEVICE ? 0 : ns);
    stagetimer_op_at_(work->tree, path)->flags |= flags;
}

static void count_device_slice(tallying *work, uint32_t at) {
    const slice *device = &work->list[at];
    uint32_t host = work->partner[at] - 1;
    if (device->kind == SLICE_WAIT) {
        count_call(work, at, NONE, TALLY_NOT_WORK);
    } else if (host == NONE) {
        count_call(work, at, device->kind == SLICE_DEVICE ? device->parent : NONE, 0);
    } else if (device->kind == SLICE_DEVICE) {
        work->path[at] = work->path[host];
        stagetimer_op_at_(work->tree, work->path[host])->device_ns += (uint64_t)(device->end - device->start);
    } else {
        while (work->list[host].kind == SLICE_LAUNCH && work->list[host].parent != NONE) {
            host = work->list[host].parent;
        }
        count_call(work, at, host, TALLY_CREDITED);
    }
}

/* Self times add up to the work that was done: a kernel's goes to its op, and waiting has none. */
static void settle_self_times(stagetimer_tree_ *tree) {
    stagetimer_ops_finish_(tree);
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < tree->count; at++) {
        stagetimer_op_ *totals = stagetimer_op_at_(tree, at);
        if (totals->flags & TALLY_CREDITED) {
            stagetimer_op_at_(tree, tree->nodes[at].parent)->self_device_ns += totals->self_device_ns;
        }
        if (totals->flags & (TALLY_CREDITED | TALLY_NOT_WORK)) {
            totals->self_ns = totals->self_device_ns = 0;
        }
    }
}

static void warn_of_faults(const slices *all, const source *file) {
    uint32_t left_out = 0;
    uint32_t overlaps = 0;
    for (uint32_t i = 0; i < all->faults.count; i++) {
        left_out += all->faults.at[i].kind < FAULT_OVERLAP;
        overlaps += all->faults.at[i].kind == FAULT_OVERLAP;
    }
    if (left_out) {
        warn("%s: not counting %" PRIu32 " slice%s without a start or an end; see `stagetimer check`",
             file->name, left_out, plural(left_out));
    }
    if (overlaps) {
        warn("%s: counting the slices of %" PRIu32 " overlap%s side by side; see `stagetimer check`",
             file->name, overlaps, plural(overlaps));
    }
}

static void free_ops(void *ops) {
    stagetimer_free_tree_(&((stagetimer_ops_ *)ops)->tree);
}

static void free_rows(void *rows) {
    free(((stagetimer_op_rows_ *)rows)->items);
}

stagetimer_ops_ *tally(slices *all, const trace *reader) {
    stagetimer_ops_ *ops = allocate(1, sizeof *ops);
    *ops = stagetimer_new_ops_();
    defer(free_ops, ops);
    slices_finish(all, reader->in.file);
    warn_of_faults(all, reader->in.file);
    tallying work = {all->list.at, all->list.count, allocate(all->list.count, sizeof(uint32_t)),
                     allocate(all->list.count, sizeof(uint32_t)), &ops->tree};
    join_device_to_host(&work, all);
    for (uint32_t i = 0; i < work.count; i++) {
        const slice_kind kind = work.list[i].kind;
        if (kind < SLICE_DEVICE) {
            count_call(&work, i, work.list[i].parent,
                       kind == SLICE_STAGE     ? TALLY_STAGE
                       : kind == SLICE_SESSION ? TALLY_NOT_WORK
                                               : 0);
        }
    }
    ops->device = reader->device;
    for (uint32_t i = 0; i < work.count; i++) {
        const slice_kind kind = work.list[i].kind;
        if (kind >= SLICE_DEVICE && kind != SLICE_MIRROR) {
            count_device_slice(&work, i);
            ops->device = ops->device            ? ops->device
                          : all->device          ? all->device
                          : kind == SLICE_DEVICE ? "device"
                                                 : "cuda";
        }
    }
    settle_self_times(&ops->tree);
    release(work.partner);
    release(work.path);
    return ops;
}

const stagetimer_op_rows_ *tally_rows(stagetimer_ops_ *ops, stagetimer_grouping by, stagetimer_sort order) {
    stagetimer_op_rows_ *rows = allocate(1, sizeof *rows);
    defer(free_rows, rows);
    *rows = stagetimer_op_rows_of_(ops, by, order);
    if (!rows->items) {
        fail("out of memory");
    }
    return rows;
}
