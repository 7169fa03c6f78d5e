/* The summary over all requests, its metrics, and the performance log. */
#include "support.h"
#ifndef _WIN32
#include <sys/wait.h>
#endif

static void serve(stagetimer *timer, uint64_t ns, stagetimer_outcome outcome) {
    STAGETIMER_FORWARD(timer);
    stage("work", ns / 2);
    stage("work", ns - ns / 2);
    STAGETIMER_OP("op");
    stagetimer_set_outcome(stagetimer_current(), outcome);
}

static int ascending(const void *a, const void *b) {
    return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

TEST(percentiles_are_within_one_percent_on_heavy_tailed_data) {
    enum { COUNT = 5000 };
    static uint64_t exact[COUNT];
    uint32_t seed = 1;
    for (uint64_t scale = 1; scale < 100000000; scale *= 23) {
        stagetimer *timer = fake_clock_timer();
        stagetimer_stage_summary stages[2];
        uint64_t sum = 0;
        for (int i = 0; i < COUNT; i++) {
            seed = seed * 1664525 + 1013904223;
            sum += exact[i] = scale * 20 * (1 << 20) / ((seed >> 12) + 1); /* Pareto, with index 1 */
            serve(timer, exact[i], STAGETIMER_SUCCEEDED);
        }
        qsort(exact, COUNT, sizeof *exact, ascending);
        EXPECT_EQ(stagetimer_summary(timer, stages, 2), 2);
        const uint64_t found[] = {stages[1].p50_ns, stages[1].p90_ns, stages[1].p99_ns};
        const uint64_t wanted[] = {exact[COUNT / 2 - 1], exact[COUNT * 9 / 10 - 1],
                                   exact[COUNT * 99 / 100 - 1]};
        for (int i = 0; i < 3; i++) {
            EXPECT_BETWEEN(found[i], wanted[i] - wanted[i] / 100, wanted[i] + wanted[i] / 100);
        }
        EXPECT(stages[1].requests == COUNT && stages[1].mean_ns == sum / COUNT &&
               stages[1].max_ns == exact[COUNT - 1]);
    }
}

TEST(failures_are_counted_apart_and_reset_clears_the_warm_up) {
    stagetimer *timer = fake_clock_timer();
    serve(timer, MS(9000), STAGETIMER_SUCCEEDED);
    stagetimer_reset(timer);
    serve(timer, MS(10), STAGETIMER_SUCCEEDED);
    serve(timer, MS(500), STAGETIMER_FAILED);
    serve(timer, MS(500), STAGETIMER_CANCELLED);
    serve(timer, MS(500), STAGETIMER_CANCELLED);
    EXPECT_STR(printed(stagetimer_print_summary, timer),
               "Pipeline, all requests (1 succeeded, 1 failed, 2 cancelled)\n"
               "stage    requests       mean        p50        p90        p99        max\n"
               "forward         1  10.000 ms  10.000 ms  10.000 ms  10.000 ms  10.000 ms\n"
               "work            1  10.000 ms  10.000 ms  10.000 ms  10.000 ms  10.000 ms\n");
    EXPECT_HAS(formatted(stagetimer_format_summary, timer),
               "{\"pipeline\":\"Pipeline\",\"succeeded\":1,\"failed\":1,\"cancelled\":2,\"stages\":[{"
               "\"name\":\"forward\",\"requests\":1,"
               "\"mean_ms\":10.000000,\"p50_ms\":10.000000,\"p90_ms\":10.000000,\"p99_ms\":10.000000,\"max_"
               "ms\":10.000000},{");
}

TEST(prometheus_buckets_are_cumulative_and_exact_at_their_bounds) {
    stagetimer *timer = fake_clock_timer();
    serve(timer, MS(10), STAGETIMER_SUCCEEDED);
    serve(timer, MS(10) + 1, STAGETIMER_SUCCEEDED);
    serve(timer, MS(600000), STAGETIMER_SUCCEEDED);
    serve(timer, 1, STAGETIMER_FAILED);
    const char *metrics = formatted(stagetimer_format_prometheus, timer);
    EXPECT_HAS(
        metrics,
        "stagetimer_stage_duration_seconds_bucket{pipeline=\"Pipeline\",stage=\"work\",le=\"0.01\"} 1\n");
    EXPECT_HAS(metrics, "stage=\"work\",le=\"500\"} 2\n");
    EXPECT_HAS(metrics, "stage=\"work\",le=\"+Inf\"} 3\n");
    EXPECT_HAS(metrics, "_sum{pipeline=\"Pipeline\",stage=\"work\"} 600.020000001\n");
    EXPECT_HAS(metrics, "stagetimer_requests_total{pipeline=\"Pipeline\",outcome=\"failed\"} 1\n");
    EXPECT_LACKS(metrics, "\"op\"");
}

TEST(stages_past_the_summarys_cap_add_up_under_other) {
    static stagetimer_stage_summary stages[513];
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        for (int i = 0; i < 521; i++) {
            STAGETIMER_SCOPEF("%d", i);
            advance(MS(1));
        }
    }
    EXPECT_EQ(stagetimer_summary(timer, stages, 513), 513);
    EXPECT_STR(stages[512].name, "(other)");
    EXPECT_EQ(stages[512].max_ns, MS(10));
    EXPECT_EQ(warnings(), 1);
}

#ifndef _WIN32
TEST(the_performance_log_has_one_whole_line_for_each_request_of_each_process) {
    setenv("STAGETIMER_PERF_LOG", "new/perf.jsonl", 1);
    for (int child = 0; child < 4; child++) {
        if (fork() == 0) {
            stagetimer *timer = fake_clock_timer();
            for (int i = 0; i < 20; i++) {
                STAGETIMER_FORWARD(timer);
                stagetimer_set_id(stagetimer_current(), "a\r\nb");
                run_steps(timer, 300);
            }
            _exit(warnings());
        }
    }
    for (int child = 0, status = 0; child < 4; child++) {
        EXPECT(wait(&status) > 0 && status == 0);
    }
    const char *log = read_file("new/perf.jsonl");
    EXPECT_EQ(occurrences(log, "\n"), 80);
    EXPECT_EQ(occurrences(log, "{\"step\":299,\"duration_ms\":1.000000}],\"longest_step_interval_ms\":1."
                               "000000}\n{\"timestamp\""),
              79);
}
#endif

TEST(a_performance_log_that_cannot_be_written_says_so_once) {
    setenv("STAGETIMER_PERF_LOG", ".", 1);
    stagetimer *timer = fake_clock_timer();
    run_steps(timer, 1);
    run_steps(timer, 1);
    EXPECT_EQ(warnings(), 1);
    EXPECT_HAS(logged(), "Is a directory; set STAGETIMER_PERF_LOG");
}

TEST(values_do_not_crowd_the_stages_times_out_of_the_summary) {
    stagetimer *timer = fake_clock_timer();
    char name[16];
    for (int size = 0; size < 10; size++) {
        STAGETIMER_FORWARD(timer);
        snprintf(name, sizeof name, "%d", size);
        stagetimer_set_label(stagetimer_current(), "size", name);
        STAGETIMER_SCOPE("work");
        for (int i = 0; i < 500; i++) {
            snprintf(name, sizeof name, "level %d", i);
            stagetimer_gauge(name, 1);
        }
    }
    stagetimer_stage_summary stages[3];
    EXPECT_EQ(stagetimer_summary(timer, stages, 3), 2);
    EXPECT_EQ(stages[1].requests, 10);
    EXPECT_HAS(logged(), "over 512 stages or 4096 series");
}
