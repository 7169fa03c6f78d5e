/* Every scope macro in standard C++11, on a clock of its own. It prints what standard.txt holds. */
#include "stagetimer.h"

static uint64_t clock_ns = 1;
static unsigned syncs;

static uint64_t now_ns(void *) {
    return clock_ns;
}

static int count_sync(void *) {
    syncs++;
    return 0;
}

static int work(unsigned ms) {
    clock_ns += ms * UINT64_C(1000000);
    return 7;
}

static void serve(stagetimer *timer, bool throws) {
    STAGETIMER_FORWARD(timer);
    printf("value %d\n", STAGETIMER_CALL("encode", work(1)));
    for (int i = 0; i < 3; i++) {
        STAGETIMER_STEP(i);
        STAGETIMER_SCOPEF("block %d", 5);
        STAGETIMER_OP("copy");
        STAGETIMER_OPF("matmul", "[[%d, %d]]", i, 2);
        work(2);
    }
    STAGETIMER_SCOPE("decode");
    work(4);
    if (throws) {
        throw 1;
    }
}

static void print_tree(stagetimer *timer) {
    stagetimer_stage rows[16];
    const size_t count = stagetimer_tree(timer, rows, 16);
    for (size_t i = 0; i < count; i++) {
        printf("%u %s: %d calls, %d ms\n", rows[i].depth, rows[i].name, static_cast<int>(rows[i].calls),
               static_cast<int>(rows[i].total_ns / 1000000));
    }
}

static void serve_a_batch(stagetimer *timer) {
    stagetimer *requests[] = {stagetimer_request(timer, "a"), stagetimer_request(timer, "b")};
    {
        STAGETIMER_USE(requests[0]);
        STAGETIMER_SUSPEND_DEVICE();
        syncs = 0;
        STAGETIMER_CALL("prefill", work(8));
        printf("syncs while suspended %u\n", syncs);
    }
    {
        STAGETIMER_USE_BATCH(requests, 2);
        STAGETIMER_CALL("sample", work(16));
        printf("syncs afterwards %u\n", syncs);
    }
    for (stagetimer *request : requests) {
        printf("prefill %.3f, sample %.3f\n", stagetimer_seconds(request, "prefill"),
               stagetimer_seconds(request, "sample"));
        stagetimer_destroy(request);
    }
}

int main() { // NOLINT(bugprone-exception-escape): only the second call of serve throws
    stagetimer_desc desc = {};
    desc.now_ns = now_ns;
    desc.device.sync = count_sync;
    stagetimer *timer = stagetimer_create(&desc);
    serve(timer, false);
    work(100);
    print_tree(timer);
    try {
        serve(timer, true);
    } catch (int) {
        printf("failed %d\n", static_cast<int>(stagetimer_requests(timer, STAGETIMER_FAILED)));
    }
    serve_a_batch(timer);
    stagetimer_destroy(timer);
}
