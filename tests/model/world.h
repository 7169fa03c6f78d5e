/* What the model tests run on: seeded choices, and a stand-in device with two queues. */
#pragma once
#include "tests/header/support.h"

enum { QUEUES = 2 };

/* Each thread has choices of its own. `variant` tells apart the threads and rounds of one MODEL_SEED. */
void seed_choices(uint32_t variant);
uint32_t below(uint32_t bound);
bool one_in(uint32_t times);

uint64_t lower(uint64_t a, uint64_t b);
uint64_t higher(uint64_t a, uint64_t b);

/* The calling thread's clock and queue. A queue is the time at which it will be idle. */
typedef struct {
    uint64_t (*now)(void *unused);
    void (*advance)(uint64_t ns);
    uint64_t *idle_at;
    int number;
} workplace;

extern __thread workplace here;

uint64_t work_done_at(void); /* of all that is in this thread's queue, or now */
stagetimer_device two_queue_device(void);
int live_markers(void);

/* Like stage_of, for a request that other threads may be adding stages to. */
stagetimer_stage row_of(stagetimer *request, const char *name);
bool is_incomplete(stagetimer *request);
