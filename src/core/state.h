/* The shared data. A thread records into a lane, a tree of its own, and lanes are settled into the requests
 * that they are linked to. Changing any layout here needs a new STAGETIMER_LAYOUT_ and new symbol names.
 *
 * There are two locks, taken in this order, and no hook runs under either:
 *   - the state's mutex guards every field that does not say otherwise;
 *   - a thread's spinlock guards its lanes' totals, its events, and the popping of its scopes.
 * A scope takes only the second. Functions that need the mutex held end in `_locked_`. */
#pragma once
#include "../base/clock.h"
#include "tree.h"

enum {
    STAGETIMER_LAYOUT_ = 0x57a6e001,
    STAGETIMER_NAME_SIZE_ = 256,
    STAGETIMER_MAX_NAMES_ = 65536,
    STAGETIMER_MAX_DEPTH_ = 256,
    STAGETIMER_MAX_FRAMES_ = STAGETIMER_MAX_DEPTH_ + 64, /* bindings are frames too */
    STAGETIMER_MAX_STEPS_ = 10000,
    STAGETIMER_EVENT_BATCH_ = 512,
    STAGETIMER_MAX_NOTES_ = 2,
    /* The two nodes that every request's tree has: the request itself, and what ran beside it. */
    STAGETIMER_FORWARD_NODE_ = 2,
    STAGETIMER_BESIDE_NODE_ = 3
};

/* What a timer warns about, once each. The first ones are drops, and are counted too. */
typedef enum {
    STAGETIMER_DROP_DEPTH_,
    STAGETIMER_DROP_NAME_,
    STAGETIMER_DROP_PATH_,
    STAGETIMER_DROP_SHAPE_,
    STAGETIMER_DROP_STEP_,
    STAGETIMER_DROP_MARKER_,
    STAGETIMER_DROP_MEMORY_,
    STAGETIMER_DROP_EVENT_,
    STAGETIMER_DROP_FILE_,
    STAGETIMER_DROP_SUMMARY_,
    STAGETIMER_DROPS_,
    STAGETIMER_NO_NAME_ = STAGETIMER_DROPS_,
    STAGETIMER_CLOCK_BACK_,
    STAGETIMER_UNBOUND_,
    STAGETIMER_MIXED_BATCH_,
    STAGETIMER_BAD_ENABLED_,
    STAGETIMER_BAD_LOG_,
    STAGETIMER_BAD_CLOCK_,
    STAGETIMER_BAD_TIMING_
} stagetimer_trouble_;

/* A timer's description. Changing it makes a new one; open requests keep the one they started with. */
typedef struct {
    size_t refs;
    stagetimer *timer;
    stagetimer_desc desc;            /* constant; its strings follow this struct */
    stagetimer_timing timing;        /* constant: what was asked for */
    void (*range)(const char *name); /* constant: opens a vendor's range, or closes it for NULL */
    int resolved;                    /* atomic: 0 until the device is probed, then 1 + the timing in use */
    int warned;                      /* atomic: 1 about the device's set-up, 2 about an error of it */
    unsigned char *matched;          /* atomic: one flag for each target */
    bool automatic_device;           /* constant: a build switch chose it */
    bool targets_checked, retired;
    struct stagetimer_markers_ *markers;
} stagetimer_settings_;

typedef struct {
    stagetimer_step step;
    uint64_t start; /* ticks */
} stagetimer_dated_step_;

typedef struct {
    stagetimer_dated_step_ *items;
    size_t count, capacity;
} stagetimer_series_;

typedef struct stagetimer_link_ {
    stagetimer *request; /* counted */
    struct stagetimer_lane_ *lane;
    struct stagetimer_link_ *next, **previous; /* among the request's links */
    bool beside;                               /* it is not the request's own thread */
    uint32_t into;                             /* the node of the request's tree that the lane's root is */
} stagetimer_link_;

typedef struct stagetimer_lane_ {
    stagetimer_tree_ tree;    /* its thread's lock */
    stagetimer_series_ steps; /* its thread's lock */
    struct stagetimer_thread_ *thread;
    stagetimer *target;
    stagetimer_settings_ *settings; /* counted */
    stagetimer_link_ *links;        /* the target, then a batch's members */
    size_t link_count, link_capacity;
    size_t refs;      /* its binding, and each unresolved device interval */
    uint64_t number;  /* the target's, when the lane opened */
    uint64_t profile; /* the serial of the profile that its frames' paths belong to */
    bool bound;       /* its binding is still on the stack */
    bool ambient;     /* opened for a thread with no FORWARD or USE */
    struct stagetimer_lane_ *next_spare;
    uint64_t latest, skew; /* its thread only: they keep a replaced clock from running backwards */
} stagetimer_lane_;

enum {
    STAGETIMER_SLOW_ = 1,      /* any flag at all sends a frame's end down the slow path */
    STAGETIMER_NOT_SCOPE_ = 2, /* a binding or a suspension */
    STAGETIMER_OWNS_LANE_ = 4,
    STAGETIMER_IS_STEP_ = 8,
    STAGETIMER_IS_REQUEST_ = 16, /* the forward that started its request */
    STAGETIMER_IS_LOOP_ = 32,    /* the scope around a profile's steps */
    STAGETIMER_ANNOUNCES_ = 64,  /* names its request in the trace */
    STAGETIMER_EXCUSED_ = 128,
    STAGETIMER_SYNCS_ = 256,
    STAGETIMER_MARKED_ = 512,
    STAGETIMER_SUSPENDS_ = 1024
};

/* An open scope, or a binding of the scopes above it to a lane. The thread fills a frame before it publishes
 * it as the top; visitors, who hold both locks, may read every frame up to there. */
typedef struct stagetimer_frame_ {
    uint64_t start, children; /* ticks */
    stagetimer_lane_ *lane;
    uint32_t node, path; /* path: its node in the profile, or 0 if it is not recorded */
    unsigned flags;
    /* The fast path leaves the rest unset: each is valid under its flag. */
    unsigned stage_flags;
    uint64_t excused; /* ticks spent writing our files */
    int64_t step;
    struct stagetimer_interval_ *interval;
    void (*close)(struct stagetimer_thread_ *, struct stagetimer_frame_ *); /* pops a binding */
    uintptr_t guard; /* where its macro's variable is */
    stagetimer *outer_forward;
    struct stagetimer_frame_ *parent; /* the frame whose children a binding's scopes are, if any */
} stagetimer_frame_;

/* An ended scope in 16 bytes: the low 54 bits of its start and of its length, and half of its path in the
 * 10 bits that each leaves. Path 0 marks a note about the event before it. */
typedef struct {
    uint64_t start, length;
} stagetimer_event_;

/* Never freed: an exited thread's record serves the next one. Fields are its own unless they say otherwise.
 */
typedef struct stagetimer_thread_ {
    const uintptr_t *watch;  /* the epoch that can change which request its scopes go to */
    uintptr_t off_at, on_at; /* the value of *watch at which they were found to be off, or on */
    stagetimer_frame_ *top;  /* atomic */
    stagetimer_lane_ *lane;  /* the top frame's; written under the mutex */
    struct stagetimer_state_ *state;
    uintptr_t traced_at; /* the epoch at which its frames' paths were brought up to date */
    stagetimer_spin_ lock;
    uint32_t stamp;
    uint32_t event_count; /* its lock */
    bool tracing, wants_shapes, must_announce;
    bool keyed; /* atomic: the state's key has it, so its thread's exit will be noticed */
    unsigned bindings;
    const stagetimer_frame_ *leaving;  /* the binding whose block is ending in the ordinary way */
    unsigned hook_depth, device_calls; /* atomic */
    stagetimer *hooked[4];             /* atomic: the timers whose hooks it is running */
    /* Under the mutex: */
    unsigned forwards;
    stagetimer *forward; /* the request of its innermost forward */
    size_t slot;
    uint64_t serial; /* 0 while the record is unused */
    char name[32];
    stagetimer_lane_ *spare_lanes;
    struct stagetimer_thread_ *next, *next_unused;
    stagetimer_frame_ frames[STAGETIMER_MAX_FRAMES_];
    stagetimer_event_
        events[STAGETIMER_EVENT_BATCH_ + 1 + STAGETIMER_MAX_NOTES_]; /* its lock; all of `lane` */
} stagetimer_thread_;

/* What a pipeline knows about one thread. */
typedef struct {
    uint64_t thread;     /* serial */
    stagetimer *request; /* counted: the last that it started or joined */
    bool has_started;
} stagetimer_seat_;

typedef enum {
    STAGETIMER_PIPELINE_,
    STAGETIMER_FORWARD_REQUEST_,
    STAGETIMER_EXPLICIT_REQUEST_,
    STAGETIMER_BATCH_,
    STAGETIMER_UNATTRIBUTED_
} stagetimer_role_;

/* A span that has not ended, or an explicit request's own. They are listed, so that a profile can clip them.
 */
typedef struct stagetimer_open_span_ {
    stagetimer *request;
    const stagetimer_name_ *name;
    stagetimer_atomic64_ start; /* atomic: ticks, or UINT64_MAX until the clock has been read */
    uint64_t order, covered_ns;
    struct stagetimer_open_span_ *next, **previous;
} stagetimer_open_span_;

/* The part of a handle that only a pipeline has. */
typedef struct {
    int destroyed;                                   /* atomic */
    unsigned raised, warned;                         /* atomic: a bit for each trouble */
    stagetimer_atomic64_ dropped[STAGETIMER_DROPS_]; /* atomic */
    uint64_t started;
    size_t open;
    bool concurrent; /* it has had two requests open at once */
    stagetimer *latest;
    stagetimer_open_span_ *spans;
    stagetimer_seat_ *seats; /* by thread slot */
    size_t seat_count;
    const struct stagetimer_engine_ *maker; /* whose build switches count */
    struct stagetimer_summary_ *summary;
    struct stagetimer_profile_ *profile, *last_profile;
    struct stagetimer_environment_ *environment; /* atomic, and constant once set */
} stagetimer_shared_;

struct stagetimer {
    uint32_t layout; /* constant, as are the next four */
    stagetimer_role_ role;
    struct stagetimer_state_ *state;
    stagetimer *pipeline;       /* counted, unless it is this one */
    stagetimer_shared_ *shared; /* the pipeline's */
    size_t refs, users;         /* all references, and those that the program holds */
    stagetimer_settings_ *settings;
    stagetimer *next; /* among the pipelines, or the spare requests */
    bool off, finishing, finished;
    bool partial; /* some of its time is missing, so it stays out of the percentiles */
    stagetimer_outcome outcome;
    uint64_t number;
    unsigned switches;          /* how often a pipeline has been switched off; for a request, by its start */
    uint64_t batch;             /* the number of the last batch that took it in */
    stagetimer_open_span_ span; /* explicit requests only */
    uint64_t covered_ns;        /* by the stages right under the forward node */
    stagetimer_link_ *links;
    stagetimer_lane_ *own_lane; /* one lane at a time counts as the request's own thread */
    struct stagetimer_recording_ *recording;
    size_t member_count;
    /* Kept when the request is recycled: */
    stagetimer_tree_ tree;
    stagetimer_series_ steps;
    stagetimer **members; /* counted */
    size_t member_capacity;
    char id[STAGETIMER_NAME_SIZE_];
};

/* Devices, the summary and profiles, which the core reaches only through here, so that a file that only
 * opens scopes does not contain them. Every file that names or creates a timer offers its own copy. */
typedef struct stagetimer_engine_ {
    void (*device_begin)(stagetimer_frame_ *frame, bool op);
    void (*device_end)(stagetimer_frame_ *frame);
    void (*device_done)(const stagetimer_frame_ *frame, uint64_t ticks);
    void (*collect)(stagetimer_settings_ *settings, const stagetimer *request, bool wait);
    void (*request_began)(stagetimer *request, bool profiled);
    void (*summarize_locked)(stagetimer *request);
    void (*request_ended)(stagetimer *request, bool on, bool profiled);
    void (*retrace_locked)(stagetimer_thread_ *thread);
    uint32_t (*path)(stagetimer_thread_ *thread, const stagetimer_name_ *name);
    uint32_t (*describe)(stagetimer_event_ *events, const stagetimer_frame_ *frame, uint32_t path,
                         uint64_t end);
    void (*flush_locked)(stagetimer_thread_ *thread);
    void (*span_locked)(const stagetimer_open_span_ *span, uint64_t end);
    void (*interval_locked)(const struct stagetimer_interval_ *interval);
    void (*step_began)(stagetimer_thread_ *thread, int64_t index);
    void (*step_ended)(const stagetimer_frame_ *frame);
    void (*forked_locked)(stagetimer *pipeline);
    void (*retire)(stagetimer *pipeline);
    /* What the file's build switches provide, or NULL: */
    const void *codec;
    stagetimer_device (*default_device)(void);
    void (*range)(const char *name);
    bool names_default; /* so they count for the default timer */
    struct stagetimer_engine_ *next;
} stagetimer_engine_;

typedef struct stagetimer_state_ {
    /* Epochs are atomic and odd, and change under the mutex. Each has a cache line to itself. */
    char before_epoch[64];
    uintptr_t epoch; /* a timer was switched, configured, or began or ceased to record */
    char after_epoch[64];
    uintptr_t ambient_epoch; /* that, or a request opened or closed */
    char after_ambient_epoch[64];
    const stagetimer_name_ *forward, *step, *other, *other_op, *beside; /* constant */
    stagetimer_engine_ *engine;                                         /* atomic */
    const void *keeper; /* atomic: the file whose code `key` calls */
    pthread_key_t key;
    unsigned suspended; /* atomic */
    stagetimer_clock_ clock;
    pthread_mutex_t mutex;
    stagetimer_atomic64_ sequence; /* atomic: orders names, and numbers profiles */
    stagetimer_thread_ *threads;   /* atomic; only ever added to */
    stagetimer_thread_ *unused_threads;
    uint64_t thread_serial;
    size_t forwarding;         /* threads with an open forward */
    uintptr_t forwarding_bits; /* their addresses XORed: while there is one, it is that one */
    stagetimer *pipelines, *spare_requests;
    size_t spare_count;
    unsigned rank, world_size; /* world_size is 0 until the program sets them */
    stagetimer timer, unattributed;
    stagetimer_shared_ shared;
    stagetimer_names_ names;
} stagetimer_state_;

/* Weak and visible, so that every file and library that the linker joins shares one of each. */
extern stagetimer_state_ *stagetimer_state_v1_ __attribute__((weak, visibility("default")));
extern __thread stagetimer_thread_ *stagetimer_self_v1_ __attribute__((weak, visibility("default")));
stagetimer_state_ *stagetimer_state_v1_;          /* NOLINT(misc-definitions-in-headers) */
__thread stagetimer_thread_ *stagetimer_self_v1_; /* NOLINT(misc-definitions-in-headers) */

/* A handle from a header with another layout is off, rather than misread. */
static inline bool stagetimer_valid_(const stagetimer *timer) {
    return timer && timer->layout == STAGETIMER_LAYOUT_;
}

static inline void stagetimer_lock_(stagetimer_state_ *state) {
    pthread_mutex_lock(&state->mutex);
}

static inline void stagetimer_unlock_(stagetimer_state_ *state) {
    pthread_mutex_unlock(&state->mutex);
}

static inline const stagetimer_engine_ *stagetimer_engine_of_(const stagetimer_state_ *state) {
    return STAGETIMER_LOAD_(state->engine);
}

static inline void stagetimer_ambient_changed_locked_(stagetimer_state_ *state) {
    STAGETIMER_STORE_(state->ambient_epoch, state->ambient_epoch + 2);
}

/* Makes every thread look again before its next scope begins or ends. */
static inline void stagetimer_changed_locked_(stagetimer_state_ *state) {
    STAGETIMER_STORE_(state->epoch, state->epoch + 2);
    stagetimer_ambient_changed_locked_(state);
}

/* Takes another thread's lock. A holder that was preempted would get the core back only after every other
 * recording thread, so those are sent to wait for the mutex. */
STAGETIMER_SHARED_ void stagetimer_seize_locked_(stagetimer_thread_ *thread) {
    for (unsigned attempt = 0; attempt < 256; attempt++) {
        if (stagetimer_spin_try_(&thread->lock)) {
            return;
        }
    }
    stagetimer_changed_locked_(thread->state);
    stagetimer_spin_lock_(&thread->lock);
}

/* Safe under any lock: the warning itself waits for stagetimer_complain_. */
STAGETIMER_COLD_ void stagetimer_raise_(const stagetimer *timer, stagetimer_trouble_ trouble) {
    if (trouble < STAGETIMER_DROPS_) {
        STAGETIMER_ADD_(timer->shared->dropped[trouble], 1);
    }
    __atomic_or_fetch(&timer->shared->raised, 1U << trouble, __ATOMIC_RELEASE);
}

/* Where a name's time goes in a full tree. An op stays an op, or it would begin to sync. */
static inline const stagetimer_name_ *stagetimer_other_for_(const stagetimer_state_ *state,
                                                            const stagetimer_name_ *name) {
    return name->kind == STAGETIMER_STAGE_ ? state->other : state->other_op;
}

/* Shapes may fill only half of a tree, so that they never crowd out a stage. */
static inline const stagetimer_name_ *stagetimer_affordable_(const stagetimer *timer,
                                                             const stagetimer_tree_ *tree, uint32_t parent,
                                                             const stagetimer_name_ *name) {
    if (name->kind != STAGETIMER_SHAPE_ || tree->count < STAGETIMER_MAX_PATHS_ / 2 ||
        stagetimer_find_(tree, parent, name)) {
        return name;
    }
    stagetimer_raise_(timer, STAGETIMER_DROP_SHAPE_);
    return name->plain;
}

static inline double stagetimer_rate_locked_(const stagetimer_settings_ *settings) {
    stagetimer_clock_ *clock = &settings->timer->state->clock;
    return settings->desc.now_ns || !clock->counter ? 0 : stagetimer_clock_rate_(clock);
}

STAGETIMER_HOT_ stagetimer_event_ stagetimer_pack_(uint64_t start, uint64_t length, uint32_t path) {
    const stagetimer_event_ event = {start << 10 | path >> 10, length << 10 | (path & 1023)};
    return event;
}

/* What a stage cost. Timed by events, the host's share may be no more than the launch. */
static inline uint64_t stagetimer_cost_(const stagetimer_totals_ *totals) {
    return STAGETIMER_MAX_(totals->total, totals->device_ns);
}
