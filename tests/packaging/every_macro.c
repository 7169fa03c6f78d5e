/* A user's file that has every macro and most functions in it. It is valid in every dialect of C and C++. */
#include "stagetimer.h"

#ifdef __cplusplus
extern "C" {
#endif
int scale(int value, int factor);
void touch(int *value);
int serve(int input);
#ifdef __cplusplus
}
#endif

STAGETIMER_WRAP("scale", int, scale, (int value, int factor), (value, factor))
STAGETIMER_WRAP_VOID("touch", touch, (int *value), (value))

static int forward(stagetimer *timer, int input) {
    STAGETIMER_FORWARD(timer);
    STAGETIMER_SCOPE("diffuse");
    for (size_t step = 0; step < 3; step++) {
        const int only_timed = 8;
        STAGETIMER_STEP(step);
        STAGETIMER_SCOPEF("blocks[%d]", input);
        STAGETIMER_OP("copy");
        STAGETIMER_OPF("matmul", "[[%d, %zu]]", only_timed, step);
        STAGETIMER_CALL("void", touch(&input));
        STAGETIMER_CALL("ignored", scale(input, 1));
    }
    return STAGETIMER_CALL("outer", scale(STAGETIMER_CALL("inner", input + 1), 2));
}

static void run_batch(stagetimer *timer) {
    stagetimer *requests[2] = {stagetimer_request(timer, "a"), stagetimer_request(timer, "b")};
    stagetimer_span span = stagetimer_begin(requests[0], "queued");
    stagetimer_end(&span);
    {
        STAGETIMER_USE_BATCH(requests, 2);
        STAGETIMER_USE(stagetimer_current());
        STAGETIMER_SUSPEND_DEVICE();
        stagetimer_add(timer, "remote", 1);
    }
    for (int i = 0; i < 2; i++) {
        stagetimer_finish(requests[i], STAGETIMER_SUCCEEDED);
        stagetimer_destroy(requests[i]);
    }
}

static void run_task(stagetimer *timer) {
    stagetimer_task *task = stagetimer_task_create();
    stagetimer_task *before = stagetimer_task_switch(task);
    stagetimer_add_stages(stagetimer_totals(timer), "worker", NULL, 0);
    stagetimer_task_switch(before);
    stagetimer_task_destroy(task);
}

static void report(stagetimer *timer) {
    char text[64];
    stagetimer_stage stage;
    stagetimer_step step;
    stagetimer_stage_summary summary;
    stagetimer_print(timer, stdout);
    stagetimer_print_summary(timer, stdout);
    stagetimer_print_ops(timer, stdout, NULL);
    stagetimer_format_json(timer, text, sizeof text);
    stagetimer_format_perf_dump(timer, text, sizeof text);
    stagetimer_format_summary(timer, text, sizeof text);
    stagetimer_format_prometheus(timer, text, sizeof text);
    stagetimer_stages(timer, &stage, 1);
    stagetimer_steps(timer, &step, 1);
    stagetimer_summary(timer, &summary, 1);
    stagetimer_seconds(timer, "diffuse");
}

int serve(int input) {
    stagetimer *timer = stagetimer_create(NULL);
    stagetimer_configure(stagetimer_default(), NULL);
    stagetimer_profile_start(timer, NULL);
    const int output = forward(timer, input);
    run_batch(timer);
    run_task(timer);
    stagetimer_profile_snapshot(timer);
    if (stagetimer_profile_stop(timer) != STAGETIMER_OK) {
        stagetimer_profile_save(timer, "elsewhere");
    }
    report(timer);
    stagetimer_destroy(timer);
    return output;
}
