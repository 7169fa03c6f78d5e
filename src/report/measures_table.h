/* A request's measures as a table, and what stands out in them as a sentence. */
#pragma once
#include "../base/table.h"
#include "view.h"

enum { STAGETIMER_SHOWN_MEASURED_ = 20 };

/* The table's columns after the stage. The first four are shares of the stage's time, and add up to it. */
typedef enum {
    STAGETIMER_RUNNING_,
    STAGETIMER_NO_CORE_,
    STAGETIMER_BLOCKED_,
    STAGETIMER_IN_SYNC_,
    STAGETIMER_CORES_,
    STAGETIMER_FAULTS_,
    STAGETIMER_HOST_PEAK_,
    STAGETIMER_HOST_GROWTH_,
    STAGETIMER_DEVICE_PEAK_,
    STAGETIMER_DEVICE_GROWTH_,
    STAGETIMER_MEASURED_COLUMNS_
} stagetimer_measured_column_;

/* One row. */
typedef struct {
    const stagetimer_name_ *stage;
    double seconds;
    double figures[STAGETIMER_MEASURED_COLUMNS_]; /* the shares are in seconds */
    unsigned given, columns; /* a bit for each that has a figure, and for each of those that can be shown */
} stagetimer_measured_;

static inline bool stagetimer_has_column_(unsigned columns, int column) {
    return columns >> column & 1;
}

/* The readings' spans differ a little from the stage's, so each share is limited to what the others leave. */
static inline void stagetimer_share_out_(stagetimer_measured_ *row) {
    static const int surest_first[] = {STAGETIMER_IN_SYNC_, STAGETIMER_RUNNING_, STAGETIMER_NO_CORE_};
    double left = row->seconds;
    for (size_t i = 0; i < STAGETIMER_COUNT_(surest_first); i++) {
        double *share = &row->figures[surest_first[i]];
        *share = STAGETIMER_MIN_(STAGETIMER_MAX_(*share, 0), left);
        left -= *share;
    }
    row->figures[STAGETIMER_BLOCKED_] = left;
}

/* `tick_seconds` is the step in which the system's CPU clocks move. */
STAGETIMER_COLD_ void stagetimer_read_measured_(stagetimer_measured_ *row, const stagetimer_view_ *view,
                                                size_t i, double tick_seconds) {
    static const int sources[STAGETIMER_MEASURED_COLUMNS_] = {
        STAGETIMER_CPU_SECONDS_,         STAGETIMER_RUNNABLE_SECONDS_,    STAGETIMER_CPU_SECONDS_,
        STAGETIMER_DEVICE_WAIT_SECONDS_, STAGETIMER_PROCESS_CPU_SECONDS_, STAGETIMER_MINOR_FAULTS_,
        STAGETIMER_PEAK_BYTES_,          STAGETIMER_GROWTH_BYTES_,        STAGETIMER_DEVICE_PEAK_BYTES_,
        STAGETIMER_DEVICE_GROWTH_BYTES_};
    double spinning_seconds = 0;
    double major_faults = 0;
    row->stage = stagetimer_row_name_(view, i);
    row->seconds = (double)stagetimer_row_totals_(view, i)->total_ns / 1e9;
    row->columns = 0;
    for (int column = 0; column < STAGETIMER_MEASURED_COLUMNS_; column++) {
        if (stagetimer_measure_in_(view, row->stage, sources[column], &row->figures[column])) {
            row->columns |= 1U << column;
        }
    }
    stagetimer_measure_in_(view, row->stage, STAGETIMER_DEVICE_WAIT_CPU_SECONDS_, &spinning_seconds);
    stagetimer_measure_in_(view, row->stage, STAGETIMER_MAJOR_FAULTS_, &major_faults);
    row->figures[STAGETIMER_RUNNING_] -= spinning_seconds;
    row->figures[STAGETIMER_FAULTS_] += major_faults;
    stagetimer_share_out_(row);
    row->given = row->columns;
    /* Other threads' CPU time is brought up to date only at the kernel's tick, some milliseconds apart. */
    if (row->seconds < 0.02) {
        row->columns &= ~(1U << STAGETIMER_CORES_);
    }
    /* The readings must be fine enough for the stage. */
    if (tick_seconds > 1e-4 && row->seconds < 10 * tick_seconds) {
        row->columns &= ~0U << STAGETIMER_FAULTS_;
    }
    if (stagetimer_row_totals_(view, i)->flags & STAGETIMER_CPU_LEFT_OUT_) {
        row->given |= (1U << STAGETIMER_HOST_PEAK_) - 1; /* it is not the system that left them out */
    }
}

static inline void stagetimer_put_measured_headings_(stagetimer_table_ *table, unsigned columns,
                                                     const stagetimer_settings_ *settings) {
    static const char *const headings[STAGETIMER_MEASURED_COLUMNS_] = {
        "running", "no core",   "blocked", "device sync",     "cores",
        "faults",  "host peak", "growth",  " peak, at least", "growth"};
    const char *device = settings->chosen.desc.device.name;
    const bool is_lower_bound = STAGETIMER_LOAD_(settings->pipeline->handle.process->cannot_reset_peak);
    stagetimer_cell_(table, STAGETIMER_DIM_, "stage");
    for (int column = 0; column < STAGETIMER_MEASURED_COLUMNS_; column++) {
        const bool is_vague =
            column == STAGETIMER_BLOCKED_ && !stagetimer_has_column_(columns, STAGETIMER_NO_CORE_);
        stagetimer_text_ *cell = stagetimer_cell_(table, STAGETIMER_DIM_, "");
        if (stagetimer_has_column_(columns, column)) {
            stagetimer_putf_(cell, "%s<text>%s", column == STAGETIMER_DEVICE_PEAK_ ? device : "",
                             is_vague ? "not running" : headings[column]);
            stagetimer_put_(cell, column == STAGETIMER_HOST_PEAK_ && is_lower_bound ? ", at least" : "");
        }
    }
}

static inline void stagetimer_put_measured_row_(stagetimer_table_ *table, const stagetimer_measured_ *row) {
    stagetimer_put_fitted_(stagetimer_cell_(table, STAGETIMER_PLAIN_, ""), row->stage->text, 32);
    for (int column = 0; column < STAGETIMER_MEASURED_COLUMNS_; column++) {
        stagetimer_text_ *cell = stagetimer_cell_(table, STAGETIMER_PLAIN_, "");
        const double figure = row->figures[column];
        const bool is_growth = column == STAGETIMER_HOST_GROWTH_ || column == STAGETIMER_DEVICE_GROWTH_;
        if (!stagetimer_has_column_(row->columns, column) ||
            (column < STAGETIMER_CORES_ && row->seconds <= 0)) {
            continue;
        }
        if (column < STAGETIMER_CORES_) {
            stagetimer_putf_(cell, "%.0f%%", figure * 100 / row->seconds);
        } else if (column == STAGETIMER_CORES_) {
            stagetimer_putf_(cell, "%.1f", figure / row->seconds);
        } else if (column == STAGETIMER_FAULTS_) {
            stagetimer_putf_(cell, "%g<si>", figure);
        } else {
            stagetimer_putf_(cell, "%s%g<bytes>", is_growth && figure > 0 ? "+" : "", figure);
        }
    }
}

/* The seconds that a stage lost to a cause, which is a column; or 0 if that is too little to stand out. Being
 * blocked and waiting for the device are common, so they must take half of its time, and the others a
 * quarter. A page fault is taken to cost a microsecond. */
static inline double stagetimer_lost_to_(const stagetimer_measured_ *row, int cause) {
    const bool is_common = cause == STAGETIMER_BLOCKED_ || cause == STAGETIMER_IN_SYNC_;
    const double seconds = cause == STAGETIMER_FAULTS_ ? STAGETIMER_MIN_(row->figures[cause] * 1e-6,
                                                                         row->figures[STAGETIMER_RUNNING_])
                                                       : row->figures[cause];
    const bool stands_out = seconds >= 1e-3 && seconds >= row->seconds / (is_common ? 2 : 4);
    return stands_out && stagetimer_has_column_(row->columns, cause) ? seconds : 0;
}

/* Whether some call of `inner` ran inside one of `outer`. */
static inline bool stagetimer_ran_inside_(const stagetimer_tree_ *tree, const stagetimer_name_ *inner,
                                          const stagetimer_name_ *outer) {
    for (uint32_t at = STAGETIMER_FIRST_NODE_; at < tree->count; at++) {
        const bool is_inner = tree->nodes[at].name == inner && stagetimer_totals_at_(tree, at)->calls;
        for (uint32_t up = at; is_inner && up != STAGETIMER_ROOT_; up = tree->nodes[up].parent) {
            if (tree->nodes[up].name == outer) {
                return true;
            }
        }
    }
    return false;
}

typedef struct {
    stagetimer_measured_ row;
    int cause;
    double lost_seconds; /* 0 if nothing stands out */
} stagetimer_standout_;

/* The stage that lost most to a cause, or the innermost inside it that has most of that loss. A step says
 * less than the name of its loop, if that has one. Rows come outermost first. */
STAGETIMER_COLD_ stagetimer_standout_ stagetimer_standout_for_(const stagetimer_view_ *view, int cause,
                                                               double tick_seconds) {
    const stagetimer_own_names_ *own = &view->timer->process->own;
    stagetimer_standout_ found = {{NULL, 0, {0}, 0, 0}, cause, 0};
    for (size_t i = 0; i < view->row_count; i++) {
        stagetimer_measured_ row;
        stagetimer_read_measured_(&row, view, i, tick_seconds);
        const double seconds = stagetimer_lost_to_(&row, cause);
        const bool says_more = row.stage != own->step || found.row.stage == own->forward;
        if (seconds > found.lost_seconds / 2 &&
            (stagetimer_ran_inside_(&view->tree, row.stage, found.row.stage)
                 ? says_more
                 : seconds > found.lost_seconds)) {
            found.row = row;
            found.lost_seconds = seconds;
        }
    }
    const double request_seconds = (double)stagetimer_row_totals_(view, 0)->total_ns / 1e9;
    found.lost_seconds = found.lost_seconds > request_seconds / 20 ? found.lost_seconds : 0;
    return found;
}

/* One sentence, about the largest loss. Waiting for the device is what a host is for, so it comes up only if
 * nothing else does. */
static inline void stagetimer_put_standout_(stagetimer_text_ *out, const stagetimer_view_ *view,
                                            double tick_seconds) {
    static const int causes[] = {STAGETIMER_NO_CORE_, STAGETIMER_BLOCKED_, STAGETIMER_FAULTS_};
    stagetimer_standout_ worst = stagetimer_standout_for_(view, STAGETIMER_IN_SYNC_, tick_seconds);
    double most_seconds = 0;
    for (size_t i = 0; i < STAGETIMER_COUNT_(causes); i++) {
        const stagetimer_standout_ found = stagetimer_standout_for_(view, causes[i], tick_seconds);
        if (found.lost_seconds > most_seconds) {
            worst = found;
            most_seconds = found.lost_seconds;
        }
    }
    const stagetimer_measured_ *row = &worst.row;
    const char *verb = worst.cause == STAGETIMER_NO_CORE_                          ? "waited for a core"
                       : worst.cause == STAGETIMER_IN_SYNC_                        ? "waited for the device"
                       : stagetimer_has_column_(row->columns, STAGETIMER_NO_CORE_) ? "was blocked"
                                                                                   : "was not running";
    if (!row->stage) {
        return;
    }
    if (worst.cause == STAGETIMER_FAULTS_) {
        stagetimer_putf_(out, "%s<text> took %g<si> page faults\n", row->stage->text,
                         row->figures[STAGETIMER_FAULTS_]);
    } else if (worst.lost_seconds > 0) {
        stagetimer_putf_(out, "%s<text> %s for %.0f%% of its time\n", row->stage->text, verb,
                         worst.lost_seconds * 100 / row->seconds);
    }
}

/* Says what was asked for and is not there. */
static inline void stagetimer_put_unmeasured_(stagetimer_text_ *out, const stagetimer_settings_ *settings,
                                              unsigned columns) {
    static const struct {
        unsigned asked_by;
        int column;
        const char *text;
    } lacks[] = {{STAGETIMER_MEASURE_CPU, STAGETIMER_RUNNING_, "a thread's CPU time"},
                 {STAGETIMER_MEASURE_CPU, STAGETIMER_NO_CORE_, "the time spent waiting for a core"},
                 {STAGETIMER_MEASURE_CPU, STAGETIMER_FAULTS_, "a thread's page faults"},
                 {STAGETIMER_MEASURE_MEMORY, STAGETIMER_HOST_PEAK_, "the process's memory"}};
    const stagetimer_device *device = &settings->chosen.desc.device;
    for (size_t i = 0; i < STAGETIMER_COUNT_(lacks); i++) {
        if (settings->chosen.measures & lacks[i].asked_by &&
            !stagetimer_has_column_(columns, lacks[i].column)) {
            stagetimer_putf_(out, "the system did not give %s\n", lacks[i].text);
        }
    }
    if (stagetimer_has_column_(columns, STAGETIMER_DEVICE_PEAK_)) {
        stagetimer_putf_(out, "%s<text>'s memory is the whole device's, other processes included\n",
                         device->name);
    } else if (settings->chosen.measures & STAGETIMER_MEASURE_MEMORY &&
               (stagetimer_is_a_device_(device) || device->memory)) {
        stagetimer_putf_(out, "%s<text> did not give its memory\n", device->name);
    }
}

/* Whether readings were taken for a row. An op, a span and an explicit request's total have none. */
static inline bool stagetimer_was_measured_(const stagetimer_view_ *view, size_t i) {
    const stagetimer_request_ *request = stagetimer_as_request_(view->timer);
    if (stagetimer_row_name_(view, i) == view->timer->process->own.forward) {
        return request && !request->is_explicit;
    }
    return stagetimer_row_name_(view, i)->kind == STAGETIMER_STAGE_ &&
           !(stagetimer_row_totals_(view, i)->flags & STAGETIMER_IS_SPAN);
}

/* For a view that has rows, and settings with measures. */
static inline void stagetimer_put_measures_(stagetimer_text_ *out, const stagetimer_view_ *view,
                                            bool colour) {
    stagetimer_table_ table = stagetimer_new_table_(1 + STAGETIMER_MEASURED_COLUMNS_, 1);
    stagetimer_measured_ row;
    const bool has_cpu = view->settings->chosen.measures & STAGETIMER_MEASURE_CPU;
    const double tick_seconds = has_cpu ? (double)stagetimer_cpu_resolution_ns_() / 1e9 : 0;
    unsigned columns = 0;
    unsigned given = 0; /* also those that are left out */
    unsigned left_out = 0;
    bool was_any_measured = false;
    size_t count = 0;
    for (size_t i = 0; i < view->row_count; i++) {
        stagetimer_read_measured_(&row, view, i, tick_seconds);
        columns |= row.columns;
        given |= row.given;
        left_out |= row.given & ~row.columns;
        was_any_measured = was_any_measured || row.given || stagetimer_was_measured_(view, i);
    }
    if (columns) {
        stagetimer_put_(out, "\n");
        stagetimer_put_measured_headings_(&table, columns, view->settings);
    }
    for (size_t i = 0; i < view->row_count; i++) {
        stagetimer_read_measured_(&row, view, i, tick_seconds);
        if (row.columns && count++ < STAGETIMER_SHOWN_MEASURED_) {
            stagetimer_put_measured_row_(&table, &row);
        }
    }
    stagetimer_put_table_(out, &table, colour);
    if (count > STAGETIMER_SHOWN_MEASURED_) {
        stagetimer_putf_(out, "%s and %zu more\n", stagetimer_ellipsis_(out),
                         count - STAGETIMER_SHOWN_MEASURED_);
    }
    if (was_any_measured) {
        stagetimer_put_unmeasured_(out, view->settings, given);
        if (left_out & 1U << STAGETIMER_RUNNING_) {
            stagetimer_put_(
                out, "CPU shares are left out for stages that were suspended, were open when "
                     "another thread finished the request, or were too short for this system's CPU clock\n");
        }
        stagetimer_put_standout_(out, view, tick_seconds);
    }
}
