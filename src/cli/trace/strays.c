#include "strays.h"

#define HOUR_NS INT64_C(3600000000000)
#define YEAR_NS (HOUR_NS * 24 * 365)

void strays_note(usual_times *times, int64_t start_ns) {
    if (!start_ns && times->has_zero) { /* however many times are unset, they must not outvote the others */
        return;
    }
    times->has_zero = times->has_zero || !start_ns;
    if (start_ns && (!times->first_nonzero_ns || start_ns < times->first_nonzero_ns)) {
        times->first_nonzero_ns = start_ns;
    }
    if (times->events++ & ((1U << times->halvings) - 1)) {
        return;
    }
    if (times->sample_count == TIME_SAMPLES) {
        times->sample_count /= 2;
        times->halvings++;
        for (size_t i = 0; i < times->sample_count; i++) {
            times->samples[i] = times->samples[2 * i];
        }
    }
    times->samples[times->sample_count++] = start_ns;
}

static int earliest_first(const void *a, const void *b) {
    return COMPARE(*(const int64_t *)a, *(const int64_t *)b);
}

void strays_finish(usual_times *times, bool zero_is_real) {
    sort(times->samples, times->sample_count, sizeof *times->samples, earliest_first);
    times->median_ns = times->samples[times->sample_count / 2];
    times->zero_is_real = zero_is_real || !times->median_ns;
}

bool is_stray(const usual_times *times, int64_t start_ns, int64_t end_ns) {
    /* Zero is what a producer writes for a time that it failed to take. */
    const bool is_unset = !start_ns && !times->zero_is_real && times->first_nonzero_ns - end_ns > HOUR_NS;
    return is_unset || start_ns < times->median_ns - YEAR_NS || end_ns > times->median_ns + YEAR_NS;
}
