#define _POSIX_C_SOURCE 200809L
#include "jobs.h"
#include "stagetimer.h"

enum { LAYERS = 40, QUEUED_STEPS = 50, MAX_SIZE = 10000 };

static stagetimer *handles[MAX_SIZE];
static char text[1 << 16];

static void log_errors(void *user, stagetimer_level level, const char *line) {
    (void)user;
    if (level == STAGETIMER_ERROR) {
        puts(line);
    }
}

static void remove_file(void *user, const char *path) {
    (void)user;
    unlink(path);
}

static stagetimer *new_timer(void) {
    const stagetimer_desc desc = {.log = log_errors};
    return stagetimer_create(&desc);
}

/* A stand-in device that is always behind the host, so that markers stay queued until they are waited for. */
static int mark(void *user, void **marker) {
    (void)user;
    *marker = text;
    return 0;
}

static int answer_late(void *user, void *marker, bool wait) {
    (void)user;
    (void)marker;
    return wait ? 0 : STAGETIMER_NOT_NOW;
}

static int elapsed(void *user, void *from, void *to, int64_t *ns) {
    (void)user;
    (void)from;
    (void)to;
    *ns = 1000;
    return 0;
}

static void release(void *user, void *marker) {
    (void)user;
    (void)marker;
}

static void run_layers(int count) {
    for (int layer = 0; layer < count; layer++) {
        STAGETIMER_SCOPEF("layers[%d]", layer);
        { STAGETIMER_OP("qkv"); }
        { STAGETIMER_OP("attention"); }
        { STAGETIMER_OP("mlp"); }
        { STAGETIMER_OP("norm"); }
    }
}

static void run_steps(int count) {
    for (int i = 0; i < count; i++) {
        STAGETIMER_STEP(i);
    }
}

static void run_batch(int size, bool by_events, void (*visit)(stagetimer *member)) {
    const stagetimer_device device = {
        .mark = mark, .poll = answer_late, .elapsed = elapsed, .release = release};
    stagetimer *timer = new_timer();
    if (by_events) {
        stagetimer_set_device(timer, device);
        stagetimer_set_timing(timer, STAGETIMER_EVENTS);
    }
    for (int i = 0; i < size; i++) {
        handles[i] = stagetimer_request(timer, NULL);
    }
    {
        STAGETIMER_USE_BATCH(handles, size);
        run_layers(LAYERS);
        run_steps(by_events ? QUEUED_STEPS : 0);
        for (int i = 0; i < size; i++) {
            visit(handles[i]);
        }
    }
    for (int i = 0; i < size; i++) {
        stagetimer_finish(handles[i], STAGETIMER_SUCCEEDED);
        stagetimer_destroy(handles[i]);
    }
    stagetimer_destroy(timer);
}

static void read_member(stagetimer *member) {
    stagetimer_seconds(member, "mlp");
}

static void add_to_member(stagetimer *member) {
    stagetimer_add(member, "sample", 1000);
}

static void finish_member(stagetimer *member) {
    stagetimer_finish(member, STAGETIMER_SUCCEEDED);
}

#define BATCH_JOB(name, by_events, visit)                                                                    \
    static void name(int size) {                                                                             \
        run_batch(size, by_events, visit);                                                                   \
    }
BATCH_JOB(read_members, false, read_member)
BATCH_JOB(add_to_members, false, add_to_member)
BATCH_JOB(finish_members, false, finish_member)
BATCH_JOB(read_members_by_events, true, read_member)
BATCH_JOB(add_to_members_by_events, true, add_to_member)
BATCH_JOB(finish_members_by_events, true, finish_member)

static void print_all(stagetimer *timer) {
    FILE *nowhere = fopen("/dev/null", "w");
    stagetimer_print(timer, nowhere);
    stagetimer_print_summary(timer, nowhere);
    stagetimer_format_perf_dump(timer, text, sizeof text);
    stagetimer_stages(timer, NULL, 0);
    fclose(nowhere);
}

static int steps_for_each;

static void *run_steps_for(void *request) {
    STAGETIMER_USE(request);
    run_steps(steps_for_each);
    return NULL;
}

static void steps_from_two_threads(int size) {
    stagetimer *timer = new_timer();
    pthread_t thread;
    steps_for_each = size;
    {
        STAGETIMER_FORWARD(timer);
        const bool started = !pthread_create(&thread, NULL, run_steps_for, stagetimer_current());
        run_steps(size);
        if (started) {
            pthread_join(thread, NULL);
        }
    }
    print_all(timer);
    stagetimer_destroy(timer);
}

static void serve(stagetimer *timer, int layers) {
    STAGETIMER_FORWARD(timer);
    run_layers(layers);
}

static void serve_and_scrape_timers(int size) {
    for (int i = 0; i < size; i++) {
        snprintf(text, sizeof text, "model %d", i);
        handles[i] = stagetimer_create(&(stagetimer_desc){.name = text, .log = log_errors});
    }
    for (int i = 0; i < size; i++) {
        serve(handles[i], 2);
        stagetimer_format_prometheus(handles[i], text, sizeof text);
    }
    stagetimer_format_prometheus_all(text, sizeof text);
    for (int i = 0; i < size; i++) {
        stagetimer_destroy(handles[i]);
    }
}

static void print_and_scrape_stages(int size) {
    stagetimer *timer = new_timer();
    serve(timer, size);
    print_all(timer);
    stagetimer_format_prometheus(timer, text, sizeof text);
    stagetimer_destroy(timer);
}

static void record(int size, uint64_t slower_than_ns) {
    const stagetimer_profile_desc desc = {
        .dir = ".", .slower_than_ns = slower_than_ns, .on_file = remove_file};
    stagetimer *timer = new_timer();
    stagetimer_profile_start(timer, &desc);
    {
        STAGETIMER_FORWARD(timer);
        for (int i = 0; i < size; i += 5 * LAYERS) {
            run_layers(LAYERS);
        }
    }
    stagetimer_profile_stop(timer);
    stagetimer_destroy(timer);
}

static void stop_a_profile(int size) {
    record(size, 0);
}

static void write_a_slow_request(int size) {
    record(size, 1);
}

const job jobs[] = {{"members read inside their batch", 64, read_members},
                    {"  with event-timed steps queued", 64, read_members_by_events},
                    {"members added to inside their batch", 64, add_to_members},
                    {"  with event-timed steps queued", 64, add_to_members_by_events},
                    {"members finished inside their batch", 64, finish_members},
                    {"  with event-timed steps queued", 64, finish_members_by_events},
                    {"steps from two threads, printed and read", 1000, steps_from_two_threads},
                    {"timers, served and scraped", 100, serve_and_scrape_timers},
                    {"stages, printed and scraped", 1000, print_and_scrape_stages},
                    {"events in a profile that stops", 20000, stop_a_profile},
                    {"events that the flight recorder writes", 20000, write_a_slow_request}};
const size_t job_count = sizeof jobs / sizeof *jobs;
