#include "world.h"

__thread workplace here;
static __thread uint64_t choices;
static int marker_count;

typedef struct {
    uint64_t at;
    int queue;
} marker;

void seed_choices(uint32_t variant) {
    const char *given = getenv("MODEL_SEED");
    choices = (given ? strtoull(given, NULL, 10) : 1) << 20 | variant;
}

uint32_t below(uint32_t bound) {
    choices = choices * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)((choices ^ choices >> 29) * 0x9E3779B97F4A7C15U >> 40) % bound;
}

bool one_in(uint32_t times) {
    return below(times) == 0;
}

uint64_t lower(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

uint64_t higher(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

uint64_t work_done_at(void) {
    return *here.idle_at > here.now(NULL) ? *here.idle_at : here.now(NULL);
}

static int sync_queue(void *user) {
    here.advance(work_done_at() - here.now(user));
    return 0;
}

static int mark(void *user, void **made) {
    (void)user;
    if (!*made) {
        *made = malloc(sizeof(marker));
        __atomic_add_fetch(&marker_count, 1, __ATOMIC_SEQ_CST);
    }
    *(marker *)*made = (marker){work_done_at(), here.number};
    return 0;
}

static int poll_marker(void *user, void *given, bool wait) {
    const uint64_t at = ((const marker *)given)->at;
    if (wait && at > here.now(user)) {
        here.advance(at - here.now(user));
    }
    return at > here.now(user) ? STAGETIMER_NOT_NOW : 0;
}

static int elapsed(void *user, void *from, void *to, int64_t *ns) {
    (void)user;
    *ns = (int64_t)(((const marker *)to)->at - ((const marker *)from)->at);
    return ((const marker *)to)->queue != ((const marker *)from)->queue;
}

static void release(void *user, void *given) {
    (void)user;
    __atomic_sub_fetch(&marker_count, 1, __ATOMIC_SEQ_CST);
    free(given);
}

static int queue_of(void *user, void *given) {
    (void)user;
    return ((const marker *)given)->queue;
}

stagetimer_device two_queue_device(void) {
    return (stagetimer_device){.name = "gpu",
                               .sync = sync_queue,
                               .mark = mark,
                               .poll = poll_marker,
                               .elapsed = elapsed,
                               .release = release,
                               .device_of = queue_of};
}

int live_markers(void) {
    return __atomic_load_n(&marker_count, __ATOMIC_SEQ_CST);
}

stagetimer_stage row_of(stagetimer *request, const char *name) {
    stagetimer_stage rows[32] = {{0}};
    stagetimer_stage *row = rows;
    EXPECT(stagetimer_stages(request, rows, 32) < 32);
    while (row->name && strcmp(row->name, name) != 0) {
        row++;
    }
    return *row;
}

bool is_incomplete(stagetimer *request) {
    const size_t size = stagetimer_format_perf_dump(request, NULL, 0) + 4096;
    char *dump = malloc(size);
    stagetimer_format_perf_dump(request, dump, size);
    const bool is = strstr(dump, "\"incomplete\":true") != NULL;
    free(dump);
    return is;
}
