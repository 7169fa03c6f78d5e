/* A pipeline's device queue. An interval is the pair of markers around one scope. It is taken from the
 * queue's spares as the scope begins, waits in the queue once the scope has ended, and is counted when the
 * device has passed it.
 *
 * Nobody ever waits for another thread here, since that one may be in a hook. A thread that wants an answer
 * pins the interval, which keeps its markers as they are, and asks the device itself. Several may do so at
 * once. */
#pragma once
#include "../core/slots.h"
#include "hooks.h"

enum {
    STAGETIMER_MAX_INTERVALS_ = 2048,
    STAGETIMER_STAGE_RESERVE_ = 256, /* of those, so that a flood of ops never starves the stages */
    STAGETIMER_MAX_ANCHORS_ = 32
};

typedef struct {
    stagetimer_pending_ pending;    /* first, so that a binding's list leads here */
    stagetimer_settings_ *settings; /* counted and constant: whose device made its markers */
    unsigned forks_survived;        /* the process's count when it was made */
    /* Under the queue's lock: */
    stagetimer_entry_ in_queue; /* among the waiting or the spares */
    unsigned pins;              /* its scope's until it is counted, and one for each other user */
    /* Set by its scope's task, and constant from when it waits: */
    void *markers[2];
    stagetimer_task *task;
    uint64_t profile, runner; /* the second is the track of the thread that ended the scope */
    stagetimer_device_time_ time;
    int64_t paused_ns;
    stagetimer_atomic64_ not_before_ticks; /* atomic: the device had not reached the first marker by then */
} stagetimer_interval_;

/* Runtimes only tell the time between two markers of one device, and less precisely the further apart those
 * are. So positions on each device's clock are measured from an anchor, which moves on every second. */
typedef struct {
    stagetimer_interval_ *interval; /* pinned; its first marker is the anchor */
    stagetimer_reached_ reached;
} stagetimer_anchor_;

typedef struct stagetimer_queue_ {
    stagetimer_spinlock_ lock;
    stagetimer_list_ waiting, spares;
    stagetimer_entry_ *cursor; /* the waiting one to look at next, besides the oldest */
    size_t taken, waiting_count;
    stagetimer_atomic64_ tickets; /* atomic */
    uint32_t devices;             /* atomic: a bit for each that a scope has ended on */
    uint32_t clocks;              /* how often an anchor has had no earlier one to go by */
    uint64_t last_thread;         /* the serial of the last to end a scope with markers */
    bool yields_to_kernels;       /* atomic: a profile finds kernels, and takes no time from markers */
    bool is_closed;               /* its pipeline is being destroyed */
    stagetimer_anchor_ anchors[STAGETIMER_MAX_ANCHORS_];
} stagetimer_queue_;

static inline stagetimer_queue_ *stagetimer_queue_of_(const stagetimer_interval_ *interval) {
    return STAGETIMER_LOAD_(interval->settings->pipeline->queue);
}

static inline stagetimer_interval_ *stagetimer_interval_of_(stagetimer_pending_ *pending) {
    return (stagetimer_interval_ *)(void *)pending;
}

/* In a forked child its markers are the parent's runtime's, which must not be called, and the queue has
 * forgotten it. */
static inline bool stagetimer_is_inherited_(const stagetimer_interval_ *interval) {
    return interval->forks_survived != interval->settings->pipeline->handle.process->forks_survived;
}

/* NULL without memory. */
static inline stagetimer_queue_ *stagetimer_queue_for_(stagetimer_pipeline_ *pipeline) {
    stagetimer_queue_ *queue = STAGETIMER_LOAD_(pipeline->queue);
    return queue ? queue
                 : (stagetimer_queue_ *)stagetimer_make_part_(pipeline, &pipeline->queue, sizeof *queue);
}

static inline void stagetimer_yield_to_kernels_(stagetimer_pipeline_ *pipeline, bool yields) {
    stagetimer_queue_ *queue = stagetimer_queue_for_(pipeline);
    if (queue) {
        STAGETIMER_STORE_(queue->yields_to_kernels, yields);
    }
}

/* Whether the profile wants the time between a scope's markers. */
static inline bool stagetimer_traces_markers_(const stagetimer_frame_ *frame) {
    const stagetimer_queue_ *queue = STAGETIMER_LOAD_(frame->slot->binding->settings->pipeline->queue);
    return frame->flags & STAGETIMER_TRACED_ && !(queue && STAGETIMER_LOAD_(queue->yields_to_kernels));
}

/* A pinned interval, unless fewer than `reserve` would be left, or memory has run out. */
STAGETIMER_COLD_ stagetimer_interval_ *stagetimer_take_interval_(stagetimer_settings_ *settings,
                                                                 size_t reserve) {
    stagetimer_pipeline_ *pipeline = settings->pipeline;
    stagetimer_queue_ *queue = stagetimer_queue_for_(pipeline);
    if (!queue) {
        return NULL;
    }
    stagetimer_lock_(&queue->lock);
    const bool has_room = queue->taken + reserve < STAGETIMER_MAX_INTERVALS_;
    stagetimer_interval_ *interval = STAGETIMER_OWNER_(queue->spares.last, stagetimer_interval_, in_queue);
    if (has_room && interval && interval->settings == settings) {
        stagetimer_remove_(&queue->spares, &interval->in_queue);
    } else if ((interval = has_room ? (stagetimer_interval_ *)calloc(1, sizeof *interval) : NULL) != NULL) {
        interval->settings = stagetimer_hold_settings_(settings);
        interval->forks_survived = pipeline->handle.process->forks_survived;
    }
    if (interval) {
        interval->pins = 1;
        queue->taken++;
    } else {
        stagetimer_raise_(pipeline, has_room ? STAGETIMER_NO_MEMORY_ : STAGETIMER_NO_FREE_MARKER_);
    }
    stagetimer_unlock_(&queue->lock);
    return interval;
}

STAGETIMER_COLD_ void stagetimer_free_interval_(stagetimer_interval_ *interval) {
    stagetimer_release_marker_(interval->settings, interval->markers[0]);
    stagetimer_release_marker_(interval->settings, interval->markers[1]);
    stagetimer_release_settings_(interval->settings);
    free(interval);
}

/* Whether the queue keeps markers of these settings for later use. */
static inline bool stagetimer_keeps_locked_(const stagetimer_queue_ *queue,
                                            const stagetimer_settings_ *settings) {
    return !queue->is_closed && !STAGETIMER_LOAD_(settings->pipeline->destroyed) &&
           settings == STAGETIMER_LOAD_(settings->pipeline->settings);
}

/* No lock may be held. */
STAGETIMER_COLD_ void stagetimer_unpin_(stagetimer_interval_ *interval) {
    if (!interval || stagetimer_is_inherited_(interval)) {
        return;
    }
    stagetimer_queue_ *queue = stagetimer_queue_of_(interval);
    stagetimer_lock_(&queue->lock);
    STAGETIMER_CHECK_(interval->pins > 0 && queue->taken > 0);
    const bool is_free = !--interval->pins;
    const bool is_kept = is_free && stagetimer_keeps_locked_(queue, interval->settings);
    queue->taken -= is_free;
    if (is_kept) {
        stagetimer_append_(&queue->spares, &interval->in_queue);
    }
    stagetimer_unlock_(&queue->lock);
    if (is_free && !is_kept) {
        stagetimer_free_interval_(interval);
    }
}

/* Gives the runtime back the spare markers, and `with_anchors` the anchors too. */
STAGETIMER_COLD_ void stagetimer_release_markers_(stagetimer_queue_ *queue, bool with_anchors, bool closes) {
    stagetimer_interval_ *anchors[STAGETIMER_MAX_ANCHORS_] = {NULL};
    stagetimer_lock_(&queue->lock);
    queue->is_closed = queue->is_closed || closes;
    stagetimer_entry_ *spare = queue->spares.first;
    memset(&queue->spares, 0, sizeof queue->spares);
    for (size_t i = 0; with_anchors && i < STAGETIMER_MAX_ANCHORS_; i++) {
        anchors[i] = queue->anchors[i].interval;
        queue->anchors[i].interval = NULL;
    }
    stagetimer_unlock_(&queue->lock);
    while (spare) {
        stagetimer_interval_ *interval = STAGETIMER_OWNER_(spare, stagetimer_interval_, in_queue);
        spare = spare->next;
        stagetimer_free_interval_(interval);
    }
    for (size_t i = 0; i < STAGETIMER_MAX_ANCHORS_; i++) {
        stagetimer_unpin_(anchors[i]);
    }
}

/* Whether the markers of two settings can be compared. */
static inline bool stagetimer_same_device_(const stagetimer_settings_ *a, const stagetimer_settings_ *b) {
    const stagetimer_device *left = &a->chosen.desc.device;
    const stagetimer_device *right = &b->chosen.desc.device;
    return left->elapsed == right->elapsed && left->user == right->user && stagetimer_same_clock_(a, b);
}

/* Whether the pipeline still has the device of these settings. If not, no marker of theirs may be kept. */
static inline bool stagetimer_has_its_device_(const stagetimer_settings_ *settings) {
    stagetimer_settings_ *current = stagetimer_current_settings_(settings->pipeline);
    const bool has =
        stagetimer_same_device_(settings, current) && !STAGETIMER_LOAD_(settings->pipeline->destroyed);
    stagetimer_release_settings_(current);
    return has;
}

/* Corrects an anchor's moment on the host, and returns the moment of a marker that lies `since_ns` after the
 * anchor. The device cannot have reached that marker before `earliest_ticks`, and on an idle device it did so
 * at once. Nor can the marker's scope, which took `ns`, have ended after `now_ticks`. */
static inline stagetimer_reached_ stagetimer_fit_anchor_(stagetimer_reached_ *anchor, int64_t since_ns,
                                                         int64_t ns, uint64_t earliest_ticks,
                                                         uint64_t now_ticks, double rate) {
    const uint64_t start_ticks = stagetimer_moment_after_(*anchor, since_ns, rate).ticks;
    const uint64_t end_ticks = stagetimer_moment_after_(*anchor, since_ns + ns, rate).ticks;
    const int64_t most = STAGETIMER_MIN_((int64_t)(now_ticks - end_ticks), 0);
    anchor->ticks += (uint64_t)STAGETIMER_MAX_((int64_t)(earliest_ticks - start_ticks), most);
    return stagetimer_moment_after_(*anchor, since_ns, rate);
}

/* Finds when the device reached a pinned interval's first marker, and puts that into `time` too. A device's
 * clock starts out as the host's. */
STAGETIMER_COLD_ stagetimer_reached_ stagetimer_place_on_device_(stagetimer_interval_ *interval,
                                                                 stagetimer_device_time_ *time) {
    stagetimer_settings_ *settings = interval->settings;
    stagetimer_queue_ *queue = stagetimer_queue_of_(interval);
    const double rate = stagetimer_rate_(settings);
    const uint64_t earliest_ticks = STAGETIMER_LOAD_(interval->not_before_ticks);
    const uint64_t now_ticks = stagetimer_now_(settings, earliest_ticks);
    stagetimer_reached_ start = {earliest_ticks, (int64_t)stagetimer_to_ns_(earliest_ticks, rate), 0};
    const bool has_its_device = stagetimer_has_its_device_(settings);
    time->device = stagetimer_device_of_(settings, interval->markers[0]);
    stagetimer_anchor_ *place = &queue->anchors[time->device % STAGETIMER_MAX_ANCHORS_];
    stagetimer_lock_(&queue->lock);
    stagetimer_anchor_ anchor = *place;
    stagetimer_interval_ *replaced = NULL;
    int64_t since_ns = 0;
    unsigned flags = STAGETIMER_SYNC_FAILED; /* until the anchor has been of use */
    if (anchor.interval) {
        anchor.interval->pins++;
    }
    if (anchor.interval && stagetimer_same_device_(anchor.interval->settings, settings)) {
        stagetimer_unlock_(&queue->lock);
        flags =
            stagetimer_elapsed_(settings, NULL, anchor.interval->markers[0], interval->markers[0], &since_ns);
        stagetimer_lock_(&queue->lock);
    }
    if (!flags) {
        stagetimer_reached_ *reached = place->interval == anchor.interval ? &place->reached : &anchor.reached;
        start = stagetimer_fit_anchor_(reached, since_ns, time->ns, earliest_ticks, now_ticks, rate);
    }
    const bool is_due = flags ? flags == STAGETIMER_SYNC_FAILED : since_ns > 1000000000;
    if (is_due && has_its_device && !queue->is_closed) {
        start.clock = flags ? ++queue->clocks : start.clock;
        replaced = place->interval;
        place->interval = interval;
        place->reached = start;
        interval->pins++;
    }
    stagetimer_unlock_(&queue->lock);
    stagetimer_unpin_(anchor.interval);
    stagetimer_unpin_(replaced);
    time->at_ns = start.ns;
    time->reached_ticks = start.ticks;
    return start;
}

/* Waits for the work that this thread has queued, by a marker. For a device that was idle, `tie` then ties
 * its clock to the host's; it may be NULL. Returns whether it could. */
STAGETIMER_COLD_ bool stagetimer_wait_by_marker_(stagetimer_settings_ *settings,
                                                 stagetimer_device_time_ *tie) {
    stagetimer_interval_ *interval = stagetimer_take_interval_(settings, 0);
    const uint64_t enqueued_ticks = stagetimer_now_(settings, 0);
    const bool waited = interval && !stagetimer_enqueue_marker_(settings, &interval->markers[0], NULL) &&
                        !stagetimer_poll_(settings, interval->markers[0], true);
    if (waited && tie) {
        memset(tie, 0, sizeof *tie);
        tie->enqueued_ticks = enqueued_ticks;
        STAGETIMER_STORE_(interval->not_before_ticks, enqueued_ticks);
        stagetimer_place_on_device_(interval, tie);
    }
    stagetimer_unpin_(interval);
    return waited;
}

/* Whether the thread may enqueue a marker outside any scope, to tie the clocks. No scope may be waiting, and
 * the last must have been its own: some runtimes let only one thread at a time use a queue. */
static inline bool stagetimer_may_tie_(stagetimer_queue_ *queue, const stagetimer_thread_ *thread) {
    stagetimer_lock_(&queue->lock);
    const bool may = !queue->waiting_count && queue->last_thread == thread->serial;
    stagetimer_unlock_(&queue->lock);
    return may;
}

STAGETIMER_COLD_ void stagetimer_forget_queue_after_fork_(stagetimer_pipeline_ *pipeline) {
    stagetimer_queue_ *queue = pipeline->queue;
    if (!queue) {
        return;
    }
    const uint64_t tickets = queue->tickets;
    const bool is_closed = queue->is_closed;
    memset(queue, 0, sizeof *queue);
    queue->tickets = tickets;
    queue->is_closed = is_closed;
}
