/* Batches: who is a member, how they are timed, and what each member gets. */
#include "support.h"

TEST(a_batch_among_a_batchs_members_stands_for_its_own) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *requests[] = {stagetimer_request(timer, NULL), stagetimer_request(timer, NULL)};
    {
        STAGETIMER_USE_BATCH(requests, 1);
        stagetimer *const both[] = {stagetimer_current(), requests[1]};
        STAGETIMER_USE_BATCH(both, 2);
        stage("work", MS(1));
    }
    for (int i = 0; i < 2; i++) {
        EXPECT_EQ(stage_of(requests[i], "work").batch_size, 2);
        stagetimer_destroy(requests[i]);
    }
}

TEST(per_member_work_inside_a_batch_is_a_child_on_the_same_thread) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *requests[] = {stagetimer_request(timer, NULL), stagetimer_request(timer, NULL)};
    {
        STAGETIMER_USE_BATCH(requests, 2);
        STAGETIMER_SCOPE("decode");
        advance(MS(10));
        STAGETIMER_USE(requests[0]);
        stage("sample", MS(5));
        stage("decode", MS(30));
    }
    stagetimer_finish(requests[0], STAGETIMER_SUCCEEDED);
    EXPECT_EQ(stage_of(requests[0], "decode").total_ns, MS(45));
    EXPECT_EQ(stage_of(requests[0], "decode").self_ns, MS(40));
    EXPECT_EQ(stage_of(requests[0], "sample").flags + stage_of(requests[0], "forward").self_ns, 0);
    EXPECT_EQ(stage_of(requests[1], "sample").calls, 0);
    stagetimer_destroy(requests[0]);
    stagetimer_destroy(requests[1]);
}

TEST(a_batch_is_timed_as_its_members_started) {
    stagetimer *timer = device_timer(STAGETIMER_SYNC);
    stagetimer *request = stagetimer_request(timer, NULL);
    stagetimer_set_timing(timer, STAGETIMER_EVENTS);
    {
        STAGETIMER_USE_BATCH(&request, 1);
        launch("diffuse", MS(50));
    }
    EXPECT_EQ(stage_of(request, "diffuse").total_ns, MS(50));
    stagetimer_destroy(request);
}

static void finish(void *request) {
    stagetimer_finish(request, STAGETIMER_SUCCEEDED);
}

TEST(members_that_another_thread_finishes_inside_the_batch_are_in_the_percentiles) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    stagetimer *members[5];
    for (int i = 0; i < 5; i++) {
        members[i] = stagetimer_request(timer, NULL);
    }
    {
        STAGETIMER_USE_BATCH(members, 5);
        for (int i = 0; i < 10; i++) {
            {
                STAGETIMER_STEP(i);
                enqueue(MS(2));
            }
            if (i % 2) {
                on_thread(finish, members[i / 2]);
                EXPECT_EQ(us_of(members[i / 2], "step"), (i + 1) * 2000);
            }
        }
    }
    EXPECT_EQ(summary_of(timer, "step").requests, 5);
    EXPECT_EQ(summary_of(timer, "step").mean_ns, MS(12));
    for (int i = 0; i < 5; i++) {
        EXPECT_LACKS(printed(stagetimer_print, members[i]), "missing");
        stagetimer_destroy(members[i]);
    }
    stagetimer_destroy(timer);
}

TEST(work_for_one_member_lowers_only_that_members_self_time) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[] = {stagetimer_request(timer, "a"), stagetimer_request(timer, "b")};
    {
        STAGETIMER_USE_BATCH(members, 2);
        STAGETIMER_SCOPE("decode");
        advance(MS(10));
        STAGETIMER_USE(members[0]);
        stage("grammar", MS(90));
    }
    EXPECT_EQ(stage_of(members[0], "decode").self_ns, MS(10));
    EXPECT_EQ(stage_of(members[1], "decode").self_ns, MS(100));
    EXPECT_EQ(stage_of(members[1], "decode").total_ns, MS(100));
    stagetimer_destroy(members[0]);
    stagetimer_destroy(members[1]);
    stagetimer_destroy(timer);
}

TEST(a_members_own_stage_inside_its_batchs_stage_does_not_lengthen_its_latency) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[] = {stagetimer_request(timer, NULL), stagetimer_request(timer, NULL)};
    {
        STAGETIMER_USE_BATCH(members, 2);
        STAGETIMER_SCOPE("decode");
        advance(MS(997));
        STAGETIMER_USE(members[0]);
        stage("sample", MS(3));
    }
    stagetimer_finish(members[0], STAGETIMER_SUCCEEDED);
    EXPECT_EQ(stage_of(members[0], "forward").total_ns, MS(1000));
}
