/* Files and folders by name on Windows. */
#pragma once
#include "descriptor.h"

#ifdef _WIN32
#define STAGETIMER_HOME_ "USERPROFILE"
#define STAGETIMER_SEPARATORS_ "/\\:"

/* A device has its name in every folder, and whatever follows a dot: "nul.json", "COM1", "LPT" and a
 * superscript. */
STAGETIMER_COLD_ bool stagetimer_is_reserved_(const char *name) {
    const size_t stem = strcspn(name, ".");
    const bool is_port = !_strnicmp(name, "com", 3) || !_strnicmp(name, "lpt", 3);
    if (stem == 3) {
        return !_strnicmp(name, "con", 3) || !_strnicmp(name, "prn", 3) || !_strnicmp(name, "aux", 3) ||
               !_strnicmp(name, "nul", 3);
    }
    return is_port && ((stem == 4 && name[3] >= '0' && name[3] <= '9') || (stem == 5 && name[3] == '\xc2'));
}

STAGETIMER_COLD_ int stagetimer_full_path_(char *full, size_t size, const char *path) {
    stagetimer_wide_path_ given;
    wchar_t wide[STAGETIMER_PATH_SIZE_];
    const uint32_t units =
        stagetimer_GetFullPathNameW_(stagetimer_widen_path_(&given, path), STAGETIMER_PATH_SIZE_, wide, NULL);
    if (!units || units >= STAGETIMER_PATH_SIZE_ || !stagetimer_to_utf8_(full, (int)size, wide)) {
        return units ? ENAMETOOLONG : stagetimer_failure_();
    }
    for (char *at = full; (at = strchr(at, '\\')) != NULL;) {
        *at = at[1] || at[-1] == ':' ? '/' : '\0';
    }
    return 0;
}

static inline bool stagetimer_exists_(const char *path) {
    return stagetimer_attributes_(path) != UINT32_MAX;
}

STAGETIMER_COLD_ void stagetimer_remove_file_(const char *path) {
    stagetimer_wide_path_ wide;
    if (!stagetimer_DeleteFileW_(stagetimer_widen_path_(&wide, path))) {
        stagetimer_RemoveDirectoryW_(stagetimer_widen_path_(&wide, path));
    }
}

STAGETIMER_COLD_ void stagetimer_remove_all_(char path[STAGETIMER_PATH_SIZE_]) {
    struct {
        uint32_t attributes_times_and_size[11];
        wchar_t name[260], short_name[14];
    } found;
    stagetimer_wide_path_ wide;
    const size_t length = strlen(path);
    const uint32_t kind = stagetimer_attributes_(path) & (STAGETIMER_IS_FOLDER_ | STAGETIMER_IS_LINK_);
    if (kind == STAGETIMER_IS_FOLDER_ && length + 3 < STAGETIMER_PATH_SIZE_) {
        char *name = path + length + 1;
        memcpy(path + length, "/*", 3);
        void *search = stagetimer_FindFirstFileW_(stagetimer_widen_path_(&wide, path), &found);
        for (bool more = (intptr_t)search != -1; more; more = stagetimer_FindNextFileW_(search, &found)) {
            if (stagetimer_to_utf8_(name, (int)(STAGETIMER_PATH_SIZE_ - length - 1), found.name) &&
                name[strspn(name, ".")]) {
                stagetimer_remove_all_(path);
            }
        }
        stagetimer_FindClose_(search);
        path[length] = '\0';
    }
    stagetimer_remove_file_(path);
}

STAGETIMER_COLD_ int stagetimer_make_one_folder_(const char *path, unsigned mode) {
    stagetimer_wide_path_ wide;
    (void)mode;
    return stagetimer_CreateDirectoryW_(stagetimer_widen_path_(&wide, path), NULL) ? 0
                                                                                   : stagetimer_failure_();
}

/* Opening a folder with the right to add a file checks that right. A sharing violation says nothing about
 * rights: another thread may still have the folder open, having just created it. */
static inline int stagetimer_check_folder_(const char *path) {
    if (!(stagetimer_attributes_(path) & STAGETIMER_IS_FOLDER_)) {
        return ENOTDIR;
    }
    const int descriptor = stagetimer_open_handle_(path, 2, 3, 0x02000000); /* FILE_FLAG_BACKUP_SEMANTICS */
    if (descriptor < 0) {
        return stagetimer_last_error_() == 32 ? 0 : errno; /* ERROR_SHARING_VIOLATION */
    }
    return stagetimer_close_descriptor_(descriptor);
}

STAGETIMER_COLD_ int stagetimer_publish_(const char *temporary, const char *path) {
    stagetimer_wide_path_ from;
    stagetimer_wide_path_ to;
    return stagetimer_MoveFileExW_(stagetimer_widen_path_(&from, temporary),
                                   stagetimer_widen_path_(&to, path), 0)
               ? 0
               : stagetimer_failure_();
}
#endif
