/* Profiles four OpenCL kernels into the current folder, as an Intel XPU's would be, with the timing that
 * STAGETIMER_TIMING names. Prints the op table, and last the kernels' own total in microseconds. */
#include "kernels.h"
#include "stagetimer.h"

enum { STEPS = 4 };

int main(void) {
    const workbench bench = open_workbench(CL_QUEUE_PROFILING_ENABLE);
    const stagetimer_profile_desc profile = {
        .dir = ".", .id = "p", .outputs = STAGETIMER_TRACE | STAGETIMER_STACKS | STAGETIMER_WORKBOOK};
    stagetimer_desc desc = {.device = stagetimer_opencl(bench.queue)};
    desc.device.name = "xpu";
    stagetimer *timer = stagetimer_create(&desc);
    cl_event kernels[STEPS];
    uint64_t total_ns = 0;
    stagetimer_profile_start(timer, &profile);
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("diffuse");
        for (int step = 0; step < STEPS; step++) {
            STAGETIMER_STEP(step);
            STAGETIMER_OP("spin");
            kernels[step] = spin(&bench, 1000);
        }
    }
    const bool failed = stagetimer_profile_stop(timer) || stagetimer_print_ops(timer, stdout, NULL);
    for (int step = 0; step < STEPS; step++) {
        total_ns += length_ns(kernels[step]);
    }
    printf("%llu\n", (unsigned long long)(total_ns / 1000));
    stagetimer_destroy(timer);
    return failed;
}
