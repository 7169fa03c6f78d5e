/* All that a macro does inline. It looks at its thread's gate, and calls the library unless the gate says
 * that scopes are off. */
#pragma once
#include "api.h"

/* In C++ a static function would keep the macros out of a module's exported templates. */
#if defined(__cplusplus) && (defined(STAGETIMER_EXTERN) || defined(STAGETIMER_IMPLEMENTATION))
#define STAGETIMER_GATE_ inline STAGETIMER_ATTRIBUTE_(always_inline)
#else
#define STAGETIMER_GATE_ static inline STAGETIMER_ATTRIBUTE_(always_inline)
#endif

/* The macros' own functions have the public ones' linkage, but libstagetimer.so does not export them. */
#ifdef STAGETIMER_IMPLEMENTATION
#define STAGETIMER_FOR_MACROS_ STAGETIMER_HIDDEN_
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

/* The start of a task: whether its scopes are on, and for how long that holds. */
typedef struct {
    const uintptr_t *epoch;  /* changes whenever the answer may */
    uintptr_t off_at, on_at; /* the epoch at which they were found to be off, or on; 0 is never one */
    bool wants_shapes;
} stagetimer_gate_;

/* That of the task which the calling thread runs, or NULL before its first use. The name carries the version
 * of the shared layout. */
#if defined(STAGETIMER_IMPLEMENTATION) || !defined(STAGETIMER_EXTERN)
STAGETIMER_THREAD_LOCAL_ stagetimer_gate_ *stagetimer_gate_v3_ =
    NULL; /* NOLINT(misc-definitions-in-headers) */
#define STAGETIMER_THIS_GATE_ STAGETIMER_OF_THIS_THREAD_(stagetimer_gate_v3_)
#elif defined(STAGETIMER_LINKS_THREAD_LOCALS_)
extern __thread stagetimer_gate_ *stagetimer_gate_v3_ STAGETIMER_VISIBLE_;
#define STAGETIMER_THIS_GATE_ stagetimer_gate_v3_
#else
#define STAGETIMER_THIS_GATE_ stagetimer_fetch_gate_()
#endif

STAGETIMER_HIDDEN_ stagetimer_gate_ *stagetimer_fetch_gate_(void);
#ifdef STAGETIMER_IMPLEMENTATION
stagetimer_gate_ *stagetimer_fetch_gate_(void) { /* NOLINT(misc-definitions-in-headers) */
    return STAGETIMER_THIS_GATE_;
}
#endif

/* These functions read the gate again themselves, since a fiber may have moved to another thread in the
 * middle of the caller. */
STAGETIMER_FOR_MACROS_ stagetimer_scope stagetimer_open_site_(stagetimer_site_ *site);
STAGETIMER_FOR_MACROS_ STAGETIMER_PRINTF_(1, 2) stagetimer_scope
    stagetimer_open_named_(const char *format, ...);
STAGETIMER_FOR_MACROS_ STAGETIMER_PRINTF_(2, 3) stagetimer_scope
    stagetimer_open_shaped_(stagetimer_site_ *site, const char *format, ...);
STAGETIMER_FOR_MACROS_ stagetimer_scope stagetimer_open_step_(int64_t index);
STAGETIMER_FOR_MACROS_ void stagetimer_close_scope_(stagetimer_scope scope);
/* `variable` is where the macro keeps the result, and `exceptions` how many are in flight. */
STAGETIMER_FOR_MACROS_ stagetimer_scope stagetimer_open_forward_(stagetimer *timer, void *variable,
                                                                 int exceptions);
STAGETIMER_FOR_MACROS_ stagetimer_scope stagetimer_open_use_(stagetimer *request, void *variable);
STAGETIMER_FOR_MACROS_ stagetimer_scope stagetimer_open_batch_(stagetimer *const *requests, size_t count,
                                                               void *variable);
STAGETIMER_FOR_MACROS_ void stagetimer_close_binding_(stagetimer_scope scope, int exceptions);
STAGETIMER_FOR_MACROS_ stagetimer_scope stagetimer_suspend_(void);
STAGETIMER_FOR_MACROS_ void stagetimer_resume_(const stagetimer_scope *scope);

STAGETIMER_GATE_ bool stagetimer_known_off_(const stagetimer_gate_ *gate) {
    return gate && STAGETIMER_PEEK_(gate->epoch) == gate->off_at;
}

STAGETIMER_GATE_ bool stagetimer_known_on_(const stagetimer_gate_ *gate) {
    return gate && STAGETIMER_PEEK_(gate->epoch) == gate->on_at;
}

STAGETIMER_GATE_ bool stagetimer_may_want_shapes_(void) {
    const stagetimer_gate_ *gate = STAGETIMER_THIS_GATE_;
    return !stagetimer_known_off_(gate) && (!stagetimer_known_on_(gate) || gate->wants_shapes);
}

STAGETIMER_GATE_ stagetimer_scope stagetimer_open_(stagetimer_site_ *site) {
    const stagetimer_gate_ *gate = STAGETIMER_THIS_GATE_;
    /* The hints put the case of "off" in line. A taken branch would be half of such a scope's cost, and is
     * lost in the cost of a scope that is on. */
    if (STAGETIMER_MOSTLY_(gate) && STAGETIMER_MOSTLY_(stagetimer_known_off_(gate))) {
        return 0;
    }
    return stagetimer_open_site_(site);
}

STAGETIMER_GATE_ void stagetimer_close_(const stagetimer_scope *scope) {
    if (*scope) {
        stagetimer_close_scope_(*scope);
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

/* This makes the link fail if the implementation was built without STAGETIMER_CUDA. Such a program would
 * otherwise time only the launches, in silence. */
#if defined(STAGETIMER_EXTERN) || defined(STAGETIMER_IMPLEMENTATION)
STAGETIMER_FOR_MACROS_ void stagetimer_implementation_with_STAGETIMER_CUDA_(void);
STAGETIMER_ATTRIBUTE_(used)
static void (*const stagetimer_needs_cuda_)(void) = stagetimer_implementation_with_STAGETIMER_CUDA_;
#endif
#endif

#ifdef __cplusplus
}
#endif
