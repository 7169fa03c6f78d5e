/* Finishes a trace's slices: pairs their ends, sorts them, settles their kinds and finds their parents. */
#include "slices.h"

enum { MAX_SLICE_DEPTH = 10000 };

/* A slice that is left out loses its track, and so its place in the list. */
static void leave_out(slices *all, fault_kind why, slice *faulty) {
    slices_add_fault(all, why, faulty, faulty);
    faulty->track = NONE;
}

static void close_pairs(slices *all) {
    pairs_match(&all->pairs);
    for (uint32_t i = 0; i < all->pairs.marks.count; i++) {
        const pair_mark *mark = &all->pairs.marks.at[i];
        slice *begun = mark->item == NONE ? NULL : &all->list.at[mark->item];
        if (begun && mark->partner != NONE) {
            begun->end = all->pairs.marks.at[mark->partner].ns;
        } else if (begun) {
            leave_out(all, FAULT_UNCLOSED, begun);
        } else if (mark->partner == NONE) {
            APPEND(all->faults, ((slice_fault){.kind = FAULT_UNOPENED, .event = mark->event}));
        }
    }
}

static int outermost_first(const void *a, const void *b) {
    const slice *left = a;
    const slice *right = b;
    return left->start != right->start ? COMPARE(left->start, right->start)
           : left->end != right->end   ? COMPARE(right->end, left->end)
                                       : COMPARE(left->event, right->event);
}

/* We write a parent before its children, so a slice of no length that precedes a longer one is not inside it.
 */
static bool is_in_order(const slice *first, const slice *end) {
    for (const slice *next = first + 1; next < end; next++) {
        const slice *last = next - 1;
        const bool is_empty_sibling = last->is_ours && last->start == last->end && last->start == next->start;
        if (!is_empty_sibling && outermost_first(last, next) > 0) {
            return false;
        }
    }
    return true;
}

/* Deals the slices to their tracks in one pass, which leaves only small sorts. */
static void sort_slices(slices *all, const trace *reader) {
    const uint32_t track_count = all->tracks.tracks.count;
    uint32_t *next = allocate((size_t)track_count + 1, sizeof *next);
    for (uint32_t i = 0; i < all->list.count; i++) {
        slice *one = &all->list.at[i];
        if (one->track != NONE && is_stray(&reader->times, one->start, one->end)) {
            leave_out(all, FAULT_STRAY, one);
        } else if (one->track != NONE) {
            next[one->track + 1]++;
        }
    }
    for (uint32_t number = 0; number < track_count; number++) {
        next[number + 1] += next[number];
    }
    slice *sorted = resize(NULL, next[track_count], sizeof *sorted);
    for (uint32_t i = 0; i < all->list.count; i++) {
        if (all->list.at[i].track != NONE) {
            sorted[next[all->list.at[i].track]++] = all->list.at[i];
        }
    }
    for (uint32_t number = 0, first = 0; number < track_count; first = next[number++]) {
        if (next[number] > first && !is_in_order(sorted + first, sorted + next[number])) {
            sort(sorted + first, next[number] - first, sizeof *sorted, outermost_first);
        }
    }
    release(all->list.at);
    all->list.at = sorted;
    all->list.count = all->list.capacity = next[track_count];
    release(next);
}

static void take_kind_from_track(slices *all, slice *one, const producer_rule *rule) {
    one->kind = (uint8_t)rule->kind;
    all->device = all->device ? all->device : rule->device;
    if (rule->kind == SLICE_KERNEL) {
        const producer_rule *by_name = rule_for(BY_KERNEL_NAME, one->name->plain->text);
        one->kind = (uint8_t)(by_name ? by_name->kind : SLICE_KERNEL);
        one->name = name_for(&all->names, NAME_KERNEL, word_of(one->name->plain->text), NULL);
    }
}

/* The first pass notes the times of the streams' own kernels, and the second finds those times again on the
 * tracks that repeat them. */
static void drop_repeated_kernels(slices *all) {
    map seen = {0};
    for (int pass = 0; pass < 2; pass++) {
        const producer_rule *rule = NULL;
        for (slice *one = all->list.at; one < all->list.at + all->list.count; one++) {
            rule = one == all->list.at || one->track != one[-1].track ? track_rule(&all->tracks, one->track)
                                                                      : rule;
            const bool may_repeat = rule && rule->flags & RULE_REPEATS_KERNELS;
            if (one->kind == SLICE_KERNEL && may_repeat == pass) {
                const int64_t key[] = {one->start, one->end};
                const uint32_t known = map_count(&seen);
                one->kind =
                    map_object(&seen, key, sizeof key) < known && may_repeat ? SLICE_MIRROR : SLICE_KERNEL;
            }
        }
    }
}

/* A track's name may come after its slices, so this waits for the end. */
static void settle_kinds(slices *all) {
    const producer_rule *rule = NULL;
    process *owner = NULL;
    bool has_ops = false;
    bool has_repeated_kernels = false;
    for (uint32_t i = 0; i < all->list.count; i++) {
        slice *one = &all->list.at[i];
        if (!owner || one->track != one[-1].track) {
            rule = track_rule(&all->tracks, one->track);
            owner = process_of_track(&all->tracks, one->track);
        }
        if (rule && !one->has_category) {
            take_kind_from_track(all, one, rule);
            has_repeated_kernels = has_repeated_kernels || rule->flags & RULE_REPEATS_KERNELS;
        }
        owner->is_ours = owner->is_ours || one->is_ours;
        has_ops = has_ops || one->kind == SLICE_OP;
    }
    for (uint32_t i = 0; i < all->list.count && !has_ops; i++) {
        all->list.at[i].kind = all->list.at[i].kind == SLICE_REPEAT ? SLICE_OP : all->list.at[i].kind;
    }
    if (has_repeated_kernels) {
        drop_repeated_kernels(all);
    }
}

/* `inner` starts inside `outer` and ends after it. Ends whichever is a Python frame at the other's edge. */
static bool cut_frame(slice *outer, slice *inner) {
    if (inner->kind == SLICE_FRAME) {
        inner->end = outer->end;
    } else if (outer->kind == SLICE_FRAME) {
        outer->end = inner->start;
    }
    return inner->kind == SLICE_FRAME || outer->kind == SLICE_FRAME;
}

static bool is_on_thread(const slice *one) {
    return one->phase == 'X' || one->phase == 'B';
}

/* Walks outwards from the slice before `inner` to the one that holds it, and keeps `depth` at its level. */
static uint32_t find_parent(slices *all, slice *inner, frame_policy frames, uint32_t *depth) {
    uint32_t up =
        inner > all->list.at && inner[-1].track == inner->track ? (uint32_t)(inner - all->list.at) - 1 : NONE;
    for (; up != NONE; up = all->list.at[up].parent, --*depth) {
        slice *outer = &all->list.at[up];
        if (is_on_thread(inner) && outer->end > inner->start && outer->end < inner->end) {
            if (frames == CUT_FRAMES && cut_frame(outer, inner)) {
                all->cut_frames++;
            } else {
                slices_add_fault(all, FAULT_OVERLAP, inner, outer);
            }
        }
        if (outer->end > inner->start && outer->end >= inner->end) {
            return up;
        }
    }
    *depth = 0;
    return NONE;
}

void slices_finish(slices *all, const trace *reader, frame_policy frames) {
    close_pairs(all);
    sort_slices(all, reader);
    settle_kinds(all);
    for (uint32_t i = 0, depth = 0; i < all->list.count; i++, depth++) {
        slice *inner = &all->list.at[i];
        inner->parent = find_parent(all, inner, frames, &depth);
        const slice *outer = inner->parent == NONE ? NULL : &all->list.at[inner->parent];
        if (outer && is_on_thread(inner) && outer->start == inner->start && outer->event > inner->event &&
            inner->end > inner->start) {
            slices_add_fault(all, FAULT_ORDER, inner, outer);
        }
        if (depth >= MAX_SLICE_DEPTH) {
            fail("%s: event %u is nested deeper than the limit of 10,000 slices", reader->in.file->name,
                 inner->event + 1);
        }
    }
}
