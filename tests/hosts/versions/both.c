/* A file of release 1.0.0 and one of today in one process. Each test runs both ways round. */
#include "side.h"
#include "tests/support/test.h"
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#define TEST_BOTH_WAYS(name)                                                                                 \
    static void name(const side *ours, const side *theirs);                                                  \
    TEST(name##_old_first) {                                                                                 \
        name(&old_side, &new_side);                                                                          \
    }                                                                                                        \
    TEST(name##_new_first) {                                                                                 \
        name(&new_side, &old_side);                                                                          \
    }                                                                                                        \
    static void name(const side *ours, const side *theirs)

static uint64_t clock_ns;

static uint64_t now(void *user) {
    (void)user;
    return clock_ns;
}

static void work_a_second(void *unused) {
    (void)unused;
    clock_ns += 1000000000;
}

typedef struct {
    const side *of;
    stagetimer *timer;
} server;

static void serve_inner(void *argument) {
    const server *inner = argument;
    work_a_second(NULL);
    inner->of->serve(inner->timer, "inner", work_a_second, NULL);
}

static void *serve_nested(void *argument) {
    server *both = argument;
    both[0].of->serve(both[0].timer, "outer", serve_inner, &both[1]);
    return NULL;
}

TEST_BOTH_WAYS(each_times_its_own_scopes_inside_the_others_across_a_threads_exit_and_a_fork) {
    server both[] = {{ours, ours->create(now)}, {theirs, theirs->create(now)}};
    pthread_t thread;
    int status = 0;
    EXPECT_EQ(pthread_create(&thread, NULL, serve_nested, both), 0);
    pthread_join(thread, NULL);
    const pid_t child = fork();
    serve_nested(both);
    EXPECT(ours->seconds(both[0].timer, "outer") == 2 && ours->seconds(both[0].timer, "inner") == 0);
    EXPECT(theirs->seconds(both[1].timer, "inner") == 1 && theirs->seconds(both[1].timer, "outer") == 0);
    EXPECT_EQ(theirs->requests(both[1].timer, STAGETIMER_SUCCEEDED), 2);
    ours->destroy(both[0].timer);
    theirs->destroy(both[1].timer);
    if (!child) {
        _exit(0);
    }
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

TEST_BOTH_WAYS(a_handle_of_one_is_off_to_the_other_and_comes_to_no_harm) {
    stagetimer *timer = ours->create(now);
    stagetimer *request = ours->request(timer, NULL);
    ours->serve(timer, "stage", work_a_second, NULL);
    EXPECT(theirs->finds_off(timer) && theirs->finds_off(request));
    EXPECT(ours->seconds(timer, "stage") == 1);
    ours->serve(request, "stage", work_a_second, NULL);
    EXPECT(ours->seconds(request, "stage") == 1 && ours->seconds(request, "foreign") == 0);
    ours->destroy(request);
    EXPECT_EQ(ours->requests(timer, STAGETIMER_SUCCEEDED), 1);
    EXPECT_EQ(ours->requests(timer, STAGETIMER_CANCELLED), 1);
    EXPECT_STR(list_folder("."), "");
    ours->destroy(timer);
}

TEST_BOTH_WAYS(only_the_one_that_began_a_span_can_end_it) {
    stagetimer *timer = ours->create(now);
    stagetimer *request = ours->request(timer, NULL);
    stagetimer_span span = ours->begin(request, "queued");
    stagetimer_span copy = span;
    work_a_second(NULL);
    theirs->end(&copy);
    EXPECT(ours->seconds(request, "queued") == 0);
    work_a_second(NULL);
    ours->end(&span);
    EXPECT(ours->seconds(request, "queued") == 2);
    ours->destroy(request);
    ours->destroy(timer);
}
