#include "slices.h"

enum { MAX_SLICE_DEPTH = 10000 };

static void free_names(void *object) {
    stagetimer_free_names_(&((slices *)object)->names);
}

slices *slices_new(void) {
    slices *all = allocate(1, sizeof *all);
    all->scratch = new_sink();
    all->shapeless_args = new_sink();
    defer(free_names, all);
    return all;
}

static slice_kind kind_of(slices *all, json category) {
    static const struct {
        const char *category;
        slice_kind kind;
        const char *device;
    } known[] = {{"stage", SLICE_STAGE, NULL},           {"span", SLICE_STAGE, NULL},
                 {"device", SLICE_DEVICE, NULL},         {"user_annotation", SLICE_STAGE, NULL},
                 {"cuda_runtime", SLICE_LAUNCH, "cuda"}, {"cuda_driver", SLICE_LAUNCH, "cuda"},
                 {"xpu_runtime", SLICE_LAUNCH, "xpu"},   {"Runtime", SLICE_LAUNCH, "cuda"},
                 {"kernel", SLICE_KERNEL, NULL},         {"Kernel", SLICE_KERNEL, NULL},
                 {"gpu_memcpy", SLICE_KERNEL, NULL},     {"Memcpy", SLICE_KERNEL, NULL},
                 {"gpu_memset", SLICE_KERNEL, NULL},     {"Memset", SLICE_KERNEL, NULL},
                 {"cuda_sync", SLICE_WAIT, NULL},        {"gpu_user_annotation", SLICE_MIRROR, NULL},
                 {"Trace", SLICE_SESSION, NULL}};
    for (size_t i = 0; category.length > 2 && i < STAGETIMER_COUNT_(known); i++) {
        if (category.at[1] == known[i].category[0] && json_is(category, known[i].category)) {
            all->device = known[i].device ? known[i].device : all->device;
            return known[i].kind;
        }
    }
    return SLICE_OP;
}

/* ["4", "8"] is the same shape as [4, 8]. */
static void unquote_numbers(sink *text) {
    char *out = text->data;
    for (const char *at = text_of(text); *at;) {
        const size_t digits = *at == '"' ? strspn(at + 1, "0123456789") : 0;
        const size_t quoted = digits && at[digits + 1] == '"';
        const size_t length = quoted ? digits : 1;
        memmove(out, at + quoted, length);
        out += length;
        at += length + 2 * quoted;
    }
    text->used = (size_t)(out - text->data);
}

static const stagetimer_name_ *intern(slices *all, json value, stagetimer_kind_ kind,
                                      const stagetimer_name_ *op) {
    all->scratch.used = 0;
    if (json_starts(value, '[') || json_starts(value, '{')) {
        json_put_value(&all->scratch, value, ", ");
        unquote_numbers(&all->scratch);
    } else {
        json_put_text(&all->scratch, value);
    }
    stagetimer_put_(&all->scratch, all->scratch.used || op ? "" : "(unnamed)");
    const stagetimer_name_ *name =
        stagetimer_intern_(&all->names, all->scratch.data, all->scratch.used, kind, op, true);
    if (!name) {
        fail("out of memory");
    }
    return name;
}

static uint32_t track_number(slices *all, const trace_event *event) {
    json values[4];
    return map_values(&all->tracks, values, track_of(event, values));
}

static void add_fault(slices *all, fault_kind kind, const slice *faulty, const slice *other) {
    const slice_fault fault = {kind,         faulty->event, other->event,
                               faulty->name, other->name,   faulty->end - other->end};
    APPEND(all->faults, fault);
}

static void add_flow(slices *all, const trace_event *event) {
    const uint32_t number = map_values(&all->flow_ids, (json[]){event->cat, event->id}, 2);
    if (number == all->flows.count) {
        APPEND(all->flows, ((flow){{NONE, NONE}, {0, 0}}));
    }
    all->flows.at[number].tracks[event->phase == 'f'] = track_number(all, event);
    all->flows.at[number].ns[event->phase == 'f'] = event->start_ns;
}

static slice describe(slices *all, const trace_event *event) {
    slice made = {.start = event->start_ns,
                  .end = event->start_ns + (event->phase == 'X' ? event->duration_ns : 0),
                  .track = track_number(all, event),
                  .event = event->number,
                  .correlation = NONE,
                  .kind = kind_of(all, event->cat),
                  .phase = event->phase};
    /* Another kind of name, since a compiled kernel is often called the same as the op that launches it. */
    made.name =
        intern(all, event->name, made.kind == SLICE_KERNEL ? STAGETIMER_STAGE_ : STAGETIMER_OP_, NULL);
    if (made.kind == SLICE_LAUNCH || made.kind == SLICE_KERNEL) {
        const json correlation = json_member(event->args, "correlation");
        made.correlation = correlation.length ? map_values(&all->correlations, &correlation, 1) : NONE;
    } else if (!json_repeats(&all->shapeless_args, event->args)) {
        const json shapes = json_member(event->args, "Input Dims");
        if (shapes.length) {
            made.name = intern(all, shapes, STAGETIMER_SHAPE_, made.name);
            all->shapeless_args.used = 0;
        }
    }
    return made;
}

void slices_add(void *user, const trace_event *event) {
    slices *all = user;
    if (has_phase(event, "X" BEGIN_PHASES END_PHASES)) {
        const slice made = describe(all, event);
        if (!event->ts.length || (event->phase == 'X' && !event->dur.length)) {
            add_fault(all, FAULT_NO_TIME, &made, &made);
        } else if (made.end < made.start) {
            add_fault(all, FAULT_NEGATIVE, &made, &made);
        } else if (event->phase == 'X') {
            APPEND(all->list, made);
        } else if (has_phase(event, BEGIN_PHASES)) {
            pairs_add(&all->pairs, event, all->list.count);
            APPEND(all->list, made);
        } else {
            pairs_add(&all->pairs, event, NONE);
        }
    } else if (has_phase(event, "sf") && (json_is(event->cat, "device") || json_is(event->cat, "ac2g"))) {
        add_flow(all, event);
    }
}

/* A slice that never ends loses its track, and so its place in the list. */
static void close_pairs(slices *all) {
    pairs_match(&all->pairs);
    for (uint32_t i = 0; i < all->pairs.marks.count; i++) {
        const pair_mark *mark = &all->pairs.marks.at[i];
        slice *begun = mark->item == NONE ? NULL : &all->list.at[mark->item];
        if (begun && mark->partner != NONE) {
            begun->end = all->pairs.marks.at[mark->partner].ns;
        } else if (begun) {
            add_fault(all, FAULT_UNCLOSED, begun, begun);
            begun->track = NONE;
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

/* Deals the slices to their tracks in one pass, which leaves only small sorts. */
static void sort_slices(slices *all) {
    const uint32_t tracks = map_count(&all->tracks);
    uint32_t *next = allocate((size_t)tracks + 1, sizeof *next);
    for (uint32_t i = 0; i < all->list.count; i++) {
        if (all->list.at[i].track != NONE) {
            next[all->list.at[i].track + 1]++;
        }
    }
    for (uint32_t track = 0; track < tracks; track++) {
        next[track + 1] += next[track];
    }
    slice *sorted = resize(NULL, next[tracks], sizeof *sorted);
    for (uint32_t i = 0; i < all->list.count; i++) {
        if (all->list.at[i].track != NONE) {
            sorted[next[all->list.at[i].track]++] = all->list.at[i];
        }
    }
    for (uint32_t track = 0, first = 0; track < tracks; first = next[track++]) {
        sort(sorted + first, next[track] - first, sizeof *sorted, outermost_first);
    }
    release(all->list.at);
    all->list.at = sorted;
    all->list.count = all->list.capacity = next[tracks];
    release(next);
}

void slices_finish(slices *all, const source *file) {
    close_pairs(all);
    sort_slices(all);
    slice *list = all->list.at;
    for (uint32_t i = 0, depth = 0; i < all->list.count; i++, depth++) {
        slice *inner = &list[i];
        const bool on_thread = inner->phase == 'X' || inner->phase == 'B';
        uint32_t up = i && list[i - 1].track == inner->track ? i - 1 : NONE;
        for (; up != NONE && (list[up].end < inner->end || list[up].end <= inner->start); depth--) {
            if (on_thread && list[up].end > inner->start) {
                add_fault(all, FAULT_OVERLAP, inner, &list[up]);
            }
            up = list[up].parent;
        }
        inner->parent = up;
        depth = up == NONE ? 0 : depth;
        if (on_thread && up != NONE && list[up].start == inner->start && list[up].event > inner->event &&
            inner->end > inner->start) {
            add_fault(all, FAULT_ORDER, inner, &list[up]);
        }
        if (depth >= MAX_SLICE_DEPTH) {
            fail("%s: event %" PRIu32 " is nested deeper than the limit of 10,000 slices", file->name,
                 inner->event + 1);
        }
    }
}
