/* The requests in flight, and which of their stages are stuck. */
#include "support.h"

static const char *dumped(void) {
    const int descriptor = open("dump", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    stagetimer_dump(descriptor);
    close(descriptor);
    return read_file("dump");
}

static void serve(stagetimer *timer, int count, const char *size, uint64_t ns) {
    for (int i = 0; i < count; i++) {
        STAGETIMER_FORWARD(timer);
        stagetimer_set_label(stagetimer_current(), "size", size);
        stage("decode", ns);
    }
}

TEST(open_requests_are_listed_oldest_first_with_their_stages_steps_and_spans) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *first = stagetimer_request(timer, "fir\"st");
    stagetimer_set_label(first, "size", "L");
    advance(MS(10));
    stagetimer *second = stagetimer_request(timer, NULL);
    stagetimer_span waiting = stagetimer_begin(second, "queue");
    STAGETIMER_USE(first);
    stage("ended", MS(1));
    STAGETIMER_SCOPE("diffuse");
    advance(MS(2));
    STAGETIMER_STEP(7);
    advance(MS(3));
    const char *text = printed(stagetimer_print_open, timer);
    EXPECT_HAS(text,
               "Pipeline: 2 requests in flight\nrequest fir\"st, size=L: open for 16.00 ms\n  thread 1");
    EXPECT_HAS(text, ": diffuse for 5.00 ms > step 7 for 3.00 ms\n"
                     "request 2: open for 6.00 ms\n"
                     "  span: queue for 6.00 ms\n");
    const char *json = formatted(stagetimer_format_open, timer);
    EXPECT_HAS(json,
               "{\"pipeline\":\"Pipeline\",\"requests\":[{\"id\":\"fir\\\"st\",\"labels\":{\"size\":\"L\"},"
               "\"age_ms\":16.000000,\"open\":[{\"name\":\"diffuse\",\"thread\":1,\"thread_name\":\"");
    EXPECT_HAS(json, "\",\"step\":7,\"age_ms\":3.000000}]},{\"id\":\"2\",\"labels\":{},\"age_ms\":6.000000,"
                     "\"open\":[{\"name\":\"queue\",\"span\":true,\"age_ms\":6.000000}]}]}");
    if (clock_is_a_hook()) {
        EXPECT_HAS(dumped(), ": diffuse > step 7\nrequest 2: open\n  span: queue\n");
    } else {
        EXPECT_STR(dumped(), text);
    }
    stagetimer_end(&waiting);
}

static void look_from_inside(void *request) {
    STAGETIMER_USE(request);
    STAGETIMER_SCOPE("upload");
    STAGETIMER_OPF("copy", "[[%d]]", 4);
    advance(MS(1));
    const char *text = printed(stagetimer_print_open, request);
    EXPECT_EQ(occurrences(text, ": upload for 1.00 ms > copy for 1.00 ms\n"), 1);
    EXPECT_EQ(occurrences(text, ": diffuse for 1.00 ms\n"), 2);
    EXPECT_EQ(occurrences(text, "\n  thread 2"), 1);
}

TEST(open_stages_are_shown_for_each_thread_and_for_each_member_of_a_batch) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[] = {stagetimer_request(timer, "a"), stagetimer_request(timer, "b")};
    STAGETIMER_USE_BATCH(members, 2);
    STAGETIMER_SCOPE("diffuse");
    on_thread(look_from_inside, members[1]);
}

TEST(open_stages_of_a_nested_request_are_not_the_outer_ones) {
    stagetimer *outer = fake_clock_timer();
    stagetimer *inner = fake_clock_timer();
    STAGETIMER_FORWARD(outer);
    STAGETIMER_SCOPE("upscale");
    STAGETIMER_FORWARD(inner);
    STAGETIMER_SCOPE("tile");
    advance(MS(1));
    EXPECT_HAS(printed(stagetimer_print_open, outer), ": upscale for 1.00 ms > Pipeline for 1.00 ms\n");
    EXPECT_HAS(printed(stagetimer_print_open, inner), ": tile for 1.00 ms\n");
    EXPECT_EQ(occurrences(dumped(), ": 1 request in flight\n"), 2);
}

TEST(many_open_requests_come_in_order_and_finished_ones_are_gone) {
    enum { COUNT = 200 };
    stagetimer *timer = fake_clock_timer();
    stagetimer *requests[COUNT];
    for (int i = 0; i < COUNT; i++) {
        requests[i] = stagetimer_request(timer, NULL);
    }
    for (int i = 0; i < COUNT / 2; i++) { /* so that their memory is reused in another order */
        stagetimer_destroy(requests[i * 7 % (COUNT / 2)]);
        requests[i * 7 % (COUNT / 2)] = stagetimer_request(timer, NULL);
    }
    const char *line = printed(stagetimer_print_open, timer);
    EXPECT_HAS(line, "Pipeline: 200 requests in flight\n");
    for (int i = 0; i < COUNT; i++) {
        line = strstr(line, "\nrequest ") + strlen("\nrequest ");
        EXPECT_EQ(strtol(line, NULL, 10), COUNT / 2 + 1 + i);
        stagetimer_finish(requests[i], STAGETIMER_SUCCEEDED);
    }
    EXPECT_STR(printed(stagetimer_print_open, timer), "Pipeline: 0 requests in flight\n");
}

TEST(open_stages_past_32_are_counted) {
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_FORWARD(timer);
    for (int i = 0; i < 40; i++) {
        stagetimer_push("deep");
    }
    const char *text = printed(stagetimer_print_open, timer);
    EXPECT_EQ(occurrences(text, "deep"), 32);
    EXPECT_HAS(text, "\n  and 8 more\n");
}

TEST(a_stage_is_stuck_past_three_times_its_p99) {
    stagetimer *timer = fake_clock_timer();
    serve(timer, 5, NULL, MS(20));
    STAGETIMER_FORWARD(timer);
    STAGETIMER_SCOPE("decode");
    advance(MS(60));
    EXPECT_LACKS(printed(stagetimer_print_open, timer), "stuck");
    advance(MS(1));
    EXPECT_HAS(printed(stagetimer_print_open, timer), ": decode for 61.00 ms (stuck: its p99 is 20.00 ms)\n");
    EXPECT_HAS(formatted(stagetimer_format_open, timer),
               "\"age_ms\":61.000000,\"stuck\":true,\"p99_ms\":20.000000}]}]}");
    EXPECT_EQ(occurrences(dumped(), "stuck"), clock_is_a_hook() ? 0 : 2);
}

static bool is_stuck_after(stagetimer *timer, const char *size, uint64_t ns) {
    STAGETIMER_FORWARD(timer);
    stagetimer_set_label(stagetimer_current(), "size", size);
    stagetimer_set_outcome(stagetimer_current(), STAGETIMER_CANCELLED);
    STAGETIMER_SCOPE("decode");
    advance(ns);
    return strstr(printed(stagetimer_print_open, timer), "stuck") != NULL;
}

TEST(stuck_needs_five_requests_with_the_same_labels_and_ten_milliseconds) {
    stagetimer *timer = fake_clock_timer();
    serve(timer, 4, "S", US(100));
    serve(timer, 5, "L", MS(500));
    EXPECT(!is_stuck_after(timer, "S", MS(1000)));
    serve(timer, 1, "S", US(100));
    EXPECT(is_stuck_after(timer, "S", MS(10)));
    EXPECT(!is_stuck_after(timer, "S", MS(9)));
    EXPECT(!is_stuck_after(timer, "L", MS(1000)));
}

TEST(an_open_requests_table_and_dump_have_its_time_so_far_and_its_open_stages) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *request = stagetimer_request(timer, "slow");
    STAGETIMER_USE(request);
    stage("encode", MS(2));
    STAGETIMER_SCOPE("diffuse");
    advance(MS(2000));
    const char *table = printed(stagetimer_print, request);
    EXPECT_HAS(table, "Pipeline, request slow, still running (host only)\n");
    EXPECT_HAS(table, "forward, so far         2002.000 ms            100.0%");
    EXPECT_HAS(table, ": diffuse for 2.00 s\n");
    const char *dump = formatted(stagetimer_format_perf_dump, request);
    EXPECT_HAS(dump, "\"outcome\":\"unfinished\",\"total_duration_ms\":2002.000000,");
    EXPECT_HAS(dump, ",\"open\":[{\"name\":\"diffuse\",\"thread\":1,");
}

TEST(nothing_is_open_for_a_timer_that_is_null_or_off) {
    EXPECT_STR(formatted(stagetimer_format_open, NULL), "{\"pipeline\":\"\",\"requests\":[]}");
    EXPECT_HAS(printed(stagetimer_print_open, NULL), "the timer is NULL");
    stagetimer *timer = fake_clock_timer();
    EXPECT_EQ(stagetimer_print_open(timer, NULL), STAGETIMER_INVALID_ARGUMENT);
    EXPECT_STR(dumped(), "stagetimer: no request has started\n");
    stagetimer_set_enabled(timer, false);
    STAGETIMER_FORWARD(timer);
    EXPECT_STR(formatted(stagetimer_format_open, timer), "{\"pipeline\":\"Pipeline\",\"requests\":[]}");
    EXPECT_HAS(printed(stagetimer_print_open, timer), "timing is switched off");
}

TEST(a_dump_before_the_librarys_first_use_says_that_nothing_has_started) {
    EXPECT_STR(dumped(), "stagetimer: no request has started\n");
}

TEST(a_stage_that_always_waits_for_earlier_work_is_not_stuck_by_its_own_time_on_the_device) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    for (int i = 0; i < 8; i++) {
        STAGETIMER_FORWARD(timer);
        launch("model", MS(200));
        STAGETIMER_SCOPE("sample");
        enqueue(MS(1));
        advance(MS(201));
        EXPECT_LACKS(printed(stagetimer_print_open, timer), "stuck");
    }
}
