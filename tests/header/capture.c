/* A capture beside a profile, with a stand-in tool that writes a folder, as Metal does. */
#include "support.h"

static struct {
    int start_error, stop_error, starts, stops;
    uint64_t started_at, stopped_at;
} tool;

static int start_tool(void *user, const char *path, char *why, size_t why_size) {
    char inside[4200];
    (void)user;
    tool.starts++;
    tool.started_at = fake_now(NULL);
    EXPECT(queue.idle_at <= fake_now(NULL));
    if (path) {
        EXPECT(!mkdir(path, 0777) && strstr(path, "/logs/.") && strstr(path, ".gputrace"));
        snprintf(inside, sizeof inside, "%s/data", path);
        fclose(fopen(inside, "w"));
    }
    snprintf(why, why_size, "the tool is shy");
    return tool.start_error;
}

static int stop_tool(void *user) {
    (void)user;
    tool.stops++;
    tool.stopped_at = fake_now(NULL);
    EXPECT(queue.idle_at <= fake_now(NULL));
    return tool.stop_error;
}

static const stagetimer_capture capture = {".gputrace", NULL, start_tool, stop_tool};

TEST(a_capture_stops_after_a_sync_and_lands_beside_the_trace) {
    for (int timing = 0; timing < 3; timing++) {
        stagetimer *timer = device_timer((stagetimer_timing)timing);
        start_profile(timer, (stagetimer_profile_desc){.id = "c", .capture = capture});
        run_steps(timer, 1);
        enqueue(MS(5));
        EXPECT_EQ(stagetimer_profile_stop(timer), STAGETIMER_OK);
    }
    EXPECT_EQ(tool.stops, 3);
    EXPECT_EQ(occurrences(list_folder("logs"), "\n"), 6);
    EXPECT_HAS(list_folder("logs"),
               "c-3-full_stages-global-rank0.gputrace\nc-3-full_stages-global-rank0.trace.json\n");
    EXPECT_STR(list_folder("logs/c-full_stages-global-rank0.gputrace"), "data\n");
}

TEST(if_the_capture_cannot_start_neither_does_the_profile) {
    stagetimer *timer = fake_clock_timer();
    tool.start_error = 2;
    EXPECT_EQ(start_profile(timer, (stagetimer_profile_desc){.capture = capture}), STAGETIMER_CAPTURE_FAILED);
    EXPECT_EQ(start_profile(timer, (stagetimer_profile_desc){.steps = 2, .capture = capture}), STAGETIMER_OK);
    run_steps(timer, 5);
    EXPECT(!stagetimer_profile_running(timer) && !tool.stops);
    EXPECT_EQ(occurrences(logged(), "the tool is shy"), 2);
    EXPECT_STR(list_folder("logs"), "");
}

TEST(a_capture_covers_the_same_window_as_the_trace) {
    for (int loop = 3; loop <= 9; loop += 6) {
        stagetimer *timer = fake_clock_timer();
        const uint64_t start = fake_now(NULL);
        start_profile(timer,
                      (stagetimer_profile_desc){.steps = 2, .capture = {NULL, NULL, start_tool, stop_tool}});
        run_steps(timer, loop);
        EXPECT_EQ(tool.started_at - start, MS(3));
        EXPECT_EQ(tool.stopped_at - start, MS(5));
    }
    EXPECT(tool.starts == 2 && tool.stops == 2);
}

TEST(a_started_capture_is_stopped_however_the_profile_ends) {
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, (stagetimer_profile_desc){.capture = capture});
    stagetimer_profile_discard(timer);
    EXPECT_STR(list_folder("logs"), "");
    tool.stop_error = 5;
    start_profile(timer, (stagetimer_profile_desc){.capture = capture});
    EXPECT_EQ(stagetimer_profile_stop(timer), STAGETIMER_CAPTURE_FAILED);
    EXPECT_STR(list_folder("logs"), "profile_trace-full_stages-global-rank0.trace.json\n");
    start_profile(timer, (stagetimer_profile_desc){.capture = capture});
    stagetimer_destroy(timer);
    EXPECT_EQ(tool.stops, 3);
}

static int start_and_meddle(void *timer, const char *path, char *why, size_t why_size) {
    STAGETIMER_SUSPEND_DEVICE();
    snprintf(why, why_size, "%s", path);
    EXPECT_EQ(stagetimer_profile_stop(timer), STAGETIMER_BUSY);
    return 0;
}

TEST(a_captures_hook_cannot_stop_its_own_profile_and_a_missing_file_is_reported) {
    stagetimer *timer = device_timer(STAGETIMER_SYNC);
    start_profile(timer, (stagetimer_profile_desc){.capture = {".none", timer, start_and_meddle, NULL}});
    EXPECT_EQ(stagetimer_profile_stop(timer), STAGETIMER_OK);
    EXPECT_EQ(queue.syncs, 1);
    EXPECT_HAS(logged(), "the capture wrote no .none file");
}
