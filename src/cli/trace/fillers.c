#include "fillers.h"

/* Each moment goes to the first of these that has a slice open, except as winner_at says for a span. */
typedef enum {
    CLAIM_PAUSE,
    CLAIM_WRITING,
    CLAIM_STAGE,        /* the waiter's own, or one that its thread ran */
    CLAIM_OTHER_THREAD, /* another thread's stage, on a device where the waiter had work waiting */
    CLAIM_LAUNCHING,    /* the time on the host of a stage whose host ran ahead */
    CLAIM_SPAN,
    CLAIM_NONE
} claim;

typedef struct {
    int64_t start, end; /* the slice's own or its time on the device, which may lie outside the interval */
    uint32_t slice;     /* on the host */
    claim claim;
    bool is_own;
} claimant;

typedef LIST(claimant) claimants;

typedef struct {
    ownership *known;
    const slice *list;
    gap gap;
    int64_t request;           /* that waited, or 0 if the trace does not say */
    uint32_t track;            /* of the step that ended the wait */
    const device_time *device; /* that step on the device, or NULL if the interval is the host's */
    samples task_ends; /* if the track is a task's: when tasks' slices began and ended, each with its track */
    /* Of the waiter's stages that began on a device within the interval: their devices, and the first one's
     * launch. */
    LIST(const char *) devices;
    int64_t first_launch;
    map owner_numbers;
    LIST(int64_t) outer_ends; /* for each owner on a track, the latest end of what began in the interval */
} filling;

static const char unaccounted[] = "unaccounted";

static bool is_task(const filling *work, uint32_t track_number) {
    const char *name = work->known->all->tracks.tracks.at[track_number].name;
    return name && !strcmp(name, "task");
}

static bool overlaps(const slice *one, int64_t start, int64_t end) {
    return one->end > start && one->start < end;
}

static bool is_in_gap(const filling *work, const device_time *time) {
    return time->end > work->gap.start && time->start < work->gap.end;
}

/* Whether a slice is one of ours, on the host, in the process that waited. */
static bool is_of_process(const filling *work, uint32_t at) {
    const slice *one = &work->list[at];
    return one->is_ours && !is_on_device(one->kind) &&
           work->known->owners[at].process == work->known->owners[work->gap.to].process;
}

static uint32_t outermost_of_owner(const filling *work, uint32_t at) {
    const slice_owner *owners = work->known->owners;
    for (uint32_t up; (up = work->list[at].parent) != NONE && owners[up].request == owners[at].request &&
                      owners[up].batch_size == owners[at].batch_size;) {
        at = up;
    }
    return at;
}

/* Whether a slice is the work of whoever waited: of its request, or of the batch that either step was for. */
static bool is_own(const filling *work, uint32_t at) {
    if (work->known->owners[at].request) {
        return work->known->owners[at].request == work->request;
    }
    const uint32_t outermost = outermost_of_owner(work, at);
    return outermost == outermost_of_owner(work, work->gap.from) ||
           outermost == outermost_of_owner(work, work->gap.to);
}

/* Tasks take turns on the host, so this looks between the two steps' ends there. */
static void find_task_ends(filling *work) {
    for (uint32_t at = 0; at < work->known->all->list.count; at++) {
        const slice *one = &work->list[at];
        if (is_task(work, one->track) && is_of_process(work, at) &&
            overlaps(one, work->list[work->gap.from].end, work->list[work->gap.to].end)) {
            APPEND(work->task_ends, ((sample){one->track, one->start}));
            APPEND(work->task_ends, ((sample){one->track, one->end}));
        }
    }
    samples_sort_by_time(&work->task_ends);
}

/* A trace does not say which thread ran a task, nor when the task was suspended. But a stage that holds an
 * event loop's thread lets no other task begin or end anything. This tests for that. */
static bool ran_alone(const filling *work, const slice *one) {
    const samples *ends = &work->task_ends;
    uint32_t low = 0;
    for (uint32_t high = ends->count; low < high;) {
        const uint32_t middle = low + (high - low) / 2;
        if (ends->at[middle].at <= one->start) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    while (low < ends->count && ends->at[low].at < one->end && ends->at[low].amount == one->track) {
        low++;
    }
    return one->start >= work->list[work->gap.from].end &&
           (low == ends->count || ends->at[low].at >= one->end);
}

/* Whether a stage is the waiter's own, or was run by the waiter's thread. */
static bool is_near(const filling *work, uint32_t at) {
    const slice *one = &work->list[at];
    return one->track == work->track || is_own(work, at) ||
           (work->task_ends.count && is_task(work, one->track) && ran_alone(work, one));
}

static claim claim_on_host(const filling *work, uint32_t at) {
    const slice *one = &work->list[at];
    if (one->kind == SLICE_SPAN && is_called(one, "stagetimer: writing")) {
        return thread_of(work->known->all, at) == work->track ? CLAIM_WRITING : CLAIM_NONE;
    }
    if (one->kind == SLICE_SPAN) {
        return is_own(work, at) && !is_called(one, "stall") ? CLAIM_SPAN : CLAIM_NONE;
    }
    if (one->kind == SLICE_OP) {
        return is_called(one, "gc") || is_called(one, "compile") ? CLAIM_PAUSE : CLAIM_NONE;
    }
    if (one->kind != SLICE_STAGE || !is_near(work, at)) {
        return CLAIM_NONE;
    }
    if (!work->device || !work->known->owners[at].runs_ahead) {
        return CLAIM_STAGE;
    }
    /* The host runs ahead of the device. What it began after launching the step did not hold the step up. */
    return one->start <= work->list[work->gap.to].end ? CLAIM_LAUNCHING : CLAIM_NONE;
}

/* A trace corrects for the drift of a device's clock slice by slice. So work that directly followed the first
 * step may seem, on another track, to begin a hair before that step's end. */
static bool began_within(const filling *work, int64_t start) {
    const device_time *first = on_device(work->known, work->gap.from);
    const int64_t slack_ns = first ? (first->end - first->start) / 1000 : 0;
    return start >= work->gap.start - slack_ns;
}

static bool is_waited_for(const filling *work, const char *device) {
    for (uint32_t i = 0; device && i < work->devices.count; i++) {
        if (!strcmp(device, work->devices.at[i])) {
            return true;
        }
    }
    return false;
}

/* Before its first launch, the waiter had nothing on the device that another thread could hold up. */
static void find_waiting_work(filling *work) {
    work->first_launch = INT64_MAX;
    for (uint32_t at = 0; at < work->known->all->list.count; at++) {
        const device_time *time = on_device(work->known, at);
        if (time && time->device && began_within(work, time->start) && is_in_gap(work, time) &&
            is_of_process(work, at) && is_own(work, at)) {
            work->first_launch = STAGETIMER_MIN_(work->first_launch, work->list[at].start);
            if (!is_waited_for(work, time->device)) {
                APPEND(work->devices, time->device);
            }
        }
    }
}

/* Kernels on another device hold up nobody, whichever thread launched them. If the thread waited for them,
 * their stage still claims that time on the host. */
static claim claim_on_device(const filling *work, uint32_t at) {
    const device_time *time = on_device(work->known, at);
    const bool is_shared = is_waited_for(work, time->device);
    if (time->is_of_kernels && !is_shared && !is_own(work, at)) {
        return CLAIM_NONE;
    }
    if (is_near(work, at)) {
        return CLAIM_STAGE;
    }
    return is_shared ? CLAIM_OTHER_THREAD : CLAIM_NONE;
}

/* Another request's prefill is named as a whole, and not by the stages inside it. So is a compilation that
 * holds a collection, and a span that holds another. Claimants must come here in the order of their starts.
 */
static bool is_part_of_earlier(filling *work, const claimant *one) {
    const slice_owner owner = work->known->owners[one->slice];
    const slice *its = &work->list[one->slice];
    const bool is_for_others = its->kind == SLICE_STAGE && !one->is_own;
    const int64_t key[] = {one->claim, is_for_others ? owner.request : -1,
                           is_for_others ? owner.batch_size : -1,
                           its->kind == SLICE_SPAN ? NONE : its->track};
    const uint32_t number = map_object(&work->owner_numbers, key, sizeof key);
    if (number == work->outer_ends.count) {
        APPEND(work->outer_ends, INT64_MIN);
    }
    if (one->end <= work->outer_ends.at[number]) {
        return true;
    }
    if (began_within(work, one->start)) {
        work->outer_ends.at[number] = one->end;
    }
    return false;
}

static const char *words_for(const filling *work, const claimant *winner) {
    if (!winner) {
        return unaccounted;
    }
    const slice *one = &work->list[winner->slice];
    const char *name = one->name->plain->text;
    if (winner->claim < CLAIM_STAGE) {
        return format("in %s", winner->claim == CLAIM_WRITING ? "stagetimer's own writing" : name);
    }
    if (winner->is_own) {
        return format("in its own %s", name);
    }
    const char *how = is_task(work, work->track) ? "during" : "in"; /* it may have been suspended */
    const char *whose = owner_words(work->known, winner->slice);
    return whose ? format("%s %s for %s", how, name, whose) : format("%s %s", how, name);
}

static void add_time(step_interval *interval, map *numbers, const char *words, int64_t start, int64_t end) {
    const uint32_t number = map_text(numbers, word_of(words));
    if (number == interval->fillers.count) {
        APPEND(interval->fillers, ((filler){words, 0}));
    }
    interval->fillers.at[number].ns += (uint64_t)(end - start);
    if (interval->times.count && interval->times.at[interval->times.count - 1].filler == number) {
        interval->times.at[interval->times.count - 1].end = end;
    } else {
        APPEND(interval->times, ((filled_time){start, end, number}));
    }
}

/* Of slices with the same times on a track, the inner one comes later in the list. */
static int earliest_first(const void *a, const void *b) {
    const claimant *left = a;
    const claimant *right = b;
    return left->start != right->start ? COMPARE(left->start, right->start)
           : left->end != right->end   ? COMPARE(right->end, left->end)
                                       : COMPARE(left->slice, right->slice);
}

static void add_claimant(claimants *found, const filling *work, uint32_t at, int64_t start, int64_t end,
                         claim its) {
    start = its == CLAIM_OTHER_THREAD ? STAGETIMER_MAX_(start, work->first_launch) : start;
    if (its != CLAIM_NONE && start < end && !is_called(&work->list[at], "forward")) {
        APPEND(*found, ((claimant){start, end, at, its, is_own(work, at)}));
    }
}

/* In the order of their starts. A stage whose host ran ahead may claim twice: on the device, and on the
 * host. */
static claimants find_claimants(const filling *work) {
    claimants found = {0};
    for (uint32_t at = 0; at < work->known->all->list.count; at++) {
        const slice *host = &work->list[at];
        const device_time *device = work->device ? on_device(work->known, at) : NULL;
        if (!is_of_process(work, at)) {
            continue;
        }
        if (overlaps(host, work->gap.start, work->gap.end)) {
            add_claimant(&found, work, at, host->start, host->end, claim_on_host(work, at));
        }
        if (device && is_in_gap(work, device)) {
            add_claimant(&found, work, at, device->start, device->end, claim_on_device(work, at));
        }
    }
    SORT(found, earliest_first);
    return found;
}

/* The open slice that started last, or NULL. Drops those above it that have ended. */
static const claimant *latest_open(claimants *stack, int64_t now) {
    while (stack->count && stack->at[stack->count - 1].end <= now) {
        stack->count--;
    }
    return stack->count ? &stack->at[stack->count - 1] : NULL;
}

/* The open slice with the strongest claim, or NULL. A span wins over a stage that began before it, unless the
 * stage is for other requests. In an interval on the device, a span wins only over a stage's launching. */
static const claimant *winner_at(const filling *work, claimants open[CLAIM_NONE], int64_t now) {
    const claimant *span = latest_open(&open[CLAIM_SPAN], now);
    const claimant *winner = NULL;
    for (claimants *stack = open; stack < open + CLAIM_NONE && !winner; stack++) {
        winner = latest_open(stack, now);
    }
    if (!winner || !span || winner->claim != (work->device ? CLAIM_LAUNCHING : CLAIM_STAGE)) {
        return winner;
    }
    const slice_owner owner = work->known->owners[winner->slice];
    const bool is_for_others = !winner->is_own && (owner.request || owner.batch_size);
    return !is_for_others && earliest_first(winner, span) < 0 ? span : winner;
}

static void sort_fillers(step_interval *interval) {
    samples order = {0};
    filler *sorted = allocate(interval->fillers.count, sizeof *sorted);
    uint32_t *places = allocate(interval->fillers.count, sizeof *places);
    for (uint32_t i = 0; i < interval->fillers.count; i++) {
        APPEND(order, ((sample){-(double)interval->fillers.at[i].ns, i}));
    }
    samples_sort_by_amount(&order);
    interval->unaccounted = NONE;
    for (uint32_t i = 0; i < order.count; i++) {
        sorted[i] = interval->fillers.at[order.at[i].at];
        places[order.at[i].at] = i;
        interval->unaccounted = sorted[i].words == unaccounted ? i : interval->unaccounted;
    }
    for (uint32_t i = 0; i < interval->times.count; i++) {
        interval->times.at[i].filler = places[interval->times.at[i].filler];
    }
    interval->fillers.at = sorted;
    interval->fillers.capacity = interval->fillers.count;
}

void fill_interval(step_interval *interval, ownership *known, gap between) {
    const uint32_t waiter = between.mark != NONE ? between.mark : between.to;
    filling work = {.known = known,
                    .list = known->all->list.at,
                    .gap = between,
                    .request = known->owners[waiter].request,
                    .track = known->all->list.at[between.to].track,
                    .device = on_device(known, between.to)};
    claimants open[CLAIM_NONE] = {{0}};
    map numbers = {0};
    if (is_task(&work, work.track)) {
        find_task_ends(&work);
    }
    find_waiting_work(&work);
    const claimants waiting = find_claimants(&work);
    uint32_t next = 0;
    for (int64_t now = interval->start; now < interval->end;) {
        for (; next < waiting.count && waiting.at[next].start <= now; next++) {
            if (!is_part_of_earlier(&work, &waiting.at[next])) {
                APPEND(open[waiting.at[next].claim], waiting.at[next]);
            }
        }
        const claimant *winner = winner_at(&work, open, now);
        int64_t until =
            next < waiting.count ? STAGETIMER_MIN_(waiting.at[next].start, interval->end) : interval->end;
        until = winner ? STAGETIMER_MIN_(until, winner->end) : until;
        add_time(interval, &numbers, words_for(&work, winner), now, until);
        now = until;
    }
    sort_fillers(interval);
}
