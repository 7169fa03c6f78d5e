/* A scope's second call, which on the counter is the first to take the fast path. */
#include "support.h"

TEST(a_stage_syncs_at_both_ends_however_often_it_runs) {
    stagetimer *timer = device_timer(STAGETIMER_SYNC);
    STAGETIMER_FORWARD(timer);
    queue.syncs = 0;
    for (int i = 0; i < 10; i++) {
        STAGETIMER_CALL("kernel", enqueue(MS(1)));
    }
    EXPECT_EQ(queue.syncs, 20);
    EXPECT_EQ(stage_of(timer, "kernel").total_ns, MS(10));
}

static void start_from_outside(void *timer) {
    start_profile(timer, (stagetimer_profile_desc){0});
}

TEST(a_repeated_scope_that_is_open_when_another_thread_starts_a_profile_is_in_it) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *request = stagetimer_request(timer, NULL);
    STAGETIMER_USE(request);
    for (int i = 0; i < 2; i++) {
        STAGETIMER_SCOPE("open");
        advance(MS(1));
        if (i == 1) {
            on_thread(start_from_outside, timer);
        }
        advance(MS(2));
    }
    stagetimer_profile_stop(timer);
    EXPECT_STR(outline(TRACE, ""), "open 0+2\n");
    stagetimer_destroy(request);
}
