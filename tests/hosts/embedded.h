/* An engine that embeds the header with STAGETIMER_NO_ENVIRONMENT. */
#pragma once
#include "../support/fixtures.h"

stagetimer *engine_timer(void);
/* One request: 3 ms in "encode", and 5 ms in "decode". */
void engine_serve(stagetimer *timer);
stagetimer_status engine_start_profile(stagetimer *timer, const stagetimer_profile_desc *desc);
stagetimer_status engine_print(stagetimer *timer, FILE *stream);
