/* Threads on Windows. A thread's exit is noticed through the loader, which calls each program and DLL that
 * asks for it, and stops doing so when a DLL is unloaded. Fiber-local storage would take the end of a fiber
 * for the end of its thread. */
#pragma once
#include "win32.h"

#ifdef _WIN32
typedef uint32_t stagetimer_key_;

/* What this file's notices need. The loader's own lock guards the last two, which are then constant. */
typedef struct {
    stagetimer_key_ key;
    void (*at_thread_exit)(void *); /* atomic: NULL while this file has no key */
    unsigned char (*is_shutting_down)(void);
    int32_t (*describe_thread)(void *, wchar_t **); /* NULL before Windows 10 */
} stagetimer_notices_;

static inline stagetimer_notices_ *stagetimer_this_notices_(void) {
    static stagetimer_notices_ notices;
    return &notices;
}

/* Functions are looked up at the start, because that may take the loader's lock, which an exiting thread
 * holds while it waits for ours. */
static void stagetimer_loader_notice_(void *module, uint32_t reason, void *reserved) {
    stagetimer_notices_ *notices = stagetimer_this_notices_();
    void (*const at_thread_exit)(void *) = STAGETIMER_LOAD_(notices->at_thread_exit);
    (void)module;
    (void)reserved;
    if (reason == 1) { /* DLL_PROCESS_ATTACH */
        void *found = stagetimer_system_function_(L"ntdll.dll", "RtlDllShutdownInProgress");
        memcpy(&notices->is_shutting_down, &found, sizeof found);
        found = stagetimer_system_function_(L"kernelbase.dll", "GetThreadDescription");
        memcpy(&notices->describe_thread, &found, sizeof found);
    }
    void *value =
        reason == 3 && at_thread_exit ? stagetimer_TlsGetValue_(notices->key) : NULL; /* DLL_THREAD_DETACH */
    if (value) {
        stagetimer_TlsSetValue_(notices->key, NULL);
        at_thread_exit(value);
    }
}

/* The sections are called in the order of their names, so this follows the destructors of thread_local
 * objects. */
__attribute__((used, section(".CRT$XLY"))) static void (*const stagetimer_wants_notices_)(
    void *, uint32_t, void *) = stagetimer_loader_notice_;

static inline bool stagetimer_create_key_(stagetimer_key_ *key, void (*at_thread_exit)(void *)) {
    *key = stagetimer_this_notices_()->key = stagetimer_TlsAlloc_();
    STAGETIMER_STORE_(stagetimer_this_notices_()->at_thread_exit, *key == UINT32_MAX ? NULL : at_thread_exit);
    return *key != UINT32_MAX;
}

static inline void stagetimer_delete_key_(stagetimer_key_ key) {
    STAGETIMER_STORE_(stagetimer_this_notices_()->at_thread_exit, NULL);
    stagetimer_TlsFree_(key);
}

static inline void *stagetimer_key_value_(stagetimer_key_ key) {
    const uint32_t last_error = stagetimer_last_error_();
    void *value = stagetimer_TlsGetValue_(key);
    stagetimer_set_last_error_(last_error);
    return value;
}

static inline bool stagetimer_set_key_value_(stagetimer_key_ key, void *value) {
    return stagetimer_TlsSetValue_(key, value);
}

static inline uint64_t stagetimer_thread_id_(void) {
    return stagetimer_GetCurrentThreadId_();
}

static inline void stagetimer_thread_name_(char name[STAGETIMER_THREAD_NAME_SIZE_]) {
    const stagetimer_notices_ *notices = stagetimer_this_notices_();
    wchar_t *wide = NULL;
    memset(name, 0, STAGETIMER_THREAD_NAME_SIZE_);
    if (notices->describe_thread && notices->describe_thread(stagetimer_GetCurrentThread_(), &wide) >= 0) {
        stagetimer_to_utf8_(name, STAGETIMER_THREAD_NAME_SIZE_ - 1, wide);
        stagetimer_LocalFree_(wide);
    }
}

static inline bool stagetimer_others_were_killed_(void) {
    const stagetimer_notices_ *notices = stagetimer_this_notices_();
    return notices->is_shutting_down && notices->is_shutting_down();
}

static inline int stagetimer_forbid_cancel_(void) {
    return 0;
}

static inline void stagetimer_restore_cancel_(int before) {
    (void)before;
}

static inline void stagetimer_yield_(void) {
    stagetimer_SwitchToThread_();
}

/* Sleep alone would last until the system's next tick, which may be 16 ms away. */
STAGETIMER_COLD_ void stagetimer_sleep_us_(unsigned us) {
    const int64_t due = (int64_t)us * -10;
    void *timer =
        stagetimer_CreateWaitableTimerExW_(NULL, NULL, 2, 0x1F0003); /* high resolution, all rights */
    if (timer && stagetimer_SetWaitableTimer_(timer, &due, 0, NULL, NULL, 0)) {
        stagetimer_WaitForSingleObject_(timer, 1000);
    } else {
        stagetimer_Sleep_((us + 999) / 1000);
    }
    if (timer) {
        stagetimer_CloseHandle_(timer);
    }
}
#endif
