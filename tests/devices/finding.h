/* What the tests with CUPTI share: a profile that finds kernels, and a request that launches some. */
#pragma once
#include "rig.h"

#define STACKS "out/" BASE ".stacks_cuda.txt"
#define KERNEL_SLICE "\"X\",\"cat\":\"kernel\""

static inline stagetimer *profile_with(stagetimer_timing timing, stagetimer_profile_desc desc) {
    stagetimer *timer = timer_on(stagetimer_cuda(), timing);
    desc.dir = "out";
    desc.id = "p";
    desc.outputs = STAGETIMER_TRACE | STAGETIMER_STACKS | STAGETIMER_TABLE;
    EXPECT_EQ(stagetimer_profile_start(timer, &desc), STAGETIMER_OK);
    return timer;
}

static inline stagetimer *finding_timer(stagetimer_timing timing) {
    return profile_with(timing, (stagetimer_profile_desc){.kernels = true});
}

static inline void finish(stagetimer *timer) {
    EXPECT_EQ(stop_profile(timer), STAGETIMER_OK);
    stagetimer_destroy(timer);
    EXPECT(!machine.cupti.is_subscribed);
    EXPECT_EQ(machine.cupti.enabled_kinds, 0);
    EXPECT_EQ(machine.cupti.held_bytes, 0);
}

static inline void run_kernel(queue *into, const char *name, uint64_t ns) {
    submit(into, (work){.name = name, .ns = ns});
}

static inline void run_attention(stagetimer *timer, queue *into) {
    STAGETIMER_FORWARD(timer);
    submit(into, (work){.kind = UPLOAD, .ns = MS(1), .bytes = 4096});
    advance(US(5));
    STAGETIMER_SCOPE("diffuse");
    advance(US(5));
    {
        STAGETIMER_OP("attention");
        advance(US(5));
        run_kernel(into, "gemm", MS(10));
        run_kernel(into, "softmax", MS(2));
    }
    run_kernel(into, "gemm", MS(4));
}

static inline void expect_attention(void) {
    const char *stacks = read_file(STACKS);
    EXPECT_HAS(stacks, "forward;Memcpy HtoD 1000\n");
    EXPECT_HAS(stacks, "forward;diffuse;attention;gemm 10000\n");
    EXPECT_HAS(stacks, "forward;diffuse;attention;softmax 2000\n");
    EXPECT_HAS(stacks, "forward;diffuse;gemm 4000\n");
    EXPECT_EQ(occurrences(stacks, "\n"), 4);
    EXPECT_EQ(warnings(), 0);
    unlink(STACKS);
    unlink(TRACE);
    unlink("out/" BASE ".stacks_cpu.txt");
}
