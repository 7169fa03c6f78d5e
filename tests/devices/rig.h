/* What the tests of the stand-in runtimes share. They are STAGETIMER_EXTERN files, and rig.c has the
 * implementation. */
#pragma once
#include "../support/fixtures.h"
#include "standin/machine.h"
#include <dlfcn.h>

#define BASE "p-full_stages-global-rank0"
#define TRACE "out/" BASE ".trace.json"

/* Loads a stand-in as Python or a plugin would: its functions stay out of the global scope. */
void *load(const char *file);

/* With the fake clock and the captured log. */
stagetimer *timer_on(stagetimer_device device, stagetimer_timing timing);
stagetimer *default_timer(void);
stagetimer_status start_capture(stagetimer *timer, stagetimer_capture capture); /* a profile in out/ */
stagetimer_status stop_profile(stagetimer *timer);
const char *report(stagetimer *timer);

/* stagetimer_cuda_stream(NULL), in a file that nvcc's --default-stream per-thread has compiled. */
stagetimer_device per_thread_default_stream(void);

/* The number that follows `key` in `text`, times 1000: a trace's microseconds as nanoseconds. */
int64_t ns_after(const char *text, const char *key);

/* A stage that only launches a kernel. */
void enqueue(const char *name, queue *into, uint64_t ns);
/* A request that launches 50 ms of work, and then 10 ms in the stage "decode". */
void run_request(stagetimer *timer, queue *into);

/* These check requests on a new timer. */
void expect_synchronized(stagetimer_device device, queue *into, const char *name);
void expect_memory_measured(stagetimer_device device, queue *into); /* and not during a capture */
void expect_device_time_in_profile(stagetimer_device device, queue *into, const char *name);
void expect_graph_unharmed(stagetimer_device device, stagetimer_timing timing, queue *stream);
void expect_host_only(stagetimer_device device, const char *cause);
