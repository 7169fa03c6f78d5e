/* Stages that are not scopes: spans, which may end on another thread, and times measured elsewhere.
 *
 * A span takes a share of an explicit request only if nothing else that takes one overlapped it. To tell, the
 * time that shares cover is read at both of its ends. */
#pragma once
#include "../core/attribution.h"
#include "../host/caller.h"

/* Adds what a bound lane's outermost scopes cover. Returns whether one of its scopes is open. */
static inline bool stagetimer_add_covered_locked_(const stagetimer_lane_ *lane, uint64_t *ticks) {
    const stagetimer_thread_ *thread = lane->thread;
    bool any_open = false;
    *ticks += lane->outermost_ticks;
    for (const stagetimer_frame_ *frame = STAGETIMER_LOAD_(thread->top); frame > thread->frames; frame--) {
        if (frame->lane == lane) {
            any_open = any_open || !(frame->flags & STAGETIMER_BINDING_);
            *ticks += frame->node == STAGETIMER_ROOT_ ? frame->inner_ticks : 0;
        }
    }
    return any_open;
}

/* The ticks that the accumulator's shares cover so far. STAGETIMER_NOT_YET_ if some are still on the device,
 * or, with `or_open`, on the host. */
STAGETIMER_NOINLINE_ uint64_t stagetimer_covered_locked_(const stagetimer_accumulator_ *accumulator,
                                                         bool or_open) {
    uint64_t ticks = accumulator->accounted_ticks;
    bool is_known = true;
    STAGETIMER_EACH_(const stagetimer_link_, link, accumulator->links, in_accumulator) {
        if (!link->is_bound || !is_known) {
            return STAGETIMER_NOT_YET_;
        }
        stagetimer_lock_thread_(link->lane->thread);
        const bool any_open =
            link->root_node == STAGETIMER_FORWARD_NODE_ && stagetimer_add_covered_locked_(link->lane, &ticks);
        is_known = !link->lane->pending.first && !(any_open && or_open);
        stagetimer_unlock_(&link->lane->thread->lock);
    }
    return is_known ? ticks : STAGETIMER_NOT_YET_;
}

/* Fills a span for what the caller's handle stands for, and holds that. Returns false if it or the stage is
 * off. */
STAGETIMER_NOINLINE_ bool stagetimer_aim_span_(stagetimer_open_span_ *span, const stagetimer_caller_ *caller,
                                               const char *stage) {
    stagetimer_thread_ *thread = caller->thread;
    memset(span, 0, sizeof *span);
    span->target = thread && caller->timer && !stagetimer_in_hook_(thread)
                       ? stagetimer_charged_for_(thread, caller->timer)
                       : NULL;
    if (stagetimer_is_on_(span->target)) {
        span->settings = stagetimer_settings_for_(stagetimer_as_accumulator_(span->target));
        span->name = stagetimer_name_of_(span->target->pipeline, stage, STAGETIMER_STAGE_, NULL, false);
        span->order = stagetimer_next_order_(thread, stagetimer_ticks_(&thread->process->clock));
        if (stagetimer_is_targeted_(span->settings, span->name->text)) {
            return true;
        }
    }
    stagetimer_release_settings_(span->settings);
    stagetimer_release_(span->target);
    return false;
}

static inline void stagetimer_charge_span_locked_(stagetimer_accumulator_ *accumulator,
                                                  const stagetimer_open_span_ *span, uint64_t ns,
                                                  bool has_share) {
    const stagetimer_totals_ part = {1,
                                     ns,
                                     ns,
                                     ns,
                                     (int64_t)ns,
                                     ns,
                                     span->order,
                                     STAGETIMER_IS_SPAN,
                                     (unsigned)stagetimer_member_count_(span->target),
                                     0,
                                     0};
    stagetimer_tree_ *tree = &accumulator->tree;
    const uint32_t at = stagetimer_child_within_(
        accumulator->handle.pipeline, tree, has_share ? STAGETIMER_FORWARD_NODE_ : STAGETIMER_BESIDE_NODE_,
        span->name, STAGETIMER_MAX_PATHS_);
    if (at) {
        stagetimer_add_times_(stagetimer_totals_at_(tree, at), &part, false);
        stagetimer_totals_at_(tree, STAGETIMER_FORWARD_NODE_)->self_ns -= has_share ? (int64_t)ns : 0;
    } else {
        stagetimer_note_missing_(accumulator, STAGETIMER_MISSING_MEMORY_);
    }
}

/* Charges the accumulators from the `first` on beside their own threads, logs the span, and lets go of it. */
STAGETIMER_NOINLINE_ void stagetimer_complete_span_(const stagetimer_open_span_ *span, uint64_t ns,
                                                    size_t first) {
    for (size_t i = first; i <= stagetimer_member_count_(span->target); i++) {
        stagetimer_accumulator_ *accumulator = stagetimer_charged_at_(span->target, i);
        stagetimer_lock_(&accumulator->lock);
        stagetimer_charge_span_locked_(accumulator, span, ns, false);
        stagetimer_unlock_(&accumulator->lock);
    }
    if (span->settings->chosen.desc.log_stages) {
        stagetimer_log_took_(span->settings, span->name, ns);
    }
    stagetimer_log_troubles_(span->target->pipeline);
    stagetimer_release_settings_(span->settings);
    stagetimer_release_(span->target);
}

STAGETIMER_API_ stagetimer_span stagetimer_begin(stagetimer *timer, const char *stage) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_span span = {NULL};
    stagetimer_open_span_ aimed;
    if (!stagetimer_aim_span_(&aimed, &caller, stage)) {
        return span;
    }
    stagetimer_accumulator_ *accumulator = stagetimer_as_accumulator_(aimed.target);
    aimed.start_ticks = STAGETIMER_NOT_YET_;
    stagetimer_lock_(&accumulator->lock);
    aimed.accounted_ticks = stagetimer_covered_locked_(accumulator, false);
    span.open_ = accumulator->spare_spans ? accumulator->spare_spans
                                          : (stagetimer_open_span_ *)calloc(1, sizeof *span.open_);
    if (span.open_) {
        accumulator->spare_spans = span.open_->next_spare;
        *span.open_ = aimed;
        stagetimer_append_(&accumulator->spans, &span.open_->in_target);
    }
    stagetimer_unlock_(&accumulator->lock);
    if (span.open_) {
        STAGETIMER_STORE_(span.open_->start_ticks, stagetimer_now_(aimed.settings, 0));
    } else {
        stagetimer_raise_(aimed.target->pipeline, STAGETIMER_NO_MEMORY_);
        stagetimer_release_settings_(aimed.settings);
        stagetimer_release_(aimed.target);
    }
    return span;
}

STAGETIMER_API_ void stagetimer_end(stagetimer_span *span) {
    stagetimer_open_span_ *open = span ? STAGETIMER_EXCHANGE_(span->open_, NULL) : NULL;
    STAGETIMER_CALLER_ caller = stagetimer_enter_(open ? open->target : NULL);
    if (!open || !caller.timer) {
        return;
    }
    stagetimer_accumulator_ *accumulator = stagetimer_as_accumulator_(open->target);
    const stagetimer_request_ *request = stagetimer_as_request_(open->target);
    const stagetimer_engine_ *engine = stagetimer_engine_of_(open->target->process);
    const uint64_t start_ticks = STAGETIMER_LOAD_(open->start_ticks);
    const uint64_t ticks = stagetimer_ticks_since_(open->settings, start_ticks);
    const uint64_t ns = stagetimer_to_ns_(ticks, stagetimer_rate_(open->settings));
    stagetimer_lock_(&accumulator->lock);
    const bool has_share = request && request->is_explicit && !stagetimer_is_finished_(request) &&
                           open->accounted_ticks != STAGETIMER_NOT_YET_ &&
                           open->accounted_ticks == stagetimer_covered_locked_(accumulator, true);
    accumulator->accounted_ticks += has_share ? ticks : 0;
    stagetimer_charge_span_locked_(accumulator, open, ns, has_share);
    stagetimer_remove_(&accumulator->spans, &open->in_target);
    if (engine) {
        engine->profile.add_span_locked(open, start_ticks + ticks);
    }
    const stagetimer_open_span_ ended = *open;
    open->next_spare = accumulator->spare_spans;
    STAGETIMER_STORE_(accumulator->spare_spans, open);
    stagetimer_unlock_(&accumulator->lock);
    caller.timer = NULL;
    stagetimer_complete_span_(&ended, ns, 1);
}

STAGETIMER_API_ void stagetimer_add(stagetimer *timer, const char *stage, uint64_t ns) {
    const STAGETIMER_CALLER_ caller = stagetimer_enter_(timer);
    stagetimer_open_span_ span;
    if (stagetimer_aim_span_(&span, &caller, stage)) {
        stagetimer_complete_span_(&span, ns, 0);
    }
}
