/* What the tests of the stand-in runtimes share. Only rig.c names timers and starts profiles, because every
 * file that does takes seconds to compile. */
#pragma once
#include "../support/fixtures.h"
#include "standin/machine.h"
#include <dlfcn.h>

/* Loads a stand-in as Python or a plugin would: its functions stay out of the global scope. */
void *load(const char *file);

/* With the fake clock and the captured log. */
stagetimer *timer_on(stagetimer_device device, stagetimer_timing timing);
stagetimer *default_timer(void);
stagetimer_status start_capture(stagetimer *timer, stagetimer_capture capture); /* a profile in out/ */
stagetimer_status stop_profile(stagetimer *timer);
const char *report(stagetimer *timer);

/* A stage that only launches a kernel. */
void enqueue(const char *name, queue *into, uint64_t ns);
/* A request that launches 50 ms of work, and then 10 ms in the stage "decode". */
void run_request(stagetimer *timer, queue *into);

/* These check run_request on a new timer. */
void expect_synchronized(stagetimer_device device, queue *into, const char *name);
void expect_host_only(stagetimer_device device, const char *cause);
