/* Suspended device calls, as around a graph capture. */
#define _POSIX_C_SOURCE 200809L
#include "support.h"
#include <sched.h>

static int sync_phase; /* 1 inside the hook, 2 once it is about to return */

static int slow_sync(void *user) {
    (void)user;
    if (!__atomic_load_n(&sync_phase, __ATOMIC_SEQ_CST)) {
        __atomic_store_n(&sync_phase, 1, __ATOMIC_SEQ_CST);
        nanosleep(&(struct timespec){0, 20000000}, NULL);
        __atomic_store_n(&sync_phase, 2, __ATOMIC_SEQ_CST);
    }
    return 0;
}

static void *one_request(void *timer) {
    STAGETIMER_FORWARD(timer);
    return NULL;
}

TEST(a_suspension_waits_for_a_device_call_that_is_under_way) {
    pthread_t thread;
    pthread_create(&thread, NULL, one_request,
                   stagetimer_create(&(stagetimer_desc){.device.sync = slow_sync}));
    while (!__atomic_load_n(&sync_phase, __ATOMIC_SEQ_CST)) {
        sched_yield();
    }
    {
        STAGETIMER_SUSPEND_DEVICE();
        EXPECT_EQ(__atomic_load_n(&sync_phase, __ATOMIC_SEQ_CST), 2);
    }
    pthread_join(thread, NULL);
}

static void work_for(stagetimer *request, const char *name, uint64_t ns) {
    STAGETIMER_USE(request);
    launch(name, ns);
    advance(US(1));
}

TEST(a_request_that_ends_during_a_suspension_is_flagged_and_gets_its_time_later) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    stagetimer *request = stagetimer_request(timer, NULL);
    work_for(request, "diffuse", MS(50));
    {
        STAGETIMER_SUSPEND_DEVICE();
        stagetimer_finish(request, STAGETIMER_SUCCEEDED);
        EXPECT_EQ(stage_of(request, "diffuse").flags, STAGETIMER_DEVICE_SKIPPED);
    }
    advance(MS(50));
    EXPECT_EQ(stage_of(request, "diffuse").device_ns, MS(50));
    EXPECT_EQ(stagetimer_summary(timer, NULL, 0), 0);
    stagetimer_destroy(request);
}

static int arrivals;

/* Each of two threads waits for the other. */
static void meet(void) {
    const int both = (__atomic_add_fetch(&arrivals, 1, __ATOMIC_SEQ_CST) + 1) / 2 * 2;
    while (__atomic_load_n(&arrivals, __ATOMIC_SEQ_CST) < both) {
        sched_yield();
    }
}

static void *capture_a_graph(void *unused) {
    STAGETIMER_SUSPEND_DEVICE();
    meet();
    meet();
    return unused;
}

TEST(the_flight_recorder_writes_a_slow_request_that_ends_during_a_suspension) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    pthread_t capturer;
    start_profile(timer, (stagetimer_profile_desc){.slower_than_ns = MS(10)});
    {
        STAGETIMER_FORWARD(timer);
        launch("diffuse", MS(50));
        advance(MS(20));
        EXPECT_EQ(pthread_create(&capturer, NULL, capture_a_graph, NULL), 0);
        meet();
    }
    meet();
    pthread_join(capturer, NULL);
    EXPECT_STR(list_folder("logs"), "1-full_stages-global-rank0.trace.json\n");
}

TEST(markers_that_are_pending_when_the_device_is_replaced_during_a_suspension_are_released) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    for (int i = 0; i < 100; i++) {
        stagetimer *request = stagetimer_request(timer, NULL);
        {
            STAGETIMER_USE(request);
            launch("diffuse", MS(1));
        }
        STAGETIMER_SUSPEND_DEVICE();
        stagetimer_destroy(request);
        stagetimer_set_device(timer, fake_device(true));
        advance(MS(1));
        EXPECT_BETWEEN(queue.live, 0, 8);
    }
    stagetimer_destroy(timer);
    EXPECT_EQ(queue.live, 0);
}

TEST(markers_are_released_when_their_timer_is_destroyed_during_a_suspension) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    stagetimer *request = stagetimer_request(timer, NULL);
    {
        STAGETIMER_USE(request);
        launch("diffuse", MS(1));
    }
    {
        STAGETIMER_SUSPEND_DEVICE();
        stagetimer_destroy(timer);
    }
    stagetimer_destroy(request);
    EXPECT_EQ(queue.live, 0);
}
