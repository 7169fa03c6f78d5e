/* The system's headers, the declarations that a strict dialect hides in them, and what all systems share. */
#pragma once
#include "compiler.h"
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { STAGETIMER_PATH_SIZE_ = 4096, STAGETIMER_THREAD_NAME_SIZE_ = 32 };

/* For a figure that the system does not give. */
#define STAGETIMER_UNKNOWN_ UINT64_MAX

#ifdef _WIN32
#include <io.h>
#else
#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* Strict -std=c99 without -pthread hides these, and a feature macro comes too late in a header. */
#ifdef CLOCK_MONOTONIC
#define STAGETIMER_MONOTONIC_ CLOCK_MONOTONIC
#define STAGETIMER_REALTIME_ CLOCK_REALTIME
#define STAGETIMER_PROCESS_CPU_ CLOCK_PROCESS_CPUTIME_ID
#define STAGETIMER_THREAD_CPU_ CLOCK_THREAD_CPUTIME_ID
#else
#define STAGETIMER_MONOTONIC_ 1
#define STAGETIMER_REALTIME_ 0
#define STAGETIMER_PROCESS_CPU_ 2
#define STAGETIMER_THREAD_CPU_ 3
#if defined(_REDIR_TIME64) && _REDIR_TIME64
int clock_gettime(int, struct timespec *) __asm__("__clock_gettime64");
int nanosleep(const struct timespec *, struct timespec *) __asm__("__nanosleep_time64");
#else
int clock_gettime(int, struct timespec *);
int nanosleep(const struct timespec *, struct timespec *);
#endif
int fileno(FILE *);
#endif

#if defined(O_CLOEXEC)
#define STAGETIMER_CLOEXEC_ O_CLOEXEC
#elif defined(__O_CLOEXEC)
#define STAGETIMER_CLOEXEC_ __O_CLOEXEC
#else
#define STAGETIMER_CLOEXEC_ 0
#endif

/* Names a function of libc without its header, whose other names could clash with the program's own. */
#define STAGETIMER_QUOTE_(text) #text
/* NOLINTNEXTLINE(bugprone-macro-parentheses): strings are joined */
#define STAGETIMER_PREFIXED_(prefix, name) __asm__(STAGETIMER_QUOTE_(prefix) name)
#define STAGETIMER_FROM_LIBC_(name) STAGETIMER_PREFIXED_(__USER_LABEL_PREFIX__, name)
#endif
