/* The plan of faults, and the calls on files and clocks. */
#include "system.h"
#include "../support/fixtures.h"

enum { LONGEST_WRITE = 4096 };

static fault plan;
static unsigned calls;
static int descriptors;
static bool frozen, skips_sleeps;
static uint64_t skipped_ns __attribute__((aligned(8)));
static uint64_t reads __attribute__((aligned(8)));
static const char *clock_source, *available_clock_sources;
static void (*after_open)(void);
static void (*before_write)(void);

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

void call_after_each_open(void (*function)(void)) {
    after_open = function;
}

void call_before_each_write(void (*function)(void)) {
    before_write = function;
}

void pretend_clock_source(const char *name) {
    clock_source = name;
}

void pretend_available_clock_sources(const char *names) {
    available_clock_sources = names;
}

static int open_line(const char *line) {
    int ends[2];
    if (!*line || pipe(ends)) {
        return -1;
    }
    dprintf(ends[1], "%s\n", line);
    close(ends[1]);
    return ends[0];
}

int watched_open(const char *path, int flags, ...) {
    const char *line = strstr(path, "current_clocksource")     ? clock_source
                       : strstr(path, "available_clocksource") ? available_clock_sources
                                                               : NULL;
    const int descriptor = line ? open_line(line) : call_fails(FILE_CALL) ? -1 : open(path, flags, 0666);
    if (after_open) {
        after_open();
    }
    __atomic_add_fetch(&descriptors, descriptor >= 0, __ATOMIC_RELAXED);
    return descriptor;
}

ssize_t watched_read(int descriptor, void *bytes, size_t count) {
    return call_fails(FILE_CALL) ? -1 : read(descriptor, bytes, count);
}

/* Long writes are cut short, so that a failure can come in the middle of a file. */
ssize_t watched_write(int descriptor, const void *bytes, size_t count) {
    if (before_write) {
        before_write();
    }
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

void skip_sleeps(void) {
    skips_sleeps = true;
}

uint64_t skipped_sleep_ns(void) {
    return __atomic_load_n(&skipped_ns, __ATOMIC_RELAXED);
}

int watched_nanosleep(const struct timespec *length, struct timespec *left) {
    if (!skips_sleeps) {
        return nanosleep(length, left);
    }
    __atomic_add_fetch(&skipped_ns, (uint64_t)length->tv_nsec, __ATOMIC_RELAXED);
    return 0;
}

pid_t watched_getpid(void) {
    return frozen ? 1 : getpid();
}
