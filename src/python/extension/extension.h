/* What the files of the extension, stagetimer._core, share. The interpreter's lock guards all of its state.
 *
 * Handle  A timer, a request or a batch of the header.
 * Block   What `timer.stage("decode")` returns: a description of a scope, which can be entered many times.
 * Entry   One time that a block was entered. A ContextVar holds each context's latest entry.
 * Strand  Entries that nest strictly, on one task of the header.
 * Local   What belongs to one context alone, and is not handed to its copies. */
#pragma once
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#define STAGETIMER_EXTERN
#include "stagetimer.h"

/* Runs a statement that may wait or write, while other Python threads go on. */
#define WITHOUT_LOCK(statement)                                                                              \
    do {                                                                                                     \
        PyThreadState *const saved_thread = PyEval_SaveThread();                                             \
        statement;                                                                                           \
        PyEval_RestoreThread(saved_thread);                                                                  \
    } while (0)

/* A method table holds functions of several signatures under one type. */
#define AS_METHOD(function) ((PyCFunction)(void (*)(void))(function))

/* A few freed objects of one type, kept because a stage makes four objects and takes under 300 ns. */
typedef struct {
    PyObject *objects[8];
    size_t count;
} Spares;

static inline bool recycle(Spares *spares, PyObject *object) {
    if (spares->count == sizeof spares->objects / sizeof(PyObject *)) {
        return false;
    }
    spares->objects[spares->count++] = object;
    return true;
}

static inline void *reuse(Spares *spares) {
    PyObject *object = spares->objects[--spares->count];
    Py_SET_REFCNT(object, 1);
    return object;
}

/* ---- module.c ---- */

/* The package's Python half, from _core.connect. */
typedef struct {
    PyObject *request_type; /* stagetimer.Request */
    PyObject *log;          /* (level, line) */
    PyObject *classify;     /* (code, offset) -> Suspension */
    PyObject *decorate;     /* (block, function) -> function */
    PyObject *follow;       /* (block, generator or coroutine) -> the same, timed */
} Package;

extern Package package;

/* A new reference to a str that C can take whole, with "?" for each NUL and lone surrogate. `what` names the
 * argument in a TypeError. */
PyObject *clean_text(PyObject *text, const char *what);
/* A converter for PyArg_ParseTuple, from str or None to a Text. Release it with Py_XDECREF(text.owner). */
typedef struct {
    PyObject *owner;
    const char *utf8; /* NULL for None */
} Text;
int to_text(PyObject *object, void *text);
PyObject *from_utf8(const char *text, size_t length);

/* ---- hooks.c ---- */

void log_hook(void *user, stagetimer_level level, const char *line);
uint64_t clock_hook(void *hooks);
void *before_writing(void);
void after_writing(void *thread);
void waiting_hook(void *hooks);
void file_hook(void *profiler, const char *path);
stagetimer_capture capture_hooks(PyObject *profiler, const char *suffix);
stagetimer_device device_hooks(PyObject *device, const char *name);

/* Over all threads. They are nearly always 0, and quicker to read than a thread's own. */
extern size_t hooks_running, exceptions_waiting;
extern __thread unsigned hook_depth;

static inline bool in_hook(void) {
    return hooks_running && hook_depth;
}

/* Call this after the library. If one of its hooks raised an exception, that is raised now, `result` is
 * released, and NULL is returned. */
PyObject *after_hooks(PyObject *result);
/* The same without a result: -1 with an exception, or 0. */
static inline int raise_from_hooks(void) {
    if (exceptions_waiting) {
        after_hooks(NULL);
        return PyErr_Occurred() ? -1 : 0;
    }
    return 0;
}

/* The same where nothing can be raised, as in a destructor: the exception is printed. */
void report_hooks(void);
extern PyMethodDef hook_functions[];

/* ---- handle.c ---- */

typedef struct {
    PyObject ob_base;
    stagetimer *pointer;        /* NULL is "off" */
    uint64_t pipeline;          /* a number that no other timer has */
    stagetimer_outcome outcome; /* what finish() gives, unless it is told otherwise */
    bool is_unfinished;         /* it is from timer.request(), and has not been finished */
    bool is_finished;           /* it is from there, and has been */
    PyObject *on_finish;        /* (request); from its timer's watcher, or NULL */
    PyObject *keeper; /* the timer, for its totals, which last no longer than it does; otherwise NULL */
} Handle;

extern PyTypeObject HandleType;
extern PyMethodDef handle_functions[], report_functions[], profile_functions[];

/* A stagetimer.Request that takes over one reference to `pointer`. */
Handle *new_request(stagetimer *pointer, uint64_t pipeline);
/* Calls the on_finish of a request that has just finished. What that raises is printed. */
void announce_finish(Handle *request);
void set_outcome(Handle *request, stagetimer_outcome outcome);
/* A tuple of clean keys and values in turn, from a mapping. */
PyObject *clean_labels(PyObject *labels);
/* `id` and `labels` are clean, or NULL. */
void describe_request(stagetimer *request, PyObject *id, PyObject *labels);

/* ---- timer.c ---- */

typedef struct {
    Handle handle;
    PyObject *kept;    /* a list of the objects that its hooks use */
    PyObject *watcher; /* called as each request starts, and returns its on_finish; may be NULL */
} Timer;

extern PyTypeObject TimerType;
extern PyMethodDef timer_functions[];

/* Keeps an object alive for as long as the timer's hooks can run. */
int keep(Timer *timer, PyObject *object);
/* Calls the function of _core.before_request, if there is one. */
int prepare_request(Timer *timer);
/* Tells the watcher of a request that has just started. What that raises is printed. */
void watch_request(const Timer *timer, Handle *request);
/* A request that lasts until it is finished or dropped. */
Handle *start_request(Timer *timer);

/* ---- block.c ---- */

typedef enum { STAGE, OP, STEP, FORWARD, USE } BlockKind;

typedef struct Entry Entry;

typedef struct {
    PyObject ob_base;
    BlockKind kind;
    PyObject *subject; /* a stage's or an op's name, a forward's timer, or a tuple of requests */
    PyObject *detail;  /* an op's shapes or a forward's id; may be NULL */
    PyObject *labels;  /* a forward's; may be NULL */
    int64_t index;     /* a step's */
    bool
        is_resumption; /* it is a use that stands for a generator's forward, which gives the outcome itself */
    bool is_batch;     /* it is a use of a list, which is a batch even if it has one request */
    bool is_hidden;    /* it sets no ContextVar, which is not safe during a collection */
    Handle *charged;   /* what a hidden op is charged to, in place of the caller's request; may be NULL */
    Entry *origin;     /* where the generator was made whose resumptions this block times; may be NULL */
    Entry *entries;    /* those that `with` has entered and not left, latest first */
} Block;

extern PyTypeObject BlockType, TimedType;

/* Takes over the reference to `subject`. If that is NULL, an exception is set and NULL is returned. */
Block *new_block(BlockKind kind, PyObject *subject);

PyObject *call_inside(Block *block, PyObject *function, PyObject *const *arguments, size_t count,
                      PyObject *keywords);
/* Takes over a function's result, which may be NULL. A generator or a coroutine has yet to do its work, so it
 * is replaced by one that is timed. */
PyObject *follow(Block *block, PyObject *result);
int start_blocks(void);

/* ---- bound.c ---- */

typedef PyObject *(*BlockMethod)(Block *block, PyObject *const *arguments, Py_ssize_t count);

extern PyTypeObject BoundType;

int add_block_method(const char *name, BlockMethod method);

/* ---- sites.c ---- */

/* What may interrupt a block. _sites.py has the same numbers. */
typedef enum {
    RUNS_THROUGH, /* nothing: it stays on its thread, and its thread runs nothing else meanwhile */
    AWAITS,       /* its thread may run other contexts meanwhile */
    YIELDS,       /* its own context may run its consumer, and it may be resumed in any other */
    DELEGATES     /* the site is inside an __enter__, so its caller decides */
} Suspension;

typedef struct {
    Suspension suspension;
    const void *frame; /* under YIELDS, the generator's frame; only ever compared */
} Site;

/* Describes the `with` statement that is being entered. Returns -1 with an exception. */
int find_site(Site *site);

/* ---- strands.c ---- */

typedef struct Strand {
    size_t references;
    stagetimer_task *task;       /* NULL: the task that its thread has when Python is in no block */
    stagetimer_scope base;       /* the USE that put the task into its request, or 0 */
    Entry *top;                  /* the innermost open entry; borrowed */
    const void *frame;           /* the generator whose yields its entries span, or NULL */
    const PyThreadState *holder; /* the only thread that may run it, or NULL for any */
    size_t holds;
    bool is_running; /* its holder is switched to it */
} Strand;

/* Each of these three returns NULL with an exception. The first is in no request. It is the thread's own task
 * if the thread `stays` on the strand, and that task is free. */
Strand *new_strand(bool stays);
Strand *new_strand_inside(const Entry *parent);
Strand *new_strand_for(const Handle *request);
void release_strand(Strand *strand);

static inline bool can_run(const Strand *strand) {
    return !strand->holder || strand->holder == PyThreadState_Get();
}

/* True in most blocks, whose scopes then need no switch. */
static inline bool is_running_here(const Strand *strand) {
    return strand->is_running && strand->holder == PyThreadState_Get();
}

/* Switches the thread to a strand. Returns the one before, which must be given to leave_strand. */
Strand *enter_strand(Strand *strand);
void leave_strand(Strand *strand, Strand *before);

/* ---- context.c ---- */

typedef struct Local Local;

struct Entry {
    PyObject ob_base;
    BlockKind kind;
    stagetimer_scope scope;
    Strand *strand;  /* NULL once it has ended */
    Entry *below;    /* the strand's top before it; borrowed */
    Entry *outer;    /* the entry that it is inside, on any strand; may be NULL */
    Entry *previous; /* what its context returns to, where that is not `outer`; otherwise NULL */
    Local *local;    /* of the context that entered it */
    Handle *request; /* a forward's or a use's */
    PyObject *used;  /* the tuple of requests that a use marks, while it is open */
    bool starts;     /* it is a forward that did not join another */
    bool stays;      /* the thread runs its strand until it ends, and then `before` again */
    Strand *before;
    PyObject *mirror; /* what the other profiler made of it; may be NULL */
    Entry *next;      /* in its block's list */
    Entry *deferred;  /* in its thread's list of entries to end after a hook */
};

/* Where the calling code is. The references are new ones. */
typedef struct {
    Entry *entry;    /* the innermost entry around it; may be NULL */
    Entry *previous; /* what its context alone would give, if that differs; otherwise NULL */
    Local *local;    /* its context's; NULL if it has none yet */
    bool is_own;     /* `entry` is this code's own rather than inherited, so its strand may be continued */
} Place;

extern PyTypeObject EntryType, LocalType;
extern PyMethodDef context_functions[];

int start_contexts(void);
Entry *new_entry(BlockKind kind);
/* With an `origin` that is in another request than the caller, the place is that origin. */
int find_place(Place *place, Entry *origin);
void release_place(Place *place);
/* The request or batch of the innermost forward or use around an entry, of any pipeline for 0. Borrowed. */
Handle *request_around(Entry *entry, uint64_t pipeline);
/* Makes `entry` the context's latest, at `place`. */
int publish_entry(Entry *entry, const Place *place);
/* A new reference to the context's latest entry, if that is a stage at `place` that has ended and may be
 * opened again; otherwise NULL. That saves a loop's stages from publishing, which is a third of their cost.
 */
Entry *reusable_entry(const Place *place);
/* Makes a request what its timer reads in this context, outside any other. */
void remember_request(Local *local, Handle *request);
/* Brings the contexts up to date with an entry that has just ended. */
int retire_entry(Entry *entry, bool is_abandoned);
int track_generator(Strand *strand, const void *frame);
void forget_generator(Strand *strand);

/* ---- entries.c ---- */

extern PyMethodDef entry_functions[];

/* Opens a block's scope. *entry is a new reference, or NULL if it is not timed. Returns -1 with an exception.
 */
int begin_entry(Block *block, Site site, Entry **entry);
/* Ends it, and what is open inside it. `error` is the type of the exception that left it, or NULL. */
int end_entry(Entry *entry, PyObject *error);
/* Calls stagetimer_count or one of its like, for the caller's request. */
PyObject *record_value(void (*record)(const char *, double), PyObject *name, double value);
