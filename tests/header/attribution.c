/* Which request a scope is charged to, and which is read. */
#include "support.h"

static void work(void *name) {
    stage(name, MS(4));
}

static void expect_json(void *pair) {
    void *const *timer_and_text = pair;
    EXPECT_STR(formatted(stagetimer_format_json, timer_and_text[0]), timer_and_text[1]);
}

static void request_of_10_ms(void *timer) {
    {
        STAGETIMER_FORWARD(timer);
        stage("short", MS(10));
    }
    EXPECT_STR(formatted(stagetimer_format_json, timer),
               "{\"Pipeline.forward\":0.010000,\"Pipeline.short\":0.010000}");
}

TEST(overlapping_forwards_each_read_their_own) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("long");
        advance(MS(20));
        on_thread(request_of_10_ms, timer);
    }
    EXPECT_STR(formatted(stagetimer_format_json, timer),
               "{\"Pipeline.forward\":0.030000,\"Pipeline.long\":0.030000}");
}

TEST(forward_starts_from_an_empty_accumulator) {
    stagetimer *timer = fake_clock_timer();
    run_steps(timer, 2);
    request_of_10_ms(timer);
    EXPECT_EQ(stagetimer_steps(timer, NULL, 0), 0);
}

TEST(a_nested_forward_joins_and_resets_nothing) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *other = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        stage("before", MS(1));
        STAGETIMER_FORWARD(other);
        stage("theirs", MS(2));
        STAGETIMER_FORWARD(timer);
        stage("inside", MS(4));
    }
    EXPECT_STR(formatted(stagetimer_format_json, timer),
               "{\"Pipeline.forward\":0.007000,\"Pipeline.before\":0.001000,\"Pipeline.inside\":0.004000}");
    EXPECT_STR(formatted(stagetimer_format_json, other),
               "{\"Pipeline.forward\":0.006000,\"Pipeline.theirs\":0.002000}");
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), 1);
}

TEST(a_worker_of_a_one_at_a_time_program_needs_no_binding) {
    stagetimer *outer = fake_clock_timer();
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_FORWARD(outer);
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("parallel");
        on_thread(work, "worker");
    }
    EXPECT_EQ(stage_of(timer, "worker").total_ns, MS(4));
    EXPECT_EQ(stage_of(timer, "worker").flags, STAGETIMER_OTHER_THREAD);
    EXPECT_EQ(stage_of(timer, "parallel").self_ns, MS(4));
    EXPECT_EQ(stagetimer_stages(outer, NULL, 0), 1);
    EXPECT_EQ(stage_of(outer, "Pipeline").flags, STAGETIMER_IS_OP);
    EXPECT_EQ(warnings(), 0);
}

/* Lets the test's own thread be the worker, while another holds a forward open. */
static int holder_phase;

static void reach(int phase) {
    __atomic_store_n(&holder_phase, phase, __ATOMIC_SEQ_CST);
}

static void await(int phase) {
    while (__atomic_load_n(&holder_phase, __ATOMIC_SEQ_CST) != phase) {
        sched_yield();
    }
}

static void *hold_forward(void *timer) {
    STAGETIMER_FORWARD(timer);
    reach(1);
    await(2);
    return NULL;
}

static void work_beside_a_forward(stagetimer *timer) {
    pthread_t holder;
    reach(0);
    pthread_create(&holder, NULL, hold_forward, timer);
    await(1);
    work("worker");
    work("worker");
    reach(2);
    pthread_join(holder, NULL);
}

TEST(a_pool_thread_follows_each_request_even_inside_a_scope_of_its_own) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_SCOPE("pool");
        for (int i = 0; i < 3; i++) {
            work_beside_a_forward(timer);
            EXPECT_EQ(stage_of(timer, "worker").total_ns, MS(8));
            work("between");
        }
    }
    EXPECT_EQ(stage_of(stagetimer_unattributed(), "between").calls, 3);
    EXPECT_EQ(stage_of(stagetimer_unattributed(), "pool").calls, 1);
    EXPECT_EQ(stage_of(stagetimer_unattributed(), "worker").calls, 0);
}

TEST(a_thread_that_has_started_a_request_is_never_taken_for_a_worker) {
    stagetimer *timer = fake_clock_timer();
    request_of_10_ms(timer);
    work_beside_a_forward(timer);
    stagetimer *latest = stagetimer_latest(timer);
    EXPECT_EQ(stagetimer_stages(latest, NULL, 0), 1);
    EXPECT_EQ(stage_of(stagetimer_unattributed(), "worker").calls, 2);
    EXPECT_EQ(occurrences(logged(), "STAGETIMER_USE"), 1);
    stagetimer_destroy(latest);
}

TEST(once_requests_have_overlapped_workers_must_be_bound) {
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_FORWARD(timer);
    on_thread(request_of_10_ms, timer);
    on_thread(work, "worker");
    EXPECT_EQ(stage_of(timer, "worker").calls, 0);
    EXPECT_HAS(logged(), "STAGETIMER_USE");
    EXPECT_HAS(printed(stagetimer_print, timer), "outside any request");
}

TEST(with_two_pipelines_running_a_worker_belongs_to_neither) {
    stagetimer *timer = fake_clock_timer();
    pthread_t holder;
    pthread_create(&holder, NULL, hold_forward, NULL);
    await(1);
    STAGETIMER_FORWARD(timer);
    on_thread(work, "worker");
    reach(2);
    pthread_join(holder, NULL);
    EXPECT_EQ(stage_of(timer, "worker").calls, 0);
    EXPECT_EQ(stage_of(stagetimer_unattributed(), "worker").calls, 1);
}

TEST(workers_of_a_forward_that_is_off_are_off) {
    work_beside_a_forward(NULL);
    EXPECT_EQ(stagetimer_stages(stagetimer_unattributed(), NULL, 0), 0);
}

static void bound_work(void *handle) {
    STAGETIMER_USE(handle);
    work("bound");
    {
        STAGETIMER_USE(NULL);
        work("hidden");
    }
    EXPECT(stagetimer_current() != NULL);
}

TEST(use_binds_a_worker_to_a_request_or_to_a_pipelines_open_one) {
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_FORWARD(timer);
    on_thread(bound_work, timer);
    on_thread(request_of_10_ms, timer);
    on_thread(bound_work, stagetimer_current());
    bound_work(timer);
    EXPECT_EQ(stage_of(timer, "bound").total_ns, MS(12));
    EXPECT_EQ(stage_of(timer, "hidden").calls + stagetimer_stages(stagetimer_unattributed(), NULL, 0), 0);
}

TEST(a_thread_with_no_request_reads_the_open_forward_and_then_the_last_finished) {
    stagetimer *timer = fake_clock_timer();
    on_thread(expect_json, (void *[]){timer, "{}"});
    {
        STAGETIMER_FORWARD(timer);
        stage("a", MS(1));
        STAGETIMER_SCOPE("open");
        on_thread(expect_json, (void *[]){timer, "{\"Pipeline.a\":0.001000}"});
    }
    on_thread(
        expect_json,
        (void *[]){timer,
                   "{\"Pipeline.forward\":0.001000,\"Pipeline.a\":0.001000,\"Pipeline.open\":0.000000}"});
}

TEST(the_default_timer_reads_as_unattributed_until_its_first_request) {
    const stagetimer_desc desc = fake_desc();
    stagetimer *timer = stagetimer_default();
    stagetimer_configure(timer, &desc);
    stage("b", MS(9));
    stagetimer_reset(timer);
    stage("load", MS(5));
    stage("b", MS(1));
    EXPECT_STR(formatted(stagetimer_format_json, timer),
               "{\"Pipeline.load\":0.005000,\"Pipeline.b\":0.001000}");
    request_of_10_ms(timer);
    stage("late", MS(1));
    stagetimer_destroy(timer);
    EXPECT_EQ(stagetimer_stages(timer, NULL, 0), 2);
    EXPECT_EQ(stagetimer_stages(stagetimer_unattributed(), NULL, 0), 3);
    EXPECT_EQ(warnings(), 0);
}

TEST(reset_forgets_ended_requests_but_not_open_or_retained_ones) {
    stagetimer *timer = fake_clock_timer();
    request_of_10_ms(timer);
    stagetimer *kept = stagetimer_latest(timer);
    stagetimer_reset(timer);
    EXPECT(!stagetimer_latest(timer) && !stagetimer_stages(timer, NULL, 0));
    STAGETIMER_FORWARD(timer);
    stage("a", MS(1));
    stagetimer_reset(timer);
    EXPECT_EQ(stage_of(timer, "a").calls, 1);
    EXPECT_EQ(stage_of(kept, "short").total_ns, MS(10));
    stagetimer_destroy(kept);
}

TEST(a_retained_request_outlives_its_block_and_the_next_request) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *kept = NULL;
    {
        STAGETIMER_FORWARD(timer);
        stagetimer_destroy(stagetimer_retain(stagetimer_current()));
        kept = stagetimer_retain(stagetimer_current());
        stage("first", MS(1));
    }
    request_of_10_ms(timer);
    stagetimer_destroy(timer);
    EXPECT_EQ(stage_of(kept, "forward").total_ns, MS(1));
    stagetimer_destroy(kept);
}

static void run_tile(void *unused) {
    (void)unused;
    stage("tile", MS(2));
}

static void run_tile_while_muted(void *unused) {
    STAGETIMER_USE(NULL);
    on_thread(run_tile, unused);
}

TEST(a_muted_thread_does_not_keep_workers_from_the_one_forward) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        on_thread(run_tile_while_muted, NULL);
    }
    EXPECT_EQ(stage_of(timer, "tile").total_ns, MS(2));
    EXPECT_EQ(warnings(), 0);
}

static void attend(void *unused) {
    (void)unused;
    stage("attention", MS(10));
}

static void use_with_a_worker(void *request) {
    STAGETIMER_USE(request);
    on_thread(attend, NULL);
}

static void batch_with_a_worker(void *request) {
    stagetimer *members[] = {request};
    STAGETIMER_USE_BATCH(members, 1);
    on_thread(attend, NULL);
}

TEST(an_unbound_thread_is_not_charged_to_a_forward_while_another_thread_serves_another_request) {
    stagetimer *tts = fake_clock_timer();
    stagetimer *llm = fake_clock_timer();
    stagetimer *chat = stagetimer_request(llm, NULL);
    {
        STAGETIMER_FORWARD(tts);
        on_thread(use_with_a_worker, chat);
        on_thread(batch_with_a_worker, chat);
        EXPECT_EQ(stage_of(tts, "attention").calls, 0);
        on_thread(attend, NULL);
        on_thread(use_with_a_worker, stagetimer_current());
    }
    EXPECT_EQ(stage_of(tts, "attention").calls, 2);
    EXPECT_EQ(stage_of(chat, "attention").calls, 0);
    EXPECT_EQ(stage_of(stagetimer_unattributed(), "attention").calls, 2);
    EXPECT_HAS(logged(), "bind the thread with STAGETIMER_USE");
    stagetimer_destroy(chat);
    stagetimer_destroy(llm);
    stagetimer_destroy(tts);
}

TEST(an_unbound_thread_is_not_charged_to_a_forward_whose_own_thread_has_turned_to_another_request) {
    stagetimer *tts = fake_clock_timer();
    stagetimer *llm = fake_clock_timer();
    stagetimer *chat = stagetimer_request(llm, NULL);
    {
        STAGETIMER_FORWARD(tts);
        use_with_a_worker(chat);
    }
    EXPECT_EQ(stage_of(tts, "attention").calls, 0);
    stagetimer_destroy(chat);
    stagetimer_destroy(llm);
    stagetimer_destroy(tts);
}

TEST(a_worker_of_nested_pipelines_on_one_thread_is_charged_to_the_inner_one) {
    stagetimer *outer = fake_clock_timer();
    stagetimer *inner = fake_clock_timer();
    {
        STAGETIMER_FORWARD(outer);
        {
            STAGETIMER_FORWARD(inner);
            on_thread(attend, NULL);
        }
        on_thread(attend, NULL);
        on_thread(attend, NULL);
    }
    EXPECT_EQ(stage_of(inner, "attention").calls, 1);
    EXPECT_EQ(stage_of(outer, "attention").calls, 2);
    EXPECT_EQ(warnings(), 0);
    stagetimer_destroy(inner);
    stagetimer_destroy(outer);
}

static void pop(void *scope) {
    stagetimer_pop(*(stagetimer_scope *)scope);
}

TEST(requests_after_a_forward_that_ended_on_another_thread_do_not_join_it) {
    stagetimer *timer = fake_clock_timer();
    stagetimer_scope forward = stagetimer_push_forward(timer);
    on_thread(pop, &forward);
    for (int i = 0; i < 5; i++) {
        STAGETIMER_FORWARD(timer);
        stage("decode", MS(10));
    }
    EXPECT_EQ(stage_of(timer, "forward").total_ns, MS(10));
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), 5);
    EXPECT_HAS(formatted(stagetimer_format_prometheus, timer), "open_requests{pipeline=\"Pipeline\"} 0\n");
    EXPECT_EQ(occurrences(logged(), "ended on another thread"), 1);
    stagetimer_destroy(timer);
}

TEST(a_joined_forward_never_passes_for_the_requests_total) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        stage("queue", MS(90));
        {
            STAGETIMER_FORWARD(timer);
            stage("encode", MS(10));
        }
        const int64_t ms = (int64_t)(stagetimer_seconds(timer, "forward") * 1e3 + 0.5);
        EXPECT(ms == 0 || ms == 100);
        EXPECT_LACKS(formatted(stagetimer_format_json, timer), "forward\":0.01");
        EXPECT_LACKS(formatted(stagetimer_format_perf_dump, timer), "total_duration_ms\":10.0");
    }
    EXPECT_EQ(stagetimer_seconds(timer, "forward") * 1e3 + 0.5, 100);
    stagetimer_destroy(timer);
}
