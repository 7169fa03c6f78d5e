/* Several GPUs in a process, and threads and processes that use none. Against the stand-ins. */
#include "rig.h"
#include <sys/wait.h>

static bool is_driver_loaded(void) {
    return dlopen(STANDINS "/libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD) != NULL;
}

static void run_cpu_request(void *timer) {
    STAGETIMER_FORWARD(timer);
    stage("tokenize", MS(3));
}

static void expect_plain_cpu_request(void *timer) {
    run_cpu_request(timer);
    EXPECT_EQ(stage_of(timer, "tokenize").total_ns, MS(3));
    EXPECT_EQ(stage_of(timer, "tokenize").flags, 0);
    EXPECT_EQ(stage_of(timer, "forward").total_ns, MS(3));
    EXPECT(!this_thread()->context);
}

static uint64_t summarized_requests(stagetimer *timer) {
    stagetimer_stage_summary first = {0};
    stagetimer_summary(timer, &first, 1);
    return first.requests;
}

static uint64_t ms_of(stagetimer *timer, const char *name) {
    return (uint64_t)(stagetimer_seconds(timer, name) * 1000 + 0.5);
}

TEST(cpu_stages_leave_the_driver_unloaded) {
    for (stagetimer_timing timing = STAGETIMER_SYNC; timing <= STAGETIMER_EVENTS; timing++) {
        stagetimer *timer = timer_on(stagetimer_cuda(), timing);
        start_capture(timer, (stagetimer_capture){0});
        expect_plain_cpu_request(timer);
        EXPECT_EQ(stop_profile(timer), STAGETIMER_OK);
        EXPECT_EQ(summarized_requests(timer), 1);
        stagetimer_destroy(timer);
    }
    EXPECT(!dlerror());
    EXPECT(!is_driver_loaded());
    EXPECT_EQ(warnings(), 0);
}

TEST(cpu_stages_do_not_start_a_driver_that_is_only_loaded) {
    load("libcuda.so.1");
    load("libamdhip64.so.6");
    expect_plain_cpu_request(timer_on(stagetimer_cuda(), STAGETIMER_SYNC));
    expect_plain_cpu_request(timer_on(stagetimer_hip(), STAGETIMER_SYNC));
    EXPECT(!machine.is_started);
}

TEST(worker_that_is_forked_after_cpu_stages_is_synchronized) {
    stagetimer *timer = timer_on(stagetimer_cuda(), STAGETIMER_SYNC);
    int status = -1;
    run_cpu_request(timer);
    EXPECT(!machine.is_started);
    if (!fork()) {
        use_device(1);
        run_request(timer, new_queue(1));
        _exit(stage_of(timer, "decode").total_ns != MS(10) || machine.contexts[0].active);
    }
    wait(&status);
    EXPECT_EQ(status, 0);
}

static void run_stage_that_starts_the_gpu(void *timer) {
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("load");
        use_device(1);
        launch(&machine.queues[1], MS(50));
    }
    EXPECT_EQ(ms_of(timer, "load"), 50);
    EXPECT_EQ(stage_of(timer, "load").flags, 0);
}

/* The first thread is also the first of the process. */
TEST(stage_that_gives_its_thread_a_context_is_waited_for) {
    stagetimer *timer = timer_on(stagetimer_cuda(), STAGETIMER_EVENTS);
    on_thread(run_stage_that_starts_the_gpu, timer);
    on_thread(run_stage_that_starts_the_gpu, timer);
    stagetimer_set_timing(timer, STAGETIMER_SYNC);
    on_thread(run_stage_that_starts_the_gpu, timer);
    EXPECT_EQ(summarized_requests(timer), 3);
    EXPECT(!machine.contexts[0].active);
}

TEST(stage_that_starts_a_device_with_only_events_is_waited_for) {
    stagetimer_device device = stagetimer_cuda();
    device.sync = NULL;
    run_stage_that_starts_the_gpu(timer_on(device, STAGETIMER_EVENTS));
}

static void expect_cpu_thread_left_alone(stagetimer_device device, queue *stream) {
    for (stagetimer_timing timing = STAGETIMER_SYNC; timing <= STAGETIMER_EVENTS; timing++) {
        stagetimer *timer = timer_on(device, timing);
        run_request(timer, stream);
        launch(stream, MS(500));
        on_thread(expect_plain_cpu_request, timer);
        EXPECT_EQ(summarized_requests(timer), 2);
        stagetimer_destroy(timer);
    }
    EXPECT(!machine.contexts[0].active);
    EXPECT_EQ(warnings(), 0);
}

TEST(cuda_thread_without_a_context_neither_waits_nor_is_flagged) {
    use_device(1);
    expect_cpu_thread_left_alone(stagetimer_cuda(), new_queue(1));
}

TEST(ascend_thread_without_a_context_neither_waits_nor_is_flagged) {
    load("libascendcl.so");
    use_device(1);
    queue *stream = new_queue(1);
    expect_cpu_thread_left_alone(stagetimer_ascend_stream(stream), stream);
}

static void run_cpu_request_without_a_context(void *timer) {
    run_cpu_request(timer);
    EXPECT(!this_thread()->context);
}

TEST(named_stream_lends_its_context_to_a_thread_without_one) {
    use_device(1);
    queue *stream = new_queue(1);
    for (stagetimer_timing timing = STAGETIMER_SYNC; timing <= STAGETIMER_EVENTS; timing++) {
        launch(stream, MS(50));
        on_thread(run_cpu_request_without_a_context, timer_on(stagetimer_cuda_stream(stream), timing));
        EXPECT(has_passed(stream->idle_at_ns));
    }
    EXPECT(!machine.contexts[0].active);
}

static void read_and_destroy(void *request) {
    stagetimer_finish(request, STAGETIMER_SUCCEEDED);
    EXPECT_HAS(formatted(stagetimer_format_json, request), "\"Pipeline.decode\":0.010000");
    stagetimer_destroy(request);
}

static void destroy_timer(void *timer) {
    stagetimer_destroy(timer);
}

static void expect_admin_thread_to_read(stagetimer_device device, queue *stream) {
    stagetimer *timer = timer_on(device, STAGETIMER_EVENTS);
    stagetimer *request = stagetimer_request(timer, NULL);
    {
        STAGETIMER_USE(request);
        enqueue("decode", stream, MS(10));
    }
    on_thread(read_and_destroy, request);
    on_thread(destroy_timer, timer);
    EXPECT(!machine.contexts[0].active);
    EXPECT_EQ(machine.live_events, 0);
    EXPECT_EQ(warnings(), 0);
}

TEST(admin_thread_reads_events_and_makes_no_context) {
    load("libascendcl.so");
    use_device(1);
    queue *stream = new_queue(1);
    expect_admin_thread_to_read(stagetimer_cuda(), stream);
    expect_admin_thread_to_read(stagetimer_ascend_stream(stream), stream);
}

static void stop(void *timer) {
    EXPECT_EQ(stop_profile(timer), STAGETIMER_OK);
    EXPECT_EQ(this_thread()->push_count, 0);
}

static void expect_stop_to_sync_the_working_gpu(stagetimer_device device, stagetimer_capture capture) {
    use_device(1);
    queue *stream = new_queue(1);
    stagetimer *timer = timer_on(device, STAGETIMER_SYNC);
    EXPECT_EQ(start_capture(timer, capture), STAGETIMER_OK);
    run_request(timer, stream);
    launch(stream, MS(50));
    on_thread(stop, timer);
    EXPECT(has_passed(stream->idle_at_ns));
    EXPECT(!machine.contexts[0].active);
    EXPECT_EQ(machine.contexts[0].syncs, 0);
    EXPECT_EQ(machine.contexts[1].retained, 0);
    EXPECT_EQ(warnings(), 0);
}

TEST(cuda_stop_on_an_admin_thread_syncs_the_working_gpu) {
    expect_stop_to_sync_the_working_gpu(stagetimer_cuda(), stagetimer_cuda_capture());
    EXPECT_HAS(machine.journal, "cudaProfilerStop");
}

TEST(hip_stop_on_an_admin_thread_syncs_the_working_gpu) {
    load("libamdhip64.so.6");
    expect_stop_to_sync_the_working_gpu(stagetimer_hip(), (stagetimer_capture){0});
}

TEST(ascend_stop_on_an_admin_thread_syncs_the_working_device) {
    load("libascendcl.so");
    expect_stop_to_sync_the_working_gpu(stagetimer_ascend(), (stagetimer_capture){0});
}

TEST(first_scope_of_the_process_is_synchronized) {
    queue *stream = new_queue(0);
    enqueue("warm-up", stream, MS(50));
    EXPECT(has_passed(stream->idle_at_ns));
}

/* GPU 0 is 100 ms behind the host, and GPU 1 is not. */
static stagetimer *drive_two_gpus(stagetimer_device device) {
    stagetimer *timer = timer_on(device, STAGETIMER_EVENTS);
    use_device(0);
    start_capture(timer, (stagetimer_capture){0});
    STAGETIMER_FORWARD(timer);
    launch(&machine.queues[0], MS(100));
    for (int i = 0; i < 6; i++) {
        use_device(i % 2);
        enqueue(i % 2 ? "second" : "first", &machine.queues[i % 2], MS(10));
        advance(US(100));
    }
    return timer;
}

/* Each within 100 ns, which is what the trace allows here for drift between the clocks. */
static void expect_three_slices(const char *trace, const char *name, uint64_t start_ns) {
    char head[64];
    snprintf(head, sizeof head, "\"X\",\"cat\":\"device\",\"name\":\"%s\"", name);
    EXPECT_EQ(occurrences(trace, head), 3);
    for (; (trace = strstr(trace + 1, head)) != NULL; start_ns += MS(10)) {
        EXPECT_BETWEEN(ns_after(trace, "\"ts\":"), start_ns - 100, start_ns);
        EXPECT_BETWEEN(ns_after(trace, "\"dur\":"), MS(10) - 100, MS(10));
    }
}

static void expect_a_track_for_each_gpu(stagetimer_device device) {
    char name[32];
    stagetimer *timer = drive_two_gpus(device);
    EXPECT_EQ(stop_profile(timer), STAGETIMER_OK);
    const char *trace = read_file(TRACE);

    expect_three_slices(trace, "first", MS(100));
    expect_three_slices(trace, "second", US(100));
    snprintf(name, sizeof name, "{\"name\":\"%s:1\"}", device.name);
    EXPECT_HAS(trace, name);
}

TEST(each_cuda_device_has_its_own_clock_and_track) {
    expect_a_track_for_each_gpu(stagetimer_cuda());
}

TEST(each_hip_device_has_its_own_clock_and_track) {
    load("libamdhip64.so.6");
    expect_a_track_for_each_gpu(stagetimer_hip());
}

TEST(request_that_ends_on_another_gpu_waits_for_both) {
    stagetimer *timer = drive_two_gpus(stagetimer_cuda());
    EXPECT_EQ(stage_of(timer, "forward").total_ns, MS(130));
    EXPECT_EQ(stage_of(timer, "forward").flags, 0);
    EXPECT_EQ(summarized_requests(timer), 1);
    EXPECT_EQ(warnings(), 0);
}

TEST(stage_that_ends_on_another_gpu_is_flagged) {
    stagetimer *timer = timer_on(stagetimer_cuda(), STAGETIMER_EVENTS);
    use_device(0);
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("moves");
        use_device(1);
    }
    EXPECT_EQ(stage_of(timer, "moves").flags, STAGETIMER_DEVICE_SKIPPED);
    EXPECT_EQ(warnings(), 0);
}

static void expect_handled_error_to_change_nothing(void) {
    queue *stream = new_queue(0);
    stagetimer *timer = timer_on(stagetimer_hip(), STAGETIMER_SYNC);
    run_request(timer, stream);
    this_thread()->last_error = 2; /* an allocation failed, and the program went on with a smaller one */
    for (int i = 0; i < 100; i++) {
        run_request(timer, stream);
    }
    EXPECT_EQ(machine.contexts[0].syncs, 404);
    EXPECT_EQ(this_thread()->last_error, 2);
}

TEST(hip_7_goes_on_syncing_after_an_error_that_the_host_handled) {
    load("libamdhip64.so.7");
    this_thread()->last_error = 2;
    expect_handled_error_to_change_nothing();
}

TEST(hip_7_is_known_under_another_name) {
    EXPECT(dlopen(STANDINS "/renamed_hip.so", RTLD_NOW | RTLD_GLOBAL) != NULL);
    this_thread()->last_error = 2;
    expect_handled_error_to_change_nothing();
}

TEST(hip_6_error_that_is_unread_at_the_first_stage_does_not_mean_no_device) {
    load("libamdhip64.so.6");
    queue *stream = new_queue(0);
    stagetimer *timer = timer_on(stagetimer_hip(), STAGETIMER_SYNC);
    this_thread()->last_error = 101; /* from hipSetDevice(99) */
    run_request(timer, stream);
    EXPECT_EQ(this_thread()->last_error, 101);
    EXPECT_EQ(stage_of(timer, "decode").flags, STAGETIMER_SYNC_FAILED);
    this_thread()->last_error = 0;
    run_request(timer, stream);
    EXPECT_EQ(stage_of(timer, "decode").total_ns, MS(10));
}

TEST(hip_6_refusal_during_another_streams_capture_is_no_error) {
    load("libamdhip64.so.6");
    queue *timed = new_queue(0);
    queue *captured = new_queue(0);
    stagetimer *timer = timer_on(stagetimer_hip_stream(timed), STAGETIMER_SYNC);
    begin_capture(captured);
    run_request(timer, timed);
    EXPECT_EQ(end_capture(captured), 0);
    EXPECT_EQ(stage_of(timer, "decode").flags, STAGETIMER_DEVICE_SKIPPED);
    EXPECT_EQ(this_thread()->last_error, 0);
    EXPECT_EQ(warnings(), 0);
}
