/* Forking: the child gets a library that works, with nothing of the threads that it has lost. */
#include "host.h"

enum { RECORDERS = 3, FORKS = 20 };

typedef struct {
    stagetimer *timer;
    int recording, stop;
    pthread_t threads[RECORDERS];
} crowd;

static void *record(void *argument) {
    crowd *others = argument;
    for (bool first = true; !__atomic_load_n(&others->stop, __ATOMIC_ACQUIRE); first = false) {
        STAGETIMER_FORWARD(others->timer);
        STAGETIMER_SCOPE("parent.stage");
        for (int i = 0; i < 10; i++) {
            STAGETIMER_OP("parent.op");
        }
        stagetimer_add(others->timer, "parent.span", 1);
        if (first) {
            count_up(&others->recording);
        }
        sched_yield();
    }
    return NULL;
}

static void serve_and_write(void *timer) {
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("child.stage");
    }
    EXPECT_EQ(stage_of(timer, "child.stage").calls, 1);
    EXPECT_EQ(stage_of(timer, "parent.stage").calls, 0);
    EXPECT_EQ(stop_profile(timer), STAGETIMER_OK);
}

TEST(a_child_forked_while_threads_record_works_and_writes_only_its_own_events) {
    const stagetimer_desc desc = {.log = capture_log};
    const stagetimer_profile_desc profile = {.dir = ".", .id = "forked", .max_bytes = 1 << 20};
    crowd others = {.timer = new_timer(&desc)};
    EXPECT_EQ(start_profile(others.timer, &profile), STAGETIMER_OK);
    for (int i = 0; i < RECORDERS; i++) {
        EXPECT_EQ(pthread_create(&others.threads[i], NULL, record, &others), 0);
    }
    await_count(&others.recording, RECORDERS);
    for (int i = 0; i < FORKS; i++) {
        EXPECT_EQ(in_child(serve_and_write, others.timer), 0);
        EXPECT_EQ(occurrences(read_file(TRACE_NAME("forked")), "\"child.stage\""), 1);
        EXPECT_LACKS(read_file(TRACE_NAME("forked")), "parent.");
        EXPECT_EQ(unlink(TRACE_NAME("forked")), 0);
    }
    count_up(&others.stop);
    for (int i = 0; i < RECORDERS; i++) {
        pthread_join(others.threads[i], NULL);
    }
    EXPECT_EQ(stop_profile(others.timer), STAGETIMER_OK);
    EXPECT_HAS(read_file(TRACE_NAME("forked")), "parent.stage");
    EXPECT_LACKS(read_file(TRACE_NAME("forked")), "child.stage");
    stagetimer_destroy(others.timer);
}

TEST(scopes_that_are_open_at_a_fork_end_in_both_processes) {
    stagetimer *timer = fake_clock_timer();
    pid_t child = 0;
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("around");
        advance(MS(1));
        child = fork();
        advance(child ? MS(2) : MS(4));
    }
    EXPECT_EQ(stage_of(timer, "around").total_ns, child ? MS(3) : MS(5));
    stagetimer_destroy(timer);
    if (!child) {
        _exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
}

static void exit_normally(void *unused) {
    (void)unused;
    exit(0);
}

TEST(a_child_that_times_nothing_writes_no_profile_when_it_exits) {
    const stagetimer_profile_desc profile = {.dir = "."};
    stagetimer *timer = fake_clock_timer();
    EXPECT_EQ(start_profile(timer, &profile), STAGETIMER_OK);
    { STAGETIMER_FORWARD(timer); }
    EXPECT_EQ(in_child(exit_normally, NULL), 0);
    EXPECT_STR(list_folder("."), "");
    stagetimer_destroy(timer);
    EXPECT_STR(list_folder("."), TRACE_NAME("profile_trace") "\n");
}

typedef struct {
    stagetimer *timer;
    int inside, released;
} stall;

static int stalling_sync(void *user) {
    stall *device = user;
    count_up(&device->inside);
    await_count(&device->released, 1);
    return 0;
}

static void *forward_on(void *timer) {
    STAGETIMER_FORWARD(timer);
    return NULL;
}

static void suspend_and_destroy(void *argument) {
    const stall *device = argument;
    STAGETIMER_SUSPEND_DEVICE();
    stagetimer_destroy(device->timer);
}

TEST(a_child_does_not_wait_for_a_hook_that_a_lost_thread_was_in) {
    stall device = {0};
    const stagetimer_desc desc = {.device = {.user = &device, .sync = stalling_sync}};
    pthread_t thread;
    device.timer = new_timer(&desc);
    EXPECT_EQ(pthread_create(&thread, NULL, forward_on, device.timer), 0);
    await_count(&device.inside, 1);
    EXPECT_EQ(in_child(suspend_and_destroy, &device), 0);
    count_up(&device.released);
    pthread_join(thread, NULL);
    stagetimer_destroy(device.timer);
}

static void *suspend_until_released(void *argument) {
    stall *capture = argument;
    STAGETIMER_SUSPEND_DEVICE();
    count_up(&capture->inside);
    await_count(&capture->released, 1);
    return NULL;
}

static void expect_syncs(void *unused) {
    int syncs = 0;
    const stagetimer_desc desc = {.device = {.user = &syncs, .sync = count_sync}};
    (void)unused;
    forward_on(new_timer(&desc));
    EXPECT_EQ(syncs, 2);
}

TEST(a_lost_threads_suspension_of_the_device_does_not_last_in_the_child) {
    stall capture = {0};
    pthread_t thread;
    EXPECT_EQ(pthread_create(&thread, NULL, suspend_until_released, &capture), 0);
    await_count(&capture.inside, 1);
    EXPECT_EQ(in_child(expect_syncs, NULL), 0);
    count_up(&capture.released);
    pthread_join(thread, NULL);
}

static pthread_mutex_t pool = PTHREAD_MUTEX_INITIALIZER;
static int forks_begun, forks_ended, pool_taken;

static void take_pool_for_fork(void) {
    count_up(&forks_begun);
    pthread_mutex_lock(&pool);
}

static void give_pool(void) {
    pthread_mutex_unlock(&pool);
}

static void *serve_holding_the_pool(void *timer) {
    pthread_mutex_lock(&pool);
    count_up(&pool_taken);
    await_count(&forks_begun, 1);
    serve_fully(timer);
    give_pool();
    /* Stay until after the fork: in the child, the sanitizer calls a thread that has ended a leak. */
    await_count(&forks_ended, 1);
    return NULL;
}

static void serve_in_full(void *timer) {
    serve_fully(timer);
}

static stagetimer *handlers_timer;

static void serve_from_a_handler(void) {
    serve_fully(handlers_timer);
}

/* Handlers that were registered first prepare last, and run first afterwards. */
TEST(fork_returns_though_the_hosts_handlers_wait_for_a_thread_that_uses_the_library_or_use_it_themselves) {
    const stagetimer_profile_desc profile = {.dir = ".", .slower_than_ns = MS(60000)};
    pthread_t thread;
    pthread_atfork(take_pool_for_fork, give_pool, give_pool);
    pthread_atfork(serve_from_a_handler, serve_from_a_handler, serve_from_a_handler);
    handlers_timer = fake_clock_timer();
    start_profile(handlers_timer, &profile);
    pthread_atfork(serve_from_a_handler, serve_from_a_handler, serve_from_a_handler);
    EXPECT_EQ(pthread_create(&thread, NULL, serve_holding_the_pool, handlers_timer), 0);
    await_count(&pool_taken, 1);
    EXPECT_EQ(in_child(serve_in_full, handlers_timer), 0);
    count_up(&forks_ended);
    pthread_join(thread, NULL);
    EXPECT_EQ(stagetimer_requests(handlers_timer, STAGETIMER_SUCCEEDED), 5);
    stagetimer_destroy(handlers_timer);
}

typedef struct {
    stagetimer *timer, *request;
    int stop;
} server;

static void ignore_log(void *user, stagetimer_level level, const char *line) {
    (void)user;
    (void)level;
    (void)line;
}

static server start_server(void) {
    const stagetimer_desc desc = {.log = ignore_log, .log_stages = true, .device = instant_device(NULL)};
    stagetimer *timer = new_timer(&desc);
    return (server){timer, stagetimer_request(timer, "shared"), 0};
}

/* One round of all that a server does. */
static void work_a_round(server *shared, unsigned round) {
    const stagetimer_profile_desc profiles[] = {
        {.dir = "out", .outputs = STAGETIMER_TABLE},
        {.dir = "out", .outputs = STAGETIMER_TABLE, .steps = 1, .warmup_steps = STAGETIMER_NO_WARMUP},
        {.dir = "out", .outputs = STAGETIMER_TABLE, .slower_than_ns = 1}};
    stagetimer_set_timing(shared->timer, round % 2 ? STAGETIMER_SYNC : STAGETIMER_EVENTS);
    start_profile(shared->timer, &profiles[round % 3]);
    {
        STAGETIMER_USE(shared->request);
        STAGETIMER_SCOPEF("name %u", round % 50);
    }
    serve_fully(shared->timer);
    stagetimer_format_json(shared->request, NULL, 0);
    stop_profile(shared->timer);
    stagetimer_destroy(new_timer(NULL));
}

static void carry_on(void *argument) {
    server *shared = argument;
    stagetimer_reset(shared->timer);
    for (unsigned round = 0; round < 3; round++) {
        work_a_round(shared, round);
    }
    stagetimer_finish(shared->request, STAGETIMER_SUCCEEDED);
    EXPECT(stagetimer_format_prometheus_all(NULL, 0) > 0);
    stagetimer_dump(creat("dump", 0600));
    stagetimer_destroy(shared->request);
    stagetimer_destroy(shared->timer);
}

static __thread server *stopped_server; /* only on the thread that is to be stopped */
static int allocations;

static void fork_now(void *shared) {
    EXPECT_EQ(in_child(carry_on, shared), 0);
}

static void fork_on_another_thread(void) {
    if (stopped_server && ++allocations % (TENTHS == 10 ? 1 : 11) == 0) {
        on_thread(fork_now, stopped_server);
    }
}

/* Many allocations are made under one of the library's locks, with what it guards half changed. */
TEST(a_child_works_that_is_forked_while_another_thread_is_at_any_allocation) {
    pthread_atfork(NULL, NULL, serve_from_a_handler); /* it runs before the library's own */
    server shared = start_server();
    handlers_timer = shared.timer;
    stopped_server = &shared;
    call_before_each_allocation(fork_on_another_thread);
    for (unsigned round = 0; round < 3; round++) {
        work_a_round(&shared, round);
    }
    call_before_each_allocation(NULL);
    EXPECT(allocations > 100);
    stagetimer_destroy(shared.request);
    stagetimer_destroy(shared.timer);
}

static void expect_the_first_stage_or_a_note(void *request) {
    EXPECT(stage_of(request, "first").calls == 1 || strstr(printed(stagetimer_print, request), "is missing"));
}

static __thread stagetimer *watched_request;

static void fork_and_read(void *request) {
    EXPECT_EQ(in_child(expect_the_first_stage_or_a_note, request), 0);
}

static void fork_a_reader(void) {
    if (watched_request) {
        allocations++;
        on_thread(fork_and_read, watched_request);
    }
}

TEST(a_request_that_loses_times_to_a_fork_says_so_in_the_child) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *request = stagetimer_request(timer, NULL);
    {
        STAGETIMER_USE(request);
        stage("first", MS(1));
        watched_request = request;
        call_before_each_allocation(fork_a_reader);
        for (int i = 0; i < 20; i++) {
            STAGETIMER_SCOPEF("name %d", i);
        }
    }
    call_before_each_allocation(NULL);
    EXPECT(allocations > 2);
    stagetimer_destroy(request);
    stagetimer_destroy(timer);
}

TEST(a_child_lists_the_request_of_a_suspended_task_once_it_has_resumed_that_task) {
    stagetimer *timer = fake_clock_timer();
    stagetimer_task *task = stagetimer_task_create();
    int status = 0;
    stagetimer_task_switch(task);
    stagetimer_push_forward(timer);
    stagetimer_task_switch(NULL);
    fflush(NULL);
    if (!fork()) {
        EXPECT_HAS(printed(stagetimer_print_open, timer), "0 requests in flight");
        {
            STAGETIMER_FORWARD(timer);
            advance(MS(100));
        }
        EXPECT_HAS(printed(stagetimer_print, stagetimer_totals(timer)), "100.0%");
        stagetimer_task_switch(task);
        stage("decode", MS(1));
        EXPECT_HAS(printed(stagetimer_print_open, timer), "1 request in flight");
        _exit(0);
    }
    EXPECT(wait(&status) > 0 && status == 0);
    stagetimer_task_destroy(task);
    stagetimer_destroy(timer);
}

/* The sanitizers' own allocators can be left locked in a child. */
#if !defined(__has_feature)
#define __has_feature(feature) 0
#endif
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) && !__has_feature(address_sanitizer) &&  \
    !__has_feature(thread_sanitizer)
static void *work_until_stopped(void *argument) {
    server *shared = argument;
    for (unsigned round = 0; !__atomic_load_n(&shared->stop, __ATOMIC_ACQUIRE); round++) {
        work_a_round(shared, round);
    }
    return NULL;
}

TEST(a_child_works_that_is_forked_at_any_moment_of_a_busy_server) {
    server shared = start_server();
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) {
        EXPECT_EQ(pthread_create(&threads[i], NULL, work_until_stopped, &shared), 0);
    }
    for (int i = 0; i < FORKS * TENTHS; i++) {
        fork_now(&shared);
    }
    count_up(&shared.stop);
    for (int i = 0; i < 2; i++) {
        pthread_join(threads[i], NULL);
    }
    stagetimer_destroy(shared.request);
    stagetimer_destroy(shared.timer);
}
#endif
