/* The process on Windows, which never forks, and its DLLs. */
#pragma once
#include "win32.h"

#ifdef _WIN32
static inline int stagetimer_pid_(void) {
    return (int)stagetimer_GetCurrentProcessId_();
}

static inline void stagetimer_at_fork_(void (*before)(void), void (*in_parent)(void),
                                       void (*in_child)(void)) {
    (void)before;
    (void)in_parent;
    (void)in_child;
}

/* A value in UTF-8, which follows it in memory. */
typedef struct stagetimer_kept_value_ {
    struct stagetimer_kept_value_ *next;
} stagetimer_kept_value_;

/* Takes a new value, and returns the text of an equal one that is never freed. */
static inline const char *stagetimer_keep_value_(stagetimer_kept_value_ *value) {
    static stagetimer_kept_value_ *first; /* atomic */
    value->next = STAGETIMER_LOAD_(first);
    for (const stagetimer_kept_value_ *kept = value->next; kept; kept = kept->next) {
        if (!strcmp((const char *)(kept + 1), (const char *)(value + 1))) {
            free(value);
            return (const char *)(kept + 1);
        }
    }
    while (!STAGETIMER_REPLACE_(first, &value->next, value)) {
    }
    return (const char *)(value + 1);
}

/* getenv would answer in the system's code page, which lacks most letters. */
STAGETIMER_COLD_ const char *stagetimer_variable_(const char *variable) {
    wchar_t name[64];
    const uint32_t units =
        stagetimer_to_utf16_(name, 64, variable) ? stagetimer_GetEnvironmentVariableW_(name, NULL, 0) : 0;
    wchar_t *wide = units ? (wchar_t *)calloc(units, sizeof *wide) : NULL;
    const bool is_read = wide && stagetimer_GetEnvironmentVariableW_(name, wide, units) < units;
    const int size = is_read ? stagetimer_to_utf8_(NULL, 0, wide) : 0;
    stagetimer_kept_value_ *value =
        size ? (stagetimer_kept_value_ *)malloc(sizeof *value + (size_t)size) : NULL;
    if (value) {
        stagetimer_to_utf8_((char *)(value + 1), size, wide);
    }
    free(wide);
    return value ? stagetimer_keep_value_(value) : NULL;
}

#define STAGETIMER_ON_WINDOWS_(...) __VA_ARGS__,

static inline void *stagetimer_function_of_(void *library, const char *name) {
    return stagetimer_GetProcAddress_(library, name);
}

static inline void stagetimer_pin_library_(const void *address) {
    void *library = NULL;
    stagetimer_GetModuleHandleExW_(5, address, &library); /* pin the one that has this address */
}

static inline void *stagetimer_loaded_(const char *file, const char *name, const bool *is_installed) {
    stagetimer_wide_path_ wide;
    void *library = NULL;
    (void)is_installed;
    if (!stagetimer_GetModuleHandleExW_(2, file ? stagetimer_widen_path_(&wide, file) : NULL,
                                        &library) || /* borrowed */
        !stagetimer_function_of_(library, name)) {
        return NULL;
    }
    stagetimer_pin_library_(library);
    return library;
}
#endif
