/* The end of the process: it always comes, and a normal one loses no profile. */
#include "host.h"
#include <signal.h>

/* The thread sanitizer would report the handlers, which are what is being tested. */
const char *
__tsan_default_options(void) { /* NOLINT(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */
    return "report_signal_unsafe=0";
}

static void exit_normally(int number) {
    (void)number;
    exit(0); /* NOLINT(bugprone-signal-handler): servers do it, and it must not hang */
}

static stagetimer *timer;

static stagetimer *quiet_timer(void) {
    const stagetimer_desc desc = {.log = capture_log, .device = instant_device(NULL)};
    return new_timer(&desc);
}

static int moments_left;

static void signal_at_the_chosen_moment(void) {
    if (!--moments_left) {
        raise(SIGINT);
    }
}

static void print_at_exit(void) {
    stagetimer_format_summary(timer, NULL, 0);
    stagetimer_destroy(stagetimer_request(timer, NULL));
    stop_profile(timer);
}

enum { NOT_INTERRUPTED = 77 };

static void serve_until_the_signal(void *profile) {
    EXPECT(freopen("stderr.txt", "w", stderr)); /* for the line that says that the profile is not saved */
    signal(SIGINT, exit_normally);
    timer = quiet_timer();
    atexit(print_at_exit);
    call_before_each_allocation(signal_at_the_chosen_moment);
    call_before_each_write(signal_at_the_chosen_moment);
    stagetimer_set_timing(timer, STAGETIMER_EVENTS);
    start_profile(timer, profile);
    serve_fully(timer);
    stop_profile(timer);
    _exit(NOT_INTERRUPTED);
}

/* Many allocations are made under one of the library's locks. */
TEST(exit_from_a_signal_handler_ends_the_process_at_any_allocation_or_write) {
    stagetimer_profile_desc profiles[] = {{.dir = "out"}, {.dir = "out", .slower_than_ns = MS(60000)}};
    for (int i = 0; i < 2; i++) {
        int status = 0;
        for (moments_left = 1; !status; moments_left += TENTHS == 10 ? 1 : 3) {
            status = in_child(serve_until_the_signal, &profiles[i]);
        }
        EXPECT(WIFEXITED(status) && WEXITSTATUS(status) == NOT_INTERRUPTED && moments_left > 30);
    }
}

static bool is_in_runtime;

static void take_the_runtimes_lock(void) {
    if (is_in_runtime) {
        _exit(1); /* a real runtime would wait for ever */
    }
}

static void batch_until_the_signal(void *at_its_end) {
    stagetimer *members[64];
    signal(SIGINT, exit_normally);
    timer = quiet_timer();
    start_profile(timer, &(stagetimer_profile_desc){.dir = at_its_end ? "end" : "begin"});
    for (int i = 0; i < 64; i++) {
        members[i] = stagetimer_request(timer, NULL);
    }
    call_before_each_allocation(signal_at_the_chosen_moment);
    moments_left = !at_its_end;
    const stagetimer_scope batch = stagetimer_push_use(members, 64);
    stage("decode", MS(1));
    moments_left = 1;
    stagetimer_pop(batch);
    _exit(NOT_INTERRUPTED);
}

TEST(a_signal_waits_for_a_large_batch_to_begin_or_end_so_that_its_handlers_exit_saves_the_profile) {
    EXPECT_EQ(in_child(batch_until_the_signal, NULL), 0);
    EXPECT_HAS(list_folder("begin"), ".trace.json");
    EXPECT_EQ(in_child(batch_until_the_signal, &timer), 0);
    EXPECT_HAS(list_folder("end"), ".trace.json");
}

static int start_capture(void *user, const char *path, char *why, size_t size) {
    (void)user;
    (void)path;
    snprintf(why, size, "no error");
    return 0;
}

static int stop_capture(void *user) {
    (void)user;
    take_the_runtimes_lock();
    return 0;
}

static void launch(const stagetimer_profile_desc *profile) {
    const stagetimer_desc desc = {.log = capture_log, .device = instant_device(take_the_runtimes_lock)};
    EXPECT(freopen("stderr.txt", "w", stderr));
    timer = new_timer(&desc);
    stagetimer_set_timing(timer, STAGETIMER_EVENTS);
    start_profile(timer, profile);
    stagetimer_push_forward(timer);
    STAGETIMER_SCOPE("decode");
}

static void launch_until_the_signal(void *profile) {
    signal(SIGINT, exit_normally);
    launch(profile);
    is_in_runtime = true;
    raise(SIGINT);
}

TEST(exit_from_a_handler_that_interrupted_the_devices_runtime_writes_the_profile_without_calling_the_device) {
    stagetimer_profile_desc profiles[] = {{.dir = "whole"}, {.dir = "flight", .slower_than_ns = 1}};
    for (int i = 0; i < 2; i++) {
        EXPECT_EQ(in_child(launch_until_the_signal, &profiles[i]), 0);
        EXPECT_HAS(list_folder(profiles[i].dir), ".trace.json");
    }
}

static stagetimer_profile_desc captured = {.dir = "out",
                                           .capture = {.start = start_capture, .stop = stop_capture}};

TEST(exit_from_a_handler_leaves_a_capture_alone_and_says_that_its_profile_is_not_saved) {
    EXPECT_EQ(in_child(launch_until_the_signal, &captured), 0);
    EXPECT_HAS(read_file("stderr.txt"), "the profile is not saved");
}

static void launch_and_exit_with_a_signal_blocked(void *profile) {
    sigset_t waited_for;
    sigemptyset(&waited_for);
    sigaddset(&waited_for, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &waited_for, NULL);
    launch(profile);
    exit(0);
}

TEST(a_program_that_blocks_a_signal_to_wait_for_it_keeps_its_captured_profile_at_exit) {
    EXPECT_EQ(in_child(launch_and_exit_with_a_signal_blocked, &captured), 0);
    EXPECT_HAS(list_folder("out"), ".trace.json");
}

static int warm;

static void *interrupt_soon(void *thread) {
    await_count(&warm, 1);
    usleep((useconds_t)moments_left * 37);
    pthread_kill(*(pthread_t *)thread, SIGINT);
    return NULL;
}

static void leave_at_once(void) {
    _exit(0);
}

/* It is warm before the signal can come, since exit is not safe inside the C library's allocator. The
 * recorder still allocates, so the process leaves after our exit handler, before a leak checker would need
 * the allocator's lock. */
static void run_scopes_until_the_signal(void *unused) {
    const stagetimer_desc desc = {.log = capture_log};
    const stagetimer_profile_desc profile = {.dir = "out", .slower_than_ns = MS(60000)};
    pthread_t self = pthread_self();
    pthread_t thread;
    (void)unused;
    EXPECT(freopen("stderr.txt", "w", stderr)); /* for the line that says that the profile is not saved */
    signal(SIGINT, exit_normally);
    atexit(leave_at_once);
    timer = new_timer(&desc);
    start_profile(timer, &profile);
    pthread_create(&thread, NULL, interrupt_soon, &self);
    pthread_detach(thread);
    for (unsigned round = 0;; round++) {
        if (round == 20) {
            count_up(&warm);
        }
        STAGETIMER_FORWARD(timer);
        for (int i = 0; i < 20; i++) {
            STAGETIMER_OP("op");
        }
    }
}

TEST(exit_from_a_signal_handler_ends_a_process_that_is_busy_with_scopes) {
    for (moments_left = 0; moments_left < 10 * TENTHS; moments_left++) {
        EXPECT_EQ(in_child(run_scopes_until_the_signal, NULL), 0);
    }
}

static int writes_begun, exits_begun;

static void write_only_after_the_exit_has_begun(void) {
    count_up(&writes_begun);
    await_count(&exits_begun, 1);
    sleep_ms(5);
}

static void *fail_a_request(void *unused) {
    STAGETIMER_FORWARD(timer);
    STAGETIMER_OP("matmul");
    stagetimer_set_outcome(stagetimer_current(), STAGETIMER_FAILED);
    return unused;
}

static void *stop_after_a_request(void *unused) {
    fail_a_request(unused);
    stop_profile(timer);
    return unused;
}

static void *destroy_after_a_request(void *unused) {
    fail_a_request(unused);
    stagetimer_destroy(timer);
    return unused;
}

typedef struct {
    const char *variable; /* NULL to start a profile by a call */
    void *(*worker)(void *);
} writer;

static void exit_during_a_write(void *argument) {
    const writer *how = argument;
    const stagetimer_profile_desc profile = {.dir = "logs"};
    pthread_t thread;
    timer = quiet_timer();
    if (how->variable) {
        setenv("STAGETIMER_PROFILE", how->variable, 1);
    } else {
        start_profile(timer, &profile);
    }
    call_before_each_write(write_only_after_the_exit_has_begun);
    pthread_create(&thread, NULL, how->worker, NULL);
    pthread_detach(thread);
    await_count(&writes_begun, 1);
    count_up(&exits_begun);
    exit(0);
}

TEST(a_normal_exit_waits_for_a_write_that_is_under_way) {
    writer writers[] = {{"stages", fail_a_request},
                        {"slow:1min", fail_a_request},
                        {NULL, stop_after_a_request},
                        {NULL, destroy_after_a_request}};
    for (int i = 0; i < 4; i++) {
        EXPECT_EQ(in_child(exit_during_a_write, &writers[i]), 0);
        EXPECT_EQ(occurrences(list_folder("logs"), ".trace.json\n"), i + 1);
        EXPECT_LACKS(list_folder("logs"), ".tmp");
    }
}

static void never_return(void *user, const char *path) {
    (void)user;
    (void)path;
    count_up(&writes_begun);
    for (;;) {
        pause();
    }
}

static void exit_while_a_file_hook_hangs(void *unused) {
    const stagetimer_profile_desc profile = {.dir = ".", .on_file = never_return};
    pthread_t thread;
    skip_sleeps();
    timer = quiet_timer();
    start_profile(timer, &profile);
    pthread_create(&thread, NULL, stop_after_a_request, unused);
    pthread_detach(thread);
    await_count(&writes_begun, 1);
    exit(0);
}

TEST(a_normal_exit_does_not_wait_for_ever_for_a_hook) {
    EXPECT_EQ(in_child(exit_while_a_file_hook_hangs, NULL), 0);
    EXPECT_HAS(read_file(TRACE_NAME("profile_trace")), "\"matmul\"");
}

static int hung;

static void *hang_in_a_stage(void *unused) {
    STAGETIMER_FORWARD(timer);
    stagetimer_set_id(stagetimer_current(), "hung");
    stage("encode", MS(1));
    STAGETIMER_SCOPE("all_reduce");
    count_up(&hung);
    for (;;) {
        pause();
    }
    return unused;
}

static void end_with_a_hung_request(void *stops) {
    const stagetimer_profile_desc profile = {.dir = ".", .slower_than_ns = MS(100)};
    static stagetimer *volatile recent;
    pthread_t thread;
    timer = fake_clock_timer();
    start_profile(timer, &profile);
    pthread_create(&thread, NULL, hang_in_a_stage, NULL);
    pthread_detach(thread);
    await_count(&hung, 1);
    advance(MS(100));
    recent = stagetimer_request(timer, "recent");
    advance(MS(99));
    if (stops) {
        _exit(stop_profile(timer) != STAGETIMER_OK);
    }
    exit(!recent);
}

TEST(requests_that_are_past_the_threshold_are_written_when_the_recorder_stops_or_the_process_exits) {
    for (int stops = 0; stops < 2; stops++) {
        EXPECT_EQ(in_child(end_with_a_hung_request, stops ? &stops : NULL), 0);
        EXPECT_STR(list_folder("."), TRACE_NAME("hung") "\n");
        EXPECT_HAS(read_file(TRACE_NAME("hung")), "\"name\":\"encode\",\"ts\":0.000,\"dur\":1000.000");
        EXPECT_HAS(read_file(TRACE_NAME("hung")),
                   "\"name\":\"all_reduce\",\"ts\":1000.000,\"dur\":199000.000");
        EXPECT_EQ(unlink(TRACE_NAME("hung")), 0);
    }
}

static void fail_another_request(void *unused) {
    fail_a_request(unused);
}

/* The first request finds a bad value among the variables, and a second one runs while it logs that. */
static void serve_from_the_log(void *user, stagetimer_level level, const char *line) {
    (void)level;
    if (strstr(line, "ignoring")) {
        on_thread(fail_another_request, user);
    }
}

TEST(a_request_that_begins_while_the_first_is_reading_the_variables_is_recorded) {
    const stagetimer_desc desc = {.log = serve_from_the_log};
    setenv("STAGETIMER_PROFILE", "slow:1min", 1);
    setenv("STAGETIMER_PROFILE_REQUESTS", "some", 1);
    timer = new_timer(&desc);
    fail_a_request(NULL);
    EXPECT_STR(list_folder("logs"), TRACE_NAME("1") "\n" TRACE_NAME("2") "\n");
    stagetimer_destroy(timer);
}

enum { ARRIVALS = 4 };

static int arrived;

static void *arrive_with_the_others(void *unused) {
    count_up(&arrived);
    await_count(&arrived, ARRIVALS);
    return fail_a_request(unused);
}

static void yield(void) {
    sched_yield();
}

static void serve_a_first_rush(void *unused) {
    pthread_t threads[ARRIVALS];
    setenv("STAGETIMER_PROFILE", "slow:1min", 1);
    timer = quiet_timer();
    call_before_each_allocation(yield);
    for (int i = 0; i < ARRIVALS; i++) {
        pthread_create(&threads[i], NULL, arrive_with_the_others, unused);
    }
    for (int i = 0; i < ARRIVALS; i++) {
        pthread_join(threads[i], NULL);
    }
    stagetimer_profile_flush(timer); /* on a busy machine some files wait, and this child leaves by _exit */
}

TEST(a_servers_first_requests_are_all_recorded_when_they_arrive_together) {
    for (int run = 1; run <= 3 * TENTHS; run++) {
        EXPECT_EQ(in_child(serve_a_first_rush, NULL), 0);
        EXPECT_EQ(occurrences(list_folder("logs"), ".trace.json\n"), run * ARRIVALS);
    }
}
