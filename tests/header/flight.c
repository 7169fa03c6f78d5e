/* The flight recorder. */
#include "support.h"

static void serve(stagetimer *timer, const char *id, uint64_t ns, stagetimer_outcome outcome) {
    STAGETIMER_FORWARD(timer);
    stagetimer_set_id(stagetimer_current(), id);
    stagetimer_set_outcome(stagetimer_current(), outcome);
    stage(id ? id : "work", ns);
}

TEST(only_slow_and_failed_requests_are_written_each_under_its_id) {
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, (stagetimer_profile_desc){.slower_than_ns = MS(250)});
    serve(timer, "quick", MS(250), STAGETIMER_SUCCEEDED);
    serve(timer, "slow", MS(251), STAGETIMER_SUCCEEDED);
    serve(timer, "cancelled", MS(1), STAGETIMER_CANCELLED);
    serve(timer, NULL, MS(1), STAGETIMER_FAILED);
    EXPECT_EQ(stagetimer_profile_stop(timer), STAGETIMER_OK);
    EXPECT_STR(list_folder("logs"),
               "4-full_stages-global-rank0.trace.json\nslow-full_stages-global-rank0.trace.json\n");
    EXPECT_STR(outline("logs/slow-full_stages-global-rank0.trace.json", ""), "forward 0+251\nslow 0+251\n");
    EXPECT_STR(outline("logs/4-full_stages-global-rank0.trace.json", ""), "forward 0+1\nwork 0+1\n");
}

TEST(the_number_of_files_is_capped) {
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, (stagetimer_profile_desc){.slower_than_ns = 1, .max_files = 2});
    for (int i = 0; i < 5; i++) {
        serve(timer, "same", MS(1), STAGETIMER_SUCCEEDED);
    }
    EXPECT_EQ(occurrences(list_folder("logs"), "\n"), 2);
    EXPECT_HAS(formatted(stagetimer_format_prometheus, timer), "reason=\"files\"} 3\n");
    EXPECT_EQ(warnings(), 1);
}

TEST(the_variable_starts_it_and_needs_a_unit) {
    static const char *const modes[] = {"slow:250",    "slow:",      "fast:1ms",
                                        "slow:1.5.0s", "slow:250ms", " Slow: 0.25 S"};
    for (int i = 0; i < 6; i++) {
        setenv("STAGETIMER_PROFILE", modes[i], 1);
        stagetimer *timer = fake_clock_timer();
        serve(timer, "slow", MS(251), STAGETIMER_SUCCEEDED);
        serve(timer, "quick", MS(249), STAGETIMER_SUCCEEDED);
    }
    EXPECT_EQ(warnings(), 4);
    EXPECT_STR(list_folder("logs"),
               "slow-2-full_stages-global-rank0.trace.json\nslow-full_stages-global-rank0.trace.json\n");
}

static void finish(void *request) {
    stagetimer_finish(request, STAGETIMER_FAILED);
}

TEST(a_members_trace_has_its_batches_and_no_other_work) {
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, (stagetimer_profile_desc){.slower_than_ns = MS(1000),
                                                   .outputs = STAGETIMER_TRACE | STAGETIMER_STACKS});
    stagetimer *requests[] = {stagetimer_request(timer, "a"), stagetimer_request(timer, "b")};
    {
        STAGETIMER_USE(requests[1]);
        stage("theirs", MS(1));
    }
    {
        STAGETIMER_USE_BATCH(requests, 2);
        stage("shared", MS(2));
        STAGETIMER_SCOPE("open");
        advance(MS(4));
        on_thread(finish, requests[0]);
        advance(MS(8));
    }
    finish(requests[1]);
    EXPECT_STR(outline("logs/a-full_stages-global-rank0.trace.json", ""), "shared 1+2\nopen 3+4\n");
    EXPECT_STR(outline("logs/b-full_stages-global-rank0.trace.json", ""),
               "theirs 0+1\nshared 1+2\nopen 3+12\n");
    EXPECT_STR(read_file("logs/a-full_stages-global-rank0.stacks_cpu.txt"), "shared 2000\nopen 4000\n");
    stagetimer_destroy(requests[0]);
    stagetimer_destroy(requests[1]);
}

TEST(the_oldest_events_make_room_for_a_slow_request) {
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, (stagetimer_profile_desc){.slower_than_ns = MS(50), .max_bytes = 16384});
    for (int i = 0; i < 100; i++) {
        run_steps(timer, 40);
    }
    run_steps(timer, 60);
    EXPECT_EQ(occurrences(outline("logs/101-full_stages-global-rank0.trace.json", ""), "\n"), 124);
    EXPECT_EQ(warnings(), 0);
}

TEST(stopping_it_leaves_open_requests_to_finish_unrecorded) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    start_profile(timer, (stagetimer_profile_desc){.slower_than_ns = 1});
    {
        STAGETIMER_FORWARD(timer);
        launch("first", MS(1));
    }
    {
        STAGETIMER_FORWARD(timer);
        launch("second", MS(1));
        stagetimer_profile_stop(timer);
    }
    EXPECT_EQ(occurrences(list_folder("logs"), "\n"), 1);
    EXPECT_STR(outline("logs/1-full_stages-global-rank0.trace.json", "device"), "forward 0+1\nfirst 0+1\n");
}
