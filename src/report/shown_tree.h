/* Which of a request's call paths its table shows, and in what order. tree_table.h draws them. */
#pragma once
#include "view.h"

enum { STAGETIMER_SHOWN_ROWS_ = 60, STAGETIMER_SHOWN_DEPTH_ = 12 };
enum { STAGETIMER_FOLDED_ = 1 << 19 }; /* among a row's flags: its calls lie inside one another */

typedef struct {
    uint64_t weight; /* 0 if there is nothing to show; never less than a child's */
    bool is_shown;
} stagetimer_choice_of_row_;

typedef struct {
    stagetimer_tree_ tree; /* the view's, with direct recursion folded, and each value under its home */
    stagetimer_choice_of_row_ *choices;     /* for each node */
    uint32_t nodes[STAGETIMER_SHOWN_ROWS_]; /* those that are shown, in the order that siblings come in */
    size_t count;
    uint64_t longest_ns;
} stagetimer_shown_tree_;

/* Copies the view's tree. A scope right inside one of the same name is added to that. Measures are left out,
 * since they have a table of their own. Returns false without memory. */
static inline bool stagetimer_fold_(stagetimer_tree_ *folded, const stagetimer_view_ *view) {
    const stagetimer_tree_ *tree = &view->tree;
    uint32_t *folded_at = (uint32_t *)calloc(tree->count, sizeof *folded_at);
    if (!folded_at) {
        return false;
    }
    folded_at[STAGETIMER_ROOT_] = STAGETIMER_ROOT_;
    uint32_t at = STAGETIMER_FIRST_NODE_;
    for (; at < tree->count; at++) {
        const stagetimer_name_ *name = tree->nodes[at].name;
        const stagetimer_totals_ *totals = stagetimer_totals_at_(tree, at);
        const bool is_value = stagetimer_is_value_(name);
        if (is_value && (!totals->calls || stagetimer_measure_of_(name) >= 0)) {
            continue;
        }
        const uint32_t parent =
            is_value ? stagetimer_home_of_(tree, at, &view->timer->process->own) : tree->nodes[at].parent;
        const bool repeats = name == tree->nodes[parent].name && (parent != STAGETIMER_FORWARD_NODE_ ||
                                                                  view->timer->role == STAGETIMER_A_REQUEST_);
        folded_at[at] = repeats ? folded_at[parent] : stagetimer_child_(folded, folded_at[parent], name);
        if (!folded_at[at]) {
            break;
        }
        stagetimer_totals_ *sum = stagetimer_totals_at_(folded, folded_at[at]);
        const bool joins_open_request = repeats && parent == STAGETIMER_FORWARD_NODE_ && !sum->calls;
        if (is_value) {
            stagetimer_add_value_(sum, totals, name->kind);
        } else if (!joins_open_request) {
            const uint64_t live_ns = repeats && sum->live_ns ? sum->live_ns : sum->live_ns + totals->live_ns;
            sum->flags |= repeats && sum->calls ? (unsigned)STAGETIMER_FOLDED_ : 0U;
            stagetimer_add_times_(sum, totals, repeats && sum->calls);
            sum->live_ns = live_ns; /* an outer call has live time before it has ended */
        }
    }
    free(folded_at);
    return at == tree->count;
}

/* A scope weighs its time, or its heaviest child's if that is more, so that a parent is chosen first. A value
 * has no row, but gives its stage one. */
static inline void stagetimer_weigh_rows_(stagetimer_shown_tree_ *shown) {
    const stagetimer_tree_ *tree = &shown->tree;
    for (uint32_t at = tree->count; at-- > STAGETIMER_FIRST_NODE_;) {
        const stagetimer_totals_ *totals = stagetimer_totals_at_(tree, at);
        const uint64_t weight =
            STAGETIMER_MAX_(shown->choices[at].weight, totals->calls ? totals->reported_ns + 1 : 0);
        stagetimer_choice_of_row_ *parent = &shown->choices[tree->nodes[at].parent];
        shown->choices[at].weight = stagetimer_is_value_(tree->nodes[at].name) ? 0 : weight;
        parent->weight = STAGETIMER_MAX_(parent->weight, weight);
        shown->longest_ns =
            STAGETIMER_MAX_(shown->longest_ns, STAGETIMER_MAX_(totals->total_ns, totals->device_ns));
    }
}

/* 0 if none is left. */
static inline uint32_t stagetimer_heaviest_hidden_row_(const stagetimer_shown_tree_ *shown) {
    uint32_t heaviest = 0;
    for (uint32_t at = STAGETIMER_FIRST_STAGE_NODE_; at < shown->tree.count; at++) {
        if (!shown->choices[at].is_shown && shown->tree.nodes[at].depth <= STAGETIMER_SHOWN_DEPTH_ &&
            shown->choices[at].weight > shown->choices[heaviest].weight) {
            heaviest = at;
        }
    }
    return heaviest;
}

/* Stages come as they first began. Ops follow, and stay as they were chosen, which is costliest first. */
static inline bool stagetimer_comes_after_(const stagetimer_tree_ *tree, uint32_t a, uint32_t b) {
    const bool is_op = tree->nodes[a].name->kind == STAGETIMER_OP_;
    if (tree->nodes[a].name->kind != tree->nodes[b].name->kind) {
        return is_op;
    }
    const int later = STAGETIMER_COMPARE_(stagetimer_totals_at_(tree, a)->first_ticks,
                                          stagetimer_totals_at_(tree, b)->first_ticks);
    return !is_op && (later ? later > 0 : a > b);
}

/* Chooses the costliest rows. Returns false without memory. Either way, the caller frees the result. */
static inline bool stagetimer_choose_rows_(stagetimer_shown_tree_ *shown, const stagetimer_view_ *view) {
    memset(shown, 0, sizeof *shown);
    shown->tree = stagetimer_new_totals_tree_();
    if (stagetimer_fold_(&shown->tree, view)) {
        shown->choices = (stagetimer_choice_of_row_ *)calloc(shown->tree.count + 1, sizeof *shown->choices);
    }
    if (!shown->choices) {
        return false;
    }
    stagetimer_weigh_rows_(shown);
    for (uint32_t at;
         shown->count < STAGETIMER_SHOWN_ROWS_ && (at = stagetimer_heaviest_hidden_row_(shown));) {
        size_t place = shown->count++;
        for (; place && stagetimer_comes_after_(&shown->tree, shown->nodes[place - 1], at); place--) {
            shown->nodes[place] = shown->nodes[place - 1];
        }
        shown->nodes[place] = at;
        shown->choices[at].is_shown = true;
    }
    return true;
}

static inline void stagetimer_free_shown_tree_(stagetimer_shown_tree_ *shown) {
    free(shown->choices);
    stagetimer_free_tree_(&shown->tree);
}
