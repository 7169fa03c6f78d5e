/* staller SEED [tasks] [batches]: on a fake clock, random work holds up the request "chat" between two steps.
 * The library warns of the stall on standard error, and leaves a trace in the current folder. With "tasks"
 * the work is spread over the tasks of an event loop, and with "batches" the steps are a batch's. */
#include "stagetimer.h"
#include <stdlib.h>
#include <string.h>

enum { OTHERS = 4, PIECES = 12, TASKS = 3 };

static uint64_t random_state, now_ns = 1000000;
static stagetimer_task *tasks[TASKS]; /* NULL stands for the thread itself */

static unsigned below(unsigned limit) {
    random_state = random_state * 6364136223846793005U + 1442695040888963407U;
    return (unsigned)(random_state >> 33) % limit;
}

static uint64_t fake_now(void *user) {
    (void)user;
    return now_ns;
}

/* Times differ down to the microsecond, so that no two causes tie. */
static void work(void) {
    now_ns += 5000000 + below(20000) * UINT64_C(1000);
}

static void step(stagetimer *const *requests, size_t count, int index) {
    const stagetimer_scope use = stagetimer_push_use(requests, count);
    {
        STAGETIMER_STEP(index);
        work();
    }
    stagetimer_pop(use);
}

static void prefill(stagetimer *const *requests, size_t count) {
    const stagetimer_scope use = stagetimer_push_use(requests, count);
    {
        STAGETIMER_SCOPE("prefill");
        work();
        STAGETIMER_CALL("attention", work());
        if (below(2)) {
            STAGETIMER_OP("gc");
            work();
        }
    }
    stagetimer_pop(use);
}

static void preempt(stagetimer *request) {
    stagetimer_span outer = stagetimer_begin(request, "preempted");
    work();
    stagetimer_span inner = stagetimer_begin(request, "swapped");
    work();
    stagetimer_end(&inner);
    stagetimer_end(&outer);
}

/* Inside another request's stage: a span of the stalled request, and work that is for no request. */
static void swap(stagetimer *chat, stagetimer *other) {
    STAGETIMER_USE(other);
    STAGETIMER_SCOPE("swap");
    work();
    stagetimer_span sending = stagetimer_begin(chat, "send");
    work();
    stagetimer_end(&sending);
    STAGETIMER_USE(stagetimer_totals(other));
    STAGETIMER_CALL("evict", work());
}

static void compile(void) {
    STAGETIMER_OP("compile");
    work();
    STAGETIMER_OP("gc");
    work();
}

/* The first request's stage stays open while its task is suspended, and the second's prefill runs. */
static void fetch(stagetimer *const *requests) {
    stagetimer_task_switch(tasks[2]);
    STAGETIMER_USE(requests[0]);
    STAGETIMER_SCOPE("fetch");
    stagetimer_task_switch(tasks[1]);
    work();
    prefill(requests + 1, 1);
    stagetimer_task_switch(tasks[2]);
}

static void hold_up(stagetimer *chat, stagetimer *const *others) {
    const unsigned kind = below(8);
    stagetimer_task_switch(tasks[below(TASKS)]);
    if (kind == 0) {
        work();
    } else if (kind == 1) {
        preempt(chat);
    } else if (kind == 2) {
        STAGETIMER_USE(others[0]);
        compile();
    } else if (kind == 3) {
        fetch(others);
    } else if (kind == 7) {
        swap(chat, others[0]);
    } else {
        prefill(kind == 4 ? &chat : others + below(OTHERS - 1), kind == 6 ? 2 : 1);
    }
    stagetimer_task_switch(tasks[0]);
}

static bool has_argument(char **arguments, const char *wanted) {
    while (*arguments && strcmp(*arguments, wanted) != 0) {
        arguments++;
    }
    return *arguments != NULL;
}

int main(int argc, char **argv) {
    static const char *const ids[] = {"chat", "partner", "a", "b", "c", "d"};
    stagetimer *requests[2 + OTHERS];
    stagetimer **others = requests + 2;
    const size_t members = has_argument(argv, "batches") ? 2 : 1;
    stagetimer *timer = stagetimer_create(&(stagetimer_desc){.now_ns = fake_now});
    random_state = argc > 1 ? strtoull(argv[1], NULL, 10) : 1;
    stagetimer_profile_start(timer, &(stagetimer_profile_desc){.dir = ".", .stall_ns = 50000000});
    for (int i = 0; i < 2 + OTHERS; i++) {
        requests[i] = stagetimer_request(timer, ids[i]);
    }
    for (int i = 0; i < TASKS && has_argument(argv, "tasks"); i++) {
        tasks[i] = stagetimer_task_create();
    }
    stagetimer_task_switch(tasks[0]);
    step(requests, members, 0);
    step(requests, members, 1);
    for (int i = 0; i < PIECES; i++) {
        hold_up(requests[0], others);
    }
    step(others, 3, 0); /* a batch that leaves "chat" out */
    step(requests, members, 2);
    stagetimer_task_switch(NULL);
    for (int i = 0; i < TASKS && tasks[i]; i++) {
        stagetimer_task_destroy(tasks[i]);
    }
    for (int i = 0; i < 2 + OTHERS; i++) {
        stagetimer_finish(requests[i], STAGETIMER_SUCCEEDED);
    }
    stagetimer_destroy(timer);
    return 0;
}
