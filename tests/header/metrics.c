/* The metrics: one page for all pipelines, the bounds, and what each metric counts. */
#include "support.h"

static size_t format_all(stagetimer *unused, char *buf, size_t cap) {
    (void)unused;
    return stagetimer_format_prometheus_all(buf, cap);
}

static stagetimer *timer_named(const char *name) {
    stagetimer_desc desc = fake_desc();
    desc.name = name;
    return stagetimer_create(&desc);
}

static void serve(stagetimer *timer, uint64_t ns, stagetimer_outcome outcome) {
    STAGETIMER_FORWARD(timer);
    STAGETIMER_SCOPE("decode");
    advance(ns);
    stagetimer_mark("first_token");
    stagetimer_count("tokens", 100);
    stagetimer_gauge("cache", (double)ns);
    stagetimer_set_outcome(stagetimer_current(), outcome);
}

TEST(one_page_of_metrics_has_every_pipeline_and_keeps_those_of_one_name_apart) {
    stagetimer *timers[] = {timer_named("Flux"), timer_named("Wan"), timer_named("Flux")};
    for (int i = 0; i < 3; i++) {
        serve(timers[i], MS(10 * (i + 1)), STAGETIMER_SUCCEEDED);
    }
    const char *page = formatted(format_all, NULL);
    EXPECT_EQ(occurrences(page, "# TYPE stagetimer_stage_duration_seconds "), 1);
    EXPECT_EQ(occurrences(page, "stage_duration_seconds_sum{pipeline=\"Flux\",stage=\"decode\"}"), 1);
    EXPECT_HAS(page, "stage_duration_seconds_sum{pipeline=\"Flux\",stage=\"decode\"} 0.010000000\n");
    EXPECT_HAS(page, "seconds_sum{pipeline=\"Flux\",pipeline_copy=\"2\",stage=\"decode\"} 0.030000000\n");
    EXPECT_HAS(page, "stage_duration_seconds_sum{pipeline=\"Wan\",stage=\"decode\"} 0.020000000\n");
    EXPECT_HAS(page, "requests_total{pipeline=\"Flux\",outcome=\"succeeded\"} 1\n");
    EXPECT_LACKS(page, "\"Pipeline\"");
    stagetimer_destroy(timers[0]);
    EXPECT_LACKS(formatted(format_all, NULL), "{pipeline=\"Flux\",outcome");
    EXPECT_HAS(formatted(format_all, NULL),
               "requests_total{pipeline=\"Flux\",pipeline_copy=\"2\",outcome=\"succeeded\"} 1\n");
    stagetimer_destroy(timers[1]);
    serve(stagetimer_default(), 1, STAGETIMER_SUCCEEDED);
    EXPECT_LACKS(formatted(format_all, NULL), "Wan");
    EXPECT_HAS(formatted(format_all, NULL), "\"Pipeline\"");
}

TEST(the_metrics_bounds_rise_by_at_most_half_and_keep_those_of_the_first_release) {
    static const char *const kept[] = {"0.0005", "0.001", "0.0025", "0.005", "0.01", "0.025", "0.05",
                                       "0.1",    "0.25",  "0.5",    "1",     "2.5",  "5",     "10",
                                       "25",     "50",    "100",    "250",   "500"};
    stagetimer *timer = fake_clock_timer();
    serve(timer, MS(1), STAGETIMER_SUCCEEDED);
    const char *page = formatted(stagetimer_format_prometheus, timer);
    const char *prefix = "stage=\"decode\",le=\"";
    size_t found = 0;
    double last = 0;
    for (const char *at = strstr(page, prefix); at[strlen(prefix)] != '+'; at = strstr(at, prefix)) {
        at += strlen(prefix);
        const double bound = strtod(at, NULL);
        EXPECT(last == 0 || (bound > last && bound <= last * 1.5000001));
        found +=
            found < 19 && !strncmp(at, kept[found], strlen(kept[found])) && at[strlen(kept[found])] == '"';
        last = bound;
    }
    EXPECT_EQ(found, 19);
}

TEST(the_metrics_have_the_latency_of_every_outcome) {
    stagetimer *timer = fake_clock_timer();
    serve(timer, MS(10), STAGETIMER_SUCCEEDED);
    serve(timer, MS(30000), STAGETIMER_FAILED);
    serve(timer, MS(700), STAGETIMER_CANCELLED);
    const char *page = formatted(stagetimer_format_prometheus, timer);
    EXPECT_HAS(page, "request_duration_seconds_sum{pipeline=\"Pipeline\",outcome=\"failed\"} 30.000000000\n");
    EXPECT_HAS(page, "outcome=\"cancelled\",le=\"0.5\"} 0\n");
    EXPECT_HAS(page, "outcome=\"cancelled\",le=\"0.75\"} 1\n");
    EXPECT_HAS(page, "stage_duration_seconds_count{pipeline=\"Pipeline\",stage=\"forward\"} 1\n");
}

TEST(the_metrics_count_each_batch_by_its_size) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[5];
    for (size_t i = 0; i < 5; i++) {
        members[i] = stagetimer_request(timer, NULL);
        STAGETIMER_USE_BATCH(members, i + 1);
    }
    EXPECT_HAS(formatted(stagetimer_format_prometheus, timer),
               "stagetimer_batch_size_bucket{pipeline=\"Pipeline\",le=\"1\"} 1\n"
               "stagetimer_batch_size_bucket{pipeline=\"Pipeline\",le=\"2\"} 2\n"
               "stagetimer_batch_size_bucket{pipeline=\"Pipeline\",le=\"3\"} 3\n"
               "stagetimer_batch_size_bucket{pipeline=\"Pipeline\",le=\"4\"} 4\n"
               "stagetimer_batch_size_bucket{pipeline=\"Pipeline\",le=\"6\"} 5\n");
    EXPECT_HAS(formatted(stagetimer_format_prometheus, timer),
               "le=\"1024\"} 5\n"
               "stagetimer_batch_size_bucket{pipeline=\"Pipeline\",le=\"+Inf\"} 5\n"
               "stagetimer_batch_size_sum{pipeline=\"Pipeline\"} 15\n");
}

TEST(the_metrics_change_while_a_request_hangs) {
    stagetimer *timer = timer_named("Flux");
    stagetimer *oldest = stagetimer_request(timer, NULL);
    advance(MS(1500));
    stagetimer *others[] = {stagetimer_request(timer, NULL), stagetimer_request(timer, NULL)};
    advance(MS(500));
    EXPECT_HAS(formatted(format_all, NULL), "stagetimer_open_requests{pipeline=\"Flux\"} 3\n");
    EXPECT_HAS(formatted(format_all, NULL), "oldest_request_age_seconds{pipeline=\"Flux\"} 2.000000\n");
    stagetimer_destroy(oldest);
    EXPECT_HAS(formatted(format_all, NULL), "oldest_request_age_seconds{pipeline=\"Flux\"} 0.500000\n");
    stagetimer_destroy(others[0]);
    stagetimer_destroy(others[1]);
    EXPECT_HAS(formatted(format_all, NULL), "stagetimer_open_requests{pipeline=\"Flux\"} 0\n");
    EXPECT_HAS(formatted(format_all, NULL), "oldest_request_age_seconds{pipeline=\"Flux\"} 0.000000\n");
}

TEST(counts_gauges_and_marks_reach_the_summary_and_the_metrics) {
    stagetimer *timer = fake_clock_timer();
    serve(timer, MS(20), STAGETIMER_SUCCEEDED);
    serve(timer, MS(90), STAGETIMER_CANCELLED);
    EXPECT_HAS(printed(stagetimer_print_summary, timer),
               "value               requests       mean        p50        p90        p99        max\n"
               "first_token                2  55.000 ms  20.054 ms  90.000 ms  90.000 ms  90.000 ms\n"
               "tokens in decode           1        100        100        100        100        100\n"
               "tokens/s in decode         1       5000       5000       5000       5000       5000\n"
               "cache in decode            1        20M        20M        20M        20M        20M\n");
    EXPECT_HAS(formatted(stagetimer_format_summary, timer),
               "{\"name\":\"tokens\",\"stage\":\"decode\",\"kind\":\"rate\",\"requests\":1,\"mean\":5000,");
    const char *page = formatted(stagetimer_format_prometheus, timer);
    EXPECT_HAS(page, "stagetimer_count_total{pipeline=\"Pipeline\",stage=\"decode\",name=\"tokens\"} 200\n");
    EXPECT_HAS(page, "highest_level{pipeline=\"Pipeline\",stage=\"decode\",name=\"cache\"} 20000000\n");
    EXPECT_HAS(page, "mark_seconds_sum{pipeline=\"Pipeline\",name=\"first_token\"} 0.110000000\n");
}

TEST(the_summary_and_the_metrics_say_that_a_request_had_time_missing) {
    stagetimer *timer = fake_clock_timer();
    serve(timer, MS(20), STAGETIMER_SUCCEEDED);
    {
        STAGETIMER_FORWARD(timer);
        stagetimer_set_enabled(timer, false);
        stagetimer_set_enabled(timer, true);
    }
    EXPECT_HAS(formatted(stagetimer_format_perf_dump, timer), "\"incomplete\":true");
    EXPECT_HAS(printed(stagetimer_print_summary, timer), "\nleft out: 1 that succeeded with time missing\n");
    const char *page = formatted(stagetimer_format_prometheus, timer);
    EXPECT_HAS(page, "reason=\"incomplete\"} 1\n");
    EXPECT_HAS(page, "requests_total{pipeline=\"Pipeline\",outcome=\"succeeded\"} 2\n");
    EXPECT_HAS(page, "request_duration_seconds_count{pipeline=\"Pipeline\",outcome=\"succeeded\"} 1\n");
}
