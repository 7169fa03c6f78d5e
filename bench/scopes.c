/* What a scope costs, as multiples of the floor: two raw reads of the counter. */
#include "measure.h"
#include "workloads.h"
#include <pthread.h>
#include <sched.h>
#include <string.h>

enum { SCOPES = 50000, SLOTS = 64 };

static stagetimer *plain, *switched_off, *recorded;
double scope_in_library(void);

/* What people write by hand: the system's clock, a mutex, and a table keyed by name. */
static void by_hand(const char *name) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static struct {
        const char *name;
        double ns;
    } table[SLOTS];
    const double start = now_ns();
    OPAQUE();
    const double ns = now_ns() - start;
    size_t slot = 0;
    for (const char *at = name; *at; at++) {
        slot = (slot * 31 + (unsigned char)*at) % SLOTS;
    }
    pthread_mutex_lock(&mutex);
    while (table[slot].name && strcmp(table[slot].name, name) != 0) {
        slot = (slot + 1) % SLOTS;
    }
    table[slot].name = name;
    table[slot].ns += ns;
    pthread_mutex_unlock(&mutex);
}

static inline void nest(void) {
    STAGETIMER_SCOPE("a");
    STAGETIMER_SCOPE("b");
    STAGETIMER_SCOPE("c");
    STAGETIMER_SCOPE("d");
    OPAQUE();
}

static TIMED_LOOP(floor_loop, SCOPES, read_counter_twice());
static TIMED_LOOP(hand_loop, SCOPES / 4, by_hand("vae.decode"));
static TIMED_LOOP(flat_loop, SCOPES, STAGETIMER_SCOPE("vae.decode"));
static TIMED_LOOP(nested_loop, SCOPES / 4, nest());
static TIMED_LOOP(op_loop, SCOPES, STAGETIMER_OPF("matmul", "[[%d]]", i));
static TIMED_LOOP(step_loop, 5000, STAGETIMER_STEP(i));
/* Both sets of names are as long, so that formatting them costs the same. */
static TIMED_LOOP(few_names_loop, SCOPES, STAGETIMER_SCOPEF("block %d", 10000 + i % 10));
static TIMED_LOOP(many_names_loop, SCOPES, STAGETIMER_SCOPEF("block %d", 10000 + i % 10000));

static double in_request(stagetimer *timer, double (*loop)(void)) {
    STAGETIMER_FORWARD(timer);
    return loop();
}

/* The second pass, when the request has seen every name. */
static double warm(double (*loop)(void)) {
    STAGETIMER_FORWARD(plain);
    stagetimer_set_outcome(stagetimer_current(),
                           STAGETIMER_CANCELLED); /* keeps the names out of the summary */
    loop();
    return loop();
}

typedef struct {
    double (*loop)(void);
    double ns;
} job;

static void *run_job(void *pointer) {
    static int arrived;
    job *work = pointer;
    STAGETIMER_FORWARD(plain);
    const int both = (__atomic_add_fetch(&arrived, 1, __ATOMIC_SEQ_CST) + 1) / 2 * 2;
    while (__atomic_load_n(&arrived, __ATOMIC_SEQ_CST) < both) {
        sched_yield();
    }
    work->ns = work->loop();
    return NULL;
}

static double on_two_threads(double (*loop)(void)) {
    job jobs[2] = {{loop, 0}, {loop, 0}};
    pthread_t other;
    if (pthread_create(&other, NULL, run_job, &jobs[1])) {
        abort();
    }
    run_job(&jobs[0]);
    pthread_join(other, NULL);
    return (jobs[0].ns + jobs[1].ns) / 2;
}

/* clang-format off */
BENCH_CASE(flat, in_request(plain, flat_loop))
BENCH_CASE(nested, in_request(plain, nested_loop) / 4)
BENCH_CASE(in_library, in_request(plain, scope_in_library))
BENCH_CASE(traced, in_request(recorded, flat_loop))
BENCH_CASE(off, in_request(switched_off, flat_loop))
BENCH_CASE(op, in_request(plain, op_loop))
BENCH_CASE(step, in_request(plain, step_loop))
BENCH_CASE(floor_twice, on_two_threads(floor_loop))
BENCH_CASE(flat_twice, on_two_threads(flat_loop))
BENCH_CASE(hand_twice, on_two_threads(hand_loop))
BENCH_CASE(few_names, warm(few_names_loop))
BENCH_CASE(many_names, warm(many_names_loop))
/* clang-format on */

static void check_accuracy(void) {
    double worst = 0;
    for (int ms = 1; ms <= 256; ms *= 4) {
        double best = 1; /* of a few tries, since a preemption between the two clocks' reads is no error */
        for (int attempt = 0; attempt < 3; attempt++) {
            STAGETIMER_FORWARD(plain);
            double spun_ns = 0;
            {
                STAGETIMER_SCOPE("spin");
                for (const double start = now_ns(); spun_ns < ms * 1e6;) {
                    spun_ns = now_ns() - start;
                }
            }
            const double error = stagetimer_seconds(plain, "spin") * 1e9 / spun_ns - 1;
            best = error * error < best * best ? error : best;
        }
        worst = best * best > worst * worst ? best : worst;
    }
    worst = 100 * (worst < 0 ? -worst : worst);
    printf("\nDurations from 1 to 256 ms differ from CLOCK_MONOTONIC's by at most %.4f%%; target 0.1%%  %s\n",
           worst, verdict(worst, 0.1));
}

int main(void) {
    static const bench_case cases[] = {
        {"floor: two counter reads", floor_loop, 0, 0},
        {"scope", flat, 0, 1.02},
        {"scope, nested four deep", nested, 0, 1.15},
        {"scope in a shared library", in_library, 0, 1.30},
        {"scope traced by the flight recorder", traced, 0, 1.08},
        {"scope switched off", off, 0, 0.05},
        {"op with shapes, outside a profile", op, 0, 0},
        {"step", step, 0, 1.4},
        {"by hand: clock_gettime, mutex, table", hand_loop, 0, 0},
        {"floor on two threads", floor_twice, 9, 0},
        {"scope", flat_twice, 9, 1.15},
        {"by hand", hand_twice, 9, 0},
        {"formatted name, one of 10", few_names, 12, 0},
        {"one of 10,000", many_names, 12, 2},
    };
    plain = quiet_timer();
    switched_off = quiet_timer();
    recorded = recorded_timer();
    stagetimer_set_enabled(switched_off, false);
    measure("One scope", cases, sizeof cases / sizeof *cases, MAX_ROUNDS);
    check_accuracy();
    return 0;
}
