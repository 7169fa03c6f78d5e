/* The one list of a profile's outputs. A new one is a file with its writer, and a row here. */
#pragma once
#include "ops_table.h"
#include "stacks.h"
#include "trace.h"
#include "workbook.h"

typedef struct {
    const char *name;   /* in STAGETIMER_PROFILE_OUTPUTS */
    unsigned bit;       /* in a description's `outputs`; several files may share one */
    const char *suffix; /* NULL if rank 0 logs it instead. A * is the device's name, and without a device
                           there is no file */
    bool compresses;    /* where there is zlib */
    void (*write)(stagetimer_text_ *out, const stagetimer_result_ *result);
} stagetimer_output_;

static inline void stagetimer_write_table_(stagetimer_text_ *out, const stagetimer_result_ *result) {
    const stagetimer_ops_desc desc = {STAGETIMER_BY_NAME, STAGETIMER_SORT_DEFAULT, 0};
    stagetimer_put_ops_table_(out, result->ops, &desc, false);
}

static inline void stagetimer_write_host_stacks_(stagetimer_text_ *out, const stagetimer_result_ *result) {
    stagetimer_put_stacks_(out, result->ops, false);
}

static inline void stagetimer_write_device_stacks_(stagetimer_text_ *out, const stagetimer_result_ *result) {
    stagetimer_put_stacks_(out, result->ops, true);
}

static inline void stagetimer_write_workbook_(stagetimer_text_ *out, const stagetimer_result_ *result) {
    stagetimer_put_workbook_(out, result->ops, !result->omit_shapes, !result->omit_stacks);
}

enum { STAGETIMER_MAX_OUTPUTS_ = 16 };

/* It ends with a row of zeros. */
static inline const stagetimer_output_ *stagetimer_outputs_(void) {
    static const stagetimer_output_ outputs[] = {
        {"trace", STAGETIMER_TRACE, ".trace.json", true, stagetimer_put_trace_},
        {"stacks", STAGETIMER_STACKS, ".stacks_cpu.txt", false, stagetimer_write_host_stacks_},
        {"stacks", STAGETIMER_STACKS, ".stacks_*.txt", false, stagetimer_write_device_stacks_},
        {"workbook", STAGETIMER_WORKBOOK, ".ops.xlsx", false, stagetimer_write_workbook_},
        {"table", STAGETIMER_TABLE, NULL, false, stagetimer_write_table_},
        {NULL, 0, NULL, false, NULL}};
    /* NOLINTNEXTLINE(bugprone-sizeof-expression) */
    STAGETIMER_CHECK_(STAGETIMER_COUNT_(outputs) <= STAGETIMER_MAX_OUTPUTS_);
    return outputs;
}

static inline unsigned stagetimer_all_outputs_(void) {
    unsigned bits = 0;
    for (const stagetimer_output_ *output = stagetimer_outputs_(); output->name; output++) {
        bits |= output->bit;
    }
    return bits;
}
