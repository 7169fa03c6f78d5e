/* CPU and memory measures, exactly: on the fake clock, a stand-in kernel and a stand-in device. */
#include "kernel.h"

#include "tests/support/fixtures.h"

#define MIB(count) ((uint64_t)(count) << 20)

enum { BOTH = STAGETIMER_MEASURE_CPU | STAGETIMER_MEASURE_MEMORY };

static stagetimer *measuring(unsigned measures) {
    stagetimer *timer = fake_clock_timer();
    EXPECT_EQ(stagetimer_set_measures(timer, measures), STAGETIMER_OK);
    return timer;
}

static void run(uint64_t ns) {
    advance(ns);
    kernel.thread_ns += ns;
    kernel.process_ns += ns;
}

static void wait_for_core(uint64_t ns) {
    advance(ns);
    kernel.runnable_ns += ns;
}

static void spend(const char *name, int running_ms, int no_core_ms, int blocked_ms) {
    STAGETIMER_SCOPEF("%s", name);
    run(MS(running_ms));
    wait_for_core(MS(no_core_ms));
    advance(MS(blocked_ms));
}

static void occupy(uint64_t bytes) {
    kernel.resident_bytes = bytes;
    kernel.peak_bytes = bytes > kernel.peak_bytes ? bytes : kernel.peak_bytes;
}

/* What the request's table has after its tree. */
static const char *measures_of(stagetimer *timer) {
    const char *gap = strstr(printed(stagetimer_print, timer), "\n\n");
    return gap ? gap + 2 : "";
}

static const char *last_line_of(stagetimer *timer) {
    const char *table = printed(stagetimer_print, timer);
    const char *line = table + strlen(table) - 1;
    while (line[-1] != '\n') {
        line--;
    }
    return line;
}

static void serve(stagetimer *timer) {
    STAGETIMER_FORWARD(timer);
    spend("encode", 10, 0, 0);
    STAGETIMER_SCOPE("vae.decode");
    run(MS(30));
    wait_for_core(MS(61));
    advance(MS(9));
    kernel.process_ns += MS(220);
    kernel.minor_faults += 40;
    kernel.major_faults += 2;
}

TEST(a_stages_time_splits_into_running_no_core_and_blocked) {
    stagetimer *timer = measuring(STAGETIMER_MEASURE_CPU);
    serve(timer);
    EXPECT_STR(measures_of(timer), "stage       running  no core  blocked  cores  faults\n"
                                   "forward         36%      55%       8%    2.4      42\n"
                                   "encode         100%       0%       0%              0\n"
                                   "vae.decode      30%      61%       9%    2.5      42\n"
                                   "vae.decode waited for a core for 61% of its time\n");
    EXPECT_HAS(formatted(stagetimer_format_perf_dump, timer),
               "\"vae.decode\":{\"cpu_seconds\":0.03,\"runnable_seconds\":0.061,\"process_cpu_seconds\":0.25,"
               "\"minor_faults\":40,\"major_faults\":2}");
    EXPECT_EQ(stagetimer_value(timer, "forward", "cpu_seconds") * 1000 + 0.5, 40);
    EXPECT_HAS(formatted(stagetimer_format_prometheus, timer),
               "measure_total{pipeline=\"Pipeline\",stage=\"vae.decode\",name=\"runnable_seconds\"} 0.061\n");
    EXPECT_HAS(
        formatted(stagetimer_format_summary, timer),
        "{\"name\":\"major_faults\",\"stage\":\"forward\",\"kind\":\"measure\",\"requests\":1,\"mean\":2,");
}

TEST(measures_are_off_by_default_and_never_taken_for_an_op) {
    serve(fake_clock_timer());
    EXPECT_EQ(kernel.calls, 0);
    setenv("STAGETIMER_MEASURE", "cpu,memory", 1);
    STAGETIMER_FORWARD(fake_clock_timer());
    EXPECT_EQ(kernel.calls, 6);
    STAGETIMER_OP("matmul");
    EXPECT_EQ(kernel.calls, 6);
    STAGETIMER_STEP(0);
    EXPECT_EQ(kernel.calls, 12);
}

TEST(the_sentence_names_the_stage_that_lost_most_or_none) {
    static const struct {
        int first[3], second[3]; /* running, no core, blocked */
        const char *line;
    } cases[] = {{{0, 0, 100}, {0, 0, 95}, "first was blocked for 100% of its time\n"},
                 {{60, 40, 0}, {10, 0, 90}, "second was blocked for 90% of its time\n"},
                 {{50, 50, 0}, {50, 50, 0}, "loop waited for a core for 50% of its time\n"},
                 {{80, 20, 0}, {60, 0, 40}, "second       60%       0%      40%    0.6       0\n"},
                 {{990, 0, 0}, {0, 10, 0}, "second        0%     100%       0%              0\n"}};
    stagetimer *timer = measuring(STAGETIMER_MEASURE_CPU);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        {
            STAGETIMER_FORWARD(timer);
            STAGETIMER_SCOPE("loop");
            spend("first", cases[i].first[0], cases[i].first[1], cases[i].first[2]);
            spend("second", cases[i].second[0], cases[i].second[1], cases[i].second[2]);
        }
        EXPECT_STR(last_line_of(timer), cases[i].line);
    }
}

static void starved_steps(void) {
    for (int i = 0; i < 10; i++) {
        STAGETIMER_STEP(i);
        run(MS(1));
        wait_for_core(MS(3));
    }
}

TEST(the_sentence_names_a_loop_rather_than_its_steps) {
    stagetimer *timer = measuring(STAGETIMER_MEASURE_CPU);
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("diffuse");
        starved_steps();
    }
    EXPECT_STR(last_line_of(timer), "diffuse waited for a core for 75% of its time\n");
    {
        STAGETIMER_FORWARD(timer);
        starved_steps();
    }
    EXPECT_STR(last_line_of(timer), "step waited for a core for 75% of its time\n");
}

TEST(many_page_faults_stand_out) {
    stagetimer *timer = measuring(STAGETIMER_MEASURE_CPU);
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("allocate");
        run(MS(50));
        kernel.minor_faults += 40000;
    }
    EXPECT_STR(last_line_of(timer), "allocate took 40k page faults\n");
}

static void lose_the_core_once(void) {
    kernel.on_cpu_clock = NULL;
    wait_for_core(MS(30));
    kernel.process_ns += MS(30);
}

/* Linux ends a time slice that is used up when the thread reads its CPU clock. */
TEST(a_core_that_is_lost_in_our_own_reading_is_lost_in_the_stage) {
    stagetimer *timer = measuring(STAGETIMER_MEASURE_CPU);
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("work");
        run(MS(10));
        kernel.on_cpu_clock = lose_the_core_once;
    }
    EXPECT_EQ(stage_of(timer, "work").total_ns, MS(40));
    EXPECT_HAS(measures_of(timer), "work         25%      75%       0%    1.0       0\n");
}

TEST(each_member_of_a_batch_gets_its_measures_and_a_span_has_none) {
    stagetimer *timer = measuring(BOTH);
    stagetimer *members[] = {stagetimer_request(timer, "a"), stagetimer_request(timer, "b")};
    stagetimer_add(members[1], "gateway", MS(1));
    EXPECT_LACKS(printed(stagetimer_print, members[1]), "did not give");
    {
        STAGETIMER_USE_BATCH(members, 2);
        spend("work", 10, 30, 0);
    }
    for (int i = 0; i < 2; i++) {
        stagetimer_finish(members[i], STAGETIMER_SUCCEEDED);
        EXPECT_STR(last_line_of(members[i]), "work waited for a core for 75% of its time\n");
        EXPECT_LACKS(measures_of(members[i]), "gateway");
        stagetimer_destroy(members[i]);
    }
}

TEST(the_table_of_measures_stops_at_20_rows_and_the_sentence_does_not) {
    stagetimer *timer = measuring(STAGETIMER_MEASURE_CPU);
    {
        STAGETIMER_FORWARD(timer);
        for (char name[] = "a"; *name <= 'z'; name[0]++) {
            spend(name, 1, *name == 'z' ? 9 : 0, 0);
        }
    }
    EXPECT_HAS(measures_of(timer), " and 7 more\nz waited for a core for 90% of its time\n");
}

/* ---- What a system cannot give ---- */

TEST(without_scheduler_figures_the_rest_is_called_not_running) {
    kernel.lacks_schedstats = true;
    stagetimer *timer = measuring(STAGETIMER_MEASURE_CPU);
    serve(timer);
    EXPECT_HAS(measures_of(timer), "stage       running  not running  cores  faults\n");
    EXPECT_HAS(measures_of(timer), "the system did not give the time spent waiting for a core\n"
                                   "vae.decode was not running for 70% of its time\n");
    EXPECT_LACKS(formatted(stagetimer_format_perf_dump, timer), "runnable_seconds");
    EXPECT_LACKS(formatted(stagetimer_format_prometheus, timer), "runnable_seconds");
}

TEST(a_sandbox_that_counts_no_faults_is_told_from_a_thread_that_has_had_none) {
    stagetimer *timer = measuring(STAGETIMER_MEASURE_CPU);
    kernel.minor_faults = 0;
    serve(timer);
    EXPECT_EQ(stagetimer_value(timer, "vae.decode", "minor_faults"), 40);
    kernel.counts_no_faults = true;
    serve(timer);
    EXPECT_HAS(measures_of(timer), "the system did not give a thread's page faults\n");
    EXPECT_LACKS(formatted(stagetimer_format_perf_dump, timer), "faults");
}

TEST(a_system_that_gives_nothing_shows_no_zeros) {
    kernel.lacks_proc = kernel.lacks_usage = kernel.lacks_cpu_clocks = true;
    stagetimer *timer = measuring(BOTH);
    errno = EDOM;
    serve(timer);
    EXPECT_EQ(errno, EDOM);
    EXPECT_HAS(printed(stagetimer_print, timer), "the system did not give a thread's CPU time\n"
                                                 "the system did not give the time spent waiting for a core\n"
                                                 "the system did not give a thread's page faults\n"
                                                 "the system did not give the process's memory\n");
    EXPECT_STR(measures_of(timer), "");
    EXPECT_LACKS(formatted(stagetimer_format_perf_dump, timer), "values");
    EXPECT_LACKS(formatted(stagetimer_format_perf_dump, timer), "memory");
}

TEST(a_reading_that_fails_at_one_end_gives_no_difference) {
    stagetimer *timer = measuring(BOTH);
    occupy(MIB(100));
    for (int fails_at_start = 0; fails_at_start < 2; fails_at_start++) {
        kernel.lacks_proc = kernel.lacks_usage = fails_at_start;
        {
            STAGETIMER_FORWARD(timer);
            kernel.lacks_proc = kernel.lacks_usage = !fails_at_start;
        }
        const char *dump = formatted(stagetimer_format_perf_dump, timer);
        EXPECT_HAS(dump, "\"process_cpu_seconds\":0,\"host_bytes\":104857600}}");
        EXPECT_LACKS(dump, "runnable");
    }
    {
        STAGETIMER_FORWARD(timer);
        kernel.lacks_usage = true;
    }
    EXPECT_EQ(stagetimer_value(timer, "forward", "host_bytes"), MIB(100));
}

TEST(a_cpu_clock_that_moves_in_ticks_gives_no_shares_of_a_short_stage) {
    stagetimer *timer = measuring(STAGETIMER_MEASURE_CPU);
    kernel.thread_ns = MS(10);
    {
        STAGETIMER_FORWARD(timer);
        spend("short", 0, 0, 3);
        spend("long", 200, 0, 0);
    }
    EXPECT_HAS(measures_of(timer), "\nshort                                           0\n");
    EXPECT_HAS(measures_of(timer), "\nlong        100%");
    EXPECT_HAS(measures_of(timer), "too short for this system's CPU clock\n");
}

/* ---- Memory ---- */

static void serve_with_memory(stagetimer *timer) {
    occupy(MIB(100));
    STAGETIMER_FORWARD(timer);
    {
        STAGETIMER_SCOPE("encode");
        occupy(MIB(400));
        advance(MS(2));
        occupy(MIB(150));
    }
    STAGETIMER_SCOPE("decode");
    occupy(MIB(300)); /* less than the process has had before */
    advance(MS(2));
    occupy(MIB(120));
}

TEST(memory_has_each_stages_peak_and_growth) {
    stagetimer *timer = measuring(STAGETIMER_MEASURE_MEMORY);
    EXPECT_EQ(stagetimer_profile_start(timer, NULL), STAGETIMER_OK);
    serve_with_memory(timer);
    EXPECT_EQ(stagetimer_profile_stop(timer), STAGETIMER_OK);
    EXPECT_STR(measures_of(timer), "stage    host peak     growth\n"
                                   "forward  400.0 MiB  +20.0 MiB\n"
                                   "encode   400.0 MiB  +50.0 MiB\n"
                                   "decode   300.0 MiB  -30.0 MiB\n");
    const char *dump = formatted(stagetimer_format_perf_dump, timer);
    EXPECT_HAS(
        dump,
        "\"peak_memory_mb\":400.00,\"memory_checkpoints\":{\"before_forward\":{\"allocated_mb\":100.00,");
    EXPECT_HAS(dump, "\"after_encode\":{\"allocated_mb\":150.00,\"reserved_mb\":150.00,"
                     "\"peak_allocated_mb\":400.00,\"peak_reserved_mb\":400.00}");
    EXPECT_HAS(dump, "\"after_forward\":{\"allocated_mb\":120.00,");
    EXPECT_HAS(formatted(stagetimer_format_prometheus, timer),
               "highest_level{pipeline=\"Pipeline\",stage=\"decode\",name=\"host_bytes\"} 314572800\n");
    const char *trace = read_file("logs/profile_trace-full_stages-global-rank0.trace.json");
    EXPECT_HAS(trace, "\"ph\":\"C\"");
    EXPECT_HAS(trace, ":419430400}");
}

TEST(every_request_has_its_true_peak_and_not_only_the_first) {
    stagetimer *timer = measuring(STAGETIMER_MEASURE_MEMORY);
    serve_with_memory(timer);
    serve_with_memory(timer);
    EXPECT_EQ(stagetimer_value(timer, "encode", "host_bytes"), MIB(400));
}

static void finish(void *request) {
    stagetimer_finish(request, STAGETIMER_SUCCEEDED);
}

static stagetimer *cut_short_in_its_second_call(bool on_another_thread) {
    stagetimer *request = stagetimer_request(measuring(BOTH), NULL);
    occupy(MIB(100));
    STAGETIMER_USE(request);
    spend("decode", 2, 0, 0);
    STAGETIMER_SCOPE("decode");
    run(MS(6));
    wait_for_core(MS(2));
    occupy(MIB(400));
    occupy(MIB(150));
    if (on_another_thread) {
        on_thread(finish, request);
    } else {
        finish(request);
    }
    run(MS(50));
    return request;
}

TEST(a_stage_that_a_finish_on_its_own_thread_cuts_short_has_its_cpu_figures_and_its_peak_so_far) {
    stagetimer *request = cut_short_in_its_second_call(false);
    EXPECT_HAS(measures_of(request), "stage   running  no core  blocked  faults  host peak\n"
                                     "decode      80%      20%       0%       0  400.0 MiB\n");
    EXPECT_DOUBLE(stagetimer_value(request, "forward", "cpu_seconds"), 0.008);
    EXPECT_LACKS(formatted(stagetimer_format_perf_dump, request), "growth");
}

TEST(a_stage_that_another_thread_cuts_short_has_its_peak_and_no_figure_that_lacks_the_call) {
    stagetimer *request = cut_short_in_its_second_call(true);
    EXPECT_HAS(measures_of(request), "stage   host peak\ndecode  400.0 MiB\n");
    EXPECT_DOUBLE(stagetimer_value(request, "decode", "cpu_seconds"), 0);
    EXPECT_LACKS(formatted(stagetimer_format_perf_dump, request), "cpu_seconds");
    EXPECT_LACKS(formatted(stagetimer_format_summary, request), "cpu_seconds");
}

TEST(the_metrics_get_a_long_loops_cpu_time_at_each_step_and_once) {
    stagetimer *timer = measuring(STAGETIMER_MEASURE_CPU);
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("decode");
        spend("sample", 250, 0, 0);
        run(MS(500));
        spend("sample", 250, 0, 0);
        EXPECT_HAS(formatted(stagetimer_format_prometheus, timer), "\"decode\",name=\"cpu_seconds\"} 1\n");
        run(MS(500));
    }
    EXPECT_HAS(formatted(stagetimer_format_prometheus, timer), "\"decode\",name=\"cpu_seconds\"} 1.5\n");
    EXPECT_DOUBLE(stagetimer_value(stagetimer_totals(timer), "decode", "cpu_seconds"), 1.5);
}

TEST(the_cpu_time_of_nested_stages_with_one_name_goes_to_the_labels_of_the_innermost) {
    stagetimer *timer = measuring(STAGETIMER_MEASURE_CPU);
    stagetimer *requests[] = {stagetimer_request(timer, NULL), stagetimer_request(timer, NULL)};
    stagetimer_set_label(requests[0], "model", "a");
    stagetimer_set_label(requests[1], "model", "b");
    {
        STAGETIMER_USE(stagetimer_totals(timer));
        STAGETIMER_SCOPE("decode");
        run(MS(1000));
        STAGETIMER_USE(requests[0]);
        STAGETIMER_SCOPE("decode");
        spend("decode", 2000, 0, 0);
        STAGETIMER_USE(requests[1]);
        STAGETIMER_SCOPE("decode");
        run(MS(3000));
        stagetimer_finish(requests[0], STAGETIMER_SUCCEEDED);
        run(MS(1000));
    }
    const char *metrics = formatted(stagetimer_format_prometheus, timer);
    EXPECT_HAS(metrics, "\"decode\",name=\"cpu_seconds\"} 1\n");
    EXPECT_HAS(metrics, "\"decode\",name=\"cpu_seconds\",model=\"a\"} 2\n");
    EXPECT_HAS(metrics, "\"decode\",name=\"cpu_seconds\",model=\"b\"} 4\n");
    EXPECT_DOUBLE(stagetimer_value(stagetimer_totals(timer), "decode", "cpu_seconds"), 7);
}

static void decode_inside(void *scope) {
    stagetimer_task *task = stagetimer_task_create_inside(*(const stagetimer_scope *)scope);
    stagetimer_task_switch(task);
    spend("decode", 2000, 0, 0);
    stagetimer_task_switch(NULL);
    stagetimer_task_destroy(task);
}

TEST(process_cpu_time_counts_once_for_a_stage_of_the_same_name_in_another_task) {
    stagetimer *timer = measuring(STAGETIMER_MEASURE_CPU);
    STAGETIMER_FORWARD(timer);
    stagetimer_scope decode = stagetimer_push("decode");
    on_thread(decode_inside, &decode);
    stagetimer_pop(decode);
    EXPECT_HAS(formatted(stagetimer_format_prometheus, timer),
               "\"decode\",name=\"process_cpu_seconds\"} 2\n");
}

static void read_slowly(void) {
    run(MS(1));
}

TEST(the_readings_around_the_librarys_own_writing_are_in_neither_a_stages_time_nor_its_cpu_time) {
    setenv("STAGETIMER_PERF_LOG", "/dev/null", 1);
    stagetimer *timer = measuring(STAGETIMER_MEASURE_CPU);
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("reply");
        run(MS(10));
        kernel.on_proc_file = read_slowly;
        stagetimer_destroy(stagetimer_request(timer, NULL));
        kernel.on_proc_file = NULL;
    }
    EXPECT_EQ(stage_of(stagetimer_totals(timer), "reply").total_ns, MS(10));
    EXPECT_DOUBLE(stagetimer_value(stagetimer_totals(timer), "reply", "cpu_seconds"), 0.010);
}

TEST(a_peak_is_called_a_lower_bound_where_the_mark_cannot_be_reset) {
    stagetimer *timer = measuring(STAGETIMER_MEASURE_MEMORY);
    kernel.refuses_reset = true;
    serve_with_memory(timer);
    EXPECT_STR(measures_of(timer), "stage    host peak, at least     growth\n"
                                   "forward            400.0 MiB  +20.0 MiB\n"
                                   "encode             400.0 MiB  +50.0 MiB\n"
                                   "decode             150.0 MiB  -30.0 MiB\n");
}

/* ---- A device ---- */

static struct {
    uint64_t bytes, busy_ns;
    int answer, memory_calls;
    bool spins;
} gpu;

static int gpu_sync(void *user) {
    (void)user;
    (gpu.spins ? run : advance)(gpu.busy_ns);
    gpu.busy_ns = 0;
    return 0;
}

static int gpu_memory(void *user, uint64_t *used_bytes) {
    (void)user;
    gpu.memory_calls++;
    *used_bytes = gpu.bytes;
    return gpu.answer;
}

static stagetimer *measuring_gpu(unsigned measures) {
    stagetimer *timer = measuring(measures);
    stagetimer_set_device(timer, (stagetimer_device){.name = "gpu", .sync = gpu_sync, .memory = gpu_memory});
    return timer;
}

static void serve_on_gpu(stagetimer *timer, int no_core_ms) {
    gpu.bytes = MIB(2048);
    STAGETIMER_FORWARD(timer);
    spend("encode", 10, no_core_ms, 0);
    STAGETIMER_SCOPE("diffuse");
    run(MS(10));
    advance(MS(5));
    gpu.busy_ns = MS(85);
    gpu.bytes += MIB(512);
}

TEST(a_wait_in_the_devices_sync_is_called_that_whether_it_sleeps_or_spins) {
    stagetimer *timer = measuring_gpu(STAGETIMER_MEASURE_CPU);
    for (int spins = 0; spins < 2; spins++) {
        gpu.spins = spins;
        serve_on_gpu(timer, 0);
        EXPECT_HAS(measures_of(timer), "\ndiffuse      10%       0%       5%          85%  ");
        EXPECT_STR(last_line_of(timer), "diffuse waited for the device for 85% of its time\n");
    }
    serve_on_gpu(timer, 30);
    EXPECT_STR(last_line_of(timer), "encode waited for a core for 75% of its time\n");
    EXPECT_EQ(gpu.memory_calls, 0);
}

TEST(the_devices_memory_comes_from_its_hook_and_is_said_to_be_the_whole_devices) {
    stagetimer *timer = measuring_gpu(STAGETIMER_MEASURE_MEMORY);
    occupy(MIB(100));
    serve_on_gpu(timer, 0);
    EXPECT_STR(measures_of(timer), "stage    host peak   growth  gpu peak, at least      growth\n"
                                   "forward  100.0 MiB  0.0 MiB            2.50 GiB  +512.0 MiB\n"
                                   "encode   100.0 MiB  0.0 MiB            2.00 GiB     0.0 MiB\n"
                                   "diffuse  100.0 MiB  0.0 MiB            2.50 GiB  +512.0 MiB\n"
                                   "gpu's memory is the whole device's, other processes included\n");
    EXPECT_HAS(formatted(stagetimer_format_perf_dump, timer), "\"peak_memory_mb\":2560.00,");
    EXPECT_EQ(stagetimer_value(timer, "encode", "device_bytes"), MIB(2048));
}

TEST(the_memory_hook_is_not_called_in_a_suspension_and_may_refuse) {
    stagetimer *timer = measuring_gpu(STAGETIMER_MEASURE_MEMORY);
    {
        STAGETIMER_SUSPEND_DEVICE();
        serve_on_gpu(timer, 0);
    }
    EXPECT_EQ(gpu.memory_calls, 0);
    const int answers[] = {STAGETIMER_NOT_NOW, 700};
    for (int i = 0; i < 2; i++) {
        gpu.answer = answers[i];
        serve_on_gpu(timer, 0);
        EXPECT_STR(last_line_of(timer), "gpu did not give its memory\n");
        EXPECT_LACKS(formatted(stagetimer_format_perf_dump, timer), "device_bytes");
    }
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), 3);
}

static int slow_memory(void *user, uint64_t *used_bytes) {
    run(MS(5));
    return gpu_memory(user, used_bytes);
}

TEST(a_slow_memory_hook_is_in_neither_the_stages_time_nor_its_cpu_time) {
    stagetimer *timer = measuring(BOTH);
    stagetimer_set_device(timer, (stagetimer_device){.name = "gpu", .memory = slow_memory});
    serve(timer);
    EXPECT_EQ(stage_of(timer, "encode").total_ns, MS(10));
    EXPECT_EQ(stagetimer_value(timer, "encode", "cpu_seconds") * 1000 + 0.5, 10);
}
