/* The macros, the totals that they add up to, and their limits. */
#include "support.h"

static int leave_by(int way) {
    for (int i = 0; i < 1; i++) {
        STAGETIMER_SCOPE("body");
        advance(MS(1));
        if (way == 0) {
            return 7;
        }
        if (way == 1) {
            break;
        }
        if (way == 2) {
            continue;
        }
        goto out;
    }
out:
    advance(MS(100));
    return 0;
}

TEST(a_scope_closes_on_return_break_continue_and_goto) {
    stagetimer *timer = fake_clock_timer();
    for (int way = 0; way < 4; way++) {
        STAGETIMER_FORWARD(timer);
        leave_by(way);
        EXPECT_EQ(stage_of(timer, "body").total_ns, MS(1));
    }
}

static int add(int a, int b, int *runs) {
    ++*runs;
    advance(MS(2));
    return a + b;
}

TEST(call_yields_its_value_and_runs_it_once_on_or_off) {
    stagetimer *timer = fake_clock_timer();
    for (int on = 0; on < 2; on++) {
        int runs = 0;
        STAGETIMER_FORWARD(on ? timer : NULL);
        EXPECT_EQ(STAGETIMER_CALL("outer", add(STAGETIMER_CALL("inner", add(1, 2, &runs)), 4, &runs)), 7);
        EXPECT_EQ(runs, 2);
    }
    EXPECT_EQ(stage_of(timer, "outer").total_ns, MS(4));
    EXPECT_EQ(stage_of(timer, "outer").self_ns, MS(2));
}

TEST(other_arguments_run_at_most_once) {
    stagetimer *timer = fake_clock_timer();
    int runs[6] = {0};
    start_profile(timer, (stagetimer_profile_desc){0});
    STAGETIMER_FORWARD((runs[0]++, timer));
    stagetimer *request = stagetimer_current();
    STAGETIMER_USE((runs[1]++, request));
    STAGETIMER_USE_BATCH(&request, (runs[2]++, 1));
    STAGETIMER_STEP(runs[3]++);
    STAGETIMER_SCOPEF("%d", runs[4]++);
    STAGETIMER_OPF("op", "%d", runs[5]++);
    stagetimer_profile_discard(timer);
    for (int i = 0; i < 6; i++) {
        EXPECT_EQ(runs[i], 1);
    }
}

TEST(repeats_add_up_in_first_seen_order) {
    stagetimer *timer = fake_clock_timer();
    stagetimer_stage stages[3];
    {
        STAGETIMER_FORWARD(timer);
        stage("z", MS(5));
        stage("a", MS(1));
        stage("z", MS(2));
        stage("m", MS(1));
    }
    EXPECT_EQ(stagetimer_stages(timer, stages, 3), 4);
    EXPECT_STR(stages[0].name, "forward");
    EXPECT_STR(stages[1].name, "z");
    EXPECT_STR(stages[2].name, "a");
    EXPECT_EQ(stages[1].calls, 2);
    EXPECT_EQ(stages[1].min_ns, MS(2));
    EXPECT_EQ(stages[1].max_ns, MS(5));
    EXPECT(stagetimer_seconds(timer, "z") * 1000 > 6.9999 && stagetimer_seconds(timer, "z") * 1000 < 7.0001);
    EXPECT(stagetimer_seconds(timer, "absent") == 0 && stagetimer_seconds(timer, NULL) == 0);
}

static void descend(int levels, uint64_t ns) {
    STAGETIMER_SCOPE("descend");
    if (levels > 1) {
        descend(levels - 1, ns);
    } else {
        advance(ns);
    }
}

TEST(recursion_counts_every_call_and_the_time_once) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        descend(5, MS(10));
    }
    EXPECT_EQ(stage_of(timer, "descend").calls, 5);
    EXPECT_EQ(stage_of(timer, "descend").total_ns, MS(10));
    EXPECT_HAS(printed(stagetimer_print, timer), "descend            5  10.000 ms");
}

TEST(nesting_past_the_limit_adds_up_under_other) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        descend(1000, MS(10));
        stage("after", MS(1));
    }
    EXPECT_EQ(stage_of(timer, "descend").calls, 255);
    EXPECT_EQ(stage_of(timer, "descend").total_ns, MS(10));
    EXPECT_EQ(stage_of(timer, "(other)").total_ns, MS(10));
    EXPECT_EQ(stage_of(timer, "after").total_ns, MS(1));
    EXPECT_EQ(warnings(), 1);
    EXPECT_HAS(formatted(stagetimer_format_prometheus, timer), "reason=\"depth\"} 745\n");
}

static void bind_deeply(stagetimer *timer, int levels) {
    STAGETIMER_FORWARD(timer);
    STAGETIMER_USE(stagetimer_current());
    if (levels) {
        bind_deeply(timer, levels - 1);
    } else {
        stage("bottom", MS(3));
    }
}

TEST(bindings_past_the_limit_keep_the_total) {
    stagetimer *timer = fake_clock_timer();
    bind_deeply(timer, 500);
    EXPECT_EQ(stage_of(timer, "forward").total_ns, MS(3));
    EXPECT_EQ(warnings(), 1);
    EXPECT(!stagetimer_current());
}

TEST(names_past_the_limit_add_up_under_other) {
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_FORWARD(timer);
    for (int i = 0; i < 65536 + 10; i++) {
        STAGETIMER_SCOPEF("name %d", i);
        advance(1);
    }
    STAGETIMER_CALL("literal", advance(5));
    EXPECT_EQ(stagetimer_stages(timer, NULL, 0), 65536 + 2);
    EXPECT_EQ(stage_of(timer, "(other)").total_ns, 10);
    EXPECT_EQ(stage_of(timer, "literal").total_ns, 5);
    EXPECT_EQ(warnings(), 1);
}

static void fork_twice(int levels) {
    for (int side = 0; levels && side < 2; side++) {
        STAGETIMER_SCOPEF("%c", 'a' + side);
        advance(1);
        fork_twice(levels - 1);
    }
}

TEST(paths_past_the_limit_lose_no_time) {
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_FORWARD(timer);
    fork_twice(17);
    EXPECT_EQ(stage_of(timer, "a").self_ns + stage_of(timer, "b").self_ns +
                  stage_of(timer, "(other)").self_ns,
              (1 << 18) - 2);
    EXPECT_HAS(logged(), "call paths");
}

TEST(a_request_that_uses_up_the_paths_leaves_later_ones_their_outer_stages) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        fork_twice(16);
        stage("last", MS(1));
    }
    STAGETIMER_FORWARD(timer);
    STAGETIMER_SCOPE("fresh");
    stage("inner", MS(2));
    EXPECT_EQ(stage_of(timer, "(other)").total_ns, MS(2));
    EXPECT_HAS(printed(stagetimer_print, timer), " fresh\n");
}

TEST(a_request_that_is_used_inside_anothers_stage_stays_complete_past_the_limit_on_paths) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *request = stagetimer_request(timer, NULL);
    {
        STAGETIMER_USE(request);
        STAGETIMER_SCOPE("decode");
        STAGETIMER_SCOPE("draft");
        STAGETIMER_USE(stagetimer_totals(timer));
        STAGETIMER_SCOPE("schedule");
        STAGETIMER_USE(request);
        stagetimer_gauge("blocks", 3);
        STAGETIMER_USE(stagetimer_totals(timer));
        fork_twice(17);
    }
    stagetimer_finish(request, STAGETIMER_SUCCEEDED);
    EXPECT_EQ(stagetimer_value(request, "draft", "blocks"), 3);
    EXPECT_LACKS(logged(), "memory");
}

TEST(a_long_name_is_cut_at_a_character_and_marked) {
    stagetimer *timer = fake_clock_timer();
    stagetimer_stage stages[2];
    char name[1202] = "x";
    STAGETIMER_FORWARD(timer);
    for (int i = 0; i < 400; i++) {
        strcat(name, "\xe6\x97\xa5");
    }
    stage(name, MS(1));
    EXPECT(stagetimer_seconds(timer, name) > 0);
    name[255] = '\0';
    memset(name, 'y', 255);
    stage(name, MS(1));
    stagetimer_stages(timer, stages, 2);
    EXPECT_EQ(strlen(stages[0].name), 1 + 83 * 3 + 3);
    EXPECT_STR(stages[0].name + 247, "\xe6\x97\xa5\xe2\x80\xa6");
    EXPECT_STR(stages[1].name, name);
}

TEST(null_and_empty_names_are_timed_as_unnamed_with_one_warning) {
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_FORWARD(timer);
    stage("", MS(1));
    STAGETIMER_CALL("", advance(MS(2)));
    stagetimer_add(timer, NULL, MS(4));
    EXPECT_EQ(stage_of(timer, "(unnamed)").total_ns, MS(7));
    EXPECT_EQ(warnings(), 1);
}

TEST(a_replaced_clock_that_steps_back_costs_no_time_and_warns_once) {
    stagetimer *timer = stagetimer_create(&(stagetimer_desc){.log = capture_log, .now_ns = fake_now});
    {
        STAGETIMER_FORWARD(timer);
        stage("before", MS(1));
        STAGETIMER_CALL("during", step_back(MS(500)));
        stage("after", MS(2));
        STAGETIMER_CALL("during", step_back(MS(1)));
    }
    EXPECT_EQ(stage_of(timer, "during").total_ns, 0);
    EXPECT_EQ(stage_of(timer, "after").total_ns, MS(2));
    EXPECT_EQ(stage_of(timer, "forward").total_ns, MS(3));
    EXPECT_EQ(warnings(), 1);
    EXPECT_HAS(logged(), "stepped back");
}

TEST(a_null_timer_is_off_everywhere) {
    char text[8] = "x";
    stagetimer_span span = stagetimer_begin(NULL, "span");
    STAGETIMER_FORWARD(NULL);
    stage("a", 1);
    stagetimer_end(&span);
    stagetimer_end(NULL);
    stagetimer_add(NULL, "a", 1);
    stagetimer_reset(NULL);
    stagetimer_set_enabled(NULL, true);
    stagetimer_set_id(NULL, "id");
    stagetimer_set_outcome(NULL, STAGETIMER_FAILED);
    stagetimer_finish(NULL, STAGETIMER_FAILED);
    stagetimer_destroy(stagetimer_retain(NULL));
    stagetimer_profile_discard(NULL);
    EXPECT(!stagetimer_current() && !stagetimer_latest(NULL) && !stagetimer_request(NULL, "id") &&
           !stagetimer_profile_running(NULL));
    EXPECT(!stagetimer_configure(NULL, NULL) && !start_profile(NULL, (stagetimer_profile_desc){0}) &&
           !stagetimer_profile_stop(NULL));
    EXPECT_EQ(stagetimer_stages(NULL, NULL, 0) + stagetimer_steps(NULL, NULL, 0) +
                  stagetimer_summary(NULL, NULL, 0),
              0);
    EXPECT_EQ(stagetimer_stages(stagetimer_unattributed(), NULL, 0), 0);
    EXPECT_STR(formatted(stagetimer_format_json, NULL), "{}");
    EXPECT_HAS(formatted(stagetimer_format_perf_dump, NULL), "\"steps\":[]");
    EXPECT_EQ(stagetimer_format_prometheus(NULL, text, sizeof text) + strlen(text), 0);
    EXPECT_STR(list_folder("."), "");
}

TEST(every_status_has_a_text_of_its_own) {
    for (int status = STAGETIMER_OK; status <= STAGETIMER_NO_PROFILE; status++) {
        EXPECT_LACKS(stagetimer_strerror((stagetimer_status)status),
                     stagetimer_strerror((stagetimer_status)(status + 1)));
    }
    EXPECT_STR(stagetimer_strerror((stagetimer_status)99), "unknown status");
}
