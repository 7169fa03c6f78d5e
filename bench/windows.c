/* A scope on Windows, against the two reads of the performance counter that it needs. */
#define NOGDI /* it has an OPAQUE of its own */
#include "stagetimer.h"
#include "measure.h"
#include <windows.h>

enum { SCOPES = 50000 };

static inline void read_clock_twice(void) {
    LARGE_INTEGER now;
    QueryPerformanceCounter(&now);
    QueryPerformanceCounter(&now);
}

static TIMED_LOOP(floor_loop, SCOPES, read_clock_twice());
static TIMED_LOOP(scope_loop, SCOPES, STAGETIMER_SCOPE("vae.decode"));

int main(void) {
    static const bench_case cases[] = {{"two QueryPerformanceCounter", floor_loop, 0, 0},
                                       {"scope", scope_loop, 0, 1.3}};
    STAGETIMER_FORWARD(stagetimer_default());
    measure("On Windows", cases, sizeof cases / sizeof *cases, MAX_ROUNDS);
    return 0;
}
