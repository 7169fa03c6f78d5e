/* Step windows, and profiles that variables start. */
#define _POSIX_C_SOURCE 200809L
#include "support.h"

static const char *window_trace(const char *id, int steps) {
    char *path = malloc(128);
    snprintf(path, 128, "logs/%s-%d_steps-global-rank0.trace.json", id, steps);
    return test_keep(path);
}

/* The indices of the steps in a trace, which must hold nothing but steps and their ops. */
static const char *steps_in(const char *path) {
    char *indices = calloc(256, 1);
    const char *slices = outline(path, "");
    EXPECT_EQ(occurrences(slices, "\n"), 2 * occurrences(slices, "matmul"));
    for (const char *at = read_file(path); (at = strstr(at, "{\"step\":")) != NULL; at++) {
        sprintf(indices + strlen(indices), "%ld ", strtol(at + 8, NULL, 10));
    }
    return test_keep(indices);
}

TEST(a_window_records_exactly_its_steps) {
    static const struct {
        int steps, warmup, loop, named;
        const char *recorded, *warning;
    } cases[] = {{3, 0, 0, 3, "", "STAGETIMER_STEP"},
                 {3, 0, 1, 3, "", "recorded 0 of 3"},
                 {3, 0, 3, 3, "1 2 ", "recorded 2 of 3"},
                 {3, 0, 4, 3, "1 2 3 ", NULL},
                 {3, 0, 50, 3, "1 2 3 ", NULL},
                 {1, 0, 50, 1, "1 ", NULL},
                 {2, 3, 50, 2, "3 4 ", NULL},
                 {2, STAGETIMER_NO_WARMUP, 50, 2, "0 1 ", NULL},
                 {-1, 0, 4, 4, "0 1 2 3 ", NULL},
                 {-1, 2, 4, 2, "2 3 ", NULL},
                 {-1, 0, 0, 0, "", "STAGETIMER_STEP"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        stagetimer *timer = fake_clock_timer();
        const int warned = warnings();
        const size_t log_start = strlen(logged());
        start_profile(timer, (stagetimer_profile_desc){
                                 .id = "w", .steps = cases[i].steps, .warmup_steps = cases[i].warmup});
        run_steps(timer, cases[i].loop);
        EXPECT_EQ(stagetimer_profile_running(timer), cases[i].loop == 0); /* it waits for a step */
        stagetimer_profile_stop(timer);
        EXPECT_STR(steps_in(window_trace("w", cases[i].named)), cases[i].recorded);
        EXPECT_EQ(warnings() - warned, cases[i].warning != NULL);
        EXPECT_HAS(logged() + log_start, cases[i].warning ? cases[i].warning : "wrote");
        remove(window_trace("w", cases[i].named));
    }
}

static void step(int index) {
    STAGETIMER_STEP(index);
    STAGETIMER_OP("matmul");
    advance(MS(1));
}

TEST(steps_count_as_they_run_and_a_repeated_index_is_one_step) {
    static const int indices[] = {900, 900, 600, 600, 300, 300, 0};
    stagetimer *timer = fake_clock_timer();
    stagetimer_step series[5];
    start_profile(timer, (stagetimer_profile_desc){.id = "w", .steps = 2});
    {
        STAGETIMER_FORWARD(timer);
        for (int i = 0; i < 7; i++) {
            step(indices[i]);
            stage("between", MS(1));
        }
    }
    EXPECT_STR(steps_in(window_trace("w", 2)), "600 600 300 300 ");
    EXPECT_EQ(stagetimer_steps(timer, series, 5), 4);
    EXPECT_EQ(series[1].index, 600);
    EXPECT_EQ(series[1].total_ns, MS(2));
}

static void other_request(void *timer) {
    run_steps(timer, 10);
}

static void help(void *request) {
    STAGETIMER_USE(request);
    stage("helper", MS(1));
}

TEST(a_window_follows_one_request_onto_its_workers) {
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, (stagetimer_profile_desc){.id = "w", .steps = 1});
    {
        STAGETIMER_FORWARD(timer);
        for (int i = 0; i < 3; i++) {
            STAGETIMER_STEP(i);
            on_thread(help, stagetimer_current());
            on_thread(other_request, timer);
        }
    }
    EXPECT_STR(outline(window_trace("w", 1), ""), "helper 16+1\nstep 16+16\n");
}

TEST(a_window_follows_a_request_from_batch_to_batch) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *requests[] = {stagetimer_request(timer, NULL), stagetimer_request(timer, NULL)};
    start_profile(requests[1], (stagetimer_profile_desc){.id = "w", .steps = 2});
    for (int i = 0; i < 8; i++) {
        STAGETIMER_USE_BATCH(requests, i < 3 ? 1 : 2);
        STAGETIMER_FORWARD(timer);
        step(i);
    }
    stagetimer_destroy(requests[0]);
    EXPECT_STR(list_folder("logs"), "");
    stagetimer_destroy(requests[1]);
    EXPECT_STR(steps_in(window_trace("w", 2)), "4 5 ");
}

static void slow_disk(void *user, const char *path) {
    (void)user;
    (void)path;
    advance(MS(1000));
}

TEST(writing_is_never_billed_to_a_stage) {
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, (stagetimer_profile_desc){.steps = 1, .on_file = slow_disk});
    run_steps(timer, 5);
    EXPECT_EQ(stage_of(timer, "forward").total_ns, MS(10));
    start_profile(timer, (stagetimer_profile_desc){.on_file = slow_disk});
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("stops");
        stage("inner", MS(1));
        stagetimer_profile_stop(timer);
        advance(MS(2));
    }
    EXPECT_EQ(occurrences(logged(), "wrote"), 2);
    EXPECT_EQ(stage_of(timer, "stops").self_ns, MS(2));
    EXPECT_EQ(stage_of(timer, "forward").total_ns, MS(3));
}

TEST(a_loop_with_no_request_is_written_when_its_window_closes) {
    const stagetimer_desc desc = fake_desc();
    stagetimer_configure(stagetimer_default(), &desc);
    start_profile(stagetimer_default(), (stagetimer_profile_desc){.id = "w", .steps = 1});
    for (int i = 0; i < 3; i++) {
        step(i);
    }
    EXPECT_STR(steps_in(window_trace("w", 1)), "1 ");
}

static void serve_with(const char *mode, int requests) {
    setenv("STAGETIMER_PROFILE", mode, 1);
    stagetimer *timer = fake_clock_timer();
    for (int i = 0; i < requests; i++) {
        run_steps(timer, 4);
    }
    EXPECT(!stagetimer_profile_running(timer));
}

TEST(the_variable_profiles_the_first_request) {
    serve_with("off", 2);
    EXPECT_STR(list_folder("."), "");
    serve_with(" Stages", 2);
    serve_with("steps", 2);
    serve_with("2 ", 2);
    EXPECT_EQ(occurrences(outline(TRACE, ""), "forward"), 1);
    EXPECT_STR(steps_in(window_trace("profile_trace", 4)), "0 1 2 3 ");
    EXPECT_STR(steps_in(window_trace("profile_trace", 2)), "1 2 ");
    EXPECT_EQ(occurrences(list_folder("logs"), "\n"), 3);
}

TEST(variables_choose_the_folder_the_outputs_and_the_requests) {
    setenv("SGLANG_TORCH_PROFILER_DIR", "theirs", 1);
    setenv("STAGETIMER_PROFILE_OUTPUTS", "Stacks, workbook", 1);
    setenv("STAGETIMER_PROFILE_REQUESTS", "2, 4-9", 1);
    serve_with("stages", 2);
    setenv("STAGETIMER_PROFILE_DIR", " ours ", 1);
    serve_with("1", 4);
    EXPECT_STR(list_folder("theirs"),
               "2-full_stages-global-rank0.ops.xlsx\n2-full_stages-global-rank0.stacks_cpu.txt\n");
    EXPECT_STR(list_folder("ours"),
               "2-1_steps-global-rank0.ops.xlsx\n2-1_steps-global-rank0.stacks_cpu.txt\n"
               "4-1_steps-global-rank0.ops.xlsx\n4-1_steps-global-rank0.stacks_cpu.txt\n");
    EXPECT_STR(read_file("ours/4-1_steps-global-rank0.stacks_cpu.txt"), "forward;diffuse;step;matmul 1000\n");
}

TEST(a_request_with_no_steps_gets_a_warning_and_a_valid_file) {
    setenv("STAGETIMER_PROFILE", "5", 1);
    {
        STAGETIMER_FORWARD(fake_clock_timer());
        stagetimer_set_id(stagetimer_current(), "mine");
    }
    EXPECT_HAS(logged(), "STAGETIMER_STEP");
    EXPECT_HAS(read_file(window_trace("mine", 5)),
               "}}\n],\"stagetimer\":{\"format\":1,\"dropped_events\":0}}\n");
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

static void loop(int first, int count, int direction, uint64_t step_ns) {
    for (int i = 0; i < count; i++) {
        STAGETIMER_STEP(first + i * direction);
        advance(step_ns);
    }
}

TEST(a_window_does_not_follow_a_member_that_has_finished) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[] = {stagetimer_request(timer, "a"), stagetimer_request(timer, "b")};
    start_profile(timer, (stagetimer_profile_desc){.steps = 3});
    stagetimer_finish(members[0], STAGETIMER_CANCELLED);
    for (int i = 0; i < 30; i++) {
        STAGETIMER_USE_BATCH(members + (i > 0), 2 - (i > 0));
        loop(i, 1, 1, MS(1));
    }
    stagetimer_finish(members[1], STAGETIMER_SUCCEEDED);
    EXPECT(!stagetimer_profile_running(timer));
    EXPECT_EQ(occurrences(outline("logs/profile_trace-3_steps-global-rank0.trace.json", ""), "step"), 3);
    stagetimer_destroy(members[0]);
    stagetimer_destroy(members[1]);
    stagetimer_destroy(timer);
}
