/* STAGETIMER_PERF_LOG: each finished request's dump, as a line. */
#pragma once
#include "../base/line_log.h"
#include "../core/pause.h"
#include "json.h"

typedef struct {
    char path[STAGETIMER_PATH_SIZE_]; /* constant; empty if there is none */
    bool has_failed;                  /* atomic */
} stagetimer_perf_log_;

/* Fills a zeroed log. Returns false if the path is too long. */
static inline bool stagetimer_place_perf_log_(stagetimer_perf_log_ *log, stagetimer_word_ given) {
    const bool is_bad = given.length && stagetimer_absolute_(log->path, given);
    if (is_bad) {
        log->path[0] = '\0';
    }
    return !is_bad;
}

STAGETIMER_COLD_ void stagetimer_log_dump_(stagetimer_request_ *request, stagetimer_perf_log_ *log) {
    stagetimer_pipeline_ *pipeline = request->accumulator.handle.pipeline;
    const stagetimer_pause_ pause = stagetimer_begin_pause_(request->accumulator.settings, NULL);
    stagetimer_text_ line = stagetimer_heap_text_();
    const bool is_whole = stagetimer_put_perf_dump_(&line, &request->accumulator.handle);
    stagetimer_put_(&line, "\n");
    const int error = is_whole && !line.error
                          ? stagetimer_append_line_(&pipeline->handle.process->line_log, log->path, &line)
                          : ENOMEM;
    stagetimer_count_trouble_(&pipeline->troubles, STAGETIMER_LOG_LINE_LOST_, error != 0);
    if (error && !STAGETIMER_EXCHANGE_(log->has_failed, true)) {
        stagetimer_log_(pipeline, STAGETIMER_ERROR,
                        "cannot append to %s: %s; set STAGETIMER_PERF_LOG to a writable file", log->path,
                        error == EAGAIN ? "its reader has stopped reading" : strerror(error));
    }
    free(line.data);
    stagetimer_end_pause_(&pause);
}
