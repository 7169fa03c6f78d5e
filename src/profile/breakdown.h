/* What filled an interval between two of a request's steps. Each moment of it goes to one cause: a garbage
 * collection or a compilation on any thread; or else the library's own writing on the request's thread; or
 * else the stage that began last, among the request's own and those that its thread ran for others. A stage
 * inside another that also began within the interval is part of that one: "prefill" says more than
 * "attention". A span is only a wait, so it never takes a moment from a stage for other requests.
 *
 * A stage that is timed by events counts for the time that it ran on the device. A moment which such stages
 * leave goes to another thread's stage that had the device while the request's work was waiting there, and
 * failing that to the stage that the host was in. */
#pragma once
#include "../base/table.h"
#include "flight.h"

enum { STAGETIMER_NAMED_CAUSES_ = 6 };

/* In the order of precedence. */
typedef enum {
    STAGETIMER_BY_LAUNCH_,       /* the time on the host of a stage that is timed by events */
    STAGETIMER_BY_OTHER_THREAD_, /* whose stage had the device */
    STAGETIMER_BY_STAGE_,
    STAGETIMER_BY_WRITING_,
    STAGETIMER_BY_INTERRUPTION_
} stagetimer_blame_;

typedef struct {
    int64_t start, end; /* in ticks since the interval began */
    int64_t ticks;      /* that it has been given */
    const stagetimer_name_ *name;
    uint64_t thread;
    uint64_t request; /* another one that it was for, or 0 */
    size_t batch;     /* the size of another batch that it was for, or 0 */
    uint32_t depth, device;
    stagetimer_blame_ blame;
    bool is_own, is_span, is_on_device;
    char id[64];
} stagetimer_cause_;

typedef struct {
    uint64_t from_ticks;
    int64_t length;
    uint64_t request; /* the number of the one that stalled */
    uint64_t thread;  /* the track of the thread that ran the step which ended the stall */
    const stagetimer_tree_ *paths;
    const stagetimer_own_names_ *own;
    double rate;
    stagetimer_cause_ *causes;
    size_t count, capacity;
    /* Of the request's stages that began on a device within the interval: a bit for each of their devices,
     * and when the first and the last were launched. */
    uint32_t devices;
    int64_t first_launch, last_launch;
    bool failed; /* for lack of memory */
} stagetimer_breakdown_;

STAGETIMER_COLD_ void stagetimer_add_cause_(stagetimer_breakdown_ *breakdown, const stagetimer_kept_ *kept,
                                            stagetimer_cause_ cause) {
    if (cause.end <= 0 || cause.start >= breakdown->length || cause.name == breakdown->own->forward) {
        return;
    }
    if (cause.blame <= STAGETIMER_BY_STAGE_ && !cause.is_own) {
        cause.request = kept->item.request;
        cause.batch = cause.request ? 0 : kept->request_count;
        stagetimer_copy_text_(cause.id, sizeof cause.id, kept->item.id);
    }
    void *causes = stagetimer_grow_(breakdown->causes, &breakdown->capacity, breakdown->count, sizeof cause);
    breakdown->failed = breakdown->failed || !causes;
    if (causes) {
        breakdown->causes = (stagetimer_cause_ *)causes;
        breakdown->causes[breakdown->count++] = cause;
    }
}

static inline void stagetimer_add_device_cause_(stagetimer_breakdown_ *breakdown,
                                                const stagetimer_kept_ *kept, stagetimer_cause_ cause) {
    const stagetimer_device_time_ *time = &kept->item.as.time;
    const stagetimer_reached_ start = {time->reached_ticks - breakdown->from_ticks, 0, 0};
    const int64_t launch = (int64_t)(time->host_ticks - breakdown->from_ticks);
    const stagetimer_node_ *node = &breakdown->paths->nodes[time->path];
    cause.start = (int64_t)start.ticks;
    cause.end = (int64_t)stagetimer_moment_after_(start, time->ns, breakdown->rate).ticks;
    cause.name = node->name->plain;
    cause.thread = time->thread;
    cause.depth = node->depth;
    cause.device = time->device;
    cause.is_on_device = true;
    cause.blame = cause.is_own || kept->item.runner == breakdown->thread ? STAGETIMER_BY_STAGE_
                                                                         : STAGETIMER_BY_OTHER_THREAD_;
    if (cause.name->kind != STAGETIMER_STAGE_) {
        return;
    }
    if (cause.is_own && cause.start >= 0 && cause.start <= breakdown->length) {
        breakdown->first_launch =
            breakdown->devices ? STAGETIMER_MIN_(breakdown->first_launch, launch) : launch;
        breakdown->last_launch =
            breakdown->devices ? STAGETIMER_MAX_(breakdown->last_launch, launch) : launch;
        breakdown->devices |= 1U << time->device % 32;
    }
    stagetimer_add_cause_(breakdown, kept, cause);
}

/* For stagetimer_visit_extract_. */
STAGETIMER_COLD_ void stagetimer_find_causes_(void *user, const stagetimer_kept_ *kept) {
    stagetimer_breakdown_ *breakdown = (stagetimer_breakdown_ *)user;
    const stagetimer_item_ *item = &kept->item;
    const bool is_own = stagetimer_is_for_(kept, breakdown->request);
    stagetimer_cause_ cause;
    memset(&cause, 0, sizeof cause);
    cause.is_own = is_own;
    if (item->kind == STAGETIMER_DEVICE_ITEM_ && item->as.time.path &&
        item->as.time.path < breakdown->paths->count) {
        stagetimer_add_device_cause_(breakdown, kept, cause);
    }
    if (item->kind == STAGETIMER_SPAN_ITEM_ && (is_own || item->as.span.thread == breakdown->thread)) {
        cause.start = (int64_t)(item->as.span.start_ticks - breakdown->from_ticks);
        cause.end = (int64_t)(item->as.span.end_ticks - breakdown->from_ticks);
        cause.name = item->as.span.name;
        cause.is_span = is_own;
        cause.blame = is_own ? STAGETIMER_BY_STAGE_ : STAGETIMER_BY_WRITING_;
        stagetimer_add_cause_(breakdown, kept, cause);
    }
    for (const stagetimer_event_ *event = item->events; event && event < item->events + item->count;
         event++) {
        const uint32_t path = stagetimer_event_node_(*event);
        if (!path || path >= breakdown->paths->count) {
            continue;
        }
        cause.name = breakdown->paths->nodes[path].name->plain;
        const bool is_stage = cause.name->kind == STAGETIMER_STAGE_;
        cause.start = (int64_t)(event->start - (breakdown->from_ticks << 10)) >> 10;
        cause.end = cause.start + (int64_t)(event->length >> 10);
        cause.thread = item->as.track.thread;
        cause.depth = breakdown->paths->nodes[path].depth;
        cause.is_own = is_own && is_stage;
        cause.blame = !is_stage                  ? STAGETIMER_BY_INTERRUPTION_
                      : item->as.track.by_events ? STAGETIMER_BY_LAUNCH_
                                                 : STAGETIMER_BY_STAGE_;
        const bool was_suspended = event + 1 < item->events + item->count &&
                                   !stagetimer_event_node_(event[1]) &&
                                   stagetimer_note_kind_(event[1]) == STAGETIMER_NOTE_SUSPENDED_;
        const bool held_thread = item->runner == breakdown->thread && !was_suspended;
        if (is_stage ? is_own || held_thread
                     : cause.name->kind == STAGETIMER_OP_ &&
                           (!strcmp(cause.name->text, "gc") || !strcmp(cause.name->text, "compile"))) {
            stagetimer_add_cause_(breakdown, kept, cause);
        }
    }
}

/* Takes out what cannot have held up the request's work on the device: stages on another device, stages that
 * were launched after that work, and what other threads ran before it was launched. */
static inline void stagetimer_trim_causes_(const stagetimer_breakdown_ *breakdown) {
    for (stagetimer_cause_ *cause = breakdown->causes; cause < breakdown->causes + breakdown->count;
         cause++) {
        const bool is_shared = breakdown->devices >> cause->device % 32 & 1;
        const bool is_elsewhere = cause->is_on_device && !cause->is_own && !is_shared;
        const bool is_later = cause->blame == STAGETIMER_BY_LAUNCH_ && cause->start > breakdown->last_launch;
        if (cause->blame == STAGETIMER_BY_OTHER_THREAD_) {
            cause->start = is_shared ? STAGETIMER_MAX_(cause->start, breakdown->first_launch) : cause->end;
        } else if (breakdown->devices && cause->is_span) {
            cause->blame = STAGETIMER_BY_LAUNCH_;
        } else if (breakdown->devices && (is_elsewhere || is_later)) {
            cause->end = cause->start;
        }
    }
}

static inline int stagetimer_earlier_cause_first_(const void *a, const void *b) {
    const stagetimer_cause_ *left = (const stagetimer_cause_ *)a;
    const stagetimer_cause_ *right = (const stagetimer_cause_ *)b;
    return left->start != right->start ? STAGETIMER_COMPARE_(left->start, right->start)
           : left->end != right->end   ? STAGETIMER_COMPARE_(right->end, left->end)
                                       : STAGETIMER_COMPARE_(left->depth, right->depth);
}

static inline int stagetimer_compare_owners_(const stagetimer_cause_ *a, const stagetimer_cause_ *b) {
    return a->request != b->request ? STAGETIMER_COMPARE_(a->request, b->request)
           : a->batch != b->batch   ? STAGETIMER_COMPARE_(a->batch, b->batch)
           : a->blame != b->blame   ? STAGETIMER_COMPARE_(a->blame, b->blame)
                                    : (int)a->is_own - (int)b->is_own;
}

/* Gives each moment to its cause. `open` has room for them all, and holds those that have begun and not
 * ended. */
static inline void stagetimer_share_interval_(const stagetimer_breakdown_ *breakdown,
                                              stagetimer_cause_ **open) {
    size_t open_count = 0;
    size_t next = 0;
    for (int64_t now = 0, until; now < breakdown->length; now = until) {
        for (; next < breakdown->count && breakdown->causes[next].start <= now; next++) {
            stagetimer_cause_ *cause = &breakdown->causes[next];
            bool is_inner = false;
            for (size_t i = 0; i < open_count; i++) {
                is_inner = is_inner ||
                           (!stagetimer_compare_owners_(open[i], cause) && open[i]->thread == cause->thread &&
                            open[i]->start >= 0 && open[i]->end >= cause->end);
            }
            open[open_count] = cause;
            open_count += !is_inner;
        }
        stagetimer_cause_ *chosen = NULL;
        size_t still_open = 0;
        for (size_t i = 0; i < open_count; i++) {
            if (open[i]->end > now) {
                const bool yields = chosen && open[i]->is_span && (chosen->request || chosen->batch);
                chosen = !chosen || (open[i]->blame >= chosen->blame && !yields) ? open[i] : chosen;
                open[still_open++] = open[i];
            }
        }
        open_count = still_open;
        until = next < breakdown->count ? STAGETIMER_MIN_(breakdown->causes[next].start, breakdown->length)
                                        : breakdown->length;
        if (chosen) {
            until = STAGETIMER_MIN_(until, chosen->end);
            chosen->ticks += until - now;
        }
    }
}

/* Brings causes that read the same together, with the earliest first. */
static inline int stagetimer_alike_causes_together_(const void *a, const void *b) {
    const stagetimer_cause_ *left = (const stagetimer_cause_ *)a;
    const stagetimer_cause_ *right = (const stagetimer_cause_ *)b;
    const int by_owner = stagetimer_compare_owners_(left, right);
    return by_owner                    ? by_owner
           : left->name != right->name ? STAGETIMER_COMPARE_((uintptr_t)left->name, (uintptr_t)right->name)
                                       : stagetimer_earlier_cause_first_(a, b);
}

/* Moves the ticks of causes that read the same into the first of them. Returns the ticks that none has. */
static inline int64_t stagetimer_join_causes_(stagetimer_breakdown_ *breakdown) {
    stagetimer_cause_ *causes = breakdown->causes;
    int64_t unaccounted = breakdown->length;
    size_t count = 0;
    for (size_t i = 0; i < breakdown->count; i++) {
        causes[i].blame =
            STAGETIMER_MAX_(causes[i].blame, STAGETIMER_BY_STAGE_); /* the lower ones read alike */
    }
    qsort(causes, breakdown->count, sizeof *causes, stagetimer_alike_causes_together_);
    for (size_t i = 0; i < breakdown->count; i++) {
        unaccounted -= causes[i].ticks;
        if (count && causes[count - 1].name == causes[i].name &&
            !stagetimer_compare_owners_(&causes[count - 1], &causes[i])) {
            causes[count - 1].ticks += causes[i].ticks;
        } else if (causes[i].ticks) {
            causes[count++] = causes[i];
        }
    }
    breakdown->count = count;
    return unaccounted;
}

static inline int stagetimer_larger_cause_first_(const void *a, const void *b) {
    const int64_t more = ((const stagetimer_cause_ *)b)->ticks - ((const stagetimer_cause_ *)a)->ticks;
    return more ? STAGETIMER_COMPARE_(more, 0) : stagetimer_earlier_cause_first_(a, b);
}

static inline void stagetimer_put_cause_(stagetimer_text_ *out, const stagetimer_cause_ *cause,
                                         int forked_pid) {
    char id[STAGETIMER_NAME_SIZE_];
    stagetimer_make_id_(id, forked_pid, cause->request);
    stagetimer_putf_(out, " in %s%s", cause->is_own ? "its own " : "",
                     cause->blame == STAGETIMER_BY_WRITING_ ? "stagetimer's own writing" : cause->name->text);
    if (cause->request) {
        stagetimer_putf_(out, " for request %s", cause->id[0] ? cause->id : id);
    } else if (cause->batch) {
        stagetimer_putf_(out, " for a batch of %zu", cause->batch);
    }
}

/* ": 380 ms in prefill for request 57, 20 ms in its own step, 10 ms unaccounted". Without memory, nothing. */
static inline void stagetimer_put_breakdown_(stagetimer_text_ *out, stagetimer_breakdown_ *breakdown,
                                             int forked_pid) {
    const double rate = breakdown->rate;
    stagetimer_cause_ **open =
        breakdown->failed ? NULL : (stagetimer_cause_ **)calloc(breakdown->count + 1, sizeof(void *));
    if (open && !breakdown->count) {
        stagetimer_putf_(out, ": %ju<time> unaccounted",
                         stagetimer_to_ns_((uint64_t)breakdown->length, rate));
    }
    if (!open || !breakdown->count) {
        free(open);
        return;
    }
    stagetimer_trim_causes_(breakdown);
    qsort(breakdown->causes, breakdown->count, sizeof *breakdown->causes, stagetimer_earlier_cause_first_);
    stagetimer_share_interval_(breakdown, open);
    free(open);
    int64_t unaccounted = stagetimer_join_causes_(breakdown);
    int64_t rest = 0;
    const char *before = ": ";
    qsort(breakdown->causes, breakdown->count, sizeof *breakdown->causes, stagetimer_larger_cause_first_);
    for (size_t i = 0; i <= breakdown->count; i++) {
        const int64_t ticks = i < breakdown->count ? breakdown->causes[i].ticks : 0;
        if (unaccounted > ticks) {
            stagetimer_putf_(out, "%s%ju<time> unaccounted", before,
                             stagetimer_to_ns_((uint64_t)unaccounted, rate));
            unaccounted = 0;
            before = ", ";
        }
        if (ticks && i < STAGETIMER_NAMED_CAUSES_) {
            stagetimer_putf_(out, "%s%ju<time>", before, stagetimer_to_ns_((uint64_t)ticks, rate));
            stagetimer_put_cause_(out, &breakdown->causes[i], forked_pid);
            before = ", ";
        } else {
            rest += ticks;
        }
    }
    if (rest) {
        stagetimer_putf_(out, ", %ju<time> in %zu more", stagetimer_to_ns_((uint64_t)rest, rate),
                         breakdown->count - STAGETIMER_NAMED_CAUSES_);
    }
}
