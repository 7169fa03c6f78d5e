/* Real OpenCL kernels that report their own times, for the tests and the benchmark. A failure ends the
 * program. */
#pragma once
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    cl_context context;
    cl_command_queue queue;
    cl_kernel kernel;
} workbench;

bool has_opencl_device(void);
workbench open_workbench(cl_command_queue_properties properties);
/* Queues a kernel whose length grows with `rounds`. The event is the caller's to release. */
cl_event spin(const workbench *bench, cl_int rounds);
/* Waits for a kernel, and gives its CL_PROFILING_COMMAND_START or _END. */
uint64_t stamp_ns(cl_event kernel, cl_profiling_info which);
uint64_t length_ns(cl_event kernel);
