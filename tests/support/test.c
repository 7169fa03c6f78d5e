/* The harness's main: prints "ok NAME" or "FAIL NAME" for each test whose name contains argv[1]. */
#define _XOPEN_SOURCE 700
#define _DARWIN_C_SOURCE
#include "test.h"
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef _WIN32
#include <dirent.h>
#include <ftw.h>
#include <sys/wait.h>
#endif

enum { MAX_TESTS = 1024, MAX_KEPT = 1 << 16, TIMEOUT_SECONDS = 240 };

static struct {
    const char *name;
    void (*body)(void);
} tests[MAX_TESTS];
static size_t test_count;
static char *volatile kept[MAX_KEPT];
static size_t kept_count;
static int checks;

void test_register(const char *name, void (*body)(void)) {
    if (test_count == MAX_TESTS) {
        abort();
    }
    tests[test_count].name = name;
    tests[test_count++].body = body;
}

/* Returns true if the check failed, after starting its message. */
static bool failed(const char *file, int line, bool passed) {
    __atomic_add_fetch(&checks, 1, __ATOMIC_RELAXED);
    if (!passed) {
        printf("  %s:%d: ", file, line);
    }
    return !passed;
}

static void give_up(void) {
    fflush(stdout);
    _exit(1);
}

void test_true(const char *file, int line, const char *what, bool value) {
    if (failed(file, line, value)) {
        printf("%s is false\n", what);
        give_up();
    }
}

void test_range(const char *file, int line, const char *what, int64_t value, int64_t low, int64_t high) {
    if (failed(file, line, low <= value && value <= high)) {
        printf("%s is %" PRId64 ", not from %" PRId64 " to %" PRId64 "\n", what, value, low, high);
        give_up();
    }
}

void test_equal(const char *file, int line, const char *what, int64_t value, int64_t expected) {
    if (failed(file, line, value == expected)) {
        printf("%s is %" PRId64 ", not %" PRId64 "\n", what, value, expected);
        give_up();
    }
}

void test_same(const char *file, int line, const char *text, const char *expected) {
    if (failed(file, line, text && !strcmp(text, expected))) {
        printf("got\n%.4000s\n  instead of\n%s\n", text ? text : "NULL", expected);
        give_up();
    }
}

void test_contains(const char *file, int line, const char *text, const char *part, bool expected) {
    if (failed(file, line, text && (strstr(text, part) != NULL) == expected)) {
        printf("\"%s\" is %s\n%.4000s\n", part, expected ? "missing from" : "unexpected in",
               text ? text : "NULL");
        give_up();
    }
}

const char *test_keep(char *allocated) {
    const size_t at = __atomic_fetch_add(&kept_count, 1, __ATOMIC_RELAXED);
    if (!allocated || at >= MAX_KEPT) {
        abort();
    }
    kept[at] = allocated;
    return allocated;
}

const char *read_file(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) {
        return "";
    }
    fseek(file, 0, SEEK_END);
    const size_t size = (size_t)ftell(file);
    char *text = calloc(size + 1, 1);
    rewind(file);
    if (text && fread(text, 1, size, file) != size) {
        abort();
    }
    fclose(file);
    return test_keep(text);
}

int occurrences(const char *text, const char *part) {
    const size_t length = strlen(part);
    int count = 0;
    for (; *text; text++) {
        count += *text == *part && !strncmp(text, part, length);
    }
    return count;
}

#ifdef _WIN32
/* There is no fork, so tests/windows/suites_test.sh starts each test itself. Without a name, this lists them.
 */
int main(int argc, char **argv) {
    for (size_t i = 0; i < test_count; i++) {
        if (argc < 2) {
            puts(tests[i].name);
        } else if (!strcmp(tests[i].name, argv[1])) {
            tests[i].body();
        }
    }
    return argc > 1 && !checks;
}
#else
const char *list_folder(const char *path) {
    struct dirent **entries = NULL;
    const int count = scandir(path, &entries, NULL, alphasort);
    char *names = NULL;
    size_t size = 0;
    FILE *list = open_memstream(&names, &size);
    for (int i = 0; i < count; i++) {
        if (strcmp(entries[i]->d_name, ".") != 0 && strcmp(entries[i]->d_name, "..") != 0) {
            fprintf(list, "%s\n", entries[i]->d_name);
        }
        free(entries[i]);
    }
    free(entries);
    fclose(list);
    return test_keep(names);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *position) {
    (void)status;
    (void)kind;
    (void)position;
    return remove(path);
}

static bool passes(void (*body)(void)) {
    char folder[4096];
    const char *scratch = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/stagetimer-test-XXXXXX", scratch ? scratch : "/tmp");
    fflush(stdout);
    const pid_t child = mkdtemp(folder) ? fork() : -1;
    if (child == 0) {
        alarm(TIMEOUT_SECONDS);
        if (chdir(folder) == 0) {
            body();
        }
        if (!checks) {
            puts("  the test checked nothing");
        }
        exit(!checks);
    }
    int status = -1;
    if (child > 0 && waitpid(child, &status, 0) == child && WIFSIGNALED(status)) {
        printf("  killed by signal %d\n", WTERMSIG(status));
    }
    nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    return status == 0;
}

int main(int argc, char **argv) {
    int failures = 0;
    for (size_t i = 0; i < test_count; i++) {
        if (argc < 2 || strstr(tests[i].name, argv[1])) {
            const bool passed = passes(tests[i].body);
            printf("%s %s\n", passed ? "ok" : "FAIL", tests[i].name);
            failures += !passed;
        }
    }
    return failures != 0;
}
#endif
