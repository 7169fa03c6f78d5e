/* Statistics of plain lists of numbers. */
#pragma once
#include "runtime.h"

typedef LIST(double) amounts;

typedef struct {
    double low, high;
} bounds;

void amounts_sort(amounts *list);
/* The place, among `count` sorted amounts, of the least that `percent` of them do not exceed. */
uint32_t percentile_place(uint32_t count, double percent);
/* For sorted amounts, of which there is at least one. The header's summary has the same definition. */
double amounts_percentile(const amounts *sorted, double percent);
double amounts_mean(const amounts *list);
/* The least and the greatest amount. For an empty list, `low` is above `high`. */
bounds amounts_bounds(const amounts *list);

#define UNLIKE_FACTOR 1.5
/* Whether a first time is a warm-up's: longer or shorter than the bulk of the later times by that factor, and
 * by more than `least_gap`. False if there are no later times. */
bool is_unlike(double first, const amounts *later_sorted, double least_gap);
