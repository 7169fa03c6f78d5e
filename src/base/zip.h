/* A zip archive of stored members, which needs no zlib and which every spreadsheet program reads. */
#pragma once
#include "text.h"

typedef struct {
    stagetimer_text_ *out;
    stagetimer_text_ directory; /* the central directory so far */
    uint32_t members;
} stagetimer_zip_;

static inline stagetimer_zip_ stagetimer_new_zip_(stagetimer_text_ *out) {
    const stagetimer_zip_ zip = {out, stagetimer_heap_text_(), 0};
    return zip;
}

static inline uint32_t stagetimer_crc32_(const char *bytes, size_t count) {
    uint32_t table[256];
    for (uint32_t byte = 0; byte < 256; byte++) {
        table[byte] = byte;
        for (int bit = 0; bit < 8; bit++) {
            table[byte] = table[byte] >> 1 ^ (table[byte] & 1 ? 0xEDB88320U : 0);
        }
    }
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < count; i++) {
        crc = crc >> 8 ^ table[(crc ^ (unsigned char)bytes[i]) & 0xFF];
    }
    return ~crc;
}

STAGETIMER_COLD_ void stagetimer_put_little_endian_(stagetimer_text_ *text, uint64_t value, int size) {
    for (int i = 0; i < size; i++) {
        const char byte = (char)(value >> 8 * i & 0xFF);
        stagetimer_put_bytes_(text, &byte, 1);
    }
}

/* The fields that a member's local header and its directory entry share. */
STAGETIMER_COLD_ void stagetimer_zip_fields_(stagetimer_text_ *text, const char *name, uint32_t crc,
                                             size_t size) {
    stagetimer_put_little_endian_(text, 20, 8);   /* version 2.0, no flags, stored, midnight */
    stagetimer_put_little_endian_(text, 0x21, 2); /* 1 January 1980 */
    stagetimer_put_little_endian_(text, crc, 4);
    stagetimer_put_little_endian_(text, size, 4);
    stagetimer_put_little_endian_(text, size, 4);
    stagetimer_put_little_endian_(text, strlen(name), 4); /* and no extra field */
}

/* Adds heap text as a member, and empties it for the next. */
STAGETIMER_COLD_ void stagetimer_zip_add_(stagetimer_zip_ *zip, const char *name, stagetimer_text_ *content) {
    const uint32_t crc = stagetimer_crc32_(content->data, content->used);
    stagetimer_put_(&zip->directory, "PK\1\2");
    stagetimer_put_little_endian_(&zip->directory, 20, 2);
    stagetimer_zip_fields_(&zip->directory, name, crc, content->used);
    stagetimer_put_little_endian_(&zip->directory, 0, 6); /* no comment, disk 0, not marked as text */
    stagetimer_put_little_endian_(&zip->directory, 0, 4); /* no attributes */
    stagetimer_put_little_endian_(&zip->directory, zip->out->length, 4);
    stagetimer_put_(&zip->directory, name);
    stagetimer_put_(zip->out, "PK\3\4");
    stagetimer_zip_fields_(zip->out, name, crc, content->used);
    stagetimer_put_(zip->out, name);
    stagetimer_put_bytes_(zip->out, content->data, content->used);
    stagetimer_fail_text_(zip->out, content->error);
    zip->members++;
    content->used = 0;
}

static inline void stagetimer_zip_finish_(stagetimer_zip_ *zip) {
    stagetimer_text_ *out = zip->out;
    const uint64_t start = out->length;
    stagetimer_put_bytes_(out, zip->directory.data, zip->directory.used);
    stagetimer_put_(out, "PK\5\6");
    stagetimer_put_little_endian_(out, 0, 4);
    stagetimer_put_little_endian_(out, zip->members, 2);
    stagetimer_put_little_endian_(out, zip->members, 2);
    stagetimer_put_little_endian_(out, zip->directory.used, 4);
    stagetimer_put_little_endian_(out, start, 6); /* and no comment */
    stagetimer_fail_text_(out, out->length > UINT32_MAX ? EFBIG : zip->directory.error);
    free(zip->directory.data);
}
