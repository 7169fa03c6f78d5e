/* How close each timing comes to the kernels' own timestamps, and what it costs a stage, on a real OpenCL
 * device. */
#include "../../tests/devices/kernels.h"
#include "../measure.h"
#include "stagetimer.h"

enum { ROUNDS = 21, KERNELS = 4, EMPTY_STAGES = 200 };

static const double TARGET_PERCENT = 5;

/* A stage of kernels, behind one that it must not be billed for, over the sum of those kernels' own times. */
static double ratio_to_kernels(stagetimer *timer, const workbench *bench) {
    cl_event kernels[KERNELS];
    double kernels_ns = 0;
    {
        STAGETIMER_FORWARD(timer);
        clReleaseEvent(spin(bench, 1000));
        STAGETIMER_SCOPE("diffuse");
        for (int i = 0; i < KERNELS; i++) {
            kernels[i] = spin(bench, 2000);
        }
    }
    for (int i = 0; i < KERNELS; i++) {
        kernels_ns += (double)length_ns(kernels[i]);
        clReleaseEvent(kernels[i]);
    }
    return stagetimer_seconds(timer, "diffuse") * 1e9 / kernels_ns;
}

static double empty_stage_ns(stagetimer *timer) {
    STAGETIMER_FORWARD(timer);
    const double start = now_ns();
    for (int i = 0; i < EMPTY_STAGES; i++) {
        STAGETIMER_SCOPE("empty");
    }
    return (now_ns() - start) / EMPTY_STAGES;
}

static void report(const char *name, stagetimer_timing timing, const workbench *bench) {
    const stagetimer_desc desc = {.device = stagetimer_opencl(bench->queue)};
    stagetimer *timer = stagetimer_create(&desc);
    double percents[ROUNDS];
    double costs_ns[ROUNDS];
    stagetimer_set_timing(timer, timing);
    for (int round = 0; round < ROUNDS; round++) {
        percents[round] = (ratio_to_kernels(timer, bench) - 1) * 100;
        costs_ns[round] = empty_stage_ns(timer);
    }
    stagetimer_destroy(timer);
    qsort(percents, ROUNDS, sizeof *percents, by_value);
    qsort(costs_ns, ROUNDS, sizeof *costs_ns, by_value);
    const double error = percents[ROUNDS / 2];
    printf("  %-30s %14.0f %+8.2f%% %+7.2f%% %+7.2f%%", name, costs_ns[ROUNDS / 2], error,
           percents[ROUNDS / 4], percents[ROUNDS * 3 / 4]);
    if (timing != STAGETIMER_HOST) {
        printf(" %6.0f%%  %s", TARGET_PERCENT, verdict(error < 0 ? -error : error, TARGET_PERCENT));
    }
    putchar('\n');
}

int main(void) {
    const workbench bench = open_workbench(CL_QUEUE_PROFILING_ENABLE);
    printf("\n%-32s %14s %9s %17s %7s\n", "OpenCL, against the kernels", "ns empty stage", "error",
           "quartiles", "target");
    report("host only", STAGETIMER_HOST, &bench);
    report("synchronized", STAGETIMER_SYNC, &bench);
    report("by events", STAGETIMER_EVENTS, &bench);
    return 0;
}
