/* A profile's files: their names, their folders, ranks, and failures. */
#define _XOPEN_SOURCE 700
#include "support.h"
#include <signal.h>
#ifndef _WIN32
#include <sys/resource.h>
#include <sys/wait.h>
#endif

static stagetimer_status profile_once(stagetimer_profile_desc desc) {
    stagetimer *timer = fake_clock_timer();
    const stagetimer_status status = start_profile(timer, desc);
    run_steps(timer, 1);
    return status ? status : stagetimer_profile_stop(timer);
}

#ifndef _WIN32
static void note_file(void *user, const char *path) {
    EXPECT(*read_file(path));
    capture_log(user, STAGETIMER_INFO, path);
}

TEST(folders_are_created_and_paths_are_absolute_with_the_tilde_expanded) {
    char here[2048];
    char expected[4096];
    setenv("HOME", getcwd(here, sizeof here), 1);
    profile_once((stagetimer_profile_desc){.dir = "~/a//./b/", .id = "x", .on_file = note_file});
    profile_once((stagetimer_profile_desc){.dir = "./a/b", .id = "y", .on_file = note_file});
    for (int id = 'x'; id <= 'y'; id++) {
        snprintf(expected, sizeof expected, "%s/a/b/%c-full_stages-global-rank0.trace.json\n", here, id);
        EXPECT_EQ(occurrences(logged(), expected), 2);
    }
}
#endif

TEST(an_id_cannot_leave_the_folder_or_make_an_unreadable_name) {
    static char long_id[10240];
    memset(long_id, 'z', sizeof long_id - 1);
    const char *const ids[] = {"../x", "/a/b\\c\n$(d)", "..", "-rf", "日本", long_id};
    for (int i = 0; i < 6; i++) {
        EXPECT_EQ(profile_once((stagetimer_profile_desc){.id = ids[i]}), STAGETIMER_OK);
    }
    const char *names = list_folder("logs");
    EXPECT_STR(list_folder("."), "logs\n");
    EXPECT(!strncmp(names, "a_b_c_d-full", 12) && strstr(names, "\nx-full") &&
           strstr(names, "\nunnamed-full") && strstr(names, "\nrf-full"));
    EXPECT_HAS(names, "\n日本-full");
    EXPECT_EQ(occurrences(names, "z"), 96);
}

#ifndef _WIN32
TEST(an_existing_file_is_never_replaced_and_a_profiles_files_share_a_base) {
    profile_once((stagetimer_profile_desc){.id = "a", .outputs = STAGETIMER_STACKS});
    profile_once((stagetimer_profile_desc){.id = "a", .outputs = STAGETIMER_STACKS | STAGETIMER_TRACE});
    EXPECT_EQ(symlink("nowhere", "logs/b-full_stages-global-rank0.trace.json"), 0);
    profile_once((stagetimer_profile_desc){.id = "b"});
    EXPECT_STR(list_folder("logs"),
               "a-2-full_stages-global-rank0.stacks_cpu.txt\na-2-full_stages-global-rank0.trace.json\n"
               "a-full_stages-global-rank0.stacks_cpu.txt\nb-2-full_stages-global-rank0.trace.json\n"
               "b-full_stages-global-rank0.trace.json\n");
}

TEST(ranks_that_write_at_once_under_one_id_lose_nothing) {
    for (int child = 0; child < 8; child++) {
        if (fork() == 0) {
            stagetimer_set_rank(child % 4, 4);
            _exit((int)profile_once((stagetimer_profile_desc){.id = "r"}));
        }
    }
    for (int child = 0, status = 0; child < 8; child++) {
        EXPECT(wait(&status) > 0 && status == 0);
    }
    EXPECT_EQ(occurrences(list_folder("logs"), "\n"), 8);
    EXPECT_HAS(read_file("logs/r-2-full_stages-global-rank3.trace.json"),
               "\"distributedInfo\":{\"rank\":3,\"world_size\":4}");
}
#endif

TEST(the_rank_comes_from_the_innermost_launcher_or_the_program) {
    static const char *const variables[] = {"SLURM_PROCID", "PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK",
                                            "RANK"};
    char text[64];
    for (int i = 0; i < 5; i++) {
        snprintf(text, sizeof text, " %d", i + 1);
        setenv(variables[i], text, 1);
        profile_once((stagetimer_profile_desc){0});
        snprintf(text, sizeof text, "profile_trace-full_stages-global-rank%d.", i + 1);
        EXPECT_HAS(list_folder("logs"), text);
    }
    setenv("RANK", "first", 1);
    profile_once((stagetimer_profile_desc){0});
    EXPECT_HAS(logged(), "RANK=\"first\"");
    EXPECT_EQ(stagetimer_set_rank(9, 9), STAGETIMER_INVALID_ARGUMENT);
    EXPECT_EQ(stagetimer_set_rank(8, 9), STAGETIMER_OK);
    profile_once((stagetimer_profile_desc){0});
    EXPECT_HAS(list_folder("logs"), "rank8");
}

TEST(only_selected_ranks_record_and_only_rank_0_logs_the_table) {
    for (int rank = 0; rank < 5; rank++) {
        stagetimer_set_rank(rank, 5);
        EXPECT_EQ(profile_once((stagetimer_profile_desc){
                      .id = "r", .ranks = "0, 2-3", .outputs = STAGETIMER_TRACE | STAGETIMER_TABLE}),
                  STAGETIMER_OK);
    }
    EXPECT_STR(list_folder("logs"), "r-full_stages-global-rank0.trace.json\nr-full_stages-global-rank2.trace."
                                    "json\nr-full_stages-global-rank3.trace.json\n");
    EXPECT_EQ(occurrences(logged(), "Self CPU %"), 1);
}

TEST(an_unusable_folder_is_refused_at_the_start_with_the_cause) {
    static char long_path[5000];
    memset(long_path, 'x', sizeof long_path - 1);
    fclose(fopen("file", "w"));
    EXPECT_EQ(profile_once((stagetimer_profile_desc){.dir = "file/sub"}), STAGETIMER_IO_ERROR);
    EXPECT_HAS(logged(), "cannot write to file/sub: Not a directory");
    EXPECT_EQ(profile_once((stagetimer_profile_desc){.dir = long_path}), STAGETIMER_IO_ERROR);
    EXPECT_EQ(warnings(), 2);
}

#ifndef _WIN32
static void limit_files_to(rlim_t bytes) {
    struct rlimit limit;
    signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &limit);
    limit.rlim_cur = bytes ? bytes : limit.rlim_max;
    setrlimit(RLIMIT_FSIZE, &limit);
}

TEST(a_failed_write_leaves_no_partial_file_spares_the_others_and_can_be_retried) {
    stagetimer *timer = fake_clock_timer();
    EXPECT_EQ(stagetimer_profile_save(timer, "other"), STAGETIMER_NO_PROFILE);
    start_profile(timer,
                  (stagetimer_profile_desc){.id = "a", .outputs = STAGETIMER_TRACE | STAGETIMER_STACKS});
    run_steps(timer, 100);
    limit_files_to(4096);
    const stagetimer_status first = stagetimer_profile_stop(timer);
    const stagetimer_status second = stagetimer_profile_save(timer, "other");
    limit_files_to(0);
    EXPECT(first == STAGETIMER_IO_ERROR && second == STAGETIMER_IO_ERROR);
    EXPECT_HAS(logged(), strerror(EFBIG));
    EXPECT_STR(list_folder("logs"), "a-full_stages-global-rank0.stacks_cpu.txt\n");
    EXPECT_EQ(stagetimer_profile_save(timer, "other"), STAGETIMER_OK);
    EXPECT_STR(list_folder("other"), "a-full_stages-global-rank0.trace.json\n");
    EXPECT_EQ(occurrences(outline("other/a-full_stages-global-rank0.trace.json", ""), "\n"), 204);
    EXPECT_EQ(stagetimer_profile_save(timer, "other"), STAGETIMER_NO_PROFILE);
}

TEST(a_line_that_a_full_disk_cut_does_not_swallow_the_next) {
    setenv("STAGETIMER_PERF_LOG", "perf", 1);
    stagetimer *timer = fake_clock_timer();
    limit_files_to(5);
    run_steps(timer, 1);
    limit_files_to(0);
    run_steps(timer, 1);
    EXPECT_HAS(read_file("perf"), "{\"tim\n{\"timestamp\"");
}
#endif

static void one_request(void *timer) {
    run_steps(timer, 1);
}

static void serve_during_the_export(void *timer, const char *path) {
    (void)path;
    on_thread(one_request, timer);
}

TEST(requests_keep_running_while_the_export_is_slow) {
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, (stagetimer_profile_desc){.outputs = STAGETIMER_TRACE | STAGETIMER_STACKS,
                                                   .user = timer,
                                                   .on_file = serve_during_the_export});
    stagetimer_profile_stop(timer);
    EXPECT_EQ(stagetimer_requests(timer, STAGETIMER_SUCCEEDED), 2);
}

TEST(events_that_were_never_saved_are_not_discarded_in_silence) {
    stagetimer *timer = fake_clock_timer();
    start_profile(timer, (stagetimer_profile_desc){.dir = "gone"});
    EXPECT(!rmdir("gone") && !fclose(fopen("gone", "w")));
    EXPECT_EQ(stagetimer_profile_stop(timer), STAGETIMER_IO_ERROR);
    start_profile(timer, (stagetimer_profile_desc){0});
    stagetimer_profile_stop(timer);
    EXPECT_HAS(logged(), "which could not be written, is discarded");
}
