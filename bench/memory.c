/* Resident memory: as requests and steps go by, for each task, and for each traced event. Linux only. */
#include "measure.h"
#include "workloads.h"
#include <string.h>
#include <unistd.h>

enum { EVENTS = 8000000, TASKS = 10000, STREAMS = 8, RECORDER_BYTES = 1 << 20 };

static double resident_bytes(void) {
    char line[128] = "";
    FILE *file = fopen("/proc/self/statm", "r");
    if (!file || !fgets(line, sizeof line, file)) {
        exit(1);
    }
    fclose(file);
    return strtod(strchr(line, ' '), NULL) * (double)sysconf(_SC_PAGESIZE);
}

static void serve(stagetimer *timer, int requests) {
    for (int i = 0; i < requests; i++) {
        stagetimer *request = stagetimer_request(timer, "an id");
        stagetimer_span queue = stagetimer_begin(request, "queue");
        stagetimer_end(&queue);
        {
            STAGETIMER_USE_BATCH(&request, 1);
            STAGETIMER_SCOPE("diffuse");
            for (int step = 0; step < 3; step++) {
                STAGETIMER_STEP(step);
            }
        }
        stagetimer_finish(request, STAGETIMER_SUCCEEDED);
        stagetimer_destroy(request);
    }
}

/* Steps of a few streams that share each batch and never end. */
static void stream(stagetimer *timer, int steps) {
    static stagetimer *streamed, *streams[STREAMS];
    for (int i = 0; streamed != timer && i < STREAMS; i++) {
        streams[i] = stagetimer_request(timer, NULL);
    }
    streamed = timer;
    for (int step = 0; step < steps; step++) {
        STAGETIMER_USE_BATCH(streams, STREAMS);
        STAGETIMER_STEP(step);
        STAGETIMER_OP("matmul");
        stagetimer_count("tokens", 1);
    }
}

/* The recorder is given so little memory that it is full before the first reading. */
static void check_flat(const char *name, void (*run)(stagetimer *timer, int count), bool is_recorded) {
    const stagetimer_profile_desc desc = {.dir = ".",
                                          .max_bytes = RECORDER_BYTES,
                                          .slower_than_ns = UINT64_MAX / 2,
                                          .stall_ns = UINT64_MAX / 2};
    stagetimer *timer = quiet_timer();
    if (is_recorded) {
        stagetimer_profile_start(timer, &desc);
    }
    run(timer, 100000);
    const double early = resident_bytes();
    run(timer, 900000);
    const double growth = (resident_bytes() - early) / (1 << 20);
    printf("  %-44s %12.2f %7d  %s\n", name, growth, 1, verdict(growth, 1));
    stagetimer_profile_discard(timer);
}

static void check_tasks(void) {
    static stagetimer_task *tasks[TASKS];
    stagetimer *timer = quiet_timer();
    const double before = resident_bytes();
    for (int i = 0; i < TASKS; i++) {
        tasks[i] = stagetimer_task_create();
        stagetimer_task_switch(tasks[i]);
        stagetimer_push_forward(timer);
        stagetimer_push("generate");
        stagetimer_push("decode");
    }
    stagetimer_task_switch(NULL);
    const double bytes = (resident_bytes() - before) / TASKS;
    printf("\nA task with two open scopes and its request: %.0f bytes; target 4096  %s\n", bytes,
           verdict(bytes, 4096));
}

static void scopes(int count) {
    for (int i = 0; i < count; i++) {
        STAGETIMER_OP("matmul");
    }
}

static void check_events(void) {
    stagetimer *timer = quiet_timer();
    stagetimer_profile_start(timer, &(stagetimer_profile_desc){.dir = "."});
    STAGETIMER_FORWARD(timer);
    scopes(EVENTS / 8);
    const double before = resident_bytes();
    scopes(EVENTS);
    const double bytes = (resident_bytes() - before) / EVENTS;
    printf("\nTrace memory: %.1f bytes an event; target 16  %s\n", bytes, verdict(bytes, 16.05));
    stagetimer_profile_discard(timer);
}

/* Memory that one check has freed would hide the growth of the next. So the tasks come first and are kept,
 * and the events, which free the most, come last. */
int main(void) {
    check_tasks();
    printf("\n%-46s %12s %7s\n", "Growth from 100,000 to 1,000,000", "MiB", "target");
    check_flat("requests", serve, false);
    check_flat("steps of a stream", stream, false);
    check_flat("requests, with the flight recorder on", serve, true);
    check_flat("steps, with the flight recorder on", stream, true);
    check_events();
    return 0;
}
