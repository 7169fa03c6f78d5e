/* The test harness. Each test runs in a process and an empty folder of its own, so it starts from a library
 * that has never been used and may set variables freely. Link with test.c. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

void test_register(const char *name, void (*body)(void));
void test_true(const char *file, int line, const char *what, bool value);
void test_range(const char *file, int line, const char *what, int64_t value, int64_t low, int64_t high);
void test_equal(const char *file, int line, const char *what, int64_t value, int64_t expected);
void test_same(const char *file, int line, const char *text, const char *expected);
void test_contains(const char *file, int line, const char *text, const char *part, bool expected);

/* Results of these three last until the test ends. */
const char *read_file(const char *path);   /* "" if it is missing */
const char *list_folder(const char *path); /* sorted names, hidden ones too, each followed by a newline */
const char *test_keep(char *allocated);
int occurrences(const char *text, const char *part);

#ifdef __cplusplus
}
#endif

#define TEST(name)                                                                                           \
    static void name(void);                                                                                  \
    __attribute__((constructor)) static void register_##name(void) {                                         \
        test_register(#name, name);                                                                          \
    }                                                                                                        \
    static void name(void)

#define EXPECT(condition) test_true(__FILE__, __LINE__, #condition, condition)
#define EXPECT_EQ(value, expected)                                                                           \
    test_equal(__FILE__, __LINE__, #value, (int64_t)(value), (int64_t)(expected))
#define EXPECT_BETWEEN(value, low, high)                                                                     \
    test_range(__FILE__, __LINE__, #value, (int64_t)(value), (int64_t)(low), (int64_t)(high))
/* The casts round away the excess precision that 32-bit x86 gives to a constant such as 0.1. */
#define EXPECT_DOUBLE(value, expected) EXPECT((double)(value) == (double)(expected))
#define EXPECT_STR(text, expected) test_same(__FILE__, __LINE__, text, expected)
#define EXPECT_HAS(text, part) test_contains(__FILE__, __LINE__, text, part, true)
#define EXPECT_LACKS(text, part) test_contains(__FILE__, __LINE__, text, part, false)
