/* What an open request is doing right now. It is read with no lock, so that a signal handler can: everything
 * that it follows is reused rather than freed while `dumps` is raised, and the copy is thrown away if the
 * request has ended meanwhile. A scope that begins or ends at that very moment may be missed. */
#pragma once
#include "../core/lane.h"
#include "../core/shard.h"

enum { STAGETIMER_SHOWN_OPEN_ = 32, STAGETIMER_FOLLOWED_ENTRIES_ = 4096 };

/* An open scope or span. */
typedef struct {
    const stagetimer_name_ *name;
    const stagetimer_thread_ *thread; /* NULL for a span */
    uint64_t start_ticks;
    int64_t step;
    bool is_step;
} stagetimer_open_stage_;

typedef struct {
    uint64_t number, start_ticks;
    const stagetimer_name_ *labels;
    bool has_own_clock;
    char id[STAGETIMER_NAME_SIZE_];
    /* Thread by thread, outermost first; then the spans. */
    stagetimer_open_stage_ stages[STAGETIMER_SHOWN_OPEN_];
    size_t count, left_out;
} stagetimer_activity_;

STAGETIMER_RACY_ void stagetimer_copy_name_racily_(char *to, const volatile char *from, size_t size) {
    for (size_t i = 0; i < size; i++) {
        to[i] = from[i];
    }
    to[size - 1] = '\0';
}

/* Returns the thread's number in reports. */
STAGETIMER_RACY_ size_t stagetimer_identify_thread_(const stagetimer_thread_ *thread,
                                                    char name[STAGETIMER_THREAD_NAME_SIZE_]) {
    stagetimer_copy_name_racily_(name, thread->name, STAGETIMER_THREAD_NAME_SIZE_);
    return thread->slot + 1;
}

/* The number of a request that is on and has not finished. For anything else, 0. */
STAGETIMER_RACY_ uint64_t stagetimer_open_number_(const stagetimer_accumulator_ *accumulator) {
    const stagetimer_request_ *request = stagetimer_as_request_(&accumulator->handle);
    if (!request || STAGETIMER_LOAD_(accumulator->handle.off)) {
        return 0;
    }
    const int progress = STAGETIMER_LOAD_(request->progress);
    return progress == STAGETIMER_OPEN_ || progress == STAGETIMER_FINISHING_ ? request->number : 0;
}

STAGETIMER_COLD_ void stagetimer_acquire_bucket_(const stagetimer_names_ *table, uint32_t hash) {
    (void)STAGETIMER_LOAD_(table->buckets[hash % STAGETIMER_NAME_BUCKETS_]);
}

/* Takes a name that was found without a lock, so that ordinary code may read its text. The load pairs with
 * the one that added the name, and is outside this function because gcc's ThreadSanitizer would not see it
 * here. */
STAGETIMER_RACY_ const stagetimer_name_ *stagetimer_take_name_(const stagetimer_name_ *name) {
    if (name) {
        stagetimer_acquire_bucket_(name->table, name->plain->hash);
    }
    return name ? name->plain : NULL;
}

STAGETIMER_RACY_ void stagetimer_add_open_stage_(stagetimer_activity_ *activity,
                                                 stagetimer_open_stage_ stage) {
    stage.name = stagetimer_take_name_(stage.name);
    if (activity->count == STAGETIMER_SHOWN_OPEN_) {
        activity->left_out++;
    } else if (stage.name && stage.start_ticks != STAGETIMER_NOT_YET_) {
        activity->stages[activity->count++] = stage;
    }
}

/* The thread's open scopes in any of the request's lanes, but for the request's own forward. */
STAGETIMER_RACY_ void stagetimer_add_open_scopes_(stagetimer_activity_ *activity,
                                                  const stagetimer_thread_ *thread,
                                                  const stagetimer_accumulator_ *accumulator) {
    const stagetimer_frame_ *top = STAGETIMER_LOAD_(thread->top);
    const stagetimer_lane_ *lane = NULL;
    bool is_for_it = false;
    for (size_t i = 0; i < activity->count; i++) {
        if (activity->stages[i].thread == thread) {
            return; /* it has bound the request twice */
        }
    }
    for (const stagetimer_frame_ *frame = thread->frames + 1; frame <= top; frame++) {
        if (frame->lane != lane) {
            lane = frame->lane;
            is_for_it = false;
            /* The count comes first: a longer array is there before a higher count is. */
            for (size_t i = lane ? STAGETIMER_LOAD_(lane->link_count) : 0; i-- > 0;) {
                is_for_it = is_for_it || lane->links[i].accumulator == accumulator;
            }
        }
        const stagetimer_open_stage_ stage = {frame->name, thread, frame->start_ticks, frame->step,
                                              (frame->flags & STAGETIMER_IS_STEP_) != 0};
        if (is_for_it && !(frame->flags & (STAGETIMER_BINDING_ | STAGETIMER_IS_REQUEST_))) {
            stagetimer_add_open_stage_(activity, stage);
        }
    }
}

/* Returns false if the request is not open. A list that changes under us may lead anywhere in another, so
 * only so many entries are followed. */
STAGETIMER_RACY_ bool stagetimer_read_activity_(stagetimer_activity_ *activity,
                                                const stagetimer_request_ *request) {
    const stagetimer_accumulator_ *accumulator = &request->accumulator;
    int entries = STAGETIMER_FOLLOWED_ENTRIES_;
    activity->count = activity->left_out = 0;
    activity->number = stagetimer_open_number_(accumulator);
    activity->start_ticks = STAGETIMER_LOAD_(accumulator->start_ticks);
    activity->labels = stagetimer_take_name_(STAGETIMER_LOAD_(request->label_set));
    activity->has_own_clock = request->has_own_clock;
    stagetimer_copy_name_racily_(activity->id, request->id, sizeof activity->id);
    if (!activity->id[0]) {
        stagetimer_text_ id = stagetimer_buffer_text_(activity->id, sizeof activity->id);
        stagetimer_put_fixed_(&id, activity->number, 0);
        stagetimer_terminate_(&id);
    }
    for (const stagetimer_entry_ *entry = STAGETIMER_LOAD_(accumulator->links.first); entry && entries--;
         entry = STAGETIMER_LOAD_(entry->next)) {
        const stagetimer_link_ *link = STAGETIMER_OWNER_(entry, stagetimer_link_, in_accumulator);
        if (link->is_bound) {
            stagetimer_add_open_scopes_(activity, link->lane->thread, accumulator);
        }
    }
    entries = STAGETIMER_FOLLOWED_ENTRIES_;
    for (const stagetimer_entry_ *entry = STAGETIMER_LOAD_(accumulator->spans.first); entry && entries--;
         entry = STAGETIMER_LOAD_(entry->next)) {
        const stagetimer_open_span_ *span = STAGETIMER_OWNER_(entry, stagetimer_open_span_, in_target);
        const stagetimer_open_stage_ stage = {span->name, NULL, STAGETIMER_LOAD_(span->start_ticks), 0,
                                              false};
        if (span != &request->span) {
            stagetimer_add_open_stage_(activity, stage);
        }
    }
    return activity->number && activity->number == stagetimer_open_number_(accumulator);
}

/* The same, for a caller that holds the pipeline and may not have raised `dumps`. */
STAGETIMER_COLD_ bool stagetimer_copy_activity_(stagetimer_activity_ *activity,
                                                const stagetimer_request_ *request) {
    stagetimer_process_ *process = request->accumulator.handle.process;
    STAGETIMER_ADD_(process->dumps, 1);
    const bool is_open = stagetimer_read_activity_(activity, request);
    STAGETIMER_SUBTRACT_(process->dumps, 1);
    return is_open;
}

/* The moment that ages are counted to. */
typedef struct {
    uint64_t ticks;
    double ns_per_tick; /* 0 if the clock cannot be read */
    bool is_own_clock;
} stagetimer_present_;

STAGETIMER_COLD_ stagetimer_present_ stagetimer_present_of_(const stagetimer_settings_ *settings) {
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a view of an open request has settings */
    const bool is_own_clock = settings->chosen.desc.now_ns != NULL;
    const uint64_t ticks = stagetimer_now_(settings, STAGETIMER_NOT_YET_);
    const stagetimer_present_ present = {ticks, ticks == STAGETIMER_NOT_YET_ ? 0 : stagetimer_rate_(settings),
                                         is_own_clock};
    return present;
}

/* In nanoseconds, or STAGETIMER_UNKNOWN_. */
STAGETIMER_COLD_ uint64_t stagetimer_age_(const stagetimer_present_ *present,
                                          const stagetimer_activity_ *activity, uint64_t start_ticks) {
    return present->ns_per_tick > 0 && present->is_own_clock == activity->has_own_clock
               ? stagetimer_to_ns_(stagetimer_minus_(present->ticks, start_ticks), present->ns_per_tick)
               : STAGETIMER_UNKNOWN_;
}
