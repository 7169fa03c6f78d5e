/* A stand-in for what Linux tells a thread about itself, in the formats of proc(5) and getrusage(2). A test
 * sets the figures. The library that is linked with it also has its allocations counted. */
#pragma once
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

typedef struct {
    uint64_t thread_ns, process_ns, runnable_ns;
    long minor_faults, major_faults;
    uint64_t resident_bytes, peak_bytes;
    void (*on_cpu_clock)(void); /* runs after each reading of the thread's */
    void (*on_proc_file)(void); /* runs as a file under /proc is opened */
    bool lacks_proc, lacks_schedstats, lacks_usage, lacks_cpu_clocks, counts_no_faults, refuses_reset;
    int calls;
} kernel_figures;

extern kernel_figures kernel;
extern __thread int heap_calls;

int kernel_open(const char *path, int flags, ...);
int kernel_getrusage(int who, struct rusage *usage);
int kernel_clock_gettime(clockid_t id, struct timespec *now);
void *counted_malloc(size_t size);
void *counted_calloc(size_t count, size_t size);
void *counted_realloc(void *address, size_t size);
void counted_free(void *address);
