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
    const stagetimer_profile_desc flight_recorder = {.dir = ".", .slower_than_ns = MS(1)};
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
