/* Names and files on Windows. */
#include "../support/fixtures.h"
#include <windows.h>

#define TRACE_OF(id) id "-full_stages-global-rank0.trace.json"
#define FOREIGN "Zo\xc3\xab \xe6\x97\xa5\xe6\x9c\xac \xf0\x9f\x8c\x99"

enum { WRITERS = 4, LINES_EACH = 100 };

static char announced[4096];

static void announce(void *user, const char *path) {
    (void)user;
    snprintf(announced, sizeof announced, "%s", path);
}

static void serve(stagetimer *timer) {
    STAGETIMER_FORWARD(timer);
    stage("decode", MS(2));
}

static stagetimer_status profile(stagetimer_profile_desc desc) {
    stagetimer *timer = fake_clock_timer();
    desc.on_file = announce;
    const stagetimer_status status = stagetimer_profile_start(timer, &desc);
    serve(timer);
    return status ? status : stagetimer_profile_stop(timer);
}

/* The current folder as Windows writes it, and then `rest`. */
static const char *here(const char *prefix, const char *rest) {
    char folder[MAX_PATH];
    char *path = malloc(4096);
    GetCurrentDirectoryA(sizeof folder, folder);
    snprintf(path, 4096, "%s%s%s", prefix, folder, rest);
    return test_keep(path);
}

TEST(a_folder_may_have_a_drive_backslashes_and_any_letter) {
    EXPECT_EQ(profile((stagetimer_profile_desc){.dir = here("", "\\a\\" FOREIGN "\\"), .id = "\xc3\xbc"}),
              STAGETIMER_OK);
    EXPECT_STR(list_folder("a/" FOREIGN), TRACE_OF("\xc3\xbc") "\n");
    EXPECT_EQ(announced[1], ':');
    EXPECT_HAS(announced, "/a/" FOREIGN "/" TRACE_OF("\xc3\xbc"));
    EXPECT_HAS(read_file(announced), "\"decode\"");
}

TEST(a_folder_may_start_at_the_drives_root_or_be_spelled_in_full) {
    EXPECT_EQ(profile((stagetimer_profile_desc){.dir = here("", "\\rooted") + 2, .id = "a"}), STAGETIMER_OK);
    EXPECT_EQ(profile((stagetimer_profile_desc){.dir = here("\\\\?\\", "\\full"), .id = "b"}), STAGETIMER_OK);
    EXPECT_STR(list_folder("rooted"), TRACE_OF("a") "\n");
    EXPECT_STR(list_folder("full"), TRACE_OF("b") "\n");
}

TEST(a_path_may_be_longer_than_260_characters) {
    char folder[512] = "";
    memset(folder, 'x', 400);
    folder[0] = folder[200] = '\\';
    EXPECT_EQ(profile((stagetimer_profile_desc){.dir = folder + 1, .id = "a"}), STAGETIMER_OK);
    EXPECT_STR(list_folder(here("\\\\?\\", folder)), TRACE_OF("a") "\n");
}

TEST(variables_may_have_any_letter_and_a_tilde_is_the_users_folder) {
    setenv("USERPROFILE", here("", "\\" FOREIGN), 1);
    setenv("STAGETIMER_PROFILE_DIR", "~\\" FOREIGN, 1);
    EXPECT_EQ(profile((stagetimer_profile_desc){.id = "a"}), STAGETIMER_OK);
    EXPECT_STR(list_folder(FOREIGN "/" FOREIGN), TRACE_OF("a") "\n");
}

TEST(no_id_names_a_device_a_stream_or_another_folder) {
    static const char *const ids[] = {"NUL", " con.x", "Com1.", "LPT\xc2\xb2.x", "a:b", "..\\up", "console"};
    for (size_t i = 0; i < sizeof ids / sizeof *ids; i++) {
        EXPECT_EQ(profile((stagetimer_profile_desc){.id = ids[i]}), STAGETIMER_OK);
    }
    EXPECT_STR(list_folder("logs"),
               TRACE_OF("_Com1.") "\n" TRACE_OF("_LPT\xc2\xb2.x") "\n" TRACE_OF("_NUL") "\n" TRACE_OF(
                   "_con.x") "\n" TRACE_OF("a_b") "\n" TRACE_OF("console") "\n" TRACE_OF("up") "\n");
}

TEST(ids_that_differ_only_in_case_keep_both_files) {
    EXPECT_EQ(profile((stagetimer_profile_desc){.id = "run"}), STAGETIMER_OK);
    EXPECT_EQ(profile((stagetimer_profile_desc){.id = "RUN"}), STAGETIMER_OK);
    EXPECT_EQ(occurrences(list_folder("logs"), "\n"), 2);
}

TEST(a_folder_that_cannot_be_made_is_refused_with_the_cause) {
    fclose(fopen("file", "w"));
    EXPECT_EQ(profile((stagetimer_profile_desc){.dir = "file"}), STAGETIMER_IO_ERROR);
    EXPECT_HAS(logged(), "Not a directory");
    EXPECT_EQ(profile((stagetimer_profile_desc){.dir = "Q:\\nowhere"}), STAGETIMER_IO_ERROR);
    EXPECT_HAS(logged(), "No such file or directory");
    EXPECT_EQ(profile((stagetimer_profile_desc){.dir = "what?"}), STAGETIMER_IO_ERROR);
    EXPECT_HAS(logged(), "Invalid argument");
}

/* suites_test.sh then opens the workbook. */
TEST(files_are_binary) {
    EXPECT_EQ(
        profile((stagetimer_profile_desc){.id = "a", .outputs = STAGETIMER_TRACE | STAGETIMER_WORKBOOK}),
        STAGETIMER_OK);
    EXPECT_HAS(list_folder("logs"), ".xlsx\n");
    EXPECT_HAS(read_file("logs/" TRACE_OF("a")), "\n");
    EXPECT_LACKS(read_file("logs/" TRACE_OF("a")), "\r");
}

static DWORD WINAPI serve_many(void *timer) {
    for (int i = 0; i < LINES_EACH; i++) {
        serve(timer);
    }
    return 0;
}

TEST(threads_append_whole_lines_to_the_performance_log) {
    HANDLE threads[WRITERS];
    setenv("STAGETIMER_PERF_LOG", "new\\" FOREIGN ".jsonl", 1);
    stagetimer *timer = fake_clock_timer();
    for (int i = 0; i < WRITERS; i++) {
        threads[i] = CreateThread(NULL, 0, serve_many, timer, 0, NULL);
    }
    WaitForMultipleObjects(WRITERS, threads, TRUE, INFINITE);
    const char *lines = read_file("new/" FOREIGN ".jsonl");
    EXPECT_EQ(occurrences(lines, "}\n{\"timestamp\":\"2"), WRITERS * LINES_EACH - 1);
    EXPECT_EQ(warnings(), 0);
}

TEST(a_pipe_that_nobody_reads_does_not_hold_the_program) {
    HANDLE pipe = CreateNamedPipeA("\\\\.\\pipe\\stagetimer", PIPE_ACCESS_INBOUND, PIPE_TYPE_BYTE, 1, 4096,
                                   4096, 0, NULL);
    char line[4096] = "";
    DWORD count = 0;
    setenv("STAGETIMER_PERF_LOG", "\\\\.\\pipe\\stagetimer", 1);
    serve_many(fake_clock_timer());
    EXPECT(ReadFile(pipe, line, sizeof line - 1, &count, NULL));
    EXPECT_HAS(line, "\"decode\"");
    EXPECT_HAS(logged(), "its reader has stopped reading");
}
