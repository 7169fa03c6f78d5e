/* Timing by device events, against the stand-in queue. */
#define _POSIX_C_SOURCE 200809L
#include "listings.h"
#ifndef _WIN32
#include <sys/wait.h>
#endif

TEST(nothing_waits_before_the_request_ends) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    {
        STAGETIMER_FORWARD(timer);
        enqueue(MS(50));
        launch("encode", MS(10));
        advance(1);
        for (int i = 0; i < 2; i++) {
            STAGETIMER_STEP(i);
            STAGETIMER_OP("unmarked");
            enqueue(MS(20));
        }
        stagetimer_stages(timer, NULL, 0);
        EXPECT_EQ(queue.waits, 0);
    }
    EXPECT_EQ(queue.syncs, 0);
    EXPECT_EQ(stage_of(timer, "encode").device_ns, MS(10));
    EXPECT_EQ(stage_of(timer, "unmarked").flags, STAGETIMER_IS_OP);
    EXPECT_STR(formatted(stagetimer_format_json, timer),
               "{\"Pipeline.forward\":0.100000,\"Pipeline.encode\":0.010000,\"Pipeline.step\":0.040000}");
    EXPECT_STR(printed(stagetimer_print, timer),
               "Pipeline, request 1 (by device events on gpu)\n"
               "stage             calls        host        self      device      each   share\n"
               "forward               1  100.000 ms  100.000 ms  100.000 ms            100.0%  "
               "████████████████████\n"
               "├─ encode             1    0.000 ms    0.000 ms   10.000 ms             10.0%  ██\n"
               "├─ step               2    0.000 ms    0.000 ms   40.000 ms  20.00 ms   40.0%  ████████\n"
               "│  └─ unmarked        2    0.000 ms    0.000 ms                  0 ns    0.0%\n"
               "└─ (unaccounted)         100.000 ms               50.000 ms             50.0%  ██████████\n"
               "steps: first 20.00 ms, median 20.00 ms, slowest 20.00 ms (step 0), longest interval 20.00 ms "
               "(to step 1)\n");
}

TEST(the_variable_chooses_events_and_took_lines_give_the_device_time) {
    setenv("STAGETIMER_TIMING", " Events ", 1);
    setenv("STAGETIMER_LOG", "1", 1);
    stagetimer *timer = fake_clock_timer();
    stagetimer_set_device(timer, fake_device(true));
    {
        STAGETIMER_FORWARD(timer);
        launch("a", MS(10));
    }
    EXPECT_EQ(queue.syncs, 0);
    EXPECT_STR(logged(), "[DiffusionPipelineProfiler] Pipeline.a took 0.010000s\n[DiffusionPipelineProfiler] "
                         "Pipeline.forward took 0.010000s\n");
}

TEST(a_device_without_events_warns_and_syncs) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    stagetimer_set_device(timer, fake_device(false));
    STAGETIMER_FORWARD(timer);
    launch("a", MS(10));
    EXPECT_EQ(stage_of(timer, "a").total_ns, MS(10));
    EXPECT_STR(logged(), "stagetimer: cannot time by events: the device has none; timing is by sync\n");
}

TEST(markers_are_collected_as_the_request_goes_reused_and_released) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    {
        STAGETIMER_FORWARD(timer);
        for (int i = 0; i < 5000; i++) {
            launch("a", MS(1));
            advance(MS(1));
        }
    }
    EXPECT_EQ(stage_of(timer, "a").device_ns, MS(5000));
    EXPECT_BETWEEN(queue.created, 4, 6);
    stagetimer_set_device(timer, fake_device(true));
    EXPECT_EQ(queue.live, 0);
    run_steps(timer, 3);
    stagetimer_destroy(timer);
    EXPECT_EQ(queue.live, 0);
}

TEST(a_host_that_runs_far_ahead_loses_device_times_but_never_waits) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    {
        STAGETIMER_FORWARD(timer);
        for (int i = 0; i < 3000; i++) {
            launch("a", MS(1));
        }
        EXPECT_EQ(queue.waits, 0);
    }
    EXPECT_EQ(queue.created, 2 * 2048);
    EXPECT(stage_of(timer, "a").flags & STAGETIMER_DEVICE_SKIPPED);
    EXPECT_EQ(stage_of(timer, "forward").device_ns, MS(3000));
    EXPECT_EQ(warnings(), 1);
}

TEST(a_failing_marker_flags_the_stage_and_keeps_its_host_time) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_STEP(0);
        advance(MS(1));
        queue.error = 719;
    }
    EXPECT_EQ(stage_of(timer, "step").flags, STAGETIMER_SYNC_FAILED);
    EXPECT_EQ(stage_of(timer, "step").total_ns, MS(1));
    EXPECT_EQ(stagetimer_steps(timer, NULL, 0), 1);
    EXPECT_EQ(warnings(), 1);
}

TEST(a_batch_gets_its_device_time_when_each_member_finishes) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    stagetimer *requests[] = {stagetimer_request(timer, "a"), stagetimer_request(timer, "b")};
    for (int i = 0; i < 2; i++) {
        STAGETIMER_USE_BATCH(requests + i, 2 - i);
        STAGETIMER_STEP(i);
        enqueue(MS(40));
    }
    EXPECT_EQ(queue.waits, 0);
    for (int i = 0; i < 2; i++) {
        stagetimer_finish(requests[i], STAGETIMER_SUCCEEDED);
        EXPECT_EQ(stage_of(requests[i], "step").device_ns, MS(40 * (i + 1)));
        EXPECT_EQ(stage_of(requests[i], "forward").total_ns, MS(40 * (i + 1)));
        stagetimer_destroy(requests[i]);
    }
}

TEST(reading_scopes_with_no_request_waits_for_their_device_time) {
    stagetimer_desc desc = fake_desc();
    desc.device = fake_device(true);
    stagetimer_configure(stagetimer_default(), &desc);
    stagetimer_set_timing(stagetimer_default(), STAGETIMER_EVENTS);
    launch("load", MS(7));
    EXPECT_EQ(stage_of(stagetimer_default(), "load").device_ns, MS(7));
}

TEST(the_device_track_is_placed_by_when_the_work_ran_with_an_arrow_for_each_scope) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    start_profile(timer, (stagetimer_profile_desc){0});
    enqueue(MS(50));
    {
        STAGETIMER_FORWARD(timer);
        launch("a", MS(10));
        advance(MS(1));
        launch("b", MS(20));
    }
    stagetimer_profile_stop(timer);
    EXPECT_STR(outline(TRACE, "stage"), "forward 0+80\na 0+0\nb 1+0\n");
    int64_t starts_us[3];
    device_starts_us(starts_us, 3);
    EXPECT_BETWEEN(starts_us[0], 49990, 50000);
    EXPECT_BETWEEN(starts_us[2], 59990, 60000);
    EXPECT_HAS(outline(TRACE, "device"), "+30\na ");
    EXPECT_EQ(occurrences(read_file(TRACE), "\"ph\":\"s\"") + occurrences(read_file(TRACE), "\"bp\":\"e\""),
              6);
}

TEST(the_device_track_stays_in_place_hours_into_a_run_despite_drift) {
    for (int ppm = -100; ppm <= 100; ppm += 200) {
        stagetimer *timer = device_timer(STAGETIMER_EVENTS);
        int64_t starts_us[4];
        queue.drift_ppm = ppm;
        start_profile(timer, (stagetimer_profile_desc){0});
        for (int i = 0; i < 2; i++) {
            const uint64_t start = fake_now(NULL);
            enqueue(MS(50));
            {
                STAGETIMER_FORWARD(timer);
                launch("a", MS(10));
            }
            advance(start + MS(5 * 3600 * 1000) - fake_now(NULL));
        }
        stagetimer_profile_stop(timer);
        device_starts_us(starts_us, 4);
        EXPECT_BETWEEN(starts_us[1], 49990, 50010);
        EXPECT_BETWEEN(starts_us[3] - INT64_C(5) * 3600 * 1000000, 49990, 50010);
        remove(TRACE);
    }
}

TEST(ops_get_device_time_in_either_mode_while_a_profile_records) {
    for (int timing = STAGETIMER_SYNC; timing <= STAGETIMER_EVENTS; timing++) {
        stagetimer *timer = device_timer((stagetimer_timing)timing);
        start_profile(timer,
                      (stagetimer_profile_desc){.id = timing ? "e" : "s", .outputs = STAGETIMER_STACKS});
        {
            STAGETIMER_FORWARD(timer);
            for (int i = 1; i <= 2; i++) {
                STAGETIMER_OPF("matmul", "[%d]", i);
                enqueue(MS(i));
            }
        }
        stagetimer_profile_stop(timer);
        EXPECT_EQ(stage_of(timer, "matmul").device_ns, MS(3));
        EXPECT_STR(read_file(timing ? "logs/e-full_stages-global-rank0.stacks_gpu.txt"
                                    : "logs/s-full_stages-global-rank0.stacks_gpu.txt"),
                   "forward;matmul 3000\n");
        EXPECT_HAS(ops_table(timer, (stagetimer_ops_desc){0}), "GPU time avg  # of Calls\nmatmul ");
    }
}

#ifndef _WIN32
TEST(a_forked_child_never_asks_about_its_parents_markers) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    stagetimer *request = stagetimer_request(timer, NULL);
    int status = -1;
    {
        STAGETIMER_USE(request);
        launch("a", MS(5));
    }
    queue.calls = 0;
    if (fork() == 0) {
        stagetimer_finish(request, STAGETIMER_SUCCEEDED);
        _exit(queue.calls || stage_of(request, "a").flags != STAGETIMER_DEVICE_SKIPPED);
    }
    EXPECT(wait(&status) > 0 && status == 0);
    stagetimer_destroy(request);
    EXPECT_EQ(stage_of(timer, "a").device_ns, MS(5));
}
#endif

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
    stagetimer_profile_discard(falls_back);
    stagetimer_destroy(falls_back);
    EXPECT_EQ(queue.live, 0);
}

TEST(a_recursions_time_on_the_device_counts_once) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("block");
        enqueue(MS(1));
        launch("block", MS(10));
    }
    EXPECT_EQ(stage_of(timer, "block").calls, 2);
    EXPECT_EQ(stage_of(timer, "block").device_ns, MS(11));
}

TEST(a_call_that_the_device_answers_after_a_later_one_has_counted_keeps_both_moments) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    STAGETIMER_FORWARD(timer);
    enqueue(MS(5000));
    for (int i = 0; i < 2100; i++) { /* the last ones get no markers, and so count at once */
        advance(MS(1));
        launch("decode", 0);
    }
    advance(MS(5000));
    launch("sample", MS(1));
    EXPECT_HAS(moments_of(timer), "decode 1..2100\n");
}
