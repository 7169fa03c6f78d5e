/* Tasks: scopes that follow an event loop's handler rather than its thread. */
#include "listings.h"

/* A request whose handler is suspended inside one stage. */
typedef struct {
    stagetimer_task *task;
    stagetimer *request;
    stagetimer_scope forward, stage;
} handler;

static handler begin_handler(stagetimer *timer, const char *stage_name) {
    handler begun = {stagetimer_task_create(), NULL, 0, 0};
    stagetimer_task *before = stagetimer_task_switch(begun.task);
    begun.forward = stagetimer_push_forward(timer);
    begun.request = stagetimer_retain(stagetimer_current());
    begun.stage = stagetimer_push(stage_name);
    stagetimer_task_switch(before);
    return begun;
}

static void end_handler(void *pointer) {
    const handler *ending = pointer;
    stagetimer_task *before = stagetimer_task_switch(ending->task);
    stagetimer_pop(ending->stage);
    stagetimer_pop(ending->forward);
    stagetimer_task_switch(before);
    stagetimer_task_destroy(ending->task);
}

static void stage_on(stagetimer_task *task, const char *name, uint64_t ns) {
    stagetimer_task *before = stagetimer_task_switch(task);
    stage(name, ns);
    stagetimer_task_switch(before);
}

TEST(handlers_that_take_turns_on_one_thread_each_keep_their_own_scopes_and_counts) {
    stagetimer *timer = fake_clock_timer();
    handler first = begin_handler(timer, "prefill");
    advance(MS(1));
    handler second = begin_handler(timer, "decode");
    stage_on(first.task, "attention", MS(2));
    stage_on(second.task, "sample", MS(4));
    stagetimer_task_switch(second.task);
    stagetimer_count("tokens", 3);
    stagetimer_task_switch(NULL);
    end_handler(&first);
    advance(MS(8));
    end_handler(&second);
    EXPECT_STR(tree_of(first.request), "forward 1x 7/0\n prefill 1x 7/5\n  attention 1x 2/2\n");
    EXPECT_STR(tree_of(second.request), "forward 1x 14/0\n decode 1x 14/10\n  sample 1x 4/4\n");
    EXPECT_EQ(stagetimer_value(first.request, "forward", "tokens"), 0);
    EXPECT_EQ(stagetimer_value(second.request, "decode", "tokens"), 3);
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), 2);
    EXPECT_STR(logged(), "");
}

TEST(a_switch_returns_the_task_before_and_null_for_the_threads_own) {
    stagetimer_task *first = stagetimer_task_create();
    stagetimer_task *second = stagetimer_task_create();
    EXPECT(stagetimer_task_switch(NULL) == NULL);
    EXPECT(stagetimer_task_switch(first) == NULL);
    EXPECT(stagetimer_task_switch(first) == first);
    EXPECT(stagetimer_task_switch(second) == first);
    EXPECT(stagetimer_task_switch(NULL) == second);
    stagetimer_task_destroy(NULL);
}

TEST(a_task_may_end_on_another_thread_than_it_began_on) {
    stagetimer *timer = fake_clock_timer();
    handler moved = begin_handler(timer, "decode");
    advance(MS(5));
    on_thread(end_handler, &moved);
    EXPECT_STR(tree_of(moved.request), "forward 1x 5/0\n decode 1x 5/5\n");
    EXPECT_STR(tree_of(stagetimer_totals(timer)), "forward 1x 5/0\n decode 1x 5/5\n");
    EXPECT_STR(logged(), "");
}

static handler left_behind;

static void begin_and_exit_inside(void *timer) {
    left_behind = begin_handler(timer, "decode");
    stagetimer_task_switch(left_behind.task);
}

TEST(a_task_outlives_a_thread_that_exits_while_running_it) {
    stagetimer *timer = fake_clock_timer();
    on_thread(begin_and_exit_inside, timer);
    advance(MS(5));
    end_handler(&left_behind);
    EXPECT_STR(tree_of(left_behind.request), "forward 1x 5/0\n decode 1x 5/5\n");
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), 1);
    EXPECT_STR(logged(), "");
}

static void stage_on_new_task(void *unused) {
    (void)unused;
    stagetimer_task *task = stagetimer_task_create();
    stagetimer_task_switch(task);
    EXPECT(stagetimer_current() == NULL);
    stage("stray", MS(1));
    stagetimer_task_destroy(task);
}

TEST(a_new_task_is_not_guessed_into_the_only_open_forward) {
    stagetimer *timer = fake_clock_timer();
    const stagetimer_desc desc = fake_desc();
    stagetimer_configure(stagetimer_default(), &desc);
    {
        STAGETIMER_FORWARD(timer);
        stage_on_new_task(NULL);
        on_thread(stage_on_new_task, NULL);
        stage("own", MS(2));
    }
    EXPECT_STR(tree_of(timer), "forward 1x 4/2\n own 1x 2/2\n");
    EXPECT_EQ(stage_of(stagetimer_unattributed(), "stray").total_ns, MS(2));
}

static void help(void *unused) {
    (void)unused;
    stage("helper", MS(1));
}

TEST(a_thread_with_no_request_is_not_guessed_into_a_forward_while_a_task_has_another) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *other = fake_clock_timer();
    handler suspended = begin_handler(other, "decode");
    STAGETIMER_FORWARD(timer);
    on_thread(help, NULL);
    EXPECT_EQ(stage_of(timer, "helper").calls, 0);
    end_handler(&suspended);
    on_thread(help, NULL);
    EXPECT_EQ(stage_of(timer, "helper").calls, 1);
    EXPECT_EQ(stage_of(suspended.request, "helper").calls, 0);
}

TEST(a_task_that_reads_the_pipeline_gets_its_own_request_and_no_other) {
    stagetimer *timer = fake_clock_timer();
    stagetimer_task *tasks[] = {stagetimer_task_create(), stagetimer_task_create(), stagetimer_task_create()};
    for (int i = 0; i < 2; i++) {
        stagetimer_task_switch(tasks[i]);
        STAGETIMER_FORWARD(timer);
        stage("decode", MS(1 + i));
    }
    stagetimer_task_switch(tasks[0]);
    EXPECT_EQ(stage_of(timer, "decode").total_ns, MS(1));
    stagetimer_task_switch(tasks[2]);
    EXPECT_STR(tree_of(timer), "");
    stagetimer_task_destroy(tasks[0]);
    stagetimer_task_switch(stagetimer_task_create());
    EXPECT_STR(tree_of(timer), "");
}

TEST(destroying_a_task_ends_its_scopes_and_cancels_the_request_of_its_forward) {
    stagetimer *timer = fake_clock_timer();
    const handler dropped = begin_handler(timer, "decode");
    advance(MS(3));
    stagetimer_task_destroy(dropped.task);
    advance(MS(100));
    EXPECT_STR(tree_of(dropped.request), "forward 1x 3/0\n decode 1x 3/3\n");
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_CANCELLED), 1);
    EXPECT_STR(samples_of(timer, "open_requests"), "{} 0\n");
    EXPECT_STR(logged(), "");
}

TEST(the_handles_of_a_destroyed_task_end_nothing_of_the_next_task) {
    stagetimer *timer = fake_clock_timer();
    const handler dropped = begin_handler(timer, "old");
    stagetimer_task_destroy(dropped.task);
    handler next = begin_handler(timer, "new");
    stagetimer_task_switch(next.task);
    EXPECT_EQ(stagetimer_pop(dropped.stage), 0);
    EXPECT_EQ(stagetimer_pop(dropped.forward), 0);
    stagetimer_task_switch(NULL);
    advance(MS(2));
    end_handler(&next);
    EXPECT_STR(tree_of(next.request), "forward 1x 2/0\n new 1x 2/2\n");
    EXPECT_STR(logged(), "");
}

TEST(a_scope_that_is_popped_without_switching_to_its_task_is_given_up_with_a_warning) {
    stagetimer *timer = fake_clock_timer();
    handler suspended = begin_handler(timer, "decode");
    advance(MS(1));
    EXPECT_EQ(stagetimer_pop(suspended.stage), 0);
    advance(MS(100));
    suspended.stage = 0;
    end_handler(&suspended);
    EXPECT_STR(tree_of(suspended.request), "forward 1x 101/101\n");
    EXPECT_HAS(logged(), "a scope ended on another thread or task than it began on");
    EXPECT_EQ(sum_of_samples(timer, "dropped_total", "incomplete"), 1);
}

TEST(handlers_with_no_tasks_that_end_out_of_order_get_a_warning_and_no_place_in_the_summary) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *requests[] = {stagetimer_request(timer, "a"), stagetimer_request(timer, "b")};
    const stagetimer_scope first = stagetimer_push_use(&requests[0], 1);
    stagetimer_push_use(&requests[1], 1);
    const stagetimer_scope decode = stagetimer_push("decode");
    advance(MS(10));
    stagetimer_pop(first);
    advance(MS(90));
    stagetimer_pop(decode);
    stagetimer_finish(requests[1], STAGETIMER_SUCCEEDED);
    EXPECT_HAS(logged(), "give each coroutine a task");
    EXPECT_STR(samples_of(timer, "stage_duration_seconds_count"), "");
}

static void intrude(void *task) {
    EXPECT(stagetimer_task_switch(task) == NULL);
    EXPECT_EQ(stagetimer_push("intruder"), 0);
    EXPECT_EQ(stagetimer_push_forward(stagetimer_default()), 0);
    stagetimer_task_switch(NULL);
    EXPECT(stagetimer_push_forward(stagetimer_default()) != 0);
}

TEST(switching_to_a_task_that_another_thread_runs_warns_times_nothing_and_harms_nobody) {
    stagetimer *timer = fake_clock_timer();
    stagetimer_set_log(stagetimer_default(), capture_log, NULL);
    handler running = begin_handler(timer, "decode");
    stagetimer_task_switch(running.task);
    on_thread(intrude, running.task);
    stage("sample", MS(2));
    stagetimer_task_switch(NULL);
    end_handler(&running);
    EXPECT_STR(tree_of(running.request), "forward 1x 2/0\n decode 1x 2/0\n  sample 1x 2/2\n");
    EXPECT_EQ(warnings(), 1);
    EXPECT_HAS(logged(), "another thread is running that task");
}

static void destroy_task(void *task) {
    stagetimer_task_destroy(task);
}

TEST(a_task_that_is_destroyed_while_another_thread_runs_it_ends_at_that_threads_next_switch) {
    stagetimer *timer = fake_clock_timer();
    stagetimer_set_log(stagetimer_default(), capture_log, NULL);
    const handler running = begin_handler(timer, "decode");
    stagetimer_task_switch(running.task);
    on_thread(destroy_task, running.task);
    stage("sample", MS(2));
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_CANCELLED), 0);
    stagetimer_task_switch(NULL);
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_CANCELLED), 1);
    EXPECT_STR(tree_of(running.request), "forward 1x 2/0\n decode 1x 2/0\n  sample 1x 2/2\n");
    handler next = begin_handler(timer, "decode");
    end_handler(&next);
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), 1);
    EXPECT_EQ(warnings(), 1);
}

static int switch_in_hook(void *task) {
    stagetimer_task_switch(task);
    return 0;
}

TEST(a_switch_inside_a_hook_does_nothing) {
    stagetimer *timer = fake_clock_timer();
    stagetimer_set_device(timer,
                          (stagetimer_device){.user = stagetimer_task_create(), .sync = switch_in_hook});
    for (int i = 0; i < 2; i++) {
        STAGETIMER_FORWARD(timer);
        stage("decode", MS(1));
    }
    EXPECT(stagetimer_task_switch(NULL) == NULL);
    EXPECT_STR(tree_of(timer), "forward 1x 1/0\n decode 1x 1/1\n");
}

TEST(tasks_inside_a_stage_work_under_it_and_take_nothing_off_its_self_time) {
    stagetimer *timer = fake_clock_timer();
    handler parent = begin_handler(timer, "gather");
    stagetimer_task_switch(parent.task);
    const stagetimer_scope deeper = stagetimer_push("deeper");
    advance(MS(1));
    stagetimer_task *children[2];
    stagetimer_scope fetches[2];
    for (int i = 0; i < 2; i++) {
        children[i] = stagetimer_task_create_inside(parent.stage);
        stagetimer_task_switch(children[i]);
        EXPECT(stagetimer_current() == parent.request);
        fetches[i] = stagetimer_push("fetch");
        stagetimer_count("bytes", 5);
    }
    advance(MS(4));
    for (int i = 0; i < 2; i++) {
        stagetimer_task_switch(children[i]);
        stagetimer_pop(fetches[i]);
        stagetimer_task_destroy(children[i]);
    }
    stagetimer_task_switch(parent.task);
    stagetimer_pop(deeper);
    advance(MS(1));
    stagetimer_task_switch(NULL);
    end_handler(&parent);
    EXPECT_STR(tree_of(parent.request), "forward 1x 6/0\n gather 1x 6/1\n  deeper 1x 5/5\n  fetch 2x 8/8\n");
    EXPECT_EQ(stagetimer_value(parent.request, "gather", "bytes"), 10);
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), 1);
    EXPECT_STR(logged(), "");
}

static void work_inside(void *scope) {
    stagetimer_task *child = stagetimer_task_create_inside(*(const stagetimer_scope *)scope);
    stage_on(child, "fetch", MS(2));
    stagetimer_task_destroy(child);
}

TEST(another_thread_may_make_a_task_inside_a_forward_a_use_or_a_batch) {
    stagetimer *timer = fake_clock_timer();
    stagetimer_scope scope = stagetimer_push_forward(timer);
    on_thread(work_inside, &scope);
    stagetimer_pop(scope);
    EXPECT_STR(tree_of(timer), "forward 1x 2/2\n fetch 1x 2/2\n");
    EXPECT(stage_of(timer, "fetch").flags & STAGETIMER_OTHER_THREAD);
    stagetimer *requests[] = {stagetimer_request(timer, NULL), stagetimer_request(timer, NULL)};
    for (size_t count = 1; count <= 2; count++) {
        scope = stagetimer_push_use(requests, count);
        on_thread(work_inside, &scope);
        stagetimer_pop(scope);
    }
    EXPECT_EQ(stage_of(requests[0], "fetch").total_ns, MS(4));
    EXPECT_EQ(stage_of(requests[1], "fetch").total_ns, MS(2));
    EXPECT_EQ(stage_of(stagetimer_totals(timer), "fetch").total_ns, MS(6));
    EXPECT_STR(logged(), "");
}

TEST(a_task_inside_a_scope_keeps_its_place_after_that_scope_has_ended) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        const stagetimer_scope spawn = stagetimer_push("spawn");
        stagetimer_task *child = stagetimer_task_create_inside(spawn);
        advance(MS(1));
        stagetimer_pop(spawn);
        stage_on(child, "fetch", MS(2));
        stagetimer_task_destroy(child);
    }
    EXPECT_STR(tree_of(timer), "forward 1x 3/2\n spawn 1x 1/1\n  fetch 1x 2/2\n");
}

TEST(a_request_counts_a_child_tasks_open_stage_up_to_its_own_end_and_the_totals_all_of_it) {
    stagetimer *timer = fake_clock_timer();
    handler parent = begin_handler(timer, "spawn");
    stagetimer_task *child = stagetimer_task_create_inside(parent.stage);
    stagetimer_task_switch(child);
    const stagetimer_scope upload = stagetimer_push("upload");
    advance(MS(2));
    end_handler(&parent);
    advance(MS(5));
    stagetimer_pop(upload);
    stagetimer_task_destroy(child);
    EXPECT_STR(tree_of(parent.request), "forward 1x 2/0\n spawn 1x 2/2\n  upload 1x 2/2\n");
    EXPECT_EQ(stage_of(stagetimer_totals(timer), "upload").total_ns, MS(7));
}

TEST(a_forward_in_a_child_task_joins_its_parents_request) {
    stagetimer *timer = fake_clock_timer();
    handler parent = begin_handler(timer, "gather");
    stagetimer_task *child = stagetimer_task_create_inside(parent.stage);
    stagetimer_task_switch(child);
    {
        STAGETIMER_FORWARD(timer);
        stage("fetch", MS(2));
    }
    stagetimer_task_destroy(child);
    advance(MS(1));
    end_handler(&parent);
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), 1);
    EXPECT_EQ(stage_of(parent.request, "fetch").total_ns, MS(2));
    EXPECT_EQ(stage_of(parent.request, "forward").total_ns, MS(3));
    EXPECT_EQ(stage_of(stagetimer_totals(timer), "forward").calls, 1);
}

TEST(a_task_inside_a_scope_that_has_ended_or_was_never_timed_is_in_no_request) {
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_FORWARD(timer);
    const stagetimer_scope scopes[] = {stagetimer_push("over"), 0, 12345};
    stagetimer_pop(scopes[0]);
    for (int i = 0; i < 3; i++) {
        stagetimer_task *child = stagetimer_task_create_inside(scopes[i]);
        EXPECT(child != NULL);
        stagetimer_task_switch(child);
        EXPECT(stagetimer_current() == NULL);
        stagetimer_task_destroy(child);
    }
}

TEST(the_open_requests_show_each_tasks_stages_apart) {
    stagetimer *timer = fake_clock_timer();
    const handler parent = begin_handler(timer, "gather");
    advance(MS(1));
    stagetimer_task_switch(stagetimer_task_create_inside(parent.stage));
    stagetimer_push("fetch");
    stagetimer_task_switch(NULL);
    begin_handler(timer, "decode");
    advance(MS(2));
    EXPECT_STR(printed(stagetimer_print_open, timer), "Pipeline: 2 requests in flight\n"
                                                      "request 1: open for 3.00 ms\n"
                                                      "  task 1: gather for 3.00 ms\n"
                                                      "  task 2: fetch for 2.00 ms\n"
                                                      "request 2: open for 2.00 ms\n"
                                                      "  task 3: decode for 2.00 ms\n");
}

TEST(a_trace_has_overlapping_tasks_on_tracks_of_their_own_also_one_that_is_suspended_at_the_stop) {
    stagetimer *timer = fake_clock_timer();
    handler first = begin_handler(timer, "prefill");
    advance(MS(1));
    start_profile(timer, (stagetimer_profile_desc){0});
    advance(MS(2));
    handler second = begin_handler(timer, "decode");
    stage_on(second.task, "sample", MS(4));
    end_handler(&first);
    advance(MS(8));
    stagetimer_profile_stop(timer);
    end_handler(&second);
    EXPECT_STR(outline(TRACE, ""), "forward 0+6\nprefill 0+6\nforward 2+12\ndecode 2+12\nsample 2+4\n");
    EXPECT_EQ(occurrences(read_file(TRACE), "\"thread_name\""), 2);
}

TEST(a_thousand_tasks_that_come_two_at_a_time_make_two_tracks) {
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, (stagetimer_profile_desc){0});
    for (int i = 0; i < 500; i++) {
        handler pair[] = {begin_handler(timer, "decode"), begin_handler(timer, "decode")};
        for (int j = 0; j < 2; j++) {
            advance(MS(1));
            end_handler(&pair[j]);
            stagetimer_destroy(pair[j].request);
        }
    }
    stagetimer_profile_stop(timer);
    EXPECT_EQ(occurrences(outline(TRACE, ""), "decode"), 1000);
    EXPECT_EQ(occurrences(read_file(TRACE), "\"thread_name\""), 2);
}

TEST(a_task_right_inside_a_forward_runs_beside_the_requests_own_stages_and_reads_that_request) {
    stagetimer *timer = fake_clock_timer();
    const stagetimer_scope forward = stagetimer_push_forward(timer);
    stagetimer_task *child = stagetimer_task_create_inside(forward);
    stage("fetch", MS(1));
    stage_on(child, "fetch", MS(2));
    stagetimer_pop(forward);
    stagetimer_task_switch(child);
    EXPECT_STR(tree_of(timer), "forward 1x 3/2\n fetch 1x 1/1\n fetch 1x 2/2\n");
}

TEST(a_child_tasks_stage_does_not_take_the_share_of_a_span_that_it_overlaps) {
    stagetimer *request = stagetimer_request(fake_clock_timer(), NULL);
    stagetimer_task *child = NULL;
    {
        STAGETIMER_USE(request);
        const stagetimer_scope spawn = stagetimer_push("spawn");
        child = stagetimer_task_create_inside(spawn);
        stagetimer_pop(spawn);
    }
    stagetimer_span span = stagetimer_begin(request, "queue");
    stage_on(child, "fetch", MS(2));
    stagetimer_task_destroy(child);
    stagetimer_end(&span);
    stagetimer_finish(request, STAGETIMER_SUCCEEDED);
    EXPECT_EQ(stage_of(request, "forward").self_ns, 0);
}
