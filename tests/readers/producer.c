/* Writes the outputs that test_readers.py opens in real readers: producer SCENARIO, in the current folder. */
#include "stagetimer.h"
#include <pthread.h>
#include <locale.h>

#define ALL_FILES (STAGETIMER_TRACE | STAGETIMER_STACKS | STAGETIMER_WORKBOOK)

static uint64_t clock_us = 1000000;

static uint64_t fake_now(void *user) {
    (void)user;
    return clock_us * 1000;
}

static void print_format(size_t (*format)(stagetimer *, char *, size_t), stagetimer *timer) {
    static char text[1 << 18];
    format(timer, text, sizeof text);
    puts(text);
}

/* One stage for each argument, with itself as the shapes, and then every format. */
static void names(stagetimer *timer, char **texts) {
    stagetimer_profile_start(timer, &(stagetimer_profile_desc){.dir = ".", .outputs = ALL_FILES});
    {
        STAGETIMER_FORWARD(timer);
        for (; *texts; texts++) {
            STAGETIMER_SCOPEF("%s", *texts);
            clock_us += 1500;
            STAGETIMER_OPF("op", "%s", *texts);
            clock_us += 1000;
        }
    }
    print_format(stagetimer_format_json, timer);
    print_format(stagetimer_format_perf_dump, timer);
    print_format(stagetimer_format_summary, timer);
    print_format(stagetimer_format_prometheus, timer);
}

static void spans(stagetimer *timer) {
    stagetimer_profile_start(timer, &(stagetimer_profile_desc){.dir = "."});
    stagetimer *request = stagetimer_request(timer, "the id");
    clock_us += 3000;
    stagetimer_span first = stagetimer_begin(request, "wait");
    clock_us += 2000;
    stagetimer_span second = stagetimer_begin(request, "wait");
    clock_us += 1800;
    stagetimer_end(&first);
    clock_us += 200;
    stagetimer_end(&second);
    stagetimer_finish(request, STAGETIMER_SUCCEEDED);
    stagetimer_destroy(request);
}

static void *flood(void *timer) {
    STAGETIMER_FORWARD(timer);
    for (int i = 0; i < 2000; i++) {
        STAGETIMER_STEP(i);
        for (int op = 0; op < 10; op++) {
            STAGETIMER_OP("tiny");
        }
    }
    return NULL;
}

/* On the real clock, with three threads and too little room. */
static void capped(stagetimer *timer) {
    pthread_t threads[3];
    stagetimer_configure(timer, NULL);
    stagetimer_profile_start(
        timer, &(stagetimer_profile_desc){.dir = ".", .outputs = ALL_FILES, .max_bytes = 1 << 19});
    for (int i = 0; i < 3; i++) {
        pthread_create(&threads[i], NULL, flood, timer);
    }
    for (int i = 0; i < 3; i++) {
        pthread_join(threads[i], NULL);
    }
}

int main(int argc, char **argv) {
    stagetimer *timer = stagetimer_default();
    if (argc < 2 || !setlocale(LC_ALL, "")) {
        return 2;
    }
    stagetimer_configure(timer, &(stagetimer_desc){.name = "P", .now_ns = fake_now});
    if (!strcmp(argv[1], "names")) {
        names(timer, argv + 2);
    } else if (!strcmp(argv[1], "spans")) {
        spans(timer);
    } else if (!strcmp(argv[1], "capped")) {
        capped(timer);
    } else {
        flood(timer); /* for variables to profile */
    }
    return (int)stagetimer_profile_stop(timer);
}
