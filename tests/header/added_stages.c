/* stagetimer_add_stages, and each stage's first start and last end. */
#include "listings.h"

/* A request of 10 ms in another pipeline. Returns how many rows it has. */
static size_t run_worker(stagetimer_stage rows[8]) {
    stagetimer *worker = fake_clock_timer();
    {
        STAGETIMER_FORWARD(worker);
        advance(MS(1));
        {
            STAGETIMER_SCOPE("diffuse");
            for (int i = 1; i <= 2; i++) {
                STAGETIMER_OP("matmul");
                advance(MS(i));
            }
            advance(MS(2));
        }
        stage("decode", MS(4));
    }
    const size_t count = stagetimer_tree(worker, rows, 8);
    stagetimer_destroy(worker);
    return count;
}

static stagetimer_stage one_call(const char *name, unsigned depth, int start_ms, int end_ms) {
    const uint64_t ns = MS(end_ms - start_ms);
    return (stagetimer_stage){
        name, 1, ns, ns, ns, ns, 0, 0, 0, depth, (int64_t)MS(start_ms), (int64_t)MS(end_ms)};
}

TEST(each_stage_has_its_first_start_and_its_last_end_since_the_request_began) {
    stagetimer *timer = fake_clock_timer();
    for (int request = 0; request < 2; request++) {
        STAGETIMER_FORWARD(timer);
        advance(MS(1));
        stage("sample", MS(2));
        EXPECT_EQ(stage_of(timer, "sample").last_end_ns, MS(3));
        {
            STAGETIMER_SCOPE("decode");
            stage("sample", MS(4));
        }
        stage("sample", MS(8));
        advance(MS(16));
    }
    EXPECT_STR(moments_of(timer), "forward 0..31\n sample 1..15\n decode 3..7\n  sample 3..7\n");
    EXPECT_EQ(stage_of(timer, "sample").first_start_ns, MS(1));
    EXPECT_EQ(stage_of(timer, "sample").last_end_ns, MS(15));
}

TEST(the_moments_of_a_batchs_stage_count_from_each_members_own_start) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[2];
    for (int i = 0; i < 2; i++) {
        members[i] = stagetimer_request(timer, NULL);
        advance(MS(10));
    }
    for (int step = 0; step < 100; step++) {
        step_for(members, 2, step, MS(1));
    }
    stagetimer_finish(members[0], STAGETIMER_SUCCEEDED);
    EXPECT_STR(moments_of(members[0]), "forward 0..120\n step 20..120\n");
    EXPECT_STR(moments_of(members[1]), "forward 0..0\n step 10..110\n");
}

TEST(spans_added_times_and_stages_that_a_finish_cuts_short_have_moments_too) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *request = stagetimer_request(timer, NULL);
    advance(MS(1));
    stagetimer_add(request, "upload", MS(5));
    stagetimer_span span = stagetimer_begin(request, "queue");
    advance(MS(2));
    stagetimer_end(&span);
    {
        STAGETIMER_USE(request);
        STAGETIMER_SCOPE("decode");
        advance(MS(4));
        stagetimer_finish(request, STAGETIMER_SUCCEEDED);
        advance(MS(100));
    }
    EXPECT_STR(moments_of(request), "forward 0..7\n queue 1..3\n decode 3..7\n upload -4..1\n");
}

TEST(a_workers_tree_becomes_a_stage_of_the_request_and_ends_now) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *request = stagetimer_request(timer, NULL);
    stagetimer_stage rows[8];
    advance(MS(20));
    const size_t count = run_worker(rows);
    EXPECT_EQ(stagetimer_add_stages(request, "worker", rows, count), STAGETIMER_OK);
    stagetimer_finish(request, STAGETIMER_SUCCEEDED);
    EXPECT_STR(tree_of(request), "forward 1x 30/30\n worker 1x 10/1\n  diffuse 1x 5/2\n   matmul 2x 3/3\n"
                                 "  decode 1x 4/4\n");
    EXPECT_STR(moments_of(request),
               "forward 0..30\n worker 20..30\n  diffuse 21..26\n   matmul 21..24\n  decode 26..30\n");
    EXPECT_EQ(stage_of(request, "matmul").min_ns, MS(1));
    EXPECT_EQ(stage_of(request, "matmul").max_ns, MS(2));
    EXPECT(stage_of(request, "matmul").flags & STAGETIMER_IS_OP);
    EXPECT(stage_of(request, "diffuse").flags & STAGETIMER_IS_SPAN);
    EXPECT_STR(samples_of(timer, "stage_duration_seconds_sum"),
               "{stage=forward} 0.030000000\n{stage=worker} 0.010000000\n{stage=diffuse} 0.005000000\n"
               "{stage=decode} 0.004000000\n");
    EXPECT_EQ(stage_of(stagetimer_totals(timer), "diffuse").total_ns, MS(5));
}

TEST(with_no_name_to_go_under_the_rows_lie_in_the_request_and_their_forward_is_skipped) {
    stagetimer *timer = fake_clock_timer();
    stagetimer_stage rows[8];
    const size_t count = run_worker(rows);
    {
        STAGETIMER_FORWARD(timer);
        stage("decode", MS(20));
        EXPECT_EQ(stagetimer_add_stages(timer, NULL, rows, count), STAGETIMER_OK);
    }
    EXPECT_EQ(stage_of(timer, "forward").calls, 1);
    EXPECT_EQ(stage_of(timer, "forward").total_ns, MS(20));
    EXPECT_EQ(stage_of(timer, "diffuse").total_ns, MS(5));
    EXPECT_EQ(stage_of(timer, "decode").total_ns, MS(24));
    EXPECT_STR(logged(), "");
}

TEST(rows_that_have_no_forward_make_up_one_call_of_the_stage_that_they_go_under) {
    stagetimer *request = stagetimer_request(fake_clock_timer(), NULL);
    const stagetimer_stage rows[] = {one_call("load", 0, 0, 3), one_call("read", 1, 1, 2),
                                     one_call("run", 0, 3, 7)};
    for (int i = 0; i < 2; i++) {
        EXPECT_EQ(stagetimer_add_stages(request, "worker", rows, 3), STAGETIMER_OK);
    }
    EXPECT_STR(tree_of(request),
               "forward 0x 0/0\n worker 2x 14/0\n  load 2x 6/6\n   read 2x 2/2\n  run 2x 8/8\n");
    EXPECT_EQ(stage_of(request, "worker").max_ns, MS(7));
}

TEST(added_rows_go_to_each_member_of_a_batch_and_to_the_totals_once) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[] = {stagetimer_request(timer, NULL), stagetimer_request(timer, NULL)};
    const stagetimer_stage row = one_call("all_reduce", 0, 0, 3);
    STAGETIMER_USE_BATCH(members, 2);
    EXPECT_EQ(stagetimer_add_stages(stagetimer_current(), NULL, &row, 1), STAGETIMER_OK);
    EXPECT_EQ(stage_of(members[0], "all_reduce").total_ns, MS(3));
    EXPECT_EQ(stage_of(members[1], "all_reduce").total_ns, MS(3));
    EXPECT_EQ(stage_of(stagetimer_totals(timer), "all_reduce").total_ns, MS(3));
}

TEST(added_rows_keep_their_time_on_the_device) {
    stagetimer *worker = device_timer(STAGETIMER_EVENTS);
    stagetimer *request = stagetimer_request(fake_clock_timer(), NULL);
    stagetimer_stage rows[2];
    {
        STAGETIMER_FORWARD(worker);
        launch("diffuse", MS(30));
    }
    EXPECT_EQ(stagetimer_add_stages(request, "worker", rows, stagetimer_tree(worker, rows, 2)),
              STAGETIMER_OK);
    EXPECT_DOUBLE(stagetimer_seconds(request, "diffuse"), 0.030);
    EXPECT(stagetimer_seconds(request, "worker") == stagetimer_seconds(worker, "forward"));
}

TEST(impossible_rows_are_refused_and_nothing_is_added) {
    stagetimer *request = stagetimer_request(fake_clock_timer(), NULL);
    stagetimer_stage bad[9];
    for (int i = 0; i < 9; i++) {
        bad[i] = one_call("bad", 1, 1, 2);
    }
    bad[0].depth = 2;
    bad[1].total_ns = 0 - MS(3);
    bad[2].self_ns++;
    bad[3].max_ns++;
    bad[4].min_ns++;
    bad[5].last_end_ns = 0;
    bad[6].calls = 0;
    bad[7].first_start_ns = INT64_MIN;
    bad[8].device_ns = UINT64_MAX;
    for (int i = 0; i < 9; i++) {
        const stagetimer_stage rows[] = {one_call("good", 0, 0, 3), bad[i]};
        EXPECT_EQ(stagetimer_add_stages(request, "worker", rows, 2), STAGETIMER_INVALID_ARGUMENT);
    }
    EXPECT_EQ(stagetimer_add_stages(request, "worker", NULL, 1), STAGETIMER_INVALID_ARGUMENT);
    EXPECT_EQ(stagetimer_add_stages(request, "worker", NULL, 0), STAGETIMER_OK);
    EXPECT_STR(tree_of(request), "");
}

TEST(rows_may_nest_as_deep_as_scopes_and_no_deeper) {
    stagetimer *request = stagetimer_request(fake_clock_timer(), NULL);
    static stagetimer_stage rows[257];
    for (unsigned depth = 0; depth < 257; depth++) {
        rows[depth] = one_call("level", depth, 0, 1);
    }
    EXPECT_EQ(stagetimer_add_stages(request, "worker", rows, 257), STAGETIMER_INVALID_ARGUMENT);
    EXPECT_EQ(stagetimer_add_stages(request, "worker", rows, 256), STAGETIMER_OK);
    EXPECT_EQ(stage_of(request, "level").calls, 256);
    EXPECT_EQ(stage_of(request, "level").total_ns, MS(1));
    EXPECT_HAS(printed(stagetimer_print, request), "worker");
}

TEST(adding_rows_to_a_timer_that_is_null_or_off_succeeds_and_does_nothing) {
    stagetimer *request = stagetimer_request(fake_clock_timer(), NULL);
    const stagetimer_stage row = one_call("run", 0, 0, 3);
    EXPECT_EQ(stagetimer_add_stages(NULL, NULL, &row, 1), STAGETIMER_OK);
    stagetimer_set_enabled(request, false);
    EXPECT_EQ(stagetimer_add_stages(request, NULL, &row, 1), STAGETIMER_OK);
    stagetimer_set_enabled(request, true);
    EXPECT_STR(tree_of(request), "");
}

TEST(added_rows_keep_their_batchs_size_and_their_warnings_but_no_flag_that_is_unknown) {
    stagetimer *request = stagetimer_request(fake_clock_timer(), NULL);
    stagetimer_stage row = one_call("decode", 0, 0, 3);
    row.batch_size = 8;
    row.flags = STAGETIMER_SYNC_FAILED | 1024;
    EXPECT_EQ(stagetimer_add_stages(request, NULL, &row, 1), STAGETIMER_OK);
    EXPECT_EQ(stage_of(request, "decode").batch_size, 8);
    EXPECT_EQ(stage_of(request, "decode").flags & (STAGETIMER_SYNC_FAILED | 1024), STAGETIMER_SYNC_FAILED);
}

TEST(the_tree_of_a_request_that_is_still_open_gives_the_time_of_its_stages) {
    stagetimer *request = stagetimer_request(fake_clock_timer(), NULL);
    stagetimer_stage rows[4];
    STAGETIMER_FORWARD(fake_clock_timer());
    stage("prefill", MS(30));
    STAGETIMER_SCOPE("decode");
    stage("sample", MS(60));
    stagetimer_add_stages(request, "worker", rows, stagetimer_tree(stagetimer_current(), rows, 4));
    EXPECT_EQ(stage_of(request, "worker").total_ns, MS(90));
}

TEST(the_totals_of_a_workers_explicit_requests_are_added_once) {
    stagetimer *request = stagetimer_request(fake_clock_timer(), NULL);
    stagetimer *part = stagetimer_request(fake_clock_timer(), NULL);
    stagetimer_stage rows[4];
    stage_for(part, "decode", MS(100));
    stagetimer_finish(part, STAGETIMER_SUCCEEDED);
    stagetimer_add_stages(request, "worker", rows, stagetimer_tree(stagetimer_totals(part), rows, 4));
    EXPECT_EQ(stage_of(request, "worker").total_ns, MS(100));
}

TEST(rows_that_add_up_to_more_than_the_request_take_no_share_of_it) {
    stagetimer *request = stagetimer_request(fake_clock_timer(), NULL);
    advance(MS(40));
    stagetimer_add(request, "tile", MS(20));
    EXPECT_HAS(printed(stagetimer_print, request), "50.0%");
    stagetimer_add(request, "tile", MS(40));
    EXPECT_EQ(occurrences(printed(stagetimer_print, request), "%"), 1);
}
