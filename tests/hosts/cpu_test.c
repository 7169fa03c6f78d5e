/* Whom the CPU's time is billed to. The figures are the real kernel's, and are only compared with each other.
 */
#include "host.h"

static uint64_t cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static void burn(uint64_t ns) {
    for (const uint64_t start = cpu_ns(); cpu_ns() - start < ns;) {
    }
}

static stagetimer *measuring_timer(void) {
    const stagetimer_desc desc = {.log = capture_log};
    stagetimer *timer = new_timer(&desc);
    stagetimer_set_measures(timer, STAGETIMER_MEASURE_CPU);
    return timer;
}

TEST(the_metrics_have_a_batchs_cpu_time_once_and_not_for_each_member_or_each_level_of_a_recursion) {
    static const char sample[] = "stage=\"decode\",name=\"cpu_seconds\"} ";
    stagetimer *timer = measuring_timer();
    stagetimer *members[16];
    for (int i = 0; i < 16; i++) {
        members[i] = stagetimer_request(timer, NULL);
    }
    {
        STAGETIMER_USE_BATCH(members, 16);
        STAGETIMER_SCOPE("decode");
        STAGETIMER_CALL("decode", burn(MS(20)));
    }
    for (int i = 0; i < 16;
         i++) { /* an open request's seconds would change the page's length between calls */
        stagetimer_finish(members[i], STAGETIMER_SUCCEEDED);
    }
    const double used = stagetimer_value(members[0], "decode", "cpu_seconds");
    const char *exported = strstr(formatted(stagetimer_format_prometheus, timer), sample);
    EXPECT(exported && used > 0);
    EXPECT_BETWEEN(exported ? strtod(exported + strlen(sample), NULL) / used * 1000 : 0, 999, 1001);
}

TEST(a_stage_during_which_its_task_was_suspended_has_no_cpu_time_and_a_later_stage_has) {
    stagetimer *timer = measuring_timer();
    stagetimer_task *task = stagetimer_task_create();
    stagetimer_task_switch(task);
    STAGETIMER_FORWARD(timer);
    {
        STAGETIMER_SCOPE("await");
        stagetimer_task_switch(NULL);
        burn(MS(20));
        stagetimer_task_switch(task);
    }
    STAGETIMER_CALL("decode", burn(MS(20)));
    EXPECT(stagetimer_value(timer, "await", "cpu_seconds") == 0);
    EXPECT(stagetimer_value(timer, "decode", "cpu_seconds") > 0);
}

static void write_laboriously(void) {
    call_before_each_write(NULL);
    burn(MS(100));
}

TEST(a_stage_is_not_billed_for_the_cpu_time_of_a_log_line_that_is_written_in_it) {
    setenv("STAGETIMER_PERF_LOG", "perf.jsonl", 1);
    stagetimer *timer = measuring_timer();
    stagetimer *request = stagetimer_request(timer, NULL);
    STAGETIMER_USE(stagetimer_totals(timer));
    call_before_each_write(write_laboriously);
    STAGETIMER_CALL("reply", stagetimer_finish(request, STAGETIMER_SUCCEEDED));
    EXPECT_EQ(occurrences(read_file("perf.jsonl"), "\n"), 1);
    EXPECT(stagetimer_value(stagetimer_totals(timer), "reply", "cpu_seconds") < 0.05);
}

static void count_laborious_file(void *files, const char *path) {
    (void)path;
    burn(MS(60));
    count_up(files);
}

TEST(the_recorders_allowance_counts_cpu_time_while_a_replaced_clock_stands_still) {
    int files = 0;
    const stagetimer_profile_desc recorder = {
        .slower_than_ns = 1, .user = &files, .on_file = count_laborious_file};
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, &recorder);
    for (int i = 0; i < 2; i++) {
        STAGETIMER_FORWARD(timer);
        advance(MS(1));
    }
    EXPECT_EQ(files, 1);
    stagetimer_profile_discard(timer);
}
