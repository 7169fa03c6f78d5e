/* The stand-in for libze_loader.so.1, which a NULL handle crashes. With OLD it cannot wait for a list. */
#include "machine.h"

enum { NOT_READY = 1 };

static int wait_for(const char *name, const queue *awaited, uint64_t timeout_ns) {
    const int failure = called(name);
    if (!failure && timeout_ns == UINT64_MAX) {
        wait_until(awaited->idle_at_ns);
    }
    return failure ? failure : has_passed(awaited->idle_at_ns) ? 0 : NOT_READY;
}

int zeCommandQueueSynchronize(void *handle, uint64_t timeout_ns) {
    return wait_for(__func__, handle, timeout_ns);
}

#ifndef OLD
int zeCommandListHostSynchronize(void *handle, uint64_t timeout_ns) {
    return wait_for(__func__, handle, timeout_ns);
}
#endif
