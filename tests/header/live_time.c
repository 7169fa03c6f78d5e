/* stagetimer_stage_seconds_total while calls are still open. */
#include "listings.h"

static double seconds_in(stagetimer *timer, const char *labels) {
    return sum_of_samples(timer, "stage_seconds_total", labels);
}

TEST(a_long_calls_seconds_rise_while_it_runs_and_its_end_adds_only_the_rest) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("decode");
        for (int minute = 1; minute <= 3; minute++) {
            advance(MS(60000));
            EXPECT_DOUBLE(seconds_in(timer, "decode"), 60 * minute);
            EXPECT_DOUBLE(seconds_in(timer, "forward"), 60 * minute);
        }
        EXPECT_EQ(sum_of_samples(timer, "stage_calls_total", ""), 0);
        advance(MS(500));
    }
    EXPECT_DOUBLE(seconds_in(timer, "decode"), 180.5);
    EXPECT_DOUBLE(stagetimer_seconds(timer, "decode"), 180.5);
}

TEST(an_open_calls_time_stays_under_the_labels_that_it_had_at_each_scrape) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[] = {stagetimer_request(timer, NULL), stagetimer_request(timer, NULL)};
    stagetimer_set_label(members[0], "model", "a");
    {
        STAGETIMER_USE_BATCH(members, 2);
        STAGETIMER_SCOPE("decode");
        advance(MS(2000));
        EXPECT_DOUBLE(seconds_in(timer, "decode,model=a"), 1);
        stagetimer_set_label(members[0], "model", "b");
        advance(MS(6000));
    }
    EXPECT_DOUBLE(seconds_in(timer, "decode,model=a"), 1);
    EXPECT_DOUBLE(seconds_in(timer, "decode,model=b"), 3);
    EXPECT_DOUBLE(seconds_in(timer, "decode"), 8);
}

TEST(open_spans_and_explicit_requests_have_their_seconds_so_far_and_in_the_end_once) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *request = stagetimer_request(timer, NULL);
    stagetimer_set_label(request, "model", "a");
    stagetimer_span spans[] = {stagetimer_begin(request, "queue"),
                               stagetimer_begin(stagetimer_totals(timer), "load")};
    advance(MS(2000));
    EXPECT_STR(samples_of(timer, "stage_seconds_total"),
               "{stage=forward,model=a} 2\n{stage=queue,model=a} 2\n{stage=load} 2\n");
    advance(MS(1000));
    stagetimer_end(&spans[0]);
    stagetimer_end(&spans[1]);
    stagetimer_finish(request, STAGETIMER_SUCCEEDED);
    advance(MS(1000));
    EXPECT_STR(samples_of(timer, "stage_seconds_total"),
               "{stage=forward,model=a} 3\n{stage=queue,model=a} 3\n{stage=load} 3\n");
}

TEST(under_events_a_calls_seconds_rise_while_the_device_is_in_it_whether_or_not_the_host_is) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    STAGETIMER_USE(stagetimer_request(timer, NULL));
    launch("diffuse", MS(4000));
    STAGETIMER_SCOPE("decode");
    enqueue(MS(4000));
    advance(MS(1000));
    EXPECT_DOUBLE(seconds_in(timer, "diffuse"), 1);
    EXPECT_DOUBLE(seconds_in(timer, "decode"), 0);
    advance(MS(5000));
    EXPECT_DOUBLE(seconds_in(timer, "diffuse"), 4);
    EXPECT_DOUBLE(seconds_in(timer, "decode"), 2);
    EXPECT_EQ(queue.waits, 0);
}

TEST(a_call_whose_end_the_device_cannot_be_asked_about_gets_no_more_seconds) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    STAGETIMER_USE(stagetimer_request(timer, NULL));
    launch("diffuse", MS(2000));
    advance(MS(1000));
    EXPECT_DOUBLE(seconds_in(timer, "diffuse"), 1);
    STAGETIMER_SUSPEND_DEVICE();
    advance(MS(9000));
    EXPECT_DOUBLE(seconds_in(timer, "diffuse"), 1);
}
