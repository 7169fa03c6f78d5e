/* Scopes as functions: push and pop, in and out of order. */
#include "support.h"

static uint64_t pushed_stage(const char *name, uint64_t ns) {
    const stagetimer_scope scope = stagetimer_push(name);
    advance(ns);
    return stagetimer_pop(scope);
}

static void pop_here(void *scope) {
    EXPECT_EQ(stagetimer_pop(*(stagetimer_scope *)scope), 0);
}

static void run_pushed_steps(stagetimer *timer, int count) {
    const stagetimer_scope forward = stagetimer_push_forward(timer);
    pushed_stage("encode", MS(2));
    const stagetimer_scope diffuse = stagetimer_push("diffuse");
    for (int i = 0; i < count; i++) {
        const stagetimer_scope step = stagetimer_push_step(i);
        const stagetimer_scope op = stagetimer_push_op("matmul", i % 2 ? "[[1]]" : "[[0]]");
        advance(MS(1));
        EXPECT_EQ(stagetimer_pop(op), MS(1));
        EXPECT_EQ(stagetimer_pop(step), MS(1));
    }
    EXPECT_EQ(stagetimer_pop(diffuse), MS(count));
    pushed_stage("decode", MS(3));
    EXPECT_EQ(stagetimer_pop(forward), MS(5 + count));
}

TEST(pushed_scopes_report_what_the_macros_do) {
    stagetimer *timers[] = {fake_clock_timer(), fake_clock_timer()};
    const char *ops[2];
    for (int i = 0; i < 2; i++) {
        start_profile(timers[i], (stagetimer_profile_desc){0});
        (i ? run_pushed_steps : run_steps)(timers[i], 5);
        stagetimer_profile_stop(timers[i]);
        ops[i] = ops_table(timers[i], (stagetimer_ops_desc){.by = STAGETIMER_BY_SHAPE});
    }
    EXPECT_STR(printed(stagetimer_print, timers[1]), printed(stagetimer_print, timers[0]));
    EXPECT_STR(ops[1], ops[0]);
    EXPECT_HAS(ops[1], "[[1]]");
    EXPECT_EQ(warnings(), 0);
}

TEST(pop_returns_this_one_calls_time_with_the_wait_for_the_device) {
    stagetimer *timer = device_timer(STAGETIMER_SYNC);
    STAGETIMER_FORWARD(timer);
    EXPECT_EQ(pushed_stage("a", MS(3)), MS(3));
    const stagetimer_scope scope = stagetimer_push("a");
    enqueue(MS(7));
    const int syncs = queue.syncs;
    EXPECT_EQ(stagetimer_pop(stagetimer_push_op("op", NULL)), 0);
    EXPECT_EQ(queue.syncs, syncs);
    EXPECT_EQ(stagetimer_pop(scope), MS(7));
    EXPECT_EQ(stage_of(timer, "a").total_ns, MS(10));
}

TEST(under_event_timing_pop_returns_the_hosts_time) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    const stagetimer_scope forward = stagetimer_push_forward(timer);
    const stagetimer_scope scope = stagetimer_push("a");
    enqueue(MS(8));
    advance(MS(1));
    EXPECT_EQ(stagetimer_pop(scope), MS(1));
    stagetimer_pop(forward);
    EXPECT_EQ(stage_of(timer, "a").device_ns, MS(8));
}

TEST(a_pushed_scope_may_end_inside_a_block_that_began_in_it) {
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_FORWARD(timer);
    const stagetimer_scope outer = stagetimer_push("outer");
    stagetimer_scope later;
    {
        STAGETIMER_SCOPE("block");
        advance(MS(1));
        EXPECT_EQ(stagetimer_pop(outer), MS(1));
        later = stagetimer_push("later");
        advance(MS(2));
    }
    advance(MS(4));
    EXPECT_EQ(stagetimer_pop(later), MS(6));
    EXPECT_EQ(stage_of(timer, "block").total_ns, MS(1));
    EXPECT_EQ(stage_of(timer, "block").calls, 1);
}

TEST(a_blocks_end_ends_what_was_pushed_in_it) {
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_FORWARD(timer);
    const stagetimer_scope left = STAGETIMER_CALL("block", (advance(MS(1)), stagetimer_push("left")));
    advance(MS(4));
    EXPECT_EQ(stagetimer_pop(left), 0);
    EXPECT_EQ(stage_of(timer, "left").calls, 1);
    EXPECT_EQ(stage_of(timer, "left").total_ns, 0);
    EXPECT_EQ(stage_of(timer, "block").total_ns, MS(1));
}

TEST(pop_ends_every_kind_of_scope_that_is_open_inside_it) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *other = stagetimer_request(timer, "other");
    const stagetimer_scope forward = stagetimer_push_forward(timer);
    stagetimer_push("stage");
    stagetimer_push_step(7);
    stagetimer_push_op("op", NULL);
    advance(MS(1));
    stagetimer_push_use(&other, 1);
    stagetimer_push("lent");
    advance(MS(2));
    EXPECT_EQ(stagetimer_pop(forward), MS(3));
    EXPECT(!stagetimer_current());
    stagetimer *request = stagetimer_latest(timer);
    EXPECT_EQ(stage_of(request, "op").total_ns, MS(3));
    EXPECT_EQ(stagetimer_steps(request, NULL, 0), 1);
    EXPECT_EQ(stage_of(other, "lent").total_ns, MS(2));
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), 1);
    stagetimer_destroy(request);
    stagetimer_destroy(other);
}

TEST(a_forward_that_is_never_popped_is_cancelled_with_the_scope_around_it) {
    stagetimer *outer = fake_clock_timer();
    stagetimer *inner = fake_clock_timer();
    const stagetimer_scope forward = stagetimer_push_forward(outer);
    stagetimer_push_forward(inner);
    stagetimer_pop(forward);
    EXPECT_EQ(stagetimer_requests(outer, STAGETIMER_SUCCEEDED), 1);
    EXPECT_EQ(stagetimer_requests(inner, STAGETIMER_CANCELLED), 1);
}

TEST(a_repeated_or_stale_or_made_up_pop_ends_no_other_scope) {
    stagetimer *timer = fake_clock_timer();
    const stagetimer_scope old_forward = stagetimer_push_forward(timer);
    const stagetimer_scope old_stage = stagetimer_push("a");
    stagetimer_pop(old_stage);
    stagetimer_pop(old_forward);
    for (int round = 0; round < 3000; round++) { /* each takes the very same place on the stack */
        const stagetimer_scope forward = stagetimer_push_forward(timer);
        const stagetimer_scope scope = stagetimer_push("a");
        advance(MS(1));
        const stagetimer_scope wrong[] = {0, old_forward, old_stage, scope + 1, UINT64_MAX, 1};
        for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
            EXPECT_EQ(stagetimer_pop(wrong[i]), 0);
        }
        advance(MS(1));
        EXPECT_EQ(stagetimer_pop(scope), MS(2));
        EXPECT_EQ(stagetimer_pop(scope), 0);
        advance(MS(1));
        EXPECT_EQ(stagetimer_pop(forward), MS(3));
    }
    EXPECT_EQ(warnings(), 0);
}

TEST(a_pop_before_any_other_call_does_nothing) {
    EXPECT_EQ(stagetimer_pop(0), 0);
    EXPECT_EQ(stagetimer_pop(12345), 0);
    EXPECT_EQ(stagetimer_tree(stagetimer_default(), NULL, 0), 0);
}

static void push_and_exit(void *scope) {
    *(stagetimer_scope *)scope = stagetimer_push("a");
}

static void pop_in_a_scope_of_its_own(void *scope) {
    const stagetimer_scope own = stagetimer_push("own");
    pop_here(scope);
    advance(MS(1));
    EXPECT_EQ(stagetimer_pop(own), MS(1));
}

TEST(the_handle_of_a_thread_that_has_exited_is_stale_for_the_next_thread) {
    const stagetimer_desc desc = fake_desc();
    stagetimer_scope scope = 0;
    stagetimer_configure(stagetimer_default(), &desc);
    on_thread(push_and_exit, &scope);
    EXPECT(scope != 0);
    on_thread(pop_in_a_scope_of_its_own, &scope);
    EXPECT_EQ(warnings(), 1);
    EXPECT_HAS(logged(), "was never popped");
}

TEST(a_scope_popped_on_another_thread_is_given_up_with_one_warning) {
    stagetimer *timer = fake_clock_timer();
    const stagetimer_scope forward = stagetimer_push_forward(timer);
    const stagetimer_scope outer = stagetimer_push("outer");
    for (int i = 0; i < 2; i++) {
        stagetimer_scope moved = stagetimer_push("moved");
        advance(MS(1));
        on_thread(pop_in_a_scope_of_its_own, &moved);
        EXPECT_EQ(pushed_stage("next", MS(4)), MS(4));
        EXPECT_EQ(stagetimer_pop(moved), 0);
    }
    EXPECT_EQ(stagetimer_pop(outer), MS(12));
    EXPECT_EQ(stagetimer_pop(forward), MS(12));
    EXPECT_EQ(stage_of(timer, "moved").calls, 0);
    EXPECT_EQ(warnings(), 1);
    EXPECT_HAS(logged(), "ended on another thread");
    EXPECT_HAS(printed(stagetimer_print, timer), "\n│  └─ next ");
    EXPECT_HAS(printed(stagetimer_print, timer), "time is missing");
}

TEST(a_foreign_pop_leaves_the_scopes_inside_it_running) {
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_FORWARD(timer);
    stagetimer_scope moved = stagetimer_push("moved");
    const stagetimer_scope inner = stagetimer_push("inner");
    advance(MS(1));
    on_thread(pop_here, &moved);
    advance(MS(2));
    EXPECT_EQ(stagetimer_pop(inner), MS(3));
    EXPECT_EQ(stagetimer_pop(moved), 0);
    EXPECT_EQ(stage_of(timer, "moved").calls, 0);
}

TEST(a_count_after_a_foreign_pop_goes_to_the_scope_that_is_still_open) {
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_FORWARD(timer);
    stagetimer_scope moved = stagetimer_push("moved");
    stagetimer_count("tokens", 1);
    on_thread(pop_here, &moved);
    stagetimer_count("tokens", 2);
    EXPECT_EQ(stagetimer_value(timer, "moved", "tokens"), 1);
    EXPECT_EQ(stagetimer_value(timer, "forward", "tokens"), 3);
}

TEST(after_its_forward_is_popped_elsewhere_a_thread_starts_new_requests) {
    stagetimer *timer = fake_clock_timer();
    stagetimer_scope forward = stagetimer_push_forward(timer);
    pushed_stage("lost", MS(1));
    on_thread(pop_here, &forward);
    run_pushed_steps(timer, 2);
    EXPECT_EQ(stage_of(timer, "lost").calls, 0);
    EXPECT_HAS(printed(stagetimer_print, timer), "request 2 (host only)");
    EXPECT_HAS(formatted(stagetimer_format_prometheus, timer), "open_requests{pipeline=\"Pipeline\"} 0");
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), 1);
    EXPECT_EQ(warnings(), 1);
}

TEST(push_use_charges_one_request_or_each_of_a_batch) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *requests[] = {stagetimer_request(timer, "a"), stagetimer_request(timer, "b")};
    for (size_t count = 0; count <= 2; count++) {
        const stagetimer_scope use = stagetimer_push_use(requests, count);
        pushed_stage("work", MS(1));
        EXPECT_EQ(stagetimer_pop(use), 0);
    }
    EXPECT_EQ(stagetimer_pop(stagetimer_push_use(NULL, 3)), 0);
    EXPECT_EQ(stage_of(requests[0], "work").total_ns, MS(2));
    EXPECT_EQ(stage_of(requests[1], "work").total_ns, MS(1));
    EXPECT_EQ(stage_of(requests[1], "work").batch_size, 2);
    EXPECT_EQ(stagetimer_stages(stagetimer_unattributed(), NULL, 0), 0);
    stagetimer_destroy(requests[0]);
    stagetimer_destroy(requests[1]);
}

TEST(what_is_not_timed_has_the_handle_0) {
    stagetimer_desc desc = fake_desc();
    desc.targets = "kept";
    stagetimer *timer = stagetimer_create(&desc);
    STAGETIMER_FORWARD(timer);
    EXPECT_EQ(stagetimer_push("left out"), 0);
    const stagetimer_scope kept = stagetimer_push("kept");
    const stagetimer_scope off = stagetimer_push_forward(NULL);
    EXPECT_EQ(stagetimer_push("kept") | stagetimer_push_op("op", NULL) | stagetimer_push_step(0), 0);
    advance(MS(1));
    EXPECT_EQ(stagetimer_pop(off), 0);
    EXPECT_EQ(stagetimer_pop(kept), MS(1));
}

TEST(pushed_names_are_copied_and_repaired) {
    stagetimer *timer = fake_clock_timer();
    char name[2000] = "first";
    STAGETIMER_FORWARD(timer);
    const stagetimer_scope first = stagetimer_push(name);
    strcpy(name, "second");
    pushed_stage(name, MS(1));
    stagetimer_pop(first);
    memset(name, 'x', sizeof name - 1);
    const char *const bad[] = {NULL, "", "a\xff", name, name};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        EXPECT_EQ(pushed_stage(bad[i], MS(1)), MS(1));
    }
    stagetimer_stage stages[6];
    EXPECT_EQ(stagetimer_stages(timer, stages, 6), 5);
    EXPECT_STR(stages[0].name, "first");
    EXPECT_STR(stages[1].name, "second");
    EXPECT_EQ(stage_of(timer, "(unnamed)").calls, 2);
    EXPECT_STR(stages[3].name, "a\xef\xbf\xbd");
    EXPECT_BETWEEN(strlen(stages[4].name), 200, 255);
    EXPECT_EQ(stages[4].calls, 2);
    EXPECT_EQ(warnings(), 1);
}

TEST(pushes_that_are_never_popped_stop_at_the_depth_limit) {
    stagetimer *timer = fake_clock_timer();
    const stagetimer_scope forward = stagetimer_push_forward(timer);
    int timed = 0;
    for (int i = 0; i < 5000; i++) {
        timed += stagetimer_push("leak") != 0;
        advance(US(1));
    }
    EXPECT_BETWEEN(timed, 255, 257);
    EXPECT_EQ(stagetimer_pop(forward), MS(5));
    EXPECT_EQ(stage_of(timer, "leak").total_ns, MS(5));
    EXPECT_HAS(logged(), "256 deep");
    run_pushed_steps(timer, 1);
    EXPECT_HAS(logged(), "\"leak\" was never popped");
    EXPECT_EQ(warnings(), 2);
}

TEST(shapes_are_wanted_only_while_a_profile_records_them) {
    stagetimer *timer = fake_clock_timer();
    EXPECT(!stagetimer_wants_shapes());
    STAGETIMER_FORWARD(timer);
    EXPECT(!stagetimer_wants_shapes());
    start_profile(timer, (stagetimer_profile_desc){0});
    EXPECT(stagetimer_wants_shapes());
    stagetimer_profile_discard(timer);
    EXPECT(!stagetimer_wants_shapes());
    start_profile(timer, (stagetimer_profile_desc){.omit_shapes = true});
    EXPECT(!stagetimer_wants_shapes());
    stagetimer_profile_discard(timer);
    start_profile(timer, (stagetimer_profile_desc){.steps = 1});
    for (int i = 0; i < 3; i++) {
        STAGETIMER_STEP(i);
        EXPECT_EQ(stagetimer_wants_shapes(), i == 1);
    }
}

static void pop_from_the_log(void *scope, stagetimer_level level, const char *line) {
    capture_log(NULL, level, line);
    pop_here(scope);
    EXPECT_EQ(stagetimer_push("in a hook"), 0);
}

TEST(a_hook_can_neither_push_nor_pop) {
    stagetimer *timer = fake_clock_timer();
    stagetimer_scope outer = 0;
    stagetimer_set_log(timer, pop_from_the_log, &outer);
    STAGETIMER_FORWARD(timer);
    outer = stagetimer_push("outer");
    pushed_stage(NULL, MS(1)); /* logs a warning */
    EXPECT_EQ(warnings(), 1);
    EXPECT_EQ(stagetimer_pop(outer), MS(1));
}
