/* Spans beside batches, targets and a clock that steps back. */
#include "support.h"

TEST(a_span_over_a_clock_that_steps_back_takes_no_time_and_targets_filter_spans) {
    stagetimer_desc desc = fake_desc();
    desc.targets = "kept";
    stagetimer *request = stagetimer_request(stagetimer_create(&desc), NULL);
    stagetimer_span kept = stagetimer_begin(request, "kept");
    stagetimer_span filtered = stagetimer_begin(request, "filtered");
    step_back(MS(1));
    stagetimer_end(&kept);
    stagetimer_end(&filtered);
    EXPECT_STR(formatted(stagetimer_format_json, request), "{\"Pipeline.kept\":0.000000}");
    EXPECT_HAS(logged(), "stepped back");
    stagetimer_destroy(request);
}

enum { MEMBERS = 64 };

typedef struct {
    stagetimer_span span;
    int go;
} handover;

static void *end_span_when_told(void *argument) {
    handover *given = argument;
    while (!__atomic_load_n(&given->go, __ATOMIC_SEQ_CST)) {
    }
    stagetimer_end(&given->span);
    return NULL;
}

TEST(a_span_that_ends_while_its_batch_is_merged_takes_no_share_of_the_same_time) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[MEMBERS];
    for (int round = 0; round < 10; round++) {
        pthread_t ender;
        for (int i = 0; i < MEMBERS; i++) {
            members[i] = stagetimer_request(timer, NULL);
        }
        stagetimer *last = members[MEMBERS - 1];
        handover given = {stagetimer_begin(last, "stream"), 0};
        EXPECT_EQ(pthread_create(&ender, NULL, end_span_when_told, &given), 0);
        {
            STAGETIMER_USE_BATCH(members, MEMBERS);
            for (int layer = 0; layer < 100; layer++) {
                STAGETIMER_SCOPEF("layer %d", layer);
                advance(MS(1));
            }
            __atomic_store_n(&given.go, 1, __ATOMIC_SEQ_CST);
        }
        pthread_join(ender, NULL);
        advance(MS(100));
        stagetimer_finish(last, STAGETIMER_SUCCEEDED);
        EXPECT_EQ(stage_of(last, "forward").total_ns, MS(200));
        EXPECT_EQ(stage_of(last, "forward").self_ns, MS(100));
        for (int i = 0; i < MEMBERS; i++) {
            stagetimer_destroy(members[i]);
        }
    }
}
