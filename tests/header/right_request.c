/* Time goes to the right request, stage and step. */
#include "support.h"

static void attend(void *unused) {
    (void)unused;
    stage("attention", MS(10));
}

static void use_with_a_worker(void *request) {
    STAGETIMER_USE(request);
    on_thread(attend, NULL);
}

static void batch_with_a_worker(void *request) {
    stagetimer *members[] = {request};
    STAGETIMER_USE_BATCH(members, 1);
    on_thread(attend, NULL);
}

TEST(an_unbound_thread_is_not_charged_to_a_forward_while_another_thread_serves_another_request) {
    stagetimer *tts = fake_clock_timer();
    stagetimer *llm = fake_clock_timer();
    stagetimer *chat = stagetimer_request(llm, NULL);
    {
        STAGETIMER_FORWARD(tts);
        on_thread(use_with_a_worker, chat);
        on_thread(batch_with_a_worker, chat);
        EXPECT_EQ(stage_of(tts, "attention").calls, 0);
        on_thread(attend, NULL);
        on_thread(use_with_a_worker, stagetimer_current());
    }
    EXPECT_EQ(stage_of(tts, "attention").calls, 2);
    EXPECT_EQ(stage_of(chat, "attention").calls, 0);
    EXPECT_EQ(stage_of(stagetimer_unattributed(), "attention").calls, 2);
    EXPECT_HAS(logged(), "bind the thread with STAGETIMER_USE");
    stagetimer_destroy(chat);
    stagetimer_destroy(llm);
    stagetimer_destroy(tts);
}

TEST(an_unbound_thread_is_not_charged_to_a_forward_whose_own_thread_has_turned_to_another_request) {
    stagetimer *tts = fake_clock_timer();
    stagetimer *llm = fake_clock_timer();
    stagetimer *chat = stagetimer_request(llm, NULL);
    {
        STAGETIMER_FORWARD(tts);
        use_with_a_worker(chat);
    }
    EXPECT_EQ(stage_of(tts, "attention").calls, 0);
    stagetimer_destroy(chat);
    stagetimer_destroy(llm);
    stagetimer_destroy(tts);
}

TEST(a_worker_of_nested_pipelines_on_one_thread_is_charged_to_the_inner_one) {
    stagetimer *outer = fake_clock_timer();
    stagetimer *inner = fake_clock_timer();
    {
        STAGETIMER_FORWARD(outer);
        {
            STAGETIMER_FORWARD(inner);
            on_thread(attend, NULL);
        }
        on_thread(attend, NULL);
        on_thread(attend, NULL);
    }
    EXPECT_EQ(stage_of(inner, "attention").calls, 1);
    EXPECT_EQ(stage_of(outer, "attention").calls, 2);
    EXPECT_EQ(warnings(), 0);
    stagetimer_destroy(inner);
    stagetimer_destroy(outer);
}

static void pop(void *scope) {
    stagetimer_pop(*(stagetimer_scope *)scope);
}

TEST(requests_after_a_forward_that_ended_on_another_thread_do_not_join_it) {
    stagetimer *timer = fake_clock_timer();
    stagetimer_scope forward = stagetimer_push_forward(timer);
    on_thread(pop, &forward);
    for (int i = 0; i < 5; i++) {
        STAGETIMER_FORWARD(timer);
        stage("decode", MS(10));
    }
    EXPECT_EQ(stage_of(timer, "forward").total_ns, MS(10));
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), 5);
    EXPECT_HAS(formatted(stagetimer_format_prometheus, timer), "open_requests{pipeline=\"Pipeline\"} 0\n");
    EXPECT_EQ(occurrences(logged(), "ended on another thread"), 1);
    stagetimer_destroy(timer);
}

TEST(a_joined_forward_never_passes_for_the_requests_total) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        stage("queue", MS(90));
        {
            STAGETIMER_FORWARD(timer);
            stage("encode", MS(10));
        }
        const int64_t ms = (int64_t)(stagetimer_seconds(timer, "forward") * 1e3 + 0.5);
        EXPECT(ms == 0 || ms == 100);
        EXPECT_LACKS(formatted(stagetimer_format_json, timer), "forward\":0.01");
        EXPECT_LACKS(formatted(stagetimer_format_perf_dump, timer), "total_duration_ms\":10.0");
    }
    EXPECT_EQ(stagetimer_seconds(timer, "forward") * 1e3 + 0.5, 100);
    stagetimer_destroy(timer);
}

TEST(work_for_one_member_lowers_only_that_members_self_time) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[] = {stagetimer_request(timer, "a"), stagetimer_request(timer, "b")};
    {
        STAGETIMER_USE_BATCH(members, 2);
        STAGETIMER_SCOPE("decode");
        advance(MS(10));
        STAGETIMER_USE(members[0]);
        stage("grammar", MS(90));
    }
    EXPECT_EQ(stage_of(members[0], "decode").self_ns, MS(10));
    EXPECT_EQ(stage_of(members[1], "decode").self_ns, MS(100));
    EXPECT_EQ(stage_of(members[1], "decode").total_ns, MS(100));
    stagetimer_destroy(members[0]);
    stagetimer_destroy(members[1]);
    stagetimer_destroy(timer);
}

static void loop(int first, int count, int direction, uint64_t step_ns) {
    for (int i = 0; i < count; i++) {
        STAGETIMER_STEP(first + i * direction);
        advance(step_ns);
    }
}

TEST(each_loop_of_a_request_has_its_own_line) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_CALL("base", loop(0, 20, 1, MS(10)));
        STAGETIMER_CALL("hires", loop(20, 8, 1, MS(40)));
        STAGETIMER_CALL("hires", loop(0, 3, 1, MS(70)));
    }
    const char *table = printed(stagetimer_print, timer);
    EXPECT_HAS(table, "loop 1, 20 steps in base: first 10.00 ms, median 10.00 ms, slowest 10.00 ms");
    EXPECT_HAS(table, "loop 2, 8 steps in hires: first 40.00 ms, median 40.00 ms, slowest 40.00 ms");
    EXPECT_HAS(table, "loop 3, 3 steps in hires: first 70.00 ms, median 70.00 ms, slowest 70.00 ms");
    stagetimer_destroy(timer);
}

TEST(loops_that_count_down_have_their_own_lines_too) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        loop(9, 10, -1, MS(10));
        loop(3, 4, -1, MS(40));
    }
    EXPECT_HAS(printed(stagetimer_print, timer), "loop 1, 10 steps in forward: first 10.00 ms");
    EXPECT_HAS(printed(stagetimer_print, timer), "loop 2, 4 steps in forward: first 40.00 ms");
    stagetimer_destroy(timer);
}

TEST(steps_past_the_cap_are_not_added_to_the_last_that_is_kept) {
    static stagetimer_step steps[10000];
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        for (int chunk = 0; chunk < 400; chunk++) {
            loop(0, 50, 1, MS(1));
        }
    }
    EXPECT_EQ(stagetimer_steps(timer, steps, 10000), 10000);
    EXPECT_EQ(steps[9999].total_ns, MS(1));
    EXPECT_EQ(stage_of(timer, "step").total_ns, MS(20000));
    stagetimer_destroy(timer);
}

/* Steps of 10 ms, 11 ms apart. Thread 0 starts the even ones a nanosecond late, and thread 1 the odd ones. */
static void staggered_loop(int thread) {
    for (int i = 0; i < 4; i++) {
        const uint64_t late = i % 2 == thread;
        advance(late);
        loop(i, 1, 1, MS(10));
        advance(MS(1) - late);
    }
}

static void loop_beside(void *request) {
    STAGETIMER_USE(request);
    staggered_loop(1);
}

TEST(a_step_that_two_threads_run_side_by_side_counts_once_whichever_starts_first) {
    const stagetimer_desc desc = {.log = capture_log, .now_ns = fake_now};
    stagetimer *timer = stagetimer_create(&desc);
    stagetimer_step steps[8];
    {
        STAGETIMER_FORWARD(timer);
        on_thread(loop_beside, stagetimer_current());
        step_back(MS(44));
        staggered_loop(0);
    }
    EXPECT_EQ(stagetimer_steps(timer, steps, 8), 4);
    for (int i = 0; i < 4; i++) {
        EXPECT(steps[i].index == i && steps[i].total_ns == MS(10));
    }
    stagetimer_destroy(timer);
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
