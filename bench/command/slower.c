/* Linked into the example with -Wl,--wrap=denoise_step, this makes each denoising step take 15% longer if
 * the variable SLOWER is 1. Both sides of a comparison run this one program, because two programs that are
 * linked differently can differ by 10% through the alignment of their loops alone. */
#define _POSIX_C_SOURCE 200809L
#include "examples/model/model.h"
#include <stdlib.h>
#include <time.h>

void __real_denoise_step(const model *m, latent *z, const embedding *text, int step, int steps);
void __wrap_denoise_step(const model *m, latent *z, const embedding *text, int step, int steps);

/* The thread's own clock, so that the extra time is work, which a busy machine delays as it does the rest. */
static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void __wrap_denoise_step(const model *m, latent *z, const embedding *text, int step, int steps) {
    const char *slower = getenv("SLOWER");
    const double start = cpu_seconds();
    __real_denoise_step(m, z, text, step, steps);
    const double end = start + (cpu_seconds() - start) * (slower && *slower == '1' ? 1.15 : 1);
    while (cpu_seconds() < end) {
    }
}
