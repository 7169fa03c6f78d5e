/* What an open request is doing right now. It is read with no lock, so that a signal handler can: everything
 * that it follows is reused rather than freed while `dumps` is raised, and the copy is thrown away if the
 * request has ended meanwhile. A scope that begins or ends at that very moment may be missed. */
#pragma once
#include "../core/shard.h"

enum { STAGETIMER_SHOWN_OPEN_ = 32, STAGETIMER_FOLLOWED_ENTRIES_ = 4096 };

/* An open scope or span. */
typedef struct {
    const stagetimer_name_ *name;
    const stagetimer_task *task; /* NULL for a span */
    uint64_t start_ticks;
    int64_t step;
    bool is_step;
    bool has_markers; /* so the summary has its time on the device, which says nothing of its age */
} stagetimer_open_stage_;

typedef struct {
    uint64_t number, start_ticks;
    stagetimer_labels_ labels;
    bool has_own_clock;
    char id[STAGETIMER_NAME_SIZE_];
    /* Task by task, outermost first; then the spans. */
    stagetimer_open_stage_ stages[STAGETIMER_SHOWN_OPEN_];
    size_t count, left_out;
} stagetimer_activity_;

STAGETIMER_RACY_ void stagetimer_copy_name_racily_(char *to, const volatile char *from, size_t size) {
    for (size_t i = 0; i < size; i++) {
        to[i] = from[i];
    }
    to[size - 1] = '\0';
}

/* Returns a task's number in reports. A thread's own task has the thread's number and name. */
STAGETIMER_RACY_ size_t stagetimer_identify_task_(const stagetimer_task *task,
                                                  char name[STAGETIMER_THREAD_NAME_SIZE_], bool *is_own) {
    const stagetimer_thread_ *thread = (const stagetimer_thread_ *)(const void *)task;
    *is_own = task->is_own;
    name[0] = '\0';
    if (task->is_own) {
        stagetimer_copy_name_racily_(name, thread->name, STAGETIMER_THREAD_NAME_SIZE_);
    }
    return task->is_own ? thread->number + 1 : task->number;
}

/* The number of a request that is on and has not finished, and that a forked child has worked on. Otherwise
 * 0. */
STAGETIMER_RACY_ uint64_t stagetimer_open_number_(const stagetimer_request_ *request) {
    const stagetimer *timer = &request->accumulator.handle;
    const bool is_shown = !STAGETIMER_LOAD_(timer->off) && !stagetimer_is_finished_(request) &&
                          STAGETIMER_LOAD_(request->forks_survived) == timer->process->forks_survived;
    return is_shown ? STAGETIMER_LOAD_(request->listed_as) : 0;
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

/* A binding's open scopes, but for the request's own forward. */
STAGETIMER_RACY_ void stagetimer_add_open_scopes_(stagetimer_activity_ *activity,
                                                  const stagetimer_binding_ *binding) {
    const stagetimer_task *task = binding->task;
    const stagetimer_frame_ *top = STAGETIMER_LOAD_(task->top);
    for (const stagetimer_frame_ *frame = STAGETIMER_LOAD_(task->bottom.above);
         frame && frame->depth <= top->depth; frame = STAGETIMER_LOAD_(frame->above)) {
        const stagetimer_slot_ *slot = frame->slot;
        if (slot && slot->binding == binding &&
            !(frame->flags & (STAGETIMER_NOT_A_SCOPE_ | STAGETIMER_IS_REQUEST_))) {
            const stagetimer_open_stage_ stage = {slot->path->name,
                                                  task,
                                                  frame->start_ticks,
                                                  frame->step,
                                                  (frame->flags & STAGETIMER_IS_STEP_) != 0,
                                                  (frame->flags & STAGETIMER_MARKED_) != 0};
            stagetimer_add_open_stage_(activity, stage);
        }
    }
}

STAGETIMER_RACY_ void stagetimer_copy_labels_racily_(stagetimer_labels_ *copy,
                                                     const stagetimer_labels_ *labels) {
    const size_t length = labels ? *(const volatile size_t *)&labels->set.length : 0;
    copy->set.text = copy->text;
    copy->set.length = length;
    copy->text[length + 1] = '\0'; /* so that a pair which was being changed ends too */
    stagetimer_copy_name_racily_(copy->text, labels ? labels->text : "", length + 1);
}

/* Returns false if the request is not open. A list that changes under us may lead anywhere in another, so
 * only so many entries are followed. */
STAGETIMER_RACY_ bool stagetimer_read_activity_(stagetimer_activity_ *activity,
                                                const stagetimer_request_ *request) {
    const stagetimer_accumulator_ *accumulator = &request->accumulator;
    activity->count = activity->left_out = 0;
    activity->number = stagetimer_open_number_(request);
    activity->start_ticks = STAGETIMER_LOAD_(accumulator->start_ticks);
    activity->has_own_clock = request->has_own_clock;
    stagetimer_copy_labels_racily_(&activity->labels, STAGETIMER_LOAD_(request->labels));
    stagetimer_copy_name_racily_(activity->id, request->id, sizeof activity->id);
    if (!activity->id[0]) {
        stagetimer_make_id_(activity->id, request->forked_pid, activity->number);
    }
    for (int spans = 0; spans < 2; spans++) {
        int entries = STAGETIMER_FOLLOWED_ENTRIES_;
        for (const stagetimer_entry_ *entry = STAGETIMER_LOAD_(accumulator->links.first); entry && entries--;
             entry = STAGETIMER_LOAD_(entry->next)) {
            const stagetimer_link_ *link = STAGETIMER_OWNER_(entry, stagetimer_link_, in_accumulator);
            const stagetimer_binding_ *binding = link->binding;
            const stagetimer_open_span_ *span = link->span;
            if (spans && span && STAGETIMER_LOAD_(span->path)) {
                const stagetimer_open_stage_ stage = {
                    span->path->name, NULL, span->start_ticks, 0, false, false};
                stagetimer_add_open_stage_(activity, stage);
            } else if (!spans && binding && STAGETIMER_LOAD_(binding->is_bound)) {
                stagetimer_add_open_scopes_(activity, binding);
            }
        }
    }
    return activity->number && activity->number == stagetimer_open_number_(request);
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

/* A shard's oldest request that is listed as open with a number above `after`, or NULL. A request that is
 * still listed has the right successor. The shard keeps a hint of the last that a walk passed, so that going
 * through them all takes linear time. */
STAGETIMER_RACY_ const stagetimer_request_ *stagetimer_listed_after_(stagetimer_shard_ *shard, uint64_t after,
                                                                     uint64_t *number) {
    const stagetimer_request_ *from = STAGETIMER_LOAD_(shard->walked_to);
    for (int restarts = 0; restarts < STAGETIMER_FOLLOWED_ENTRIES_;) {
        const uint64_t from_number = from ? STAGETIMER_LOAD_(from->listed_as) : 0;
        from = from_number && from_number <= after ? from : NULL;
        stagetimer_entry_ *const *place = from ? &from->in_open.next : &shard->open.first;
        const stagetimer_entry_ *entry = STAGETIMER_LOAD_(*place);
        const stagetimer_request_ *next = STAGETIMER_OWNER_(entry, stagetimer_request_, in_open);
        *number = next ? STAGETIMER_LOAD_(next->listed_as) : 0;
        if (STAGETIMER_LOAD_(*place) != entry || (from && STAGETIMER_LOAD_(from->listed_as) != from_number) ||
            (next && !*number)) {
            restarts++;
        } else if (next && *number <= after) {
            from = next;
        } else {
            STAGETIMER_STORE_(shard->walked_to, from);
            return next;
        }
    }
    return NULL;
}

/* Goes through a pipeline's open requests, oldest first, with no memory. Those that start meanwhile are left
 * out, so that it ends. */
typedef struct {
    const stagetimer_pipeline_ *pipeline;
    uint64_t number, last_number;
} stagetimer_open_walk_;

static inline stagetimer_open_walk_ stagetimer_begin_open_walk_(const stagetimer_pipeline_ *pipeline) {
    const stagetimer_open_walk_ walk = {pipeline, 0, STAGETIMER_LOAD_(pipeline->started)};
    return walk;
}

/* Finds the next, and reads it unless `activity` is NULL. Returns NULL after the last. */
STAGETIMER_COLD_ stagetimer_request_ *stagetimer_next_open_(stagetimer_open_walk_ *walk,
                                                            stagetimer_activity_ *activity) {
    for (;;) {
        const stagetimer_request_ *oldest = NULL;
        uint64_t lowest = walk->last_number + 1;
        for (stagetimer_shard_ *shard = NULL;
             (shard = stagetimer_next_shard_(walk->pipeline, shard)) != NULL;) {
            uint64_t number = 0;
            const stagetimer_request_ *request = stagetimer_listed_after_(shard, walk->number, &number);
            if (request && number < lowest) {
                oldest = request;
                lowest = number;
            }
        }
        walk->number = lowest;
        if (!oldest ||
            (stagetimer_open_number_(oldest) == lowest &&
             (!activity || (stagetimer_copy_activity_(activity, oldest) && activity->number == lowest)))) {
            return (stagetimer_request_ *)oldest;
        }
    }
}

/* The moment that ages are counted to. */
typedef struct {
    uint64_t ticks;
    double ns_per_tick; /* 0 if the clock cannot be read */
    bool is_own_clock;
} stagetimer_present_;

STAGETIMER_COLD_ stagetimer_present_ stagetimer_present_of_(const stagetimer_settings_ *settings) {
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
