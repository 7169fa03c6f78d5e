/* Reading a page of Prometheus's metrics. */
#pragma once
#include "world.h"

/* All zeros is a pipeline that has not been scraped yet. */
typedef struct {
    char *text;
    struct sample *samples; /* in the order of their series */
    size_t count;
} page;

/* Replaces the page with a new one. It checks that no series is there twice, and that each counter and
 * histogram of the page before is still there and has not fallen. */
void scrape(page *scraped, stagetimer *pipeline);
void forget_page(page *scraped);
/* Of the samples of a metric, without "stagetimer_", whose labels have both parts. */
double sum_of(const page *scraped, const char *metric, const char *part, const char *other_part);
