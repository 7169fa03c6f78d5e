/* What one worker, watchdog or handler does is kept from the others' figures and time. */
#include "host.h"
#include <signal.h>

static stagetimer *timer;

static void serve(void) {
    STAGETIMER_FORWARD(timer);
    stagetimer_count("tokens", 1);
}

static void expect_only_the_workers_own(void *unused) {
    char id[64];
    (void)unused;
    serve();
    const char *page = formatted(stagetimer_format_prometheus, timer);
    EXPECT_HAS(page, "name=\"tokens\"} 1\n");
    EXPECT_HAS(page, "stagetimer_open_requests{pipeline=\"Pipeline\"} 0\n");
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), 1);
    EXPECT_EQ(stage_of(stagetimer_totals(timer), "forward").calls, 1);
    snprintf(id, sizeof id, "request %d-12 ", (int)getpid());
    EXPECT_HAS(printed(stagetimer_print, timer), id);
}

TEST(a_forked_worker_reports_only_its_own_requests_under_ids_of_its_own) {
    timer = fake_clock_timer();
    for (int i = 0; i < 10; i++) {
        serve();
    }
    stagetimer *held = stagetimer_request(timer, NULL);
    EXPECT_EQ(in_child(expect_only_the_workers_own, NULL), 0);
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), 10);
    stagetimer_destroy(held);
}

static int dump_is_writing, engine_is_done;

static void wait_for_the_engine(void) {
    call_before_each_write(NULL);
    count_up(&dump_is_writing);
    await_count(&engine_is_done, 1);
}

static void *dump(void *unused) {
    const int file = open("dump.txt", O_WRONLY | O_CREAT, 0600);
    stagetimer_dump(file);
    close(file);
    return unused;
}

TEST(an_engine_never_waits_or_sleeps_for_a_dump_that_is_stuck_in_a_write) {
    stagetimer *members[64];
    pthread_t watchdog;
    timer = fake_clock_timer();
    for (int i = 0; i < 64; i++) {
        members[i] = stagetimer_request(timer, "chatcmpl-0123456789abcdef");
    }
    call_before_each_write(wait_for_the_engine);
    EXPECT_EQ(pthread_create(&watchdog, NULL, dump, NULL), 0);
    await_count(&dump_is_writing, 1);
    skip_sleeps();
    for (size_t count = 1; count <= 64; count++) {
        STAGETIMER_USE_BATCH(members, count);
        stagetimer_span span = stagetimer_begin(stagetimer_current(), "all_reduce");
        stagetimer_end(&span);
    }
    EXPECT_EQ(skipped_sleep_ns(), 0);
    count_up(&engine_is_done);
    pthread_join(watchdog, NULL);
    EXPECT_EQ(occurrences(read_file("dump.txt"), "chatcmpl"), 64);
}

static void exit_now(void) {
    call_before_each_allocation(NULL);
    exit(0);
}

static void exit_inside_the_library(void *unused) {
    const stagetimer_profile_desc here = {.dir = "."};
    (void)unused;
    EXPECT_EQ(dup2(open("stderr.txt", O_WRONLY | O_CREAT, 0600), 2), 2);
    timer = fake_clock_timer();
    start_profile(timer, &here);
    call_before_each_allocation(exit_now);
    serve();
}

TEST(an_exit_that_interrupts_the_library_says_that_the_profile_is_not_saved) {
    EXPECT_EQ(in_child(exit_inside_the_library, NULL), 0);
    EXPECT_HAS(read_file("stderr.txt"), "the profile is not saved");
}

TEST(a_pipeline_that_is_destroyed_under_a_dump_is_freed_only_after_that_dump) {
    pthread_t watchdog;
    timer = fake_clock_timer();
    serve();
    stagetimer *members[64];
    for (int i = 0; i < 64; i++) {
        members[i] = stagetimer_request(timer, NULL);
    }
    call_before_each_write(wait_for_the_engine);
    EXPECT_EQ(pthread_create(&watchdog, NULL, dump, NULL), 0);
    await_count(&dump_is_writing, 1);
    for (int i = 0; i < 64; i++) {
        stagetimer_destroy(members[i]);
    }
    stagetimer_destroy(timer);
    EXPECT(allocation_at(timer));
    count_up(&engine_is_done);
    pthread_join(watchdog, NULL);
    stagetimer *later = fake_clock_timer();
    stagetimer_destroy(later);
    EXPECT(!allocation_at(timer));
}

static stagetimer *contested[2];

static void batch_them_too(void *unused) {
    (void)unused;
    STAGETIMER_USE_BATCH(contested, 2);
}

static void let_another_thread_batch_them(void) {
    static bool is_busy;
    if (!is_busy) {
        is_busy = true;
        on_thread(batch_them_too, NULL);
        is_busy = false;
    }
}

TEST(a_request_is_a_member_though_another_thread_batches_it_at_the_same_moment) {
    stagetimer *many[40];
    timer = fake_clock_timer();
    for (int i = 0; i < 40; i++) {
        many[i] = stagetimer_request(timer, NULL);
    }
    contested[0] = many[38];
    contested[1] = many[39];
    { STAGETIMER_USE_BATCH(many, 2); /* so that the next batch allocates only to grow */ }
    stagetimer_reset(timer);
    call_before_each_allocation(let_another_thread_batch_them);
    STAGETIMER_USE_BATCH(many, 40);
    call_before_each_allocation(NULL);
    stage("decode", MS(1));
    EXPECT_EQ(stage_of(many[39], "decode").total_ns, MS(1));
}
