/* The counter's rate: after a pause, when the counter wanders, and wherever ticks become nanoseconds. */
#include "support.h"

static stagetimer *timer_on_a_running_clock(void) {
    let_counter_reads_take(10);
    return fake_clock_timer();
}

/* The microseconds that the library finds for a stage of 100 ms, during which the counter gains `gain_ns`. */
static int64_t measure_us(stagetimer *timer, uint64_t gain_ns) {
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("work");
        advance(MS(100));
        advance_only_the_counter(gain_ns);
    }
    return (int64_t)stage_of(timer, "work").total_ns / 1000;
}

#define EXPECT_100_MS(us) EXPECT_BETWEEN(us, 99700, 100300)

TEST(a_pause_before_the_first_request_leaves_the_rate_right) {
    stagetimer *timer = timer_on_a_running_clock();
    advance(MS(1100));
    advance_only_the_counter(MS(2000));
    EXPECT_100_MS(measure_us(timer, 0));
    EXPECT_100_MS(measure_us(timer, 0));
    stagetimer_destroy(timer);
}

TEST(the_first_request_after_a_pause_of_any_length_is_right) {
    stagetimer *timer = timer_on_a_running_clock();
    for (uint64_t pause_ns = US(10); pause_ns < MS(100000000); pause_ns *= 3) {
        for (int i = 0; i < 25; i++) {
            EXPECT_100_MS(measure_us(timer, 0));
        }
        advance_only_the_counter(pause_ns);
    }
    EXPECT_EQ(warnings(), 0);
    stagetimer_destroy(timer);
}

TEST(a_pause_inside_a_request_does_not_spoil_the_next) {
    stagetimer *timer = timer_on_a_running_clock();
    EXPECT_100_MS(measure_us(timer, 0));
    measure_us(timer, MS(60000));
    EXPECT_100_MS(measure_us(timer, 0));
    stagetimer_destroy(timer);
}

TEST(a_counter_that_restarts_after_a_suspend_leaves_the_rate_right) {
    stagetimer *timer = timer_on_a_running_clock();
    advance(MS(5000));
    EXPECT_100_MS(measure_us(timer, 0));
    advance_only_the_counter(0 - MS(6000));
    EXPECT_100_MS(measure_us(timer, 0));
    EXPECT_100_MS(measure_us(timer, 0));
    stagetimer_destroy(timer);
}

TEST(a_counter_that_keeps_parting_from_the_monotonic_clock_is_given_up) {
    stagetimer *timer = timer_on_a_running_clock();
    for (int i = 0; i < 3; i++) {
        measure_us(timer, MS(50));
    }
    stagetimer *earlier = stagetimer_request(timer, NULL);
    for (uint64_t gain_ms = 10; gain_ms < 90; gain_ms += 20) {
        EXPECT_100_MS(measure_us(timer, MS(gain_ms)));
    }
    stagetimer_finish(earlier, STAGETIMER_SUCCEEDED);
    EXPECT_100_MS(stage_of(earlier, "forward").total_ns / 4000);
    stagetimer_destroy(earlier);
    stagetimer_destroy(timer);
}

TEST(every_way_of_reading_a_time_gives_nanoseconds) {
    stagetimer_desc desc = fake_desc();
    desc.log_stages = true;
    stagetimer *timer = stagetimer_create(&desc);
    stagetimer *request = stagetimer_request(timer, NULL);
    stagetimer_span span = stagetimer_begin(request, "queued");
    stagetimer_step step;
    advance(MS(2));
    stagetimer_end(&span);
    {
        STAGETIMER_USE(request);
        const stagetimer_scope scope = stagetimer_push_step(0);
        advance(MS(10));
        stagetimer_mark("first");
        EXPECT_EQ(stagetimer_pop(scope), MS(10));
        const stagetimer_scope op = stagetimer_push_op("op", NULL);
        advance(MS(3));
        EXPECT_EQ(stagetimer_pop(op), MS(3));
        EXPECT_EQ(stage_of(request, "op").total_ns, MS(3));
        EXPECT_HAS(printed(stagetimer_print, request), "so far: 15.00 ms");
    }
    stagetimer_finish(request, STAGETIMER_SUCCEEDED);
    const stagetimer_stage whole = stage_of(request, "step");
    EXPECT(whole.total_ns == MS(10) && whole.self_ns == MS(10));
    EXPECT(whole.min_ns == MS(10) && whole.max_ns == MS(10));
    EXPECT_EQ(stagetimer_steps(request, &step, 1), 1);
    EXPECT_EQ(step.total_ns, MS(10));
    EXPECT_EQ(stage_of(request, "queued").total_ns, MS(2));
    EXPECT_EQ(stage_of(request, "forward").total_ns, MS(15));
    EXPECT_EQ(stagetimer_value(request, "forward", "first") * 1e6 + 0.5, 12000);
    EXPECT_HAS(logged(), "queued took 0.002000s");
    EXPECT_HAS(logged(), "step took 0.010000s");
    EXPECT_HAS(logged(), "forward took 0.015000s");
    stagetimer_destroy(request);
    stagetimer_destroy(timer);
}
