#include "kernels.h"
#include <stdio.h>
#include <stdlib.h>

enum { ITEMS = 4096 };

static void check(cl_int code, const char *call) {
    if (code != CL_SUCCESS) {
        fprintf(stderr, "%s failed with OpenCL error %d\n", call, code);
        exit(1);
    }
}

static cl_int find_device(cl_device_id *device) {
    cl_platform_id platform;
    const cl_int code = clGetPlatformIDs(1, &platform, NULL);
    return code ? code : clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, device, NULL);
}

bool has_opencl_device(void) {
    cl_device_id device;
    return find_device(&device) == CL_SUCCESS;
}

workbench open_workbench(cl_command_queue_properties properties) {
    const char *source = "kernel void spin(global float *out, int rounds) {"
                         "    float x = 0.1f + get_global_id(0) * 1e-4f;"
                         "    for (int i = 0; i < rounds; i++) x = 3.7f * x * (1 - x);"
                         "    out[get_global_id(0)] = x;"
                         "}";
    cl_device_id device;
    cl_int code;
    workbench bench;
    check(find_device(&device), "finding a device");
    bench.context = clCreateContext(NULL, 1, &device, NULL, NULL, &code);
    check(code, "clCreateContext");
    bench.queue = clCreateCommandQueue(bench.context, device, properties, &code);
    check(code, "clCreateCommandQueue");
    cl_program program = clCreateProgramWithSource(bench.context, 1, &source, NULL, &code);
    check(code ? code : clBuildProgram(program, 1, &device, NULL, NULL, NULL), "clBuildProgram");
    bench.kernel = clCreateKernel(program, "spin", &code);
    check(code, "clCreateKernel");
    cl_mem out = clCreateBuffer(bench.context, CL_MEM_WRITE_ONLY, ITEMS * sizeof(float), NULL, &code);
    check(code ? code : clSetKernelArg(bench.kernel, 0, sizeof(cl_mem), &out), "clCreateBuffer");
    clReleaseEvent(spin(&bench, 1)); /* the first launch compiles */
    check(clFinish(bench.queue), "clFinish");
    return bench;
}

cl_event spin(const workbench *bench, cl_int rounds) {
    const size_t size = ITEMS;
    cl_event done;
    check(clSetKernelArg(bench->kernel, 1, sizeof rounds, &rounds), "clSetKernelArg");
    check(clEnqueueNDRangeKernel(bench->queue, bench->kernel, 1, NULL, &size, NULL, 0, NULL, &done),
          "clEnqueueNDRangeKernel");
    return done;
}

uint64_t stamp_ns(cl_event kernel, cl_profiling_info which) {
    cl_ulong ns;
    check(clWaitForEvents(1, &kernel), "clWaitForEvents");
    check(clGetEventProfilingInfo(kernel, which, sizeof ns, &ns, NULL), "clGetEventProfilingInfo");
    return ns;
}

uint64_t length_ns(cl_event kernel) {
    return stamp_ns(kernel, CL_PROFILING_COMMAND_END) - stamp_ns(kernel, CL_PROFILING_COMMAND_START);
}
