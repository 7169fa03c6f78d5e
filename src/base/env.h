/* Settings as people type them: stray spaces, either case, lists with commas. */
#pragma once
#include "platform.h"

typedef struct {
    const char *at;
    size_t length;
} stagetimer_word_;

STAGETIMER_COLD_ stagetimer_word_ stagetimer_trim_(const char *at, size_t length) {
    while (length && (unsigned char)at[length - 1] <= ' ') {
        length--;
    }
    while (length && (unsigned char)*at <= ' ') {
        at++;
        length--;
    }
    const stagetimer_word_ word = {at, length};
    return word;
}

STAGETIMER_COLD_ stagetimer_word_ stagetimer_read_env_(const char *variable) {
    const char *value = stagetimer_getenv_(variable);
    return value ? stagetimer_trim_(value, strlen(value)) : stagetimer_trim_("", 0);
}

/* A variable's value. Its length is 0 if it is unset or blank. With STAGETIMER_NO_ENVIRONMENT the compiler
 * sees that, and leaves out the code that only a value could lead to. */
STAGETIMER_ALWAYS_INLINE_ stagetimer_word_ stagetimer_env_(const char *variable) {
    const stagetimer_word_ unset = {"", 0};
    return STAGETIMER_READS_ENVIRONMENT_ ? stagetimer_read_env_(variable) : unset;
}

/* Takes the next item of a comma-separated list, skipping blank ones. Its length is 0 at the end. */
STAGETIMER_COLD_ stagetimer_word_ stagetimer_next_item_(const char **list) {
    stagetimer_word_ item = {*list, 0};
    while (**list && !item.length) {
        const size_t length = strcspn(*list, ",");
        item = stagetimer_trim_(*list, length);
        *list += length + ((*list)[length] == ',');
    }
    return item;
}

/* The word's position among the lower-case, comma-separated `choices`, or -1. */
STAGETIMER_COLD_ int stagetimer_choice_(stagetimer_word_ word, const char *choices) {
    for (int position = 0; *choices; position++) {
        const stagetimer_word_ choice = stagetimer_next_item_(&choices);
        size_t same = 0;
        while (same < word.length && same < choice.length && (word.at[same] | 0x20) == choice.at[same]) {
            same++;
        }
        if (same == word.length && same == choice.length) {
            return position;
        }
    }
    return -1;
}

/* 0 for off, 1 for on, -1 for neither. */
static inline int stagetimer_switch_(stagetimer_word_ word) {
    return stagetimer_choice_(word, "0,1,false,true,off,on,no,yes,n,y") % 2;
}

static inline bool stagetimer_parse_count_(stagetimer_word_ word, uint64_t *count) {
    *count = 0;
    for (size_t i = 0; i < word.length; i++) {
        if (word.at[i] < '0' || word.at[i] > '9' || *count >= UINT64_MAX / 10) {
            return false;
        }
        *count = *count * 10 + (uint64_t)(word.at[i] - '0');
    }
    return word.length > 0;
}

/* "250ms", "1.5 s", "80us". The unit is required: a bare number could mean any of them. */
STAGETIMER_COLD_ bool stagetimer_parse_duration_(stagetimer_word_ word, uint64_t *ns) {
    static const double unit_ns[] = {1, 1e3, 1e6, 1e9, 60e9};
    double value = 0;
    double divisor = 0; /* 0 until the decimal point */
    size_t digits = 0;
    size_t i = 0;
    for (; i < word.length; i++) {
        if (word.at[i] == '.' && divisor < 1) {
            divisor = 1;
        } else if (word.at[i] >= '0' && word.at[i] <= '9') {
            value = value * 10 + (word.at[i] - '0');
            divisor *= 10;
            digits++;
        } else {
            break;
        }
    }
    const int unit = stagetimer_choice_(stagetimer_trim_(word.at + i, word.length - i), "ns,us,ms,s,min");
    if (unit < 0 || !digits || digits > 18) {
        return false;
    }
    value = value * unit_ns[unit] / STAGETIMER_MAX_(divisor, 1) + 0.5;
    *ns = value < 9e18 ? (uint64_t)value : 0;
    return value < 9e18;
}

/* Looks for `number` in a list like "0,2-3" or "all". Returns 1 or 0, or -1 if the list is malformed. */
STAGETIMER_COLD_ int stagetimer_listed_(const char *list, uint64_t number) {
    int listed = -1;
    for (stagetimer_word_ item; (item = stagetimer_next_item_(&list)).length;) {
        const char *dash = (const char *)memchr(item.at, '-', item.length);
        const size_t head = dash ? (size_t)(dash - item.at) : item.length;
        const stagetimer_word_ tail = dash ? stagetimer_trim_(dash + 1, item.length - head - 1) : item;
        uint64_t first = 0;
        uint64_t last = UINT64_MAX;
        if (stagetimer_choice_(item, "all") < 0 &&
            (!stagetimer_parse_count_(stagetimer_trim_(item.at, head), &first) ||
             !stagetimer_parse_count_(tail, &last) || last < first)) {
            return -1;
        }
        listed = listed > 0 || (first <= number && number <= last);
    }
    return listed;
}

/* Whether `text` matches `pattern`, in which only `*` is special. */
STAGETIMER_COLD_ bool stagetimer_matches_(stagetimer_word_ pattern, const char *text) {
    const char *retry_text = NULL;
    size_t retry_at = 0;
    size_t at = 0;
    while (*text || at < pattern.length) {
        if (at < pattern.length && pattern.at[at] == '*') {
            retry_at = ++at;
            retry_text = text;
        } else if (at < pattern.length && pattern.at[at] == *text) {
            at++;
            text++;
        } else if (retry_text && *retry_text) {
            at = retry_at;
            text = ++retry_text;
        } else {
            return false;
        }
    }
    return true;
}
