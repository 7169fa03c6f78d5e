/* stagetimer.h: stage timers for inference pipelines. MIT licence. Generated from src/ by `make`.
 *
 * Copy this file into your project and build with `cc app.c -pthread`. There is no set-up call.
 *
 *     static image *forward(model *m, const image *in) {
 *         STAGETIMER_FORWARD(stagetimer_default());
 *         latent *z = STAGETIMER_CALL("vae.encode", vae_encode(m, in));
 *         STAGETIMER_CALL("diffuse", diffuse(m, z, 30));
 *         return STAGETIMER_CALL("vae.decode", vae_decode(m, z));
 *     }
 *
 *     void serve(model *m, const image *in) {
 *         reply(forward(m, in));
 *         stagetimer_print(stagetimer_default(), stdout);
 *     }
 *
 * On a GPU, give the timer a device, or you time only the launches:
 *
 *     stagetimer_set_device(stagetimer_default(), stagetimer_hip());
 *
 * Variables, which need no rebuild:
 *
 *     STAGETIMER_PROFILE=stages      writes a trace of the first request to ./logs, for Perfetto
 *     STAGETIMER_PROFILE=slow:250ms  writes one of each request that is slower, or fails
 *     STAGETIMER_MEASURE=cpu,memory  says why each stage took its time, and how much memory
 *     STAGETIMER_PERF_LOG=file       appends each request as a line of JSON
 *     STAGETIMER_LOG=1               logs each stage as it ends
 *     STAGETIMER_TARGETS=vae.*       times only these stages
 *     STAGETIMER_ENABLED=0           times nothing
 *
 * Build switches:
 *
 *     STAGETIMER_EXTERN              this file gets only the prototypes and macros, which compiles faster...
 *     STAGETIMER_IMPLEMENTATION      ...and this one file of the program gets the functions
 *     STAGETIMER_CUDA                the default timer synchronizes CUDA (link the CUDA runtime)
 *     STAGETIMER_ZLIB                traces are gzipped (link -lz)
 *     STAGETIMER_DISABLE             compiles it all away
 *
 * The library never aborts, exits, opens a socket, starts a thread or installs a signal handler. The whole
 * interface follows, with its comments. Names that end in an underscore are private.
 *
 * Copyright (c) 2026 The stagetimer authors. Permission is hereby granted, free of charge, to any person
 * obtaining a copy of this software and associated documentation files (the "Software"), to deal in the
 * Software without restriction, including without limitation the rights to use, copy, modify, merge, publish,
 * distribute, sublicense, and/or sell copies of the Software, and to permit persons to whom the Software is
 * furnished to do so, subject to the following conditions: The above copyright notice and this permission
 * notice shall be included in all copies or substantial portions of the Software. THE SOFTWARE IS PROVIDED
 * "AS IS", WITHOUT WARRANTY OF ANY KIND, EXPRESS OR IMPLIED, INCLUDING BUT NOT LIMITED TO THE WARRANTIES OF
 * MERCHANTABILITY, FITNESS FOR A PARTICULAR PURPOSE AND NONINFRINGEMENT. IN NO EVENT SHALL THE AUTHORS OR
 * COPYRIGHT HOLDERS BE LIABLE FOR ANY CLAIM, DAMAGES OR OTHER LIABILITY, WHETHER IN AN ACTION OF CONTRACT,
 * TORT OR OTHERWISE, ARISING FROM, OUT OF OR IN CONNECTION WITH THE SOFTWARE OR THE USE OR OTHER DEALINGS IN
 * THE SOFTWARE. */
#ifndef STAGETIMER_H_
#define STAGETIMER_H_

/* The program's warnings are for its own code. Ours is checked by the project's test builds. */
#if defined(__GNUC__) && __INCLUDE_LEVEL__ && !defined(STAGETIMER_CHECKED_)
#pragma GCC system_header
#endif

#if !defined(STAGETIMER_DISABLE) && (defined(_WIN32) || !defined(__GNUC__))
#error "stagetimer.h needs gcc or clang on Linux or macOS; elsewhere, define STAGETIMER_DISABLE"
#define STAGETIMER_DISABLE /* so that this is the only error */
#endif

/* ==== src/api.h ==== */
/* The whole public interface. Nothing after it needs to be read.
 *
 * Every function is thread-safe, keeps errno, copies the strings that it is given, and takes a NULL timer as
 * "off". In a description, zero means the default. Fields are only ever appended, so set them by name. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#define STAGETIMER_VERSION_MAJOR 1
#define STAGETIMER_VERSION_MINOR 1
#define STAGETIMER_VERSION_PATCH 0
#define STAGETIMER_VERSION "1.1.0"

/* The functions' linkage. Without optimization gcc emits every static function that is not inline, used or
 * not. With it, noipa keeps gcc from taking the caller's own code for cold because the call leads to cold
 * code. */
#if defined(STAGETIMER_DISABLE) && defined(__GNUC__)
#define STAGETIMER_API_ static inline __attribute__((always_inline))
#elif defined(STAGETIMER_DISABLE)
#define STAGETIMER_API_ static inline
#elif defined(STAGETIMER_IMPLEMENTATION) && defined(STAGETIMER_SHARED_LIBRARY_)
#define STAGETIMER_API_ __attribute__((visibility("default")))
#elif defined(STAGETIMER_IMPLEMENTATION)
#define STAGETIMER_API_ __attribute__((visibility("hidden")))
#elif defined(STAGETIMER_EXTERN)
#define STAGETIMER_API_ extern
#elif !defined(__OPTIMIZE__)
#define STAGETIMER_API_ static inline
#elif defined(__clang__)
#define STAGETIMER_API_ static inline __attribute__((noinline)) /* it can warn of using what is `unused` */
#elif defined(__NVCC__) || __GNUC__ < 8
#define STAGETIMER_API_ static __attribute__((noinline, unused))
#else
#define STAGETIMER_API_ static __attribute__((noipa, unused))
#endif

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
/* Adds one call of a stage that was measured elsewhere. */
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
    STAGETIMER_DEVICE_TIMED = 32    /* device_ns was measured */
};

typedef struct {
    const char *name;
    uint64_t calls, total_ns, self_ns, min_ns, max_ns; /* on the host */
    uint64_t device_ns;                                /* between its markers */
    unsigned flags;
    unsigned batch_size; /* the largest batch that it ran in, or 0 */
    unsigned depth;      /* in stagetimer_tree: 0 for forward, 1 for a stage in it, and so on */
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
/* Forgets a pipeline's ended requests and its summary, or what was timed outside any request. An open
 * request, and one that the program holds, are left as they are. */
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

/* ==== src/tokens.h ==== */
/* What the macros and their disabled forms both make of names. */

#define STAGETIMER_PASTE_(a, b) a##b
#define STAGETIMER_JOIN_(a, b) STAGETIMER_PASTE_(a, b)
/* A new name for a variable each time. Passed to a macro, it is one name throughout that macro. */
#define STAGETIMER_UNIQUE_ STAGETIMER_JOIN_(stagetimer_, STAGETIMER_JOIN_(__COUNTER__, _))
#define STAGETIMER_TEXT_OF_(name) ("" name "") /* must be a literal; STAGETIMER_SCOPEF takes any name */

/* ==== src/wrap.h ==== */
/* The forwarders for the linker's --wrap. They are there with STAGETIMER_DISABLE too, so that the link line
 * need not change. */

#ifdef __cplusplus
#define STAGETIMER_C_LINKAGE_ extern "C"
#else
#define STAGETIMER_C_LINKAGE_ extern
#endif

/* NOLINTBEGIN(bugprone-macro-parentheses): types and parameter lists cannot be put in parentheses */
#define STAGETIMER_WRAP_(name, type, return_if_any, real, wrap, parameters, arguments)                       \
    STAGETIMER_C_LINKAGE_ type real parameters;                                                              \
    STAGETIMER_C_LINKAGE_ type wrap parameters;                                                              \
    type wrap parameters {                                                                                   \
        STAGETIMER_SCOPE(name);                                                                              \
        return_if_any real arguments;                                                                        \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

#ifdef STAGETIMER_DISABLE

/* ==== src/disabled.h ==== */
/* With STAGETIMER_DISABLE: the same names in standard C99, doing nothing. Macros' arguments are still
 * checked, in the dead arm of a conditional, which also keeps them from looking unused. */
#include <string.h>

/* As when they are on, the macros are declarations, for C that keeps those before its statements. */
#if defined(__GNUC__) && !defined(__cplusplus)
#define STAGETIMER_IGNORE_(...)                                                                              \
    const int STAGETIMER_UNIQUE_ __attribute__((unused)) = 1 ? 0 : ((void)(__VA_ARGS__), 0)
#else
#define STAGETIMER_IGNORE_(...) (1 ? (void)0 : (void)(__VA_ARGS__))
#endif
#define STAGETIMER_FORWARD_(timer) STAGETIMER_IGNORE_(stagetimer_push_forward(timer))
#define STAGETIMER_LITERAL_(name, kind) STAGETIMER_IGNORE_(sizeof STAGETIMER_TEXT_OF_(name))
#define STAGETIMER_SCOPEF_(...) STAGETIMER_IGNORE_(printf(__VA_ARGS__))
#define STAGETIMER_STEP_(index) STAGETIMER_IGNORE_(index)
#define STAGETIMER_OPF_(name, ...)                                                                           \
    STAGETIMER_IGNORE_((void)sizeof STAGETIMER_TEXT_OF_(name), printf(__VA_ARGS__))
#define STAGETIMER_USE_(request) STAGETIMER_IGNORE_(stagetimer_push_forward(request))
#define STAGETIMER_USE_BATCH_(requests, count)                                                               \
    STAGETIMER_IGNORE_((void)(count), stagetimer_push_use(requests, 0))
#define STAGETIMER_SUSPEND_DEVICE_() STAGETIMER_IGNORE_(0)
#define STAGETIMER_CALL_(name, ...) ((void)sizeof STAGETIMER_TEXT_OF_(name), (__VA_ARGS__))

/* Each function takes its parameters, says that it has used them, and returns a value. */
/* NOLINTBEGIN(bugprone-macro-parentheses, readability-non-const-parameter) */
#define STAGETIMER_RETURNS_(type, value, name, parameters, used)                                             \
    STAGETIMER_API_ type stagetimer_##name parameters {                                                      \
        used;                                                                                                \
        return value;                                                                                        \
    }
#define STAGETIMER_STATUS_(name, parameters, used)                                                           \
    STAGETIMER_RETURNS_(stagetimer_status, STAGETIMER_OK, name, parameters, used)
#define STAGETIMER_HANDLE_(name, parameters, used)                                                           \
    STAGETIMER_RETURNS_(stagetimer *, NULL, name, parameters, used)
#define STAGETIMER_VOID_(name, parameters, used)                                                             \
    STAGETIMER_API_ void stagetimer_##name parameters {                                                      \
        used;                                                                                                \
    }
#define STAGETIMER_ZEROS_(type, name, parameters, used)                                                      \
    STAGETIMER_API_ type stagetimer_##name parameters {                                                      \
        type zeros;                                                                                          \
        used;                                                                                                \
        memset(&zeros, 0, sizeof zeros);                                                                     \
        return zeros;                                                                                        \
    }
#define STAGETIMER_ROWS_(name, type)                                                                         \
    STAGETIMER_RETURNS_(size_t, 0, name, (stagetimer * a_, type * b_, size_t c_), STAGETIMER_THREE_)
#define STAGETIMER_TEXT_(name, text)                                                                         \
    STAGETIMER_API_ size_t stagetimer_format_##name(stagetimer *a_, char *b_, size_t c_) {                   \
        (void)a_;                                                                                            \
        if (b_ && c_) {                                                                                      \
            c_ = c_ < sizeof text ? c_ - 1 : sizeof text - 1;                                                \
            memcpy(b_, text, c_);                                                                            \
            b_[c_] = '\0';                                                                                   \
        }                                                                                                    \
        return sizeof text - 1;                                                                              \
    }
#define STAGETIMER_NONE_ (void)0
#define STAGETIMER_ONE_ (void)a_
#define STAGETIMER_TWO_ ((void)a_, (void)b_)
#define STAGETIMER_THREE_ ((void)a_, (void)b_, (void)c_)
#define STAGETIMER_ZERO_(type, name, parameters, used) STAGETIMER_RETURNS_(type, 0, name, parameters, used)

STAGETIMER_API_ size_t stagetimer_format_prometheus_all(char *a_, size_t b_) {
    return stagetimer_format_prometheus(NULL, a_, b_);
}

/* clang-format off */
STAGETIMER_ZERO_(stagetimer_scope, push, (const char *a_), STAGETIMER_ONE_)
STAGETIMER_ZERO_(stagetimer_scope, push_op, (const char *a_, const char *b_), STAGETIMER_TWO_)
STAGETIMER_ZERO_(stagetimer_scope, push_step, (int64_t a_), STAGETIMER_ONE_)
STAGETIMER_ZERO_(stagetimer_scope, push_forward, (stagetimer *a_), STAGETIMER_ONE_)
STAGETIMER_ZERO_(stagetimer_scope, push_use, (stagetimer *const *a_, size_t b_), STAGETIMER_TWO_)
STAGETIMER_ZERO_(uint64_t, pop, (stagetimer_scope a_), STAGETIMER_ONE_)
STAGETIMER_ZERO_(double, value, (stagetimer *a_, const char *b_, const char *c_), STAGETIMER_THREE_)
STAGETIMER_RETURNS_(bool, false, wants_shapes, (void), STAGETIMER_NONE_)
STAGETIMER_VOID_(count, (const char *a_, double b_), STAGETIMER_TWO_)
STAGETIMER_VOID_(gauge, (const char *a_, double b_), STAGETIMER_TWO_)
STAGETIMER_VOID_(mark, (const char *a_), STAGETIMER_ONE_)
STAGETIMER_VOID_(dump, (int a_), STAGETIMER_ONE_)
STAGETIMER_VOID_(set_label, (stagetimer *a_, const char *b_, const char *c_), STAGETIMER_THREE_)
STAGETIMER_HANDLE_(default, (void), STAGETIMER_NONE_)
STAGETIMER_HANDLE_(unattributed, (void), STAGETIMER_NONE_)
STAGETIMER_HANDLE_(current, (void), STAGETIMER_NONE_)
STAGETIMER_HANDLE_(create, (const stagetimer_desc *a_), STAGETIMER_ONE_)
STAGETIMER_HANDLE_(retain, (stagetimer *a_), STAGETIMER_ONE_)
STAGETIMER_HANDLE_(latest, (stagetimer *a_), STAGETIMER_ONE_)
STAGETIMER_HANDLE_(request, (stagetimer *a_, const char *b_), STAGETIMER_TWO_)
STAGETIMER_STATUS_(configure, (stagetimer *a_, const stagetimer_desc *b_), STAGETIMER_TWO_)
STAGETIMER_STATUS_(set_device, (stagetimer *a_, stagetimer_device b_), STAGETIMER_TWO_)
STAGETIMER_STATUS_(set_timing, (stagetimer *a_, stagetimer_timing b_), STAGETIMER_TWO_)
STAGETIMER_STATUS_(set_measures, (stagetimer *a_, unsigned b_), STAGETIMER_TWO_)
STAGETIMER_STATUS_(set_log, (stagetimer *a_, void (*b_)(void *, stagetimer_level, const char *), void *c_), STAGETIMER_THREE_)
STAGETIMER_STATUS_(print_open, (stagetimer *a_, FILE *b_), STAGETIMER_TWO_)
STAGETIMER_STATUS_(set_rank, (int a_, int b_), STAGETIMER_TWO_)
STAGETIMER_STATUS_(print, (stagetimer *a_, FILE *b_), STAGETIMER_TWO_)
STAGETIMER_STATUS_(print_summary, (stagetimer *a_, FILE *b_), STAGETIMER_TWO_)
STAGETIMER_STATUS_(print_ops, (stagetimer *a_, FILE *b_, const stagetimer_ops_desc *c_), STAGETIMER_THREE_)
STAGETIMER_STATUS_(profile_start, (stagetimer *a_, const stagetimer_profile_desc *b_), STAGETIMER_TWO_)
STAGETIMER_STATUS_(profile_stop, (stagetimer *a_), STAGETIMER_ONE_)
STAGETIMER_STATUS_(profile_save, (stagetimer *a_, const char *b_), STAGETIMER_TWO_)
STAGETIMER_VOID_(profile_discard, (stagetimer *a_), STAGETIMER_ONE_)
STAGETIMER_VOID_(destroy, (stagetimer *a_), STAGETIMER_ONE_)
STAGETIMER_VOID_(reset, (stagetimer *a_), STAGETIMER_ONE_)
STAGETIMER_VOID_(end, (stagetimer_span *a_), STAGETIMER_ONE_)
STAGETIMER_VOID_(set_enabled, (stagetimer *a_, bool b_), STAGETIMER_TWO_)
STAGETIMER_VOID_(set_id, (stagetimer *a_, const char *b_), STAGETIMER_TWO_)
STAGETIMER_VOID_(set_outcome, (stagetimer *a_, stagetimer_outcome b_), STAGETIMER_TWO_)
STAGETIMER_VOID_(finish, (stagetimer *a_, stagetimer_outcome b_), STAGETIMER_TWO_)
STAGETIMER_VOID_(add, (stagetimer *a_, const char *b_, uint64_t c_), STAGETIMER_THREE_)
STAGETIMER_RETURNS_(bool, false, profile_running, (stagetimer *a_), STAGETIMER_ONE_)
STAGETIMER_ZERO_(double, seconds, (stagetimer *a_, const char *b_), STAGETIMER_TWO_)
STAGETIMER_ZERO_(uint64_t, requests, (stagetimer *a_, stagetimer_outcome b_), STAGETIMER_TWO_)
STAGETIMER_RETURNS_(const char *, a_ ? "error" : "no error", strerror, (stagetimer_status a_), STAGETIMER_NONE_)
STAGETIMER_ROWS_(stages, stagetimer_stage)
STAGETIMER_ROWS_(tree, stagetimer_stage)
STAGETIMER_ROWS_(steps, stagetimer_step)
STAGETIMER_ROWS_(summary, stagetimer_stage_summary)
STAGETIMER_TEXT_(json, "{}")
STAGETIMER_TEXT_(perf_dump, "{}")
STAGETIMER_TEXT_(summary, "{}")
STAGETIMER_TEXT_(prometheus, "")
STAGETIMER_TEXT_(table, "")
STAGETIMER_TEXT_(open, "{}")
STAGETIMER_ZEROS_(stagetimer_span, begin, (stagetimer *a_, const char *b_), STAGETIMER_TWO_)
STAGETIMER_ZEROS_(stagetimer_device, cuda, (void), STAGETIMER_NONE_)
STAGETIMER_ZEROS_(stagetimer_device, cuda_stream, (void *a_), STAGETIMER_ONE_)
STAGETIMER_ZEROS_(stagetimer_device, hip, (void), STAGETIMER_NONE_)
STAGETIMER_ZEROS_(stagetimer_device, hip_stream, (void *a_), STAGETIMER_ONE_)
STAGETIMER_ZEROS_(stagetimer_device, ascend, (void), STAGETIMER_NONE_)
STAGETIMER_ZEROS_(stagetimer_device, ascend_stream, (void *a_), STAGETIMER_ONE_)
STAGETIMER_ZEROS_(stagetimer_device, level_zero_queue, (void *a_), STAGETIMER_ONE_)
STAGETIMER_ZEROS_(stagetimer_device, level_zero_list, (void *a_), STAGETIMER_ONE_)
STAGETIMER_ZEROS_(stagetimer_device, level_zero_events, (void *a_), STAGETIMER_ONE_)
STAGETIMER_ZEROS_(stagetimer_device, opencl, (void *a_), STAGETIMER_ONE_)
STAGETIMER_ZEROS_(stagetimer_capture, metal_capture, (void *a_), STAGETIMER_ONE_)
STAGETIMER_ZEROS_(stagetimer_capture, cuda_capture, (void), STAGETIMER_NONE_)
STAGETIMER_ZEROS_(stagetimer_capture, ascend_capture, (void), STAGETIMER_NONE_)
/* clang-format on */
/* NOLINTEND(bugprone-macro-parentheses, readability-non-const-parameter) */
#else

/* ==== src/gate.h ==== */
/* All that a macro does inline: it looks at its thread's gate, and calls the library unless scopes are off.
 */

/* In C++ a static function would keep the macros out of a module's exported templates. */
#if defined(__cplusplus) && (defined(STAGETIMER_EXTERN) || defined(STAGETIMER_IMPLEMENTATION))
#define STAGETIMER_GATE_ inline __attribute__((always_inline))
#else
#define STAGETIMER_GATE_ static inline __attribute__((always_inline))
#endif

/* The macros' own functions have the public ones' linkage, but libstagetimer.so does not export them. */
#ifdef STAGETIMER_IMPLEMENTATION
#define STAGETIMER_FOR_MACROS_ __attribute__((visibility("hidden")))
#else
#define STAGETIMER_FOR_MACROS_ STAGETIMER_API_
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* What a name is the name of. */
typedef enum {
    STAGETIMER_STAGE_,
    STAGETIMER_OP_,
    STAGETIMER_SHAPE_,         /* an op with its shapes */
    STAGETIMER_COUNT_VALUE_,   /* adds up, also over the scopes inside a stage */
    STAGETIMER_GAUGE_VALUE_,   /* keeps the highest */
    STAGETIMER_MARK_VALUE_,    /* keeps the earliest */
    STAGETIMER_MEASURE_VALUE_, /* adds up over a stage's calls, and includes the scopes inside it already */
    STAGETIMER_LABELS_,        /* a request's labels, all together */
    STAGETIMER_KERNEL_,        /* one that a profile has found */
    STAGETIMER_KINDS_
} stagetimer_kind_;

/* A macro's own record of its literal name. */
typedef struct {
    const struct stagetimer_name_ *name; /* atomic: NULL until it is interned */
    const char *text;
    stagetimer_kind_ kind;
} stagetimer_site_;

/* The start of a thread's record: whether its scopes are on, and for how long that holds. */
typedef struct {
    const uintptr_t *epoch;  /* changes whenever the answer may */
    uintptr_t off_at, on_at; /* the epoch at which they were found to be off, or on; 0 is never one */
    bool wants_shapes;
} stagetimer_gate_;

/* The calling thread's, or NULL before its first use. The name carries the version of the shared layout. */
#if defined(STAGETIMER_EXTERN) && !defined(STAGETIMER_IMPLEMENTATION)
extern __thread stagetimer_gate_ *stagetimer_gate_v2_ __attribute__((visibility("default")));
#else
extern __thread stagetimer_gate_ *stagetimer_gate_v2_ __attribute__((weak, visibility("default")));
#endif

STAGETIMER_FOR_MACROS_ stagetimer_scope stagetimer_open_site_(stagetimer_site_ *site, stagetimer_gate_ *gate);
STAGETIMER_FOR_MACROS_ __attribute__((format(printf, 1, 2))) stagetimer_scope
stagetimer_open_named_(const char *format, ...);
STAGETIMER_FOR_MACROS_ __attribute__((format(printf, 2, 3))) stagetimer_scope
stagetimer_open_shaped_(stagetimer_site_ *site, const char *format, ...);
STAGETIMER_FOR_MACROS_ void stagetimer_close_scope_(stagetimer_scope scope, stagetimer_gate_ *gate);
/* `variable` is where the macro keeps the result, and `exceptions` how many are in flight. */
STAGETIMER_FOR_MACROS_ stagetimer_scope stagetimer_open_forward_(stagetimer *timer, void *variable,
                                                                 int exceptions);
STAGETIMER_FOR_MACROS_ stagetimer_scope stagetimer_open_use_(stagetimer *request, void *variable);
STAGETIMER_FOR_MACROS_ stagetimer_scope stagetimer_open_batch_(stagetimer *const *requests, size_t count,
                                                               void *variable);
STAGETIMER_FOR_MACROS_ void stagetimer_close_binding_(stagetimer_scope scope, int exceptions);
STAGETIMER_FOR_MACROS_ stagetimer_scope stagetimer_suspend_(void);
STAGETIMER_FOR_MACROS_ void stagetimer_resume_(const stagetimer_scope *scope);

/* gcc before 14 forgets in the files that import a module that a variable is thread-local. */
stagetimer_gate_ *stagetimer_fetch_gate_(void) __attribute__((visibility("hidden")));
#ifdef STAGETIMER_IMPLEMENTATION
stagetimer_gate_ *stagetimer_fetch_gate_(void) { /* NOLINT(misc-definitions-in-headers) */
    return stagetimer_gate_v2_;
}
#endif
#if defined(STAGETIMER_EXTERN) && defined(__cpp_modules) && !defined(__clang__) && __GNUC__ < 14
#define STAGETIMER_THIS_GATE_ stagetimer_fetch_gate_()
#else
#define STAGETIMER_THIS_GATE_ stagetimer_gate_v2_
#endif

STAGETIMER_GATE_ bool stagetimer_known_off_(const stagetimer_gate_ *gate) {
    return gate && __atomic_load_n(gate->epoch, __ATOMIC_RELAXED) == gate->off_at;
}

STAGETIMER_GATE_ bool stagetimer_known_on_(const stagetimer_gate_ *gate) {
    return gate && __atomic_load_n(gate->epoch, __ATOMIC_RELAXED) == gate->on_at;
}

STAGETIMER_GATE_ bool stagetimer_may_want_shapes_(void) {
    const stagetimer_gate_ *gate = STAGETIMER_THIS_GATE_;
    return !stagetimer_known_off_(gate) && (!stagetimer_known_on_(gate) || gate->wants_shapes);
}

STAGETIMER_GATE_ stagetimer_scope stagetimer_open_(stagetimer_site_ *site) {
    stagetimer_gate_ *gate = STAGETIMER_THIS_GATE_;
    /* A jump is nothing to a scope that is on, but half the cost of one that is off. */
    if (__builtin_expect(!!gate, 1) && __builtin_expect(stagetimer_known_off_(gate), 1)) {
        return 0;
    }
    return stagetimer_open_site_(site, gate);
}

STAGETIMER_GATE_ void stagetimer_close_(const stagetimer_scope *scope) {
    if (*scope) {
        stagetimer_close_scope_(*scope, STAGETIMER_THIS_GATE_);
    }
}

#ifdef STAGETIMER_CUDA
STAGETIMER_FOR_MACROS_ stagetimer_device stagetimer_cuda_named_stream_(void *stream);

/* What NULL means is up to each file's own switches, so it is spelled out here: 1 is cudaStreamLegacy, and 2
 * is cudaStreamPerThread. */
static inline stagetimer_device stagetimer_cuda_stream(void *stream) {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    return stagetimer_cuda_named_stream_(stream ? stream : (void *)2);
#else
    return stagetimer_cuda_named_stream_(stream ? stream : (void *)1);
#endif
}

/* Without this, an implementation that was built without the switch would time only the launches, in silence.
 */
#if defined(STAGETIMER_EXTERN) || defined(STAGETIMER_IMPLEMENTATION)
STAGETIMER_FOR_MACROS_ void stagetimer_implementation_with_STAGETIMER_CUDA_(void);
__attribute__((used)) static void (*const stagetimer_needs_cuda_)(void) =
    stagetimer_implementation_with_STAGETIMER_CUDA_;
#endif
#endif

#ifdef __cplusplus
}
#endif

/* ==== src/macros.h ==== */
/* What the macros expand to. Each declares a variable whose cleanup ends its scope. */

#define STAGETIMER_SITE_(id) STAGETIMER_JOIN_(id, site_)

/* A jump into a scope would run its cleanup on garbage. C++ and clang refuse such a jump; gcc does so too
 * once there is a variable-length type in the way, which costs nothing. */
#if defined(__cplusplus) || defined(__clang__)
#define STAGETIMER_NO_JUMPS_(id)
#else
/* clang-format off */
#define STAGETIMER_NO_JUMPS_(id)                                                                             \
    _Pragma("GCC diagnostic push") _Pragma("GCC diagnostic ignored \"-Wvla\"")                               \
    typedef char STAGETIMER_JOIN_(id, no_jump_into_scope_)[((void)0, 1)] __attribute__((unused));            \
    _Pragma("GCC diagnostic pop")
/* clang-format on */
#endif

#define STAGETIMER_GUARD_(id, close)                                                                         \
    STAGETIMER_NO_JUMPS_(id) stagetimer_scope id __attribute__((cleanup(close)))
#define STAGETIMER_UNUSED_GUARD_(id, close) STAGETIMER_GUARD_(id, close) __attribute__((unused))
#define STAGETIMER_AT_SITE_(id, name, kind)                                                                  \
    static stagetimer_site_ STAGETIMER_SITE_(id) = {STAGETIMER_NULL_, STAGETIMER_TEXT_OF_(name), kind};      \
    STAGETIMER_UNUSED_GUARD_(id, stagetimer_close_)

#define STAGETIMER_NAMED_LITERAL_(id, name, kind)                                                            \
    STAGETIMER_AT_SITE_(id, name, kind) = stagetimer_open_(&STAGETIMER_SITE_(id))
#define STAGETIMER_NAMED_OPF_(id, name, ...)                                                                 \
    STAGETIMER_AT_SITE_(id, name, STAGETIMER_OP_) =                                                          \
        stagetimer_may_want_shapes_() ? stagetimer_open_shaped_(&STAGETIMER_SITE_(id), __VA_ARGS__)          \
                                      : stagetimer_open_(&STAGETIMER_SITE_(id))
#define STAGETIMER_NAMED_FORWARD_(id, timer)                                                                 \
    STAGETIMER_GUARD_(id, stagetimer_end_forward_) =                                                         \
        stagetimer_open_forward_(timer, &(id), stagetimer_exceptions_())
#define STAGETIMER_NAMED_USE_(id, open, ...)                                                                 \
    STAGETIMER_GUARD_(id, stagetimer_end_use_) = open(__VA_ARGS__, &(id))

#define STAGETIMER_LITERAL_(name, kind) STAGETIMER_NAMED_LITERAL_(STAGETIMER_UNIQUE_, name, kind)
#define STAGETIMER_OPF_(name, ...) STAGETIMER_NAMED_OPF_(STAGETIMER_UNIQUE_, name, __VA_ARGS__)
#define STAGETIMER_FORWARD_(timer) STAGETIMER_NAMED_FORWARD_(STAGETIMER_UNIQUE_, timer)
#define STAGETIMER_USE_(request) STAGETIMER_NAMED_USE_(STAGETIMER_UNIQUE_, stagetimer_open_use_, request)
#define STAGETIMER_USE_BATCH_(requests, count)                                                               \
    STAGETIMER_NAMED_USE_(STAGETIMER_UNIQUE_, stagetimer_open_batch_, requests, STAGETIMER_AS_(size_t, count))
#define STAGETIMER_SCOPEF_(...)                                                                              \
    STAGETIMER_UNUSED_GUARD_(STAGETIMER_UNIQUE_, stagetimer_close_) = stagetimer_open_named_(__VA_ARGS__)
#define STAGETIMER_STEP_(index)                                                                              \
    STAGETIMER_UNUSED_GUARD_(STAGETIMER_UNIQUE_, stagetimer_close_) =                                        \
        stagetimer_push_step(STAGETIMER_AS_(int64_t, index))
#define STAGETIMER_SUSPEND_DEVICE_()                                                                         \
    STAGETIMER_UNUSED_GUARD_(STAGETIMER_UNIQUE_, stagetimer_resume_) = stagetimer_suspend_()

#ifdef __cplusplus
extern "C++" {
#include <exception>
#include <type_traits>

#define STAGETIMER_NULL_ nullptr

/* A cast in the user's file would be old-style, or useless, to some warning. */
#define STAGETIMER_AS_(type, value) stagetimer_as_<type>(value)
template <typename To, typename From> STAGETIMER_GATE_ To stagetimer_as_(const From &value) {
    return static_cast<To>(value);
}

STAGETIMER_GATE_ int stagetimer_exceptions_() {
#ifdef __cpp_lib_uncaught_exceptions
    return std::uncaught_exceptions();
#else
    return std::uncaught_exception();
#endif
}

/* The comma ends the scope as soon as the value exists, and passes it on: an lvalue as a reference, and
 * anything else by value, so that nothing dangles. After a void call, and for a value that cannot be moved,
 * the built-in comma is used, and the destructor ends the scope. The class is its file's own if the functions
 * are. */
#if !defined(STAGETIMER_EXTERN) && !defined(STAGETIMER_IMPLEMENTATION)
namespace {
#endif
struct __attribute__((visibility("hidden"))) stagetimer_call_ {
    stagetimer_scope scope;
    explicit stagetimer_call_(stagetimer_site_ *site) : scope(stagetimer_open_(site)) {
    }
    stagetimer_call_(const stagetimer_call_ &) = delete;
    stagetimer_call_ &operator=(const stagetimer_call_ &) = delete;
    ~stagetimer_call_() {
        stagetimer_close_(&scope);
    }
    template <typename Value>
    typename std::enable_if<std::is_convertible<Value &&, Value>::value, Value>::type operator,(
        Value &&value) {
        stagetimer_close_(&scope);
        scope = 0;
        return static_cast<Value &&>(value);
    }
};
#if !defined(STAGETIMER_EXTERN) && !defined(STAGETIMER_IMPLEMENTATION)
} // namespace
#endif
}

#define STAGETIMER_CALL_(name, ...)                                                                          \
    (stagetimer_call_([] {                                                                                   \
         static stagetimer_site_ stagetimer_call_site_ = {nullptr, STAGETIMER_TEXT_OF_(name),                \
                                                          STAGETIMER_STAGE_};                                \
         return &stagetimer_call_site_;                                                                      \
     }()),                                                                                                   \
     (__VA_ARGS__))
#else
#define STAGETIMER_NULL_ NULL
#define STAGETIMER_AS_(type, value) ((type) + (value)) /* the sign refuses a pointer */

STAGETIMER_GATE_ int stagetimer_exceptions_(void) {
    return 0;
}

#define STAGETIMER_CALL_(name, ...)                                                                          \
    __extension__({                                                                                          \
        STAGETIMER_NAMED_LITERAL_(STAGETIMER_UNIQUE_, name, STAGETIMER_STAGE_);                              \
        __VA_ARGS__;                                                                                         \
    })
#endif

STAGETIMER_GATE_ void stagetimer_end_forward_(const stagetimer_scope *scope) {
    stagetimer_close_binding_(*scope, stagetimer_exceptions_());
}

STAGETIMER_GATE_ void stagetimer_end_use_(const stagetimer_scope *scope) {
    stagetimer_close_binding_(*scope, 0);
}

#if defined(STAGETIMER_IMPLEMENTATION) || !defined(STAGETIMER_EXTERN)
/* gcc's optimizer gives these even in a system header. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Waggregate-return"
#pragma GCC diagnostic ignored "-Wnull-dereference"

/* ==== src/base/platform.h ==== */
/* What we need from the compiler and the system: headers, attributes, atomics and checks. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* Strict -std=c99 without -pthread hides these, and a feature macro comes too late in a header. */
#ifdef CLOCK_MONOTONIC
#define STAGETIMER_MONOTONIC_ CLOCK_MONOTONIC
#define STAGETIMER_REALTIME_ CLOCK_REALTIME
#define STAGETIMER_PROCESS_CPU_ CLOCK_PROCESS_CPUTIME_ID
#define STAGETIMER_THREAD_CPU_ CLOCK_THREAD_CPUTIME_ID
#else
#define STAGETIMER_MONOTONIC_ 1
#define STAGETIMER_REALTIME_ 0
#define STAGETIMER_PROCESS_CPU_ 2
#define STAGETIMER_THREAD_CPU_ 3
#if defined(_REDIR_TIME64) && _REDIR_TIME64
int clock_gettime(int, struct timespec *) __asm__("__clock_gettime64");
int nanosleep(const struct timespec *, struct timespec *) __asm__("__nanosleep_time64");
#else
int clock_gettime(int, struct timespec *);
int nanosleep(const struct timespec *, struct timespec *);
#endif
int fileno(FILE *);
#endif

#if defined(O_CLOEXEC)
#define STAGETIMER_CLOEXEC_ O_CLOEXEC
#elif defined(__O_CLOEXEC)
#define STAGETIMER_CLOEXEC_ __O_CLOEXEC
#else
#define STAGETIMER_CLOEXEC_ 0
#endif

/* Names a function of libc without its header, whose other names could clash with the program's own. */
#define STAGETIMER_QUOTE_(text) #text
/* NOLINTNEXTLINE(bugprone-macro-parentheses): strings are joined */
#define STAGETIMER_PREFIXED_(prefix, name) __asm__(STAGETIMER_QUOTE_(prefix) name)
#define STAGETIMER_FROM_LIBC_(name) STAGETIMER_PREFIXED_(__USER_LABEL_PREFIX__, name)

/* COLD_ code is compiled for size. gcc takes whatever only cold code calls for cold too, so HOT_ marks the
 * work that is done for every event of a trace. Without optimization, only inline functions are left out if
 * unused. */
#ifdef __OPTIMIZE__
#define STAGETIMER_NOINLINE_ static __attribute__((noinline, unused))
#define STAGETIMER_COLD_ static __attribute__((noinline, unused, cold))
#define STAGETIMER_HOT_ static __attribute__((noinline, unused, hot))
#else
#define STAGETIMER_NOINLINE_ static inline
#define STAGETIMER_COLD_ static inline
#define STAGETIMER_HOT_ static inline
#endif
#define STAGETIMER_ALWAYS_INLINE_ static inline __attribute__((always_inline))
#define STAGETIMER_RARELY_(condition) __builtin_expect(!!(condition), 0)
#define STAGETIMER_PRINTF_(at, first) __attribute__((format(printf, at, first)))

/* For a function that reads other threads' data without their locks, and can bear what it finds. */
#define STAGETIMER_RACY_ static __attribute__((noinline, unused, cold, no_sanitize_thread))

/* An invariant, which only the project's own test builds check. */
#ifdef STAGETIMER_CHECKED_
#include <assert.h>
#define STAGETIMER_CHECK_(condition) assert(condition)
#else
#define STAGETIMER_CHECK_(condition) (void)sizeof(condition)
#endif

#define STAGETIMER_COUNT_(array) (sizeof(array) / sizeof((array)[0]))
#define STAGETIMER_MIN_(a, b) ((a) < (b) ? (a) : (b))
#define STAGETIMER_MAX_(a, b) ((a) > (b) ? (a) : (b))
#define STAGETIMER_COMPARE_(a, b) (((a) > (b)) - ((a) < (b)))

/* Every LOAD_ pairs with the STORE_s, ADD_s, EXCHANGE_s and REPLACE_s of the same field. */
#define STAGETIMER_LOAD_(field) __atomic_load_n(&(field), __ATOMIC_ACQUIRE)
#define STAGETIMER_STORE_(field, value) __atomic_store_n(&(field), value, __ATOMIC_RELEASE)
#define STAGETIMER_ADD_(field, amount) __atomic_add_fetch(&(field), amount, __ATOMIC_SEQ_CST)
#define STAGETIMER_SUBTRACT_(field, amount) __atomic_sub_fetch(&(field), amount, __ATOMIC_SEQ_CST)
#define STAGETIMER_EXCHANGE_(field, value) __atomic_exchange_n(&(field), value, __ATOMIC_SEQ_CST)
/* Stores `value` if the field is *expected. Otherwise it returns false, and leaves the field's value there.
 */
#define STAGETIMER_REPLACE_(field, expected, value)                                                          \
    __atomic_compare_exchange_n(&(field), expected, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)
/* For two threads that each change one field by ADD_, EXCHANGE_ or REPLACE_ and then read the other's with
 * this: at least one of them sees the other's change. */
#define STAGETIMER_LOAD_AFTER_(field) __atomic_load_n(&(field), __ATOMIC_SEQ_CST)

/* 32-bit x86 aligns these to four bytes, which is too little for atomic access. */
typedef uint64_t stagetimer_atomic64_ __attribute__((aligned(8)));
typedef double stagetimer_atomic_double_ __attribute__((aligned(8)));

STAGETIMER_ALWAYS_INLINE_ double stagetimer_load_double_(const stagetimer_atomic_double_ *field) {
    double value;
    __atomic_load(field, &value, __ATOMIC_RELAXED);
    return value;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the builtin writes to it */
STAGETIMER_ALWAYS_INLINE_ void stagetimer_store_double_(stagetimer_atomic_double_ *field, double value) {
    __atomic_store(field, &value, __ATOMIC_RELAXED);
}

/* By its bits, since -ffast-math takes isfinite for always true. */
STAGETIMER_ALWAYS_INLINE_ bool stagetimer_is_finite_(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (bits >> 52 & 0x7FF) != 0x7FF;
}

static inline uint64_t stagetimer_minus_(uint64_t a, uint64_t b) {
    return a > b ? a - b : 0;
}

/* Makes room for item number `count` of a growing array. Returns the array, or NULL with it untouched. */
STAGETIMER_COLD_ void *stagetimer_grow_(void *items, size_t *capacity, size_t count, size_t item_size) {
    if (count < *capacity) {
        return items;
    }
    const size_t wanted = STAGETIMER_MAX_(count + 8, *capacity * 2);
    void *grown =
        wanted > count && wanted <= SIZE_MAX / 2 / item_size ? realloc(items, wanted * item_size) : NULL;
    if (grown) {
        *capacity = wanted;
    }
    return grown;
}

/* A thread cannot be cancelled between these two. The first one's result goes to the second. */
static inline int stagetimer_forbid_cancel_(void) {
    int before;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before);
    return before;
}

static inline void stagetimer_restore_cancel_(int before) {
    pthread_setcancelstate(before, &before);
}

/* ==== src/base/names.h ==== */
/* Names, each stored once, so that they compare by address. A name is a copy and is never removed, so it
 * outlives the plugin or the buffer that it came from. Neither finding nor adding one takes a lock. */

enum { STAGETIMER_NAME_SIZE_ = 256, STAGETIMER_NAME_BUCKETS_ = 1 << 15 };

typedef struct stagetimer_name_ {
    uint32_t hash;
    stagetimer_kind_ kind;
    const char *text;
    size_t length;
    const struct stagetimer_name_ *plain; /* for an op's shapes, the op; otherwise the name itself */
    const struct stagetimer_names_ *table;
    struct stagetimer_name_ *next;
} stagetimer_name_;

/* All zeros is an empty table. */
typedef struct stagetimer_names_ {
    size_t counts[STAGETIMER_KINDS_]; /* atomic */
    stagetimer_name_ *buckets[STAGETIMER_NAME_BUCKETS_];
} stagetimer_names_;

static inline bool stagetimer_is_value_(const stagetimer_name_ *name) {
    return name->kind >= STAGETIMER_COUNT_VALUE_ && name->kind <= STAGETIMER_MEASURE_VALUE_;
}

static inline uint32_t stagetimer_hash_(const char *text, size_t length, uint64_t seed) {
    const uint64_t odd = 0x9E3779B97F4A7C15U;
    uint64_t tail = 0;
    for (; length >= 8; text += 8, length -= 8) {
        uint64_t word;
        memcpy(&word, text, 8);
        seed = (seed ^ word) * odd;
        seed ^= seed >> 32;
    }
    while (length--) {
        tail = tail << 8 | (unsigned char)text[length];
    }
    seed = (seed ^ tail) * odd;
    return (uint32_t)((seed ^ seed >> 32) * odd >> 32);
}

/* Finds a name, or with `add` adds it. `op` is given for shapes only. NULL if it is missing, or without
 * memory. */
STAGETIMER_NOINLINE_ const stagetimer_name_ *stagetimer_intern_(stagetimer_names_ *table, const char *text,
                                                                size_t length, stagetimer_kind_ kind,
                                                                const stagetimer_name_ *op, bool add) {
    const uint32_t hash = stagetimer_hash_(text, length, op ? op->hash : (uint32_t)kind);
    stagetimer_name_ **bucket = &table->buckets[hash % STAGETIMER_NAME_BUCKETS_];
    for (;;) {
        stagetimer_name_ *first = STAGETIMER_LOAD_(*bucket);
        for (const stagetimer_name_ *name = first; name; name = name->next) {
            if (name->hash == hash && name->length == length && name->kind == kind &&
                (!op || name->plain == op) && !memcmp(name->text, text, length)) {
                return name;
            }
        }
        stagetimer_name_ *added = add ? (stagetimer_name_ *)calloc(1, sizeof *added + length + 1) : NULL;
        if (!added) {
            return NULL;
        }
        added->hash = hash;
        added->kind = kind;
        added->text = (const char *)memcpy(added + 1, text, length);
        added->length = length;
        added->plain = op ? op : added;
        added->table = table;
        added->next = first;
        if (STAGETIMER_REPLACE_(*bucket, &first, added)) {
            STAGETIMER_ADD_(table->counts[kind], 1);
            return added;
        }
        free(added); /* another thread changed the bucket, perhaps by adding this very name */
    }
}

/* For a table that no other thread has seen. */
STAGETIMER_COLD_ void stagetimer_free_names_(stagetimer_names_ *table) {
    for (size_t i = 0; i < STAGETIMER_NAME_BUCKETS_; i++) {
        while (table->buckets[i]) {
            stagetimer_name_ *name = table->buckets[i];
            table->buckets[i] = name->next;
            free(name);
        }
    }
}

/* ==== src/base/tree.h ==== */
/* A tree of call paths. It knows only names and parents; what is kept for each node is its owner's choice,
 * and lies in a parallel array of items. Nodes are numbered as they are added, so parents come before
 * children. */

enum {
    STAGETIMER_NO_NODE_, /* "not recorded"; it has an item, which stays zero */
    STAGETIMER_ROOT_,
    STAGETIMER_FIRST_NODE_, /* the first that has a name */
    STAGETIMER_MAX_PATHS_ = 1 << 17
};

typedef struct {
    const stagetimer_name_ *name;
    uint32_t parent;
    uint32_t next;  /* in its hash bucket */
    uint32_t depth; /* 0 for the root */
} stagetimer_node_;

typedef struct {
    stagetimer_node_ *nodes; /* one allocation holds all three arrays */
    void *items;
    uint32_t *buckets; /* twice the capacity */
    uint32_t count;    /* 0 while it has no memory */
    uint32_t capacity; /* a power of two */
    size_t item_size;
} stagetimer_tree_;

static inline stagetimer_tree_ stagetimer_new_tree_(size_t item_size) {
    const stagetimer_tree_ tree = {NULL, NULL, NULL, 0, 0, item_size};
    return tree;
}

static inline void stagetimer_free_tree_(stagetimer_tree_ *tree) {
    free(tree->nodes); /* NOLINT(clang-analyzer-unix.Malloc): it misses the next line, so far down */
    *tree = stagetimer_new_tree_(tree->item_size);
}

STAGETIMER_ALWAYS_INLINE_ uint32_t *stagetimer_bucket_(const stagetimer_tree_ *tree, uint32_t parent,
                                                       const stagetimer_name_ *name) {
    return &tree->buckets[(name->hash + parent * 0x9E3779B1U) & (2 * tree->capacity - 1)];
}

/* The tree must have memory. */
STAGETIMER_ALWAYS_INLINE_ uint32_t stagetimer_find_(const stagetimer_tree_ *tree, uint32_t parent,
                                                    const stagetimer_name_ *name) {
    uint32_t at = *stagetimer_bucket_(tree, parent, name);
    while (STAGETIMER_RARELY_(tree->nodes[at].name != name || tree->nodes[at].parent != parent) && at) {
        at = tree->nodes[at].next;
    }
    return at;
}

/* Gives `copy`, which may be the tree itself, the same nodes and room for `capacity`. It gets the same items
 * too if they are of its own size, and otherwise zeros. */
STAGETIMER_COLD_ bool stagetimer_copy_tree_(stagetimer_tree_ *copy, const stagetimer_tree_ *tree,
                                            uint32_t capacity) {
    stagetimer_tree_ made = stagetimer_new_tree_(copy->item_size);
    made.count = STAGETIMER_MAX_(tree->count, (uint32_t)STAGETIMER_FIRST_NODE_);
    made.capacity = STAGETIMER_MAX_(capacity, 16U);
    made.nodes = (stagetimer_node_ *)calloc(made.capacity,
                                            sizeof *made.nodes + made.item_size + 2 * sizeof *made.buckets);
    if (!made.nodes) {
        return false;
    }
    made.items = made.nodes + made.capacity;
    made.buckets = (uint32_t *)(void *)((char *)made.items + made.capacity * made.item_size);
    if (tree->count && tree->item_size == made.item_size) {
        memcpy(made.items, tree->items, tree->count * made.item_size);
    }
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < tree->count; at++) {
        uint32_t *bucket = stagetimer_bucket_(&made, tree->nodes[at].parent, tree->nodes[at].name);
        made.nodes[at] = tree->nodes[at];
        made.nodes[at].next = *bucket;
        *bucket = at;
    }
    free(copy->nodes);
    *copy = made;
    return true;
}

/* Makes sure that the tree has memory. */
static inline bool stagetimer_prepare_tree_(stagetimer_tree_ *tree) {
    return tree->count || stagetimer_copy_tree_(tree, tree, 0);
}

/* Removes the nodes from `first` on. A tree that has grown large is freed instead. */
STAGETIMER_NOINLINE_ void stagetimer_clear_tree_(stagetimer_tree_ *tree, uint32_t first) {
    if (tree->capacity > 4096) {
        stagetimer_free_tree_(tree);
    }
    if (tree->count <= first) {
        return;
    }
    memset((char *)tree->items + first * tree->item_size, 0, (tree->count - first) * tree->item_size);
    for (uint32_t at = tree->count; at-- > first;) {
        /* The newest node of a bucket is its first. */
        *stagetimer_bucket_(tree, tree->nodes[at].parent, tree->nodes[at].name) = tree->nodes[at].next;
    }
    tree->count = first;
}

/* Zeroes every item. A small tree keeps its nodes, since its next use will mostly need the same ones; any
 * other keeps only those before `first`. */
STAGETIMER_NOINLINE_ void stagetimer_empty_tree_(stagetimer_tree_ *tree, uint32_t first) {
    if (tree->count > 32) {
        stagetimer_clear_tree_(tree, first);
    }
    if (tree->count) {
        memset(tree->items, 0, tree->count * tree->item_size);
    }
}

/* Fills the next node as a child, with an item of zeros, in a tree that has room for it and does not have it.
 * The caller then counts it. */
STAGETIMER_ALWAYS_INLINE_ uint32_t stagetimer_fill_node_(stagetimer_tree_ *tree, uint32_t parent,
                                                         const stagetimer_name_ *name) {
    STAGETIMER_CHECK_(tree->count < tree->capacity && parent < tree->count);
    uint32_t *bucket = stagetimer_bucket_(tree, parent, name);
    const stagetimer_node_ node = {name, parent, *bucket, tree->nodes[parent].depth + 1};
    tree->nodes[tree->count] = node;
    *bucket = tree->count;
    return tree->count;
}

/* Finds or adds a child. Returns no node without memory, and under no node. */
STAGETIMER_NOINLINE_ uint32_t stagetimer_child_(stagetimer_tree_ *tree, uint32_t parent,
                                                const stagetimer_name_ *name) {
    if (!parent || !stagetimer_prepare_tree_(tree)) {
        return STAGETIMER_NO_NODE_;
    }
    const uint32_t at = stagetimer_find_(tree, parent, name);
    if (at || (tree->count == tree->capacity && !stagetimer_copy_tree_(tree, tree, 2 * tree->capacity))) {
        return at;
    }
    stagetimer_fill_node_(tree, parent, name);
    return tree->count++;
}

/* ==== src/base/descriptor.h ==== */
/* Opening, reading and writing without harm to the host: none of our descriptors stands in for a closed
 * stderr, and none of our writes raises a signal. Functions that can fail return 0 or an errno. */

/* <signal.h> would take common names, such as `signal`, from the program. */
#if defined(__linux__) && !defined(__mips__) && !defined(__alpha__) && !defined(__sparc__) &&                \
    !defined(__hppa__)
enum {
    STAGETIMER_SIGPIPE_ = 13,
    STAGETIMER_SIGXFSZ_ = 25,
    STAGETIMER_SIG_BLOCK_ = 0,
    STAGETIMER_SIG_SETMASK_ = 2
};
#else
#include <signal.h>
enum {
    STAGETIMER_SIGPIPE_ = SIGPIPE,
    STAGETIMER_SIGXFSZ_ = SIGXFSZ,
    STAGETIMER_SIG_BLOCK_ = SIG_BLOCK,
    STAGETIMER_SIG_SETMASK_ = SIG_SETMASK
};
#endif

typedef struct {
    uint64_t room[16]; /* for the largest sigset_t */
} stagetimer_signals_;

extern int stagetimer_sigemptyset_(stagetimer_signals_ *) STAGETIMER_FROM_LIBC_("sigemptyset");
extern int stagetimer_sigaddset_(stagetimer_signals_ *, int) STAGETIMER_FROM_LIBC_("sigaddset");
extern int stagetimer_sigismember_(const stagetimer_signals_ *, int) STAGETIMER_FROM_LIBC_("sigismember");
extern int stagetimer_sigpending_(stagetimer_signals_ *) STAGETIMER_FROM_LIBC_("sigpending");
extern int stagetimer_sigwait_(const stagetimer_signals_ *, int *) STAGETIMER_FROM_LIBC_("sigwait");
extern int stagetimer_sigmask_(int, const stagetimer_signals_ *, stagetimer_signals_ *)
    STAGETIMER_FROM_LIBC_("pthread_sigmask");

/* The thread's signals as they were before a write. */
typedef struct {
    stagetimer_signals_ blocked, pending;
} stagetimer_signal_guard_;

/* Holds back the signals that a write can raise: for a pipe with no reader, and past the limit on a file's
 * size. */
STAGETIMER_COLD_ void stagetimer_hold_signals_(stagetimer_signal_guard_ *guard) {
    stagetimer_signals_ held;
    stagetimer_sigemptyset_(&held);
    stagetimer_sigaddset_(&held, STAGETIMER_SIGPIPE_);
    stagetimer_sigaddset_(&held, STAGETIMER_SIGXFSZ_);
    stagetimer_sigmask_(STAGETIMER_SIG_BLOCK_, &held, &guard->blocked);
    stagetimer_sigpending_(&guard->pending);
}

/* Swallows the signal that came with the write's `error`, unless it was pending before and so is the host's.
 */
STAGETIMER_COLD_ void stagetimer_release_signals_(const stagetimer_signal_guard_ *guard, int error) {
    int number = error == EPIPE ? (int)STAGETIMER_SIGPIPE_ : error == EFBIG ? (int)STAGETIMER_SIGXFSZ_ : 0;
    stagetimer_signals_ signals;
    if (number && !stagetimer_sigismember_(&guard->pending, number) && !stagetimer_sigpending_(&signals) &&
        stagetimer_sigismember_(&signals, number)) {
        stagetimer_sigemptyset_(&signals);
        stagetimer_sigaddset_(&signals, number);
        stagetimer_sigwait_(&signals, &number);
    }
    stagetimer_sigmask_(STAGETIMER_SIG_SETMASK_, &guard->blocked, NULL);
}

/* Writes until it fails, and leaves in *count how many bytes are left. A signal handler may call it. */
STAGETIMER_COLD_ int stagetimer_write_some_(int descriptor, const char *bytes, size_t *count) {
    stagetimer_signal_guard_ guard;
    int error = 0;
    stagetimer_hold_signals_(&guard);
    while (*count && !error) {
        const ssize_t written = write(descriptor, bytes, *count);
        if (written > 0) {
            bytes += written;
            *count -= (size_t)written;
        } else if (written == 0 || errno != EINTR) {
            error = written ? errno : EIO;
        }
    }
    stagetimer_release_signals_(&guard, error);
    return error;
}

static inline int stagetimer_write_all_(int descriptor, const char *bytes, size_t count) {
    return stagetimer_write_some_(descriptor, bytes, &count);
}

/* In one call, so that threads' reports do not interleave. */
STAGETIMER_COLD_ int stagetimer_write_stream_(FILE *stream, const char *bytes, size_t count) {
    stagetimer_signal_guard_ guard;
    const int cancel = stagetimer_forbid_cancel_();
    stagetimer_hold_signals_(&guard);
    errno = EIO;
    const int error = fwrite(bytes, 1, count, stream) != count || fflush(stream) ? errno : 0;
    stagetimer_release_signals_(&guard, error);
    stagetimer_restore_cancel_(cancel);
    return error;
}

/* Like open, but never returns the number of a standard stream that the host has closed. Other threads may
 * write to those at any moment, so they are filled meanwhile. Only a race can leave one to be moved from. */
STAGETIMER_COLD_ int stagetimer_open_for_writing_(const char *path, int flags) {
    int held[STDERR_FILENO + 2];
    size_t count = 0;
    for (int stream = 0; stream <= STDERR_FILENO; stream++) {
        held[count] = fcntl(stream, F_GETFD) < 0 ? open("/dev/null", O_RDONLY | STAGETIMER_CLOEXEC_) : -1;
        count += held[count] >= 0;
    }
    int descriptor = open(path, flags | O_WRONLY | O_NOCTTY | STAGETIMER_CLOEXEC_, 0666);
    if (descriptor >= 0 && descriptor <= STDERR_FILENO) {
        held[count++] = descriptor;
        descriptor = fcntl(descriptor, F_DUPFD, STDERR_FILENO + 1);
        fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    }
    const int error = errno;
    while (count) {
        close(held[--count]);
    }
    errno = error;
    return descriptor;
}

/* The start of one of the kernel's files, ended with NUL. It is empty if there is none. */
STAGETIMER_COLD_ void stagetimer_read_small_file_(const char *path, char *text, size_t size) {
    const int cancel = stagetimer_forbid_cancel_();
    const int descriptor = open(path, O_RDONLY | STAGETIMER_CLOEXEC_);
    const ssize_t count = descriptor < 0 ? 0 : read(descriptor, text, size - 1);
    text[STAGETIMER_MAX_(count, 0)] = '\0';
    if (descriptor >= 0) {
        close(descriptor);
    }
    stagetimer_restore_cancel_(cancel);
}

/* ==== src/base/counter.h ==== */
/* The raw sources of time: the system's clocks, and the CPU's counter with whether it can be trusted. */

/* A test build brings its own counter and monotonic clock. */
#ifdef STAGETIMER_FAKE_CLOCK_
uint64_t stagetimer_fake_counter_(void);
uint64_t stagetimer_fake_monotonic_ns_(void);
#endif

/* nvcc's device pass parses host code too, but knows no host builtins or registers. */
#if (defined(__x86_64__) || defined(__i386__)) && !defined(__CUDA_ARCH__)
#define STAGETIMER_X86_
#endif

static inline uint64_t stagetimer_system_ns_(int clock_id) {
    struct timespec now = {0, 0};
#ifdef __APPLE__
    clock_gettime((clockid_t)clock_id, &now);
#else
    clock_gettime(clock_id, &now);
#endif
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

static inline uint64_t stagetimer_monotonic_ns_(void) {
#ifdef STAGETIMER_FAKE_CLOCK_
    return stagetimer_fake_monotonic_ns_();
#else
    return stagetimer_system_ns_(STAGETIMER_MONOTONIC_);
#endif
}

STAGETIMER_ALWAYS_INLINE_ uint64_t stagetimer_counter_(void) {
#if defined(STAGETIMER_FAKE_CLOCK_)
    return stagetimer_fake_counter_();
#elif defined(STAGETIMER_X86_)
    uintptr_t low; /* rdtsc clears the upper half */
    uintptr_t high;
    __asm__ __volatile__("rdtsc" : "=a"(low), "=d"(high));
    return (uint64_t)high << 32 | low;
#elif defined(__aarch64__) && !defined(__CUDA_ARCH__)
    uint64_t ticks;
    __asm__ __volatile__("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#else
    return 0;
#endif
}

#if defined(__linux__) && defined(STAGETIMER_X86_) && !defined(STAGETIMER_FAKE_CLOCK_)
#define STAGETIMER_CLOCK_SOURCES_ "/sys/devices/system/clocksource/clocksource0/"

/* Whether the CPU says that its counter has one rate in every power state. */
static inline bool stagetimer_counter_is_invariant_(void) {
    uint32_t eax = 0x80000007;
    uint32_t ebx;
    uint32_t ecx = 0;
    uint32_t edx;
    __asm__("cpuid" : "+a"(eax), "=b"(ebx), "+c"(ecx), "=d"(edx));
    return edx >> 8 & 1;
}

/* Linux uses the counter as its own clock source only while it is steady and agrees across cores. A guest may
 * prefer its hypervisor's clock, and then still lists the counter unless it has found it unstable. */
static inline bool stagetimer_counter_is_trusted_(void) {
    char text[256] = " ";
    stagetimer_read_small_file_(STAGETIMER_CLOCK_SOURCES_ "current_clocksource", text, sizeof text);
    if (strcmp(text, "kvm-clock\n") != 0 && strncmp(text, "hyperv_", 7) != 0) {
        return !strcmp(text, "tsc\n");
    }
    text[0] = ' ';
    stagetimer_read_small_file_(STAGETIMER_CLOCK_SOURCES_ "available_clocksource", text + 1, sizeof text - 1);
    return strstr(text, " tsc ") && stagetimer_counter_is_invariant_();
}
#else
static inline bool stagetimer_counter_is_trusted_(void) {
#if defined(STAGETIMER_FAKE_CLOCK_) || defined(__aarch64__)
    return true; /* aarch64 requires one constant-rate counter for all cores */
#else
    return false;
#endif
}
#endif

/* ==== src/base/lock.h ==== */
/* The one kind of lock. It is a plain word, so a forked child can open one that a lost thread held. */

typedef struct {
    int holder; /* atomic: 0 while it is free */
} stagetimer_spinlock_;

/* Lets the thread that we wait for run. Yielding alone would starve one of lower priority. */
STAGETIMER_COLD_ void stagetimer_back_off_(unsigned attempt) {
    const struct timespec nap = {0, 50000};
    const int saved_errno = errno;
    sched_yield();
    if (attempt > 64) {
        const int cancel = stagetimer_forbid_cancel_();
        nanosleep(&nap, NULL);
        stagetimer_restore_cancel_(cancel);
    }
    errno = saved_errno;
}

/* `holder` is not 0, and says who has it where that matters. */
STAGETIMER_ALWAYS_INLINE_ bool stagetimer_try_lock_(stagetimer_spinlock_ *lock, int holder) {
    int none = 0;
    return __atomic_compare_exchange_n(&lock->holder, &none, holder, false, __ATOMIC_ACQUIRE,
                                       __ATOMIC_RELAXED);
}

static inline bool stagetimer_is_locked_(const stagetimer_spinlock_ *lock) {
    return __atomic_load_n(&lock->holder, __ATOMIC_RELAXED) != 0;
}

/* Tries for about as long as a holder that is running needs. */
STAGETIMER_COLD_ bool stagetimer_lock_soon_(stagetimer_spinlock_ *lock) {
    for (unsigned attempt = 0; attempt < 2000; attempt++) {
        if (!stagetimer_is_locked_(lock) && stagetimer_try_lock_(lock, 1)) {
            return true;
        }
    }
    return false;
}

STAGETIMER_COLD_ void stagetimer_wait_for_lock_(stagetimer_spinlock_ *lock) {
    for (unsigned attempt = 0; !stagetimer_lock_soon_(lock); attempt++) {
        stagetimer_back_off_(attempt);
    }
}

static inline void stagetimer_lock_(stagetimer_spinlock_ *lock) {
    if (STAGETIMER_RARELY_(!stagetimer_try_lock_(lock, 1))) {
        stagetimer_wait_for_lock_(lock);
    }
}

STAGETIMER_ALWAYS_INLINE_ void stagetimer_unlock_(stagetimer_spinlock_ *lock) {
    STAGETIMER_CHECK_(stagetimer_is_locked_(lock));
    STAGETIMER_STORE_(lock->holder, 0);
}

/* In a forked child: frees the lock. Returns whether it was held, so that what it guards may be half changed.
 */
static inline bool stagetimer_break_lock_(stagetimer_spinlock_ *lock) {
    return stagetimer_is_locked_(lock) && STAGETIMER_EXCHANGE_(lock->holder, 0);
}

/* ==== src/base/clock.h ==== */
/* The process's clock. Scopes keep raw ticks, which become nanoseconds later, at the clock's rate.
 *
 * On the CPU's counter, the rate is measured against the monotonic clock again and again, each time over the
 * period since the last. A period that disagrees had a pause in it, such as a suspend, and is thrown away. If
 * several in a row disagree, the counter is given up. */

enum { STAGETIMER_MAX_DISAGREEMENTS_ = 3 };

typedef enum {
    STAGETIMER_COUNTER_TICKS_,
    STAGETIMER_MONOTONIC_TICKS_, /* a tick is a nanosecond */
    STAGETIMER_IMITATED_TICKS_ /* the monotonic clock, at the last rate of the counter that it took over from
                                */
} stagetimer_tick_source_;

/* Both clocks at one moment. */
typedef struct {
    uint64_t ticks, ns;
    uint64_t error_ticks;
} stagetimer_moment_;

typedef struct {
    int source; /* atomic: a stagetimer_tick_source_ */
    stagetimer_atomic_double_ ns_per_tick;
    stagetimer_atomic64_ checked_ticks,
        period_ticks;           /* atomic: when it was last checked, and how soon again */
    stagetimer_spinlock_ lock;  /* guards the rest; nobody waits for it */
    stagetimer_moment_ checked; /* constant once the counter is given up */
    double tolerance;           /* how far off the rate may be, as a fraction */
    unsigned disagreements;
} stagetimer_clock_;

/* Rounds to the nearest, which keeps whole nanoseconds exact at a rate such as a third. */
static inline uint64_t stagetimer_to_ns_(uint64_t ticks, double ns_per_tick) {
    return (uint64_t)(int64_t)((double)(int64_t)ticks * ns_per_tick + 0.5);
}

STAGETIMER_NOINLINE_ uint64_t stagetimer_ticks_without_counter_(const stagetimer_clock_ *clock) {
    const uint64_t ns = stagetimer_monotonic_ns_();
    if (STAGETIMER_LOAD_(clock->source) == STAGETIMER_MONOTONIC_TICKS_) {
        return ns;
    }
    return clock->checked.ticks +
           stagetimer_to_ns_(ns - clock->checked.ns, 1 / stagetimer_load_double_(&clock->ns_per_tick));
}

static inline bool stagetimer_uses_counter_(const stagetimer_clock_ *clock) {
    return STAGETIMER_LOAD_(clock->source) == STAGETIMER_COUNTER_TICKS_;
}

STAGETIMER_ALWAYS_INLINE_ uint64_t stagetimer_ticks_(const stagetimer_clock_ *clock) {
    return stagetimer_uses_counter_(clock) ? stagetimer_counter_() : stagetimer_ticks_without_counter_(clock);
}

/* The tightest of a few tries rules out a preemption between the two clocks. */
STAGETIMER_COLD_ stagetimer_moment_ stagetimer_read_both_(void) {
    stagetimer_moment_ best = {0, 0, UINT64_MAX};
    for (int attempt = 0; attempt < 5; attempt++) {
        const uint64_t before = stagetimer_counter_();
        const uint64_t ns = stagetimer_monotonic_ns_();
        const uint64_t gap = stagetimer_counter_() - before;
        if (gap <= best.error_ticks) {
            best.ticks = before + gap / 2;
            best.ns = ns;
            best.error_ticks = gap;
        }
    }
    return best;
}

/* Takes the rate from the period that ends at `now`, unless that disagrees with what is known. */
STAGETIMER_COLD_ bool stagetimer_measure_rate_(stagetimer_clock_ *clock, stagetimer_moment_ now) {
    const double ticks = (double)(int64_t)(now.ticks - clock->checked.ticks);
    const double ns = (double)(int64_t)(now.ns - clock->checked.ns);
    if (ticks <= 0 || ns <= 0) {
        return false;
    }
    /* A thousandth allows for a time server that slews the monotonic clock. */
    const double tolerance =
        0.001 + (double)(int64_t)(now.error_ticks + clock->checked.error_ticks + 2) / ticks;
    const double change = ns / ticks / stagetimer_load_double_(&clock->ns_per_tick) - 1;
    if (change > tolerance + clock->tolerance || -change > tolerance + clock->tolerance) {
        return false;
    }
    clock->tolerance = tolerance - 0.001;
    clock->checked = now;
    stagetimer_store_double_(&clock->ns_per_tick, ns / ticks);
    STAGETIMER_STORE_(clock->period_ticks, (uint64_t)(int64_t)STAGETIMER_MIN_(2 * ticks, 1e9 * ticks / ns));
    return true;
}

/* Forgets the rate, and measures it to about a thousandth, which takes some tens of microseconds. */
STAGETIMER_COLD_ void stagetimer_calibrate_(stagetimer_clock_ *clock) {
    clock->checked = stagetimer_read_both_();
    clock->tolerance = 1e9;
    STAGETIMER_STORE_(clock->period_ticks, 1);
    const uint64_t long_enough = 1000 * (clock->checked.error_ticks + 1);
    for (int spins = 0; spins < 20000 && stagetimer_counter_() - clock->checked.ticks < long_enough;) {
        spins++;
    }
    stagetimer_measure_rate_(clock, stagetimer_read_both_());
    STAGETIMER_STORE_(clock->checked_ticks, clock->checked.ticks);
}

static inline void stagetimer_init_clock_(stagetimer_clock_ *clock, bool allow_counter) {
    clock->ns_per_tick = 1;
    clock->source = STAGETIMER_MONOTONIC_TICKS_;
    clock->period_ticks = UINT64_MAX;
    if (allow_counter && stagetimer_counter_is_trusted_()) {
        clock->source = STAGETIMER_COUNTER_TICKS_;
        stagetimer_calibrate_(clock);
    }
}

static inline bool stagetimer_check_is_due_(const stagetimer_clock_ *clock, uint64_t now_ticks) {
    return now_ticks - STAGETIMER_LOAD_(clock->checked_ticks) >= STAGETIMER_LOAD_(clock->period_ticks);
}

/* Brings the rate up to date. Returns whether the counter has just been given up. */
STAGETIMER_COLD_ bool stagetimer_check_clock_(stagetimer_clock_ *clock) {
    if (!stagetimer_try_lock_(&clock->lock, 1)) {
        return false;
    }
    bool gives_up = false;
    if (stagetimer_uses_counter_(clock) && stagetimer_check_is_due_(clock, stagetimer_counter_())) {
        const bool agrees = stagetimer_measure_rate_(clock, stagetimer_read_both_());
        clock->disagreements = agrees ? 0 : clock->disagreements + 1;
        gives_up = clock->disagreements == STAGETIMER_MAX_DISAGREEMENTS_;
        if (!agrees) {
            stagetimer_calibrate_(clock);
        }
        STAGETIMER_STORE_(clock->checked_ticks, clock->checked.ticks);
    }
    if (gives_up) {
        STAGETIMER_STORE_(clock->source, STAGETIMER_IMITATED_TICKS_);
        STAGETIMER_STORE_(clock->period_ticks, UINT64_MAX);
    }
    stagetimer_unlock_(&clock->lock);
    return gives_up;
}

/* ==== src/base/list.h ==== */
/* A doubly linked list whose entries are fields of their owners. All zeros is an empty list.
 *
 * Its `next` pointers make a whole list at every moment of a change. A signal handler can therefore follow
 * them, and a forked child can rebuild the rest from them. */

typedef struct stagetimer_entry_ {
    struct stagetimer_entry_ *next, *previous;
} stagetimer_entry_;

typedef struct {
    stagetimer_entry_ *first, *last;
} stagetimer_list_;

static inline void *stagetimer_owner_(const stagetimer_entry_ *entry, size_t offset) {
    return entry ? (char *)entry - offset : NULL;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): types and names cannot be put in parentheses */
/* The `type` whose `field` is the entry, or NULL for NULL. */
#define STAGETIMER_OWNER_(entry, type, field) ((type *)stagetimer_owner_(entry, offsetof(type, field)))

/* A loop over the owners, first to last. Its body must not remove the one that it is at. */
#define STAGETIMER_EACH_(type, owner, list, field)                                                           \
    for (type *owner = STAGETIMER_OWNER_((list).first, type, field); owner;                                  \
         owner = STAGETIMER_OWNER_(owner->field.next, type, field))
/* NOLINTEND(bugprone-macro-parentheses) */

/* Puts `entry` after `previous`, or first if that is NULL. */
static inline void stagetimer_insert_(stagetimer_list_ *list, stagetimer_entry_ *previous,
                                      stagetimer_entry_ *entry) {
    stagetimer_entry_ **place = previous ? &previous->next : &list->first;
    entry->previous = previous;
    entry->next = *place;
    *(entry->next ? &entry->next->previous : &list->last) = entry;
    STAGETIMER_STORE_(*place, entry);
}

static inline void stagetimer_append_(stagetimer_list_ *list, stagetimer_entry_ *entry) {
    stagetimer_insert_(list, list->last, entry);
}

static inline void stagetimer_remove_(stagetimer_list_ *list, const stagetimer_entry_ *entry) {
    stagetimer_entry_ **place = entry->previous ? &entry->previous->next : &list->first;
    STAGETIMER_CHECK_(*place == entry);
    STAGETIMER_STORE_(*place, entry->next);
    *(entry->next ? &entry->next->previous : &list->last) = entry->previous;
}

STAGETIMER_COLD_ void stagetimer_repair_list_(stagetimer_list_ *list) {
    list->last = NULL;
    for (stagetimer_entry_ *entry = list->first; entry; entry = entry->next) {
        entry->previous = list->last;
        list->last = entry;
    }
}

/* ==== src/core/types.h ==== */
/* The core's concepts. Each struct is defined in the module that owns it, and only that module writes it.
 *
 *   process      what all files of the program share: names, the clock, the lists of threads and pipelines
 *   pipeline     a timer that the program created, or the default one; it has settings and starts requests
 *   shard        a pipeline's part for one thread, which lets threads start and finish requests side by side
 *   accumulator  something that scopes are charged to: a request, a batch, or the unattributed time
 *   thread       one thread's record: a stack of frames and a buffer of trace events
 *   frame        an open scope, or a binding (FORWARD, USE) that sends the scopes above it to a lane
 *   lane         the totals of one binding, in ticks. Its thread writes them without waiting for any other
 *   link         joins a lane to each accumulator that it will be merged into
 *   engine       the code for devices, the summary and profiles, which the core calls by pointer
 *
 * Locks are taken in this order, and no hook of the program's runs under any of them:
 *
 *   process, accumulator, thread, then one of: shard (and under it summary), pipeline, device queue, profiles
 *
 * A function whose name ends in `_locked_` needs the lock that its comment or its first check names. */

/* Files share these structs by weak symbols. A change to any of them needs a new number here and in those
 * symbols' names, so that a file built with another header keeps apart. */
enum { STAGETIMER_LAYOUT_ = 0x57a6e002 };

typedef struct stagetimer_process_ stagetimer_process_;
typedef struct stagetimer_pipeline_ stagetimer_pipeline_;
typedef struct stagetimer_shard_ stagetimer_shard_;
typedef struct stagetimer_accumulator_ stagetimer_accumulator_;
typedef struct stagetimer_request_ stagetimer_request_;
typedef struct stagetimer_batch_ stagetimer_batch_;
typedef struct stagetimer_open_span_ stagetimer_open_span_;
typedef struct stagetimer_thread_ stagetimer_thread_;
typedef struct stagetimer_frame_ stagetimer_frame_;
typedef struct stagetimer_lane_ stagetimer_lane_;
typedef struct stagetimer_engine_ stagetimer_engine_;

/* ==== src/core/engine.h ==== */
/* What the core calls in the layers above it. It goes by pointer so that a file that only opens scopes does
 * not contain them. Every file that names or creates a timer offers its own copy, and the first on offer
 * runs. */

/* Called for the scopes that have a device. */
typedef struct {
    void (*begin)(stagetimer_frame_ *frame);
    void (*end)(stagetimer_frame_ *frame);
    /* For a scope that has ended with markers, under its thread's lock; and for one that was given up. */
    void (*queue_locked)(const stagetimer_frame_ *frame);
    void (*discard)(const stagetimer_frame_ *frame);
    /* Counts the accumulator's pending scopes that are ready, or with `wait` all that have ended so far.
     * Returns the ticket of the last that has. */
    uint64_t (*collect)(stagetimer_accumulator_ *accumulator, bool wait);
} stagetimer_device_calls_;

/* Called for stages when measures are on. Some readings belong inside a stage's time, so these two read its
 * clock: `begin` sets the start if it marks the frame as measured, and `end` returns the end. */
typedef struct {
    void (*begin)(stagetimer_frame_ *frame);
    uint64_t (*end)(stagetimer_frame_ *frame);
} stagetimer_measure_calls_;

typedef struct {
    void (*summarize_locked)(stagetimer_request_ *request); /* under its lock, as it finishes */
    void (*request_ended)(stagetimer_request_ *request);
    void (*batch_began)(stagetimer_batch_ *batch);
} stagetimer_report_calls_;

/* A scope's time on its device, for the trace. */
typedef struct {
    uint64_t thread; /* its serial */
    uint64_t enqueued_ticks,
        host_ticks;    /* when its first marker was enqueued, and when it began on the host */
    int64_t at_ns, ns; /* its start on the device's own clock, and its length */
    uint64_t order;    /* of the scopes' ends */
    uint32_t path;     /* in the profile; 0 for a marker that only ties the two clocks together */
    uint32_t device;
} stagetimer_device_time_;

typedef struct {
    void (*request_began)(stagetimer_request_ *request);
    void (*request_ended)(stagetimer_request_ *request);
    /* Called in a lane that a profile has reached: before an outermost step, and after a step or a watched
     * scope. */
    void (*step_begins)(stagetimer_thread_ *thread, int64_t index);
    void (*scope_ended)(const stagetimer_frame_ *frame);
    /* Under the thread's lock. `update_tracing` brings its lanes in line with the running profiles, and
     * returns the flags for its next scope. `flush` takes its events. */
    unsigned (*update_tracing_locked)(stagetimer_thread_ *thread);
    void (*flush_locked)(stagetimer_thread_ *thread);
    uint32_t (*path_locked)(const stagetimer_frame_ *frame);
    void (*add_device_time_locked)(const stagetimer_lane_ *lane, uint64_t profile,
                                   const stagetimer_device_time_ *time);
    /* Under its accumulator's lock. */
    void (*add_span_locked)(stagetimer_open_span_ *span, uint64_t end_ticks);
} stagetimer_profile_calls_;

/* For the parts of a pipeline that the layers above own. */
typedef struct {
    void (*destroyed)(stagetimer_pipeline_ *pipeline); /* its hooks still run */
    void (*freed)(stagetimer_pipeline_ *pipeline);
    void (*forked)(stagetimer_pipeline_ *pipeline); /* in the child */
} stagetimer_lifetime_calls_;

/* What a file's build switches provide. */
typedef struct {
    const struct stagetimer_codec_ *trace_codec;
    stagetimer_device (*default_device)(void); /* or NULL */
    void (*range)(const char *name);           /* or NULL: opens a vendor's range, or closes it for NULL */
    const struct stagetimer_finder_ *(*finder)(void); /* or NULL: of kernels */
} stagetimer_switches_;

struct stagetimer_engine_ {
    stagetimer_device_calls_ device;
    stagetimer_measure_calls_ measure;
    stagetimer_report_calls_ report;
    stagetimer_profile_calls_ profile;
    stagetimer_lifetime_calls_ lifetime;
    stagetimer_switches_ switches;
    /* Under the process's lock: */
    bool names_default; /* so its switches count for the default timer */
    stagetimer_engine_ *next;
};

/* ==== src/core/process.h ==== */
/* The state that the whole process shares. A steady request only reads it.
 *
 * Threads learn of changes through two epochs. A thread remembers the epoch at which it last worked out what
 * its scopes must do, and works it out again when that has changed. */

enum { STAGETIMER_CACHE_LINE_ = 64 };

/* The names that the library itself gives to scopes. */
typedef struct {
    const stagetimer_name_ *forward, *step, *other, *other_op, *beside;
} stagetimer_own_names_;

struct stagetimer_process_ {
    /* Constant: */
    stagetimer_own_names_ own;
    stagetimer_pipeline_ *default_pipeline;
    stagetimer_accumulator_ *unattributed;
    stagetimer_clock_ clock; /* has its own rules */
    /* Atomic, and seldom changed: */
    uintptr_t epoch; /* odd; a timer was switched or configured, or a profile began or stopped recording */
    stagetimer_engine_ *engine;
    stagetimer_thread_ *threads;    /* only ever added to */
    stagetimer_thread_ *forwarders; /* likewise: those of them that have ever had a FORWARD */
    stagetimer_atomic64_ profiles_started;
    unsigned suspensions; /* of device calls */
    unsigned waiters;     /* for a thread that was preempted while it held its lock */
    unsigned dumps;       /* under way */
    unsigned forks_under_way, forks_survived;
    int forking_pid;
    /* Atomic, and changed as requests come and go, but only while a thread with no binding is opening scopes:
     */
    char before_ambient[STAGETIMER_CACHE_LINE_];
    uintptr_t ambient_epoch; /* that, or a binding began or ended. Odd while some thread depends on it */
    unsigned unattributed_visits;
    char after_ambient[STAGETIMER_CACHE_LINE_];
    stagetimer_spinlock_ lock; /* guards the rest, and changes to the lists of engines and threads */
    stagetimer_list_ pipelines;
    stagetimer_thread_ *unused_threads;
    uint64_t threads_started;
    const void *key_owner; /* atomic: the file whose code runs when a thread exits */
    pthread_key_t key;
    unsigned rank, world_size;     /* world_size is 0 until the program sets them */
    struct stagetimer_pipe_ *pipe; /* atomic: report/perf_log.h */
    stagetimer_names_ names;       /* needs no lock */
};

/* Weak and visible, so that every file and library that the linker joins shares one of each. */
extern stagetimer_process_ *stagetimer_process_v2_ __attribute__((weak, visibility("default")));
stagetimer_process_ *stagetimer_process_v2_;    /* NOLINT(misc-definitions-in-headers) */
__thread stagetimer_gate_ *stagetimer_gate_v2_; /* NOLINT(misc-definitions-in-headers) */

/* NULL if no file that is still loaded has offered one. */
static inline const stagetimer_engine_ *stagetimer_engine_of_(const stagetimer_process_ *process) {
    return STAGETIMER_LOAD_(process->engine);
}

/* Makes every thread look again before its next scope begins or ends. */
STAGETIMER_NOINLINE_ void stagetimer_change_epoch_(stagetimer_process_ *process) {
    STAGETIMER_ADD_(process->epoch, 2);
    STAGETIMER_ADD_(process->ambient_epoch, 2);
}

/* The same for threads with no binding. If none has looked since the last time, there is nothing to write. */
static inline void stagetimer_change_ambient_epoch_(stagetimer_process_ *process) {
    uintptr_t epoch = STAGETIMER_LOAD_AFTER_(process->ambient_epoch);
    if (STAGETIMER_RARELY_(epoch & 1)) {
        STAGETIMER_REPLACE_(process->ambient_epoch, &epoch, epoch + 1); /* or another thread has changed it */
    }
}

/* Returns the ambient epoch, and asks to be told of the next change. */
static inline uintptr_t stagetimer_watch_ambient_epoch_(stagetimer_process_ *process) {
    const uintptr_t epoch = STAGETIMER_LOAD_AFTER_(process->ambient_epoch);
    return epoch & 1 ? epoch : __atomic_or_fetch(&process->ambient_epoch, 1, __ATOMIC_SEQ_CST);
}

/* Nanoseconds a tick, for a time that ended at `now_ticks`. */
static inline double stagetimer_rate_at_(stagetimer_process_ *process, uint64_t now_ticks) {
    if (STAGETIMER_RARELY_(stagetimer_check_is_due_(&process->clock, now_ticks)) &&
        stagetimer_check_clock_(&process->clock)) {
        stagetimer_change_epoch_(process);
    }
    return stagetimer_load_double_(&process->clock.ns_per_tick);
}

/* stagetimer_dump follows pointers without a lock. Memory that it could reach is first made unreachable, and
 * freed only if this then returns true. A dump that is stuck in a write makes it a leak rather than a hang.
 */
STAGETIMER_COLD_ bool stagetimer_dumps_have_ended_(stagetimer_process_ *process) {
    for (unsigned attempt = 0; attempt < 5000; attempt++) {
        if (!STAGETIMER_ADD_(process->dumps, 0)) {
            return true;
        }
        stagetimer_back_off_(attempt);
    }
    return false;
}

/* Puts an engine last among those on offer, unless it is there. */
static inline void stagetimer_add_engine_locked_(stagetimer_process_ *process, stagetimer_engine_ *engine) {
    stagetimer_engine_ **place = &process->engine;
    while (*place && *place != engine) {
        place = &(*place)->next;
    }
    if (!*place) {
        engine->next = NULL;
        STAGETIMER_STORE_(*place, engine);
    }
}

static inline void stagetimer_remove_engine_(stagetimer_process_ *process, const stagetimer_engine_ *engine) {
    stagetimer_engine_ **place = &process->engine;
    stagetimer_lock_(&process->lock);
    while (*place && *place != engine) {
        place = &(*place)->next;
    }
    if (*place) {
        STAGETIMER_STORE_(*place, engine->next);
    }
    stagetimer_unlock_(&process->lock);
}

static inline void stagetimer_set_process_rank_(stagetimer_process_ *process, unsigned rank,
                                                unsigned world_size) {
    stagetimer_lock_(&process->lock);
    process->rank = rank;
    process->world_size = world_size;
    stagetimer_unlock_(&process->lock);
}

/* ==== src/base/env.h ==== */
/* Settings as people type them: stray spaces, either case, lists with commas. */

typedef struct {
    const char *at;
    size_t length;
} stagetimer_word_;

STAGETIMER_COLD_ stagetimer_word_ stagetimer_trim_(const char *at, size_t length) {
    while (length && (unsigned char)at[length - 1] <= ' ') {
        length--;
    }
    while (length && (unsigned char)*at <= ' ') {
        at++;
        length--;
    }
    const stagetimer_word_ word = {at, length};
    return word;
}

/* Whether the process has more rights than whoever started it, and so chose its variables. */
#ifdef __linux__
extern unsigned long stagetimer_getauxval_(unsigned long) STAGETIMER_FROM_LIBC_("getauxval");
#define STAGETIMER_IS_PRIVILEGED_() stagetimer_getauxval_(23) /* AT_SECURE */
#else
extern int stagetimer_issetugid_(void) STAGETIMER_FROM_LIBC_("issetugid");
#define STAGETIMER_IS_PRIVILEGED_() stagetimer_issetugid_()
#endif

/* A variable's value. Its length is 0 if it is unset or blank, and in a process with raised privileges. */
STAGETIMER_COLD_ stagetimer_word_ stagetimer_env_(const char *variable) {
    const char *value = getenv(variable);
    return value && !STAGETIMER_IS_PRIVILEGED_() ? stagetimer_trim_(value, strlen(value))
                                                 : stagetimer_trim_("", 0);
}

/* Takes the next item of a comma-separated list, skipping blank ones. Its length is 0 at the end. */
STAGETIMER_COLD_ stagetimer_word_ stagetimer_next_item_(const char **list) {
    stagetimer_word_ item = {*list, 0};
    while (**list && !item.length) {
        const size_t length = strcspn(*list, ",");
        item = stagetimer_trim_(*list, length);
        *list += length + ((*list)[length] == ',');
    }
    return item;
}

/* The word's position among the lower-case, comma-separated `choices`, or -1. */
STAGETIMER_COLD_ int stagetimer_choice_(stagetimer_word_ word, const char *choices) {
    for (int position = 0; *choices; position++) {
        const stagetimer_word_ choice = stagetimer_next_item_(&choices);
        size_t same = 0;
        while (same < word.length && same < choice.length && (word.at[same] | 0x20) == choice.at[same]) {
            same++;
        }
        if (same == word.length && same == choice.length) {
            return position;
        }
    }
    return -1;
}

/* 0 for off, 1 for on, -1 for neither. */
static inline int stagetimer_switch_(stagetimer_word_ word) {
    return stagetimer_choice_(word, "0,1,false,true,off,on,no,yes,n,y") % 2;
}

static inline bool stagetimer_parse_count_(stagetimer_word_ word, uint64_t *count) {
    *count = 0;
    for (size_t i = 0; i < word.length; i++) {
        if (word.at[i] < '0' || word.at[i] > '9' || *count >= UINT64_MAX / 10) {
            return false;
        }
        *count = *count * 10 + (uint64_t)(word.at[i] - '0');
    }
    return word.length > 0;
}

/* "250ms", "1.5 s", "80us". The unit is required: a bare number could mean any of them. */
STAGETIMER_COLD_ bool stagetimer_parse_duration_(stagetimer_word_ word, uint64_t *ns) {
    static const double unit_ns[] = {1, 1e3, 1e6, 1e9, 60e9};
    double value = 0;
    double divisor = 0; /* 0 until the decimal point */
    size_t digits = 0;
    size_t i = 0;
    for (; i < word.length; i++) {
        if (word.at[i] == '.' && divisor < 1) {
            divisor = 1;
        } else if (word.at[i] >= '0' && word.at[i] <= '9') {
            value = value * 10 + (word.at[i] - '0');
            divisor *= 10;
            digits++;
        } else {
            break;
        }
    }
    const int unit = stagetimer_choice_(stagetimer_trim_(word.at + i, word.length - i), "ns,us,ms,s,min");
    if (unit < 0 || !digits || digits > 18) {
        return false;
    }
    value = value * unit_ns[unit] / STAGETIMER_MAX_(divisor, 1) + 0.5;
    *ns = value < 9e18 ? (uint64_t)value : 0;
    return value < 9e18;
}

/* Looks for `number` in a list like "0,2-3" or "all". Returns 1 or 0, or -1 if the list is malformed. */
STAGETIMER_COLD_ int stagetimer_listed_(const char *list, uint64_t number) {
    int listed = -1;
    for (stagetimer_word_ item; (item = stagetimer_next_item_(&list)).length;) {
        const char *dash = (const char *)memchr(item.at, '-', item.length);
        const size_t head = dash ? (size_t)(dash - item.at) : item.length;
        const stagetimer_word_ tail = dash ? stagetimer_trim_(dash + 1, item.length - head - 1) : item;
        uint64_t first = 0;
        uint64_t last = UINT64_MAX;
        if (stagetimer_choice_(item, "all") < 0 &&
            (!stagetimer_parse_count_(stagetimer_trim_(item.at, head), &first) ||
             !stagetimer_parse_count_(tail, &last) || last < first)) {
            return -1;
        }
        listed = listed > 0 || (first <= number && number <= last);
    }
    return listed;
}

/* Whether `text` matches `pattern`, in which only `*` is special. */
STAGETIMER_COLD_ bool stagetimer_matches_(stagetimer_word_ pattern, const char *text) {
    const char *retry_text = NULL;
    size_t retry_at = 0;
    size_t at = 0;
    while (*text || at < pattern.length) {
        if (at < pattern.length && pattern.at[at] == '*') {
            retry_at = ++at;
            retry_text = text;
        } else if (at < pattern.length && pattern.at[at] == *text) {
            at++;
            text++;
        } else if (retry_text && *retry_text) {
            at = retry_at;
            text = ++retry_text;
        } else {
            return false;
        }
    }
    return true;
}

/* ==== src/base/text.h ==== */
/* The one text sink, behind callers' buffers, the heap and files, and the numbers that go into it.
 * Nothing here depends on the locale. */

typedef struct stagetimer_text_ {
    char *data;
    size_t capacity, used;
    uint64_t length;                             /* all that was put, whether it fitted or not */
    int (*drain)(struct stagetimer_text_ *text); /* makes room when full; 0 or an errno */
    int error;                                   /* the first; later text is discarded */
    bool ascii;                                  /* text for people has no other characters */
} stagetimer_text_;

static inline stagetimer_text_ stagetimer_buffer_text_(char *buffer, size_t capacity) {
    char *const data = capacity ? buffer : NULL;
    const stagetimer_text_ text = {data, data ? capacity - 1 : 0, 0, 0, NULL, 0, false};
    return text;
}

static inline int stagetimer_heap_drain_(stagetimer_text_ *text) {
    const size_t capacity = text->capacity * 2 + 1024;
    char *data = (char *)realloc(text->data, capacity + 1);
    if (!data) {
        return ENOMEM;
    }
    text->data = data;
    text->capacity = capacity;
    return 0;
}

/* Text that grows. The caller frees `data`. */
static inline stagetimer_text_ stagetimer_heap_text_(void) {
    const stagetimer_text_ text = {NULL, 0, 0, 0, stagetimer_heap_drain_, 0, false};
    return text;
}

/* Keeps the first error. */
static inline void stagetimer_fail_text_(stagetimer_text_ *text, int error) {
    text->error = text->error ? text->error : error;
}

/* Ends a buffer's or the heap's text with NUL, and returns its whole length as snprintf does. */
static inline size_t stagetimer_terminate_(stagetimer_text_ *text) {
    if (text->data) {
        text->data[text->used] = '\0';
    }
    return (size_t)text->length;
}

STAGETIMER_HOT_ void stagetimer_put_bytes_(stagetimer_text_ *text, const char *bytes, size_t count) {
    text->length += count;
    while (count && !text->error) {
        const size_t part = STAGETIMER_MIN_(count, text->capacity - text->used);
        if (part) {
            memcpy(text->data + text->used, bytes, part);
            text->used += part;
            bytes += part;
            count -= part;
        } else {
            text->error = text->drain ? text->drain(text) : ENOSPC;
        }
    }
}

STAGETIMER_NOINLINE_ void stagetimer_put_(stagetimer_text_ *text, const char *string) {
    stagetimer_put_bytes_(text, string, strlen(string));
}

static inline void stagetimer_put_repeated_(stagetimer_text_ *text, const char *string, size_t times) {
    while (times--) {
        stagetimer_put_(text, string);
    }
}

/* Writes value / 10^decimals so that it ends before `end`, in at most 22 bytes. Returns its start. */
static inline char *stagetimer_digits_(char *end, uint64_t value, int decimals) {
    for (int place = 0; place < decimals; place++) {
        *--end = (char)('0' + value % 10);
        value /= 10;
    }
    if (decimals) {
        *--end = '.';
    }
    do {
        *--end = (char)('0' + value % 10);
        value /= 10;
    } while (value);
    return end;
}

STAGETIMER_HOT_ void stagetimer_put_fixed_(stagetimer_text_ *text, uint64_t value, int decimals) {
    char digits[24];
    const char *start = stagetimer_digits_(digits + sizeof digits, value, decimals);
    stagetimer_put_bytes_(text, start, (size_t)(digits + sizeof digits - start));
}

static inline uint64_t stagetimer_divide_rounded_(uint64_t value, uint64_t divisor) {
    return value / divisor + (value % divisor >= (divisor + 1) / 2);
}

/* ==== src/base/utf8.h ==== */
/* UTF-8: decoding that never fails, repair, and the width of characters on a terminal. */

#define STAGETIMER_ELLIPSIS_ "\xe2\x80\xa6"
enum { STAGETIMER_REPLACEMENT_ = 0xFFFD };

/* Takes one character from a string that ends in NUL. A bad byte is taken alone, and reads as U+FFFD. */
STAGETIMER_COLD_ uint32_t stagetimer_decode_(const char **string) {
    const unsigned char *bytes = (const unsigned char *)(*string)++;
    if (bytes[0] < 0x80) {
        return bytes[0];
    }
    const unsigned more = bytes[0] >= 0xF0 ? 3 : bytes[0] >= 0xE0 ? 2 : 1;
    uint32_t code = bytes[0] & (0x3FU >> more);
    for (unsigned i = 1; i <= more; i++) {
        if ((bytes[i] & 0xC0) != 0x80) {
            return STAGETIMER_REPLACEMENT_;
        }
        code = code << 6 | (bytes[i] & 0x3FU);
    }
    const bool overlong = more > 1 && code < 1U << (5 * more + 1);
    if (bytes[0] < 0xC2 || bytes[0] > 0xF4 || overlong || code > 0x10FFFF || code >> 11 == 0xD800 >> 11) {
        return STAGETIMER_REPLACEMENT_;
    }
    *string += more;
    return code;
}

/* Copies `string` as valid UTF-8 of at most size - 1 bytes, and returns its length. A longer one is cut at
 * a character boundary and ends in an ellipsis. */
STAGETIMER_COLD_ size_t stagetimer_copy_text_(char *copy, size_t size, const char *string) {
    size_t length = 0;
    size_t cut = 0;
    while (*string) {
        const char *start = string;
        const bool bad = stagetimer_decode_(&string) == STAGETIMER_REPLACEMENT_;
        const size_t count = bad ? 3 : (size_t)(string - start);
        if (length + count >= size) {
            memcpy(copy + cut, STAGETIMER_ELLIPSIS_, 4);
            return cut + 3;
        }
        memcpy(copy + length, bad ? "\xef\xbf\xbd" : start, count);
        length += count;
        cut = length + 3 < size ? length : cut;
    }
    copy[length] = '\0';
    return length;
}

static inline size_t stagetimer_columns_of_(uint32_t code) {
    /* The main blocks of combining marks, of East Asian wide characters and of emoji. */
    static const uint32_t ranges[][3] = {
        {0x300, 0x36F, 0},     {0x483, 0x489, 0},     {0x591, 0x5BD, 0},     {0x610, 0x61A, 0},
        {0x64B, 0x65F, 0},     {0x941, 0x948, 0},     {0x94D, 0x94D, 0},     {0xE31, 0xE31, 0},
        {0xE34, 0xE3A, 0},     {0xE47, 0xE4E, 0},     {0x1100, 0x115F, 2},   {0x1160, 0x11FF, 0},
        {0x1AB0, 0x1AFF, 0},   {0x1DC0, 0x1DFF, 0},   {0x200B, 0x200F, 0},   {0x20D0, 0x20FF, 0},
        {0x231A, 0x231B, 2},   {0x23F0, 0x23F0, 2},   {0x23F3, 0x23F3, 2},   {0x26A1, 0x26A1, 2},
        {0x2705, 0x2705, 2},   {0x2728, 0x2728, 2},   {0x274C, 0x274C, 2},   {0x2B50, 0x2B50, 2},
        {0x3099, 0x309A, 0},   {0x2E80, 0xA4CF, 2},   {0xAC00, 0xD7A3, 2},   {0xF900, 0xFAFF, 2},
        {0xFE00, 0xFE0F, 0},   {0xFE20, 0xFE2F, 0},   {0xFE30, 0xFE6F, 2},   {0xFEFF, 0xFEFF, 0},
        {0xFF01, 0xFF60, 2},   {0xFFE0, 0xFFE6, 2},   {0x1F300, 0x1F64F, 2}, {0x1F680, 0x1F6FF, 2},
        {0x1F7E0, 0x1F7EB, 2}, {0x1F900, 0x1FAFF, 2}, {0x20000, 0x3FFFD, 2}};
    for (size_t i = 0; code >= 0x300 && i < STAGETIMER_COUNT_(ranges); i++) {
        if (ranges[i][0] <= code && code <= ranges[i][1]) {
            return ranges[i][2];
        }
    }
    return 1;
}

STAGETIMER_COLD_ size_t stagetimer_width_(const char *string) {
    size_t width = 0;
    while (*string) {
        width += stagetimer_columns_of_(stagetimer_decode_(&string));
    }
    return width;
}

/* ==== src/core/troubles.h ==== */
/* What a pipeline warns about, once each. A trouble is raised anywhere, also under a lock, and logged later.
 */

/* Its name; its reason in stagetimer_dropped_total, if detail is lost (those come first); the variable, if
 * that has a bad value; and the warning, or the values that the variable takes. */
#define STAGETIMER_TROUBLES_(X)                                                                              \
    X(TOO_DEEP, "depth", NULL, "scopes nest more than 256 deep; deeper time adds up under (other)")          \
    X(TOO_MANY_NAMES, "names", NULL, "over 65536 distinct names; new ones add up under (other)")             \
    X(TOO_MANY_PATHS, "paths", NULL, "too many distinct call paths; new ones add up under (other)")          \
    X(TOO_MANY_SHAPES, "shapes", NULL, "too many distinct shapes; new ones are left out")                    \
    X(TOO_MANY_STEPS, "steps", NULL, "over 10000 steps in a request; later ones are in its totals only")     \
    X(NO_FREE_MARKER, "markers", NULL, "all device markers are in use; some scopes get no device time")      \
    X(NO_MEMORY, "memory", NULL, "out of memory; some timings are missing")                                  \
    X(PROFILE_FULL, "events", NULL, "the profile reached max_bytes; later events are in its totals only")    \
    X(TOO_MANY_FILES, "files", NULL, "the flight recorder reached max_files; it writes no more")             \
    X(SUMMARY_FULL, "summary", NULL,                                                                         \
      "over 512 stages or 4096 series in the summary; new ones go under (other)")                            \
    X(TOO_MANY_VALUES, "values", NULL, "over 1024 names of counts, gauges and marks; new ones are left out") \
    X(TOO_MANY_LABELS, "labels", NULL,                                                                       \
      "over 8 labels, or 64 combinations of them; see the limits in the manual")                             \
    X(TIME_MISSING, "incomplete", NULL, NULL)                                                                \
    X(LOG_LINE_LOST, "log", NULL, NULL)                                                                      \
    X(NO_NAME, NULL, NULL, "a name is NULL or empty; it is shown as (unnamed)")                              \
    X(CLOCK_STEPPED_BACK, NULL, NULL, "the clock stepped back; the step counts as no time")                  \
    X(UNBOUND_THREAD, NULL, NULL,                                                                            \
      "a scope ran on a thread with no request while one was open, and is unattributed; bind the thread "    \
      "with STAGETIMER_USE")                                                                                 \
    X(MIXED_BATCH, NULL, NULL,                                                                               \
      "a batch holds requests of several pipelines; only the first one's are charged")                       \
    X(ENDED_ELSEWHERE, NULL, NULL,                                                                           \
      "a scope ended on another thread than it began on, and is not timed; use stagetimer_begin and _end")   \
    X(MIXED_VALUE, NULL, NULL, NULL)                                                                         \
    X(BAD_ENABLED, NULL, "STAGETIMER_ENABLED", "1 or 0")                                                     \
    X(BAD_LOG, NULL, "STAGETIMER_LOG", "1 or 0")                                                             \
    X(BAD_ASCII, NULL, "STAGETIMER_ASCII", "1 or 0")                                                         \
    X(BAD_CLOCK, NULL, "STAGETIMER_CLOCK", "auto or monotonic")                                              \
    X(BAD_TIMING, NULL, "STAGETIMER_TIMING", "sync, events or host")                                         \
    X(BAD_MEASURE, NULL, "STAGETIMER_MEASURE", "any of cpu,memory")

#define STAGETIMER_TROUBLE_NAME_(name, reason, variable, text) STAGETIMER_##name##_,
#define STAGETIMER_TROUBLE_ROW_(name, reason, variable, text) {reason, variable, text},

typedef enum { STAGETIMER_TROUBLES_(STAGETIMER_TROUBLE_NAME_) STAGETIMER_TROUBLE_KINDS_ } stagetimer_trouble_;

typedef struct {
    const char *reason, *variable;
    const char *text; /* NULL if it is only counted */
} stagetimer_trouble_row_;

static inline const stagetimer_trouble_row_ *stagetimer_about_(unsigned trouble) {
    static const stagetimer_trouble_row_ rows[] = {STAGETIMER_TROUBLES_(STAGETIMER_TROUBLE_ROW_)};
    return &rows[trouble];
}

/* Every field is atomic. */
typedef struct {
    uint32_t raised, logged; /* a bit for each */
    stagetimer_atomic64_ counts[STAGETIMER_TROUBLE_KINDS_];
} stagetimer_troubles_;

STAGETIMER_COLD_ void stagetimer_count_trouble_(stagetimer_troubles_ *troubles, stagetimer_trouble_ trouble,
                                                uint64_t times) {
    STAGETIMER_ADD_(troubles->counts[trouble], times);
    __atomic_or_fetch(&troubles->raised, (uint32_t)(times > 0) << trouble, __ATOMIC_RELEASE);
}

/* The bits of those that have been raised and not yet logged. The caller is to log them. */
static inline uint32_t stagetimer_take_troubles_(stagetimer_troubles_ *troubles) {
    const uint32_t raised = STAGETIMER_LOAD_(troubles->raised);
    return STAGETIMER_RARELY_(raised != STAGETIMER_LOAD_(troubles->logged))
               ? raised & ~__atomic_fetch_or(&troubles->logged, raised, __ATOMIC_ACQ_REL)
               : 0;
}

/* ==== src/core/settings.h ==== */
/* A pipeline's description, with the environment applied. A change makes new settings, and open requests keep
 * those that they started with. */

enum { STAGETIMER_DEVICE_NAME_SIZE_ = 64 };

/* What the program has asked for. */
typedef struct {
    stagetimer_desc desc;
    void *log_user; /* `desc.user`, unless stagetimer_set_log gave another */
    stagetimer_timing timing;
    unsigned measures;
    bool automatic_device;           /* the program gave none, so a build switch may */
    void (*range)(const char *name); /* a build switch's */
} stagetimer_choices_;

typedef enum {
    STAGETIMER_DEVICE_NOT_ASKED_, /* yet, or because device calls are suspended */
    STAGETIMER_DEVICE_THERE_,
    STAGETIMER_DEVICE_MISSING_,
    STAGETIMER_DEVICE_ASLEEP_ /* the program has not started it yet, so it has no work */
} stagetimer_presence_;

/* What has been found out since. Every field is atomic. */
typedef struct {
    int timing;        /* 0 until the device is probed; then 1 + the timing in use */
    int presence;      /* a stagetimer_presence_: not asked, there or missing */
    unsigned warnings; /* device/hooks.h */
    bool targets_checked;
} stagetimer_findings_;

typedef struct {
    size_t refs;                /* atomic */
    stagetimer_choices_ chosen; /* constant; its strings follow this struct */
    stagetimer_findings_ found;
    stagetimer_pipeline_ *pipeline; /* whoever holds the settings holds this too */
    unsigned char *matched;         /* atomic: a flag for each target */
} stagetimer_settings_;

/* A variable that is on or off. A bad value is reported, and leaves `value` as it is. */
STAGETIMER_COLD_ bool stagetimer_env_switch_(stagetimer_troubles_ *troubles, stagetimer_trouble_ if_bad,
                                             bool value) {
    const stagetimer_word_ word = stagetimer_env_(stagetimer_about_(if_bad)->variable);
    const int given = stagetimer_switch_(word);
    stagetimer_count_trouble_(troubles, if_bad, given < 0 && word.length);
    return given < 0 ? value : given == 1;
}

/* A variable's place among the choices. If it is unset or bad, that is the first. */
STAGETIMER_COLD_ int stagetimer_env_choice_(stagetimer_troubles_ *troubles, stagetimer_trouble_ if_bad,
                                            const char *choices) {
    const stagetimer_word_ word = stagetimer_env_(stagetimer_about_(if_bad)->variable);
    const int given = stagetimer_choice_(word, choices);
    stagetimer_count_trouble_(troubles, if_bad, given < 0 && word.length);
    return STAGETIMER_MAX_(given, 0);
}

/* What a new pipeline has until the program says otherwise. */
STAGETIMER_COLD_ void stagetimer_default_choices_(stagetimer_choices_ *choices,
                                                  stagetimer_troubles_ *troubles) {
    memset(choices, 0, sizeof *choices);
    choices->automatic_device = true;
    choices->timing =
        (stagetimer_timing)stagetimer_env_choice_(troubles, STAGETIMER_BAD_TIMING_, "sync,events,host");
    const char *list = stagetimer_env_("STAGETIMER_MEASURE").at;
    for (stagetimer_word_ item; (item = stagetimer_next_item_(&list)).length;) {
        const int measure = stagetimer_choice_(item, "cpu,memory");
        choices->measures |= measure < 0 ? 0 : 1U << measure;
        stagetimer_count_trouble_(troubles, STAGETIMER_BAD_MEASURE_,
                                  measure < 0 && stagetimer_switch_(item) != 0);
    }
}

/* With one reference. NULL without memory. */
STAGETIMER_COLD_ stagetimer_settings_ *stagetimer_new_settings_(stagetimer_pipeline_ *pipeline,
                                                                stagetimer_troubles_ *troubles,
                                                                const stagetimer_choices_ *choices) {
    const stagetimer_desc *given = &choices->desc;
    const stagetimer_word_ overriding = stagetimer_env_("STAGETIMER_TARGETS");
    const char *targets = overriding.length ? overriding.at : given->targets ? given->targets : "";
    const size_t size = strlen(targets) + 1;
    stagetimer_settings_ *settings = (stagetimer_settings_ *)calloc(
        1, sizeof *settings + STAGETIMER_NAME_SIZE_ + STAGETIMER_DEVICE_NAME_SIZE_ + 2 * size);
    if (!settings) {
        return NULL;
    }
    char *name = (char *)(settings + 1);
    char *device_name = name + STAGETIMER_NAME_SIZE_;
    char *targets_copy = device_name + STAGETIMER_DEVICE_NAME_SIZE_;
    stagetimer_copy_text_(name, STAGETIMER_NAME_SIZE_,
                          given->name && *given->name ? given->name : "Pipeline");
    stagetimer_copy_text_(device_name, STAGETIMER_DEVICE_NAME_SIZE_,
                          given->device.name && *given->device.name ? given->device.name : "device");
    memcpy(targets_copy, targets, size);
    settings->refs = 1;
    settings->pipeline = pipeline;
    settings->matched = (unsigned char *)targets_copy + size;
    settings->chosen = *choices;
    stagetimer_desc *desc = &settings->chosen.desc;
    desc->name = name;
    desc->device.name = device_name;
    desc->targets = stagetimer_next_item_(&targets).length ? targets_copy : NULL;
    desc->log_stages = stagetimer_env_switch_(troubles, STAGETIMER_BAD_LOG_, given->log_stages);
    return settings;
}

static inline stagetimer_settings_ *stagetimer_hold_settings_(stagetimer_settings_ *settings) {
    STAGETIMER_ADD_(settings->refs, 1);
    return settings;
}

STAGETIMER_NOINLINE_ void stagetimer_release_settings_(stagetimer_settings_ *settings) {
    STAGETIMER_CHECK_(!settings || STAGETIMER_LOAD_(settings->refs) > 0);
    if (settings && !STAGETIMER_SUBTRACT_(settings->refs, 1)) {
        free(settings);
    }
}

/* Whether a stage is timed. Notes which targets it matches. */
STAGETIMER_COLD_ bool stagetimer_is_targeted_(const stagetimer_settings_ *settings, const char *name) {
    const char *targets = settings->chosen.desc.targets;
    bool targeted = !targets;
    unsigned char *matched = settings->matched;
    for (stagetimer_word_ target; targets && (target = stagetimer_next_item_(&targets)).length; matched++) {
        if (stagetimer_matches_(target, name)) {
            STAGETIMER_STORE_(*matched, 1);
            targeted = true;
        }
    }
    return targeted;
}

static inline bool stagetimer_is_a_device_(const stagetimer_device *device) {
    return device->sync || device->mark || device->probe;
}

/* Whether stages call a device: until it has been probed, whether they might. */
static inline bool stagetimer_has_device_(const stagetimer_settings_ *settings) {
    const stagetimer_choices_ *chosen = &settings->chosen;
    return chosen->timing != STAGETIMER_HOST &&
           STAGETIMER_LOAD_(settings->found.timing) != 1 + STAGETIMER_HOST &&
           (stagetimer_is_a_device_(&chosen->desc.device) || chosen->timing == STAGETIMER_EVENTS);
}

/* The timing in use. It is "host only" until the device has been probed. */
static inline stagetimer_timing stagetimer_timing_of_(const stagetimer_settings_ *settings) {
    const int found = STAGETIMER_LOAD_(settings->found.timing);
    return found ? (stagetimer_timing)(found - 1) : STAGETIMER_HOST;
}

/* Whether their ticks can be compared. */
static inline bool stagetimer_same_clock_(const stagetimer_settings_ *a, const stagetimer_settings_ *b) {
    return a->chosen.desc.now_ns == b->chosen.desc.now_ns;
}

/* ==== src/core/pipeline.h ==== */
/* The one public handle, and the pipeline behind it. */

enum { STAGETIMER_SHARD_BUCKETS_ = 64, STAGETIMER_MAX_LABEL_SETS_ = 64 };

typedef enum {
    STAGETIMER_A_PIPELINE_,
    STAGETIMER_A_REQUEST_,
    STAGETIMER_A_BATCH_,
    STAGETIMER_THE_UNATTRIBUTED_
} stagetimer_role_;

/* The first field of a pipeline and of an accumulator. */
struct stagetimer {
    uint32_t layout; /* first in every version; 0 once it has no references */
    /* Constant: */
    stagetimer_role_ role;
    stagetimer_process_ *process;
    stagetimer_pipeline_ *pipeline;
    /* Atomic: */
    size_t refs;
    size_t users; /* those of the references that the program holds */
    bool off;
    unsigned switched_off; /* how often */
};

struct stagetimer_pipeline_ {
    stagetimer handle;
    /* Atomic, and seldom changed: */
    bool destroyed;     /* so its hooks no longer run */
    bool concurrent;    /* it has had two requests open at once */
    bool warned_of_key; /* a label's */
    stagetimer_settings_ *settings;
    stagetimer_shard_ *shards[STAGETIMER_SHARD_BUCKETS_];                /* core/shard.h */
    const stagetimer_name_ *label_sets[STAGETIMER_MAX_LABEL_SETS_ + 16]; /* core/labels.h */
    size_t label_sets_made;
    /* Atomic, and set once. Each belongs to the module of its name. */
    struct stagetimer_summary_ *summary;
    struct stagetimer_queue_ *queue;
    struct stagetimer_profiles_ *profiles;
    struct stagetimer_variables_ *variables;
    struct stagetimer_perf_log_ *perf_log;
    stagetimer_troubles_ troubles;
    stagetimer_spinlock_ lock; /* guards changes of `settings`, taking a reference to them, and `name` */
    char name[STAGETIMER_NAME_SIZE_];
    /* Under the process's lock: */
    stagetimer_entry_ in_process;
    const stagetimer_engine_ *maker; /* whose build switches count */
    /* Atomic, and the one cache line that all its requests write: */
    char before_counts[STAGETIMER_CACHE_LINE_];
    stagetimer_atomic64_ started, batches_made;
    size_t open; /* kept only until it is `concurrent` */
    char after_counts[STAGETIMER_CACHE_LINE_];
};

/* A handle from a header with another layout is off, rather than misread. */
static inline bool stagetimer_is_valid_(const stagetimer *timer) {
    return timer && timer->layout == STAGETIMER_LAYOUT_;
}

static inline bool stagetimer_is_on_(const stagetimer *timer) {
    return timer && !STAGETIMER_LOAD_(timer->off) && !STAGETIMER_LOAD_(timer->pipeline->handle.off);
}

static inline void stagetimer_switch_handle_(stagetimer *timer, bool on) {
    STAGETIMER_ADD_(timer->switched_off, !on);
    STAGETIMER_STORE_(timer->off, !on);
    stagetimer_change_epoch_(timer->process);
}

static inline stagetimer *stagetimer_hold_(stagetimer *timer) {
    if (timer) {
        STAGETIMER_ADD_(timer->refs, 1);
    }
    return timer;
}

/* For a handle that was found in a list, and may have lost its last reference. */
STAGETIMER_COLD_ bool stagetimer_try_hold_(stagetimer *timer) {
    size_t refs = STAGETIMER_LOAD_(timer->refs);
    while (refs && !STAGETIMER_REPLACE_(timer->refs, &refs, refs + 1)) {
    }
    return refs != 0;
}

/* Safe under any lock: the warning itself waits for stagetimer_log_troubles_. */
static inline void stagetimer_raise_(stagetimer_pipeline_ *pipeline, stagetimer_trouble_ trouble) {
    stagetimer_count_trouble_(&pipeline->troubles, trouble, 1);
}

/* The caller releases them. */
STAGETIMER_NOINLINE_ stagetimer_settings_ *stagetimer_current_settings_(stagetimer_pipeline_ *pipeline) {
    stagetimer_lock_(&pipeline->lock);
    stagetimer_settings_ *settings = stagetimer_hold_settings_(pipeline->settings);
    stagetimer_unlock_(&pipeline->lock);
    return settings;
}

/* Hands the caller's reference to `settings` to the pipeline, and returns the pipeline's to the earlier ones.
 */
STAGETIMER_COLD_ stagetimer_settings_ *stagetimer_replace_settings_(stagetimer_pipeline_ *pipeline,
                                                                    stagetimer_settings_ *settings) {
    stagetimer_lock_(&pipeline->lock);
    stagetimer_settings_ *earlier = STAGETIMER_EXCHANGE_(pipeline->settings, settings);
    memcpy(pipeline->name, settings->chosen.desc.name, sizeof pipeline->name);
    stagetimer_unlock_(&pipeline->lock);
    return earlier;
}

/* With one reference, and no settings yet. NULL without memory. */
STAGETIMER_COLD_ stagetimer_pipeline_ *stagetimer_new_pipeline_(stagetimer_process_ *process) {
    stagetimer_pipeline_ *pipeline = (stagetimer_pipeline_ *)calloc(1, sizeof *pipeline);
    if (pipeline) {
        stagetimer *handle = &pipeline->handle;
        handle->layout = STAGETIMER_LAYOUT_;
        handle->process = process;
        handle->pipeline = pipeline;
        handle->refs = handle->users = 1;
        handle->off = !stagetimer_env_switch_(&pipeline->troubles, STAGETIMER_BAD_ENABLED_, true);
        /* These two are read elsewhere, where there is no log to report them to. */
        stagetimer_env_switch_(&pipeline->troubles, STAGETIMER_BAD_ASCII_, false);
        stagetimer_env_choice_(&pipeline->troubles, STAGETIMER_BAD_CLOCK_, "auto,monotonic");
    }
    return pipeline;
}

/* Gives one of the pipeline's `void *` parts its zeroed memory, unless another thread has. NULL without
 * memory. */
STAGETIMER_COLD_ void *stagetimer_make_part_(stagetimer_pipeline_ *pipeline, void *field, size_t size) {
    void *part = calloc(1, size);
    void *earlier = NULL;
    if (!part) {
        stagetimer_raise_(pipeline, STAGETIMER_NO_MEMORY_);
    } else if (!STAGETIMER_REPLACE_(*(void **)field, &earlier, part)) {
        free(part);
        return earlier;
    }
    return part;
}

/* Whether a file's build switches count for the pipeline: it made it, or names it as the default. Needs the
 * process's lock. */
static inline bool stagetimer_switches_count_locked_(const stagetimer_engine_ *engine,
                                                     const stagetimer_pipeline_ *pipeline) {
    return pipeline == pipeline->handle.process->default_pipeline ? engine->names_default
                                                                  : engine == pipeline->maker;
}

/* ==== src/core/naming.h ==== */
/* Users' names and their places in a tree, within the limits on both. */

enum { STAGETIMER_MAX_NAMES_ = 65536, STAGETIMER_MAX_VALUE_NAMES_ = 1024 };

/* Where a scope's time goes past a limit. An op stays an op, or it would begin to sync. A value goes nowhere.
 */
static inline const stagetimer_name_ *stagetimer_other_for_(const stagetimer_process_ *process,
                                                            stagetimer_kind_ kind) {
    return kind == STAGETIMER_STAGE_   ? process->own.other
           : kind <= STAGETIMER_SHAPE_ ? process->own.other_op
                                       : NULL;
}

/* Stages and ops share a limit, shapes have their own, and so have values. If this kind's is reached, it
 * sets *why. */
static inline bool stagetimer_has_room_for_name_(const stagetimer_names_ *names, stagetimer_kind_ kind,
                                                 stagetimer_trouble_ *why) {
    size_t count =
        STAGETIMER_LOAD_(names->counts[STAGETIMER_STAGE_]) + STAGETIMER_LOAD_(names->counts[STAGETIMER_OP_]);
    size_t limit = STAGETIMER_MAX_NAMES_;
    stagetimer_trouble_ trouble = STAGETIMER_TOO_MANY_NAMES_;
    if (kind == STAGETIMER_SHAPE_) {
        count = STAGETIMER_LOAD_(names->counts[STAGETIMER_SHAPE_]);
        trouble = STAGETIMER_TOO_MANY_SHAPES_;
    } else if (kind >= STAGETIMER_COUNT_VALUE_) {
        count = STAGETIMER_LOAD_(names->counts[STAGETIMER_COUNT_VALUE_]) +
                STAGETIMER_LOAD_(names->counts[STAGETIMER_GAUGE_VALUE_]) +
                STAGETIMER_LOAD_(names->counts[STAGETIMER_MARK_VALUE_]);
        limit = STAGETIMER_MAX_VALUE_NAMES_;
        trouble = STAGETIMER_TOO_MANY_VALUES_;
    }
    if (count >= limit) {
        *why = trouble;
    }
    return count < limit;
}

/* A user's name, repaired and cut. `op` is given for shapes only. Past the limit a scope is (other), shapes
 * are left out, and a value is NULL. Literals are bounded by the program's size, so they have no limit. */
STAGETIMER_COLD_ const stagetimer_name_ *stagetimer_name_of_(stagetimer_pipeline_ *pipeline, const char *text,
                                                             stagetimer_kind_ kind,
                                                             const stagetimer_name_ *op, bool is_literal) {
    char copy[STAGETIMER_NAME_SIZE_];
    stagetimer_process_ *process = pipeline->handle.process;
    if (!text || !*text) {
        stagetimer_raise_(pipeline, STAGETIMER_NO_NAME_);
        text = "(unnamed)";
    }
    const size_t length = stagetimer_copy_text_(copy, sizeof copy, text);
    stagetimer_trouble_ why_not = STAGETIMER_NO_MEMORY_;
    const bool may_add = is_literal || stagetimer_has_room_for_name_(&process->names, kind, &why_not);
    const stagetimer_name_ *name = stagetimer_intern_(&process->names, copy, length, kind, op, may_add);
    if (name) {
        return name;
    }
    stagetimer_raise_(pipeline, why_not);
    return op ? op : stagetimer_other_for_(process, kind);
}

/* Finds or adds a child in a tree that may have `limit` nodes. Shapes may fill only half of it, so that they
 * never crowd out a stage. In a full tree a new scope is (other). What runs inside that is already part of
 * its time, and gets no node. */
STAGETIMER_NOINLINE_ uint32_t stagetimer_child_within_(stagetimer_pipeline_ *pipeline, stagetimer_tree_ *tree,
                                                       uint32_t parent, const stagetimer_name_ *name,
                                                       uint32_t limit) {
    if (STAGETIMER_RARELY_(tree->count >= limit / 2) && parent && !stagetimer_find_(tree, parent, name)) {
        const stagetimer_own_names_ *own = &pipeline->handle.process->own;
        const stagetimer_name_ *outer = tree->nodes[parent].name;
        if (name->kind == STAGETIMER_SHAPE_) {
            stagetimer_raise_(pipeline, STAGETIMER_TOO_MANY_SHAPES_);
            return stagetimer_child_within_(pipeline, tree, parent, name->plain, limit);
        }
        if (tree->count >= limit) {
            stagetimer_raise_(pipeline, STAGETIMER_TOO_MANY_PATHS_);
            name = stagetimer_other_for_(pipeline->handle.process, name->kind);
        }
        if (!name || (tree->count >= limit && (outer == own->other || outer == own->other_op))) {
            return STAGETIMER_NO_NODE_;
        }
    }
    const uint32_t at = stagetimer_child_(tree, parent, name);
    if (!at && parent) {
        stagetimer_raise_(pipeline, STAGETIMER_NO_MEMORY_);
    }
    return at;
}

/* ==== src/core/steps.h ==== */
/* The series of a request's steps. Lanes add theirs in any order, and it is put in order when it is read. */

enum {
    STAGETIMER_MAX_STEPS_ = 10000,
    STAGETIMER_STEP_LAG_ = 64 /* how far one thread may be behind another that runs the same steps */
};

typedef struct {
    int64_t index;
    uint64_t start_ticks, end_ticks;
    uint64_t host_ticks; /* in a lane */
    uint64_t host_ns;    /* once it has been merged */
    uint64_t device_ns;
    const stagetimer_name_ *around; /* the scope that it ran in, or NULL */
    unsigned thread : 15;           /* enough of its slot to tell threads apart */
    unsigned device_timed : 1;
    uint32_t place; /* keeps a sort stable */
} stagetimer_step_record_;

typedef struct {
    stagetimer_step_record_ *items;
    size_t count, capacity;
    bool is_cut;        /* it has reached its limit */
    uint64_t cut_ticks; /* then, the start of the first step that it left out */
} stagetimer_steps_;

static inline uint64_t stagetimer_step_ns_(const stagetimer_step_record_ *step) {
    return step->device_timed ? step->device_ns : step->host_ns;
}

static inline void stagetimer_cut_steps_(stagetimer_steps_ *steps, uint64_t ticks) {
    steps->cut_ticks = steps->is_cut ? STAGETIMER_MIN_(steps->cut_ticks, ticks) : ticks;
    steps->is_cut = true;
}

/* Returns false without memory. */
STAGETIMER_NOINLINE_ bool stagetimer_append_step_(stagetimer_steps_ *steps,
                                                  const stagetimer_step_record_ *step) {
    void *items = steps->count < steps->capacity
                      ? steps->items
                      : stagetimer_grow_(steps->items, &steps->capacity, steps->count, sizeof *step);
    if (items) {
        steps->items = (stagetimer_step_record_ *)items;
        steps->items[steps->count++] = *step;
    }
    return items != NULL;
}

/* Empties the series. It keeps its memory unless that is more than `kept` steps'. */
static inline void stagetimer_clear_steps_(stagetimer_steps_ *steps, size_t kept) {
    if (steps->capacity > kept) {
        free(steps->items);
        memset(steps, 0, sizeof *steps);
    }
    steps->count = 0;
    steps->is_cut = false;
}

/* Makes two runs of one step into one. One after the other they add up; side by side, the longer counts. */
static inline void stagetimer_join_steps_(stagetimer_step_record_ *step, const stagetimer_step_record_ *again,
                                          bool side_by_side) {
    if (!side_by_side) {
        step->host_ticks += again->host_ticks;
        step->host_ns += again->host_ns;
        step->device_ns += again->device_ns;
    } else {
        step->host_ns = STAGETIMER_MAX_(step->host_ns, again->host_ns);
        step->device_ns = STAGETIMER_MAX_(step->device_ns, again->device_ns);
    }
    step->device_timed |= again->device_timed;
    step->end_ticks = STAGETIMER_MAX_(step->end_ticks, again->end_ticks);
}

static inline int stagetimer_earlier_step_first_(const void *a, const void *b) {
    const stagetimer_step_record_ *left = (const stagetimer_step_record_ *)a;
    const stagetimer_step_record_ *right = (const stagetimer_step_record_ *)b;
    return left->start_ticks != right->start_ticks
               ? STAGETIMER_COMPARE_(left->start_ticks, right->start_ticks)
               : STAGETIMER_COMPARE_(left->place, right->place);
}

/* Whether two threads' steps can be the same step. A worker may have no scope around its own. */
static inline bool stagetimer_are_twins_(const stagetimer_step_record_ *a, const stagetimer_step_record_ *b) {
    return a->index == b->index && (a->around == b->around || !a->around || !b->around);
}

/* Whether a step is the one before it, entered again. */
static inline bool stagetimer_repeats_step_(const stagetimer_step_record_ *step,
                                            const stagetimer_step_record_ *before) {
    return step->thread == before->thread ? step->index == before->index
                                          : stagetimer_are_twins_(step, before);
}

/* Where a thread stands in a series that is being put in order. */
typedef struct {
    size_t next;     /* the entry after the one that its last step went to */
    bool is_lagging; /* that entry was another thread's */
} stagetimer_step_cursor_;

/* The entry among the first `count` in which another thread has run `step` side by side, or `count`. A thread
 * that lags is known by going on where it left off, or by starting while the other is still in a step. */
static inline size_t stagetimer_find_twin_step_(const stagetimer_step_record_ *items, size_t count,
                                                const stagetimer_step_record_ *step,
                                                const stagetimer_step_cursor_ *cursor) {
    if (cursor->is_lagging && cursor->next < count && stagetimer_are_twins_(&items[cursor->next], step)) {
        return cursor->next;
    }
    const bool overlaps = count && step->start_ticks < items[count - 1].end_ticks;
    for (size_t at = count; overlaps && at-- > cursor->next && count - at <= STAGETIMER_STEP_LAG_;) {
        if (stagetimer_are_twins_(&items[at], step) && items[at].thread != step->thread) {
            return at;
        }
    }
    return count;
}

/* Sorts the steps by their starts, joins those that are one, and keeps the first 10,000. Returns how many it
 * left out. */
STAGETIMER_COLD_ size_t stagetimer_order_steps_(stagetimer_steps_ *steps) {
    stagetimer_step_cursor_ cursors[STAGETIMER_STEP_LAG_];
    stagetimer_step_record_ *items = steps->items;
    size_t count = 0;
    size_t left_out = 0;
    memset(cursors, 0, sizeof cursors);
    bool is_sorted = true;
    for (size_t i = 0; i < steps->count; i++) {
        items[i].place = (uint32_t)i;
        is_sorted = is_sorted && (!i || items[i - 1].start_ticks <= items[i].start_ticks);
    }
    if (!is_sorted) {
        qsort(items, steps->count, sizeof *items, stagetimer_earlier_step_first_);
    }
    for (size_t i = 0; i < steps->count; i++) {
        const stagetimer_step_record_ step = items[i];
        stagetimer_step_cursor_ *cursor = &cursors[step.thread % STAGETIMER_COUNT_(cursors)];
        size_t at = stagetimer_find_twin_step_(items, count, &step, cursor);
        cursor->is_lagging = at < count;
        if (at < count) {
            stagetimer_join_steps_(&items[at], &step, true);
        } else if (count && stagetimer_repeats_step_(&step, &items[count - 1]) &&
                   !(steps->is_cut && step.start_ticks >= steps->cut_ticks)) {
            stagetimer_join_steps_(&items[--at], &step, false);
        } else if (count < STAGETIMER_MAX_STEPS_) {
            items[count++] = step;
        } else {
            stagetimer_cut_steps_(steps, step.start_ticks);
            left_out++;
        }
        cursor->next = at + 1;
    }
    steps->count = count;
    return left_out;
}

/* ==== src/core/totals.h ==== */
/* What a request keeps for each call path, in nanoseconds, and how that adds up by name. */

/* The two nodes that every such tree has: the request itself, and under it whatever ran beside its own
 * thread. */
enum {
    STAGETIMER_FORWARD_NODE_ = STAGETIMER_FIRST_NODE_,
    STAGETIMER_BESIDE_NODE_,
    STAGETIMER_FIRST_STAGE_NODE_
};

/* A node with no calls says nothing: its scope is still open, or it is left from an earlier request. */
typedef struct {
    uint64_t calls; /* for a value, 1 once it has been given */
    uint64_t total_ns, min_ns, max_ns;
    int64_t self_ns; /* below 0 for a while, if a binding inside it was merged before it was */
    uint64_t
        reported_ns; /* each call's time on the device if it was timed there, and otherwise on the host */
    uint64_t order;  /* when it was first seen; 0 if it has not been */
    unsigned flags, batch_size;
    uint64_t device_ns;
    double amount; /* of a value */
} stagetimer_totals_;

static inline stagetimer_tree_ stagetimer_new_totals_tree_(void) {
    return stagetimer_new_tree_(sizeof(stagetimer_totals_));
}

static inline stagetimer_totals_ *stagetimer_totals_at_(const stagetimer_tree_ *tree, uint32_t at) {
    return (stagetimer_totals_ *)tree->items + at;
}

static inline uint64_t stagetimer_self_ns_(const stagetimer_totals_ *totals) {
    return (uint64_t)STAGETIMER_MAX_(totals->self_ns, 0);
}

/* `recursive`: the time is already part of an outer call's, so only the calls and the self time count. */
STAGETIMER_ALWAYS_INLINE_ void stagetimer_add_times_(stagetimer_totals_ *__restrict sum,
                                                     const stagetimer_totals_ *__restrict part,
                                                     bool recursive) {
    if (STAGETIMER_RARELY_(part->order - 1 < sum->order - 1)) { /* 0 comes last */
        sum->order = part->order;
    }
    if (STAGETIMER_RARELY_(!part->calls)) {
        return;
    }
    if (STAGETIMER_RARELY_(!sum->calls || part->min_ns < sum->min_ns)) {
        sum->min_ns = part->min_ns;
    }
    if (STAGETIMER_RARELY_(part->max_ns > sum->max_ns)) {
        sum->max_ns = part->max_ns;
    }
    if (STAGETIMER_RARELY_(part->batch_size > sum->batch_size)) {
        sum->batch_size = part->batch_size;
    }
    sum->calls += part->calls;
    sum->total_ns += recursive ? 0 : part->total_ns;
    sum->self_ns += part->self_ns;
    sum->reported_ns += recursive ? 0 : part->reported_ns;
    sum->device_ns += recursive ? 0 : part->device_ns;
    sum->flags |= part->flags & ~(recursive ? (unsigned)STAGETIMER_DEVICE_TIMED : 0U);
}

/* Two amounts of one value, as one. */
STAGETIMER_ALWAYS_INLINE_ double stagetimer_combine_(stagetimer_kind_ kind, double a, double b) {
    return kind == STAGETIMER_GAUGE_VALUE_  ? STAGETIMER_MAX_(a, b)
           : kind == STAGETIMER_MARK_VALUE_ ? STAGETIMER_MIN_(a, b)
                                            : a + b;
}

static inline void stagetimer_add_amount_(stagetimer_totals_ *sum, stagetimer_kind_ kind, double amount) {
    sum->amount = sum->calls ? stagetimer_combine_(kind, sum->amount, amount) : amount;
    sum->calls = 1;
}

/* Whether the node is inside an ended call of the same name. */
static inline bool stagetimer_is_recursive_(const stagetimer_tree_ *tree, uint32_t at) {
    uint32_t up = tree->nodes[at].parent;
    while (up != STAGETIMER_ROOT_ &&
           (tree->nodes[up].name != tree->nodes[at].name || !stagetimer_totals_at_(tree, up)->calls)) {
        up = tree->nodes[up].parent;
    }
    return up != STAGETIMER_ROOT_;
}

/* Sums a tree's scopes by name, as the children of the root of `rows`. Returns false without memory. */
STAGETIMER_NOINLINE_ bool stagetimer_sum_by_name_(stagetimer_tree_ *rows, const stagetimer_tree_ *tree) {
    uint32_t row = STAGETIMER_ROOT_;
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < tree->count; at++) {
        const stagetimer_totals_ *totals = stagetimer_totals_at_(tree, at);
        const stagetimer_name_ *name = tree->nodes[at].name;
        if (!totals->calls || stagetimer_is_value_(name)) {
            continue;
        }
        /* Rows that are left from the last request are mostly in the same order. */
        if (++row >= rows->count || rows->nodes[row].name != name) {
            row = stagetimer_child_(rows, STAGETIMER_ROOT_, name);
        }
        if (!row) {
            return false;
        }
        stagetimer_totals_ *sum = stagetimer_totals_at_(rows, row);
        if (sum->calls) {
            stagetimer_add_times_(sum, totals, stagetimer_is_recursive_(tree, at));
        } else {
            *sum = *totals; /* parents come first, so the first of a name is inside no other */
        }
    }
    return true;
}

/* ==== src/core/accumulator.h ==== */
/* What scopes are charged to. Its own tree holds the lanes that have closed; the lanes that are linked to it
 * hold the rest, and a reader adds the two. */

/* For a start that has not been read yet. */
#define STAGETIMER_NOT_YET_ UINT64_MAX

/* Why some of a request's time is missing. */
typedef enum {
    STAGETIMER_NOTHING_MISSING_,
    STAGETIMER_MISSING_SWITCHED_OFF_,
    STAGETIMER_MISSING_DEVICE_TIME_,
    STAGETIMER_MISSING_SCOPE_, /* one ended on another thread */
    STAGETIMER_MISSING_MEMORY_,
    STAGETIMER_MISSING_FORKED_
} stagetimer_missing_;

struct stagetimer_accumulator_ {
    stagetimer handle;
    stagetimer_settings_
        *settings;            /* counted, and constant while it is in use. The unattributed one has none */
    stagetimer_shard_ *shard; /* that it belongs to for good. The unattributed one has none */
    stagetimer_accumulator_ *next_in_shard, *next_spare;
    /* Atomic: */
    stagetimer_atomic64_ start_ticks; /* of a request */
    int missing;                      /* a stagetimer_missing_ */
    unsigned resets;
    stagetimer_spinlock_ lock; /* guards the rest, its links, its spans and what a request adds to it */
    stagetimer_tree_ tree;     /* of stagetimer_totals_ */
    stagetimer_steps_ steps;
    stagetimer_list_
        links; /* those of bound lanes, newest first; then those that wait for the device, oldest first */
    stagetimer_list_ spans; /* that are open */
    stagetimer_open_span_ *spare_spans;
    uint64_t accounted_ticks; /* what its ended spans and lanes have taken as their share so far */
};

struct stagetimer_open_span_ {
    stagetimer *target; /* first in every version; counted */
    stagetimer_entry_ in_target;
    stagetimer_open_span_ *next_spare;
    stagetimer_settings_ *settings; /* counted */
    const stagetimer_name_ *name;
    stagetimer_atomic64_ start_ticks; /* atomic */
    uint64_t order;
    uint64_t accounted_ticks; /* of its target when it began */
    uint64_t profile;         /* the serial of the last that it was given to */
};

static inline stagetimer_accumulator_ *stagetimer_as_accumulator_(stagetimer *timer) {
    STAGETIMER_CHECK_(!timer || timer->role != STAGETIMER_A_PIPELINE_);
    return (stagetimer_accumulator_ *)(void *)timer;
}

static inline void stagetimer_init_accumulator_(stagetimer_accumulator_ *accumulator,
                                                stagetimer_pipeline_ *pipeline, stagetimer_role_ role) {
    accumulator->handle.role = role;
    accumulator->handle.process = pipeline->handle.process;
    accumulator->handle.pipeline = pipeline;
    accumulator->start_ticks = STAGETIMER_NOT_YET_;
    accumulator->tree = stagetimer_new_totals_tree_();
}

/* Gives a tree its two fixed nodes, unless it has them. Returns false without memory. */
static inline bool stagetimer_add_fixed_nodes_(stagetimer_tree_ *tree, const stagetimer_process_ *process) {
    return tree->count >= STAGETIMER_FIRST_STAGE_NODE_ ||
           stagetimer_child_(tree, stagetimer_child_(tree, STAGETIMER_ROOT_, process->own.forward),
                             process->own.beside);
}

/* Forgets what has been merged into it. */
static inline void stagetimer_empty_accumulator_(stagetimer_accumulator_ *accumulator) {
    stagetimer_empty_tree_(&accumulator->tree, STAGETIMER_FIRST_STAGE_NODE_);
    stagetimer_clear_steps_(&accumulator->steps, 1024);
    accumulator->accounted_ticks = 0;
}

/* The first reason is kept. */
static inline void stagetimer_note_missing_(stagetimer_accumulator_ *accumulator, stagetimer_missing_ why) {
    int nothing = STAGETIMER_NOTHING_MISSING_;
    STAGETIMER_REPLACE_(accumulator->missing, &nothing, (int)why);
}

/* The settings for what is charged to it now. The caller releases them. */
static inline stagetimer_settings_ *stagetimer_settings_for_(const stagetimer_accumulator_ *accumulator) {
    return accumulator->settings ? stagetimer_hold_settings_(accumulator->settings)
                                 : stagetimer_current_settings_(accumulator->handle.pipeline);
}

/* ---- The two kinds that come and go ---- */

enum { STAGETIMER_MAX_LABELS_ = 8, STAGETIMER_LABEL_SIZE_ = 64 };

/* Sorted by key. */
typedef struct {
    size_t count;
    struct {
        char key[STAGETIMER_LABEL_SIZE_], value[STAGETIMER_LABEL_SIZE_];
    } items[STAGETIMER_MAX_LABELS_];
} stagetimer_labels_;

typedef enum {
    STAGETIMER_UNUSED_,
    STAGETIMER_OPEN_,
    STAGETIMER_FINISHING_, /* its outcome is final */
    STAGETIMER_FINISHED_
} stagetimer_progress_;

struct stagetimer_request_ {
    stagetimer_accumulator_ accumulator;
    int progress;                      /* atomic: a stagetimer_progress_ */
    stagetimer_atomic64_ last_batch;   /* atomic: the highest stamp of a batch that took it in */
    const stagetimer_name_ *label_set; /* atomic: its labels as one name, for the trace; or NULL */
    /* Constant while it is in use: */
    bool is_explicit;   /* from stagetimer_request, rather than FORWARD */
    bool has_own_clock; /* its settings', for a reader that may not follow that pointer */
    uint64_t number;
    unsigned switched_off, unattributed_visits; /* the counts of these names, at its start */
    /* Under the accumulator's lock: */
    stagetimer_outcome outcome;
    const stagetimer_lane_ *own_lane; /* one lane at a time counts as the request's own thread */
    stagetimer_open_span_ span;       /* an explicit request's own, for the trace */
    stagetimer_labels_ *labels;       /* NULL until it has had one */
    char id[STAGETIMER_NAME_SIZE_];
    /* The profile's, under its lock: where the request's own events go, while the profile has this serial. */
    struct stagetimer_recording_ *recording;
    stagetimer_atomic64_ recording_profile; /* atomic */
};

struct stagetimer_batch_ {
    stagetimer_accumulator_ accumulator;
    stagetimer_request_ **members; /* counted, and constant while it is in use */
    size_t member_count, member_capacity;
    uint64_t stamp; /* higher than any earlier batch's */
};

/* These two return NULL for any other kind of handle. */
static inline stagetimer_request_ *stagetimer_as_request_(const stagetimer *timer) {
    return timer && timer->role == STAGETIMER_A_REQUEST_ ? (stagetimer_request_ *)(void *)(stagetimer *)timer
                                                         : NULL;
}

static inline stagetimer_batch_ *stagetimer_as_batch_(const stagetimer *timer) {
    return timer && timer->role == STAGETIMER_A_BATCH_ ? (stagetimer_batch_ *)(void *)(stagetimer *)timer
                                                       : NULL;
}

static inline size_t stagetimer_member_count_(const stagetimer *timer) {
    const stagetimer_batch_ *batch = stagetimer_as_batch_(timer);
    return batch ? batch->member_count : 0;
}

/* What work for `target` is charged to: for 0 the target itself, and from 1 on a batch's members. */
static inline stagetimer_accumulator_ *stagetimer_charged_at_(stagetimer *target, size_t i) {
    return i ? &stagetimer_as_batch_(target)->members[i - 1]->accumulator
             : stagetimer_as_accumulator_(target);
}

static inline bool stagetimer_is_open_(const stagetimer_request_ *request) {
    return STAGETIMER_LOAD_(request->progress) == STAGETIMER_OPEN_;
}

static inline bool stagetimer_is_finished_(const stagetimer_request_ *request) {
    return STAGETIMER_LOAD_(request->progress) == STAGETIMER_FINISHED_;
}

/* ==== src/base/system.h ==== */
/* What the system knows about the calling thread and its process. A figure that it does not give is
 * STAGETIMER_UNKNOWN_. Files are opened for each reading, so that we hold none that the host could close. */
#include <sys/resource.h>

#ifdef __linux__
#include <sys/prctl.h>
#endif

#define STAGETIMER_UNKNOWN_ UINT64_MAX

enum { STAGETIMER_THREAD_NAME_SIZE_ = 32 };

static inline void stagetimer_thread_name_(char name[STAGETIMER_THREAD_NAME_SIZE_]) {
    name[0] = '\0';
#ifdef __linux__
    prctl(PR_GET_NAME, name, 0, 0, 0);
#elif defined(__APPLE__) && (!defined(_POSIX_C_SOURCE) || defined(_DARWIN_C_SOURCE))
    pthread_getname_np(pthread_self(), name, STAGETIMER_THREAD_NAME_SIZE_);
#endif
}

/* `clock_id` is the thread's CPU clock or the process's. Whoever asks has run, so 0 is no answer. */
static inline uint64_t stagetimer_cpu_ns_(int clock_id) {
    const uint64_t ns = stagetimer_system_ns_(clock_id);
    return ns ? ns : STAGETIMER_UNKNOWN_;
}

/* The second number in one of the kernel's files. A kernel that keeps no such figures writes zeros. */
STAGETIMER_COLD_ uint64_t stagetimer_second_figure_(const char *path) {
    char text[96];
    stagetimer_read_small_file_(path, text, sizeof text);
    const char *space = strchr(text, ' ');
    return space && text[strspn(text, "0 \n")] ? strtoull(space, NULL, 10) : STAGETIMER_UNKNOWN_;
}

/* How long the thread has been ready to run, but waiting for a core. */
static inline uint64_t stagetimer_runnable_ns_(void) {
    return stagetimer_second_figure_("/proc/thread-self/schedstat");
}

static inline uint64_t stagetimer_resident_bytes_(void) {
    const uint64_t pages = stagetimer_second_figure_("/proc/self/statm");
    return pages == STAGETIMER_UNKNOWN_ ? pages : pages * (uint64_t)sysconf(_SC_PAGESIZE);
}

typedef struct {
    uint64_t minor_faults, major_faults; /* the thread's */
    uint64_t peak_bytes;                 /* the process's high-water mark of resident memory */
} stagetimer_usage_;

static inline stagetimer_usage_ stagetimer_read_usage_(void) {
    stagetimer_usage_ usage = {STAGETIMER_UNKNOWN_, STAGETIMER_UNKNOWN_, STAGETIMER_UNKNOWN_};
#ifdef __linux__
    struct rusage given;
    const int of_this_thread = 1; /* RUSAGE_THREAD, which needs a feature macro */
    if (getrusage((__typeof__(RUSAGE_SELF))of_this_thread, &given)) {
        return usage;
    }
    usage.peak_bytes = (uint64_t)given.ru_maxrss * 1024;
    /* A new thread may have had no fault, but its process has. If not, this is a sandbox that counts none. */
    struct rusage whole;
    if (given.ru_minflt || (!getrusage(RUSAGE_SELF, &whole) && whole.ru_minflt)) {
        usage.minor_faults = (uint64_t)given.ru_minflt;
        usage.major_faults = (uint64_t)given.ru_majflt;
    }
#endif
    return usage;
}

/* ==== src/core/events.h ==== */
/* Trace events, as threads buffer them and profiles keep them. */

/* An ended scope in 16 bytes: the low 54 bits of its start and of its length, in ticks, and half of its node
 * in the 10 bits that each leaves. The node is the lane's in a thread's buffer, and the profile's afterwards.
 *
 * With node 0 it is a note, which says more about the event before it. */
typedef struct {
    uint64_t start, length;
} stagetimer_event_;

typedef enum {
    STAGETIMER_NOTE_STEP_,    /* its index */
    STAGETIMER_NOTE_REQUEST_, /* the number of the request that it and the events after it are for, or 0 */
    STAGETIMER_NOTE_BATCH_,   /* likewise, the size of the batch */
    STAGETIMER_NOTE_LABELS_,  /* the address of its request's labels */
    STAGETIMER_NOTE_AMOUNT_   /* the bits of a count or a gauge */
} stagetimer_note_;

enum { STAGETIMER_MAX_NOTES_ = 2 }; /* for one event */

STAGETIMER_ALWAYS_INLINE_ stagetimer_event_ stagetimer_pack_event_(uint64_t start_ticks, uint64_t ticks,
                                                                   uint32_t node) {
    const stagetimer_event_ event = {start_ticks << 10 | node >> 10, ticks << 10 | (node & 1023)};
    return event;
}

STAGETIMER_ALWAYS_INLINE_ uint32_t stagetimer_event_node_(stagetimer_event_ event) {
    return (uint32_t)((event.start & 1023) << 10 | (event.length & 1023));
}

STAGETIMER_ALWAYS_INLINE_ stagetimer_event_ stagetimer_with_node_(stagetimer_event_ event, uint32_t node) {
    return stagetimer_pack_event_(event.start >> 10, event.length >> 10, node);
}

static inline stagetimer_event_ stagetimer_pack_note_(stagetimer_note_ note, uint64_t value) {
    return stagetimer_pack_event_((value >> 32) << 8 | (uint64_t)note, value & UINT32_MAX, 0);
}

static inline stagetimer_note_ stagetimer_note_kind_(stagetimer_event_ note) {
    return (stagetimer_note_)(note.start >> 10 & 255);
}

static inline uint64_t stagetimer_note_value_(stagetimer_event_ note) {
    return (note.start >> 18) << 32 | note.length >> 10;
}

/* ==== src/core/thread.h ==== */
/* A thread's record, and its stack of frames. The frames lie in our own memory, so a longjmp cannot leave us
 * pointing into a dead stack. A record is never freed: an exited thread's serves the next one.
 *
 * The thread pushes a frame without its lock, by filling it and then publishing it as the top; it adds a node
 * to a lane that has room in the same way. It pops and changes frames under the lock. So whoever holds the
 * lock may read every frame up to the top. */

enum {
    STAGETIMER_MAX_DEPTH_ = 256,
    STAGETIMER_MAX_FRAMES_ = STAGETIMER_MAX_DEPTH_ + 64, /* bindings are frames too */
    STAGETIMER_EVENT_BUFFER_ = 512,
    STAGETIMER_RECENT_NAMES_ = 64,
    STAGETIMER_SLOT_BITS_ = 20, /* a scope's handle is a count above its thread's slot */
    STAGETIMER_MAX_HOOK_DEPTH_ = 4,
    STAGETIMER_HELD_BY_FAST_PATH_ = 2 /* as its lock's holder */
};

/* A frame's flags, in the order of what they cost: closing a scope picks its way by comparing them. */
enum {
    /* The fast path can end a scope that has only these: */
    STAGETIMER_TRACED_ = 1,
    STAGETIMER_NO_COUNTER_ = 2, /* its ticks come from the monotonic clock */
    STAGETIMER_IS_STEP_ = 4,    /* an outermost one */
    /* Scopes that need the slow path: */
    STAGETIMER_HOOKED_ = 8,
    STAGETIMER_NAMES_REQUEST_ = 16, /* its trace event says which request it is for */
    STAGETIMER_WATCHED_ = 32,       /* the profile wants to hear of its end */
    STAGETIMER_HAS_PAUSES_ = 64,
    STAGETIMER_SYNCS_ = 128,
    STAGETIMER_MARKED_ = 256,
    STAGETIMER_MEASURED_ = 512,
    STAGETIMER_IS_REQUEST_ = 1024, /* the forward, and the binding under it, that started its request */
    /* Frames that are not scopes: */
    STAGETIMER_BINDING_ = 2048,
    STAGETIMER_OWNS_LANE_ = 4096,
    STAGETIMER_SUSPENDS_ = 8192
};

typedef struct {
    /* Pops it. NULL for the binding that a thread with no FORWARD or USE is given. */
    void (*close)(stagetimer_thread_ *thread, stagetimer_outcome outcome);
    const void *variable;      /* where its macro keeps the handle */
    int exceptions;            /* in flight when it began */
    stagetimer *outer_forward; /* the thread's fields of these names, as they were */
    stagetimer *outer_serving;
    stagetimer_gate_ *outer_gate; /* differs from its thread's only in a plugin with a state of its own */
} stagetimer_binding_;

struct stagetimer_frame_ {
    stagetimer_scope handle;
    uint64_t start_ticks;
    uint64_t inner_ticks; /* of the scopes that have ended right inside it */
    stagetimer_lane_ *lane;
    const stagetimer_name_ *name;
    uint32_t node; /* in the lane's tree */
    unsigned flags;
    /* The fast path leaves the rest as it finds them. Each is valid under its flag. */
    int64_t step;
    unsigned stage_flags; /* STAGETIMER_HOOKED_ */
    uint64_t paused_ticks;
    struct stagetimer_pending_ *pending; /* STAGETIMER_MARKED_ */
    stagetimer_binding_ binding;
    stagetimer_atomic64_ ended_elsewhere; /* atomic: its handle, once another thread has ended it */
};

/* Fields are the thread's own unless they say otherwise. */
struct stagetimer_thread_ {
    stagetimer_gate_ gate;
    stagetimer_frame_ *top; /* atomic */
    stagetimer_lane_ *lane; /* the top frame's; changed under the lock */
    stagetimer_process_ *process;
    stagetimer_scope last_handle;
    uintptr_t flags_epoch; /* the process's epoch when the next two were worked out */
    unsigned scope_flags;  /* for its next scope */
    unsigned slow_kinds;   /* a bit for each kind of name whose next scope needs the slow path */

    /* Guards its frames, its events, its lanes' contents and its spare lanes. */
    stagetimer_spinlock_ lock;
    uint32_t event_count;
    uint64_t last_order;
    bool takes_new_shapes; /* its profile has room for them */
    bool inside;           /* a call of the library, and not in a hook of it */
    unsigned bindings;
    bool is_forwarder; /* it is in the process's list of those, before the next one */
    stagetimer_thread_ *next_forwarder;
    /* Atomic, for other threads to read: */
    bool has_key;        /* so its exit will be noticed */
    bool has_lost_scope; /* some frame may have ended elsewhere */
    unsigned hooks;      /* core/hooks.h */
    unsigned writes;     /* profiles that it is stopping or writing */
    unsigned forwards;   /* open FORWARDs */
    stagetimer *forward; /* what the innermost of those is for; NULL if that is off */
    stagetimer *serving; /* the same for any binding, for core/attribution.h */
    stagetimer_pipeline_ *hooked[STAGETIMER_MAX_HOOK_DEPTH_];
    /* Changed under the process's lock, while no thread has the record: */
    size_t slot;
    uint64_t serial; /* 0 while the record is unused */
    char name[STAGETIMER_THREAD_NAME_SIZE_];
    stagetimer_thread_ *next, *next_unused;
    stagetimer_lane_ *lanes, *spare_lanes; /* core/lane.h */
    unsigned spare_lane_count;             /* atomic: of those that have memory */
    struct stagetimer_readings_ *readings; /* device/measures.h */
    const stagetimer_name_ *recent_names[STAGETIMER_RECENT_NAMES_];
    stagetimer_frame_ frames[STAGETIMER_MAX_FRAMES_]; /* the first is never used */
    stagetimer_event_ events[STAGETIMER_EVENT_BUFFER_ + 1 + STAGETIMER_MAX_NOTES_]; /* all of `lane` */
};

STAGETIMER_ALWAYS_INLINE_ stagetimer_thread_ *stagetimer_thread_of_(stagetimer_gate_ *gate) {
    return (stagetimer_thread_ *)(void *)gate;
}

/* The calling thread's record in a process, or NULL if it has none. A plugin that the linker kept apart from
 * its host has a state of its own, and reaches the host's through the handles that it is passed. */
static inline stagetimer_thread_ *stagetimer_find_thread_(const stagetimer_process_ *process) {
    stagetimer_thread_ *thread = stagetimer_thread_of_(stagetimer_gate_v2_);
    if (STAGETIMER_RARELY_(!thread || thread->process != process)) {
        return STAGETIMER_LOAD_(process->key_owner) ? (stagetimer_thread_ *)pthread_getspecific(process->key)
                                                    : NULL;
    }
    return thread;
}

/* A holder that was preempted would get its core back only after every other recording thread had used up its
 * turn. So those are sent to the slow path, where they give way. */
STAGETIMER_COLD_ void stagetimer_wait_for_thread_(stagetimer_thread_ *thread) {
    for (unsigned attempt = 0; !stagetimer_lock_soon_(&thread->lock); attempt++) {
        STAGETIMER_ADD_(thread->process->waiters, 1);
        stagetimer_change_epoch_(thread->process);
        stagetimer_back_off_(attempt);
        STAGETIMER_SUBTRACT_(thread->process->waiters, 1);
    }
}

static inline void stagetimer_lock_thread_(stagetimer_thread_ *thread) {
    if (STAGETIMER_RARELY_(!stagetimer_try_lock_(&thread->lock, 1))) {
        stagetimer_wait_for_thread_(thread);
    }
}

static inline bool stagetimer_has_room_(const stagetimer_thread_ *thread) {
    return thread->top + 1 < thread->frames + STAGETIMER_MAX_FRAMES_;
}

/* Fills the frame above the top, but for its start. */
STAGETIMER_ALWAYS_INLINE_ stagetimer_frame_ *stagetimer_fill_frame_(stagetimer_thread_ *thread,
                                                                    const stagetimer_name_ *name,
                                                                    uint32_t node, unsigned flags) {
    STAGETIMER_CHECK_(stagetimer_has_room_(thread));
    stagetimer_frame_ *frame = thread->top + 1;
    frame->handle = thread->last_handle += (stagetimer_scope)1 << STAGETIMER_SLOT_BITS_;
    frame->inner_ticks = 0;
    frame->lane = thread->lane;
    /* Atomic only to keep gcc from packing them into vector stores, which takes longer. */
    __atomic_store_n(&frame->name, name, __ATOMIC_RELAXED);
    __atomic_store_n(&frame->node, node, __ATOMIC_RELAXED);
    frame->flags = flags;
    return frame;
}

/* The open frame that has this handle, or NULL. */
static inline stagetimer_frame_ *stagetimer_find_frame_(stagetimer_thread_ *thread, stagetimer_scope handle) {
    for (stagetimer_frame_ *frame = STAGETIMER_LOAD_(thread->top); frame > thread->frames; frame--) {
        if (frame->handle == handle) {
            return frame;
        }
    }
    return NULL;
}

static inline bool stagetimer_ended_elsewhere_(const stagetimer_frame_ *frame) {
    return STAGETIMER_LOAD_(frame->ended_elsewhere) == frame->handle;
}

/* A place in the order in which names were first seen. It is the time, so that threads need no common count.
 */
static inline uint64_t stagetimer_next_order_(stagetimer_thread_ *thread, uint64_t now_ticks) {
    return thread->last_order = STAGETIMER_MAX_(now_ticks, thread->last_order + 1);
}

/* ==== src/core/hooks.h ==== */
/* Calls into the program. While a hook runs, the thread's scopes are off, it cannot be cancelled, and the
 * hook's pipeline cannot be destroyed under it. */

/* A thread's `hooks` is how many it is in, plus this for each that calls a device. */
enum { STAGETIMER_DEVICE_HOOK_ = 256 };

static inline unsigned stagetimer_hook_depth_(unsigned hooks) {
    return hooks % STAGETIMER_DEVICE_HOOK_;
}

static inline bool stagetimer_calls_device_(unsigned hooks) {
    return hooks >= STAGETIMER_DEVICE_HOOK_;
}

/* The thread as it was before. */
typedef struct {
    stagetimer_thread_ *thread;
    uintptr_t on_at;
    unsigned hooks;
    int cancel;
} stagetimer_hook_;

static inline bool stagetimer_in_hook_(const stagetimer_thread_ *thread) {
    return __atomic_load_n(&thread->hooks, __ATOMIC_RELAXED) != 0;
}

/* Returns false if the hook must not run. Either this sees that the pipeline is destroyed or that devices are
 * suspended, or whoever does that sees the hook and waits for it. */
static inline bool stagetimer_enter_hook_as_(stagetimer_hook_ *hook, stagetimer_thread_ *thread,
                                             stagetimer_pipeline_ *pipeline, bool calls_device) {
    const unsigned hooks = thread ? __atomic_load_n(&thread->hooks, __ATOMIC_RELAXED) : 0;
    if (!thread || stagetimer_hook_depth_(hooks) == STAGETIMER_MAX_HOOK_DEPTH_) {
        return false;
    }
    STAGETIMER_STORE_(thread->hooked[stagetimer_hook_depth_(hooks)], pipeline);
    (void)STAGETIMER_EXCHANGE_(thread->hooks, hooks + 1 + (calls_device ? STAGETIMER_DEVICE_HOOK_ : 0));
    if (STAGETIMER_LOAD_AFTER_(pipeline->destroyed) ||
        (calls_device && STAGETIMER_LOAD_AFTER_(thread->process->suspensions))) {
        STAGETIMER_STORE_(thread->hooks, hooks);
        return false;
    }
    hook->thread = thread;
    hook->on_at = thread->gate.on_at;
    hook->hooks = hooks;
    hook->cancel = stagetimer_forbid_cancel_();
    thread->gate.on_at = 0;
    thread->inside = false;
    return true;
}

STAGETIMER_COLD_ bool stagetimer_enter_hook_(stagetimer_hook_ *hook, stagetimer_pipeline_ *pipeline) {
    return stagetimer_enter_hook_as_(hook, stagetimer_find_thread_(pipeline->handle.process), pipeline,
                                     false);
}

static inline void stagetimer_leave_hook_(const stagetimer_hook_ *hook) {
    hook->thread->inside = true;
    hook->thread->gate.on_at = hook->on_at;
    STAGETIMER_STORE_(hook->thread->hooks, hook->hooks);
    stagetimer_restore_cancel_(hook->cancel);
}

/* For a thread that exits, or was lost to a fork, in the middle of one. */
static inline void stagetimer_forget_hooks_(stagetimer_thread_ *thread) {
    STAGETIMER_STORE_(thread->hooks, 0);
}

/* From here on no hook of the pipeline runs. Waits for those that other threads are in. */
STAGETIMER_COLD_ void stagetimer_end_hooks_(stagetimer_pipeline_ *pipeline) {
    const stagetimer_process_ *process = pipeline->handle.process;
    const stagetimer_thread_ *self = stagetimer_find_thread_(process);
    (void)STAGETIMER_EXCHANGE_(pipeline->destroyed, true);
    for (stagetimer_thread_ *thread = STAGETIMER_LOAD_(process->threads); thread; thread = thread->next) {
        unsigned attempt = 0;
        for (unsigned level = 0;
             thread != self && level < stagetimer_hook_depth_(STAGETIMER_LOAD_AFTER_(thread->hooks));) {
            if (STAGETIMER_LOAD_(thread->hooked[level]) == pipeline) {
                stagetimer_back_off_(attempt++);
            } else {
                level++;
            }
        }
    }
}

/* From here on no hook calls a device, until stagetimer_resume_devices_. Waits for those that do. */
static inline void stagetimer_suspend_devices_(const stagetimer_thread_ *self) {
    STAGETIMER_ADD_(self->process->suspensions, 1);
    for (stagetimer_thread_ *thread = STAGETIMER_LOAD_(self->process->threads); thread;
         thread = thread->next) {
        for (unsigned attempt = 0;
             thread != self && stagetimer_calls_device_(STAGETIMER_LOAD_AFTER_(thread->hooks)); attempt++) {
            stagetimer_back_off_(attempt);
        }
    }
}

static inline void stagetimer_resume_devices_(stagetimer_process_ *process) {
    STAGETIMER_CHECK_(STAGETIMER_LOAD_(process->suspensions) > 0);
    STAGETIMER_SUBTRACT_(process->suspensions, 1);
}

/* The pipeline's clock, in ticks; `otherwise` if that is a hook and the pipeline has been destroyed. */
STAGETIMER_NOINLINE_ uint64_t stagetimer_now_(const stagetimer_settings_ *settings, uint64_t otherwise) {
    const stagetimer_desc *desc = &settings->chosen.desc;
    stagetimer_hook_ hook;
    if (!desc->now_ns) {
        return stagetimer_ticks_(&settings->pipeline->handle.process->clock);
    }
    if (stagetimer_enter_hook_(&hook, settings->pipeline)) {
        otherwise = desc->now_ns(desc->user);
        stagetimer_leave_hook_(&hook);
    }
    return otherwise;
}

/* Nanoseconds for each of those ticks. */
STAGETIMER_NOINLINE_ double stagetimer_rate_(const stagetimer_settings_ *settings) {
    stagetimer_process_ *process = settings->pipeline->handle.process;
    return settings->chosen.desc.now_ns ? 1 : stagetimer_rate_at_(process, stagetimer_counter_());
}

/* The length of something that began at `start_ticks`, on any thread. */
STAGETIMER_NOINLINE_ uint64_t stagetimer_ticks_since_(const stagetimer_settings_ *settings,
                                                      uint64_t start_ticks) {
    const uint64_t now = stagetimer_now_(settings, start_ticks);
    if (now < start_ticks) {
        stagetimer_raise_(settings->pipeline, STAGETIMER_CLOCK_STEPPED_BACK_);
    }
    return stagetimer_minus_(now, start_ticks);
}

/* ==== src/core/lane.h ==== */
/* A lane: what one thread has timed under one binding, in ticks. Its contents are under its thread's lock.
 * Readers copy them and never change them, so reading one member of a batch costs the others nothing. */

#define STAGETIMER_NO_STEP_ SIZE_MAX

/* What a lane keeps for each call path. */
typedef struct {
    uint64_t calls, total_ticks, self_ticks, min_ticks, max_ticks;
    bool is_quick;  /* the fast path may open it: it is timed, and not past the limit on depth */
    uint32_t path;  /* the profile's: its node there, or 0 */
    uint64_t order; /* 0 if `targets` filters it out */
    uint64_t device_ns,
        device_timed_ticks; /* of the calls that the device timed: their time there, and here */
    unsigned flags;
    stagetimer_atomic_double_ amount; /* a count or a gauge; its thread changes it without the lock */
    uint64_t mark_ticks;
} stagetimer_lane_totals_;

/* A scope that has ended with markers. It is counted when the device has answered, so that no total ever has
 * a call's host time without its device time. */
typedef struct stagetimer_pending_ {
    stagetimer_entry_ in_lane;
    uint64_t ticket; /* its place among the pipeline's */
    uint64_t total_ticks, self_ticks;
    uint32_t node;
    unsigned stage_flags;
    size_t step; /* its place among the lane's steps */
} stagetimer_pending_;

/* A lane's totals at one moment, in nanoseconds, by the lane's own node numbers. */
typedef struct {
    const stagetimer_name_ *name; /* without shapes */
    uint32_t parent;
    uint32_t merged_into; /* its node in the tree that it was last merged into */
    stagetimer_totals_ totals;
    uint64_t mark_ticks;
    bool is_scope; /* rather than a value */
} stagetimer_copied_node_;

typedef struct {
    stagetimer_copied_node_ *nodes;
    size_t count, capacity;
    size_t step_count; /* how many of the lane's steps were complete */
    uint64_t
        first_owed; /* the lowest ticket of a stage that was pending, and so is left out; or UINT64_MAX */
    double ns_per_tick;
    uint64_t outermost_ns; /* of the scopes right under its root */
} stagetimer_lane_copy_;

/* Under its accumulator's lock. */
typedef struct {
    stagetimer_entry_ in_accumulator;
    stagetimer_accumulator_ *accumulator; /* held by the lane's target */
    stagetimer_lane_ *lane;
    uint32_t root_node; /* the node of the accumulator's tree that the lane's root is */
    bool beside;        /* it is not the request's own thread */
    bool is_bound;
    stagetimer_lane_copy_
        merged; /* what it has taken already, if it finished or was reset before the lane closed */
} stagetimer_link_;

struct stagetimer_lane_ {
    stagetimer_tree_ tree; /* of stagetimer_lane_totals_ */
    stagetimer_steps_ steps;
    size_t steps_merged;          /* by some link, so they must not change */
    stagetimer_list_ pending;     /* oldest first */
    stagetimer_atomic64_ profile; /* the profile's: the serial of the one that its events go to, or 0 */
    uint64_t
        handed_over; /* the profile's: the serial of the last that has stopped and taken its open scopes */
    uint64_t outermost_ticks; /* of its outermost scopes, once its binding has been popped */
    size_t refs;              /* atomic: its binding, and each pending scope */
    /* Constant while it is in use: */
    stagetimer_thread_ *thread;
    stagetimer *target;             /* counted */
    stagetimer_settings_ *settings; /* the target's; counted if that has none of its own */
    stagetimer_link_ *links;        /* the target, then a batch's members */
    size_t link_count, link_capacity;
    unsigned resets; /* the target's */
    bool ambient;    /* it is for a thread with no FORWARD or USE */
    /* Its thread's own: */
    bool in_step;
    uint64_t latest_ticks, skew_ticks; /* they keep a replaced clock from running backwards */
    stagetimer_lane_copy_ copy;        /* for whoever closes it */
    stagetimer_lane_ *next_in_thread, *next_spare;
};

STAGETIMER_ALWAYS_INLINE_ stagetimer_lane_totals_ *stagetimer_lane_at_(const stagetimer_lane_ *lane,
                                                                       uint32_t at) {
    return (stagetimer_lane_totals_ *)lane->tree.items + at;
}

/* Time in a lane never runs backwards: after a step back it carries on from where it was. */
STAGETIMER_NOINLINE_ uint64_t stagetimer_replaced_now_(stagetimer_lane_ *lane) {
    uint64_t now = stagetimer_now_(lane->settings, lane->latest_ticks - lane->skew_ticks) + lane->skew_ticks;
    if (now < lane->latest_ticks) {
        stagetimer_raise_(lane->target->pipeline, STAGETIMER_CLOCK_STEPPED_BACK_);
        lane->skew_ticks += lane->latest_ticks - now;
        now = lane->latest_ticks;
    }
    return lane->latest_ticks = now;
}

static inline uint64_t stagetimer_lane_now_(stagetimer_lane_ *lane) {
    return lane->settings->chosen.desc.now_ns ? stagetimer_replaced_now_(lane)
                                              : stagetimer_ticks_(&lane->thread->process->clock);
}

/* Readies a new node, before any reader can see it. */
static inline void stagetimer_start_node_(stagetimer_lane_ *lane, uint32_t at, uint64_t now_ticks) {
    stagetimer_lane_totals_ *totals = stagetimer_lane_at_(lane, at);
    totals->min_ticks = UINT64_MAX;
    totals->is_quick = lane->tree.nodes[at].depth <= STAGETIMER_MAX_DEPTH_;
    totals->order = stagetimer_next_order_(lane->thread, now_ticks);
}

STAGETIMER_ALWAYS_INLINE_ void stagetimer_count_call_(stagetimer_lane_totals_ *totals, uint64_t total_ticks,
                                                      uint64_t self_ticks) {
    totals->calls++;
    totals->total_ticks += total_ticks;
    totals->self_ticks += self_ticks;
    if (STAGETIMER_RARELY_(total_ticks < totals->min_ticks)) {
        totals->min_ticks = total_ticks;
    }
    if (STAGETIMER_RARELY_(total_ticks > totals->max_ticks)) {
        totals->max_ticks = total_ticks;
    }
}

/* For a batch, of every member. */
STAGETIMER_COLD_ void stagetimer_note_missing_in_(stagetimer *target, stagetimer_missing_ why) {
    for (size_t i = 0; i <= stagetimer_member_count_(target); i++) {
        stagetimer_note_missing_(stagetimer_charged_at_(target, i), why);
    }
}

STAGETIMER_ALWAYS_INLINE_ void stagetimer_describe_step_(stagetimer_step_record_ *step,
                                                         const stagetimer_frame_ *frame, uint64_t end_ticks,
                                                         uint64_t total_ticks) {
    const stagetimer_step_record_ described = {frame->step,
                                               frame->start_ticks,
                                               end_ticks,
                                               total_ticks,
                                               0,
                                               0,
                                               frame[-1].name,
                                               (unsigned)frame->handle & 0x7FFF,
                                               0,
                                               0};
    *step = described;
}

/* Whether the lane's next step is a new one that there is room for. */
STAGETIMER_ALWAYS_INLINE_ bool stagetimer_step_is_plain_(const stagetimer_lane_ *lane, int64_t index) {
    const stagetimer_steps_ *steps = &lane->steps;
    return steps->count < STAGETIMER_MIN_(steps->capacity, (size_t)STAGETIMER_MAX_STEPS_) &&
           (!steps->count || steps->items[steps->count - 1].index != index);
}

/* Returns its place in the lane's series. A step that comes twice in a row with one index is one step. */
static inline size_t stagetimer_add_step_locked_(const stagetimer_frame_ *frame, uint64_t end_ticks,
                                                 uint64_t total_ticks) {
    stagetimer_lane_ *lane = frame->lane;
    stagetimer_steps_ *steps = &lane->steps;
    stagetimer_step_record_ step;
    stagetimer_describe_step_(&step, frame, end_ticks, total_ticks);
    if (steps->count > lane->steps_merged && !steps->is_cut &&
        steps->items[steps->count - 1].index == step.index) {
        stagetimer_join_steps_(&steps->items[steps->count - 1], &step, false);
        return steps->count - 1;
    }
    const bool full = steps->count == STAGETIMER_MAX_STEPS_;
    if (!full && stagetimer_append_step_(steps, &step)) {
        return steps->count - 1;
    }
    stagetimer_cut_steps_(steps, step.start_ticks);
    stagetimer_raise_(lane->target->pipeline, full ? STAGETIMER_TOO_MANY_STEPS_ : STAGETIMER_NO_MEMORY_);
    return STAGETIMER_NO_STEP_;
}

static inline stagetimer_pending_ *stagetimer_oldest_pending_locked_(const stagetimer_lane_ *lane) {
    STAGETIMER_CHECK_(stagetimer_is_locked_(&lane->thread->lock));
    return STAGETIMER_OWNER_(lane->pending.first, stagetimer_pending_, in_lane);
}

/* Counts a pending scope. With stage flags it has no device time. The caller releases the lane for it. */
static inline void stagetimer_count_pending_locked_(stagetimer_lane_ *lane,
                                                    const stagetimer_pending_ *pending, uint64_t device_ns,
                                                    unsigned stage_flags) {
    STAGETIMER_CHECK_(stagetimer_is_locked_(&lane->thread->lock));
    stagetimer_lane_totals_ *totals = stagetimer_lane_at_(lane, pending->node);
    stagetimer_remove_(&lane->pending, &pending->in_lane);
    stagetimer_count_call_(totals, pending->total_ticks, pending->self_ticks);
    totals->flags |= stage_flags ? stage_flags : (unsigned)STAGETIMER_DEVICE_TIMED;
    if (stage_flags) {
        return;
    }
    totals->device_ns += device_ns;
    totals->device_timed_ticks += pending->total_ticks;
    if (pending->step < lane->steps.count) {
        lane->steps.items[pending->step].device_ns += device_ns;
        lane->steps.items[pending->step].device_timed = true;
    }
}

/* Whether the lane's work is charged to the request. */
static inline bool stagetimer_serves_(const stagetimer_lane_ *lane, const stagetimer *request) {
    for (size_t i = 0; i < lane->link_count; i++) {
        if (&lane->links[i].accumulator->handle == request) {
            return true;
        }
    }
    return false;
}

/* ==== src/core/merge.h ==== */
/* From a lane to its accumulators. The lane is first copied into nanoseconds, which is the one place where a
 * request's ticks are converted, and the copy is then added to each tree. */

static inline void stagetimer_convert_(stagetimer_totals_ *to, const stagetimer_lane_totals_ *from,
                                       double rate) {
    to->calls = from->calls;
    to->total_ns = stagetimer_to_ns_(from->total_ticks, rate);
    to->min_ns = from->calls > 1 ? stagetimer_to_ns_(from->min_ticks, rate) : to->total_ns;
    to->max_ns = from->calls > 1 ? stagetimer_to_ns_(from->max_ticks, rate) : to->total_ns;
    to->self_ns = (int64_t)stagetimer_to_ns_(from->self_ticks, rate);
    to->reported_ns =
        from->device_timed_ticks
            ? from->device_ns + stagetimer_to_ns_(from->total_ticks - from->device_timed_ticks, rate)
            : from->device_ns + to->total_ns;
    to->order = from->order;
    to->flags = from->flags;
    to->device_ns = from->device_ns;
    to->amount = stagetimer_load_double_(&from->amount);
}

/* The lane must be locked, or closed. Returns false without memory. */
STAGETIMER_NOINLINE_ bool stagetimer_copy_lane_(stagetimer_lane_copy_ *copy, const stagetimer_lane_ *lane,
                                                double rate) {
    const stagetimer_tree_ *tree = &lane->tree;
    const uint32_t count = STAGETIMER_LOAD_(tree->count);
    void *nodes = count < copy->capacity
                      ? copy->nodes
                      : stagetimer_grow_(copy->nodes, &copy->capacity, count, sizeof *copy->nodes);
    if (!nodes) {
        return false;
    }
    copy->nodes = (stagetimer_copied_node_ *)nodes;
    copy->count = count;
    copy->ns_per_tick = rate;
    copy->outermost_ns = 0;
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < count; at++) {
        stagetimer_copied_node_ *node = &copy->nodes[at];
        node->name = tree->nodes[at].name->plain;
        node->parent = tree->nodes[at].parent;
        node->mark_ticks = stagetimer_lane_at_(lane, at)->mark_ticks;
        node->totals.batch_size = (unsigned)lane->link_count - 1;
        node->is_scope = !stagetimer_is_value_(node->name);
        stagetimer_convert_(&node->totals, stagetimer_lane_at_(lane, at), rate);
        copy->outermost_ns += node->parent == STAGETIMER_ROOT_ ? node->totals.total_ns : 0;
    }
    copy->step_count = lane->steps.count;
    copy->first_owed = UINT64_MAX;
    STAGETIMER_EACH_(const stagetimer_pending_, pending, lane->pending, in_lane) {
        copy->step_count = STAGETIMER_MIN_(copy->step_count, pending->step);
        if (tree->nodes[pending->node].name->kind == STAGETIMER_STAGE_) {
            copy->first_owed = STAGETIMER_MIN_(copy->first_owed, pending->ticket);
        }
    }
    return true;
}

/* What is new in a node since an earlier copy. Its shortest and longest calls may be earlier ones. */
STAGETIMER_COLD_ void stagetimer_subtract_(stagetimer_totals_ *now, const stagetimer_totals_ *earlier,
                                           stagetimer_kind_ kind) {
    if (kind > STAGETIMER_SHAPE_) {
        const bool has_changed = now->amount > earlier->amount || now->amount < earlier->amount;
        now->calls = has_changed || !earlier->calls ? now->calls : 0;
        now->amount -= kind == STAGETIMER_GAUGE_VALUE_ ? 0 : earlier->amount;
        return;
    }
    now->calls -= earlier->calls;
    now->total_ns = stagetimer_minus_(now->total_ns, earlier->total_ns);
    now->self_ns -= earlier->self_ns;
    now->reported_ns = stagetimer_minus_(now->reported_ns, earlier->reported_ns);
    now->device_ns -= earlier->device_ns;
    now->min_ns = now->calls == 1 ? now->total_ns : now->min_ns;
    now->max_ns = STAGETIMER_MIN_(now->max_ns, now->total_ns);
    now->order = now->calls ? now->order : 0;
}

/* A mark counts from each request's own start, so it is nothing to a batch. */
STAGETIMER_COLD_ void stagetimer_merge_value_(stagetimer_totals_ *sum, const stagetimer_copied_node_ *node,
                                              double amount, const stagetimer_link_ *link, double rate) {
    const stagetimer_accumulator_ *accumulator = link->accumulator;
    const uint64_t start_ticks = STAGETIMER_LOAD_(accumulator->start_ticks);
    if (node->name->kind != STAGETIMER_MARK_VALUE_) {
        stagetimer_add_amount_(sum, node->name->kind, amount);
    } else if (start_ticks != STAGETIMER_NOT_YET_ &&
               stagetimer_same_clock_(accumulator->settings, link->lane->settings)) {
        const uint64_t ns = stagetimer_to_ns_(stagetimer_minus_(node->mark_ticks, start_ticks), rate);
        stagetimer_add_amount_(sum, STAGETIMER_MARK_VALUE_, (double)ns / 1e9);
    }
}

/* A node of the copy that has no place in the tree. If it is inside (other), its time is that one's own. */
STAGETIMER_COLD_ void stagetimer_merge_nowhere_(stagetimer_tree_ *tree, stagetimer_copied_node_ *node,
                                                uint32_t parent, int64_t self_ns,
                                                const stagetimer_link_ *link) {
    if (tree->count < STAGETIMER_MAX_PATHS_) {
        stagetimer_note_missing_(link->accumulator, STAGETIMER_MISSING_MEMORY_);
    } else if (parent) {
        stagetimer_totals_at_(tree, parent)->self_ns += self_ns;
        node->merged_into = parent;
    }
}

/* For a node that is a value, has been merged in part, or has no place in the tree. */
STAGETIMER_NOINLINE_ void stagetimer_merge_unusual_(stagetimer_tree_ *tree, const stagetimer_link_ *link,
                                                    const stagetimer_lane_copy_ *copy, size_t at) {
    stagetimer_copied_node_ *node = &copy->nodes[at];
    stagetimer_totals_ *sum = stagetimer_totals_at_(tree, node->merged_into);
    stagetimer_totals_ news = node->totals;
    if (at < link->merged.count) {
        stagetimer_subtract_(&news, &link->merged.nodes[at].totals, node->name->kind);
    }
    if (!node->merged_into) {
        stagetimer_merge_nowhere_(tree, node, copy->nodes[node->parent].merged_into, news.self_ns, link);
    } else if (!stagetimer_is_value_(node->name)) {
        stagetimer_add_times_(sum, &news, false);
        sum->flags |= news.calls && link->beside ? (unsigned)STAGETIMER_OTHER_THREAD : 0U;
    } else if (news.calls) {
        stagetimer_merge_value_(sum, node, news.amount, link, copy->ns_per_tick);
    }
}

/* Adds what the link has not taken yet to `tree`, which is its accumulator's or a copy of that. A batch does
 * this for every node and member, so the common case is kept short. */
STAGETIMER_NOINLINE_ void stagetimer_merge_totals_(stagetimer_tree_ *tree, const stagetimer_link_ *link,
                                                   const stagetimer_lane_copy_ *copy) {
    stagetimer_copied_node_ *const nodes = copy->nodes;
    const size_t count = copy->count;
    const bool is_usual = !link->beside && !link->merged.count;
    stagetimer_tree_ now = *tree; /* in registers, which a store to an item cannot change */
    uint32_t to = STAGETIMER_ROOT_;
    nodes[STAGETIMER_ROOT_].merged_into = link->root_node;
    for (stagetimer_copied_node_ *node = nodes + STAGETIMER_FIRST_NODE_; node < nodes + count; node++) {
        const uint32_t parent = nodes[node->parent].merged_into;
        /* Each step of a batch runs the same scopes, so the next node is mostly the next one there too. */
        if (STAGETIMER_RARELY_(++to >= now.count || now.nodes[to].name != node->name ||
                               now.nodes[to].parent != parent)) {
            to = stagetimer_child_within_(link->accumulator->handle.pipeline, tree, parent, node->name,
                                          STAGETIMER_MAX_PATHS_);
            now = *tree;
        }
        node->merged_into = to;
        if (STAGETIMER_RARELY_(!(is_usual & node->is_scope) || !to)) {
            stagetimer_merge_unusual_(tree, link, copy, (size_t)(node - nodes));
        } else {
            stagetimer_add_times_(stagetimer_totals_at_(&now, to), &node->totals, false);
        }
    }
    /* The scope that the binding lies in is another lane's, and knows nothing of these children. */
    if (link->root_node > STAGETIMER_ROOT_ && link->root_node != STAGETIMER_BESIDE_NODE_) {
        stagetimer_totals_at_(tree, link->root_node)->self_ns -=
            (int64_t)(copy->outermost_ns - link->merged.outermost_ns);
    }
}

/* Likewise for steps. The lane must still be locked, or closed. */
STAGETIMER_NOINLINE_ void stagetimer_merge_steps_(stagetimer_steps_ *steps, const stagetimer_link_ *link,
                                                  const stagetimer_lane_copy_ *copy) {
    const stagetimer_steps_ *given = &link->lane->steps;
    for (size_t i = link->merged.step_count; i < copy->step_count; i++) {
        stagetimer_step_record_ step = given->items[i];
        step.host_ns = stagetimer_to_ns_(step.host_ticks, copy->ns_per_tick);
        if (!stagetimer_append_step_(steps, &step)) {
            stagetimer_raise_(link->accumulator->handle.pipeline, STAGETIMER_NO_MEMORY_);
        }
    }
    if (given->is_cut) {
        stagetimer_cut_steps_(steps, given->cut_ticks);
    }
}

/* Keeps the accumulator's series from growing far past its limit. */
static inline void stagetimer_trim_steps_locked_(stagetimer_accumulator_ *accumulator, size_t limit) {
    if (STAGETIMER_RARELY_(accumulator->steps.count > limit)) {
        stagetimer_count_trouble_(&accumulator->handle.pipeline->troubles, STAGETIMER_TOO_MANY_STEPS_,
                                  stagetimer_order_steps_(&accumulator->steps));
    }
}

/* The rate for a link's next copy, which must be that of the one that is subtracted from it. */
static inline double stagetimer_rate_for_(const stagetimer_link_ *link, double rate) {
    return link->merged.count ? link->merged.ns_per_tick : rate;
}

STAGETIMER_COLD_ void stagetimer_lose_lane_(const stagetimer_link_ *link) {
    stagetimer_raise_(link->accumulator->handle.pipeline, STAGETIMER_NO_MEMORY_);
    stagetimer_note_missing_(link->accumulator, STAGETIMER_MISSING_MEMORY_);
}

/* Merges what a lane that stays open has so far. The link remembers it, so that it is not counted twice. */
STAGETIMER_COLD_ void stagetimer_merge_early_locked_(stagetimer_link_ *link) {
    stagetimer_accumulator_ *accumulator = link->accumulator;
    stagetimer_lane_ *lane = link->lane;
    stagetimer_lane_copy_ copy = {NULL, 0, 0, 0, 0, 0, 0};
    STAGETIMER_CHECK_(stagetimer_is_locked_(&accumulator->lock));
    const double rate = stagetimer_rate_for_(link, stagetimer_rate_(lane->settings));
    stagetimer_lock_thread_(lane->thread);
    const bool copied = stagetimer_copy_lane_(&copy, lane, rate);
    if (copied) {
        stagetimer_merge_steps_(&accumulator->steps, link, &copy);
        lane->steps_merged = STAGETIMER_MAX_(lane->steps_merged, copy.step_count);
    }
    stagetimer_unlock_(&lane->thread->lock);
    if (!copied) {
        stagetimer_lose_lane_(link);
        return;
    }
    stagetimer_merge_totals_(&accumulator->tree, link, &copy);
    stagetimer_copied_node_ *earlier = link->merged.nodes;
    link->merged = copy;
    free(earlier);
}

/* Merges the rest of a lane that has closed, and takes the link out of its accumulator. The lane's own copy
 * serves all its links, unless one needs another rate. */
static inline void stagetimer_merge_finally_locked_(stagetimer_link_ *link, double rate) {
    stagetimer_accumulator_ *accumulator = link->accumulator;
    stagetimer_lane_copy_ *copy = &link->lane->copy;
    STAGETIMER_CHECK_(stagetimer_is_locked_(&accumulator->lock));
    rate = stagetimer_rate_for_(link, rate);
    const bool is_ready = copy->count && !(copy->ns_per_tick < rate || copy->ns_per_tick > rate);
    if (is_ready || stagetimer_copy_lane_(copy, link->lane, rate)) {
        stagetimer_merge_totals_(&accumulator->tree, link, copy);
        if (link->lane->steps.count) {
            stagetimer_merge_steps_(&accumulator->steps, link, copy);
            stagetimer_trim_steps_locked_(accumulator, (size_t)3 * STAGETIMER_MAX_STEPS_);
        }
    } else {
        stagetimer_lose_lane_(link);
    }
    stagetimer_remove_(&accumulator->links, &link->in_accumulator);
    if (link->merged.nodes) {
        free(link->merged.nodes);
    }
}

/* ==== src/core/shard.h ==== */
/* A pipeline's part for one thread, and the lifetime of handles.
 *
 * A request or batch belongs to the shard that made it until the pipeline is freed, and is reused in between.
 * So walking the shards finds every open request without a list that threads would share, and a steady
 * request touches no reference count but its own. A shard holds its pipeline while any of them is in use. */

enum { STAGETIMER_SPARE_BYTES_ = 256 << 10 }; /* of trees and steps, that a shard keeps with its spares */

struct stagetimer_shard_ {
    /* Constant: */
    stagetimer_pipeline_ *pipeline;
    size_t slot; /* its thread's */
    stagetimer_shard_ *next;
    /* Its thread's own: */
    uint64_t started_by;                   /* the serial of the last thread in this slot to start a request */
    stagetimer_accumulator_ *accumulators; /* atomic: only ever added to */
    stagetimer_spinlock_ lock;             /* guards the rest */
    stagetimer_accumulator_ *spare_requests, *spare_batches;
    size_t in_use, spare_bytes;
    stagetimer *last_used;     /* counted: what its thread last started or joined */
    uint64_t used_by;          /* that thread's serial */
    stagetimer *last_finished; /* counted */
    uint64_t finished_ticks;
    struct stagetimer_observations_ *observations; /* report/summary.h */
};

/* The pipeline's shards, one by one. NULL starts and ends. */
STAGETIMER_COLD_ stagetimer_shard_ *stagetimer_next_shard_(const stagetimer_pipeline_ *pipeline,
                                                           const stagetimer_shard_ *shard) {
    stagetimer_shard_ *next = shard ? shard->next : NULL;
    for (size_t bucket = shard ? shard->slot % STAGETIMER_SHARD_BUCKETS_ + 1 : 0;
         !next && bucket < STAGETIMER_SHARD_BUCKETS_; bucket++) {
        next = STAGETIMER_LOAD_(pipeline->shards[bucket]);
    }
    return next;
}

/* Likewise its requests and batches, also those that are not in use. */
STAGETIMER_COLD_ stagetimer_accumulator_ *
stagetimer_next_accumulator_(const stagetimer_pipeline_ *pipeline,
                             const stagetimer_accumulator_ *accumulator) {
    stagetimer_accumulator_ *next = accumulator ? accumulator->next_in_shard : NULL;
    const stagetimer_shard_ *shard = accumulator ? accumulator->shard : NULL;
    while (!next && (shard = stagetimer_next_shard_(pipeline, shard)) != NULL) {
        next = STAGETIMER_LOAD_(shard->accumulators);
    }
    return next;
}

/* NULL if the thread has none. */
static inline stagetimer_shard_ *stagetimer_find_shard_(const stagetimer_pipeline_ *pipeline,
                                                        const stagetimer_thread_ *thread) {
    stagetimer_shard_ *shard =
        thread ? STAGETIMER_LOAD_(pipeline->shards[thread->slot % STAGETIMER_SHARD_BUCKETS_]) : NULL;
    while (shard && shard->slot != thread->slot) {
        shard = shard->next;
    }
    return shard;
}

STAGETIMER_COLD_ stagetimer_shard_ *stagetimer_new_shard_(stagetimer_pipeline_ *pipeline,
                                                          const stagetimer_thread_ *thread) {
    stagetimer_shard_ *shard = thread ? (stagetimer_shard_ *)calloc(1, sizeof *shard) : NULL;
    if (!shard) {
        stagetimer_raise_(pipeline, STAGETIMER_NO_MEMORY_);
        return NULL;
    }
    shard->pipeline = pipeline;
    shard->slot = thread->slot;
    while (!STAGETIMER_REPLACE_(pipeline->shards[shard->slot % STAGETIMER_SHARD_BUCKETS_], &shard->next,
                                shard)) {
    }
    return shard;
}

/* NULL without memory. */
static inline stagetimer_shard_ *stagetimer_shard_of_(stagetimer_pipeline_ *pipeline,
                                                      const stagetimer_thread_ *thread) {
    stagetimer_shard_ *shard = stagetimer_find_shard_(pipeline, thread);
    return shard ? shard : stagetimer_new_shard_(pipeline, thread);
}

static inline void stagetimer_free_accumulator_(stagetimer_accumulator_ *accumulator) {
    const stagetimer_request_ *request = stagetimer_as_request_(&accumulator->handle);
    while (accumulator->spare_spans) {
        stagetimer_open_span_ *span = accumulator->spare_spans;
        accumulator->spare_spans = span->next_spare;
        free(span);
    }
    stagetimer_release_settings_(accumulator->settings);
    free(request ? (void *)request->labels : (void *)stagetimer_as_batch_(&accumulator->handle)->members);
    free(accumulator->tree.nodes);
    free(accumulator->steps.items);
    free(accumulator);
}

STAGETIMER_COLD_ void stagetimer_free_pipeline_(stagetimer_pipeline_ *pipeline) {
    stagetimer_process_ *process = pipeline->handle.process;
    const stagetimer_engine_ *engine = stagetimer_engine_of_(process);
    stagetimer_lock_(&process->lock);
    stagetimer_remove_(&process->pipelines, &pipeline->in_process);
    stagetimer_unlock_(&process->lock);
    if (!stagetimer_dumps_have_ended_(process)) {
        return;
    }
    if (engine) {
        engine->lifetime.freed(pipeline);
    }
    for (stagetimer_shard_ *shard = stagetimer_next_shard_(pipeline, NULL), *next; shard; shard = next) {
        STAGETIMER_CHECK_(!shard->in_use);
        next = stagetimer_next_shard_(pipeline, shard);
        while (shard->accumulators) {
            stagetimer_accumulator_ *accumulator = shard->accumulators;
            shard->accumulators = accumulator->next_in_shard;
            stagetimer_free_accumulator_(accumulator);
        }
        free(shard->observations);
        free(shard);
    }
    void *const parts[] = {pipeline->summary, pipeline->queue, pipeline->profiles, pipeline->variables,
                           pipeline->perf_log};
    for (size_t i = 0; i < STAGETIMER_COUNT_(parts); i++) {
        free(parts[i]);
    }
    stagetimer_release_settings_(pipeline->settings);
    free(pipeline);
}

static inline size_t stagetimer_contents_bytes_(const stagetimer_accumulator_ *accumulator) {
    return accumulator->tree.capacity * (sizeof(stagetimer_node_) + sizeof(stagetimer_totals_)) +
           accumulator->steps.capacity * sizeof(stagetimer_step_record_);
}

/* Returns whether its shard has none in use any more. */
static inline bool stagetimer_return_to_shard_(stagetimer_accumulator_ *accumulator) {
    stagetimer_shard_ *shard = accumulator->shard;
    stagetimer_accumulator_ **spares =
        accumulator->handle.role == STAGETIMER_A_BATCH_ ? &shard->spare_batches : &shard->spare_requests;
    STAGETIMER_CHECK_(!accumulator->links.first && !accumulator->spans.first);
    accumulator->handle.layout = 0;
    stagetimer_lock_(&shard->lock);
    stagetimer_empty_accumulator_(accumulator);
    if (STAGETIMER_RARELY_(shard->spare_bytes + stagetimer_contents_bytes_(accumulator) >
                           STAGETIMER_SPARE_BYTES_)) {
        stagetimer_free_tree_(&accumulator->tree);
        stagetimer_clear_steps_(&accumulator->steps, 0);
    }
    shard->spare_bytes += stagetimer_contents_bytes_(accumulator);
    accumulator->next_spare = *spares;
    STAGETIMER_STORE_(*spares, accumulator);
    const bool was_last = !--shard->in_use;
    stagetimer_unlock_(&shard->lock);
    return was_last;
}

/* Lets go of one reference to any handle, or to none. No lock may be held. */
STAGETIMER_NOINLINE_ void stagetimer_release_(stagetimer *timer) {
    STAGETIMER_CHECK_(!timer || STAGETIMER_LOAD_(timer->refs) > 0);
    if (!timer || STAGETIMER_SUBTRACT_(timer->refs, 1)) {
        return;
    }
    stagetimer_pipeline_ *pipeline = timer->pipeline;
    stagetimer_batch_ *batch = stagetimer_as_batch_(timer);
    while (batch && batch->member_count) {
        stagetimer_release_(&batch->members[--batch->member_count]->accumulator.handle);
    }
    if (timer->role == STAGETIMER_A_PIPELINE_) {
        stagetimer_free_pipeline_(pipeline);
    } else if (stagetimer_return_to_shard_(stagetimer_as_accumulator_(timer))) {
        stagetimer_release_(&pipeline->handle);
    }
}

/* Only the shard's own thread calls it. */
STAGETIMER_COLD_ stagetimer_accumulator_ *stagetimer_new_accumulator_(stagetimer_shard_ *shard,
                                                                      stagetimer_role_ role) {
    stagetimer_accumulator_ *accumulator = (stagetimer_accumulator_ *)calloc(
        1, role == STAGETIMER_A_BATCH_ ? sizeof(stagetimer_batch_) : sizeof(stagetimer_request_));
    if (accumulator) {
        stagetimer_init_accumulator_(accumulator, shard->pipeline, role);
        accumulator->shard = shard;
        accumulator->next_in_shard = shard->accumulators;
        STAGETIMER_STORE_(shard->accumulators, accumulator);
    }
    return accumulator;
}

/* An empty request or batch, with one reference and with `settings`, or for NULL the pipeline's. NULL without
 * memory. */
STAGETIMER_NOINLINE_ stagetimer_accumulator_ *
stagetimer_take_from_shard_(stagetimer_shard_ *shard, stagetimer_role_ role, stagetimer_settings_ *settings) {
    stagetimer_pipeline_ *pipeline = shard->pipeline;
    stagetimer_accumulator_ **spares =
        role == STAGETIMER_A_BATCH_ ? &shard->spare_batches : &shard->spare_requests;
    stagetimer_lock_(&shard->lock);
    stagetimer_accumulator_ *taken = *spares;
    if (taken) {
        *spares = taken->next_spare;
        shard->spare_bytes -= stagetimer_contents_bytes_(taken);
    } else {
        taken = stagetimer_new_accumulator_(shard, role);
    }
    if (taken && !shard->in_use++) {
        stagetimer_hold_(&pipeline->handle);
    }
    stagetimer_unlock_(&shard->lock);
    if (!taken) {
        stagetimer_raise_(pipeline, STAGETIMER_NO_MEMORY_);
        return NULL;
    }
    if (taken->settings != (settings ? settings : STAGETIMER_LOAD_(pipeline->settings))) {
        stagetimer_settings_ *earlier = taken->settings;
        taken->settings =
            settings ? stagetimer_hold_settings_(settings) : stagetimer_current_settings_(pipeline);
        stagetimer_release_settings_(earlier);
    }
    const bool has_nodes = stagetimer_add_fixed_nodes_(&taken->tree, pipeline->handle.process);
    taken->handle.layout = STAGETIMER_LAYOUT_;
    STAGETIMER_STORE_(taken->handle.off, false);
    STAGETIMER_STORE_(taken->handle.switched_off, 0);
    STAGETIMER_STORE_(taken->start_ticks, STAGETIMER_NOT_YET_);
    STAGETIMER_STORE_(taken->missing, STAGETIMER_NOTHING_MISSING_);
    STAGETIMER_STORE_(taken->handle.refs, 1);
    if (!has_nodes) {
        stagetimer_raise_(pipeline, STAGETIMER_NO_MEMORY_);
        stagetimer_release_(&taken->handle);
    }
    return has_nodes ? taken : NULL;
}

/* The process's pipelines that have not been destroyed, one by one. NULL starts and ends. Each is held until
 * it is passed back, so no lock is held in between. */
STAGETIMER_COLD_ stagetimer_pipeline_ *stagetimer_next_pipeline_(stagetimer_process_ *process,
                                                                 stagetimer_pipeline_ *previous) {
    stagetimer_pipeline_ *next = previous;
    stagetimer_lock_(&process->lock);
    do {
        next = STAGETIMER_OWNER_(next ? next->in_process.next : process->pipelines.first,
                                 stagetimer_pipeline_, in_process);
    } while (next && (STAGETIMER_LOAD_(next->destroyed) || !stagetimer_try_hold_(&next->handle)));
    stagetimer_unlock_(&process->lock);
    stagetimer_release_(previous ? &previous->handle : NULL);
    return next;
}

/* ==== src/core/tracing.h ==== */
/* What the core does for a profile: it marks the frames that are traced, and buffers their events. Which
 * those are, and where the events go, is the profile's business. */

/* In what the profile's `update_tracing_locked` returns, beside a frame's flags. */
enum { STAGETIMER_WITH_SHAPES_ = 1 << 30, STAGETIMER_WITH_NEW_SHAPES_ = 1 << 29 };

static inline void stagetimer_flush_events_locked_(stagetimer_thread_ *thread) {
    STAGETIMER_CHECK_(stagetimer_is_locked_(&thread->lock));
    const stagetimer_engine_ *engine = stagetimer_engine_of_(thread->process);
    if (thread->event_count && engine) {
        engine->profile.flush_locked(thread);
    }
    thread->event_count = 0;
}

/* A bit for each kind of name whose scopes have a hook or another reason to take the slow path. */
static inline unsigned stagetimer_slow_kinds_(const stagetimer_lane_ *lane, unsigned scope_flags) {
    const stagetimer_choices_ *chosen = &lane->settings->chosen;
    const bool has_device = stagetimer_has_device_(lane->settings);
    const bool has_lost_counter =
        STAGETIMER_LOAD_(lane->thread->process->clock.source) == STAGETIMER_IMITATED_TICKS_;
    if (chosen->desc.now_ns || has_lost_counter || scope_flags & STAGETIMER_NAMES_REQUEST_ ||
        (has_device && scope_flags & STAGETIMER_TRACED_)) {
        return ~0U;
    }
    return has_device || chosen->desc.log_stages || chosen->range || chosen->measures
               ? 1U << STAGETIMER_STAGE_
               : 0;
}

static inline void stagetimer_set_scope_flags_(stagetimer_thread_ *thread, unsigned flags) {
    thread->scope_flags = flags;
    /* The fast path does not look for room, so there must be enough for the deepest scope that it can open.
     */
    const bool has_room =
        thread->lane && thread->top - thread->frames + STAGETIMER_MAX_DEPTH_ -
                                (ptrdiff_t)thread->lane->tree.nodes[thread->top->node].depth <
                            STAGETIMER_MAX_FRAMES_;
    thread->slow_kinds = has_room ? stagetimer_slow_kinds_(thread->lane, flags) : ~0U;
}

/* `flags` are the profile's. */
STAGETIMER_NOINLINE_ void stagetimer_apply_tracing_(stagetimer_thread_ *thread, uintptr_t epoch,
                                                    unsigned flags) {
    const unsigned clock_flag =
        stagetimer_uses_counter_(&thread->process->clock) ? 0U : (unsigned)STAGETIMER_NO_COUNTER_;
    /* The fast path would count a scope that another thread has given up, and 0 keeps it away. */
    thread->flags_epoch = STAGETIMER_LOAD_(thread->has_lost_scope) ? 0 : epoch;
    thread->gate.wants_shapes = flags & STAGETIMER_WITH_SHAPES_;
    thread->takes_new_shapes = flags & STAGETIMER_WITH_NEW_SHAPES_;
    const unsigned shape_flags = STAGETIMER_WITH_SHAPES_ | STAGETIMER_WITH_NEW_SHAPES_;
    stagetimer_set_scope_flags_(thread, (flags & ~shape_flags) | clock_flag);
}

/* Works out what the thread's scopes must do, now that its lane or the epoch has changed. */
STAGETIMER_NOINLINE_ void stagetimer_update_scope_flags_locked_(stagetimer_thread_ *thread) {
    STAGETIMER_CHECK_(stagetimer_is_locked_(&thread->lock));
    const stagetimer_engine_ *engine = stagetimer_engine_of_(thread->process);
    const uintptr_t epoch = STAGETIMER_LOAD_(thread->process->epoch);
    const bool may_trace = engine && STAGETIMER_LOAD_(thread->process->profiles_started);
    stagetimer_apply_tracing_(thread, epoch, may_trace ? engine->profile.update_tracing_locked(thread) : 0);
}

/* The same, which needs no lock in a process that has never had a profile. */
static inline void stagetimer_update_scope_flags_(stagetimer_thread_ *thread) {
    const uintptr_t epoch = STAGETIMER_LOAD_(thread->process->epoch);
    if (!STAGETIMER_LOAD_(thread->process->profiles_started)) {
        stagetimer_apply_tracing_(thread, epoch, 0);
        return;
    }
    stagetimer_lock_thread_(thread);
    stagetimer_update_scope_flags_locked_(thread);
    stagetimer_unlock_(&thread->lock);
}

/* The next five are for the profile, under the thread's lock. */

/* From now on the lane's events go to this profile, or for 0 to none. */
static inline void stagetimer_assign_lane_locked_(stagetimer_lane_ *lane, uint64_t profile) {
    STAGETIMER_CHECK_(stagetimer_is_locked_(&lane->thread->lock));
    STAGETIMER_STORE_(lane->profile, profile);
    for (uint32_t at = 0; at < lane->tree.count; at++) {
        stagetimer_lane_at_(lane, at)->path = 0;
    }
}

static inline void stagetimer_note_handed_over_locked_(stagetimer_lane_ *lane, uint64_t profile) {
    lane->handed_over = STAGETIMER_MAX_(lane->handed_over, profile);
}

static inline uint32_t *stagetimer_path_of_(const stagetimer_lane_ *lane, uint32_t at) {
    return &stagetimer_lane_at_(lane, at)->path;
}

/* Only the frame's own thread may call these two. */
static inline void stagetimer_trace_frame_locked_(stagetimer_frame_ *frame, bool traced) {
    const unsigned flags = STAGETIMER_TRACED_ | STAGETIMER_NAMES_REQUEST_;
    frame->flags = traced ? frame->flags | flags : frame->flags & ~flags;
}

static inline void stagetimer_watch_frame_locked_(stagetimer_frame_ *frame) {
    frame->flags |= STAGETIMER_WATCHED_;
}

/* A scope's event and its notes, with `flags` for the frame's. Returns how many that makes. */
STAGETIMER_NOINLINE_ uint32_t stagetimer_describe_scope_(stagetimer_event_ *events,
                                                         const stagetimer_frame_ *frame, unsigned flags,
                                                         uint64_t end_ticks) {
    const stagetimer_lane_ *lane = frame->lane;
    const stagetimer_request_ *request = stagetimer_as_request_(lane->target);
    uint32_t count = 0;
    events[count++] = stagetimer_pack_event_(frame->start_ticks,
                                             stagetimer_minus_(end_ticks, frame->start_ticks), frame->node);
    if (flags & STAGETIMER_IS_STEP_) {
        events[count++] = stagetimer_pack_note_(STAGETIMER_NOTE_STEP_, (uint64_t)frame->step);
    }
    if (flags & STAGETIMER_IS_REQUEST_ && request && STAGETIMER_LOAD_(request->label_set)) {
        events[count++] =
            stagetimer_pack_note_(STAGETIMER_NOTE_LABELS_, (uintptr_t)STAGETIMER_LOAD_(request->label_set));
    }
    if (flags & STAGETIMER_NAMES_REQUEST_) {
        events[count++] =
            lane->link_count > 1
                ? stagetimer_pack_note_(STAGETIMER_NOTE_BATCH_, lane->link_count - 1)
                : stagetimer_pack_note_(STAGETIMER_NOTE_REQUEST_, request ? request->number : 0);
    }
    return count;
}

/* Says that `count` more events have been put into the buffer. */
static inline void stagetimer_buffered_locked_(stagetimer_thread_ *thread, uint32_t count) {
    thread->event_count += count;
    if (thread->event_count >= STAGETIMER_EVENT_BUFFER_) {
        stagetimer_flush_events_locked_(thread);
    }
}

/* ==== src/core/binding.h ==== */
/* Bindings: frames that send the scopes above them to a lane. Binding opens the lane and links it to its
 * accumulators. It closes, and is merged into them, when it is unbound and has no pending scope left. */

STAGETIMER_COLD_ stagetimer_lane_ *stagetimer_new_lane_(stagetimer_thread_ *thread) {
    stagetimer_lane_ *lane = (stagetimer_lane_ *)calloc(1, sizeof *lane);
    if (lane) {
        lane->tree = stagetimer_new_tree_(sizeof(stagetimer_lane_totals_));
        lane->thread = thread;
        lane->next_in_thread = thread->lanes;
        STAGETIMER_STORE_(thread->lanes, lane);
    }
    return lane;
}

STAGETIMER_COLD_ bool stagetimer_make_room_for_links_(stagetimer_lane_ *lane, size_t count) {
    stagetimer_link_ *links = (stagetimer_link_ *)calloc(count + count / 4, sizeof *links);
    stagetimer_link_ *earlier = lane->links;
    if (links) {
        lane->links = links;
        lane->link_capacity = count + count / 4;
        free(earlier && stagetimer_dumps_have_ended_(lane->thread->process) ? earlier : NULL);
    }
    return links != NULL;
}

/* Frees all but the lane itself, which a thread that has pinned one of its intervals may still look at. */
STAGETIMER_COLD_ void stagetimer_shrink_lane_(stagetimer_lane_ *lane) {
    stagetimer_free_tree_(&lane->tree);
    stagetimer_clear_steps_(&lane->steps, 0);
    free(lane->copy.nodes);
    memset(&lane->copy, 0, sizeof lane->copy);
    STAGETIMER_STORE_(lane->link_count, 0);
    if (stagetimer_dumps_have_ended_(lane->thread->process)) {
        free(lane->links);
        lane->links = NULL;
        lane->link_capacity = 0;
    }
}

/* A few spares keep their memory, unless they have grown so large that their tree has been freed. */
static inline void stagetimer_spare_lane_(stagetimer_lane_ *lane) {
    if (STAGETIMER_RARELY_(!lane->tree.count || STAGETIMER_LOAD_(lane->thread->spare_lane_count) >= 8)) {
        stagetimer_shrink_lane_(lane);
    }
    stagetimer_lock_thread_(lane->thread);
    STAGETIMER_STORE_(lane->thread->spare_lane_count,
                      lane->thread->spare_lane_count + (lane->tree.count > 0));
    lane->next_spare = lane->thread->spare_lanes;
    STAGETIMER_STORE_(lane->thread->spare_lanes, lane);
    stagetimer_unlock_(&lane->thread->lock);
}

/* A lane for `target` that is not linked yet. NULL without memory. */
static inline stagetimer_lane_ *stagetimer_take_lane_(stagetimer_thread_ *thread, stagetimer *target) {
    const stagetimer_accumulator_ *accumulator = stagetimer_as_accumulator_(target);
    const size_t link_count = 1 + stagetimer_member_count_(target);
    stagetimer_lock_thread_(thread);
    stagetimer_lane_ *lane = thread->spare_lanes ? thread->spare_lanes : stagetimer_new_lane_(thread);
    thread->spare_lanes = lane ? lane->next_spare : NULL;
    STAGETIMER_STORE_(thread->spare_lane_count, thread->spare_lane_count - (lane && lane->tree.count));
    stagetimer_unlock_(&thread->lock);
    if (!lane) {
        return NULL;
    }
    if (!stagetimer_prepare_tree_(&lane->tree) ||
        (lane->link_capacity < link_count && !stagetimer_make_room_for_links_(lane, link_count))) {
        stagetimer_spare_lane_(lane);
        return NULL;
    }
    lane->target = stagetimer_hold_(target);
    lane->settings = accumulator->settings ? accumulator->settings : stagetimer_settings_for_(accumulator);
    STAGETIMER_STORE_(lane->link_count, link_count);
    lane->resets = STAGETIMER_LOAD_(accumulator->resets);
    lane->steps_merged = lane->copy.count = 0;
    lane->latest_ticks = lane->skew_ticks = lane->handed_over = lane->outermost_ticks = 0;
    lane->in_step = false;
    STAGETIMER_STORE_(lane->profile, 0);
    STAGETIMER_STORE_(lane->refs, 1);
    *stagetimer_path_of_(lane, STAGETIMER_ROOT_) = 0;
    return lane;
}

/* Links the lane to the `i`th accumulator that pays for its target. `place` may choose where in a request's
 * tree it belongs; otherwise that is beside the request's own thread. */
static inline void stagetimer_link_lane_(stagetimer_lane_ *lane, size_t i,
                                         void (*place)(stagetimer_link_ *link)) {
    stagetimer_accumulator_ *accumulator = stagetimer_charged_at_(lane->target, i);
    stagetimer_link_ *link = &lane->links[i];
    link->accumulator = accumulator;
    link->lane = lane;
    link->beside = accumulator->handle.role == STAGETIMER_A_REQUEST_;
    link->root_node = link->beside ? STAGETIMER_BESIDE_NODE_ : STAGETIMER_FORWARD_NODE_;
    link->is_bound = true;
    memset(&link->merged, 0, sizeof link->merged);
    stagetimer_lock_(&accumulator->lock);
    if (place && link->beside) {
        place(link);
    }
    stagetimer_insert_(&accumulator->links, NULL, &link->in_accumulator);
    stagetimer_unlock_(&accumulator->lock);
}

/* Makes a frame that is not a scope the top one, or the one under it. */
STAGETIMER_NOINLINE_ void stagetimer_set_top_(stagetimer_thread_ *thread, stagetimer_frame_ *top) {
    stagetimer_lock_thread_(thread);
    stagetimer_flush_events_locked_(thread);
    if (top < thread->top) {
        const bool ends_lane = thread->top->flags & STAGETIMER_OWNS_LANE_;
        *(ends_lane ? &thread->lane->outermost_ticks : &top->inner_ticks) += thread->top->inner_ticks;
    }
    STAGETIMER_STORE_(thread->top, top);
    thread->lane = top->lane;
    stagetimer_unlock_(&thread->lock);
    thread->gate.on_at = thread->gate.off_at = 0;
}

/* Fills the frame above the top as a binding that changes nothing. */
static inline stagetimer_frame_ *stagetimer_fill_binding_(stagetimer_thread_ *thread) {
    stagetimer_frame_ *frame =
        stagetimer_fill_frame_(thread, thread->top->name, thread->top->node, STAGETIMER_BINDING_);
    memset(&frame->binding, 0, sizeof frame->binding);
    return frame;
}

/* Fills the frame above the top as a binding to `target`. The scopes above it go nowhere if that is NULL, and
 * on into the same lane if they were going there already. The caller makes it the top. */
STAGETIMER_NOINLINE_ stagetimer_frame_ *stagetimer_bind_(stagetimer_thread_ *thread, stagetimer *target,
                                                         bool ambient,
                                                         void (*place)(stagetimer_link_ *link)) {
    const stagetimer_lane_ *outer = thread->lane;
    stagetimer_frame_ *frame = stagetimer_fill_binding_(thread);
    if (outer && !ambient && !outer->ambient && outer->target == target) {
        return frame;
    }
    stagetimer_lane_ *lane = frame->lane = target ? stagetimer_take_lane_(thread, target) : NULL;
    frame->node = STAGETIMER_ROOT_;
    if (lane) {
        frame->flags |= STAGETIMER_OWNS_LANE_;
        lane->ambient = ambient;
        for (size_t i = 0; i < lane->link_count; i++) {
            stagetimer_link_lane_(lane, i, place);
        }
    } else if (target) {
        stagetimer_raise_(target->pipeline, STAGETIMER_NO_MEMORY_);
        stagetimer_note_missing_in_(target, STAGETIMER_MISSING_MEMORY_);
    }
    return frame;
}

static inline void stagetimer_unbind_link_locked_(stagetimer_link_ *link) {
    stagetimer_accumulator_ *accumulator = link->accumulator;
    stagetimer_request_ *request = stagetimer_as_request_(&accumulator->handle);
    link->is_bound = false;
    accumulator->accounted_ticks +=
        link->root_node == STAGETIMER_FORWARD_NODE_ ? link->lane->outermost_ticks : 0;
    if (request && request->own_lane == link->lane) {
        request->own_lane = NULL;
    }
}

/* Merges a lane that nothing writes to any more. For one that is still bound, it is the unbinding too. */
STAGETIMER_NOINLINE_ void stagetimer_close_lane_(stagetimer_lane_ *lane) {
    stagetimer *target = lane->target;
    const double rate = stagetimer_rate_(lane->settings);
    for (size_t i = 0; i < lane->link_count; i++) {
        stagetimer_link_ *link = &lane->links[i];
        stagetimer_lock_(&link->accumulator->lock);
        if (link->is_bound) {
            stagetimer_unbind_link_locked_(link);
        }
        stagetimer_merge_finally_locked_(link, rate);
        stagetimer_unlock_(&link->accumulator->lock);
    }
    STAGETIMER_CHECK_(!lane->pending.first);
    if (target->role == STAGETIMER_THE_UNATTRIBUTED_) {
        stagetimer_release_settings_(lane->settings);
    }
    stagetimer_clear_tree_(&lane->tree, STAGETIMER_FIRST_NODE_);
    stagetimer_clear_steps_(&lane->steps, (size_t)2 * STAGETIMER_MAX_STEPS_);
    stagetimer_spare_lane_(lane);
    stagetimer_release_(target);
}

/* No lock may be held. */
static inline void stagetimer_release_lane_(stagetimer_lane_ *lane) {
    if (!STAGETIMER_SUBTRACT_(lane->refs, 1)) {
        stagetimer_close_lane_(lane);
    }
}

/* Leaves the lane to be closed by whoever counts its last pending scope. */
STAGETIMER_COLD_ void stagetimer_leave_to_device_(stagetimer_lane_ *lane) {
    for (size_t i = 0; i < lane->link_count; i++) {
        stagetimer_link_ *link = &lane->links[i];
        stagetimer_lock_(&link->accumulator->lock);
        stagetimer_unbind_link_locked_(link);
        stagetimer_remove_(&link->accumulator->links, &link->in_accumulator);
        stagetimer_append_(&link->accumulator->links, &link->in_accumulator);
        stagetimer_unlock_(&link->accumulator->lock);
    }
    stagetimer_release_lane_(lane);
}

/* Pops the top frame, which is a binding. */
STAGETIMER_NOINLINE_ void stagetimer_unbind_(stagetimer_thread_ *thread) {
    stagetimer_frame_ *frame = thread->top;
    STAGETIMER_CHECK_(frame->flags & STAGETIMER_BINDING_);
    stagetimer_set_top_(thread, frame - 1);
    if (!(frame->flags & STAGETIMER_OWNS_LANE_)) {
        return;
    }
    if (STAGETIMER_LOAD_(frame->lane->refs) == 1) {
        stagetimer_close_lane_(frame->lane);
    } else {
        stagetimer_leave_to_device_(frame->lane);
    }
}

/* ==== src/base/escape.h ==== */
/* Users' text stays text: one escaper for each format. All of them repair invalid UTF-8. */

/* Characters that move a terminal's cursor, end a line or reverse the text after them. */
static inline bool stagetimer_is_control_(uint32_t code) {
    return code < 0x20 || (code >= 0x7F && code < 0xA0) || (code >= 0x2028 && code <= 0x202E) ||
           (code >= 0x2066 && code <= 0x2069);
}

STAGETIMER_COLD_ void stagetimer_put_hex4_(stagetimer_text_ *text, const char *prefix, uint32_t code) {
    stagetimer_put_(text, prefix);
    for (int shift = 12; shift >= 0; shift -= 4) {
        stagetimer_put_bytes_(text, &"0123456789abcdef"[code >> shift & 15], 1);
    }
}

/* As JSON spells it, in UTF-16. */
STAGETIMER_COLD_ void stagetimer_put_escaped_(stagetimer_text_ *text, uint32_t code) {
    if (code > 0xFFFF) {
        stagetimer_put_hex4_(text, "\\u", 0xD800 + ((code - 0x10000) >> 10));
        code = 0xDC00 + (code & 0x3FF);
    }
    stagetimer_put_hex4_(text, "\\u", code);
}

/* Moves one character to a terminal, a log or another place where a line must stay one line. */
STAGETIMER_COLD_ void stagetimer_put_character_(stagetimer_text_ *text, const char **string) {
    const char *start = *string;
    const uint32_t code = stagetimer_decode_(string);
    if (code == '\n' || code == '\t' || code == '\r') {
        stagetimer_put_(text, code == '\n' ? "\\n" : code == '\t' ? "\\t" : "\\r");
    } else if (stagetimer_is_control_(code) || (text->ascii && code > 0x7F)) {
        stagetimer_put_escaped_(text, code);
    } else if (code == STAGETIMER_REPLACEMENT_) {
        stagetimer_put_(text, "\xef\xbf\xbd");
    } else {
        stagetimer_put_bytes_(text, start, (size_t)(*string - start));
    }
}

STAGETIMER_COLD_ void stagetimer_put_visible_(stagetimer_text_ *text, const char *string) {
    while (*string) {
        stagetimer_put_character_(text, &string);
    }
}

/* The inside of a JSON string, in ASCII, so that it also suits an HTTP header. */
STAGETIMER_NOINLINE_ void stagetimer_put_json_(stagetimer_text_ *text, const char *string) {
    while (*string) {
        size_t plain = 0;
        while (string[plain] >= ' ' && string[plain] <= '~' && string[plain] != '"' &&
               string[plain] != '\\') {
            plain++;
        }
        stagetimer_put_bytes_(text, string, plain);
        string += plain;
        const uint32_t code = *string ? stagetimer_decode_(&string) : 0;
        if (code == '"' || code == '\\' || code == '\n') {
            stagetimer_put_(text, code == '"' ? "\\\"" : code == '\\' ? "\\\\" : "\\n");
        } else if (code) {
            stagetimer_put_escaped_(text, code);
        }
    }
}

/* The inside of a Prometheus label, which has escapes for three characters only. The other control
 * characters are spelled out, behind an escaped backslash. */
STAGETIMER_COLD_ void stagetimer_put_label_(stagetimer_text_ *text, const char *string) {
    while (*string) {
        const char *next = string;
        const uint32_t code = stagetimer_decode_(&next);
        if (code == '"' || code == '\\' || (code != '\n' && stagetimer_is_control_(code))) {
            stagetimer_put_(text, "\\");
        }
        stagetimer_put_character_(text, &string);
    }
}

/* Up to `limit` UTF-16 units of a spreadsheet's cell; returns how many are left. What XML forbids is
 * written as _xHHHH_, and so is an underscore that would read as the start of that. */
STAGETIMER_COLD_ size_t stagetimer_put_xml_(stagetimer_text_ *text, const char *string, size_t limit) {
    while (*string && limit >= 2) {
        const char *start = string;
        const uint32_t code = stagetimer_decode_(&string);
        const bool lookalike = code == '_' && *string == 'x' &&
                               strspn(string + 1, "0123456789abcdefABCDEF") == 4 && string[5] == '_';
        limit -= code > 0xFFFF ? 2 : 1;
        if (code == '&' || code == '<' || code == '>' || code == '\t' || code == '\n' || code == '\r') {
            stagetimer_put_hex4_(text, "&#x", code);
            stagetimer_put_(text, ";");
        } else if (code < 0x20 || code == 0xFFFE || code == 0xFFFF || lookalike) {
            stagetimer_put_hex4_(text, "_x", code);
            stagetimer_put_(text, "_");
        } else if (code == STAGETIMER_REPLACEMENT_) {
            stagetimer_put_character_(text, &start);
        } else {
            stagetimer_put_bytes_(text, start, (size_t)(string - start));
        }
    }
    return limit;
}

/* Part of a file's name, of at most 100 bytes: no folder, no leading dot or dash, nothing for a shell. */
STAGETIMER_COLD_ void stagetimer_put_file_name_(stagetimer_text_ *text, const char *string) {
    const uint64_t first = text->length;
    bool gap = false;
    while (*string && text->length - first < 96) {
        const char *start = string;
        const uint32_t code = stagetimer_decode_(&string);
        const bool begun = text->length > first;
        const bool keep = (code >= '0' && code <= '9') || ((code | 0x20) >= 'a' && (code | 0x20) <= 'z') ||
                          code == '_' || (begun && !gap && (code == '-' || code == '.')) ||
                          (code > 0xA0 && code != STAGETIMER_REPLACEMENT_ && !stagetimer_is_control_(code));
        if (keep) {
            stagetimer_put_(text, gap && begun ? "_" : "");
            stagetimer_put_bytes_(text, start, (size_t)(string - start));
        }
        gap = !keep;
    }
    stagetimer_put_(text, text->length == first ? "unnamed" : "");
}

/* ==== src/core/log.h ==== */
/* A pipeline's log. No lock may be held. */

/* Sends one line, with its control characters spelled out. */
STAGETIMER_COLD_ void stagetimer_log_line_(const stagetimer_settings_ *settings, stagetimer_level level,
                                           const char *raw) {
    char line[5120];
    stagetimer_hook_ hook;
    stagetimer_text_ text = stagetimer_buffer_text_(line, sizeof line);
    stagetimer_put_visible_(&text, raw);
    stagetimer_terminate_(&text);
    if (!stagetimer_enter_hook_(&hook, settings->pipeline)) {
        return;
    }
    if (settings->chosen.desc.log) {
        settings->chosen.desc.log(settings->chosen.log_user, level, line);
    } else {
        line[text.used] = '\n';
        stagetimer_write_stream_(stderr, line, text.used + 1);
    }
    stagetimer_leave_hook_(&hook);
}

STAGETIMER_COLD_ STAGETIMER_PRINTF_(3, 4) void stagetimer_log_(stagetimer_pipeline_ *pipeline,
                                                               stagetimer_level level, const char *format,
                                                               ...) {
    static const char prefix[] = "stagetimer: ";
    char line[4608];
    va_list arguments;
    va_start(arguments, format);
    memcpy(line, prefix, sizeof prefix);
    vsnprintf(line + strlen(prefix), sizeof line - strlen(prefix), format, arguments);
    va_end(arguments);
    stagetimer_settings_ *settings = stagetimer_current_settings_(pipeline);
    stagetimer_log_line_(settings, level, line);
    stagetimer_release_settings_(settings);
}

/* vllm-omni's line, byte for byte. */
STAGETIMER_COLD_ void stagetimer_log_took_(const stagetimer_settings_ *settings, const stagetimer_name_ *name,
                                           uint64_t ns) {
    char line[640];
    const unsigned long long us = (ns + 500) / 1000;
    snprintf(line, sizeof line, "[DiffusionPipelineProfiler] %s.%s took %llu.%06llus",
             settings->chosen.desc.name, name->text, us / 1000000, us % 1000000);
    stagetimer_log_line_(settings, STAGETIMER_INFO, line);
}

STAGETIMER_COLD_ void stagetimer_reject_variable_(stagetimer_pipeline_ *pipeline, const char *variable,
                                                  const char *expected) {
    const char *value = getenv(variable);
    stagetimer_log_(pipeline, STAGETIMER_WARNING, "ignoring %s=\"%.200s\": use %s", variable,
                    value ? value : "", expected);
}

STAGETIMER_COLD_ void stagetimer_log_each_trouble_(stagetimer_pipeline_ *pipeline, uint32_t troubles) {
    for (unsigned trouble = 0; trouble < STAGETIMER_TROUBLE_KINDS_; trouble++) {
        const stagetimer_trouble_row_ *about = stagetimer_about_(trouble);
        if (troubles >> trouble & 1 && about->variable) {
            stagetimer_reject_variable_(pipeline, about->variable, about->text);
        } else if (troubles >> trouble & 1 && about->text) {
            stagetimer_log_(pipeline, STAGETIMER_WARNING, "%s", about->text);
        }
    }
}

/* Logs the troubles that were raised since the last call. */
static inline void stagetimer_log_troubles_(stagetimer_pipeline_ *pipeline) {
    const uint32_t troubles = stagetimer_take_troubles_(&pipeline->troubles);
    if (troubles) {
        stagetimer_log_each_trouble_(pipeline, troubles);
    }
}

/* ==== src/core/frames.h ==== */
/* A scope's begin and end in full, with hooks, limits and repairs. The fast path in calls/fast.h leaves to
 * these whatever it cannot do by arithmetic alone. */

/* Adds a child to the lane's tree, unless a limit makes it one that is there. Unless it is `timed`, it only
 * remembers that `targets` filters the name out. */
STAGETIMER_NOINLINE_ uint32_t stagetimer_add_to_lane_(stagetimer_lane_ *lane, uint32_t parent,
                                                      const stagetimer_name_ *name, bool timed) {
    const uint64_t now_ticks = stagetimer_ticks_(&lane->thread->process->clock);
    stagetimer_lock_thread_(lane->thread);
    const uint32_t at =
        stagetimer_child_within_(lane->target->pipeline, &lane->tree, parent, name, STAGETIMER_MAX_PATHS_);
    if (at && timed && !stagetimer_lane_at_(lane, at)->order) {
        stagetimer_start_node_(lane, at, now_ticks);
    }
    stagetimer_unlock_(&lane->thread->lock);
    if (!at && lane->tree.count < STAGETIMER_MAX_PATHS_) {
        stagetimer_note_missing_in_(lane->target, STAGETIMER_MISSING_MEMORY_);
    }
    return timed ? at : (uint32_t)STAGETIMER_NO_NODE_;
}

STAGETIMER_COLD_ uint32_t stagetimer_unusual_node_(stagetimer_thread_ *thread, const stagetimer_name_ *name) {
    const stagetimer_own_names_ *own = &thread->process->own;
    stagetimer_lane_ *lane = thread->lane;
    const uint32_t parent = thread->top->node;
    const uint32_t depth = lane->tree.nodes[parent].depth;
    if (depth >= STAGETIMER_MAX_DEPTH_ || !stagetimer_has_room_(thread)) {
        stagetimer_raise_(lane->target->pipeline, STAGETIMER_TOO_DEEP_);
        if (depth > STAGETIMER_MAX_DEPTH_ || !stagetimer_has_room_(thread)) {
            return STAGETIMER_NO_NODE_;
        }
        name = stagetimer_other_for_(thread->process, name->kind);
    }
    const uint32_t at = stagetimer_find_(&lane->tree, parent, name);
    if (at) {
        return stagetimer_lane_at_(lane, at)->order ? at : (uint32_t)STAGETIMER_NO_NODE_;
    }
    const bool timed = name->kind != STAGETIMER_STAGE_ ||
                       stagetimer_is_targeted_(lane->settings, name->text) || name == own->forward ||
                       name == own->step || name == own->other;
    return timed || lane->tree.count < STAGETIMER_MAX_PATHS_
               ? stagetimer_add_to_lane_(lane, parent, name, timed)
               : (uint32_t)STAGETIMER_NO_NODE_;
}

/* Runs the hooks that come before a scope's start. */
static inline void stagetimer_before_start_(stagetimer_thread_ *thread, stagetimer_frame_ *frame) {
    const stagetimer_engine_ *engine = stagetimer_engine_of_(thread->process);
    const stagetimer_settings_ *settings = frame->lane->settings;
    const bool is_stage = frame->name->kind == STAGETIMER_STAGE_;
    frame->flags |= STAGETIMER_HOOKED_;
    frame->stage_flags = 0;
    if (engine && stagetimer_has_device_(settings) && (is_stage || frame->flags & STAGETIMER_TRACED_)) {
        engine->device.begin(frame);
    }
    if (is_stage && settings->chosen.range) {
        settings->chosen.range(frame->name->text);
    }
    if (is_stage && engine && settings->chosen.measures) {
        engine->measure.begin(frame);
    }
}

/* Opens a scope on a thread whose scopes are on. Returns its handle, or 0 if it is not timed. */
STAGETIMER_NOINLINE_ stagetimer_scope stagetimer_open_frame_(stagetimer_thread_ *thread,
                                                             const stagetimer_name_ *name, unsigned flags,
                                                             int64_t step) {
    stagetimer_lane_ *lane = thread->lane;
    uint32_t at = stagetimer_find_(&lane->tree, thread->top->node, name);
    if (!stagetimer_lane_at_(lane, at)->is_quick || !stagetimer_has_room_(thread)) {
        at = stagetimer_unusual_node_(thread, name);
    }
    stagetimer_log_troubles_(lane->target->pipeline);
    if (!at) {
        return 0;
    }
    stagetimer_frame_ *frame =
        stagetimer_fill_frame_(thread, lane->tree.nodes[at].name, at, flags | thread->scope_flags);
    frame->step = step;
    lane->in_step = lane->in_step || flags & STAGETIMER_IS_STEP_;
    if (thread->scope_flags & STAGETIMER_NAMES_REQUEST_) {
        stagetimer_set_scope_flags_(thread, thread->scope_flags & ~(unsigned)STAGETIMER_NAMES_REQUEST_);
    }
    if (thread->slow_kinds >> frame->name->kind & 1) {
        stagetimer_before_start_(thread, frame);
    }
    if (!(frame->flags & STAGETIMER_MEASURED_)) {
        frame->start_ticks = stagetimer_lane_now_(lane);
    }
    STAGETIMER_STORE_(thread->top, frame);
    return frame->handle;
}

/* Sets a scope aside until the device has answered. It keeps its lane, and so its request, alive. */
static inline void stagetimer_defer_locked_(const stagetimer_frame_ *frame, const stagetimer_engine_ *engine,
                                            uint64_t total_ticks, size_t step) {
    stagetimer_pending_ *pending = frame->pending;
    pending->total_ticks = total_ticks;
    pending->self_ticks = total_ticks - frame->inner_ticks;
    pending->node = frame->node;
    pending->stage_flags = frame->stage_flags;
    pending->step = step;
    STAGETIMER_ADD_(frame->lane->refs, 1);
    engine->device.queue_locked(frame);
    stagetimer_append_(&frame->lane->pending, &pending->in_lane);
}

/* Counts the top scope and pops it. Returns its length. */
static inline uint64_t stagetimer_commit_(stagetimer_thread_ *thread, const stagetimer_engine_ *engine,
                                          uint64_t now_ticks) {
    stagetimer_frame_ *frame = thread->top;
    stagetimer_lane_ *lane = frame->lane;
    if (STAGETIMER_RARELY_(now_ticks < frame->start_ticks + frame->inner_ticks)) {
        stagetimer_raise_(lane->target->pipeline, STAGETIMER_CLOCK_STEPPED_BACK_);
        now_ticks = frame->start_ticks + frame->inner_ticks;
    }
    const uint64_t self_ticks =
        stagetimer_minus_(now_ticks - frame->start_ticks - frame->inner_ticks,
                          frame->flags & STAGETIMER_HAS_PAUSES_ ? frame->paused_ticks : 0);
    const uint64_t total_ticks = self_ticks + frame->inner_ticks;
    stagetimer_lock_thread_(thread);
    if (STAGETIMER_LOAD_(thread->process->epoch) != thread->flags_epoch) {
        stagetimer_update_scope_flags_locked_(thread);
    }
    const size_t step = frame->flags & STAGETIMER_IS_STEP_
                            ? stagetimer_add_step_locked_(frame, now_ticks, total_ticks)
                            : STAGETIMER_NO_STEP_;
    if (frame->flags & STAGETIMER_MARKED_ && engine) {
        stagetimer_defer_locked_(frame, engine, total_ticks, step);
    } else {
        stagetimer_lane_totals_ *totals = stagetimer_lane_at_(lane, frame->node);
        stagetimer_count_call_(totals, total_ticks, self_ticks);
        totals->flags |= frame->flags & STAGETIMER_HOOKED_ ? frame->stage_flags : 0;
    }
    if (frame->flags & STAGETIMER_TRACED_) {
        stagetimer_buffered_locked_(thread, stagetimer_describe_scope_(thread->events + thread->event_count,
                                                                       frame, frame->flags, now_ticks));
    }
    frame[-1].inner_ticks += total_ticks;
    STAGETIMER_STORE_(thread->top, frame - 1);
    stagetimer_unlock_(&thread->lock);
    return total_ticks;
}

/* Pops the top scope without counting it. What ended inside it stays counted. */
STAGETIMER_COLD_ void stagetimer_give_up_(stagetimer_thread_ *thread, const stagetimer_engine_ *engine) {
    stagetimer_frame_ *frame = thread->top;
    stagetimer_lock_thread_(thread);
    frame[-1].inner_ticks += frame->inner_ticks;
    STAGETIMER_STORE_(thread->top, frame - 1);
    stagetimer_unlock_(&thread->lock);
    if (frame->flags & STAGETIMER_MARKED_ && engine) {
        engine->device.discard(frame);
    }
}

/* Ends the top frame, which is a scope. Returns its length in ticks. */
STAGETIMER_NOINLINE_ uint64_t stagetimer_close_frame_(stagetimer_thread_ *thread) {
    const stagetimer_engine_ *engine = stagetimer_engine_of_(thread->process);
    stagetimer_frame_ *frame = thread->top;
    stagetimer_lane_ *lane = frame->lane;
    const stagetimer_settings_ *settings = lane->settings;
    const bool is_stage = frame->name->kind == STAGETIMER_STAGE_;
    const bool is_timed = !stagetimer_ended_elsewhere_(frame);
    uint64_t ticks = 0;
    if (is_timed) {
        if (frame->flags & (STAGETIMER_SYNCS_ | STAGETIMER_MARKED_) && engine) {
            engine->device.end(frame);
        }
        const bool is_measured = frame->flags & STAGETIMER_MEASURED_ && engine;
        ticks = stagetimer_commit_(thread, engine,
                                   is_measured ? engine->measure.end(frame) : stagetimer_lane_now_(lane));
    } else {
        stagetimer_give_up_(thread, engine);
    }
    if (STAGETIMER_RARELY_(frame->flags & STAGETIMER_MARKED_) &&
        STAGETIMER_LOAD_(settings->pipeline->destroyed) && engine) {
        engine->device.collect(stagetimer_as_accumulator_(lane->target), false); /* nobody else will */
    }
    lane->in_step = lane->in_step && !(frame->flags & STAGETIMER_IS_STEP_);
    if (is_stage && settings->chosen.range) {
        settings->chosen.range(NULL);
    }
    if (is_stage && is_timed && settings->chosen.desc.log_stages && !(frame->flags & STAGETIMER_MARKED_)) {
        stagetimer_log_took_(settings, frame->name, stagetimer_to_ns_(ticks, stagetimer_rate_(settings)));
    }
    if (frame->flags & (STAGETIMER_IS_STEP_ | STAGETIMER_WATCHED_) && STAGETIMER_LOAD_(lane->profile) &&
        engine) {
        engine->profile.scope_ended(frame);
    }
    stagetimer_log_troubles_(lane->target->pipeline);
    return ticks;
}

/* Ends the top frame, of either kind. A binding that started a request gives it `outcome`, unless it has
 * another than success already. */
static inline void stagetimer_close_top_(stagetimer_thread_ *thread, stagetimer_outcome outcome) {
    const stagetimer_frame_ *frame = thread->top;
    if (!(frame->flags & STAGETIMER_BINDING_)) {
        stagetimer_close_frame_(thread);
    } else if (frame->binding.close) {
        frame->binding.close(thread, outcome);
    } else {
        stagetimer_unbind_(thread);
    }
}

/* Ends every frame above `last`: those that a pop, a longjmp, an exception that crossed C or the thread's
 * exit has skipped. */
STAGETIMER_NOINLINE_ void stagetimer_unwind_(stagetimer_thread_ *thread, const stagetimer_frame_ *last) {
    while (thread->top > last) {
        stagetimer_close_top_(thread, STAGETIMER_CANCELLED);
    }
}

/* For a scope that is not the calling thread's. If it is open on another, that one gives it up when it next
 * looks. */
STAGETIMER_COLD_ void stagetimer_end_from_elsewhere_(stagetimer_process_ *process, stagetimer_scope handle) {
    stagetimer_thread_ *owner = STAGETIMER_LOAD_(process->threads);
    while (owner && owner->slot != handle % (1U << STAGETIMER_SLOT_BITS_)) {
        owner = owner->next;
    }
    if (!owner) {
        return;
    }
    stagetimer_lock_thread_(owner);
    stagetimer_frame_ *frame = stagetimer_find_frame_(owner, handle);
    stagetimer *target = frame && frame->lane ? stagetimer_hold_(frame->lane->target) : NULL;
    if (frame) {
        STAGETIMER_STORE_(frame->ended_elsewhere, handle);
        STAGETIMER_STORE_(owner->has_lost_scope, true);
        stagetimer_change_epoch_(process);
    }
    if (frame && frame->flags & STAGETIMER_BINDING_ && frame < STAGETIMER_LOAD_(owner->top) &&
        frame[1].name == process->own.forward && !(frame[1].flags & STAGETIMER_BINDING_)) {
        STAGETIMER_STORE_(frame[1].ended_elsewhere, frame[1].handle); /* FORWARD is two frames */
    }
    stagetimer_unlock_(&owner->lock);
    if (target) {
        stagetimer_note_missing_in_(target, STAGETIMER_MISSING_SCOPE_);
        stagetimer_raise_(target->pipeline, STAGETIMER_ENDED_ELSEWHERE_);
        stagetimer_log_troubles_(target->pipeline);
        stagetimer_release_(target);
    }
}

/* Pops the frames that other threads have ended, as far as none that is still in use lies above them. Returns
 * whether any is left. */
STAGETIMER_COLD_ bool stagetimer_drop_lost_scopes_(stagetimer_thread_ *thread) {
    bool any_left = false;
    (void)STAGETIMER_EXCHANGE_(thread->has_lost_scope, false);
    while (thread->top > thread->frames && stagetimer_ended_elsewhere_(thread->top)) {
        stagetimer_unwind_(thread, thread->top - 1);
    }
    for (const stagetimer_frame_ *frame = thread->top; frame > thread->frames; frame--) {
        any_left = any_left || stagetimer_ended_elsewhere_(frame);
    }
    if (any_left) {
        STAGETIMER_STORE_(thread->has_lost_scope, true);
    }
    return any_left;
}

/* ==== src/core/attribution.h ==== */
/* Which request a thread's scopes are charged to. The answer is kept in its gate until an epoch changes.
 *
 * Each thread publishes what its bindings are for, in `forward` and `serving`. A thread with no binding looks
 * at all of those, so threads that do have one share nothing. */

/* Says what the thread works for. `forwards` is how many more FORWARDs it has open. Others take their
 * references under its lock, so it must take that once before it lets go of what it published earlier.
 * Unbinding does. */
static inline void stagetimer_publish_work_(stagetimer_thread_ *thread, stagetimer *forward,
                                            stagetimer *serving, int forwards) {
    if (STAGETIMER_RARELY_(forwards > 0 && !thread->is_forwarder)) {
        thread->is_forwarder = true;
        while (!STAGETIMER_REPLACE_(thread->process->forwarders, &thread->next_forwarder, thread)) {
        }
    }
    STAGETIMER_STORE_(thread->forward, forward);
    STAGETIMER_STORE_(thread->forwards, thread->forwards + (unsigned)forwards);
    (void)STAGETIMER_EXCHANGE_(thread->serving, serving);
    stagetimer_change_ambient_epoch_(thread->process);
}

/* A reference to one of another thread's published fields. */
STAGETIMER_COLD_ stagetimer *stagetimer_hold_published_(stagetimer_thread_ *thread,
                                                        stagetimer *const *field) {
    stagetimer_lock_thread_(thread);
    stagetimer *timer = stagetimer_hold_(STAGETIMER_LOAD_(*field));
    stagetimer_unlock_(&thread->lock);
    return timer;
}

/* The one thread that has a FORWARD open, or NULL if none or several have. */
STAGETIMER_COLD_ stagetimer_thread_ *stagetimer_lone_forwarder_(const stagetimer_process_ *process) {
    stagetimer_thread_ *found = NULL;
    for (stagetimer_thread_ *thread = STAGETIMER_LOAD_AFTER_(process->forwarders); thread;
         thread = thread->next_forwarder) {
        if (STAGETIMER_LOAD_AFTER_(thread->serving) && STAGETIMER_LOAD_(thread->forwards)) {
            if (found) {
                return NULL;
            }
            found = thread;
        }
    }
    return found;
}

/* Whether a thread is bound to work that is not charged to `forward`. */
STAGETIMER_COLD_ bool stagetimer_works_for_another_(stagetimer_thread_ *thread, const stagetimer *forward) {
    const stagetimer *seen = STAGETIMER_LOAD_AFTER_(thread->serving);
    stagetimer *serving =
        seen && seen != forward ? stagetimer_hold_published_(thread, &thread->serving) : NULL;
    bool is_charged = !serving || serving->role == STAGETIMER_A_PIPELINE_;
    for (size_t i = 0; !is_charged && i <= stagetimer_member_count_(serving); i++) {
        is_charged = &stagetimer_charged_at_(serving, i)->handle == forward;
    }
    stagetimer_release_(serving);
    return !is_charged;
}

/* A reference to the process's one open forward if the thread can be taken for a worker of it, and otherwise
 * to the unattributed time. NULL if that forward is off. With `unless_others_work`, no thread may work for
 * anything else. */
STAGETIMER_COLD_ stagetimer *stagetimer_guess_request_(const stagetimer_thread_ *thread,
                                                       bool unless_others_work) {
    const stagetimer_process_ *process = thread->process;
    stagetimer_thread_ *forwarder = stagetimer_lone_forwarder_(process);
    stagetimer *forward = forwarder ? stagetimer_hold_published_(forwarder, &forwarder->forward) : NULL;
    const stagetimer_shard_ *shard = forward ? stagetimer_find_shard_(forward->pipeline, thread) : NULL;
    bool in_doubt = !forwarder || (forward && STAGETIMER_LOAD_(forward->pipeline->concurrent)) ||
                    (shard && shard->started_by == thread->serial);
    for (stagetimer_thread_ *other = STAGETIMER_LOAD_(process->threads);
         unless_others_work && other && !in_doubt; other = other->next) {
        in_doubt = stagetimer_works_for_another_(other, forward);
    }
    if (in_doubt) {
        stagetimer_release_(forward);
    }
    return in_doubt ? stagetimer_hold_(&process->unattributed->handle) : forward;
}

static inline bool stagetimer_lane_fits_(const stagetimer_lane_ *lane, stagetimer *target) {
    const stagetimer_accumulator_ *accumulator = stagetimer_as_accumulator_(target);
    return lane && lane->target == target && lane->resets == STAGETIMER_LOAD_(accumulator->resets) &&
           (accumulator->settings || lane->settings == STAGETIMER_LOAD_(target->pipeline->settings));
}

/* Each request that is open now notices the count when it finishes, and warns. One that may never finish
 * should warn too, so some thread's is asked to at once; but only now and then, since that means looking at
 * every thread. */
static inline void stagetimer_warn_of_unbound_(stagetimer_process_ *process) {
    const unsigned visits = STAGETIMER_ADD_(process->unattributed_visits, 1);
    stagetimer_thread_ *worker = visits < 64 || visits % 64 == 0 ? STAGETIMER_LOAD_(process->threads) : NULL;
    while (worker && !STAGETIMER_LOAD_(worker->serving)) {
        worker = worker->next;
    }
    stagetimer *served = worker ? stagetimer_hold_published_(worker, &worker->serving) : NULL;
    if (served && stagetimer_is_on_(served) && served->role != STAGETIMER_A_PIPELINE_) {
        stagetimer_raise_(served->pipeline, STAGETIMER_UNBOUND_THREAD_);
        stagetimer_log_troubles_(served->pipeline);
    }
    stagetimer_release_(served);
}

/* Gives a thread with no binding of its own the lane that it should have. Returns whether its scopes are on.
 */
STAGETIMER_COLD_ bool stagetimer_bind_ambient_(stagetimer_thread_ *thread) {
    stagetimer *target = stagetimer_guess_request_(thread, true);
    while (thread->top->flags & STAGETIMER_BINDING_ && !thread->top->binding.close &&
           !stagetimer_lane_fits_(thread->lane, target)) {
        stagetimer_unbind_(thread);
    }
    bool on = stagetimer_is_on_(target);
    if (on && !stagetimer_lane_fits_(thread->lane, target) && stagetimer_has_room_(thread)) {
        stagetimer_set_top_(thread, stagetimer_bind_(thread, target, true, NULL));
    }
    if (on && target->role == STAGETIMER_THE_UNATTRIBUTED_) {
        stagetimer_warn_of_unbound_(thread->process);
    }
    if (target) {
        stagetimer_log_troubles_(target->pipeline);
    }
    on = on && thread->lane && thread->lane->target == target;
    stagetimer_release_(target);
    return on;
}

/* Works out whether the thread's scopes are on, and readies its lane for them. */
STAGETIMER_NOINLINE_ bool stagetimer_refresh_(stagetimer_thread_ *thread) {
    stagetimer_process_ *process = thread->process;
    const uintptr_t bound_epoch = STAGETIMER_LOAD_(process->epoch);
    if (STAGETIMER_RARELY_(STAGETIMER_LOAD_(process->waiters))) {
        sched_yield();
    }
    const bool look_again = STAGETIMER_LOAD_(thread->has_lost_scope) && stagetimer_drop_lost_scopes_(thread);
    const uintptr_t epoch = thread->bindings ? bound_epoch : stagetimer_watch_ambient_epoch_(process);
    const bool on = thread->bindings ? thread->lane && stagetimer_is_on_(thread->lane->target)
                                     : stagetimer_bind_ambient_(thread);
    stagetimer_update_scope_flags_(thread);
    const bool is_settled = !look_again && thread->flags_epoch == bound_epoch;
    thread->gate.epoch = thread->bindings ? &process->epoch : &process->ambient_epoch;
    thread->gate.on_at = on && is_settled ? epoch : 0;
    thread->gate.off_at = !on && is_settled ? epoch : 0;
    return on;
}

/* Whether the thread's scopes are on. If so, its lane is ready for one. */
static inline bool stagetimer_is_recording_(stagetimer_thread_ *thread) {
    return thread && (stagetimer_known_on_(&thread->gate) ||
                      (!stagetimer_in_hook_(thread) && !stagetimer_known_off_(&thread->gate) &&
                       stagetimer_refresh_(thread)));
}

/* The request or batch of this pipeline that the thread is inside, if any. */
static inline stagetimer *stagetimer_enclosing_(const stagetimer_thread_ *thread,
                                                const stagetimer_pipeline_ *pipeline) {
    for (const stagetimer_frame_ *frame = thread->top; thread->bindings && frame > thread->frames; frame--) {
        const stagetimer_lane_ *lane = frame->lane;
        if (frame->flags & STAGETIMER_OWNS_LANE_ && !lane->ambient && lane->target->pipeline == pipeline &&
            lane->target->role != STAGETIMER_THE_UNATTRIBUTED_ && !stagetimer_ended_elsewhere_(frame)) {
            return lane->target;
        }
    }
    return NULL;
}

/* A reference to the pipeline's open forward, if the thread can be taken for a worker of it. */
STAGETIMER_COLD_ stagetimer *stagetimer_guess_request_of_(const stagetimer_thread_ *thread,
                                                          const stagetimer_pipeline_ *pipeline) {
    stagetimer *forward = stagetimer_guess_request_(thread, false);
    if (forward && forward->pipeline == pipeline && forward->role != STAGETIMER_THE_UNATTRIBUTED_) {
        return forward;
    }
    stagetimer_release_(forward);
    return NULL;
}

/* A reference to what a handle stands for when something is charged to it: for a pipeline, its request that
 * this thread would otherwise be charging. */
STAGETIMER_NOINLINE_ stagetimer *stagetimer_charged_for_(const stagetimer_thread_ *thread,
                                                         stagetimer *timer) {
    if (timer->role != STAGETIMER_A_PIPELINE_) {
        return stagetimer_hold_(timer);
    }
    stagetimer *request = stagetimer_hold_(stagetimer_enclosing_(thread, timer->pipeline));
    request = request ? request : stagetimer_guess_request_of_(thread, timer->pipeline);
    return request || !stagetimer_is_on_(timer) ? request
                                                : stagetimer_hold_(&timer->process->unattributed->handle);
}

/* ==== src/host/fork.h ==== */
/* Forking. We take no lock before a fork: the host's own handlers may be waiting for a thread that needs it.
 *
 * So the child finds the other threads stopped anywhere, and repairs what they leave. A lock that is held
 * says that what it guards may be half changed. That is never freed or followed, only replaced. What the lost
 * threads held stays held, which is a leak in the child and no harm. */

static inline void stagetimer_forget_lane_contents_(stagetimer_lane_ *lane, bool is_lost) {
    stagetimer_repair_list_(&lane->pending);
    memset(&lane->steps, 0, sizeof lane->steps);
    if (is_lost) {
        memset(&lane->pending, 0, sizeof lane->pending);
        lane->tree = stagetimer_new_tree_(lane->tree.item_size);
        STAGETIMER_ADD_(lane->refs, 1);
    }
}

static inline void stagetimer_repair_thread_(stagetimer_thread_ *thread, bool is_lost) {
    const bool was_locked = stagetimer_break_lock_(&thread->lock);
    thread->event_count = 0;
    for (stagetimer_lane_ *lane = thread->lanes; was_locked && lane; lane = lane->next_in_thread) {
        stagetimer_forget_lane_contents_(lane, is_lost);
    }
    if (is_lost) {
        thread->top = thread->frames;
        thread->lane = NULL;
        thread->forward = thread->serving = NULL;
        thread->forwards = thread->writes = 0;
        stagetimer_forget_hooks_(thread);
    }
}

/* A request that a lost thread's FORWARD started will never finish, so it is taken off the open ones. */
STAGETIMER_COLD_ void stagetimer_repair_accumulator_(stagetimer_accumulator_ *accumulator,
                                                     const stagetimer_thread_ *self) {
    stagetimer_request_ *request = stagetimer_as_request_(&accumulator->handle);
    if (stagetimer_break_lock_(&accumulator->lock)) {
        stagetimer_repair_list_(&accumulator->links);
        stagetimer_repair_list_(&accumulator->spans);
        memset(&accumulator->steps, 0, sizeof accumulator->steps);
        accumulator->tree = stagetimer_new_totals_tree_();
        stagetimer_add_fixed_nodes_(&accumulator->tree, accumulator->handle.process);
        stagetimer_note_missing_(accumulator, STAGETIMER_MISSING_FORKED_);
        STAGETIMER_EACH_(stagetimer_link_, link, accumulator->links, in_accumulator) {
            link->root_node = STAGETIMER_MIN_(link->root_node, (uint32_t)STAGETIMER_BESIDE_NODE_);
            memset(&link->merged, 0, sizeof link->merged);
        }
    }
    STAGETIMER_EACH_(const stagetimer_link_, link, accumulator->links, in_accumulator) {
        if (!link->lane->tree.count) { /* its thread was changing it */
            stagetimer_note_missing_(accumulator, STAGETIMER_MISSING_FORKED_);
        }
    }
    if (request && request->own_lane && request->own_lane->thread != self) {
        request->own_lane = NULL;
    }
    if (request && !request->is_explicit && stagetimer_is_open_(request) &&
        !(self && accumulator->shard->slot == self->slot)) {
        request->progress = STAGETIMER_UNUSED_;
        accumulator->handle.pipeline->open--;
    }
}

/* The core's own parts. It is the engine that calls this, since without one there is no request. */
STAGETIMER_COLD_ void stagetimer_repair_shards_(stagetimer_pipeline_ *pipeline) {
    const stagetimer_thread_ *self = stagetimer_find_thread_(pipeline->handle.process);
    for (stagetimer_shard_ *shard = NULL; (shard = stagetimer_next_shard_(pipeline, shard)) != NULL;) {
        if (stagetimer_break_lock_(&shard->lock)) {
            shard->spare_requests = shard->spare_batches = NULL;
            shard->observations = NULL;
            shard->in_use++;
            stagetimer_hold_(&pipeline->handle); /* so that nothing of it is ever freed */
        }
    }
    for (stagetimer_accumulator_ *each = NULL;
         (each = stagetimer_next_accumulator_(pipeline, each)) != NULL;) {
        stagetimer_repair_accumulator_(each, self);
    }
}

STAGETIMER_COLD_ void stagetimer_repair_after_fork_(stagetimer_process_ *process) {
    const stagetimer_engine_ *engine = process->engine;
    const stagetimer_thread_ *self = stagetimer_find_thread_(process);
    process->forks_under_way = process->waiters = process->dumps = process->suspensions = 0;
    process->forks_survived++;
    stagetimer_break_lock_(&process->clock.lock);
    if (stagetimer_break_lock_(&process->lock)) {
        stagetimer_repair_list_(&process->pipelines);
        process->unused_threads = NULL;
    }
    for (stagetimer_thread_ *thread = process->threads; thread; thread = thread->next) {
        stagetimer_repair_thread_(thread, thread != self && thread->serial);
    }
    for (const stagetimer_frame_ *frame = self ? self->top : NULL; self && frame > self->frames; frame--) {
        process->suspensions += (frame->flags & STAGETIMER_SUSPENDS_) != 0;
    }
    stagetimer_repair_accumulator_(process->unattributed, self);
    STAGETIMER_EACH_(stagetimer_pipeline_, pipeline, process->pipelines, in_process) {
        stagetimer_break_lock_(&pipeline->lock);
        if (engine) {
            engine->lifetime.forked(pipeline);
        }
    }
    stagetimer_change_epoch_(process);
}

STAGETIMER_COLD_ void stagetimer_before_fork_(void) {
    stagetimer_process_ *process = STAGETIMER_LOAD_(stagetimer_process_v2_);
    STAGETIMER_STORE_(process->forking_pid, (int)getpid());
    STAGETIMER_ADD_(process->forks_under_way, 1);
}

STAGETIMER_COLD_ void stagetimer_after_fork_in_parent_(void) {
    stagetimer_process_ *process = STAGETIMER_LOAD_(stagetimer_process_v2_);
    STAGETIMER_SUBTRACT_(process->forks_under_way, 1);
}

STAGETIMER_COLD_ void stagetimer_after_fork_in_child_(void) {
    if (stagetimer_process_v2_->forks_under_way) {
        stagetimer_repair_after_fork_(stagetimer_process_v2_);
    }
}

/* For a handler of the host's that runs in the child before ours. */
static inline void stagetimer_notice_fork_(stagetimer_process_ *process) {
    if (STAGETIMER_RARELY_(STAGETIMER_LOAD_(process->forks_under_way)) &&
        STAGETIMER_LOAD_(process->forking_pid) != (int)getpid()) {
        stagetimer_repair_after_fork_(process);
    }
}

/* ==== src/host/unit.h ==== */
/* The end of this file's code, when its library is unloaded. The process must then hold no pointer into it,
 * though the library's own destructors may be timed to the last. */

/* Whether this file's code can leave the process before it exits. */
#if defined(__PIC__) && !defined(__PIE__)
#define STAGETIMER_UNLOADABLE_ 1
#else
#define STAGETIMER_UNLOADABLE_ 0
#endif

typedef enum {
    STAGETIMER_LOADED_,
    STAGETIMER_UNLOADING_, /* a handler for exit or fork that is registered now might never be removed */
    STAGETIMER_UNLOADED_
} stagetimer_phase_;

/* Every field is atomic. The functions are set by those who need them, so that other files lack their code.
 */
typedef struct {
    int phase;
    void (*at_exit)(void); /* writes its profiles; NULL while it is registered */
    void (*withdraw_engine)(void);
    void (*give_up_key)(void);
} stagetimer_unit_;

static inline stagetimer_unit_ *stagetimer_this_unit_(void) {
    static stagetimer_unit_ unit;
    return &unit;
}

/* Whether it has got as far as `phase`. */
static inline bool stagetimer_unit_is_(stagetimer_phase_ phase) {
    return STAGETIMER_UNLOADABLE_ && STAGETIMER_LOAD_(stagetimer_this_unit_()->phase) >= (int)phase;
}

/* gcc's thread sanitizer has an atexit of its own, whose handlers outlive their library. */
#if STAGETIMER_UNLOADABLE_ && defined(__SANITIZE_THREAD__) && defined(__ELF__)
extern int stagetimer_cxa_atexit_(void (*)(void), void *, void *) __asm__("__cxa_atexit");
extern void *stagetimer_dso_handle_ __asm__("__dso_handle") __attribute__((visibility("hidden")));
#define STAGETIMER_AT_EXIT_(handler) stagetimer_cxa_atexit_(handler, NULL, &stagetimer_dso_handle_)
#else
#define STAGETIMER_AT_EXIT_(handler) atexit(handler)
#endif

/* Called as a profile starts, and no sooner: its files are then written before whatever existed at its start
 * is destroyed, and a destructor that only times does not call atexit, which can hang on musl. */
static inline void stagetimer_write_at_exit_(void) {
    void (*handler)(void) = STAGETIMER_EXCHANGE_(stagetimer_this_unit_()->at_exit, NULL);
    if (handler && !stagetimer_unit_is_(STAGETIMER_UNLOADING_)) {
        STAGETIMER_AT_EXIT_(handler);
    }
}

#if STAGETIMER_UNLOADABLE_
/* The library's exit handlers and static destructors run between these two. */
__attribute__((destructor)) static void stagetimer_unloading_begins_(void) {
    int loaded = STAGETIMER_LOADED_;
    STAGETIMER_REPLACE_(stagetimer_this_unit_()->phase, &loaded, STAGETIMER_UNLOADING_);
}

__attribute__((destructor(101))) static void stagetimer_unloading_ends_(void) {
    stagetimer_unit_ *unit = stagetimer_this_unit_();
    void (*const withdraw_engine)(void) = STAGETIMER_LOAD_(unit->withdraw_engine);
    if (withdraw_engine) {
        withdraw_engine();
    }
    STAGETIMER_STORE_(unit->phase, STAGETIMER_UNLOADED_);
    void (*const give_up_key)(void) = STAGETIMER_LOAD_(unit->give_up_key);
    if (give_up_key) {
        give_up_key();
    }
}
#endif

/* ==== src/host/first_use.h ==== */
/* The first use in a process and on a thread, and a thread's exit. */

STAGETIMER_COLD_ const stagetimer_name_ *stagetimer_own_name_(stagetimer_process_ *process, const char *text,
                                                              stagetimer_kind_ kind) {
    return stagetimer_intern_(&process->names, text, strlen(text), kind, NULL, true);
}

/* Returns false without memory. */
static inline bool stagetimer_init_process_(stagetimer_process_ *process) {
    stagetimer_own_names_ *own = &process->own;
    stagetimer_choices_ choices;
    process->epoch = 1;
    process->ambient_epoch = 2;
    own->forward = stagetimer_own_name_(process, "forward", STAGETIMER_STAGE_);
    own->step = stagetimer_own_name_(process, "step", STAGETIMER_STAGE_);
    own->other = stagetimer_own_name_(process, "(other)", STAGETIMER_STAGE_);
    own->other_op = stagetimer_own_name_(process, "(other)", STAGETIMER_OP_);
    own->beside = stagetimer_own_name_(process, "", STAGETIMER_STAGE_); /* no user's name is empty */
    memset(process->names.counts, 0, sizeof process->names.counts);     /* the limits are for users' names */
    stagetimer_pipeline_ *pipeline = process->default_pipeline = stagetimer_new_pipeline_(process);
    stagetimer_accumulator_ *unattributed = process->unattributed =
        (stagetimer_accumulator_ *)calloc(1, sizeof *unattributed);
    if (!own->forward || !own->step || !own->other || !own->other_op || !own->beside || !pipeline ||
        !unattributed) {
        return false;
    }
    stagetimer_init_clock_(&process->clock, !stagetimer_env_choice_(&pipeline->troubles,
                                                                    STAGETIMER_BAD_CLOCK_, "auto,monotonic"));
    stagetimer_init_accumulator_(unattributed, pipeline, STAGETIMER_THE_UNATTRIBUTED_);
    unattributed->handle.layout = STAGETIMER_LAYOUT_;
    unattributed->handle.refs = 1;
    stagetimer_append_(&process->pipelines, &pipeline->in_process);
    stagetimer_default_choices_(&choices, &pipeline->troubles);
    stagetimer_settings_ *settings = stagetimer_new_settings_(pipeline, &pipeline->troubles, &choices);
    if (settings) {
        stagetimer_replace_settings_(pipeline, settings);
    }
    return settings && stagetimer_add_fixed_nodes_(&unattributed->tree, process);
}

/* Threads may race to make it, and all get the winner's. NULL without memory. */
STAGETIMER_COLD_ stagetimer_process_ *stagetimer_new_process_(void) {
    stagetimer_process_ *process = (stagetimer_process_ *)calloc(1, sizeof *process);
    stagetimer_process_ *winner = NULL;
    if (!process || (stagetimer_init_process_(process) &&
                     STAGETIMER_REPLACE_(stagetimer_process_v2_, &winner, process))) {
        return process;
    }
    stagetimer_free_names_(&process->names);
    free(process->default_pipeline ? process->default_pipeline->settings : NULL);
    free(process->default_pipeline);
    free(process->unattributed ? process->unattributed->tree.nodes : NULL);
    free(process->unattributed);
    free(process);
    return winner;
}

/* The log hook cannot run on a thread that has no record, so this goes to stderr, once. */
STAGETIMER_COLD_ void stagetimer_warn_without_log_(void) {
    static const char line[] =
        "stagetimer: a thread is not timed: out of memory, or its timer's library was unloaded\n";
    static bool warned;
    if (!STAGETIMER_EXCHANGE_(warned, true)) {
        stagetimer_write_stream_(stderr, line, strlen(line));
    }
}

static inline void stagetimer_retire_thread_locked_(stagetimer_thread_ *thread) {
    thread->serial = 0;
    thread->next_unused = thread->process->unused_threads;
    thread->process->unused_threads = thread;
}

/* A scope in a later destructor of the thread takes a record anew, and so brings us back here. */
STAGETIMER_COLD_ void stagetimer_thread_exits_(void *record) {
    stagetimer_thread_ *thread = (stagetimer_thread_ *)record;
    stagetimer_gate_v2_ = &thread->gate;
    stagetimer_forget_hooks_(thread);
    thread->inside = true;
    stagetimer_unwind_(thread, thread->frames);
    thread->inside = false;
    STAGETIMER_CHECK_(!thread->bindings && !thread->forwards && !thread->serving);
    stagetimer_gate_v2_ = NULL;
    stagetimer_lock_(&thread->process->lock);
    stagetimer_retire_thread_locked_(thread);
    stagetimer_unlock_(&thread->process->lock);
}

/* Runs when a library is unloaded. Each thread's next scope makes its own file the key's owner. */
STAGETIMER_COLD_ void stagetimer_give_up_key_(void) {
    stagetimer_process_ *process = STAGETIMER_LOAD_(stagetimer_process_v2_);
    /* At exit, this thread may have been interrupted with the lock held. The key can stay then. */
    const stagetimer_thread_ *self = stagetimer_find_thread_(process);
    if (self && self->inside) {
        return;
    }
    stagetimer_lock_(&process->lock);
    STAGETIMER_STORE_(process->key_owner, NULL);
    pthread_key_delete(process->key);
    for (stagetimer_thread_ *thread = process->threads; thread; thread = thread->next) {
        STAGETIMER_STORE_(thread->has_key, false);
    }
    stagetimer_unlock_(&process->lock);
    stagetimer_change_epoch_(process);
}

/* Makes this file's code the one that runs at a fork and when a thread exits. The handlers for a fork come
 * first, so that none finds the lock held without them, and it does no harm to have them twice. */
STAGETIMER_COLD_ void stagetimer_take_key_(stagetimer_process_ *process) {
    stagetimer_unit_ *unit = stagetimer_this_unit_();
    if (!stagetimer_unit_is_(STAGETIMER_UNLOADING_)) {
        pthread_atfork(stagetimer_before_fork_, stagetimer_after_fork_in_parent_,
                       stagetimer_after_fork_in_child_);
    }
    stagetimer_lock_(&process->lock);
    if (!process->key_owner && !stagetimer_unit_is_(STAGETIMER_UNLOADED_) &&
        !pthread_key_create(&process->key, stagetimer_thread_exits_)) {
        STAGETIMER_STORE_(unit->give_up_key, STAGETIMER_UNLOADABLE_ ? stagetimer_give_up_key_ : NULL);
        STAGETIMER_STORE_(process->key_owner, unit);
    }
    stagetimer_unlock_(&process->lock);
}

STAGETIMER_COLD_ stagetimer_process_ *stagetimer_set_up_process_(void) {
    const int saved_errno = errno;
    stagetimer_process_ *process = STAGETIMER_LOAD_(stagetimer_process_v2_);
    process = process ? process : stagetimer_new_process_();
    if (!process) {
        stagetimer_warn_without_log_();
    } else if (!STAGETIMER_LOAD_(process->key_owner)) {
        stagetimer_take_key_(process);
    }
    errno = saved_errno;
    return process;
}

/* NULL only without memory. Its key has an owner at once, since a plugin that is passed a handle cannot be
 * one. */
static inline stagetimer_process_ *stagetimer_this_process_(void) {
    stagetimer_process_ *process = STAGETIMER_LOAD_(stagetimer_process_v2_);
    return process && STAGETIMER_LOAD_(process->key_owner) ? process : stagetimer_set_up_process_();
}

static inline stagetimer_thread_ *stagetimer_new_thread_locked_(stagetimer_process_ *process) {
    stagetimer_thread_ *thread = process->unused_threads;
    const size_t slot = process->threads ? process->threads->slot + 1 : 0;
    if (thread) {
        process->unused_threads = thread->next_unused;
    } else if (slot < 1U << STAGETIMER_SLOT_BITS_ &&
               (thread = (stagetimer_thread_ *)calloc(1, sizeof *thread)) != NULL) {
        thread->gate.epoch = &process->epoch;
        thread->process = process;
        thread->top = thread->frames;
        thread->slot = slot;
        /* Handles start from the state's address, so that two states in one program do not take each other's.
         */
        thread->last_handle = (uint64_t)(((uintptr_t)process >> 12 & 0xFFFFFF) | 1) << 39 | slot;
        thread->next = process->threads;
        STAGETIMER_STORE_(process->threads, thread);
    } else {
        return NULL;
    }
    thread->serial = ++process->threads_started;
    thread->gate.on_at = thread->gate.off_at = 0;
    stagetimer_thread_name_(thread->name);
    return thread;
}

/* Gives the calling thread a record in the process, and sees to it that its exit is noticed. NULL without
 * memory. */
STAGETIMER_COLD_ stagetimer_thread_ *stagetimer_attach_thread_(stagetimer_process_ *process) {
    const bool is_ours = process == STAGETIMER_LOAD_(stagetimer_process_v2_);
    if (is_ours) {
        stagetimer_this_process_();
    }
    stagetimer_lock_(&process->lock);
    stagetimer_thread_ *thread = stagetimer_find_thread_(process);
    if (process->key_owner) {
        const bool is_new = !thread;
        thread = is_new ? stagetimer_new_thread_locked_(process) : thread;
        if (thread && !pthread_setspecific(process->key, thread)) {
            STAGETIMER_STORE_(thread->has_key, true);
        } else if (thread && is_new) {
            stagetimer_retire_thread_locked_(thread);
            thread = NULL;
        }
    }
    stagetimer_unlock_(&process->lock);
    if (is_ours && !stagetimer_gate_v2_ && thread) {
        stagetimer_gate_v2_ = &thread->gate;
    }
    if (!thread) {
        stagetimer_raise_(process->default_pipeline, STAGETIMER_NO_MEMORY_);
        stagetimer_warn_without_log_();
    }
    return thread;
}

/* ==== src/host/caller.h ==== */
/* What every call of the library does first and last, unless the fast path serves it: it finds the thread's
 * record, keeps errno, and logs the troubles that came up.
 *
 * It also notices a call that has interrupted another, as when a signal handler calls exit and an exit
 * handler then uses the library. The thread may hold any of our locks at that point, so such a call does
 * nothing. */

typedef struct {
    stagetimer *timer;          /* NULL if the call is to do nothing with it */
    stagetimer_thread_ *thread; /* NULL then too, and without memory */
    int *error_number;
    int saved_errno;
} stagetimer_caller_;

/* Returns false if the call has interrupted another. */
STAGETIMER_ALWAYS_INLINE_ bool stagetimer_enter_process_(stagetimer_caller_ *caller,
                                                         stagetimer_process_ *process) {
    stagetimer_notice_fork_(process);
    stagetimer_thread_ *thread = stagetimer_find_thread_(process);
    if (thread &&
        STAGETIMER_RARELY_(thread->inside || __atomic_load_n(&thread->lock.holder, __ATOMIC_RELAXED) ==
                                                 STAGETIMER_HELD_BY_FAST_PATH_)) {
        return false;
    }
    caller->thread =
        thread && STAGETIMER_LOAD_(thread->has_key) ? thread : stagetimer_attach_thread_(process);
    if (caller->thread) {
        caller->thread->inside = true;
    }
    return true;
}

/* For a call that is given a handle. */
STAGETIMER_NOINLINE_ stagetimer_caller_ stagetimer_enter_(stagetimer *timer) {
    stagetimer_caller_ caller = {NULL, NULL, &errno, errno};
    caller.timer =
        stagetimer_is_valid_(timer) && stagetimer_enter_process_(&caller, timer->process) ? timer : NULL;
    return caller;
}

/* For a call that is about the calling thread, or the whole process. */
STAGETIMER_NOINLINE_ stagetimer_caller_ stagetimer_enter_thread_(void) {
    stagetimer_caller_ caller = {NULL, NULL, &errno, errno};
    const stagetimer_thread_ *thread = stagetimer_thread_of_(stagetimer_gate_v2_);
    stagetimer_process_ *process = thread ? thread->process : stagetimer_this_process_();
    if (process) {
        stagetimer_enter_process_(&caller, process);
    }
    return caller;
}

static inline void stagetimer_leave_(const stagetimer_caller_ *caller) {
    if (caller->timer) {
        stagetimer_log_troubles_(caller->timer->pipeline);
    }
    if (caller->thread) {
        caller->thread->inside = false;
    }
    *caller->error_number = caller->saved_errno;
}

/* Declares a caller that leaves when its block exits. */
#define STAGETIMER_CALLER_ __attribute__((cleanup(stagetimer_leave_))) stagetimer_caller_

/* ==== src/calls/fast.h ==== */
/* The fast path: a scope that needs no hook costs two reads of the clock, one hash lookup and its thread's
 * own lock. It allocates nothing and makes no system call. Each function here does all of its job or none of
 * it. */

STAGETIMER_ALWAYS_INLINE_ uint64_t stagetimer_quick_now_(unsigned flags) {
    return flags & STAGETIMER_NO_COUNTER_ ? stagetimer_monotonic_ns_() : stagetimer_counter_();
}

/* Opens a scope on a thread that is known to be on, if its lane has seen it before. Returns 0 if it has not.
 */
STAGETIMER_ALWAYS_INLINE_ stagetimer_scope stagetimer_open_known_node_(stagetimer_thread_ *thread,
                                                                       const stagetimer_name_ *name,
                                                                       unsigned flags) {
    const uint32_t at = stagetimer_find_(&thread->lane->tree, thread->top->node, name);
    if (STAGETIMER_RARELY_(!stagetimer_lane_at_(thread->lane, at)->is_quick)) {
        return 0;
    }
    stagetimer_frame_ *frame = stagetimer_fill_frame_(thread, name, at, flags);
    const stagetimer_scope scope = frame->handle;
    frame->start_ticks = stagetimer_quick_now_(flags);
    STAGETIMER_STORE_(thread->top, frame);
    if (!scope) {
        __builtin_unreachable(); /* which spares the callers a test */
    }
    return scope;
}

/* The same for a scope that is new to its lane, as each is once in every request, if no limit or filter is
 * near. */
STAGETIMER_NOINLINE_ stagetimer_scope stagetimer_open_new_node_(stagetimer_thread_ *thread,
                                                                const stagetimer_name_ *name,
                                                                unsigned flags) {
    stagetimer_lane_ *lane = thread->lane;
    stagetimer_tree_ *tree = &lane->tree;
    const uint32_t parent = thread->top->node;
    if (tree->count >= STAGETIMER_MIN_(tree->capacity, (uint32_t)STAGETIMER_MAX_PATHS_ / 2) ||
        tree->nodes[parent].depth >= STAGETIMER_MAX_DEPTH_ || lane->settings->chosen.desc.targets ||
        name->table != &thread->process->names) {
        return 0;
    }
    const uint32_t at = stagetimer_fill_node_(tree, parent, name);
    stagetimer_frame_ *frame = stagetimer_fill_frame_(thread, name, at, flags);
    frame->start_ticks = stagetimer_quick_now_(flags);
    stagetimer_start_node_(lane, at, frame->start_ticks);
    STAGETIMER_STORE_(tree->count, at + 1);
    STAGETIMER_STORE_(thread->top, frame);
    return frame->handle;
}

/* Either of those, unless the scope has a hook. `flags` adds to the thread's. */
STAGETIMER_ALWAYS_INLINE_ stagetimer_scope stagetimer_open_quickly_(stagetimer_thread_ *thread,
                                                                    const stagetimer_name_ *name,
                                                                    unsigned flags) {
    if (thread->slow_kinds >> name->kind & 1) {
        return 0;
    }
    const stagetimer_scope scope = stagetimer_open_known_node_(thread, name, flags | thread->scope_flags);
    return scope ? scope : stagetimer_open_new_node_(thread, name, flags | thread->scope_flags);
}

/* Ends the top frame, whose flags are `flags` and none of the slow ones. Returns false if the slow path must.
 */
STAGETIMER_ALWAYS_INLINE_ bool stagetimer_close_quickly_(stagetimer_thread_ *thread, unsigned flags,
                                                         uint64_t *end_ticks) {
    stagetimer_frame_ *frame = thread->top;
    *end_ticks = stagetimer_quick_now_(flags);
    const uint64_t total_ticks = *end_ticks - frame->start_ticks;
    const uint64_t self_ticks = total_ticks - frame->inner_ticks;
    if (STAGETIMER_RARELY_((int64_t)self_ticks < 0 ||
                           !stagetimer_try_lock_(&thread->lock, STAGETIMER_HELD_BY_FAST_PATH_))) {
        return false;
    }
    stagetimer_lane_ *lane = frame->lane;
    /* The epoch is checked under the lock: a profile that stops changes it, and then visits each thread. */
    if (STAGETIMER_RARELY_(
            __atomic_load_n(&thread->process->epoch, __ATOMIC_RELAXED) != thread->flags_epoch ||
            (flags & STAGETIMER_IS_STEP_ &&
             (lane->profile || !stagetimer_step_is_plain_(lane, frame->step))) ||
            (flags & STAGETIMER_TRACED_ && thread->event_count >= STAGETIMER_EVENT_BUFFER_ - 1))) {
        stagetimer_unlock_(&thread->lock);
        return false;
    }
    if (flags & STAGETIMER_TRACED_) {
        thread->events[thread->event_count++] =
            stagetimer_pack_event_(frame->start_ticks, total_ticks, frame->node);
    }
    stagetimer_count_call_(stagetimer_lane_at_(lane, frame->node), total_ticks, self_ticks);
    frame[-1].inner_ticks += total_ticks;
    if (flags & STAGETIMER_IS_STEP_) {
        stagetimer_describe_step_(&lane->steps.items[lane->steps.count++], frame, *end_ticks, total_ticks);
        lane->in_step = false;
    }
    STAGETIMER_STORE_(thread->top, frame - 1);
    stagetimer_unlock_(&thread->lock);
    return true;
}

/* Where the thread remembers the name that it last found at this address. The text there may have changed
 * since. */
STAGETIMER_ALWAYS_INLINE_ const stagetimer_name_ **stagetimer_recent_name_(stagetimer_thread_ *thread,
                                                                           const char *text) {
    return &thread->recent_names[(uint32_t)(uintptr_t)text * 0x9E3779B1U >> 24 &
                                 (STAGETIMER_RECENT_NAMES_ - 1)];
}

/* A run-time name that the process has already, or NULL. The table has only repaired names, so one that is
 * found there needs no repair. */
STAGETIMER_ALWAYS_INLINE_ const stagetimer_name_ *
stagetimer_known_name_(stagetimer_thread_ *thread, const char *text, stagetimer_kind_ kind) {
    const stagetimer_name_ **recent = stagetimer_recent_name_(thread, text);
    if (STAGETIMER_RARELY_(!text || !*text)) {
        return NULL;
    }
    if (STAGETIMER_RARELY_(!*recent || (*recent)->kind != kind || strcmp((*recent)->text, text) != 0)) {
        *recent = stagetimer_intern_(&thread->process->names, text, strlen(text), kind, NULL, false);
    }
    return *recent;
}

/* ==== src/calls/scopes.h ==== */
/* Opening and closing scopes, for the macros and for push and pop. Each entry tries the fast path, and falls
 * back on one slow function. */

/* Where a file has a default device, its first scope must give that to the default timer. */
#ifdef STAGETIMER_CUDA
#define STAGETIMER_BEFORE_SLOW_SCOPE_() (void)stagetimer_default()
#else
#define STAGETIMER_BEFORE_SLOW_SCOPE_() (void)0
#endif

/* The calling thread, if its scopes are known to be on. */
STAGETIMER_ALWAYS_INLINE_ stagetimer_thread_ *stagetimer_thread_if_on_(void) {
    stagetimer_gate_ *gate = stagetimer_gate_v2_;
    return stagetimer_known_on_(gate) ? stagetimer_thread_of_(gate) : NULL;
}

/* Names are never freed, so one is not made for shapes that the profile would leave out. */
static inline const stagetimer_name_ *
stagetimer_shaped_name_(stagetimer_thread_ *thread, const stagetimer_name_ *op, const char *shapes) {
    stagetimer_pipeline_ *pipeline = thread->lane->target->pipeline;
    if (thread->takes_new_shapes) {
        return stagetimer_name_of_(pipeline, shapes, STAGETIMER_SHAPE_, op, false);
    }
    const stagetimer_name_ *known =
        stagetimer_intern_(&thread->process->names, shapes, strlen(shapes), STAGETIMER_SHAPE_, op, false);
    stagetimer_count_trouble_(&pipeline->troubles, STAGETIMER_TOO_MANY_SHAPES_, !known);
    return known ? known : op;
}

/* Opens a scope with a literal name if there is a `site`, and otherwise with `text`. `shapes` may be NULL. */
STAGETIMER_NOINLINE_ stagetimer_scope stagetimer_open_slowly_(stagetimer_site_ *site, const char *text,
                                                              stagetimer_kind_ kind, const char *shapes) {
    STAGETIMER_BEFORE_SLOW_SCOPE_();
    const STAGETIMER_CALLER_ caller = stagetimer_enter_thread_();
    stagetimer_thread_ *thread = caller.thread;
    if (!stagetimer_is_recording_(thread)) {
        return 0;
    }
    stagetimer_pipeline_ *pipeline = thread->lane->target->pipeline;
    const stagetimer_name_ *name =
        site ? STAGETIMER_LOAD_(site->name) : stagetimer_known_name_(thread, text, kind);
    if (!name || name->table != &thread->process->names) {
        name = stagetimer_name_of_(pipeline, site ? site->text : text, kind, NULL, site != NULL);
        if (site && name != stagetimer_other_for_(thread->process, kind)) {
            STAGETIMER_STORE_(site->name, name);
        }
    }
    if (shapes && *shapes && thread->gate.wants_shapes) {
        name = stagetimer_shaped_name_(thread, name, shapes);
    }
    return stagetimer_open_frame_(thread, name, 0, 0);
}

/* The macros' way is split into small functions, each for one clock, so that none pays for another's
 * registers. */
STAGETIMER_NOINLINE_ stagetimer_scope stagetimer_open_site_new_node_(stagetimer_site_ *site,
                                                                     stagetimer_thread_ *thread) {
    const stagetimer_scope scope =
        stagetimer_open_new_node_(thread, STAGETIMER_LOAD_(site->name), thread->scope_flags);
    return scope ? scope : stagetimer_open_slowly_(site, NULL, site->kind, NULL);
}

STAGETIMER_NOINLINE_ stagetimer_scope stagetimer_open_site_monotonic_(stagetimer_site_ *site,
                                                                      stagetimer_thread_ *thread,
                                                                      const stagetimer_name_ *name) {
    const stagetimer_scope scope =
        stagetimer_open_known_node_(thread, name, thread->scope_flags | STAGETIMER_NO_COUNTER_);
    return STAGETIMER_RARELY_(!scope) ? stagetimer_open_site_new_node_(site, thread) : scope;
}

STAGETIMER_FOR_MACROS_ stagetimer_scope stagetimer_open_site_(stagetimer_site_ *site,
                                                              stagetimer_gate_ *gate) {
    stagetimer_thread_ *thread = stagetimer_thread_of_(gate);
    const stagetimer_name_ *name = STAGETIMER_LOAD_(site->name);
    if (STAGETIMER_RARELY_(!name || !stagetimer_known_on_(gate) || thread->slow_kinds >> site->kind & 1)) {
        return stagetimer_open_slowly_(site, NULL, site->kind, NULL);
    }
    if (STAGETIMER_RARELY_(thread->scope_flags & STAGETIMER_NO_COUNTER_)) {
        return stagetimer_open_site_monotonic_(site, thread, name);
    }
    const stagetimer_scope scope = stagetimer_open_known_node_(thread, name, thread->scope_flags);
    return STAGETIMER_RARELY_(!scope) ? stagetimer_open_site_new_node_(site, thread) : scope;
}

STAGETIMER_NOINLINE_ stagetimer_scope stagetimer_open_text_(const char *text, stagetimer_kind_ kind,
                                                            const char *shapes) {
    stagetimer_thread_ *thread = stagetimer_thread_if_on_();
    const stagetimer_name_ *name = thread ? stagetimer_known_name_(thread, text, kind) : NULL;
    if (name && shapes && *shapes && thread->gate.wants_shapes) {
        name = stagetimer_intern_(&thread->process->names, shapes, strlen(shapes), STAGETIMER_SHAPE_, name,
                                  false);
    }
    const stagetimer_scope scope = name ? stagetimer_open_quickly_(thread, name, 0) : 0;
    return scope ? scope : stagetimer_open_slowly_(NULL, text, kind, shapes);
}

STAGETIMER_API_ stagetimer_scope stagetimer_push(const char *stage) {
    return stagetimer_known_off_(stagetimer_gate_v2_) ? 0
                                                      : stagetimer_open_text_(stage, STAGETIMER_STAGE_, NULL);
}

STAGETIMER_API_ stagetimer_scope stagetimer_push_op(const char *op, const char *shapes) {
    return stagetimer_known_off_(stagetimer_gate_v2_) ? 0 : stagetimer_open_text_(op, STAGETIMER_OP_, shapes);
}

STAGETIMER_API_ bool stagetimer_wants_shapes(void) {
    if (!stagetimer_may_want_shapes_()) {
        return false;
    }
    const STAGETIMER_CALLER_ caller = stagetimer_enter_thread_();
    return stagetimer_is_recording_(caller.thread) && caller.thread->gate.wants_shapes;
}

/* Twice a name's size, so that one that is too long is cut by our rules. */
typedef struct {
    char text[2 * STAGETIMER_NAME_SIZE_];
} stagetimer_formatted_;

/* Returns its length. */
static inline STAGETIMER_PRINTF_(2, 0) size_t
    stagetimer_format_name_(stagetimer_formatted_ *name, const char *format, va_list arguments) {
    const int saved_errno = errno;
    const int length = format ? vsnprintf(name->text, sizeof name->text, format, arguments) : -1;
    if (length < 0) {
        name->text[0] = '\0';
    }
    errno = saved_errno;
    return (size_t)STAGETIMER_MIN_(STAGETIMER_MAX_(length, 0), (int)sizeof name->text - 1);
}

STAGETIMER_FOR_MACROS_ stagetimer_scope stagetimer_open_named_(const char *format, ...) {
    stagetimer_formatted_ name;
    if (stagetimer_known_off_(stagetimer_gate_v2_)) {
        return 0;
    }
    va_list arguments;
    va_start(arguments, format);
    const size_t length = stagetimer_format_name_(&name, format, arguments);
    va_end(arguments);
    stagetimer_thread_ *thread = stagetimer_thread_if_on_();
    const stagetimer_name_ *known =
        thread && length
            ? stagetimer_intern_(&thread->process->names, name.text, length, STAGETIMER_STAGE_, NULL, false)
            : NULL;
    const stagetimer_scope scope = known ? stagetimer_open_quickly_(thread, known, 0) : 0;
    return scope ? scope : stagetimer_open_slowly_(NULL, name.text, STAGETIMER_STAGE_, NULL);
}

STAGETIMER_FOR_MACROS_ stagetimer_scope stagetimer_open_shaped_(stagetimer_site_ *site, const char *format,
                                                                ...) {
    stagetimer_formatted_ shapes;
    va_list arguments;
    va_start(arguments, format);
    stagetimer_format_name_(&shapes, format, arguments);
    va_end(arguments);
    return STAGETIMER_LOAD_(site->name) ? stagetimer_open_text_(site->text, STAGETIMER_OP_, shapes.text)
                                        : stagetimer_open_slowly_(site, NULL, STAGETIMER_OP_, shapes.text);
}

/* A step inside another is timed as a stage, but is no step of the series or of a profile's window. */
STAGETIMER_NOINLINE_ stagetimer_scope stagetimer_open_step_slowly_(int64_t index) {
    STAGETIMER_BEFORE_SLOW_SCOPE_();
    const STAGETIMER_CALLER_ caller = stagetimer_enter_thread_();
    stagetimer_thread_ *thread = caller.thread;
    if (!stagetimer_is_recording_(thread)) {
        return 0;
    }
    const stagetimer_engine_ *engine = stagetimer_engine_of_(thread->process);
    const bool is_outermost = !thread->lane->in_step;
    if (is_outermost && STAGETIMER_LOAD_(thread->lane->profile) && engine) {
        engine->profile.step_begins(thread, index);
    }
    return stagetimer_open_frame_(thread, thread->process->own.step, is_outermost ? STAGETIMER_IS_STEP_ : 0,
                                  index);
}

STAGETIMER_API_ stagetimer_scope stagetimer_push_step(int64_t index) {
    stagetimer_thread_ *thread = stagetimer_thread_if_on_();
    if (thread && !thread->lane->in_step && !STAGETIMER_LOAD_(thread->lane->profile) &&
        stagetimer_has_room_(thread)) {
        thread->top[1].step = index;
        const stagetimer_scope scope =
            stagetimer_open_quickly_(thread, thread->process->own.step, STAGETIMER_IS_STEP_);
        if (scope) {
            thread->lane->in_step = true;
            return scope;
        }
    }
    return stagetimer_known_off_(stagetimer_gate_v2_) ? 0 : stagetimer_open_step_slowly_(index);
}

/* The calling thread's frame for a handle. If it has none, the scope may be another thread's. */
static inline stagetimer_frame_ *stagetimer_own_frame_(stagetimer_thread_ *thread, stagetimer_scope scope) {
    stagetimer_frame_ *frame = thread ? stagetimer_find_frame_(thread, scope) : NULL;
    if (thread && !frame && thread->slot != scope % (1U << STAGETIMER_SLOT_BITS_)) {
        stagetimer_end_from_elsewhere_(thread->process, scope);
    }
    return frame && !stagetimer_in_hook_(thread) ? frame : NULL;
}

/* Ends a scope and whatever is still open inside it. */
STAGETIMER_NOINLINE_ void stagetimer_close_slowly_(stagetimer_scope scope) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_thread_();
    const stagetimer_frame_ *frame = stagetimer_own_frame_(caller.thread, scope);
    if (!frame || !caller.thread) {
        return;
    }
    if (frame == caller.thread->top) {
        stagetimer_close_frame_(caller.thread);
    } else {
        stagetimer_unwind_(caller.thread, frame - 1);
    }
}

/* Whether the scope is the thread's top frame, and has no flag from `slow_flags` up. */
STAGETIMER_ALWAYS_INLINE_ bool stagetimer_is_plain_top_(const stagetimer_thread_ *thread,
                                                        stagetimer_scope scope, unsigned slow_flags) {
    return thread && thread->top->handle == scope && thread->top->flags < slow_flags;
}

STAGETIMER_ALWAYS_INLINE_ void stagetimer_close_with_(stagetimer_thread_ *thread, unsigned flags) {
    uint64_t end_ticks;
    if (STAGETIMER_RARELY_(!stagetimer_close_quickly_(thread, flags, &end_ticks))) {
        stagetimer_close_slowly_(thread->top->handle);
    }
}

STAGETIMER_NOINLINE_ void stagetimer_close_monotonic_(stagetimer_thread_ *thread) {
    stagetimer_close_with_(thread, (thread->top->flags & STAGETIMER_TRACED_) | STAGETIMER_NO_COUNTER_);
}

STAGETIMER_NOINLINE_ void stagetimer_close_step_(stagetimer_thread_ *thread) {
    stagetimer_close_with_(thread, thread->top->flags | STAGETIMER_IS_STEP_);
}

STAGETIMER_FOR_MACROS_ void stagetimer_close_scope_(stagetimer_scope scope, stagetimer_gate_ *gate) {
    stagetimer_thread_ *thread = stagetimer_thread_of_(gate);
    if (!STAGETIMER_RARELY_(!stagetimer_is_plain_top_(thread, scope, STAGETIMER_NO_COUNTER_))) {
        stagetimer_close_with_(thread, thread->top->flags & STAGETIMER_TRACED_);
    } else if (stagetimer_is_plain_top_(thread, scope, STAGETIMER_IS_STEP_)) {
        stagetimer_close_monotonic_(thread);
    } else if (stagetimer_is_plain_top_(thread, scope, STAGETIMER_HOOKED_)) {
        stagetimer_close_step_(thread);
    } else {
        stagetimer_close_slowly_(scope);
    }
}

/* ==== src/core/values.h ==== */
/* Counts, gauges, marks and measures. Each is a node of the lane's tree, under the scope that it was given
 * in. */

/* Readers take a value's amount in one load, so its thread can change it without the lock. */
STAGETIMER_ALWAYS_INLINE_ void stagetimer_update_value_(stagetimer_lane_totals_ *totals,
                                                        stagetimer_kind_ kind, double amount) {
    stagetimer_store_double_(&totals->amount,
                             stagetimer_combine_(kind, stagetimer_load_double_(&totals->amount), amount));
}

/* Whether the node is the first with its name in the lane, under any scope. */
static inline bool stagetimer_is_first_of_name_(const stagetimer_lane_ *lane, uint32_t at) {
    uint32_t first = STAGETIMER_FIRST_NODE_;
    while (lane->tree.nodes[first].name != lane->tree.nodes[at].name) {
        first++;
    }
    return first == at;
}

static inline void stagetimer_trace_value_(stagetimer_thread_ *thread, uint32_t at, double amount,
                                           uint64_t now_ticks) {
    uint64_t bits;
    memcpy(&bits, &amount, sizeof bits);
    stagetimer_lock_thread_(thread);
    thread->events[thread->event_count] = stagetimer_pack_event_(now_ticks, 0, at);
    thread->events[thread->event_count + 1] = stagetimer_pack_note_(STAGETIMER_NOTE_AMOUNT_, bits);
    stagetimer_buffered_locked_(thread, 2);
    stagetimer_unlock_(&thread->lock);
}

/* Gives a value under a node of the thread's lane. `now_ticks` matters for a mark, and if it is `traced`. */
STAGETIMER_NOINLINE_ void stagetimer_give_value_(stagetimer_thread_ *thread, uint32_t parent,
                                                 const stagetimer_name_ *name, double amount,
                                                 uint64_t now_ticks, bool traced) {
    stagetimer_lane_ *lane = thread->lane;
    uint32_t at = stagetimer_find_(&lane->tree, parent, name);
    at = at ? at : stagetimer_add_to_lane_(lane, parent, name, true);
    if (!at) {
        return;
    }
    stagetimer_lane_totals_ *totals = stagetimer_lane_at_(lane, at);
    const bool is_new = !totals->calls;
    if (is_new) {
        stagetimer_lock_thread_(thread);
        stagetimer_store_double_(&totals->amount, amount);
        totals->mark_ticks = now_ticks;
        totals->calls = 1;
        stagetimer_unlock_(&thread->lock);
    } else {
        stagetimer_update_value_(totals, name->kind, amount);
    }
    if (traced &&
        (name->kind != STAGETIMER_MARK_VALUE_ || (is_new && stagetimer_is_first_of_name_(lane, at)))) {
        stagetimer_trace_value_(thread, at, amount, now_ticks);
    }
}

/* The value that has this name, of whichever kind, or NULL. */
STAGETIMER_COLD_ const stagetimer_name_ *stagetimer_find_value_(stagetimer_process_ *process,
                                                                const char *text) {
    char copy[STAGETIMER_NAME_SIZE_];
    const size_t length = stagetimer_copy_text_(copy, sizeof copy, text && *text ? text : "(unnamed)");
    const stagetimer_name_ *name = NULL;
    for (int kind = STAGETIMER_COUNT_VALUE_; !name && kind <= STAGETIMER_MEASURE_VALUE_; kind++) {
        name = stagetimer_intern_(&process->names, copy, length, (stagetimer_kind_)kind, NULL, false);
    }
    return name;
}

/* NULL past the limit, and if the name is another kind's: outputs have one key for each name. */
STAGETIMER_COLD_ const stagetimer_name_ *stagetimer_value_name_(stagetimer_pipeline_ *pipeline,
                                                                const char *text, stagetimer_kind_ kind,
                                                                bool is_ours) {
    static const char *const kinds[] = {"count", "gauge", "mark", "measure"};
    const stagetimer_name_ *taken = stagetimer_find_value_(pipeline->handle.process, text);
    if (!taken || taken->kind == kind) {
        return stagetimer_name_of_(pipeline, text, kind, NULL, is_ours);
    }
    if (STAGETIMER_ADD_(pipeline->troubles.counts[STAGETIMER_MIXED_VALUE_], 1) == 1) {
        stagetimer_log_(pipeline, STAGETIMER_WARNING,
                        "\"%s\" is a %s, and cannot be a %s too; rename one of them", taken->text,
                        kinds[taken->kind - STAGETIMER_COUNT_VALUE_], kinds[kind - STAGETIMER_COUNT_VALUE_]);
    }
    return NULL;
}

/* ==== src/calls/values.h ==== */
/* stagetimer_count, _gauge and _mark. */

STAGETIMER_NOINLINE_ void stagetimer_value_slowly_(const char *text, stagetimer_kind_ kind, double amount) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_thread_();
    stagetimer_thread_ *thread = caller.thread;
    if (!stagetimer_is_recording_(thread)) {
        return;
    }
    stagetimer_pipeline_ *pipeline = thread->lane->target->pipeline;
    const stagetimer_name_ *name = stagetimer_known_name_(thread, text, kind);
    const bool traced = thread->scope_flags & STAGETIMER_TRACED_;
    name = name ? name : stagetimer_value_name_(pipeline, text, kind, false);
    if (name) {
        const uint64_t now_ticks =
            traced || kind == STAGETIMER_MARK_VALUE_ ? stagetimer_lane_now_(thread->lane) : 0;
        stagetimer_give_value_(thread, thread->top->node, name, amount, now_ticks, traced);
    }
    stagetimer_log_troubles_(pipeline);
}

/* Outside a profile, a value that its lane has had before takes no lock and reads no clock. */
STAGETIMER_ALWAYS_INLINE_ void stagetimer_take_value_(const char *text, stagetimer_kind_ kind,
                                                      double amount) {
    stagetimer_thread_ *thread = stagetimer_thread_if_on_();
    if (!stagetimer_is_finite_(amount)) {
        return;
    }
    const stagetimer_name_ *name = thread && !(thread->scope_flags & STAGETIMER_TRACED_)
                                       ? stagetimer_known_name_(thread, text, kind)
                                       : NULL;
    const uint32_t at = name ? stagetimer_find_(&thread->lane->tree, thread->top->node, name) : 0;
    if (at) {
        stagetimer_update_value_(stagetimer_lane_at_(thread->lane, at), kind, amount);
    } else if (!stagetimer_known_off_(stagetimer_gate_v2_)) {
        stagetimer_value_slowly_(text, kind, amount);
    }
}

STAGETIMER_API_ void stagetimer_count(const char *name, double amount) {
    stagetimer_take_value_(name, STAGETIMER_COUNT_VALUE_, amount);
}

STAGETIMER_API_ void stagetimer_gauge(const char *name, double level) {
    stagetimer_take_value_(name, STAGETIMER_GAUGE_VALUE_, level);
}

STAGETIMER_API_ void stagetimer_mark(const char *name) {
    stagetimer_take_value_(name, STAGETIMER_MARK_VALUE_, 0);
}

/* ==== src/core/batch.h ==== */
/* Making a batch from the handles that the program passed. */

/* Mostly the request's stamp tells, and is raised to the batch's. The members are searched only for a repeat,
 * or if another thread is batching the request too. */
static inline bool stagetimer_is_member_(const stagetimer_batch_ *batch, stagetimer_request_ *request) {
    for (uint64_t stamp = STAGETIMER_LOAD_(request->last_batch); stamp < batch->stamp;) {
        if (STAGETIMER_REPLACE_(request->last_batch, &stamp, batch->stamp)) {
            return false;
        }
    }
    for (size_t i = 0; i < batch->member_count; i++) {
        if (batch->members[i] == request) {
            return true;
        }
    }
    return false;
}

/* NULL members, repeats and those that are off are left out, and a batch among them stands for its own. */
STAGETIMER_NOINLINE_ void stagetimer_add_member_(stagetimer_batch_ *batch, stagetimer *given) {
    stagetimer_pipeline_ *pipeline = batch->accumulator.handle.pipeline;
    const stagetimer_batch_ *inner = stagetimer_is_valid_(given) ? stagetimer_as_batch_(given) : NULL;
    stagetimer_request_ *request = stagetimer_is_valid_(given) ? stagetimer_as_request_(given) : NULL;
    for (size_t i = 0; inner && i < inner->member_count; i++) {
        stagetimer_add_member_(batch, &inner->members[i]->accumulator.handle);
    }
    if (request && given->pipeline != pipeline) {
        stagetimer_raise_(pipeline, STAGETIMER_MIXED_BATCH_);
    }
    if (!request || given->pipeline != pipeline || STAGETIMER_LOAD_(given->off)) {
        return;
    }
    void *members = batch->member_count < batch->member_capacity
                        ? batch->members
                        : stagetimer_grow_(batch->members, &batch->member_capacity, batch->member_count,
                                           sizeof(stagetimer_request_ *));
    if (!members) {
        stagetimer_raise_(pipeline, STAGETIMER_NO_MEMORY_);
        stagetimer_note_missing_(&request->accumulator, STAGETIMER_MISSING_MEMORY_);
        return;
    }
    batch->members = (stagetimer_request_ **)members;
    if (!stagetimer_is_member_(batch, request)) {
        stagetimer_hold_(given);
        batch->members[batch->member_count++] = request;
    }
}

/* A batch with one reference, of the pipeline of `first`, which is the first valid handle. It is timed as
 * that one would be, and is off if it has no member. NULL without memory. */
static inline stagetimer *stagetimer_make_batch_(const stagetimer_thread_ *thread, stagetimer *first,
                                                 stagetimer *const *requests, size_t count) {
    stagetimer_shard_ *shard = stagetimer_shard_of_(first->pipeline, thread);
    stagetimer_settings_ *settings =
        first->role == STAGETIMER_A_PIPELINE_ ? NULL : stagetimer_as_accumulator_(first)->settings;
    stagetimer_accumulator_ *taken =
        shard ? stagetimer_take_from_shard_(shard, STAGETIMER_A_BATCH_, settings) : NULL;
    stagetimer_batch_ *batch = (stagetimer_batch_ *)(void *)taken;
    if (!batch) {
        return NULL;
    }
    batch->stamp = STAGETIMER_ADD_(first->pipeline->batches_made, 1);
    for (size_t i = 0; i < count; i++) {
        stagetimer_add_member_(batch, requests[i]);
    }
    STAGETIMER_STORE_(taken->handle.off, !batch->member_count);
    return &taken->handle;
}

/* ==== src/core/recent.h ==== */
/* Which request a pipeline's timer stands for when it is read: the one that the thread last used, or the one
 * that finished last. Each shard remembers its own. */

/* Puts `timer` in one of a shard's two places, and returns what to release once the shard is unlocked. A
 * pipeline that has been destroyed remembers nothing, since nobody would release it. */
static inline stagetimer *stagetimer_remember_locked_(stagetimer_shard_ *shard, stagetimer **place,
                                                      stagetimer *timer) {
    STAGETIMER_CHECK_(stagetimer_is_locked_(&shard->lock));
    stagetimer *earlier = *place;
    *place = STAGETIMER_LOAD_(shard->pipeline->handle.users) ? stagetimer_hold_(timer) : NULL;
    return earlier;
}

STAGETIMER_NOINLINE_ void stagetimer_remember_used_(stagetimer_shard_ *shard,
                                                    const stagetimer_thread_ *thread, stagetimer *timer) {
    stagetimer_lock_(&shard->lock);
    stagetimer *earlier = stagetimer_remember_locked_(shard, &shard->last_used, timer);
    shard->used_by = thread->serial;
    stagetimer_unlock_(&shard->lock);
    stagetimer_release_(earlier);
}

static inline void stagetimer_remember_finished_(stagetimer_request_ *request, uint64_t now_ticks) {
    stagetimer_shard_ *shard = request->accumulator.shard;
    stagetimer_lock_(&shard->lock);
    stagetimer *earlier =
        stagetimer_remember_locked_(shard, &shard->last_finished, &request->accumulator.handle);
    shard->finished_ticks = now_ticks;
    stagetimer_unlock_(&shard->lock);
    stagetimer_release_(earlier);
}

/* These two return a reference, or NULL. */
static inline stagetimer *stagetimer_last_used_(const stagetimer_pipeline_ *pipeline,
                                                const stagetimer_thread_ *thread) {
    stagetimer_shard_ *shard = stagetimer_find_shard_(pipeline, thread);
    stagetimer *used = NULL;
    if (shard) {
        stagetimer_lock_(&shard->lock);
        used = shard->used_by == thread->serial ? stagetimer_hold_(shard->last_used) : NULL;
        stagetimer_unlock_(&shard->lock);
    }
    return used;
}

STAGETIMER_COLD_ stagetimer *stagetimer_last_finished_(const stagetimer_pipeline_ *pipeline) {
    stagetimer *latest = NULL;
    uint64_t latest_ticks = 0;
    for (stagetimer_shard_ *shard = NULL; (shard = stagetimer_next_shard_(pipeline, shard)) != NULL;) {
        stagetimer *earlier = NULL;
        stagetimer_lock_(&shard->lock);
        if (shard->last_finished && (!latest || shard->finished_ticks > latest_ticks)) {
            earlier = latest;
            latest = stagetimer_hold_(shard->last_finished);
            latest_ticks = shard->finished_ticks;
        }
        stagetimer_unlock_(&shard->lock);
        stagetimer_release_(earlier);
    }
    return latest;
}

/* Forgets the pipeline's ended requests and batches, or all of them. */
STAGETIMER_COLD_ void stagetimer_forget_recent_(const stagetimer_pipeline_ *pipeline, bool all) {
    for (stagetimer_shard_ *shard = NULL; (shard = stagetimer_next_shard_(pipeline, shard)) != NULL;) {
        stagetimer_lock_(&shard->lock);
        stagetimer *used = shard->last_used;
        const stagetimer_request_ *request = stagetimer_as_request_(used);
        const bool has_ended =
            used && (request ? stagetimer_is_finished_(request)
                             : !STAGETIMER_LOAD_(stagetimer_as_accumulator_(used)->links.first));
        used = all || has_ended ? stagetimer_remember_locked_(shard, &shard->last_used, NULL) : NULL;
        stagetimer *finished = stagetimer_remember_locked_(shard, &shard->last_finished, NULL);
        stagetimer_unlock_(&shard->lock);
        stagetimer_release_(used);
        stagetimer_release_(finished);
    }
}

/* ==== src/core/request.h ==== */
/* A request's life: its start, where a lane belongs in it, and its finish. */

/* With one reference. It stays off if its pipeline is off now. Without memory it is NULL, and the thread is
 * left with no request to read rather than with an earlier one. */
STAGETIMER_NOINLINE_ stagetimer_request_ *
stagetimer_start_request_(stagetimer_thread_ *thread, stagetimer_pipeline_ *pipeline, bool is_explicit) {
    stagetimer_shard_ *shard = stagetimer_shard_of_(pipeline, thread);
    stagetimer_accumulator_ *taken =
        shard ? stagetimer_take_from_shard_(shard, STAGETIMER_A_REQUEST_, NULL) : NULL;
    if (!taken) {
        stagetimer_forget_recent_(pipeline, false);
        return NULL;
    }
    stagetimer_request_ *request = (stagetimer_request_ *)(void *)taken;
    request->is_explicit = is_explicit;
    request->has_own_clock = taken->settings->chosen.desc.now_ns != NULL;
    request->number = STAGETIMER_ADD_(pipeline->started, 1);
    request->switched_off = STAGETIMER_LOAD_(pipeline->handle.switched_off);
    request->unattributed_visits = STAGETIMER_LOAD_(thread->process->unattributed_visits);
    request->outcome = STAGETIMER_SUCCEEDED;
    request->id[0] = '\0';
    STAGETIMER_STORE_(request->recording_profile, 0);
    if (request->labels) {
        request->labels->count = 0;
        STAGETIMER_STORE_(request->label_set, NULL);
    }
    const bool is_off = STAGETIMER_LOAD_(pipeline->handle.off);
    STAGETIMER_STORE_(taken->handle.off, is_off);
    STAGETIMER_STORE_(taken->handle.switched_off, is_off);
    STAGETIMER_STORE_(request->progress, STAGETIMER_OPEN_);
    if (!STAGETIMER_LOAD_(pipeline->concurrent) && STAGETIMER_ADD_(pipeline->open, 1) > 1) {
        (void)STAGETIMER_EXCHANGE_(pipeline->concurrent, true);
    }
    shard->started_by = thread->serial;
    stagetimer_remember_used_(shard, thread, &taken->handle);
    return request;
}

/* Its id, or else its number. */
static inline void stagetimer_id_locked_(const stagetimer_request_ *request, char id[STAGETIMER_NAME_SIZE_]) {
    stagetimer_text_ text = stagetimer_buffer_text_(id, STAGETIMER_NAME_SIZE_);
    if (request->id[0]) {
        stagetimer_put_(&text, request->id);
    } else {
        stagetimer_put_fixed_(&text, request->number, 0);
    }
    stagetimer_terminate_(&text);
}

/* The node of the request's tree that a node of the linked lane is merged into. */
STAGETIMER_NOINLINE_ uint32_t stagetimer_counterpart_locked_(const stagetimer_link_ *link, uint32_t at) {
    if (at == STAGETIMER_ROOT_) {
        return link->root_node;
    }
    const stagetimer_node_ *node = &link->lane->tree.nodes[at];
    return stagetimer_child_within_(link->accumulator->handle.pipeline, &link->accumulator->tree,
                                    stagetimer_counterpart_locked_(link, node->parent), node->name->plain,
                                    STAGETIMER_MAX_PATHS_);
}

/* Decides where a new lane's scopes belong in one request: under the scope that the thread already has open
 * for it; or else right under its forward, if no other thread counts as its own. */
STAGETIMER_NOINLINE_ void stagetimer_place_link_locked_(stagetimer_link_ *link) {
    stagetimer_request_ *request = (stagetimer_request_ *)(void *)link->accumulator;
    const stagetimer_thread_ *thread = link->lane->thread;
    STAGETIMER_EACH_(const stagetimer_link_, outer, link->accumulator->links, in_accumulator) {
        if (!outer->is_bound) {
            break;
        }
        if (outer->lane->thread == thread && !outer->lane->ambient) {
            const stagetimer_frame_ *frame = thread->top;
            while (frame->lane != outer->lane) {
                frame--;
            }
            link->root_node = stagetimer_counterpart_locked_(outer, frame->node);
            link->beside = outer->beside;
            return;
        }
    }
    if (!request->own_lane && stagetimer_is_open_(request)) {
        request->own_lane = link->lane;
        link->root_node =
            request->is_explicit ? (uint32_t)STAGETIMER_FORWARD_NODE_ : (uint32_t)STAGETIMER_ROOT_;
        link->beside = false;
    }
}

/* Has no effect once its outcome is final. */
static inline void stagetimer_give_outcome_(stagetimer_request_ *request, stagetimer_outcome outcome) {
    stagetimer_lock_(&request->accumulator.lock);
    if (stagetimer_is_open_(request)) {
        request->outcome = (unsigned)outcome <= STAGETIMER_CANCELLED ? outcome : STAGETIMER_FAILED;
    }
    stagetimer_unlock_(&request->accumulator.lock);
}

/* Makes its outcome final: the one that it has, or `otherwise` if that is still success. Returns whether the
 * caller is the first to do so, and so must finish it. */
static inline bool stagetimer_begin_finish_(stagetimer_request_ *request, stagetimer_outcome otherwise) {
    stagetimer_lock_(&request->accumulator.lock);
    const bool is_first = stagetimer_is_open_(request);
    if (is_first) {
        request->outcome = request->outcome == STAGETIMER_SUCCEEDED ? otherwise : request->outcome;
        STAGETIMER_STORE_(request->progress, STAGETIMER_FINISHING_);
    }
    stagetimer_unlock_(&request->accumulator.lock);
    return is_first;
}

/* Takes from a lane that outlives the request what has ended so far. What ends later is no part of its total.
 * Pending scopes up to `last_ticket` ended in time, so their device time is missing. */
STAGETIMER_COLD_ void stagetimer_cut_link_locked_(stagetimer_link_ *link, uint64_t last_ticket) {
    stagetimer_merge_early_locked_(link);
    /* By the copy, not the lane: another thread may have counted such a scope since, too late for the total.
     */
    const bool is_owed = link->merged.first_owed <= last_ticket;
    if (is_owed) {
        stagetimer_note_missing_(link->accumulator, STAGETIMER_MISSING_DEVICE_TIME_);
    }
    if (link->is_bound || !is_owed) {
        link->root_node = STAGETIMER_BESIDE_NODE_;
        link->beside = true;
    }
}

/* Whether its pipeline or it was switched off, or a stage had no device call. */
static inline void stagetimer_find_missing_locked_(stagetimer_request_ *request) {
    stagetimer_accumulator_ *accumulator = &request->accumulator;
    const stagetimer_tree_ *tree = &accumulator->tree;
    if (STAGETIMER_LOAD_(accumulator->handle.switched_off) ||
        STAGETIMER_LOAD_(accumulator->handle.pipeline->handle.switched_off) != request->switched_off) {
        stagetimer_note_missing_(accumulator, STAGETIMER_MISSING_SWITCHED_OFF_);
    }
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < tree->count; at++) {
        if (stagetimer_totals_at_(tree, at)->flags & (STAGETIMER_SYNC_FAILED | STAGETIMER_DEVICE_SKIPPED) &&
            tree->nodes[at].name->kind == STAGETIMER_STAGE_) {
            stagetimer_note_missing_(accumulator, STAGETIMER_MISSING_DEVICE_TIME_);
        }
    }
}

/* An explicit request has no forward scope, so its own clock gives that stage. What its stages cover has been
 * taken off the self time already. */
static inline void stagetimer_time_explicit_locked_(stagetimer_request_ *request, uint64_t ns) {
    stagetimer_totals_ *forward = stagetimer_totals_at_(&request->accumulator.tree, STAGETIMER_FORWARD_NODE_);
    const uint64_t covered_ns = (uint64_t)-forward->self_ns;
    /* Its stages were converted at slightly other rates, and must not add up to more than it for that. */
    ns = covered_ns > ns && covered_ns - ns <= ns / 256 + 16 ? covered_ns : ns;
    forward->calls = forward->order = 1;
    forward->total_ns = forward->min_ns = forward->max_ns = ns;
    forward->self_ns += (int64_t)ns;
}

/* `ticks` is an explicit request's length. Returns its whole latency. */
static inline uint64_t stagetimer_seal_(stagetimer_request_ *request, const stagetimer_engine_ *engine,
                                        uint64_t last_ticket, uint64_t ticks) {
    stagetimer_accumulator_ *accumulator = &request->accumulator;
    const bool on = !STAGETIMER_LOAD_(accumulator->handle.off);
    stagetimer_lock_(&accumulator->lock);
    STAGETIMER_EACH_(stagetimer_link_, link, accumulator->links, in_accumulator) {
        stagetimer_cut_link_locked_(link, last_ticket);
    }
    stagetimer_trim_steps_locked_(accumulator, STAGETIMER_MAX_STEPS_);
    stagetimer_find_missing_locked_(request);
    if (request->is_explicit) {
        stagetimer_remove_(&accumulator->spans, &request->span.in_target);
    }
    if (request->is_explicit && on) {
        stagetimer_time_explicit_locked_(request,
                                         stagetimer_to_ns_(ticks, stagetimer_rate_(accumulator->settings)));
    }
    if (request->is_explicit && on && engine) {
        engine->profile.add_span_locked(&request->span, STAGETIMER_LOAD_(request->span.start_ticks) + ticks);
    }
    stagetimer_totals_ *forward = stagetimer_totals_at_(&accumulator->tree, STAGETIMER_FORWARD_NODE_);
    const uint64_t ns = forward->reported_ns = forward->total_ns;
    STAGETIMER_STORE_(request->progress, STAGETIMER_FINISHED_);
    if (on && engine) {
        engine->report.summarize_locked(request);
    }
    stagetimer_unlock_(&accumulator->lock);
    return ns;
}

STAGETIMER_COLD_ void stagetimer_check_targets_(stagetimer_settings_ *settings) {
    const char *targets = settings->chosen.desc.targets;
    const unsigned char *matched = settings->matched;
    if (STAGETIMER_LOAD_(settings->found.targets_checked) ||
        STAGETIMER_EXCHANGE_(settings->found.targets_checked, true)) {
        return;
    }
    stagetimer_is_targeted_(settings, "forward");
    for (stagetimer_word_ target; (target = stagetimer_next_item_(&targets)).length; matched++) {
        if (!STAGETIMER_LOAD_(*matched)) {
            stagetimer_log_(
                settings->pipeline, STAGETIMER_WARNING,
                "the target \"%.*s\" matched no stage of the first request; check its spelling, and "
                "that the call is wrapped",
                (int)target.length, target.at);
        }
    }
}

/* For the caller that stagetimer_begin_finish_ chose. */
STAGETIMER_NOINLINE_ void stagetimer_finish_request_(stagetimer_request_ *request,
                                                     stagetimer_thread_ *thread) {
    stagetimer_accumulator_ *accumulator = &request->accumulator;
    stagetimer_pipeline_ *pipeline = accumulator->handle.pipeline;
    stagetimer_process_ *process = accumulator->handle.process;
    stagetimer_settings_ *settings = accumulator->settings;
    const stagetimer_engine_ *engine = stagetimer_engine_of_(process);
    const uint64_t last_ticket =
        engine && STAGETIMER_LOAD_(pipeline->queue) ? engine->device.collect(accumulator, true) : 0;
    const uint64_t ticks = request->is_explicit
                               ? stagetimer_ticks_since_(settings, STAGETIMER_LOAD_(accumulator->start_ticks))
                               : 0;
    const uint64_t ns = stagetimer_seal_(request, engine, last_ticket, ticks);
    if (!STAGETIMER_LOAD_(pipeline->concurrent)) {
        STAGETIMER_SUBTRACT_(pipeline->open, 1);
    }
    if (!STAGETIMER_LOAD_(accumulator->handle.off)) {
        const uint64_t now_ticks = stagetimer_ticks_(&process->clock);
        stagetimer_remember_finished_(request,
                                      thread ? stagetimer_next_order_(thread, now_ticks) : now_ticks);
        if (request->is_explicit && settings->chosen.desc.log_stages) {
            stagetimer_log_took_(settings, process->own.forward, ns);
        }
        if (settings->chosen.desc.targets) {
            stagetimer_check_targets_(settings);
        }
        if (request->unattributed_visits != STAGETIMER_LOAD_(process->unattributed_visits) &&
            !(STAGETIMER_LOAD_(pipeline->troubles.raised) >> STAGETIMER_UNBOUND_THREAD_ & 1)) {
            stagetimer_raise_(pipeline, STAGETIMER_UNBOUND_THREAD_);
        }
        if (engine) {
            engine->report.request_ended(request);
        }
    }
    if (engine) {
        engine->profile.request_ended(request);
    }
    stagetimer_log_troubles_(pipeline);
}

/* ==== src/calls/bindings.h ==== */
/* FORWARD, USE and USE_BATCH, as macros and as pushes; and pop, which ends any kind of frame. */

static inline stagetimer_caller_ stagetimer_enter_for_(stagetimer *timer) {
    return stagetimer_is_valid_(timer) ? stagetimer_enter_(timer) : stagetimer_enter_thread_();
}

/* Whether the caller may push a binding. If another's variable is where this one's is going, its block was
 * left by a longjmp, and no outer scope may ever come to end it. */
static inline bool stagetimer_may_bind_(const stagetimer_caller_ *caller, const void *variable) {
    stagetimer_thread_ *thread = caller->thread;
    if (!thread || stagetimer_in_hook_(thread)) {
        return false;
    }
    if (STAGETIMER_LOAD_(thread->has_lost_scope)) {
        stagetimer_drop_lost_scopes_(thread);
    }
    for (const stagetimer_frame_ *frame = thread->top; variable && frame > thread->frames; frame--) {
        if (frame->flags & STAGETIMER_BINDING_ && frame->binding.variable == variable) {
            stagetimer_unwind_(thread, frame - 1);
        }
    }
    if (!stagetimer_has_room_(thread)) {
        stagetimer_raise_(caller->timer ? caller->timer->pipeline : thread->process->default_pipeline,
                          STAGETIMER_TOO_DEEP_);
    }
    return stagetimer_has_room_(thread);
}

static inline void stagetimer_pop_binding_(stagetimer_thread_ *thread, int forwards) {
    const stagetimer_binding_ *binding = &thread->top->binding;
    stagetimer_publish_work_(thread, binding->outer_forward, binding->outer_serving, -forwards);
    thread->bindings--;
    stagetimer_unbind_(thread);
}

STAGETIMER_NOINLINE_ void stagetimer_close_use_(stagetimer_thread_ *thread, stagetimer_outcome outcome) {
    (void)outcome;
    stagetimer_pop_binding_(thread, 0);
}

/* The frame holds a reference to the thread's `forward`. */
STAGETIMER_NOINLINE_ void stagetimer_close_forward_(stagetimer_thread_ *thread, stagetimer_outcome outcome) {
    stagetimer *forward = thread->forward;
    stagetimer_request_ *started =
        thread->top->flags & STAGETIMER_IS_REQUEST_ ? stagetimer_as_request_(forward) : NULL;
    const bool finishes = started && stagetimer_begin_finish_(started, outcome);
    stagetimer_pop_binding_(thread, 1);
    if (finishes) {
        stagetimer_finish_request_(started, thread);
    }
    stagetimer_release_(forward);
}

/* Fills a binding to `target`, which may be NULL, for stagetimer_push_binding_. */
static inline stagetimer_frame_ *stagetimer_fill_explicit_binding_(stagetimer_thread_ *thread,
                                                                   stagetimer *target, const void *variable) {
    stagetimer_frame_ *frame = stagetimer_bind_(thread, target, false, stagetimer_place_link_locked_);
    frame->binding.variable = variable;
    frame->binding.outer_forward = thread->forward;
    frame->binding.outer_serving = thread->serving;
    frame->binding.outer_gate = stagetimer_gate_v2_;
    return frame;
}

/* A FORWARD of NULL works for something that is off. That is published as a pipeline, which no request can be
 * taken for. */
static inline void stagetimer_push_binding_(stagetimer_thread_ *thread, stagetimer_frame_ *frame,
                                            stagetimer *forward, int forwards) {
    stagetimer *target = frame->lane ? frame->lane->target : NULL;
    const bool is_work = target && target->role != STAGETIMER_THE_UNATTRIBUTED_;
    stagetimer *serving = is_work ? target : thread->serving;
    if (!serving && forwards) {
        serving = &thread->process->default_pipeline->handle;
    }
    stagetimer_gate_v2_ = &thread->gate;
    stagetimer_set_top_(thread, frame);
    thread->bindings++;
    stagetimer_publish_work_(thread, forward, serving, forwards);
}

/* A request that leads a batch must still be the one that its thread reads. */
static inline void stagetimer_remember_joined_(const stagetimer_thread_ *thread, stagetimer *target) {
    if (target && (target->role == STAGETIMER_A_REQUEST_ ||
                   (target->role == STAGETIMER_A_BATCH_ && thread->bindings == 1))) {
        stagetimer_shard_ *shard = stagetimer_shard_of_(target->pipeline, thread);
        if (shard) {
            stagetimer_remember_used_(shard, thread, target);
        }
    }
}

/* Opens the stage "forward". A new request's clock starts with it. */
static inline void stagetimer_open_forward_stage_(stagetimer_thread_ *thread, stagetimer_request_ *started) {
    const stagetimer_engine_ *engine = stagetimer_engine_of_(thread->process);
    const stagetimer_name_ *name = thread->process->own.forward;
    stagetimer_accumulator_ *accumulator = started ? &started->accumulator : NULL;
    if (started && engine && stagetimer_is_on_(&accumulator->handle)) {
        engine->profile.request_began(started);
    }
    if (!stagetimer_refresh_(thread)) {
        return;
    }
    const unsigned flags = started ? (unsigned)STAGETIMER_IS_REQUEST_ : 0U;
    if (!stagetimer_open_quickly_(thread, name, flags)) {
        if (started) { /* so that it has an age if it hangs in its first sync */
            STAGETIMER_STORE_(accumulator->start_ticks, stagetimer_lane_now_(thread->lane));
        }
        if (!stagetimer_open_frame_(thread, name, flags, 0)) {
            return;
        }
    }
    if (started) {
        STAGETIMER_STORE_(accumulator->start_ticks, thread->top->start_ticks);
    }
}

STAGETIMER_FOR_MACROS_ stagetimer_scope stagetimer_open_forward_(stagetimer *timer, void *variable,
                                                                 int exceptions) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_for_(timer);
    stagetimer_thread_ *thread = caller.thread;
    if (!stagetimer_may_bind_(&caller, variable)) {
        return 0;
    }
    timer = caller.timer;
    stagetimer *joined = timer && timer->role == STAGETIMER_A_PIPELINE_
                             ? stagetimer_enclosing_(thread, timer->pipeline)
                             : timer;
    stagetimer_request_ *started =
        timer && !joined ? stagetimer_start_request_(thread, timer->pipeline, false) : NULL;
    stagetimer *target = started ? &started->accumulator.handle : stagetimer_hold_(joined);
    stagetimer_frame_ *frame = stagetimer_fill_explicit_binding_(thread, target, variable);
    frame->flags |= started ? (unsigned)STAGETIMER_IS_REQUEST_ : 0U;
    frame->binding.close = stagetimer_close_forward_;
    frame->binding.exceptions = exceptions;
    stagetimer_push_binding_(thread, frame, target, 1);
    stagetimer_remember_joined_(thread, joined);
    stagetimer_open_forward_stage_(thread, started);
    return frame->handle;
}

/* With `as_batch`, binds to a new batch of `count` requests; otherwise to the one handle in `requests`. */
STAGETIMER_NOINLINE_ stagetimer_scope stagetimer_use_(stagetimer *const *requests, size_t count,
                                                      bool as_batch, const void *variable) {
    stagetimer *first = NULL;
    for (size_t i = 0; requests && i < count && !first; i++) {
        first = stagetimer_is_valid_(requests[i]) ? requests[i] : NULL;
    }
    const STAGETIMER_CALLER_ caller = stagetimer_enter_for_(first);
    stagetimer_thread_ *thread = caller.thread;
    if (!stagetimer_may_bind_(&caller, variable)) {
        return 0;
    }
    const stagetimer_engine_ *engine = stagetimer_engine_of_(thread->process);
    stagetimer *target = !first     ? NULL
                         : as_batch ? stagetimer_make_batch_(thread, first, requests, count)
                                    : stagetimer_charged_for_(thread, first);
    stagetimer_frame_ *frame = stagetimer_fill_explicit_binding_(thread, target, variable);
    frame->binding.close = stagetimer_close_use_;
    stagetimer_push_binding_(thread, frame, thread->forward, 0);
    stagetimer_remember_joined_(thread, target);
    if (as_batch && engine && stagetimer_is_on_(target)) {
        engine->report.batch_began(stagetimer_as_batch_(target));
    }
    stagetimer_release_(target);
    stagetimer_refresh_(thread);
    return frame->handle;
}

STAGETIMER_FOR_MACROS_ stagetimer_scope stagetimer_open_use_(stagetimer *request, void *variable) {
    return stagetimer_use_(&request, 1, false, variable);
}

STAGETIMER_FOR_MACROS_ stagetimer_scope stagetimer_open_batch_(stagetimer *const *requests, size_t count,
                                                               void *variable) {
    return stagetimer_use_(requests, count, true, variable);
}

STAGETIMER_API_ stagetimer_scope stagetimer_push_forward(stagetimer *timer) {
    return stagetimer_open_forward_(timer, NULL, INT32_MAX);
}

STAGETIMER_API_ stagetimer_scope stagetimer_push_use(stagetimer *const *requests, size_t count) {
    return stagetimer_use_(requests, count, count != 1, NULL);
}

/* An exception is leaving the block. A forward that joined another leaves the verdict to that one, which may
 * yet catch it. */
STAGETIMER_COLD_ void stagetimer_fail_binding_(const stagetimer_frame_ *frame) {
    stagetimer *target = frame->lane ? frame->lane->target : NULL;
    for (size_t i = 0; target && i <= stagetimer_member_count_(target); i++) {
        stagetimer_request_ *request = stagetimer_as_request_(&stagetimer_charged_at_(target, i)->handle);
        if (request && (i || request->is_explicit || frame->flags & STAGETIMER_IS_REQUEST_)) {
            stagetimer_give_outcome_(request, STAGETIMER_FAILED);
        }
    }
}

/* Ends a frame of any kind, and what is open inside it. `exceptions` is how many are in flight now. Returns
 * the nanoseconds of a scope or a forward if `timed`, and otherwise 0. */
STAGETIMER_NOINLINE_ uint64_t stagetimer_close_any_(stagetimer_scope scope, int exceptions, bool timed) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_thread_();
    stagetimer_thread_ *thread = caller.thread;
    const stagetimer_frame_ *frame = stagetimer_own_frame_(thread, scope);
    if (!frame) {
        return 0;
    }
    const bool is_binding = frame->flags & STAGETIMER_BINDING_;
    const stagetimer_frame_ *stage = is_binding ? frame + 1 : frame;
    const bool has_stage =
        !is_binding || (frame->binding.close != stagetimer_close_use_ && stage <= thread->top &&
                        stage->name == thread->process->own.forward && !(stage->flags & STAGETIMER_BINDING_));
    uint64_t ns = 0;
    if (is_binding && exceptions > frame->binding.exceptions) {
        stagetimer_fail_binding_(frame);
    }
    stagetimer_unwind_(thread, has_stage ? stage : frame);
    if (has_stage) {
        const uint64_t ticks = stagetimer_close_frame_(thread);
        ns = timed ? stagetimer_to_ns_(ticks, stagetimer_rate_(stage->lane->settings)) : 0;
    }
    if (is_binding) {
        stagetimer_gate_ *outer_gate = frame->binding.outer_gate;
        stagetimer_close_top_(thread, STAGETIMER_SUCCEEDED);
        stagetimer_gate_v2_ = outer_gate || thread->process != STAGETIMER_LOAD_(stagetimer_process_v2_)
                                  ? outer_gate
                                  : &thread->gate;
    }
    return ns;
}

STAGETIMER_FOR_MACROS_ void stagetimer_close_binding_(stagetimer_scope scope, int exceptions) {
    if (scope) {
        stagetimer_close_any_(scope, exceptions, false);
    }
}

STAGETIMER_API_ uint64_t stagetimer_pop(stagetimer_scope scope) {
    stagetimer_thread_ *thread = stagetimer_thread_of_(stagetimer_gate_v2_);
    uint64_t end_ticks;
    if (!scope) {
        return 0;
    }
    if (stagetimer_is_plain_top_(thread, scope, STAGETIMER_HOOKED_) && !stagetimer_in_hook_(thread) &&
        stagetimer_close_quickly_(thread, thread->top->flags, &end_ticks)) {
        return stagetimer_to_ns_(end_ticks - thread->top[1].start_ticks,
                                 stagetimer_rate_at_(thread->process, end_ticks));
    }
    return stagetimer_close_any_(scope, 0, true);
}

STAGETIMER_API_ stagetimer *stagetimer_current(void) {
    const stagetimer_thread_ *thread = stagetimer_thread_of_(stagetimer_gate_v2_);
    return thread && thread->bindings && thread->lane ? thread->lane->target : NULL;
}

/* ==== src/base/format.h ==== */
/* clang-format off */
/* The one formatter. It takes printf's conversions, so that the compiler checks their arguments. A style in
 * angle brackets after one says how it is written:
 *
 *     %s %c %d %u %zu %ju %jd %.2f %%          as printf does in the C locale; %ju takes a uint64_t
 *     %s<text> %s<json> %s<label> %s<file>     users' text, for a terminal, JSON, Prometheus or a file's name
 *     %ju<time>                                nanoseconds for people: "812 ns", "48.21 ms"
 *     %ju<s> %ju<ms> %ju<us>                   nanoseconds as a bare number of that unit: 0.048213
 *     %g %g<si> %g<bytes>                      a number in full; to three digits, "41.2k"; "1.50 GiB"
 *
 * All but %g is safe in a signal handler. */
/* clang-format on */

/* There, uint64_t is not uintmax_t, though it is as wide. */
#ifdef __APPLE__
#define STAGETIMER_FORMAT_(at, first)
#else
#define STAGETIMER_FORMAT_(at, first) STAGETIMER_PRINTF_(at, first)
#endif

/* A unit of time for people. */
static inline const char *stagetimer_unit_name_(const stagetimer_text_ *text, uint64_t unit_ns) {
    if (unit_ns == 1000) {
        return text->ascii ? " us" : " \xc2\xb5s";
    }
    return unit_ns == 1 ? " ns" : unit_ns == 1000000 ? " ms" : " s";
}

STAGETIMER_COLD_ void stagetimer_put_time_(stagetimer_text_ *text, uint64_t ns) {
    const uint64_t unit_ns = ns < 1000 ? 1 : ns < 999995 ? 1000 : ns < 999995000 ? 1000000 : 1000000000;
    if (unit_ns == 1) {
        stagetimer_put_fixed_(text, ns, 0);
    } else {
        stagetimer_put_fixed_(text, stagetimer_divide_rounded_(ns, unit_ns / 100), 2);
    }
    stagetimer_put_(text, stagetimer_unit_name_(text, unit_ns));
}

STAGETIMER_COLD_ void stagetimer_put_rounded_(stagetimer_text_ *text, double value, int decimals) {
    double scaled = value < 0 ? -value : value;
    for (int place = 0; place < decimals; place++) {
        scaled *= 10;
    }
    stagetimer_put_(text, value < 0 && scaled >= 0.5 ? "-" : "");
    stagetimer_put_fixed_(text, (uint64_t)STAGETIMER_MIN_(scaled + 0.5, 1e19), decimals);
}

/* As %g does, with a point whatever the locale has. A sum that has overflowed is written as the largest
 * number. */
STAGETIMER_COLD_ void stagetimer_put_number_(stagetimer_text_ *text, double value, int digits) {
    char printed[48];
    snprintf(printed, sizeof printed, "%.*g", digits,
             stagetimer_is_finite_(value) ? value
             : value < 0                  ? -1.79e308
                                          : 1.79e308);
    const size_t whole = strspn(printed, "+-e0123456789");
    stagetimer_put_bytes_(text, printed, whole);
    if (printed[whole]) {
        stagetimer_put_(text, ".");
        stagetimer_put_(text, printed + whole + strcspn(printed + whole, "0123456789"));
    }
}

/* Counts below 10,000 stay whole, since people compare them digit by digit. */
STAGETIMER_COLD_ void stagetimer_put_si_(stagetimer_text_ *text, double value) {
    const char *prefix = " kMGTPE";
    const double size = value < 0 ? -value : value;
    const bool is_large = size >= 9999.5 && size < 999.5e18; /* past the last prefix it gets an exponent */
    for (; is_large && prefix[1] && (value >= 999.5 || value <= -999.5); prefix++) {
        value /= 1000;
    }
    stagetimer_put_number_(text, value, value >= 999.5 || value <= -999.5 ? 4 : 3);
    stagetimer_put_bytes_(text, prefix, is_large);
}

STAGETIMER_COLD_ void stagetimer_put_size_(stagetimer_text_ *text, double bytes) {
    const bool is_large = bytes >= 1 << 30 || -bytes >= 1 << 30;
    stagetimer_put_rounded_(text, bytes / (is_large ? 1 << 30 : 1 << 20), is_large ? 2 : 1);
    stagetimer_put_(text, is_large ? " GiB" : " MiB");
}

/* Moves past `style` if the format goes on with it. */
STAGETIMER_NOINLINE_ bool stagetimer_takes_style_(const char **format, const char *style) {
    const bool takes = **format == '<' && !strncmp(*format, style, strlen(style));
    *format += takes ? strlen(style) : 0;
    return takes;
}

static inline void stagetimer_put_string_as_(stagetimer_text_ *text, const char **format,
                                             const char *string) {
    if (stagetimer_takes_style_(format, "<json>")) {
        stagetimer_put_json_(text, string);
    } else if (stagetimer_takes_style_(format, "<text>")) {
        stagetimer_put_visible_(text, string);
    } else if (stagetimer_takes_style_(format, "<label>")) {
        stagetimer_put_label_(text, string);
    } else if (stagetimer_takes_style_(format, "<file>")) {
        stagetimer_put_file_name_(text, string);
    } else {
        stagetimer_put_(text, string);
    }
}

STAGETIMER_NOINLINE_ void stagetimer_put_unsigned_as_(stagetimer_text_ *text, const char **format,
                                                      uint64_t value) {
    if (stagetimer_takes_style_(format, "<us>")) {
        stagetimer_put_fixed_(text, value, 3);
    } else if (stagetimer_takes_style_(format, "<ms>")) {
        stagetimer_put_fixed_(text, value, 6);
    } else if (stagetimer_takes_style_(format, "<s>")) {
        stagetimer_put_fixed_(text, stagetimer_divide_rounded_(value, 1000), 6);
    } else if (stagetimer_takes_style_(format, "<time>")) {
        stagetimer_put_time_(text, value);
    } else {
        stagetimer_put_fixed_(text, value, 0);
    }
}

static inline void stagetimer_put_double_as_(stagetimer_text_ *text, const char **format, double value) {
    if (stagetimer_takes_style_(format, "<si>")) {
        stagetimer_put_si_(text, value);
    } else if (stagetimer_takes_style_(format, "<bytes>")) {
        stagetimer_put_size_(text, value);
    } else {
        stagetimer_put_number_(text, value, 15);
    }
}

/* Writes the conversion that follows a percent sign, and moves past it. */
static inline void stagetimer_put_conversion_(stagetimer_text_ *text, const char **format,
                                              va_list *arguments) {
    const char first = **format;
    *format += first == 'j' || first == 'z' ? 2 : first == '.' ? 3 : 1;
    const char last = (*format)[-1];
    if (last == 's') {
        stagetimer_put_string_as_(text, format, va_arg(*arguments, const char *));
    } else if (last == 'u' && first == 'j') {
        stagetimer_put_unsigned_as_(text, format, va_arg(*arguments, uint64_t));
    } else if (last == 'u') {
        /* NOLINTNEXTLINE(bugprone-branch-clone): the types differ */
        stagetimer_put_fixed_(text, first == 'z' ? va_arg(*arguments, size_t) : va_arg(*arguments, unsigned),
                              0);
    } else if (last == 'd') {
        /* NOLINTNEXTLINE(bugprone-branch-clone): likewise */
        const int64_t value = first == 'j' ? va_arg(*arguments, int64_t) : va_arg(*arguments, int);
        stagetimer_put_bytes_(text, "-", value < 0);
        stagetimer_put_fixed_(text, value < 0 ? 0 - (uint64_t)value : (uint64_t)value, 0);
    } else if (last == 'f') {
        stagetimer_put_rounded_(text, va_arg(*arguments, double), (*format)[-2] - '0');
    } else if (last == 'g') {
        stagetimer_put_double_as_(text, format, va_arg(*arguments, double));
    } else {
        STAGETIMER_CHECK_(last == 'c' || last == '%');
        const char character = (char)(last == 'c' ? va_arg(*arguments, int) : '%');
        stagetimer_put_bytes_(text, &character, 1);
    }
}

STAGETIMER_NOINLINE_ void stagetimer_vputf_(stagetimer_text_ *text, const char *format, va_list *arguments) {
    while (*format) {
        const size_t plain = strcspn(format, "%");
        stagetimer_put_bytes_(text, format, plain);
        format += plain;
        if (*format) {
            format++;
            stagetimer_put_conversion_(text, &format, arguments);
        }
    }
}

STAGETIMER_NOINLINE_ STAGETIMER_FORMAT_(2, 3) void stagetimer_putf_(stagetimer_text_ *text,
                                                                    const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    stagetimer_vputf_(text, format, &arguments);
    va_end(arguments);
}

/* For "%.1f%%". */
static inline double stagetimer_percent_(uint64_t part, uint64_t whole) {
    return whole ? (double)part * 100 / (double)whole : 0;
}

/* What goes before an item of a list that began at `start`: nothing for the first. */
static inline const char *stagetimer_comma_(const stagetimer_text_ *text, uint64_t start) {
    return text->length > start ? "," : "";
}

/* ==== src/core/labels.h ==== */
/* A request's labels. Outside the request they travel as one name, a label set, whose text is each key and
 * each value followed by NUL. */

enum { STAGETIMER_LABEL_SETS_MADE_ = 4096 };

/* Why a key cannot be used, or NULL. */
static inline const char *stagetimer_key_fault_(const char *key) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
    static const char *const ours[] = {"pipeline", "stage", "outcome", "reason", "name", "le", "quantile"};
    if (!key || !*key || key[strspn(key, letters)] || (*key >= '0' && *key <= '9') ||
        !strncmp(key, "__", 2) || strlen(key) >= STAGETIMER_LABEL_SIZE_) {
        return "a key is up to 63 letters, digits and underscores, and starts with neither a digit nor __";
    }
    for (size_t i = 0; i < STAGETIMER_COUNT_(ours); i++) {
        if (!strcmp(key, ours[i])) {
            return "the metrics use that key themselves";
        }
    }
    return NULL;
}

/* Sets a label, or for an empty value removes it. Returns false if there is no room. */
static inline bool stagetimer_change_label_(stagetimer_labels_ *labels, const char *key, const char *value) {
    size_t at = 0;
    while (at < labels->count && strcmp(labels->items[at].key, key) < 0) {
        at++;
    }
    if (at < labels->count && !strcmp(labels->items[at].key, key)) {
        labels->count--;
        memmove(&labels->items[at], &labels->items[at + 1], (labels->count - at) * sizeof *labels->items);
    }
    if (!*value || labels->count == STAGETIMER_MAX_LABELS_) {
        return !*value;
    }
    memmove(&labels->items[at + 1], &labels->items[at], (labels->count - at) * sizeof *labels->items);
    labels->count++;
    stagetimer_copy_text_(labels->items[at].key, STAGETIMER_LABEL_SIZE_, key);
    stagetimer_copy_text_(labels->items[at].value, STAGETIMER_LABEL_SIZE_, value);
    return true;
}

/* The labels as one name; with `as_other`, with (other) for each value. NULL for no labels, without memory,
 * and for a new set past a limit. Names are never freed, so one pipeline may make only a part of the
 * process's, and sets of (other) get the same again. */
STAGETIMER_COLD_ const stagetimer_name_ *
stagetimer_label_set_(stagetimer_pipeline_ *pipeline, const stagetimer_labels_ *labels, bool as_other) {
    stagetimer_names_ *names = &pipeline->handle.process->names;
    char bytes[sizeof labels->items + 1];
    stagetimer_text_ text = stagetimer_buffer_text_(bytes, sizeof bytes);
    for (size_t i = 0; i < labels->count; i++) {
        const char *value = as_other ? "(other)" : labels->items[i].value;
        stagetimer_put_bytes_(&text, labels->items[i].key, strlen(labels->items[i].key) + 1);
        stagetimer_put_bytes_(&text, value, strlen(value) + 1);
    }
    const stagetimer_name_ *set =
        stagetimer_intern_(names, bytes, text.used, STAGETIMER_LABELS_, NULL, false);
    if (set || !text.used) {
        return set;
    }
    if (STAGETIMER_LOAD_(pipeline->label_sets_made) >= (size_t)STAGETIMER_LABEL_SETS_MADE_ << as_other ||
        STAGETIMER_LOAD_(names->counts[STAGETIMER_LABELS_]) >= (size_t)STAGETIMER_MAX_NAMES_ << as_other) {
        stagetimer_raise_(pipeline, STAGETIMER_TOO_MANY_LABELS_);
        return NULL;
    }
    STAGETIMER_ADD_(pipeline->label_sets_made, 1);
    return stagetimer_intern_(names, bytes, text.used, STAGETIMER_LABELS_, NULL, true);
}

static inline const char *stagetimer_label_value_(const char *key) {
    return key + strlen(key) + 1;
}

/* A set's keys, one by one. NULL starts and ends, and the set may be NULL. */
static inline const char *stagetimer_next_label_(const stagetimer_name_ *set, const char *key) {
    if (!set || !key) {
        return set ? set->text : NULL;
    }
    const char *value = stagetimer_label_value_(key);
    const char *next = value + strlen(value) + 1;
    return next < set->text + set->length ? next : NULL;
}

/* {"resolution":"1024"} */
STAGETIMER_COLD_ void stagetimer_put_labels_json_(stagetimer_text_ *out, const stagetimer_name_ *set) {
    stagetimer_put_(out, "{");
    for (const char *key = NULL; (key = stagetimer_next_label_(set, key)) != NULL;) {
        stagetimer_putf_(out, "%s\"%s\":\"%s<json>\"", key == set->text ? "" : ",", key,
                         stagetimer_label_value_(key));
    }
    stagetimer_put_(out, "}");
}

/* For people: ", resolution=1024". */
STAGETIMER_COLD_ void stagetimer_put_labels_text_(stagetimer_text_ *out, const stagetimer_name_ *set) {
    for (const char *key = NULL; (key = stagetimer_next_label_(set, key)) != NULL;) {
        stagetimer_putf_(out, ", %s=%s<text>", key, stagetimer_label_value_(key));
    }
}

/* Whether the set is one of those that the pipeline's summary tells apart. It becomes one if there is room.
 * Sets of (other) have some more room of their own. */
static inline bool stagetimer_admit_label_set_(stagetimer_pipeline_ *pipeline, const stagetimer_name_ *set,
                                               bool is_other) {
    const size_t room =
        is_other ? STAGETIMER_COUNT_(pipeline->label_sets) : (size_t)STAGETIMER_MAX_LABEL_SETS_;
    for (size_t i = 0; set && i < room; i++) {
        const stagetimer_name_ *admitted = STAGETIMER_LOAD_(pipeline->label_sets[i]);
        if ((!admitted && STAGETIMER_REPLACE_(pipeline->label_sets[i], &admitted, set)) || admitted == set) {
            return true;
        }
    }
    return false;
}

static inline void stagetimer_forget_label_sets_(stagetimer_pipeline_ *pipeline) {
    for (size_t i = 0; i < STAGETIMER_COUNT_(pipeline->label_sets); i++) {
        STAGETIMER_STORE_(pipeline->label_sets[i], NULL);
    }
}

/* ==== src/calls/requests.h ==== */
/* The program's calls on requests, and its references to handles. */

/* The requests that a call on a handle is about, one by one: itself, or a batch's members. NULL after the
 * last. */
static inline stagetimer_request_ *stagetimer_request_number_(const stagetimer *timer, size_t i) {
    const stagetimer_batch_ *batch = stagetimer_as_batch_(timer);
    return batch ? (i < batch->member_count ? batch->members[i] : NULL)
           : i   ? NULL
                 : stagetimer_as_request_(timer);
}

static inline void stagetimer_give_id_(stagetimer_request_ *request, const char *id) {
    stagetimer_lock_(&request->accumulator.lock);
    stagetimer_copy_text_(request->id, sizeof request->id, id ? id : "");
    stagetimer_unlock_(&request->accumulator.lock);
}

STAGETIMER_API_ void stagetimer_set_id(stagetimer *request, const char *id) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(request);
    if (stagetimer_as_request_(caller.timer)) {
        stagetimer_give_id_(stagetimer_as_request_(request), id);
    }
}

STAGETIMER_API_ void stagetimer_set_outcome(stagetimer *request, stagetimer_outcome outcome) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(request);
    stagetimer_request_ *each;
    for (size_t i = 0; (each = stagetimer_request_number_(caller.timer, i)) != NULL; i++) {
        stagetimer_give_outcome_(each, outcome);
    }
}

static inline void stagetimer_give_label_(stagetimer_request_ *request, const char *key, const char *value) {
    stagetimer_pipeline_ *pipeline = request->accumulator.handle.pipeline;
    stagetimer_lock_(&request->accumulator.lock);
    if (!request->labels) {
        STAGETIMER_STORE_(request->labels, (stagetimer_labels_ *)calloc(1, sizeof *request->labels));
    }
    if (!request->labels) {
        stagetimer_raise_(pipeline, STAGETIMER_NO_MEMORY_);
    } else if (stagetimer_is_open_(request) && !stagetimer_change_label_(request->labels, key, value)) {
        stagetimer_raise_(pipeline, STAGETIMER_TOO_MANY_LABELS_);
    } else if (stagetimer_is_open_(request)) {
        const stagetimer_name_ *set = stagetimer_label_set_(pipeline, request->labels, false);
        STAGETIMER_STORE_(request->label_set, set || !request->labels->count
                                                  ? set
                                                  : stagetimer_label_set_(pipeline, request->labels, true));
    }
    stagetimer_unlock_(&request->accumulator.lock);
}

STAGETIMER_API_ void stagetimer_set_label(stagetimer *request, const char *key, const char *value) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(request);
    const char *flaw = caller.timer ? stagetimer_key_fault_(key) : NULL;
    stagetimer_request_ *each;
    if (flaw && !STAGETIMER_EXCHANGE_(request->pipeline->warned_of_key, true)) {
        stagetimer_log_(request->pipeline, STAGETIMER_WARNING, "ignoring the label \"%.200s\": %s",
                        key ? key : "", flaw);
    }
    for (size_t i = 0; !flaw && (each = stagetimer_request_number_(caller.timer, i)) != NULL; i++) {
        stagetimer_give_label_(each, key, value ? value : "");
    }
}

STAGETIMER_API_ stagetimer *stagetimer_request(stagetimer *pipeline, const char *id) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(pipeline);
    stagetimer_request_ *request =
        caller.timer ? stagetimer_start_request_(caller.thread, pipeline->pipeline, true) : NULL;
    if (!request) {
        return NULL;
    }
    stagetimer_accumulator_ *accumulator = &request->accumulator;
    const stagetimer_engine_ *engine = stagetimer_engine_of_(pipeline->process);
    STAGETIMER_STORE_(accumulator->handle.users, 1);
    stagetimer_change_ambient_epoch_(pipeline->process);
    if (id) {
        stagetimer_give_id_(request, id);
    }
    if (engine && stagetimer_is_on_(&accumulator->handle)) {
        engine->profile.request_began(request);
    }
    const uint64_t now_ticks = stagetimer_now_(accumulator->settings, 0);
    stagetimer_lock_(&accumulator->lock);
    request->span.target = &accumulator->handle;
    request->span.settings = accumulator->settings;
    request->span.name = pipeline->process->own.forward;
    request->span.profile = 0;
    STAGETIMER_STORE_(request->span.start_ticks, now_ticks);
    STAGETIMER_STORE_(accumulator->start_ticks, now_ticks);
    stagetimer_append_(&accumulator->spans, &request->span.in_target);
    stagetimer_unlock_(&accumulator->lock);
    return &accumulator->handle;
}

STAGETIMER_API_ void stagetimer_finish(stagetimer *request, stagetimer_outcome outcome) {
    STAGETIMER_CALLER_ caller = stagetimer_enter_(request);
    stagetimer_request_ *finished = stagetimer_as_request_(caller.timer);
    if (!finished) {
        return;
    }
    stagetimer_give_outcome_(finished, outcome);
    if (finished->is_explicit && stagetimer_begin_finish_(finished, STAGETIMER_SUCCEEDED)) {
        stagetimer_hold_(request); /* a hook, or another thread, may destroy it meanwhile */
        stagetimer_finish_request_(finished, caller.thread);
        stagetimer_release_(request);
        caller.timer = NULL;
    }
}

/* The default timer and the unattributed time last as long as the process. */
static inline bool stagetimer_is_counted_(const stagetimer *timer) {
    return stagetimer_is_valid_(timer) && timer != &timer->process->default_pipeline->handle &&
           timer->role != STAGETIMER_THE_UNATTRIBUTED_;
}

STAGETIMER_API_ stagetimer *stagetimer_retain(stagetimer *timer) {
    if (stagetimer_is_counted_(timer)) {
        STAGETIMER_ADD_(stagetimer_hold_(timer)->users, 1);
    }
    return timer;
}

static inline void stagetimer_destroy_pipeline_(stagetimer_pipeline_ *pipeline) {
    const stagetimer_engine_ *engine = stagetimer_engine_of_(pipeline->handle.process);
    if (engine) {
        engine->lifetime.destroyed(pipeline);
    }
    stagetimer_log_troubles_(pipeline);
    stagetimer_end_hooks_(pipeline);
    stagetimer_forget_recent_(pipeline, true);
}

STAGETIMER_API_ void stagetimer_destroy(stagetimer *timer) {
    STAGETIMER_CALLER_ caller = stagetimer_enter_(stagetimer_is_counted_(timer) ? timer : NULL);
    stagetimer_request_ *request = stagetimer_as_request_(caller.timer);
    if (!caller.timer) {
        return;
    }
    STAGETIMER_CHECK_(STAGETIMER_LOAD_(timer->users) > 0);
    const bool is_last = !STAGETIMER_SUBTRACT_(timer->users, 1);
    if (is_last && request && request->is_explicit &&
        stagetimer_begin_finish_(request, STAGETIMER_CANCELLED)) {
        stagetimer_finish_request_(request, caller.thread);
    } else if (is_last && timer->role == STAGETIMER_A_PIPELINE_) {
        stagetimer_destroy_pipeline_(timer->pipeline);
    }
    caller.timer = NULL;
    stagetimer_release_(timer);
}

STAGETIMER_API_ void stagetimer_set_enabled(stagetimer *timer, bool enabled) {
    if (stagetimer_is_valid_(timer)) {
        stagetimer_switch_handle_(timer, enabled);
    }
}

STAGETIMER_API_ stagetimer *stagetimer_latest(stagetimer *pipeline) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(pipeline);
    stagetimer *latest = caller.timer ? stagetimer_last_finished_(pipeline->pipeline) : NULL;
    if (latest) {
        STAGETIMER_ADD_(latest->users, 1);
    }
    return latest;
}

STAGETIMER_API_ stagetimer *stagetimer_unattributed(void) {
    const stagetimer_process_ *process = stagetimer_this_process_();
    return process ? &process->unattributed->handle : NULL;
}

STAGETIMER_API_ const char *stagetimer_strerror(stagetimer_status status) {
    static const char *const texts[] = {"no error",
                                        "invalid argument",
                                        "out of memory",
                                        "a file could not be written",
                                        "a profile is already running",
                                        "the capture failed",
                                        "there is no profile to use"};
    return (size_t)status < STAGETIMER_COUNT_(texts) ? texts[status] : "unknown status";
}

/* ==== src/calls/spans.h ==== */
/* Stages that are not scopes: spans, which may end on another thread, and times measured elsewhere.
 *
 * A span takes a share of an explicit request only if nothing else that takes one overlapped it. To tell, the
 * time that shares cover is read at both of its ends. */

/* Adds what a bound lane's outermost scopes cover. Returns whether one of its scopes is open. */
static inline bool stagetimer_add_covered_locked_(const stagetimer_lane_ *lane, uint64_t *ticks) {
    const stagetimer_thread_ *thread = lane->thread;
    bool any_open = false;
    *ticks += lane->outermost_ticks;
    for (const stagetimer_frame_ *frame = STAGETIMER_LOAD_(thread->top); frame > thread->frames; frame--) {
        if (frame->lane == lane) {
            any_open = any_open || !(frame->flags & STAGETIMER_BINDING_);
            *ticks += frame->node == STAGETIMER_ROOT_ ? frame->inner_ticks : 0;
        }
    }
    return any_open;
}

/* The ticks that the accumulator's shares cover so far. STAGETIMER_NOT_YET_ if some are still on the device,
 * or, with `or_open`, on the host. */
STAGETIMER_NOINLINE_ uint64_t stagetimer_covered_locked_(const stagetimer_accumulator_ *accumulator,
                                                         bool or_open) {
    uint64_t ticks = accumulator->accounted_ticks;
    bool is_known = true;
    STAGETIMER_EACH_(const stagetimer_link_, link, accumulator->links, in_accumulator) {
        if (!link->is_bound || !is_known) {
            return STAGETIMER_NOT_YET_;
        }
        stagetimer_lock_thread_(link->lane->thread);
        const bool any_open =
            link->root_node == STAGETIMER_FORWARD_NODE_ && stagetimer_add_covered_locked_(link->lane, &ticks);
        is_known = !link->lane->pending.first && !(any_open && or_open);
        stagetimer_unlock_(&link->lane->thread->lock);
    }
    return is_known ? ticks : STAGETIMER_NOT_YET_;
}

/* Fills a span for what the caller's handle stands for, and holds that. Returns false if it or the stage is
 * off. */
STAGETIMER_NOINLINE_ bool stagetimer_aim_span_(stagetimer_open_span_ *span, const stagetimer_caller_ *caller,
                                               const char *stage) {
    stagetimer_thread_ *thread = caller->thread;
    memset(span, 0, sizeof *span);
    span->target = thread && caller->timer && !stagetimer_in_hook_(thread)
                       ? stagetimer_charged_for_(thread, caller->timer)
                       : NULL;
    if (stagetimer_is_on_(span->target)) {
        span->settings = stagetimer_settings_for_(stagetimer_as_accumulator_(span->target));
        span->name = stagetimer_name_of_(span->target->pipeline, stage, STAGETIMER_STAGE_, NULL, false);
        span->order = stagetimer_next_order_(thread, stagetimer_ticks_(&thread->process->clock));
        if (stagetimer_is_targeted_(span->settings, span->name->text)) {
            return true;
        }
    }
    stagetimer_release_settings_(span->settings);
    stagetimer_release_(span->target);
    return false;
}

static inline void stagetimer_charge_span_locked_(stagetimer_accumulator_ *accumulator,
                                                  const stagetimer_open_span_ *span, uint64_t ns,
                                                  bool has_share) {
    const stagetimer_totals_ part = {1,
                                     ns,
                                     ns,
                                     ns,
                                     (int64_t)ns,
                                     ns,
                                     span->order,
                                     STAGETIMER_IS_SPAN,
                                     (unsigned)stagetimer_member_count_(span->target),
                                     0,
                                     0};
    stagetimer_tree_ *tree = &accumulator->tree;
    const uint32_t at = stagetimer_child_within_(
        accumulator->handle.pipeline, tree, has_share ? STAGETIMER_FORWARD_NODE_ : STAGETIMER_BESIDE_NODE_,
        span->name, STAGETIMER_MAX_PATHS_);
    if (at) {
        stagetimer_add_times_(stagetimer_totals_at_(tree, at), &part, false);
        stagetimer_totals_at_(tree, STAGETIMER_FORWARD_NODE_)->self_ns -= has_share ? (int64_t)ns : 0;
    } else {
        stagetimer_note_missing_(accumulator, STAGETIMER_MISSING_MEMORY_);
    }
}

/* Charges the accumulators from the `first` on beside their own threads, logs the span, and lets go of it. */
STAGETIMER_NOINLINE_ void stagetimer_complete_span_(const stagetimer_open_span_ *span, uint64_t ns,
                                                    size_t first) {
    for (size_t i = first; i <= stagetimer_member_count_(span->target); i++) {
        stagetimer_accumulator_ *accumulator = stagetimer_charged_at_(span->target, i);
        stagetimer_lock_(&accumulator->lock);
        stagetimer_charge_span_locked_(accumulator, span, ns, false);
        stagetimer_unlock_(&accumulator->lock);
    }
    if (span->settings->chosen.desc.log_stages) {
        stagetimer_log_took_(span->settings, span->name, ns);
    }
    stagetimer_log_troubles_(span->target->pipeline);
    stagetimer_release_settings_(span->settings);
    stagetimer_release_(span->target);
}

STAGETIMER_API_ stagetimer_span stagetimer_begin(stagetimer *timer, const char *stage) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_span span = {NULL};
    stagetimer_open_span_ aimed;
    if (!stagetimer_aim_span_(&aimed, &caller, stage)) {
        return span;
    }
    stagetimer_accumulator_ *accumulator = stagetimer_as_accumulator_(aimed.target);
    aimed.start_ticks = STAGETIMER_NOT_YET_;
    stagetimer_lock_(&accumulator->lock);
    aimed.accounted_ticks = stagetimer_covered_locked_(accumulator, false);
    span.open_ = accumulator->spare_spans ? accumulator->spare_spans
                                          : (stagetimer_open_span_ *)calloc(1, sizeof *span.open_);
    if (span.open_) {
        accumulator->spare_spans = span.open_->next_spare;
        *span.open_ = aimed;
        stagetimer_append_(&accumulator->spans, &span.open_->in_target);
    }
    stagetimer_unlock_(&accumulator->lock);
    if (span.open_) {
        STAGETIMER_STORE_(span.open_->start_ticks, stagetimer_now_(aimed.settings, 0));
    } else {
        stagetimer_raise_(aimed.target->pipeline, STAGETIMER_NO_MEMORY_);
        stagetimer_release_settings_(aimed.settings);
        stagetimer_release_(aimed.target);
    }
    return span;
}

STAGETIMER_API_ void stagetimer_end(stagetimer_span *span) {
    stagetimer_open_span_ *open = span ? STAGETIMER_EXCHANGE_(span->open_, NULL) : NULL;
    STAGETIMER_CALLER_ caller = stagetimer_enter_(open ? open->target : NULL);
    if (!open || !caller.timer) {
        return;
    }
    stagetimer_accumulator_ *accumulator = stagetimer_as_accumulator_(open->target);
    const stagetimer_request_ *request = stagetimer_as_request_(open->target);
    const stagetimer_engine_ *engine = stagetimer_engine_of_(open->target->process);
    const uint64_t start_ticks = STAGETIMER_LOAD_(open->start_ticks);
    const uint64_t ticks = stagetimer_ticks_since_(open->settings, start_ticks);
    const uint64_t ns = stagetimer_to_ns_(ticks, stagetimer_rate_(open->settings));
    stagetimer_lock_(&accumulator->lock);
    const bool has_share = request && request->is_explicit && !stagetimer_is_finished_(request) &&
                           open->accounted_ticks != STAGETIMER_NOT_YET_ &&
                           open->accounted_ticks == stagetimer_covered_locked_(accumulator, true);
    accumulator->accounted_ticks += has_share ? ticks : 0;
    stagetimer_charge_span_locked_(accumulator, open, ns, has_share);
    stagetimer_remove_(&accumulator->spans, &open->in_target);
    if (engine) {
        engine->profile.add_span_locked(open, start_ticks + ticks);
    }
    const stagetimer_open_span_ ended = *open;
    open->next_spare = accumulator->spare_spans;
    STAGETIMER_STORE_(accumulator->spare_spans, open);
    stagetimer_unlock_(&accumulator->lock);
    caller.timer = NULL;
    stagetimer_complete_span_(&ended, ns, 1);
}

STAGETIMER_API_ void stagetimer_add(stagetimer *timer, const char *stage, uint64_t ns) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_open_span_ span;
    if (stagetimer_aim_span_(&span, &caller, stage)) {
        stagetimer_complete_span_(&span, ns, 0);
    }
}

/* ==== src/calls/suspension.h ==== */
/* SUSPEND_DEVICE. It is a frame, so that a longjmp, a cancellation or a fork cannot leave every device
 * suspended for good. */

/* The handle of a suspension that could have no frame: inside a hook, or with no room. No scope has it. */
enum { STAGETIMER_FRAMELESS_SUSPENSION_ = 1 };

STAGETIMER_COLD_ void stagetimer_close_suspension_(stagetimer_thread_ *thread, stagetimer_outcome outcome) {
    (void)outcome;
    stagetimer_resume_devices_(thread->process);
    stagetimer_unbind_(thread);
}

STAGETIMER_FOR_MACROS_ stagetimer_scope stagetimer_suspend_(void) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_thread_();
    stagetimer_thread_ *thread = caller.thread;
    if (!thread) {
        return 0;
    }
    stagetimer_suspend_devices_(thread);
    if (stagetimer_in_hook_(thread) || !stagetimer_has_room_(thread)) {
        return STAGETIMER_FRAMELESS_SUSPENSION_;
    }
    stagetimer_frame_ *frame = stagetimer_fill_binding_(thread);
    frame->flags |= STAGETIMER_SUSPENDS_;
    frame->binding.close = stagetimer_close_suspension_;
    stagetimer_set_top_(thread, frame);
    return frame->handle;
}

STAGETIMER_FOR_MACROS_ void stagetimer_resume_(const stagetimer_scope *scope) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_thread_();
    if (*scope == STAGETIMER_FRAMELESS_SUSPENSION_ && caller.thread) {
        stagetimer_resume_devices_(caller.thread->process);
    } else if (*scope) {
        const stagetimer_frame_ *frame = stagetimer_own_frame_(caller.thread, *scope);
        if (frame) {
            stagetimer_unwind_(caller.thread, frame - 1);
        }
    }
}

/* ==== src/device/hooks.h ==== */
/* Calling a device's hooks. Those that answer with stage flags return 0 for success,
 * STAGETIMER_DEVICE_SKIPPED for "not now" and STAGETIMER_SYNC_FAILED for an error. */

/* What settings warn about once, in their `found.warnings`. */
enum { STAGETIMER_WARNED_OF_TIMING_ = 1, STAGETIMER_WARNED_OF_ERROR_ = 2 };

/* A built-in device's answer for a thread that has not started it, and so has queued nothing. */
enum { STAGETIMER_NO_WORK_ = STAGETIMER_NOT_NOW + 1 };

/* For a built-in device's hook: whether its thread is starting or stopping a profile, and so waits for the
 * other threads' work too. */
static inline bool stagetimer_syncs_for_a_profile_(void) {
    const stagetimer_thread_ *thread = stagetimer_thread_of_(stagetimer_gate_v2_);
    return thread && STAGETIMER_LOAD_(thread->writes);
}

static inline bool stagetimer_is_first_warning_(stagetimer_settings_ *settings, unsigned warning) {
    return !(__atomic_fetch_or(&settings->found.warnings, warning, __ATOMIC_ACQ_REL) & warning);
}

static inline bool stagetimer_enter_device_(stagetimer_hook_ *hook, const stagetimer_settings_ *settings) {
    return stagetimer_enter_hook_as_(hook, stagetimer_find_thread_(settings->pipeline->handle.process),
                                     settings->pipeline, true);
}

/* Turns a hook's answer into stage flags. The first error is logged, unless `call` is NULL. */
STAGETIMER_NOINLINE_ unsigned stagetimer_leave_device_(const stagetimer_hook_ *hook,
                                                       stagetimer_settings_ *settings, const char *call,
                                                       int code) {
    stagetimer_leave_hook_(hook);
    if (!code || code == STAGETIMER_NOT_NOW || code == STAGETIMER_NO_WORK_) {
        return code ? (unsigned)STAGETIMER_DEVICE_SKIPPED : 0U;
    }
    if (call && stagetimer_is_first_warning_(settings, STAGETIMER_WARNED_OF_ERROR_)) {
        stagetimer_log_(settings->pipeline, STAGETIMER_WARNING,
                        "%s %s failed with error %d; flagged stages may have only their host time",
                        settings->chosen.desc.device.name, call, code);
    }
    return STAGETIMER_SYNC_FAILED;
}

static inline bool stagetimer_has_events_(const stagetimer_device *device) {
    return device->mark && device->poll && device->elapsed && device->release;
}

/* No other hook of a device runs until this has found it there. */
STAGETIMER_COLD_ stagetimer_presence_ stagetimer_probe_(stagetimer_settings_ *settings) {
    const stagetimer_device *device = &settings->chosen.desc.device;
    const stagetimer_presence_ known = (stagetimer_presence_)STAGETIMER_LOAD_(settings->found.presence);
    char why[256] = "";
    stagetimer_hook_ hook;
    if (known != STAGETIMER_DEVICE_NOT_ASKED_) {
        return known;
    }
    if (!device->probe) {
        return STAGETIMER_DEVICE_THERE_;
    }
    if (!stagetimer_enter_device_(&hook, settings)) {
        return STAGETIMER_DEVICE_NOT_ASKED_;
    }
    const int code = device->probe(device->user, why, sizeof why);
    stagetimer_leave_hook_(&hook);
    if (code == STAGETIMER_NOT_NOW) {
        return STAGETIMER_DEVICE_ASLEEP_;
    }
    const stagetimer_presence_ found = code ? STAGETIMER_DEVICE_MISSING_ : STAGETIMER_DEVICE_THERE_;
    STAGETIMER_STORE_(settings->found.presence, (int)found);
    if (code && settings->chosen.timing != STAGETIMER_HOST &&
        stagetimer_is_first_warning_(settings, STAGETIMER_WARNED_OF_TIMING_)) {
        stagetimer_log_(settings->pipeline, STAGETIMER_WARNING,
                        "%s is unavailable: %.255s; timing is host only", device->name, why);
    }
    return found;
}

/* Decides the timing, if the device answers. That waits for the first stage, so that a timer that is off, or
 * host only, never calls a driver. */
STAGETIMER_COLD_ stagetimer_presence_ stagetimer_decide_timing_(stagetimer_settings_ *settings) {
    const stagetimer_device *device = &settings->chosen.desc.device;
    const stagetimer_presence_ presence = stagetimer_probe_(settings);
    const bool wants_events = settings->chosen.timing == STAGETIMER_EVENTS;
    if (presence == STAGETIMER_DEVICE_MISSING_) {
        STAGETIMER_STORE_(settings->found.timing, 1 + STAGETIMER_HOST);
    }
    if (presence != STAGETIMER_DEVICE_THERE_) {
        return presence;
    }
    const bool by_events = stagetimer_has_events_(device) && (wants_events || !device->sync);
    const stagetimer_timing timing = by_events      ? STAGETIMER_EVENTS
                                     : device->sync ? STAGETIMER_SYNC
                                                    : STAGETIMER_HOST;
    STAGETIMER_STORE_(settings->found.timing, 1 + (int)timing);
    if (wants_events && !by_events && stagetimer_is_first_warning_(settings, STAGETIMER_WARNED_OF_TIMING_)) {
        stagetimer_log_(settings->pipeline, STAGETIMER_WARNING, "cannot time by events: %s; timing is %s",
                        device->sync ? "the device has none" : "the timer has no device",
                        device->sync ? "by sync" : "host only");
    }
    return presence;
}

static inline unsigned stagetimer_sync_(stagetimer_settings_ *settings) {
    const stagetimer_device *device = &settings->chosen.desc.device;
    stagetimer_hook_ hook;
    return stagetimer_enter_device_(&hook, settings)
               ? stagetimer_leave_device_(&hook, settings, "sync",
                                          device->sync ? device->sync(device->user) : 0)
               : (unsigned)STAGETIMER_DEVICE_SKIPPED;
}

/* `has_no_work`, which may be NULL, tells a thread that has not started the device from other reasons to
 * skip. */
STAGETIMER_NOINLINE_ unsigned stagetimer_enqueue_marker_(stagetimer_settings_ *settings, void **marker,
                                                         bool *has_no_work) {
    const stagetimer_device *device = &settings->chosen.desc.device;
    stagetimer_hook_ hook;
    if (!stagetimer_enter_device_(&hook, settings)) {
        return STAGETIMER_DEVICE_SKIPPED;
    }
    const int code = device->mark(device->user, marker);
    if (has_no_work) {
        *has_no_work = code == STAGETIMER_NO_WORK_;
    }
    return stagetimer_leave_device_(&hook, settings, "mark", code);
}

STAGETIMER_NOINLINE_ unsigned stagetimer_poll_(stagetimer_settings_ *settings, void *marker, bool wait) {
    const stagetimer_device *device = &settings->chosen.desc.device;
    stagetimer_hook_ hook;
    if (!stagetimer_enter_device_(&hook, settings)) {
        /* A suspension ends, but a destroyed timer will never get its answer. */
        return STAGETIMER_LOAD_(settings->pipeline->destroyed) ? STAGETIMER_SYNC_FAILED
                                                               : STAGETIMER_DEVICE_SKIPPED;
    }
    return stagetimer_leave_device_(&hook, settings, "poll", device->poll(device->user, marker, wait));
}

/* With a NULL `call`, an error is not logged. */
STAGETIMER_NOINLINE_ unsigned stagetimer_elapsed_(stagetimer_settings_ *settings, const char *call,
                                                  void *from, void *to, int64_t *ns) {
    const stagetimer_device *device = &settings->chosen.desc.device;
    stagetimer_hook_ hook;
    return stagetimer_enter_device_(&hook, settings)
               ? stagetimer_leave_device_(&hook, settings, call, device->elapsed(device->user, from, to, ns))
               : (unsigned)STAGETIMER_DEVICE_SKIPPED;
}

/* These two only look at or free a marker, which a graph capture allows. */
STAGETIMER_NOINLINE_ uint32_t stagetimer_device_of_(const stagetimer_settings_ *settings, void *marker) {
    const stagetimer_device *device = &settings->chosen.desc.device;
    stagetimer_hook_ hook;
    int number = 0;
    if (device->device_of && stagetimer_enter_hook_(&hook, settings->pipeline)) {
        number = device->device_of(device->user, marker);
        stagetimer_leave_hook_(&hook);
    }
    return (uint32_t)STAGETIMER_MAX_(number, 0);
}

STAGETIMER_COLD_ void stagetimer_release_marker_(const stagetimer_settings_ *settings, void *marker) {
    const stagetimer_device *device = &settings->chosen.desc.device;
    stagetimer_hook_ hook;
    if (marker && stagetimer_enter_hook_(&hook, settings->pipeline)) {
        device->release(device->user, marker);
        stagetimer_leave_hook_(&hook);
    }
}

/* The bytes in use on the device, or STAGETIMER_UNKNOWN_. */
STAGETIMER_COLD_ uint64_t stagetimer_device_bytes_(stagetimer_settings_ *settings) {
    const stagetimer_device *device = &settings->chosen.desc.device;
    stagetimer_hook_ hook;
    uint64_t bytes = 0;
    return device->memory && stagetimer_probe_(settings) == STAGETIMER_DEVICE_THERE_ &&
                   stagetimer_enter_device_(&hook, settings) &&
                   !stagetimer_leave_device_(&hook, settings, NULL, device->memory(device->user, &bytes))
               ? bytes
               : STAGETIMER_UNKNOWN_;
}

/* ==== src/device/intervals.h ==== */
/* A pipeline's device queue. An interval is the pair of markers around one scope. It is taken from the
 * queue's spares as the scope begins, waits in the queue once the scope has ended, and is counted when the
 * device has passed it.
 *
 * Nobody ever waits for another thread here, since that one may be in a hook. A thread that wants an answer
 * pins the interval, which keeps its markers as they are, and asks the device itself. Several may do so at
 * once. */

enum {
    STAGETIMER_MAX_INTERVALS_ = 2048,
    STAGETIMER_STAGE_RESERVE_ = 256, /* of those, so that a flood of ops never starves the stages */
    STAGETIMER_MAX_ANCHORS_ = 32
};

typedef struct {
    stagetimer_pending_ pending;    /* first, so that a lane's list leads here */
    stagetimer_settings_ *settings; /* counted and constant: whose device made its markers */
    unsigned forks_survived;        /* the process's count when it was made */
    /* Under the queue's lock: */
    stagetimer_entry_ in_queue; /* among the waiting or the spares */
    unsigned pins;              /* its scope's until it is counted, and one for each other user */
    /* Set by its scope's thread, and constant from when it waits: */
    void *markers[2];
    stagetimer_lane_ *lane;
    const stagetimer_name_ *name;
    uint64_t profile;
    stagetimer_device_time_ time;
    int64_t paused_ns;
    bool is_counted; /* under its lane's thread's lock */
} stagetimer_interval_;

/* Runtimes only tell the time between two markers of one device, and less precisely the further apart those
 * are. So positions on each device's clock are measured from an anchor, which moves on every second. */
typedef struct {
    stagetimer_interval_ *interval; /* pinned; its first marker is the anchor */
    int64_t at_ns;
} stagetimer_anchor_;

typedef struct stagetimer_queue_ {
    stagetimer_spinlock_ lock;
    stagetimer_list_ waiting, spares;
    stagetimer_entry_ *cursor; /* the waiting one to look at next, besides the oldest */
    size_t taken, waiting_count;
    stagetimer_atomic64_ tickets; /* atomic */
    uint32_t devices;             /* atomic: a bit for each that a scope has ended on */
    uint64_t last_thread;         /* the serial of the last to end a scope with markers */
    bool yields_to_kernels;       /* atomic: a profile finds kernels, and takes no time from markers */
    bool is_closed;               /* its pipeline is being destroyed */
    stagetimer_anchor_ anchors[STAGETIMER_MAX_ANCHORS_];
} stagetimer_queue_;

static inline stagetimer_queue_ *stagetimer_queue_of_(const stagetimer_interval_ *interval) {
    return STAGETIMER_LOAD_(interval->settings->pipeline->queue);
}

static inline stagetimer_interval_ *stagetimer_interval_of_(stagetimer_pending_ *pending) {
    return (stagetimer_interval_ *)(void *)pending;
}

/* In a forked child its markers are the parent's runtime's, which must not be called, and the queue has
 * forgotten it. */
static inline bool stagetimer_is_inherited_(const stagetimer_interval_ *interval) {
    return interval->forks_survived != interval->settings->pipeline->handle.process->forks_survived;
}

/* NULL without memory. */
static inline stagetimer_queue_ *stagetimer_queue_for_(stagetimer_pipeline_ *pipeline) {
    stagetimer_queue_ *queue = STAGETIMER_LOAD_(pipeline->queue);
    return queue ? queue
                 : (stagetimer_queue_ *)stagetimer_make_part_(pipeline, &pipeline->queue, sizeof *queue);
}

static inline void stagetimer_yield_to_kernels_(stagetimer_pipeline_ *pipeline, bool yields) {
    stagetimer_queue_ *queue = stagetimer_queue_for_(pipeline);
    if (queue) {
        STAGETIMER_STORE_(queue->yields_to_kernels, yields);
    }
}

/* Whether the profile wants the time between a scope's markers. */
static inline bool stagetimer_traces_markers_(const stagetimer_frame_ *frame) {
    const stagetimer_queue_ *queue = STAGETIMER_LOAD_(frame->lane->settings->pipeline->queue);
    return frame->flags & STAGETIMER_TRACED_ && !(queue && STAGETIMER_LOAD_(queue->yields_to_kernels));
}

/* A pinned interval, unless fewer than `reserve` would be left, or memory has run out. */
STAGETIMER_NOINLINE_ stagetimer_interval_ *stagetimer_take_interval_(stagetimer_settings_ *settings,
                                                                     size_t reserve) {
    stagetimer_pipeline_ *pipeline = settings->pipeline;
    stagetimer_queue_ *queue = stagetimer_queue_for_(pipeline);
    if (!queue) {
        return NULL;
    }
    stagetimer_lock_(&queue->lock);
    const bool has_room = queue->taken + reserve < STAGETIMER_MAX_INTERVALS_;
    stagetimer_interval_ *interval = STAGETIMER_OWNER_(queue->spares.last, stagetimer_interval_, in_queue);
    if (has_room && interval && interval->settings == settings) {
        stagetimer_remove_(&queue->spares, &interval->in_queue);
    } else if ((interval = has_room ? (stagetimer_interval_ *)calloc(1, sizeof *interval) : NULL) != NULL) {
        interval->settings = stagetimer_hold_settings_(settings);
        interval->forks_survived = pipeline->handle.process->forks_survived;
    }
    if (interval) {
        interval->pins = 1;
        queue->taken++;
    } else {
        stagetimer_raise_(pipeline, has_room ? STAGETIMER_NO_MEMORY_ : STAGETIMER_NO_FREE_MARKER_);
    }
    stagetimer_unlock_(&queue->lock);
    return interval;
}

STAGETIMER_COLD_ void stagetimer_free_interval_(stagetimer_interval_ *interval) {
    stagetimer_release_marker_(interval->settings, interval->markers[0]);
    stagetimer_release_marker_(interval->settings, interval->markers[1]);
    stagetimer_release_settings_(interval->settings);
    free(interval);
}

/* Whether the queue keeps markers of these settings for later use. */
static inline bool stagetimer_keeps_locked_(const stagetimer_queue_ *queue,
                                            const stagetimer_settings_ *settings) {
    return !queue->is_closed && !STAGETIMER_LOAD_(settings->pipeline->destroyed) &&
           settings == STAGETIMER_LOAD_(settings->pipeline->settings);
}

/* No lock may be held. */
STAGETIMER_NOINLINE_ void stagetimer_unpin_(stagetimer_interval_ *interval) {
    if (!interval || stagetimer_is_inherited_(interval)) {
        return;
    }
    stagetimer_queue_ *queue = stagetimer_queue_of_(interval);
    stagetimer_lock_(&queue->lock);
    STAGETIMER_CHECK_(interval->pins > 0 && queue->taken > 0);
    const bool is_free = !--interval->pins;
    const bool is_kept = is_free && stagetimer_keeps_locked_(queue, interval->settings);
    queue->taken -= is_free;
    if (is_kept) {
        stagetimer_append_(&queue->spares, &interval->in_queue);
    }
    stagetimer_unlock_(&queue->lock);
    if (is_free && !is_kept) {
        stagetimer_free_interval_(interval);
    }
}

/* Gives the runtime back the spares and anchors that the queue no longer keeps: those of earlier settings, or
 * when it `closes`, all. */
STAGETIMER_COLD_ void stagetimer_release_markers_(stagetimer_queue_ *queue, bool closes) {
    stagetimer_interval_ *anchors[STAGETIMER_MAX_ANCHORS_] = {NULL};
    stagetimer_lock_(&queue->lock);
    queue->is_closed = queue->is_closed || closes;
    stagetimer_entry_ *spare = queue->spares.first;
    memset(&queue->spares, 0, sizeof queue->spares);
    for (size_t i = 0; i < STAGETIMER_MAX_ANCHORS_; i++) {
        if (queue->anchors[i].interval &&
            !stagetimer_keeps_locked_(queue, queue->anchors[i].interval->settings)) {
            anchors[i] = queue->anchors[i].interval;
            queue->anchors[i].interval = NULL;
        }
    }
    stagetimer_unlock_(&queue->lock);
    while (spare) {
        stagetimer_interval_ *interval = STAGETIMER_OWNER_(spare, stagetimer_interval_, in_queue);
        spare = spare->next;
        stagetimer_free_interval_(interval);
    }
    for (size_t i = 0; i < STAGETIMER_MAX_ANCHORS_; i++) {
        stagetimer_unpin_(anchors[i]);
    }
}

/* Finds where a pinned interval's first marker is on its device's clock, which starts out as the host's. */
STAGETIMER_COLD_ void stagetimer_place_on_device_(stagetimer_interval_ *interval,
                                                  stagetimer_device_time_ *time) {
    stagetimer_settings_ *settings = interval->settings;
    stagetimer_queue_ *queue = stagetimer_queue_of_(interval);
    time->device = stagetimer_device_of_(settings, interval->markers[0]);
    time->at_ns = (int64_t)stagetimer_to_ns_(time->enqueued_ticks, stagetimer_rate_(settings));
    stagetimer_anchor_ *place = &queue->anchors[time->device % STAGETIMER_MAX_ANCHORS_];
    stagetimer_lock_(&queue->lock);
    const stagetimer_anchor_ anchor = *place;
    stagetimer_interval_ *replaced = NULL;
    int64_t since_ns = 0;
    bool is_anchored = false;
    if (anchor.interval) {
        anchor.interval->pins++;
        stagetimer_unlock_(&queue->lock);
        is_anchored = anchor.interval->settings == settings &&
                      !stagetimer_elapsed_(settings, NULL, anchor.interval->markers[0], interval->markers[0],
                                           &since_ns);
        time->at_ns = is_anchored ? anchor.at_ns + since_ns : time->at_ns;
        stagetimer_lock_(&queue->lock);
    }
    if ((!is_anchored || since_ns > 1000000000) && stagetimer_keeps_locked_(queue, settings)) {
        replaced = place->interval;
        place->interval = interval;
        place->at_ns = time->at_ns;
        interval->pins++;
    }
    stagetimer_unlock_(&queue->lock);
    stagetimer_unpin_(anchor.interval);
    stagetimer_unpin_(replaced);
}

/* Waits for the work that this thread has queued, by a marker. For a device that was idle, `tie` then ties
 * its clock to the host's; it may be NULL. Returns whether it could. */
STAGETIMER_COLD_ bool stagetimer_wait_by_marker_(stagetimer_settings_ *settings,
                                                 stagetimer_device_time_ *tie) {
    stagetimer_interval_ *interval = stagetimer_take_interval_(settings, 0);
    const uint64_t enqueued_ticks = stagetimer_now_(settings, 0);
    const bool waited = interval && !stagetimer_enqueue_marker_(settings, &interval->markers[0], NULL) &&
                        !stagetimer_poll_(settings, interval->markers[0], true);
    if (waited && tie) {
        memset(tie, 0, sizeof *tie);
        tie->enqueued_ticks = enqueued_ticks;
        stagetimer_place_on_device_(interval, tie);
    }
    stagetimer_unpin_(interval);
    return waited;
}

/* Whether the thread may enqueue a marker outside any scope, to tie the clocks. No scope may be waiting, and
 * the last must have been its own: some runtimes let only one thread at a time use a queue. */
static inline bool stagetimer_may_tie_(stagetimer_queue_ *queue, const stagetimer_thread_ *thread) {
    stagetimer_lock_(&queue->lock);
    const bool may = !queue->waiting_count && queue->last_thread == thread->serial;
    stagetimer_unlock_(&queue->lock);
    return may;
}

static inline void stagetimer_forget_queue_after_fork_(stagetimer_queue_ *queue) {
    const uint64_t tickets = queue->tickets;
    const bool is_closed = queue->is_closed;
    memset(queue, 0, sizeof *queue);
    queue->tickets = tickets;
    queue->is_closed = is_closed;
}

/* ==== src/device/collect.h ==== */
/* Asking the device about the intervals that wait, and counting their scopes. */

/* With more than this waiting, the oldest may be on a slow stream while later ones are ready. */
enum { STAGETIMER_SHORT_QUEUE_ = 16 };

/* Counts a pinned interval's scope, unless another thread has. With stage flags it has no device time. */
STAGETIMER_NOINLINE_ void stagetimer_count_interval_(stagetimer_interval_ *interval,
                                                     const stagetimer_device_time_ *time,
                                                     unsigned stage_flags) {
    stagetimer_lane_ *lane = interval->lane;
    stagetimer_queue_ *queue = stagetimer_queue_of_(interval);
    const stagetimer_settings_ *settings = interval->settings;
    const stagetimer_engine_ *engine = stagetimer_engine_of_(lane->thread->process);
    stagetimer_lock_thread_(lane->thread);
    if (interval->is_counted) {
        stagetimer_unlock_(&lane->thread->lock);
        return;
    }
    stagetimer_count_pending_locked_(lane, &interval->pending, (uint64_t)time->ns, stage_flags);
    interval->is_counted = true;
    if (time->path && !stage_flags && engine) {
        engine->profile.add_device_time_locked(lane, interval->profile, time);
    }
    if (!stagetimer_is_inherited_(interval)) {
        stagetimer_lock_(&queue->lock);
        queue->cursor = queue->cursor == &interval->in_queue ? queue->cursor->next : queue->cursor;
        stagetimer_remove_(&queue->waiting, &interval->in_queue);
        queue->waiting_count--;
        interval->pins--;
        stagetimer_unlock_(&queue->lock);
    }
    stagetimer_unlock_(&lane->thread->lock);
    stagetimer_release_lane_(lane);
    if (interval->name->kind == STAGETIMER_STAGE_ && settings->chosen.desc.log_stages) {
        const bool by_host = stage_flags || interval->name == settings->pipeline->handle.process->own.forward;
        stagetimer_log_took_(
            settings, interval->name,
            by_host ? stagetimer_to_ns_(interval->pending.total_ticks, stagetimer_rate_(settings))
                    : (uint64_t)time->ns);
    }
}

typedef enum {
    STAGETIMER_DO_NOT_WAIT_,
    STAGETIMER_WAIT_,
    STAGETIMER_WAIT_OR_GIVE_UP_ /* waiting; and if the device cannot be asked now, without its time */
} stagetimer_wait_mode_;

/* Counts a pinned interval's scope, and unpins it. Returns false if the device has not answered. */
STAGETIMER_NOINLINE_ bool stagetimer_resolve_interval_(stagetimer_interval_ *interval,
                                                       stagetimer_wait_mode_ wait_mode) {
    stagetimer_settings_ *settings = interval->settings;
    stagetimer_device_time_ time = interval->time;
    unsigned flags = stagetimer_is_inherited_(interval) ? (unsigned)STAGETIMER_DEVICE_SKIPPED
                                                        : interval->pending.stage_flags;
    bool is_answered = true;
    if (!flags) {
        flags = stagetimer_poll_(settings, interval->markers[1], wait_mode != STAGETIMER_DO_NOT_WAIT_);
        flags = flags ? flags
                      : stagetimer_elapsed_(settings, "elapsed", interval->markers[0], interval->markers[1],
                                            &time.ns);
        is_answered = flags != STAGETIMER_DEVICE_SKIPPED || wait_mode == STAGETIMER_WAIT_OR_GIVE_UP_;
    }
    time.ns = STAGETIMER_MAX_(time.ns - interval->paused_ns, 0);
    if (time.path && !flags) {
        stagetimer_place_on_device_(interval, &time);
    }
    if (is_answered) {
        stagetimer_count_interval_(interval, &time, flags);
    }
    stagetimer_unpin_(interval);
    return is_answered;
}

/* Pins the oldest waiting interval if its ticket is `last_ticket` or less; or the one at the cursor, which
 * then moves on and goes round. */
STAGETIMER_NOINLINE_ stagetimer_interval_ *stagetimer_pin_waiting_(stagetimer_queue_ *queue,
                                                                   uint64_t last_ticket, bool at_cursor) {
    stagetimer_lock_(&queue->lock);
    stagetimer_entry_ *entry = queue->waiting.first;
    if (at_cursor) {
        entry = queue->waiting_count <= STAGETIMER_SHORT_QUEUE_ ? NULL
                : queue->cursor                                 ? queue->cursor
                                                                : entry;
        queue->cursor = entry ? entry->next : NULL;
    }
    stagetimer_interval_ *interval = STAGETIMER_OWNER_(entry, stagetimer_interval_, in_queue);
    interval = interval && interval->pending.ticket <= last_ticket ? interval : NULL;
    if (interval) {
        interval->pins++;
    }
    stagetimer_unlock_(&queue->lock);
    return interval;
}

/* Counts the pipeline's scopes that have ended so far, from the oldest on, until the device does not answer.
 * Then it does the same from the cursor on, so that a slow stream holds up no other's. */
STAGETIMER_NOINLINE_ void stagetimer_collect_queue_(const stagetimer_pipeline_ *pipeline,
                                                    stagetimer_wait_mode_ wait_mode) {
    stagetimer_queue_ *queue = STAGETIMER_LOAD_(pipeline->queue);
    const stagetimer_thread_ *thread = stagetimer_find_thread_(pipeline->handle.process);
    if (!queue || !thread || (stagetimer_in_hook_(thread) && wait_mode != STAGETIMER_WAIT_OR_GIVE_UP_)) {
        return;
    }
    const uint64_t last_ticket = STAGETIMER_LOAD_(queue->tickets);
    for (int at_cursor = 0; at_cursor < 2; at_cursor++) {
        stagetimer_interval_ *interval;
        while ((interval = stagetimer_pin_waiting_(queue, last_ticket, at_cursor)) != NULL &&
               stagetimer_resolve_interval_(interval, wait_mode)) {
        }
    }
}

/* Pins one of the accumulator's oldest pending scopes, up to `last_ticket`. Lanes that are still bound hold
 * the newest, so they come last. */
static inline stagetimer_interval_ *stagetimer_pin_pending_of_(stagetimer_accumulator_ *accumulator,
                                                               stagetimer_queue_ *queue,
                                                               uint64_t last_ticket) {
    stagetimer_interval_ *interval = NULL;
    stagetimer_lock_(&accumulator->lock);
    for (int bound = 0; bound < 2; bound++) {
        for (const stagetimer_entry_ *entry = accumulator->links.first; entry && !interval;
             entry = entry->next) {
            const stagetimer_link_ *link = STAGETIMER_OWNER_(entry, stagetimer_link_, in_accumulator);
            if (link->is_bound != (bool)bound) {
                continue;
            }
            stagetimer_lock_thread_(link->lane->thread);
            stagetimer_pending_ *oldest = stagetimer_oldest_pending_locked_(link->lane);
            if (oldest && oldest->ticket <= last_ticket) {
                interval = stagetimer_interval_of_(oldest);
                stagetimer_lock_(&queue->lock);
                interval->pins++;
                stagetimer_unlock_(&queue->lock);
            }
            stagetimer_unlock_(&link->lane->thread->lock);
        }
    }
    stagetimer_unlock_(&accumulator->lock);
    return interval;
}

/* The engine's `collect`: only this accumulator's scopes, so that no request waits for another's work. */
STAGETIMER_NOINLINE_ uint64_t stagetimer_collect_(stagetimer_accumulator_ *accumulator, bool wait) {
    stagetimer_queue_ *queue = STAGETIMER_LOAD_(accumulator->handle.pipeline->queue);
    const stagetimer_thread_ *thread = stagetimer_find_thread_(accumulator->handle.process);
    const uint64_t last_ticket = queue ? STAGETIMER_LOAD_(queue->tickets) : 0;
    stagetimer_interval_ *interval;
    while (queue && thread && !stagetimer_in_hook_(thread) &&
           (interval = stagetimer_pin_pending_of_(accumulator, queue, last_ticket)) != NULL &&
           stagetimer_resolve_interval_(interval, wait ? STAGETIMER_WAIT_ : STAGETIMER_DO_NOT_WAIT_)) {
    }
    return last_ticket;
}

/* ==== src/device/measures.h ==== */
/* Measures: values that the library takes itself, from readings at each stage's two ends. What the system or
 * the device does not give is left out. */

typedef enum {
    /* Each of these is the rise of a reading between the stage's ends: */
    STAGETIMER_CPU_SECONDS_,
    STAGETIMER_RUNNABLE_SECONDS_,
    STAGETIMER_PROCESS_CPU_SECONDS_,
    STAGETIMER_DEVICE_WAIT_SECONDS_,
    STAGETIMER_DEVICE_WAIT_CPU_SECONDS_, /* the part of that which was spent spinning */
    STAGETIMER_MINOR_FAULTS_,
    STAGETIMER_MAJOR_FAULTS_,
    /* Memory comes in pairs. Add a `side` to the first of a pair: 0 for the host, and 1 for the device. */
    STAGETIMER_PEAK_BYTES_,
    STAGETIMER_DEVICE_PEAK_BYTES_,
    STAGETIMER_GROWTH_BYTES_,
    STAGETIMER_DEVICE_GROWTH_BYTES_,
    STAGETIMER_END_BYTES_, /* for SGLang's checkpoints only */
    STAGETIMER_DEVICE_END_BYTES_,
    STAGETIMER_MEASURES_
} stagetimer_measure_;

static inline const char *stagetimer_measure_name_(int measure) {
    static const char *const names[STAGETIMER_MEASURES_] = {"cpu_seconds",
                                                            "runnable_seconds",
                                                            "process_cpu_seconds",
                                                            "device_wait_seconds",
                                                            "device_wait_cpu_seconds",
                                                            "minor_faults",
                                                            "major_faults",
                                                            "host_bytes",
                                                            "device_bytes",
                                                            "host_growth_bytes",
                                                            "device_growth_bytes",
                                                            "host_end_bytes",
                                                            "device_end_bytes"};
    return names[measure];
}

static inline bool stagetimer_is_peak_(int measure) {
    return measure == STAGETIMER_PEAK_BYTES_ || measure == STAGETIMER_DEVICE_PEAK_BYTES_;
}

static inline stagetimer_kind_ stagetimer_measure_kind_(int measure) {
    return stagetimer_is_peak_(measure) || measure >= STAGETIMER_END_BYTES_ ? STAGETIMER_GAUGE_VALUE_
                                                                            : STAGETIMER_MEASURE_VALUE_;
}

/* Which measure a value's name is, or -1 for one of the program's own. */
STAGETIMER_COLD_ int stagetimer_measure_of_(const stagetimer_name_ *name) {
    int measure = STAGETIMER_MEASURES_ - 1;
    while (measure >= 0 && (name->kind != stagetimer_measure_kind_(measure) ||
                            strcmp(name->text, stagetimer_measure_name_(measure)) != 0)) {
        measure--;
    }
    return measure;
}

typedef struct {
    uint64_t rising[STAGETIMER_PEAK_BYTES_]; /* nanoseconds and faults */
    uint64_t bytes[2];                       /* on the host and on the device */
    uint64_t high_water_bytes;
} stagetimer_reading_;

/* A thread's own. */
typedef struct stagetimer_readings_ {
    const stagetimer_name_ *names[STAGETIMER_MEASURES_];
    uint64_t wait_ns, wait_cpu_ns; /* all that it has waited for devices */
    stagetimer_reading_ at_start[STAGETIMER_MAX_FRAMES_];
} stagetimer_readings_;

/* A reading has three parts. This, the slowest, is the furthest outside the stage's time. */
STAGETIMER_NOINLINE_ void stagetimer_read_memory_and_faults_(stagetimer_reading_ *reading,
                                                             stagetimer_settings_ *settings) {
    const stagetimer_usage_ usage = stagetimer_read_usage_();
    if (settings->chosen.measures & STAGETIMER_MEASURE_MEMORY) {
        reading->bytes[0] = stagetimer_resident_bytes_();
        reading->bytes[1] = stagetimer_device_bytes_(settings);
        reading->high_water_bytes = usage.peak_bytes;
    }
    if (settings->chosen.measures & STAGETIMER_MEASURE_CPU) {
        reading->rising[STAGETIMER_MINOR_FAULTS_] = usage.minor_faults;
        reading->rising[STAGETIMER_MAJOR_FAULTS_] = usage.major_faults;
    }
}

/* This is just outside it. */
static inline void stagetimer_read_runnable_(stagetimer_reading_ *reading, const stagetimer_lane_ *lane) {
    if (lane->settings->chosen.measures & STAGETIMER_MEASURE_CPU) {
        reading->rising[STAGETIMER_RUNNABLE_SECONDS_] = stagetimer_runnable_ns_();
    }
}

/* And this is inside. Linux takes the core away at a reading of a CPU clock if the thread's turn is used up,
 * and that wait belongs to the stage that used it up. */
STAGETIMER_NOINLINE_ void stagetimer_read_cpu_times_(stagetimer_reading_ *reading,
                                                     const stagetimer_lane_ *lane) {
    if (!(lane->settings->chosen.measures & STAGETIMER_MEASURE_CPU)) {
        return;
    }
    reading->rising[STAGETIMER_CPU_SECONDS_] = stagetimer_cpu_ns_(STAGETIMER_THREAD_CPU_);
    reading->rising[STAGETIMER_PROCESS_CPU_SECONDS_] = stagetimer_cpu_ns_(STAGETIMER_PROCESS_CPU_);
    if (stagetimer_has_device_(lane->settings)) {
        reading->rising[STAGETIMER_DEVICE_WAIT_SECONDS_] = lane->thread->readings->wait_ns;
        reading->rising[STAGETIMER_DEVICE_WAIT_CPU_SECONDS_] = lane->thread->readings->wait_cpu_ns;
    }
}

STAGETIMER_NOINLINE_ void stagetimer_begin_measures_(stagetimer_frame_ *frame) {
    stagetimer_thread_ *thread = frame->lane->thread;
    if (!thread->readings) {
        thread->readings = (stagetimer_readings_ *)calloc(1, sizeof *thread->readings);
    }
    if (!thread->readings) {
        stagetimer_raise_(frame->lane->target->pipeline, STAGETIMER_NO_MEMORY_);
        return;
    }
    stagetimer_reading_ *start = &thread->readings->at_start[frame - thread->frames];
    memset(start, 0xFF, sizeof *start); /* STAGETIMER_UNKNOWN_ */
    stagetimer_read_memory_and_faults_(start, frame->lane->settings);
    stagetimer_read_runnable_(start, frame->lane);
    frame->start_ticks = stagetimer_lane_now_(frame->lane);
    stagetimer_read_cpu_times_(start, frame->lane);
    frame->flags |= STAGETIMER_MEASURED_;
}

/* A peak goes into the trace, at `ticks`. */
STAGETIMER_NOINLINE_ void stagetimer_give_measure_(const stagetimer_frame_ *frame, int measure, double amount,
                                                   uint64_t ticks) {
    stagetimer_thread_ *thread = frame->lane->thread;
    const stagetimer_name_ **name = &thread->readings->names[measure];
    if (!*name) {
        *name = stagetimer_value_name_(frame->lane->target->pipeline, stagetimer_measure_name_(measure),
                                       stagetimer_measure_kind_(measure), true);
    }
    if (*name) {
        stagetimer_give_value_(thread, frame->node, *name, amount, ticks,
                               stagetimer_is_peak_(measure) && frame->flags & STAGETIMER_TRACED_);
    }
}

/* The process's high-water mark shows a peak between the ends,
 * if that was its highest so far. When it came is not known, so the trace has it in the middle. */
static inline void stagetimer_give_memory_(const stagetimer_frame_ *frame, int side,
                                           const stagetimer_reading_ *start, const stagetimer_reading_ *end,
                                           uint64_t now_ticks) {
    const uint64_t before = start->bytes[side];
    const uint64_t after = end->bytes[side];
    if (before != STAGETIMER_UNKNOWN_) {
        stagetimer_give_measure_(frame, STAGETIMER_PEAK_BYTES_ + side, (double)before, frame->start_ticks);
    }
    if (after == STAGETIMER_UNKNOWN_) {
        return;
    }
    const uint64_t mark = end->high_water_bytes;
    if (!side && mark != STAGETIMER_UNKNOWN_ && mark > start->high_water_bytes && mark > after) {
        stagetimer_give_measure_(frame, STAGETIMER_PEAK_BYTES_, (double)mark,
                                 frame->start_ticks + (now_ticks - frame->start_ticks) / 2);
    }
    stagetimer_give_measure_(frame, STAGETIMER_PEAK_BYTES_ + side, (double)after, now_ticks);
    stagetimer_give_measure_(frame, STAGETIMER_END_BYTES_ + side, (double)after, 0);
    if (before != STAGETIMER_UNKNOWN_) {
        stagetimer_give_measure_(frame, STAGETIMER_GROWTH_BYTES_ + side, (double)after - (double)before, 0);
    }
}

/* Returns the stage's end. */
STAGETIMER_NOINLINE_ uint64_t stagetimer_end_measures_(stagetimer_frame_ *frame) {
    const stagetimer_thread_ *thread = frame->lane->thread;
    const stagetimer_reading_ *start = &thread->readings->at_start[frame - thread->frames];
    stagetimer_reading_ end;
    memset(&end, 0xFF, sizeof end);
    stagetimer_read_cpu_times_(&end, frame->lane);
    const uint64_t now_ticks = stagetimer_lane_now_(frame->lane);
    stagetimer_read_runnable_(&end, frame->lane);
    stagetimer_read_memory_and_faults_(&end, frame->lane->settings);
    for (int measure = 0; measure < STAGETIMER_PEAK_BYTES_; measure++) {
        /* A reading falls if the first was unknown, and in a forked child, where the counts start again. */
        if (end.rising[measure] != STAGETIMER_UNKNOWN_ && end.rising[measure] >= start->rising[measure]) {
            const double rise = (double)(end.rising[measure] - start->rising[measure]);
            stagetimer_give_measure_(frame, measure, measure < STAGETIMER_MINOR_FAULTS_ ? rise / 1e9 : rise,
                                     0);
        }
    }
    stagetimer_give_memory_(frame, 0, start, &end, now_ticks);
    stagetimer_give_memory_(frame, 1, start, &end, now_ticks);
    return now_ticks;
}

/* Waits for the device, by a sync or for `marker`, and notes how long that took. Returns stage flags. */
STAGETIMER_COLD_ unsigned stagetimer_measure_wait_(stagetimer_lane_ *lane, void *marker) {
    stagetimer_readings_ *readings = lane->thread->readings;
    const uint64_t start_cpu_ns = stagetimer_system_ns_(STAGETIMER_THREAD_CPU_);
    const uint64_t start_ticks = stagetimer_lane_now_(lane);
    const unsigned flags =
        marker ? stagetimer_poll_(lane->settings, marker, true) : stagetimer_sync_(lane->settings);
    readings->wait_ns += stagetimer_to_ns_(stagetimer_minus_(stagetimer_lane_now_(lane), start_ticks),
                                           stagetimer_rate_(lane->settings));
    readings->wait_cpu_ns += stagetimer_system_ns_(STAGETIMER_THREAD_CPU_) - start_cpu_ns;
    return flags;
}

/* ==== src/device/scopes.h ==== */
/* What the device does at a scope's two ends: a sync, a marker, or nothing. */

/* By a sync, or for `marker`. Returns stage flags. */
STAGETIMER_NOINLINE_ unsigned stagetimer_wait_for_device_(stagetimer_lane_ *lane, void *marker) {
    if (STAGETIMER_RARELY_(lane->settings->chosen.measures & STAGETIMER_MEASURE_CPU &&
                           lane->thread->readings)) {
        return stagetimer_measure_wait_(lane, marker);
    }
    return marker ? stagetimer_poll_(lane->settings, marker, true) : stagetimer_sync_(lane->settings);
}

static inline void stagetimer_begin_interval_(stagetimer_frame_ *frame, bool is_stage) {
    stagetimer_settings_ *settings = frame->lane->settings;
    bool has_no_work = false;
    stagetimer_collect_queue_(settings->pipeline, STAGETIMER_DO_NOT_WAIT_);
    stagetimer_interval_ *interval =
        stagetimer_take_interval_(settings, is_stage ? 0 : STAGETIMER_STAGE_RESERVE_);
    if (!interval) {
        frame->stage_flags = STAGETIMER_DEVICE_SKIPPED;
        return;
    }
    memset(&interval->time, 0, sizeof interval->time);
    interval->time.enqueued_ticks = stagetimer_lane_now_(frame->lane);
    frame->stage_flags = stagetimer_enqueue_marker_(settings, &interval->markers[0], &has_no_work);
    if (has_no_work) { /* a stage may be the one that starts the device on this thread, so its end syncs */
        stagetimer_unpin_(interval);
        frame->stage_flags = 0;
        frame->flags |= is_stage ? (unsigned)STAGETIMER_SYNCS_ : 0U;
        return;
    }
    frame->pending = &interval->pending;
    frame->flags |= STAGETIMER_MARKED_;
}

/* An op never syncs, but gets markers while it is traced. */
STAGETIMER_NOINLINE_ void stagetimer_begin_on_device_(stagetimer_frame_ *frame) {
    stagetimer_settings_ *settings = frame->lane->settings;
    const bool is_stage = frame->name->kind == STAGETIMER_STAGE_;
    if (!is_stage && !stagetimer_traces_markers_(frame)) {
        return;
    }
    if (STAGETIMER_RARELY_(!STAGETIMER_LOAD_(settings->found.timing))) {
        const stagetimer_presence_ presence = stagetimer_decide_timing_(settings);
        /* The stage may be the one that starts the device, so its end asks again. */
        frame->flags |= presence == STAGETIMER_DEVICE_ASLEEP_ && is_stage ? (unsigned)STAGETIMER_SYNCS_ : 0U;
        frame->stage_flags =
            presence == STAGETIMER_DEVICE_NOT_ASKED_ ? (unsigned)STAGETIMER_DEVICE_SKIPPED : 0U;
        if (presence != STAGETIMER_DEVICE_THERE_) {
            return;
        }
    }
    const stagetimer_timing timing = stagetimer_timing_of_(settings);
    if (timing == STAGETIMER_SYNC && is_stage) {
        frame->flags |= STAGETIMER_SYNCS_;
        frame->stage_flags = stagetimer_wait_for_device_(frame->lane, NULL);
    } else if (timing != STAGETIMER_HOST && stagetimer_has_events_(&settings->chosen.desc.device)) {
        stagetimer_begin_interval_(frame, is_stage);
    }
}

/* Whether a scope's two markers are on one device. Notes which those are. */
static inline bool stagetimer_is_on_one_device_(stagetimer_interval_ *interval) {
    const uint32_t first = stagetimer_device_of_(interval->settings, interval->markers[0]);
    const uint32_t last = stagetimer_device_of_(interval->settings, interval->markers[1]);
    __atomic_fetch_or(&stagetimer_queue_of_(interval)->devices, 1U << first % 32 | 1U << last % 32,
                      __ATOMIC_RELEASE);
    return first == last;
}

/* A request's one wait comes before its clock stops, so that its total is its true latency. Its last marker
 * says nothing of other devices, so with several it waits for its scopes too. */
static inline void stagetimer_wait_for_request_(stagetimer_lane_ *lane,
                                                const stagetimer_interval_ *interval) {
    const uint32_t devices = STAGETIMER_LOAD_(stagetimer_queue_of_(interval)->devices);
    stagetimer_wait_for_device_(lane, interval->markers[1]);
    if (devices & (devices - 1)) {
        stagetimer_collect_(lane->links[0].accumulator, true);
    }
}

/* No time lies between markers on two devices. A request has been waited for, so it keeps its host time, and
 * its first marker still ties that device's clock to the host's. */
STAGETIMER_COLD_ void stagetimer_drop_markers_(stagetimer_frame_ *frame) {
    stagetimer_interval_ *interval = stagetimer_interval_of_(frame->pending);
    stagetimer_lane_ *lane = frame->lane;
    const stagetimer_engine_ *engine = stagetimer_engine_of_(lane->thread->process);
    const bool is_request = frame->flags & STAGETIMER_IS_REQUEST_;
    const bool ties = is_request && stagetimer_traces_markers_(frame) && engine &&
                      !stagetimer_poll_(lane->settings, interval->markers[0], true);
    stagetimer_device_time_ tie = interval->time;
    tie.host_ticks = frame->start_ticks;
    if (ties) {
        stagetimer_place_on_device_(interval, &tie);
    }
    stagetimer_lock_thread_(lane->thread);
    if (ties) {
        engine->profile.add_device_time_locked(lane, lane->profile, &tie);
    }
    frame->flags &= ~(unsigned)STAGETIMER_MARKED_;
    stagetimer_unlock_(&lane->thread->lock);
    frame->stage_flags = is_request ? 0U : (unsigned)STAGETIMER_DEVICE_SKIPPED;
    stagetimer_unpin_(interval);
}

STAGETIMER_NOINLINE_ void stagetimer_end_on_device_(stagetimer_frame_ *frame) {
    stagetimer_settings_ *settings = frame->lane->settings;
    if (frame->flags & STAGETIMER_SYNCS_) {
        if (STAGETIMER_RARELY_(!STAGETIMER_LOAD_(settings->found.timing)) &&
            stagetimer_decide_timing_(settings) == STAGETIMER_DEVICE_NOT_ASKED_) {
            frame->stage_flags |= STAGETIMER_DEVICE_SKIPPED;
        }
        if (stagetimer_timing_of_(settings) != STAGETIMER_HOST && settings->chosen.desc.device.sync) {
            frame->stage_flags |= stagetimer_wait_for_device_(frame->lane, NULL);
        } else if (stagetimer_timing_of_(settings) != STAGETIMER_HOST &&
                   !stagetimer_wait_by_marker_(settings, NULL)) {
            frame->stage_flags |= STAGETIMER_DEVICE_SKIPPED;
        }
        return;
    }
    stagetimer_interval_ *interval = stagetimer_interval_of_(frame->pending);
    frame->stage_flags |= stagetimer_is_inherited_(interval) ? (unsigned)STAGETIMER_DEVICE_SKIPPED : 0U;
    if (!frame->stage_flags) {
        frame->stage_flags = stagetimer_enqueue_marker_(settings, &interval->markers[1], NULL);
    }
    const bool has_moved = !frame->stage_flags && !stagetimer_is_on_one_device_(interval);
    if (!frame->stage_flags && frame->flags & STAGETIMER_IS_REQUEST_) {
        stagetimer_wait_for_request_(frame->lane, interval);
    }
    if (has_moved) {
        stagetimer_drop_markers_(frame);
        return;
    }
    interval->paused_ns = frame->flags & STAGETIMER_HAS_PAUSES_
                              ? (int64_t)stagetimer_to_ns_(frame->paused_ticks, stagetimer_rate_(settings))
                              : 0;
}

STAGETIMER_NOINLINE_ void stagetimer_queue_interval_locked_(const stagetimer_frame_ *frame) {
    stagetimer_interval_ *interval = stagetimer_interval_of_(frame->pending);
    stagetimer_queue_ *queue = stagetimer_queue_of_(interval);
    stagetimer_lane_ *lane = frame->lane;
    const stagetimer_engine_ *engine = stagetimer_engine_of_(lane->thread->process);
    interval->lane = lane;
    interval->name = frame->name;
    interval->is_counted = false;
    interval->profile = lane->profile;
    interval->time.thread = lane->thread->serial;
    interval->time.host_ticks = frame->start_ticks;
    interval->time.path =
        stagetimer_traces_markers_(frame) && engine ? engine->profile.path_locked(frame) : 0;
    stagetimer_lock_(&queue->lock);
    interval->time.order = interval->pending.ticket = STAGETIMER_ADD_(queue->tickets, 1);
    if (!stagetimer_is_inherited_(interval)) {
        stagetimer_append_(&queue->waiting, &interval->in_queue);
        queue->waiting_count++;
        queue->last_thread = lane->thread->serial;
    }
    stagetimer_unlock_(&queue->lock);
}

static inline void stagetimer_discard_interval_(const stagetimer_frame_ *frame) {
    stagetimer_unpin_(stagetimer_interval_of_(frame->pending));
}

/* For stagetimer_begin_pause_. */
STAGETIMER_COLD_ bool stagetimer_drain_device_(const stagetimer_frame_ *frame) {
    stagetimer_settings_ *settings = frame->lane->settings;
    if (!STAGETIMER_LOAD_(settings->found.timing) || stagetimer_in_hook_(frame->lane->thread)) {
        return false;
    }
    return frame->flags & STAGETIMER_SYNCS_ ? !stagetimer_sync_(settings)
                                            : stagetimer_wait_by_marker_(settings, NULL);
}

/* ==== src/device/runtimes/library.h ==== */
/* Finding a runtime's functions in the copy that the program has loaded. Nothing is ever loaded here, and
 * only a program that names such a runtime refers to dlopen. */
#include <dlfcn.h>

#ifdef RTLD_NOLOAD
#define STAGETIMER_NOLOAD_ RTLD_NOLOAD
#else
#define STAGETIMER_NOLOAD_ 0x10 /* macOS hides it under _POSIX_C_SOURCE */
#endif

/* For a probe or a capture's start: gives the reason for an error code, if it is one, and returns it. */
static inline int stagetimer_because_(int code, const char *reason, char *why, size_t why_size) {
    if (code) {
        snprintf(why, why_size, "%s", reason);
    }
    return code;
}

/* The first of `files` that is loaded and has `name`, or else the program if it has. The handle is never
 * closed, so that the functions outlive the host's own dlclose. */
static inline void *stagetimer_loaded_(const char *const *files, const char *name) {
    for (;; files++) {
        void *library = dlopen(*files, *files ? RTLD_LAZY | STAGETIMER_NOLOAD_ : RTLD_LAZY);
        if (library && dlsym(library, name)) {
            return library;
        }
        if (library) {
            dlclose(library);
        }
        if (!*files) {
            return NULL;
        }
    }
}

/* Returns whether the table had been filled already; with a `size` of 0, that is all it does. */
static inline bool stagetimer_fill_once_(void *table, const void *functions, size_t size) {
    static stagetimer_spinlock_ lock; /* guards the filling of tables; never held while the loader runs */
    void *first = NULL;
    stagetimer_lock_(&lock);
    memcpy(&first, table, sizeof first);
    memcpy(table, functions, first ? 0 : size);
    stagetimer_unlock_(&lock);
    return first != NULL;
}

static inline bool stagetimer_is_bound_(void *table) {
    return stagetimer_fill_once_(table, "", 0);
}

/* Fills `table`, a zeroed struct of function pointers in the order of `names`, once. Both lists end with
 * NULL, and a name that starts with '?' may be missing. Returns 0, or -1 with the cause in `why`. */
STAGETIMER_COLD_ int stagetimer_bind_library_(void *table, const char *const *files, const char *const *names,
                                              char *why, size_t why_size) {
    void *found[24] = {NULL};
    size_t count = 0;
    if (stagetimer_is_bound_(table)) {
        return 0;
    }
    void *library = stagetimer_loaded_(files, names[0]);
    for (; library && names[count]; count++) {
        const bool optional = *names[count] == '?';
        found[count] = dlsym(library, names[count] + optional);
        if (!found[count] && !optional) {
            break;
        }
    }
    dlerror(); /* our misses are not the host's */
    if (!library || names[count]) {
        snprintf(why, why_size, library ? "the loaded %s has no %s" : "no %s is loaded to provide %s",
                 files[0], names[count]);
        return -1;
    }
    stagetimer_fill_once_(table, found, count * sizeof *found);
    return 0;
}

/* A device that has no events. */
static inline stagetimer_device stagetimer_plain_device_(const char *name, void *user, int (*sync)(void *),
                                                         int (*probe)(void *, char *, size_t)) {
    const stagetimer_device device = {name, user, sync, NULL, NULL, NULL, NULL, probe, NULL, NULL};
    return device;
}

/* ==== src/device/runtimes/gpu.h ==== */
/* The hooks of CUDA, HIP and Ascend, whose calls mirror each other. Each hook is a visit, which leaves the
 * thread's last error, capture mode, context and current device as it found them. */

enum {
    STAGETIMER_GPU_RELAXED_ = 2, /* the capture mode in which our calls cannot ruin another stream's graph */
    STAGETIMER_GPU_NO_MEMORY_ = 2,
    STAGETIMER_GPU_UNLOADING_ = 4,
    STAGETIMER_GPU_NO_DRIVER_ = 35,
    STAGETIMER_GPU_NO_DEVICE_ = 100,
    STAGETIMER_GPU_NOT_READY_ = 600,
    STAGETIMER_GPU_IN_CAPTURE_ = 900,
    STAGETIMER_GPU_IMPLICIT_ = 906 /* the legacy stream's answer while a blocking stream captures */
};

typedef struct {
    int (*peek_error)(void);
    int (*take_error)(void);
    int (*exchange_mode)(int *mode);
    int (*count_devices)(int *count);
    int (*get_device)(int *device);
    int (*set_device)(int device);
    int (*sync_device)(void);
    int (*sync_stream)(void *stream);
    int (*is_capturing)(void *stream, int *status);
    int (*create)(void **event, unsigned flags);
    int (*record)(void *event, void *stream);
    int (*query)(void *event);
    int (*wait)(void *event);
    int (*elapsed)(float *ms, void *from, void *to);
    int (*destroy)(void *event);
    int (*memory)(size_t *free_bytes, size_t *total_bytes);
    int (*device_of)(void *stream); /* NULL where a visit is always on its stream's device */
} stagetimer_gpu_calls_;

typedef struct {
    void *event;
    void *context; /* that the event was made in; NULL in HIP */
    int device;
    size_t order; /* of its last recording, among all markers' */
} stagetimer_marker_;

typedef struct {
    const stagetimer_gpu_calls_ *call;
    void *context;
    void *own_context;            /* the thread's, before the visit */
    void (*give_back)(void *own); /* set if the thread has borrowed `context` */
    int busy_code;                /* one more error that means "not now" in this runtime, or 0 */
    int host_error, host_mode;
    int code; /* the first failure; with one, no further call is made */
    bool relaxed;
} stagetimer_visit_;

static inline stagetimer_visit_ stagetimer_new_visit_(const stagetimer_gpu_calls_ *call) {
    const stagetimer_visit_ visit = {call, NULL, NULL, NULL, 0, 0, STAGETIMER_GPU_RELAXED_, 0, false};
    return visit;
}

/* The error that the host has yet to read, or 0. */
static inline int stagetimer_unread_error_(const stagetimer_gpu_calls_ *call) {
    const int code = call->peek_error();
    return code == STAGETIMER_GPU_NOT_READY_ ? 0 : code;
}

/* Begins a visit, unless it has a code already. */
STAGETIMER_NOINLINE_ stagetimer_visit_ stagetimer_gpu_enter_(stagetimer_visit_ visit) {
    if (!visit.code) {
        visit.host_error = stagetimer_unread_error_(visit.call);
        visit.code = visit.call->exchange_mode(&visit.host_mode);
        visit.relaxed = !visit.code;
        if (visit.code && !visit.host_error) {
            visit.call->take_error();
        }
    }
    return visit;
}

STAGETIMER_NOINLINE_ int stagetimer_gpu_leave_(stagetimer_visit_ visit, int code) {
    if (visit.relaxed) {
        visit.call->exchange_mode(&visit.host_mode);
    }
    if (visit.relaxed && !visit.host_error) {
        visit.call->take_error();
    }
    if (visit.give_back) {
        visit.give_back(visit.own_context);
    }
    const bool later = code == STAGETIMER_GPU_NOT_READY_ || code == STAGETIMER_GPU_IMPLICIT_ ||
                       code == STAGETIMER_GPU_UNLOADING_ || (code && code == visit.busy_code);
    return later ? (int)STAGETIMER_NOT_NOW : code;
}

/* 0 if the stream may be used, or what the hook must answer. */
static inline int stagetimer_gpu_ask_(stagetimer_visit_ visit, void *stream) {
    int capturing = 0;
    const int code = visit.code ? visit.code : visit.call->is_capturing(stream, &capturing);
    return !code && capturing ? (int)STAGETIMER_NOT_NOW : code;
}

/* It starts the driver, but creates no context. */
STAGETIMER_COLD_ int stagetimer_gpu_probe_(const stagetimer_gpu_calls_ *call, char *why, size_t why_size) {
    int count = 0;
    const int host_error = stagetimer_unread_error_(call);
    int code = call->count_devices(&count);
    code = !code && !count ? (int)STAGETIMER_GPU_NO_DEVICE_ : code;
    const char *reason = code == STAGETIMER_GPU_NO_DRIVER_   ? "no driver, or one older than the runtime"
                         : code == STAGETIMER_GPU_NO_DEVICE_ ? "no device"
                                                             : NULL;
    snprintf(why, why_size, "%s (error %d)", reason ? reason : "the runtime cannot start", code);
    if (!host_error) {
        call->take_error();
    }
    /* Another error that was there before us is the host's, and no reason to give the device up for good. */
    return reason || code != host_error ? code : 0;
}

static inline int stagetimer_not_started_(char *why, size_t why_size) {
    return stagetimer_because_(STAGETIMER_NOT_NOW, "the program has not started the GPU yet", why, why_size);
}

static inline int stagetimer_gpu_sync_(stagetimer_visit_ visit, void *stream, bool whole_device) {
    int code = stagetimer_gpu_ask_(visit, stream);
    code = code ? code : whole_device ? visit.call->sync_device() : visit.call->sync_stream(stream);
    return stagetimer_gpu_leave_(visit, code == STAGETIMER_NO_WORK_ ? 0 : code);
}

/* Gives the marker an event of the stream's device, which need not be the thread's. One that it has from an
 * earlier use may be another device's. */
static inline int stagetimer_gpu_prepare_(stagetimer_visit_ visit, void *stream, stagetimer_marker_ *marker) {
    const stagetimer_gpu_calls_ *call = visit.call;
    int current = 0;
    int code = call->get_device(&current);
    const int device = call->device_of ? call->device_of(stream) : current;
    if (code || (marker->event && marker->device == device && marker->context == visit.context)) {
        return code;
    }
    if (marker->event) {
        call->destroy(marker->event);
        marker->event = NULL;
    }
    marker->device = device;
    marker->context = visit.context;
    const bool moved = device >= 0 && device != current && !call->set_device(device);
    code = call->create(&marker->event, 0);
    if (moved) {
        call->set_device(current);
    }
    return code;
}

static inline int stagetimer_gpu_mark_(stagetimer_visit_ visit, void *stream, void **handle) {
    static size_t recordings; /* atomic */
    int code = stagetimer_gpu_ask_(visit, stream);
    if (!code && !*handle && (*handle = calloc(1, sizeof(stagetimer_marker_))) == NULL) {
        code = STAGETIMER_GPU_NO_MEMORY_;
    }
    stagetimer_marker_ *marker = (stagetimer_marker_ *)*handle;
    code = code ? code : stagetimer_gpu_prepare_(visit, stream, marker);
    if (!code) {
        marker->order = STAGETIMER_ADD_(recordings, 1);
        code = visit.call->record(marker->event, stream);
    }
    return stagetimer_gpu_leave_(visit, code);
}

static inline int stagetimer_gpu_poll_(stagetimer_visit_ visit, void *stream,
                                       const stagetimer_marker_ *marker, bool wait) {
    const int code = stagetimer_gpu_ask_(visit, stream);
    return stagetimer_gpu_leave_(visit, code   ? code
                                        : wait ? visit.call->wait(marker->event)
                                               : visit.call->query(marker->event));
}

/* The runtime gets the two in the order that they were recorded, since Ascend promises no more. */
static inline int stagetimer_gpu_elapsed_(stagetimer_visit_ visit, void *stream,
                                          const stagetimer_marker_ *from, const stagetimer_marker_ *to,
                                          int64_t *ns) {
    const bool reversed = to->order - from->order > SIZE_MAX / 2;
    float ms = 0;
    int code = stagetimer_gpu_ask_(visit, stream);
    code =
        code ? code : visit.call->elapsed(&ms, (reversed ? to : from)->event, (reversed ? from : to)->event);
    *ns = (int64_t)((double)ms * (reversed ? -1e6 : 1e6));
    return stagetimer_gpu_leave_(visit, code);
}

/* Asks nothing of the stream, which may be gone by now. */
static inline void stagetimer_gpu_release_(stagetimer_visit_ visit, stagetimer_marker_ *marker) {
    stagetimer_gpu_leave_(visit, visit.code || !marker->event ? 0 : visit.call->destroy(marker->event));
    free(marker);
}

static inline int stagetimer_gpu_memory_(stagetimer_visit_ visit, void *stream, uint64_t *used_bytes) {
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    int code = stagetimer_gpu_ask_(visit, stream);
    code = code ? code : visit.call->memory(&free_bytes, &total_bytes);
    *used_bytes = total_bytes - free_bytes;
    return stagetimer_gpu_leave_(visit, code);
}

static inline int stagetimer_gpu_device_of_(void *stream, void *marker) {
    (void)stream;
    return ((const stagetimer_marker_ *)marker)->device;
}

/* A hook's `user` is its stream, so each runtime needs entry points of its own. This defines them, and
 * stagetimer_NAME_device_, from three functions of the runtime's: stagetimer_NAME_probe_, _wait_ and _visit_.
 * A visit is to the place of its marker, or for NULL to that of its stream. */
#define STAGETIMER_GPU_HOOKS_(name)                                                                          \
    static inline int stagetimer_##name##_sync_all_(void *stream) {                                          \
        return stagetimer_##name##_wait_(stream, true);                                                      \
    }                                                                                                        \
    static inline int stagetimer_##name##_sync_(void *stream) {                                              \
        return stagetimer_##name##_wait_(stream, false);                                                     \
    }                                                                                                        \
    static inline int stagetimer_##name##_mark_(void *stream, void **marker) {                               \
        return stagetimer_gpu_mark_(stagetimer_##name##_visit_(stream, NULL), stream, marker);               \
    }                                                                                                        \
    static inline int stagetimer_##name##_poll_(void *stream, void *handle, bool wait) {                     \
        const stagetimer_marker_ *marker = (const stagetimer_marker_ *)handle;                               \
        return stagetimer_gpu_poll_(stagetimer_##name##_visit_(stream, marker), stream, marker, wait);       \
    }                                                                                                        \
    static inline int stagetimer_##name##_elapsed_(void *stream, void *from, void *to, int64_t *ns) {        \
        const stagetimer_marker_ *first = (const stagetimer_marker_ *)from;                                  \
        return stagetimer_gpu_elapsed_(stagetimer_##name##_visit_(stream, first), stream, first,             \
                                       (const stagetimer_marker_ *)to, ns);                                  \
    }                                                                                                        \
    static inline void stagetimer_##name##_release_(void *stream, void *handle) {                            \
        stagetimer_marker_ *marker = (stagetimer_marker_ *)handle;                                           \
        stagetimer_gpu_release_(stagetimer_##name##_visit_(stream, marker), marker);                         \
    }                                                                                                        \
    static inline int stagetimer_##name##_memory_(void *stream, uint64_t *used_bytes) {                      \
        return stagetimer_gpu_memory_(stagetimer_##name##_visit_(stream, NULL), stream, used_bytes);         \
    }                                                                                                        \
    static inline stagetimer_device stagetimer_##name##_device_(void *stream, int (*sync)(void *)) {         \
        const stagetimer_device device = {#name,                                                             \
                                          stream,                                                            \
                                          sync,                                                              \
                                          stagetimer_##name##_mark_,                                         \
                                          stagetimer_##name##_poll_,                                         \
                                          stagetimer_##name##_elapsed_,                                      \
                                          stagetimer_##name##_release_,                                      \
                                          stagetimer_##name##_probe_,                                        \
                                          stagetimer_##name##_memory_,                                       \
                                          stagetimer_gpu_device_of_};                                        \
        return device;                                                                                       \
    }

/* ==== src/device/runtimes/ascend.h ==== */
/* Huawei's Ascend, found at run time. Its calls are given the shape of CUDA's, so that it shares those hooks.
 */

enum { STAGETIMER_ACL_TIMELINE_ = 8, STAGETIMER_ACL_HBM_ = 1, STAGETIMER_ACL_COMPLETE_ = 1 };

typedef struct {
    int (*sync_device)(void);
    int (*sync_stream)(void *stream);
    int (*count_devices)(uint32_t *count);
    int (*get_device)(int32_t *device);
    int (*get_context)(void **context);
    int (*set_context)(void *context);
    int (*record)(void *event, void *stream);
    int (*query)(void *event, int *status);
    int (*wait)(void *event);
    int (*elapsed)(float *ms, void *from, void *to);
    int (*destroy)(void *event);
    int (*memory)(int kind, size_t *free_bytes, size_t *total_bytes);
    /* NULL in older releases: */
    int (*create)(void **event, uint32_t flags);
    int (*capture_info)(void *stream, int *status, void **graph);
    int (*exchange_mode)(int *mode);
    void *last_context; /* atomic: that a hook has found on its thread */
} stagetimer_acl_calls_;

static inline stagetimer_acl_calls_ *stagetimer_acl_(void) {
    static stagetimer_acl_calls_ calls;
    return &calls;
}

static inline int stagetimer_bind_acl_(char *why, size_t why_size) {
    static const char *const files[] = {"libascendcl.so", NULL};
    /* clang-format off */
    static const char *const names[] = {
        "aclrtSynchronizeDevice", "aclrtSynchronizeStream", "aclrtGetDeviceCount", "aclrtGetDevice",
        "aclrtGetCurrentContext", "aclrtSetCurrentContext", "aclrtRecordEvent", "?aclrtQueryEventStatus",
        "aclrtSynchronizeEvent", "aclrtEventElapsedTime", "aclrtDestroyEvent", "aclrtGetMemInfo",
        "?aclrtCreateEventExWithFlag", "?aclmdlRICaptureGetInfo", "?aclmdlRICaptureThreadExchangeMode", NULL};
    /* clang-format on */
    return stagetimer_bind_library_(stagetimer_acl_(), files, names, why, why_size);
}

static inline int stagetimer_npu_probe_(void *stream, char *why, size_t why_size) {
    uint32_t count = 0;
    (void)stream;
    if (stagetimer_bind_acl_(why, why_size)) {
        return -1;
    }
    const int code = stagetimer_acl_()->count_devices(&count);
    snprintf(why, why_size, code ? "no driver or no device (error %d)" : "no device", code);
    return code ? code : -!count;
}

/* Ascend keeps no last error. */
static inline int stagetimer_acl_no_error_(void) {
    return 0;
}

static inline int stagetimer_acl_exchange_mode_(int *mode) {
    if (stagetimer_acl_()->exchange_mode) {
        stagetimer_acl_()->exchange_mode(mode);
    }
    return 0;
}

static inline int stagetimer_acl_is_capturing_(void *stream, int *status) {
    void *graph = NULL;
    if (!stagetimer_acl_()->capture_info || stagetimer_acl_()->capture_info(stream, status, &graph)) {
        *status = 0;
    }
    return 0;
}

static inline int stagetimer_acl_create_(void **event, unsigned flags) {
    return stagetimer_acl_()->create(event, flags | STAGETIMER_ACL_TIMELINE_);
}

static inline int stagetimer_acl_query_(void *event) {
    int status = 0;
    const int code = stagetimer_acl_()->query(event, &status);
    return code || status == STAGETIMER_ACL_COMPLETE_ ? code : (int)STAGETIMER_NOT_NOW;
}

static inline int stagetimer_acl_memory_(size_t *free_bytes, size_t *total_bytes) {
    const int code = stagetimer_acl_()->memory(STAGETIMER_ACL_HBM_, free_bytes, total_bytes);
    return code ? code : -!*total_bytes;
}

static inline stagetimer_gpu_calls_ stagetimer_acl_as_cuda_(void) {
    const stagetimer_acl_calls_ *acl = stagetimer_acl_();
    const stagetimer_gpu_calls_ calls = {stagetimer_acl_no_error_,
                                         stagetimer_acl_no_error_,
                                         stagetimer_acl_exchange_mode_,
                                         NULL,
                                         acl->get_device,
                                         NULL,
                                         acl->sync_device,
                                         acl->sync_stream,
                                         stagetimer_acl_is_capturing_,
                                         stagetimer_acl_create_,
                                         acl->record,
                                         stagetimer_acl_query_,
                                         acl->wait,
                                         acl->elapsed,
                                         acl->destroy,
                                         stagetimer_acl_memory_,
                                         NULL};
    return calls;
}

/* A thread cannot go back to having no context, so one that had none keeps what it borrowed. */
static inline void stagetimer_acl_give_back_(void *own) {
    if (own) {
        stagetimer_acl_()->set_context(own);
    }
}

/* A thread without a context cannot have queued any work, so it borrows one only for a marker or a profile.
 */
STAGETIMER_NOINLINE_ stagetimer_visit_ stagetimer_npu_visit_(void *stream, const stagetimer_marker_ *marker) {
    static stagetimer_gpu_calls_ calls;
    stagetimer_acl_calls_ *acl = stagetimer_acl_();
    const stagetimer_gpu_calls_ made = stagetimer_acl_as_cuda_();
    stagetimer_fill_once_(&calls, &made, sizeof made);
    stagetimer_visit_ visit = stagetimer_new_visit_(&calls);
    (void)stream;
    if (!acl->get_context(&visit.own_context) && visit.own_context) {
        STAGETIMER_STORE_(acl->last_context, visit.own_context);
    }
    visit.context = marker ? marker->context : visit.own_context;
    if (!visit.context && stagetimer_syncs_for_a_profile_()) {
        visit.context = STAGETIMER_LOAD_(acl->last_context);
    }
    if (!visit.context) {
        visit.code = STAGETIMER_NO_WORK_;
    } else if (visit.context != visit.own_context) {
        visit.code = acl->set_context(visit.context);
        visit.give_back = stagetimer_acl_give_back_;
    }
    return stagetimer_gpu_enter_(visit);
}

static inline int stagetimer_npu_wait_(void *stream, bool whole_device) {
    return stagetimer_gpu_sync_(stagetimer_npu_visit_(stream, NULL), stream, whole_device);
}

STAGETIMER_GPU_HOOKS_(npu)

/* It has no events, because no stream's would see the work of the others. */
STAGETIMER_API_ stagetimer_device stagetimer_ascend(void) {
    stagetimer_device device = stagetimer_npu_device_(NULL, stagetimer_npu_sync_all_);
    device.mark = NULL;
    return device;
}

STAGETIMER_API_ stagetimer_device stagetimer_ascend_stream(void *stream) {
    stagetimer_device device = stagetimer_npu_device_(stream, stagetimer_npu_sync_);
    const int saved_errno = errno;
    char why[128];
    if (stagetimer_bind_acl_(why, sizeof why) || !stagetimer_acl_()->create || !stagetimer_acl_()->query) {
        device.mark = NULL;
    }
    errno = saved_errno;
    return device;
}

/* ==== src/device/runtimes/ascend_capture.h ==== */
/* A capture by Ascend's profiler. */

typedef struct {
    int (*init)(const char *folder, size_t length);
    void *(*create)(uint32_t *devices, uint32_t count, int metrics, const void *events, uint64_t data);
    int (*start)(const void *config);
    int (*stop)(const void *config);
    int (*destroy)(const void *config);
    int (*finalize)(void);
    void *config; /* of the one capture that a process can have: `init` refuses a second */
} stagetimer_aclprof_calls_;

static inline stagetimer_aclprof_calls_ *stagetimer_aclprof_(void) {
    static stagetimer_aclprof_calls_ calls;
    return &calls;
}

/* Undoes `create` and `init`. Returns `code`, or if that is 0 the result of writing the data. */
static inline int stagetimer_aclprof_close_(int code) {
    const stagetimer_aclprof_calls_ *call = stagetimer_aclprof_();
    if (call->config) {
        call->destroy(call->config);
    }
    const int written = call->finalize();
    return code ? code : written;
}

static inline int stagetimer_aclprof_start_(void *user, const char *path, char *why, size_t why_size) {
    static const char *const files[] = {"libmsprofiler.so", "libascendcl.so", NULL};
    static const char *const names[] = {"aclprofInit", "aclprofCreateConfig",  "aclprofStart",
                                        "aclprofStop", "aclprofDestroyConfig", "aclprofFinalize",
                                        NULL};
    enum { stagetimer_pipe_utilization_ = 1, stagetimer_calls_tasks_and_metrics_ = 7 };
    stagetimer_aclprof_calls_ *call = stagetimer_aclprof_();
    int32_t current = 0;
    if (stagetimer_npu_probe_(user, why, why_size) ||
        stagetimer_bind_library_(call, files, names, why, why_size)) {
        return -1;
    }
    int code = stagetimer_because_(stagetimer_acl_()->get_device(&current),
                                   "this thread has no device; call aclrtSetDevice first", why, why_size);
    code = code ? code : stagetimer_because_(mkdir(path, 0750), "cannot make its folder", why, why_size);
    code = code ? code
                : stagetimer_because_(call->init(path, strlen(path)),
                                      "aclprofInit failed; is another profiler running?", why, why_size);
    if (code) {
        return code;
    }
    uint32_t device = (uint32_t)current;
    call->config =
        call->create(&device, 1, stagetimer_pipe_utilization_, NULL, stagetimer_calls_tasks_and_metrics_);
    code = call->config ? stagetimer_because_(call->start(call->config), "aclprofStart failed", why, why_size)
                        : stagetimer_because_(-1, "aclprofCreateConfig failed", why, why_size);
    return code ? stagetimer_aclprof_close_(code) : 0;
}

static inline int stagetimer_aclprof_stop_(void *user) {
    (void)user;
    return stagetimer_aclprof_close_(stagetimer_aclprof_()->stop(stagetimer_aclprof_()->config));
}

STAGETIMER_API_ stagetimer_capture stagetimer_ascend_capture(void) {
    const stagetimer_capture capture = {".msprof", NULL, stagetimer_aclprof_start_, stagetimer_aclprof_stop_};
    return capture;
}

/* ==== src/device/runtimes/cuda_driver.h ==== */
/* CUDA's contexts, asked of the driver. Any call of the runtime would load the driver, after which a forked
 * worker cannot use it, and most would create a context on GPU 0. Nothing here does either. */

#ifdef STAGETIMER_CUDA
typedef struct {
    int (*current)(void **context);
    int (*push)(void *context);
    int (*pop)(void **context);
    int (*context_of)(void *stream, void **context);
    int (*primary_state)(int device, unsigned *flags, int *is_active);
    int (*retain_primary)(void **context, int device);
    int (*release_primary)(int device);
} stagetimer_cu_calls_;

static inline stagetimer_cu_calls_ *stagetimer_cu_(void) {
    static stagetimer_cu_calls_ calls;
    return &calls;
}

/* 0 once the driver is bound, STAGETIMER_NOT_NOW until the program has loaded it, and otherwise -1 with the
 * cause in `why`. The rest of this file needs a 0. */
STAGETIMER_COLD_ int stagetimer_bind_driver_(char *why, size_t why_size) {
    static const char *const files[] = {"libcuda.so.1", NULL};
    static const char *const names[] = {"cuCtxGetCurrent",
                                        "cuCtxPushCurrent_v2",
                                        "cuCtxPopCurrent_v2",
                                        "cuStreamGetCtx",
                                        "cuDevicePrimaryCtxGetState",
                                        "cuDevicePrimaryCtxRetain",
                                        "cuDevicePrimaryCtxRelease_v2",
                                        NULL};
    if (stagetimer_is_bound_(stagetimer_cu_())) {
        return 0;
    }
    /* For a file that is there but not loaded, glibc has no message, and musl has this one. */
    if (!dlopen(files[0], RTLD_LAZY | STAGETIMER_NOLOAD_)) {
        const char *message = dlerror();
        if (!message || strstr(message, "not already loaded")) {
            return STAGETIMER_NOT_NOW;
        }
    }
    return stagetimer_bind_library_(stagetimer_cu_(), files, names, why, why_size);
}

/* NULL for a thread that has never used CUDA. */
static inline void *stagetimer_own_context_(void) {
    void *context = NULL;
    return stagetimer_cu_()->current(&context) ? NULL : context;
}

/* The primary context of the next device after `*device` on which the program has one, or NULL. Start from
 * -1. */
STAGETIMER_COLD_ void *stagetimer_next_context_(int *device) {
    const stagetimer_cu_calls_ *call = stagetimer_cu_();
    unsigned flags = 0;
    int is_active = 0;
    void *context = NULL;
    while (!call->primary_state(++*device, &flags, &is_active)) {
        if (is_active && !call->retain_primary(&context, *device)) {
            call->release_primary(*device); /* the program's own reference keeps it */
            return context;
        }
    }
    return NULL;
}

/* The thread's context, or else any that the program has, or else NULL. */
static inline void *stagetimer_any_context_(void) {
    void *own = stagetimer_own_context_();
    int device = -1;
    return own ? own : stagetimer_next_context_(&device);
}

static inline void stagetimer_pop_context_(void *own) {
    stagetimer_cu_()->pop(&own);
}
#endif

/* ==== src/device/runtimes/cuda.h ==== */
/* CUDA, under STAGETIMER_CUDA. It is called directly, since nvcc links its runtime statically, where dlsym
 * finds nothing. */

#ifdef STAGETIMER_CUDA
#include <cuda_runtime_api.h>

/* These are in every runtime, but their header is a package of its own. */
#ifdef __cplusplus
extern "C" {
#endif
cudaError_t cudaProfilerStart(void);
cudaError_t cudaProfilerStop(void);
#ifdef __cplusplus
}
#endif

/* CUDA's handles are pointers and its enumerations are ints, so only the spelling of the types differs. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define STAGETIMER_CUDA_CALL_(function, parameters) (int(*) parameters)(void (*)(void))(function)

static inline const stagetimer_gpu_calls_ *stagetimer_cuda_calls_(void) {
    static const stagetimer_gpu_calls_ calls = {
        STAGETIMER_CUDA_CALL_(cudaPeekAtLastError, (void)),
        STAGETIMER_CUDA_CALL_(cudaGetLastError, (void)),
        STAGETIMER_CUDA_CALL_(cudaThreadExchangeStreamCaptureMode, (int *)),
        STAGETIMER_CUDA_CALL_(cudaGetDeviceCount, (int *)),
        STAGETIMER_CUDA_CALL_(cudaGetDevice, (int *)),
        STAGETIMER_CUDA_CALL_(cudaSetDevice, (int)),
        STAGETIMER_CUDA_CALL_(cudaDeviceSynchronize, (void)),
        STAGETIMER_CUDA_CALL_(cudaStreamSynchronize, (void *)),
        STAGETIMER_CUDA_CALL_(cudaStreamIsCapturing, (void *, int *)),
        STAGETIMER_CUDA_CALL_(cudaEventCreateWithFlags, (void **, unsigned)),
        STAGETIMER_CUDA_CALL_(cudaEventRecord, (void *, void *)),
        STAGETIMER_CUDA_CALL_(cudaEventQuery, (void *)),
        STAGETIMER_CUDA_CALL_(cudaEventSynchronize, (void *)),
        STAGETIMER_CUDA_CALL_(cudaEventElapsedTime, (float *, void *, void *)),
        STAGETIMER_CUDA_CALL_(cudaEventDestroy, (void *)),
        STAGETIMER_CUDA_CALL_(cudaMemGetInfo, (size_t *, size_t *)),
        NULL};
    return &calls;
}

/* The thread borrows `context` unless it is its own. With NULL there is no work, and no call is made. */
STAGETIMER_NOINLINE_ stagetimer_visit_ stagetimer_cuda_visit_in_(void *context) {
    stagetimer_visit_ visit = stagetimer_new_visit_(stagetimer_cuda_calls_());
    visit.context = context;
    if (!context) {
        visit.code = STAGETIMER_NO_WORK_;
    } else if (context != stagetimer_own_context_()) {
        visit.code = stagetimer_cu_()->push(context);
        visit.give_back = visit.code ? NULL : stagetimer_pop_context_;
    }
    return stagetimer_gpu_enter_(visit);
}

/* The two default streams, 1 and 2, are those of the thread's own context. */
static inline void *stagetimer_context_for_(void *stream) {
    void *context = NULL;
    return (uintptr_t)stream > 2 && !stagetimer_cu_()->context_of(stream, &context)
               ? context
               : stagetimer_own_context_();
}

static inline stagetimer_visit_ stagetimer_cuda_visit_(void *stream, const stagetimer_marker_ *marker) {
    return stagetimer_cuda_visit_in_(marker ? marker->context : stagetimer_context_for_(stream));
}

STAGETIMER_COLD_ int stagetimer_cuda_probe_(void *stream, char *why, size_t why_size) {
    int code = stagetimer_bind_driver_(why, why_size);
    if (code == -1) { /* no driver seems to be installed; the runtime looks in more places, and knows why */
        code = stagetimer_gpu_probe_(stagetimer_cuda_calls_(), why, why_size);
        code = code ? code : stagetimer_bind_driver_(why, why_size);
    }
    if (code == STAGETIMER_NOT_NOW ||
        (!code && !stagetimer_context_for_(stream) && !stagetimer_any_context_())) {
        return stagetimer_not_started_(why, why_size);
    }
    return code ? code : stagetimer_gpu_probe_(stagetimer_cuda_calls_(), why, why_size);
}

/* Waits for every GPU that the program has started. */
STAGETIMER_COLD_ int stagetimer_sync_every_gpu_(void) {
    int device = -1;
    int code = 0;
    for (void *context; (context = stagetimer_next_context_(&device)) != NULL;) {
        const int result = stagetimer_gpu_sync_(stagetimer_cuda_visit_in_(context), cudaStreamLegacy, true);
        code = code ? code : result;
    }
    return code;
}

static inline int stagetimer_cuda_wait_(void *stream, bool whole_device) {
    void *context = stagetimer_context_for_(stream);
    return !context && stagetimer_syncs_for_a_profile_()
               ? stagetimer_sync_every_gpu_()
               : stagetimer_gpu_sync_(stagetimer_cuda_visit_in_(context), stream, whole_device);
}

STAGETIMER_GPU_HOOKS_(cuda)

STAGETIMER_API_ stagetimer_device stagetimer_cuda(void) {
    return stagetimer_cuda_device_(cudaStreamLegacy, stagetimer_cuda_sync_all_);
}

STAGETIMER_FOR_MACROS_ stagetimer_device stagetimer_cuda_named_stream_(void *stream) {
    return stagetimer_cuda_device_(stream, stagetimer_cuda_sync_);
}

#ifdef STAGETIMER_IMPLEMENTATION
STAGETIMER_FOR_MACROS_ void stagetimer_implementation_with_STAGETIMER_CUDA_(void) {
}
#endif

#define STAGETIMER_DEFAULT_DEVICE_ stagetimer_cuda

static inline int stagetimer_cuda_start_(void *user, const char *path, char *why, size_t why_size) {
    (void)path;
    const int missing = stagetimer_cuda_probe_(user, why, why_size);
    if (missing) {
        return missing == STAGETIMER_NOT_NOW
                   ? stagetimer_because_(-1, "CUDA has no context yet; call cudaSetDevice first", why,
                                         why_size)
                   : missing;
    }
    const stagetimer_visit_ visit = stagetimer_cuda_visit_in_(stagetimer_any_context_());
    const int code = visit.code ? visit.code : (int)cudaProfilerStart();
    stagetimer_gpu_leave_(visit, code);
    return stagetimer_because_(code, "cudaProfilerStart failed", why, why_size);
}

static inline int stagetimer_cuda_stop_(void *user) {
    (void)user;
    const stagetimer_visit_ visit = stagetimer_cuda_visit_in_(stagetimer_any_context_());
    const int code = stagetimer_gpu_leave_(visit, visit.code ? visit.code : (int)cudaProfilerStop());
    /* A runtime that unloads ends the range itself. */
    return code == STAGETIMER_NOT_NOW || code == STAGETIMER_NO_WORK_ ? 0 : code;
}

STAGETIMER_API_ stagetimer_capture stagetimer_cuda_capture(void) {
    const stagetimer_capture capture = {NULL, NULL, stagetimer_cuda_start_, stagetimer_cuda_stop_};
    return capture;
}
#endif

/* ==== src/device/runtimes/hip.h ==== */
/* AMD's HIP, found at run time. It has no contexts: a thread that never chose a device is on device 0. */

typedef struct {
    stagetimer_gpu_calls_ gpu;
    int (*version)(int *version);
    int (*hsa_info)(int attribute, void *value); /* of the library under HIP; may be NULL */
    /* Atomic: */
    int major;             /* of its version; 0 until that is known */
    uint32_t used_devices; /* a bit for each that a stage has run on */
} stagetimer_hip_calls_;

static inline stagetimer_hip_calls_ *stagetimer_hip_(void) {
    static stagetimer_hip_calls_ calls;
    return &calls;
}

/* Before version 7, any call overwrites the last error, even the one that tells the version. Returns the
 * host's error if it would be lost that way. */
static inline int stagetimer_hip_error_at_risk_(void) {
    stagetimer_hip_calls_ *hip = stagetimer_hip_();
    const int code = STAGETIMER_LOAD_(hip->major) >= 7 ? 0 : stagetimer_unread_error_(&hip->gpu);
    int version = 0;
    if (!code && !STAGETIMER_LOAD_(hip->major) && !hip->version(&version)) {
        STAGETIMER_STORE_(hip->major, version / 10000000);
    }
    return code;
}

STAGETIMER_NOINLINE_ stagetimer_visit_ stagetimer_hip_visit_(void *stream, const stagetimer_marker_ *marker) {
    stagetimer_hip_calls_ *hip = stagetimer_hip_();
    stagetimer_visit_ visit = stagetimer_new_visit_(&hip->gpu);
    int device = 0;
    (void)stream;
    visit.code = stagetimer_hip_error_at_risk_();
    visit.busy_code = STAGETIMER_GPU_IN_CAPTURE_; /* 5.7 and 6.0 ignore the relaxed mode */
    if (!visit.code && !marker && !stagetimer_syncs_for_a_profile_() && !hip->gpu.get_device(&device) &&
        device < 32) {
        __atomic_fetch_or(&hip->used_devices, 1U << device, __ATOMIC_RELEASE);
    }
    return stagetimer_gpu_enter_(visit);
}

/* Whether the library under HIP says that it is not running. Unlike any call of HIP's, asking does not start
 * it. */
static inline bool stagetimer_hip_is_down_(void) {
    uint16_t major = 0;
    return stagetimer_hip_()->hsa_info && stagetimer_hip_()->hsa_info(0, &major);
}

STAGETIMER_COLD_ int stagetimer_hip_probe_(void *stream, char *why, size_t why_size) {
    static const char *const files[] = {"libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6",
                                        "libamdhip64.so.5", NULL};
    /* clang-format off */
    static const char *const names[] = {
        "hipPeekAtLastError", "hipGetLastError", "hipThreadExchangeStreamCaptureMode", "hipGetDeviceCount",
        "hipGetDevice", "hipSetDevice", "hipDeviceSynchronize", "hipStreamSynchronize",
        "hipStreamIsCapturing", "hipEventCreateWithFlags", "hipEventRecord", "hipEventQuery",
        "hipEventSynchronize", "hipEventElapsedTime", "hipEventDestroy", "hipMemGetInfo",
        "hipGetStreamDeviceId", "hipRuntimeGetVersion", "?hsa_system_get_info", NULL};
    /* clang-format on */
    stagetimer_hip_calls_ *hip = stagetimer_hip_();
    (void)stream;
    if (!stagetimer_is_bound_(hip)) {
        if (dlopen(files[1], RTLD_LAZY | STAGETIMER_NOLOAD_)) {
            STAGETIMER_STORE_(hip->major, 7);
        }
        if (stagetimer_bind_library_(hip, files, names, why, why_size)) {
            return -1;
        }
    }
    /* Without the kernel's driver there is nothing to wake, and HIP may say what is missing. */
    if (stagetimer_hip_is_down_() && !access("/dev/kfd", F_OK)) {
        return stagetimer_not_started_(why, why_size);
    }
    /* An unread error is the host's, and says nothing of the device, unless it is how HIP failed to start. */
    const int code = stagetimer_hip_error_at_risk_();
    const bool failed_to_start =
        code == STAGETIMER_GPU_NO_DRIVER_ || code == STAGETIMER_GPU_NO_DEVICE_ || stagetimer_hip_is_down_();
    return code && !failed_to_start ? 0 : stagetimer_gpu_probe_(&hip->gpu, why, why_size);
}

/* For a profile, which any thread may stop, it waits for the devices that stages have run on. */
static inline int stagetimer_hip_wait_(void *stream, bool whole_device) {
    const stagetimer_visit_ visit = stagetimer_hip_visit_(stream, NULL);
    const uint32_t used = STAGETIMER_LOAD_(stagetimer_hip_()->used_devices);
    int own = 0;
    int code = 0;
    if (stream || !used || visit.code || !stagetimer_syncs_for_a_profile_() || visit.call->get_device(&own)) {
        return stagetimer_gpu_sync_(visit, stream, whole_device);
    }
    for (int device = 0; device < 32; device++) {
        if (used >> device & 1 && !visit.call->set_device(device)) {
            const int result = stagetimer_gpu_sync_(stagetimer_hip_visit_(NULL, NULL), NULL, whole_device);
            code = code ? code : result;
        }
    }
    visit.call->set_device(own);
    return stagetimer_gpu_leave_(visit, code);
}

STAGETIMER_GPU_HOOKS_(hip)

STAGETIMER_API_ stagetimer_device stagetimer_hip(void) {
    return stagetimer_hip_device_(NULL, stagetimer_hip_sync_all_);
}

STAGETIMER_API_ stagetimer_device stagetimer_hip_stream(void *stream) {
    return stagetimer_hip_device_(stream, stagetimer_hip_sync_);
}

/* ==== src/device/runtimes/level_zero.h ==== */
/* Intel's Level Zero, found at run time: waiting for a queue or an immediate list. */

typedef struct {
    int (*sync_queue)(void *queue, uint64_t timeout_ns);
    int (*sync_list)(void *list, uint64_t timeout_ns); /* NULL in older loaders */
} stagetimer_ze_calls_;

static inline stagetimer_ze_calls_ *stagetimer_ze_(void) {
    static stagetimer_ze_calls_ calls;
    return &calls;
}

static inline int stagetimer_ze_probe_(void *handle, char *why, size_t why_size) {
    static const char *const files[] = {"libze_loader.so.1", NULL};
    static const char *const names[] = {"zeCommandQueueSynchronize", "?zeCommandListHostSynchronize", NULL};
    return stagetimer_because_(!handle, "the handle is NULL", why, why_size) ||
           stagetimer_bind_library_(stagetimer_ze_(), files, names, why, why_size);
}

static inline int stagetimer_ze_probe_list_(void *list, char *why, size_t why_size) {
    return stagetimer_ze_probe_(list, why, why_size) ||
           stagetimer_because_(!stagetimer_ze_()->sync_list,
                               "the loaded libze_loader.so.1 has no zeCommandListHostSynchronize", why,
                               why_size);
}

static inline int stagetimer_ze_sync_queue_(void *queue) {
    return stagetimer_ze_()->sync_queue(queue, UINT64_MAX);
}

static inline int stagetimer_ze_sync_list_(void *list) {
    return stagetimer_ze_()->sync_list(list, UINT64_MAX);
}

STAGETIMER_API_ stagetimer_device stagetimer_level_zero_queue(void *queue) {
    return stagetimer_plain_device_("xpu", queue, stagetimer_ze_sync_queue_, stagetimer_ze_probe_);
}

STAGETIMER_API_ stagetimer_device stagetimer_level_zero_list(void *list) {
    return stagetimer_plain_device_("xpu", list, stagetimer_ze_sync_list_, stagetimer_ze_probe_list_);
}

/* ==== src/device/runtimes/level_zero_events.h ==== */
/* Device time on Level Zero. A marker is a timestamp that an immediate list writes into host memory, with an
 * event that says when it has. */

enum {
    STAGETIMER_ZE_NOT_READY_ = 1,
    STAGETIMER_ZE_NO_MEMORY_ = 0x70000002,
    STAGETIMER_ZE_HOST_VISIBLE_ = 1,
    STAGETIMER_ZE_HOST_SCOPE_ = 4,
    /* The types of descriptions: */
    STAGETIMER_ZE_POOL_ = 0x10,
    STAGETIMER_ZE_EVENT_ = 0x11,
    STAGETIMER_ZE_HOST_MEMORY_ = 0x16,
    STAGETIMER_ZE_PROPERTIES_ = 0x20006 /* the one that gives the timer in cycles a second */
};

/* A pool's values are its flags and its size. An event's are its index, and the scopes of its signal and its
 * wait. */
typedef struct {
    int type;
    const void *next;
    uint32_t values[3];
} stagetimer_ze_desc_;

typedef struct {
    int type;
    void *next;
    uint32_t identity[6];
    uint64_t largest_allocation;
    uint32_t sizes[7];
    uint64_t cycles_a_second;
    uint32_t valid_bits, kernel_valid_bits;
    char uuid[16], name[256];
} stagetimer_ze_properties_;

typedef struct {
    int (*context_of)(void *list, void **context);
    int (*device_of)(void *list, void **device);
    int (*properties)(void *device, void *properties);
    int (*allocate)(void *context, const void *desc, size_t size, size_t alignment, void **memory);
    int (*free_memory)(void *context, void *memory);
    int (*create_pool)(void *context, const void *desc, uint32_t count, void **devices, void **pool);
    int (*destroy_pool)(void *pool);
    int (*create)(void *pool, const void *desc, void **event);
    int (*destroy)(void *event);
    int (*reset)(void *event);
    int (*wait)(void *event, uint64_t timeout_ns);
    int (*barrier)(void *list, void *signal, uint32_t count, void **after);
    int (*stamp)(void *list, uint64_t *cycles, void *signal, uint32_t count, void **after);
} stagetimer_ze_event_calls_;

typedef struct {
    void *context, *pool, *event;
    void *cycles; /* a uint64_t that the device writes */
    uint64_t cycles_a_second;
    uint32_t valid_bits;
    bool is_appended;
} stagetimer_ze_marker_;

static inline stagetimer_ze_event_calls_ *stagetimer_ze_events_(void) {
    static stagetimer_ze_event_calls_ calls;
    return &calls;
}

/* Before a marker is reused or freed, the device must be done with it. It nearly always is. */
static inline int stagetimer_ze_take_back_(stagetimer_ze_marker_ *marker) {
    const int code = marker->is_appended ? stagetimer_ze_events_()->wait(marker->event, UINT64_MAX) : 0;
    marker->is_appended = code != 0;
    return code;
}

static inline void stagetimer_ze_release_(void *list, void *handle) {
    const stagetimer_ze_event_calls_ *call = stagetimer_ze_events_();
    stagetimer_ze_marker_ *marker = (stagetimer_ze_marker_ *)handle;
    (void)list;
    stagetimer_ze_take_back_(marker);
    if (marker->event) {
        call->destroy(marker->event);
    }
    if (marker->pool) {
        call->destroy_pool(marker->pool);
    }
    if (marker->cycles) {
        call->free_memory(marker->context, marker->cycles);
    }
    free(marker);
}

/* Fills a zeroed marker. */
STAGETIMER_COLD_ int stagetimer_ze_prepare_(void *list, stagetimer_ze_marker_ *marker) {
    const stagetimer_ze_event_calls_ *call = stagetimer_ze_events_();
    const stagetimer_ze_desc_ memory = {STAGETIMER_ZE_HOST_MEMORY_, NULL, {0, 0, 0}};
    const stagetimer_ze_desc_ pool = {STAGETIMER_ZE_POOL_, NULL, {STAGETIMER_ZE_HOST_VISIBLE_, 1, 0}};
    const stagetimer_ze_desc_ event = {
        STAGETIMER_ZE_EVENT_, NULL, {0, STAGETIMER_ZE_HOST_SCOPE_, STAGETIMER_ZE_HOST_SCOPE_}};
    stagetimer_ze_properties_ properties;
    void *device = NULL;
    memset(&properties, 0, sizeof properties);
    properties.type = STAGETIMER_ZE_PROPERTIES_;
    int code = call->context_of(list, &marker->context);
    code = code ? code : call->device_of(list, &device);
    code = code ? code : call->properties(device, &properties);
    code = code ? code : -(!properties.cycles_a_second || !properties.valid_bits);
    marker->cycles_a_second = properties.cycles_a_second;
    marker->valid_bits = STAGETIMER_MIN_(properties.valid_bits, 64U);
    code = code ? code : call->allocate(marker->context, &memory, 8, 8, &marker->cycles);
    code = code ? code : call->create_pool(marker->context, &pool, 1, &device, &marker->pool);
    return code ? code : call->create(marker->pool, &event, &marker->event);
}

/* The barrier keeps the timestamp behind the earlier work of a list that runs out of order. */
static inline int stagetimer_ze_mark_(void *list, void **handle) {
    const stagetimer_ze_event_calls_ *call = stagetimer_ze_events_();
    stagetimer_ze_marker_ *marker = (stagetimer_ze_marker_ *)(*handle ? *handle : calloc(1, sizeof *marker));
    int code = !marker   ? (int)STAGETIMER_ZE_NO_MEMORY_
               : *handle ? stagetimer_ze_take_back_(marker)
                         : stagetimer_ze_prepare_(list, marker);
    if (code && marker && !*handle) {
        stagetimer_ze_release_(list, marker);
    }
    if (code) {
        return code;
    }
    *handle = marker;
    code = call->reset(marker->event);
    code = code ? code : call->barrier(list, NULL, 0, NULL);
    code = code ? code : call->stamp(list, (uint64_t *)marker->cycles, marker->event, 0, NULL);
    marker->is_appended = !code;
    return code;
}

static inline int stagetimer_ze_poll_(void *list, void *marker, bool wait) {
    const int code =
        stagetimer_ze_events_()->wait(((stagetimer_ze_marker_ *)marker)->event, wait ? UINT64_MAX : 0);
    (void)list;
    return code == STAGETIMER_ZE_NOT_READY_ ? (int)STAGETIMER_NOT_NOW : code;
}

/* The counter wraps, so a difference is a signed number of its valid bits. */
static inline int stagetimer_ze_elapsed_(void *list, void *from, void *to, int64_t *ns) {
    const stagetimer_ze_marker_ *first = (const stagetimer_ze_marker_ *)from;
    const stagetimer_ze_marker_ *second = (const stagetimer_ze_marker_ *)to;
    const uint32_t unused_bits = 64 - first->valid_bits;
    const uint64_t difference = *(const uint64_t *)second->cycles - *(const uint64_t *)first->cycles;
    const int64_t cycles = (int64_t)(difference << unused_bits) >> unused_bits;
    (void)list;
    *ns = (int64_t)((double)cycles * 1e9 / (double)first->cycles_a_second);
    return 0;
}

STAGETIMER_API_ stagetimer_device stagetimer_level_zero_events(void *list) {
    static const char *const files[] = {"libze_loader.so.1", NULL};
    /* clang-format off */
    static const char *const names[] = {
        "zeCommandListGetContextHandle", "zeCommandListGetDeviceHandle", "zeDeviceGetProperties",
        "zeMemAllocHost", "zeMemFree", "zeEventPoolCreate", "zeEventPoolDestroy", "zeEventCreate",
        "zeEventDestroy", "zeEventHostReset", "zeEventHostSynchronize", "zeCommandListAppendBarrier",
        "zeCommandListAppendWriteGlobalTimestamp", NULL};
    /* clang-format on */
    stagetimer_device device = stagetimer_level_zero_list(list);
    const int saved_errno = errno;
    char why[128];
    if (!stagetimer_bind_library_(stagetimer_ze_events_(), files, names, why, sizeof why)) {
        device.mark = stagetimer_ze_mark_;
        device.poll = stagetimer_ze_poll_;
        device.elapsed = stagetimer_ze_elapsed_;
        device.release = stagetimer_ze_release_;
    }
    errno = saved_errno;
    return device;
}

/* ==== src/device/runtimes/metal.h ==== */
/* A Metal GPU trace, through the Objective-C runtime, so that it needs no Objective-C and no framework at
 * link time. objc_msgSend is cast to each method's own type, since it is not variadic on arm64. */

typedef struct {
    void *(*default_device)(void);
    void *(*all_devices)(void); /* NULL outside macOS */
    void *(*class_named)(const char *name);
    void *(*selector)(const char *name);
    void (*send)(void);
    void *(*push_pool)(void);
    void (*pop_pool)(void *pool);
} stagetimer_metal_calls_;

static inline stagetimer_metal_calls_ *stagetimer_metal_(void) {
    static stagetimer_metal_calls_ calls;
    return &calls;
}

/* Sends a message that has arguments. */
#define STAGETIMER_SEND_(type, object, name, ...)                                                            \
    ((type)stagetimer_metal_()->send)(object, stagetimer_metal_()->selector(name), __VA_ARGS__)

static inline void *stagetimer_objc_get_(void *object, const char *name) {
    return ((void *(*)(void *, void *))stagetimer_metal_()->send)(object,
                                                                  stagetimer_metal_()->selector(name));
}

static inline void *stagetimer_objc_make_(const char *class_name, const char *name, const void *from) {
    void *maker = stagetimer_metal_()->class_named(class_name);
    return from ? STAGETIMER_SEND_(void *(*)(void *, void *, const void *), maker, name, from) : NULL;
}

static inline void *stagetimer_metal_manager_(void) {
    return stagetimer_objc_get_(stagetimer_metal_()->class_named("MTLCaptureManager"),
                                "sharedCaptureManager");
}

/* A command-line tool that does not link CoreGraphics has no default device, but can list them. */
static inline void *stagetimer_metal_device_(void) {
    const stagetimer_metal_calls_ *call = stagetimer_metal_();
    void *device = stagetimer_objc_get_(call->default_device(), "autorelease");
    return device || !call->all_devices
               ? device
               : stagetimer_objc_get_(stagetimer_objc_get_(call->all_devices(), "autorelease"),
                                      "firstObject");
}

/* Returns NULL, or the reason for failing, which lasts as long as the autorelease pool. */
static inline const char *stagetimer_metal_begin_(void *target, const char *path) {
    const long to_document = 2;
    void *manager = stagetimer_metal_manager_();
    void *error = NULL;
    if (!STAGETIMER_SEND_(signed char (*)(void *, void *, long), manager,
                          "supportsDestination:", to_document)) {
        return "Metal cannot write a GPU trace";
    }
    target = target ? target : stagetimer_metal_device_();
    void *url = stagetimer_objc_make_(
        "NSURL", "fileURLWithPath:", stagetimer_objc_make_("NSString", "stringWithUTF8String:", path));
    if (!target || !url) {
        return target ? "the path is not UTF-8" : "there is no Metal device";
    }
    void *desc = stagetimer_objc_get_(
        stagetimer_objc_get_(stagetimer_metal_()->class_named("MTLCaptureDescriptor"), "new"), "autorelease");
    STAGETIMER_SEND_(void (*)(void *, void *, void *), desc, "setCaptureObject:", target);
    STAGETIMER_SEND_(void (*)(void *, void *, long), desc, "setDestination:", to_document);
    STAGETIMER_SEND_(void (*)(void *, void *, void *), desc, "setOutputURL:", url);
    if (STAGETIMER_SEND_(signed char (*)(void *, void *, void *, void **), manager,
                         "startCaptureWithDescriptor:error:", desc, &error)) {
        return NULL;
    }
    const void *text =
        stagetimer_objc_get_(stagetimer_objc_get_(error, "localizedDescription"), "UTF8String");
    return text ? (const char *)text : "Metal gave no reason";
}

static inline int stagetimer_metal_start_(void *target, const char *path, char *why, size_t why_size) {
    static const char *const files[] = {"/System/Library/Frameworks/Metal.framework/Metal", NULL};
    static const char *const names[] = {"MTLCreateSystemDefaultDevice",
                                        "?MTLCopyAllDevices",
                                        "objc_getClass",
                                        "sel_registerName",
                                        "objc_msgSend",
                                        "objc_autoreleasePoolPush",
                                        "objc_autoreleasePoolPop",
                                        NULL};
    if (stagetimer_bind_library_(stagetimer_metal_(), files, names, why, why_size)) {
        return stagetimer_because_(-1, "Metal capture is unsupported here: it needs macOS, with Metal loaded",
                                   why, why_size);
    }
    void *pool = stagetimer_metal_()->push_pool();
    const char *reason = stagetimer_metal_begin_(target, path);
    if (reason) {
        snprintf(why, why_size, "%.300s (a capture needs MTL_CAPTURE_ENABLED=1 at launch)", reason);
    }
    stagetimer_metal_()->pop_pool(pool);
    return reason ? -1 : 0;
}

static inline int stagetimer_metal_stop_(void *target) {
    const stagetimer_metal_calls_ *call = stagetimer_metal_();
    void *pool = call->push_pool();
    (void)target;
    ((void (*)(void *, void *))call->send)(stagetimer_metal_manager_(), call->selector("stopCapture"));
    call->pop_pool(pool);
    return 0;
}

STAGETIMER_API_ stagetimer_capture stagetimer_metal_capture(void *device_or_queue) {
    const stagetimer_capture capture = {".gputrace", device_or_queue, stagetimer_metal_start_,
                                        stagetimer_metal_stop_};
    return capture;
}

/* ==== src/device/runtimes/nvtx.h ==== */
/* Stages as NVTX ranges, under STAGETIMER_CUDA, if the toolkit has version 3, which needs no library. That
 * version refuses to be included after an older one. */

#if defined(STAGETIMER_CUDA) && defined(__has_include) && (!defined(NVTX_VERSION) || NVTX_VERSION >= 3)
#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>

static inline void stagetimer_nvtx_range_(const char *name) {
    if (name) {
        nvtxRangePushA(name);
    } else {
        nvtxRangePop();
    }
}

#define STAGETIMER_RANGE_ stagetimer_nvtx_range_
#endif
#endif

/* ==== src/device/runtimes/opencl.h ==== */
/* OpenCL 1.2 or later, found at run time. A marker is a cl_event, and each mark makes a new one. */

enum {
    STAGETIMER_CL_PROFILING_ = 2,
    STAGETIMER_CL_PROPERTIES_ = 0x1093,
    STAGETIMER_CL_STATUS_ = 0x11d3,
    STAGETIMER_CL_END_ = 0x1283
};

typedef struct {
    int (*finish)(void *queue);
    int (*flush)(void *queue);
    int (*queue_info)(void *queue, unsigned what, size_t size, void *value, size_t *written);
    int (*mark)(void *queue, unsigned count, void *const *after, void **event);
    int (*wait)(unsigned count, void *const *events);
    int (*event_info)(void *event, unsigned what, size_t size, void *value, size_t *written);
    int (*event_time)(void *event, unsigned what, size_t size, void *value, size_t *written);
    int (*release)(void *event);
} stagetimer_cl_calls_;

static inline stagetimer_cl_calls_ *stagetimer_cl_(void) {
    static stagetimer_cl_calls_ calls;
    return &calls;
}

static inline int stagetimer_cl_probe_(void *queue, char *why, size_t why_size) {
    static const char *const files[] = {"libOpenCL.so", "libOpenCL.so.1", NULL};
    static const char *const names[] = {"clFinish",
                                        "clFlush",
                                        "clGetCommandQueueInfo",
                                        "clEnqueueMarkerWithWaitList",
                                        "clWaitForEvents",
                                        "clGetEventInfo",
                                        "clGetEventProfilingInfo",
                                        "clReleaseEvent",
                                        NULL};
    return stagetimer_because_(!queue, "the queue is NULL", why, why_size) ||
           stagetimer_bind_library_(stagetimer_cl_(), files, names, why, why_size);
}

static inline int stagetimer_cl_sync_(void *queue) {
    return stagetimer_cl_()->finish(queue);
}

static inline void stagetimer_cl_release_(void *queue, void *event) {
    (void)queue;
    stagetimer_cl_()->release(event);
}

/* Without the flush a driver may hold the marker back, and stamp it only when later work is submitted. */
static inline int stagetimer_cl_mark_(void *queue, void **event) {
    if (*event) {
        stagetimer_cl_release_(queue, *event);
        *event = NULL;
    }
    const int code = stagetimer_cl_()->mark(queue, 0, NULL, event);
    return code ? code : stagetimer_cl_()->flush(queue);
}

static inline int stagetimer_cl_poll_(void *queue, void *event, bool wait) {
    int status = 0; /* positive while it is under way, and negative if it failed */
    const int code =
        wait ? stagetimer_cl_()->wait(1, &event)
             : stagetimer_cl_()->event_info(event, STAGETIMER_CL_STATUS_, sizeof status, &status, NULL);
    (void)queue;
    return code ? code : status > 0 ? (int)STAGETIMER_NOT_NOW : status;
}

static inline int stagetimer_cl_elapsed_(void *queue, void *from, void *to, int64_t *ns) {
    uint64_t from_ns = 0;
    uint64_t to_ns = 0;
    int code = stagetimer_cl_()->event_time(from, STAGETIMER_CL_END_, sizeof from_ns, &from_ns, NULL);
    code = code ? code : stagetimer_cl_()->event_time(to, STAGETIMER_CL_END_, sizeof to_ns, &to_ns, NULL);
    (void)queue;
    *ns = (int64_t)(to_ns - from_ns);
    return code;
}

STAGETIMER_API_ stagetimer_device stagetimer_opencl(void *queue) {
    stagetimer_device device =
        stagetimer_plain_device_("opencl", queue, stagetimer_cl_sync_, stagetimer_cl_probe_);
    const int saved_errno = errno;
    uint64_t properties = 0;
    char why[128];
    if (!stagetimer_cl_probe_(queue, why, sizeof why) &&
        !stagetimer_cl_()->queue_info(queue, STAGETIMER_CL_PROPERTIES_, sizeof properties, &properties,
                                      NULL) &&
        properties & STAGETIMER_CL_PROFILING_) {
        device.mark = stagetimer_cl_mark_;
        device.poll = stagetimer_cl_poll_;
        device.elapsed = stagetimer_cl_elapsed_;
        device.release = stagetimer_cl_release_;
    }
    errno = saved_errno;
    return device;
}

/* ==== src/device/runtimes/all.h ==== */
/* The built-in devices and captures, and what this file's build switches give to timers. */

/* A function that returns the default timer's device, and one that opens a vendor's range for a name or
 * closes it for NULL. */
#ifndef STAGETIMER_DEFAULT_DEVICE_
#define STAGETIMER_DEFAULT_DEVICE_ NULL
#endif
#ifndef STAGETIMER_RANGE_
#define STAGETIMER_RANGE_ NULL
#endif

/* ==== src/report/activity.h ==== */
/* What an open request is doing right now. It is read with no lock, so that a signal handler can: everything
 * that it follows is reused rather than freed while `dumps` is raised, and the copy is thrown away if the
 * request has ended meanwhile. A scope that begins or ends at that very moment may be missed. */

enum { STAGETIMER_SHOWN_OPEN_ = 32, STAGETIMER_FOLLOWED_ENTRIES_ = 4096 };

/* An open scope or span. */
typedef struct {
    const stagetimer_name_ *name;
    const stagetimer_thread_ *thread; /* NULL for a span */
    uint64_t start_ticks;
    int64_t step;
    bool is_step;
} stagetimer_open_stage_;

typedef struct {
    uint64_t number, start_ticks;
    const stagetimer_name_ *labels;
    bool has_own_clock;
    char id[STAGETIMER_NAME_SIZE_];
    /* Thread by thread, outermost first; then the spans. */
    stagetimer_open_stage_ stages[STAGETIMER_SHOWN_OPEN_];
    size_t count, left_out;
} stagetimer_activity_;

STAGETIMER_RACY_ void stagetimer_copy_name_racily_(char *to, const volatile char *from, size_t size) {
    for (size_t i = 0; i < size; i++) {
        to[i] = from[i];
    }
    to[size - 1] = '\0';
}

/* Returns the thread's number in reports. */
STAGETIMER_RACY_ size_t stagetimer_identify_thread_(const stagetimer_thread_ *thread,
                                                    char name[STAGETIMER_THREAD_NAME_SIZE_]) {
    stagetimer_copy_name_racily_(name, thread->name, STAGETIMER_THREAD_NAME_SIZE_);
    return thread->slot + 1;
}

/* The number of a request that is on and has not finished. For anything else, 0. */
STAGETIMER_RACY_ uint64_t stagetimer_open_number_(const stagetimer_accumulator_ *accumulator) {
    const stagetimer_request_ *request = stagetimer_as_request_(&accumulator->handle);
    if (!request || STAGETIMER_LOAD_(accumulator->handle.off)) {
        return 0;
    }
    const int progress = STAGETIMER_LOAD_(request->progress);
    return progress == STAGETIMER_OPEN_ || progress == STAGETIMER_FINISHING_ ? request->number : 0;
}

STAGETIMER_COLD_ void stagetimer_acquire_bucket_(const stagetimer_names_ *table, uint32_t hash) {
    (void)STAGETIMER_LOAD_(table->buckets[hash % STAGETIMER_NAME_BUCKETS_]);
}

/* Takes a name that was found without a lock, so that ordinary code may read its text. The load pairs with
 * the one that added the name, and is outside this function because gcc's ThreadSanitizer would not see it
 * here. */
STAGETIMER_RACY_ const stagetimer_name_ *stagetimer_take_name_(const stagetimer_name_ *name) {
    if (name) {
        stagetimer_acquire_bucket_(name->table, name->plain->hash);
    }
    return name ? name->plain : NULL;
}

STAGETIMER_RACY_ void stagetimer_add_open_stage_(stagetimer_activity_ *activity,
                                                 stagetimer_open_stage_ stage) {
    stage.name = stagetimer_take_name_(stage.name);
    if (activity->count == STAGETIMER_SHOWN_OPEN_) {
        activity->left_out++;
    } else if (stage.name && stage.start_ticks != STAGETIMER_NOT_YET_) {
        activity->stages[activity->count++] = stage;
    }
}

/* The thread's open scopes in any of the request's lanes, but for the request's own forward. */
STAGETIMER_RACY_ void stagetimer_add_open_scopes_(stagetimer_activity_ *activity,
                                                  const stagetimer_thread_ *thread,
                                                  const stagetimer_accumulator_ *accumulator) {
    const stagetimer_frame_ *top = STAGETIMER_LOAD_(thread->top);
    const stagetimer_lane_ *lane = NULL;
    bool is_for_it = false;
    for (size_t i = 0; i < activity->count; i++) {
        if (activity->stages[i].thread == thread) {
            return; /* it has bound the request twice */
        }
    }
    for (const stagetimer_frame_ *frame = thread->frames + 1; frame <= top; frame++) {
        if (frame->lane != lane) {
            lane = frame->lane;
            is_for_it = false;
            /* The count comes first: a longer array is there before a higher count is. */
            for (size_t i = lane ? STAGETIMER_LOAD_(lane->link_count) : 0; i-- > 0;) {
                is_for_it = is_for_it || lane->links[i].accumulator == accumulator;
            }
        }
        const stagetimer_open_stage_ stage = {frame->name, thread, frame->start_ticks, frame->step,
                                              (frame->flags & STAGETIMER_IS_STEP_) != 0};
        if (is_for_it && !(frame->flags & (STAGETIMER_BINDING_ | STAGETIMER_IS_REQUEST_))) {
            stagetimer_add_open_stage_(activity, stage);
        }
    }
}

/* Returns false if the request is not open. A list that changes under us may lead anywhere in another, so
 * only so many entries are followed. */
STAGETIMER_RACY_ bool stagetimer_read_activity_(stagetimer_activity_ *activity,
                                                const stagetimer_request_ *request) {
    const stagetimer_accumulator_ *accumulator = &request->accumulator;
    int entries = STAGETIMER_FOLLOWED_ENTRIES_;
    activity->count = activity->left_out = 0;
    activity->number = stagetimer_open_number_(accumulator);
    activity->start_ticks = STAGETIMER_LOAD_(accumulator->start_ticks);
    activity->labels = stagetimer_take_name_(STAGETIMER_LOAD_(request->label_set));
    activity->has_own_clock = request->has_own_clock;
    stagetimer_copy_name_racily_(activity->id, request->id, sizeof activity->id);
    if (!activity->id[0]) {
        stagetimer_text_ id = stagetimer_buffer_text_(activity->id, sizeof activity->id);
        stagetimer_put_fixed_(&id, activity->number, 0);
        stagetimer_terminate_(&id);
    }
    for (const stagetimer_entry_ *entry = STAGETIMER_LOAD_(accumulator->links.first); entry && entries--;
         entry = STAGETIMER_LOAD_(entry->next)) {
        const stagetimer_link_ *link = STAGETIMER_OWNER_(entry, stagetimer_link_, in_accumulator);
        if (link->is_bound) {
            stagetimer_add_open_scopes_(activity, link->lane->thread, accumulator);
        }
    }
    entries = STAGETIMER_FOLLOWED_ENTRIES_;
    for (const stagetimer_entry_ *entry = STAGETIMER_LOAD_(accumulator->spans.first); entry && entries--;
         entry = STAGETIMER_LOAD_(entry->next)) {
        const stagetimer_open_span_ *span = STAGETIMER_OWNER_(entry, stagetimer_open_span_, in_target);
        const stagetimer_open_stage_ stage = {span->name, NULL, STAGETIMER_LOAD_(span->start_ticks), 0,
                                              false};
        if (span != &request->span) {
            stagetimer_add_open_stage_(activity, stage);
        }
    }
    return activity->number && activity->number == stagetimer_open_number_(accumulator);
}

/* The same, for a caller that holds the pipeline and may not have raised `dumps`. */
STAGETIMER_COLD_ bool stagetimer_copy_activity_(stagetimer_activity_ *activity,
                                                const stagetimer_request_ *request) {
    stagetimer_process_ *process = request->accumulator.handle.process;
    STAGETIMER_ADD_(process->dumps, 1);
    const bool is_open = stagetimer_read_activity_(activity, request);
    STAGETIMER_SUBTRACT_(process->dumps, 1);
    return is_open;
}

/* The moment that ages are counted to. */
typedef struct {
    uint64_t ticks;
    double ns_per_tick; /* 0 if the clock cannot be read */
    bool is_own_clock;
} stagetimer_present_;

STAGETIMER_COLD_ stagetimer_present_ stagetimer_present_of_(const stagetimer_settings_ *settings) {
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a view of an open request has settings */
    const bool is_own_clock = settings->chosen.desc.now_ns != NULL;
    const uint64_t ticks = stagetimer_now_(settings, STAGETIMER_NOT_YET_);
    const stagetimer_present_ present = {ticks, ticks == STAGETIMER_NOT_YET_ ? 0 : stagetimer_rate_(settings),
                                         is_own_clock};
    return present;
}

/* In nanoseconds, or STAGETIMER_UNKNOWN_. */
STAGETIMER_COLD_ uint64_t stagetimer_age_(const stagetimer_present_ *present,
                                          const stagetimer_activity_ *activity, uint64_t start_ticks) {
    return present->ns_per_tick > 0 && present->is_own_clock == activity->has_own_clock
               ? stagetimer_to_ns_(stagetimer_minus_(present->ticks, start_ticks), present->ns_per_tick)
               : STAGETIMER_UNKNOWN_;
}

/* ==== src/report/rows.h ==== */
/* A request's tree by name rather than by path: a row for each stage or op, and the values of each. */

/* One value of one stage. */
typedef struct {
    double amount; /* with the scopes inside the stage */
    double own;    /* of what belongs to the stage itself; see stagetimer_home_of_ */
    bool has_amount, has_own;
} stagetimer_row_value_;

typedef struct {
    stagetimer_tree_ times;  /* of stagetimer_totals_: each name, under the root */
    stagetimer_tree_ values; /* of stagetimer_row_value_: each name that has values, and under it those */
} stagetimer_rows_;

static inline stagetimer_rows_ stagetimer_new_rows_(void) {
    const stagetimer_rows_ rows = {stagetimer_new_totals_tree_(),
                                   stagetimer_new_tree_(sizeof(stagetimer_row_value_))};
    return rows;
}

static inline void stagetimer_free_rows_(stagetimer_rows_ *rows) {
    stagetimer_free_tree_(&rows->times);
    stagetimer_free_tree_(&rows->values);
}

static inline stagetimer_row_value_ *stagetimer_row_value_at_(const stagetimer_rows_ *rows, uint32_t at) {
    return (stagetimer_row_value_ *)rows->values.items + at;
}

/* A child of a tree that may be empty, or no node. */
STAGETIMER_NOINLINE_ uint32_t stagetimer_look_up_(const stagetimer_tree_ *tree, uint32_t parent,
                                                  const stagetimer_name_ *name) {
    return tree->count && parent && name ? stagetimer_find_(tree, parent, name) : 0;
}

/* A value's home is the stage that it belongs to: the innermost around it. A count skips steps too, so that
 * its rate is over the whole loop. In forward > decode > step > matmul, a count's home is decode. */
STAGETIMER_COLD_ uint32_t stagetimer_home_of_(const stagetimer_tree_ *tree, uint32_t at,
                                              const stagetimer_own_names_ *own) {
    const bool is_count = tree->nodes[at].name->kind == STAGETIMER_COUNT_VALUE_;
    uint32_t home = tree->nodes[at].parent;
    while (home > STAGETIMER_FORWARD_NODE_ &&
           (tree->nodes[home].name->kind != STAGETIMER_STAGE_ || home == STAGETIMER_BESIDE_NODE_ ||
            (is_count && tree->nodes[home].name == own->step))) {
        home = tree->nodes[home].parent;
    }
    return STAGETIMER_MAX_(home, (uint32_t)STAGETIMER_FORWARD_NODE_);
}

static inline void stagetimer_combine_into_(double *sum, bool *has_sum, stagetimer_kind_ kind,
                                            double amount) {
    *sum = *has_sum ? stagetimer_combine_(kind, *sum, amount) : amount;
    *has_sum = true;
}

static inline bool stagetimer_has_namesake_above_(const stagetimer_tree_ *tree, uint32_t at) {
    uint32_t up = tree->nodes[at].parent;
    while (up != STAGETIMER_ROOT_ && tree->nodes[up].name != tree->nodes[at].name) {
        up = tree->nodes[up].parent;
    }
    return up != STAGETIMER_ROOT_;
}

/* Adds a value to each scope around it, though only once to a name that recurses. Returns false without
 * memory.
 *
 * A scope's own measure includes those inside it already, so a measure stops below the first scope that has
 * one. Nor does it go from another thread to the request's. */
STAGETIMER_COLD_ bool stagetimer_spread_value_(stagetimer_rows_ *rows, const stagetimer_tree_ *tree,
                                               uint32_t at, const stagetimer_own_names_ *own) {
    const stagetimer_name_ *name = tree->nodes[at].name;
    const double amount = stagetimer_totals_at_(tree, at)->amount;
    const bool is_measure = name->kind == STAGETIMER_MEASURE_VALUE_;
    const uint32_t home = stagetimer_home_of_(tree, at, own);
    for (uint32_t up = STAGETIMER_MAX_(tree->nodes[at].parent, home); up != STAGETIMER_ROOT_;
         up = tree->nodes[up].parent) {
        const uint32_t taken = is_measure && up != home ? stagetimer_find_(tree, up, name) : 0;
        if (stagetimer_totals_at_(tree, taken)->calls || (is_measure && up == STAGETIMER_BESIDE_NODE_)) {
            break;
        }
        const uint32_t row = stagetimer_child_(
            &rows->values, stagetimer_child_(&rows->values, STAGETIMER_ROOT_, tree->nodes[up].name), name);
        const bool is_outermost = !stagetimer_has_namesake_above_(tree, up);
        if (!row) {
            return false;
        }
        stagetimer_row_value_ *value = stagetimer_row_value_at_(rows, row);
        if (is_outermost) {
            stagetimer_combine_into_(&value->amount, &value->has_amount, name->kind, amount);
        }
        if (up == home && (is_outermost || !is_measure)) {
            stagetimer_combine_into_(&value->own, &value->has_own, name->kind, amount);
        }
    }
    return true;
}

/* Fills empty rows. Returns false without memory. */
static inline bool stagetimer_fill_rows_(stagetimer_rows_ *rows, const stagetimer_tree_ *tree,
                                         const stagetimer_own_names_ *own) {
    bool filled = stagetimer_sum_by_name_(&rows->times, tree);
    for (uint32_t at = STAGETIMER_FIRST_STAGE_NODE_; filled && at < tree->count; at++) {
        if (stagetimer_is_value_(tree->nodes[at].name) && stagetimer_totals_at_(tree, at)->calls) {
            filled = stagetimer_spread_value_(rows, tree, at, own);
        }
    }
    return filled;
}

/* The stage of a node of `values`, or NULL if that node is a stage itself. */
static inline const stagetimer_name_ *stagetimer_stage_of_value_(const stagetimer_rows_ *rows, uint32_t at) {
    return rows->values.nodes[rows->values.nodes[at].parent].name;
}

/* A count's amount a second. Returns false if it has no rate in this stage. */
STAGETIMER_COLD_ bool stagetimer_rate_of_(const stagetimer_rows_ *rows, uint32_t at, double *rate) {
    const stagetimer_row_value_ *value = stagetimer_row_value_at_(rows, at);
    const uint32_t stage =
        stagetimer_look_up_(&rows->times, STAGETIMER_ROOT_, stagetimer_stage_of_value_(rows, at));
    const uint64_t ns = stage ? stagetimer_totals_at_(&rows->times, stage)->reported_ns : 0;
    *rate = ns ? value->own * 1e9 / (double)ns : 0;
    return ns && value->has_own && rows->values.nodes[at].name->kind == STAGETIMER_COUNT_VALUE_;
}

/* ==== src/report/view.h ==== */
/* Reading a request: which one a handle means, and a copy of it that can be formatted without a lock. */

/* Among a copy's stage flags: some call has ended on the host, and the device has not answered for it yet. */
enum { STAGETIMER_ON_THE_DEVICE_ = 1 << 16 };

/* How much work a reader wants done. */
typedef enum {
    STAGETIMER_READY_TOTALS_, /* without waiting for the device */
    STAGETIMER_TOTALS_,
    STAGETIMER_TOTALS_AND_STEPS_
} stagetimer_extent_;

typedef struct {
    stagetimer *timer;              /* counted: what is read. NULL if there is no request to read */
    stagetimer_settings_ *settings; /* counted; NULL for a NULL timer */
    stagetimer_tree_ tree;          /* of stagetimer_totals_ */
    stagetimer_steps_ steps;        /* in order */
    stagetimer_rows_ rows;
    uint32_t *row_order; /* the rows that are reported, in first-seen order */
    size_t row_count;
    stagetimer_outcome outcome;
    stagetimer_missing_ missing;
    const stagetimer_name_ *labels;
    bool off, finished;
    bool failed; /* for lack of memory */
    char id[STAGETIMER_NAME_SIZE_];
} stagetimer_view_;

/* A reference to what a handle stands for when it is read, or NULL. */
STAGETIMER_COLD_ stagetimer *stagetimer_read_as_(stagetimer *timer) {
    const stagetimer_pipeline_ *pipeline = timer->pipeline;
    const stagetimer_thread_ *thread = stagetimer_find_thread_(timer->process);
    if (timer->role != STAGETIMER_A_PIPELINE_) {
        return stagetimer_hold_(timer);
    }
    if (pipeline == timer->process->default_pipeline && !STAGETIMER_LOAD_(pipeline->started)) {
        return stagetimer_hold_(&timer->process->unattributed->handle);
    }
    stagetimer *request = stagetimer_last_used_(pipeline, thread);
    request = request || !thread ? request : stagetimer_guess_request_of_(thread, pipeline);
    return request ? request : stagetimer_last_finished_(pipeline);
}

/* Until the device answers, a scope that has ended is shown with its time on the host. */
static inline void stagetimer_add_pending_locked_(stagetimer_lane_copy_ *copy, const stagetimer_lane_ *lane,
                                                  unsigned flags) {
    STAGETIMER_EACH_(const stagetimer_pending_, pending, lane->pending, in_lane) {
        const uint64_t ns = stagetimer_to_ns_(pending->total_ticks, copy->ns_per_tick);
        stagetimer_totals_ call;
        memset(&call, 0, sizeof call);
        call.calls = 1;
        call.total_ns = call.min_ns = call.max_ns = call.reported_ns = ns;
        call.self_ns = (int64_t)stagetimer_to_ns_(pending->self_ticks, copy->ns_per_tick);
        call.flags = pending->stage_flags ? pending->stage_flags : flags;
        stagetimer_add_times_(&copy->nodes[pending->node].totals, &call, false);
        copy->outermost_ns += copy->nodes[pending->node].parent == STAGETIMER_ROOT_ ? ns : 0;
    }
}

static inline bool stagetimer_copy_accumulator_locked_(stagetimer_view_ *view,
                                                       const stagetimer_accumulator_ *accumulator,
                                                       bool with_steps) {
    const bool is_given_up = view->finished && view->missing == STAGETIMER_MISSING_DEVICE_TIME_;
    stagetimer_lane_copy_ copy = {NULL, 0, 0, 0, 0, 0, 0};
    bool copied = stagetimer_copy_tree_(&view->tree, &accumulator->tree, accumulator->tree.capacity) &&
                  stagetimer_add_fixed_nodes_(&view->tree, accumulator->handle.process);
    for (size_t i = 0; copied && with_steps && i < accumulator->steps.count; i++) {
        copied = stagetimer_append_step_(&view->steps, &accumulator->steps.items[i]);
    }
    view->steps.is_cut = accumulator->steps.is_cut;
    view->steps.cut_ticks = accumulator->steps.cut_ticks;
    STAGETIMER_EACH_(const stagetimer_link_, link, accumulator->links, in_accumulator) {
        stagetimer_lane_ *lane = link->lane;
        const double rate = stagetimer_rate_for_(link, stagetimer_rate_(lane->settings));
        stagetimer_lock_thread_(lane->thread);
        copied = copied && stagetimer_copy_lane_(&copy, lane, rate);
        if (copied) {
            stagetimer_add_pending_locked_(&copy, lane,
                                           is_given_up ? (unsigned)STAGETIMER_DEVICE_SKIPPED
                                                       : (unsigned)STAGETIMER_ON_THE_DEVICE_);
        }
        if (copied && with_steps) {
            stagetimer_merge_steps_(&view->steps, link, &copy);
        }
        stagetimer_unlock_(&lane->thread->lock);
        if (copied) {
            stagetimer_merge_totals_(&view->tree, link, &copy);
        }
    }
    free(copy.nodes);
    return copied;
}

/* For sorting nodes: by group, then by key, then by number. */
typedef struct {
    uint32_t node, group;
    uint64_t key;
} stagetimer_ranked_;

static inline int stagetimer_by_rank_(const void *a, const void *b) {
    const stagetimer_ranked_ *left = (const stagetimer_ranked_ *)a;
    const stagetimer_ranked_ *right = (const stagetimer_ranked_ *)b;
    return left->group != right->group ? STAGETIMER_COMPARE_(left->group, right->group)
           : left->key != right->key   ? STAGETIMER_COMPARE_(left->key, right->key)
                                       : STAGETIMER_COMPARE_(left->node, right->node);
}

/* A tree's nodes, by parent and then in first-seen order. The caller frees them. NULL without memory. */
STAGETIMER_COLD_ uint32_t *stagetimer_order_nodes_(const stagetimer_tree_ *tree, size_t *count) {
    stagetimer_ranked_ *ranked = (stagetimer_ranked_ *)calloc(tree->count + 1, sizeof *ranked);
    uint32_t *nodes = ranked ? (uint32_t *)calloc(tree->count + 1, sizeof *nodes) : NULL;
    *count = nodes ? stagetimer_minus_(tree->count, STAGETIMER_FIRST_NODE_) & UINT32_MAX : 0;
    for (uint32_t i = 0; i < *count; i++) {
        const uint32_t at = STAGETIMER_FIRST_NODE_ + i;
        ranked[i].node = at;
        ranked[i].group = tree->nodes[at].parent;
        ranked[i].key = stagetimer_totals_at_(tree, at)->order - 1; /* so 0, "never seen", comes last */
    }
    if (*count) {
        qsort(ranked, *count, sizeof *ranked, stagetimer_by_rank_);
    }
    for (size_t i = 0; i < *count; i++) {
        nodes[i] = ranked[i].node;
    }
    free(ranked);
    return nodes;
}

/* A mark that was given under several scopes has a node under each. Keeps only the earliest. Returns false
 * without memory. */
static inline bool stagetimer_keep_first_marks_(const stagetimer_tree_ *tree) {
    stagetimer_tree_ earliest = stagetimer_new_tree_(sizeof(stagetimer_totals_ *)); /* by name */
    uint32_t entry = STAGETIMER_ROOT_;
    for (uint32_t at = STAGETIMER_FIRST_STAGE_NODE_; at < tree->count; at++) {
        stagetimer_totals_ *mark = stagetimer_totals_at_(tree, at);
        if (tree->nodes[at].name->kind != STAGETIMER_MARK_VALUE_ || !mark->calls) {
            continue;
        }
        entry = stagetimer_child_(&earliest, STAGETIMER_ROOT_, tree->nodes[at].name);
        if (!entry) {
            break;
        }
        stagetimer_totals_ **first = (stagetimer_totals_ **)earliest.items + entry;
        if (!*first) {
            *first = mark;
        } else if (mark->amount < (*first)->amount) {
            (*first)->calls = 0;
            *first = mark;
        } else {
            mark->calls = 0;
        }
    }
    stagetimer_free_tree_(&earliest);
    return entry != 0;
}

/* A FORWARD that joined an open request is not that request's total, so it has no row until the request has
 * one. */
static inline bool stagetimer_make_rows_(stagetimer_view_ *view) {
    const stagetimer_own_names_ *own = &view->timer->process->own;
    const bool hides_forward = view->timer->role == STAGETIMER_A_REQUEST_ &&
                               !stagetimer_totals_at_(&view->tree, STAGETIMER_FORWARD_NODE_)->calls;
    size_t count = 0;
    view->row_order = stagetimer_fill_rows_(&view->rows, &view->tree, own)
                          ? stagetimer_order_nodes_(&view->rows.times, &count)
                          : NULL;
    for (size_t i = 0; i < count; i++) {
        if (hides_forward && view->rows.times.nodes[view->row_order[i]].name == own->forward) {
            stagetimer_totals_at_(&view->rows.times, view->row_order[i])->reported_ns = 0;
        } else {
            view->row_order[view->row_count++] = view->row_order[i];
        }
    }
    return view->row_order != NULL;
}

/* `timer` may be NULL. Unattributed scopes have no request whose finish waits for the device, so reading them
 * does. */
STAGETIMER_COLD_ void stagetimer_open_view_(stagetimer_view_ *view, stagetimer *timer,
                                            stagetimer_extent_ extent) {
    memset(view, 0, sizeof *view);
    view->tree = stagetimer_new_totals_tree_();
    view->rows = stagetimer_new_rows_();
    view->timer = timer ? stagetimer_read_as_(timer) : NULL;
    view->off = !stagetimer_is_on_(timer);
    if (!view->timer) {
        view->settings = timer ? stagetimer_current_settings_(timer->pipeline) : NULL;
        return;
    }
    stagetimer_accumulator_ *accumulator = stagetimer_as_accumulator_(view->timer);
    const stagetimer_request_ *request = stagetimer_as_request_(view->timer);
    const stagetimer_engine_ *engine = stagetimer_engine_of_(view->timer->process);
    view->settings = stagetimer_settings_for_(accumulator);
    if (engine && STAGETIMER_LOAD_(view->timer->pipeline->queue)) {
        engine->device.collect(accumulator, extent != STAGETIMER_READY_TOTALS_ &&
                                                view->timer->role == STAGETIMER_THE_UNATTRIBUTED_);
    }
    stagetimer_lock_(&accumulator->lock);
    view->missing = (stagetimer_missing_)STAGETIMER_LOAD_(accumulator->missing);
    if (request) {
        view->outcome = request->outcome;
        view->finished = stagetimer_is_finished_(request);
        view->labels = STAGETIMER_LOAD_(request->label_set);
        stagetimer_id_locked_(request, view->id);
    }
    view->off = view->finished ? STAGETIMER_LOAD_(view->timer->off) : !stagetimer_is_on_(view->timer);
    const bool copied =
        stagetimer_copy_accumulator_locked_(view, accumulator, extent == STAGETIMER_TOTALS_AND_STEPS_);
    stagetimer_unlock_(&accumulator->lock);
    stagetimer_order_steps_(&view->steps);
    view->failed = !copied || !stagetimer_keep_first_marks_(&view->tree) || !stagetimer_make_rows_(view);
    if (view->failed) {
        stagetimer_raise_(view->timer->pipeline, STAGETIMER_NO_MEMORY_);
        stagetimer_free_tree_(&view->tree);
        stagetimer_free_rows_(&view->rows);
        view->steps.count = 0;
    }
}

STAGETIMER_COLD_ void stagetimer_close_view_(stagetimer_view_ *view) {
    stagetimer_free_tree_(&view->tree);
    stagetimer_free_rows_(&view->rows);
    free(view->row_order);
    free(view->steps.items);
    stagetimer_release_settings_(view->settings);
    stagetimer_release_(view->timer);
}

/* An open request has no shares, and no rates either: a count may be there before its stage's time is. */
static inline bool stagetimer_is_running_(const stagetimer_view_ *view) {
    return view->timer->role == STAGETIMER_A_REQUEST_ && !view->finished;
}

static inline const stagetimer_name_ *stagetimer_row_name_(const stagetimer_view_ *view, size_t i) {
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a view that failed has no rows to ask for */
    return view->rows.times.nodes[view->row_order[i]].name;
}

static inline const stagetimer_totals_ *stagetimer_row_totals_(const stagetimer_view_ *view, size_t i) {
    return stagetimer_totals_at_(&view->rows.times, view->row_order[i]);
}

/* One value of a stage, or NULL. */
STAGETIMER_COLD_ const stagetimer_row_value_ *
stagetimer_value_in_(const stagetimer_view_ *view, const stagetimer_name_ *stage, const char *name) {
    const stagetimer_tree_ *values = &view->rows.values;
    const uint32_t row = stagetimer_look_up_(values, STAGETIMER_ROOT_, stage);
    const uint32_t at =
        row ? stagetimer_look_up_(values, row, stagetimer_find_value_(view->timer->process, name)) : 0;
    return at ? stagetimer_row_value_at_(&view->rows, at) : NULL;
}

/* A measure that the stage took itself. Returns false if it did not. */
STAGETIMER_COLD_ bool stagetimer_measure_in_(const stagetimer_view_ *view, const stagetimer_name_ *stage,
                                             int measure, double *amount) {
    const stagetimer_row_value_ *value = stagetimer_value_in_(view, stage, stagetimer_measure_name_(measure));
    const bool is_there = value && value->has_own;
    *amount = !is_there ? 0 : measure >= STAGETIMER_END_BYTES_ ? value->own : value->amount;
    return is_there;
}

/* Whether reports list a value: all but the measures that only serve to work out other figures. */
static inline bool stagetimer_is_reported_(const stagetimer_name_ *value) {
    const int measure = stagetimer_measure_of_(value);
    return measure < STAGETIMER_END_BYTES_ && measure != STAGETIMER_DEVICE_WAIT_CPU_SECONDS_;
}

/* What the view's request is doing, if it is open. */
static inline bool stagetimer_activity_of_(const stagetimer_view_ *view, stagetimer_activity_ *activity) {
    const stagetimer_request_ *request = stagetimer_as_request_(view->timer);
    return request && !view->finished && stagetimer_copy_activity_(activity, request);
}

/* ==== src/report/read.h ==== */
/* One request as numbers and structs. */

static inline stagetimer_stage stagetimer_public_stage_(const stagetimer_name_ *name,
                                                        const stagetimer_totals_ *totals, unsigned depth) {
    const unsigned flags = (totals->flags & ~(unsigned)STAGETIMER_ON_THE_DEVICE_) |
                           (name->kind == STAGETIMER_OP_ ? (unsigned)STAGETIMER_IS_OP : 0U);
    const stagetimer_stage stage = {
        name->text,         totals->calls,  totals->total_ns,  stagetimer_self_ns_(totals),
        totals->min_ns,     totals->max_ns, totals->device_ns, flags,
        totals->batch_size, depth};
    return stage;
}

STAGETIMER_API_ size_t stagetimer_stages(stagetimer *timer, stagetimer_stage *out, size_t cap) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_view_ view;
    stagetimer_open_view_(&view, caller.timer, STAGETIMER_TOTALS_);
    for (size_t i = 0; out && i < view.row_count && i < cap; i++) {
        out[i] =
            stagetimer_public_stage_(stagetimer_row_name_(&view, i), stagetimer_row_totals_(&view, i), 0);
    }
    stagetimer_close_view_(&view);
    return view.row_count;
}

/* Among the nodes that are listed; 0 if there is none. */
typedef struct {
    uint32_t first_child, next_sibling;
} stagetimer_kin_;

/* A walk through a tree, for stagetimer_tree. */
typedef struct {
    const stagetimer_tree_ *tree;
    stagetimer_kin_ *kin; /* for each node */
    stagetimer_stage *out;
    size_t cap, count;
} stagetimer_walk_;

/* Links the scopes that have ended, and the open ones around those. Returns false without memory. */
static inline bool stagetimer_link_kin_(const stagetimer_walk_ *walk) {
    size_t count = 0;
    uint32_t *ordered = stagetimer_order_nodes_(walk->tree, &count);
    /* Backwards, children come before their parents, and later siblings before earlier ones. */
    for (size_t i = count; i-- > 0;) {
        const uint32_t at = ordered[i];
        const stagetimer_node_ *node = &walk->tree->nodes[at];
        const bool has_ended =
            stagetimer_totals_at_(walk->tree, at)->calls && !stagetimer_is_value_(node->name);
        if (has_ended || walk->kin[at].first_child) {
            walk->kin[at].next_sibling = walk->kin[node->parent].first_child;
            walk->kin[node->parent].first_child = at;
        }
    }
    free(ordered);
    return count > 0;
}

/* Lists what is inside `parent`. Other threads' stages come right under forward, as its own do. */
STAGETIMER_COLD_ void stagetimer_list_children_(stagetimer_walk_ *walk, uint32_t parent, unsigned depth) {
    for (uint32_t at = walk->kin[parent].first_child; at; at = walk->kin[at].next_sibling) {
        if (at == STAGETIMER_BESIDE_NODE_) {
            stagetimer_list_children_(walk, at, depth);
            continue;
        }
        if (walk->count < walk->cap) {
            walk->out[walk->count] = stagetimer_public_stage_(walk->tree->nodes[at].name,
                                                              stagetimer_totals_at_(walk->tree, at), depth);
        }
        walk->count++;
        stagetimer_list_children_(walk, at, depth + 1);
    }
}

STAGETIMER_API_ size_t stagetimer_tree(stagetimer *timer, stagetimer_stage *out, size_t cap) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_view_ view;
    stagetimer_open_view_(&view, caller.timer, STAGETIMER_TOTALS_);
    stagetimer_walk_ walk = {&view.tree, NULL, out, out ? cap : 0, 0};
    if (view.tree.count) {
        walk.kin = (stagetimer_kin_ *)calloc(view.tree.count, sizeof *walk.kin);
        if (!walk.kin || !stagetimer_link_kin_(&walk)) {
            stagetimer_raise_(view.timer->pipeline, STAGETIMER_NO_MEMORY_);
        } else if (view.timer->role == STAGETIMER_A_REQUEST_) {
            stagetimer_list_children_(&walk, STAGETIMER_ROOT_, 0);
        } else {
            stagetimer_list_children_(&walk, STAGETIMER_FORWARD_NODE_, 1);
        }
    }
    free(walk.kin);
    stagetimer_close_view_(&view);
    return walk.count;
}

/* The stage of this name that is a child of the tree's root, or else the op. */
STAGETIMER_COLD_ uint32_t stagetimer_row_named_(const stagetimer_tree_ *rows, const stagetimer *timer,
                                                const char *text) {
    char copy[STAGETIMER_NAME_SIZE_];
    const size_t length = stagetimer_copy_text_(copy, sizeof copy, text ? text : "");
    uint32_t at = 0;
    for (int kind = STAGETIMER_STAGE_; timer && length && !at && kind <= STAGETIMER_OP_; kind++) {
        at = stagetimer_look_up_(
            rows, STAGETIMER_ROOT_,
            stagetimer_intern_(&timer->process->names, copy, length, (stagetimer_kind_)kind, NULL, false));
    }
    return at;
}

STAGETIMER_API_ double stagetimer_seconds(stagetimer *timer, const char *stage) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_view_ view;
    stagetimer_open_view_(&view, caller.timer, STAGETIMER_TOTALS_);
    const uint32_t at = stagetimer_row_named_(&view.rows.times, view.timer, stage);
    const double seconds = at ? (double)stagetimer_totals_at_(&view.rows.times, at)->reported_ns / 1e9 : 0;
    stagetimer_close_view_(&view);
    return seconds;
}

STAGETIMER_API_ double stagetimer_value(stagetimer *timer, const char *stage, const char *name) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_view_ view;
    stagetimer_open_view_(&view, caller.timer, STAGETIMER_TOTALS_);
    const uint32_t at = stagetimer_row_named_(&view.rows.values, view.timer, stage);
    const stagetimer_row_value_ *value =
        at ? stagetimer_value_in_(&view, view.rows.values.nodes[at].name, name) : NULL;
    const double amount = value ? value->amount : 0;
    stagetimer_close_view_(&view);
    return amount;
}

STAGETIMER_API_ size_t stagetimer_steps(stagetimer *timer, stagetimer_step *out, size_t cap) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_view_ view;
    stagetimer_open_view_(&view, caller.timer, STAGETIMER_TOTALS_AND_STEPS_);
    for (size_t i = 0; out && i < view.steps.count && i < cap; i++) {
        const stagetimer_step_record_ *record = &view.steps.items[i];
        const stagetimer_step step = {record->index, record->host_ns, record->device_ns};
        out[i] = step;
    }
    stagetimer_close_view_(&view);
    return view.steps.count;
}

/* ==== src/base/table.h ==== */
/* The one table printer: cells go in row by row, and come out in aligned columns. */

enum { STAGETIMER_MAX_COLUMNS_ = 16 };

/* Each is the last digit of a terminal's escape sequence: 0 to 2 by themselves, 3 and 6 as colours. */
typedef enum {
    STAGETIMER_PLAIN_ = '0',
    STAGETIMER_BOLD_ = '1',
    STAGETIMER_DIM_ = '2',
    STAGETIMER_YELLOW_ = '3',
    STAGETIMER_CYAN_ = '6'
} stagetimer_style_;

typedef struct {
    stagetimer_text_ cells; /* for each cell: NUL, its style, its text */
    size_t columns;
    unsigned left_aligned; /* one bit a column */
} stagetimer_table_;

static inline bool stagetimer_wants_ascii_(void) {
    return stagetimer_switch_(stagetimer_env_("STAGETIMER_ASCII")) == 1;
}

static inline bool stagetimer_wants_colour_(FILE *stream) {
    const char *no_colour = getenv("NO_COLOR");
    const char *terminal = getenv("TERM");
    return !(no_colour && *no_colour) && !(terminal && !strcmp(terminal, "dumb")) && isatty(fileno(stream));
}

/* Heap text that people will read. */
STAGETIMER_COLD_ stagetimer_text_ stagetimer_report_text_(void) {
    stagetimer_text_ text = stagetimer_heap_text_();
    text.ascii = stagetimer_wants_ascii_();
    return text;
}

/* Hands heap text to a stream, and frees it. */
STAGETIMER_COLD_ stagetimer_status stagetimer_emit_(stagetimer_text_ *text, FILE *stream) {
    stagetimer_status status = text->error ? STAGETIMER_OUT_OF_MEMORY : STAGETIMER_OK;
    if (!status && text->used && stagetimer_write_stream_(stream, text->data, text->used)) {
        status = STAGETIMER_IO_ERROR;
    }
    free(text->data);
    return status;
}

static inline stagetimer_table_ stagetimer_new_table_(size_t columns, unsigned left_aligned) {
    const stagetimer_table_ table = {stagetimer_report_text_(), columns, left_aligned};
    return table;
}

/* Starts the next cell with `string`, and returns the sink for the rest of it. */
STAGETIMER_COLD_ stagetimer_text_ *stagetimer_cell_(stagetimer_table_ *table, stagetimer_style_ style,
                                                    const char *string) {
    const char start[2] = {'\0', (char)style};
    stagetimer_put_bytes_(&table->cells, start, 2);
    stagetimer_put_(&table->cells, string);
    return &table->cells;
}

STAGETIMER_COLD_ STAGETIMER_FORMAT_(3, 4) void stagetimer_cellf_(stagetimer_table_ *table,
                                                                 stagetimer_style_ style, const char *format,
                                                                 ...) {
    va_list arguments;
    va_start(arguments, format);
    stagetimer_vputf_(stagetimer_cell_(table, style, ""), format, &arguments);
    va_end(arguments);
}

/* A time in the unit that suits it. The unit is padded, so that decimal points line up. */
STAGETIMER_COLD_ void stagetimer_duration_cell_(stagetimer_table_ *table, stagetimer_style_ style,
                                                uint64_t ns) {
    stagetimer_cellf_(table, style, "%ju<time>%s", ns, ns >= 999995000 ? " " : "");
}

/* The one unit for a table whose longest time is this, so that a longer time always has a wider number. */
static inline uint64_t stagetimer_unit_for_(uint64_t longest_ns) {
    return longest_ns < 100000 ? 1000 : longest_ns < UINT64_C(100000000000) ? 1000000 : 1000000000;
}

STAGETIMER_COLD_ void stagetimer_time_cell_(stagetimer_table_ *table, stagetimer_style_ style, uint64_t ns,
                                            uint64_t unit_ns) {
    const uint64_t thousandths = stagetimer_divide_rounded_(ns, unit_ns / 1000);
    stagetimer_text_ *cell = stagetimer_cell_(table, style, ns && !thousandths ? "<" : "");
    stagetimer_put_fixed_(cell, ns && !thousandths ? 1 : thousandths, 3);
    stagetimer_put_(cell, stagetimer_unit_name_(cell, unit_ns));
}

static inline const char *stagetimer_ellipsis_(const stagetimer_text_ *text) {
    return text->ascii ? "..." : STAGETIMER_ELLIPSIS_;
}

/* A name for a cell. One that is wider than `width` loses its middle, since both ends tell names apart. */
STAGETIMER_COLD_ void stagetimer_put_fitted_(stagetimer_text_ *text, const char *name, size_t width) {
    const size_t whole = stagetimer_width_(name);
    bool cut = false;
    for (size_t at = 0; *name;) {
        const char *next = name;
        const size_t end = at + stagetimer_columns_of_(stagetimer_decode_(&next));
        if (whole <= width || end <= width * 2 / 3 || whole - at < width / 3) {
            stagetimer_put_character_(text, &name);
        } else if (!cut) {
            stagetimer_put_(text, stagetimer_ellipsis_(text));
            cut = true;
        }
        name = next;
        at = end;
    }
}

STAGETIMER_COLD_ void stagetimer_put_styled_(stagetimer_text_ *out, int style, const char *string,
                                             size_t length) {
    if (style != STAGETIMER_PLAIN_) {
        stagetimer_putf_(out, "\033[%s%cm", style > STAGETIMER_DIM_ ? "3" : "", style);
    }
    stagetimer_put_bytes_(out, string, length);
    stagetimer_put_(out, style != STAGETIMER_PLAIN_ ? "\033[0m" : "");
}

/* Writes the table and frees it. A column of empty cells takes no room. */
STAGETIMER_COLD_ void stagetimer_put_table_(stagetimer_text_ *out, stagetimer_table_ *table, bool colour) {
    size_t widths[STAGETIMER_MAX_COLUMNS_] = {0};
    const size_t size = table->cells.error ? 0 : stagetimer_terminate_(&table->cells);
    const char *cells = table->cells.data;
    for (size_t at = 1, cell = 0; at < size; at += strlen(cells + at) + 1, cell++) {
        const size_t width = stagetimer_width_(cells + at + 1);
        widths[cell % table->columns] = STAGETIMER_MAX_(widths[cell % table->columns], width);
    }
    size_t spaces = 0; /* owed to the next text, so that no line ends in them */
    for (size_t at = 1, cell = 0; at < size; at += strlen(cells + at) + 1, cell++) {
        const size_t column = cell % table->columns;
        const size_t slack = widths[column] - stagetimer_width_(cells + at + 1);
        const bool left = table->left_aligned >> column & 1;
        spaces += left ? 0 : slack;
        const size_t length = strlen(cells + at + 1);
        if (length) {
            const bool padded = cells[at + length] == ' ';
            stagetimer_put_repeated_(out, " ", spaces);
            stagetimer_put_styled_(out, colour ? cells[at] : (char)STAGETIMER_PLAIN_, cells + at + 1,
                                   length - padded);
            spaces = padded;
        }
        spaces += (left ? slack : 0) + (widths[column] ? 2 : 0);
        if (column + 1 == table->columns) {
            stagetimer_put_(out, "\n");
            spaces = 0;
        }
    }
    stagetimer_fail_text_(out, table->cells.error);
    free(table->cells.data);
}

/* ==== src/report/histogram.h ==== */
/* A histogram of any finite numbers. Each power of two is a page of 64 buckets, so the middle of a bucket is
 * within 0.8% of every value in it. Only the pages that are used take memory. */

enum { STAGETIMER_PAGE_BUCKETS_ = 64, STAGETIMER_BOUNDS_ = 43 /* Prometheus's buckets, without +Inf */ };

typedef struct stagetimer_page_ {
    int number;
    struct stagetimer_page_ *next; /* atomic: the next higher */
    uint64_t counts[STAGETIMER_PAGE_BUCKETS_];
} stagetimer_page_;

typedef struct {
    uint64_t count;
    double sum, min, max;
    uint64_t within[STAGETIMER_BOUNDS_ + 1]; /* counted apart, because they must be exact */
    stagetimer_page_ *pages;                 /* atomic */
} stagetimer_histogram_;

#define STAGETIMER_DECADE_(ns) 5 * (ns), 7.5 * (ns), 10 * (ns), 15 * (ns), 20 * (ns), 25 * (ns), 35 * (ns)

/* Prometheus's bounds: for times, from 0.5 ms to 500 s in nanoseconds; or for the sizes of batches. */
typedef struct {
    size_t count;
    double items[STAGETIMER_BOUNDS_];
} stagetimer_bounds_;

static inline const stagetimer_bounds_ *stagetimer_bounds_of_(bool of_sizes) {
    static const stagetimer_bounds_ times = {STAGETIMER_BOUNDS_,
                                             {STAGETIMER_DECADE_(1e5), STAGETIMER_DECADE_(1e6),
                                              STAGETIMER_DECADE_(1e7), STAGETIMER_DECADE_(1e8),
                                              STAGETIMER_DECADE_(1e9), STAGETIMER_DECADE_(1e10), 5e11}};
    static const stagetimer_bounds_ sizes = {
        20, {1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024}};
    return of_sizes ? &sizes : &times;
}

/* Buckets are numbered by a double's own exponent and first six bits, from 2^-64 up to 2^64. Whatever is
 * nearer to zero is in the middle one, and negative numbers mirror the rest. */
enum { STAGETIMER_LOWEST_BITS_ = (1023 - 64) * 64, STAGETIMER_ZERO_BUCKET_ = 128 * 64 };

static inline int stagetimer_bucket_of_(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    const int above = (int)(bits >> 46 & 0x1FFFF) - STAGETIMER_LOWEST_BITS_; /* 11 bits and 6, with no sign */
    const int distance = STAGETIMER_MIN_(STAGETIMER_MAX_(above, 0), STAGETIMER_ZERO_BUCKET_ - 1);
    return STAGETIMER_ZERO_BUCKET_ + (value < 0 ? -distance : distance);
}

static inline double stagetimer_middle_of_(int bucket) {
    const int distance = abs(bucket - STAGETIMER_ZERO_BUCKET_);
    const uint64_t bits = distance ? (uint64_t)(2 * (distance + STAGETIMER_LOWEST_BITS_) + 1) << 45 : 0;
    double middle;
    memcpy(&middle, &bits, sizeof middle);
    return bucket < STAGETIMER_ZERO_BUCKET_ ? -middle : middle;
}

/* Finds or adds a page. NULL without memory. */
static inline stagetimer_page_ *stagetimer_page_of_(stagetimer_histogram_ *histogram, int number) {
    stagetimer_page_ **place = &histogram->pages;
    while (*place && (*place)->number < number) {
        place = &(*place)->next;
    }
    if (*place && (*place)->number == number) {
        return *place;
    }
    stagetimer_page_ *page = (stagetimer_page_ *)calloc(1, sizeof *page);
    if (page) {
        page->number = number;
        page->next = *place;
        STAGETIMER_STORE_(*place, page);
    }
    return page;
}

static inline void stagetimer_widen_(stagetimer_histogram_ *histogram, uint64_t count, double sum, double min,
                                     double max) {
    histogram->min = histogram->count ? STAGETIMER_MIN_(histogram->min, min) : min;
    histogram->max = histogram->count ? STAGETIMER_MAX_(histogram->max, max) : max;
    histogram->count += count;
    histogram->sum += sum;
}

/* These two return false without memory. */
static inline bool stagetimer_observe_(stagetimer_histogram_ *histogram, double value, bool of_sizes) {
    const int bucket = stagetimer_bucket_of_(value);
    stagetimer_page_ *page = stagetimer_page_of_(histogram, bucket / STAGETIMER_PAGE_BUCKETS_);
    const stagetimer_bounds_ *bounds = stagetimer_bounds_of_(of_sizes);
    size_t bound = 0;
    if (!page) {
        return false;
    }
    while (bound < bounds->count && value > bounds->items[bound]) {
        bound++;
    }
    page->counts[bucket % STAGETIMER_PAGE_BUCKETS_]++;
    histogram->within[bound]++;
    stagetimer_widen_(histogram, 1, value, value, value);
    return true;
}

STAGETIMER_COLD_ bool stagetimer_add_histogram_(stagetimer_histogram_ *sum,
                                                const stagetimer_histogram_ *part) {
    for (const stagetimer_page_ *given = part->pages; given; given = given->next) {
        stagetimer_page_ *page = stagetimer_page_of_(sum, given->number);
        if (!page) {
            return false;
        }
        for (size_t i = 0; i < STAGETIMER_PAGE_BUCKETS_; i++) {
            page->counts[i] += given->counts[i];
        }
    }
    for (size_t bound = 0; bound <= STAGETIMER_BOUNDS_; bound++) {
        sum->within[bound] += part->within[bound];
    }
    if (part->count) {
        stagetimer_widen_(sum, part->count, part->sum, part->min, part->max);
    }
    return true;
}

static inline void stagetimer_free_histogram_(stagetimer_histogram_ *histogram) {
    while (histogram->pages) {
        stagetimer_page_ *page = histogram->pages;
        histogram->pages = page->next;
        free(page);
    }
}

/* The smallest value that `percent` of the values do not exceed. stagetimer_dump calls it with no lock. */
STAGETIMER_RACY_ double stagetimer_percentile_(const stagetimer_histogram_ *histogram, unsigned percent) {
    const uint64_t rank = (histogram->count * percent + 99) / 100;
    uint64_t seen = 0;
    for (const stagetimer_page_ *page = STAGETIMER_LOAD_(histogram->pages); page && rank < histogram->count;
         page = STAGETIMER_LOAD_(page->next)) {
        for (int i = 0; i < STAGETIMER_PAGE_BUCKETS_; i++) {
            if ((seen += page->counts[i]) >= rank) {
                const double middle = stagetimer_middle_of_(page->number * STAGETIMER_PAGE_BUCKETS_ + i);
                return STAGETIMER_MAX_(STAGETIMER_MIN_(middle, histogram->max), histogram->min);
            }
        }
    }
    return histogram->max;
}

/* ==== src/report/series.h ==== */
/* A set of series: histograms, each with a key that says what it is of. A pipeline's summary is one, and so
 * is the copy that a reader makes. */

typedef enum {
    /* First, each stagetimer_outcome stands for the latency of the requests that had it. */
    STAGETIMER_STAGE_SERIES_ = STAGETIMER_CANCELLED + 1,
    STAGETIMER_BATCH_SERIES_,
    STAGETIMER_VALUE_SERIES_, /* a mark's is in nanoseconds */
    STAGETIMER_RATE_SERIES_
} stagetimer_series_kind_;

static inline bool stagetimer_is_outcome_(int kind) {
    return kind < STAGETIMER_STAGE_SERIES_;
}

typedef struct {
    const stagetimer_name_ *labels, *stage, *value; /* each may be NULL */
    int kind;
} stagetimer_series_key_;

typedef struct stagetimer_series_ {
    stagetimer_series_key_ key;
    uint64_t requests; /* these two are also of the requests that the histogram leaves out */
    double total;
    stagetimer_histogram_ histogram;
    struct stagetimer_series_ *next, *next_in_bucket; /* the second is atomic */
} stagetimer_series_;

/* All zeros is an empty set. */
typedef struct {
    stagetimer_series_ *first, *last; /* in first-seen order */
    size_t count;
    stagetimer_series_ *buckets[256]; /* atomic */
} stagetimer_series_set_;

STAGETIMER_ALWAYS_INLINE_ size_t stagetimer_series_bucket_(const stagetimer_series_key_ *key) {
    const uintptr_t mixed =
        (uintptr_t)key->labels * 5 + (uintptr_t)key->stage * 3 + (uintptr_t)key->value + (uintptr_t)key->kind;
    return (uint32_t)mixed * 0x9E3779B1U >> 24;
}

/* NULL if there is none. A key never changes, so stagetimer_dump calls it with no lock. */
STAGETIMER_NOINLINE_ stagetimer_series_ *stagetimer_find_series_(const stagetimer_series_set_ *set,
                                                                 const stagetimer_series_key_ *key) {
    stagetimer_series_ *series = STAGETIMER_LOAD_(set->buckets[stagetimer_series_bucket_(key)]);
    while (series && (series->key.stage != key->stage || series->key.labels != key->labels ||
                      series->key.value != key->value || series->key.kind != key->kind)) {
        series = series->next_in_bucket;
    }
    return series;
}

/* For a key that the set does not have. NULL without memory. */
STAGETIMER_COLD_ stagetimer_series_ *stagetimer_add_series_(stagetimer_series_set_ *set,
                                                            const stagetimer_series_key_ *key) {
    stagetimer_series_ **bucket = &set->buckets[stagetimer_series_bucket_(key)];
    stagetimer_series_ *series = (stagetimer_series_ *)calloc(1, sizeof *series);
    if (series) {
        series->key = *key;
        series->next_in_bucket = *bucket;
        STAGETIMER_STORE_(*bucket, series);
        *(set->last ? &set->last->next : &set->first) = series;
        set->last = series;
        set->count++;
    }
    return series;
}

/* Adds a series to the one of `set` that has these labels instead. Returns false without memory. */
STAGETIMER_COLD_ bool stagetimer_merge_series_(stagetimer_series_set_ *set, const stagetimer_series_ *part,
                                               const stagetimer_name_ *labels) {
    stagetimer_series_key_ key = part->key;
    key.labels = labels;
    stagetimer_series_ *sum = stagetimer_find_series_(set, &key);
    sum = sum ? sum : stagetimer_add_series_(set, &key);
    if (sum) {
        sum->requests += part->requests;
        sum->total += part->total;
    }
    return sum && stagetimer_add_histogram_(&sum->histogram, &part->histogram);
}

/* Frees what it holds, and leaves it empty. */
STAGETIMER_COLD_ void stagetimer_clear_series_(stagetimer_series_set_ *set) {
    while (set->first) {
        stagetimer_series_ *series = set->first;
        set->first = series->next;
        stagetimer_free_histogram_(&series->histogram);
        free(series);
    }
    memset(set, 0, sizeof *set);
}

/* How many requests with these labels have had the outcome. */
STAGETIMER_COLD_ uint64_t stagetimer_outcome_count_(const stagetimer_series_set_ *set,
                                                    const stagetimer_name_ *labels, int outcome) {
    const stagetimer_series_key_ key = {labels, NULL, NULL, outcome};
    const stagetimer_series_ *series = stagetimer_find_series_(set, &key);
    return series ? series->requests : 0;
}

/* One series for each set of labels, one by one: that of its first outcome. NULL starts and ends. */
STAGETIMER_COLD_ const stagetimer_series_ *stagetimer_next_labelled_(const stagetimer_series_set_ *set,
                                                                     const stagetimer_series_ *series) {
    while ((series = series ? series->next : set->first) != NULL) {
        int outcome = STAGETIMER_SUCCEEDED;
        while (outcome < STAGETIMER_CANCELLED &&
               !stagetimer_outcome_count_(set, series->key.labels, outcome)) {
            outcome++;
        }
        if (series->key.labels && series->key.kind == outcome) {
            break;
        }
    }
    return series;
}

static inline const char *stagetimer_outcome_name_(int outcome) {
    return outcome == STAGETIMER_SUCCEEDED ? "succeeded"
           : outcome == STAGETIMER_FAILED  ? "failed"
                                           : "cancelled";
}

/* ==== src/report/summary.h ==== */
/* The summary over all of a pipeline's requests. A request is turned into observations as it finishes. Those
 * wait in its shard until there are many or somebody reads, so that short requests on different threads share
 * nothing. */

enum {
    STAGETIMER_SUMMARY_STAGES_ = 512,
    STAGETIMER_SUMMARY_SERIES_ = 4096,
    STAGETIMER_SERIES_FOR_TIMES_ = 1024,   /* of those, so that values never crowd out the stages' times */
    STAGETIMER_SHORT_REQUEST_NS_ = 1000000 /* a longer one goes into the summary at once */
};

typedef struct stagetimer_summary_ {
    stagetimer_spinlock_ lock;
    stagetimer_series_set_ *set; /* atomic; NULL until it is needed, and after a reset */
    stagetimer_tree_ stages;     /* the names that it has */
    unsigned resets;
} stagetimer_summary_;

typedef struct {
    stagetimer_series_key_ key;
    double amount;
    bool is_counted_only; /* it stays out of the histogram */
} stagetimer_observation_;

/* Under its shard's lock. */
typedef struct stagetimer_observations_ {
    stagetimer_rows_ rows; /* scratch */
    double other_ns;       /* of the stages of the request being added that the summary has no room for */
    bool has_other;
    size_t count;
    stagetimer_observation_ items[256]; /* request by request; each one's outcome comes last */
} stagetimer_observations_;

/* Adds a series, if the limits allow. Outcomes, batches and (other) are always allowed. */
STAGETIMER_COLD_ stagetimer_series_ *stagetimer_new_series_locked_(stagetimer_pipeline_ *pipeline,
                                                                   const stagetimer_series_key_ *key) {
    stagetimer_summary_ *summary = pipeline->summary;
    if (key->stage && (key->value || key->stage != pipeline->handle.process->own.other)) {
        if (summary->set->count + (key->value ? STAGETIMER_SERIES_FOR_TIMES_ : 0) >=
                STAGETIMER_SUMMARY_SERIES_ ||
            (summary->stages.count >= (uint32_t)STAGETIMER_FIRST_NODE_ + STAGETIMER_SUMMARY_STAGES_ &&
             !stagetimer_find_(&summary->stages, STAGETIMER_ROOT_, key->stage))) {
            stagetimer_raise_(pipeline, STAGETIMER_SUMMARY_FULL_);
            return NULL;
        }
        stagetimer_child_(&summary->stages, STAGETIMER_ROOT_, key->stage);
    }
    stagetimer_series_ *series = stagetimer_add_series_(summary->set, key);
    if (!series) {
        stagetimer_raise_(pipeline, STAGETIMER_NO_MEMORY_);
    }
    return series;
}

/* Returns false if it has no series. */
static inline bool stagetimer_add_observation_locked_(stagetimer_pipeline_ *pipeline,
                                                      const stagetimer_observation_ *seen) {
    stagetimer_series_ *series = stagetimer_find_series_(pipeline->summary->set, &seen->key);
    series = series ? series : stagetimer_new_series_locked_(pipeline, &seen->key);
    if (!series) {
        return false;
    }
    series->requests++;
    series->total += STAGETIMER_MAX_(seen->amount, 0); /* it is a counter, which must never fall */
    if (!seen->is_counted_only &&
        !stagetimer_observe_(&series->histogram, seen->amount, seen->key.kind == STAGETIMER_BATCH_SERIES_)) {
        stagetimer_raise_(pipeline, STAGETIMER_NO_MEMORY_);
    }
    return true;
}

/* Moves a shard's observations into the summary. */
STAGETIMER_NOINLINE_ void stagetimer_flush_observations_locked_(const stagetimer_shard_ *shard) {
    stagetimer_pipeline_ *pipeline = shard->pipeline;
    stagetimer_observations_ *observations = shard->observations;
    stagetimer_summary_ *summary = STAGETIMER_LOAD_(pipeline->summary);
    const stagetimer_name_ *other = pipeline->handle.process->own.other;
    stagetimer_lock_(&summary->lock);
    if (!summary->set) {
        STAGETIMER_STORE_(summary->set, (stagetimer_series_set_ *)calloc(1, sizeof *summary->set));
        stagetimer_count_trouble_(&pipeline->troubles, STAGETIMER_NO_MEMORY_, !summary->set);
    }
    for (size_t i = 0; summary->set && i < observations->count; i++) {
        const stagetimer_observation_ *seen = &observations->items[i];
        const bool is_stage = seen->key.kind == STAGETIMER_STAGE_SERIES_;
        const bool is_other = is_stage && seen->key.stage == other;
        const bool added = !is_other && stagetimer_add_observation_locked_(pipeline, seen);
        if (is_stage && !added) {
            observations->other_ns += seen->amount;
            observations->has_other = true;
        }
        if (observations->has_other && stagetimer_is_outcome_(seen->key.kind)) {
            const stagetimer_observation_ rest = {
                {seen->key.labels, other, NULL, STAGETIMER_STAGE_SERIES_}, observations->other_ns, false};
            stagetimer_add_observation_locked_(pipeline, &rest);
            observations->other_ns = 0;
            observations->has_other = false;
        }
    }
    stagetimer_unlock_(&summary->lock);
    observations->count = 0;
}

static inline void stagetimer_observe_locked_(const stagetimer_shard_ *shard, stagetimer_series_key_ key,
                                              double amount, bool is_counted_only) {
    stagetimer_observations_ *observations = shard->observations;
    const stagetimer_observation_ seen = {key, amount, is_counted_only};
    if (observations->count == STAGETIMER_COUNT_(observations->items)) {
        stagetimer_flush_observations_locked_(shard);
    }
    observations->items[observations->count++] = seen;
}

STAGETIMER_COLD_ bool stagetimer_allocate_observations_locked_(stagetimer_shard_ *shard) {
    stagetimer_pipeline_ *pipeline = shard->pipeline;
    if (!STAGETIMER_LOAD_(pipeline->summary) &&
        !stagetimer_make_part_(pipeline, &pipeline->summary, sizeof(stagetimer_summary_))) {
        return false;
    }
    shard->observations = (stagetimer_observations_ *)calloc(1, sizeof *shard->observations);
    if (shard->observations) {
        shard->observations->rows = stagetimer_new_rows_();
    } else {
        stagetimer_raise_(pipeline, STAGETIMER_NO_MEMORY_);
    }
    return shard->observations != NULL;
}

/* Locks the shard, unless it can take no observations. */
static inline bool stagetimer_lock_for_observing_(stagetimer_shard_ *shard) {
    stagetimer_lock_(&shard->lock);
    const bool can = !STAGETIMER_LOAD_(shard->pipeline->destroyed) &&
                     (shard->observations || stagetimer_allocate_observations_locked_(shard));
    if (!can) {
        stagetimer_unlock_(&shard->lock);
    }
    return can;
}

/* Each value is observed in the stage that it belongs to, so that sums over stages count it once; but a mark
 * is the request's. Counts add up over every request, since a cancelled one's tokens were made too. */
STAGETIMER_COLD_ void stagetimer_observe_values_locked_(const stagetimer_shard_ *shard,
                                                        const stagetimer_name_ *labels, bool is_whole) {
    const stagetimer_rows_ *rows = &shard->observations->rows;
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < rows->values.count; at++) {
        const stagetimer_row_value_ *value = stagetimer_row_value_at_(rows, at);
        stagetimer_series_key_ key = {labels, stagetimer_stage_of_value_(rows, at),
                                      rows->values.nodes[at].name, STAGETIMER_VALUE_SERIES_};
        const int measure = key.stage ? stagetimer_measure_of_(key.value) : -1;
        const stagetimer_kind_ kind = key.value->kind;
        double rate = 0;
        if (kind == STAGETIMER_MARK_VALUE_ && is_whole &&
            key.stage == shard->pipeline->handle.process->own.forward) {
            stagetimer_observe_locked_(shard, key, (double)(int64_t)(value->amount * 1e9 + 0.5), false);
        } else if (kind != STAGETIMER_MARK_VALUE_ && value->has_own &&
                   (is_whole || kind == STAGETIMER_COUNT_VALUE_) && measure < STAGETIMER_GROWTH_BYTES_ &&
                   measure != STAGETIMER_DEVICE_WAIT_CPU_SECONDS_ && stagetimer_is_finite_(value->own)) {
            stagetimer_observe_locked_(shard, key, measure < 0 ? value->own : value->amount, !is_whole);
        }
        if (is_whole && stagetimer_rate_of_(rows, at, &rate) && stagetimer_is_finite_(rate)) {
            key.kind = STAGETIMER_RATE_SERIES_;
            stagetimer_observe_locked_(shard, key, rate, false);
        }
    }
}

/* The labels that the summary files a request under. Past the limit each value is (other), and past a limit
 * on those too it has none. */
STAGETIMER_COLD_ const stagetimer_name_ *
stagetimer_labels_for_summary_locked_(const stagetimer_request_ *request) {
    stagetimer_pipeline_ *pipeline = request->accumulator.handle.pipeline;
    const stagetimer_name_ *set = STAGETIMER_LOAD_(request->label_set);
    if (stagetimer_admit_label_set_(pipeline, set, false)) {
        return set;
    }
    stagetimer_raise_(pipeline, STAGETIMER_TOO_MANY_LABELS_);
    set = stagetimer_label_set_(pipeline, request->labels, true);
    return stagetimer_admit_label_set_(pipeline, set, true) ? set : NULL;
}

STAGETIMER_NOINLINE_ void stagetimer_summarize_locked_(stagetimer_request_ *request) {
    stagetimer_accumulator_ *accumulator = &request->accumulator;
    stagetimer_shard_ *shard = accumulator->shard;
    const stagetimer_totals_ *forward = stagetimer_totals_at_(&accumulator->tree, STAGETIMER_FORWARD_NODE_);
    const stagetimer_name_ *labels =
        STAGETIMER_LOAD_(request->label_set) ? stagetimer_labels_for_summary_locked_(request) : NULL;
    const bool is_complete = !STAGETIMER_LOAD_(accumulator->missing);
    if (!is_complete) {
        stagetimer_raise_(shard->pipeline, STAGETIMER_TIME_MISSING_);
    }
    if (!stagetimer_lock_for_observing_(shard)) {
        return;
    }
    stagetimer_rows_ *rows = &shard->observations->rows;
    const bool has_rows = stagetimer_fill_rows_(rows, &accumulator->tree, &accumulator->handle.process->own);
    const bool is_whole = has_rows && is_complete && request->outcome == STAGETIMER_SUCCEEDED;
    for (uint32_t at = STAGETIMER_FIRST_NODE_; is_whole && at < rows->times.count; at++) {
        const stagetimer_series_key_ key = {labels, rows->times.nodes[at].name, NULL,
                                            STAGETIMER_STAGE_SERIES_};
        const stagetimer_totals_ *totals = stagetimer_totals_at_(&rows->times, at);
        if (totals->calls && key.stage->kind == STAGETIMER_STAGE_) {
            stagetimer_observe_locked_(shard, key, (double)(int64_t)totals->reported_ns, false);
        }
    }
    if (!has_rows) {
        stagetimer_raise_(shard->pipeline, STAGETIMER_NO_MEMORY_);
    } else if (rows->values.count > STAGETIMER_FIRST_NODE_) {
        stagetimer_observe_values_locked_(shard, labels, is_whole);
    }
    const stagetimer_series_key_ outcome = {labels, NULL, NULL, (int)request->outcome};
    stagetimer_observe_locked_(shard, outcome, (double)(int64_t)forward->total_ns,
                               !is_complete || !forward->calls);
    /* Before the buffer is full, so that a thread seldom has to wait for another's turn. */
    if (forward->total_ns >= STAGETIMER_SHORT_REQUEST_NS_ ||
        (shard->observations->count >= STAGETIMER_COUNT_(shard->observations->items) / 4 &&
         !stagetimer_is_locked_(&shard->pipeline->summary->lock))) {
        stagetimer_flush_observations_locked_(shard);
    }
    stagetimer_empty_tree_(&rows->times, STAGETIMER_FIRST_NODE_);
    if (rows->values.count) {
        stagetimer_clear_tree_(&rows->values, STAGETIMER_FIRST_NODE_);
    }
    stagetimer_unlock_(&shard->lock);
}

STAGETIMER_NOINLINE_ void stagetimer_summarize_batch_(stagetimer_batch_ *batch) {
    const stagetimer_series_key_ key = {NULL, NULL, NULL, STAGETIMER_BATCH_SERIES_};
    if (stagetimer_lock_for_observing_(batch->accumulator.shard)) {
        stagetimer_observe_locked_(batch->accumulator.shard, key, (double)batch->member_count, false);
        stagetimer_unlock_(&batch->accumulator.shard->lock);
    }
}

/* Brings the summary up to date. */
STAGETIMER_COLD_ void stagetimer_flush_shards_(const stagetimer_pipeline_ *pipeline) {
    for (stagetimer_shard_ *shard = NULL; (shard = stagetimer_next_shard_(pipeline, shard)) != NULL;) {
        stagetimer_lock_(&shard->lock);
        if (shard->observations && shard->observations->count) {
            stagetimer_flush_observations_locked_(shard);
        }
        stagetimer_unlock_(&shard->lock);
    }
}

/* Adds the pipeline's series to `copy`, each with its labels or all as one. The lock is held for one series
 * at a time, so a reset in between ends the copy. Returns false without memory. */
STAGETIMER_COLD_ bool stagetimer_copy_summary_(stagetimer_series_set_ *copy, stagetimer_pipeline_ *pipeline,
                                               bool with_labels) {
    stagetimer_summary_ *summary = STAGETIMER_LOAD_(pipeline->summary);
    bool copied = true;
    if (!summary) {
        return true;
    }
    stagetimer_flush_shards_(pipeline);
    stagetimer_lock_(&summary->lock);
    const unsigned resets = summary->resets;
    for (const stagetimer_series_ *series = summary->set ? summary->set->first : NULL; series && copied;
         series = summary->resets == resets ? series->next : NULL) {
        copied = stagetimer_merge_series_(copy, series, with_labels ? series->key.labels : NULL);
        stagetimer_unlock_(&summary->lock);
        stagetimer_lock_(&summary->lock);
    }
    stagetimer_unlock_(&summary->lock);
    if (!copied) {
        stagetimer_raise_(pipeline, STAGETIMER_NO_MEMORY_);
        stagetimer_clear_series_(copy);
    }
    return copied;
}

STAGETIMER_COLD_ void stagetimer_reset_summary_(stagetimer_pipeline_ *pipeline) {
    stagetimer_summary_ *summary = STAGETIMER_LOAD_(pipeline->summary);
    if (!summary) {
        return;
    }
    stagetimer_flush_shards_(pipeline);
    for (stagetimer_shard_ *shard = NULL; (shard = stagetimer_next_shard_(pipeline, shard)) != NULL;) {
        stagetimer_lock_(&shard->lock);
        if (shard->observations) {
            stagetimer_free_rows_(&shard->observations->rows);
        }
        stagetimer_unlock_(&shard->lock);
    }
    stagetimer_lock_(&summary->lock);
    stagetimer_series_set_ *set = STAGETIMER_EXCHANGE_(summary->set, NULL);
    stagetimer_free_tree_(&summary->stages);
    summary->resets++;
    stagetimer_unlock_(&summary->lock);
    stagetimer_forget_label_sets_(pipeline);
    if (set && stagetimer_dumps_have_ended_(pipeline->handle.process)) {
        stagetimer_clear_series_(set);
        free(set);
    }
}

/* One that a lost thread was changing starts afresh. */
static inline void stagetimer_repair_summary_(stagetimer_summary_ *summary) {
    if (summary && stagetimer_break_lock_(&summary->lock)) {
        memset(summary, 0, sizeof *summary);
    }
}

/* ==== src/report/open.h ==== */
/* The requests in flight, as text and as JSON. stagetimer_dump writes the text from a signal handler, so
 * whatever it calls takes no lock, allocates nothing and needs little stack. */

/* A stage is stuck once it has been open for this many times its p99, if enough requests have given one. */
enum { STAGETIMER_STUCK_TIMES_ = 3, STAGETIMER_STUCK_EVIDENCE_ = 5, STAGETIMER_STUCK_LEAST_NS_ = 10000000 };

/* One request at one moment. */
typedef struct {
    const stagetimer_pipeline_ *pipeline;
    stagetimer_present_ present;
    stagetimer_activity_ activity;
} stagetimer_in_flight_;

/* 0 if too few requests have given one. */
STAGETIMER_RACY_ uint64_t stagetimer_p99_of_(const stagetimer_histogram_ *histogram) {
    return histogram->count < STAGETIMER_STUCK_EVIDENCE_
               ? 0
               : (uint64_t)STAGETIMER_MAX_(stagetimer_percentile_(histogram, 99), 1);
}

/* If a stage of this age is stuck, its p99 among requests with the same labels; otherwise 0. */
static inline uint64_t stagetimer_stuck_by_(const stagetimer_in_flight_ *request,
                                            const stagetimer_name_ *stage, uint64_t age_ns) {
    stagetimer_process_ *process = request->pipeline->handle.process;
    const stagetimer_summary_ *summary = STAGETIMER_LOAD_(request->pipeline->summary);
    const stagetimer_series_key_ key = {request->activity.labels, stage, NULL, STAGETIMER_STAGE_SERIES_};
    STAGETIMER_ADD_(process->dumps, 1);
    const stagetimer_series_set_ *set = summary ? STAGETIMER_LOAD_(summary->set) : NULL;
    const stagetimer_series_ *series = set ? stagetimer_find_series_(set, &key) : NULL;
    const uint64_t p99_ns = series ? stagetimer_p99_of_(&series->histogram) : 0;
    STAGETIMER_SUBTRACT_(process->dumps, 1);
    return age_ns >= STAGETIMER_STUCK_LEAST_NS_ && age_ns / STAGETIMER_STUCK_TIMES_ > p99_ns ? p99_ns : 0;
}

/* How long something has been open, and whether it is stuck. */
STAGETIMER_COLD_ void stagetimer_put_age_(stagetimer_text_ *out, const stagetimer_in_flight_ *request,
                                          const stagetimer_name_ *stage, uint64_t start_ticks, bool as_json) {
    const uint64_t age_ns = stagetimer_age_(&request->present, &request->activity, start_ticks);
    if (age_ns == STAGETIMER_UNKNOWN_) {
        return;
    }
    const uint64_t p99_ns = stagetimer_stuck_by_(request, stage, age_ns);
    stagetimer_putf_(out, as_json ? ",\"age_ms\":%ju<ms>" : " for %ju<time>", age_ns);
    if (p99_ns) {
        stagetimer_putf_(
            out, as_json ? ",\"stuck\":true,\"p99_ms\":%ju<ms>" : " (stuck: its p99 is %ju<time>)", p99_ns);
    }
}

/* A line for each thread, and for each span. */
STAGETIMER_COLD_ void stagetimer_put_open_stages_(stagetimer_text_ *out,
                                                  const stagetimer_in_flight_ *request) {
    const stagetimer_activity_ *activity = &request->activity;
    for (size_t i = 0; i < activity->count; i++) {
        const stagetimer_open_stage_ *stage = &activity->stages[i];
        char thread[STAGETIMER_THREAD_NAME_SIZE_];
        if (!stage->thread) {
            stagetimer_put_(out, "  span: ");
        } else if (!i || stage->thread != stage[-1].thread) {
            const size_t number = stagetimer_identify_thread_(stage->thread, thread);
            stagetimer_putf_(out, *thread ? "  thread %zu (%s<text>): " : "  thread %zu%s: ", number, thread);
        }
        stagetimer_putf_(out, "%s<text>", stage->name->text);
        if (stage->is_step) {
            stagetimer_putf_(out, " %jd", stage->step);
        }
        stagetimer_put_age_(out, request, stage->name, stage->start_ticks, false);
        stagetimer_put_(
            out, stage->thread && i + 1 < activity->count && stage[1].thread == stage->thread ? " > " : "\n");
    }
    if (activity->left_out) {
        stagetimer_putf_(out, "  and %zu more\n", activity->left_out);
    }
}

/* The same as an array. */
STAGETIMER_COLD_ void stagetimer_put_open_stages_json_(stagetimer_text_ *out,
                                                       const stagetimer_in_flight_ *request) {
    stagetimer_put_(out, "[");
    for (size_t i = 0; i < request->activity.count; i++) {
        const stagetimer_open_stage_ *stage = &request->activity.stages[i];
        char thread[STAGETIMER_THREAD_NAME_SIZE_];
        stagetimer_putf_(out, "%s{\"name\":\"%s<json>\"", i ? "," : "", stage->name->text);
        if (stage->thread) {
            const size_t number = stagetimer_identify_thread_(stage->thread, thread);
            stagetimer_putf_(out, ",\"thread\":%zu,\"thread_name\":\"%s<json>\"", number, thread);
        } else {
            stagetimer_put_(out, ",\"span\":true");
        }
        if (stage->is_step) {
            stagetimer_putf_(out, ",\"step\":%jd", stage->step);
        }
        stagetimer_put_age_(out, request, stage->name, stage->start_ticks, true);
        stagetimer_put_(out, "}");
    }
    stagetimer_put_(out, "]");
}

static inline void stagetimer_put_in_flight_(stagetimer_text_ *out, const stagetimer_in_flight_ *request) {
    const stagetimer_activity_ *activity = &request->activity;
    stagetimer_putf_(out, "request %s<text>", activity->id);
    stagetimer_put_labels_text_(out, activity->labels);
    stagetimer_put_(out, ": open");
    stagetimer_put_age_(out, request, request->pipeline->handle.process->own.forward, activity->start_ticks,
                        false);
    stagetimer_put_(out, "\n");
    stagetimer_put_open_stages_(out, request);
}

static inline void stagetimer_put_in_flight_json_(stagetimer_text_ *out,
                                                  const stagetimer_in_flight_ *request) {
    const stagetimer_activity_ *activity = &request->activity;
    stagetimer_putf_(out, "{\"id\":\"%s<json>\",\"labels\":", activity->id);
    stagetimer_put_labels_json_(out, activity->labels);
    stagetimer_put_age_(out, request, request->pipeline->handle.process->own.forward, activity->start_ticks,
                        true);
    stagetimer_put_(out, ",\"open\":");
    stagetimer_put_open_stages_json_(out, request);
    stagetimer_put_(out, "}");
}

enum { STAGETIMER_OLDEST_AT_ONCE_ = 32 };

/* Goes through a pipeline's open requests, oldest first. It has no memory to sort them in, so it finds a few
 * at a time. */
typedef struct {
    const stagetimer_pipeline_ *pipeline;
    uint64_t last_number; /* requests that start during the walk are left out, so that it ends */
    struct {
        const stagetimer_request_ *request;
        uint64_t number;
    } found[STAGETIMER_OLDEST_AT_ONCE_];
    size_t count, next;
} stagetimer_open_walk_;

/* Finds the oldest of the open requests whose numbers are above `after`, and returns how many those are. */
STAGETIMER_COLD_ size_t stagetimer_find_oldest_(stagetimer_open_walk_ *walk, uint64_t after) {
    size_t open = 0;
    walk->count = walk->next = 0;
    for (const stagetimer_accumulator_ *each = NULL;
         (each = stagetimer_next_accumulator_(walk->pipeline, each)) != NULL;) {
        const uint64_t number = stagetimer_open_number_(each);
        if (number <= after || number > walk->last_number) {
            continue;
        }
        open++;
        if (walk->count == STAGETIMER_OLDEST_AT_ONCE_ && number > walk->found[walk->count - 1].number) {
            continue;
        }
        size_t at = walk->count < STAGETIMER_OLDEST_AT_ONCE_ ? walk->count++ : walk->count - 1;
        for (; at && walk->found[at - 1].number > number; at--) {
            walk->found[at] = walk->found[at - 1];
        }
        walk->found[at].request = stagetimer_as_request_(&each->handle);
        walk->found[at].number = number;
    }
    return open;
}

/* Returns how many are open. */
static inline size_t stagetimer_begin_open_walk_(stagetimer_open_walk_ *walk,
                                                 const stagetimer_pipeline_ *pipeline) {
    walk->pipeline = pipeline;
    walk->last_number = STAGETIMER_LOAD_(pipeline->started);
    return stagetimer_find_oldest_(walk, 0);
}

/* Reads the next that is still open. Returns false after the last. */
STAGETIMER_COLD_ bool stagetimer_next_open_(stagetimer_open_walk_ *walk, stagetimer_activity_ *activity) {
    while (walk->next < walk->count ||
           (walk->count && stagetimer_find_oldest_(walk, walk->found[walk->count - 1].number))) {
        const size_t at = walk->next++;
        if (stagetimer_copy_activity_(activity, walk->found[at].request) &&
            activity->number == walk->found[at].number) {
            return true;
        }
    }
    return false;
}

STAGETIMER_COLD_ void stagetimer_put_open_(stagetimer_text_ *out, const stagetimer_pipeline_ *pipeline,
                                           stagetimer_present_ present, bool as_json) {
    stagetimer_in_flight_ request;
    stagetimer_open_walk_ walk;
    const size_t open = stagetimer_begin_open_walk_(&walk, pipeline);
    char *name = request.activity.id; /* borrowed, to save stack */
    request.pipeline = pipeline;
    request.present = present;
    stagetimer_copy_name_racily_(name, pipeline->name, sizeof pipeline->name);
    if (!as_json) {
        stagetimer_putf_(out, "%s<text>: %zu request%s in flight\n", name, open, open == 1 ? "" : "s");
        if (!stagetimer_is_on_(&pipeline->handle)) {
            stagetimer_put_(out, "timing is switched off, so new requests are not listed\n");
        }
        while (stagetimer_next_open_(&walk, &request.activity)) {
            stagetimer_put_in_flight_(out, &request);
        }
        return;
    }
    stagetimer_putf_(out, "{\"pipeline\":\"%s<json>\",\"requests\":[", name);
    for (const uint64_t start = out->length; stagetimer_next_open_(&walk, &request.activity);) {
        stagetimer_put_(out, stagetimer_comma_(out, start));
        stagetimer_put_in_flight_json_(out, &request);
    }
    stagetimer_put_(out, "]}");
}

STAGETIMER_COLD_ stagetimer_present_ stagetimer_present_in_(stagetimer_pipeline_ *pipeline) {
    stagetimer_settings_ *settings = stagetimer_current_settings_(pipeline);
    const stagetimer_present_ present = stagetimer_present_of_(settings);
    stagetimer_release_settings_(settings);
    return present;
}

STAGETIMER_API_ stagetimer_status stagetimer_print_open(stagetimer *timer, FILE *stream) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_text_ out = stagetimer_report_text_();
    if (!stream) {
        return STAGETIMER_INVALID_ARGUMENT;
    }
    if (!caller.timer) {
        stagetimer_put_(&out, "stagetimer: nothing to show: the timer is NULL, so timing is off\n");
        return stagetimer_emit_(&out, stream);
    }
    stagetimer_flush_shards_(timer->pipeline);
    stagetimer_put_open_(&out, timer->pipeline, stagetimer_present_in_(timer->pipeline), false);
    return stagetimer_emit_(&out, stream);
}

STAGETIMER_API_ size_t stagetimer_format_open(stagetimer *timer, char *buf, size_t cap) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_text_ out = stagetimer_buffer_text_(buf, cap);
    if (caller.timer) {
        stagetimer_flush_shards_(timer->pipeline);
        stagetimer_put_open_(&out, timer->pipeline, stagetimer_present_in_(timer->pipeline), true);
    } else {
        stagetimer_put_(&out, "{\"pipeline\":\"\",\"requests\":[]}");
    }
    return stagetimer_terminate_(&out);
}

typedef struct {
    stagetimer_text_ text; /* first, so that its drain finds the descriptor */
    int descriptor;
} stagetimer_descriptor_text_;

static inline int stagetimer_descriptor_drain_(stagetimer_text_ *text) {
    const size_t used = text->used;
    text->used = 0;
    return stagetimer_write_all_(((stagetimer_descriptor_text_ *)(void *)text)->descriptor, text->data, used);
}

/* It cannot call a hook, so a pipeline with a clock of its own gets no ages. */
static inline void stagetimer_put_all_open_(stagetimer_text_ *out, stagetimer_process_ *process) {
    const stagetimer_present_ present = {stagetimer_ticks_(&process->clock),
                                         stagetimer_load_double_(&process->clock.ns_per_tick), false};
    STAGETIMER_ADD_(process->dumps, 1);
    for (const stagetimer_entry_ *entry = STAGETIMER_LOAD_(process->pipelines.first); entry;
         entry = STAGETIMER_LOAD_(entry->next)) {
        const stagetimer_pipeline_ *pipeline = STAGETIMER_OWNER_(entry, stagetimer_pipeline_, in_process);
        if (STAGETIMER_LOAD_(pipeline->started)) {
            stagetimer_put_open_(out, pipeline, present, false);
        }
    }
    STAGETIMER_SUBTRACT_(process->dumps, 1);
}

STAGETIMER_API_ void stagetimer_dump(int fd) {
    const int saved_errno = errno;
    const int cancel = stagetimer_forbid_cancel_();
    stagetimer_process_ *process = STAGETIMER_LOAD_(stagetimer_process_v2_);
    char block[512];
    stagetimer_descriptor_text_ out = {{block, sizeof block, 0, 0, stagetimer_descriptor_drain_, 0, true},
                                       fd};
    if (process) {
        stagetimer_put_all_open_(&out.text, process);
    }
    if (!out.text.length) {
        stagetimer_put_(&out.text, "stagetimer: no request has started\n");
    }
    stagetimer_descriptor_drain_(&out.text);
    stagetimer_restore_cancel_(cancel);
    errno = saved_errno;
}

/* ==== src/report/json.h ==== */
/* One request as JSON: vllm-omni's stage_durations and SGLang's performance dump. Both are one line of ASCII,
 * and leave ops out. */

STAGETIMER_API_ size_t stagetimer_format_json(stagetimer *timer, char *buf, size_t cap) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_text_ out = stagetimer_buffer_text_(buf, cap);
    stagetimer_view_ view;
    stagetimer_open_view_(&view, caller.timer, STAGETIMER_TOTALS_);
    stagetimer_put_(&out, "{");
    for (size_t i = 0; i < view.row_count; i++) {
        if (stagetimer_row_name_(&view, i)->kind == STAGETIMER_STAGE_) {
            stagetimer_putf_(&out, "%s\"%s<json>.%s<json>\":%ju<s>", stagetimer_comma_(&out, 1),
                             view.settings->chosen.desc.name, stagetimer_row_name_(&view, i)->text,
                             stagetimer_row_totals_(&view, i)->reported_ns);
        }
    }
    stagetimer_put_(&out, "}");
    stagetimer_close_view_(&view);
    return stagetimer_terminate_(&out);
}

/* ISO 8601, in UTC. The calendar's years begin in March here, which puts the leap day last. */
STAGETIMER_COLD_ void stagetimer_put_timestamp_(stagetimer_text_ *out, uint64_t ns) {
    const unsigned second = (unsigned)(ns / 1000000000 % 86400);
    const unsigned days = (unsigned)(ns / 1000000000 / 86400) + 719468; /* since 1 March of the year 0 */
    const unsigned century = (4 * days + 3) / 146097;
    const unsigned quarters = (4 * days + 3) % 146097 | 3;
    const unsigned fifths = 5 * (quarters % 1461 / 4) + 2;
    const unsigned month = fifths / 153;
    char text[96];
    snprintf(text, sizeof text, "%04u-%02u-%02uT%02u:%02u:%02u.%06u+00:00",
             100 * century + quarters / 1461 + (month >= 10), (month + 2) % 12 + 1, fifths % 153 / 5 + 1,
             second / 3600, second / 60 % 60, second % 60, (unsigned)(ns / 1000 % 1000000));
    stagetimer_put_(out, text);
}

/* Gets a value's amount, or its rate. Returns false if the dump has none for this node of the values. */
static inline bool stagetimer_dumped_figure_(const stagetimer_view_ *view, uint32_t at, bool as_rate,
                                             double *figure) {
    const stagetimer_name_ *stage = stagetimer_stage_of_value_(&view->rows, at);
    if (!stage || stage->kind != STAGETIMER_STAGE_ || stage == view->timer->process->own.beside) {
        return false;
    }
    if (as_rate) {
        return !stagetimer_is_running_(view) && stagetimer_rate_of_(&view->rows, at, figure);
    }
    *figure = stagetimer_row_value_at_(&view->rows, at)->amount;
    return stagetimer_is_reported_(view->rows.values.nodes[at].name);
}

/* ,"values":{"decode":{"tokens":128}}, or the same for rates. Nothing if there are none. */
STAGETIMER_COLD_ void stagetimer_put_values_json_(stagetimer_text_ *out, const stagetimer_view_ *view,
                                                  bool rates) {
    const stagetimer_tree_ *values = &view->rows.values;
    const stagetimer_name_ *last_stage = NULL;
    stagetimer_ranked_ *ranked =
        values->count ? (stagetimer_ranked_ *)calloc(values->count, sizeof *ranked) : NULL;
    if (!ranked) {
        stagetimer_count_trouble_(&view->timer->pipeline->troubles, STAGETIMER_NO_MEMORY_, values->count > 0);
        return;
    }
    /* Brings each stage's values together. */
    for (uint32_t at = 0; at < values->count; at++) {
        ranked[at].node = at;
        ranked[at].group = values->nodes[at].parent;
    }
    qsort(ranked, values->count, sizeof *ranked, stagetimer_by_rank_);
    for (uint32_t i = STAGETIMER_FIRST_NODE_; i < values->count; i++) {
        const uint32_t at = ranked[i].node;
        const stagetimer_name_ *stage = stagetimer_stage_of_value_(&view->rows, at);
        double figure = 0;
        if (!stagetimer_dumped_figure_(view, at, rates, &figure)) {
            continue;
        }
        if (!last_stage) {
            stagetimer_putf_(out, ",\"%s\":{\"%s<json>\":{", rates ? "rates" : "values", stage->text);
        } else if (stage != last_stage) {
            stagetimer_putf_(out, "},\"%s<json>\":{", stage->text);
        } else {
            stagetimer_put_(out, ",");
        }
        stagetimer_putf_(out, "\"%s<json>\":%g", values->nodes[at].name->text, figure);
        last_stage = stage;
    }
    stagetimer_put_(out, last_stage ? "}}" : "");
    free(ranked);
}

/* ,"marks":["first_token"], which tells a reader that those values are times. */
static inline void stagetimer_put_marks_json_(stagetimer_text_ *out, const stagetimer_view_ *view) {
    const stagetimer_tree_ *values = &view->rows.values;
    const uint64_t start = out->length;
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < values->count; at++) {
        if (values->nodes[at].name->kind == STAGETIMER_MARK_VALUE_ &&
            stagetimer_stage_of_value_(&view->rows, at) == view->timer->process->own.forward) {
            stagetimer_putf_(out, ",%s\"%s<json>\"", out->length > start ? "" : "\"marks\":[",
                             values->nodes[at].name->text);
        }
    }
    stagetimer_put_(out, out->length > start ? "]" : "");
}

/* SGLang's figures are an allocator's, and we know only what is in use, so "allocated" and "reserved" are the
 * same. */
STAGETIMER_COLD_ void stagetimer_put_checkpoint_(stagetimer_text_ *out, const char *prefix, const char *stage,
                                                 double bytes, double peak_bytes) {
    const double mib = 1 << 20;
    stagetimer_putf_(out,
                     "%s%s<json>\":{\"allocated_mb\":%.2f,\"reserved_mb\":%.2f,\"peak_allocated_mb\":%.2f,"
                     "\"peak_reserved_mb\":%.2f}",
                     prefix, stage, bytes / mib, bytes / mib, peak_bytes / mib, peak_bytes / mib);
}

/* Of the device if it gave any figure, and otherwise of the host. */
static inline void stagetimer_put_memory_json_(stagetimer_text_ *out, const stagetimer_view_ *view) {
    const stagetimer_name_ *forward = view->timer->process->own.forward;
    const int side = /* each of the device's measures follows the host's */
        stagetimer_value_in_(view, forward, stagetimer_measure_name_(STAGETIMER_END_BYTES_ + 1)) != NULL;
    const stagetimer_row_value_ *peak =
        stagetimer_value_in_(view, forward, stagetimer_measure_name_(STAGETIMER_PEAK_BYTES_ + side));
    double end = 0;
    double growth = 0;
    double stage_peak = 0;
    if (!peak) {
        return;
    }
    stagetimer_putf_(out, ",\"peak_memory_mb\":%.2f,\"memory_checkpoints\":{", peak->amount / (1 << 20));
    const uint64_t start = out->length;
    if (stagetimer_measure_in_(view, forward, STAGETIMER_END_BYTES_ + side, &end) &&
        stagetimer_measure_in_(view, forward, STAGETIMER_GROWTH_BYTES_ + side, &growth)) {
        stagetimer_put_checkpoint_(out, "\"before_", "forward", end - growth, end - growth);
    }
    for (size_t i = 1; i <= view->row_count; i++) {
        const stagetimer_name_ *stage =
            stagetimer_row_name_(view, i % view->row_count); /* so forward comes last */
        if (stagetimer_measure_in_(view, stage, STAGETIMER_END_BYTES_ + side, &end) &&
            stagetimer_measure_in_(view, stage, STAGETIMER_PEAK_BYTES_ + side, &stage_peak)) {
            stagetimer_put_checkpoint_(out, out->length > start ? ",\"after_" : "\"after_", stage->text, end,
                                       stage_peak);
        }
    }
    stagetimer_put_(out, "}");
}

/* The keys that are there only when they have something to say. `open` may be NULL. */
static inline void stagetimer_put_dump_extras_(stagetimer_text_ *out, const stagetimer_view_ *view,
                                               const stagetimer_in_flight_ *open) {
    stagetimer_put_(out, view->missing ? ",\"incomplete\":true" : "");
    if (view->labels) {
        stagetimer_put_(out, ",\"labels\":");
        stagetimer_put_labels_json_(out, view->labels);
    }
    stagetimer_put_values_json_(out, view, false);
    stagetimer_put_marks_json_(out, view);
    stagetimer_put_values_json_(out, view, true);
    stagetimer_put_memory_json_(out, view);
    if (open) {
        stagetimer_put_(out, ",\"open\":");
        stagetimer_put_open_stages_json_(out, open);
    }
}

/* Fills `open` if the view's request is. Returns its latency, or its age so far. */
STAGETIMER_COLD_ uint64_t stagetimer_total_of_(const stagetimer_view_ *view, stagetimer_in_flight_ *open,
                                               bool *is_open) {
    *is_open = stagetimer_activity_of_(view, &open->activity);
    if (!*is_open) {
        return view->row_count && stagetimer_row_name_(view, 0) == view->timer->process->own.forward
                   ? stagetimer_row_totals_(view, 0)->reported_ns
                   : 0;
    }
    open->pipeline = view->timer->pipeline;
    open->present = stagetimer_present_of_(view->settings);
    const uint64_t age_ns = stagetimer_age_(&open->present, &open->activity, open->activity.start_ticks);
    return age_ns == STAGETIMER_UNKNOWN_ ? 0 : age_ns;
}

/* Returns false if memory ran out. */
STAGETIMER_COLD_ bool stagetimer_put_perf_dump_(stagetimer_text_ *out, stagetimer *timer) {
    const stagetimer_word_ commit = stagetimer_env_("STAGETIMER_COMMIT");
    stagetimer_in_flight_ open;
    stagetimer_view_ view;
    bool is_open = false;
    stagetimer_open_view_(&view, timer, STAGETIMER_TOTALS_AND_STEPS_);
    stagetimer_put_(out, "{\"timestamp\":\"");
    stagetimer_put_timestamp_(out, stagetimer_system_ns_(STAGETIMER_REALTIME_));
    stagetimer_putf_(out,
                     "\",\"request_id\":\"%s<json>\",\"commit_hash\":\"%s<json>\",\"tag\":\"%s<json>\","
                     "\"outcome\":\"%s\",\"total_duration_ms\":%ju<ms>,\"steps\":[",
                     view.id, commit.length ? commit.at : "N/A",
                     view.settings ? view.settings->chosen.desc.name : "",
                     view.finished ? stagetimer_outcome_name_((int)view.outcome) : "unfinished",
                     stagetimer_total_of_(&view, &open, &is_open));
    const uint64_t start = out->length;
    for (size_t i = 0; i < view.row_count; i++) {
        const stagetimer_name_ *name = stagetimer_row_name_(&view, i);
        if (name->kind == STAGETIMER_STAGE_ && (i || name != view.timer->process->own.forward)) {
            stagetimer_putf_(out, "%s{\"name\":\"%s<json>\",\"duration_ms\":%ju<ms>}",
                             stagetimer_comma_(out, start), name->text,
                             stagetimer_row_totals_(&view, i)->reported_ns);
        }
    }
    stagetimer_put_(out, "],\"denoise_steps_ms\":[");
    for (size_t i = 0; i < view.steps.count; i++) {
        stagetimer_putf_(out, "%s{\"step\":%jd,\"duration_ms\":%ju<ms>}", i ? "," : "",
                         view.steps.items[i].index, stagetimer_step_ns_(&view.steps.items[i]));
    }
    stagetimer_put_(out, "]");
    if (view.timer) {
        stagetimer_put_dump_extras_(out, &view, is_open ? &open : NULL);
    }
    stagetimer_put_(out, "}");
    stagetimer_close_view_(&view);
    return !view.failed;
}

STAGETIMER_API_ size_t stagetimer_format_perf_dump(stagetimer *timer, char *buf, size_t cap) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_text_ out = stagetimer_buffer_text_(buf, cap);
    stagetimer_put_perf_dump_(&out, caller.timer);
    return stagetimer_terminate_(&out);
}

/* ==== src/report/measures_table.h ==== */
/* A request's measures as a table, and what stands out in them as a sentence. */

enum { STAGETIMER_SHOWN_MEASURED_ = 20 };

/* The table's columns after the stage. The first four are shares of the stage's time, and add up to it. */
typedef enum {
    STAGETIMER_RUNNING_,
    STAGETIMER_NO_CORE_,
    STAGETIMER_BLOCKED_,
    STAGETIMER_IN_SYNC_,
    STAGETIMER_CORES_,
    STAGETIMER_FAULTS_,
    STAGETIMER_HOST_PEAK_,
    STAGETIMER_HOST_GROWTH_,
    STAGETIMER_DEVICE_PEAK_,
    STAGETIMER_DEVICE_GROWTH_,
    STAGETIMER_MEASURED_COLUMNS_
} stagetimer_measured_column_;

/* One row. */
typedef struct {
    const stagetimer_name_ *stage;
    double seconds;
    double figures[STAGETIMER_MEASURED_COLUMNS_]; /* the shares are in seconds */
    unsigned columns;                             /* a bit for each that has a figure */
} stagetimer_measured_;

static inline bool stagetimer_has_column_(unsigned columns, int column) {
    return columns >> column & 1;
}

/* The readings' spans differ a little from the stage's, so each share is limited to what the others leave. */
static inline void stagetimer_share_out_(stagetimer_measured_ *row) {
    static const int surest_first[] = {STAGETIMER_IN_SYNC_, STAGETIMER_RUNNING_, STAGETIMER_NO_CORE_};
    double left = row->seconds;
    for (size_t i = 0; i < STAGETIMER_COUNT_(surest_first); i++) {
        double *share = &row->figures[surest_first[i]];
        *share = STAGETIMER_MIN_(STAGETIMER_MAX_(*share, 0), left);
        left -= *share;
    }
    row->figures[STAGETIMER_BLOCKED_] = left;
}

STAGETIMER_COLD_ void stagetimer_read_measured_(stagetimer_measured_ *row, const stagetimer_view_ *view,
                                                size_t i) {
    static const int sources[STAGETIMER_MEASURED_COLUMNS_] = {
        STAGETIMER_CPU_SECONDS_,         STAGETIMER_RUNNABLE_SECONDS_,    STAGETIMER_CPU_SECONDS_,
        STAGETIMER_DEVICE_WAIT_SECONDS_, STAGETIMER_PROCESS_CPU_SECONDS_, STAGETIMER_MINOR_FAULTS_,
        STAGETIMER_PEAK_BYTES_,          STAGETIMER_GROWTH_BYTES_,        STAGETIMER_DEVICE_PEAK_BYTES_,
        STAGETIMER_DEVICE_GROWTH_BYTES_};
    double spinning_seconds = 0;
    double major_faults = 0;
    row->stage = stagetimer_row_name_(view, i);
    row->seconds = (double)stagetimer_row_totals_(view, i)->total_ns / 1e9;
    row->columns = 0;
    for (int column = 0; column < STAGETIMER_MEASURED_COLUMNS_; column++) {
        if (stagetimer_measure_in_(view, row->stage, sources[column], &row->figures[column])) {
            row->columns |= 1U << column;
        }
    }
    stagetimer_measure_in_(view, row->stage, STAGETIMER_DEVICE_WAIT_CPU_SECONDS_, &spinning_seconds);
    stagetimer_measure_in_(view, row->stage, STAGETIMER_MAJOR_FAULTS_, &major_faults);
    row->figures[STAGETIMER_RUNNING_] -= spinning_seconds;
    row->figures[STAGETIMER_FAULTS_] += major_faults;
    stagetimer_share_out_(row);
    /* Other threads' CPU time is brought up to date only at the kernel's tick, some milliseconds apart. */
    if (row->seconds < 0.02) {
        row->columns &= ~(1U << STAGETIMER_CORES_);
    }
}

static inline void stagetimer_put_measured_headings_(stagetimer_table_ *table, unsigned columns,
                                                     const char *device) {
    static const char *const headings[STAGETIMER_MEASURED_COLUMNS_] = {
        "running", "no core",   "blocked", "device sync", "cores",
        "faults",  "host peak", "growth",  " peak",       "growth"};
    stagetimer_cell_(table, STAGETIMER_DIM_, "stage");
    for (int column = 0; column < STAGETIMER_MEASURED_COLUMNS_; column++) {
        const bool is_vague =
            column == STAGETIMER_BLOCKED_ && !stagetimer_has_column_(columns, STAGETIMER_NO_CORE_);
        stagetimer_text_ *cell = stagetimer_cell_(table, STAGETIMER_DIM_, "");
        if (stagetimer_has_column_(columns, column)) {
            stagetimer_putf_(cell, "%s<text>%s", column == STAGETIMER_DEVICE_PEAK_ ? device : "",
                             is_vague ? "not running" : headings[column]);
        }
    }
}

static inline void stagetimer_put_measured_row_(stagetimer_table_ *table, const stagetimer_measured_ *row) {
    stagetimer_put_fitted_(stagetimer_cell_(table, STAGETIMER_PLAIN_, ""), row->stage->text, 32);
    for (int column = 0; column < STAGETIMER_MEASURED_COLUMNS_; column++) {
        stagetimer_text_ *cell = stagetimer_cell_(table, STAGETIMER_PLAIN_, "");
        const double figure = row->figures[column];
        const bool is_growth = column == STAGETIMER_HOST_GROWTH_ || column == STAGETIMER_DEVICE_GROWTH_;
        if (!stagetimer_has_column_(row->columns, column) ||
            (column < STAGETIMER_CORES_ && row->seconds <= 0)) {
            continue;
        }
        if (column < STAGETIMER_CORES_) {
            stagetimer_putf_(cell, "%.0f%%", figure * 100 / row->seconds);
        } else if (column == STAGETIMER_CORES_) {
            stagetimer_putf_(cell, "%.1f", figure / row->seconds);
        } else if (column == STAGETIMER_FAULTS_) {
            stagetimer_putf_(cell, "%g<si>", figure);
        } else {
            stagetimer_putf_(cell, "%s%g<bytes>", is_growth && figure > 0 ? "+" : "", figure);
        }
    }
}

/* The seconds that a stage lost to a cause, which is a column; or 0 if that is too little to stand out. Being
 * blocked and waiting for the device are common, so they must take half of its time, and the others a
 * quarter. A page fault is taken to cost a microsecond. */
static inline double stagetimer_lost_to_(const stagetimer_measured_ *row, int cause) {
    const bool is_common = cause == STAGETIMER_BLOCKED_ || cause == STAGETIMER_IN_SYNC_;
    const double seconds = cause == STAGETIMER_FAULTS_ ? STAGETIMER_MIN_(row->figures[cause] * 1e-6,
                                                                         row->figures[STAGETIMER_RUNNING_])
                                                       : row->figures[cause];
    const bool stands_out = seconds >= 1e-3 && seconds >= row->seconds / (is_common ? 2 : 4);
    return stands_out && stagetimer_has_column_(row->columns, cause) ? seconds : 0;
}

/* Whether some call of `inner` ran inside one of `outer`. */
static inline bool stagetimer_ran_inside_(const stagetimer_tree_ *tree, const stagetimer_name_ *inner,
                                          const stagetimer_name_ *outer) {
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < tree->count; at++) {
        const bool is_inner = tree->nodes[at].name == inner && stagetimer_totals_at_(tree, at)->calls;
        for (uint32_t up = at; is_inner && up != STAGETIMER_ROOT_; up = tree->nodes[up].parent) {
            if (tree->nodes[up].name == outer) {
                return true;
            }
        }
    }
    return false;
}

typedef struct {
    stagetimer_measured_ row;
    int cause;
    double lost_seconds; /* 0 if nothing stands out */
} stagetimer_standout_;

/* The stage that lost most to a cause, or the innermost inside it that has most of that loss. A step says
 * less than the name of its loop, if that has one. Rows come outermost first. */
STAGETIMER_COLD_ stagetimer_standout_ stagetimer_standout_for_(const stagetimer_view_ *view, int cause) {
    const stagetimer_own_names_ *own = &view->timer->process->own;
    stagetimer_standout_ found = {{NULL, 0, {0}, 0}, cause, 0};
    for (size_t i = 0; i < view->row_count; i++) {
        stagetimer_measured_ row;
        stagetimer_read_measured_(&row, view, i);
        const double seconds = stagetimer_lost_to_(&row, cause);
        const bool says_more = row.stage != own->step || found.row.stage == own->forward;
        if (seconds > found.lost_seconds / 2 &&
            (stagetimer_ran_inside_(&view->tree, row.stage, found.row.stage)
                 ? says_more
                 : seconds > found.lost_seconds)) {
            found.row = row;
            found.lost_seconds = seconds;
        }
    }
    const double request_seconds = (double)stagetimer_row_totals_(view, 0)->total_ns / 1e9;
    found.lost_seconds = found.lost_seconds > request_seconds / 20 ? found.lost_seconds : 0;
    return found;
}

/* One sentence, about the largest loss. Waiting for the device is what a host is for, so it comes up only if
 * nothing else does. */
static inline void stagetimer_put_standout_(stagetimer_text_ *out, const stagetimer_view_ *view) {
    static const int causes[] = {STAGETIMER_NO_CORE_, STAGETIMER_BLOCKED_, STAGETIMER_FAULTS_};
    stagetimer_standout_ worst = stagetimer_standout_for_(view, STAGETIMER_IN_SYNC_);
    double most_seconds = 0;
    for (size_t i = 0; i < STAGETIMER_COUNT_(causes); i++) {
        const stagetimer_standout_ found = stagetimer_standout_for_(view, causes[i]);
        if (found.lost_seconds > most_seconds) {
            worst = found;
            most_seconds = found.lost_seconds;
        }
    }
    const stagetimer_measured_ *row = &worst.row;
    const char *verb = worst.cause == STAGETIMER_NO_CORE_                          ? "waited for a core"
                       : worst.cause == STAGETIMER_IN_SYNC_                        ? "waited for the device"
                       : stagetimer_has_column_(row->columns, STAGETIMER_NO_CORE_) ? "was blocked"
                                                                                   : "was not running";
    if (worst.cause == STAGETIMER_FAULTS_) {
        stagetimer_putf_(out, "%s<text> took %g<si> page faults\n", row->stage->text,
                         row->figures[STAGETIMER_FAULTS_]);
    } else if (worst.lost_seconds > 0) {
        stagetimer_putf_(out, "%s<text> %s for %.0f%% of its time\n", row->stage->text, verb,
                         worst.lost_seconds * 100 / row->seconds);
    }
}

/* Says what was asked for and is not there. */
static inline void stagetimer_put_unmeasured_(stagetimer_text_ *out, const stagetimer_settings_ *settings,
                                              unsigned columns) {
    static const struct {
        unsigned asked_by;
        int column;
        const char *text;
    } lacks[] = {{STAGETIMER_MEASURE_CPU, STAGETIMER_RUNNING_, "a thread's CPU time"},
                 {STAGETIMER_MEASURE_CPU, STAGETIMER_NO_CORE_, "the time spent waiting for a core"},
                 {STAGETIMER_MEASURE_CPU, STAGETIMER_FAULTS_, "a thread's page faults"},
                 {STAGETIMER_MEASURE_MEMORY, STAGETIMER_HOST_PEAK_, "the process's memory"}};
    const stagetimer_device *device = &settings->chosen.desc.device;
    for (size_t i = 0; i < STAGETIMER_COUNT_(lacks); i++) {
        if (settings->chosen.measures & lacks[i].asked_by &&
            !stagetimer_has_column_(columns, lacks[i].column)) {
            stagetimer_putf_(out, "the system did not give %s\n", lacks[i].text);
        }
    }
    if (stagetimer_has_column_(columns, STAGETIMER_DEVICE_PEAK_)) {
        stagetimer_putf_(out, "%s<text>'s memory is the whole device's, other processes included\n",
                         device->name);
    } else if (settings->chosen.measures & STAGETIMER_MEASURE_MEMORY &&
               (stagetimer_is_a_device_(device) || device->memory)) {
        stagetimer_putf_(out, "%s<text> did not give its memory\n", device->name);
    }
}

/* Whether readings were taken for a row: not for an op, a span, or the total of a request that crosses
 * threads.
 */
static inline bool stagetimer_was_measured_(const stagetimer_view_ *view, size_t i) {
    const stagetimer_request_ *request = stagetimer_as_request_(view->timer);
    if (stagetimer_row_name_(view, i) == view->timer->process->own.forward) {
        return request && !request->is_explicit;
    }
    return stagetimer_row_name_(view, i)->kind == STAGETIMER_STAGE_ &&
           !(stagetimer_row_totals_(view, i)->flags & STAGETIMER_IS_SPAN);
}

/* For a view that has rows, and settings with measures. */
static inline void stagetimer_put_measures_(stagetimer_text_ *out, const stagetimer_view_ *view,
                                            bool colour) {
    stagetimer_table_ table = stagetimer_new_table_(1 + STAGETIMER_MEASURED_COLUMNS_, 1);
    stagetimer_measured_ row;
    unsigned columns = 0;
    bool was_any_measured = false;
    size_t count = 0;
    for (size_t i = 0; i < view->row_count; i++) {
        stagetimer_read_measured_(&row, view, i);
        columns |= row.columns;
        was_any_measured = was_any_measured || row.columns || stagetimer_was_measured_(view, i);
    }
    if (columns) {
        stagetimer_put_(out, "\n");
        stagetimer_put_measured_headings_(&table, columns, view->settings->chosen.desc.device.name);
    }
    for (size_t i = 0; i < view->row_count; i++) {
        stagetimer_read_measured_(&row, view, i);
        if (row.columns && count++ < STAGETIMER_SHOWN_MEASURED_) {
            stagetimer_put_measured_row_(&table, &row);
        }
    }
    stagetimer_put_table_(out, &table, colour);
    if (count > STAGETIMER_SHOWN_MEASURED_) {
        stagetimer_putf_(out, "%s and %zu more\n", stagetimer_ellipsis_(out),
                         count - STAGETIMER_SHOWN_MEASURED_);
    }
    if (was_any_measured) {
        stagetimer_put_unmeasured_(out, view->settings, columns);
        stagetimer_put_standout_(out, view);
    }
}

/* ==== src/report/shown_tree.h ==== */
/* Which of a request's call paths its table shows, and in what order. tree_table.h draws them. */

enum { STAGETIMER_SHOWN_ROWS_ = 60, STAGETIMER_SHOWN_DEPTH_ = 12 };

typedef struct {
    uint64_t weight; /* 0 if there is nothing to show; never less than a child's */
    bool is_shown;
} stagetimer_choice_of_row_;

typedef struct {
    stagetimer_tree_ tree; /* the view's, with direct recursion folded, and each value under its home */
    stagetimer_choice_of_row_ *choices;     /* for each node */
    uint32_t nodes[STAGETIMER_SHOWN_ROWS_]; /* those that are shown, in the order that siblings come in */
    size_t count;
    uint64_t longest_ns;
} stagetimer_shown_tree_;

/* Copies the view's tree. A scope right inside one of the same name is added to that. Measures are left out,
 * since they have a table of their own. Returns false without memory. */
static inline bool stagetimer_fold_(stagetimer_tree_ *folded, const stagetimer_view_ *view) {
    const stagetimer_tree_ *tree = &view->tree;
    uint32_t *folded_at = (uint32_t *)calloc(tree->count, sizeof *folded_at);
    if (!folded_at) {
        return false;
    }
    folded_at[STAGETIMER_ROOT_] = STAGETIMER_ROOT_;
    uint32_t at = STAGETIMER_FIRST_NODE_;
    for (; at < tree->count; at++) {
        const stagetimer_name_ *name = tree->nodes[at].name;
        const stagetimer_totals_ *totals = stagetimer_totals_at_(tree, at);
        const bool is_value = stagetimer_is_value_(name);
        if (is_value && (!totals->calls || stagetimer_measure_of_(name) >= 0)) {
            continue;
        }
        const uint32_t parent =
            is_value ? stagetimer_home_of_(tree, at, &view->timer->process->own) : tree->nodes[at].parent;
        const bool repeats = name == tree->nodes[parent].name;
        folded_at[at] = repeats ? folded_at[parent] : stagetimer_child_(folded, folded_at[parent], name);
        if (!folded_at[at]) {
            break;
        }
        stagetimer_totals_ *sum = stagetimer_totals_at_(folded, folded_at[at]);
        const bool joins_open_request = repeats && parent == STAGETIMER_FORWARD_NODE_ && !sum->calls;
        if (is_value) {
            stagetimer_add_amount_(sum, name->kind, totals->amount);
        } else if (!joins_open_request) {
            stagetimer_add_times_(sum, totals, repeats && sum->calls);
        }
    }
    free(folded_at);
    return at == tree->count;
}

/* A scope weighs its time, or its heaviest child's if that is more, so that a parent is chosen first. A value
 * has no row, but gives its stage one. */
static inline void stagetimer_weigh_rows_(stagetimer_shown_tree_ *shown) {
    const stagetimer_tree_ *tree = &shown->tree;
    for (uint32_t at = tree->count; at-- > STAGETIMER_FIRST_NODE_;) {
        const stagetimer_totals_ *totals = stagetimer_totals_at_(tree, at);
        const uint64_t weight =
            STAGETIMER_MAX_(shown->choices[at].weight, totals->calls ? totals->reported_ns + 1 : 0);
        stagetimer_choice_of_row_ *parent = &shown->choices[tree->nodes[at].parent];
        shown->choices[at].weight = stagetimer_is_value_(tree->nodes[at].name) ? 0 : weight;
        parent->weight = STAGETIMER_MAX_(parent->weight, weight);
        shown->longest_ns =
            STAGETIMER_MAX_(shown->longest_ns, STAGETIMER_MAX_(totals->total_ns, totals->device_ns));
    }
}

/* 0 if none is left. */
static inline uint32_t stagetimer_heaviest_hidden_row_(const stagetimer_shown_tree_ *shown) {
    uint32_t heaviest = 0;
    for (uint32_t at = STAGETIMER_FIRST_STAGE_NODE_; at < shown->tree.count; at++) {
        if (!shown->choices[at].is_shown && shown->tree.nodes[at].depth <= STAGETIMER_SHOWN_DEPTH_ &&
            shown->choices[at].weight > shown->choices[heaviest].weight) {
            heaviest = at;
        }
    }
    return heaviest;
}

/* Stages come as they were first seen. Ops follow, and stay as they were chosen, which is costliest first. */
static inline bool stagetimer_comes_after_(const stagetimer_tree_ *tree, uint32_t a, uint32_t b) {
    const bool is_op = tree->nodes[a].name->kind == STAGETIMER_OP_;
    if (tree->nodes[a].name->kind != tree->nodes[b].name->kind) {
        return is_op;
    }
    return !is_op && stagetimer_totals_at_(tree, a)->order > stagetimer_totals_at_(tree, b)->order;
}

/* Chooses the costliest rows. Returns false without memory. Either way, the caller frees the result. */
static inline bool stagetimer_choose_rows_(stagetimer_shown_tree_ *shown, const stagetimer_view_ *view) {
    memset(shown, 0, sizeof *shown);
    shown->tree = stagetimer_new_totals_tree_();
    if (stagetimer_fold_(&shown->tree, view)) {
        shown->choices = (stagetimer_choice_of_row_ *)calloc(shown->tree.count + 1, sizeof *shown->choices);
    }
    if (!shown->choices) {
        return false;
    }
    stagetimer_weigh_rows_(shown);
    for (uint32_t at;
         shown->count < STAGETIMER_SHOWN_ROWS_ && (at = stagetimer_heaviest_hidden_row_(shown));) {
        size_t place = shown->count++;
        for (; place && stagetimer_comes_after_(&shown->tree, shown->nodes[place - 1], at); place--) {
            shown->nodes[place] = shown->nodes[place - 1];
        }
        shown->nodes[place] = at;
        shown->choices[at].is_shown = true;
    }
    return true;
}

static inline void stagetimer_free_shown_tree_(stagetimer_shown_tree_ *shown) {
    free(shown->choices);
    stagetimer_free_tree_(&shown->tree);
}

/* ==== src/report/tree_table.h ==== */
/* The main table of a request: its stages as a tree, with their values and what they leave unaccounted. */

enum { STAGETIMER_SHOWN_VALUES_ = 4, STAGETIMER_BAR_WIDTH_ = 20 };

typedef struct {
    stagetimer_table_ table;
    stagetimer_shown_tree_ shown;
    uint64_t whole_ns; /* 100%; 0 where shares would mean nothing */
    bool has_rates;
} stagetimer_tree_table_;

/* Whole blocks, and then one of U+2589 to U+258F, which are seven eighths down to one. */
static inline void stagetimer_put_bar_(stagetimer_text_ *cell, uint64_t part, uint64_t whole) {
    const size_t eighths = (size_t)((double)part / (double)whole * (STAGETIMER_BAR_WIDTH_ * 8) + 0.5);
    const char partial[] = {'\xe2', '\x96', (char)(0x90 - eighths % 8), '\0'};
    stagetimer_put_repeated_(cell, cell->ascii ? "#" : "\xe2\x96\x88", (eighths + (cell->ascii ? 4 : 0)) / 8);
    stagetimer_put_(cell, eighths % 8 && !cell->ascii ? partial : "");
}

/* "128 tokens, 41.2/s", "queue up to 5", "first_token at 212 ms". `ns` is the stage's time, or 0 for no rate.
 */
static inline void stagetimer_put_value_note_(stagetimer_text_ *cell, const stagetimer_name_ *name,
                                              double amount, uint64_t ns) {
    if (name->kind == STAGETIMER_COUNT_VALUE_) {
        stagetimer_putf_(cell, "%g<si> ", amount);
    }
    stagetimer_put_fitted_(cell, name->text, 32);
    if (name->kind == STAGETIMER_GAUGE_VALUE_) {
        stagetimer_putf_(cell, " up to %g<si>", amount);
    } else if (name->kind == STAGETIMER_MARK_VALUE_) {
        const uint64_t unit_ns = amount < 999.5e-6 ? 1000 : amount < 0.9995 ? 1000000 : 1000000000;
        stagetimer_putf_(cell, " at %g<si>%s", amount * 1e9 / (double)unit_ns,
                         stagetimer_unit_name_(cell, unit_ns));
    } else if (ns) {
        stagetimer_putf_(cell, ", %g<si>/s", amount * 1e9 / (double)ns);
    }
}

/* The last cell of a row. `at` is its node, or 0 if it has none. */
static inline void stagetimer_put_notes_(stagetimer_tree_table_ *report, const stagetimer_totals_ *totals,
                                         uint32_t at) {
    const stagetimer_tree_ *tree = &report->shown.tree;
    const char *warning = totals->flags & STAGETIMER_SYNC_FAILED      ? "sync failed"
                          : totals->flags & STAGETIMER_DEVICE_SKIPPED ? "device skipped"
                          : totals->flags & STAGETIMER_ON_THE_DEVICE_ ? "still on the device"
                                                                      : "";
    stagetimer_text_ *cell =
        stagetimer_cell_(&report->table, *warning ? STAGETIMER_YELLOW_ : STAGETIMER_PLAIN_, "");
    const uint64_t start = cell->length;
    size_t values = 0;
    stagetimer_put_(cell, warning);
    if (totals->batch_size && at && tree->nodes[at].name->kind == STAGETIMER_STAGE_) {
        stagetimer_putf_(cell, "%sbatch of %u", *warning ? ", " : "", totals->batch_size);
    }
    for (uint32_t value = at + 1; at && value < tree->count; value++) {
        if (tree->nodes[value].parent == at && stagetimer_is_value_(tree->nodes[value].name) &&
            values++ < STAGETIMER_SHOWN_VALUES_) {
            stagetimer_put_(cell, cell->length > start ? "; " : "");
            stagetimer_put_value_note_(cell, tree->nodes[value].name,
                                       stagetimer_totals_at_(tree, value)->amount,
                                       report->has_rates ? totals->reported_ns : 0);
        }
    }
    if (values > STAGETIMER_SHOWN_VALUES_) {
        stagetimer_putf_(cell, "; %zu more", values - STAGETIMER_SHOWN_VALUES_);
    }
}

STAGETIMER_COLD_ void stagetimer_optional_time_(stagetimer_tree_table_ *report, stagetimer_style_ style,
                                                bool known, uint64_t ns) {
    if (known) {
        stagetimer_time_cell_(&report->table, style, ns, stagetimer_unit_for_(report->shown.longest_ns));
    } else {
        stagetimer_cell_(&report->table, style, "");
    }
}

/* Every cell of a row but its name. A node with no calls is still open; a row with no node has at least a
 * total. */
STAGETIMER_COLD_ void stagetimer_put_figures_(stagetimer_tree_table_ *report, stagetimer_style_ style,
                                              const stagetimer_totals_ *totals, uint32_t at) {
    stagetimer_table_ *table = &report->table;
    const bool has_total = totals->calls || !at;
    const uint64_t ns = STAGETIMER_MIN_(totals->reported_ns, report->whole_ns);
    stagetimer_text_ *cell = stagetimer_cell_(table, style, "");
    if (totals->calls) {
        stagetimer_putf_(cell, "%ju", totals->calls);
    }
    stagetimer_optional_time_(report, style, has_total, totals->total_ns);
    stagetimer_optional_time_(report, style, totals->calls > 0, stagetimer_self_ns_(totals));
    stagetimer_optional_time_(report, style, totals->flags & STAGETIMER_DEVICE_TIMED, totals->device_ns);
    cell = stagetimer_cell_(table, style, "");
    if (report->whole_ns && has_total) {
        stagetimer_putf_(cell, "%.1f%%", stagetimer_percent_(ns, report->whole_ns));
    }
    cell = stagetimer_cell_(table, style == STAGETIMER_DIM_ ? style : STAGETIMER_CYAN_, "");
    if (report->whole_ns) {
        stagetimer_put_bar_(cell, ns, report->whole_ns);
    }
    stagetimer_put_notes_(report, totals, at);
}

/* Starts a row. `rails` has a bit for each level that has more rows below, the row's own level included. */
STAGETIMER_COLD_ stagetimer_text_ *stagetimer_branch_(stagetimer_tree_table_ *report, stagetimer_style_ style,
                                                      unsigned level, unsigned rails) {
    /* Beside an outer level that has ended, or goes on; before a last row, or another. */
    static const char *const pieces[2][4] = {
        {"   ", "\xe2\x94\x82  ", "\xe2\x94\x94\xe2\x94\x80 ", "\xe2\x94\x9c\xe2\x94\x80 "},
        {"   ", "|  ", "`- ", "|- "}};
    stagetimer_text_ *cell = stagetimer_cell_(&report->table, style, "");
    for (unsigned i = 1; i <= level; i++) {
        stagetimer_put_(cell, pieces[cell->ascii][(i == level ? 2 : 0) + (rails >> i & 1)]);
    }
    return cell;
}

/* Sums a node's children: all of them, or the hidden ones. Returns how many there are. */
STAGETIMER_COLD_ size_t stagetimer_sum_children_(const stagetimer_tree_table_ *report, uint32_t parent,
                                                 bool hidden, stagetimer_totals_ *sum) {
    size_t count = 0;
    memset(sum, 0, sizeof *sum);
    for (uint32_t at = STAGETIMER_FIRST_STAGE_NODE_; at < report->shown.tree.count; at++) {
        if (report->shown.tree.nodes[at].parent == parent && report->shown.choices[at].weight &&
            !(hidden && report->shown.choices[at].is_shown)) {
            stagetimer_add_times_(sum, stagetimer_totals_at_(&report->shown.tree, at), false);
            count++;
        }
    }
    return count;
}

/* `more`: another row follows at this level. */
STAGETIMER_COLD_ void stagetimer_put_children_(stagetimer_tree_table_ *report, uint32_t parent,
                                               unsigned level, unsigned rails, bool more) {
    const stagetimer_node_ *nodes = report->shown.tree.nodes;
    stagetimer_totals_ rest;
    const size_t hidden = stagetimer_sum_children_(report, parent, true, &rest);
    size_t left = (hidden > 0) + (size_t)more; /* rows still to come at this level */
    for (size_t i = 0; i < report->shown.count; i++) {
        left += nodes[report->shown.nodes[i]].parent == parent;
    }
    for (size_t i = 0; i < report->shown.count; i++) {
        const uint32_t at = report->shown.nodes[i];
        if (nodes[at].parent == parent) {
            const stagetimer_style_ style =
                nodes[at].name->kind == STAGETIMER_OP_ ? STAGETIMER_DIM_ : STAGETIMER_PLAIN_;
            const unsigned own_rails = rails | (unsigned)(--left > 0) << level;
            stagetimer_put_fitted_(stagetimer_branch_(report, style, level, own_rails), nodes[at].name->text,
                                   48);
            stagetimer_put_figures_(report, style, stagetimer_totals_at_(&report->shown.tree, at), at);
            stagetimer_put_children_(report, at, level + 1, own_rails, false);
        }
    }
    if (hidden) {
        stagetimer_text_ *cell =
            stagetimer_branch_(report, STAGETIMER_DIM_, level, rails | (unsigned)more << level);
        stagetimer_putf_(cell, "%s %zu more", stagetimer_ellipsis_(cell), hidden);
        stagetimer_put_figures_(report, STAGETIMER_DIM_, &rest, 0);
    }
}

static inline bool stagetimer_has_values_(const stagetimer_tree_ *tree, uint32_t parent) {
    for (uint32_t at = parent + 1; at < tree->count; at++) {
        if (tree->nodes[at].parent == parent && stagetimer_is_value_(tree->nodes[at].name)) {
            return true;
        }
    }
    return false;
}

/* A batch, and what ran outside any request, have no forward: their shares are of their stages' sum. */
static inline void stagetimer_put_forward_(stagetimer_tree_table_ *report, const stagetimer_view_ *view) {
    const stagetimer_totals_ *forward = stagetimer_totals_at_(&report->shown.tree, STAGETIMER_FORWARD_NODE_);
    stagetimer_totals_ stages;
    stagetimer_sum_children_(report, STAGETIMER_FORWARD_NODE_, false, &stages);
    if (view->timer->role != STAGETIMER_A_REQUEST_) {
        if (stagetimer_has_values_(&report->shown.tree, STAGETIMER_FORWARD_NODE_)) {
            stagetimer_cell_(&report->table, STAGETIMER_DIM_, "(outside any stage)");
            stagetimer_put_figures_(report, STAGETIMER_DIM_, forward, STAGETIMER_FORWARD_NODE_);
        }
        report->whole_ns = stages.reported_ns;
        stagetimer_put_children_(report, STAGETIMER_FORWARD_NODE_, 0, 0, false);
        return;
    }
    const bool has_ended = view->finished && forward->calls;
    report->whole_ns = has_ended ? forward->reported_ns : 0;
    stagetimer_cell_(&report->table, STAGETIMER_BOLD_, "forward");
    stagetimer_put_figures_(report, STAGETIMER_BOLD_, forward, STAGETIMER_FORWARD_NODE_);
    stagetimer_put_children_(report, STAGETIMER_FORWARD_NODE_, 1, 0, has_ended);
    if (has_ended) {
        stagetimer_totals_ rest;
        memset(&rest, 0, sizeof rest);
        rest.total_ns = stagetimer_self_ns_(forward);
        rest.reported_ns = rest.device_ns = stagetimer_minus_(report->whole_ns, stages.reported_ns);
        rest.flags = stagetimer_timing_of_(view->settings) == STAGETIMER_EVENTS
                         ? (unsigned)STAGETIMER_DEVICE_TIMED
                         : 0U;
        stagetimer_put_(stagetimer_branch_(report, STAGETIMER_DIM_, 1, 0), "(unaccounted)");
        stagetimer_put_figures_(report, STAGETIMER_DIM_, &rest, 0);
    }
}

static inline void stagetimer_put_rows_(stagetimer_text_ *out, stagetimer_tree_table_ *report,
                                        const stagetimer_view_ *view, bool colour) {
    const bool by_events = stagetimer_timing_of_(view->settings) == STAGETIMER_EVENTS;
    bool has_device_times = by_events && view->finished;
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < report->shown.tree.count; at++) {
        has_device_times = has_device_times ||
                           stagetimer_totals_at_(&report->shown.tree, at)->flags & STAGETIMER_DEVICE_TIMED;
    }
    const char *const headings[] = {"stage",
                                    "calls",
                                    by_events ? "host" : "total",
                                    "self",
                                    has_device_times ? "device" : "",
                                    stagetimer_is_running_(view) ? "" : "share",
                                    "",
                                    ""};
    const unsigned left_aligned = 1U << 0 | 1U << 6 | 1U << 7; /* the name, the bar and the notes */
    report->table = stagetimer_new_table_(STAGETIMER_COUNT_(headings), left_aligned);
    for (size_t i = 0; i < STAGETIMER_COUNT_(headings); i++) {
        stagetimer_cell_(&report->table, STAGETIMER_DIM_, headings[i]);
    }
    stagetimer_put_forward_(report, view);
    if (report->shown.choices[STAGETIMER_BESIDE_NODE_].weight) {
        report->whole_ns = 0;
        stagetimer_cell_(&report->table, STAGETIMER_BOLD_, "other threads and spans");
        stagetimer_put_figures_(report, STAGETIMER_BOLD_,
                                stagetimer_totals_at_(&report->shown.tree, STAGETIMER_BESIDE_NODE_),
                                STAGETIMER_BESIDE_NODE_);
        stagetimer_put_children_(report, STAGETIMER_BESIDE_NODE_, 1, 0, false);
    }
    stagetimer_put_table_(out, &report->table, colour);
}

/* For a view that has something in it. */
static inline void stagetimer_put_tree_table_(stagetimer_text_ *out, const stagetimer_view_ *view,
                                              bool colour) {
    stagetimer_tree_table_ report;
    report.whole_ns = 0;
    report.has_rates = !stagetimer_is_running_(view);
    if (stagetimer_choose_rows_(&report.shown, view)) {
        stagetimer_put_rows_(out, &report, view, colour);
    } else {
        stagetimer_fail_text_(out, ENOMEM);
    }
    stagetimer_free_shown_tree_(&report.shown);
}

/* ==== src/report/table.h ==== */
/* What stagetimer_print prints: a title, the tables, and the lines under them. */

enum { STAGETIMER_SHOWN_LOOPS_ = 8 };

static inline int stagetimer_shorter_step_first_(const void *a, const void *b) {
    return STAGETIMER_COMPARE_(stagetimer_step_ns_((const stagetimer_step_record_ *)a),
                               stagetimer_step_ns_((const stagetimer_step_record_ *)b));
}

/* Whether steps[at] belongs to the loop that starts at steps[0], whose first two steps set its direction. */
static inline bool stagetimer_loop_goes_on_(const stagetimer_step_record_ *steps, size_t count, size_t at) {
    const bool same_direction = (steps[at].index > steps[at - 1].index) == (steps[1].index > steps[0].index);
    /* Some engines open a scope for each step. So a new scope ends the loop only between two runs of steps.
     */
    const bool new_scope = steps[at].around != steps[at - 1].around;
    const bool ends_a_run = at >= 2 && steps[at - 1].around == steps[at - 2].around;
    const bool starts_a_run = at + 1 < count && steps[at + 1].around == steps[at].around;
    return same_direction && !(new_scope && ends_a_run && starts_a_run);
}

static inline size_t stagetimer_loop_length_(const stagetimer_step_record_ *steps, size_t count) {
    size_t length = 1;
    while (length < count && stagetimer_loop_goes_on_(steps, count, length)) {
        length++;
    }
    return length;
}

/* Leaves the steps sorted by their times. */
static inline void stagetimer_put_loop_(stagetimer_text_ *out, stagetimer_step_record_ *steps, size_t count) {
    stagetimer_step_record_ slowest = steps[0];
    const uint64_t first_ns = stagetimer_step_ns_(&steps[0]);
    for (size_t i = 1; i < count; i++) {
        slowest = stagetimer_step_ns_(&steps[i]) > stagetimer_step_ns_(&slowest) ? steps[i] : slowest;
    }
    qsort(steps, count, sizeof *steps, stagetimer_shorter_step_first_);
    const uint64_t median_ns =
        (stagetimer_step_ns_(&steps[(count - 1) / 2]) + stagetimer_step_ns_(&steps[count / 2])) / 2;
    stagetimer_putf_(out, ": first %ju<time>, median %ju<time>, slowest %ju<time> (step %jd)\n", first_ns,
                     median_ns, stagetimer_step_ns_(&slowest), slowest.index);
}

static inline int stagetimer_by_scope_around_(const void *a, const void *b) {
    const stagetimer_name_ *left = ((const stagetimer_step_record_ *)a)->around;
    const stagetimer_name_ *right = ((const stagetimer_step_record_ *)b)->around;
    const int by_name = strcmp(left ? left->text : "", right ? right->text : "");
    return by_name ? by_name : stagetimer_earlier_step_first_(a, b);
}

/* Loops that ran side by side have their steps mixed. This parts them. */
static inline void stagetimer_part_loops_(const stagetimer_steps_ *steps) {
    for (size_t i = 1; i < steps->count; i++) {
        const stagetimer_step_record_ *step = &steps->items[i];
        if (step->start_ticks < step[-1].end_ticks && step->around != step[-1].around) {
            qsort(steps->items, steps->count, sizeof *step, stagetimer_by_scope_around_);
            return;
        }
    }
}

/* A line for each loop. */
static inline void stagetimer_put_steps_(stagetimer_text_ *out, const stagetimer_steps_ *steps) {
    size_t loops = 0;
    stagetimer_part_loops_(steps);
    for (size_t at = 0, length; at < steps->count; at += length) {
        length = stagetimer_loop_length_(steps->items + at, steps->count - at);
        if (loops++ >= STAGETIMER_SHOWN_LOOPS_) {
            continue;
        }
        if (length == steps->count) {
            stagetimer_put_(out, steps->count == STAGETIMER_MAX_STEPS_ ? "first 10000 steps" : "steps");
        } else {
            stagetimer_putf_(out, "loop %zu, %zu step%s%s", loops, length, length == 1 ? "" : "s",
                             steps->items[at].around ? " in " : "");
            stagetimer_put_fitted_(out, steps->items[at].around ? steps->items[at].around->plain->text : "",
                                   48);
        }
        stagetimer_put_loop_(out, steps->items + at, length);
    }
    if (loops > STAGETIMER_SHOWN_LOOPS_) {
        stagetimer_putf_(out, "%s and %zu more loops\n", stagetimer_ellipsis_(out),
                         loops - STAGETIMER_SHOWN_LOOPS_);
    }
}

/* "synchronized with cuda", "host only: cuda is unavailable". */
static inline void stagetimer_put_timing_(stagetimer_text_ *out, const stagetimer_settings_ *settings) {
    const stagetimer_timing timing = stagetimer_timing_of_(settings);
    const char *device = settings->chosen.desc.device.name;
    if (timing != STAGETIMER_HOST) {
        stagetimer_putf_(out, "%s %s<text>",
                         timing == STAGETIMER_SYNC ? "synchronized with" : "by device events on", device);
    } else if (settings->chosen.timing != STAGETIMER_HOST &&
               STAGETIMER_LOAD_(settings->found.presence) == STAGETIMER_DEVICE_MISSING_) {
        stagetimer_putf_(out, "host only: %s<text> is unavailable", device);
    } else {
        stagetimer_put_(out, "host only");
    }
}

/* "Flux, request 7, failed (host only)". */
static inline void stagetimer_put_title_(stagetimer_text_ *out, const stagetimer_view_ *view, bool colour) {
    static const char *const outcomes[] = {"", ", failed", ", cancelled"};
    static const char *const roles[] = {"", ", request ", ", a batch", ", outside any request"};
    stagetimer_putf_(out, "%s%s<text>%s", colour ? "\033[1m" : "", view->settings->chosen.desc.name,
                     roles[view->timer->role]);
    stagetimer_put_fitted_(out, view->id, 64);
    stagetimer_put_labels_text_(out, view->labels);
    stagetimer_put_(out, stagetimer_is_running_(view) ? ", still running" : outcomes[view->outcome]);
    stagetimer_put_(out, colour ? "\033[0m (" : " (");
    stagetimer_put_timing_(out, view->settings);
    stagetimer_put_(out, ")\n");
}

static inline const char *stagetimer_why_empty_(const stagetimer_view_ *view) {
    if (!view->settings) {
        return "the timer is NULL, so timing is off";
    }
    if (view->off) {
        return "timing is switched off (STAGETIMER_ENABLED or stagetimer_set_enabled)";
    }
    if (!view->timer) {
        return "no request has finished since the timer was created or reset; start one with "
               "STAGETIMER_FORWARD";
    }
    if (view->settings->chosen.desc.targets) {
        return "no stage that matches the targets has ended";
    }
    return "no stage has ended; wrap calls in STAGETIMER_CALL or STAGETIMER_SCOPE";
}

static inline void stagetimer_put_missing_(stagetimer_text_ *out, const stagetimer_view_ *view) {
    static const char *const reasons[] = {"",
                                          "timing was switched off part-way",
                                          "the device did not answer for every stage",
                                          "a scope ended on another thread",
                                          "memory ran out",
                                          "the process forked while another thread was recording"};
    if (view->missing) {
        stagetimer_putf_(
            out, "time is missing%s: %s\n",
            view->timer->role == STAGETIMER_A_REQUEST_ ? ", so this request is not in the percentiles" : "",
            reasons[view->missing]);
    }
}

static inline void stagetimer_put_unattributed_(stagetimer_text_ *out, const stagetimer_process_ *process) {
    stagetimer_view_ view;
    uint64_t ns = 0;
    stagetimer_open_view_(&view, &process->unattributed->handle, STAGETIMER_READY_TOTALS_);
    for (uint32_t at = STAGETIMER_FIRST_STAGE_NODE_; at < view.tree.count; at++) {
        const bool is_outermost = view.tree.nodes[at].parent <= STAGETIMER_BESIDE_NODE_;
        ns += is_outermost ? stagetimer_totals_at_(&view.tree, at)->reported_ns : 0;
    }
    if (view.row_count) {
        stagetimer_putf_(out, "outside any request: %ju<time>, see stagetimer_unattributed()\n", ns);
    }
    stagetimer_close_view_(&view);
}

STAGETIMER_COLD_ void stagetimer_put_report_(stagetimer_text_ *out, stagetimer *timer, bool colour) {
    stagetimer_in_flight_ open;
    stagetimer_view_ view;
    bool is_open = false;
    stagetimer_open_view_(&view, timer, STAGETIMER_TOTALS_AND_STEPS_);
    stagetimer_fail_text_(out, view.failed ? ENOMEM : 0);
    const uint64_t age_ns = stagetimer_total_of_(&view, &open, &is_open);
    const bool has_table = view.row_count || view.rows.values.count;
    if (has_table || (is_open && !view.off)) {
        stagetimer_put_title_(out, &view, colour);
    } else {
        stagetimer_putf_(out, "stagetimer: nothing to show: %s\n", stagetimer_why_empty_(&view));
    }
    if (has_table) {
        stagetimer_put_tree_table_(out, &view, colour);
        stagetimer_put_steps_(out, &view.steps);
    }
    if (is_open && !view.off) {
        stagetimer_putf_(out, "so far: %ju<time>\n", age_ns);
        stagetimer_put_open_stages_(out, &open);
    }
    stagetimer_put_missing_(out, &view);
    if (view.row_count && view.settings->chosen.measures) {
        stagetimer_put_measures_(out, &view, colour);
    }
    if (timer && !(view.timer && view.timer->role == STAGETIMER_THE_UNATTRIBUTED_)) {
        stagetimer_put_unattributed_(out, timer->process);
    }
    stagetimer_close_view_(&view);
}

STAGETIMER_API_ stagetimer_status stagetimer_print(stagetimer *timer, FILE *stream) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_text_ out = stagetimer_report_text_();
    if (!stream) {
        return STAGETIMER_INVALID_ARGUMENT;
    }
    stagetimer_put_report_(&out, caller.timer, stagetimer_wants_colour_(stream));
    return stagetimer_emit_(&out, stream);
}

STAGETIMER_API_ size_t stagetimer_format_table(stagetimer *timer, char *buf, size_t cap) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_text_ out = stagetimer_buffer_text_(buf, cap);
    out.ascii = stagetimer_wants_ascii_();
    stagetimer_put_report_(&out, caller.timer, false);
    if (out.error == ENOMEM) {
        out.used = 0;
        out.length = 0;
    }
    return stagetimer_terminate_(&out);
}

/* ==== src/report/summary_text.h ==== */
/* The summary as structs, as JSON and as a table. */

enum { STAGETIMER_FIGURES_ = 5 };

static inline const char *stagetimer_figure_name_(size_t figure) {
    static const char *const names[STAGETIMER_FIGURES_] = {"mean", "p50", "p90", "p99", "max"};
    return names[figure];
}

STAGETIMER_COLD_ double stagetimer_figure_(const stagetimer_series_ *series, size_t figure) {
    static const unsigned percents[STAGETIMER_FIGURES_] = {0, 50, 90, 99, 100};
    const stagetimer_histogram_ *histogram = &series->histogram;
    return figure ? stagetimer_percentile_(histogram, percents[figure])
                  : histogram->sum / (double)histogram->count;
}

/* Whether a series belongs in the list of stages for these labels, or with `values` in that of values. */
static inline bool stagetimer_is_listed_(const stagetimer_series_ *series, const stagetimer_name_ *labels,
                                         bool values) {
    return series->key.labels == labels && series->histogram.count && series->key.stage &&
           (series->key.value != NULL) == values;
}

STAGETIMER_API_ size_t stagetimer_summary(stagetimer *timer, stagetimer_stage_summary *out, size_t cap) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_series_set_ set;
    size_t count = 0;
    memset(&set, 0, sizeof set);
    if (caller.timer) {
        stagetimer_copy_summary_(&set, timer->pipeline, false);
    }
    for (const stagetimer_series_ *series = set.first; series; series = series->next) {
        if (stagetimer_is_listed_(series, NULL, false) && count++ < cap && out) {
            uint64_t ns[STAGETIMER_FIGURES_];
            for (size_t figure = 0; figure < STAGETIMER_FIGURES_; figure++) {
                ns[figure] = (uint64_t)stagetimer_figure_(series, figure);
            }
            const stagetimer_stage_summary stage = {
                series->key.stage->text, series->histogram.count, ns[0], ns[1], ns[2], ns[3], ns[4]};
            out[count - 1] = stage;
        }
    }
    stagetimer_clear_series_(&set);
    return count;
}

STAGETIMER_API_ uint64_t stagetimer_requests(stagetimer *timer, stagetimer_outcome outcome) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_summary_ *summary = caller.timer ? STAGETIMER_LOAD_(timer->pipeline->summary) : NULL;
    if (!summary || (unsigned)outcome > STAGETIMER_CANCELLED) {
        return 0;
    }
    uint64_t count = 0;
    stagetimer_flush_shards_(timer->pipeline);
    stagetimer_lock_(&summary->lock);
    for (const stagetimer_series_ *series = summary->set ? summary->set->first : NULL; series;
         series = series->next) {
        count += series->key.kind == (int)outcome ? series->requests : 0;
    }
    stagetimer_unlock_(&summary->lock);
    return count;
}

/* A pipeline's summary, copied. */
typedef struct {
    char name[STAGETIMER_NAME_SIZE_];
    stagetimer_series_set_ all, by_labels;
    bool failed; /* for lack of memory */
} stagetimer_digest_;

static inline void stagetimer_copy_pipeline_name_(char name[STAGETIMER_NAME_SIZE_],
                                                  stagetimer_pipeline_ *pipeline) {
    stagetimer_lock_(&pipeline->lock);
    memcpy(name, pipeline->name, sizeof pipeline->name);
    stagetimer_unlock_(&pipeline->lock);
}

STAGETIMER_COLD_ void stagetimer_open_digest_(stagetimer_digest_ *digest, const stagetimer *timer) {
    memset(digest, 0, sizeof *digest);
    if (!timer) {
        return;
    }
    stagetimer_copy_pipeline_name_(digest->name, timer->pipeline);
    digest->failed = !stagetimer_copy_summary_(&digest->by_labels, timer->pipeline, true);
    for (const stagetimer_series_ *series = digest->by_labels.first; series && !digest->failed;
         series = series->next) {
        digest->failed = !stagetimer_merge_series_(&digest->all, series, NULL);
        stagetimer_count_trouble_(&timer->pipeline->troubles, STAGETIMER_NO_MEMORY_, digest->failed);
    }
    if (digest->failed) {
        stagetimer_clear_series_(&digest->all);
        stagetimer_clear_series_(&digest->by_labels);
    }
}

static inline void stagetimer_close_digest_(stagetimer_digest_ *digest) {
    stagetimer_clear_series_(&digest->all);
    stagetimer_clear_series_(&digest->by_labels);
}

static inline bool stagetimer_is_in_ns_(const stagetimer_series_ *series) {
    return !series->key.value || series->key.value->kind == STAGETIMER_MARK_VALUE_;
}

STAGETIMER_COLD_ void stagetimer_put_series_json_(stagetimer_text_ *out, const stagetimer_series_ *series) {
    static const char *const kinds[] = {"count", "gauge", "mark", "measure"};
    const stagetimer_series_key_ *key = &series->key;
    stagetimer_putf_(out, "{\"name\":\"%s<json>\"", (key->value ? key->value : key->stage)->text);
    if (key->value) {
        stagetimer_putf_(out, ",\"stage\":\"%s<json>\",\"kind\":\"%s\"", key->stage->text,
                         key->kind == STAGETIMER_RATE_SERIES_
                             ? "rate"
                             : kinds[key->value->kind - STAGETIMER_COUNT_VALUE_]);
    }
    stagetimer_putf_(out, ",\"requests\":%ju", series->histogram.count);
    for (size_t figure = 0; figure < STAGETIMER_FIGURES_; figure++) {
        const double amount = stagetimer_figure_(series, figure);
        if (stagetimer_is_in_ns_(series)) {
            stagetimer_putf_(out, ",\"%s_ms\":%ju<ms>", stagetimer_figure_name_(figure), (uint64_t)amount);
        } else {
            stagetimer_putf_(out, ",\"%s\":%g", stagetimer_figure_name_(figure), amount);
        }
    }
    stagetimer_put_(out, "}");
}

/* The outcomes, the stages, and the values if there are any. */
STAGETIMER_COLD_ void stagetimer_put_group_json_(stagetimer_text_ *out, const stagetimer_series_set_ *set,
                                                 const stagetimer_name_ *labels) {
    for (int outcome = 0; outcome <= STAGETIMER_CANCELLED; outcome++) {
        stagetimer_putf_(out, ",\"%s\":%ju", stagetimer_outcome_name_(outcome),
                         stagetimer_outcome_count_(set, labels, outcome));
    }
    stagetimer_put_(out, ",\"stages\":[");
    for (int values = 0; values < 2; values++) {
        const char *before = values ? "],\"values\":[" : "";
        for (const stagetimer_series_ *series = set->first; series; series = series->next) {
            if (stagetimer_is_listed_(series, labels, values)) {
                stagetimer_put_(out, before);
                stagetimer_put_series_json_(out, series);
                before = ",";
            }
        }
    }
    stagetimer_put_(out, "]");
}

STAGETIMER_API_ size_t stagetimer_format_summary(stagetimer *timer, char *buf, size_t cap) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_text_ out = stagetimer_buffer_text_(buf, cap);
    stagetimer_digest_ digest;
    bool has_labels = false;
    stagetimer_open_digest_(&digest, caller.timer);
    stagetimer_putf_(&out, "{\"pipeline\":\"%s<json>\"", digest.name);
    stagetimer_put_group_json_(&out, &digest.all, NULL);
    for (const stagetimer_series_ *each = NULL;
         (each = stagetimer_next_labelled_(&digest.by_labels, each)) != NULL; has_labels = true) {
        stagetimer_putf_(&out, ",%s{\"labels\":", has_labels ? "" : "\"by_labels\":[");
        stagetimer_put_labels_json_(&out, each->key.labels);
        stagetimer_put_group_json_(&out, &digest.by_labels, each->key.labels);
        stagetimer_put_(&out, "}");
    }
    stagetimer_put_(&out, has_labels ? "]}" : "}");
    stagetimer_close_digest_(&digest);
    return stagetimer_terminate_(&out);
}

/* "decode", "tokens in decode", "tokens/s in decode", or a mark's name. */
static inline void stagetimer_put_series_name_(stagetimer_text_ *out, const stagetimer_series_key_ *key) {
    if (key->value) {
        stagetimer_put_fitted_(out, key->value->text, 32);
        if (key->value->kind == STAGETIMER_MARK_VALUE_) {
            return;
        }
        stagetimer_put_(out, key->kind == STAGETIMER_RATE_SERIES_ ? "/s in " : " in ");
    }
    stagetimer_put_fitted_(out, key->stage->text, 48);
}

static inline void stagetimer_put_series_row_(stagetimer_table_ *table, const stagetimer_series_ *series,
                                              uint64_t unit_ns) {
    stagetimer_put_series_name_(stagetimer_cell_(table, STAGETIMER_PLAIN_, ""), &series->key);
    stagetimer_cellf_(table, STAGETIMER_PLAIN_, "%ju", series->histogram.count);
    for (size_t figure = 0; figure < STAGETIMER_FIGURES_; figure++) {
        if (stagetimer_is_in_ns_(series)) {
            stagetimer_time_cell_(table, STAGETIMER_PLAIN_, (uint64_t)stagetimer_figure_(series, figure),
                                  unit_ns);
        } else {
            stagetimer_cellf_(table, STAGETIMER_PLAIN_, "%g<si>", stagetimer_figure_(series, figure));
        }
    }
}

/* The rows of the stages, or with `values` of the values, under their headings. Measures would outnumber all
 * the rest, so they are left to the JSON and the metrics. */
STAGETIMER_COLD_ void stagetimer_put_series_rows_(stagetimer_table_ *table, const stagetimer_series_set_ *set,
                                                  const stagetimer_name_ *labels, bool values,
                                                  uint64_t unit_ns) {
    bool has_headings = false;
    for (const stagetimer_series_ *series = set->first; series; series = series->next) {
        if (!stagetimer_is_listed_(series, labels, values) ||
            (values && stagetimer_measure_of_(series->key.value) >= 0)) {
            continue;
        }
        if (!has_headings) {
            stagetimer_cell_(table, STAGETIMER_DIM_, values ? "value" : "stage");
            stagetimer_cell_(table, STAGETIMER_DIM_, "requests");
            for (size_t figure = 0; figure < STAGETIMER_FIGURES_; figure++) {
                stagetimer_cell_(table, STAGETIMER_DIM_, stagetimer_figure_name_(figure));
            }
        }
        has_headings = true;
        stagetimer_put_series_row_(table, series, unit_ns);
    }
}

/* One unit serves all the tables, so that they can be compared. */
static inline uint64_t stagetimer_summary_unit_(const stagetimer_series_set_ *all) {
    double longest_ns = 0;
    for (const stagetimer_series_ *series = all->first; series; series = series->next) {
        if (stagetimer_is_listed_(series, NULL, false)) {
            longest_ns = STAGETIMER_MAX_(longest_ns, series->histogram.max);
        }
    }
    return stagetimer_unit_for_((uint64_t)longest_ns);
}

/* The table of the requests with these labels, or for NULL of all. */
STAGETIMER_COLD_ void stagetimer_put_group_(stagetimer_text_ *out, const stagetimer_digest_ *digest,
                                            const stagetimer_name_ *labels, bool colour) {
    const stagetimer_series_set_ *set = labels ? &digest->by_labels : &digest->all;
    const stagetimer_series_key_ key = {labels, NULL, NULL, STAGETIMER_SUCCEEDED};
    const stagetimer_series_ *succeeded = stagetimer_find_series_(set, &key);
    const uint64_t unit_ns = stagetimer_summary_unit_(&digest->all);
    stagetimer_table_ table = stagetimer_new_table_(2 + STAGETIMER_FIGURES_, 1);
    stagetimer_putf_(out, "%s%s<text>%s", colour ? "\033[1m" : "", digest->name,
                     labels ? "" : ", all requests");
    stagetimer_put_labels_text_(out, labels);
    stagetimer_putf_(out, "%s (%ju succeeded, %ju failed, %ju cancelled)\n", colour ? "\033[0m" : "",
                     stagetimer_outcome_count_(set, labels, STAGETIMER_SUCCEEDED),
                     stagetimer_outcome_count_(set, labels, STAGETIMER_FAILED),
                     stagetimer_outcome_count_(set, labels, STAGETIMER_CANCELLED));
    stagetimer_put_series_rows_(&table, set, labels, false, unit_ns);
    stagetimer_put_series_rows_(&table, set, labels, true, unit_ns);
    stagetimer_put_table_(out, &table, colour);
    if (succeeded && succeeded->requests > succeeded->histogram.count) {
        stagetimer_putf_(out, "left out: %ju that succeeded with time missing\n",
                         succeeded->requests - succeeded->histogram.count);
    }
}

static inline bool stagetimer_has_outcomes_(const stagetimer_series_set_ *all) {
    return stagetimer_outcome_count_(all, NULL, STAGETIMER_SUCCEEDED) ||
           stagetimer_outcome_count_(all, NULL, STAGETIMER_FAILED) ||
           stagetimer_outcome_count_(all, NULL, STAGETIMER_CANCELLED);
}

STAGETIMER_API_ stagetimer_status stagetimer_print_summary(stagetimer *timer, FILE *stream) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    if (!stream) {
        return STAGETIMER_INVALID_ARGUMENT;
    }
    const bool colour = stagetimer_wants_colour_(stream);
    stagetimer_text_ out = stagetimer_report_text_();
    stagetimer_digest_ digest;
    stagetimer_open_digest_(&digest, caller.timer);
    stagetimer_fail_text_(&out, digest.failed ? ENOMEM : 0);
    if (stagetimer_has_outcomes_(&digest.all)) {
        stagetimer_put_group_(&out, &digest, NULL, colour);
    } else {
        stagetimer_put_(&out, "stagetimer: nothing to show: no request has finished with timing on since the "
                              "timer was created or reset\n");
    }
    for (const stagetimer_series_ *each = NULL;
         (each = stagetimer_next_labelled_(&digest.by_labels, each)) != NULL;) {
        stagetimer_put_(&out, "\n");
        stagetimer_put_group_(&out, &digest, each->key.labels, colour);
    }
    stagetimer_close_digest_(&digest);
    return stagetimer_emit_(&out, stream);
}

/* Threads take new lanes afterwards, which see the names afresh. */
static inline void stagetimer_reset_unattributed_(stagetimer_accumulator_ *unattributed) {
    stagetimer_lock_(&unattributed->lock);
    STAGETIMER_EACH_(stagetimer_link_, link, unattributed->links, in_accumulator) {
        stagetimer_merge_early_locked_(link);
    }
    stagetimer_empty_accumulator_(unattributed);
    stagetimer_add_fixed_nodes_(&unattributed->tree, unattributed->handle.process);
    STAGETIMER_STORE_(unattributed->missing, STAGETIMER_NOTHING_MISSING_);
    STAGETIMER_ADD_(unattributed->resets, 1);
    stagetimer_unlock_(&unattributed->lock);
    stagetimer_change_epoch_(unattributed->handle.process);
}

STAGETIMER_API_ void stagetimer_reset(stagetimer *timer) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    if (!caller.timer) {
        return;
    }
    const stagetimer_engine_ *engine = stagetimer_engine_of_(timer->process);
    if (timer->role == STAGETIMER_THE_UNATTRIBUTED_ ||
        (timer == &timer->process->default_pipeline->handle && !STAGETIMER_LOAD_(timer->pipeline->started))) {
        if (engine) {
            engine->device.collect(timer->process->unattributed, true);
        }
        stagetimer_reset_unattributed_(timer->process->unattributed);
    } else if (timer->role == STAGETIMER_A_PIPELINE_) {
        stagetimer_forget_recent_(timer->pipeline, false);
        stagetimer_reset_summary_(timer->pipeline);
    }
}

/* ==== src/report/prometheus.h ==== */
/* The summary in Prometheus's text format. */

/* All that is exported for the pipelines of one name. */
typedef struct stagetimer_exported_ {
    char name[STAGETIMER_NAME_SIZE_];
    stagetimer_series_set_ set;
    uint64_t dropped[STAGETIMER_TROUBLE_KINDS_];
    uint64_t open, oldest_ns;
    struct stagetimer_exported_ *next;
} stagetimer_exported_;

/* The histograms come first. */
typedef enum {
    STAGETIMER_STAGE_METRIC_,
    STAGETIMER_LATENCY_METRIC_,
    STAGETIMER_MARK_METRIC_,
    STAGETIMER_BATCH_METRIC_,
    STAGETIMER_COUNT_METRIC_,
    STAGETIMER_MEASURE_METRIC_,
    STAGETIMER_GAUGE_METRIC_,
    STAGETIMER_REQUESTS_METRIC_,
    STAGETIMER_DROPPED_METRIC_,
    STAGETIMER_OPEN_METRIC_,
    STAGETIMER_OLDEST_METRIC_,
    STAGETIMER_METRICS_
} stagetimer_metric_;

typedef struct {
    const char *name, *type, *help;
} stagetimer_metric_row_;

static inline const stagetimer_metric_row_ *stagetimer_metric_row_of_(int metric) {
    static const stagetimer_metric_row_ rows[STAGETIMER_METRICS_] = {
        {"stage_duration_seconds", "histogram", "Time in a stage, for each successful request that ran it."},
        {"request_duration_seconds", "histogram", "Latency of finished requests."},
        {"mark_seconds", "histogram", "Time from a successful request's start to a mark."},
        {"batch_size", "histogram", "Requests in each batch."},
        {"count_total", "counter", "Counts of finished requests."},
        {"measure_total", "counter", "CPU measures of successful requests, with those of inner stages."},
        {"highest_level", "gauge", "The highest level of a gauge in a successful request."},
        {"requests_total", "counter", "Finished requests."},
        {"dropped_total", "counter", "Detail that was lost to a limit."},
        {"open_requests", "gauge", "Requests in flight."},
        {"oldest_request_age_seconds", "gauge", "The age of the oldest request in flight, or 0."}};
    return &rows[metric];
}

/* -1 for a rate, which Prometheus works out from the counter. */
static inline int stagetimer_metric_of_(const stagetimer_series_key_ *key) {
    static const int8_t of_values[] = {STAGETIMER_COUNT_METRIC_, STAGETIMER_GAUGE_METRIC_,
                                       STAGETIMER_MARK_METRIC_, STAGETIMER_MEASURE_METRIC_};
    if (key->value) {
        return key->kind == STAGETIMER_RATE_SERIES_ ? -1
                                                    : of_values[key->value->kind - STAGETIMER_COUNT_VALUE_];
    }
    return key->stage                              ? STAGETIMER_STAGE_METRIC_
           : key->kind == STAGETIMER_BATCH_SERIES_ ? STAGETIMER_BATCH_METRIC_
                                                   : STAGETIMER_LATENCY_METRIC_;
}

/* Writes a sample's name and labels, and leaves the brace open. `key` may be NULL. */
STAGETIMER_COLD_ void stagetimer_put_sample_name_(stagetimer_text_ *out, int metric, const char *suffix,
                                                  const stagetimer_exported_ *exported,
                                                  const stagetimer_series_key_ *key) {
    stagetimer_putf_(out, "stagetimer_%s%s{pipeline=\"%s<label>\"", stagetimer_metric_row_of_(metric)->name,
                     suffix, exported->name);
    if (key && key->stage && metric != STAGETIMER_MARK_METRIC_) {
        stagetimer_putf_(out, ",stage=\"%s<label>\"", key->stage->text);
    }
    if (key && key->value) {
        stagetimer_putf_(out, ",name=\"%s<label>\"", key->value->text);
    }
    if (key && stagetimer_is_outcome_(key->kind)) {
        stagetimer_putf_(out, ",outcome=\"%s\"", stagetimer_outcome_name_(key->kind));
    }
    for (const char *label = NULL; key && (label = stagetimer_next_label_(key->labels, label)) != NULL;) {
        stagetimer_putf_(out, ",%s=\"%s<label>\"", label, stagetimer_label_value_(label));
    }
}

static inline void stagetimer_put_histogram_(stagetimer_text_ *out, int metric,
                                             const stagetimer_exported_ *exported,
                                             const stagetimer_series_ *series) {
    const stagetimer_histogram_ *histogram = &series->histogram;
    const bool of_sizes = metric == STAGETIMER_BATCH_METRIC_;
    const stagetimer_bounds_ *bounds = stagetimer_bounds_of_(of_sizes);
    uint64_t within = 0;
    for (size_t bound = 0; bound < bounds->count; bound++) {
        uint64_t value = (uint64_t)bounds->items[bound];
        int decimals = of_sizes ? 0 : 9;
        for (; decimals && value % 10 == 0; decimals--) { /* "0.01", since a bound is a label's text */
            value /= 10;
        }
        within += histogram->within[bound];
        stagetimer_put_sample_name_(out, metric, "_bucket", exported, &series->key);
        stagetimer_put_(out, ",le=\"");
        stagetimer_put_fixed_(out, value, decimals);
        stagetimer_putf_(out, "\"} %ju\n", within);
    }
    stagetimer_put_sample_name_(out, metric, "_bucket", exported, &series->key);
    stagetimer_putf_(out, ",le=\"+Inf\"} %ju\n", histogram->count);
    stagetimer_put_sample_name_(out, metric, "_sum", exported, &series->key);
    stagetimer_put_(out, "} ");
    stagetimer_put_fixed_(out, (uint64_t)STAGETIMER_MIN_(histogram->sum, 1e19), of_sizes ? 0 : 9);
    stagetimer_put_(out, "\n");
    stagetimer_put_sample_name_(out, metric, "_count", exported, &series->key);
    stagetimer_putf_(out, "} %ju\n", histogram->count);
}

/* The samples of a metric that come from one series each. */
static inline void stagetimer_put_series_samples_(stagetimer_text_ *out, int metric,
                                                  const stagetimer_exported_ *exported) {
    for (const stagetimer_series_ *series = exported->set.first; series; series = series->next) {
        if (stagetimer_metric_of_(&series->key) != metric) {
            continue;
        }
        if (metric <= STAGETIMER_BATCH_METRIC_) {
            stagetimer_put_histogram_(out, metric, exported, series);
        } else {
            stagetimer_put_sample_name_(out, metric, "", exported, &series->key);
            stagetimer_putf_(out, "} %g\n",
                             metric == STAGETIMER_GAUGE_METRIC_ ? series->histogram.max : series->total);
        }
    }
}

/* Every outcome, so that a rate of failures exists before the first. */
STAGETIMER_COLD_ void stagetimer_put_outcomes_(stagetimer_text_ *out, const stagetimer_exported_ *exported,
                                               const stagetimer_name_ *labels) {
    for (stagetimer_series_key_ key = {labels, NULL, NULL, 0}; key.kind <= STAGETIMER_CANCELLED; key.kind++) {
        stagetimer_put_sample_name_(out, STAGETIMER_REQUESTS_METRIC_, "", exported, &key);
        stagetimer_putf_(out, "} %ju\n", stagetimer_outcome_count_(&exported->set, labels, key.kind));
    }
}

static inline void stagetimer_put_metric_(stagetimer_text_ *out, int metric,
                                          const stagetimer_exported_ *exported) {
    if (metric == STAGETIMER_REQUESTS_METRIC_) {
        stagetimer_put_outcomes_(out, exported, NULL);
        for (const stagetimer_series_ *each = NULL;
             (each = stagetimer_next_labelled_(&exported->set, each)) != NULL;) {
            stagetimer_put_outcomes_(out, exported, each->key.labels);
        }
    } else if (metric == STAGETIMER_DROPPED_METRIC_) {
        for (unsigned trouble = 0; stagetimer_about_(trouble)->reason; trouble++) {
            stagetimer_put_sample_name_(out, metric, "", exported, NULL);
            stagetimer_putf_(out, ",reason=\"%s\"} %ju\n", stagetimer_about_(trouble)->reason,
                             exported->dropped[trouble]);
        }
    } else if (metric == STAGETIMER_OPEN_METRIC_) {
        stagetimer_put_sample_name_(out, metric, "", exported, NULL);
        stagetimer_putf_(out, "} %ju\n", exported->open);
    } else if (metric == STAGETIMER_OLDEST_METRIC_) {
        stagetimer_put_sample_name_(out, metric, "", exported, NULL);
        stagetimer_putf_(out, "} %ju<s>\n", exported->oldest_ns);
    } else {
        stagetimer_put_series_samples_(out, metric, exported);
    }
}

static inline void stagetimer_export_open_(stagetimer_exported_ *exported, stagetimer_pipeline_ *pipeline) {
    stagetimer_open_walk_ walk;
    stagetimer_activity_ oldest;
    exported->open += stagetimer_begin_open_walk_(&walk, pipeline);
    if (stagetimer_next_open_(&walk, &oldest)) {
        const stagetimer_present_ present = stagetimer_present_in_(pipeline);
        const uint64_t age_ns = stagetimer_age_(&present, &oldest, oldest.start_ticks);
        if (age_ns != STAGETIMER_UNKNOWN_ && age_ns > exported->oldest_ns) {
            exported->oldest_ns = age_ns;
        }
    }
}

/* Adds a pipeline to the entry of its name. Returns false without memory. */
STAGETIMER_COLD_ bool stagetimer_export_(stagetimer_exported_ **list, stagetimer_pipeline_ *pipeline) {
    char name[STAGETIMER_NAME_SIZE_];
    stagetimer_copy_pipeline_name_(name, pipeline);
    while (*list && strcmp((*list)->name, name) != 0) {
        list = &(*list)->next;
    }
    if (!*list) {
        *list = (stagetimer_exported_ *)calloc(1, sizeof **list);
    }
    stagetimer_exported_ *exported = *list;
    if (!exported) {
        stagetimer_raise_(pipeline, STAGETIMER_NO_MEMORY_);
        return false;
    }
    memcpy(exported->name, name, sizeof name);
    const bool copied = stagetimer_copy_summary_(&exported->set, pipeline, true);
    for (size_t trouble = 0; trouble < STAGETIMER_TROUBLE_KINDS_; trouble++) {
        exported->dropped[trouble] += STAGETIMER_LOAD_(pipeline->troubles.counts[trouble]);
    }
    stagetimer_export_open_(exported, pipeline);
    return copied;
}

/* Writes the list and frees it. Part of a page would read as counters that were reset, so unless it is
 * `whole` the page is empty. */
STAGETIMER_COLD_ size_t stagetimer_put_metrics_(stagetimer_text_ out, stagetimer_exported_ *list,
                                                bool whole) {
    for (int metric = 0; list && whole && metric < STAGETIMER_METRICS_; metric++) {
        const stagetimer_metric_row_ *row = stagetimer_metric_row_of_(metric);
        stagetimer_putf_(&out, "# HELP stagetimer_%s %s\n# TYPE stagetimer_%s %s\n", row->name, row->help,
                         row->name, row->type);
        for (const stagetimer_exported_ *exported = list; exported; exported = exported->next) {
            stagetimer_put_metric_(&out, metric, exported);
        }
    }
    while (list) {
        stagetimer_exported_ *exported = list;
        list = list->next;
        stagetimer_clear_series_(&exported->set);
        free(exported);
    }
    return stagetimer_terminate_(&out);
}

STAGETIMER_API_ size_t stagetimer_format_prometheus(stagetimer *timer, char *buf, size_t cap) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_exported_ *list = NULL;
    const bool whole = caller.timer && stagetimer_export_(&list, timer->pipeline);
    return stagetimer_put_metrics_(stagetimer_buffer_text_(buf, cap), list, whole);
}

/* The default timer is left out until it has had a request, since the program may never use it. */
STAGETIMER_API_ size_t stagetimer_format_prometheus_all(char *buf, size_t cap) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_thread_();
    stagetimer_exported_ *list = NULL;
    bool whole = true;
    for (stagetimer_pipeline_ *each = NULL;
         caller.thread && (each = stagetimer_next_pipeline_(caller.thread->process, each)) != NULL;) {
        if (each != caller.thread->process->default_pipeline || STAGETIMER_LOAD_(each->started)) {
            whole = stagetimer_export_(&list, each) && whole;
        }
    }
    return stagetimer_put_metrics_(stagetimer_buffer_text_(buf, cap), list, whole);
}

/* ==== src/base/file.h ==== */
/* Output files. Each is written under a temporary name, read back, and only then given its own, so it
 * appears complete or not at all. Functions return 0 or an errno. */

enum { STAGETIMER_PATH_SIZE_ = 4096, STAGETIMER_BLOCK_SIZE_ = 1 << 16 };

struct stagetimer_file_;

/* How text becomes a file's bytes, and how those are checked. */
typedef struct stagetimer_codec_ {
    const char *suffix;
    int (*write)(struct stagetimer_file_ *file, bool last); /* `last` comes once, also after an error */
    int (*verify)(struct stagetimer_file_ *file);
} stagetimer_codec_;

typedef struct stagetimer_file_ {
    stagetimer_text_ text; /* first, so that its drain finds the file; its data holds two blocks */
    const stagetimer_codec_ *codec;
    void *codec_state;
    uint64_t checksum;
    int descriptor;
    char temporary[STAGETIMER_PATH_SIZE_];
} stagetimer_file_;

/* Reads a whole block, or what is left of the file. */
STAGETIMER_COLD_ int stagetimer_read_block_(int descriptor, char *block, size_t *count) {
    for (*count = 0; *count < STAGETIMER_BLOCK_SIZE_;) {
        const ssize_t got = read(descriptor, block + *count, STAGETIMER_BLOCK_SIZE_ - *count);
        if (got > 0) {
            *count += (size_t)got;
        } else if (got == 0 || errno != EINTR) {
            return got ? errno : 0;
        }
    }
    return 0;
}

/* Fletcher's checksum over words: it notices lost, moved and zeroed bytes, at the speed of memory. */
STAGETIMER_HOT_ uint64_t stagetimer_checksum_(uint64_t before, char *block, size_t count) {
    uint64_t sums[2] = {count, 0}; /* two side by side, which the compiler makes one vector of */
    uint64_t weighted[2] = {0, 0};
    memset(block + count, 0, (0 - count) % 16);
    for (size_t at = 0; at < count; at += 16) {
        uint64_t words[2];
        memcpy(words, block + at, 16);
        for (int i = 0; i < 2; i++) {
            sums[i] += words[i];
            weighted[i] += sums[i];
        }
    }
    return (((before * 31 + sums[0]) * 31 + sums[1]) * 31 + weighted[0]) * 31 + weighted[1];
}

static inline int stagetimer_plain_write_(stagetimer_file_ *file, bool last) {
    (void)last;
    if (!file->text.used) {
        return 0;
    }
    file->checksum = stagetimer_checksum_(file->checksum, file->text.data, file->text.used);
    return stagetimer_write_all_(file->descriptor, file->text.data, file->text.used);
}

static inline int stagetimer_plain_verify_(stagetimer_file_ *file) {
    uint64_t checksum = 0;
    size_t count = 0;
    int error;
    while (!(error = stagetimer_read_block_(file->descriptor, file->text.data, &count)) && count) {
        checksum = stagetimer_checksum_(checksum, file->text.data, count);
    }
    return error ? error : checksum == file->checksum ? 0 : EBADMSG;
}

static inline const stagetimer_codec_ *stagetimer_plain_(void) {
    static const stagetimer_codec_ codec = {"", stagetimer_plain_write_, stagetimer_plain_verify_};
    return &codec;
}

static inline int stagetimer_file_drain_(stagetimer_text_ *text) {
    stagetimer_file_ *file = (stagetimer_file_ *)(void *)text;
    const int error = file->codec->write(file, false);
    text->used = 0;
    return error;
}

/* Expands a leading ~ and makes the path absolute, leaving room for a file's name. */
STAGETIMER_COLD_ int stagetimer_absolute_(char absolute[STAGETIMER_PATH_SIZE_], stagetimer_word_ path) {
    stagetimer_text_ text = stagetimer_buffer_text_(absolute, STAGETIMER_PATH_SIZE_ - 256);
    const stagetimer_word_ home = stagetimer_env_("HOME");
    size_t at = 0;
    if (home.length && path.at[0] == '~' && (path.length == 1 || path.at[1] == '/')) {
        stagetimer_put_bytes_(&text, home.at, home.length);
        at = 1;
    } else if (path.at[0] != '/') {
        if (!getcwd(absolute, text.capacity)) {
            return errno;
        }
        text.used = strlen(absolute);
    }
    text.used -= text.used && absolute[text.used - 1] == '/';
    while (at < path.length) {
        size_t length = 0;
        while (at + length < path.length && path.at[at + length] != '/') {
            length++;
        }
        if (length > 1 || (length == 1 && path.at[at] != '.')) {
            stagetimer_put_(&text, "/");
            stagetimer_put_bytes_(&text, path.at + at, length);
        }
        at += length + 1;
    }
    stagetimer_put_(&text, text.used ? "" : "/");
    stagetimer_terminate_(&text);
    return text.error ? ENAMETOOLONG : 0;
}

/* Creates a folder and those above it, and checks that files can be made in it. */
STAGETIMER_COLD_ int stagetimer_make_folder_(const char *folder) {
    char path[STAGETIMER_PATH_SIZE_];
    struct stat found;
    const size_t length = strlen(folder);
    if (length >= sizeof path) {
        return ENAMETOOLONG;
    }
    for (size_t end = 1; end <= length; end++) {
        if (end < length && folder[end] != '/') {
            continue;
        }
        memcpy(path, folder, end);
        path[end] = '\0';
        const int error = mkdir(path, 0777) ? errno : EEXIST;
        if (stat(path, &found)) {
            return error;
        }
        if (!S_ISDIR(found.st_mode)) {
            return ENOTDIR;
        }
    }
    return access(folder, W_OK | X_OK) ? errno : 0;
}

/* A hidden name that no other thread, process or machine that shares the folder is using. */
STAGETIMER_COLD_ int stagetimer_temporary_name_(char path[STAGETIMER_PATH_SIZE_], const char *folder,
                                                const char *suffix) {
    struct timespec now = {0, 0};
    clock_gettime(STAGETIMER_REALTIME_, &now);
    const int length =
        snprintf(path, STAGETIMER_PATH_SIZE_, "%s/.stagetimer-%ld-%lx-%lx%s", folder, (long)getpid(),
                 (unsigned long)now.tv_nsec, (unsigned long)(uintptr_t)path, suffix);
    return length < STAGETIMER_PATH_SIZE_ ? 0 : ENAMETOOLONG;
}

/* A failure shows as text.error, so the caller may write regardless and check once, at the close. */
STAGETIMER_COLD_ void stagetimer_file_open_(stagetimer_file_ *file, const char *folder,
                                            const stagetimer_codec_ *codec) {
    memset(file, 0, sizeof *file);
    file->codec = codec;
    file->descriptor = -1;
    file->text.data = (char *)malloc((size_t)2 * STAGETIMER_BLOCK_SIZE_);
    file->text.capacity = STAGETIMER_BLOCK_SIZE_;
    file->text.drain = stagetimer_file_drain_;
    file->text.error = file->text.data ? stagetimer_temporary_name_(file->temporary, folder, ".tmp") : ENOMEM;
    if (!file->text.error) {
        file->descriptor = stagetimer_open_for_writing_(file->temporary, O_CREAT | O_EXCL);
        file->text.error = file->descriptor < 0 ? errno : 0;
    }
}

static inline int stagetimer_file_read_back_(stagetimer_file_ *file) {
    file->descriptor = open(file->temporary, O_RDONLY | STAGETIMER_CLOEXEC_);
    if (file->descriptor < 0) {
        return errno;
    }
    const int error = file->codec->verify(file);
    close(file->descriptor);
    return error;
}

/* Finishes and checks the file, which is then at `temporary`. After an error nothing is left of it. */
STAGETIMER_COLD_ int stagetimer_file_close_(stagetimer_file_ *file) {
    int error = file->text.error;
    if (file->descriptor >= 0) {
        file->text.used = error ? 0 : file->text.used;
        const int write_error = file->codec->write(file, true);
        const int close_error = close(file->descriptor) ? errno : 0;
        error = error ? error : write_error ? write_error : close_error;
        error = error ? error : stagetimer_file_read_back_(file);
        if (error) {
            unlink(file->temporary);
        }
    }
    free(file->text.data);
    file->text.data = NULL;
    return error;
}

/* Gives a finished file or folder its name, or fails with EEXIST: it never replaces another. */
STAGETIMER_COLD_ int stagetimer_publish_(const char *temporary, const char *path) {
    if (!link(temporary, path)) {
        unlink(temporary);
        return 0;
    }
    /* Folders, and some file systems, have no hard links. Looking first is the best that is left. */
    if (errno == EEXIST || !access(path, F_OK)) {
        return EEXIST;
    }
    return rename(temporary, path) ? errno : 0;
}

static inline const char *stagetimer_file_error_(int error) {
    return error == EBADMSG ? "it did not read back as written" : strerror(error);
}

/* ==== src/core/pause.h ==== */
/* Work of ours, such as writing a file, that the thread's open scopes are not billed for. A thread cannot be
 * cancelled in the middle of it. */

typedef struct {
    const stagetimer_settings_ *settings; /* whose clock it is timed by */
    stagetimer_thread_ *thread;           /* NULL if the time is not taken off */
    uint64_t start_ticks;
    int cancel;
} stagetimer_pause_;

/* A device goes on working while the host pauses, so a scope that it times would read too short. `drain`
 * waits for one such scope's device, and returns whether it could. Without it, the pause stays in the scopes'
 * time. */
STAGETIMER_COLD_ stagetimer_pause_ stagetimer_begin_pause_(const stagetimer_settings_ *settings,
                                                           bool (*drain)(const stagetimer_frame_ *frame)) {
    stagetimer_pause_ pause = {settings, stagetimer_find_thread_(settings->pipeline->handle.process), 0,
                               stagetimer_forbid_cancel_()};
    const stagetimer_settings_ *drained = NULL;
    if (pause.thread && stagetimer_in_hook_(pause.thread)) {
        pause.thread = NULL; /* the hook may be running in a pause already */
    }
    for (const stagetimer_frame_ *frame = pause.thread ? pause.thread->top : NULL;
         pause.thread && frame > pause.thread->frames; frame--) {
        if (frame->flags & (STAGETIMER_SYNCS_ | STAGETIMER_MARKED_) && frame->lane->settings != drained) {
            drained = frame->lane->settings;
            pause.thread = drain && drain(frame) ? pause.thread : NULL;
        }
    }
    pause.start_ticks = stagetimer_now_(settings, 0);
    return pause;
}

STAGETIMER_COLD_ void stagetimer_end_pause_(const stagetimer_pause_ *pause) {
    stagetimer_thread_ *thread = pause->thread;
    const uint64_t ticks = stagetimer_minus_(stagetimer_now_(pause->settings, 0), pause->start_ticks);
    if (thread) {
        stagetimer_lock_thread_(thread);
        for (stagetimer_frame_ *frame = thread->top; frame > thread->frames; frame--) {
            if (!(frame->flags & STAGETIMER_BINDING_) &&
                stagetimer_same_clock_(frame->lane->settings, pause->settings)) {
                frame->paused_ticks =
                    ticks + (frame->flags & STAGETIMER_HAS_PAUSES_ ? frame->paused_ticks : 0);
                frame->flags |= STAGETIMER_HAS_PAUSES_;
            }
        }
        stagetimer_unlock_(&thread->lock);
    }
    stagetimer_restore_cancel_(pause->cancel);
}

/* ==== src/report/perf_log.h ==== */
/* STAGETIMER_PERF_LOG: each finished request's dump, as a line. The file is opened for each, so that it can
 * be rotated and we hold no descriptor. A file takes the line in one write, which keeps it whole among
 * processes. A pipe may take only part of it, so threads and processes take turns, and what is left of a
 * line goes before the next. */

enum { STAGETIMER_PIPE_PATIENCE_MS_ = 1000 };

/* LOCK_EX | LOCK_NB, and LOCK_UN. Strict C hides them. */
enum { STAGETIMER_TRY_FLOCK_ = 6, STAGETIMER_UNFLOCK_ = 8 };
extern int stagetimer_flock_(int, int) STAGETIMER_FROM_LIBC_("flock");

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
    const struct timespec nap = {0, 1000000};
    if (*left_ms <= 0) {
        return false;
    }
    --*left_ms;
    nanosleep(&nap, NULL);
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
    while (!error && stagetimer_flock_(descriptor, STAGETIMER_TRY_FLOCK_) && errno == EWOULDBLOCK) {
        error = stagetimer_spend_patience_(&patience_ms) ? 0 : EAGAIN;
    }
    error =
        error ? error : stagetimer_write_patiently_(descriptor, &pipe->rest, &pipe->rest_left, &patience_ms);
    error = error ? error : stagetimer_write_patiently_(descriptor, line, &left, &patience_ms);
    stagetimer_flock_(descriptor, STAGETIMER_UNFLOCK_); /* a forked child may keep the descriptor open */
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
    const int flags = O_APPEND | O_CREAT | O_NONBLOCK;
    struct stat found;
    int descriptor = stagetimer_open_for_writing_(log->path, flags);
    if (descriptor < 0 && errno == ENOENT) {
        char folder[STAGETIMER_PATH_SIZE_];
        memcpy(folder, log->path, sizeof folder);
        *strrchr(folder, '/') = '\0';
        stagetimer_make_folder_(folder);
        descriptor = stagetimer_open_for_writing_(log->path, flags);
    }
    if (descriptor < 0) {
        return errno;
    }
    const bool is_file = fstat(descriptor, &found) || S_ISREG(found.st_mode);
    int error = is_file ? stagetimer_write_all_(descriptor, line->data, line->used)
                        : stagetimer_write_to_pipe_(pipeline, descriptor, line);
    error = close(descriptor) && !error ? errno : error;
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

/* ==== src/formats/ops.h ==== */
/* The op aggregator, for the header and the command alike. Plain events go into a tree of call paths:
 * stagetimer_child_ finds an event's path and stagetimer_ops_add_ counts it. After stagetimer_ops_finish_
 * the op table, the stacks and the workbook read it. */

enum { STAGETIMER_STACK_FRAMES_ = 8 };

typedef struct {
    uint64_t calls, total_ns, self_ns, device_ns, self_device_ns;
    unsigned flags; /* the caller's own; a row has those of all its paths */
} stagetimer_op_;

typedef struct {
    stagetimer_tree_ tree; /* of stagetimer_op_ */
    const char *device;    /* names the device columns; NULL leaves them out */
} stagetimer_ops_;

typedef struct {
    stagetimer_op_ totals;
    uint32_t path; /* one of those that it sums */
    uint64_t sort_key;
} stagetimer_op_row_;

typedef struct {
    stagetimer_op_row_ *items;
    size_t count;
} stagetimer_op_rows_;

static inline stagetimer_ops_ stagetimer_new_ops_(void) {
    const stagetimer_ops_ ops = {stagetimer_new_tree_(sizeof(stagetimer_op_)), NULL};
    return ops;
}

/* A name from a plain number and a string, for a caller that tells its names apart itself and has more of
 * them than a table of names is made for. Numbers that count up keep a large tree's buckets in order, which
 * makes it faster. `op` is given for shapes only. The name and its text must outlive the trees that use them.
 */
static inline void stagetimer_init_op_name_(stagetimer_name_ *name, uint32_t number, const char *text,
                                            bool is_stage, const stagetimer_name_ *op) {
    memset(name, 0, sizeof *name);
    name->hash = number;
    name->kind = op ? STAGETIMER_SHAPE_ : is_stage ? STAGETIMER_STAGE_ : STAGETIMER_OP_;
    name->text = text;
    name->length = strlen(text);
    name->plain = op ? op : name;
}

static inline stagetimer_op_ *stagetimer_op_at_(const stagetimer_tree_ *tree, uint32_t path) {
    return (stagetimer_op_ *)tree->items + path;
}

/* An event's device time includes that of the events inside it, as its host time does. */
static inline void stagetimer_ops_add_(stagetimer_tree_ *tree, uint32_t path, uint64_t host_ns,
                                       uint64_t device_ns) {
    stagetimer_op_ *op = stagetimer_op_at_(tree, path);
    op->calls++;
    op->total_ns += host_ns;
    op->device_ns += device_ns;
}

/* Derives the self times, once. A scope that was not timed on the device gets the sum of those inside it. */
STAGETIMER_COLD_ void stagetimer_ops_finish_(stagetimer_tree_ *tree) {
    /* Children come first this way. Until its own turn, a parent's self fields hold their sums. */
    for (uint32_t at = tree->count; at-- > STAGETIMER_FIRST_NODE_;) {
        stagetimer_op_ *op = stagetimer_op_at_(tree, at);
        stagetimer_op_ *parent = stagetimer_op_at_(tree, tree->nodes[at].parent);
        op->device_ns = STAGETIMER_MAX_(op->device_ns, op->self_device_ns);
        op->self_ns = stagetimer_minus_(op->total_ns, op->self_ns);
        op->self_device_ns = op->device_ns - op->self_device_ns;
        parent->self_ns += op->total_ns;
        parent->self_device_ns += op->device_ns;
    }
}

/* `recursive`: the time is already part of an outer call's, so only the calls and the self times count. */
static inline void stagetimer_sum_op_(stagetimer_op_ *sum, const stagetimer_op_ *part, bool recursive) {
    sum->calls += part->calls;
    sum->total_ns += recursive ? 0 : part->total_ns;
    sum->self_ns += part->self_ns;
    sum->device_ns += recursive ? 0 : part->device_ns;
    sum->self_device_ns += part->self_device_ns;
    sum->flags |= part->flags;
}

/* Sums the paths into `groups`, a tree of rows that is keyed by their innermost frames. `row_of` has room for
 * each path's row. */
static inline bool stagetimer_group_ops_(stagetimer_tree_ *groups, uint32_t *row_of,
                                         const stagetimer_tree_ *tree, stagetimer_grouping by) {
    const stagetimer_node_ *nodes = tree->nodes;
    const int frames = by == STAGETIMER_BY_STACK ? STAGETIMER_STACK_FRAMES_ : 1;
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < tree->count; at++) {
        if (!stagetimer_op_at_(tree, at)->calls) {
            continue;
        }
        uint32_t group = STAGETIMER_ROOT_;
        uint32_t up = at;
        for (int frame = 0; frame < frames && up != STAGETIMER_ROOT_; frame++, up = nodes[up].parent) {
            group = stagetimer_child_(groups, group,
                                      by == STAGETIMER_BY_SHAPE ? nodes[up].name : nodes[up].name->plain);
        }
        if (!group) {
            return false;
        }
        for (up = nodes[at].parent; up != STAGETIMER_ROOT_ && row_of[up] != group;) {
            up = nodes[up].parent;
        }
        stagetimer_op_row_ *row = (stagetimer_op_row_ *)groups->items + group;
        row_of[at] = group;
        row->path = at; /* NOLINT(clang-analyzer-core.NullDereference): a tree with a node has items */
        stagetimer_sum_op_(&row->totals, stagetimer_op_at_(tree, at), up != STAGETIMER_ROOT_);
    }
    return true;
}

static inline int stagetimer_costliest_op_first_(const void *a, const void *b) {
    const stagetimer_op_row_ *left = (const stagetimer_op_row_ *)a;
    const stagetimer_op_row_ *right = (const stagetimer_op_row_ *)b;
    if (left->sort_key != right->sort_key) {
        return STAGETIMER_COMPARE_(right->sort_key, left->sort_key);
    }
    if (left->totals.self_ns != right->totals.self_ns) {
        return STAGETIMER_COMPARE_(right->totals.self_ns, left->totals.self_ns);
    }
    return STAGETIMER_COMPARE_(left->path, right->path);
}

/* One row for each name, each name and shape, or each stack, with its key but in no order. The caller frees
 * `items`, which is NULL without memory. */
STAGETIMER_COLD_ stagetimer_op_rows_ stagetimer_unsorted_op_rows_(const stagetimer_ops_ *ops,
                                                                  stagetimer_grouping by,
                                                                  stagetimer_sort sort) {
    stagetimer_op_rows_ rows = {NULL, 0};
    stagetimer_tree_ groups = stagetimer_new_tree_(sizeof(stagetimer_op_row_));
    uint32_t *row_of = (uint32_t *)calloc(ops->tree.count + 1, sizeof *row_of);
    if (row_of && stagetimer_group_ops_(&groups, row_of, &ops->tree, by)) {
        rows.items = (stagetimer_op_row_ *)calloc(groups.count + 1, sizeof *rows.items);
    }
    for (uint32_t at = STAGETIMER_FIRST_NODE_; rows.items && at < groups.count; at++) {
        stagetimer_op_row_ row = ((const stagetimer_op_row_ *)groups.items)[at];
        const uint64_t keys[] = {row.totals.self_device_ns, row.totals.self_ns,   row.totals.total_ns,
                                 row.totals.self_device_ns, row.totals.device_ns, row.totals.calls};
        row.sort_key = keys[sort];
        if (row.totals.calls) {
            rows.items[rows.count++] = row;
        }
    }
    free(row_of);
    stagetimer_free_tree_(&groups);
    return rows;
}

/* The same rows, the costliest first. */
STAGETIMER_COLD_ stagetimer_op_rows_ stagetimer_op_rows_of_(const stagetimer_ops_ *ops,
                                                            stagetimer_grouping by, stagetimer_sort sort) {
    const stagetimer_op_rows_ rows = stagetimer_unsorted_op_rows_(ops, by, sort);
    if (rows.count) {
        qsort(rows.items, rows.count, sizeof *rows.items, stagetimer_costliest_op_first_);
    }
    return rows;
}

static inline const char *stagetimer_op_name_(const stagetimer_ops_ *ops, uint32_t path) {
    return ops->tree.nodes[path].name->plain->text;
}

static inline const char *stagetimer_op_shapes_(const stagetimer_ops_ *ops, uint32_t path) {
    const stagetimer_name_ *name = ops->tree.nodes[path].name;
    return name->kind == STAGETIMER_SHAPE_ ? name->text : "";
}

/* A path's innermost frames, outermost first. Returns how many. */
STAGETIMER_COLD_ size_t stagetimer_op_stack_(const stagetimer_ops_ *ops, uint32_t path,
                                             const char *frames[STAGETIMER_STACK_FRAMES_]) {
    const size_t count = STAGETIMER_MIN_(ops->tree.nodes[path].depth, (uint32_t)STAGETIMER_STACK_FRAMES_);
    for (size_t i = count; i-- > 0; path = ops->tree.nodes[path].parent) {
        frames[i] = stagetimer_op_name_(ops, path);
    }
    return count;
}

/* ==== src/formats/recording.h ==== */
/* A recording: the events of one trace, as a profile fills it and the writers read it. */

/* One thread's events, in the order they ended until they are sorted. */
typedef struct {
    uint64_t thread; /* its serial */
    char name[STAGETIMER_THREAD_NAME_SIZE_];
    stagetimer_event_ *events;
    size_t count, capacity;
    int64_t kept_until; /* where the last event that fitted ends */
} stagetimer_track_;

typedef struct {
    stagetimer_device_time_ time; /* once it is sorted, `at_ns` is since the origin, on the host's clock */
    int64_t key;                  /* for sorting */
} stagetimer_slice_;

typedef struct {
    const stagetimer_name_ *name, *labels;
    uint64_t start_ticks, end_ticks;
    uint64_t request; /* its number, or 0 */
    char *id;         /* owned; may be NULL */
} stagetimer_recorded_span_;

/* A kernel, a copy or a fill that was found. */
typedef struct {
    int64_t at_ns, ns; /* since the origin, once the recording has them all */
    uint64_t bytes;
    uint64_t thread, scope_ticks; /* the serial of the thread that launched it, and the start of its scope */
    const char *category;
    const stagetimer_name_ *name;
    uint32_t depth; /* of that scope; 0 if it has none */
    uint32_t device, stream;
} stagetimer_kernel_;

struct stagetimer_track_writer_;

/* The totals of one path's events that did not fit, or of its found kernels. */
typedef struct {
    uint64_t calls, ticks, device_ns;
} stagetimer_overflow_;

typedef struct {
    uint64_t origin_ticks, wall_ns; /* the same moment, on its clock and since 1970 */
    int64_t length_ticks;           /* INT64_MAX until it ends */
    double ns_per_tick;
    uint64_t dropped;
    bool is_sorted;
    void (*put_kernels)(struct stagetimer_track_writer_ *writer); /* set by whoever found some */
    size_t track_count, slice_count, span_count, kernel_count;
    stagetimer_track_ *tracks;
    stagetimer_slice_ *slices;
    stagetimer_recorded_span_ *spans;
    stagetimer_kernel_ *kernels;
    stagetimer_overflow_ *overflow; /* by path */
    size_t track_capacity, slice_capacity, span_capacity, kernel_capacity, overflow_capacity;
} stagetimer_recorded_;

/* An event's ends in ticks since the origin, clipped to the recording. False if it is wholly outside. */
static inline bool stagetimer_event_ends_(const stagetimer_recorded_ *recorded, stagetimer_event_ event,
                                          int64_t *start, int64_t *end) {
    const int64_t first = (int64_t)(event.start - (recorded->origin_ticks << 10)) >> 10;
    const int64_t last = first + (int64_t)(event.length >> 10);
    *start = STAGETIMER_MAX_(first, 0);
    *end = STAGETIMER_MIN_(last, recorded->length_ticks);
    return *start <= *end;
}

static inline int64_t stagetimer_recorded_ns_(const stagetimer_recorded_ *recorded, int64_t ticks) {
    return (int64_t)stagetimer_to_ns_((uint64_t)ticks, recorded->ns_per_tick);
}

static inline int64_t stagetimer_since_origin_ns_(const stagetimer_recorded_ *recorded, uint64_t ticks) {
    const int64_t since = (int64_t)(ticks - recorded->origin_ticks);
    return since < 0 ? -stagetimer_recorded_ns_(recorded, -since) : stagetimer_recorded_ns_(recorded, since);
}

/* Adds the totals of a recording that has ended to a tree of its paths. Values' events are no calls. */
STAGETIMER_HOT_ void stagetimer_aggregate_(stagetimer_tree_ *ops, const stagetimer_recorded_ *recorded) {
    for (size_t i = 0; i < recorded->track_count; i++) {
        const stagetimer_track_ *track = &recorded->tracks[i];
        for (size_t at = 0; at < track->count; at++) {
            const uint32_t path = stagetimer_event_node_(track->events[at]);
            int64_t start = 0;
            int64_t end = 0;
            if (path && stagetimer_event_ends_(recorded, track->events[at], &start, &end)) {
                stagetimer_ops_add_(ops, path,
                                    (uint64_t)(stagetimer_recorded_ns_(recorded, end) -
                                               stagetimer_recorded_ns_(recorded, start)),
                                    0);
            }
        }
    }
    for (size_t i = 0; i < recorded->slice_count; i++) {
        stagetimer_op_at_(ops, recorded->slices[i].time.path)->device_ns +=
            (uint64_t)recorded->slices[i].time.ns;
    }
    for (uint32_t path = STAGETIMER_FIRST_NODE_; path < ops->count; path++) {
        stagetimer_op_ *op = stagetimer_op_at_(ops, path);
        if (path < recorded->overflow_capacity) {
            op->calls += recorded->overflow[path].calls;
            op->total_ns += stagetimer_to_ns_(recorded->overflow[path].ticks, recorded->ns_per_tick);
            op->device_ns += recorded->overflow[path].device_ns;
        }
        op->calls = stagetimer_is_value_(ops->nodes[path].name) ? 0 : op->calls;
    }
    stagetimer_ops_finish_(ops);
}

/* All that the files of a profile are made from. */
typedef struct {
    const stagetimer_recorded_ *recorded; /* sorted */
    const stagetimer_ops_ *ops;           /* its paths, with their totals */
    const char *pipeline;
    unsigned rank, world_size;
    bool omit_shapes, omit_stacks;
} stagetimer_result_;

/* ==== src/formats/order.h ==== */
/* Puts a finished recording in the order that viewers need, and its device time on the host's clock. */

static inline bool stagetimer_encloses_(const stagetimer_tree_ *paths, stagetimer_event_ outer,
                                        stagetimer_event_ inner) {
    const int64_t lead = (int64_t)((inner.start >> 10 << 10) - (outer.start >> 10 << 10));
    return lead >= 0 && paths->nodes[stagetimer_event_node_(outer)].depth <
                            paths->nodes[stagetimer_event_node_(inner)].depth;
}

/* From the order of ends to the order of starts, parents first, in place and in one pass. Read backwards, a
 * parent comes before its children; it waits on a stack, with its notes, until they have all been moved.
 * Afterwards an event's notes come before it. */
STAGETIMER_HOT_ void stagetimer_sort_track_(stagetimer_track_ *track, const stagetimer_tree_ *paths) {
    stagetimer_event_ waiting[(STAGETIMER_MAX_FRAMES_ + 2) * (1 + STAGETIMER_MAX_NOTES_)];
    stagetimer_event_ *events = track->events;
    size_t held = 0;
    size_t out = track->count;
    for (size_t end = track->count; end || held;) {
        size_t at = end;
        while (at && !stagetimer_event_node_(events[--at])) {
        }
        if (held && (!end || !stagetimer_encloses_(paths, waiting[held - 1], events[at]))) {
            do {
                events[--out] = waiting[--held];
            } while (held && !stagetimer_event_node_(waiting[held - 1]));
            continue;
        }
        while (end > at) {
            waiting[held++] = events[--end];
        }
    }
}

static inline int stagetimer_by_enqueueing_(const void *a, const void *b) {
    const stagetimer_device_time_ *left = &((const stagetimer_slice_ *)a)->time;
    const stagetimer_device_time_ *right = &((const stagetimer_slice_ *)b)->time;
    return left->device != right->device
               ? STAGETIMER_COMPARE_(left->device, right->device)
               : STAGETIMER_COMPARE_((int64_t)(left->enqueued_ticks - right->enqueued_ticks), 0);
}

/* Each thread has a track on each device. */
static inline int stagetimer_compare_tracks_(const stagetimer_device_time_ *left,
                                             const stagetimer_device_time_ *right) {
    return left->thread != right->thread ? STAGETIMER_COMPARE_(left->thread, right->thread)
                                         : STAGETIMER_COMPARE_(left->device, right->device);
}

static inline int stagetimer_by_track_and_key_(const void *a, const void *b) {
    const stagetimer_slice_ *left = (const stagetimer_slice_ *)a;
    const stagetimer_slice_ *right = (const stagetimer_slice_ *)b;
    const int by_track = stagetimer_compare_tracks_(&left->time, &right->time);
    return by_track ? by_track : STAGETIMER_COMPARE_(left->key, right->key);
}

static inline int stagetimer_by_track_and_start_(const void *a, const void *b) {
    const stagetimer_device_time_ *left = &((const stagetimer_slice_ *)a)->time;
    const stagetimer_device_time_ *right = &((const stagetimer_slice_ *)b)->time;
    return stagetimer_compare_tracks_(left, right) || left->host_ticks == right->host_ticks
               ? stagetimer_by_track_and_key_(a, b)
               : STAGETIMER_COMPARE_((int64_t)(left->host_ticks - right->host_ticks), 0);
}

/* `key` is the offset between the clocks that a slice demands. A neighbour on the same device demands its own
 * too, less 125 ppm of drift. Slices that were enqueued together share one offset however long they ran, or
 * they would overlap. */
static inline void stagetimer_pass_offset_(const stagetimer_recorded_ *recorded, stagetimer_slice_ *to,
                                           const stagetimer_slice_ *from) {
    if (to->time.device == from->time.device) {
        const int64_t on_device_ns = llabs(to->time.at_ns - from->time.at_ns);
        const int64_t on_host_ns = stagetimer_recorded_ns_(
            recorded, llabs((int64_t)(to->time.enqueued_ticks - from->time.enqueued_ticks)));
        const int64_t demanded = from->key - STAGETIMER_MIN_(on_device_ns, on_host_ns) / 8000;
        to->key = STAGETIMER_MAX_(to->key, demanded);
    }
}

/* A marker is reached no earlier than it was enqueued, and on an idle queue no later. So the offset between a
 * device's clock and the host's is the largest that any nearby marker demands. */
static inline void stagetimer_align_slices_(const stagetimer_recorded_ *recorded) {
    stagetimer_slice_ *slices = recorded->slices;
    const size_t count = recorded->slice_count;
    qsort(slices, count, sizeof *slices, stagetimer_by_enqueueing_);
    for (size_t i = 0; i < count; i++) {
        slices[i].key =
            stagetimer_since_origin_ns_(recorded, slices[i].time.enqueued_ticks) - slices[i].time.at_ns;
    }
    for (size_t i = 1; i < count; i++) {
        stagetimer_pass_offset_(recorded, &slices[i], &slices[i - 1]);
    }
    for (size_t i = count - 1; i > 0; i--) {
        stagetimer_pass_offset_(recorded, &slices[i - 1], &slices[i]);
    }
    for (size_t i = 0; i < count; i++) {
        const int64_t host_ns =
            STAGETIMER_MAX_(stagetimer_since_origin_ns_(recorded, slices[i].time.host_ticks), 0);
        slices[i].time.at_ns = STAGETIMER_MAX_(slices[i].time.at_ns + slices[i].key, host_ns);
        slices[i].key = (int64_t)slices[i].time.order;
    }
}

/* Rounding, and a new offset, can make slices overlap by a hair. Going backwards through their ends, each is
 * fitted into its parent and in front of its next sibling, moving rather than shrinking where there is room.
 */
static inline void stagetimer_nest_slices_(const stagetimer_recorded_ *recorded,
                                           const stagetimer_tree_ *paths) {
    struct {
        const stagetimer_device_time_ *time;
        int64_t free_until;
    } open[STAGETIMER_MAX_FRAMES_ + 2] = {{NULL, 0}};
    stagetimer_slice_ *slices = recorded->slices;
    size_t depth = 0;
    qsort(slices, recorded->slice_count, sizeof *slices, stagetimer_by_track_and_key_);
    for (size_t i = recorded->slice_count; i-- > 0 && slices[i].time.path;) {
        stagetimer_device_time_ *time = &slices[i].time;
        if (i + 1 == recorded->slice_count || stagetimer_compare_tracks_(time, &slices[i + 1].time)) {
            depth = 0;
            open[0].free_until = INT64_MAX;
        }
        while (depth && (paths->nodes[open[depth].time->path].depth >= paths->nodes[time->path].depth ||
                         (int64_t)(time->host_ticks - open[depth].time->host_ticks) < 0)) {
            depth--;
        }
        /* Not before its scope starts on the host: viewers drop an arrow that points backwards. */
        const int64_t host_ns = stagetimer_since_origin_ns_(recorded, time->host_ticks);
        const int64_t earliest = STAGETIMER_MAX_(depth ? open[depth].time->at_ns : 0,
                                                 STAGETIMER_MIN_(host_ns, open[depth].free_until));
        time->at_ns =
            STAGETIMER_MAX_(STAGETIMER_MIN_(time->at_ns, open[depth].free_until - time->ns), earliest);
        time->ns = STAGETIMER_MIN_(time->ns, open[depth].free_until - time->at_ns);
        slices[i].key = time->at_ns * 512 + (int64_t)depth;
        open[depth++].free_until = time->at_ns;
        open[depth].time = time;
        open[depth].free_until = time->at_ns + time->ns;
    }
    qsort(slices, recorded->slice_count, sizeof *slices, stagetimer_by_track_and_start_);
}

STAGETIMER_COLD_ void stagetimer_sort_recording_(stagetimer_recorded_ *recorded,
                                                 const stagetimer_tree_ *paths) {
    for (size_t i = 0; i < recorded->track_count && !recorded->is_sorted; i++) {
        stagetimer_sort_track_(&recorded->tracks[i], paths);
    }
    if (recorded->slice_count && !recorded->is_sorted) {
        stagetimer_align_slices_(recorded);
        stagetimer_nest_slices_(recorded, paths);
    }
    recorded->is_sorted = true;
}

/* ==== src/formats/ops_table.h ==== */
/* The op table, with PyTorch's columns. */

STAGETIMER_COLD_ void stagetimer_ops_headings_(stagetimer_table_ *table, const char *device) {
    static const char *const around[][2] = {
        {"Self ", " %"}, {"Self ", ""}, {"", " total %"}, {"", " total"}, {"", " time avg"}};
    char upper[STAGETIMER_NAME_SIZE_];
    stagetimer_copy_text_(upper, sizeof upper, device);
    for (char *at = upper; *at; at++) {
        *at = (char)(*at >= 'a' && *at <= 'z' ? *at - 'a' + 'A' : *at);
    }
    for (size_t i = 0; i < STAGETIMER_COUNT_(around); i++) {
        stagetimer_cellf_(table, STAGETIMER_BOLD_, "%s%s<text>%s", around[i][0], upper, around[i][1]);
    }
}

STAGETIMER_COLD_ void stagetimer_ops_times_(stagetimer_table_ *table, uint64_t self_ns, uint64_t total_ns,
                                            uint64_t calls, uint64_t all_ns) {
    stagetimer_cellf_(table, STAGETIMER_PLAIN_, "%.1f%%", stagetimer_percent_(self_ns, all_ns));
    stagetimer_duration_cell_(table, STAGETIMER_PLAIN_, self_ns);
    stagetimer_cellf_(table, STAGETIMER_PLAIN_, "%.1f%%", stagetimer_percent_(total_ns, all_ns));
    stagetimer_duration_cell_(table, STAGETIMER_PLAIN_, total_ns);
    stagetimer_duration_cell_(table, STAGETIMER_PLAIN_, total_ns / calls);
}

/* The last column: the row's shapes or its stack. */
static inline void stagetimer_ops_detail_(stagetimer_table_ *table, const stagetimer_ops_ *ops, uint32_t path,
                                          stagetimer_grouping by) {
    stagetimer_text_ *cell = stagetimer_cell_(table, STAGETIMER_PLAIN_, "");
    const char *frames[STAGETIMER_STACK_FRAMES_];
    const size_t depth = by == STAGETIMER_BY_STACK ? stagetimer_op_stack_(ops, path, frames) : 0;
    for (size_t i = 0; i < depth; i++) {
        stagetimer_put_(cell, i ? " > " : "");
        stagetimer_put_fitted_(cell, frames[i], 40);
    }
    stagetimer_put_fitted_(cell, by == STAGETIMER_BY_SHAPE ? stagetimer_op_shapes_(ops, path) : "", 120);
}

/* The self times of all the rows. */
static inline stagetimer_op_ stagetimer_sum_rows_(const stagetimer_op_rows_ *rows) {
    stagetimer_op_ all = {0, 0, 0, 0, 0, 0};
    for (size_t i = 0; i < rows->count; i++) {
        stagetimer_sum_op_(&all, &rows->items[i].totals, true);
    }
    return all;
}

/* The first `shown` rows, with their shares of all of them. */
STAGETIMER_COLD_ stagetimer_table_ stagetimer_ops_table_(const stagetimer_ops_ *ops,
                                                         const stagetimer_op_rows_ *rows, size_t shown,
                                                         stagetimer_grouping by) {
    static const char *const details[] = {"", "Input Shapes", "Stack"};
    const stagetimer_op_ all = stagetimer_sum_rows_(rows);
    const size_t columns = ops->device ? 13 : 8;
    stagetimer_table_ table = stagetimer_new_table_(columns, 1U | 1U << (columns - 1));
    stagetimer_cell_(&table, STAGETIMER_BOLD_, "Name");
    stagetimer_ops_headings_(&table, "CPU");
    if (ops->device) {
        stagetimer_ops_headings_(&table, ops->device);
    }
    stagetimer_cell_(&table, STAGETIMER_BOLD_, "# of Calls");
    stagetimer_cell_(&table, STAGETIMER_BOLD_, details[by]);
    for (size_t i = 0; i < shown; i++) {
        const stagetimer_op_ *row = &rows->items[i].totals;
        stagetimer_put_fitted_(stagetimer_cell_(&table, STAGETIMER_PLAIN_, ""),
                               stagetimer_op_name_(ops, rows->items[i].path), 55);
        stagetimer_ops_times_(&table, row->self_ns, row->total_ns, row->calls, all.self_ns);
        if (ops->device) {
            stagetimer_ops_times_(&table, row->self_device_ns, row->device_ns, row->calls,
                                  all.self_device_ns);
        }
        stagetimer_cellf_(&table, STAGETIMER_PLAIN_, "%ju", row->calls);
        stagetimer_ops_detail_(&table, ops, rows->items[i].path, by);
    }
    return table;
}

/* The columns say CPU, as PyTorch's do. Their time is wall time, so the sentence says host. */
static inline void stagetimer_ops_footer_(stagetimer_text_ *out, const stagetimer_ops_ *ops,
                                          const stagetimer_op_rows_ *rows, size_t shown) {
    const stagetimer_op_ all = stagetimer_sum_rows_(rows);
    if (shown < rows->count) {
        stagetimer_putf_(out, "%s and %zu more\n", stagetimer_ellipsis_(out), rows->count - shown);
    }
    stagetimer_putf_(out, "Self time in all: %ju<time> on the host", all.self_ns);
    if (ops->device) {
        stagetimer_putf_(out, ", %ju<time> on %s<text>", all.self_device_ns, ops->device);
    }
    stagetimer_put_(out, "\n");
}

STAGETIMER_COLD_ void stagetimer_put_ops_table_(stagetimer_text_ *out, const stagetimer_ops_ *ops,
                                                const stagetimer_ops_desc *desc, bool colour) {
    const stagetimer_op_rows_ rows = stagetimer_op_rows_of_(ops, desc->by, desc->sort);
    const size_t limit = desc->limit ? desc->limit : 50;
    const size_t shown = STAGETIMER_MIN_(rows.count, limit);
    stagetimer_table_ table = stagetimer_ops_table_(ops, &rows, shown, desc->by);
    stagetimer_fail_text_(out, rows.items ? 0 : ENOMEM);
    stagetimer_put_table_(out, &table, colour);
    stagetimer_ops_footer_(out, ops, &rows, shown);
    free(rows.items);
}

/* ==== src/formats/stacks.h ==== */
/* Folded stacks for flame graphs: "forward;diffuse;step 1234", in whole microseconds of self time. */

/* The format has no escapes. A semicolon would split the frame, and a last word that is a number would be
 * read as a second count, so a colon and an underscore stand in. */
static inline void stagetimer_put_frame_(stagetimer_text_ *out, const char *name) {
    const char *space = strrchr(name, ' ');
    const bool ends_in_number = space && !space[1 + strspn(space + 1, "0123456789.")];
    while (*name) {
        if (*name == ';' || (name == space && ends_in_number)) {
            stagetimer_put_(out, *name++ == ';' ? ":" : "_");
        } else {
            stagetimer_put_character_(out, &name);
        }
    }
}

/* A stack's frames, outermost first. `frames` has room for them, since a trace may nest too deep to recurse.
 */
static inline void stagetimer_put_frames_(stagetimer_text_ *out, const stagetimer_tree_ *stacks, uint32_t at,
                                          uint32_t *frames) {
    size_t count = 0;
    for (; at != STAGETIMER_ROOT_; at = stacks->nodes[at].parent) {
        frames[count++] = at;
    }
    while (count--) {
        stagetimer_put_frame_(out, stacks->nodes[frames[count]].name->text);
        stagetimer_put_(out, count ? ";" : "");
    }
}

STAGETIMER_COLD_ void stagetimer_put_stacks_(stagetimer_text_ *out, const stagetimer_ops_ *ops, bool device) {
    stagetimer_tree_ stacks = stagetimer_new_tree_(sizeof(uint64_t)); /* self times, by path without shapes */
    uint32_t *stack_of = (uint32_t *)calloc(ops->tree.count + 1, sizeof *stack_of);
    uint32_t *frames = (uint32_t *)calloc(ops->tree.count + 1, sizeof *frames);
    bool failed = !stack_of || !frames;
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < ops->tree.count && !failed; at++) {
        const stagetimer_node_ *node = &ops->tree.nodes[at];
        const stagetimer_op_ *op = stagetimer_op_at_(&ops->tree, at);
        const uint32_t parent = node->parent == STAGETIMER_ROOT_ ? node->parent : stack_of[node->parent];
        stack_of[at] = stagetimer_child_(&stacks, parent, node->name->plain);
        failed = !stack_of[at];
        if (!failed) {
            ((uint64_t *)stacks.items)[stack_of[at]] += device ? op->self_device_ns : op->self_ns;
        }
    }
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < stacks.count && !failed; at++) {
        const uint64_t us = stagetimer_divide_rounded_(((const uint64_t *)stacks.items)[at], 1000);
        if (us) {
            stagetimer_put_frames_(out, &stacks, at, frames);
            stagetimer_putf_(out, " %ju\n", us);
        }
    }
    stagetimer_fail_text_(out, failed ? ENOMEM : 0);
    free(frames);
    free(stack_of);
    stagetimer_free_tree_(&stacks);
}

/* ==== src/formats/trace_track.h ==== */
/* One thread's track of a Chrome trace: its slices, counts, gauges and marks. */

/* What the notes have said about the events that follow. */
typedef struct {
    uint64_t request, batch;
    uint32_t depth; /* of the event that last named those; deeper ones do not repeat them */
    /* For the next event only: */
    bool has_step;
    int64_t step;
    const stagetimer_name_ *labels;
    double amount;
} stagetimer_notes_;

/* For each path. */
typedef struct {
    uint32_t head_at, head_length; /* all of an event's text that comes before its start time */
    bool holds_counts;
} stagetimer_path_text_;

typedef struct stagetimer_track_writer_ {
    const stagetimer_recorded_ *recorded;
    const stagetimer_tree_ *paths;
    stagetimer_text_ *out;
    stagetimer_text_ heads;
    stagetimer_path_text_ *texts;
    int pid;
    char place[48]; /* the current track's pid and tid */
    size_t place_length;
    char triples[4 * 1000 + 2]; /* "000" to "999" */
    struct {
        uint32_t path;
        int64_t end_ticks;
    } last_at_depth[STAGETIMER_MAX_FRAMES_ + 2];
} stagetimer_track_writer_;

/* Whether shapes are a JSON array of whole numbers and of such arrays, as PyTorch's tools expect them. */
static inline bool stagetimer_is_dims_(const char *text) {
    size_t depth = 0;
    char last = ','; /* '0' after any value */
    for (const char *at = text; *at; at++) {
        const size_t digits = strspn(at, "0123456789");
        if (*at == ' ') {
            continue;
        }
        if (*at == '[' && last != '0' && depth < 16) {
            depth++;
            last = '[';
        } else if (depth && *at == ']' && last != ',') {
            depth--;
            last = '0';
        } else if (depth && *at == ',' && last == '0') {
            last = ',';
        } else if (depth && digits && digits < 16 && last != '0' && (*at != '0' || digits == 1)) {
            at += digits - 1;
            last = '0';
        } else {
            return false;
        }
    }
    return !depth && last == '0';
}

/* Nanoseconds as microseconds, three digits at a time. It may write two bytes past the end that it returns.
 */
STAGETIMER_ALWAYS_INLINE_ char *stagetimer_micros_(const stagetimer_track_writer_ *writer, char *at,
                                                   uint64_t ns) {
    uint32_t groups[7];
    size_t count = 0;
    for (; count < 2 || ns; ns /= 1000) {
        groups[count++] = (uint32_t)(ns % 1000);
    }
    const uint32_t first = groups[--count];
    const size_t zeros = (size_t)(first < 100) + (first < 10);
    memcpy(at, writer->triples + 4 * (size_t)first + zeros, 4);
    at += 3 - zeros;
    for (; --count; at += 3) {
        memcpy(at, writer->triples + 4 * (size_t)groups[count], 4);
    }
    *at = '.';
    memcpy(at + 1, writer->triples + 4 * (size_t)groups[0], 4);
    return at + 4;
}

/* A host slice, but for its last brace unless it is `closed`. This is nearly every byte of a trace, so it is
 * put together right in the sink's block wherever that has room. */
STAGETIMER_HOT_ void stagetimer_put_slice_(const stagetimer_track_writer_ *writer, uint32_t path,
                                           int64_t start_ns, int64_t end_ns, bool closed) {
    char spare[6 * STAGETIMER_NAME_SIZE_ + 256];
    const stagetimer_path_text_ *text = &writer->texts[path];
    stagetimer_text_ *out = writer->out;
    char *const line = out->capacity - out->used >= sizeof spare ? out->data + out->used : spare;
    char *at =
        (char *)memcpy(line, writer->heads.data + text->head_at, text->head_length) + text->head_length;
    at = stagetimer_micros_(writer, at, (uint64_t)start_ns);
    memcpy(at, ",\"dur\":", 8);
    at = stagetimer_micros_(writer, at + 7, (uint64_t)(end_ns - start_ns));
    memcpy(at, writer->place, sizeof writer->place);
    at[writer->place_length] = '}';
    const size_t length = (size_t)(at - line) + writer->place_length + closed;
    if (line == spare) {
        stagetimer_put_bytes_(out, spare, length);
    } else {
        out->used += length;
        out->length += length;
    }
}

static inline double stagetimer_note_amount_(stagetimer_event_ note) {
    const uint64_t bits = stagetimer_note_value_(note);
    double amount;
    memcpy(&amount, &bits, sizeof amount);
    return amount;
}

STAGETIMER_NOINLINE_ void stagetimer_take_note_(stagetimer_notes_ *notes, stagetimer_event_ note) {
    const stagetimer_note_ kind = stagetimer_note_kind_(note);
    const uint64_t value = stagetimer_note_value_(note);
    if (kind == STAGETIMER_NOTE_STEP_) {
        notes->has_step = true;
        notes->step = (int64_t)value;
    } else if (kind == STAGETIMER_NOTE_LABELS_) {
        notes->labels = (const stagetimer_name_ *)(uintptr_t)value; /* NOLINT(performance-no-int-to-ptr) */
    } else if (kind == STAGETIMER_NOTE_AMOUNT_) {
        notes->amount = stagetimer_note_amount_(note);
    } else {
        notes->request = kind == STAGETIMER_NOTE_REQUEST_ ? value : 0;
        notes->batch = kind == STAGETIMER_NOTE_BATCH_ ? value : 0;
        notes->depth = UINT32_MAX;
    }
}

/* The sums of the counts right inside the slice that is event number `slice`, and ends at `end_ticks`. */
STAGETIMER_COLD_ void stagetimer_put_counts_(const stagetimer_track_writer_ *writer,
                                             const stagetimer_track_ *track, size_t slice, int64_t end_ticks,
                                             uint64_t args_start) {
    const stagetimer_node_ *nodes = writer->paths->nodes;
    const uint32_t path = stagetimer_event_node_(track->events[slice]);
    stagetimer_tree_ sums = stagetimer_new_tree_(sizeof(double));
    for (size_t i = slice + 1; i < track->count; i++) {
        const stagetimer_node_ *node = &nodes[stagetimer_event_node_(track->events[i])];
        int64_t start = 0;
        int64_t end = 0;
        const bool is_recorded =
            node->name && stagetimer_event_ends_(writer->recorded, track->events[i], &start, &end);
        if (node->name && (node->depth <= nodes[path].depth || start > end_ticks)) {
            break;
        }
        if (is_recorded && node->parent == path && node->name->kind == STAGETIMER_COUNT_VALUE_) {
            const uint32_t at = stagetimer_child_(&sums, STAGETIMER_ROOT_, node->name);
            stagetimer_fail_text_(writer->out, at ? 0 : ENOMEM);
            if (at) {
                ((double *)sums.items)[at] += stagetimer_note_amount_(track->events[i - 1]);
            }
        }
    }
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < sums.count; at++) {
        stagetimer_putf_(writer->out, "%s%s\"%s<json>\":%g%s", stagetimer_comma_(writer->out, args_start),
                         at == STAGETIMER_FIRST_NODE_ ? "\"counts\":{" : "", sums.nodes[at].name->text,
                         ((const double *)sums.items)[at], at + 1 == sums.count ? "}" : "");
    }
    stagetimer_free_tree_(&sums);
}

/* The names of a path, outermost first. */
STAGETIMER_COLD_ void stagetimer_put_path_(stagetimer_text_ *out, const stagetimer_tree_ *paths,
                                           uint32_t path) {
    const stagetimer_node_ *node = &paths->nodes[path];
    if (node->parent != STAGETIMER_ROOT_) {
        stagetimer_put_path_(out, paths, node->parent);
    }
    stagetimer_putf_(out, "%s\"%s<json>\"", node->parent != STAGETIMER_ROOT_ ? "," : "",
                     node->name->plain->text);
}

/* Opens a slice's arguments, with all but its counts. Returns where they start. */
STAGETIMER_NOINLINE_ uint64_t stagetimer_put_args_(const stagetimer_track_writer_ *writer,
                                                   const stagetimer_node_ *node,
                                                   const stagetimer_notes_ *notes, bool names_request,
                                                   bool is_orphan) {
    stagetimer_text_ *out = writer->out;
    stagetimer_put_(out, ",\"args\":{");
    const uint64_t start = out->length;
    if (notes->has_step) {
        stagetimer_putf_(out, "\"step\":%jd", notes->step);
    }
    if (names_request) {
        stagetimer_putf_(out, "%s\"%s\":%ju", stagetimer_comma_(out, start),
                         notes->batch ? "batch" : "request", notes->batch + notes->request);
    }
    if (notes->labels) {
        stagetimer_putf_(out, "%s\"labels\":", stagetimer_comma_(out, start));
        stagetimer_put_labels_json_(out, notes->labels);
    }
    if (node->name->kind == STAGETIMER_SHAPE_) {
        const char *quote = stagetimer_is_dims_(node->name->text) ? "" : "\"";
        stagetimer_putf_(out, "%s\"Input Dims\":%s%s<json>%s", stagetimer_comma_(out, start), quote,
                         node->name->text, quote);
    }
    if (is_orphan) {
        stagetimer_putf_(out, "%s\"stack\":[", stagetimer_comma_(out, start));
        stagetimer_put_path_(out, writer->paths, node->parent);
        stagetimer_put_(out, "]");
    }
    return start;
}

/* A gauge is a counter track, and a mark an instant. So is a count, if it has no slice to be an argument of.
 */
STAGETIMER_COLD_ void stagetimer_put_value_event_(const stagetimer_track_writer_ *writer,
                                                  const stagetimer_name_ *name, double amount, int64_t ns) {
    const bool is_gauge = name->kind == STAGETIMER_GAUGE_VALUE_;
    stagetimer_putf_(writer->out, ",\n{\"ph\":%s\",\"name\":\"%s<json>\",\"ts\":%ju<us>%s",
                     is_gauge                               ? "\"C\",\"cat\":\"gauge"
                     : name->kind == STAGETIMER_MARK_VALUE_ ? "\"i\",\"s\":\"t\",\"cat\":\"mark"
                                                            : "\"i\",\"s\":\"t\",\"cat\":\"count",
                     name->text, (uint64_t)ns, writer->place);
    if (is_gauge) {
        stagetimer_putf_(writer->out, ",\"args\":{\"value\":%g}", amount);
    } else if (name->kind == STAGETIMER_COUNT_VALUE_) {
        stagetimer_putf_(writer->out, ",\"args\":{\"counts\":{\"%s<json>\":%g}}", name->text, amount);
    }
    stagetimer_put_(writer->out, "}");
}

/* Event number `i`, which is not a note. */
STAGETIMER_ALWAYS_INLINE_ void stagetimer_put_event_(stagetimer_track_writer_ *writer,
                                                     const stagetimer_track_ *track, size_t i,
                                                     const stagetimer_notes_ *notes) {
    const uint32_t path = stagetimer_event_node_(track->events[i]);
    const stagetimer_node_ *node = &writer->paths->nodes[path];
    int64_t start = 0;
    int64_t end = 0;
    if (!stagetimer_event_ends_(writer->recorded, track->events[i], &start, &end)) {
        return;
    }
    const bool is_enclosed = writer->last_at_depth[node->depth - 1].path == node->parent &&
                             start <= writer->last_at_depth[node->depth - 1].end_ticks;
    const int64_t start_ns = stagetimer_recorded_ns_(writer->recorded, start);
    if (STAGETIMER_RARELY_(stagetimer_is_value_(node->name))) {
        if (node->name->kind != STAGETIMER_COUNT_VALUE_ || !is_enclosed) {
            stagetimer_put_value_event_(writer, node->name, notes->amount, start_ns);
        }
        return;
    }
    const bool is_orphan = !is_enclosed && node->parent != STAGETIMER_ROOT_;
    const bool names_request = node->depth <= notes->depth && (notes->request || notes->batch);
    const bool holds_counts = writer->texts[path].holds_counts;
    const bool has_args = notes->has_step || notes->labels || names_request || is_orphan || holds_counts ||
                          node->name->kind == STAGETIMER_SHAPE_;
    writer->last_at_depth[node->depth].path = path;
    writer->last_at_depth[node->depth].end_ticks = end;
    stagetimer_put_slice_(writer, path, start_ns, stagetimer_recorded_ns_(writer->recorded, end), !has_args);
    if (has_args) {
        const uint64_t args_start = stagetimer_put_args_(writer, node, notes, names_request, is_orphan);
        if (holds_counts) {
            stagetimer_put_counts_(writer, track, i, end, args_start);
        }
        stagetimer_put_(writer->out, "}}");
    }
}

STAGETIMER_HOT_ void stagetimer_put_track_(stagetimer_track_writer_ *writer, const stagetimer_track_ *track) {
    stagetimer_notes_ notes = {0, 0, 0, false, 0, NULL, 0};
    memset(writer->last_at_depth, 0, sizeof writer->last_at_depth);
    for (size_t i = 0; i < track->count && !writer->out->error; i++) {
        const uint32_t path = stagetimer_event_node_(track->events[i]);
        if (!path) {
            stagetimer_take_note_(&notes, track->events[i]);
            continue;
        }
        notes.depth = notes.depth == UINT32_MAX ? writer->paths->nodes[path].depth : notes.depth;
        stagetimer_put_event_(writer, track, i, &notes);
        notes.has_step = false;
        notes.labels = NULL;
    }
}

/* Readies a zeroed writer. Without memory, `out` fails. The caller frees `heads.data` and `texts`. */
static inline void stagetimer_init_track_writer_(stagetimer_track_writer_ *writer, stagetimer_text_ *out,
                                                 const stagetimer_result_ *result) {
    const stagetimer_tree_ *paths = &result->ops->tree;
    char digits[8];
    writer->recorded = result->recorded;
    writer->paths = paths;
    writer->out = out;
    writer->pid = (int)getpid();
    writer->heads = stagetimer_heap_text_();
    writer->texts = (stagetimer_path_text_ *)calloc(paths->count + 1, sizeof *writer->texts);
    for (size_t value = 0; value < 1000; value++) {
        memcpy(writer->triples + 4 * value, stagetimer_digits_(digits + sizeof digits, 1000 + value, 0) + 1,
               3);
    }
    for (uint32_t at = STAGETIMER_FIRST_NODE_; writer->texts && at < paths->count; at++) {
        const stagetimer_name_ *name = paths->nodes[at].name;
        writer->texts[at].head_at = (uint32_t)writer->heads.length;
        stagetimer_putf_(&writer->heads, ",\n{\"ph\":\"X\",\"cat\":\"%s\",\"name\":\"%s<json>\",\"ts\":",
                         name->kind == STAGETIMER_STAGE_ ? "stage" : "op", name->plain->text);
        writer->texts[at].head_length = (uint32_t)writer->heads.length - writer->texts[at].head_at;
        writer->texts[paths->nodes[at].parent].holds_counts |= name->kind == STAGETIMER_COUNT_VALUE_;
    }
    stagetimer_fail_text_(out, writer->texts ? writer->heads.error : ENOMEM);
}

/* ==== src/formats/trace.h ==== */
/* A sorted recording as a Chrome trace. docs/profiles.md describes the format. */

enum { STAGETIMER_TRACE_FORMAT_ = 1 };

/* A device's track has this in its tid, the device's number in the next six bits, and its thread's below
 * those. The tracks of found kernels count up from where a last device's would. */
enum {
    STAGETIMER_DEVICE_TID_ = 1 << 30,
    STAGETIMER_THREAD_TID_BITS_ = 24,
    STAGETIMER_KERNEL_TID_ = STAGETIMER_DEVICE_TID_ + (63 << STAGETIMER_THREAD_TID_BITS_)
};

STAGETIMER_COLD_ void stagetimer_move_to_tid_(stagetimer_track_writer_ *writer, uint64_t tid) {
    stagetimer_text_ place = stagetimer_buffer_text_(writer->place, sizeof writer->place);
    stagetimer_putf_(&place, ",\"pid\":%d,\"tid\":%ju", writer->pid, tid);
    writer->place_length = stagetimer_terminate_(&place);
}

static inline void stagetimer_move_to_(stagetimer_track_writer_ *writer, uint64_t thread,
                                       const stagetimer_device_time_ *on_device) {
    stagetimer_move_to_tid_(writer, on_device ? STAGETIMER_DEVICE_TID_ +
                                                    (on_device->device % 63 << STAGETIMER_THREAD_TID_BITS_) +
                                                    thread % (1 << STAGETIMER_THREAD_TID_BITS_)
                                              : thread % STAGETIMER_DEVICE_TID_);
}

/* Names the current track, and leaves the name's quotes open. */
STAGETIMER_COLD_ void stagetimer_name_track_(const stagetimer_track_writer_ *writer, const char *name) {
    stagetimer_putf_(writer->out, ",\n{\"ph\":\"M\",\"name\":\"thread_name\"%s,\"args\":{\"name\":\"%s<json>",
                     writer->place, name);
}

/* Starts an event that is not a host slice. */
STAGETIMER_COLD_ void stagetimer_put_head_(const stagetimer_track_writer_ *writer, char phase,
                                           const char *category, const char *name, int64_t ns) {
    stagetimer_putf_(writer->out, ",\n{\"ph\":\"%c\",\"cat\":\"%s\",\"name\":\"%s<json>\",\"ts\":%ju<us>",
                     phase, category, name, (uint64_t)ns);
}

static inline int64_t stagetimer_clipped_ns_(const stagetimer_recorded_ *recorded, uint64_t ticks) {
    const int64_t since = (int64_t)(ticks - recorded->origin_ticks);
    return stagetimer_recorded_ns_(recorded,
                                   STAGETIMER_MAX_(STAGETIMER_MIN_(since, recorded->length_ticks), 0));
}

/* The devices' tracks, with an arrow from each scope to its time there. */
static inline void stagetimer_put_slices_(stagetimer_track_writer_ *writer, const char *device) {
    const stagetimer_recorded_ *recorded = writer->recorded;
    for (size_t i = 0; i < recorded->slice_count; i++) {
        const stagetimer_device_time_ *time = &recorded->slices[i].time;
        const stagetimer_device_time_ *before = &recorded->slices[i ? i - 1 : 0].time;
        if (!time->path) {
            continue;
        }
        const char *name = writer->paths->nodes[time->path].name->plain->text;
        stagetimer_move_to_(writer, time->thread, time);
        if (!i || time->thread != before->thread || time->device != before->device) {
            stagetimer_name_track_(writer, device ? device : "device");
            stagetimer_putf_(writer->out, time->device ? ":%u\"}}" : "\"}}", time->device);
        }
        stagetimer_put_head_(writer, 'X', "device", name, time->at_ns);
        stagetimer_putf_(writer->out, ",\"dur\":%ju<us>%s}", (uint64_t)time->ns, writer->place);
        stagetimer_move_to_(writer, time->thread, NULL);
        stagetimer_put_head_(writer, 's', "device", name, stagetimer_clipped_ns_(recorded, time->host_ticks));
        stagetimer_putf_(writer->out, ",\"id\":%zu%s}", i + 1, writer->place);
        stagetimer_move_to_(writer, time->thread, time);
        stagetimer_put_head_(writer, 'f', "device", name, time->at_ns);
        stagetimer_putf_(writer->out, ",\"bp\":\"e\",\"id\":%zu%s}", i + 1, writer->place);
    }
}

static inline void stagetimer_put_spans_(stagetimer_track_writer_ *writer) {
    const stagetimer_recorded_ *recorded = writer->recorded;
    stagetimer_text_ *out = writer->out;
    stagetimer_move_to_(writer, 0, NULL);
    for (size_t i = 0; i < recorded->span_count; i++) {
        const stagetimer_recorded_span_ *span = &recorded->spans[i];
        const size_t id = recorded->slice_count + i + 1;
        stagetimer_put_head_(writer, 'b', "span", span->name->text,
                             stagetimer_clipped_ns_(recorded, span->start_ticks));
        stagetimer_putf_(out, ",\"id\":%zu%s", id, writer->place);
        if (span->request) {
            stagetimer_putf_(out, ",\"args\":{\"request\":%ju", span->request);
            if (span->id) {
                stagetimer_putf_(out, ",\"request_id\":\"%s<json>\"", span->id);
            }
            if (span->labels) {
                stagetimer_put_(out, ",\"labels\":");
                stagetimer_put_labels_json_(out, span->labels);
            }
        }
        stagetimer_put_(out, span->request ? "}}" : "}");
        stagetimer_put_head_(writer, 'e', "span", span->name->text,
                             stagetimer_clipped_ns_(recorded, span->end_ticks));
        stagetimer_putf_(out, ",\"id\":%zu%s}", id, writer->place);
    }
}

STAGETIMER_COLD_ void stagetimer_put_trace_(stagetimer_text_ *out, const stagetimer_result_ *result) {
    const stagetimer_recorded_ *recorded = result->recorded;
    stagetimer_track_writer_ *writer = (stagetimer_track_writer_ *)calloc(1, sizeof *writer);
    if (!writer) {
        stagetimer_fail_text_(out, ENOMEM);
        return;
    }
    stagetimer_init_track_writer_(writer, out, result);
    stagetimer_move_to_(writer, 0, NULL);
    stagetimer_putf_(out,
                     "{\"displayTimeUnit\":\"ns\",\"baseTimeNanoseconds\":%ju,\"distributedInfo\":{\"rank\":%"
                     "u,\"world_size\":%u},"
                     "\"traceEvents\":[\n{\"ph\":\"M\",\"name\":\"process_name\"%s,\"args\":{\"name\":\"%s<"
                     "json> (rank %u)\"}}",
                     recorded->wall_ns, result->rank, result->world_size, writer->place, result->pipeline,
                     result->rank);
    for (size_t i = 0; i < recorded->track_count; i++) {
        stagetimer_move_to_(writer, recorded->tracks[i].thread, NULL);
        stagetimer_name_track_(writer, recorded->tracks[i].name[0] ? recorded->tracks[i].name : "thread");
        stagetimer_put_(out, "\"}}");
        stagetimer_put_track_(writer, &recorded->tracks[i]);
    }
    stagetimer_put_slices_(writer, result->ops->device);
    stagetimer_put_spans_(writer);
    if (recorded->put_kernels) {
        recorded->put_kernels(writer);
    }
    stagetimer_putf_(out, "\n],\"stagetimer\":{\"format\":%d,\"dropped_events\":%ju",
                     STAGETIMER_TRACE_FORMAT_, recorded->dropped);
    stagetimer_putf_(out, result->ops->device ? ",\"device\":\"%s<json>\"}}\n" : "}}\n", result->ops->device);
    free(writer->heads.data);
    free(writer->texts);
    free(writer);
}

/* ==== src/base/zip.h ==== */
/* A zip archive of stored members, which needs no zlib and which every spreadsheet program reads. */

typedef struct {
    stagetimer_text_ *out;
    stagetimer_text_ directory; /* the central directory so far */
    uint32_t members;
} stagetimer_zip_;

static inline stagetimer_zip_ stagetimer_new_zip_(stagetimer_text_ *out) {
    const stagetimer_zip_ zip = {out, stagetimer_heap_text_(), 0};
    return zip;
}

static inline uint32_t stagetimer_crc32_(const char *bytes, size_t count) {
    uint32_t table[256];
    for (uint32_t byte = 0; byte < 256; byte++) {
        table[byte] = byte;
        for (int bit = 0; bit < 8; bit++) {
            table[byte] = table[byte] >> 1 ^ (table[byte] & 1 ? 0xEDB88320U : 0);
        }
    }
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < count; i++) {
        crc = crc >> 8 ^ table[(crc ^ (unsigned char)bytes[i]) & 0xFF];
    }
    return ~crc;
}

STAGETIMER_COLD_ void stagetimer_put_little_endian_(stagetimer_text_ *text, uint64_t value, int size) {
    for (int i = 0; i < size; i++) {
        const char byte = (char)(value >> 8 * i & 0xFF);
        stagetimer_put_bytes_(text, &byte, 1);
    }
}

/* The fields that a member's local header and its directory entry share. */
STAGETIMER_COLD_ void stagetimer_zip_fields_(stagetimer_text_ *text, const char *name, uint32_t crc,
                                             size_t size) {
    stagetimer_put_little_endian_(text, 20, 8);   /* version 2.0, no flags, stored, midnight */
    stagetimer_put_little_endian_(text, 0x21, 2); /* 1 January 1980 */
    stagetimer_put_little_endian_(text, crc, 4);
    stagetimer_put_little_endian_(text, size, 4);
    stagetimer_put_little_endian_(text, size, 4);
    stagetimer_put_little_endian_(text, strlen(name), 4); /* and no extra field */
}

/* Adds heap text as a member, and empties it for the next. */
STAGETIMER_COLD_ void stagetimer_zip_add_(stagetimer_zip_ *zip, const char *name, stagetimer_text_ *content) {
    const uint32_t crc = stagetimer_crc32_(content->data, content->used);
    stagetimer_put_(&zip->directory, "PK\1\2");
    stagetimer_put_little_endian_(&zip->directory, 20, 2);
    stagetimer_zip_fields_(&zip->directory, name, crc, content->used);
    stagetimer_put_little_endian_(&zip->directory, 0, 6); /* no comment, disk 0, not marked as text */
    stagetimer_put_little_endian_(&zip->directory, 0, 4); /* no attributes */
    stagetimer_put_little_endian_(&zip->directory, zip->out->length, 4);
    stagetimer_put_(&zip->directory, name);
    stagetimer_put_(zip->out, "PK\3\4");
    stagetimer_zip_fields_(zip->out, name, crc, content->used);
    stagetimer_put_(zip->out, name);
    stagetimer_put_bytes_(zip->out, content->data, content->used);
    stagetimer_fail_text_(zip->out, content->error);
    zip->members++;
    content->used = 0;
}

STAGETIMER_COLD_ void stagetimer_zip_finish_(stagetimer_zip_ *zip) {
    stagetimer_text_ *out = zip->out;
    const uint64_t start = out->length;
    stagetimer_put_bytes_(out, zip->directory.data, zip->directory.used);
    stagetimer_put_(out, "PK\5\6");
    stagetimer_put_little_endian_(out, 0, 4);
    stagetimer_put_little_endian_(out, zip->members, 2);
    stagetimer_put_little_endian_(out, zip->members, 2);
    stagetimer_put_little_endian_(out, zip->directory.used, 4);
    stagetimer_put_little_endian_(out, start, 6); /* and no comment */
    stagetimer_fail_text_(out, out->length > UINT32_MAX ? EFBIG : zip->directory.error);
    free(zip->directory.data);
}

/* ==== src/formats/workbook.h ==== */
/* The Excel workbook: one sheet for each grouping of the ops, with vllm-omni's column names. Text goes into
 * inline strings, which no spreadsheet evaluates. */

#define STAGETIMER_XML_ "<?xml version=\"1.0\" encoding=\"UTF-8\" standalone=\"yes\"?>\n"
#define STAGETIMER_OOXML_ "http://schemas.openxmlformats.org/"
#define STAGETIMER_SHEET_XMLNS_ " xmlns=\"" STAGETIMER_OOXML_ "spreadsheetml/2006/main\""
#define STAGETIMER_RELATION_ STAGETIMER_OOXML_ "officeDocument/2006/relationships"
#define STAGETIMER_RELATIONS_                                                                                \
    STAGETIMER_XML_ "<Relationships xmlns=\"" STAGETIMER_OOXML_ "package/2006/relationships\">"
#define STAGETIMER_SHEET_TYPE_ "application/vnd.openxmlformats-officedocument.spreadsheetml."

enum { STAGETIMER_EXCEL_ROWS_ = 1048576, STAGETIMER_EXCEL_CELL_ = 32767 };

/* Positions in the styles' cellXfs. */
typedef enum {
    STAGETIMER_XF_BODY_,
    STAGETIMER_XF_HEADING_,
    STAGETIMER_XF_TIME_,
    STAGETIMER_XF_LINES_
} stagetimer_xf_;

typedef struct {
    stagetimer_text_ cells;
    size_t widths[9];
    size_t column, row;
} stagetimer_sheet_;

STAGETIMER_COLD_ void stagetimer_sheet_cell_(stagetimer_sheet_ *sheet, stagetimer_xf_ style, size_t width) {
    stagetimer_putf_(&sheet->cells, "<c r=\"%c%zu\" s=\"%d\"", 'A' + (int)sheet->column, sheet->row,
                     (int)style);
    sheet->widths[sheet->column] = STAGETIMER_MAX_(sheet->widths[sheet->column], width);
    sheet->column++;
}

STAGETIMER_COLD_ void stagetimer_sheet_text_(stagetimer_sheet_ *sheet, stagetimer_xf_ style,
                                             const char *const *lines, size_t count) {
    size_t width = 0;
    for (size_t i = 0; i < count; i++) {
        const size_t line_width = stagetimer_width_(lines[i]);
        width = STAGETIMER_MAX_(width, line_width);
    }
    stagetimer_sheet_cell_(sheet, style,
                           width + (style == STAGETIMER_XF_HEADING_ ? 3 : 0)); /* the filter's button */
    stagetimer_put_(&sheet->cells, " t=\"inlineStr\"><is><t xml:space=\"preserve\">");
    size_t room = STAGETIMER_EXCEL_CELL_;
    for (size_t i = 0; i < count; i++) {
        room = stagetimer_put_xml_(&sheet->cells, i ? "\n" : "", room);
        room = stagetimer_put_xml_(&sheet->cells, lines[i], room);
    }
    stagetimer_put_(&sheet->cells, room < 2 && room ? STAGETIMER_ELLIPSIS_ "</t></is></c>" : "</t></is></c>");
}

STAGETIMER_COLD_ void stagetimer_sheet_number_(stagetimer_sheet_ *sheet, uint64_t value, int decimals) {
    char digits[24];
    const size_t width =
        (size_t)(digits + sizeof digits - stagetimer_digits_(digits + sizeof digits, value, decimals));
    stagetimer_sheet_cell_(sheet, decimals ? STAGETIMER_XF_TIME_ : STAGETIMER_XF_BODY_, width * 4 / 3);
    stagetimer_put_(&sheet->cells, "><v>");
    stagetimer_put_fixed_(&sheet->cells, value, decimals);
    stagetimer_put_(&sheet->cells, "</v></c>");
}

STAGETIMER_COLD_ void stagetimer_sheet_heading_(stagetimer_sheet_ *sheet, const char *before,
                                                const char *device, const char *after) {
    char heading[320];
    const char *line = heading;
    snprintf(heading, sizeof heading, "%s%.255s%s", before, device, after);
    stagetimer_sheet_text_(sheet, STAGETIMER_XF_HEADING_, &line, 1);
}

static inline void stagetimer_sheet_headings_(stagetimer_sheet_ *sheet, const char *device,
                                              stagetimer_grouping by) {
    const char *const devices[] = {"cpu", device};
    stagetimer_sheet_heading_(sheet, "name", "", "");
    stagetimer_sheet_heading_(sheet, "count", "", "");
    stagetimer_sheet_heading_(sheet, "device_type", "", "");
    for (size_t i = 0; i < 2 && devices[i]; i++) {
        stagetimer_sheet_heading_(sheet, "self_", devices[i], "_time_total_us");
        stagetimer_sheet_heading_(sheet, "", devices[i], "_time_total_us");
    }
    if (by != STAGETIMER_BY_NAME) {
        stagetimer_sheet_heading_(sheet, by == STAGETIMER_BY_SHAPE ? "input_shapes" : "stack", "", "");
    }
}

static inline void stagetimer_sheet_row_(stagetimer_sheet_ *sheet, const stagetimer_ops_ *ops,
                                         const stagetimer_op_row_ *row, stagetimer_grouping by) {
    const char *lines[STAGETIMER_STACK_FRAMES_] = {stagetimer_op_name_(ops, row->path)};
    stagetimer_sheet_text_(sheet, STAGETIMER_XF_BODY_, lines, 1);
    stagetimer_sheet_number_(sheet, row->totals.calls, 0);
    lines[0] = ops->device && row->totals.device_ns ? ops->device : "cpu";
    stagetimer_sheet_text_(sheet, STAGETIMER_XF_BODY_, lines, 1);
    stagetimer_sheet_number_(sheet, row->totals.self_ns, 3);
    stagetimer_sheet_number_(sheet, row->totals.total_ns, 3);
    if (ops->device) {
        stagetimer_sheet_number_(sheet, row->totals.self_device_ns, 3);
        stagetimer_sheet_number_(sheet, row->totals.device_ns, 3);
    }
    if (by == STAGETIMER_BY_SHAPE) {
        lines[0] = stagetimer_op_shapes_(ops, row->path);
        stagetimer_sheet_text_(sheet, STAGETIMER_XF_BODY_, lines, 1);
    } else if (by == STAGETIMER_BY_STACK) {
        stagetimer_sheet_text_(sheet, STAGETIMER_XF_LINES_, lines,
                               stagetimer_op_stack_(ops, row->path, lines));
    }
}

/* What the workbook's other parts say about a sheet. */
typedef struct {
    const char *name; /* NULL if it is left out */
    char last_column;
    size_t last_row;
} stagetimer_sheet_range_;

/* Rows past Excel's limit, the smallest ones, are left out. */
static inline void stagetimer_put_sheet_(stagetimer_text_ *xml, const stagetimer_ops_ *ops,
                                         stagetimer_grouping by, stagetimer_sheet_range_ *range) {
    stagetimer_sheet_ sheet = {stagetimer_heap_text_(), {0}, 0, 0};
    const stagetimer_op_rows_ rows = stagetimer_op_rows_of_(ops, by, STAGETIMER_SORT_DEFAULT);
    while (sheet.row <= rows.count && sheet.row < STAGETIMER_EXCEL_ROWS_) {
        const stagetimer_op_row_ *row = sheet.row ? &rows.items[sheet.row - 1] : NULL;
        const unsigned lines = row && by == STAGETIMER_BY_STACK ? ops->tree.nodes[row->path].depth : 1;
        sheet.column = 0;
        stagetimer_putf_(&sheet.cells, "<row r=\"%zu\" ht=\"%u\" customHeight=\"1\">", ++sheet.row,
                         15 * STAGETIMER_MIN_(lines, (unsigned)STAGETIMER_STACK_FRAMES_));
        if (row) {
            stagetimer_sheet_row_(&sheet, ops, row, by);
        } else {
            stagetimer_sheet_headings_(&sheet, ops->device, by);
        }
        stagetimer_put_(&sheet.cells, "</row>");
    }
    range->last_column = (char)('A' + sheet.column - 1);
    range->last_row = sheet.row;
    stagetimer_put_(xml, STAGETIMER_XML_
                    "<worksheet" STAGETIMER_SHEET_XMLNS_ "><sheetViews>"
                    "<sheetView workbookViewId=\"0\"><pane ySplit=\"1\" topLeftCell=\"A2\" "
                    "activePane=\"bottomLeft\" state=\"frozen\"/></sheetView></sheetViews><cols>");
    for (size_t i = 0; i < sheet.column; i++) {
        stagetimer_putf_(xml, "<col min=\"%zu\" max=\"%zu\" width=\"%zu\" customWidth=\"1\"/>", i + 1, i + 1,
                         STAGETIMER_MIN_(sheet.widths[i] + 2, (size_t)100));
    }
    stagetimer_put_(xml, "</cols><sheetData>");
    stagetimer_put_bytes_(xml, sheet.cells.data, sheet.cells.used);
    stagetimer_putf_(xml, "</sheetData><autoFilter ref=\"A1:%c%zu\"/></worksheet>", range->last_column,
                     range->last_row);
    stagetimer_fail_text_(xml, rows.items ? sheet.cells.error : ENOMEM);
    free(sheet.cells.data);
    free(rows.items);
}

/* The parts that say what the others are. */
static inline void stagetimer_add_package_(stagetimer_zip_ *zip, stagetimer_text_ *xml,
                                           const stagetimer_sheet_range_ sheets[3]) {
    stagetimer_put_(
        xml, STAGETIMER_XML_
        "<Types xmlns=\"" STAGETIMER_OOXML_ "package/2006/content-types\">"
        "<Default Extension=\"rels\" "
        "ContentType=\"application/vnd.openxmlformats-package.relationships+xml\"/>"
        "<Override PartName=\"/xl/workbook.xml\" ContentType=\"" STAGETIMER_SHEET_TYPE_ "sheet.main+xml\"/>"
        "<Override PartName=\"/xl/styles.xml\" ContentType=\"" STAGETIMER_SHEET_TYPE_ "styles+xml\"/>");
    for (int i = 0; i < 3; i++) {
        if (sheets[i].name) {
            stagetimer_putf_(
                xml,
                "<Override PartName=\"/xl/worksheets/sheet%d.xml\" ContentType=\"" STAGETIMER_SHEET_TYPE_
                "worksheet+xml\"/>",
                i + 1);
        }
    }
    stagetimer_put_(xml, "</Types>");
    stagetimer_zip_add_(zip, "[Content_Types].xml", xml);
    stagetimer_put_(xml,
                    STAGETIMER_RELATIONS_ "<Relationship Id=\"rId1\" Type=\"" STAGETIMER_RELATION_
                                          "/officeDocument\" Target=\"xl/workbook.xml\"/></Relationships>");
    stagetimer_zip_add_(zip, "_rels/.rels", xml);
    stagetimer_put_(xml, STAGETIMER_RELATIONS_ "<Relationship Id=\"rId4\" Type=\"" STAGETIMER_RELATION_
                                               "/styles\" Target=\"styles.xml\"/>");
    for (int i = 0; i < 3; i++) {
        if (sheets[i].name) {
            stagetimer_putf_(xml,
                             "<Relationship Id=\"rId%d\" Type=\"" STAGETIMER_RELATION_
                             "/worksheet\" Target=\"worksheets/sheet%d.xml\"/>",
                             i + 1, i + 1);
        }
    }
    stagetimer_put_(xml, "</Relationships>");
    stagetimer_zip_add_(zip, "xl/_rels/workbook.xml.rels", xml);
}

/* Spreadsheets find a sheet's filter only through a hidden name for its range. */
static inline void stagetimer_put_sheet_list_(stagetimer_text_ *xml,
                                              const stagetimer_sheet_range_ sheets[3]) {
    stagetimer_put_(xml,
                    STAGETIMER_XML_ "<workbook" STAGETIMER_SHEET_XMLNS_ " xmlns:r=\"" STAGETIMER_RELATION_
                                    "\"><bookViews><workbookView/></bookViews><sheets>");
    for (int i = 0; i < 3; i++) {
        if (sheets[i].name) {
            stagetimer_putf_(xml, "<sheet name=\"%s\" sheetId=\"%d\" r:id=\"rId%d\"/>", sheets[i].name, i + 1,
                             i + 1);
        }
    }
    stagetimer_put_(xml, "</sheets><definedNames>");
    for (int i = 0, position = 0; i < 3; i++) {
        if (sheets[i].name) {
            stagetimer_putf_(xml,
                             "<definedName name=\"_xlnm._FilterDatabase\" localSheetId=\"%d\" hidden=\"1\">"
                             "%s!$A$1:$%c$%zu</definedName>",
                             position++, sheets[i].name, sheets[i].last_column, sheets[i].last_row);
        }
    }
    stagetimer_put_(xml, "</definedNames></workbook>");
}

static inline void stagetimer_put_styles_(stagetimer_text_ *xml) {
    stagetimer_put_(
        xml, STAGETIMER_XML_
        "<styleSheet" STAGETIMER_SHEET_XMLNS_ ">"
        "<numFmts count=\"1\"><numFmt numFmtId=\"164\" formatCode=\"#,##0.000\"/></numFmts>"
        "<fonts count=\"2\"><font><sz val=\"11\"/><name val=\"Calibri\"/></font>"
        "<font><b/><sz val=\"11\"/><name val=\"Calibri\"/></font></fonts>"
        "<fills count=\"2\"><fill><patternFill patternType=\"none\"/></fill>"
        "<fill><patternFill patternType=\"gray125\"/></fill></fills>"
        "<borders count=\"1\"><border/></borders><cellStyleXfs count=\"1\"><xf/></cellStyleXfs>"
        "<cellXfs count=\"4\"><xf/><xf fontId=\"1\" applyFont=\"1\"/><xf numFmtId=\"164\" "
        "applyNumberFormat=\"1\"/>"
        "<xf applyAlignment=\"1\"><alignment wrapText=\"1\"/></xf></cellXfs>"
        "<cellStyles count=\"1\"><cellStyle name=\"Normal\" xfId=\"0\" builtinId=\"0\"/></cellStyles>"
        "</styleSheet>");
}

STAGETIMER_COLD_ void stagetimer_put_workbook_(stagetimer_text_ *out, const stagetimer_ops_ *ops, bool shapes,
                                               bool stacks) {
    stagetimer_sheet_range_ sheets[3] = {
        {"summary", 0, 0}, {shapes ? "by_shape" : NULL, 0, 0}, {stacks ? "by_stack" : NULL, 0, 0}};
    stagetimer_zip_ zip = stagetimer_new_zip_(out);
    stagetimer_text_ xml = stagetimer_heap_text_();
    stagetimer_add_package_(&zip, &xml, sheets);
    for (int by = 0; by < 3; by++) {
        char name[48];
        snprintf(name, sizeof name, "xl/worksheets/sheet%d.xml", by + 1);
        if (sheets[by].name) {
            stagetimer_put_sheet_(&xml, ops, (stagetimer_grouping)by, &sheets[by]);
            stagetimer_zip_add_(&zip, name, &xml);
        }
    }
    stagetimer_put_sheet_list_(&xml, sheets);
    stagetimer_zip_add_(&zip, "xl/workbook.xml", &xml);
    stagetimer_put_styles_(&xml);
    stagetimer_zip_add_(&zip, "xl/styles.xml", &xml);
    stagetimer_zip_finish_(&zip);
    free(xml.data);
}

/* ==== src/formats/outputs.h ==== */
/* The one list of a profile's outputs. A new one is a file with its writer, and a row here. */

typedef struct {
    const char *name;   /* in STAGETIMER_PROFILE_OUTPUTS */
    unsigned bit;       /* in a description's `outputs`; several files may share one */
    const char *suffix; /* NULL if rank 0 logs it instead. A * is the device's name, and without a device
                           there is no file */
    bool compresses;    /* where there is zlib */
    void (*write)(stagetimer_text_ *out, const stagetimer_result_ *result);
} stagetimer_output_;

static inline void stagetimer_write_table_(stagetimer_text_ *out, const stagetimer_result_ *result) {
    const stagetimer_ops_desc desc = {STAGETIMER_BY_NAME, STAGETIMER_SORT_DEFAULT, 0};
    stagetimer_put_ops_table_(out, result->ops, &desc, false);
}

static inline void stagetimer_write_host_stacks_(stagetimer_text_ *out, const stagetimer_result_ *result) {
    stagetimer_put_stacks_(out, result->ops, false);
}

static inline void stagetimer_write_device_stacks_(stagetimer_text_ *out, const stagetimer_result_ *result) {
    stagetimer_put_stacks_(out, result->ops, true);
}

static inline void stagetimer_write_workbook_(stagetimer_text_ *out, const stagetimer_result_ *result) {
    stagetimer_put_workbook_(out, result->ops, !result->omit_shapes, !result->omit_stacks);
}

enum { STAGETIMER_MAX_OUTPUTS_ = 16 };

/* It ends with a row of zeros. */
static inline const stagetimer_output_ *stagetimer_outputs_(void) {
    static const stagetimer_output_ outputs[] = {
        {"trace", STAGETIMER_TRACE, ".trace.json", true, stagetimer_put_trace_},
        {"stacks", STAGETIMER_STACKS, ".stacks_cpu.txt", false, stagetimer_write_host_stacks_},
        {"stacks", STAGETIMER_STACKS, ".stacks_*.txt", false, stagetimer_write_device_stacks_},
        {"workbook", STAGETIMER_WORKBOOK, ".ops.xlsx", false, stagetimer_write_workbook_},
        {"table", STAGETIMER_TABLE, NULL, false, stagetimer_write_table_},
        {NULL, 0, NULL, false, NULL}};
    /* NOLINTNEXTLINE(bugprone-sizeof-expression) */
    STAGETIMER_CHECK_(STAGETIMER_COUNT_(outputs) <= STAGETIMER_MAX_OUTPUTS_);
    return outputs;
}

static inline unsigned stagetimer_all_outputs_(void) {
    unsigned bits = 0;
    for (const stagetimer_output_ *output = stagetimer_outputs_(); output->name; output++) {
        bits |= output->bit;
    }
    return bits;
}

/* ==== src/configure.h ==== */
/* Making a pipeline's settings from the program's choices and the build switches, and replacing them. */

/* Which of the choices a change is of. */
enum {
    STAGETIMER_NEW_DESC_ = 1,
    STAGETIMER_NEW_DEVICE_ = 2,
    STAGETIMER_NEW_TIMING_ = 4,
    STAGETIMER_NEW_MEASURES_ = 8,
    STAGETIMER_NEW_LOG_ = 16
};

/* Needs the process's lock, which also keeps two changes from losing one another. NULL without memory. */
STAGETIMER_COLD_ stagetimer_settings_ *stagetimer_derive_settings_locked_(stagetimer_pipeline_ *pipeline,
                                                                          stagetimer_choices_ choices) {
    const stagetimer_process_ *process = pipeline->handle.process;
    stagetimer_device *device = &choices.desc.device;
    choices.range = NULL;
    for (const stagetimer_engine_ *engine = process->engine; engine; engine = engine->next) {
        if (stagetimer_switches_count_locked_(engine, pipeline)) {
            choices.range = choices.range ? choices.range : engine->switches.range;
            if (pipeline == process->default_pipeline && engine->switches.default_device &&
                !stagetimer_is_a_device_(device)) {
                *device = engine->switches.default_device();
            }
        }
    }
    return stagetimer_new_settings_(pipeline, &pipeline->troubles, &choices);
}

static inline stagetimer_choices_
stagetimer_changed_choices_(stagetimer_choices_ choices, const stagetimer_choices_ *given, unsigned changes) {
    if (changes & STAGETIMER_NEW_DESC_) {
        choices.desc = given->desc;
        choices.log_user = given->desc.user;
    }
    if (changes & (STAGETIMER_NEW_DESC_ | STAGETIMER_NEW_DEVICE_)) {
        choices.desc.device = given->desc.device;
        choices.automatic_device = !stagetimer_is_a_device_(&given->desc.device);
    } else if (choices.automatic_device && stagetimer_is_a_device_(&choices.desc.device)) {
        memset(&choices.desc.device, 0, sizeof choices.desc.device); /* the file that gave it may have gone */
    }
    if (changes & STAGETIMER_NEW_LOG_) {
        choices.desc.log = given->desc.log;
        choices.log_user = given->log_user;
    }
    choices.timing = changes & STAGETIMER_NEW_TIMING_ ? given->timing : choices.timing;
    choices.measures = changes & STAGETIMER_NEW_MEASURES_ ? given->measures : choices.measures;
    return choices;
}

/* What is known stays known, as far as the change leaves it true, so that nothing is probed or warned of
 * twice. */
static inline void stagetimer_keep_findings_(stagetimer_findings_ *found, const stagetimer_findings_ *earlier,
                                             unsigned changes) {
    found->targets_checked = !(changes & STAGETIMER_NEW_DESC_) && STAGETIMER_LOAD_(earlier->targets_checked);
    if (changes & (STAGETIMER_NEW_LOG_ | STAGETIMER_NEW_MEASURES_)) {
        found->timing = STAGETIMER_LOAD_(earlier->timing);
        found->presence = STAGETIMER_LOAD_(earlier->presence);
        found->warnings = STAGETIMER_LOAD_(earlier->warnings);
    }
}

/* With no `changes`, it only applies the build switches anew. Unless just the log or the measures change, it
 * waits for the device's answers, after which the program may free what the earlier device used. */
STAGETIMER_COLD_ stagetimer_status stagetimer_change_settings_(stagetimer_pipeline_ *pipeline,
                                                               const stagetimer_choices_ *given,
                                                               unsigned changes) {
    stagetimer_process_ *process = pipeline->handle.process;
    stagetimer_lock_(&process->lock);
    stagetimer_settings_ *earlier = STAGETIMER_LOAD_(pipeline->settings);
    stagetimer_settings_ *settings = stagetimer_derive_settings_locked_(
        pipeline, stagetimer_changed_choices_(earlier->chosen, given, changes));
    const bool loses_device = settings && changes & STAGETIMER_NEW_DESC_ &&
                              settings->chosen.automatic_device && !earlier->chosen.automatic_device;
    if (settings) {
        stagetimer_keep_findings_(&settings->found, &earlier->found, changes);
        stagetimer_replace_settings_(pipeline, settings);
    }
    stagetimer_unlock_(&process->lock);
    if (!settings) {
        return STAGETIMER_OUT_OF_MEMORY;
    }
    stagetimer_change_epoch_(process);
    if (loses_device) {
        stagetimer_log_(pipeline, STAGETIMER_WARNING,
                        "stagetimer_configure has taken away the device %s; put it in the description, or "
                        "call stagetimer_set_device afterwards",
                        earlier->chosen.desc.device.name);
    }
    if (!(changes & (STAGETIMER_NEW_LOG_ | STAGETIMER_NEW_MEASURES_))) {
        stagetimer_collect_queue_(pipeline, STAGETIMER_WAIT_);
    }
    if (STAGETIMER_LOAD_(pipeline->queue)) {
        stagetimer_release_markers_(pipeline->queue, false);
    }
    stagetimer_release_settings_(earlier);
    return STAGETIMER_OK;
}

/* ==== src/profile/recording.h ==== */
/* Filling a recording within a budget, which pays for all the memory that it holds. What does not fit is
 * summed by path instead, so that the totals stay exact. Everything here runs under the profile's lock. */

/* All the recordings of a profile draw on one. */
typedef struct {
    size_t used, limit;
    bool is_shared; /* so no recording may take more than it leaves, and even totals must be paid for */
} stagetimer_budget_;

typedef struct stagetimer_recording_ {
    stagetimer_recorded_ recorded;
    stagetimer_budget_ *budget;
    size_t bytes;
    int64_t full_at;       /* ticks since the origin; INT64_MAX until the budget runs out */
    bool starved, inexact; /* memory ran out for some events; there was none even for their totals */
    /* The flight recorder's: */
    stagetimer_entry_ in_flight;
    stagetimer_request_ *request; /* that it is attached to */
    bool is_claimed;              /* by a thread that will write or recycle it */
} stagetimer_recording_;

/* How much more it may take. The last sixteenth is for the scopes that are open when the rest runs out. */
static inline size_t stagetimer_affordable_(const stagetimer_recording_ *recording, bool from_reserve) {
    const stagetimer_budget_ *budget = recording->budget;
    const size_t left = budget->limit - budget->used;
    const size_t own_limit = budget->is_shared ? (recording->bytes + left) / 2 : budget->limit;
    return (size_t)stagetimer_minus_(own_limit - (from_reserve ? 0 : own_limit / 16), recording->bytes);
}

static inline void stagetimer_pay_(stagetimer_recording_ *recording, size_t bytes) {
    recording->bytes += bytes;
    recording->budget->used += bytes;
}

static inline void stagetimer_refund_(stagetimer_recording_ *recording, size_t bytes) {
    recording->bytes -= bytes;
    recording->budget->used -= bytes;
}

/* Makes an array hold `needed` items, growing it by a quarter if that can be paid for. Returns it, or NULL.
 */
STAGETIMER_NOINLINE_ void *stagetimer_make_room_(stagetimer_recording_ *recording, void *items,
                                                 size_t *capacity, size_t needed, size_t item_size,
                                                 bool from_reserve) {
    const size_t affordable = *capacity + stagetimer_affordable_(recording, from_reserve) / item_size;
    if ((!from_reserve && recording->full_at != INT64_MAX) || needed > affordable) {
        return NULL;
    }
    if (needed <= *capacity) {
        return items;
    }
    /* Half of the rest at most, so that other threads' tracks find some too. */
    const size_t wanted = needed + STAGETIMER_MIN_(from_reserve ? 0 : needed / 4, (affordable - needed) / 2);
    void *grown = realloc(items, wanted * item_size);
    recording->starved = recording->starved || !grown;
    if (grown) {
        stagetimer_pay_(recording, (wanted - *capacity) * item_size);
        *capacity = wanted;
    }
    return grown;
}

/* A profile with one recording has paid for these along with its paths. */
STAGETIMER_NOINLINE_ void stagetimer_add_overflow_(stagetimer_recording_ *recording, uint32_t path,
                                                   stagetimer_overflow_ part) {
    stagetimer_recorded_ *recorded = &recording->recorded;
    const size_t before = recorded->overflow_capacity;
    void *overflow =
        path < before ? recorded->overflow
        : recording->budget->is_shared
            ? stagetimer_make_room_(recording, recorded->overflow, &recorded->overflow_capacity, path + 1,
                                    sizeof part, true)
            : stagetimer_grow_(recorded->overflow, &recorded->overflow_capacity, path, sizeof part);
    recorded->dropped++;
    if (!overflow) {
        recording->starved = recording->starved || !recording->budget->is_shared;
        recording->inexact = true;
        return;
    }
    recorded->overflow = (stagetimer_overflow_ *)overflow;
    memset(recorded->overflow + before, 0, (recorded->overflow_capacity - before) * sizeof part);
    recorded->overflow[path].calls += part.calls;
    recorded->overflow[path].ticks += part.ticks;
    recorded->overflow[path].device_ns += part.device_ns;
}

/* Only recent tracks are searched, or short-lived threads would make this quadratic. An older one just
 * continues in a new one. */
static inline stagetimer_track_ *stagetimer_find_track_(const stagetimer_recorded_ *recorded,
                                                        const stagetimer_thread_ *thread) {
    for (size_t i = recorded->track_count; i-- > 0 && recorded->track_count - i < 1024;) {
        if (recorded->tracks[i].thread == thread->serial) {
            return &recorded->tracks[i];
        }
    }
    return NULL;
}

/* A recycled recording's tracks keep their memory. NULL without memory or budget. */
STAGETIMER_NOINLINE_ stagetimer_track_ *stagetimer_add_track_(stagetimer_recording_ *recording,
                                                              const stagetimer_thread_ *thread) {
    stagetimer_recorded_ *recorded = &recording->recorded;
    const size_t before = recorded->track_capacity;
    void *tracks = stagetimer_make_room_(recording, recorded->tracks, &recorded->track_capacity,
                                         recorded->track_count < before ? before : before + 1 + before / 4,
                                         sizeof *recorded->tracks, true);
    if (!tracks) {
        return NULL;
    }
    recorded->tracks = (stagetimer_track_ *)tracks;
    memset(recorded->tracks + before, 0, (recorded->track_capacity - before) * sizeof *recorded->tracks);
    stagetimer_track_ *track = &recorded->tracks[recorded->track_count++];
    track->thread = thread->serial;
    track->count = 0;
    track->kept_until = 0;
    memcpy(track->name, thread->name, sizeof track->name);
    return track;
}

/* Returns false if they do not all fit. */
STAGETIMER_NOINLINE_ bool stagetimer_append_events_(stagetimer_recording_ *recording,
                                                    const stagetimer_thread_ *thread,
                                                    const stagetimer_event_ *events, size_t count,
                                                    bool from_reserve) {
    stagetimer_track_ *track = stagetimer_find_track_(&recording->recorded, thread);
    if (!track && (from_reserve || recording->full_at == INT64_MAX)) {
        track = stagetimer_add_track_(recording, thread);
    }
    void *room = track ? stagetimer_make_room_(recording, track->events, &track->capacity,
                                               track->count + count, sizeof *events, from_reserve)
                       : NULL;
    if (!room) {
        return false;
    }
    track->events = (stagetimer_event_ *)room;
    memcpy(track->events + track->count, events, count * sizeof *events);
    track->count += count;
    if (!from_reserve) {
        int64_t start = 0;
        while (!stagetimer_event_node_(events[--count])) {
        }
        stagetimer_event_ends_(&recording->recorded, events[count], &start, &track->kept_until);
    }
    return true;
}

/* Past the budget only the scopes that were open at that moment are kept, so that every kept event has its
 * parents. */
STAGETIMER_NOINLINE_ void stagetimer_record_one_by_one_(stagetimer_recording_ *recording,
                                                        const stagetimer_thread_ *thread,
                                                        const stagetimer_event_ *events, size_t count) {
    const stagetimer_track_ *track = stagetimer_find_track_(&recording->recorded, thread);
    int64_t kept_until = track ? track->kept_until : 0;
    for (size_t at = 0, size = 1; at < count; at += size) {
        int64_t start = 0;
        int64_t end = 0;
        for (size = 1; at + size < count && !stagetimer_event_node_(events[at + size]);) {
            size++;
        }
        if (!stagetimer_event_ends_(&recording->recorded, events[at], &start, &end)) {
            continue;
        }
        if (recording->full_at == INT64_MAX &&
            stagetimer_append_events_(recording, thread, events + at, size, false)) {
            kept_until = end;
            continue;
        }
        recording->full_at = recording->full_at == INT64_MAX ? end : recording->full_at;
        const bool was_open = start < kept_until || (start < recording->full_at && recording->full_at < end);
        if (!was_open || !stagetimer_append_events_(recording, thread, events + at, size, true)) {
            const stagetimer_overflow_ part = {1, (uint64_t)(end - start), 0};
            stagetimer_add_overflow_(recording, stagetimer_event_node_(events[at]), part);
        }
    }
}

STAGETIMER_COLD_ void stagetimer_count_dropped_(stagetimer_pipeline_ *pipeline,
                                                const stagetimer_recording_ *recording, uint64_t before) {
    stagetimer_count_trouble_(&pipeline->troubles,
                              recording->starved ? STAGETIMER_NO_MEMORY_ : STAGETIMER_PROFILE_FULL_,
                              recording->recorded.dropped - before);
}

/* The next three count what they drop as troubles of the pipeline. */
static inline void stagetimer_record_events_(stagetimer_pipeline_ *pipeline, stagetimer_recording_ *recording,
                                             const stagetimer_thread_ *thread,
                                             const stagetimer_event_ *events, size_t count) {
    const uint64_t before = recording->recorded.dropped;
    if (count && !stagetimer_append_events_(recording, thread, events, count, false)) {
        stagetimer_record_one_by_one_(recording, thread, events, count);
        stagetimer_count_dropped_(pipeline, recording, before);
    }
}

STAGETIMER_NOINLINE_ void stagetimer_record_device_time_(stagetimer_pipeline_ *pipeline,
                                                         stagetimer_recording_ *recording,
                                                         const stagetimer_device_time_ *time) {
    stagetimer_recorded_ *recorded = &recording->recorded;
    void *slices = stagetimer_make_room_(recording, recorded->slices, &recorded->slice_capacity,
                                         recorded->slice_count + 1, sizeof *recorded->slices, !time->path);
    if (slices) {
        recorded->slices = (stagetimer_slice_ *)slices;
        recorded->slices[recorded->slice_count++].time = *time;
    } else if (time->path) {
        const stagetimer_overflow_ part = {0, 0, (uint64_t)time->ns};
        stagetimer_add_overflow_(recording, time->path, part);
        stagetimer_count_dropped_(pipeline, recording, recorded->dropped - 1);
    }
}

STAGETIMER_COLD_ void stagetimer_record_span_(stagetimer_pipeline_ *pipeline,
                                              stagetimer_recording_ *recording,
                                              stagetimer_recorded_span_ span, const char *id) {
    stagetimer_recorded_ *recorded = &recording->recorded;
    const size_t id_size = *id ? strlen(id) + 1 : 0;
    void *spans = stagetimer_make_room_(recording, recorded->spans, &recorded->span_capacity,
                                        recorded->span_count + 1, sizeof span, false);
    recorded->spans = spans ? (stagetimer_recorded_span_ *)spans : recorded->spans;
    if (!spans || stagetimer_affordable_(recording, false) < id_size) {
        stagetimer_count_dropped_(pipeline, recording, recorded->dropped);
        recorded->dropped++;
        return;
    }
    span.id = id_size ? (char *)malloc(id_size) : NULL;
    recording->starved = recording->starved || (id_size && !span.id);
    if (span.id) {
        memcpy(span.id, id, id_size);
        stagetimer_pay_(recording, id_size);
    }
    recorded->spans[recorded->span_count++] = span;
}

/* Empties a recording, which keeps its arrays. */
STAGETIMER_NOINLINE_ void stagetimer_restart_recording_(stagetimer_recording_ *recording,
                                                        uint64_t origin_ticks, uint64_t wall_ns) {
    stagetimer_recorded_ *recorded = &recording->recorded;
    for (size_t i = 0; i < recorded->span_count; i++) {
        stagetimer_refund_(recording, recorded->spans[i].id ? strlen(recorded->spans[i].id) + 1 : 0);
        free(recorded->spans[i].id);
    }
    if (recorded->overflow) {
        memset(recorded->overflow, 0, recorded->overflow_capacity * sizeof *recorded->overflow);
    }
    memset(recorded, 0, offsetof(stagetimer_recorded_, tracks));
    recorded->origin_ticks = origin_ticks;
    recorded->wall_ns = wall_ns;
    recorded->length_ticks = recording->full_at = INT64_MAX;
    recording->starved = recording->inexact = false;
}

/* Frees a recording's arrays. The caller gives its bytes back to the budget, so this needs no lock. */
STAGETIMER_COLD_ void stagetimer_free_recorded_(stagetimer_recorded_ *recorded) {
    for (size_t i = 0; i < recorded->track_capacity; i++) {
        free(recorded->tracks[i].events);
    }
    for (size_t i = 0; i < recorded->span_count; i++) {
        free(recorded->spans[i].id);
    }
    free(recorded->tracks);
    free(recorded->slices);
    free(recorded->spans);
    free(recorded->kernels);
    free(recorded->overflow);
    memset(recorded, 0, sizeof *recorded);
}

/* ==== src/profile/flight.h ==== */
/* The flight recorder's recordings: each open request has one, and a finished one's is recycled. Everything
 * here runs under the profile's lock. */

typedef struct {
    stagetimer_list_ attached, spares;
    size_t spare_bytes; /* no more than a quarter of the budget */
    unsigned files;     /* that have been written */
} stagetimer_flight_;

/* The request's recording in the profile that has this serial, or NULL. */
static inline stagetimer_recording_ *stagetimer_recording_of_(const stagetimer_accumulator_ *accumulator,
                                                              uint64_t serial) {
    const stagetimer_request_ *request = stagetimer_as_request_(&accumulator->handle);
    return request && STAGETIMER_LOAD_(request->recording_profile) == serial ? request->recording : NULL;
}

static inline void stagetimer_attach_recording_(stagetimer_flight_ *flight, stagetimer_budget_ *budget,
                                                stagetimer_request_ *request, uint64_t serial,
                                                uint64_t now_ticks) {
    stagetimer_recording_ *recording =
        STAGETIMER_OWNER_(flight->spares.last, stagetimer_recording_, in_flight);
    const bool is_affordable = budget->limit - budget->used >= sizeof *recording;
    if (recording) {
        stagetimer_remove_(&flight->spares, &recording->in_flight);
        flight->spare_bytes -= sizeof *recording + recording->bytes;
    } else if ((recording = is_affordable ? (stagetimer_recording_ *)calloc(1, sizeof *recording) : NULL) !=
               NULL) {
        recording->budget = budget;
        budget->used += sizeof *recording;
    } else {
        stagetimer_raise_(request->accumulator.handle.pipeline,
                          is_affordable ? STAGETIMER_NO_MEMORY_ : STAGETIMER_PROFILE_FULL_);
        return;
    }
    stagetimer_restart_recording_(recording, now_ticks, 0);
    stagetimer_append_(&flight->attached, &recording->in_flight);
    recording->request = request;
    recording->is_claimed = false;
    request->recording = recording;
    STAGETIMER_STORE_(request->recording_profile, serial);
}

/* From here on nothing is added to it. */
static inline void stagetimer_detach_recording_(stagetimer_flight_ *flight,
                                                stagetimer_recording_ *recording) {
    stagetimer_remove_(&flight->attached, &recording->in_flight);
    STAGETIMER_STORE_(recording->request->recording_profile, 0);
    recording->request = NULL;
}

/* For one that is detached. Returns false if it is not kept, and the caller is to free it. */
static inline bool stagetimer_recycle_recording_(stagetimer_flight_ *flight,
                                                 stagetimer_recording_ *recording) {
    stagetimer_restart_recording_(recording, 0, 0);
    const size_t bytes = sizeof *recording + recording->bytes;
    if (flight->spare_bytes + bytes > recording->budget->limit / 4) {
        recording->budget->used -= bytes;
        return false;
    }
    flight->spare_bytes += bytes;
    stagetimer_append_(&flight->spares, &recording->in_flight);
    return true;
}

static inline void stagetimer_free_recording_(stagetimer_recording_ *recording) {
    stagetimer_free_recorded_(&recording->recorded);
    free(recording);
}

/* None may be attached. */
static inline void stagetimer_free_flight_(stagetimer_flight_ *flight) {
    STAGETIMER_CHECK_(!flight->attached.first);
    for (stagetimer_entry_ *entry = flight->spares.first; entry;) {
        stagetimer_recording_ *recording = STAGETIMER_OWNER_(entry, stagetimer_recording_, in_flight);
        entry = entry->next;
        stagetimer_free_recording_(recording);
    }
}

/* ==== src/profile/window.h ==== */
/* The step window: which steps of one request a profile records. It cannot know that a step was the last, so
 * it closes when the next one begins, or the scope around the loop ends. */

typedef struct {
    int steps; /* -1 for every one */
    int warmup_steps;
    uint64_t steps_seen;
    int64_t last_index;
    const stagetimer_lane_ *recording_lane; /* the one whose open step is being recorded, or NULL */
    stagetimer_scope loop;                  /* the scope around the last step */
    uint64_t steps_in_loop;
} stagetimer_window_;

typedef enum {
    STAGETIMER_WINDOW_STAYS_,
    STAGETIMER_WINDOW_OPENS_,
    STAGETIMER_WINDOW_CLOSES_
} stagetimer_window_move_;

static inline uint64_t stagetimer_steps_past_warmup_(const stagetimer_window_ *window) {
    return stagetimer_minus_(window->steps_seen, (uint64_t)window->warmup_steps);
}

static inline uint64_t stagetimer_steps_recorded_(const stagetimer_window_ *window) {
    const uint64_t past = stagetimer_steps_past_warmup_(window);
    return window->steps > 0 ? STAGETIMER_MIN_(past, (uint64_t)window->steps) : past;
}

/* While one thread's step is recorded, other threads' steps are inside that, and do not count. */
static inline bool stagetimer_window_listens_to_(const stagetimer_window_ *window,
                                                 const stagetimer_lane_ *lane) {
    return !window->recording_lane || window->recording_lane == lane;
}

/* `loop` is the scope around the step, or 0. A step with the last one's index is that one again. */
static inline stagetimer_window_move_ stagetimer_window_step_begins_(stagetimer_window_ *window,
                                                                     const stagetimer_lane_ *lane,
                                                                     int64_t index, stagetimer_scope loop) {
    const bool is_new = !window->steps_seen || index != window->last_index;
    window->steps_seen += is_new;
    window->last_index = index;
    window->steps_in_loop = loop == window->loop ? window->steps_in_loop + is_new : 1;
    window->loop = loop;
    const uint64_t place = stagetimer_steps_past_warmup_(window);
    const bool closes = window->steps > 0 && place > (uint64_t)window->steps;
    window->recording_lane = place && !closes ? lane : NULL;
    return closes                 ? STAGETIMER_WINDOW_CLOSES_
           : is_new && place == 1 ? STAGETIMER_WINDOW_OPENS_
                                  : STAGETIMER_WINDOW_STAYS_;
}

/* For a step, or a scope that was around one. A scope that has held only one step may be inside the loop, as
 * in an engine that is called for each. */
static inline stagetimer_window_move_ stagetimer_window_scope_ended_(stagetimer_window_ *window,
                                                                     stagetimer_scope scope) {
    window->recording_lane = NULL;
    return scope == window->loop && window->steps_in_loop > 1 ? STAGETIMER_WINDOW_CLOSES_
                                                              : STAGETIMER_WINDOW_STAYS_;
}

/* ==== src/profile/profile.h ==== */
/* A profile, and a pipeline's profiles.
 *
 * Starting and stopping call hooks, and no thread may wait for another that is in one. So a profile that
 * stops gives up its pipeline's one place at once, and stays among the live ones only until it has taken what
 * is still on its way. */

typedef enum { STAGETIMER_WHOLE_MODE_, STAGETIMER_WINDOW_MODE_, STAGETIMER_FLIGHT_MODE_ } stagetimer_mode_;

/* A stop takes a profile through the last two: stagetimer_stop_recording_ collects, and then the profile is
 * retired from the live ones and written. */
typedef enum {
    STAGETIMER_STARTING_, /* its capture is */
    STAGETIMER_RECORDING_,
    STAGETIMER_COLLECTING_,     /* it has its end, and takes what was buffered or open then */
    STAGETIMER_AWAITING_DEVICE_ /* it takes only device times */
} stagetimer_profile_state_;

typedef enum {
    STAGETIMER_KEEP_GOING_,
    STAGETIMER_STOP_AND_DISCARD_,
    STAGETIMER_STOP_AND_WRITE_
} stagetimer_stop_;

/* A vendor's capture. It belongs to the thread that the profile is `busy` with, or that has stopped it. */
typedef struct {
    const struct stagetimer_finder_ *finder; /* of kernels, or NULL: it runs as one more capture */
    bool is_running;
    stagetimer_status status;
    char suffix[64];
    char path[STAGETIMER_PATH_SIZE_]; /* temporary; empty if there is no file */
} stagetimer_capturing_;

typedef struct stagetimer_profile_ {
    size_t refs; /* atomic */
    /* Constant while it is live: */
    stagetimer_mode_ mode;
    stagetimer_pipeline_ *pipeline;
    stagetimer_settings_ *settings; /* counted */
    const stagetimer_engine_ *starter;
    stagetimer_profile_desc desc; /* with its defaults filled in, and without its strings */
    const stagetimer_codec_ *codec;
    unsigned rank, world_size;
    uint32_t path_limit;
    uint64_t serial;     /* higher than any earlier profile's in the process */
    bool from_variables; /* STAGETIMER_PROFILE started it */
    bool is_inherited;   /* from before a fork */
    char id[STAGETIMER_NAME_SIZE_];
    char folder[STAGETIMER_PATH_SIZE_];
    stagetimer_capturing_ capture;
    /* Under the lock of its pipeline's profiles while it is live: */
    stagetimer_entry_ in_live;
    stagetimer_profile_state_ state;
    const stagetimer_thread_ *busy; /* with its capture's hooks; a stop is left to that thread meanwhile */
    stagetimer_stop_ deferred;
    stagetimer *follows; /* counted: the one request that it records, if there is one */
    uint64_t end_ticks;
    bool has_device_times; /* atomic */
    stagetimer_tree_ paths;
    stagetimer_budget_ budget;
    stagetimer_recording_ whole; /* unless it is a flight recorder */
    stagetimer_window_ window;
    stagetimer_flight_ flight;
    /* Once it has stopped: */
    stagetimer_ops_ ops; /* constant */
    char device[STAGETIMER_DEVICE_NAME_SIZE_];
    unsigned unwritten; /* outputs that failed, and wait for stagetimer_profile_save */
} stagetimer_profile_;

typedef struct stagetimer_profiles_ {
    stagetimer_spinlock_ lock;
    stagetimer_list_ live;        /* oldest first; each is counted */
    stagetimer_profile_ *running; /* the one of those that has the pipeline's place */
    stagetimer_profile_ *last;    /* counted: the last that was written */
    bool is_closed;               /* its pipeline is being destroyed */
    bool has_tried_variables;     /* for the flight recorder, which they start only once */
} stagetimer_profiles_;

/* Locks a pipeline's profiles if any is live. Otherwise it returns NULL, having written nothing. */
static inline stagetimer_profiles_ *stagetimer_lock_live_profiles_(const stagetimer_pipeline_ *pipeline) {
    stagetimer_profiles_ *profiles = STAGETIMER_LOAD_(pipeline->profiles);
    if (!profiles || !STAGETIMER_LOAD_(profiles->live.first)) {
        return NULL;
    }
    stagetimer_lock_(&profiles->lock);
    return profiles;
}

static inline void stagetimer_unlock_profiles_(stagetimer_profiles_ *profiles) {
    if (profiles) {
        stagetimer_unlock_(&profiles->lock);
    }
}

static inline stagetimer_spinlock_ *stagetimer_lock_of_(const stagetimer_profile_ *profile) {
    /* Through a variable, since nvcc crashes on the address of a member behind an atomic load. */
    stagetimer_profiles_ *profiles = STAGETIMER_LOAD_(profile->pipeline->profiles);
    return &profiles->lock;
}

/* The live profile with this serial, if it has got no further than `state`. `profiles` may be NULL. */
STAGETIMER_NOINLINE_ stagetimer_profile_ *
stagetimer_find_profile_locked_(const stagetimer_profiles_ *profiles, uint64_t serial,
                                stagetimer_profile_state_ state) {
    for (stagetimer_entry_ *entry = profiles ? profiles->live.last : NULL; entry; entry = entry->previous) {
        stagetimer_profile_ *profile = STAGETIMER_OWNER_(entry, stagetimer_profile_, in_live);
        if (profile->serial == serial) {
            return profile->state <= state ? profile : NULL;
        }
    }
    return NULL;
}

/* The profile that is recording now, if it is on the clock of these settings. */
static inline stagetimer_profile_ *stagetimer_recorder_locked_(const stagetimer_profiles_ *profiles,
                                                               const stagetimer_settings_ *settings) {
    stagetimer_profile_ *profile = profiles ? profiles->running : NULL;
    return profile && profile->state == STAGETIMER_RECORDING_ &&
                   stagetimer_same_clock_(profile->settings, settings)
               ? profile
               : NULL;
}

static inline stagetimer_profile_ *stagetimer_hold_profile_(stagetimer_profile_ *profile) {
    if (profile) {
        STAGETIMER_ADD_(profile->refs, 1);
    }
    return profile;
}

/* No lock may be held. */
STAGETIMER_COLD_ void stagetimer_release_profile_(stagetimer_profile_ *profile) {
    if (!profile || STAGETIMER_SUBTRACT_(profile->refs, 1)) {
        return;
    }
    stagetimer_free_recorded_(&profile->whole.recorded);
    stagetimer_free_flight_(&profile->flight);
    stagetimer_free_tree_(&profile->paths);
    stagetimer_free_tree_(&profile->ops.tree);
    stagetimer_release_settings_(profile->settings);
    stagetimer_release_(profile->follows);
    free(profile);
}

/* The `i`th recording that work for `target` may go to, or NULL. A batch's work goes into a profile once, and
 * into the flight recording of each member. */
static inline stagetimer_recording_ *stagetimer_destination_locked_(stagetimer_profile_ *profile,
                                                                    stagetimer *target, size_t i) {
    if (profile->mode == STAGETIMER_FLIGHT_MODE_) {
        return stagetimer_recording_of_(stagetimer_charged_at_(target, i), profile->serial);
    }
    return i ? NULL : &profile->whole;
}

static inline size_t stagetimer_destination_count_(const stagetimer_profile_ *profile,
                                                   const stagetimer *target) {
    return profile->mode == STAGETIMER_FLIGHT_MODE_ ? 1 + stagetimer_member_count_(target) : 1;
}

/* Gives a recording its end. */
static inline void stagetimer_end_recording_(stagetimer_recording_ *recording, uint64_t end_ticks,
                                             double ns_per_tick) {
    recording->recorded.length_ticks =
        (int64_t)stagetimer_minus_(end_ticks, recording->recorded.origin_ticks);
    recording->recorded.ns_per_tick = ns_per_tick;
}

/* ==== src/profile/kernels.h ==== */
/* Whether a profile finds kernels by itself, and who does that for it. The finder is in kernels/, and only
 * files with STAGETIMER_CUDA have one. */

/* They are called where a capture's hooks are. If `start` fails, it warns and the profile goes on. */
typedef struct stagetimer_finder_ {
    void (*start)(stagetimer_profile_ *profile);
    void (*stop)(stagetimer_profile_ *profile);
} stagetimer_finder_;

STAGETIMER_COLD_ void stagetimer_go_on_without_kernels_(const stagetimer_profile_ *profile, const char *why) {
    stagetimer_log_(profile->pipeline, STAGETIMER_WARNING, "the profile goes on without finding kernels: %s",
                    why);
}

/* NULL unless the description or the variable asks for one. */
static inline const stagetimer_finder_ *stagetimer_choose_finder_(const stagetimer_profile_ *profile) {
    stagetimer_process_ *process = profile->pipeline->handle.process;
    const stagetimer_word_ variable = stagetimer_env_("STAGETIMER_PROFILE_KERNELS");
    const stagetimer_finder_ *(*finder)(void) = profile->starter->switches.finder;
    if (variable.length && stagetimer_switch_(variable) < 0) {
        stagetimer_reject_variable_(profile->pipeline, "STAGETIMER_PROFILE_KERNELS", "1 or 0");
    }
    if (!profile->desc.kernels && stagetimer_switch_(variable) != 1) {
        return NULL;
    }
    stagetimer_lock_(&process->lock);
    for (const stagetimer_engine_ *engine = process->engine; engine && !finder; engine = engine->next) {
        finder = engine->switches.finder;
    }
    stagetimer_unlock_(&process->lock);
    if (!finder || profile->mode == STAGETIMER_FLIGHT_MODE_) {
        stagetimer_go_on_without_kernels_(profile, finder ? "the flight recorder cannot"
                                                          : "build with STAGETIMER_CUDA");
        return NULL;
    }
    return finder();
}

/* Whether something must be started and stopped with the recording. */
static inline bool stagetimer_has_capture_(const stagetimer_profile_ *profile) {
    return profile->desc.capture.start || profile->capture.finder;
}

/* ==== src/kernels/names.h ==== */
/* Kernels' names: readable ones, if the program has loaded a C++ library that can demangle them. */

#ifdef STAGETIMER_CUDA
typedef struct {
    char *(*demangle)(const char *mangled, char *buffer, size_t *size, int *status); /* may be NULL */
    stagetimer_spinlock_ lock;                                                       /* guards the rest */
    struct {
        uint64_t hash; /* of the mangled name */
        const stagetimer_name_ *name;
    } recent[1024];
} stagetimer_kernel_names_;

static inline void stagetimer_reset_kernel_names_(stagetimer_kernel_names_ *names) {
    static const char *const files[] = {"libstdc++.so.6", "libc++abi.so.1", NULL};
    static const char *const functions[] = {"__cxa_demangle", NULL};
    char why[128];
    memset(names, 0, sizeof *names);
    stagetimer_bind_library_(names, files, functions, why, sizeof why);
}

/* NULL past the limit on names, and without memory. */
STAGETIMER_COLD_ const stagetimer_name_ *stagetimer_new_kernel_name_(const stagetimer_kernel_names_ *names,
                                                                     stagetimer_names_ *table,
                                                                     const char *mangled) {
    char copy[STAGETIMER_NAME_SIZE_];
    int status = 0;
    /* Without the prefix, a C kernel called "f" would come back as "float". */
    char *readable =
        names->demangle && !strncmp(mangled, "_Z", 2) ? names->demangle(mangled, NULL, NULL, &status) : NULL;
    const char *text = readable ? readable : mangled;
    const size_t length =
        stagetimer_copy_text_(copy, sizeof copy, strncmp(text, "void ", 5) ? text : text + 5);
    free(readable);
    return stagetimer_intern_(table, copy, length, STAGETIMER_KERNEL_, NULL,
                              STAGETIMER_LOAD_(table->counts[STAGETIMER_KERNEL_]) < STAGETIMER_MAX_NAMES_);
}

/* Demangling takes longer than many a kernel, so recent names are remembered. */
static inline const stagetimer_name_ *
stagetimer_kernel_name_(stagetimer_kernel_names_ *names, stagetimer_process_ *process, const char *mangled) {
    const size_t length = strlen(mangled);
    const uint64_t hash =
        (uint64_t)stagetimer_hash_(mangled, length, 1) << 32 | stagetimer_hash_(mangled, length, 2);
    const size_t at = (size_t)(hash % STAGETIMER_COUNT_(names->recent));
    stagetimer_lock_(&names->lock);
    const stagetimer_name_ *name = names->recent[at].hash == hash ? names->recent[at].name : NULL;
    stagetimer_unlock_(&names->lock);
    if (!name && (name = stagetimer_new_kernel_name_(names, &process->names, mangled)) != NULL) {
        stagetimer_lock_(&names->lock);
        names->recent[at].hash = hash;
        names->recent[at].name = name;
        stagetimer_unlock_(&names->lock);
    }
    return name ? name : process->own.other_op;
}
#endif

/* ==== src/formats/trace_kernels.h ==== */
/* Found kernels in a Chrome trace: a track for each device and stream, and an arrow from each kernel's scope.
 */

#ifdef STAGETIMER_CUDA
/* A track cannot hold slices that overlap, as a graph's branches may. So a stream gets more rows when it
 * needs them. */
typedef struct {
    size_t count;
    uint32_t tracks; /* of all streams so far */
    struct {
        uint32_t track;
        int64_t free_at_ns;
    } rows[128]; /* as many kernels as a GPU runs at once */
} stagetimer_stream_rows_;

/* Finds the kernel a row, and returns its track. */
static inline uint32_t stagetimer_track_for_(stagetimer_track_writer_ *writer,
                                             stagetimer_stream_rows_ *stream,
                                             const stagetimer_kernel_ *kernel) {
    size_t row = 0;
    while (row < stream->count && row + 1 < STAGETIMER_COUNT_(stream->rows) &&
           stream->rows[row].free_at_ns > kernel->at_ns) {
        row++;
    }
    if (row == stream->count) {
        stream->rows[stream->count++].track = stream->tracks++;
        stagetimer_move_to_tid_(writer, STAGETIMER_KERNEL_TID_ + stream->rows[row].track);
        stagetimer_name_track_(writer, "cuda");
        stagetimer_putf_(writer->out, row ? ":%u stream %u (%zu)\"}}" : ":%u stream %u\"}}", kernel->device,
                         kernel->stream, row + 1);
    }
    stream->rows[row].free_at_ns = kernel->at_ns + kernel->ns;
    return STAGETIMER_KERNEL_TID_ + stream->rows[row].track;
}

/* They must be sorted by device, stream and start. */
STAGETIMER_NOINLINE_ void stagetimer_put_kernels_(stagetimer_track_writer_ *writer) {
    const stagetimer_recorded_ *recorded = writer->recorded;
    stagetimer_text_ *out = writer->out;
    stagetimer_stream_rows_ stream = {0, 0, {{0, 0}}};
    for (size_t i = 0; i < recorded->kernel_count && !out->error; i++) {
        const stagetimer_kernel_ *kernel = &recorded->kernels[i];
        const size_t id = recorded->slice_count + recorded->span_count + i + 1;
        if (i && (kernel->device != kernel[-1].device || kernel->stream != kernel[-1].stream)) {
            stream.count = 0;
        }
        const uint32_t track = stagetimer_track_for_(writer, &stream, kernel);
        stagetimer_move_to_tid_(writer, track);
        stagetimer_put_head_(writer, 'X', kernel->category, kernel->name->text, kernel->at_ns);
        stagetimer_putf_(out, ",\"dur\":%ju<us>%s,\"args\":{\"device\":%u,\"stream\":%u",
                         (uint64_t)kernel->ns, writer->place, kernel->device, kernel->stream);
        stagetimer_putf_(out, kernel->bytes ? ",\"bytes\":%ju}}" : "}}", kernel->bytes);
        if (kernel->depth) {
            stagetimer_move_to_(writer, kernel->thread, NULL);
            stagetimer_put_head_(writer, 's', kernel->category, "launch",
                                 stagetimer_clipped_ns_(recorded, kernel->scope_ticks));
            stagetimer_putf_(out, ",\"id\":%zu%s,\"args\":{\"depth\":%u}}", id, writer->place, kernel->depth);
            stagetimer_move_to_tid_(writer, track);
            stagetimer_put_head_(writer, 'f', kernel->category, "launch", kernel->at_ns);
            stagetimer_putf_(out, ",\"bp\":\"e\",\"id\":%zu%s}", id, writer->place);
        }
    }
}
#endif

/* ==== src/device/runtimes/cupti.h ==== */
/* CUPTI, NVIDIA's tracing library, as far as finding kernels needs it. It is never linked, and its header is
 * not needed. Its records only ever grow at their ends, so these are their beginnings. */

#ifdef STAGETIMER_CUDA
enum {
    /* Kinds of record: */
    STAGETIMER_CUPTI_COPY_ = 1,
    STAGETIMER_CUPTI_FILL_ = 2,
    STAGETIMER_CUPTI_KERNEL_ = 10, /* the kind that lets kernels overlap */
    STAGETIMER_CUPTI_PEER_COPY_ = 22,
    /* Domains of callbacks: */
    STAGETIMER_CUPTI_DRIVER_ = 1,
    STAGETIMER_CUPTI_RUNTIME_ = 2,
    /* Versions: */
    STAGETIMER_CUPTI_OLDEST_ = 14,     /* CUDA 11.1 */
    STAGETIMER_CUPTI_TAKES_A_NO_ = 27, /* earlier ones can crash if they are refused a buffer */
    STAGETIMER_CUPTI_TAKEN_ = 39       /* an error: another tool has subscribed */
};

typedef struct {
    uint32_t kind, unused_1[3];
    uint64_t start, end, unused_2;
    uint32_t device, unused_3, stream, unused_4[10], correlation;
    uint64_t unused_5, name; /* the address of its mangled name */
    uint32_t unused_6[11], graph;
} stagetimer_cupti_kernel_;

/* A fill too. */
typedef struct {
    uint32_t kind;
    uint8_t direction, unused_1[3];
    uint64_t bytes, start, end;
    uint32_t device, unused_2, stream, correlation, unused_3[3], peer_correlation, unused_4[2], graph,
        unused_5, peer_graph;
} stagetimer_cupti_copy_;

/* A call of the program's to CUDA. */
typedef struct {
    int has_returned;
    const char *function;
    const void *unused_1[4];
    uint32_t unused_2;
    const void *unused_3;
    uint32_t correlation;
} stagetimer_cupti_call_;

typedef struct {
    int (*version)(uint32_t *version);
    int (*now)(uint64_t *time);
    int (*subscribe)(void **subscriber, void (*on_call)(void *, int, uint32_t, const void *), void *user);
    int (*unsubscribe)(void *subscriber);
    int (*enable_domain)(uint32_t enable, void *subscriber, int domain);
    int (*register_buffers)(void (*give)(uint8_t **, size_t *, size_t *),
                            void (*take)(void *, uint32_t, uint8_t *, size_t, size_t));
    int (*enable)(int kind);
    int (*disable)(int kind);
    int (*flush)(uint32_t also_unfinished);
    int (*next_record)(uint8_t *buffer, size_t size, void **record);
    int (*dropped)(void *context, uint32_t stream, size_t *count);
} stagetimer_cupti_calls_;

static inline stagetimer_cupti_calls_ *stagetimer_cupti_(void) {
    static stagetimer_cupti_calls_ calls;
    return &calls;
}

/* Programs rarely load it, so this is the one library that we do load: the one that goes with the runtime. */
STAGETIMER_COLD_ int stagetimer_bind_cupti_(char *why, size_t why_size) {
    /* clang-format off */
    static const char *const names[] = {
        "cuptiGetVersion", "cuptiGetTimestamp", "cuptiSubscribe", "cuptiUnsubscribe", "cuptiEnableDomain",
        "cuptiActivityRegisterCallbacks", "cuptiActivityEnable", "cuptiActivityDisable",
        "cuptiActivityFlushAll", "cuptiActivityGetNextRecord", "cuptiActivityGetNumDroppedRecords", NULL};
    /* clang-format on */
    char file[32];
    const char *const files[] = {file, "libcupti.so.13", "libcupti.so.12", NULL};
#if CUDART_VERSION < 12000
    snprintf(file, sizeof file, "libcupti.so.%d.%d", CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
#else
    snprintf(file, sizeof file, "libcupti.so.%d", CUDART_VERSION / 1000);
#endif
    if (!stagetimer_bind_library_(stagetimer_cupti_(), files, names, why, why_size)) {
        return 0;
    }
    if (!dlopen(file, RTLD_LAZY)) {
        snprintf(why, why_size, "cannot load CUPTI (%.200s); add its folder to LD_LIBRARY_PATH", dlerror());
        return -1;
    }
    return stagetimer_bind_library_(stagetimer_cupti_(), files, names, why, why_size);
}

/* Switches the records of kernels, copies and fills on or off. Returns the first error. */
static inline int stagetimer_switch_records_(bool on) {
    static const int kinds[] = {STAGETIMER_CUPTI_KERNEL_, STAGETIMER_CUPTI_COPY_, STAGETIMER_CUPTI_FILL_,
                                STAGETIMER_CUPTI_PEER_COPY_};
    int code = 0;
    for (size_t i = 0; i < STAGETIMER_COUNT_(kinds); i++) {
        const int result = (on ? stagetimer_cupti_()->enable : stagetimer_cupti_()->disable)(kinds[i]);
        code = code ? code : result;
    }
    return code;
}

/* A kernel, a copy or a fill. Its times are on CUPTI's clock, and 0 if it had not finished. */
typedef struct {
    const char *category; /* as PyTorch's traces have it; NULL for any other record */
    const char *name;     /* lasts only as long as the record */
    uint64_t start, end, bytes;
    uint32_t device, stream, correlation;
    bool is_in_graph;
} stagetimer_gpu_work_;

static inline stagetimer_gpu_work_ stagetimer_read_kernel_(const void *record) {
    stagetimer_cupti_kernel_ kernel;
    memcpy(&kernel, record, sizeof kernel);
    const char *name = (const char *)(uintptr_t)kernel.name; /* NOLINT(performance-no-int-to-ptr) */
    const stagetimer_gpu_work_ work = {"kernel",
                                       name && *name ? name : "(unnamed)",
                                       kernel.start,
                                       kernel.end,
                                       0,
                                       kernel.device,
                                       kernel.stream,
                                       kernel.correlation,
                                       kernel.graph != 0};
    return work;
}

static inline stagetimer_gpu_work_ stagetimer_read_record_(const void *record) {
    static const char *const copies[] = {"Memcpy",      "Memcpy HtoD", "Memcpy DtoH", "Memcpy HtoA",
                                         "Memcpy AtoH", "Memcpy AtoA", "Memcpy AtoD", "Memcpy DtoA",
                                         "Memcpy DtoD", "Memcpy HtoH", "Memcpy PtoP"};
    stagetimer_cupti_copy_ copy;
    memset(&copy, 0, sizeof copy);
    memcpy(&copy.kind, record, sizeof copy.kind);
    if (copy.kind == STAGETIMER_CUPTI_KERNEL_) {
        return stagetimer_read_kernel_(record);
    }
    const bool is_fill = copy.kind == STAGETIMER_CUPTI_FILL_;
    const bool is_peer = copy.kind == STAGETIMER_CUPTI_PEER_COPY_;
    const bool is_work = is_fill || is_peer || copy.kind == STAGETIMER_CUPTI_COPY_;
    if (is_work) {
        memcpy(&copy, record, is_peer ? sizeof copy : offsetof(stagetimer_cupti_copy_, unused_5));
    }
    const stagetimer_gpu_work_ work = {
        !is_work  ? NULL
        : is_fill ? "gpu_memset"
                  : "gpu_memcpy",
        is_fill ? "Memset" : copies[copy.direction < STAGETIMER_COUNT_(copies) ? copy.direction : 0],
        copy.start,
        copy.end,
        copy.bytes,
        copy.device,
        copy.stream,
        is_peer ? copy.peer_correlation : copy.correlation,
        (is_peer ? copy.peer_graph : copy.graph) != 0};
    return work;
}
#endif

/* ==== src/profile/recorder.h ==== */
/* How threads' scopes, spans and device times get into a profile. Threads learn of it through the epoch, and
 * buffer their events. Functions that are given a thread, a lane or a frame need that thread's lock. */

/* Whether a scope that begins in the lane now is recorded. */
static inline bool stagetimer_traces_locked_(const stagetimer_profile_ *profile,
                                             const stagetimer_lane_ *lane) {
    if (profile->mode == STAGETIMER_FLIGHT_MODE_) {
        return lane->target->role != STAGETIMER_THE_UNATTRIBUTED_;
    }
    return (profile->mode == STAGETIMER_WHOLE_MODE_ || profile->window.recording_lane) &&
           (!profile->follows || stagetimer_serves_(lane, profile->follows));
}

/* A scope that was open when the profile started is recorded from there on, clipped; but a window has only
 * its steps. */
static inline bool stagetimer_traces_earlier_locked_(const stagetimer_profile_ *profile,
                                                     const stagetimer_lane_ *lane) {
    return profile->mode != STAGETIMER_WINDOW_MODE_ && stagetimer_traces_locked_(profile, lane);
}

static inline bool stagetimer_has_room_for_shapes_locked_(const stagetimer_profile_ *profile) {
    return profile->paths.count < profile->path_limit / 2;
}

/* The profile's path for a node of a lane that is bound, or 0 without room. It goes on from the path of the
 * pipeline's scope that the binding lies in. */
STAGETIMER_NOINLINE_ uint32_t stagetimer_path_locked_(stagetimer_profile_ *profile,
                                                      const stagetimer_lane_ *lane, uint32_t at) {
    const bool is_cached = STAGETIMER_LOAD_(lane->profile) == profile->serial;
    uint32_t path = is_cached ? *stagetimer_path_of_(lane, at) : 0;
    if (path) {
        return path;
    }
    if (at != STAGETIMER_ROOT_) {
        const stagetimer_node_ *node = &lane->tree.nodes[at];
        path = stagetimer_child_within_(profile->pipeline, &profile->paths,
                                        stagetimer_path_locked_(profile, lane, node->parent), node->name,
                                        profile->path_limit);
    } else {
        const stagetimer_frame_ *outer = NULL;
        for (const stagetimer_frame_ *frame = lane->thread->frames + 1; frame->lane != lane; frame++) {
            outer = frame->lane && frame->lane->target->pipeline == profile->pipeline ? frame : outer;
        }
        path =
            outer ? stagetimer_path_locked_(profile, outer->lane, outer->node) : (uint32_t)STAGETIMER_ROOT_;
    }
    if (is_cached) {
        *stagetimer_path_of_(lane, at) = path;
    }
    return path;
}

/* Whether each node of the lane has the same number as its path. That holds for as long as all requests meet
 * the same scopes in the same order. */
static inline bool stagetimer_nodes_are_paths_(const stagetimer_lane_ *lane) {
    const uint32_t count = STAGETIMER_LOAD_(lane->tree.count);
    uint32_t at = STAGETIMER_FIRST_NODE_;
    while (at < count && *stagetimer_path_of_(lane, at) == at) {
        at++;
    }
    return at == count;
}

/* Replaces events' nodes by their paths for as long as the lane knows those. Returns how many it did. */
static inline size_t stagetimer_translate_known_(const stagetimer_profile_ *profile,
                                                 const stagetimer_lane_ *lane, stagetimer_event_ *events,
                                                 size_t count) {
    const stagetimer_lane_totals_ *cache = stagetimer_lane_at_(lane, 0);
    size_t done = 0;
    if (STAGETIMER_LOAD_(lane->profile) != profile->serial) {
        return 0;
    }
    for (uint32_t path; done < count && (path = cache[stagetimer_event_node_(events[done])].path) != 0;
         done++) {
        events[done] = stagetimer_with_node_(events[done], path);
    }
    return done;
}

/* Replaces events' nodes by their paths, and leaves out those that have none. Returns how many are left. */
STAGETIMER_HOT_ size_t stagetimer_translate_locked_(stagetimer_profile_ *profile,
                                                    const stagetimer_lane_ *lane, stagetimer_event_ *events,
                                                    size_t count) {
    size_t kept = 0;
    bool is_lost = false; /* the last event, and so its notes */
    /* Looking at every node saves time only if there are more events. */
    if (STAGETIMER_LOAD_(lane->profile) == profile->serial && STAGETIMER_LOAD_(lane->tree.count) < count &&
        stagetimer_nodes_are_paths_(lane)) {
        return count;
    }
    for (size_t i = 0; i < count; i++) {
        if (kept == i) {
            i += stagetimer_translate_known_(profile, lane, events + i, count - i);
            kept = i;
        }
        if (i < count) {
            const uint32_t node = stagetimer_event_node_(events[i]);
            const uint32_t path = node ? stagetimer_path_locked_(profile, lane, node) : 0;
            is_lost = node ? !path : is_lost;
            events[kept] = stagetimer_with_node_(events[i], path);
            kept += !is_lost;
        }
    }
    return kept;
}

/* Gives a lane's events to the recordings that they belong in, or `only` to that one. */
STAGETIMER_NOINLINE_ void stagetimer_give_events_locked_(stagetimer_profile_ *profile,
                                                         const stagetimer_lane_ *lane,
                                                         stagetimer_event_ *events, size_t count,
                                                         const stagetimer_recording_ *only) {
    const bool had_room = stagetimer_has_room_for_shapes_locked_(profile);
    count = stagetimer_translate_locked_(profile, lane, events, count);
    if (had_room && !stagetimer_has_room_for_shapes_locked_(profile)) {
        stagetimer_change_epoch_(profile->pipeline->handle.process);
    }
    for (size_t i = 0; i < stagetimer_destination_count_(profile, lane->target); i++) {
        stagetimer_recording_ *recording = stagetimer_destination_locked_(profile, lane->target, i);
        if (recording && (!only || recording == only)) {
            stagetimer_record_events_(profile->pipeline, recording, lane->thread, events, count);
        }
    }
}

STAGETIMER_NOINLINE_ void stagetimer_take_events_locked_(stagetimer_thread_ *thread) {
    const stagetimer_lane_ *lane = thread->lane;
    stagetimer_profiles_ *profiles = stagetimer_lock_live_profiles_(lane->target->pipeline);
    stagetimer_profile_ *profile =
        stagetimer_find_profile_locked_(profiles, lane->profile, STAGETIMER_COLLECTING_);
    if (profile && lane->handed_over < profile->serial) {
        stagetimer_give_events_locked_(profile, lane, thread->events, thread->event_count, NULL);
    }
    stagetimer_unlock_profiles_(profiles);
}

/* Records an open scope as if it ended at `end_ticks`. */
STAGETIMER_COLD_ void stagetimer_clip_frame_locked_(stagetimer_profile_ *profile,
                                                    const stagetimer_frame_ *frame, uint64_t end_ticks,
                                                    const stagetimer_recording_ *only) {
    const stagetimer_lane_ *lane = frame->lane;
    const bool has_heard =
        lane->profile == profile->serial; /* so the frame's own flags say whether it is traced */
    stagetimer_event_ events[1 + STAGETIMER_MAX_NOTES_];
    if (!(frame->flags & STAGETIMER_BINDING_) && lane->handed_over < profile->serial &&
        frame->start_ticks <= end_ticks && stagetimer_same_clock_(lane->settings, profile->settings) &&
        (has_heard ? frame->flags & STAGETIMER_TRACED_ : stagetimer_traces_earlier_locked_(profile, lane))) {
        const unsigned flags = frame->flags | (has_heard ? 0U : (unsigned)STAGETIMER_NAMES_REQUEST_);
        stagetimer_give_events_locked_(profile, lane, events,
                                       stagetimer_describe_scope_(events, frame, flags, end_ticks), only);
    }
}

/* Gives the pipeline's profiles that are collecting the thread's open scopes, once. The thread does so itself
 * if it notices first, and otherwise the one that stops the profile does. Its buffer must be empty. */
STAGETIMER_COLD_ void stagetimer_hand_over_locked_(const stagetimer_thread_ *thread,
                                                   const stagetimer_profiles_ *profiles) {
    const stagetimer_frame_ *top = STAGETIMER_LOAD_(thread->top);
    STAGETIMER_EACH_(stagetimer_profile_, profile, profiles->live, in_live) {
        for (const stagetimer_frame_ *frame = top;
             profile->state == STAGETIMER_COLLECTING_ && frame > thread->frames; frame--) {
            if (frame->lane && frame->lane->target->pipeline == profile->pipeline) {
                stagetimer_clip_frame_locked_(profile, frame, profile->end_ticks, NULL);
                if (frame->flags & STAGETIMER_OWNS_LANE_) {
                    stagetimer_note_handed_over_locked_(frame->lane, profile->serial);
                }
            }
        }
    }
}

static inline unsigned stagetimer_tracing_flags_locked_(const stagetimer_profile_ *profile) {
    const int shapes = STAGETIMER_WITH_SHAPES_ |
                       (stagetimer_has_room_for_shapes_locked_(profile) ? STAGETIMER_WITH_NEW_SHAPES_ : 0);
    return (unsigned)((int)(STAGETIMER_TRACED_ | STAGETIMER_NAMES_REQUEST_) |
                      (profile->desc.omit_shapes ? 0 : shapes));
}

/* Brings the lane of a binding in line with its pipeline's profile. Returns the flags for the lane's next
 * scope. */
static inline unsigned stagetimer_update_lane_tracing_locked_(stagetimer_thread_ *thread,
                                                              stagetimer_frame_ *binding) {
    stagetimer_lane_ *lane = binding->lane;
    stagetimer_profiles_ *profiles = stagetimer_lock_live_profiles_(lane->target->pipeline);
    const stagetimer_profile_ *profile = stagetimer_recorder_locked_(profiles, lane->settings);
    const uint64_t serial = profile ? profile->serial : 0;
    if (profiles && (!profile || profiles->live.first != profiles->live.last)) {
        stagetimer_hand_over_locked_(thread, profiles);
    }
    if (lane->profile != serial) {
        const bool traced = profile && stagetimer_traces_earlier_locked_(profile, lane);
        stagetimer_assign_lane_locked_(lane, serial);
        for (stagetimer_frame_ *frame = binding + 1; frame <= thread->top; frame++) {
            if (frame->lane == lane && !(frame->flags & STAGETIMER_BINDING_)) {
                stagetimer_trace_frame_locked_(frame, traced);
            }
        }
    }
    const unsigned flags =
        profile && stagetimer_traces_locked_(profile, lane) ? stagetimer_tracing_flags_locked_(profile) : 0;
    stagetimer_unlock_profiles_(profiles);
    return flags;
}

STAGETIMER_NOINLINE_ unsigned stagetimer_update_thread_tracing_locked_(stagetimer_thread_ *thread) {
    unsigned flags = 0;
    stagetimer_flush_events_locked_(thread);
    for (stagetimer_frame_ *frame = thread->frames + 1; frame <= thread->top; frame++) {
        if (frame->flags & STAGETIMER_OWNS_LANE_) {
            const unsigned lane_flags = stagetimer_update_lane_tracing_locked_(thread, frame);
            flags = frame->lane == thread->lane ? lane_flags : flags;
        }
    }
    return flags;
}

STAGETIMER_NOINLINE_ uint32_t stagetimer_frame_path_locked_(const stagetimer_frame_ *frame) {
    stagetimer_profiles_ *profiles = stagetimer_lock_live_profiles_(frame->lane->target->pipeline);
    stagetimer_profile_ *profile =
        stagetimer_find_profile_locked_(profiles, frame->lane->profile, STAGETIMER_RECORDING_);
    const uint32_t path = profile ? stagetimer_path_locked_(profile, frame->lane, frame->node) : 0;
    stagetimer_unlock_profiles_(profiles);
    return path;
}

/* Device times come late, so they are taken until the profile is written. They cannot be clipped, so a scope
 * that was open at either edge has none of its own. */
STAGETIMER_NOINLINE_ void stagetimer_add_device_time_locked_(const stagetimer_lane_ *lane, uint64_t serial,
                                                             const stagetimer_device_time_ *time) {
    stagetimer_profiles_ *profiles = stagetimer_lock_live_profiles_(lane->target->pipeline);
    stagetimer_profile_ *profile =
        stagetimer_find_profile_locked_(profiles, serial, STAGETIMER_AWAITING_DEVICE_);
    for (size_t i = 0; profile && i < stagetimer_destination_count_(profile, lane->target); i++) {
        stagetimer_recording_ *recording = stagetimer_destination_locked_(profile, lane->target, i);
        if (recording && (int64_t)(time->host_ticks - recording->recorded.origin_ticks) >= 0) {
            stagetimer_record_device_time_(profile->pipeline, recording, time);
            STAGETIMER_STORE_(profile->has_device_times, true);
        }
    }
    stagetimer_unlock_profiles_(profiles);
}

/* Needs the lock of the span's accumulator too. */
STAGETIMER_COLD_ void stagetimer_give_span_locked_(stagetimer_profile_ *profile,
                                                   const stagetimer_open_span_ *span, uint64_t end_ticks) {
    const stagetimer_request_ *request = stagetimer_as_request_(span->target);
    const stagetimer_recorded_span_ recorded = {
        span->name,
        request && span == &request->span ? STAGETIMER_LOAD_(request->label_set) : NULL,
        STAGETIMER_LOAD_(span->start_ticks),
        end_ticks,
        request ? request->number : 0,
        NULL};
    bool is_followed = !profile->follows;
    for (size_t i = 0; !is_followed && i <= stagetimer_member_count_(span->target); i++) {
        is_followed = &stagetimer_charged_at_(span->target, i)->handle == profile->follows;
    }
    if (!is_followed || profile->mode == STAGETIMER_WINDOW_MODE_ || STAGETIMER_LOAD_(span->target->off) ||
        !stagetimer_same_clock_(profile->settings, span->settings) || recorded.start_ticks > end_ticks) {
        return;
    }
    for (size_t i = 0; i < stagetimer_destination_count_(profile, span->target); i++) {
        stagetimer_recording_ *recording = stagetimer_destination_locked_(profile, span->target, i);
        if (recording) {
            stagetimer_record_span_(profile->pipeline, recording, recorded, request ? request->id : "");
        }
    }
}

/* Gives a span to each profile that has not had it: to those that are collecting as far as their ends, and
 * with `has_ended` to the one that is recording. Needs the lock of its accumulator. */
STAGETIMER_NOINLINE_ void stagetimer_offer_span_locked_(stagetimer_open_span_ *span, uint64_t end_ticks,
                                                        bool has_ended) {
    stagetimer_profiles_ *profiles = stagetimer_lock_live_profiles_(span->target->pipeline);
    if (!profiles) {
        return;
    }
    STAGETIMER_EACH_(stagetimer_profile_, profile, profiles->live, in_live) {
        const bool is_collecting = profile->state == STAGETIMER_COLLECTING_;
        if (span->profile < profile->serial &&
            (is_collecting || (has_ended && profile->state == STAGETIMER_RECORDING_))) {
            stagetimer_give_span_locked_(
                profile, span, is_collecting ? STAGETIMER_MIN_(end_ticks, profile->end_ticks) : end_ticks);
            span->profile = profile->serial;
        }
    }
    stagetimer_unlock_profiles_(profiles);
}

static inline void stagetimer_add_span_locked_(stagetimer_open_span_ *span, uint64_t end_ticks) {
    stagetimer_offer_span_locked_(span, end_ticks, true);
}

static inline void stagetimer_clip_spans_(stagetimer_accumulator_ *accumulator) {
    stagetimer_lock_(&accumulator->lock);
    STAGETIMER_EACH_(stagetimer_open_span_, span, accumulator->spans, in_target) {
        stagetimer_offer_span_locked_(span, UINT64_MAX, false);
    }
    stagetimer_unlock_(&accumulator->lock);
}

/* Gives a profile that is recording its end. The caller goes on with stagetimer_stop_recording_. */
static inline void stagetimer_begin_ceasing_locked_(stagetimer_profile_ *profile, uint64_t end_ticks) {
    profile->state = STAGETIMER_COLLECTING_;
    profile->end_ticks = end_ticks;
    stagetimer_end_recording_(&profile->whole, end_ticks, stagetimer_rate_(profile->settings));
    stagetimer_change_epoch_(profile->pipeline->handle.process);
}

static inline bool stagetimer_is_bound_to_locked_(const stagetimer_thread_ *thread,
                                                  const stagetimer_pipeline_ *pipeline) {
    const stagetimer_frame_ *frame = STAGETIMER_LOAD_(thread->top);
    while (frame > thread->frames && !(frame->lane && frame->lane->target->pipeline == pipeline)) {
        frame--;
    }
    return frame > thread->frames;
}

/* Takes what every thread has buffered or open, one thread at a time. The epoch has changed, so none can add
 * an event behind our back. No hook runs. */
STAGETIMER_COLD_ void stagetimer_stop_recording_(stagetimer_profile_ *profile) {
    stagetimer_pipeline_ *pipeline = profile->pipeline;
    stagetimer_process_ *process = pipeline->handle.process;
    for (stagetimer_thread_ *thread = STAGETIMER_LOAD_(process->threads); thread; thread = thread->next) {
        stagetimer_lock_thread_(thread);
        stagetimer_flush_events_locked_(thread);
        stagetimer_profiles_ *profiles = stagetimer_is_bound_to_locked_(thread, pipeline)
                                             ? stagetimer_lock_live_profiles_(pipeline)
                                             : NULL;
        if (profiles) {
            stagetimer_hand_over_locked_(thread, profiles);
        }
        stagetimer_unlock_profiles_(profiles);
        stagetimer_unlock_(&thread->lock);
    }
    for (stagetimer_accumulator_ *each = NULL;
         (each = stagetimer_next_accumulator_(pipeline, each)) != NULL;) {
        stagetimer_clip_spans_(each);
    }
    if (pipeline == process->default_pipeline) {
        stagetimer_clip_spans_(process->unattributed);
    }
    stagetimer_lock_(stagetimer_lock_of_(profile));
    profile->state = STAGETIMER_AWAITING_DEVICE_;
    stagetimer_unlock_(stagetimer_lock_of_(profile));
}

/* ==== src/kernels/launches.h ==== */
/* Which scope launched a kernel. Each launch is noted as the program makes it, under a number that CUPTI
 * repeats in the records of all that it ran. Those come later, in any order. */

#ifdef STAGETIMER_CUDA
typedef struct {
    uint64_t thread, scope_ticks; /* the serial of the launching thread, and the start of its scope */
    uint32_t correlation;
    uint32_t path; /* of that scope; 0 if the profile has none */
    bool is_graph;
    bool is_outside; /* it came before or after the recording */
} stagetimer_launch_;

/* The latest launches, in the order of their numbers. Guarded by the profile's lock. */
typedef struct {
    stagetimer_launch_ *ring;
    size_t capacity;
    uint64_t count; /* of all that were noted */
} stagetimer_launches_;

static inline stagetimer_launch_ *stagetimer_launch_at_(const stagetimer_launches_ *launches, uint64_t i) {
    return &launches->ring[i % launches->capacity];
}

/* The place of the first launch whose number is not below this one. The numbers wrap. */
static inline uint64_t stagetimer_place_of_launch_(const stagetimer_launches_ *launches,
                                                   uint32_t correlation) {
    uint64_t low = stagetimer_minus_(launches->count, launches->capacity);
    for (uint64_t high = launches->count; low < high;) {
        const uint64_t middle = low + (high - low) / 2;
        if ((int32_t)(stagetimer_launch_at_(launches, middle)->correlation - correlation) < 0) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

/* A call of the runtime's and the driver's call inside it share a number, and threads overtake each other. */
static inline void stagetimer_add_launch_(stagetimer_launches_ *launches, const stagetimer_launch_ *launch) {
    const uint64_t oldest = stagetimer_minus_(launches->count + 1, launches->capacity);
    uint64_t place = launches->count;
    while (place > oldest &&
           (int32_t)(stagetimer_launch_at_(launches, place - 1)->correlation - launch->correlation) >= 0) {
        place--;
    }
    if (place < launches->count &&
        stagetimer_launch_at_(launches, place)->correlation == launch->correlation) {
        return;
    }
    for (uint64_t i = launches->count++; i > place; i--) {
        *stagetimer_launch_at_(launches, i) = *stagetimer_launch_at_(launches, i - 1);
    }
    *stagetimer_launch_at_(launches, place) = *launch;
}

/* The thread's innermost scope of the profile's pipeline, if the profile records that. Needs both locks. */
static inline const stagetimer_frame_ *stagetimer_launcher_locked_(const stagetimer_profile_ *profile,
                                                                   const stagetimer_thread_ *thread) {
    for (const stagetimer_frame_ *frame = thread->top; frame > thread->frames; frame--) {
        const stagetimer_lane_ *lane = frame->lane;
        if (lane && !(frame->flags & STAGETIMER_BINDING_) && lane->target->pipeline == profile->pipeline) {
            const bool is_traced = lane->profile == profile->serial
                                       ? frame->flags & STAGETIMER_TRACED_
                                       : stagetimer_traces_earlier_locked_(profile, lane);
            return is_traced && stagetimer_same_clock_(lane->settings, profile->settings) ? frame : NULL;
        }
    }
    return NULL;
}

/* On the launching thread. */
static inline void stagetimer_note_launch_(stagetimer_profile_ *profile, stagetimer_launches_ *launches,
                                           uint32_t correlation, bool is_graph) {
    stagetimer_thread_ *thread = stagetimer_find_thread_(profile->pipeline->handle.process);
    stagetimer_launch_ launch = {0, 0, correlation, 0, is_graph, false};
    if (thread) {
        stagetimer_lock_thread_(thread);
    }
    stagetimer_lock_(stagetimer_lock_of_(profile));
    launch.is_outside = profile->state != STAGETIMER_RECORDING_;
    const stagetimer_frame_ *frame =
        thread && !launch.is_outside ? stagetimer_launcher_locked_(profile, thread) : NULL;
    if (frame) {
        launch.thread = thread->serial;
        launch.scope_ticks = frame->start_ticks;
        launch.path = stagetimer_path_locked_(profile, frame->lane, frame->node);
    }
    stagetimer_add_launch_(launches, &launch);
    stagetimer_unlock_(stagetimer_lock_of_(profile));
    if (thread) {
        stagetimer_unlock_(&thread->lock);
    }
}

/* All zeros if it is not known. Some versions of CUPTI give a graph's nodes a wrong number, so those are
 * believed only if it is a graph's. */
static inline stagetimer_launch_ stagetimer_launch_of_(const stagetimer_launches_ *launches,
                                                       const stagetimer_gpu_work_ *work) {
    const stagetimer_launch_ unknown = {0, 0, 0, 0, false, false};
    const uint64_t place = stagetimer_place_of_launch_(launches, work->correlation);
    const stagetimer_launch_ *launch = stagetimer_launch_at_(launches, place);
    return place < launches->count && launch->correlation == work->correlation &&
                   (launch->is_graph || !work->is_in_graph)
               ? *launch
               : unknown;
}
#endif

/* ==== src/kernels/record.h ==== */
/* Found kernels in a recording. Each is added to the totals of a path under its scope's, and kept for the
 * trace if the budget allows. Their times stay on CUPTI's clock until the last has come. */

#ifdef STAGETIMER_CUDA
static inline uint32_t stagetimer_kernel_path_locked_(stagetimer_profile_ *profile, uint32_t parent,
                                                      const stagetimer_name_ *name) {
    stagetimer_pipeline_ *pipeline = profile->pipeline;
    const uint32_t path =
        stagetimer_child_within_(pipeline, &profile->paths, parent, name, profile->path_limit);
    return path ? path
                : stagetimer_child_within_(pipeline, &profile->paths, parent,
                                           pipeline->handle.process->own.other_op, profile->path_limit);
}

/* Totals that have no events are kept as those of dropped events are. */
static inline void stagetimer_add_totals_(stagetimer_recording_ *recording, uint32_t path, uint64_t time) {
    const stagetimer_overflow_ part = {1, 0, time};
    if (path) {
        stagetimer_add_overflow_(recording, path, part);
        recording->recorded.dropped--;
    }
    recording->inexact = recording->inexact || !path;
}

/* `origin` is the time on CUPTI's clock at which it was started. */
static inline void stagetimer_record_kernel_locked_(stagetimer_profile_ *profile,
                                                    const stagetimer_gpu_work_ *work,
                                                    const stagetimer_name_ *name,
                                                    const stagetimer_launch_ *launch, uint64_t origin) {
    stagetimer_recording_ *recording = &profile->whole;
    stagetimer_recorded_ *recorded = &recording->recorded;
    uint32_t parent = launch->path;
    if (!parent) {
        static const char text[] = "(unattributed)";
        const stagetimer_name_ *nobody = stagetimer_intern_(&profile->pipeline->handle.process->names, text,
                                                            sizeof text - 1, STAGETIMER_OP_, NULL, true);
        parent = nobody ? stagetimer_kernel_path_locked_(profile, STAGETIMER_ROOT_, nobody) : 0;
        stagetimer_add_totals_(recording, parent, 0);
    }
    const stagetimer_kernel_ kernel = {(int64_t)(work->start - origin),
                                       (int64_t)(work->end - work->start),
                                       work->bytes,
                                       launch->thread,
                                       launch->scope_ticks,
                                       work->category,
                                       name,
                                       launch->path ? profile->paths.nodes[parent].depth : 0,
                                       work->device,
                                       work->stream};
    stagetimer_add_totals_(recording, stagetimer_kernel_path_locked_(profile, parent, name),
                           (uint64_t)kernel.ns);
    void *kernels = stagetimer_make_room_(recording, recorded->kernels, &recorded->kernel_capacity,
                                          recorded->kernel_count + 1, sizeof kernel, false);
    if (kernels) {
        recorded->kernels = (stagetimer_kernel_ *)kernels;
        recorded->kernels[recorded->kernel_count++] = kernel;
    } else {
        stagetimer_count_dropped_(profile->pipeline, recording, recorded->dropped);
        recorded->dropped++;
    }
}

/* Puts the kernels of a recording that has ended on the host's clock. CUPTI's origin was at `origin_ns`. No
 * kernel starts before its scope, since viewers drop an arrow that points backwards. */
static inline void stagetimer_convert_kernels_(stagetimer_recorded_ *recorded, int64_t origin_ns,
                                               double ns_per_unit) {
    for (size_t i = 0; i < recorded->kernel_count; i++) {
        stagetimer_kernel_ *kernel = &recorded->kernels[i];
        const int64_t start_ns = origin_ns + (int64_t)((double)kernel->at_ns * ns_per_unit + 0.5);
        const int64_t end_ns =
            origin_ns + (int64_t)((double)(kernel->at_ns + kernel->ns) * ns_per_unit + 0.5);
        const int64_t scope_ns = kernel->depth ? stagetimer_clipped_ns_(recorded, kernel->scope_ticks) : 0;
        kernel->at_ns = STAGETIMER_MAX_(start_ns, scope_ns);
        kernel->ns = end_ns - start_ns;
    }
    for (size_t path = 0; path < recorded->overflow_capacity; path++) {
        recorded->overflow[path].device_ns =
            (uint64_t)((double)recorded->overflow[path].device_ns * ns_per_unit + 0.5);
    }
}

static inline int stagetimer_by_device_and_start_(const void *a, const void *b) {
    const stagetimer_kernel_ *left = (const stagetimer_kernel_ *)a;
    const stagetimer_kernel_ *right = (const stagetimer_kernel_ *)b;
    return left->device != right->device ? STAGETIMER_COMPARE_(left->device, right->device)
                                         : STAGETIMER_COMPARE_(left->at_ns, right->at_ns);
}

static inline int stagetimer_by_stream_and_start_(const void *a, const void *b) {
    const stagetimer_kernel_ *left = (const stagetimer_kernel_ *)a;
    const stagetimer_kernel_ *right = (const stagetimer_kernel_ *)b;
    return left->device == right->device && left->stream != right->stream
               ? STAGETIMER_COMPARE_(left->stream, right->stream)
               : stagetimer_by_device_and_start_(a, b);
}

/* Logs how much of the time since `from_ns` each GPU had work. The kernels must be sorted by device and
 * start. */
static inline void stagetimer_log_busy_(stagetimer_pipeline_ *pipeline, const stagetimer_recorded_ *recorded,
                                        int64_t from_ns, bool is_partial) {
    const stagetimer_kernel_ *end = recorded->kernels + recorded->kernel_count;
    int64_t to_ns = stagetimer_recorded_ns_(recorded, recorded->length_ticks);
    for (const stagetimer_kernel_ *kernel = recorded->kernels; kernel < end; kernel++) {
        from_ns = STAGETIMER_MIN_(from_ns, kernel->at_ns);
        to_ns = STAGETIMER_MAX_(to_ns, kernel->at_ns + kernel->ns);
    }
    const int64_t all_ns = to_ns - from_ns;
    for (const stagetimer_kernel_ *kernel = recorded->kernels; kernel < end;) {
        const stagetimer_kernel_ *first = kernel;
        int64_t busy_ns = 0;
        int64_t until_ns = 0;
        for (; kernel < end && kernel->device == first->device; kernel++) {
            const int64_t start_ns = STAGETIMER_MAX_(kernel->at_ns, until_ns);
            until_ns = STAGETIMER_MAX_(kernel->at_ns + kernel->ns, until_ns);
            busy_ns += until_ns - start_ns;
        }
        stagetimer_log_(pipeline, STAGETIMER_INFO,
                        "cuda:%u was busy for %s%.1f%% of %.2f ms; kernels, copies and fills: %zu",
                        first->device, is_partial ? "at least " : "",
                        stagetimer_percent_((uint64_t)busy_ns, (uint64_t)all_ns), (double)all_ns / 1e6,
                        (size_t)(kernel - first));
    }
}

/* Once no more can come. `missed` counts those that CUPTI could not record. */
STAGETIMER_COLD_ void stagetimer_finish_kernels_(stagetimer_profile_ *profile, int64_t origin_ns,
                                                 double ns_per_unit, uint64_t missed) {
    stagetimer_recorded_ *recorded = &profile->whole.recorded;
    stagetimer_convert_kernels_(recorded, origin_ns, ns_per_unit);
    recorded->put_kernels = stagetimer_put_kernels_;
    profile->ops.device = "cuda";
    if (recorded->kernel_count) {
        qsort(recorded->kernels, recorded->kernel_count, sizeof *recorded->kernels,
              stagetimer_by_device_and_start_);
        stagetimer_log_busy_(profile->pipeline, recorded, STAGETIMER_MAX_(origin_ns, 0),
                             missed || recorded->dropped);
        qsort(recorded->kernels, recorded->kernel_count, sizeof *recorded->kernels,
              stagetimer_by_stream_and_start_);
    } else if (!missed && !recorded->dropped) {
        stagetimer_log_(profile->pipeline, STAGETIMER_INFO, "no kernel ran while the profile recorded");
    }
    if (missed) {
        recorded->dropped += missed;
        profile->whole.inexact = true;
    }
}
#endif

/* ==== src/kernels/finder.h ==== */
/* Finding kernels through CUPTI, for one profile at a time. CUPTI calls us on the program's threads and on
 * its own, also after we have let go of it, so every callback first takes a hold on the profile. */

#ifdef STAGETIMER_CUDA
enum { STAGETIMER_SMALLEST_BUFFER_ = 16 << 10, STAGETIMER_LARGEST_BUFFER_ = 4 << 20 };

/* One moment on both clocks. */
typedef struct {
    uint64_t ticks, cupti_time;
} stagetimer_both_clocks_;

typedef struct {
    /* Atomic: */
    bool is_taken, is_attached, waits_for_exit;
    stagetimer_profile_ *profile; /* NULL once callbacks must leave it alone */
    stagetimer_process_ *process;
    unsigned forks_survived; /* the process's count at the start; a forked child leaves everything alone */
    unsigned holders;        /* callbacks that may be using the profile */
    uint32_t version;
    size_t buffer_size, buffer_limit, buffer_bytes; /* of one; of all that CUPTI may have, and that it has */
    size_t missed;
    /* Set before `profile` is: */
    void *subscriber;
    stagetimer_both_clocks_ start;
    stagetimer_launches_ launches;
    stagetimer_kernel_names_ names;
    /* For a version that cannot be refused a buffer: */
    uint8_t scratch[STAGETIMER_SMALLEST_BUFFER_] __attribute__((aligned(8)));
} stagetimer_finding_;

static inline stagetimer_finding_ *stagetimer_this_finding_(void) {
    static stagetimer_finding_ finding;
    return &finding;
}

static inline bool stagetimer_is_forked_(const stagetimer_finding_ *finding) {
    const stagetimer_process_ *process = STAGETIMER_LOAD_(finding->process);
    return process->forks_survived != STAGETIMER_LOAD_(finding->forks_survived);
}

/* The profile, or NULL. Either way the callback ends by taking one off `holders`. */
static inline stagetimer_profile_ *stagetimer_hold_finding_(stagetimer_finding_ *finding) {
    STAGETIMER_ADD_(finding->holders, 1);
    stagetimer_profile_ *profile = STAGETIMER_LOAD_AFTER_(finding->profile);
    return profile && !stagetimer_is_forked_(finding) ? profile : NULL;
}

/* Takes the last records, and lets go of CUPTI. Work that is still running has no time. */
STAGETIMER_COLD_ void stagetimer_detach_(stagetimer_finding_ *finding) {
    const stagetimer_cupti_calls_ *cupti = stagetimer_cupti_();
    size_t dropped = 0;
    if (STAGETIMER_EXCHANGE_(finding->is_attached, false)) {
        cupti->flush(0);
        stagetimer_switch_records_(false);
        cupti->flush(1);
        STAGETIMER_ADD_(finding->missed, cupti->dropped(NULL, 0, &dropped) ? 0 : dropped);
        cupti->unsubscribe(finding->subscriber);
    }
}

static inline void stagetimer_wait_for_kernels_(const stagetimer_finding_ *finding) {
    char why[128];
    if (STAGETIMER_LOAD_(finding->is_attached) && !stagetimer_bind_driver_(why, sizeof why)) {
        stagetimer_sync_every_gpu_();
    }
}

/* It is registered after CUDA has started, and so runs before CUDA is torn down. The profile may be written
 * later. */
STAGETIMER_COLD_ void stagetimer_detach_at_exit_(void) {
    stagetimer_finding_ *finding = stagetimer_this_finding_();
    if (!stagetimer_is_forked_(finding)) {
        if (!STAGETIMER_LOAD_(finding->process->suspensions)) {
            stagetimer_wait_for_kernels_(finding);
        }
        stagetimer_detach_(finding);
    }
}

static inline void stagetimer_on_call_(void *user, int domain, uint32_t id, const void *data) {
    stagetimer_finding_ *finding = (stagetimer_finding_ *)user;
    const stagetimer_cupti_call_ *call = (const stagetimer_cupti_call_ *)data;
    (void)id;
    if ((domain != STAGETIMER_CUPTI_DRIVER_ && domain != STAGETIMER_CUPTI_RUNTIME_) || !call->function ||
        !(strstr(call->function, "Launch") || strstr(call->function, "Memcpy") ||
          strstr(call->function, "Memset"))) {
        return;
    }
    stagetimer_profile_ *profile = stagetimer_hold_finding_(finding);
    if (profile && !call->has_returned) {
        stagetimer_note_launch_(profile, &finding->launches, call->correlation,
                                strstr(call->function, "Graph") != NULL);
    }
    STAGETIMER_SUBTRACT_(finding->holders, 1);
    if (profile && call->has_returned && !STAGETIMER_EXCHANGE_(finding->waits_for_exit, true)) {
        STAGETIMER_AT_EXIT_(stagetimer_detach_at_exit_);
    }
}

static inline void stagetimer_give_buffer_(uint8_t **buffer, size_t *size, size_t *max_records) {
    stagetimer_finding_ *finding = stagetimer_this_finding_();
    *max_records = 0;
    *size = STAGETIMER_LOAD_(finding->buffer_size);
    *buffer = STAGETIMER_ADD_(finding->buffer_bytes, *size) <= STAGETIMER_LOAD_(finding->buffer_limit)
                  ? (uint8_t *)malloc(*size)
                  : NULL;
    if (!*buffer) {
        const bool needs_one = STAGETIMER_LOAD_(finding->version) < STAGETIMER_CUPTI_TAKES_A_NO_;
        STAGETIMER_SUBTRACT_(finding->buffer_bytes, *size);
        *buffer = needs_one ? finding->scratch : NULL;
        *size = needs_one ? sizeof finding->scratch : 0;
    }
}

static inline void stagetimer_take_record_(stagetimer_finding_ *finding, stagetimer_profile_ *profile,
                                           const stagetimer_gpu_work_ *work) {
    const stagetimer_name_ *name =
        stagetimer_kernel_name_(&finding->names, profile->pipeline->handle.process, work->name);
    stagetimer_lock_(stagetimer_lock_of_(profile));
    const stagetimer_launch_ launch = stagetimer_launch_of_(&finding->launches, work);
    if (!launch.is_outside && (!work->start || work->end < work->start)) {
        STAGETIMER_ADD_(finding->missed, 1);
    } else if (!launch.is_outside) {
        stagetimer_record_kernel_locked_(profile, work, name, &launch, finding->start.cupti_time);
    }
    stagetimer_unlock_(stagetimer_lock_of_(profile));
}

/* The records are read at once, mostly on CUPTI's own thread, so that a long profile needs few buffers. */
static inline void stagetimer_take_buffer_(void *context, uint32_t stream, uint8_t *buffer, size_t size,
                                           size_t filled) {
    stagetimer_finding_ *finding = stagetimer_this_finding_();
    void *record = NULL;
    (void)context;
    (void)stream;
    if (buffer == finding->scratch) { /* threads may have shared it, so it is not read */
        STAGETIMER_ADD_(finding->missed, filled / sizeof(stagetimer_cupti_kernel_));
        return;
    }
    stagetimer_profile_ *profile = stagetimer_hold_finding_(finding);
    while (profile && filled && !stagetimer_cupti_()->next_record(buffer, filled, &record)) {
        const stagetimer_gpu_work_ work = stagetimer_read_record_(record);
        if (work.category) {
            stagetimer_take_record_(finding, profile, &work);
        }
    }
    STAGETIMER_SUBTRACT_(finding->holders, 1);
    STAGETIMER_SUBTRACT_(finding->buffer_bytes, size);
    free(buffer);
}

/* Subscribing comes first: it is what fails without a driver, and buffers must not be taken from another
 * tool. */
static inline int stagetimer_attach_(stagetimer_finding_ *finding, char *why, size_t why_size) {
    const stagetimer_cupti_calls_ *cupti = stagetimer_cupti_();
    uint32_t version = 0;
    if (stagetimer_bind_cupti_(why, why_size) ||
        stagetimer_because_(cupti->version(&version) || version < STAGETIMER_CUPTI_OLDEST_,
                            "CUPTI is older than CUDA 11.1", why, why_size)) {
        return -1;
    }
    STAGETIMER_STORE_(finding->version, version);
    int code = cupti->subscribe(&finding->subscriber, stagetimer_on_call_, finding);
    if (code) {
        snprintf(why, why_size,
                 code == STAGETIMER_CUPTI_TAKEN_
                     ? "another tool, such as Nsight or PyTorch's profiler, has CUPTI (error %d)"
                     : "CUPTI cannot start, as when there is no driver (error %d)",
                 code);
        return code;
    }
    STAGETIMER_STORE_(finding->is_attached, true);
    code = cupti->register_buffers(stagetimer_give_buffer_, stagetimer_take_buffer_);
    code = code ? code : cupti->enable_domain(1, finding->subscriber, STAGETIMER_CUPTI_RUNTIME_);
    code = code ? code : cupti->enable_domain(1, finding->subscriber, STAGETIMER_CUPTI_DRIVER_);
    code = code ? code : stagetimer_switch_records_(true);
    if (code) {
        snprintf(why, why_size, "CUPTI refuses to record (error %d)", code);
        stagetimer_detach_(finding);
    }
    return code;
}

static inline stagetimer_both_clocks_ stagetimer_read_both_clocks_(const stagetimer_settings_ *settings) {
    stagetimer_both_clocks_ moment = {stagetimer_now_(settings, 0), 0};
    stagetimer_cupti_()->now(&moment.cupti_time);
    moment.ticks += stagetimer_minus_(stagetimer_now_(settings, 0), moment.ticks) / 2;
    return moment;
}

/* A quarter of the budget is for CUPTI's buffers, and a sixteenth for the launches. */
static inline int stagetimer_prepare_finding_(stagetimer_finding_ *finding,
                                              const stagetimer_profile_ *profile, char *why,
                                              size_t why_size) {
    const size_t budget = profile->budget.limit;
    const size_t buffer_size = STAGETIMER_MIN_(budget / 256 / 8 * 8, (size_t)STAGETIMER_LARGEST_BUFFER_);
    if (budget / 32 < STAGETIMER_SMALLEST_BUFFER_) {
        return stagetimer_because_(-1, "max_bytes is too small; give it 1 MiB or more", why, why_size);
    }
    STAGETIMER_STORE_(finding->buffer_size,
                      STAGETIMER_MAX_(buffer_size, (size_t)STAGETIMER_SMALLEST_BUFFER_));
    STAGETIMER_STORE_(finding->buffer_limit, budget / 4);
    STAGETIMER_STORE_(finding->missed, 0);
    STAGETIMER_STORE_(finding->forks_survived, profile->pipeline->handle.process->forks_survived);
    STAGETIMER_STORE_(finding->process, profile->pipeline->handle.process);
    stagetimer_reset_kernel_names_(&finding->names);
    finding->launches.count = 0;
    finding->launches.capacity = STAGETIMER_MIN_(budget / 16 / sizeof(stagetimer_launch_), (size_t)1 << 20);
    finding->launches.ring =
        (stagetimer_launch_ *)malloc(finding->launches.capacity * sizeof(stagetimer_launch_));
    return stagetimer_because_(!finding->launches.ring, "out of memory", why, why_size);
}

static inline void stagetimer_give_up_finding_(stagetimer_finding_ *finding) {
    free(finding->launches.ring);
    finding->launches.ring = NULL;
    STAGETIMER_STORE_(finding->is_taken, false);
}

STAGETIMER_COLD_ void stagetimer_start_finding_(stagetimer_profile_ *profile) {
    stagetimer_finding_ *finding = stagetimer_this_finding_();
    char why[320];
    if (STAGETIMER_EXCHANGE_(finding->is_taken, true)) {
        stagetimer_go_on_without_kernels_(profile, "another profile is finding them");
        return;
    }
    const int cancel = stagetimer_forbid_cancel_();
    if (stagetimer_prepare_finding_(finding, profile, why, sizeof why) ||
        stagetimer_attach_(finding, why, sizeof why)) {
        stagetimer_give_up_finding_(finding);
        stagetimer_go_on_without_kernels_(profile, why);
    } else {
        stagetimer_lock_(stagetimer_lock_of_(profile));
        stagetimer_pay_(&profile->whole,
                        finding->buffer_limit + finding->launches.capacity * sizeof(stagetimer_launch_));
        stagetimer_unlock_(stagetimer_lock_of_(profile));
        stagetimer_yield_to_kernels_(profile->pipeline, true);
        finding->start = stagetimer_read_both_clocks_(profile->settings);
        STAGETIMER_STORE_(finding->profile, profile);
    }
    stagetimer_restore_cancel_(cancel);
}

/* PyTorch may have given CUPTI a clock of its own, so the length of its unit is measured. */
STAGETIMER_COLD_ void stagetimer_stop_finding_(stagetimer_profile_ *profile) {
    stagetimer_finding_ *finding = stagetimer_this_finding_();
    stagetimer_hook_ hook;
    if (STAGETIMER_LOAD_(finding->profile) != profile || stagetimer_is_forked_(finding)) {
        return;
    }
    if (stagetimer_enter_device_(&hook, profile->settings)) {
        stagetimer_wait_for_kernels_(finding);
        stagetimer_leave_hook_(&hook);
    }
    const stagetimer_both_clocks_ end = stagetimer_read_both_clocks_(profile->settings);
    stagetimer_detach_(finding);
    (void)STAGETIMER_EXCHANGE_(finding->profile, NULL);
    for (unsigned attempt = 0; STAGETIMER_LOAD_AFTER_(finding->holders); attempt++) {
        stagetimer_back_off_(attempt);
    }
    const int64_t start_ns = stagetimer_since_origin_ns_(&profile->whole.recorded, finding->start.ticks);
    const int64_t length_ns = stagetimer_since_origin_ns_(&profile->whole.recorded, end.ticks) - start_ns;
    const uint64_t units = stagetimer_minus_(end.cupti_time, finding->start.cupti_time);
    stagetimer_finish_kernels_(profile, start_ns,
                               units && length_ns > 0 ? (double)length_ns / (double)units : 1,
                               STAGETIMER_LOAD_(finding->missed));
    stagetimer_yield_to_kernels_(profile->pipeline, false);
    stagetimer_give_up_finding_(finding);
}

/* CUPTI cannot be made to forget our callbacks, so a library that offers them is never unloaded. */
#if STAGETIMER_UNLOADABLE_
extern int stagetimer_dladdr_(const void *address, const char *info[4]) STAGETIMER_FROM_LIBC_("dladdr");
#endif

STAGETIMER_COLD_ const stagetimer_finder_ *stagetimer_cupti_finder_(void) {
    static const stagetimer_finder_ finder = {stagetimer_start_finding_, stagetimer_stop_finding_};
#if STAGETIMER_UNLOADABLE_
    const char *info[4] = {NULL};
    if (stagetimer_dladdr_(&finder, info) && !dlopen(info[0], RTLD_LAZY | STAGETIMER_NOLOAD_)) {
        dlerror(); /* it is the program itself */
    }
#endif
    return &finder;
}

#define STAGETIMER_FINDER_ stagetimer_cupti_finder_
#else
#define STAGETIMER_FINDER_ NULL
#endif

/* ==== src/base/gzip.h ==== */
/* The gzip codec, under STAGETIMER_ZLIB. It writes one member, and accepts nothing else on reading back. */

#ifdef STAGETIMER_ZLIB
#include <zlib.h>

enum { STAGETIMER_GZIP_WINDOW_ = 15 + 16 };

static inline int stagetimer_gzip_write_(stagetimer_file_ *file, bool last) {
    z_stream *stream = (z_stream *)file->codec_state;
    if (!stream) {
        stream = (z_stream *)calloc(1, sizeof *stream);
        /* Level 1 is three times as fast as the default, for files a sixth larger. */
        if (!stream || deflateInit2(stream, 1, Z_DEFLATED, STAGETIMER_GZIP_WINDOW_, 8, Z_DEFAULT_STRATEGY)) {
            free(stream);
            return ENOMEM;
        }
        file->codec_state = stream;
    }
    char *packed = file->text.data + STAGETIMER_BLOCK_SIZE_;
    int error = 0;
    stream->next_in = (Bytef *)file->text.data;
    stream->avail_in = (uInt)file->text.used;
    do {
        stream->next_out = (Bytef *)packed;
        stream->avail_out = STAGETIMER_BLOCK_SIZE_;
        deflate(stream, last ? Z_FINISH : Z_NO_FLUSH);
        error = stagetimer_write_all_(file->descriptor, packed, STAGETIMER_BLOCK_SIZE_ - stream->avail_out);
    } while (!error && !stream->avail_out);
    if (last) {
        deflateEnd(stream);
        free(stream);
        file->codec_state = NULL;
    }
    return error;
}

static inline int stagetimer_gzip_verify_(stagetimer_file_ *file) {
    z_stream stream;
    memset(&stream, 0, sizeof stream);
    if (inflateInit2(&stream, STAGETIMER_GZIP_WINDOW_)) {
        return ENOMEM;
    }
    uint64_t length = 0;
    size_t count = 0;
    int result = Z_OK;
    int error = 0;
    while (!error && result == Z_OK) {
        if (!stream.avail_in) {
            error = stagetimer_read_block_(file->descriptor, file->text.data, &count);
            stream.next_in = (Bytef *)file->text.data;
            stream.avail_in = (uInt)count;
        }
        stream.next_out = (Bytef *)file->text.data + STAGETIMER_BLOCK_SIZE_;
        stream.avail_out = STAGETIMER_BLOCK_SIZE_;
        result = inflate(&stream, Z_NO_FLUSH); /* checks the CRC at the member's end */
        length += STAGETIMER_BLOCK_SIZE_ - stream.avail_out;
    }
    error = error ? error : stagetimer_read_block_(file->descriptor, file->text.data, &count);
    const bool whole = result == Z_STREAM_END && length == file->text.length && !stream.avail_in && !count;
    inflateEnd(&stream);
    return error ? error : result == Z_MEM_ERROR ? ENOMEM : whole ? 0 : EBADMSG;
}
#endif

/* The codec for traces: gzip if this file was built with zlib, or else plain. */
static inline const stagetimer_codec_ *stagetimer_trace_codec_(void) {
#ifdef STAGETIMER_ZLIB
    static const stagetimer_codec_ codec = {".gz", stagetimer_gzip_write_, stagetimer_gzip_verify_};
    return &codec;
#else
    return stagetimer_plain_();
#endif
}

/* ==== src/profile/ranks.h ==== */
/* This process's rank among those that a launcher started. */

/* The first of the comma-separated variables that is set to a number. */
STAGETIMER_COLD_ unsigned stagetimer_first_number_(stagetimer_pipeline_ *pipeline, const char *variables,
                                                   unsigned otherwise) {
    for (stagetimer_word_ word; (word = stagetimer_next_item_(&variables)).length;) {
        char variable[32] = "";
        uint64_t number = 0;
        memcpy(variable, word.at, word.length);
        word = stagetimer_env_(variable);
        if (stagetimer_parse_count_(word, &number) && number <= INT32_MAX) {
            return (unsigned)number;
        }
        if (word.length) {
            stagetimer_reject_variable_(pipeline, variable, "a whole number");
        }
    }
    return otherwise;
}

/* Slurm's variables come last, because the launchers that run under it inherit them. */
STAGETIMER_COLD_ void stagetimer_find_rank_(stagetimer_pipeline_ *pipeline, unsigned *rank,
                                            unsigned *world_size) {
    stagetimer_process_ *process = pipeline->handle.process;
    stagetimer_lock_(&process->lock);
    *rank = process->rank;
    *world_size = process->world_size;
    stagetimer_unlock_(&process->lock);
    if (!*world_size) {
        *rank = stagetimer_first_number_(
            pipeline,
            "RANK,OMPI_COMM_WORLD_RANK,MV2_COMM_WORLD_RANK,PMIX_RANK,PMI_RANK,PALS_RANKID,SLURM_PROCID", 0);
        *world_size = stagetimer_first_number_(
            pipeline, "WORLD_SIZE,OMPI_COMM_WORLD_SIZE,MV2_COMM_WORLD_SIZE,PMI_SIZE,SLURM_NTASKS", 1);
        *world_size = STAGETIMER_MAX_(*world_size, *rank + 1);
    }
}

STAGETIMER_API_ stagetimer_status stagetimer_set_rank(int rank, int world_size) {
    if (rank < 0 || rank >= world_size) {
        return STAGETIMER_INVALID_ARGUMENT;
    }
    const STAGETIMER_CALLER_ caller = stagetimer_enter_thread_();
    if (!caller.thread) {
        return STAGETIMER_OUT_OF_MEMORY;
    }
    stagetimer_set_process_rank_(caller.thread->process, (unsigned)rank, (unsigned)world_size);
    return STAGETIMER_OK;
}

/* ==== src/profile/files.h ==== */
/* A profile's files: their names, and writing each whether or not the others failed. All are written before
 * any hook hears of one, so that an exit need not wait for a hook to have them. */

/* The writing of one set of files. No other thread touches what it uses, so no lock is held. */
typedef struct {
    const stagetimer_profile_ *profile;
    stagetimer_result_ result;
    const char *id;
    unsigned copy; /* from 2 up it follows the id, because the plain name was taken */
    stagetimer_status status;
    char path[STAGETIMER_PATH_SIZE_];
} stagetimer_job_;

/* What became of one file. */
typedef struct {
    bool was_tried;
    int error;
    unsigned copy;
} stagetimer_delivery_;

STAGETIMER_COLD_ void stagetimer_name_file_(stagetimer_job_ *job, unsigned copy, const char *suffix,
                                            const char *last_suffix) {
    const stagetimer_profile_ *profile = job->profile;
    const char *star = strchr(suffix, '*');
    stagetimer_text_ text = stagetimer_buffer_text_(job->path, sizeof job->path);
    stagetimer_putf_(&text, "%s/%s<file>", profile->folder[1] ? profile->folder : "", job->id);
    stagetimer_putf_(&text, copy > 1 ? "-%u-" : "-", copy);
    if (profile->mode == STAGETIMER_WINDOW_MODE_) {
        stagetimer_putf_(&text, "%ju_steps",
                         profile->window.steps > 0 ? (uint64_t)profile->window.steps
                                                   : stagetimer_steps_recorded_(&profile->window));
    } else {
        stagetimer_put_(&text, "full_stages");
    }
    stagetimer_putf_(&text, "-global-rank%u", profile->rank);
    stagetimer_put_bytes_(&text, suffix, star ? (size_t)(star - suffix) : strlen(suffix));
    if (star) {
        stagetimer_putf_(&text, "%s<file>%s", job->result.ops->device ? job->result.ops->device : "device",
                         star + 1);
    }
    stagetimer_put_(&text, last_suffix);
    stagetimer_terminate_(&text);
}

STAGETIMER_COLD_ bool stagetimer_is_taken_(stagetimer_job_ *job, const char *suffix,
                                           const char *last_suffix) {
    stagetimer_name_file_(job, job->copy, suffix, last_suffix);
    return !access(job->path, F_OK);
}

/* Moves on to a base name that no file of any kind has, so that a profile's files stay together. */
STAGETIMER_COLD_ void stagetimer_choose_base_(stagetimer_job_ *job) {
    for (bool taken = true; taken;) {
        job->copy++;
        taken = stagetimer_is_taken_(job, "", job->profile->capture.suffix);
        for (const stagetimer_output_ *output = stagetimer_outputs_(); output->name && !taken; output++) {
            taken =
                output->suffix && (stagetimer_is_taken_(job, output->suffix, "") ||
                                   (output->compresses && stagetimer_is_taken_(job, output->suffix, ".gz")));
        }
    }
}

/* Gives a finished file its name. */
STAGETIMER_COLD_ stagetimer_delivery_ stagetimer_deliver_(stagetimer_job_ *job, const char *temporary,
                                                          const char *suffix, const char *last_suffix) {
    stagetimer_delivery_ delivery = {true, EEXIST, 0};
    for (int attempt = 0; delivery.error == EEXIST && attempt < 1000; attempt++) {
        if (attempt) {
            stagetimer_choose_base_(job); /* another process got there first */
        }
        stagetimer_name_file_(job, delivery.copy = job->copy, suffix, last_suffix);
        delivery.error = stagetimer_publish_(temporary, job->path);
    }
    return delivery;
}

static inline const stagetimer_codec_ *stagetimer_codec_for_(const stagetimer_job_ *job,
                                                             const stagetimer_output_ *output) {
    return output->compresses && job->profile->codec ? job->profile->codec : stagetimer_plain_();
}

STAGETIMER_COLD_ stagetimer_delivery_ stagetimer_write_file_(stagetimer_job_ *job,
                                                             const stagetimer_output_ *output) {
    const stagetimer_codec_ *codec = stagetimer_codec_for_(job, output);
    stagetimer_file_ file;
    stagetimer_file_open_(&file, job->profile->folder, codec);
    output->write(&file.text, &job->result);
    stagetimer_delivery_ delivery = {true, stagetimer_file_close_(&file), job->copy};
    if (!delivery.error &&
        (delivery = stagetimer_deliver_(job, file.temporary, output->suffix, codec->suffix)).error) {
        unlink(file.temporary);
    }
    return delivery;
}

/* Tells the log and the program's hook of a file. Returns whether it is there. */
STAGETIMER_COLD_ bool stagetimer_announce_(stagetimer_job_ *job, stagetimer_delivery_ delivery,
                                           const char *suffix, const char *last_suffix) {
    const stagetimer_profile_ *profile = job->profile;
    stagetimer_hook_ hook;
    stagetimer_name_file_(job, delivery.copy, suffix, last_suffix);
    if (delivery.error) {
        job->status = delivery.error == ENOMEM ? STAGETIMER_OUT_OF_MEMORY : STAGETIMER_IO_ERROR;
        stagetimer_log_(profile->pipeline, STAGETIMER_ERROR, "cannot write %s: %s%s", job->path,
                        stagetimer_file_error_(delivery.error),
                        profile->mode == STAGETIMER_FLIGHT_MODE_
                            ? ""
                            : "; stagetimer_profile_save can write it to another folder");
        return false;
    }
    stagetimer_log_(profile->pipeline, STAGETIMER_INFO, "wrote %s", job->path);
    if (profile->desc.on_file && stagetimer_enter_hook_(&hook, profile->pipeline)) {
        profile->desc.on_file(profile->desc.user, job->path);
        stagetimer_leave_hook_(&hook);
    }
    return true;
}

static inline bool stagetimer_log_output_(stagetimer_job_ *job, const stagetimer_output_ *output) {
    stagetimer_text_ text = stagetimer_report_text_();
    stagetimer_settings_ *settings = stagetimer_current_settings_(job->profile->pipeline);
    output->write(&text, &job->result);
    stagetimer_terminate_(&text);
    for (char *line = text.data, *end; line && !text.error && (end = strchr(line, '\n')) != NULL;
         line = end + 1) {
        *end = '\0';
        stagetimer_log_line_(settings, STAGETIMER_INFO, line);
    }
    if (text.error) {
        job->status = STAGETIMER_OUT_OF_MEMORY;
        stagetimer_log_(settings->pipeline, STAGETIMER_ERROR, "cannot make the %s: out of memory",
                        output->name);
    }
    stagetimer_release_settings_(settings);
    free(text.data);
    return !text.error;
}

static inline void stagetimer_warn_of_dropped_(stagetimer_pipeline_ *pipeline,
                                               const stagetimer_recording_ *recording) {
    if (recording->recorded.dropped || recording->starved) {
        stagetimer_log_(pipeline, STAGETIMER_WARNING, "%llu events were dropped from the trace; %s%s",
                        (unsigned long long)recording->recorded.dropped,
                        recording->starved ? "memory ran out" : "raise max_bytes to keep them",
                        recording->inexact   ? ", so the tables lack some too"
                        : recording->starved ? ", and some detail is missing"
                                             : "");
    }
}

/* `ops` has the recording's totals. Returns the outputs that failed. */
STAGETIMER_COLD_ unsigned stagetimer_write_outputs_(stagetimer_job_ *job, const stagetimer_profile_ *profile,
                                                    stagetimer_recording_ *recording,
                                                    const stagetimer_ops_ *ops, unsigned wanted) {
    const stagetimer_result_ result = {&recording->recorded,
                                       ops,
                                       profile->settings->chosen.desc.name,
                                       profile->rank,
                                       profile->world_size,
                                       profile->desc.omit_shapes,
                                       profile->desc.omit_stacks};
    const stagetimer_output_ *outputs = stagetimer_outputs_();
    stagetimer_delivery_ deliveries[STAGETIMER_MAX_OUTPUTS_];
    unsigned failed = 0;
    memset(deliveries, 0, sizeof deliveries);
    job->profile = profile;
    job->result = result;
    job->copy = 0;
    stagetimer_sort_recording_(&recording->recorded, &ops->tree);
    stagetimer_make_folder_(profile->folder); /* it may have gone; each file reports its own failure */
    stagetimer_choose_base_(job);
    for (size_t i = 0; outputs[i].name; i++) {
        if (wanted & outputs[i].bit && outputs[i].suffix &&
            (ops->device || !strchr(outputs[i].suffix, '*'))) {
            deliveries[i] = stagetimer_write_file_(job, &outputs[i]);
        }
    }
    for (size_t i = 0; outputs[i].name; i++) {
        const bool is_logged = wanted & outputs[i].bit && !outputs[i].suffix && !profile->rank;
        if (is_logged ? !stagetimer_log_output_(job, &outputs[i])
                      : deliveries[i].was_tried &&
                            !stagetimer_announce_(job, deliveries[i], outputs[i].suffix,
                                                  stagetimer_codec_for_(job, &outputs[i])->suffix)) {
            failed |= outputs[i].bit;
        }
    }
    stagetimer_warn_of_dropped_(profile->pipeline, recording);
    return failed;
}

/* Resolves and creates the folder for a profile's files. */
STAGETIMER_COLD_ bool stagetimer_choose_folder_(stagetimer_pipeline_ *pipeline,
                                                char folder[STAGETIMER_PATH_SIZE_], const char *dir) {
    stagetimer_word_ given = {dir, dir ? strlen(dir) : 0};
    given = given.length ? given : stagetimer_env_("STAGETIMER_PROFILE_DIR");
    given = given.length ? given : stagetimer_env_("SGLANG_DIFFUSION_TORCH_PROFILER_DIR");
    given = given.length ? given : stagetimer_env_("SGLANG_TORCH_PROFILER_DIR");
    given = given.length ? given : stagetimer_trim_("logs", 4);
    int error = stagetimer_absolute_(folder, given);
    error = error ? error : stagetimer_make_folder_(folder);
    if (error) {
        stagetimer_log_(pipeline, STAGETIMER_ERROR, "cannot write to %.*s: %s; set %s to a writable folder",
                        (int)STAGETIMER_MIN_(given.length, 1000U), given.at, strerror(error),
                        dir && *dir ? "dir" : "STAGETIMER_PROFILE_DIR");
    }
    return !error;
}

/* What the device's columns are called, or NULL if there are none. */
static inline const char *stagetimer_device_name_(char name[STAGETIMER_DEVICE_NAME_SIZE_],
                                                  stagetimer_pipeline_ *pipeline, bool has_device_times) {
    stagetimer_settings_ *settings = stagetimer_current_settings_(pipeline);
    memcpy(name, settings->chosen.desc.device.name, STAGETIMER_DEVICE_NAME_SIZE_);
    stagetimer_release_settings_(settings);
    return !has_device_times ? NULL : strcmp(name, "cpu") != 0 ? name : "device";
}

/* ==== src/profile/capture.h ==== */
/* A vendor's capture beside a profile, and waiting for the device around it. */
#include <dirent.h>

/* A capture may be a folder. */
STAGETIMER_COLD_ void stagetimer_remove_all_(char path[STAGETIMER_PATH_SIZE_]) {
    const size_t length = strlen(path);
    DIR *folder =
        unlink(path) && errno != ENOENT ? opendir(path) : NULL; /* a link is removed, not followed */
    if (!folder) {
        return;
    }
    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;) {
        const size_t name_size = strlen(entry->d_name) + 1;
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
            length + name_size < STAGETIMER_PATH_SIZE_) {
            path[length] = '/';
            memcpy(path + length + 1, entry->d_name, name_size);
            stagetimer_remove_all_(path);
            path[length] = '\0';
        }
    }
    closedir(folder);
    rmdir(path);
}

static inline void stagetimer_discard_capture_(stagetimer_capturing_ *capture) {
    if (capture->path[0]) {
        stagetimer_remove_all_(capture->path);
        capture->path[0] = '\0';
    }
}

/* Waits for the pipeline's device. Stopping a capture with work in flight can crash its tool, so with
 * `for_capture` it waits even if timing is host only. */
STAGETIMER_COLD_ void stagetimer_quiesce_(stagetimer_pipeline_ *pipeline, bool for_capture) {
    stagetimer_settings_ *settings = stagetimer_current_settings_(pipeline);
    if (stagetimer_has_device_(settings) && !STAGETIMER_LOAD_(settings->found.timing)) {
        stagetimer_decide_timing_(settings);
    }
    if (stagetimer_timing_of_(settings) != STAGETIMER_HOST ||
        (for_capture && stagetimer_probe_(settings) == STAGETIMER_DEVICE_THERE_)) {
        stagetimer_sync_(settings);
    }
    stagetimer_release_settings_(settings);
}

STAGETIMER_COLD_ bool stagetimer_start_capture_(stagetimer_profile_ *profile) {
    const stagetimer_capture *hooks = &profile->desc.capture;
    stagetimer_capturing_ *capture = &profile->capture;
    stagetimer_hook_ hook;
    char why[512] = "";
    int code = hooks->start ? -1 : 0;
    if (hooks->start && hooks->suffix) {
        stagetimer_temporary_name_(capture->path, profile->folder, capture->suffix);
    }
    if (hooks->start && stagetimer_enter_hook_(&hook, profile->pipeline)) {
        code = hooks->start(hooks->user, hooks->suffix ? capture->path : NULL, why, sizeof why);
        stagetimer_leave_hook_(&hook);
    }
    capture->is_running = !code;
    if (!code && capture->finder) {
        capture->finder->start(profile);
    }
    if (code) {
        stagetimer_discard_capture_(capture);
        stagetimer_log_(profile->pipeline, STAGETIMER_ERROR,
                        "cannot start the capture (error %d), so the profile does not start%s%.511s", code,
                        *why ? ": " : "", why);
    }
    return !code;
}

/* The device must be idle. */
STAGETIMER_COLD_ void stagetimer_stop_capture_(stagetimer_profile_ *profile) {
    const stagetimer_capture *hooks = &profile->desc.capture;
    stagetimer_capturing_ *capture = &profile->capture;
    stagetimer_hook_ hook;
    if (capture->is_running && capture->finder) {
        capture->finder->stop(profile);
    }
    if (capture->is_running && hooks->start && hooks->stop &&
        stagetimer_enter_hook_(&hook, profile->pipeline)) {
        const int code = hooks->stop(hooks->user);
        stagetimer_leave_hook_(&hook);
        if (code) {
            capture->status = STAGETIMER_CAPTURE_FAILED;
            stagetimer_discard_capture_(capture);
            stagetimer_log_(profile->pipeline, STAGETIMER_ERROR, "the capture failed to stop, with error %d",
                            code);
        }
    }
    capture->is_running = false;
}

/* A capture that cannot be given its name is left under its temporary one, rather than lost. */
static inline void stagetimer_deliver_capture_(stagetimer_job_ *job, stagetimer_capturing_ *capture) {
    stagetimer_pipeline_ *pipeline = job->profile->pipeline;
    if (capture->path[0] && access(capture->path, F_OK)) {
        stagetimer_log_(pipeline, STAGETIMER_WARNING, "the capture wrote no %s file", capture->suffix);
    } else if (capture->path[0] &&
               !stagetimer_announce_(job, stagetimer_deliver_(job, capture->path, "", capture->suffix), "",
                                     capture->suffix)) {
        stagetimer_log_(pipeline, STAGETIMER_WARNING, "the capture is left at %s", capture->path);
    }
    capture->path[0] = '\0';
}

/* Ties the device's clock to the host's, by a marker on a queue that is empty. A request does not wait for
 * others' work to do that. With no `recording`, it goes to the profile's own while that is live. */
STAGETIMER_COLD_ void stagetimer_tie_clocks_(stagetimer_profile_ *profile, stagetimer_recording_ *recording) {
    stagetimer_pipeline_ *pipeline = profile->pipeline;
    stagetimer_queue_ *queue = STAGETIMER_LOAD_(pipeline->queue);
    const stagetimer_thread_ *thread = stagetimer_find_thread_(pipeline->handle.process);
    stagetimer_settings_ *settings = stagetimer_current_settings_(pipeline);
    stagetimer_device_time_ tie;
    if (queue && thread && !stagetimer_in_hook_(thread) && STAGETIMER_LOAD_(profile->has_device_times) &&
        stagetimer_timing_of_(settings) != STAGETIMER_HOST &&
        stagetimer_has_events_(&settings->chosen.desc.device) && stagetimer_may_tie_(queue, thread) &&
        stagetimer_wait_by_marker_(settings, &tie)) {
        stagetimer_lock_(stagetimer_lock_of_(profile));
        if (recording || stagetimer_find_profile_locked_(pipeline->profiles, profile->serial,
                                                         STAGETIMER_AWAITING_DEVICE_)) {
            stagetimer_record_device_time_(pipeline, recording ? recording : &profile->whole, &tie);
        }
        stagetimer_unlock_(stagetimer_lock_of_(profile));
    }
    stagetimer_release_settings_(settings);
}

/* ==== src/profile/flight_files.h ==== */
/* What the flight recorder does with a request: it gives it a recording as it begins, and writes that if it
 * turns out slow or failed, or is overdue when the recorder stops. */

/* A thread counts as writing from before it claims something until that is on the disk, and an exit waits for
 * it. */
static inline void stagetimer_count_writes_(const stagetimer_process_ *process, int change) {
    stagetimer_thread_ *thread = stagetimer_find_thread_(process);
    if (thread) {
        STAGETIMER_ADD_(thread->writes, (unsigned)change);
    }
}

static inline void stagetimer_begin_flight_recording_(stagetimer_request_ *request) {
    const stagetimer_settings_ *settings = request->accumulator.settings;
    const uint64_t now_ticks = stagetimer_now_(settings, 0);
    stagetimer_profiles_ *profiles = stagetimer_lock_live_profiles_(settings->pipeline);
    stagetimer_profile_ *profile = stagetimer_recorder_locked_(profiles, settings);
    if (profile && profile->mode == STAGETIMER_FLIGHT_MODE_) {
        stagetimer_attach_recording_(&profile->flight, &profile->budget, request, profile->serial, now_ticks);
    }
    stagetimer_unlock_profiles_(profiles);
}

/* Whether there is a file left for a request that deserves one. It takes it. */
static inline bool stagetimer_reserve_file_locked_(stagetimer_profile_ *profile) {
    const bool is_left = profile->flight.files < profile->desc.max_files;
    profile->flight.files += is_left;
    stagetimer_count_trouble_(&profile->pipeline->troubles, STAGETIMER_TOO_MANY_FILES_, !is_left);
    return is_left;
}

STAGETIMER_NOINLINE_ void stagetimer_recycle_(stagetimer_profile_ *profile,
                                              stagetimer_recording_ *recording) {
    stagetimer_lock_(stagetimer_lock_of_(profile));
    const bool is_kept = stagetimer_recycle_recording_(&profile->flight, recording);
    stagetimer_unlock_(stagetimer_lock_of_(profile));
    if (!is_kept) {
        stagetimer_free_recording_(recording);
    }
}

/* Requests need the lock too, so it is held only for a plain copy of the nodes, which never change. */
static inline bool stagetimer_copy_paths_(stagetimer_tree_ *copy, const stagetimer_profile_ *profile) {
    stagetimer_lock_(stagetimer_lock_of_(profile));
    stagetimer_tree_ paths = profile->paths;
    stagetimer_unlock_(stagetimer_lock_of_(profile));
    paths.nodes = (stagetimer_node_ *)calloc(paths.count + 1, sizeof *paths.nodes);
    for (uint32_t at = 0; paths.nodes && at < paths.count; at += 4096) {
        stagetimer_lock_(stagetimer_lock_of_(profile));
        memcpy(paths.nodes + at, profile->paths.nodes + at,
               STAGETIMER_MIN_(paths.count - at, 4096U) * sizeof *paths.nodes);
        stagetimer_unlock_(stagetimer_lock_of_(profile));
    }
    const bool copied = paths.nodes && stagetimer_copy_tree_(copy, &paths, paths.capacity);
    free(paths.nodes);
    return copied;
}

/* Writes a detached recording that has its end, and recycles it. */
STAGETIMER_COLD_ void stagetimer_write_flight_(stagetimer_profile_ *profile, stagetimer_recording_ *recording,
                                               stagetimer_request_ *request) {
    stagetimer_recorded_ *recorded = &recording->recorded;
    stagetimer_ops_ ops = stagetimer_new_ops_();
    stagetimer_job_ job;
    char id[STAGETIMER_NAME_SIZE_];
    char device[STAGETIMER_DEVICE_NAME_SIZE_];
    recorded->wall_ns = stagetimer_system_ns_(STAGETIMER_REALTIME_) -
                        (uint64_t)stagetimer_since_origin_ns_(
                            recorded, stagetimer_now_(profile->settings, recorded->origin_ticks));
    stagetimer_lock_(&request->accumulator.lock);
    stagetimer_id_locked_(request, id);
    stagetimer_unlock_(&request->accumulator.lock);
    const bool copied = stagetimer_copy_paths_(&ops.tree, profile);
    ops.device =
        stagetimer_device_name_(device, profile->pipeline, STAGETIMER_LOAD_(profile->has_device_times));
    job.id = id;
    if (copied) {
        stagetimer_aggregate_(&ops.tree, recorded);
        stagetimer_write_outputs_(&job, profile, recording, &ops, profile->desc.outputs);
    } else {
        stagetimer_raise_(profile->pipeline, STAGETIMER_NO_MEMORY_);
    }
    stagetimer_free_tree_(&ops.tree);
    stagetimer_recycle_(profile, recording);
}

/* Takes what threads that are still bound to a finished request have buffered or open for it, and its open
 * spans. */
static inline void stagetimer_take_unfinished_work_(stagetimer_profile_ *profile,
                                                    stagetimer_recording_ *recording,
                                                    stagetimer_accumulator_ *accumulator,
                                                    uint64_t end_ticks) {
    stagetimer_lock_(&accumulator->lock);
    STAGETIMER_EACH_(const stagetimer_link_, link, accumulator->links, in_accumulator) {
        stagetimer_thread_ *thread = link->lane->thread;
        stagetimer_lock_thread_(thread);
        stagetimer_flush_events_locked_(thread);
        stagetimer_lock_(stagetimer_lock_of_(profile));
        for (const stagetimer_frame_ *frame = STAGETIMER_LOAD_(thread->top); frame > thread->frames;
             frame--) {
            if (frame->lane == link->lane) {
                stagetimer_clip_frame_locked_(profile, frame, end_ticks, recording);
            }
        }
        stagetimer_unlock_(stagetimer_lock_of_(profile));
        stagetimer_unlock_(&thread->lock);
    }
    stagetimer_lock_(stagetimer_lock_of_(profile));
    STAGETIMER_EACH_(const stagetimer_open_span_, span, accumulator->spans, in_target) {
        if (span->profile < profile->serial) {
            stagetimer_give_span_locked_(profile, span, end_ticks);
        }
    }
    stagetimer_detach_recording_(&profile->flight, recording);
    stagetimer_unlock_(stagetimer_lock_of_(profile));
    stagetimer_unlock_(&accumulator->lock);
}

STAGETIMER_COLD_ void stagetimer_write_finished_(stagetimer_profile_ *profile,
                                                 stagetimer_recording_ *recording,
                                                 stagetimer_request_ *request) {
    uint64_t end_ticks = stagetimer_now_(profile->settings, recording->recorded.origin_ticks);
    stagetimer_take_unfinished_work_(profile, recording, &request->accumulator, end_ticks);
    stagetimer_lock_(stagetimer_lock_of_(profile));
    /* A recorder that is stopping has taken nothing since. */
    end_ticks =
        profile->state == STAGETIMER_RECORDING_ ? end_ticks : STAGETIMER_MIN_(end_ticks, profile->end_ticks);
    stagetimer_unlock_(stagetimer_lock_of_(profile));
    stagetimer_end_recording_(recording, end_ticks, stagetimer_rate_(profile->settings));
    const stagetimer_pause_ pause =
        stagetimer_begin_pause_(request->accumulator.settings, stagetimer_drain_device_);
    stagetimer_tie_clocks_(profile, recording);
    stagetimer_write_flight_(profile, recording, request);
    stagetimer_end_pause_(&pause);
}

STAGETIMER_COLD_ uint64_t stagetimer_age_of_(const stagetimer_accumulator_ *accumulator) {
    const uint64_t ticks = stagetimer_minus_(stagetimer_now_(accumulator->settings, 0),
                                             STAGETIMER_LOAD_(accumulator->start_ticks));
    return stagetimer_to_ns_(ticks, stagetimer_rate_(accumulator->settings));
}

/* For a request that has finished, and had a recording a moment ago. */
STAGETIMER_NOINLINE_ void stagetimer_end_flight_recording_(stagetimer_request_ *request) {
    stagetimer_accumulator_ *accumulator = &request->accumulator;
    stagetimer_lock_(&accumulator->lock);
    const stagetimer_totals_ forward = *stagetimer_totals_at_(&accumulator->tree, STAGETIMER_FORWARD_NODE_);
    stagetimer_unlock_(&accumulator->lock);
    /* Under a suspension, the forward may still be waiting to be counted. */
    const uint64_t ns = forward.calls ? forward.total_ns : stagetimer_age_of_(accumulator);
    stagetimer_profiles_ *profiles = stagetimer_lock_live_profiles_(accumulator->handle.pipeline);
    stagetimer_profile_ *profile = stagetimer_hold_profile_(stagetimer_find_profile_locked_(
        profiles, STAGETIMER_LOAD_(request->recording_profile), STAGETIMER_AWAITING_DEVICE_));
    stagetimer_recording_ *recording = profile ? request->recording : NULL;
    const bool is_written = recording && !STAGETIMER_LOAD_(accumulator->handle.off) &&
                            (request->outcome == STAGETIMER_FAILED || ns > profile->desc.slower_than_ns) &&
                            stagetimer_reserve_file_locked_(profile);
    if (is_written) {
        recording->is_claimed = true;
        stagetimer_count_writes_(accumulator->handle.process, 1);
    } else if (recording) {
        stagetimer_detach_recording_(&profile->flight, recording);
    }
    stagetimer_unlock_profiles_(profiles);
    if (is_written) {
        stagetimer_write_finished_(profile, recording, request);
        stagetimer_count_writes_(accumulator->handle.process, -1);
    } else if (recording) {
        stagetimer_recycle_(profile, recording);
    }
    stagetimer_release_profile_(profile);
}

/* Detaches the recordings of a flight recorder that has stopped recording. With `write`, those of the
 * requests that are already past the threshold are written: they are the ones that hung. */
STAGETIMER_COLD_ void stagetimer_end_all_flight_recordings_(stagetimer_profile_ *profile, bool write) {
    const double rate = stagetimer_rate_(profile->settings);
    for (;;) {
        stagetimer_lock_(stagetimer_lock_of_(profile));
        stagetimer_recording_ *recording =
            STAGETIMER_OWNER_(profile->flight.attached.first, stagetimer_recording_, in_flight);
        while (recording && recording->is_claimed) {
            recording = STAGETIMER_OWNER_(recording->in_flight.next, stagetimer_recording_, in_flight);
        }
        if (!recording) {
            stagetimer_unlock_(stagetimer_lock_of_(profile));
            return;
        }
        stagetimer_request_ *request = recording->request;
        stagetimer_end_recording_(recording, profile->end_ticks, rate);
        const bool is_overdue = write && !STAGETIMER_LOAD_(request->accumulator.handle.off) &&
                                stagetimer_to_ns_((uint64_t)recording->recorded.length_ticks, rate) >
                                    profile->desc.slower_than_ns &&
                                stagetimer_reserve_file_locked_(profile);
        stagetimer *held = is_overdue ? stagetimer_hold_(&request->accumulator.handle) : NULL;
        stagetimer_detach_recording_(&profile->flight, recording);
        stagetimer_unlock_(stagetimer_lock_of_(profile));
        if (is_overdue) {
            stagetimer_write_flight_(profile, recording, request);
        } else {
            stagetimer_recycle_(profile, recording);
        }
        stagetimer_release_(held);
    }
}

/* ==== src/profile/stop.h ==== */
/* Stopping a profile, and what can be done with it afterwards. Files are written with no lock held, so other
 * requests keep running. */

/* Writes a stopped profile's unwritten outputs, and keeps its events only if some failed. */
STAGETIMER_COLD_ stagetimer_status stagetimer_write_profile_(stagetimer_profile_ *profile) {
    stagetimer_job_ job;
    job.id = profile->id;
    job.status = profile->capture.status;
    profile->capture.status = STAGETIMER_OK;
    profile->unwritten =
        stagetimer_write_outputs_(&job, profile, &profile->whole, &profile->ops, profile->unwritten);
    stagetimer_deliver_capture_(&job, &profile->capture);
    if (!profile->unwritten) {
        stagetimer_free_recorded_(&profile->whole.recorded);
    }
    return job.status;
}

/* Makes the profile, or none, the one that stagetimer_print_ops and stagetimer_profile_save use. It takes the
 * caller's reference. */
STAGETIMER_COLD_ void stagetimer_keep_as_last_(stagetimer_pipeline_ *pipeline, stagetimer_profile_ *profile) {
    stagetimer_profiles_ *profiles = STAGETIMER_LOAD_(pipeline->profiles);
    if (!profiles) {
        return;
    }
    stagetimer_lock_(&profiles->lock);
    stagetimer_profile_ *earlier = profiles->last;
    const bool loses_events = earlier && earlier->unwritten && profile;
    profiles->last = profiles->is_closed ? NULL : profile;
    profile = profiles->is_closed ? profile : NULL;
    stagetimer_unlock_(&profiles->lock);
    stagetimer_release_profile_(profile);
    stagetimer_release_profile_(earlier);
    if (loses_events) {
        stagetimer_log_(pipeline, STAGETIMER_WARNING,
                        "the earlier profile, which could not be written, is discarded");
    }
}

static inline void stagetimer_warn_of_short_window_(stagetimer_pipeline_ *pipeline,
                                                    const stagetimer_window_ *window) {
    const unsigned long long recorded = stagetimer_steps_recorded_(window);
    if (window->steps && !window->steps_seen) {
        stagetimer_log_(
            pipeline, STAGETIMER_WARNING,
            "no step ran, so the profile is empty; put STAGETIMER_STEP in the loop, or profile every stage");
    } else if (window->steps > 0 && recorded < (uint64_t)window->steps) {
        stagetimer_log_(pipeline, STAGETIMER_WARNING,
                        "the loop ended early: recorded %llu of %d steps, after a warm-up of %d", recorded,
                        window->steps, window->warmup_steps);
    }
}

/* Takes a profile that has stopped recording off the live ones. From then on only the caller touches it, but
 * for the flight recordings that other threads have claimed. */
static inline void stagetimer_retire_profile_(stagetimer_profile_ *profile) {
    stagetimer_lock_(stagetimer_lock_of_(profile));
    stagetimer_remove_(&profile->pipeline->profiles->live, &profile->in_live);
    stagetimer *follows = profile->follows;
    profile->follows = NULL;
    stagetimer_unlock_(stagetimer_lock_of_(profile));
    stagetimer_request_ *request = stagetimer_as_request_(follows);
    if (profile->from_variables && request) {
        stagetimer_lock_(&request->accumulator.lock);
        if (request->id[0] || request->number > 1) {
            stagetimer_id_locked_(request, profile->id);
        }
        stagetimer_unlock_(&request->accumulator.lock);
    }
    stagetimer_release_(follows);
}

/* An empty profile is written too, unless there is a plain reason for it. */
static inline bool stagetimer_is_worth_writing_(const stagetimer_profile_ *profile) {
    const stagetimer_recorded_ *recorded = &profile->whole.recorded;
    const bool is_empty =
        !recorded->track_count && !recorded->span_count && !recorded->dropped && !profile->capture.path[0];
    return !is_empty || !(STAGETIMER_LOAD_(profile->pipeline->handle.off) || profile->is_inherited);
}

/* For a profile with one recording that has stopped recording. It takes the live ones' reference. */
STAGETIMER_COLD_ stagetimer_status stagetimer_finish_profile_(stagetimer_profile_ *profile, bool write) {
    stagetimer_pipeline_ *pipeline = profile->pipeline;
    stagetimer_stop_capture_(profile);
    stagetimer_collect_queue_(pipeline, STAGETIMER_WAIT_);
    stagetimer_tie_clocks_(profile, NULL);
    stagetimer_retire_profile_(profile);
    write = write && stagetimer_is_worth_writing_(profile);
    const bool has_totals =
        write && stagetimer_copy_tree_(&profile->ops.tree, &profile->paths, profile->paths.capacity);
    stagetimer_free_tree_(&profile->paths);
    if (!has_totals) {
        stagetimer_log_(pipeline, write ? STAGETIMER_ERROR : STAGETIMER_INFO,
                        "profile stopped; nothing is written%s", write ? ": out of memory" : "");
        stagetimer_discard_capture_(&profile->capture);
        stagetimer_release_profile_(profile);
        return write ? STAGETIMER_OUT_OF_MEMORY : STAGETIMER_OK;
    }
    stagetimer_log_(pipeline, STAGETIMER_INFO, "profile stopped");
    stagetimer_warn_of_short_window_(pipeline, &profile->window);
    stagetimer_aggregate_(&profile->ops.tree, &profile->whole.recorded);
    if (!profile->ops.device) { /* found kernels have named theirs */
        profile->ops.device = stagetimer_device_name_(profile->device, pipeline, profile->has_device_times);
    }
    profile->unwritten = profile->desc.outputs;
    const stagetimer_status status = stagetimer_write_profile_(profile);
    stagetimer_keep_as_last_(pipeline, profile);
    return status;
}

/* It does not wait for the device, which may be what a request hangs on. */
static inline stagetimer_status stagetimer_finish_flight_(stagetimer_profile_ *profile, bool write) {
    stagetimer_collect_queue_(profile->pipeline, STAGETIMER_DO_NOT_WAIT_);
    stagetimer_end_all_flight_recordings_(profile, write);
    stagetimer_retire_profile_(profile);
    stagetimer_log_(profile->pipeline, STAGETIMER_INFO, "profile stopped");
    stagetimer_release_profile_(profile);
    return STAGETIMER_OK;
}

/* The caller holds the profile. It does nothing if another thread has stopped it, and leaves the stop to a
 * thread that is in one of its capture's hooks. */
STAGETIMER_COLD_ stagetimer_status stagetimer_stop_profile_(stagetimer_profile_ *profile,
                                                            stagetimer_stop_ how) {
    stagetimer_pipeline_ *pipeline = profile->pipeline;
    stagetimer_profiles_ *profiles = pipeline->profiles;
    stagetimer_process_ *process = pipeline->handle.process;
    const bool is_flight = profile->mode == STAGETIMER_FLIGHT_MODE_;
    stagetimer_status status = STAGETIMER_OK;
    const int cancel = stagetimer_forbid_cancel_();
    stagetimer_count_writes_(process, 1);
    if (!is_flight) {
        stagetimer_quiesce_(pipeline, profile->desc.capture.start != NULL);
    }
    const uint64_t end_ticks = stagetimer_now_(profile->settings, 0);
    stagetimer_lock_(&profiles->lock);
    const bool is_ours = profiles->running == profile && !profile->busy;
    const bool stops_recording = is_ours && profile->state == STAGETIMER_RECORDING_;
    if (is_ours) {
        profiles->running = NULL;
    } else if (profile->busy && profile->busy == stagetimer_find_thread_(process)) {
        status = STAGETIMER_BUSY;
    } else if (!profile->deferred) {
        profile->deferred = how;
    }
    if (stops_recording) {
        stagetimer_begin_ceasing_locked_(profile, end_ticks);
    }
    stagetimer_unlock_(&profiles->lock);
    if (stops_recording) {
        stagetimer_stop_recording_(profile);
    }
    if (is_ours) {
        const stagetimer_pause_ pause =
            stagetimer_begin_pause_(profile->settings, is_flight ? NULL : stagetimer_drain_device_);
        status = (is_flight ? stagetimer_finish_flight_
                            : stagetimer_finish_profile_)(profile, how == STAGETIMER_STOP_AND_WRITE_);
        stagetimer_log_troubles_(pipeline);
        stagetimer_end_pause_(&pause);
    }
    stagetimer_count_writes_(process, -1);
    stagetimer_restore_cancel_(cancel);
    return status;
}

/* Makes the profile busy with the calling thread, which an exit then waits for. */
static inline void stagetimer_begin_busy_locked_(stagetimer_profile_ *profile, stagetimer_thread_ *thread) {
    profile->busy = thread;
    STAGETIMER_ADD_(thread->writes, 1);
}

/* Then stops it if another thread asked for that meanwhile, or else as `how` says. */
STAGETIMER_COLD_ void stagetimer_end_busy_(stagetimer_profile_ *profile, stagetimer_stop_ how) {
    stagetimer_lock_(stagetimer_lock_of_(profile));
    profile->busy = NULL;
    how = profile->deferred && how != STAGETIMER_STOP_AND_DISCARD_ ? profile->deferred : how;
    stagetimer_unlock_(stagetimer_lock_of_(profile));
    if (how) {
        stagetimer_stop_profile_(profile, how);
    }
    stagetimer_count_writes_(profile->pipeline->handle.process, -1);
}

/* A reference to the pipeline's running profile, or NULL. */
STAGETIMER_NOINLINE_ stagetimer_profile_ *stagetimer_running_profile_(const stagetimer_pipeline_ *pipeline) {
    stagetimer_profiles_ *profiles = stagetimer_lock_live_profiles_(pipeline);
    stagetimer_profile_ *profile = stagetimer_hold_profile_(profiles ? profiles->running : NULL);
    stagetimer_unlock_profiles_(profiles);
    return profile;
}

STAGETIMER_COLD_ stagetimer_status stagetimer_stop_running_(const stagetimer_pipeline_ *pipeline,
                                                            stagetimer_stop_ how) {
    stagetimer_profile_ *profile = stagetimer_running_profile_(pipeline);
    const stagetimer_status status = profile ? stagetimer_stop_profile_(profile, how) : STAGETIMER_OK;
    stagetimer_release_profile_(profile);
    return status;
}

/* For a pipeline that is being destroyed. */
static inline void stagetimer_close_profiles_(stagetimer_pipeline_ *pipeline) {
    const stagetimer_thread_ *self = stagetimer_find_thread_(pipeline->handle.process);
    stagetimer_profiles_ *profiles = STAGETIMER_LOAD_(pipeline->profiles);
    if (profiles) {
        stagetimer_lock_(&profiles->lock);
        profiles->is_closed = true;
        /* A stop that is left to another thread would come after the hooks have ended, and so never reach the
         * capture. */
        for (unsigned attempt = 0;
             profiles->running && profiles->running->busy && profiles->running->busy != self; attempt++) {
            stagetimer_unlock_(&profiles->lock);
            stagetimer_back_off_(attempt);
            stagetimer_lock_(&profiles->lock);
        }
        stagetimer_unlock_(&profiles->lock);
        stagetimer_stop_running_(pipeline, STAGETIMER_STOP_AND_WRITE_);
        stagetimer_keep_as_last_(pipeline, NULL);
    }
}

STAGETIMER_API_ stagetimer_status stagetimer_profile_stop(stagetimer *timer) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    return caller.timer ? stagetimer_stop_running_(timer->pipeline, STAGETIMER_STOP_AND_WRITE_)
                        : STAGETIMER_OK;
}

STAGETIMER_API_ void stagetimer_profile_discard(stagetimer *timer) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    if (caller.timer) {
        stagetimer_stop_running_(timer->pipeline, STAGETIMER_STOP_AND_DISCARD_);
        stagetimer_keep_as_last_(timer->pipeline, NULL);
    }
}

STAGETIMER_API_ bool stagetimer_profile_running(stagetimer *timer) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_profiles_ *profiles = caller.timer ? stagetimer_lock_live_profiles_(timer->pipeline) : NULL;
    const bool is_running = profiles && profiles->running;
    stagetimer_unlock_profiles_(profiles);
    return is_running;
}

/* A reference to the last profile that was written, or NULL. With `to_save`, only if some of its outputs
 * failed, and then it is the caller's alone until it is kept again. */
STAGETIMER_COLD_ stagetimer_profile_ *stagetimer_last_profile_(const stagetimer_pipeline_ *pipeline,
                                                               bool to_save) {
    stagetimer_profiles_ *profiles = STAGETIMER_LOAD_(pipeline->profiles);
    if (!profiles) {
        return NULL;
    }
    stagetimer_lock_(&profiles->lock);
    stagetimer_profile_ *profile = profiles->last;
    if (!to_save) {
        stagetimer_hold_profile_(profile);
    } else if (profile && profile->unwritten) {
        profiles->last = NULL;
    } else {
        profile = NULL;
    }
    stagetimer_unlock_(&profiles->lock);
    return profile;
}

STAGETIMER_API_ stagetimer_status stagetimer_profile_save(stagetimer *timer, const char *dir) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_profile_ *profile = caller.timer ? stagetimer_last_profile_(timer->pipeline, true) : NULL;
    if (!profile) {
        return caller.timer ? STAGETIMER_NO_PROFILE : STAGETIMER_OK;
    }
    stagetimer_count_writes_(timer->process, 1);
    const stagetimer_pause_ pause = stagetimer_begin_pause_(profile->settings, stagetimer_drain_device_);
    const stagetimer_status status = stagetimer_choose_folder_(timer->pipeline, profile->folder, dir)
                                         ? stagetimer_write_profile_(profile)
                                         : STAGETIMER_IO_ERROR;
    stagetimer_end_pause_(&pause);
    stagetimer_count_writes_(timer->process, -1);
    stagetimer_keep_as_last_(timer->pipeline, profile);
    return status;
}

STAGETIMER_API_ stagetimer_status stagetimer_print_ops(stagetimer *timer, FILE *stream,
                                                       const stagetimer_ops_desc *desc) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    const stagetimer_ops_desc defaults = {STAGETIMER_BY_NAME, STAGETIMER_SORT_DEFAULT, 0};
    desc = desc ? desc : &defaults;
    if (!stream || (unsigned)desc->by > STAGETIMER_BY_STACK || (unsigned)desc->sort > STAGETIMER_SORT_CALLS) {
        return STAGETIMER_INVALID_ARGUMENT;
    }
    stagetimer_profile_ *profile = caller.timer ? stagetimer_last_profile_(timer->pipeline, false) : NULL;
    if (!profile) {
        return caller.timer ? STAGETIMER_NO_PROFILE : STAGETIMER_OK;
    }
    stagetimer_text_ out = stagetimer_report_text_();
    stagetimer_put_ops_table_(&out, &profile->ops, desc, stagetimer_wants_colour_(stream));
    stagetimer_release_profile_(profile);
    return stagetimer_emit_(&out, stream);
}

/* For a file that is unloaded: a profile that waits to be saved is then written plain. */
static inline void stagetimer_forget_codec_(const stagetimer_pipeline_ *pipeline,
                                            const stagetimer_codec_ *codec) {
    stagetimer_profiles_ *profiles = STAGETIMER_LOAD_(pipeline->profiles);
    if (profiles) {
        stagetimer_lock_(&profiles->lock);
        if (profiles->last && profiles->last->codec == codec) {
            profiles->last->codec = NULL;
        }
        stagetimer_unlock_(&profiles->lock);
    }
}

/* ==== src/profile/start.h ==== */
/* Starting a profile: checking its description, filling in the defaults, and beginning to record. */

/* An eighth of max_bytes is for the paths. Each costs about this much, with its totals and its room to grow.
 * A tiny budget still gets enough of them for any pipeline's stages. */
enum { STAGETIMER_BYTES_A_PATH_ = 128, STAGETIMER_FEWEST_PATHS_ = 1024 };

static inline const char *stagetimer_profile_fault_(const stagetimer_profile_desc *desc) {
    if (desc->steps < -1 || desc->warmup_steps < STAGETIMER_NO_WARMUP) {
        return "steps and warmup_steps must be -1 or more";
    }
    if (desc->outputs & ~stagetimer_all_outputs_()) {
        return "outputs has an unknown bit";
    }
    if (desc->ranks && *desc->ranks && stagetimer_listed_(desc->ranks, 0) < 0) {
        return "ranks must be a list like \"0,2-3\"";
    }
    if (desc->capture.suffix && (strchr(desc->capture.suffix, '/') || strlen(desc->capture.suffix) >= 64)) {
        return "the capture's suffix must be under 64 bytes and have no slash";
    }
    if (desc->slower_than_ns && (desc->steps || desc->capture.start)) {
        return "slower_than_ns cannot be combined with steps or a capture";
    }
    return NULL;
}

static inline void stagetimer_fill_profile_(stagetimer_profile_ *profile,
                                            const stagetimer_profile_desc *given) {
    stagetimer_profile_desc *desc = &profile->desc;
    const size_t max_bytes =
        given->max_bytes ? STAGETIMER_MIN_(given->max_bytes, SIZE_MAX / 2) : (size_t)256 << 20;
    const size_t paths =
        STAGETIMER_MAX_(max_bytes / 8 / STAGETIMER_BYTES_A_PATH_, (size_t)STAGETIMER_FEWEST_PATHS_);
    *desc = *given;
    desc->outputs = desc->outputs ? desc->outputs : (unsigned)STAGETIMER_TRACE;
    desc->max_files = desc->max_files ? desc->max_files : 100;
    desc->dir = desc->id = desc->ranks = NULL;
    stagetimer_copy_text_(profile->id, sizeof profile->id,
                          given->id && *given->id ? given->id : "profile_trace");
    stagetimer_copy_text_(profile->capture.suffix, sizeof profile->capture.suffix,
                          desc->capture.suffix ? desc->capture.suffix : "");
    profile->refs = 1;
    profile->mode = desc->slower_than_ns ? STAGETIMER_FLIGHT_MODE_
                    : desc->steps        ? STAGETIMER_WINDOW_MODE_
                                         : STAGETIMER_WHOLE_MODE_;
    profile->path_limit = (uint32_t)STAGETIMER_MIN_(paths, (size_t)STAGETIMER_MAX_PATHS_);
    profile->budget.limit = max_bytes - max_bytes / 8;
    profile->budget.is_shared = profile->mode == STAGETIMER_FLIGHT_MODE_;
    profile->whole.budget = &profile->budget;
    profile->window.steps = desc->steps;
    profile->window.warmup_steps =
        desc->warmup_steps ? STAGETIMER_MAX_(desc->warmup_steps, 0) : desc->steps > 0;
    profile->ops = stagetimer_new_ops_();
}

/* Gzip, if the file that starts the profile has zlib, or one whose switches count for the pipeline. */
static inline const stagetimer_codec_ *stagetimer_choose_codec_(const stagetimer_pipeline_ *pipeline,
                                                                const stagetimer_engine_ *starter) {
    stagetimer_process_ *process = pipeline->handle.process;
    const stagetimer_codec_ *codec = starter->switches.trace_codec;
    stagetimer_lock_(&process->lock);
    for (const stagetimer_engine_ *engine = process->engine; engine && !*codec->suffix;
         engine = engine->next) {
        codec = stagetimer_switches_count_locked_(engine, pipeline) ? engine->switches.trace_codec : codec;
    }
    stagetimer_unlock_(&process->lock);
    return codec;
}

/* Takes the pipeline's one place. Unless the profile starts with a capture, it records from that moment; so a
 * request that finds the place taken finds a profile that takes it in. */
static inline stagetimer_status stagetimer_install_(stagetimer_profile_ *profile, stagetimer_thread_ *thread,
                                                    stagetimer *follows) {
    stagetimer_pipeline_ *pipeline = profile->pipeline;
    stagetimer_profiles_ *profiles = STAGETIMER_LOAD_(pipeline->profiles);
    profiles = profiles ? profiles
                        : (stagetimer_profiles_ *)stagetimer_make_part_(pipeline, &pipeline->profiles,
                                                                        sizeof *profiles);
    if (!profiles || !thread) {
        return STAGETIMER_OUT_OF_MEMORY;
    }
    const bool is_once = profile->from_variables && profile->mode == STAGETIMER_FLIGHT_MODE_;
    stagetimer_restart_recording_(&profile->whole, stagetimer_now_(profile->settings, 0),
                                  stagetimer_system_ns_(STAGETIMER_REALTIME_));
    stagetimer_lock_(&profiles->lock);
    const bool was_tried = is_once && profiles->has_tried_variables;
    const bool is_vacant =
        !profiles->running && !profiles->is_closed && STAGETIMER_LOAD_(pipeline->handle.users) && !was_tried;
    profiles->has_tried_variables = profiles->has_tried_variables || is_once;
    if (is_vacant) {
        profile->serial = STAGETIMER_ADD_(pipeline->handle.process->profiles_started, 1);
        profile->follows = stagetimer_hold_(follows);
        profile->state = stagetimer_has_capture_(profile) && profile->mode == STAGETIMER_WHOLE_MODE_
                             ? STAGETIMER_STARTING_
                             : STAGETIMER_RECORDING_;
        if (profile->state == STAGETIMER_STARTING_) {
            stagetimer_begin_busy_locked_(profile, thread);
        }
        stagetimer_append_(&profiles->live, &stagetimer_hold_profile_(profile)->in_live);
        profiles->running = profile;
        stagetimer_change_epoch_(pipeline->handle.process);
    }
    stagetimer_unlock_(&profiles->lock);
    return is_vacant ? STAGETIMER_OK : was_tried ? STAGETIMER_NO_PROFILE : STAGETIMER_BUSY;
}

static inline void stagetimer_log_start_(const stagetimer_profile_ *profile) {
    const char *what = profile->mode == STAGETIMER_FLIGHT_MODE_  ? "slow and failed requests"
                       : profile->mode == STAGETIMER_WHOLE_MODE_ ? "every stage"
                       : profile->desc.steps > 0                 ? "a window of steps"
                                                                 : "every step";
    stagetimer_log_(profile->pipeline, STAGETIMER_INFO, "profiling %s of %s into %s", what,
                    profile->settings->chosen.desc.name, profile->folder);
}

/* For a profile that has the place, and waits for its capture. */
static inline stagetimer_status stagetimer_start_with_capture_(stagetimer_profile_ *profile) {
    stagetimer_profiles_ *profiles = profile->pipeline->profiles;
    const bool started = stagetimer_start_capture_(profile);
    if (started) {
        stagetimer_log_start_(profile);
    }
    const uint64_t origin_ticks = stagetimer_now_(profile->settings, 0);
    stagetimer_lock_(&profiles->lock);
    stagetimer_restart_recording_(&profile->whole, origin_ticks, stagetimer_system_ns_(STAGETIMER_REALTIME_));
    profile->state = started ? STAGETIMER_RECORDING_ : STAGETIMER_AWAITING_DEVICE_;
    profiles->running = started ? profile : NULL;
    stagetimer_change_epoch_(profile->pipeline->handle.process);
    stagetimer_unlock_(&profiles->lock);
    if (!started) {
        stagetimer_retire_profile_(profile);
        STAGETIMER_SUBTRACT_(profile->refs, 1); /* the live ones'; the caller has another */
    }
    stagetimer_end_busy_(profile, STAGETIMER_KEEP_GOING_);
    return started ? STAGETIMER_OK : STAGETIMER_CAPTURE_FAILED;
}

/* `follows` may be NULL. STAGETIMER_NO_PROFILE means that the variables have started their flight recorder
 * before. */
STAGETIMER_COLD_ stagetimer_status stagetimer_start_profile_(stagetimer_pipeline_ *pipeline,
                                                             const stagetimer_profile_desc *desc,
                                                             const stagetimer_engine_ *starter,
                                                             stagetimer *follows, bool from_variables) {
    const char *flaw = stagetimer_profile_fault_(desc);
    stagetimer_profile_ *profile = flaw ? NULL : (stagetimer_profile_ *)calloc(1, sizeof *profile);
    if (!profile) {
        stagetimer_log_(pipeline, STAGETIMER_ERROR, "cannot start the profile: %s",
                        flaw ? flaw : "out of memory");
        return flaw ? STAGETIMER_INVALID_ARGUMENT : STAGETIMER_OUT_OF_MEMORY;
    }
    stagetimer_fill_profile_(profile, desc);
    profile->pipeline = pipeline;
    profile->settings = stagetimer_current_settings_(pipeline);
    profile->starter = starter;
    profile->codec = stagetimer_choose_codec_(pipeline, starter);
    profile->from_variables = from_variables;
    stagetimer_find_rank_(pipeline, &profile->rank, &profile->world_size);
    const bool is_this_rank = !desc->ranks || stagetimer_listed_(desc->ranks, profile->rank);
    profile->capture.finder = is_this_rank ? stagetimer_choose_finder_(profile) : NULL;
    stagetimer_status status =
        !is_this_rank ? STAGETIMER_OK
        : stagetimer_choose_folder_(pipeline, profile->folder, desc->dir)
            ? stagetimer_install_(profile, stagetimer_find_thread_(pipeline->handle.process), follows)
            : STAGETIMER_IO_ERROR;
    if (is_this_rank && !status) {
        stagetimer_write_at_exit_();
        if (stagetimer_has_capture_(profile) && profile->mode == STAGETIMER_WHOLE_MODE_) {
            status = stagetimer_start_with_capture_(profile);
        } else {
            stagetimer_log_start_(profile);
        }
    } else if (status == STAGETIMER_BUSY && !from_variables) {
        stagetimer_log_(pipeline, STAGETIMER_WARNING,
                        "cannot start the profile: another is already running; stop it first");
    }
    stagetimer_release_profile_(profile);
    return status;
}

/* ==== src/profile/variables.h ==== */
/* Profiles with no code. A pipeline reads the variables that ask for them at its first request. */

typedef struct stagetimer_variables_ {
    /* Constant: */
    bool profiles;
    stagetimer_profile_desc desc;
    char ranks[256], requests[256];
    /* Atomic: */
    bool flight_was_tried, has_skipped;
} stagetimer_variables_;

/* Returns false for a bad value. */
static inline bool stagetimer_read_mode_(stagetimer_variables_ *variables, stagetimer_word_ mode) {
    const char *colon = (const char *)memchr(mode.at, ':', mode.length);
    const int named = stagetimer_choice_(mode, "stages,steps,-1,0,off,false,no");
    stagetimer_profile_desc *desc = &variables->desc;
    uint64_t steps = 0;
    if (named >= 0 || !mode.length) {
        variables->profiles = named >= 0 && named <= 2;
        desc->steps = named > 0 ? -1 : 0;
        return true;
    }
    if (colon) {
        const size_t head = (size_t)(colon - mode.at);
        variables->profiles = stagetimer_choice_(stagetimer_trim_(mode.at, head), "slow") == 0 &&
                              stagetimer_parse_duration_(stagetimer_trim_(colon + 1, mode.length - head - 1),
                                                         &desc->slower_than_ns);
        desc->slower_than_ns = STAGETIMER_MAX_(desc->slower_than_ns, 1U);
    } else if (stagetimer_parse_count_(mode, &steps) && steps <= INT32_MAX) {
        variables->profiles = true;
        desc->steps = (int)steps;
    }
    return variables->profiles;
}

static inline bool stagetimer_read_outputs_(unsigned *bits, const char *list) {
    bool good = true;
    for (stagetimer_word_ item; (item = stagetimer_next_item_(&list)).length;) {
        const stagetimer_output_ *output = stagetimer_outputs_();
        while (output->name && stagetimer_choice_(item, output->name) < 0) {
            output++;
        }
        *bits |= output->bit;
        good = good && output->name;
    }
    return good;
}

/* "any of trace,table", in the order of their bits. */
static inline void stagetimer_name_outputs_(char *names, size_t size) {
    stagetimer_text_ text = stagetimer_buffer_text_(names, size);
    for (unsigned bit = 1; bit; bit <<= 1) {
        const stagetimer_output_ *output = stagetimer_outputs_();
        while (output->name && output->bit != bit) {
            output++;
        }
        if (output->name) {
            stagetimer_putf_(&text, "%s%s", text.length ? "," : "any of ", output->name);
        }
    }
    stagetimer_terminate_(&text);
}

STAGETIMER_COLD_ bool stagetimer_read_list_(char list[256], const char *variable, const char *otherwise) {
    const stagetimer_word_ given = stagetimer_env_(variable);
    const bool good = given.length && strlen(given.at) < 256 && stagetimer_listed_(given.at, 0) >= 0;
    stagetimer_copy_text_(list, 256, good ? given.at : otherwise);
    return good || !given.length;
}

STAGETIMER_COLD_ stagetimer_variables_ *stagetimer_read_variables_(stagetimer_pipeline_ *pipeline) {
    char outputs[128];
    const char *const names[][2] = {{"STAGETIMER_PROFILE", "stages, steps, a number of steps, or slow:250ms"},
                                    {"STAGETIMER_PROFILE_OUTPUTS", outputs},
                                    {"STAGETIMER_PROFILE_RANKS", "a list like 0,2-3, or all"},
                                    {"STAGETIMER_PROFILE_REQUESTS", "a list like 2,5-7, or all"}};
    stagetimer_variables_ *variables = (stagetimer_variables_ *)calloc(1, sizeof *variables);
    stagetimer_variables_ *earlier = NULL;
    if (!variables) {
        stagetimer_raise_(pipeline, STAGETIMER_NO_MEMORY_);
        return NULL;
    }
    const bool good[] = {stagetimer_read_mode_(variables, stagetimer_env_(names[0][0])),
                         stagetimer_read_outputs_(&variables->desc.outputs, stagetimer_env_(names[1][0]).at),
                         stagetimer_read_list_(variables->ranks, names[2][0], "all"),
                         stagetimer_read_list_(variables->requests, names[3][0], "1")};
    variables->desc.ranks = variables->ranks;
    if (!STAGETIMER_REPLACE_(pipeline->variables, &earlier, variables)) {
        free(variables);
        return earlier;
    }
    stagetimer_name_outputs_(outputs, sizeof outputs);
    for (size_t i = 0; i < STAGETIMER_COUNT_(good); i++) {
        if (!good[i]) {
            stagetimer_reject_variable_(pipeline, names[i][0], names[i][1]);
        }
    }
    return variables;
}

/* Every request that begins before the flight recorder is known to run tries to start it, so none is missed.
 */
STAGETIMER_COLD_ void stagetimer_start_from_variables_(stagetimer_variables_ *variables,
                                                       stagetimer_request_ *request) {
    stagetimer *timer = &request->accumulator.handle;
    const stagetimer_engine_ *engine = stagetimer_engine_of_(timer->process);
    const bool is_flight = variables->desc.slower_than_ns != 0;
    if (!engine || (is_flight ? STAGETIMER_LOAD_(variables->flight_was_tried)
                              : stagetimer_listed_(variables->requests, request->number) <= 0)) {
        return;
    }
    const stagetimer_status status =
        stagetimer_start_profile_(timer->pipeline, &variables->desc, engine, is_flight ? NULL : timer, true);
    STAGETIMER_STORE_(variables->flight_was_tried, true);
    if (status == STAGETIMER_BUSY && !STAGETIMER_EXCHANGE_(variables->has_skipped, true)) {
        stagetimer_log_(timer->pipeline, STAGETIMER_WARNING,
                        "STAGETIMER_PROFILE skips the requests that start while another profile is running");
    }
}

/* ==== src/profile/requests.h ==== */
/* What profiles do as a request begins and ends, and after a fork. Without a profile, a request takes no lock
 * here. */

static inline bool stagetimer_has_live_profile_(const stagetimer_pipeline_ *pipeline) {
    const stagetimer_profiles_ *profiles = STAGETIMER_LOAD_(pipeline->profiles);
    return profiles && STAGETIMER_LOAD_(profiles->live.first);
}

STAGETIMER_NOINLINE_ void stagetimer_profile_request_began_(stagetimer_request_ *request) {
    stagetimer_pipeline_ *pipeline = request->accumulator.handle.pipeline;
    stagetimer_variables_ *variables = STAGETIMER_LOAD_(pipeline->variables);
    variables = variables ? variables : stagetimer_read_variables_(pipeline);
    if (variables && variables->profiles) {
        stagetimer_start_from_variables_(variables, request);
    }
    if (stagetimer_has_live_profile_(pipeline)) {
        stagetimer_begin_flight_recording_(request);
    }
}

STAGETIMER_NOINLINE_ void stagetimer_profile_request_ended_(stagetimer_request_ *request) {
    const stagetimer *timer = &request->accumulator.handle;
    if (STAGETIMER_LOAD_(request->recording_profile)) {
        stagetimer_end_flight_recording_(request);
    }
    stagetimer_profiles_ *profiles = stagetimer_lock_live_profiles_(timer->pipeline);
    if (!profiles) {
        return;
    }
    const bool is_flight = profiles->running && profiles->running->mode == STAGETIMER_FLIGHT_MODE_;
    stagetimer_profile_ *profile = stagetimer_hold_profile_(is_flight ? NULL : profiles->running);
    const bool is_followed = profile && profile->follows == timer;
    stagetimer_unlock_profiles_(profiles);
    if (is_followed) {
        stagetimer_stop_profile_(profile, STAGETIMER_STOP_AND_WRITE_);
    } else if (profile) {
        stagetimer_tie_clocks_(profile, NULL);
    }
    stagetimer_release_profile_(profile);
}

/* What a lost thread was changing is never followed or freed. A new serial makes lanes and requests forget it
 * too. */
static inline void stagetimer_abandon_contents_(stagetimer_profile_ *profile) {
    const stagetimer_recorded_ recorded = profile->whole.recorded;
    memset(&profile->paths, 0, sizeof profile->paths);
    memset(&profile->flight, 0, sizeof profile->flight);
    memset(&profile->whole, 0, sizeof profile->whole);
    profile->whole.budget = &profile->budget;
    profile->whole.recorded.origin_ticks = recorded.origin_ticks;
    profile->whole.recorded.wall_ns = recorded.wall_ns;
    profile->budget.used = 0;
    profile->serial = ++profile->pipeline->handle.process->profiles_started;
}

/* A clock that is a hook cannot be called here, so such a recording keeps its origin. */
static inline void stagetimer_restart_in_child_(const stagetimer_profile_ *profile,
                                                stagetimer_recording_ *recording) {
    const bool keeps_origin = profile->settings->chosen.desc.now_ns != NULL;
    stagetimer_restart_recording_(
        recording, keeps_origin ? recording->recorded.origin_ticks : stagetimer_now_(profile->settings, 0),
        keeps_origin ? recording->recorded.wall_ns : stagetimer_system_ns_(STAGETIMER_REALTIME_));
}

/* The child goes on with the running profile, but with none of the parent's events, and not with its capture.
 * A thread that forks in the middle of a stop or a start, from a hook, is left to finish that. */
STAGETIMER_COLD_ void stagetimer_repair_profiles_(stagetimer_profiles_ *profiles,
                                                  const stagetimer_thread_ *self) {
    const bool was_locked = stagetimer_break_lock_(&profiles->lock);
    stagetimer_profile_ *profile = profiles->running;
    stagetimer_repair_list_(&profiles->live);
    if (self && self->writes && !was_locked) {
        return;
    }
    stagetimer_release_profile_(was_locked ? NULL : profiles->last);
    profiles->last = NULL;
    memset(&profiles->live, 0, sizeof profiles->live);
    profiles->running = profile = profile && profile->state == STAGETIMER_RECORDING_ ? profile : NULL;
    if (!profile) {
        return;
    }
    stagetimer_append_(&profiles->live, &profile->in_live);
    if (was_locked) {
        stagetimer_abandon_contents_(profile);
    }
    stagetimer_restart_in_child_(profile, &profile->whole);
    STAGETIMER_EACH_(stagetimer_recording_, recording, profile->flight.attached, in_flight) {
        stagetimer_restart_in_child_(profile, recording);
        /* A lost thread's request never ends, and is not one that hung. */
        recording->is_claimed = recording->is_claimed || !stagetimer_is_open_(recording->request);
        profile->refs += recording->is_claimed;
    }
    memset(&profile->desc.capture, 0, sizeof profile->desc.capture);
    memset(&profile->capture, 0, sizeof profile->capture);
    profile->busy = NULL;
    profile->deferred = STAGETIMER_KEEP_GOING_;
    profile->is_inherited = true;
}

/* ==== src/profile/steps.h ==== */
/* Telling a step window of the steps, and doing what it says. */

/* A batch that finds no request followed yet makes that its first member that has not finished. */
static inline stagetimer *stagetimer_request_to_follow_(const stagetimer_lane_ *lane) {
    for (size_t i = lane->link_count > 1; i < lane->link_count; i++) {
        const stagetimer_request_ *request = stagetimer_as_request_(&lane->links[i].accumulator->handle);
        if (!request || stagetimer_is_open_(request)) {
            return &lane->links[i].accumulator->handle;
        }
    }
    return NULL;
}

/* The profile whose window counts this lane's steps, or NULL. The first request to run a step is the one that
 * it follows. */
static inline stagetimer_profile_ *stagetimer_window_for_locked_(const stagetimer_profiles_ *profiles,
                                                                 const stagetimer_lane_ *lane, bool adopts) {
    stagetimer_profile_ *profile = stagetimer_recorder_locked_(profiles, lane->settings);
    if (!profile || profile->mode != STAGETIMER_WINDOW_MODE_) {
        return NULL;
    }
    if (!profile->follows && adopts) {
        profile->follows = stagetimer_hold_(stagetimer_request_to_follow_(lane));
    }
    return profile->follows && stagetimer_serves_(lane, profile->follows) &&
                   stagetimer_window_listens_to_(&profile->window, lane)
               ? profile
               : NULL;
}

/* A request's files wait until its clock has stopped. */
static inline void stagetimer_close_window_(stagetimer_profile_ *profile) {
    const uint64_t end_ticks = stagetimer_now_(profile->settings, 0);
    stagetimer_lock_(stagetimer_lock_of_(profile));
    stagetimer_begin_ceasing_locked_(profile, end_ticks);
    const stagetimer_request_ *request = stagetimer_as_request_(profile->follows);
    stagetimer_unlock_(stagetimer_lock_of_(profile));
    stagetimer_stop_recording_(profile);
    if (profile->capture.is_running) {
        stagetimer_quiesce_(profile->pipeline, true);
        const stagetimer_pause_ pause = stagetimer_begin_pause_(profile->settings, stagetimer_drain_device_);
        stagetimer_stop_capture_(profile);
        stagetimer_end_pause_(&pause);
    }
    stagetimer_end_busy_(profile, !request || stagetimer_is_finished_(request) ? STAGETIMER_STOP_AND_WRITE_
                                                                               : STAGETIMER_KEEP_GOING_);
}

static inline void stagetimer_open_window_(stagetimer_profile_ *profile) {
    stagetimer_quiesce_(profile->pipeline, false); /* or the capture would hold the warm-up's work */
    const stagetimer_pause_ pause = stagetimer_begin_pause_(profile->settings, stagetimer_drain_device_);
    const bool started = stagetimer_start_capture_(profile);
    stagetimer_end_pause_(&pause);
    stagetimer_end_busy_(profile, started ? STAGETIMER_KEEP_GOING_ : STAGETIMER_STOP_AND_DISCARD_);
}

/* Whether scopes are recorded has changed, on every
 * thread. */
STAGETIMER_COLD_ void stagetimer_unlock_and_move_window_(stagetimer_profile_ *profile,
                                                         stagetimer_thread_ *thread,
                                                         stagetimer_window_move_ move) {
    const bool has_work =
        !profile->busy && (move == STAGETIMER_WINDOW_CLOSES_ ||
                           (move == STAGETIMER_WINDOW_OPENS_ && stagetimer_has_capture_(profile)));
    if (has_work) {
        stagetimer_begin_busy_locked_(stagetimer_hold_profile_(profile), thread);
    }
    stagetimer_unlock_(stagetimer_lock_of_(profile));
    stagetimer_change_epoch_(thread->process);
    if (has_work) {
        (move == STAGETIMER_WINDOW_CLOSES_ ? stagetimer_close_window_ : stagetimer_open_window_)(profile);
        stagetimer_release_profile_(profile);
    }
}

STAGETIMER_NOINLINE_ void stagetimer_step_begins_(stagetimer_thread_ *thread, int64_t index) {
    stagetimer_profiles_ *profiles = stagetimer_lock_live_profiles_(thread->lane->target->pipeline);
    stagetimer_profile_ *profile = stagetimer_window_for_locked_(profiles, thread->lane, true);
    stagetimer_frame_ *loop = thread->top;
    if (!profile || profile->busy) {
        stagetimer_unlock_profiles_(profiles);
        return;
    }
    while (loop->lane == thread->lane && loop->flags & STAGETIMER_BINDING_) {
        loop--;
    }
    loop = loop->lane == thread->lane ? loop : NULL;
    stagetimer_unlock_and_move_window_(
        profile, thread,
        stagetimer_window_step_begins_(&profile->window, thread->lane, index, loop ? loop->handle : 0));
    stagetimer_lock_thread_(thread);
    if (loop) {
        stagetimer_watch_frame_locked_(loop);
    }
    stagetimer_update_scope_flags_locked_(thread);
    stagetimer_unlock_(&thread->lock);
}

STAGETIMER_NOINLINE_ void stagetimer_scope_ended_(const stagetimer_frame_ *frame) {
    stagetimer_profiles_ *profiles = stagetimer_lock_live_profiles_(frame->lane->target->pipeline);
    stagetimer_profile_ *profile = stagetimer_window_for_locked_(profiles, frame->lane, false);
    if (profile) {
        stagetimer_unlock_and_move_window_(profile, frame->lane->thread,
                                           stagetimer_window_scope_ended_(&profile->window, frame->handle));
    } else {
        stagetimer_unlock_profiles_(profiles);
    }
}

/* ==== src/engine.h ==== */
/* This file's copy of the engine. It is offered to the process when the file first names or creates a timer
 * or starts a profile, and withdrawn if its library is unloaded. */

STAGETIMER_COLD_ void stagetimer_pipeline_destroyed_(stagetimer_pipeline_ *pipeline) {
    stagetimer_close_profiles_(pipeline);
    stagetimer_collect_queue_(pipeline, STAGETIMER_WAIT_OR_GIVE_UP_);
    if (STAGETIMER_LOAD_(pipeline->queue)) {
        stagetimer_release_markers_(pipeline->queue, true);
    }
    stagetimer_reset_summary_(pipeline);
}

STAGETIMER_COLD_ void stagetimer_pipeline_forked_(stagetimer_pipeline_ *pipeline) {
    stagetimer_repair_shards_(pipeline);
    stagetimer_repair_summary_(pipeline->summary);
    stagetimer_forget_pipe_after_fork_(pipeline->handle.process->pipe);
    if (pipeline->queue) {
        stagetimer_forget_queue_after_fork_(pipeline->queue);
    }
    if (pipeline->profiles) {
        stagetimer_repair_profiles_(pipeline->profiles, stagetimer_find_thread_(pipeline->handle.process));
    }
}

static inline void stagetimer_fill_engine_(stagetimer_engine_ *engine) {
    engine->device.begin = stagetimer_begin_on_device_;
    engine->device.end = stagetimer_end_on_device_;
    engine->device.queue_locked = stagetimer_queue_interval_locked_;
    engine->device.discard = stagetimer_discard_interval_;
    engine->device.collect = stagetimer_collect_;
    engine->measure.begin = stagetimer_begin_measures_;
    engine->measure.end = stagetimer_end_measures_;
    engine->report.summarize_locked = stagetimer_summarize_locked_;
    engine->report.request_ended = stagetimer_log_request_;
    engine->report.batch_began = stagetimer_summarize_batch_;
    engine->profile.request_began = stagetimer_profile_request_began_;
    engine->profile.request_ended = stagetimer_profile_request_ended_;
    engine->profile.step_begins = stagetimer_step_begins_;
    engine->profile.scope_ended = stagetimer_scope_ended_;
    engine->profile.update_tracing_locked = stagetimer_update_thread_tracing_locked_;
    engine->profile.flush_locked = stagetimer_take_events_locked_;
    engine->profile.path_locked = stagetimer_frame_path_locked_;
    engine->profile.add_device_time_locked = stagetimer_add_device_time_locked_;
    engine->profile.add_span_locked = stagetimer_add_span_locked_;
    engine->lifetime.destroyed = stagetimer_pipeline_destroyed_;
    engine->lifetime.freed = stagetimer_reset_summary_;
    engine->lifetime.forked = stagetimer_pipeline_forked_;
    engine->switches.trace_codec = stagetimer_trace_codec_();
    engine->switches.default_device = STAGETIMER_DEFAULT_DEVICE_;
    engine->switches.range = STAGETIMER_RANGE_;
    engine->switches.finder = STAGETIMER_FINDER_;
}

typedef enum {
    STAGETIMER_NOT_OFFERED_,
    STAGETIMER_OFFERED_,
    STAGETIMER_OFFERED_FOR_DEFAULT_
} stagetimer_offering_;

typedef struct {
    stagetimer_engine_ engine;
    int offering;              /* atomic: a stagetimer_offering_ */
    stagetimer_process_ *host; /* atomic: another state, in which this plugin has started a profile */
} stagetimer_offer_;

static inline stagetimer_offer_ *stagetimer_this_offer_(void) {
    static stagetimer_offer_ offer;
    return &offer;
}

/* A normal exit waits for other threads' writes. One that is in a hook may be waiting for the exiting thread,
 * so such time is limited to about a second. */
STAGETIMER_COLD_ void stagetimer_wait_for_writes_(const stagetimer_process_ *process,
                                                  const stagetimer_thread_ *self) {
    int patience_ms = 1000;
    for (const stagetimer_thread_ *thread = STAGETIMER_LOAD_(process->threads); thread;
         thread = thread->next) {
        int unlimited = 1;
        while (thread != self && STAGETIMER_LOAD_(thread->writes) &&
               stagetimer_spend_patience_(stagetimer_in_hook_(thread) ? &patience_ms : &unlimited)) {
            unlimited = 1;
        }
    }
}

/* Writes the profiles that need this file's code. A call that interrupted the library, as from a signal
 * handler, writes none. */
STAGETIMER_COLD_ void stagetimer_write_pending_in_(stagetimer_process_ *process) {
    const stagetimer_engine_ *engine = &stagetimer_this_offer_()->engine;
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(
        process && STAGETIMER_LOAD_(process->profiles_started) ? &process->unattributed->handle : NULL);
    const int cancel = stagetimer_forbid_cancel_();
    for (stagetimer_pipeline_ *each = NULL;
         caller.timer && (each = stagetimer_next_pipeline_(process, each)) != NULL;) {
        stagetimer_profile_ *profile = stagetimer_running_profile_(each);
        if (profile && (profile->starter == engine || profile->codec == engine->switches.trace_codec)) {
            stagetimer_stop_profile_(profile, STAGETIMER_STOP_AND_WRITE_);
        }
        stagetimer_release_profile_(profile);
    }
    if (caller.timer) {
        stagetimer_wait_for_writes_(process, caller.thread);
    }
    stagetimer_restore_cancel_(cancel);
}

/* At exit, or when the library is unloaded. */
STAGETIMER_COLD_ void stagetimer_write_pending_(void) {
    stagetimer_write_pending_in_(STAGETIMER_LOAD_(stagetimer_process_v2_));
    stagetimer_write_pending_in_(STAGETIMER_LOAD_(stagetimer_this_offer_()->host));
    STAGETIMER_STORE_(stagetimer_this_unit_()->at_exit, &stagetimer_write_pending_); /* for a later profile */
}

/* Leaves no pointer into this file in a state's pipelines. */
STAGETIMER_COLD_ void stagetimer_withdraw_from_(stagetimer_process_ *process) {
    stagetimer_engine_ *engine = &stagetimer_this_offer_()->engine;
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(process ? &process->unattributed->handle : NULL);
    if (!caller.timer) {
        return;
    }
    stagetimer_remove_engine_(process, engine);
    for (stagetimer_pipeline_ *each = NULL; (each = stagetimer_next_pipeline_(process, each)) != NULL;) {
        stagetimer_forget_codec_(each, engine->switches.trace_codec);
        stagetimer_lock_(&process->lock);
        const bool had_switches = stagetimer_switches_count_locked_(engine, each);
        each->maker = each->maker == engine ? NULL : each->maker;
        stagetimer_unlock_(&process->lock);
        if (had_switches && (engine->switches.range || engine->switches.default_device)) {
            stagetimer_change_settings_(each, NULL, 0);
        }
    }
}

/* The last thing that a library's file does. */
STAGETIMER_COLD_ void stagetimer_withdraw_(void) {
    stagetimer_write_pending_();
    stagetimer_withdraw_from_(STAGETIMER_LOAD_(stagetimer_process_v2_));
    stagetimer_withdraw_from_(STAGETIMER_LOAD_(stagetimer_this_offer_()->host));
}

/* The first engine to be offered is the one that runs, since it is the likeliest to stay. */
STAGETIMER_COLD_ void stagetimer_offer_engine_(stagetimer_process_ *process, stagetimer_offering_ offering) {
    stagetimer_offer_ *offer = stagetimer_this_offer_();
    stagetimer_engine_ *engine = &offer->engine;
    STAGETIMER_CALLER_ caller = stagetimer_enter_(&process->unattributed->handle);
    if (!caller.timer) {
        return;
    }
    caller.timer = NULL; /* the program may be about to set its log */
    stagetimer_lock_(&process->lock);
    if (!engine->lifetime.destroyed) {
        stagetimer_fill_engine_(engine);
        STAGETIMER_STORE_(stagetimer_this_unit_()->at_exit, &stagetimer_write_pending_);
    }
    stagetimer_add_engine_locked_(process, engine);
    engine->names_default = engine->names_default || offering == STAGETIMER_OFFERED_FOR_DEFAULT_;
    stagetimer_unlock_(&process->lock);
    STAGETIMER_STORE_(stagetimer_this_unit_()->withdraw_engine,
                      STAGETIMER_UNLOADABLE_ ? stagetimer_withdraw_ : NULL);
    if (offering == STAGETIMER_OFFERED_FOR_DEFAULT_ &&
        (engine->switches.range || engine->switches.default_device)) {
        stagetimer_change_settings_(process->default_pipeline, NULL, 0);
    }
    for (int before = STAGETIMER_NOT_OFFERED_;
         before < (int)offering && !STAGETIMER_REPLACE_(offer->offering, &before, (int)offering);) {
    }
}

/* The process's state, with this file's engine on offer. NULL only without memory. */
static inline stagetimer_process_ *stagetimer_with_engine_(stagetimer_offering_ offering) {
    stagetimer_process_ *process = stagetimer_this_process_();
    if (process && STAGETIMER_LOAD_(stagetimer_this_offer_()->offering) < (int)offering &&
        !stagetimer_unit_is_(STAGETIMER_UNLOADED_)) {
        stagetimer_offer_engine_(process, offering);
    }
    return process;
}

/* ==== src/timers.h ==== */
/* The public functions that bring the engine with them: getting a timer, configuring it, and starting its
 * profile. */

STAGETIMER_API_ stagetimer *stagetimer_default(void) {
    stagetimer_process_ *process = stagetimer_with_engine_(STAGETIMER_OFFERED_FOR_DEFAULT_);
    return process ? &process->default_pipeline->handle : NULL;
}

STAGETIMER_API_ stagetimer *stagetimer_create(const stagetimer_desc *desc) {
    stagetimer_process_ *process = stagetimer_with_engine_(STAGETIMER_OFFERED_);
    STAGETIMER_CALLER_ caller = stagetimer_enter_(process ? &process->unattributed->handle : NULL);
    stagetimer_pipeline_ *pipeline = caller.timer ? stagetimer_new_pipeline_(process) : NULL;
    stagetimer_choices_ choices;
    caller.timer = NULL;
    if (!pipeline) {
        return NULL;
    }
    stagetimer_default_choices_(&choices, &pipeline->troubles);
    stagetimer_choices_ given = choices;
    given.desc = desc ? *desc : choices.desc;
    pipeline->maker = &stagetimer_this_offer_()->engine;
    stagetimer_lock_(&process->lock);
    stagetimer_settings_ *settings = stagetimer_derive_settings_locked_(
        pipeline, stagetimer_changed_choices_(choices, &given, STAGETIMER_NEW_DESC_));
    if (settings) {
        stagetimer_replace_settings_(pipeline, settings);
        stagetimer_append_(&process->pipelines, &pipeline->in_process);
    }
    stagetimer_unlock_(&process->lock);
    if (!settings) {
        free(pipeline);
        return NULL;
    }
    return caller.timer = &pipeline->handle;
}

/* `given` has the fields that `changes` names. */
STAGETIMER_COLD_ stagetimer_status stagetimer_change_(stagetimer *timer, const stagetimer_choices_ *given,
                                                      unsigned changes) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    return caller.timer ? stagetimer_change_settings_(timer->pipeline, given, changes) : STAGETIMER_OK;
}

STAGETIMER_API_ stagetimer_status stagetimer_configure(stagetimer *timer, const stagetimer_desc *desc) {
    stagetimer_choices_ given;
    memset(&given, 0, sizeof given);
    given.desc = desc ? *desc : given.desc;
    return stagetimer_change_(timer, &given, STAGETIMER_NEW_DESC_);
}

STAGETIMER_API_ stagetimer_status stagetimer_set_device(stagetimer *timer, stagetimer_device device) {
    stagetimer_choices_ given;
    given.desc.device = device;
    return stagetimer_change_(timer, &given, STAGETIMER_NEW_DEVICE_);
}

STAGETIMER_API_ stagetimer_status stagetimer_set_timing(stagetimer *timer, stagetimer_timing timing) {
    stagetimer_choices_ given;
    given.timing = timing;
    return (unsigned)timing > STAGETIMER_HOST ? STAGETIMER_INVALID_ARGUMENT
                                              : stagetimer_change_(timer, &given, STAGETIMER_NEW_TIMING_);
}

STAGETIMER_API_ stagetimer_status stagetimer_set_measures(stagetimer *timer, unsigned measures) {
    stagetimer_choices_ given;
    given.measures = measures;
    return measures > (STAGETIMER_MEASURE_CPU | STAGETIMER_MEASURE_MEMORY)
               ? STAGETIMER_INVALID_ARGUMENT
               : stagetimer_change_(timer, &given, STAGETIMER_NEW_MEASURES_);
}

STAGETIMER_API_ stagetimer_status stagetimer_set_log(
    stagetimer *timer, void (*log)(void *user, stagetimer_level, const char *line), void *user) {
    stagetimer_choices_ given;
    given.desc.log = log;
    given.log_user = user;
    return stagetimer_change_(timer, &given, STAGETIMER_NEW_LOG_);
}

STAGETIMER_API_ stagetimer_status stagetimer_profile_start(stagetimer *timer,
                                                           const stagetimer_profile_desc *desc) {
    const stagetimer_process_ *own =
        stagetimer_is_valid_(timer) ? stagetimer_with_engine_(STAGETIMER_OFFERED_) : NULL;
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_offer_ *offer = stagetimer_this_offer_();
    stagetimer_profile_desc defaults;
    memset(&defaults, 0, sizeof defaults);
    if (!caller.timer || !own || !offer->engine.lifetime.destroyed) {
        return caller.timer ? STAGETIMER_OUT_OF_MEMORY : STAGETIMER_OK;
    }
    if (own != timer->process) {
        STAGETIMER_STORE_(offer->host, timer->process);
    }
    stagetimer *follows = desc && desc->steps && stagetimer_as_request_(timer) ? timer : NULL;
    return stagetimer_start_profile_(timer->pipeline, desc ? desc : &defaults, &offer->engine, follows,
                                     false);
}

/* ==== src/implementation.h ==== */
/* Every module, layer by layer. A layer includes only those before it. docs/architecture.md has the map. */

/* clang-format off */
/* clang-format on */
#pragma GCC diagnostic pop
#endif
#endif
#endif
