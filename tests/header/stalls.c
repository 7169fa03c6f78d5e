/* Stalls: the warning that says what filled an interval between steps, and the trace around it. */
#include "listings.h"

#define STALL_TRACE(id) "logs/stall-" id "-full_stages-global-rank0.trace.json"

static stagetimer *watched_timer(void) {
    stagetimer *timer = fake_clock_timer();
    EXPECT_EQ(start_profile(timer, (stagetimer_profile_desc){.stall_ns = MS(100)}), STAGETIMER_OK);
    return timer;
}

static void prefill(stagetimer *request, uint64_t ns) {
    STAGETIMER_USE(request);
    STAGETIMER_SCOPE("prefill");
    stage("attention", ns);
}

TEST(a_stall_names_another_requests_prefill_and_its_parts_add_up) {
    stagetimer *timer = watched_timer();
    stagetimer *stream = stagetimer_request(timer, "42");
    step_for(&stream, 1, 17, MS(20));
    prefill(stagetimer_request(timer, "57"), MS(380));
    advance(MS(10));
    step_for(&stream, 1, 18, MS(20));
    EXPECT_HAS(logged(),
               "stagetimer: request 42 took 410.00 ms from step 17 to step 18: 380.00 ms in prefill for "
               "request 57, 20.00 ms in its own step, 10.00 ms unaccounted\n");
    EXPECT_STR(outline(STALL_TRACE("42"), ""), "step 0+20\nprefill 20+380\nattention 20+380\nstep 410+20\n");
    EXPECT_HAS(read_file(STALL_TRACE("42")), "\"name\":\"stall\"");
}

TEST(an_interval_at_the_threshold_and_the_wait_for_the_first_step_are_no_stall) {
    stagetimer *timer = watched_timer();
    stagetimer *stream = stagetimer_request(timer, NULL);
    advance(MS(5000));
    step_for(&stream, 1, 0, MS(500));
    step_for(&stream, 1, 1, MS(100));
    EXPECT_EQ(warnings(), 0);
    step_for(&stream, 1, 2, MS(100) + 1);
    EXPECT_EQ(warnings(), 1);
}

TEST(a_stall_of_a_whole_batch_gives_one_line_and_one_file_and_says_how_many_it_held_up) {
    stagetimer *timer = watched_timer();
    stagetimer *members[256];
    for (int i = 0; i < 256; i++) {
        members[i] = stagetimer_request(timer, NULL);
    }
    step_for(members, 256, 0, MS(20));
    prefill(stagetimer_request(timer, NULL), MS(380));
    step_for(members, 256, 1, MS(20));
    step_for(members, 256, 2, MS(20));
    EXPECT_HAS(logged(),
               "request 1 took 400.00 ms from step 0 to step 1: 380.00 ms in prefill for request 257, "
               "20.00 ms in its own step; the stall held up 256 requests\n");
    EXPECT_EQ(warnings(), 1);
    EXPECT_EQ(occurrences(list_folder("logs"), "\n"), 1);
}

TEST(streams_that_take_turns_report_one_stall_once_and_a_later_stall_again) {
    stagetimer *timer = watched_timer();
    stagetimer *streams[] = {stagetimer_request(timer, "a"), stagetimer_request(timer, "b"),
                             stagetimer_request(timer, "c")};
    for (int step = 0; step < 4; step++) {
        advance(step % 2 ? MS(300) : 0);
        for (int i = 0; i < 3; i++) {
            step_for(&streams[i], 1, step, MS(10 + i));
        }
    }
    EXPECT_EQ(warnings(), 2);
    EXPECT_EQ(occurrences(logged(),
                          "300.00 ms unaccounted, 12.00 ms in step for request c, 11.00 ms in step for "
                          "request b, 10.00 ms in its own step; the stall held up 3 requests\n"),
              2);
}

static void collect_garbage(void *timer) {
    STAGETIMER_USE(stagetimer_totals(timer));
    stage("unrelated", MS(30));
    STAGETIMER_OP("gc");
    advance(MS(200));
}

TEST(a_collection_on_another_thread_is_a_cause_and_that_threads_stages_are_not) {
    stagetimer *timer = watched_timer();
    STAGETIMER_FORWARD(timer);
    for (int i = 0; i < 2; i++) {
        STAGETIMER_STEP(i);
        advance(MS(10));
        if (i) {
            on_thread(collect_garbage, timer);
        }
    }
    EXPECT_HAS(logged(), "took 240.00 ms from step 0 to step 1: 200.00 ms in gc, 40.00 ms in its own step\n");
}

static void detokenize(void *request) {
    stage_for(request, "detokenize", MS(40));
}

TEST(a_stall_names_another_batch_the_schedulers_work_and_the_requests_own_spans_and_threads) {
    stagetimer *timer = watched_timer();
    stagetimer *requests[] = {stagetimer_request(timer, NULL), stagetimer_request(timer, NULL),
                              stagetimer_request(timer, NULL)};
    step_for(requests, 1, 0, MS(10));
    step_for(requests + 1, 2, 0, MS(70));
    stage_for(stagetimer_totals(timer), "schedule", MS(60));
    stagetimer_span swapped = stagetimer_begin(requests[0], "swapped");
    advance(MS(50));
    stagetimer_end(&swapped);
    on_thread(detokenize, requests[0]);
    step_for(requests, 1, 1, MS(10));
    EXPECT_HAS(logged(),
               ": 70.00 ms in step for a batch of 2, 60.00 ms in schedule, 50.00 ms in its own swapped, "
               "40.00 ms in its own detokenize, 10.00 ms in its own step");
}

TEST(a_stage_around_the_loop_gets_only_what_the_stages_inside_it_leave) {
    stagetimer *timer = watched_timer();
    STAGETIMER_FORWARD(timer);
    STAGETIMER_SCOPE("decode");
    for (int i = 0; i < 2; i++) {
        advance(MS(30));
        stage("send", MS(50));
        stage("send", MS(50));
        STAGETIMER_STEP(i);
        advance(MS(10));
    }
    EXPECT_HAS(logged(),
               ": 100.00 ms in its own send, 30.00 ms in its own decode, 10.00 ms in its own step\n");
}

TEST(causes_past_the_sixth_are_added_up) {
    stagetimer *timer = watched_timer();
    stagetimer *stream = stagetimer_request(timer, NULL);
    step_for(&stream, 1, 0, MS(1));
    for (int i = 0; i < 7; i++) {
        prefill(stagetimer_request(timer, NULL), MS(80 - 10 * i));
    }
    step_for(&stream, 1, 1, MS(1));
    EXPECT_HAS(logged(), "30.00 ms in prefill for request 7, 21.00 ms in 2 more\n");
}

TEST(a_stall_is_reported_for_a_request_that_finishes_inside_the_step_that_ends_it) {
    stagetimer *timer = watched_timer();
    stagetimer *stream = stagetimer_request(timer, NULL);
    step_for(&stream, 1, 0, MS(10));
    {
        STAGETIMER_USE(stream);
        STAGETIMER_STEP(1);
        advance(MS(300));
        stagetimer_finish(stream, STAGETIMER_SUCCEEDED);
    }
    EXPECT_HAS(logged(), "request 1 took 300.00 ms from step 0 to step 1: 300.00 ms in its own step\n");
}

TEST(a_stall_in_a_task_names_what_its_thread_ran_meanwhile) {
    stagetimer *timer = watched_timer();
    stagetimer *stream = stagetimer_request(timer, "a");
    stagetimer_task *task = stagetimer_task_create();
    for (int i = 0; i < 2; i++) {
        prefill(stagetimer_request(timer, "b"), MS(200));
        stagetimer_task_switch(task);
        step_for(&stream, 1, i, MS(10));
        stagetimer_task_switch(NULL);
    }
    EXPECT_HAS(logged(), ": 200.00 ms in prefill for request b, 10.00 ms in its own step\n");
}

TEST(a_stalls_trace_begins_a_second_before_it) {
    stagetimer *timer = watched_timer();
    stagetimer *stream = stagetimer_request(timer, "a");
    for (int step = 0; step < 100; step++) {
        step_for(&stream, 1, step, MS(step < 99 ? 80 : 500));
    }
    const char *slices = outline(STALL_TRACE("a"), "");
    EXPECT_EQ(occurrences(slices, "\n"), 14);
    EXPECT_HAS(slices, "step 0+40\nstep 40+80\n");
    EXPECT_HAS(slices, "step 1000+500\n");
}

TEST(an_interval_that_began_before_the_recorder_did_is_no_stall) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *stream = stagetimer_request(timer, NULL);
    step_for(&stream, 1, 0, MS(10));
    advance(MS(500));
    start_profile(timer, (stagetimer_profile_desc){.stall_ns = MS(100)});
    step_for(&stream, 1, 1, MS(10));
    EXPECT_EQ(warnings(), 0);
    step_for(&stream, 1, 2, MS(200));
    EXPECT_EQ(warnings(), 1);
    stagetimer_profile_stop(timer);
    step_for(&stream, 1, 3, MS(200));
    EXPECT_EQ(warnings(), 1);
}

TEST(a_stall_says_if_the_recorder_has_forgotten_its_beginning) {
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, (stagetimer_profile_desc){.stall_ns = MS(100), .max_bytes = 8192});
    stagetimer *stream = stagetimer_request(timer, "a");
    step_for(&stream, 1, 0, MS(10));
    for (int i = 0; i < 500; i++) {
        stage_for(stream, "poll", MS(1));
    }
    step_for(&stream, 1, 1, MS(10));
    EXPECT_HAS(logged(), "; the recorder lacks its beginning\n");
    EXPECT_HAS(read_file(STALL_TRACE("a")), "\"beginning_forgotten\":true");
}

TEST(stalls_past_max_files_are_still_warned_about) {
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, (stagetimer_profile_desc){.stall_ns = MS(100), .max_files = 1});
    stagetimer *stream = stagetimer_request(timer, NULL);
    for (int step = 0; step < 4; step++) {
        step_for(&stream, 1, step, MS(200));
    }
    stagetimer_profile_stop(timer);
    EXPECT_EQ(occurrences(logged(), "took 200.00 ms"), 3);
    EXPECT_EQ(occurrences(list_folder("logs"), "\n"), 1);
    EXPECT_EQ(sum_of_samples(timer, "dropped_total", "files"), 2);
}

TEST(the_variable_watches_for_stalls_and_slow_requests_together) {
    setenv("STAGETIMER_PROFILE", "stall:100ms,slow:1s", 1);
    stagetimer *timer = fake_clock_timer();
    stagetimer *stream = stagetimer_request(timer, "a");
    step_for(&stream, 1, 0, MS(900));
    step_for(&stream, 1, 1, MS(200));
    stagetimer_finish(stream, STAGETIMER_SUCCEEDED);
    stagetimer_profile_stop(timer);
    EXPECT_STR(list_folder("logs"),
               "a-full_stages-global-rank0.trace.json\nstall-a-full_stages-global-rank0.trace.json\n");
}

TEST(watching_only_for_stalls_writes_no_failed_request) {
    stagetimer *timer = watched_timer();
    stagetimer_finish(stagetimer_request(timer, NULL), STAGETIMER_FAILED);
    stagetimer_profile_stop(timer);
    EXPECT_STR(list_folder("logs"), "");
}

TEST(a_batchs_stall_names_the_member_that_waited_longest) {
    stagetimer *timer = watched_timer();
    stagetimer *members[] = {stagetimer_request(timer, "a"), stagetimer_request(timer, "b")};
    step_for(members, 2, 0, MS(10));
    step_for(members, 1, 1, MS(10));
    step_for(members, 2, 2, MS(200));
    EXPECT_HAS(logged(), "request b took 210.00 ms from step 0 to step 2");
}

TEST(a_compilation_takes_precedence_over_a_stage_that_began_after_it) {
    stagetimer *timer = watched_timer();
    stagetimer *stream = stagetimer_request(timer, NULL);
    step_for(&stream, 1, 0, MS(10));
    stagetimer_task_switch(stagetimer_task_create());
    stagetimer_push_use((stagetimer *const[]){stagetimer_totals(timer)}, 1);
    stagetimer_push_op("compile", NULL);
    stagetimer_task_switch(NULL);
    advance(MS(50));
    step_for(&stream, 1, 1, MS(100));
    EXPECT_HAS(logged(), ": 150.00 ms in compile\n");
}

TEST(another_tasks_stage_is_a_cause_if_it_held_the_thread_and_not_if_it_was_suspended) {
    stagetimer *timer = watched_timer();
    stagetimer *stream = stagetimer_request(timer, "a");
    stagetimer_task *other = stagetimer_task_create();
    step_for(&stream, 1, 0, MS(10));
    stagetimer_task_switch(other);
    {
        STAGETIMER_USE(stagetimer_request(timer, "b"));
        stage("prefill", MS(200));
        STAGETIMER_SCOPE("await");
        stagetimer_task_switch(NULL);
        advance(MS(50));
        stagetimer_task_switch(other);
    }
    stagetimer_task_switch(NULL);
    step_for(&stream, 1, 1, MS(10));
    EXPECT_HAS(logged(),
               ": 200.00 ms in prefill for request b, 50.00 ms unaccounted, 10.00 ms in its own step\n");
}

static void take_first_step(void *stream) {
    step_for((stagetimer *const[]){stream}, 1, 0, MS(10));
}

TEST(a_stall_that_an_earlier_recorder_stopped_too_soon_to_report_hides_no_later_one) {
    stagetimer *timer = watched_timer();
    stagetimer *stream = stagetimer_request(timer, NULL);
    on_thread(take_first_step, stream);
    {
        STAGETIMER_USE(stream);
        STAGETIMER_STEP(1);
        advance(MS(500));
        stagetimer_finish(stream, STAGETIMER_SUCCEEDED);
        stagetimer_profile_stop(timer);
    }
    start_profile(timer, (stagetimer_profile_desc){.stall_ns = MS(100)});
    stream = stagetimer_request(timer, NULL);
    on_thread(take_first_step, stream);
    step_for(&stream, 1, 1, MS(200));
    EXPECT_HAS(logged(), "request 2 took 200.00 ms");
}

/* The third member runs only the first of 50 steps. Its second prefill then holds up the others. */
static void preempt_and_prefill_again(stagetimer *members[3]) {
    stagetimer *timer = watched_timer();
    members[0] = stagetimer_request(timer, "a");
    members[1] = stagetimer_request(timer, "b");
    members[2] = stagetimer_request(timer, "victim");
    for (int step = 0; step < 50; step++) {
        step_for(members, step ? 2 : 3, step, MS(10));
    }
    prefill(members[2], MS(400));
}

TEST(a_preempted_member_that_rejoins_does_not_hide_the_stall_of_the_others) {
    stagetimer *members[3];
    preempt_and_prefill_again(members);
    step_for(members, 3, 50, MS(10));
    EXPECT_HAS(logged(), "request a took 410.00 ms from step 49 to step 50: 400.00 ms in prefill for request "
                         "victim, 10.00 ms in its own step; the stall held up 3 requests\n");
    EXPECT_HAS(logged(),
               "request victim took 900.00 ms from step 0 to step 50: 490.00 ms in step for a batch of 2, "
               "400.00 ms in its own prefill, 10.00 ms in its own step\n");
}

TEST(a_request_that_ran_its_last_step_long_before_a_stall_was_not_held_up) {
    stagetimer *timer = watched_timer();
    stagetimer *members[] = {stagetimer_request(timer, NULL), stagetimer_request(timer, NULL)};
    for (int step = 0; step < 50; step++) {
        step_for(members, step ? 1 : 2, step, MS(step < 49 ? 10 : 300));
    }
    EXPECT_HAS(logged(), "300.00 ms in its own step\n");
}

TEST(a_span_of_the_stalled_request_takes_no_blame_from_the_prefill_that_held_its_thread) {
    stagetimer *timer = watched_timer();
    stagetimer *stream = stagetimer_request(timer, "a");
    stagetimer_span waiting;
    step_for(&stream, 1, 0, MS(10));
    {
        STAGETIMER_USE(stagetimer_request(timer, "b"));
        STAGETIMER_SCOPE("prefill");
        advance(MS(1));
        waiting = stagetimer_begin(stream, "send");
        advance(MS(399));
    }
    advance(MS(20));
    stagetimer_end(&waiting);
    step_for(&stream, 1, 1, MS(10));
    EXPECT_HAS(logged(),
               ": 400.00 ms in prefill for request b, 20.00 ms in its own send, 10.00 ms in its own");
}

TEST(a_step_that_is_entered_again_is_watched_too) {
    stagetimer *timer = watched_timer();
    stagetimer *stream = stagetimer_request(timer, "a");
    for (int part = 0; part < 30; part++) {
        step_for(&stream, 1, 0, MS(part < 29 ? 10 : 300));
    }
    EXPECT_HAS(logged(), "request a took 300.00 ms from step 0 to step 0");
    EXPECT_EQ(warnings(), 1);
}

TEST(a_preempted_request_that_resumes_alone_does_not_hide_the_stall_of_the_others) {
    stagetimer *members[3];
    preempt_and_prefill_again(members);
    step_for(members + 2, 1, 1, MS(10));
    step_for(members, 2, 50, MS(10));
    EXPECT_HAS(logged(), "request victim took 900.00 ms");
    EXPECT_HAS(logged(), "request a took 420.00 ms");
}
