/* The stand-in for Ascend's libmsprofiler.so. When it is finalized, it writes what it was asked to record. */
#include "machine.h"
#include <stdio.h>
#include <stdlib.h>

enum { ALREADY_RUNNING = 100042, BAD_CONFIG = 100000 };

static char result_path[4200];
static char settings[128];

int aclprofInit(const char *folder, size_t length) {
    const int failure = called(__func__);
    if (failure || *result_path) {
        return failure ? failure : ALREADY_RUNNING;
    }
    snprintf(result_path, sizeof result_path, "%.*s/PROF", (int)length, folder);
    return 0;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the vendor's signature */
void *aclprofCreateConfig(uint32_t *devices, uint32_t count, int metrics, const void *events, uint64_t data) {
    if (called(__func__) || count != 1 || events) {
        return NULL;
    }
    snprintf(settings, sizeof settings, "device %u, metrics %d, data %u", *devices, metrics, (unsigned)data);
    return settings;
}

int aclprofStart(const void *config) {
    return config == settings ? called(__func__) : BAD_CONFIG;
}

int aclprofStop(const void *config) {
    return config == settings ? called(__func__) : BAD_CONFIG;
}

int aclprofDestroyConfig(const void *config) {
    return config == settings ? called(__func__) : BAD_CONFIG;
}

int aclprofFinalize(void) {
    FILE *result = fopen(result_path, "w");
    if (!result) {
        abort();
    }
    fputs(settings, result);
    fclose(result);
    *result_path = '\0';
    return called(__func__);
}
