/* The op table, the stacks and the workbook. Interop tests open the last two in real readers. */
#include "support.h"

static void work(void *unused) {
    (void)unused;
    STAGETIMER_OPF("matmul", "[[%d]]", 0);
    advance(MS(4));
}

static stagetimer *profiled(stagetimer_profile_desc desc) {
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, desc);
    run_steps(timer, 3);
    {
        STAGETIMER_FORWARD(timer);
        on_thread(work, NULL);
    }
    stagetimer_profile_stop(timer);
    return timer;
}

TEST(the_op_table_sums_all_threads_and_is_logged) {
    const char *expected = "Name     Self CPU %  Self CPU  CPU total %  CPU total  CPU time avg  # of Calls\n"
                           "matmul        43.8%   7.00 ms        43.8%    7.00 ms       1.75 ms           4\n"
                           "forward       25.0%   4.00 ms        75.0%   12.00 ms       6.00 ms           2\n"
                           "decode        18.8%   3.00 ms        18.8%    3.00 ms       3.00 ms           1\n"
                           "encode        12.5%   2.00 ms        12.5%    2.00 ms       2.00 ms           1\n"
                           "diffuse        0.0%      0 ns        18.8%    3.00 ms       3.00 ms           1\n"
                           "step           0.0%      0 ns        18.8%    3.00 ms       1.00 ms           3\n"
                           "Self time in all: 16.00 ms on the host\n";
    EXPECT_STR(
        ops_table(profiled((stagetimer_profile_desc){.outputs = STAGETIMER_TABLE}), (stagetimer_ops_desc){0}),
        expected);
    EXPECT_HAS(logged(), expected);
    EXPECT_STR(list_folder("logs"), "");
}

TEST(ops_can_be_grouped_sorted_and_limited) {
    stagetimer *timer = profiled((stagetimer_profile_desc){0});
    const char *by_shape = ops_table(timer, (stagetimer_ops_desc){.by = STAGETIMER_BY_SHAPE});
    EXPECT_HAS(by_shape, " 3  [[0]]\n");
    EXPECT_HAS(by_shape, " 1  [[1]]\n");
    EXPECT_HAS(ops_table(timer, (stagetimer_ops_desc){.by = STAGETIMER_BY_STACK}),
               " 3  forward > diffuse > step > matmul\n");
    EXPECT_HAS(ops_table(timer, (stagetimer_ops_desc){.sort = STAGETIMER_SORT_CPU, .limit = 1}),
               " 2\n… and 5 more\n");
    EXPECT_HAS(ops_table(timer, (stagetimer_ops_desc){.sort = STAGETIMER_SORT_CALLS, .limit = 2}),
               " 3\n… and 4 more\n");
    EXPECT_EQ(stagetimer_print_ops(timer, stdout, &(stagetimer_ops_desc){.by = (stagetimer_grouping)3}),
              STAGETIMER_INVALID_ARGUMENT);
    EXPECT_EQ(stagetimer_print_ops(fake_clock_timer(), stdout, NULL), STAGETIMER_NO_PROFILE);
}

static bool workbook_has(const char *id, const char *text) {
    static char bytes[1 << 16];
    snprintf(bytes, sizeof bytes, "logs/%s-full_stages-global-rank0.ops.xlsx", id);
    FILE *file = fopen(bytes, "rb");
    const size_t size = fread(bytes, 1, sizeof bytes - 1, file);
    fclose(file);
    for (size_t at = 0; at < size; at++) {
        if (!strncmp(bytes + at, text, strlen(text))) {
            return true;
        }
    }
    return false;
}

TEST(shapes_and_stacks_can_be_left_out) {
    profiled((stagetimer_profile_desc){.id = "all", .outputs = STAGETIMER_WORKBOOK});
    profiled((stagetimer_profile_desc){
        .outputs = STAGETIMER_WORKBOOK | STAGETIMER_TRACE, .omit_shapes = true, .omit_stacks = true});
    EXPECT(workbook_has("all", "by_shape") && workbook_has("all", "by_stack") &&
           workbook_has("profile_trace", "summary"));
    EXPECT(!workbook_has("profile_trace", "by_shape") && !workbook_has("profile_trace", "by_stack"));
    EXPECT_LACKS(read_file(TRACE), "Input Dims");
}

TEST(a_frame_that_ends_in_a_number_cannot_be_taken_for_a_count) {
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, (stagetimer_profile_desc){.id = "s", .outputs = STAGETIMER_STACKS});
    STAGETIMER_FORWARD(timer);
    stage("layer norm 12", 1499);
    stagetimer_profile_stop(timer);
    EXPECT_STR(read_file("logs/s-full_stages-global-rank0.stacks_cpu.txt"), "forward;layer norm_12 1\n");
}
