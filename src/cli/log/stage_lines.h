/* Requests from lines of a log that each give one stage's time: "took" lines, and SGLang's console lines. */
#pragma once
#include "requests.h"

#define TOOK_MARKER "[DiffusionPipelineProfiler]"

typedef struct {
    int64_t ns;
    uint32_t stage;
    uint32_t writer;   /* a pipeline in a process */
    uint32_t request;  /* once it is known; NONE leaves the line out */
    uint32_t position; /* among the lines */
} stage_line;

/* All zeros but `run` is an empty set. */
typedef struct {
    run_log *run;
    map writers;
    LIST(stage_line) lines;
} stage_lines;

typedef enum { LINE_OTHER, LINE_TAKEN, LINE_WITHOUT_TIME } line_kind;

/* [DiffusionPipelineProfiler] Flux.vae.decode took 0.048213s */
line_kind add_took_line(stage_lines *all, const char *line);
/* [DecodingStage] finished in 0.0482 seconds */
line_kind add_console_line(stage_lines *all, const char *line);
/* Gives each line to a request of the run, and warns if it has to guess. */
void stage_lines_finish(stage_lines *all);
