/* Three threads run random programs on two pipelines. They take turns at random moments, so a seed gives one
 * exact history, and every number can be checked against the ledger. */
#define _POSIX_C_SOURCE 200809L
#include "ledger.h"
#ifndef _WIN32
#include <sys/wait.h>
#endif

enum { THREADS = 3, PIPELINES = 2, SLOTS = 8, ROUNDS = 60 };

static pipeline pipelines[PIPELINES];
static request *slots[SLOTS]; /* the requests that any thread may pick up */
static uint64_t queues[QUEUES];
static int64_t next_step;

static pthread_mutex_t baton = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t passed = PTHREAD_COND_INITIALIZER;
static int turn;
static bool is_done[THREADS];
static __thread int self;

/* Where a thread stands. */
typedef struct {
    binding to;
    bool is_in[PIPELINES]; /* so a FORWARD would join */
    bool is_in_step;
    int depth, bindings;
} place;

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

static request *hold(request *held) {
    if (held) {
        held->holders++;
    }
    return held;
}

/* The wait for the queues when a profile is written is not billed to open scopes. The ledger knows nothing of
 * that, so it is made to be none. */
static void before_a_possible_write(const pipeline *owner) {
    for (int i = 0; owner->mode && i < QUEUES; i++) {
        advance(queues[i] > fake_now(NULL) ? queues[i] - fake_now(NULL) : 0);
    }
}

static void finish(request *finished) {
    if (finished->owner->mode >= WINDOW) {
        before_a_possible_write(finished->owner);
    }
    const stagetimer_outcome outcome = one_in(5) ? (stagetimer_outcome)below(3) : STAGETIMER_SUCCEEDED;
    const uint64_t end = fake_now(NULL);
    if (finished->is_explicit && !finished->is_finished) {
        stagetimer_finish(finished->timer, outcome);
        request_finished(finished, outcome, end);
    }
}

static void let_go(request *held) {
    if (held && !--held->holders) {
        finish(held);
        check_request(held);
        stagetimer_destroy(held->timer);
        free(held);
    }
}

static void offer(request *offered) {
    request **slot = &slots[below(SLOTS)];
    request *earlier = *slot;
    *slot = hold(offered);
    let_go(earlier);
}

static void run_scope(place at, int name) {
    open_scope scope;
    place inside = at;
    inside.depth++;
    inside.is_in_step |= name == STEP;
    if (one_in(2)) {
        const stagetimer_scope pushed = name == STEP ? stagetimer_push_step(next_step++)
                                        : is_op(name)
                                            ? stagetimer_push_op(name_of(name), one_in(2) ? "[[4]]" : NULL)
                                            : stagetimer_push(name_of(name));
        scope_began(&scope, &at.to, name);
        run_block(inside);
        const uint64_t ns = scope_ends(&scope);
        EXPECT_EQ(stagetimer_pop(pushed), ns);
        EXPECT_EQ(stagetimer_pop(pushed), 0);
    } else if (name == STEP) {
        STAGETIMER_STEP(next_step++);
        scope_began(&scope, &at.to, name);
        run_block(inside);
        scope_ends(&scope);
    } else if (!is_op(name)) {
        STAGETIMER_SCOPEF("%s", name_of(name));
        scope_began(&scope, &at.to, name);
        run_block(inside);
        scope_ends(&scope);
    }
}

static void run_forward(place at, int which) {
    request *started = hold(calloc(1, sizeof *started));
    const stagetimer_outcome outcome = one_in(5) ? STAGETIMER_FAILED : STAGETIMER_SUCCEEDED;
    uint64_t end = 0;
    {
        STAGETIMER_FORWARD(pipelines[which].timer);
        const bool was_skipped = suspensions > 0;
        started->timer = stagetimer_retain(stagetimer_current());
        request_began(started, &pipelines[which], false);
        stagetimer_set_outcome(started->timer, outcome);
        offer(started);
        at.to = (binding){{started}, 1, false};
        at.is_in[which] = true;
        run_block(at);
        if (pipelines[which].mode >= WINDOW) {
            before_a_possible_write(&pipelines[which]);
        }
        started->lost_time |= started->timing != STAGETIMER_HOST && (was_skipped || suspensions);
        end = started->timing != STAGETIMER_HOST && !was_skipped && !suspensions ? work_done_at()
                                                                                 : fake_now(NULL);
    }
    request_finished(started, outcome, end);
    let_go(started);
}

/* One request, a batch with repeats and gaps, or nothing. */
static void run_bound(place at, int which) {
    stagetimer *timers[MAX_MEMBERS] = {NULL};
    const size_t count = 1 + below(MAX_MEMBERS);
    at.to = (binding){{NULL}, 0, true};
    for (size_t i = 0; i < count; i++) {
        request *picked = slots[below(SLOTS)];
        bool is_new = picked && picked->owner == &pipelines[which];
        timers[i] = is_new ? picked->timer : NULL;
        for (int earlier = 0; earlier < at.to.count; earlier++) {
            is_new = is_new && at.to.members[earlier] != picked;
        }
        if (is_new) {
            at.to.members[at.to.count++] = hold(picked);
            at.to.is_off = false;
            at.is_in[which] = true;
        }
    }
    if (one_in(2)) {
        STAGETIMER_USE_BATCH(timers, count);
        run_block(at);
    } else {
        const stagetimer_scope bound = stagetimer_push_use(timers, count);
        run_block(at);
        stagetimer_pop(bound);
    }
    for (int i = 0; i < at.to.count; i++) {
        let_go(at.to.members[i]);
    }
}

static void give_value(const binding *to) {
    const uint32_t kind = below(3);
    const double amount = 1 + below(100);
    if (kind == 2) {
        stagetimer_mark("first_token");
    } else {
        (kind ? stagetimer_gauge : stagetimer_count)(kind ? "level" : "tokens", amount);
    }
    for (int i = 0; i < to->count; i++) {
        request *member = to->members[i];
        member->tokens += kind == 0 ? amount : 0;
        member->level = kind == 1 && amount > member->level ? amount : member->level;
        member->first_token = kind == 2 && member->first_token < 0 ? (double)(fake_now(NULL) - member->start)
                                                                   : member->first_token;
    }
}

static void change_settings(pipeline *changed) {
    const uint32_t change = below(4);
    if (change == 0) {
        changed->timing = (stagetimer_timing)below(3);
        stagetimer_set_timing(changed->timer, changed->timing);
    } else if (change == 1) {
        stagetimer_set_device(changed->timer, two_queue_device());
    } else if (change == 2) {
        stagetimer_set_measures(changed->timer,
                                one_in(4) ? STAGETIMER_MEASURE_CPU | STAGETIMER_MEASURE_MEMORY : 0);
    } else {
        stagetimer_set_log(changed->timer, capture_log, NULL);
    }
}

/* The child serves a request of its own, whatever the other threads were in the middle of. */
static void fork_and_serve(const pipeline *served) {
#ifndef _WIN32
    int status = 0;
    fflush(NULL);
    if (!fork()) {
        stagetimer_profile_discard(served->timer);
        stagetimer *own = stagetimer_request(served->timer, "child");
        {
            STAGETIMER_USE(own);
            STAGETIMER_OP("work");
            advance(MS(7));
        }
        stagetimer_finish(own, STAGETIMER_SUCCEEDED);
        _exit(stage_of(own, "work").total_ns != MS(7) ||
              stagetimer_requests(served->timer, STAGETIMER_SUCCEEDED) != served->outcomes[0] + 1);
    }
    EXPECT(wait(&status) > 0 && status == 0);
#endif
    (void)served;
}

static void look_after_request(request *picked) {
    char page[256];
    if (one_in(3)) {
        finish(picked);
    } else if (one_in(3)) {
        stagetimer_set_label(picked->timer, "size", one_in(2) ? "512" : "1024");
        picked->has_label |= !picked->is_finished;
    } else {
        stagetimer_format_table(picked->timer, page, sizeof page);
        stagetimer_format_open(picked->timer, page, sizeof page);
        check_request(picked);
    }
}

/* What an operator or another part of the server does meanwhile. */
static void interfere(int which) {
    pipeline *chosen = &pipelines[which];
    request *picked = slots[below(SLOTS)];
    const uint32_t action = below(40);
    if (action < 12) {
        request *made = calloc(1, sizeof *made);
        made->timer = stagetimer_request(chosen->timer, NULL);
        request_began(made, chosen, true);
        offer(made);
    } else if (action < 28 && picked) {
        look_after_request(picked);
    } else if (action < 32) {
        change_settings(chosen);
    } else if (action < 35 && chosen->mode) {
        before_a_possible_write(chosen);
        stop_and_check_profile(chosen);
    } else if (action < 38 && !chosen->mode) {
        start_some_profile(chosen, picked && picked->owner == chosen ? picked : NULL);
    } else if (action == 38 && one_in(4)) {
        check_summary(chosen);
    } else if (action == 39 && one_in(4)) {
        fork_and_serve(chosen);
    }
}

static void run_block(place at) {
    for (uint32_t actions = below(at.depth + at.bindings > 4 ? 3 : 7); actions; actions--) {
        const uint32_t action = below(20);
        const int which = (int)below(PIPELINES);
        place inside = at;
        inside.bindings++;
        if (action < 5 && at.depth < DEPTHS) {
            run_scope(at, action == 0 && !at.is_in_step ? STEP : 3 * at.depth + (int)below(3));
        } else if (action < 7 && at.bindings < 4) {
            run_bound(inside, which);
        } else if (action == 7 && at.bindings < 4 && !at.is_in[which]) {
            run_forward(inside, which);
        } else if (action == 8 && at.bindings < 4 && one_in(8)) {
            STAGETIMER_SUSPEND_DEVICE();
            suspensions++;
            run_block(inside);
            suspensions--;
        } else if (action < 11) {
            advance(MS(below(3)));
        } else if (action < 13) {
            *here.idle_at = work_done_at() + MS(below(5));
        } else if (action < 15) {
            give_value(&at.to);
        } else if (action < 17) {
            pass_turn();
        } else {
            interfere(which);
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
        run_block((place){0});
    }
    is_done[self] = true;
    pass_turn();
    pthread_mutex_unlock(&baton);
    return NULL;
}

TEST(threads_that_take_turns_at_everything_get_the_models_numbers) {
    static int numbers[THREADS] = {0, 1, 2};
    const stagetimer_desc desc = fake_desc();
    pthread_t threads[THREADS];
    here = (workplace){fake_now, advance, &queues[0], 0};
    seed_choices(THREADS);
    stagetimer_configure(stagetimer_default(), &desc);
    advance(MS(1)); /* or the counter would have no rate yet */
    /* Each pipeline has two requests at once from the start, so that a scope with no binding is unattributed.
     */
    for (int i = 0; i < 2 * PIPELINES; i++) {
        pipeline *owner = &pipelines[i / 2];
        owner->timer = owner->timer ? owner->timer : device_timer(owner->timing = (stagetimer_timing)(i / 2));
        stagetimer_set_device(owner->timer, two_queue_device());
        slots[i] = hold(calloc(1, sizeof *slots[i]));
        slots[i]->timer = stagetimer_request(owner->timer, NULL);
        request_began(slots[i], owner, true);
    }
    for (int i = 0; i < THREADS; i++) {
        EXPECT_EQ(pthread_create(&threads[i], NULL, run_thread, &numbers[i]), 0);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
    for (int i = 0; i < SLOTS; i++) {
        let_go(slots[i]);
    }
    for (int i = 0; i < PIPELINES; i++) {
        if (pipelines[i].mode) {
            stop_and_check_profile(&pipelines[i]);
        }
        check_summary(&pipelines[i]);
        EXPECT(pipelines[i].outcomes[STAGETIMER_SUCCEEDED] > 5);
        EXPECT_HAS(formatted(stagetimer_format_open, pipelines[i].timer), "\"requests\":[]");
        stagetimer_destroy(pipelines[i].timer);
    }
    check_totals(stagetimer_unattributed(), &unattributed, true);
    EXPECT_EQ(live_markers(), 0);
}
