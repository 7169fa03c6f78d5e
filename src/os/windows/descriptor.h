/* Reading and writing on Windows. A descriptor is a handle, of which only 32 bits count. The C runtime's own
 * descriptors would turn line ends into two bytes, and could take the number of a closed stderr. */
#pragma once
#include "thread.h"

#ifdef _WIN32
enum { STAGETIMER_AS_NEW_FILE_ = 1, STAGETIMER_AS_LOG_ = 4 }; /* CREATE_NEW and OPEN_ALWAYS */
enum { STAGETIMER_UNDERSTANDS_COLOURS_ = 5 };                 /* a console's mode, with escape sequences */

static inline void *stagetimer_handle_of_(int descriptor) {
    return (void *)(intptr_t)descriptor; /* NOLINT(performance-no-int-to-ptr) */
}

/* Windows runs a console's handlers on a thread of their own. */
static inline bool stagetimer_may_be_in_handler_(uint64_t among) {
    (void)among;
    return false;
}

typedef int stagetimer_signals_;

static inline void stagetimer_defer_exit_signals_(stagetimer_signals_ *before) {
    *before = 0;
}

static inline void stagetimer_restore_signals_(const stagetimer_signals_ *before) {
    (void)before;
}

static inline int stagetimer_from_program_(int descriptor) {
    return descriptor < 0 ? -1 : (int)_get_osfhandle(descriptor);
}

/* Others may read, write and rename it meanwhile. */
STAGETIMER_COLD_ int stagetimer_open_handle_(const char *path, uint32_t rights, int disposition,
                                             uint32_t flags) {
    stagetimer_wide_path_ wide;
    const int descriptor = (int)(intptr_t)stagetimer_CreateFileW_(
        stagetimer_widen_path_(&wide, path), rights, 7, NULL, (uint32_t)disposition, flags, NULL);
    if (descriptor < 0) {
        errno = stagetimer_failure_();
        const uint32_t attributes = errno == EACCES && !flags ? stagetimer_attributes_(path) : UINT32_MAX;
        errno = attributes != UINT32_MAX && attributes & STAGETIMER_IS_FOLDER_ ? EISDIR : errno;
    }
    return descriptor;
}

static inline int stagetimer_open_for_reading_(const char *path) {
    return stagetimer_open_handle_(path, 0x80000000, 3, 0); /* GENERIC_READ, OPEN_EXISTING */
}

static inline bool stagetimer_is_pipe_(int descriptor) {
    return stagetimer_GetFileType_(stagetimer_handle_of_(descriptor)) == 3;
}

/* Wine and some network drives do not append in one step. So the writers of a log take turns, for a limited
 * time, by locking a byte far past its end until they close it. */
STAGETIMER_COLD_ int stagetimer_open_for_writing_(const char *path, int how) {
    const int descriptor = stagetimer_open_handle_(path, 0x40000000, how, 0); /* GENERIC_WRITE */
    void *handle = stagetimer_handle_of_(descriptor);
    uint32_t never_wait = 1;
    if (descriptor >= 0 && stagetimer_is_pipe_(descriptor)) {
        stagetimer_SetNamedPipeHandleState_(handle, &never_wait, NULL, NULL);
    } else if (descriptor >= 0 && how == STAGETIMER_AS_LOG_) {
        for (int attempt = 0; attempt < 2000 && !stagetimer_LockFile_(handle, 0, INT32_MAX, 1, 0) &&
                              stagetimer_last_error_() == 33; /* another has the lock */
             attempt++) {
            stagetimer_sleep_us_(100);
        }
    }
    return descriptor;
}

static inline int stagetimer_close_descriptor_(int descriptor) {
    return stagetimer_CloseHandle_(stagetimer_handle_of_(descriptor)) ? 0 : stagetimer_failure_();
}

/* Each opening of a pipe has a connection of its own, so processes need not take turns. */
static inline bool stagetimer_try_lock_pipe_(int descriptor) {
    return descriptor >= 0;
}

static inline void stagetimer_unlock_pipe_(int descriptor) {
    (void)descriptor;
}

STAGETIMER_COLD_ int stagetimer_read_all_(int descriptor, char *bytes, size_t size, size_t *count) {
    uint32_t got = 0;
    const bool is_read =
        stagetimer_ReadFile_(stagetimer_handle_of_(descriptor), bytes, (uint32_t)size, &got, NULL);
    *count = got;
    return is_read ? 0 : stagetimer_failure_();
}

STAGETIMER_COLD_ int stagetimer_write_some_(int descriptor, const char *bytes, size_t *count) {
    for (uint32_t written = 0; *count; bytes += written, *count -= written) {
        uint64_t at_end[4] = {0, 0, UINT64_MAX, 0}; /* an OVERLAPPED */
        void *handle = stagetimer_handle_of_(descriptor);
        const bool is_file = stagetimer_GetFileType_(handle) == 1;
        if (!stagetimer_WriteFile_(handle, bytes, (uint32_t)STAGETIMER_MIN_(*count, 1U << 30), &written,
                                   is_file ? at_end : NULL)) {
            return stagetimer_failure_();
        }
        if (!written) {
            return EAGAIN;
        }
    }
    return 0;
}

/* The console that a stream writes to, and its mode; or NULL. */
static inline void *stagetimer_console_of_(FILE *stream, uint32_t *mode) {
    void *handle = stagetimer_handle_of_(stagetimer_from_program_(_fileno(stream)));
    return stagetimer_GetConsoleMode_(handle, mode) ? handle : NULL;
}

/* Consoles before Windows 10 refuse the mode. */
static inline bool stagetimer_shows_colour_(FILE *stream) {
    uint32_t mode = 0;
    _lock_file(stream);
    void *console = stagetimer_console_of_(stream, &mode);
    const bool shows = console &&
                       stagetimer_SetConsoleMode_(console, mode | STAGETIMER_UNDERSTANDS_COLOURS_) &&
                       stagetimer_SetConsoleMode_(console, mode);
    _unlock_file(stream);
    return shows;
}

/* A console takes UTF-16 whatever its code page is, and is left in the mode that it was found in. */
static inline int stagetimer_write_console_(void *console, uint32_t mode, const char *bytes, int count) {
    wchar_t *wide = (wchar_t *)malloc((size_t)count * sizeof *wide);
    uint32_t written = 0;
    if (!wide) {
        return ENOMEM;
    }
    const int units = stagetimer_MultiByteToWideChar_(STAGETIMER_UTF8_, 0, bytes, count, wide, count);
    stagetimer_SetConsoleMode_(console, mode | STAGETIMER_UNDERSTANDS_COLOURS_);
    const int error =
        stagetimer_WriteConsoleW_(console, wide, (uint32_t)units, &written, NULL) ? 0 : stagetimer_failure_();
    stagetimer_SetConsoleMode_(console, mode);
    free(wide);
    return error;
}

STAGETIMER_COLD_ int stagetimer_write_stream_(FILE *stream, const char *bytes, size_t count) {
    uint32_t mode = 0;
    _lock_file(stream);
    void *console = count && count < INT32_MAX ? stagetimer_console_of_(stream, &mode) : NULL;
    errno = EIO;
    const bool is_flushed = (console || fwrite(bytes, 1, count, stream) == count) && !fflush(stream);
    const int error = !is_flushed ? errno
                      : console   ? stagetimer_write_console_(console, mode, bytes, (int)count)
                                  : 0;
    _unlock_file(stream);
    return error;
}
#endif
