/* A request's measures as a table, and what stands out in them as a sentence. */
#pragma once
#include "../base/table.h"
#include "view.h"

enum { STAGETIMER_SHOWN_MEASURED_ = 20 };

/* Where a stage's time on the host went. */
typedef enum {
    STAGETIMER_RUNNING_,
    STAGETIMER_WAITING_FOR_CORE_,
    STAGETIMER_BLOCKED_,
    STAGETIMER_WAITING_FOR_DEVICE_,
    STAGETIMER_TIME_USES_
} stagetimer_time_use_;

typedef struct {
    const stagetimer_name_ *stage;
    double seconds;
    double amounts[STAGETIMER_MEASURES_];
    bool has[STAGETIMER_MEASURES_];
    double uses[STAGETIMER_TIME_USES_]; /* in seconds; they add up to its time */
    double faults;
} stagetimer_measured_;

/* Returns false if the row has no measures. The readings lie just outside the stage's time, so each part is
 * limited to what the others leave. */
STAGETIMER_COLD_ bool stagetimer_read_measured_(stagetimer_measured_ *row, const stagetimer_view_ *view,
                                                size_t i) {
    const double *amounts = row->amounts;
    bool has_any = false;
    row->stage = stagetimer_row_name_(view, i);
    row->seconds = (double)stagetimer_row_totals_(view, i)->total_ns / 1e9;
    for (int measure = 0; measure < STAGETIMER_MEASURES_; measure++) {
        row->has[measure] = stagetimer_measure_in_(view, row->stage, measure, &row->amounts[measure]);
        has_any = has_any || row->has[measure];
    }
    const double running =
        STAGETIMER_MAX_(amounts[STAGETIMER_CPU_SECONDS_] - amounts[STAGETIMER_DEVICE_WAIT_CPU_SECONDS_], 0);
    double left = row->seconds;
    left -= row->uses[STAGETIMER_WAITING_FOR_DEVICE_] =
        STAGETIMER_MIN_(amounts[STAGETIMER_DEVICE_WAIT_SECONDS_], left);
    left -= row->uses[STAGETIMER_RUNNING_] = STAGETIMER_MIN_(running, left);
    left -= row->uses[STAGETIMER_WAITING_FOR_CORE_] =
        STAGETIMER_MIN_(amounts[STAGETIMER_RUNNABLE_SECONDS_], left);
    row->uses[STAGETIMER_BLOCKED_] = left;
    row->faults = amounts[STAGETIMER_MINOR_FAULTS_] + amounts[STAGETIMER_MAJOR_FAULTS_];
    return has_any;
}

/* The cells for which `columns` says that some row has a figure; or for a NULL row, their headings. */
STAGETIMER_COLD_ void stagetimer_put_measured_(stagetimer_table_ *table, const stagetimer_measured_ *row,
                                               const bool *columns, const char *device) {
    static const int needs[] = {STAGETIMER_CPU_SECONDS_,         STAGETIMER_RUNNABLE_SECONDS_,
                                STAGETIMER_CPU_SECONDS_,         STAGETIMER_DEVICE_WAIT_SECONDS_,
                                STAGETIMER_PROCESS_CPU_SECONDS_, STAGETIMER_MINOR_FAULTS_,
                                STAGETIMER_PEAK_BYTES_,          STAGETIMER_GROWTH_BYTES_,
                                STAGETIMER_PEAK_BYTES_ + 1,      STAGETIMER_GROWTH_BYTES_ + 1};
    const char *const headings[] = {
        "running",     "no core", columns[STAGETIMER_RUNNABLE_SECONDS_] ? "blocked" : "not running",
        "device sync", "cores",   "faults",
        "host peak",   "growth",  " peak",
        "growth"};
    stagetimer_put_fitted_(stagetimer_cell_(table, row ? STAGETIMER_PLAIN_ : STAGETIMER_DIM_, ""),
                           row ? row->stage->text : "stage", 32);
    for (size_t i = 0; i < STAGETIMER_COUNT_(needs); i++) {
        const int measure = needs[i];
        const bool is_share = measure < STAGETIMER_MINOR_FAULTS_;
        if (!columns[measure] || (row && (!row->has[measure] || (is_share && row->seconds <= 0)))) {
            stagetimer_cell_(table, STAGETIMER_PLAIN_, "");
        } else if (!row) {
            stagetimer_cellf_(table, STAGETIMER_DIM_, "%s<text>%s", *headings[i] == ' ' ? device : "",
                              headings[i]);
        } else if (i < STAGETIMER_TIME_USES_) {
            stagetimer_cellf_(table, STAGETIMER_PLAIN_, "%.0f%%", row->uses[i] * 100 / row->seconds);
        } else if (is_share) {
            stagetimer_cellf_(table, STAGETIMER_PLAIN_, "%.1f", row->amounts[measure] / row->seconds);
        } else if (measure == STAGETIMER_MINOR_FAULTS_) {
            stagetimer_cellf_(table, STAGETIMER_PLAIN_, "%g<si>", row->faults);
        } else {
            stagetimer_cellf_(table, STAGETIMER_PLAIN_, "%s%g<bytes>",
                              measure >= STAGETIMER_GROWTH_BYTES_ && row->amounts[measure] > 0 ? "+" : "",
                              row->amounts[measure]);
        }
    }
}

/* What stands out in a stage, and the seconds that it cost; STAGETIMER_RUNNING_ stands for page faults, at
 * about a microsecond each. Waiting for a core or for faults stands out from a quarter of its time, and the
 * others from half. */
static inline double stagetimer_standout_(const stagetimer_measured_ *row, int *use) {
    double most = 0;
    for (int each = 0; row->has[STAGETIMER_CPU_SECONDS_] && each < STAGETIMER_TIME_USES_; each++) {
        const double seconds = each ? row->uses[each] : STAGETIMER_MIN_(row->faults * 1e-6, row->uses[each]);
        if (seconds > most && seconds >= 1e-3 &&
            seconds >= row->seconds / (each >= STAGETIMER_BLOCKED_ ? 2 : 4)) {
            most = seconds;
            *use = each;
        }
    }
    return most;
}

/* Names the innermost stage that has most of the largest loss. Rows come outermost first. */
static inline void stagetimer_put_standout_(stagetimer_text_ *out, const stagetimer_view_ *view) {
    static const char *const verbs[] = {"", "waited for a core", "was blocked", "waited for the device"};
    stagetimer_measured_ row;
    size_t chosen = 0;
    double most = 0;
    int use = 0;
    for (size_t i = 0; i < view->row_count; i++) {
        const double seconds =
            stagetimer_read_measured_(&row, view, i) ? stagetimer_standout_(&row, &use) : 0;
        const bool is_outer = stagetimer_row_name_(view, chosen) == view->timer->process->own.forward;
        if (seconds > 0 && seconds >= most * (is_outer ? 0.5 : 0.9) &&
            (row.stage != view->timer->process->own.step || is_outer || seconds > most)) {
            chosen = i;
            most = seconds;
        }
    }
    const uint64_t whole_ns = stagetimer_row_totals_(view, 0)->total_ns;
    if (most * 1e9 * 20 <= (double)whole_ns) {
        return;
    }
    stagetimer_read_measured_(&row, view, chosen);
    stagetimer_standout_(&row, &use);
    if (use == STAGETIMER_RUNNING_) {
        stagetimer_putf_(out, "%s<text> took %g<si> page faults\n", row.stage->text, row.faults);
    } else {
        stagetimer_putf_(out, "%s<text> %s for %.0f%% of its time\n", row.stage->text,
                         use == STAGETIMER_BLOCKED_ && !row.has[STAGETIMER_RUNNABLE_SECONDS_]
                             ? "was not running"
                             : verbs[use],
                         most * 100 / row.seconds);
    }
}

/* Says what was asked for and is not there. */
static inline void stagetimer_put_unmeasured_(stagetimer_text_ *out, const stagetimer_settings_ *settings,
                                              const bool *columns) {
    const stagetimer_device *device = &settings->chosen.desc.device;
    if (settings->chosen.measures & STAGETIMER_MEASURE_CPU) {
        stagetimer_put_(out, columns[STAGETIMER_RUNNABLE_SECONDS_]
                                 ? ""
                                 : "this system does not tell waiting for a core from being blocked\n");
        stagetimer_put_(out, columns[STAGETIMER_MINOR_FAULTS_]
                                 ? ""
                                 : "this system does not count a thread's page faults\n");
    }
    if (settings->chosen.measures & STAGETIMER_MEASURE_MEMORY) {
        stagetimer_put_(
            out, columns[STAGETIMER_PEAK_BYTES_] ? "" : "this system does not give the process's memory\n");
    }
    if (settings->chosen.measures & STAGETIMER_MEASURE_MEMORY &&
        (stagetimer_is_a_device_(device) || device->memory)) {
        stagetimer_putf_(out,
                         columns[STAGETIMER_PEAK_BYTES_ + 1]
                             ? "%s<text>'s memory is the whole device's, with other processes'\n"
                             : "%s<text> gave no figure for its memory\n",
                         device->name);
    }
}

/* For a view that has rows, and settings with measures. */
static inline void stagetimer_put_measures_(stagetimer_text_ *out, const stagetimer_view_ *view,
                                            bool colour) {
    stagetimer_table_ table = stagetimer_new_table_(11, 1);
    stagetimer_measured_ row;
    bool columns[STAGETIMER_MEASURES_] = {false};
    size_t count = 0;
    for (size_t i = 0; i < view->row_count; i++) {
        stagetimer_read_measured_(&row, view, i);
        for (int measure = 0; measure < STAGETIMER_MEASURES_; measure++) {
            columns[measure] = columns[measure] || row.has[measure];
        }
    }
    for (size_t i = 0; i < view->row_count; i++) {
        if (stagetimer_read_measured_(&row, view, i) && count++ < STAGETIMER_SHOWN_MEASURED_) {
            if (count == 1) {
                stagetimer_put_(out, "\n");
                stagetimer_put_measured_(&table, NULL, columns, view->settings->chosen.desc.device.name);
            }
            stagetimer_put_measured_(&table, &row, columns, NULL);
        }
    }
    stagetimer_put_table_(out, &table, colour);
    if (count > STAGETIMER_SHOWN_MEASURED_) {
        stagetimer_putf_(out, "%s and %zu more\n", stagetimer_ellipsis_(out),
                         count - STAGETIMER_SHOWN_MEASURED_);
    }
    if (count || !(view->settings->chosen.measures & STAGETIMER_MEASURE_CPU)) {
        stagetimer_put_unmeasured_(out, view->settings, columns);
    }
    stagetimer_put_standout_(out, view);
}
