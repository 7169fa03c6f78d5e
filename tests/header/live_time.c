/* stagetimer_stage_seconds_total while calls are still open. */
#include "listings.h"
#ifndef _WIN32
#include <sys/wait.h>
#endif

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

TEST(a_member_shares_its_batchs_seconds_only_until_it_finishes) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[] = {stagetimer_request(timer, NULL), stagetimer_request(timer, NULL)};
    stagetimer_set_label(members[0], "model", "short");
    stagetimer_set_label(members[1], "model", "long");
    {
        STAGETIMER_USE_BATCH(members, 2);
        stagetimer_span transfer = stagetimer_begin(stagetimer_current(), "transfer");
        STAGETIMER_SCOPE("decode");
        advance(MS(2000));
        stagetimer_finish(members[0], STAGETIMER_SUCCEEDED);
        advance(MS(18000));
        stagetimer_end(&transfer);
    }
    EXPECT_DOUBLE(seconds_in(timer, "transfer,model=short"), 1);
    EXPECT_DOUBLE(seconds_in(timer, "decode,model=short"), 1);
    EXPECT_DOUBLE(seconds_in(timer, "decode,model=long"), 19);
}

TEST(a_client_that_has_hung_up_waits_no_longer_in_its_queue) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *request = stagetimer_request(timer, NULL);
    stagetimer_span waiting = stagetimer_begin(request, "queue");
    advance(MS(1000));
    EXPECT_DOUBLE(seconds_in(timer, "queue"), 1);
    advance(MS(1000));
    stagetimer_finish(request, STAGETIMER_CANCELLED);
    advance(MS(60000));
    EXPECT_DOUBLE(seconds_in(timer, "queue"), 2);
    stagetimer_end(&waiting);
    EXPECT_DOUBLE(seconds_in(timer, "queue"), 2);
    EXPECT_STR(tree_of(stagetimer_totals(timer)), "forward 1x 2000/2000\nqueue 1x 2000/2000\n");
}

TEST(a_scraped_call_that_is_given_up_takes_no_seconds_from_the_next) {
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_USE(stagetimer_totals(timer));
    stagetimer_scope lost = stagetimer_push("decode");
    advance(MS(10000));
    EXPECT_DOUBLE(seconds_in(timer, "decode"), 10);
    on_thread(pop_scope, &lost);
    stagetimer_reset(timer);
    stage("decode", MS(3000));
    EXPECT_DOUBLE(seconds_in(timer, "decode"), 3);
}

static void scrape_a_slow_write(void *timer, const char *path) {
    (void)path;
    advance(MS(5000));
    EXPECT_DOUBLE(seconds_in(timer, "decode"), 1);
}

TEST(the_librarys_own_writing_is_no_part_of_an_open_calls_seconds) {
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, (stagetimer_profile_desc){.on_file = scrape_a_slow_write, .user = timer});
    STAGETIMER_FORWARD(timer);
    STAGETIMER_SCOPE("decode");
    advance(MS(1000));
    stagetimer_profile_stop(timer);
    advance(MS(1000));
    EXPECT_DOUBLE(seconds_in(timer, "forward"), 2);
    EXPECT_HAS(logged(), ".trace.json");
}

TEST(a_call_has_no_seconds_from_before_the_device_was_last_seen_not_to_have_begun_it) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    STAGETIMER_USE(stagetimer_request(timer, NULL));
    enqueue(MS(5000));
    launch("decode", MS(2000));
    advance(MS(4750));
    EXPECT_DOUBLE(seconds_in(timer, "decode"), 0);
    advance(MS(750));
    EXPECT_DOUBLE(seconds_in(timer, "decode"), 0.75);
    advance(MS(9000));
    EXPECT_DOUBLE(seconds_in(timer, "decode"), 2);
}

#ifndef _WIN32
/* The library calls no hook during a fork, so it then knows the moment only by its own clock. */
TEST(a_child_that_takes_over_an_open_request_exports_none_of_its_parents_seconds) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *request = stagetimer_request(timer, NULL);
    int status = 0;
    stagetimer_begin(stagetimer_totals(timer), "startup");
    advance(MS(5000));
    fflush(NULL);
    if (!fork()) {
        stage_for(request, "decode", MS(1000));
        if (!clock_is_a_hook()) {
            EXPECT_DOUBLE(seconds_in(timer, "forward"), 1);
        }
        EXPECT_DOUBLE(seconds_in(timer, "startup"), 0);
        _exit(0);
    }
    EXPECT(wait(&status) > 0 && status == 0);
}
#endif

TEST(a_slow_calls_seconds_count_once_while_a_faster_stream_answers_for_later_calls_of_its_stage) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    STAGETIMER_USE(stagetimer_request(timer, NULL));
    launch("copy", MS(10000));
    for (int second = 0; second < 9; second++) {
        queue.idle_at = fake_now(NULL); /* so the markers from here on are another stream's */
        for (int i = 0; i < 40; i++) {
            launch("copy", MS(1));
        }
        advance(MS(1000));
        EXPECT(seconds_in(timer, "copy") < second + 1.5);
    }
    advance(MS(2000));
    EXPECT_DOUBLE(seconds_in(timer, "copy"), 10.36);
}
