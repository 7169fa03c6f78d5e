/* The process's clock. Scopes keep raw ticks, which become nanoseconds later, at the clock's rate.
 *
 * On the CPU's counter, the rate is measured against the monotonic clock again and again, each time over the
 * period since the last. A period that disagrees had a pause in it, such as a suspend, and is thrown away. If
 * several in a row disagree, the counter is given up. */
#pragma once
#include "lock.h"

enum { STAGETIMER_MAX_DISAGREEMENTS_ = 3 };

typedef enum {
    STAGETIMER_COUNTER_TICKS_,
    STAGETIMER_MONOTONIC_TICKS_, /* a tick is a nanosecond */
    STAGETIMER_IMITATED_TICKS_   /* the monotonic clock, at the last rate of a counter that was given up */
} stagetimer_tick_source_;

/* Both clocks at one moment. */
typedef struct {
    uint64_t ticks, ns;
    uint64_t error_ticks;
} stagetimer_moment_;

typedef struct {
    int source; /* atomic: a stagetimer_tick_source_ */
    stagetimer_atomic_double_ ns_per_tick;
    stagetimer_atomic64_ checked_ticks; /* atomic: when the rate was last checked */
    stagetimer_atomic64_ period_ticks;  /* atomic: how soon after that it is checked again */
    stagetimer_spinlock_ lock;          /* guards the rest; nobody waits for it */
    stagetimer_moment_ checked;         /* constant once the counter is given up */
    double tolerance;                   /* how far off the rate may be, as a fraction */
    unsigned disagreements;
} stagetimer_clock_;

/* Rounds to the nearest, which keeps whole nanoseconds exact at a rate such as a third. */
static inline uint64_t stagetimer_to_ns_(uint64_t ticks, double ns_per_tick) {
    return (uint64_t)(int64_t)((double)(int64_t)ticks * ns_per_tick + 0.5);
}

STAGETIMER_NOINLINE_ uint64_t stagetimer_ticks_without_counter_(const stagetimer_clock_ *clock) {
    const uint64_t ns = stagetimer_monotonic_ns_();
    if (STAGETIMER_LOAD_(clock->source) == STAGETIMER_MONOTONIC_TICKS_) {
        return ns;
    }
    return clock->checked.ticks +
           stagetimer_to_ns_(ns - clock->checked.ns, 1 / stagetimer_load_double_(&clock->ns_per_tick));
}

static inline bool stagetimer_uses_counter_(const stagetimer_clock_ *clock) {
    return STAGETIMER_LOAD_(clock->source) == STAGETIMER_COUNTER_TICKS_;
}

STAGETIMER_ALWAYS_INLINE_ uint64_t stagetimer_ticks_(const stagetimer_clock_ *clock) {
    return stagetimer_uses_counter_(clock) ? stagetimer_counter_() : stagetimer_ticks_without_counter_(clock);
}

/* The tightest of a few tries rules out a preemption between the two clocks. */
STAGETIMER_COLD_ stagetimer_moment_ stagetimer_read_both_(void) {
    stagetimer_moment_ best = {0, 0, UINT64_MAX};
    for (int attempt = 0; attempt < 5; attempt++) {
        const uint64_t before = stagetimer_counter_();
        const uint64_t ns = stagetimer_monotonic_ns_();
        const uint64_t gap = stagetimer_counter_() - before;
        if (gap <= best.error_ticks) {
            best.ticks = before + gap / 2;
            best.ns = ns;
            best.error_ticks = gap;
        }
    }
    return best;
}

/* Takes the rate from the period that ends at `now`, unless that disagrees with what is known. */
STAGETIMER_COLD_ bool stagetimer_measure_rate_(stagetimer_clock_ *clock, stagetimer_moment_ now) {
    const double ticks = (double)(int64_t)(now.ticks - clock->checked.ticks);
    const double ns = (double)(int64_t)(now.ns - clock->checked.ns);
    if (ticks <= 0 || ns <= 0) {
        return false;
    }
    /* A thousandth allows for a time server that slews the monotonic clock. */
    const double tolerance =
        0.001 + (double)(int64_t)(now.error_ticks + clock->checked.error_ticks + 2) / ticks;
    const double change = ns / ticks / stagetimer_load_double_(&clock->ns_per_tick) - 1;
    if (change > tolerance + clock->tolerance || -change > tolerance + clock->tolerance) {
        return false;
    }
    clock->tolerance = tolerance - 0.001;
    clock->checked = now;
    stagetimer_store_double_(&clock->ns_per_tick, ns / ticks);
    STAGETIMER_STORE_(clock->period_ticks, (uint64_t)(int64_t)STAGETIMER_MIN_(2 * ticks, 1e9 * ticks / ns));
    return true;
}

/* Forgets the rate, and measures it to about a thousandth, which takes some tens of microseconds. */
STAGETIMER_COLD_ void stagetimer_calibrate_(stagetimer_clock_ *clock) {
    clock->checked = stagetimer_read_both_();
    clock->tolerance = 1e9;
    STAGETIMER_STORE_(clock->period_ticks, 1);
    const uint64_t long_enough = 1000 * (clock->checked.error_ticks + 1);
    for (int spins = 0; spins < 20000 && stagetimer_counter_() - clock->checked.ticks < long_enough;) {
        spins++;
    }
    stagetimer_measure_rate_(clock, stagetimer_read_both_());
    STAGETIMER_STORE_(clock->checked_ticks, clock->checked.ticks);
}

static inline void stagetimer_init_clock_(stagetimer_clock_ *clock, bool allow_counter) {
    clock->ns_per_tick = 1;
    clock->source = STAGETIMER_MONOTONIC_TICKS_;
    clock->period_ticks = UINT64_MAX;
    if (allow_counter && stagetimer_counter_is_trusted_()) {
        clock->source = STAGETIMER_COUNTER_TICKS_;
        stagetimer_calibrate_(clock);
    }
}

static inline bool stagetimer_check_is_due_(const stagetimer_clock_ *clock, uint64_t now_ticks) {
    return now_ticks - STAGETIMER_LOAD_(clock->checked_ticks) >= STAGETIMER_LOAD_(clock->period_ticks);
}

/* Brings the rate up to date. Returns whether the counter has just been given up. */
STAGETIMER_COLD_ bool stagetimer_check_clock_(stagetimer_clock_ *clock) {
    if (!stagetimer_try_lock_(&clock->lock, 1)) {
        return false;
    }
    bool gives_up = false;
    if (stagetimer_uses_counter_(clock) && stagetimer_check_is_due_(clock, stagetimer_counter_())) {
        const bool agrees = stagetimer_measure_rate_(clock, stagetimer_read_both_());
        clock->disagreements = agrees ? 0 : clock->disagreements + 1;
        gives_up = clock->disagreements == STAGETIMER_MAX_DISAGREEMENTS_;
        if (!agrees) {
            stagetimer_calibrate_(clock);
        }
        STAGETIMER_STORE_(clock->checked_ticks, clock->checked.ticks);
    }
    if (gives_up) {
        STAGETIMER_STORE_(clock->source, STAGETIMER_IMITATED_TICKS_);
        STAGETIMER_STORE_(clock->period_ticks, UINT64_MAX);
    }
    stagetimer_unlock_(&clock->lock);
    return gives_up;
}
