/* The one kind of lock. It is a plain word, so a forked child can open one that a lost thread held. */
#pragma once
#include "platform.h"

typedef struct {
    int holder; /* atomic: 0 while it is free */
} stagetimer_spinlock_;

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

/* In a forked child: frees the lock. Returns whether the lock was held, in which case the data that it guards
 * may be half changed. */
static inline bool stagetimer_break_lock_(stagetimer_spinlock_ *lock) {
    return stagetimer_is_locked_(lock) && STAGETIMER_EXCHANGE_(lock->holder, 0);
}
