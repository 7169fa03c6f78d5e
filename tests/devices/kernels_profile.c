/* Profiles two requests on the stand-ins for CUDA and CUPTI, with the real demangler, into the folder $OUT.
 */
#include "rig.h"

static void run_step(queue *stream, int index) {
    static const work branches[] = {{.name = "_Z4leftv", .ns = US(200)},
                                    {.name = "f", .ns = US(300), .overlaps = true}};
    STAGETIMER_STEP(index);
    advance(US(3));
    launch_graph(stream, branches, 2);
    STAGETIMER_OP("attention");
    advance(US(3));
    submit(stream, (work){.name = "_Z4gemmIfLi128EEvPT_", .ns = MS(2)});
    advance(US(3));
}

TEST(profile_is_written) {
    const stagetimer_profile_desc desc = {.dir = getenv("OUT"),
                                          .id = "p",
                                          .kernels = true,
                                          .outputs = STAGETIMER_TRACE | STAGETIMER_STACKS |
                                                     STAGETIMER_WORKBOOK | STAGETIMER_TABLE};
    queue *streams[] = {new_queue(0), new_queue(1)};
    stagetimer *timer = timer_on(stagetimer_cuda(), STAGETIMER_HOST);
    EXPECT(dlopen("libstdc++.so.6", RTLD_LAZY) != NULL);
    EXPECT_EQ(stagetimer_profile_start(timer, &desc), STAGETIMER_OK);
    submit(streams[0], (work){.kind = FILL, .ns = US(50), .bytes = 4096});
    for (int request = 0; request < 2; request++) {
        STAGETIMER_FORWARD(timer);
        STAGETIMER_SCOPE("diffuse");
        for (int index = 0; index < 3; index++) {
            run_step(streams[request], index);
        }
    }
    EXPECT_EQ(stop_profile(timer), STAGETIMER_OK);
    fputs(logged(), stdout);
    stagetimer_destroy(timer);
}
