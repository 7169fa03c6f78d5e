/* stagetimer_totals: all of a pipeline's work, read like one request. */
#include "listings.h"

static void serve(stagetimer *timer, uint64_t decode_ns, stagetimer_outcome outcome) {
    STAGETIMER_FORWARD(timer);
    stagetimer_set_outcome(stagetimer_current(), outcome);
    advance(MS(1));
    STAGETIMER_SCOPE("decode");
    STAGETIMER_OP("matmul");
    stagetimer_count("tokens", 10);
    advance(decode_ns);
}

static void serve_on_thread(void *timer) {
    serve(timer, MS(8), STAGETIMER_CANCELLED);
}

TEST(the_totals_have_the_requests_of_every_outcome_and_thread_and_of_no_other_pipeline) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *totals = stagetimer_totals(timer);
    EXPECT_STR(tree_of(totals), "");
    serve(timer, MS(2), STAGETIMER_SUCCEEDED);
    serve(timer, MS(4), STAGETIMER_FAILED);
    on_thread(serve_on_thread, timer);
    serve(fake_clock_timer(), MS(100), STAGETIMER_SUCCEEDED);
    EXPECT_STR(tree_of(totals), "forward 3x 17/3\n decode 3x 14/0\n  matmul 3x 14/14\n");
    EXPECT_EQ(stage_of(totals, "decode").min_ns, MS(2));
    EXPECT_EQ(stage_of(totals, "decode").max_ns, MS(8));
    EXPECT_DOUBLE(stagetimer_seconds(totals, "decode"), 0.014);
    EXPECT_EQ(stagetimer_value(totals, "decode", "tokens"), 30);
    EXPECT_EQ(stagetimer_value(totals, "forward", "tokens"), 30);
    EXPECT_STR(formatted(stagetimer_format_json, totals),
               "{\"Pipeline.forward\":0.017000,\"Pipeline.decode\":0.014000}");
    EXPECT_HAS(printed(stagetimer_print, totals), "Pipeline, totals");
    EXPECT_HAS(printed(stagetimer_print, totals), "30 tokens, 2143/s");
}

TEST(the_totals_have_an_open_requests_ended_scopes_once_however_often_they_are_read) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *totals = stagetimer_totals(timer);
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("decode");
        for (uint64_t calls = 1; calls <= 3; calls++) {
            stage("sample", MS(2));
            EXPECT_EQ(stage_of(totals, "sample").total_ns, calls * MS(2));
            EXPECT_EQ(stage_of(totals, "decode").calls, 0);
        }
    }
    EXPECT_STR(tree_of(totals), "forward 1x 6/0\n decode 1x 6/0\n  sample 3x 6/6\n");
    EXPECT_STR(tree_of(timer), tree_of(totals));
}

TEST(a_batchs_time_and_calls_count_once_in_the_totals_and_its_counts_for_each_member) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[256];
    for (int i = 0; i < 256; i++) {
        members[i] = stagetimer_request(timer, NULL);
        stagetimer_set_label(members[i], "tenant", i % 3 ? "a" : "b");
    }
    for (int i = 0; i < 2; i++) {
        STAGETIMER_USE_BATCH(members, 256);
        STAGETIMER_SCOPE("decode");
        stagetimer_count("tokens", 1);
        advance(MS(5));
        STAGETIMER_USE(stagetimer_totals(timer));
        stagetimer_count("batches", 1);
    }
    EXPECT_STR(tree_of(stagetimer_totals(timer)), "decode 2x 10/10\n");
    EXPECT_DOUBLE(stagetimer_seconds(stagetimer_totals(timer), "decode"), 0.010);
    EXPECT_EQ(stage_of(stagetimer_totals(timer), "decode").batch_size, 256);
    EXPECT_EQ(stagetimer_value(stagetimer_totals(timer), "decode", "tokens"), 512);
    EXPECT_EQ(stagetimer_value(stagetimer_totals(timer), "forward", "batches"), 2);
    EXPECT_EQ(stagetimer_value(members[0], "forward", "batches"), 0);
}

TEST(a_use_of_the_totals_charges_the_pipeline_and_no_request) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *totals = stagetimer_totals(timer);
    stage_for(totals, "load", MS(100));
    stagetimer_add(totals, "download", MS(50));
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("decode");
        advance(MS(1));
        stage_for(totals, "schedule", MS(2));
    }
    EXPECT_STR(tree_of(timer), "forward 1x 3/0\n decode 1x 3/3\n");
    EXPECT_STR(tree_of(totals), "forward 1x 3/0\n decode 1x 3/1\n  schedule 1x 2/2\nload 1x 100/100\n"
                                "download 1x 50/50\n");
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), 1);
    EXPECT_STR(tree_of(stagetimer_unattributed()), "");
    EXPECT_STR(logged(), "");
}

TEST(a_forward_under_a_use_of_the_totals_starts_a_request) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_USE(stagetimer_totals(timer));
        STAGETIMER_SCOPE("warm_up");
        advance(MS(4));
        serve(timer, MS(2), STAGETIMER_SUCCEEDED);
    }
    EXPECT_STR(tree_of(timer), "forward 1x 3/1\n decode 1x 2/0\n  matmul 1x 2/2\n");
    EXPECT_STR(tree_of(stagetimer_totals(timer)),
               "warm_up 1x 7/4\n forward 1x 3/1\n  decode 1x 2/0\n   matmul 1x 2/2\n");
}

TEST(an_explicit_request_and_a_forward_that_joins_it_are_one_forward_in_the_totals) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *request = stagetimer_request(timer, NULL);
    stagetimer_span waiting = stagetimer_begin(request, "queue");
    advance(MS(10));
    stagetimer_end(&waiting);
    serve(request, MS(2), STAGETIMER_SUCCEEDED);
    stagetimer_finish(request, STAGETIMER_SUCCEEDED);
    EXPECT_EQ(stage_of(stagetimer_totals(timer), "forward").calls, 1);
    EXPECT_EQ(stage_of(stagetimer_totals(timer), "forward").total_ns, MS(13));
    EXPECT_EQ(stage_of(stagetimer_totals(timer), "queue").total_ns, MS(10));
    EXPECT_EQ(stage_of(stagetimer_totals(timer), "decode").total_ns, MS(2));
}

TEST(a_reset_of_the_pipeline_or_of_its_totals_starts_them_again_and_leaves_an_open_request_whole) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *totals = stagetimer_totals(timer);
    for (int i = 0; i < 2; i++) {
        on_thread(serve_on_thread, timer);
        STAGETIMER_FORWARD(timer);
        stage("before", MS(1));
        stagetimer_count("tokens", 1);
        stagetimer_reset(i ? totals : timer);
        EXPECT_STR(tree_of(totals), "");
        stage("after", MS(2));
        EXPECT_EQ(stage_of(totals, "after").total_ns, MS(2));
        EXPECT_EQ(stagetimer_value(totals, "forward", "tokens"), 0);
        EXPECT_EQ(stage_of(stagetimer_current(), "before").total_ns, MS(1));
        EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_CANCELLED), 0);
    }
}

TEST(reading_the_totals_waits_for_the_device_under_event_timing) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    {
        STAGETIMER_USE(stagetimer_totals(timer));
        launch("load", MS(30));
    }
    EXPECT_EQ(stage_of(stagetimer_totals(timer), "load").device_ns, MS(30));
    EXPECT_DOUBLE(stagetimer_seconds(stagetimer_totals(timer), "load"), 0.030);
}

TEST(the_totals_are_borrowed_so_destroying_or_finishing_them_does_nothing) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *totals = stagetimer_totals(timer);
    stagetimer_finish(totals, STAGETIMER_FAILED);
    stagetimer_destroy(totals);
    stage_for(totals, "load", MS(1));
    EXPECT_STR(tree_of(totals), "load 1x 1/1\n");
    EXPECT(stagetimer_totals(totals) == totals);
    EXPECT(stagetimer_totals(NULL) == NULL);
    STAGETIMER_USE(totals);
    stagetimer_destroy(timer);
    stage("unload", MS(1));
}

TEST(the_totals_take_nothing_while_the_pipeline_is_off) {
    stagetimer *timer = fake_clock_timer();
    stagetimer_set_enabled(timer, false);
    stage_for(stagetimer_totals(timer), "load", MS(1));
    serve(timer, MS(2), STAGETIMER_SUCCEEDED);
    stagetimer_destroy(stagetimer_request(timer, NULL));
    stagetimer_set_enabled(timer, true);
    EXPECT_STR(tree_of(stagetimer_totals(timer)), "");
}

TEST(the_totals_say_that_time_is_missing_until_they_are_reset) {
    stagetimer *totals = stagetimer_totals(fake_clock_timer());
    const stagetimer_scope use = stagetimer_push_use(&totals, 1);
    const stagetimer_scope load = stagetimer_push("load");
    stagetimer_pop(use);
    stagetimer_pop(load);
    EXPECT_HAS(printed(stagetimer_print, totals), "missing");
    stagetimer_reset(totals);
    stage_for(totals, "load", MS(1));
    EXPECT_LACKS(printed(stagetimer_print, totals), "missing");
}

TEST(a_batchs_time_on_the_device_counts_once_whatever_its_members_labels) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    stagetimer *members[] = {stagetimer_request(timer, NULL), stagetimer_request(timer, NULL)};
    stagetimer_set_label(members[0], "model", "a");
    stagetimer_set_label(members[1], "model", "b");
    {
        STAGETIMER_USE_BATCH(members, 2);
        launch("decode", MS(30));
    }
    EXPECT_EQ(stage_of(stagetimer_totals(timer), "decode").device_ns, MS(30));
}

static void make_tokens(int count) {
    for (int i = 0; i < count; i++) {
        advance(MS(10));
        stagetimer_count("tokens", 1);
    }
}

static void stream(stagetimer *timer, int tokens) {
    STAGETIMER_FORWARD(timer);
    STAGETIMER_SCOPE("decode");
    make_tokens(tokens);
}

#define LIVE_NOTE "rates and shares use the time since the last reset, with that of open calls\n"

TEST(the_totals_rates_and_shares_include_the_time_of_a_call_that_is_still_open) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *totals = stagetimer_totals(timer);
    stream(timer, 200);
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("decode");
        make_tokens(1);
        EXPECT_HAS(printed(stagetimer_print, totals), "201 tokens, 100/s\n");
        EXPECT_LACKS(printed(stagetimer_print, totals), LIVE_NOTE); /* within 1% */
        make_tokens(799);
        EXPECT_HAS(printed(stagetimer_print, totals), "1000 tokens, 100/s\n" LIVE_NOTE);
        EXPECT_EQ(occurrences(printed(stagetimer_print, totals), "100.0%"), 2);
        EXPECT_HAS(formatted(stagetimer_format_perf_dump, totals), "\"tokens\":100}");
        EXPECT_DOUBLE(stagetimer_seconds(totals, "decode"), 2);
    }
    EXPECT_HAS(printed(stagetimer_print, totals), "1000 tokens, 100/s\n");
    EXPECT_LACKS(printed(stagetimer_print, totals), LIVE_NOTE);
}

TEST(the_totals_rates_and_the_metrics_leave_out_a_calls_time_from_before_the_reset) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *totals = stagetimer_totals(timer);
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("decode");
        make_tokens(30);
        stagetimer_reset(totals);
        make_tokens(10);
    }
    EXPECT_HAS(printed(stagetimer_print, totals), "10 tokens, 100/s\n" LIVE_NOTE);
    EXPECT_STR(samples_of(timer, "stage_seconds_total"), "{stage=decode} 0.1\n{stage=forward} 0.1\n");
}

TEST(the_totals_shares_include_the_time_of_forwards_that_joined_a_request_and_the_metrics_have_it_once) {
    stagetimer *timer = fake_clock_timer();
    stream(timer, 10);
    stream(stagetimer_request(timer, NULL), 30);
    EXPECT_EQ(occurrences(printed(stagetimer_print, stagetimer_totals(timer)), "100.0%"), 2);
    EXPECT_HAS(printed(stagetimer_print, stagetimer_totals(timer)), "40 tokens, 100/s\n");
    EXPECT_HAS(samples_of(timer, "stage_seconds_total"), "{stage=forward} 0.4\n");
}

TEST(a_stage_inside_an_open_call_of_itself_has_its_time_once_in_the_totals_rate) {
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_USE(stagetimer_totals(timer));
    STAGETIMER_SCOPE("decode");
    make_tokens(10);
    STAGETIMER_CALL("decode", make_tokens(10));
    EXPECT_HAS(printed(stagetimer_print, stagetimer_totals(timer)), "20 tokens, 100/s\n");
    EXPECT_HAS(formatted(stagetimer_format_perf_dump, stagetimer_totals(timer)), "\"tokens\":100}");
}

TEST(under_a_use_of_the_totals_the_pipelines_spans_and_added_times_go_to_the_totals) {
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_USE(stagetimer_totals(timer));
    stagetimer_add(timer, "download", MS(7));
    EXPECT_STR(tree_of(stagetimer_totals(timer)), "download 1x 7/7\n");
}

TEST(the_page_of_all_metrics_has_the_default_timer_once_its_totals_have_some_work) {
    static char page[1 << 16];
    stage_for(stagetimer_totals(stagetimer_default()), "load", MS(1));
    stagetimer_format_prometheus_all(page, sizeof page);
    EXPECT_HAS(page, "stage=\"load\"");
}

TEST(a_forward_that_joins_another_forward_costs_the_totals_no_rate_or_share) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        stream(timer, 10);
        stagetimer_count("images", 10);
    }
    EXPECT_HAS(printed(stagetimer_print, stagetimer_totals(timer)), "100.0%");
    EXPECT_HAS(printed(stagetimer_print, stagetimer_totals(timer)), "10 images, 100/s");
}

TEST(the_totals_rate_of_the_forward_includes_an_explicit_request_that_is_still_open) {
    stagetimer *timer = fake_clock_timer();
    for (int i = 0; i < 2; i++) {
        stagetimer *request = stagetimer_request(timer, NULL);
        STAGETIMER_USE(request);
        make_tokens(10);
        if (i) { /* the forward has no row until one has ended */
            EXPECT_HAS(formatted(stagetimer_format_perf_dump, stagetimer_totals(timer)), "\"tokens\":100}");
        }
        stagetimer_finish(request, STAGETIMER_SUCCEEDED);
        EXPECT_HAS(formatted(stagetimer_format_perf_dump, stagetimer_totals(timer)), "\"tokens\":100}");
    }
}

TEST(the_totals_have_no_rate_while_calls_wait_for_the_device) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    STAGETIMER_USE(stagetimer_totals(timer));
    for (int i = 0; i < 2; i++) {
        EXPECT_EQ(stagetimer_value(stagetimer_totals(timer), "decode", "tokens"), 10 * i);
        STAGETIMER_SCOPE("decode");
        stagetimer_count("tokens", 10);
        enqueue(MS(100));
    }
    STAGETIMER_SUSPEND_DEVICE();
    advance(MS(100));
    EXPECT_HAS(printed(stagetimer_print, stagetimer_totals(timer)), "20 tokens\n");
}
