/* Shared libraries. Only a program that names a vendor's runtime refers to the loader. */
#pragma once
#include "windows/process.h"

#ifndef _WIN32
#include <dlfcn.h>

#ifdef RTLD_NOLOAD
#define STAGETIMER_NOLOAD_ RTLD_NOLOAD
#else
#define STAGETIMER_NOLOAD_ 0x10 /* macOS hides it under _POSIX_C_SOURCE */
#endif

/* In a list of a library's file names, for those that it has on Windows. No comma follows it. */
#define STAGETIMER_ON_WINDOWS_(...)

static inline void *stagetimer_function_of_(void *library, const char *name) {
    void *function = dlsym(library, name);
    dlerror(); /* our misses are not the host's */
    return function;
}

/* The library of that file name, or for NULL the program, if it is loaded and has the function `name`. It
 * then stays loaded, so that its functions outlive the host's own use of it. *is_installed is set if it is
 * known to be there but is not loaded. */
static inline void *stagetimer_loaded_(const char *file, const char *name, bool *is_installed) {
    void *library = dlopen(file, file ? RTLD_LAZY | STAGETIMER_NOLOAD_ : RTLD_LAZY);
    if (!library) {
        /* For a file that is there but not loaded, glibc has no message, and musl has this one. */
        const char *message = dlerror();
        *is_installed = *is_installed || (file && (!message || strstr(message, "not already loaded")));
    } else if (!stagetimer_function_of_(library, name)) {
        dlclose(library);
        return NULL;
    }
    return library;
}

/* Returns NULL, or the loader's reason for failing. */
static inline const char *stagetimer_load_library_(const char *file) {
    return dlopen(file, RTLD_LAZY) ? NULL : dlerror();
}

extern int stagetimer_dladdr_(const void *address, const char *info[4]) STAGETIMER_FROM_LIBC_("dladdr");

/* Keeps the shared library that holds `address` from ever being unloaded. */
static inline void stagetimer_pin_library_(const void *address) {
    const char *info[4] = {NULL};
    if (stagetimer_dladdr_(address, info) && !dlopen(info[0], RTLD_LAZY | STAGETIMER_NOLOAD_)) {
        dlerror(); /* the address is in the program itself */
    }
}
#endif
