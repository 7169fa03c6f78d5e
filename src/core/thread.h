/* A thread's record, and its stack of frames. The frames lie in our own memory, so a longjmp cannot leave us
 * pointing into a dead stack. A record is never freed: an exited thread's serves the next one.
 *
 * The thread pushes a frame without its lock, by filling it and then publishing it as the top; it adds a node
 * to a lane that has room in the same way. It pops and changes frames under the lock. So whoever holds the
 * lock may read every frame up to the top. */
#pragma once
#include "events.h"
#include "process.h"

enum {
    STAGETIMER_MAX_DEPTH_ = 256,
    STAGETIMER_MAX_FRAMES_ = STAGETIMER_MAX_DEPTH_ + 64, /* bindings are frames too */
    STAGETIMER_EVENT_BUFFER_ = 512,
    STAGETIMER_RECENT_NAMES_ = 64,
    STAGETIMER_SLOT_BITS_ = 20, /* a scope's handle is a count above its thread's slot */
    STAGETIMER_MAX_HOOK_DEPTH_ = 4,
    STAGETIMER_HELD_BY_FAST_PATH_ = 2 /* as its lock's holder */
};

/* A frame's flags, in the order of what they cost: closing a scope picks its way by comparing them. */
enum {
    /* The fast path can end a scope that has only these: */
    STAGETIMER_TRACED_ = 1,
    STAGETIMER_NO_COUNTER_ = 2, /* its ticks come from the monotonic clock */
    STAGETIMER_IS_STEP_ = 4,    /* an outermost one */
    /* Scopes that need the slow path: */
    STAGETIMER_HOOKED_ = 8,
    STAGETIMER_NAMES_REQUEST_ = 16, /* its trace event says which request it is for */
    STAGETIMER_WATCHED_ = 32,       /* the profile wants to hear of its end */
    STAGETIMER_HAS_PAUSES_ = 64,
    STAGETIMER_SYNCS_ = 128,
    STAGETIMER_MARKED_ = 256,
    STAGETIMER_MEASURED_ = 512,
    STAGETIMER_IS_REQUEST_ = 1024, /* the forward, and the binding under it, that started its request */
    /* Frames that are not scopes: */
    STAGETIMER_BINDING_ = 2048,
    STAGETIMER_OWNS_LANE_ = 4096,
    STAGETIMER_SUSPENDS_ = 8192
};

typedef struct {
    /* Pops it. NULL for the binding that a thread with no FORWARD or USE is given. */
    void (*close)(stagetimer_thread_ *thread, stagetimer_outcome outcome);
    const void *variable;      /* where its macro keeps the handle */
    int exceptions;            /* in flight when it began */
    stagetimer *outer_forward; /* the thread's fields of these names, as they were */
    stagetimer *outer_serving;
    stagetimer_gate_ *outer_gate; /* differs from its thread's only in a plugin with a state of its own */
} stagetimer_binding_;

struct stagetimer_frame_ {
    stagetimer_scope handle;
    uint64_t start_ticks;
    uint64_t inner_ticks; /* of the scopes that have ended right inside it */
    stagetimer_lane_ *lane;
    const stagetimer_name_ *name;
    uint32_t node; /* in the lane's tree */
    unsigned flags;
    /* The fast path leaves the rest as it finds them. Each is valid under its flag. */
    int64_t step;
    unsigned stage_flags; /* STAGETIMER_HOOKED_ */
    uint64_t paused_ticks;
    struct stagetimer_pending_ *pending; /* STAGETIMER_MARKED_ */
    stagetimer_binding_ binding;
    stagetimer_atomic64_ ended_elsewhere; /* atomic: its handle, once another thread has ended it */
};

/* Fields are the thread's own unless they say otherwise. */
struct stagetimer_thread_ {
    stagetimer_gate_ gate;
    stagetimer_frame_ *top; /* atomic */
    stagetimer_lane_ *lane; /* the top frame's; changed under the lock */
    stagetimer_process_ *process;
    stagetimer_scope last_handle;
    uintptr_t flags_epoch; /* the process's epoch when the next two were worked out */
    unsigned scope_flags;  /* for its next scope */
    unsigned slow_kinds;   /* a bit for each kind of name whose next scope needs the slow path */

    /* Guards its frames, its events, its lanes' contents and its spare lanes. */
    stagetimer_spinlock_ lock;
    uint32_t event_count;
    uint64_t last_order;
    bool takes_new_shapes; /* its profile has room for them */
    bool inside;           /* a call of the library, and not in a hook of it */
    unsigned bindings;
    bool is_forwarder; /* it is in the process's list of those, before the next one */
    stagetimer_thread_ *next_forwarder;
    /* Atomic, for other threads to read: */
    bool has_key;        /* so its exit will be noticed */
    bool has_lost_scope; /* some frame may have ended elsewhere */
    unsigned hooks;      /* core/hooks.h */
    unsigned writes;     /* profiles that it is stopping or writing */
    unsigned forwards;   /* open FORWARDs */
    stagetimer *forward; /* what the innermost of those is for; NULL if that is off */
    stagetimer *serving; /* the same for any binding, for core/attribution.h */
    stagetimer_pipeline_ *hooked[STAGETIMER_MAX_HOOK_DEPTH_];
    /* Changed under the process's lock, while no thread has the record: */
    size_t slot;
    uint64_t serial; /* 0 while the record is unused */
    char name[STAGETIMER_THREAD_NAME_SIZE_];
    stagetimer_thread_ *next, *next_unused;
    stagetimer_lane_ *lanes, *spare_lanes; /* core/lane.h */
    unsigned spare_lane_count;             /* atomic: of those that have memory */
    struct stagetimer_readings_ *readings; /* device/measures.h */
    const stagetimer_name_ *recent_names[STAGETIMER_RECENT_NAMES_];
    stagetimer_frame_ frames[STAGETIMER_MAX_FRAMES_]; /* the first is never used */
    stagetimer_event_ events[STAGETIMER_EVENT_BUFFER_ + 1 + STAGETIMER_MAX_NOTES_]; /* all of `lane` */
};

STAGETIMER_ALWAYS_INLINE_ stagetimer_thread_ *stagetimer_thread_of_(stagetimer_gate_ *gate) {
    return (stagetimer_thread_ *)(void *)gate;
}

/* The calling thread's record in a process, or NULL if it has none. A plugin that the linker kept apart from
 * its host has a state of its own, and reaches the host's through the handles that it is passed. */
static inline stagetimer_thread_ *stagetimer_find_thread_(const stagetimer_process_ *process) {
    stagetimer_thread_ *thread = stagetimer_thread_of_(STAGETIMER_THIS_GATE_);
    if (STAGETIMER_RARELY_(!thread || thread->process != process)) {
        return STAGETIMER_LOAD_(process->key_owner)
                   ? (stagetimer_thread_ *)stagetimer_key_value_(process->key)
                   : NULL;
    }
    return thread;
}

/* A holder that was preempted would get its core back only after every other recording thread had used up its
 * turn. So those are sent to the slow path, where they give way. */
STAGETIMER_COLD_ void stagetimer_wait_for_thread_(stagetimer_thread_ *thread) {
    for (unsigned attempt = 0; !stagetimer_lock_soon_(&thread->lock); attempt++) {
        STAGETIMER_ADD_(thread->process->waiters, 1);
        stagetimer_change_epoch_(thread->process);
        stagetimer_back_off_(attempt);
        STAGETIMER_SUBTRACT_(thread->process->waiters, 1);
    }
}

static inline void stagetimer_lock_thread_(stagetimer_thread_ *thread) {
    if (STAGETIMER_RARELY_(!stagetimer_try_lock_(&thread->lock, 1))) {
        stagetimer_wait_for_thread_(thread);
    }
}

static inline bool stagetimer_has_room_(const stagetimer_thread_ *thread) {
    return thread->top + 1 < thread->frames + STAGETIMER_MAX_FRAMES_;
}

/* Fills the frame above the top, but for its start. */
STAGETIMER_ALWAYS_INLINE_ stagetimer_frame_ *stagetimer_fill_frame_(stagetimer_thread_ *thread,
                                                                    const stagetimer_name_ *name,
                                                                    uint32_t node, unsigned flags) {
    STAGETIMER_CHECK_(stagetimer_has_room_(thread));
    stagetimer_frame_ *frame = thread->top + 1;
    frame->handle = thread->last_handle += (stagetimer_scope)1 << STAGETIMER_SLOT_BITS_;
    frame->inner_ticks = 0;
    frame->lane = thread->lane;
    /* Atomic only to keep gcc from packing them into vector stores, which takes longer. */
    __atomic_store_n(&frame->name, name, __ATOMIC_RELAXED);
    __atomic_store_n(&frame->node, node, __ATOMIC_RELAXED);
    frame->flags = flags;
    return frame;
}

/* The open frame that has this handle, or NULL. */
static inline stagetimer_frame_ *stagetimer_find_frame_(stagetimer_thread_ *thread, stagetimer_scope handle) {
    for (stagetimer_frame_ *frame = STAGETIMER_LOAD_(thread->top); frame > thread->frames; frame--) {
        if (frame->handle == handle) {
            return frame;
        }
    }
    return NULL;
}

static inline bool stagetimer_ended_elsewhere_(const stagetimer_frame_ *frame) {
    return STAGETIMER_LOAD_(frame->ended_elsewhere) == frame->handle;
}

/* A place in the order in which names were first seen. It is the time, so that threads need no common count.
 */
static inline uint64_t stagetimer_next_order_(stagetimer_thread_ *thread, uint64_t now_ticks) {
    return thread->last_order = STAGETIMER_MAX_(now_ticks, thread->last_order + 1);
}
