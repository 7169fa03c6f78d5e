/* What a request looks like: the table, the JSON and the performance dump. */
#define _XOPEN_SOURCE 700
#include "support.h"

TEST(the_table_shows_what_no_stage_covers) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        stage("vae.encode", US(500));
        STAGETIMER_CALL(
            "diffuse", for (int i = 0; i < 3; i++) {
                STAGETIMER_STEP(i);
                advance(i == 0 ? US(3500) : i == 1 ? MS(5) : MS(1));
            });
        advance(MS(90));
    }
    EXPECT_STR(printed(stagetimer_print, timer),
               "Pipeline, request 1 (host only)\n"
               "stage             calls       total       self     each   share\n"
               "forward               1  100.000 ms  90.000 ms           100.0%  ████████████████████\n"
               "├─ vae.encode         1    0.500 ms   0.500 ms             0.5%  ▏\n"
               "├─ diffuse            1    9.500 ms   0.000 ms             9.5%  █▉\n"
               "│  └─ step            3    9.500 ms   9.500 ms  3.17 ms    9.5%  █▉\n"
               "└─ (unaccounted)          90.000 ms                       90.0%  ██████████████████\n"
               "steps: first 3.50 ms, median 3.50 ms, slowest 5.00 ms (step 1), longest interval 5.00 ms (to "
               "step 1)\n");
}

static void work(void *name) {
    stage(name, MS(2000));
}

TEST(wide_names_line_up_and_other_threads_get_no_share) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        stagetimer_set_id(stagetimer_current(), "a\033[2J");
        stagetimer_set_outcome(stagetimer_current(), STAGETIMER_FAILED);
        STAGETIMER_SCOPE("解码e\xcc\x81");
        on_thread(work, "bell\a\xc2\x9b");
    }
    EXPECT_STR(printed(stagetimer_print, timer),
               "Pipeline, request a\\u001b[2J, failed (host only)\n"
               "stage                    calls        total         self   share\n"
               "forward                      1  2000.000 ms     0.000 ms  100.0%  ████████████████████\n"
               "├─ 解码é                     1  2000.000 ms  2000.000 ms  100.0%  ████████████████████\n"
               "└─ (unaccounted)                   0.000 ms                 0.0%\n"
               "other threads and spans\n"
               "└─ bell\\u0007\\u009b          1  2000.000 ms  2000.000 ms\n");
}

static void nest(int level) {
    STAGETIMER_SCOPEF("%0200d", level);
    if (level < 100) {
        nest(level + 1);
    }
    advance(MS(100));
}

TEST(thousands_of_stages_print_as_the_costliest_and_a_remainder) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        for (int i = 0; i < 5000; i++) {
            STAGETIMER_SCOPEF("block %d", i);
            advance(i == 4321 ? MS(50) : US(1));
        }
        nest(0);
    }
    const char *table = printed(stagetimer_print, timer);
    EXPECT_BETWEEN(occurrences(table, "\n"), 60, 70);
    EXPECT_BETWEEN(strlen(table), 1, 16000);
    EXPECT_HAS(table, "block 4321");
    EXPECT_HAS(table, "… 4951 more");
}

TEST(an_open_request_shows_the_stages_that_have_ended) {
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_FORWARD(timer);
    STAGETIMER_SCOPE("open");
    stage("ended", MS(1));
    const char *table = printed(stagetimer_print, timer);
    EXPECT_HAS(table, "Pipeline, request 1, still running (host only)\n"
                      "stage            calls     total      self   share\n"
                      "forward, so far         1.000 ms            100.0%  ████████████████████\n"
                      "└─ open\n"
                      "   └─ ended          1  1.000 ms  1.000 ms  100.0%  ████████████████████\n"
                      "  thread 1 (");
    EXPECT_HAS(table, "): open for 1.00 ms\n"); /* the thread has its program's name, or an emulator's */
}

TEST(scopes_with_no_request_print_with_shares_of_their_sum) {
    const stagetimer_desc desc = fake_desc();
    stagetimer_configure(stagetimer_default(), &desc);
    stage("a", MS(3));
    stage("b", MS(1));
    EXPECT_STR(printed(stagetimer_print, stagetimer_default()),
               "Pipeline, outside any request (host only)\n"
               "stage  calls     total      self  share\n"
               "a          1  3.000 ms  3.000 ms  75.0%  ███████████████\n"
               "b          1  1.000 ms  1.000 ms  25.0%  █████\n");
}

TEST(an_empty_report_says_why) {
    EXPECT_HAS(printed(stagetimer_print, NULL), "NULL");
    EXPECT_HAS(printed(stagetimer_print, fake_clock_timer()), "STAGETIMER_FORWARD");
    EXPECT_HAS(printed(stagetimer_print, stagetimer_default()), "no stage has ended");
    EXPECT_HAS(printed(stagetimer_print_summary, stagetimer_default()), "no request has finished");
    stagetimer_configure(stagetimer_default(), &(stagetimer_desc){.targets = "other"});
    stage("a", 1);
    EXPECT_HAS(printed(stagetimer_print, stagetimer_default()), "targets");
}

TEST(a_missing_or_failing_stream_is_a_status) {
    FILE *read_only = fopen("/dev/null", "r");
    EXPECT_EQ(stagetimer_print(NULL, NULL), STAGETIMER_INVALID_ARGUMENT);
    EXPECT_EQ(stagetimer_print_summary(NULL, NULL), STAGETIMER_INVALID_ARGUMENT);
    EXPECT_EQ(stagetimer_print(NULL, read_only), STAGETIMER_IO_ERROR);
    fclose(read_only);
}

#ifndef _WIN32
static bool has_colour_on_a_terminal(stagetimer *timer) {
    char text[4096] = "";
    const int master = posix_openpt(O_RDWR | O_NOCTTY);
    EXPECT(master >= 0 && !grantpt(master) && !unlockpt(master));
    FILE *terminal = fdopen(open(ptsname(master), O_WRONLY | O_NOCTTY), "w");
    stagetimer_print(timer, terminal);
    EXPECT(read(master, text, sizeof text - 1) > 0);
    fclose(terminal);
    close(master);
    return strchr(text, '\033') != NULL;
}

TEST(colour_is_for_terminals_and_honours_no_color) {
    stagetimer *timer = fake_clock_timer();
    run_steps(timer, 1);
    setenv("TERM", "xterm", 1);
    EXPECT(has_colour_on_a_terminal(timer));
    setenv("NO_COLOR", "1", 1);
    EXPECT(!has_colour_on_a_terminal(timer));
}
#endif

TEST(any_name_stays_text_in_every_output) {
    stagetimer_desc desc = fake_desc();
    desc.log_stages = true;
    stagetimer *timer = stagetimer_create(&desc);
    start_profile(timer, (stagetimer_profile_desc){.outputs = STAGETIMER_TRACE | STAGETIMER_STACKS});
    {
        STAGETIMER_FORWARD(timer);
        stage("q\"b\\n\n\xff;\t😀", MS(1));
    }
    stagetimer_profile_stop(timer);
    const char *json = "q\\\"b\\\\n\\n\\ufffd;\\u0009\\ud83d\\ude00\"";
    EXPECT_HAS(formatted(stagetimer_format_json, timer), json);
    EXPECT_HAS(formatted(stagetimer_format_perf_dump, timer), json);
    EXPECT_HAS(formatted(stagetimer_format_summary, timer), json);
    EXPECT_HAS(read_file(TRACE), json);
    EXPECT_HAS(formatted(stagetimer_format_prometheus, timer), "stage=\"q\\\"b\\\\n\\n�;\\\\t😀\"");
    EXPECT_HAS(printed(stagetimer_print, timer), "q\"b\\n\\n�;\\t😀");
    EXPECT_HAS(logged(), "Pipeline.q\"b\\n\\n�;\\t😀 took");
    EXPECT_STR(read_file("logs/profile_trace-full_stages-global-rank0.stacks_cpu.txt"),
               "forward;q\"b\\n\\n�:\\t😀 1000\n");
}

TEST(every_kind_of_bad_utf8_is_replaced_byte_by_byte) {
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_FORWARD(timer);
    stage("\xc0\x80|\xe0\x80\x80|\xed\xa0\x80|\xf4\x90\x80\x80|\x80|\xe2\x82", 1);
    EXPECT_EQ(stage_of(timer, "��|���|���|����|�|��").calls, 1);
}

TEST(a_small_buffer_gets_the_needed_length_and_no_overflow) {
    size_t (*const formats[])(stagetimer *, char *,
                              size_t) = {stagetimer_format_json, stagetimer_format_perf_dump,
                                         stagetimer_format_summary, stagetimer_format_prometheus};
    stagetimer *timer = fake_clock_timer();
    run_steps(timer, 2);
    for (size_t i = 0; i < 4; i++) {
        const char *whole = formatted(formats[i], timer);
        for (size_t cap = 0; cap < 12; cap++) {
            char buffer[16] = "###############";
            EXPECT_EQ(formats[i](timer, buffer, cap), strlen(whole));
            EXPECT(buffer[cap] == '#' &&
                   (!cap || (strlen(buffer) == cap - 1 && !memcmp(buffer, whole, cap - 1))));
        }
    }
}

TEST(the_performance_dump_is_sglangs) {
    stagetimer *timer = fake_clock_timer();
    setenv("STAGETIMER_COMMIT", "abc", 1);
    run_steps(timer, 2);
    EXPECT_STR(strstr(formatted(stagetimer_format_perf_dump, timer), "+00:00"),
               "+00:00\",\"request_id\":\"1\",\"commit_hash\":\"abc\",\"tag\":\"Pipeline\",\"outcome\":"
               "\"succeeded\","
               "\"total_duration_ms\":7.000000,\"steps\":[{\"name\":\"encode\",\"duration_ms\":2.000000},"
               "{\"name\":\"diffuse\",\"duration_ms\":2.000000},{\"name\":\"step\",\"duration_ms\":2.000000},"
               "{\"name\":\"decode\",\"duration_ms\":3.000000}],\"denoise_steps_ms\":[{\"step\":0,\"duration_"
               "ms\":1.000000},"
               "{\"step\":1,\"duration_ms\":1.000000}],\"longest_step_interval_ms\":1.000000}");
}
