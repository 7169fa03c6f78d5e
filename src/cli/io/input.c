#include "input.h"

/* The window grows fourfold, so both are powers of four. */
#ifndef FIRST_WINDOW
#define FIRST_WINDOW (256 << 10)
#endif
enum { MAX_WINDOW = 256 << 20, UTF16_BLOCK = 16 };

place input_place(input *in, const char *at) {
    while (in->counted < at) {
        const char *newline = memchr(in->counted, '\n', (size_t)(at - in->counted));
        in->where.line += newline != NULL;
        in->where.column = newline ? 1 : in->where.column + (uint64_t)(at - in->counted);
        in->counted = newline ? newline + 1 : at;
    }
    return in->where;
}

void input_flaw(input *in, flaw_kind kind, const char *at, const char *message) {
    in->file->on_flaw(in->file, kind, input_place(in, at), message);
}

/* PowerShell writes UTF-16 when output is redirected to a file. */
static void fill_from_utf16(input *in, sink *window) {
    while (!in->has_ended && window->capacity - window->used >= (size_t)2 * UTF16_BLOCK) {
        unsigned char bytes[UTF16_BLOCK];
        const size_t count = source_read(in->file, (char *)bytes, sizeof bytes);
        const size_t high = in->encoding == UTF16_LITTLE;
        in->has_ended = count < sizeof bytes;
        for (size_t i = 0; i + 1 < count; i += 2) {
            const uint32_t unit = (uint32_t)bytes[i + high] << 8 | bytes[i + 1 - high];
            const bool opens = unit >> 10 == 0xD800 >> 10;
            if (in->high_surrogate && unit >> 10 == 0xDC00 >> 10) {
                put_utf8(window, 0x10000 + ((in->high_surrogate & 0x3FF) << 10 | (unit & 0x3FF)));
            } else if (!opens) {
                put_utf8(window, unit);
            }
            in->high_surrogate = opens ? unit : 0;
        }
    }
}

static void fill(input *in, size_t used) {
    sink window = {.data = in->window, .capacity = in->capacity, .used = used};
    if (in->encoding == UTF8) {
        window.used += source_read(in->file, in->window + used, in->capacity - used);
        in->has_ended = window.used < in->capacity;
    } else {
        fill_from_utf16(in, &window);
    }
    memset(in->window + window.used, 0, 1 + JSON_PADDING);
    in->at = in->counted = in->window;
    in->end = in->window + window.used;
}

input input_open(source *file) {
    input in = {.file = file, .capacity = FIRST_WINDOW, .where = {1, 1}};
    in.window = resize(NULL, in.capacity + 1 + JSON_PADDING, 1);
    const size_t used = source_read(file, in.window, 2);
    in.encoding = used < 2                            ? UTF8
                  : !memcmp(in.window, "\xff\xfe", 2) ? UTF16_LITTLE
                  : !memcmp(in.window, "\xfe\xff", 2) ? UTF16_BIG
                                                      : UTF8;
    fill(&in, in.encoding == UTF8 ? used : 0);
    if (in.encoding != UTF8) {
        input_flaw(&in, FLAW_FORM, in.at, "the text is UTF-16, and viewers need UTF-8");
    }
    return in;
}

bool input_extend(input *in, const char *stopped_at) {
    if (stopped_at < in->end || in->has_ended) {
        return false;
    }
    const size_t kept = (size_t)(in->end - in->at);
    const place where = input_place(in, in->at);
    if (kept > MAX_WINDOW - (size_t)2 * UTF16_BLOCK) {
        fail("%s: an event, string or line is longer than the limit of 256 MiB",
             source_locate(in->file, where));
    }
    memmove(in->window, in->at, kept);
    if (kept > in->capacity / 2 && in->capacity < MAX_WINDOW) {
        in->capacity *= 4;
        in->window = resize(in->window, in->capacity + 1 + JSON_PADDING, 1);
    }
    fill(in, kept);
    return true;
}

int input_peek(input *in) {
    for (;;) {
        in->at += (unsigned char)*in->at <= ' ' ? strspn(in->at, " \t\r\n") : 0;
        if (input_extend(in, in->at + 2)) {
            continue;
        }
        if (memcmp(in->at, "\xef\xbb\xbf", 3) != 0) {
            return in->at == in->end ? EOF : (unsigned char)*in->at;
        }
        input_flaw(in, FLAW_FORM, in->at, "a byte-order mark, which viewers refuse");
        in->at += 3;
    }
}

json input_scan(input *in, json_scan *scan) {
    json value;
    do {
        *scan = (json_scan){.at = in->at};
        value = json_scan_value(scan);
    } while (input_extend(in, scan->at));
    return value;
}
