/* The requests of one run, whatever kind of file they came from. A log can have millions, so a request is 16
 * bytes, and each of its figures 8 more in a column. */
#pragma once
#include "src/cli/base/amount.h"
#include "src/cli/base/map.h"
#include "src/cli/base/statistics.h"

/* The metric of the stages' own times. */
#define METRIC_TIME "time"
#define MEAN_STEP "(mean step)"

/* For a log that has several, in the order of preference. */
typedef enum {
    FORM_DUMP,
    FORM_RESULT, /* a benchmark's, which states statistics and has no single requests */
    FORM_TOOK,
    FORM_CONSOLE,
    FORM_DURATIONS,
    FORM_FLAT, /* objects of numbers whose keys state their units */
    FORM_TRACE
} request_form;

typedef enum {
    OUTCOME_SUCCEEDED,
    OUTCOME_WARM_UP, /* it succeeded, and its times are kept apart */
    OUTCOME_FAILED,
    OUTCOME_CANCELLED,  /* or unfinished */
    OUTCOME_INCOMPLETE, /* it succeeded, but some of its time is missing */
    OUTCOMES
} outcome;

typedef struct {
    uint32_t key, value; /* in `label_texts` */
} label;

/* What many requests share. */
typedef struct {
    uint32_t pipeline;
    uint32_t worker; /* numbers a pipeline in a process, from 0 */
    uint32_t first_label, label_count;
} request_kind;

typedef struct {
    double total_ns; /* negative if it is not known */
    uint32_t kind;
    outcome outcome;
} request;

/* In a benchmark's result, what one entry of `requests` stands for. */
typedef struct {
    uint32_t succeeded, failed;
} request_counts;

/* What a column's amounts are, if they are not a percentile that a benchmark states. */
#define EACH_REQUEST (-2.0)
#define STATED_MEAN (-1.0)

typedef struct {
    uint32_t first, count;
} request_range;

/* One metric in one stage, for each request that has it. Times are in nanoseconds, and sizes in bytes. */
typedef struct {
    uint32_t metric, stage;
    double statistic; /* EACH_REQUEST, STATED_MEAN or a percent */
    bool is_whole;    /* its stage is the whole request */
    amounts amounts;
    LIST(request_range) owners; /* the requests that the amounts belong to, in the same order */
} column;

typedef struct {
    const char *name; /* the file's */
    request_form form;
    map stages, metrics, pipelines, label_texts;
    LIST(unit) units; /* of each metric */
    LIST(request) requests;
    LIST(request_counts) counts; /* for each request, in a benchmark's result */
    LIST(request_kind) kinds;
    LIST(label) labels;
    LIST(column) columns; /* only successful requests and warm-ups have figures */
    map kind_numbers, column_numbers;
    sink kind_key;
    bool tags_are_pipelines; /* as in our dumps; SGLang's tag is any label */
    const char *scope;       /* of a trace's figures: "in the mean request" */
    bool lacks_warm_up;      /* a trace whose first request, step or run was left out */
    bool lines_are_calls;    /* a log with nothing that ends a request, so each line stands for one */
} run_log;

run_log *new_run(const char *name, request_form form);
/* Starts a request, and returns its number. `labels` is an object, or absent. */
uint32_t begin_request(run_log *run, uint32_t pipeline, uint32_t worker, json labels, outcome how);
/* The same, for a successful request of a pipeline without a name. */
uint32_t begin_plain_request(run_log *run);

uint32_t stage_named(run_log *run, const char *name);
/* Finds or adds the column of a stage's times. It is valid until another is added. */
column *time_column(run_log *run, uint32_t stage, double statistic);
/* A value of the latest request, in the unit that its name says, as in "cpu_seconds", "peak_memory_mb" and
 * "tokens/s". A mark is in seconds whatever its name. */
void add_value(run_log *run, uint32_t stage, const char *name, double amount, bool is_mark, double statistic);
/* A second figure for the column's latest request adds to the first. */
void add_figure(run_log *run, column *to, uint32_t request_number, double amount);
/* A stage's time in the latest request. `is_whole`: the stage is the whole request. */
void add_time(run_log *run, uint32_t stage, double ns, bool is_whole);
/* Frees the columns' figures. */
void forget_figures(run_log *run);

/* NONE if no request has it. */
uint32_t find_metric(const run_log *run, const char *name);
/* The value of a label, or NULL. */
const char *label_of(const run_log *run, const request_kind *kind, stagetimer_word_ key);
/* Adds one entry of `requests` to a count for each outcome. */
void count_outcome(uint32_t outcomes[OUTCOMES], const run_log *run, uint32_t request_number);
uint32_t requests_in(const uint32_t outcomes[OUTCOMES]);
/* Without the warm-ups. */
uint32_t successes_in(const run_log *run);

/* A walk over a column's figures. It starts as all zeros but `of`. */
typedef struct {
    const column *of;
    uint32_t taken, range, taken_in_range;
    uint32_t request;
    double amount;
} figure_walk;

static inline bool next_figure(figure_walk *walk) {
    if (walk->taken == walk->of->amounts.count) {
        return false;
    }
    if (walk->taken_in_range == walk->of->owners.at[walk->range].count) {
        walk->range++;
        walk->taken_in_range = 0;
    }
    walk->request = walk->of->owners.at[walk->range].first + walk->taken_in_range++;
    walk->amount = walk->of->amounts.at[walk->taken++];
    return true;
}
