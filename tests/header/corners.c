/* Calls at awkward moments, and outputs at their limits. */
#define _POSIX_C_SOURCE 200809L
#include "support.h"
#ifndef _WIN32
#include <sys/wait.h>
#endif

TEST(a_batch_among_a_batchs_members_stands_for_its_own) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *requests[] = {stagetimer_request(timer, NULL), stagetimer_request(timer, NULL)};
    {
        STAGETIMER_USE_BATCH(requests, 1);
        stagetimer *const both[] = {stagetimer_current(), requests[1]};
        STAGETIMER_USE_BATCH(both, 2);
        stage("work", MS(1));
    }
    for (int i = 0; i < 2; i++) {
        EXPECT_EQ(stage_of(requests[i], "work").batch_size, 2);
        stagetimer_destroy(requests[i]);
    }
}

TEST(a_span_over_a_clock_that_steps_back_takes_no_time_and_targets_filter_spans) {
    stagetimer_desc desc = fake_desc();
    desc.targets = "kept";
    stagetimer *request = stagetimer_request(stagetimer_create(&desc), NULL);
    stagetimer_span kept = stagetimer_begin(request, "kept");
    stagetimer_span filtered = stagetimer_begin(request, "filtered");
    step_back(MS(1));
    stagetimer_end(&kept);
    stagetimer_end(&filtered);
    EXPECT_STR(formatted(stagetimer_format_json, request), "{\"Pipeline.kept\":0.000000}");
    EXPECT_HAS(logged(), "stepped back");
    stagetimer_destroy(request);
}

static int sync_phase; /* 1 inside the hook, 2 once it is about to return */

static int slow_sync(void *user) {
    (void)user;
    if (!__atomic_load_n(&sync_phase, __ATOMIC_SEQ_CST)) {
        __atomic_store_n(&sync_phase, 1, __ATOMIC_SEQ_CST);
        nanosleep(&(struct timespec){0, 20000000}, NULL);
        __atomic_store_n(&sync_phase, 2, __ATOMIC_SEQ_CST);
    }
    return 0;
}

static void *one_request(void *timer) {
    STAGETIMER_FORWARD(timer);
    return NULL;
}

TEST(a_suspension_waits_for_a_device_call_that_is_under_way) {
    pthread_t thread;
    pthread_create(&thread, NULL, one_request,
                   stagetimer_create(&(stagetimer_desc){.device.sync = slow_sync}));
    while (!__atomic_load_n(&sync_phase, __ATOMIC_SEQ_CST)) {
        sched_yield();
    }
    {
        STAGETIMER_SUSPEND_DEVICE();
        EXPECT_EQ(__atomic_load_n(&sync_phase, __ATOMIC_SEQ_CST), 2);
    }
    pthread_join(thread, NULL);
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

TEST(events_that_were_never_saved_are_not_discarded_in_silence) {
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, (stagetimer_profile_desc){.dir = "gone"});
    EXPECT(!rmdir("gone") && !fclose(fopen("gone", "w")));
    EXPECT_EQ(stagetimer_profile_stop(timer), STAGETIMER_IO_ERROR);
    start_profile(timer, (stagetimer_profile_desc){0});
    stagetimer_profile_stop(timer);
    EXPECT_HAS(logged(), "which could not be written, is discarded");
}

TEST(past_max_bytes_spans_and_device_slices_are_counted_and_device_totals_stay_exact) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    start_profile(
        timer, (stagetimer_profile_desc){.max_bytes = 4096, .outputs = STAGETIMER_TRACE | STAGETIMER_STACKS});
    {
        STAGETIMER_FORWARD(timer);
        for (int i = 0; i < 100; i++) {
            stagetimer_span span = stagetimer_begin(timer, "span");
            launch("a", MS(1));
            advance(MS(1));
            stagetimer_end(&span);
        }
    }
    stagetimer_profile_stop(timer);
    const char *trace = read_file(TRACE);
    const int kept = occurrences(trace, "\"ph\":\"X\"") + occurrences(trace, "\"ph\":\"b\"");
    EXPECT_BETWEEN(kept, 30, 200);
    EXPECT_EQ(kept + strtol(strstr(trace, "\"dropped_events\":") + 17, NULL, 10), 302);
    EXPECT_STR(read_file("logs/profile_trace-full_stages-global-rank0.stacks_gpu.txt"), "forward;a 100000\n");
}

#ifndef _WIN32
TEST(a_forked_child_never_asks_about_its_parents_markers) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    stagetimer *request = stagetimer_request(timer, NULL);
    int status = -1;
    {
        STAGETIMER_USE(request);
        launch("a", MS(5));
    }
    queue.calls = 0;
    if (fork() == 0) {
        stagetimer_finish(request, STAGETIMER_SUCCEEDED);
        _exit(queue.calls || stage_of(request, "a").flags != STAGETIMER_DEVICE_SKIPPED);
    }
    EXPECT(wait(&status) > 0 && status == 0);
    stagetimer_destroy(request);
    EXPECT_EQ(stage_of(timer, "a").device_ns, MS(5));
}
#endif
