/* How long a scrape of 1,000 open requests holds up the thread that serves them. Linux only.
 *
 * The scraper and the server share one core, so the server wakes at any point of a scrape. The CPU time that
 * the scraper gets during one of the server's steps is time that the step was kept waiting, whatever else the
 * machine is doing. */
#define _GNU_SOURCE
#include "stagetimer.h"
#include "../measure.h"
#include <pthread.h>
#include <sched.h>

enum { REQUESTS = 1000, LABEL_VALUES = 16, LAYERS = 40, SCRAPES = 20, ROUNDS = 7 };

static const double max_wait_ms = 1;

typedef enum { A_BATCH_A_STEP, ONE_LONG_BATCH, A_TASK_A_REQUEST } engine_kind;

typedef struct {
    engine_kind kind;
    stagetimer *requests[REQUESTS];
    stagetimer_task *tasks[REQUESTS];
    clockid_t scrapers_clock;
    bool stop; /* atomic */
    double longest_ms;
} engine;

static double cpu_ms(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static void run_step(const engine *self, int64_t index) {
    stagetimer_task_switch(self->tasks[index % REQUESTS]);
    const stagetimer_scope use =
        self->kind == A_BATCH_A_STEP ? stagetimer_push_use(self->requests, REQUESTS) : 0;
    {
        STAGETIMER_STEP(index);
        for (int layer = 0; layer < LAYERS; layer++) {
            STAGETIMER_SCOPEF("layers[%d]", layer);
        }
        stagetimer_count("tokens", 1);
    }
    stagetimer_pop(use);
    stagetimer_task_switch(NULL);
}

static void *serve(void *argument) {
    engine *self = argument;
    const struct sched_param priority = {.sched_priority = 1};
    const struct timespec nap = {0, 200000};
    /* Without the right to this, a wait can include the rest of the scraper's time slice. */
    pthread_setschedparam(pthread_self(), SCHED_FIFO, &priority);
    const stagetimer_scope use =
        self->kind == ONE_LONG_BATCH ? stagetimer_push_use(self->requests, REQUESTS) : 0;
    for (int64_t index = 0; !__atomic_load_n(&self->stop, __ATOMIC_ACQUIRE); index++) {
        const double start = cpu_ms(self->scrapers_clock);
        run_step(self, index);
        const double waited = cpu_ms(self->scrapers_clock) - start;
        self->longest_ms = waited > self->longest_ms ? waited : self->longest_ms;
        nanosleep(&nap, NULL);
    }
    stagetimer_pop(use);
    return NULL;
}

static void open_requests(engine *self, stagetimer *timer) {
    for (int i = 0; i < REQUESTS; i++) {
        char model[16];
        snprintf(model, sizeof model, "%d", i % LABEL_VALUES);
        self->requests[i] = stagetimer_request(timer, NULL);
        stagetimer_set_label(self->requests[i], "model", model);
        if (self->kind == A_TASK_A_REQUEST) {
            self->tasks[i] = stagetimer_task_create();
            stagetimer_task_switch(self->tasks[i]);
            stagetimer_push_use(&self->requests[i], 1);
            stagetimer_task_switch(NULL);
        }
    }
}

/* Returns the server's longest wait, and gives the mean CPU time of a scrape. */
static double longest_wait_ms(engine_kind kind, double *scrape_ms) {
    static char page[1 << 20];
    engine self = {.kind = kind};
    stagetimer *timer = stagetimer_create(NULL);
    pthread_t thread;
    open_requests(&self, timer);
    if (pthread_getcpuclockid(pthread_self(), &self.scrapers_clock) ||
        pthread_create(&thread, NULL, serve, &self)) {
        fputs("scrape: cannot start the server\n", stderr);
        exit(1);
    }
    const double start = cpu_ms(self.scrapers_clock);
    for (int i = 0; i < SCRAPES; i++) {
        /* Steps pile up meanwhile, for the scrape to gather. */
        nanosleep(&(struct timespec){0, 25000000}, NULL);
        stagetimer_format_prometheus(timer, page, sizeof page);
    }
    *scrape_ms = (cpu_ms(self.scrapers_clock) - start) / SCRAPES;
    __atomic_store_n(&self.stop, true, __ATOMIC_RELEASE);
    pthread_join(thread, NULL);
    for (int i = 0; i < REQUESTS; i++) {
        stagetimer_task_destroy(self.tasks[i]);
        stagetimer_destroy(self.requests[i]);
    }
    stagetimer_destroy(timer);
    return self.longest_ms;
}

static void report(const char *name, engine_kind kind) {
    double scrapes[ROUNDS];
    double waits[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        waits[round] = longest_wait_ms(kind, &scrapes[round]);
    }
    qsort(scrapes, ROUNDS, sizeof *scrapes, by_value);
    qsort(waits, ROUNDS, sizeof *waits, by_value);
    printf("  %-42s %8.2f %8.3f %8.3f %s\n", name, scrapes[ROUNDS / 2], waits[ROUNDS - 1], waits[ROUNDS / 2],
           verdict(waits[ROUNDS / 2], max_wait_ms));
}

int main(void) {
    cpu_set_t cores;
    CPU_ZERO(&cores);
    CPU_SET((size_t)sched_getcpu(), &cores);
    sched_setaffinity(0, sizeof cores, &cores);
    printf("\n%-44s %8s %8s %8s\n", "CPU ms with 1,000 open requests", "scrape", "worst", "wait");
    report("a new batch for each step", A_BATCH_A_STEP);
    report("one batch for all steps", ONE_LONG_BATCH);
    report("a task for each request", A_TASK_A_REQUEST);
    printf("  Target: in the median round of %d scrapes, a step's longest wait is at most %g ms.\n", SCRAPES,
           max_wait_ms);
    return 0;
}
