/* Lists of samples by name: a stage's time in each rank, or a gauge's level at each moment. */
#pragma once
#include "map.h"
#include "statistics.h"

typedef struct {
    double amount;
    int64_t at; /* the rank, or the time in nanoseconds */
} sample;

typedef LIST(sample) samples;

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
double samples_mean(const samples *list);
/* The least and the greatest amount. Without samples, `low` is above `high`. */
bounds samples_bounds(const samples *list);
