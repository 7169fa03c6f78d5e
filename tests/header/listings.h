/* Reports as short text, so that a test can state a whole answer at once. */
#pragma once
#include "support.h"

/* A line "name CALLSx TOTAL/SELF" for each row of stagetimer_tree, in milliseconds and indented by depth. */
const char *tree_of(stagetimer *timer);
/* A line "name FIRST..LAST" for each row: its first start and its last end, in milliseconds. */
const char *moments_of(stagetimer *timer);
/* A line "{labels} value" for each sample of one metric, such as "count_total", without the pipeline's label
 * and without quotes. */
const char *samples_of(stagetimer *timer, const char *metric);
/* The sum of those samples that contain `part`. */
double sum_of_samples(stagetimer *timer, const char *metric, const char *part);
double seconds_in(stagetimer *timer, const char *labels); /* that sum for stage_seconds_total */

stagetimer *labelled(stagetimer *timer, const char *model); /* a new request with the label "model" */
void pop_scope(void *scope);                                /* for on_thread */

/* A step of `ns`, charged to one request or to a batch. */
void step_for(stagetimer *const *requests, size_t count, int64_t index, uint64_t ns);
void stage_for(stagetimer *request, const char *name, uint64_t ns);
