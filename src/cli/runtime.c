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

exit_status run_guarded(exit_status (*body)(char **arguments), char **arguments) {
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
        fprintf(stderr, "\r%s %" PRIu64 " MiB", verb, done >> 20);
    }
}

/* Allocates nothing, since it also reports the lack of memory. */
STAGETIMER_PRINTF_(2, 0) static void say(const char *prefix, const char *pattern, va_list values) {
    char message[8192];
    char visible[sizeof message];
    sink line = stagetimer_buffer_text_(visible, sizeof visible);
    vsnprintf(message, sizeof message, pattern, values);
    stagetimer_put_visible_(&line, message);
    stagetimer_terminate_(&line);
    erase_bar();
    fprintf(stderr, "stagetimer: %s%s\n", prefix, visible);
}

void fail(const char *pattern, ...) {
    va_list values;
    va_start(values, pattern);
    say("", pattern, values);
    va_end(values);
    stop(EXIT_UNUSABLE);
}

void warn(const char *pattern, ...) {
    va_list values;
    va_start(values, pattern);
    say("warning: ", pattern, values);
    va_end(values);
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

void print_table(stagetimer_table_ *table, FILE *stream) {
    sink text = new_sink();
    stagetimer_put_table_(&text, table, stagetimer_wants_colour_(stream));
    print(&text, stream);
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
    va_list values;
    va_start(values, pattern);
    const size_t size = (size_t)vsnprintf(NULL, 0, pattern, values) + 1;
    va_end(values);
    char *text = allocate(size, 1);
    va_start(values, pattern);
    vsnprintf(text, size, pattern, values);
    va_end(values);
    return text;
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

const char *text_of(sink *text) {
    stagetimer_terminate_(text);
    return text->data;
}

const char *duration_text(uint64_t ns) {
    sink text = new_sink();
    stagetimer_put_time_(&text, ns);
    return text_of(&text);
}
