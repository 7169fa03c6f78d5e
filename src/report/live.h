/* What a page of metrics shows of a pipeline: its histograms, its counters and gauges as they stand with the
 * work of open requests, and what those requests are doing. */
#pragma once
#include "open.h"
#include "summary_text.h"
#include "view.h"

/* All that is exported for one pipeline. */
typedef struct stagetimer_exported_ {
    char name[STAGETIMER_NAME_SIZE_];
    unsigned copy; /* above 1, it tells the pipeline from others of its name */
    stagetimer_series_set_ set;
    uint64_t dropped[STAGETIMER_TROUBLE_KINDS_];
    uint64_t open, oldest_ns;
    bool failed; /* for lack of memory */
    struct stagetimer_exported_ *next;
} stagetimer_exported_;

/* Adds to a sample; a level replaces an earlier one instead. A stage that the summary has no room for is
 * (other), for good, so that no counter ever falls. */
STAGETIMER_COLD_ void stagetimer_add_sample_(stagetimer_exported_ *exported, stagetimer_pipeline_ *pipeline,
                                             stagetimer_series_key_ key, double amount, int64_t ticks) {
    stagetimer_series_ *series = stagetimer_find_series_(&exported->set, &key);
    stagetimer_summary_ *summary = STAGETIMER_LOAD_(pipeline->summary);
    if (!series) {
        stagetimer_lock_(&summary->lock);
        const bool is_admitted = !key.stage || stagetimer_admit_stage_locked_(pipeline, key.stage);
        stagetimer_unlock_(&summary->lock);
        /* Each scrape meets the same stages again, so only the first counts the loss. */
        stagetimer_count_trouble_(&pipeline->troubles, STAGETIMER_SUMMARY_FULL_,
                                  !is_admitted &&
                                      !STAGETIMER_LOAD_(pipeline->troubles.counts[STAGETIMER_SUMMARY_FULL_]));
        key.stage = is_admitted ? key.stage : pipeline->handle.process->own.other;
        series = stagetimer_series_for_(&exported->set, &key);
    }
    exported->failed = exported->failed || !series;
    if (series && key.kind != STAGETIMER_LEVEL_SERIES_) {
        series->amount += amount;
    } else if (series && ticks >= series->ticks) {
        series->amount = amount;
        series->ticks = ticks;
    }
}

/* The innermost stage around a count, without steps and the stages that lie outside its request. */
static inline const stagetimer_name_ *stagetimer_home_of_count_(const stagetimer_sum_ *sum,
                                                                const stagetimer_own_names_ *own) {
    for (const stagetimer_path_ *path = sum->path->parent;
         path->depth > (sum->place & STAGETIMER_FOREIGN_DEPTH_); path = path->parent) {
        if (path->name->kind == STAGETIMER_STAGE_ && path->name != own->step) {
            return path->name;
        }
    }
    return own->forward;
}

static inline void stagetimer_export_sum_(stagetimer_exported_ *exported, stagetimer_pipeline_ *pipeline,
                                          const stagetimer_sum_ *sum) {
    const stagetimer_name_ *name = sum->path->name;
    const int measure = stagetimer_is_value_(name) ? stagetimer_measure_of_(name) : -1;
    stagetimer_series_key_ key = {sum->labels, NULL, name, STAGETIMER_COUNTER_SERIES_};
    if (name->kind == STAGETIMER_STAGE_ && sum->path->depth && !(sum->place & STAGETIMER_JOINED_) &&
        (sum->totals.calls || sum->totals.live_ns)) {
        const stagetimer_series_key_ seconds = {sum->labels, name, NULL, STAGETIMER_SECONDS_SERIES_};
        const stagetimer_series_key_ calls = {NULL, name, NULL, STAGETIMER_CALLS_SERIES_};
        const stagetimer_series_key_ in_stage = {NULL, name, NULL, STAGETIMER_IN_STAGE_SERIES_};
        const bool recurses = sum->path->namesake_depth && name != pipeline->handle.process->own.forward;
        stagetimer_add_sample_(exported, pipeline, seconds, recurses ? 0 : (double)sum->totals.live_ns, 0);
        stagetimer_add_sample_(exported, pipeline, calls, (double)sum->totals.calls, 0);
        if (name != pipeline->handle.process->own.forward) {
            stagetimer_add_sample_(exported, pipeline, in_stage, 0, 0);
        }
        return;
    }
    if (name->kind == STAGETIMER_COUNT_VALUE_) {
        key.stage = stagetimer_home_of_count_(sum, &pipeline->handle.process->own);
    } else if (name->kind == STAGETIMER_GAUGE_VALUE_ && measure < 0) {
        key.kind = STAGETIMER_LEVEL_SERIES_;
    } else if (measure >= 0 && measure < STAGETIMER_PEAK_BYTES_ &&
               measure != STAGETIMER_DEVICE_WAIT_CPU_SECONDS_ && !sum->path->parent->namesake_depth) {
        key.stage = sum->path->parent->name;
    } else {
        return;
    }
    stagetimer_add_sample_(exported, pipeline, key,
                           name->kind == STAGETIMER_COUNT_VALUE_ ? sum->totals.amount : sum->totals.exported,
                           sum->totals.last_ticks);
}

/* A negative amount lowers a count's sum, but a counter must never fall. So the counter stays at the highest
 * sum that any scrape has seen. `resets` is how many there had been before the totals were copied. If another
 * reset has come since, the sums are old, and are not remembered. */
static inline void stagetimer_keep_counts_rising_(stagetimer_exported_ *exported,
                                                  stagetimer_summary_ *summary, unsigned resets) {
    for (stagetimer_series_ *series = exported->set.first; series; series = series->next) {
        if (series->key.kind != STAGETIMER_COUNTER_SERIES_ ||
            series->key.value->kind != STAGETIMER_COUNT_VALUE_) {
            continue;
        }
        stagetimer_lock_(&summary->lock);
        stagetimer_series_ *highest = stagetimer_series_for_(&summary->counts, &series->key);
        if (highest) {
            series->amount = STAGETIMER_MAX_(series->amount, highest->amount);
            highest->amount = summary->resets == resets ? series->amount : highest->amount;
        }
        stagetimer_unlock_(&summary->lock);
        exported->failed = exported->failed || !highest;
    }
}

/* A request counts once in each stage that it is in, however many of its threads are. */
static inline void stagetimer_export_open_(stagetimer_exported_ *exported, stagetimer_pipeline_ *pipeline) {
    const stagetimer_present_ present = stagetimer_present_in_(pipeline);
    stagetimer_activity_ activity;
    for (stagetimer_open_walk_ walk = stagetimer_begin_open_walk_(pipeline);
         stagetimer_next_open_(&walk, &activity); exported->open++) {
        const uint64_t age_ns = stagetimer_age_(&present, &activity, activity.start_ticks);
        if (age_ns != STAGETIMER_UNKNOWN_ && age_ns > exported->oldest_ns) {
            exported->oldest_ns = age_ns;
        }
        for (size_t i = 0; i < activity.count; i++) {
            const stagetimer_series_key_ key = {NULL, activity.stages[i].name, NULL,
                                                STAGETIMER_IN_STAGE_SERIES_};
            size_t first = 0;
            while (activity.stages[first].name != key.stage) {
                first++;
            }
            if (first == i && key.stage->kind == STAGETIMER_STAGE_ &&
                key.stage != pipeline->handle.process->own.forward) {
                stagetimer_add_sample_(exported, pipeline, key, 1, 0);
            }
        }
    }
}

/* Pipelines of one name cannot be added up, since the sum would fall when one is destroyed. So each keeps the
 * lowest number that no other had when it was first exported. */
static inline unsigned stagetimer_copy_number_(stagetimer_pipeline_ *pipeline) {
    stagetimer_process_ *process = pipeline->handle.process;
    stagetimer_lock_(&process->lock);
    for (unsigned copy = 1; !pipeline->copy; copy++) {
        bool is_taken = false;
        STAGETIMER_EACH_(const stagetimer_pipeline_, other, process->pipelines, in_process) {
            is_taken = is_taken || (other->copy == copy && !STAGETIMER_LOAD_(other->destroyed) &&
                                    !strcmp(other->name, pipeline->name));
        }
        pipeline->copy = is_taken ? 0 : copy;
    }
    const unsigned copy = pipeline->copy;
    stagetimer_unlock_(&process->lock);
    return copy;
}

/* Adds a pipeline to the end of a list; with `among_all`, as one of the process's. Returns false without
 * memory. */
STAGETIMER_COLD_ bool stagetimer_export_(stagetimer_exported_ **list, stagetimer_pipeline_ *pipeline,
                                         bool among_all) {
    while (*list) {
        list = &(*list)->next;
    }
    stagetimer_exported_ *exported = *list = (stagetimer_exported_ *)calloc(1, sizeof **list);
    stagetimer_sums_ sums = {NULL, 0, 0, 0, 0};
    stagetimer_summary_ *summary = stagetimer_summary_of_(pipeline);
    const unsigned resets = summary ? STAGETIMER_LOAD_(summary->resets) : 0;
    stagetimer_update_totals_(pipeline);
    const bool copied = exported && summary && stagetimer_copy_totals_(&sums, pipeline) &&
                        stagetimer_copy_summary_(&exported->set, pipeline, true);
    if (copied) {
        stagetimer_copy_pipeline_name_(exported->name, pipeline);
        exported->copy = among_all ? stagetimer_copy_number_(pipeline) : 1;
        for (uint32_t i = 0; i < sums.count; i++) {
            stagetimer_export_sum_(exported, pipeline, &sums.items[i]);
        }
        stagetimer_keep_counts_rising_(exported, summary, resets);
        stagetimer_export_open_(exported, pipeline);
        for (size_t trouble = 0; trouble < STAGETIMER_TROUBLE_KINDS_; trouble++) {
            exported->dropped[trouble] = STAGETIMER_LOAD_(pipeline->troubles.counts[trouble]);
        }
    }
    free(sums.items);
    stagetimer_count_trouble_(&pipeline->troubles, STAGETIMER_NO_MEMORY_, !copied || exported->failed);
    return copied && !exported->failed;
}
