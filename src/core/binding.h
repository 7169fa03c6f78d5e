/* A binding's life. It is taken from its thread's shard, and linked to those who pay for its scopes. It
 * flushes when its frame is popped, and goes back to the shard once no scope of it waits for the device and
 * no reader holds it. */
#pragma once
#include "pending.h"
#include "tracing.h"

/* How a binding came about. */
typedef enum {
    STAGETIMER_AMBIENT_, /* its task has no FORWARD or USE */
    STAGETIMER_JOINS_,
    STAGETIMER_STARTS_ /* its FORWARD has started the request */
} stagetimer_origin_;

static inline size_t stagetimer_binding_bytes_(const stagetimer_binding_ *binding) {
    return binding->slot_count * sizeof(stagetimer_slot_) + stagetimer_sums_bytes_(&binding->flushed) +
           binding->steps.capacity * sizeof *binding->steps.items +
           binding->link_capacity * sizeof *binding->payers.links;
}

static inline void stagetimer_spare_binding_(stagetimer_shard_ *shard, stagetimer_binding_ *binding) {
    stagetimer_lock_(&shard->lock);
    if (STAGETIMER_RARELY_(!stagetimer_keeps_bytes_locked_(shard, stagetimer_binding_bytes_(binding)))) {
        stagetimer_unlock_(&shard->lock);
        stagetimer_shrink_binding_(shard->pipeline->handle.process, binding);
        stagetimer_lock_(&shard->lock);
    }
    binding->next_spare = shard->spare_bindings;
    STAGETIMER_STORE_(shard->spare_bindings, binding);
    stagetimer_unlock_(&shard->lock);
}

/* Gives a binding its table of slots, and room for `count` links. Returns false without memory. */
STAGETIMER_COLD_ bool stagetimer_make_room_in_binding_(stagetimer_process_ *process,
                                                       stagetimer_binding_ *binding, size_t count) {
    if (binding->link_capacity < count) {
        stagetimer_link_ *links = (stagetimer_link_ *)calloc(count + count / 4, sizeof *links);
        if (!links) {
            return false;
        }
        stagetimer_free_after_dumps_(process, binding->payers.links);
        binding->payers.links = links;
        binding->link_capacity = count + count / 4;
    }
    return binding->buckets || stagetimer_grow_slots_(binding);
}

/* A binding for `target` that is not linked yet. NULL without memory. */
static inline stagetimer_binding_ *stagetimer_take_binding_(const stagetimer_task *task, stagetimer *target) {
    stagetimer_shard_ *shard = stagetimer_shard_of_(target->pipeline, stagetimer_thread_of_(task));
    const size_t link_count = stagetimer_link_count_(target);
    const bool is_unattributed = target->role == STAGETIMER_THE_UNATTRIBUTED_;
    if (!shard) {
        return NULL;
    }
    stagetimer_lock_(&shard->lock);
    stagetimer_binding_ *binding = shard->spare_bindings;
    if (binding) {
        shard->spare_bindings = binding->next_spare;
        shard->spare_bytes -= stagetimer_binding_bytes_(binding);
    } else if ((binding = (stagetimer_binding_ *)calloc(1, sizeof *binding)) != NULL) {
        binding->payers.shard = shard;
        binding->root.binding = binding;
        binding->next_in_shard = shard->bindings;
        STAGETIMER_STORE_(shard->bindings, binding);
    }
    stagetimer_unlock_(&shard->lock);
    if (!binding) {
        return NULL;
    }
    if (stagetimer_update_settings_(&binding->settings, target->pipeline,
                                    stagetimer_as_accumulator_(target)->settings) ||
        binding->is_unattributed != is_unattributed) {
        stagetimer_shrink_binding_(task->process, binding);
        binding->is_unattributed = is_unattributed;
    }
    if (STAGETIMER_RARELY_(!binding->buckets || binding->link_capacity < link_count) &&
        !stagetimer_make_room_in_binding_(task->process, binding, link_count)) {
        stagetimer_spare_binding_(shard, binding);
        return NULL;
    }
    binding->payers.target = stagetimer_hold_(target);
    binding->payers.count = link_count;
    return binding;
}

/* Finds the path that a new binding's outermost scopes lie in. That is the path of the innermost frame that
 * the task has open for the same pipeline, or else the root. */
static inline void stagetimer_find_base_(stagetimer_binding_ *binding, const stagetimer_slot_ *inside) {
    const stagetimer_path_ *base = inside ? inside->path : NULL;
    binding->around = NULL;
    STAGETIMER_EACH_FRAME_(frame, binding->task) {
        if (frame->slot &&
            stagetimer_pipeline_of_(frame->slot->binding) == stagetimer_pipeline_of_(binding)) {
            base = base ? base : frame->slot->path;
            if (!(frame->flags & STAGETIMER_NOT_A_SCOPE_)) {
                binding->around = frame;
                break;
            }
        }
    }
    binding->root.path = base ? base : &binding->task->process->paths.root;
}

/* Places a link inside `outer`, which is the same request's link to an outer binding on the same task. */
STAGETIMER_COLD_ uint32_t stagetimer_place_inside_(stagetimer_link_ *link, const stagetimer_link_ *outer) {
    const stagetimer_path_ *root = link->binding->root.path->plain;
    const stagetimer_frame_ *frame = link->binding->task->top;
    while (frame != outer->binding->frame && !stagetimer_is_scope_of_(frame, outer->binding)) {
        frame = frame->below;
    }
    const stagetimer_path_ *base = stagetimer_path_for_(outer, frame->slot->path);
    link->is_in_step = outer->is_in_step || outer->binding->in_step;
    link->around_ticks = frame == outer->binding->frame ? outer->around_ticks : frame->start_ticks;
    if (!base || (base->depth <= (outer->place & STAGETIMER_FOREIGN_DEPTH_) &&
                  !(outer->place & STAGETIMER_HAS_FORWARD_))) {
        return (outer->place & ~(uint32_t)STAGETIMER_FOREIGN_DEPTH_) | root->depth;
    }
    /* With no scope of its own task around, the link needs stagetimer_add_for_link_, and so a base too. */
    link->base = base != root || link->around_ticks == STAGETIMER_NOT_YET_ ? base : NULL;
    return outer->place;
}

/* Decides where a new binding's scopes belong in a request. If the task already has a scope open for the
 * request, they go under that scope. If no other task is working as the request's own thread, they go right
 * under the forward. Otherwise they go beside the request's own thread. */
static inline uint32_t stagetimer_place_in_request_locked_(stagetimer_request_ *request,
                                                           stagetimer_link_ *link,
                                                           stagetimer_origin_ origin) {
    const stagetimer_binding_ *binding = link->binding;
    const uint32_t depth = binding->root.path->depth;
    for (const stagetimer_entry_ *entry = link->in_accumulator.previous; entry && binding->task->blocks;
         entry = entry->previous) {
        const stagetimer_link_ *outer = STAGETIMER_OWNER_(entry, stagetimer_link_, in_accumulator);
        if (outer->binding && outer->binding->task == binding->task && !outer->binding->is_ambient &&
            STAGETIMER_LOAD_(outer->binding->is_bound) && !STAGETIMER_LOAD_(outer->is_done)) {
            return stagetimer_place_inside_(link, outer);
        }
    }
    if (origin == STAGETIMER_AMBIENT_ || !stagetimer_is_open_(request) ||
        (request->owner && STAGETIMER_LOAD_(request->owner->is_bound))) {
        return depth | STAGETIMER_BESIDE_;
    }
    request->owner = binding;
    return origin == STAGETIMER_STARTS_ ? depth | STAGETIMER_HAS_FORWARD_ : depth;
}

/* Places a link whose binding lies in another task's scope. `outer` is the same payer's link to that task. */
STAGETIMER_COLD_ uint32_t stagetimer_place_concurrent_(stagetimer_link_ *link,
                                                       const stagetimer_link_ *outer) {
    const stagetimer_path_ *root = link->binding->root.path;
    const stagetimer_path_ *base = stagetimer_path_for_(outer, root);
    const uint32_t own_depth =
        (outer->place & STAGETIMER_FOREIGN_DEPTH_) + (outer->place & STAGETIMER_HAS_FORWARD_ ? 1 : 0);
    if (!base || base->depth <= own_depth) {
        return root->depth | STAGETIMER_BESIDE_;
    }
    link->base = outer->base ? base : NULL;
    return outer->place | STAGETIMER_CONCURRENT_;
}

/* If other bindings serve the new link's request, sets `has_company` in them and in the link's own. Returns
 * whether any of the others was alone until now, and so may have steps that must be flushed first. */
static inline bool stagetimer_join_company_locked_(const stagetimer_link_ *link) {
    bool is_news = false;
    for (const stagetimer_entry_ *entry = link->in_accumulator.previous; entry; entry = entry->previous) {
        stagetimer_binding_ *other = STAGETIMER_OWNER_(entry, stagetimer_link_, in_accumulator)->binding;
        if (other) {
            is_news |= !STAGETIMER_LOAD_(other->has_company);
            STAGETIMER_STORE_(other->has_company, true);
            STAGETIMER_STORE_(link->binding->has_company, true);
        }
    }
    return is_news;
}

static inline void stagetimer_flush_into_(stagetimer_accumulator_ *accumulator);

/* Fills the frame above the top as one that is not a scope, and changes nothing. */
static inline stagetimer_frame_ *stagetimer_fill_block_(stagetimer_task *task) {
    stagetimer_frame_ *frame = stagetimer_fill_frame_(task, task->top->slot, STAGETIMER_NOT_A_SCOPE_);
    memset(&frame->block, 0, sizeof frame->block);
    return frame;
}

/* Fills the frame above the top as a binding to `target`; the caller then makes that frame the top. With a
 * NULL target, the scopes above the frame are not timed. If the task is already bound to `target`, the frame
 * shares that binding. `inside` is NULL, or the slot of another task's scope for the same target; the caller
 * holds that slot's binding. */
STAGETIMER_NOINLINE_ stagetimer_frame_ *stagetimer_bind_(stagetimer_task *task, stagetimer *target,
                                                         stagetimer_origin_ origin,
                                                         const stagetimer_slot_ *inside) {
    const stagetimer_binding_ *outer = task->binding;
    stagetimer_frame_ *frame = stagetimer_fill_block_(task);
    if (outer && origin != STAGETIMER_AMBIENT_ && !outer->is_ambient && outer->payers.target == target) {
        return frame;
    }
    stagetimer_binding_ *binding = target ? stagetimer_take_binding_(task, target) : NULL;
    frame->slot = binding ? &binding->root : NULL;
    if (!binding) {
        if (target) {
            stagetimer_note_missing_in_(target, STAGETIMER_MISSING_MEMORY_);
        }
        return frame;
    }
    frame->flags |= STAGETIMER_OWNS_BINDING_;
    binding->task = task;
    binding->frame = frame;
    stagetimer_find_base_(binding, inside);
    binding->is_ambient = origin == STAGETIMER_AMBIENT_;
    binding->is_concurrent = inside != NULL;
    binding->in_step = false;
    binding->latest_ticks = binding->skew_ticks = binding->handed_over = 0;
    binding->shortest_stall.count = 0;
    STAGETIMER_STORE_(binding->profile, 0);
    STAGETIMER_STORE_(binding->is_bound, true);
    STAGETIMER_STORE_(binding->has_company, false);
    for (size_t i = 0; i < binding->payers.count; i++) {
        stagetimer_link_ *link = stagetimer_link_and_lock_(&binding->payers, i, binding, NULL);
        stagetimer_request_ *request = stagetimer_as_request_(&link->accumulator->handle);
        link->place = inside    ? stagetimer_place_concurrent_(link, &inside->binding->payers.links[i])
                      : request ? stagetimer_place_in_request_locked_(request, link, origin)
                                : binding->root.path->depth;
        const bool others_must_flush = request && stagetimer_join_company_locked_(link);
        stagetimer_unlock_(&link->accumulator->lock);
        if (STAGETIMER_RARELY_(others_must_flush)) {
            stagetimer_flush_into_(link->accumulator);
        }
    }
    STAGETIMER_STORE_(binding->refs, 1); /* only now may a reader take it */
    return frame;
}

/* A forked child lists only the requests that it works on. From now on those include the binding's. */
STAGETIMER_COLD_ void stagetimer_adopt_requests_(const stagetimer_binding_ *binding) {
    stagetimer_request_ *request;
    for (size_t i = 0; (request = stagetimer_request_at_(binding->payers.target, i)) != NULL; i++) {
        STAGETIMER_STORE_(request->forks_survived, binding->task->process->forks_survived);
    }
}

/* Lets go of one reference. The caller has flushed whatever it added to the slots, and holds no lock. */
STAGETIMER_NOINLINE_ void stagetimer_release_binding_(stagetimer_binding_ *binding) {
    if (!binding || STAGETIMER_SUBTRACT_(binding->refs, 1)) {
        return;
    }
    stagetimer *target = binding->payers.target;
    STAGETIMER_CHECK_(!binding->pending.first && !binding->touched_count);
    stagetimer_unlink_(&binding->payers);
    stagetimer_spare_binding_(binding->payers.shard, binding);
    stagetimer_release_(target);
}

/* Makes a frame that is not a scope the top one, or the one under it. */
static inline void stagetimer_set_top_locked_(stagetimer_task *task, stagetimer_frame_ *top) {
    stagetimer_flush_events_locked_(task);
    STAGETIMER_STORE_(task->top, top);
    task->binding = stagetimer_binding_of_(top);
    task->gate.on_at = task->gate.off_at = 0;
}

static inline void stagetimer_push_block_(stagetimer_task *task, stagetimer_frame_ *frame) {
    stagetimer_lock_task_(task);
    stagetimer_set_top_locked_(task, frame);
    stagetimer_unlock_(&task->lock);
}

/* Pops the top frame, which is not a scope. */
STAGETIMER_NOINLINE_ void stagetimer_pop_block_(stagetimer_task *task) {
    stagetimer_frame_ *frame = task->top;
    stagetimer_binding_ *binding = frame->flags & STAGETIMER_OWNS_BINDING_ ? task->binding : NULL;
    STAGETIMER_CHECK_(frame->flags & STAGETIMER_NOT_A_SCOPE_);
    stagetimer_lock_task_(task);
    stagetimer_set_top_locked_(task, frame->below);
    if (binding) {
        stagetimer_flush_locked_(binding);
        STAGETIMER_STORE_(binding->is_bound, false);
        stagetimer_frame_ *around = binding->around;
        if (around && frame->inner_ticks) {
            around->others_ticks = frame->inner_ticks + stagetimer_others_ticks_(around);
            around->flags |= STAGETIMER_HOLDS_OTHERS_;
        }
    } else {
        frame->below->inner_ticks += frame->inner_ticks;
    }
    stagetimer_unlock_(&task->lock);
    stagetimer_release_binding_(binding);
}

/* A pipeline's bindings that are in use, one by one. NULL starts and ends. Each is held until it is passed
 * back. */
STAGETIMER_COLD_ stagetimer_binding_ *stagetimer_next_binding_(const stagetimer_pipeline_ *pipeline,
                                                               stagetimer_binding_ *previous) {
    stagetimer_binding_ *next = previous;
    do {
        const stagetimer_shard_ *shard = next ? next->payers.shard : NULL;
        next = next ? next->next_in_shard : NULL;
        while (!next && (shard = stagetimer_next_shard_(pipeline, shard)) != NULL) {
            next = STAGETIMER_LOAD_(shard->bindings);
        }
    } while (next && !stagetimer_try_hold_(&next->refs));
    stagetimer_release_binding_(previous);
    return next;
}

/* The links of an accumulator's bindings, one by one. NULL starts and ends. Each binding is held until its
 * link is passed back. The caller holds the accumulator. */
STAGETIMER_NOINLINE_ stagetimer_link_ *stagetimer_next_held_link_(stagetimer_accumulator_ *accumulator,
                                                                  stagetimer_link_ *previous) {
    stagetimer_link_ *link = previous;
    stagetimer_lock_(&accumulator->lock);
    do {
        link = STAGETIMER_OWNER_(link ? link->in_accumulator.next : accumulator->links.first,
                                 stagetimer_link_, in_accumulator);
    } while (link && (!link->binding || !stagetimer_try_hold_(&link->binding->refs)));
    stagetimer_unlock_(&accumulator->lock);
    stagetimer_release_binding_(previous ? previous->binding : NULL);
    return link;
}

/* The same, with each binding flushed and its task locked. */
STAGETIMER_NOINLINE_ stagetimer_link_ *stagetimer_next_link_(stagetimer_accumulator_ *accumulator,
                                                             stagetimer_link_ *previous) {
    if (previous) {
        stagetimer_unlock_(&previous->binding->task->lock);
    }
    stagetimer_link_ *link = stagetimer_next_held_link_(accumulator, previous);
    if (link) {
        stagetimer_lock_task_(link->binding->task);
        stagetimer_flush_locked_(link->binding);
    }
    return link;
}

/* Brings an accumulator up to date. */
static inline void stagetimer_flush_into_(stagetimer_accumulator_ *accumulator) {
    for (stagetimer_link_ *link = NULL; (link = stagetimer_next_link_(accumulator, link)) != NULL;) {
    }
}
