#define _POSIX_C_SOURCE 200809L
#include "fixtures.h"

static uint64_t clock_ns __attribute__((aligned(8))) = 1000000000;
static pthread_mutex_t log_mutex = PTHREAD_MUTEX_INITIALIZER;
static char log_text[1 << 20];
static size_t log_length;
static int warning_count;

uint64_t fake_now(void *user) {
    (void)user;
    return __atomic_load_n(&clock_ns, __ATOMIC_SEQ_CST);
}

void advance(uint64_t ns) {
    __atomic_add_fetch(&clock_ns, ns, __ATOMIC_SEQ_CST);
}

void step_back(uint64_t ns) {
    advance(0 - ns);
}

void capture_log(void *user, stagetimer_level level, const char *line) {
    (void)user;
    pthread_mutex_lock(&log_mutex);
    if (log_length + strlen(line) + 2 < sizeof log_text) {
        log_length += (size_t)sprintf(log_text + log_length, "%s\n", line);
    }
    warning_count += level != STAGETIMER_INFO;
    pthread_mutex_unlock(&log_mutex);
}

const char *logged(void) {
    return log_text;
}

int warnings(void) {
    return warning_count;
}

#ifdef STAGETIMER_FAKE_CLOCK_
static uint64_t counter_lead_ns, counter_read_ns;

void advance_only_the_counter(uint64_t ns) {
    counter_lead_ns += ns;
}

void let_counter_reads_take(uint64_t ns) {
    counter_read_ns = ns;
}

uint64_t stagetimer_fake_counter_(void) {
    if (counter_read_ns) {
        advance(counter_read_ns);
    }
    return 3 * (fake_now(NULL) + counter_lead_ns);
}

uint64_t stagetimer_fake_monotonic_ns_(void) {
    return fake_now(NULL);
}
#endif

bool clock_is_a_hook(void) {
#ifdef STAGETIMER_FAKE_CLOCK_
    return getenv("TEST_CLOCK_HOOK") != NULL;
#else
    return true;
#endif
}

stagetimer_desc fake_desc(void) {
    return (stagetimer_desc){.log = capture_log, .now_ns = clock_is_a_hook() ? fake_now : NULL};
}

stagetimer *fake_clock_timer(void) {
    const stagetimer_desc desc = fake_desc();
    return stagetimer_create(&desc);
}

void stage(const char *name, uint64_t ns) {
    STAGETIMER_SCOPEF("%s", name);
    advance(ns);
}

stagetimer_stage stage_of(stagetimer *timer, const char *name) {
    const size_t count = stagetimer_stages(timer, NULL, 0);
    stagetimer_stage *stages = calloc(count + 1, sizeof *stages);
    stagetimer_stage found = {0};
    stagetimer_stages(timer, stages, count);
    for (size_t i = 0; stages && i < count; i++) {
        if (stages[i].name && !strcmp(stages[i].name, name)) {
            found = stages[i];
        }
    }
    free(stages);
    return found;
}

const char *printed(stagetimer_status (*print)(stagetimer *, FILE *), stagetimer *timer) {
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    EXPECT_EQ(print(timer, stream), STAGETIMER_OK);
    fclose(stream);
    return test_keep(text);
}

const char *formatted(size_t (*format)(stagetimer *, char *, size_t), stagetimer *timer) {
    const size_t size = format(timer, NULL, 0) + 1;
    char *text = malloc(size);
    EXPECT_EQ(format(timer, text, size), size - 1);
    return test_keep(text);
}

typedef struct {
    void (*body)(void *);
    void *argument;
} task;

static void *run_task(void *pointer) {
    const task *work = pointer;
    work->body(work->argument);
    return NULL;
}

void on_thread(void (*body)(void *), void *argument) {
    task work = {body, argument};
    pthread_t thread;
    EXPECT_EQ(pthread_create(&thread, NULL, run_task, &work), 0);
    pthread_join(thread, NULL);
}
