/* A hook may wait for a lock of the host's, such as Python's. So whichever hook one thread is in, another
 * must be able to do anything but destroy that timer or suspend its device. */
#include "host.h"

static __thread bool is_visitor;
static stagetimer *timer;
static stagetimer *held; /* a request that the hook's thread has left work for */
static int visits;

static void finish_and_serve(void *unused) {
    (void)unused;
    is_visitor = true;
    stagetimer_format_json(held, NULL, 0);
    stagetimer_finish(held, STAGETIMER_SUCCEEDED);
    serve_fully(timer);
}

static void change_settings(void *unused) {
    (void)unused;
    is_visitor = true;
    stagetimer_set_timing(timer, STAGETIMER_EVENTS);
    stagetimer_reset(timer);
    stagetimer_destroy(new_timer(NULL));
}

static void restart_the_profile(void *unused) {
    const stagetimer_profile_desc profile = {.dir = "out", .outputs = STAGETIMER_TABLE};
    (void)unused;
    is_visitor = true;
    stop_profile(timer);
    start_profile(timer, &profile);
}

static void fork_and_serve(void *unused) {
    is_visitor = true;
    EXPECT_EQ(in_child(finish_and_serve, unused), 0);
}

static void (*visit)(void *);
static bool visits_in_place;    /* on the hook's own thread */
static int calls, visited_call; /* 0 is every call */

static void in_hook(void) {
    if (!is_visitor && (++calls == visited_call || !visited_call)) {
        visits++;
        if (visits_in_place) {
            visit(NULL);
        } else {
            on_thread(visit, NULL);
        }
    }
}

static void log_hook(void *user, stagetimer_level level, const char *line) {
    (void)user;
    (void)level;
    (void)line;
    in_hook();
}

static void file_hook(void *user, const char *path) {
    (void)user;
    unlink(path);
    in_hook();
}

static int start_hook(void *user, const char *path, char *why, size_t why_size) {
    (void)user;
    (void)path;
    snprintf(why, why_size, "it never fails");
    in_hook();
    return 0;
}

static int stop_hook(void *user) {
    (void)user;
    in_hook();
    return 0;
}

static uint64_t clock_hook(void *user) {
    in_hook();
    return fake_now(user);
}

static int probe_hook(void *user, char *why, size_t why_size) {
    return start_hook(user, NULL, why, why_size);
}

static int memory_hook(void *user, uint64_t *used_bytes) {
    *used_bytes = 1;
    return stop_hook(user);
}

static void run_with(stagetimer_timing timing, stagetimer_profile_desc profile) {
    stagetimer_desc desc = {.log = log_hook, .log_stages = true, .device = instant_device(in_hook)};
    desc.device.probe = probe_hook;
    desc.device.memory = memory_hook;
    desc.now_ns = TENTHS == 10 ? clock_hook : NULL;
    is_visitor = true; /* until there is something to visit */
    timer = new_timer(&desc);
    stagetimer_set_measures(timer, TENTHS == 10 ? STAGETIMER_MEASURE_MEMORY : 0);
    stagetimer_set_timing(timer, timing);
    held = stagetimer_request(timer, NULL);
    is_visitor = false;
    profile.dir = "out";
    profile.on_file = file_hook;
    start_profile(timer, &profile);
    for (int i = 0; i < 2; i++) {
        STAGETIMER_USE(held);
        STAGETIMER_STEP(i);
    }
    serve_fully(timer);
    stop_profile(timer);
    is_visitor = true; /* nobody may use a timer that is being destroyed */
    stagetimer_destroy(held);
    stagetimer_destroy(timer);
}

static void run_in_every_mode(void) {
    const stagetimer_capture capture = {NULL, NULL, start_hook, stop_hook};
    calls = 0;
    run_with(STAGETIMER_SYNC, (stagetimer_profile_desc){.capture = capture});
    run_with(STAGETIMER_EVENTS, (stagetimer_profile_desc){.steps = 1, .capture = capture});
    run_with(STAGETIMER_EVENTS, (stagetimer_profile_desc){.slower_than_ns = MS(60000)});
}

/* A visit changes what follows, so the full suite also makes just one, in each call in turn. */
static void visit_in_each_hook(void (*visitor)(void *)) {
    visit = visitor;
    run_in_every_mode();
    EXPECT(visits > 50);
    for (visited_call = 1; TENTHS == 10 && visited_call <= calls; visited_call++) {
        run_in_every_mode();
    }
}

TEST(requests_run_and_finish_while_another_thread_is_in_any_hook) {
    visit_in_each_hook(finish_and_serve);
}

TEST(settings_change_while_another_thread_is_in_any_hook) {
    visit_in_each_hook(change_settings);
}

TEST(profiles_stop_and_start_while_another_thread_is_in_any_hook) {
    visit_in_each_hook(restart_the_profile);
}

TEST(a_child_works_that_is_forked_while_another_thread_is_in_any_hook) {
    visit_in_each_hook(fork_and_serve);
}

static void fork_and_return(void *unused) {
    int status = -1;
    (void)unused;
    const pid_t forked = fork();
    if (forked) {
        EXPECT(waitpid(forked, &status, 0) == forked && status == 0);
    }
}

TEST(a_hook_may_fork_and_return_in_both_processes) {
    const pid_t parent = getpid();
    visit = fork_and_return;
    visits_in_place = true;
    for (calls = visited_call = 1; visited_call <= calls; visited_call += TENTHS == 10 ? 1 : 7) {
        run_in_every_mode();
        if (getpid() != parent) {
            _exit(0);
        }
    }
    EXPECT(visits > 10);
}
