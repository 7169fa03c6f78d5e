/* producer SEED [window]: profiles a random program on a fake clock and a fake device. It leaves the trace
 * and the stacks in the current folder, and the header's own op tables in by-name, by-shape and by-stack. */
#include "stagetimer.h"
#include <pthread.h>
#include <stdlib.h>

enum { MOST_DEPTH = 5, REQUESTS = 3, STEPS = 4 };

/* Only one thread runs at a time. */
static uint64_t random_state, host_ns = 1000000, device_free_ns;
static bool has_device;

static unsigned below(unsigned limit) {
    random_state = random_state * 6364136223846793005U + 1442695040888963407U;
    return (unsigned)(random_state >> 33) % limit;
}

static uint64_t fake_now(void *user) {
    (void)user;
    return host_ns;
}

static uint64_t device_reaches_ns(void) {
    return device_free_ns > host_ns ? device_free_ns : host_ns;
}

static int device_sync(void *user) {
    (void)user;
    host_ns = device_reaches_ns();
    return 0;
}

/* A marker takes the device some time, as a real one does. The header needs that room between nested slices
 * to move them onto the host's clock without trimming any. */
static int device_mark(void *user, void **marker) {
    (void)user;
    device_free_ns = device_reaches_ns() + 200;
    *marker = *marker ? *marker : malloc(sizeof(uint64_t));
    if (*marker) {
        *(uint64_t *)*marker = device_free_ns;
    }
    return !*marker;
}

static int device_poll(void *user, void *marker, bool wait) {
    (void)user;
    const uint64_t reached_ns = *(const uint64_t *)marker;
    host_ns = wait && reached_ns > host_ns ? reached_ns : host_ns;
    return reached_ns <= host_ns ? 0 : STAGETIMER_NOT_NOW;
}

static int device_elapsed(void *user, void *from, void *to, int64_t *ns) {
    (void)user;
    *ns = (int64_t)(*(const uint64_t *)to - *(const uint64_t *)from);
    return 0;
}

static void device_release(void *user, void *marker) {
    (void)user;
    free(marker);
}

static void ignore_line(void *user, stagetimer_level level, const char *line) {
    (void)user;
    (void)level;
    (void)line;
}

static void spend(void) {
    if (has_device && below(2)) {
        device_free_ns = device_reaches_ns() + 1000 + below(9000);
    }
    host_ns += 1000 + below(5000);
}

static void work(unsigned depth);

/* The few names make recursion common, and "both" is a stage and an op. */
static void scope(unsigned depth) {
    static const char *const stages[] = {"encode", "decode", "both", "a;b \"c\" 7"};
    const unsigned kind = below(4);
    if (kind == 0) {
        spend(); /* if it began with the stage of its name, no trace could say whose device slice is whose */
        STAGETIMER_OP("both");
        spend();
        work(depth + 1);
    } else if (kind == 1) {
        const unsigned size = below(3);
        STAGETIMER_OPF("matmul", size ? "[[%u, 8]]" : "%u by 8", size);
        work(depth + 1);
    } else {
        const char *name = stages[below(4)];
        STAGETIMER_SCOPEF("%s", name);
        work(depth + 1);
    }
}

/* A child often starts or ends with its parent. */
static void work(unsigned depth) {
    const unsigned children = depth < MOST_DEPTH ? below(3) : 0;
    for (unsigned i = 0; i < children; i++) {
        if (below(2)) {
            spend();
        }
        scope(depth);
    }
    if (!children || below(2)) {
        spend();
    }
}

static void *help(void *request) {
    STAGETIMER_USE((stagetimer *)request);
    scope(2);
    return NULL;
}

static void help_on_a_thread(stagetimer *request) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, help, request) || pthread_join(thread, NULL)) {
        exit(2);
    }
}

static void diffuse(void) {
    STAGETIMER_SCOPE("diffuse");
    for (int i = 0; i < STEPS; i++) {
        STAGETIMER_STEP(i);
        work(2);
    }
}

static void serve_in_a_forward(stagetimer *timer) {
    STAGETIMER_FORWARD(timer);
    work(0);
    diffuse();
    help_on_a_thread(stagetimer_current());
}

static void serve_in_a_batch(stagetimer *timer) {
    stagetimer *requests[] = {stagetimer_request(timer, "a"), stagetimer_request(timer, "b")};
    stagetimer_span queue = stagetimer_begin(requests[0], "queue");
    spend();
    stagetimer_end(&queue);
    {
        STAGETIMER_USE_BATCH(requests, 2);
        scope(0);
        diffuse();
    }
    for (int i = 0; i < 2; i++) {
        help_on_a_thread(requests[i]);
        stagetimer_finish(requests[i], STAGETIMER_SUCCEEDED);
        stagetimer_destroy(requests[i]);
    }
}

static bool save_table(stagetimer *timer, const char *path, stagetimer_grouping by) {
    FILE *file = fopen(path, "w");
    const bool printed =
        file && !stagetimer_print_ops(timer, file, &(stagetimer_ops_desc){.by = by, .limit = SIZE_MAX});
    return file && !fclose(file) && printed;
}

int main(int argc, char **argv) {
    const stagetimer_device device = {.name = "gpu",
                                      .sync = device_sync,
                                      .mark = device_mark,
                                      .poll = device_poll,
                                      .elapsed = device_elapsed,
                                      .release = device_release};
    stagetimer *timer = stagetimer_default();
    random_state = argc > 1 ? strtoull(argv[1], NULL, 10) : 0;
    has_device = random_state % 3 != 0;
    stagetimer_configure(timer, &(stagetimer_desc){.now_ns = fake_now, .log = ignore_line});
    if (has_device) {
        stagetimer_set_device(timer, device);
        stagetimer_set_timing(timer, random_state % 3 == 1 ? STAGETIMER_EVENTS : STAGETIMER_SYNC);
    }
    stagetimer_profile_start(timer,
                             &(stagetimer_profile_desc){.dir = ".",
                                                        .id = "p",
                                                        .steps = argc > 2 ? 2 : 0,
                                                        .outputs = STAGETIMER_TRACE | STAGETIMER_STACKS});
    for (int i = 0; i < REQUESTS; i++) {
        (below(2) ? serve_in_a_forward : serve_in_a_batch)(timer);
        scope(3);
    }
    return stagetimer_profile_stop(timer) || !save_table(timer, "by-name", STAGETIMER_BY_NAME) ||
           !save_table(timer, "by-shape", STAGETIMER_BY_SHAPE) ||
           !save_table(timer, "by-stack", STAGETIMER_BY_STACK);
}
