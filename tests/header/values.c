/* Counts, gauges and marks: whose they are, and how they add up. value_reports.c has the outputs. */
#include "support.h"
#include <math.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

static int64_t mark_ms(stagetimer *timer, const char *stage_name, const char *name) {
    return (int64_t)(stagetimer_value(timer, stage_name, name) * 1000 + 0.5);
}

static void give_one_of_each(void *amount) {
    stagetimer_count("tokens", *(double *)amount);
    stagetimer_gauge("queue", *(double *)amount);
    stagetimer_mark("first");
}

static void give(double amount) {
    give_one_of_each(&amount);
}

TEST(a_count_adds_up_a_gauge_keeps_the_highest_and_a_mark_the_first) {
    stagetimer *timer = fake_clock_timer();
    const double amounts[] = {2, 7.25, -1};
    advance(MS(500));
    STAGETIMER_FORWARD(timer);
    for (int i = 0; i < 3; i++) {
        advance(MS(10));
        give(amounts[i]);
    }
    EXPECT_EQ(stagetimer_value(timer, "forward", "tokens") * 100, 825);
    EXPECT_EQ(stagetimer_value(timer, "forward", "queue") * 100, 725);
    EXPECT_EQ(mark_ms(timer, "forward", "first"), 10);
}

TEST(a_gauge_may_stay_below_zero) {
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_FORWARD(timer);
    STAGETIMER_CALL("a", (give(-5), give(-3), give(-4)));
    EXPECT_EQ(stagetimer_value(timer, "forward", "queue"), -3);
}

TEST(reading_a_stage_includes_the_scopes_inside_it) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_CALL("prefill", give(100));
        STAGETIMER_SCOPE("decode");
        give(1);
        STAGETIMER_STEP(0);
        give(2);
        STAGETIMER_OP("matmul");
        give(4);
    }
    const char *const stages[] = {"forward", "prefill", "decode", "step", "matmul"};
    const int sums[] = {107, 100, 7, 6, 4};
    const int highest[] = {100, 100, 4, 4, 4};
    for (int i = 0; i < 5; i++) {
        EXPECT_EQ(stagetimer_value(timer, stages[i], "tokens"), sums[i]);
        EXPECT_EQ(stagetimer_value(timer, stages[i], "queue"), highest[i]);
    }
}

TEST(a_mark_that_is_given_again_in_another_stage_is_still_only_the_first) {
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, (stagetimer_profile_desc){0});
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_CALL("prefill", (advance(MS(5)), give(1)));
        STAGETIMER_CALL("decode", (advance(MS(5)), give(1)));
    }
    stagetimer_profile_stop(timer);
    EXPECT_EQ(mark_ms(timer, "forward", "first"), 5);
    EXPECT_EQ(mark_ms(timer, "prefill", "first"), 5);
    EXPECT_EQ(mark_ms(timer, "decode", "first"), 0);
    EXPECT_EQ(occurrences(printed(stagetimer_print, timer), "first at"), 1);
    EXPECT_EQ(occurrences(read_file(TRACE), "\"name\":\"first\""), 1);
}

static void descend(int levels) {
    STAGETIMER_SCOPE("descend");
    stagetimer_count("nodes", 1);
    advance(MS(100));
    if (levels > 1) {
        descend(levels - 1);
    }
}

TEST(recursion_and_a_joined_forward_count_each_amount_once) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_FORWARD(timer);
        descend(5);
    }
    EXPECT_EQ(stagetimer_value(timer, "descend", "nodes"), 5);
    EXPECT_EQ(stagetimer_value(timer, "forward", "nodes"), 5);
    EXPECT_HAS(printed(stagetimer_print, timer), " 5 nodes\n");
    EXPECT_HAS(formatted(stagetimer_format_perf_dump, timer), "\"rates\":{\"descend\":{\"nodes\":10}}");
}

TEST(a_value_that_is_not_there_reads_as_0) {
    stagetimer *timer = fake_clock_timer();
    EXPECT_EQ(stagetimer_value(timer, "forward", "tokens"), 0);
    STAGETIMER_FORWARD(timer);
    give(3);
    stage("quiet", 1);
    const char *const pairs[][2] = {{"quiet", "tokens"},  {"absent", "tokens"}, {"forward", "absent"},
                                    {NULL, "tokens"},     {"", "tokens"},       {"forward", NULL},
                                    {"tokens", "tokens"}, {"forward", "quiet"}};
    for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++) {
        EXPECT_EQ(stagetimer_value(timer, pairs[i][0], pairs[i][1]), 0);
    }
    EXPECT_EQ(stagetimer_value(NULL, "forward", "tokens"), 0);
    EXPECT(stagetimer_seconds(timer, "tokens") <= 0);
}

TEST(each_request_starts_with_no_values) {
    stagetimer *timer = fake_clock_timer();
    for (int i = 4; i >= 0; i--) {
        const stagetimer_scope forward = stagetimer_push_forward(timer);
        STAGETIMER_CALL("decode", (advance(MS(9 - i)), i ? give(i) : (void)0));
        stagetimer_pop(forward);
        EXPECT_EQ(stagetimer_value(timer, "decode", "tokens"), i);
        EXPECT_EQ(stagetimer_value(timer, "decode", "queue"), i);
        EXPECT_EQ(mark_ms(timer, "decode", "first"), i ? 9 - i : 0);
    }
    EXPECT_LACKS(printed(stagetimer_print, timer), "tokens");
    EXPECT_LACKS(formatted(stagetimer_format_perf_dump, timer), "values");
}

TEST(each_member_of_a_batch_gets_the_value_and_a_mark_from_its_own_start) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *requests[2] = {stagetimer_request(timer, "early")};
    advance(MS(30));
    requests[1] = stagetimer_request(timer, "late");
    for (int round = 0; round < 2; round++) {
        STAGETIMER_USE_BATCH(requests, 2);
        STAGETIMER_SCOPEF("round %d", round);
        advance(MS(5));
        give(8);
    }
    for (int i = 0; i < 2; i++) {
        stagetimer_finish(requests[i], STAGETIMER_SUCCEEDED);
        EXPECT_EQ(stagetimer_value(requests[i], "forward", "tokens"), 16);
        EXPECT_EQ(stagetimer_value(requests[i], "forward", "queue"), 8);
        EXPECT_EQ(mark_ms(requests[i], "forward", "first"), i ? 5 : 35);
        EXPECT_EQ(mark_ms(requests[i], "round 1", "first"), 0);
        stagetimer_destroy(requests[i]);
    }
}

TEST(a_worker_gives_its_values_to_the_request_that_its_scopes_go_to) {
    stagetimer *timer = fake_clock_timer();
    double amount = 5;
    {
        STAGETIMER_FORWARD(timer);
        advance(MS(250));
        on_thread(give_one_of_each, &amount);
        advance(MS(250));
        give(1);
    }
    EXPECT_HAS(printed(stagetimer_print, timer), " 6 tokens; queue up to 5; first at 250 ms\n");
    EXPECT_LACKS(printed(stagetimer_print, timer), "other threads");
}

static void *count_for(void *request) {
    STAGETIMER_USE(request);
    STAGETIMER_SCOPE("work");
    for (int i = 1; i <= 5000; i++) {
        give(i);
    }
    return NULL;
}

TEST(counts_from_many_threads_are_exact_and_can_be_read_meanwhile) {
    stagetimer *request = stagetimer_request(fake_clock_timer(), NULL);
    pthread_t threads[4];
    double seen = 0;
    for (int i = 0; i < 4; i++) {
        pthread_create(&threads[i], NULL, count_for, request);
    }
    for (int i = 0; i < 200; i++) {
        const double now = stagetimer_value(request, "work", "tokens");
        EXPECT(now >= seen);
        seen = now;
    }
    for (int i = 0; i < 4; i++) {
        pthread_join(threads[i], NULL);
    }
    EXPECT_EQ(stagetimer_value(request, "work", "tokens"), 4 * 5000 * 5001 / 2);
    EXPECT_EQ(stagetimer_value(request, "work", "queue"), 5000);
    stagetimer_destroy(request);
}

TEST(a_count_after_the_finish_is_readable_and_in_the_metrics) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *request = stagetimer_request(timer, NULL);
    {
        STAGETIMER_USE(request);
        give(1);
        stagetimer_finish(request, STAGETIMER_SUCCEEDED);
        give(50);
    }
    EXPECT_EQ(stagetimer_value(request, "forward", "tokens"), 51);
    EXPECT_HAS(formatted(stagetimer_format_prometheus, timer), "name=\"tokens\"} 51\n");
    stagetimer_destroy(request);
}

TEST(the_earliest_mark_counts_also_if_its_thread_is_merged_later) {
    stagetimer *timer = fake_clock_timer();
    double amount = 1;
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_CALL("early", (advance(MS(1)), give(1)));
        advance(MS(1));
        on_thread(give_one_of_each, &amount);
    }
    EXPECT_EQ(mark_ms(timer, "early", "first"), 1);
    EXPECT_EQ(occurrences(printed(stagetimer_print, timer), "first at"), 1);
}

TEST(outside_any_request_there_are_counts_and_gauges_until_a_reset_but_no_marks) {
    const stagetimer_desc desc = fake_desc();
    stagetimer_configure(stagetimer_default(), &desc);
    stagetimer *outside = stagetimer_unattributed();
    for (int amount = 9; amount > 7; amount--) {
        stagetimer_reset(outside);
        STAGETIMER_CALL("load", (advance(MS(1)), give(amount)));
        EXPECT_EQ(stagetimer_value(outside, "load", "tokens"), amount);
        EXPECT_EQ(stagetimer_value(outside, "load", "queue"), amount);
    }
    give(3);
    EXPECT_HAS(printed(stagetimer_print, outside), " 3 tokens; queue up to 3\n");
    EXPECT_LACKS(printed(stagetimer_print, outside), "first");
}

TEST(values_are_dropped_while_timing_is_off) {
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_FORWARD(timer);
    give(1);
    stagetimer_set_enabled(timer, false);
    give(10);
    stagetimer_set_enabled(timer, true);
    {
        STAGETIMER_FORWARD(NULL);
        give(100);
    }
    EXPECT_EQ(stagetimer_value(timer, "forward", "tokens"), 1);
}

TEST(values_make_no_device_call_and_keep_errno) {
    stagetimer *timer = device_timer(STAGETIMER_SYNC);
    start_profile(timer, (stagetimer_profile_desc){0});
    STAGETIMER_FORWARD(timer);
    const int calls = queue.calls;
    errno = EDOM;
    give(1);
    give(2);
    EXPECT_EQ(errno, EDOM);
    EXPECT_EQ(queue.calls, calls);
    stagetimer_profile_discard(timer);
}

TEST(nan_and_infinities_are_dropped) {
    stagetimer *timer = fake_clock_timer();
    const double amounts[] = {NAN, 3, INFINITY, -INFINITY, NAN};
    STAGETIMER_FORWARD(timer);
    stagetimer_count("never", NAN);
    for (int i = 0; i < 5; i++) {
        give(amounts[i]);
    }
    EXPECT_EQ(stagetimer_value(timer, "forward", "tokens"), 3);
    EXPECT_EQ(stagetimer_value(timer, "forward", "queue"), 3);
    EXPECT_LACKS(printed(stagetimer_print, timer), "never");
}

TEST(a_name_of_two_kinds_keeps_the_first_with_one_warning_that_names_it) {
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_FORWARD(timer);
    STAGETIMER_SCOPE("bytes"); /* a stage's name is no value's */
    for (int i = 0; i < 3; i++) {
        stagetimer_count("bytes", 1);
        stagetimer_gauge("bytes", 1000);
        stagetimer_mark("bytes");
    }
    EXPECT_EQ(stagetimer_value(timer, "bytes", "bytes"), 3);
    EXPECT_EQ(warnings(), 1);
    EXPECT_HAS(logged(), "\"bytes\" is a count, and cannot be a gauge too");
}

TEST(values_names_are_copied_and_repaired) {
    stagetimer *timer = fake_clock_timer();
    char name[2000] = "first";
    STAGETIMER_FORWARD(timer);
    stagetimer_count(name, 1);
    strcpy(name, "second");
    stagetimer_count(name, 2);
    memset(name, 'x', sizeof name - 1);
    const char *const bad[] = {NULL, "", "a\xff", "a\xff", name, name};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        stagetimer_count(bad[i], 4);
    }
    EXPECT_EQ(stagetimer_value(timer, "forward", "first"), 1);
    EXPECT_EQ(stagetimer_value(timer, "forward", "second"), 2);
    EXPECT_EQ(stagetimer_value(timer, "forward", "(unnamed)"), 8);
    EXPECT_EQ(stagetimer_value(timer, "forward", "a\xef\xbf\xbd"), 8);
    EXPECT_EQ(stagetimer_value(timer, "forward", name), 8);
    EXPECT_EQ(warnings(), 1);
}

TEST(past_1024_names_new_counts_go_under_other_new_gauges_are_left_out_and_old_ones_go_on) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        for (int i = 0; i < 3000; i++) {
            char name[32];
            sprintf(name, "user %d", i);
            (i % 2 ? stagetimer_count : stagetimer_gauge)(name, 1);
        }
        stagetimer_count("user 1023", 1);
        stage("new stage", MS(1));
    }
    EXPECT_EQ(stagetimer_value(timer, "forward", "user 1023"), 2);
    EXPECT_EQ(stagetimer_value(timer, "forward", "user 1024"), 0);
    EXPECT_EQ(stage_of(timer, "new stage").calls, 1);
    EXPECT_HAS(logged(), "over 1024 names");
    EXPECT_HAS(formatted(stagetimer_format_prometheus, timer), "reason=\"values\"} 1976\n");
    EXPECT_HAS(printed(stagetimer_print, timer), "; 1021 more\n");
    EXPECT_EQ(stagetimer_value(timer, "forward", "(other)"), 988);
}

#if defined(__GLIBC__) && __GLIBC_MINOR__ >= 33
static void serve_with_new_names(stagetimer *timer, int first, int last) {
    for (int request = first; request < last; request++) {
        const stagetimer_scope forward = stagetimer_push_forward(timer);
        for (int i = 0; i < 20; i++) {
            char name[32];
            sprintf(name, "user %d", 20 * request + i);
            stagetimer_push("never popped");
            stagetimer_count(name, 1);
            give(1);
        }
        stagetimer_pop(forward);
    }
}

/* Only glibc can say how much of the heap is in use. */
TEST(ever_new_names_of_values_and_missing_pops_stop_taking_memory) {
    stagetimer *timer = fake_clock_timer();
    serve_with_new_names(timer, 0, 200);
    const struct mallinfo2 before = mallinfo2();
    serve_with_new_names(timer, 200, 700);
    const struct mallinfo2 after = mallinfo2();
    EXPECT_BETWEEN(after.uordblks + after.hblkhd, 0, before.uordblks + before.hblkhd + 4096);
}
#endif
