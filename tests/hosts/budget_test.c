/* max_bytes bounds all the heap that a profile adds. Each load runs twice, without a profile and with one. */
#include "host.h"

enum { BUDGET = 1 << 20, SHAPES = 3000 * TENTHS, OPEN_REQUESTS = 300 * TENTHS };

typedef struct {
    void (*load)(stagetimer *timer);
    stagetimer_profile_desc profile; /* none if it has no max_bytes */
} trial;

static void run_trial(void *argument) {
    const trial *run = argument;
    stagetimer_desc desc = fake_desc();
    desc.device = instant_device(NULL);
    stagetimer *timer = new_timer(&desc);
    stagetimer_set_timing(timer, STAGETIMER_EVENTS);
    if (run->profile.max_bytes) {
        EXPECT_EQ(start_profile(timer, &run->profile), STAGETIMER_OK);
    }
    run->load(timer);
    EXPECT_EQ(stop_profile(timer), STAGETIMER_OK);
    FILE *result = fopen("peak", "w");
    fprintf(result, "%zu", heap_peak_bytes());
    fclose(result);
}

static long peak_of(trial run) {
    EXPECT_EQ(in_child(run_trial, &run), 0);
    return strtol(read_file("peak"), NULL, 10);
}

static void expect_to_keep_the_budget(void (*load)(stagetimer *), uint64_t slower_than_ns) {
    const stagetimer_profile_desc profile = {
        .dir = "out", .max_bytes = BUDGET, .slower_than_ns = slower_than_ns, .max_files = 2};
    const long added = peak_of((trial){load, profile}) - peak_of((trial){load, {0}});
    EXPECT_BETWEEN(added, BUDGET / 4, BUDGET + BUDGET / 4);
}

static void run_ops(stagetimer *request, int count) {
    STAGETIMER_USE(request);
    for (int i = 0; i < count; i++) {
        STAGETIMER_OP("token");
        advance(1);
    }
}

static void one_long_request(stagetimer *timer) {
    STAGETIMER_FORWARD(timer);
    run_ops(stagetimer_current(), 20000);
}

static void many_spans(stagetimer *timer) {
    for (int i = 0; i < 10000; i++) {
        stagetimer *request =
            stagetimer_request(timer, "an id that is long enough to take some memory of its own");
        stagetimer_span span = stagetimer_begin(request, "queued");
        stagetimer_end(&span);
        stagetimer_destroy(request);
    }
}

static void attend(stagetimer *timer, int length) {
    STAGETIMER_FORWARD(timer);
    STAGETIMER_OPF("attention", "[[%d, 128]]", length);
}

static void ever_new_shapes(stagetimer *timer) {
    for (int i = 0; i < SHAPES; i++) {
        attend(timer, i);
    }
}

static void many_open_requests_with_many_shapes(stagetimer *timer) {
    ever_new_shapes(timer);
    for (int i = 0; i < OPEN_REQUESTS; i++) {
        stagetimer *request = stagetimer_request(timer, NULL);
        attend(request, i * 7919 % SHAPES);
        run_ops(request, 40);
    }
}

static void a_burst_of_requests_that_end(stagetimer *timer) {
    stagetimer *requests[40];
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < 40; i++) {
            requests[i] = stagetimer_request(timer, NULL);
            run_ops(requests[i], i % 3 == round ? 1000 : 1);
        }
        for (int i = 0; i < 40; i++) {
            stagetimer_destroy(requests[i]);
        }
    }
}

TEST(max_bytes_bounds_a_profile_of_many_events) {
    expect_to_keep_the_budget(one_long_request, 0);
}

TEST(max_bytes_bounds_a_profile_of_many_spans) {
    expect_to_keep_the_budget(many_spans, 0);
}

TEST(max_bytes_bounds_a_profile_of_many_shapes) {
    expect_to_keep_the_budget(ever_new_shapes, 0);
}

TEST(max_bytes_bounds_the_flight_recorder_with_a_request_that_it_writes) {
    expect_to_keep_the_budget(one_long_request, 1);
}

TEST(max_bytes_bounds_the_flight_recorder_with_many_open_requests) {
    expect_to_keep_the_budget(many_open_requests_with_many_shapes, 1);
}

TEST(max_bytes_bounds_the_flight_recorder_with_its_pool_of_spare_recordings) {
    expect_to_keep_the_budget(a_burst_of_requests_that_end, MS(60000));
}

TEST(stuck_requests_leave_the_flight_recorder_room_for_the_others) {
    const stagetimer_profile_desc profile = {.dir = ".", .slower_than_ns = 1, .max_bytes = BUDGET};
    stagetimer *timer = fake_clock_timer();
    stagetimer *stuck[3];
    start_profile(timer, &profile);
    for (int i = 0; i < 3; i++) {
        stuck[i] = stagetimer_request(timer, "stuck");
        run_ops(stuck[i], 40000);
    }
    stagetimer *later = stagetimer_request(timer, "later");
    run_ops(later, 1000);
    stagetimer_destroy(later);
    EXPECT_EQ(occurrences(read_file(TRACE_NAME("later")), "\"name\":\"token\""), 1000);
    stagetimer_profile_discard(timer);
    for (int i = 0; i < 3; i++) {
        stagetimer_destroy(stuck[i]);
    }
    stagetimer_destroy(timer);
}
