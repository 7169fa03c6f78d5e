/* Jobs whose time must grow no faster than their size, and which must not keep another pipeline waiting. */
#pragma once
#include <stddef.h>

typedef struct {
    const char *name;
    int size; /* the usual one */
    void (*run)(int size);
} job;

extern const job jobs[];
extern const size_t job_count;
