/* Requests and their bindings are reused, and nothing of one use shows in the next. */
#include "listings.h"

/* Ends a request, and has its pipeline let go of it, so that the next request gets its memory. */
static void give_back(stagetimer *timer, stagetimer *request) {
    stagetimer_destroy(request);
    stagetimer_reset(timer);
}

TEST(a_request_has_neither_the_id_nor_the_labels_of_an_earlier_one) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *earlier = stagetimer_request(timer, "named");
    stagetimer_set_label(earlier, "model", "a");
    give_back(timer, earlier);
    STAGETIMER_FORWARD(timer);
    stagetimer_count("tokens", 1);
    EXPECT_STR(samples_of(timer, "count_total"), "{stage=forward,name=tokens} 1\n");
    EXPECT_HAS(printed(stagetimer_print_open, timer), "request 2: open");
}

TEST(a_requests_latency_is_not_rounded_up_to_the_stages_of_an_earlier_one) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *earlier = stagetimer_request(timer, NULL);
    stage_for(earlier, "decode", MS(1000));
    give_back(timer, earlier);
    stagetimer *request = stagetimer_request(timer, NULL);
    advance(MS(999));
    stagetimer_finish(request, STAGETIMER_SUCCEEDED);
    EXPECT_STR(tree_of(request), "forward 1x 999/999\n");
}

static void run_stage_named_forward(void *request) {
    const stagetimer_scope use = request ? stagetimer_push_use((stagetimer *const[]){request}, 1) : 0;
    stage("forward", MS(1));
    stagetimer_pop(use);
}

TEST(a_stage_named_forward_is_renamed_in_a_request_also_after_one_outside_any_request) {
    const stagetimer_desc desc = fake_desc();
    stagetimer_configure(stagetimer_default(), &desc);
    on_thread(run_stage_named_forward, NULL);
    stagetimer *request = stagetimer_request(stagetimer_default(), NULL);
    on_thread(run_stage_named_forward, request);
    EXPECT_EQ(stage_of(request, "forward (inner)").total_ns, MS(1));
}

TEST(a_clock_that_steps_back_in_a_scope_that_has_run_before_counts_as_no_time) {
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_FORWARD(timer);
    stage("decode", MS(5));
    {
        STAGETIMER_SCOPE("decode");
        step_back(MS(1));
    }
    EXPECT_EQ(stage_of(timer, "decode").total_ns, MS(5));
    EXPECT_EQ(stage_of(timer, "decode").max_ns, MS(5));
}

TEST(a_replaced_clock_that_stepped_back_in_one_request_shifts_no_moment_of_the_next) {
    stagetimer *timer = stagetimer_create(&(stagetimer_desc){.now_ns = fake_now, .log = capture_log});
    {
        STAGETIMER_FORWARD(timer);
        step_back(MS(100));
    }
    stagetimer *request = stagetimer_request(timer, NULL);
    advance(MS(1));
    stage_for(request, "decode", MS(2));
    EXPECT_HAS(moments_of(request), "decode 1..3\n");
}
