/* Interleaved measurement. Every round runs each case once, and a case is compared with its baseline within
 * the round, so that a busy machine slows both alike. Ratios are medians, with their quartiles. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { MAX_ROUNDS = 101, MAX_CASES = 24 };

typedef struct {
    const char *name;
    double (*run)(void); /* returns nanoseconds for one unit of work */
    size_t baseline;     /* the place of the case that it is compared with */
    double target;       /* the highest ratio that meets it; 0 for none */
} bench_case;

static inline double now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static inline int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static inline const char *verdict(double value, double target) {
    return value <= target ? "met" : "MISSED";
}

static inline void measure(const char *title, const bench_case *cases, size_t count, size_t rounds) {
    static double times[MAX_CASES][MAX_ROUNDS];
    static double ratios[MAX_CASES][MAX_ROUNDS];
    for (size_t round = 0; round < rounds; round++) {
        for (size_t i = 0; i < count; i++) {
            times[i][round] = cases[i].run();
        }
        for (size_t i = 0; i < count; i++) {
            ratios[i][round] = times[i][round] / times[cases[i].baseline][round];
        }
    }
    printf("\n%-46s %12s %8s %17s %7s\n", title, "ns", "ratio", "quartiles", "target");
    for (size_t i = 0; i < count; i++) {
        qsort(times[i], rounds, sizeof(double), by_value);
        qsort(ratios[i], rounds, sizeof(double), by_value);
        const double ratio = ratios[i][rounds / 2];
        if (cases[i].baseline == i) {
            printf("%-46s %12.2f\n", cases[i].name, times[i][rounds / 2]);
            continue;
        }
        printf("  %-44s %12.2f %8.3f %8.3f %8.3f", cases[i].name, times[i][rounds / 2], ratio,
               ratios[i][rounds / 4], ratios[i][rounds * 3 / 4]);
        if (cases[i].target > 0) {
            printf(" %7.3f  %s", cases[i].target, verdict(ratio, cases[i].target));
        }
        printf("\n");
    }
}

/* The body of a loop that the compiler may neither remove nor merge with the next. */
#define OPAQUE() __asm__ __volatile__("" ::: "memory")

/* Defines `double name(void)`, which runs `body` `count` times and returns the time for one. */
#define TIMED_LOOP(name, count, body)                                                                        \
    double name(void) {                                                                                      \
        const int calls = count;                                                                             \
        const double start = now_ns();                                                                       \
        for (int i = 0; i < calls; i++) {                                                                    \
            body;                                                                                            \
            OPAQUE();                                                                                        \
        }                                                                                                    \
        return (now_ns() - start) / (double)calls;                                                           \
    }                                                                                                        \
    struct takes_the_semicolon

#define BENCH_CASE(name, expression)                                                                         \
    static double name(void) {                                                                               \
        return expression;                                                                                   \
    }

/* The floor, for a file that has included the whole header. */
#define read_counter_twice()                                                                                 \
    do {                                                                                                     \
        const uint64_t first = stagetimer_counter_();                                                        \
        OPAQUE();                                                                                            \
        __asm__ __volatile__("" : : "r"(stagetimer_counter_() - first));                                     \
    } while (0)
