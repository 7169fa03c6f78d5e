/* The whole public interface. Nothing after it needs to be read.
 *
 * Every function is thread-safe, keeps errno, copies the strings that it is given, and takes a NULL timer as
 * "off". In a description, zero means the default. Fields are only ever appended, so set them by name. */
#pragma once
#include "os/linkage.h"
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#define STAGETIMER_VERSION_MAJOR 1
#define STAGETIMER_VERSION_MINOR 1
#define STAGETIMER_VERSION_PATCH 0
#define STAGETIMER_VERSION "1.1.0"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Scopes ----
 * Each macro but CALL is a declaration that lasts until its block exits, however it exits. CALL's expression
 * runs exactly once. Every other argument runs at most once, so it must have no side effects. */

/* A pipeline's timer, one request of it, or a batch of requests. */
typedef struct stagetimer stagetimer;

/* Starts a request, timed as the stage "forward", or joins the one that the thread is in. */
#define STAGETIMER_FORWARD(timer) STAGETIMER_FORWARD_(timer)
/* A stage: sync, time, sync. The name is a literal. */
#define STAGETIMER_SCOPE(name) STAGETIMER_LITERAL_(name, STAGETIMER_STAGE_)
/* A stage around an expression, whose value it yields. */
#define STAGETIMER_CALL(name, ...) STAGETIMER_CALL_(name, __VA_ARGS__)
/* A stage named at run time, as by printf. */
#define STAGETIMER_SCOPEF(...) STAGETIMER_SCOPEF_(__VA_ARGS__)
/* One iteration of the loop, as the stage "step". */
#define STAGETIMER_STEP(index) STAGETIMER_STEP_(index)
/* Fine-grained work: it never syncs and never logs. */
#define STAGETIMER_OP(name) STAGETIMER_LITERAL_(name, STAGETIMER_OP_)
/* An op with its input shapes, which are formatted as by printf, and only while a profile records. */
#define STAGETIMER_OPF(name, ...) STAGETIMER_OPF_(name, __VA_ARGS__)
/* Charges this thread's scopes to a request, or to each of `count` requests. */
#define STAGETIMER_USE(request) STAGETIMER_USE_(request)
#define STAGETIMER_USE_BATCH(requests, count) STAGETIMER_USE_BATCH_(requests, count)
/* No timer on any thread calls its device. Put it around a graph capture. */
#define STAGETIMER_SUSPEND_DEVICE() STAGETIMER_SUSPEND_DEVICE_()

/* At file scope, with -Wl,--wrap=function: times a function without editing it or its callers. */
#define STAGETIMER_WRAP(name, type, function, parameters, arguments)                                         \
    STAGETIMER_WRAP_(name, type, return, __real_##function, __wrap_##function, parameters, arguments)
#define STAGETIMER_WRAP_VOID(name, function, parameters, arguments)                                          \
    STAGETIMER_WRAP_(name, void, , __real_##function, __wrap_##function, parameters, arguments)

/* The same scopes as functions, for work that does not follow a block. The two kinds nest freely. */
typedef uint64_t stagetimer_scope; /* 0: not timed */

STAGETIMER_API_ stagetimer_scope stagetimer_push(const char *stage);
STAGETIMER_API_ stagetimer_scope stagetimer_push_op(const char *op,
                                                    const char *shapes); /* shapes may be NULL */
STAGETIMER_API_ stagetimer_scope stagetimer_push_step(int64_t index);
STAGETIMER_API_ stagetimer_scope stagetimer_push_forward(stagetimer *timer);
/* One request, or with more a batch. */
STAGETIMER_API_ stagetimer_scope stagetimer_push_use(stagetimer *const *requests, size_t count);
/* Ends the scope and what is still open inside it, and returns this one call's nanoseconds on the host. For
 * 0, or a scope that has ended, it does nothing and returns 0. Another thread's scope is given up, with a
 * warning. */
STAGETIMER_API_ uint64_t stagetimer_pop(stagetimer_scope scope);
/* False if shapes would be ignored now, so that they need not be formatted. */
STAGETIMER_API_ bool stagetimer_wants_shapes(void);

/* ---- Tasks ----
 * A task is a stack of open scopes, and the request that they are charged to. Each thread has one of its own.
 * A coroutine, a fiber or an event loop's handler switches to its task when it resumes, on any thread, and
 * back when it suspends. A scope's time runs on while its task is suspended, and its CPU measures are then
 * left out. */

typedef struct stagetimer_task stagetimer_task;

/* A task that is in no request, and is never guessed into one. NULL without memory. */
STAGETIMER_API_ stagetimer_task *stagetimer_task_create(void);
/* A task that works inside an open scope of any task, and beside that task. Its scopes are charged to the
 * same request or batch. If the scope has ended, the new task is in no request. NULL without memory. */
STAGETIMER_API_ stagetimer_task *stagetimer_task_create_inside(stagetimer_scope scope);
/* Makes the calling thread run `task`, or for NULL its own task. Returns the task that it ran before, which
 * is NULL for its own. If another thread is running `task`, this warns, and times nothing until the next
 * switch. Inside a hook it does nothing. */
STAGETIMER_API_ stagetimer_task *stagetimer_task_switch(stagetimer_task *task);
/* Ends the task's open scopes, cancels the requests that its open forwards started, and frees the task. */
STAGETIMER_API_ void stagetimer_task_destroy(stagetimer_task *task);

/* ---- Values beside the times ----
 * A value goes to the request that a scope would be charged to, under the thread's innermost open scope. NaN
 * and infinities are dropped. */

/* Adds up: tokens, bytes, FLOPs. Reports give its rate too, over the stage that it was counted in. */
STAGETIMER_API_ void stagetimer_count(const char *name, double amount);
/* Keeps the highest: bytes in use, a queue's length. */
STAGETIMER_API_ void stagetimer_gauge(const char *name, double level);
/* The seconds since the request began. Only the first counts. */
STAGETIMER_API_ void stagetimer_mark(const char *name);

/* ---- Timers ---- */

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

typedef enum {
    STAGETIMER_SYNC,   /* waits for the device at each end of a stage */
    STAGETIMER_EVENTS, /* enqueues a marker instead, and waits only at the request's end */
    STAGETIMER_HOST    /* makes no device call */
} stagetimer_timing;

enum {
    STAGETIMER_MEASURE_CPU = 1,   /* running, waiting for a core or blocked; busy cores; page faults */
    STAGETIMER_MEASURE_MEMORY = 2 /* peak and growth, on the host and on the device */
};

/* A device hook's answer for "not now": the stream is capturing a graph, or the marker is not reached. */
enum { STAGETIMER_NOT_NOW = -0x7fff0000 };

/* Hooks return 0, STAGETIMER_NOT_NOW or the runtime's error code. Any thread may call them, several at once.
 */
typedef struct {
    const char *name; /* "cuda", "xpu": shown in reports, names device columns */
    void *user;
    int (*sync)(void *user); /* waits for queued work */
    /* Event timing needs these four. `mark` enqueues a marker without waiting: *marker is NULL, or one to
     * reuse or replace. Whatever it leaves there, also on failure, is passed to `release` in the end. */
    int (*mark)(void *user, void **marker);
    int (*poll)(void *user, void *marker, bool wait); /* 0 once the device has passed the marker */
    int (*elapsed)(void *user, void *from, void *to, int64_t *ns);
    void (*release)(void *user, void *marker);
    /* The rest are optional. `probe` comes before the others: if it fails, `why` is logged and timing is host
     * only. */
    int (*probe)(void *user, char *why, size_t why_size);
    int (*memory)(void *user, uint64_t *used_bytes); /* for STAGETIMER_MEASURE_MEMORY */
    int (*device_of)(void *user, void *marker);      /* from 0 up, where markers may be on several devices */
} stagetimer_device;

typedef struct {
    const char *name;    /* default "Pipeline"; prefixes keys in the log and JSON */
    const char *targets; /* "vae.*,diffuse": time only these stages, and forward */
    stagetimer_device device;
    bool log_stages;                                             /* one "took" line as each stage ends */
    void *user;                                                  /* passed to the hooks below */
    void (*log)(void *user, stagetimer_level, const char *line); /* no newline; default: stderr */
    uint64_t (*now_ns)(void *user);                              /* replaces the clock */
    /* Called when the flight recorder has files to write, instead of writing them on the serving thread. Have
     * another thread call stagetimer_profile_flush. */
    void (*on_waiting)(void *user);
} stagetimer_desc;

/* The timer that needs no set-up. NULL only without memory. */
STAGETIMER_API_ stagetimer *stagetimer_default(void);
/* Another pipeline's timer. `desc` may be NULL. Returns NULL, which is "off", without memory. */
STAGETIMER_API_ stagetimer *stagetimer_create(const stagetimer_desc *desc);
/* Takes another reference to a timer, a request or a batch, and returns it. */
STAGETIMER_API_ stagetimer *stagetimer_retain(stagetimer *timer);
/* Drops one reference. With a pipeline's last, its profile is written and its hooks never run again, though
 * its requests stay usable. With an unfinished request's last, it counts as cancelled. */
STAGETIMER_API_ void stagetimer_destroy(stagetimer *timer);

/* These five change a pipeline, for the requests that start afterwards. `configure` replaces the whole
 * description, and warns if that takes away a device. The others change one thing. */
STAGETIMER_API_ stagetimer_status stagetimer_configure(stagetimer *timer, const stagetimer_desc *desc);
STAGETIMER_API_ stagetimer_status stagetimer_set_device(stagetimer *timer, stagetimer_device device);
STAGETIMER_API_ stagetimer_status stagetimer_set_timing(stagetimer *timer, stagetimer_timing timing);
STAGETIMER_API_ stagetimer_status stagetimer_set_measures(stagetimer *timer, unsigned measures);
STAGETIMER_API_ stagetimer_status stagetimer_set_log(
    stagetimer *timer, void (*log)(void *user, stagetimer_level, const char *line), void *user);
/* Switches a pipeline, or one request. Scopes that are open still end. */
STAGETIMER_API_ void stagetimer_set_enabled(stagetimer *timer, bool enabled);
/* For a binding to a language that has a global lock. The library calls `before` when the calling thread is
 * about to write a profile or a line of the performance log, and afterwards passes its result to `after`.
 * Set the pair once, for the whole process, before any request starts. */
STAGETIMER_API_ void stagetimer_set_writing_hooks(void *(*before)(void), void (*after)(void *));
/* A status as text. */
STAGETIMER_API_ const char *stagetimer_strerror(stagetimer_status status);

/* ---- Devices ----
 * For stagetimer_set_device. All but CUDA are found at run time, in the runtime that the program has loaded.
 */

#if defined(STAGETIMER_CUDA) || defined(STAGETIMER_DISABLE)
/* The calling thread's current device. Its markers go into the legacy default stream. */
STAGETIMER_API_ stagetimer_device stagetimer_cuda(void);
/* One cudaStream_t. NULL is the default stream of the file that makes this call. */
static inline stagetimer_device stagetimer_cuda_stream(void *stream);
#endif
/* The calling thread's current device, with its markers in the null stream; or one hipStream_t. */
STAGETIMER_API_ stagetimer_device stagetimer_hip(void);
STAGETIMER_API_ stagetimer_device stagetimer_hip_stream(void *stream);
/* The device of the calling thread's context; or one aclrtStream, which has events. */
STAGETIMER_API_ stagetimer_device stagetimer_ascend(void);
STAGETIMER_API_ stagetimer_device stagetimer_ascend_stream(void *stream);
/* A ze_command_queue_handle_t; or the ze_command_list_handle_t of an immediate list. */
STAGETIMER_API_ stagetimer_device stagetimer_level_zero_queue(void *queue);
STAGETIMER_API_ stagetimer_device stagetimer_level_zero_list(void *list);
/* The same list, with events. Scopes then append to it, which only one thread at a time may do. */
STAGETIMER_API_ stagetimer_device stagetimer_level_zero_events(void *list);
/* A cl_command_queue, which has events if it was made with CL_QUEUE_PROFILING_ENABLE. */
STAGETIMER_API_ stagetimer_device stagetimer_opencl(void *queue);

/* ---- Requests that cross threads ---- */

typedef enum { STAGETIMER_SUCCEEDED, STAGETIMER_FAILED, STAGETIMER_CANCELLED } stagetimer_outcome;

/* May be moved; end one copy only. */
typedef struct {
    struct stagetimer_open_span_ *open_;
} stagetimer_span;

/* A request that outlives a block or moves between threads. `id` may be NULL. Finish it, then destroy it. */
STAGETIMER_API_ stagetimer *stagetimer_request(stagetimer *pipeline, const char *id);
/* Stops the request's clock; it stays readable until it is destroyed. A second call does nothing. A forward's
 * request only takes the outcome, and finishes with its block. */
STAGETIMER_API_ void stagetimer_finish(stagetimer *request, stagetimer_outcome outcome);
/* The request or batch of this thread's innermost FORWARD or USE. Borrowed until that ends. */
STAGETIMER_API_ stagetimer *stagetimer_current(void);
/* Names the request in reports and files. NULL restores the default, its sequence number. */
STAGETIMER_API_ void stagetimer_set_id(stagetimer *request, const char *id);
/* Splits the summary and the metrics: "resolution", "1024". A NULL or empty value removes the label. For a
 * batch, this and the next set every member's. Neither has an effect once the request has finished. */
STAGETIMER_API_ void stagetimer_set_label(stagetimer *request, const char *key, const char *value);
STAGETIMER_API_ void stagetimer_set_outcome(stagetimer *request, stagetimer_outcome outcome);
/* A stage that any thread may end. It makes no device call. A second end does nothing. */
STAGETIMER_API_ stagetimer_span stagetimer_begin(stagetimer *timer, const char *stage);
STAGETIMER_API_ void stagetimer_end(stagetimer_span *span);
/* Adds one call of a stage that was measured elsewhere, and is taken to have ended now. A negative number
 * that was cast to `ns` is left out, with a warning. */
STAGETIMER_API_ void stagetimer_add(stagetimer *timer, const char *stage, uint64_t ns);

/* ---- Reading one request ----
 * Given a pipeline's timer, these read the request of it that this thread last started or joined. A function
 * with `out` copies up to `cap` items and returns how many exist. One with `buf` has snprintf's contract. */

enum {
    STAGETIMER_IS_OP = 1,
    STAGETIMER_IS_SPAN = 2,         /* a span, or a stage measured elsewhere */
    STAGETIMER_OTHER_THREAD = 4,    /* ran beside the request's own thread */
    STAGETIMER_SYNC_FAILED = 8,     /* a device hook returned an error */
    STAGETIMER_DEVICE_SKIPPED = 16, /* no device call: a graph capture, a suspension, no free marker */
    STAGETIMER_DEVICE_TIMED = 32,   /* device_ns was measured */
    STAGETIMER_NOT_POPPED = 64      /* it was pushed, and an outer scope had to end it */
};

typedef struct {
    const char *name;
    uint64_t calls, total_ns, self_ns, min_ns, max_ns; /* on the host */
    uint64_t device_ns;                                /* between its markers */
    unsigned flags;
    unsigned batch_size; /* the largest batch that it ran in, or 0 */
    unsigned depth;      /* in stagetimer_tree: 0 for forward, 1 for a stage in it, and so on */
    /* Since the request began: the first call's start and the last call's end. */
    int64_t first_start_ns, last_end_ns;
} stagetimer_stage;

typedef struct {
    int64_t index;
    uint64_t total_ns, device_ns;
} stagetimer_step;

/* The request's table: in colour on a terminal, unless NO_COLOR is set; in ASCII under STAGETIMER_ASCII=1. */
STAGETIMER_API_ stagetimer_status stagetimer_print(stagetimer *timer, FILE *stream);
STAGETIMER_API_ size_t stagetimer_format_table(stagetimer *timer, char *buf, size_t cap);
/* A stage's time, or 0 if it did not run. Timed by events, it is the time between its markers. */
STAGETIMER_API_ double stagetimer_seconds(stagetimer *timer, const char *stage);
/* A count, gauge, mark or measure in a stage and the scopes inside it, or 0. "forward" is the whole request.
 */
STAGETIMER_API_ double stagetimer_value(stagetimer *timer, const char *stage, const char *name);
/* One item for each name, in first-seen order. */
STAGETIMER_API_ size_t stagetimer_stages(stagetimer *timer, stagetimer_stage *out, size_t cap);
/* One item for each call path, each followed by those inside it. */
STAGETIMER_API_ size_t stagetimer_tree(stagetimer *timer, stagetimer_stage *out, size_t cap);
/* The first 10,000 steps, as they ran. */
STAGETIMER_API_ size_t stagetimer_steps(stagetimer *timer, stagetimer_step *out, size_t cap);
/* vllm-omni's stage_durations, {"Flux.vae.decode":0.048213}, and SGLang's performance dump. One line of
 * ASCII. */
STAGETIMER_API_ size_t stagetimer_format_json(stagetimer *timer, char *buf, size_t cap);
STAGETIMER_API_ size_t stagetimer_format_perf_dump(stagetimer *timer, char *buf, size_t cap);
/* Adds rows, as stagetimer_tree gives them, inside a stage named `under`; with NULL, inside the request
 * itself. A row named "forward" at depth 0 becomes the stage `under`, and is skipped if that is NULL. The
 * rows are taken to have ended now. Impossible depths or times are refused, and then nothing is added. */
STAGETIMER_API_ stagetimer_status stagetimer_add_stages(stagetimer *request, const char *under,
                                                        const stagetimer_stage *rows, size_t count);
/* All the pipeline's work since it was made or reset, which reads like a request. Scopes under a
 * STAGETIMER_USE of it are charged to the pipeline and to no request. It lives as long as the pipeline. */
STAGETIMER_API_ stagetimer *stagetimer_totals(stagetimer *pipeline);
/* The pipeline's last finished request, or NULL. Destroy it after use. */
STAGETIMER_API_ stagetimer *stagetimer_latest(stagetimer *pipeline);
/* What was timed outside any request. It has the default timer's settings. */
STAGETIMER_API_ stagetimer *stagetimer_unattributed(void);

/* ---- Reading all requests ---- */

/* One stage's per-request time, over the successful requests that ran it. */
typedef struct {
    const char *name;
    uint64_t requests, mean_ns, p50_ns, p90_ns, p99_ns, max_ns;
} stagetimer_stage_summary;

/* The percentiles as a table, as structs and as JSON. */
STAGETIMER_API_ stagetimer_status stagetimer_print_summary(stagetimer *timer, FILE *stream);
STAGETIMER_API_ size_t stagetimer_summary(stagetimer *timer, stagetimer_stage_summary *out, size_t cap);
STAGETIMER_API_ size_t stagetimer_format_summary(stagetimer *timer, char *buf, size_t cap);
/* How many requests have finished with this outcome. */
STAGETIMER_API_ uint64_t stagetimer_requests(stagetimer *timer, stagetimer_outcome outcome);
/* Prometheus's text format, for one pipeline or for all of them as one page. */
STAGETIMER_API_ size_t stagetimer_format_prometheus(stagetimer *timer, char *buf, size_t cap);
STAGETIMER_API_ size_t stagetimer_format_prometheus_all(char *buf, size_t cap);
/* Given a pipeline or its totals, forgets its ended requests, its summary and its totals. Given
 * stagetimer_unattributed(), forgets what was timed outside any request. An open request, and one that the
 * program holds, are left as they are. */
STAGETIMER_API_ void stagetimer_reset(stagetimer *timer);

/* The requests in flight, oldest first, with each thread's open stages: as text, and as JSON. */
STAGETIMER_API_ stagetimer_status stagetimer_print_open(stagetimer *timer, FILE *stream);
STAGETIMER_API_ size_t stagetimer_format_open(stagetimer *timer, char *buf, size_t cap);
/* The same text for every pipeline. It takes no lock and allocates nothing, so a signal handler may call it.
 */
STAGETIMER_API_ void stagetimer_dump(int fd);

/* ---- Profiles ---- */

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
    const char *dir;   /* default $STAGETIMER_PROFILE_DIR, then SGLang's variables, then "./logs" */
    const char *id;    /* default "profile_trace" */
    int steps;         /* 0: every stage; N: N steps after the warm-up; -1: every step */
    unsigned outputs;  /* default STAGETIMER_TRACE */
    const char *ranks; /* "0" or "0,2-3"; default: every rank writes */
    stagetimer_capture capture;
    size_t max_bytes;        /* cap on the profile's memory; default 256 MiB */
    int warmup_steps;        /* default 1, or none for "every step"; STAGETIMER_NO_WARMUP for none */
    bool omit_shapes;        /* do not format or record ops' shapes */
    bool omit_stacks;        /* leave by_stack out of the workbook */
    uint64_t slower_than_ns; /* flight recorder: write each request that is slower, or fails */
    unsigned max_files;      /* how many requests the flight recorder writes; default 100 */
    void *user;
    void (*on_file)(void *user, const char *path); /* each finished file's absolute path */
    bool kernels; /* under STAGETIMER_CUDA: record every kernel, copy and fill, through CUPTI */
    /* Flight recorder: write the moments around any interval between a request's steps that is longer. */
    uint64_t stall_ns;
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

/* Starts the pipeline's profile; it has one at a time. `desc` may be NULL. Given a request, a step window
 * follows that one, rather than the first to run a step. */
STAGETIMER_API_ stagetimer_status stagetimer_profile_start(stagetimer *timer,
                                                           const stagetimer_profile_desc *desc);
/* Syncs the device, stops the profile and writes its outputs. With none running it does nothing. */
STAGETIMER_API_ stagetimer_status stagetimer_profile_stop(stagetimer *timer);
/* Stops the profile and writes nothing. Also frees what an earlier one kept. */
STAGETIMER_API_ void stagetimer_profile_discard(stagetimer *timer);
/* Writes what a running flight recorder holds now. The recorder goes on. */
STAGETIMER_API_ stagetimer_status stagetimer_profile_snapshot(stagetimer *timer);
/* Writes the files that a running flight recorder has waiting. */
STAGETIMER_API_ stagetimer_status stagetimer_profile_flush(stagetimer *timer);
/* True from a profile's start until it is stopped. */
STAGETIMER_API_ bool stagetimer_profile_running(stagetimer *timer);
/* Writes the outputs that the last profile could not write into another folder. */
STAGETIMER_API_ stagetimer_status stagetimer_profile_save(stagetimer *timer, const char *dir);
/* Prints the op table of the last profile that stopped. `desc` may be NULL. */
STAGETIMER_API_ stagetimer_status stagetimer_print_ops(stagetimer *timer, FILE *stream,
                                                       const stagetimer_ops_desc *desc);
/* Sets the rank for the profiles that start from now on, in place of the launcher's. */
STAGETIMER_API_ stagetimer_status stagetimer_set_rank(int rank, int world_size);

/* A Metal GPU trace for Xcode, of an id<MTLDevice>, an id<MTLCommandQueue>, or for NULL the default device.
 */
STAGETIMER_API_ stagetimer_capture stagetimer_metal_capture(void *device_or_queue);
/* Ascend's profiler, on the device of the thread that starts the recording, for `msprof --export`. */
STAGETIMER_API_ stagetimer_capture stagetimer_ascend_capture(void);
#if defined(STAGETIMER_CUDA) || defined(STAGETIMER_DISABLE)
/* The range that `nsys profile --capture-range=cudaProfilerApi` records. Nsight writes its own file. */
STAGETIMER_API_ stagetimer_capture stagetimer_cuda_capture(void);
#endif

#ifdef __cplusplus
}
#endif
