/* JSON, read in place: a value is the stretch of text that spells it. The text must end in a NUL that has
 * JSON_PADDING readable bytes after it. */
#pragma once
#include "runtime.h"

enum { JSON_PADDING = 8, JSON_MAX_DEPTH = 1000 };
/* Times stay within this many nanoseconds of zero, so that a sum of three cannot overflow. */
#define MAX_NS INT64_C(3000000000000000000)

/* Its length is 0 if it is absent. */
typedef stagetimer_word_ json;

typedef struct {
    const char *at;             /* how far the scan came; after an error, where that is */
    const char *error;          /* why it cannot go on */
    const char *flaw, *flaw_at; /* the first thing that we can repair but a strict parser refuses */
    unsigned depth;
    bool has_space; /* outside strings */
} json_scan;

/* A walk over an object's members or an array's items. */
typedef struct {
    json_scan scan;
    json key, value;
    char close; /* 0 when there are no more */
} json_cursor;

typedef struct {
    json key, value;
} json_pair;

json json_scan_value(json_scan *scan);
/* Starts a walk. Anything but an object or an array has nothing in it. */
json_cursor json_enter(const char *at);
bool json_next(json_cursor *cursor);
/* The first half of json_next: it stops before the value. */
bool json_next_key(json_cursor *cursor);
/* Many steps at once, for speed. Returns how many members it found, up to `capacity`. */
size_t json_next_many(json_cursor *cursor, json_pair *members, size_t capacity);
json json_member(json object, const char *key);
/* Many members in one pass, for speed: each of `values` becomes the member with that one of the `keys`, or
 * absent. The keys are made with JSON_KEY. */
#define JSON_KEY(text)                                                                                       \
    { "\"" text "\"", sizeof(text) + 1 }
void json_pick(json object, const json *keys, json *values, size_t count);
/* json_next and json_pick of the next value, in one pass. */
bool json_next_picking(json_cursor *cursor, const json *keys, json *values, size_t count);

static inline bool json_starts(json value, char first) {
    return value.length && *value.at == first;
}

/* A walk over an object's members, or over nothing if `value` is not an object. */
static inline json_cursor json_members(json value) {
    return json_enter(json_starts(value, '{') ? value.at : NULL);
}

/* Whether it is missing or null. */
static inline bool json_is_absent(json value) {
    return !value.length || (value.length == 4 && !memcmp(value.at, "null", 4));
}

/* Whether `value` is the string `text`, written without escapes. */
STAGETIMER_ALWAYS_INLINE_ bool json_is(json value, const char *text) {
    return value.length == strlen(text) + 2 && *value.at == '"' && !memcmp(value.at + 1, text, strlen(text));
}

/* The length of the escape that starts at a backslash, or 0 if it is not one. */
static inline size_t json_escape_length(const char *at) {
    if (at[1] == 'u') {
        return strspn(at + 2, "0123456789abcdefABCDEF") >= 4 ? 6 : 0;
    }
    return at[1] && strchr("\"\\/bfnrt", at[1]) ? 2 : 0;
}

/* Whether `value` is spelled as it was in the last call, which `last` remembers. */
bool json_repeats(sink *last, json value);
/* A number, in quotes or not, times 10^decimals and rounded. False for anything else, and past MAX_NS. */
bool json_fixed(json value, int decimals, int64_t *result);
/* A number, in quotes or not. False for anything else, and for one whose square would overflow. */
bool json_number(json value, double *result);
/* A string's text in valid UTF-8 without NUL, or another value as it is spelled. */
void json_put_text(sink *out, json value);
char *json_text(json value);
/* The value as strict JSON, with `comma` for each comma and no other white space. */
void json_put_value(sink *out, json value, const char *comma);
/* The cursor's member, followed by a comma. */
void json_put_member(sink *out, const json_cursor *cursor);
void json_put_microseconds(sink *out, int64_t ns);
void put_utf8(sink *out, uint32_t code);
