/* What most tests need: a clock that they move, a log that they can read, and reports as strings. */
#pragma once
#include "stagetimer.h"
#include "test.h"
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define US(count) ((uint64_t)(count)*1000U)
#define MS(count) (US(count) * 1000U)

#ifdef __cplusplus
extern "C" {
#endif

/* One clock for all threads, which starts at one second. */
uint64_t fake_now(void *user);
void advance(uint64_t ns);
void step_back(uint64_t ns);

/* Whether timers get that clock through now_ns. In a build with STAGETIMER_FAKE_CLOCK_ it is also the
 * library's monotonic clock, and its counter at 3 ticks a nanosecond, so they get the hook only under
 * TEST_CLOCK_HOOK. */
bool clock_is_a_hook(void);
/* For such builds, while only one thread runs. The library cannot measure the counter's rate on a clock that
 * stands still, so tests of that let each read of it take time. */
void advance_only_the_counter(uint64_t ns);
void let_counter_reads_take(uint64_t ns);

/* Every line that has been logged, each followed by a newline. */
void capture_log(void *user, stagetimer_level level, const char *line);
const char *logged(void);
int warnings(void); /* errors included */

/* With the fake clock and the captured log. */
stagetimer_desc fake_desc(void);
stagetimer *fake_clock_timer(void);

void stage(const char *name, uint64_t ns);
stagetimer_stage stage_of(stagetimer *timer, const char *name); /* all zeros if it did not run */
const char *printed(stagetimer_status (*print)(stagetimer *, FILE *), stagetimer *timer);
const char *formatted(size_t (*format)(stagetimer *, char *, size_t), stagetimer *timer);

/* Runs `body` on another thread, and waits for it. */
void on_thread(void (*body)(void *), void *argument);

#ifdef __cplusplus
}
#endif
