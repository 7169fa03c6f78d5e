/* The gzip codec, under STAGETIMER_ZLIB. It writes one member, and accepts nothing else on reading back. */
#pragma once
#include "file.h"

#ifdef STAGETIMER_ZLIB
#include <zlib.h>

enum { STAGETIMER_GZIP_WINDOW_ = 15 + 16 };

static inline int stagetimer_gzip_write_(stagetimer_file_ *file, bool last) {
    z_stream *stream = (z_stream *)file->codec_state;
    if (!stream) {
        stream = (z_stream *)calloc(1, sizeof *stream);
        /* Level 1 is three times as fast as the default, for files a sixth larger. */
        if (!stream || deflateInit2(stream, 1, Z_DEFLATED, STAGETIMER_GZIP_WINDOW_, 8, Z_DEFAULT_STRATEGY)) {
            free(stream);
            return ENOMEM;
        }
        file->codec_state = stream;
    }
    char *packed = file->text.data + STAGETIMER_BLOCK_SIZE_;
    int error = 0;
    stream->next_in = (Bytef *)file->text.data;
    stream->avail_in = (uInt)file->text.used;
    do {
        stream->next_out = (Bytef *)packed;
        stream->avail_out = STAGETIMER_BLOCK_SIZE_;
        deflate(stream, last ? Z_FINISH : Z_NO_FLUSH);
        error = stagetimer_write_all_(file->descriptor, packed, STAGETIMER_BLOCK_SIZE_ - stream->avail_out);
    } while (!error && !stream->avail_out);
    if (last) {
        deflateEnd(stream);
        free(stream);
        file->codec_state = NULL;
    }
    return error;
}

static inline int stagetimer_gzip_verify_(stagetimer_file_ *file) {
    z_stream stream;
    memset(&stream, 0, sizeof stream);
    if (inflateInit2(&stream, STAGETIMER_GZIP_WINDOW_)) {
        return ENOMEM;
    }
    uint64_t length = 0;
    size_t count = 0;
    int result = Z_OK;
    int error = 0;
    while (!error && result == Z_OK) {
        if (!stream.avail_in) {
            error = stagetimer_read_block_(file->descriptor, file->text.data, &count);
            stream.next_in = (Bytef *)file->text.data;
            stream.avail_in = (uInt)count;
        }
        stream.next_out = (Bytef *)file->text.data + STAGETIMER_BLOCK_SIZE_;
        stream.avail_out = STAGETIMER_BLOCK_SIZE_;
        result = inflate(&stream, Z_NO_FLUSH); /* checks the CRC at the member's end */
        length += STAGETIMER_BLOCK_SIZE_ - stream.avail_out;
    }
    error = error ? error : stagetimer_read_block_(file->descriptor, file->text.data, &count);
    const bool whole = result == Z_STREAM_END && length == file->text.length && !stream.avail_in && !count;
    inflateEnd(&stream);
    return error ? error : result == Z_MEM_ERROR ? ENOMEM : whole ? 0 : EBADMSG;
}
#endif

/* The codec for traces: gzip if this file was built with zlib, or else plain. */
static inline const stagetimer_codec_ *stagetimer_trace_codec_(void) {
#ifdef STAGETIMER_ZLIB
    static const stagetimer_codec_ codec = {".gz", stagetimer_gzip_write_, stagetimer_gzip_verify_};
    return &codec;
#else
    return stagetimer_plain_();
#endif
}
