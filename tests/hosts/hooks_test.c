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
static int calls, visited_call; /* 0 is every call */

static void in_hook(void) {
    if (!is_visitor && (++calls == visited_call || !visited_call)) {
        visits++;
        on_thread(visit, NULL);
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

static void run_with(stagetimer_timing timing, stagetimer_profile_desc profile) {
    const stagetimer_desc desc = {.log = log_hook, .log_stages = true, .device = instant_device(in_hook)};
    timer = new_timer(&desc);
    stagetimer_set_timing(timer, timing);
    held = stagetimer_request(timer, NULL);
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
    is_visitor = false;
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
