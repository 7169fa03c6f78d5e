/* Finding runtimes at run time, and Ascend, Level Zero and OpenCL against their stand-ins. */
#include "rig.h"

TEST(runtime_on_the_search_path_is_never_loaded) {
    queue *handle = new_queue(0);
    expect_host_only(stagetimer_hip(), "hip is unavailable: no libamdhip64.so is loaded");
    expect_host_only(stagetimer_ascend(), "npu is unavailable: no libascendcl.so is loaded");
    expect_host_only(stagetimer_level_zero_queue(handle),
                     "xpu is unavailable: no libze_loader.so.1 is loaded");
    expect_host_only(stagetimer_opencl(handle), "opencl is unavailable: no libOpenCL.so is loaded");
    EXPECT(!dlerror());
    EXPECT_EQ(machine.calls, 0);
}

TEST(runtime_may_be_loaded_after_its_device_is_made) {
    const stagetimer_device device = stagetimer_hip();
    load("libamdhip64.so.6");
    expect_synchronized(device, new_queue(0), "hip");
    EXPECT(!dlerror());
}

TEST(runtime_that_has_been_found_leaves_the_loaders_message_alone) {
    queue *stream = new_queue(0);
    load("libamdhip64.so.6");
    expect_synchronized(stagetimer_hip(), stream, "hip");
    EXPECT(!dlopen("./absent.so", RTLD_NOW));
    expect_synchronized(stagetimer_hip_stream(stream), stream, "hip");
    EXPECT_HAS(dlerror(), "absent.so");
}

TEST(runtime_outlives_the_hosts_dlclose) {
    void *library = load("libascendcl.so");
    queue *stream = new_queue(0);
    stagetimer *timer = timer_on(stagetimer_ascend(), STAGETIMER_SYNC);
    run_request(timer, stream);
    EXPECT_EQ(dlclose(library), 0);
    run_request(timer, stream);
    EXPECT_EQ(stage_of(timer, "decode").total_ns, MS(10));
    stagetimer_destroy(timer);
}

static void load_globally(const char *path) {
    EXPECT(dlopen(path, RTLD_NOW | RTLD_GLOBAL) != NULL);
}

TEST(runtime_under_another_name_is_found_in_the_global_scope) {
    queue *stream = new_queue(0);
    load_globally(STANDINS "/old_ascend.so");
    expect_synchronized(stagetimer_ascend_stream(stream), stream, "npu");
    EXPECT(!stagetimer_ascend_stream(stream).mark);
}

TEST(missing_function_is_named) {
    queue *handle = new_queue(0);
    load_globally(STANDINS "/old_opencl.so");
    load_globally(STANDINS "/old_level_zero.so");
    expect_host_only(stagetimer_opencl(handle), "has no clEnqueueMarkerWithWaitList");
    expect_host_only(stagetimer_level_zero_list(handle), "has no zeCommandListHostSynchronize");
    expect_synchronized(stagetimer_level_zero_queue(handle), handle, "xpu");
    EXPECT(!dlerror());
}

TEST(null_handle_never_reaches_the_runtime) {
    load("libze_loader.so.1");
    load("libOpenCL.so.1");
    expect_host_only(stagetimer_level_zero_queue(NULL), "the handle is NULL");
    expect_host_only(stagetimer_level_zero_list(NULL), "the handle is NULL");
    expect_host_only(stagetimer_opencl(NULL), "the queue is NULL");
    EXPECT_EQ(machine.calls, 0);
}

TEST(ascend_syncs_a_device_or_one_stream) {
    queue *stream = new_queue(0);
    queue *other = new_queue(0);
    load("libascendcl.so");
    launch(other, MS(500));
    expect_synchronized(stagetimer_ascend_stream(stream), stream, "npu");
    EXPECT(!has_passed(other->idle_at_ns));
    expect_synchronized(stagetimer_ascend(), stream, "npu");
    EXPECT(has_passed(other->idle_at_ns));
}

TEST(ascend_names_a_missing_device_or_driver) {
    load("libascendcl.so");
    machine.devices = 0;
    expect_host_only(stagetimer_ascend(), "npu is unavailable: no device;");
    fail_calls("", 507899);
    expect_host_only(stagetimer_ascend(), "the runtime cannot start (error 507899)");
    EXPECT_EQ(this_thread()->last_error, 0);
}

TEST(ascend_stream_ruins_neither_its_own_graph_nor_another) {
    queue *streams[] = {new_queue(0), new_queue(0)};
    load("libascendcl.so");
    stagetimer *timer = timer_on(stagetimer_ascend_stream(streams[0]), STAGETIMER_SYNC);
    for (int i = 0; i < 2; i++) {
        begin_capture(streams[i]);
        run_request(timer, streams[0]);
        EXPECT_EQ(end_capture(streams[i]), i ? 0 : 2);
        EXPECT_EQ(stage_of(timer, "decode").flags, i ? 0 : STAGETIMER_DEVICE_SKIPPED);
    }
    EXPECT_EQ(this_thread()->capture_mode, GLOBAL_MODE);
    stagetimer_destroy(timer);
}

static void expect_no_last_error_after_a_request(void *timer) {
    {
        STAGETIMER_FORWARD(timer);
        stage("tokenize", MS(3));
    }
    EXPECT_EQ(this_thread()->last_error, 0);
}

TEST(ascend_last_error_has_only_the_hosts_errors) {
    queue *stream = new_queue(0);
    load("libascendcl.so");
    stagetimer *timer = timer_on(stagetimer_ascend_stream(stream), STAGETIMER_SYNC);
    on_thread(expect_no_last_error_after_a_request, timer); /* asking for its context fails */
    this_thread()->last_error = 207001;
    run_request(timer, stream);
    EXPECT_EQ(stage_of(timer, "decode").total_ns, MS(10));
    EXPECT_EQ(this_thread()->last_error, 207001);
    this_thread()->last_error = 0;
    fail_calls("SynchronizeStream", 507046);
    expect_no_last_error_after_a_request(timer);
    EXPECT_EQ(stage_of(timer, "tokenize").flags, STAGETIMER_SYNC_FAILED);
    stagetimer_destroy(timer);
}

TEST(ascend_stream_has_device_time) {
    queue *stream = new_queue(0);
    load("libascendcl.so");
    expect_device_time_in_profile(stagetimer_ascend_stream(stream), stream, "npu");
}

TEST(ascend_has_memory) {
    queue *stream = new_queue(0);
    load("libascendcl.so");
    expect_memory_measured(stagetimer_ascend_stream(stream), stream);
}

static void expect_reversed_pair_to_be_negative(stagetimer_device device, queue *into) {
    void *markers[2] = {NULL, NULL};
    char why[256];
    int64_t ns = 0;
    EXPECT_EQ(device.probe(into, why, sizeof why), 0);
    EXPECT_EQ(device.mark(into, &markers[0]), 0);
    launch(into, MS(70));
    EXPECT_EQ(device.mark(into, &markers[1]), 0);
    EXPECT_EQ(device.poll(into, markers[1], false), STAGETIMER_NOT_NOW);
    EXPECT_EQ(device.poll(into, markers[1], true), 0);
    EXPECT_EQ(device.elapsed(into, markers[1], markers[0], &ns), 0);
    EXPECT_EQ(ns, -(int64_t)MS(70));
    device.release(into, markers[0]);
    device.release(into, markers[1]);
}

TEST(markers_may_be_compared_in_either_order) {
    queue *stream = new_queue(0);
    load("libascendcl.so");
    load("libze_loader.so.1");
    expect_reversed_pair_to_be_negative(stagetimer_level_zero_events(stream), stream);
    expect_reversed_pair_to_be_negative(stagetimer_ascend_stream(stream), stream);
}

TEST(level_zero_list_has_device_time_across_a_wrap_of_its_clock) {
    queue *list = new_queue(0);
    load("libze_loader.so.1");
    expect_device_time_in_profile(stagetimer_level_zero_events(list), list, "xpu");
}

/* The stand-in's clock has a period of just under an hour. */
TEST(level_zero_stage_may_outlast_several_wraps_of_its_clock) {
    machine.fakes_system_clocks = true;
    queue *list = new_queue(0);
    load("libze_loader.so.1");
    stagetimer *timer = timer_on(stagetimer_level_zero_events(list), STAGETIMER_EVENTS);
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("train");
        for (int minute = 0; minute < 160; minute++) {
            launch(list, MS(60000));
            advance(MS(59000));
        }
    }
    EXPECT_EQ(stagetimer_seconds(timer, "train") + 0.5, 160 * 60);
    stagetimer_destroy(timer);
}

static void stop(void *timer) {
    EXPECT_EQ(stop_profile(timer), STAGETIMER_OK);
}

TEST(level_zero_list_is_not_appended_to_by_the_thread_that_stops_a_profile) {
    queue *list = new_queue(0);
    load("libze_loader.so.1");
    stagetimer *timer = timer_on(stagetimer_level_zero_events(list), STAGETIMER_EVENTS);
    start_capture(timer, (stagetimer_capture){0});
    run_request(timer, list);
    on_thread(stop, timer);
    EXPECT(list->appender == this_thread());
    stagetimer_destroy(timer);
}

TEST(level_zero_list_that_captures_a_graph_is_left_alone) {
    queue *list = new_queue(0);
    load("libze_loader.so.1");
    expect_graph_unharmed(stagetimer_level_zero_list(list), STAGETIMER_SYNC, list);
    expect_graph_unharmed(stagetimer_level_zero_events(list), STAGETIMER_EVENTS, list);
}

TEST(level_zero_failures_flag_the_stage_and_leak_nothing) {
    static const char *const calls[] = {"GetContext",    "Properties", "MemAlloc", "PoolCreate",
                                        "zeEventCreate", "Barrier",    "Timestamp"};
    queue *list = new_queue(0);
    load("libze_loader.so.1");
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        stagetimer *timer = timer_on(stagetimer_level_zero_events(list), STAGETIMER_EVENTS);
        fail_calls(calls[i], 0x70000003);
        run_request(timer, list);
        EXPECT_EQ(stage_of(timer, "decode").flags, STAGETIMER_SYNC_FAILED);
        fail_calls(NULL, 0);
        run_request(timer, list);
        EXPECT_EQ(stage_of(timer, "decode").device_ns, MS(10));
        stagetimer_destroy(timer);
        EXPECT_EQ(machine.live_events + machine.live_allocations, 0);
    }
}

TEST(level_zero_syncs_a_queue_or_a_list) {
    queue *handle = new_queue(0);
    load("libze_loader.so.1");
    expect_synchronized(stagetimer_level_zero_queue(handle), handle, "xpu");
    EXPECT_LACKS(machine.journal, "zeCommandList");
    expect_synchronized(stagetimer_level_zero_list(handle), handle, "xpu");
    EXPECT_EQ(occurrences(machine.journal, "zeCommandList"), 4);
}

TEST(lost_level_zero_device_flags_the_stage) {
    queue *handle = new_queue(0);
    load("libze_loader.so.1");
    stagetimer *timer = timer_on(stagetimer_level_zero_queue(handle), STAGETIMER_SYNC);
    fail_calls("", 0x70000001);
    run_request(timer, handle);
    EXPECT_EQ(stage_of(timer, "decode").flags, STAGETIMER_SYNC_FAILED);
    EXPECT_HAS(logged(), "xpu sync failed with error 1879048193");
    stagetimer_destroy(timer);
}

TEST(devices_without_events_warn_and_sync) {
    queue *handle = new_queue(0);
    queue *unordered = new_queue(0);
    handle->profiling = false;
    unordered->out_of_order = true;
    load("libascendcl.so");
    load("libze_loader.so.1");
    load("libOpenCL.so.1");
    const stagetimer_device devices[] = {stagetimer_ascend(), stagetimer_level_zero_list(handle),
                                         stagetimer_opencl(handle), stagetimer_opencl(unordered)};
    for (int i = 0; i < 4; i++) {
        stagetimer *timer = timer_on(devices[i], STAGETIMER_EVENTS);
        run_request(timer, i == 3 ? unordered : handle);
        EXPECT_EQ(stage_of(timer, "decode").total_ns, MS(10));
        EXPECT_EQ(occurrences(logged(), "cannot time by events"), i + 1);
        stagetimer_destroy(timer);
    }
}

TEST(opencl_markers_are_flushed_and_released) {
    queue *handle = new_queue(0);
    load("libOpenCL.so.1");
    stagetimer *timer = timer_on(stagetimer_opencl(handle), STAGETIMER_EVENTS);
    for (int i = 0; i < 10; i++) {
        run_request(timer, handle);
        EXPECT_EQ(stage_of(timer, "decode").device_ns, MS(10));
    }
    EXPECT_EQ(machine.live_events, 6); /* two for each scope, and two that the anchor keeps */
    stagetimer_destroy(timer);
    EXPECT_EQ(machine.live_events, 0);
}

TEST(opencl_failures_flag_the_stage_and_leak_no_marker) {
    static const char *const calls[] = {"clEnqueueMarker", "clFlush", "clGetEventInfo", "clWaitForEvents"};
    queue *handle = new_queue(0);
    load("libOpenCL.so.1");
    for (int i = 0; i < 4; i++) {
        stagetimer *timer = timer_on(stagetimer_opencl(handle), STAGETIMER_EVENTS);
        fail_calls(NULL, 0);
        run_request(timer, handle);
        fail_calls(calls[i], -5);
        {
            STAGETIMER_FORWARD(timer);
            enqueue("first", handle, MS(1));
            enqueue("second", handle, MS(1));
        }
        EXPECT_EQ(stage_of(timer, "first").flags, STAGETIMER_SYNC_FAILED);
        EXPECT_EQ(occurrences(logged(), "failed with error -5"), i + 1);
        stagetimer_destroy(timer);
        EXPECT_EQ(machine.live_events, 0);
    }
}
