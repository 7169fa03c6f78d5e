/* stagetimer_add_stages: a tree that was measured in another process or pipeline, as part of a request. */
#pragma once
#include "spans.h"

static inline bool stagetimer_is_whole_row_(const stagetimer_stage *row) {
    return !row->depth && row->name && !strcmp(row->name, "forward");
}

/* Whether stagetimer_tree could have given these rows. */
static inline bool stagetimer_are_possible_(const stagetimer_stage *rows, size_t count) {
    const uint64_t longest_ns = (uint64_t)1 << 58; /* nine years */
    for (const stagetimer_stage *row = rows; row < rows + count; row++) {
        if (row->depth > (row > rows ? row[-1].depth : 0) + 1 || row->depth >= STAGETIMER_MAX_DEPTH_ ||
            row->total_ns > longest_ns || row->device_ns > longest_ns || row->self_ns > row->total_ns ||
            row->max_ns > row->total_ns || row->min_ns > row->max_ns ||
            row->first_start_ns > row->last_end_ns || row->first_start_ns < -(int64_t)longest_ns ||
            row->last_end_ns > (int64_t)longest_ns ||
            (!row->calls && row->total_ns && !stagetimer_is_whole_row_(row))) {
            return false;
        }
    }
    return true;
}

/* A row as a sum. `last_end_ns` is the latest end among all the rows, which is taken to be `now_ticks`. */
static inline stagetimer_totals_ stagetimer_totals_of_row_(const stagetimer_open_span_ *span,
                                                           const stagetimer_stage *row, int64_t last_end_ns,
                                                           uint64_t now_ticks) {
    const unsigned kept =
        STAGETIMER_SYNC_FAILED | STAGETIMER_DEVICE_SKIPPED | STAGETIMER_DEVICE_TIMED | STAGETIMER_NOT_POPPED;
    stagetimer_totals_ totals = stagetimer_one_call_(
        row->total_ns, row->self_ns,
        stagetimer_ticks_before_(span, now_ticks, (double)(last_end_ns - row->first_start_ns)),
        stagetimer_ticks_before_(span, now_ticks, (double)(last_end_ns - row->last_end_ns)),
        (row->flags & kept) | STAGETIMER_IS_SPAN);
    totals.calls = row->calls ? row->calls : row->total_ns > 0; /* an open request has its time so far */
    totals.min_ns = totals.calls == 1 ? row->total_ns : row->min_ns;
    totals.max_ns = totals.calls == 1 ? row->total_ns : row->max_ns;
    totals.device_ns = row->device_ns;
    totals.reported_ns = totals.live_ns =
        row->flags & STAGETIMER_DEVICE_TIMED && !stagetimer_is_whole_row_(row) ? row->device_ns
                                                                               : row->total_ns;
    totals.batch_size = row->batch_size;
    return totals;
}

/* Fills a sum for each row. The first sum is the stage `under`, at `top`; rows that have no forward around
 * them make up one call of it. Returns how many sums there are, or 0 if one has no path. */
static inline size_t stagetimer_sums_of_rows_(stagetimer_sum_ *sums, const stagetimer_open_span_ *span,
                                              const stagetimer_path_ *top, const stagetimer_stage *rows,
                                              size_t count) {
    const stagetimer_path_ *paths[STAGETIMER_MAX_DEPTH_ + 1] = {top,
                                                                top}; /* of the rows' parents, by depth */
    const uint64_t now_ticks = stagetimer_now_(span->settings, 0);
    int64_t last_end_ns = rows[0].last_end_ns;
    size_t filled = 1;
    unsigned outermost_depth = 1; /* a deeper row lies in one that has its time */
    for (size_t i = 0; i < count; i++) {
        last_end_ns = STAGETIMER_MAX_(last_end_ns, rows[i].last_end_ns);
    }
    for (const stagetimer_stage *row = rows; row < rows + count; row++) {
        stagetimer_totals_ totals = stagetimer_totals_of_row_(span, row, last_end_ns, now_ticks);
        const bool is_whole = stagetimer_is_whole_row_(row);
        /* A row that was still open has no time, so the rows inside it stand for it. So do the stages of a
         * pipeline's totals for a forward that is a span, which lies beside them. */
        const bool has_time = totals.calls && !(is_whole && row->flags & STAGETIMER_IS_SPAN && count > 1);
        const bool is_outermost = row->depth <= outermost_depth;
        outermost_depth = is_outermost ? row->depth + !has_time : outermost_depth;
        if (is_whole) {
            paths[1] = top;
            if (has_time) {
                stagetimer_add_times_(&sums[0].totals, &totals, false);
            }
            continue;
        }
        const stagetimer_path_ *parent = paths[row->depth];
        paths[row->depth + 1] = stagetimer_span_path_(
            span, parent, row->name, row->flags & STAGETIMER_IS_OP ? STAGETIMER_OP_ : STAGETIMER_STAGE_);
        if (!paths[row->depth + 1]) {
            return 0;
        }
        const stagetimer_sum_ sum = {paths[row->depth + 1], NULL, STAGETIMER_BESIDE_, 0, totals};
        sums[filled++] = sum;
        if (is_outermost && has_time) {
            const uint64_t calls = STAGETIMER_MAX_(sums[0].totals.calls, 1U);
            totals.self_ns = 0;
            stagetimer_add_times_(&sums[0].totals, &totals, false);
            sums[0].totals.calls = calls;
            sums[0].totals.min_ns = sums[0].totals.max_ns = sums[0].totals.total_ns / calls;
        }
    }
    sums[0].path = top;
    sums[0].place = STAGETIMER_BESIDE_;
    return filled;
}

STAGETIMER_API_ stagetimer_status stagetimer_add_stages(stagetimer *request, const char *under,
                                                        const stagetimer_stage *rows, size_t count) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(request);
    if (count && (!rows || !stagetimer_are_possible_(rows, count))) {
        return STAGETIMER_INVALID_ARGUMENT;
    }
    stagetimer_open_span_ *span = count ? stagetimer_new_span_(&caller) : NULL;
    if (!span) {
        return count && caller.task && stagetimer_is_on_(caller.timer) && !stagetimer_in_hook_(caller.thread)
                   ? STAGETIMER_OUT_OF_MEMORY
                   : STAGETIMER_OK;
    }
    const stagetimer_path_ *root = &request->process->paths.root;
    const stagetimer_path_ *top = under ? stagetimer_span_path_(span, root, under, STAGETIMER_STAGE_) : root;
    stagetimer_sum_ *sums = top ? (stagetimer_sum_ *)calloc(count + 1, sizeof *sums) : NULL;
    const size_t filled = sums ? stagetimer_sums_of_rows_(sums, span, top, rows, count) : 0;
    if (filled) {
        stagetimer_charge_span_(span, sums + !under, filled - !under, false);
    }
    free(sums);
    stagetimer_free_span_(span);
    return filled ? STAGETIMER_OK : STAGETIMER_OUT_OF_MEMORY;
}
