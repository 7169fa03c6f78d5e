/* A program that calls an installed engine. */
#ifdef USES_STAGETIMER
#include "stagetimer.h"
#endif

int run_engine(void);

int main(void) {
    const int status = run_engine();
#ifdef USES_STAGETIMER
    printf("%d request\n", (int)stagetimer_requests(stagetimer_default(), STAGETIMER_SUCCEEDED));
#endif
    return status;
}
