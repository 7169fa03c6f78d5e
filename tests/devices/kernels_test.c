/* Finding kernels, against the stand-in for CUPTI. */
#define _POSIX_C_SOURCE 200809L
#include "rig.h"
#include <sys/wait.h>

#define STACKS "out/" BASE ".stacks_cuda.txt"
#define KERNEL_SLICE "\"X\",\"cat\":\"kernel\""

static stagetimer *profile_with(stagetimer_timing timing, stagetimer_profile_desc desc) {
    stagetimer *timer = timer_on(stagetimer_cuda(), timing);
    desc.dir = "out";
    desc.id = "p";
    desc.outputs = STAGETIMER_TRACE | STAGETIMER_STACKS | STAGETIMER_TABLE;
    EXPECT_EQ(stagetimer_profile_start(timer, &desc), STAGETIMER_OK);
    return timer;
}

static stagetimer *finding_timer(stagetimer_timing timing) {
    return profile_with(timing, (stagetimer_profile_desc){.kernels = true});
}

static void finish(stagetimer *timer) {
    EXPECT_EQ(stop_profile(timer), STAGETIMER_OK);
    stagetimer_destroy(timer);
    EXPECT(!machine.cupti.is_subscribed);
    EXPECT_EQ(machine.cupti.enabled_kinds, 0);
    EXPECT_EQ(machine.cupti.held_bytes, 0);
}

static void run_kernel(queue *into, const char *name, uint64_t ns) {
    submit(into, (work){.name = name, .ns = ns});
}

static void run_attention(stagetimer *timer, queue *into) {
    STAGETIMER_FORWARD(timer);
    submit(into, (work){.kind = UPLOAD, .ns = MS(1), .bytes = 4096});
    advance(US(5));
    STAGETIMER_SCOPE("diffuse");
    advance(US(5));
    {
        STAGETIMER_OP("attention");
        advance(US(5));
        run_kernel(into, "gemm", MS(10));
        run_kernel(into, "softmax", MS(2));
    }
    run_kernel(into, "gemm", MS(4));
}

static void expect_attention(void) {
    const char *stacks = read_file(STACKS);
    EXPECT_HAS(stacks, "forward;Memcpy HtoD 1000\n");
    EXPECT_HAS(stacks, "forward;diffuse;attention;gemm 10000\n");
    EXPECT_HAS(stacks, "forward;diffuse;attention;softmax 2000\n");
    EXPECT_HAS(stacks, "forward;diffuse;gemm 4000\n");
    EXPECT_EQ(occurrences(stacks, "\n"), 4);
    EXPECT_EQ(warnings(), 0);
    unlink(STACKS);
    unlink(TRACE);
    unlink("out/" BASE ".stacks_cpu.txt");
}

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

TEST(variable_finds_kernels_with_no_code) {
    setenv("STAGETIMER_PROFILE", "stages", 1);
    setenv("STAGETIMER_PROFILE_KERNELS", "1", 1);
    run_attention(default_timer(), new_queue(0));
    EXPECT_EQ(occurrences(read_file("logs/profile_trace-full_stages-global-rank0.trace.json"), KERNEL_SLICE),
              3);
}

TEST(profile_that_does_not_ask_leaves_cupti_unloaded) {
    setenv("STAGETIMER_PROFILE_KERNELS", "maybe", 1);
    stagetimer *timer = profile_with(STAGETIMER_SYNC, (stagetimer_profile_desc){0});
    run_attention(timer, new_queue(0));
    finish(timer);
    EXPECT(!dlopen(STANDINS "/libcupti.so.13", RTLD_LAZY | RTLD_NOLOAD));
    EXPECT_HAS(logged(), "ignoring STAGETIMER_PROFILE_KERNELS=\"maybe\": use 1 or 0");
}

static void expect_profile_without_kernels(stagetimer_profile_desc desc, const char *cause) {
    desc.kernels = true;
    stagetimer *timer = profile_with(STAGETIMER_HOST, desc);
    run_attention(timer, &machine.queues[0]);
    finish(timer);
    EXPECT_EQ(warnings(), 1);
    EXPECT_HAS(strstr(logged(), "the profile goes on without finding kernels: "), cause);
    EXPECT_HAS(read_file(TRACE), "\"name\":\"attention\"");
    EXPECT_LACKS(read_file(TRACE), "gemm");
}

TEST(missing_cupti_is_named) {
    machine.absent = "libcupti";
    expect_profile_without_kernels((stagetimer_profile_desc){0}, "add its folder to LD_LIBRARY_PATH");
}

TEST(cupti_without_a_driver_is_named) {
    machine.absent = "libcuda.so";
    expect_profile_without_kernels((stagetimer_profile_desc){0}, "no driver, or one older than the runtime");
    EXPECT_LACKS(machine.journal, "cupti");
}

TEST(another_subscriber_keeps_its_buffers) {
    machine.cupti.has_other_subscriber = true;
    expect_profile_without_kernels((stagetimer_profile_desc){0}, "another tool");
    EXPECT_LACKS(machine.journal, "cuptiActivity");
}

static uint64_t their_buffer[512];
static size_t their_bytes;

static void give_their_buffer(uint8_t **buffer, size_t *size, size_t *max_records) {
    *buffer = (uint8_t *)their_buffer;
    *size = sizeof their_buffer;
    *max_records = 0;
}

static void take_their_buffer(void *context, uint32_t stream, const uint8_t *buffer, size_t size,
                              size_t filled) {
    EXPECT(!context && !stream && buffer == (uint8_t *)their_buffer && size == sizeof their_buffer);
    their_bytes += filled;
}

typedef void (*any_function)(void);

static any_function find(void *library, const char *name) {
    const void *address = dlsym(library, name);
    any_function function;
    memcpy(&function, &address, sizeof function);
    return function;
}

/* As PyTorch's profiler does. */
static void record_without_subscribing(void *cupti) {
    ((int (*)(any_function, any_function))find(cupti, "cuptiActivityRegisterCallbacks"))(
        (any_function)give_their_buffer, (any_function)take_their_buffer);
    ((int (*)(int))find(cupti, "cuptiActivityEnable"))(10);
    run_kernel(new_queue(0), "theirs", MS(1));
}

TEST(tool_that_records_without_subscribing_keeps_its_records) {
    void *cupti = load("libcupti.so.13");
    record_without_subscribing(cupti);
    stagetimer *timer = finding_timer(STAGETIMER_SYNC);
    run_request(timer, &machine.queues[0]);
    EXPECT_EQ(stop_profile(timer), STAGETIMER_OK);
    ((int (*)(uint32_t))find(cupti, "cuptiActivityFlushAll"))(1);
    EXPECT_HAS(logged(), "without finding kernels: another tool");
    EXPECT_EQ(their_bytes, 3 * machine.cupti.kernel_record_size);
    stagetimer_destroy(timer);
}

/* Freeing their static buffer would crash. */
TEST(other_tools_buffer_is_not_freed_where_cupti_cannot_reveal_the_tool) {
    record_without_subscribing(dlopen(STANDINS "/old_cupti.so", RTLD_NOW | RTLD_GLOBAL));
    stagetimer *timer = finding_timer(STAGETIMER_SYNC);
    run_request(timer, &machine.queues[0]);
    finish(timer);
    EXPECT_HAS(logged(), "run one of the two at a time");
    EXPECT_HAS(logged(), "so the tables lack some too");
}

TEST(cupti_that_is_too_old_is_named) {
    machine.cupti.version = 13;
    expect_profile_without_kernels((stagetimer_profile_desc){0}, "older than CUDA 11.1");
}

TEST(cupti_that_refuses_to_record_is_let_go_of) {
    fail_calls("cuptiActivityEnable", 35);
    expect_profile_without_kernels((stagetimer_profile_desc){0}, "refuses to record (error 35)");
}

TEST(budget_that_is_too_small_for_cupti_is_named) {
    expect_profile_without_kernels((stagetimer_profile_desc){.max_bytes = 100000}, "max_bytes is too small");
}

TEST(flight_recorder_says_that_it_finds_no_kernels) {
    finish(profile_with(STAGETIMER_HOST, (stagetimer_profile_desc){.slower_than_ns = 1, .kernels = true}));
    EXPECT_HAS(logged(), "without finding kernels: the flight recorder cannot");
}

TEST(second_profile_leaves_the_kernels_to_the_first) {
    stagetimer *first = finding_timer(STAGETIMER_SYNC);
    stagetimer *second = finding_timer(STAGETIMER_SYNC);
    EXPECT_HAS(logged(), "another profile is finding them");
    stagetimer_profile_discard(second);
    run_request(first, new_queue(0));
    finish(first);
    EXPECT_HAS(read_file(STACKS), "forward;decode;spin 10000\n");
}

TEST(kernels_are_found_beside_a_capture) {
    queue *stream = new_queue(0);
    stagetimer *timer = profile_with(
        STAGETIMER_SYNC, (stagetimer_profile_desc){.capture = stagetimer_cuda_capture(), .kernels = true});
    run_attention(timer, stream);
    finish(timer);
    expect_attention();
    EXPECT_HAS(strstr(machine.journal, "cudaProfilerStart"), "cudaProfilerStop");
}

static void expect_child_to_succeed(void) {
    int status = -1;
    wait(&status);
    EXPECT_EQ(status, 0);
}

static void tear_down_cuda(void) {
    machine.is_started = false;
    machine.at_exit = NULL;
    fail_calls("", 4);
}

/* CUDA starts after the profile, so its handler runs before the one that writes the profile. */
TEST(kernels_are_taken_at_exit_before_cuda_is_torn_down) {
    if (!fork()) {
        machine.at_exit = tear_down_cuda;
        stagetimer *timer = finding_timer(STAGETIMER_HOST);
        run_attention(timer, new_queue(0));
        exit(0);
    }
    expect_child_to_succeed();
    expect_attention();
}

TEST(forked_child_calls_nothing_of_cuptis) {
    queue *stream = new_queue(0);
    stagetimer *timer = finding_timer(STAGETIMER_HOST);
    run_attention(timer, stream);
    if (!fork()) {
        machine.journal[0] = '\0';
        stagetimer_profile_discard(timer);
        launch(stream, MS(1));
        _exit(strstr(machine.journal, "cupti") != NULL);
    }
    expect_child_to_succeed();
    finish(timer);
    expect_attention();
}
