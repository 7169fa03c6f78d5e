/* The clock: the CPU's counter where it can be trusted, and the monotonic clock elsewhere. Scopes keep raw
 * ticks, which become nanoseconds later, at a rate measured over the time since start-up. */
#pragma once
#include "platform.h"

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
