/* Labels: where they show, and their caps. */
#include "support.h"

static void serve(stagetimer *timer, const char *key, const char *value, uint64_t ns) {
    STAGETIMER_FORWARD(timer);
    stagetimer_set_label(stagetimer_current(), key, value);
    stage("work", ns);
}

static void serve_numbered(stagetimer *timer, int count, bool key_varies) {
    for (int i = 0; i < count; i++) {
        char text[16];
        snprintf(text, sizeof text, "n%d", i);
        serve(timer, key_varies ? text : "user", text, MS(1));
    }
}

TEST(labels_reach_the_table_the_dump_and_the_trace) {
    stagetimer *timer = fake_clock_timer();
    EXPECT_EQ(stagetimer_profile_start(timer, NULL), STAGETIMER_OK);
    serve(timer, "resolution", "1024", MS(1));
    EXPECT_EQ(stagetimer_profile_stop(timer), STAGETIMER_OK);
    EXPECT_HAS(printed(stagetimer_print, timer), "Pipeline, request 1, resolution=1024 (host only)\n");
    EXPECT_HAS(formatted(stagetimer_format_perf_dump, timer), ",\"labels\":{\"resolution\":\"1024\"}");
    EXPECT_HAS(read_file(TRACE), "\"resolution\":\"1024\"");
}

TEST(labels_split_the_summary_and_the_whole_stays) {
    stagetimer *timer = fake_clock_timer();
    stagetimer_stage_summary stages[2];
    serve(timer, "resolution", "512", MS(10));
    serve(timer, "resolution", "1024", MS(40));
    serve(timer, "resolution", NULL, MS(70));
    EXPECT_HAS(printed(stagetimer_print_summary, timer),
               "work            3  40.000 ms  40.108 ms  70.000 ms  70.000 ms  70.000 ms\n"
               "\n"
               "Pipeline, resolution=512 (1 succeeded, 0 failed, 0 cancelled)\n"
               "stage    requests       mean        p50        p90        p99        max\n"
               "forward         1  10.000 ms  10.000 ms  10.000 ms  10.000 ms  10.000 ms\n"
               "work            1  10.000 ms  10.000 ms  10.000 ms  10.000 ms  10.000 ms\n"
               "\n"
               "Pipeline, resolution=1024 (1 succeeded, 0 failed, 0 cancelled)\n");
    EXPECT_HAS(formatted(stagetimer_format_summary, timer),
               "}]},{\"labels\":{\"resolution\":\"1024\"},\"succeeded\":1,\"failed\":0,\"cancelled\":0,"
               "\"stages\":[{\"name\":\"forward\",\"requests\":1,\"mean_ms\":40.000000,");
    EXPECT_EQ(stagetimer_summary(timer, stages, 2), 2);
    EXPECT_EQ(stages[1].requests, 3);
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), 3);
}

TEST(labels_split_the_metrics_and_no_request_counts_twice) {
    stagetimer *timer = fake_clock_timer();
    serve(timer, "resolution", "512", MS(10));
    serve(timer, "resolution", "", MS(70));
    const char *page = formatted(stagetimer_format_prometheus, timer);
    EXPECT_HAS(page, "_sum{pipeline=\"Pipeline\",stage=\"work\",resolution=\"512\"} 0.010000000\n");
    EXPECT_HAS(page, "_sum{pipeline=\"Pipeline\",stage=\"work\"} 0.070000000\n");
    EXPECT_HAS(page, "requests_total{pipeline=\"Pipeline\",outcome=\"succeeded\"} 1\n");
    EXPECT_HAS(page, "requests_total{pipeline=\"Pipeline\",outcome=\"failed\",resolution=\"512\"} 0\n");
    EXPECT_EQ(occurrences(page, "\nstagetimer_requests_total"), 6);
}

TEST(labels_that_only_failures_have_are_listed_once) {
    stagetimer *timer = fake_clock_timer();
    for (int outcome = STAGETIMER_CANCELLED; outcome >= STAGETIMER_FAILED; outcome--) {
        stagetimer *request = stagetimer_request(timer, NULL);
        stagetimer_set_label(request, "model", "new");
        stagetimer_finish(request, (stagetimer_outcome)outcome);
        stagetimer_destroy(request);
        EXPECT_EQ(occurrences(printed(stagetimer_print_summary, timer), "model=new (0 succeeded"), 1);
        EXPECT_EQ(occurrences(formatted(stagetimer_format_prometheus, timer), "\nstagetimer_requests_total"),
                  6);
    }
}

TEST(labels_are_sorted_replaced_removed_and_not_inherited) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        stagetimer_set_label(stagetimer_current(), "c", "1");
        stagetimer_set_label(stagetimer_current(), "a", "2");
        stagetimer_set_label(stagetimer_current(), "b", "3");
        stagetimer_set_label(stagetimer_current(), "a", "4");
        stagetimer_set_label(stagetimer_current(), "b", NULL);
    }
    stagetimer *finished = stagetimer_latest(timer);
    stagetimer_set_label(finished, "late", "1");
    EXPECT_HAS(formatted(stagetimer_format_perf_dump, finished), "\"labels\":{\"a\":\"4\",\"c\":\"1\"}");
    stagetimer_destroy(finished);
    for (int i = 0; i < 3; i++) {
        run_steps(timer, 1);
        EXPECT_LACKS(formatted(stagetimer_format_perf_dump, timer), "labels");
    }
}

TEST(requests_with_different_labels_share_a_batch) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[] = {stagetimer_request(timer, "a"), stagetimer_request(timer, "b")};
    stagetimer_set_label(members[0], "size", "S");
    stagetimer_set_label(members[1], "size", "L");
    {
        STAGETIMER_USE_BATCH(members, 2);
        stagetimer_set_label(stagetimer_current(), "gpu", "3");
        stage("work", MS(5));
    }
    for (int i = 0; i < 2; i++) {
        stagetimer_finish(members[i], STAGETIMER_SUCCEEDED);
        stagetimer_destroy(members[i]);
    }
    const char *page = formatted(stagetimer_format_prometheus, timer);
    EXPECT_HAS(page, "stage=\"work\",gpu=\"3\",size=\"S\"} 0.005000000\n");
    EXPECT_HAS(page, "stage=\"work\",gpu=\"3\",size=\"L\"} 0.005000000\n");
    EXPECT_EQ(warnings(), 0);
}

TEST(a_label_key_that_prometheus_or_we_would_refuse_gets_one_warning) {
    static const char long_key[] = "k234567890123456789012345678901234567890123456789012345678901234";
    const char *const keys[] = {NULL,       "",      "9lives",  "a-b",    "__x",  "caf\xc3\xa9", long_key,
                                "pipeline", "stage", "outcome", "reason", "name", "le",          "quantile"};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
        stagetimer *timer = fake_clock_timer();
        serve(timer, keys[i], "x", MS(1));
        serve(timer, keys[i], "x", MS(1));
        EXPECT_EQ(warnings(), i + 1);
        EXPECT_LACKS(formatted(stagetimer_format_prometheus, timer), "\"x\"");
        stagetimer_destroy(timer);
    }
    EXPECT_HAS(logged(), "ignoring the label \"a-b\": a key is up to 63 letters, digits and underscores");
    EXPECT_HAS(logged(), "ignoring the label \"le\": the metrics use that key themselves");
}

TEST(a_label_value_stays_text_and_is_cut_at_255_bytes) {
    stagetimer *timer = fake_clock_timer();
    char value[257] = {0};
    serve(timer, "k", "a\"b\\c\nd", MS(1));
    EXPECT_HAS(formatted(stagetimer_format_perf_dump, timer), "{\"k\":\"a\\\"b\\\\c\\nd\"}");
    EXPECT_HAS(formatted(stagetimer_format_prometheus, timer), ",k=\"a\\\"b\\\\c\\nd\"} 1\n");
    EXPECT_LACKS(printed(stagetimer_print_summary, timer), "c\nd");
    serve(timer, "k", memset(value, 'v', 255), MS(1));
    EXPECT_HAS(printed(stagetimer_print, timer), value);
    serve(timer, "k", memset(value, 'v', 256), MS(1));
    EXPECT_HAS(printed(stagetimer_print, timer), "vvv\xe2\x80\xa6 (host only)");
}

TEST(a_ninth_label_is_dropped_and_counted) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        for (char key[] = "a"; *key <= 'i'; key[0]++) {
            stagetimer_set_label(stagetimer_current(), key, "1");
        }
        stagetimer_set_label(stagetimer_current(), "h", "2");
    }
    EXPECT_HAS(formatted(stagetimer_format_perf_dump, timer), "\"g\":\"1\",\"h\":\"2\"}");
    EXPECT_HAS(formatted(stagetimer_format_prometheus, timer), "reason=\"labels\"} 1\n");
    EXPECT_EQ(warnings(), 1);
}

TEST(past_64_combinations_of_labels_requests_go_under_other_until_a_reset) {
    stagetimer *timer = fake_clock_timer();
    serve_numbered(timer, 70, false);
    EXPECT_HAS(formatted(stagetimer_format_perf_dump, timer), "{\"user\":\"n69\"}");
    serve(timer, "user", "n63", MS(1));
    const char *page = formatted(stagetimer_format_prometheus, timer);
    EXPECT_HAS(page, "requests_total{pipeline=\"Pipeline\",outcome=\"succeeded\",user=\"n63\"} 2\n");
    EXPECT_HAS(page, "requests_total{pipeline=\"Pipeline\",outcome=\"succeeded\",user=\"(other)\"} 6\n");
    EXPECT_HAS(page, "reason=\"labels\"} 6\n");
    EXPECT_EQ(warnings(), 1);
    stagetimer_reset(timer);
    serve(timer, "user", "n69", MS(1));
    EXPECT_HAS(printed(stagetimer_print_summary, timer), "Pipeline, user=n69 (1 succeeded");
}

TEST(past_16_more_combinations_of_keys_requests_count_without_labels) {
    stagetimer *timer = fake_clock_timer();
    serve_numbered(timer, 85, true);
    const char *summary = printed(stagetimer_print_summary, timer);
    EXPECT_EQ(occurrences(summary, "=(other)"), 16);
    EXPECT_HAS(summary, "all requests (85 succeeded");
    EXPECT_HAS(formatted(stagetimer_format_prometheus, timer),
               "requests_total{pipeline=\"Pipeline\",outcome=\"succeeded\"} 5\n");
}

TEST(a_dump_keeps_its_own_labels_however_many_combinations_there_have_been) {
    stagetimer *timer = fake_clock_timer();
    for (int i = 1; i <= 5000; i++) {
        char text[16];
        snprintf(text, sizeof text, "%d", i);
        serve(timer, "id", text, MS(1));
    }
    EXPECT_HAS(formatted(stagetimer_format_perf_dump, timer), "{\"id\":\"5000\"}");
}

TEST(resets_make_room_for_only_so_many_new_labels_since_each_takes_memory_for_good) {
    stagetimer *timer = fake_clock_timer();
    for (int i = 0; i <= 4096; i++) {
        char user[16];
        snprintf(user, sizeof user, "%d", i);
        stagetimer_reset(timer);
        STAGETIMER_FORWARD(timer);
        stagetimer_set_label(stagetimer_current(), "user", user);
    }
    EXPECT_HAS(formatted(stagetimer_format_prometheus, timer), "user=\"(other)\"");
}
