/* UTF-8: decoding that never fails, repair, and the width of characters on a terminal. */
#pragma once
#include "text.h"

#define STAGETIMER_ELLIPSIS_ "\xe2\x80\xa6"
enum { STAGETIMER_REPLACEMENT_ = 0xFFFD };

/* Takes one character from a string that ends in NUL. A bad byte is taken alone, and reads as U+FFFD. */
STAGETIMER_COLD_ uint32_t stagetimer_decode_(const char **string) {
    const unsigned char *bytes = (const unsigned char *)(*string)++;
    if (bytes[0] < 0x80) {
        return bytes[0];
    }
    const unsigned more = bytes[0] >= 0xF0 ? 3 : bytes[0] >= 0xE0 ? 2 : 1;
    uint32_t code = bytes[0] & (0x3FU >> more);
    for (unsigned i = 1; i <= more; i++) {
        if ((bytes[i] & 0xC0) != 0x80) {
            return STAGETIMER_REPLACEMENT_;
        }
        code = code << 6 | (bytes[i] & 0x3FU);
    }
    const bool overlong = more > 1 && code < 1U << (5 * more + 1);
    if (bytes[0] < 0xC2 || bytes[0] > 0xF4 || overlong || code > 0x10FFFF || code >> 11 == 0xD800 >> 11) {
        return STAGETIMER_REPLACEMENT_;
    }
    *string += more;
    return code;
}

/* Copies `string` as valid UTF-8 of at most size - 1 bytes, and returns its length. A longer one is cut at
 * a character boundary and ends in an ellipsis. */
STAGETIMER_COLD_ size_t stagetimer_copy_text_(char *copy, size_t size, const char *string) {
    size_t length = 0;
    size_t cut = 0;
    while (*string) {
        const char *start = string;
        const bool bad = stagetimer_decode_(&string) == STAGETIMER_REPLACEMENT_;
        const size_t count = bad ? 3 : (size_t)(string - start);
        if (length + count >= size) {
            memcpy(copy + cut, STAGETIMER_ELLIPSIS_, 4);
            return cut + 3;
        }
        memcpy(copy + length, bad ? "\xef\xbf\xbd" : start, count);
        length += count;
        cut = length + 3 < size ? length : cut;
    }
    copy[length] = '\0';
    return length;
}

static inline size_t stagetimer_columns_of_(uint32_t code) {
    /* The main blocks of combining marks, of East Asian wide characters and of emoji. */
    static const uint32_t ranges[][3] = {
        {0x300, 0x36F, 0},     {0x483, 0x489, 0},     {0x591, 0x5BD, 0},     {0x610, 0x61A, 0},
        {0x64B, 0x65F, 0},     {0x941, 0x948, 0},     {0x94D, 0x94D, 0},     {0xE31, 0xE31, 0},
        {0xE34, 0xE3A, 0},     {0xE47, 0xE4E, 0},     {0x1100, 0x115F, 2},   {0x1160, 0x11FF, 0},
        {0x1AB0, 0x1AFF, 0},   {0x1DC0, 0x1DFF, 0},   {0x200B, 0x200F, 0},   {0x20D0, 0x20FF, 0},
        {0x231A, 0x231B, 2},   {0x23F0, 0x23F0, 2},   {0x23F3, 0x23F3, 2},   {0x26A1, 0x26A1, 2},
        {0x2705, 0x2705, 2},   {0x2728, 0x2728, 2},   {0x274C, 0x274C, 2},   {0x2B50, 0x2B50, 2},
        {0x3099, 0x309A, 0},   {0x2E80, 0xA4CF, 2},   {0xAC00, 0xD7A3, 2},   {0xF900, 0xFAFF, 2},
        {0xFE00, 0xFE0F, 0},   {0xFE20, 0xFE2F, 0},   {0xFE30, 0xFE6F, 2},   {0xFEFF, 0xFEFF, 0},
        {0xFF01, 0xFF60, 2},   {0xFFE0, 0xFFE6, 2},   {0x1F300, 0x1F64F, 2}, {0x1F680, 0x1F6FF, 2},
        {0x1F7E0, 0x1F7EB, 2}, {0x1F900, 0x1FAFF, 2}, {0x20000, 0x3FFFD, 2}};
    for (size_t i = 0; code >= 0x300 && i < STAGETIMER_COUNT_(ranges); i++) {
        if (ranges[i][0] <= code && code <= ranges[i][1]) {
            return ranges[i][2];
        }
    }
    return 1;
}

STAGETIMER_COLD_ size_t stagetimer_width_(const char *string) {
    size_t width = 0;
    while (*string) {
        width += stagetimer_columns_of_(stagetimer_decode_(&string));
    }
    return width;
}
