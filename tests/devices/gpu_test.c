/* CUDA and HIP, against their stand-ins. */
#include "rig.h"

typedef struct {
    const char *name;
    stagetimer_device (*device)(void);
    stagetimer_device (*stream)(void *);
} runtime;

static const runtime cuda = {"cuda", stagetimer_cuda, stagetimer_cuda_stream};
static const runtime hip = {"hip", stagetimer_hip, stagetimer_hip_stream};
static const runtime hip_6 = {"hip", stagetimer_hip, stagetimer_hip_stream};

#define GPU_TEST(name)                                                                                       \
    static void name(const runtime *gpu);                                                                    \
    TEST(cuda_##name) {                                                                                      \
        name(&cuda);                                                                                         \
    }                                                                                                        \
    TEST(hip_##name) {                                                                                       \
        load("libamdhip64.so.7");                                                                            \
        name(&hip);                                                                                          \
    }                                                                                                        \
    TEST(hip_6_##name) {                                                                                     \
        load("libamdhip64.so.6");                                                                            \
        name(&hip_6);                                                                                        \
    }                                                                                                        \
    static void name(const runtime *gpu)

GPU_TEST(device_sync_waits_for_every_stream) {
    queue *stream = new_queue(0);
    stream->non_blocking = true;
    expect_synchronized(gpu->device(), stream, gpu->name);
}

GPU_TEST(stream_sync_leaves_other_streams_running) {
    queue *stream = new_queue(0);
    launch(new_queue(0), MS(500));
    expect_synchronized(gpu->stream(stream), stream, gpu->name);
    EXPECT(!has_passed(machine.queues[machine.queue_count - 1].idle_at_ns));
}

GPU_TEST(host_timing_makes_no_call) {
    stagetimer *timer = timer_on(gpu->device(), STAGETIMER_HOST);
    run_request(timer, new_queue(0));
    stagetimer_destroy(timer);
    EXPECT_EQ(machine.calls, 0);
}

GPU_TEST(missing_driver_is_named) {
#ifdef __GLIBC__
    machine.absent = gpu == &cuda ? "libcuda" : "/dev/kfd";
#else
    use_device(0); /* musl does not say whether a library that is not loaded is installed */
#endif
    fail_calls("", 35);
    expect_host_only(gpu->device(), "no driver");
}

GPU_TEST(missing_device_is_named) {
    use_device(0);
    machine.devices = 0;
    expect_host_only(gpu->device(), "no device (error 100)");
    EXPECT_EQ(this_thread()->last_error, 0);
}

GPU_TEST(runtime_that_cannot_start_gives_its_error) {
    use_device(0);
    fail_calls("GetDeviceCount", 802);
    expect_host_only(gpu->device(), "cannot start (error 802)");
}

GPU_TEST(events_do_not_wait_before_the_request_ends) {
    queue *stream = new_queue(0);
    stagetimer *timer = timer_on(gpu->stream(stream), STAGETIMER_EVENTS);
    {
        STAGETIMER_FORWARD(timer);
        launch(stream, MS(50));
        for (int i = 0; i < 30; i++) {
            enqueue("block", stream, MS(20));
        }
        EXPECT_EQ(machine.waits, 0);
    }
    EXPECT_EQ(stage_of(timer, "block").total_ns, 0);
    EXPECT_EQ(stage_of(timer, "block").device_ns, MS(600));
    EXPECT_EQ(stage_of(timer, "forward").total_ns, MS(650));
    EXPECT_EQ(warnings(), 0);
    stagetimer_destroy(timer);
}

GPU_TEST(device_events_cover_its_blocking_streams) {
    stagetimer *timer = timer_on(gpu->device(), STAGETIMER_EVENTS);
    run_request(timer, new_queue(0));
    EXPECT_EQ(stage_of(timer, "decode").device_ns, MS(10));
    stagetimer_destroy(timer);
}

GPU_TEST(events_are_reused_and_all_destroyed) {
    queue *stream = new_queue(0);
    stagetimer *timer = timer_on(gpu->stream(stream), STAGETIMER_EVENTS);
    for (int i = 0; i < 100; i++) {
        run_request(timer, stream);
    }
    EXPECT_EQ(machine.made_events, 6); /* two for each scope, and two that the anchor keeps */
    stagetimer_destroy(timer);
    EXPECT_EQ(machine.live_events, 0);
}

GPU_TEST(microseconds_stay_exact_hours_into_a_run) {
    queue *stream = new_queue(0);
    stagetimer *timer = timer_on(gpu->stream(stream), STAGETIMER_EVENTS);
    {
        STAGETIMER_FORWARD(timer);
        launch(stream, MS(5 * 3600 * 1000));
        enqueue("tiny", stream, US(3));
    }
    EXPECT_BETWEEN(stage_of(timer, "tiny").device_ns, US(3) - 1, US(3));
    stagetimer_destroy(timer);
}

GPU_TEST(elapsed_spans_streams_and_may_be_negative) {
    queue *streams[] = {new_queue(0), new_queue(0)};
    const stagetimer_device first = gpu->stream(streams[0]);
    void *markers[2] = {NULL, NULL};
    char why[256];
    int64_t ns = 0;
    EXPECT_EQ(first.probe(first.user, why, sizeof why), 0);
    launch(streams[0], MS(7));
    EXPECT_EQ(first.mark(streams[0], &markers[0]), 0);
    EXPECT_EQ(first.mark(streams[1], &markers[1]), 0);
    EXPECT_EQ(first.poll(first.user, markers[0], false), STAGETIMER_NOT_NOW);
    EXPECT_EQ(first.poll(first.user, markers[0], true), 0);
    EXPECT_EQ(first.elapsed(first.user, markers[0], markers[1], &ns), 0);
    EXPECT_EQ(ns, -(int64_t)MS(7));
    first.release(first.user, markers[0]);
    first.release(first.user, markers[1]);
}

GPU_TEST(pooled_events_follow_the_thread_to_another_device) {
    stagetimer *timer = timer_on(gpu->device(), STAGETIMER_EVENTS);
    for (int request = 0; request < 3; request++) {
        use_device(request % 2);
        {
            STAGETIMER_FORWARD(timer);
            enqueue("decode", &machine.queues[request % 2], MS(10 + request));
        }
        EXPECT_EQ(stage_of(timer, "decode").device_ns, MS(10 + request));
        EXPECT_EQ(this_thread()->last_error, 0);
    }
    EXPECT_EQ(warnings(), 0);
    stagetimer_destroy(timer);
    EXPECT_EQ(machine.live_events, 0);
}

GPU_TEST(stream_of_another_device_leaves_the_current_one) {
    queue *stream = new_queue(1);
    stagetimer *timer = timer_on(gpu->stream(stream), STAGETIMER_EVENTS);
    run_request(timer, stream);
    EXPECT_EQ(stage_of(timer, "decode").device_ns, MS(10));
    EXPECT_EQ(this_thread()->device, 0);
    stagetimer_destroy(timer);
}

GPU_TEST(timer_may_first_be_used_during_a_capture) {
    queue *stream = new_queue(0);
    stagetimer *timer = timer_on(gpu->stream(stream), STAGETIMER_EVENTS);
    begin_capture(stream);
    run_request(timer, stream);
    EXPECT_EQ(end_capture(stream), 2);
    run_request(timer, stream);
    EXPECT_EQ(stage_of(timer, "decode").device_ns, MS(10));
    stagetimer_destroy(timer);
}

GPU_TEST(scope_in_a_graph_capture_is_flagged_and_leaves_the_graph) {
    queue *stream = new_queue(0);
    expect_graph_unharmed(gpu->stream(stream), STAGETIMER_SYNC, stream);
    expect_graph_unharmed(gpu->stream(stream), STAGETIMER_EVENTS, stream);
    expect_graph_unharmed(gpu->device(), STAGETIMER_SYNC, stream);
    expect_graph_unharmed(gpu->device(), STAGETIMER_EVENTS, stream);
}

static void run_request_on_first_queue(void *timer) {
    run_request(timer, &machine.queues[MAX_DEVICES]);
}

static void time_request_on_first_queue(void *timer) {
    run_request_on_first_queue(timer);
    EXPECT_EQ(stagetimer_seconds(timer, "decode") * 1000 + 0.5, 10);
}

/* HIP 6 refuses the sync, as contexts_test.c shows. */
GPU_TEST(capture_of_another_stream_survives_on_any_thread) {
    void (*const run)(void *) = gpu == &hip_6 ? run_request_on_first_queue : time_request_on_first_queue;
    queue *timed = new_queue(0);
    queue *captured = new_queue(0);
    for (stagetimer_timing timing = STAGETIMER_SYNC; timing <= STAGETIMER_EVENTS; timing++) {
        stagetimer *timer = timer_on(gpu->stream(timed), timing);
        begin_capture(captured);
        on_thread(run, timer);
        run(timer);
        EXPECT_EQ(end_capture(captured), 0);
        EXPECT_EQ(this_thread()->capture_mode, GLOBAL_MODE);
        stagetimer_destroy(timer);
    }
}

GPU_TEST(only_suspension_saves_a_capture_that_cannot_be_asked_about) {
    queue *stream = new_queue(0);
    stagetimer *timer = timer_on(gpu->device(), STAGETIMER_SYNC);
    stream->non_blocking = true;
    {
        STAGETIMER_SUSPEND_DEVICE();
        begin_capture(stream);
        run_request(timer, stream);
        EXPECT_EQ(end_capture(stream), 2);
    }
    begin_capture(stream);
    run_request(timer, stream);
    EXPECT_EQ(end_capture(stream), -1);
    stagetimer_destroy(timer);
}

GPU_TEST(unread_error_stays_for_the_host) {
    queue *stream = new_queue(0);
    for (stagetimer_timing timing = STAGETIMER_SYNC; timing <= STAGETIMER_EVENTS; timing++) {
        stagetimer *timer = timer_on(gpu->stream(stream), timing);
        this_thread()->last_error = 9;
        run_request(timer, stream);
        EXPECT_EQ(this_thread()->last_error, 9);
        EXPECT_EQ(stage_of(timer, "decode").flags & STAGETIMER_SYNC_FAILED,
                  gpu == &hip_6 ? STAGETIMER_SYNC_FAILED : 0);
        this_thread()->last_error = 0;
        run_request(timer, stream);
        EXPECT_EQ(stagetimer_seconds(timer, "decode") * 1000 + 0.5, 10);
        stagetimer_destroy(timer);
    }
}

GPU_TEST(failure_to_make_an_event_is_ours_to_clear) {
    stagetimer *timer = timer_on(gpu->device(), STAGETIMER_EVENTS);
    fail_calls("EventCreate", 2);
    run_request(timer, new_queue(0));
    EXPECT_EQ(stage_of(timer, "decode").flags, STAGETIMER_SYNC_FAILED);
    EXPECT_HAS(logged(), "mark failed with error 2");
    EXPECT_EQ(this_thread()->last_error, 0);
    stagetimer_destroy(timer);
}

GPU_TEST(sticky_error_is_logged_once_and_stages_go_on) {
    queue *stream = new_queue(0);
    for (stagetimer_timing timing = STAGETIMER_SYNC; timing <= STAGETIMER_EVENTS; timing++) {
        stagetimer *timer = timer_on(gpu->stream(stream), timing);
        const int earlier = warnings();
        fail_calls(NULL, 0);
        this_thread()->last_error = 0;
        {
            STAGETIMER_FORWARD(timer);
            enqueue("faulty", stream, MS(5));
            fail_calls("", 700);
            stage("later", MS(3));
        }
        EXPECT_EQ(stage_of(timer, "later").total_ns, MS(3));
        EXPECT_EQ(stage_of(timer, "later").flags, STAGETIMER_SYNC_FAILED);
        EXPECT_EQ(warnings(), earlier + 1);
        stagetimer_destroy(timer);
    }
    EXPECT_EQ(occurrences(logged(), "error 700"), 2);
}

GPU_TEST(runtime_that_unloads_is_left_in_silence) {
    queue *stream = new_queue(0);
    stagetimer *timer = timer_on(gpu->stream(stream), STAGETIMER_EVENTS);
    EXPECT_EQ(start_capture(timer, stagetimer_cuda_capture()), STAGETIMER_OK);
    run_request(timer, stream);
    fail_calls("", 4);
    run_request(timer, stream);
    EXPECT_EQ(stage_of(timer, "decode").flags, STAGETIMER_DEVICE_SKIPPED);
    EXPECT_EQ(stop_profile(timer), STAGETIMER_OK);
    stagetimer_destroy(timer);
    EXPECT_EQ(warnings(), 0);
}

GPU_TEST(memory_is_that_of_the_working_device) {
    use_device(1);
    expect_memory_measured(gpu->device(), new_queue(1));
    EXPECT(!machine.contexts[0].active);
}

GPU_TEST(memory_is_that_of_the_streams_device) {
    queue *stream = new_queue(1);
    expect_memory_measured(gpu->stream(stream), stream);
    EXPECT_EQ(this_thread()->device, 0);
}

TEST(null_stream_is_the_default_stream_of_the_file_that_names_it) {
    EXPECT_EQ((uintptr_t)stagetimer_cuda_stream(NULL).user, 1);
    EXPECT_EQ((uintptr_t)per_thread_default_stream().user, 2);
}

TEST(default_timer_synchronizes_cuda_by_itself) {
    stagetimer *timer = default_timer();
    EXPECT_EQ(machine.calls, 0);
    run_request(timer, new_queue(0));
    EXPECT_EQ(stage_of(timer, "decode").total_ns, MS(10));
    EXPECT_HAS(report(timer), "(synchronized with cuda)");
}
