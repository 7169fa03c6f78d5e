/* Clocks and measures on Windows. It does not give a thread's page faults, or its wait for a core. */
#pragma once
#include "win32.h"

#ifdef _WIN32
enum { STAGETIMER_MONOTONIC_, STAGETIMER_REALTIME_, STAGETIMER_PROCESS_CPU_, STAGETIMER_THREAD_CPU_ };

/* The usual rate needs no division. */
STAGETIMER_ALWAYS_INLINE_ uint64_t stagetimer_performance_ns_(void) {
    static uint64_t known_rate; /* atomic */
    uint64_t rate = STAGETIMER_LOAD_(known_rate);
    uint64_t count;
    if (STAGETIMER_RARELY_(!rate)) {
        stagetimer_QueryPerformanceFrequency_(&count);
        STAGETIMER_STORE_(known_rate, rate = count);
    }
    stagetimer_QueryPerformanceCounter_(&count);
    return rate == 10000000 ? count * 100 : count / rate * 1000000000 + count % rate * 1000000000 / rate;
}

/* A CPU clock stays at zero until the system's first tick. It reads as 1 then, since 0 is no answer. */
STAGETIMER_ALWAYS_INLINE_ uint64_t stagetimer_system_ns_(int clock_id) {
    uint64_t times[4]; /* in units of 100 ns */
    if (clock_id == STAGETIMER_MONOTONIC_) {
        return stagetimer_performance_ns_();
    }
    if (clock_id == STAGETIMER_REALTIME_) {
        stagetimer_GetSystemTimePreciseAsFileTime_(times);
        return (times[0] - UINT64_C(116444736000000000)) * 100; /* it counts from 1601 */
    }
    const bool is_given = clock_id == STAGETIMER_THREAD_CPU_
                              ? stagetimer_GetThreadTimes_(stagetimer_GetCurrentThread_(), times, times + 1,
                                                           times + 2, times + 3)
                              : stagetimer_GetProcessTimes_(stagetimer_GetCurrentProcess_(), times, times + 1,
                                                            times + 2, times + 3);
    return is_given ? (times[2] + times[3]) * 100 + 1 : 0;
}

static inline uint64_t stagetimer_cpu_resolution_ns_(void) {
    return 15625000;
}

static inline uint64_t stagetimer_caught_signals_(void) {
    return STAGETIMER_UNKNOWN_;
}

static inline uint64_t stagetimer_runnable_ns_(void) {
    return STAGETIMER_UNKNOWN_;
}

/* One of the words of PROCESS_MEMORY_COUNTERS. */
STAGETIMER_COLD_ uint64_t stagetimer_memory_counter_(size_t word) {
    uint64_t counters[9] = {0};
    stagetimer_K32GetProcessMemoryInfo_(stagetimer_GetCurrentProcess_(), counters, sizeof counters);
    return counters[word] ? counters[word] : STAGETIMER_UNKNOWN_;
}

static inline uint64_t stagetimer_high_water_bytes_(void) {
    return stagetimer_memory_counter_(1);
}

static inline uint64_t stagetimer_resident_bytes_(void) {
    return stagetimer_memory_counter_(2);
}

static inline bool stagetimer_reset_high_water_(void) {
    return false;
}
#endif
