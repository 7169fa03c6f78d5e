/* Descriptions, targets, the "took" line, the off switches and the variables. */
#define _POSIX_C_SOURCE 200809L
#include "support.h"

static stagetimer *timer_with(const char *name, const char *targets, bool log_stages) {
    stagetimer_desc desc = fake_desc();
    desc.name = name;
    desc.targets = targets;
    desc.log_stages = log_stages;
    return stagetimer_create(&desc);
}

TEST(the_took_line_is_vllm_omnis_byte_for_byte) {
    char name[] = "FluxPipeline";
    stagetimer *timer = timer_with(name, NULL, true);
    name[0] = '?';
    {
        STAGETIMER_FORWARD(timer);
        stage("vae.decode", 48212500);
        STAGETIMER_OP("silent");
        advance(MS(61000));
    }
    EXPECT_STR(logged(), "[DiffusionPipelineProfiler] FluxPipeline.vae.decode took 0.048213s\n"
                         "[DiffusionPipelineProfiler] FluxPipeline.forward took 61.048213s\n");
}

TEST(targets_filter_stages_but_never_forward_steps_or_ops) {
    stagetimer *timer = timer_with("P", " *cod* ,, blocks[1] ,typo,forward", false);
    for (int i = 0; i < 2; i++) {
        STAGETIMER_FORWARD(timer);
        run_steps(timer, 2);
        stage("blocks[1]", MS(1));
        stage("blocks1", MS(1));
    }
    EXPECT_STR(formatted(stagetimer_format_json, timer),
               "{\"P.forward\":0.009000,\"P.encode\":0.002000,\"P.step\":0.002000,\"P.decode\":0.003000,\"P."
               "blocks[1]\":0.001000}");
    EXPECT_EQ(stage_of(timer, "matmul").flags, STAGETIMER_IS_OP);
    EXPECT_EQ(warnings(), 1);
    EXPECT_HAS(logged(), "\"typo\"");
}

TEST(a_request_that_is_off_reads_as_empty) {
    stagetimer *timer = device_timer(STAGETIMER_SYNC);
    run_steps(timer, 1);
    stagetimer_set_enabled(timer, false);
    queue.calls = 0;
    run_steps(timer, 1);
    EXPECT_EQ(queue.calls + (int)stagetimer_stages(timer, NULL, 0), 0);
    EXPECT_HAS(printed(stagetimer_print, timer), "switched off");
    stagetimer_set_enabled(timer, true);
    run_steps(timer, 1);
    EXPECT_EQ(stage_of(timer, "forward").total_ns, MS(6));
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), 2);
}

TEST(switching_off_inside_a_request_ends_the_open_scopes_and_opens_no_more) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("open");
        stagetimer_set_enabled(timer, false);
        stage("skipped", MS(1));
    }
    EXPECT_STR(formatted(stagetimer_format_json, timer),
               "{\"Pipeline.forward\":0.001000,\"Pipeline.open\":0.001000}");
}

TEST(variables_are_read_as_people_type_them) {
    static const char *const values[] = {"0", "1", " false ", "True", "OFF", " ON\t", "no", "yes\r\n"};
    for (int i = 0; i < 8; i++) {
        setenv("STAGETIMER_ENABLED", values[i], 1);
        stagetimer *timer = fake_clock_timer();
        run_steps(timer, 0);
        EXPECT_EQ(stage_of(timer, "forward").calls, i % 2);
    }
    EXPECT_EQ(warnings(), 0);
}

TEST(enabled_0_also_switches_off_scopes_outside_requests) {
    setenv("STAGETIMER_ENABLED", "0", 1);
    stage("load", 1);
    EXPECT_EQ(stagetimer_stages(stagetimer_default(), NULL, 0), 0);
}

TEST(log_and_targets_apply_without_a_rebuild) {
    setenv("STAGETIMER_LOG", "1", 1);
    setenv("STAGETIMER_TARGETS", " decode ", 1);
    run_steps(timer_with("P", "encode", false), 0);
    EXPECT_STR(logged(), "[DiffusionPipelineProfiler] P.decode took 0.003000s\n[DiffusionPipelineProfiler] "
                         "P.forward took 0.005000s\n");
}

TEST(each_bad_variable_gets_one_warning_that_names_it) {
    static const char *const variables[] = {"STAGETIMER_ENABLED",       "STAGETIMER_LOG",
                                            "STAGETIMER_CLOCK",         "STAGETIMER_TIMING",
                                            "STAGETIMER_PROFILE",       "STAGETIMER_PROFILE_OUTPUTS",
                                            "STAGETIMER_PROFILE_RANKS", "STAGETIMER_PROFILE_REQUESTS"};
    for (int i = 0; i < 8; i++) {
        setenv(variables[i], "ma\nybe", 1);
    }
    stagetimer *timer = fake_clock_timer();
    run_steps(timer, 1);
    run_steps(timer, 1);
    for (int i = 0; i < 8; i++) {
        char quoted[64];
        snprintf(quoted, sizeof quoted, "%s=\"ma\\nybe\"", variables[i]);
        EXPECT_HAS(logged(), quoted);
    }
    EXPECT_EQ(warnings(), 8);
    EXPECT_EQ(stage_of(timer, "forward").calls, 1);
}

TEST(configuring_leaves_an_open_request_as_it_started) {
    stagetimer *timer = timer_with("Old", NULL, false);
    stagetimer_desc desc = fake_desc();
    desc.name = "New";
    {
        STAGETIMER_FORWARD(timer);
        EXPECT_EQ(stagetimer_configure(timer, &desc), STAGETIMER_OK);
    }
    EXPECT_STR(formatted(stagetimer_format_json, timer), "{\"Old.forward\":0.000000}");
    run_steps(timer, 0);
    EXPECT_HAS(formatted(stagetimer_format_json, timer), "New.decode");
    EXPECT_EQ(stagetimer_set_timing(timer, (stagetimer_timing)7), STAGETIMER_INVALID_ARGUMENT);
}

static stagetimer *reentered;

static void reenter(void *user, stagetimer_level level, const char *line) {
    STAGETIMER_FORWARD(reentered);
    stage("in a hook", 0);
    errno = EDOM;
    capture_log(user, level, stagetimer_seconds(reentered, "a") > 0 ? line : "the stage is not there yet");
}

TEST(a_hook_may_call_the_library_and_its_scopes_are_off) {
    reentered = stagetimer_create(&(stagetimer_desc){.log = reenter, .now_ns = fake_now, .log_stages = true});
    {
        STAGETIMER_FORWARD(reentered);
        STAGETIMER_SCOPE("a");
        advance(MS(1));
        errno = ERANGE;
    }
    EXPECT_EQ(errno, ERANGE);
    EXPECT_EQ(occurrences(logged(), "took"), 2);
    EXPECT_EQ(stagetimer_stages(reentered, NULL, 0) + stagetimer_stages(stagetimer_unattributed(), NULL, 0),
              2);
}

static int hook_phase; /* 1 inside the hook, 2 once it is about to return */

static void slow_log(void *user, stagetimer_level level, const char *line) {
    capture_log(user, level, line);
    __atomic_store_n(&hook_phase, 1, __ATOMIC_SEQ_CST);
    nanosleep(&(struct timespec){0, 20000000}, NULL);
    __atomic_store_n(&hook_phase, 2, __ATOMIC_SEQ_CST);
}

static void *log_a_stage(void *request) {
    stagetimer_add(request, "a", 1);
    return NULL;
}

TEST(destroy_waits_for_a_hook_that_another_thread_is_in) {
    stagetimer *timer = stagetimer_create(&(stagetimer_desc){.log = slow_log, .log_stages = true});
    stagetimer *request = stagetimer_request(timer, NULL);
    pthread_t thread;
    pthread_create(&thread, NULL, log_a_stage, request);
    while (!__atomic_load_n(&hook_phase, __ATOMIC_SEQ_CST)) {
        sched_yield();
    }
    stagetimer_destroy(timer);
    EXPECT_EQ(__atomic_load_n(&hook_phase, __ATOMIC_SEQ_CST), 2);
    pthread_join(thread, NULL);
    stagetimer_destroy(request);
    EXPECT_EQ(occurrences(logged(), "took"), 1);
}
