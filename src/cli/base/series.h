/* Lists of samples by name: a stage's time in each request or rank, or a gauge's level at each moment. */
#pragma once
#include "map.h"

typedef struct {
    double amount;
    int64_t at; /* the request, the rank, or the time in nanoseconds */
} sample;

typedef LIST(sample) samples;

typedef struct {
    double low, high;
} bounds;

/* All zeros is an empty set. */
typedef struct {
    map numbers;
    LIST(const char *) names;
    LIST(samples) lists;
} series;

/* The list is added, empty, if it is not there. It is valid until another is added. */
samples *series_named(series *all, const char *name);
/* Adds a sample, or adds to the last one if that has the same `at`. */
void samples_add(samples *list, int64_t at, double amount);
void samples_sort_by_amount(samples *list);
void samples_sort_by_time(samples *list);
/* The place, among `count` sorted samples, of the least that `percent` of them do not exceed. */
uint32_t percentile_place(uint32_t count, double percent);
/* For sorted samples, of which there is at least one. The header's summary has the same definition. */
double samples_percentile(const samples *sorted, double percent);
double samples_mean(const samples *list);
/* The least and the greatest amount. Without samples, `low` is above `high`. */
bounds samples_bounds(const samples *list);
