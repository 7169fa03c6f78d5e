/* A whole-run profile: what its trace holds, and its edges. */
#include "support.h"

TEST(a_trace_has_every_scope_with_its_request_step_and_shapes) {
    stagetimer *timer = fake_clock_timer();
    run_steps(timer, 1);
    EXPECT_EQ(start_profile(timer, (stagetimer_profile_desc){0}), STAGETIMER_OK);
    EXPECT(stagetimer_profile_running(timer));
    run_steps(timer, 2);
    run_steps(fake_clock_timer(), 1);
    EXPECT_EQ(stagetimer_profile_stop(timer), STAGETIMER_OK);
    EXPECT_STR(
        outline(TRACE, ""),
        "forward 0+7\nencode 0+2\ndiffuse 2+2\nstep 2+1\nmatmul 2+1\nstep 3+1\nmatmul 3+1\ndecode 4+3\n");
    const char *trace = read_file(TRACE);
    EXPECT_HAS(trace, "\"args\":{\"name\":\"Pipeline (rank 0)\"}");
    EXPECT_HAS(trace, "\"name\":\"thread_name\"");
    EXPECT_HAS(trace, "\"args\":{\"request\":2}},\n{\"ph\":\"X\",\"cat\":\"stage\",\"name\":\"encode\","
                      "\"ts\":0.000,\"dur\":2000.000,");
    EXPECT_HAS(trace, "\"args\":{\"step\":1}");
    EXPECT_HAS(trace, "\"args\":{\"Input Dims\":[[1]]}");
    EXPECT_BETWEEN(strtoll(strstr(trace, "Nanoseconds\":") + 13, NULL, 10) / 1000000000, time(NULL) - 600,
                   time(NULL) + 1);
}

TEST(stop_is_idempotent_and_a_second_start_is_refused) {
    stagetimer *timer = fake_clock_timer();
    EXPECT_EQ(stagetimer_profile_stop(timer), STAGETIMER_OK);
    stagetimer_profile_start(timer, NULL);
    EXPECT_EQ(start_profile(timer, (stagetimer_profile_desc){.id = "second"}), STAGETIMER_BUSY);
    run_steps(timer, 0);
    EXPECT(!stagetimer_profile_stop(timer) && !stagetimer_profile_stop(timer) &&
           !stagetimer_profile_running(timer));
    EXPECT_STR(list_folder("logs"), "profile_trace-full_stages-global-rank0.trace.json\n");
    EXPECT_EQ(warnings(), 1);
}

TEST(a_bad_description_is_refused_with_its_cause) {
    const stagetimer_profile_desc bad[] = {{.steps = -2},
                                           {.outputs = 1U << 31},
                                           {.ranks = "3-1"},
                                           {.capture.suffix = "/x"},
                                           {.steps = 1, .slower_than_ns = 1}};
    static const char *const causes[] = {"steps", "outputs", "ranks", "suffix", "slower_than_ns"};
    stagetimer *timer = fake_clock_timer();
    for (int i = 0; i < 5; i++) {
        const size_t before = strlen(logged());
        EXPECT_EQ(start_profile(timer, bad[i]), STAGETIMER_INVALID_ARGUMENT);
        EXPECT_HAS(logged() + before, causes[i]);
    }
    EXPECT_STR(list_folder("."), "");
}

TEST(shapes_that_are_not_a_json_array_are_written_as_a_string) {
    static const char *const shapes[] = {"3x4",   "[1,]", "[01]",  "[1] [2]", "[[1]",
                                         "[1 2]", "[1]]", "[\"}]", "[,]"};
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, (stagetimer_profile_desc){0});
    STAGETIMER_FORWARD(timer);
    for (int i = 0; i < 10; i++) {
        STAGETIMER_OPF("op", "%s", i < 9 ? shapes[i] : "[[], [0, 10]]");
    }
    stagetimer_profile_stop(timer);
    EXPECT_EQ(occurrences(read_file(TRACE), "\"Input Dims\":\""), 9);
    EXPECT_HAS(read_file(TRACE), "\"Input Dims\":[[], [0, 10]]");
}

static void start_elsewhere(void *timer) {
    start_profile(timer, (stagetimer_profile_desc){0});
}

static void stop_elsewhere(void *timer) {
    stagetimer_profile_stop(timer);
}

TEST(scopes_open_at_either_edge_are_clipped_but_keep_their_totals) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        {
            STAGETIMER_SCOPE("early");
            advance(MS(5));
            on_thread(start_elsewhere, timer);
            advance(MS(1));
        }
        STAGETIMER_SCOPE("late");
        advance(MS(2));
        on_thread(stop_elsewhere, timer);
        advance(MS(7));
    }
    EXPECT_STR(outline(TRACE, ""), "forward 0+3\nearly 0+1\nlate 1+2\n");
    EXPECT_STR(formatted(stagetimer_format_json, timer),
               "{\"Pipeline.forward\":0.015000,\"Pipeline.early\":0.006000,\"Pipeline.late\":0.009000}");
}

TEST(a_thread_that_stays_in_one_scope_is_in_the_trace) {
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_FORWARD(timer);
    STAGETIMER_STEP(-3);
    on_thread(start_elsewhere, timer);
    advance(MS(4));
    on_thread(stop_elsewhere, timer);
    EXPECT_STR(outline(TRACE, ""), "forward 0+4\nstep 0+4\n");
    EXPECT_HAS(read_file(TRACE), "{\"step\":-3,\"request\":1}");
}

static void work(void *name) {
    stage(name, MS(1));
}

TEST(the_default_timers_trace_has_exited_threads_and_unattributed_scopes) {
    const stagetimer_desc desc = fake_desc();
    stagetimer_configure(stagetimer_default(), &desc);
    start_profile(stagetimer_default(), (stagetimer_profile_desc){0});
    on_thread(work, "one");
    on_thread(work, "two");
    stagetimer_profile_stop(stagetimer_default());
    EXPECT_STR(outline(TRACE, ""), "one 0+1\ntwo 1+1\n");
    EXPECT_EQ(occurrences(read_file(TRACE), "thread_name"), 2);
}

TEST(stopping_syncs_the_device_first_and_is_logged) {
    stagetimer *timer = device_timer(STAGETIMER_SYNC);
    start_profile(timer, (stagetimer_profile_desc){0});
    STAGETIMER_FORWARD(timer);
    enqueue(MS(9));
    stagetimer_profile_stop(timer);
    EXPECT_STR(outline(TRACE, ""), "forward 0+9\n");
    EXPECT_HAS(logged(), "profiling every stage of Pipeline");
    EXPECT_HAS(logged(), "profile stopped");
}

TEST(discarding_writes_nothing_and_destroying_writes) {
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, (stagetimer_profile_desc){0});
    run_steps(timer, 1);
    stagetimer_profile_discard(timer);
    EXPECT_STR(list_folder("logs"), "");
    start_profile(timer, (stagetimer_profile_desc){0});
    run_steps(timer, 0);
    stagetimer_destroy(timer);
    EXPECT_STR(outline(TRACE, ""), "forward 0+5\nencode 0+2\ndiffuse 2+0\ndecode 2+3\n");
}

TEST(past_max_bytes_the_parents_are_kept_and_the_stacks_stay_exact) {
    stagetimer *timer = fake_clock_timer();
    start_profile(
        timer, (stagetimer_profile_desc){.max_bytes = 4096, .outputs = STAGETIMER_TRACE | STAGETIMER_STACKS});
    run_steps(timer, 1000);
    stagetimer_profile_stop(timer);
    EXPECT_HAS(outline(TRACE, ""), "forward 0+1005\nencode 0+2\ndiffuse 2+1000\nstep 2+1\n");
    EXPECT_BETWEEN(occurrences(outline(TRACE, ""), "\n"), 100, 4096 / 16);
    EXPECT_BETWEEN(occurrences(outline(TRACE, ""), "step") - occurrences(outline(TRACE, ""), "matmul"), 0, 1);
    EXPECT_STR(read_file("logs/profile_trace-full_stages-global-rank0.stacks_cpu.txt"),
               "forward;encode 2000\nforward;diffuse;step;matmul 1000000\nforward;decode 3000\n");
}

static void repeat_two_stages(stagetimer *timer, const char *first, const char *second) {
    STAGETIMER_FORWARD(timer);
    for (int i = 0; i < 1000; i++) {
        stage(first, US(1));
        stage(second, US(3));
    }
}

TEST(long_requests_that_meet_their_stages_in_different_orders_keep_each_stages_name) {
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, (stagetimer_profile_desc){.outputs = STAGETIMER_STACKS});
    repeat_two_stages(timer, "a", "b");
    repeat_two_stages(timer, "a", "b");
    repeat_two_stages(timer, "b", "a");
    EXPECT_EQ(stagetimer_profile_stop(timer), STAGETIMER_OK);
    EXPECT_STR(read_file("logs/profile_trace-full_stages-global-rank0.stacks_cpu.txt"),
               "forward;a 5000\nforward;b 7000\n");
    stagetimer_destroy(timer);
}

TEST(past_max_bytes_spans_and_device_slices_are_counted_and_device_totals_stay_exact) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    start_profile(
        timer, (stagetimer_profile_desc){.max_bytes = 4096, .outputs = STAGETIMER_TRACE | STAGETIMER_STACKS});
    {
        STAGETIMER_FORWARD(timer);
        for (int i = 0; i < 100; i++) {
            stagetimer_span span = stagetimer_begin(timer, "span");
            launch("a", MS(1));
            advance(MS(1));
            stagetimer_end(&span);
        }
    }
    stagetimer_profile_stop(timer);
    const char *trace = read_file(TRACE);
    const int kept = occurrences(trace, "\"ph\":\"X\"") + occurrences(trace, "\"ph\":\"b\"");
    EXPECT_BETWEEN(kept, 30, 200);
    EXPECT_EQ(kept + strtol(strstr(trace, "\"dropped_events\":") + 17, NULL, 10), 302);
    EXPECT_STR(read_file("logs/profile_trace-full_stages-global-rank0.stacks_gpu.txt"), "forward;a 100000\n");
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
