/* The table of one request: its stages as a tree, with what they leave unaccounted. */
#pragma once
#include "../base/table.h"
#include "../core/read.h"
#include "../device/sync.h"

enum { STAGETIMER_SHOWN_ROWS_ = 60, STAGETIMER_SHOWN_DEPTH_ = 12, STAGETIMER_BAR_WIDTH_ = 20 };

typedef struct {
    stagetimer_table_ table;
    stagetimer_tree_ tree; /* a node's `max` holds its weight, and its `ready` whether it is shown */
    uint32_t shown[STAGETIMER_SHOWN_ROWS_];
    size_t shown_count;
    uint64_t whole_ns; /* 100%; 0 where shares would mean nothing */
    bool by_device;    /* shares are of device time */
    bool device_column;
} stagetimer_report_;

/* Copies the tree, folding a stage that calls itself directly into one row. */
static inline bool stagetimer_fold_(stagetimer_tree_ *folded, stagetimer_tree_ *tree) {
    stagetimer_node_ *nodes = tree->nodes;
    for (uint32_t at = 2; at < tree->count; at++) {
        const uint32_t parent =
            at == STAGETIMER_FORWARD_NODE_ ? (uint32_t)STAGETIMER_ROOT_ : nodes[nodes[at].parent].twin;
        const bool repeats = nodes[at].name == nodes[nodes[at].parent].name;
        nodes[at].twin = repeats ? parent : stagetimer_child_(folded, parent, nodes[at].name, NULL);
        if (!nodes[at].twin) {
            return false;
        }
        stagetimer_node_ *row = &folded->nodes[nodes[at].twin];
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the forward node never repeats */
        stagetimer_sum_(row, &nodes[at].totals, nodes[at].order, repeats && row->totals.calls);
    }
    return true;
}

/* Chooses the costliest nodes. A node weighs at least as much as its children, so it is chosen first. */
static inline void stagetimer_choose_rows_(stagetimer_report_ *report) {
    stagetimer_node_ *nodes = report->tree.nodes;
    for (uint32_t at = 2; at < report->tree.count; at++) {
        nodes[at].totals.max = nodes[at].totals.calls ? stagetimer_cost_(&nodes[at].totals) + 1 : 0;
    }
    for (uint32_t at = report->tree.count; at-- > STAGETIMER_BESIDE_NODE_;) {
        uint64_t *weight = &nodes[nodes[at].parent].totals.max;
        *weight = STAGETIMER_MAX_(*weight, nodes[at].totals.max);
    }
    while (report->shown_count < STAGETIMER_SHOWN_ROWS_) {
        uint32_t best = 0;
        for (uint32_t at = STAGETIMER_BESIDE_NODE_ + 1; at < report->tree.count; at++) {
            if (!nodes[at].ready && nodes[at].depth <= STAGETIMER_SHOWN_DEPTH_ &&
                nodes[at].totals.max > nodes[best].totals.max) {
                best = at;
            }
        }
        if (!best) {
            break;
        }
        nodes[best].ready = 1;
        size_t place = report->shown_count++;
        for (; place && nodes[report->shown[place - 1]].order > nodes[best].order; place--) {
            report->shown[place] = report->shown[place - 1];
        }
        report->shown[place] = best;
    }
}

static inline void stagetimer_put_bar_(stagetimer_text_ *cell, uint64_t part, uint64_t whole) {
    const size_t eighths = (size_t)((double)part / (double)whole * (STAGETIMER_BAR_WIDTH_ * 8) + 0.5);
    const char partial[] = {'\xe2', '\x96', (char)(0x90 - eighths % 8), '\0'};
    stagetimer_put_repeated_(cell, "\xe2\x96\x88", eighths / 8);
    stagetimer_put_(cell, eighths % 8 ? partial : "");
}

static inline void stagetimer_put_notes_(stagetimer_table_ *table, const stagetimer_totals_ *totals,
                                         bool with_batch) {
    const unsigned flags = totals->flags;
    const char *note = flags & STAGETIMER_SYNC_FAILED      ? "sync failed"
                       : flags & STAGETIMER_DEVICE_SKIPPED ? "device skipped"
                                                           : "";
    stagetimer_text_ *cell = stagetimer_cell_(table, *note ? STAGETIMER_YELLOW_ : STAGETIMER_DIM_, note);
    if (totals->batch_size && with_batch) {
        stagetimer_put_(cell, *note ? ", batch of " : "batch of ");
        stagetimer_put_count_(cell, totals->batch_size);
    }
}

STAGETIMER_COLD_ void stagetimer_optional_duration_(stagetimer_table_ *table, stagetimer_style_ style,
                                                    bool known, uint64_t ns) {
    if (known) {
        stagetimer_duration_cell_(table, style, ns);
    } else {
        stagetimer_cell_(table, style, "");
    }
}

/* Every cell of a row but its name. A row with no calls has only a total, or is still open. */
STAGETIMER_COLD_ void stagetimer_put_figures_(stagetimer_report_ *report, stagetimer_style_ style,
                                              const stagetimer_totals_ *totals, bool open) {
    stagetimer_table_ *table = &report->table;
    const bool timed = totals->flags & STAGETIMER_DEVICE_TIMED;
    const uint64_t ns = report->by_device && timed ? totals->device_ns : totals->total;
    stagetimer_text_ *calls = stagetimer_cell_(table, style, "");
    if (totals->calls) {
        stagetimer_put_count_(calls, totals->calls);
    }
    stagetimer_optional_duration_(table, style, !open, totals->total);
    stagetimer_optional_duration_(table, style, totals->calls > 0, totals->self);
    stagetimer_optional_duration_(table, style, timed, totals->device_ns);
    stagetimer_text_ *cell = stagetimer_cell_(table, style, "");
    if (report->whole_ns && !open) {
        stagetimer_put_percent_(cell, STAGETIMER_MIN_(ns, report->whole_ns), report->whole_ns);
    }
    cell = stagetimer_cell_(table, style == STAGETIMER_DIM_ ? style : STAGETIMER_CYAN_, "");
    if (report->whole_ns) {
        stagetimer_put_bar_(cell, STAGETIMER_MIN_(ns, report->whole_ns), report->whole_ns);
    }
    stagetimer_put_notes_(table, totals, style != STAGETIMER_DIM_);
}

/* Starts a row. `rails` has a bit for each level that has more rows below, the row's own level included. */
STAGETIMER_COLD_ stagetimer_text_ *stagetimer_branch_(stagetimer_report_ *report, stagetimer_style_ style,
                                                      unsigned level, unsigned rails) {
    stagetimer_text_ *cell = stagetimer_cell_(&report->table, style, "");
    for (unsigned i = 1; i <= level; i++) {
        if (i < level) {
            stagetimer_put_(cell, rails >> i & 1 ? "\xe2\x94\x82  " : "   ");
        } else {
            stagetimer_put_(cell, rails >> i & 1 ? "\xe2\x94\x9c\xe2\x94\x80 " : "\xe2\x94\x94\xe2\x94\x80 ");
        }
    }
    return cell;
}

/* Sums a node's children: all of them, or the hidden ones. Returns how many there are. */
STAGETIMER_COLD_ size_t stagetimer_sum_children_(const stagetimer_report_ *report, uint32_t parent,
                                                 bool hidden, stagetimer_node_ *sum) {
    size_t count = 0;
    memset(sum, 0, sizeof *sum);
    for (uint32_t at = STAGETIMER_BESIDE_NODE_ + 1; at < report->tree.count; at++) {
        const stagetimer_node_ *node = &report->tree.nodes[at];
        if (node->parent == parent && node->totals.max && !(hidden && node->ready)) {
            stagetimer_sum_(sum, &node->totals, 0, false);
            count++;
        }
    }
    return count;
}

/* `more`: another row follows at this level. */
STAGETIMER_COLD_ void stagetimer_put_children_(stagetimer_report_ *report, uint32_t parent, unsigned level,
                                               unsigned rails, bool more) {
    const stagetimer_node_ *nodes = report->tree.nodes;
    stagetimer_node_ rest;
    const size_t hidden = stagetimer_sum_children_(report, parent, true, &rest);
    size_t left = (hidden > 0) + (size_t)more;
    for (size_t i = 0; i < report->shown_count; i++) {
        left += nodes[report->shown[i]].parent == parent;
    }
    for (size_t i = 0; i < report->shown_count; i++) {
        const stagetimer_node_ *node = &nodes[report->shown[i]];
        if (node->parent == parent) {
            const stagetimer_style_ style =
                node->name->kind == STAGETIMER_OP_ ? STAGETIMER_DIM_ : STAGETIMER_PLAIN_;
            const unsigned own_rails = rails | (unsigned)(--left > 0) << level;
            stagetimer_put_fitted_(stagetimer_branch_(report, style, level, own_rails), node->name->text, 48);
            stagetimer_put_figures_(report, style, &node->totals, !node->totals.calls);
            stagetimer_put_children_(report, report->shown[i], level + 1, own_rails, false);
        }
    }
    if (hidden) {
        stagetimer_text_ *cell =
            stagetimer_branch_(report, STAGETIMER_DIM_, level, rails | (unsigned)more << level);
        stagetimer_put_(cell, STAGETIMER_ELLIPSIS_ " ");
        stagetimer_put_count_(cell, hidden);
        stagetimer_put_(cell, " more");
        stagetimer_put_figures_(report, STAGETIMER_DIM_, &rest.totals, false);
    }
}

static inline void stagetimer_put_forward_(stagetimer_report_ *report, const stagetimer_view_ *view) {
    const stagetimer_totals_ *forward = &report->tree.nodes[STAGETIMER_FORWARD_NODE_].totals;
    stagetimer_node_ all;
    const bool has_stages = stagetimer_sum_children_(report, STAGETIMER_FORWARD_NODE_, false, &all) > 0;
    const bool by_device =
        report->by_device && (forward->calls ? forward : &all.totals)->flags & STAGETIMER_DEVICE_TIMED;
    if (view->role >= STAGETIMER_BATCH_) {
        report->whole_ns = by_device ? all.totals.device_ns : all.totals.total;
        stagetimer_put_children_(report, STAGETIMER_FORWARD_NODE_, 0, 0, false);
        return;
    }
    const bool ended = view->finished && forward->calls;
    report->whole_ns = !ended ? 0 : by_device ? forward->device_ns : forward->total;
    stagetimer_cell_(&report->table, STAGETIMER_BOLD_, "forward");
    stagetimer_put_figures_(report, STAGETIMER_BOLD_, forward, !forward->calls);
    stagetimer_put_children_(report, STAGETIMER_FORWARD_NODE_, 1, 0, ended);
    if (ended) {
        stagetimer_totals_ rest = {0, forward->self, 0, 0, 0, 0, 0, 0, 0};
        if (report->by_device && (by_device || has_stages)) {
            /* A span has no markers, so only its host time tells what it covers. */
            uint64_t covered_ns = 0;
            for (uint32_t at = STAGETIMER_BESIDE_NODE_ + 1; at < report->tree.count; at++) {
                const stagetimer_node_ *node = &report->tree.nodes[at];
                const uint64_t ns = node->totals.flags & STAGETIMER_DEVICE_TIMED ? node->totals.device_ns
                                                                                 : node->totals.total;
                covered_ns += node->parent == STAGETIMER_FORWARD_NODE_ ? ns : 0;
            }
            rest.device_ns = stagetimer_minus_(report->whole_ns, covered_ns);
            rest.flags = STAGETIMER_DEVICE_TIMED;
        }
        stagetimer_put_(stagetimer_branch_(report, STAGETIMER_DIM_, 1, 0), "(unaccounted)");
        stagetimer_put_figures_(report, STAGETIMER_DIM_, &rest, false);
    }
}

static inline void stagetimer_put_tree_(stagetimer_text_ *out, stagetimer_report_ *report,
                                        const stagetimer_view_ *view, bool colour) {
    for (uint32_t at = 2; at < report->tree.count; at++) {
        report->device_column =
            report->device_column || report->tree.nodes[at].totals.flags & STAGETIMER_DEVICE_TIMED;
    }
    const char *const headings[] = {"stage",
                                    "calls",
                                    report->by_device ? "host" : "total",
                                    "self",
                                    report->device_column ? "device" : "",
                                    view->finished || view->role >= STAGETIMER_BATCH_ ? "share" : "",
                                    "",
                                    ""};
    report->table = stagetimer_new_table_(STAGETIMER_COUNT_(headings), 1 | 3 << 6);
    for (size_t i = 0; i < STAGETIMER_COUNT_(headings); i++) {
        stagetimer_cell_(&report->table, STAGETIMER_DIM_, headings[i]);
    }
    stagetimer_put_forward_(report, view);
    const stagetimer_totals_ *beside = &report->tree.nodes[STAGETIMER_BESIDE_NODE_].totals;
    if (beside->max) {
        report->whole_ns = 0;
        stagetimer_cell_(&report->table, STAGETIMER_BOLD_, "other threads and spans");
        stagetimer_put_figures_(report, STAGETIMER_BOLD_, beside, true);
        stagetimer_put_children_(report, STAGETIMER_BESIDE_NODE_, 1, 0, false);
    }
    stagetimer_put_table_(out, &report->table, colour);
}

static inline uint64_t stagetimer_step_cost_(const stagetimer_step *step) {
    return STAGETIMER_MAX_(step->total_ns, step->device_ns);
}

static inline int stagetimer_compare_steps_(const void *a, const void *b) {
    const uint64_t left = stagetimer_step_cost_((const stagetimer_step *)a);
    const uint64_t right = stagetimer_step_cost_((const stagetimer_step *)b);
    return (left > right) - (left < right);
}

static inline void stagetimer_put_steps_(stagetimer_text_ *out, stagetimer_step *steps, size_t count) {
    stagetimer_step slowest = steps[0];
    for (size_t i = 1; i < count; i++) {
        slowest = stagetimer_compare_steps_(&steps[i], &slowest) > 0 ? steps[i] : slowest;
    }
    stagetimer_put_(out, count == STAGETIMER_MAX_STEPS_ ? "first 10000 steps: first " : "steps: first ");
    stagetimer_put_duration_(out, stagetimer_step_cost_(&steps[0]));
    qsort(steps, count, sizeof *steps, stagetimer_compare_steps_);
    stagetimer_put_(out, ", median ");
    stagetimer_put_duration_(
        out, (stagetimer_step_cost_(&steps[(count - 1) / 2]) + stagetimer_step_cost_(&steps[count / 2])) / 2);
    stagetimer_put_(out, ", slowest ");
    stagetimer_put_duration_(out, stagetimer_step_cost_(&slowest));
    stagetimer_put_(out, " (step ");
    stagetimer_put_signed_(out, slowest.index);
    stagetimer_put_(out, ")\n");
}

static inline void stagetimer_put_title_(stagetimer_text_ *out, const stagetimer_view_ *view, bool colour) {
    static const char *const outcomes[] = {"", ", failed", ", cancelled"};
    static const char *const timings[] = {" (synchronized with ", " (by device events on ", " (host only"};
    const stagetimer_settings_ *settings = view->settings;
    const stagetimer_timing timing = stagetimer_timing_of_(settings);
    const bool unavailable =
        timing == STAGETIMER_HOST && settings->desc.device.probe && STAGETIMER_LOAD_(settings->resolved);
    stagetimer_put_(out, colour ? "\033[1m" : "");
    stagetimer_put_visible_(out, settings->desc.name);
    stagetimer_put_(out, view->role == STAGETIMER_UNATTRIBUTED_ ? ", outside any request"
                         : view->role == STAGETIMER_BATCH_      ? ", a batch"
                                                                : ", request ");
    stagetimer_put_fitted_(out, view->id, 64);
    stagetimer_put_(out, view->role >= STAGETIMER_BATCH_ ? ""
                         : view->finished                ? outcomes[view->outcome]
                                                         : ", still running");
    stagetimer_put_(out, colour ? "\033[0m" : "");
    stagetimer_put_(out, timings[timing]);
    stagetimer_put_(out, unavailable ? ": " : "");
    stagetimer_put_visible_(out, unavailable || timing != STAGETIMER_HOST ? settings->desc.device.name : "");
    stagetimer_put_(out, unavailable ? " is unavailable)\n" : ")\n");
}

static inline const char *stagetimer_why_empty_(const stagetimer_view_ *view) {
    if (!view->timer) {
        return "the timer is NULL, so timing is off";
    }
    if (view->off) {
        return "timing is switched off (STAGETIMER_ENABLED or stagetimer_set_enabled)";
    }
    if (view->role == STAGETIMER_PIPELINE_) {
        return "no request has finished since the timer was created or reset; start one with "
               "STAGETIMER_FORWARD";
    }
    if (view->settings->desc.targets) {
        return "no stage that matches the targets has ended";
    }
    return "no stage has ended; wrap calls in STAGETIMER_CALL or STAGETIMER_SCOPE";
}

static inline void stagetimer_put_unattributed_(stagetimer_text_ *out, stagetimer_state_ *state) {
    stagetimer_lock_(state);
    stagetimer_settle_locked_(&state->unattributed);
    const stagetimer_tree_ *tree = &state->unattributed.tree;
    const uint64_t ns = state->unattributed.covered_ns;
    bool any = false;
    for (uint32_t at = 2; at < tree->count && !any; at++) {
        any = tree->nodes[at].totals.calls > 0;
    }
    stagetimer_unlock_(state);
    if (any) {
        stagetimer_put_(out, "outside any request: ");
        stagetimer_put_duration_(out, ns);
        stagetimer_put_(out, ", see stagetimer_unattributed()\n");
    }
}

/* Prints the request's table: in colour on a terminal, unless NO_COLOR is set. */
STAGETIMER_API_ stagetimer_status stagetimer_print(stagetimer *timer, FILE *stream) {
    if (!stream) {
        return STAGETIMER_INVALID_ARGUMENT;
    }
    const bool colour = stagetimer_wants_colour_(stream);
    stagetimer_text_ out = stagetimer_heap_text_();
    stagetimer_report_ report;
    stagetimer_view_ view;
    memset(&report, 0, sizeof report);
    stagetimer_open_view_(&view, timer);
    out.error = view.failed || !stagetimer_fold_(&report.tree, &view.tree) ? ENOMEM : 0;
    if (!out.error && report.tree.count > STAGETIMER_BESIDE_NODE_) {
        stagetimer_choose_rows_(&report);
    }
    if (!out.error && report.tree.count && report.tree.nodes[STAGETIMER_FORWARD_NODE_].totals.max) {
        report.by_device = stagetimer_timing_of_(view.settings) == STAGETIMER_EVENTS;
        stagetimer_put_title_(&out, &view, colour);
        stagetimer_put_tree_(&out, &report, &view, colour);
    } else {
        stagetimer_put_(&out, "stagetimer: nothing to show: ");
        stagetimer_put_(&out, stagetimer_why_empty_(&view));
        stagetimer_put_(&out, "\n");
    }
    if (view.step_count) {
        stagetimer_put_steps_(&out, view.steps, view.step_count);
    }
    if (view.timer && view.role != STAGETIMER_UNATTRIBUTED_) {
        stagetimer_put_unattributed_(&out, timer->state);
    }
    stagetimer_tree_free_(&report.tree);
    stagetimer_close_view_(&view);
    return stagetimer_emit_(&out, stream);
}
