/* Three threads run random programs on two pipelines. They take turns at random moments, so a seed gives one
 * exact history, and every number can be checked against the ledger. */
#include "server.h"
#include <setjmp.h>

enum { THREADS = 3, ROUNDS = 200 };

static pthread_mutex_t baton = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t passed = PTHREAD_COND_INITIALIZER;
static int turn;
static bool is_done[THREADS];
static __thread int self;

static void run_block(place at);

static void pass_turn(void) {
    turn = (int)below(THREADS);
    for (int i = 0; i < THREADS && is_done[turn]; i++) {
        turn = (turn + 1) % THREADS;
    }
    pthread_cond_broadcast(&passed);
    while (turn != self && !is_done[self]) {
        pthread_cond_wait(&passed, &baton);
    }
}

/* Leaves a stage by longjmp. The caller ends the scope around the stage at once, and that ends the stage too.
 */
static void jump_out_of_a_stage(place at) {
    jmp_buf outside;
    if (!setjmp(outside)) {
        const int name = 3 * at.depth;
        open_scope scope = {0};
        wait_for_queues();
        STAGETIMER_SCOPEF("%s", name_of(name));
        scope_began(&scope, at.to, at.scope, name);
        run_block(inside_scope(at, &scope, name));
        wait_for_queues();
        scope.not_popped = true;
        end_scope(&scope);
        longjmp(outside, 1);
    }
}

static void run_scope(place at, int name) {
    open_scope scope = {0};
    const place inside = inside_scope(at, &scope, name);
    if (one_in(2) || is_op(name)) {
        const stagetimer_scope pushed = push_scope(name);
        scope_began(&scope, at.to, at.scope, name);
        maybe_start_handler_inside(pushed, inside);
        run_block(inside);
        if (inside.depth < DEPTHS && one_in(16)) {
            jump_out_of_a_stage(inside);
        }
        const uint64_t ns = end_scope(&scope);
        EXPECT_EQ(stagetimer_pop(pushed), ns);
        EXPECT_EQ(stagetimer_pop(pushed), 0);
    } else if (name == STEP) {
        STAGETIMER_STEP(next_step++);
        scope_began(&scope, at.to, at.scope, name);
        run_block(inside);
        end_scope(&scope);
    } else {
        STAGETIMER_SCOPEF("%s", name_of(name));
        scope_began(&scope, at.to, at.scope, name);
        run_block(inside);
        end_scope(&scope);
    }
}

static void run_forward(place at, int which) {
    block forward;
    if (at.to->count) {
        wait_for_queues();
    }
    {
        STAGETIMER_FORWARD(pipelines[which].timer);
        run_block(forward_began(&forward, at, which));
        block_ends(&forward);
    }
    block_ended(&forward);
}

static void run_bound(place at, int which) {
    const bool by_macro = one_in(2);
    block use;
    choose_use(&use, which, by_macro);
    if (by_macro) {
        STAGETIMER_USE_BATCH(use.timers, use.count);
        run_block(use_began(&use, at));
        block_ends(&use);
    } else {
        const stagetimer_scope bound = stagetimer_push_use(use.timers, use.count);
        run_block(use_began(&use, at));
        block_ends(&use);
        stagetimer_pop(bound);
    }
    block_ended(&use);
}

static void run_block(place at) {
    for (uint32_t actions = below(at.depth + at.bindings > 4 ? 3 : 7); actions; actions--) {
        const uint32_t action = below(22);
        const int which = (int)below(PIPELINES);
        if (action < 5 && at.depth < DEPTHS) {
            run_scope(at, choose_name(at));
        } else if (action < 7 && at.bindings < 4) {
            run_bound(at, which);
        } else if (action == 7 && at.bindings < 4 && !at.is_in[which]) {
            run_forward(at, which);
        } else if (action == 8 && at.bindings < 4 && one_in(8)) {
            STAGETIMER_SUSPEND_DEVICE();
            place inside = at;
            inside.bindings++;
            suspensions++;
            run_block(inside);
            suspensions--;
        } else if (action == 9 || action == 10) {
            pass_turn();
        } else if (action >= 11 && action < 14) {
            run_some_handler();
        } else {
            do_something(at);
        }
    }
}

static void *run_thread(void *number) {
    self = *(const int *)number;
    here = (workplace){fake_now, advance, &queues[self % QUEUES], self % QUEUES};
    seed_choices((uint32_t)self);
    pthread_mutex_lock(&baton);
    while (turn != self) {
        pthread_cond_wait(&passed, &baton);
    }
    for (int round = 0; round < ROUNDS; round++) {
        run_block(outside_requests());
    }
    is_done[self] = true;
    pass_turn();
    pthread_mutex_unlock(&baton);
    return NULL;
}

static void take_turns(devices given) {
    static int numbers[THREADS] = {0, 1, 2};
    pthread_t threads[THREADS];
    here = (workplace){fake_now, advance, &queues[0], 0};
    seed_choices(THREADS);
    open_server(given);
    for (int i = 0; i < THREADS; i++) {
        EXPECT_EQ(pthread_create(&threads[i], NULL, run_thread, &numbers[i]), 0);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
    close_server();
}

TEST(threads_and_tasks_that_take_turns_on_the_host_get_the_models_numbers) {
    take_turns(NO_DEVICES);
}

TEST(threads_and_tasks_that_take_turns_on_a_device_get_the_models_numbers) {
    take_turns(STEADY_DEVICES);
}

TEST(threads_and_tasks_that_take_turns_while_devices_and_timings_change_get_the_models_numbers) {
    take_turns(CHANGING_DEVICES);
}
