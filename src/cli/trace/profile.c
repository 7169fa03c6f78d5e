#include "profile.h"
#include "doubts.h"
#include "links.h"

typedef struct {
    profile *made;
    const slice *list;
    uint32_t count;
    uint32_t *links;
    uint32_t *paths; /* for each slice, its node among the ops */
    map count_keys;
} tallying;

static void free_trees(void *object) {
    profile *made = object;
    stagetimer_free_tree_(&made->ops.tree);
    stagetimer_free_tree_(&made->spans.tree);
}

profile *profile_open(input in) {
    profile *made = allocate(1, sizeof *made);
    *made = (profile){.reader = trace_open(in),
                      .slices = slices_new(),
                      .ops = stagetimer_new_ops_(),
                      .spans = stagetimer_new_ops_()};
    defer(free_trees, made);
    return made;
}

void profile_add(void *user, const trace_event *event) {
    profile *made = user;
    slices_add(made->slices, event);
    values_add(&made->values, &made->slices->tracks, event);
}

uint32_t path_under(stagetimer_tree_ *tree, uint32_t parent, const stagetimer_name_ *name) {
    const uint32_t path = stagetimer_child_(tree, parent, name);
    if (!path) {
        fail("out of memory");
    }
    return path;
}

/* A slice's time, without its part in the warm-up. */
static uint64_t time_of(const tallying *work, const slice *call) {
    const period warm_up = work->made->repeats.warm_up;
    const int64_t shared =
        STAGETIMER_MIN_(call->end, warm_up.end) - STAGETIMER_MAX_(call->start, warm_up.start);
    return (uint64_t)(call->end - call->start - STAGETIMER_MAX_(shared, 0));
}

/* Work on a device goes with the slice that launched it, however late it runs. */
static const slice *origin_of(const tallying *work, const slice *call) {
    const uint32_t link = work->links[call - work->list];
    return is_on_device(call->kind) && link != NONE ? &work->list[link] : call;
}

static bool is_of_warm_up(const tallying *work, const slice *call) {
    const period warm_up = work->made->repeats.warm_up;
    const slice *origin = origin_of(work, call);
    return origin->start >= warm_up.start && origin->start < warm_up.end && origin->end <= warm_up.end;
}

static uint32_t count_call(const tallying *work, stagetimer_tree_ *tree, uint32_t parent, const slice *call,
                           unsigned flags) {
    const uint64_t ns = time_of(work, call);
    const uint32_t path = path_under(tree, parent, call->name);
    const period repeated = work->made->repeats.all;
    const slice *origin = origin_of(work, call);
    const bool is_repeated = origin->end > repeated.start && origin->start < repeated.end;
    stagetimer_ops_add_(tree, path, is_on_device(call->kind) ? 0 : ns, is_on_device(call->kind) ? ns : 0);
    stagetimer_op_at_(tree, path)->flags |= flags | (is_repeated ? PATH_REPEATED : 0);
    return path;
}

/* The path of the slice `at`, or the root if there is none or it is not among the ops. */
static uint32_t path_of(const tallying *work, uint32_t at) {
    return at != NONE && work->paths[at] ? work->paths[at] : STAGETIMER_ROOT_;
}

static void add_count(tallying *work, const char *name, const stagetimer_name_ *stage, double amount) {
    char *key = format("%ju %s", (uint64_t)(uintptr_t)stage, name);
    const uint32_t number = map_text(&work->count_keys, word_of(key));
    if (number == work->made->counts.count) {
        APPEND(work->made->counts, ((count_total){name, stage, 0, 0}));
    }
    work->made->counts.at[number].amount += amount;
    release(key);
}

/* A count in a step or an op belongs to the stage around it. */
static const stagetimer_name_ *stage_around(const stagetimer_tree_ *tree, uint32_t path) {
    for (; path != STAGETIMER_ROOT_; path = tree->nodes[path].parent) {
        const stagetimer_name_ *name = tree->nodes[path].name;
        if (name->kind == STAGETIMER_STAGE_ && strcmp(name->text, "step") != 0) {
            return name;
        }
    }
    return NULL;
}

static void take_note(tallying *work, uint32_t at, const slice_note *note) {
    const slice *call = &work->list[at];
    for (uint32_t i = 0; i < note->counts.count; i++) {
        add_count(work, note->counts.at[i].name->text, stage_around(&work->made->ops.tree, work->paths[at]),
                  note->counts.at[i].amount);
    }
    if (note->is_step) {
        const slice *device = work->links[at] == NONE ? NULL : &work->list[work->links[at]];
        const step_time step = {call->start, note->step, (uint64_t)(call->end - call->start),
                                device ? (uint64_t)(device->end - device->start) : 0};
        APPEND(work->made->steps, step);
    }
}

static void count_host_slice(tallying *work, uint32_t at) {
    static const unsigned flags[SLICE_DEVICE] = {[SLICE_STAGE] = PATH_STAGE,
                                                 [SLICE_REPEAT] = PATH_NOT_WORK,
                                                 [SLICE_SESSION] = PATH_NOT_WORK | PATH_SESSION};
    const slice *call = &work->list[at];
    const slice_note *note = call->note == NONE ? NULL : &work->made->slices->notes.at[call->note];
    stagetimer_tree_ *tree = &work->made->ops.tree;
    uint32_t parent = path_of(work, note && note->stack.count ? NONE : call->parent);
    for (uint32_t i = 0; note && i < note->stack.count; i++) {
        parent = path_under(tree, parent, note->stack.at[i]);
    }
    work->paths[at] = count_call(work, tree, parent, call, flags[call->kind]);
    if (note) {
        take_note(work, at, note);
    }
}

/* Our kernels keep their own time, as in the header's table. PyTorch gives a kernel's to the op around its
 * launch, so everyone else's go there. */
static void count_kernel(tallying *work, uint32_t at) {
    profile *made = work->made;
    const slice *kernel = &work->list[at];
    const process *owner = process_of_track(&made->slices->tracks, kernel->track);
    const bool is_ours =
        kernel->correlation == NONE && (owner->is_ours || (made->reader->is_ours && !*owner->rank));
    uint32_t host = work->links[at];
    while (host != NONE && work->list[host].kind == SLICE_LAUNCH && work->list[host].parent != NONE) {
        host = work->list[host].parent;
    }
    uint32_t parent = path_of(work, host);
    if (is_ours && parent == STAGETIMER_ROOT_) {
        parent = path_under(&made->ops.tree, parent,
                            name_for(&made->slices->names, NAME_STAGE, word_of("(unattributed)"), NULL));
    }
    count_call(work, &made->ops.tree, parent, kernel,
               PATH_KERNEL | (is_ours || parent == STAGETIMER_ROOT_ ? 0 : PATH_CREDITED));
}

static void count_device_slice(tallying *work, uint32_t at) {
    stagetimer_tree_ *tree = &work->made->ops.tree;
    const slice *device = &work->list[at];
    if (device->kind == SLICE_KERNEL) {
        count_kernel(work, at);
    } else if (device->kind != SLICE_DEVICE) {
        count_call(work, tree, STAGETIMER_ROOT_, device, PATH_NOT_WORK);
    } else if (path_of(work, work->links[at]) == STAGETIMER_ROOT_) {
        work->paths[at] = count_call(work, tree, path_of(work, device->parent), device, 0);
    } else {
        work->paths[at] = work->paths[work->links[at]];
        stagetimer_op_at_(tree, work->paths[at])->device_ns += time_of(work, device);
    }
}

/* Self times add up to the work that was done: a kernel's goes to its op, and waiting has none. */
static void settle_self_times(stagetimer_tree_ *tree) {
    stagetimer_ops_finish_(tree);
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < tree->count; at++) {
        stagetimer_op_ *totals = stagetimer_op_at_(tree, at);
        if (totals->flags & PATH_CREDITED) {
            stagetimer_op_at_(tree, tree->nodes[at].parent)->self_device_ns += totals->self_device_ns;
        }
        if (totals->flags & (PATH_CREDITED | PATH_NOT_WORK)) {
            totals->self_ns = totals->self_device_ns = 0;
        }
    }
}

static void count_slices(tallying *work) {
    profile *made = work->made;
    const char *device = made->reader->device ? made->reader->device : made->slices->device;
    for (uint32_t i = 0; i < work->count; i++) {
        if (is_of_warm_up(work, &work->list[i])) {
            continue;
        }
        if (work->list[i].kind == SLICE_SPAN) {
            count_call(work, &made->spans.tree, STAGETIMER_ROOT_, &work->list[i], PATH_STAGE);
        } else if (!is_on_device(work->list[i].kind)) {
            count_host_slice(work, i);
        }
    }
    made->ops.device = made->reader->device;
    for (uint32_t i = 0; i < work->count; i++) {
        const slice_kind kind = work->list[i].kind;
        if (is_on_device(kind) && kind != SLICE_MIRROR && !is_of_warm_up(work, &work->list[i])) {
            count_device_slice(work, i);
            device = device || kind == SLICE_DEVICE || kind == SLICE_UNKNOWN ? device : "cuda";
            made->ops.device = device ? device : "device";
        }
    }
    settle_self_times(&made->ops.tree);
}

/* The time of each stage that has counts, in all its calls. */
static void time_counted_stages(profile *made) {
    const stagetimer_op_rows_ *rows = op_rows(&made->ops, STAGETIMER_BY_NAME, STAGETIMER_SORT_CPU, 1);
    series times = {0};
    for (const stagetimer_op_row_ *row = rows->items; row < rows->items + rows->count; row++) {
        const stagetimer_name_ *name = made->ops.tree.nodes[row->path].name;
        if (name->kind == STAGETIMER_STAGE_) {
            samples_add(series_named(&times, name->text), 0,
                        (double)STAGETIMER_MAX_(row->totals.total_ns, row->totals.device_ns));
        }
    }
    for (count_total *count = made->counts.at; count < made->counts.at + made->counts.count; count++) {
        count->stage_ns = count->stage ? (uint64_t)samples_mean(series_named(&times, count->stage->text)) : 0;
    }
}

/* Adds the counts from outside any slice, and gives the others their stages' times. */
static void finish_counts(tallying *work) {
    const series *loose = &work->made->values.counts;
    if (work->made->counts.count) {
        time_counted_stages(work->made);
    }
    for (uint32_t i = 0; i < loose->lists.count; i++) {
        for (uint32_t j = 0; j < loose->lists.at[i].count; j++) {
            add_count(work, loose->names.at[i], NULL, loose->lists.at[i].at[j].amount);
        }
    }
}

static void cover(profile *made, int64_t start_ns, int64_t end_ns) {
    made->start_ns = STAGETIMER_MIN_(made->start_ns, start_ns);
    made->end_ns = STAGETIMER_MAX_(made->end_ns, end_ns);
}

static void find_extent(const tallying *work) {
    profile *made = work->made;
    const series *timed[] = {&made->values.gauges, &made->values.marks};
    made->start_ns = INT64_MAX;
    made->end_ns = INT64_MIN;
    for (uint32_t i = 0; i < work->count; i++) {
        if (work->list[i].kind != SLICE_SESSION) {
            cover(made, work->list[i].start, work->list[i].end);
        }
    }
    for (size_t kind = 0; kind < STAGETIMER_COUNT_(timed); kind++) {
        for (uint32_t i = 0; i < timed[kind]->lists.count; i++) {
            const samples *list = &timed[kind]->lists.at[i];
            cover(made, list->at[0].at, list->at[list->count - 1].at);
        }
    }
    if (made->start_ns > made->end_ns) {
        made->start_ns = made->end_ns = 0;
    }
}

static int earliest_step_first(const void *a, const void *b) {
    return COMPARE(((const step_time *)a)->start_ns, ((const step_time *)b)->start_ns);
}

void profile_finish(profile *made) {
    slices *all = made->slices;
    slices_finish(all, made->reader, CUT_FRAMES);
    warn_of_doubts(all, made->reader, values_finish(&made->values, made->reader));
    if (made->policy == LEAVE_OUT_WARM_UP) {
        made->repeats = find_repeats(all);
    }
    tallying work = {.made = made,
                     .list = all->list.at,
                     .count = all->list.count,
                     .links = link_slices(all),
                     .paths = allocate(all->list.count, sizeof(uint32_t))};
    count_slices(&work);
    finish_counts(&work);
    find_extent(&work);
    SORT(made->steps, earliest_step_first);
    if (made->steps.count > 1) {
        made->intervals = find_intervals(all, work.links, made->reader->dropped_events > 0);
    }
    if (made->ops.device) {
        made->devices = measure_devices(all, made->ops.device);
    }
    release(work.links);
    release(work.paths);
    release(all->list.at);
    all->list.at = NULL;
    all->list.count = all->list.capacity = 0;
}

profile *profile_read(input in, warm_up_policy policy) {
    profile *made = profile_open(in);
    made->policy = policy;
    trace_read(made->reader, profile_add, made);
    profile_finish(made);
    return made;
}
