/* Explicit requests, spans and batches. */
#include "support.h"

static void run_forward(void *request) {
    STAGETIMER_USE(request);
    run_steps(request, 1);
}

static void end_span(void *span) {
    stagetimer_end(span);
}

static void finish(void *request) {
    stagetimer_finish(request, STAGETIMER_SUCCEEDED);
}

TEST(a_request_runs_from_creation_to_finish_across_threads) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *request = stagetimer_request(timer, "r7");
    stagetimer_span queued = stagetimer_begin(request, "queue");
    advance(MS(10));
    on_thread(end_span, &queued);
    stagetimer_end(&queued);
    on_thread(run_forward, request);
    stagetimer_add(request, "gateway", MS(30));
    advance(MS(4));
    on_thread(finish, request);
    advance(MS(100));
    stagetimer_finish(request, STAGETIMER_FAILED);
    EXPECT_STR(printed(stagetimer_print, request),
               "Pipeline, request r7 (host only)\n"
               "stage                    calls      total       self   share\n"
               "forward                      2  20.000 ms   4.000 ms  100.0%  ████████████████████\n"
               "├─ queue                     1  10.000 ms  10.000 ms   50.0%  ██████████\n"
               "├─ encode                    1   2.000 ms   2.000 ms   10.0%  ██\n"
               "├─ diffuse                   1   1.000 ms   0.000 ms    5.0%  █\n"
               "│  └─ step                   1   1.000 ms   0.000 ms    5.0%  █\n"
               "│     └─ matmul              1   1.000 ms   1.000 ms    5.0%  █\n"
               "├─ decode                    1   3.000 ms   3.000 ms   15.0%  ███\n"
               "└─ (unaccounted)                 4.000 ms              20.0%  ████\n"
               "other threads and spans\n"
               "└─ gateway                   1  30.000 ms  30.000 ms\n"
               "steps: first 1.00 ms, median 1.00 ms, slowest 1.00 ms (step 0)\n");
    EXPECT_EQ(stage_of(timer, "forward").total_ns, MS(20));
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), 1);
    stagetimer_destroy(request);
}

TEST(a_forward_under_a_use_of_its_pipeline_joins_that_request) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *request = stagetimer_request(timer, NULL);
    STAGETIMER_USE(request);
    run_steps(timer, 1);
    run_steps(timer, 1);
    EXPECT_EQ(stage_of(request, "decode").calls, 2);
    EXPECT(!stagetimer_latest(timer));
    stagetimer_destroy(request);
}

TEST(crossing_spans_are_async_and_only_one_takes_a_share) {
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, (stagetimer_profile_desc){0});
    stagetimer *request = stagetimer_request(timer, "a\"b");
    advance(MS(3));
    stagetimer_span first = stagetimer_begin(request, "first");
    advance(MS(2));
    stagetimer_span second = stagetimer_begin(request, "second");
    advance(US(1800));
    stagetimer_end(&first);
    advance(US(200));
    stagetimer_end(&second);
    finish(request);
    stagetimer_profile_stop(timer);
    EXPECT_HAS(read_file(TRACE),
               "\"ph\":\"e\",\"cat\":\"span\",\"name\":\"first\",\"ts\":6800.000,\"id\":1,");
    EXPECT_HAS(read_file(TRACE),
               "\"ph\":\"b\",\"cat\":\"span\",\"name\":\"second\",\"ts\":5000.000,\"id\":2,");
    EXPECT_HAS(read_file(TRACE), "\"request_id\":\"a\\\"b\"");
    EXPECT_EQ(stage_of(request, "forward").self_ns, US(3200));
    EXPECT_EQ(stage_of(request, "second").total_ns, MS(2));
    stagetimer_destroy(request);
}

TEST(a_span_that_is_open_when_the_profile_stops_is_clipped) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *request = stagetimer_request(timer, NULL);
    stagetimer_span queued = stagetimer_begin(request, "queue");
    advance(MS(1));
    start_profile(timer, (stagetimer_profile_desc){0});
    advance(MS(2));
    stagetimer_profile_stop(timer);
    advance(MS(4));
    stagetimer_end(&queued);
    EXPECT_HAS(read_file(TRACE), "\"ph\":\"b\",\"cat\":\"span\",\"name\":\"queue\",\"ts\":0.000,");
    EXPECT_HAS(read_file(TRACE), "\"ph\":\"e\",\"cat\":\"span\",\"name\":\"queue\",\"ts\":2000.000,");
    EXPECT_HAS(read_file(TRACE), "\"ph\":\"e\",\"cat\":\"span\",\"name\":\"forward\",\"ts\":2000.000,");
    EXPECT_EQ(stage_of(request, "queue").total_ns, MS(7));
    stagetimer_destroy(request);
}

static void destroy(void *handle) {
    stagetimer_destroy(handle);
}

TEST(a_request_may_be_destroyed_while_a_worker_uses_it) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *request = stagetimer_request(timer, NULL);
    stagetimer_span span = stagetimer_begin(request, "span");
    {
        STAGETIMER_USE(request);
        STAGETIMER_SCOPE("late");
        advance(MS(1));
        on_thread(destroy, request);
        advance(MS(5));
    }
    stagetimer_end(&span);
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_CANCELLED), 1);
    EXPECT_EQ(stage_of(timer, "forward").total_ns, MS(1));
    EXPECT_EQ(stage_of(timer, "late").total_ns, MS(1));
}

TEST(a_pipeline_may_be_destroyed_before_its_requests_and_then_calls_no_hook) {
    stagetimer *timer = stagetimer_create(&(stagetimer_desc){
        .name = "Gone", .device = fake_device(false), .log = capture_log, .log_stages = true});
    stagetimer *request = stagetimer_request(timer, NULL);
    stagetimer_destroy(timer);
    on_thread(run_forward, request);
    finish(request);
    EXPECT_HAS(formatted(stagetimer_format_json, request), "\"Gone.decode\"");
    stagetimer_destroy(request);
    EXPECT_EQ(queue.calls + (int)strlen(logged()), 0);
}

TEST(each_member_is_charged_in_full_and_the_profile_counts_the_work_once) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *requests[6] = {NULL};
    start_profile(timer, (stagetimer_profile_desc){.outputs = STAGETIMER_TRACE | STAGETIMER_STACKS});
    for (int i = 1; i <= 4; i++) {
        requests[i] = stagetimer_request(timer, NULL);
    }
    requests[5] = requests[1];
    {
        STAGETIMER_USE_BATCH(requests, 6);
        stage("diffuse", MS(40));
        EXPECT_EQ(stage_of(requests[2], "diffuse").total_ns, MS(40));
    }
    stagetimer_profile_stop(timer);
    for (int i = 1; i <= 4; i++) {
        EXPECT_EQ(stage_of(requests[i], "diffuse").total_ns, MS(40));
        EXPECT_EQ(stage_of(requests[i], "diffuse").batch_size, 4);
        EXPECT_HAS(printed(stagetimer_print, requests[i]), "batch of 4");
        stagetimer_destroy(requests[i]);
    }
    EXPECT_STR(outline(TRACE, ""), "diffuse 0+40\n");
    EXPECT_HAS(read_file(TRACE), "\"batch\":4");
    EXPECT_STR(read_file("logs/profile_trace-full_stages-global-rank0.stacks_cpu.txt"), "diffuse 40000\n");
}

static void help(void *batch) {
    STAGETIMER_USE(batch);
    stage("helper", MS(1));
    stagetimer_add(batch, "measured", MS(2));
}

TEST(membership_may_change_at_every_step_and_a_batch_can_be_handed_on) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *requests[] = {stagetimer_request(timer, NULL), stagetimer_request(timer, NULL),
                              stagetimer_request(timer, NULL)};
    stagetimer_step steps[3];
    for (int i = 0; i < 2; i++) {
        STAGETIMER_USE_BATCH(requests + i, 2);
        STAGETIMER_STEP(i);
        advance(MS(10 * i));
        on_thread(help, stagetimer_current());
    }
    for (int i = 0; i < 3; i++) {
        const size_t count = stagetimer_steps(requests[i], steps, 3);
        EXPECT_EQ(count, i == 1 ? 2 : 1);
        EXPECT_EQ(steps[count - 1].total_ns, i ? MS(11) : MS(1));
        EXPECT_EQ(stage_of(requests[i], "helper").calls + stage_of(requests[i], "measured").calls, 2 * count);
        stagetimer_destroy(requests[i]);
    }
}

TEST(an_empty_batch_is_off_and_a_mixed_one_warns) {
    stagetimer *requests[] = {stagetimer_request(fake_clock_timer(), NULL),
                              stagetimer_request(fake_clock_timer(), NULL)};
    for (int count = 0; count <= 2; count += 2) {
        STAGETIMER_USE_BATCH(requests, count);
        stage("work", MS(1));
    }
    EXPECT_EQ(stage_of(requests[0], "work").calls, 1);
    EXPECT_EQ(stage_of(requests[1], "work").calls + stage_of(stagetimer_unattributed(), "work").calls, 0);
    EXPECT_HAS(logged(), "several pipelines");
    stagetimer_destroy(requests[0]);
    stagetimer_destroy(requests[1]);
}

TEST(a_batch_warns_of_a_member_that_is_no_request_unless_that_is_null) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[] = {NULL, stagetimer_request(timer, NULL), stagetimer_totals(timer)};
    for (int count = 2; count <= 3; count++) {
        STAGETIMER_USE_BATCH(members, count);
        stage("work", MS(1));
        EXPECT_EQ(warnings(), count == 3);
    }
    EXPECT_HAS(logged(), "or a pipeline or its totals");
    EXPECT_EQ(stage_of(members[1], "work").calls, 2);
    stagetimer_destroy(members[1]);
}

TEST(a_batch_of_nothing_but_the_totals_warns_too) {
    stagetimer *totals = stagetimer_totals(fake_clock_timer());
    STAGETIMER_USE_BATCH(&totals, 1);
    EXPECT_HAS(logged(), "or a pipeline or its totals");
}

TEST(the_step_series_is_capped_and_the_totals_are_not) {
    stagetimer *timer = fake_clock_timer();
    run_steps(timer, 10005);
    EXPECT_EQ(stagetimer_steps(timer, NULL, 0), 10000);
    EXPECT_EQ(stage_of(timer, "step").total_ns, MS(10005));
    EXPECT_HAS(formatted(stagetimer_format_prometheus, timer), "reason=\"steps\"} 5\n");
    EXPECT_EQ(warnings(), 1);
}

TEST(a_step_inside_a_step_is_not_in_the_series) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_STEP(7);
        run_steps(timer, 3);
    }
    EXPECT_EQ(stagetimer_steps(timer, NULL, 0), 1);
}
