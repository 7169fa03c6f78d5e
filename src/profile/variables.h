/* Profiles and the performance log, with no code. A pipeline reads their variables at its first request. */
#pragma once
#include "../report/perf_log.h"
#include "start.h"

typedef struct stagetimer_variables_ {
    /* Constant: */
    bool profiles;
    stagetimer_profile_desc desc;
    char ranks[256], requests[256];
    /* Atomic: */
    bool flight_was_tried, has_skipped;
    stagetimer_perf_log_ perf_log; /* has its own rules */
} stagetimer_variables_;

/* "slow:250ms", "stall:100ms", or both with a comma between. Returns false for a bad value. */
static inline bool stagetimer_read_thresholds_(stagetimer_profile_desc *desc, const char *list) {
    for (stagetimer_word_ item; (item = stagetimer_next_item_(&list)).length;) {
        const size_t head = strcspn(item.at, ":,");
        const int kind =
            head < item.length ? stagetimer_choice_(stagetimer_trim_(item.at, head), "slow,stall") : -1;
        uint64_t *threshold_ns = kind ? &desc->stall_ns : &desc->slower_than_ns;
        if (kind < 0 || !stagetimer_parse_duration_(
                            stagetimer_trim_(item.at + head + 1, item.length - head - 1), threshold_ns)) {
            return false;
        }
        *threshold_ns = STAGETIMER_MAX_(*threshold_ns, 1U);
    }
    return true;
}

/* Returns false for a bad value. */
static inline bool stagetimer_read_mode_(stagetimer_variables_ *variables, stagetimer_word_ mode) {
    const int named = stagetimer_choice_(mode, "stages,steps,-1,0,off,false,no");
    stagetimer_profile_desc *desc = &variables->desc;
    uint64_t steps = 0;
    if (named >= 0 || !mode.length) {
        variables->profiles = named >= 0 && named <= 2;
        desc->steps = named > 0 ? -1 : 0;
        return true;
    }
    if (strchr(mode.at, ':')) {
        variables->profiles = stagetimer_read_thresholds_(desc, mode.at);
    } else if (stagetimer_parse_count_(mode, &steps) && steps <= INT32_MAX) {
        variables->profiles = true;
        desc->steps = (int)steps;
    }
    return variables->profiles;
}

static inline bool stagetimer_read_outputs_(unsigned *bits, const char *list) {
    bool good = true;
    for (stagetimer_word_ item; (item = stagetimer_next_item_(&list)).length;) {
        const stagetimer_output_ *output = stagetimer_outputs_();
        while (output->name && stagetimer_choice_(item, output->name) < 0) {
            output++;
        }
        *bits |= output->bit;
        good = good && output->name;
    }
    return good;
}

/* "any of trace,table", in the order of their bits. */
static inline void stagetimer_name_outputs_(char *names, size_t size) {
    stagetimer_text_ text = stagetimer_buffer_text_(names, size);
    for (unsigned bit = 1; bit; bit <<= 1) {
        const stagetimer_output_ *output = stagetimer_outputs_();
        while (output->name && output->bit != bit) {
            output++;
        }
        if (output->name) {
            stagetimer_putf_(&text, "%s%s", text.length ? "," : "any of ", output->name);
        }
    }
    stagetimer_terminate_(&text);
}

STAGETIMER_COLD_ bool stagetimer_read_list_(char list[256], const char *variable, const char *otherwise) {
    const stagetimer_word_ given = stagetimer_env_(variable);
    const bool good = given.length && strlen(given.at) < 256 && stagetimer_listed_(given.at, 0) >= 0;
    stagetimer_copy_text_(list, 256, good ? given.at : otherwise);
    return good || !given.length;
}

STAGETIMER_COLD_ stagetimer_variables_ *stagetimer_read_variables_(stagetimer_pipeline_ *pipeline) {
    char outputs[128];
    const char *const names[][2] = {
        {"STAGETIMER_PROFILE", "stages, steps, a number of steps, slow:250ms or stall:100ms"},
        {"STAGETIMER_PROFILE_OUTPUTS", outputs},
        {"STAGETIMER_PROFILE_RANKS", "a list like 0,2-3, or all"},
        {"STAGETIMER_PROFILE_REQUESTS", "a list like 2,5-7, or all"},
        {"STAGETIMER_PERF_LOG", "a shorter path"}};
    stagetimer_variables_ *variables = (stagetimer_variables_ *)calloc(1, sizeof *variables);
    stagetimer_variables_ *earlier = NULL;
    if (!variables) {
        stagetimer_raise_(pipeline, STAGETIMER_NO_MEMORY_);
        return NULL;
    }
    const bool good[] = {stagetimer_read_mode_(variables, stagetimer_env_(names[0][0])),
                         stagetimer_read_outputs_(&variables->desc.outputs, stagetimer_env_(names[1][0]).at),
                         stagetimer_read_list_(variables->ranks, names[2][0], "all"),
                         stagetimer_read_list_(variables->requests, names[3][0], "1"),
                         stagetimer_place_perf_log_(&variables->perf_log, stagetimer_env_(names[4][0]))};
    variables->desc.ranks = variables->ranks;
    if (!STAGETIMER_REPLACE_(pipeline->variables, &earlier, variables)) {
        free(variables);
        return earlier;
    }
    stagetimer_name_outputs_(outputs, sizeof outputs);
    for (size_t i = 0; i < STAGETIMER_COUNT_(good); i++) {
        if (!good[i]) {
            stagetimer_reject_variable_(pipeline, names[i][0], names[i][1]);
        }
    }
    return variables;
}

/* Until the flight recorder is known to run, each new request tries to start it, so none is missed. */
STAGETIMER_COLD_ void stagetimer_start_from_variables_(stagetimer_variables_ *variables,
                                                       stagetimer_request_ *request) {
    stagetimer *timer = &request->accumulator.handle;
    const stagetimer_engine_ *engine = stagetimer_this_engine_();
    const bool is_flight = variables->desc.slower_than_ns || variables->desc.stall_ns;
    if (is_flight ? STAGETIMER_LOAD_(variables->flight_was_tried)
                  : stagetimer_listed_(variables->requests, request->number) <= 0) {
        return;
    }
    const stagetimer_status status =
        stagetimer_start_profile_(timer->pipeline, &variables->desc, engine, is_flight ? NULL : timer, true);
    STAGETIMER_STORE_(variables->flight_was_tried, true);
    if (status == STAGETIMER_BUSY && !STAGETIMER_EXCHANGE_(variables->has_skipped, true)) {
        stagetimer_log_(timer->pipeline, STAGETIMER_WARNING,
                        "STAGETIMER_PROFILE skips the requests that start while another profile is running");
    }
}

/* NULL if the request's pipeline reads no variables, and without memory. */
static inline stagetimer_variables_ *stagetimer_variables_for_(const stagetimer_request_ *request) {
    stagetimer_pipeline_ *pipeline = request->accumulator.handle.pipeline;
    stagetimer_variables_ *variables = STAGETIMER_LOAD_(pipeline->variables);
    return variables || !STAGETIMER_LOAD_(pipeline->troubles.reads_variables)
               ? variables
               : stagetimer_read_variables_(pipeline);
}

static inline void stagetimer_obey_variables_(stagetimer_request_ *request) {
    stagetimer_variables_ *variables = stagetimer_variables_for_(request);
    if (variables && variables->profiles) {
        stagetimer_start_from_variables_(variables, request);
    }
}

static inline void stagetimer_log_request_(stagetimer_request_ *request) {
    stagetimer_variables_ *variables = stagetimer_variables_for_(request);
    if (variables && variables->perf_log.path[0]) {
        stagetimer_log_dump_(request, &variables->perf_log);
    }
}
