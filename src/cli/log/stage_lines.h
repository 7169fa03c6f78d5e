/* Requests from lines of a log that each give one stage's time: "took" lines, and SGLang's console lines.
 * stage_lines.c collects them, and line_requests.c gives each to a request. */
#pragma once
#include "requests.h"

#define TOOK_MARKER "[DiffusionPipelineProfiler]"

/* In place of a line's time. */
enum { TIME_UNREADABLE = -1, STAGE_FAILED = -2 };

typedef struct {
    int64_t ns;
    uint32_t use;     /* its place among the uses */
    uint32_t request; /* the position of the line that stands for its request, once that is known; or NONE */
} stage_line;

/* A writer is a pipeline in a process, and a use is one of its stages. */
typedef struct {
    uint32_t writer, stage;
} stage_use;

typedef struct {
    run_log *run;
    map writer_numbers, use_numbers;
    LIST(uint32_t) pipelines; /* of each writer */
    LIST(stage_use) uses;
    LIST(stage_line) lines;
    LIST(uint32_t) announced; /* the positions of the lines that follow the announcement of a warm-up */
    bool is_warming_up;       /* one was announced, and no stage's line has followed */
    sink key;
} stage_lines;

typedef enum { LINE_OTHER, LINE_TAKEN, LINE_WITHOUT_TIME } line_kind;

stage_lines new_stage_lines(const char *file, request_form form);
/* [DiffusionPipelineProfiler] Flux.vae.decode took 0.048213s */
line_kind add_took_line(stage_lines *all, const char *line);
/* [DecodingStage] finished in 0.0482 seconds, or [DecodingStage] Error during execution after... */
line_kind add_console_line(stage_lines *all, const char *line);
/* Gives each line to a request of the run, and warns if it has to guess. */
void stage_lines_finish(stage_lines *all);
