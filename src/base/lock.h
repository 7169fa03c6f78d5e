/* The one kind of lock. It is a plain word, so a forked child can open one that a lost thread held. */
#pragma once
#include "platform.h"

typedef struct {
    int holder; /* atomic: 0 while it is free */
} stagetimer_spinlock_;

enum { STAGETIMER_HELD_AND_WANTED_ = 3 }; /* as a holder: another thread has stopped spinning, and waits */

/* Lets the thread that we wait for run. Yielding alone would starve one of lower priority. */
STAGETIMER_COLD_ void stagetimer_back_off_(unsigned attempt) {
    const int saved_errno = errno;
    stagetimer_yield_();
    if (attempt > 64) {
        stagetimer_sleep_us_(50);
    }
    errno = saved_errno;
}

/* `holder` is not 0, and says who has it where that matters. */
STAGETIMER_ALWAYS_INLINE_ bool stagetimer_try_lock_(stagetimer_spinlock_ *lock, int holder) {
    int none = 0;
    return __atomic_compare_exchange_n(&lock->holder, &none, holder, false, __ATOMIC_ACQUIRE,
                                       __ATOMIC_RELAXED);
}

static inline bool stagetimer_is_locked_(const stagetimer_spinlock_ *lock) {
    return __atomic_load_n(&lock->holder, __ATOMIC_RELAXED) != 0;
}

/* Spins for about as long as a running thread would hold the lock. Also returns true if the system has killed
 * all other threads, since the holder will then never unlock. */
STAGETIMER_COLD_ bool stagetimer_lock_soon_(stagetimer_spinlock_ *lock) {
    for (unsigned attempt = 0; attempt < 2000; attempt++) {
        if (!stagetimer_is_locked_(lock) && stagetimer_try_lock_(lock, 1)) {
            return true;
        }
    }
    return stagetimer_others_were_killed_();
}

STAGETIMER_COLD_ void stagetimer_wait_for_lock_(stagetimer_spinlock_ *lock) {
    for (unsigned attempt = 0; !stagetimer_lock_soon_(lock); attempt++) {
        int holder = 1;
        STAGETIMER_REPLACE_(lock->holder, &holder, STAGETIMER_HELD_AND_WANTED_);
        stagetimer_back_off_(attempt);
    }
}

static inline void stagetimer_lock_(stagetimer_spinlock_ *lock) {
    if (STAGETIMER_RARELY_(!stagetimer_try_lock_(lock, 1))) {
        stagetimer_wait_for_lock_(lock);
    }
}

STAGETIMER_ALWAYS_INLINE_ void stagetimer_unlock_(stagetimer_spinlock_ *lock) {
    STAGETIMER_CHECK_(stagetimer_is_locked_(lock));
    STAGETIMER_STORE_(lock->holder, 0);
}

/* For a long job: lets a thread that waits for the lock have it. That thread may be asleep, and would miss an
 * unlock that the next lock follows at once. */
STAGETIMER_COLD_ void stagetimer_pass_lock_(stagetimer_spinlock_ *lock) {
    const bool is_wanted = STAGETIMER_LOAD_(lock->holder) == STAGETIMER_HELD_AND_WANTED_;
    stagetimer_unlock_(lock);
    if (is_wanted) {
        stagetimer_back_off_(~0U);
    }
    stagetimer_lock_(lock);
}

/* In a forked child: frees the lock. Returns whether the lock was held, in which case the data that it guards
 * may be half changed. */
static inline bool stagetimer_break_lock_(stagetimer_spinlock_ *lock) {
    return stagetimer_is_locked_(lock) && STAGETIMER_EXCHANGE_(lock->holder, 0);
}
