/* Device time adds up, and where some is missing every report says so. */
#include "support.h"

static stagetimer_stage_summary summary_of(stagetimer *timer, const char *name) {
    stagetimer_stage_summary rows[8];
    const size_t count = stagetimer_summary(timer, rows, 8);
    for (size_t i = 0; i < count && i < 8; i++) {
        if (!strcmp(rows[i].name, name)) {
            return rows[i];
        }
    }
    return (stagetimer_stage_summary){0};
}

static int64_t us_of(stagetimer *timer, const char *name) {
    return (int64_t)(stagetimer_seconds(timer, name) * 1e6 + 0.5);
}

/* The copy's 1 ms on the device come after 99 ms of waiting for diffuse. */
static stagetimer *timer_after_a_copy_that_waits(void) {
    stagetimer_desc desc = fake_desc();
    desc.log_stages = true;
    desc.device = fake_device(true);
    stagetimer *timer = stagetimer_create(&desc);
    stagetimer_set_timing(timer, STAGETIMER_EVENTS);
    STAGETIMER_FORWARD(timer);
    stage("prepare", MS(25));
    launch("diffuse", MS(99));
    STAGETIMER_SCOPE("copy");
    enqueue(MS(1));
    desc.device.sync(NULL);
    return timer;
}

TEST(a_stage_that_only_waits_is_billed_the_time_between_its_markers_in_every_report) {
    stagetimer *timer = timer_after_a_copy_that_waits();
    EXPECT_EQ(us_of(timer, "prepare"), 25000);
    EXPECT_EQ(us_of(timer, "diffuse"), 99000);
    EXPECT_EQ(us_of(timer, "copy"), 1000);
    EXPECT_HAS(formatted(stagetimer_format_json, timer), "\"Pipeline.copy\":0.001000");
    EXPECT_HAS(formatted(stagetimer_format_perf_dump, timer), "\"name\":\"copy\",\"duration_ms\":1.000");
    EXPECT_HAS(logged(), "Pipeline.copy took 0.001000s");
    EXPECT_EQ(summary_of(timer, "copy").mean_ns, MS(1));
    EXPECT_HAS(formatted(stagetimer_format_prometheus, timer),
               "_sum{pipeline=\"Pipeline\",stage=\"copy\"} 0.001");
    EXPECT_HAS(strstr(printed(stagetimer_print, timer), "copy"), " 0.8%");
    stagetimer_destroy(timer);
}

TEST(by_events_forward_is_the_whole_latency_and_host_time_stays_readable) {
    stagetimer *timer = timer_after_a_copy_that_waits();
    EXPECT_EQ(us_of(timer, "forward"), 125000);
    EXPECT_EQ(summary_of(timer, "forward").mean_ns, MS(125));
    EXPECT_HAS(logged(), "Pipeline.forward took 0.125000s");
    EXPECT_EQ(stage_of(timer, "copy").total_ns, MS(100));
    EXPECT_EQ(stage_of(timer, "diffuse").total_ns, 0);
    stagetimer_destroy(timer);
}

TEST(a_slow_stream_never_holds_up_the_markers_of_another) {
    enum { BLOCKS = 8000, SLOW_STAGES = 40 };
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    stagetimer *video = stagetimer_request(timer, NULL);
    stagetimer *chat = stagetimer_request(timer, NULL);
    for (int i = 0; i < SLOW_STAGES; i++) {
        STAGETIMER_USE(video);
        launch("decode", MS(2000));
    }
    const uint64_t start = queue.idle_at = fake_now(NULL); /* from here on it is another stream */
    for (int i = 0; i < BLOCKS; i++) {
        STAGETIMER_USE(chat);
        launch("block", US(125));
        advance(US(125));
    }
    stagetimer_finish(chat, STAGETIMER_SUCCEEDED);
    EXPECT_EQ(fake_now(NULL) - start, MS(1000));
    EXPECT_EQ(us_of(chat, "block"), 1000000);
    EXPECT_EQ(summary_of(timer, "block").requests, 1);
    stagetimer_finish(video, STAGETIMER_SUCCEEDED);
    EXPECT_EQ(us_of(video, "decode"), SLOW_STAGES * 2000000);
    EXPECT_EQ(warnings(), 0);
    stagetimer_destroy(video);
    stagetimer_destroy(chat);
    stagetimer_destroy(timer);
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

static void write_slowly(void *user, const char *path) {
    (void)user;
    (void)path;
    advance(MS(30));
}

TEST(writing_one_members_trace_takes_no_device_time_from_another) {
    for (int timing = STAGETIMER_SYNC; timing <= STAGETIMER_EVENTS; timing++) {
        stagetimer *timer = device_timer((stagetimer_timing)timing);
        start_profile(timer, (stagetimer_profile_desc){.slower_than_ns = MS(9000), .on_file = write_slowly});
        stagetimer *members[] = {stagetimer_request(timer, "a"), stagetimer_request(timer, "b")};
        {
            STAGETIMER_USE_BATCH(members, 2);
            STAGETIMER_STEP(0);
            enqueue(MS(100));
            stagetimer_finish(members[0], STAGETIMER_FAILED);
        }
        stagetimer_finish(members[1], STAGETIMER_SUCCEEDED);
        EXPECT_EQ(us_of(members[1], "step"), 100000);
        stagetimer_destroy(members[0]);
        stagetimer_destroy(members[1]);
        stagetimer_destroy(timer);
    }
    EXPECT_EQ(occurrences(list_folder("logs"), "\n"), 2);
}

static void serve(void *timer) {
    STAGETIMER_FORWARD(timer);
    launch("diffuse", MS(100));
}

static void serve_during_a_suspension(stagetimer *timer) {
    STAGETIMER_SUSPEND_DEVICE();
    serve(timer);
}

static void serve_on_a_failing_device(stagetimer *timer) {
    queue.error = 700;
    serve(timer);
    queue.error = 0;
}

static void serve_half_switched_off(stagetimer *timer) {
    STAGETIMER_FORWARD(timer);
    launch("diffuse", MS(1));
    stagetimer_set_enabled(timer, false);
    launch("diffuse", MS(99));
    stagetimer_set_enabled(timer, true);
}

static void pop(void *scope) {
    stagetimer_pop(*(stagetimer_scope *)scope);
}

static void serve_with_a_scope_that_ends_elsewhere(stagetimer *timer) {
    STAGETIMER_FORWARD(timer);
    launch("diffuse", MS(1));
    stagetimer_scope scope = stagetimer_push("diffuse");
    on_thread(pop, &scope);
}

static void expect_only_the_spoiled_request_to_be_left_out(void (*spoil)(stagetimer *)) {
    for (int timing = STAGETIMER_SYNC; timing <= STAGETIMER_EVENTS; timing++) {
        stagetimer *timer = device_timer((stagetimer_timing)timing);
        serve(timer);
        stagetimer *before = stagetimer_latest(timer);
        spoil(timer);
        EXPECT_HAS(printed(stagetimer_print, timer),
                   "time is missing, so this request is not in the percentiles");
        advance(MS(200));
        serve(timer);
        EXPECT_LACKS(printed(stagetimer_print, before), "missing");
        EXPECT_LACKS(printed(stagetimer_print, timer), "missing");
        EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), 3);
        EXPECT_EQ(summary_of(timer, "diffuse").requests, 2);
        EXPECT_EQ(summary_of(timer, "diffuse").mean_ns, MS(100));
        EXPECT_HAS(formatted(stagetimer_format_prometheus, timer),
                   "stagetimer_dropped_total{pipeline=\"Pipeline\",reason=\"incomplete\"} 1\n");
        stagetimer_destroy(before);
        stagetimer_destroy(timer);
    }
}

TEST(a_request_served_during_a_suspension_is_left_out_and_says_so) {
    expect_only_the_spoiled_request_to_be_left_out(serve_during_a_suspension);
}

TEST(a_request_whose_device_failed_is_left_out_and_says_so) {
    expect_only_the_spoiled_request_to_be_left_out(serve_on_a_failing_device);
}

TEST(a_request_that_was_off_for_a_while_is_left_out_and_says_so) {
    expect_only_the_spoiled_request_to_be_left_out(serve_half_switched_off);
}

TEST(a_request_with_a_scope_that_ended_elsewhere_is_left_out_and_says_so) {
    expect_only_the_spoiled_request_to_be_left_out(serve_with_a_scope_that_ends_elsewhere);
}

TEST(a_suspension_between_a_requests_stages_costs_it_nothing) {
    for (int timing = STAGETIMER_SYNC; timing <= STAGETIMER_EVENTS; timing++) {
        stagetimer *timer = device_timer((stagetimer_timing)timing);
        {
            STAGETIMER_FORWARD(timer);
            launch("diffuse", MS(100));
            { STAGETIMER_SUSPEND_DEVICE(); }
            launch("diffuse", MS(100));
        }
        EXPECT_EQ(summary_of(timer, "diffuse").mean_ns, MS(200));
        EXPECT_LACKS(printed(stagetimer_print, timer), "missing");
        stagetimer_destroy(timer);
    }
}

TEST(markers_that_are_pending_when_the_device_is_replaced_during_a_suspension_are_released) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    for (int i = 0; i < 100; i++) {
        stagetimer *request = stagetimer_request(timer, NULL);
        {
            STAGETIMER_USE(request);
            launch("diffuse", MS(1));
        }
        STAGETIMER_SUSPEND_DEVICE();
        stagetimer_destroy(request);
        stagetimer_set_device(timer, fake_device(true));
        advance(MS(1));
        EXPECT_BETWEEN(queue.live, 0, 8);
    }
    stagetimer_destroy(timer);
    EXPECT_EQ(queue.live, 0);
}

TEST(markers_are_released_when_their_timer_is_destroyed_during_a_suspension) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    stagetimer *request = stagetimer_request(timer, NULL);
    {
        STAGETIMER_USE(request);
        launch("diffuse", MS(1));
    }
    {
        STAGETIMER_SUSPEND_DEVICE();
        stagetimer_destroy(timer);
    }
    stagetimer_destroy(request);
    EXPECT_EQ(queue.live, 0);
}
