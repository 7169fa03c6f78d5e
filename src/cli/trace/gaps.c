#include "gaps.h"

typedef struct {
    int64_t end; /* on the host, since only that puts steps with and without a device slice in order */
    uint32_t stream, slice;
    uint32_t turn; /* grows whenever a track changes between batches' steps and others */
} step_end;

typedef LIST(step_end) step_ends;

typedef struct {
    int64_t start;
    int64_t latest_end; /* of this request, and of those of its process that began earlier */
    uint32_t process;
} open_request;

typedef struct {
    const ownership *known;
    const slice *list;
    LIST(open_request) requests; /* by process and start; empty if the trace may lack some */
    bool *has_unknown_end;       /* for each slice */
    gaps found;
} gap_search;

static bool is_step(const slices *all, uint32_t at) {
    const slice *one = &all->list.at[at];
    return one->is_ours && one->kind == SLICE_STAGE && one->note != NONE && all->notes.at[one->note].is_step;
}

static bool is_inside_step(const slices *all, uint32_t at) {
    do {
        at = all->list.at[at].parent;
    } while (at != NONE && !is_step(all, at));
    return at != NONE;
}

static bool is_batched(const gap_search *search, uint32_t at) {
    return search->known->owners[at].batch_size != 0;
}

static bool is_of_request(const gap_search *search, uint32_t at, const char *name) {
    return search->list[at].is_ours && search->known->owners[at].request &&
           is_called(&search->list[at], name);
}

static int by_process_and_start(const void *a, const void *b) {
    const open_request *left = a;
    const open_request *right = b;
    return left->process != right->process ? COMPARE(left->process, right->process)
                                           : COMPARE(left->start, right->start);
}

static void find_requests(gap_search *search) {
    for (uint32_t at = 0; at < search->known->all->list.count; at++) {
        const slice *one = &search->list[at];
        if (is_of_request(search, at, "forward") && !is_on_device(one->kind)) {
            APPEND(search->requests,
                   ((open_request){one->start, one->end, search->known->owners[at].process}));
        }
    }
    SORT(search->requests, by_process_and_start);
    for (uint32_t i = 1; i < search->requests.count; i++) {
        open_request *one = &search->requests.at[i];
        if (one[-1].process == one->process) {
            one->latest_end = STAGETIMER_MAX_(one->latest_end, one[-1].latest_end);
        }
    }
}

/* Whether no request was open for both steps, so that nobody waited between them. */
static bool was_idle(const gap_search *search, uint32_t from, uint32_t to) {
    const open_request wanted = {search->list[from].start, 0, search->known->owners[from].process};
    uint32_t low = 0;
    for (uint32_t high = search->requests.count; low < high;) {
        const uint32_t middle = low + (high - low) / 2;
        if (by_process_and_start(&search->requests.at[middle], &wanted) <= 0) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low && search->requests.at[low - 1].process == wanted.process &&
           search->requests.at[low - 1].latest_end < search->list[to].start;
}

static int64_t end_of_step(const gap_search *search, uint32_t at) {
    const device_time *device = on_device(search->known, at);
    return device ? device->end : search->list[at].end;
}

/* A step that lacks its time on the device ends on the host, unless the device was then still busy with an
 * earlier step. `reached` is the latest end of the earlier steps on the device. Returns it with this step's.
 */
static int64_t check_end(gap_search *search, uint32_t at, int64_t reached) {
    search->has_unknown_end[at] |= search->known->times[at].may_be_lost;
    if (on_device(search->known, at)) {
        return STAGETIMER_MAX_(reached, end_of_step(search, at));
    }
    if (search->known->owners[at].runs_ahead && search->list[at].end < reached) {
        search->has_unknown_end[at] = true;
    }
    return reached;
}

static void add_gap(gap_search *search, uint32_t from, uint32_t to, uint32_t mark) {
    const gap made = {end_of_step(search, from), end_of_step(search, to), from, to, mark};
    const bool is_inferred = mark == NONE && (is_batched(search, from) || is_batched(search, to));
    if (made.start < made.end && !(is_inferred && was_idle(search, from, to))) {
        APPEND(search->found, made);
    }
}

static bool are_consecutive(const slices *all, uint32_t from, uint32_t to) {
    return step_index(all, from) < INT64_MAX && step_index(all, from) + 1 == step_index(all, to);
}

/* Steps that belong to nobody follow one another on their thread, as those of batches do. */
static uint32_t stream_of(map *streams, const ownership *known, uint32_t at) {
    const slice_owner owner = known->owners[at];
    const uint32_t track_number = known->all->list.at[at].track;
    const int64_t key[] = {owner.request, owner.batch_size != 0,
                           owner.request ? owner.process : track_number};
    return map_object(streams, key, sizeof key);
}

/* A request may run some steps alone and others in a batch. So this also adds the gaps where a thread's
 * steps count on from a batch to a request, or back. */
static step_ends find_step_ends(gap_search *search) {
    const slices *all = search->known->all;
    step_ends ends = {0};
    map streams = {0};
    int64_t reached = INT64_MIN;
    for (uint32_t at = 0, last = NONE, turn = 0; at < all->list.count; at++) {
        if (!is_step(all, at) || is_inside_step(all, at)) {
            continue;
        }
        const bool is_same_track = last != NONE && search->list[last].track == search->list[at].track;
        reached = check_end(search, at, is_same_track ? reached : INT64_MIN);
        if (is_same_track && is_batched(search, last) != is_batched(search, at)) {
            turn++;
            if (are_consecutive(all, last, at)) {
                add_gap(search, last, at, NONE);
            }
        }
        APPEND(ends, ((step_end){search->list[at].end, stream_of(&streams, search->known, at), at, turn}));
        last = at;
    }
    return ends;
}

/* find_step_ends has checked each thread's steps, but a request may move between threads. */
static void check_ends_in_streams(gap_search *search, const step_ends *ends) {
    int64_t reached = INT64_MIN;
    for (uint32_t i = 0; i < ends->count; i++) {
        const bool is_same_stream = i && ends->at[i - 1].stream == ends->at[i].stream;
        reached = check_end(search, ends->at[i].slice, is_same_stream ? reached : INT64_MIN);
    }
}

/* A step that is entered twice has one gap to the next step, from its first part. */
static void follow_streams(gap_search *search, const step_ends *ends) {
    const slices *all = search->known->all;
    for (uint32_t i = 1, latest = 0, first_part = 0; i < ends->count; i++) {
        const step_end *last = &ends->at[latest];
        const step_end *next = &ends->at[i];
        const bool is_same_stream = last->stream == next->stream;
        const bool is_same_track = search->list[last->slice].track == search->list[next->slice].track;
        const bool repeats = is_same_stream && step_index(all, last->slice) == step_index(all, next->slice);
        if (repeats && !is_same_track) {
            continue; /* another thread's part of the same step */
        }
        /* A request that joined a batch in between did not wait, and nor did a batch that shrank to one. */
        const bool went_on =
            is_same_track && last->turn != next->turn && !are_consecutive(all, last->slice, next->slice);
        if (is_same_stream && !went_on) {
            add_gap(search, ends->at[repeats ? latest : first_part].slice, next->slice, NONE);
        }
        latest = i;
        first_part = repeats && !went_on ? first_part : i;
    }
}

/* How far a step's end is from an end of a mark, or -1 if the mark cannot mean that step. A time on the host
 * is exact. A time on the device is not, since the device's clock is fitted to the host's only when the trace
 * is written. */
static int64_t distance_ns(const gap_search *search, uint32_t step, int64_t ns) {
    const device_time *device = on_device(search->known, step);
    if (search->list[step].end == ns) {
        return 0;
    }
    return device && llabs(device->end - ns) <= (device->end - device->start) / 2 ? llabs(device->end - ns)
                                                                                  : -1;
}

/* The step of the mark's request, or else of a batch, that ends at this time. Or NONE. */
static uint32_t step_ending_at(const gap_search *search, const step_ends *ends, uint32_t mark, int64_t ns) {
    const slice_owner *owners = search->known->owners;
    uint32_t found = NONE;
    int64_t least = INT64_MAX;
    for (const step_end *one = ends->at; one < ends->at + ends->count; one++) {
        const int64_t distance = distance_ns(search, one->slice, ns);
        const bool is_better = owners[one->slice].request == owners[mark].request
                                   ? distance <= least
                                   : distance < least && is_batched(search, one->slice);
        if (distance >= 0 && is_better && owners[one->slice].process == owners[mark].process) {
            found = one->slice;
            least = distance;
        }
    }
    return found;
}

/* A file has one mark, and a merged one a mark for each rank. The limit is for a program that calls spans of
 * its own "stall". */
static void follow_marks(gap_search *search, const step_ends *ends) {
    enum { MOST_MARKS = 256 };
    for (uint32_t at = 0, seen = 0; at < search->known->all->list.count && seen < MOST_MARKS; at++) {
        if (search->list[at].kind == SLICE_SPAN && is_of_request(search, at, "stall")) {
            const uint32_t from = step_ending_at(search, ends, at, search->list[at].start);
            const uint32_t to = step_ending_at(search, ends, at, search->list[at].end);
            if (from != NONE && to != NONE) {
                add_gap(search, from, to, at);
            }
            seen++;
        }
    }
}

static int by_stream_and_end(const void *a, const void *b) {
    const step_end *left = a;
    const step_end *right = b;
    return left->stream != right->stream ? COMPARE(left->stream, right->stream)
           : left->end != right->end     ? COMPARE(left->end, right->end)
                                         : COMPARE(left->slice, right->slice);
}

/* A marked gap comes right before the same gap without its mark. */
static int longest_first(const void *a, const void *b) {
    const gap *left = a;
    const gap *right = b;
    const int order = COMPARE(right->end - right->start, left->end - left->start);
    return order                         ? order
           : left->start != right->start ? COMPARE(left->start, right->start)
           : left->to != right->to       ? COMPARE(left->to, right->to)
                                         : COMPARE(left->mark, right->mark);
}

/* Keeps each of the sorted gaps once, if both of its ends are known. */
static void sift_gaps(gap_search *search) {
    gaps *sorted = &search->found;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < sorted->count; i++) {
        const gap one = sorted->at[i];
        const bool repeats =
            kept && sorted->at[kept - 1].start == one.start && sorted->at[kept - 1].to == one.to;
        if (!repeats && !search->has_unknown_end[one.from] && !search->has_unknown_end[one.to]) {
            sorted->at[kept++] = one;
        }
    }
    sorted->count = kept;
}

gaps find_gaps(const ownership *known, bool has_dropped_events) {
    gap_search search = {.known = known,
                         .list = known->all->list.at,
                         .has_unknown_end = allocate(known->all->list.count, sizeof(bool))};
    if (!has_dropped_events) {
        find_requests(&search);
    }
    step_ends ends = find_step_ends(&search);
    SORT(ends, by_stream_and_end);
    check_ends_in_streams(&search, &ends);
    follow_streams(&search, &ends);
    follow_marks(&search, &ends);
    release(ends.at);
    release(search.requests.at);
    SORT(search.found, longest_first);
    sift_gaps(&search);
    release(search.has_unknown_end);
    return search.found;
}
