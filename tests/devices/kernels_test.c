/* Where found kernels go in a profile, and what is said of those that are lost. CUPTI is a stand-in. */
#define _POSIX_C_SOURCE 200809L
#include "finding.h"

TEST(kernels_go_under_their_innermost_scope_in_every_timing) {
    queue *stream = new_queue(0);
    for (stagetimer_timing timing = STAGETIMER_SYNC; timing <= STAGETIMER_HOST; timing++) {
        stagetimer *timer = finding_timer(timing);
        run_attention(timer, stream);
        finish(timer);
        EXPECT_LACKS(read_file(TRACE), "\"X\",\"cat\":\"device\"");
        expect_attention();
    }
    EXPECT_EQ(machine.made_events, 4); /* the stages' own, under events; ops need none */
    EXPECT_HAS(logged(), "17.00 ms on cuda");
}

TEST(kernels_are_found_with_older_records_and_a_foreign_clock) {
    machine.cupti.kernel_record_size = 160;
    machine.cupti.ticks_a_ns = 3;
    stagetimer *timer = finding_timer(STAGETIMER_HOST);
    run_attention(timer, new_queue(0));
    finish(timer);
    EXPECT_EQ(ns_after(read_file(TRACE), "\"name\":\"softmax\",\"ts\":"), MS(11));
    expect_attention();
}

TEST(kernel_has_its_streams_track_and_an_arrow_from_its_scopes_start) {
    stagetimer *timer = finding_timer(STAGETIMER_HOST);
    use_device(1);
    run_attention(timer, new_queue(1));
    finish(timer);
    const char *trace = read_file(TRACE);
    const char *softmax =
        strstr(trace, "\"cat\":\"kernel\",\"name\":\"softmax\",\"ts\":11000.000,\"dur\":2000.000");
    EXPECT(softmax != NULL);
    EXPECT_HAS(trace, "{\"name\":\"cuda:1 stream 12\"}");
    EXPECT_HAS(trace, "\"args\":{\"device\":1,\"stream\":12,\"bytes\":4096}");
    EXPECT_EQ(ns_after(softmax, "\"ph\":\"s\",\"cat\":\"kernel\",\"name\":\"launch\",\"ts\":"), US(10));
    EXPECT_EQ(ns_after(softmax, ",\"args\":{\"depth\":"), 3000);
    EXPECT_EQ(ns_after(softmax, "\"ph\":\"f\",\"cat\":\"kernel\",\"name\":\"launch\",\"ts\":"), MS(11));
    EXPECT(!machine.contexts[0].active);
}

TEST(copies_and_fills_have_their_own_categories) {
    queue *stream = new_queue(0);
    stagetimer *timer = finding_timer(STAGETIMER_SYNC);
    {
        STAGETIMER_FORWARD(timer);
        submit(stream, (work){.kind = PEER_COPY, .ns = MS(2), .bytes = 8});
        submit(stream, (work){.kind = FILL, .ns = MS(3), .bytes = 9});
    }
    finish(timer);
    EXPECT_STR(read_file(STACKS), "forward;Memcpy PtoP 2000\nforward;Memset 3000\n");
    EXPECT_HAS(read_file(TRACE), "\"cat\":\"gpu_memcpy\",\"name\":\"Memcpy PtoP\"");
    EXPECT_HAS(read_file(TRACE), "\"cat\":\"gpu_memset\",\"name\":\"Memset\"");
}

TEST(log_says_how_busy_each_gpu_was) {
    queue *streams[] = {new_queue(0), new_queue(0), new_queue(1)};
    stagetimer *timer = finding_timer(STAGETIMER_HOST);
    {
        STAGETIMER_FORWARD(timer);
        launch(streams[0], MS(20));
        launch(streams[1], MS(30));
        launch(streams[2], MS(90));
        advance(MS(100));
    }
    finish(timer);
    EXPECT_HAS(logged(), "cuda:0 was busy for 30.0% of 100.00 ms; kernels, copies and fills: 2\n");
    EXPECT_HAS(logged(), "cuda:1 was busy for 90.0% of 100.00 ms; kernels, copies and fills: 1\n");
}

static void launch_without_a_scope(void *into) {
    run_kernel(into, "stray", MS(3));
}

TEST(kernel_that_no_scope_launched_is_unattributed_and_has_no_arrow) {
    queue *stream = new_queue(0);
    stagetimer *timer = finding_timer(STAGETIMER_SYNC);
    {
        STAGETIMER_FORWARD(timer);
        on_thread(launch_without_a_scope, stream);
    }
    finish(timer);
    EXPECT_STR(read_file(STACKS), "(unattributed);stray 3000\n");
    EXPECT_HAS(logged(), "\n(unattributed) ");
    EXPECT_LACKS(read_file(TRACE), "\"ph\":\"s\"");
}

TEST(scope_that_was_open_at_the_start_gets_its_kernels) {
    queue *stream = new_queue(0);
    stagetimer *timer = timer_on(stagetimer_cuda(), STAGETIMER_SYNC);
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("diffuse");
        run_kernel(stream, "earlier", MS(1));
        stagetimer_profile_start(timer,
                                 &(stagetimer_profile_desc){
                                     .dir = "out", .id = "p", .outputs = STAGETIMER_STACKS, .kernels = true});
        run_kernel(stream, "later", MS(2));
    }
    finish(timer);
    EXPECT_STR(read_file(STACKS), "forward;diffuse;later 2000\n");
}

static void capture_and_replay(stagetimer *timer, queue *stream) {
    static const work nodes[] = {{.name = "left", .ns = MS(2)},
                                 {.name = "right", .ns = MS(3), .overlaps = true}};
    STAGETIMER_FORWARD(timer);
    begin_capture(stream);
    enqueue("capture", stream, MS(9));
    EXPECT_EQ(end_capture(stream), 1);
    STAGETIMER_SCOPE("replay");
    launch_graph(stream, nodes, 2);
}

TEST(graphs_kernels_belong_to_the_scope_around_its_launch) {
    stagetimer *timer = finding_timer(STAGETIMER_EVENTS);
    capture_and_replay(timer, new_queue(0));
    finish(timer);
    EXPECT_STR(read_file(STACKS), "forward;replay;left 2000\nforward;replay;right 3000\n");
    EXPECT_HAS(read_file(TRACE), "{\"name\":\"cuda:0 stream 12 (2)\"}");
}

TEST(profile_waits_for_kernels_again_once_a_capture_has_ended) {
    queue *stream = new_queue(0);
    stagetimer *timer = timer_on(stagetimer_cuda_stream(new_queue(0)), STAGETIMER_HOST);
    const stagetimer_profile_desc desc = {.dir = "out", .id = "p", .kernels = true};
    EXPECT_EQ(stagetimer_profile_start(timer, &desc), STAGETIMER_OK);
    capture_and_replay(timer, stream);
    finish(timer);
    EXPECT_EQ(occurrences(read_file(TRACE), KERNEL_SLICE), 2);
}

TEST(graphs_kernels_with_a_wrong_number_are_not_given_to_another_scope) {
    stagetimer *timer = finding_timer(STAGETIMER_EVENTS);
    machine.cupti.graph_id_error = -1;
    capture_and_replay(timer, new_queue(0));
    finish(timer);
    EXPECT_STR(read_file(STACKS), "(unattributed);left 2000\n(unattributed);right 3000\n");
}

TEST(graphs_kernels_are_not_given_to_another_replay_in_a_second_profile) {
    static const work node = {.name = "node", .ns = MS(2)};
    queue *stream = new_queue(0);
    machine.cupti.version = 130001;
    for (int profile = 0; profile < 2; profile++) {
        stagetimer *timer = finding_timer(STAGETIMER_HOST);
        {
            STAGETIMER_FORWARD(timer);
            STAGETIMER_CALL("first", launch_graph(stream, &node, 1));
            machine.cupti.graph_id_error = -profile;
            STAGETIMER_CALL("second", launch_graph(stream, &node, 1));
        }
        finish(timer);
        EXPECT_STR(read_file(STACKS), profile ? "(unattributed);node 4000\n"
                                              : "forward;first;node 2000\nforward;second;node 2000\n");
        unlink(STACKS);
        unlink(TRACE);
        unlink("out/" BASE ".stacks_cpu.txt");
    }
}

TEST(window_finds_the_kernels_of_its_steps_only) {
    queue *stream = new_queue(0);
    stagetimer *timer = profile_with(STAGETIMER_HOST, (stagetimer_profile_desc){.steps = 2, .kernels = true});
    {
        STAGETIMER_FORWARD(timer);
        for (int i = 0; i < 5; i++) {
            STAGETIMER_STEP(i);
            EXPECT_EQ(machine.cupti.is_subscribed, i == 1 || i == 2);
            launch(stream, MS(1 << i));
        }
    }
    finish(timer);
    EXPECT_STR(read_file("out/p-2_steps-global-rank0.stacks_cuda.txt"), "forward;step;spin 6000\n");
}

TEST(kernel_between_a_windows_steps_is_unattributed) {
    queue *stream = new_queue(0);
    stagetimer *timer = profile_with(STAGETIMER_HOST, (stagetimer_profile_desc){.steps = 2, .kernels = true});
    {
        STAGETIMER_FORWARD(timer);
        for (int i = 0; i < 2; i++) {
            STAGETIMER_STEP(i);
        }
        launch(stream, MS(1));
    }
    finish(timer);
    EXPECT_STR(read_file("out/p-2_steps-global-rank0.stacks_cuda.txt"), "(unattributed);spin 1000\n");
}

/* The profile's first line is logged after CUPTI has started, and before the recording does. */
static void launch_in_the_log(void *into, stagetimer_level level, const char *line) {
    if (level == STAGETIMER_INFO && strstr(line, "profiling")) {
        run_kernel(into, "early", MS(1));
    }
}

TEST(kernel_from_before_the_recording_is_left_out) {
    queue *stream = new_queue(0);
    stagetimer *timer = timer_on(stagetimer_cuda(), STAGETIMER_SYNC);
    stagetimer_set_log(timer, launch_in_the_log, stream);
    stagetimer_profile_start(timer, &(stagetimer_profile_desc){.dir = "out", .id = "p", .kernels = true});
    run_request(timer, stream);
    finish(timer);
    EXPECT_EQ(occurrences(read_file(TRACE), KERNEL_SLICE), 2);
}

TEST(next_profile_has_marked_ops_again) {
    stagetimer *timer = finding_timer(STAGETIMER_SYNC);
    stagetimer_profile_discard(timer);
    start_capture(timer, (stagetimer_capture){0});
    run_attention(timer, new_queue(0));
    finish(timer);
    EXPECT_HAS(read_file(TRACE), "\"cat\":\"device\",\"name\":\"attention\"");
}

static void run_many(stagetimer *timer, queue *stream, int count) {
    STAGETIMER_FORWARD(timer);
    for (int i = 0; i < count; i++) {
        const stagetimer_scope op = stagetimer_push_op(i % 2 ? "odd" : "even", NULL);
        launch(stream, US(1 + i % 2));
        advance(US(2));
        stagetimer_pop(op);
    }
}

TEST(totals_stay_exact_past_max_bytes) {
    stagetimer *timer =
        profile_with(STAGETIMER_HOST, (stagetimer_profile_desc){.max_bytes = 1 << 20, .kernels = true});
    run_many(timer, new_queue(0), 20000);
    finish(timer);
    EXPECT_HAS(read_file(STACKS), "forward;even;spin 10000\n");
    EXPECT_HAS(read_file(STACKS), "forward;odd;spin 20000\n");
    EXPECT_BETWEEN(occurrences(read_file(TRACE), KERNEL_SLICE), 5000, (1 << 20) * 5 / 8 / 80);
    EXPECT_HAS(logged(), "events were dropped from the trace; raise max_bytes to keep them\n");
    EXPECT_HAS(logged(), "was busy for at least");
}

static void run_while_cupti_keeps_its_buffers(void) {
    stagetimer *timer =
        profile_with(STAGETIMER_HOST, (stagetimer_profile_desc){.max_bytes = 1 << 20, .kernels = true});
    machine.cupti.holds_buffers = true;
    run_many(timer, new_queue(0), 3000);
    finish(timer);
}

TEST(cupti_that_keeps_its_buffers_gets_no_more_than_the_budget_allows) {
    run_while_cupti_keeps_its_buffers();
    EXPECT_HAS(logged(), "so the tables lack some too");
    EXPECT_HAS(read_file(STACKS), "(unattributed);spin "); /* their launches have been forgotten */
    EXPECT_BETWEEN(machine.cupti.most_held_bytes, 1 << 17, 1 << 18);
}

TEST(old_cupti_always_gets_a_fresh_buffer_and_loses_no_kernel) {
    machine.cupti.version = 26;
    run_while_cupti_keeps_its_buffers();
    EXPECT_HAS(logged(), "kernels, copies and fills: 3000\n");
}

TEST(kernels_behind_an_incomplete_record_are_said_to_be_missing) {
    machine.cupti.incomplete_record = 11;
    stagetimer *timer = finding_timer(STAGETIMER_HOST);
    run_many(timer, new_queue(0), 100);
    finish(timer);
    EXPECT_EQ(occurrences(read_file(TRACE), KERNEL_SLICE), 10);
    EXPECT_BETWEEN(ns_after(read_file(TRACE), "\"dropped_events\":") / 1000, 70, 90);
    EXPECT_HAS(logged(), "was busy for at least");
    EXPECT_HAS(logged(), "so the tables lack some too");
}

/* A window of two steps ends while `captured` captures a graph, which began before step `first`. */
static void expect_graph_to_outlast_the_window(stagetimer *timer, queue *captured, int first) {
    const stagetimer_profile_desc desc = {.dir = "out", .steps = 2, .kernels = true};
    captured->non_blocking = true;
    EXPECT_EQ(stagetimer_profile_start(timer, &desc), STAGETIMER_OK);
    {
        STAGETIMER_FORWARD(timer);
        for (int i = 0; i < 5; i++) {
            if (i == first) {
                begin_capture(captured);
            }
            STAGETIMER_STEP(i);
            launch(captured, MS(1));
        }
        EXPECT_EQ(end_capture(captured), 5 - first);
    }
    finish(timer);
}

TEST(window_that_ends_while_the_timers_stream_captures_leaves_the_graph) {
    queue *stream = new_queue(0);
    for (stagetimer_timing timing = STAGETIMER_SYNC; timing <= STAGETIMER_HOST; timing++) {
        expect_graph_to_outlast_the_window(timer_on(stagetimer_cuda_stream(stream), timing), stream, 0);
    }
}

TEST(window_leaves_a_graph_that_another_stream_began_to_capture_in_it) {
    queue *timed = new_queue(0);
    expect_graph_to_outlast_the_window(timer_on(stagetimer_cuda_stream(timed), STAGETIMER_SYNC), new_queue(0),
                                       2);
}

TEST(kernel_that_is_running_at_a_suspended_stop_is_counted_as_missing) {
    queue *stream = new_queue(0);
    stagetimer *timer = finding_timer(STAGETIMER_HOST);
    run_request(timer, stream);
    advance(MS(55));
    STAGETIMER_SUSPEND_DEVICE();
    finish(timer);
    EXPECT_STR(read_file(STACKS), "forward;spin 50000\n");
    EXPECT_HAS(read_file(TRACE), "\"dropped_events\":1");
}
