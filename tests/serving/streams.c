/* A batching engine whose true figures are known, on a clock of its own and the stand-in kernel. For each
 * line on its standard input it works for a minute of that clock. Then, from inside the batch, it prints the
 * metrics and an empty line.
 *
 * Its 256 streams never finish. After a line "steady" they are alone, and get a token every 20 ms. After any
 * other line a short request arrives every second too: see mixed_second. */
#include "kernel.h"

#include "stagetimer.h"
#include <string.h>

enum { STREAMS = 256, SHORT_TOKENS = 10, PROMPT_TOKENS = 1000 };

static uint64_t clock_ns = 1;
static stagetimer *timer;
static stagetimer *members[STREAMS + 1]; /* the last is the short request */
static int64_t next_step;

static uint64_t now(void *user) {
    (void)user;
    return clock_ns;
}

static void spend(uint64_t running_ms, uint64_t no_core_ms, uint64_t blocked_ms) {
    kernel.thread_ns += running_ms * 1000000;
    kernel.process_ns += running_ms * 1000000;
    kernel.runnable_ns += no_core_ms * 1000000;
    clock_ns += (running_ms + no_core_ms + blocked_ms) * 1000000;
}

static stagetimer *new_request(const char *model) {
    stagetimer *request = stagetimer_request(timer, NULL);
    stagetimer_set_label(request, "model", model);
    return request;
}

static void decode(size_t batch_size, int steps) {
    for (int i = 0; i < steps; i++) {
        STAGETIMER_USE_BATCH(members, batch_size);
        STAGETIMER_SCOPE("decode");
        STAGETIMER_STEP(next_step++);
        spend(10, 5, 5);
        stagetimer_count("tokens", 1);
        stagetimer_gauge("cache_blocks", (double)batch_size * 4);
    }
}

/* A prefill of 200 ms holds up the streams. Its request then shares 10 of the second's 40 steps, and so takes
 * 400 ms. Of ten such requests, one fails. */
static void mixed_second(int second) {
    stagetimer *request = members[STREAMS] = new_request("small");
    {
        STAGETIMER_USE(request);
        STAGETIMER_SCOPE("prefill");
        spend(180, 20, 0);
        stagetimer_count("prompt_tokens", PROMPT_TOKENS);
        stagetimer_mark("first_token");
    }
    decode(STREAMS + 1, SHORT_TOKENS);
    stagetimer_finish(request, second % 10 ? STAGETIMER_SUCCEEDED : STAGETIMER_FAILED);
    stagetimer_destroy(request);
    decode(STREAMS, 40 - SHORT_TOKENS);
}

static void print_metrics(void) {
    static char page[1 << 20];
    STAGETIMER_USE_BATCH(members, STREAMS);
    STAGETIMER_SCOPE("send");
    stagetimer_format_prometheus_all(page, sizeof page);
    puts(page);
    fflush(stdout);
}

int main(void) {
    char line[16];
    timer = stagetimer_create(&(stagetimer_desc){.name = "Chat", .now_ns = now});
    stagetimer_set_measures(timer, STAGETIMER_MEASURE_CPU);
    for (int i = 0; i < STREAMS; i++) {
        members[i] = new_request(i % 4 ? "small" : "large");
    }
    stagetimer_begin(new_request("large"), "queue"); /* it is never served */
    while (fgets(line, sizeof line, stdin)) {
        for (int second = 0; second < 60; second++) {
            if (strcmp(line, "steady\n") == 0) {
                decode(STREAMS, 50);
            } else {
                mixed_second(second);
            }
        }
        print_metrics();
    }
    return 0;
}
