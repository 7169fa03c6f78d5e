#include "statistics.h"

enum { DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS };

static int least_first(const void *a, const void *b) {
    return COMPARE(*(const double *)a, *(const double *)b);
}

/* A digit of a whole number that has the same order as the amounts. */
static uint32_t digit_of(double amount, unsigned shift) {
    uint64_t bits;
    memcpy(&bits, &amount, sizeof bits);
    bits = bits >> 63 ? ~bits : bits | UINT64_C(1) << 63;
    return (uint32_t)(bits >> shift) % DIGITS;
}

static void sort_by_digit(double *to, const double *from, uint32_t count, unsigned shift) {
    uint32_t next[DIGITS + 1] = {0};
    for (uint32_t i = 0; i < count; i++) {
        next[digit_of(from[i], shift) + 1]++;
    }
    for (uint32_t digit = 0; digit < DIGITS; digit++) {
        next[digit + 1] += next[digit];
    }
    for (uint32_t i = 0; i < count; i++) {
        to[next[digit_of(from[i], shift)]++] = from[i];
    }
}

/* A radix sort, because qsort would take longer over a log of a million requests than reading it does. */
void amounts_sort(amounts *list) {
    if (list->count < DIGITS) {
        SORT(*list, least_first);
        return;
    }
    double *spare = resize(NULL, list->count, sizeof *spare);
    for (unsigned shift = 0; shift < 64; shift += 2 * DIGIT_BITS) {
        sort_by_digit(spare, list->at, list->count, shift);
        sort_by_digit(list->at, spare, list->count, shift + DIGIT_BITS);
    }
    release(spare);
}

uint32_t percentile_place(uint32_t count, double percent) {
    /* Less a little, so that a product that should be whole is not rounded up to the next place. */
    const double place = count * percent / 100 - 1e-6;
    return place > 0 ? (uint32_t)place : 0;
}

double amounts_percentile(const amounts *sorted, double percent) {
    return sorted->at[percentile_place(sorted->count, percent)];
}

double amounts_mean(const amounts *list) {
    double sum = 0;
    for (uint32_t i = 0; i < list->count; i++) {
        sum += list->at[i];
    }
    return list->count ? sum / list->count : 0;
}

bounds amounts_bounds(const amounts *list) {
    bounds found = {1e300, -1e300};
    for (uint32_t i = 0; i < list->count; i++) {
        found.low = STAGETIMER_MIN_(found.low, list->at[i]);
        found.high = STAGETIMER_MAX_(found.high, list->at[i]);
    }
    return found;
}

bool is_unlike(double first, const amounts *later_sorted, double least_gap) {
    if (!later_sorted->count) {
        return false;
    }
    const double left_out = later_sorted->count < 20 ? 25 : 10; /* percent, at each end */
    const double low = amounts_percentile(later_sorted, left_out);
    const double high = amounts_percentile(later_sorted, 100 - left_out);
    return (first >= high * UNLIKE_FACTOR && first - high > least_gap) ||
           (first * UNLIKE_FACTOR <= low && low - first > least_gap);
}
