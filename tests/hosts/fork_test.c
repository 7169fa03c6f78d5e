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
