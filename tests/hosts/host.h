/* What the tests of a watched host share. */
#pragma once
#include "intercept.h"

#include "../support/fixtures.h"

/* `make test` runs the long tests at a tenth of their size, and `make test-interop` in full. */
#ifndef TENTHS
#define TENTHS 1
#endif

#define TRACE_NAME(id) id "-full_stages-global-rank0.trace.json"

/* Where every file is a bare include, these keep the engine in one of them. */
stagetimer *default_timer(void);
stagetimer *new_timer(const stagetimer_desc *desc);
stagetimer_status start_profile(stagetimer *timer, const stagetimer_profile_desc *desc);
stagetimer_status stop_profile(stagetimer *timer);
/* From a file that is built with zlib, if there is one. */
stagetimer_status start_gzip_profile(stagetimer *timer, const stagetimer_profile_desc *desc);
const char *gzip_suffix(void);
const char *read_gzip(const char *path); /* the start of its text; "" unless it is whole */

/* A device whose markers are reached at once, a nanosecond apart. Each of its hooks calls `on_call` first,
 * unless that is NULL. */
stagetimer_device instant_device(void (*on_call)(void));
/* One request that uses most of the library. */
void serve_fully(stagetimer *timer);

/* Runs `body` in a forked process, and returns that one's wait status. */
int in_child(void (*body)(void *), void *argument);
/* Lets other threads run until `counter` has reached `wanted`. */
void await_count(const int *counter, int wanted);
void count_up(int *counter);
void sleep_ms(int ms);
void confine_to_one_core(void);
int count_sync(void *counter); /* a device's sync hook */
