/* The work that `make bench` times and `make budget` counts the instructions of. */
#pragma once
#include "stagetimer.h"

enum { MEMBERS = 256, BLOCKS = 25 };

static inline int idle_sync(void *user) {
    (void)user;
    return 0;
}

static inline void print_warnings(void *user, stagetimer_level level, const char *line) {
    (void)user;
    if (level != STAGETIMER_INFO) {
        puts(line);
    }
}

static inline stagetimer *quiet_timer(void) {
    return stagetimer_create(&(stagetimer_desc){.log = print_warnings});
}

/* A timer whose flight recorder is on, and never finds a reason to write. */
static inline stagetimer *recorded_timer(void) {
    const stagetimer_profile_desc desc = {
        .dir = ".", .slower_than_ns = UINT64_MAX / 2, .stall_ns = UINT64_MAX / 2};
    stagetimer *timer = quiet_timer();
    stagetimer_profile_start(timer, &desc);
    return timer;
}

static inline void five_stages(stagetimer *timer) {
    STAGETIMER_FORWARD(timer);
    STAGETIMER_CALL("tokenizer.forward", (void)0);
    STAGETIMER_CALL("text_encoder.forward", (void)0);
    STAGETIMER_CALL("vae.encode", (void)0);
    STAGETIMER_CALL("diffuse", (void)0);
    STAGETIMER_CALL("vae.decode", (void)0);
}

/* 200 scopes: 25 blocks with names of their own, each with seven ops. */
static inline void run_step(int index) {
    STAGETIMER_STEP(index);
    for (int block = 0; block < BLOCKS; block++) {
        STAGETIMER_SCOPEF("%c", 'a' + block);
        /* clang-format off */
        { STAGETIMER_OP("norm"); } { STAGETIMER_OP("qkv"); } { STAGETIMER_OP("rope"); } { STAGETIMER_OP("attention"); }
        { STAGETIMER_OP("out"); } { STAGETIMER_OP("up"); } { STAGETIMER_OP("down"); }
        /* clang-format on */
    }
}

typedef struct {
    stagetimer *timer;
    stagetimer *members[MEMBERS];
    int oldest;
} running_batch;

/* One step of a full batch, after which its oldest member finishes and makes room for a new one. */
static inline void run_batch_step(running_batch *batch, int index) {
    for (int i = 0; i < MEMBERS; i++) {
        batch->members[i] = batch->members[i] ? batch->members[i] : stagetimer_request(batch->timer, NULL);
    }
    {
        STAGETIMER_USE_BATCH(batch->members, MEMBERS);
        run_step(index);
    }
    stagetimer_finish(batch->members[batch->oldest], STAGETIMER_SUCCEEDED);
    stagetimer_destroy(batch->members[batch->oldest]);
    batch->members[batch->oldest] = NULL;
    batch->oldest = (batch->oldest + 1) % MEMBERS;
}
