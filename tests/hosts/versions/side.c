#include "side.h"

#ifndef SIDE
#define SIDE new_side
#endif

static stagetimer *create(uint64_t (*now_ns)(void *user)) {
    const stagetimer_desc desc = {.now_ns = now_ns};
    return stagetimer_create(&desc);
}

static void serve(stagetimer *timer, const char *name, void (*inside)(void *), void *argument) {
    STAGETIMER_FORWARD(timer);
    STAGETIMER_SCOPEF("%s", name);
    inside(argument);
}

static void try_to_change(stagetimer *handle) {
    stagetimer_configure(handle, NULL);
    stagetimer_set_device(handle, (stagetimer_device){0});
    stagetimer_set_timing(handle, STAGETIMER_HOST);
    stagetimer_set_enabled(handle, false);
    stagetimer_set_id(handle, "foreign");
    stagetimer_set_outcome(handle, STAGETIMER_FAILED);
    stagetimer_add(handle, "foreign", 1000);
    stagetimer_finish(handle, STAGETIMER_FAILED);
    stagetimer_reset(handle);
    stagetimer_profile_start(handle, NULL);
    stagetimer_profile_stop(handle);
    stagetimer_profile_save(handle, ".");
    stagetimer_profile_discard(handle);
    stagetimer_retain(handle);
    stagetimer_destroy(handle);
    stagetimer_destroy(handle);
#ifdef STAGETIMER_GATE_ /* it is today's header */
    stagetimer_set_label(handle, "foreign", "yes");
    stagetimer_set_log(handle, NULL, NULL);
    stagetimer_set_measures(handle, STAGETIMER_MEASURE_CPU);
    stagetimer_pop(stagetimer_push_forward(handle));
    stagetimer_pop(stagetimer_push_use(&handle, 1));
#endif
    STAGETIMER_FORWARD(handle);
    STAGETIMER_USE_BATCH(&handle, 1);
    STAGETIMER_USE(handle);
    STAGETIMER_SCOPE("foreign");
}

static bool reads_as_null(size_t (*format)(stagetimer *, char *, size_t), stagetimer *handle) {
    return format(handle, NULL, 0) == format(NULL, NULL, 0);
}

static bool finds_off(stagetimer *handle) {
    try_to_change(handle);
#ifdef STAGETIMER_GATE_
    if (!reads_as_null(stagetimer_format_table, handle) || !reads_as_null(stagetimer_format_open, handle) ||
        stagetimer_tree(handle, NULL, 0) || stagetimer_value(handle, "forward", "tokens") > 0) {
        return false;
    }
#endif
    return reads_as_null(stagetimer_format_json, handle) &&
           reads_as_null(stagetimer_format_summary, handle) &&
           reads_as_null(stagetimer_format_perf_dump, handle) &&
           reads_as_null(stagetimer_format_prometheus, handle) && !stagetimer_stages(handle, NULL, 0) &&
           !stagetimer_steps(handle, NULL, 0) && !stagetimer_summary(handle, NULL, 0) &&
           !stagetimer_requests(handle, STAGETIMER_SUCCEEDED) && !stagetimer_profile_running(handle) &&
           !stagetimer_latest(handle) && !stagetimer_request(handle, NULL) &&
           !stagetimer_begin(handle, "foreign").open_;
}

const side SIDE = {create,
                   stagetimer_request,
                   stagetimer_begin,
                   stagetimer_end,
                   stagetimer_seconds,
                   stagetimer_requests,
                   stagetimer_destroy,
                   serve,
                   finds_off};
