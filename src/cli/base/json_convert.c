/* Turning scanned JSON values into numbers, text and strict JSON. */
#include "json.h"

/* What follows a number's digits, up to `end`: nothing, or an exponent. */
static bool read_exponent(const char *at, const char *end, int64_t *exponent) {
    uint64_t size = 0;
    if (at == end) {
        return true;
    }
    if ((*at | 0x20) != 'e' || end - at < 2) {
        return false;
    }
    const char *digits = at + 1 + (at[1] == '-' || at[1] == '+');
    const bool valid = stagetimer_parse_count_((json){digits, (size_t)(end - digits)}, &size) && size < 1000;
    *exponent += !valid ? 0 : at[1] == '-' ? -(int64_t)size : (int64_t)size;
    return valid;
}

bool json_fixed(json value, int decimals, int64_t *result) {
    value = json_starts(value, '"') ? stagetimer_trim_(value.at + 1, value.length - 2) : value;
    if (!value.length) {
        return false;
    }
    const char *const end = value.at + value.length;
    const char *const digits = value.at + (*value.at == '-');
    const char *at = digits;
    while (at < end && is_digit(*at)) {
        at++;
    }
    int64_t wanted = (at - digits) + decimals; /* how many digits the result has */
    const bool has_point = at < end && *at == '.';
    for (at += has_point; at < end && is_digit(*at);) {
        at++;
    }
    const char *const digits_end = at;
    if (digits_end - digits == has_point || !read_exponent(at, end, &wanted)) {
        return false;
    }
    int64_t number = 0;
    for (at = digits; wanted > 0; wanted--) {
        if (number >= MAX_NS / 10) {
            return false;
        }
        at += at < digits_end && *at == '.';
        number = number * 10 + (at < digits_end ? *at++ - '0' : 0);
    }
    at += at < digits_end && *at == '.';
    number += !wanted && at < digits_end && *at >= '5';
    *result = *value.at == '-' ? -number : number;
    return true;
}

bool json_number(json value, double *result) {
    char *end;
    value = json_starts(value, '"') ? stagetimer_trim_(value.at + 1, value.length - 2) : value;
    if (!value.length || strspn(value.at, "+-.0123456789eE") < value.length) {
        return false;
    }
    const double number = strtod(value.at, &end);
    const bool valid = end == value.at + value.length && number > -1e100 && number < 1e100;
    *result = valid ? number : *result;
    return valid;
}

bool json_repeats(sink *last, json value) {
    if (value.length && value.length == last->used && !memcmp(last->data, value.at, value.length)) {
        return true;
    }
    last->used = 0;
    stagetimer_put_bytes_(last, value.at, value.length);
    return false;
}

void put_utf8(sink *out, uint32_t code) {
    code = code >> 11 == 0xD800 >> 11 ? STAGETIMER_REPLACEMENT_ : code;
    const unsigned more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    char bytes[4];
    for (unsigned i = more; i > 0; i--, code >>= 6) {
        bytes[i] = (char)(0x80 | (code & 0x3F));
    }
    bytes[0] = (char)(more ? 0xFF80U >> more | code : code);
    stagetimer_put_bytes_(out, bytes, more + 1);
}

static uint32_t escaped_unit(const char *at) {
    const char digits[5] = {at[2], at[3], at[4], at[5], 0};
    return (uint32_t)strtoul(digits, NULL, 16);
}

/* Whether the rest of a string has a backslash that starts no escape. Its writer then escaped none, so the
 * others are text too: "pkg\nn\utils" has no newline. */
static bool has_bare_backslash(const char *at) {
    while (*(at += strcspn(at, "\"\\")) == '\\') {
        if (!json_escape_length(at)) {
            return true;
        }
        at += 2;
    }
    return false;
}

/* The length of the escape at `at`, or 0. Among bare backslashes only those count that decided where the
 * string ends. */
static size_t escape_at(const char *at, bool is_bare) {
    return *at != '\\' || (is_bare && at[1] != '"' && at[1] != '\\') ? 0 : json_escape_length(at);
}

/* Takes one character from the inside of a string. */
static uint32_t take_character(const char **at, bool is_bare) {
    static const char letters[] = "b\bf\fn\nr\rt\t\"\"\\\\//";
    const char *start = *at;
    const size_t length = escape_at(start, is_bare);
    *at += length;
    if (length != 6) {
        return length ? (uint32_t)strchr(letters, start[1])[1] : stagetimer_decode_(at);
    }
    const uint32_t code = escaped_unit(start);
    if (code >> 10 == 0xD800 >> 10 && **at == '\\' && json_escape_length(*at) == 6 &&
        escaped_unit(*at) >> 10 == 0xDC00 >> 10) {
        *at += 6;
        return 0x10000 + ((code & 0x3FF) << 10 | (escaped_unit(start + 6) & 0x3FF));
    }
    return code ? code : STAGETIMER_REPLACEMENT_;
}

/* Copies the ASCII inside a string that needs no thought, and returns where that ends. */
static const char *put_plain(sink *out, const char *start) {
    const char *at = start;
    while ((signed char)*at >= ' ' && *at != '"' && *at != '\\') {
        at++;
    }
    stagetimer_put_bytes_(out, start, (size_t)(at - start));
    return at;
}

void json_put_text(sink *out, json value) {
    if (json_starts(value, '"')) {
        const char *at = put_plain(out, value.at + 1);
        for (const bool is_bare = *at != '"' && has_bare_backslash(at); *at != '"'; at = put_plain(out, at)) {
            put_utf8(out, take_character(&at, is_bare));
        }
    } else if (value.length) {
        /* Some writers turn the id 7 into 7.0. */
        const bool whole = value.length > 2 && !memcmp(value.at + value.length - 2, ".0", 2);
        stagetimer_put_bytes_(out, value.at, value.length - (whole ? 2 : 0));
    }
}

char *json_text(json value) {
    sink text = new_sink();
    json_put_text(&text, value);
    stagetimer_terminate_(&text);
    return text.data;
}

/* Copies the string at `at`, repairing its flaws, and returns where it ends. */
static const char *put_strict_string(sink *out, const char *at) {
    stagetimer_put_bytes_(out, "\"", 1);
    at = put_plain(out, at + 1);
    for (const bool is_bare = *at != '"' && has_bare_backslash(at); *at != '"'; at = put_plain(out, at)) {
        const size_t escape = escape_at(at, is_bare);
        if (escape) {
            stagetimer_put_bytes_(out, at, escape);
            at += escape;
        } else if (*at == '\\' || (unsigned char)*at < ' ') {
            stagetimer_put_hex4_(out, "\\u", (unsigned char)*at++);
        } else {
            put_utf8(out, stagetimer_decode_(&at));
        }
    }
    stagetimer_put_bytes_(out, "\"", 1);
    return at + 1;
}

/* Copies a number or a word, repairing its flaws. */
static void put_strict_word(sink *out, stagetimer_word_ word) {
    const size_t sign = *word.at == '-';
    const char *digits = word.at + sign;
    const char *const end = word.at + word.length - (word.at[word.length - 1] == '.');
    if (!is_digit(*digits)) {
        stagetimer_put_(out, *digits == 't' ? "true" : *digits == 'f' ? "false" : "null");
        return;
    }
    while (digits[0] == '0' && is_digit(digits[1])) {
        digits++;
    }
    stagetimer_put_bytes_(out, "-", sign);
    stagetimer_put_bytes_(out, digits, (size_t)(end - digits));
}

void json_put_value(sink *out, json value, const char *comma) {
    const char *const end = value.at + value.length;
    for (const char *at = value.at; at < end; at += strspn(at, " \t\r\n")) {
        if (*at == '"') {
            at = put_strict_string(out, at);
        } else if (*at == ',') {
            at += 1 + strspn(at + 1, " \t\r\n");
            stagetimer_put_(out, *at == ']' || *at == '}' ? "" : comma);
        } else if (strchr("[]{}:", *at)) {
            stagetimer_put_bytes_(out, at++, 1);
        } else {
            const size_t length = STAGETIMER_MIN_(strcspn(at, ",]} \t\r\n"), (size_t)(end - at));
            put_strict_word(out, (stagetimer_word_){at, length});
            at += length;
        }
    }
}

void json_put_member(sink *out, const json_cursor *cursor) {
    if (cursor->scan.flaw || cursor->scan.has_space) {
        put_strict_string(out, cursor->key.at);
        stagetimer_put_bytes_(out, ":", 1);
        json_put_value(out, cursor->value, ",");
    } else {
        stagetimer_put_bytes_(out, cursor->key.at, cursor->key.length + 1 + cursor->value.length);
    }
    stagetimer_put_bytes_(out, ",", 1);
}

void json_put_microseconds(sink *out, int64_t ns) {
    stagetimer_put_(out, ns < 0 ? "-" : "");
    stagetimer_put_fixed_(out, ns < 0 ? 0 - (uint64_t)ns : (uint64_t)ns, 3);
}
