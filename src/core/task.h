/* A task, and its stack of frames. The frames lie in our own memory, so a longjmp cannot leave us pointing
 * into a dead stack. Neither a task nor a frame is ever freed: one that has ended serves the next.
 *
 * The thread that runs a task pushes a frame without the lock, by filling it and then publishing it as the
 * top. It pops and changes frames under the lock. So whoever holds the lock may read every frame up to the
 * top. */
#pragma once
#include "events.h"
#include "process.h"

enum {
    STAGETIMER_MAX_DEPTH_ = 256,
    STAGETIMER_MAX_FRAMES_ = STAGETIMER_MAX_DEPTH_ + 64, /* bindings are frames too */
    STAGETIMER_TASK_BITS_ = 20, /* a scope's handle is a count above its task's number */
    STAGETIMER_CUT_SHORT_KEPT_ = 8,
    STAGETIMER_HELD_BY_FAST_PATH_ = 2 /* as its lock's holder */
};

/* A frame's flags, in the order of what they cost: closing a scope picks its way by comparing them. */
enum {
    /* The fast path can end a scope that has only these: */
    STAGETIMER_PUSHED_ = 1,     /* by a function, so the program may forget to pop it */
    STAGETIMER_IS_REQUEST_ = 2, /* the forward, and the binding under it, that started its request */
    STAGETIMER_TRACED_ = 4,
    STAGETIMER_NO_COUNTER_ = 8, /* its ticks come from the monotonic clock */
    STAGETIMER_IS_STEP_ = 16,   /* an outermost one */
    STAGETIMER_SYNCS_ = 32,
    /* Scopes that need the slow path: */
    STAGETIMER_HOOKED_ = 64,
    STAGETIMER_NAMES_REQUEST_ = 128, /* its trace event says which request it is for */
    STAGETIMER_WATCHED_ = 256,       /* the profile wants to hear of its end */
    STAGETIMER_HAS_PAUSES_ = 512,
    STAGETIMER_MARKED_ = 1024,
    STAGETIMER_MEASURED_ = 2048,
    STAGETIMER_WAS_SUSPENDED_ = 4096, /* its task was switched out; set only under a watch for stalls */
    STAGETIMER_HOLDS_OTHERS_ =
        8192, /* scopes of another binding of its pipeline have ended right inside it */
    /* Frames that are not scopes: */
    STAGETIMER_NOT_A_SCOPE_ = 16384,
    STAGETIMER_OWNS_BINDING_ = 32768,
    STAGETIMER_IS_FORWARD_ = 65536,
    STAGETIMER_SUSPENDS_ = 131072,
    STAGETIMER_IN_OWN_ROW_ = 262144 /* the scope under it stands for it in another pipeline's request */
};

/* What a frame keeps for a FORWARD, a USE or a SUSPEND_DEVICE. */
typedef struct {
    /* Pops the frame. NULL for the binding that a task with no FORWARD or USE is given. */
    void (*close)(stagetimer_task *task, stagetimer_outcome outcome);
    const void *variable;      /* where its macro keeps the handle */
    int exceptions;            /* in flight when it began */
    unsigned joins;            /* pushed forwards that have joined it with no stage in between */
    stagetimer *forward;       /* counted: what a FORWARD is for */
    stagetimer *outer_forward; /* the thread's fields of these names, as they were */
    stagetimer *outer_serving;
    stagetimer_gate_ *outer_gate; /* differs from its task's only in a plugin with a state of its own */
} stagetimer_block_;

struct stagetimer_frame_ {
    stagetimer_scope handle;
    uint64_t start_ticks;
    uint64_t inner_ticks;   /* of the scopes that have ended right inside it */
    stagetimer_slot_ *slot; /* for a frame that is not a scope, the one that new scopes lie in. NULL is off */
    unsigned flags;
    unsigned depth;                   /* constant; 0 for the bottom frame, which is never used */
    stagetimer_frame_ *below, *above; /* constant, once they are set */
    /* The fast path leaves the rest as it finds them. Each is valid under its flag. */
    int64_t step;
    unsigned stage_flags; /* STAGETIMER_SYNCS_ or STAGETIMER_HOOKED_ */
    uint64_t paused_ticks;
    uint64_t others_ticks;                /* STAGETIMER_HOLDS_OTHERS_: the time of those scopes */
    struct stagetimer_pending_ *pending;  /* STAGETIMER_MARKED_ */
    struct stagetimer_reading_ *reading;  /* STAGETIMER_MEASURED_; it stays with the frame */
    stagetimer_block_ block;              /* STAGETIMER_NOT_A_SCOPE_ */
    stagetimer_atomic64_ ended_elsewhere; /* atomic: its handle, once another task has ended it */
};

/* A scope that an outer one had to end. */
typedef struct {
    stagetimer_scope handle;
    stagetimer *target; /* counted */
} stagetimer_cut_short_;

/* A task that is destroyed while a thread runs it is doomed, and that thread ends it at the next switch. */
typedef enum { STAGETIMER_UNCLAIMED_, STAGETIMER_CLAIMED_, STAGETIMER_DOOMED_ } stagetimer_claim_;

/* Fields belong to the thread that runs the task, unless they say otherwise. */
struct stagetimer_task {
    stagetimer_gate_ gate;
    stagetimer_frame_ *top;       /* atomic */
    stagetimer_binding_ *binding; /* the top frame's; changed under the lock */
    stagetimer_process_ *process;
    stagetimer_thread_ *thread; /* atomic: the one that runs it, or NULL. A thread's own task always has it */
    stagetimer_scope last_handle;
    uintptr_t flags_epoch; /* the process's epoch when the next three were worked out */
    unsigned scope_flags;  /* for its next scope */
    unsigned slow_kinds;   /* a bit for each kind of name whose next scope needs more than the clock */
    bool only_syncs;       /* a stage needs a sync at each end, and nothing else */

    stagetimer_spinlock_ lock; /* guards its frames, its events, and its bindings' contents */
    stagetimer_event_ *events; /* all of `binding`; NULL until it is first traced */
    uint32_t event_count, event_limit;
    uint64_t paused_at_ticks; /* the start of the pause that it is in, or 0 */
    uint32_t shape_limit;     /* new shapes are recorded while the process has fewer paths */
    unsigned blocks;          /* open FORWARDs and USEs */
    unsigned switches;        /* how often it has been suspended */
    bool is_own;              /* constant: it is a thread's own */
    bool is_off;              /* it stands in for a task that another thread is running */
    bool is_ending;           /* it is being destroyed, or its thread exits */
    unsigned char claim;      /* atomic: of a created task, a stagetimer_claim_ */
    bool has_lost_scope;      /* atomic: some frame may have ended elsewhere */
    uint32_t number;          /* constant */
    uint64_t track;           /* in traces: the system's number for its thread, or one that no thread has */
    stagetimer *last_used;    /* counted: the request that a created task last started or joined */
    stagetimer_cut_short_ *cut_short; /* the latest, or NULL */
    unsigned cut_short_count;
    uint64_t wait_ns, wait_cpu_ns;       /* all that it has waited for devices, while the CPU was measured */
    stagetimer_task *next, *next_unused; /* changed under the process's lock */
    stagetimer_frame_ bottom;
};

STAGETIMER_ALWAYS_INLINE_ stagetimer_task *stagetimer_task_of_(stagetimer_gate_ *gate) {
    return (stagetimer_task *)(void *)gate;
}

/* A loop over a task's open frames, from the top down. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a name cannot be put in parentheses */
#define STAGETIMER_EACH_FRAME_(frame, task)                                                                  \
    for (stagetimer_frame_ *frame = STAGETIMER_LOAD_((task)->top); frame->below; frame = frame->below)
/* NOLINTEND(bugprone-macro-parentheses) */

/* These two need the process's lock. */
STAGETIMER_COLD_ bool stagetimer_has_room_for_task_locked_(stagetimer_process_ *process) {
    const uint32_t page = process->tasks ? (process->tasks->number + 1) / STAGETIMER_TASKS_A_PAGE_ : 0;
    if (page < STAGETIMER_TASKS_A_PAGE_ && !process->task_pages[page]) {
        STAGETIMER_STORE_(process->task_pages[page],
                          (stagetimer_task **)calloc(STAGETIMER_TASKS_A_PAGE_, sizeof(void *)));
    }
    return page < STAGETIMER_TASKS_A_PAGE_ && process->task_pages[page];
}

/* Readies a zeroed task, and lists it. */
static inline void stagetimer_list_task_locked_(stagetimer_process_ *process, stagetimer_task *task) {
    task->number = process->tasks ? process->tasks->number + 1 : 0;
    task->gate.epoch = &process->epoch;
    task->process = process;
    task->top = &task->bottom;
    task->track = (1U << 23) + task->number;
    /* Handles start from the state's address, so that two states in one program do not take each other's. */
    task->last_handle = (uint64_t)(((uintptr_t)process >> 12 & 0xFFFFFF) | 1) << 39 | task->number;
    task->next = process->tasks;
    STAGETIMER_STORE_(
        process->task_pages[task->number / STAGETIMER_TASKS_A_PAGE_][task->number % STAGETIMER_TASKS_A_PAGE_],
        task);
    STAGETIMER_STORE_(process->tasks, task);
}

/* The task that gave out a handle, or NULL. */
STAGETIMER_COLD_ stagetimer_task *stagetimer_task_with_(const stagetimer_process_ *process,
                                                        stagetimer_scope handle) {
    stagetimer_task **page =
        STAGETIMER_LOAD_(process->task_pages[handle / STAGETIMER_TASKS_A_PAGE_ % STAGETIMER_TASKS_A_PAGE_]);
    return page ? STAGETIMER_LOAD_(page[handle % STAGETIMER_TASKS_A_PAGE_]) : NULL;
}

/* A holder that was preempted would get its core back only after every other recording thread had used up its
 * turn. So those are sent to the slow path, where they give way. */
STAGETIMER_COLD_ void stagetimer_wait_for_task_(stagetimer_task *task) {
    for (unsigned attempt = 0; !stagetimer_lock_soon_(&task->lock); attempt++) {
        STAGETIMER_ADD_(task->process->waiters, 1);
        stagetimer_change_epoch_(task->process);
        stagetimer_back_off_(attempt);
        STAGETIMER_SUBTRACT_(task->process->waiters, 1);
    }
}

static inline void stagetimer_lock_task_(stagetimer_task *task) {
    if (STAGETIMER_RARELY_(!stagetimer_try_lock_(&task->lock, 1))) {
        stagetimer_wait_for_task_(task);
    }
}

STAGETIMER_COLD_ bool stagetimer_add_frame_(stagetimer_frame_ *top) {
    stagetimer_frame_ *frame =
        top->depth + 1 < STAGETIMER_MAX_FRAMES_ ? (stagetimer_frame_ *)calloc(1, sizeof *frame) : NULL;
    if (frame) {
        frame->below = top;
        frame->depth = top->depth + 1;
        STAGETIMER_STORE_(top->above, frame);
    }
    return frame != NULL;
}

/* Makes sure that there is a frame above the top. Returns false past the limit, and without memory. */
static inline bool stagetimer_make_room_for_frame_(const stagetimer_task *task) {
    return task->top->above || stagetimer_add_frame_(task->top);
}

/* Fills the frame above the top, but for its start. */
STAGETIMER_ALWAYS_INLINE_ stagetimer_frame_ *stagetimer_fill_frame_(stagetimer_task *task,
                                                                    stagetimer_slot_ *slot, unsigned flags) {
    stagetimer_frame_ *frame = task->top->above;
    frame->handle = task->last_handle += (stagetimer_scope)1 << STAGETIMER_TASK_BITS_;
    frame->inner_ticks = 0;
    frame->slot = slot;
    frame->flags = flags;
    return frame;
}

/* The open frame that has this handle, or NULL. */
static inline stagetimer_frame_ *stagetimer_find_frame_(const stagetimer_task *task,
                                                        stagetimer_scope handle) {
    STAGETIMER_EACH_FRAME_(frame, task) {
        if (frame->handle == handle) {
            return frame;
        }
    }
    return NULL;
}

static inline bool stagetimer_ended_elsewhere_(const stagetimer_frame_ *frame) {
    return STAGETIMER_LOAD_(frame->ended_elsewhere) == frame->handle;
}

static inline uint64_t stagetimer_paused_ticks_(const stagetimer_frame_ *frame) {
    return frame->flags & STAGETIMER_HAS_PAUSES_ ? frame->paused_ticks : 0;
}

static inline uint64_t stagetimer_others_ticks_(const stagetimer_frame_ *frame) {
    return frame->flags & STAGETIMER_HOLDS_OTHERS_ ? frame->others_ticks : 0;
}

/* The ticks that an open scope has taken until `now_ticks`, without the pauses in it. */
static inline uint64_t stagetimer_ticks_in_(const stagetimer_frame_ *frame, uint64_t now_ticks) {
    return STAGETIMER_MAX_(stagetimer_minus_(now_ticks, frame->start_ticks + stagetimer_paused_ticks_(frame)),
                           frame->inner_ticks);
}
