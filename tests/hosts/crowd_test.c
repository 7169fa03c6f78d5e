/* Far more threads than cores. Nobody stops until everybody has had their turns, so a thread that is starved
 * hangs the test. */
#include "host.h"

enum { RECORDERS = 64, TURNS = 2000, READS = 20 };

typedef struct {
    stagetimer *request;
    int served, stop;
    int calls;
} crowd;

static void *record(void *argument) {
    crowd *all = argument;
    int calls = 0;
    STAGETIMER_USE(all->request);
    while (!__atomic_load_n(&all->stop, __ATOMIC_ACQUIRE)) {
        STAGETIMER_SCOPE("turn");
        if (++calls == TURNS) {
            count_up(&all->served);
        }
    }
    __atomic_add_fetch(&all->calls, calls, __ATOMIC_RELAXED);
    return NULL;
}

TEST(sixty_four_recording_threads_and_a_reader_all_make_progress_on_one_core) {
    pthread_t threads[RECORDERS];
    stagetimer *timer = new_timer(NULL);
    crowd all = {.request = stagetimer_request(timer, NULL)};
    confine_to_one_core();
    for (int i = 0; i < RECORDERS; i++) {
        EXPECT_EQ(pthread_create(&threads[i], NULL, record, &all), 0);
    }
    await_count(&all.served, RECORDERS);
    uint64_t seen = (uint64_t)RECORDERS * (TURNS - 1);
    for (int i = 0; i < READS; i++) {
        const uint64_t calls = stage_of(all.request, "turn").calls;
        EXPECT(calls >= seen);
        seen = calls;
    }
    count_up(&all.stop);
    for (int i = 0; i < RECORDERS; i++) {
        pthread_join(threads[i], NULL);
    }
    EXPECT_EQ(stage_of(all.request, "turn").calls, all.calls);
    stagetimer_destroy(all.request);
    stagetimer_destroy(timer);
}
