/* The built-in captures, against the stand-ins. metal_test.c has Metal's messages. */
#include "rig.h"

static void expect_refused(stagetimer_capture capture, const char *cause) {
    stagetimer *timer = fake_clock_timer();
    EXPECT_EQ(start_capture(timer, capture), STAGETIMER_CAPTURE_FAILED);
    EXPECT(!stagetimer_profile_running(timer));
    EXPECT_HAS(logged(), cause);
    EXPECT_STR(list_folder("out"), "");
    stagetimer_destroy(timer);
}

TEST(cuda_range_closes_after_a_sync) {
    queue *stream = new_queue(0);
    stagetimer *timer = timer_on(stagetimer_cuda(), STAGETIMER_SYNC);
    EXPECT_EQ(start_capture(timer, stagetimer_cuda_capture()), STAGETIMER_OK);
    EXPECT_HAS(machine.journal, "cudaProfilerStart");
    launch(stream, MS(10));
    EXPECT_EQ(stop_profile(timer), STAGETIMER_OK);
    EXPECT_HAS(strstr(machine.journal, "cudaDeviceSynchronize"), "cudaProfilerStop");
    EXPECT_STR(list_folder("out"), BASE ".trace.json\n");
    stagetimer_destroy(timer);
}

TEST(cuda_range_that_cannot_open_says_why) {
    expect_refused(stagetimer_cuda_capture(), "call cudaSetDevice first");
    EXPECT(!machine.is_started);
    use_device(0);
    fail_calls("cudaProfilerStart", 5);
    expect_refused(stagetimer_cuda_capture(),
                   "(error 5), so the profile does not start: cudaProfilerStart failed");
    EXPECT_EQ(this_thread()->last_error, 0);
    fail_calls("", 35);
    expect_refused(stagetimer_cuda_capture(), "no driver");
    EXPECT_LACKS(machine.journal, "cudaProfilerStop");
}

TEST(host_only_timer_probes_its_device_before_the_captures_sync) {
    queue *stream = new_queue(0);
    load("libamdhip64.so.6");
    const stagetimer_device devices[] = {stagetimer_level_zero_queue(NULL), stagetimer_hip()};
    launch(stream, MS(10));
    for (int i = 0; i < 2; i++) {
        stagetimer *timer = timer_on(devices[i], STAGETIMER_HOST);
        EXPECT_EQ(start_capture(timer, stagetimer_cuda_capture()), STAGETIMER_OK);
        EXPECT_EQ(stop_profile(timer), STAGETIMER_OK);
        EXPECT_EQ(has_passed(stream->idle_at_ns), i);
        stagetimer_destroy(timer);
    }
}

static void load_ascend(void) {
    use_device(1);
    load("libascendcl.so");
    load("libmsprofiler.so");
}

TEST(ascend_capture_lands_beside_the_trace) {
    load_ascend();
    stagetimer *timer = timer_on(stagetimer_ascend(), STAGETIMER_SYNC);
    EXPECT_EQ(start_capture(timer, stagetimer_ascend_capture()), STAGETIMER_OK);
    EXPECT_LACKS(list_folder("out"), BASE);
    EXPECT_EQ(stop_profile(timer), STAGETIMER_OK);
    EXPECT_HAS(machine.journal, "aclprofInit aclprofCreateConfig aclprofStart ");
    EXPECT_HAS(machine.journal, "aclprofStop aclprofDestroyConfig aclprofFinalize ");
    EXPECT_HAS(strstr(machine.journal, "aclrtSynchronizeDevice"), "aclprofStop");
    EXPECT_STR(list_folder("out"), BASE ".msprof\n" BASE ".trace.json\n");
    EXPECT_STR(read_file("out/" BASE ".msprof/PROF"), "device 1, metrics 1, data 7");
    stagetimer_destroy(timer);
}

TEST(ascend_capture_undoes_exactly_what_it_did_before_a_failure) {
    static const struct {
        const char *call, *cause, *aftermath;
    } failures[] = {
        {"aclprofStart", "aclprofStart failed", "aclprofStart aclprofDestroyConfig aclprofFinalize "},
        {"aclprofCreateConfig", "aclprofCreateConfig failed", "aclprofCreateConfig aclprofFinalize "},
        {"aclprofInit", "aclprofInit failed", "aclprofInit "}};
    load_ascend();
    for (int i = 0; i < 3; i++) {
        machine.journal[0] = '\0';
        fail_calls(failures[i].call, 500005);
        expect_refused(stagetimer_ascend_capture(), failures[i].cause);
        EXPECT_STR(strstr(machine.journal, failures[i].call), failures[i].aftermath);
    }
}

TEST(ascend_capture_on_a_thread_without_a_device_leaves_no_last_error) {
    load("libascendcl.so");
    load("libmsprofiler.so");
    expect_refused(stagetimer_ascend_capture(), "call aclrtSetDevice first");
    EXPECT_EQ(this_thread()->last_error, 0);
}

TEST(second_ascend_capture_leaves_the_first_running) {
    load_ascend();
    stagetimer *first = fake_clock_timer();
    stagetimer *second = fake_clock_timer();
    EXPECT_EQ(start_capture(first, stagetimer_ascend_capture()), STAGETIMER_OK);
    EXPECT_EQ(start_capture(second, stagetimer_ascend_capture()), STAGETIMER_CAPTURE_FAILED);
    EXPECT_LACKS(machine.journal, "aclprofFinalize");
    EXPECT_EQ(stop_profile(first), STAGETIMER_OK);
    stagetimer_destroy(first);
    stagetimer_destroy(second);
}

TEST(ascend_capture_that_fails_to_stop_is_still_finalized) {
    load_ascend();
    stagetimer *timer = fake_clock_timer();
    EXPECT_EQ(start_capture(timer, stagetimer_ascend_capture()), STAGETIMER_OK);
    fail_calls("aclprofStop", 500005);
    EXPECT_EQ(stop_profile(timer), STAGETIMER_CAPTURE_FAILED);
    EXPECT_HAS(machine.journal, "aclprofStop aclprofDestroyConfig aclprofFinalize ");
    stagetimer_destroy(timer);
}

TEST(captures_name_what_is_missing) {
    expect_refused(stagetimer_metal_capture(NULL), "Metal capture is unsupported here");
    expect_refused(stagetimer_ascend_capture(), "no libascendcl.so is loaded");
    load("libascendcl.so");
    expect_refused(stagetimer_ascend_capture(), "no libmsprofiler.so is loaded");
}
