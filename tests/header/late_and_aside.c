/* Work that ends late, or runs beside a request in an unusual way. */
#include "support.h"
#include <sched.h>

enum { MEMBERS = 64 };

typedef struct {
    stagetimer_span span;
    int go;
} handover;

static void *end_span_when_told(void *argument) {
    handover *given = argument;
    while (!__atomic_load_n(&given->go, __ATOMIC_SEQ_CST)) {
    }
    stagetimer_end(&given->span);
    return NULL;
}

TEST(a_span_that_ends_while_its_batch_is_merged_takes_no_share_of_the_same_time) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[MEMBERS];
    for (int round = 0; round < 10; round++) {
        pthread_t ender;
        for (int i = 0; i < MEMBERS; i++) {
            members[i] = stagetimer_request(timer, NULL);
        }
        stagetimer *last = members[MEMBERS - 1];
        handover given = {stagetimer_begin(last, "stream"), 0};
        EXPECT_EQ(pthread_create(&ender, NULL, end_span_when_told, &given), 0);
        {
            STAGETIMER_USE_BATCH(members, MEMBERS);
            for (int layer = 0; layer < 100; layer++) {
                STAGETIMER_SCOPEF("layer %d", layer);
                advance(MS(1));
            }
            __atomic_store_n(&given.go, 1, __ATOMIC_SEQ_CST);
        }
        pthread_join(ender, NULL);
        advance(MS(100));
        stagetimer_finish(last, STAGETIMER_SUCCEEDED);
        EXPECT_EQ(stage_of(last, "forward").total_ns, MS(200));
        EXPECT_EQ(stage_of(last, "forward").self_ns, MS(100));
        for (int i = 0; i < MEMBERS; i++) {
            stagetimer_destroy(members[i]);
        }
    }
}

static void run_loop(const char *name, int steps, uint64_t ns) {
    STAGETIMER_SCOPEF("%s", name);
    for (int i = 0; i < steps; i++) {
        STAGETIMER_STEP(i);
        advance(ns);
    }
}

static void run_vocoder(void *request) {
    STAGETIMER_USE(request);
    run_loop("vocoder", 4, MS(9));
}

TEST(different_loops_that_run_side_by_side_keep_their_own_steps) {
    stagetimer *timer = stagetimer_create(&(stagetimer_desc){.log = capture_log, .now_ns = fake_now});
    {
        STAGETIMER_FORWARD(timer);
        on_thread(run_vocoder, stagetimer_current());
        step_back(MS(36));
        run_loop("talker", 10, MS(4));
    }
    EXPECT_EQ(stagetimer_steps(timer, NULL, 0), 14);
    EXPECT_HAS(printed(stagetimer_print, timer), "10 steps in talker: first 4.00 ms, median 4.00 ms");
    EXPECT_HAS(printed(stagetimer_print, timer), "4 steps in vocoder: first 9.00 ms, median 9.00 ms");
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

static void run_tile(void *unused) {
    (void)unused;
    stage("tile", MS(2));
}

static void run_tile_while_muted(void *unused) {
    STAGETIMER_USE(NULL);
    on_thread(run_tile, unused);
}

TEST(a_muted_thread_does_not_keep_workers_from_the_one_forward) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        on_thread(run_tile_while_muted, NULL);
    }
    EXPECT_EQ(stage_of(timer, "tile").total_ns, MS(2));
    EXPECT_EQ(warnings(), 0);
}

TEST(a_request_that_is_switched_on_part_way_has_time_missing) {
    stagetimer *timer = fake_clock_timer();
    stagetimer_set_enabled(timer, false);
    stagetimer *request = stagetimer_request(timer, NULL);
    stagetimer_set_enabled(timer, true);
    stagetimer_set_enabled(request, true);
    stagetimer_finish(request, STAGETIMER_SUCCEEDED);
    EXPECT_HAS(printed(stagetimer_print, request), "time is missing");
    EXPECT_EQ(stagetimer_summary(timer, NULL, 0), 0);
    stagetimer_destroy(request);
}
