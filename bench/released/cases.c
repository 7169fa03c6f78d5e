/* The same loops for each header. CASES names this build's table. */
#include "stagetimer.h"
#include "../measure.h"
#include "cases.h"

enum { SCOPES = 20000 };

static stagetimer *plain, *switched_off, *recorded, *synced;

static int idle_sync(void *user) {
    (void)user;
    return 0;
}

static void quiet(void *user, stagetimer_level level, const char *line) {
    (void)user;
    if (level != STAGETIMER_INFO) {
        puts(line);
    }
}

__attribute__((constructor)) static void make_timers(void) {
    const stagetimer_desc desc = {.log = quiet};
    plain = stagetimer_create(&desc);
    switched_off = stagetimer_create(&desc);
    recorded = stagetimer_create(&desc);
    synced = stagetimer_create(&(stagetimer_desc){.device = {.sync = idle_sync}});
    stagetimer_set_enabled(switched_off, false);
    stagetimer_profile_start(recorded, &(stagetimer_profile_desc){.dir = ".", .slower_than_ns = UINT64_MAX});
}

static inline void five_stages(void) {
    STAGETIMER_FORWARD(plain);
    STAGETIMER_CALL("tokenizer.forward", (void)0);
    STAGETIMER_CALL("text_encoder.forward", (void)0);
    STAGETIMER_CALL("vae.encode", (void)0);
    STAGETIMER_CALL("diffuse", (void)0);
    STAGETIMER_CALL("vae.decode", (void)0);
}

static TIMED_LOOP(scope_loop, SCOPES, STAGETIMER_SCOPE("vae.decode"));
static TIMED_LOOP(named_loop, SCOPES / 4, STAGETIMER_SCOPEF("block %d", i % 10));
static TIMED_LOOP(step_loop, 5000, STAGETIMER_STEP(i));
static TIMED_LOOP(request_loop, SCOPES / 25, five_stages());

static double in_request(stagetimer *timer, double (*loop)(void)) {
    STAGETIMER_FORWARD(timer);
    return loop();
}

/* clang-format off */
BENCH_CASE(scope, in_request(plain, scope_loop))
BENCH_CASE(traced, in_request(recorded, scope_loop))
BENCH_CASE(off, in_request(switched_off, scope_loop))
BENCH_CASE(named, in_request(plain, named_loop))
BENCH_CASE(step, in_request(plain, step_loop))
BENCH_CASE(with_sync, in_request(synced, scope_loop))
/* clang-format on */

const named_case CASES[CASE_COUNT] = {{"scope", scope},
                                      {"traced scope", traced},
                                      {"scope switched off", off},
                                      {"formatted name", named},
                                      {"step", step},
                                      {"stage with a sync hook", with_sync},
                                      {"request of five stages", request_loop}};
