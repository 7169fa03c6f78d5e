/* Takes each tour again and again, failing one call after another: once, and from then on. Whatever fails,
 * nothing leaks, every file is whole, and the program is either told or gets what a flawless run gets. */
#include "tours.h"

enum { FAULT_NOT_REACHED = 77, PATH_SIZE = 512 };

typedef struct {
    tour *route;
    fault planned;
    journal log;
} trial;

typedef struct {
    const char *bytes;
    size_t size;
} contents;

static contents contents_of(const char *folder, const char *name) {
    char path[PATH_SIZE];
    struct stat status = {0};
    snprintf(path, sizeof path, "%s/%s", folder, name);
    stat(path, &status);
    return (contents){read_file(path), (size_t)status.st_size};
}

static bool ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && !strcmp(text + strlen(text) - strlen(end), end);
}

/* A trace's text without its digits after "tid", since each run has threads of its own. */
static contents comparable(const char *folder, const char *name) {
    char path[PATH_SIZE];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    if (!strstr(name, ".trace.json")) {
        return contents_of(folder, name);
    }
    char *text = (char *)(ends_with(name, ".gz") ? read_gzip(path) : read_file(path));
    size_t size = 0;
    for (const char *from = text; *from; from++) {
        const bool is_tid =
            size >= 6 && !memcmp(text + size - 6, "\"tid\":", 6) && *from >= '0' && *from <= '9';
        text[size] = *from;
        size += !is_tid;
    }
    return (contents){text, size};
}

static bool are_equal(contents a, contents b) {
    return a.size == b.size && !memcmp(a.bytes, b.bytes, a.size);
}

static bool is_whole_json(const char *text) {
    return *text == '{' && occurrences(text, "{") == occurrences(text, "}") && ends_with(text, "}\n");
}

static bool is_whole(const char *name) {
    const size_t zip_trailer_size = 22;
    const contents file = contents_of("out", name);
    char path[PATH_SIZE];
    snprintf(path, sizeof path, "out/%s", name);
    if (ends_with(name, ".xlsx")) {
        return file.size > zip_trailer_size &&
               !memcmp(file.bytes + file.size - zip_trailer_size, "PK\5\6", 4);
    }
    return ends_with(name, ".gz")     ? is_whole_json(read_gzip(path))
           : ends_with(name, ".json") ? is_whole_json(file.bytes)
                                      : !file.size || ends_with(file.bytes, "\n");
}

/* Checks the files, and returns whether they are those of the flawless run. */
static bool check_files(void) {
    bool same = !strcmp(list_folder("out"), list_folder("flawless"));
    for (char *name = strtok((char *)list_folder("out"), "\n"); name; name = strtok(NULL, "\n")) {
        /* A capture that cannot be renamed is kept, since it cannot be made again. */
        if (*name == '.' && !strstr(logged(), name)) {
            EXPECT_STR(name, "no temporary file");
        }
        if (!is_whole(name)) {
            EXPECT_STR(name, "only whole files");
        }
        same = same && are_equal(comparable("out", name), comparable("flawless", name));
    }
    return same;
}

static void take_tour(void *argument) {
    trial *run = argument;
    run->route(&run->log);
}

/* The tour has a thread of its own, whose exit releases what the library keeps for it. */
static void run_trial(void *argument) {
    trial *run = argument;
    run->log.reports = fopen("reports.txt", "w");
    EXPECT(run->log.reports && freopen("stderr.txt", "w", stderr));
    plan_fault(run->planned);
    on_thread(take_tour, run);
    const bool struck = fault_struck();
    plan_fault((fault){NO_CALL, 0, false});
    fflush(NULL);
    EXPECT(!run->log.timer || allocation_at(run->log.timer) != run->log.timer_allocation);
    EXPECT_EQ(unreachable_blocks(stagetimer_unattributed()), 0);
    EXPECT_EQ(open_descriptors(), 0);
    EXPECT_EQ(run->log.markers, 0);
    const char *cause = run->planned.kind == ALLOCATION ? "emory" : strerror(ENOSPC);
    const bool told =
        run->log.saw_failure || strstr(logged(), cause) || strstr(read_file("stderr.txt"), cause);
    const bool same_files = check_files();
    if (run->planned.kind == NO_CALL) {
        EXPECT_EQ(warnings(), 0);
    } else if (!told) {
        fputs(logged(), stderr);
        fflush(stderr);
        EXPECT_STR(read_file("reports.txt"), read_file("flawless.txt"));
        EXPECT(same_files);
    }
    _exit(struck ? 0 : FAULT_NOT_REACHED);
}

static void empty_folder(void) {
    for (char *name = strtok((char *)list_folder("out"), "\n"); name; name = strtok(NULL, "\n")) {
        char path[PATH_SIZE];
        snprintf(path, sizeof path, "out/%s", name);
        EXPECT_EQ(unlink(path), 0);
    }
}

/* Returns whether the tour got as far as the fault. */
static bool survives(tour *route, fault planned) {
    trial run = {route, planned, {0}};
    const int status = in_child(run_trial, &run);
    const bool ended = WIFEXITED(status) && WEXITSTATUS(status) == FAULT_NOT_REACHED;
    if (status && !ended) {
        printf("  %s  with call %u failing %s\n", read_file("stderr.txt"), planned.first,
               planned.lasting ? "for good" : "once");
        EXPECT_EQ(status, 0);
    }
    return !ended;
}

static void fail_each(call_kind kind, tour *route, int files) {
    freeze_system();
    setenv("STAGETIMER_CLOCK", "monotonic", 1);
    survives(route, (fault){NO_CALL, 0, false});
    EXPECT_EQ(occurrences(list_folder("out"), "\n"), files);
    EXPECT(!files || !rename("out", "flawless"));
    EXPECT_EQ(rename("reports.txt", "flawless.txt"), 0);
    unsigned call = 1;
    for (; survives(route, (fault){kind, call, false}); call++) {
        empty_folder();
        EXPECT(survives(route, (fault){kind, call, true}));
        empty_folder();
    }
    EXPECT(call > 5);
}

TEST(requests_batches_and_spans_survive_any_failed_allocation) {
    fail_each(ALLOCATION, tour_of_requests, 0);
}

TEST(reports_survive_any_failed_allocation) {
    fail_each(ALLOCATION, tour_of_reports, 0);
}

TEST(the_default_timer_survives_any_failed_allocation) {
    fail_each(ALLOCATION, tour_of_the_default_timer, 0);
}

TEST(event_timing_survives_any_failed_allocation) {
    fail_each(ALLOCATION, tour_of_events, 3);
}

TEST(event_timing_survives_any_failed_file_call) {
    fail_each(FILE_CALL, tour_of_events, 3);
}

TEST(all_outputs_survive_any_failed_allocation) {
    fail_each(ALLOCATION, tour_of_outputs, 3);
}

TEST(all_outputs_survive_any_failed_file_call) {
    fail_each(FILE_CALL, tour_of_outputs, 3);
}

TEST(a_gzip_profile_survives_any_failed_allocation) {
    fail_each(ALLOCATION, tour_of_gzip, 3);
}

TEST(a_gzip_profile_survives_any_failed_file_call) {
    fail_each(FILE_CALL, tour_of_gzip, 3);
}

TEST(a_captured_window_survives_any_failed_allocation) {
    fail_each(ALLOCATION, tour_of_a_captured_window, 2);
}

TEST(a_captured_window_survives_any_failed_file_call) {
    fail_each(FILE_CALL, tour_of_a_captured_window, 2);
}

TEST(the_flight_recorder_survives_any_failed_allocation) {
    fail_each(ALLOCATION, tour_of_the_flight_recorder, 2);
}

TEST(the_flight_recorder_survives_any_failed_file_call) {
    fail_each(FILE_CALL, tour_of_the_flight_recorder, 2);
}

TEST(the_perf_log_and_a_profile_from_variables_survive_any_failed_allocation) {
    fail_each(ALLOCATION, tour_of_variables, 2);
}

TEST(the_perf_log_and_a_profile_from_variables_survive_any_failed_file_call) {
    fail_each(FILE_CALL, tour_of_variables, 2);
}
