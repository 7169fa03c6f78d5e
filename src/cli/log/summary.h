/* A log, summed up: percentiles by stage and label, and what makes the slowest requests slow. summary.c works
 * it out, and summary_text.c prints it. */
#pragma once
#include "groups.h"

/* A stage's mean time in the requests around the median, and in the slowest. */
typedef struct {
    const char *stage;
    double median_ns, slowest_ns;
} tail_share;

typedef struct {
    const char *metric, *stage;
    unit unit;
    const samples *sorted;
} summary_value;

typedef struct {
    const request_group *group;
    LIST(summary_value) values; /* the whole request's, and every rate */
    uint32_t slow_requests;     /* 0 if the slowest are no slower than the median */
    tail_share whole;
    LIST(tail_share) causes; /* the stages that add most, from the first */
} summary_part;

typedef struct {
    const run_log *run;
    request_groups finest;    /* by labels, if there are any */
    LIST(summary_part) parts; /* each pipeline, and then each set of labels in each */
    uint32_t outcomes[OUTCOMES];
} log_summary;

/* `labels` are the keys to split by, or NULL for all that the log has. */
log_summary summarize(const run_log *run, const char *labels);

/* "97 succeeded, 3 failed" */
void put_outcomes(sink *out, const uint32_t outcomes[OUTCOMES]);
/* The sentence that goes before the causes. */
void put_tail_sentence(sink *out, const summary_part *part);
stagetimer_table_ values_table(const summary_part *part, size_t limit);
void put_summary_text(sink *out, const log_summary *made, size_t limit, FILE *stream);
void put_summary_json(sink *out, const log_summary *made, size_t limit);

static inline double added_ns(const tail_share *share) {
    return share->slowest_ns - share->median_ns;
}
