/* Members share what their batches did, and each still has its own figures, in its own place. */
#include "listings.h"

TEST(members_that_came_from_different_batches_keep_their_own_pasts_through_many_shared_steps) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *requests[4];
    for (int i = 0; i < 4; i++) {
        requests[i] = stagetimer_request(timer, NULL);
    }
    step_for(requests, 2, 0, MS(1000));
    step_for(requests + 2, 2, 0, MS(5000));
    for (int step = 1; step <= 600; step++) {
        step_for(requests + 1, 2, step, MS(1));
    }
    EXPECT_EQ(stage_of(requests[0], "step").total_ns, MS(1000));
    EXPECT_EQ(stage_of(requests[1], "step").total_ns, MS(1600));
    EXPECT_EQ(stage_of(requests[2], "step").total_ns, MS(5600));
}

TEST(a_batch_inside_one_members_stage_lies_under_that_stage_for_that_member_alone) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[] = {stagetimer_request(timer, NULL), stagetimer_request(timer, NULL)};
    {
        STAGETIMER_USE(members[0]);
        STAGETIMER_SCOPE("schedule");
        advance(MS(1));
        step_for(members, 2, 0, MS(2));
    }
    stagetimer_finish(members[0], STAGETIMER_SUCCEEDED);
    stagetimer_finish(members[1], STAGETIMER_SUCCEEDED);
    EXPECT_STR(tree_of(members[0]), "forward 1x 3/0\n schedule 1x 3/1\n  step 1x 2/2\n");
    EXPECT_STR(tree_of(members[1]), "forward 1x 3/1\n step 1x 2/2\n");
}

TEST(a_batchs_span_has_the_batchs_size) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[] = {stagetimer_request(timer, NULL), stagetimer_request(timer, NULL)};
    STAGETIMER_USE_BATCH(members, 2);
    stagetimer_add(stagetimer_current(), "all_reduce", MS(1));
    EXPECT_EQ(stage_of(members[1], "all_reduce").batch_size, 2);
}

static uint64_t other_clock(void *user) {
    return 1000 * fake_now(user);
}

TEST(a_member_on_another_clock_is_left_out_of_the_batch_and_says_that_time_is_missing) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[2] = {stagetimer_request(timer, NULL)};
    const stagetimer_desc desc = {.log = capture_log, .now_ns = other_clock};
    stagetimer_configure(timer, &desc);
    members[1] = stagetimer_request(timer, NULL);
    step_for(members, 2, 0, MS(1));
    stagetimer_finish(members[1], STAGETIMER_SUCCEEDED);
    EXPECT_EQ(stage_of(members[0], "step").total_ns, MS(1));
    EXPECT_EQ(stage_of(members[1], "step").calls, 0);
    EXPECT_EQ(sum_of_samples(timer, "dropped_total", "incomplete"), 1);
}

TEST(a_use_is_the_requests_own_thread_though_an_earlier_use_still_waits_for_the_device) {
    stagetimer *request = stagetimer_request(device_timer(STAGETIMER_EVENTS), NULL);
    for (int i = 0; i < 2; i++) {
        STAGETIMER_USE(request);
        launch("decode", MS(10));
    }
    stagetimer_finish(request, STAGETIMER_SUCCEEDED);
    EXPECT_EQ(stage_of(request, "decode").flags, STAGETIMER_DEVICE_TIMED);
}
