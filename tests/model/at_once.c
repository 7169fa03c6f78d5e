/* Workers serve batches and hand tasks to one another, while another thread reads, scrapes, finishes
 * requests, reconfigures, profiles, suspends and forks, with nobody taking turns. Each thread has a clock of
 * its own, so that a request's stages are still exact. */
#define _POSIX_C_SOURCE 200809L
#include "page.h"
#ifndef _WIN32
#include <sys/wait.h>
#endif

enum { WORKERS = 3, PIPELINES = 2, ROUNDS = 150, MEMBERS = 3 };

static stagetimer *timers[PIPELINES];
static uint64_t finished[PIPELINES], whole[PIPELINES], tokens[PIPELINES], steps_run[PIPELINES];
static page scraped[PIPELINES];
static int working = WORKERS;
static __thread uint64_t own_ns, own_queue;

/* A request that any thread may read, join or finish. */
static pthread_mutex_t shown_mutex = PTHREAD_MUTEX_INITIALIZER;
static stagetimer *shown;

/* A member of a running batch, which the other thread may finish while it holds this mutex. */
static pthread_mutex_t leaver_mutex = PTHREAD_MUTEX_INITIALIZER;
static stagetimer *leaver;

/* A handler that has suspended inside a stage. The next worker to come resumes it. */
typedef struct {
    stagetimer_task *task;
    stagetimer *request;
    stagetimer_scope use, stage;
    int which;
} handler;

static handler *suspended; /* atomic */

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

static void run_step(int which, int64_t index) {
    __atomic_add_fetch(&steps_run[which], 1, __ATOMIC_SEQ_CST);
    STAGETIMER_STEP(index);
    {
        STAGETIMER_OPF("op", "[[%d]]", (int)index);
        own_advance(MS(1));
    }
    own_queue = work_done_at() + MS(2);
    stagetimer_count("tokens", 1);
}

static void count_and_destroy(stagetimer *request, int which) {
    __atomic_add_fetch(&finished[which], 1, __ATOMIC_SEQ_CST);
    __atomic_add_fetch(&whole[which], !is_incomplete(request), __ATOMIC_SEQ_CST);
    __atomic_add_fetch(&tokens[which], (uint64_t)stagetimer_value(request, "forward", "tokens"),
                       __ATOMIC_SEQ_CST);
    stagetimer_destroy(request);
}

static void check_and_destroy(stagetimer *request, int which, uint64_t steps) {
    EXPECT_EQ(row_of(request, "step").calls, steps);
    EXPECT_EQ(row_of(request, "op").total_ns, MS(steps));
    EXPECT_EQ(stagetimer_value(request, "forward", "tokens"), steps);
    EXPECT(is_incomplete(request) || stagetimer_steps(request, NULL, 0) == steps);
    count_and_destroy(request, which);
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
        run_step(which, step);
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
        run_step(which, step);
        STAGETIMER_USE(others);
        STAGETIMER_OP("help");
    }
    stagetimer_pop(forward);
    stagetimer_destroy(others);
    check_and_destroy(request, which, 3);
}

/* The member that leaves has each step up to the one that its finish came in, and that step's token or not.
 */
static void serve_batch_with_leaver(int which) {
    stagetimer *members[] = {stagetimer_request(timers[which], NULL),
                             stagetimer_request(timers[which], NULL)};
    pthread_mutex_lock(&leaver_mutex);
    leaver = members[1];
    pthread_mutex_unlock(&leaver_mutex);
    {
        STAGETIMER_USE_BATCH(members, 2);
        for (int step = 0; step < 8; step++) {
            stagetimer_set_label(members[step % 2], "size", one_in(2) ? "512" : "1024");
            run_step(which, step);
        }
    }
    pthread_mutex_lock(&leaver_mutex);
    leaver = leaver == members[1] ? NULL : leaver;
    pthread_mutex_unlock(&leaver_mutex);
    stagetimer_finish(members[0], STAGETIMER_SUCCEEDED);
    stagetimer_finish(members[1], STAGETIMER_SUCCEEDED);
    const double its_tokens = stagetimer_value(members[1], "forward", "tokens");
    EXPECT_BETWEEN(row_of(members[1], "step").calls, its_tokens, its_tokens + 1);
    check_and_destroy(members[0], which, 8);
    count_and_destroy(members[1], which);
}

/* It runs a step in a task inside its stage. Then it pops that stage, or is destroyed with it open. */
static void resume(handler *resumed) {
    if (!resumed) {
        return;
    }
    stagetimer_task *child = stagetimer_task_create_inside(resumed->stage);
    stagetimer_task_switch(child);
    run_step(resumed->which, 1);
    EXPECT(stagetimer_task_switch(resumed->task) == child);
    EXPECT(stagetimer_current() == resumed->request);
    if (one_in(2)) {
        stagetimer_pop(resumed->stage);
        stagetimer_pop(resumed->use);
    }
    stagetimer_task_switch(NULL);
    stagetimer_task_destroy(resumed->task);
    stagetimer_task_destroy(child);
    stagetimer_finish(resumed->request, STAGETIMER_SUCCEEDED);
    EXPECT_EQ(row_of(resumed->request, "await").calls, 1);
    check_and_destroy(resumed->request, resumed->which, 2);
    free(resumed);
}

static void serve_handler(int which) {
    handler *started = malloc(sizeof *started);
    *started = (handler){stagetimer_task_create(), stagetimer_request(timers[which], NULL), 0, 0, which};
    stagetimer_destroy(show(started->request));
    stagetimer_task_switch(started->task);
    started->use = stagetimer_push_use(&started->request, 1);
    run_step(which, 0);
    started->stage = stagetimer_push("await");
    stagetimer_task_switch(NULL);
    resume(__atomic_exchange_n(&suspended, started, __ATOMIC_SEQ_CST));
}

static void *work(void *number) {
    static void (*const ways[])(int which) = {serve_batch, serve_forward, serve_batch_with_leaver,
                                              serve_handler};
    settle(*(const int *)number);
    for (int round = 0; round < ROUNDS; round++) {
        ways[below(4)]((int)below(PIPELINES));
    }
    __atomic_sub_fetch(&working, 1, __ATOMIC_SEQ_CST);
    return NULL;
}

/* The sanitizers' own allocators may be locked in a child. */
static void fork_and_serve(int which) {
#if !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__) && !defined(__clang__) && !defined(_WIN32)
    int status = 0;
    if (!fork()) {
        char text[64];
        alarm(20);
        stagetimer *request = stagetimer_request(timers[which], NULL);
        {
            STAGETIMER_USE(request);
            run_step(which, 0);
        }
        stagetimer_finish(request, STAGETIMER_SUCCEEDED);
        stagetimer_format_prometheus_all(text, sizeof text);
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
    static const stagetimer_profile_desc profiles[] = {{.max_bytes = 1 << 16},
                                                       {.steps = 1},
                                                       {.slower_than_ns = MS(8), .max_files = 3},
                                                       {.stall_ns = MS(2), .max_files = 3}};
    char text[4096];
    stagetimer *timer = timers[which];
    stagetimer *request = show(NULL);
    const uint32_t action = below(16);
    if (action == 0) {
        stagetimer_set_timing(timer, (stagetimer_timing)below(3));
    } else if (action == 1) {
        stagetimer_set_measures(timer, below(2));
    } else if (action == 2 && !stagetimer_profile_running(timer)) {
        EXPECT_EQ(stagetimer_profile_start(timer, &profiles[below(4)]), STAGETIMER_OK);
    } else if (action == 3) {
        EXPECT_EQ(stagetimer_profile_stop(timer), STAGETIMER_OK);
    } else if (action == 4) {
        STAGETIMER_SUSPEND_DEVICE();
        stagetimer_format_json(request, text, sizeof text);
    } else if (action == 5) {
        stagetimer_format_prometheus_all(text, sizeof text);
    } else if (action == 6) {
        stagetimer_dump(nowhere);
    } else if (action == 7) {
        fork_and_serve(which);
    } else if (action == 8) {
        scrape(&scraped[which], timer);
    } else if (action == 9) {
        stagetimer_format_table(stagetimer_totals(timer), text, sizeof text);
    } else if (action < 13) {
        pthread_mutex_lock(&leaver_mutex);
        stagetimer_finish(leaver, STAGETIMER_SUCCEEDED);
        pthread_mutex_unlock(&leaver_mutex);
    } else {
        stagetimer_format_table(request, text, sizeof text);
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
    resume(suspended);
    stagetimer_destroy(shown);
    for (int i = 0; i < PIPELINES; i++) {
        stagetimer_stage_summary forward = {0};
        stagetimer_summary(timers[i], &forward, 1);
        EXPECT_EQ(stagetimer_requests(timers[i], STAGETIMER_SUCCEEDED), finished[i]);
        EXPECT_EQ(forward.requests, whole[i]);
        EXPECT_EQ(row_of(stagetimer_totals(timers[i]), "step").calls, steps_run[i]);
        scrape(&scraped[i], timers[i]);
        EXPECT_EQ(sum_of(&scraped[i], "stage_calls_total", "\"step\"", ""), steps_run[i]);
        EXPECT_EQ(sum_of(&scraped[i], "count_total", "tokens", ""), tokens[i]);
        EXPECT_EQ(sum_of(&scraped[i], "requests_in_stage", "", ""), 0);
        forget_page(&scraped[i]);
        stagetimer_destroy(timers[i]);
    }
    EXPECT_EQ(live_markers(), 0);
    close(nowhere);
}
