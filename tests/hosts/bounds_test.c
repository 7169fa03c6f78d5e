/* Memory stays bounded however many threads, names and requests come and go. */
#include "host.h"

enum {
    THREADS = 10000 * TENTHS,
    NAMES = 100000 * TENTHS,
    NAME_LIMIT = 65536,
    REQUESTS = 20000,
    WARM_UP = 100
};

static void serve(void *timer) {
    STAGETIMER_FORWARD(timer);
    STAGETIMER_SCOPE("stage");
}

static void help(void *unused) {
    (void)unused;
    STAGETIMER_SCOPE("helper");
}

TEST(any_number_of_short_lived_threads_need_no_more_memory_than_a_hundred) {
    stagetimer *timer = fake_clock_timer();
    size_t warm_bytes = 0;
    confine_to_one_core(); /* threads start several times as fast there */
    for (int i = 0; i < THREADS; i++) {
        on_thread(i % 2 ? help : serve, timer);
        warm_bytes = i == WARM_UP ? heap_peak_bytes() : warm_bytes;
    }
    EXPECT_EQ(heap_peak_bytes(), warm_bytes);
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), THREADS / 2);
    EXPECT_EQ(stage_of(stagetimer_unattributed(), "helper").calls, THREADS / 2);
    stagetimer_destroy(timer);
}

TEST(distinct_names_past_the_limit_add_up_under_other_and_stop_taking_memory) {
    stagetimer *timer = fake_clock_timer();
    size_t full_bytes = 0;
    {
        STAGETIMER_FORWARD(timer);
        for (int i = 0; i < NAMES; i++) {
            STAGETIMER_SCOPEF("name %d", i);
            advance(1);
            full_bytes = i == NAME_LIMIT ? heap_bytes() : full_bytes;
        }
        EXPECT_EQ(heap_bytes(), full_bytes);
    }
    EXPECT_EQ(stage_of(timer, "(other)").total_ns, NAMES - NAME_LIMIT);
    EXPECT_EQ(occurrences(logged(), "distinct names"), 1);
    stagetimer_destroy(timer);
    EXPECT_BETWEEN(heap_bytes(), 0, 8 << 20); /* the names themselves */
}

TEST(requests_and_batches_with_ever_new_ids_take_no_more_memory) {
    const stagetimer_profile_desc flight_recorder = {.dir = ".", .slower_than_ns = MS(1), .max_bytes = 16384};
    stagetimer *timer = fake_clock_timer();
    size_t warm_bytes = 0;
    EXPECT_EQ(start_profile(timer, &flight_recorder), STAGETIMER_OK);
    for (int i = 0; i < REQUESTS; i++) {
        char id[16];
        snprintf(id, sizeof id, "%06d", i);
        stagetimer *request = stagetimer_request(timer, id);
        {
            STAGETIMER_USE_BATCH(&request, 1);
            STAGETIMER_STEP(i);
        }
        stagetimer_destroy(request);
        warm_bytes = i == WARM_UP ? heap_peak_bytes() : warm_bytes;
    }
    EXPECT_EQ(heap_peak_bytes(), warm_bytes);
    stagetimer_destroy(timer);
}

static int mark_nothing(void *user, void **marker) {
    *marker = user;
    return 0;
}

static int answer_if_waited_for(void *user, void *marker, bool wait) {
    (void)user;
    (void)marker;
    return wait ? 0 : STAGETIMER_NOT_NOW;
}

static int no_time(void *user, void *from, void *to, int64_t *ns) {
    *ns = user != from || from != to;
    return 0;
}

static void release_nothing(void *user, void *marker) {
    (void)user;
    (void)marker;
}

/* Its device is always behind. */
static stagetimer *lagging_timer(void) {
    stagetimer_desc desc = fake_desc();
    desc.device = (stagetimer_device){
        .mark = mark_nothing, .poll = answer_if_waited_for, .elapsed = no_time, .release = release_nothing};
    return stagetimer_create(&desc);
}

TEST(a_stage_that_outlives_its_request_and_its_pipeline_does_not_keep_them) {
    size_t warm_bytes = 0;
    for (int round = 0; round < 5; round++) {
        stagetimer *timer = lagging_timer();
        stagetimer *request = stagetimer_request(timer, NULL);
        warm_bytes = round == 1 ? heap_bytes() : warm_bytes;
        EXPECT(round < 2 || heap_bytes() == warm_bytes);
        STAGETIMER_USE(request);
        STAGETIMER_SCOPE("diffuse");
        stagetimer_destroy(request);
        stagetimer_destroy(timer);
    }
}

TEST(a_burst_of_large_requests_far_ahead_of_the_device_leaves_little_behind) {
    stagetimer *timer = lagging_timer();
    stagetimer *members[200];
    serve(timer);
    const size_t warm_bytes = heap_bytes();
    for (int i = 0; i < 200; i++) {
        members[i] = stagetimer_request(timer, NULL);
    }
    for (int step = 0; step < 200; step++) {
        STAGETIMER_USE_BATCH(members, 200);
        STAGETIMER_STEP(step);
    }
    for (int i = 0; i < 200; i++) {
        stagetimer_destroy(members[i]);
    }
    serve(timer); /* the last batch stays readable until then */
    EXPECT_BETWEEN(heap_bytes() - warm_bytes, 0, 3 << 19);
    stagetimer_destroy(timer);
}
