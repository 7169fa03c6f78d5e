/* A log, summed up: percentiles by stage and label, and what makes the slowest requests slow. summary.c and
 * tail.c work it out, and summary_text.c prints it. */
#pragma once
#include "groups.h"

typedef enum { MEAN, P50, P90, P99, HIGHEST, WARM_UP_MEAN, STATISTICS } statistic;

/* A stage's time or a value, over a group's requests. */
typedef struct {
    const column *figures;
    uint32_t requests; /* without the warm-ups */
    double amounts[STATISTICS];
    bool has[STATISTICS]; /* a benchmark states only some, and a stage may run only in a warm-up */
    double typical_ns,
        slowest_ns; /* a stage's mean time in the requests around the median, and in the slowest */
} summary_row;

typedef LIST(summary_row) summary_rows;

typedef struct {
    const char *name;
    double typical_ns, slowest_ns;
    bool has_share; /* false for a stage that lies inside or beside those that have one */
    int percent;    /* of all the time that the slowest add; the shares add up to 100 */
} cause;

typedef struct {
    const request_groups *groups;
    uint32_t number;             /* among the groups */
    summary_rows stages, values; /* in each, the whole request's come first */
    uint32_t slow_requests;      /* 0 if the slowest are no slower than a typical one */
    cause whole;
    LIST(cause) causes; /* from the stage that adds most, and then the rest; empty if no stage adds much */
} summary_part;

typedef struct {
    const run_log *run;
    const request_groups *finest; /* by labels, if there are any */
    LIST(summary_part) parts;     /* each pipeline, and then each set of labels in each, up to a limit */
    size_t all_parts;             /* without that limit */
    uint32_t outcomes[OUTCOMES];
} log_summary;

/* `labels` are the keys to split by, or NULL for all that the log has. */
log_summary summarize(run_log *run, const char *labels, size_t most_parts);
/* Finds the causes of the parts that are the first `count` of one grouping. */
void explain_tails(summary_part *parts, uint32_t count);

/* "97 succeeded, 3 failed" */
void put_outcomes(sink *out, const uint32_t outcomes[OUTCOMES]);
/* The sentence that goes before the causes, and the one after them, which is "" if all have a share. */
void put_tail_sentence(sink *out, const summary_part *part);
const char *tail_footnote(const summary_part *part);
bool has_warm_ups(const summary_rows *rows);
stagetimer_table_ values_table(const summary_part *part, size_t limit);
void put_summary_text(sink *out, const log_summary *made, size_t limit, FILE *stream);
void put_summary_json(sink *out, const log_summary *made, size_t limit);

static inline const request_group *group_in(const summary_part *part) {
    return &part->groups->list.at[part->number];
}

static inline const char *stage_in(const summary_part *part, const summary_row *row) {
    return map_key(&part->groups->run->stages, row->figures->stage);
}

static inline double added_ns(const cause *one) {
    return one->slowest_ns - one->typical_ns;
}
