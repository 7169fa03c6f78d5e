#define STAGETIMER_NO_ENVIRONMENT
#include "embedded.h"

stagetimer *engine_timer(void) {
    const stagetimer_desc desc = {.name = "Engine", .log = capture_log, .now_ns = fake_now};
    return stagetimer_create(&desc);
}

void engine_serve(stagetimer *timer) {
    STAGETIMER_FORWARD(timer);
    STAGETIMER_CALL("encode", advance(MS(3)));
    STAGETIMER_CALL("decode", advance(MS(5)));
}

stagetimer_status engine_start_profile(stagetimer *timer, const stagetimer_profile_desc *desc) {
    return stagetimer_profile_start(timer, desc);
}

stagetimer_status engine_print(stagetimer *timer, FILE *stream) {
    return stagetimer_print(timer, stream);
}
