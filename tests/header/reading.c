/* What an engine reads for its own reports: the tree, the table as a string, and the log. */
#include "support.h"

/* A line "name calls ms" for each item, indented by its depth. */
static const char *tree_of(stagetimer *timer) {
    stagetimer_stage items[32];
    const size_t count = stagetimer_tree(timer, items, 32);
    char *text = calloc(32, 64);
    for (size_t i = 0; i < count && i < 32; i++) {
        sprintf(text + strlen(text), "%*s%s %d %d\n", (int)items[i].depth, "", items[i].name,
                (int)items[i].calls, (int)(items[i].total_ns / MS(1)));
    }
    return test_keep(text);
}

static void op(const char *name, uint64_t ns) {
    const stagetimer_scope scope = stagetimer_push_op(name, NULL);
    advance(ns);
    stagetimer_pop(scope);
}

TEST(the_tree_lists_each_path_followed_by_those_inside_it) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_CALL("encode", op("matmul", MS(1)));
        STAGETIMER_CALL("decode", (op("matmul", MS(2)), stagetimer_count("tokens", 1)));
        STAGETIMER_CALL("encode", stage("encode", MS(4)));
    }
    EXPECT_STR(tree_of(timer), "forward 1 7\n"
                               " encode 2 5\n"
                               "  matmul 1 1\n"
                               "  encode 1 4\n"
                               " decode 1 2\n"
                               "  matmul 1 2\n");
    EXPECT_EQ(stage_of(timer, "matmul").depth, 0);
}

TEST(the_tree_copies_up_to_its_cap_and_returns_how_many_exist) {
    stagetimer *timer = fake_clock_timer();
    stagetimer_stage items[7] = {{0}};
    EXPECT_EQ(stagetimer_tree(NULL, items, 7) + stagetimer_tree(timer, items, 7), 0);
    run_steps(timer, 3);
    EXPECT_EQ(stagetimer_tree(timer, NULL, 7), 6);
    EXPECT_EQ(stagetimer_tree(timer, items, 5), 6);
    EXPECT(!items[5].name);
    EXPECT_EQ(items[4].flags, STAGETIMER_IS_OP);
    EXPECT_EQ(items[4].self_ns, MS(3));
    EXPECT_EQ(items[4].max_ns, MS(1));
    EXPECT_EQ(items[3].self_ns, 0);
}

TEST(the_tree_of_a_request_has_nothing_of_the_one_before) {
    stagetimer *timer = fake_clock_timer();
    run_steps(timer, 3);
    run_steps(timer, 3);
    for (int i = 0; i < 3; i++) {
        const stagetimer_scope forward = stagetimer_push_forward(timer);
        stage("decode", MS(1));
        stage("encode", MS(2));
        stagetimer_pop(forward);
        EXPECT_STR(tree_of(timer), "forward 1 3\n decode 1 1\n encode 1 2\n");
        EXPECT_EQ(occurrences(printed(stagetimer_print, timer), "\n"), 6);
    }
}

static void upload(void *unused) {
    (void)unused;
    STAGETIMER_CALL("upload", op("copy", MS(2)));
}

TEST(in_the_tree_other_threads_stages_are_under_forward_and_flagged) {
    stagetimer *timer = fake_clock_timer();
    stagetimer_stage items[4];
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_CALL("wait", on_thread(upload, NULL));
    }
    EXPECT_STR(tree_of(timer), "forward 1 2\n wait 1 2\n upload 1 2\n  copy 1 2\n");
    stagetimer_tree(timer, items, 4);
    EXPECT_EQ(items[2].flags, STAGETIMER_OTHER_THREAD);
}

TEST(in_the_tree_an_open_scope_has_no_calls_and_is_there_only_as_a_parent) {
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_FORWARD(timer);
    STAGETIMER_SCOPE("open");
    stage("ended", MS(1));
    STAGETIMER_SCOPE("empty");
    stagetimer_count("tokens", 1);
    EXPECT_STR(tree_of(timer), "forward 0 0\n open 0 0\n  ended 1 1\n");
}

TEST(the_tree_of_what_ran_outside_any_request_has_no_forward) {
    const stagetimer_desc desc = fake_desc();
    stagetimer_configure(stagetimer_default(), &desc);
    upload(NULL);
    EXPECT_STR(tree_of(stagetimer_unattributed()), " upload 1 2\n  copy 1 2\n");
}

TEST(the_formatted_table_is_the_printed_one_with_the_contract_of_snprintf) {
    stagetimer *timer = fake_clock_timer();
    char small[12];
    run_steps(timer, 3);
    const char *table = printed(stagetimer_print, timer);
    EXPECT_STR(formatted(stagetimer_format_table, timer), table);
    EXPECT_STR(formatted(stagetimer_format_table, NULL), printed(stagetimer_print, NULL));
    memset(small, '#', sizeof small);
    EXPECT_EQ(stagetimer_format_table(timer, small, 0), strlen(table));
    EXPECT_EQ(small[0], '#');
    EXPECT_EQ(stagetimer_format_table(timer, small, 9), strlen(table));
    EXPECT_STR(small, "Pipeline");
    EXPECT_EQ(small[9], '#');
}

TEST(the_table_has_an_ascii_form) {
    stagetimer *timer = fake_clock_timer();
    setenv("STAGETIMER_ASCII", "1", 1);
    {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("a name that is much too long for any table to have room for");
        STAGETIMER_STEP(0);
        advance(US(20));
        stagetimer_mark("ready");
    }
    EXPECT_STR(formatted(stagetimer_format_table, timer), printed(stagetimer_print, timer));
    EXPECT_HAS(printed(stagetimer_print, timer), "\n|- a name that is much too long for...o have room for ");
    EXPECT_HAS(printed(stagetimer_print, timer),
               " 1  20.000 us  20.000 us  100.0%  ####################  ready at 20 us\n`- (unaccounted) ");
    for (const char *at = printed(stagetimer_print, timer); *at; at++) {
        EXPECT_BETWEEN((unsigned char)*at, '\n', '~');
    }
}

TEST(stages_come_as_they_ran_and_then_ops_costliest_first_all_in_one_unit) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_FORWARD(timer);
        op("cheap", 40);
        stage("first", US(3));
        op("costly", MS(1500));
        op("middle", MS(20));
        stage("second", MS(480) - 3040);
    }
    EXPECT_STR(printed(stagetimer_print, timer),
               "Pipeline, request 1 (host only)\n"
               "stage             calls        total         self   share\n"
               "forward               1  2000.000 ms     0.000 ms  100.0%  ████████████████████\n"
               "├─ first              1     0.003 ms     0.003 ms    0.0%\n"
               "├─ second             1   479.997 ms   479.997 ms   24.0%  ████▊\n"
               "├─ costly             1  1500.000 ms  1500.000 ms   75.0%  ███████████████\n"
               "├─ middle             1    20.000 ms    20.000 ms    1.0%  ▎\n"
               "├─ cheap              1    <0.001 ms    <0.001 ms    0.0%\n"
               "└─ (unaccounted)            0.000 ms                 0.0%\n");
}

static void count_lines(void *lines, stagetimer_level level, const char *line) {
    (void)level;
    *(int *)lines += strstr(line, "Flux.kept took 0.005000s") != NULL;
}

static uint64_t clock_that_checks_its_user(void *user) {
    EXPECT(user == &queue);
    return fake_now(NULL);
}

TEST(set_log_changes_the_log_and_nothing_else) {
    const stagetimer_desc desc = {"Flux", "kept",      fake_device(false),         true,
                                  &queue, capture_log, clock_that_checks_its_user, NULL};
    stagetimer *timer = stagetimer_create(&desc);
    int lines = 0;
    EXPECT_EQ(stagetimer_set_log(timer, count_lines, &lines), STAGETIMER_OK);
    EXPECT_EQ(stagetimer_set_device(timer, fake_device(true)), STAGETIMER_OK);
    {
        STAGETIMER_FORWARD(timer);
        launch("kept", MS(5));
        launch("left out", MS(5));
    }
    EXPECT_EQ(lines, 1);
    EXPECT_STR(logged(), "");
    EXPECT_STR(tree_of(timer), "forward 1 10\n kept 1 5\n");
}

TEST(set_log_keeps_the_device_and_with_null_goes_back_to_stderr) {
    stagetimer *timer = device_timer(STAGETIMER_SYNC);
    EXPECT_EQ(stagetimer_set_log(NULL, capture_log, NULL), STAGETIMER_OK);
    EXPECT_EQ(stagetimer_set_log(timer, NULL, NULL), STAGETIMER_OK);
    const int saved = dup(STDERR_FILENO);
    dup2(open("stderr", O_WRONLY | O_CREAT, 0600), STDERR_FILENO);
    STAGETIMER_FORWARD(timer);
    launch("", MS(5));
    dup2(saved, STDERR_FILENO);
    EXPECT_HAS(read_file("stderr"), "(unnamed)");
    EXPECT_STR(logged(), "");
    EXPECT_EQ(stage_of(timer, "(unnamed)").total_ns, MS(5));
}

TEST(configure_warns_only_when_it_takes_a_device_away) {
    stagetimer *timer = fake_clock_timer();
    const stagetimer_desc without = fake_desc();
    stagetimer_desc with = without;
    with.device = fake_device(false);
    stagetimer_configure(timer, &without);
    stagetimer_configure(timer, &with);
    stagetimer_configure(timer, &with);
    stagetimer_set_device(timer, without.device);
    stagetimer_configure(timer, &without);
    EXPECT_EQ(warnings(), 0);
    stagetimer_set_device(timer, with.device);
    stagetimer_configure(timer, &without);
    stagetimer_configure(timer, &without);
    EXPECT_EQ(warnings(), 1);
    EXPECT_HAS(logged(), "stagetimer_configure has taken away the device gpu");
}
