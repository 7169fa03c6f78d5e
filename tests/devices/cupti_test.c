/* Living with CUPTI, against its stand-in: when it is loaded, what is said if it cannot be used, and how it
 * fares beside other tools, at an exit and after a fork. */
#define _POSIX_C_SOURCE 200809L
#include "finding.h"
#include <sys/wait.h>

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
