/* Fibers made with ucontext, whose macros' blocks stay open while they move between threads. */
#define _GNU_SOURCE
#include "../support/fixtures.h"
#include <ucontext.h>

enum { FIBERS = 3, STEPS = 4 };

typedef struct {
    ucontext_t context, scheduler;
    stagetimer_task *task;
    stagetimer *request;
    char stack[256 << 10];
} fiber;

static fiber fibers[FIBERS];
static stagetimer *timer;

static void yield(fiber *self) {
    swapcontext(&self->context, &self->scheduler);
}

static void generate(int number) {
    fiber *self = &fibers[number];
    STAGETIMER_FORWARD(timer);
    STAGETIMER_SCOPE("decode");
    self->request = stagetimer_retain(stagetimer_current());
    for (int i = 0; i < STEPS; i++) {
        STAGETIMER_STEP(i);
        yield(self);
        stage("sample", MS(1 + number));
        stagetimer_count("tokens", 1 + number);
    }
}

static void resume(void *pointer) {
    fiber *next = pointer;
    stagetimer_task *before = stagetimer_task_switch(next->task);
    swapcontext(&next->scheduler, &next->context);
    stagetimer_task_switch(before);
}

static void resume_on_new_thread(void *next) {
    on_thread(resume, next);
}

static void make_fiber(int number) {
    fiber *made = &fibers[number];
    made->task = stagetimer_task_create();
    getcontext(&made->context);
    made->context.uc_stack = (stack_t){.ss_sp = made->stack, .ss_size = sizeof made->stack};
    made->context.uc_link = &made->scheduler;
    makecontext(&made->context, (void (*)(void))generate, 1, number);
}

/* The fibers take turns, so a round takes 1 + 2 + 3 ms. Every second round is run by `other_way`. */
static void expect_whole_requests(void (*other_way)(void *)) {
    timer = fake_clock_timer();
    for (int i = 0; i < FIBERS; i++) {
        make_fiber(i);
    }
    for (int round = 0; round <= STEPS; round++) {
        for (int i = 0; i < FIBERS; i++) {
            (round % 2 ? resume : other_way)(&fibers[i]);
        }
    }
    for (int i = 0; i < FIBERS; i++) {
        EXPECT_EQ(stage_of(fibers[i].request, "decode").total_ns,
                  MS(6 * (STEPS - 1) + (i + 1) * (i + 2) / 2));
        EXPECT_EQ(stage_of(fibers[i].request, "sample").total_ns, MS(STEPS * (1 + i)));
        EXPECT_EQ(stagetimer_value(fibers[i].request, "decode", "tokens"), STEPS * (1 + i));
        EXPECT_EQ(stagetimer_steps(fibers[i].request, NULL, 0), STEPS);
        stagetimer_task_destroy(fibers[i].task);
    }
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), FIBERS);
    EXPECT_STR(logged(), "");
}

TEST(fibers_that_take_turns_on_one_thread_each_have_a_whole_request) {
    expect_whole_requests(resume);
}

TEST(fibers_that_move_between_threads_each_have_a_whole_request) {
    expect_whole_requests(resume_on_new_thread);
}

TEST(a_fiber_that_is_abandoned_with_its_blocks_open_is_cancelled_without_a_look_at_its_stack) {
    timer = fake_clock_timer();
    make_fiber(0);
    resume(&fibers[0]);
    advance(MS(7));
    memset(fibers[0].stack, 0xA5, sizeof fibers[0].stack);
    stagetimer_task_destroy(fibers[0].task);
    EXPECT_EQ(stage_of(fibers[0].request, "decode").total_ns, MS(7));
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_CANCELLED), 1);
    EXPECT_STR(logged(), "");
}
