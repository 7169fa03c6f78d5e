/* Whether a figure differs between two sides by more than the thresholds, and by more than noise. */
#pragma once
#include "src/cli/base/statistics.h"

typedef enum { BASE, NEW, SIDES } side;
typedef enum { SAME, NOISE, BETTER, WORSE, ADDED, MISSING, VERDICTS } verdict;

typedef struct {
    double tolerance; /* as a fraction of the base */
    double min_delta;
    bool lower_is_worse;
} thresholds;

/* The sorted samples of each of a side's runs that has any. */
typedef LIST(amounts) run_samples;

typedef struct {
    double amounts[SIDES]; /* the percentile; with several runs, that of the best or of the median one */
    verdict verdict;
    bool is_of_median_run;
} finding;

finding judge_percentile(const run_samples runs[SIDES], double percent, const thresholds *limits);
/* For a percentile that nobody asked for. It is noisier than the median, so it must change by more. */
finding judge_tail(const run_samples runs[SIDES], double percent, const thresholds *limits);
/* For the share of requests that went wrong. With `from_none`, one is too many where the base had none. */
verdict judge_share(const uint32_t wrong[SIDES], const uint32_t all[SIDES], bool from_none);
