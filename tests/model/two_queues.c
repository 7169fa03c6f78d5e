/* Single cases that need the two queues of the model's stand-in device. */
#include "world.h"

static uint64_t queues[QUEUES];

static stagetimer *timer_on_two_queues(void) {
    stagetimer *timer = fake_clock_timer();
    stagetimer_set_device(timer, two_queue_device());
    stagetimer_set_timing(timer, STAGETIMER_EVENTS);
    return timer;
}

/* Launches a stage, or for a NULL name a step, without waiting for it. */
static void launch_on(int which, stagetimer *request, const char *name, uint64_t ns) {
    static int64_t next_index;
    here = (workplace){fake_now, advance, &queues[which], which};
    STAGETIMER_USE(request);
    const stagetimer_scope scope = name ? stagetimer_push(name) : stagetimer_push_step(next_index++);
    queues[which] = work_done_at() + ns;
    stagetimer_pop(scope);
}

TEST(a_stage_that_the_thread_launched_on_another_device_is_no_cause_of_a_stall) {
    stagetimer *timer = timer_on_two_queues();
    start_profile(timer, (stagetimer_profile_desc){.stall_ns = MS(100)});
    stagetimer *stream = stagetimer_request(timer, "a");
    launch_on(0, stream, NULL, MS(20));
    advance(MS(20));
    launch_on(1, stagetimer_request(timer, "essay"), "prefill", MS(380));
    advance(MS(380));
    launch_on(0, stream, NULL, MS(20));
    advance(MS(20));
    stagetimer_profile_stop(timer);
    EXPECT_HAS(logged(), "step 1: 380.00 ms unaccounted, 20.00 ms in its own step\n");
}

TEST(no_interval_reaches_over_a_step_whose_end_is_not_known_even_if_it_would_be_empty) {
    stagetimer *timer = timer_on_two_queues();
    stagetimer *stream = stagetimer_request(timer, NULL);
    launch_on(0, stream, NULL, MS(20));
    {
        STAGETIMER_SUSPEND_DEVICE();
        launch_on(1, stream, NULL, 0);
    }
    launch_on(1, stream, NULL, MS(20));
    stagetimer_finish(stream, STAGETIMER_SUCCEEDED);
    EXPECT_LACKS(formatted(stagetimer_format_prometheus, timer), "step_interval_seconds_count");
}
