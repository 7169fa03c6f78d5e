#include "runtime.h"
#include <setjmp.h>

/* The head of every allocation. Four pointers keep what follows aligned as malloc left it. */
typedef struct block {
    struct block *older, *newer;
    void (*cleanup)(void *object);
    void *padding;
} block;

static block blocks = {&blocks, &blocks, NULL, NULL};
static jmp_buf way_out;
static exit_status outcome;
static bool bar_is_drawn;
static sink warnings;

exit_status run_guarded(exit_status (*body)(char **arguments), char **arguments) {
    warnings.data = NULL;
    if (!setjmp(way_out)) {
        outcome = body(arguments);
    }
    for (block *at = blocks.older; at != &blocks; at = at->older) {
        if (at->cleanup) {
            at->cleanup(at + 1);
        }
    }
    for (block *at = blocks.older, *next; at != &blocks; at = next) {
        next = at->older;
        free(at);
    }
    blocks.older = blocks.newer = &blocks;
    return outcome;
}

void defer(void (*cleanup)(void *object), void *object) {
    ((block *)object - 1)->cleanup = cleanup;
}

void stop(exit_status status) {
    outcome = status;
    longjmp(way_out, 1);
}

static void erase_bar(void) {
    if (bar_is_drawn) {
        fprintf(stderr, "\r%60s\r", "");
    }
    bar_is_drawn = false;
}

void progress(const char *verb, uint64_t done, uint64_t total) {
    enum { WIDTH = 30, FIRST_MS = 500, EVERY_MS = 100 };
    static int64_t due_ms;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    const int64_t now_ms = (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
    if (!due_ms) {
        due_ms = isatty(STDERR_FILENO) ? now_ms + FIRST_MS : INT64_MAX;
    }
    if (now_ms < due_ms) {
        return;
    }
    due_ms = now_ms + EVERY_MS;
    bar_is_drawn = true;
    if (total) {
        const int percent = (int)(STAGETIMER_MIN_(done, total) * 100 / total);
        fprintf(stderr, "\r%s [%-*.*s] %3d%%", verb, WIDTH, percent * WIDTH / 100,
                "##############################", percent);
    } else {
        fprintf(stderr, "\r%s %ju MiB", verb, (uintmax_t)(done >> 20));
    }
}

/* Allocates nothing, since it also reports the lack of memory. The line is valid until the next call. */
static const char *say(const char *prefix, const char *pattern, va_list *values) {
    static char visible[8192];
    char message[sizeof visible];
    sink raw = stagetimer_buffer_text_(message, sizeof message);
    sink line = stagetimer_buffer_text_(visible, sizeof visible);
    stagetimer_vputf_(&raw, pattern, values);
    stagetimer_put_visible_(&line, text_of(&raw));
    erase_bar();
    fprintf(stderr, "stagetimer: %s%s\n", prefix, text_of(&line));
    return visible;
}

void fail(const char *pattern, ...) {
    va_list values;
    va_start(values, pattern);
    say("", pattern, &values);
    va_end(values);
    stop(EXIT_UNUSABLE);
}

void warn(const char *pattern, ...) {
    va_list values;
    va_start(values, pattern);
    const char *line = say("warning: ", pattern, &values);
    va_end(values);
    warnings = warnings.data ? warnings : new_sink();
    stagetimer_putf_(&warnings, "%s\n", line);
}

const char *warnings_so_far(void) {
    return warnings.data ? text_of(&warnings) : NULL;
}

void print(const sink *text, FILE *stream) {
    erase_bar();
    if (text->error) {
        fail("out of memory");
    }
    if (text->used && (fwrite(text->data, 1, text->used, stream) != text->used || fflush(stream))) {
        fail("cannot write the results: %s", strerror(errno));
    }
}

void put_table(sink *out, stagetimer_table_ *table, FILE *stream) {
    stagetimer_put_table_(out, table, stagetimer_wants_colour_(stream));
}

stagetimer_table_ new_table(const char *headings, unsigned left_aligned) {
    stagetimer_table_ table = stagetimer_new_table_(0, left_aligned);
    for (bool more = true; more; table.columns++) {
        const size_t length = strcspn(headings, ",");
        stagetimer_put_bytes_(stagetimer_cell_(&table, STAGETIMER_BOLD_, ""), headings, length);
        more = headings[length];
        headings += length + 1;
    }
    return table;
}

void name_cell(stagetimer_table_ *table, const char *name) {
    stagetimer_put_fitted_(stagetimer_cell_(table, STAGETIMER_PLAIN_, ""), name, 55);
}

void put_more(sink *out, size_t count, size_t limit) {
    if (count > limit) {
        stagetimer_putf_(out, "%s and %zu more\n", stagetimer_ellipsis_(out), count - limit);
    }
}

void *resize(void *memory, size_t count, size_t size) {
    block *old = memory ? (block *)memory - 1 : NULL;
    block *made = count <= SIZE_MAX / 2 / size ? realloc(old, sizeof *made + count * size) : NULL;
    if (!made) {
        fail("out of memory");
    }
    if (!memory) {
        *made = (block){blocks.older, &blocks, NULL, NULL};
    }
    made->older->newer = made->newer->older = made;
    return made + 1;
}

void *allocate(size_t count, size_t size) {
    return memset(resize(NULL, count, size), 0, count * size);
}

void release(void *memory) {
    if (memory) {
        block *head = (block *)memory - 1;
        head->older->newer = head->newer;
        head->newer->older = head->older;
        free(head);
    }
}

void *grow(void *items, uint32_t *capacity, size_t size) {
    if (*capacity >= 1U << 30) {
        fail("the input has more than a billion events; split it");
    }
    *capacity = *capacity ? *capacity * 2 : 4;
    return resize(items, *capacity, size);
}

void sort(void *items, size_t count, size_t size, int (*compare)(const void *, const void *)) {
    if (count > 1) {
        qsort(items, count, size, compare);
    }
}

char *format(const char *pattern, ...) {
    sink text = new_sink();
    va_list values;
    va_start(values, pattern);
    stagetimer_vputf_(&text, pattern, &values);
    va_end(values);
    stagetimer_terminate_(&text);
    return text.data;
}

char *word_text(stagetimer_word_ word) {
    return memcpy(allocate(word.length + 1, 1), word.at, word.length);
}

static int enlarge(sink *text) {
    text->capacity += text->capacity / 2 + 64;
    text->data = resize(text->data, text->capacity + 1, 1);
    return 0;
}

sink new_sink(void) {
    sink text = {.drain = enlarge};
    enlarge(&text);
    return text;
}

sink new_report(void) {
    sink text = new_sink();
    text.ascii = stagetimer_wants_ascii_();
    return text;
}

const char *text_of(sink *text) {
    stagetimer_terminate_(text);
    return text->data;
}
