/* A request that is finished, or read, while its stages are still open. */
#include "listings.h"

TEST(a_finish_counts_the_open_stages_up_to_that_moment_and_nothing_later) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *request = stagetimer_request(timer, NULL);
    {
        STAGETIMER_USE(request);
        STAGETIMER_SCOPE("decode");
        for (int i = 0; i < 3; i++) {
            STAGETIMER_STEP(i);
            stage("sample", MS(40));
            advance(MS(10));
            stagetimer_count("tokens", 1);
            if (i == 1) {
                stagetimer_finish(request, STAGETIMER_SUCCEEDED);
            }
        }
    }
    EXPECT_STR(tree_of(request),
               "forward 1x 100/0\n decode 1x 100/0\n  step 2x 100/20\n   sample 2x 80/80\n");
    EXPECT_EQ(stagetimer_steps(request, NULL, 0), 2);
    EXPECT_EQ(stagetimer_value(request, "decode", "tokens"), 2);
    EXPECT_DOUBLE(sum_of_samples(timer, "stage_duration_seconds_sum", "decode"), 0.1);
    EXPECT_EQ(stage_of(stagetimer_totals(timer), "decode").total_ns, MS(150));
}

TEST(a_member_that_finishes_inside_its_batch_gets_the_open_stage_so_far_and_the_others_all_of_it) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[] = {stagetimer_request(timer, NULL), stagetimer_request(timer, NULL)};
    {
        STAGETIMER_USE_BATCH(members, 2);
        STAGETIMER_SCOPE("decode");
        advance(MS(3));
        stagetimer_finish(members[0], STAGETIMER_SUCCEEDED);
        stage("sample", MS(4));
    }
    stagetimer_finish(members[1], STAGETIMER_SUCCEEDED);
    EXPECT_STR(tree_of(members[0]), "forward 1x 3/0\n decode 1x 3/3\n");
    EXPECT_EQ(stage_of(members[0], "decode").batch_size, 2);
    EXPECT_STR(tree_of(members[1]), "forward 1x 7/0\n decode 1x 7/3\n  sample 1x 4/4\n");
}

TEST(a_member_that_finishes_between_its_batchs_stages_gets_no_later_one) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[] = {stagetimer_request(timer, NULL), stagetimer_request(timer, NULL)};
    STAGETIMER_USE_BATCH(members, 2);
    stage("decode", MS(3));
    stagetimer_finish(members[0], STAGETIMER_SUCCEEDED);
    stage("decode", MS(4));
    EXPECT_STR(tree_of(members[0]), "forward 1x 3/0\n decode 1x 3/3\n");
}

TEST(a_finish_counts_an_open_span_once) {
    stagetimer *request = stagetimer_request(fake_clock_timer(), NULL);
    stagetimer_span span = stagetimer_begin(request, "queue");
    advance(MS(3));
    stagetimer_finish(request, STAGETIMER_CANCELLED);
    advance(MS(4));
    stagetimer_end(&span);
    EXPECT_STR(tree_of(request), "forward 1x 3/0\n queue 1x 3/3\n");
}

TEST(an_open_requests_forward_reads_as_its_time_so_far) {
    stagetimer *request = stagetimer_request(fake_clock_timer(), NULL);
    advance(MS(10));
    EXPECT_DOUBLE(stagetimer_seconds(request, "forward"), 0.010);
}

TEST(a_step_is_stuck_by_the_usual_time_of_one_step_and_not_of_the_whole_loop) {
    stagetimer *timer = fake_clock_timer();
    for (int i = 0; i < 5; i++) {
        run_steps(timer, 200);
    }
    STAGETIMER_FORWARD(timer);
    STAGETIMER_STEP(0);
    advance(MS(50));
    EXPECT_HAS(printed(stagetimer_print_open, timer), "step 0 for 50.00 ms (stuck: its p99 is 1.00 ms)");
}

static void finish_it(void *request) {
    stagetimer_finish(request, STAGETIMER_SUCCEEDED);
}

/* Ten steps of 100 ms on the device, which the host runs ahead of. */
static stagetimer *finish_at_the_last_token(stagetimer_timing timing, bool elsewhere) {
    stagetimer *request = stagetimer_request(device_timer(timing), NULL);
    for (int i = 0; i < 10; i++) {
        STAGETIMER_USE(request);
        STAGETIMER_STEP(i);
        enqueue(MS(100));
        if (i == 9 && elsewhere) {
            on_thread(finish_it, request);
        } else if (i == 9) {
            finish_it(request);
        }
    }
    return request;
}

TEST(a_finish_inside_a_stage_has_that_stages_work_on_the_device_once) {
    for (int timing = STAGETIMER_SYNC; timing <= STAGETIMER_EVENTS; timing++) {
        stagetimer *request = finish_at_the_last_token((stagetimer_timing)timing, false);
        EXPECT_DOUBLE(stagetimer_seconds(request, "step"), 1);
        EXPECT_DOUBLE(stagetimer_seconds(request, "forward"), 1);
        EXPECT_HAS(printed(stagetimer_print, request), "slowest 100.00 ms");
    }
}

TEST(a_finish_on_another_thread_does_not_count_the_wait_for_earlier_steps_twice) {
    stagetimer *request = finish_at_the_last_token(STAGETIMER_EVENTS, true);
    EXPECT_DOUBLE(stagetimer_seconds(request, "step"), 0.9);
    EXPECT_LACKS(printed(stagetimer_print, request), "time is missing");
}

/* The host is in the stage "decode" for 330 ms. The device has the first 300 ms of those for other work. */
static stagetimer *finish_elsewhere_behind_other_work(bool is_suspended) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    stagetimer *request = stagetimer_request(timer, NULL);
    {
        STAGETIMER_USE(stagetimer_request(timer, NULL));
        launch("prefill", MS(300));
    }
    STAGETIMER_USE(request);
    STAGETIMER_SCOPE("decode");
    enqueue(MS(100));
    advance(MS(330));
    if (is_suspended) {
        STAGETIMER_SUSPEND_DEVICE();
        on_thread(finish_it, request);
    } else {
        on_thread(finish_it, request);
    }
    return request;
}

TEST(a_finish_on_another_thread_gives_an_open_stage_its_time_since_the_device_began_it) {
    stagetimer *request = finish_elsewhere_behind_other_work(false);
    EXPECT_DOUBLE(stagetimer_seconds(request, "forward"), 0.33);
    EXPECT_DOUBLE(stagetimer_seconds(request, "decode"), 0.03);
}

TEST(a_finish_that_cannot_ask_the_device_about_an_open_stage_says_that_time_is_missing) {
    EXPECT_HAS(printed(stagetimer_print, finish_elsewhere_behind_other_work(true)), "time is missing");
}
