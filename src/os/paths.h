/* Files and folders by name. A path is UTF-8, and those that we make have slashes between their parts.
 * Functions that can fail return 0 or an errno. */
#pragma once
#include "windows/paths.h"

#ifndef _WIN32
#define STAGETIMER_HOME_ "HOME"    /* the variable that ~ stands for */
#define STAGETIMER_SEPARATORS_ "/" /* what a file's own name cannot have */

/* Whether the system keeps a file's name for itself. */
static inline bool stagetimer_is_reserved_(const char *name) {
    (void)name;
    return false;
}

/* Makes a path absolute, without empty parts or parts that are a dot. */
STAGETIMER_COLD_ int stagetimer_full_path_(char *full, size_t size, const char *path) {
    if (*path != '/' && !getcwd(full, size)) {
        return errno;
    }
    size_t used = *path == '/' || !full[1] ? 0 : strlen(full);
    memcpy(full + used, "/", used ? 0 : 2);
    for (size_t length; *path; path += length + (path[length] == '/')) {
        length = strcspn(path, "/");
        if (used + length + 2 > size) {
            return ENAMETOOLONG;
        }
        if (length > 1 || (length == 1 && *path != '.')) {
            used += (size_t)snprintf(full + used, size - used, "/%.*s", (int)length, path);
        }
    }
    return 0;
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

static inline int stagetimer_make_one_folder_(const char *path, unsigned mode) {
    return mkdir(path, (mode_t)mode) ? errno : 0;
}

/* Checks that files can be made in something that exists. */
static inline int stagetimer_check_folder_(const char *path) {
    struct stat found;
    if (stat(path, &found) || !S_ISDIR(found.st_mode)) {
        return ENOTDIR;
    }
    return access(path, W_OK | X_OK) ? errno : 0;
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
#endif
