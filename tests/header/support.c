#define _POSIX_C_SOURCE 200809L
#include "support.h"

fake_queue queue;

static uint64_t queue_end(void) {
    return queue.idle_at > fake_now(NULL) ? queue.idle_at : fake_now(NULL);
}

void enqueue(uint64_t ns) {
    queue.idle_at = queue_end() + ns;
}

void launch(const char *stage, uint64_t ns) {
    STAGETIMER_SCOPEF("%s", stage);
    enqueue(ns);
}

static int queue_sync(void *user) {
    (void)user;
    queue.calls++;
    queue.syncs++;
    if (!queue.error) {
        advance(queue_end() - fake_now(NULL));
    }
    return queue.error;
}

static int queue_mark(void *user, void **marker) {
    (void)user;
    queue.calls++;
    if (!*marker) {
        *marker = malloc(sizeof(uint64_t));
        queue.created++;
        queue.live++;
    }
    *(uint64_t *)*marker = queue_end();
    return queue.error;
}

static int queue_poll(void *user, void *marker, bool wait) {
    (void)user;
    const uint64_t at = *(const uint64_t *)marker;
    queue.calls++;
    queue.waits += wait;
    if (wait && at > fake_now(NULL)) {
        advance(at - fake_now(NULL));
    }
    return at > fake_now(NULL) ? STAGETIMER_NOT_NOW : 0;
}

/* As CUDA does, it answers with a float of milliseconds. */
static int queue_elapsed(void *user, void *from, void *to, int64_t *ns) {
    (void)user;
    const double exact_ms = (double)(int64_t)(*(const uint64_t *)to - *(const uint64_t *)from) / 1e6;
    const volatile float ms = (float)(exact_ms * (1 + queue.drift_ppm / 1e6));
    queue.calls++;
    *ns = (int64_t)((double)ms * 1e6);
    return 0;
}

static void queue_release(void *user, void *marker) {
    (void)user;
    queue.live--;
    free(marker);
}

stagetimer_device fake_device(bool events) {
    const stagetimer_device full = {"gpu",         NULL,          queue_sync, queue_mark, queue_poll,
                                    queue_elapsed, queue_release, NULL,       NULL,       NULL};
    return events ? full : (stagetimer_device){.name = "gpu", .sync = queue_sync};
}

stagetimer *device_timer(stagetimer_timing timing) {
    stagetimer *timer = fake_clock_timer();
    EXPECT_EQ(stagetimer_set_device(timer, fake_device(true)), STAGETIMER_OK);
    EXPECT_EQ(stagetimer_set_timing(timer, timing), STAGETIMER_OK);
    return timer;
}

void run_steps(stagetimer *timer, int count) {
    STAGETIMER_FORWARD(timer);
    stage("encode", MS(2));
    {
        STAGETIMER_SCOPE("diffuse");
        for (int i = 0; i < count; i++) {
            STAGETIMER_STEP(i);
            STAGETIMER_OPF("matmul", "[[%d]]", i % 2);
            advance(MS(1));
        }
    }
    stage("decode", MS(3));
}

static int64_t field_ns(const char *line, const char *key) {
    char *point = NULL;
    const long long us = strtoll(strstr(line, key) + strlen(key), &point, 10);
    return us * 1000 + (*point == '.' ? strtoll(point + 1, NULL, 10) : 0);
}

const char *outline(const char *path, const char *category) {
    char *line = NULL;
    char *text = NULL;
    size_t sizes[2] = {0, 0};
    int64_t ends[512];
    int64_t track = -1;
    int64_t latest = 0;
    size_t depth = 0;
    FILE *file = fopen(path, "r");
    FILE *out = open_memstream(&text, &sizes[0]);
    EXPECT_STR(file ? path : list_folder("logs"), path);
    while (file && getline(&line, &sizes[1], file) > 0) {
        if (strncmp(line, "{\"ph\":\"X\"", 9) != 0) {
            continue;
        }
        const int64_t start = field_ns(line, "\",\"ts\":");
        const int64_t length = field_ns(line, ",\"dur\":");
        if (track != field_ns(line, ",\"tid\":")) {
            track = field_ns(line, ",\"tid\":");
            depth = 0;
            latest = 0;
        }
        while (depth && ends[depth - 1] <= start) {
            depth--;
        }
        EXPECT(start >= latest && (!depth || start + length <= ends[depth - 1]));
        latest = start;
        ends[depth++] = start + length;
        if (!strncmp(line + strlen("{\"ph\":\"X\",\"cat\":\""), category, strlen(category))) {
            const char *name = strstr(line, "\"name\":\"") + 8;
            fprintf(out, "%.*s %.12g+%g\n", (int)(strstr(name, "\",\"ts\":") - name), name,
                    (double)start / 1e6, (double)length / 1e6);
        }
    }
    free(line);
    fclose(file);
    fclose(out);
    return test_keep(text);
}

stagetimer_status start_profile(stagetimer *timer, stagetimer_profile_desc desc) {
    return stagetimer_profile_start(timer, &desc);
}

const char *ops_table(stagetimer *timer, stagetimer_ops_desc desc) {
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    EXPECT_EQ(stagetimer_print_ops(timer, stream, &desc), STAGETIMER_OK);
    fclose(stream);
    return test_keep(text);
}

void device_starts_us(int64_t *starts, int count) {
    const char *line = outline(TRACE, "device");
    EXPECT_EQ(occurrences(line, "\n"), count);
    for (int i = 0; i < count; i++, line = strchr(line, '\n') + 1) {
        starts[i] = (int64_t)(strtod(strchr(line, ' '), NULL) * 1000 + 0.5);
    }
}

stagetimer_stage_summary summary_of(stagetimer *timer, const char *name) {
    stagetimer_stage_summary rows[8];
    const size_t count = stagetimer_summary(timer, rows, 8);
    for (size_t i = 0; i < count && i < 8; i++) {
        if (!strcmp(rows[i].name, name)) {
            return rows[i];
        }
    }
    return (stagetimer_stage_summary){0};
}

int64_t us_of(stagetimer *timer, const char *name) {
    return (int64_t)(stagetimer_seconds(timer, name) * 1e6 + 0.5);
}
