/* Workers serve batches while another thread reads, reconfigures, profiles, suspends and forks, with nobody
 * taking turns. Each thread has a clock of its own, so that a request's stages are still exact. */
#define _POSIX_C_SOURCE 200809L
#include "world.h"
#ifndef _WIN32
#include <sys/wait.h>
#endif

enum { WORKERS = 3, PIPELINES = 2, ROUNDS = 150, MEMBERS = 3 };

static stagetimer *timers[PIPELINES];
static uint64_t finished[PIPELINES], whole[PIPELINES];
static int working = WORKERS;
static __thread uint64_t own_ns, own_queue;

/* A request that any thread may read, join or finish. */
static pthread_mutex_t shown_mutex = PTHREAD_MUTEX_INITIALIZER;
static stagetimer *shown;

static uint64_t own_now(void *unused) {
    (void)unused;
    return own_ns;
}

static void own_advance(uint64_t ns) {
    own_ns += ns;
}

static void settle(int number) {
    own_ns = MS(1000);
    here = (workplace){own_now, own_advance, &own_queue, number};
    seed_choices((uint32_t)number);
}

/* Swaps a reference for the one that was shown. With NULL it only looks. */
static stagetimer *show(stagetimer *request) {
    pthread_mutex_lock(&shown_mutex);
    stagetimer *earlier = request ? shown : stagetimer_retain(shown);
    shown = request ? stagetimer_retain(request) : shown;
    pthread_mutex_unlock(&shown_mutex);
    return earlier;
}

static void run_step(int64_t index) {
    STAGETIMER_STEP(index);
    {
        STAGETIMER_OPF("op", "[[%d]]", (int)index);
        own_advance(MS(1));
    }
    own_queue = work_done_at() + MS(2);
    stagetimer_count("tokens", 1);
}

static void check_and_destroy(stagetimer *request, int which, uint64_t steps) {
    const stagetimer_stage step = row_of(request, "step");
    const bool incomplete = is_incomplete(request);
    EXPECT_EQ(step.calls, steps);
    EXPECT_EQ(row_of(request, "op").total_ns, MS(steps));
    EXPECT_EQ(stagetimer_value(request, "forward", "tokens"), steps);
    EXPECT(incomplete || stagetimer_steps(request, NULL, 0) == steps);
    __atomic_add_fetch(&finished[which], 1, __ATOMIC_SEQ_CST);
    __atomic_add_fetch(&whole[which], !incomplete, __ATOMIC_SEQ_CST);
    stagetimer_destroy(request);
}

/* Member i leaves after step i, inside the batch. */
static void serve_batch(int which) {
    stagetimer *members[MEMBERS];
    for (int i = 0; i < MEMBERS; i++) {
        members[i] = stagetimer_request(timers[which], NULL);
        stagetimer_set_label(members[i], "size", i ? "512" : "1024");
    }
    stagetimer_destroy(show(members[below(MEMBERS)]));
    for (int step = 0; step < MEMBERS; step++) {
        stagetimer_span waiting = stagetimer_begin(members[step], "queue");
        stagetimer_end(&waiting);
        STAGETIMER_USE_BATCH(members + step, MEMBERS - step);
        run_step(step);
        stagetimer_finish(members[step], STAGETIMER_SUCCEEDED);
    }
    for (int i = 0; i < MEMBERS; i++) {
        check_and_destroy(members[i], which, (uint64_t)i + 1);
    }
}

static void serve_forward(int which) {
    const stagetimer_scope forward = stagetimer_push_forward(timers[which]);
    stagetimer *request = stagetimer_retain(stagetimer_current());
    stagetimer *others = show(request);
    for (int step = 0; step < 3; step++) {
        run_step(step);
        STAGETIMER_USE(others);
        STAGETIMER_OP("help");
    }
    stagetimer_pop(forward);
    stagetimer_destroy(others);
    check_and_destroy(request, which, 3);
}

static void *work(void *number) {
    settle(*(const int *)number);
    for (int round = 0; round < ROUNDS; round++) {
        (one_in(2) ? serve_batch : serve_forward)((int)below(PIPELINES));
    }
    __atomic_sub_fetch(&working, 1, __ATOMIC_SEQ_CST);
    return NULL;
}

/* The sanitizers' own allocators may be locked in a child. */
static void fork_and_serve(int which) {
#if !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__) && !defined(__clang__) && !defined(_WIN32)
    int status = 0;
    if (!fork()) {
        char page[64];
        alarm(20);
        stagetimer *request = stagetimer_request(timers[which], NULL);
        {
            STAGETIMER_USE(request);
            run_step(0);
        }
        stagetimer_finish(request, STAGETIMER_SUCCEEDED);
        stagetimer_format_prometheus_all(page, sizeof page);
        stagetimer_profile_stop(timers[which]);
        _exit(row_of(request, "op").total_ns != MS(1));
    }
    EXPECT(wait(&status) > 0);
    EXPECT_EQ(status, 0);
#endif
    (void)which;
}

static void quiet(void *user, stagetimer_level level, const char *line) {
    (void)user;
    EXPECT_STR(level == STAGETIMER_ERROR ? line : "", "");
}

static void interfere(int which, int nowhere) {
    static const stagetimer_profile_desc profiles[] = {
        {.max_bytes = 1 << 16}, {.steps = 1}, {.slower_than_ns = MS(8), .max_files = 3}};
    char page[4096];
    stagetimer *timer = timers[which];
    stagetimer *request = show(NULL);
    const uint32_t action = below(12);
    if (action == 0) {
        stagetimer_set_timing(timer, (stagetimer_timing)below(3));
    } else if (action == 1) {
        stagetimer_set_measures(timer, below(2));
    } else if (action == 2 && !stagetimer_profile_running(timer)) {
        EXPECT_EQ(stagetimer_profile_start(timer, &profiles[below(3)]), STAGETIMER_OK);
    } else if (action == 3) {
        EXPECT_EQ(stagetimer_profile_stop(timer), STAGETIMER_OK);
    } else if (action == 4) {
        STAGETIMER_SUSPEND_DEVICE();
        stagetimer_format_json(request, page, sizeof page);
    } else if (action == 5) {
        stagetimer_format_prometheus_all(page, sizeof page);
    } else if (action == 6) {
        stagetimer_dump(nowhere);
    } else if (action == 7) {
        fork_and_serve(which);
    } else {
        stagetimer_format_table(request, page, sizeof page);
    }
    stagetimer_destroy(request);
}

TEST(requests_stay_exact_while_another_thread_does_everything_at_once) {
    static int numbers[WORKERS] = {0, 1, 2};
    const stagetimer_desc desc = {
        .device = two_queue_device(), .log = quiet, .now_ns = own_now, .log_stages = true};
    const int nowhere = open("/dev/null", O_WRONLY);
    pthread_t threads[WORKERS];
    settle(WORKERS);
    for (int i = 0; i < PIPELINES; i++) {
        timers[i] = stagetimer_create(&desc);
        stagetimer_set_timing(timers[i], STAGETIMER_EVENTS);
    }
    for (int i = 0; i < WORKERS; i++) {
        EXPECT_EQ(pthread_create(&threads[i], NULL, work, &numbers[i]), 0);
    }
    while (__atomic_load_n(&working, __ATOMIC_SEQ_CST)) {
        interfere((int)below(PIPELINES), nowhere);
    }
    for (int i = 0; i < WORKERS; i++) {
        pthread_join(threads[i], NULL);
    }
    stagetimer_destroy(shown);
    for (int i = 0; i < PIPELINES; i++) {
        stagetimer_stage_summary forward = {0};
        stagetimer_summary(timers[i], &forward, 1);
        EXPECT_EQ(stagetimer_requests(timers[i], STAGETIMER_SUCCEEDED), finished[i]);
        EXPECT_EQ(forward.requests, whole[i]);
        stagetimer_destroy(timers[i]);
    }
    EXPECT_EQ(live_markers(), 0);
    close(nowhere);
}
