/* Features that meet: nested bindings, shapes in bulk, and event timing beside everything else. */
#include "support.h"

TEST(per_member_work_inside_a_batch_is_a_child_on_the_same_thread) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *requests[] = {stagetimer_request(timer, NULL), stagetimer_request(timer, NULL)};
    {
        STAGETIMER_USE_BATCH(requests, 2);
        STAGETIMER_SCOPE("decode");
        advance(MS(10));
        STAGETIMER_USE(requests[0]);
        stage("sample", MS(5));
        stage("decode", MS(30));
    }
    stagetimer_finish(requests[0], STAGETIMER_SUCCEEDED);
    EXPECT_EQ(stage_of(requests[0], "decode").total_ns, MS(45));
    EXPECT_EQ(stage_of(requests[0], "decode").self_ns, MS(40));
    EXPECT_EQ(stage_of(requests[0], "sample").flags + stage_of(requests[0], "forward").self_ns, 0);
    EXPECT_EQ(stage_of(requests[1], "sample").calls, 0);
    stagetimer_destroy(requests[0]);
    stagetimer_destroy(requests[1]);
}

TEST(the_series_is_in_the_order_that_steps_ran_whatever_their_binding) {
    stagetimer *timer = fake_clock_timer();
    stagetimer_step steps[4];
    {
        STAGETIMER_FORWARD(timer);
        stagetimer *request = stagetimer_current();
        for (int i = 0; i < 4; i++) {
            if (i < 2) {
                STAGETIMER_STEP(i);
                advance(MS(1));
            } else {
                STAGETIMER_USE_BATCH(&request, 1);
                STAGETIMER_STEP(i);
                advance(MS(1));
            }
        }
    }
    EXPECT_EQ(stagetimer_steps(timer, steps, 4), 4);
    EXPECT(steps[0].index == 0 && steps[1].index == 1 && steps[2].index == 2 && steps[3].index == 3);
    EXPECT_EQ(stage_of(timer, "forward").self_ns, 0);
}

static void attend(int first_length, int lengths) {
    for (int layer = 0; layer < 200; layer++) {
        STAGETIMER_SCOPEF("layer %d", layer);
        for (int length = first_length; length < first_length + lengths; length++) {
            STAGETIMER_OPF("attention", "[%d]", length);
        }
    }
}

TEST(shapes_never_crowd_out_a_stage_in_a_request_or_a_later_trace) {
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, (stagetimer_profile_desc){.slower_than_ns = MS(100)});
    for (int request = 0; request < 2; request++) {
        STAGETIMER_FORWARD(timer);
        attend(700 * request, request ? 1 : 700);
        stage(request ? "retry" : "detokenize", MS(20 + 200 * request));
        EXPECT_EQ(stage_of(timer, "attention").calls, request ? 200 : 140000);
        EXPECT(stagetimer_seconds(timer, request ? "retry" : "detokenize") > 0);
    }
    const char *slices = outline("logs/2-full_stages-global-rank0.trace.json", "");
    EXPECT_EQ(occurrences(slices, "attention") + occurrences(slices, "retry"), 201);
    EXPECT_EQ(warnings(), 1);
    EXPECT_HAS(logged(), "shapes");
}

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

TEST(a_request_that_ends_during_a_suspension_is_flagged_and_gets_its_time_later) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    stagetimer *request = stagetimer_request(timer, NULL);
    work_for(request, "diffuse", MS(50));
    {
        STAGETIMER_SUSPEND_DEVICE();
        stagetimer_finish(request, STAGETIMER_SUCCEEDED);
        EXPECT_EQ(stage_of(request, "diffuse").flags, STAGETIMER_DEVICE_SKIPPED);
    }
    advance(MS(50));
    EXPECT_EQ(stage_of(request, "diffuse").device_ns, MS(50));
    EXPECT_EQ(stagetimer_summary(timer, NULL, 0), 0);
    stagetimer_destroy(request);
}

TEST(a_request_that_was_switched_off_part_way_stays_out_of_the_percentiles) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        EXPECT_HAS(formatted(stagetimer_format_perf_dump, timer), "\"outcome\":\"unfinished\"");
        stagetimer_set_enabled(timer, false);
        stagetimer_set_enabled(timer, true);
    }
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), 1);
    EXPECT_EQ(stagetimer_summary(timer, NULL, 0), 0);
}

TEST(a_batch_is_timed_as_its_members_started) {
    stagetimer *timer = device_timer(STAGETIMER_SYNC);
    stagetimer *request = stagetimer_request(timer, NULL);
    stagetimer_set_timing(timer, STAGETIMER_EVENTS);
    {
        STAGETIMER_USE_BATCH(&request, 1);
        launch("diffuse", MS(50));
    }
    EXPECT_EQ(stage_of(request, "diffuse").total_ns, MS(50));
    stagetimer_destroy(request);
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

static stagetimer *falls_back;

static int fall_back(void *user, void *from, void *to, int64_t *ns) {
    static int calls;
    if (++calls == 3) { /* the second interval's distance from the anchor */
        stagetimer_set_timing(falls_back, STAGETIMER_SYNC);
    }
    return fake_device(true).elapsed(user, from, to, ns);
}

TEST(an_event_hook_may_change_the_timing) {
    stagetimer_device device = fake_device(true);
    device.elapsed = fall_back;
    falls_back = device_timer(STAGETIMER_EVENTS);
    stagetimer_set_device(falls_back, device);
    start_profile(falls_back, (stagetimer_profile_desc){0});
    run_steps(falls_back, 2);
    EXPECT_EQ(queue.live, 0);
    stagetimer_profile_discard(falls_back);
}

TEST(a_window_is_not_closed_by_a_scope_around_each_step) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *request = stagetimer_request(timer, NULL);
    start_profile(timer, (stagetimer_profile_desc){.id = "w", .steps = 3});
    for (int i = 0; i < 10; i++) {
        STAGETIMER_USE(request);
        STAGETIMER_SCOPE("execute_model");
        STAGETIMER_STEP(i);
        advance(MS(1));
    }
    stagetimer_destroy(request);
    EXPECT_STR(outline("logs/w-3_steps-global-rank0.trace.json", ""), "step 1+1\nstep 2+1\nstep 3+1\n");
}

TEST(the_variables_profile_has_its_batchs_spans_and_warns_once_of_overlaps) {
    setenv("STAGETIMER_PROFILE", "stages", 1);
    setenv("STAGETIMER_PROFILE_REQUESTS", "all", 1);
    stagetimer *timer = fake_clock_timer();
    stagetimer *requests[] = {stagetimer_request(timer, NULL), stagetimer_request(timer, NULL),
                              stagetimer_request(timer, NULL)};
    {
        STAGETIMER_USE_BATCH(requests, 3);
        stagetimer_span span = stagetimer_begin(timer, "copy");
        stagetimer_end(&span);
    }
    for (int i = 0; i < 3; i++) {
        stagetimer_destroy(requests[i]);
    }
    EXPECT_EQ(occurrences(read_file(TRACE), "\"copy\""), 2);
    EXPECT_EQ(warnings(), 1);
}
