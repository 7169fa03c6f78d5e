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

int64_t ns_after(const char *text, const char *key) {
    EXPECT_HAS(text, key);
    return (int64_t)(strtod(strstr(text, key) + strlen(key), NULL) * 1000 + 0.5);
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

void expect_memory_measured(stagetimer_device device, queue *into) {
    stagetimer *timer = timer_on(device, STAGETIMER_SYNC);
    stagetimer_set_measures(timer, STAGETIMER_MEASURE_MEMORY);
    machine.contexts[into->device].used_bytes = 1000;
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_CALL("allocate", machine.contexts[into->device].used_bytes = 5000);
        begin_capture(into);
        enqueue("captured", into, MS(1));
        EXPECT_EQ(end_capture(into), 1);
    }
    EXPECT_EQ(stagetimer_value(timer, "allocate", "device_bytes"), 5000);
    EXPECT_EQ(stagetimer_value(timer, "allocate", "device_growth_bytes"), 4000);
    EXPECT_EQ(stagetimer_value(timer, "captured", "device_bytes"), 0);
    stagetimer_destroy(timer);
}

void expect_device_time_in_profile(stagetimer_device device, queue *into, const char *name) {
    const stagetimer_profile_desc desc = {
        .dir = "out", .id = "p", .outputs = STAGETIMER_TRACE | STAGETIMER_STACKS};
    stagetimer *timer = timer_on(device, STAGETIMER_EVENTS);
    char stacks[128];
    EXPECT_EQ(stagetimer_profile_start(timer, &desc), STAGETIMER_OK);
    for (int i = 0; i < 3; i++) {
        run_request(timer, into);
        EXPECT_EQ(stage_of(timer, "decode").total_ns, 0);
        EXPECT_EQ(stage_of(timer, "decode").device_ns, MS(10));
    }
    EXPECT_EQ(stop_profile(timer), STAGETIMER_OK);
    snprintf(stacks, sizeof stacks, "out/" BASE ".stacks_%s.txt", name);
    EXPECT_STR(read_file(stacks), "forward 150000\nforward;decode 30000\n");

    EXPECT_EQ(ns_after(read_file(TRACE), "\"device\",\"name\":\"decode\",\"ts\":"), MS(50));
    stagetimer_destroy(timer);
    EXPECT_EQ(machine.live_events + machine.live_allocations, 0);
    EXPECT_EQ(warnings(), 0);
}

void expect_graph_unharmed(stagetimer_device device, stagetimer_timing timing, queue *stream) {
    stagetimer *timer = timer_on(device, timing);
    {
        STAGETIMER_FORWARD(timer);
        enqueue("before", stream, MS(5));
        begin_capture(stream);
        enqueue("captured", stream, MS(10));
        EXPECT_EQ(end_capture(stream), 1);
        enqueue("after", stream, MS(20));
    }
    EXPECT_EQ(stage_of(timer, "captured").flags, STAGETIMER_DEVICE_SKIPPED);
    EXPECT_EQ(stagetimer_seconds(timer, "before") * 1000 + 0.5, 5);
    EXPECT_EQ(stagetimer_seconds(timer, "after") * 1000 + 0.5, 20);
    EXPECT_EQ(this_thread()->last_error, 0);
    EXPECT_EQ(warnings(), 0);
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
