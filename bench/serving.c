/* What a server does around its scopes: requests, batches, tasks, syncs, run-time names and counts. */
#include "measure.h"
#include "workloads.h"
#include <pthread.h>
#include <sched.h>

enum { CALLS = 50000, REQUESTS = 4000, STEPS = 32 };

static stagetimer *plain, *synced;
static running_batch plain_batch, recorded_batch;
static stagetimer_task *tasks[2];
static char run_time_name[] = "blocks.17.attn_k";

static TIMED_LOOP(floor_loop, CALLS, read_counter_twice());
static TIMED_LOOP(request_loop, REQUESTS, five_stages(plain));
static TIMED_LOOP(stage_loop, CALLS, STAGETIMER_SCOPE("vae.decode"));
static TIMED_LOOP(step_loop, STEPS, run_step(i));
static TIMED_LOOP(batch_loop, STEPS, run_batch_step(&plain_batch, i));
static TIMED_LOOP(recorded_batch_loop, STEPS, run_batch_step(&recorded_batch, i));
static TIMED_LOOP(switch_loop, CALLS, stagetimer_task_switch(tasks[i % 2]));
static TIMED_LOOP(push_loop, CALLS, stagetimer_pop(stagetimer_push(run_time_name)));
static TIMED_LOOP(count_loop, CALLS, stagetimer_count("tokens", 1));

static double in_request(stagetimer *timer, double (*loop)(void)) {
    STAGETIMER_FORWARD(timer);
    return loop();
}

/* Between two tasks, each of which is in a stage of a request of its own. */
static double switching(void) {
    for (int i = 0; i < 2; i++) {
        tasks[i] = stagetimer_task_create();
        stagetimer_task_switch(tasks[i]);
        stagetimer_push_forward(plain);
        stagetimer_push("decode");
    }
    const double ns = switch_loop();
    stagetimer_task_switch(NULL);
    stagetimer_task_destroy(tasks[0]);
    stagetimer_task_destroy(tasks[1]);
    return ns;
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
BENCH_CASE(push_and_pop, in_request(plain, push_loop))
BENCH_CASE(count, in_request(plain, count_loop))
/* clang-format on */

int main(void) {
    static const bench_case cases[] = {
        {"floor: two counter reads", floor_loop, 0, 0},
        {"stage with a sync hook that does nothing", synced_stage, 0, 1.8},
        {"push and pop, with a 16-byte name", push_and_pop, 0, 2},
        {"count", count, 0, 0.5},
        {"switching tasks", switching, 0, 1},
        {"request of five stages", request_loop, 0, 12},
        {"request of five stages on one thread", request_loop, 6, 0},
        {"on each of two threads at once", requests_on_two_threads, 6, 1.2},
        {"step of 200 scopes in one request", step_alone, 8, 0},
        {"in a batch of 256, one member replaced", batch_loop, 8, 10},
        {"that step of a batch", batch_loop, 10, 0},
        {"with the flight recorder on", recorded_batch_loop, 10, 1.2},
    };
    plain = plain_batch.timer = quiet_timer();
    synced = stagetimer_create(&(stagetimer_desc){.device = {.sync = idle_sync}});
    recorded_batch.timer = recorded_timer();
    measure("Around the scopes", cases, sizeof cases / sizeof *cases, MAX_ROUNDS);
    return 0;
}
