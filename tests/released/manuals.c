/* The recipes in the manuals of releases 1.0.0 and 1.1.0 still give their results. Keep them as they were
 * printed. Those for devices are in tests/devices, and the README's program in tests/docs. */
#include "../support/fixtures.h"

static stagetimer *default_timer(void) {
    const stagetimer_desc desc = fake_desc();
    stagetimer_configure(stagetimer_default(), &desc);
    return stagetimer_default();
}

static int work(int ms) {
    advance(MS(ms));
    return ms;
}

static int forward(void) {
    STAGETIMER_FORWARD(stagetimer_default());
    const int z = STAGETIMER_CALL("vae.encode", work(6));
    for (int i = 0; i < 30; i++) {
        STAGETIMER_STEP(i);
        for (int block = 0; block < 4; block++) {
            STAGETIMER_SCOPEF("blocks[%d].forward", block);
            STAGETIMER_OPF("matmul", "[[%d, %d]]", z, 8);
            work(1);
        }
    }
    return STAGETIMER_CALL("vae.decode", work(11));
}

TEST(marking_the_work_and_reading_the_request) {
    stagetimer *timer = default_timer();
    stagetimer_stage stages[16];
    EXPECT_EQ(forward(), 11);
    EXPECT_EQ(stagetimer_stages(timer, stages, 16), 9);
    EXPECT_DOUBLE(stagetimer_seconds(timer, "vae.decode"), 0.011);
    EXPECT_HAS(formatted(stagetimer_format_json, timer), "{\"Pipeline.forward\":0.137000,");
    EXPECT_HAS(printed(stagetimer_print, timer), "blocks[3].forward");
    EXPECT_EQ(warnings(), 0);
}

static void library_worker(void *request) {
    STAGETIMER_USE(request);
    STAGETIMER_FORWARD(stagetimer_default());
    STAGETIMER_SCOPE("tile");
    work(2);
}

TEST(a_worker_joins_the_request_that_it_is_handed) {
    stagetimer *timer = default_timer();
    {
        STAGETIMER_FORWARD(timer);
        on_thread(library_worker, stagetimer_current());
    }
    EXPECT_EQ(stage_of(timer, "tile").total_ns, MS(2));
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), 1);
}

TEST(push_and_pop_with_tokens_a_second) {
    stagetimer *timer = default_timer();
    const stagetimer_scope request = stagetimer_push_forward(timer);
    const stagetimer_scope decode = stagetimer_push("decode");
    for (int i = 0; i < 128; i++) {
        STAGETIMER_STEP(i);
        work(2);
        stagetimer_count("tokens", 1);
        stagetimer_mark("first_token");
        stagetimer_gauge("cache_rows", i + 1);
    }
    EXPECT_EQ(stagetimer_pop(decode), MS(256));
    stagetimer_pop(request);
    EXPECT_HAS(printed(stagetimer_print, timer), "128 tokens, 500/s");
    EXPECT_DOUBLE(stagetimer_value(timer, "forward", "first_token"), 0.002);
    EXPECT(stagetimer_value(timer, "decode", "cache_rows") == 128);
}

TEST(a_pop_ends_what_is_open_inside_it) {
    stagetimer *timer = default_timer();
    STAGETIMER_FORWARD(timer);
    const stagetimer_scope outer = stagetimer_push("outer");
    const stagetimer_scope inner = stagetimer_push("inner");
    work(3);
    stagetimer_pop(outer);
    EXPECT_EQ(stagetimer_pop(inner), 0);
    EXPECT_EQ(stage_of(timer, "inner").total_ns, MS(3));
}

TEST(a_request_waits_in_a_queue_and_runs_in_batches) {
    stagetimer *timer = default_timer();
    stagetimer *members[] = {stagetimer_request(timer, "chatcmpl-42"), stagetimer_request(timer, NULL)};
    stagetimer_span waiting = stagetimer_begin(members[0], "queue");
    stagetimer_set_label(members[0], "resolution", "1024");
    work(5);
    stagetimer_end(&waiting);
    for (int step = 0; step < 30; step++) {
        STAGETIMER_USE_BATCH(members, 2);
        STAGETIMER_STEP(step);
        work(1);
    }
    EXPECT_HAS(printed(stagetimer_print_open, timer), "request chatcmpl-42, resolution=1024");
    stagetimer_finish(members[0], STAGETIMER_SUCCEEDED);
    EXPECT_STR(formatted(stagetimer_format_json, members[0]),
               "{\"Pipeline.forward\":0.035000,\"Pipeline.queue\":0.005000,\"Pipeline.step\":0.030000}");
    stagetimer_destroy(members[0]);
    stagetimer_destroy(members[1]);
    EXPECT_HAS(printed(stagetimer_print_summary, timer), "1 succeeded, 0 failed, 1 cancelled");
}

TEST(a_profile_and_then_the_flight_recorder) {
    stagetimer *timer = default_timer();
    const stagetimer_profile_desc profile = {
        .dir = "profiles", .id = "warm-cache", .outputs = STAGETIMER_TRACE | STAGETIMER_WORKBOOK};
    stagetimer_profile_start(timer, &profile);
    forward();
    EXPECT_EQ(stagetimer_profile_stop(timer), STAGETIMER_OK);
    EXPECT_HAS(list_folder("profiles"), "warm-cache-full_stages-global-rank0.ops.xlsx\n");
    stagetimer_profile_start(timer, &(stagetimer_profile_desc){.slower_than_ns = 100000000, .max_files = 20});
    forward();
    EXPECT_HAS(list_folder("logs"), "2-full_stages-global-rank0.trace.json");
    stagetimer_profile_stop(timer);
}
