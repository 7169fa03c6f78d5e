/* The intervals between steps, and the causes of a stall, while the host runs ahead of its device. */
#include "listings.h"

#define A_STALL "request a took 400.00 ms from step 9 to step 10: "

static void launch_step(stagetimer *request, int64_t index, uint64_t ns) {
    STAGETIMER_USE(request);
    STAGETIMER_STEP(index);
    enqueue(ns);
}

static void launch_prefill(void *request) {
    STAGETIMER_USE(request);
    STAGETIMER_SCOPE("prefill");
    launch("attention", MS(380));
}

static void launch_prefill_elsewhere(void *request) {
    on_thread(launch_prefill, request);
}

static void read_back(void) {
    fake_device(true).sync(NULL);
}

static double intervals_of(stagetimer *timer, const char *metric) {
    char name[64];
    snprintf(name, sizeof name, "step_interval_seconds_%s", metric);
    return sum_of_samples(timer, name, "");
}

static stagetimer *watched_timer(void) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    EXPECT_EQ(start_profile(timer, (stagetimer_profile_desc){.stall_ns = MS(100)}), STAGETIMER_OK);
    return timer;
}

/* Twenty steps of 20 ms, with another request's work before step 10. */
static stagetimer *run_stream(stagetimer *timer, void (*interrupt)(void *other), bool reads_back) {
    stagetimer *stream = stagetimer_request(timer, "a");
    stagetimer *other = stagetimer_request(timer, "essay");
    for (int i = 0; i < 20; i++) {
        if (i == 10) {
            interrupt(other);
        }
        STAGETIMER_USE(stream);
        STAGETIMER_SCOPE("decode");
        STAGETIMER_STEP(i);
        enqueue(MS(20));
        advance(US(1));
        if (reads_back) {
            read_back();
        }
    }
    stagetimer_finish(stream, STAGETIMER_SUCCEEDED);
    return stream;
}

TEST(an_interval_runs_between_the_ends_of_steps_on_the_device) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    stagetimer *stream = run_stream(timer, launch_prefill, false);
    EXPECT_HAS(printed(stagetimer_print, stream), "longest interval 400.00 ms (to step 10)");
    EXPECT_EQ(intervals_of(timer, "count"), 19);
    EXPECT_EQ(intervals_of(timer, "sum") * 1e4 + 0.5, 7600);
}

TEST(a_stall_names_the_prefill_that_had_the_device_whether_or_not_the_host_waits) {
    for (int reads_back = 0; reads_back < 2; reads_back++) {
        run_stream(watched_timer(), launch_prefill, reads_back);
        EXPECT_EQ(occurrences(logged(),
                              A_STALL "380.00 ms in prefill for request essay, 20.00 ms in its own step\n"),
                  1 + reads_back);
        EXPECT_EQ(warnings(), 1 + reads_back);
    }
    EXPECT_HAS(outline("logs/stall-a-full_stages-global-rank0.trace.json", "device"), "prefill 200+380\n");
}

TEST(a_stall_names_another_threads_stage_that_the_step_waited_behind) {
    run_stream(watched_timer(), launch_prefill_elsewhere, true);
    EXPECT_HAS(logged(), A_STALL "380.00 ms in prefill for request essay, 20.00 ms in its own step\n");
}

static void sleep_through_a_prefill(void *request) {
    launch_prefill_elsewhere(request);
    advance(MS(380));
}

TEST(another_threads_stage_is_no_cause_while_the_request_has_nothing_waiting_on_the_device) {
    run_stream(watched_timer(), sleep_through_a_prefill, true);
    EXPECT_HAS(logged(), A_STALL "380.00 ms unaccounted, 20.00 ms in its own step\n");
}

TEST(a_stage_that_was_launched_after_the_stalled_step_is_no_cause) {
    stagetimer *timer = watched_timer();
    stagetimer *stream = stagetimer_request(timer, "a");
    launch_step(stream, 9, MS(20));
    enqueue(MS(380));
    launch_step(stream, 10, MS(20));
    advance(US(1));
    STAGETIMER_USE(stagetimer_request(timer, "later"));
    STAGETIMER_SCOPE("prefill");
    read_back();
    stagetimer_profile_stop(timer);
    EXPECT_HAS(logged(), A_STALL "380.00 ms unaccounted, 20.00 ms in its own step\n");
}

TEST(a_stalls_file_has_the_launches_however_far_ahead_the_host_ran) {
    stagetimer *timer = watched_timer();
    stagetimer *stream = stagetimer_request(timer, "a");
    for (int i = 0; i < 100; i++) {
        launch_step(stream, i, MS(i < 99 ? 50 : 400));
    }
    stagetimer_finish(stream, STAGETIMER_SUCCEEDED);
    EXPECT_HAS(outline("logs/stall-a-full_stages-global-rank0.trace.json", "device"), "+400\n");
}

TEST(a_backlog_from_before_the_first_marker_makes_no_long_interval_when_the_device_catches_up) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    stagetimer *stream = stagetimer_request(timer, NULL);
    enqueue(MS(900));
    for (int i = 0; i < 4; i++) {
        launch_step(stream, i, MS(20));
        read_back();
    }
    stagetimer_finish(stream, STAGETIMER_SUCCEEDED);
    EXPECT_HAS(printed(stagetimer_print, stream), "longest interval 20.00 ms");
}

TEST(a_change_of_the_log_in_the_middle_of_a_stream_loses_no_interval) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    stagetimer *stream = stagetimer_request(timer, NULL);
    for (int i = 0; i < 8; i++) {
        launch_step(stream, i, MS(20));
        advance(MS(10));
        stagetimer_set_log(timer, capture_log, NULL);
    }
    stagetimer_finish(stream, STAGETIMER_SUCCEEDED);
    EXPECT_EQ(intervals_of(timer, "count"), 7);
    EXPECT_EQ(intervals_of(timer, "sum") * 1e4 + 0.5, 1400);
}

TEST(steps_that_got_no_markers_make_no_interval_of_their_launches_and_no_long_one_over_them) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    stagetimer *stream = stagetimer_request(timer, NULL);
    for (int i = 0; i < 2100; i++) {
        launch_step(stream, i, MS(1));
    }
    advance(MS(2090));
    launch_step(stream, 2100, MS(1));
    launch_step(stream, 2101, MS(1));
    stagetimer_finish(stream, STAGETIMER_SUCCEEDED);
    EXPECT_HAS(printed(stagetimer_print, stream), "longest interval 1.00 ms");
    EXPECT_EQ(intervals_of(timer, "count"), 2048);
}

TEST(a_request_that_finishes_inside_its_last_step_has_that_steps_interval) {
    stagetimer *stream = stagetimer_request(device_timer(STAGETIMER_EVENTS), NULL);
    enqueue(MS(900));
    launch_step(stream, 0, MS(20));
    STAGETIMER_USE(stream);
    STAGETIMER_STEP(1);
    enqueue(MS(30));
    stagetimer_finish(stream, STAGETIMER_SUCCEEDED);
    EXPECT_HAS(printed(stagetimer_print, stream), "longest interval 30.00 ms (to step 1)");
}

TEST(no_interval_reaches_over_the_steps_that_were_launched_while_timing_was_off) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    stagetimer *stream = stagetimer_request(timer, NULL);
    for (int i = 0; i < 30; i++) {
        stagetimer_set_enabled(timer, i < 5 || i >= 25);
        advance(US(1));
        launch_step(stream, i, MS(20));
        advance(US(1));
    }
    stagetimer_finish(stream, STAGETIMER_SUCCEEDED);
    EXPECT_HAS(printed(stagetimer_print, stream), "longest interval 20.00 ms");
    EXPECT_EQ(intervals_of(timer, "count"), 8);
}

TEST(a_scrape_that_finds_a_stall_warns_and_leaves_the_file_to_a_flush) {
    for (int scrapes = 0; scrapes < 2; scrapes++) {
        stagetimer *timer = watched_timer();
        stagetimer *stream = stagetimer_request(timer, scrapes ? "scraped" : "flushed");
        launch_step(stream, 0, MS(20));
        launch_step(stream, 1, MS(400));
        read_back();
        if (scrapes) {
            EXPECT_EQ(intervals_of(timer, "count"), 1);
            EXPECT_EQ(warnings(), 2);
            EXPECT(!strstr(logged(), "stall-scraped"));
        }
        stagetimer_profile_flush(timer);
        EXPECT_HAS(logged(), scrapes ? "stall-scraped" : "stall-flushed");
    }
}
