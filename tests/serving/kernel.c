#include "kernel.h"
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

kernel_figures kernel = {.thread_ns = 1, .process_ns = 1, .minor_faults = 1};
__thread int heap_calls;

/* A descriptor that reads as `text`. */
static int descriptor_of(const char *text) {
    int ends[2];
    if (pipe(ends) || write(ends[1], text, strlen(text)) < 0) {
        abort();
    }
    close(ends[1]);
    return ends[0];
}

int kernel_open(const char *path, int flags, ...) {
    char text[96] = "0 0 0\n";
    if (strncmp(path, "/proc/", 6) != 0) {
        return open(path, flags, 0666);
    }
    kernel.calls++;
    if (kernel.on_proc_file) {
        kernel.on_proc_file();
    }
    if (kernel.lacks_proc) {
        errno = ENOENT;
        return -1;
    }
    if (!strcmp(path, "/proc/self/clear_refs")) {
        kernel.peak_bytes = kernel.refuses_reset ? kernel.peak_bytes : kernel.resident_bytes;
        return kernel.refuses_reset ? -1 : open("/dev/null", O_WRONLY);
    }
    if (!strcmp(path, "/proc/self/status")) {
        snprintf(text, sizeof text, "Name:\ttest\nVmHWM:\t%8" PRIu64 " kB\n", kernel.peak_bytes / 1024);
    } else if (!strcmp(path, "/proc/self/statm")) {
        snprintf(text, sizeof text, "999999 %" PRIu64 " 300 5 0 120 0\n",
                 kernel.resident_bytes / (uint64_t)sysconf(_SC_PAGESIZE));
    } else if (!strcmp(path, "/proc/thread-self/schedstat") && !kernel.lacks_schedstats) {
        snprintf(text, sizeof text, "%" PRIu64 " %" PRIu64 " 7\n", kernel.thread_ns, kernel.runnable_ns);
    }
    return descriptor_of(text);
}

int kernel_getrusage(int who, struct rusage *usage) {
    kernel.calls++;
    memset(usage, 0, sizeof *usage);
    if (!kernel.counts_no_faults) {
        usage->ru_minflt = kernel.minor_faults + (who == RUSAGE_SELF ? 500 : 0);
        usage->ru_majflt = kernel.major_faults;
    }
    return kernel.lacks_usage ? -1 : 0;
}

int kernel_clock_gettime(clockid_t id, struct timespec *now) {
    if (id != CLOCK_THREAD_CPUTIME_ID && id != CLOCK_PROCESS_CPUTIME_ID) {
        return clock_gettime(id, now);
    }
    kernel.calls++;
    if (kernel.lacks_cpu_clocks) {
        return -1;
    }
    const uint64_t ns = id == CLOCK_THREAD_CPUTIME_ID ? kernel.thread_ns : kernel.process_ns;
    *now = (struct timespec){.tv_sec = (time_t)(ns / 1000000000), .tv_nsec = (long)(ns % 1000000000)};
    if (kernel.on_cpu_clock && id == CLOCK_THREAD_CPUTIME_ID) {
        kernel.on_cpu_clock();
    }
    return 0;
}

void *counted_malloc(size_t size) {
    heap_calls++;
    return malloc(size);
}

void *counted_calloc(size_t count, size_t size) {
    heap_calls++;
    return calloc(count, size);
}

void *counted_realloc(void *address, size_t size) {
    heap_calls++;
    return realloc(address, size);
}

void counted_free(void *address) {
    heap_calls++;
    free(address);
}
