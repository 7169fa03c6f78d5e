/* A library with STAGETIMER_NO_ENVIRONMENT obeys no variable, and takes none away from its host. */
#define _POSIX_C_SOURCE 200809L
#include "embedded.h"

/* Makes the engine's timer and the host's, in either order. */
typedef struct {
    stagetimer *engine, *host;
} timers;

static timers make_timers(bool engine_is_first) {
    stagetimer *early = engine_is_first ? engine_timer() : NULL;
    stagetimer *host = fake_clock_timer();
    return (timers){early ? early : engine_timer(), host};
}

#define TEST_EACH_ORDER(name)                                                                                \
    static void name(bool engine_is_first);                                                                  \
    TEST(name##_when_the_library_comes_first) {                                                              \
        name(true);                                                                                          \
    }                                                                                                        \
    TEST(name##_when_the_host_comes_first) {                                                                 \
        name(false);                                                                                         \
    }                                                                                                        \
    static void name(bool engine_is_first)

static void set_every_feature(void) {
    setenv("STAGETIMER_LOG", "1", 1);
    setenv("STAGETIMER_TARGETS", "decode", 1);
    setenv("STAGETIMER_MEASURE", "memory", 1);
    setenv("STAGETIMER_PROFILE", "stages", 1);
    setenv("STAGETIMER_PROFILE_DIR", "asked", 1);
    setenv("STAGETIMER_PERF_LOG", "perf.jsonl", 1);
    setenv("STAGETIMER_ASCII", "1", 1);
}

static void expect_no_feature(stagetimer *engine) {
    engine_serve(engine);
    EXPECT_EQ(stage_of(engine, "encode").total_ns, MS(3));
    EXPECT_HAS(printed(engine_print, engine), "─ decode");
    EXPECT_LACKS(printed(engine_print, engine), "peak");
    EXPECT_EQ(stagetimer_requests(engine, STAGETIMER_SUCCEEDED), 1);
    EXPECT_STR(logged(), "");
    EXPECT_STR(list_folder("."), "");
}

TEST(an_embedded_library_on_its_own_obeys_no_variable_and_warns_of_no_bad_one) {
    set_every_feature();
    setenv("STAGETIMER_ENABLED", "0", 1);
    setenv("STAGETIMER_TIMING", "nonsense", 1);
    expect_no_feature(engine_timer());
}

TEST_EACH_ORDER(variables_turn_features_on_for_the_hosts_timer_and_not_for_the_librarys) {
    set_every_feature();
    const timers made = make_timers(engine_is_first);
    expect_no_feature(made.engine);
    engine_serve(made.host);
    EXPECT_EQ(stage_of(made.host, "encode").calls, 0);
    EXPECT_HAS(logged(), "Pipeline.decode took 0.005000s");
    EXPECT_HAS(printed(stagetimer_print, made.host), "peak");
    EXPECT_EQ(occurrences(list_folder("asked"), ".trace.json"), 1);
    EXPECT_EQ(occurrences(read_file("perf.jsonl"), "\n"), 1);
}

TEST_EACH_ORDER(a_variable_switches_off_the_hosts_timers_and_not_the_librarys) {
    setenv("STAGETIMER_ENABLED", "0", 1);
    const timers made = make_timers(engine_is_first);
    engine_serve(made.host);
    engine_serve(stagetimer_default());
    expect_no_feature(made.engine);
    EXPECT_EQ(stage_of(made.host, "decode").calls, 0);
    EXPECT_EQ(stage_of(stagetimer_default(), "decode").calls, 0);
}

TEST_EACH_ORDER(the_hosts_default_timer_obeys_variables) {
    set_every_feature();
    const timers made = make_timers(engine_is_first);
    stagetimer_set_log(stagetimer_default(), capture_log, NULL);
    expect_no_feature(made.engine);
    engine_serve(stagetimer_default());
    EXPECT_EQ(stage_of(stagetimer_default(), "encode").calls, 0);
    EXPECT_HAS(logged(), "Pipeline.decode took");
    EXPECT_HAS(printed(stagetimer_print, stagetimer_default()), "peak");
    EXPECT_EQ(occurrences(list_folder("asked"), ".trace.json"), 1);
}

TEST_EACH_ORDER(the_hosts_scopes_outside_any_request_obey_variables) {
    setenv("STAGETIMER_ENABLED", "0", 1);
    make_timers(engine_is_first);
    stage("load", MS(1));
    EXPECT_EQ(stage_of(stagetimer_unattributed(), "load").calls, 0);
}

TEST_EACH_ORDER(a_profile_that_the_library_starts_takes_no_folder_or_rank_from_a_variable) {
    const stagetimer_profile_desc recorder = {.slower_than_ns = MS(1)};
    set_every_feature();
    setenv("RANK", "3", 1);
    setenv("WORLD_SIZE", "4", 1);
    const timers made = make_timers(engine_is_first);
    EXPECT_EQ(engine_start_profile(made.engine, &recorder), STAGETIMER_OK);
    engine_serve(made.engine);
    stagetimer_destroy(made.engine);
    EXPECT_STR(list_folder("."), "logs\n");
    EXPECT_STR(list_folder("logs"), "1-full_stages-global-rank0.trace.json\n");
}

TEST_EACH_ORDER(the_librarys_request_is_one_row_in_the_hosts) {
    const timers made = make_timers(engine_is_first);
    {
        STAGETIMER_FORWARD(made.host);
        engine_serve(made.engine);
    }
    EXPECT_EQ(stage_of(made.host, "Engine").total_ns, MS(8));
    EXPECT_EQ(stage_of(made.host, "decode").calls, 0);
    EXPECT_EQ(stage_of(made.engine, "decode").total_ns, MS(5));
}
