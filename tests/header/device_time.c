/* Device time adds up, beside other requests, spans and profiles. */
#include "support.h"

static void work_for(stagetimer *request, const char *name, uint64_t ns) {
    STAGETIMER_USE(request);
    launch(name, ns);
    advance(US(1));
}

TEST(interleaved_requests_keep_their_places_on_the_device_track) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    start_profile(timer, (stagetimer_profile_desc){0});
    stagetimer *a = stagetimer_request(timer, NULL);
    stagetimer *b = stagetimer_request(timer, NULL);
    for (int i = 0; i < 2; i++) {
        work_for(a, "a", MS(20));
        work_for(b, "b", MS(10));
    }
    stagetimer_destroy(b);
    stagetimer_destroy(a);
    stagetimer_profile_stop(timer);
    int64_t starts_us[4];
    device_starts_us(starts_us, 4);
    EXPECT_BETWEEN(starts_us[1], 19990, 20000);
    EXPECT_BETWEEN(starts_us[2], 29990, 30000);
    EXPECT_BETWEEN(starts_us[3], 49990, 50000);
}

TEST(a_profile_does_not_make_a_request_wait_for_anothers_work) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    start_profile(timer, (stagetimer_profile_desc){0});
    stagetimer *a = stagetimer_request(timer, NULL);
    stagetimer *b = stagetimer_request(timer, NULL);
    const uint64_t start = fake_now(NULL);
    work_for(a, "a", MS(5));
    work_for(b, "b", MS(300));
    stagetimer_destroy(a);
    EXPECT_EQ(fake_now(NULL) - start, MS(5));
    stagetimer_destroy(b);
    stagetimer_profile_discard(timer);
}

TEST(shares_by_events_survive_a_joined_forward_and_a_span_beside_the_device) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    stagetimer *request = stagetimer_request(timer, NULL);
    {
        STAGETIMER_FORWARD(request);
        launch("diffuse", MS(100));
    }
    stagetimer_span span = stagetimer_begin(request, "wait");
    advance(MS(90));
    stagetimer_end(&span);
    stagetimer_finish(request, STAGETIMER_SUCCEEDED);
    EXPECT_EQ(occurrences(printed(stagetimer_print, request), "100.0%"), 2);
    EXPECT_HAS(printed(stagetimer_print, request), "other threads and spans\n└─ wait");
    stagetimer_destroy(request);
}

static void slow_disk(void *user, const char *path) {
    (void)user;
    (void)path;
    advance(MS(100));
}

TEST(by_events_neither_writing_nor_time_before_the_profile_is_counted) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    {
        STAGETIMER_FORWARD(timer);
        {
            STAGETIMER_SCOPE("early");
            advance(MS(200));
            start_profile(timer, (stagetimer_profile_desc){.on_file = slow_disk});
        }
        STAGETIMER_SCOPE("stops");
        launch("inner", MS(5));
        stagetimer_profile_stop(timer);
    }
    EXPECT_EQ(stage_of(timer, "stops").device_ns, MS(5));
    EXPECT_STR(outline(TRACE, "device"), "inner 0+5\n");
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

TEST(an_op_that_a_window_timed_on_the_device_in_only_some_calls_has_no_mean_or_share) {
    stagetimer *timer = device_timer(STAGETIMER_SYNC);
    start_profile(timer, (stagetimer_profile_desc){.steps = 2});
    {
        STAGETIMER_FORWARD(timer);
        for (int i = 0; i < 20; i++) {
            STAGETIMER_STEP(i);
            STAGETIMER_OP("matmul");
            advance(US(1));
            enqueue(MS(100));
        }
    }
    EXPECT_HAS(printed(stagetimer_print, timer), "device time of the profiled calls only");
    EXPECT_LACKS(printed(stagetimer_print, timer), "10.0%");
    EXPECT_DOUBLE(stagetimer_seconds(timer, "matmul"), 20e-6);
}

TEST(a_host_timed_member_of_a_batch_that_is_timed_by_events_has_shares_that_add_up) {
    stagetimer *timer = device_timer(STAGETIMER_HOST);
    stagetimer *members[] = {stagetimer_request(timer, NULL), NULL};
    stagetimer_set_timing(timer, STAGETIMER_EVENTS);
    members[1] = stagetimer_request(timer, NULL);
    {
        STAGETIMER_USE_BATCH(members, 2);
        launch("decode", MS(100));
    }
    stagetimer_finish(members[0], STAGETIMER_SUCCEEDED);
    EXPECT_EQ(occurrences(printed(stagetimer_print, members[0]), "100.0%"), 2);
}
