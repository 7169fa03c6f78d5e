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
 * Each of these is a declaration that lasts until its block exits, however it exits:
 *
 *     STAGETIMER_FORWARD(timer)      starts a request, from an empty accumulator
 *     STAGETIMER_SCOPE("name")       a stage: sync, time, sync; STAGETIMER_SCOPEF takes a printf format
 *     STAGETIMER_STEP(i)             one iteration of the loop
 *     STAGETIMER_OP("name")          fine-grained, never syncs; STAGETIMER_OPF adds input shapes
 *     STAGETIMER_USE(request)        charges this thread's scopes to a request; STAGETIMER_USE_BATCH to many
 *     STAGETIMER_SUSPEND_DEVICE()    no device calls, for a graph capture
 *
 * On a GPU, give the timer a device, or you time only the launches:
 *
 *     stagetimer_set_device(stagetimer_default(), stagetimer_hip());
 *
 * Without a rebuild: STAGETIMER_PROFILE=stages writes a trace of the first request to ./logs, for Perfetto.
 * STAGETIMER_LOG=1 logs each stage, STAGETIMER_TARGETS chooses stages, and STAGETIMER_ENABLED=0 is off.
 *
 * Build switches: STAGETIMER_DISABLE compiles it all away, STAGETIMER_ZLIB gzips traces (link -lz), and
 * STAGETIMER_CUDA synchronizes CUDA by default (link the CUDA runtime).
 *
 * Every function is thread-safe and takes a NULL timer as "off". The library never aborts, exits, opens a
 * socket, starts a thread or installs a signal handler. Names that end in an underscore are private. Each
 * public function is described where it is defined, and docs/reference.md lists them all.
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

/* Our local names may be the program's global ones, and C has no other casts. */
#ifdef __GNUC__
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wshadow"
#ifdef __cplusplus
#pragma GCC diagnostic ignored "-Wold-style-cast"
#pragma GCC diagnostic ignored "-Wzero-as-null-pointer-constant"
#endif
#endif

/* ==== src/base/types.h ==== */
/* The public types. They need only standard C, and no build switch changes their layout. In a
 * description, zero means the default and strings are copied. Fields are only ever appended. */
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

/* ==== src/base/wrap.h ==== */
/* At file scope, with -Wl,--wrap=function: times a function without editing it or its callers. The
 * forwarders are there with STAGETIMER_DISABLE too, so that the link line need not change. */

#ifdef __cplusplus
#define STAGETIMER_EXTERN_ extern "C"
#else
#define STAGETIMER_EXTERN_ extern
#endif

/* NOLINTBEGIN(bugprone-macro-parentheses): types and parameter lists cannot be put in parentheses */
#define STAGETIMER_FORWARDER_(type, function, parameters)                                                    \
    STAGETIMER_EXTERN_ type __real_##function parameters;                                                    \
    STAGETIMER_EXTERN_ type __wrap_##function parameters;                                                    \
    type __wrap_##function parameters

#define STAGETIMER_WRAP(name, type, function, parameters, arguments)                                         \
    STAGETIMER_FORWARDER_(type, function, parameters) {                                                      \
        STAGETIMER_SCOPE(name);                                                                              \
        return __real_##function arguments;                                                                  \
    }

#define STAGETIMER_WRAP_VOID(name, function, parameters, arguments)                                          \
    STAGETIMER_FORWARDER_(void, function, parameters) {                                                      \
        STAGETIMER_SCOPE(name);                                                                              \
        __real_##function arguments;                                                                         \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

#ifdef STAGETIMER_DISABLE

/* ==== src/disabled.h ==== */
/* With STAGETIMER_DISABLE: the same names in standard C99, doing nothing. Macros' arguments are still
 * checked, in the dead arm of a conditional, which also keeps them from looking unused. */
#include <string.h>

#ifdef __GNUC__
#define STAGETIMER_STUB_ static inline __attribute__((always_inline, unused))
#else
#define STAGETIMER_STUB_ static inline
#endif

#define STAGETIMER_IGNORE_(...) (1 ? (void)0 : (void)(__VA_ARGS__))
#define STAGETIMER_FORWARD(timer) STAGETIMER_IGNORE_(timer)
#define STAGETIMER_SCOPE(name) (void)sizeof("" name "")
#define STAGETIMER_SCOPEF(...) STAGETIMER_IGNORE_(printf(__VA_ARGS__))
#define STAGETIMER_STEP(index) STAGETIMER_IGNORE_(index)
#define STAGETIMER_OP(name) STAGETIMER_SCOPE(name)
#define STAGETIMER_OPF(name, ...) (STAGETIMER_SCOPE(name), STAGETIMER_SCOPEF(__VA_ARGS__))
#define STAGETIMER_USE(request) STAGETIMER_IGNORE_(request)
#define STAGETIMER_USE_BATCH(requests, count) STAGETIMER_IGNORE_((void)(requests), count)
#define STAGETIMER_SUSPEND_DEVICE() (void)0
#define STAGETIMER_CALL(name, ...) (STAGETIMER_SCOPE(name), (__VA_ARGS__))

/* Each function takes its parameters, says that it has used them, and returns a value. */
/* NOLINTBEGIN(bugprone-macro-parentheses, readability-non-const-parameter) */
#define STAGETIMER_RETURNS_(type, value, name, parameters, used)                                             \
    STAGETIMER_STUB_ type stagetimer_##name parameters {                                                     \
        used;                                                                                                \
        return value;                                                                                        \
    }
#define STAGETIMER_STATUS_(name, parameters, used)                                                           \
    STAGETIMER_RETURNS_(stagetimer_status, STAGETIMER_OK, name, parameters, used)
#define STAGETIMER_HANDLE_(name, parameters, used)                                                           \
    STAGETIMER_RETURNS_(stagetimer *, NULL, name, parameters, used)
#define STAGETIMER_VOID_(name, parameters, used)                                                             \
    STAGETIMER_STUB_ void stagetimer_##name parameters {                                                     \
        used;                                                                                                \
    }
#define STAGETIMER_ZEROS_(type, name, parameters, used)                                                      \
    STAGETIMER_STUB_ type stagetimer_##name parameters {                                                     \
        type zeros;                                                                                          \
        used;                                                                                                \
        memset(&zeros, 0, sizeof zeros);                                                                     \
        return zeros;                                                                                        \
    }
#define STAGETIMER_ROWS_(name, type)                                                                         \
    STAGETIMER_RETURNS_(size_t, 0, name, (stagetimer * a_, type * b_, size_t c_), STAGETIMER_THREE_)
#define STAGETIMER_TEXT_(name, text)                                                                         \
    STAGETIMER_STUB_ size_t stagetimer_format_##name(stagetimer *a_, char *b_, size_t c_) {                  \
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

/* clang-format off */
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
STAGETIMER_RETURNS_(double, 0, seconds, (stagetimer *a_, const char *b_), STAGETIMER_TWO_)
STAGETIMER_RETURNS_(uint64_t, 0, requests, (stagetimer *a_, stagetimer_outcome b_), STAGETIMER_TWO_)
STAGETIMER_RETURNS_(const char *, a_ ? "error" : "no error", strerror, (stagetimer_status a_), STAGETIMER_NONE_)
STAGETIMER_ROWS_(stages, stagetimer_stage)
STAGETIMER_ROWS_(steps, stagetimer_step)
STAGETIMER_ROWS_(summary, stagetimer_stage_summary)
STAGETIMER_TEXT_(json, "{}")
STAGETIMER_TEXT_(perf_dump, "{}")
STAGETIMER_TEXT_(summary, "{}")
STAGETIMER_TEXT_(prometheus, "")
STAGETIMER_ZEROS_(stagetimer_span, begin, (stagetimer *a_, const char *b_), STAGETIMER_TWO_)
STAGETIMER_ZEROS_(stagetimer_device, cuda, (void), STAGETIMER_NONE_)
STAGETIMER_ZEROS_(stagetimer_device, cuda_stream, (void *a_), STAGETIMER_ONE_)
STAGETIMER_ZEROS_(stagetimer_device, hip, (void), STAGETIMER_NONE_)
STAGETIMER_ZEROS_(stagetimer_device, hip_stream, (void *a_), STAGETIMER_ONE_)
STAGETIMER_ZEROS_(stagetimer_device, ascend, (void), STAGETIMER_NONE_)
STAGETIMER_ZEROS_(stagetimer_device, ascend_stream, (void *a_), STAGETIMER_ONE_)
STAGETIMER_ZEROS_(stagetimer_device, level_zero_queue, (void *a_), STAGETIMER_ONE_)
STAGETIMER_ZEROS_(stagetimer_device, level_zero_list, (void *a_), STAGETIMER_ONE_)
STAGETIMER_ZEROS_(stagetimer_device, opencl, (void *a_), STAGETIMER_ONE_)
STAGETIMER_ZEROS_(stagetimer_capture, metal_capture, (void *a_), STAGETIMER_ONE_)
STAGETIMER_ZEROS_(stagetimer_capture, cuda_capture, (void), STAGETIMER_NONE_)
STAGETIMER_ZEROS_(stagetimer_capture, ascend_capture, (void), STAGETIMER_NONE_)
/* clang-format on */
/* NOLINTEND(bugprone-macro-parentheses, readability-non-const-parameter) */
#else

/* ==== src/core/macros.h ==== */
/* The macros. Each declares a variable whose cleanup ends it, so it lasts until its block exits. */

/* ==== src/core/binding.h ==== */
/* FORWARD, USE and USE_BATCH: frames that charge the scopes above them to a request. */

/* ==== src/core/request.h ==== */
/* Requests: opening and finishing them, and the program's references to them. */

/* ==== src/core/frames.h ==== */
/* A scope's begin and end in full, with hooks, limits and repairs. The fast path in scope.h leaves to these
 * whatever it cannot do by arithmetic alone. */

/* ==== src/core/attribution.h ==== */
/* Which request a thread's scopes are charged to. The answer is kept until an epoch changes. */

/* ==== src/core/hooks.h ==== */
/* Calls into the program: its log and its clock. While a hook runs, the thread's scopes are off, it cannot
 * be cancelled, and the hook's timer cannot be destroyed under it. */

/* ==== src/base/escape.h ==== */
/* Users' text stays text: one escaper for each format. All of them repair invalid UTF-8. */

/* ==== src/base/utf8.h ==== */
/* UTF-8: decoding that never fails, repair, and the width of characters on a terminal. */

/* ==== src/base/text.h ==== */
/* The one text sink, behind callers' buffers, the heap and files, and the numbers that go into it.
 * Nothing here depends on the locale. */

/* ==== src/base/platform.h ==== */
/* What we need from the compiler and the system: headers, attributes, atomics and a spinlock. */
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
#else
#define STAGETIMER_MONOTONIC_ 1
#define STAGETIMER_REALTIME_ 0
#if defined(_REDIR_TIME64) && _REDIR_TIME64
int clock_gettime(int, struct timespec *) __asm__("__clock_gettime64");
#else
int clock_gettime(int, struct timespec *);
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

/* SHARED_ keeps one copy of a function per file, and COLD_ a small one. gcc takes whatever only cold code
 * calls for cold too, so BULK_ marks the work that is done for every event of a trace. Without optimization
 * gcc emits every static function that is not inline, used or not. */
#ifdef __OPTIMIZE__
#define STAGETIMER_SHARED_ static __attribute__((noinline, unused))
#define STAGETIMER_COLD_ static __attribute__((noinline, unused, cold))
#define STAGETIMER_BULK_ static __attribute__((noinline, unused, hot))
#else
#define STAGETIMER_SHARED_ static inline
#define STAGETIMER_COLD_ static inline
#define STAGETIMER_BULK_ static inline
#endif

/* A public function is opaque to its caller. Otherwise the compiler would see that it leads to cold code,
 * take the program's own code around the call for cold too, and stop optimizing that for speed. */
#if defined(__OPTIMIZE__) && !defined(__clang__) && !defined(__NVCC__) && __GNUC__ >= 8
#define STAGETIMER_API_ static __attribute__((noipa, unused))
#else
#define STAGETIMER_API_ STAGETIMER_SHARED_
#endif
#define STAGETIMER_HOT_ static inline __attribute__((always_inline))
#define STAGETIMER_RARELY_(condition) __builtin_expect(!!(condition), 0)
#define STAGETIMER_PRINTF_(at, first) __attribute__((format(printf, at, first)))

/* Whether this file's code can leave the process before it exits. */
#if defined(__PIC__) && !defined(__PIE__)
#define STAGETIMER_UNLOADABLE_ 1
#else
#define STAGETIMER_UNLOADABLE_ 0
#endif

#define STAGETIMER_COUNT_(array) (sizeof(array) / sizeof((array)[0]))
#define STAGETIMER_MIN_(a, b) ((a) < (b) ? (a) : (b))
#define STAGETIMER_MAX_(a, b) ((a) > (b) ? (a) : (b))

/* Every LOAD_ pairs with the STORE_s and ADD_s of the same field. */
#define STAGETIMER_LOAD_(field) __atomic_load_n(&(field), __ATOMIC_ACQUIRE)
#define STAGETIMER_STORE_(field, value) __atomic_store_n(&(field), value, __ATOMIC_RELEASE)
#define STAGETIMER_ADD_(field, amount) __atomic_add_fetch(&(field), amount, __ATOMIC_ACQ_REL)

/* 32-bit x86 aligns uint64_t to four bytes, which is too little for atomic access. */
typedef uint64_t stagetimer_atomic64_ __attribute__((aligned(8)));

static inline uint64_t stagetimer_minus_(uint64_t a, uint64_t b) {
    return a > b ? a - b : 0;
}

/* Lets the thread that we wait for run. Yielding alone would starve one of lower priority. */
STAGETIMER_COLD_ void stagetimer_back_off_(unsigned attempt) {
    const int saved_errno = errno;
    sched_yield();
#ifdef CLOCK_MONOTONIC
    if (attempt > 64) {
        const struct timespec nap = {0, 50000};
        int cancel;
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
        nanosleep(&nap, NULL);
        pthread_setcancelstate(cancel, &cancel);
    }
#endif
    (void)attempt;
    errno = saved_errno;
}

/* A lock that is almost never contended. */
typedef struct {
    int held;
} stagetimer_spin_;

STAGETIMER_HOT_ bool stagetimer_spin_try_(stagetimer_spin_ *spin) {
    return !__atomic_exchange_n(&spin->held, 1, __ATOMIC_ACQUIRE);
}

STAGETIMER_HOT_ void stagetimer_spin_unlock_(stagetimer_spin_ *spin) {
    STAGETIMER_STORE_(spin->held, 0);
}

STAGETIMER_SHARED_ void stagetimer_spin_lock_(stagetimer_spin_ *spin) {
    for (unsigned attempt = 0; !stagetimer_spin_try_(spin); attempt++) {
        if (attempt > 256) {
            stagetimer_back_off_(attempt - 256);
        }
    }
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

typedef struct stagetimer_text_ {
    char *data;
    size_t capacity, used;
    uint64_t length;                             /* all that was put, whether it fitted or not */
    int (*drain)(struct stagetimer_text_ *text); /* makes room when full; 0 or an errno */
    int error;                                   /* the first; later text is discarded */
} stagetimer_text_;

static inline stagetimer_text_ stagetimer_buffer_text_(char *buffer, size_t capacity) {
    char *const data = capacity ? buffer : NULL;
    const stagetimer_text_ text = {data, data ? capacity - 1 : 0, 0, 0, NULL, 0};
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
    const stagetimer_text_ text = {NULL, 0, 0, 0, stagetimer_heap_drain_, 0};
    return text;
}

/* Ends a buffer's or the heap's text with NUL, and returns its whole length as snprintf does. */
static inline size_t stagetimer_terminate_(stagetimer_text_ *text) {
    if (text->data) {
        text->data[text->used] = '\0';
    }
    return (size_t)text->length;
}

STAGETIMER_BULK_ void stagetimer_put_bytes_(stagetimer_text_ *text, const char *bytes, size_t count) {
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

STAGETIMER_SHARED_ void stagetimer_put_(stagetimer_text_ *text, const char *string) {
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

STAGETIMER_BULK_ void stagetimer_put_fixed_(stagetimer_text_ *text, uint64_t value, int decimals) {
    char digits[24];
    const char *start = stagetimer_digits_(digits + sizeof digits, value, decimals);
    stagetimer_put_bytes_(text, start, (size_t)(digits + sizeof digits - start));
}

static inline void stagetimer_put_count_(stagetimer_text_ *text, uint64_t value) {
    stagetimer_put_fixed_(text, value, 0);
}

static inline void stagetimer_put_signed_(stagetimer_text_ *text, int64_t value) {
    stagetimer_put_(text, value < 0 ? "-" : "");
    stagetimer_put_count_(text, value < 0 ? 0 - (uint64_t)value : (uint64_t)value);
}

/* Seconds with six decimals. */
static inline void stagetimer_put_seconds_(stagetimer_text_ *text, uint64_t ns) {
    stagetimer_put_fixed_(text, ns / 1000 + (ns % 1000 >= 500), 6);
}

/* "812 ns", "48.21 ms", "1.20 s". */
STAGETIMER_COLD_ void stagetimer_put_duration_(stagetimer_text_ *text, uint64_t ns) {
    const uint64_t hundredth = ns < 999995 ? 10 : ns < 999995000 ? 10000 : 10000000;
    if (ns < 1000) {
        stagetimer_put_count_(text, ns);
        stagetimer_put_(text, " ns");
    } else {
        stagetimer_put_fixed_(text, ns / hundredth + (ns % hundredth >= hundredth / 2), 2);
        stagetimer_put_(text, hundredth == 10 ? " \xc2\xb5s" : hundredth == 10000 ? " ms" : " s");
    }
}

/* "48.2%". */
STAGETIMER_COLD_ void stagetimer_put_percent_(stagetimer_text_ *text, uint64_t part, uint64_t whole) {
    stagetimer_put_fixed_(text, whole ? (uint64_t)((double)part * 1000 / (double)whole + 0.5) : 0, 1);
    stagetimer_put_(text, "%");
}

/* Hands heap text to a stream in one call, so that threads' reports do not interleave, and frees it. */
STAGETIMER_COLD_ stagetimer_status stagetimer_emit_(stagetimer_text_ *text, FILE *stream) {
    stagetimer_status status = text->error ? STAGETIMER_OUT_OF_MEMORY : STAGETIMER_OK;
    int cancel; /* the text would leak */
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
    if (!status && text->used &&
        (fwrite(text->data, 1, text->used, stream) != text->used || fflush(stream))) {
        status = STAGETIMER_IO_ERROR;
    }
    pthread_setcancelstate(cancel, &cancel);
    free(text->data);
    return status;
}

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

/* Moves one character to a terminal, a log or another place where a line must stay one line. */
STAGETIMER_COLD_ void stagetimer_put_character_(stagetimer_text_ *text, const char **string) {
    const char *start = *string;
    const uint32_t code = stagetimer_decode_(string);
    if (code == '\n' || code == '\t' || code == '\r') {
        stagetimer_put_(text, code == '\n' ? "\\n" : code == '\t' ? "\\t" : "\\r");
    } else if (stagetimer_is_control_(code)) {
        stagetimer_put_hex4_(text, "\\u", code);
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
STAGETIMER_SHARED_ void stagetimer_put_json_(stagetimer_text_ *text, const char *string) {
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
        } else if (code > 0xFFFF) {
            stagetimer_put_hex4_(text, "\\u", 0xD800 + ((code - 0x10000) >> 10));
            stagetimer_put_hex4_(text, "\\u", 0xDC00 + (code & 0x3FF));
        } else if (code) {
            stagetimer_put_hex4_(text, "\\u", code);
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

/* ==== src/core/process.h ==== */
/* Life in the host's process: the first use, and threads that start, exit, fork or lose our code. */

/* ==== src/base/unit.h ==== */
/* The end of this file's code, when its library is unloaded. The process must then hold no pointer into it,
 * though the library's own destructors may be timed to the last. */

typedef enum {
    STAGETIMER_LOADED_,
    STAGETIMER_LEAVING_, /* a handler for exit or fork that is registered now might never be removed */
    STAGETIMER_GONE_
} stagetimer_phase_;

/* Every field is atomic. The functions are set by those who need them, so that other files lack their code.
 */
typedef struct {
    int phase;
    void (*at_exit)(void);  /* writes its profiles; NULL while it is registered */
    void (*withdraw)(void); /* takes back its engine */
    void (*resign)(void);   /* gives up watching for threads' exits */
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
    void (*handler)(void) = __atomic_exchange_n(&stagetimer_this_unit_()->at_exit, NULL, __ATOMIC_ACQ_REL);
    if (handler && !stagetimer_unit_is_(STAGETIMER_LEAVING_)) {
        STAGETIMER_AT_EXIT_(handler);
    }
}

#if STAGETIMER_UNLOADABLE_
/* The library's exit handlers and static destructors run between these two. */
__attribute__((destructor)) static void stagetimer_unit_leaves_(void) {
    int loaded = STAGETIMER_LOADED_;
    __atomic_compare_exchange_n(&stagetimer_this_unit_()->phase, &loaded, STAGETIMER_LEAVING_, false,
                                __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}

__attribute__((destructor(101))) static void stagetimer_unit_goes_(void) {
    stagetimer_unit_ *unit = stagetimer_this_unit_();
    void (*last_act)(void) = STAGETIMER_LOAD_(unit->withdraw);
    if (last_act) {
        last_act();
    }
    STAGETIMER_STORE_(unit->phase, STAGETIMER_GONE_);
    last_act = STAGETIMER_LOAD_(unit->resign);
    if (last_act) {
        last_act();
    }
}
#endif

/* ==== src/core/lane.h ==== */
/* Lanes: opening one for a request or a batch, settling its totals into them, and binding it to a thread.
 * Settling moves the totals, so it may happen at any time and nothing is counted twice. */

/* ==== src/core/settings.h ==== */
/* A timer's settings, with the environment applied, and the lifetime of handles. */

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

/* A variable's value. Its length is 0 if it is unset or blank. */
STAGETIMER_COLD_ stagetimer_word_ stagetimer_env_(const char *variable) {
    const char *value = getenv(variable);
    return value ? stagetimer_trim_(value, strlen(value)) : stagetimer_trim_("", 0);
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

/* ==== src/core/state.h ==== */
/* The shared data. A thread records into a lane, a tree of its own, and lanes are settled into the requests
 * that they are linked to. Changing any layout here needs a new STAGETIMER_LAYOUT_ and new symbol names.
 *
 * There are two locks, taken in this order, and no hook runs under either:
 *   - the state's mutex guards every field that does not say otherwise;
 *   - a thread's spinlock guards its lanes' totals, its events, and the popping of its scopes.
 * A scope takes only the second. Functions that need the mutex held end in `_locked_`. */

/* ==== src/base/clock.h ==== */
/* The clock: the CPU's counter where it can be trusted, and the monotonic clock elsewhere. Scopes keep raw
 * ticks, which become nanoseconds later, at a rate measured over the time since start-up. */

typedef struct {
    bool counter; /* false: ticks are the monotonic clock's nanoseconds */
    uint64_t origin_ticks, origin_ns;
    uint64_t stale_at_ticks; /* since the origin */
    double ns_per_tick;
} stagetimer_clock_;

/* A test build brings its own counter and monotonic clock. */
#ifdef STAGETIMER_FAKE_CLOCK_
uint64_t stagetimer_fake_counter_(void);
uint64_t stagetimer_fake_monotonic_ns_(void);
#endif

STAGETIMER_SHARED_ uint64_t stagetimer_system_ns_(int clock_id) {
#ifdef STAGETIMER_FAKE_CLOCK_
    if (clock_id == STAGETIMER_MONOTONIC_) {
        return stagetimer_fake_monotonic_ns_();
    }
#endif
    struct timespec now = {0, 0};
#ifdef __APPLE__
    clock_gettime((clockid_t)clock_id, &now);
#else
    clock_gettime(clock_id, &now);
#endif
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

/* nvcc's device pass parses host code too, but knows no host builtins or registers. */
STAGETIMER_HOT_ uint64_t stagetimer_counter_(void) {
#if defined(STAGETIMER_FAKE_CLOCK_)
    return stagetimer_fake_counter_();
#elif (defined(__x86_64__) || defined(__i386__)) && !defined(__CUDA_ARCH__)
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

STAGETIMER_HOT_ uint64_t stagetimer_ticks_(bool counter) {
    return STAGETIMER_RARELY_(!counter) ? stagetimer_system_ns_(STAGETIMER_MONOTONIC_)
                                        : stagetimer_counter_();
}

/* Linux keeps the counter as its own clock source only while it is steady and agrees across cores. */
static inline bool stagetimer_counter_is_trusted_(void) {
#if defined(STAGETIMER_FAKE_CLOCK_)
    return true;
#elif defined(__linux__) && (defined(__x86_64__) || defined(__i386__))
    char source[8] = "";
    const int file = open("/sys/devices/system/clocksource/clocksource0/current_clocksource",
                          O_RDONLY | STAGETIMER_CLOEXEC_);
    if (file < 0) {
        return false;
    }
    const bool trusted = read(file, source, sizeof source) == 4 && !memcmp(source, "tsc\n", 4);
    close(file);
    return trusted;
#elif defined(__aarch64__)
    return true; /* the architecture requires one constant-rate counter for all cores */
#else
    return false;
#endif
}

/* Reads both clocks at one moment. The tightest of a few tries rules out a preemption in between. */
STAGETIMER_COLD_ uint64_t stagetimer_read_both_(uint64_t *ticks) {
    uint64_t best_gap = UINT64_MAX;
    uint64_t best_ns = 0;
    for (int attempt = 0; attempt < 5; attempt++) {
        const uint64_t before = stagetimer_counter_();
        const uint64_t ns = stagetimer_system_ns_(STAGETIMER_MONOTONIC_);
        const uint64_t gap = stagetimer_counter_() - before;
        if (gap <= best_gap) {
            best_gap = gap;
            best_ns = ns;
            *ticks = before + gap / 2;
        }
    }
    return best_ns;
}

static inline void stagetimer_clock_init_(stagetimer_clock_ *clock, bool allow_counter) {
    clock->counter = allow_counter && stagetimer_counter_is_trusted_();
    clock->ns_per_tick = 1;
    clock->stale_at_ticks = clock->counter ? 0 : UINT64_MAX;
    clock->origin_ns = stagetimer_read_both_(&clock->origin_ticks);
}

/* Measured again whenever the clock's age has doubled. No duration is then longer than twice the time
 * measured over, so its error is a few nanoseconds without any sleep. After a second the rate is final. */
STAGETIMER_COLD_ double stagetimer_clock_rate_(stagetimer_clock_ *clock) {
    if (clock->stale_at_ticks != UINT64_MAX &&
        stagetimer_counter_() - clock->origin_ticks >= clock->stale_at_ticks) {
        uint64_t ticks = 0;
        const int64_t age_ns = (int64_t)(stagetimer_read_both_(&ticks) - clock->origin_ns);
        const int64_t age_ticks = (int64_t)(ticks - clock->origin_ticks);
        if (age_ticks > 0) {
            clock->ns_per_tick = (double)age_ns / (double)age_ticks;
            clock->stale_at_ticks = age_ns > 1000000000 ? UINT64_MAX : 2 * (uint64_t)age_ticks;
        }
    }
    return clock->ns_per_tick;
}

/* A rate of 0 stands for ticks that are nanoseconds already, and keeps them exact. */
static inline uint64_t stagetimer_to_ns_(uint64_t ticks, double ns_per_tick) {
    return ns_per_tick > 0 ? (uint64_t)(int64_t)((double)(int64_t)ticks * ns_per_tick) : ticks;
}

/* ==== src/core/tree.h ==== */
/* The accumulator: totals by call path. Nodes are numbered in the order they were added, so a parent always
 * comes before its children. Node 0 stands for "not recorded" and node 1 is the root. */

/* ==== src/core/names.h ==== */
/* Names, each stored once, so that they compare by address. A name is a copy and is never removed, so it
 * outlives the plugin or the buffer that it came from. Neither finding nor adding one takes a lock. */

enum { STAGETIMER_NAME_BUCKETS_ = 1 << 15 };

typedef enum { STAGETIMER_STAGE_, STAGETIMER_OP_, STAGETIMER_SHAPE_ } stagetimer_kind_;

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
    size_t counts[2]; /* names, shapes */
    stagetimer_name_ *buckets[STAGETIMER_NAME_BUCKETS_];
} stagetimer_names_;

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

/* Finds a name, or adds it if the table has fewer than `limit` of its sort. `op` is given for shapes only.
 * Returns NULL past the limit and without memory. */
STAGETIMER_SHARED_ const stagetimer_name_ *stagetimer_intern_(stagetimer_names_ *table, const char *text,
                                                              size_t length, stagetimer_kind_ kind,
                                                              const stagetimer_name_ *op, size_t limit) {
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
        size_t *count = &table->counts[op != NULL];
        stagetimer_name_ *added = STAGETIMER_LOAD_(*count) < limit
                                      ? (stagetimer_name_ *)calloc(1, sizeof *added + length + 1)
                                      : NULL;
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
        if (__atomic_compare_exchange_n(bucket, &first, added, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {
            STAGETIMER_ADD_(*count, 1);
            return added;
        }
        free(added); /* another thread changed the bucket, perhaps by adding this very name */
    }
}

enum { STAGETIMER_ROOT_ = 1, STAGETIMER_MAX_PATHS_ = 1 << 17, STAGETIMER_STACK_FRAMES_ = 8 };

typedef struct {
    uint64_t calls, total, self, min, max; /* ticks while a thread records; nanoseconds everywhere else */
    uint64_t device_ns, self_device_ns;
    unsigned flags, batch_size;
} stagetimer_totals_;

typedef struct {
    const stagetimer_name_ *name;
    uint32_t parent;
    uint32_t next;  /* in its hash bucket */
    uint32_t ready; /* in a lane: the thread's stamp when it last found that this node needs no hook */
    uint32_t path;  /* in a lane: its node in the profile. In a grouping: one of the nodes that it sums */
    stagetimer_totals_ totals;
    uint64_t order; /* when it was first seen */
    uint32_t twin;  /* scratch: its node in the tree that it is being merged into */
    uint32_t depth;
} stagetimer_node_;

/* All zeros is an empty tree. */
typedef struct {
    stagetimer_node_ *nodes;
    uint32_t *buckets; /* twice the capacity, in the same allocation */
    uint32_t count, capacity;
} stagetimer_tree_;

STAGETIMER_HOT_ uint32_t *stagetimer_bucket_(const stagetimer_tree_ *tree, uint32_t parent,
                                             const stagetimer_name_ *name) {
    return &tree->buckets[(name->hash + parent * 0x9E3779B1U) & (2 * tree->capacity - 1)];
}

/* The tree must have its root. */
STAGETIMER_HOT_ uint32_t stagetimer_find_(const stagetimer_tree_ *tree, uint32_t parent,
                                          const stagetimer_name_ *name) {
    uint32_t at = *stagetimer_bucket_(tree, parent, name);
    while (STAGETIMER_RARELY_(tree->nodes[at].name != name || tree->nodes[at].parent != parent) && at) {
        at = tree->nodes[at].next;
    }
    return at;
}

/* Makes `copy`, which may be the tree itself, a tree with the same nodes and room for `capacity`. */
STAGETIMER_COLD_ bool stagetimer_tree_copy_(stagetimer_tree_ *copy, const stagetimer_tree_ *tree,
                                            uint32_t capacity) {
    stagetimer_tree_ made = {NULL, NULL, STAGETIMER_MAX_(tree->count, 2U), STAGETIMER_MAX_(capacity, 16U)};
    made.nodes = (stagetimer_node_ *)calloc(made.capacity, sizeof *made.nodes + 2 * sizeof *made.buckets);
    if (!made.nodes) {
        return false;
    }
    made.buckets = (uint32_t *)(void *)(made.nodes + made.capacity);
    for (uint32_t at = 2; at < tree->count; at++) {
        uint32_t *bucket = stagetimer_bucket_(&made, tree->nodes[at].parent, tree->nodes[at].name);
        made.nodes[at] = tree->nodes[at];
        made.nodes[at].next = *bucket;
        *bucket = at;
    }
    free(copy->nodes);
    *copy = made;
    return true;
}

static inline void stagetimer_tree_free_(stagetimer_tree_ *tree) {
    free(tree->nodes);
    memset(tree, 0, sizeof *tree);
}

/* Empties the tree, and keeps its memory unless that is a lot. */
STAGETIMER_SHARED_ void stagetimer_tree_clear_(stagetimer_tree_ *tree) {
    if (tree->capacity > 4096) {
        stagetimer_tree_free_(tree);
    }
    for (; tree->count > 2; tree->count--) {
        const stagetimer_node_ *node = &tree->nodes[tree->count - 1];
        *stagetimer_bucket_(tree, node->parent, node->name) = 0;
    }
}

static inline void stagetimer_totals_clear_(stagetimer_totals_ *totals) {
    memset(totals, 0, sizeof *totals);
    totals->min = UINT64_MAX;
}

static inline bool stagetimer_is_other_(const stagetimer_tree_ *tree, uint32_t at) {
    return at > STAGETIMER_ROOT_ && !strcmp(tree->nodes[at].name->text, "(other)");
}

/* Finds or adds a child. In a full tree it is the child called `other`, unless that is NULL; what runs
 * inside that one is already part of its time, and gets node 0. So does anything without memory. */
STAGETIMER_SHARED_ uint32_t stagetimer_child_(stagetimer_tree_ *tree, uint32_t parent,
                                              const stagetimer_name_ *name, const stagetimer_name_ *other) {
    if (!parent || !name || (!tree->count && !stagetimer_tree_copy_(tree, tree, 0))) {
        return 0;
    }
    uint32_t at = stagetimer_find_(tree, parent, name);
    if (!at && other && tree->count >= STAGETIMER_MAX_PATHS_) {
        return stagetimer_is_other_(tree, parent) ? 0 : stagetimer_child_(tree, parent, other, NULL);
    }
    if (at || (tree->count == tree->capacity && !stagetimer_tree_copy_(tree, tree, 2 * tree->capacity))) {
        return at;
    }
    at = tree->count++;
    uint32_t *bucket = stagetimer_bucket_(tree, parent, name);
    const stagetimer_node_ node = {name,       parent, *bucket,
                                   0,          0,      {0, 0, 0, UINT64_MAX, 0, 0, 0, 0, 0},
                                   UINT64_MAX, 0,      tree->nodes[parent].depth + 1};
    tree->nodes[at] = node;
    *bucket = at;
    return at;
}

STAGETIMER_HOT_ void stagetimer_count_call_(stagetimer_totals_ *totals, uint64_t total, uint64_t self) {
    totals->calls++;
    totals->total += total;
    totals->self += self;
    if (STAGETIMER_RARELY_(total < totals->min)) {
        totals->min = total;
    }
    if (STAGETIMER_RARELY_(total > totals->max)) {
        totals->max = total;
    }
}

/* `recursive`: the time is already part of an outer call's, so only the calls and the self time count. */
STAGETIMER_SHARED_ void stagetimer_sum_(stagetimer_node_ *sum, const stagetimer_totals_ *part, uint64_t order,
                                        bool recursive) {
    stagetimer_totals_ *totals = &sum->totals;
    totals->calls += part->calls;
    totals->total += recursive ? 0 : part->total;
    totals->self += part->self;
    totals->min = STAGETIMER_MIN_(totals->min, part->min);
    totals->max = STAGETIMER_MAX_(totals->max, part->max);
    totals->device_ns += recursive ? 0 : part->device_ns;
    totals->self_device_ns += part->self_device_ns;
    totals->flags |= part->flags & ~(recursive ? (unsigned)STAGETIMER_DEVICE_TIMED : 0U);
    totals->batch_size = STAGETIMER_MAX_(totals->batch_size, part->batch_size);
    sum->order = STAGETIMER_MIN_(sum->order, order);
}

/* Sums a tree's nodes into the empty tree `rows`, by name, by name and shape, or by their innermost frames.
 * The rows are its nodes with calls. Returns false without memory. */
STAGETIMER_SHARED_ bool stagetimer_group_(stagetimer_tree_ *rows, stagetimer_tree_ *tree,
                                          stagetimer_grouping by) {
    stagetimer_node_ *nodes = tree->nodes;
    const int frames = by == STAGETIMER_BY_STACK ? STAGETIMER_STACK_FRAMES_ : 1;
    for (uint32_t at = 2; at < tree->count; at++) {
        nodes[at].twin = 0;
        if (!nodes[at].totals.calls) {
            continue;
        }
        uint32_t row = STAGETIMER_ROOT_;
        uint32_t up = at;
        for (int frame = 0; frame < frames && up != STAGETIMER_ROOT_; frame++, up = nodes[up].parent) {
            row = stagetimer_child_(rows, row,
                                    by == STAGETIMER_BY_SHAPE ? nodes[up].name : nodes[up].name->plain, NULL);
        }
        if (!row) {
            return false;
        }
        up = nodes[at].parent;
        while (up != STAGETIMER_ROOT_ && nodes[up].twin != row) {
            up = nodes[up].parent;
        }
        nodes[at].twin = row;
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a tree with a row has nodes */
        rows->nodes[row].path = at;
        stagetimer_sum_(&rows->nodes[row], &nodes[at].totals, nodes[at].order, up != STAGETIMER_ROOT_);
    }
    return true;
}

/* Moves the rows of a grouping to the front of its nodes, sorted, and returns how many there are. The
 * tree is good only for reading those and for freeing afterwards. */
STAGETIMER_COLD_ size_t stagetimer_sort_rows_(stagetimer_tree_ *rows,
                                              int (*compare)(const void *, const void *)) {
    size_t count = 0;
    for (uint32_t at = 2; at < rows->count; at++) {
        if (rows->nodes[at].totals.calls) {
            rows->nodes[count++] = rows->nodes[at];
        }
    }
    if (count) {
        qsort(rows->nodes, count, sizeof *rows->nodes, compare);
    }
    return count;
}

static inline int stagetimer_first_seen_(const void *a, const void *b) {
    const uint64_t left = ((const stagetimer_node_ *)a)->order;
    const uint64_t right = ((const stagetimer_node_ *)b)->order;
    return (left > right) - (left < right);
}

enum {
    STAGETIMER_LAYOUT_ = 0x57a6e001,
    STAGETIMER_NAME_SIZE_ = 256,
    STAGETIMER_MAX_NAMES_ = 65536,
    STAGETIMER_MAX_DEPTH_ = 256,
    STAGETIMER_MAX_FRAMES_ = STAGETIMER_MAX_DEPTH_ + 64, /* bindings are frames too */
    STAGETIMER_MAX_STEPS_ = 10000,
    STAGETIMER_EVENT_BATCH_ = 512,
    STAGETIMER_MAX_NOTES_ = 2,
    /* The two nodes that every request's tree has: the request itself, and what ran beside it. */
    STAGETIMER_FORWARD_NODE_ = 2,
    STAGETIMER_BESIDE_NODE_ = 3
};

/* What a timer warns about, once each. The first ones are drops, and are counted too. */
typedef enum {
    STAGETIMER_DROP_DEPTH_,
    STAGETIMER_DROP_NAME_,
    STAGETIMER_DROP_PATH_,
    STAGETIMER_DROP_SHAPE_,
    STAGETIMER_DROP_STEP_,
    STAGETIMER_DROP_MARKER_,
    STAGETIMER_DROP_MEMORY_,
    STAGETIMER_DROP_EVENT_,
    STAGETIMER_DROP_FILE_,
    STAGETIMER_DROP_SUMMARY_,
    STAGETIMER_DROPS_,
    STAGETIMER_NO_NAME_ = STAGETIMER_DROPS_,
    STAGETIMER_CLOCK_BACK_,
    STAGETIMER_UNBOUND_,
    STAGETIMER_MIXED_BATCH_,
    STAGETIMER_BAD_ENABLED_,
    STAGETIMER_BAD_LOG_,
    STAGETIMER_BAD_CLOCK_,
    STAGETIMER_BAD_TIMING_
} stagetimer_trouble_;

/* A timer's description. Changing it makes a new one; open requests keep the one they started with. */
typedef struct {
    size_t refs;
    stagetimer *timer;
    stagetimer_desc desc;            /* constant; its strings follow this struct */
    stagetimer_timing timing;        /* constant: what was asked for */
    void (*range)(const char *name); /* constant: opens a vendor's range, or closes it for NULL */
    int resolved;                    /* atomic: 0 until the device is probed, then 1 + the timing in use */
    int warned;                      /* atomic: 1 about the device's set-up, 2 about an error of it */
    unsigned char *matched;          /* atomic: one flag for each target */
    bool automatic_device;           /* constant: a build switch chose it */
    bool targets_checked, retired;
    struct stagetimer_markers_ *markers;
} stagetimer_settings_;

typedef struct {
    stagetimer_step step;
    uint64_t start; /* ticks */
} stagetimer_dated_step_;

typedef struct {
    stagetimer_dated_step_ *items;
    size_t count, capacity;
} stagetimer_series_;

typedef struct stagetimer_link_ {
    stagetimer *request; /* counted */
    struct stagetimer_lane_ *lane;
    struct stagetimer_link_ *next, **previous; /* among the request's links */
    bool beside;                               /* it is not the request's own thread */
    uint32_t into;                             /* the node of the request's tree that the lane's root is */
} stagetimer_link_;

typedef struct stagetimer_lane_ {
    stagetimer_tree_ tree;    /* its thread's lock */
    stagetimer_series_ steps; /* its thread's lock */
    struct stagetimer_thread_ *thread;
    stagetimer *target;
    stagetimer_settings_ *settings; /* counted */
    stagetimer_link_ *links;        /* the target, then a batch's members */
    size_t link_count, link_capacity;
    size_t refs;      /* its binding, and each unresolved device interval */
    uint64_t number;  /* the target's, when the lane opened */
    uint64_t profile; /* the serial of the profile that its frames' paths belong to */
    bool bound;       /* its binding is still on the stack */
    bool ambient;     /* opened for a thread with no FORWARD or USE */
    struct stagetimer_lane_ *next_spare;
    uint64_t latest, skew; /* its thread only: they keep a replaced clock from running backwards */
} stagetimer_lane_;

enum {
    STAGETIMER_SLOW_ = 1,      /* any flag at all sends a frame's end down the slow path */
    STAGETIMER_NOT_SCOPE_ = 2, /* a binding or a suspension */
    STAGETIMER_OWNS_LANE_ = 4,
    STAGETIMER_IS_STEP_ = 8,
    STAGETIMER_IS_REQUEST_ = 16, /* the forward that started its request */
    STAGETIMER_IS_LOOP_ = 32,    /* the scope around a profile's steps */
    STAGETIMER_ANNOUNCES_ = 64,  /* names its request in the trace */
    STAGETIMER_EXCUSED_ = 128,
    STAGETIMER_SYNCS_ = 256,
    STAGETIMER_MARKED_ = 512,
    STAGETIMER_SUSPENDS_ = 1024
};

/* An open scope, or a binding of the scopes above it to a lane. The thread fills a frame before it publishes
 * it as the top; visitors, who hold both locks, may read every frame up to there. */
typedef struct stagetimer_frame_ {
    uint64_t start, children; /* ticks */
    stagetimer_lane_ *lane;
    uint32_t node, path; /* path: its node in the profile, or 0 if it is not recorded */
    unsigned flags;
    /* The fast path leaves the rest unset: each is valid under its flag. */
    unsigned stage_flags;
    uint64_t excused; /* ticks spent writing our files */
    int64_t step;
    struct stagetimer_interval_ *interval;
    void (*close)(struct stagetimer_thread_ *, struct stagetimer_frame_ *); /* pops a binding */
    uintptr_t guard; /* where its macro's variable is */
    stagetimer *outer_forward;
    struct stagetimer_frame_ *parent; /* the frame whose children a binding's scopes are, if any */
} stagetimer_frame_;

/* An ended scope in 16 bytes: the low 54 bits of its start and of its length, and half of its path in the
 * 10 bits that each leaves. Path 0 marks a note about the event before it. */
typedef struct {
    uint64_t start, length;
} stagetimer_event_;

/* Never freed: an exited thread's record serves the next one. Fields are its own unless they say otherwise.
 */
typedef struct stagetimer_thread_ {
    const uintptr_t *watch;  /* the epoch that can change which request its scopes go to */
    uintptr_t off_at, on_at; /* the value of *watch at which they were found to be off, or on */
    stagetimer_frame_ *top;  /* atomic */
    stagetimer_lane_ *lane;  /* the top frame's; written under the mutex */
    struct stagetimer_state_ *state;
    uintptr_t traced_at; /* the epoch at which its frames' paths were brought up to date */
    stagetimer_spin_ lock;
    uint32_t stamp;
    uint32_t event_count; /* its lock */
    bool tracing, wants_shapes, must_announce;
    bool keyed; /* atomic: the state's key has it, so its thread's exit will be noticed */
    unsigned bindings;
    const stagetimer_frame_ *leaving;  /* the binding whose block is ending in the ordinary way */
    unsigned hook_depth, device_calls; /* atomic */
    stagetimer *hooked[4];             /* atomic: the timers whose hooks it is running */
    /* Under the mutex: */
    unsigned forwards;
    stagetimer *forward; /* the request of its innermost forward */
    size_t slot;
    uint64_t serial; /* 0 while the record is unused */
    char name[32];
    stagetimer_lane_ *spare_lanes;
    struct stagetimer_thread_ *next, *next_unused;
    stagetimer_frame_ frames[STAGETIMER_MAX_FRAMES_];
    stagetimer_event_
        events[STAGETIMER_EVENT_BATCH_ + 1 + STAGETIMER_MAX_NOTES_]; /* its lock; all of `lane` */
} stagetimer_thread_;

/* What a pipeline knows about one thread. */
typedef struct {
    uint64_t thread;     /* serial */
    stagetimer *request; /* counted: the last that it started or joined */
    bool has_started;
} stagetimer_seat_;

typedef enum {
    STAGETIMER_PIPELINE_,
    STAGETIMER_FORWARD_REQUEST_,
    STAGETIMER_EXPLICIT_REQUEST_,
    STAGETIMER_BATCH_,
    STAGETIMER_UNATTRIBUTED_
} stagetimer_role_;

/* A span that has not ended, or an explicit request's own. They are listed, so that a profile can clip them.
 */
typedef struct stagetimer_open_span_ {
    stagetimer *request;
    const stagetimer_name_ *name;
    stagetimer_atomic64_ start; /* atomic: ticks, or UINT64_MAX until the clock has been read */
    uint64_t order, covered_ns;
    struct stagetimer_open_span_ *next, **previous;
} stagetimer_open_span_;

/* The part of a handle that only a pipeline has. */
typedef struct {
    int destroyed;                                   /* atomic */
    unsigned raised, warned;                         /* atomic: a bit for each trouble */
    stagetimer_atomic64_ dropped[STAGETIMER_DROPS_]; /* atomic */
    uint64_t started;
    size_t open;
    bool concurrent; /* it has had two requests open at once */
    stagetimer *latest;
    stagetimer_open_span_ *spans;
    stagetimer_seat_ *seats; /* by thread slot */
    size_t seat_count;
    const struct stagetimer_engine_ *maker; /* whose build switches count */
    struct stagetimer_summary_ *summary;
    struct stagetimer_profile_ *profile, *last_profile;
    struct stagetimer_environment_ *environment; /* atomic, and constant once set */
} stagetimer_shared_;

struct stagetimer {
    uint32_t layout; /* constant, as are the next four */
    stagetimer_role_ role;
    struct stagetimer_state_ *state;
    stagetimer *pipeline;       /* counted, unless it is this one */
    stagetimer_shared_ *shared; /* the pipeline's */
    size_t refs, users;         /* all references, and those that the program holds */
    stagetimer_settings_ *settings;
    stagetimer *next; /* among the pipelines, or the spare requests */
    bool off, finishing, finished;
    bool partial; /* some of its time is missing, so it stays out of the percentiles */
    stagetimer_outcome outcome;
    uint64_t number;
    unsigned switches;          /* how often a pipeline has been switched off; for a request, by its start */
    uint64_t batch;             /* the number of the last batch that took it in */
    stagetimer_open_span_ span; /* explicit requests only */
    uint64_t covered_ns;        /* by the stages right under the forward node */
    stagetimer_link_ *links;
    stagetimer_lane_ *own_lane; /* one lane at a time counts as the request's own thread */
    struct stagetimer_recording_ *recording;
    size_t member_count;
    /* Kept when the request is recycled: */
    stagetimer_tree_ tree;
    stagetimer_series_ steps;
    stagetimer **members; /* counted */
    size_t member_capacity;
    char id[STAGETIMER_NAME_SIZE_];
};

/* Devices, the summary and profiles, which the core reaches only through here, so that a file that only
 * opens scopes does not contain them. Every file that names or creates a timer offers its own copy. */
typedef struct stagetimer_engine_ {
    void (*device_begin)(stagetimer_frame_ *frame, bool op);
    void (*device_end)(stagetimer_frame_ *frame);
    void (*device_done)(const stagetimer_frame_ *frame, uint64_t ticks);
    void (*collect)(stagetimer_settings_ *settings, const stagetimer *request, bool wait);
    void (*request_began)(stagetimer *request, bool profiled);
    void (*summarize_locked)(stagetimer *request);
    void (*request_ended)(stagetimer *request, bool on, bool profiled);
    void (*retrace_locked)(stagetimer_thread_ *thread);
    uint32_t (*path)(stagetimer_thread_ *thread, const stagetimer_name_ *name);
    uint32_t (*describe)(stagetimer_event_ *events, const stagetimer_frame_ *frame, uint32_t path,
                         uint64_t end);
    void (*flush_locked)(stagetimer_thread_ *thread);
    void (*span_locked)(const stagetimer_open_span_ *span, uint64_t end);
    void (*interval_locked)(const struct stagetimer_interval_ *interval);
    void (*step_began)(stagetimer_thread_ *thread, int64_t index);
    void (*step_ended)(const stagetimer_frame_ *frame);
    void (*forked_locked)(stagetimer *pipeline);
    void (*retire)(stagetimer *pipeline);
    /* What the file's build switches provide, or NULL: */
    const void *codec;
    stagetimer_device (*default_device)(void);
    void (*range)(const char *name);
    bool names_default; /* so they count for the default timer */
    struct stagetimer_engine_ *next;
} stagetimer_engine_;

typedef struct stagetimer_state_ {
    /* Epochs are atomic and odd, and change under the mutex. Each has a cache line to itself. */
    char before_epoch[64];
    uintptr_t epoch; /* a timer was switched, configured, or began or ceased to record */
    char after_epoch[64];
    uintptr_t ambient_epoch; /* that, or a request opened or closed */
    char after_ambient_epoch[64];
    const stagetimer_name_ *forward, *step, *other, *other_op, *beside; /* constant */
    stagetimer_engine_ *engine;                                         /* atomic */
    const void *keeper; /* atomic: the file whose code `key` calls */
    pthread_key_t key;
    unsigned suspended; /* atomic */
    stagetimer_clock_ clock;
    pthread_mutex_t mutex;
    stagetimer_atomic64_ sequence; /* atomic: orders names, and numbers profiles */
    stagetimer_thread_ *threads;   /* atomic; only ever added to */
    stagetimer_thread_ *unused_threads;
    uint64_t thread_serial;
    size_t forwarding;         /* threads with an open forward */
    uintptr_t forwarding_bits; /* their addresses XORed: while there is one, it is that one */
    stagetimer *pipelines, *spare_requests;
    size_t spare_count;
    unsigned rank, world_size; /* world_size is 0 until the program sets them */
    stagetimer timer, unattributed;
    stagetimer_shared_ shared;
    stagetimer_names_ names;
} stagetimer_state_;

/* Weak and visible, so that every file and library that the linker joins shares one of each. */
extern stagetimer_state_ *stagetimer_state_v1_ __attribute__((weak, visibility("default")));
extern __thread stagetimer_thread_ *stagetimer_self_v1_ __attribute__((weak, visibility("default")));
stagetimer_state_ *stagetimer_state_v1_;          /* NOLINT(misc-definitions-in-headers) */
__thread stagetimer_thread_ *stagetimer_self_v1_; /* NOLINT(misc-definitions-in-headers) */

/* A handle from a header with another layout is off, rather than misread. */
static inline bool stagetimer_valid_(const stagetimer *timer) {
    return timer && timer->layout == STAGETIMER_LAYOUT_;
}

static inline void stagetimer_lock_(stagetimer_state_ *state) {
    pthread_mutex_lock(&state->mutex);
}

static inline void stagetimer_unlock_(stagetimer_state_ *state) {
    pthread_mutex_unlock(&state->mutex);
}

static inline const stagetimer_engine_ *stagetimer_engine_of_(const stagetimer_state_ *state) {
    return STAGETIMER_LOAD_(state->engine);
}

static inline void stagetimer_ambient_changed_locked_(stagetimer_state_ *state) {
    STAGETIMER_STORE_(state->ambient_epoch, state->ambient_epoch + 2);
}

/* Makes every thread look again before its next scope begins or ends. */
static inline void stagetimer_changed_locked_(stagetimer_state_ *state) {
    STAGETIMER_STORE_(state->epoch, state->epoch + 2);
    stagetimer_ambient_changed_locked_(state);
}

/* Takes another thread's lock. A holder that was preempted would get the core back only after every other
 * recording thread, so those are sent to wait for the mutex. */
STAGETIMER_SHARED_ void stagetimer_seize_locked_(stagetimer_thread_ *thread) {
    for (unsigned attempt = 0; attempt < 256; attempt++) {
        if (stagetimer_spin_try_(&thread->lock)) {
            return;
        }
    }
    stagetimer_changed_locked_(thread->state);
    stagetimer_spin_lock_(&thread->lock);
}

/* Safe under any lock: the warning itself waits for stagetimer_complain_. */
STAGETIMER_COLD_ void stagetimer_raise_(const stagetimer *timer, stagetimer_trouble_ trouble) {
    if (trouble < STAGETIMER_DROPS_) {
        STAGETIMER_ADD_(timer->shared->dropped[trouble], 1);
    }
    __atomic_or_fetch(&timer->shared->raised, 1U << trouble, __ATOMIC_RELEASE);
}

/* Where a name's time goes in a full tree. An op stays an op, or it would begin to sync. */
static inline const stagetimer_name_ *stagetimer_other_for_(const stagetimer_state_ *state,
                                                            const stagetimer_name_ *name) {
    return name->kind == STAGETIMER_STAGE_ ? state->other : state->other_op;
}

/* Shapes may fill only half of a tree, so that they never crowd out a stage. */
static inline const stagetimer_name_ *stagetimer_affordable_(const stagetimer *timer,
                                                             const stagetimer_tree_ *tree, uint32_t parent,
                                                             const stagetimer_name_ *name) {
    if (name->kind != STAGETIMER_SHAPE_ || tree->count < STAGETIMER_MAX_PATHS_ / 2 ||
        stagetimer_find_(tree, parent, name)) {
        return name;
    }
    stagetimer_raise_(timer, STAGETIMER_DROP_SHAPE_);
    return name->plain;
}

static inline double stagetimer_rate_locked_(const stagetimer_settings_ *settings) {
    stagetimer_clock_ *clock = &settings->timer->state->clock;
    return settings->desc.now_ns || !clock->counter ? 0 : stagetimer_clock_rate_(clock);
}

STAGETIMER_HOT_ stagetimer_event_ stagetimer_pack_(uint64_t start, uint64_t length, uint32_t path) {
    const stagetimer_event_ event = {start << 10 | path >> 10, length << 10 | (path & 1023)};
    return event;
}

/* What a stage cost. Timed by events, the host's share may be no more than the launch. */
static inline uint64_t stagetimer_cost_(const stagetimer_totals_ *totals) {
    return STAGETIMER_MAX_(totals->total, totals->device_ns);
}

/* A variable that is on or off. A bad value is reported, and leaves `value` as it is. */
STAGETIMER_COLD_ bool stagetimer_env_switch_(const stagetimer *timer, const char *variable,
                                             stagetimer_trouble_ trouble, bool value) {
    const stagetimer_word_ word = stagetimer_env_(variable);
    const int given = stagetimer_switch_(word);
    if (given < 0 && word.length) {
        stagetimer_raise_(timer, trouble);
    }
    return given < 0 ? value : given == 1;
}

static inline stagetimer_timing stagetimer_env_timing_(const stagetimer *timer) {
    const stagetimer_word_ given = stagetimer_env_("STAGETIMER_TIMING");
    const int timing = stagetimer_choice_(given, "sync,events,host");
    if (timing < 0 && given.length) {
        stagetimer_raise_(timer, STAGETIMER_BAD_TIMING_);
    }
    return timing < 0 ? STAGETIMER_SYNC : (stagetimer_timing)timing;
}

STAGETIMER_COLD_ stagetimer_settings_ *stagetimer_new_settings_(stagetimer *timer,
                                                                const stagetimer_desc *desc) {
    const stagetimer_word_ given = stagetimer_env_("STAGETIMER_TARGETS");
    const char *targets = given.length ? given.at : desc->targets ? desc->targets : "";
    const size_t size = strlen(targets) + 1;
    stagetimer_settings_ *settings =
        (stagetimer_settings_ *)calloc(1, sizeof *settings + 2 * (STAGETIMER_NAME_SIZE_ + size));
    if (!settings) {
        return NULL;
    }
    char *name = (char *)(settings + 1);
    char *device = name + STAGETIMER_NAME_SIZE_;
    char *copy = device + STAGETIMER_NAME_SIZE_;
    stagetimer_copy_text_(name, STAGETIMER_NAME_SIZE_, desc->name && *desc->name ? desc->name : "Pipeline");
    stagetimer_copy_text_(device, 64, desc->device.name && *desc->device.name ? desc->device.name : "device");
    memcpy(copy, targets, size);
    settings->refs = 1;
    settings->timer = timer;
    settings->matched = (unsigned char *)copy + size;
    settings->desc = *desc;
    settings->desc.name = name;
    settings->desc.device.name = device;
    settings->desc.targets = stagetimer_next_item_(&targets).length ? copy : NULL;
    settings->desc.log_stages =
        stagetimer_env_switch_(timer, "STAGETIMER_LOG", STAGETIMER_BAD_LOG_, desc->log_stages);
    return settings;
}

/* Whether a stage is timed. Notes which targets it matches. */
STAGETIMER_COLD_ bool stagetimer_targeted_(const stagetimer_settings_ *settings, const char *name) {
    const char *targets = settings->desc.targets;
    bool targeted = false;
    unsigned char *matched = settings->matched;
    for (stagetimer_word_ target; (target = stagetimer_next_item_(&targets)).length; matched++) {
        if (stagetimer_matches_(target, name)) {
            STAGETIMER_STORE_(*matched, 1);
            targeted = true;
        }
    }
    return targeted;
}

/* Whether stages call a device: until it has been probed, whether they might. */
static inline bool stagetimer_has_device_(const stagetimer_settings_ *settings) {
    const stagetimer_device *device = &settings->desc.device;
    return settings->timing != STAGETIMER_HOST &&
           STAGETIMER_LOAD_(settings->resolved) != 1 + STAGETIMER_HOST &&
           (device->sync || device->mark || device->probe || settings->timing == STAGETIMER_EVENTS);
}

static inline void stagetimer_drop_settings_locked_(stagetimer_settings_ *settings) {
    if (settings && !--settings->refs) {
        free(settings->markers);
        free(settings);
    }
}

STAGETIMER_COLD_ void stagetimer_init_pipeline_(stagetimer *timer, stagetimer_state_ *state,
                                                stagetimer_shared_ *shared) {
    timer->layout = STAGETIMER_LAYOUT_;
    timer->state = state;
    timer->pipeline = timer;
    timer->shared = shared;
    timer->refs = timer->users = 1;
    timer->off = !stagetimer_env_switch_(timer, "STAGETIMER_ENABLED", STAGETIMER_BAD_ENABLED_, true);
    if (stagetimer_env_("STAGETIMER_CLOCK").length &&
        stagetimer_choice_(stagetimer_env_("STAGETIMER_CLOCK"), "auto,monotonic") < 0) {
        stagetimer_raise_(timer, STAGETIMER_BAD_CLOCK_);
    }
}

STAGETIMER_SHARED_ void stagetimer_drop_locked_(stagetimer *timer) {
    if (!timer || --timer->refs) {
        return;
    }
    stagetimer_state_ *state = timer->state;
    stagetimer_drop_settings_locked_(timer->settings);
    while (timer->member_count) {
        stagetimer_drop_locked_(timer->members[--timer->member_count]);
    }
    if (timer->role != STAGETIMER_PIPELINE_) {
        stagetimer_drop_locked_(timer->pipeline);
    } else {
        free(timer->shared->environment);
    }
    if (timer->role != STAGETIMER_PIPELINE_ && state->spare_count < 256 && timer->steps.capacity < 1024) {
        timer->layout = 0;
        timer->next = state->spare_requests;
        state->spare_requests = timer;
        state->spare_count++;
        stagetimer_tree_clear_(&timer->tree);
        return;
    }
    free(timer->tree.nodes);
    free(timer->steps.items);
    free(timer->members);
    free(timer);
}

static inline stagetimer *stagetimer_hold_locked_(stagetimer *timer) {
    if (timer) {
        timer->refs++;
    }
    return timer;
}

STAGETIMER_COLD_ void stagetimer_drop_(stagetimer *timer) {
    stagetimer_state_ *state = timer->state;
    stagetimer_lock_(state);
    stagetimer_drop_locked_(timer);
    stagetimer_unlock_(state);
}

/* A pipeline's settings, and the unattributed request's, can be replaced at any time, so they must be held.
 */
STAGETIMER_COLD_ stagetimer_settings_ *stagetimer_hold_settings_(const stagetimer *timer) {
    stagetimer_lock_(timer->state);
    stagetimer_settings_ *settings = timer->settings;
    settings->refs++;
    stagetimer_unlock_(timer->state);
    return settings;
}

STAGETIMER_COLD_ void stagetimer_drop_settings_(stagetimer_settings_ *settings) {
    stagetimer_state_ *state = settings->timer->state;
    stagetimer_lock_(state);
    stagetimer_drop_settings_locked_(settings);
    stagetimer_unlock_(state);
}

static inline bool stagetimer_is_on_locked_(const stagetimer *timer) {
    return timer && !timer->off && !timer->pipeline->off;
}

/* Keeps the steps in the order they began, since lanes and device times arrive in any. A step that comes
 * twice in a row with one index is one step. */
STAGETIMER_COLD_ void stagetimer_add_step_(stagetimer_series_ *series, const stagetimer *timer,
                                           const stagetimer_dated_step_ *added) {
    size_t at = series->count;
    while (at && series->items[at - 1].start > added->start) {
        at--;
    }
    if (at && series->items[at - 1].step.index == added->step.index) {
        series->items[at - 1].step.total_ns += added->step.total_ns;
        series->items[at - 1].step.device_ns += added->step.device_ns;
        return;
    }
    const bool full = series->count == STAGETIMER_MAX_STEPS_;
    void *items =
        full ? NULL : stagetimer_grow_(series->items, &series->capacity, series->count, sizeof *added);
    if (items) {
        series->items = (stagetimer_dated_step_ *)items;
        memmove(series->items + at + 1, series->items + at, (series->count++ - at) * sizeof *added);
        series->items[at] = *added;
    } else {
        stagetimer_raise_(timer, full ? STAGETIMER_DROP_STEP_ : STAGETIMER_DROP_MEMORY_);
    }
}

/* Gives a request's tree its two fixed nodes. */
static inline bool stagetimer_plant_locked_(stagetimer *request) {
    const stagetimer_state_ *state = request->state;
    const uint32_t forward = stagetimer_child_(&request->tree, STAGETIMER_ROOT_, state->forward, NULL);
    return stagetimer_child_(&request->tree, forward, state->beside, NULL) != 0;
}

/* Adds totals, in nanoseconds, to a child in a request's tree. Returns the child. */
STAGETIMER_SHARED_ uint32_t stagetimer_charge_locked_(stagetimer *request, uint32_t parent,
                                                      const stagetimer_name_ *name,
                                                      const stagetimer_totals_ *totals, uint64_t order) {
    uint32_t at =
        stagetimer_child_(&request->tree, parent, name, stagetimer_other_for_(request->state, name));
    if (!at && stagetimer_is_other_(&request->tree, parent)) {
        request->tree.nodes[parent].totals.self += totals->self; /* its total has this time already */
        at = parent;
    } else if (at) {
        stagetimer_sum_(&request->tree.nodes[at], totals, order, false);
        request->covered_ns += parent == STAGETIMER_FORWARD_NODE_ ? totals->total : 0;
    }
    if (totals->calls && (!at || request->tree.nodes[at].name != name)) {
        const bool full = request->tree.count >= STAGETIMER_MAX_PATHS_;
        stagetimer_raise_(request, full ? STAGETIMER_DROP_PATH_ : STAGETIMER_DROP_MEMORY_);
    }
    return at;
}

static inline void stagetimer_merge_locked_(stagetimer_lane_ *lane, const stagetimer_link_ *link,
                                            double rate) {
    stagetimer_node_ *nodes = lane->tree.nodes;
    const bool last = link == &lane->links[lane->link_count - 1];
    nodes[STAGETIMER_ROOT_].twin = link->into;
    for (uint32_t at = 2; at < lane->tree.count; at++) {
        stagetimer_totals_ totals = nodes[at].totals;
        if (totals.calls) {
            totals.total = stagetimer_to_ns_(totals.total, rate);
            totals.self = stagetimer_to_ns_(totals.self, rate);
            totals.min = stagetimer_to_ns_(totals.min, rate);
            totals.max = stagetimer_to_ns_(totals.max, rate);
            totals.flags |= link->beside ? (unsigned)STAGETIMER_OTHER_THREAD : 0U;
            totals.batch_size = (unsigned)lane->link_count - 1;
        }
        nodes[at].twin = stagetimer_charge_locked_(
            link->request, nodes[nodes[at].parent].twin, nodes[at].name->plain, &totals,
            lane->number == lane->target->number ? nodes[at].order : UINT64_MAX - 1);
        if (last) {
            stagetimer_totals_clear_(&nodes[at].totals);
        }
    }
    for (size_t i = 0; i < lane->steps.count; i++) {
        stagetimer_dated_step_ dated = lane->steps.items[i];
        dated.step.total_ns = stagetimer_to_ns_(dated.step.total_ns, rate);
        stagetimer_add_step_(&link->request->steps, link->request, &dated);
    }
}

STAGETIMER_SHARED_ void stagetimer_settle_lane_locked_(stagetimer_lane_ *lane) {
    stagetimer_seize_locked_(lane->thread);
    const double rate = stagetimer_rate_locked_(lane->settings);
    for (size_t i = 0; i < lane->link_count; i++) {
        stagetimer_merge_locked_(lane, &lane->links[i], rate);
    }
    lane->steps.count = 0;
    stagetimer_spin_unlock_(&lane->thread->lock);
}

/* Afterwards the request's tree has every stage that has ended. */
static inline void stagetimer_settle_locked_(const stagetimer *request) {
    for (const stagetimer_link_ *link = request->links; link; link = link->next) {
        stagetimer_settle_lane_locked_(link->lane);
    }
}

static inline void stagetimer_link_locked_(stagetimer_lane_ *lane, stagetimer *request) {
    stagetimer_link_ *link = &lane->links[lane->link_count++];
    link->request = stagetimer_hold_locked_(request);
    link->lane = lane;
    link->beside = request->role < STAGETIMER_BATCH_; /* until a binding finds it a better place */
    link->into = link->beside ? STAGETIMER_BESIDE_NODE_ : STAGETIMER_FORWARD_NODE_;
    link->next = request->links;
    link->previous = &request->links;
    if (link->next) {
        link->next->previous = &link->next;
    }
    request->links = link;
}

static inline stagetimer_lane_ *stagetimer_open_lane_locked_(stagetimer_thread_ *thread, stagetimer *target,
                                                             bool ambient) {
    if (!thread->spare_lanes) {
        thread->spare_lanes = (stagetimer_lane_ *)calloc(1, sizeof *thread->spare_lanes);
    }
    stagetimer_lane_ *lane = thread->spare_lanes;
    void *links =
        lane ? stagetimer_grow_(lane->links, &lane->link_capacity, target->member_count, sizeof *lane->links)
             : NULL;
    if (links) {
        lane->links = (stagetimer_link_ *)links;
    }
    if (!links || (!lane->tree.count && !stagetimer_tree_copy_(&lane->tree, &lane->tree, 0)) ||
        (target->tree.count <= STAGETIMER_BESIDE_NODE_ && !stagetimer_plant_locked_(target))) {
        stagetimer_raise_(target, STAGETIMER_DROP_MEMORY_);
        return NULL;
    }
    thread->spare_lanes = lane->next_spare;
    lane->thread = thread;
    lane->target = target;
    lane->settings = target->settings;
    lane->settings->refs++;
    lane->refs = 1;
    lane->number = target->number;
    lane->profile = lane->latest = lane->skew = 0;
    lane->ambient = ambient;
    lane->bound = true;
    for (size_t i = 0; i <= target->member_count; i++) {
        stagetimer_link_locked_(lane, i ? target->members[i - 1] : target);
    }
    return lane;
}

STAGETIMER_SHARED_ void stagetimer_drop_lane_locked_(stagetimer_lane_ *lane) {
    if (--lane->refs) {
        return;
    }
    stagetimer_settle_lane_locked_(lane);
    stagetimer_drop_settings_locked_(lane->settings);
    while (lane->link_count) {
        const stagetimer_link_ *link = &lane->links[--lane->link_count];
        *link->previous = link->next;
        if (link->next) {
            link->next->previous = link->previous;
        }
        stagetimer_drop_locked_(link->request);
    }
    stagetimer_tree_clear_(&lane->tree);
    lane->next_spare = lane->thread->spare_lanes;
    lane->thread->spare_lanes = lane;
}

/* Hands a thread's events to the profile that they belong to. */
STAGETIMER_SHARED_ void stagetimer_flush_locked_(stagetimer_thread_ *thread) {
    const stagetimer_engine_ *engine = stagetimer_engine_of_(thread->state);
    stagetimer_seize_locked_(thread);
    if (thread->event_count && engine) {
        engine->flush_locked(thread);
    }
    thread->event_count = 0;
    stagetimer_spin_unlock_(&thread->lock);
}

static inline void stagetimer_set_top_locked_(stagetimer_thread_ *thread, stagetimer_frame_ *top) {
    if (thread->lane && thread->lane->profile) {
        stagetimer_flush_locked_(thread);
    }
    STAGETIMER_STORE_(thread->top, top);
    thread->lane = top->lane;
    thread->on_at = thread->off_at = 0;
}

static inline bool stagetimer_has_room_(const stagetimer_thread_ *thread) {
    return thread->top + 1 < thread->frames + STAGETIMER_MAX_FRAMES_;
}

/* Pushes a binding, if there is room. Scopes above it go to `target`: nowhere if that is NULL, and on into
 * the same lane if they were going there already. */
STAGETIMER_SHARED_ stagetimer_frame_ *stagetimer_bind_locked_(stagetimer_thread_ *thread, stagetimer *target,
                                                              bool ambient) {
    if (!stagetimer_has_room_(thread)) {
        stagetimer_raise_(target ? target : &thread->state->timer, STAGETIMER_DROP_DEPTH_);
        return NULL;
    }
    stagetimer_lane_ *lane = thread->lane;
    stagetimer_frame_ *frame = thread->top + 1;
    const bool same = lane && !ambient && !lane->ambient && lane->target == target;
    frame->lane = same ? lane : target ? stagetimer_open_lane_locked_(thread, target, ambient) : NULL;
    frame->node = same ? thread->top->node : (uint32_t)STAGETIMER_ROOT_;
    frame->flags = STAGETIMER_NOT_SCOPE_ | (frame->lane && !same ? (unsigned)STAGETIMER_OWNS_LANE_ : 0U);
    frame->children = frame->path = 0;
    frame->close = NULL;
    frame->guard = 0;
    frame->parent = NULL;
    stagetimer_set_top_locked_(thread, frame);
    return frame;
}

STAGETIMER_SHARED_ void stagetimer_unbind_locked_(stagetimer_thread_ *thread) {
    stagetimer_frame_ *frame = thread->top;
    stagetimer_lane_ *lane = frame->lane;
    stagetimer_set_top_locked_(thread, frame - 1);
    if (!(frame->flags & STAGETIMER_OWNS_LANE_)) {
        frame[-1].children += frame->children;
        return;
    }
    if (frame->parent) {
        frame->parent->children += frame->children;
    }
    lane->bound = false;
    for (size_t i = 0; i < lane->link_count; i++) {
        stagetimer *request = lane->links[i].request;
        request->own_lane = request->own_lane == lane ? NULL : request->own_lane;
    }
    stagetimer_drop_lane_locked_(lane);
}

/* Whether some of the request's scopes are still waiting for their device time. */
static inline bool stagetimer_awaits_device_locked_(const stagetimer *request) {
    for (const stagetimer_link_ *link = request->links; link; link = link->next) {
        if (link->lane->refs > (size_t)link->lane->bound) {
            return true;
        }
    }
    return false;
}

/* The lane's link to the request, or NULL. */
static inline const stagetimer_link_ *stagetimer_serves_(const stagetimer_lane_ *lane,
                                                         const stagetimer *request) {
    for (size_t i = 0; i < lane->link_count; i++) {
        if (lane->links[i].request == request) {
            return &lane->links[i];
        }
    }
    return NULL;
}

/* Whether the thread has a scope open in `lane` with all of `flags`, or, if those are 0, any scope. */
STAGETIMER_COLD_ bool stagetimer_inside_(const stagetimer_lane_ *lane, unsigned flags) {
    const stagetimer_thread_ *thread = lane->thread;
    for (const stagetimer_frame_ *frame = STAGETIMER_LOAD_(thread->top); frame > thread->frames; frame--) {
        if (frame->lane == lane && (frame->flags & (flags | STAGETIMER_NOT_SCOPE_)) == flags) {
            return true;
        }
    }
    return false;
}

#ifdef __linux__
#include <sys/prctl.h>
#endif

/* The one loop among the modules: a thread's exit ends its scopes, whose hooks need the thread's record. */
STAGETIMER_SHARED_ void stagetimer_unwind_(stagetimer_thread_ *thread, const stagetimer_frame_ *last);

STAGETIMER_COLD_ const stagetimer_name_ *stagetimer_own_name_(stagetimer_state_ *state, const char *text,
                                                              stagetimer_kind_ kind) {
    return stagetimer_intern_(&state->names, text, strlen(text), kind, NULL, SIZE_MAX);
}

STAGETIMER_COLD_ stagetimer_state_ *stagetimer_new_state_(void) {
    stagetimer_state_ *state = (stagetimer_state_ *)calloc(1, sizeof *state);
    if (!state) {
        return NULL;
    }
    int cancel;
    stagetimer_desc desc;
    memset(&desc, 0, sizeof desc);
    pthread_mutex_init(&state->mutex, NULL);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
    stagetimer_clock_init_(&state->clock,
                           stagetimer_choice_(stagetimer_env_("STAGETIMER_CLOCK"), "auto,monotonic") != 1);
    pthread_setcancelstate(cancel, &cancel);
    state->epoch = state->ambient_epoch = 1;
    state->forward = stagetimer_own_name_(state, "forward", STAGETIMER_STAGE_);
    state->step = stagetimer_own_name_(state, "step", STAGETIMER_STAGE_);
    state->other = stagetimer_own_name_(state, "(other)", STAGETIMER_STAGE_);
    state->other_op = stagetimer_own_name_(state, "(other)", STAGETIMER_OP_);
    state->beside = stagetimer_own_name_(state, "", STAGETIMER_STAGE_); /* no user's name is empty */
    state->names.counts[0] = 0;
    state->pipelines = &state->timer;
    stagetimer_init_pipeline_(&state->timer, state, &state->shared);
    state->timer.settings = stagetimer_new_settings_(&state->timer, &desc);
    if (state->timer.settings) {
        state->timer.settings->refs++;
        state->timer.settings->automatic_device = true;
        state->timer.settings->timing = stagetimer_env_timing_(&state->timer);
    }
    state->unattributed = state->timer;
    state->unattributed.role = STAGETIMER_UNATTRIBUTED_;
    state->unattributed.off = false;
    stagetimer_state_ *winner = NULL;
    if (state->forward && state->step && state->other && state->other_op && state->beside &&
        state->timer.settings &&
        __atomic_compare_exchange_n(&stagetimer_state_v1_, &winner, state, false, __ATOMIC_ACQ_REL,
                                    __ATOMIC_ACQUIRE)) {
        return state;
    }
    for (size_t i = 0; i < STAGETIMER_NAME_BUCKETS_; i++) {
        free(state->names.buckets[i]); /* those five names fall into different buckets */
    }
    free(state->timer.settings);
    free(state);
    return winner;
}

/* The log hook cannot run on a thread that has no record, so this goes to stderr, once. */
STAGETIMER_COLD_ void stagetimer_warn_unheard_(void) {
    static int warned;
    if (!__atomic_exchange_n(&warned, 1, __ATOMIC_RELAXED)) {
        int cancel;
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
        fputs("stagetimer: a thread is not timed: out of memory, or its timer's library was unloaded\n",
              stderr);
        pthread_setcancelstate(cancel, &cancel);
    }
}

static inline void stagetimer_retire_thread_locked_(stagetimer_thread_ *thread) {
    thread->serial = 0;
    thread->next_unused = thread->state->unused_threads;
    thread->state->unused_threads = thread;
}

/* A scope in a later destructor of the thread takes a record anew, and so brings us back here. */
STAGETIMER_COLD_ void stagetimer_thread_exits_(void *record) {
    stagetimer_thread_ *thread = (stagetimer_thread_ *)record;
    stagetimer_self_v1_ = thread;
    stagetimer_unwind_(thread, thread->frames);
    stagetimer_self_v1_ = NULL;
    stagetimer_lock_(thread->state);
    stagetimer_retire_thread_locked_(thread);
    stagetimer_unlock_(thread->state);
}

/* The state, if this file's code is the one that runs at a fork and when a thread exits. */
static inline stagetimer_state_ *stagetimer_kept_here_(void) {
    stagetimer_state_ *state = STAGETIMER_LOAD_(stagetimer_state_v1_);
    return STAGETIMER_LOAD_(state->keeper) == stagetimer_this_unit_() ? state : NULL;
}

STAGETIMER_COLD_ void stagetimer_before_fork_(void) {
    stagetimer_state_ *state = stagetimer_kept_here_();
    if (state) {
        stagetimer_lock_(state);
        for (stagetimer_thread_ *thread = state->threads; thread; thread = thread->next) {
            stagetimer_seize_locked_(thread);
        }
    }
}

/* The child has only the forking thread. What the others had open is dropped, without any hook. */
STAGETIMER_COLD_ void stagetimer_after_fork_(bool child) {
    stagetimer_state_ *state = stagetimer_kept_here_();
    if (!state) {
        return;
    }
    for (stagetimer_thread_ *thread = state->threads; thread; thread = thread->next) {
        thread->event_count = child ? 0 : thread->event_count;
        stagetimer_spin_unlock_(&thread->lock);
        if (!child || !thread->serial || thread == stagetimer_self_v1_ ||
            thread == pthread_getspecific(state->key)) {
            continue;
        }
        while (thread->top > thread->frames) {
            const stagetimer_frame_ *frame = thread->top;
            if (frame->flags & STAGETIMER_OWNS_LANE_ && frame->lane->links[0].into == STAGETIMER_ROOT_) {
                frame->lane->target->shared->open--;
            }
            state->suspended -= (frame->flags & STAGETIMER_SUSPENDS_) != 0;
            stagetimer_unbind_locked_(thread);
        }
        state->forwarding -= thread->forwards > 0;
        state->forwarding_bits ^= thread->forwards ? (uintptr_t)thread : 0;
        thread->forwards = thread->bindings = thread->hook_depth = thread->device_calls = 0;
        stagetimer_retire_thread_locked_(thread);
    }
    for (stagetimer *timer = state->pipelines; child && state->engine && timer; timer = timer->next) {
        state->engine->forked_locked(timer);
    }
    stagetimer_changed_locked_(state);
    stagetimer_unlock_(state);
}

STAGETIMER_COLD_ void stagetimer_in_parent_(void) {
    stagetimer_after_fork_(false);
}

STAGETIMER_COLD_ void stagetimer_in_child_(void) {
    stagetimer_after_fork_(true);
}

/* Runs when a library is unloaded. Each thread's next scope finds another keeper. */
STAGETIMER_COLD_ void stagetimer_keeper_leaves_(void) {
    stagetimer_state_ *state = STAGETIMER_LOAD_(stagetimer_state_v1_);
    stagetimer_lock_(state);
    pthread_key_delete(state->key);
    STAGETIMER_STORE_(state->keeper, NULL);
    for (stagetimer_thread_ *thread = state->threads; thread; thread = thread->next) {
        STAGETIMER_STORE_(thread->keyed, false);
    }
    stagetimer_changed_locked_(state);
    stagetimer_unlock_(state);
}

STAGETIMER_COLD_ void stagetimer_keep_(stagetimer_state_ *state) {
    stagetimer_unit_ *unit = stagetimer_this_unit_();
    stagetimer_lock_(state);
    const bool keeps = !state->keeper && !stagetimer_unit_is_(STAGETIMER_GONE_) &&
                       !pthread_key_create(&state->key, stagetimer_thread_exits_);
    if (keeps) {
        STAGETIMER_STORE_(unit->resign, STAGETIMER_UNLOADABLE_ ? stagetimer_keeper_leaves_ : NULL);
        STAGETIMER_STORE_(state->keeper, unit);
    }
    stagetimer_unlock_(state);
    if (keeps && !stagetimer_unit_is_(STAGETIMER_LEAVING_)) {
        pthread_atfork(stagetimer_before_fork_, stagetimer_in_parent_, stagetimer_in_child_);
    }
}

/* NULL only without memory. It has a keeper at once, since a plugin that is passed a handle cannot be one. */
STAGETIMER_SHARED_ stagetimer_state_ *stagetimer_process_(void) {
    stagetimer_state_ *state = STAGETIMER_LOAD_(stagetimer_state_v1_);
    if (!state || !STAGETIMER_LOAD_(state->keeper)) {
        const int saved_errno = errno;
        state = state ? state : stagetimer_new_state_();
        if (state) {
            stagetimer_keep_(state);
        } else {
            stagetimer_warn_unheard_();
        }
        errno = saved_errno;
    }
    return state;
}

static inline void stagetimer_thread_name_(char name[32]) {
    name[0] = '\0';
#ifdef __linux__
    prctl(PR_GET_NAME, name, 0, 0, 0);
#elif defined(__APPLE__) && (!defined(_POSIX_C_SOURCE) || defined(_DARWIN_C_SOURCE))
    pthread_getname_np(pthread_self(), name, 32);
#endif
}

static inline stagetimer_thread_ *stagetimer_new_thread_locked_(stagetimer_state_ *state) {
    stagetimer_thread_ *thread = state->unused_threads;
    if (thread) {
        state->unused_threads = thread->next_unused;
    } else if ((thread = (stagetimer_thread_ *)calloc(1, sizeof *thread)) != NULL) {
        thread->state = state;
        thread->watch = &state->epoch;
        thread->top = thread->frames;
        thread->next = state->threads;
        thread->slot = thread->next ? thread->next->slot + 1 : 0;
        STAGETIMER_STORE_(state->threads, thread);
    } else {
        return NULL;
    }
    thread->serial = ++state->thread_serial;
    thread->on_at = thread->off_at = 0;
    stagetimer_thread_name_(thread->name);
    return thread;
}

STAGETIMER_COLD_ stagetimer_thread_ *stagetimer_attach_(stagetimer_state_ *state) {
    const int saved_errno = errno;
    const bool own = state == STAGETIMER_LOAD_(stagetimer_state_v1_);
    stagetimer_thread_ *thread = stagetimer_self_v1_;
    if (own) {
        stagetimer_keep_(state);
    }
    thread = thread && thread->state == state ? thread : NULL;
    stagetimer_lock_(state);
    if (state->keeper) {
        thread = thread ? thread : (stagetimer_thread_ *)pthread_getspecific(state->key);
        const bool is_new = !thread;
        thread = is_new ? stagetimer_new_thread_locked_(state) : thread;
        if (thread && !pthread_setspecific(state->key, thread)) {
            STAGETIMER_STORE_(thread->keyed, true);
        } else if (thread && is_new) {
            stagetimer_retire_thread_locked_(thread);
            thread = NULL;
        }
    }
    stagetimer_unlock_(state);
    if (own && !stagetimer_self_v1_) {
        stagetimer_self_v1_ = thread;
    }
    if (!thread) {
        stagetimer_raise_(&state->timer, STAGETIMER_DROP_MEMORY_);
        stagetimer_warn_unheard_();
    }
    errno = saved_errno;
    return thread;
}

/* The calling thread's record. A plugin that the linker kept apart from its host has a state of its own,
 * and reaches the host's through the handles that it is passed. NULL only without memory. */
static inline stagetimer_thread_ *stagetimer_thread_in_(stagetimer_state_ *state) {
    stagetimer_thread_ *thread = stagetimer_self_v1_;
    return thread && thread->state == state && STAGETIMER_LOAD_(thread->keyed) ? thread
                                                                               : stagetimer_attach_(state);
}

static inline stagetimer_thread_ *stagetimer_this_thread_(void) {
    stagetimer_thread_ *thread = stagetimer_self_v1_;
    if (thread && STAGETIMER_LOAD_(thread->keyed)) {
        return thread;
    }
    stagetimer_state_ *state = thread ? thread->state : stagetimer_process_();
    return state ? stagetimer_attach_(state) : NULL;
}

typedef struct {
    stagetimer_thread_ *thread;
    uintptr_t on_at;
    int cancel, saved_errno;
} stagetimer_hook_;

STAGETIMER_COLD_ void stagetimer_leave_(stagetimer_hook_ *hook) {
    hook->thread->on_at = hook->on_at;
    STAGETIMER_STORE_(hook->thread->hook_depth, hook->thread->hook_depth - 1);
    pthread_setcancelstate(hook->cancel, &hook->cancel);
    errno = hook->saved_errno;
}

/* Returns false if the hook must not run. Either this sees `destroyed`, or the destroyer sees the depth. */
STAGETIMER_COLD_ bool stagetimer_enter_(stagetimer_hook_ *hook, stagetimer *pipeline) {
    stagetimer_thread_ *thread = stagetimer_thread_in_(pipeline->state);
    if (!thread || thread->hook_depth == STAGETIMER_COUNT_(thread->hooked)) {
        return false;
    }
    hook->thread = thread;
    hook->on_at = thread->on_at;
    hook->saved_errno = errno;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &hook->cancel);
    thread->on_at = 0;
    STAGETIMER_STORE_(thread->hooked[thread->hook_depth], pipeline);
    __atomic_add_fetch(&thread->hook_depth, 1, __ATOMIC_SEQ_CST);
    if (__atomic_load_n(&pipeline->shared->destroyed, __ATOMIC_SEQ_CST)) {
        stagetimer_leave_(hook);
        return false;
    }
    return true;
}

/* From here on no hook of the pipeline runs. Waits for those that other threads are in. */
STAGETIMER_COLD_ void stagetimer_end_hooks_(stagetimer *pipeline) {
    const stagetimer_thread_ *self = stagetimer_thread_in_(pipeline->state);
    __atomic_store_n(&pipeline->shared->destroyed, 1, __ATOMIC_SEQ_CST);
    for (stagetimer_thread_ *thread = STAGETIMER_LOAD_(pipeline->state->threads); thread;
         thread = thread->next) {
        for (unsigned level = 0, attempt = 0;
             thread != self && level < __atomic_load_n(&thread->hook_depth, __ATOMIC_SEQ_CST);) {
            if (STAGETIMER_LOAD_(thread->hooked[level]) == pipeline) {
                stagetimer_back_off_(attempt++);
            } else {
                level++;
            }
        }
    }
}

/* The timer's clock, in ticks; `otherwise` if it was a hook and the timer has been destroyed. */
STAGETIMER_SHARED_ uint64_t stagetimer_now_(const stagetimer_settings_ *settings, uint64_t otherwise) {
    stagetimer_hook_ hook;
    if (!settings->desc.now_ns) {
        return stagetimer_ticks_(settings->timer->state->clock.counter);
    }
    if (stagetimer_enter_(&hook, settings->timer)) {
        otherwise = settings->desc.now_ns(settings->desc.user);
        stagetimer_leave_(&hook);
    }
    return otherwise;
}

/* Sends one line, with its control characters spelled out, to the pipeline's log. */
STAGETIMER_COLD_ void stagetimer_say_(const stagetimer_settings_ *settings, stagetimer_level level,
                                      const char *raw) {
    char line[5120];
    stagetimer_hook_ hook;
    stagetimer_text_ text = stagetimer_buffer_text_(line, sizeof line);
    stagetimer_put_visible_(&text, raw);
    stagetimer_terminate_(&text);
    if (stagetimer_enter_(&hook, settings->timer)) {
        if (settings->desc.log) {
            settings->desc.log(settings->desc.user, level, line);
        } else {
            fprintf(stderr, "%s\n", line);
        }
        stagetimer_leave_(&hook);
    }
}

STAGETIMER_COLD_ STAGETIMER_PRINTF_(3, 4) void stagetimer_log_(const stagetimer *timer,
                                                               stagetimer_level level, const char *format,
                                                               ...) {
    char line[4608] = "stagetimer: ";
    const int saved_errno = errno;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + 12, sizeof line - 12, format, arguments);
    va_end(arguments);
    stagetimer_settings_ settings; /* a copy, since the log may configure the timer */
    settings.timer = timer->pipeline;
    stagetimer_lock_(timer->state);
    settings.desc = timer->pipeline->settings->desc;
    stagetimer_unlock_(timer->state);
    stagetimer_say_(&settings, level, line);
    errno = saved_errno;
}

/* vllm-omni's line, byte for byte. */
STAGETIMER_COLD_ void stagetimer_log_took_(const stagetimer_settings_ *settings, const stagetimer_name_ *name,
                                           uint64_t ticks, uint64_t device_ns) {
    char line[640];
    stagetimer_lock_(settings->timer->state);
    const uint64_t host_ns = stagetimer_to_ns_(ticks, stagetimer_rate_locked_(settings));
    stagetimer_unlock_(settings->timer->state);
    const unsigned long long us = (STAGETIMER_MAX_(host_ns, device_ns) + 500) / 1000;
    snprintf(line, sizeof line, "[DiffusionPipelineProfiler] %s.%s took %llu.%06llus", settings->desc.name,
             name->text, us / 1000000, us % 1000000);
    stagetimer_say_(settings, STAGETIMER_INFO, line);
}

STAGETIMER_COLD_ void stagetimer_reject_variable_(const stagetimer *timer, const char *variable,
                                                  const char *expected) {
    const char *value = getenv(variable);
    stagetimer_log_(timer, STAGETIMER_WARNING, "ignoring %s=\"%.200s\": use %s", variable, value ? value : "",
                    expected);
}

STAGETIMER_COLD_ void stagetimer_warn_(const stagetimer *timer, unsigned troubles) {
    /* In the order of stagetimer_trouble_. */
    const char *message =
        "scopes nest more than 256 deep; deeper time adds up under (other)\0"
        "over 65536 distinct names; new ones add up under (other)\0"
        "over 131072 distinct call paths; new ones add up under (other)\0"
        "too many distinct shapes; new ones are left out\0"
        "over 10000 steps in a request; later ones are in its totals only\0"
        "all device markers are in use; some scopes get no device time\0"
        "out of memory; some timings are missing\0"
        "the profile reached max_bytes; later events are in its totals only\0"
        "the flight recorder reached max_files; it writes no more\0"
        "over 512 stages in the summary; new ones add up under (other)\0"
        "a scope's name is NULL or empty; it is timed as (unnamed)\0"
        "the clock stepped back; the step counts as no time\0"
        "a scope ran on a thread with no request while one was open, and is unattributed; bind the thread "
        "with STAGETIMER_USE\0"
        "a batch holds requests of several pipelines; only the first one's are charged\0"
        "STAGETIMER_ENABLED\0"
        "STAGETIMER_LOG\0"
        "STAGETIMER_CLOCK\0"
        "STAGETIMER_TIMING";
    troubles &= ~__atomic_fetch_or(&timer->shared->warned, troubles, __ATOMIC_ACQ_REL);
    for (unsigned trouble = 0; troubles >> trouble; message += strlen(message) + 1, trouble++) {
        if (troubles >> trouble & 1 && trouble < STAGETIMER_BAD_ENABLED_) {
            stagetimer_log_(timer, STAGETIMER_WARNING, "%s", message);
        } else if (troubles >> trouble & 1) {
            stagetimer_reject_variable_(timer, message,
                                        trouble == STAGETIMER_BAD_TIMING_  ? "sync, events or host"
                                        : trouble == STAGETIMER_BAD_CLOCK_ ? "auto or monotonic"
                                                                           : "1 or 0");
        }
    }
}

/* Logs the troubles that were raised since the last call. No lock may be held. */
static inline void stagetimer_complain_(const stagetimer *timer) {
    const unsigned raised = STAGETIMER_LOAD_(timer->shared->raised);
    if (STAGETIMER_RARELY_(raised != STAGETIMER_LOAD_(timer->shared->warned))) {
        stagetimer_warn_(timer, raised);
    }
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

/* The pipeline's record of this thread, or NULL if it has none. */
static inline stagetimer_seat_ *stagetimer_seat_locked_(const stagetimer *timer,
                                                        const stagetimer_thread_ *thread) {
    const stagetimer_shared_ *shared = timer->shared;
    const bool seated =
        thread && thread->slot < shared->seat_count && shared->seats[thread->slot].thread == thread->serial;
    return seated ? &shared->seats[thread->slot] : NULL;
}

/* Where scopes go on a thread with no binding: to the process's one open forward if there can be no doubt,
 * or else to no request. NULL if that one forward is off. */
STAGETIMER_COLD_ stagetimer *stagetimer_ambient_locked_(stagetimer_state_ *state,
                                                        const stagetimer_thread_ *thread) {
    if (state->forwarding != 1) {
        return &state->unattributed;
    }
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    stagetimer *request = ((const stagetimer_thread_ *)state->forwarding_bits)->forward;
    const stagetimer_seat_ *seat = request ? stagetimer_seat_locked_(request, thread) : NULL;
    return request && (request->shared->concurrent || (seat && seat->has_started)) ? &state->unattributed
                                                                                   : request;
}

static inline bool stagetimer_lane_fits_(const stagetimer_lane_ *lane, const stagetimer *target) {
    return lane && target && lane->target == target && lane->settings == target->settings &&
           lane->number == target->number;
}

/* Returns the pipeline that has a warning to give, if any. */
static inline stagetimer *stagetimer_bind_ambient_locked_(stagetimer_thread_ *thread, bool *on) {
    stagetimer_state_ *state = thread->state;
    stagetimer *target = stagetimer_ambient_locked_(state, thread);
    while (thread->top->flags & STAGETIMER_NOT_SCOPE_ && !thread->top->close &&
           !stagetimer_lane_fits_(thread->lane, target)) {
        stagetimer_unbind_locked_(thread);
    }
    *on = stagetimer_is_on_locked_(target);
    if (*on && !stagetimer_lane_fits_(thread->lane, target)) {
        *on = stagetimer_bind_locked_(thread, target, true) && thread->lane;
    }
    for (stagetimer *timer = state->pipelines; *on && target == &state->unattributed && timer;
         timer = timer->next) {
        if (timer->shared->open && !timer->off) {
            stagetimer_raise_(timer, STAGETIMER_UNBOUND_);
            return timer;
        }
    }
    return target ? target->pipeline : NULL;
}

/* Brings the open frames in line with the profiles that are running now. */
STAGETIMER_SHARED_ void stagetimer_retrace_locked_(stagetimer_thread_ *thread) {
    const stagetimer_engine_ *engine = stagetimer_engine_of_(thread->state);
    thread->tracing = thread->wants_shapes = false;
    if (engine) {
        engine->retrace_locked(thread);
    }
    thread->traced_at = thread->state->epoch;
    thread->stamp += 2;
    thread->stamp |= 1; /* new nodes have 0 */
}

static inline void stagetimer_conclude_locked_(stagetimer_thread_ *thread, bool on) {
    stagetimer_retrace_locked_(thread);
    thread->watch = thread->bindings ? &thread->state->epoch : &thread->state->ambient_epoch;
    thread->on_at = on ? *thread->watch : 0;
    thread->off_at = on ? 0 : *thread->watch;
}

static inline bool stagetimer_bound_on_locked_(const stagetimer_thread_ *thread) {
    return thread->lane && stagetimer_is_on_locked_(thread->lane->target);
}

STAGETIMER_COLD_ bool stagetimer_refresh_(stagetimer_thread_ *thread) {
    const int saved_errno = errno;
    stagetimer_lock_(thread->state);
    bool on = stagetimer_bound_on_locked_(thread);
    stagetimer *troubled =
        thread->bindings ? NULL : stagetimer_hold_locked_(stagetimer_bind_ambient_locked_(thread, &on));
    stagetimer_conclude_locked_(thread, on);
    stagetimer_unlock_(thread->state);
    if (troubled) {
        stagetimer_complain_(troubled);
        stagetimer_drop_(troubled);
    }
    errno = saved_errno;
    return on;
}

STAGETIMER_HOT_ bool stagetimer_known_off_(const stagetimer_thread_ *thread) {
    return thread && __atomic_load_n(thread->watch, __ATOMIC_RELAXED) == thread->off_at;
}

STAGETIMER_HOT_ bool stagetimer_known_on_(const stagetimer_thread_ *thread) {
    return thread && __atomic_load_n(thread->watch, __ATOMIC_RELAXED) == thread->on_at;
}

/* The calling thread, with its lane ready for a scope; NULL if its scopes are off. */
STAGETIMER_SHARED_ stagetimer_thread_ *stagetimer_recording_thread_(void) {
    stagetimer_thread_ *thread = stagetimer_this_thread_();
    if (stagetimer_known_on_(thread)) {
        return thread;
    }
    return thread && !thread->hook_depth && !stagetimer_known_off_(thread) && stagetimer_refresh_(thread)
               ? thread
               : NULL;
}

/* Time in a lane never runs backwards: after a step back it carries on from where it was. */
STAGETIMER_SHARED_ uint64_t stagetimer_lane_now_(stagetimer_lane_ *lane) {
    uint64_t now = stagetimer_now_(lane->settings, lane->latest - lane->skew) + lane->skew;
    if (STAGETIMER_RARELY_(now < lane->latest) && lane->settings->desc.now_ns) {
        stagetimer_raise_(lane->target, STAGETIMER_CLOCK_BACK_);
        lane->skew += lane->latest - now;
        now = lane->latest;
    }
    return lane->latest = now;
}

/* A user's name, repaired and cut. Past `limit` a name is (other), and shapes are left out. */
STAGETIMER_COLD_ const stagetimer_name_ *stagetimer_name_of_(const stagetimer *timer, const char *text,
                                                             stagetimer_kind_ kind,
                                                             const stagetimer_name_ *op, size_t limit) {
    char copy[STAGETIMER_NAME_SIZE_];
    if (!text || !*text) {
        stagetimer_raise_(timer, STAGETIMER_NO_NAME_);
        text = "(unnamed)";
    }
    stagetimer_names_ *names = &timer->state->names;
    const size_t length = stagetimer_copy_text_(copy, sizeof copy, text);
    const stagetimer_name_ *name = stagetimer_intern_(names, copy, length, kind, op, limit);
    if (!name) {
        const bool full = STAGETIMER_LOAD_(names->counts[op != NULL]) >= limit;
        stagetimer_raise_(timer, !full ? STAGETIMER_DROP_MEMORY_
                                 : op  ? STAGETIMER_DROP_SHAPE_
                                       : STAGETIMER_DROP_NAME_);
    }
    return name ? name : op ? op : kind == STAGETIMER_OP_ ? timer->state->other_op : timer->state->other;
}

/* The node for a scope that is about to begin, or 0. One that `targets` filters out is given no order. */
static inline uint32_t stagetimer_node_for_(stagetimer_thread_ *thread, const stagetimer_name_ *name) {
    stagetimer_state_ *state = thread->state;
    stagetimer_lane_ *lane = thread->lane;
    const uint32_t parent = thread->top->node;
    const uint32_t depth = lane->tree.nodes[parent].depth;
    if (depth >= STAGETIMER_MAX_DEPTH_ || !stagetimer_has_room_(thread)) {
        stagetimer_raise_(lane->target, STAGETIMER_DROP_DEPTH_);
        if (depth > STAGETIMER_MAX_DEPTH_ || !stagetimer_has_room_(thread)) {
            return 0;
        }
        name = stagetimer_other_for_(state, name);
    }
    uint32_t at = stagetimer_find_(&lane->tree, parent, name);
    if (at) {
        return lane->tree.nodes[at].order == UINT64_MAX ? 0 : at;
    }
    const bool timed = !lane->settings->desc.targets || name->kind != STAGETIMER_STAGE_ ||
                       stagetimer_targeted_(lane->settings, name->text) || name == state->forward ||
                       name == state->step || name == state->other;
    const bool full = lane->tree.count >= STAGETIMER_MAX_PATHS_;
    if (full && !timed) {
        return 0;
    }
    stagetimer_spin_lock_(&thread->lock);
    at = stagetimer_child_(&lane->tree, parent, name, stagetimer_other_for_(state, name));
    if (at && timed && lane->tree.nodes[at].order == UINT64_MAX) {
        lane->tree.nodes[at].order = STAGETIMER_ADD_(state->sequence, 1);
    }
    stagetimer_spin_unlock_(&thread->lock);
    if (!at || full) {
        stagetimer_raise_(lane->target, full ? STAGETIMER_DROP_PATH_ : STAGETIMER_DROP_MEMORY_);
    }
    return timed ? at : 0;
}

/* Fills the frame above the top and runs the hooks that come before its start. */
static inline void stagetimer_prepare_(stagetimer_thread_ *thread, uint32_t at, unsigned flags) {
    const stagetimer_engine_ *engine = stagetimer_engine_of_(thread->state);
    stagetimer_lane_ *lane = thread->lane;
    const stagetimer_settings_ *settings = lane->settings;
    stagetimer_node_ *node = &lane->tree.nodes[at];
    stagetimer_frame_ *frame = thread->top + 1;
    const bool op = node->name->kind != STAGETIMER_STAGE_;
    const bool device = engine && stagetimer_has_device_(settings) && (!op || thread->tracing);
    const bool hooked = device || settings->desc.now_ns || !thread->state->clock.counter ||
                        (!op && (settings->desc.log_stages || settings->range));
    if ((node->ready | 1) != thread->stamp) {
        node->path = thread->tracing && engine ? engine->path(thread, node->name) : 0;
    }
    /* One below the stamp: the path is known, but the fast path may not use the node. */
    node->ready = thread->stamp - (hooked || node->depth > STAGETIMER_MAX_DEPTH_);
    frame->lane = lane;
    frame->node = at;
    frame->path = node->path;
    frame->children = frame->stage_flags = 0;
    frame->flags = flags | (hooked ? (unsigned)STAGETIMER_SLOW_ : 0U) |
                   (frame->path && thread->must_announce ? (unsigned)STAGETIMER_ANNOUNCES_ : 0U);
    thread->must_announce = false;
    if (device) {
        engine->device_begin(frame, op);
    }
    if (!op && settings->range) {
        settings->range(node->name->text);
    }
}

/* `thread` is from stagetimer_recording_thread_. Returns NULL if the scope is not timed. */
STAGETIMER_SHARED_ stagetimer_frame_ *
stagetimer_push_(stagetimer_thread_ *thread, const stagetimer_name_ *name, unsigned flags, int64_t step) {
    const int saved_errno = errno;
    stagetimer_frame_ *frame = NULL;
    const uint32_t at = stagetimer_node_for_(thread, name);
    stagetimer_complain_(thread->lane->target);
    if (at) {
        stagetimer_prepare_(thread, at, flags);
        frame = thread->top + 1;
        frame->step = step;
        frame->start = stagetimer_lane_now_(thread->lane);
        STAGETIMER_STORE_(thread->top, frame);
    }
    errno = saved_errno;
    return frame;
}

STAGETIMER_COLD_ void stagetimer_flush_(stagetimer_thread_ *thread) {
    const int saved_errno = errno;
    stagetimer_lock_(thread->state);
    stagetimer_flush_locked_(thread);
    stagetimer_unlock_(thread->state);
    stagetimer_complain_(thread->lane->target);
    errno = saved_errno;
}

/* Counts the top scope and pops it. Returns its length in ticks. */
static inline uint64_t stagetimer_commit_(stagetimer_thread_ *thread, const stagetimer_engine_ *engine,
                                          uint64_t now) {
    stagetimer_state_ *state = thread->state;
    stagetimer_frame_ *frame = thread->top;
    stagetimer_lane_ *lane = frame->lane;
    const uint64_t excused = frame->flags & STAGETIMER_EXCUSED_ ? frame->excused : 0;
    if (now < frame->start + frame->children) {
        stagetimer_raise_(lane->target, STAGETIMER_CLOCK_BACK_);
        now = frame->start + frame->children;
    }
    const uint64_t self = stagetimer_minus_(now - frame->start - frame->children, excused);
    const uint64_t total = self + frame->children;
    stagetimer_spin_lock_(&thread->lock);
    if (STAGETIMER_LOAD_(state->epoch) != thread->traced_at) {
        stagetimer_spin_unlock_(&thread->lock);
        stagetimer_lock_(state);
        stagetimer_retrace_locked_(thread);
        stagetimer_spin_lock_(&thread->lock);
        stagetimer_unlock_(state);
    }
    stagetimer_totals_ *totals = &lane->tree.nodes[frame->node].totals;
    stagetimer_count_call_(totals, total, self);
    totals->flags |= frame->flags & STAGETIMER_SLOW_ ? frame->stage_flags : 0;
    if ((frame->flags & (STAGETIMER_IS_STEP_ | STAGETIMER_MARKED_)) == STAGETIMER_IS_STEP_) {
        const stagetimer_dated_step_ step = {{frame->step, total, 0}, frame->start};
        stagetimer_add_step_(&lane->steps, lane->target, &step);
    }
    if (frame->path && engine) {
        thread->event_count +=
            engine->describe(thread->events + thread->event_count, frame, frame->path, now);
    }
    const bool full = thread->event_count >= STAGETIMER_EVENT_BATCH_;
    frame[-1].children += total;
    STAGETIMER_STORE_(thread->top, frame - 1);
    stagetimer_spin_unlock_(&thread->lock);
    if (full) {
        stagetimer_flush_(thread);
    }
    return total;
}

/* Ends the top frame, which is a scope. */
STAGETIMER_SHARED_ void stagetimer_pop_(stagetimer_thread_ *thread) {
    const stagetimer_engine_ *engine = stagetimer_engine_of_(thread->state);
    stagetimer_frame_ *frame = thread->top;
    stagetimer_lane_ *lane = frame->lane;
    const stagetimer_settings_ *settings = lane->settings;
    if (frame->flags & (STAGETIMER_SYNCS_ | STAGETIMER_MARKED_) && engine) {
        engine->device_end(frame);
    }
    const uint64_t ticks = stagetimer_commit_(thread, engine, stagetimer_lane_now_(lane));
    const stagetimer_name_ *name = lane->tree.nodes[frame->node].name;
    if (name->kind == STAGETIMER_STAGE_ && settings->range) {
        settings->range(NULL);
    }
    if (frame->flags & STAGETIMER_MARKED_ && engine) {
        engine->device_done(frame, ticks); /* logs the line when the device has answered */
    } else if (name->kind == STAGETIMER_STAGE_ && settings->desc.log_stages) {
        stagetimer_log_took_(settings, name, ticks, 0);
    }
    if (frame->flags & (STAGETIMER_IS_STEP_ | STAGETIMER_IS_LOOP_) && lane->profile && engine) {
        engine->step_ended(frame);
    }
    stagetimer_complain_(lane->target);
}

/* Ends every frame above `last`, also those that a longjmp, an exception that crossed C or the thread's exit
 * has skipped. */
STAGETIMER_SHARED_ void stagetimer_unwind_(stagetimer_thread_ *thread, const stagetimer_frame_ *last) {
    STAGETIMER_STORE_(thread->hook_depth, 0); /* no hook is running, even if one was jumped out of */
    STAGETIMER_STORE_(thread->device_calls, 0);
    while (thread->top > last) {
        stagetimer_frame_ *frame = thread->top;
        if (!(frame->flags & STAGETIMER_NOT_SCOPE_)) {
            stagetimer_pop_(thread);
        } else if (frame->close) {
            frame->close(thread, frame);
        } else {
            stagetimer_lock_(thread->state);
            stagetimer_unbind_locked_(thread);
            stagetimer_unlock_(thread->state);
        }
    }
}

/* A coroutine may bring a frame that is gone already, or that is another thread's. */
static inline bool stagetimer_is_open_(const stagetimer_thread_ *thread, const stagetimer_frame_ *frame) {
    return thread && (uintptr_t)frame > (uintptr_t)thread->frames &&
           (uintptr_t)frame <= (uintptr_t)thread->top;
}

/* Ends a frame and whatever is still open above it. */
STAGETIMER_SHARED_ void stagetimer_end_frame_(stagetimer_thread_ *thread, stagetimer_frame_ *frame) {
    if (stagetimer_is_open_(thread, frame)) {
        const int saved_errno = errno;
        stagetimer_unwind_(thread, frame - 1);
        errno = saved_errno;
    }
}

/* Remembers the request as the one that this thread reads. */
STAGETIMER_SHARED_ void stagetimer_seat_at_locked_(const stagetimer_thread_ *thread, stagetimer *request,
                                                   bool starts) {
    stagetimer_shared_ *shared = request->shared;
    if (!thread || !request->pipeline->users || request->role == STAGETIMER_UNATTRIBUTED_) {
        return;
    }
    const size_t count = shared->seat_count;
    if (thread->slot >= count) {
        void *seats =
            stagetimer_grow_(shared->seats, &shared->seat_count, thread->slot, sizeof *shared->seats);
        if (!seats) {
            shared->concurrent = true; /* it could not tell later that this thread has started a request */
            stagetimer_raise_(request, STAGETIMER_DROP_MEMORY_);
            return;
        }
        shared->seats = (stagetimer_seat_ *)seats;
        memset(shared->seats + count, 0, (shared->seat_count - count) * sizeof *shared->seats);
    }
    stagetimer_seat_ *seat = &shared->seats[thread->slot];
    stagetimer *earlier = seat->request;
    seat->has_started = starts || (seat->has_started && seat->thread == thread->serial);
    seat->thread = thread->serial;
    seat->request = stagetimer_hold_locked_(request);
    stagetimer_drop_locked_(earlier);
}

/* A request or a batch, with one reference; NULL without memory. */
STAGETIMER_SHARED_ stagetimer *stagetimer_new_request_locked_(stagetimer *pipeline, stagetimer_role_ role) {
    stagetimer_state_ *state = pipeline->state;
    stagetimer *request = state->spare_requests;
    if (request) {
        state->spare_requests = request->next;
        state->spare_count--;
        memset(request, 0, offsetof(stagetimer, tree));
        request->steps.count = 0;
        request->id[0] = '\0';
    } else if ((request = (stagetimer *)calloc(1, sizeof *request)) == NULL) {
        stagetimer_raise_(pipeline, STAGETIMER_DROP_MEMORY_);
        return NULL;
    }
    request->layout = STAGETIMER_LAYOUT_;
    request->role = role;
    request->state = state;
    request->pipeline = stagetimer_hold_locked_(pipeline);
    request->shared = pipeline->shared;
    request->refs = 1;
    request->settings = pipeline->settings;
    request->settings->refs++;
    if (!stagetimer_plant_locked_(request)) {
        stagetimer_raise_(pipeline, STAGETIMER_DROP_MEMORY_);
        stagetimer_drop_locked_(request);
        return NULL;
    }
    return request;
}

/* A request that starts while its pipeline is off stays off. Without memory, the thread is left with no
 * request to read, rather than with an earlier one. */
STAGETIMER_SHARED_ stagetimer *stagetimer_start_request_locked_(const stagetimer_thread_ *thread,
                                                                stagetimer *pipeline, stagetimer_role_ role) {
    stagetimer_shared_ *shared = pipeline->shared;
    stagetimer *request = stagetimer_new_request_locked_(pipeline, role);
    stagetimer_seat_ *seat = stagetimer_seat_locked_(pipeline, thread);
    if (request) {
        request->off = pipeline->off;
        request->switches = pipeline->switches;
        request->number = ++shared->started;
        shared->concurrent = ++shared->open > 1 || shared->concurrent;
        stagetimer_seat_at_locked_(thread, request, true);
        stagetimer_ambient_changed_locked_(pipeline->state);
    } else if (seat) {
        stagetimer_drop_locked_(seat->request);
        stagetimer_drop_locked_(shared->latest);
        seat->request = shared->latest = NULL;
    }
    return request;
}

STAGETIMER_COLD_ void stagetimer_check_targets_(const stagetimer_settings_ *settings) {
    const char *targets = settings->desc.targets;
    const unsigned char *matched = settings->matched;
    for (stagetimer_word_ target; (target = stagetimer_next_item_(&targets)).length; matched++) {
        if (!STAGETIMER_LOAD_(*matched)) {
            stagetimer_log_(
                settings->timer, STAGETIMER_WARNING,
                "the target \"%.*s\" matched no stage of the first request; check its spelling, and "
                "that the call is wrapped",
                (int)target.length, target.at);
        }
    }
}

static inline void stagetimer_list_span_locked_(stagetimer_open_span_ *span, stagetimer *request,
                                                const stagetimer_name_ *name) {
    span->request = request;
    span->name = name;
    span->start = UINT64_MAX;
    span->next = request->shared->spans;
    span->previous = &request->shared->spans;
    if (span->next) {
        span->next->previous = &span->next;
    }
    request->shared->spans = span;
}

/* Takes a span off the list, and offers it to the profile. */
static inline void stagetimer_unlist_span_locked_(const stagetimer_open_span_ *span, uint64_t ticks) {
    const stagetimer_engine_ *engine = stagetimer_engine_of_(span->request->state);
    *span->previous = span->next;
    if (span->next) {
        span->next->previous = span->previous;
    }
    if (engine && !span->request->off) {
        engine->span_locked(span, span->start + ticks);
    }
}

static inline void stagetimer_seal_locked_(stagetimer *request, uint64_t ticks,
                                           const stagetimer_engine_ *engine) {
    stagetimer_shared_ *shared = request->shared;
    stagetimer_settle_locked_(request);
    for (stagetimer_link_ *link = request->links; link; link = link->next) {
        if (link->lane->bound) {
            link->into = STAGETIMER_BESIDE_NODE_; /* what ends from now on is no part of the total */
            link->beside = true;
        }
    }
    request->partial =
        request->switches != request->pipeline->switches || stagetimer_awaits_device_locked_(request);
    request->finished = true;
    shared->open--;
    if (request->role == STAGETIMER_EXPLICIT_REQUEST_) {
        stagetimer_unlist_span_locked_(&request->span, ticks);
    }
    if (request->off) {
        return;
    }
    if (request->role == STAGETIMER_EXPLICIT_REQUEST_) {
        stagetimer_node_ *forward = &request->tree.nodes[STAGETIMER_FORWARD_NODE_];
        const uint64_t ns = stagetimer_to_ns_(ticks, stagetimer_rate_locked_(request->settings));
        const uint64_t self_ns = stagetimer_minus_(ns, request->covered_ns);
        stagetimer_count_call_(&forward->totals, request->covered_ns + self_ns, self_ns);
        forward->order = 0;
    }
    if (request->pipeline->users) {
        stagetimer_drop_locked_(shared->latest);
        shared->latest = stagetimer_hold_locked_(request);
        if (engine) {
            engine->summarize_locked(request);
        }
    }
}

/* The length of something that began at `start`, on any thread. */
STAGETIMER_COLD_ uint64_t stagetimer_since_(const stagetimer_settings_ *settings, uint64_t start) {
    const uint64_t now = stagetimer_now_(settings, start);
    if (now < start) {
        stagetimer_raise_(settings->timer, STAGETIMER_CLOCK_BACK_);
    }
    return stagetimer_minus_(now, start);
}

/* The caller has set `finishing`, and hands over a reference. */
STAGETIMER_SHARED_ void stagetimer_finish_(stagetimer *request) {
    stagetimer_state_ *state = request->state;
    stagetimer_settings_ *settings = request->settings;
    const stagetimer_engine_ *engine = stagetimer_engine_of_(state);
    const bool is_explicit = request->role == STAGETIMER_EXPLICIT_REQUEST_;
    if (engine && stagetimer_has_device_(settings)) {
        engine->collect(settings, request, true);
    }
    const uint64_t ticks =
        is_explicit ? stagetimer_since_(settings, STAGETIMER_LOAD_(request->span.start)) : 0;
    stagetimer_lock_(state);
    stagetimer_seal_locked_(request, ticks, engine);
    const bool on = !request->off;
    const bool profiled = request->shared->profile != NULL;
    const bool check_targets = on && settings->desc.targets && !settings->targets_checked;
    settings->targets_checked = settings->targets_checked || on;
    stagetimer_unlock_(state);
    if (on && is_explicit && settings->desc.log_stages) {
        stagetimer_log_took_(settings, state->forward, ticks, 0);
    }
    if (check_targets) {
        stagetimer_targeted_(settings, "forward");
        stagetimer_check_targets_(settings);
    }
    if (engine) {
        engine->request_ended(request, on, profiled);
    }
    stagetimer_complain_(request);
    stagetimer_drop_(request);
}

static inline bool stagetimer_is_request_(const stagetimer *timer) {
    return stagetimer_valid_(timer) &&
           (timer->role == STAGETIMER_FORWARD_REQUEST_ || timer->role == STAGETIMER_EXPLICIT_REQUEST_);
}

/* Names the request in reports and files. NULL restores the default, its sequence number. */
STAGETIMER_API_ void stagetimer_set_id(stagetimer *request, const char *id) {
    if (stagetimer_is_request_(request)) {
        stagetimer_lock_(request->state);
        stagetimer_copy_text_(request->id, sizeof request->id, id ? id : "");
        stagetimer_unlock_(request->state);
    }
}

/* For a batch, sets every member's. It has no effect once the request has finished. */
STAGETIMER_API_ void stagetimer_set_outcome(stagetimer *request, stagetimer_outcome outcome) {
    if (stagetimer_valid_(request)) {
        stagetimer_lock_(request->state);
        for (size_t i = 0; i <= request->member_count; i++) {
            stagetimer *member = i ? request->members[i - 1] : request;
            if (!member->finishing) {
                member->outcome = (unsigned)outcome <= STAGETIMER_CANCELLED ? outcome : STAGETIMER_FAILED;
            }
        }
        stagetimer_unlock_(request->state);
    }
}

/* A request that outlives a block or moves between threads. Finish it, then destroy it. */
STAGETIMER_API_ stagetimer *stagetimer_request(stagetimer *pipeline, const char *id) {
    if (!stagetimer_valid_(pipeline)) {
        return NULL;
    }
    stagetimer_state_ *state = pipeline->state;
    const stagetimer_engine_ *engine = stagetimer_engine_of_(state);
    const stagetimer_thread_ *thread = stagetimer_thread_in_(state);
    stagetimer_lock_(state);
    stagetimer *request =
        stagetimer_start_request_locked_(thread, pipeline->pipeline, STAGETIMER_EXPLICIT_REQUEST_);
    if (request) {
        request->users = 1;
        stagetimer_list_span_locked_(&request->span, request, state->forward);
        stagetimer_copy_text_(request->id, sizeof request->id, id ? id : "");
    }
    const bool on = stagetimer_is_on_locked_(request);
    const bool profiled = pipeline->shared->profile != NULL;
    stagetimer_unlock_(state);
    if (request) {
        if (on && engine) {
            engine->request_began(request, profiled);
        }
        STAGETIMER_STORE_(request->span.start, stagetimer_now_(request->settings, 0));
    }
    stagetimer_complain_(pipeline);
    return request;
}

/* Stops the request's clock; it stays readable until it is destroyed. A second call does nothing. A
 * forward's request only takes the outcome, and finishes with its block. */
STAGETIMER_API_ void stagetimer_finish(stagetimer *request, stagetimer_outcome outcome) {
    if (!stagetimer_is_request_(request)) {
        return;
    }
    stagetimer_set_outcome(request, outcome);
    stagetimer_lock_(request->state);
    const bool finishes = request->role == STAGETIMER_EXPLICIT_REQUEST_ && !request->finishing;
    request->finishing = request->finishing || finishes;
    request->refs += finishes;
    stagetimer_unlock_(request->state);
    if (finishes) {
        stagetimer_finish_(request);
    }
}

static inline bool stagetimer_is_counted_(const stagetimer *timer) {
    return stagetimer_valid_(timer) && timer != &timer->state->timer && timer != &timer->state->unattributed;
}

STAGETIMER_API_ stagetimer *stagetimer_retain(stagetimer *timer) {
    if (stagetimer_is_counted_(timer)) {
        stagetimer_lock_(timer->state);
        timer->refs++;
        timer->users++;
        stagetimer_unlock_(timer->state);
    }
    return timer;
}

/* Forgets the pipeline's ended requests, or all of them. */
STAGETIMER_COLD_ void stagetimer_forget_locked_(stagetimer_shared_ *shared, bool all) {
    for (size_t slot = 0; slot < shared->seat_count; slot++) {
        stagetimer *request = shared->seats[slot].request;
        if (request &&
            (all || request->finished || (request->role == STAGETIMER_BATCH_ && !request->links))) {
            shared->seats[slot].request = NULL;
            stagetimer_drop_locked_(request);
        }
    }
    stagetimer_drop_locked_(shared->latest);
    shared->latest = NULL;
}

STAGETIMER_COLD_ void stagetimer_retire_(stagetimer *pipeline) {
    stagetimer_state_ *state = pipeline->state;
    stagetimer_shared_ *shared = pipeline->shared;
    const stagetimer_engine_ *engine = stagetimer_engine_of_(state);
    if (engine) {
        engine->retire(pipeline);
    }
    stagetimer_complain_(pipeline);
    stagetimer_end_hooks_(pipeline);
    stagetimer_lock_(state);
    stagetimer **place = &state->pipelines;
    while (*place != pipeline) {
        place = &(*place)->next;
    }
    *place = pipeline->next;
    stagetimer_forget_locked_(shared, true);
    free(shared->seats);
    shared->seats = NULL;
    shared->seat_count = 0;
    stagetimer_unlock_(state);
}

/* Drops one reference. With a pipeline's last, its profile is written and its hooks never run again, though
 * its requests stay usable. With an unfinished request's last, it counts as cancelled. */
STAGETIMER_API_ void stagetimer_destroy(stagetimer *timer) {
    if (!stagetimer_is_counted_(timer)) {
        return;
    }
    stagetimer_lock_(timer->state);
    const bool last = !--timer->users;
    const bool finishes = last && timer->role == STAGETIMER_EXPLICIT_REQUEST_ && !timer->finishing;
    if (finishes) {
        timer->finishing = true;
        timer->outcome = timer->outcome == STAGETIMER_FAILED ? STAGETIMER_FAILED : STAGETIMER_CANCELLED;
    }
    stagetimer_unlock_(timer->state);
    if (finishes) {
        stagetimer_finish_(timer);
        return;
    }
    if (last && timer->role == STAGETIMER_PIPELINE_) {
        stagetimer_retire_(timer);
    }
    stagetimer_drop_(timer);
}

/* Switches a pipeline, or one request. Scopes that are open still end. */
STAGETIMER_API_ void stagetimer_set_enabled(stagetimer *timer, bool enabled) {
    if (stagetimer_valid_(timer)) {
        stagetimer_lock_(timer->state);
        timer->off = !enabled;
        timer->switches += !enabled;
        stagetimer_changed_locked_(timer->state);
        stagetimer_unlock_(timer->state);
    }
}

typedef struct {
    stagetimer_frame_ *frame;     /* NULL if nothing was pushed */
    stagetimer_thread_ *previous; /* differs from the frame's thread only in a plugin with its own state */
    int exceptions;               /* in flight when the block began */
} stagetimer_binding_;

/* The request or batch of this pipeline that the thread is inside, if any. */
STAGETIMER_SHARED_ stagetimer *stagetimer_enclosing_(const stagetimer_thread_ *thread,
                                                     const stagetimer *pipeline) {
    for (const stagetimer_frame_ *frame = thread->top; thread->bindings && frame > thread->frames; frame--) {
        const stagetimer_lane_ *lane = frame->lane;
        if (lane && !lane->ambient && lane->target->pipeline == pipeline &&
            lane->target->role != STAGETIMER_UNATTRIBUTED_) {
            return lane->target;
        }
    }
    return NULL;
}

/* What a handle stands for when something is charged to it: for a pipeline, its request that this thread
 * would otherwise be charging. */
STAGETIMER_SHARED_ stagetimer *stagetimer_charged_locked_(const stagetimer_thread_ *thread,
                                                          stagetimer *timer) {
    if (timer->role != STAGETIMER_PIPELINE_) {
        return timer;
    }
    stagetimer *request = stagetimer_enclosing_(thread, timer);
    request = request ? request : stagetimer_ambient_locked_(timer->state, thread);
    return request && request->pipeline == timer ? request : timer->off ? NULL : &timer->state->unattributed;
}

/* The thread for a new binding, or NULL inside a hook. If a binding's variable is where this one's is going,
 * its block was left by a longjmp, and no outer scope may ever come to end it. */
STAGETIMER_SHARED_ stagetimer_thread_ *stagetimer_binding_thread_(stagetimer_binding_ *binding,
                                                                  const stagetimer *timer, uintptr_t guard) {
    stagetimer_thread_ *thread = timer ? stagetimer_thread_in_(timer->state) : stagetimer_this_thread_();
    if (!thread || thread->hook_depth) {
        return NULL;
    }
    binding->previous = stagetimer_self_v1_;
    stagetimer_self_v1_ = thread;
    for (stagetimer_frame_ *frame = thread->top; frame > thread->frames; frame--) {
        if (frame->flags & STAGETIMER_NOT_SCOPE_ && frame->guard == guard) {
            stagetimer_unwind_(thread, frame - 1);
        }
    }
    return thread;
}

/* The node of the request's tree that a node of the linked lane is settled into. */
STAGETIMER_COLD_ uint32_t stagetimer_counterpart_locked_(const stagetimer_link_ *link, uint32_t at) {
    if (at == STAGETIMER_ROOT_) {
        return link->into;
    }
    const stagetimer_node_ *node = &link->lane->tree.nodes[at];
    return stagetimer_child_(&link->request->tree, stagetimer_counterpart_locked_(link, node->parent),
                             node->name->plain, stagetimer_other_for_(link->request->state, node->name));
}

/* Decides where a new lane's scopes belong in one request: under the scope that the thread already has open
 * for it; or else right under its forward, if no other thread counts as its own. */
static inline void stagetimer_place_link_locked_(stagetimer_link_ *link, stagetimer_frame_ *binding) {
    stagetimer *request = link->request;
    const stagetimer_thread_ *thread = link->lane->thread;
    for (stagetimer_frame_ *frame = binding - 1; thread->bindings && frame > thread->frames; frame--) {
        const stagetimer_link_ *outer =
            frame->lane && !frame->lane->ambient ? stagetimer_serves_(frame->lane, request) : NULL;
        if (outer) {
            link->into = stagetimer_counterpart_locked_(outer, frame->node);
            link->beside = outer->beside;
            if (frame->lane->settings->desc.now_ns == link->lane->settings->desc.now_ns &&
                (!binding->parent || binding->parent < frame)) {
                binding->parent = frame;
            }
            return;
        }
    }
    if (!request->own_lane && !request->finishing) {
        request->own_lane = link->lane;
        link->into = request->role == STAGETIMER_FORWARD_REQUEST_ ? (uint32_t)STAGETIMER_ROOT_
                                                                  : (uint32_t)STAGETIMER_FORWARD_NODE_;
        link->beside = false;
    }
}

static inline void
stagetimer_enter_binding_locked_(stagetimer_binding_ *binding, stagetimer_thread_ *thread, stagetimer *target,
                                 uintptr_t guard, void (*close)(stagetimer_thread_ *, stagetimer_frame_ *)) {
    binding->frame = stagetimer_bind_locked_(thread, target, false);
    if (!binding->frame) {
        stagetimer_self_v1_ = binding->previous;
        return;
    }
    for (size_t i = 0; binding->frame->flags & STAGETIMER_OWNS_LANE_ && i < thread->lane->link_count; i++) {
        if (stagetimer_is_request_(thread->lane->links[i].request)) {
            stagetimer_place_link_locked_(&thread->lane->links[i], binding->frame);
        }
    }
    binding->frame->guard = guard;
    binding->frame->close = close;
    thread->bindings++;
    /* A request that leads a batch must still be the one that its thread reads. */
    if (target && (target->role != STAGETIMER_BATCH_ || thread->bindings == 1)) {
        stagetimer_seat_at_locked_(thread, target, false);
    }
    stagetimer_conclude_locked_(thread, stagetimer_bound_on_locked_(thread));
}

STAGETIMER_SHARED_ void stagetimer_close_use_(stagetimer_thread_ *thread, stagetimer_frame_ *frame) {
    (void)frame;
    stagetimer_lock_(thread->state);
    thread->bindings--;
    stagetimer_unbind_locked_(thread);
    stagetimer_unlock_(thread->state);
}

STAGETIMER_SHARED_ void stagetimer_close_forward_(stagetimer_thread_ *thread, stagetimer_frame_ *frame) {
    stagetimer_state_ *state = thread->state;
    stagetimer_lock_(state);
    stagetimer *request = frame->flags & STAGETIMER_IS_REQUEST_ ? thread->forward : NULL;
    stagetimer *joined = request ? NULL : thread->forward;
    if (request) {
        request->finishing = true;
        if (frame != thread->leaving && request->outcome == STAGETIMER_SUCCEEDED) {
            request->outcome = STAGETIMER_CANCELLED; /* its block was jumped out of */
        }
    }
    thread->forward = frame->outer_forward;
    if (!--thread->forwards) {
        state->forwarding--;
        state->forwarding_bits ^= (uintptr_t)thread;
    }
    stagetimer_ambient_changed_locked_(state);
    thread->bindings--;
    stagetimer_unbind_locked_(thread);
    stagetimer_drop_locked_(joined);
    stagetimer_unlock_(state);
    if (request) {
        stagetimer_finish_(request);
    }
}

/* Binds the thread to a new request, or to the one that it joins. Returns the request if it is new. */
static inline stagetimer *stagetimer_bind_forward_locked_(stagetimer_binding_ *binding,
                                                          stagetimer_thread_ *thread, stagetimer *timer,
                                                          uintptr_t guard) {
    stagetimer_state_ *state = thread->state;
    stagetimer *joined =
        timer && timer->role == STAGETIMER_PIPELINE_ ? stagetimer_enclosing_(thread, timer) : timer;
    stagetimer *started = timer && !joined && stagetimer_has_room_(thread)
                              ? stagetimer_start_request_locked_(thread, timer, STAGETIMER_FORWARD_REQUEST_)
                              : NULL;
    stagetimer_enter_binding_locked_(binding, thread, joined ? joined : started, guard,
                                     stagetimer_close_forward_);
    if (binding->frame) {
        binding->frame->flags |= started ? (unsigned)STAGETIMER_IS_REQUEST_ : 0U;
        binding->frame->outer_forward = thread->forward;
        thread->forward = started ? started : stagetimer_hold_locked_(joined);
        if (!thread->forwards++) {
            state->forwarding++;
            state->forwarding_bits ^= (uintptr_t)thread;
        }
        stagetimer_ambient_changed_locked_(state);
    }
    if (started && !thread->lane) {
        started->off = true; /* without memory for a lane it would count as a request of no time */
    }
    return started;
}

STAGETIMER_SHARED_ stagetimer_binding_ stagetimer_forward_(stagetimer *timer, uintptr_t guard,
                                                           int exceptions) {
    const int saved_errno = errno;
    stagetimer_binding_ binding = {NULL, NULL, exceptions};
    timer = stagetimer_valid_(timer) ? timer : NULL;
    stagetimer_thread_ *thread = stagetimer_binding_thread_(&binding, timer, guard);
    if (thread) {
        const stagetimer_engine_ *engine = stagetimer_engine_of_(thread->state);
        stagetimer_lock_(thread->state);
        stagetimer *started = stagetimer_bind_forward_locked_(&binding, thread, timer, guard);
        const bool on = stagetimer_is_on_locked_(started);
        const bool profiled = on && started->shared->profile;
        stagetimer_unlock_(thread->state);
        if (on && engine) {
            engine->request_began(started, profiled);
        }
        if (binding.frame && stagetimer_recording_thread_()) {
            stagetimer_push_(thread, thread->state->forward,
                             started ? STAGETIMER_IS_REQUEST_ : STAGETIMER_SLOW_, 0);
        } else if (timer) {
            stagetimer_complain_(timer);
        }
    }
    errno = saved_errno;
    return binding;
}

/* NULL members, repeats and those that are off are left out, and a batch among them stands for its own. */
STAGETIMER_SHARED_ void stagetimer_gather_locked_(stagetimer *batch, stagetimer *const *requests,
                                                  size_t count) {
    for (size_t i = 0; i < count; i++) {
        stagetimer *member = requests[i];
        if (stagetimer_valid_(member) && member->role == STAGETIMER_BATCH_ && member->state == batch->state) {
            stagetimer_gather_locked_(batch, member->members, member->member_count);
        }
        if (!stagetimer_is_request_(member) || member->pipeline != batch->pipeline) {
            if (stagetimer_is_request_(member)) {
                stagetimer_raise_(batch, STAGETIMER_MIXED_BATCH_);
            }
            continue;
        }
        if (member->off || member->batch == batch->number) {
            continue;
        }
        void *members = stagetimer_grow_(batch->members, &batch->member_capacity, batch->member_count,
                                         sizeof(stagetimer *));
        if (!members) {
            stagetimer_raise_(batch, STAGETIMER_DROP_MEMORY_);
            break;
        }
        batch->members = (stagetimer **)members;
        batch->members[batch->member_count++] = stagetimer_hold_locked_(member);
        member->batch = batch->number;
    }
}

/* With `batch`, binds to a new batch of `count` requests; otherwise to the one handle in `requests`. */
STAGETIMER_SHARED_ stagetimer_binding_ stagetimer_use_all_(stagetimer *const *requests, size_t count,
                                                           bool batch, uintptr_t guard) {
    const int saved_errno = errno;
    stagetimer_binding_ binding = {NULL, NULL, 0};
    stagetimer *first = NULL;
    for (size_t i = 0; requests && i < count && !first; i++) {
        first = stagetimer_valid_(requests[i]) ? requests[i] : NULL;
    }
    stagetimer_thread_ *thread = stagetimer_binding_thread_(&binding, first, guard);
    if (thread) {
        stagetimer_lock_(thread->state);
        stagetimer *made =
            first && batch ? stagetimer_new_request_locked_(first->pipeline, STAGETIMER_BATCH_) : NULL;
        if (made) {
            made->number = STAGETIMER_ADD_(thread->state->sequence, 1);
            stagetimer_gather_locked_(made, requests, count);
            made->off = !made->member_count;
            if (made->member_count) { /* it is timed as its first member would be */
                stagetimer_drop_settings_locked_(made->settings);
                made->settings = made->members[0]->settings;
                made->settings->refs++;
            }
        }
        stagetimer *target = first && !batch ? stagetimer_charged_locked_(thread, first) : made;
        stagetimer_enter_binding_locked_(&binding, thread, target, guard, stagetimer_close_use_);
        stagetimer_drop_locked_(made);
        stagetimer_unlock_(thread->state);
    }
    errno = saved_errno;
    return binding;
}

static inline stagetimer_binding_ stagetimer_use_(stagetimer *request, uintptr_t guard) {
    return stagetimer_use_all_(&request, 1, false, guard);
}

/* `exceptions`: how many are in flight now. More than at the start means that one is leaving the block. */
STAGETIMER_SHARED_ void stagetimer_leave_binding_(const stagetimer_binding_ *binding, int exceptions) {
    stagetimer_thread_ *thread = stagetimer_self_v1_;
    stagetimer_frame_ *frame = binding->frame;
    if (!stagetimer_is_open_(thread, frame)) {
        return;
    }
    /* A forward that joined another leaves the verdict to that one, which may yet catch the exception. */
    if (exceptions > binding->exceptions && frame->lane &&
        (frame->flags & STAGETIMER_IS_REQUEST_ || frame->lane->target->role != STAGETIMER_FORWARD_REQUEST_)) {
        stagetimer_set_outcome(frame->lane->target, STAGETIMER_FAILED);
    }
    thread->leaving = frame;
    stagetimer_end_frame_(thread, frame);
    thread->leaving = NULL;
    stagetimer_self_v1_ = binding->previous;
}

static inline void stagetimer_end_use_(const stagetimer_binding_ *binding) {
    stagetimer_leave_binding_(binding, 0);
}

/* The request or batch of this thread's innermost FORWARD or USE. Borrowed until that block ends. */
STAGETIMER_API_ stagetimer *stagetimer_current(void) {
    const stagetimer_thread_ *thread = stagetimer_self_v1_;
    return thread && thread->bindings && thread->lane ? thread->lane->target : NULL;
}

/* ==== src/core/scope.h ==== */
/* The fast path: a scope whose node exists and needs no hook costs two counter reads, one hash lookup and
 * its thread's own lock. It allocates nothing and makes no system call. */

/* A macro's own record of its literal name. */
typedef struct {
    const stagetimer_name_ *name; /* atomic: NULL until it is interned */
    const char *text;
    stagetimer_kind_ kind;
} stagetimer_site_;

STAGETIMER_HOT_ stagetimer_frame_ *stagetimer_try_push_(stagetimer_thread_ *thread,
                                                        const stagetimer_name_ *name) {
    stagetimer_lane_ *lane = thread->lane;
    stagetimer_frame_ *frame = thread->top + 1;
    const uint32_t at = stagetimer_find_(&lane->tree, frame[-1].node, name);
    const stagetimer_node_ *node = &lane->tree.nodes[at];
    /* A node is ready only for the frame that it last had, so this also says that there is room. */
    if (STAGETIMER_RARELY_(node->ready != thread->stamp)) {
        return NULL;
    }
    frame->lane = lane;
    frame->node = at;
    frame->path = node->path;
    frame->flags = 0;
    frame->children = 0;
    frame->start = stagetimer_counter_();
    STAGETIMER_STORE_(thread->top, frame);
    return frame;
}

/* Literal names are bounded by the program's size, so they are admitted past the limit on names. */
STAGETIMER_HOT_ const stagetimer_name_ *stagetimer_site_name_(const stagetimer_thread_ *thread,
                                                              stagetimer_site_ *site) {
    const stagetimer_name_ *name = STAGETIMER_LOAD_(site->name);
    if (!name || name->table != &thread->state->names) {
        const int saved_errno = errno;
        name = stagetimer_name_of_(thread->lane->target, site->text, site->kind, NULL, SIZE_MAX);
        STAGETIMER_STORE_(site->name, name == stagetimer_other_for_(thread->state, name) ? NULL : name);
        errno = saved_errno;
    }
    return name;
}

STAGETIMER_SHARED_ stagetimer_frame_ *stagetimer_open_slowly_(stagetimer_site_ *site) {
    stagetimer_thread_ *thread = stagetimer_recording_thread_();
    return thread ? stagetimer_push_(thread, stagetimer_site_name_(thread, site), 0, 0) : NULL;
}

STAGETIMER_SHARED_ stagetimer_frame_ *stagetimer_open_quickly_(stagetimer_site_ *site,
                                                               stagetimer_thread_ *thread, uintptr_t epoch) {
    const stagetimer_name_ *name = STAGETIMER_LOAD_(site->name);
    stagetimer_frame_ *frame =
        STAGETIMER_RARELY_(!name || epoch != thread->on_at) ? NULL : stagetimer_try_push_(thread, name);
    return STAGETIMER_RARELY_(!frame) ? stagetimer_open_slowly_(site) : frame;
}

STAGETIMER_HOT_ stagetimer_frame_ *stagetimer_open_(stagetimer_site_ *site) {
    stagetimer_thread_ *thread = stagetimer_self_v1_;
    if (STAGETIMER_RARELY_(!thread)) {
        return stagetimer_open_slowly_(site);
    }
    const uintptr_t epoch = __atomic_load_n(thread->watch, __ATOMIC_RELAXED);
    return epoch == thread->off_at ? NULL : stagetimer_open_quickly_(site, thread, epoch);
}

STAGETIMER_SHARED_ void stagetimer_close_quickly_(stagetimer_thread_ *thread, stagetimer_frame_ *frame) {
    if (STAGETIMER_RARELY_(!thread || thread->top != frame || frame->flags)) {
        stagetimer_end_frame_(thread, frame);
        return;
    }
    const uint64_t total = stagetimer_counter_() - frame->start;
    const uint64_t self = total - frame->children;
    if (STAGETIMER_RARELY_((int64_t)self < 0 || !stagetimer_spin_try_(&thread->lock))) {
        stagetimer_end_frame_(thread, frame);
        return;
    }
    /* Checked under the lock: a profile that stops changes the epoch, and then visits each thread. */
    if (STAGETIMER_RARELY_(__atomic_load_n(&thread->state->epoch, __ATOMIC_RELAXED) != thread->traced_at)) {
        stagetimer_spin_unlock_(&thread->lock);
        stagetimer_end_frame_(thread, frame);
        return;
    }
    stagetimer_count_call_(&frame->lane->tree.nodes[frame->node].totals, total, self);
    frame[-1].children += total;
    uint32_t events = 0;
    if (frame->path) {
        thread->events[thread->event_count] = stagetimer_pack_(frame->start, total, frame->path);
        events = ++thread->event_count;
    }
    STAGETIMER_STORE_(thread->top, frame - 1);
    stagetimer_spin_unlock_(&thread->lock);
    if (STAGETIMER_RARELY_(events >= STAGETIMER_EVENT_BATCH_)) {
        stagetimer_flush_(thread);
    }
}

STAGETIMER_HOT_ void stagetimer_close_(stagetimer_frame_ *const *guard) {
    if (*guard) {
        stagetimer_close_quickly_(stagetimer_self_v1_, *guard);
    }
}

/* Opens a scope whose name, or for an op its shapes, are formatted now. */
STAGETIMER_SHARED_ STAGETIMER_PRINTF_(3, 0) stagetimer_frame_ *stagetimer_open_formatted_(
    stagetimer_thread_ *thread, const stagetimer_name_ *op, const char *format, va_list arguments) {
    const stagetimer_kind_ kind = op ? STAGETIMER_SHAPE_ : STAGETIMER_STAGE_;
    char text[2 * STAGETIMER_NAME_SIZE_];
    const int saved_errno = errno;
    const int length = format ? vsnprintf(text, sizeof text, format, arguments) : 0;
    /* The table has only repaired names, so one that is found there needs no repair. */
    const stagetimer_name_ *name =
        length <= 0 ? op
        : length < STAGETIMER_NAME_SIZE_
            ? stagetimer_intern_(&thread->state->names, text, (size_t)length, kind, op, 0)
            : NULL;
    if (!name) {
        name = stagetimer_name_of_(thread->lane->target, length > 0 ? text : "", kind, op,
                                   STAGETIMER_MAX_NAMES_);
    }
    errno = saved_errno;
    name = stagetimer_affordable_(thread->lane->target, &thread->lane->tree, thread->top->node, name);
    stagetimer_frame_ *frame = stagetimer_try_push_(thread, name);
    return frame ? frame : stagetimer_push_(thread, name, 0, 0);
}

STAGETIMER_SHARED_ STAGETIMER_PRINTF_(1, 2) stagetimer_frame_ *stagetimer_open_named_(const char *format,
                                                                                      ...) {
    stagetimer_thread_ *thread = stagetimer_recording_thread_();
    va_list arguments;
    va_start(arguments, format);
    stagetimer_frame_ *frame = thread ? stagetimer_open_formatted_(thread, NULL, format, arguments) : NULL;
    va_end(arguments);
    return frame;
}

STAGETIMER_HOT_ bool stagetimer_may_want_shapes_(void) {
    const stagetimer_thread_ *thread = stagetimer_self_v1_;
    return !stagetimer_known_off_(thread) && (!stagetimer_known_on_(thread) || thread->wants_shapes);
}

STAGETIMER_SHARED_ STAGETIMER_PRINTF_(2, 3) stagetimer_frame_ *stagetimer_open_shaped_(stagetimer_site_ *site,
                                                                                       const char *format,
                                                                                       ...) {
    stagetimer_thread_ *thread = stagetimer_recording_thread_();
    if (!thread) {
        return NULL;
    }
    va_list arguments;
    va_start(arguments, format);
    stagetimer_frame_ *frame = stagetimer_open_formatted_(thread, stagetimer_site_name_(thread, site),
                                                          thread->wants_shapes ? format : NULL, arguments);
    va_end(arguments);
    return frame;
}

/* A step inside another is timed as a stage, but is no step of the series or of a profile's window. */
STAGETIMER_SHARED_ stagetimer_frame_ *stagetimer_open_step_(int64_t index) {
    stagetimer_thread_ *thread = stagetimer_recording_thread_();
    if (!thread) {
        return NULL;
    }
    const stagetimer_engine_ *engine = stagetimer_engine_of_(thread->state);
    const bool outermost = !stagetimer_inside_(thread->lane, STAGETIMER_IS_STEP_);
    if (outermost && thread->lane->profile && engine) {
        engine->step_began(thread, index);
    }
    return stagetimer_push_(thread, thread->state->step, outermost ? (unsigned)STAGETIMER_IS_STEP_ : 0U,
                            index);
}

#define STAGETIMER_PASTE_(a, b) a##b
#define STAGETIMER_JOIN_(a, b) STAGETIMER_PASTE_(a, b)
#define STAGETIMER_UNIQUE_(macro, ...)                                                                       \
    macro(STAGETIMER_JOIN_(stagetimer_, STAGETIMER_JOIN_(__COUNTER__, _)), __VA_ARGS__)
#define STAGETIMER_SITE_(id) STAGETIMER_JOIN_(id, site_)

/* A jump into a scope would run its cleanup on garbage. C++ and clang refuse such a jump; gcc does so too
 * once there is a variable-length type in the way, which costs nothing. */
#if defined(__cplusplus) || defined(__clang__)
#define STAGETIMER_NO_JUMPS_(id)
#else
#define STAGETIMER_NO_JUMPS_(id)                                                                             \
    _Pragma("GCC diagnostic push")                                                                           \
        _Pragma("GCC diagnostic ignored \"-Wvla\"") typedef char STAGETIMER_JOIN_(                           \
            id, no_jump_into_scope_)[((void)0, 1)] __attribute__((unused));                                  \
    _Pragma("GCC diagnostic pop")
#endif

#define STAGETIMER_GUARD_(id, type, end, value)                                                              \
    STAGETIMER_NO_JUMPS_(id) type const id __attribute__((cleanup(end), unused)) = value
#define STAGETIMER_FRAME_(id, value) STAGETIMER_GUARD_(id, stagetimer_frame_ *, stagetimer_close_, value)
#define STAGETIMER_LITERAL_(id, name, kind)                                                                  \
    static stagetimer_site_ STAGETIMER_SITE_(id) = {NULL, "" name "", kind};                                 \
    STAGETIMER_FRAME_(id, stagetimer_open_(&STAGETIMER_SITE_(id)))
#define STAGETIMER_SHAPED_(id, name, ...)                                                                    \
    static stagetimer_site_ STAGETIMER_SITE_(id) = {NULL, "" name "", STAGETIMER_OP_};                       \
    STAGETIMER_FRAME_(id, stagetimer_may_want_shapes_()                                                      \
                              ? stagetimer_open_shaped_(&STAGETIMER_SITE_(id), __VA_ARGS__)                  \
                              : stagetimer_open_(&STAGETIMER_SITE_(id)))
#define STAGETIMER_FORWARD_(id, timer)                                                                       \
    STAGETIMER_GUARD_(id, stagetimer_binding_, stagetimer_end_forward_,                                      \
                      stagetimer_forward_(timer, (uintptr_t) & (id), stagetimer_exceptions_()))
#define STAGETIMER_BIND_(id, begin, ...)                                                                     \
    STAGETIMER_GUARD_(id, stagetimer_binding_, stagetimer_end_use_, begin(__VA_ARGS__, (uintptr_t) & (id)))

/* Starts a request, timed as the stage "forward", or joins the one that the thread is in. */
#define STAGETIMER_FORWARD(timer) STAGETIMER_UNIQUE_(STAGETIMER_FORWARD_, timer)
/* A stage: sync, time, sync. The name is a literal. */
#define STAGETIMER_SCOPE(name) STAGETIMER_UNIQUE_(STAGETIMER_LITERAL_, name, STAGETIMER_STAGE_)
/* A stage named at run time, as by printf. */
#define STAGETIMER_SCOPEF(...) STAGETIMER_UNIQUE_(STAGETIMER_FRAME_, stagetimer_open_named_(__VA_ARGS__))
/* One iteration of the loop, as the stage "step". */
#define STAGETIMER_STEP(index) STAGETIMER_UNIQUE_(STAGETIMER_FRAME_, stagetimer_open_step_((int64_t)(index)))
/* Fine-grained work: it never syncs and never logs. */
#define STAGETIMER_OP(name) STAGETIMER_UNIQUE_(STAGETIMER_LITERAL_, name, STAGETIMER_OP_)
/* An op with its input shapes, which are formatted only while a profile records. */
#define STAGETIMER_OPF(name, ...) STAGETIMER_UNIQUE_(STAGETIMER_SHAPED_, name, __VA_ARGS__)
/* Charges this thread's scopes to a request, or to each of `count` requests. */
#define STAGETIMER_USE(request) STAGETIMER_UNIQUE_(STAGETIMER_BIND_, stagetimer_use_, request)
#define STAGETIMER_USE_BATCH(requests, count)                                                                \
    STAGETIMER_UNIQUE_(STAGETIMER_BIND_, stagetimer_use_all_, requests, (size_t)(count), true)

/* STAGETIMER_CALL(name, expression): a stage around an expression, whose value it yields. */
#ifdef __cplusplus
extern "C++" {
#include <exception>

static inline int stagetimer_exceptions_() {
#ifdef __cpp_lib_uncaught_exceptions
    return std::uncaught_exceptions();
#else
    return std::uncaught_exception();
#endif
}

/* The comma ends the scope as soon as the value exists, and passes it on: an lvalue as a reference, and
 * anything else by value, so that nothing dangles. After a void call the destructor ends it. */
namespace {
struct stagetimer_call_ {
    stagetimer_frame_ *frame;
    explicit stagetimer_call_(stagetimer_frame_ *opened) : frame(opened) {
    }
    stagetimer_call_(const stagetimer_call_ &) = delete;
    stagetimer_call_ &operator=(const stagetimer_call_ &) = delete;
    ~stagetimer_call_() {
        stagetimer_close_(&frame);
    }
    template <typename Value> Value operator,(Value &&value) {
        stagetimer_close_(&frame);
        frame = nullptr;
        return static_cast<Value &&>(value);
    }
};
} // namespace
}

#define STAGETIMER_CALL(name, ...)                                                                           \
    (stagetimer_call_(stagetimer_open_([] {                                                                  \
         static stagetimer_site_ stagetimer_call_site_ = {nullptr, "" name "", STAGETIMER_STAGE_};           \
         return &stagetimer_call_site_;                                                                      \
     }())),                                                                                                  \
     (__VA_ARGS__))
#else
static inline int stagetimer_exceptions_(void) {
    return 0;
}

#define STAGETIMER_CALL(name, ...)                                                                           \
    __extension__({                                                                                          \
        STAGETIMER_SCOPE(name);                                                                              \
        __VA_ARGS__;                                                                                         \
    })
#endif

static inline void stagetimer_end_forward_(const stagetimer_binding_ *binding) {
    stagetimer_leave_binding_(binding, stagetimer_exceptions_());
}

/* ==== src/core/read.h ==== */
/* Reading a request: which one a handle means, and a copy of it that can be formatted without a lock. */

/* ==== src/core/span.h ==== */
/* Stages that are not scopes: spans, which may end on another thread, and times measured elsewhere. */

/* Fills `span` and holds what `timer` stands for, unless that or the stage is off. */
STAGETIMER_COLD_ bool stagetimer_aim_span_locked_(stagetimer_open_span_ *span,
                                                  const stagetimer_thread_ *thread, stagetimer *timer,
                                                  const char *stage) {
    stagetimer *request = thread && !thread->hook_depth ? stagetimer_charged_locked_(thread, timer) : NULL;
    if (!stagetimer_is_on_locked_(request)) {
        return false;
    }
    span->name = stagetimer_name_of_(request, stage, STAGETIMER_STAGE_, NULL, STAGETIMER_MAX_NAMES_);
    if (request->settings->desc.targets && !stagetimer_targeted_(request->settings, span->name->text)) {
        return false;
    }
    stagetimer_settle_locked_(request);
    span->request = stagetimer_hold_locked_(request);
    span->order = STAGETIMER_ADD_(timer->state->sequence, 1);
    span->covered_ns = stagetimer_awaits_device_locked_(request) ? UINT64_MAX : request->covered_ns;
    return true;
}

/* A span counts as a share of its request only if nothing that does has overlapped it, on the host
 * or, for all we know, on the device. */
static inline bool stagetimer_span_is_alone_locked_(const stagetimer_open_span_ *span) {
    const stagetimer *request = span->request;
    stagetimer_lane_ *lane = request->own_lane;
    bool alone = request->role == STAGETIMER_EXPLICIT_REQUEST_ && !request->finished;
    if (alone && lane) {
        stagetimer_seize_locked_(lane->thread);
        alone = !stagetimer_inside_(lane, 0);
        stagetimer_spin_unlock_(&lane->thread->lock);
    }
    stagetimer_settle_locked_(request);
    return alone && request->covered_ns == span->covered_ns && !stagetimer_awaits_device_locked_(request);
}

STAGETIMER_COLD_ void stagetimer_charge_span_locked_(const stagetimer_open_span_ *span, uint64_t ns,
                                                     bool alone) {
    stagetimer *request = span->request;
    const stagetimer_totals_ totals = {
        1, ns, ns, ns, ns, 0, 0, STAGETIMER_IS_SPAN, (unsigned)request->member_count};
    const uint32_t parent = alone ? STAGETIMER_FORWARD_NODE_ : STAGETIMER_BESIDE_NODE_;
    for (size_t i = 0; i <= request->member_count; i++) {
        stagetimer *member = i ? request->members[i - 1] : request;
        stagetimer_charge_locked_(member, stagetimer_plant_locked_(member) ? parent : 0, span->name, &totals,
                                  span->order);
    }
}

/* Logs a span that has been charged, and lets go of its request. */
STAGETIMER_COLD_ void stagetimer_announce_span_(const stagetimer_open_span_ *span,
                                                stagetimer_settings_ *settings, uint64_t ns) {
    if (settings->desc.log_stages) {
        stagetimer_log_took_(settings, span->name, 0, ns);
    }
    stagetimer_complain_(span->request);
    stagetimer_drop_settings_(settings);
    stagetimer_drop_(span->request);
}

/* Begins a stage that any thread may end. It makes no device call. */
STAGETIMER_API_ stagetimer_span stagetimer_begin(stagetimer *timer, const char *stage) {
    stagetimer_span span = {NULL};
    if (!stagetimer_valid_(timer)) {
        return span;
    }
    const stagetimer_thread_ *thread = stagetimer_thread_in_(timer->state);
    stagetimer_open_span_ *open = (stagetimer_open_span_ *)calloc(1, sizeof *open);
    stagetimer_lock_(timer->state);
    if (open && stagetimer_aim_span_locked_(open, thread, timer, stage)) {
        stagetimer_list_span_locked_(open, open->request, open->name);
        span.open_ = open;
    }
    stagetimer_unlock_(timer->state);
    if (span.open_) {
        stagetimer_settings_ *settings = stagetimer_hold_settings_(open->request);
        STAGETIMER_STORE_(open->start, stagetimer_now_(settings, 0));
        stagetimer_drop_settings_(settings);
    } else if (open) {
        free(open);
    } else {
        stagetimer_raise_(timer, STAGETIMER_DROP_MEMORY_);
    }
    return span;
}

/* A second call does nothing. */
STAGETIMER_API_ void stagetimer_end(stagetimer_span *span) {
    stagetimer_open_span_ *open = span ? __atomic_exchange_n(&span->open_, NULL, __ATOMIC_ACQ_REL) : NULL;
    if (!open || !stagetimer_valid_(open->request)) {
        return;
    }
    stagetimer_state_ *state = open->request->state;
    stagetimer_settings_ *settings = stagetimer_hold_settings_(open->request);
    const uint64_t ticks = stagetimer_since_(settings, open->start);
    stagetimer_lock_(state);
    const uint64_t ns = stagetimer_to_ns_(ticks, stagetimer_rate_locked_(settings));
    stagetimer_charge_span_locked_(open, ns, stagetimer_span_is_alone_locked_(open));
    stagetimer_unlist_span_locked_(open, ticks);
    stagetimer_unlock_(state);
    stagetimer_announce_span_(open, settings, ns);
    free(open);
}

/* Adds one call of a stage that was measured elsewhere. */
STAGETIMER_API_ void stagetimer_add(stagetimer *timer, const char *stage, uint64_t ns) {
    if (!stagetimer_valid_(timer)) {
        return;
    }
    const stagetimer_thread_ *thread = stagetimer_thread_in_(timer->state);
    stagetimer_open_span_ span;
    stagetimer_lock_(timer->state);
    const bool on = stagetimer_aim_span_locked_(&span, thread, timer, stage);
    if (on) {
        stagetimer_charge_span_locked_(&span, ns, false);
    }
    stagetimer_unlock_(timer->state);
    if (on) {
        stagetimer_announce_span_(&span, stagetimer_hold_settings_(span.request), ns);
    }
}

typedef struct {
    stagetimer *timer;              /* the handle that was read */
    stagetimer_settings_ *settings; /* counted; NULL for a NULL timer */
    stagetimer_tree_ tree;
    stagetimer_step *steps;
    size_t step_count;
    stagetimer_role_ role; /* STAGETIMER_PIPELINE_ if there was no request to read */
    stagetimer_outcome outcome;
    bool off, finished;
    bool failed; /* for lack of memory */
    char id[STAGETIMER_NAME_SIZE_];
} stagetimer_view_;

STAGETIMER_COLD_ stagetimer *stagetimer_read_locked_(stagetimer *timer, const stagetimer_thread_ *thread) {
    stagetimer_state_ *state = timer->state;
    if (timer->role != STAGETIMER_PIPELINE_) {
        return timer;
    }
    if (timer == &state->timer && !timer->shared->started) {
        return &state->unattributed;
    }
    const stagetimer_seat_ *seat = stagetimer_seat_locked_(timer, thread);
    if (seat && seat->request) {
        return seat->request;
    }
    stagetimer *open = stagetimer_ambient_locked_(state, thread);
    return open && open->pipeline == timer && open != &state->unattributed ? open : timer->shared->latest;
}

static inline void stagetimer_id_locked_(const stagetimer *request, char id[STAGETIMER_NAME_SIZE_]) {
    stagetimer_text_ text = stagetimer_buffer_text_(id, STAGETIMER_NAME_SIZE_);
    if (request->id[0]) {
        stagetimer_put_(&text, request->id);
    } else if (stagetimer_is_request_(request)) {
        stagetimer_put_count_(&text, request->number);
    }
    stagetimer_terminate_(&text);
}

static inline void stagetimer_fill_view_locked_(stagetimer_view_ *view, const stagetimer *request) {
    stagetimer_settle_locked_(request);
    const size_t step_bytes = request->steps.count * sizeof *view->steps;
    view->role = request->role;
    view->outcome = request->outcome;
    view->off = request->off || (request->pipeline->off && !request->finished);
    view->finished = request->finished;
    stagetimer_id_locked_(request, view->id);
    view->steps = step_bytes ? (stagetimer_step *)malloc(step_bytes) : NULL;
    for (; view->steps && view->step_count < request->steps.count; view->step_count++) {
        view->steps[view->step_count] = request->steps.items[view->step_count].step;
    }
    view->failed = (step_bytes && !view->steps) ||
                   !stagetimer_tree_copy_(&view->tree, &request->tree, request->tree.capacity);
}

/* Unattributed scopes have no request whose end waits for the device, so reading them does. */
STAGETIMER_COLD_ void stagetimer_open_view_(stagetimer_view_ *view, stagetimer *timer) {
    memset(view, 0, sizeof *view);
    if (!stagetimer_valid_(timer)) {
        view->off = true;
        return;
    }
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a valid timer is not NULL */
    stagetimer_state_ *state = timer->state;
    const stagetimer_engine_ *engine = stagetimer_engine_of_(state);
    const stagetimer_thread_ *thread = stagetimer_thread_in_(state);
    stagetimer_lock_(state);
    stagetimer *request = stagetimer_hold_locked_(stagetimer_read_locked_(timer, thread));
    view->timer = timer;
    view->off = timer->off;
    view->settings = request ? request->settings : timer->settings;
    view->settings->refs++;
    if (request && engine && view->settings->markers) {
        stagetimer_unlock_(state);
        engine->collect(view->settings, request, request == &state->unattributed);
        stagetimer_lock_(state);
    }
    if (request) {
        stagetimer_fill_view_locked_(view, request);
    }
    stagetimer_drop_locked_(request);
    stagetimer_unlock_(state);
    if (view->failed) {
        stagetimer_raise_(timer, STAGETIMER_DROP_MEMORY_);
    }
    stagetimer_complain_(timer);
}

STAGETIMER_COLD_ void stagetimer_close_view_(stagetimer_view_ *view) {
    free(view->tree.nodes);
    free(view->steps);
    if (view->settings) {
        stagetimer_drop_settings_(view->settings);
    }
}

/* Turns the view's tree into one row for each name, in first-seen order. Returns how many there are. */
STAGETIMER_COLD_ size_t stagetimer_flatten_(stagetimer_view_ *view) {
    stagetimer_tree_ rows = {NULL, NULL, 0, 0};
    if (!stagetimer_group_(&rows, &view->tree, STAGETIMER_BY_NAME)) {
        stagetimer_raise_(view->timer, STAGETIMER_DROP_MEMORY_);
        stagetimer_complain_(view->timer);
        stagetimer_tree_free_(&rows);
        view->failed = true;
    }
    free(view->tree.nodes);
    view->tree = rows;
    return stagetimer_sort_rows_(&view->tree, stagetimer_first_seen_);
}

/* Copies up to `cap` stages, in first-seen order, and returns how many exist. */
STAGETIMER_API_ size_t stagetimer_stages(stagetimer *timer, stagetimer_stage *out, size_t cap) {
    stagetimer_view_ view;
    stagetimer_open_view_(&view, timer);
    const size_t count = stagetimer_flatten_(&view);
    for (size_t i = 0; out && i < count && i < cap; i++) {
        const stagetimer_name_ *name = view.tree.nodes[i].name;
        const stagetimer_totals_ *row = &view.tree.nodes[i].totals;
        const unsigned flags = row->flags | (name->kind == STAGETIMER_OP_ ? (unsigned)STAGETIMER_IS_OP : 0U);
        const stagetimer_stage stage = {name->text, row->calls,     row->total, row->self,      row->min,
                                        row->max,   row->device_ns, flags,      row->batch_size};
        out[i] = stage;
    }
    stagetimer_close_view_(&view);
    return count;
}

/* 0 if it did not run. Timed by events, the larger of its host and device times. */
STAGETIMER_API_ double stagetimer_seconds(stagetimer *timer, const char *stage) {
    char name[STAGETIMER_NAME_SIZE_];
    stagetimer_view_ view;
    const stagetimer_node_ *found = NULL;
    stagetimer_copy_text_(name, sizeof name, stage ? stage : "");
    stagetimer_open_view_(&view, timer);
    for (size_t i = stagetimer_flatten_(&view); i-- > 0;) {
        const stagetimer_node_ *row = &view.tree.nodes[i];
        if (!strcmp(row->name->text, name) && (!found || row->name->kind == STAGETIMER_STAGE_)) {
            found = row;
        }
    }
    const double seconds = found ? (double)stagetimer_cost_(&found->totals) / 1e9 : 0;
    stagetimer_close_view_(&view);
    return seconds;
}

/* Copies up to `cap` of the request's first 10,000 steps, as they ran, and returns how many exist. */
STAGETIMER_API_ size_t stagetimer_steps(stagetimer *timer, stagetimer_step *out, size_t cap) {
    stagetimer_view_ view;
    stagetimer_open_view_(&view, timer);
    const size_t count = view.step_count;
    for (size_t i = 0; out && i < count && i < cap; i++) {
        out[i] = view.steps[i];
    }
    stagetimer_close_view_(&view);
    return count;
}

/* The pipeline's last finished request, or NULL. Destroy it after use. */
STAGETIMER_API_ stagetimer *stagetimer_latest(stagetimer *pipeline) {
    if (!stagetimer_valid_(pipeline)) {
        return NULL;
    }
    stagetimer_lock_(pipeline->state);
    stagetimer *latest = stagetimer_hold_locked_(pipeline->shared->latest);
    if (latest) {
        latest->users++;
    }
    stagetimer_unlock_(pipeline->state);
    return latest;
}

/* What was timed outside any request. It has the default timer's settings. */
STAGETIMER_API_ stagetimer *stagetimer_unattributed(void) {
    stagetimer_state_ *state = stagetimer_process_();
    return state ? &state->unattributed : NULL;
}

/* ==== src/device/boundaries.h ==== */
/* What the device does at a scope's two ends: a sync, a marker, or nothing. */

/* ==== src/device/events.h ==== */
/* Device time without stalling. A scope enqueues a marker at each end; the pair waits in a queue until the
 * device has passed it, and its time is then added to the scope's lane. */

/* ==== src/device/sync.h ==== */
/* Calling a device: probing it, synchronizing, and suspending every call while the host captures a graph. */

/* Either this sees the suspension, or the suspender sees this call and waits for it. */
STAGETIMER_SHARED_ bool stagetimer_enter_device_(stagetimer_hook_ *hook,
                                                 const stagetimer_settings_ *settings) {
    if (!stagetimer_enter_(hook, settings->timer)) {
        return false;
    }
    __atomic_add_fetch(&hook->thread->device_calls, 1, __ATOMIC_SEQ_CST);
    if (!__atomic_load_n(&hook->thread->state->suspended, __ATOMIC_SEQ_CST)) {
        return true;
    }
    __atomic_sub_fetch(&hook->thread->device_calls, 1, __ATOMIC_SEQ_CST);
    stagetimer_leave_(hook);
    return false;
}

static inline bool stagetimer_first_time_(stagetimer_settings_ *settings, int warning) {
    return !(__atomic_fetch_or(&settings->warned, warning, __ATOMIC_ACQ_REL) & warning);
}

/* Turns a hook's answer into stage flags. The first error is logged. */
STAGETIMER_SHARED_ unsigned stagetimer_leave_device_(stagetimer_hook_ *hook, stagetimer_settings_ *settings,
                                                     const char *call, int code) {
    __atomic_sub_fetch(&hook->thread->device_calls, 1, __ATOMIC_SEQ_CST);
    stagetimer_leave_(hook);
    if (!code || code == STAGETIMER_NOT_NOW) {
        return code ? (unsigned)STAGETIMER_DEVICE_SKIPPED : 0U;
    }
    if (stagetimer_first_time_(settings, 2)) {
        stagetimer_log_(settings->timer, STAGETIMER_WARNING,
                        "%s %s failed with error %d; flagged stages may have only their host time",
                        settings->desc.device.name, call, code);
    }
    return STAGETIMER_SYNC_FAILED;
}

static inline bool stagetimer_has_events_(const stagetimer_settings_ *settings) {
    const stagetimer_device *device = &settings->desc.device;
    return device->mark && device->poll && device->elapsed && device->release;
}

/* Decides the timing at the first use, so that a timer that is off, or host only, never wakes a driver.
 * Returns false if it cannot be decided now. */
STAGETIMER_COLD_ bool stagetimer_resolve_(stagetimer_settings_ *settings) {
    const stagetimer_device *device = &settings->desc.device;
    char why[256] = "";
    int missing = 0;
    stagetimer_hook_ hook;
    if (device->probe) {
        if (!stagetimer_enter_device_(&hook, settings)) {
            return false;
        }
        missing = device->probe(device->user, why, sizeof why);
        stagetimer_leave_device_(&hook, settings, "probe", 0);
    }
    const bool events =
        stagetimer_has_events_(settings) && (settings->timing == STAGETIMER_EVENTS || !device->sync);
    const stagetimer_timing timing = missing        ? STAGETIMER_HOST
                                     : events       ? STAGETIMER_EVENTS
                                     : device->sync ? STAGETIMER_SYNC
                                                    : STAGETIMER_HOST;
    STAGETIMER_STORE_(settings->resolved, 1 + (int)timing);
    if (missing && stagetimer_first_time_(settings, 1)) {
        stagetimer_log_(settings->timer, STAGETIMER_WARNING, "%s is unavailable: %.255s; timing is host only",
                        device->name, why);
    } else if (!missing && settings->timing == STAGETIMER_EVENTS && !events &&
               stagetimer_first_time_(settings, 1)) {
        stagetimer_log_(settings->timer, STAGETIMER_WARNING, "cannot time by events: %s; timing is %s",
                        device->sync ? "the device has none" : "the timer has no device",
                        device->sync ? "by sync" : "host only");
    }
    return true;
}

/* The timing in use. It is "host only" until the device has been probed. */
static inline stagetimer_timing stagetimer_timing_of_(const stagetimer_settings_ *settings) {
    const int resolved = STAGETIMER_LOAD_(settings->resolved);
    return resolved ? (stagetimer_timing)(resolved - 1) : STAGETIMER_HOST;
}

/* Returns stage flags. */
STAGETIMER_SHARED_ unsigned stagetimer_sync_(stagetimer_settings_ *settings) {
    const stagetimer_device *device = &settings->desc.device;
    stagetimer_hook_ hook;
    if (!stagetimer_enter_device_(&hook, settings)) {
        return STAGETIMER_DEVICE_SKIPPED;
    }
    return stagetimer_leave_device_(&hook, settings, "sync", device->sync ? device->sync(device->user) : 0);
}

typedef struct {
    stagetimer_thread_ *thread; /* NULL without memory */
    stagetimer_frame_ *frame;   /* NULL inside a hook, or with no room */
} stagetimer_suspension_;

STAGETIMER_COLD_ void stagetimer_close_suspension_(stagetimer_thread_ *thread, stagetimer_frame_ *frame) {
    (void)frame;
    stagetimer_lock_(thread->state);
    __atomic_sub_fetch(&thread->state->suspended, 1, __ATOMIC_SEQ_CST);
    stagetimer_unbind_locked_(thread);
    stagetimer_unlock_(thread->state);
}

/* It is a frame, so that a longjmp, a cancellation or a fork cannot leave every device suspended for good. */
STAGETIMER_API_ stagetimer_suspension_ stagetimer_suspend_(void) {
    stagetimer_thread_ *self = stagetimer_this_thread_();
    stagetimer_suspension_ suspension = {self, NULL};
    if (!self) {
        return suspension;
    }
    const int saved_errno = errno;
    stagetimer_lock_(self->state);
    __atomic_add_fetch(&self->state->suspended, 1, __ATOMIC_SEQ_CST);
    if (!self->hook_depth && stagetimer_has_room_(self)) {
        stagetimer_frame_ *frame = suspension.frame = self->top + 1;
        memset(frame, 0, sizeof *frame);
        frame->lane = self->lane;
        frame->node = self->top->node;
        frame->flags = STAGETIMER_NOT_SCOPE_ | STAGETIMER_SUSPENDS_;
        frame->close = stagetimer_close_suspension_;
        stagetimer_set_top_locked_(self, frame);
    }
    stagetimer_unlock_(self->state);
    for (stagetimer_thread_ *thread = STAGETIMER_LOAD_(self->state->threads); thread; thread = thread->next) {
        for (unsigned attempt = 0; thread != self && __atomic_load_n(&thread->device_calls, __ATOMIC_SEQ_CST);
             attempt++) {
            stagetimer_back_off_(attempt);
        }
    }
    errno = saved_errno;
    return suspension;
}

static inline void stagetimer_resume_(const stagetimer_suspension_ *suspension) {
    if (suspension->frame) {
        stagetimer_end_frame_(stagetimer_self_v1_, suspension->frame);
    } else if (suspension->thread) {
        __atomic_sub_fetch(&suspension->thread->state->suspended, 1, __ATOMIC_SEQ_CST);
    }
}

/* Until its block exits, no timer on any thread calls its device. Put it around a graph capture. */
#define STAGETIMER_SUSPEND_DEVICE()                                                                          \
    STAGETIMER_UNIQUE_(STAGETIMER_GUARD_, stagetimer_suspension_, stagetimer_resume_, stagetimer_suspend_())

enum {
    STAGETIMER_MAX_INTERVALS_ = 2048,
    STAGETIMER_STAGE_RESERVE_ = 256 /* of those, so that a flood of ops never starves the stages */
};

/* Whoever takes or claims one has it to themselves. It keeps its markers for its next use. */
typedef struct stagetimer_interval_ {
    void *markers[2];
    struct stagetimer_interval_ *next;
    bool claimed;
    uint64_t ticket; /* its place in the queue */
    stagetimer_lane_ *lane;
    const stagetimer_name_ *name;
    uint32_t node, path;
    uint64_t profile, thread;             /* serials */
    uint64_t enqueued, host_start, ticks; /* host ticks */
    bool is_step;
    int64_t step;
    unsigned stage_flags;
    int64_t excused_ns;
    int64_t ns;    /* its length */
    int64_t at_ns; /* its start, on the device's clock */
} stagetimer_interval_;

typedef struct stagetimer_markers_ {
    stagetimer_interval_ *first, *last, *spare;
    size_t made, taken;
    uint64_t tickets;
    /* Runtimes only tell the time between two markers, and less precisely the further apart those are. So
     * positions are measured from an anchor, which moves on every second. Whoever sets `placing` has it to
     * themselves. */
    bool placing;
    void *anchor;
    int64_t anchor_ns;
    stagetimer_interval_ intervals[STAGETIMER_MAX_INTERVALS_];
} stagetimer_markers_;

STAGETIMER_SHARED_ stagetimer_interval_ *stagetimer_take_interval_(stagetimer_settings_ *settings,
                                                                   size_t reserve) {
    stagetimer_interval_ *interval = NULL;
    stagetimer_lock_(settings->timer->state);
    if (!settings->markers) {
        settings->markers = (stagetimer_markers_ *)calloc(1, sizeof *settings->markers);
    }
    stagetimer_markers_ *markers = settings->markers;
    if (markers && markers->taken + reserve < STAGETIMER_MAX_INTERVALS_) {
        interval = markers->spare ? markers->spare : &markers->intervals[markers->made++];
        markers->spare = interval->next;
        markers->taken++;
    } else {
        stagetimer_raise_(settings->timer, markers ? STAGETIMER_DROP_MARKER_ : STAGETIMER_DROP_MEMORY_);
    }
    stagetimer_unlock_(settings->timer->state);
    return interval;
}

STAGETIMER_COLD_ void stagetimer_release_marker_(const stagetimer_settings_ *settings, void **marker) {
    stagetimer_hook_ hook;
    if (*marker && stagetimer_enter_(&hook, settings->timer)) {
        settings->desc.device.release(settings->desc.device.user, *marker);
        stagetimer_leave_(&hook);
    }
    *marker = NULL;
}

/* Once the settings have been replaced, markers go back to the runtime rather than to the pool. */
STAGETIMER_SHARED_ void stagetimer_return_interval_(stagetimer_settings_ *settings,
                                                    stagetimer_interval_ *interval) {
    stagetimer_lock_(settings->timer->state);
    const bool retired = settings->retired;
    if (retired) {
        stagetimer_unlock_(settings->timer->state);
        stagetimer_release_marker_(settings, &interval->markers[0]);
        stagetimer_release_marker_(settings, &interval->markers[1]);
        stagetimer_lock_(settings->timer->state);
    }
    interval->next = settings->markers->spare;
    settings->markers->spare = interval;
    settings->markers->taken--;
    stagetimer_unlock_(settings->timer->state);
}

/* These three return stage flags. */
STAGETIMER_SHARED_ unsigned stagetimer_mark_(stagetimer_settings_ *settings, void **marker) {
    const stagetimer_device *device = &settings->desc.device;
    stagetimer_hook_ hook;
    return stagetimer_enter_device_(&hook, settings)
               ? stagetimer_leave_device_(&hook, settings, "mark", device->mark(device->user, marker))
               : (unsigned)STAGETIMER_DEVICE_SKIPPED;
}

STAGETIMER_SHARED_ unsigned stagetimer_poll_(stagetimer_settings_ *settings, void *marker, bool wait) {
    const stagetimer_device *device = &settings->desc.device;
    stagetimer_hook_ hook;
    if (!stagetimer_enter_device_(&hook, settings)) {
        /* A suspension ends, but a destroyed timer will never get its answer. */
        return STAGETIMER_LOAD_(settings->timer->shared->destroyed) ? STAGETIMER_SYNC_FAILED
                                                                    : STAGETIMER_DEVICE_SKIPPED;
    }
    return stagetimer_leave_device_(&hook, settings, "poll", device->poll(device->user, marker, wait));
}

/* A NULL `call` makes an error no news. */
STAGETIMER_SHARED_ unsigned stagetimer_elapsed_(stagetimer_settings_ *settings, const char *call, void *from,
                                                void *to, int64_t *ns) {
    const stagetimer_device *device = &settings->desc.device;
    stagetimer_hook_ hook;
    if (!stagetimer_enter_device_(&hook, settings)) {
        return STAGETIMER_DEVICE_SKIPPED;
    }
    const int code = device->elapsed(device->user, from, to, ns);
    return stagetimer_leave_device_(&hook, settings, call, code && !call ? (int)STAGETIMER_NOT_NOW : code);
}

/* Once the settings are retired, the last to want the anchor releases it. */
STAGETIMER_COLD_ void stagetimer_leave_anchor_(stagetimer_settings_ *settings, bool placing) {
    stagetimer_markers_ *markers = settings->markers;
    void *anchor = NULL;
    stagetimer_lock_(settings->timer->state);
    markers->placing = markers->placing && !placing;
    if (settings->retired && !markers->placing) {
        anchor = markers->anchor;
        markers->anchor = NULL;
    }
    stagetimer_unlock_(settings->timer->state);
    stagetimer_release_marker_(settings, &anchor);
}

/* Finds where an interval's first marker is on the device's clock. With no usable anchor (there is none yet,
 * or it is another device's), that clock starts out as the host's. Never called from inside a hook. */
STAGETIMER_COLD_ void stagetimer_place_(stagetimer_settings_ *settings, stagetimer_interval_ *interval) {
    stagetimer_markers_ *markers = settings->markers;
    stagetimer_lock_(settings->timer->state);
    for (unsigned attempt = 0; markers->placing; attempt++) {
        stagetimer_unlock_(settings->timer->state);
        stagetimer_back_off_(attempt);
        stagetimer_lock_(settings->timer->state);
    }
    markers->placing = true;
    interval->at_ns = (int64_t)stagetimer_to_ns_(interval->enqueued, stagetimer_rate_locked_(settings));
    stagetimer_unlock_(settings->timer->state);
    int64_t since_ns = 0;
    const bool anchored = markers->anchor && !stagetimer_elapsed_(settings, NULL, markers->anchor,
                                                                  interval->markers[0], &since_ns);
    interval->at_ns = anchored ? markers->anchor_ns + since_ns : interval->at_ns;
    if (!anchored || since_ns > 1000000000) {
        void *old = markers->anchor;
        markers->anchor = interval->markers[0];
        markers->anchor_ns = interval->at_ns;
        interval->markers[0] = old;
    }
    stagetimer_leave_anchor_(settings, true);
}

static inline void stagetimer_credit_locked_(stagetimer_markers_ *markers, stagetimer_interval_ *interval) {
    stagetimer_interval_ *before = NULL;
    for (stagetimer_interval_ *at = markers->first; at != interval; at = at->next) {
        before = at;
    }
    *(before ? &before->next : &markers->first) = interval->next;
    markers->last = interval->next ? markers->last : before;
    stagetimer_lane_ *lane = interval->lane;
    const stagetimer_engine_ *engine = stagetimer_engine_of_(lane->target->state);
    stagetimer_seize_locked_(lane->thread);
    stagetimer_totals_ *totals = &lane->tree.nodes[interval->node].totals;
    totals->device_ns += (uint64_t)interval->ns;
    totals->flags |= interval->stage_flags ? interval->stage_flags : (unsigned)STAGETIMER_DEVICE_TIMED;
    if (interval->is_step) {
        const stagetimer_dated_step_ step = {{interval->step, interval->ticks, (uint64_t)interval->ns},
                                             interval->host_start};
        stagetimer_add_step_(&lane->steps, lane->target, &step);
    }
    stagetimer_spin_unlock_(&lane->thread->lock);
    if (interval->path && !interval->stage_flags && engine) {
        engine->interval_locked(interval);
    }
    stagetimer_drop_lane_locked_(lane);
}

/* Finishes a claimed interval, unless the device has not got there. */
static inline bool stagetimer_redeem_(stagetimer_settings_ *settings, stagetimer_interval_ *interval,
                                      bool wait) {
    stagetimer_state_ *state = settings->timer->state;
    const unsigned polled =
        interval->stage_flags ? 0 : stagetimer_poll_(settings, interval->markers[1], wait);
    if (polled == STAGETIMER_DEVICE_SKIPPED) {
        return false;
    }
    interval->stage_flags |= polled;
    if (!interval->stage_flags) {
        interval->stage_flags = stagetimer_elapsed_(settings, "elapsed", interval->markers[0],
                                                    interval->markers[1], &interval->ns);
    }
    interval->ns = interval->stage_flags || interval->ns < interval->excused_ns
                       ? 0
                       : interval->ns - interval->excused_ns;
    if (interval->path && !interval->stage_flags) {
        stagetimer_place_(settings, interval);
    }
    if (interval->name->kind == STAGETIMER_STAGE_ && settings->desc.log_stages) {
        stagetimer_log_took_(settings, interval->name, interval->ticks, (uint64_t)interval->ns);
    }
    stagetimer_lock_(state);
    stagetimer_credit_locked_(settings->markers, interval);
    stagetimer_unlock_(state);
    stagetimer_return_interval_(settings, interval);
    return true;
}

/* The device cannot be asked now, so the request ends with only these stages' host times. */
STAGETIMER_COLD_ void stagetimer_flag_pending_locked_(const stagetimer_interval_ *interval,
                                                      const stagetimer *request) {
    for (; interval; interval = interval->next) {
        if (stagetimer_serves_(interval->lane, request)) {
            stagetimer_seize_locked_(interval->lane->thread);
            interval->lane->tree.nodes[interval->node].totals.flags |= STAGETIMER_DEVICE_SKIPPED;
            stagetimer_spin_unlock_(&interval->lane->thread->lock);
        }
    }
}

/* Finishes the intervals that are queued now, of one request or of all: those that are ready, or with
 * `wait` every one. The caller holds the settings. */
STAGETIMER_SHARED_ void stagetimer_collect_(stagetimer_settings_ *settings, const stagetimer *request,
                                            bool wait) {
    stagetimer_state_ *state = settings->timer->state;
    const stagetimer_thread_ *thread = stagetimer_thread_in_(state);
    stagetimer_lock_(state);
    stagetimer_markers_ *markers = thread && !thread->hook_depth ? settings->markers : NULL;
    const uint64_t newest = markers ? markers->tickets : 0;
    for (unsigned attempt = 0; markers;) {
        stagetimer_interval_ *interval = markers->first;
        while (interval && request && !stagetimer_serves_(interval->lane, request)) {
            interval = interval->next;
        }
        if (!interval || interval->ticket > newest || (interval->claimed && !wait)) {
            break;
        }
        const bool mine = !interval->claimed;
        interval->claimed = true;
        stagetimer_unlock_(state);
        const bool stuck =
            mine ? !stagetimer_redeem_(settings, interval, wait) : (stagetimer_back_off_(attempt++), false);
        stagetimer_lock_(state);
        if (stuck) {
            interval->claimed = false;
            stagetimer_flag_pending_locked_(wait ? interval : NULL, request);
            break;
        }
    }
    stagetimer_unlock_(state);
}

/* Gives every marker back to the runtime, when the settings are replaced or their timer is destroyed. */
STAGETIMER_COLD_ void stagetimer_retire_markers_(stagetimer_settings_ *settings) {
    stagetimer_collect_(settings, NULL, true);
    stagetimer_lock_(settings->timer->state);
    stagetimer_markers_ *markers = settings->markers;
    stagetimer_interval_ *spare = markers ? markers->spare : NULL;
    settings->retired = true;
    for (const stagetimer_interval_ *interval = spare; interval; interval = interval->next) {
        markers->taken++;
        markers->spare = NULL;
    }
    stagetimer_unlock_(settings->timer->state);
    while (spare) {
        stagetimer_interval_ *next = spare->next;
        stagetimer_return_interval_(settings, spare);
        spare = next;
    }
    if (markers) {
        stagetimer_leave_anchor_(settings, false);
    }
}

/* In a forked child the markers belong to the parent's runtime, which it must not call. */
static inline void stagetimer_forget_markers_locked_(stagetimer_settings_ *settings) {
    stagetimer_markers_ *markers = settings->markers;
    if (markers) {
        markers->anchor = NULL;
        markers->placing = false;
        for (size_t i = 0; i < markers->made; i++) {
            markers->intervals[i].markers[0] = markers->intervals[i].markers[1] = NULL;
            markers->intervals[i].stage_flags = STAGETIMER_DEVICE_SKIPPED;
            markers->intervals[i].claimed = false;
        }
    }
}

/* Ties the device's clock to the host's, by a marker on a queue that has just been drained. */
STAGETIMER_COLD_ bool stagetimer_anchor_(stagetimer_settings_ *settings, uint64_t *enqueued, int64_t *at_ns) {
    const stagetimer_thread_ *thread = stagetimer_thread_in_(settings->timer->state);
    stagetimer_interval_ *interval =
        thread && !thread->hook_depth ? stagetimer_take_interval_(settings, 0) : NULL;
    if (!interval) {
        return false;
    }
    *enqueued = interval->enqueued = stagetimer_now_(settings, 0);
    const bool placed = !stagetimer_mark_(settings, &interval->markers[0]) &&
                        !stagetimer_poll_(settings, interval->markers[0], true);
    if (placed) {
        stagetimer_place_(settings, interval);
        *at_ns = interval->at_ns;
    }
    stagetimer_return_interval_(settings, interval);
    return placed;
}

STAGETIMER_SHARED_ void stagetimer_device_begin_(stagetimer_frame_ *frame, bool op) {
    stagetimer_settings_ *settings = frame->lane->settings;
    if (!STAGETIMER_LOAD_(settings->resolved) && !stagetimer_resolve_(settings)) {
        frame->stage_flags = STAGETIMER_DEVICE_SKIPPED;
        return;
    }
    const stagetimer_timing timing = stagetimer_timing_of_(settings);
    if (timing == STAGETIMER_SYNC && !op) {
        frame->flags |= STAGETIMER_SYNCS_;
        frame->stage_flags = stagetimer_sync_(settings);
        return;
    }
    if (timing == STAGETIMER_HOST || !stagetimer_has_events_(settings)) {
        return;
    }
    stagetimer_collect_(settings, NULL, false);
    stagetimer_interval_ *interval = stagetimer_take_interval_(settings, op ? STAGETIMER_STAGE_RESERVE_ : 0);
    if (!interval) {
        frame->stage_flags = STAGETIMER_DEVICE_SKIPPED;
        return;
    }
    interval->enqueued = stagetimer_lane_now_(frame->lane);
    interval->stage_flags = stagetimer_mark_(settings, &interval->markers[0]);
    frame->interval = interval;
    frame->flags |= STAGETIMER_MARKED_;
}

STAGETIMER_SHARED_ void stagetimer_device_end_(stagetimer_frame_ *frame) {
    stagetimer_settings_ *settings = frame->lane->settings;
    if (frame->flags & STAGETIMER_SYNCS_) {
        frame->stage_flags |= stagetimer_sync_(settings);
        return;
    }
    stagetimer_interval_ *interval = frame->interval;
    if (!interval->stage_flags) {
        interval->stage_flags = stagetimer_mark_(settings, &interval->markers[1]);
    }
    /* The request's one wait comes before its clock stops, so that its total is its true latency. */
    if (!interval->stage_flags && frame->flags & STAGETIMER_IS_REQUEST_) {
        stagetimer_poll_(settings, interval->markers[1], true);
    }
    frame->stage_flags |= interval->stage_flags;
}

/* Queues the interval of a scope that has been counted. It keeps the lane, and so the request, alive. */
STAGETIMER_SHARED_ void stagetimer_device_done_(const stagetimer_frame_ *frame, uint64_t ticks) {
    stagetimer_lane_ *lane = frame->lane;
    stagetimer_interval_ *interval = frame->interval;
    interval->lane = lane;
    interval->name = lane->tree.nodes[frame->node].name;
    interval->node = frame->node;
    interval->path = frame->path;
    interval->profile = lane->profile;
    interval->host_start = frame->start;
    interval->ticks = ticks;
    interval->excused_ns = 0;
    interval->is_step = frame->flags & STAGETIMER_IS_STEP_;
    interval->step = frame->step;
    interval->next = NULL;
    interval->claimed = false;
    stagetimer_lock_(lane->thread->state);
    stagetimer_markers_ *markers = lane->settings->markers;
    if (frame->flags & STAGETIMER_EXCUSED_) {
        interval->excused_ns =
            (int64_t)stagetimer_to_ns_(frame->excused, stagetimer_rate_locked_(lane->settings));
    }
    interval->thread = lane->thread->serial;
    interval->ticket = markers->tickets = STAGETIMER_ADD_(lane->thread->state->sequence, 1);
    *(markers->last ? &markers->last->next : &markers->first) = interval;
    markers->last = interval;
    lane->refs++;
    stagetimer_unlock_(lane->thread->state);
}

/* ==== src/device/runtimes/all.h ==== */
/* The built-in devices and captures, and what this file's build switches give to timers. */

/* ==== src/device/runtimes/ascend.h ==== */
/* Huawei's Ascend, found at run time: sync without events, and a capture by its profiler. */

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

/* Returns whether the table had been filled already; with a `count` of 0, that is all it does. */
static inline bool stagetimer_fill_once_(void *table, void *const *functions, size_t count) {
    static stagetimer_spin_ lock; /* guards the filling of tables; never held while the loader runs */
    void *first = NULL;
    stagetimer_spin_lock_(&lock);
    memcpy(&first, table, sizeof first);
    memcpy(table, functions, first ? 0 : count * sizeof first);
    stagetimer_spin_unlock_(&lock);
    return first != NULL;
}

/* Fills `table`, a zeroed struct of function pointers in the order of `names`, once. Both lists end with
 * NULL, and a name that starts with '?' may be missing. Returns 0, or -1 with the cause in `why`. */
STAGETIMER_COLD_ int stagetimer_bind_library_(void *table, const char *const *files, const char *const *names,
                                              char *why, size_t why_size) {
    void *found[16] = {NULL};
    size_t count = 0;
    if (stagetimer_fill_once_(table, found, 0)) {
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
    stagetimer_fill_once_(table, found, count);
    return 0;
}

/* A device that has no events. */
static inline stagetimer_device stagetimer_plain_device_(const char *name, void *user, int (*sync)(void *),
                                                         int (*probe)(void *, char *, size_t)) {
    const stagetimer_device device = {name, user, sync, NULL, NULL, NULL, NULL, probe};
    return device;
}

typedef struct {
    int (*sync_device)(void);
    int (*sync_stream)(void *stream);
    int (*count_devices)(uint32_t *count);
    int (*get_device)(int32_t *device);
    int (*capture_info)(void *stream, int *status, void **graph); /* NULL in releases without graphs */
    int (*exchange_mode)(int *mode);                              /* likewise */
} stagetimer_acl_calls_;

static inline stagetimer_acl_calls_ *stagetimer_acl_(void) {
    static stagetimer_acl_calls_ calls;
    return &calls;
}

static inline int stagetimer_acl_probe_(void *stream, char *why, size_t why_size) {
    static const char *const files[] = {"libascendcl.so", NULL};
    static const char *const names[] = {"aclrtSynchronizeDevice",
                                        "aclrtSynchronizeStream",
                                        "aclrtGetDeviceCount",
                                        "aclrtGetDevice",
                                        "?aclmdlRICaptureGetInfo",
                                        "?aclmdlRICaptureThreadExchangeMode",
                                        NULL};
    uint32_t count = 0;
    (void)stream;
    if (stagetimer_bind_library_(stagetimer_acl_(), files, names, why, why_size)) {
        return -1;
    }
    const int code = stagetimer_acl_()->count_devices(&count);
    snprintf(why, why_size, code ? "no driver or no device (error %d)" : "no device", code);
    return code ? code : -!count;
}

static inline int stagetimer_acl_sync_all_(void *user) {
    (void)user;
    return stagetimer_acl_()->sync_device();
}

static inline int stagetimer_acl_sync_(void *stream) {
    const stagetimer_acl_calls_ *call = stagetimer_acl_();
    int capturing = 0;
    int mode = 2; /* relaxed, so that the sync cannot ruin another stream's graph */
    void *graph = NULL;
    if (call->capture_info && !call->capture_info(stream, &capturing, &graph) && capturing) {
        return STAGETIMER_NOT_NOW;
    }
    const bool relaxed = call->exchange_mode && !call->exchange_mode(&mode);
    const int code = call->sync_stream(stream);
    if (relaxed) {
        call->exchange_mode(&mode);
    }
    return code;
}

/* The device of the calling thread's context. */
STAGETIMER_API_ stagetimer_device stagetimer_ascend(void) {
    return stagetimer_plain_device_("npu", NULL, stagetimer_acl_sync_all_, stagetimer_acl_probe_);
}

/* One aclrtStream. */
STAGETIMER_API_ stagetimer_device stagetimer_ascend_stream(void *stream) {
    return stagetimer_plain_device_("npu", stream, stagetimer_acl_sync_, stagetimer_acl_probe_);
}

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
    if (stagetimer_acl_probe_(user, why, why_size) ||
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

/* Profiles the device of the thread on which the recording starts, into a folder for `msprof --export`. */
STAGETIMER_API_ stagetimer_capture stagetimer_ascend_capture(void) {
    const stagetimer_capture capture = {".msprof", NULL, stagetimer_aclprof_start_, stagetimer_aclprof_stop_};
    return capture;
}

/* ==== src/device/runtimes/cuda.h ==== */
/* CUDA, under STAGETIMER_CUDA. It is called directly, since nvcc links its runtime statically, where dlsym
 * finds nothing. */

/* ==== src/device/runtimes/gpu.h ==== */
/* The hooks of CUDA and HIP, whose calls and error codes mirror each other. Each hook is a visit, which
 * leaves the thread's last error, capture mode and current device as it found them. */

enum {
    STAGETIMER_GPU_RELAXED_ = 2, /* the capture mode in which our calls cannot ruin another stream's graph */
    STAGETIMER_GPU_UNLOADING_ = 4,
    STAGETIMER_GPU_NO_DRIVER_ = 35,
    STAGETIMER_GPU_NO_DEVICE_ = 100,
    STAGETIMER_GPU_BAD_DEVICE_ = 101,
    STAGETIMER_GPU_NOT_READY_ = 600,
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
    int (*device_of)(void *stream); /* negative if unknown */
} stagetimer_gpu_calls_;

typedef struct {
    const stagetimer_gpu_calls_ *call;
    int host_error, host_mode;
    int code; /* the first failure; with one, no further call is made */
    bool relaxed;
} stagetimer_visit_;

/* Where a call that succeeds `erases` the last error, none is made until the host has read its own. */
STAGETIMER_SHARED_ stagetimer_visit_ stagetimer_gpu_enter_(const stagetimer_gpu_calls_ *call, bool erases) {
    stagetimer_visit_ visit = {call, call->peek_error(), STAGETIMER_GPU_RELAXED_, 0, false};
    visit.host_error = visit.host_error == STAGETIMER_GPU_NOT_READY_ ? 0 : visit.host_error;
    visit.code = erases && visit.host_error ? visit.host_error : call->exchange_mode(&visit.host_mode);
    visit.relaxed = !visit.code;
    return visit;
}

STAGETIMER_SHARED_ int stagetimer_gpu_leave_(stagetimer_visit_ visit, int code) {
    if (visit.relaxed) {
        visit.call->exchange_mode(&visit.host_mode);
    }
    if (!visit.host_error) {
        visit.call->take_error();
    }
    const bool later = code == STAGETIMER_GPU_NOT_READY_ || code == STAGETIMER_GPU_IMPLICIT_ ||
                       code == STAGETIMER_GPU_UNLOADING_;
    return later ? (int)STAGETIMER_NOT_NOW : code;
}

/* 0 if the stream may be used, or what the hook must answer. */
static inline int stagetimer_gpu_ask_(stagetimer_visit_ visit, void *stream) {
    int capturing = 0;
    const int code = visit.code ? visit.code : visit.call->is_capturing(stream, &capturing);
    return !code && capturing ? (int)STAGETIMER_NOT_NOW : code;
}

static inline int stagetimer_gpu_probe_(stagetimer_visit_ visit, char *why, size_t why_size) {
    int count = 0;
    int code = visit.code ? visit.code : visit.call->count_devices(&count);
    code = code == STAGETIMER_GPU_BAD_DEVICE_ || (!code && !count) ? (int)STAGETIMER_GPU_NO_DEVICE_ : code;
    const char *reason = code == STAGETIMER_GPU_NO_DRIVER_   ? "no driver, or one older than the runtime"
                         : code == STAGETIMER_GPU_NO_DEVICE_ ? "no device"
                                                             : NULL;
    snprintf(why, why_size, "%s (error %d)", reason ? reason : "the runtime cannot start", code);
    stagetimer_gpu_leave_(visit, code);
    /* Another error that was there before us is the host's, and no reason to give the device up for good. */
    return reason || code != visit.host_error ? code : 0;
}

static inline int stagetimer_gpu_sync_(stagetimer_visit_ visit, void *stream, bool whole_device) {
    const int code = stagetimer_gpu_ask_(visit, stream);
    return stagetimer_gpu_leave_(visit, code           ? code
                                        : whole_device ? visit.call->sync_device()
                                                       : visit.call->sync_stream(stream));
}

/* Replaces `*event` with one of the stream's device, which need not be the thread's. */
static inline int stagetimer_gpu_renew_(const stagetimer_gpu_calls_ *call, void *stream, void **event) {
    int current = 0;
    if (*event) {
        call->destroy(*event);
        *event = NULL;
    }
    const int owner = call->device_of(stream);
    const bool moved =
        owner >= 0 && !call->get_device(&current) && owner != current && !call->set_device(owner);
    const int code = call->create(event, 0);
    if (moved) {
        call->set_device(current);
    }
    return code;
}

static inline int stagetimer_gpu_mark_(stagetimer_visit_ visit, void *stream, void **event) {
    int code = stagetimer_gpu_ask_(visit, stream);
    if (!code && (!*event || visit.call->record(*event, stream))) { /* a pooled one may be another device's */
        code = stagetimer_gpu_renew_(visit.call, stream, event);
        code = code ? code : visit.call->record(*event, stream);
    }
    return stagetimer_gpu_leave_(visit, code);
}

static inline int stagetimer_gpu_poll_(stagetimer_visit_ visit, void *stream, void *event, bool wait) {
    const int code = stagetimer_gpu_ask_(visit, stream);
    return stagetimer_gpu_leave_(visit, code   ? code
                                        : wait ? visit.call->wait(event)
                                               : visit.call->query(event));
}

static inline int stagetimer_gpu_elapsed_(stagetimer_visit_ visit, void *stream, void *from, void *to,
                                          int64_t *ns) {
    float ms = 0;
    int code = stagetimer_gpu_ask_(visit, stream);
    code = code ? code : visit.call->elapsed(&ms, from, to);
    *ns = (int64_t)((double)ms * 1e6);
    return stagetimer_gpu_leave_(visit, code);
}

/* Asks nothing of the stream, which may be gone by now. */
static inline void stagetimer_gpu_release_(stagetimer_visit_ visit, void *event) {
    stagetimer_gpu_leave_(visit, visit.code ? visit.code : visit.call->destroy(event));
}

/* A hook's `user` is its stream, so each runtime needs entry points of its own. From the runtime's
 * stagetimer_NAME_visit_ and _probe_, this defines them and stagetimer_NAME_device_. */
#define STAGETIMER_GPU_HOOKS_(name)                                                                          \
    static inline int stagetimer_##name##_sync_all_(void *stream) {                                          \
        return stagetimer_gpu_sync_(stagetimer_##name##_visit_(), stream, true);                             \
    }                                                                                                        \
    static inline int stagetimer_##name##_sync_(void *stream) {                                              \
        return stagetimer_gpu_sync_(stagetimer_##name##_visit_(), stream, false);                            \
    }                                                                                                        \
    static inline int stagetimer_##name##_mark_(void *stream, void **event) {                                \
        return stagetimer_gpu_mark_(stagetimer_##name##_visit_(), stream, event);                            \
    }                                                                                                        \
    static inline int stagetimer_##name##_poll_(void *stream, void *event, bool wait) {                      \
        return stagetimer_gpu_poll_(stagetimer_##name##_visit_(), stream, event, wait);                      \
    }                                                                                                        \
    static inline int stagetimer_##name##_elapsed_(void *stream, void *from, void *to, int64_t *ns) {        \
        return stagetimer_gpu_elapsed_(stagetimer_##name##_visit_(), stream, from, to, ns);                  \
    }                                                                                                        \
    static inline void stagetimer_##name##_release_(void *stream, void *event) {                             \
        (void)stream;                                                                                        \
        stagetimer_gpu_release_(stagetimer_##name##_visit_(), event);                                        \
    }                                                                                                        \
    static inline stagetimer_device stagetimer_##name##_device_(void *stream, int (*sync)(void *)) {         \
        const stagetimer_device device = {#name,                                                             \
                                          stream,                                                            \
                                          sync,                                                              \
                                          stagetimer_##name##_mark_,                                         \
                                          stagetimer_##name##_poll_,                                         \
                                          stagetimer_##name##_elapsed_,                                      \
                                          stagetimer_##name##_release_,                                      \
                                          stagetimer_##name##_probe_};                                       \
        return device;                                                                                       \
    }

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

static inline int stagetimer_cuda_device_of_(void *stream) {
    int device = -1;
#if CUDART_VERSION >= 12080
    cudaStreamGetDevice((cudaStream_t)stream, &device);
#endif
    (void)stream;
    return device;
}

/* CUDA's handles are pointers and its enumerations are ints, so only the spelling of the types differs. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define STAGETIMER_CUDA_CALL_(function, parameters) (int(*) parameters)(void (*)(void))(function)

static inline stagetimer_visit_ stagetimer_cuda_visit_(void) {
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
        stagetimer_cuda_device_of_};
    return stagetimer_gpu_enter_(&calls, false);
}

static inline int stagetimer_cuda_probe_(void *stream, char *why, size_t why_size) {
    (void)stream;
    return stagetimer_gpu_probe_(stagetimer_cuda_visit_(), why, why_size);
}

STAGETIMER_GPU_HOOKS_(cuda)

/* The calling thread's current device. Its markers go into the legacy default stream. */
STAGETIMER_API_ stagetimer_device stagetimer_cuda(void) {
    return stagetimer_cuda_device_(cudaStreamLegacy, stagetimer_cuda_sync_all_);
}

/* One cudaStream_t. NULL is the default stream of the file that makes this call. */
STAGETIMER_API_ stagetimer_device stagetimer_cuda_stream(void *stream) {
    return stagetimer_cuda_device_(stream, stagetimer_cuda_sync_);
}

#define STAGETIMER_DEFAULT_DEVICE_ stagetimer_cuda

static inline int stagetimer_cuda_start_(void *user, const char *path, char *why, size_t why_size) {
    (void)path;
    const int missing = stagetimer_cuda_probe_(user, why, why_size);
    if (missing) {
        return missing;
    }
    const stagetimer_visit_ visit = stagetimer_cuda_visit_();
    const int code = (int)cudaProfilerStart();
    stagetimer_gpu_leave_(visit, code);
    return stagetimer_because_(code, "cudaProfilerStart failed", why, why_size);
}

static inline int stagetimer_cuda_stop_(void *user) {
    (void)user;
    const stagetimer_visit_ visit = stagetimer_cuda_visit_();
    const int code = stagetimer_gpu_leave_(visit, (int)cudaProfilerStop());
    return code == STAGETIMER_NOT_NOW ? 0 : code; /* a runtime that unloads ends the range itself */
}

/* The range that `nsys profile --capture-range=cudaProfilerApi` records. Nsight writes its own file. */
STAGETIMER_API_ stagetimer_capture stagetimer_cuda_capture(void) {
    const stagetimer_capture capture = {NULL, NULL, stagetimer_cuda_start_, stagetimer_cuda_stop_};
    return capture;
}
#endif

/* ==== src/device/runtimes/hip.h ==== */
/* AMD's HIP, found at run time. */

static inline stagetimer_gpu_calls_ *stagetimer_hip_calls_(void) {
    static stagetimer_gpu_calls_ calls;
    return &calls;
}

/* In versions 5 and 6, HIP's last error is the result of the last call, even of one that succeeded. */
static inline stagetimer_visit_ stagetimer_hip_visit_(void) {
    return stagetimer_gpu_enter_(stagetimer_hip_calls_(), true);
}

static inline int stagetimer_hip_probe_(void *stream, char *why, size_t why_size) {
    static const char *const files[] = {"libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6",
                                        "libamdhip64.so.5", NULL};
    /* clang-format off */
    static const char *const names[] = {
        "hipPeekAtLastError", "hipGetLastError", "hipThreadExchangeStreamCaptureMode", "hipGetDeviceCount",
        "hipGetDevice", "hipSetDevice", "hipDeviceSynchronize", "hipStreamSynchronize",
        "hipStreamIsCapturing", "hipEventCreateWithFlags", "hipEventRecord", "hipEventQuery",
        "hipEventSynchronize", "hipEventElapsedTime", "hipEventDestroy", "hipGetStreamDeviceId", NULL};
    /* clang-format on */
    (void)stream;
    const int missing = stagetimer_bind_library_(stagetimer_hip_calls_(), files, names, why, why_size);
    return missing ? missing : stagetimer_gpu_probe_(stagetimer_hip_visit_(), why, why_size);
}

STAGETIMER_GPU_HOOKS_(hip)

/* The calling thread's current device. Its markers go into the null stream. */
STAGETIMER_API_ stagetimer_device stagetimer_hip(void) {
    return stagetimer_hip_device_(NULL, stagetimer_hip_sync_all_);
}

/* One hipStream_t. */
STAGETIMER_API_ stagetimer_device stagetimer_hip_stream(void *stream) {
    return stagetimer_hip_device_(stream, stagetimer_hip_sync_);
}

/* ==== src/device/runtimes/level_zero.h ==== */
/* Intel's Level Zero, found at run time. It can sync, and has no events. */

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

/* A ze_command_queue_handle_t. */
STAGETIMER_API_ stagetimer_device stagetimer_level_zero_queue(void *queue) {
    return stagetimer_plain_device_("xpu", queue, stagetimer_ze_sync_queue_, stagetimer_ze_probe_);
}

/* The ze_command_list_handle_t of an immediate list. */
STAGETIMER_API_ stagetimer_device stagetimer_level_zero_list(void *list) {
    return stagetimer_plain_device_("xpu", list, stagetimer_ze_sync_list_, stagetimer_ze_probe_list_);
}

/* ==== src/device/runtimes/metal.h ==== */
/* A Metal GPU trace, through the Objective-C runtime, so that it needs no Objective-C and no framework at
 * link time. objc_msgSend is cast to each method's own type, since it is not variadic on arm64. */

typedef struct {
    void *(*default_device)(void);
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

/* Returns NULL, or the reason for failing, which lasts as long as the autorelease pool. */
static inline const char *stagetimer_metal_begin_(void *target, const char *path) {
    const long to_document = 2;
    void *manager = stagetimer_metal_manager_();
    void *error = NULL;
    if (!STAGETIMER_SEND_(signed char (*)(void *, void *, long), manager,
                          "supportsDestination:", to_document)) {
        return "Metal cannot write a GPU trace";
    }
    target = target ? target : stagetimer_objc_get_(stagetimer_metal_()->default_device(), "autorelease");
    void *url = stagetimer_objc_make_(
        "NSURL", "fileURLWithPath:", stagetimer_objc_make_("NSString", "stringWithUTF8String:", path));
    if (!target || !url) {
        return target ? "the path is not UTF-8" : "there is no default Metal device";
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

/* Captures an id<MTLDevice> or an id<MTLCommandQueue>, or for NULL the default device, for Xcode. */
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

/* A cl_command_queue, which has events if it was made with CL_QUEUE_PROFILING_ENABLE. Asking it that wakes
 * no driver: one that has made a queue is awake. */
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

/* A function that returns the default timer's device, and one that opens a vendor's range for a name or
 * closes it for NULL. */
#ifndef STAGETIMER_DEFAULT_DEVICE_
#define STAGETIMER_DEFAULT_DEVICE_ NULL
#endif
#ifndef STAGETIMER_RANGE_
#define STAGETIMER_RANGE_ NULL
#endif

/* ==== src/report/print.h ==== */
/* The table of one request: its stages as a tree, with what they leave unaccounted. */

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

static inline stagetimer_table_ stagetimer_new_table_(size_t columns, unsigned left_aligned) {
    const stagetimer_table_ table = {stagetimer_heap_text_(), columns, left_aligned};
    return table;
}

static inline bool stagetimer_wants_colour_(FILE *stream) {
    const char *no_colour = getenv("NO_COLOR");
    const char *terminal = getenv("TERM");
    return !(no_colour && *no_colour) && !(terminal && !strcmp(terminal, "dumb")) && isatty(fileno(stream));
}

/* Starts the next cell with `string`, and returns the sink for the rest of it. */
STAGETIMER_COLD_ stagetimer_text_ *stagetimer_cell_(stagetimer_table_ *table, stagetimer_style_ style,
                                                    const char *string) {
    const char start[2] = {'\0', (char)style};
    stagetimer_put_bytes_(&table->cells, start, 2);
    stagetimer_put_(&table->cells, string);
    return &table->cells;
}

/* Pads the unit, so that decimal points line up. */
STAGETIMER_COLD_ void stagetimer_duration_cell_(stagetimer_table_ *table, stagetimer_style_ style,
                                                uint64_t ns) {
    stagetimer_put_duration_(stagetimer_cell_(table, style, ""), ns);
    stagetimer_put_(&table->cells, ns >= 999995000 ? " " : "");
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
            stagetimer_put_(text, STAGETIMER_ELLIPSIS_);
            cut = true;
        }
        name = next;
        at = end;
    }
}

STAGETIMER_COLD_ void stagetimer_put_styled_(stagetimer_text_ *out, int style, const char *string,
                                             size_t length) {
    const char sequence[2] = {(char)style, 'm'};
    if (style != STAGETIMER_PLAIN_) {
        stagetimer_put_(out, style > STAGETIMER_DIM_ ? "\033[3" : "\033[");
        stagetimer_put_bytes_(out, sequence, 2);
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
    out->error = out->error ? out->error : table->cells.error;
    free(table->cells.data);
}

enum { STAGETIMER_SHOWN_ROWS_ = 60, STAGETIMER_SHOWN_DEPTH_ = 12, STAGETIMER_BAR_WIDTH_ = 20 };

typedef struct {
    stagetimer_table_ table;
    stagetimer_tree_ tree; /* a node's `max` holds its weight, and its `ready` whether it is shown */
    uint32_t shown[STAGETIMER_SHOWN_ROWS_];
    size_t shown_count;
    uint64_t whole_ns; /* 100%; 0 where shares would mean nothing */
    bool by_device;    /* shares are of device time */
    bool device_column;
} stagetimer_report_;

/* Copies the tree, folding a stage that calls itself directly into one row. */
static inline bool stagetimer_fold_(stagetimer_tree_ *folded, stagetimer_tree_ *tree) {
    stagetimer_node_ *nodes = tree->nodes;
    for (uint32_t at = 2; at < tree->count; at++) {
        const uint32_t parent =
            at == STAGETIMER_FORWARD_NODE_ ? (uint32_t)STAGETIMER_ROOT_ : nodes[nodes[at].parent].twin;
        const bool repeats = nodes[at].name == nodes[nodes[at].parent].name;
        nodes[at].twin = repeats ? parent : stagetimer_child_(folded, parent, nodes[at].name, NULL);
        if (!nodes[at].twin) {
            return false;
        }
        stagetimer_node_ *row = &folded->nodes[nodes[at].twin];
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the forward node never repeats */
        stagetimer_sum_(row, &nodes[at].totals, nodes[at].order, repeats && row->totals.calls);
    }
    return true;
}

/* Chooses the costliest nodes. A node weighs at least as much as its children, so it is chosen first. */
static inline void stagetimer_choose_rows_(stagetimer_report_ *report) {
    stagetimer_node_ *nodes = report->tree.nodes;
    for (uint32_t at = 2; at < report->tree.count; at++) {
        nodes[at].totals.max = nodes[at].totals.calls ? stagetimer_cost_(&nodes[at].totals) + 1 : 0;
    }
    for (uint32_t at = report->tree.count; at-- > STAGETIMER_BESIDE_NODE_;) {
        uint64_t *weight = &nodes[nodes[at].parent].totals.max;
        *weight = STAGETIMER_MAX_(*weight, nodes[at].totals.max);
    }
    while (report->shown_count < STAGETIMER_SHOWN_ROWS_) {
        uint32_t best = 0;
        for (uint32_t at = STAGETIMER_BESIDE_NODE_ + 1; at < report->tree.count; at++) {
            if (!nodes[at].ready && nodes[at].depth <= STAGETIMER_SHOWN_DEPTH_ &&
                nodes[at].totals.max > nodes[best].totals.max) {
                best = at;
            }
        }
        if (!best) {
            break;
        }
        nodes[best].ready = 1;
        size_t place = report->shown_count++;
        for (; place && nodes[report->shown[place - 1]].order > nodes[best].order; place--) {
            report->shown[place] = report->shown[place - 1];
        }
        report->shown[place] = best;
    }
}

static inline void stagetimer_put_bar_(stagetimer_text_ *cell, uint64_t part, uint64_t whole) {
    const size_t eighths = (size_t)((double)part / (double)whole * (STAGETIMER_BAR_WIDTH_ * 8) + 0.5);
    const char partial[] = {'\xe2', '\x96', (char)(0x90 - eighths % 8), '\0'};
    stagetimer_put_repeated_(cell, "\xe2\x96\x88", eighths / 8);
    stagetimer_put_(cell, eighths % 8 ? partial : "");
}

static inline void stagetimer_put_notes_(stagetimer_table_ *table, const stagetimer_totals_ *totals,
                                         bool with_batch) {
    const unsigned flags = totals->flags;
    const char *note = flags & STAGETIMER_SYNC_FAILED      ? "sync failed"
                       : flags & STAGETIMER_DEVICE_SKIPPED ? "device skipped"
                                                           : "";
    stagetimer_text_ *cell = stagetimer_cell_(table, *note ? STAGETIMER_YELLOW_ : STAGETIMER_DIM_, note);
    if (totals->batch_size && with_batch) {
        stagetimer_put_(cell, *note ? ", batch of " : "batch of ");
        stagetimer_put_count_(cell, totals->batch_size);
    }
}

STAGETIMER_COLD_ void stagetimer_optional_duration_(stagetimer_table_ *table, stagetimer_style_ style,
                                                    bool known, uint64_t ns) {
    if (known) {
        stagetimer_duration_cell_(table, style, ns);
    } else {
        stagetimer_cell_(table, style, "");
    }
}

/* Every cell of a row but its name. A row with no calls has only a total, or is still open. */
STAGETIMER_COLD_ void stagetimer_put_figures_(stagetimer_report_ *report, stagetimer_style_ style,
                                              const stagetimer_totals_ *totals, bool open) {
    stagetimer_table_ *table = &report->table;
    const bool timed = totals->flags & STAGETIMER_DEVICE_TIMED;
    const uint64_t ns = report->by_device && timed ? totals->device_ns : totals->total;
    stagetimer_text_ *calls = stagetimer_cell_(table, style, "");
    if (totals->calls) {
        stagetimer_put_count_(calls, totals->calls);
    }
    stagetimer_optional_duration_(table, style, !open, totals->total);
    stagetimer_optional_duration_(table, style, totals->calls > 0, totals->self);
    stagetimer_optional_duration_(table, style, timed, totals->device_ns);
    stagetimer_text_ *cell = stagetimer_cell_(table, style, "");
    if (report->whole_ns && !open) {
        stagetimer_put_percent_(cell, STAGETIMER_MIN_(ns, report->whole_ns), report->whole_ns);
    }
    cell = stagetimer_cell_(table, style == STAGETIMER_DIM_ ? style : STAGETIMER_CYAN_, "");
    if (report->whole_ns) {
        stagetimer_put_bar_(cell, STAGETIMER_MIN_(ns, report->whole_ns), report->whole_ns);
    }
    stagetimer_put_notes_(table, totals, style != STAGETIMER_DIM_);
}

/* Starts a row. `rails` has a bit for each level that has more rows below, the row's own level included. */
STAGETIMER_COLD_ stagetimer_text_ *stagetimer_branch_(stagetimer_report_ *report, stagetimer_style_ style,
                                                      unsigned level, unsigned rails) {
    stagetimer_text_ *cell = stagetimer_cell_(&report->table, style, "");
    for (unsigned i = 1; i <= level; i++) {
        if (i < level) {
            stagetimer_put_(cell, rails >> i & 1 ? "\xe2\x94\x82  " : "   ");
        } else {
            stagetimer_put_(cell, rails >> i & 1 ? "\xe2\x94\x9c\xe2\x94\x80 " : "\xe2\x94\x94\xe2\x94\x80 ");
        }
    }
    return cell;
}

/* Sums a node's children: all of them, or the hidden ones. Returns how many there are. */
STAGETIMER_COLD_ size_t stagetimer_sum_children_(const stagetimer_report_ *report, uint32_t parent,
                                                 bool hidden, stagetimer_node_ *sum) {
    size_t count = 0;
    memset(sum, 0, sizeof *sum);
    for (uint32_t at = STAGETIMER_BESIDE_NODE_ + 1; at < report->tree.count; at++) {
        const stagetimer_node_ *node = &report->tree.nodes[at];
        if (node->parent == parent && node->totals.max && !(hidden && node->ready)) {
            stagetimer_sum_(sum, &node->totals, 0, false);
            count++;
        }
    }
    return count;
}

/* `more`: another row follows at this level. */
STAGETIMER_COLD_ void stagetimer_put_children_(stagetimer_report_ *report, uint32_t parent, unsigned level,
                                               unsigned rails, bool more) {
    const stagetimer_node_ *nodes = report->tree.nodes;
    stagetimer_node_ rest;
    const size_t hidden = stagetimer_sum_children_(report, parent, true, &rest);
    size_t left = (hidden > 0) + (size_t)more;
    for (size_t i = 0; i < report->shown_count; i++) {
        left += nodes[report->shown[i]].parent == parent;
    }
    for (size_t i = 0; i < report->shown_count; i++) {
        const stagetimer_node_ *node = &nodes[report->shown[i]];
        if (node->parent == parent) {
            const stagetimer_style_ style =
                node->name->kind == STAGETIMER_OP_ ? STAGETIMER_DIM_ : STAGETIMER_PLAIN_;
            const unsigned own_rails = rails | (unsigned)(--left > 0) << level;
            stagetimer_put_fitted_(stagetimer_branch_(report, style, level, own_rails), node->name->text, 48);
            stagetimer_put_figures_(report, style, &node->totals, !node->totals.calls);
            stagetimer_put_children_(report, report->shown[i], level + 1, own_rails, false);
        }
    }
    if (hidden) {
        stagetimer_text_ *cell =
            stagetimer_branch_(report, STAGETIMER_DIM_, level, rails | (unsigned)more << level);
        stagetimer_put_(cell, STAGETIMER_ELLIPSIS_ " ");
        stagetimer_put_count_(cell, hidden);
        stagetimer_put_(cell, " more");
        stagetimer_put_figures_(report, STAGETIMER_DIM_, &rest.totals, false);
    }
}

static inline void stagetimer_put_forward_(stagetimer_report_ *report, const stagetimer_view_ *view) {
    const stagetimer_totals_ *forward = &report->tree.nodes[STAGETIMER_FORWARD_NODE_].totals;
    stagetimer_node_ all;
    const bool has_stages = stagetimer_sum_children_(report, STAGETIMER_FORWARD_NODE_, false, &all) > 0;
    const bool by_device =
        report->by_device && (forward->calls ? forward : &all.totals)->flags & STAGETIMER_DEVICE_TIMED;
    if (view->role >= STAGETIMER_BATCH_) {
        report->whole_ns = by_device ? all.totals.device_ns : all.totals.total;
        stagetimer_put_children_(report, STAGETIMER_FORWARD_NODE_, 0, 0, false);
        return;
    }
    const bool ended = view->finished && forward->calls;
    report->whole_ns = !ended ? 0 : by_device ? forward->device_ns : forward->total;
    stagetimer_cell_(&report->table, STAGETIMER_BOLD_, "forward");
    stagetimer_put_figures_(report, STAGETIMER_BOLD_, forward, !forward->calls);
    stagetimer_put_children_(report, STAGETIMER_FORWARD_NODE_, 1, 0, ended);
    if (ended) {
        stagetimer_totals_ rest = {0, forward->self, 0, 0, 0, 0, 0, 0, 0};
        if (report->by_device && (by_device || has_stages)) {
            /* A span has no markers, so only its host time tells what it covers. */
            uint64_t covered_ns = 0;
            for (uint32_t at = STAGETIMER_BESIDE_NODE_ + 1; at < report->tree.count; at++) {
                const stagetimer_node_ *node = &report->tree.nodes[at];
                const uint64_t ns = node->totals.flags & STAGETIMER_DEVICE_TIMED ? node->totals.device_ns
                                                                                 : node->totals.total;
                covered_ns += node->parent == STAGETIMER_FORWARD_NODE_ ? ns : 0;
            }
            rest.device_ns = stagetimer_minus_(report->whole_ns, covered_ns);
            rest.flags = STAGETIMER_DEVICE_TIMED;
        }
        stagetimer_put_(stagetimer_branch_(report, STAGETIMER_DIM_, 1, 0), "(unaccounted)");
        stagetimer_put_figures_(report, STAGETIMER_DIM_, &rest, false);
    }
}

static inline void stagetimer_put_tree_(stagetimer_text_ *out, stagetimer_report_ *report,
                                        const stagetimer_view_ *view, bool colour) {
    for (uint32_t at = 2; at < report->tree.count; at++) {
        report->device_column =
            report->device_column || report->tree.nodes[at].totals.flags & STAGETIMER_DEVICE_TIMED;
    }
    const char *const headings[] = {"stage",
                                    "calls",
                                    report->by_device ? "host" : "total",
                                    "self",
                                    report->device_column ? "device" : "",
                                    view->finished || view->role >= STAGETIMER_BATCH_ ? "share" : "",
                                    "",
                                    ""};
    report->table = stagetimer_new_table_(STAGETIMER_COUNT_(headings), 1 | 3 << 6);
    for (size_t i = 0; i < STAGETIMER_COUNT_(headings); i++) {
        stagetimer_cell_(&report->table, STAGETIMER_DIM_, headings[i]);
    }
    stagetimer_put_forward_(report, view);
    const stagetimer_totals_ *beside = &report->tree.nodes[STAGETIMER_BESIDE_NODE_].totals;
    if (beside->max) {
        report->whole_ns = 0;
        stagetimer_cell_(&report->table, STAGETIMER_BOLD_, "other threads and spans");
        stagetimer_put_figures_(report, STAGETIMER_BOLD_, beside, true);
        stagetimer_put_children_(report, STAGETIMER_BESIDE_NODE_, 1, 0, false);
    }
    stagetimer_put_table_(out, &report->table, colour);
}

static inline uint64_t stagetimer_step_cost_(const stagetimer_step *step) {
    return STAGETIMER_MAX_(step->total_ns, step->device_ns);
}

static inline int stagetimer_compare_steps_(const void *a, const void *b) {
    const uint64_t left = stagetimer_step_cost_((const stagetimer_step *)a);
    const uint64_t right = stagetimer_step_cost_((const stagetimer_step *)b);
    return (left > right) - (left < right);
}

static inline void stagetimer_put_steps_(stagetimer_text_ *out, stagetimer_step *steps, size_t count) {
    stagetimer_step slowest = steps[0];
    for (size_t i = 1; i < count; i++) {
        slowest = stagetimer_compare_steps_(&steps[i], &slowest) > 0 ? steps[i] : slowest;
    }
    stagetimer_put_(out, count == STAGETIMER_MAX_STEPS_ ? "first 10000 steps: first " : "steps: first ");
    stagetimer_put_duration_(out, stagetimer_step_cost_(&steps[0]));
    qsort(steps, count, sizeof *steps, stagetimer_compare_steps_);
    stagetimer_put_(out, ", median ");
    stagetimer_put_duration_(
        out, (stagetimer_step_cost_(&steps[(count - 1) / 2]) + stagetimer_step_cost_(&steps[count / 2])) / 2);
    stagetimer_put_(out, ", slowest ");
    stagetimer_put_duration_(out, stagetimer_step_cost_(&slowest));
    stagetimer_put_(out, " (step ");
    stagetimer_put_signed_(out, slowest.index);
    stagetimer_put_(out, ")\n");
}

static inline void stagetimer_put_title_(stagetimer_text_ *out, const stagetimer_view_ *view, bool colour) {
    static const char *const outcomes[] = {"", ", failed", ", cancelled"};
    static const char *const timings[] = {" (synchronized with ", " (by device events on ", " (host only"};
    const stagetimer_settings_ *settings = view->settings;
    const stagetimer_timing timing = stagetimer_timing_of_(settings);
    const bool unavailable =
        timing == STAGETIMER_HOST && settings->desc.device.probe && STAGETIMER_LOAD_(settings->resolved);
    stagetimer_put_(out, colour ? "\033[1m" : "");
    stagetimer_put_visible_(out, settings->desc.name);
    stagetimer_put_(out, view->role == STAGETIMER_UNATTRIBUTED_ ? ", outside any request"
                         : view->role == STAGETIMER_BATCH_      ? ", a batch"
                                                                : ", request ");
    stagetimer_put_fitted_(out, view->id, 64);
    stagetimer_put_(out, view->role >= STAGETIMER_BATCH_ ? ""
                         : view->finished                ? outcomes[view->outcome]
                                                         : ", still running");
    stagetimer_put_(out, colour ? "\033[0m" : "");
    stagetimer_put_(out, timings[timing]);
    stagetimer_put_(out, unavailable ? ": " : "");
    stagetimer_put_visible_(out, unavailable || timing != STAGETIMER_HOST ? settings->desc.device.name : "");
    stagetimer_put_(out, unavailable ? " is unavailable)\n" : ")\n");
}

static inline const char *stagetimer_why_empty_(const stagetimer_view_ *view) {
    if (!view->timer) {
        return "the timer is NULL, so timing is off";
    }
    if (view->off) {
        return "timing is switched off (STAGETIMER_ENABLED or stagetimer_set_enabled)";
    }
    if (view->role == STAGETIMER_PIPELINE_) {
        return "no request has finished since the timer was created or reset; start one with "
               "STAGETIMER_FORWARD";
    }
    if (view->settings->desc.targets) {
        return "no stage that matches the targets has ended";
    }
    return "no stage has ended; wrap calls in STAGETIMER_CALL or STAGETIMER_SCOPE";
}

static inline void stagetimer_put_unattributed_(stagetimer_text_ *out, stagetimer_state_ *state) {
    stagetimer_lock_(state);
    stagetimer_settle_locked_(&state->unattributed);
    const stagetimer_tree_ *tree = &state->unattributed.tree;
    const uint64_t ns = state->unattributed.covered_ns;
    bool any = false;
    for (uint32_t at = 2; at < tree->count && !any; at++) {
        any = tree->nodes[at].totals.calls > 0;
    }
    stagetimer_unlock_(state);
    if (any) {
        stagetimer_put_(out, "outside any request: ");
        stagetimer_put_duration_(out, ns);
        stagetimer_put_(out, ", see stagetimer_unattributed()\n");
    }
}

/* Prints the request's table: in colour on a terminal, unless NO_COLOR is set. */
STAGETIMER_API_ stagetimer_status stagetimer_print(stagetimer *timer, FILE *stream) {
    if (!stream) {
        return STAGETIMER_INVALID_ARGUMENT;
    }
    const bool colour = stagetimer_wants_colour_(stream);
    stagetimer_text_ out = stagetimer_heap_text_();
    stagetimer_report_ report;
    stagetimer_view_ view;
    memset(&report, 0, sizeof report);
    stagetimer_open_view_(&view, timer);
    out.error = view.failed || !stagetimer_fold_(&report.tree, &view.tree) ? ENOMEM : 0;
    if (!out.error && report.tree.count > STAGETIMER_BESIDE_NODE_) {
        stagetimer_choose_rows_(&report);
    }
    if (!out.error && report.tree.count && report.tree.nodes[STAGETIMER_FORWARD_NODE_].totals.max) {
        report.by_device = stagetimer_timing_of_(view.settings) == STAGETIMER_EVENTS;
        stagetimer_put_title_(&out, &view, colour);
        stagetimer_put_tree_(&out, &report, &view, colour);
    } else {
        stagetimer_put_(&out, "stagetimer: nothing to show: ");
        stagetimer_put_(&out, stagetimer_why_empty_(&view));
        stagetimer_put_(&out, "\n");
    }
    if (view.step_count) {
        stagetimer_put_steps_(&out, view.steps, view.step_count);
    }
    if (view.timer && view.role != STAGETIMER_UNATTRIBUTED_) {
        stagetimer_put_unattributed_(&out, timer->state);
    }
    stagetimer_tree_free_(&report.tree);
    stagetimer_close_view_(&view);
    return stagetimer_emit_(&out, stream);
}

/* ==== src/report/prometheus.h ==== */
/* The summary in Prometheus's text format. */

/* ==== src/report/summary.h ==== */
/* The summary over all of a pipeline's requests. A request is folded in once, when it finishes. */

/* ==== src/report/histogram.h ==== */
/* A histogram of durations in fixed memory. Each power of two has 64 buckets, so the middle of a bucket is
 * within 0.8% of every value in it. */

enum {
    STAGETIMER_BUCKETS_ = 64 * 44, /* up to 2^49 ns, which is six days */
    STAGETIMER_BOUNDS_ = 19        /* Prometheus's buckets, without +Inf */
};

typedef struct {
    uint64_t count, sum_ns, min_ns, max_ns;
    uint64_t within[STAGETIMER_BOUNDS_ + 1]; /* counted apart, because they must be exact */
} stagetimer_tally_;

typedef struct {
    stagetimer_tally_ tally;
    uint64_t buckets[STAGETIMER_BUCKETS_];
} stagetimer_histogram_;

/* 1, 2.5 and 5 in each decade from 0.5 ms to 500 s. */
static inline uint64_t stagetimer_bound_ns_(size_t bound) {
    static const uint32_t us[STAGETIMER_BOUNDS_] = {
        500,     1000,    2500,    5000,     10000,    25000,    50000,     100000,    250000,   500000,
        1000000, 2500000, 5000000, 10000000, 25000000, 50000000, 100000000, 250000000, 500000000};
    return (uint64_t)us[bound] * 1000;
}

static inline void stagetimer_observe_(stagetimer_histogram_ *histogram, uint64_t ns) {
    stagetimer_tally_ *tally = &histogram->tally;
    const unsigned shift = 57U - (unsigned)__builtin_clzll(ns | 64);
    const uint64_t bucket = (uint64_t)shift * 64 + (ns >> shift);
    size_t bound = 0;
    while (bound < STAGETIMER_BOUNDS_ && ns > stagetimer_bound_ns_(bound)) {
        bound++;
    }
    histogram->buckets[STAGETIMER_MIN_(bucket, STAGETIMER_BUCKETS_ - 1U)]++;
    tally->within[bound]++;
    tally->min_ns = tally->count++ ? STAGETIMER_MIN_(tally->min_ns, ns) : ns;
    tally->max_ns = STAGETIMER_MAX_(tally->max_ns, ns);
    tally->sum_ns += ns;
}

/* The smallest value that `percent` of the values do not exceed. */
STAGETIMER_COLD_ uint64_t stagetimer_percentile_(const stagetimer_histogram_ *histogram, unsigned percent) {
    const stagetimer_tally_ *tally = &histogram->tally;
    const uint64_t rank = (tally->count * percent + 99) / 100;
    unsigned bucket = 0;
    for (uint64_t seen = histogram->buckets[0]; seen < rank; seen += histogram->buckets[bucket]) {
        bucket++;
    }
    const unsigned shift = bucket < 128 ? 0 : bucket / 64 - 1;
    const uint64_t middle = ((uint64_t)(bucket - shift * 64) << shift) + ((uint64_t)1 << shift >> 1);
    return rank == tally->count ? tally->max_ns
                                : STAGETIMER_MAX_(STAGETIMER_MIN_(middle, tally->max_ns), tally->min_ns);
}

/* ==== src/report/json.h ==== */
/* One request as JSON: vllm-omni's stage_durations and SGLang's performance dump. Both are one line of
 * ASCII, and leave ops out. */

/* {"Flux.vae.decode":0.048213}, with snprintf's contract. */
STAGETIMER_API_ size_t stagetimer_format_json(stagetimer *timer, char *buf, size_t cap) {
    stagetimer_text_ out = stagetimer_buffer_text_(buf, cap);
    stagetimer_view_ view;
    stagetimer_open_view_(&view, timer);
    const size_t count = stagetimer_flatten_(&view);
    stagetimer_put_(&out, "{");
    for (size_t i = 0; i < count; i++) {
        const stagetimer_node_ *row = &view.tree.nodes[i];
        if (row->name->kind == STAGETIMER_STAGE_) {
            stagetimer_put_(&out, out.length > 1 ? ",\"" : "\"");
            stagetimer_put_json_(&out, view.settings->desc.name);
            stagetimer_put_(&out, ".");
            stagetimer_put_json_(&out, row->name->text);
            stagetimer_put_(&out, "\":");
            stagetimer_put_seconds_(&out, stagetimer_cost_(&row->totals));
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

static inline const char *stagetimer_outcome_name_(int outcome) {
    return outcome == STAGETIMER_SUCCEEDED ? "succeeded"
           : outcome == STAGETIMER_FAILED  ? "failed"
                                           : "cancelled";
}

static inline void stagetimer_put_dump_head_(stagetimer_text_ *out, const stagetimer_view_ *view) {
    const char *commit = getenv("STAGETIMER_COMMIT");
    stagetimer_put_(out, "{\"timestamp\":\"");
    stagetimer_put_timestamp_(out, stagetimer_system_ns_(STAGETIMER_REALTIME_));
    stagetimer_put_(out, "\",\"request_id\":\"");
    stagetimer_put_json_(out, view->id);
    stagetimer_put_(out, "\",\"commit_hash\":\"");
    stagetimer_put_json_(out, commit && *commit ? commit : "N/A");
    stagetimer_put_(out, "\",\"tag\":\"");
    stagetimer_put_json_(out, view->settings ? view->settings->desc.name : "");
    stagetimer_put_(out, "\",\"outcome\":\"");
    stagetimer_put_(out, view->finished ? stagetimer_outcome_name_((int)view->outcome) : "unfinished");
    stagetimer_put_(out, "\",\"total_duration_ms\":");
}

/* Returns false if memory ran out. */
STAGETIMER_COLD_ bool stagetimer_put_perf_dump_(stagetimer_text_ *out, stagetimer *timer) {
    stagetimer_view_ view;
    stagetimer_open_view_(&view, timer);
    const size_t count = stagetimer_flatten_(&view);
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a NULL timer has no rows */
    const bool has_total = count && view.tree.nodes[0].name == timer->state->forward;
    stagetimer_put_dump_head_(out, &view);
    stagetimer_put_fixed_(out, has_total ? stagetimer_cost_(&view.tree.nodes[0].totals) : 0, 6);
    stagetimer_put_(out, ",\"steps\":[");
    const uint64_t start = out->length;
    for (size_t i = has_total; i < count; i++) {
        if (view.tree.nodes[i].name->kind == STAGETIMER_STAGE_) {
            stagetimer_put_(out, out->length > start ? ",{\"name\":\"" : "{\"name\":\"");
            stagetimer_put_json_(out, view.tree.nodes[i].name->text);
            stagetimer_put_(out, "\",\"duration_ms\":");
            stagetimer_put_fixed_(out, stagetimer_cost_(&view.tree.nodes[i].totals), 6);
            stagetimer_put_(out, "}");
        }
    }
    stagetimer_put_(out, "],\"denoise_steps_ms\":[");
    for (size_t i = 0; i < view.step_count; i++) {
        const stagetimer_step *step = &view.steps[i];
        stagetimer_put_(out, i ? ",{\"step\":" : "{\"step\":");
        stagetimer_put_signed_(out, step->index);
        stagetimer_put_(out, ",\"duration_ms\":");
        stagetimer_put_fixed_(out, STAGETIMER_MAX_(step->total_ns, step->device_ns), 6);
        stagetimer_put_(out, "}");
    }
    stagetimer_put_(out, "]}");
    stagetimer_close_view_(&view);
    return !view.failed;
}

STAGETIMER_API_ size_t stagetimer_format_perf_dump(stagetimer *timer, char *buf, size_t cap) {
    stagetimer_text_ out = stagetimer_buffer_text_(buf, cap);
    stagetimer_put_perf_dump_(&out, timer);
    return stagetimer_terminate_(&out);
}

enum { STAGETIMER_SUMMARY_STAGES_ = 512 };

typedef struct stagetimer_summary_ {
    uint64_t outcomes[3];
    stagetimer_tree_ names; /* a stage's node is its place in `histograms` */
    stagetimer_tree_ rows;  /* scratch */
    stagetimer_histogram_ *histograms[STAGETIMER_SUMMARY_STAGES_ + 3];
} stagetimer_summary_;

typedef struct {
    stagetimer_stage_summary stage;
    stagetimer_tally_ tally;
} stagetimer_digest_row_;

/* A copy that can be formatted without a lock. */
typedef struct {
    char name[STAGETIMER_NAME_SIZE_];
    uint64_t outcomes[3];
    stagetimer_digest_row_ *rows;
    size_t count;
    bool failed; /* for lack of memory */
} stagetimer_digest_;

static inline void stagetimer_observe_stage_(stagetimer_summary_ *summary, const stagetimer *request,
                                             const stagetimer_name_ *name, uint64_t ns) {
    const uint32_t at = stagetimer_child_(&summary->names, STAGETIMER_ROOT_, name, NULL);
    if (at && !summary->histograms[at]) {
        summary->histograms[at] = (stagetimer_histogram_ *)calloc(1, sizeof(stagetimer_histogram_));
    }
    if (summary->histograms[at]) {
        stagetimer_observe_(summary->histograms[at], ns);
    } else {
        stagetimer_raise_(request, STAGETIMER_DROP_MEMORY_);
    }
}

STAGETIMER_SHARED_ void stagetimer_summarize_locked_(stagetimer *request) {
    stagetimer_shared_ *shared = request->shared;
    if (!shared->summary) {
        shared->summary = (stagetimer_summary_ *)calloc(1, sizeof *shared->summary);
    }
    stagetimer_summary_ *summary = shared->summary;
    const bool whole = request->outcome == STAGETIMER_SUCCEEDED && !request->partial;
    if (!summary || (whole && !stagetimer_group_(&summary->rows, &request->tree, STAGETIMER_BY_NAME))) {
        stagetimer_raise_(request, STAGETIMER_DROP_MEMORY_);
    }
    if (!summary) {
        return;
    }
    stagetimer_totals_ other = {0, 0, 0, 0, 0, 0, 0, 0, 0};
    for (uint32_t at = 2; at < summary->rows.count; at++) {
        const stagetimer_node_ *row = &summary->rows.nodes[at];
        if (row->name->kind != STAGETIMER_STAGE_) {
            continue;
        }
        const bool fits = summary->names.count < STAGETIMER_SUMMARY_STAGES_ + 2 ||
                          stagetimer_find_(&summary->names, STAGETIMER_ROOT_, row->name);
        if (fits && row->name != request->state->other) {
            stagetimer_observe_stage_(summary, request, row->name, stagetimer_cost_(&row->totals));
            continue;
        }
        other.calls++;
        other.total += stagetimer_cost_(&row->totals);
        if (row->name != request->state->other) {
            stagetimer_raise_(request, STAGETIMER_DROP_SUMMARY_);
        }
    }
    if (other.calls) {
        stagetimer_observe_stage_(summary, request, request->state->other, other.total);
    }
    summary->outcomes[request->outcome]++;
    stagetimer_tree_clear_(&summary->rows);
}

STAGETIMER_COLD_ void stagetimer_free_summary_locked_(stagetimer_shared_ *shared) {
    stagetimer_summary_ *summary = shared->summary;
    if (summary) {
        for (uint32_t at = 2; at < summary->names.count; at++) {
            free(summary->histograms[at]);
        }
        free(summary->names.nodes);
        free(summary->rows.nodes);
        free(summary);
    }
    shared->summary = NULL;
}

static inline void stagetimer_digest_locked_(stagetimer_digest_ *digest, const stagetimer_summary_ *summary) {
    memcpy(digest->outcomes, summary->outcomes, sizeof digest->outcomes);
    digest->rows = (stagetimer_digest_row_ *)calloc(summary->names.count + 1, sizeof *digest->rows);
    digest->failed = !digest->rows;
    for (uint32_t at = 2; digest->rows && at < summary->names.count; at++) {
        const stagetimer_histogram_ *histogram = summary->histograms[at];
        if (histogram) {
            const stagetimer_tally_ *tally = &histogram->tally;
            const stagetimer_stage_summary stage = {summary->names.nodes[at].name->text,
                                                    tally->count,
                                                    tally->sum_ns / tally->count,
                                                    stagetimer_percentile_(histogram, 50),
                                                    stagetimer_percentile_(histogram, 90),
                                                    stagetimer_percentile_(histogram, 99),
                                                    tally->max_ns};
            digest->rows[digest->count].stage = stage;
            digest->rows[digest->count++].tally = *tally;
        }
    }
}

/* The caller frees `rows`. */
STAGETIMER_COLD_ void stagetimer_open_digest_(stagetimer_digest_ *digest, const stagetimer *timer) {
    memset(digest, 0, sizeof *digest);
    if (!stagetimer_valid_(timer)) {
        return;
    }
    stagetimer_lock_(timer->state);
    stagetimer_copy_text_(digest->name, sizeof digest->name, timer->pipeline->settings->desc.name);
    if (timer->shared->summary) {
        stagetimer_digest_locked_(digest, timer->shared->summary);
    }
    stagetimer_unlock_(timer->state);
    if (digest->failed) {
        stagetimer_raise_(timer, STAGETIMER_DROP_MEMORY_);
        stagetimer_complain_(timer);
    }
}

/* Copies up to `cap` stages' percentiles, and returns how many stages there are. */
STAGETIMER_API_ size_t stagetimer_summary(stagetimer *timer, stagetimer_stage_summary *out, size_t cap) {
    stagetimer_digest_ digest;
    stagetimer_open_digest_(&digest, timer);
    for (size_t i = 0; out && i < digest.count && i < cap; i++) {
        out[i] = digest.rows[i].stage;
    }
    free(digest.rows);
    return digest.count;
}

/* How many requests have finished with this outcome. */
STAGETIMER_API_ uint64_t stagetimer_requests(stagetimer *timer, stagetimer_outcome outcome) {
    if (!stagetimer_valid_(timer) || (unsigned)outcome > STAGETIMER_CANCELLED) {
        return 0;
    }
    stagetimer_lock_(timer->state);
    const uint64_t count = timer->shared->summary ? timer->shared->summary->outcomes[outcome] : 0;
    stagetimer_unlock_(timer->state);
    return count;
}

static inline const char *stagetimer_figure_(const stagetimer_stage_summary *stage, size_t figure,
                                             uint64_t *ns) {
    static const char *const names[] = {"mean", "p50", "p90", "p99", "max"};
    const uint64_t values[] = {stage->mean_ns, stage->p50_ns, stage->p90_ns, stage->p99_ns, stage->max_ns};
    *ns = values[figure];
    return names[figure];
}

/* {"pipeline":"Flux","succeeded":9,"failed":1,"cancelled":0,"stages":[{"name":"forward","requests":9,
 * "mean_ms":...,"p50_ms":...,"p90_ms":...,"p99_ms":...,"max_ms":...}]} */
STAGETIMER_API_ size_t stagetimer_format_summary(stagetimer *timer, char *buf, size_t cap) {
    stagetimer_text_ out = stagetimer_buffer_text_(buf, cap);
    stagetimer_digest_ digest;
    stagetimer_open_digest_(&digest, timer);
    stagetimer_put_(&out, "{\"pipeline\":\"");
    stagetimer_put_json_(&out, digest.name);
    for (int outcome = 0; outcome < 3; outcome++) {
        stagetimer_put_(&out, outcome ? ",\"" : "\",\"");
        stagetimer_put_(&out, stagetimer_outcome_name_(outcome));
        stagetimer_put_(&out, "\":");
        stagetimer_put_count_(&out, digest.outcomes[outcome]);
    }
    stagetimer_put_(&out, ",\"stages\":[");
    for (size_t i = 0; i < digest.count; i++) {
        stagetimer_put_(&out, i ? ",{\"name\":\"" : "{\"name\":\"");
        stagetimer_put_json_(&out, digest.rows[i].stage.name);
        stagetimer_put_(&out, "\",\"requests\":");
        stagetimer_put_count_(&out, digest.rows[i].stage.requests);
        for (size_t figure = 0; figure < 5; figure++) {
            uint64_t ns = 0;
            stagetimer_put_(&out, ",\"");
            stagetimer_put_(&out, stagetimer_figure_(&digest.rows[i].stage, figure, &ns));
            stagetimer_put_(&out, "_ms\":");
            stagetimer_put_fixed_(&out, ns, 6);
        }
        stagetimer_put_(&out, "}");
    }
    stagetimer_put_(&out, "]}");
    free(digest.rows);
    return stagetimer_terminate_(&out);
}

static inline void stagetimer_put_percentiles_(stagetimer_text_ *out, const stagetimer_digest_ *digest,
                                               bool colour) {
    stagetimer_table_ table = stagetimer_new_table_(7, 1);
    uint64_t ns = 0;
    stagetimer_cell_(&table, STAGETIMER_DIM_, "stage");
    stagetimer_cell_(&table, STAGETIMER_DIM_, "requests");
    for (size_t figure = 0; figure < 5; figure++) {
        stagetimer_cell_(&table, STAGETIMER_DIM_, stagetimer_figure_(&digest->rows[0].stage, figure, &ns));
    }
    for (size_t i = 0; i < digest->count; i++) {
        stagetimer_put_fitted_(stagetimer_cell_(&table, STAGETIMER_PLAIN_, ""), digest->rows[i].stage.name,
                               48);
        stagetimer_put_count_(stagetimer_cell_(&table, STAGETIMER_PLAIN_, ""),
                              digest->rows[i].stage.requests);
        for (size_t figure = 0; figure < 5; figure++) {
            stagetimer_figure_(&digest->rows[i].stage, figure, &ns);
            stagetimer_duration_cell_(&table, STAGETIMER_PLAIN_, ns);
        }
    }
    stagetimer_put_table_(out, &table, colour);
}

STAGETIMER_API_ stagetimer_status stagetimer_print_summary(stagetimer *timer, FILE *stream) {
    if (!stream) {
        return STAGETIMER_INVALID_ARGUMENT;
    }
    const bool colour = stagetimer_wants_colour_(stream);
    stagetimer_text_ out = stagetimer_heap_text_();
    stagetimer_digest_ digest;
    stagetimer_open_digest_(&digest, timer);
    out.error = digest.failed ? ENOMEM : 0;
    if (digest.outcomes[0] + digest.outcomes[1] + digest.outcomes[2]) {
        stagetimer_put_(&out, colour ? "\033[1m" : "");
        stagetimer_put_visible_(&out, digest.name);
        stagetimer_put_(&out, colour ? ", all requests\033[0m" : ", all requests");
        for (int outcome = 0; outcome < 3; outcome++) {
            stagetimer_put_(&out, outcome ? ", " : " (");
            stagetimer_put_count_(&out, digest.outcomes[outcome]);
            stagetimer_put_(&out, " ");
            stagetimer_put_(&out, stagetimer_outcome_name_(outcome));
        }
        stagetimer_put_(&out, ")\n");
    } else {
        stagetimer_put_(&out, "stagetimer: nothing to show: no request has finished with timing on since the "
                              "timer was created or reset\n");
    }
    if (digest.count) {
        stagetimer_put_percentiles_(&out, &digest, colour);
    }
    free(digest.rows);
    return stagetimer_emit_(&out, stream);
}

/* Forgets a pipeline's ended requests and its summary, or what was timed outside any request. An open
 * request, and one that the program holds, are left as they are. */
STAGETIMER_API_ void stagetimer_reset(stagetimer *timer) {
    if (!stagetimer_valid_(timer)) {
        return;
    }
    stagetimer_state_ *state = timer->state;
    stagetimer *unattributed = &state->unattributed;
    stagetimer_lock_(state);
    if (timer == unattributed || (timer == &state->timer && !timer->shared->started)) {
        stagetimer_settle_locked_(unattributed);
        stagetimer_tree_clear_(&unattributed->tree);
        stagetimer_plant_locked_(unattributed);
        unattributed->covered_ns = unattributed->steps.count = 0;
        unattributed->number++; /* threads take new lanes, which see the names afresh */
        stagetimer_ambient_changed_locked_(state);
    } else if (timer->role == STAGETIMER_PIPELINE_) {
        stagetimer_forget_locked_(timer->shared, false);
        stagetimer_free_summary_locked_(timer->shared);
    }
    stagetimer_unlock_(state);
}

/* Writes `name{pipeline="...",label="value"`, and leaves the brace open. */
STAGETIMER_COLD_ void stagetimer_put_series_(stagetimer_text_ *out, const stagetimer_digest_ *digest,
                                             const char *name, const char *label, const char *value) {
    stagetimer_put_(out, name);
    stagetimer_put_(out, "{pipeline=\"");
    stagetimer_put_label_(out, digest->name);
    stagetimer_put_(out, "\",");
    stagetimer_put_(out, label);
    stagetimer_put_(out, "=\"");
    stagetimer_put_label_(out, value);
    stagetimer_put_(out, "\"");
}

STAGETIMER_COLD_ void stagetimer_put_sample_(stagetimer_text_ *out, uint64_t value, int decimals) {
    stagetimer_put_(out, "} ");
    stagetimer_put_fixed_(out, value, decimals);
    stagetimer_put_(out, "\n");
}

static inline void stagetimer_put_histogram_(stagetimer_text_ *out, const stagetimer_digest_ *digest,
                                             const stagetimer_digest_row_ *row) {
    uint64_t within = 0;
    for (size_t bound = 0; bound <= STAGETIMER_BOUNDS_; bound++) {
        stagetimer_put_series_(out, digest, "stagetimer_stage_duration_seconds_bucket", "stage",
                               row->stage.name);
        stagetimer_put_(out, ",le=\"");
        if (bound < STAGETIMER_BOUNDS_) {
            uint64_t value = stagetimer_bound_ns_(bound);
            int decimals = 9;
            for (; decimals && value % 10 == 0; decimals--) {
                value /= 10;
            }
            stagetimer_put_fixed_(out, value, decimals);
        }
        stagetimer_put_(out, bound < STAGETIMER_BOUNDS_ ? "\"" : "+Inf\"");
        within += row->tally.within[bound];
        stagetimer_put_sample_(out, within, 0);
    }
    stagetimer_put_series_(out, digest, "stagetimer_stage_duration_seconds_sum", "stage", row->stage.name);
    stagetimer_put_sample_(out, row->tally.sum_ns, 9);
    stagetimer_put_series_(out, digest, "stagetimer_stage_duration_seconds_count", "stage", row->stage.name);
    stagetimer_put_sample_(out, row->tally.count, 0);
}

/* Over all requests, with snprintf's contract. Empty for a NULL timer. */
STAGETIMER_API_ size_t stagetimer_format_prometheus(stagetimer *timer, char *buf, size_t cap) {
    static const char *const reasons[STAGETIMER_DROPS_] = {
        "depth", "names", "paths", "shapes", "steps", "markers", "memory", "events", "files", "summary"};
    stagetimer_text_ out = stagetimer_buffer_text_(buf, cap);
    stagetimer_digest_ digest;
    if (!stagetimer_valid_(timer)) {
        return stagetimer_terminate_(&out);
    }
    stagetimer_open_digest_(&digest, timer);
    stagetimer_put_(
        &out,
        "# HELP stagetimer_stage_duration_seconds Time in a stage, for each successful request that ran it.\n"
        "# TYPE stagetimer_stage_duration_seconds histogram\n");
    for (size_t i = 0; i < digest.count; i++) {
        stagetimer_put_histogram_(&out, &digest, &digest.rows[i]);
    }
    stagetimer_put_(
        &out,
        "# HELP stagetimer_requests_total Finished requests.\n# TYPE stagetimer_requests_total counter\n");
    for (int outcome = 0; outcome < 3; outcome++) {
        stagetimer_put_series_(&out, &digest, "stagetimer_requests_total", "outcome",
                               stagetimer_outcome_name_(outcome));
        stagetimer_put_sample_(&out, digest.outcomes[outcome], 0);
    }
    stagetimer_put_(&out, "# HELP stagetimer_dropped_total Detail that was lost to a limit.\n# TYPE "
                          "stagetimer_dropped_total counter\n");
    for (int reason = 0; reason < STAGETIMER_DROPS_; reason++) {
        stagetimer_put_series_(&out, &digest, "stagetimer_dropped_total", "reason", reasons[reason]);
        stagetimer_put_sample_(&out, STAGETIMER_LOAD_(timer->shared->dropped[reason]), 0);
    }
    free(digest.rows);
    return stagetimer_terminate_(&out);
}

/* ==== src/timers.h ==== */
/* Getting a timer, configuring it, and starting its profile. */

/* ==== src/engine.h ==== */
/* This file's copy of the engine: offered to the process when the file first names or creates a timer or
 * starts a profile, and withdrawn if its library is unloaded. */

/* ==== src/profile/requests.h ==== */
/* What happens as a request begins and ends, most of it asked for by variables: profiles with no code, and
 * the performance log. A timer reads those variables at its first request. */

/* ==== src/profile/flight.h ==== */
/* The flight recorder: every request records into recycled memory, and only a slow or failed one is written.
 */

/* ==== src/profile/stop.h ==== */
/* Stopping a profile, and what can be done with it afterwards. Files are written with no lock held, so
 * other requests keep running. */

/* ==== src/profile/capture.h ==== */
/* A vendor's capture beside a profile. The caller has made the profile `busy`. */

/* ==== src/profile/output.h ==== */
/* A profile's files: their names, and writing each without regard to whether the others failed. */

/* ==== src/profile/ops_table.h ==== */
/* The op table, with PyTorch's columns. */

/* ==== src/profile/ops.h ==== */
/* The op aggregator, for the header and the command alike. Plain events go into a tree of call paths:
 * stagetimer_child_ finds an event's path and stagetimer_ops_add_ counts it. After stagetimer_ops_finish_
 * the op table, the stacks and the workbook read it. */

typedef struct {
    stagetimer_tree_ tree;
    const char *device; /* names the device columns; NULL leaves them out */
} stagetimer_ops_;

/* A sorted grouping. Its rows are tree.nodes[0] to tree.nodes[count - 1]. */
typedef struct {
    stagetimer_tree_ tree;
    size_t count;
} stagetimer_rows_;

/* An event's device time includes that of the events inside it, as its host time does. */
static inline void stagetimer_ops_add_(stagetimer_tree_ *tree, uint32_t path, uint64_t host_ns,
                                       uint64_t device_ns) {
    if (path) {
        tree->nodes[path].totals.calls++;
        tree->nodes[path].totals.total += host_ns;
        tree->nodes[path].totals.device_ns += device_ns;
    }
}

/* Derives the self times. A scope that was not timed on the device gets the sum of those inside it. */
STAGETIMER_COLD_ void stagetimer_ops_finish_(stagetimer_tree_ *tree) {
    for (uint32_t at = 1; at < tree->count; at++) {
        tree->nodes[at].totals.self = 0;
        tree->nodes[at].totals.self_device_ns = 0;
    }
    /* Children come first this way, and leave their sums in their parent's self fields. */
    for (uint32_t at = tree->count; at-- > 2;) {
        stagetimer_totals_ *totals = &tree->nodes[at].totals;
        stagetimer_totals_ *parent = &tree->nodes[tree->nodes[at].parent].totals;
        totals->device_ns = STAGETIMER_MAX_(totals->device_ns, totals->self_device_ns);
        totals->self = stagetimer_minus_(totals->total, totals->self);
        totals->self_device_ns = totals->device_ns - totals->self_device_ns;
        parent->self += totals->total;
        parent->self_device_ns += totals->device_ns;
    }
}

/* Largest key first; `order` holds it. */
static inline int stagetimer_compare_ops_(const void *a, const void *b) {
    const stagetimer_node_ *left = (const stagetimer_node_ *)a;
    const stagetimer_node_ *right = (const stagetimer_node_ *)b;
    if (left->order != right->order) {
        return left->order > right->order ? -1 : 1;
    }
    if (left->totals.self != right->totals.self) {
        return left->totals.self > right->totals.self ? -1 : 1;
    }
    return left->path < right->path ? -1 : 1;
}

/* Returns false without memory. The caller frees rows->tree either way. */
STAGETIMER_COLD_ bool stagetimer_ops_rows_(stagetimer_rows_ *rows, stagetimer_ops_ *ops,
                                           stagetimer_grouping by, stagetimer_sort sort) {
    memset(rows, 0, sizeof *rows);
    if (!stagetimer_group_(&rows->tree, &ops->tree, by)) {
        return false;
    }
    for (uint32_t at = 2; at < rows->tree.count; at++) {
        const stagetimer_totals_ *row = &rows->tree.nodes[at].totals;
        const uint64_t keys[] = {row->self_device_ns, row->self,      row->total,
                                 row->self_device_ns, row->device_ns, row->calls};
        rows->tree.nodes[at].order = keys[sort];
    }
    rows->count = stagetimer_sort_rows_(&rows->tree, stagetimer_compare_ops_);
    return true;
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

STAGETIMER_COLD_ void stagetimer_ops_headings_(stagetimer_table_ *table, const char *device) {
    static const char *const around[][2] = {
        {"Self ", " %"}, {"Self ", ""}, {"", " total %"}, {"", " total"}, {"", " time avg"}};
    for (size_t i = 0; i < STAGETIMER_COUNT_(around); i++) {
        stagetimer_text_ *cell = stagetimer_cell_(table, STAGETIMER_BOLD_, around[i][0]);
        const size_t start = cell->used;
        stagetimer_put_visible_(cell, device);
        for (size_t at = start; at < cell->used; at++) {
            cell->data[at] =
                (char)(cell->data[at] - (cell->data[at] >= 'a' && cell->data[at] <= 'z' ? 32 : 0));
        }
        stagetimer_put_(cell, around[i][1]);
    }
}

STAGETIMER_COLD_ void stagetimer_ops_times_(stagetimer_table_ *table, uint64_t self_ns, uint64_t total_ns,
                                            uint64_t calls, uint64_t all_ns) {
    stagetimer_put_percent_(stagetimer_cell_(table, STAGETIMER_PLAIN_, ""), self_ns, all_ns);
    stagetimer_duration_cell_(table, STAGETIMER_PLAIN_, self_ns);
    stagetimer_put_percent_(stagetimer_cell_(table, STAGETIMER_PLAIN_, ""), total_ns, all_ns);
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

static inline void stagetimer_ops_footer_(stagetimer_text_ *out, const stagetimer_ops_ *ops,
                                          const stagetimer_totals_ *all, size_t hidden_rows) {
    if (hidden_rows) {
        stagetimer_put_(out, STAGETIMER_ELLIPSIS_ " and ");
        stagetimer_put_count_(out, hidden_rows);
        stagetimer_put_(out, " more\n");
    }
    stagetimer_put_(out, "Self time in all: ");
    stagetimer_put_duration_(out, all->self);
    stagetimer_put_(out, " on the CPU");
    if (ops->device) {
        stagetimer_put_(out, ", ");
        stagetimer_put_duration_(out, all->self_device_ns);
        stagetimer_put_(out, " on ");
        stagetimer_put_visible_(out, ops->device);
    }
    stagetimer_put_(out, "\n");
}

STAGETIMER_COLD_ void stagetimer_put_ops_table_(stagetimer_text_ *out, stagetimer_ops_ *ops,
                                                const stagetimer_ops_desc *desc, bool colour) {
    static const char *const details[] = {"", "Input Shapes", "Stack"};
    stagetimer_rows_ rows;
    if (!stagetimer_ops_rows_(&rows, ops, desc->by, desc->sort)) {
        out->error = ENOMEM;
    }
    stagetimer_node_ all;
    memset(&all, 0, sizeof all);
    for (size_t i = 0; i < rows.count; i++) {
        stagetimer_sum_(&all, &rows.tree.nodes[i].totals, 0, true);
    }
    const size_t columns = ops->device ? 13 : 8;
    stagetimer_table_ table = stagetimer_new_table_(columns, 1U | 1U << (columns - 1));
    stagetimer_cell_(&table, STAGETIMER_BOLD_, "Name");
    stagetimer_ops_headings_(&table, "CPU");
    if (ops->device) {
        stagetimer_ops_headings_(&table, ops->device);
    }
    stagetimer_cell_(&table, STAGETIMER_BOLD_, "# of Calls");
    stagetimer_cell_(&table, STAGETIMER_BOLD_, details[desc->by]);
    const size_t limit = desc->limit ? desc->limit : 50;
    const size_t shown = STAGETIMER_MIN_(rows.count, limit);
    for (size_t i = 0; i < shown; i++) {
        const stagetimer_totals_ *row = &rows.tree.nodes[i].totals;
        const uint32_t path = rows.tree.nodes[i].path;
        stagetimer_put_fitted_(stagetimer_cell_(&table, STAGETIMER_PLAIN_, ""),
                               stagetimer_op_name_(ops, path), 55);
        stagetimer_ops_times_(&table, row->self, row->total, row->calls, all.totals.self);
        if (ops->device) {
            stagetimer_ops_times_(&table, row->self_device_ns, row->device_ns, row->calls,
                                  all.totals.self_device_ns);
        }
        stagetimer_put_count_(stagetimer_cell_(&table, STAGETIMER_PLAIN_, ""), row->calls);
        stagetimer_ops_detail_(&table, ops, path, desc->by);
    }
    stagetimer_put_table_(out, &table, colour);
    stagetimer_ops_footer_(out, ops, &all.totals, rows.count - shown);
    stagetimer_tree_free_(&rows.tree);
}

/* ==== src/profile/order.h ==== */
/* Puts a finished recording in the order that viewers need, and its device time on the host's clock. */

/* ==== src/profile/recording.h ==== */
/* A recording: the events of one trace, kept compact and within a budget. What does not fit is summed by
 * path instead, so the totals stay exact. */

typedef enum { STAGETIMER_NOTE_STEP_ = 1, STAGETIMER_NOTE_REQUEST_, STAGETIMER_NOTE_BATCH_ } stagetimer_note_;

/* One thread's events, in the order they ended until they are sorted. */
typedef struct {
    uint64_t thread;
    char name[32];
    stagetimer_event_ *events;
    size_t count, capacity;
    int64_t kept_until; /* where the last event that fitted ends */
} stagetimer_track_;

/* A scope's time on the device. With path 0 it only ties the two clocks together. */
typedef struct {
    uint64_t thread;
    uint64_t enqueued, host_start; /* ticks */
    int64_t at_ns, ns;             /* on the device's clock, until it is moved to the host's */
    int64_t offset_ns;
    uint64_t order; /* of the scopes' ends */
    uint32_t path;
} stagetimer_slice_;

typedef struct {
    const stagetimer_name_ *name;
    uint64_t start, end, request;
    char *id; /* owned; may be NULL */
} stagetimer_crossing_;

typedef struct {
    uint64_t calls, ticks, device_ns;
} stagetimer_extra_;

/* All the recordings of a profile draw on one. */
typedef struct {
    size_t used, limit;
} stagetimer_budget_;

typedef struct stagetimer_recording_ {
    stagetimer_budget_ *budget;
    size_t bytes;
    uint64_t origin, wall_ns; /* the same moment, in ticks and since 1970 */
    int64_t length;           /* ticks; INT64_MAX until it ends */
    int64_t full_at;          /* likewise, until the budget runs out */
    double rate;
    uint64_t dropped;
    bool sorted;
    bool starved, inexact; /* memory ran out for some events; even for their totals */
    size_t track_count, slice_count, crossing_count;
    /* Kept when it is recycled: */
    stagetimer_track_ *tracks;
    stagetimer_slice_ *slices;
    stagetimer_crossing_ *crossings;
    stagetimer_extra_ *extras; /* by path: dropped events, and all device time */
    size_t track_capacity, slice_capacity, crossing_capacity, extra_capacity;
    size_t kept_bytes; /* of all that, when it was last recycled */
    struct stagetimer_recording_ *next, *next_spare;
    stagetimer *request;
} stagetimer_recording_;

static inline uint32_t stagetimer_event_path_(stagetimer_event_ event) {
    return (uint32_t)((event.start & 1023) << 10 | (event.length & 1023));
}

/* An event's ends in ticks since the origin, clipped to the recording. False if it is wholly outside. */
static inline bool stagetimer_event_ends_(const stagetimer_recording_ *recording, stagetimer_event_ event,
                                          int64_t *start, int64_t *end) {
    const int64_t first = (int64_t)(event.start - (recording->origin << 10)) >> 10;
    const int64_t last = first + (int64_t)(event.length >> 10);
    *start = STAGETIMER_MAX_(first, 0);
    *end = STAGETIMER_MIN_(last, recording->length);
    return *start <= *end;
}

static inline int64_t stagetimer_recorded_ns_(const stagetimer_recording_ *recording, int64_t ticks) {
    return (int64_t)stagetimer_to_ns_((uint64_t)ticks, recording->rate);
}

/* Takes from the budget. Its last sixteenth is for the scopes that are open when the rest runs out. */
static inline bool stagetimer_afford_(stagetimer_recording_ *recording, size_t bytes, bool from_reserve) {
    stagetimer_budget_ *budget = recording->budget;
    if (budget->used + bytes > budget->limit - (from_reserve ? 0 : budget->limit / 16) ||
        (!from_reserve && recording->full_at != INT64_MAX)) {
        return false;
    }
    budget->used += bytes;
    recording->bytes += bytes;
    return true;
}

/* Passes on an allocation's result, so that its failure is not taken for the budget's. */
static inline void *stagetimer_obtained_(stagetimer_recording_ *recording, void *memory) {
    recording->starved = recording->starved || !memory;
    return memory;
}

/* Like stagetimer_grow_, for arrays whose unused items must be zero. */
STAGETIMER_COLD_ void *stagetimer_grow_zeroed_(void *items, size_t *capacity, size_t count,
                                               size_t item_size) {
    const size_t before = *capacity;
    char *grown = (char *)stagetimer_grow_(items, capacity, count, item_size);
    if (grown) {
        memset(grown + before * item_size, 0, (*capacity - before) * item_size);
    }
    return grown;
}

STAGETIMER_SHARED_ void stagetimer_add_extra_(stagetimer_recording_ *recording, uint32_t path,
                                              stagetimer_extra_ extra) {
    void *extras =
        path < recording->extra_capacity
            ? recording->extras
            : stagetimer_grow_zeroed_(recording->extras, &recording->extra_capacity, path, sizeof extra);
    if (!extras) {
        recording->starved = recording->inexact = true;
        return;
    }
    recording->extras = (stagetimer_extra_ *)extras;
    recording->extras[path].calls += extra.calls;
    recording->extras[path].ticks += extra.ticks;
    recording->extras[path].device_ns += extra.device_ns;
}

/* Only recent tracks are searched, or short-lived threads would make this quadratic. An older one just
 * continues in a new one. */
static inline stagetimer_track_ *stagetimer_find_track_(const stagetimer_recording_ *recording,
                                                        const stagetimer_thread_ *thread) {
    for (size_t i = recording->track_count; i-- > 0 && recording->track_count - i < 1024;) {
        if (recording->tracks[i].thread == thread->serial) {
            return &recording->tracks[i];
        }
    }
    return NULL;
}

/* The thread's track, with room for `count` more events; NULL without memory or budget. */
STAGETIMER_SHARED_ stagetimer_track_ *stagetimer_track_for_(stagetimer_recording_ *recording,
                                                            const stagetimer_thread_ *thread, size_t count) {
    stagetimer_track_ *track = stagetimer_find_track_(recording, thread);
    if (!track) {
        void *tracks =
            stagetimer_afford_(recording, sizeof *track, true)
                ? stagetimer_obtained_(recording,
                                       stagetimer_grow_zeroed_(recording->tracks, &recording->track_capacity,
                                                               recording->track_count, sizeof *track))
                : NULL;
        if (!tracks) {
            return NULL;
        }
        recording->tracks = (stagetimer_track_ *)tracks;
        track = &recording->tracks[recording->track_count++];
        track->thread = thread->serial;
        track->count = 0;
        track->kept_until = 0;
        memcpy(track->name, thread->name, sizeof track->name);
    }
    if (track->count + count > track->capacity) {
        /* Doubling, but never past what the budget could still pay for. */
        const size_t affordable =
            (recording->budget->limit - recording->budget->used) / sizeof *track->events;
        const size_t capacity = track->count + count + STAGETIMER_MIN_(track->count, affordable);
        void *events =
            stagetimer_obtained_(recording, realloc(track->events, capacity * sizeof *track->events));
        if (!events) {
            return NULL;
        }
        track->events = (stagetimer_event_ *)events;
        track->capacity = capacity;
    }
    return track;
}

static inline bool stagetimer_append_(stagetimer_recording_ *recording, const stagetimer_thread_ *thread,
                                      const stagetimer_event_ *events, size_t count, bool from_reserve) {
    stagetimer_track_ *track = stagetimer_afford_(recording, count * sizeof *events, from_reserve)
                                   ? stagetimer_track_for_(recording, thread, count)
                                   : NULL;
    if (track) {
        memcpy(track->events + track->count, events, count * sizeof *events);
        track->count += count;
    }
    if (track && !from_reserve) {
        int64_t start = 0;
        while (!stagetimer_event_path_(events[--count])) {
        }
        stagetimer_event_ends_(recording, events[count], &start, &track->kept_until);
    }
    return track != NULL;
}

/* Adds a thread's events, and returns how many were dropped. Past the budget only the scopes that were open
 * at that moment are kept, so that every kept event has its parents. */
STAGETIMER_SHARED_ uint64_t stagetimer_record_(stagetimer_recording_ *recording,
                                               const stagetimer_thread_ *thread,
                                               const stagetimer_event_ *events, size_t count) {
    const uint64_t before = recording->dropped;
    if (!count || stagetimer_append_(recording, thread, events, count, false)) {
        return 0;
    }
    const stagetimer_track_ *track = stagetimer_find_track_(recording, thread);
    int64_t kept_until = track ? track->kept_until : 0;
    for (size_t at = 0, size = 1; at < count; at += size) {
        int64_t start = 0;
        int64_t end = 0;
        for (size = 1; at + size < count && !stagetimer_event_path_(events[at + size]);) {
            size++;
        }
        if (!stagetimer_event_ends_(recording, events[at], &start, &end)) {
            continue;
        }
        if (stagetimer_append_(recording, thread, events + at, size, false)) {
            kept_until = end;
            continue;
        }
        recording->full_at = recording->full_at == INT64_MAX ? end : recording->full_at;
        const bool was_open = start < kept_until || (start < recording->full_at && recording->full_at < end);
        if (!was_open || !stagetimer_append_(recording, thread, events + at, size, true)) {
            const stagetimer_extra_ extra = {1, (uint64_t)(end - start), 0};
            stagetimer_add_extra_(recording, stagetimer_event_path_(events[at]), extra);
            recording->dropped++;
        }
    }
    return recording->dropped - before;
}

/* These two return how many events were dropped. */
STAGETIMER_COLD_ uint64_t stagetimer_record_slice_(stagetimer_recording_ *recording,
                                                   const stagetimer_slice_ *slice) {
    const stagetimer_extra_ extra = {0, 0, (uint64_t)slice->ns};
    stagetimer_add_extra_(recording, slice->path, extra);
    void *slices =
        stagetimer_afford_(recording, sizeof *slice, false)
            ? stagetimer_obtained_(recording, stagetimer_grow_(recording->slices, &recording->slice_capacity,
                                                               recording->slice_count, sizeof *slice))
            : NULL;
    if (!slices) {
        recording->dropped += slice->path != 0;
        return slice->path != 0;
    }
    recording->slices = (stagetimer_slice_ *)slices;
    recording->slices[recording->slice_count++] = *slice;
    return 0;
}

STAGETIMER_COLD_ uint64_t stagetimer_record_crossing_(stagetimer_recording_ *recording,
                                                      stagetimer_crossing_ crossing, const char *id) {
    const size_t id_size = *id ? strlen(id) + 1 : 0;
    void *crossings =
        stagetimer_afford_(recording, sizeof crossing + id_size, false)
            ? stagetimer_obtained_(recording,
                                   stagetimer_grow_(recording->crossings, &recording->crossing_capacity,
                                                    recording->crossing_count, sizeof crossing))
            : NULL;
    if (!crossings) {
        recording->dropped++;
        return 1;
    }
    crossing.id = id_size ? (char *)stagetimer_obtained_(recording, malloc(id_size)) : NULL;
    if (crossing.id) {
        memcpy(crossing.id, id, id_size);
    }
    recording->crossings = (stagetimer_crossing_ *)crossings;
    recording->crossings[recording->crossing_count++] = crossing;
    return 0;
}

/* Empties a recording and returns its bytes to the budget. It keeps its memory. */
STAGETIMER_SHARED_ void stagetimer_restart_(stagetimer_recording_ *recording, stagetimer_budget_ *budget,
                                            uint64_t origin, uint64_t wall_ns) {
    for (size_t i = 0; i < recording->crossing_count; i++) {
        free(recording->crossings[i].id);
    }
    if (recording->extras) {
        memset(recording->extras, 0, recording->extra_capacity * sizeof *recording->extras);
    }
    budget->used -= recording->bytes;
    memset(recording, 0, offsetof(stagetimer_recording_, tracks));
    recording->budget = budget;
    recording->origin = origin;
    recording->wall_ns = wall_ns;
    recording->length = recording->full_at = INT64_MAX;
}

/* Frees the memory of a recording that has been emptied. */
STAGETIMER_COLD_ void stagetimer_shrink_(stagetimer_recording_ *recording) {
    for (size_t i = 0; i < recording->track_capacity; i++) {
        free(recording->tracks[i].events);
    }
    free(recording->tracks);
    free(recording->slices);
    free(recording->crossings);
    free(recording->extras);
    memset(&recording->tracks, 0,
           offsetof(stagetimer_recording_, next) - offsetof(stagetimer_recording_, tracks));
}

/* Adds the recording's totals to a copy of the profile's paths. */
STAGETIMER_BULK_ void stagetimer_aggregate_(stagetimer_tree_ *tree, const stagetimer_recording_ *recording) {
    for (size_t i = 0; i < recording->track_count; i++) {
        const stagetimer_track_ *track = &recording->tracks[i];
        for (size_t at = 0; at < track->count; at++) {
            int64_t start = 0;
            int64_t end = 0;
            if (stagetimer_event_ends_(recording, track->events[at], &start, &end)) {
                const int64_t ns =
                    stagetimer_recorded_ns_(recording, end) - stagetimer_recorded_ns_(recording, start);
                stagetimer_ops_add_(tree, stagetimer_event_path_(track->events[at]), (uint64_t)ns, 0);
            }
        }
    }
    for (uint32_t path = 2; path < recording->extra_capacity && path < tree->count; path++) {
        tree->nodes[path].totals.calls += recording->extras[path].calls;
        tree->nodes[path].totals.total += stagetimer_to_ns_(recording->extras[path].ticks, recording->rate);
        tree->nodes[path].totals.device_ns += recording->extras[path].device_ns;
    }
    stagetimer_ops_finish_(tree);
}

static inline bool stagetimer_encloses_(const stagetimer_tree_ *paths, stagetimer_event_ outer,
                                        stagetimer_event_ inner) {
    const int64_t lead = (int64_t)((inner.start >> 10 << 10) - (outer.start >> 10 << 10));
    return lead >= 0 && paths->nodes[stagetimer_event_path_(outer)].depth <
                            paths->nodes[stagetimer_event_path_(inner)].depth;
}

/* From the order of ends to the order of starts, parents first, in place and in one pass. Read backwards, a
 * parent comes before its children; it waits on a stack, with its notes, until they have all been moved. */
STAGETIMER_BULK_ void stagetimer_sort_track_(stagetimer_track_ *track, const stagetimer_tree_ *paths) {
    stagetimer_event_ waiting[(STAGETIMER_MAX_FRAMES_ + 1) * (1 + STAGETIMER_MAX_NOTES_)];
    stagetimer_event_ *events = track->events;
    size_t held = 0;
    size_t out = track->count;
    for (size_t end = track->count; end || held;) {
        size_t at = end;
        while (at && !stagetimer_event_path_(events[--at])) {
        }
        if (held && (!end || !stagetimer_encloses_(paths, waiting[held - 1], events[at]))) {
            do {
                events[--out] = waiting[--held];
            } while (held && !stagetimer_event_path_(waiting[held - 1]));
            continue;
        }
        while (end > at) {
            waiting[held++] = events[--end];
        }
    }
}

static inline int stagetimer_by_enqueue_(const void *a, const void *b) {
    const int64_t lead =
        (int64_t)(((const stagetimer_slice_ *)a)->enqueued - ((const stagetimer_slice_ *)b)->enqueued);
    return (lead > 0) - (lead < 0);
}

/* By thread, and then in the order that the scopes ended. */
static inline int stagetimer_by_thread_(const void *a, const void *b) {
    const stagetimer_slice_ *left = (const stagetimer_slice_ *)a;
    const stagetimer_slice_ *right = (const stagetimer_slice_ *)b;
    if (left->thread != right->thread) {
        return left->thread < right->thread ? -1 : 1;
    }
    return left->order < right->order ? -1 : 1;
}

static inline int64_t stagetimer_since_origin_ns_(const stagetimer_recording_ *recording, uint64_t ticks) {
    const int64_t since = (int64_t)(ticks - recording->origin);
    return since < 0 ? -stagetimer_recorded_ns_(recording, -since)
                     : stagetimer_recorded_ns_(recording, since);
}

/* A marker is reached no earlier than it was enqueued, and on an idle queue no later. So the offset between
 * the clocks is the largest that any nearby marker demands, "nearby" allowing for 125 ppm of drift. */
static inline void stagetimer_align_slices_(stagetimer_recording_ *recording) {
    stagetimer_slice_ *slices = recording->slices;
    const size_t count = recording->slice_count;
    qsort(slices, count, sizeof *slices, stagetimer_by_enqueue_);
    for (size_t i = 0; i < count; i++) {
        slices[i].offset_ns = stagetimer_since_origin_ns_(recording, slices[i].enqueued) - slices[i].at_ns;
    }
    for (size_t pass = 1; pass < 2 * count - 1; pass++) {
        const stagetimer_slice_ *from = &slices[pass < count ? pass - 1 : 2 * count - 1 - pass];
        stagetimer_slice_ *to = &slices[pass < count ? pass : 2 * count - 2 - pass];
        const int64_t demanded = from->offset_ns - llabs(to->at_ns - from->at_ns) / 8000;
        to->offset_ns = STAGETIMER_MAX_(to->offset_ns, demanded);
    }
    for (size_t i = 0; i < count; i++) {
        const int64_t host_ns =
            STAGETIMER_MAX_(stagetimer_since_origin_ns_(recording, slices[i].host_start), 0);
        slices[i].at_ns = STAGETIMER_MAX_(slices[i].at_ns + slices[i].offset_ns, host_ns);
    }
}

static inline int stagetimer_by_start_(const void *a, const void *b) {
    const stagetimer_slice_ *left = (const stagetimer_slice_ *)a;
    const stagetimer_slice_ *right = (const stagetimer_slice_ *)b;
    if (left->thread != right->thread) {
        return left->thread < right->thread ? -1 : 1;
    }
    if (left->host_start != right->host_start) {
        return (int64_t)(left->host_start - right->host_start) < 0 ? -1 : 1;
    }
    return left->offset_ns < right->offset_ns ? -1 : 1;
}

/* Rounding, and a new offset, can make slices overlap by a hair. Going backwards, each is fitted into its
 * parent and in front of its next sibling, moving rather than shrinking where there is room. */
static inline void stagetimer_nest_slices_(stagetimer_recording_ *recording, const stagetimer_tree_ *paths) {
    struct {
        const stagetimer_slice_ *slice;
        int64_t free_until;
    } open[STAGETIMER_MAX_FRAMES_ + 2] = {{NULL, 0}};
    stagetimer_slice_ *slices = recording->slices;
    size_t depth = 0;
    qsort(slices, recording->slice_count, sizeof *slices, stagetimer_by_thread_);
    for (size_t i = recording->slice_count; i-- > 0 && slices[i].path;) {
        stagetimer_slice_ *slice = &slices[i];
        if (i + 1 == recording->slice_count || slice->thread != slice[1].thread) {
            depth = 0;
            open[0].free_until = INT64_MAX;
        }
        while (depth && (paths->nodes[open[depth].slice->path].depth >= paths->nodes[slice->path].depth ||
                         (int64_t)(slice->host_start - open[depth].slice->host_start) < 0)) {
            depth--;
        }
        /* Not before its scope starts on the host: viewers drop an arrow that points backwards. */
        const int64_t host_ns = stagetimer_since_origin_ns_(recording, slice->host_start);
        const int64_t earliest = STAGETIMER_MAX_(depth ? open[depth].slice->at_ns : 0,
                                                 STAGETIMER_MIN_(host_ns, open[depth].free_until));
        slice->at_ns =
            STAGETIMER_MAX_(STAGETIMER_MIN_(slice->at_ns, open[depth].free_until - slice->ns), earliest);
        slice->ns = STAGETIMER_MIN_(slice->ns, open[depth].free_until - slice->at_ns);
        slice->offset_ns = slice->at_ns * 512 + (int64_t)depth; /* from here on, only a key to sort by */
        open[depth++].free_until = slice->at_ns;
        open[depth].slice = slice;
        open[depth].free_until = slice->at_ns + slice->ns;
    }
    qsort(slices, recording->slice_count, sizeof *slices, stagetimer_by_start_);
}

STAGETIMER_COLD_ void stagetimer_sort_recording_(stagetimer_recording_ *recording,
                                                 const stagetimer_tree_ *paths) {
    for (size_t i = 0; i < recording->track_count && !recording->sorted; i++) {
        stagetimer_sort_track_(&recording->tracks[i], paths);
    }
    if (recording->slice_count && !recording->sorted) {
        stagetimer_align_slices_(recording);
        stagetimer_nest_slices_(recording, paths);
    }
    recording->sorted = true;
}

/* ==== src/profile/recorder.h ==== */
/* A running profile, and how threads' scopes get into it. Threads learn of it through the epoch, and buffer
 * their events; it visits them only to stop. Its fields are under the mutex unless they say otherwise. */

/* ==== src/base/file.h ==== */
/* Output files. Each is written under a temporary name, read back, and only then given its own, so it
 * appears complete or not at all. Functions return 0 or an errno. */

enum { STAGETIMER_PATH_SIZE_ = 4096, STAGETIMER_BLOCK_SIZE_ = 1 << 16 };

struct stagetimer_file_;

/* How text becomes a file's bytes, and how those are checked. */
typedef struct {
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

STAGETIMER_COLD_ int stagetimer_write_all_(int descriptor, const char *bytes, size_t count) {
    while (count) {
        const ssize_t written = write(descriptor, bytes, count);
        if (written > 0) {
            bytes += written;
            count -= (size_t)written;
        } else if (written == 0 || errno != EINTR) {
            return written ? errno : EIO;
        }
    }
    return 0;
}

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
STAGETIMER_BULK_ uint64_t stagetimer_checksum_(uint64_t before, char *block, size_t count) {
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
        file->descriptor = open(file->temporary, O_WRONLY | O_CREAT | O_EXCL | STAGETIMER_CLOEXEC_, 0666);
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

typedef struct stagetimer_profile_ {
    size_t refs;
    stagetimer_settings_ *settings; /* counted; constant, as are the next eight */
    const stagetimer_engine_ *starter;
    stagetimer_profile_desc desc; /* with its defaults filled in */
    const stagetimer_codec_ *codec;
    unsigned rank, world_size;
    uint64_t serial;
    char id[STAGETIMER_NAME_SIZE_];
    char suffix[64]; /* the capture's */
    bool recording;
    bool busy;      /* a thread is starting or stopping it, and has the next four fields to itself */
    bool capturing; /* its capture has started and not stopped */
    stagetimer_status capture_status;
    char capture_path[STAGETIMER_PATH_SIZE_]; /* temporary; "" if there is no file */
    char folder[STAGETIMER_PATH_SIZE_];
    bool inherited;      /* from before a fork */
    bool from_variables; /* STAGETIMER_PROFILE started it */
    stagetimer *follows; /* counted: the one request that it records, if there is one */
    /* The step window: */
    uint64_t steps_seen, loop_steps;
    int64_t step_index;
    const stagetimer_lane_ *stepper; /* the lane whose open step is being recorded */
    stagetimer_tree_ paths;          /* once it has stopped, with their totals */
    stagetimer_budget_ budget;
    stagetimer_recording_ whole;
    unsigned unwritten; /* outputs that failed, and wait for stagetimer_profile_save */
    bool has_device;    /* it has device times */
    /* The flight recorder, which gives each request a recording: */
    stagetimer_recording_ *flights, *spare_flights;
    size_t kept_bytes;
    unsigned files;
} stagetimer_profile_;

static inline bool stagetimer_is_flight_(const stagetimer_profile_ *profile) {
    return profile->desc.slower_than_ns != 0;
}

/* The profile that is recording the lane's pipeline, if it is on the same clock. */
static inline stagetimer_profile_ *stagetimer_profile_of_locked_(const stagetimer_lane_ *lane) {
    stagetimer_profile_ *profile = lane ? lane->target->shared->profile : NULL;
    return profile && profile->recording && profile->settings->desc.now_ns == lane->settings->desc.now_ns
               ? profile
               : NULL;
}

/* Whether a scope that begins in the lane now is recorded. */
static inline bool stagetimer_traces_locked_(const stagetimer_profile_ *profile,
                                             const stagetimer_lane_ *lane) {
    if (stagetimer_is_flight_(profile)) {
        return lane->target->role != STAGETIMER_UNATTRIBUTED_;
    }
    return (!profile->desc.steps || profile->stepper) &&
           (!profile->follows || stagetimer_serves_(lane, profile->follows));
}

STAGETIMER_SHARED_ uint32_t stagetimer_extend_locked_(stagetimer_profile_ *profile, uint32_t parent,
                                                      const stagetimer_name_ *name) {
    const stagetimer *timer = profile->settings->timer;
    name = stagetimer_affordable_(timer, &profile->paths, parent, name);
    const uint32_t path =
        stagetimer_child_(&profile->paths, parent, name, stagetimer_other_for_(timer->state, name));
    if (!path || profile->paths.nodes[path].name != name) {
        stagetimer_raise_(timer, profile->paths.count < STAGETIMER_MAX_PATHS_ ? STAGETIMER_DROP_MEMORY_
                                                                              : STAGETIMER_DROP_PATH_);
    }
    return path;
}

/* The path of the pipeline's scopes on a thread, up to `last`. */
STAGETIMER_SHARED_ uint32_t stagetimer_path_locked_(stagetimer_profile_ *profile,
                                                    const stagetimer_thread_ *thread,
                                                    const stagetimer_frame_ *last) {
    uint32_t path = STAGETIMER_ROOT_;
    for (const stagetimer_frame_ *frame = thread->frames + 1; frame <= last; frame++) {
        if (!(frame->flags & STAGETIMER_NOT_SCOPE_) &&
            frame->lane->target->pipeline == profile->settings->timer) {
            path = stagetimer_extend_locked_(profile, path, frame->lane->tree.nodes[frame->node].name);
        }
    }
    return path;
}

STAGETIMER_SHARED_ uint32_t stagetimer_next_path_(stagetimer_thread_ *thread, const stagetimer_name_ *name) {
    stagetimer_lock_(thread->state);
    stagetimer_profile_ *profile = stagetimer_profile_of_locked_(thread->lane);
    uint32_t path = 0;
    if (profile && profile->serial == thread->lane->profile) {
        const uint32_t parent =
            thread->top->path ? thread->top->path : stagetimer_path_locked_(profile, thread, thread->top);
        path = stagetimer_extend_locked_(profile, parent, name);
    }
    stagetimer_unlock_(thread->state);
    return path;
}

/* The path of a scope that was open when the profile started. It is recorded from there on, clipped. */
static inline uint32_t stagetimer_late_path_locked_(stagetimer_profile_ *profile,
                                                    const stagetimer_thread_ *thread,
                                                    const stagetimer_frame_ *frame) {
    const bool traced = profile && !profile->desc.steps && stagetimer_traces_locked_(profile, frame->lane);
    return traced ? stagetimer_path_locked_(profile, thread, frame) : 0;
}

static inline uint64_t stagetimer_serial_of_(const stagetimer_profile_ *profile) {
    return profile ? profile->serial : 0;
}

STAGETIMER_SHARED_ void stagetimer_retrace_frames_locked_(stagetimer_thread_ *thread) {
    stagetimer_frame_ *const first =
        thread->traced_at == thread->state->epoch ? thread->top : thread->frames + 1;
    for (stagetimer_frame_ *frame = first; frame <= thread->top; frame++) {
        stagetimer_profile_ *profile = stagetimer_profile_of_locked_(frame->lane);
        if (frame->lane && !(frame->flags & STAGETIMER_NOT_SCOPE_) &&
            frame->lane->profile != stagetimer_serial_of_(profile)) {
            frame->path = stagetimer_late_path_locked_(profile, thread, frame);
            frame->flags |= STAGETIMER_ANNOUNCES_;
        }
    }
    for (stagetimer_frame_ *frame = first; frame <= thread->top; frame++) {
        if (frame->lane) {
            frame->lane->profile = stagetimer_serial_of_(stagetimer_profile_of_locked_(frame->lane));
        }
    }
    const stagetimer_profile_ *profile = stagetimer_profile_of_locked_(thread->lane);
    thread->tracing = thread->must_announce = profile && stagetimer_traces_locked_(profile, thread->lane);
    thread->wants_shapes = thread->tracing && !profile->desc.omit_shapes;
}

/* A scope's event, and its notes. Returns how many that makes. */
STAGETIMER_SHARED_ uint32_t stagetimer_describe_(stagetimer_event_ *events, const stagetimer_frame_ *frame,
                                                 uint32_t path, uint64_t end) {
    const stagetimer_lane_ *lane = frame->lane;
    uint32_t count = 0;
    events[count++] = stagetimer_pack_(frame->start, stagetimer_minus_(end, frame->start), path);
    if (frame->flags & STAGETIMER_IS_STEP_) {
        events[count++] = stagetimer_pack_(STAGETIMER_NOTE_STEP_, (uint64_t)frame->step, 0);
    }
    if (frame->flags & STAGETIMER_ANNOUNCES_ || path != frame->path) {
        const bool batch = lane->target->role == STAGETIMER_BATCH_;
        const uint64_t value = batch                                  ? lane->link_count - 1
                               : stagetimer_is_request_(lane->target) ? lane->number
                                                                      : 0;
        events[count++] =
            stagetimer_pack_(batch ? STAGETIMER_NOTE_BATCH_ : STAGETIMER_NOTE_REQUEST_, value, 0);
    }
    return count;
}

/* The `i`th recording that work for `target` may go to. A batch's work goes into a profile once, and into the
 * flight recording of each member. There are no more than the target's members plus one. */
static inline stagetimer_recording_ *stagetimer_destination_locked_(stagetimer_profile_ *profile,
                                                                    const stagetimer *target, size_t i) {
    if (!stagetimer_is_flight_(profile)) {
        return i ? NULL : &profile->whole;
    }
    return i ? target->members[i - 1]->recording : target->recording;
}

static inline void stagetimer_count_drops_(const stagetimer *timer, const stagetimer_recording_ *recording,
                                           uint64_t dropped) {
    if (dropped) {
        const stagetimer_trouble_ cause =
            recording->starved ? STAGETIMER_DROP_MEMORY_ : STAGETIMER_DROP_EVENT_;
        STAGETIMER_ADD_(timer->shared->dropped[cause], dropped - 1);
        stagetimer_raise_(timer, cause);
    }
}

/* The caller holds the thread's lock too. */
STAGETIMER_SHARED_ void stagetimer_take_events_locked_(stagetimer_thread_ *thread) {
    const stagetimer *target = thread->lane->target;
    stagetimer_profile_ *profile = stagetimer_profile_of_locked_(thread->lane);
    for (size_t i = 0; profile && i <= target->member_count; i++) {
        stagetimer_recording_ *recording = stagetimer_destination_locked_(profile, target, i);
        stagetimer_count_drops_(
            target, recording,
            recording ? stagetimer_record_(recording, thread, thread->events, thread->event_count) : 0);
    }
    thread->event_count = 0;
}

/* Takes a thread's buffered events, and its open scopes as if they ended at `end`: all that the profile
 * records, or those of one lane. */
STAGETIMER_SHARED_ void stagetimer_visit_locked_(stagetimer_profile_ *profile,
                                                 stagetimer_recording_ *recording, stagetimer_thread_ *thread,
                                                 const stagetimer_lane_ *only, uint64_t end) {
    stagetimer_seize_locked_(thread);
    if (thread->event_count) {
        stagetimer_take_events_locked_(thread);
    }
    for (const stagetimer_frame_ *frame = STAGETIMER_LOAD_(thread->top); frame > thread->frames; frame--) {
        if (frame->flags & STAGETIMER_NOT_SCOPE_ || stagetimer_profile_of_locked_(frame->lane) != profile ||
            (only && frame->lane != only)) {
            continue;
        }
        stagetimer_event_ events[1 + STAGETIMER_MAX_NOTES_];
        const uint32_t path = frame->lane->profile == profile->serial
                                  ? frame->path
                                  : stagetimer_late_path_locked_(profile, thread, frame);
        const uint32_t count =
            path && frame->start <= end ? stagetimer_describe_(events, frame, path, end) : 0;
        stagetimer_count_drops_(frame->lane->target, recording,
                                stagetimer_record_(recording, thread, events, count));
    }
    stagetimer_spin_unlock_(&thread->lock);
}

/* Gives a span to the recordings that it belongs in, or only to that one of them. */
STAGETIMER_SHARED_ void stagetimer_give_span_locked_(const stagetimer_open_span_ *span, uint64_t end,
                                                     const stagetimer_recording_ *only) {
    const stagetimer *target = span->request;
    stagetimer_profile_ *profile = target->shared->profile;
    const stagetimer_crossing_ crossing = {span->name, STAGETIMER_LOAD_(span->start), end,
                                           stagetimer_is_request_(target) ? target->number : 0, NULL};
    if (!profile || !profile->recording || profile->desc.steps ||

        profile->settings->desc.now_ns != target->settings->desc.now_ns || target->off ||
        crossing.start > end) {
        return;
    }
    for (size_t i = 0; i <= target->member_count; i++) {
        stagetimer_recording_ *recording = stagetimer_destination_locked_(profile, target, i);
        if (profile->follows) {
            recording = profile->follows == (i ? target->members[i - 1] : target) ? &profile->whole : NULL;
        }
        if (recording && (!only || recording == only)) {
            stagetimer_count_drops_(target, recording,
                                    stagetimer_record_crossing_(recording, crossing, target->id));
        }
    }
}

static inline void stagetimer_take_span_locked_(const stagetimer_open_span_ *span, uint64_t end) {
    stagetimer_give_span_locked_(span, end, NULL);
}

/* Fixes the recording's length, and clips the spans that are still open. */
STAGETIMER_COLD_ void stagetimer_end_recording_locked_(const stagetimer_profile_ *profile,
                                                       stagetimer_recording_ *recording, uint64_t end) {
    recording->length = (int64_t)stagetimer_minus_(end, recording->origin);
    recording->rate = stagetimer_rate_locked_(profile->settings);
    for (const stagetimer_open_span_ *span = profile->settings->timer->shared->spans; span;
         span = span->next) {
        stagetimer_give_span_locked_(span, end, recording);
    }
}

/* Ends the recording. The epoch changes first, so that no thread can add an event behind our back. */
STAGETIMER_COLD_ void stagetimer_cease_(stagetimer_profile_ *profile) {
    stagetimer_state_ *state = profile->settings->timer->state;
    const uint64_t end = stagetimer_now_(profile->settings, profile->whole.origin);
    stagetimer_lock_(state);
    if (profile->recording) {
        stagetimer_changed_locked_(state);
        stagetimer_end_recording_locked_(profile, &profile->whole, end);
        for (stagetimer_thread_ *thread = state->threads; thread; thread = thread->next) {
            stagetimer_visit_locked_(profile, &profile->whole, thread, NULL, end);
        }
        profile->recording = false;
    }
    stagetimer_unlock_(state);
}

/* Device times come late, so they are taken until the profile is written. They cannot be clipped, so a scope
 * that was open at either edge has none of its own. */
STAGETIMER_COLD_ void stagetimer_take_interval_locked_(const stagetimer_interval_ *interval) {
    const stagetimer *target = interval->lane->target;
    stagetimer_profile_ *profile = target->shared->profile;
    const stagetimer_slice_ slice = {interval->thread, interval->enqueued, interval->host_start,
                                     interval->at_ns,  interval->ns,       0,
                                     interval->ticket, interval->path};
    for (size_t i = 0; stagetimer_serial_of_(profile) == interval->profile && i <= target->member_count;
         i++) {
        stagetimer_recording_ *recording = stagetimer_destination_locked_(profile, target, i);
        recording = recording && (int64_t)(interval->host_start - recording->origin) >= 0 ? recording : NULL;
        stagetimer_count_drops_(target, recording,
                                recording ? stagetimer_record_slice_(recording, &slice) : 0);
        profile->has_device = true;
    }
}

STAGETIMER_COLD_ void stagetimer_drop_profile_locked_(stagetimer_profile_ *profile) {
    if (!profile || --profile->refs) {
        return;
    }
    profile->whole.next = profile->flights;
    for (stagetimer_recording_ *recording = &profile->whole, *next; recording; recording = next) {
        next = recording->next;
        stagetimer_restart_(recording, &profile->budget, 0, 0);
        stagetimer_shrink_(recording);
        free(recording == &profile->whole ? NULL : recording);
    }
    stagetimer_drop_locked_(profile->follows);
    stagetimer_drop_settings_locked_(profile->settings);
    free(profile->paths.nodes);
    free(profile);
}

/* ==== src/profile/stacks.h ==== */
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

STAGETIMER_COLD_ void stagetimer_put_stacks_(stagetimer_text_ *out, stagetimer_ops_ *ops, bool device) {
    stagetimer_tree_ stacks = {NULL, NULL, 0, 0}; /* the same paths without their shapes */
    stagetimer_node_ *nodes = ops->tree.nodes;
    for (uint32_t at = 2; at < ops->tree.count && !out->error; at++) {
        const uint32_t parent = nodes[at].parent;
        nodes[at].twin = stagetimer_child_(&stacks, parent == STAGETIMER_ROOT_ ? parent : nodes[parent].twin,
                                           nodes[at].name->plain, NULL);
        if (nodes[at].twin) {
            stagetimer_sum_(&stacks.nodes[nodes[at].twin], &nodes[at].totals, 0, false);
        } else {
            out->error = ENOMEM;
        }
    }
    for (uint32_t at = 2; at < stacks.count; at++) {
        const stagetimer_totals_ *totals = &stacks.nodes[at].totals;
        const uint64_t us = ((device ? totals->self_device_ns : totals->self) + 500) / 1000;
        if (!us) {
            continue;
        }
        for (uint32_t up = at; up != STAGETIMER_ROOT_; up = stacks.nodes[up].parent) {
            stacks.nodes[stacks.nodes[up].parent].twin = up; /* the way back down */
        }
        for (uint32_t down = STAGETIMER_ROOT_; down != at;) {
            down = stacks.nodes[down].twin;
            stagetimer_put_frame_(out, stacks.nodes[down].name->text);
            stagetimer_put_(out, down == at ? " " : ";");
        }
        stagetimer_put_count_(out, us);
        stagetimer_put_(out, "\n");
    }
    stagetimer_tree_free_(&stacks);
}

/* ==== src/profile/trace.h ==== */
/* A sorted recording as a Chrome trace. docs/profiles.md describes the format. */

enum { STAGETIMER_TRACE_FORMAT_ = 1, STAGETIMER_DEVICE_TIDS_ = 1 << 30 };

typedef struct {
    const stagetimer_recording_ *recording;
    stagetimer_tree_ *paths; /* a node's `twin` and `ready` become where its head is, and how long */
    const char *pipeline, *device;
    unsigned rank, world_size;
    stagetimer_text_ *out;
    stagetimer_text_ heads; /* for each path, all of an event's text that comes before its start time */
    char place[48];         /* the current track's pid and tid */
    size_t place_length;
    char triples[4 * 1000 + 2]; /* "000" to "999" */
} stagetimer_trace_;

/* What the notes have said so far about the events that follow. */
typedef struct {
    int64_t values[4]; /* by stagetimer_note_ */
    uint32_t depth;    /* of the event that last named its request */
} stagetimer_notes_;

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

STAGETIMER_COLD_ void stagetimer_put_head_(stagetimer_text_ *out, const char *phase, const char *category,
                                           const char *name) {
    stagetimer_put_(out, ",\n{\"ph\":\"");
    stagetimer_put_(out, phase);
    stagetimer_put_(out, "\",\"cat\":\"");
    stagetimer_put_(out, category);
    stagetimer_put_(out, "\",\"name\":\"");
    stagetimer_put_json_(out, name);
    stagetimer_put_(out, "\",\"ts\":");
}

STAGETIMER_COLD_ void stagetimer_move_to_(stagetimer_trace_ *trace, uint64_t thread, bool device) {
    trace->place_length =
        (size_t)snprintf(trace->place, sizeof trace->place, ",\"pid\":%d,\"tid\":%d", (int)getpid(),
                         (int)(thread % STAGETIMER_DEVICE_TIDS_) + (device ? STAGETIMER_DEVICE_TIDS_ : 0));
}

/* Starts the name of the current track, or of the process. */
STAGETIMER_COLD_ void stagetimer_put_naming_(stagetimer_trace_ *trace, const char *start, const char *name) {
    stagetimer_put_(trace->out, start);
    stagetimer_put_(trace->out, trace->place);
    stagetimer_put_(trace->out, ",\"args\":{\"name\":\"");
    stagetimer_put_json_(trace->out, name);
}

STAGETIMER_COLD_ void stagetimer_put_args_(stagetimer_text_ *out, const stagetimer_name_ *name,
                                           const stagetimer_notes_ *notes, bool has_step, bool announces) {
    static const char *const keys[] = {"", "\"step\":", "\"request\":", "\"batch\":"};
    stagetimer_put_(out, ",\"args\":{");
    const uint64_t start = out->length;
    for (int note = STAGETIMER_NOTE_STEP_; note <= STAGETIMER_NOTE_BATCH_; note++) {
        if (note == STAGETIMER_NOTE_STEP_ ? has_step : announces && notes->values[note]) {
            stagetimer_put_(out, out->length > start ? "," : "");
            stagetimer_put_(out, keys[note]);
            stagetimer_put_signed_(out, notes->values[note]);
        }
    }
    if (name->kind == STAGETIMER_SHAPE_) {
        const char *quote = stagetimer_is_dims_(name->text) ? "" : "\"";
        stagetimer_put_(out, out->length > start ? ",\"Input Dims\":" : "\"Input Dims\":");
        stagetimer_put_(out, quote);
        stagetimer_put_json_(out, name->text);
        stagetimer_put_(out, quote);
    }
    stagetimer_put_(out, "}}");
}

/* Returns whether it gives the next event a step number. */
static inline bool stagetimer_take_note_(stagetimer_notes_ *notes, stagetimer_event_ event) {
    const uint64_t note = event.start >> 10;
    if (note != STAGETIMER_NOTE_STEP_) {
        notes->values[STAGETIMER_NOTE_REQUEST_] = notes->values[STAGETIMER_NOTE_BATCH_] = 0;
        notes->depth = UINT32_MAX;
    }
    notes->values[note] = (int64_t)event.length >> 10;
    return note == STAGETIMER_NOTE_STEP_;
}

/* Nanoseconds as microseconds, three digits at a time. It may write two bytes past the end that it returns.
 */
STAGETIMER_HOT_ char *stagetimer_micros_(const stagetimer_trace_ *trace, char *at, uint64_t ns) {
    uint32_t groups[7];
    size_t count = 0;
    for (; count < 2 || ns; ns /= 1000) {
        groups[count++] = (uint32_t)(ns % 1000);
    }
    const uint32_t first = groups[--count];
    const size_t zeros = (size_t)(first < 100) + (first < 10);
    memcpy(at, trace->triples + 4 * (size_t)first + zeros, 4);
    at += 3 - zeros;
    for (; --count; at += 3) {
        memcpy(at, trace->triples + 4 * (size_t)groups[count], 4);
    }
    *at = '.';
    memcpy(at + 1, trace->triples + 4 * (size_t)groups[0], 4);
    return at + 4;
}

/* A host slice, but for its last brace. This is nearly every byte of a trace, so it is put together right in
 * the sink's block wherever that has room. */
STAGETIMER_HOT_ void stagetimer_put_slice_(const stagetimer_trace_ *trace, const stagetimer_node_ *node,
                                           int64_t start_ns, int64_t end_ns, bool closed) {
    char spare[6 * STAGETIMER_NAME_SIZE_ + 256];
    stagetimer_text_ *out = trace->out;
    char *const line = out->capacity - out->used >= sizeof spare ? out->data + out->used : spare;
    char *at = (char *)memcpy(line, trace->heads.data + node->twin, node->ready) + node->ready;
    at = stagetimer_micros_(trace, at, (uint64_t)start_ns);
    memcpy(at, ",\"dur\":", 8);
    at = stagetimer_micros_(trace, at + 7, (uint64_t)(end_ns - start_ns));
    memcpy(at, trace->place, sizeof trace->place);
    at[trace->place_length] = '}';
    const size_t length = (size_t)(at - line) + trace->place_length + closed;
    if (line == spare) {
        stagetimer_put_bytes_(out, spare, length);
    } else {
        out->used += length;
        out->length += length;
    }
}

STAGETIMER_BULK_ void stagetimer_put_track_(const stagetimer_trace_ *trace, const stagetimer_track_ *track) {
    const stagetimer_recording_ *recording = trace->recording;
    stagetimer_notes_ notes = {{0}, 0};
    bool has_step = false;
    for (size_t i = 0; i < track->count && !trace->out->error; i++) {
        const uint32_t path = stagetimer_event_path_(track->events[i]);
        const stagetimer_node_ *node = &trace->paths->nodes[path];
        int64_t start = 0;
        int64_t end = 0;
        if (!path) {
            has_step = stagetimer_take_note_(&notes, track->events[i]) || has_step;
            continue;
        }
        notes.depth = notes.depth == UINT32_MAX ? node->depth : notes.depth;
        const bool announces = node->depth <= notes.depth && (notes.values[STAGETIMER_NOTE_REQUEST_] ||
                                                              notes.values[STAGETIMER_NOTE_BATCH_]);
        if (stagetimer_event_ends_(recording, track->events[i], &start, &end)) {
            const bool has_args = has_step || announces || node->name->kind == STAGETIMER_SHAPE_;
            stagetimer_put_slice_(trace, node, stagetimer_recorded_ns_(recording, start),
                                  stagetimer_recorded_ns_(recording, end), !has_args);
            if (has_args) {
                stagetimer_put_args_(trace->out, node->name, &notes, has_step, announces);
            }
        }
        has_step = false;
    }
}

/* An event that is not a host slice. Its time is followed by `key` and a number; the caller closes it. */
STAGETIMER_COLD_ void stagetimer_put_event_(stagetimer_trace_ *trace, const char *phase, const char *category,
                                            const char *name, int64_t ns, const char *key, uint64_t value,
                                            int decimals) {
    stagetimer_put_head_(trace->out, phase, category, name);
    stagetimer_put_fixed_(trace->out, (uint64_t)ns, 3);
    stagetimer_put_(trace->out, key);
    stagetimer_put_fixed_(trace->out, value, decimals);
    stagetimer_put_(trace->out, trace->place);
}

static inline int64_t stagetimer_clipped_ns_(const stagetimer_recording_ *recording, uint64_t ticks) {
    const int64_t since = (int64_t)(ticks - recording->origin);
    return stagetimer_recorded_ns_(recording, STAGETIMER_MAX_(STAGETIMER_MIN_(since, recording->length), 0));
}

/* Each host thread has a device track, and an arrow from each scope to its time there. */
static inline void stagetimer_put_slices_(stagetimer_trace_ *trace) {
    const stagetimer_recording_ *recording = trace->recording;
    for (size_t i = 0; i < recording->slice_count; i++) {
        const stagetimer_slice_ *slice = &recording->slices[i];
        if (!slice->path) {
            continue;
        }
        const char *name = trace->paths->nodes[slice->path].name->plain->text;
        const int64_t host_ns = stagetimer_clipped_ns_(recording, slice->host_start);
        stagetimer_move_to_(trace, slice->thread, true);
        if (!i || slice->thread != slice[-1].thread) {
            stagetimer_put_naming_(trace, ",\n{\"ph\":\"M\",\"name\":\"thread_name\"",
                                   trace->device ? trace->device : "device");
            stagetimer_put_(trace->out, "\"}}");
        }
        stagetimer_put_event_(trace, "X", "device", name, slice->at_ns, ",\"dur\":", (uint64_t)slice->ns, 3);
        stagetimer_put_(trace->out, "}");
        stagetimer_move_to_(trace, slice->thread, false);
        stagetimer_put_event_(trace, "s", "device", name, host_ns, ",\"id\":", i + 1, 0);
        stagetimer_put_(trace->out, "}");
        stagetimer_move_to_(trace, slice->thread, true);
        stagetimer_put_event_(trace, "f", "device", name, slice->at_ns, ",\"bp\":\"e\",\"id\":", i + 1, 0);
        stagetimer_put_(trace->out, "}");
    }
}

static inline void stagetimer_put_crossings_(stagetimer_trace_ *trace) {
    const stagetimer_recording_ *recording = trace->recording;
    stagetimer_move_to_(trace, 0, false);
    for (size_t i = 0; i < recording->crossing_count; i++) {
        const stagetimer_crossing_ *span = &recording->crossings[i];
        const uint64_t id = recording->slice_count + i + 1;
        stagetimer_put_event_(trace, "b", "span", span->name->text,
                              stagetimer_clipped_ns_(recording, span->start), ",\"id\":", id, 0);
        if (span->request) {
            stagetimer_put_(trace->out, ",\"args\":{\"request\":");
            stagetimer_put_count_(trace->out, span->request);
            stagetimer_put_(trace->out, span->id ? ",\"request_id\":\"" : "");
            stagetimer_put_json_(trace->out, span->id ? span->id : "");
            stagetimer_put_(trace->out, span->id ? "\"}" : "}");
        }
        stagetimer_put_(trace->out, "}");
        stagetimer_put_event_(trace, "e", "span", span->name->text,
                              stagetimer_clipped_ns_(recording, span->end), ",\"id\":", id, 0);
        stagetimer_put_(trace->out, "}");
    }
}

STAGETIMER_COLD_ void stagetimer_put_trace_(stagetimer_trace_ *trace) {
    const stagetimer_recording_ *recording = trace->recording;
    stagetimer_text_ *out = trace->out;
    char part[256];
    for (size_t value = 0; value < 1000; value++) {
        stagetimer_digits_(part + 8, 1000 + value, 0);
        memcpy(trace->triples + 4 * value, part + 5, 3);
    }
    for (uint32_t at = 2; at < trace->paths->count; at++) {
        stagetimer_node_ *node = &trace->paths->nodes[at];
        node->twin = (uint32_t)trace->heads.length;
        stagetimer_put_head_(&trace->heads, "X", node->name->kind == STAGETIMER_STAGE_ ? "stage" : "op",
                             node->name->plain->text);
        node->ready = (uint32_t)trace->heads.length - node->twin;
    }
    out->error = out->error ? out->error : trace->heads.error;
    snprintf(part, sizeof part,
             "{\"displayTimeUnit\":\"ns\",\"baseTimeNanoseconds\":%llu,\"distributedInfo\":{\"rank\":%u,"
             "\"world_size\":%u},\"traceEvents\":[\n{\"ph\":\"M\",\"name\":\"process_name\"",
             (unsigned long long)recording->wall_ns, trace->rank, trace->world_size);
    stagetimer_move_to_(trace, 0, false);
    stagetimer_put_naming_(trace, part, trace->pipeline);
    snprintf(part, sizeof part, " (rank %u)\"}}", trace->rank);
    stagetimer_put_(out, part);
    for (size_t i = 0; i < recording->track_count; i++) {
        stagetimer_move_to_(trace, recording->tracks[i].thread, false);
        stagetimer_put_naming_(trace, ",\n{\"ph\":\"M\",\"name\":\"thread_name\"",
                               recording->tracks[i].name[0] ? recording->tracks[i].name : "thread");
        stagetimer_put_(out, "\"}}");
        stagetimer_put_track_(trace, &recording->tracks[i]);
    }
    stagetimer_put_slices_(trace);
    stagetimer_put_crossings_(trace);
    snprintf(part, sizeof part, "\n],\"stagetimer\":{\"format\":%d,\"dropped_events\":%llu%s",
             STAGETIMER_TRACE_FORMAT_, (unsigned long long)recording->dropped,
             trace->device ? ",\"device\":\"" : "");
    stagetimer_put_(out, part);
    stagetimer_put_json_(out, trace->device ? trace->device : "");
    stagetimer_put_(out, trace->device ? "\"}}\n" : "}}\n");
    free(trace->heads.data);
}

/* ==== src/profile/workbook.h ==== */
/* The Excel workbook: one sheet for each grouping of the ops, with vllm-omni's column names. Text goes into
 * inline strings, which no spreadsheet evaluates. */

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
    zip->out->error = zip->out->error ? zip->out->error : content->error;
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
    out->error = out->error ? out->error : out->length > UINT32_MAX ? EFBIG : zip->directory.error;
    free(zip->directory.data);
}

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
    char start[64];
    snprintf(start, sizeof start, "<c r=\"%c%zu\" s=\"%d\"", 'A' + (int)sheet->column, sheet->row,
             (int)style);
    stagetimer_put_(&sheet->cells, start);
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
                                         const stagetimer_node_ *row, stagetimer_grouping by) {
    const char *lines[STAGETIMER_STACK_FRAMES_] = {stagetimer_op_name_(ops, row->path)};
    stagetimer_sheet_text_(sheet, STAGETIMER_XF_BODY_, lines, 1);
    stagetimer_sheet_number_(sheet, row->totals.calls, 0);
    lines[0] = ops->device && row->totals.device_ns ? ops->device : "cpu";
    stagetimer_sheet_text_(sheet, STAGETIMER_XF_BODY_, lines, 1);
    stagetimer_sheet_number_(sheet, row->totals.self, 3);
    stagetimer_sheet_number_(sheet, row->totals.total, 3);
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

/* Rows past Excel's limit, the smallest ones, are left out. */
STAGETIMER_COLD_ void stagetimer_put_sheet_(stagetimer_text_ *xml, stagetimer_ops_ *ops,
                                            stagetimer_grouping by) {
    stagetimer_sheet_ sheet = {stagetimer_heap_text_(), {0}, 0, 0};
    stagetimer_rows_ rows;
    char part[128];
    const bool grouped = stagetimer_ops_rows_(&rows, ops, by, STAGETIMER_SORT_DEFAULT);
    while (sheet.row <= rows.count && sheet.row < STAGETIMER_EXCEL_ROWS_) {
        sheet.column = 0;
        const uint32_t depth = sheet.row && by == STAGETIMER_BY_STACK
                                   ? ops->tree.nodes[rows.tree.nodes[sheet.row - 1].path].depth
                                   : 1;
        snprintf(part, sizeof part, "<row r=\"%zu\" ht=\"%u\" customHeight=\"1\">", ++sheet.row,
                 15 * STAGETIMER_MIN_((unsigned)depth, (unsigned)STAGETIMER_STACK_FRAMES_));
        stagetimer_put_(&sheet.cells, part);
        if (sheet.row == 1) {
            stagetimer_sheet_headings_(&sheet, ops->device, by);
        } else {
            stagetimer_sheet_row_(&sheet, ops, &rows.tree.nodes[sheet.row - 2], by);
        }
        stagetimer_put_(&sheet.cells, "</row>");
    }
    stagetimer_put_(xml, STAGETIMER_XML_
                    "<worksheet" STAGETIMER_SHEET_XMLNS_ "><sheetViews>"
                    "<sheetView workbookViewId=\"0\"><pane ySplit=\"1\" topLeftCell=\"A2\" "
                    "activePane=\"bottomLeft\" state=\"frozen\"/></sheetView></sheetViews><cols>");
    for (size_t i = 0; i < sheet.column; i++) {
        snprintf(part, sizeof part, "<col min=\"%zu\" max=\"%zu\" width=\"%zu\" customWidth=\"1\"/>", i + 1,
                 i + 1, STAGETIMER_MIN_(sheet.widths[i] + 2, 100U));
        stagetimer_put_(xml, part);
    }
    stagetimer_put_(xml, "</cols><sheetData>");
    stagetimer_put_bytes_(xml, sheet.cells.data, sheet.cells.used);
    snprintf(part, sizeof part, "</sheetData><autoFilter ref=\"A1:%c%zu\"/></worksheet>",
             'A' + (int)sheet.column - 1, sheet.row);
    stagetimer_put_(xml, part);
    xml->error = !grouped || sheet.cells.error ? ENOMEM : xml->error;
    free(sheet.cells.data);
    stagetimer_tree_free_(&rows.tree);
}

static inline const char *stagetimer_sheet_name_(int by) {
    return by == STAGETIMER_BY_NAME ? "summary" : by == STAGETIMER_BY_SHAPE ? "by_shape" : "by_stack";
}

/* Adds a member made of `head`, of `each` for every sheet, and of `tail`. In `each`, @ stands for the
 * sheet's name and # for its number. */
STAGETIMER_COLD_ void stagetimer_workbook_part_(stagetimer_zip_ *zip, const char *name, const bool sheets[3],
                                                const char *head, const char *each, const char *tail) {
    stagetimer_text_ xml = stagetimer_heap_text_();
    stagetimer_put_(&xml, head);
    for (int by = 0; by < 3; by++) {
        for (const char *at = each; sheets[by] && *at; at++) {
            if (*at == '@') {
                stagetimer_put_(&xml, stagetimer_sheet_name_(by));
            } else {
                stagetimer_put_bytes_(&xml, *at == '#' ? &"123"[by] : at, 1);
            }
        }
    }
    stagetimer_put_(&xml, tail);
    stagetimer_zip_add_(zip, name, &xml);
    free(xml.data);
}

static inline void stagetimer_workbook_frame_(stagetimer_zip_ *zip, const bool sheets[3]) {
    stagetimer_workbook_part_(
        zip, "[Content_Types].xml", sheets,
        STAGETIMER_XML_
        "<Types xmlns=\"" STAGETIMER_OOXML_ "package/2006/content-types\">"
        "<Default Extension=\"rels\" "
        "ContentType=\"application/vnd.openxmlformats-package.relationships+xml\"/>"
        "<Override PartName=\"/xl/workbook.xml\" ContentType=\"" STAGETIMER_SHEET_TYPE_ "sheet.main+xml\"/>"
        "<Override PartName=\"/xl/styles.xml\" ContentType=\"" STAGETIMER_SHEET_TYPE_ "styles+xml\"/>",
        "<Override PartName=\"/xl/worksheets/sheet#.xml\" ContentType=\"" STAGETIMER_SHEET_TYPE_
        "worksheet+xml\"/>",
        "</Types>");
    stagetimer_workbook_part_(zip, "_rels/.rels", sheets,
                              STAGETIMER_RELATIONS_ "<Relationship Id=\"rId1\" Type=\"" STAGETIMER_RELATION_
                                                    "/officeDocument\" Target=\"xl/workbook.xml\"/>",
                              "", "</Relationships>");
    stagetimer_workbook_part_(zip, "xl/workbook.xml", sheets,
                              STAGETIMER_XML_ "<workbook" STAGETIMER_SHEET_XMLNS_
                                              " xmlns:r=\"" STAGETIMER_RELATION_
                                              "\"><bookViews><workbookView/></bookViews><sheets>",
                              "<sheet name=\"@\" sheetId=\"#\" r:id=\"rId#\"/>", "</sheets></workbook>");
    stagetimer_workbook_part_(zip, "xl/_rels/workbook.xml.rels", sheets,
                              STAGETIMER_RELATIONS_ "<Relationship Id=\"rId4\" Type=\"" STAGETIMER_RELATION_
                                                    "/styles\" Target=\"styles.xml\"/>",
                              "<Relationship Id=\"rId#\" Type=\"" STAGETIMER_RELATION_
                              "/worksheet\" Target=\"worksheets/sheet#.xml\"/>",
                              "</Relationships>");
    stagetimer_workbook_part_(
        zip, "xl/styles.xml", sheets,
        STAGETIMER_XML_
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
        "<cellStyles count=\"1\"><cellStyle name=\"Normal\" xfId=\"0\" builtinId=\"0\"/></cellStyles>",
        "", "</styleSheet>");
}

STAGETIMER_COLD_ void stagetimer_put_workbook_(stagetimer_text_ *out, stagetimer_ops_ *ops, bool shapes,
                                               bool stacks) {
    const bool sheets[3] = {true, shapes, stacks};
    stagetimer_zip_ zip = stagetimer_new_zip_(out);
    stagetimer_text_ xml = stagetimer_heap_text_();
    stagetimer_workbook_frame_(&zip, sheets);
    for (int by = 0; by < 3; by++) {
        char name[] = "xl/worksheets/sheet#.xml";
        if (sheets[by]) {
            *strchr(name, '#') = "123"[by];
            stagetimer_put_sheet_(&xml, ops, (stagetimer_grouping)by);
            stagetimer_zip_add_(&zip, name, &xml);
        }
    }
    stagetimer_zip_finish_(&zip);
    free(xml.data);
}

typedef enum {
    STAGETIMER_TRACE_FILE_,
    STAGETIMER_CPU_STACKS_FILE_,
    STAGETIMER_DEVICE_STACKS_FILE_,
    STAGETIMER_WORKBOOK_FILE_,
    STAGETIMER_CAPTURE_FILE_,
    STAGETIMER_FILE_KINDS_
} stagetimer_file_kind_;

/* Everything that one set of files is made from. No other thread touches any of it, so no lock is held. */
typedef struct {
    const stagetimer_profile_ *profile;
    stagetimer_recording_ *recording;
    stagetimer_ops_ ops;
    const char *id;
    uint64_t steps; /* for the name */
    unsigned copy;  /* from 2 up, it follows the id, because the plain name was taken */
    stagetimer_status status;
    char path[STAGETIMER_PATH_SIZE_];
} stagetimer_job_;

STAGETIMER_COLD_ void stagetimer_name_file_(stagetimer_job_ *job, stagetimer_file_kind_ kind,
                                            const char *trace_suffix) {
    static const char *const suffixes[] = {".trace.json", ".stacks_cpu.txt", ".stacks_", ".ops.xlsx", ""};
    const stagetimer_profile_ *profile = job->profile;
    stagetimer_text_ text = stagetimer_buffer_text_(job->path, sizeof job->path);
    stagetimer_put_(&text, profile->folder);
    stagetimer_put_(&text, profile->folder[1] ? "/" : "");
    stagetimer_put_file_name_(&text, job->id);
    if (job->copy > 1) {
        stagetimer_put_(&text, "-");
        stagetimer_put_count_(&text, job->copy);
    }
    stagetimer_put_(&text, "-");
    if (profile->desc.steps) {
        stagetimer_put_count_(&text, job->steps);
    }
    stagetimer_put_(&text, profile->desc.steps ? "_steps-global-rank" : "full_stages-global-rank");
    stagetimer_put_count_(&text, profile->rank);
    stagetimer_put_(&text, suffixes[kind]);
    if (kind == STAGETIMER_DEVICE_STACKS_FILE_) {
        stagetimer_put_file_name_(&text, job->ops.device ? job->ops.device : "device");
    }
    stagetimer_put_(&text, kind == STAGETIMER_TRACE_FILE_           ? trace_suffix
                           : kind == STAGETIMER_CAPTURE_FILE_       ? profile->suffix
                           : kind == STAGETIMER_DEVICE_STACKS_FILE_ ? ".txt"
                                                                    : "");
    stagetimer_terminate_(&text);
}

/* Moves on to a base name that no file of any kind has, so that a profile's files stay together. */
STAGETIMER_COLD_ void stagetimer_choose_base_(stagetimer_job_ *job) {
    for (bool taken = true; taken;) {
        job->copy++;
        stagetimer_name_file_(job, STAGETIMER_TRACE_FILE_, ".gz");
        taken = !access(job->path, F_OK);
        for (int kind = 0; kind < STAGETIMER_FILE_KINDS_ && !taken; kind++) {
            stagetimer_name_file_(job, (stagetimer_file_kind_)kind, "");
            taken = !access(job->path, F_OK);
        }
    }
}

/* Gives a finished file its name and announces it, or reports `error`. */
STAGETIMER_COLD_ bool stagetimer_deliver_(stagetimer_job_ *job, stagetimer_file_kind_ kind,
                                          const char *temporary, int error) {
    const stagetimer_profile_ *profile = job->profile;
    stagetimer *timer = profile->settings->timer;
    stagetimer_hook_ hook;
    stagetimer_name_file_(job, kind, profile->codec->suffix);
    for (int attempt = 0;
         !error && (error = stagetimer_publish_(temporary, job->path)) == EEXIST && attempt < 1000;
         attempt++) {
        error = 0;
        stagetimer_choose_base_(job); /* another process got there first */
        stagetimer_name_file_(job, kind, profile->codec->suffix);
    }
    if (error) {
        job->status = error == ENOMEM ? STAGETIMER_OUT_OF_MEMORY : STAGETIMER_IO_ERROR;
        stagetimer_log_(
            timer, STAGETIMER_ERROR, "cannot write %s: %s%s", job->path, stagetimer_file_error_(error),
            stagetimer_is_flight_(profile) ? "" : "; stagetimer_profile_save can write it to another folder");
        return false;
    }
    stagetimer_log_(timer, STAGETIMER_INFO, "wrote %s", job->path);
    if (profile->desc.on_file && stagetimer_enter_(&hook, timer)) {
        profile->desc.on_file(profile->desc.user, job->path);
        stagetimer_leave_(&hook);
    }
    return true;
}

STAGETIMER_COLD_ bool stagetimer_write_file_(stagetimer_job_ *job, stagetimer_file_kind_ kind) {
    const stagetimer_profile_ *profile = job->profile;
    stagetimer_file_ file;
    stagetimer_file_open_(&file, profile->folder,
                          kind == STAGETIMER_TRACE_FILE_ ? profile->codec : stagetimer_plain_());
    if (kind == STAGETIMER_TRACE_FILE_) {
        stagetimer_trace_ trace = {job->recording,
                                   &job->ops.tree,
                                   profile->settings->desc.name,
                                   job->ops.device,
                                   profile->rank,
                                   profile->world_size,
                                   &file.text,
                                   stagetimer_heap_text_(),
                                   "",
                                   0,
                                   ""};
        stagetimer_sort_recording_(job->recording, &job->ops.tree);
        stagetimer_put_trace_(&trace);
    } else if (kind == STAGETIMER_WORKBOOK_FILE_) {
        stagetimer_put_workbook_(&file.text, &job->ops, !profile->desc.omit_shapes,
                                 !profile->desc.omit_stacks);
    } else {
        stagetimer_put_stacks_(&file.text, &job->ops, kind == STAGETIMER_DEVICE_STACKS_FILE_);
    }
    const int error = stagetimer_file_close_(&file);
    const bool delivered = stagetimer_deliver_(job, kind, file.temporary, error);
    if (!delivered && !error) {
        unlink(file.temporary);
    }
    return delivered;
}

static inline bool stagetimer_log_table_(stagetimer_job_ *job) {
    const stagetimer_ops_desc desc = {STAGETIMER_BY_NAME, STAGETIMER_SORT_DEFAULT, 0};
    stagetimer_text_ text = stagetimer_heap_text_();
    stagetimer_settings_ *settings = stagetimer_hold_settings_(job->profile->settings->timer);
    stagetimer_put_ops_table_(&text, &job->ops, &desc, false);
    stagetimer_terminate_(&text);
    for (char *line = text.data, *end; !text.error && (end = strchr(line, '\n')) != NULL; line = end + 1) {
        *end = '\0';
        stagetimer_say_(settings, STAGETIMER_INFO, line);
    }
    if (text.error) {
        job->status = STAGETIMER_OUT_OF_MEMORY;
        stagetimer_log_(settings->timer, STAGETIMER_ERROR, "cannot make the op table: out of memory");
    }
    stagetimer_drop_settings_(settings);
    free(text.data);
    return !text.error;
}

/* Returns the outputs that failed. */
STAGETIMER_COLD_ unsigned stagetimer_write_outputs_(stagetimer_job_ *job, unsigned outputs) {
    unsigned done = 0;
    stagetimer_make_folder_(job->profile->folder); /* it may have gone; each file reports its own failure */
    stagetimer_choose_base_(job);
    if (outputs & STAGETIMER_TRACE && stagetimer_write_file_(job, STAGETIMER_TRACE_FILE_)) {
        done |= STAGETIMER_TRACE;
    }
    if (outputs & STAGETIMER_STACKS) {
        const bool host = stagetimer_write_file_(job, STAGETIMER_CPU_STACKS_FILE_);
        const bool device = !job->ops.device || stagetimer_write_file_(job, STAGETIMER_DEVICE_STACKS_FILE_);
        done |= host && device ? (unsigned)STAGETIMER_STACKS : 0U;
    }
    if (outputs & STAGETIMER_WORKBOOK && stagetimer_write_file_(job, STAGETIMER_WORKBOOK_FILE_)) {
        done |= STAGETIMER_WORKBOOK;
    }
    if (outputs & STAGETIMER_TABLE && (job->profile->rank || stagetimer_log_table_(job))) {
        done |= STAGETIMER_TABLE;
    }
    if (job->recording->dropped || job->recording->starved) {
        stagetimer_log_(job->profile->settings->timer, STAGETIMER_WARNING,
                        "%llu events were dropped from the trace; %s",
                        (unsigned long long)job->recording->dropped,
                        job->recording->inexact   ? "memory ran out, so the tables lack some too"
                        : job->recording->starved ? "memory ran out, and some detail is missing"
                                                  : "raise max_bytes to keep them");
    }
    return outputs & ~done;
}

/* Work of ours that no stage is billed for. A thread cannot be cancelled in the middle of it. */
typedef struct {
    const stagetimer_settings_ *settings;
    uint64_t start;
    int cancel;
} stagetimer_errand_;

STAGETIMER_COLD_ stagetimer_errand_ stagetimer_begin_errand_(const stagetimer_settings_ *settings) {
    stagetimer_errand_ errand = {settings, stagetimer_now_(settings, 0), 0};
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &errand.cancel);
    return errand;
}

STAGETIMER_COLD_ void stagetimer_end_errand_(stagetimer_errand_ *errand) {
    const stagetimer_settings_ *settings = errand->settings;
    const uint64_t ticks = stagetimer_minus_(stagetimer_now_(settings, 0), errand->start);
    stagetimer_thread_ *thread = stagetimer_thread_in_(settings->timer->state);
    stagetimer_lock_(settings->timer->state);
    for (stagetimer_frame_ *frame = thread ? thread->top : NULL; frame && frame > thread->frames; frame--) {
        if (!(frame->flags & STAGETIMER_NOT_SCOPE_) &&
            frame->lane->settings->desc.now_ns == settings->desc.now_ns) {
            frame->excused = ticks + (frame->flags & STAGETIMER_EXCUSED_ ? frame->excused : 0);
            frame->flags |= STAGETIMER_EXCUSED_;
        }
    }
    stagetimer_unlock_(settings->timer->state);
    pthread_setcancelstate(errand->cancel, &errand->cancel);
}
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

static inline void stagetimer_discard_capture_(stagetimer_profile_ *profile) {
    if (profile->capture_path[0]) {
        stagetimer_remove_all_(profile->capture_path);
        profile->capture_path[0] = '\0';
    }
}

/* Host-only timing has never probed the device, and no other hook may run before that. */
static inline bool stagetimer_passes_probe_(stagetimer_settings_ *settings) {
    const stagetimer_device *device = &settings->desc.device;
    char why[256];
    stagetimer_hook_ hook;
    if (!device->probe || !stagetimer_enter_device_(&hook, settings)) {
        return !device->probe;
    }
    const int missing = device->probe(device->user, why, sizeof why);
    stagetimer_leave_device_(&hook, settings, "probe", 0);
    return !missing;
}

/* Waits for the timer's device. Stopping a capture with work in flight can crash its tool, so that waits
 * even if timing is host only. */
STAGETIMER_COLD_ void stagetimer_quiesce_(const stagetimer_profile_ *profile) {
    stagetimer_settings_ *settings = stagetimer_hold_settings_(profile->settings->timer);
    if (stagetimer_has_device_(settings) && !STAGETIMER_LOAD_(settings->resolved)) {
        stagetimer_resolve_(settings);
    }
    if (settings->timing == STAGETIMER_HOST ? profile->capturing && stagetimer_passes_probe_(settings)
                                            : stagetimer_timing_of_(settings) != STAGETIMER_HOST) {
        stagetimer_sync_(settings);
    }
    stagetimer_drop_settings_(settings);
}

STAGETIMER_COLD_ bool stagetimer_start_capture_(stagetimer_profile_ *profile) {
    const stagetimer_capture *capture = &profile->desc.capture;
    stagetimer *timer = profile->settings->timer;
    stagetimer_hook_ hook;
    char why[512] = "";
    int code = -1;
    if (!capture->start) {
        return true;
    }
    if (capture->suffix) {
        stagetimer_temporary_name_(profile->capture_path, profile->folder, profile->suffix);
    }
    if (stagetimer_enter_(&hook, timer)) {
        code = capture->start(capture->user, capture->suffix ? profile->capture_path : NULL, why, sizeof why);
        stagetimer_leave_(&hook);
    }
    profile->capturing = !code;
    if (code) {
        stagetimer_discard_capture_(profile);
        stagetimer_log_(timer, STAGETIMER_ERROR,
                        "cannot start the capture (error %d), so the profile does not start%s%.511s", code,
                        *why ? ": " : "", why);
    }
    return !code;
}

/* The device must be idle. */
STAGETIMER_COLD_ void stagetimer_stop_capture_(stagetimer_profile_ *profile) {
    const stagetimer_capture *capture = &profile->desc.capture;
    stagetimer_hook_ hook;
    if (profile->capturing && capture->stop && stagetimer_enter_(&hook, profile->settings->timer)) {
        const int code = capture->stop(capture->user);
        stagetimer_leave_(&hook);
        if (code) {
            profile->capture_status = STAGETIMER_CAPTURE_FAILED;
            stagetimer_discard_capture_(profile);
            stagetimer_log_(profile->settings->timer, STAGETIMER_ERROR,
                            "the capture failed to stop, with error %d", code);
        }
    }
    profile->capturing = false;
}

/* A capture that cannot be given its name is left under its temporary one, rather than lost. */
static inline void stagetimer_deliver_capture_(stagetimer_job_ *job, stagetimer_profile_ *profile) {
    stagetimer *timer = profile->settings->timer;
    if (profile->capture_path[0] && access(profile->capture_path, F_OK)) {
        stagetimer_log_(timer, STAGETIMER_WARNING, "the capture wrote no %s file", profile->suffix);
    } else if (profile->capture_path[0] &&
               !stagetimer_deliver_(job, STAGETIMER_CAPTURE_FILE_, profile->capture_path, 0)) {
        stagetimer_log_(timer, STAGETIMER_WARNING, "the capture is left at %s", profile->capture_path);
    }
    profile->capture_path[0] = '\0';
}

static inline uint64_t stagetimer_steps_recorded_(const stagetimer_profile_ *profile) {
    const uint64_t recorded = stagetimer_minus_(profile->steps_seen, (uint64_t)profile->desc.warmup_steps);
    return profile->desc.steps > 0 ? STAGETIMER_MIN_(recorded, (uint64_t)profile->desc.steps) : recorded;
}

/* Waits for the device times that are still out, of one request or of all, and ties the device's clock to the
 * host's. A request does not wait for others' work to do that. */
STAGETIMER_COLD_ void stagetimer_gather_device_(stagetimer_profile_ *profile,
                                                stagetimer_recording_ *recording, const stagetimer *request) {
    stagetimer *timer = profile->settings->timer;
    stagetimer_settings_ *settings = stagetimer_hold_settings_(timer);
    stagetimer_slice_ tie = {0, 0, 0, 0, 0, 0, 0, 0};
    stagetimer_collect_(settings, request, true);
    stagetimer_lock_(timer->state);
    const bool wanted = profile->has_device && settings->markers && !(request && settings->markers->taken);
    stagetimer_unlock_(timer->state);
    if (wanted && stagetimer_anchor_(settings, &tie.enqueued, &tie.at_ns)) {
        stagetimer_lock_(timer->state);
        if (timer->shared->profile == profile) {
            stagetimer_record_slice_(recording, &tie);
        }
        stagetimer_unlock_(timer->state);
    }
    stagetimer_drop_settings_(settings);
}

static inline const char *stagetimer_device_name_locked_(const stagetimer_profile_ *profile, char name[64]) {
    stagetimer_copy_text_(name, 64, profile->settings->timer->settings->desc.device.name);
    return !profile->has_device ? NULL : strcmp(name, "cpu") != 0 ? name : "device";
}

/* Writes a stopped profile's outputs, and keeps its events only if some failed. */
STAGETIMER_COLD_ stagetimer_status stagetimer_write_profile_(stagetimer_profile_ *profile) {
    stagetimer_state_ *state = profile->settings->timer->state;
    char device[64];
    stagetimer_lock_(state);
    stagetimer_job_ job = {profile,
                           &profile->whole,
                           {profile->paths, stagetimer_device_name_locked_(profile, device)},
                           profile->id,
                           profile->desc.steps > 0 ? (uint64_t)profile->desc.steps
                                                   : stagetimer_steps_recorded_(profile),
                           0,
                           profile->capture_status,
                           ""};
    stagetimer_unlock_(state);
    profile->unwritten = stagetimer_write_outputs_(&job, profile->unwritten);
    profile->capture_status = STAGETIMER_OK;
    stagetimer_deliver_capture_(&job, profile);
    if (!(profile->unwritten & STAGETIMER_TRACE)) {
        stagetimer_restart_(&profile->whole, &profile->budget, 0, 0);
        stagetimer_shrink_(&profile->whole);
    }
    return job.status;
}

/* Makes the profile the one that stagetimer_print_ops and stagetimer_profile_save use. */
STAGETIMER_COLD_ void stagetimer_shelve_(stagetimer *timer, stagetimer_profile_ *profile) {
    stagetimer_lock_(timer->state);
    stagetimer_profile_ *earlier = timer->shared->last_profile;
    const bool loses_events = earlier && earlier->unwritten && profile;
    timer->shared->last_profile = timer->users ? profile : NULL;
    stagetimer_drop_profile_locked_(timer->users ? NULL : profile);
    stagetimer_drop_profile_locked_(earlier);
    stagetimer_unlock_(timer->state);
    if (loses_events) {
        stagetimer_log_(timer, STAGETIMER_WARNING,
                        "the earlier profile, which could not be written, is discarded");
    }
}

static inline void stagetimer_report_window_(const stagetimer_profile_ *profile) {
    const stagetimer *timer = profile->settings->timer;
    const unsigned long long recorded = stagetimer_steps_recorded_(profile);
    if (profile->desc.steps && !profile->steps_seen) {
        stagetimer_log_(
            timer, STAGETIMER_WARNING,
            "no step ran, so the profile is empty; put STAGETIMER_STEP in the loop, or profile every stage");
    } else if (profile->desc.steps > 0 && recorded < (uint64_t)profile->desc.steps) {
        stagetimer_log_(timer, STAGETIMER_WARNING,
                        "the loop ended early: recorded %llu of %d steps, after a warm-up of %d", recorded,
                        profile->desc.steps, profile->desc.warmup_steps);
    }
}

/* Makes the running profile `busy` and returns it, unless it is not `serial`; 0 is any. */
STAGETIMER_COLD_ stagetimer_profile_ *stagetimer_claim_(stagetimer *timer, uint64_t serial,
                                                        stagetimer_status *status) {
    const stagetimer_thread_ *thread = stagetimer_thread_in_(timer->state);
    for (unsigned attempt = 0;; attempt++) {
        stagetimer_lock_(timer->state);
        stagetimer_profile_ *profile = timer->shared->profile;
        profile = profile && (!serial || profile->serial == serial) ? profile : NULL;
        const bool busy = profile && profile->busy;
        if (profile) {
            profile->busy = true;
        }
        stagetimer_unlock_(timer->state);
        if (!busy) {
            return profile;
        }
        if (!thread || thread->hook_depth) { /* this very thread may be the busy one */
            *status = STAGETIMER_BUSY;
            return NULL;
        }
        stagetimer_back_off_(attempt);
    }
}

/* Takes a profile that has ceased out of its timer. Returns whether it has anything to write. */
static inline bool stagetimer_uninstall_(stagetimer *timer, stagetimer_profile_ *profile) {
    stagetimer_lock_(timer->state);
    timer->shared->profile = NULL;
    for (stagetimer_recording_ *flight = profile->flights; flight; flight = flight->next) {
        if (flight->request) {
            flight->request->recording = NULL;
            flight->request = NULL;
        }
    }
    const stagetimer *follows = profile->follows;
    if (profile->from_variables && follows && (follows->id[0] || follows->number > 1)) {
        stagetimer_id_locked_(follows, profile->id);
    }
    stagetimer_drop_locked_(profile->follows);
    profile->follows = NULL;
    const bool idle = !profile->whole.track_count && !profile->whole.crossing_count &&
                      !profile->whole.dropped && !profile->capture_path[0];
    const bool wanted = !stagetimer_is_flight_(profile) && !(idle && (timer->off || profile->inherited));
    stagetimer_unlock_(timer->state);
    return wanted;
}

STAGETIMER_COLD_ stagetimer_status stagetimer_stop_(stagetimer *timer, uint64_t serial, bool write) {
    stagetimer_status status = STAGETIMER_OK;
    stagetimer_profile_ *profile = stagetimer_claim_(timer, serial, &status);
    if (!profile) {
        return status;
    }
    stagetimer_settings_ *settings =
        stagetimer_hold_settings_(timer); /* the profile may go before the errand */
    stagetimer_quiesce_(profile);
    stagetimer_cease_(profile);
    stagetimer_errand_ errand = stagetimer_begin_errand_(settings);
    stagetimer_stop_capture_(profile);
    stagetimer_gather_device_(profile, &profile->whole, NULL);
    write = stagetimer_uninstall_(timer, profile) && write;
    stagetimer_log_(timer, STAGETIMER_INFO,
                    write || stagetimer_is_flight_(profile) ? "profile stopped"
                                                            : "profile stopped; nothing is written");
    if (write) {
        stagetimer_report_window_(profile);
        stagetimer_aggregate_(&profile->paths, &profile->whole);
        profile->unwritten = profile->desc.outputs;
        status = stagetimer_write_profile_(profile);
        stagetimer_shelve_(timer, profile);
    } else {
        stagetimer_discard_capture_(profile);
        stagetimer_lock_(timer->state);
        stagetimer_drop_profile_locked_(profile);
        stagetimer_unlock_(timer->state);
    }
    stagetimer_complain_(timer);
    stagetimer_end_errand_(&errand);
    stagetimer_drop_settings_(settings);
    return status;
}

/* Syncs the device, stops the profile and writes its outputs. With none running it does nothing. */
STAGETIMER_API_ stagetimer_status stagetimer_profile_stop(stagetimer *timer) {
    return stagetimer_valid_(timer) ? stagetimer_stop_(timer->pipeline, 0, true) : STAGETIMER_OK;
}

/* Stops the profile and writes nothing. Also frees what an earlier one kept. */
STAGETIMER_API_ void stagetimer_profile_discard(stagetimer *timer) {
    if (stagetimer_valid_(timer)) {
        stagetimer_stop_(timer->pipeline, 0, false);
        stagetimer_shelve_(timer->pipeline, NULL);
    }
}

/* True from a profile's start until its files are about to be written. */
STAGETIMER_API_ bool stagetimer_profile_running(stagetimer *timer) {
    if (!stagetimer_valid_(timer)) {
        return false;
    }
    stagetimer_lock_(timer->state);
    const bool running = timer->shared->profile != NULL;
    stagetimer_unlock_(timer->state);
    return running;
}

/* Prints the op table of the last profile that stopped. `desc` may be NULL. */
STAGETIMER_API_ stagetimer_status stagetimer_print_ops(stagetimer *timer, FILE *stream,
                                                       const stagetimer_ops_desc *desc) {
    const stagetimer_ops_desc defaults = {STAGETIMER_BY_NAME, STAGETIMER_SORT_DEFAULT, 0};
    desc = desc ? desc : &defaults;
    if (!stream || (unsigned)desc->by > STAGETIMER_BY_STACK || (unsigned)desc->sort > STAGETIMER_SORT_CALLS) {
        return STAGETIMER_INVALID_ARGUMENT;
    }
    if (!stagetimer_valid_(timer)) {
        return STAGETIMER_OK;
    }
    char device[64];
    stagetimer_ops_ ops = {{NULL, NULL, 0, 0}, NULL};
    stagetimer_text_ out = stagetimer_heap_text_();
    stagetimer_lock_(timer->state);
    const stagetimer_profile_ *profile = timer->shared->last_profile;
    if (profile) {
        ops.device = stagetimer_device_name_locked_(profile, device);
        out.error = stagetimer_tree_copy_(&ops.tree, &profile->paths, profile->paths.capacity) ? 0 : ENOMEM;
    }
    stagetimer_unlock_(timer->state);
    if (!profile) {
        return STAGETIMER_NO_PROFILE;
    }
    stagetimer_put_ops_table_(&out, &ops, desc, stagetimer_wants_colour_(stream));
    stagetimer_tree_free_(&ops.tree);
    return stagetimer_emit_(&out, stream);
}

STAGETIMER_SHARED_ void stagetimer_board_(stagetimer *request) {
    const uint64_t origin = stagetimer_now_(request->settings, 0);
    stagetimer_lock_(request->state);
    stagetimer_profile_ *profile = request->shared->profile;
    if (profile && profile->recording && stagetimer_is_flight_(profile)) {
        stagetimer_recording_ *flight = profile->spare_flights;
        if (flight) {
            profile->spare_flights = flight->next_spare;
        } else if ((flight = (stagetimer_recording_ *)calloc(1, sizeof *flight)) != NULL) {
            flight->next = profile->flights;
            profile->flights = flight;
        } else {
            stagetimer_raise_(request, STAGETIMER_DROP_MEMORY_);
        }
        if (flight) {
            stagetimer_restart_(flight, &profile->budget, origin, 0);
            flight->request = request;
        }
        request->recording = flight;
    }
    stagetimer_unlock_(request->state);
}

/* The pool keeps no more than a quarter of the budget for reuse. */
static inline void stagetimer_recycle_locked_(stagetimer_profile_ *profile, stagetimer_recording_ *flight) {
    stagetimer_restart_(flight, &profile->budget, 0, 0);
    profile->kept_bytes -= flight->kept_bytes;
    flight->kept_bytes = flight->slice_capacity * sizeof *flight->slices +
                         flight->crossing_capacity * sizeof *flight->crossings +
                         flight->extra_capacity * sizeof *flight->extras;
    for (size_t i = 0; i < flight->track_capacity; i++) {
        flight->kept_bytes += flight->tracks[i].capacity * sizeof(stagetimer_event_);
    }
    if (profile->kept_bytes + flight->kept_bytes > profile->budget.limit / 4) {
        stagetimer_shrink_(flight);
    }
    profile->kept_bytes += flight->kept_bytes;
    flight->next_spare = profile->spare_flights;
    profile->spare_flights = flight;
}

STAGETIMER_COLD_ void stagetimer_write_flight_(stagetimer *request, stagetimer_profile_ *profile,
                                               stagetimer_recording_ *flight) {
    char id[STAGETIMER_NAME_SIZE_];
    char device[64];
    stagetimer_job_ job = {profile, flight, {{NULL, NULL, 0, 0}, NULL}, id, 0, 0, STAGETIMER_OK, ""};
    stagetimer_errand_ errand = stagetimer_begin_errand_(request->settings);
    flight->wall_ns = stagetimer_system_ns_(STAGETIMER_REALTIME_) -
                      (uint64_t)stagetimer_since_origin_ns_(flight, errand.start);
    stagetimer_gather_device_(profile, flight, request);
    stagetimer_lock_(request->state);
    stagetimer_id_locked_(request, id);
    job.ops.device = stagetimer_device_name_locked_(profile, device);
    const bool copied = stagetimer_tree_copy_(&job.ops.tree, &profile->paths, profile->paths.capacity);
    stagetimer_unlock_(request->state);
    if (copied) {
        stagetimer_aggregate_(&job.ops.tree, flight);
        stagetimer_write_outputs_(&job, profile->desc.outputs);
    } else {
        stagetimer_raise_(request, STAGETIMER_DROP_MEMORY_);
    }
    stagetimer_tree_free_(&job.ops.tree);
    stagetimer_end_errand_(&errand);
}

STAGETIMER_SHARED_ void stagetimer_land_(stagetimer *request) {
    const uint64_t end = stagetimer_now_(request->settings, 0);
    stagetimer_lock_(request->state);
    stagetimer_profile_ *profile = request->shared->profile;
    stagetimer_recording_ *flight = request->recording;
    if (!flight) {
        stagetimer_unlock_(request->state);
        return;
    }
    const uint64_t ns = stagetimer_cost_(&request->tree.nodes[STAGETIMER_FORWARD_NODE_].totals);
    const bool notable =
        !request->off && (request->outcome == STAGETIMER_FAILED || ns > profile->desc.slower_than_ns);
    const bool written = notable && profile->files < profile->desc.max_files;
    if (written) {
        stagetimer_end_recording_locked_(profile, flight, end);
        for (const stagetimer_link_ *link = request->links; link; link = link->next) {
            stagetimer_visit_locked_(profile, flight, link->lane->thread, link->lane, end);
        }
    } else if (notable) {
        stagetimer_raise_(request, STAGETIMER_DROP_FILE_);
    }
    request->recording = NULL;
    flight->request = NULL;
    profile->refs++;
    if (written) {
        profile->files++;
        stagetimer_unlock_(request->state);
        stagetimer_write_flight_(request, profile, flight);
        stagetimer_lock_(request->state);
    }
    stagetimer_recycle_locked_(profile, flight);
    stagetimer_drop_profile_locked_(profile);
    stagetimer_unlock_(request->state);
}

/* ==== src/profile/start.h ==== */
/* Starting a profile: checking its description, filling in the defaults, and beginning to record. */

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
STAGETIMER_COLD_ unsigned stagetimer_first_number_(const stagetimer *timer, const char *variables,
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
            stagetimer_reject_variable_(timer, variable, "a whole number");
        }
    }
    return otherwise;
}

/* Slurm's variables come last, because the launchers that run under it inherit them. */
STAGETIMER_COLD_ void stagetimer_find_rank_(const stagetimer *timer, unsigned *rank, unsigned *world_size) {
    stagetimer_lock_(timer->state);
    *rank = timer->state->rank;
    *world_size = timer->state->world_size;
    stagetimer_unlock_(timer->state);
    if (!*world_size) {
        *rank =
            stagetimer_first_number_(timer, "RANK,OMPI_COMM_WORLD_RANK,PMIX_RANK,PMI_RANK,SLURM_PROCID", 0);
        *world_size =
            stagetimer_first_number_(timer, "WORLD_SIZE,OMPI_COMM_WORLD_SIZE,PMI_SIZE,SLURM_NTASKS", 1);
        *world_size = STAGETIMER_MAX_(*world_size, *rank + 1);
    }
}

/* Sets the rank for the profiles that start from now on, in place of the launcher's. */
STAGETIMER_API_ stagetimer_status stagetimer_set_rank(int rank, int world_size) {
    if (rank < 0 || rank >= world_size) {
        return STAGETIMER_INVALID_ARGUMENT;
    }
    stagetimer_state_ *state = stagetimer_process_();
    if (!state) {
        return STAGETIMER_OUT_OF_MEMORY;
    }
    stagetimer_lock_(state);
    state->rank = (unsigned)rank;
    state->world_size = (unsigned)world_size;
    stagetimer_unlock_(state);
    return STAGETIMER_OK;
}

static inline const char *stagetimer_profile_fault_(const stagetimer_profile_desc *desc) {
    if (desc->steps < -1 || desc->warmup_steps < STAGETIMER_NO_WARMUP) {
        return "steps and warmup_steps must be -1 or more";
    }
    if (desc->outputs > (STAGETIMER_TRACE | STAGETIMER_TABLE | STAGETIMER_STACKS | STAGETIMER_WORKBOOK)) {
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

/* Resolves and creates the folder for a profile's files. */
STAGETIMER_COLD_ bool stagetimer_choose_folder_(const stagetimer *timer, char folder[STAGETIMER_PATH_SIZE_],
                                                const char *dir) {
    stagetimer_word_ given = {dir, dir ? strlen(dir) : 0};
    given = given.length ? given : stagetimer_env_("STAGETIMER_PROFILE_DIR");
    given = given.length ? given : stagetimer_env_("SGLANG_TORCH_PROFILER_DIR");
    given = given.length ? given : stagetimer_trim_("logs", 4);
    int error = stagetimer_absolute_(folder, given);
    error = error ? error : stagetimer_make_folder_(folder);
    if (error) {
        stagetimer_log_(timer, STAGETIMER_ERROR, "cannot write to %.*s: %s; set %s to a writable folder",
                        (int)STAGETIMER_MIN_(given.length, 1000U), given.at, strerror(error),
                        dir && *dir ? "dir" : "STAGETIMER_PROFILE_DIR");
    }
    return !error;
}

static inline void stagetimer_fill_profile_(stagetimer_profile_ *profile,
                                            const stagetimer_profile_desc *given) {
    stagetimer_profile_desc *desc = &profile->desc;
    *desc = *given;
    desc->outputs = desc->outputs ? desc->outputs : (unsigned)STAGETIMER_TRACE;
    desc->max_files = desc->max_files ? desc->max_files : 100;
    desc->warmup_steps = desc->warmup_steps ? STAGETIMER_MAX_(desc->warmup_steps, 0) : desc->steps > 0;
    profile->budget.limit =
        desc->max_bytes ? STAGETIMER_MIN_(desc->max_bytes, SIZE_MAX / 2) : (size_t)256 << 20;
    stagetimer_copy_text_(profile->id, sizeof profile->id,
                          desc->id && *desc->id ? desc->id : "profile_trace");
    stagetimer_copy_text_(profile->suffix, sizeof profile->suffix,
                          desc->capture.suffix ? desc->capture.suffix : "");
    desc->dir = desc->id = desc->ranks = NULL;
    profile->refs = 1;
    profile->busy = true;
}

/* Gzip, if the file that starts the profile has zlib, or one whose switches count for the timer. */
static inline const stagetimer_codec_ *stagetimer_codec_locked_(const stagetimer *timer,
                                                                const stagetimer_engine_ *starter) {
    const stagetimer_codec_ *codec = (const stagetimer_codec_ *)starter->codec;
    for (const stagetimer_engine_ *engine = timer->state->engine; engine && !*codec->suffix;
         engine = engine->next) {
        if (engine == timer->shared->maker || (engine->names_default && timer == &timer->state->timer)) {
            codec = (const stagetimer_codec_ *)engine->codec;
        }
    }
    return codec;
}

/* Takes the timer's one place for a profile. */
static inline bool stagetimer_install_(stagetimer *timer, stagetimer_profile_ *profile, stagetimer *follows) {
    stagetimer_lock_(timer->state);
    const bool vacant = !timer->shared->profile && timer->users;
    if (vacant) {
        timer->shared->profile = profile;
        profile->settings = timer->settings;
        profile->settings->refs++;
        profile->serial = STAGETIMER_ADD_(timer->state->sequence, 1);
        profile->codec = stagetimer_codec_locked_(timer, profile->starter);
        profile->follows = stagetimer_hold_locked_(follows);
    }
    stagetimer_unlock_(timer->state);
    return vacant;
}

static inline stagetimer_status stagetimer_launch_(stagetimer *timer, stagetimer_profile_ *profile) {
    const stagetimer_profile_desc *desc = &profile->desc;
    const bool started = desc->steps || stagetimer_start_capture_(profile); /* a window starts it later */
    if (started) {
        const char *what = stagetimer_is_flight_(profile) ? "slow and failed requests"
                           : desc->steps > 0              ? "a window of steps"
                           : desc->steps                  ? "every step"
                                                          : "every stage";
        stagetimer_log_(timer, STAGETIMER_INFO, "profiling %s of %s into %s", what,
                        profile->settings->desc.name, profile->folder);
    }
    stagetimer_restart_(&profile->whole, &profile->budget, stagetimer_now_(profile->settings, 0),
                        stagetimer_system_ns_(STAGETIMER_REALTIME_));
    stagetimer_lock_(timer->state);
    profile->recording = started;
    profile->busy = false;
    if (!started) {
        timer->shared->profile = NULL;
        stagetimer_drop_profile_locked_(profile);
    }
    stagetimer_changed_locked_(timer->state);
    stagetimer_unlock_(timer->state);
    return started ? STAGETIMER_OK : STAGETIMER_CAPTURE_FAILED;
}

/* `follows` may be NULL. */
STAGETIMER_COLD_ stagetimer_status stagetimer_start_(stagetimer *timer, const stagetimer_profile_desc *desc,
                                                     const stagetimer_engine_ *starter, stagetimer *follows,
                                                     bool from_variables) {
    const char *fault = stagetimer_profile_fault_(desc);
    stagetimer_profile_ *profile = fault ? NULL : (stagetimer_profile_ *)calloc(1, sizeof *profile);
    if (!profile) {
        stagetimer_log_(timer, STAGETIMER_ERROR, "cannot start the profile: %s",
                        fault ? fault : "out of memory");
        return fault ? STAGETIMER_INVALID_ARGUMENT : STAGETIMER_OUT_OF_MEMORY;
    }
    stagetimer_status status = STAGETIMER_OK;
    stagetimer_fill_profile_(profile, desc);
    profile->starter = starter;
    profile->from_variables = from_variables;
    stagetimer_find_rank_(timer, &profile->rank, &profile->world_size);
    if (!desc->ranks || stagetimer_listed_(desc->ranks, profile->rank)) {
        if (!stagetimer_choose_folder_(timer, profile->folder, desc->dir)) {
            status = STAGETIMER_IO_ERROR;
        } else if (stagetimer_install_(timer, profile, follows)) {
            stagetimer_write_at_exit_();
            return stagetimer_launch_(timer, profile);
        } else {
            status = STAGETIMER_BUSY;
        }
    }
    if (status == STAGETIMER_BUSY && !from_variables) {
        stagetimer_log_(timer, STAGETIMER_WARNING,
                        "cannot start the profile: another is already running; stop it first");
    }
    free(profile);
    return status;
}

typedef struct stagetimer_environment_ {
    bool profiles;
    stagetimer_profile_desc desc;
    char ranks[256], requests[256];
    char perf_log[STAGETIMER_PATH_SIZE_];
    int flight_started, skipped, log_failed, log_torn; /* atomic */
} stagetimer_environment_;

/* Returns false for a bad value. */
static inline bool stagetimer_read_mode_(stagetimer_environment_ *environment, stagetimer_word_ mode) {
    const char *colon = (const char *)memchr(mode.at, ':', mode.length);
    const int named = stagetimer_choice_(mode, "stages,steps,-1,0,off,false,no");
    stagetimer_profile_desc *desc = &environment->desc;
    uint64_t steps = 0;
    if (named >= 0 || !mode.length) {
        environment->profiles = named >= 0 && named <= 2;
        desc->steps = named > 0 ? -1 : 0;
        return true;
    }
    if (colon) {
        const size_t head = (size_t)(colon - mode.at);
        environment->profiles =
            stagetimer_choice_(stagetimer_trim_(mode.at, head), "slow") == 0 &&
            stagetimer_parse_duration_(stagetimer_trim_(colon + 1, mode.length - head - 1),
                                       &desc->slower_than_ns);
        desc->slower_than_ns = STAGETIMER_MAX_(desc->slower_than_ns, 1U);
    } else if (stagetimer_parse_count_(mode, &steps) && steps <= INT32_MAX) {
        environment->profiles = true;
        desc->steps = (int)steps;
    }
    return environment->profiles;
}

static inline bool stagetimer_read_outputs_(unsigned *outputs) {
    const char *list = stagetimer_env_("STAGETIMER_PROFILE_OUTPUTS").at;
    bool good = true;
    for (stagetimer_word_ item; (item = stagetimer_next_item_(&list)).length;) {
        const int output = stagetimer_choice_(item, "trace,table,stacks,workbook");
        *outputs |= output < 0 ? 0 : 1U << output;
        good = good && output >= 0;
    }
    return good;
}

STAGETIMER_COLD_ bool stagetimer_read_list_(char list[256], const char *variable, const char *otherwise) {
    const stagetimer_word_ given = stagetimer_env_(variable);
    const bool good = given.length && strlen(given.at) < 256 && stagetimer_listed_(given.at, 0) >= 0;
    stagetimer_copy_text_(list, 256, good ? given.at : otherwise);
    return good || !given.length;
}

STAGETIMER_COLD_ stagetimer_environment_ *stagetimer_read_environment_(const stagetimer *timer) {
    static const char *const variables[][2] = {
        {"STAGETIMER_PROFILE", "stages, steps, a number of steps, or slow:250ms"},
        {"STAGETIMER_PROFILE_OUTPUTS", "any of trace,table,stacks,workbook"},
        {"STAGETIMER_PROFILE_RANKS", "a list like 0,2-3, or all"},
        {"STAGETIMER_PROFILE_REQUESTS", "a list like 2,5-7, or all"},
        {"STAGETIMER_PERF_LOG", "a shorter path"}};
    const stagetimer_word_ perf_log = stagetimer_env_("STAGETIMER_PERF_LOG");
    stagetimer_environment_ *environment = (stagetimer_environment_ *)calloc(1, sizeof *environment);
    stagetimer_environment_ *winner = NULL;
    if (!environment) {
        stagetimer_raise_(timer, STAGETIMER_DROP_MEMORY_);
        return NULL;
    }
    const bool good[] = {stagetimer_read_mode_(environment, stagetimer_env_(variables[0][0])),
                         stagetimer_read_outputs_(&environment->desc.outputs),
                         stagetimer_read_list_(environment->ranks, variables[2][0], "all"),
                         stagetimer_read_list_(environment->requests, variables[3][0], "1"),
                         !perf_log.length || !stagetimer_absolute_(environment->perf_log, perf_log)};
    environment->desc.ranks = environment->ranks;
    if (!good[4]) {
        environment->perf_log[0] = '\0';
    }
    if (!__atomic_compare_exchange_n(&timer->shared->environment, &winner, environment, false,
                                     __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) {
        free(environment);
        return winner;
    }
    for (size_t i = 0; i < STAGETIMER_COUNT_(good); i++) {
        if (!good[i]) {
            stagetimer_reject_variable_(timer, variables[i][0], variables[i][1]);
        }
    }
    return environment;
}

/* One write to a file opened for appending, so that lines stay whole among processes. The file is opened
 * each time, so that it can be rotated. */
STAGETIMER_COLD_ void stagetimer_log_request_(stagetimer *request, stagetimer_environment_ *environment) {
    const int flags = O_WRONLY | O_APPEND | O_CREAT | O_NONBLOCK | STAGETIMER_CLOEXEC_;
    stagetimer_errand_ errand = stagetimer_begin_errand_(request->settings);
    stagetimer_text_ line = stagetimer_heap_text_();
    /* A write that failed may have left half a line, which must not swallow this one. */
    stagetimer_put_(&line, __atomic_exchange_n(&environment->log_torn, 0, __ATOMIC_ACQ_REL) ? "\n" : "");
    const bool whole = stagetimer_put_perf_dump_(&line, request);
    stagetimer_put_(&line, "\n");
    int descriptor = open(environment->perf_log, flags, 0666);
    if (descriptor < 0 && errno == ENOENT) {
        char folder[STAGETIMER_PATH_SIZE_];
        memcpy(folder, environment->perf_log, sizeof folder);
        *strrchr(folder, '/') = '\0';
        stagetimer_make_folder_(folder);
        descriptor = open(environment->perf_log, flags, 0666);
    }
    int error = descriptor < 0         ? errno
                : !whole || line.error ? ENOMEM
                                       : stagetimer_write_all_(descriptor, line.data, line.used);
    if (descriptor >= 0 && close(descriptor) && !error) {
        error = errno;
    }
    if (error) {
        STAGETIMER_STORE_(environment->log_torn, 1);
    }
    if (error && !__atomic_exchange_n(&environment->log_failed, 1, __ATOMIC_ACQ_REL)) {
        stagetimer_log_(request, STAGETIMER_ERROR,
                        "cannot append to %s: %s; set STAGETIMER_PERF_LOG to a writable file",
                        environment->perf_log, strerror(error));
    }
    free(line.data);
    stagetimer_end_errand_(&errand);
}

/* `profiled`: the pipeline had a profile a moment ago. Without one, these two take no lock. */
STAGETIMER_SHARED_ void stagetimer_request_began_(stagetimer *request, bool profiled) {
    stagetimer_environment_ *environment = STAGETIMER_LOAD_(request->shared->environment);
    environment = environment ? environment : stagetimer_read_environment_(request);
    const stagetimer_engine_ *engine = stagetimer_engine_of_(request->state);
    const bool flight = environment && environment->desc.slower_than_ns;
    const bool wanted = engine && environment && environment->profiles &&
                        (flight ? !STAGETIMER_LOAD_(environment->flight_started) &&
                                      STAGETIMER_ADD_(environment->flight_started, 1) == 1
                                : stagetimer_listed_(environment->requests, request->number) > 0);
    if (wanted) {
        const stagetimer_status status = profiled ? STAGETIMER_BUSY
                                                  : stagetimer_start_(request->pipeline, &environment->desc,
                                                                      engine, flight ? NULL : request, true);
        if (status == STAGETIMER_BUSY && !__atomic_exchange_n(&environment->skipped, 1, __ATOMIC_ACQ_REL)) {
            stagetimer_log_(
                request, STAGETIMER_WARNING,
                "STAGETIMER_PROFILE skips the requests that start while another profile is running");
        }
        profiled = true;
    }
    if (profiled) {
        stagetimer_board_(request);
    }
}

STAGETIMER_COLD_ void stagetimer_profiled_request_ended_(stagetimer *request) {
    stagetimer_lock_(request->state);
    stagetimer_profile_ *profile = request->shared->profile;
    const uint64_t due = profile && profile->follows == request ? profile->serial : 0;
    const bool ties = profile && !due && profile->has_device && !stagetimer_is_flight_(profile);
    if (ties) {
        profile->refs++;
    }
    stagetimer_unlock_(request->state);
    if (due) {
        stagetimer_stop_(request->pipeline, due, true);
    } else if (ties) {
        stagetimer_gather_device_(profile, &profile->whole, request);
        stagetimer_lock_(request->state);
        stagetimer_drop_profile_locked_(profile);
        stagetimer_unlock_(request->state);
    }
}

STAGETIMER_SHARED_ void stagetimer_request_ended_(stagetimer *request, bool on, bool profiled) {
    stagetimer_environment_ *environment = STAGETIMER_LOAD_(request->shared->environment);
    if (on && environment && environment->perf_log[0]) {
        stagetimer_log_request_(request, environment);
    }
    if (profiled) {
        stagetimer_land_(request);
        stagetimer_profiled_request_ended_(request);
    }
}

/* The child goes on with the profile, but with none of the parent's events, and not with its capture. */
STAGETIMER_COLD_ void stagetimer_forked_locked_(stagetimer *pipeline) {
    stagetimer_profile_ *profile = pipeline->shared->profile;
    stagetimer_forget_markers_locked_(pipeline->settings);
    stagetimer_drop_profile_locked_(pipeline->shared->last_profile);
    pipeline->shared->last_profile = NULL;
    if (!profile) {
        return;
    }
    const bool own_clock = profile->settings->desc.now_ns != NULL; /* a hook cannot be called here */
    profile->whole.next = profile->flights;
    for (stagetimer_recording_ *recording = &profile->whole; recording; recording = recording->next) {
        stagetimer_restart_(recording, &profile->budget,
                            own_clock ? recording->origin : stagetimer_ticks_(pipeline->state->clock.counter),
                            own_clock ? recording->wall_ns : stagetimer_system_ns_(STAGETIMER_REALTIME_));
    }
    memset(&profile->desc.capture, 0, sizeof profile->desc.capture);
    profile->capture_path[0] = '\0';
    profile->capturing = profile->busy = false;
    profile->inherited = true;
}

/* ==== src/profile/window.h ==== */
/* The step window: a profile that records only inside some steps of one request. It cannot know that a step
 * was the last, so it closes when the next one begins or the scope around the loop ends. */

/* The caller has made the profile `busy`. A request's files wait until its clock has stopped. */
STAGETIMER_COLD_ void stagetimer_close_window_(stagetimer_profile_ *profile) {
    stagetimer *timer = profile->settings->timer;
    const uint64_t serial = profile->serial;
    stagetimer_cease_(profile);
    if (profile->capturing) {
        stagetimer_quiesce_(profile);
        stagetimer_errand_ errand = stagetimer_begin_errand_(profile->settings);
        stagetimer_stop_capture_(profile);
        stagetimer_end_errand_(&errand);
    }
    stagetimer_lock_(timer->state);
    const bool due = !stagetimer_is_request_(profile->follows) || profile->follows->finished;
    profile->busy = false;
    stagetimer_unlock_(timer->state);
    if (due) {
        stagetimer_stop_(timer, serial, true);
    }
}

/* The caller has made the profile `busy`. */
static inline void stagetimer_open_window_(stagetimer_profile_ *profile) {
    stagetimer *timer = profile->settings->timer;
    const uint64_t serial = profile->serial;
    stagetimer_quiesce_(profile); /* or the capture would hold the warm-up's work */
    stagetimer_errand_ errand = stagetimer_begin_errand_(profile->settings);
    const bool started = stagetimer_start_capture_(profile);
    stagetimer_end_errand_(&errand);
    stagetimer_lock_(timer->state);
    profile->busy = false;
    stagetimer_unlock_(timer->state);
    if (!started) {
        stagetimer_stop_(timer, serial, false);
    }
}

/* The lane's profile, if it has a window that this lane's steps count for. The first request to run a step
 * is the one that it follows. */
static inline stagetimer_profile_ *stagetimer_window_of_locked_(const stagetimer_lane_ *lane, bool adopt) {
    stagetimer_profile_ *profile = stagetimer_profile_of_locked_(lane);
    if (!profile || !profile->desc.steps) {
        return NULL;
    }
    if (!profile->follows && adopt) {
        profile->follows = stagetimer_hold_locked_(lane->links[lane->link_count > 1].request);
    }
    const bool counts =
        stagetimer_serves_(lane, profile->follows) && (!profile->stepper || profile->stepper == lane);
    return counts ? profile : NULL;
}

/* Marks the scope around the step, and counts the steps that it has held. */
static inline void stagetimer_mark_loop_locked_(stagetimer_profile_ *profile, stagetimer_thread_ *thread,
                                                bool is_new) {
    stagetimer_frame_ *frame = thread->top;
    while (frame->lane == thread->lane && frame->flags & STAGETIMER_NOT_SCOPE_) {
        frame--;
    }
    if (frame->lane == thread->lane) {
        profile->loop_steps = frame->flags & STAGETIMER_IS_LOOP_ ? profile->loop_steps + is_new : 1;
        frame->flags |= STAGETIMER_IS_LOOP_;
    }
}

STAGETIMER_SHARED_ void stagetimer_step_began_(stagetimer_thread_ *thread, int64_t index) {
    const int saved_errno = errno;
    bool opens = false;
    bool closes = false;
    stagetimer_lock_(thread->state);
    stagetimer_profile_ *profile = stagetimer_window_of_locked_(thread->lane, true);
    if (profile && !profile->busy) {
        const bool is_new = !profile->steps_seen || index != profile->step_index;
        profile->steps_seen += is_new;
        profile->step_index = index;
        const uint64_t place = stagetimer_minus_(profile->steps_seen, (uint64_t)profile->desc.warmup_steps);
        closes = profile->desc.steps > 0 && place > (uint64_t)profile->desc.steps;
        opens = is_new && place == 1 && profile->desc.capture.start;
        profile->busy = opens || closes;
        profile->stepper = place && !closes ? thread->lane : NULL;
        stagetimer_mark_loop_locked_(profile, thread, is_new);
        stagetimer_changed_locked_(thread->state);
        stagetimer_retrace_locked_(thread);
    }
    stagetimer_unlock_(thread->state);
    if (closes) {
        stagetimer_close_window_(profile);
    } else if (opens) {
        stagetimer_open_window_(profile);
    }
    errno = saved_errno;
}

/* `frame` is a step, or the scope around the steps. */
STAGETIMER_SHARED_ void stagetimer_step_ended_(const stagetimer_frame_ *frame) {
    stagetimer_state_ *state = frame->lane->thread->state;
    stagetimer_lock_(state);
    stagetimer_profile_ *profile = stagetimer_window_of_locked_(frame->lane, false);
    /* A scope that has held only one step may be inside the loop, as in an engine that is called for each. */
    const bool closes =
        profile && !profile->busy && frame->flags & STAGETIMER_IS_LOOP_ && profile->loop_steps > 1;
    if (profile) {
        profile->stepper = NULL;
        profile->busy = profile->busy || closes;
        stagetimer_changed_locked_(state);
    }
    stagetimer_unlock_(state);
    if (closes) {
        stagetimer_close_window_(profile);
    }
}

typedef struct {
    stagetimer_engine_ engine;
    int offered;              /* atomic: 1 once it is, 2 once its switches count for the default timer too */
    stagetimer_state_ *guest; /* atomic: a host's state, in which this plugin has started a profile */
} stagetimer_offer_;

static inline stagetimer_offer_ *stagetimer_here_(void) {
    static stagetimer_offer_ offer;
    return &offer;
}

STAGETIMER_COLD_ void stagetimer_wind_up_(stagetimer *pipeline) {
    stagetimer_stop_(pipeline, 0, true);
    stagetimer_shelve_(pipeline, NULL);
    stagetimer_settings_ *settings = stagetimer_hold_settings_(pipeline);
    stagetimer_retire_markers_(settings);
    stagetimer_lock_(pipeline->state);
    stagetimer_drop_settings_locked_(settings);
    stagetimer_free_summary_locked_(pipeline->shared);
    stagetimer_unlock_(pipeline->state);
}

/* Makes a timer's settings from a description and from the build switches that count for it. */
STAGETIMER_COLD_ stagetimer_settings_ *stagetimer_derive_locked_(stagetimer *timer, stagetimer_desc desc,
                                                                 stagetimer_timing timing) {
    const bool is_default = timer == &timer->state->timer;
    const bool automatic = !desc.device.sync && !desc.device.mark && !desc.device.probe;
    void (*range)(const char *) = NULL;
    for (const stagetimer_engine_ *engine = timer->state->engine; engine; engine = engine->next) {
        if (is_default ? engine->names_default : engine == timer->shared->maker) {
            range = range ? range : engine->range;
            if (is_default && engine->default_device && !desc.device.sync && automatic) {
                desc.device = engine->default_device();
            }
        }
    }
    stagetimer_settings_ *settings = stagetimer_new_settings_(timer, &desc);
    if (settings) {
        settings->timing = timing;
        settings->range = range;
        settings->automatic_device = automatic;
    }
    return settings;
}

/* Replaces a pipeline's settings. What is NULL stays as it is. */
STAGETIMER_COLD_ stagetimer_status stagetimer_update_(stagetimer *timer, const stagetimer_desc *desc,
                                                      const stagetimer_device *device,
                                                      const stagetimer_timing *timing) {
    stagetimer_state_ *state = timer->state;
    stagetimer_lock_(state);
    stagetimer_settings_ *old = timer->settings;
    stagetimer_desc wanted = desc ? *desc : old->desc;
    if (device) {
        wanted.device = *device;
    } else if (!desc && old->automatic_device) {
        memset(&wanted.device, 0, sizeof wanted.device);
    }
    stagetimer_settings_ *settings = stagetimer_derive_locked_(timer, wanted, timing ? *timing : old->timing);
    if (settings) {
        settings->targets_checked = !desc && old->targets_checked;
        timer->settings = settings;
        if (timer == &state->timer) {
            state->unattributed.settings = settings;
            settings->refs++;
            old->refs--;
        }
        stagetimer_changed_locked_(state);
    }
    stagetimer_unlock_(state);
    if (!settings) {
        return STAGETIMER_OUT_OF_MEMORY;
    }
    stagetimer_retire_markers_(old);
    stagetimer_drop_settings_(old);
    return STAGETIMER_OK;
}

/* Holds a pipeline that needs this file's code: for its profile, or with `for_settings` for its switches. */
STAGETIMER_COLD_ stagetimer *stagetimer_dependant_(stagetimer_state_ *state, bool for_settings) {
    const stagetimer_engine_ *engine = &stagetimer_here_()->engine;
    stagetimer_lock_(state);
    stagetimer *timer = state->pipelines;
    for (; timer; timer = timer->next) {
        const stagetimer_profile_ *profile = timer->shared->profile;
        stagetimer_profile_ *last = timer->shared->last_profile;
        if (for_settings && last && last->codec == engine->codec) {
            last->codec = NULL;
        }
        if (for_settings ? timer->shared->maker == engine
                         : profile && (profile->starter == engine || profile->codec == engine->codec)) {
            timer->shared->maker = for_settings ? NULL : timer->shared->maker;
            break;
        }
    }
    stagetimer_hold_locked_(timer);
    stagetimer_unlock_(state);
    return timer;
}

/* At exit, or when the library is unloaded: writes the profiles that need this file's code. */
STAGETIMER_COLD_ void stagetimer_write_pending_(void) {
    stagetimer_offer_ *offer = stagetimer_here_();
    stagetimer_state_ *const states[] = {STAGETIMER_LOAD_(stagetimer_state_v1_),
                                         STAGETIMER_LOAD_(offer->guest)};
    for (size_t i = 0; i < 2 && states[i]; i++) {
        stagetimer_status status = STAGETIMER_OK;
        for (stagetimer *timer;
             status != STAGETIMER_BUSY && (timer = stagetimer_dependant_(states[i], false)) != NULL;
             stagetimer_drop_(timer)) {
            status = stagetimer_stop_(timer, 0, true);
        }
    }
    STAGETIMER_STORE_(stagetimer_this_unit_()->at_exit, &stagetimer_write_pending_); /* for a later profile */
}

/* The last thing that a library's file does. */
STAGETIMER_COLD_ void stagetimer_withdraw_(void) {
    stagetimer_offer_ *offer = stagetimer_here_();
    stagetimer_state_ *state = STAGETIMER_LOAD_(stagetimer_state_v1_);
    stagetimer_state_ *const states[] = {state, STAGETIMER_LOAD_(offer->guest)};
    stagetimer_write_pending_();
    stagetimer_lock_(state);
    for (stagetimer_engine_ **place = &state->engine; *place; place = &(*place)->next) {
        if (*place == &offer->engine) {
            STAGETIMER_STORE_(*place, offer->engine.next);
            break;
        }
    }
    stagetimer_unlock_(state);
    for (size_t i = 0; i < 2 && states[i]; i++) {
        for (stagetimer *timer; (timer = stagetimer_dependant_(states[i], true)) != NULL;
             stagetimer_drop_(timer)) {
            stagetimer_update_(timer, NULL, NULL, NULL);
        }
    }
    if (offer->engine.range || offer->engine.default_device) {
        stagetimer_update_(&state->timer, NULL, NULL, NULL);
    }
}

/* The first engine to be offered is the one that runs, since it is the likeliest to stay. */
STAGETIMER_COLD_ void stagetimer_offer_engine_(stagetimer_state_ *state, bool names_default) {
    const stagetimer_engine_ engine = {stagetimer_device_begin_,
                                       stagetimer_device_end_,
                                       stagetimer_device_done_,
                                       stagetimer_collect_,
                                       stagetimer_request_began_,
                                       stagetimer_summarize_locked_,
                                       stagetimer_request_ended_,
                                       stagetimer_retrace_frames_locked_,
                                       stagetimer_next_path_,
                                       stagetimer_describe_,
                                       stagetimer_take_events_locked_,
                                       stagetimer_take_span_locked_,
                                       stagetimer_take_interval_locked_,
                                       stagetimer_step_began_,
                                       stagetimer_step_ended_,
                                       stagetimer_forked_locked_,
                                       stagetimer_wind_up_,
                                       stagetimer_trace_codec_(),
                                       STAGETIMER_DEFAULT_DEVICE_,
                                       STAGETIMER_RANGE_,
                                       false,
                                       NULL};
    const int saved_errno = errno;
    stagetimer_offer_ *offer = stagetimer_here_();
    stagetimer_lock_(state);
    const int before = offer->offered;
    stagetimer_engine_ **place = &state->engine;
    while (*place && *place != &offer->engine) {
        place = &(*place)->next;
    }
    if (!offer->engine.retire) {
        offer->engine = engine;
        STAGETIMER_STORE_(stagetimer_this_unit_()->at_exit, &stagetimer_write_pending_);
    }
    if (!*place) {
        offer->engine.next = NULL;
        STAGETIMER_STORE_(*place, &offer->engine);
    }
    offer->engine.names_default = offer->engine.names_default || names_default;
    STAGETIMER_STORE_(offer->offered, STAGETIMER_MAX_(before, 1));
    stagetimer_unlock_(state);
    STAGETIMER_STORE_(stagetimer_this_unit_()->withdraw,
                      STAGETIMER_UNLOADABLE_ ? stagetimer_withdraw_ : NULL);
    if (names_default && (engine.range || engine.default_device)) {
        stagetimer_update_(&state->timer, NULL, NULL, NULL);
    }
    if (names_default) {
        STAGETIMER_STORE_(offer->offered, 2);
    }
    errno = saved_errno;
}

/* The process's state, with this file's engine on offer. NULL only without memory. */
static inline stagetimer_state_ *stagetimer_with_engine_(bool names_default) {
    stagetimer_state_ *state = stagetimer_process_();
    if (state && STAGETIMER_LOAD_(stagetimer_here_()->offered) <= (int)names_default &&
        !stagetimer_unit_is_(STAGETIMER_GONE_)) {
        stagetimer_offer_engine_(state, names_default);
    }
    return state;
}

/* The timer that needs no set-up. NULL only without memory. */
STAGETIMER_API_ stagetimer *stagetimer_default(void) {
    stagetimer_state_ *state = stagetimer_with_engine_(true);
    return state ? &state->timer : NULL;
}

/* `desc` may be NULL. Returns NULL, which is "off", without memory. */
STAGETIMER_API_ stagetimer *stagetimer_create(const stagetimer_desc *desc) {
    typedef struct {
        stagetimer timer;
        stagetimer_shared_ shared;
    } stagetimer_pipeline_;
    stagetimer_state_ *state = stagetimer_with_engine_(false);
    stagetimer_pipeline_ *pipeline = state ? (stagetimer_pipeline_ *)calloc(1, sizeof *pipeline) : NULL;
    stagetimer_desc defaults;
    memset(&defaults, 0, sizeof defaults);
    if (!pipeline) {
        return NULL;
    }
    stagetimer *timer = &pipeline->timer;
    stagetimer_init_pipeline_(timer, state, &pipeline->shared);
    pipeline->shared.maker = &stagetimer_here_()->engine;
    stagetimer_lock_(state);
    timer->settings =
        stagetimer_derive_locked_(timer, desc ? *desc : defaults, stagetimer_env_timing_(timer));
    if (timer->settings) {
        timer->next = state->pipelines;
        state->pipelines = timer;
    }
    stagetimer_unlock_(state);
    if (!timer->settings) {
        free(pipeline);
        return NULL;
    }
    stagetimer_complain_(timer);
    return timer;
}

/* These three change a pipeline, for the requests that start afterwards. */
STAGETIMER_API_ stagetimer_status stagetimer_configure(stagetimer *timer, const stagetimer_desc *desc) {
    stagetimer_desc defaults;
    memset(&defaults, 0, sizeof defaults);
    return stagetimer_valid_(timer) ? stagetimer_update_(timer->pipeline, desc ? desc : &defaults, NULL, NULL)
                                    : STAGETIMER_OK;
}

STAGETIMER_API_ stagetimer_status stagetimer_set_device(stagetimer *timer, stagetimer_device device) {
    return stagetimer_valid_(timer) ? stagetimer_update_(timer->pipeline, NULL, &device, NULL)
                                    : STAGETIMER_OK;
}

STAGETIMER_API_ stagetimer_status stagetimer_set_timing(stagetimer *timer, stagetimer_timing timing) {
    if ((unsigned)timing > STAGETIMER_HOST) {
        return STAGETIMER_INVALID_ARGUMENT;
    }
    return stagetimer_valid_(timer) ? stagetimer_update_(timer->pipeline, NULL, NULL, &timing)
                                    : STAGETIMER_OK;
}

/* Starts the pipeline's profile; it has one at a time. `desc` may be NULL. Given a request, a step window
 * follows that one, rather than the first to run a step. */
STAGETIMER_API_ stagetimer_status stagetimer_profile_start(stagetimer *timer,
                                                           const stagetimer_profile_desc *desc) {
    stagetimer_profile_desc defaults;
    memset(&defaults, 0, sizeof defaults);
    if (!stagetimer_valid_(timer)) {
        return STAGETIMER_OK;
    }
    const stagetimer_state_ *own = stagetimer_with_engine_(false);
    if (!own) {
        return STAGETIMER_OUT_OF_MEMORY;
    }
    if (own != timer->state) {
        STAGETIMER_STORE_(stagetimer_here_()->guest, timer->state);
    }
    stagetimer *follows = desc && desc->steps && stagetimer_is_request_(timer) ? timer : NULL;
    return stagetimer_start_(timer->pipeline, desc ? desc : &defaults, &stagetimer_here_()->engine, follows,
                             false);
}

/* Writes the outputs that the last profile could not write into another folder. */
STAGETIMER_API_ stagetimer_status stagetimer_profile_save(stagetimer *timer, const char *dir) {
    if (!stagetimer_valid_(timer)) {
        return STAGETIMER_OK;
    }
    stagetimer_lock_(timer->state);
    stagetimer_profile_ *profile = timer->shared->last_profile;
    profile = profile && profile->unwritten ? profile : NULL;
    if (profile) {
        timer->shared->last_profile = NULL;
        profile->codec = profile->codec ? profile->codec : stagetimer_plain_();
    }
    stagetimer_unlock_(timer->state);
    if (!profile) {
        return STAGETIMER_NO_PROFILE;
    }
    stagetimer_errand_ errand = stagetimer_begin_errand_(profile->settings);
    const stagetimer_status status = stagetimer_choose_folder_(timer, profile->folder, dir)
                                         ? stagetimer_write_profile_(profile)
                                         : STAGETIMER_IO_ERROR;
    stagetimer_end_errand_(&errand);
    stagetimer_shelve_(timer->pipeline, profile);
    return status;
}
#endif

#ifdef __GNUC__
#pragma GCC diagnostic pop
#endif
#endif
