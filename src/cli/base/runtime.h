/* What every command stands on: memory that lasts until the command ends, messages, and a way out from any
 * depth. Include it first, since it selects the system's interfaces. */
#pragma once
#define _XOPEN_SOURCE 700
#define _FILE_OFFSET_BITS 64
#define STAGETIMER_EXTERN /* it uses the modules, and none of the public functions */
#include "src/base/env.h"
#include "src/base/table.h"

typedef enum { EXIT_FINE, EXIT_FOUND, EXIT_UNUSABLE } exit_status;
typedef stagetimer_text_ sink;

#define NORETURN __attribute__((noreturn))
#define NONE UINT32_MAX
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* Runs `body`, then whatever was deferred, and frees all memory, also if the body stops early. */
exit_status run_guarded(exit_status (*body)(char **arguments), char **arguments);
/* `object` must come from allocate(). */
void defer(void (*cleanup)(void *object), void *object);
NORETURN void stop(exit_status status);

/* Messages go to stderr as one line, with control characters spelled out. All patterns here are those of
 * stagetimer_putf_. */
NORETURN void fail(const char *pattern, ...) STAGETIMER_FORMAT_(1, 2);
void warn(const char *pattern, ...) STAGETIMER_FORMAT_(1, 2);
/* What warn() has said, a line each, or NULL. */
const char *warnings_so_far(void);
/* Draws a bar if stderr is a terminal and the command has run for a while. A total of 0 is unknown. */
void progress(const char *verb, uint64_t done, uint64_t total);
void print(const sink *text, FILE *stream);
/* Frees the table, whose text is for `stream`. */
void put_table(sink *out, stagetimer_table_ *table, FILE *stream);
/* A table with these comma-separated headings. `left_aligned` has a bit for each column. */
stagetimer_table_ new_table(const char *headings, unsigned left_aligned);
void name_cell(stagetimer_table_ *table, const char *name);
/* After a table with the first `limit` of `count` rows: a line for the rest, if there are any. */
void put_more(sink *out, size_t count, size_t limit);
static inline const char *plural(uint64_t count) {
    return count == 1 ? "" : "s";
}

/* None of these returns without memory. Only allocate() zeroes it. */
void *allocate(size_t count, size_t size) __attribute__((returns_nonnull));
void *resize(void *memory, size_t count, size_t size) __attribute__((returns_nonnull));
void release(void *memory);
char *format(const char *pattern, ...) STAGETIMER_FORMAT_(1, 2);
/* A copy that ends in NUL. */
char *word_text(stagetimer_word_ word);
sink new_sink(void);
/* A sink for text that people read in a terminal. */
sink new_report(void);
/* The text so far, ended with NUL and valid until more is put. */
const char *text_of(sink *text);

/* A growing array; all zeros is an empty one. Positions fit in 32 bits, and NONE is never one. */
#define LIST(type)                                                                                           \
    struct {                                                                                                 \
        type *at; /* NOLINT(bugprone-macro-parentheses) */                                                   \
        uint32_t count, capacity;                                                                            \
    }
#define ITEM_SIZE(list) sizeof(*(list).at) /* NOLINT(bugprone-sizeof-expression): items may be pointers */
#define APPEND(list, item)                                                                                   \
    ((list).at =                                                                                             \
         (list).count < (list).capacity ? (list).at : grow((list).at, &(list).capacity, ITEM_SIZE(list)),    \
     (list).at[(list).count] = (item), (void)(list).count++)
#define SORT(list, compare) sort((list).at, (list).count, ITEM_SIZE(list), compare)
void *grow(void *items, uint32_t *capacity, size_t size) __attribute__((returns_nonnull));
void sort(void *items, size_t count, size_t size, int (*compare)(const void *, const void *));

static inline bool ends_with(const char *text, const char *suffix) {
    return strlen(text) >= strlen(suffix) && !strcmp(text + strlen(text) - strlen(suffix), suffix);
}

static inline bool starts_with(const char *text, const char *prefix) {
    return !strncmp(text, prefix, strlen(prefix));
}

static inline bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static inline stagetimer_word_ word_of(const char *text) {
    return (stagetimer_word_){text, strlen(text)};
}
