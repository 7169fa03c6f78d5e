/* Runs each job at its usual size and at ten times that, and then beside a bystander: a thread that serves
 * requests of another pipeline. Linux only.
 *
 * The two share one core, so the bystander wakes at any point of the job. The CPU time that the job gets
 * during one of the bystander's requests is time that it was kept waiting, whatever else the machine is
 * doing. */
#define _GNU_SOURCE
#include "stagetimer.h"
#include "../measure.h"
#include "jobs.h"
#include <malloc.h>

enum { ROUNDS = 7, MAX_GROWTH = 15 }; /* ten, and some for sorting and for caches */

static const double max_wait_ms = 1;

static double cpu_ms(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static double median(double values[ROUNDS]) {
    qsort(values, ROUNDS, sizeof *values, by_value);
    return values[ROUNDS / 2];
}

static double time_ms(const job *work, int size) {
    const double start = cpu_ms(CLOCK_PROCESS_CPUTIME_ID);
    work->run(size);
    return cpu_ms(CLOCK_PROCESS_CPUTIME_ID) - start;
}

typedef struct {
    clockid_t jobs_clock;
    bool stop; /* atomic */
    double longest_ms;
} bystander;

static void *stand_by(void *argument) {
    bystander *self = argument;
    const struct sched_param priority = {.sched_priority = 1};
    const struct timespec nap = {0, 50000};
    /* Without the right to this, a wait can include the rest of the job's time slice. */
    pthread_setschedparam(pthread_self(), SCHED_FIFO, &priority);
    while (!__atomic_load_n(&self->stop, __ATOMIC_ACQUIRE)) {
        const double start = cpu_ms(self->jobs_clock);
        {
            STAGETIMER_FORWARD(stagetimer_default());
            STAGETIMER_SCOPE("decode");
        }
        const double waited = cpu_ms(self->jobs_clock) - start;
        self->longest_ms = waited > self->longest_ms ? waited : self->longest_ms;
        nanosleep(&nap, NULL);
    }
    return NULL;
}

static double longest_wait_ms(const job *work, int size) {
    bystander other = {0};
    pthread_t thread;
    if (pthread_getcpuclockid(pthread_self(), &other.jobs_clock) ||
        pthread_create(&thread, NULL, stand_by, &other)) {
        fputs("stalls: cannot start the bystander\n", stderr);
        exit(1);
    }
    work->run(size);
    __atomic_store_n(&other.stop, true, __ATOMIC_RELEASE);
    pthread_join(thread, NULL);
    return other.longest_ms;
}

static void report(const job *work) {
    double usual[ROUNDS];
    double large[ROUNDS];
    double growth[ROUNDS];
    double waits[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        usual[round] = time_ms(work, work->size);
        large[round] = time_ms(work, 10 * work->size);
        growth[round] = large[round] / usual[round];
        waits[round] = longest_wait_ms(work, 10 * work->size);
    }
    printf("  %-42s %6d %8.2f %8.2f %7.1f %-6s %8.3f %s\n", work->name, work->size, median(usual),
           median(large), median(growth), verdict(median(growth), MAX_GROWTH), median(waits),
           verdict(median(waits), max_wait_ms));
}

int main(void) {
    cpu_set_t cores;
    CPU_ZERO(&cores);
    CPU_SET((size_t)sched_getcpu(), &cores);
    sched_setaffinity(0, sizeof cores, &cores);
#ifdef __GLIBC__
    /* Otherwise only the larger size would get fresh pages from the system in every round. */
    mallopt(M_TRIM_THRESHOLD, 1 << 30);
    mallopt(M_MMAP_THRESHOLD, 1 << 24);
#endif
    printf("\n%-44s %6s %8s %8s %7s %-6s %8s\n", "CPU ms of a job", "size", "usual", "10 times", "growth", "",
           "wait");
    for (size_t i = 0; i < job_count; i++) {
        report(&jobs[i]);
    }
    printf("  Targets: a growth of at most %d, and another pipeline's longest wait at most %g ms.\n",
           MAX_GROWTH, max_wait_ms);
    return 0;
}
