/* A run's requests in groups, by pipeline and by labels. The figures are dealt to the groups one column at a
 * time, so that a large log is never held twice. */
#pragma once
#include "requests.h"

typedef struct {
    const char *pipeline; /* or "" */
    const char *labels;   /* "resolution=1024 steps=20", or "" */
    uint32_t outcomes[OUTCOMES];
    amounts dealt; /* its part of the latest column, from the least */
} request_group;

typedef struct {
    const run_log *run;
    LIST(request_group) list;
    uint32_t *of_kind;         /* each kind's place in the list */
    LIST(uint32_t) recipients; /* the groups that have a part of the latest column */
} request_groups;

/* `pipelines` has a name for each of the run's, and those with the same name share their groups. `labels` are
 * the keys to group by, with commas between them, or NULL. */
request_groups group_requests(const run_log *run, const char *const *pipelines, const char *labels);
/* For group_requests: the pipelines' own names, or "" for each if the run's tags are not pipelines. */
const char *const *pipeline_names(const run_log *run);
/* Gives each group the figures of its first `most` requests that have this outcome. */
void deal_column(request_groups *groups, const column *figures, outcome how, uint32_t most);
/* Frees what was dealt last. */
void forget_dealt(request_groups *groups);
/* "Flux resolution=1024", or "". */
const char *group_name(const request_group *group);

static inline uint32_t group_of(const request_groups *groups, uint32_t request_number) {
    return groups->of_kind[groups->run->requests.at[request_number].kind];
}

/* All the keys of the run's labels with commas between them, or NULL. */
const char *label_keys(const run_log *run);
/* Fails unless each of `keys`, which may be NULL, is a label in the run. */
void require_labels(const run_log *run, const char *keys);
