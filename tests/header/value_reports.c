/* Counts, gauges and marks in each output. */
#include "support.h"

/* 512 tokens in a prefill of `prefill_ms`, and then four steps of 25 ms with a token each. */
static void generate(stagetimer *timer, int prefill_ms) {
    STAGETIMER_FORWARD(timer);
    {
        STAGETIMER_SCOPE("prefill");
        advance(MS(prefill_ms));
        stagetimer_count("tokens", 512);
        stagetimer_mark("first_token");
    }
    STAGETIMER_SCOPE("decode");
    for (int i = 0; i < 4; i++) {
        stagetimer_gauge("cache", 513 + i);
        STAGETIMER_STEP(i);
        stagetimer_count("tokens", 1);
        STAGETIMER_OP("matmul");
        stagetimer_count("FLOP", 8e9);
        advance(MS(25));
    }
}

static const char *note_of(void (*give)(const char *, double), double amount, uint64_t ns) {
    stagetimer *timer = fake_clock_timer();
    const stagetimer_scope forward = stagetimer_push_forward(timer);
    give(give == stagetimer_count ? "bytes" : "level", amount);
    advance(ns);
    stagetimer_pop(forward);
    return printed(stagetimer_print, timer);
}

TEST(the_table_gives_a_count_in_a_step_or_an_op_the_rate_of_the_stage_around_it) {
    stagetimer *timer = fake_clock_timer();
    generate(timer, 400);
    EXPECT_STR(printed(stagetimer_print, timer),
               "Pipeline, request 1 (host only)\n"
               "stage             calls       total        self      each   share\n"
               "forward               1  500.000 ms    0.000 ms            100.0%  ████████████████████\n"
               "├─ prefill            1  400.000 ms  400.000 ms             80.0%  ████████████████      512 "
               "tokens, 1280/s; first_token at 400 ms\n"
               "├─ decode             1  100.000 ms    0.000 ms             20.0%  ████                  "
               "cache up to 516; 4 tokens; 32G FLOP, 320G/s\n"
               "│  └─ step            4  100.000 ms    0.000 ms  25.00 ms   20.0%  ████\n"
               "│     └─ matmul       4  100.000 ms  100.000 ms  25.00 ms   20.0%  ████\n"
               "└─ (unaccounted)           0.000 ms                          0.0%\n"
               "steps: first 25.00 ms, median 25.00 ms, slowest 25.00 ms (step 0), longest interval 25.00 ms "
               "(to step 1)\n");
}

TEST(amounts_have_three_digits_and_si_prefixes) {
    EXPECT_HAS(note_of(stagetimer_count, 128, MS(3107)), " 128 bytes, 41.2/s\n");
    EXPECT_HAS(note_of(stagetimer_count, 9999, MS(100)), " 9999 bytes, 100k/s\n");
    EXPECT_HAS(note_of(stagetimer_count, 999999, MS(1000)), " 1M bytes, 1M/s\n");
    EXPECT_HAS(note_of(stagetimer_count, 0.5, MS(4000)), " 0.5 bytes\n");
    EXPECT_HAS(note_of(stagetimer_count, 0, MS(1)), " 0 bytes\n");
    EXPECT_HAS(note_of(stagetimer_count, 9, MS(1)), " 9 bytes\n");
    EXPECT_HAS(note_of(stagetimer_count, 10, MS(80000)), " 10 bytes, 0.125/s\n");
    EXPECT_HAS(note_of(stagetimer_count, 7, 0), " 7 bytes\n");
    EXPECT_HAS(note_of(stagetimer_gauge, -1.234e15, 0), " level up to -1.23P\n");
    EXPECT_HAS(note_of(stagetimer_gauge, 1e30, 0), " level up to 1e+30\n");
}

TEST(a_rate_is_over_the_devices_time_when_events_time_the_stage) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_CALL("decode", (enqueue(MS(500)), advance(MS(1)), stagetimer_count("tokens", 10)));
    }
    EXPECT_HAS(printed(stagetimer_print, timer), " 10 tokens, 20/s\n");
    EXPECT_HAS(formatted(stagetimer_format_perf_dump, timer), "\"rates\":{\"decode\":{\"tokens\":20}}");
}

TEST(an_open_request_has_no_rates_since_a_count_may_be_ahead_of_its_stages_time) {
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_FORWARD(timer);
    STAGETIMER_CALL("decode", (advance(MS(1)), stagetimer_count("tokens", 1)));
    STAGETIMER_SCOPE("decode");
    advance(MS(999));
    stagetimer_count("tokens", 999);
    EXPECT_HAS(printed(stagetimer_print, timer), " 1000 tokens\n");
    EXPECT_LACKS(formatted(stagetimer_format_perf_dump, timer), "rates");
}

TEST(the_dump_has_values_marks_and_rates_and_the_json_has_none) {
    stagetimer *timer = fake_clock_timer();
    generate(timer, 400);
    const char *dump = formatted(stagetimer_format_perf_dump, timer);
    EXPECT_HAS(dump, "\"prefill\":{\"tokens\":512,\"first_token\":0.4}");
    EXPECT_HAS(dump, "\"forward\":{\"tokens\":516,\"first_token\":0.4,\"cache\":516,\"FLOP\":32000000000}");
    EXPECT_HAS(dump, "\"decode\":{\"cache\":516,\"tokens\":4,\"FLOP\":32000000000}");
    EXPECT_HAS(dump, "}},\"marks\":[\"first_token\"],\"rates\":{\"prefill\":{\"tokens\":1280},"
                     "\"decode\":{\"tokens\":40,\"FLOP\":320000000000}},");
    EXPECT_LACKS(dump, "matmul");
    EXPECT_STR(formatted(stagetimer_format_json, timer),
               "{\"Pipeline.forward\":0.500000,\"Pipeline.prefill\":0.400000,"
               "\"Pipeline.decode\":0.100000,\"Pipeline.step\":0.100000}");
}

/* A figure of the entry that starts with `entry`, in the summary's JSON. */
static double summary_figure(stagetimer *timer, const char *entry, const char *key) {
    const char *json = formatted(stagetimer_format_summary, timer);
    EXPECT_HAS(json, entry);
    const char *at = strstr(json, entry);
    return at ? strtod(strchr(strstr(at, key), ':') + 1, NULL) : 0;
}

TEST(the_summary_has_percentiles_of_marks_and_rates) {
    const char *mark = "\"name\":\"first_token\",\"stage\":\"forward\",\"kind\":\"mark\"";
    const char *rate = "\"name\":\"tokens\",\"stage\":\"prefill\",\"kind\":\"rate\"";
    stagetimer *timer = fake_clock_timer();
    for (int i = 1; i <= 100; i++) {
        generate(timer, 10 * i);
    }
    EXPECT_BETWEEN(summary_figure(timer, mark, "p50_ms"), 490, 510);
    EXPECT_BETWEEN(summary_figure(timer, mark, "p90_ms"), 882, 918);
    EXPECT_BETWEEN(summary_figure(timer, rate, "p50"), 980, 1045);
    EXPECT_EQ(summary_figure(timer, rate, "max"), 51200);
    EXPECT_HAS(printed(stagetimer_print_summary, timer), "\ntokens/s in prefill ");
    EXPECT_HAS(printed(stagetimer_print_summary, timer), "\nfirst_token ");
}

TEST(the_metrics_have_counts_as_counters_and_marks_as_histograms) {
    stagetimer *timer = fake_clock_timer();
    generate(timer, 400);
    generate(timer, 90);
    const char *page = formatted(stagetimer_format_prometheus, timer);
    EXPECT_HAS(page, "# TYPE stagetimer_count_total counter\n");
    EXPECT_HAS(page,
               "stagetimer_count_total{pipeline=\"Pipeline\",stage=\"prefill\",name=\"tokens\"} 1024\n");
    EXPECT_HAS(page, "stagetimer_count_total{pipeline=\"Pipeline\",stage=\"decode\",name=\"tokens\"} 8\n");
    EXPECT_EQ(occurrences(page, "name=\"tokens\"}"), 2); /* so a sum over the stages is the total */
    EXPECT_HAS(page, "# TYPE stagetimer_mark_seconds histogram\n");
    EXPECT_HAS(page, "_bucket{pipeline=\"Pipeline\",name=\"first_token\",le=\"0.1\"} 1\n");
    EXPECT_HAS(page, "_sum{pipeline=\"Pipeline\",name=\"first_token\"} 0.49");
    EXPECT_HAS(page, "name=\"cache\"} 516\n");
}

TEST(the_trace_has_counts_as_arguments_gauges_as_counters_and_marks_as_instants) {
    stagetimer *timer = fake_clock_timer();
    generate(timer, 1); /* so that the names are known, and the fast path is tried */
    start_profile(timer, (stagetimer_profile_desc){0});
    generate(timer, 400);
    stagetimer_profile_stop(timer);
    const char *trace = read_file(TRACE);
    EXPECT_EQ(occurrences(trace, "\"counts\":{\"tokens\":512}"), 1);
    EXPECT_EQ(occurrences(trace, "\"counts\":{\"tokens\":1}"), 4);
    EXPECT_EQ(occurrences(trace, "\"counts\":{\"FLOP\":8000000000}"), 4);
    EXPECT_EQ(occurrences(trace, "{\"ph\":\"C\",\"cat\":\"gauge\",\"name\":\"cache\""), 4);
    EXPECT_HAS(trace, "\"args\":{\"value\":515}");
    EXPECT_HAS(trace,
               "{\"ph\":\"i\",\"s\":\"t\",\"cat\":\"mark\",\"name\":\"first_token\",\"ts\":400000.000");
    EXPECT_EQ(occurrences(outline(TRACE, ""), "\n"), 11);
    EXPECT_LACKS(ops_table(timer, (stagetimer_ops_desc){0}), "tokens");
    EXPECT_EQ(stagetimer_value(timer, "forward", "tokens"), 516);
}

TEST(thousands_of_counts_in_one_traced_scope_are_one_argument) {
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, (stagetimer_profile_desc){0});
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("decode");
        for (int i = 0; i < 5000; i++) {
            stagetimer_count("tokens", 1);
            stage("inner", US(i % 2));
        }
    }
    stagetimer_profile_stop(timer);
    EXPECT_EQ(occurrences(read_file(TRACE), "\"counts\""), 1);
    EXPECT_HAS(read_file(TRACE), "\"counts\":{\"tokens\":5000}");
}

TEST(a_values_name_stays_text_in_every_output) {
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, (stagetimer_profile_desc){0});
    {
        STAGETIMER_FORWARD(timer);
        advance(MS(1));
        stagetimer_count("c\"}\n\033%s\\", 1);
        stagetimer_gauge("g\"}\n\033%s\\", 1);
        stagetimer_mark("m\"}\n\033%s\\");
    }
    stagetimer_profile_stop(timer);
    const char *const json[] = {formatted(stagetimer_format_perf_dump, timer),
                                formatted(stagetimer_format_summary, timer), read_file(TRACE)};
    const char *const tables[] = {printed(stagetimer_print, timer), printed(stagetimer_print_summary, timer)};
    for (const char *kind = "cgm"; *kind; kind++) {
        char expected[64];
        sprintf(expected, "\"%c\\\"}\\n\\u001b%%s\\\\\"", *kind);
        for (int i = 0; i < 3; i++) {
            EXPECT_HAS(json[i], expected);
        }
        sprintf(expected, "%c\"}\\n\\u001b%%s\\", *kind);
        for (int i = 0; i < 2; i++) {
            EXPECT_HAS(tables[i], expected);
        }
        sprintf(expected, ",name=\"%c\\\"}\\n", *kind);
        EXPECT_HAS(formatted(stagetimer_format_prometheus, timer), expected);
    }
}

TEST(a_sum_that_overflows_leaves_every_output_a_number) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        advance(1);
        stagetimer_count("huge", 1e308);
        stagetimer_count("huge", 1e308);
    }
    size_t (*const formats[])(stagetimer *, char *,
                              size_t) = {stagetimer_format_table, stagetimer_format_perf_dump,
                                         stagetimer_format_summary, stagetimer_format_prometheus};
    EXPECT_HAS(formatted(stagetimer_format_perf_dump, timer), "\"huge\":1.79e+308");
    for (int i = 0; i < 4; i++) {
        EXPECT_LACKS(formatted(formats[i], timer), "inf");
        EXPECT_LACKS(formatted(formats[i], timer), "nan");
    }
}

TEST(a_counter_never_goes_down) {
    stagetimer *timer = fake_clock_timer();
    for (int amount = 5; amount >= -5; amount -= 10) {
        STAGETIMER_FORWARD(timer);
        stagetimer_count("balance", amount);
        /* Prometheus would take a fall for a restart, and add the whole counter to its rate. */
        EXPECT_HAS(formatted(stagetimer_format_prometheus, timer), "name=\"balance\"} 5\n");
    }
}
