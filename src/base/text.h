/* The one text sink, behind callers' buffers, the heap and files, and the numbers that go into it.
 * Nothing here depends on the locale. */
#pragma once
#include "platform.h"

typedef struct stagetimer_text_ {
    char *data;
    size_t capacity, used;
    uint64_t length;                             /* all that was put, whether it fitted or not */
    int (*drain)(struct stagetimer_text_ *text); /* makes room when full; 0 or an errno */
    int error;                                   /* the first; later text is discarded */
    bool ascii;                                  /* text for people has no other characters */
} stagetimer_text_;

static inline stagetimer_text_ stagetimer_buffer_text_(char *buffer, size_t capacity) {
    char *const data = capacity ? buffer : NULL;
    const stagetimer_text_ text = {data, data ? capacity - 1 : 0, 0, 0, NULL, 0, false};
    return text;
}

static inline int stagetimer_heap_drain_(stagetimer_text_ *text) {
    const size_t capacity = text->capacity * 2 + 1024;
    char *data = (char *)realloc(text->data, capacity + 1);
    if (!data) {
        return ENOMEM;
    }
    text->data = data;
    text->capacity = capacity;
    return 0;
}

/* Text that grows. The caller frees `data`. */
static inline stagetimer_text_ stagetimer_heap_text_(void) {
    const stagetimer_text_ text = {NULL, 0, 0, 0, stagetimer_heap_drain_, 0, false};
    return text;
}

/* Keeps the first error. */
static inline void stagetimer_fail_text_(stagetimer_text_ *text, int error) {
    text->error = text->error ? text->error : error;
}

/* Ends a buffer's or the heap's text with NUL, and returns its whole length as snprintf does. */
static inline size_t stagetimer_terminate_(stagetimer_text_ *text) {
    if (text->data) {
        text->data[text->used] = '\0';
    }
    return (size_t)text->length;
}

STAGETIMER_HOT_ void stagetimer_put_bytes_(stagetimer_text_ *text, const char *bytes, size_t count) {
    text->length += count;
    while (count && !text->error) {
        const size_t part = STAGETIMER_MIN_(count, text->capacity - text->used);
        if (part) {
            memcpy(text->data + text->used, bytes, part);
            text->used += part;
            bytes += part;
            count -= part;
        } else {
            text->error = text->drain ? text->drain(text) : ENOSPC;
        }
    }
}

STAGETIMER_NOINLINE_ void stagetimer_put_(stagetimer_text_ *text, const char *string) {
    stagetimer_put_bytes_(text, string, strlen(string));
}

static inline void stagetimer_put_repeated_(stagetimer_text_ *text, const char *string, size_t times) {
    while (times--) {
        stagetimer_put_(text, string);
    }
}

/* Writes value / 10^decimals so that it ends before `end`, in at most 22 bytes. Returns its start. */
static inline char *stagetimer_digits_(char *end, uint64_t value, int decimals) {
    for (int place = 0; place < decimals; place++) {
        *--end = (char)('0' + value % 10);
        value /= 10;
    }
    if (decimals) {
        *--end = '.';
    }
    do {
        *--end = (char)('0' + value % 10);
        value /= 10;
    } while (value);
    return end;
}

STAGETIMER_HOT_ void stagetimer_put_fixed_(stagetimer_text_ *text, uint64_t value, int decimals) {
    char digits[24];
    const char *start = stagetimer_digits_(digits + sizeof digits, value, decimals);
    stagetimer_put_bytes_(text, start, (size_t)(digits + sizeof digits - start));
}

static inline uint64_t stagetimer_divide_rounded_(uint64_t value, uint64_t divisor) {
    return value / divisor + (value % divisor >= (divisor + 1) / 2);
}
