/* Requests' stage times, from performance dumps, stage_durations objects, or a log with "took" lines. */
#pragma once
#include "input.h"
#include "timings.h"

/* In the order of preference, for a file that has several. */
typedef enum { FORM_DUMP, FORM_LOG, FORM_DURATIONS, FORMS } request_form;

typedef struct {
    int64_t ns;
    uint32_t stage, request;
    uint32_t pipeline; /* a dump's tag; in a log, the process and pipeline that wrote the line */
} stage_time;

typedef struct {
    map stages, pipelines;
    LIST(stage_time) times;
    uint32_t count;
    bool tags_are_pipelines; /* as in our dumps; SGLang's tag is any label */
} requests;

typedef struct {
    const char *name;
    request_form form;
    requests found;
} request_file;

/* Fails unless the file has a request. */
request_file *requests_read(const char *path);
/* The times of `file`, named so that they match those of `other`. */
timings requests_timings(const request_file *file, const request_file *other);
