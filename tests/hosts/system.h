/* The system as these tests show it to the library: calls that fail on cue, a heap that keeps accounts, and
 * clocks that stand still. intercept.h sends the library's calls here. */
#pragma once
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>
#include <time.h>

typedef enum { NO_CALL, ALLOCATION, FILE_CALL } call_kind;

typedef struct {
    call_kind kind;
    unsigned first; /* counting from 1 */
    bool lasting;   /* every later call of the kind fails too */
} fault;

void plan_fault(fault planned);
bool fault_struck(void);
bool call_fails(call_kind kind); /* counts the call, and sets errno if it is to fail */

size_t heap_bytes(void);
size_t heap_peak_bytes(void);
/* The serial number of the block that holds the address, or 0. A freed address may get a later block. */
size_t allocation_at(const void *address);
size_t unreachable_blocks(const void *root); /* those that no chain of pointers from `root` leads to */

/* From now on the system's clocks are the fixtures' fake one, and the process id is 1. */
void freeze_system(void);
uint64_t clock_reads(void);
/* From now on the library's sleeps are only added up. */
void skip_sleeps(void);
uint64_t skipped_sleep_ns(void);
/* What the kernel names as its clock source, or "" if it will not say. */
void pretend_clock_source(const char *name);
void pretend_available_clock_sources(const char *names); /* each followed by a space */

/* These stand for whatever else may happen at that moment: a signal, or another thread's next step. */
void call_after_each_open(void (*function)(void));
void call_before_each_write(void (*function)(void));
void call_before_each_allocation(void (*function)(void));

void *watched_malloc(size_t size);
void *watched_calloc(size_t count, size_t size);
void *watched_realloc(void *address, size_t size);
void watched_free(void *address);
int watched_open(const char *path, int flags, ...);
ssize_t watched_read(int descriptor, void *bytes, size_t count);
ssize_t watched_write(int descriptor, const void *bytes, size_t count);
int watched_close(int descriptor);
int watched_link(const char *from, const char *to);
int watched_rename(const char *from, const char *to);
int watched_clock_gettime(clockid_t id, struct timespec *now);
int watched_nanosleep(const struct timespec *length, struct timespec *left);
pid_t watched_getpid(void);
int open_descriptors(void);
