/* Several pipelines in one process, and one pipeline whose settings change under a batch. */
#include "listings.h"

TEST(a_name_may_be_a_count_in_one_pipeline_and_a_gauge_in_another) {
    stagetimer *timers[] = {fake_clock_timer(), fake_clock_timer()};
    for (int i = 0; i < 4; i++) {
        STAGETIMER_FORWARD(timers[i % 2]);
        (i % 2 ? stagetimer_gauge : stagetimer_count)("bytes", 7);
        (i % 2 ? stagetimer_gauge : stagetimer_count)("bytes", 5);
    }
    EXPECT_EQ(stagetimer_value(timers[0], "forward", "bytes"), 12);
    EXPECT_EQ(stagetimer_value(timers[1], "forward", "bytes"), 7);
    EXPECT_EQ(warnings(), 0);
}

static const char *whole_page(void) {
    const size_t size = stagetimer_format_prometheus_all(NULL, 0) + 1;
    char *page = malloc(size);
    stagetimer_format_prometheus_all(page, size);
    return test_keep(page);
}

TEST(a_destroyed_pipeline_leaves_the_page_of_metrics_though_a_request_of_it_is_held) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *request = stagetimer_request(timer, NULL);
    EXPECT_HAS(whole_page(), "stagetimer_open_requests{pipeline=\"Pipeline\"} 1\n");
    stagetimer_destroy(timer);
    EXPECT_STR(whole_page(), "");
    stagetimer_destroy(request);
}

TEST(a_second_pipeline_of_one_name_keeps_its_own_counters_when_the_first_is_destroyed) {
    static const char second[] = "pipeline_copy=\"2\",stage=\"forward\",name=\"tokens\"} 5\n";
    stagetimer *timers[] = {fake_clock_timer(), fake_clock_timer()};
    for (int i = 0; i < 2; i++) {
        STAGETIMER_FORWARD(timers[i]);
        stagetimer_count("tokens", i ? 5 : 3);
    }
    EXPECT_HAS(whole_page(), "{pipeline=\"Pipeline\",stage=\"forward\",name=\"tokens\"} 3\n");
    EXPECT_HAS(whole_page(), second);
    stagetimer_destroy(timers[0]);
    EXPECT_HAS(whole_page(), second);
}

TEST(a_batch_is_timed_in_the_most_exact_way_that_any_member_is_whichever_comes_first) {
    stagetimer *timer = device_timer(STAGETIMER_HOST);
    stagetimer *members[3] = {stagetimer_request(timer, NULL)};
    stagetimer_set_timing(timer, STAGETIMER_SYNC);
    members[1] = stagetimer_request(timer, NULL);
    members[2] = members[0];
    stagetimer_set_timing(timer, STAGETIMER_HOST);
    for (int first = 0; first < 2; first++) {
        STAGETIMER_USE_BATCH(members + first, 2);
        launch("decode", MS(20));
    }
    EXPECT_EQ(stage_of(members[1], "decode").total_ns, MS(40));
}
