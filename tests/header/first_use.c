/* Everything that is made on its first use, with threads that all get there together. Under ThreadSanitizer
 * these also show a race that happens to do no harm in one run. */
#include "listings.h"

enum { THREADS = 4, ROUNDS = 10 };

static void (*work)(int number);
static int arrived;
static stagetimer *timer;

/* Relaxed, so that the start orders nothing between the threads. */
static void *run_with_the_others(void *unused) {
    const int number = __atomic_fetch_add(&arrived, 1, __ATOMIC_RELAXED);
    while (__atomic_load_n(&arrived, __ATOMIC_RELAXED) < THREADS) {
        sched_yield();
    }
    work(number);
    return unused;
}

static void together(void (*body)(int number)) {
    pthread_t threads[THREADS];
    work = body;
    arrived = 0;
    for (int i = 0; i < THREADS; i++) {
        EXPECT_EQ(pthread_create(&threads[i], NULL, run_with_the_others, NULL), 0);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
}

static void use_bare_scope(int number) {
    (void)number;
    STAGETIMER_SCOPE("load");
}

TEST(threads_whose_bare_scopes_are_the_first_use_share_one_unattributed_time) {
    together(use_bare_scope);
    EXPECT_EQ(stage_of(stagetimer_unattributed(), "load").calls, THREADS);
}

static void serve(stagetimer *pipeline) {
    STAGETIMER_FORWARD(pipeline);
    stagetimer_set_label(stagetimer_current(), "model", "a");
    STAGETIMER_SCOPE("decode");
    for (int i = 0; i < 2; i++) {
        STAGETIMER_STEP(i);
        STAGETIMER_OPF("matmul", "[[%d]]", i);
        stagetimer_count("tokens", 1);
        stagetimer_gauge("blocks", 1);
        stagetimer_mark("first_token");
    }
}

static void expect_served(stagetimer *pipeline, int requests) {
    EXPECT_EQ(stagetimer_requests(pipeline, STAGETIMER_SUCCEEDED), requests);
    EXPECT_EQ(sum_of_samples(pipeline, "count_total", "{stage=decode,name=tokens,model=a}"), 2 * requests);
    EXPECT_EQ(sum_of_samples(pipeline, "step_interval_seconds_count", "{model=a}"), requests);
    EXPECT_EQ(stagetimer_tree(stagetimer_totals(pipeline), NULL, 0), 4);
    EXPECT_STR(warnings() ? logged() : "", "");
}

static void serve_by_default(int number) {
    (void)number;
    serve(stagetimer_default());
}

TEST(threads_that_all_name_the_default_timer_first_get_the_same_one) {
    together(serve_by_default);
    expect_served(stagetimer_default(), THREADS);
}

static stagetimer *created[THREADS];

static void create_and_serve_in_task(int number) {
    stagetimer_task *task = stagetimer_task_create();
    stagetimer_task_switch(task);
    created[number] = fake_clock_timer();
    serve(created[number]);
    stagetimer_task_destroy(task);
}

TEST(threads_that_all_create_a_task_and_a_timer_first_each_get_their_own) {
    together(create_and_serve_in_task);
    for (int i = 0; i < THREADS; i++) {
        expect_served(created[i], 1);
    }
}

static void serve_and_read(int number) {
    if (number % 2) {
        stagetimer_format_prometheus(timer, NULL, 0);
    }
    serve(timer);
    stagetimer_format_summary(timer, NULL, 0);
    stagetimer_format_open(timer, NULL, 0);
    stagetimer_format_table(stagetimer_totals(timer), NULL, 0);
}

static void serve_first_requests(void (*prepare)(void)) {
    for (int round = 0; round < ROUNDS; round++) {
        timer = fake_clock_timer();
        if (prepare) {
            prepare();
        }
        together(serve_and_read);
        expect_served(timer, THREADS);
        stagetimer_destroy(timer);
    }
}

TEST(a_pipelines_first_requests_and_first_readers_may_come_together) {
    serve_first_requests(NULL);
}

static int succeed(void *user) {
    return user != NULL;
}

static int mark(void *user, void **marker) {
    *marker = &arrived;
    return succeed(user);
}

static int poll_marker(void *user, void *marker, bool wait) {
    (void)marker;
    (void)wait;
    return succeed(user);
}

static int elapsed(void *user, void *from, void *to, int64_t *ns) {
    *ns = from == to;
    return succeed(user);
}

static void release(void *user, void *marker) {
    (void)user;
    (void)marker;
}

static void give_device(void) {
    stagetimer_set_device(
        timer,
        (stagetimer_device){
            .sync = succeed, .mark = mark, .poll = poll_marker, .elapsed = elapsed, .release = release});
}

TEST(a_devices_first_syncs_and_the_first_measures_may_come_together) {
    setenv("STAGETIMER_MEASURE", "cpu,memory", 1);
    serve_first_requests(give_device);
}

TEST(a_devices_first_markers_may_come_together) {
    setenv("STAGETIMER_TIMING", "events", 1);
    serve_first_requests(give_device);
}

TEST(the_first_requests_that_variables_record_and_log_may_come_together) {
    setenv("STAGETIMER_PROFILE", "stall:1s,slow:1s", 1);
    setenv("STAGETIMER_PERF_LOG", "perf.jsonl", 1);
    serve_first_requests(NULL);
    EXPECT_EQ(occurrences(read_file("perf.jsonl"), "\n"), ROUNDS * THREADS);
    EXPECT_EQ(occurrences(logged(), "profiling stalls"), ROUNDS);
}

static int started;

static void start_and_serve(int number) {
    (void)number;
    __atomic_add_fetch(&started,
                       start_profile(timer, (stagetimer_profile_desc){.stall_ns = MS(1)}) == STAGETIMER_OK,
                       __ATOMIC_RELAXED);
    serve(timer);
    stagetimer_profile_snapshot(timer);
}

TEST(of_threads_that_start_a_pipelines_first_profile_together_one_succeeds) {
    for (int round = 1; round <= 3; round++) {
        timer = fake_clock_timer();
        together(start_and_serve);
        EXPECT_EQ(started, round);
        stagetimer_destroy(timer);
    }
}

static stagetimer *members[2];

static void join_batch(int number) {
    stagetimer_set_label(members[0], "model", "a");
    {
        STAGETIMER_USE_BATCH(members, 2);
        stagetimer_span span = stagetimer_begin(stagetimer_current(), "all_reduce");
        STAGETIMER_STEP(number);
        stagetimer_count("tokens", 1);
        stagetimer_end(&span);
    }
    stagetimer_finish(members[1], STAGETIMER_SUCCEEDED);
}

TEST(a_requests_first_label_and_batch_and_its_finish_may_come_from_several_threads_together) {
    timer = fake_clock_timer();
    for (int round = 1; round <= ROUNDS; round++) {
        members[0] = stagetimer_request(timer, NULL);
        members[1] = stagetimer_request(timer, NULL);
        together(join_batch);
        EXPECT_EQ(stage_of(members[0], "all_reduce").calls, THREADS);
        EXPECT_EQ(stagetimer_value(members[0], "forward", "tokens"), THREADS);
        EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), round);
    }
}
