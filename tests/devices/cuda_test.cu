// CUDA on a GPU, for `make test-gpu`. Each kernel stamps its own start and end. A stage is no shorter than
// its kernel, and no longer than the gap between the kernels on either side.
#include "../support/fixtures.h"
#include "spin.h"
#include <dlfcn.h>
#include <sys/wait.h>

#define EXPECT_CUDA(call) EXPECT_EQ(call, cudaSuccess)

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

// The first kernel is held, so a wait would never end.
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

static bool has_context(int device) {
    int (*get_state)(int, unsigned *, int *) = nullptr;
    unsigned flags = 0;
    int is_active = 0;
    void *function = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuDevicePrimaryCtxGetState");
    memcpy(&get_state, &function, sizeof function);
    EXPECT_EQ(get_state(device, &flags, &is_active), 0);
    return is_active;
}

static void run_cpu_request(void *timer) {
    {
        STAGETIMER_FORWARD(static_cast<stagetimer *>(timer));
        STAGETIMER_SCOPE("tokenize");
    }
    EXPECT_EQ(stage_of(static_cast<stagetimer *>(timer), "tokenize").flags, 0);
}

TEST(worker_can_be_forked_after_cpu_stages) {
    int status = -1;
    run_cpu_request(stagetimer_default());
    EXPECT(!dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD));
    if (!fork()) {
        _exit(cudaFree(nullptr));
    }
    wait(&status);
    EXPECT_EQ(status, 0);
}

TEST(cpu_stage_creates_no_context) {
    int devices = 0;
    EXPECT_CUDA(cudaGetDeviceCount(&devices));
    run_cpu_request(stagetimer_default());
    EXPECT(!has_context(0));
}

TEST(first_scope_of_the_process_is_synchronized) {
    lane *work = new_lane();
    STAGETIMER_CALL("warm-up", launch(work, 0, MS(50)));
    EXPECT_CUDA(cudaStreamQuery(work->stream));
}

static void start_profile(stagetimer *timer, bool kernels, int steps = 0) {
    stagetimer_profile_desc desc = {};
    desc.dir = ".";
    desc.id = "p";
    desc.steps = steps;
    desc.outputs = STAGETIMER_TRACE | STAGETIMER_STACKS;
    desc.kernels = kernels;
    EXPECT_EQ(stagetimer_profile_start(timer, &desc), STAGETIMER_OK);
}

static void stop_profile(void *timer) {
    EXPECT_EQ(stagetimer_profile_stop(static_cast<stagetimer *>(timer)), STAGETIMER_OK);
}

// With one GPU this shows only that the stop waits.
TEST(admin_thread_waits_for_the_working_gpu_and_wakes_no_other) {
    int devices = 0;
    EXPECT_CUDA(cudaGetDeviceCount(&devices));
    EXPECT_CUDA(cudaSetDevice(devices - 1));
    lane *work = new_lane();
    stagetimer *timer = timer_on(stagetimer_cuda(), STAGETIMER_EVENTS);
    start_profile(timer, false);
    {
        STAGETIMER_FORWARD(timer);
        run_kernels(work);
    }
    on_thread(run_cpu_request, timer);
    launch(work, 0, MS(200));
    on_thread(stop_profile, timer);
    EXPECT_CUDA(cudaStreamQuery(work->stream));
    EXPECT(devices == 1 || !has_context(0));
    EXPECT_EQ(warnings(), 0);
}

TEST(memory_growth_is_an_allocations_size) {
    const size_t bytes = size_t(256) << 20;
    stagetimer *timer = timer_on(stagetimer_cuda_stream(new_lane()->stream), STAGETIMER_SYNC);
    void *memory = nullptr;
    stagetimer_set_measures(timer, STAGETIMER_MEASURE_MEMORY);
    {
        STAGETIMER_FORWARD(timer);
        EXPECT_CUDA(STAGETIMER_CALL("allocate", cudaMalloc(&memory, bytes)));
    }
    EXPECT_BETWEEN(stagetimer_value(timer, "allocate", "device_growth_bytes"), bytes, bytes + bytes / 8);
}

// Stops the profile, and returns its device stacks. Its files are removed, so that the next has the same
// names.
static const char *finish_finding(stagetimer *timer, const char *mode = "full_stages") {
    char path[128];
    stop_profile(timer);
    EXPECT_STR(warnings() ? logged() : "", "");
    const char *const suffixes[] = {"trace.json", "stacks_cpu.txt", "stacks_cuda.txt"};
    const char *text = "";
    for (const char *suffix : suffixes) {
        snprintf(path, sizeof path, "p-%s-global-rank0.%s", mode, suffix);
        text = read_file(path);
        unlink(path);
    }
    return text;
}

// The time of the first stack that starts with `prefix`.
static uint64_t stack_ns(const char *stacks, const char *prefix) {
    EXPECT_HAS(stacks, prefix);
    const char *number = strchr(strstr(stacks, prefix), '\n');
    while (number[-1] != ' ') {
        number--;
    }
    return US(strtoull(number, nullptr, 10));
}

TEST(found_kernels_copies_and_fills_are_under_their_scopes) {
    const size_t bytes = size_t(64) << 20;
    lane *work = new_lane();
    stagetimer *timer = timer_on(stagetimer_cuda(), STAGETIMER_HOST);
    void *memory = nullptr;
    void *pinned = nullptr;
    EXPECT_CUDA(cudaMalloc(&memory, bytes));
    EXPECT_CUDA(cudaMallocHost(&pinned, bytes));
    start_profile(timer, true);
    {
        STAGETIMER_FORWARD(timer);
        run_kernels(work);
        STAGETIMER_CALL("upload", cudaMemcpyAsync(memory, pinned, bytes, cudaMemcpyDefault, work->stream));
        STAGETIMER_CALL("clear", cudaMemsetAsync(memory, 0, bytes, work->stream));
    }
    const char *stacks = finish_finding(timer);
    EXPECT_BETWEEN(stack_ns(stacks, "forward;decode;"), MS(10) - US(100), MS(10) + US(100));
    EXPECT_HAS(stacks, "forward;upload;Memcpy HtoD ");
    EXPECT_HAS(stacks, "forward;clear;Memset ");
    EXPECT_LACKS(stacks, "(unattributed)");
    EXPECT_HAS(logged(), "cuda:0 was busy for ");
}

// CUPTI before 13.1 Update 1 may lose a graph's launch in any profile but the first.
TEST(graphs_kernels_belong_to_the_scope_around_its_launch_or_to_none) {
    lane *work = new_lane();
    stagetimer *timer = timer_on(stagetimer_cuda(), STAGETIMER_HOST);
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t ready = nullptr;
    EXPECT_CUDA(cudaStreamBeginCapture(work->stream, cudaStreamCaptureModeGlobal));
    launch(work, 0, MS(5));
    launch(work, 1, MS(5));
    EXPECT_CUDA(cudaStreamEndCapture(work->stream, &graph));
    EXPECT_CUDA(cudaGraphInstantiateWithFlags(&ready, graph, 0));
    for (int profile = 0; profile < 2; profile++) {
        start_profile(timer, true);
        {
            STAGETIMER_FORWARD(timer);
            EXPECT_CUDA(STAGETIMER_CALL("replay", cudaGraphLaunch(ready, work->stream)));
        }
        const char *stacks = finish_finding(timer);
        const char *owner =
            profile && strstr(stacks, "(unattributed)") ? "(unattributed);" : "forward;replay;";
        EXPECT_BETWEEN(stack_ns(stacks, owner), MS(10) - US(100), MS(10) + US(100));
    }
}

TEST(window_finds_the_kernels_of_its_steps_only) {
    lane *work = new_lane();
    stagetimer *timer = timer_on(stagetimer_cuda(), STAGETIMER_HOST);
    start_profile(timer, true, 2);
    {
        STAGETIMER_FORWARD(timer);
        for (int step = 0; step < 5; step++) {
            STAGETIMER_STEP(step);
            launch(work, 0, MS(10 << step));
        }
    }
    EXPECT_BETWEEN(stack_ns(finish_finding(timer, "2_steps"), "forward;step;"), MS(60) - US(600),
                   MS(60) + US(600));
}
