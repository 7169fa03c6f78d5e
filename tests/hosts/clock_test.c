/* Which clock scopes read. With the system frozen, only the monotonic clock gives exact durations. */
#include "host.h"

#if defined(__linux__) && (defined(__x86_64__) || defined(__i386__))
#define ASKS_THE_KERNEL
#endif

enum { SCOPES = 1000 };

static stagetimer *timer_on_the_real_clock(void) {
    const stagetimer_desc desc = {.log = capture_log};
    return new_timer(&desc);
}

static void expect_the_monotonic_clock(void) {
    freeze_system();
    stagetimer *timer = timer_on_the_real_clock();
    {
        STAGETIMER_FORWARD(timer);
        for (uint64_t ms = 1; ms <= 3; ms++) {
            STAGETIMER_SCOPE("stage");
            advance(MS(ms));
        }
    }
    EXPECT_EQ(stage_of(timer, "stage").total_ns, MS(6));
    EXPECT_EQ(stage_of(timer, "stage").max_ns, MS(3));
    EXPECT_EQ(warnings(), 0);
    stagetimer_destroy(timer);
}

TEST(the_variable_forces_the_monotonic_clock) {
    pretend_clock_source("tsc");
    setenv("STAGETIMER_CLOCK", " Monotonic ", 1);
    expect_the_monotonic_clock();
}

TEST(an_unknown_clock_gets_a_warning_that_names_the_variable) {
    setenv("STAGETIMER_CLOCK", "sundial", 1);
    stagetimer_destroy(timer_on_the_real_clock());
    EXPECT_HAS(logged(), "STAGETIMER_CLOCK=\"sundial\"");
    EXPECT_EQ(warnings(), 1);
}

#ifdef ASKS_THE_KERNEL
TEST(a_counter_that_the_kernel_has_given_up_is_not_used) {
    pretend_clock_source("hpet");
    expect_the_monotonic_clock();
}

TEST(a_counter_that_the_kernel_has_yet_to_check_is_not_used) {
    pretend_clock_source("tsc-early");
    expect_the_monotonic_clock();
}

TEST(the_counter_is_not_used_where_the_kernel_cannot_be_asked) {
    pretend_clock_source("");
    expect_the_monotonic_clock();
}
#endif

#if defined(ASKS_THE_KERNEL) || defined(__aarch64__)
TEST(scopes_on_a_trusted_counter_never_call_the_system_clock) {
    pretend_clock_source("tsc");
    stagetimer *timer = timer_on_the_real_clock();
    {
        STAGETIMER_FORWARD(timer);
        const uint64_t before = clock_reads();
        for (int i = 0; i < SCOPES; i++) {
            STAGETIMER_SCOPE("stage");
        }
        EXPECT_EQ(clock_reads(), before);
    }
    EXPECT_EQ(stage_of(timer, "stage").calls, SCOPES);
    stagetimer_destroy(timer);
}
#endif
