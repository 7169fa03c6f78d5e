/* Resident memory: for each traced event, and as requests go by with the flight recorder on. Linux only. */
#include "stagetimer.h"
#include "measure.h"
#include <unistd.h>

enum { EVENTS = 8000000 };

static void quiet(void *user, stagetimer_level level, const char *line) {
    (void)user;
    if (level != STAGETIMER_INFO) {
        puts(line);
    }
}

static double resident_bytes(void) {
    char line[128] = "";
    FILE *file = fopen("/proc/self/statm", "r");
    if (!file || !fgets(line, sizeof line, file)) {
        exit(1);
    }
    fclose(file);
    return strtod(strchr(line, ' '), NULL) * (double)sysconf(_SC_PAGESIZE);
}

static void serve(stagetimer *timer, int requests) {
    for (int i = 0; i < requests; i++) {
        stagetimer *request = stagetimer_request(timer, "an id");
        stagetimer_span queue = stagetimer_begin(request, "queue");
        stagetimer_end(&queue);
        {
            STAGETIMER_USE_BATCH(&request, 1);
            STAGETIMER_SCOPE("diffuse");
            for (int step = 0; step < 3; step++) {
                STAGETIMER_STEP(step);
            }
        }
        stagetimer_finish(request, STAGETIMER_SUCCEEDED);
        stagetimer_destroy(request);
    }
}

static void scopes(int count) {
    for (int i = 0; i < count; i++) {
        STAGETIMER_OP("matmul");
    }
}

int main(void) {
    stagetimer *timer = stagetimer_create(&(stagetimer_desc){.log = quiet});
    stagetimer_profile_start(timer, &(stagetimer_profile_desc){.dir = ".", .slower_than_ns = UINT64_MAX});
    serve(timer, 100000);
    const double early = resident_bytes() / (1 << 20);
    serve(timer, 900000);
    const double late = resident_bytes() / (1 << 20);
    printf("\nMemory after 100,000 requests: %.2f MiB; after 1,000,000: %.2f MiB; target within 1 MiB  %s\n",
           early, late, verdict(late - early, 1));
    stagetimer_profile_discard(timer);

    stagetimer_profile_start(timer, &(stagetimer_profile_desc){.dir = "."});
    {
        STAGETIMER_FORWARD(timer);
        scopes(EVENTS / 8);
        const double before = resident_bytes();
        scopes(EVENTS);
        const double bytes = (resident_bytes() - before) / EVENTS;
        printf("Trace memory: %.1f bytes an event; target 16  %s\n", bytes, verdict(bytes, 16.05));
    }
    stagetimer_profile_discard(timer);
    stagetimer_destroy(timer);
    return 0;
}
