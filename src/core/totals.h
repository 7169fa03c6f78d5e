/* What is kept for a call path once it has left its slot, in nanoseconds; and sets of such totals. */
#pragma once
#include "path.h"

/* A stage's flags that the program never sees. */
enum {
    STAGETIMER_PUBLIC_FLAGS_ = 0xFFFF,
    STAGETIMER_ON_THE_DEVICE_ = 1 << 16,   /* some call has ended on the host, but not yet on the device */
    STAGETIMER_CPU_LEFT_OUT_ = 1 << 17,    /* some call has no CPU measures */
    STAGETIMER_GROWTH_LEFT_OUT_ = 1 << 21, /* some call has no growth of memory */
    STAGETIMER_BATCHES_VARY_ = 1 << 22,    /* some call ran in a smaller batch than `batch_size` */
    STAGETIMER_HAS_JOINED_ = 1 << 20,      /* in the totals: live time of a FORWARD that joined a request */
    STAGETIMER_HAS_SYNCED_ = 1 << 18       /* in a frame: the fast path has made the sync at its end */
};

/* With no calls it holds only a correction to the self time, for scopes that another binding ran inside. */
typedef struct {
    uint64_t calls; /* for a value, 1 once it has been given */
    uint64_t total_ns;
    int64_t self_ns;
    uint64_t reported_ns; /* the device's time for calls that it timed, and the host's for the others */
    uint64_t device_ns;
    uint64_t min_ns, max_ns; /* the second is 0 without calls */
    /* In a pipeline's totals: the reported time as it passes. A call that is still open has added its tokens
     * and its inner scopes, and here its time so far too. A call's time from before a reset is left out. */
    uint64_t live_ns;
    int64_t first_ticks, last_ticks; /* the first call's start and the last call's end */
    unsigned flags, batch_size;
    double amount;   /* of a value */
    double exported; /* for the metrics: a gauge's latest level, or the sum of a measure's rises */
} stagetimer_totals_;

/* One call. */
static inline stagetimer_totals_ stagetimer_one_call_(uint64_t ns, uint64_t self_ns, uint64_t start_ticks,
                                                      uint64_t end_ticks, unsigned flags) {
    const stagetimer_totals_ call = {
        1, ns, (int64_t)self_ns, ns, 0, ns, ns, ns, (int64_t)start_ticks, (int64_t)end_ticks, flags, 0, 0, 0};
    return call;
}

/* `recursive`: the time is already part of an outer call's, so only the calls and the self time count. */
STAGETIMER_ALWAYS_INLINE_ void stagetimer_add_times_(stagetimer_totals_ *__restrict sum,
                                                     const stagetimer_totals_ *__restrict part,
                                                     bool recursive) {
    if (STAGETIMER_RARELY_(!sum->calls)) {
        sum->min_ns = part->min_ns;
        sum->first_ticks = part->first_ticks;
        sum->last_ticks = part->last_ticks;
    } else if (part->max_ns || part->calls) { /* stagetimer_add_sums_ has tested the first already */
        sum->min_ns = STAGETIMER_MIN_(sum->min_ns, part->min_ns);
        sum->last_ticks = STAGETIMER_MAX_(sum->last_ticks, part->last_ticks);
        if (STAGETIMER_RARELY_(part->first_ticks < sum->first_ticks)) { /* parts mostly come in order */
            sum->first_ticks = part->first_ticks;
        }
    }
    sum->max_ns = STAGETIMER_MAX_(sum->max_ns, part->max_ns);
    if (STAGETIMER_RARELY_(sum->batch_size != part->batch_size)) {
        sum->flags |= sum->calls && part->calls ? (unsigned)STAGETIMER_BATCHES_VARY_ : 0U;
        sum->batch_size = STAGETIMER_MAX_(sum->batch_size, part->batch_size);
    }
    sum->calls += part->calls;
    sum->total_ns += recursive ? 0 : part->total_ns;
    sum->self_ns += part->self_ns;
    sum->reported_ns += recursive ? 0 : part->reported_ns;
    sum->live_ns += recursive ? 0 : part->live_ns;
    sum->device_ns += recursive ? 0 : part->device_ns;
    sum->flags |= part->flags & ~(recursive ? (unsigned)STAGETIMER_DEVICE_TIMED : 0U);
}

/* Two amounts of one value, as one. */
STAGETIMER_ALWAYS_INLINE_ double stagetimer_combine_(stagetimer_kind_ kind, double a, double b) {
    return kind == STAGETIMER_GAUGE_VALUE_  ? STAGETIMER_MAX_(a, b)
           : kind == STAGETIMER_MARK_VALUE_ ? STAGETIMER_MIN_(a, b)
                                            : a + b;
}

STAGETIMER_NOINLINE_ void stagetimer_add_value_(stagetimer_totals_ *sum, const stagetimer_totals_ *part,
                                                stagetimer_kind_ kind) {
    const double amount = sum->calls ? stagetimer_combine_(kind, sum->amount, part->amount) : part->amount;
    double exported =
        sum->exported + part->exported; /* the metrics get a measure before its stage has ended */
    if (kind == STAGETIMER_GAUGE_VALUE_) {
        exported = !sum->calls || part->last_ticks >= sum->last_ticks ? part->exported : sum->exported;
    }
    if (!sum->calls) {
        *sum = *part;
    }
    sum->amount = amount;
    sum->exported = exported;
    sum->first_ticks = STAGETIMER_MIN_(sum->first_ticks, part->first_ticks);
    sum->last_ticks = STAGETIMER_MAX_(sum->last_ticks, part->last_ticks);
}

/* A path is that of the task, from its outermost scope on. A place says how a request sees such a path. Its
 * low bits are the number of outer scopes that are not the request's: if request B is used inside the stage
 * "schedule" of request A, then B's "prefill" has the path schedule > prefill, and the place 1. */
enum {
    STAGETIMER_FOREIGN_DEPTH_ = 0xFFFF,
    STAGETIMER_HAS_FORWARD_ = 1 << 16, /* the next scope is the request's own forward */
    STAGETIMER_BESIDE_ = 1 << 17,      /* it ran beside the request's own thread */
    STAGETIMER_CONCURRENT_ = 1 << 18,  /* it ran inside a scope of that thread, but on another task */
    STAGETIMER_JOINED_ = 1 << 19,      /* keeps a joining FORWARD's live time out of the metrics */
    STAGETIMER_LATEST_CALL_ = 1 << 20  /* it is only a note; see stagetimer_note_covered_call_locked_ */
};

/* Totals with their key. */
typedef struct {
    const stagetimer_path_ *path;   /* without shapes */
    const stagetimer_name_ *labels; /* in a pipeline's totals; otherwise NULL */
    uint32_t place;
    uint32_t next; /* 1 + the next one in its bucket, or 0 */
    stagetimer_totals_ totals;
} stagetimer_sum_;

/* Whether its time is part of an outer scope's of the same name. */
static inline bool stagetimer_recurses_(const stagetimer_path_ *path, uint32_t place) {
    return path->namesake_depth > (place & STAGETIMER_FOREIGN_DEPTH_);
}

/* Whether it is a request's whole time, rather than a FORWARD that joined the request. */
static inline bool stagetimer_is_own_forward_(const stagetimer_path_ *path, uint32_t place,
                                              const stagetimer_name_ *forward) {
    return place & STAGETIMER_HAS_FORWARD_ && path->name == forward &&
           path->depth == (place & STAGETIMER_FOREIGN_DEPTH_) + 1;
}

/* All zeros is an empty set. Items may be appended without a search, so a key may occur more than once. */
typedef struct {
    stagetimer_sum_ *items; /* a bucket for each follows them */
    uint32_t count, capacity;
    uint32_t indexed; /* how many of the first items are in the buckets */
    uint32_t cursor;  /* the item after the last that was found, since keys mostly come in the same order */
} stagetimer_sums_;

static inline uint32_t *stagetimer_sum_buckets_(const stagetimer_sums_ *sums) {
    return (uint32_t *)(void *)(sums->items + sums->capacity);
}

static inline void stagetimer_clear_sums_(stagetimer_sums_ *sums) {
    sums->count = sums->indexed = sums->cursor = 0;
}

static inline void stagetimer_free_sums_(stagetimer_sums_ *sums) {
    free(sums->items);
    memset(sums, 0, sizeof *sums);
}

STAGETIMER_COLD_ bool stagetimer_grow_sums_(stagetimer_sums_ *sums, size_t needed) {
    uint32_t capacity = 4;
    while (capacity < needed && capacity < 1U << 24) {
        capacity *= 2;
    }
    void *items =
        capacity < needed ? NULL : realloc(sums->items, capacity * (sizeof *sums->items + sizeof(uint32_t)));
    if (items) {
        sums->items = (stagetimer_sum_ *)items;
        sums->capacity = capacity;
        sums->indexed = 0;
    }
    return items != NULL;
}

/* Makes room for `more` items. Returns false without memory. */
static inline bool stagetimer_reserve_sums_(stagetimer_sums_ *sums, size_t more) {
    return sums->count + more <= sums->capacity || stagetimer_grow_sums_(sums, sums->count + more);
}

static inline uint32_t *stagetimer_sum_bucket_(const stagetimer_sums_ *sums, const stagetimer_sum_ *key) {
    const uint32_t hash =
        (key->path->number + key->place + (key->labels ? key->labels->hash : 0)) * 0x9E3779B1U;
    return &stagetimer_sum_buckets_(sums)[(hash >> 8) & (sums->capacity - 1)];
}

STAGETIMER_ALWAYS_INLINE_ bool stagetimer_same_key_(const stagetimer_sum_ *a, const stagetimer_sum_ *b) {
    return a->path == b->path && a->place == b->place && a->labels == b->labels;
}

/* Finds the item with the same key or adds an empty one. `items` must not be NULL. NULL without memory. */
STAGETIMER_NOINLINE_ stagetimer_sum_ *stagetimer_search_sums_(stagetimer_sums_ *sums,
                                                              const stagetimer_sum_ *key) {
    if (!sums->indexed) {
        memset(stagetimer_sum_buckets_(sums), 0, sums->capacity * sizeof(uint32_t));
    }
    while (sums->indexed < sums->count) {
        uint32_t *bucket = stagetimer_sum_bucket_(sums, &sums->items[sums->indexed]);
        sums->items[sums->indexed].next = *bucket;
        *bucket = ++sums->indexed;
    }
    uint32_t at = *stagetimer_sum_bucket_(sums, key);
    while (at && !stagetimer_same_key_(&sums->items[at - 1], key)) {
        at = sums->items[at - 1].next;
    }
    if (!at && stagetimer_reserve_sums_(sums, 1)) {
        sums->items[sums->count] = *key;
        memset(&sums->items[sums->count].totals, 0, sizeof key->totals);
        at = ++sums->count;
    }
    return at ? &sums->items[at - 1] : NULL;
}

/* Adds each of `count` parts to the item with its key. Returns false if memory ran out for some. */
STAGETIMER_NOINLINE_ bool stagetimer_add_sums_(stagetimer_sums_ *sums, const stagetimer_sum_ *parts,
                                               size_t count) {
    if (STAGETIMER_RARELY_(!sums->items) && !stagetimer_reserve_sums_(sums, 1)) {
        return !count;
    }
    stagetimer_sum_ *end = sums->items + sums->count;
    stagetimer_sum_ *sum = sums->cursor < sums->count ? sums->items + sums->cursor : sums->items;
    for (const stagetimer_sum_ *part = parts; count--; part++, sum++) {
        if (STAGETIMER_RARELY_(sum == end || !stagetimer_same_key_(sum, part))) {
            sum = stagetimer_search_sums_(sums, part);
            end = sums->items + sums->count;
            if (!sum) {
                return false;
            }
        }
        /* A value has no time. Testing that first spares most parts two reads from far away in memory. */
        if (STAGETIMER_RARELY_(!part->totals.max_ns && stagetimer_is_value_(part->path->name))) {
            stagetimer_add_value_(&sum->totals, &part->totals, part->path->name->kind);
        } else {
            stagetimer_add_times_(&sum->totals, &part->totals, false);
        }
    }
    sums->cursor = (uint32_t)(sum - sums->items);
    return true;
}

/* The same, but an empty set simply takes a copy. */
static inline bool stagetimer_gather_sums_(stagetimer_sums_ *sums, const stagetimer_sum_ *parts,
                                           size_t count) {
    if (sums->count || !stagetimer_reserve_sums_(sums, count + 1) || !sums->items) {
        return stagetimer_add_sums_(sums, parts, count);
    }
    memcpy(sums->items, parts, count * sizeof *parts);
    sums->count = (uint32_t)count;
    return true;
}

/* Adds one part that has no labels. */
STAGETIMER_COLD_ bool stagetimer_add_sum_(stagetimer_sums_ *sums, const stagetimer_path_ *path,
                                          uint32_t place, stagetimer_totals_ totals) {
    const stagetimer_sum_ part = {path->plain, NULL, place, 0, totals};
    return stagetimer_add_sums_(sums, &part, 1);
}

/* Takes the time of scopes that another binding ran off the self time of the scope around them. */
static inline stagetimer_totals_ stagetimer_covering_(uint64_t ns) {
    const stagetimer_totals_ correction = {0, 0, -(int64_t)ns, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0};
    return correction;
}

/* More time of a call that has not ended. */
static inline stagetimer_totals_ stagetimer_live_time_(uint64_t ns, unsigned flags) {
    stagetimer_totals_ time = stagetimer_covering_(0);
    time.live_ns = ns;
    time.flags = flags;
    return time;
}
