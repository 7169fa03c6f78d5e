/* No write of ours raises a signal in the host, lands in the wrong file, or tears a line. */
#include "host.h"
#include <signal.h>
#include <sys/resource.h>

/* From here on these are the host's own calls. */
#undef open
#undef read
#undef write
#undef close

#define ALL_OUTPUTS (STAGETIMER_TRACE | STAGETIMER_TABLE | STAGETIMER_STACKS | STAGETIMER_WORKBOOK)

static void serve(stagetimer *timer, int steps) {
    STAGETIMER_FORWARD(timer);
    for (int i = 0; i < steps; i++) {
        STAGETIMER_STEP(i);
        advance(MS(1));
    }
}

static bool is_blocked(int number) {
    sigset_t signals;
    pthread_sigmask(SIG_BLOCK, NULL, &signals);
    return sigismember(&signals, number);
}

static bool is_pending(int number) {
    sigset_t signals;
    sigpending(&signals);
    return sigismember(&signals, number);
}

static int pipe_without_a_reader(void) {
    int ends[2];
    EXPECT_EQ(pipe(ends), 0);
    close(ends[0]);
    return ends[1];
}

/* Logs and prints in every way into `descriptor`, where each write must fail. */
static void write_everything_to(int descriptor) {
    const stagetimer_desc desc = {.log_stages = true};
    const stagetimer_profile_desc profile = {.dir = ".", .outputs = STAGETIMER_TABLE};
    stagetimer *timer = new_timer(&desc);
    stagetimer *request = stagetimer_request(timer, NULL);
    EXPECT_EQ(dup2(descriptor, STDERR_FILENO), STDERR_FILENO);
    FILE *stream = fdopen(descriptor, "w");
    EXPECT_EQ(start_profile(timer, &profile), STAGETIMER_OK);
    serve(timer, 1);
    EXPECT_EQ(stop_profile(timer), STAGETIMER_OK);
    EXPECT_EQ(stagetimer_print(timer, stream), STAGETIMER_IO_ERROR);
    EXPECT_EQ(stagetimer_print_summary(timer, stream), STAGETIMER_IO_ERROR);
    EXPECT_EQ(stagetimer_print_open(timer, stream), STAGETIMER_IO_ERROR);
    EXPECT_EQ(stagetimer_print_ops(timer, stream, NULL), STAGETIMER_IO_ERROR);
    stagetimer_dump(descriptor);
    fclose(stream); /* nothing of ours may be left in its buffer */
    stagetimer_destroy(request);
    stagetimer_destroy(timer);
}

TEST(no_log_line_print_or_dump_raises_sigpipe) {
    signal(SIGPIPE, SIG_DFL);
    write_everything_to(pipe_without_a_reader());
    EXPECT(!is_blocked(SIGPIPE) && !is_blocked(SIGXFSZ));
}

TEST(a_host_that_blocks_sigpipe_is_left_none_of_ours_and_keeps_its_own) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGPIPE);
    signal(SIGPIPE, SIG_DFL);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    write_everything_to(pipe_without_a_reader());
    EXPECT(is_blocked(SIGPIPE) && !is_pending(SIGPIPE));
    raise(SIGPIPE);
    write_everything_to(pipe_without_a_reader());
    EXPECT(is_pending(SIGPIPE));
}

static void limit_files_to(rlim_t bytes) {
    struct rlimit limit;
    getrlimit(RLIMIT_FSIZE, &limit);
    limit.rlim_cur = bytes < limit.rlim_max ? bytes : limit.rlim_max;
    signal(SIGXFSZ, SIG_DFL);
    EXPECT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
}

TEST(no_log_line_print_or_dump_raises_sigxfsz) {
    const int descriptor = creat("full", 0600);
    limit_files_to(0);
    write_everything_to(descriptor);
    limit_files_to(RLIM_INFINITY);
    EXPECT(!is_blocked(SIGXFSZ));
}

TEST(no_profile_or_performance_log_raises_sigxfsz) {
    const stagetimer_profile_desc profile = {.dir = "out", .outputs = ALL_OUTPUTS};
    const stagetimer_profile_desc flight = {.dir = "out", .slower_than_ns = 1};
    setenv("STAGETIMER_PERF_LOG", "perf.log", 1);
    stagetimer *timer = fake_clock_timer();
    limit_files_to(4);
    for (int gzip = 0; gzip < 2; gzip++) {
        (gzip ? start_gzip_profile : start_profile)(timer, &profile);
        serve(timer, 1);
        EXPECT_EQ(stop_profile(timer), STAGETIMER_IO_ERROR);
        EXPECT_EQ(stagetimer_profile_save(timer, "out"), STAGETIMER_IO_ERROR);
    }
    start_profile(timer, &flight);
    serve(timer, 1);
    stagetimer_destroy(timer);
    limit_files_to(RLIM_INFINITY);
    EXPECT_EQ(occurrences(logged(), strerror(EFBIG)), 2 * 2 * 3 + 1 + 1);
    EXPECT_STR(list_folder("out"), "");
}

/* Makes a named pipe the performance log, and returns its reading end. */
static int open_log_pipe(void) {
    EXPECT_EQ(mkfifo("pipe", 0600), 0);
    setenv("STAGETIMER_PERF_LOG", "pipe", 1);
    return open("pipe", O_RDONLY | O_NONBLOCK);
}

static int reader;

static void close_reader(void) {
    close(reader);
}

TEST(a_performance_log_whose_reader_goes_raises_no_sigpipe_and_its_lines_are_counted) {
    signal(SIGPIPE, SIG_DFL);
    reader = open_log_pipe();
    stagetimer *timer = fake_clock_timer();
    call_before_each_write(close_reader);
    serve(timer, 1);
    call_before_each_write(NULL);
    serve(timer, 1);
    EXPECT_HAS(logged(), strerror(EPIPE));
    EXPECT_EQ(warnings(), 1);
    EXPECT_HAS(formatted(stagetimer_format_prometheus, timer), "reason=\"log\"} 2\n");
    stagetimer_destroy(timer);
}

enum { WRITERS = 3, LINES = 6, LONG_LINE_STEPS = 1000 };

static int writers_done;

static void *write_long_lines(void *timer) {
    for (int i = 0; i < LINES; i++) {
        serve(timer, LONG_LINE_STEPS);
    }
    count_up(&writers_done);
    return NULL;
}

/* Appends to `copy` what the pipe holds, up to a page. Returns whether there was any. */
static bool take_a_page(FILE *copy) {
    char page[4096];
    const ssize_t count = read(reader, page, sizeof page);
    return count > 0 && fwrite(page, 1, (size_t)count, copy) && !fflush(copy);
}

/* Returns how many lines the copy has. */
static int expect_whole_lines(void) {
    int count = 0;
    for (char *line = strtok((char *)read_file("copy"), "\n"); line; line = strtok(NULL, "\n"), count++) {
        EXPECT(*line == '{' && occurrences(line, "{") == occurrences(line, "}"));
        EXPECT_EQ(occurrences(line, "\"timestamp\""), 1);
        EXPECT_EQ(occurrences(line, "\"step\":"), LONG_LINE_STEPS);
    }
    return count;
}

TEST(a_slow_pipe_gets_every_line_of_every_thread_whole) {
    pthread_t threads[WRITERS];
    FILE *copy = fopen("copy", "w");
    reader = open_log_pipe();
    stagetimer *timer = fake_clock_timer();
    for (int i = 0; i < WRITERS; i++) {
        EXPECT_EQ(pthread_create(&threads[i], NULL, write_long_lines, timer), 0);
    }
    sleep_ms(50);
    while (__atomic_load_n(&writers_done, __ATOMIC_ACQUIRE) < WRITERS) {
        take_a_page(copy);
        sched_yield();
    }
    for (int i = 0; i < WRITERS; i++) {
        pthread_join(threads[i], NULL);
    }
    while (take_a_page(copy)) {
    }
    EXPECT_EQ(expect_whole_lines(), WRITERS * LINES);
    EXPECT_EQ(warnings(), 0);
    stagetimer_destroy(timer);
}

TEST(a_slow_pipe_gets_every_line_of_every_process_whole) {
    FILE *copy = fopen("copy", "w");
    reader = open_log_pipe();
    for (int i = 0; i < WRITERS; i++) {
        if (!fork()) {
            write_long_lines(fake_clock_timer());
            _exit(warnings());
        }
    }
    sleep_ms(50);
    for (int running = WRITERS, status = 0; running; running -= waitpid(-1, &status, WNOHANG) > 0) {
        take_a_page(copy);
        sched_yield();
    }
    while (take_a_page(copy)) {
    }
    EXPECT_EQ(expect_whole_lines(), WRITERS * LINES);
}

TEST(a_slow_pipe_delays_requests_by_a_second_and_a_fiftieth_and_loses_whole_lines) {
    enum { REQUESTS = 4 * LINES };
    char metric[64];
    FILE *copy = fopen("copy", "w");
    reader = open_log_pipe();
    freeze_system();
    skip_sleeps();
    stagetimer *timer = fake_clock_timer();
    while (!skipped_sleep_ns()) {
        serve(timer, LONG_LINE_STEPS);
    }
    EXPECT_EQ(skipped_sleep_ns(), MS(1000));
    const uint64_t start_ns = fake_now(NULL);
    for (int i = 0; i < REQUESTS; i++) {
        while (i % LINES == 0 && take_a_page(copy)) { /* catching up earns no new second */
        }
        serve(timer, LONG_LINE_STEPS);
    }
    EXPECT_EQ((skipped_sleep_ns() - MS(1000) + US(500)) / MS(1), (fake_now(NULL) - start_ns) / 50 / MS(1));
    EXPECT_HAS(logged(), "its reader has stopped reading");
    for (int i = 0; i < 2; i++) {
        while (take_a_page(copy)) {
        }
        serve(timer, LONG_LINE_STEPS);
    }
    while (take_a_page(copy)) {
    }
    snprintf(metric, sizeof metric, "reason=\"log\"} %d\n",
             (int)stagetimer_requests(timer, STAGETIMER_SUCCEEDED) - expect_whole_lines());
    EXPECT_HAS(formatted(stagetimer_format_prometheus, timer), metric);
    stagetimer_destroy(timer);
}

/* The program's descriptor does not append, as after "> out". */
static void share_a_file_with_the_log(int descriptor, const char *log) {
    const int saved = dup(descriptor);
    EXPECT_EQ(dup2(creat("out", 0600), descriptor), descriptor);
    setenv("STAGETIMER_PERF_LOG", log, 1);
    stagetimer *timer = fake_clock_timer();
    for (int i = 0; i < LINES; i++) {
        serve(timer, 1);
        (void)!write(descriptor, "200 OK\n", 7);
    }
    stagetimer_destroy(timer);
    dup2(saved, descriptor);
    EXPECT_EQ(occurrences(read_file("out"), "{\"timestamp\""), LINES);
    EXPECT_EQ(occurrences(read_file("out"), "}\n200 OK\n"), LINES);
}

TEST(a_program_does_not_write_over_a_performance_log_in_its_own_output) {
    share_a_file_with_the_log(STDOUT_FILENO, "/dev/stdout");
    share_a_file_with_the_log(STDERR_FILENO, "out");
    share_a_file_with_the_log(30, "/dev/fd/30");
}

/* As another thread's log line might. */
static void write_to_the_standard_streams(void) {
    const int saved_errno = errno;
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor += 2) {
        (void)!write(descriptor, "stray\n", 6);
    }
    errno = saved_errno;
}

TEST(what_is_written_to_a_closed_stderr_never_lands_in_a_trace_or_the_performance_log) {
    const stagetimer_desc desc = {.log_stages = true};
    const stagetimer_profile_desc profile = {.dir = "."};
    setenv("STAGETIMER_PERF_LOG", "perf.log", 1);
    stagetimer *timer = new_timer(&desc);
    close(STDIN_FILENO);
    close(STDERR_FILENO);
    call_after_each_open(write_to_the_standard_streams);
    call_before_each_write(write_to_the_standard_streams);
    start_profile(timer, &profile);
    serve(timer, 1);
    EXPECT_EQ(stop_profile(timer), STAGETIMER_OK);
    EXPECT(fcntl(STDIN_FILENO, F_GETFD) < 0 && fcntl(STDERR_FILENO, F_GETFD) < 0);
    EXPECT_HAS(read_file(TRACE_NAME("profile_trace")), "\"step\"");
    EXPECT_LACKS(read_file(TRACE_NAME("profile_trace")), "stray");
    EXPECT_EQ(occurrences(read_file("perf.log"), "\n"), 1);
    stagetimer_destroy(timer);
}
