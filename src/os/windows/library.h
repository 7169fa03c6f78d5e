/* DLLs. */
#pragma once
#include "win32.h"

#ifdef _WIN32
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
