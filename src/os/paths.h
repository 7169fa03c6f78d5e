/* Files and folders by name. A path is UTF-8, and those that we make have slashes between their parts.
 * Functions that can fail return 0 or an errno. */
#pragma once
#include "system.h"

enum { STAGETIMER_PATH_SIZE_ = 4096 };

static inline int stagetimer_current_folder_(char *path, size_t size) {
    return getcwd(path, size) ? 0 : errno;
}

static inline bool stagetimer_exists_(const char *path) {
    return !access(path, F_OK);
}

static inline void stagetimer_remove_file_(const char *path) {
    unlink(path);
}

/* Removes a file, or a folder with all that is in it. `path` is changed meanwhile. */
STAGETIMER_COLD_ void stagetimer_remove_all_(char path[STAGETIMER_PATH_SIZE_]) {
    const size_t length = strlen(path);
    DIR *folder =
        unlink(path) && errno != ENOENT ? opendir(path) : NULL; /* a link is removed, not followed */
    if (!folder) {
        return;
    }
    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;) {
        const size_t name_size = strlen(entry->d_name) + 1;
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
            length + name_size < STAGETIMER_PATH_SIZE_) {
            path[length] = '/';
            memcpy(path + length + 1, entry->d_name, name_size);
            stagetimer_remove_all_(path);
            path[length] = '\0';
        }
    }
    closedir(folder);
    rmdir(path);
}

/* Creates a folder and those above it, and checks that files can be made in it. */
STAGETIMER_COLD_ int stagetimer_make_folder_(const char *folder) {
    char path[STAGETIMER_PATH_SIZE_];
    struct stat found;
    const size_t length = strlen(folder);
    if (length >= sizeof path) {
        return ENAMETOOLONG;
    }
    for (size_t end = 1; end <= length; end++) {
        if (end < length && folder[end] != '/') {
            continue;
        }
        memcpy(path, folder, end);
        path[end] = '\0';
        const int error = mkdir(path, 0777) ? errno : EEXIST;
        if (stat(path, &found)) {
            return error;
        }
        if (!S_ISDIR(found.st_mode)) {
            return ENOTDIR;
        }
    }
    return access(folder, W_OK | X_OK) ? errno : 0;
}

/* Gives a finished file or folder its name, or fails with EEXIST: it never replaces another. */
STAGETIMER_COLD_ int stagetimer_publish_(const char *temporary, const char *path) {
    if (!link(temporary, path)) {
        unlink(temporary);
        return 0;
    }
    /* Folders, and some file systems, have no hard links. Looking first is the best that is left. */
    if (errno == EEXIST || !access(path, F_OK)) {
        return EEXIST;
    }
    return rename(temporary, path) ? errno : 0;
}
