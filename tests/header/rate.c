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
        EXPECT_HAS(printed(stagetimer_print, request), "forward, so far         15.000 ms");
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

static stagetimer *watched_request;
static stagetimer_stage seen_by_the_hook;

static int poll_and_read(void *user, void *marker, bool wait) {
    if (wait && !seen_by_the_hook.calls) {
        seen_by_the_hook = stage_of(watched_request, "launch");
    }
    return fake_device(true).poll(user, marker, wait);
}

TEST(host_times_that_stand_in_for_device_times_are_nanoseconds_too) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    stagetimer_device device = fake_device(true);
    device.poll = poll_and_read;
    stagetimer_set_device(timer, device);
    watched_request = stagetimer_request(timer, NULL);
    {
        STAGETIMER_USE(watched_request);
        {
            STAGETIMER_SCOPE("launch");
            enqueue(MS(125));
            advance(MS(2));
        }
        STAGETIMER_SUSPEND_DEVICE();
        stage("launch", MS(5));
    }
    stagetimer_finish(watched_request, STAGETIMER_SUCCEEDED);
    EXPECT(seen_by_the_hook.total_ns == MS(7) && seen_by_the_hook.self_ns == MS(7));
    EXPECT_EQ(stagetimer_seconds(watched_request, "launch") * 1e6 + 0.5, 130000);
    stagetimer_destroy(watched_request);
    stagetimer_destroy(timer);
}

TEST(the_flight_recorders_threshold_for_open_requests_is_in_nanoseconds) {
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, (stagetimer_profile_desc){.slower_than_ns = MS(100)});
    stagetimer *late = stagetimer_request(timer, "late");
    advance(MS(2));
    stagetimer *in_time = stagetimer_request(timer, "in_time");
    advance(MS(99));
    stagetimer_profile_stop(timer);
    EXPECT_STR(list_folder("logs"), "late-full_stages-global-rank0.trace.json\n");
    stagetimer_destroy(in_time);
    stagetimer_destroy(late);
    stagetimer_destroy(timer);
}

TEST(the_measured_wait_for_the_device_is_in_seconds) {
    stagetimer *timer = device_timer(STAGETIMER_SYNC);
    stagetimer_set_measures(timer, STAGETIMER_MEASURE_CPU);
    {
        STAGETIMER_FORWARD(timer);
        launch("diffuse", MS(40));
    }
    EXPECT_EQ(stagetimer_value(timer, "diffuse", "device_wait_seconds") * 1e6 + 0.5, 40000);
    stagetimer_destroy(timer);
}
