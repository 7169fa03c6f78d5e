/* What we need from the compiler: attributes, atomics and checks. */
#pragma once
#include "../api.h"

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

/* Every LOAD_ pairs with the STORE_s, ADD_s, EXCHANGE_s and REPLACE_s of the same field. Put a loaded pointer
 * into a variable before you follow it: nvcc 13.0 crashes on an arrow right after the builtin. */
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
