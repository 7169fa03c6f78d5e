/* The one file of the watched host that is built with zlib, whose allocations it watches too. */
#include "system.h"

#ifdef STAGETIMER_ZLIB
#include <zlib.h>

static voidpf allocate(voidpf user, uInt count, uInt size) {
    (void)user;
    return watched_calloc(count, size);
}

static void release(voidpf user, voidpf address) {
    (void)user;
    watched_free(address);
}

static z_stream *watch(z_stream *stream) {
    stream->zalloc = allocate;
    stream->zfree = release;
    return stream;
}

#define deflateInit2_(stream, ...) deflateInit2_(watch(stream), __VA_ARGS__)
#define inflateInit2_(stream, ...) inflateInit2_(watch(stream), __VA_ARGS__)
#endif

#include "host.h"

stagetimer_status start_gzip_profile(stagetimer *timer, const stagetimer_profile_desc *desc) {
    return stagetimer_profile_start(timer, desc);
}

#ifdef STAGETIMER_ZLIB
const char *gzip_suffix(void) {
    return ".gz";
}

const char *read_gzip(const char *path) {
    static char text[1 << 18];
    gzFile file = gzopen(path, "rb");
    const int length = file ? gzread(file, text, sizeof text - 1) : 0;
    const bool whole = file && !gzdirect(file) && gzclose(file) == Z_OK && length > 0;
    text[whole ? length : 0] = '\0';
    return text;
}
#else
const char *gzip_suffix(void) {
    return "";
}

const char *read_gzip(const char *path) {
    return read_file(path);
}
#endif
