/* The measures on the real kernel, for real causes. Other programs may take the cores at any time, so no test
 * needs a core to itself: each compares what they cannot change. */
#define _GNU_SOURCE
#include "tests/support/fixtures.h"
#include <signal.h>
#include <sys/mman.h>

static stagetimer *timer;

static void measure(void (*body)(void)) {
    timer = stagetimer_create(NULL);
    stagetimer_set_measures(timer, STAGETIMER_MEASURE_CPU | STAGETIMER_MEASURE_MEMORY);
    STAGETIMER_FORWARD(timer);
    STAGETIMER_SCOPE("work");
    body();
}

static double value(const char *name) {
    return stagetimer_value(timer, "work", name);
}

static double blocked_ms(void) {
    return (stagetimer_seconds(timer, "work") - value("cpu_seconds") - value("runnable_seconds")) * 1000;
}

static uint64_t cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static void spin(uint64_t ns) {
    for (const uint64_t start = cpu_ns(); cpu_ns() - start < ns;) {
    }
}

static void spin_200_ms(void) {
    spin(MS(200));
}

static void sleep_300_ms(void) {
    nanosleep(&(struct timespec){0, MS(300)}, NULL);
}

TEST(a_busy_loop_is_running) {
    measure(spin_200_ms);
    EXPECT_BETWEEN(value("cpu_seconds") * 1000, 200, 220);
    EXPECT_BETWEEN(value("process_cpu_seconds") * 1000, 199, 220);
    EXPECT_LACKS(printed(stagetimer_print, timer), "was blocked");
}

TEST(a_sleep_is_blocked) {
    measure(sleep_300_ms);
    EXPECT(value("cpu_seconds") < 0.01 && blocked_ms() > 290);
    EXPECT_HAS(printed(stagetimer_print, timer), "\nwork was blocked for ");
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t barrier;

static void *hold_the_mutex_and_work(void *unused) {
    pthread_mutex_lock(&mutex);
    pthread_barrier_wait(&barrier);
    spin_200_ms();
    pthread_mutex_unlock(&mutex);
    return unused;
}

static void take_the_mutex(void) {
    pthread_barrier_wait(&barrier);
    pthread_mutex_lock(&mutex);
    pthread_mutex_unlock(&mutex);
}

TEST(a_held_mutex_is_blocked_while_the_process_keeps_a_core_busy) {
    pthread_t holder;
    pthread_barrier_init(&barrier, NULL, 2);
    EXPECT_EQ(pthread_create(&holder, NULL, hold_the_mutex_and_work, NULL), 0);
    measure(take_the_mutex);
    pthread_join(holder, NULL);
    EXPECT(value("cpu_seconds") < 0.01 && value("process_cpu_seconds") > 0.18);
    EXPECT_HAS(printed(stagetimer_print, timer), "\nwork was blocked for ");
}

static void *spin_for_good(void *unused) {
    for (;;) {
        __asm__ __volatile__("");
    }
    return unused;
}

static void share_one_core_with_two_spinners(void) {
    cpu_set_t cores;
    pthread_t thread;
    CPU_ZERO(&cores);
    CPU_SET((size_t)sched_getcpu(), &cores);
    EXPECT_EQ(sched_setaffinity(0, sizeof cores, &cores), 0);
    for (int i = 0; i < 2; i++) {
        EXPECT_EQ(pthread_create(&thread, NULL, spin_for_good, NULL), 0);
    }
}

TEST(one_of_three_spinners_on_a_core_waits_for_it_twice_as_long_as_it_runs) {
    share_one_core_with_two_spinners();
    measure(spin_200_ms);
    EXPECT(value("runnable_seconds") > 1.7 * value("cpu_seconds"));
    EXPECT_BETWEEN(value("process_cpu_seconds") / value("cpu_seconds") * 10, 25, 35);
    EXPECT_HAS(printed(stagetimer_print, timer), "\nwork waited for a core for ");
}

static void take_short_steps(void) {
    for (int i = 0; i < 500; i++) {
        STAGETIMER_STEP(i);
        for (volatile int turn = 0; turn < 300000; turn++) {
        }
    }
}

TEST(short_steps_on_a_shared_core_keep_their_share_of_the_wait) {
    share_one_core_with_two_spinners();
    measure(take_short_steps);
    EXPECT(stagetimer_seconds(timer, "step") > 0.7 * stagetimer_seconds(timer, "work"));
    EXPECT(stagetimer_value(timer, "step", "process_cpu_seconds") < 1.05 * stagetimer_seconds(timer, "step"));
}

enum { FRESH_BYTES = 128 << 20 };

static void touch_fresh_pages_and_keep_a_quarter(void) {
    volatile char *bytes =
        mmap(NULL, FRESH_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)bytes, FRESH_BYTES, MADV_NOHUGEPAGE);
    for (size_t at = 0; at < FRESH_BYTES; at += 4096) {
        bytes[at] = 1;
    }
    munmap((void *)bytes, (size_t)FRESH_BYTES / 4 * 3);
}

TEST(fresh_pages_are_faults_a_peak_and_growth) {
    const long pages = FRESH_BYTES / sysconf(_SC_PAGESIZE);
    measure(touch_fresh_pages_and_keep_a_quarter);
    EXPECT_BETWEEN(value("minor_faults"), pages, pages + 100);
    EXPECT_BETWEEN(value("host_bytes") / (1 << 20), 126, 140);
    EXPECT_BETWEEN(value("host_growth_bytes") / (1 << 20), 30, 34);
}

TEST(measures_hold_no_descriptor) {
    const char *before = list_folder("/proc/self/fd");
    measure(spin_200_ms);
    EXPECT(value("host_bytes") > 0);
    EXPECT_STR(list_folder("/proc/self/fd"), before);
}

/* ---- A stack that overflows, and a handler on a small one of its own ---- */

enum { DUMP_STACK_BYTES = 8192, PAINT = 0xA5 };

static unsigned char alternate[1 << 16];

static void dump_and_check_the_stack(int number) {
    const unsigned char *top = __builtin_frame_address(0);
    const unsigned char *deepest = alternate;
    (void)number;
    stagetimer_dump(open("dump", O_WRONLY | O_CREAT, 0600));
    while (*deepest == PAINT) {
        deepest++;
    }
    EXPECT_BETWEEN(top - deepest, 1, DUMP_STACK_BYTES);
    EXPECT_HAS(read_file("dump"), ": recurse for ");
    _exit(0);
}

static int recurse(const volatile char *outer) {
    volatile char local[512] = {*outer};
    return *local ? recurse(local) + local[1] : 0;
}

TEST(a_dump_after_a_stack_overflow_needs_under_8_kib_of_an_alternate_stack) {
    const stack_t stack = {.ss_sp = memset(alternate, PAINT, sizeof alternate), .ss_size = sizeof alternate};
    const struct sigaction action = {.sa_handler = dump_and_check_the_stack, .sa_flags = SA_ONSTACK};
    EXPECT(!sigaltstack(&stack, NULL) && !sigaction(SIGSEGV, &action, NULL));
    STAGETIMER_FORWARD(stagetimer_default());
    stagetimer_set_label(stagetimer_current(), "size", "L");
    STAGETIMER_SCOPE("recurse");
    EXPECT(recurse("x") < 0);
}
