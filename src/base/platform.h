/* What we need from the compiler and the system: headers, attributes, atomics and a spinlock. */
#pragma once
#include "types.h"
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
