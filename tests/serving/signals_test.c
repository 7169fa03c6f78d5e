/* stagetimer_dump from signal handlers: in a crash, and in the middle of the library's own work. */
#include "kernel.h"

#include "tests/support/fixtures.h"
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

static int dump_file;

static void handle(int number, void (*handler)(int), int flags) {
    const struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
    EXPECT_EQ(sigaction(number, &action, NULL), 0);
    dump_file = open("dump", O_WRONLY | O_CREAT | O_APPEND, 0600);
}

/* Exits with the signal's number, or with 1 if the dump used the heap or changed errno. */
static void dump_and_exit(int number) {
    const int before = heap_calls;
    errno = EDOM;
    stagetimer_dump(dump_file); /* NOLINT(bugprone-signal-handler): that is what is tested */
    _exit(heap_calls == before && errno == EDOM ? number : 1);
}

static void write_to_a_closed_page(void) {
    *(volatile char *)mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 1;
}

/* The library itself faults, as it copies the id under the request's lock. */
static void pass_a_bad_id(void) {
    stagetimer_set_id(stagetimer_current(), mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

static void expect_a_dump_from(int number, void (*crash)(void)) {
    int status = 0;
    const pid_t child = fork();
    if (!child) {
        handle(number, dump_and_exit, 0);
        STAGETIMER_FORWARD(stagetimer_default());
        stagetimer_set_id(stagetimer_current(), "doomed");
        stagetimer_set_label(stagetimer_current(), "size", "L");
        STAGETIMER_SCOPE("diffuse");
        STAGETIMER_STEP(7);
        crash();
        _exit(0);
    }
    EXPECT(waitpid(child, &status, 0) == child && WIFEXITED(status));
    EXPECT_EQ(WEXITSTATUS(status), number);
    EXPECT_HAS(read_file("dump"), "Pipeline: 1 request in flight\nrequest doomed, size=L: open for ");
    EXPECT_HAS(read_file("dump"), " > step 7 for ");
}

TEST(a_dump_from_sigsegv_names_the_stage) {
    expect_a_dump_from(SIGSEGV, write_to_a_closed_page);
}

TEST(a_dump_from_sigabrt_names_the_stage) {
    expect_a_dump_from(SIGABRT, abort);
}

TEST(a_dump_from_a_fault_under_one_of_our_locks_does_not_wait_for_it) {
    expect_a_dump_from(SIGSEGV, pass_a_bad_id);
}

TEST(a_dump_to_a_closed_pipe_or_a_bad_descriptor_does_no_harm) {
    int ends[2];
    sigset_t pending;
    STAGETIMER_FORWARD(stagetimer_default());
    EXPECT_EQ(pipe(ends), 0);
    close(ends[0]);
    errno = EDOM;
    stagetimer_dump(ends[1]);
    stagetimer_dump(-1);
    EXPECT_EQ(errno, EDOM);
    EXPECT(!sigpending(&pending) && !sigismember(&pending, SIGPIPE));
}

/* ---- A storm ---- */

#ifndef STORM_DUMPS
#define STORM_DUMPS 300
#endif

enum { WORKERS = 3 };

static int dumps, dumps_that_allocated, rounds;
static bool is_calm;

static void dump_and_return(int number) {
    const int before = heap_calls;
    (void)number;
    stagetimer_dump(dump_file); /* NOLINT(bugprone-signal-handler): likewise */
    __atomic_add_fetch(&dumps_that_allocated, heap_calls != before, __ATOMIC_RELAXED);
    __atomic_add_fetch(&dumps, 1, __ATOMIC_RELAXED);
}

/* Makes, changes and frees everything that a dump reads. */
static void churn(stagetimer *timer, size_t count) {
    stagetimer *members[8] = {NULL};
    for (size_t i = 0; i < count; i++) {
        members[i] = stagetimer_request(timer, i % 2 ? "odd" : NULL);
        stagetimer_set_label(members[i], "size", i % 3 ? "S" : "L");
    }
    stagetimer_span waiting = stagetimer_begin(members[0], "queue");
    for (int step = 0; step < 3; step++) {
        STAGETIMER_USE_BATCH(members, count);
        STAGETIMER_STEP(step);
        STAGETIMER_OP("matmul");
    }
    stagetimer_end(&waiting);
    for (size_t i = 0; i < count; i++) {
        stagetimer_finish(members[i], STAGETIMER_SUCCEEDED);
        stagetimer_destroy(members[i]);
    }
}

static void *work_in_the_storm(void *shared) {
    for (size_t round = 0; !__atomic_load_n(&is_calm, __ATOMIC_RELAXED); round++) {
        stagetimer *own = stagetimer_create(NULL);
        churn(own, 1 + round % 8);
        churn(shared, 1 + round % 8);
        stagetimer_format_open(shared, NULL, 0);
        stagetimer_reset(round % 4 ? own : shared);
        stagetimer_destroy(own);
        __atomic_add_fetch(&rounds, 1, __ATOMIC_RELAXED);
    }
    return NULL;
}

TEST(dumps_from_a_storm_of_signals_neither_hang_nor_allocate_nor_miss_a_request) {
    const struct timespec nap = {0, 20000};
    pthread_t workers[WORKERS];
    stagetimer *shared = stagetimer_create(NULL);
    stagetimer *constant = stagetimer_request(shared, "constant");
    handle(SIGUSR1, dump_and_return, SA_RESTART);
    for (int i = 0; i < WORKERS; i++) {
        EXPECT_EQ(pthread_create(&workers[i], NULL, work_in_the_storm, shared), 0);
    }
    for (int i = 0; __atomic_load_n(&dumps, __ATOMIC_RELAXED) < STORM_DUMPS ||
                    __atomic_load_n(&rounds, __ATOMIC_RELAXED) < STORM_DUMPS / 10;
         i++) {
        pthread_kill(workers[i % WORKERS], SIGUSR1);
        nanosleep(&nap, NULL);
    }
    __atomic_store_n(&is_calm, true, __ATOMIC_RELAXED);
    for (int i = 0; i < WORKERS; i++) {
        pthread_join(workers[i], NULL);
    }
    EXPECT_EQ(dumps_that_allocated, 0);
    EXPECT_EQ(occurrences(read_file("dump"), "\nrequest constant: open for "), dumps);
    EXPECT_HAS(read_file("dump"), "  span: queue for ");
    EXPECT_HAS(printed(stagetimer_print_open, shared), ": 1 request in flight\n");
    stagetimer_destroy(constant);
}

/* ---- A watchdog ---- */

static int turn; /* relaxed, so that ThreadSanitizer sees only the order that the library itself makes */

static void pass_the_turn_and_wait(int mine, int awaited) {
    __atomic_store_n(&turn, mine, __ATOMIC_RELAXED);
    while (__atomic_load_n(&turn, __ATOMIC_RELAXED) != awaited) {
        sched_yield();
    }
}

static void *hang_in_new_stages(void *request) {
    while (!__atomic_load_n(&turn, __ATOMIC_RELAXED)) {
        sched_yield();
    }
    stagetimer_destroy(stagetimer_request(request, NULL));
    stagetimer_set_label(request, "size", "L");
    stagetimer_span waiting = stagetimer_begin(request, "queue");
    STAGETIMER_USE(request);
    STAGETIMER_SCOPE("diffuse");
    pass_the_turn_and_wait(2, 3);
    stagetimer_end(&waiting);
    return NULL;
}

TEST(a_watchdogs_dump_sees_what_another_thread_has_just_begun) {
    pthread_t worker;
    stagetimer *request = stagetimer_request(stagetimer_default(), "hung");
    EXPECT_EQ(pthread_create(&worker, NULL, hang_in_new_stages, request), 0);
    pass_the_turn_and_wait(1, 2);
    stagetimer_dump(open("dump", O_WRONLY | O_CREAT, 0600));
    __atomic_store_n(&turn, 3, __ATOMIC_RELAXED);
    pthread_join(worker, NULL);
    EXPECT_HAS(read_file("dump"), "request hung, size=L: open for ");
    EXPECT_HAS(read_file("dump"), ": diffuse for ");
    EXPECT_HAS(read_file("dump"), "  span: queue for ");
    stagetimer_destroy(request);
}
