/* A slip of the program's gets a warning, and no wrong number in silence. */
#include "listings.h"

static void miss_a_pop(stagetimer *timer, stagetimer_outcome outcome) {
    STAGETIMER_FORWARD(timer);
    stagetimer_set_outcome(stagetimer_current(), outcome);
    stagetimer_push("sample");
    stage("decode", MS(200));
}

TEST(a_missed_pop_is_marked_and_warned_about_once_but_only_for_a_request_that_succeeds) {
    stagetimer *timer = fake_clock_timer();
    miss_a_pop(timer, STAGETIMER_FAILED);
    miss_a_pop(timer, STAGETIMER_CANCELLED);
    EXPECT_EQ(warnings(), 0);
    miss_a_pop(timer, STAGETIMER_SUCCEEDED);
    miss_a_pop(timer, STAGETIMER_SUCCEEDED);
    EXPECT_EQ(warnings(), 1);
    EXPECT_EQ(stage_of(timer, "sample").flags, STAGETIMER_NOT_POPPED);
    EXPECT_EQ(stage_of(timer, "decode").flags, 0);
    EXPECT_HAS(printed(stagetimer_print, timer), "never popped");
    EXPECT_HAS(formatted(stagetimer_format_perf_dump, timer),
               "\"sample\",\"duration_ms\":200.000000,\"never_popped\":true},"
               "{\"name\":\"decode\",\"duration_ms\":200.000000}]");
}

TEST(requests_that_keep_joining_a_forward_that_was_never_popped_get_a_warning) {
    stagetimer *timer = fake_clock_timer();
    stagetimer_push_forward(timer);
    for (int i = 1; i <= 100; i++) {
        stagetimer_pop(stagetimer_push_forward(timer));
        EXPECT_EQ(warnings(), i >= 32);
    }
    EXPECT_HAS(logged(), "an earlier stagetimer_push_forward was never popped");
}

TEST(a_negative_time_that_is_added_is_left_out_with_a_warning) {
    stagetimer *request = stagetimer_request(fake_clock_timer(), NULL);
    stagetimer_add(request, "network", 0 - MS(3));
    EXPECT_STR(tree_of(request), "");
    EXPECT_HAS(logged(), "negative time");
}

TEST(a_stage_that_the_program_names_forward_keeps_its_time_and_counts_under_another_name) {
    stagetimer *timer = fake_clock_timer();
    for (int i = 0; i < 2; i++) {
        STAGETIMER_FORWARD(timer);
        advance(MS(900));
        STAGETIMER_SCOPE("forward");
        stagetimer_count("tokens", 100);
        advance(MS(100));
    }
    EXPECT_STR(tree_of(timer), "forward 1x 1000/900\n forward (inner) 1x 100/100\n");
    EXPECT_EQ(stagetimer_value(timer, "forward (inner)", "tokens"), 100);
    EXPECT_EQ(warnings(), 1);
}

TEST(a_step_window_for_a_request_that_has_finished_is_refused_and_blocks_no_later_profile) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *request = stagetimer_request(timer, NULL);
    stagetimer_finish(request, STAGETIMER_SUCCEEDED);
    EXPECT_EQ(start_profile(request, (stagetimer_profile_desc){.steps = 3}), STAGETIMER_INVALID_ARGUMENT);
    EXPECT_HAS(logged(), "its request has finished");
    EXPECT_EQ(start_profile(timer, (stagetimer_profile_desc){0}), STAGETIMER_OK);
}

static void exit_inside_a_scope(void *totals) {
    STAGETIMER_USE(totals);
    STAGETIMER_SCOPE("idle");
    pthread_exit(NULL);
}

TEST(a_macros_scope_that_is_open_when_its_thread_exits_is_no_slip) {
    stagetimer *totals = stagetimer_totals(fake_clock_timer());
    on_thread(exit_inside_a_scope, totals);
    EXPECT_EQ(stage_of(totals, "idle").calls, 1);
    EXPECT_EQ(stage_of(totals, "idle").flags, 0);
    EXPECT_EQ(warnings(), 0);
}
