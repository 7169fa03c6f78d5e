/* Memory stays flat in a server that streams: over requests, over steps, and in the flight recorder. */
#include "host.h"

enum { LISTED_STEPS = 10000, MEMBERS = 16 };

static void run_step(stagetimer *const *members, size_t count, int index) {
    STAGETIMER_USE_BATCH(members, count);
    STAGETIMER_STEP(index);
    STAGETIMER_OP("matmul");
    stagetimer_count("tokens", 1);
    stagetimer_gauge("blocks", index % 64);
    advance(MS(1));
}

/* The highest level that the heap has after any of the steps from `first` up to `last`. */
static size_t run_steps(stagetimer *const *members, size_t count, int first, int last) {
    size_t highest = 0;
    for (int index = first; index < last; index++) {
        run_step(members, count, index);
        highest = heap_bytes() > highest ? heap_bytes() : highest;
    }
    return highest;
}

static void start_members(stagetimer *timer, stagetimer **members, int count) {
    for (int i = 0; i < count; i++) {
        members[i] = stagetimer_request(timer, NULL);
    }
}

TEST(streams_in_a_batch_take_no_more_memory_once_their_lists_of_steps_are_full) {
    const int steps = 2 * LISTED_STEPS * TENTHS;
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[MEMBERS];
    start_members(timer, members, MEMBERS);
    const size_t before = heap_bytes();
    const size_t full = run_steps(members, MEMBERS, 0, LISTED_STEPS + 1000);
    EXPECT_BETWEEN(full - before, 0,
                   LISTED_STEPS * (128 + MEMBERS * 16)); /* a step once, and pointers to it */
    EXPECT_BETWEEN(run_steps(members, MEMBERS, LISTED_STEPS + 1000, steps), 0, full);
    EXPECT_EQ(stage_of(members[MEMBERS - 1], "matmul").total_ns, MS(steps));
    EXPECT_EQ(stagetimer_value(members[0], "forward", "tokens"), steps);
}

TEST(the_last_batch_that_a_thread_ran_does_not_keep_its_members_steps) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[MEMBERS];
    start_members(timer, members, MEMBERS);
    const size_t before = heap_bytes();
    run_steps(members, MEMBERS, 0, 2048);
    const size_t full = heap_bytes();
    for (int i = 0; i < MEMBERS; i++) {
        stagetimer_destroy(members[i]);
    }
    EXPECT_BETWEEN(heap_bytes(), before, full - sizeof(void *) * MEMBERS / 2 * 2048);
    EXPECT_EQ(stage_of(timer, "matmul").total_ns, MS(1));
}

TEST(one_forwards_loop_takes_no_more_memory_once_its_list_of_steps_is_full) {
    STAGETIMER_FORWARD(fake_clock_timer());
    size_t full = 0;
    for (int index = 0; index < 3 * LISTED_STEPS * TENTHS; index++) {
        STAGETIMER_STEP(index);
        if (index == 1000) {
            stagetimer_format_summary(stagetimer_current(), NULL, 0); /* which makes its histograms */
        }
        full = index == LISTED_STEPS + 1000 ? heap_peak_bytes() : full;
    }
    EXPECT_EQ(heap_peak_bytes(), full);
}

TEST(a_batch_whose_members_come_and_go_with_labels_and_scrapes_takes_no_more_memory) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[MEMBERS];
    size_t warm = 0;
    start_members(timer, members, MEMBERS);
    for (int round = 0; round < 3000 * TENTHS; round++) {
        stagetimer **oldest = &members[round % MEMBERS];
        stagetimer_finish(*oldest, (stagetimer_outcome)(round % 3));
        stagetimer_destroy(*oldest);
        *oldest = stagetimer_request(timer, NULL);
        stagetimer_set_label(*oldest, "model", round % 2 ? "a" : "b");
        run_steps(members, MEMBERS, 3 * round, 3 * round + 3);
        if (round % 256 == 0) {
            stagetimer_format_prometheus(timer, NULL, 0);
        }
        warm = round == 1100 ? heap_peak_bytes() : warm;
    }
    EXPECT_BETWEEN(heap_peak_bytes(), warm, warm + 4096);
}

TEST(tasks_that_come_and_go_with_their_children_take_no_more_memory) {
    stagetimer *timer = fake_clock_timer();
    size_t warm = 0;
    for (int round = 0; round < 3000 * TENTHS; round++) {
        stagetimer_task *task = stagetimer_task_create();
        stagetimer_task_switch(task);
        const stagetimer_scope forward = stagetimer_push_forward(timer);
        stagetimer_task *child = stagetimer_task_create_inside(stagetimer_push("gather"));
        stagetimer_task_switch(child);
        stage("fetch", MS(1));
        stagetimer_task_destroy(child);
        stagetimer_task_switch(task);
        stagetimer_pop(round % 2 ? forward : 0);
        stagetimer_task_destroy(task);
        warm = round == 500 ? heap_peak_bytes() : warm;
    }
    EXPECT_EQ(heap_peak_bytes(), warm);
}

TEST(a_suspended_task_with_two_open_scopes_and_its_request_takes_under_4_kib) {
    stagetimer *timer = fake_clock_timer();
    size_t before = 0;
    for (int i = 0; i <= 100; i++) {
        stagetimer_task_switch(stagetimer_task_create());
        stagetimer_push_forward(timer);
        stagetimer_push("decode");
        stagetimer_push_step(0);
        before = i ? before : heap_bytes();
    }
    EXPECT_BETWEEN((heap_bytes() - before) / 100, 1, 4096);
}

TEST(the_flight_recorder_stays_within_max_bytes_over_any_number_of_steps) {
    const stagetimer_profile_desc recorder = {.dir = ".", .stall_ns = MS(100), .max_bytes = 256 << 10};
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[2];
    start_members(timer, members, 2);
    const size_t without = run_steps(members, 2, 0, LISTED_STEPS + 1000);
    EXPECT_EQ(start_profile(timer, &recorder), STAGETIMER_OK);
    const size_t with = run_steps(members, 2, LISTED_STEPS + 1000, 2 * LISTED_STEPS * TENTHS);
    EXPECT_BETWEEN(with - without, recorder.max_bytes / 4, recorder.max_bytes);
    stagetimer_profile_discard(timer);
    EXPECT_BETWEEN(heap_bytes(), 0, without + (16 << 10));
}

TEST(steady_requests_allocate_nothing) {
    stagetimer *timer = fake_clock_timer();
    for (int i = 0; i < 3000; i++) {
        if (i == 500) {
            plan_fault((fault){ALLOCATION, 1, false});
        }
        STAGETIMER_FORWARD(timer);
        stage("encode", MS(1));
        stage("decode", MS(1));
    }
    EXPECT(!fault_struck());
}

TEST(the_last_batch_does_not_keep_the_memory_of_a_member_that_is_destroyed) {
    stagetimer *members[2];
    start_members(fake_clock_timer(), members, 2);
    run_steps(members, 1, 0, 2000);
    run_step(members, 2, 2000);
    const size_t with_steps = heap_bytes();
    stagetimer_destroy(members[0]);
    stagetimer_destroy(members[1]);
    EXPECT_BETWEEN(heap_bytes(), 0, with_steps - (size_t)2000 * 32);
}

static void branch(int levels) {
    for (int side = 0; levels && side < 2; side++) {
        STAGETIMER_SCOPEF("%d", side);
        branch(levels - 1);
    }
}

TEST(past_the_limit_on_paths_the_scopes_inside_other_take_no_memory) {
    STAGETIMER_FORWARD(fake_clock_timer());
    STAGETIMER_SCOPE("outer");
    branch(16);
    STAGETIMER_SCOPE("late");
    STAGETIMER_SCOPE("later");
    STAGETIMER_SCOPE("latest");
    const size_t full = heap_bytes();
    branch(4);
    EXPECT_EQ(heap_bytes(), full);
}
