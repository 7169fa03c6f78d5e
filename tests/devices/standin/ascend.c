/* The stand-in for libascendcl.so. With OLD it is a release that has no graphs. */
#include "machine.h"

enum { CAPTURE_RUINED = 107027 };

int aclrtGetDeviceCount(uint32_t *count) {
    *count = (uint32_t)machine.devices;
    return called(__func__);
}

int aclrtGetDevice(int32_t *device) {
    *device = this_thread()->device;
    return called(__func__);
}

int aclrtSynchronizeDevice(void) {
    const int failure = called(__func__);
    return failure ? failure : sync_device(this_thread()->device) ? CAPTURE_RUINED : 0;
}

int aclrtSynchronizeStream(void *stream) {
    const int failure = called(__func__);
    return failure ? failure : sync_queue(stream) ? CAPTURE_RUINED : 0;
}

#ifndef OLD
int aclmdlRICaptureGetInfo(void *stream, int *status, void **graph) {
    const queue *asked = stream;
    *status = asked->capturer != NULL;
    *graph = NULL;
    return called(__func__);
}

int aclmdlRICaptureThreadExchangeMode(int *mode) {
    const int before = this_thread()->capture_mode;
    this_thread()->capture_mode = *mode;
    *mode = before;
    return called(__func__);
}
#endif
