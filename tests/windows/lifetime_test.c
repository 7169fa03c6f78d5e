/* Threads, fibers and DLLs on Windows, as they begin and end. */
#include "../support/fixtures.h"
#include <windows.h>

#define PLUGIN_TRACE "logs/plugin-full_stages-global-rank0.trace.json"

static HMODULE plugin;
static HANDLE has_served, may_exit;

static void call_plugin(const char *name, stagetimer *argument) {
    void (*function)(stagetimer *) = NULL;
    plugin = plugin ? plugin : LoadLibraryA("plugin.dll");
    const FARPROC found = GetProcAddress(plugin, name);
    memcpy(&function, &found, sizeof found);
    function(argument);
}

static void unload_plugin(void) {
    EXPECT(FreeLibrary(plugin) && !GetModuleHandleA("plugin.dll"));
    plugin = NULL;
}

static HANDLE start(LPTHREAD_START_ROUTINE body, void *argument) {
    return CreateThread(NULL, 0, body, argument, 0, NULL);
}

static void join(HANDLE thread) {
    EXPECT_EQ(WaitForSingleObject(thread, INFINITE), WAIT_OBJECT_0);
}

static DWORD WINAPI exit_inside_a_stage(void *request) {
    STAGETIMER_USE(request);
    STAGETIMER_SCOPE("left open");
    advance(MS(3));
    ExitThread(0);
}

TEST(a_threads_exit_ends_its_scopes) {
    stagetimer *request = stagetimer_request(fake_clock_timer(), NULL);
    join(start(exit_inside_a_stage, request));
    advance(MS(100));
    EXPECT_EQ(stage_of(request, "left open").total_ns, MS(3));
}

static int sync_and_clear_the_error(void *user) {
    (void)user;
    SetLastError(0);
    return 0;
}

TEST(the_last_error_is_kept) {
    setenv("STAGETIMER_PERF_LOG", "new/log.jsonl", 1);
    SetLastError(1234);
    stagetimer_set_device(stagetimer_default(), (stagetimer_device){.sync = sync_and_clear_the_error});
    {
        STAGETIMER_FORWARD(stagetimer_default());
        EXPECT_EQ(GetLastError(), 1234);
        for (int i = 0; i < 3; i++) {
            STAGETIMER_CALL("fails", SetLastError(4321));
        }
    }
    EXPECT_EQ(GetLastError(), 4321);
}

static void *main_fiber;

static void WINAPI be_first_to_time(void *timer) {
    stagetimer_push_forward(timer);
    SwitchToFiber(main_fiber);
}

TEST(the_end_of_a_fiber_is_not_the_end_of_its_thread) {
    main_fiber = ConvertThreadToFiber(NULL);
    stagetimer *timer = NULL;
    void *fiber = CreateFiber(0, be_first_to_time, timer = fake_clock_timer());
    SwitchToFiber(fiber);
    DeleteFiber(fiber);
    stage("after", MS(2));
    EXPECT_EQ(stage_of(stagetimer_current(), "after").total_ns, MS(2));
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_CANCELLED), 0);
}

static void WINAPI serve_on_a_task(void *timer) {
    stagetimer_task *task = stagetimer_task_create();
    stagetimer_task_switch(task);
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("decode");
        stagetimer_task_switch(NULL);
        SwitchToFiber(main_fiber);
        stagetimer_task_switch(task);
        stage("resumed", MS(1));
    }
    stagetimer_task_switch(NULL);
    stagetimer_task_destroy(task);
    SwitchToFiber(main_fiber);
}

static DWORD WINAPI run_fiber(void *fiber) {
    main_fiber = ConvertThreadToFiber(NULL);
    SwitchToFiber(fiber);
    return 0;
}

TEST(a_task_follows_its_fiber_to_another_thread) {
    stagetimer *timer = fake_clock_timer();
    void *fiber = CreateFiber(0, serve_on_a_task, timer);
    join(start(run_fiber, fiber));
    advance(MS(5));
    join(start(run_fiber, fiber));
    EXPECT_EQ(stage_of(stagetimer_totals(timer), "decode").total_ns, MS(6));
    EXPECT_EQ(stage_of(stagetimer_totals(timer), "decode").self_ns, MS(5));
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), 1);
}

TEST(a_dll_has_its_own_state_and_times_the_request_that_it_is_passed) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        call_plugin("plugin_serve", NULL);
        EXPECT_EQ(stage_of(timer, "plugin.stage").calls, 0);
        call_plugin("plugin_use", stagetimer_current());
    }
    unload_plugin();
    EXPECT_EQ(stage_of(timer, "plugin.stage").calls, 1);
}

static DWORD WINAPI serve_and_outlive_the_plugin(void *timer) {
    call_plugin("plugin_serve", NULL);
    call_plugin("plugin_serve", timer);
    SignalObjectAndWait(has_served, may_exit, INFINITE, FALSE);
    return 0;
}

TEST(a_thread_may_exit_after_a_dll_that_it_used_is_unloaded) {
    stagetimer *timer = fake_clock_timer();
    has_served = CreateEventA(NULL, FALSE, FALSE, NULL);
    may_exit = CreateEventA(NULL, FALSE, FALSE, NULL);
    const DWORD free_key = TlsAlloc();
    TlsFree(free_key);
    for (int i = 0; i < 20; i++) {
        HANDLE thread = start(serve_and_outlive_the_plugin, timer);
        WaitForSingleObject(has_served, INFINITE);
        unload_plugin();
        SetEvent(may_exit);
        join(thread);
    }
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), 20);
    EXPECT_BETWEEN(TlsAlloc(), 0, free_key + 5); /* each load gave its key back */
}

TEST(unloading_a_dll_writes_the_profile_that_it_started) {
    call_plugin("plugin_profile", NULL);
    call_plugin("plugin_serve", NULL);
    unload_plugin();
    EXPECT_HAS(read_file(PLUGIN_TRACE), "\"plugin.stage\"");
}

static DWORD WINAPI serve_for_ever(void *unused) {
    for (;;) {
        call_plugin("plugin_serve", unused);
    }
    return 0;
}

/* Windows kills the threads, often inside a lock, and then runs the DLL's exit handlers. */
TEST(helper_that_exits_while_threads_serve_in_a_dll) {
    call_plugin("plugin_profile", NULL);
    call_plugin("plugin_serve", NULL);
    for (int i = 0; i < 4; i++) {
        EXPECT(start(serve_for_ever, NULL) != NULL);
    }
    Sleep(30);
}

TEST(an_exit_that_kills_threads_in_a_dll_neither_hangs_nor_loses_the_profile) {
    char program[MAX_PATH];
    GetModuleFileNameA(NULL, program, sizeof program);
    for (int i = 0; i < 10; i++) {
        EXPECT_EQ(
            _spawnl(_P_WAIT, program, "program", "helper_that_exits_while_threads_serve_in_a_dll", NULL), 0);
        EXPECT_HAS(read_file(PLUGIN_TRACE), "\"plugin.stage\"");
        remove(PLUGIN_TRACE);
    }
}
