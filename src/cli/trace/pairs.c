#include "pairs.h"

size_t track_of(const trace_event *event, json values[4]) {
    values[0] = event->pid;
    values[1] = event->tid;
    if (event->phase == 'X' || !has_phase(event, "beSF")) {
        return 2;
    }
    const json local = json_member(event->id2, "local");
    values[0] = local.length ? event->pid : local;
    values[1] = local.length ? local : event->id.length ? event->id : json_member(event->id2, "global");
    values[2] = event->cat;
    return 3;
}

void pairs_add(pairs *all, const trace_event *event, uint32_t item) {
    json values[4];
    size_t count = track_of(event, values);
    if (count > 2) {
        values[count++] = event->name;
    }
    const pair_mark mark = {event->start_ns, map_values(&all->keys, values, count), event->number, item,
                            NONE};
    APPEND(all->marks, mark);
}

static int by_time(const void *a, const void *b) {
    const pair_mark *left = a;
    const pair_mark *right = b;
    return left->ns != right->ns ? COMPARE(left->ns, right->ns) : COMPARE(left->event, right->event);
}

void pairs_match(pairs *all) {
    /* A stack of open marks for each key, of positions + 1. */
    uint32_t *top = allocate(map_count(&all->keys), sizeof *top);
    uint32_t *below = allocate(all->marks.count, sizeof *below);
    SORT(all->marks, by_time);
    for (uint32_t at = 0; at < all->marks.count; at++) {
        pair_mark *mark = &all->marks.at[at];
        if (mark->item != NONE) {
            below[at] = top[mark->key];
            top[mark->key] = at + 1;
        } else if (top[mark->key]) {
            mark->partner = top[mark->key] - 1;
            all->marks.at[mark->partner].partner = at;
            top[mark->key] = below[mark->partner];
        }
    }
    release(top);
    release(below);
}
