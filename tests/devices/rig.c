#include "rig.h"

void *load(const char *file) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", STANDINS, file);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    EXPECT_STR(library ? "" : dlerror(), "");
    return library;
}

stagetimer *timer_on(stagetimer_device device, stagetimer_timing timing) {
    stagetimer *timer = fake_clock_timer();
    EXPECT_EQ(stagetimer_set_device(timer, device), STAGETIMER_OK);
    EXPECT_EQ(stagetimer_set_timing(timer, timing), STAGETIMER_OK);
    return timer;
}

stagetimer *default_timer(void) {
    const stagetimer_desc desc = fake_desc();
    EXPECT_EQ(stagetimer_configure(stagetimer_default(), &desc), STAGETIMER_OK);
    return stagetimer_default();
}

stagetimer_status start_capture(stagetimer *timer, stagetimer_capture capture) {
    const stagetimer_profile_desc desc = {.dir = "out", .id = "p", .capture = capture};
    return stagetimer_profile_start(timer, &desc);
}

stagetimer_status stop_profile(stagetimer *timer) {
    return stagetimer_profile_stop(timer);
}

const char *report(stagetimer *timer) {
    return printed(stagetimer_print, timer);
}

void enqueue(const char *name, queue *into, uint64_t ns) {
    STAGETIMER_SCOPEF("%s", name);
    launch(into, ns);
}

void run_request(stagetimer *timer, queue *into) {
    STAGETIMER_FORWARD(timer);
    launch(into, MS(50));
    enqueue("decode", into, MS(10));
}

void expect_synchronized(stagetimer_device device, queue *into, const char *name) {
    stagetimer *timer = timer_on(device, STAGETIMER_SYNC);
    char title[64];
    snprintf(title, sizeof title, "(synchronized with %s)", name);
    run_request(timer, into);
    EXPECT_EQ(stage_of(timer, "decode").total_ns, MS(10));
    EXPECT_EQ(stage_of(timer, "decode").flags, 0);
    EXPECT_EQ(stage_of(timer, "forward").total_ns, MS(60));
    EXPECT_HAS(report(timer), title);
    stagetimer_destroy(timer);
}

void expect_host_only(stagetimer_device device, const char *cause) {
    const int earlier = warnings();
    stagetimer *timer = timer_on(device, STAGETIMER_SYNC);
    run_request(timer, &machine.queues[0]);
    run_request(timer, &machine.queues[0]);
    EXPECT_HAS(logged(), cause);
    EXPECT_EQ(warnings(), earlier + 1);
    EXPECT_EQ(stage_of(timer, "decode").calls, 1);
    EXPECT_HAS(report(timer), "(host only: ");
    stagetimer_destroy(timer);
}
