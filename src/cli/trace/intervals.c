#include "intervals.h"
#include "fillers.h"
#include "src/cli/base/amount.h"

typedef struct {
    int64_t end;
    uint32_t stream, slice;
} step_end;

typedef LIST(step_end) step_ends;

typedef struct {
    int64_t start, end;
    uint32_t from, to; /* the two steps' slices */
} gap;

typedef LIST(gap) gaps;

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

/* Steps follow one another in a request, on whatever threads. A trace does not list a batch's members, so the
 * steps of batches follow one another on their thread, and so do steps that belong to nobody. */
static uint32_t stream_of(map *streams, const ownership *known, uint32_t at) {
    const slice_owner owner = known->owners[at];
    const uint32_t track_number = known->all->list.at[at].track;
    const int64_t key[] = {owner.request, owner.batch_size != 0,
                           owner.request ? owner.process : track_number};
    return map_object(streams, key, sizeof key);
}

static int by_stream_and_end(const void *a, const void *b) {
    const step_end *left = a;
    const step_end *right = b;
    return left->stream != right->stream ? COMPARE(left->stream, right->stream)
           : left->end != right->end     ? COMPARE(left->end, right->end)
                                         : COMPARE(left->slice, right->slice);
}

static int longest_first(const void *a, const void *b) {
    const gap *left = a;
    const gap *right = b;
    const int order = COMPARE(right->end - right->start, left->end - left->start);
    return order                         ? order
           : left->start != right->start ? COMPARE(left->start, right->start)
                                         : COMPARE(left->to, right->to);
}

static gaps find_gaps(const ownership *known) {
    const slices *all = known->all;
    step_ends ends = {0};
    gaps found = {0};
    map streams = {0};
    for (uint32_t at = 0; at < all->list.count; at++) {
        if (is_step(all, at) && !is_inside_step(all, at)) {
            APPEND(ends, ((step_end){all->list.at[at].end, stream_of(&streams, known, at), at}));
        }
    }
    SORT(ends, by_stream_and_end);
    for (uint32_t i = 1; i < ends.count; i++) {
        const step_end *last = &ends.at[i - 1];
        const step_end *next = &ends.at[i];
        if (last->stream == next->stream && last->end < next->end) {
            APPEND(found, ((gap){last->end, next->end, last->slice, next->slice}));
        }
    }
    release(ends.at);
    SORT(found, longest_first);
    return found;
}

/* One stall may hold up hundreds of requests, and is listed once. Returns the listed interval more than half
 * of whose time this one shares, or NULL. */
static step_interval *listed_at_same_time(const step_intervals *made, const gap *one) {
    for (uint32_t i = 0; i < made->longest.count; i++) {
        step_interval *listed = &made->longest.at[i];
        const int64_t shared =
            STAGETIMER_MIN_(listed->end, one->end) - STAGETIMER_MAX_(listed->start, one->start);
        if (shared > (listed->end - listed->start) / 2) {
            return listed;
        }
    }
    return NULL;
}

static int64_t index_of(const slices *all, uint32_t step) {
    return all->notes.at[all->list.at[step].note].step;
}

step_intervals find_intervals(slices *all) {
    step_intervals made = {0};
    ownership known = find_owners(all);
    const gaps found = find_gaps(&known);
    for (uint32_t i = 0; i < found.count; i++) {
        const gap *one = &found.at[i];
        step_interval *listed = listed_at_same_time(&made, one);
        APPEND(made.all, ((sample){(double)(one->end - one->start), one->start}));
        if (listed) {
            listed->others++;
        } else if (made.longest.count < MOST_INTERVALS) {
            const char *whose = owner_words(&known, one->to);
            step_interval interval = {.start = one->start,
                                      .end = one->end,
                                      .whose = whose ? whose : "work outside any request",
                                      .from_step = index_of(all, one->from),
                                      .to_step = index_of(all, one->to)};
            fill_interval(&interval, &known, one->to);
            APPEND(made.longest, interval);
        }
    }
    release(known.owners);
    release(found.at);
    return made;
}

const char *interval_title(const step_interval *one) {
    return format("%s took %s from step %jd to step %jd%s", one->whose,
                  amount_text(UNIT_TIME, (double)(one->end - one->start)), one->from_step, one->to_step,
                  one->others ? format(", while %u other%s waited too", one->others, plural(one->others))
                              : "");
}

bool is_listed(const step_interval *one, uint32_t filler_number) {
    return filler_number < NAMED_FILLERS + (one->unaccounted < filler_number) ||
           filler_number == one->unaccounted;
}

const char *unlisted_fillers(const step_interval *one) {
    uint64_t ns = 0;
    uint32_t count = 0;
    for (uint32_t i = 0; i < one->fillers.count; i++) {
        ns += is_listed(one, i) ? 0 : one->fillers.at[i].ns;
        count += !is_listed(one, i);
    }
    return count ? format("%s in %u more", amount_text(UNIT_TIME, (double)ns), count) : NULL;
}
