/* What the measures add to a stage, against the system calls that they need at its two ends. The kernel's
 * files are opened for each reading, here as there, since the library holds no descriptor. */
#define _GNU_SOURCE
#include "bench/measure.h"
#include "stagetimer.h"
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

enum { CALLS = 500, CPU = STAGETIMER_MEASURE_CPU, MEMORY = STAGETIMER_MEASURE_MEMORY };

static void read_file(const char *path) {
    char text[4096];
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (read(descriptor, text, sizeof text) <= 0) {
        perror(path);
        exit(1);
    }
    close(descriptor);
}

static void reset_high_water_mark(void) {
    const int descriptor = open("/proc/self/clear_refs", O_WRONLY | O_CLOEXEC);
    if (write(descriptor, "5", 1) != 1) {
        perror("/proc/self/clear_refs");
        exit(1);
    }
    close(descriptor);
}

static double system_calls(unsigned measures) {
    struct rusage usage;
    struct timespec now;
    const double start = now_ns();
    for (int end = 0; end < 2 * CALLS; end++) {
        if (measures & CPU) {
            getrusage(RUSAGE_THREAD, &usage);
            clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
            clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
            read_file("/proc/thread-self/schedstat");
        }
        if (measures & MEMORY) {
            read_file("/proc/self/status");
            reset_high_water_mark();
            read_file("/proc/self/statm");
        }
    }
    return (now_ns() - start) / CALLS;
}

static double stages(unsigned measures) {
    stagetimer_set_measures(stagetimer_default(), measures);
    STAGETIMER_FORWARD(stagetimer_default());
    const double start = now_ns();
    for (int i = 0; i < CALLS; i++) {
        STAGETIMER_SCOPE("stage");
    }
    return (now_ns() - start) / CALLS;
}

/* With one call of each stage, so that the request's own work on their measures counts in full. */
static double requests(unsigned measures) {
    stagetimer_set_measures(stagetimer_default(), measures);
    const double start = now_ns();
    for (int i = 0; i < CALLS / 4; i++) {
        STAGETIMER_FORWARD(stagetimer_default());
        STAGETIMER_CALL("encode", (void)0);
        STAGETIMER_CALL("diffuse", (void)0);
        STAGETIMER_CALL("decode", (void)0);
    }
    return (now_ns() - start) / CALLS;
}

#define CASE(name, function, measures)                                                                       \
    static double name(void) {                                                                               \
        return function(measures);                                                                           \
    }

CASE(cpu_calls, system_calls, CPU)
CASE(cpu_stage, stages, CPU)
CASE(memory_calls, system_calls, MEMORY)
CASE(memory_stage, stages, MEMORY)
CASE(both_calls, system_calls, CPU | MEMORY)
CASE(both_stage, stages, CPU | MEMORY)
CASE(both_requests, requests, CPU | MEMORY)
CASE(plain_stage, stages, 0)

int main(void) {
    const bench_case cases[] = {{"the system calls for cpu", cpu_calls, 0, 0},
                                {"a stage with cpu", cpu_stage, 0, 1.5},
                                {"the system calls for memory", memory_calls, 2, 0},
                                {"a stage with memory", memory_stage, 2, 1.5},
                                {"the system calls for both", both_calls, 4, 0},
                                {"a stage with both", both_stage, 4, 1.5},
                                {"a stage with both, in a short request", both_requests, 4, 1.5},
                                {"a stage with neither", plain_stage, 4, 0}};
    measure("Measures", cases, sizeof cases / sizeof *cases, 41);
    return 0;
}
