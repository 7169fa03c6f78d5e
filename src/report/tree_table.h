/* The main table of a request: its stages as a tree, with their values and what they leave unaccounted. */
#pragma once
#include "../base/table.h"
#include "shown_tree.h"

enum { STAGETIMER_SHOWN_VALUES_ = 4, STAGETIMER_BAR_WIDTH_ = 20 };
enum { STAGETIMER_LEAST_FOR_RATE_ = 10 }; /* "5 failures, 8.32/s" says nothing */

typedef struct {
    stagetimer_table_ table;
    stagetimer_shown_tree_ shown;
    uint64_t whole_ns; /* 100%; 0 where shares would mean nothing */
    bool has_rates;
    bool has_live_time; /* that differs from the total beside it, so a line under the table says why */
} stagetimer_tree_table_;

/* Whole blocks, and then one of U+2589 to U+258F, which are seven eighths down to one. */
static inline void stagetimer_put_bar_(stagetimer_text_ *cell, uint64_t part, uint64_t whole) {
    const size_t eighths = (size_t)((double)part / (double)whole * (STAGETIMER_BAR_WIDTH_ * 8) + 0.5);
    const char partial[] = {'\xe2', '\x96', (char)(0x90 - eighths % 8), '\0'};
    stagetimer_put_repeated_(cell, cell->ascii ? "#" : "\xe2\x96\x88", (eighths + (cell->ascii ? 4 : 0)) / 8);
    stagetimer_put_(cell, eighths % 8 && !cell->ascii ? partial : "");
}

/* "128 tokens, 41.2/s", "queue up to 5", "first_token at 212 ms". A rate is over `ns`; 0 gives none. */
static inline void stagetimer_put_value_note_(stagetimer_text_ *cell, const stagetimer_name_ *name,
                                              double amount, uint64_t ns) {
    if (name->kind == STAGETIMER_COUNT_VALUE_) {
        stagetimer_putf_(cell, "%g<si> ", amount);
    }
    stagetimer_put_fitted_(cell, name->text, 32);
    if (name->kind == STAGETIMER_GAUGE_VALUE_) {
        stagetimer_putf_(cell, " up to %g<si>", amount);
    } else if (name->kind == STAGETIMER_MARK_VALUE_) {
        const uint64_t unit_ns = amount < 999.5e-6 ? 1000 : amount < 0.9995 ? 1000000 : 1000000000;
        stagetimer_putf_(cell, " at %g<si>%s", amount * 1e9 / (double)unit_ns,
                         stagetimer_unit_name_(cell, unit_ns));
    } else if (ns && amount >= (double)STAGETIMER_LEAST_FOR_RATE_) {
        stagetimer_putf_(cell, ", %g<si>/s", amount * 1e9 / (double)ns);
    }
}

/* The last cell of a row. `at` is its node, or 0 if it has none. */
static inline void stagetimer_put_notes_(stagetimer_tree_table_ *report, const stagetimer_totals_ *totals,
                                         uint32_t at) {
    const stagetimer_tree_ *tree = &report->shown.tree;
    const char *warning = totals->flags & STAGETIMER_SYNC_FAILED      ? "sync failed"
                          : totals->flags & STAGETIMER_DEVICE_SKIPPED ? "device skipped"
                          : totals->flags & STAGETIMER_ON_THE_DEVICE_ ? "still on the device"
                          : totals->flags & STAGETIMER_NOT_POPPED     ? "never popped"
                          : stagetimer_is_partly_timed_(&report->shown.tree, at)
                              ? "device time of the profiled calls only"
                              : "";
    stagetimer_text_ *cell =
        stagetimer_cell_(&report->table, *warning ? STAGETIMER_YELLOW_ : STAGETIMER_PLAIN_, "");
    const uint64_t start = cell->length;
    size_t values = 0;
    stagetimer_put_(cell, warning);
    if (totals->batch_size && at && tree->nodes[at].name->kind == STAGETIMER_STAGE_) {
        stagetimer_putf_(cell, "%sbatch of %s%u", *warning ? ", " : "",
                         totals->flags & STAGETIMER_BATCHES_VARY_ ? "up to " : "", totals->batch_size);
    }
    for (uint32_t value = at + 1; at && value < tree->count; value++) {
        if (tree->nodes[value].parent == at && stagetimer_is_value_(tree->nodes[value].name) &&
            values++ < STAGETIMER_SHOWN_VALUES_) {
            stagetimer_put_(cell, cell->length > start ? "; " : "");
            stagetimer_put_value_note_(cell, tree->nodes[value].name,
                                       stagetimer_totals_at_(tree, value)->amount,
                                       report->has_rates ? totals->live_ns : 0);
        }
    }
    if (values > STAGETIMER_SHOWN_VALUES_) {
        stagetimer_putf_(cell, "; %zu more", values - STAGETIMER_SHOWN_VALUES_);
    }
}

/* Whether a row shows the time of one call. */
static inline bool stagetimer_has_each_(const stagetimer_totals_ *totals) {
    return totals->calls > 1 && !(totals->flags & STAGETIMER_FOLDED_);
}

STAGETIMER_COLD_ void stagetimer_optional_time_(stagetimer_tree_table_ *report, stagetimer_style_ style,
                                                bool known, uint64_t ns) {
    if (known) {
        stagetimer_time_cell_(&report->table, style, ns, stagetimer_unit_for_(report->shown.longest_ns));
    } else {
        stagetimer_cell_(&report->table, style, "");
    }
}

/* Every cell of a row but its name. A node with no calls is still open; a row with no node has at least a
 * total. */
STAGETIMER_COLD_ void stagetimer_put_figures_(stagetimer_tree_table_ *report, stagetimer_style_ style,
                                              const stagetimer_totals_ *totals, uint32_t at) {
    stagetimer_table_ *table = &report->table;
    const bool has_total = totals->calls || totals->total_ns || !at;
    const bool is_whole = !stagetimer_is_partly_timed_(&report->shown.tree, at);
    const uint64_t ns = is_whole ? STAGETIMER_MIN_(totals->live_ns, report->whole_ns) : 0;
    const uint64_t apart_ns = STAGETIMER_MAX_(totals->live_ns, totals->reported_ns) -
                              STAGETIMER_MIN_(totals->live_ns, totals->reported_ns);
    report->has_live_time |= apart_ns > totals->reported_ns / 100;
    stagetimer_text_ *cell = stagetimer_cell_(table, style, "");
    if (totals->calls) {
        stagetimer_putf_(cell, "%ju", totals->calls);
    }
    stagetimer_optional_time_(report, style, has_total, totals->total_ns);
    stagetimer_optional_time_(report, style, totals->calls > 0, stagetimer_self_ns_(totals));
    stagetimer_optional_time_(report, style, totals->flags & STAGETIMER_DEVICE_TIMED, totals->device_ns);
    cell = stagetimer_cell_(table, style, "");
    if (at && is_whole && stagetimer_has_each_(totals)) {
        stagetimer_putf_(cell, "%ju<time>", totals->reported_ns / totals->calls);
    }
    cell = stagetimer_cell_(table, style, "");
    if (report->whole_ns && (has_total || ns) && is_whole) {
        stagetimer_putf_(cell, "%.1f%%", stagetimer_percent_(ns, report->whole_ns));
    }
    cell = stagetimer_cell_(table, style == STAGETIMER_DIM_ ? style : STAGETIMER_CYAN_, "");
    if (report->whole_ns) {
        stagetimer_put_bar_(cell, ns, report->whole_ns);
    }
    stagetimer_put_notes_(report, totals, at);
}

/* Starts a row. `rails` has a bit for each level that has more rows below, the row's own level included. */
STAGETIMER_COLD_ stagetimer_text_ *stagetimer_branch_(stagetimer_tree_table_ *report, stagetimer_style_ style,
                                                      unsigned level, unsigned rails) {
    /* Beside an outer level that has ended, or goes on; before a last row, or another. */
    static const char *const pieces[2][4] = {
        {"   ", "\xe2\x94\x82  ", "\xe2\x94\x94\xe2\x94\x80 ", "\xe2\x94\x9c\xe2\x94\x80 "},
        {"   ", "|  ", "`- ", "|- "}};
    stagetimer_text_ *cell = stagetimer_cell_(&report->table, style, "");
    for (unsigned i = 1; i <= level; i++) {
        stagetimer_put_(cell, pieces[cell->ascii][(i == level ? 2 : 0) + (rails >> i & 1)]);
    }
    return cell;
}

/* Sums a node's children: all of them, or the hidden ones. Returns how many there are. */
STAGETIMER_COLD_ size_t stagetimer_sum_children_(const stagetimer_tree_table_ *report, uint32_t parent,
                                                 bool hidden, stagetimer_totals_ *sum) {
    size_t count = 0;
    memset(sum, 0, sizeof *sum);
    for (uint32_t at = STAGETIMER_FIRST_STAGE_NODE_; at < report->shown.tree.count; at++) {
        if (report->shown.tree.nodes[at].parent == parent && report->shown.choices[at].weight &&
            !(hidden && report->shown.choices[at].is_shown)) {
            stagetimer_add_times_(sum, stagetimer_totals_at_(&report->shown.tree, at), false);
            count++;
        }
    }
    return count;
}

/* `more`: another row follows at this level. */
STAGETIMER_COLD_ void stagetimer_put_children_(stagetimer_tree_table_ *report, uint32_t parent,
                                               unsigned level, unsigned rails, bool more) {
    const stagetimer_node_ *nodes = report->shown.tree.nodes;
    stagetimer_totals_ rest;
    const size_t hidden = stagetimer_sum_children_(report, parent, true, &rest);
    size_t left = (hidden > 0) + (size_t)more; /* rows still to come at this level */
    for (size_t i = 0; i < report->shown.count; i++) {
        left += nodes[report->shown.nodes[i]].parent == parent;
    }
    for (size_t i = 0; i < report->shown.count; i++) {
        const uint32_t at = report->shown.nodes[i];
        if (nodes[at].parent == parent) {
            const stagetimer_style_ style =
                nodes[at].name->kind == STAGETIMER_OP_ ? STAGETIMER_DIM_ : STAGETIMER_PLAIN_;
            const unsigned own_rails = rails | (unsigned)(--left > 0) << level;
            stagetimer_put_fitted_(stagetimer_branch_(report, style, level, own_rails), nodes[at].name->text,
                                   48);
            stagetimer_put_figures_(report, style, stagetimer_totals_at_(&report->shown.tree, at), at);
            stagetimer_put_children_(report, at, level + 1, own_rails, false);
        }
    }
    if (hidden) {
        stagetimer_text_ *cell =
            stagetimer_branch_(report, STAGETIMER_DIM_, level, rails | (unsigned)more << level);
        stagetimer_putf_(cell, "%s %zu more", stagetimer_ellipsis_(cell), hidden);
        stagetimer_put_figures_(report, STAGETIMER_DIM_, &rest, 0);
    }
}

static inline bool stagetimer_has_values_(const stagetimer_tree_ *tree, uint32_t parent) {
    for (uint32_t at = parent + 1; at < tree->count; at++) {
        if (tree->nodes[at].parent == parent && stagetimer_is_value_(tree->nodes[at].name)) {
            return true;
        }
    }
    return false;
}

/* Only a request has a forward. The shares of anything else are of its stages' sum. Returns whether the
 * stages beside have shares too, which they do in a request that has only spans of its own. */
static inline bool stagetimer_put_forward_(stagetimer_tree_table_ *report, const stagetimer_view_ *view) {
    const stagetimer_totals_ *forward = stagetimer_totals_at_(&report->shown.tree, STAGETIMER_FORWARD_NODE_);
    stagetimer_totals_ stages;
    bool is_all_beside = report->shown.choices[STAGETIMER_BESIDE_NODE_].weight;
    stagetimer_sum_children_(report, STAGETIMER_FORWARD_NODE_, false, &stages);
    for (uint32_t at = STAGETIMER_FIRST_STAGE_NODE_; at < report->shown.tree.count; at++) {
        is_all_beside =
            is_all_beside && (report->shown.tree.nodes[at].parent != STAGETIMER_FORWARD_NODE_ ||
                              !report->shown.choices[at].weight ||
                              stagetimer_totals_at_(&report->shown.tree, at)->flags & STAGETIMER_IS_SPAN);
    }
    if (view->timer->role != STAGETIMER_A_REQUEST_) {
        if (stagetimer_has_values_(&report->shown.tree, STAGETIMER_FORWARD_NODE_)) {
            stagetimer_cell_(&report->table, STAGETIMER_DIM_, "(outside any stage)");
            stagetimer_put_figures_(report, STAGETIMER_DIM_, forward, STAGETIMER_FORWARD_NODE_);
        }
        report->whole_ns = view->lacks_device ? 0 : stages.live_ns;
        stagetimer_put_children_(report, STAGETIMER_FORWARD_NODE_, 0, 0, false);
        return false;
    }
    const bool has_rest = view->finished && forward->calls && !is_all_beside;
    report->whole_ns = forward->reported_ns;
    stagetimer_cell_(&report->table, STAGETIMER_BOLD_, view->finished ? "forward" : "forward, so far");
    stagetimer_put_figures_(report, STAGETIMER_BOLD_, forward, STAGETIMER_FORWARD_NODE_);
    stagetimer_put_children_(report, STAGETIMER_FORWARD_NODE_, 1, 0, has_rest);
    if (has_rest) {
        stagetimer_totals_ rest;
        memset(&rest, 0, sizeof rest);
        rest.total_ns = stagetimer_self_ns_(forward);
        /* A request that is timed otherwise may have been in a batch that was timed by events. */
        const bool by_events = stagetimer_timing_of_(view->settings) == STAGETIMER_EVENTS;
        rest.live_ns = rest.reported_ns = rest.device_ns =
            by_events || stages.flags & STAGETIMER_DEVICE_TIMED
                ? stagetimer_minus_(report->whole_ns, stages.reported_ns)
                : rest.total_ns;
        rest.flags = by_events ? (unsigned)STAGETIMER_DEVICE_TIMED : 0U;
        stagetimer_put_(stagetimer_branch_(report, STAGETIMER_DIM_, 1, 0), "(unaccounted)");
        stagetimer_put_figures_(report, STAGETIMER_DIM_, &rest, 0);
    }
    return is_all_beside;
}

static inline void stagetimer_put_rows_(stagetimer_text_ *out, stagetimer_tree_table_ *report,
                                        const stagetimer_view_ *view, bool colour) {
    const bool by_events = stagetimer_timing_of_(view->settings) == STAGETIMER_EVENTS;
    bool has_device_times = by_events && view->finished;
    bool has_each = false;
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < report->shown.tree.count; at++) {
        const stagetimer_totals_ *totals = stagetimer_totals_at_(&report->shown.tree, at);
        has_device_times = has_device_times || totals->flags & STAGETIMER_DEVICE_TIMED;
        has_each = has_each || (report->shown.choices[at].is_shown && stagetimer_has_each_(totals));
    }
    const char *const headings[] = {"stage",
                                    "calls",
                                    by_events ? "host" : "total",
                                    "self",
                                    has_device_times ? "device" : "",
                                    has_each ? "each" : "",
                                    "share",
                                    "",
                                    ""};
    const unsigned left_aligned = 1U << 0 | 1U << 7 | 1U << 8; /* the name, the bar and the notes */
    report->table = stagetimer_new_table_(STAGETIMER_COUNT_(headings), left_aligned);
    for (size_t i = 0; i < STAGETIMER_COUNT_(headings); i++) {
        stagetimer_cell_(&report->table, STAGETIMER_DIM_, headings[i]);
    }
    const bool beside_has_shares = stagetimer_put_forward_(report, view);
    if (report->shown.choices[STAGETIMER_BESIDE_NODE_].weight) {
        stagetimer_totals_ beside;
        stagetimer_sum_children_(report, STAGETIMER_BESIDE_NODE_, false, &beside);
        /* Work that adds up to more than the request ran in parallel, and is no share of the request. */
        report->whole_ns = beside_has_shares && beside.reported_ns <= report->whole_ns ? report->whole_ns : 0;
        stagetimer_cell_(&report->table, STAGETIMER_BOLD_, "other threads and spans");
        stagetimer_put_figures_(report, STAGETIMER_BOLD_,
                                stagetimer_totals_at_(&report->shown.tree, STAGETIMER_BESIDE_NODE_),
                                STAGETIMER_BESIDE_NODE_);
        stagetimer_put_children_(report, STAGETIMER_BESIDE_NODE_, 1, 0, false);
    }
    stagetimer_put_table_(out, &report->table, colour);
    if (view->lacks_device) {
        stagetimer_put_(out, "rates and shares are left out, because the device cannot be asked now\n");
    } else if (report->has_live_time) {
        stagetimer_put_(out, "rates and shares use the time since the last reset, with that of open calls\n");
    }
}

/* For a view that has something in it. */
static inline void stagetimer_put_tree_table_(stagetimer_text_ *out, const stagetimer_view_ *view,
                                              bool colour) {
    stagetimer_tree_table_ report;
    report.whole_ns = 0;
    report.has_live_time = false;
    report.has_rates = stagetimer_has_rates_(view);
    if (stagetimer_choose_rows_(&report.shown, view)) {
        if (stagetimer_is_running_(view)) {
            stagetimer_totals_ *forward = stagetimer_totals_at_(&report.shown.tree, STAGETIMER_FORWARD_NODE_);
            forward->total_ns = forward->reported_ns = forward->live_ns = stagetimer_total_of_(view);
            report.shown.longest_ns = STAGETIMER_MAX_(report.shown.longest_ns, forward->total_ns);
        }
        stagetimer_put_rows_(out, &report, view, colour);
    } else {
        stagetimer_fail_text_(out, ENOMEM);
    }
    stagetimer_free_shown_tree_(&report.shown);
}
