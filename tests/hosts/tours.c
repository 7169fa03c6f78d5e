#include "tours.h"

enum { STEPS = 3, BLOCKS = 6, SPOILED_ERRNO = ERANGE, HOST_ERRNO = EDOM };

stagetimer *default_timer(void) {
    return stagetimer_default();
}

stagetimer *new_timer(const stagetimer_desc *desc) {
    return stagetimer_create(desc);
}

stagetimer_status start_profile(stagetimer *timer, const stagetimer_profile_desc *desc) {
    return stagetimer_profile_start(timer, desc);
}

stagetimer_status stop_profile(stagetimer *timer) {
    return stagetimer_profile_stop(timer);
}

static int work(int *calls) {
    EXPECT_EQ(errno, HOST_ERRNO);
    advance(MS(1));
    return ++*calls;
}

static void run_stages(void) {
    int calls = 0;
    EXPECT_EQ(STAGETIMER_CALL("encode", work(&calls)), 1);
    STAGETIMER_SCOPE("diffuse");
    for (int step = 0; step < STEPS; step++) {
        STAGETIMER_STEP(step);
        for (int block = 0; block < BLOCKS; block++) {
            STAGETIMER_SCOPEF("blocks[%d]", block);
            STAGETIMER_OPF("matmul", "[[%d, 8]]", block % 2);
            STAGETIMER_OP("copy");
            work(&calls);
        }
    }
    EXPECT_EQ(calls, 1 + STEPS * BLOCKS);
}

static void run_forward(stagetimer *timer) {
    errno = HOST_ERRNO;
    {
        STAGETIMER_FORWARD(timer);
        run_stages();
    }
    EXPECT_EQ(errno, HOST_ERRNO);
}

static void run_batch(stagetimer *const *requests, size_t count) {
    int calls = 0;
    errno = HOST_ERRNO;
    {
        STAGETIMER_USE_BATCH(requests, count);
        STAGETIMER_STEP(0);
        STAGETIMER_CALL("batched", work(&calls));
    }
    {
        STAGETIMER_USE(requests[0]);
        STAGETIMER_SUSPEND_DEVICE();
        STAGETIMER_CALL("alone", work(&calls));
    }
    EXPECT_EQ(errno, HOST_ERRNO);
    EXPECT_EQ(calls, 2);
}

static void help(void *unused) {
    int calls = 0;
    (void)unused;
    errno = HOST_ERRNO;
    EXPECT_EQ(STAGETIMER_CALL("helper", work(&calls)), 1);
    EXPECT_EQ(errno, HOST_ERRNO);
}

static void note(journal *log, stagetimer_status status) {
    EXPECT(status == STAGETIMER_OK || fault_struck());
    log->saw_failure |= status != STAGETIMER_OK;
}

static stagetimer *noted(journal *log, stagetimer *handle) {
    note(log, handle ? STAGETIMER_OK : STAGETIMER_OUT_OF_MEMORY);
    return handle;
}

static void note_text(const journal *log, size_t (*format)(stagetimer *, char *, size_t), stagetimer *timer) {
    static char text[1 << 17];
    const size_t length = format(timer, text, sizeof text);
    EXPECT_EQ(length, strlen(text));
    fprintf(log->reports, "%s\n", text);
}

static stagetimer *begin_tour(journal *log, stagetimer_device device) {
    stagetimer_desc desc = fake_desc();
    desc.device = device;
    stagetimer *timer = noted(log, stagetimer_create(&desc));
    log->timer = timer;
    log->timer_allocation = allocation_at(timer);
    return timer;
}

static void serve_two(journal *log, stagetimer *timer) {
    stagetimer *const requests[] = {noted(log, stagetimer_request(timer, "first")),
                                    noted(log, stagetimer_request(timer, NULL))};
    stagetimer_span queued = stagetimer_begin(requests[0], "queued");
    advance(MS(2));
    stagetimer_end(&queued);
    run_batch(requests, 2);
    stagetimer_add(requests[1], "remote", MS(3));
    for (size_t i = 0; i < 2; i++) {
        stagetimer_finish(requests[i], i ? STAGETIMER_FAILED : STAGETIMER_SUCCEEDED);
        note_text(log, stagetimer_format_perf_dump, requests[i]);
        stagetimer_destroy(requests[i]);
    }
}

static int device_mark(void *user, void **marker) {
    if (!*marker) {
        static uint64_t times[1 << 12];
        static size_t made;
        EXPECT(made < sizeof times / sizeof *times);
        *marker = &times[made++];
        ((journal *)user)->markers++;
    }
    *(uint64_t *)*marker = fake_now(NULL);
    errno = SPOILED_ERRNO;
    return 0;
}

static int device_poll(void *user, void *marker, bool wait) {
    (void)user;
    errno = SPOILED_ERRNO;
    return wait || fake_now(NULL) > *(const uint64_t *)marker + MS(2) ? 0 : STAGETIMER_NOT_NOW;
}

static int device_elapsed(void *user, void *from, void *to, int64_t *ns) {
    (void)user;
    *ns = (int64_t)(*(const uint64_t *)to - *(const uint64_t *)from);
    return 0;
}

static void device_release(void *user, void *marker) {
    (void)marker;
    ((journal *)user)->markers--;
}

static int device_sync(void *user) {
    (void)user;
    errno = SPOILED_ERRNO;
    return 0;
}

static stagetimer_device fake_device(journal *log) {
    return (stagetimer_device){.name = "fake",
                               .user = log,
                               .sync = device_sync,
                               .mark = device_mark,
                               .poll = device_poll,
                               .elapsed = device_elapsed,
                               .release = device_release};
}

/* `user` is the count of captures that are running. */
static int capture_start(void *user, const char *path, char *why, size_t why_size) {
    FILE *file = fopen(path, "w");
    snprintf(why, why_size, "no file");
    ++*(int *)user;
    return !file || fputs("captured\n", file) < 0 || fclose(file);
}

static int capture_stop(void *user) {
    return --*(int *)user;
}

void tour_of_requests(journal *log) {
    stagetimer *timer = begin_tour(log, (stagetimer_device){0});
    {
        STAGETIMER_FORWARD(timer);
        on_thread(help, NULL);
    }
    note_text(log, stagetimer_format_json, timer);
    serve_two(log, timer);
    note(log, stagetimer_set_device(timer, fake_device(log)));
    run_forward(timer);
    stagetimer *latest = stagetimer_latest(timer);
    note_text(log, stagetimer_format_json, latest);
    stagetimer_destroy(timer);
    stagetimer_destroy(latest);
}

void tour_of_reports(journal *log) {
    stagetimer *timer = begin_tour(log, (stagetimer_device){0});
    run_forward(timer);
    note(log, stagetimer_print(timer, log->reports));
    note(log, stagetimer_print_summary(timer, log->reports));
    note_text(log, stagetimer_format_json, timer);
    note_text(log, stagetimer_format_perf_dump, timer);
    note_text(log, stagetimer_format_summary, timer);
    note_text(log, stagetimer_format_prometheus, timer);
    fprintf(log->reports, "%zu\n", stagetimer_stages(timer, NULL, 0));
    fprintf(log->reports, "%zu\n", stagetimer_steps(timer, NULL, 0));
    fprintf(log->reports, "%zu\n", stagetimer_summary(timer, NULL, 0));
    fprintf(log->reports, "%d\n", (int)stagetimer_requests(timer, STAGETIMER_SUCCEEDED));
    fprintf(log->reports, "%f\n", stagetimer_seconds(timer, "diffuse"));
    stagetimer_reset(timer);
    stagetimer_destroy(timer);
}

void tour_of_the_default_timer(journal *log) {
    const stagetimer_desc desc = {.targets = "helper,diffuse", .log_stages = true};
    help(NULL);
    note(log, stagetimer_print(noted(log, stagetimer_default()), log->reports));
    note(log, stagetimer_configure(stagetimer_default(), &desc));
    note(log, stagetimer_set_rank(0, 2));
    run_forward(stagetimer_default());
    note(log, stagetimer_print(stagetimer_default(), log->reports));
}

void tour_of_events(journal *log) {
    const stagetimer_profile_desc desc = {.dir = "out", .outputs = STAGETIMER_TRACE | STAGETIMER_STACKS};
    stagetimer *timer = begin_tour(log, fake_device(log));
    note(log, stagetimer_set_timing(timer, STAGETIMER_EVENTS));
    note(log, stagetimer_profile_start(timer, &desc));
    run_forward(timer);
    note_text(log, stagetimer_format_perf_dump, timer);
    stagetimer_destroy(timer);
}

static void tour_a_profile(journal *log, unsigned outputs,
                           stagetimer_status (*start)(stagetimer *, const stagetimer_profile_desc *)) {
    const stagetimer_profile_desc desc = {.dir = "out", .outputs = outputs};
    stagetimer *timer = begin_tour(log, (stagetimer_device){0});
    note(log, start(timer, &desc));
    serve_two(log, timer);
    const stagetimer_status stopped = stagetimer_profile_stop(timer);
    note(log, stopped);
    if (stopped != STAGETIMER_OK) {
        note(log, stagetimer_profile_save(timer, "out"));
    }
    note(log, stagetimer_print_ops(timer, log->reports, NULL));
    stagetimer_destroy(timer);
}

void tour_of_outputs(journal *log) {
    tour_a_profile(log, STAGETIMER_TRACE | STAGETIMER_TABLE | STAGETIMER_STACKS | STAGETIMER_WORKBOOK,
                   start_profile);
}

void tour_of_gzip(journal *log) {
    tour_a_profile(log, STAGETIMER_TRACE | STAGETIMER_TABLE | STAGETIMER_STACKS | STAGETIMER_WORKBOOK,
                   start_gzip_profile);
}

void tour_of_a_captured_window(journal *log) {
    int captures = 0;
    const stagetimer_profile_desc desc = {
        .dir = "out", .steps = 1, .capture = {".capture", &captures, capture_start, capture_stop}};
    stagetimer *timer = begin_tour(log, (stagetimer_device){.sync = device_sync});
    note(log, stagetimer_profile_start(timer, &desc));
    run_forward(timer);
    stagetimer_destroy(timer);
    EXPECT_EQ(captures, 0);
}

void tour_of_the_flight_recorder(journal *log) {
    const stagetimer_profile_desc desc = {.dir = "out", .slower_than_ns = MS(10)};
    stagetimer *timer = begin_tour(log, (stagetimer_device){0});
    note(log, stagetimer_profile_start(timer, &desc));
    serve_two(log, timer);
    run_forward(timer);
    note(log, stagetimer_profile_stop(timer));
    stagetimer_destroy(timer);
}

void tour_of_variables(journal *log) {
    setenv("STAGETIMER_PROFILE", "steps", 1);
    setenv("STAGETIMER_PROFILE_DIR", "out", 1);
    setenv("STAGETIMER_PERF_LOG", "out/perf.log", 1);
    stagetimer *timer = begin_tour(log, (stagetimer_device){0});
    run_forward(timer);
    stagetimer_destroy(timer);
}
