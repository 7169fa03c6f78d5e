/* Appending whole lines to a log. It is opened for each line, so that it can be rotated and we hold no
 * descriptor. A file takes the line in one write, which keeps it whole among processes. A pipe may take only
 * part of it, so threads and processes take turns, and what is left of a line goes before the next. */
#pragma once
#include "file.h"
#include "lock.h"

/* Waits for a pipe may add up to a second, and beyond that to a fiftieth of the time that passes. */
enum {
    STAGETIMER_PIPE_PATIENCE_NS_ = 1000000000,
    STAGETIMER_PIPE_SHARE_ = 50,
    STAGETIMER_PIPE_NAP_US_ = 100
};

/* One for the process. All zeros is a new one. */
typedef struct {
    bool is_torn;              /* atomic: a write to a file failed, and may have left half a line */
    stagetimer_spinlock_ lock; /* guards the rest; it is held for no longer than patience lasts */
    uint64_t repaid_at_ns;     /* when the waits so far will have become their share of the time */
    stagetimer_text_ rest;     /* a line of which the pipe has taken part */
    size_t rest_left;
} stagetimer_line_log_;

/* Sleeps for a moment. Returns false instead if patience has run out. */
STAGETIMER_COLD_ bool stagetimer_wait_for_pipe_(stagetimer_line_log_ *log) {
    const uint64_t now_ns = stagetimer_monotonic_ns_();
    const uint64_t owed_ns = stagetimer_minus_(log->repaid_at_ns, now_ns);
    if (owed_ns / STAGETIMER_PIPE_SHARE_ >= STAGETIMER_PIPE_PATIENCE_NS_) {
        return false;
    }
    stagetimer_sleep_us_(STAGETIMER_PIPE_NAP_US_);
    const uint64_t slept_ns = stagetimer_monotonic_ns_() - now_ns;
    log->repaid_at_ns =
        now_ns + owed_ns +
        STAGETIMER_PIPE_SHARE_ * STAGETIMER_MAX_(slept_ns, UINT64_C(1000) * STAGETIMER_PIPE_NAP_US_);
    return true;
}

/* Writes the last *left bytes of the line, as far as patience lasts. */
STAGETIMER_COLD_ int stagetimer_write_patiently_(stagetimer_line_log_ *log, int descriptor,
                                                 const stagetimer_text_ *line, size_t *left) {
    int error = 0;
    while (*left &&
           (error = stagetimer_write_some_(descriptor, line->data + line->used - *left, left)) == EAGAIN &&
           stagetimer_wait_for_pipe_(log)) {
    }
    return *left ? error : 0;
}

static inline int stagetimer_append_to_pipe_(stagetimer_line_log_ *log, int descriptor,
                                             stagetimer_text_ *line) {
    size_t left = line->used;
    int error = 0;
    stagetimer_lock_(&log->lock);
    while (!error && !stagetimer_try_lock_pipe_(descriptor)) {
        error = stagetimer_wait_for_pipe_(log) ? 0 : EAGAIN;
    }
    error = error ? error : stagetimer_write_patiently_(log, descriptor, &log->rest, &log->rest_left);
    error = error ? error : stagetimer_write_patiently_(log, descriptor, line, &left);
    stagetimer_unlock_pipe_(descriptor); /* a forked child may keep the descriptor open */
    if (error == EAGAIN && left < line->used) {
        const stagetimer_text_ written = log->rest;
        log->rest = *line;
        log->rest_left = left;
        *line = written;
        error = 0;
    }
    log->rest_left = error && error != EAGAIN ? 0 : log->rest_left; /* its reader has gone */
    stagetimer_unlock_(&log->lock);
    return error;
}

/* Half a line that an earlier failure has left must not swallow this one. */
static inline int stagetimer_append_to_file_(stagetimer_line_log_ *log, int descriptor,
                                             const stagetimer_text_ *line) {
    const int error = stagetimer_write_all_(descriptor, "\n", STAGETIMER_EXCHANGE_(log->is_torn, false));
    return error ? error : stagetimer_write_all_(descriptor, line->data, line->used);
}

/* `path` is absolute, and its folder is made if it is missing. `line` is heap text that ends in a newline,
 * and may be exchanged for other, which the caller frees instead. Returns 0 if the line is written or will
 * be, EAGAIN if a pipe's reader is too slow, or another errno. */
STAGETIMER_COLD_ int stagetimer_append_line_(stagetimer_line_log_ *log, const char *path,
                                             stagetimer_text_ *line) {
    int descriptor = stagetimer_open_for_writing_(path, STAGETIMER_AS_LOG_);
    if (descriptor < 0 && errno == ENOENT) {
        char folder[STAGETIMER_PATH_SIZE_];
        snprintf(folder, sizeof folder, "%.*s", (int)(strrchr(path, '/') - path), path);
        stagetimer_make_folder_(folder);
        descriptor = stagetimer_open_for_writing_(path, STAGETIMER_AS_LOG_);
    }
    if (descriptor < 0) {
        return errno;
    }
    const bool is_pipe = stagetimer_is_pipe_(descriptor);
    const int error = is_pipe ? stagetimer_append_to_pipe_(log, descriptor, line)
                              : stagetimer_append_to_file_(log, descriptor, line);
    const int close_error = stagetimer_close_descriptor_(descriptor);
    if ((error || close_error) && !is_pipe) {
        STAGETIMER_STORE_(log->is_torn, true);
    }
    return error ? error : close_error;
}

/* The rest of a line is the parent's to write. */
static inline void stagetimer_repair_line_log_(stagetimer_line_log_ *log) {
    if (stagetimer_break_lock_(&log->lock)) {
        memset(log, 0, sizeof *log);
    }
    log->rest_left = 0;
}
