/* The Metal capture's messages, sent through a real Objective-C runtime to stand-in classes. */
#define _POSIX_C_SOURCE 200809L
#include "../support/fixtures.h"
#include "standin/metal.h"

#define BASE "p-full_stages-global-rank0"

static stagetimer_status start(stagetimer *timer, const char *dir, void *target) {
    const stagetimer_profile_desc desc = {.dir = dir, .id = "p", .capture = stagetimer_metal_capture(target)};
    const stagetimer_status status = stagetimer_profile_start(timer, &desc);
    EXPECT_EQ(metal.open_pools, 0);
    return status;
}

static stagetimer *enabled_timer(void) {
    setenv("MTL_CAPTURE_ENABLED", "1", 1);
    return fake_clock_timer();
}

static void expect_refused(stagetimer *timer, const char *dir, const char *cause) {
    EXPECT_EQ(start(timer, dir, NULL), STAGETIMER_CAPTURE_FAILED);
    EXPECT_HAS(logged(), cause);
    EXPECT_HAS(logged(), "MTL_CAPTURE_ENABLED=1");
    EXPECT_STR(list_folder(dir), "");
    EXPECT_EQ(metal.live_objects, 0);
    stagetimer_destroy(timer);
}

TEST(default_device_is_captured_beside_the_trace) {
    stagetimer *timer = enabled_timer();
    EXPECT_EQ(start(timer, "two words", NULL), STAGETIMER_OK);
    EXPECT(metal.capturing);
    EXPECT_EQ(stagetimer_profile_stop(timer), STAGETIMER_OK);
    EXPECT(!metal.capturing);
    EXPECT_STR(list_folder("two words"), BASE ".gputrace\n" BASE ".trace.json\n");
    EXPECT_STR(read_file("two words/" BASE ".gputrace/target"), "Device");
    EXPECT_EQ(metal.live_objects, 0);
    EXPECT_EQ(metal.open_pools, 0);
    stagetimer_destroy(timer);
}

TEST(command_line_tool_without_a_default_device_gets_the_first) {
    stagetimer *timer = enabled_timer();
    metal.links_core_graphics = false;
    EXPECT_EQ(start(timer, "out", NULL), STAGETIMER_OK);
    stagetimer_destroy(timer);
    EXPECT_STR(read_file("out/" BASE ".gputrace/target"), "Device");
    EXPECT_EQ(metal.live_objects, 0);
}

TEST(given_queue_is_captured_and_not_released) {
    stagetimer *timer = enabled_timer();
    EXPECT_EQ(start(timer, "out", new_command_queue()), STAGETIMER_OK);
    stagetimer_destroy(timer);
    EXPECT(!metal.capturing);
    EXPECT_STR(read_file("out/" BASE ".gputrace/target"), "CommandQueue");
    EXPECT_EQ(metal.live_objects, 1);
}

TEST(capture_without_the_variable_names_it) {
    unsetenv("MTL_CAPTURE_ENABLED");
    expect_refused(fake_clock_timer(), "out", "Metal cannot write a GPU trace");
}

TEST(programs_own_capture_is_reported_and_left_running) {
    metal.capturing = true;
    expect_refused(enabled_timer(), "out", "Already capturing");
    EXPECT(metal.capturing);
}

TEST(missing_device_is_named) {
    metal.has_device = false;
    expect_refused(enabled_timer(), "out", "no Metal device");
}

TEST(path_that_foundation_cannot_hold_raises_no_exception) {
    expect_refused(enabled_timer(), "\xff", "not UTF-8");
}
