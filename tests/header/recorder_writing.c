/* When the flight recorder writes: snapshots, its allowance on serving threads, and a writer of the
 * program's. */
#include "listings.h"

#define TRACE_OF(id) "logs/" id "-full_stages-global-rank0.trace.json"

static int files_written;

/* Each file takes far longer than any real write, so only the fake clock decides. */
static void write_slowly(void *user, const char *path) {
    (void)user;
    (void)path;
    files_written++;
    advance(MS(10050));
}

static void fail(stagetimer *timer, const char *id) {
    stagetimer *request = stagetimer_request(timer, id);
    stage_for(request, "decode", MS(1));
    stagetimer_finish(request, STAGETIMER_FAILED);
    stagetimer_destroy(request);
}

static const stagetimer_profile_desc slow_disk = {.slower_than_ns = MS(1000000), .on_file = write_slowly};

TEST(a_snapshot_has_all_that_the_recorder_holds_with_what_is_open_and_the_recorder_goes_on) {
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, (stagetimer_profile_desc){.slower_than_ns = MS(10)});
    stage_for(stagetimer_totals(timer), "load", MS(1));
    {
        STAGETIMER_FORWARD(timer);
        stage("prefill", MS(2));
        STAGETIMER_SCOPE("decode");
        advance(MS(4));
        EXPECT_EQ(stagetimer_profile_snapshot(timer), STAGETIMER_OK);
        advance(MS(8));
    }
    EXPECT(stagetimer_profile_running(timer));
    stagetimer_profile_stop(timer);
    EXPECT_STR(outline(TRACE_OF("snapshot"), ""), "load 0+1\nforward 1+6\nprefill 1+2\ndecode 3+4\n");
    EXPECT_STR(outline(TRACE_OF("1"), ""), "forward 0+14\nprefill 0+2\ndecode 2+12\n");
}

TEST(a_snapshot_of_a_full_recorder_has_the_latest_events) {
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, (stagetimer_profile_desc){.stall_ns = MS(10), .max_bytes = 8192});
    for (int i = 0; i < 1000; i++) {
        stage_for(stagetimer_totals(timer), i == 0 ? "first" : i < 999 ? "middle" : "last", MS(1));
    }
    EXPECT_EQ(stagetimer_profile_snapshot(timer), STAGETIMER_OK);
    EXPECT_LACKS(outline(TRACE_OF("snapshot"), ""), "first");
    EXPECT_HAS(outline(TRACE_OF("snapshot"), ""), "last");
}

TEST(a_snapshot_and_a_flush_need_a_running_flight_recorder) {
    stagetimer *timer = fake_clock_timer();
    EXPECT_EQ(stagetimer_profile_snapshot(timer), STAGETIMER_NO_PROFILE);
    start_profile(timer, (stagetimer_profile_desc){0});
    EXPECT_EQ(stagetimer_profile_snapshot(timer), STAGETIMER_NO_PROFILE);
    stagetimer_profile_flush(timer);
    EXPECT_EQ(stagetimer_profile_snapshot(NULL), STAGETIMER_OK);
    EXPECT_EQ(stagetimer_profile_flush(NULL), STAGETIMER_OK);
    EXPECT_STR(list_folder("logs"), "");
}

TEST(beyond_a_first_50_ms_a_serving_thread_writes_for_a_fiftieth_of_its_time) {
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, slow_disk);
    advance(MS(1000000)); /* a quiet time saves up no more than the 50 ms */
    for (int i = 0; i < 3; i++) {
        fail(timer, NULL);
    }
    stagetimer *stream = stagetimer_request(timer, NULL);
    step_for(&stream, 1, 0, MS(499990));
    EXPECT_EQ(files_written, 1);
    step_for(&stream, 1, 1, MS(20));
    EXPECT_EQ(files_written, 2);
    EXPECT_EQ(stagetimer_profile_stop(timer), STAGETIMER_OK);
    EXPECT_EQ(files_written, 3);
    EXPECT_STR(outline(TRACE_OF("3"), ""), "decode 0+1\n");
    EXPECT_EQ(warnings(), 0);
}

TEST(a_flush_writes_what_waits_whatever_the_allowance) {
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, slow_disk);
    for (int i = 0; i < 3; i++) {
        fail(timer, NULL);
    }
    EXPECT_EQ(stagetimer_profile_flush(timer), STAGETIMER_OK);
    EXPECT_EQ(files_written, 3);
    EXPECT(stagetimer_profile_running(timer));
}

TEST(a_stall_that_the_recorders_writing_caused_says_so) {
    stagetimer *timer = fake_clock_timer();
    stagetimer_profile_desc desc = slow_disk;
    desc.stall_ns = MS(100);
    start_profile(timer, desc);
    stagetimer *stream = stagetimer_request(timer, NULL);
    step_for(&stream, 1, 0, MS(10));
    fail(timer, "bad");
    step_for(&stream, 1, 1, MS(10));
    EXPECT_HAS(
        logged(),
        "s in stagetimer's own writing, 10.00 ms in its own step, 1.00 ms in decode for request bad\n");
}

TEST(a_file_whose_events_are_forgotten_while_it_waits_is_counted_and_warned_about) {
    stagetimer *timer = fake_clock_timer();
    stagetimer_profile_desc desc = slow_disk;
    desc.max_bytes = 8192;
    start_profile(timer, desc);
    fail(timer, "written");
    fail(timer, "forgotten");
    for (int i = 0; i < 500; i++) {
        stage_for(stagetimer_totals(timer), "poll", MS(1));
    }
    stagetimer_profile_stop(timer);
    EXPECT_STR(list_folder("logs"), "written-full_stages-global-rank0.trace.json\n");
    EXPECT_EQ(sum_of_samples(timer, "dropped_total", "forgotten"), 1);
    EXPECT_HAS(logged(), "forgot a file's events before it could write them");
}

static void count_up(void *counter) {
    ++*(int *)counter;
}

static void flush(void *timer) {
    EXPECT_EQ(stagetimer_profile_flush(timer), STAGETIMER_OK);
}

TEST(with_on_waiting_the_serving_thread_writes_nothing_and_tells_once_of_each_file) {
    int told = 0;
    stagetimer_desc desc = fake_desc();
    desc.user = &told;
    desc.on_waiting = count_up;
    stagetimer *timer = stagetimer_create(&desc);
    start_profile(timer, (stagetimer_profile_desc){.slower_than_ns = MS(1000), .stall_ns = MS(100)});
    fail(timer, "bad");
    stagetimer *stream = stagetimer_request(timer, "a");
    for (int step = 0; step < 4; step++) {
        step_for(&stream, 1, step, MS(step == 1 ? 200 : 10));
    }
    stagetimer_finish(stream, STAGETIMER_SUCCEEDED);
    EXPECT_EQ(told, 2);
    EXPECT_STR(list_folder("logs"), "");
    on_thread(flush, timer);
    EXPECT_STR(outline(TRACE_OF("bad"), ""), "decode 0+1\n");
    EXPECT_STR(outline(TRACE_OF("stall-a"), ""), "decode 0+1\nstep 1+10\nstep 11+200\n");
    fail(timer, "last");
    stagetimer_destroy(timer);
    EXPECT_STR(outline(TRACE_OF("last"), ""), "decode 0+1\n");
}

static int writing_depth, writings;

static void *before_writing(void) {
    EXPECT_EQ(writing_depth++, 0);
    return &writings;
}

static void after_writing(void *counter) {
    writing_depth--;
    count_up(counter);
}

static void expect_to_be_writing(void *user, const char *path) {
    (void)user;
    (void)path;
    EXPECT_EQ(writing_depth, 1);
    files_written++;
}

TEST(the_writing_hooks_come_in_pairs_around_each_write_and_not_around_other_requests) {
    stagetimer_set_writing_hooks(before_writing, after_writing);
    stagetimer *timer = fake_clock_timer();
    start_profile(timer,
                  (stagetimer_profile_desc){.slower_than_ns = MS(1000), .on_file = expect_to_be_writing});
    const int at_start = writings;
    run_steps(timer, 3);
    EXPECT_EQ(writings, at_start);
    fail(timer, NULL);
    EXPECT_EQ(writings, at_start + 1);
    stagetimer_profile_snapshot(timer);
    EXPECT_EQ(files_written, 2);
    EXPECT_EQ(writing_depth, 0);
}

TEST(a_slow_members_trace_has_its_stall_and_its_batchs_open_span_in_a_recorder_that_has_forgotten_much) {
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, (stagetimer_profile_desc){.slower_than_ns = MS(1000), .max_bytes = 512 << 10});
    stagetimer *members[256];
    for (int i = 0; i < 256; i++) {
        members[i] = stagetimer_request(timer, NULL);
    }
    for (int step = 0; step < 600; step++) {
        step_for(members, 256, step, MS(step == 500 ? 5000 : 1));
    }
    STAGETIMER_USE_BATCH(members, 256);
    stagetimer_span span = stagetimer_begin(stagetimer_current(), "all_reduce");
    advance(MS(1));
    stagetimer_finish(members[255], STAGETIMER_FAILED);
    stagetimer_end(&span);
    EXPECT_HAS(outline(TRACE_OF("256"), ""), "step 500+5000\n");
    EXPECT_HAS(read_file(TRACE_OF("256")), "\"name\":\"all_reduce\"");
    EXPECT_HAS(read_file(TRACE_OF("256")), "\"beginning_forgotten\":true");
}

static void fail_on_thread(void *timer) {
    fail(timer, NULL);
}

TEST(writing_on_another_thread_is_no_cause_of_a_stall) {
    stagetimer *timer = fake_clock_timer();
    stagetimer_profile_desc desc = slow_disk;
    desc.stall_ns = MS(100);
    start_profile(timer, desc);
    stagetimer *stream = stagetimer_request(timer, NULL);
    step_for(&stream, 1, 0, MS(10));
    on_thread(fail_on_thread, timer);
    step_for(&stream, 1, 1, MS(10));
    EXPECT_HAS(logged(), ": 10.05 s unaccounted, 10.00 ms in its own step\n");
}

TEST(a_file_that_has_been_written_gives_its_room_back_to_the_recorder) {
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, (stagetimer_profile_desc){.slower_than_ns = MS(1000), .max_bytes = 8192});
    for (int i = 0; i < 30; i++) {
        fail(timer, NULL);
        stagetimer_profile_flush(timer);
    }
    EXPECT_STR(outline(TRACE_OF("30"), ""), "decode 0+1\n");
}

TEST(a_file_that_waits_has_a_scope_that_was_open_once_though_the_scope_has_ended_since) {
    stagetimer *timer = fake_clock_timer();
    stagetimer_profile_desc desc = slow_disk;
    desc.stall_ns = MS(100);
    start_profile(timer, desc);
    fail(timer, NULL);
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("decode");
        for (int i = 0; i < 3; i++) {
            STAGETIMER_STEP(i);
            advance(MS(i == 1 ? 200 : 10));
        }
    }
    EXPECT_EQ(files_written, 1);
    stagetimer_profile_stop(timer);
    EXPECT_STR(outline(TRACE_OF("stall-2"), ""),
               "forward 990+210\ndecode 990+210\nstep 990+10\nstep 1000+200\n");
}

TEST(a_request_that_began_before_the_recorder_is_not_written) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *request = stagetimer_request(timer, NULL);
    start_profile(timer, slow_disk);
    stage_for(request, "decode", MS(1));
    stagetimer_finish(request, STAGETIMER_FAILED);
    stagetimer_profile_stop(timer);
    EXPECT_EQ(files_written, 0);
}

TEST(a_stall_that_only_the_recorders_writing_caused_gets_no_file_whose_writing_would_cause_another) {
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, (stagetimer_profile_desc){.stall_ns = MS(100), .on_file = write_slowly});
    stagetimer *stream = stagetimer_request(timer, NULL);
    for (int step = 0; step < 4; step++) {
        step_for(&stream, 1, step, MS(step == 1 ? 400 : 10));
    }
    stagetimer_profile_stop(timer);
    EXPECT_HAS(logged(), "in stagetimer's own writing");
    EXPECT_EQ(files_written, 1);
}

TEST(files_that_wait_leave_the_recorder_room_and_the_oldest_are_given_up_and_counted) {
    int told = 0;
    stagetimer *members[32];
    stagetimer_desc desc = fake_desc();
    desc.user = &told;
    desc.on_waiting = count_up;
    stagetimer *timer = stagetimer_create(&desc);
    start_profile(timer, (stagetimer_profile_desc){.stall_ns = MS(100), .max_bytes = 64 << 10});
    for (int i = 0; i < 32; i++) {
        members[i] = stagetimer_request(timer, NULL);
    }
    for (int step = 0; step <= 20; step++) {
        stage_for(stagetimer_totals(timer), "evict", MS(300));
        step_for(members, 32, step, MS(10));
    }
    stagetimer_profile_stop(timer);
    EXPECT_EQ(occurrences(logged(), "300.00 ms in evict"), 20);
    EXPECT_HAS(outline(TRACE_OF("stall-1"), ""), "step 1300+10\n");
    EXPECT_EQ(sum_of_samples(timer, "dropped_total", "forgotten") + occurrences(list_folder("logs"), "\n"),
              20);
}

TEST(a_stalls_file_whose_steps_are_forgotten_while_it_waits_is_given_up) {
    stagetimer *timer = fake_clock_timer();
    stagetimer_profile_desc desc = slow_disk;
    desc.stall_ns = MS(100);
    desc.max_bytes = 8192;
    start_profile(timer, desc);
    fail(timer, "written");
    stagetimer *stream = stagetimer_request(timer, NULL);
    step_for(&stream, 1, 0, MS(10));
    step_for(&stream, 1, 1, MS(200));
    for (int i = 0; i < 500; i++) {
        stage_for(stagetimer_totals(timer), "poll", MS(1));
    }
    stagetimer_profile_stop(timer);
    EXPECT_EQ(files_written, 1);
    EXPECT_EQ(sum_of_samples(timer, "dropped_total", "forgotten"), 1);
}

TEST(a_request_that_fails_inside_two_of_its_blocks_has_their_open_stages_in_order) {
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, slow_disk);
    stagetimer *members[] = {stagetimer_request(timer, "bad"), stagetimer_request(timer, NULL)};
    STAGETIMER_USE_BATCH(members, 2);
    STAGETIMER_SCOPE("decode");
    STAGETIMER_USE(members[0]);
    STAGETIMER_SCOPE("sample");
    stage("softmax", MS(1));
    advance(MS(1));
    stagetimer_finish(members[0], STAGETIMER_FAILED);
    EXPECT_STR(outline(TRACE_OF("bad"), ""), "decode 0+2\nsample 0+2\nsoftmax 0+1\n");
}
