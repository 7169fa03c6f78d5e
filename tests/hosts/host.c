#include "host.h"

enum { CHILD_TIMEOUT_SECONDS = 120 };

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

void confine_to_one_core(void) {
#ifdef __linux__
    cpu_set_t cores;
    CPU_ZERO(&cores);
    CPU_SET((size_t)sched_getcpu(), &cores);
    EXPECT_EQ(sched_setaffinity(0, sizeof cores, &cores), 0);
#endif
}
