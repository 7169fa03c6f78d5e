#include "fillers.h"

/* Each moment goes to the first of these that has a slice open. */
typedef enum { CLAIM_PAUSE, CLAIM_WRITING, CLAIM_STAGE, CLAIM_NONE } claim;

typedef struct {
    int64_t start; /* the slice's own, which may be before the interval */
    uint32_t slice;
    claim claim;
} claimant;

typedef LIST(claimant) claimants;

static const char unaccounted[] = "unaccounted";

static const slice_note *note_at(const slices *all, uint32_t at) {
    return all->list.at[at].note == NONE ? NULL : &all->notes.at[all->list.at[at].note];
}

static uint32_t thread_of(const slices *all, uint32_t at) {
    const slice_note *note = note_at(all, at);
    return note && all->list.at[at].kind == SLICE_SPAN ? note->thread : all->list.at[at].track;
}

/* Requests are numbered in each process. */
static uint32_t number_of_request(ownership *known, uint32_t at) {
    const int64_t key[] = {known->owners[at].process, known->owners[at].request};
    const uint32_t number = map_object(&known->request_numbers, key, sizeof key);
    if (number == known->request_ids.count) {
        APPEND(known->request_ids, NULL);
    }
    return number;
}

ownership find_owners(slices *all) {
    ownership known = {.all = all, .owners = allocate(all->list.count, sizeof(slice_owner))};
    for (uint32_t at = 0; at < all->list.count; at++) {
        const slice_note *note = note_at(all, at);
        if (note && (note->request || note->batch_size)) {
            known.owners[at] = (slice_owner){note->request, note->batch_size, 0};
        } else if (all->list.at[at].parent != NONE) {
            known.owners[at] = known.owners[all->list.at[at].parent];
        }
        known.owners[at].process = process_number(&all->tracks, thread_of(all, at));
        if (note && note->request_id) {
            const uint32_t number = number_of_request(&known, at);
            known.request_ids.at[number] = note->request_id;
        }
    }
    return known;
}

const char *owner_words(ownership *known, uint32_t at) {
    const slice_owner owner = known->owners[at];
    if (!owner.request) {
        return owner.batch_size ? format("a batch of %jd", owner.batch_size) : NULL;
    }
    const uint32_t number = number_of_request(known, at);
    const char *id = known->request_ids.at[number];
    return id ? format("request %s", id) : format("request %jd", owner.request);
}

static bool is_called(const slice *one, const char *name) {
    return !strcmp(one->name->plain->text, name);
}

static bool is_stage(const slice *one) {
    return one->kind == SLICE_STAGE && !is_called(one, "forward");
}

static bool have_one_owner(const ownership *known, uint32_t left, uint32_t right) {
    return known->owners[left].request == known->owners[right].request &&
           known->owners[left].batch_size == known->owners[right].batch_size;
}

/* Whether a slice is the work of whoever waited: of the step's request, or around the step of a batch. */
static bool is_own(const ownership *known, uint32_t at, uint32_t step) {
    if (!have_one_owner(known, at, step)) {
        return false;
    }
    uint32_t around = known->owners[step].request ? at : step;
    while (around != NONE && around != at) {
        around = known->all->list.at[around].parent;
    }
    return around == at;
}

/* Another request's prefill is named as a whole, and not by the stages inside it. */
static bool is_inside_new_stage(const ownership *known, uint32_t at, int64_t since) {
    const slice *list = known->all->list.at;
    for (uint32_t up = list[at].parent; up != NONE && list[up].start >= since; up = list[up].parent) {
        if (is_stage(&list[up]) && have_one_owner(known, at, up)) {
            return true;
        }
    }
    return false;
}

static claim claim_of(const step_interval *interval, const ownership *known, uint32_t at, uint32_t step) {
    const slice *one = &known->all->list.at[at];
    const uint32_t step_track = known->all->list.at[step].track;
    if (!one->is_ours || is_on_device(one->kind) || one->end <= interval->start ||
        one->start >= interval->end || known->owners[at].process != known->owners[step].process) {
        return CLAIM_NONE;
    }
    if (one->kind == SLICE_SPAN && is_called(one, "stagetimer: writing")) {
        return thread_of(known->all, at) == step_track ? CLAIM_WRITING : CLAIM_NONE;
    }
    if (one->kind == SLICE_SPAN) { /* the library marks a stall with a span of that name */
        return is_own(known, at, step) && !is_called(one, "forward") && !is_called(one, "stall") ? CLAIM_STAGE
                                                                                                 : CLAIM_NONE;
    }
    if (one->kind == SLICE_OP) {
        return is_called(one, "gc") || is_called(one, "compile") ? CLAIM_PAUSE : CLAIM_NONE;
    }
    const bool is_near = one->track == step_track || is_own(known, at, step);
    return is_stage(one) && is_near && !is_inside_new_stage(known, at, interval->start) ? CLAIM_STAGE
                                                                                        : CLAIM_NONE;
}

static const char *words_for(ownership *known, const claimant *winner, uint32_t step) {
    if (!winner) {
        return unaccounted;
    }
    const char *name = known->all->list.at[winner->slice].name->plain->text;
    if (winner->claim != CLAIM_STAGE) {
        return format("in %s", winner->claim == CLAIM_WRITING ? "stagetimer's own writing" : name);
    }
    if (is_own(known, winner->slice, step)) {
        return format("in its own %s", name);
    }
    const char *whose = owner_words(known, winner->slice);
    return whose ? format("in %s for %s", name, whose) : format("in %s", name);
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

/* Of slices that start together on a track, the inner one comes later in the list. */
static int earliest_first(const void *a, const void *b) {
    const claimant *left = a;
    const claimant *right = b;
    return left->start != right->start ? COMPARE(left->start, right->start)
                                       : COMPARE(left->slice, right->slice);
}

/* The open slice with the strongest claim that started last, or NULL. Drops those above it that have ended.
 */
static const claimant *winner_at(claimants open[CLAIM_NONE], const slices *all, int64_t now) {
    for (claimants *stack = open; stack < open + CLAIM_NONE; stack++) {
        while (stack->count && all->list.at[stack->at[stack->count - 1].slice].end <= now) {
            stack->count--;
        }
        if (stack->count) {
            return &stack->at[stack->count - 1];
        }
    }
    return NULL;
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

void fill_interval(step_interval *interval, ownership *known, uint32_t step) {
    const slices *all = known->all;
    claimants waiting = {0};
    claimants open[CLAIM_NONE] = {{0}};
    map numbers = {0};
    for (uint32_t at = 0; at < all->list.count; at++) {
        const claim its = claim_of(interval, known, at, step);
        if (its != CLAIM_NONE) {
            APPEND(waiting, ((claimant){all->list.at[at].start, at, its}));
        }
    }
    SORT(waiting, earliest_first);
    uint32_t next = 0;
    for (int64_t now = interval->start; now < interval->end;) {
        for (; next < waiting.count && waiting.at[next].start <= now; next++) {
            APPEND(open[waiting.at[next].claim], waiting.at[next]);
        }
        const claimant *winner = winner_at(open, all, now);
        int64_t until = next < waiting.count ? waiting.at[next].start : interval->end;
        until = winner ? STAGETIMER_MIN_(until, all->list.at[winner->slice].end) : until;
        add_time(interval, &numbers, words_for(known, winner, step), now, until);
        now = until;
    }
    sort_fillers(interval);
}
