/* The metrics of requests that are still open: counters, and what runs now. */
#include "listings.h"

static void make_token(stagetimer *const *members, size_t count, uint64_t ns) {
    STAGETIMER_USE_BATCH(members, count);
    STAGETIMER_SCOPE("decode");
    stagetimer_count("tokens", 1);
    advance(ns);
}

TEST(the_count_of_tokens_rises_with_every_step_of_open_streams_and_their_finish_adds_nothing) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[8];
    for (int i = 0; i < 8; i++) {
        members[i] = stagetimer_request(timer, NULL);
    }
    for (int step = 1; step <= 3; step++) {
        make_token(members, 8, MS(20));
        EXPECT_EQ(sum_of_samples(timer, "count_total", "tokens"), 8 * step);
    }
    for (int i = 0; i < 8; i++) {
        stagetimer_finish(members[i], (stagetimer_outcome)(i % 3));
    }
    EXPECT_STR(samples_of(timer, "count_total"), "{stage=decode,name=tokens} 24\n");
    EXPECT_STR(samples_of(timer, "stage_calls_total"), "{stage=decode} 3\n{stage=forward} 8\n");
    EXPECT_STR(samples_of(timer, "stage_seconds_total"), "{stage=decode} 0.06\n{stage=forward} 0.48\n");
}

static void expect_five_tokens(void *timer) {
    EXPECT_STR(samples_of(timer, "count_total"), "{stage=decode,name=tokens} 5\n");
    EXPECT_STR(samples_of(timer, "stage_calls_total"), "{stage=step} 5\n");
}

TEST(another_threads_scrape_sees_what_a_loop_has_done_so_far) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("decode");
        for (int i = 0; i < 5; i++) {
            STAGETIMER_STEP(i);
            stagetimer_count("tokens", 1);
        }
        on_thread(expect_five_tokens, timer);
        stagetimer_count("tokens", 123456789);
    }
    EXPECT_STR(samples_of(timer, "count_total"), "{stage=decode,name=tokens} 123456794\n");
    EXPECT_EQ(stagetimer_value(timer, "decode", "tokens"), 123456794);
}

TEST(a_batchs_time_is_split_evenly_among_its_members_labels_and_adds_up_exactly) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[] = {labelled(timer, "a"), labelled(timer, "b"), labelled(timer, "a")};
    make_token(members, 3, 1000000001);
    EXPECT_HAS(samples_of(timer, "stage_seconds_total"),
               "{stage=decode,model=a} 0.666666667\n{stage=decode,model=b} 0.333333334\n");
    EXPECT_STR(samples_of(timer, "count_total"),
               "{stage=decode,name=tokens,model=a} 2\n{stage=decode,name=tokens,model=b} 1\n");
    EXPECT_STR(samples_of(timer, "stage_calls_total"), "{stage=decode} 1\n{stage=forward} 0\n");
}

TEST(work_that_was_scraped_stays_under_the_labels_that_it_had_then) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        stagetimer_count("tokens", 1);
        EXPECT_STR(samples_of(timer, "count_total"), "{stage=forward,name=tokens} 1\n");
        stagetimer_set_label(stagetimer_current(), "model", "a");
        stagetimer_count("tokens", 2);
    }
    EXPECT_STR(samples_of(timer, "count_total"),
               "{stage=forward,name=tokens} 1\n{stage=forward,name=tokens,model=a} 2\n");
}

TEST(a_negative_count_never_makes_a_counter_fall) {
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_FORWARD(timer);
    stagetimer_count("tokens", 5);
    EXPECT_EQ(sum_of_samples(timer, "count_total", "tokens"), 5);
    stagetimer_count("tokens", -2);
    EXPECT_EQ(sum_of_samples(timer, "count_total", "tokens"), 5);
    EXPECT_EQ(stagetimer_value(timer, "forward", "tokens"), 3);
    stagetimer_count("tokens", 4);
    EXPECT_EQ(sum_of_samples(timer, "count_total", "tokens"), 7);
}

static void reject_drafts(void *request) {
    STAGETIMER_USE(request);
    STAGETIMER_SCOPE("decode");
    STAGETIMER_OP("verify");
    stagetimer_count("tokens", -3);
}

TEST(a_count_that_another_scope_and_thread_take_back_is_exported_as_what_is_left) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *request = stagetimer_request(timer, NULL);
    for (int round = 1; round <= 3; round++) {
        {
            STAGETIMER_USE(request);
            STAGETIMER_SCOPE("decode");
            stagetimer_count("tokens", 4);
        }
        on_thread(reject_drafts, request);
        EXPECT_EQ(sum_of_samples(timer, "count_total", "tokens"), round);
    }
    stagetimer_reset(timer);
    on_thread(reject_drafts, request);
    EXPECT_STR(samples_of(timer, "count_total"), "{stage=decode,name=tokens} 0\n");
}

TEST(a_count_in_a_batch_inside_its_members_stage_is_exported_under_that_stage) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *request = stagetimer_request(timer, NULL);
    STAGETIMER_USE(request);
    STAGETIMER_SCOPE("decode");
    STAGETIMER_USE_BATCH(&request, 1);
    STAGETIMER_STEP(0);
    stagetimer_count("tokens", 20);
    EXPECT_STR(samples_of(timer, "count_total"), "{stage=decode,name=tokens} 20\n");
}

TEST(the_shortest_call_of_a_batch_with_two_labels_survives_a_reading_during_its_next_call) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[] = {labelled(timer, "a"), labelled(timer, "b")};
    STAGETIMER_USE_BATCH(members, 2);
    stage("decode", MS(10));
    STAGETIMER_SCOPE("decode");
    advance(MS(4));
    EXPECT_EQ(stage_of(stagetimer_totals(timer), "decode").min_ns, MS(10));
}

TEST(members_that_finish_inside_a_batchs_stage_keep_their_part_of_its_seconds_and_take_no_later_count) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[] = {labelled(timer, "a"), labelled(timer, "b")};
    {
        STAGETIMER_USE_BATCH(members, 2);
        STAGETIMER_SCOPE("decode");
        advance(MS(100));
        for (int i = 0; i < 2; i++) {
            stagetimer_count("tokens", 1);
            stagetimer_finish(members[i], STAGETIMER_SUCCEEDED);
        }
        stagetimer_count("tokens", 1);
    }
    EXPECT_STR(samples_of(timer, "count_total"),
               "{stage=decode,name=tokens,model=a} 1\n{stage=decode,name=tokens,model=b} 2\n");
    EXPECT_DOUBLE(sum_of_samples(timer, "stage_seconds_total", "decode,model=a"), 0.05);
    EXPECT_DOUBLE(sum_of_samples(timer, "stage_seconds_total", "decode,model=b"), 0.05);
}

TEST(a_stage_inside_itself_has_its_seconds_once_in_the_metrics) {
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_FORWARD(timer);
    {
        STAGETIMER_SCOPE("descend");
        stage("descend", MS(2));
    }
    EXPECT_STR(samples_of(timer, "stage_seconds_total"), "{stage=descend} 0.002\n{stage=forward} 0.002\n");
    EXPECT_STR(samples_of(timer, "stage_calls_total"), "{stage=descend} 2\n{stage=forward} 0\n");
}

TEST(requests_in_a_stage_or_span_count_once_each_and_fall_to_zero) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *requests[7];
    stagetimer_span waits[7];
    for (int i = 0; i < 7; i++) {
        requests[i] = stagetimer_request(timer, NULL);
        waits[i] = stagetimer_begin(requests[i], "queue");
    }
    stagetimer_end(&waits[0]);
    stagetimer_end(&waits[1]);
    {
        STAGETIMER_USE_BATCH(requests, 2);
        STAGETIMER_SCOPE("decode");
        STAGETIMER_SCOPE("decode");
        STAGETIMER_OP("matmul");
        EXPECT_STR(samples_of(timer, "requests_in_stage"), "{stage=queue} 5\n{stage=decode} 2\n");
        stagetimer_finish(requests[0], STAGETIMER_SUCCEEDED);
        stagetimer_finish(requests[6], STAGETIMER_CANCELLED);
        EXPECT_STR(samples_of(timer, "requests_in_stage"), "{stage=queue} 4\n{stage=decode} 1\n");
    }
    for (int i = 0; i < 7; i++) {
        stagetimer_end(&waits[i]);
    }
    EXPECT_STR(samples_of(timer, "requests_in_stage"), "{stage=queue} 0\n{stage=decode} 0\n");
}

static void set_level_to_six(void *timer) {
    STAGETIMER_USE(stagetimer_totals(timer));
    stagetimer_gauge("blocks", 6);
}

TEST(a_gauges_level_is_the_latest_from_any_request_stage_or_thread) {
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_FORWARD(timer);
    stagetimer_gauge("blocks", 9);
    stagetimer_gauge("blocks", 4);
    EXPECT_STR(samples_of(timer, "level"), "{name=blocks} 4\n");
    advance(MS(1));
    on_thread(set_level_to_six, timer);
    EXPECT_STR(samples_of(timer, "level"), "{name=blocks} 6\n");
    advance(MS(1));
    stagetimer_gauge("blocks", 2);
    EXPECT_STR(samples_of(timer, "level"), "{name=blocks} 2\n");
    EXPECT_EQ(stagetimer_value(timer, "forward", "blocks"), 9);
}

TEST(a_gauges_level_is_the_latest_also_if_an_earlier_one_is_handed_in_later) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *requests[] = {stagetimer_request(timer, NULL), stagetimer_request(timer, NULL)};
    {
        STAGETIMER_USE(requests[0]);
        stagetimer_gauge("blocks", 9);
        advance(MS(1));
        STAGETIMER_USE(requests[1]);
        stagetimer_gauge("blocks", 4);
    }
    EXPECT_STR(samples_of(timer, "level"), "{name=blocks} 4\n");
}

TEST(a_mark_reaches_its_histogram_whatever_the_outcome) {
    stagetimer *timer = fake_clock_timer();
    for (int outcome = 0; outcome < 3; outcome++) {
        STAGETIMER_FORWARD(timer);
        advance(MS(10));
        stagetimer_mark("first_token");
        stagetimer_set_outcome(stagetimer_current(), (stagetimer_outcome)outcome);
    }
    EXPECT_STR(samples_of(timer, "mark_seconds_sum"), "{name=first_token} 0.030000000\n");
}

TEST(a_request_of_an_hour_falls_into_a_bucket_with_a_finite_bound) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        advance(MS(3600 * 1000));
    }
    EXPECT(sum_of_samples(timer, "request_duration_seconds_bucket", "le=") >= 2);
}

TEST(counts_of_more_stages_and_labels_than_the_metrics_tell_apart_still_add_up) {
    stagetimer *timer = fake_clock_timer();
    for (int i = 0; i < 600; i++) {
        char tenant[16];
        snprintf(tenant, sizeof tenant, "%d", i % 200);
        STAGETIMER_FORWARD(timer);
        stagetimer_set_label(stagetimer_current(), "tenant", tenant);
        stagetimer_set_outcome(stagetimer_current(), STAGETIMER_CANCELLED);
        STAGETIMER_SCOPEF("layer %d", i);
        stagetimer_count("tokens", 1);
    }
    EXPECT_EQ(sum_of_samples(timer, "count_total", "tokens"), 600);
    EXPECT_HAS(samples_of(timer, "count_total"), "{stage=(other),name=tokens,tenant=(other)}");
}

TEST(labels_of_failed_requests_leave_room_for_those_of_real_ones_which_may_be_long) {
    stagetimer *timer = fake_clock_timer();
    char model[256];
    for (int i = 0; i < 102; i++) {
        snprintf(model, sizeof model, "%0255d", i);
        stagetimer *request = labelled(timer, model);
        stagetimer_finish(request, i < 100 ? STAGETIMER_FAILED : STAGETIMER_SUCCEEDED);
        stagetimer_destroy(request);
    }
    EXPECT_EQ(sum_of_samples(timer, "requests_total", model), 1);
    EXPECT_EQ(sum_of_samples(timer, "requests_total", "(other)"), 36);
}

TEST(a_stream_whose_labels_found_no_room_at_first_gets_its_own_series_once_it_has_succeeded) {
    stagetimer *timer = fake_clock_timer();
    for (int i = 0; i < 64; i++) {
        char model[16];
        snprintf(model, sizeof model, "typo %d", i);
        stagetimer_destroy(labelled(timer, model));
    }
    for (int i = 0; i < 2; i++) {
        stagetimer *request = labelled(timer, "real");
        make_token(&request, 1, MS(1));
        stagetimer_finish(request, STAGETIMER_SUCCEEDED);
    }
    EXPECT_STR(samples_of(timer, "count_total"),
               "{stage=decode,name=tokens,model=(other)} 1\n{stage=decode,name=tokens,model=real} 1\n");
}

TEST(a_scrape_does_not_count_the_stages_that_found_no_room_again) {
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_USE(stagetimer_totals(timer));
    for (int i = 0; i < 520; i++) {
        STAGETIMER_SCOPEF("layer %d", i);
    }
    EXPECT_EQ(sum_of_samples(timer, "dropped_total", "summary"), 1);
    EXPECT_EQ(sum_of_samples(timer, "dropped_total", "summary"), 1);
}

TEST(a_stage_whose_batches_had_different_sizes_says_that_it_shows_the_largest) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[] = {labelled(timer, "a"), labelled(timer, "b"), labelled(timer, "c")};
    step_for(members, 3, 0, MS(20));
    step_for(members, 3, 1, MS(20));
    step_for(members, 2, 2, MS(20));
    EXPECT_HAS(printed(stagetimer_print, members[0]), "batch of up to 3\n");
    EXPECT_HAS(printed(stagetimer_print, members[2]), "batch of 3\n");
}

TEST(a_request_that_lacks_some_device_time_has_no_rates) {
    stagetimer *timer = device_timer(STAGETIMER_SYNC);
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SUSPEND_DEVICE();
        STAGETIMER_SCOPE("decode");
        enqueue(MS(2000));
        advance(MS(1));
        stagetimer_count("tokens", 100);
    }
    EXPECT_HAS(printed(stagetimer_print, timer), "100 tokens\n");
    EXPECT(!strstr(formatted(stagetimer_format_perf_dump, timer), "rates"));
}
