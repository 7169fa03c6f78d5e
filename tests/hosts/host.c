#include "host.h"

enum { CHILD_TIMEOUT_SECONDS = 60 };

int in_child(void (*body)(void *), void *argument) {
    int status = -1;
    fflush(stdout);
    const pid_t child = fork();
    if (child == 0) {
        alarm(CHILD_TIMEOUT_SECONDS);
        body(argument);
        _exit(0);
    }
    EXPECT_EQ(waitpid(child, &status, 0), child);
    return status;
}

void await_count(const int *counter, int wanted) {
    while (__atomic_load_n(counter, __ATOMIC_ACQUIRE) < wanted) {
        sched_yield();
    }
}

void count_up(int *counter) { /* NOLINT(readability-non-const-parameter): the builtin writes to it */
    __atomic_add_fetch(counter, 1, __ATOMIC_ACQ_REL);
}

int count_sync(void *counter) {
    count_up(counter);
    return 0;
}

void sleep_ms(int ms) {
    usleep((useconds_t)ms * 1000);
}

void confine_to_one_core(void) {
#ifdef __linux__
    cpu_set_t cores;
    CPU_ZERO(&cores);
    CPU_SET((size_t)sched_getcpu(), &cores);
    EXPECT_EQ(sched_setaffinity(0, sizeof cores, &cores), 0);
#endif
}

static void (*on_device_call)(void);

static int instant_sync(void *user) {
    (void)user;
    if (on_device_call) {
        on_device_call();
    }
    return 0;
}

static int instant_mark(void *user, void **marker) {
    *marker = (void *)&on_device_call;
    return instant_sync(user);
}

static int instant_poll(void *user, void *marker, bool wait) {
    (void)marker;
    (void)wait;
    return instant_sync(user);
}

static int instant_elapsed(void *user, void *from, void *to, int64_t *ns) {
    (void)from;
    (void)to;
    *ns = 1;
    return instant_sync(user);
}

static void instant_release(void *user, void *marker) {
    (void)marker;
    instant_sync(user);
}

stagetimer_device instant_device(void (*on_call)(void)) {
    on_device_call = on_call;
    return (stagetimer_device){.name = "instant",
                               .sync = instant_sync,
                               .mark = instant_mark,
                               .poll = instant_poll,
                               .elapsed = instant_elapsed,
                               .release = instant_release};
}

void serve_fully(stagetimer *timer) {
    char text[64];
    stagetimer *const requests[] = {stagetimer_request(timer, "a"), stagetimer_request(timer, "b")};
    stagetimer_span span = stagetimer_begin(requests[0], "queued");
    stagetimer_set_label(requests[0], "size", "large");
    stagetimer_end(&span);
    {
        STAGETIMER_USE_BATCH(requests, 2);
        STAGETIMER_STEP(0);
        STAGETIMER_OPF("matmul", "[[%d]]", 8);
        stagetimer_count("tokens", 1);
        stagetimer_finish(requests[1], STAGETIMER_FAILED);
    }
    stagetimer_format_open(timer, text, sizeof text);
    stagetimer_destroy(requests[0]);
    stagetimer_destroy(requests[1]);
    stagetimer *forward = NULL;
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("decode");
        forward = stagetimer_retain(stagetimer_current());
    }
    stagetimer_format_table(timer, text, sizeof text);
    stagetimer_format_prometheus(timer, text, sizeof text);
    EXPECT_EQ(stage_of(forward, "decode").calls, 1);
    stagetimer_destroy(forward);
}
