/* The plan of faults, and the calls on files and clocks. */
#include "system.h"
#include "../support/fixtures.h"

enum { LONGEST_WRITE = 4096 };

static fault plan;
static unsigned calls;
static int descriptors;
static bool frozen;
static uint64_t reads __attribute__((aligned(8)));
static const char *clock_source;

void plan_fault(fault planned) {
    plan = planned;
    calls = 0;
}

bool fault_struck(void) {
    return plan.kind != NO_CALL && calls >= plan.first;
}

bool call_fails(call_kind kind) {
    if (kind != plan.kind || ++calls < plan.first || (calls > plan.first && !plan.lasting)) {
        return false;
    }
    errno = kind == ALLOCATION ? ENOMEM : ENOSPC;
    return true;
}

void pretend_clock_source(const char *name) {
    clock_source = name;
}

static int open_clock_source(void) {
    int ends[2];
    if (!*clock_source || pipe(ends)) {
        return -1;
    }
    dprintf(ends[1], "%s\n", clock_source);
    close(ends[1]);
    return ends[0];
}

int watched_open(const char *path, int flags, ...) {
    const int descriptor = clock_source && strstr(path, "current_clocksource") ? open_clock_source()
                           : call_fails(FILE_CALL)                             ? -1
                                                                               : open(path, flags, 0666);
    __atomic_add_fetch(&descriptors, descriptor >= 0, __ATOMIC_RELAXED);
    return descriptor;
}

ssize_t watched_read(int descriptor, void *bytes, size_t count) {
    return call_fails(FILE_CALL) ? -1 : read(descriptor, bytes, count);
}

/* Long writes are cut short, so that a failure can come in the middle of a file. */
ssize_t watched_write(int descriptor, const void *bytes, size_t count) {
    return call_fails(FILE_CALL) ? -1
                                 : write(descriptor, bytes, count < LONGEST_WRITE ? count : LONGEST_WRITE);
}

/* As in the kernel, the descriptor is gone even if closing it fails. */
int watched_close(int descriptor) {
    const int result = close(descriptor);
    __atomic_sub_fetch(&descriptors, 1, __ATOMIC_RELAXED);
    return call_fails(FILE_CALL) ? -1 : result;
}

int open_descriptors(void) {
    return descriptors;
}

int watched_link(const char *from, const char *to) {
    return call_fails(FILE_CALL) ? -1 : link(from, to);
}

int watched_rename(const char *from, const char *to) {
    return call_fails(FILE_CALL) ? -1 : rename(from, to);
}

void freeze_system(void) {
    frozen = true;
}

uint64_t clock_reads(void) {
    return __atomic_load_n(&reads, __ATOMIC_RELAXED);
}

int watched_clock_gettime(clockid_t id, struct timespec *now) {
    __atomic_add_fetch(&reads, 1, __ATOMIC_RELAXED);
    if (!frozen) {
        return clock_gettime(id, now);
    }
    now->tv_sec = (time_t)(fake_now(NULL) / MS(1000));
    now->tv_nsec = (long)(fake_now(NULL) % MS(1000));
    return 0;
}

pid_t watched_getpid(void) {
    return frozen ? 1 : getpid();
}
