/* The public types. They need only standard C, and no build switch changes their layout. In a
 * description, zero means the default and strings are copied. Fields are only ever appended. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#define STAGETIMER_VERSION_MAJOR 1
#define STAGETIMER_VERSION_MINOR 0
#define STAGETIMER_VERSION_PATCH 0
#define STAGETIMER_VERSION "1.0.0"

/* A pipeline's timer, one request of it, or a batch of requests. NULL means "off" everywhere. */
typedef struct stagetimer stagetimer;

typedef enum {
    STAGETIMER_OK,
    STAGETIMER_INVALID_ARGUMENT,
    STAGETIMER_OUT_OF_MEMORY,
    STAGETIMER_IO_ERROR,
    STAGETIMER_BUSY,
    STAGETIMER_CAPTURE_FAILED,
    STAGETIMER_NO_PROFILE
} stagetimer_status;

typedef enum { STAGETIMER_INFO, STAGETIMER_WARNING, STAGETIMER_ERROR } stagetimer_level;
typedef enum { STAGETIMER_SUCCEEDED, STAGETIMER_FAILED, STAGETIMER_CANCELLED } stagetimer_outcome;
typedef enum { STAGETIMER_SYNC, STAGETIMER_EVENTS, STAGETIMER_HOST } stagetimer_timing;

/* A device hook's answer for "not now": the stream is capturing a graph, or the marker is not reached. */
enum { STAGETIMER_NOT_NOW = -0x7fff0000 };

/* Hooks return 0, STAGETIMER_NOT_NOW or the runtime's error code. Any thread may call them. */
typedef struct {
    const char *name; /* "cuda", "xpu": shown in reports, names device columns */
    void *user;
    int (*sync)(void *user); /* wait for queued work */
    /* Event timing needs these four. `mark` enqueues a marker without waiting: *marker is NULL, or one to
     * reuse or replace. Whatever it leaves there, also on failure, is passed to `release` in the end. */
    int (*mark)(void *user, void **marker);
    int (*poll)(void *user, void *marker, bool wait); /* 0 once the device has passed the marker */
    int (*elapsed)(void *user, void *from, void *to, int64_t *ns);
    void (*release)(void *user, void *marker);
    /* Optional, and called before the others. If it fails, `why` is logged and timing is host only. */
    int (*probe)(void *user, char *why, size_t why_size);
} stagetimer_device;

typedef struct {
    const char *name;    /* default "Pipeline"; prefixes keys in the log and JSON */
    const char *targets; /* "vae.*,diffuse": time only these stages, and forward */
    stagetimer_device device;
    bool log_stages;                                             /* one "took" line as each stage ends */
    void *user;                                                  /* passed to the hooks below */
    void (*log)(void *user, stagetimer_level, const char *line); /* no newline; default: stderr */
    uint64_t (*now_ns)(void *user);                              /* replaces the clock */
} stagetimer_desc;

enum {
    STAGETIMER_IS_OP = 1,
    STAGETIMER_IS_SPAN = 2,         /* a span, or a stage measured elsewhere */
    STAGETIMER_OTHER_THREAD = 4,    /* ran beside the request's own thread */
    STAGETIMER_SYNC_FAILED = 8,     /* a device hook returned an error */
    STAGETIMER_DEVICE_SKIPPED = 16, /* no device call: a graph capture, a suspension, no free marker */
    STAGETIMER_DEVICE_TIMED = 32    /* device_ns was measured */
};

typedef struct {
    const char *name;
    uint64_t calls, total_ns, self_ns, min_ns, max_ns, device_ns;
    unsigned flags;
    unsigned batch_size; /* the largest batch that it ran in, or 0 */
} stagetimer_stage;

typedef struct {
    int64_t index;
    uint64_t total_ns, device_ns;
} stagetimer_step;

/* One stage's per-request time, over the successful requests that ran it. */
typedef struct {
    const char *name;
    uint64_t requests, mean_ns, p50_ns, p90_ns, p99_ns, max_ns;
} stagetimer_stage_summary;

/* May be moved; end one copy only. */
typedef struct {
    struct stagetimer_open_span_ *open_;
} stagetimer_span;

enum { STAGETIMER_TRACE = 1, STAGETIMER_TABLE = 2, STAGETIMER_STACKS = 4, STAGETIMER_WORKBOOK = 8 };
enum { STAGETIMER_NO_WARMUP = -1 };

/* A vendor's profiler, started and stopped with a profile's recording. */
typedef struct {
    const char *suffix; /* ".gputrace"; NULL if the tool writes no file for us */
    void *user;
    int (*start)(void *user, const char *path, char *why, size_t why_size); /* 0 on success */
    int (*stop)(void *user);
} stagetimer_capture;

typedef struct {
    const char *dir;   /* default $STAGETIMER_PROFILE_DIR, $SGLANG_TORCH_PROFILER_DIR, "./logs" */
    const char *id;    /* default "profile_trace" */
    int steps;         /* 0: every stage; N: N steps after the warm-up; -1: every step */
    unsigned outputs;  /* default STAGETIMER_TRACE */
    const char *ranks; /* "0" or "0,2-3"; default: every rank writes */
    stagetimer_capture capture;
    size_t max_bytes;        /* cap on buffered events; default 256 MiB */
    int warmup_steps;        /* default 1, or none for "every step"; STAGETIMER_NO_WARMUP for none */
    bool omit_shapes;        /* do not format or record ops' shapes */
    bool omit_stacks;        /* leave by_stack out of the workbook */
    uint64_t slower_than_ns; /* flight recorder: write each request that is slower, or fails */
    unsigned max_files;      /* how many requests the flight recorder writes; default 100 */
    void *user;
    void (*on_file)(void *user, const char *path); /* each finished file's absolute path */
} stagetimer_profile_desc;

typedef enum { STAGETIMER_BY_NAME, STAGETIMER_BY_SHAPE, STAGETIMER_BY_STACK } stagetimer_grouping;
typedef enum {
    STAGETIMER_SORT_DEFAULT, /* self device time, then self CPU time */
    STAGETIMER_SORT_SELF_CPU,
    STAGETIMER_SORT_CPU,
    STAGETIMER_SORT_SELF_DEVICE,
    STAGETIMER_SORT_DEVICE,
    STAGETIMER_SORT_CALLS
} stagetimer_sort;

typedef struct {
    stagetimer_grouping by;
    stagetimer_sort sort;
    size_t limit; /* rows; default 50, SIZE_MAX for all */
} stagetimer_ops_desc;
