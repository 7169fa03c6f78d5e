/* What we need from the compiler and the system: headers, attributes, atomics and checks. */
#pragma once
#include "../api.h"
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
