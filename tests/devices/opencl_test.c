/* OpenCL on a real device. A stage is no shorter than its kernel, and no longer than the gap between the
 * kernels on either side, however busy the machine is. */
#include "../support/fixtures.h"
#include "kernels.h"

static stagetimer *timer_on(const workbench *bench, stagetimer_timing timing) {
    const stagetimer_desc desc = {.device = stagetimer_opencl(bench->queue), .log = capture_log};
    stagetimer *timer = stagetimer_create(&desc);
    EXPECT_EQ(stagetimer_set_timing(timer, timing), STAGETIMER_OK);
    return timer;
}

static void expect_bracketed(uint64_t measured_ns, const cl_event kernels[3]) {
    const uint64_t least = length_ns(kernels[1]);
    const uint64_t most =
        stamp_ns(kernels[2], CL_PROFILING_COMMAND_START) - stamp_ns(kernels[0], CL_PROFILING_COMMAND_END);
    EXPECT(least > US(100));
    EXPECT_BETWEEN(measured_ns, least - least / 1000, most + most / 1000); /* two clocks may drift apart */
}

static void run_kernels(const workbench *bench, cl_event kernels[3]) {
    kernels[0] = spin(bench, 5000);
    kernels[1] = STAGETIMER_CALL("decode", spin(bench, 1000));
    kernels[2] = spin(bench, 1000);
}

/* Nothing in the queue runs until the returned event is completed, so a wait would never end. */
static cl_event hold_queue(const workbench *bench) {
    cl_event gate = clCreateUserEvent(bench->context, NULL);
    EXPECT_EQ(clEnqueueBarrierWithWaitList(bench->queue, 1, &gate, NULL), CL_SUCCESS);
    alarm(30);
    return gate;
}

TEST(synchronized_stage_is_bracketed_by_its_kernels) {
    const workbench bench = open_workbench(CL_QUEUE_PROFILING_ENABLE);
    stagetimer *timer = timer_on(&bench, STAGETIMER_SYNC);
    cl_event kernels[3];
    {
        STAGETIMER_FORWARD(timer);
        run_kernels(&bench, kernels);
    }
    expect_bracketed(stage_of(timer, "decode").total_ns, kernels);
    EXPECT_HAS(printed(stagetimer_print, timer), "(synchronized with opencl)");
    stagetimer_destroy(timer);
}

TEST(events_never_wait_and_are_bracketed_by_their_kernels) {
    const workbench bench = open_workbench(CL_QUEUE_PROFILING_ENABLE);
    stagetimer *timer = timer_on(&bench, STAGETIMER_EVENTS);
    cl_event gate = hold_queue(&bench);
    cl_event kernels[3];
    {
        STAGETIMER_FORWARD(timer);
        run_kernels(&bench, kernels);
        EXPECT_EQ(clSetUserEventStatus(gate, CL_COMPLETE), CL_SUCCESS);
    }
    expect_bracketed(stage_of(timer, "decode").device_ns, kernels);
    EXPECT_EQ(stage_of(timer, "decode").flags, STAGETIMER_DEVICE_TIMED);
    EXPECT_HAS(printed(stagetimer_print, timer), "(by device events on opencl)");
    EXPECT_EQ(warnings(), 0);
    stagetimer_destroy(timer);
}

TEST(host_only_request_ends_before_its_kernels_start) {
    const workbench bench = open_workbench(CL_QUEUE_PROFILING_ENABLE);
    stagetimer *timer = timer_on(&bench, STAGETIMER_HOST);
    cl_event gate = hold_queue(&bench);
    cl_event kernels[3];
    {
        STAGETIMER_FORWARD(timer);
        run_kernels(&bench, kernels);
    }
    EXPECT_HAS(printed(stagetimer_print, timer), "(host only)");
    EXPECT_EQ(clSetUserEventStatus(gate, CL_COMPLETE), CL_SUCCESS);
    EXPECT_EQ(clFinish(bench.queue), CL_SUCCESS);
    stagetimer_destroy(timer);
}

TEST(queue_without_profiling_warns_and_syncs) {
    const workbench bench = open_workbench(0);
    stagetimer *timer = timer_on(&bench, STAGETIMER_EVENTS);
    cl_int status = CL_QUEUED;
    {
        STAGETIMER_FORWARD(timer);
        cl_event kernel = STAGETIMER_CALL("decode", spin(&bench, 1000));
        clGetEventInfo(kernel, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL);
    }
    EXPECT_EQ(status, CL_COMPLETE);
    EXPECT_HAS(logged(), "cannot time by events");
    EXPECT_EQ(warnings(), 1);
    stagetimer_destroy(timer);
}
