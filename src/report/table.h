/* What stagetimer_print prints: a title, the tables, and the lines under them. */
#pragma once
#include "json.h"
#include "measures_table.h"
#include "tree_table.h"

enum { STAGETIMER_SHOWN_LOOPS_ = 8 };

static inline int stagetimer_shorter_step_first_(const void *a, const void *b) {
    return STAGETIMER_COMPARE_(stagetimer_step_ns_((const stagetimer_step_record_ *)a),
                               stagetimer_step_ns_((const stagetimer_step_record_ *)b));
}

/* Whether steps[at] belongs to the loop that starts at steps[0], whose first two steps set its direction. */
static inline bool stagetimer_loop_goes_on_(const stagetimer_step_record_ *steps, size_t count, size_t at) {
    const bool same_direction = (steps[at].index > steps[at - 1].index) == (steps[1].index > steps[0].index);
    /* Some engines open a scope for each step, so a new scope ends a loop only between runs of steps. */
    const bool new_scope = steps[at].around != steps[at - 1].around;
    const bool ends_a_run = at >= 2 && steps[at - 1].around == steps[at - 2].around;
    const bool starts_a_run = at + 1 < count && steps[at + 1].around == steps[at].around;
    return same_direction && steps[at].index != steps[at - 1].index &&
           !(new_scope && ends_a_run && starts_a_run);
}

static inline size_t stagetimer_loop_length_(const stagetimer_step_record_ *steps, size_t count) {
    size_t length = 1;
    while (length < count && stagetimer_loop_goes_on_(steps, count, length)) {
        length++;
    }
    return length;
}

/* Leaves the steps sorted by their times. */
static inline void stagetimer_put_loop_(stagetimer_text_ *out, stagetimer_step_record_ *steps, size_t count) {
    stagetimer_step_record_ slowest = steps[0];
    const uint64_t first_ns = stagetimer_step_ns_(&steps[0]);
    for (size_t i = 1; i < count; i++) {
        slowest = stagetimer_step_ns_(&steps[i]) > stagetimer_step_ns_(&slowest) ? steps[i] : slowest;
    }
    qsort(steps, count, sizeof *steps, stagetimer_shorter_step_first_);
    const uint64_t median_ns =
        (stagetimer_step_ns_(&steps[(count - 1) / 2]) + stagetimer_step_ns_(&steps[count / 2])) / 2;
    stagetimer_putf_(out, ": first %ju<time>, median %ju<time>, slowest %ju<time> (step %jd)", first_ns,
                     median_ns, stagetimer_step_ns_(&slowest), slowest.index);
}

static inline int stagetimer_by_scope_around_(const void *a, const void *b) {
    const stagetimer_name_ *left = ((const stagetimer_step_record_ *)a)->around;
    const stagetimer_name_ *right = ((const stagetimer_step_record_ *)b)->around;
    const int by_name = strcmp(left ? left->text : "", right ? right->text : "");
    return by_name ? by_name : stagetimer_earlier_step_first_(a, b);
}

/* Loops that ran side by side have their steps mixed. This parts them. */
static inline void stagetimer_part_loops_(const stagetimer_steps_ *steps) {
    for (size_t i = 1; i < steps->count; i++) {
        const stagetimer_step_record_ *step = &steps->items[i];
        if (step->start_ticks < step[-1].end_ticks && step->around != step[-1].around) {
            qsort(steps->items, steps->count, sizeof *step, stagetimer_by_scope_around_);
            return;
        }
    }
}

/* A line for each loop. The last has the longest interval of them all. */
static inline void stagetimer_put_steps_(stagetimer_text_ *out, const stagetimer_view_ *view) {
    const stagetimer_steps_ *steps = &view->steps;
    size_t loops = 0;
    stagetimer_part_loops_(steps);
    for (size_t at = 0, length; at < steps->count; at += length) {
        length = stagetimer_loop_length_(steps->items + at, steps->count - at);
        if (loops++ >= STAGETIMER_SHOWN_LOOPS_) {
            continue;
        }
        stagetimer_put_(out, at ? "\n" : "");
        if (length == steps->count) {
            stagetimer_put_(out, steps->count == STAGETIMER_MAX_STEPS_ ? "first 10000 steps" : "steps");
        } else {
            stagetimer_putf_(out, "loop %zu, %zu step%s%s", loops, length, length == 1 ? "" : "s",
                             steps->items[at].around ? " in " : "");
            stagetimer_put_fitted_(out, steps->items[at].around ? steps->items[at].around->plain->text : "",
                                   48);
        }
        stagetimer_put_loop_(out, steps->items + at, length);
    }
    if (loops > STAGETIMER_SHOWN_LOOPS_) {
        stagetimer_putf_(out, "\n%s and %zu more loops", stagetimer_ellipsis_(out),
                         loops - STAGETIMER_SHOWN_LOOPS_);
    }
    if (loops && view->longest.ns) {
        stagetimer_putf_(out, "%slongest interval %ju<time> (to step %jd)", loops > 1 ? "\n" : ", ",
                         view->longest.ns, view->longest.to_index);
    }
    stagetimer_put_(out, loops ? "\n" : "");
}

/* "synchronized with cuda", "host only: cuda is unavailable". */
static inline void stagetimer_put_timing_(stagetimer_text_ *out, const stagetimer_settings_ *settings) {
    const stagetimer_timing timing = stagetimer_timing_of_(settings);
    const char *device = settings->chosen.desc.device.name;
    if (timing != STAGETIMER_HOST) {
        stagetimer_putf_(out, "%s %s<text>",
                         timing == STAGETIMER_SYNC ? "synchronized with" : "by device events on", device);
    } else if (settings->chosen.timing != STAGETIMER_HOST &&
               STAGETIMER_LOAD_(settings->found.presence) == STAGETIMER_DEVICE_MISSING_) {
        stagetimer_putf_(out, "host only: %s<text> is unavailable", device);
    } else {
        stagetimer_put_(out, "host only");
    }
}

/* "Flux, request 7, failed (host only)". */
static inline void stagetimer_put_title_(stagetimer_text_ *out, const stagetimer_view_ *view, bool colour) {
    static const char *const outcomes[] = {"", ", failed", ", cancelled"};
    static const char *const roles[] = {"", ", request ", ", a batch", ", outside any request", ", totals"};
    stagetimer_putf_(out, "%s%s<text>%s", colour ? "\033[1m" : "", view->settings->chosen.desc.name,
                     roles[view->timer->role]);
    stagetimer_put_fitted_(out, view->id, 64);
    stagetimer_put_labels_text_(out, &view->labels.set);
    stagetimer_put_(out, stagetimer_is_running_(view) ? ", still running" : outcomes[view->outcome]);
    stagetimer_put_(out, colour ? "\033[0m (" : " (");
    stagetimer_put_timing_(out, view->settings);
    stagetimer_put_(out, ")\n");
}

static inline const char *stagetimer_why_empty_(const stagetimer_view_ *view) {
    if (!view->settings) {
        return "the timer is NULL, so timing is off";
    }
    if (view->off) {
        return "timing is switched off (STAGETIMER_ENABLED or stagetimer_set_enabled)";
    }
    if (!view->timer) {
        return "no request has finished since the timer was created or reset; start one with "
               "STAGETIMER_FORWARD";
    }
    if (view->settings->chosen.desc.targets) {
        return "no stage that matches the targets has ended";
    }
    return "no stage has ended; wrap calls in STAGETIMER_CALL or STAGETIMER_SCOPE";
}

static inline void stagetimer_put_missing_(stagetimer_text_ *out, const stagetimer_view_ *view) {
    static const char *const reasons[] = {"",
                                          "timing was switched off part-way",
                                          "the device did not answer for every stage",
                                          "a scope ended on another thread",
                                          "a scope was popped after an outer one had ended it",
                                          "it was in a batch with requests on another clock",
                                          "memory ran out",
                                          "the process forked while another thread was recording"};
    if (view->missing) {
        const bool is_left_out = view->timer->role == STAGETIMER_A_REQUEST_ && !view->is_in_percentiles;
        stagetimer_putf_(out, "time is missing%s: %s\n",
                         is_left_out ? ", so this request is not in the percentiles" : "",
                         reasons[view->missing]);
    }
}

static inline void stagetimer_put_unattributed_(stagetimer_text_ *out, const stagetimer_process_ *process) {
    stagetimer_view_ view;
    uint64_t ns = 0;
    stagetimer_open_view_(&view, &process->unattributed->handle, STAGETIMER_READY_TOTALS_);
    for (uint32_t at = STAGETIMER_FIRST_STAGE_NODE_; at < view.tree.count; at++) {
        const bool is_outermost = view.tree.nodes[at].parent <= STAGETIMER_BESIDE_NODE_;
        ns += is_outermost ? stagetimer_totals_at_(&view.tree, at)->reported_ns : 0;
    }
    if (view.row_count) {
        stagetimer_putf_(out, "outside any request: %ju<time>, see stagetimer_unattributed()\n", ns);
    }
    stagetimer_close_view_(&view);
}

STAGETIMER_COLD_ void stagetimer_put_report_(stagetimer_text_ *out, stagetimer *timer, bool colour) {
    stagetimer_in_flight_ open;
    stagetimer_view_ view;
    stagetimer_open_view_(&view, timer, STAGETIMER_TOTALS_AND_STEPS_);
    stagetimer_fail_text_(out, view.failed ? ENOMEM : 0);
    const bool is_open = !view.off && stagetimer_is_in_flight_(&open, view.timer);
    const bool has_table = view.row_count || view.rows.values.count || (is_open && !view.failed);
    if (has_table) {
        stagetimer_put_title_(out, &view, colour);
        stagetimer_put_tree_table_(out, &view, colour);
        stagetimer_put_steps_(out, &view);
    } else {
        stagetimer_putf_(out, "stagetimer: nothing to show: %s\n", stagetimer_why_empty_(&view));
    }
    if (is_open) {
        stagetimer_put_open_stages_(out, &open);
    }
    if (has_table || !view.off) {
        stagetimer_put_missing_(out, &view);
    }
    if (view.row_count && view.settings->chosen.measures) {
        stagetimer_put_measures_(out, &view, colour);
    }
    if (timer && !(view.timer && view.timer->role == STAGETIMER_THE_UNATTRIBUTED_)) {
        stagetimer_put_unattributed_(out, timer->process);
    }
    stagetimer_close_view_(&view);
}

STAGETIMER_API_ stagetimer_status stagetimer_print(stagetimer *timer, FILE *stream) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_text_ out = stagetimer_report_text_();
    if (!stream) {
        return STAGETIMER_INVALID_ARGUMENT;
    }
    stagetimer_put_report_(&out, caller.timer, stagetimer_wants_colour_(stream));
    return stagetimer_emit_(&out, stream);
}

STAGETIMER_API_ size_t stagetimer_format_table(stagetimer *timer, char *buf, size_t cap) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_text_ out = stagetimer_buffer_text_(buf, cap);
    out.ascii = stagetimer_wants_ascii_();
    stagetimer_put_report_(&out, caller.timer, false);
    if (out.error == ENOMEM) {
        out.used = 0;
        out.length = 0;
    }
    return stagetimer_terminate_(&out);
}
