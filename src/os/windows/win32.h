/* The part of Win32 that we use, all of it in kernel32.dll, and the UTF-16 that it speaks. The functions are
 * declared under names of our own, because <windows.h> would take names such as `min` and `ERROR` from the
 * program. The comments on the POSIX functions in os/ hold for their namesakes in this folder. */
#pragma once
#include "../system.h"

#ifdef _WIN32
/* NOLINTNEXTLINE(bugprone-macro-parentheses): a type cannot be put in parentheses */
#define STAGETIMER_WIN32_(type, name, ...) extern type stagetimer_##name##_(__VA_ARGS__) __asm__(#name)

STAGETIMER_WIN32_(int, CloseHandle, void *);
STAGETIMER_WIN32_(int, CreateDirectoryW, const wchar_t *, void *);
STAGETIMER_WIN32_(void *, CreateFileW, const wchar_t *, uint32_t, uint32_t, void *, uint32_t, uint32_t,
                  void *);
STAGETIMER_WIN32_(void *, CreateWaitableTimerExW, void *, const wchar_t *, uint32_t, uint32_t);
STAGETIMER_WIN32_(int, DeleteFileW, const wchar_t *);
STAGETIMER_WIN32_(int, FindClose, void *);
STAGETIMER_WIN32_(void *, FindFirstFileW, const wchar_t *, void *);
STAGETIMER_WIN32_(int, FindNextFileW, void *, void *);
STAGETIMER_WIN32_(int, GetConsoleMode, void *, uint32_t *);
STAGETIMER_WIN32_(void *, GetCurrentProcess, void);
STAGETIMER_WIN32_(uint32_t, GetCurrentProcessId, void);
STAGETIMER_WIN32_(void *, GetCurrentThread, void);
STAGETIMER_WIN32_(uint32_t, GetCurrentThreadId, void);
STAGETIMER_WIN32_(uint32_t, GetEnvironmentVariableW, const wchar_t *, wchar_t *, uint32_t);
STAGETIMER_WIN32_(uint32_t, GetFileAttributesW, const wchar_t *);
STAGETIMER_WIN32_(uint32_t, GetFileType, void *);
STAGETIMER_WIN32_(uint32_t, GetFullPathNameW, const wchar_t *, uint32_t, wchar_t *, void *);
STAGETIMER_WIN32_(int, GetModuleHandleExW, uint32_t, const void *, void **);
STAGETIMER_WIN32_(void *, GetProcAddress, void *, const char *);
STAGETIMER_WIN32_(int, GetProcessTimes, void *, uint64_t *, uint64_t *, uint64_t *, uint64_t *);
STAGETIMER_WIN32_(void, GetSystemTimePreciseAsFileTime, uint64_t *);
STAGETIMER_WIN32_(int, GetThreadTimes, void *, uint64_t *, uint64_t *, uint64_t *, uint64_t *);
STAGETIMER_WIN32_(int, K32GetProcessMemoryInfo, void *, void *, uint32_t);
STAGETIMER_WIN32_(void *, LocalFree, void *);
STAGETIMER_WIN32_(int, LockFile, void *, uint32_t, uint32_t, uint32_t, uint32_t);
STAGETIMER_WIN32_(int, MoveFileExW, const wchar_t *, const wchar_t *, uint32_t);
STAGETIMER_WIN32_(int, MultiByteToWideChar, uint32_t, uint32_t, const char *, int, wchar_t *, int);
STAGETIMER_WIN32_(int, QueryPerformanceCounter, uint64_t *);
STAGETIMER_WIN32_(int, QueryPerformanceFrequency, uint64_t *);
STAGETIMER_WIN32_(int, ReadFile, void *, void *, uint32_t, uint32_t *, void *);
STAGETIMER_WIN32_(int, RemoveDirectoryW, const wchar_t *);
STAGETIMER_WIN32_(int, SetConsoleMode, void *, uint32_t);
STAGETIMER_WIN32_(int, SetNamedPipeHandleState, void *, uint32_t *, void *, void *);
STAGETIMER_WIN32_(int, SetWaitableTimer, void *, const int64_t *, int32_t, void *, void *, int);
STAGETIMER_WIN32_(void, Sleep, uint32_t);
STAGETIMER_WIN32_(int, SwitchToThread, void);
STAGETIMER_WIN32_(uint32_t, TlsAlloc, void);
STAGETIMER_WIN32_(int, TlsFree, uint32_t);
STAGETIMER_WIN32_(void *, TlsGetValue, uint32_t);
STAGETIMER_WIN32_(int, TlsSetValue, uint32_t, void *);
STAGETIMER_WIN32_(uint32_t, WaitForSingleObject, void *, uint32_t);
STAGETIMER_WIN32_(int, WideCharToMultiByte, uint32_t, uint32_t, const wchar_t *, int, char *, int, void *,
                  void *);
STAGETIMER_WIN32_(int, WriteConsoleW, void *, const wchar_t *, uint32_t, uint32_t *, void *);
STAGETIMER_WIN32_(int, WriteFile, void *, const void *, uint32_t, uint32_t *, void *);
extern uint32_t stagetimer_last_error_(void) __asm__("GetLastError");
extern void stagetimer_set_last_error_(uint32_t) __asm__("SetLastError");

enum { STAGETIMER_UTF8_ = 65001 };

/* These two return the length with its NUL, or 0 if there is no room. A `size` of 0 only asks for the length.
 */
static inline int stagetimer_to_utf16_(wchar_t *wide, int size, const char *string) {
    return stagetimer_MultiByteToWideChar_(STAGETIMER_UTF8_, 0, string, -1, wide, size);
}

static inline int stagetimer_to_utf8_(char *string, int size, const wchar_t *wide) {
    return stagetimer_WideCharToMultiByte_(STAGETIMER_UTF8_, 0, wide, -1, string, size, NULL, NULL);
}

/* The errno for the call that has just failed. */
STAGETIMER_COLD_ int stagetimer_failure_(void) {
    static const int errnos[][2] = {{2, ENOENT},         {3, ENOENT},   {4, EMFILE},   {5, EACCES},
                                    {6, EBADF},          {8, ENOMEM},   {15, ENOENT},  {19, EROFS},
                                    {32, EACCES},        {53, ENOENT},  {67, ENOENT},  {80, EEXIST},
                                    {109, EPIPE},        {112, ENOSPC}, {123, EINVAL}, {183, EEXIST},
                                    {206, ENAMETOOLONG}, {231, EAGAIN}, {232, EPIPE},  {267, ENOTDIR}};
    const int code = (int)stagetimer_last_error_();
    for (size_t i = 0; i < STAGETIMER_COUNT_(errnos); i++) {
        if (errnos[i][0] == code) {
            return errnos[i][1];
        }
    }
    return EIO;
}

/* A path as Win32 takes it. One that is too long for that becomes empty, which no function accepts. */
typedef struct {
    wchar_t units[STAGETIMER_PATH_SIZE_ + 8];
} stagetimer_wide_path_;

/* Past some 240 characters, an absolute path works only as \\?\C:\folder or \\?\UNC\server\folder. */
STAGETIMER_COLD_ const wchar_t *stagetimer_widen_path_(stagetimer_wide_path_ *wide, const char *path) {
    wchar_t *start = wide->units + 8;
    const int size = stagetimer_to_utf16_(start, STAGETIMER_PATH_SIZE_, path);
    start[size ? size - 1 : 0] = L'\0';
    for (wchar_t *unit = start; *unit; unit++) {
        *unit = *unit == L'/' ? L'\\' : *unit;
    }
    if (size > 240 && path[1] == ':') {
        return (const wchar_t *)memcpy(start - 4, L"\\\\?\\", 4 * sizeof *start);
    }
    if (size > 240 && !strncmp(path, "//", 2) && path[2] != '?' && path[2] != '.') {
        return (const wchar_t *)memcpy(start - 6, L"\\\\?\\UNC", 7 * sizeof *start);
    }
    return start;
}

enum { STAGETIMER_IS_FOLDER_ = 0x10, STAGETIMER_IS_LINK_ = 0x400 }; /* a file's attributes */

/* All ones if there is no such file. */
STAGETIMER_COLD_ uint32_t stagetimer_attributes_(const char *path) {
    stagetimer_wide_path_ wide;
    return stagetimer_GetFileAttributesW_(stagetimer_widen_path_(&wide, path));
}

/* A function of a DLL that is part of Windows, or NULL. */
static inline void *stagetimer_system_function_(const wchar_t *file, const char *name) {
    void *library = NULL;
    return stagetimer_GetModuleHandleExW_(0, file, &library) ? stagetimer_GetProcAddress_(library, name)
                                                             : NULL;
}
#endif
