/* Blocks that are left without their cleanups: by longjmp, cancellation and pthread_exit. */
#include "tours.h"
#include <setjmp.h>

enum { MANY_JUMPS = 1000 };

static jmp_buf landing;

static void jump_from_two_scopes(void) {
    STAGETIMER_SCOPE("skipped");
    STAGETIMER_OP("skipped.op");
    advance(MS(2));
    longjmp(landing, 1);
}

static void jump_from_a_forward(stagetimer *timer) {
    STAGETIMER_FORWARD(timer);
    jump_from_two_scopes();
}

static void jump_from_a_suspension(void) {
    STAGETIMER_SUSPEND_DEVICE();
    longjmp(landing, 1);
}

TEST(the_next_scope_to_end_closes_those_that_a_longjmp_skipped) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        {
            STAGETIMER_SCOPE("outer");
            if (!setjmp(landing)) {
                jump_from_two_scopes();
            }
        }
        stage("after", MS(5));
    }
    EXPECT_EQ(stage_of(timer, "skipped").total_ns, MS(2));
    EXPECT_EQ(stage_of(timer, "skipped").flags, STAGETIMER_NOT_POPPED);
    EXPECT_HAS(logged(), "do not leave its block by longjmp");
    EXPECT_EQ(stage_of(timer, "outer").total_ns, MS(2));
    EXPECT_EQ(stage_of(timer, "after").total_ns, MS(5));
    EXPECT_EQ(stage_of(timer, "forward").total_ns, MS(7));
    stagetimer_destroy(timer);
}

TEST(a_forward_that_is_jumped_out_of_again_and_again_starts_afresh_each_time) {
    stagetimer *timer = fake_clock_timer();
    for (volatile int i = 0; i < MANY_JUMPS; i++) {
        if (!setjmp(landing)) {
            jump_from_a_forward(timer);
        }
    }
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_CANCELLED), MANY_JUMPS - 1);
    EXPECT_EQ(warnings(), 0);
    stagetimer_destroy(timer);
}

TEST(a_scope_that_ends_cancels_the_forward_that_was_jumped_out_of_inside_it) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_SCOPE("handler");
        if (!setjmp(landing)) {
            jump_from_a_forward(timer);
        }
    }
    EXPECT(!stagetimer_current());
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_CANCELLED), 1);
    EXPECT_EQ(stage_of(timer, "forward").total_ns, MS(2));
    stagetimer_destroy(timer);
}

TEST(the_next_scope_to_end_lifts_a_suspension_that_was_jumped_out_of) {
    static int syncs;
    const stagetimer_desc desc = {.device = {.user = &syncs, .sync = count_sync}};
    stagetimer *timer = new_timer(&desc);
    {
        STAGETIMER_FORWARD(timer);
        if (!setjmp(landing)) {
            jump_from_a_suspension();
        }
    }
    syncs = 0;
    { STAGETIMER_FORWARD(timer); }
    EXPECT_EQ(syncs, 2);
    stagetimer_destroy(timer);
}

typedef struct {
    stagetimer *timer;
    int inside;
} doomed;

/* Marked so that the address sanitizer, which does not know of cancellation, forgets the frames above it. */
__attribute__((noreturn)) static void idle(void) {
    for (;;) {
        pthread_testcancel();
        sched_yield();
    }
}

static void *wait_for_cancellation(void *argument) {
    doomed *thread = argument;
    STAGETIMER_FORWARD(thread->timer);
    STAGETIMER_SCOPE("interrupted");
    STAGETIMER_SUSPEND_DEVICE();
    advance(MS(3));
    count_up(&thread->inside);
    idle();
}

TEST(a_cancelled_thread_ends_its_scopes_its_request_and_its_suspension) {
    int syncs = 0;
    stagetimer_desc desc = fake_desc();
    desc.device = (stagetimer_device){.user = &syncs, .sync = count_sync};
    doomed victim = {new_timer(&desc), 0};
    pthread_t thread;
    EXPECT_EQ(pthread_create(&thread, NULL, wait_for_cancellation, &victim), 0);
    await_count(&victim.inside, 1);
    pthread_cancel(thread);
    pthread_join(thread, NULL);
    EXPECT_EQ(stage_of(victim.timer, "interrupted").total_ns, MS(3));
    EXPECT_EQ(stagetimer_requests(victim.timer, STAGETIMER_CANCELLED), 1);
    EXPECT_EQ(syncs, 4);
    stagetimer_destroy(victim.timer);
    EXPECT(!allocation_at(victim.timer));
}

static void exit_inside_a_request(void *request) {
    STAGETIMER_USE(request);
    STAGETIMER_SCOPE("interrupted");
    advance(MS(3));
    pthread_exit(NULL);
}

TEST(a_thread_that_exits_inside_a_request_leaves_its_time_there) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *request = stagetimer_request(timer, "shared");
    on_thread(exit_inside_a_request, request);
    EXPECT_EQ(stage_of(request, "interrupted").total_ns, MS(3));
    stagetimer_destroy(request);
    stagetimer_destroy(timer);
    EXPECT(!allocation_at(timer));
}

typedef struct {
    tour *route;
    journal log;
    bool finished;
} cancelled_tour;

static void tour_with_cancellation_pending(void *argument) {
    cancelled_tour *run = argument;
    pthread_cancel(pthread_self());
    run->route(&run->log);
    run->finished = true;
    pthread_testcancel();
    run->finished = false;
}

TEST(no_call_of_the_library_is_a_cancellation_point) {
    /* The tour of requests is left out, since it joins a thread. */
    tour *const routes[] = {tour_of_reports, tour_of_the_default_timer, tour_of_events,
                            tour_of_outputs, tour_of_a_captured_window, tour_of_the_flight_recorder,
                            tour_of_gzip,    tour_of_variables};
    EXPECT(freopen("stderr.txt", "w", stderr) != NULL);
    for (size_t i = 0; i < sizeof routes / sizeof *routes; i++) {
        static char buffer[1 << 18]; /* so that the tour's own printing does not write */
        cancelled_tour run = {routes[i], {.reports = fopen("reports.txt", "w")}, false};
        setvbuf(run.log.reports, buffer, _IOFBF, sizeof buffer);
        on_thread(tour_with_cancellation_pending, &run);
        EXPECT(run.finished);
        fclose(run.log.reports);
    }
}
