/* What the system knows about the calling thread and its process. A figure that it does not give is
 * STAGETIMER_UNKNOWN_. Files are opened for each reading, so that we hold none that the host could close. */
#pragma once
#include "clocks.h"

/* `clock_id` is the thread's CPU clock or the process's. Whoever asks has run, so 0 is no answer. */
static inline uint64_t stagetimer_cpu_ns_(int clock_id) {
    const uint64_t ns = stagetimer_system_ns_(clock_id);
    return ns ? ns : STAGETIMER_UNKNOWN_;
}

#ifndef _WIN32
/* The step in which the CPU clocks move. A sandbox may move them only at the kernel's tick and still claim a
 * nanosecond, but its readings are then whole milliseconds. */
static inline uint64_t stagetimer_cpu_resolution_ns_(void) {
    return stagetimer_system_ns_(STAGETIMER_THREAD_CPU_) % 1000000 ? 1 : 10000000;
}

/* The second number in one of the kernel's files. A kernel that keeps no such figures writes zeros. */
STAGETIMER_COLD_ uint64_t stagetimer_second_figure_(const char *path) {
    char text[96];
    stagetimer_read_small_file_(path, text, sizeof text);
    const char *space = strchr(text, ' ');
    return space && text[strspn(text, "0 \n")] ? strtoull(space, NULL, 10) : STAGETIMER_UNKNOWN_;
}

/* How long the thread has been ready to run, but waiting for a core. */
static inline uint64_t stagetimer_runnable_ns_(void) {
    return stagetimer_second_figure_("/proc/thread-self/schedstat");
}

static inline uint64_t stagetimer_resident_bytes_(void) {
    const uint64_t pages = stagetimer_second_figure_("/proc/self/statm");
    return pages == STAGETIMER_UNKNOWN_ ? pages : pages * (uint64_t)sysconf(_SC_PAGESIZE);
}

/* The number after `key` in the kernel's status of the process. */
STAGETIMER_COLD_ uint64_t stagetimer_status_figure_(const char *key, int base) {
    char text[4096];
    stagetimer_read_small_file_("/proc/self/status", text, sizeof text);
    const char *line = strstr(text, key);
    return line && strchr(line + 1, '\n') ? strtoull(line + strlen(key), NULL, base) : STAGETIMER_UNKNOWN_;
}

/* A bit for each signal that has a handler, from signal 1 up. */
static inline uint64_t stagetimer_caught_signals_(void) {
    return stagetimer_status_figure_("\nSigCgt:", 16);
}

/* The most that the process has had resident since it started, or since the last reset. */
static inline uint64_t stagetimer_high_water_bytes_(void) {
    const uint64_t kib = stagetimer_status_figure_("\nVmHWM:", 10);
    return kib == STAGETIMER_UNKNOWN_ ? kib : kib * 1024;
}

/* Lowers the high-water mark to what is resident now, for the whole process. Returns whether it could. */
STAGETIMER_COLD_ bool stagetimer_reset_high_water_(void) {
    const int cancel = stagetimer_forbid_cancel_();
    const int descriptor = stagetimer_open_for_writing_("/proc/self/clear_refs", 0);
    const bool is_reset = descriptor >= 0 && write(descriptor, "5", 1) == 1;
    if (descriptor >= 0) {
        close(descriptor);
    }
    stagetimer_restore_cancel_(cancel);
    return is_reset;
}
#endif

typedef struct {
    uint64_t minor_faults, major_faults; /* the thread's */
} stagetimer_usage_;

static inline stagetimer_usage_ stagetimer_read_usage_(void) {
    stagetimer_usage_ usage = {STAGETIMER_UNKNOWN_, STAGETIMER_UNKNOWN_};
#ifdef __linux__
    struct rusage given;
    const int of_this_thread = 1; /* RUSAGE_THREAD, which needs a feature macro */
    if (getrusage((__typeof__(RUSAGE_SELF))of_this_thread, &given)) {
        return usage;
    }
    /* A new thread may have had no fault, but its process has. If not, this is a sandbox that counts none. */
    struct rusage whole;
    if (given.ru_minflt || (!getrusage(RUSAGE_SELF, &whole) && whole.ru_minflt)) {
        usage.minor_faults = (uint64_t)given.ru_minflt;
        usage.major_faults = (uint64_t)given.ru_majflt;
    }
#endif
    return usage;
}
