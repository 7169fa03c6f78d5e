/* A stand-in device with one queue on the fake clock, and a reader for our own traces. */
#pragma once
#include "tests/support/fixtures.h"

#define TRACE "logs/profile_trace-full_stages-global-rank0.trace.json"

/* NOLINTNEXTLINE(readability-redundant-declaration): -std=c99 hides it */
int setenv(const char *variable, const char *value, int overwrite);

typedef struct {
    uint64_t idle_at; /* on the fake clock */
    int syncs, waits, calls, created, live;
    int error;     /* what sync and mark answer */
    int drift_ppm; /* of the device's clock */
} fake_queue;

extern fake_queue queue;

stagetimer_device fake_device(bool events);
stagetimer *device_timer(stagetimer_timing timing);
void enqueue(uint64_t ns);
void launch(const char *stage, uint64_t ns); /* a stage that only enqueues */

/* forward: encode, then diffuse with `count` steps of 1 ms that each hold an op, then decode. */
void run_steps(stagetimer *timer, int count);

/* A line "name start+length" for each slice of a category ("" for all), in milliseconds. It checks that each
 * track is in order and strictly nested. */
const char *outline(const char *path, const char *category);

void device_starts_us(int64_t *starts, int count); /* of all the device slices in TRACE */

stagetimer_status start_profile(stagetimer *timer, stagetimer_profile_desc desc);
const char *ops_table(stagetimer *timer, stagetimer_ops_desc desc);

/* A stage's row of the summary, or zeros. */
stagetimer_stage_summary summary_of(stagetimer *timer, const char *name);
/* stagetimer_seconds, in microseconds. */
int64_t us_of(stagetimer *timer, const char *name);
