/* What the system knows about the calling thread and its process. A figure that it does not give is
 * STAGETIMER_UNKNOWN_. Files are opened for each reading, so that we hold none that the host could close. */
#pragma once
#include "counter.h"
#include <sys/resource.h>

#ifdef __linux__
#include <sys/prctl.h>
#endif

#define STAGETIMER_UNKNOWN_ UINT64_MAX

enum { STAGETIMER_THREAD_NAME_SIZE_ = 32 };

static inline void stagetimer_thread_name_(char name[STAGETIMER_THREAD_NAME_SIZE_]) {
    name[0] = '\0';
#ifdef __linux__
    prctl(PR_GET_NAME, name, 0, 0, 0);
#elif defined(__APPLE__) && (!defined(_POSIX_C_SOURCE) || defined(_DARWIN_C_SOURCE))
    pthread_getname_np(pthread_self(), name, STAGETIMER_THREAD_NAME_SIZE_);
#endif
}

/* `clock_id` is the thread's CPU clock or the process's. Whoever asks has run, so 0 is no answer. */
static inline uint64_t stagetimer_cpu_ns_(int clock_id) {
    const uint64_t ns = stagetimer_system_ns_(clock_id);
    return ns ? ns : STAGETIMER_UNKNOWN_;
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

typedef struct {
    uint64_t minor_faults, major_faults; /* the thread's */
    uint64_t peak_bytes;                 /* the process's high-water mark of resident memory */
} stagetimer_usage_;

static inline stagetimer_usage_ stagetimer_read_usage_(void) {
    stagetimer_usage_ usage = {STAGETIMER_UNKNOWN_, STAGETIMER_UNKNOWN_, STAGETIMER_UNKNOWN_};
#ifdef __linux__
    struct rusage given;
    const int of_this_thread = 1; /* RUSAGE_THREAD, which needs a feature macro */
    if (getrusage((__typeof__(RUSAGE_SELF))of_this_thread, &given)) {
        return usage;
    }
    usage.peak_bytes = (uint64_t)given.ru_maxrss * 1024;
    /* A new thread may have had no fault, but its process has. If not, this is a sandbox that counts none. */
    struct rusage whole;
    if (given.ru_minflt || (!getrusage(RUSAGE_SELF, &whole) && whole.ru_minflt)) {
        usage.minor_faults = (uint64_t)given.ru_minflt;
        usage.major_faults = (uint64_t)given.ru_majflt;
    }
#endif
    return usage;
}
