/* One pipeline of OpenCL kernels, timed three ways: host only, which sees just the launches; synchronized;
 * and by device events. `make run-opencl` runs it on the first device there is. PoCL provides one on any CPU.
 */
#define CL_TARGET_OPENCL_VERSION 120
#include "stagetimer.h"
#include <CL/cl.h>

enum { PIXELS = 256 * 256, STEPS = 8 };

static const char *source = "kernel void refine(global float *image, int rounds) {\n"
                            "    float x = image[get_global_id(0)];\n"
                            "    for (int i = 0; i < rounds; i++) x = 3.7f * x * (1 - x);\n"
                            "    image[get_global_id(0)] = x;\n"
                            "}\n";

typedef struct {
    cl_context context;
    cl_command_queue queue;
    cl_program program;
    cl_kernel kernel;
    cl_mem image;
} model;

static void check(cl_int code, const char *what) {
    if (code != CL_SUCCESS) {
        fprintf(stderr, "cannot %s: OpenCL error %d\n", what, code);
        exit(1);
    }
}

static model load_model(void) {
    const float grey = 0.4F;
    cl_platform_id platform;
    cl_device_id device;
    cl_int code;
    model m;
    check(clGetPlatformIDs(1, &platform, NULL), "find a platform (Debian has pocl-opencl-icd)");
    check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL), "find a device");
    m.context = clCreateContext(NULL, 1, &device, NULL, NULL, &code);
    check(code, "create a context");
    m.queue = clCreateCommandQueue(m.context, device, CL_QUEUE_PROFILING_ENABLE, &code); /* for events */
    check(code, "create a queue");
    m.program = clCreateProgramWithSource(m.context, 1, &source, NULL, &code);
    check(code ? code : clBuildProgram(m.program, 1, &device, NULL, NULL, NULL), "build the program");
    m.kernel = clCreateKernel(m.program, "refine", &code);
    check(code, "create the kernel");
    m.image = clCreateBuffer(m.context, CL_MEM_READ_WRITE, PIXELS * sizeof grey, NULL, &code);
    check(code, "create the image");
    check(clEnqueueFillBuffer(m.queue, m.image, &grey, sizeof grey, 0, PIXELS * sizeof grey, 0, NULL, NULL),
          "fill the image");
    check(clSetKernelArg(m.kernel, 0, sizeof(cl_mem), &m.image), "pass the image");
    return m;
}

static void free_model(const model *m) {
    clReleaseMemObject(m->image);
    clReleaseKernel(m->kernel);
    clReleaseProgram(m->program);
    clReleaseCommandQueue(m->queue);
    clReleaseContext(m->context);
}

/* Returns as soon as the kernel is queued. */
static void refine(const model *m, cl_int rounds) {
    STAGETIMER_OPF("refine", "[[%d, %d]]", PIXELS, rounds);
    const size_t size = PIXELS;
    check(clSetKernelArg(m->kernel, 1, sizeof rounds, &rounds), "pass the rounds");
    check(clEnqueueNDRangeKernel(m->queue, m->kernel, 1, NULL, &size, NULL, 0, NULL, NULL), "launch");
}

static void diffuse(const model *m) {
    for (int step = 0; step < STEPS; step++) {
        STAGETIMER_STEP(step);
        refine(m, 100);
    }
}

static void forward(const model *m) {
    STAGETIMER_FORWARD(stagetimer_default());
    STAGETIMER_CALL("vae.encode", refine(m, 100));
    STAGETIMER_CALL("diffuse", diffuse(m));
    STAGETIMER_CALL("vae.decode", refine(m, 300));
}

int main(void) {
    static const stagetimer_timing timings[] = {STAGETIMER_HOST, STAGETIMER_SYNC, STAGETIMER_EVENTS};
    const model m = load_model();
    stagetimer *timer = stagetimer_default();
    refine(&m, 1); /* the first launch compiles the kernel */
    stagetimer_reset(stagetimer_unattributed());

    stagetimer_set_device(timer, stagetimer_opencl(m.queue));
    for (size_t i = 0; i < sizeof timings / sizeof *timings; i++) {
        check(clFinish(m.queue), "finish");
        stagetimer_set_timing(timer, timings[i]);
        forward(&m);
        stagetimer_print(timer, stdout);
        putchar('\n');
    }

    stagetimer_set_device(timer, (stagetimer_device){0}); /* frees its markers before the queue goes */
    free_model(&m);
    return 0;
}
