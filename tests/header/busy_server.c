/* An engine, handlers and a watchdog all at once. Nothing is lost or counted twice, and no counter falls. */
#include "listings.h"

enum { HANDLERS = 2, REQUESTS = 60, TOKENS = 5 };

static stagetimer *timer;
static stagetimer_scope latest_scope; /* atomic: of some handler, which may have ended it */
static int handlers_done;             /* atomic */

static void generate(stagetimer *const *members) {
    for (int step = 0; step < TOKENS; step++) {
        STAGETIMER_USE_BATCH(members, 2);
        const stagetimer_scope decode = stagetimer_push("decode");
        __atomic_store_n(&latest_scope, decode, __ATOMIC_RELAXED);
        {
            STAGETIMER_STEP(step);
            stagetimer_count("tokens", 1);
            advance(MS(step == 3 ? 200 : 1));
            sched_yield();
            if (step == TOKENS - 1) {
                stagetimer_finish(members[0], STAGETIMER_SUCCEEDED);
            }
        }
        stagetimer_pop(decode);
    }
}

static void *handle(void *unused) {
    for (int i = 0; i < REQUESTS; i += 2) {
        stagetimer_task *task = stagetimer_task_create();
        stagetimer_task_switch(task);
        stagetimer *members[] = {stagetimer_request(timer, NULL), stagetimer_request(timer, "named")};
        stagetimer_set_label(members[0], "model", "a");
        generate(members);
        stagetimer_destroy(members[0]);
        stagetimer_destroy(members[1]);
        stagetimer_task_destroy(task);
    }
    __atomic_add_fetch(&handlers_done, 1, __ATOMIC_RELAXED);
    return unused;
}

static void leave_it_to_the_watchdog(void *user) {
    (void)user;
}

TEST(counters_only_rise_and_end_up_exact_while_tasks_stalls_scrapes_and_snapshots_cross) {
    pthread_t handlers[HANDLERS];
    stagetimer_desc desc = fake_desc();
    double tokens = 0;
    desc.on_waiting = leave_it_to_the_watchdog;
    timer = stagetimer_create(&desc);
    stagetimer_set_log(stagetimer_default(), capture_log, NULL);
    start_profile(timer,
                  (stagetimer_profile_desc){.stall_ns = MS(100), .max_bytes = 64 << 10, .max_files = 5});
    for (int i = 0; i < HANDLERS; i++) {
        EXPECT_EQ(pthread_create(&handlers[i], NULL, handle, NULL), 0);
    }
    for (int round = 0; __atomic_load_n(&handlers_done, __ATOMIC_RELAXED) < HANDLERS; round++) {
        stagetimer_task *child =
            stagetimer_task_create_inside(__atomic_load_n(&latest_scope, __ATOMIC_RELAXED));
        stagetimer_task_switch(child);
        stage("detokenize", 0);
        stagetimer_task_destroy(child);
        const double before = tokens;
        tokens = sum_of_samples(timer, "count_total", "tokens");
        EXPECT(tokens >= before);
        (round < 3 ? stagetimer_profile_snapshot : stagetimer_profile_flush)(timer);
    }
    for (int i = 0; i < HANDLERS; i++) {
        pthread_join(handlers[i], NULL);
    }
    EXPECT_EQ(sum_of_samples(timer, "count_total", "tokens"), HANDLERS * REQUESTS * TOKENS);
    EXPECT_EQ(sum_of_samples(timer, "step_interval_seconds_count", ""), HANDLERS * REQUESTS * (TOKENS - 1));
    EXPECT_EQ(stage_of(stagetimer_totals(timer), "decode").calls, HANDLERS * REQUESTS / 2 * TOKENS);
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), HANDLERS * REQUESTS / 2);
}
