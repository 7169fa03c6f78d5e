/* A profile's tables, for a terminal, for JSON and for the page. */
#pragma once
#include "profile.h"

typedef struct {
    stagetimer_grouping by;
    stagetimer_sort order;
    const stagetimer_op_rows_ *rows;
    size_t limit;
} op_view;

/* What a trace has beside its ops. */
typedef enum { SPANS_TABLE, COUNTS_TABLE, GAUGES_TABLE, MARKS_TABLE, SIDE_TABLES } side_table;

size_t side_table_rows(const profile *made, side_table which);
/* With its first `limit` rows. */
stagetimer_table_ make_side_table(const profile *made, side_table which, size_t limit);
void put_trace_text(sink *out, const profile *made, const op_view *view, FILE *stream);
void put_ops_json(sink *out, const stagetimer_ops_ *ops, const op_view *view);

static inline uint64_t length_of(const profile *made) {
    return (uint64_t)(made->end_ns - made->start_ns);
}
