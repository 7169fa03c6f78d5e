/* The process: its variables, and the moments at which it forks, exits or unloads this file's code. */
#pragma once
#include "windows/process.h"

#ifndef _WIN32
static inline int stagetimer_pid_(void) {
    return (int)getpid();
}

/* Whether the process has more rights than whoever started it, and so chose its variables. */
#ifdef __linux__
extern unsigned long stagetimer_getauxval_(unsigned long) STAGETIMER_FROM_LIBC_("getauxval");
#define STAGETIMER_IS_PRIVILEGED_() stagetimer_getauxval_(23) /* AT_SECURE */
#else
extern int stagetimer_issetugid_(void) STAGETIMER_FROM_LIBC_("issetugid");
#define STAGETIMER_IS_PRIVILEGED_() stagetimer_issetugid_()
#endif

static inline const char *stagetimer_variable_(const char *variable) {
    return STAGETIMER_IS_PRIVILEGED_() ? NULL : getenv(variable);
}

static inline void stagetimer_at_fork_(void (*before)(void), void (*in_parent)(void),
                                       void (*in_child)(void)) {
    pthread_atfork(before, in_parent, in_child);
}
#endif

#ifdef STAGETIMER_NO_ENVIRONMENT
#define STAGETIMER_READS_ENVIRONMENT_ 0
#else
#define STAGETIMER_READS_ENVIRONMENT_ 1
#endif

/* A variable as it was typed. NULL if it is unset, in a process with raised privileges, and with
 * STAGETIMER_NO_ENVIRONMENT. */
STAGETIMER_ALWAYS_INLINE_ const char *stagetimer_getenv_(const char *variable) {
    return STAGETIMER_READS_ENVIRONMENT_ ? stagetimer_variable_(variable) : NULL;
}

/* Whether this file's code can leave the process before it exits. */
#if defined(_WIN32) || (defined(__PIC__) && !defined(__PIE__))
#define STAGETIMER_UNLOADABLE_ 1
#else
#define STAGETIMER_UNLOADABLE_ 0
#endif

/* At file scope. A library's exit handlers and static destructors run between the two functions. On Windows,
 * handlers that are registered meanwhile do no harm, and not every C runtime runs a destructor. */
#ifdef _WIN32
#define STAGETIMER_AT_UNLOADING_(begins, ends)                                                               \
    __attribute__((constructor(101))) static void stagetimer_loaded_now_(void) {                             \
        (void)(begins);                                                                                      \
        atexit(ends);                                                                                        \
    }
#else
#define STAGETIMER_AT_UNLOADING_(begins, ends)                                                               \
    __attribute__((destructor)) static void stagetimer_first_destructor_(void) {                             \
        begins();                                                                                            \
    }                                                                                                        \
    __attribute__((destructor(101))) static void stagetimer_last_destructor_(void) {                         \
        ends();                                                                                              \
    }
#endif

/* gcc's thread sanitizer has an atexit of its own, whose handlers outlive their library. */
#if STAGETIMER_UNLOADABLE_ && defined(__SANITIZE_THREAD__) && defined(__ELF__)
extern int stagetimer_cxa_atexit_(void (*)(void), void *, void *) __asm__("__cxa_atexit");
extern void *stagetimer_dso_handle_ __asm__("__dso_handle") __attribute__((visibility("hidden")));
#define STAGETIMER_AT_EXIT_(handler) stagetimer_cxa_atexit_(handler, NULL, &stagetimer_dso_handle_)
#else
#define STAGETIMER_AT_EXIT_(handler) atexit(handler)
#endif
