/* A program that times every part of its life. Each "took" line goes to stdout, and it leaves a profile
 * running. With "crowded", threads still record as main returns; with "abrupt", it exits inside a scope. */
#define _POSIX_C_SOURCE 200809L
#include "stagetimer.h"
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { RECORDERS = 4, TIMEOUT_SECONDS = 60 };

static int recording;
static pthread_key_t early_key;
static pthread_key_t late_key;

static void print_line(void *user, stagetimer_level level, const char *line) {
    (void)user;
    (void)level;
    if (!strstr(line, "recorder")) {
        puts(line);
    }
}

static void serve(const char *stage) {
    STAGETIMER_FORWARD(stagetimer_default());
    STAGETIMER_SCOPEF("%s", stage);
}

static void early_handler(void) {
    serve("early_handler");
}

static void late_handler(void) {
    const stagetimer_profile_desc profile = {.dir = ".", .id = "late"};
    stagetimer_profile_start(stagetimer_default(), &profile);
    serve("late_handler");
}

static void thread_destructor(void *stage) {
    serve(stage);
}

/* What is registered before the library's first use runs after its own handlers, or before for a thread. */
__attribute__((constructor)) static void construct(void) {
    const stagetimer_desc desc = {.log_stages = true, .log = print_line};
    alarm(TIMEOUT_SECONDS);
    atexit(late_handler);
    pthread_key_create(&early_key, thread_destructor);
    stagetimer_configure(stagetimer_default(), &desc);
    serve("constructor");
}

__attribute__((destructor)) static void destruct(void) {
    serve("destructor");
    printf("requests: %d\n", (int)stagetimer_requests(stagetimer_default(), STAGETIMER_SUCCEEDED));
}

static void *live_briefly(void *unused) {
    pthread_setspecific(early_key, "early_key");
    pthread_setspecific(late_key, "late_key");
    serve("thread");
    return unused;
}

static void *record_for_ever(void *timer) {
    for (int round = 0;; round = 1) {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("recorder");
        __atomic_add_fetch(&recording, !round, __ATOMIC_RELEASE);
        sched_yield();
    }
    return NULL;
}

static void start_recorders(void) {
    const stagetimer_desc desc = {.name = "recorder", .log = print_line};
    const stagetimer_profile_desc profile = {.dir = ".", .id = "recorders", .max_bytes = 1 << 16};
    stagetimer *timer = stagetimer_create(&desc);
    stagetimer_profile_start(timer, &profile);
    for (int i = 0; i < RECORDERS; i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, record_for_ever, timer);
        pthread_detach(thread);
    }
    while (__atomic_load_n(&recording, __ATOMIC_ACQUIRE) < RECORDERS) {
        sched_yield();
    }
}

int main(int argc, char **argv) {
    const stagetimer_profile_desc profile = {.dir = ".", .id = "main"};
    pthread_t thread;
    stagetimer_profile_start(stagetimer_default(), &profile);
    atexit(early_handler);
    pthread_key_create(&late_key, thread_destructor);
    pthread_create(&thread, NULL, live_briefly, NULL);
    pthread_join(thread, NULL);
    if (argc > 1 && !strcmp(argv[1], "crowded")) {
        start_recorders();
    } else if (argc > 1) {
        STAGETIMER_FORWARD(stagetimer_default());
        STAGETIMER_SCOPE("unfinished");
        exit(0);
    }
    return 0;
}
