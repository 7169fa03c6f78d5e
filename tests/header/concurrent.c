/* Eight threads serve while another reads, scrapes, starts and stops. Each thread has a clock of its own, so
 * every duration is known exactly. The thread sanitizer watches this in CI. */
#include "support.h"

enum { THREADS = 8, REQUESTS = 150 };

static __thread uint64_t own_ns;
static stagetimer *timer;
static int serving = THREADS;

static uint64_t own_clock(void *user) {
    (void)user;
    return own_ns;
}

/* A device that is always idle. */
static int idle_sync(void *user) {
    (void)user;
    return 0;
}

static int idle_mark(void *user, void **marker) {
    *marker = user;
    return 0;
}

static int idle_poll(void *user, void *marker, bool wait) {
    return wait || own_ns % 2 ? user != marker : STAGETIMER_NOT_NOW;
}

static int idle_elapsed(void *user, void *from, void *to, int64_t *ns) {
    *ns = 1;
    return from != user || to != user;
}

static void idle_release(void *user, void *marker) {
    EXPECT(user == marker);
}

static void run(uint64_t ns) {
    STAGETIMER_FORWARD(timer);
    STAGETIMER_SCOPE("diffuse");
    for (int i = 0; i < 4; i++) {
        STAGETIMER_STEP(i);
        STAGETIMER_OPF("matmul", "[%d]", i);
        own_ns += ns;
        sched_yield();
    }
}

static void *serve(void *first) {
    for (uint64_t ns = *(const uint64_t *)first, end = ns + REQUESTS; ns < end; ns++) {
        stagetimer *request = ns % 3 ? NULL : stagetimer_request(timer, "explicit");
        if (request) {
            stagetimer_span span = stagetimer_begin(request, "span");
            STAGETIMER_USE_BATCH(&request, 1);
            run(ns);
            stagetimer_end(&span);
        } else {
            run(ns);
        }
        stagetimer_finish(request, STAGETIMER_SUCCEEDED);
        EXPECT_EQ(stage_of(request ? request : timer, "forward").total_ns, 4 * ns);
        EXPECT_EQ(stage_of(request ? request : timer, "matmul").max_ns, ns);
        stagetimer_destroy(request);
    }
    __atomic_sub_fetch(&serving, 1, __ATOMIC_SEQ_CST);
    return NULL;
}

static void observe(int round) {
    static char text[1 << 16];
    const stagetimer_profile_desc profiles[] = {{.outputs = STAGETIMER_TRACE | STAGETIMER_STACKS},
                                                {.steps = 2},
                                                {.slower_than_ns = 1, .max_files = 2}};
    start_profile(timer, profiles[round % 3]);
    for (int i = 0; i < 5; i++) {
        stagetimer *latest = stagetimer_latest(timer);
        EXPECT_EQ(stage_of(latest, "diffuse").total_ns, 4 * stage_of(latest, "step").min_ns);
        stagetimer_destroy(latest);
        stagetimer_format_prometheus(timer, text, sizeof text);
        stagetimer_format_perf_dump(timer, text, sizeof text);
        sched_yield();
    }
    stagetimer_set_timing(timer, (stagetimer_timing)(round % 2));
    EXPECT_EQ(stagetimer_profile_stop(timer), STAGETIMER_OK);
}

TEST(overlapping_requests_keep_their_own_numbers_under_observation) {
    const stagetimer_device device = {"idle",       &timer,       idle_sync, idle_mark, idle_poll,
                                      idle_elapsed, idle_release, NULL,      NULL,      NULL};
    pthread_t threads[THREADS];
    uint64_t firsts[THREADS];
    timer = stagetimer_create(&(stagetimer_desc){.device = device, .log = capture_log, .now_ns = own_clock});
    for (int i = 0; i < THREADS; i++) {
        firsts[i] = 1000 * (uint64_t)(i + 1);
        pthread_create(&threads[i], NULL, serve, &firsts[i]);
    }
    for (int round = 0; __atomic_load_n(&serving, __ATOMIC_SEQ_CST); round++) {
        observe(round);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), THREADS * REQUESTS);
    stagetimer_destroy(timer);
}
