/* Scanning JSON. Every loop stops at a NUL, so none needs to know where the text ends. */
#include "json.h"

/* The functions that skip something return where it ends, or this NULL. */
static const char *refuse(json_scan *scan, const char *at, const char *error) {
    scan->error = error;
    scan->at = at;
    return NULL;
}

static void note_flaw(json_scan *scan, const char *at, const char *flaw) {
    if (!scan->flaw) {
        scan->flaw = flaw;
        scan->flaw_at = at;
    }
}

STAGETIMER_ALWAYS_INLINE_ const char *skip_space(json_scan *scan, const char *at) {
    while ((unsigned char)*at <= ' ' && (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t')) {
        scan->has_space = true;
        at++;
    }
    return at;
}

STAGETIMER_ALWAYS_INLINE_ const char *skip_digits(const char *at) {
    while (is_digit(*at)) {
        at++;
    }
    return at;
}

/* Finds the next quote, backslash, control byte or byte above 127, eight bytes at a time. */
STAGETIMER_ALWAYS_INLINE_ const char *skip_plain(const char *at) {
    const uint64_t ones = 0x0101010101010101U;
    for (;; at += 8) {
        uint64_t word;
        memcpy(&word, at, 8);
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
        word = __builtin_bswap64(word);
#endif
        const uint64_t borrows = ((word ^ ones * '"') - ones) | ((word ^ ones * '\\') - ones);
        const uint64_t special = (borrows | (word - ones * ' ') | word) & ones * 0x80;
        if (special) {
            return at + (unsigned)__builtin_ctzll(special) / 8;
        }
    }
}

/* Steps over an escape, a control byte or a character beyond ASCII. */
static const char *skip_special(json_scan *scan, const char *at) {
    const char *next = at;
    if (*at == '\\') {
        const size_t length = json_escape_length(at);
        if (!length) {
            note_flaw(scan, at,
                      "a backslash that starts no escape; every backslash of this string is read as text, as "
                      "in a Windows path");
        }
        return at + (length ? length : 1);
    }
    const uint32_t code = stagetimer_decode_(&next);
    if (code < ' ') {
        note_flaw(scan, at, "a control character in a string, read as if it were escaped");
    } else if (next == at + 1) {
        note_flaw(scan, at, "a byte that is not UTF-8, read as U+FFFD");
    }
    return next;
}

STAGETIMER_ALWAYS_INLINE_ const char *skip_string(json_scan *scan, const char *at) {
    for (at = skip_plain(at + 1); *at != '"'; at = skip_plain(skip_special(scan, at))) {
        if (!*at) {
            return refuse(scan, at, "a NUL byte in a string");
        }
    }
    return at + 1;
}

static const char *skip_word(json_scan *scan, const char *at) {
    /* After JSON's own: what Python and printf write for numbers that are not finite. */
    static const char *const words[] = {"true",      "false", "null", "NaN", "Infinity",
                                        "-Infinity", "nan",   "-nan", "inf", "-inf"};
    for (size_t i = 0; i < STAGETIMER_COUNT_(words); i++) {
        size_t same = 0;
        while (words[i][same] && words[i][same] == at[same]) {
            same++;
        }
        if (!words[i][same]) {
            if (i > 2) {
                note_flaw(scan, at, "NaN or Infinity, which JSON does not have, read as null");
            }
            return at + same;
        }
        if (!at[same]) {
            return refuse(scan, at + same, "expected a JSON value");
        }
    }
    return refuse(scan, at, "expected a JSON value");
}

STAGETIMER_ALWAYS_INLINE_ const char *skip_number(json_scan *scan, const char *at) {
    const char *digits = at + (*at == '-');
    if (!is_digit(*digits)) {
        return skip_word(scan, at);
    }
    if (digits[0] == '0' && is_digit(digits[1])) {
        note_flaw(scan, at, "a number with a leading zero, read as decimal");
    }
    at = skip_digits(digits);
    if (*at == '.') {
        at = skip_digits(at + 1);
        if (at[-1] == '.' && *at) {
            note_flaw(scan, at, "a number that ends in its point, read as a whole number");
            return at;
        }
    }
    if (is_digit(at[-1]) && (*at | 0x20) == 'e') {
        at = skip_digits(at + 1 + (at[1] == '-' || at[1] == '+'));
    }
    return is_digit(at[-1]) ? at : refuse(scan, at, "expected a digit");
}

/* Moves from an opening bracket, or from the end of a value, to the next value. Clears `close` at the end. */
STAGETIMER_ALWAYS_INLINE_ const char *skip_to_value(json_scan *scan, const char *at, bool first, char *close,
                                                    json *key) {
    at = skip_space(scan, at + first);
    if (*at == *close) {
        *close = 0;
        return at + 1;
    }
    if (!first && *at != ',') {
        return refuse(scan, at, *close == '}' ? "expected ',' or '}'" : "expected ',' or ']'");
    }
    at = skip_space(scan, at + !first);
    if (*at == *close) {
        note_flaw(scan, at, "a comma before a closing bracket, read as if it were not there");
        *close = 0;
        return at + 1;
    }
    if (*close == ']') {
        return at;
    }
    if (*at != '"') {
        return refuse(scan, at, "expected a key in double quotes");
    }
    const char *end = skip_string(scan, at);
    if (!end) {
        return NULL;
    }
    *key = (json){at, (size_t)(end - at)};
    at = skip_space(scan, end);
    return *at == ':' ? skip_space(scan, at + 1) : refuse(scan, at, "expected ':'");
}

static const char *skip_container(json_scan *scan, const char *at);

STAGETIMER_ALWAYS_INLINE_ const char *skip_value(json_scan *scan, const char *at) {
    return *at == '"'                 ? skip_string(scan, at)
           : *at == '{' || *at == '[' ? skip_container(scan, at)
                                      : skip_number(scan, at);
}

static const char *skip_container(json_scan *scan, const char *at) {
    if (++scan->depth > JSON_MAX_DEPTH) {
        return refuse(scan, at, "nested deeper than the limit of 1,000 levels");
    }
    char close = *at == '{' ? '}' : ']';
    for (bool first = true; close && at; first = false) {
        json key;
        at = skip_to_value(scan, at, first, &close, &key);
        at = close && at ? skip_value(scan, at) : at;
    }
    scan->depth -= at != NULL;
    return at;
}

json json_scan_value(json_scan *scan) {
    const char *start = scan->at;
    const char *end = skip_value(scan, start);
    scan->at = end ? end : scan->at;
    return (json){start, (size_t)(scan->at - start)};
}

json_cursor json_enter(const char *at) {
    const char close = (char)(!at ? 0 : *at == '{' ? '}' : *at == '[' ? ']' : 0);
    return (json_cursor){.scan = {.at = at, .depth = 1}, .close = close};
}

bool json_next_key(json_cursor *cursor) {
    json_scan *scan = &cursor->scan;
    if (cursor->close && !scan->error) {
        const char *at = skip_to_value(scan, scan->at, !cursor->value.at, &cursor->close, &cursor->key);
        scan->at = at ? at : scan->at;
    }
    return cursor->close && !scan->error;
}

size_t json_next_many(json_cursor *cursor, json_pair *members, size_t capacity) {
    /* Copies, which stay in registers. */
    const char *at = cursor->scan.error ? NULL : cursor->scan.at;
    char close = cursor->close;
    bool first = !cursor->value.at;
    size_t count = 0;
    for (; at && close && count < capacity; first = false) {
        json key = {NULL, 0};
        const char *value = at = skip_to_value(&cursor->scan, at, first, &close, &key);
        if (!at || !close || !(at = skip_value(&cursor->scan, at))) {
            break;
        }
        members[count++] = (json_pair){key, {value, (size_t)(at - value)}};
    }
    cursor->scan.at = at ? at : cursor->scan.at;
    cursor->close = close;
    if (count) {
        cursor->key = members[count - 1].key;
        cursor->value = members[count - 1].value;
    }
    return count;
}

bool json_next(json_cursor *cursor) {
    json_pair member;
    return json_next_many(cursor, &member, 1);
}

json json_member(json object, const char *key) {
    const size_t length = strlen(key);
    json_scan scan = {0};
    char close = json_starts(object, '{') ? '}' : 0;
    for (const char *at = object.at; close && at;) {
        json found = {NULL, 0};
        const char *value = skip_to_value(&scan, at, at == object.at, &close, &found);
        at = value && close ? skip_value(&scan, value) : NULL;
        if (at && found.length == length + 2 && !memcmp(found.at + 1, key, length)) {
            return (json){value, (size_t)(at - value)};
        }
    }
    return (json){NULL, 0};
}

/* Returns where the value at `at` ends, which need not be an object. */
static const char *pick_members(json_scan *scan, const char *at, const json *keys, json *values,
                                size_t count) {
    memset(values, 0, count * sizeof *values);
    if (*at != '{') {
        return skip_value(scan, at);
    }
    char close = '}';
    for (bool first = true; close && at; first = false) {
        json key = {NULL, 0};
        const char *value = at = skip_to_value(scan, at, first, &close, &key);
        if (!at || !close || !(at = skip_value(scan, at))) {
            break;
        }
        for (size_t i = 0; i < count; i++) {
            if (key.length == keys[i].length && !memcmp(key.at, keys[i].at, key.length)) {
                values[i] = (json){value, (size_t)(at - value)};
                break;
            }
        }
    }
    return at;
}

void json_pick(json object, const json *keys, json *values, size_t count) {
    json_scan scan = {0};
    pick_members(&scan, object.length ? object.at : "", keys, values, count);
}

bool json_next_picking(json_cursor *cursor, const json *keys, json *values, size_t count) {
    const char *end =
        json_next_key(cursor) ? pick_members(&cursor->scan, cursor->scan.at, keys, values, count) : NULL;
    if (end) {
        cursor->value = (json){cursor->scan.at, (size_t)(end - cursor->scan.at)};
        cursor->scan.at = end;
    }
    return end != NULL;
}
