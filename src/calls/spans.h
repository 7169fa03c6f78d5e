/* Stages that are not scopes: spans, which may end on another thread, and times measured elsewhere. */
#pragma once
#include "../core/request.h"
#include "../host/caller.h"

/* A span that is linked to what the caller's handle stands for, and holds that. It has no path yet. NULL if
 * that is off, and without memory. */
STAGETIMER_NOINLINE_ stagetimer_open_span_ *stagetimer_new_span_(const stagetimer_caller_ *caller) {
    stagetimer *target = caller->task && caller->timer && !stagetimer_in_hook_(caller->thread)
                             ? stagetimer_charged_for_(caller->task, caller->timer)
                             : NULL;
    stagetimer_shard_ *shard =
        stagetimer_is_on_(target) ? stagetimer_shard_of_(target->pipeline, caller->thread) : NULL;
    const size_t count = shard ? 1 + stagetimer_member_count_(target) : 0;
    stagetimer_open_span_ *span =
        shard ? (stagetimer_open_span_ *)calloc(1, sizeof *span + count * sizeof(stagetimer_link_)) : NULL;
    if (!span) {
        if (stagetimer_is_on_(target)) {
            stagetimer_note_missing_in_(target, STAGETIMER_MISSING_MEMORY_);
        }
        stagetimer_release_(target);
        return NULL;
    }
    const stagetimer_payers_ payers = {target, shard, (stagetimer_link_ *)(void *)(span + 1), count};
    span->payers = payers;
    span->forks_survived = target->process->forks_survived;
    span->settings = stagetimer_settings_for_(stagetimer_as_accumulator_(target));
    for (size_t i = 0; i < count; i++) {
        stagetimer_link_ *link = stagetimer_link_and_lock_(&span->payers, i, NULL, span);
        link->place = STAGETIMER_BESIDE_;
        stagetimer_unlock_(&link->accumulator->lock);
    }
    return span;
}

STAGETIMER_NOINLINE_ void stagetimer_free_span_(stagetimer_open_span_ *span) {
    stagetimer *target = span->payers.target;
    stagetimer_unlink_(&span->payers);
    stagetimer_log_troubles_(target->pipeline);
    stagetimer_release_settings_(span->settings);
    stagetimer_free_after_dumps_(target->process, span);
    stagetimer_release_(target);
}

/* The path of a stage or an op under `parent`. NULL past a limit, and without memory. */
STAGETIMER_NOINLINE_ const stagetimer_path_ *stagetimer_span_path_(const stagetimer_open_span_ *span,
                                                                   const stagetimer_path_ *parent,
                                                                   const char *text, stagetimer_kind_ kind) {
    const stagetimer *target = span->payers.target;
    const stagetimer_name_ *name = stagetimer_name_of_(target->pipeline, text, kind, NULL, false);
    return stagetimer_path_within_(target->pipeline, parent, stagetimer_stage_name_(target, name));
}

/* A span for one stage, with that stage's path. NULL if the stage is not timed. */
STAGETIMER_NOINLINE_ stagetimer_open_span_ *
stagetimer_span_for_(const stagetimer_caller_ *caller, const char *stage, const stagetimer_path_ **path) {
    stagetimer_open_span_ *span = stagetimer_new_span_(caller);
    if (!span) {
        return NULL;
    }
    stagetimer *target = span->payers.target;
    *path = stagetimer_span_path_(span, &target->process->paths.root, stage, STAGETIMER_STAGE_);
    if (!*path) {
        stagetimer_note_missing_in_(target, STAGETIMER_MISSING_MEMORY_);
    }
    if (!*path || !stagetimer_is_targeted_(span->settings, (*path)->name->text)) {
        stagetimer_free_span_(span);
        return NULL;
    }
    return span;
}

/* Gives the totals and each payer the sums, which lie beside. The first may instead take a share of a
 * request. */
STAGETIMER_NOINLINE_ void stagetimer_charge_span_(stagetimer_open_span_ *span, stagetimer_sum_ *sums,
                                                  size_t count, bool may_take_share) {
    const stagetimer_payers_ *payers = &span->payers;
    stagetimer_add_to_totals_(payers, sums, count, true);
    for (stagetimer_link_ *link = payers->links; link < payers->links + payers->count; link++) {
        stagetimer_lock_(&link->accumulator->lock);
        if (may_take_share) {
            sums->place = stagetimer_place_span_locked_(link, sums->totals.total_ns);
        }
        if (!STAGETIMER_EXCHANGE_(link->is_done, true) &&
            !stagetimer_add_sums_(&link->accumulator->sums, sums, count)) {
            stagetimer_note_missing_(link->accumulator, STAGETIMER_MISSING_MEMORY_);
        }
        stagetimer_unlock_(&link->accumulator->lock);
    }
}

/* Charges one call of a stage, logs it, and frees the span. */
static inline void stagetimer_complete_span_(stagetimer_open_span_ *span, const stagetimer_path_ *path,
                                             uint64_t ns, uint64_t ahead_ns, uint64_t start_ticks,
                                             uint64_t end_ticks, bool may_take_share) {
    stagetimer_sum_ sum = {path, NULL, STAGETIMER_BESIDE_, 0,
                           stagetimer_one_call_(ns, ns, start_ticks, end_ticks, STAGETIMER_IS_SPAN)};
    sum.totals.live_ns = stagetimer_minus_(ns, ahead_ns);
    sum.totals.batch_size = (unsigned)stagetimer_member_count_(span->payers.target);
    if (ahead_ns != UINT64_MAX) { /* or its request's finish has counted it */
        stagetimer_charge_span_(span, &sum, 1, may_take_share);
    }
    if (span->settings->chosen.desc.log_stages) {
        stagetimer_log_took_(span->settings, path->name, ns);
    }
    stagetimer_free_span_(span);
}

/* Brings a request's `covered_ns` up to date. Returns whether that has all its own thread's time: it has not
 * if a scope is still on the device, or with `or_open` on the host. */
STAGETIMER_NOINLINE_ bool stagetimer_settle_covered_(stagetimer *target, bool or_open) {
    stagetimer_request_ *request = stagetimer_as_request_(target);
    bool is_settled = request && request->is_explicit;
    for (stagetimer_link_ *link = NULL;
         request && request->is_explicit &&
         (link = stagetimer_next_link_(&request->accumulator, link)) != NULL;) {
        const stagetimer_binding_ *binding = link->binding;
        is_settled = is_settled && !binding->pending.first;
        STAGETIMER_EACH_FRAME_(frame, binding->task) {
            is_settled = is_settled && !(or_open && !(link->place & STAGETIMER_BESIDE_) &&
                                         stagetimer_is_scope_of_(frame, binding));
        }
    }
    return is_settled;
}

STAGETIMER_API_ stagetimer_span stagetimer_begin(stagetimer *timer, const char *stage) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    const stagetimer_path_ *path = NULL;
    const stagetimer_span span = {stagetimer_span_for_(&caller, stage, &path)};
    stagetimer_open_span_ *open = span.open_;
    if (open) {
        stagetimer_accumulator_ *accumulator = stagetimer_as_accumulator_(open->payers.target);
        const bool is_settled = stagetimer_settle_covered_(open->payers.target, false);
        open->start_ticks = stagetimer_now_(open->settings, 0);
        stagetimer_lock_(&accumulator->lock);
        open->covered_ns = is_settled ? accumulator->covered_ns : STAGETIMER_NOT_YET_;
        STAGETIMER_STORE_(open->path, path);
        stagetimer_unlock_(&accumulator->lock);
    }
    return span;
}

STAGETIMER_API_ void stagetimer_end(stagetimer_span *span) {
    stagetimer_open_span_ *open = span ? STAGETIMER_EXCHANGE_(span->open_, NULL) : NULL;
    STAGETIMER_CALLER_ caller = stagetimer_enter_(open ? open->payers.target : NULL);
    if (!open || !caller.timer) {
        return;
    }
    stagetimer_accumulator_ *accumulator = stagetimer_as_accumulator_(caller.timer);
    const stagetimer_profile_calls_ *profile = STAGETIMER_LOAD_(caller.timer->process->parts.profile);
    const uint64_t ticks = stagetimer_ticks_since_(open->settings, open->start_ticks);
    stagetimer_lock_(&accumulator->lock);
    const uint64_t ahead_ns = open->ahead_ns;
    open->ahead_ns = UINT64_MAX; /* so that no scrape or finish adds to the totals any more */
    if (profile) {
        profile->add_span_locked(open, open->start_ticks + ticks);
    }
    stagetimer_unlock_(&accumulator->lock);
    caller.timer = NULL; /* the span may have the last reference to it */
    stagetimer_complete_span_(open, open->path, stagetimer_to_ns_(ticks, stagetimer_rate_(open->settings)),
                              ahead_ns, open->start_ticks, open->start_ticks + ticks,
                              stagetimer_settle_covered_(&accumulator->handle, true));
}

/* The moment that lies `ns` before `now_ticks`. It may be before the clock's zero. */
static inline uint64_t stagetimer_ticks_before_(const stagetimer_open_span_ *span, uint64_t now_ticks,
                                                double ns) {
    return now_ticks -
           (uint64_t)(int64_t)(STAGETIMER_MIN_(ns, 1e18) / stagetimer_rate_(span->settings) + 0.5);
}

STAGETIMER_API_ void stagetimer_add(stagetimer *timer, const char *stage, uint64_t ns) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    const stagetimer_path_ *path = NULL;
    if (caller.timer && ns > INT64_MAX) {
        stagetimer_raise_(timer->pipeline, STAGETIMER_NEGATIVE_TIME_);
        return;
    }
    stagetimer_open_span_ *span = stagetimer_span_for_(&caller, stage, &path);
    if (span) {
        const uint64_t now_ticks = stagetimer_now_(span->settings, 0);
        stagetimer_complete_span_(span, path, ns, 0, stagetimer_ticks_before_(span, now_ticks, (double)ns),
                                  now_ticks, false);
    }
}
