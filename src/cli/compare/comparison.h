/* Two sides' runs, compared row by row. compare.c prints the result, and page_comparison.c draws it. */
#pragma once
#include "src/cli/log/groups.h"
#include "verdict.h"

typedef LIST(run_log *) run_logs;

typedef struct {
    const char *metric;
    const char *labels; /* to compare each kind of request apart, or NULL */
    double percent;     /* negative for the median, with the tails checked too */
    double tolerance;   /* as a fraction */
    double min_delta_ns;
} comparison_rule;

typedef enum { ROW_STAGE, ROW_TAIL, ROW_FAILED, ROW_CANCELLED } row_kind;

typedef struct {
    const char *name; /* "decode", "decode (p90) [resolution=1024]" or "(failed)" */
    row_kind kind;
    finding found;           /* for failed and cancelled requests, their numbers */
    run_samples runs[SIDES]; /* for the other kinds */
    uint32_t requests[SIDES];
    double calls[SIDES]; /* in traces, and in logs whose lines are calls; otherwise 0 */
} compared_row;

typedef struct {
    comparison_rule rule;
    run_logs sides[SIDES];
    unit unit;
    LIST(compared_row) rows; /* the whole request, the base's stages in their order, then the new ones */
    uint32_t regressions;
    uint32_t succeeded[SIDES], warm_ups[SIDES];
    LIST(const char *) vanished; /* the rows that the new side runs seldom or never */
} comparison;

/* Fails if the sides have nothing to compare. */
comparison compare_runs(const run_logs sides[SIDES], const comparison_rule *rule);

static inline bool counts_requests(const compared_row *row) {
    return row->kind == ROW_FAILED || row->kind == ROW_CANCELLED;
}

static inline bool calls_differ(const compared_row *row) {
    return row->calls[BASE] > 0 && row->calls[NEW] > 0 && row->calls[BASE] != row->calls[NEW];
}

/* Half as many or fewer, and not just one fewer. */
static inline bool is_far_fewer(uint32_t count, uint32_t other) {
    return count <= other / 2 && count + 1 < other;
}

static inline bool compares_traces(const comparison *made) {
    return made->sides[BASE].at[0]->form == FORM_TRACE;
}

/* The words for a comparison, which the table, the Markdown and the page share. From comparison_text.c. */
enum { CELL_NAME, CELL_BASE, CELL_NEW, CELL_CHANGE, CELL_PERCENT, CELL_CALLS, CELL_VERDICT, CELLS };

typedef struct {
    const char *at[CELLS];
} row_cells;

row_cells cells_of(const comparison *made, const compared_row *row);
/* How many regressions there are, by which rule, and why, in one line or more. The last line also says what
 * could not be judged, and `put_name` writes the stages' names in it. */
typedef void name_writer(sink *out, const char *name);
void put_conclusion(sink *out, const comparison *made, name_writer *put_name);
/* A name_writer for plain text. */
void put_quoted_name(sink *out, const char *name);
/* Says in warnings too what could not be judged. */
void warn_of_blind_spots(const comparison *made);
