/* A request's list of steps, and its loops. */
#include "support.h"

TEST(the_series_is_in_the_order_that_steps_ran_whatever_their_binding) {
    stagetimer *timer = fake_clock_timer();
    stagetimer_step steps[4];
    {
        STAGETIMER_FORWARD(timer);
        stagetimer *request = stagetimer_current();
        for (int i = 0; i < 4; i++) {
            if (i < 2) {
                STAGETIMER_STEP(i);
                advance(MS(1));
            } else {
                STAGETIMER_USE_BATCH(&request, 1);
                STAGETIMER_STEP(i);
                advance(MS(1));
            }
        }
    }
    EXPECT_EQ(stagetimer_steps(timer, steps, 4), 4);
    EXPECT(steps[0].index == 0 && steps[1].index == 1 && steps[2].index == 2 && steps[3].index == 3);
    EXPECT_EQ(stage_of(timer, "forward").self_ns, 0);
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

static void loop(int first, int count, int direction, uint64_t step_ns) {
    for (int i = 0; i < count; i++) {
        STAGETIMER_STEP(first + i * direction);
        advance(step_ns);
    }
}

TEST(each_loop_of_a_request_has_its_own_line) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_CALL("base", loop(0, 20, 1, MS(10)));
        STAGETIMER_CALL("hires", loop(20, 8, 1, MS(40)));
        STAGETIMER_CALL("hires", loop(0, 3, 1, MS(70)));
    }
    const char *table = printed(stagetimer_print, timer);
    EXPECT_HAS(table, "loop 1, 20 steps in base: first 10.00 ms, median 10.00 ms, slowest 10.00 ms");
    EXPECT_HAS(table, "loop 2, 8 steps in hires: first 40.00 ms, median 40.00 ms, slowest 40.00 ms");
    EXPECT_HAS(table, "loop 3, 3 steps in hires: first 70.00 ms, median 70.00 ms, slowest 70.00 ms");
    stagetimer_destroy(timer);
}

TEST(loops_that_count_down_have_their_own_lines_too) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        loop(9, 10, -1, MS(10));
        loop(3, 4, -1, MS(40));
    }
    EXPECT_HAS(printed(stagetimer_print, timer), "loop 1, 10 steps in forward: first 10.00 ms");
    EXPECT_HAS(printed(stagetimer_print, timer), "loop 2, 4 steps in forward: first 40.00 ms");
    stagetimer_destroy(timer);
}

TEST(steps_past_the_cap_are_not_added_to_the_last_that_is_kept) {
    static stagetimer_step steps[10000];
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        for (int chunk = 0; chunk < 400; chunk++) {
            loop(0, 50, 1, MS(1));
        }
    }
    EXPECT_EQ(stagetimer_steps(timer, steps, 10000), 10000);
    EXPECT_EQ(steps[9999].total_ns, MS(1));
    EXPECT_EQ(stage_of(timer, "step").total_ns, MS(20000));
    stagetimer_destroy(timer);
}

/* Steps of 10 ms, 11 ms apart. Thread 0 starts the even ones a nanosecond late, and thread 1 the odd ones. */
static void staggered_loop(int thread) {
    for (int i = 0; i < 4; i++) {
        const uint64_t late = i % 2 == thread;
        advance(late);
        loop(i, 1, 1, MS(10));
        advance(MS(1) - late);
    }
}

static void loop_beside(void *request) {
    STAGETIMER_USE(request);
    staggered_loop(1);
}

TEST(a_step_that_two_threads_run_side_by_side_counts_once_whichever_starts_first) {
    const stagetimer_desc desc = {.log = capture_log, .now_ns = fake_now};
    stagetimer *timer = stagetimer_create(&desc);
    stagetimer_step steps[8];
    {
        STAGETIMER_FORWARD(timer);
        on_thread(loop_beside, stagetimer_current());
        step_back(MS(44));
        staggered_loop(0);
    }
    EXPECT_EQ(stagetimer_steps(timer, steps, 8), 4);
    for (int i = 0; i < 4; i++) {
        EXPECT(steps[i].index == i && steps[i].total_ns == MS(10));
    }
    stagetimer_destroy(timer);
}
