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
