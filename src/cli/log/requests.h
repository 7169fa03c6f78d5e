/* The requests of one run, whatever kind of file they came from: each one's outcome, labels and figures. */
#pragma once
#include "src/cli/base/amount.h"
#include "src/cli/base/map.h"

/* The metric of the stages' own times. */
#define METRIC_TIME "time"
#define MEAN_STEP "(mean step)"

/* For a log that has several, in the order of preference. */
typedef enum { FORM_DUMP, FORM_TOOK, FORM_CONSOLE, FORM_DURATIONS, FORM_TRACE } request_form;

typedef enum {
    OUTCOME_SUCCEEDED,
    OUTCOME_FAILED,
    OUTCOME_CANCELLED,  /* or unfinished */
    OUTCOME_INCOMPLETE, /* it succeeded, but some of its time is missing */
    OUTCOMES
} outcome;

typedef struct {
    double total_ns;      /* negative if it is not known */
    uint32_t total_stage; /* the stage that is the whole request, or NONE */
    uint32_t pipeline;
    uint32_t first_label, label_count;
    outcome outcome;
} request;

typedef struct {
    uint32_t key, value; /* in `label_texts` */
} label;

/* One metric in one stage of one request. Times are in nanoseconds, and sizes in bytes. */
typedef struct {
    double amount;
    uint32_t metric, stage, request;
} figure;

typedef struct {
    const char *name; /* the file's */
    request_form form;
    map stages, metrics, pipelines, label_texts;
    LIST(unit) units; /* of each metric */
    LIST(request) requests;
    LIST(label) labels;
    LIST(figure) figures;    /* by request; only one that succeeded has any */
    bool tags_are_pipelines; /* as in our dumps; SGLang's tag is any label */
    const char *scope;       /* of a trace's figures: "in one request" */
    bool lines_are_calls;    /* a log with nothing that ends a request, so each line stands for one */
} run_log;

/* Starts a request. The functions after this one add to the latest. */
void begin_request(run_log *run, uint32_t pipeline, outcome how);
void add_label(run_log *run, json key, json value);
void add_time(run_log *run, uint32_t stage, double ns);
/* The time of the stage that is the whole request. */
void add_total(run_log *run, uint32_t stage, double ns);
/* A value in the unit that its name says, as in "cpu_seconds", "peak_memory_mb" and "tokens/s". A mark is in
 * seconds whatever its name. */
void add_value(run_log *run, uint32_t stage, const char *name, double amount, bool is_mark);

uint32_t stage_named(run_log *run, const char *name);
/* NONE if no request has it. */
uint32_t find_metric(const run_log *run, const char *name);
/* The value of a request's label, or NULL. */
const char *label_of(const run_log *run, const request *labelled, stagetimer_word_ key);
