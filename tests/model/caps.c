/* Random counts and stages under more names, labels and depth than the library keeps apart. Past each cap
 * they go under (other), so every sum still equals what was given. */
#include "page.h"

enum {
    REQUESTS = 400,
    STAGES = 4,
    STAGE_NAMES = 900,
    COUNT_NAMES = 5000,
    LABEL_VALUES = 300,
    TOO_DEEP = 300
};

static double counted;
static uint64_t stage_calls;

static void count_something(size_t members) {
    const double amount = 1 + below(100);
    char name[16];
    snprintf(name, sizeof name, "count%u", below(COUNT_NAMES));
    stagetimer_count(name, amount);
    counted += amount * (double)members;
}

static void descend(int levels, size_t members) {
    STAGETIMER_OP("level");
    if (levels) {
        descend(levels - 1, members);
    } else {
        count_something(members);
    }
}

static void serve(stagetimer *timer) {
    stagetimer *members[2] = {NULL, NULL};
    const size_t count = 1 + below(2);
    char label[16];
    for (size_t i = 0; i < count; i++) {
        members[i] = stagetimer_request(timer, NULL);
        snprintf(label, sizeof label, "%u", below(LABEL_VALUES));
        stagetimer_set_label(members[i], "user", label);
    }
    const stagetimer_scope use = stagetimer_push_use(members, count);
    for (int i = 0; i < STAGES; i++) {
        STAGETIMER_SCOPEF("stage%u", below(STAGE_NAMES));
        stage_calls++;
        advance(MS(1));
        descend(one_in(100) ? TOO_DEEP : 0, count);
    }
    stagetimer_pop(use);
    for (size_t i = 0; i < count; i++) {
        stagetimer_finish(members[i], (stagetimer_outcome)below(3));
        stagetimer_destroy(members[i]);
    }
}

TEST(counts_and_times_past_every_cap_add_up_under_other) {
    stagetimer *timer = fake_clock_timer();
    page scraped = {0};
    seed_choices(0);
    advance(MS(1)); /* or the counter would have no rate yet */
    for (int i = 1; i <= REQUESTS; i++) {
        serve(timer);
        if (i == REQUESTS || one_in(100)) {
            scrape(&scraped, timer);
            const double forward_calls = sum_of(&scraped, "stage_calls_total", "\"forward\"", "");
            const double forward_seconds = sum_of(&scraped, "stage_seconds_total", "\"forward\"", "");
            EXPECT_EQ(sum_of(&scraped, "count_total", "", ""), counted);
            EXPECT_EQ(sum_of(&scraped, "stage_calls_total", "", "") - forward_calls, stage_calls);
            EXPECT_EQ((sum_of(&scraped, "stage_seconds_total", "", "") - forward_seconds) * 1e3 + 0.5,
                      stage_calls);
            EXPECT_EQ(sum_of(&scraped, "requests_total", "", ""), forward_calls);
        }
    }
    EXPECT(sum_of(&scraped, "count_total", "name=\"(other)\"", "") > 0);
    EXPECT(sum_of(&scraped, "count_total", "stage=\"(other)\"", "") > 0);
    EXPECT(sum_of(&scraped, "count_total", "user=\"(other)\"", "") > 0);
    EXPECT(sum_of(&scraped, "dropped_total", "depth", "") > 0);
    forget_page(&scraped);
    stagetimer_destroy(timer);
}
