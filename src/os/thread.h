/* The calling thread: who it is, a value that it keeps until it exits, waiting, and cancellation. */
#pragma once
#include "windows/thread.h"

#ifndef _WIN32
#ifdef __linux__
#include <sys/prctl.h>
#include <sys/syscall.h>
extern long stagetimer_syscall_(long, ...) STAGETIMER_FROM_LIBC_("syscall");
#elif defined(__APPLE__)
extern int stagetimer_threadid_(pthread_t, uint64_t *) STAGETIMER_FROM_LIBC_("pthread_threadid_np");
#elif defined(__FreeBSD__)
extern int stagetimer_threadid_(void) STAGETIMER_FROM_LIBC_("pthread_getthreadid_np");
#endif

/* The number that the system's own tools show for the thread, or 0 if it is not known. */
static inline uint64_t stagetimer_thread_id_(void) {
    uint64_t id = 0;
#ifdef __linux__
    id = (uint64_t)stagetimer_syscall_(SYS_gettid);
#elif defined(__APPLE__)
    stagetimer_threadid_(pthread_self(), &id);
#elif defined(__FreeBSD__)
    id = (uint64_t)stagetimer_threadid_();
#endif
    return id;
}

static inline void stagetimer_thread_name_(char name[STAGETIMER_THREAD_NAME_SIZE_]) {
    name[0] = '\0';
#ifdef __linux__
    prctl(PR_GET_NAME, name, 0, 0, 0);
#elif defined(__APPLE__) && (!defined(_POSIX_C_SOURCE) || defined(_DARWIN_C_SOURCE))
    pthread_getname_np(pthread_self(), name, STAGETIMER_THREAD_NAME_SIZE_);
#endif
}

/* Under a key, each thread has one pointer of its own, which is NULL at first. */
typedef pthread_key_t stagetimer_key_;

/* A thread whose pointer is not NULL passes it to `at_thread_exit` as it exits. A file has one
 * key at a time. */
static inline bool stagetimer_create_key_(stagetimer_key_ *key, void (*at_thread_exit)(void *)) {
    return !pthread_key_create(key, at_thread_exit);
}

/* The key's function is not called from then on. */
static inline void stagetimer_delete_key_(stagetimer_key_ key) {
    pthread_key_delete(key);
}

static inline void *stagetimer_key_value_(stagetimer_key_ key) {
    return pthread_getspecific(key);
}

static inline bool stagetimer_set_key_value_(stagetimer_key_ key, void *value) {
    return !pthread_setspecific(key, value);
}

/* Whether the process is ending, and its other threads have been stopped for good wherever they were. Windows
 * does that before it runs a DLL's exit handlers. Nothing that those threads had to do can be waited for. */
static inline bool stagetimer_others_were_killed_(void) {
    return false;
}

/* The error code that Windows keeps beside errno. */
static inline uint32_t stagetimer_last_error_(void) {
    return 0;
}

static inline void stagetimer_set_last_error_(uint32_t code) {
    (void)code;
}

/* A thread cannot be cancelled between these two. The first one's result goes to the second. */
static inline int stagetimer_forbid_cancel_(void) {
    int before;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before);
    return before;
}

static inline void stagetimer_restore_cancel_(int before) {
    pthread_setcancelstate(before, &before);
}

static inline void stagetimer_yield_(void) {
    sched_yield();
}

/* For less than a second. The thread cannot be cancelled meanwhile. */
STAGETIMER_COLD_ void stagetimer_sleep_us_(unsigned us) {
    const struct timespec nap = {0, (long)us * 1000};
    const int cancel = stagetimer_forbid_cancel_();
    nanosleep(&nap, NULL);
    stagetimer_restore_cancel_(cancel);
}
#endif
