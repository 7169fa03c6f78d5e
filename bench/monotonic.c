/* A scope on a machine whose counter cannot be trusted, against the two reads of the system's clock that it
 * needs. */
#define _POSIX_C_SOURCE 200809L
#include "stagetimer.h"
#include "measure.h"

enum { SCOPES = 50000 };

static inline void read_clock_twice(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    clock_gettime(CLOCK_MONOTONIC, &now);
}

static TIMED_LOOP(floor_loop, SCOPES, read_clock_twice());
static TIMED_LOOP(scope_loop, SCOPES, STAGETIMER_SCOPE("vae.decode"));

int main(void) {
    static const bench_case cases[] = {{"two clock_gettime", floor_loop, 0, 0},
                                       {"scope", scope_loop, 0, 1.15}};
    setenv("STAGETIMER_CLOCK", "monotonic", 1);
    STAGETIMER_FORWARD(stagetimer_default());
    measure("On the monotonic clock", cases, sizeof cases / sizeof *cases, MAX_ROUNDS);
    return 0;
}
