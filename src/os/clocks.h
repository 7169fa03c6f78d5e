/* The raw sources of time: the system's clocks, and the CPU's counter with whether it can be trusted. */
#pragma once
#include "descriptor.h"
#include "windows/measures.h"

/* A test build brings its own counter and monotonic clock. */
#ifdef STAGETIMER_FAKE_CLOCK_
#define STAGETIMER_TRUSTED_COUNTER_
uint64_t stagetimer_fake_counter_(void);
uint64_t stagetimer_fake_monotonic_ns_(void);
#endif

/* nvcc's device pass parses host code too, but knows no host builtins or registers. */
#if (defined(__x86_64__) || defined(__i386__)) && !defined(__CUDA_ARCH__)
#define STAGETIMER_X86_
#endif

#ifndef _WIN32
static inline uint64_t stagetimer_system_ns_(int clock_id) {
    struct timespec now = {0, 0};
#ifdef __APPLE__
    clock_gettime((clockid_t)clock_id, &now);
#else
    clock_gettime(clock_id, &now);
#endif
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}
#endif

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

#if defined(__linux__) && defined(STAGETIMER_X86_) && !defined(STAGETIMER_TRUSTED_COUNTER_)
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
#if defined(STAGETIMER_TRUSTED_COUNTER_) || defined(__aarch64__)
    return true; /* aarch64 requires one constant-rate counter for all cores */
#else
    return false;
#endif
}
#endif
