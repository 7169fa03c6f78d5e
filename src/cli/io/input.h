/* A window on a source's text, in UTF-8, that slides forward and grows to hold one whole value or line.
 * Readers scan from `at`; one that runs into `end` asks for more and scans again. */
#pragma once
#include "src/cli/base/json.h"
#include "source.h"

typedef struct {
    source *file;
    const char *at, *end; /* *end is NUL */
    char *window;
    size_t capacity;
    bool has_ended;
    enum { UTF8, UTF16_LITTLE, UTF16_BIG } encoding;
    uint32_t high_surrogate;
    const char *counted; /* `where` is this byte's place */
    place where;
} input;

input input_open(source *file);
/* If a scan stopped at the window's end and the file may go on, moves the window and returns true. */
bool input_extend(input *in, const char *stopped_at);
/* Skips white space and byte-order marks. Returns the next byte, or EOF. */
int input_peek(input *in);
/* Scans the value at `at`, without moving past it. */
json input_scan(input *in, json_scan *scan);
/* `at` is not before any byte whose place was asked for earlier. */
place input_place(input *in, const char *at);
void input_flaw(input *in, flaw_kind kind, const char *at, const char *message);
