// CUDA on a GPU, for `make test-gpu`. Each kernel stamps its own start and end. A stage is no shorter than
// its kernel, and no longer than the gap between the kernels on either side.
#include "../support/fixtures.h"

#define EXPECT_CUDA(call) EXPECT_EQ(call, cudaSuccess)

struct stamps {
    unsigned long long start_ns, end_ns;
};

static __device__ unsigned long long device_ns() {
    unsigned long long ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}

// Runs for `ns`, and after that until `*held` is false.
static __global__ void spin(stamps *out, unsigned long long ns, const volatile bool *held) {
    out->start_ns = device_ns();
    while (device_ns() - out->start_ns < ns || *held) {
    }
    out->end_ns = device_ns();
}

// A stream with three kernels' stamps, in memory that the host and the device both see.
struct lane {
    cudaStream_t stream;
    stamps kernels[3];
    volatile bool held;
};

static void launch(lane *on, int kernel, uint64_t ns) {
    spin<<<1, 1, 0, on->stream>>>(&on->kernels[kernel], ns, &on->held);
    EXPECT_CUDA(cudaGetLastError());
}

static lane *new_lane(unsigned flags = cudaStreamDefault) {
    lane *made = nullptr;
    EXPECT_CUDA(cudaMallocHost(&made, sizeof *made));
    made->held = false;
    EXPECT_CUDA(cudaStreamCreateWithFlags(&made->stream, flags));
    launch(made, 0, 0); // loads the kernel
    EXPECT_CUDA(cudaStreamSynchronize(made->stream));
    return made;
}

static stagetimer *timer_on(stagetimer_device device, stagetimer_timing timing) {
    stagetimer_desc desc = {};
    desc.device = device;
    desc.log = capture_log;
    stagetimer *timer = stagetimer_create(&desc);
    EXPECT_EQ(stagetimer_set_timing(timer, timing), STAGETIMER_OK);
    return timer;
}

static void run_kernels(lane *on) {
    launch(on, 0, MS(50));
    STAGETIMER_CALL("decode", launch(on, 1, MS(10)));
    launch(on, 2, MS(10));
}

static void expect_bracketed(uint64_t measured_ns, const lane *on) {
    const uint64_t slack = US(50); // the steps of the kernels' clock, and drift
    EXPECT_CUDA(cudaStreamSynchronize(on->stream));
    EXPECT_BETWEEN(measured_ns, on->kernels[1].end_ns - on->kernels[1].start_ns - slack,
                   on->kernels[2].start_ns - on->kernels[0].end_ns + slack);
    EXPECT_EQ(warnings(), 0);
}

TEST(default_timer_synchronizes_the_device) {
    lane *work = new_lane(cudaStreamNonBlocking);
    {
        STAGETIMER_FORWARD(stagetimer_default());
        run_kernels(work);
    }
    expect_bracketed(stage_of(stagetimer_default(), "decode").total_ns, work);
    EXPECT_HAS(printed(stagetimer_print, stagetimer_default()), "(synchronized with cuda)");
}

// Field case 9: the first kernel is held, so a wait would never end.
TEST(events_never_wait_and_are_bracketed_by_their_kernels) {
    lane *work = new_lane();
    const stagetimer_device devices[] = {stagetimer_cuda_stream(work->stream), stagetimer_cuda()};
    for (const stagetimer_device &device : devices) {
        stagetimer *timer = timer_on(device, STAGETIMER_EVENTS);
        work->held = true;
        {
            STAGETIMER_FORWARD(timer);
            run_kernels(work);
            work->held = false;
        }
        expect_bracketed(stage_of(timer, "decode").device_ns, work);
        stagetimer_destroy(timer);
    }
}

TEST(stream_is_timed_while_another_is_busy) {
    lane *work = new_lane(cudaStreamNonBlocking);
    lane *other = new_lane(cudaStreamNonBlocking);
    other->held = true;
    launch(other, 0, 0);
    const stagetimer_timing timings[] = {STAGETIMER_SYNC, STAGETIMER_EVENTS};
    for (const stagetimer_timing timing : timings) {
        stagetimer *timer = timer_on(stagetimer_cuda_stream(work->stream), timing);
        {
            STAGETIMER_FORWARD(timer);
            run_kernels(work);
        }
        const stagetimer_stage decode = stage_of(timer, "decode");
        expect_bracketed(timing == STAGETIMER_SYNC ? decode.total_ns : decode.device_ns, work);
        stagetimer_destroy(timer);
    }
    EXPECT_EQ(cudaStreamQuery(other->stream), cudaErrorNotReady);
    other->held = false;
}

// Captures one kernel in the stage "captured", and returns that stage's flags.
static unsigned capture_one_kernel(stagetimer *timer, lane *on) {
    cudaGraph_t graph = nullptr;
    size_t nodes = 0;
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_CALL("before", launch(on, 0, MS(5)));
        EXPECT_CUDA(cudaStreamBeginCapture(on->stream, cudaStreamCaptureModeGlobal));
        STAGETIMER_CALL("captured", launch(on, 1, MS(5)));
        EXPECT_CUDA(cudaStreamEndCapture(on->stream, &graph));
    }
    EXPECT_CUDA(cudaGraphGetNodes(graph, nullptr, &nodes));
    EXPECT_EQ(nodes, 1);
    EXPECT_EQ(warnings(), 0);
    const unsigned flags = stage_of(timer, "captured").flags;
    stagetimer_destroy(timer);
    return flags;
}

TEST(scope_in_a_graph_capture_is_flagged_and_leaves_the_graph) {
    lane *work = new_lane();
    const stagetimer_device devices[] = {stagetimer_cuda_stream(work->stream), stagetimer_cuda()};
    for (const stagetimer_device &device : devices) {
        EXPECT_EQ(capture_one_kernel(timer_on(device, STAGETIMER_SYNC), work), STAGETIMER_DEVICE_SKIPPED);
        EXPECT_EQ(capture_one_kernel(timer_on(device, STAGETIMER_EVENTS), work), STAGETIMER_DEVICE_SKIPPED);
    }
}

TEST(capture_of_another_stream_survives) {
    const stagetimer_device timed = stagetimer_cuda_stream(new_lane()->stream);
    lane *work = new_lane();
    EXPECT_EQ(capture_one_kernel(timer_on(timed, STAGETIMER_SYNC), work), 0);
    EXPECT_EQ(capture_one_kernel(timer_on(timed, STAGETIMER_EVENTS), work), STAGETIMER_DEVICE_TIMED);
}

TEST(suspension_saves_the_capture_of_a_non_blocking_stream) {
    lane *work = new_lane(cudaStreamNonBlocking);
    STAGETIMER_SUSPEND_DEVICE();
    EXPECT_EQ(capture_one_kernel(timer_on(stagetimer_cuda(), STAGETIMER_SYNC), work),
              STAGETIMER_DEVICE_SKIPPED);
}

TEST(unread_error_stays_for_the_host) {
    stagetimer *timer = timer_on(stagetimer_cuda_stream(new_lane()->stream), STAGETIMER_EVENTS);
    EXPECT_EQ(cudaSetDevice(-1), cudaErrorInvalidDevice);
    { STAGETIMER_FORWARD(timer); }
    EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidDevice);
    EXPECT_EQ(stage_of(timer, "forward").flags, STAGETIMER_DEVICE_TIMED);
    stagetimer_destroy(timer);
}
