/* staller SEED: on a fake clock, random work holds up the request "chat" between two steps. The library warns
 * of the stall on standard error, and leaves a trace in the current folder. */
#include "stagetimer.h"
#include <stdlib.h>

enum { OTHERS = 4, PIECES = 12 };

static uint64_t random_state, now_ns = 1000000;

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

static void step(stagetimer *request, int index) {
    STAGETIMER_USE(request);
    STAGETIMER_STEP(index);
    work();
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

static void hold_up(stagetimer *chat, stagetimer *const *others) {
    const unsigned kind = below(5);
    if (kind == 0) {
        work();
    } else if (kind == 1) {
        stagetimer_span span = stagetimer_begin(chat, "preempted");
        work();
        stagetimer_end(&span);
    } else {
        prefill(kind == 2 ? &chat : others + below(OTHERS - 1), kind == 4 ? 2 : 1);
    }
}

int main(int argc, char **argv) {
    static const char *const ids[OTHERS] = {"a", "b", "c", "d"};
    stagetimer *others[OTHERS];
    stagetimer *timer = stagetimer_create(&(stagetimer_desc){.now_ns = fake_now});
    random_state = argc > 1 ? strtoull(argv[1], NULL, 10) : 1;
    stagetimer_profile_start(timer, &(stagetimer_profile_desc){.dir = ".", .stall_ns = 50000000});
    stagetimer *chat = stagetimer_request(timer, "chat");
    for (int i = 0; i < OTHERS; i++) {
        others[i] = stagetimer_request(timer, ids[i]);
    }
    step(chat, 0);
    step(chat, 1);
    for (int i = 0; i < PIECES; i++) {
        hold_up(chat, others);
    }
    step(chat, 2);
    stagetimer_finish(chat, STAGETIMER_SUCCEEDED);
    for (int i = 0; i < OTHERS; i++) {
        stagetimer_finish(others[i], STAGETIMER_SUCCEEDED);
    }
    stagetimer_destroy(timer);
    return 0;
}
