/* Tracy's side, as a library that main.c loads only once it is cut off from the network. */
#include "../measure.h"
#include <tracy/Tracy.hpp>
#include <tracy/TracyC.h>

extern "C" {
void first(void) {
    ZoneScopedN("first");
}

TIMED_LOOP(cxx_zones, 100000, ZoneScopedN("zone"));
TIMED_LOOP(c_zones, 100000, TracyCZoneN(zone, "zone", 1); OPAQUE(); TracyCZoneEnd(zone));
}
