// A CUDA kernel that runs for a given time, and stamps its own start and end.
#pragma once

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
