/* Stages of one name that nest for different payers, when something goes wrong around them. The ordinary
 * cases are in tests/model/namesakes.c. */
#include "listings.h"
#ifndef _WIN32
#include <sys/wait.h>
#endif

TEST(a_namesake_inside_a_call_that_is_given_up_takes_no_seconds_from_the_calls_before_and_after) {
    stagetimer *timer = fake_clock_timer();
    STAGETIMER_USE(stagetimer_totals(timer));
    stage("decode", MS(1000));
    stagetimer_scope lost = stagetimer_push("decode");
    stage_for(labelled(timer, "a"), "decode", MS(2000));
    on_thread(pop_scope, &lost);
    stage("decode", MS(4000));
    EXPECT_DOUBLE(seconds_in(timer, "decode,model=a"), 2);
    EXPECT_DOUBLE(seconds_in(timer, "decode"), 7);
}

TEST(seconds_count_once_if_the_call_between_two_namesakes_is_given_up) {
    stagetimer *timer = fake_clock_timer();
    {
        STAGETIMER_USE(stagetimer_totals(timer));
        STAGETIMER_SCOPE("decode");
        STAGETIMER_USE(labelled(timer, "a"));
        stagetimer_scope lost = stagetimer_push("decode");
        stage_for(labelled(timer, "b"), "decode", MS(2000));
        on_thread(pop_scope, &lost);
    }
    EXPECT_DOUBLE(seconds_in(timer, "decode,model=b"), 2);
    EXPECT_DOUBLE(seconds_in(timer, "decode"), 2);
}

TEST(a_members_finish_adds_no_seconds_to_another_requests_call_that_the_device_has_not_been_asked_about) {
    stagetimer *timer = device_timer(STAGETIMER_EVENTS);
    stagetimer *members[] = {labelled(timer, "a"), labelled(timer, "b")};
    {
        STAGETIMER_USE(labelled(timer, "slow"));
        launch("copy", MS(60000));
    }
    queue.idle_at = fake_now(NULL); /* so the markers from here on are another stream's */
    STAGETIMER_USE_BATCH(members, 2);
    STAGETIMER_SCOPE("decode");
    STAGETIMER_USE(labelled(timer, "c"));
    launch("encode", MS(2000));
    advance(MS(1000));
    EXPECT_DOUBLE(seconds_in(timer, "encode"), 1);
    advance(MS(9000));
    stagetimer_finish(members[0], STAGETIMER_CANCELLED);
    EXPECT_DOUBLE(seconds_in(timer, "encode"), 2);
}

TEST(the_totals_say_that_batches_vary_whichever_labels_a_stage_had_first) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *members[] = {labelled(timer, "a"), labelled(timer, "b")};
    {
        STAGETIMER_USE(stagetimer_totals(timer));
        STAGETIMER_SCOPE("decode");
        STAGETIMER_SCOPE("sample");
        stage_for(members[1], "decode", MS(1));
    }
    {
        STAGETIMER_USE_BATCH(members, 2);
        stage("decode", MS(1));
    }
    EXPECT_HAS(printed(stagetimer_print, stagetimer_totals(timer)), "batch of up to 2\n");
}

#ifndef _WIN32
TEST(a_child_counts_namesakes_once_in_a_task_that_was_suspended_at_the_fork) {
    stagetimer *timer = fake_clock_timer();
    stagetimer *payers[] = {stagetimer_totals(timer), labelled(timer, "a")};
    stagetimer_task *task = stagetimer_task_create();
    stagetimer_scope scopes[4];
    int status = 0;
    stagetimer_task_switch(task);
    for (size_t i = 0; i < 2; i++) {
        scopes[2 * i] = stagetimer_push_use(&payers[i], 1);
        scopes[2 * i + 1] = stagetimer_push("decode");
    }
    stagetimer_task_switch(NULL);
    fflush(NULL);
    if (!fork()) {
        advance(MS(2000));
        EXPECT_DOUBLE(seconds_in(timer, "decode"), 0);
        stagetimer_task_switch(task);
        for (size_t i = 4; i--;) {
            stagetimer_pop(scopes[i]);
        }
        stage_for(labelled(timer, "b"), "decode", MS(1000));
        EXPECT_DOUBLE(seconds_in(timer, "decode,model=b"), 1);
        EXPECT_DOUBLE(seconds_in(timer, "decode"), 3);
        _exit(0);
    }
    EXPECT(wait(&status) > 0 && status == 0);
}
#endif
