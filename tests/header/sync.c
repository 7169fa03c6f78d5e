/* Timing by sync, against the stand-in queue. */
#include "support.h"

TEST(work_queued_earlier_is_not_billed_to_a_stage) {
    stagetimer *timer = device_timer(STAGETIMER_SYNC);
    STAGETIMER_FORWARD(timer);
    enqueue(MS(50));
    launch("stage", MS(10));
    EXPECT_EQ(stage_of(timer, "stage").total_ns, MS(10));
}

TEST(steps_that_only_enqueue_need_a_device) {
    for (int host = 0; host < 2; host++) {
        stagetimer *timer = device_timer(host ? STAGETIMER_HOST : STAGETIMER_SYNC);
        queue.calls = 0;
        STAGETIMER_FORWARD(timer);
        for (int i = 0; i < 3; i++) {
            STAGETIMER_STEP(i);
            enqueue(MS(20));
        }
        EXPECT_EQ(stage_of(timer, "step").min_ns, host ? 0 : MS(20));
        EXPECT_EQ(queue.calls, host ? 0 : 7);
        EXPECT_HAS(printed(stagetimer_print, timer), host ? "(host only)" : "(synchronized with gpu)");
    }
}

TEST(a_stage_syncs_twice_and_its_ops_never) {
    STAGETIMER_FORWARD(device_timer(STAGETIMER_SYNC));
    queue.calls = 0;
    {
        STAGETIMER_SCOPE("stage");
        for (int i = 0; i < 8; i++) {
            STAGETIMER_OP("op");
        }
    }
    EXPECT_EQ(queue.syncs, 3);
    EXPECT_EQ(queue.calls, 2);
}

TEST(a_failing_sync_is_logged_once_and_the_stage_is_kept_and_flagged) {
    stagetimer *timer = device_timer(STAGETIMER_SYNC);
    STAGETIMER_FORWARD(timer);
    stage("fine", MS(1));
    queue.error = 700;
    stage("broken", MS(2));
    stage("broken", MS(2));
    EXPECT_EQ(stage_of(timer, "fine").flags, 0);
    EXPECT_EQ(stage_of(timer, "broken").flags, STAGETIMER_SYNC_FAILED);
    EXPECT_EQ(stage_of(timer, "broken").total_ns, MS(4));
    EXPECT_EQ(warnings(), 1);
    EXPECT_HAS(logged(), "gpu sync failed with error 700");
    EXPECT_EQ(occurrences(printed(stagetimer_print, timer), "sync failed"), 1);
}

static int no_driver(void *user, char *why, size_t why_size) {
    (void)user;
    return snprintf(why, why_size, "no driver");
}

TEST(a_missing_device_warns_once_and_timing_is_host_only) {
    stagetimer *timer = fake_clock_timer();
    stagetimer_device device = fake_device(true);
    device.probe = no_driver;
    stagetimer_set_device(timer, device);
    run_steps(timer, 2);
    run_steps(timer, 2);
    EXPECT_EQ(queue.calls, 0);
    EXPECT_STR(logged(), "stagetimer: gpu is unavailable: no driver; timing is host only\n");
    EXPECT_HAS(printed(stagetimer_print, timer), "(host only: gpu is unavailable)");
}

static void work(void *name) {
    launch(name, MS(1));
}

TEST(a_suspension_stops_every_threads_device_calls_and_flags_the_stages) {
    for (int timing = STAGETIMER_SYNC; timing <= STAGETIMER_EVENTS; timing++) {
        stagetimer *timer = device_timer((stagetimer_timing)timing);
        {
            STAGETIMER_FORWARD(timer);
            work("before");
            {
                STAGETIMER_SUSPEND_DEVICE();
                queue.calls = 0;
                work("captured");
                on_thread(work, "beside");
                EXPECT_EQ(queue.calls, 0);
            }
            work("after");
        }
        EXPECT_EQ(stage_of(timer, "captured").flags, STAGETIMER_DEVICE_SKIPPED);
        EXPECT(stage_of(timer, "beside").flags & STAGETIMER_DEVICE_SKIPPED);
        EXPECT(stagetimer_seconds(timer, "before") > 0 && stagetimer_seconds(timer, "after") > 0);
    }
    EXPECT_EQ(warnings(), 0);
}

TEST(each_timer_has_its_own_device) {
    stagetimer *with = device_timer(STAGETIMER_SYNC);
    run_steps(fake_clock_timer(), 1);
    EXPECT_EQ(queue.syncs, 0);
    run_steps(with, 1);
    EXPECT_EQ(queue.syncs, 10);
}
