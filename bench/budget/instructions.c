/* instructions CASE: warms one case up, runs it again inside `counted`, which is all that callgrind counts,
 * and prints how many times that was. */
#define STAGETIMER_FAKE_CLOCK_
#include "../workloads.h"
#include <string.h>

static stagetimer *plain, *synced;
static running_batch batch;
static volatile uint64_t ticks;

/* The library branches on times: a new shortest call, another bucket, a check of the clock's rate. So on the
 * real clock no two runs have the same count. This counter takes three instructions, as the real one does. */
uint64_t stagetimer_fake_counter_(void) {
    return ticks += 64;
}

uint64_t stagetimer_fake_monotonic_ns_(void) {
    return ticks / 2;
}

static void scopes_of(stagetimer *timer, int count) {
    STAGETIMER_FORWARD(timer);
    for (int i = 0; i < count; i++) {
        STAGETIMER_SCOPE("vae.decode");
    }
}

static void scopes(int count) {
    scopes_of(plain, count);
}

static void synced_stages(int count) {
    scopes_of(synced, count);
}

static void requests(int count) {
    for (int i = 0; i < count; i++) {
        five_stages(plain);
    }
}

static void batch_steps(int count) {
    for (int i = 0; i < count; i++) {
        run_batch_step(&batch, i);
    }
}

static __attribute__((noinline)) void counted(void (*run)(int count), int count) {
    run(count);
    printf("%d\n", count);
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(int count);
        int count;
    } cases[] = {{"scope", scopes, 100000},
                 {"synced_stage", synced_stages, 100000},
                 {"request", requests, 20000},
                 {"batch_step", batch_steps, MEMBERS}};
    plain = batch.timer = stagetimer_create(NULL);
    synced = stagetimer_create(&(stagetimer_desc){.device = {.sync = idle_sync}});
    for (size_t i = 0; argc == 2 && i < sizeof cases / sizeof *cases; i++) {
        if (!strcmp(argv[1], cases[i].name)) {
            cases[i].run(cases[i].count);
            counted(cases[i].run, cases[i].count);
            return 0;
        }
    }
    fputs("usage: instructions scope|synced_stage|request|batch_step\n", stderr);
    return 2;
}
