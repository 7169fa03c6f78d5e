/* STAGETIMER_PERF_LOG: each finished request's dump, as a line. The file is opened for each, so that it can
 * be rotated and we hold no descriptor. A file takes the line in one write, which keeps it whole among
 * processes. A pipe may take only part of it, so threads and processes take turns, and what is left of a
 * line goes before the next. */
#pragma once
#include "../base/file.h"
#include "../core/pause.h"
#include "json.h"

enum { STAGETIMER_PIPE_PATIENCE_MS_ = 1000 };

typedef struct stagetimer_perf_log_ {
    char path[STAGETIMER_PATH_SIZE_]; /* constant; empty if there is none */
    bool has_failed, is_torn;         /* atomic */
} stagetimer_perf_log_;

/* One for the process. */
typedef struct stagetimer_pipe_ {
    stagetimer_spinlock_ lock; /* guards `rest`; nobody waits for it without a limit */
    bool is_stuck;         /* atomic: its reader has outlasted our patience, and has not taken a line since */
    stagetimer_text_ rest; /* a line of which the pipe has taken part */
    size_t rest_left;
} stagetimer_pipe_;

STAGETIMER_COLD_ stagetimer_perf_log_ *stagetimer_read_perf_log_variable_(stagetimer_pipeline_ *pipeline) {
    const stagetimer_word_ given = stagetimer_env_("STAGETIMER_PERF_LOG");
    stagetimer_perf_log_ *log = (stagetimer_perf_log_ *)calloc(1, sizeof *log);
    stagetimer_perf_log_ *earlier = NULL;
    if (!log) {
        stagetimer_raise_(pipeline, STAGETIMER_NO_MEMORY_);
        return NULL;
    }
    const bool is_bad = given.length && stagetimer_absolute_(log->path, given);
    if (is_bad) {
        log->path[0] = '\0';
    }
    if (!STAGETIMER_REPLACE_(pipeline->perf_log, &earlier, log)) {
        free(log);
        return earlier;
    }
    if (is_bad) {
        stagetimer_reject_variable_(pipeline, "STAGETIMER_PERF_LOG", "a shorter path");
    }
    return log;
}

/* Sleeps for a millisecond of those that are left. Returns false if there are none. */
STAGETIMER_COLD_ bool stagetimer_spend_patience_(int *left_ms) {
    if (*left_ms <= 0) {
        return false;
    }
    --*left_ms;
    stagetimer_sleep_us_(1000);
    return true;
}

/* Writes the last *left bytes of the line, as far as patience lasts. */
STAGETIMER_COLD_ int stagetimer_write_patiently_(int descriptor, const stagetimer_text_ *line, size_t *left,
                                                 int *patience_ms) {
    int error = 0;
    while (*left &&
           (error = stagetimer_write_some_(descriptor, line->data + line->used - *left, left)) == EAGAIN &&
           stagetimer_spend_patience_(patience_ms)) {
    }
    return *left ? error : 0;
}

/* Returns 0 if the line is written or will be; it may keep the line's memory for that, and leave it with
 * other. */
STAGETIMER_COLD_ int stagetimer_write_to_pipe_(stagetimer_pipeline_ *pipeline, int descriptor,
                                               stagetimer_text_ *line) {
    stagetimer_process_ *process = pipeline->handle.process;
    stagetimer_pipe_ *pipe = STAGETIMER_LOAD_(process->pipe);
    pipe = pipe ? pipe : (stagetimer_pipe_ *)stagetimer_make_part_(pipeline, &process->pipe, sizeof *pipe);
    if (!pipe) {
        return ENOMEM;
    }
    int patience_ms = STAGETIMER_LOAD_(pipe->is_stuck) ? 0 : STAGETIMER_PIPE_PATIENCE_MS_;
    size_t left = line->used;
    while (!stagetimer_lock_soon_(&pipe->lock)) {
        if (!stagetimer_spend_patience_(&patience_ms)) {
            return EAGAIN;
        }
    }
    int error = 0;
    while (!error && !stagetimer_try_lock_pipe_(descriptor)) {
        error = stagetimer_spend_patience_(&patience_ms) ? 0 : EAGAIN;
    }
    error =
        error ? error : stagetimer_write_patiently_(descriptor, &pipe->rest, &pipe->rest_left, &patience_ms);
    error = error ? error : stagetimer_write_patiently_(descriptor, line, &left, &patience_ms);
    stagetimer_unlock_pipe_(descriptor); /* a forked child may keep the descriptor open */
    STAGETIMER_STORE_(pipe->is_stuck, error == EAGAIN);
    if (error == EAGAIN && left < line->used) {
        const stagetimer_text_ written = pipe->rest;
        pipe->rest = *line;
        pipe->rest_left = left;
        *line = written;
        error = 0;
    }
    pipe->rest_left = error && error != EAGAIN ? 0 : pipe->rest_left; /* its reader has gone */
    stagetimer_unlock_(&pipe->lock);
    return error;
}

/* The rest of a line is the parent's to write. */
static inline void stagetimer_forget_pipe_after_fork_(stagetimer_pipe_ *pipe) {
    if (pipe && stagetimer_break_lock_(&pipe->lock)) {
        memset(pipe, 0, sizeof *pipe);
    } else if (pipe) {
        pipe->rest_left = 0;
    }
}

static inline int stagetimer_append_line_(stagetimer_pipeline_ *pipeline, stagetimer_perf_log_ *log,
                                          stagetimer_text_ *line) {
    int descriptor = stagetimer_open_for_writing_(log->path, STAGETIMER_AS_LOG_);
    if (descriptor < 0 && errno == ENOENT) {
        char folder[STAGETIMER_PATH_SIZE_];
        memcpy(folder, log->path, sizeof folder);
        *strrchr(folder, '/') = '\0';
        stagetimer_make_folder_(folder);
        descriptor = stagetimer_open_for_writing_(log->path, STAGETIMER_AS_LOG_);
    }
    if (descriptor < 0) {
        return errno;
    }
    const bool is_file = !stagetimer_is_pipe_(descriptor);
    int error = is_file ? stagetimer_write_all_(descriptor, line->data, line->used)
                        : stagetimer_write_to_pipe_(pipeline, descriptor, line);
    const int close_error = stagetimer_close_descriptor_(descriptor);
    error = error ? error : close_error;
    if (error && is_file) {
        STAGETIMER_STORE_(log->is_torn, true);
    }
    return error;
}

STAGETIMER_COLD_ void stagetimer_log_dump_(stagetimer_request_ *request, stagetimer_perf_log_ *log) {
    stagetimer_pipeline_ *pipeline = request->accumulator.handle.pipeline;
    const stagetimer_pause_ pause = stagetimer_begin_pause_(request->accumulator.settings, NULL);
    stagetimer_text_ line = stagetimer_heap_text_();
    /* A write that failed may have left half a line, which must not swallow this one. */
    const bool was_torn = STAGETIMER_EXCHANGE_(log->is_torn, false);
    stagetimer_put_(&line, was_torn ? "\n" : "");
    const bool is_whole = stagetimer_put_perf_dump_(&line, &request->accumulator.handle);
    stagetimer_put_(&line, "\n");
    const int error = is_whole && !line.error ? stagetimer_append_line_(pipeline, log, &line) : ENOMEM;
    if (error && was_torn) {
        STAGETIMER_STORE_(log->is_torn, true);
    }
    stagetimer_count_trouble_(&pipeline->troubles, STAGETIMER_LOG_LINE_LOST_, error != 0);
    if (error && !STAGETIMER_EXCHANGE_(log->has_failed, true)) {
        stagetimer_log_(pipeline, STAGETIMER_ERROR,
                        "cannot append to %s: %s; set STAGETIMER_PERF_LOG to a writable file", log->path,
                        error == EAGAIN ? "its reader has stopped reading" : strerror(error));
    }
    free(line.data);
    stagetimer_end_pause_(&pause);
}

static inline void stagetimer_log_request_(stagetimer_request_ *request) {
    stagetimer_pipeline_ *pipeline = request->accumulator.handle.pipeline;
    stagetimer_perf_log_ *log = STAGETIMER_LOAD_(pipeline->perf_log);
    log = log ? log : stagetimer_read_perf_log_variable_(pipeline);
    if (log && log->path[0]) {
        stagetimer_log_dump_(request, log);
    }
}
