/* How fast a trace is written, beside one fprintf for each event and beside zlib alone. The times run from
 * stagetimer_profile_stop's call to its return, so they include the sorting and the totals. */
#include "measure.h"

#ifdef STAGETIMER_ZLIB
#include <zlib.h>
static double read_back_began;
/* Inflating is the first thing that the read-back does. */
#define inflateInit2_(...) (read_back_began = now_ns(), inflateInit2_(__VA_ARGS__))
#endif
#include "stagetimer.h"

enum { EVENTS = 500000 };

static char path[4096];
static double stopped;

static void quiet(void *user, stagetimer_level level, const char *line) {
    (void)user;
    if (level != STAGETIMER_INFO) {
        puts(line);
    }
}

static void remember(void *user, const char *file) {
    (void)user;
    snprintf(path, sizeof path, "%s", file);
}

static double write_trace(void) {
    stagetimer *timer = stagetimer_create(&(stagetimer_desc){.log = quiet});
    stagetimer_profile_start(timer, &(stagetimer_profile_desc){.dir = ".", .on_file = remember});
    {
        STAGETIMER_FORWARD(timer);
        for (int i = 0; i < EVENTS / 2; i++) {
            STAGETIMER_SCOPE("transformer.block");
            STAGETIMER_OP("matmul");
        }
    }
    const double start = now_ns();
    if (stagetimer_profile_stop(timer)) {
        exit(1);
    }
    stopped = now_ns();
    stagetimer_destroy(timer);
    return (stopped - start) / EVENTS;
}

#ifdef STAGETIMER_ZLIB
static unsigned char text[EVENTS * 128];
static unsigned text_size;
static double read_back_ns;

static double gzip_before_read_back(void) {
    const double ns = write_trace();
    read_back_ns = (stopped - read_back_began) / EVENTS;
    gzFile file = gzopen(path, "rb");
    text_size = (unsigned)gzread(file, text, sizeof text);
    gzclose(file);
    remove(path);
    return ns - read_back_ns;
}

static double read_back(void) {
    return read_back_ns;
}

static double zlib_alone(void) {
    const double start = now_ns();
    gzFile file = gzopen(path, "wb1");
    gzbuffer(file, 1 << 16);
    gzwrite(file, text, text_size);
    gzclose(file);
    const double ns = (now_ns() - start) / EVENTS;
    remove(path);
    return ns;
}

int main(void) {
    static const bench_case cases[] = {{"zlib level 1 alone on the same bytes", zlib_alone, 0, 0},
                                       {"gzip trace, before the read-back", gzip_before_read_back, 0, 1.25},
                                       {"the read-back", read_back, 0, 0}};
    gzip_before_read_back();
    measure("Writing one event, compressed", cases, 3, 9);
    return 0;
}
#else
static double plain_json(void) {
    const double ns = write_trace();
    remove(path);
    return ns;
}

static double with_fprintf(void) {
    const double start = now_ns();
    FILE *file = fopen("fprintf.json", "w");
    for (int i = 0; file && i < EVENTS; i++) {
        fprintf(
            file,
            ",\n{\"ph\":\"X\",\"cat\":\"%s\",\"name\":\"%s\",\"ts\":%.3f,\"dur\":%.3f,\"pid\":%d,\"tid\":%d}",
            i % 2 ? "op" : "stage", i % 2 ? "matmul" : "transformer.block", i * 0.031, 0.011 + i % 40 * 0.001,
            12345, 1);
    }
    if (!file || fclose(file)) {
        exit(1);
    }
    const double ns = (now_ns() - start) / EVENTS;
    remove("fprintf.json");
    return ns;
}

int main(void) {
    static const bench_case cases[] = {{"one fprintf", with_fprintf, 0, 0},
                                       {"plain trace, with its read-back", plain_json, 0, 0.125}};
    measure("Writing one event", cases, 2, 11);
    return 0;
}
#endif
