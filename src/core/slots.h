/* A binding, and its slots: what one task has timed under one FORWARD or USE since the last flush, in ticks.
 * A binding that has ended keeps its slots for its next use, so a steady request finds every one in place. */
#pragma once
#include "accumulator.h"
#include "naming.h"

/* Its figures are under its task's lock. While it is not touched they are zero, but for the shortest
 * call and `ahead_ns`. */
struct stagetimer_slot_ {
    /* Constant, or its thread's own. The first two are its key. */
    const stagetimer_name_ *name;
    const stagetimer_path_ *parent;
    stagetimer_slot_ *next; /* in its bucket */
    const stagetimer_path_ *path;
    stagetimer_binding_ *binding;
    uint32_t path_number;
    unsigned flags;
    /* The two sums lie apart, or gcc adds to both in one vector, which is slower. */
    uint64_t total_ticks, calls, min_ticks, self_ticks, max_ticks;
    uint64_t first_ticks, last_ticks;
    /* The calls that the device timed: their time on the device, and on the host. */
    uint64_t device_ns, device_timed_ticks;
    uint64_t ahead_ns;    /* what the totals' live time has had of the next call to be counted here */
    bool needs_care;      /* it has had `ahead_ns`, or is a value, a forward or inside a namesake */
    double amount, level; /* of a value: what it adds up to, and a gauge's latest */
};

/* What is known of the moment at which the device reached a scope's first marker. */
typedef enum { STAGETIMER_NOT_BEGUN_, STAGETIMER_BEGUN_, STAGETIMER_START_LOST_ } stagetimer_start_state_;

/* A scope that has ended with markers. It is counted when the device has answered, so that no total ever has
 * a call's host time without its device time. */
typedef struct stagetimer_pending_ {
    stagetimer_entry_ in_binding;
    uint64_t ticket; /* its place among the pipeline's */
    stagetimer_slot_ *slot;
    uint64_t self_ticks, others_ticks;
    unsigned stage_flags;
    bool is_step, is_counted;
    stagetimer_step_record_ call; /* its times, also if it is no step */
    /* These two are valid from the scope's begin. They are found only if someone asks before the answer. */
    stagetimer_start_state_ start_state;
    stagetimer_reached_ start;
} stagetimer_pending_;

/* An interval between steps that a flush has found to be a stall, and how many requests waited through it. */
typedef struct {
    stagetimer_interval_between_ interval;
    stagetimer_request_ *request;
    size_t count;
} stagetimer_stall_;

struct stagetimer_binding_ {
    /* Its thread reads these without the task's lock, and changes them under it: */
    stagetimer_slot_ **buckets; /* twice as many as there is room for slots; `touched` follows them */
    uint32_t bucket_mask, slot_count;
    /* Under its task's lock: */
    stagetimer_slot_ **touched; /* the slots that have had a call since the last flush */
    uint32_t touched_count;
    unsigned flushes;
    stagetimer_steps_ steps;
    stagetimer_sums_ flushed; /* scratch */
    stagetimer_list_ pending; /* oldest first */
    /* They differ if a member of a batch had been left out of earlier steps. */
    stagetimer_stall_ shortest_stall, longest_stall;
    stagetimer_atomic64_ profile; /* atomic: the serial of the profile that its events go to, or 0 */
    uint64_t handed_over; /* the serial of the last profile that has stopped and taken its open scopes */
    /* Atomic: */
    size_t refs;   /* its frame, each pending scope, and each reader; 0 while it is spare */
    bool is_bound; /* its frame is open */
    /* Another binding has served one of its requests at the same time. An interval needs the request's steps
     * in order, so each is then flushed as it ends. */
    bool has_company;
    /* Constant while it is in use: */
    stagetimer_task *task;
    const stagetimer_frame_ *frame;
    stagetimer_frame_ *around; /* while it is bound: its task's innermost scope of the same pipeline */
    stagetimer_payers_ payers;
    size_t link_capacity;
    stagetimer_settings_ *settings; /* counted; its slots hold only for these */
    stagetimer_slot_ root;          /* only has the path that its outermost scopes lie in */
    bool is_ambient;                /* it is for a task with no FORWARD or USE */
    bool is_concurrent;             /* it lies in another task's scope */
    bool is_unattributed;           /* its slots hold only for that, too */
    /* Its thread's own: */
    bool in_step;
    uint64_t latest_ticks, skew_ticks; /* they keep a replaced clock from running backwards */
    stagetimer_binding_ *next_in_shard, *next_spare;
};

static inline stagetimer_binding_ *stagetimer_binding_of_(const stagetimer_frame_ *frame) {
    return frame->slot ? frame->slot->binding : NULL;
}

static inline stagetimer_pipeline_ *stagetimer_pipeline_of_(const stagetimer_binding_ *binding) {
    return binding->settings->pipeline;
}

/* A scope's name, with its shapes if it has any. */
static inline const stagetimer_name_ *stagetimer_frame_name_(const stagetimer_frame_ *frame) {
    return frame->slot->path->name;
}

/* Whether the frame is an open scope of the binding. */
static inline bool stagetimer_is_scope_of_(const stagetimer_frame_ *frame,
                                           const stagetimer_binding_ *binding) {
    return !(frame->flags & STAGETIMER_NOT_A_SCOPE_) && frame->slot->binding == binding;
}

/* Time in a binding never runs backwards: after a step back it carries on from where it was. */
STAGETIMER_NOINLINE_ uint64_t stagetimer_replaced_now_(stagetimer_binding_ *binding) {
    uint64_t now =
        stagetimer_now_(binding->settings, binding->latest_ticks - binding->skew_ticks) + binding->skew_ticks;
    if (now < binding->latest_ticks) {
        stagetimer_raise_(stagetimer_pipeline_of_(binding), STAGETIMER_CLOCK_STEPPED_BACK_);
        binding->skew_ticks += binding->latest_ticks - now;
        now = binding->latest_ticks;
    }
    return binding->latest_ticks = now;
}

static inline uint64_t stagetimer_binding_now_(stagetimer_binding_ *binding) {
    return binding->settings->chosen.desc.now_ns ? stagetimer_replaced_now_(binding)
                                                 : stagetimer_ticks_(&binding->task->process->clock);
}

/* NULL if the binding has none yet. */
STAGETIMER_ALWAYS_INLINE_ stagetimer_slot_ *stagetimer_find_slot_(const stagetimer_binding_ *binding,
                                                                  const stagetimer_slot_ *outer,
                                                                  const stagetimer_name_ *name) {
    stagetimer_slot_ *slot =
        binding->buckets[stagetimer_path_hash_(outer->path, name) & binding->bucket_mask];
    while (slot && STAGETIMER_RARELY_(slot->name != name || slot->parent != outer->path)) {
        slot = slot->next;
    }
    return slot;
}

static inline void stagetimer_file_slot_(stagetimer_slot_ **buckets, uint32_t mask, stagetimer_slot_ *slot) {
    stagetimer_slot_ **bucket = &buckets[stagetimer_path_hash_(slot->parent, slot->name) & mask];
    slot->next = *bucket;
    *bucket = slot;
}

/* Doubles the room for slots, and returns false without memory. If the binding is in use, the caller must
 * hold the task's lock. */
STAGETIMER_COLD_ bool stagetimer_grow_slots_(stagetimer_binding_ *binding) {
    const uint32_t before = binding->buckets ? binding->bucket_mask + 1 : 0;
    const uint32_t count = before ? 2 * before : 16;
    stagetimer_slot_ **buckets = (stagetimer_slot_ **)calloc(count + count / 2, sizeof(stagetimer_slot_ *));
    if (!buckets) {
        return false;
    }
    for (uint32_t i = 0; i < before; i++) {
        for (stagetimer_slot_ *slot = binding->buckets[i], *next; slot; slot = next) {
            next = slot->next;
            stagetimer_file_slot_(buckets, count - 1, slot);
        }
    }
    for (uint32_t i = 0; i < binding->touched_count; i++) {
        buckets[count + i] = binding->touched[i];
    }
    free(binding->buckets);
    binding->buckets = buckets;
    binding->touched = buckets + count;
    binding->bucket_mask = count - 1;
    return true;
}

/* Finds or adds the slot that has `key` as its name, for the path that `name` has under `outer`. NULL past a
 * limit, and without memory. */
STAGETIMER_COLD_ stagetimer_slot_ *stagetimer_slot_for_(const stagetimer_slot_ *outer,
                                                        const stagetimer_name_ *key,
                                                        const stagetimer_name_ *name) {
    stagetimer_binding_ *binding = outer->binding;
    const stagetimer_path_ *path =
        stagetimer_path_within_(stagetimer_pipeline_of_(binding), outer->path, name);
    if (!path && STAGETIMER_LOAD_(binding->task->process->paths.count) >= STAGETIMER_MAX_PATHS_) {
        return NULL;
    }
    key = path && path->name != name ? path->name : key; /* so that there are no more slots than paths */
    stagetimer_slot_ *slot = stagetimer_find_slot_(binding, outer, key);
    if (slot) {
        return slot;
    }
    stagetimer_lock_task_(binding->task);
    if (path && (binding->slot_count <= binding->bucket_mask / 2 || stagetimer_grow_slots_(binding))) {
        slot = (stagetimer_slot_ *)calloc(1, sizeof *slot);
    }
    stagetimer_unlock_(&binding->task->lock);
    if (!slot) {
        stagetimer_note_missing_in_(binding->payers.target, STAGETIMER_MISSING_MEMORY_);
        return NULL;
    }
    slot->name = key;
    slot->parent = outer->path;
    slot->path = path;
    slot->path_number = path->number;
    slot->binding = binding;
    slot->min_ticks = UINT64_MAX;
    slot->needs_care = stagetimer_is_value_(key) || path->namesake_depth ||
                       path->name == binding->task->process->own.forward;
    stagetimer_file_slot_(binding->buckets, binding->bucket_mask, slot);
    binding->slot_count++;
    return slot;
}

/* Frees the slots and the scratch memory of a binding that is not in use. */
STAGETIMER_COLD_ void stagetimer_shrink_binding_(stagetimer_process_ *process, stagetimer_binding_ *binding) {
    for (uint32_t i = 0; binding->buckets && i <= binding->bucket_mask; i++) {
        for (stagetimer_slot_ *slot = binding->buckets[i], *next; slot; slot = next) {
            next = slot->next;
            stagetimer_free_after_dumps_(process, slot);
        }
    }
    free(binding->buckets);
    free(binding->steps.items);
    stagetimer_free_sums_(&binding->flushed);
    stagetimer_free_after_dumps_(process, binding->payers.links);
    memset(&binding->steps, 0, sizeof binding->steps);
    binding->buckets = NULL;
    binding->payers.links = NULL;
    binding->slot_count = 0;
    binding->link_capacity = 0;
}

/* All the functions from here on need the task's lock. This one readies a slot for its first call since the
 * last flush. */
STAGETIMER_ALWAYS_INLINE_ void stagetimer_touch_locked_(stagetimer_slot_ *slot, uint64_t start_ticks) {
    slot->binding->touched[slot->binding->touched_count++] = slot;
    slot->first_ticks = start_ticks;
}

STAGETIMER_ALWAYS_INLINE_ void stagetimer_count_call_locked_(stagetimer_slot_ *slot, uint64_t start_ticks,
                                                             uint64_t end_ticks, uint64_t total_ticks,
                                                             uint64_t self_ticks) {
    if (STAGETIMER_RARELY_(!slot->calls++)) {
        stagetimer_touch_locked_(slot, start_ticks);
    }
    slot->total_ticks += total_ticks;
    slot->self_ticks += self_ticks;
    slot->last_ticks = end_ticks;
    if (STAGETIMER_RARELY_(total_ticks < slot->min_ticks)) {
        slot->min_ticks = total_ticks;
    }
    if (STAGETIMER_RARELY_(total_ticks > slot->max_ticks)) {
        slot->max_ticks = total_ticks;
    }
}

/* Moves a touched slot's figures into `to`. This is the one place where a request's ticks are converted. */
static inline void stagetimer_drain_slot_locked_(stagetimer_totals_ *to, stagetimer_slot_ *slot,
                                                 double rate) {
    to->calls = slot->calls;
    to->total_ns = to->min_ns = to->max_ns = to->reported_ns = stagetimer_to_ns_(slot->total_ticks, rate);
    to->self_ns = (int64_t)stagetimer_to_ns_(slot->self_ticks, rate);
    if (slot->calls > 1) {
        to->min_ns = stagetimer_to_ns_(slot->min_ticks, rate);
        to->max_ns = stagetimer_to_ns_(slot->max_ticks, rate);
    }
    to->device_ns = slot->device_ns;
    if (STAGETIMER_RARELY_(slot->flags & STAGETIMER_DEVICE_TIMED)) {
        to->reported_ns =
            slot->device_ns + stagetimer_to_ns_(slot->total_ticks - slot->device_timed_ticks, rate);
        slot->device_ns = slot->device_timed_ticks = 0;
    }
    to->first_ticks = (int64_t)slot->first_ticks;
    to->last_ticks = (int64_t)slot->last_ticks;
    to->flags = slot->flags;
    to->amount = slot->amount;
    to->exported = slot->level;
    slot->calls = slot->total_ticks = slot->self_ticks = slot->max_ticks = 0;
    slot->min_ticks = UINT64_MAX;
    slot->flags = 0;
}

STAGETIMER_ALWAYS_INLINE_ void stagetimer_describe_step_(stagetimer_step_record_ *step,
                                                         const stagetimer_frame_ *frame, uint64_t end_ticks,
                                                         uint64_t total_ticks) {
    const stagetimer_path_ *around = frame->slot->parent;
    const stagetimer_step_record_ described = {frame->step,
                                               frame->start_ticks,
                                               end_ticks,
                                               total_ticks,
                                               0,
                                               0,
                                               around->parent ? around->name : NULL,
                                               0,
                                               (uint8_t)frame->handle,
                                               false,
                                               false,
                                               false};
    *step = described;
}
