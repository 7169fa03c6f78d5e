/* Self times, while a scope that holds another FORWARD's or USE's work is still open. */
#include "listings.h"

static void schedule(stagetimer *request, uint64_t ns) {
    advance(MS(1));
    stage_for(request, "prefill", ns);
}

TEST(the_totals_self_time_loses_nothing_to_the_work_inside_a_call_that_is_still_open) {
    for (int timing = STAGETIMER_SYNC; timing <= STAGETIMER_EVENTS; timing++) {
        stagetimer *timer = device_timer((stagetimer_timing)timing);
        stagetimer *totals = stagetimer_totals(timer);
        stagetimer *request = stagetimer_request(timer, NULL);
        STAGETIMER_USE(totals);
        STAGETIMER_CALL("schedule", schedule(request, MS(20)));
        {
            STAGETIMER_SCOPE("schedule");
            schedule(request, MS(30));
            EXPECT_STR(tree_of(totals), "schedule 1x 21/1\n prefill 2x 50/50\n");
            schedule(request, MS(40));
        }
        EXPECT_STR(tree_of(totals), "schedule 2x 93/3\n prefill 3x 90/90\n");
    }
}

TEST(a_call_that_was_open_at_a_reset_has_its_whole_self_time_and_no_more) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *request = stagetimer_request(timer, NULL);
    STAGETIMER_USE(stagetimer_totals(timer));
    {
        STAGETIMER_SCOPE("schedule");
        schedule(request, MS(20));
        stagetimer_reset(timer);
    }
    EXPECT_STR(tree_of(stagetimer_totals(timer)), "schedule 1x 21/1\n");
}

static void decode_in_batch(stagetimer *const *members) {
    advance(MS(1));
    STAGETIMER_USE_BATCH(members, 2);
    stage("attention", MS(20));
}

TEST(an_open_requests_self_time_loses_nothing_to_a_batch_inside_a_call_that_is_still_open) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[] = {stagetimer_request(timer, NULL), stagetimer_request(timer, NULL)};
    STAGETIMER_USE(members[0]);
    STAGETIMER_CALL("decode", decode_in_batch(members));
    EXPECT_EQ(stage_of(members[0], "decode").self_ns, MS(1));
    STAGETIMER_SCOPE("decode");
    decode_in_batch(members);
    decode_in_batch(members);
    EXPECT_EQ(stage_of(members[0], "decode").self_ns, MS(1));
    stagetimer_finish(members[0], STAGETIMER_SUCCEEDED);
    EXPECT_EQ(stage_of(members[0], "decode").self_ns, MS(3));
}

TEST(work_inside_another_requests_stage_is_no_part_of_the_requests_own_stage_of_that_name) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *request = stagetimer_request(timer, NULL);
    {
        STAGETIMER_USE(request);
        stage("decode", MS(10));
        STAGETIMER_USE(stagetimer_request(timer, NULL));
        STAGETIMER_SCOPE("decode");
        stage_for(request, "sample", MS(30));
    }
    stagetimer_finish(request, STAGETIMER_SUCCEEDED);
    EXPECT_STR(tree_of(request), "forward 1x 40/0\n decode 1x 10/10\n sample 1x 30/30\n");
}

/* Runs "sample" for the request inside another request's stage, which has the same name. */
static void sample_inside_another(stagetimer *request, bool finishes) {
    STAGETIMER_USE(stagetimer_request(request, NULL));
    STAGETIMER_SCOPE("sample");
    advance(MS(5));
    STAGETIMER_USE(request);
    STAGETIMER_SCOPE("sample");
    stage("sort", MS(30));
    if (finishes) {
        stagetimer_finish(request, STAGETIMER_SUCCEEDED);
    }
}

TEST(another_requests_stages_between_two_of_the_requests_own_are_not_in_its_tree) {
    for (int finishes_inside = 0; finishes_inside < 2; finishes_inside++) {
        stagetimer *timer = fake_clock_timer();
        stagetimer *request = stagetimer_request(timer, NULL);
        {
            STAGETIMER_USE(request);
            STAGETIMER_SCOPE("decode");
            stage("sample", MS(10));
            sample_inside_another(request, finishes_inside);
        }
        stagetimer_finish(request, STAGETIMER_SUCCEEDED);
        EXPECT_STR(tree_of(request),
                   "forward 1x 45/0\n decode 1x 45/5\n  sample 2x 40/10\n   sort 1x 30/30\n");
        EXPECT_DOUBLE(sum_of_samples(timer, "stage_duration_seconds_sum", "sample"), 0.04);
    }
}

TEST(a_batch_in_a_task_that_runs_beside_a_stage_takes_nothing_off_that_stages_self_time) {
    stagetimer *request = stagetimer_request(fake_clock_timer(), NULL);
    STAGETIMER_USE(request);
    const stagetimer_scope gather = stagetimer_push("gather");
    stagetimer_task_switch(stagetimer_task_create_inside(gather));
    {
        STAGETIMER_USE_BATCH(&request, 1);
        stage("encode", MS(10));
    }
    stagetimer_task_destroy(stagetimer_task_switch(NULL));
    stagetimer_pop(gather);
    EXPECT_EQ(stage_of(request, "gather").self_ns, MS(10));
}

TEST(a_task_that_is_created_inside_a_stage_stays_under_it_with_another_requests_stage_around) {
    stagetimer *request = stagetimer_request(fake_clock_timer(), NULL);
    STAGETIMER_USE(request);
    STAGETIMER_SCOPE("decode");
    STAGETIMER_USE(stagetimer_request(request, NULL));
    STAGETIMER_SCOPE("schedule");
    STAGETIMER_USE(request);
    const stagetimer_scope gather = stagetimer_push("gather");
    stagetimer_task_switch(stagetimer_task_create_inside(gather));
    stage("encode", MS(10));
    stagetimer_task_destroy(stagetimer_task_switch(NULL));
    stagetimer_finish(request, STAGETIMER_SUCCEEDED);
    EXPECT_STR(tree_of(request), "forward 1x 10/0\n decode 1x 10/0\n  gather 1x 10/10\n   encode 1x 10/10\n");
}

TEST(an_op_that_the_device_answers_for_after_the_finish_stays_inside_its_stage) {
    stagetimer *timer = device_timer(STAGETIMER_SYNC);
    start_profile(timer, (stagetimer_profile_desc){0});
    stagetimer *request = stagetimer_request(timer, NULL);
    {
        STAGETIMER_USE(request);
        STAGETIMER_SCOPE("decode");
        STAGETIMER_OP("matmul");
        advance(MS(10));
    }
    {
        STAGETIMER_SUSPEND_DEVICE();
        stagetimer_finish(request, STAGETIMER_SUCCEEDED);
    }
    EXPECT_STR(tree_of(request), "forward 1x 10/0\n decode 1x 10/0\n  matmul 1x 10/10\n");
}
