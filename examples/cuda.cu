/* One pipeline of CUDA kernels, timed three ways, then as a graph that is captured with its scopes in
 * place, and then with its kernels found automatically. `make run-cuda` builds it with -DSTAGETIMER_CUDA and
 * runs it. */
#include "stagetimer.h"
#include <stdlib.h>

enum { BLOCKS = 4096, THREADS = 256, STEPS = 8 };

struct model {
    cudaStream_t stream;
    float *image;
};

static void check(cudaError_t code, const char *what) {
    if (code != cudaSuccess) {
        fprintf(stderr, "cannot %s: %s\n", what, cudaGetErrorString(code));
        exit(1);
    }
}

static __global__ void refine_kernel(float *image, int rounds) {
    float *pixel = &image[blockIdx.x * blockDim.x + threadIdx.x];
    float x = *pixel * 0.5F + 0.25F;
    for (int i = 0; i < rounds; i++) {
        x = 3.7F * x * (1 - x);
    }
    *pixel = x;
}

/* Returns as soon as the kernel is queued. */
static void refine(const model &m, int rounds) {
    refine_kernel<<<BLOCKS, THREADS, 0, m.stream>>>(m.image, rounds);
    check(cudaGetLastError(), "launch");
}

static void diffuse(const model &m) {
    for (int step = 0; step < STEPS; step++) {
        STAGETIMER_STEP(step);
        refine(m, 20000);
    }
}

static void forward(const model &m) {
    STAGETIMER_FORWARD(stagetimer_default());
    STAGETIMER_CALL("vae.encode", refine(m, 20000));
    STAGETIMER_CALL("diffuse", diffuse(m));
    STAGETIMER_CALL("vae.decode", refine(m, 60000));
}

/* The timer's device is the stream, so the steps see the capture, and make no call that would change it. */
static void forward_as_graph(const model &m) {
    STAGETIMER_FORWARD(stagetimer_default());
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    {
        STAGETIMER_SCOPE("capture");
        check(cudaStreamBeginCapture(m.stream, cudaStreamCaptureModeGlobal), "begin the capture");
        diffuse(m);
        check(cudaStreamEndCapture(m.stream, &graph), "end the capture");
        check(cudaGraphInstantiateWithFlags(&ready, graph, 0), "instantiate the graph");
    }
    check(STAGETIMER_CALL("replay", cudaGraphLaunch(ready, m.stream)), "launch the graph");
    cudaGraphExecDestroy(ready);
    cudaGraphDestroy(graph);
}

static void show(void (*request)(const model &), const model &m, stagetimer_timing timing) {
    check(cudaDeviceSynchronize(), "synchronize");
    stagetimer_set_timing(stagetimer_default(), timing);
    request(m);
    stagetimer_print(stagetimer_default(), stdout);
    putchar('\n');
}

/* A profile that finds each kernel by itself. It logs its op table, and how busy the GPU was. */
static void show_kernels(const model &m) {
    stagetimer_profile_desc profile = {};
    profile.outputs = STAGETIMER_TABLE;
    profile.kernels = true;
    stagetimer_profile_start(stagetimer_default(), &profile);
    forward(m);
    stagetimer_profile_stop(stagetimer_default());
}

int main() {
    const size_t bytes = sizeof(float) * BLOCKS * THREADS;
    model m;
    check(cudaStreamCreate(&m.stream), "create a stream");
    check(cudaMalloc(&m.image, bytes), "allocate the image");
    check(cudaMemset(m.image, 0, bytes), "clear the image");
    refine(m, 1); /* the first launch loads the kernel */

    /* With STAGETIMER_CUDA the default timer has the whole device already. */
    show(forward, m, STAGETIMER_HOST);
    show(forward, m, STAGETIMER_SYNC);
    stagetimer_set_device(stagetimer_default(), stagetimer_cuda_stream(m.stream));
    show(forward, m, STAGETIMER_EVENTS);
    show(forward_as_graph, m, STAGETIMER_EVENTS);
    show_kernels(m);

    stagetimer_set_device(stagetimer_default(), stagetimer_cuda()); /* lets go of the stream before it goes */
    cudaFree(m.image);
    cudaStreamDestroy(m.stream);
    return 0;
}
