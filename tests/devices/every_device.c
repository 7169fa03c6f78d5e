/* Names every built-in device and capture. Valid as C, C++ and CUDA. With a library as its argument it loads
 * that first. It runs one request on the default timer, and then prints what each probe and capture says. */
#include "stagetimer.h"
#include <dlfcn.h>

static void run_request(void) {
    STAGETIMER_FORWARD(stagetimer_default());
    STAGETIMER_SCOPE("diffuse");
    for (int step = 0; step < 2; step++) {
        STAGETIMER_STEP(step);
        STAGETIMER_OP("matmul");
    }
}

static void probe_devices(void) {
    static int never_used; /* a handle that no probe looks into */
    const stagetimer_device devices[] = {
#ifdef STAGETIMER_CUDA
        stagetimer_cuda(),
        stagetimer_cuda_stream(NULL),
#endif
        stagetimer_hip(),
        stagetimer_hip_stream(NULL),
        stagetimer_ascend(),
        stagetimer_ascend_stream(NULL),
        stagetimer_level_zero_queue(&never_used),
        stagetimer_level_zero_list(NULL),
        stagetimer_level_zero_events(NULL),
        stagetimer_opencl(NULL)};
    for (size_t i = 0; i < sizeof devices / sizeof *devices; i++) {
        char why[256];
        printf("%s: %s\n", devices[i].name,
               devices[i].probe(devices[i].user, why, sizeof why) ? why : "ready");
    }
}

static void try_captures(void) {
    const stagetimer_capture captures[] = {
#ifdef STAGETIMER_CUDA
        stagetimer_cuda_capture(),
#endif
        stagetimer_ascend_capture(), stagetimer_metal_capture(NULL)};
    for (size_t i = 0; i < sizeof captures / sizeof *captures; i++) {
        char why[256];
        const int code = captures[i].start(captures[i].user, "capture", why, sizeof why);
        printf("capture: %s\n", code ? why : captures[i].stop(captures[i].user) ? "cannot stop" : "ready");
    }
}

int main(int argc, char **argv) {
    if (argc > 1 && !dlopen(argv[1], RTLD_LAZY | RTLD_LOCAL)) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    run_request();
    stagetimer_print(stagetimer_default(), stdout);
    probe_devices();
    try_captures();
    return 0;
}
