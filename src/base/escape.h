/* Users' text stays text: one escaper for each format. All of them repair invalid UTF-8. */
#pragma once
#include "utf8.h"

/* Characters that move a terminal's cursor, end a line or reverse the text after them. */
static inline bool stagetimer_is_control_(uint32_t code) {
    return code < 0x20 || (code >= 0x7F && code < 0xA0) || (code >= 0x2028 && code <= 0x202E) ||
           (code >= 0x2066 && code <= 0x2069);
}

STAGETIMER_COLD_ void stagetimer_put_hex4_(stagetimer_text_ *text, const char *prefix, uint32_t code) {
    stagetimer_put_(text, prefix);
    for (int shift = 12; shift >= 0; shift -= 4) {
        stagetimer_put_bytes_(text, &"0123456789abcdef"[code >> shift & 15], 1);
    }
}

/* As JSON spells it, in UTF-16. */
STAGETIMER_COLD_ void stagetimer_put_escaped_(stagetimer_text_ *text, uint32_t code) {
    if (code > 0xFFFF) {
        stagetimer_put_hex4_(text, "\\u", 0xD800 + ((code - 0x10000) >> 10));
        code = 0xDC00 + (code & 0x3FF);
    }
    stagetimer_put_hex4_(text, "\\u", code);
}

/* Moves one character to a terminal, a log or another place where a line must stay one line. */
STAGETIMER_COLD_ void stagetimer_put_character_(stagetimer_text_ *text, const char **string) {
    const char *start = *string;
    const uint32_t code = stagetimer_decode_(string);
    if (code == '\n' || code == '\t' || code == '\r') {
        stagetimer_put_(text, code == '\n' ? "\\n" : code == '\t' ? "\\t" : "\\r");
    } else if (stagetimer_is_control_(code) || (text->ascii && code > 0x7F)) {
        stagetimer_put_escaped_(text, code);
    } else if (code == STAGETIMER_REPLACEMENT_) {
        stagetimer_put_(text, "\xef\xbf\xbd");
    } else {
        stagetimer_put_bytes_(text, start, (size_t)(*string - start));
    }
}

STAGETIMER_COLD_ void stagetimer_put_visible_(stagetimer_text_ *text, const char *string) {
    while (*string) {
        stagetimer_put_character_(text, &string);
    }
}

/* The inside of a JSON string, in ASCII, so that it also suits an HTTP header. */
STAGETIMER_NOINLINE_ void stagetimer_put_json_(stagetimer_text_ *text, const char *string) {
    while (*string) {
        size_t plain = 0;
        while (string[plain] >= ' ' && string[plain] <= '~' && string[plain] != '"' &&
               string[plain] != '\\') {
            plain++;
        }
        stagetimer_put_bytes_(text, string, plain);
        string += plain;
        const uint32_t code = *string ? stagetimer_decode_(&string) : 0;
        if (code == '"' || code == '\\' || code == '\n') {
            stagetimer_put_(text, code == '"' ? "\\\"" : code == '\\' ? "\\\\" : "\\n");
        } else if (code) {
            stagetimer_put_escaped_(text, code);
        }
    }
}

/* The inside of a Prometheus label, which has escapes for three characters only. The other control
 * characters are spelled out, behind an escaped backslash. */
STAGETIMER_COLD_ void stagetimer_put_label_(stagetimer_text_ *text, const char *string) {
    while (*string) {
        const char *next = string;
        const uint32_t code = stagetimer_decode_(&next);
        if (code == '"' || code == '\\' || (code != '\n' && stagetimer_is_control_(code))) {
            stagetimer_put_(text, "\\");
        }
        stagetimer_put_character_(text, &string);
    }
}

/* Up to `limit` UTF-16 units of a spreadsheet's cell; returns how many are left. What XML forbids is
 * written as _xHHHH_, and so is an underscore that would read as the start of that. */
STAGETIMER_COLD_ size_t stagetimer_put_xml_(stagetimer_text_ *text, const char *string, size_t limit) {
    while (*string && limit >= 2) {
        const char *start = string;
        const uint32_t code = stagetimer_decode_(&string);
        const bool lookalike = code == '_' && *string == 'x' &&
                               strspn(string + 1, "0123456789abcdefABCDEF") == 4 && string[5] == '_';
        limit -= code > 0xFFFF ? 2 : 1;
        if (code == '&' || code == '<' || code == '>' || code == '\t' || code == '\n' || code == '\r') {
            stagetimer_put_hex4_(text, "&#x", code);
            stagetimer_put_(text, ";");
        } else if (code < 0x20 || code == 0xFFFE || code == 0xFFFF || lookalike) {
            stagetimer_put_hex4_(text, "_x", code);
            stagetimer_put_(text, "_");
        } else if (code == STAGETIMER_REPLACEMENT_) {
            stagetimer_put_character_(text, &start);
        } else {
            stagetimer_put_bytes_(text, start, (size_t)(string - start));
        }
    }
    return limit;
}

/* Part of a file's name, of about 100 bytes at most: no folder, no leading dot or dash, nothing for a shell,
 * and no name that the system has reserved. */
STAGETIMER_COLD_ void stagetimer_put_file_name_(stagetimer_text_ *text, const char *string) {
    char name[104];
    stagetimer_text_ kept = stagetimer_buffer_text_(name, sizeof name);
    bool gap = false;
    while (*string && kept.used < 96) {
        const char *start = string;
        const uint32_t code = stagetimer_decode_(&string);
        const bool keep = (code >= '0' && code <= '9') || ((code | 0x20) >= 'a' && (code | 0x20) <= 'z') ||
                          code == '_' || (kept.used && !gap && (code == '-' || code == '.')) ||
                          (code > 0xA0 && code != STAGETIMER_REPLACEMENT_ && !stagetimer_is_control_(code));
        if (keep) {
            stagetimer_put_(&kept, gap && kept.used ? "_" : "");
            stagetimer_put_bytes_(&kept, start, (size_t)(string - start));
        }
        gap = !keep;
    }
    stagetimer_terminate_(&kept);
    stagetimer_put_(text, !kept.used ? "unnamed" : stagetimer_is_reserved_(name) ? "_" : "");
    stagetimer_put_(text, name);
}
