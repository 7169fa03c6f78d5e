/* Requests that have lost time: every report says so. */
#include "support.h"

TEST(a_request_that_was_switched_off_part_way_stays_out_of_the_percentiles) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        EXPECT_HAS(formatted(stagetimer_format_perf_dump, timer), "\"outcome\":\"unfinished\"");
        stagetimer_set_enabled(timer, false);
        stagetimer_set_enabled(timer, true);
    }
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), 1);
    EXPECT_EQ(stagetimer_summary(timer, NULL, 0), 0);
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

static void serve(void *timer) {
    STAGETIMER_FORWARD(timer);
    launch("diffuse", MS(100));
}

static void serve_during_a_suspension(stagetimer *timer) {
    STAGETIMER_SUSPEND_DEVICE();
    serve(timer);
}

static void expect_only_the_spoiled_request_to_be_left_out(void (*spoil)(stagetimer *)) {
    for (int timing = STAGETIMER_SYNC; timing <= STAGETIMER_EVENTS; timing++) {
        stagetimer *timer = device_timer((stagetimer_timing)timing);
        serve(timer);
        stagetimer *before = stagetimer_latest(timer);
        spoil(timer);
        EXPECT_HAS(printed(stagetimer_print, timer),
                   "time is missing, so this request is not in the percentiles");
        advance(MS(200));
        serve(timer);
        EXPECT_LACKS(printed(stagetimer_print, before), "missing");
        EXPECT_LACKS(printed(stagetimer_print, timer), "missing");
        EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), 3);
        EXPECT_EQ(summary_of(timer, "diffuse").requests, 2);
        EXPECT_EQ(summary_of(timer, "diffuse").mean_ns, MS(100));
        EXPECT_HAS(formatted(stagetimer_format_prometheus, timer),
                   "stagetimer_dropped_total{pipeline=\"Pipeline\",reason=\"incomplete\"} 1\n");
        stagetimer_destroy(before);
        stagetimer_destroy(timer);
    }
}

TEST(a_request_served_during_a_suspension_is_left_out_and_says_so) {
    expect_only_the_spoiled_request_to_be_left_out(serve_during_a_suspension);
}

static void serve_on_a_failing_device(stagetimer *timer) {
    queue.error = 700;
    serve(timer);
    queue.error = 0;
}

TEST(a_request_whose_device_failed_is_left_out_and_says_so) {
    expect_only_the_spoiled_request_to_be_left_out(serve_on_a_failing_device);
}

static void serve_half_switched_off(stagetimer *timer) {
    STAGETIMER_FORWARD(timer);
    launch("diffuse", MS(1));
    stagetimer_set_enabled(timer, false);
    launch("diffuse", MS(99));
    stagetimer_set_enabled(timer, true);
}

TEST(a_request_that_was_off_for_a_while_is_left_out_and_says_so) {
    expect_only_the_spoiled_request_to_be_left_out(serve_half_switched_off);
}

static void pop(void *scope) {
    stagetimer_pop(*(stagetimer_scope *)scope);
}

static void serve_with_a_scope_that_ends_elsewhere(stagetimer *timer) {
    STAGETIMER_FORWARD(timer);
    launch("diffuse", MS(1));
    stagetimer_scope scope = stagetimer_push("diffuse");
    on_thread(pop, &scope);
}

TEST(a_request_with_a_scope_that_ended_elsewhere_is_left_out_and_says_so) {
    expect_only_the_spoiled_request_to_be_left_out(serve_with_a_scope_that_ends_elsewhere);
}

TEST(a_suspension_between_a_requests_stages_costs_it_nothing) {
    for (int timing = STAGETIMER_SYNC; timing <= STAGETIMER_EVENTS; timing++) {
        stagetimer *timer = device_timer((stagetimer_timing)timing);
        {
            STAGETIMER_FORWARD(timer);
            launch("diffuse", MS(100));
            { STAGETIMER_SUSPEND_DEVICE(); }
            launch("diffuse", MS(100));
        }
        EXPECT_EQ(summary_of(timer, "diffuse").mean_ns, MS(200));
        EXPECT_LACKS(printed(stagetimer_print, timer), "missing");
        stagetimer_destroy(timer);
    }
}

TEST(a_pop_that_comes_after_the_finish_does_not_claim_that_the_request_is_out_of_the_percentiles) {
    stagetimer *timer = fake_clock_timer();
    const stagetimer_scope forward = stagetimer_push_forward(timer);
    const stagetimer_scope decode = stagetimer_push("decode");
    stagetimer_pop(forward);
    stagetimer_pop(decode);
    EXPECT_HAS(printed(stagetimer_print, timer), "time is missing: a scope was popped after an outer one");
}

TEST(a_timer_that_was_never_on_does_not_say_that_it_was_switched_off_part_way) {
    stagetimer *timer = fake_clock_timer();
    stagetimer_set_enabled(timer, false);
    run_steps(timer, 1);
    EXPECT_LACKS(printed(stagetimer_print, timer), "part-way");
}
