#include "source.h"
#include "src/base/gzip.h"
#include "output.h"

const char *source_locate(const source *file, place where) {
    return where.line ? format("%s:%ju:%ju", file->name, where.line, where.column) : file->name;
}

enum { WARNINGS_OF_A_KIND = 5 };

static void warn_or_fail(source *file, flaw_kind kind, place where, const char *message) {
    if (kind == FLAW_FATAL) {
        fail("%s: %s", source_locate(file, where), message);
    }
    if (kind != FLAW_FORM && ++file->warned[kind] <= WARNINGS_OF_A_KIND) {
        warn("%s: %s", source_locate(file, where), message);
    }
}

void source_sum_up(const source *file) {
    static const char *const what[FLAW_FATAL] = {"there is something to note", "", "a value was repaired",
                                                 "something was left out"};
    for (flaw_kind kind = FLAW_NOTE; kind < FLAW_FATAL; kind++) {
        const uint64_t more = stagetimer_minus_(file->warned[kind], WARNINGS_OF_A_KIND);
        if (more) {
            warn("%s: and %ju more place%s where %s", file->name, more, plural(more), what[kind]);
        }
    }
}

static size_t read_raw(source *file, char *bytes, size_t size) {
    size_t count = 0;
    while (count < size && !file->has_ended) {
        const ssize_t got = read(file->descriptor, bytes + count, size - count);
        if (got < 0 && errno != EINTR) {
            fail("cannot read %s: %s", file->name, strerror(errno));
        }
        file->has_ended = !got;
        count += got > 0 ? (size_t)got : 0;
    }
    file->bytes_read += count;
    progress("reading", file->bytes_read, S_ISREG(file->status.st_mode) ? (uint64_t)file->status.st_size : 0);
    return count;
}

/* Whether the buffer has a byte, after filling it if it was empty. */
static bool has_bytes(source *file) {
    if (file->start == file->end) {
        file->start = 0;
        file->end = read_raw(file, file->buffer, sizeof file->buffer);
    }
    return file->start < file->end;
}

#ifdef STAGETIMER_ZLIB
/* Real traces inflate 10 to 30 times, and one event repeated under 350; deflate's most is 1,032. */
enum { MAX_RATIO = 400, FREE_BYTES = 64 << 20 };

static void start_gzip(source *file) {
    file->gzip = allocate(1, sizeof *file->gzip);
    if (inflateInit2(file->gzip, STAGETIMER_GZIP_WINDOW_)) {
        fail("out of memory");
    }
}

static void gzip_flaw(source *file, flaw_kind kind, const char *message) {
    const uint64_t offset = file->bytes_read - (file->end - file->start);
    char *located = format("byte %ju: %s", offset, message);
    file->on_flaw(file, kind, (place){0, 0}, located);
    release(located);
}

/* What follows a member is another one, or padding that gzip ignores too. */
static bool start_member(source *file) {
    if (file->buffer[file->start] != '\x1f') {
        gzip_flaw(file, FLAW_NOTE, "ignoring what follows the end of the gzip data");
        file->start = file->end;
        file->has_ended = true;
        return false;
    }
    gzip_flaw(file, FLAW_FORM, "another gzip member starts here, and viewers read only the first");
    file->between_members = false;
    return inflateReset(file->gzip) == Z_OK;
}

static size_t read_gzip(source *file, char *bytes, size_t size) {
    z_stream *stream = file->gzip;
    stream->next_out = (Bytef *)bytes;
    stream->avail_out = (uInt)size;
    while (stream->avail_out && !file->is_cut) {
        const bool more = has_bytes(file);
        if (file->between_members && !(more && start_member(file))) {
            break;
        }
        stream->next_in = (Bytef *)file->buffer + file->start;
        stream->avail_in = (uInt)(file->end - file->start);
        const int result = inflate(stream, Z_NO_FLUSH);
        file->start = file->end - stream->avail_in;
        file->between_members = result == Z_STREAM_END;
        file->is_cut = result == Z_BUF_ERROR;
        if (result != Z_OK && !file->between_members && !file->is_cut) {
            gzip_flaw(file, FLAW_FATAL,
                      format("the gzip data is damaged: %s", stream->msg ? stream->msg : zError(result)));
        }
    }
    file->bytes_inflated += size - stream->avail_out;
    if (file->bytes_inflated > FREE_BYTES + MAX_RATIO * (file->bytes_read - (file->end - file->start))) {
        fail("%s: inflates past the limit of 64 MiB plus 400 times its size; if it is real, gunzip it first",
             file->name);
    }
    return size - stream->avail_out;
}
#else
static void start_gzip(const source *file) {
    fail("%s: gzip input needs zlib, and this build has none; gunzip it first, or rebuild with zlib",
         file->name);
}
#endif

static void close_source(void *object) {
    source *file = object;
#ifdef STAGETIMER_ZLIB
    inflateEnd(file->gzip);
#endif
    if (file->descriptor != STDIN_FILENO) {
        close(file->descriptor);
    }
}

source *source_open(const char *path) {
    const bool standard = !strcmp(path, "-");
    source *file = allocate(1, sizeof *file);
    file->name = standard ? "standard input" : path;
    file->on_flaw = warn_or_fail;
    file->descriptor = standard ? STDIN_FILENO : open(path, O_RDONLY);
    if (file->descriptor < 0 || fstat(file->descriptor, &file->status)) {
        fail("cannot read %s: %s", file->name, strerror(errno));
    }
    defer(close_source, file);
    output_protect(&file->status);
    if (has_bytes(file) && !memcmp(file->buffer, "\x1f\x8b", 2)) {
        start_gzip(file);
    }
    return file;
}

size_t source_read(source *file, char *bytes, size_t size) {
#ifdef STAGETIMER_ZLIB
    if (file->gzip) {
        return read_gzip(file, bytes, size);
    }
#endif
    if (size < sizeof file->buffer && !has_bytes(file)) {
        return 0;
    }
    const size_t buffered = STAGETIMER_MIN_(size, file->end - file->start);
    memcpy(bytes, file->buffer + file->start, buffered);
    file->start += buffered;
    return buffered + read_raw(file, bytes + buffered, size - buffered);
}
