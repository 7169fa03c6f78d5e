#include "ctas.h"

/* Takes a word and its number, such as "CTA7", from the end of `text`. Its length is 0 if none is there. */
static stagetimer_word_ take_numbered(stagetimer_word_ *text, const char *word) {
    const size_t letters = strlen(word);
    size_t at = text->length;
    while (at && is_digit(text->at[at - 1])) {
        at--;
    }
    if (at == text->length || at < letters || memcmp(text->at + at - letters, word, letters) != 0) {
        return word_of("");
    }
    const stagetimer_word_ taken = {text->at + at - letters, text->length - at + letters};
    *text = stagetimer_trim_(text->at, at - letters);
    return taken;
}

/* Reads "kernel Core3 CTA7", which an older Proton follows with a remark about its clock. */
static cta_launch parse_process(ctas *all, const char *pid) {
    const char *remark = strstr(pid, " [measure in clock cycle");
    stagetimer_word_ kernel = stagetimer_trim_(pid, remark ? (size_t)(remark - pid) : strlen(pid));
    const stagetimer_word_ label = take_numbered(&kernel, "CTA");
    const stagetimer_word_ sm = take_numbered(&kernel, "Core");
    if (!label.length || !sm.length) {
        return (cta_launch){NONE, NONE, NONE};
    }
    char *process = allocate(kernel.length + 1 + sm.length, 1);
    const size_t head = kernel.length + (kernel.length > 0);
    memcpy(process, kernel.at, kernel.length);
    process[kernel.length] = ' ';
    memcpy(process + head, sm.at, sm.length);
    const cta_launch launch = {map_text(&all->processes, (stagetimer_word_){process, head + sm.length}),
                               map_text(&all->sms, sm), map_text(&all->labels, label)};
    release(process);
    return launch;
}

/* Proton writes a CTA's events together, so folding each into the run before it leaves few runs to sort. */
static bool fold(cta_run *last, const cta_run *run, int64_t gap_ns) {
    if (last->launch != run->launch || run->start - last->end > gap_ns || last->start - run->end > gap_ns) {
        return false;
    }
    last->event = run->start < last->start ? run->event : last->event;
    last->start = STAGETIMER_MIN_(last->start, run->start);
    last->end = STAGETIMER_MAX_(last->end, run->end);
    return true;
}

/* A beginning gets a run of its own, which its end will lengthen. */
static void add_run(ctas *all, const trace_event *event, uint32_t launch) {
    const bool begins = has_phase(event, BEGIN_PHASES);
    const cta_run run = {event->start_ns, event->start_ns + STAGETIMER_MAX_(event->duration_ns, 0), launch,
                         event->number, 0};
    if (begins || has_phase(event, END_PHASES)) {
        pairs_add(&all->pairs, event, begins ? all->runs.count : NONE);
    }
    if (begins || !all->may_fold || !fold(&all->runs.at[all->runs.count - 1], &run, all->gap_ns)) {
        APPEND(all->runs, run);
        all->may_fold = !begins;
    }
}

/* Most events spell their process and arguments as the one before did, and need no second look. */
static uint32_t launch_of(ctas *all, const trace_event *event) {
    const bool same_process = json_repeats(&all->last_pid, event->pid);
    if (json_repeats(&all->last_args, event->args) && same_process) {
        return all->launch_keys.latest;
    }
    /* The time of its start tells two launches of one CTA id apart. */
    const uint32_t number =
        map_values(&all->launch_keys, (json[]){event->pid, json_member(event->args, "Init Time (ns)")}, 2);
    if (number == all->launches.count) {
        APPEND(all->launches, parse_process(all, map_key(&all->launch_keys, number)));
    }
    return number;
}

const cta_launch *ctas_add(ctas *all, const trace_event *event) {
    const uint32_t number = launch_of(all, event);
    const cta_launch *launch = all->launches.at[number].sm == NONE ? NULL : &all->launches.at[number];
    if (event->ts.length && event->phase != 'M') {
        /* An end belongs to the launch of its beginning, whose run will reach it. */
        add_run(all, event, launch && !has_phase(event, END_PHASES) ? number : NONE);
    }
    return launch;
}

static int by_start(const void *a, const void *b) {
    const cta_run *left = a;
    const cta_run *right = b;
    return left->start != right->start ? COMPARE(left->start, right->start)
                                       : COMPARE(left->event, right->event);
}

/* Makes the invocation that starts at run `first`, with its CTAs in the place of its runs. Returns the run
 * after it. `seen` has, for each launch, the position + 1 of its latest CTA. */
static uint32_t add_invocation(ctas *all, uint32_t first, uint32_t *seen) {
    cta_run *runs = all->runs.at;
    invocation made = {.start = runs[first].start, .end = runs[first].end, .ctas = &runs[first]};
    uint32_t at = first;
    for (; at < all->runs.count && runs[at].start - made.end <= all->gap_ns; at++) {
        const cta_run run = runs[at];
        made.end = STAGETIMER_MAX_(made.end, run.end);
        if (run.launch != NONE && seen[run.launch] > first) {
            cta_run *cta = &runs[seen[run.launch] - 1];
            cta->end = STAGETIMER_MAX_(cta->end, run.end);
        } else if (run.launch != NONE) {
            made.ctas[made.count++] = run;
            seen[run.launch] = first + made.count;
        }
    }
    APPEND(all->invocations, made);
    return at;
}

typedef struct {
    int64_t key;
    uint32_t slot;
} heap_entry;

/* The least key comes first. */
typedef LIST(heap_entry) heap;

static void heap_push(heap *entries, int64_t key, uint32_t slot) {
    const heap_entry entry = {key, slot};
    uint32_t at = entries->count;
    APPEND(*entries, entry);
    for (; at && entries->at[(at - 1) / 2].key > key; at = (at - 1) / 2) {
        entries->at[at] = entries->at[(at - 1) / 2];
    }
    entries->at[at] = entry;
}

static uint32_t heap_pop(heap *entries) {
    const uint32_t slot = entries->at[0].slot;
    const heap_entry last = entries->at[--entries->count];
    uint32_t at = 0;
    for (uint32_t child = 1; child < entries->count; at = child, child = 2 * child + 1) {
        child += child + 1 < entries->count && entries->at[child + 1].key < entries->at[child].key;
        if (entries->at[child].key >= last.key) {
            break;
        }
        entries->at[at] = entries->at[child];
    }
    entries->at[at] = last;
    return slot;
}

typedef struct {
    const invocation *user; /* the last to have a CTA here */
    heap busy, idle;        /* by the end of their CTA, and by number */
} slot_pool;

/* Gives a CTA the lowest slot that is free at its start. CTAs come in the order of their starts. */
static uint32_t take_slot(slot_pool *pool, const invocation *user, const cta_run *cta) {
    if (pool->user != user) {
        pool->user = user;
        pool->busy.count = pool->idle.count = 0;
    }
    while (pool->busy.count && pool->busy.at[0].key <= cta->start) {
        const uint32_t freed = heap_pop(&pool->busy);
        heap_push(&pool->idle, freed, freed);
    }
    const uint32_t slot = pool->idle.count ? heap_pop(&pool->idle) : pool->busy.count;
    heap_push(&pool->busy, cta->end, slot);
    return slot;
}

/* Slots are drawn for each kernel on an SM, while occupancy counts all the kernels on it. */
static void pack(const ctas *all, invocation *packed, slot_pool *processes, slot_pool *sms) {
    double busy_ns = 0;
    for (cta_run *cta = packed->ctas; cta < packed->ctas + packed->count; cta++) {
        const cta_launch *launch = &all->launches.at[cta->launch];
        packed->sms += sms[launch->sm].user != packed;
        const uint32_t slots = take_slot(&sms[launch->sm], packed, cta) + 1;
        packed->peak = STAGETIMER_MAX_(packed->peak, slots);
        cta->slot = take_slot(&processes[launch->process], packed, cta);
        busy_ns += (double)(cta->end - cta->start);
    }
    packed->mean = busy_ns > 0 ? busy_ns / (double)(packed->end - packed->start) / packed->sms : 0;
}

void ctas_finish(ctas *all) {
    pairs_match(&all->pairs);
    for (uint32_t i = 0; i < all->pairs.marks.count; i++) {
        const pair_mark *mark = &all->pairs.marks.at[i];
        if (mark->item != NONE && mark->partner != NONE) {
            all->runs.at[mark->item].end = all->pairs.marks.at[mark->partner].ns;
        }
    }
    SORT(all->runs, by_start);
    uint32_t *seen = allocate(all->launches.count, sizeof *seen);
    for (uint32_t at = 0; at < all->runs.count;) {
        at = add_invocation(all, at, seen);
    }
    slot_pool *processes = allocate(map_count(&all->processes), sizeof *processes);
    slot_pool *sms = allocate(map_count(&all->sms), sizeof *sms);
    for (uint32_t i = 0; i < all->invocations.count; i++) {
        pack(all, &all->invocations.at[i], processes, sms);
    }
}
