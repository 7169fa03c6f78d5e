/* launcher [sync] [reads] [tasks] [thread] [open] [stall]: on a fake clock and a simulated device, 20 steps
 * of the request "a" each launch 20 ms of work. Before step 10 the same thread launches 380 ms for the
 * request "essay". The program leaves a trace in the current folder.
 *
 * It times by events, unless with "sync". With "reads" each step waits for its result. With "tasks" each
 * request has a task of its own. With "thread" another thread launches the 380 ms, and step 10 is launched
 * 300 ms later. With "open" the profile stops inside the stage that holds the steps. With "stall" the trace
 * is the flight recorder's. */
#include "stagetimer.h"
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { MS = 1000000, LAUNCH_NS = MS / 10 };

static uint64_t now_ns = MS, busy_until_ns;

static uint64_t fake_now(void *user) {
    (void)user;
    return now_ns;
}

static uint64_t idle_at_ns(void) {
    return busy_until_ns > now_ns ? busy_until_ns : now_ns;
}

static void launch(uint64_t ms) {
    busy_until_ns = idle_at_ns() + ms * MS;
    now_ns += LAUNCH_NS;
}

static int wait_for_device(void *user) {
    (void)user;
    now_ns = idle_at_ns();
    return 0;
}

/* A marker is the time at which the device reaches it. */
static int mark(void *user, void **marker) {
    (void)user;
    *marker = *marker ? *marker : malloc(sizeof(uint64_t));
    *(uint64_t *)*marker = idle_at_ns();
    return 0;
}

static int poll_marker(void *user, void *marker, bool wait) {
    const uint64_t reached_ns = *(uint64_t *)marker;
    (void)user;
    now_ns = wait && reached_ns > now_ns ? reached_ns : now_ns;
    return reached_ns > now_ns ? STAGETIMER_NOT_NOW : 0;
}

static int elapsed(void *user, void *from, void *to, int64_t *ns) {
    (void)user;
    *ns = (int64_t)(*(uint64_t *)to - *(uint64_t *)from);
    return 0;
}

static void release(void *user, void *marker) {
    (void)user;
    free(marker);
}

static bool has_argument(char **arguments, const char *wanted) {
    while (*arguments && strcmp(*arguments, wanted) != 0) {
        arguments++;
    }
    return *arguments != NULL;
}

static void *prefill(void *request) {
    STAGETIMER_USE(request);
    STAGETIMER_SCOPE("prefill");
    launch(80);
    STAGETIMER_SCOPE("attention");
    STAGETIMER_OP("gemm");
    launch(300);
    return NULL;
}

static void interrupt(stagetimer *essay, char **arguments) {
    const uint64_t start_ns = now_ns;
    pthread_t thread;
    if (!has_argument(arguments, "thread")) {
        prefill(essay);
        return;
    }
    if (pthread_create(&thread, NULL, prefill, essay) || pthread_join(thread, NULL)) {
        abort();
    }
    now_ns = start_ns + 300 * (uint64_t)MS;
}

static void decode(stagetimer *request, stagetimer *essay, char **arguments) {
    stagetimer_task *essays_task = has_argument(arguments, "tasks") ? stagetimer_task_create() : NULL;
    stagetimer_task *own_task = essays_task ? stagetimer_task_create() : NULL;
    stagetimer_task_switch(own_task);
    {
        STAGETIMER_USE(request);
        STAGETIMER_SCOPE("decode");
        for (int i = 0; i < 20; i++) {
            if (i == 10) {
                stagetimer_task_switch(essays_task);
                interrupt(essay, arguments);
                stagetimer_task_switch(own_task);
            }
            STAGETIMER_STEP(i);
            STAGETIMER_OP("gemm");
            launch(20);
            if (has_argument(arguments, "reads")) {
                wait_for_device(NULL);
            }
        }
        if (has_argument(arguments, "open")) {
            stagetimer_profile_stop(request);
        }
    }
    stagetimer_task_switch(NULL);
    if (own_task) {
        stagetimer_task_destroy(own_task);
        stagetimer_task_destroy(essays_task);
    }
}

int main(int argc, char **argv) {
    const stagetimer_device device = {.name = "sim",
                                      .sync = wait_for_device,
                                      .mark = mark,
                                      .poll = poll_marker,
                                      .elapsed = elapsed,
                                      .release = release};
    stagetimer *timer = stagetimer_create(&(stagetimer_desc){.now_ns = fake_now, .device = device});
    (void)argc;
    stagetimer_set_timing(timer, has_argument(argv, "sync") ? STAGETIMER_SYNC : STAGETIMER_EVENTS);
    const stagetimer_profile_desc profile = {.dir = ".",
                                             .stall_ns = has_argument(argv, "stall") ? 100 * MS : 0};
    stagetimer_profile_start(timer, &profile);
    stagetimer *request = stagetimer_request(timer, "a");
    stagetimer *essay = stagetimer_request(timer, "essay");
    decode(request, essay, argv);
    stagetimer_finish(request, STAGETIMER_SUCCEEDED);
    stagetimer_finish(essay, STAGETIMER_SUCCEEDED);
    stagetimer_destroy(request);
    stagetimer_destroy(essay);
    stagetimer_destroy(timer);
    return 0;
}
