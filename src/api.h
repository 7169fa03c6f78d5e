/* The whole public interface. Nothing after it needs to be read.
 *
 * Every function is thread-safe, keeps errno, and copies the strings that it is given. A NULL timer means
 * "off": nothing is timed, and the call succeeds. In a description, such as stagetimer_desc, zero means the
 * default. Later releases may append fields, so set fields by name.
 *
 * A function with `out` and `cap` copies up to `cap` items, and returns how many exist. A function with `buf`
 * and `cap` works like snprintf: it returns the length of the whole text, even if that does not fit.
 *
 * A hook is a function of yours that the library calls. It runs under none of the library's locks and may
 * call the library, but scopes inside it are not timed. It must return, with no longjmp or exception. */
#pragma once
#include "os/linkage.h"
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

/* ---- Version ---- */

/* Changes when a program may need an upgrade step. */
#define STAGETIMER_VERSION_MAJOR 2
/* Changes when a release adds something. */
#define STAGETIMER_VERSION_MINOR 0
/* Changes when a release only fixes faults. */
#define STAGETIMER_VERSION_PATCH 0
/* The three numbers as text. */
#define STAGETIMER_VERSION "2.0.0"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Scopes ----
 * Each scope macro but STAGETIMER_CALL is a declaration. It lasts until its block exits, whether by its end,
 * return, break, continue, goto or a C++ exception. A goto or case that jumps past one is a compile error.
 * Under an `if` with no braces, one is a compile error in C, and times nothing in C++. In C, a function that
 * has one must be `static inline` rather than plain `inline`.
 *
 * The expression of STAGETIMER_CALL runs exactly once. Every other argument runs at most once, so it must
 * have no side effects. The macros keep errno. */

/* A handle to a pipeline's timer, to one request of it, to a batch of requests, or to its totals. */
typedef struct stagetimer stagetimer;

/* Starts a request, which is timed as the stage "forward". A thread that is already in a request of this
 * timer joins that request instead. Inside another timer's request, the new request also shows there, as an
 * op named after this timer. The request fails if a C++ exception leaves the block, and is cancelled if a
 * longjmp or the thread's exit does. */
#define STAGETIMER_FORWARD(timer) STAGETIMER_FORWARD_(timer)
/* Times the rest of the block as a stage, which waits for the timer's device at both ends. The name must be a
 * string literal. A stage that you name "forward" is shown as "forward (inner)". */
#define STAGETIMER_SCOPE(name) STAGETIMER_LITERAL_(name, STAGETIMER_STAGE_)
/* Times an expression as a stage, and yields its value. The name must be a string literal. The result is
 * never a constant, so the macro cannot stand at file scope in C, in a constexpr function, or for NULL.
 *
 * In C the result cannot be assigned to, and a compound literal in the expression ends with the macro.
 *
 * In C++ an lvalue is yielded as a reference, and anything else by value, so an rvalue reference is moved
 * from. After a void call, or for a value that cannot be moved, the stage ends with the full expression. For
 * a bit-field or a packed member, write `+s.bits`. The macro cannot be a `throw` in one arm of `?:`, or stand
 * in `decltype` before C++20. */
#define STAGETIMER_CALL(name, ...) STAGETIMER_CALL_(name, __VA_ARGS__)
/* Times the rest of the block as a stage whose name is formatted as by printf. */
#define STAGETIMER_SCOPEF(...) STAGETIMER_SCOPEF_(__VA_ARGS__)
/* Times one turn of a loop, as the stage "step". A step that is entered twice in a row with one index, as by
 * a second-order sampler, counts as one step. Reports begin a new loop where the indices turn back, or where
 * the scope around the steps changes. So step 0 in "prefill", followed by steps 0 and 1 in "decode", makes
 * three steps. */
#define STAGETIMER_STEP(index) STAGETIMER_STEP_(index)
/* Times the rest of the block as an op, for fine-grained work. An op never waits for the device, and stays
 * out of the log, the JSON, the summary and the metrics. The name must be a string literal. */
#define STAGETIMER_OP(name) STAGETIMER_LITERAL_(name, STAGETIMER_OP_)
/* An op with its input shapes, which are formatted as by printf, and only while a profile records. */
#define STAGETIMER_OPF(name, ...) STAGETIMER_OPF_(name, __VA_ARGS__)
/* Charges this thread's scopes to a request, a batch or a pipeline's totals, until the block exits. With NULL
 * the scopes are not timed. A pipeline's timer stands for its request or totals that the thread is charging,
 * or else for its one open forward. */
#define STAGETIMER_USE(request) STAGETIMER_USE_(request)
/* Charges this thread's scopes to each of `count` requests of one pipeline, until the block exits. Every
 * member gets the full time and the full counts. NULL and repeated members are skipped. If the members
 * started under different settings, the batch is timed in the most exact way that any of them has. */
#define STAGETIMER_USE_BATCH(requests, count) STAGETIMER_USE_BATCH_(requests, count)
/* Until the block exits, no timer on any thread calls its device. Put it around a graph capture. */
#define STAGETIMER_SUSPEND_DEVICE() STAGETIMER_SUSPEND_DEVICE_()

/* Times every call of `function` as the stage `name`, without editing the function or its callers. Put it at
 * file scope, and link with `-Wl,--wrap=function`. `type` is the function's return type, and the last two are
 * lists in parentheses, such as `(model *m, int n), (m, n)`. The function needs C linkage. The linker misses
 * callers in the function's own file or inside a shared library, and all callers under gcc's -flto. */
#define STAGETIMER_WRAP(name, type, function, parameters, arguments)                                         \
    STAGETIMER_WRAP_(name, type, return, __real_##function, __wrap_##function, parameters, arguments)
/* STAGETIMER_WRAP for a function that returns nothing. */
#define STAGETIMER_WRAP_VOID(name, function, parameters, arguments)                                          \
    STAGETIMER_WRAP_(name, void, , __real_##function, __wrap_##function, parameters, arguments)

/* ---- Push and pop ----
 * The same scopes as functions, for work that does not follow a block. The two kinds nest freely. */

/* An open scope, for stagetimer_pop. It is 0 if the scope is not timed, as when timing is off. */
typedef uint64_t stagetimer_scope;

/* Opens a stage, like STAGETIMER_SCOPE. The name may be made at run time. */
STAGETIMER_API_ stagetimer_scope stagetimer_push(const char *stage);
/* Opens an op, like STAGETIMER_OPF. `shapes` may be NULL. */
STAGETIMER_API_ stagetimer_scope stagetimer_push_op(const char *op, const char *shapes);
/* Opens a step, like STAGETIMER_STEP. */
STAGETIMER_API_ stagetimer_scope stagetimer_push_step(int64_t index);
/* Starts or joins a request, like STAGETIMER_FORWARD. If an outer scope has to end it, it is cancelled. */
STAGETIMER_API_ stagetimer_scope stagetimer_push_forward(stagetimer *timer);
/* Like STAGETIMER_USE if `count` is 1, and otherwise like STAGETIMER_USE_BATCH. For a batch of one, add a
 * NULL member. */
STAGETIMER_API_ stagetimer_scope stagetimer_push_use(stagetimer *const *requests, size_t count);
/* Ends the scope, and returns the nanoseconds that it took on the host. It does nothing for 0.
 *
 * Scopes that are still open inside it end too. Those are flagged STAGETIMER_NOT_POPPED, with a warning
 * unless the request fails or is cancelled. Popping one of them afterwards shows that its time was cut short,
 * so the request then has time missing. So does popping a scope of another thread or task, which is given up
 * with a warning. Both kinds of pop return 0. */
STAGETIMER_API_ uint64_t stagetimer_pop(stagetimer_scope scope);
/* False if stagetimer_push_op would ignore shapes now, so that they need not be formatted. */
STAGETIMER_API_ bool stagetimer_wants_shapes(void);

/* ---- Tasks ----
 * A coroutine, a fiber or an event loop's handler switches to a task of its own when it resumes, on any
 * thread, and back when it suspends. What the other sections say of a thread's scopes then holds for the
 * task's. A scope's time runs on while its task is suspended, and its CPU measures are then left out. */

/* A stack of open scopes, and the request that they are charged to. Each thread has one of its own. */
typedef struct stagetimer_task stagetimer_task;

/* Makes a task that is in no request until it runs a FORWARD or a USE. Returns NULL without memory. */
STAGETIMER_API_ stagetimer_task *stagetimer_task_create(void);
/* Makes a task for a child coroutine. Its scopes appear inside `scope`, which may be open on any task, and
 * are charged to the same request or batch. If `scope` has ended, the new task is in no request. Returns NULL
 * without memory. */
STAGETIMER_API_ stagetimer_task *stagetimer_task_create_inside(stagetimer_scope scope);
/* Makes the calling thread run `task`, or for NULL the thread's own task. Returns the task that the thread
 * ran before, in the same form. If another thread is running `task`, this warns, and nothing is timed until
 * the next switch. Inside a hook it does nothing. */
STAGETIMER_API_ stagetimer_task *stagetimer_task_switch(stagetimer_task *task);
/* Ends the task's open scopes, cancels the requests that its open forwards started, and frees the task. */
STAGETIMER_API_ void stagetimer_task_destroy(stagetimer_task *task);

/* ---- Counts, gauges and marks ----
 * A value goes to the request that a scope would be charged to, under the thread's innermost open scope. In a
 * batch it goes to every member. None of these calls waits for the device. NaN and infinities are ignored.
 * Within a pipeline a name keeps its first kind, so a count and a gauge cannot share one. */

/* Adds to a sum, such as tokens or bytes. Reports also give the sum's rate, over the time of the innermost
 * stage that is not a step. A request has no rates while it is open, or if it has time missing. A table
 * leaves out the rate of a sum under 10. The Prometheus counter must never fall, so after a negative amount
 * it stays where the last scrape saw it, until the stage's sum has recovered. */
STAGETIMER_API_ void stagetimer_count(const char *name, double amount);
/* Reports a level, such as the bytes in use or a queue's length. The request keeps the highest. */
STAGETIMER_API_ void stagetimer_gauge(const char *name, double level);
/* Notes the time since the request began. Only a name's first mark counts, and only inside a request. */
STAGETIMER_API_ void stagetimer_mark(const char *name);

/* ---- Timers ---- */

/* What a call that can fail returns. The timer's log usually has the details. */
typedef enum {
    STAGETIMER_OK,               /* Success, which is 0. */
    STAGETIMER_INVALID_ARGUMENT, /* An argument or a field has an impossible value. */
    STAGETIMER_OUT_OF_MEMORY,    /* Memory ran out. */
    STAGETIMER_IO_ERROR,         /* A file or a stream could not be written. */
    STAGETIMER_BUSY,             /* The pipeline has a running profile already. */
    STAGETIMER_CAPTURE_FAILED,   /* The profile's capture could not start or stop. */
    STAGETIMER_NO_PROFILE        /* There is no profile of the kind that the call needs. */
} stagetimer_status;

/* How serious a line of the log is. */
typedef enum {
    STAGETIMER_INFO,    /* Progress, such as the path of a file that was written. */
    STAGETIMER_WARNING, /* Something was ignored, lost or slow. */
    STAGETIMER_ERROR    /* Something that the program asked for has failed. */
} stagetimer_level;

/* How a stage is timed when its timer has a device. */
typedef enum {
    STAGETIMER_SYNC,   /* Waits for the device at each end of a stage. This is the default. */
    STAGETIMER_EVENTS, /* Enqueues a marker at each end instead, and waits only at the request's end. */
    STAGETIMER_HOST    /* Makes no device call, so a stage times only its launches. */
} stagetimer_timing;

/* Measures: the bits for stagetimer_set_measures. Stages and steps are measured; ops and spans are not. */
enum {
    STAGETIMER_MEASURE_CPU = 1,   /* Time running, waiting for a core and blocked; busy cores; page faults. */
    STAGETIMER_MEASURE_MEMORY = 2 /* Peak and growth, on the host and the device. It resets Linux's VmHWM. */
};

/* A device hook's answer for "not now": the stream is capturing a graph, or the marker is not reached. */
enum { STAGETIMER_NOT_NOW = -0x7fff0000 };

/* The hooks through which a timer waits for a device. `sync` alone is enough. Timing by events needs `mark`,
 * `poll`, `elapsed` and `release`. A hook returns 0, STAGETIMER_NOT_NOW or the runtime's error code. Any
 * thread may call the hooks, and several at once. */
typedef struct {
    const char *name;        /* Such as "cuda" or "xpu". Reports show it, and name device columns after it. */
    void *user;              /* Passed to each hook. */
    int (*sync)(void *user); /* Waits for the queued work. */
    /* Enqueues a marker without waiting. On entry `*marker` is NULL, or an earlier marker to reuse or
     * replace. Whatever the hook leaves there, also on failure, is passed to `release` in the end. */
    int (*mark)(void *user, void **marker);
    /* Returns 0 once the device has passed the marker. With `wait`, it blocks until then. */
    int (*poll)(void *user, void *marker, bool wait);
    /* Gives the time between two markers that the device has passed. They may come in either order. */
    int (*elapsed)(void *user, void *from, void *to, int64_t *ns);
    void (*release)(void *user, void *marker); /* Frees a marker. */
    /* Optional. It runs before the other hooks. If it fails, `why` is logged and only the host is timed. */
    int (*probe)(void *user, char *why, size_t why_size);
    int (*memory)(void *user, uint64_t *used_bytes); /* Optional: for STAGETIMER_MEASURE_MEMORY. */
    /* Optional, where markers may be on several devices: returns the marker's device, from 0 up. */
    int (*device_of)(void *user, void *marker);
} stagetimer_device;

/* The description of a pipeline's timer. */
typedef struct {
    const char *name; /* The pipeline's name in every report. The default is "Pipeline". */
    /* Times only these stages, such as "vae.*,diffuse". Only `*` is special. Forwards, steps and ops are
     * always timed. A target that has matched nothing by the end of the first request gets a warning. */
    const char *targets;
    stagetimer_device device; /* The device that stages wait for. */
    bool log_stages;          /* Logs a "took" line as each stage ends. */
    void *user;               /* Passed to the hooks below. */
    /* Takes each line of the log, which has no newline. By default the lines go to stderr. */
    void (*log)(void *user, stagetimer_level, const char *line);
    uint64_t (*now_ns)(void *user); /* Replaces the clock, as for tests. */
    /* Called when the flight recorder has files to write, instead of writing them on the serving thread. Have
     * another thread call stagetimer_profile_flush. */
    void (*on_waiting)(void *user);
} stagetimer_desc;

/* The timer that needs no set-up, and is never destroyed. Returns NULL only without memory. */
STAGETIMER_API_ stagetimer *stagetimer_default(void);
/* Makes a timer for another pipeline. `desc` may be NULL. Returns NULL, which is "off", without memory. */
STAGETIMER_API_ stagetimer *stagetimer_create(const stagetimer_desc *desc);
/* Takes another reference to a timer, a request or a batch, and returns it. */
STAGETIMER_API_ stagetimer *stagetimer_retain(stagetimer *timer);
/* Drops one reference. An unfinished request that loses its last one is cancelled, unless it has failed. When
 * a pipeline loses its last one, its running profile is written, and the call waits for the hooks that other
 * threads are in. The hooks never run again. The pipeline's requests stay usable, with no device or log. */
STAGETIMER_API_ void stagetimer_destroy(stagetimer *timer);

/* Replaces a pipeline's whole description, and warns if that takes away a device. Like the four calls below,
 * it applies to the requests that start afterwards. Open requests keep the hooks that they started with. */
STAGETIMER_API_ stagetimer_status stagetimer_configure(stagetimer *timer, const stagetimer_desc *desc);
/* Gives a pipeline a device, in place of the one that it had. */
STAGETIMER_API_ stagetimer_status stagetimer_set_device(stagetimer *timer, stagetimer_device device);
/* Chooses how a pipeline's stages are timed on its device. */
STAGETIMER_API_ stagetimer_status stagetimer_set_timing(stagetimer *timer, stagetimer_timing timing);
/* Turns on STAGETIMER_MEASURE_CPU, STAGETIMER_MEASURE_MEMORY or both. 0, the default, turns them off. */
STAGETIMER_API_ stagetimer_status stagetimer_set_measures(stagetimer *timer, unsigned measures);
/* Sends a pipeline's log to a hook, or for NULL to stderr. The other hooks keep their own `user`. */
STAGETIMER_API_ stagetimer_status stagetimer_set_log(
    stagetimer *timer, void (*log)(void *user, stagetimer_level, const char *line), void *user);
/* Switches timing on or off, for a pipeline or for one request. Scopes that are open still end. */
STAGETIMER_API_ void stagetimer_set_enabled(stagetimer *timer, bool enabled);
/* For a binding to a language that has a global lock. The library calls `before` when the calling thread is
 * about to write a profile or a line of the performance log, and afterwards passes its result to `after`.
 * Set the pair once, for the whole process, before any request starts. */
STAGETIMER_API_ void stagetimer_set_writing_hooks(void *(*before)(void), void (*after)(void *));
/* A status as text. */
STAGETIMER_API_ const char *stagetimer_strerror(stagetimer_status status);

/* ---- Devices ----
 * Pass one of these to stagetimer_set_device. CUDA's need the build switch STAGETIMER_CUDA. The others find
 * their functions in the runtime that the program has loaded. */

#if defined(STAGETIMER_CUDA) || defined(STAGETIMER_DISABLE)
/* The calling thread's current CUDA device. Its markers go into the legacy default stream. */
STAGETIMER_API_ stagetimer_device stagetimer_cuda(void);
/* One cudaStream_t. NULL is the default stream of the file that makes this call. */
static inline stagetimer_device stagetimer_cuda_stream(void *stream);
#endif
/* The calling thread's current HIP device. Its markers go into the null stream. */
STAGETIMER_API_ stagetimer_device stagetimer_hip(void);
/* One hipStream_t. */
STAGETIMER_API_ stagetimer_device stagetimer_hip_stream(void *stream);
/* The Ascend device of the calling thread's context. It cannot time by events. */
STAGETIMER_API_ stagetimer_device stagetimer_ascend(void);
/* One aclrtStream. */
STAGETIMER_API_ stagetimer_device stagetimer_ascend_stream(void *stream);
/* A ze_command_queue_handle_t. It cannot time by events. */
STAGETIMER_API_ stagetimer_device stagetimer_level_zero_queue(void *queue);
/* The ze_command_list_handle_t of an immediate list. It cannot time by events. */
STAGETIMER_API_ stagetimer_device stagetimer_level_zero_list(void *list);
/* An immediate list, with events. Scopes then append to the list, which only one thread at a time may do. */
STAGETIMER_API_ stagetimer_device stagetimer_level_zero_events(void *list);
/* A cl_command_queue. It can time by events if it is in order, and has CL_QUEUE_PROFILING_ENABLE. */
STAGETIMER_API_ stagetimer_device stagetimer_opencl(void *queue);

/* ---- Requests that cross threads ---- */

/* How a request ended. */
typedef enum {
    STAGETIMER_SUCCEEDED, /* The default. Only these requests go into the summary's percentiles. */
    STAGETIMER_FAILED,    /* It ended with an error. */
    STAGETIMER_CANCELLED  /* It was given up, as when a client hangs up. */
} stagetimer_outcome;

/* An open span, which keeps its request alive until it is ended. It may be copied, but end only one copy. */
typedef struct {
    struct stagetimer_open_span_ *open_;
} stagetimer_span;

/* Starts a request that outlives a block or moves between threads. `id` may be NULL. Charge scopes to it with
 * STAGETIMER_USE, then call stagetimer_finish, and then stagetimer_destroy. */
STAGETIMER_API_ stagetimer *stagetimer_request(stagetimer *pipeline, const char *id);
/* Stops the request's clock. Its open stages and spans count up to this moment, and it gets nothing more from
 * them or from a batch. The call waits for the device work of the stages that the caller has open for the
 * request, and under events for that of its ended stages too. The request stays readable until it is
 * destroyed, and a second call does nothing. A request that STAGETIMER_FORWARD started only takes the
 * outcome, and finishes with its block. */
STAGETIMER_API_ void stagetimer_finish(stagetimer *request, stagetimer_outcome outcome);
/* The request or batch of this thread's innermost FORWARD or USE, or NULL. It is borrowed until that scope
 * ends; stagetimer_retain keeps it longer. */
STAGETIMER_API_ stagetimer *stagetimer_current(void);
/* Names the request in reports and files. NULL restores the default, which is the request's number, or in a
 * forked child "pid-number". */
STAGETIMER_API_ void stagetimer_set_id(stagetimer *request, const char *id);
/* Sets a label, such as "resolution" and "1024", which splits the summary and the metrics. A NULL or empty
 * value removes the label. Given a batch, it labels every member. A finished request keeps its labels.
 *
 * A key has up to 63 letters, digits and underscores, and starts with neither a digit nor `__`. The metrics
 * themselves use `pipeline`, `pipeline_copy`, `stage`, `outcome`, `reason`, `name`, `le` and `quantile`. */
STAGETIMER_API_ void stagetimer_set_label(stagetimer *request, const char *key, const char *value);
/* Sets the outcome that an open request will finish with. Given a batch, it sets every member's. */
STAGETIMER_API_ void stagetimer_set_outcome(stagetimer *request, stagetimer_outcome outcome);
/* Begins a span: a stage that any thread may end, such as a wait in a queue. It makes no device call. */
STAGETIMER_API_ stagetimer_span stagetimer_begin(stagetimer *timer, const char *stage);
/* Ends a span. A second call on the same variable does nothing. */
STAGETIMER_API_ void stagetimer_end(stagetimer_span *span);
/* Adds one call of a stage that was measured elsewhere, and is taken to have ended now. A negative number
 * that was cast to `ns` is left out, with a warning. */
STAGETIMER_API_ void stagetimer_add(stagetimer *timer, const char *stage, uint64_t ns);

/* ---- Reading one request ----
 * These take a request, stagetimer_totals or stagetimer_unattributed, at any time and on any thread.
 *
 * Given a pipeline's timer, they read its request that this thread last started or joined. If there is none,
 * they read the open forward that this thread is taken to work for, or else the last request that finished. A
 * task that you created reads only its own last request. Before its first request, the default timer gives
 * the scopes that ran outside any request, so a program needs no FORWARD. */

/* Stage flags: the bits of `flags` in stagetimer_stage. */
enum {
    STAGETIMER_IS_OP = 1,           /* It is an op. */
    STAGETIMER_IS_SPAN = 2,         /* It is a span, or was measured elsewhere. */
    STAGETIMER_OTHER_THREAD = 4,    /* It ran beside the request's own thread. */
    STAGETIMER_SYNC_FAILED = 8,     /* A device hook returned an error. */
    STAGETIMER_DEVICE_SKIPPED = 16, /* No device call was made: a capture, a suspension, or no free marker. */
    STAGETIMER_DEVICE_TIMED = 32,   /* `device_ns` was measured. */
    STAGETIMER_NOT_POPPED = 64      /* An outer scope had to end it, after a missed pop or a longjmp. */
};

/* All the calls of one stage or op. Times are the host's, except for `device_ns`. */
typedef struct {
    const char *name;       /* The library owns it. */
    uint64_t calls;         /* How many calls have ended. */
    uint64_t total_ns;      /* Their time. In a recursion every call counts, and the time counts once. */
    uint64_t self_ns;       /* The total, less the scopes inside it on the same thread. */
    uint64_t min_ns;        /* The shortest call. */
    uint64_t max_ns;        /* The longest call. */
    uint64_t device_ns;     /* The time between its markers on the device. */
    unsigned flags;         /* STAGETIMER_IS_OP and the other stage flags. */
    unsigned batch_size;    /* The largest batch that it ran in, or 0. */
    unsigned depth;         /* From stagetimer_tree: 0 for forward, 1 for a stage in it, and so on. */
    int64_t first_start_ns; /* The first call's start, since the request began. It is 0 in the totals. */
    int64_t last_end_ns;    /* The last call's end, in the same way. */
} stagetimer_stage;

/* One step of a request. */
typedef struct {
    int64_t index;      /* As the program gave it. */
    uint64_t total_ns;  /* Its time on the host. */
    uint64_t device_ns; /* The time between its markers on the device, or 0. */
} stagetimer_step;

/* Prints the request's table, with the 60 costliest rows and up to four values on each. It is in colour on a
 * terminal, unless NO_COLOR is set. With STAGETIMER_ASCII=1 it has only ASCII. */
STAGETIMER_API_ stagetimer_status stagetimer_print(stagetimer *timer, FILE *stream);
/* Writes the table of stagetimer_print into a buffer, without colour. */
STAGETIMER_API_ size_t stagetimer_format_table(stagetimer *timer, char *buf, size_t cap);
/* A stage's time, or 0 if it did not run. Timed by events, it is the time between the stage's markers. An
 * op has its time on the host, unless a profile timed all its calls on the device. */
STAGETIMER_API_ double stagetimer_seconds(stagetimer *timer, const char *stage);
/* A count, gauge, mark or measure in a stage and the scopes inside it, or 0. The stage "forward" is the whole
 * request. A mark is in seconds. */
STAGETIMER_API_ double stagetimer_value(stagetimer *timer, const char *stage, const char *name);
/* Gives one item for each name of a stage or op. A request's come in the order in which they began. */
STAGETIMER_API_ size_t stagetimer_stages(stagetimer *timer, stagetimer_stage *out, size_t cap);
/* Gives one item for each call path, each followed by those inside it. */
STAGETIMER_API_ size_t stagetimer_tree(stagetimer *timer, stagetimer_stage *out, size_t cap);
/* Gives a request's first 10,000 steps, as they ran. Threads that run one step side by side, inside scopes of
 * one name, give one item with the longer time. */
STAGETIMER_API_ size_t stagetimer_steps(stagetimer *timer, stagetimer_step *out, size_t cap);
/* Writes vllm-omni's stage_durations, in seconds, as one line of ASCII: `{"Flux.vae.decode":0.048213}`. */
STAGETIMER_API_ size_t stagetimer_format_json(stagetimer *timer, char *buf, size_t cap);
/* Writes SGLang's performance dump, with the request's labels and values added, as one line of ASCII. */
STAGETIMER_API_ size_t stagetimer_format_perf_dump(stagetimer *timer, char *buf, size_t cap);
/* Joins another process's or pipeline's part of a request to the whole. It adds rows, as stagetimer_tree
 * gives them, inside a stage named `under`, or with NULL inside the request itself. A row named "forward" at
 * depth 0 becomes the stage `under`, and is skipped if that is NULL. If that row has no time, as in an open
 * request, `under` gets the sum of the stages. The rows are taken to have ended now. If a depth or a time is
 * impossible, nothing is added, and the result is STAGETIMER_INVALID_ARGUMENT. */
STAGETIMER_API_ stagetimer_status stagetimer_add_stages(stagetimer *request, const char *under,
                                                        const stagetimer_stage *rows, size_t count);
/* All the pipeline's work since it was made or reset, as a handle that reads like a request. It has every
 * scope that has ended, also in requests that failed or are still open. A batch's time and calls count once,
 * and its counts once for each member. Scopes under STAGETIMER_USE of the totals are charged to the pipeline
 * and to no request. The handle is borrowed, and lives as long as the pipeline. */
STAGETIMER_API_ stagetimer *stagetimer_totals(stagetimer *pipeline);
/* A new reference to the pipeline's last finished request, or NULL. Destroy it after use. */
STAGETIMER_API_ stagetimer *stagetimer_latest(stagetimer *pipeline);
/* What was timed outside any request. It has the default timer's settings, and is never destroyed. */
STAGETIMER_API_ stagetimer *stagetimer_unattributed(void);

/* ---- Reading all requests ---- */

/* One stage's time in a request, over the successful requests that ran it and have no time missing.
 * Percentiles are by nearest rank, and within 0.8%. The other figures are exact. */
typedef struct {
    const char *name;  /* The library owns it. */
    uint64_t requests; /* How many requests the figures are of. */
    uint64_t mean_ns;  /* The mean. */
    uint64_t p50_ns;   /* The median. */
    uint64_t p90_ns;   /* The 90th percentile. */
    uint64_t p99_ns;   /* The 99th percentile. */
    uint64_t max_ns;   /* The longest. */
} stagetimer_stage_summary;

/* Prints the percentiles of each stage and value: over all requests, and for each combination of labels. */
STAGETIMER_API_ stagetimer_status stagetimer_print_summary(stagetimer *timer, FILE *stream);
/* Gives each stage's percentiles over all requests. */
STAGETIMER_API_ size_t stagetimer_summary(stagetimer *timer, stagetimer_stage_summary *out, size_t cap);
/* Writes all that stagetimer_print_summary shows, as one line of JSON. */
STAGETIMER_API_ size_t stagetimer_format_summary(stagetimer *timer, char *buf, size_t cap);
/* How many of the pipeline's requests have finished with this outcome. */
STAGETIMER_API_ uint64_t stagetimer_requests(stagetimer *timer, stagetimer_outcome outcome);
/* Writes one pipeline's metrics in Prometheus's text format. If memory runs out, the text is empty. */
STAGETIMER_API_ size_t stagetimer_format_prometheus(stagetimer *timer, char *buf, size_t cap);
/* Writes every pipeline's metrics as one page. Where several have one name, the later ones also get the label
 * `pipeline_copy`. */
STAGETIMER_API_ size_t stagetimer_format_prometheus_all(char *buf, size_t cap);
/* Given a pipeline or its totals, forgets the pipeline's ended requests, summary and totals. To Prometheus
 * that looks like a restart. Open requests, and those that the program holds, are left as they are. Given
 * stagetimer_unattributed, it forgets what was timed outside any request. */
STAGETIMER_API_ void stagetimer_reset(stagetimer *timer);

/* Prints the pipeline's requests in flight, oldest first, with up to 32 open stages for each. The program
 * runs on meanwhile, so a scope that begins or ends at that moment may be missing. */
STAGETIMER_API_ stagetimer_status stagetimer_print_open(stagetimer *timer, FILE *stream);
/* Writes the list of stagetimer_print_open as one line of JSON. */
STAGETIMER_API_ size_t stagetimer_format_open(stagetimer *timer, char *buf, size_t cap);
/* Writes the text of stagetimer_print_open, for every pipeline, to a file descriptor. It takes no lock and
 * allocates nothing, so a signal handler may call it. On an alternate stack, allow 8 KiB on top of SIGSTKSZ.
 * It calls no hook, so a pipeline with its own `now_ns` is listed without ages. */
STAGETIMER_API_ void stagetimer_dump(int fd);

/* ---- Profiles ---- */

/* Outputs: the bits of `outputs` in stagetimer_profile_desc. All but the trace leave out spans. */
enum {
    STAGETIMER_TRACE = 1, /* A Chrome trace, which is gzipped under STAGETIMER_ZLIB. */
    STAGETIMER_TABLE = 2, /* The table of the 50 costliest ops, which rank 0 logs. */
    /* Folded stacks, in microseconds of self time. The format has no escapes, so in a name `;` becomes `:`,
     * and a space before a final number becomes `_`. */
    STAGETIMER_STACKS = 4,
    /* An Excel workbook, with the sheets `summary`, `by_shape` and `by_stack`. A sheet holds at most Excel's
     * 1,048,576 rows, and a cell its 32,767 characters. */
    STAGETIMER_WORKBOOK = 8
};
/* For `warmup_steps` in stagetimer_profile_desc: record from the first step. */
enum { STAGETIMER_NO_WARMUP = -1 };

/* A vendor's profiler, which is started and stopped with a profile's recording. */
typedef struct {
    const char *suffix; /* Such as ".gputrace". NULL if the tool writes no file at `path`. */
    void *user;         /* Passed to both hooks. */
    /* Starts the tool, and returns 0. On failure it must undo its own work, and may explain in `why`. */
    int (*start)(void *user, const char *path, char *why, size_t why_size);
    int (*stop)(void *user); /* Stops the tool, and returns 0 or an error code. */
} stagetimer_capture;

/* The description of a profile. Setting `slower_than_ns` or `stall_ns` makes it a flight recorder, which can
 * have neither `steps` nor a `capture`. */
typedef struct {
    /* The folder, which is created if need be. A leading `~` is expanded. The default is the variable
     * STAGETIMER_PROFILE_DIR, then SGLang's variables, and then "./logs". */
    const char *dir;
    /* Begins each file's name. Only its letters, digits, dots, dashes and underscores are kept, up to 100
     * bytes, so "../a/b" becomes "a_b". The default is "profile_trace". */
    const char *id;
    int steps;         /* 0 records every stage, N records N steps after the warm-up, and -1 every step. */
    unsigned outputs;  /* The files to write. The default is STAGETIMER_TRACE. */
    const char *ranks; /* The ranks that record, such as "0" or "0,2-3". By default, all do. */
    stagetimer_capture capture; /* A vendor's profiler, to run for the same time. */
    size_t max_bytes;           /* The cap on the profile's memory. The default is 256 MiB. */
    /* The steps to skip, or STAGETIMER_NO_WARMUP. The default is 1, or none if `steps` is -1. */
    int warmup_steps;
    bool omit_shapes;        /* Neither formats nor records the shapes of ops, and leaves out `by_shape`. */
    bool omit_stacks;        /* Leaves the sheet `by_stack` out of the workbook. */
    uint64_t slower_than_ns; /* Flight recorder: writes each request that is slower than this, or fails. */
    unsigned max_files; /* How many requests and stalls the flight recorder writes. The default is 100. */
    void *user;         /* Passed to `on_file`. */
    void (*on_file)(void *user, const char *path); /* Called with each finished file's absolute path. */
    bool kernels; /* Under STAGETIMER_CUDA: records every kernel, copy and fill, through CUPTI. */
    /* Flight recorder: logs and writes what filled any longer interval between two of a request's steps. */
    uint64_t stall_ns;
} stagetimer_profile_desc;

/* What one row of the op table stands for. */
typedef enum {
    STAGETIMER_BY_NAME,  /* A name. */
    STAGETIMER_BY_SHAPE, /* A name and its input shapes. */
    STAGETIMER_BY_STACK  /* A name and the scopes around it. Only the innermost 8 frames tell rows apart. */
} stagetimer_grouping;

/* The order of the op table, largest first. Self time leaves out the scopes inside. A scope that was not
 * itself timed on the device has the device time of those inside it. */
typedef enum {
    STAGETIMER_SORT_DEFAULT,     /* By self time on the device, and then on the host. */
    STAGETIMER_SORT_SELF_CPU,    /* By self time on the host. */
    STAGETIMER_SORT_CPU,         /* By total time on the host. */
    STAGETIMER_SORT_SELF_DEVICE, /* By self time on the device. */
    STAGETIMER_SORT_DEVICE,      /* By total time on the device. */
    STAGETIMER_SORT_CALLS        /* By the number of calls. */
} stagetimer_sort;

/* The description of an op table, for stagetimer_print_ops. */
typedef struct {
    stagetimer_grouping by; /* The default is STAGETIMER_BY_NAME. */
    stagetimer_sort sort;   /* The default is STAGETIMER_SORT_DEFAULT. */
    size_t limit;           /* How many rows to print. The default is 50, and SIZE_MAX prints all. */
} stagetimer_ops_desc;

/* Starts a profile of the pipeline's requests. The default timer's also has the scopes outside any request. A
 * pipeline has one profile at a time, and any thread may start and stop it. `desc` may be NULL.
 *
 * A window of steps follows the first request to run a step. To choose the request, pass it as `timer` before
 * it has finished. The window counts steps as they run, whatever their indices, but not a step inside a step.
 * It closes when the step after its last begins, or when the scope around the loop ends. An engine may open a
 * scope for each step, so a scope that has held only one step is not taken for the loop. */
STAGETIMER_API_ stagetimer_status stagetimer_profile_start(stagetimer *timer,
                                                           const stagetimer_profile_desc *desc);
/* Waits for the device, stops the profile, and writes its outputs on the calling thread. The writing is not
 * billed to that thread's open stages. With no profile running it does nothing. If another thread is in the
 * capture's hook, the call returns at once, and that thread stops the profile. */
STAGETIMER_API_ stagetimer_status stagetimer_profile_stop(stagetimer *timer);
/* Stops the profile and writes nothing. It also frees what an earlier profile kept. */
STAGETIMER_API_ void stagetimer_profile_discard(stagetimer *timer);
/* Writes all that a running flight recorder holds now, under the id "snapshot". The recorder goes on. */
STAGETIMER_API_ stagetimer_status stagetimer_profile_snapshot(stagetimer *timer);
/* Writes the files that a running flight recorder has waiting. The recorder puts files off, so that writing
 * takes at most 2% of a serving thread's time. Call this, or stop the profile, before you read them. */
STAGETIMER_API_ stagetimer_status stagetimer_profile_flush(stagetimer *timer);
/* True from a profile's start until it is stopped. */
STAGETIMER_API_ bool stagetimer_profile_running(stagetimer *timer);
/* Writes the outputs that the last profile could not write into another folder. Their events are kept until
 * the next profile stops. */
STAGETIMER_API_ stagetimer_status stagetimer_profile_save(stagetimer *timer, const char *dir);
/* Prints the op table of the last profile that stopped, whatever its outputs were. `desc` may be NULL. */
STAGETIMER_API_ stagetimer_status stagetimer_print_ops(stagetimer *timer, FILE *stream,
                                                       const stagetimer_ops_desc *desc);
/* Sets the process's rank for the profiles that start from now on, in place of the launcher's variables. */
STAGETIMER_API_ stagetimer_status stagetimer_set_rank(int rank, int world_size);

/* A capture of a Metal GPU trace for Xcode. Pass an `id<MTLDevice>`, an `id<MTLCommandQueue>`, or NULL for
 * the default device. */
STAGETIMER_API_ stagetimer_capture stagetimer_metal_capture(void *device_or_queue);
/* A capture by Ascend's profiler, for `msprof --export`, on the device of the thread that starts it. */
STAGETIMER_API_ stagetimer_capture stagetimer_ascend_capture(void);
#if defined(STAGETIMER_CUDA) || defined(STAGETIMER_DISABLE)
/* Under STAGETIMER_CUDA: the range that `nsys profile --capture-range=cudaProfilerApi` records. Nsight writes
 * its own file. */
STAGETIMER_API_ stagetimer_capture stagetimer_cuda_capture(void);
#endif

#ifdef __cplusplus
}
#endif
