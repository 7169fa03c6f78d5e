/* Which clock scopes read. With the system frozen, only the monotonic clock gives exact durations. */
#include "host.h"

#if defined(__linux__) && (defined(__x86_64__) || defined(__i386__))
#define ASKS_THE_KERNEL
#include <cpuid.h>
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

#if defined(ASKS_THE_KERNEL) || defined(__aarch64__)
static uint64_t clock_reads_by_scopes(void) {
    stagetimer *timer = timer_on_the_real_clock();
    uint64_t reads = 0;
    {
        STAGETIMER_FORWARD(timer);
        { STAGETIMER_SCOPE("stage"); }
        const uint64_t before = clock_reads();
        for (int i = 0; i < SCOPES; i++) {
            STAGETIMER_SCOPE("stage");
        }
        reads = clock_reads() - before;
    }
    EXPECT_EQ(stage_of(timer, "stage").calls, SCOPES + 1);
    stagetimer_destroy(timer);
    return reads;
}
#endif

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

TEST(a_guest_whose_kernel_has_found_the_counter_unstable_does_not_use_it) {
    pretend_clock_source("kvm-clock");
    pretend_available_clock_sources("kvm-clock tsc-early acpi_pm ");
    expect_the_monotonic_clock();
}

TEST(a_guest_that_prefers_its_hypervisors_clock_uses_a_listed_counter_if_that_is_invariant) {
    unsigned registers[4] = {0};
    __get_cpuid(0x80000007, &registers[0], &registers[1], &registers[2], &registers[3]);
    pretend_clock_source("kvm-clock");
    pretend_available_clock_sources("kvm-clock tsc acpi_pm ");
    EXPECT_EQ(clock_reads_by_scopes(), registers[3] >> 8 & 1 ? 0 : 2 * SCOPES);
}
#endif

#if defined(ASKS_THE_KERNEL) || defined(__aarch64__)
TEST(scopes_on_a_trusted_counter_never_call_the_system_clock) {
    pretend_clock_source("tsc");
    EXPECT_EQ(clock_reads_by_scopes(), 0);
}
#endif
