/* The real counter, in an optimized build. Times are bracketed, never compared with a speed. */
#define _POSIX_C_SOURCE 200809L
#include "../header/support.h"

static uint64_t monotonic_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

static stagetimer *real_clock_timer(void) {
    return stagetimer_create(&(stagetimer_desc){.log = capture_log});
}

TEST(a_duration_lies_between_two_reads_of_the_monotonic_clock) {
    stagetimer *timer = real_clock_timer();
    STAGETIMER_FORWARD(timer);
    uint64_t inner_ns = 0;
    const uint64_t before = monotonic_ns();
    for (int i = 0; i < 3; i++) {
        STAGETIMER_SCOPE("spin");
        const uint64_t start = monotonic_ns();
        while (monotonic_ns() - start < MS(2)) {
        }
        inner_ns += monotonic_ns() - start;
    }
    const uint64_t outer_ns = monotonic_ns() - before;
    EXPECT_BETWEEN(stage_of(timer, "spin").total_ns, inner_ns - inner_ns / 200, outer_ns + outer_ns / 200);
}

static void block(int depth) {
    STAGETIMER_SCOPE("block");
    for (int i = 0; i < 2; i++) {
        STAGETIMER_OPF("matmul", "[%d]", i);
    }
    if (depth) {
        block(depth - 1);
    }
}

TEST(the_fast_path_counts_every_call_and_its_self_times_add_up) {
    stagetimer *timer = real_clock_timer();
    start_profile(timer, (stagetimer_profile_desc){0});
    {
        STAGETIMER_FORWARD(timer);
        for (int i = 0; i < 1000; i++) {
            block(2);
        }
    }
    stagetimer_profile_stop(timer);
    const uint64_t total_ns = stage_of(timer, "forward").total_ns;
    EXPECT_EQ(stage_of(timer, "block").calls, 3000);
    EXPECT_EQ(stage_of(timer, "matmul").calls, 6000);
    EXPECT_BETWEEN(stage_of(timer, "forward").self_ns + stage_of(timer, "block").self_ns +
                       stage_of(timer, "matmul").self_ns,
                   total_ns - 10, total_ns + 10); /* each call path is rounded to the nearest nanosecond */
    EXPECT_EQ(occurrences(outline(TRACE, ""), "\n"), 9001);
    EXPECT_EQ(occurrences(read_file(TRACE), "\"Input Dims\":[1]"), 3000);
}

TEST(the_fast_path_notices_a_profile_and_a_switch_in_mid_request) {
    stagetimer *timer = real_clock_timer();
    STAGETIMER_FORWARD(timer);
    for (int i = 0; i < 10; i++) {
        STAGETIMER_SCOPE("outer");
        if (i == 2) {
            start_profile(timer, (stagetimer_profile_desc){0});
        }
        block(0);
        if (i == 5) {
            stagetimer_profile_stop(timer);
        }
        stagetimer_set_enabled(timer, i < 7);
    }
    EXPECT_EQ(occurrences(outline(TRACE, ""), "outer"), 4);
    EXPECT_EQ(occurrences(outline(TRACE, ""), "matmul"), 8);
    EXPECT_EQ(stage_of(timer, "block").calls, 8);
}

#ifndef __SANITIZE_THREAD__ /* it has one thread, and would take that sanitizer a minute */
TEST(ten_million_scopes_stay_under_the_cap_with_exact_totals) {
    stagetimer *timer = real_clock_timer();
    start_profile(timer, (stagetimer_profile_desc){.max_bytes = 1 << 20});
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("diffuse");
        for (int i = 0; i < 10000000; i++) {
            STAGETIMER_OP("tiny");
        }
    }
    EXPECT_EQ(stagetimer_profile_stop(timer), STAGETIMER_OK);
    const char *slices = outline(TRACE, "");
    const long kept = occurrences(slices, "tiny");
    EXPECT_BETWEEN(kept * 16, 800000, 1 << 20);
    EXPECT(!strncmp(slices, "forward", 7) && strstr(slices, "diffuse"));
    EXPECT_EQ(strtol(strstr(read_file(TRACE), "\"dropped_events\":") + 17, NULL, 10), 10000000 - kept);
    EXPECT_HAS(ops_table(timer, (stagetimer_ops_desc){0}), " 10000000\n");
    EXPECT_HAS(logged(), "events were dropped");
}
#endif

static int stopping;

static void *serve_until_stopped(void *timer) {
    while (!__atomic_load_n(&stopping, __ATOMIC_SEQ_CST)) {
        STAGETIMER_FORWARD(timer);
        for (int i = 0; i < 20; i++) {
            STAGETIMER_STEP(i);
            block(1);
        }
        EXPECT_EQ(stage_of(timer, "matmul").calls, 80);
        sched_yield();
    }
    return NULL;
}

TEST(a_busy_server_can_be_profiled_at_any_moment) {
    stagetimer *timer = real_clock_timer();
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) {
        pthread_create(&threads[i], NULL, serve_until_stopped, timer);
    }
    for (int round = 0; round < 20; round++) {
        start_profile(timer, (stagetimer_profile_desc){.max_bytes = 1 << 16});
        for (const uint64_t before = stagetimer_requests(timer, STAGETIMER_SUCCEEDED);
             stagetimer_requests(timer, STAGETIMER_SUCCEEDED) < before + 5;) {
            sched_yield();
        }
        EXPECT_EQ(stagetimer_profile_stop(timer), STAGETIMER_OK);
        EXPECT_HAS(outline(TRACE, ""), "matmul");
        remove(TRACE);
    }
    __atomic_store_n(&stopping, 1, __ATOMIC_SEQ_CST);
    for (int i = 0; i < 3; i++) {
        pthread_join(threads[i], NULL);
    }
}
