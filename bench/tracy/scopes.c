/* Our side, as a library too, so that both pay for being loaded and for their thread-local data. */
#include "stagetimer.h"
#include "../measure.h"

void first(void);
double scopes(void);

void first(void) {
    STAGETIMER_FORWARD(stagetimer_default());
    STAGETIMER_SCOPE("first");
}

static TIMED_LOOP(loop, 100000, STAGETIMER_SCOPE("zone"));

/* One profile runs through all the rounds, so every event goes to fresh memory, as Tracy's do. */
double scopes(void) {
    if (!stagetimer_profile_running(stagetimer_default())) {
        stagetimer_profile_start(stagetimer_default(), &(stagetimer_profile_desc){.dir = "."});
    }
    STAGETIMER_FORWARD(stagetimer_default());
    return loop();
}
