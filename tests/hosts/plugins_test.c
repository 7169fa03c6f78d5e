/* Plugins, loaded with RTLD_LOCAL. The host exports its symbols, so "joined" shares its state. "symbolic"
 * and "scripted" are kept apart by the linker, and "other_version" by its header. */
#define _GNU_SOURCE
#include "../support/fixtures.h"
#include "plugin.h"
#include <dlfcn.h>
#include <sys/wait.h>

#define TRACE "profile_trace-full_stages-global-rank0.trace.json"

static void *library;
static const stagetimer_profile_desc here = {.dir = "."};

static const plugin *load(const char *name) {
    char path[4096];
    snprintf(path, sizeof path, "%s/tests/hosts/%s.so", getenv("BUILT"), name);
    library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    EXPECT_STR(library ? "loaded" : dlerror(), "loaded");
    return dlsym(library, "plugin_exports");
}

/* A state of the plugin's own is never freed, since other threads may be using it. That is not a leak to fail
 * for, so it stays reachable from here. */
static stagetimer *volatile plugins_timer;

static void unload(void) {
    plugins_timer = ((const plugin *)dlsym(library, "plugin_exports"))->default_timer();
    EXPECT_EQ(dlclose(library), 0);
}

/* Runs a test's body in a fresh process and folder for one way of linking. */
#define TEST_LINKED(linkage, name)                                                                           \
    TEST(name##_when_##linkage) {                                                                            \
        name(load(#linkage));                                                                                \
    }
#define TEST_EACH_LINKAGE(name)                                                                              \
    static void name(const plugin *loaded);                                                                  \
    TEST_LINKED(joined, name)                                                                                \
    TEST_LINKED(symbolic, name)                                                                              \
    TEST_LINKED(scripted, name)                                                                              \
    static void name(const plugin *loaded)

static void host_work(void *unused) {
    (void)unused;
    STAGETIMER_SCOPE("host.callback");
    advance(MS(2));
}

static void expect_plugin_stage(stagetimer *timer, uint64_t calls) {
    EXPECT_EQ(stage_of(timer, "plugin.stage").calls, calls);
    EXPECT_EQ(stage_of(timer, "plugin.op").total_ns, calls * MS(2));
    EXPECT_EQ(stage_of(timer, "plugin.op").self_ns, 0);
    EXPECT_EQ(stage_of(timer, "host.callback").total_ns, calls * MS(2));
}

static void expect_clean_exit(pid_t child) {
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
}

TEST(a_plugin_of_a_host_that_exports_its_symbols_needs_no_handle) {
    const plugin *loaded = load("joined");
    stagetimer *timer = fake_clock_timer();
    EXPECT(loaded->default_timer() == stagetimer_default());
    {
        STAGETIMER_FORWARD(timer);
        loaded->stage(host_work, NULL);
    }
    expect_plugin_stage(timer, 1);
    stagetimer_destroy(timer);
}

TEST(plugins_that_the_linker_keeps_apart_have_their_own_default_timer) {
    EXPECT(load("symbolic")->default_timer() != stagetimer_default());
    EXPECT(load("scripted")->default_timer() != stagetimer_default());
}

TEST_EACH_LINKAGE(a_plugin_charges_the_request_or_pipeline_that_it_is_passed) {
    stagetimer *timer = fake_clock_timer();
    loaded->stage(NULL, NULL); /* its call sites first learn their names elsewhere */
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("host.stage");
        loaded->use(stagetimer_current(), host_work, NULL);
        loaded->use(timer, host_work, NULL);
        loaded->forward(timer, host_work, NULL);
    }
    expect_plugin_stage(timer, 3);
    EXPECT_EQ(stage_of(timer, "host.stage").self_ns, 0);
    EXPECT(loaded->seconds(timer, "host.stage") == stagetimer_seconds(timer, "forward"));
    loaded->forward(timer, host_work, NULL);
    expect_plugin_stage(timer, 1);
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), 2);
    EXPECT_EQ(warnings(), 0);
    stagetimer_destroy(timer);
}

typedef struct {
    const plugin *loaded;
    stagetimer *timer;
} visit;

static void unload_after_use(void *argument) {
    const visit *call = argument;
    call->loaded->forward(call->timer, host_work, NULL);
    call->loaded->stage(NULL, NULL);
    unload();
}

TEST_EACH_LINKAGE(names_outlive_a_plugin_that_is_unloaded_before_its_thread_exits) {
    visit call = {loaded, fake_clock_timer()};
    EXPECT_EQ(stagetimer_profile_start(call.timer, &here), STAGETIMER_OK);
    on_thread(unload_after_use, &call);
    expect_plugin_stage(call.timer, 1);
    EXPECT_EQ(stagetimer_profile_stop(call.timer), STAGETIMER_OK);
    EXPECT_HAS(read_file(TRACE), "\"plugin.stage\"");
    EXPECT_HAS(read_file(TRACE), "\"plugin.op\"");
    stagetimer_destroy(call.timer);
}

TEST_EACH_LINKAGE(a_profile_that_a_plugin_started_is_written_though_the_plugin_is_unloaded) {
    stagetimer *timer = fake_clock_timer();
    EXPECT_EQ(loaded->profile_start(timer, &here), STAGETIMER_OK);
    loaded->forward(timer, host_work, NULL);
    unload();
    EXPECT_EQ(stagetimer_profile_stop(timer), STAGETIMER_OK);
    EXPECT_STR(list_folder("."), TRACE "\n");
    EXPECT_HAS(read_file(TRACE), "\"plugin.stage\"");
    EXPECT_EQ(stagetimer_print_ops(timer, fopen("ops.txt", "w"), NULL), STAGETIMER_OK);
    stagetimer_destroy(timer);
}

static void serve(void *timer) {
    STAGETIMER_FORWARD(timer);
    host_work(NULL);
}

static void exit_while_serving(void *timer) {
    STAGETIMER_FORWARD(timer);
    pthread_exit(NULL);
}

/* Forks and exiting threads call handlers, none of which may be the plugin's by now. */
static void expect_a_working_host(void) {
    stagetimer *timer = fake_clock_timer();
    on_thread(exit_while_serving, timer);
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_CANCELLED), 1);
    const pid_t child = fork();
    serve(timer);
    EXPECT_EQ(stage_of(timer, "host.callback").total_ns, MS(2));
    if (!child) {
        _exit(0);
    }
    expect_clean_exit(child);
    serve(stagetimer_default());
    EXPECT_EQ(stage_of(stagetimer_default(), "host.callback").calls, 1);
    stagetimer_destroy(timer);
}

TEST_EACH_LINKAGE(the_host_carries_on_after_unloading_the_first_user_of_the_library) {
    loaded->forward(loaded->default_timer(), NULL, NULL);
    unload();
    expect_a_working_host();
}

TEST_EACH_LINKAGE(a_plugin_may_time_its_own_destructors) {
    loaded->forward(loaded->default_timer(), NULL, NULL);
    *loaded->times_its_unloading = true;
    unload();
    expect_a_working_host();
}

static void exit_after_unloading(void *timer) {
    STAGETIMER_FORWARD(timer);
    unload();
    host_work(NULL);
    pthread_exit(NULL);
}

TEST(a_threads_exit_is_noticed_after_the_plugin_that_watched_for_it_has_gone) {
    const plugin *loaded = load("joined");
    const stagetimer_desc desc = fake_desc();
    stagetimer *timer = loaded->create(&desc);
    loaded->stage(NULL, NULL);
    stagetimer_default();
    on_thread(exit_after_unloading, timer);
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_CANCELLED), 1);
    stagetimer_destroy(timer);
}

TEST_EACH_LINKAGE(a_timer_outlives_the_plugin_that_created_it) {
    const stagetimer_desc desc = fake_desc();
    stagetimer *timer = loaded->create(&desc);
    loaded->forward(timer, NULL, NULL);
    unload();
    EXPECT_EQ(stage_of(timer, "plugin.stage").calls, 1);
    on_thread(serve, timer);
    stagetimer_reset(timer); /* the code that would free its summary with it has gone */
    stagetimer_destroy(timer);
    expect_a_working_host();
}

static void fork_here(void *child) {
    *(pid_t *)child = fork();
    advance(MS(1));
}

static void fork_inside_the_plugin(void *argument) {
    const visit *call = argument;
    pid_t child = 0;
    call->loaded->stage(NULL, NULL);
    call->loaded->forward(call->timer, fork_here, &child);
    EXPECT_EQ(stage_of(call->timer, "plugin.stage").total_ns, MS(1));
    if (!child) {
        _exit(0);
    }
    expect_clean_exit(child);
}

TEST_EACH_LINKAGE(a_thread_that_only_a_plugin_has_timed_keeps_its_scopes_across_a_fork) {
    visit call = {loaded, fake_clock_timer()};
    serve(call.timer);
    on_thread(fork_inside_the_plugin, &call);
    stagetimer_destroy(call.timer);
}

static void forward_in_plugin(void *argument) {
    const visit *call = argument;
    call->loaded->forward(call->timer, host_work, NULL);
}

TEST_EACH_LINKAGE(a_plugin_may_be_the_first_to_use_the_hosts_timer) {
    visit call = {loaded, fake_clock_timer()};
    on_thread(forward_in_plugin, &call);
    expect_plugin_stage(call.timer, 1);
    stagetimer_destroy(call.timer);
}

TEST(two_versions_time_their_own_scopes_inside_each_others) {
    const plugin *other = load("other_version");
    const stagetimer_desc desc = fake_desc();
    stagetimer *ours = fake_clock_timer();
    stagetimer *theirs = other->create(&desc);
    EXPECT(other->default_timer() != stagetimer_default());
    {
        STAGETIMER_FORWARD(ours);
        other->forward(theirs, host_work, NULL);
    }
    EXPECT_EQ(stage_of(ours, "host.callback").total_ns, MS(2));
    EXPECT_EQ(stage_of(ours, "plugin.stage").calls, 0);
    EXPECT(other->seconds(theirs, "plugin.stage") == stagetimer_seconds(ours, "forward"));
    EXPECT(other->seconds(theirs, "host.callback") == 0);
    other->destroy(theirs);
    stagetimer_destroy(ours);
}

TEST(a_handle_from_another_version_is_off) {
    const plugin *other = load("other_version");
    stagetimer *ours = fake_clock_timer();
    stagetimer *theirs = other->create(NULL);
    {
        STAGETIMER_FORWARD(ours);
        other->use(stagetimer_current(), host_work, NULL);
        other->forward(ours, host_work, NULL);
    }
    EXPECT_EQ(other->profile_start(ours, &here), STAGETIMER_OK);
    EXPECT(!stagetimer_profile_running(ours));
    other->destroy(ours);
    serve(theirs);
    EXPECT_EQ(stage_of(ours, "host.callback").calls, 2);
    EXPECT_EQ(stage_of(ours, "plugin.stage").calls, 0);
    EXPECT_EQ(stagetimer_stages(theirs, NULL, 0), 0);
    other->destroy(theirs);
    stagetimer_destroy(ours);
}
