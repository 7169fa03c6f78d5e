/* What a server does around its scopes: requests, batches, syncs, run-time names and counts. With an
 * argument, it runs only the case of that number, many times, for callgrind. */
#include "stagetimer.h"
#include "measure.h"
#include <pthread.h>
#include <sched.h>
#include <string.h>

enum { CALLS = 50000, REQUESTS = 4000, MEMBERS = 256, STEPS = 32, BLOCKS = 25 };

static stagetimer *plain, *synced;

static int idle_sync(void *user) {
    (void)user;
    return 0;
}

static inline void five_stages(void) {
    STAGETIMER_FORWARD(plain);
    STAGETIMER_CALL("tokenizer.forward", (void)0);
    STAGETIMER_CALL("text_encoder.forward", (void)0);
    STAGETIMER_CALL("vae.encode", (void)0);
    STAGETIMER_CALL("diffuse", (void)0);
    STAGETIMER_CALL("vae.decode", (void)0);
}

/* 200 scopes: 25 blocks with names of their own, each with seven ops. */
static void run_step(int index) {
    STAGETIMER_STEP(index);
    for (int block = 0; block < BLOCKS; block++) {
        STAGETIMER_SCOPEF("%c", 'a' + block);
        /* clang-format off */
        { STAGETIMER_OP("norm"); } { STAGETIMER_OP("qkv"); } { STAGETIMER_OP("rope"); } { STAGETIMER_OP("attention"); }
        { STAGETIMER_OP("out"); } { STAGETIMER_OP("up"); } { STAGETIMER_OP("down"); }
        /* clang-format on */
    }
}

static void run_batch_step(int index) {
    static stagetimer *members[MEMBERS];
    static int oldest;
    for (int i = 0; i < MEMBERS; i++) {
        members[i] = members[i] ? members[i] : stagetimer_request(plain, NULL);
    }
    {
        STAGETIMER_USE_BATCH(members, MEMBERS);
        run_step(index);
    }
    stagetimer_finish(members[oldest], STAGETIMER_SUCCEEDED);
    stagetimer_destroy(members[oldest]);
    members[oldest] = NULL;
    oldest = (oldest + 1) % MEMBERS;
}

static char run_time_name[] = "blocks.17.attn_k";

static TIMED_LOOP(floor_loop, CALLS, read_counter_twice());
static TIMED_LOOP(request_loop, REQUESTS, five_stages());
static TIMED_LOOP(stage_loop, CALLS, STAGETIMER_SCOPE("vae.decode"));
static TIMED_LOOP(step_loop, STEPS, run_step(i));
static TIMED_LOOP(batch_loop, STEPS, run_batch_step(i));
#if STAGETIMER_VERSION_MINOR
static TIMED_LOOP(push_loop, CALLS, stagetimer_pop(stagetimer_push(run_time_name)));
static TIMED_LOOP(count_loop, CALLS, stagetimer_count("tokens", 1));
#endif

static double in_request(stagetimer *timer, double (*loop)(void)) {
    STAGETIMER_FORWARD(timer);
    return loop();
}

/* Each of two threads runs the loop once both have arrived. */
static void *run_together(void *ns) {
    static int arrived;
    const int both = (__atomic_add_fetch(&arrived, 1, __ATOMIC_SEQ_CST) + 1) / 2 * 2;
    while (__atomic_load_n(&arrived, __ATOMIC_SEQ_CST) < both) {
        sched_yield();
    }
    *(double *)ns = request_loop();
    return NULL;
}

static double requests_on_two_threads(void) {
    double ns[2] = {0, 0};
    pthread_t other;
    if (pthread_create(&other, NULL, run_together, &ns[1])) {
        abort();
    }
    run_together(&ns[0]);
    pthread_join(other, NULL);
    return (ns[0] + ns[1]) / 2;
}

/* clang-format off */
BENCH_CASE(synced_stage, in_request(synced, stage_loop))
BENCH_CASE(step_alone, in_request(plain, step_loop))
#if STAGETIMER_VERSION_MINOR
BENCH_CASE(push_and_pop, in_request(plain, push_loop))
BENCH_CASE(count, in_request(plain, count_loop))
#endif
/* clang-format on */

int main(int argc, char **argv) {
    static const bench_case cases[] = {
        {"floor: two counter reads", floor_loop, 0, 0},
        {"stage with a sync hook that does nothing", synced_stage, 0, 2},
#if STAGETIMER_VERSION_MINOR
        {"push and pop, with a 16-byte name", push_and_pop, 0, 2},
        {"count", count, 0, 0.5},
#else
        {"no push", floor_loop, 0, 0},
        {"no count", floor_loop, 0, 0},
#endif
        {"request of five stages", request_loop, 0, 20},
        {"request of five stages on one thread", request_loop, 5, 0},
        {"on each of two threads at once", requests_on_two_threads, 5, 1.3},
        {"step of 200 scopes in one request", step_alone, 7, 0},
        {"in a batch of 256, one member replaced", batch_loop, 7, 30},
    };
    const size_t case_count = sizeof cases / sizeof *cases;
    (void)run_time_name;
    plain = stagetimer_create(NULL);
    synced = stagetimer_create(&(stagetimer_desc){.device = {.sync = idle_sync}});
    if (argc > 1) {
        const bench_case *chosen = &cases[strtoul(argv[1], NULL, 10) % case_count];
        for (int round = 0; round < 20; round++) {
            chosen->run();
        }
        return 0;
    }
    measure("Around the scopes", cases, case_count, MAX_ROUNDS);
    return 0;
}
