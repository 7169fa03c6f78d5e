/* Two calls that meet within a few instructions. No clock can place them, so each test tries many times, with
 * a delay that sweeps over the window. */
#include "support.h"

enum { ROUNDS = 2000, MEMBERS = 256 };

static int asked, answered;
static void *subject;
static void (*action)(void *);

static void wait_until(const int *counter, int round) {
    for (int spins = 0; __atomic_load_n(counter, __ATOMIC_ACQUIRE) < round; spins++) {
        if (spins > 2000) {
            sched_yield();
        }
    }
}

static void dawdle(int loops) {
    for (volatile int i = 0; i < loops; i++) {
    }
}

static void *act_each_round(void *rounds) {
    for (int round = 1; round <= *(const int *)rounds; round++) {
        wait_until(&asked, round);
        action(subject);
        __atomic_store_n(&answered, round, __ATOMIC_RELEASE);
    }
    return NULL;
}

static void ask(void *what, int round) {
    subject = what;
    __atomic_store_n(&asked, round, __ATOMIC_RELEASE);
}

static void cancel(void *request) {
    dawdle(answered * 200);
    stagetimer_finish(request, STAGETIMER_CANCELLED);
}

TEST(a_member_that_is_cancelled_while_its_batch_begins_gets_nothing_after_the_finish) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[MEMBERS];
    pthread_t client;
    int rounds = ROUNDS / 8;
    for (int i = 1; i < MEMBERS; i++) {
        members[i] = stagetimer_request(timer, NULL);
    }
    action = cancel;
    pthread_create(&client, NULL, act_each_round, &rounds);
    for (int round = 1; round <= rounds; round++) {
        members[0] = stagetimer_request(timer, NULL);
        ask(members[0], round);
        {
            STAGETIMER_USE_BATCH(members, MEMBERS);
            wait_until(&answered, round);
            stagetimer_count("tokens", 1);
        }
        stagetimer_destroy(members[0]);
    }
    pthread_join(client, NULL);
    EXPECT_EQ(stagetimer_value(stagetimer_totals(timer), "forward", "tokens"), rounds * (MEMBERS - 1));
}

static void scrape(void *timer) {
    stagetimer_format_prometheus(timer, NULL, 0);
}

/* ThreadSanitizer sees a scrape that reads the links of a span which is still being made. */
TEST(a_span_that_begins_on_a_batch_during_a_scrape_counts_once) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[MEMBERS];
    pthread_t scraper;
    int rounds = ROUNDS / 32;
    for (int i = 0; i < MEMBERS; i++) {
        members[i] = stagetimer_request(timer, NULL);
    }
    action = scrape;
    pthread_create(&scraper, NULL, act_each_round, &rounds);
    STAGETIMER_USE_BATCH(members, MEMBERS);
    uint64_t spans = 0;
    for (int round = 1; round <= rounds; round++) {
        ask(timer, round);
        for (int i = 0; i < 16; i++, spans++) {
            stagetimer_span span = stagetimer_begin(stagetimer_current(), "transfer");
            stagetimer_end(&span);
        }
        wait_until(&answered, round);
    }
    pthread_join(scraper, NULL);
    EXPECT_EQ(stage_of(stagetimer_totals(timer), "transfer").calls, spans);
}

static void destroy_task(void *task) {
    stagetimer_task_destroy(task);
}

TEST(a_task_that_is_destroyed_while_its_thread_switches_away_ends_once) {
    stagetimer *timer = fake_clock_timer();
    pthread_t reaper;
    int rounds = ROUNDS;
    stagetimer_set_log(stagetimer_default(), capture_log, NULL);
    action = destroy_task;
    pthread_create(&reaper, NULL, act_each_round, &rounds);
    for (int round = 1; round <= rounds; round++) {
        stagetimer_task *task = stagetimer_task_create();
        stagetimer_task_switch(task);
        stagetimer_push_forward(timer);
        ask(task, round);
        dawdle(round % 250 * 4);
        stagetimer_task_switch(NULL);
        wait_until(&answered, round);
    }
    pthread_join(reaper, NULL);
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_CANCELLED), rounds);
}
