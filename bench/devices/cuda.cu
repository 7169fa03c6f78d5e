// For `make test-gpu`: how close each way of timing comes to the kernels' own times, and what it costs a loop
// that is bound by its launches. Its argument is a folder for profiles. It fails if a time is off by over 1%.
#include "../../tests/devices/spin.h"
#include "stagetimer.h"
#include <algorithm>
#include <chrono>
#include <fstream>
#include <string>

enum { ROUNDS = 11, KERNELS = 4, KERNEL_NS = 5000000, LAUNCHES = 5000 };

struct way {
    const char *name;
    bool is_timed;
    stagetimer_timing timing;
    bool profiles, finds_kernels;
};

struct shared_memory {
    stamps kernels[KERNELS];
    volatile bool held;
};

static cudaStream_t stream;
static shared_memory *memory;
static const char *folder;
static std::string device_stacks; // the path of the last profile's

static void check(cudaError_t code) {
    if (code != cudaSuccess) {
        fprintf(stderr, "CUDA failed: %s\n", cudaGetErrorString(code));
        exit(1);
    }
}

static __global__ void nothing() {
}

static void log_warnings(void *, stagetimer_level level, const char *line) {
    if (level != STAGETIMER_INFO) {
        fprintf(stderr, "%s\n", line);
    }
}

static void note_file(void *, const char *path) {
    device_stacks = strstr(path, "stacks_cuda") ? path : device_stacks;
}

static stagetimer *start(const way &how) {
    stagetimer_desc desc = {};
    desc.device = stagetimer_cuda_stream(stream);
    desc.log = log_warnings;
    stagetimer *timer = how.is_timed ? stagetimer_create(&desc) : nullptr;
    stagetimer_profile_desc profile = {};
    profile.dir = folder;
    profile.outputs = STAGETIMER_STACKS;
    profile.kernels = how.finds_kernels;
    profile.on_file = note_file;
    stagetimer_set_timing(timer, how.timing);
    stagetimer_profile_start(how.profiles ? timer : nullptr, &profile);
    device_stacks.clear();
    return timer;
}

static double stacks_total_ns() {
    std::ifstream file(device_stacks);
    double us = 0;
    for (std::string line; std::getline(file, line);) {
        us += std::stod(line.substr(line.rfind(' ')));
    }
    return us * 1000;
}

static double error_percent(const way &how) {
    stagetimer *timer = start(how);
    double own_ns = 0;
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("stage");
        for (stamps &kernel : memory->kernels) {
            spin<<<1, 1, 0, stream>>>(&kernel, KERNEL_NS, &memory->held);
        }
    }
    check(cudaStreamSynchronize(stream));
    stagetimer_profile_stop(timer);
    const double measured_ns =
        how.finds_kernels ? stacks_total_ns() : stagetimer_seconds(timer, "stage") * 1e9;
    stagetimer_destroy(timer);
    for (const stamps &kernel : memory->kernels) {
        own_ns += double(kernel.end_ns - kernel.start_ns);
    }
    return (measured_ns / own_ns - 1) * 100;
}

// Each launch is in a stage of its own, or for a profile in an op.
static double launch_ns(const way &how) {
    stagetimer *timer = start(how);
    const auto begin = std::chrono::steady_clock::now();
    {
        STAGETIMER_FORWARD(timer);
        for (int i = 0; i < LAUNCHES; i++) {
            const stagetimer_scope scope = !timer         ? 0
                                           : how.profiles ? stagetimer_push_op("launch", nullptr)
                                                          : stagetimer_push("launch");
            nothing<<<1, 1, 0, stream>>>();
            stagetimer_pop(scope);
        }
    }
    check(cudaStreamSynchronize(stream));
    const std::chrono::duration<double, std::nano> all = std::chrono::steady_clock::now() - begin;
    stagetimer_profile_discard(timer);
    stagetimer_destroy(timer);
    return all.count() / LAUNCHES;
}

static double median(double (*measure)(const way &), const way &how) {
    double values[ROUNDS];
    for (double &value : values) {
        value = measure(how);
    }
    std::sort(values, values + ROUNDS);
    return values[ROUNDS / 2];
}

int main(int argc, char **argv) {
    // CUPTI comes last, since it may slow launches even after it has been let go of.
    const way ways[] = {{"no timer", false, STAGETIMER_HOST, false, false},
                        {"host", true, STAGETIMER_HOST, false, false},
                        {"sync", true, STAGETIMER_SYNC, false, false},
                        {"events", true, STAGETIMER_EVENTS, false, false},
                        {"profile, marked ops", true, STAGETIMER_EVENTS, true, false},
                        {"profile, found kernels", true, STAGETIMER_HOST, true, true}};
    double bare_ns = 0;
    bool is_close = true;
    folder = argc > 1 ? argv[1] : nullptr;
    check(cudaStreamCreate(&stream));
    check(cudaMallocHost(&memory, sizeof *memory));
    memory->held = false;
    printf("Medians of %d rounds. Error: %d kernels of %d ms against their own times; the goal is 1%%.\n",
           ROUNDS, KERNELS, KERNEL_NS / 1000000);
    printf("%-24s %10s %8s %10s\n", "", "a launch", "ratio", "error");
    for (const way &how : ways) {
        const double ns = median(launch_ns, how);
        bare_ns = how.is_timed ? bare_ns : ns;
        printf("%-24s %7.2f us %7.2fx", how.name, ns / 1000, ns / bare_ns);
        if (how.timing != STAGETIMER_HOST || how.finds_kernels) {
            const double error = median(error_percent, how);
            is_close = is_close && error >= -1 && error <= 1;
            printf(" %+9.3f%%", error);
        }
        putchar('\n');
    }
    return !is_close;
}
