/* Opening, reading and writing without harm to the host: none of our descriptors stands in for a closed
 * stderr, and none of our writes raises a signal. Functions that can fail return 0 or an errno. */
#pragma once
#include "thread.h"
#include "windows/descriptor.h"

#ifndef _WIN32
/* <signal.h> would take common names, such as `signal`, from the program. */
#if defined(__linux__) && !defined(__mips__) && !defined(__alpha__) && !defined(__sparc__) &&                \
    !defined(__hppa__)
enum {
    STAGETIMER_SIGPIPE_ = 13,
    STAGETIMER_SIGXFSZ_ = 25,
    STAGETIMER_SIG_BLOCK_ = 0,
    STAGETIMER_SIG_SETMASK_ = 2
};
#else
#include <signal.h>
enum {
    STAGETIMER_SIGPIPE_ = SIGPIPE,
    STAGETIMER_SIGXFSZ_ = SIGXFSZ,
    STAGETIMER_SIG_BLOCK_ = SIG_BLOCK,
    STAGETIMER_SIG_SETMASK_ = SIG_SETMASK
};
#endif

typedef struct {
    uint64_t room[16]; /* for the largest sigset_t */
} stagetimer_signals_;

extern int stagetimer_sigemptyset_(stagetimer_signals_ *) STAGETIMER_FROM_LIBC_("sigemptyset");
extern int stagetimer_sigaddset_(stagetimer_signals_ *, int) STAGETIMER_FROM_LIBC_("sigaddset");
extern int stagetimer_sigismember_(const stagetimer_signals_ *, int) STAGETIMER_FROM_LIBC_("sigismember");
extern int stagetimer_sigpending_(stagetimer_signals_ *) STAGETIMER_FROM_LIBC_("sigpending");
extern int stagetimer_sigwait_(const stagetimer_signals_ *, int *) STAGETIMER_FROM_LIBC_("sigwait");
extern int stagetimer_sigmask_(int, const stagetimer_signals_ *, stagetimer_signals_ *)
    STAGETIMER_FROM_LIBC_("pthread_sigmask");

/* A handler runs with its signal blocked, and that is the only sign of one. Many programs block SIGPIPE.
 * `among` has a bit for each signal to look at, from signal 1 up. */
STAGETIMER_COLD_ bool stagetimer_may_be_in_handler_(uint64_t among) {
    stagetimer_signals_ blocked;
    bool may_be = false;
    stagetimer_sigemptyset_(&blocked);
    stagetimer_sigmask_(STAGETIMER_SIG_BLOCK_, NULL, &blocked);
    for (int number = 1; number < 32 && !may_be; number++, among >>= 1) {
        may_be = among & 1 && number != STAGETIMER_SIGPIPE_ && stagetimer_sigismember_(&blocked, number) == 1;
    }
    return may_be;
}

/* Puts off SIGINT and SIGTERM, which have the same numbers on all systems, until they are restored. */
STAGETIMER_COLD_ void stagetimer_defer_exit_signals_(stagetimer_signals_ *before) {
    stagetimer_signals_ deferred;
    stagetimer_sigemptyset_(&deferred);
    stagetimer_sigaddset_(&deferred, 2);
    stagetimer_sigaddset_(&deferred, 15);
    stagetimer_sigmask_(STAGETIMER_SIG_BLOCK_, &deferred, before);
}

static inline void stagetimer_restore_signals_(const stagetimer_signals_ *before) {
    stagetimer_sigmask_(STAGETIMER_SIG_SETMASK_, before, NULL);
}

/* The thread's signals as they were before a write. */
typedef struct {
    stagetimer_signals_ blocked, pending;
} stagetimer_signal_guard_;

/* Holds back the signals that a write can raise: for a pipe with no reader, and past the limit on a file's
 * size. */
STAGETIMER_COLD_ void stagetimer_hold_signals_(stagetimer_signal_guard_ *guard) {
    stagetimer_signals_ held;
    stagetimer_sigemptyset_(&held);
    stagetimer_sigaddset_(&held, STAGETIMER_SIGPIPE_);
    stagetimer_sigaddset_(&held, STAGETIMER_SIGXFSZ_);
    stagetimer_sigmask_(STAGETIMER_SIG_BLOCK_, &held, &guard->blocked);
    stagetimer_sigpending_(&guard->pending);
}

/* Swallows the signal that came with the write's `error`, unless it was pending before and so is the host's.
 */
STAGETIMER_COLD_ void stagetimer_release_signals_(const stagetimer_signal_guard_ *guard, int error) {
    int number = error == EPIPE ? (int)STAGETIMER_SIGPIPE_ : error == EFBIG ? (int)STAGETIMER_SIGXFSZ_ : 0;
    stagetimer_signals_ signals;
    if (number && !stagetimer_sigismember_(&guard->pending, number) && !stagetimer_sigpending_(&signals) &&
        stagetimer_sigismember_(&signals, number)) {
        stagetimer_sigemptyset_(&signals);
        stagetimer_sigaddset_(&signals, number);
        stagetimer_sigwait_(&signals, &number);
    }
    stagetimer_restore_signals_(&guard->blocked);
}

/* Writes until it fails, and leaves in *count how many bytes are left. A signal handler may call it. */
STAGETIMER_COLD_ int stagetimer_write_some_(int descriptor, const char *bytes, size_t *count) {
    stagetimer_signal_guard_ guard;
    int error = 0;
    stagetimer_hold_signals_(&guard);
    while (*count && !error) {
        const ssize_t written = write(descriptor, bytes, *count);
        if (written > 0) {
            bytes += written;
            *count -= (size_t)written;
        } else if (written == 0 || errno != EINTR) {
            error = written ? errno : EIO;
        }
    }
    stagetimer_release_signals_(&guard, error);
    return error;
}

/* In one call, so that threads' reports do not interleave. */
STAGETIMER_COLD_ int stagetimer_write_stream_(FILE *stream, const char *bytes, size_t count) {
    stagetimer_signal_guard_ guard;
    const int cancel = stagetimer_forbid_cancel_();
    stagetimer_hold_signals_(&guard);
    errno = EIO;
    const int error = fwrite(bytes, 1, count, stream) != count || fflush(stream) ? errno : 0;
    stagetimer_release_signals_(&guard, error);
    stagetimer_restore_cancel_(cancel);
    return error;
}

/* How to open a file for writing: as one that must not exist yet, or as a log, which may also be a pipe. */
enum { STAGETIMER_AS_NEW_FILE_ = O_CREAT | O_EXCL, STAGETIMER_AS_LOG_ = O_APPEND | O_CREAT | O_NONBLOCK };

/* A log may be the very file that the program writes its own output to, as /dev/stdout is after "> file". The
 * program would then write over our lines, unless we write at its own position. */
static inline void stagetimer_share_position_(int descriptor, const char *path) {
    const char *number = strstr(path, "/fd/");
    const int programs[] = {STDOUT_FILENO, STDERR_FILENO, number ? (int)strtol(number + 4, NULL, 10) : -1};
    struct stat ours;
    struct stat theirs;
    const bool is_file = !fstat(descriptor, &ours) && S_ISREG(ours.st_mode);
    for (size_t i = 0; is_file && i < STAGETIMER_COUNT_(programs); i++) {
        if (!fstat(programs[i], &theirs) && theirs.st_dev == ours.st_dev && theirs.st_ino == ours.st_ino &&
            (fcntl(programs[i], F_GETFL) & O_ACCMODE) != O_RDONLY) {
            dup2(programs[i], descriptor);
            fcntl(descriptor, F_SETFD, FD_CLOEXEC);
            return;
        }
    }
}

/* Like open, but never returns the number of a standard stream that the host has closed. Other threads may
 * write to those at any moment, so they are filled meanwhile. Only a race can leave one to be moved from. */
STAGETIMER_COLD_ int stagetimer_open_for_writing_(const char *path, int flags) {
    int held[STDERR_FILENO + 2];
    size_t count = 0;
    for (int stream = 0; stream <= STDERR_FILENO; stream++) {
        held[count] = fcntl(stream, F_GETFD) < 0 ? open("/dev/null", O_RDONLY | STAGETIMER_CLOEXEC_) : -1;
        count += held[count] >= 0;
    }
    int descriptor = open(path, flags | O_WRONLY | O_NOCTTY | STAGETIMER_CLOEXEC_, 0666);
    if (descriptor >= 0 && descriptor <= STDERR_FILENO) {
        held[count++] = descriptor;
        descriptor = fcntl(descriptor, F_DUPFD, STDERR_FILENO + 1);
        fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    }
    const int error = errno;
    while (count) {
        close(held[--count]);
    }
    if (descriptor >= 0 && flags == STAGETIMER_AS_LOG_) {
        stagetimer_share_position_(descriptor, path);
    }
    errno = error;
    return descriptor;
}

/* Our descriptor for one that the program has given us. */
static inline int stagetimer_from_program_(int descriptor) {
    return descriptor;
}

static inline int stagetimer_open_for_reading_(const char *path) {
    return open(path, O_RDONLY | STAGETIMER_CLOEXEC_);
}

static inline int stagetimer_close_descriptor_(int descriptor) {
    return close(descriptor) ? errno : 0;
}

/* Reads `size` bytes, or what is left of the file, and says in *count how many that was. */
STAGETIMER_COLD_ int stagetimer_read_all_(int descriptor, char *bytes, size_t size, size_t *count) {
    for (*count = 0; *count < size;) {
        const ssize_t got = read(descriptor, bytes + *count, size - *count);
        if (got > 0) {
            *count += (size_t)got;
        } else if (got == 0 || errno != EINTR) {
            return got ? errno : 0;
        }
    }
    return 0;
}

/* Whether a log may take only part of a write, and fail with EAGAIN for the rest. A file never does. */
static inline bool stagetimer_is_pipe_(int descriptor) {
    struct stat found;
    return !fstat(descriptor, &found) && !S_ISREG(found.st_mode);
}

extern int stagetimer_flock_(int, int) STAGETIMER_FROM_LIBC_("flock");

/* Takes this process's turn at a pipe. Returns false only if another process is having its turn. */
static inline bool stagetimer_try_lock_pipe_(int descriptor) {
    return !stagetimer_flock_(descriptor, 6) || errno != EWOULDBLOCK; /* LOCK_EX | LOCK_NB */
}

static inline void stagetimer_unlock_pipe_(int descriptor) {
    stagetimer_flock_(descriptor, 8); /* LOCK_UN */
}

static inline bool stagetimer_shows_colour_(FILE *stream) {
    return isatty(fileno(stream));
}

/* The start of one of the kernel's files, ended with NUL. It is empty if there is none. */
STAGETIMER_COLD_ void stagetimer_read_small_file_(const char *path, char *text, size_t size) {
    const int cancel = stagetimer_forbid_cancel_();
    const int descriptor = stagetimer_open_for_reading_(path);
    const ssize_t count = descriptor < 0 ? 0 : read(descriptor, text, size - 1);
    text[STAGETIMER_MAX_(count, 0)] = '\0';
    if (descriptor >= 0) {
        close(descriptor);
    }
    stagetimer_restore_cancel_(cancel);
}
#endif

static inline int stagetimer_write_all_(int descriptor, const char *bytes, size_t count) {
    return stagetimer_write_some_(descriptor, bytes, &count);
}
