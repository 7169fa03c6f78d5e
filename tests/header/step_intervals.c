/* The time between a request's steps, and what counts as one step. */
#include "listings.h"

TEST(each_member_has_an_interval_between_every_two_of_its_steps_with_the_wait_in_it) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[] = {labelled(timer, "a"), labelled(timer, "b")};
    for (int step = 0; step < 100; step++) {
        advance(step == 50 ? MS(2000) : 0);
        step_for(members, step < 90 ? 2 : 1, step, MS(10));
    }
    EXPECT_STR(samples_of(timer, "step_interval_seconds_count"), "{model=a} 99\n{model=b} 89\n");
    EXPECT_STR(samples_of(timer, "step_interval_seconds_sum"),
               "{model=a} 2.990000000\n{model=b} 2.890000000\n");
    EXPECT_EQ(sum_of_samples(timer, "step_interval_seconds_bucket", "model=a,le=0.01}"), 98);
    EXPECT_EQ(sum_of_samples(timer, "step_interval_seconds_bucket", "model=a,le=2}"), 98);
    stagetimer_finish(members[0], STAGETIMER_SUCCEEDED);
    EXPECT_HAS(formatted(stagetimer_format_perf_dump, members[0]), "\"longest_step_interval_ms\":2010");
    EXPECT_EQ(sum_of_samples(timer, "step_interval_seconds_count", "model=a"), 99);
}

TEST(intervals_on_either_side_of_a_buckets_bound_fall_into_their_own_buckets) {
    stagetimer *timer = fake_clock_timer();
    const uint64_t lengths[] = {1, MS(10), MS(10) + 1, MS(10), MS(10) + 1, MS(10) + 1};
    STAGETIMER_FORWARD(timer);
    for (int i = 0; i < 6; i++) {
        STAGETIMER_STEP(i);
        advance(lengths[i]);
    }
    EXPECT_EQ(sum_of_samples(timer, "step_interval_seconds_bucket", "le=0.01}"), 2);
    EXPECT_STR(samples_of(timer, "step_interval_seconds_count"), "{} 5\n");
}

TEST(a_new_request_has_no_interval_from_an_earlier_requests_last_step) {
    stagetimer *timer = fake_clock_timer();
    for (int i = 0; i < 4; i++) {
        run_steps(timer, 3);
    }
    EXPECT_STR(samples_of(timer, "step_interval_seconds_sum"), "{} 0.008000000\n");
}

TEST(intervals_have_their_requests_labels_also_while_stalls_are_watched) {
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, (stagetimer_profile_desc){.stall_ns = MS(100)});
    STAGETIMER_FORWARD(timer);
    stagetimer_set_label(stagetimer_current(), "model", "a");
    for (int i = 0; i < 3; i++) {
        STAGETIMER_STEP(i);
        advance(MS(1));
    }
    EXPECT_STR(samples_of(timer, "step_interval_seconds_count"), "{model=a} 2\n");
}

TEST(intervals_go_on_past_the_limit_of_the_list_of_steps) {
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_FORWARD(timer);
    for (int i = 0; i < 11000; i++) {
        STAGETIMER_STEP(i);
        advance(MS(1));
    }
    EXPECT_STR(samples_of(timer, "step_interval_seconds_count"), "{} 10999\n");
    EXPECT_EQ(sum_of_samples(timer, "dropped_total", "steps"), 1000);
}

TEST(a_step_that_ends_before_the_last_one_because_the_clock_stepped_back_starts_no_interval) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *request = stagetimer_request(timer, NULL);
    step_for(&request, 1, 0, MS(10));
    step_for(&request, 1, 1, MS(10));
    step_back(MS(5));
    step_for(&request, 1, 2, MS(1));
    EXPECT_STR(samples_of(timer, "step_interval_seconds_count"), "{} 1\n");
    EXPECT_STR(samples_of(timer, "step_interval_seconds_sum"), "{} 0.010000000\n");
}

static void help_with_step_0(void *request) {
    stagetimer *const requests[] = {request};
    step_for(requests, 1, 0, MS(3));
}

TEST(a_step_that_a_second_thread_runs_too_makes_no_interval_of_its_own) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *request = stagetimer_request(timer, NULL);
    step_for(&request, 1, 0, MS(10));
    on_thread(help_with_step_0, request);
    step_for(&request, 1, 1, MS(10));
    EXPECT_EQ(sum_of_samples(timer, "step_interval_seconds_count", ""), 1);
    EXPECT_DOUBLE(sum_of_samples(timer, "step_interval_seconds_sum", ""), 0.013);
}

TEST(a_step_that_is_entered_twice_has_one_interval) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *request = stagetimer_request(timer, NULL);
    for (int part = 0; part < 20; part++) {
        step_for(&request, 1, part / 2, MS(part % 2 ? 30 : 10));
    }
    EXPECT_STR(samples_of(timer, "step_interval_seconds_count"), "{} 9\n");
    EXPECT_STR(samples_of(timer, "step_interval_seconds_sum"), "{} 0.360000000\n");
    EXPECT_HAS(formatted(stagetimer_format_perf_dump, request), "\"longest_step_interval_ms\":40");
}

TEST(a_members_own_steps_inside_its_batchs_step_make_no_steps_or_intervals) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[] = {labelled(timer, "a"), labelled(timer, "b")};
    for (int step = 0; step < 4; step++) {
        STAGETIMER_USE_BATCH(members, 2);
        STAGETIMER_STEP(step);
        step_for(members, 1, 100, MS(1));
        step_for(members, 1, 101, MS(1));
    }
    EXPECT_EQ(stagetimer_steps(members[0], NULL, 0), 4);
    EXPECT_STR(samples_of(timer, "step_interval_seconds_count"), "{model=a} 3\n{model=b} 3\n");
}

TEST(no_interval_reaches_back_over_steps_that_ran_while_timing_was_off) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *request = stagetimer_request(timer, NULL);
    for (int step = 0; step < 40; step++) {
        stagetimer_set_enabled(timer, step < 2 || step >= 18);
        stagetimer_set_enabled(request, step < 20 || step >= 38);
        step_for(&request, 1, step, MS(10));
    }
    EXPECT_STR(samples_of(timer, "step_interval_seconds_sum"), "{} 0.030000000\n");
}

TEST(timing_that_is_switched_off_twice_inside_one_block_makes_no_long_interval) {
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_FORWARD(timer);
    for (int step = 0; step < 30; step++) {
        stagetimer_set_enabled(timer, step % 10 < 2);
        STAGETIMER_STEP(step);
        advance(MS(10));
    }
    EXPECT_STR(samples_of(timer, "step_interval_seconds_sum"), "{} 0.030000000\n");
}

static void step_in(const char *stage, int64_t index, uint64_t ns) {
    STAGETIMER_SCOPEF("%s", stage);
    STAGETIMER_STEP(index);
    advance(ns);
}

TEST(a_prefill_and_a_decode_loop_that_both_begin_at_step_0_have_steps_of_their_own) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        step_in("prefill", 0, MS(100));
        for (int i = 0; i < 4; i++) {
            step_in("decode", i, MS(20));
        }
    }
    EXPECT_HAS(printed(stagetimer_print, timer), "loop 2, 4 steps in decode: first 20.00 ms");
    EXPECT_HAS(printed(stagetimer_print, timer), "longest interval 20.00 ms");
    EXPECT_EQ(sum_of_samples(timer, "step_interval_seconds_count", ""), 4);
}

TEST(a_step_whose_two_halves_lie_in_different_stages_is_one_step) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        for (int i = 0; i < 4; i++) {
            step_in("cond", i, MS(30));
            step_in("uncond", i, MS(20));
        }
        step_in("uncond", 4, MS(20)); /* the loop goes on with one half */
    }
    EXPECT_EQ(stagetimer_steps(timer, NULL, 0), 5);
    EXPECT_HAS(printed(stagetimer_print, timer), "longest interval 50.00 ms");
    EXPECT_EQ(sum_of_samples(timer, "step_interval_seconds_count", ""), 4);
}

TEST(a_step_that_a_hang_up_cuts_short_brought_no_token_and_is_no_sample) {
    for (int outcome = STAGETIMER_SUCCEEDED; outcome <= STAGETIMER_CANCELLED; outcome++) {
        stagetimer *timer = fake_clock_timer();
        stagetimer *request = stagetimer_request(timer, NULL);
        step_for(&request, 1, 0, MS(20));
        STAGETIMER_USE(request);
        STAGETIMER_STEP(1);
        advance(MS(1));
        stagetimer_finish(request, (stagetimer_outcome)outcome);
        EXPECT_EQ(sum_of_samples(timer, "step_interval_seconds_count", ""), outcome == STAGETIMER_SUCCEEDED);
    }
}
