/* A run's requests in groups, by pipeline or by labels, with each stage's samples. */
#pragma once
#include "requests.h"
#include "src/cli/base/series.h"

typedef struct {
    const char *metric;
    const char *labels;          /* the keys to group by, with commas between them, or NULL */
    bool by_pipeline;            /* whether that is part of a group's name */
    const char *const *prefixes; /* for each pipeline, what goes before its stages' names; or NULL */
} grouping_rule;

typedef struct {
    const char *name; /* "Flux resolution=1024", or "" */
    uint32_t outcomes[OUTCOMES];
    series stages;  /* a sample for each request that has the metric there, from the least */
    samples totals; /* the times of the whole requests that succeeded, from the least */
} request_group;

typedef struct {
    map numbers;
    LIST(request_group) list;
    uint32_t *of_request; /* each request's place in the list */
} request_groups;

request_groups group_requests(const run_log *run, const grouping_rule *rule);
/* The group is added, empty, if it is not there. It is valid until another is added. */
request_group *group_named(request_groups *groups, const char *name);
uint32_t requests_in(const uint32_t outcomes[OUTCOMES]);
/* All the keys of the run's labels with commas between them, or NULL. */
const char *label_keys(const run_log *run);
/* Fails unless each of `keys`, which may be NULL, is a label in the run. */
void require_labels(const run_log *run, const char *keys);
