/* A request's tree by name rather than by path: a row for each stage or op, and the values of each. */
#pragma once
#include "../device/measure_kinds.h"
#include "call_tree.h"

/* One value of one stage. */
typedef struct {
    double amount; /* with the scopes inside the stage */
    double own;    /* of what belongs to the stage itself; see stagetimer_home_of_ */
    bool has_amount, has_own;
} stagetimer_row_value_;

typedef struct {
    stagetimer_tree_ times;  /* of stagetimer_totals_: each name, under the root */
    stagetimer_tree_ values; /* of stagetimer_row_value_: each name that has values, and under it those */
} stagetimer_rows_;

static inline stagetimer_rows_ stagetimer_new_rows_(void) {
    const stagetimer_rows_ rows = {stagetimer_new_totals_tree_(),
                                   stagetimer_new_tree_(sizeof(stagetimer_row_value_))};
    return rows;
}

static inline void stagetimer_free_rows_(stagetimer_rows_ *rows) {
    stagetimer_free_tree_(&rows->times);
    stagetimer_free_tree_(&rows->values);
}

static inline stagetimer_row_value_ *stagetimer_row_value_at_(const stagetimer_rows_ *rows, uint32_t at) {
    return (stagetimer_row_value_ *)rows->values.items + at;
}

/* A value's home is the stage that it belongs to: the innermost around it. A count skips steps too, so that
 * its rate is over the whole loop. In forward > decode > step > matmul, a count's home is decode. */
STAGETIMER_COLD_ uint32_t stagetimer_home_of_(const stagetimer_tree_ *tree, uint32_t at,
                                              const stagetimer_own_names_ *own) {
    const bool is_count = tree->nodes[at].name->kind == STAGETIMER_COUNT_VALUE_;
    uint32_t home = tree->nodes[at].parent;
    while (home > STAGETIMER_FORWARD_NODE_ &&
           (tree->nodes[home].name->kind != STAGETIMER_STAGE_ || home == STAGETIMER_BESIDE_NODE_ ||
            (is_count && tree->nodes[home].name == own->step))) {
        home = tree->nodes[home].parent;
    }
    return STAGETIMER_MAX_(home, (uint32_t)STAGETIMER_FORWARD_NODE_);
}

static inline void stagetimer_combine_into_(double *sum, bool *has_sum, stagetimer_kind_ kind,
                                            double amount) {
    *sum = *has_sum ? stagetimer_combine_(kind, *sum, amount) : amount;
    *has_sum = true;
}

/* Which scopes count: any, those with live time or a call, or only those with a call. */
typedef enum {
    STAGETIMER_ANY_SCOPE_,
    STAGETIMER_LIVE_SCOPE_,
    STAGETIMER_ENDED_SCOPE_
} stagetimer_which_scopes_;

/* Whether the node is inside a scope of the same name. */
STAGETIMER_COLD_ bool stagetimer_has_namesake_above_(const stagetimer_tree_ *tree, uint32_t at,
                                                     stagetimer_which_scopes_ which) {
    for (uint32_t up = tree->nodes[at].parent; up != STAGETIMER_ROOT_; up = tree->nodes[up].parent) {
        const stagetimer_totals_ *totals = stagetimer_totals_at_(tree, up);
        if (tree->nodes[up].name == tree->nodes[at].name &&
            (which == STAGETIMER_ANY_SCOPE_ || totals->calls ||
             (which == STAGETIMER_LIVE_SCOPE_ && totals->live_ns))) {
            return true;
        }
    }
    return false;
}

/* Adds a value to each scope around it, though only once to a name that recurses. Returns false without
 * memory.
 *
 * A scope's own measure includes those inside it already, so a measure stops below the first scope that has
 * one. Nor does it go from another thread to the request's. */
static inline bool stagetimer_spread_value_(stagetimer_rows_ *rows, const stagetimer_tree_ *tree, uint32_t at,
                                            const stagetimer_own_names_ *own) {
    const stagetimer_name_ *name = tree->nodes[at].name;
    const double amount = stagetimer_totals_at_(tree, at)->amount;
    const bool is_measure = name->kind == STAGETIMER_MEASURE_VALUE_;
    const uint32_t home = stagetimer_home_of_(tree, at, own);
    for (uint32_t up = STAGETIMER_MAX_(tree->nodes[at].parent, home); up != STAGETIMER_ROOT_;
         up = tree->nodes[up].parent) {
        const uint32_t taken = is_measure && up != home ? stagetimer_find_(tree, up, name) : 0;
        if (stagetimer_totals_at_(tree, taken)->calls || (is_measure && up == STAGETIMER_BESIDE_NODE_)) {
            break;
        }
        const uint32_t row = stagetimer_child_(
            &rows->values, stagetimer_child_(&rows->values, STAGETIMER_ROOT_, tree->nodes[up].name), name);
        const bool is_outermost = !stagetimer_has_namesake_above_(tree, up, STAGETIMER_ANY_SCOPE_);
        if (!row) {
            return false;
        }
        stagetimer_row_value_ *value = stagetimer_row_value_at_(rows, row);
        if (is_outermost) {
            stagetimer_combine_into_(&value->amount, &value->has_amount, name->kind, amount);
        }
        if (up == home && (is_outermost || !is_measure)) {
            stagetimer_combine_into_(&value->own, &value->has_own, name->kind, amount);
        }
    }
    return true;
}

/* The stage of a node of `values`, or NULL if that node is a stage itself. */
static inline const stagetimer_name_ *stagetimer_stage_of_value_(const stagetimer_rows_ *rows, uint32_t at) {
    return rows->values.nodes[rows->values.nodes[at].parent].name;
}

/* The totals of a value's stage, which are all zeros if no call of that stage has ended. */
static inline stagetimer_totals_ stagetimer_totals_of_value_(const stagetimer_rows_ *rows, uint32_t at) {
    const uint32_t stage =
        stagetimer_look_up_(&rows->times, STAGETIMER_ROOT_, stagetimer_stage_of_value_(rows, at));
    return stage ? *stagetimer_totals_at_(&rows->times, stage) : stagetimer_covering_(0);
}

/* Empties each sum of measures that lacks some call. `any_flags` are those of all stages, and count where a
 * measure is only the sum of inner stages' measures. */
static inline void stagetimer_drop_partial_measures_(const stagetimer_rows_ *rows, unsigned any_flags) {
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < rows->values.count; at++) {
        stagetimer_row_value_ *value = stagetimer_row_value_at_(rows, at);
        const stagetimer_name_ *name = rows->values.nodes[at].name;
        const unsigned flags = value->has_own ? stagetimer_totals_of_value_(rows, at).flags : any_flags;
        const unsigned left_out_by = stagetimer_measure_of_(name) < STAGETIMER_PEAK_BYTES_
                                         ? (unsigned)STAGETIMER_CPU_LEFT_OUT_
                                         : (unsigned)STAGETIMER_GROWTH_LEFT_OUT_;
        if (name->kind == STAGETIMER_MEASURE_VALUE_ && flags & left_out_by) {
            memset(value, 0, sizeof *value);
        }
    }
}

/* A path has live time before it has a call. So each row's live time is added up apart, from all its paths.
 * The time of a FORWARD that joined a request is part of that request's own. */
static inline void stagetimer_add_live_times_(const stagetimer_rows_ *rows, const stagetimer_tree_ *tree) {
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < rows->times.count; at++) {
        stagetimer_totals_at_(&rows->times, at)->live_ns = 0;
    }
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < tree->count; at++) {
        const stagetimer_totals_ *totals = stagetimer_totals_at_(tree, at);
        const uint32_t row = stagetimer_look_up_(&rows->times, STAGETIMER_ROOT_, tree->nodes[at].name);
        if (row && totals->live_ns && !(totals->flags & STAGETIMER_HAS_JOINED_ && !totals->calls) &&
            !stagetimer_has_namesake_above_(tree, at, STAGETIMER_LIVE_SCOPE_)) {
            stagetimer_totals_at_(&rows->times, row)->live_ns += totals->live_ns;
        }
    }
}

/* Fills empty rows. Returns false without memory. */
STAGETIMER_COLD_ bool stagetimer_fill_rows_(stagetimer_rows_ *rows, const stagetimer_tree_ *tree,
                                            const stagetimer_own_names_ *own) {
    bool filled = true;
    unsigned any_flags = 0;
    for (uint32_t at = STAGETIMER_FIRST_NODE_; filled && at < tree->count; at++) {
        const stagetimer_totals_ *totals = stagetimer_totals_at_(tree, at);
        any_flags |= totals->flags;
        if (totals->calls && stagetimer_is_value_(tree->nodes[at].name)) {
            filled = stagetimer_spread_value_(rows, tree, at, own);
        } else if (totals->calls) {
            const uint32_t row = stagetimer_child_(&rows->times, STAGETIMER_ROOT_, tree->nodes[at].name);
            filled = row != 0;
            if (row) {
                stagetimer_add_times_(stagetimer_totals_at_(&rows->times, row), totals,
                                      stagetimer_has_namesake_above_(tree, at, STAGETIMER_ENDED_SCOPE_));
            }
        }
    }
    stagetimer_add_live_times_(rows, tree);
    if (any_flags & (STAGETIMER_CPU_LEFT_OUT_ | STAGETIMER_GROWTH_LEFT_OUT_)) {
        stagetimer_drop_partial_measures_(rows, any_flags);
    }
    return filled;
}

/* A count's amount a second. Returns false if it has no rate in this stage. */
STAGETIMER_COLD_ bool stagetimer_rate_of_(const stagetimer_rows_ *rows, uint32_t at, double *rate) {
    const stagetimer_row_value_ *value = stagetimer_row_value_at_(rows, at);
    const stagetimer_totals_ stage = stagetimer_totals_of_value_(rows, at);
    /* A FORWARD that joined an explicit request overlaps the request's time, so the sum is too long. */
    const uint64_t ns = stage.flags & STAGETIMER_HAS_JOINED_ ? 0 : stage.live_ns;
    *rate = ns ? value->own * 1e9 / (double)ns : 0;
    return ns && value->has_own && rows->values.nodes[at].name->kind == STAGETIMER_COUNT_VALUE_;
}
