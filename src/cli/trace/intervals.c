#include "intervals.h"
#include "fillers.h"
#include "src/cli/base/amount.h"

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

/* A request's step that follows a batch's may be that of a newcomer, which did not wait. */
static const char *who_waited(ownership *known, const gap *one) {
    if (one->mark == NONE && known->owners[one->from].batch_size && known->owners[one->to].request) {
        return "a batch of 1";
    }
    const char *whose = owner_words(known, one->mark != NONE ? one->mark : one->to);
    return whose ? whose : "work outside any request";
}

step_intervals find_intervals(slices *all, const uint32_t *links, bool has_dropped_events) {
    step_intervals made = {0};
    device_time *times = find_device_times(all, links, has_dropped_events);
    ownership known = find_owners(all, times);
    const gaps found = find_gaps(&known, has_dropped_events);
    gap listed_gaps[MOST_INTERVALS] = {{0}};
    for (uint32_t i = 0; i < found.count; i++) {
        const gap *one = &found.at[i];
        step_interval *listed = listed_at_same_time(&made, one);
        APPEND(made.all, ((sample){(double)(one->end - one->start), one->start}));
        if (listed) {
            const gap *its = &listed_gaps[listed - made.longest.at];
            listed->others += one->from != its->from && one->to != its->to; /* else it is the same wait */
        } else if (made.longest.count < MOST_INTERVALS) {
            step_interval interval = {.start = one->start,
                                      .end = one->end,
                                      .whose = who_waited(&known, one),
                                      .from_step = step_index(all, one->from),
                                      .to_step = step_index(all, one->to)};
            fill_interval(&interval, &known, *one);
            listed_gaps[made.longest.count] = *one;
            APPEND(made.longest, interval);
        }
    }
    release(times);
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
