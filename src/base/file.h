/* Output files. Each is written under a temporary name, read back, and only then given its own, so it
 * appears complete or not at all. Functions return 0 or an errno. */
#pragma once
#include "env.h"
#include "format.h"

enum { STAGETIMER_BLOCK_SIZE_ = 1 << 16 };

struct stagetimer_file_;

/* How text becomes a file's bytes, and how those are checked. */
typedef struct stagetimer_codec_ {
    const char *suffix;
    int (*write)(struct stagetimer_file_ *file, bool last); /* `last` comes once, also after an error */
    int (*verify)(struct stagetimer_file_ *file);
} stagetimer_codec_;

typedef struct stagetimer_file_ {
    stagetimer_text_ text; /* first, so that its drain finds the file; its data holds two blocks */
    const stagetimer_codec_ *codec;
    void *codec_state;
    uint64_t checksum;
    int descriptor;
    char temporary[STAGETIMER_PATH_SIZE_];
} stagetimer_file_;

/* Reads a whole block, or what is left of the file. */
static inline int stagetimer_read_block_(int descriptor, char *block, size_t *count) {
    return stagetimer_read_all_(descriptor, block, STAGETIMER_BLOCK_SIZE_, count);
}

/* Fletcher's checksum over words: it notices lost, moved and zeroed bytes, at the speed of memory. */
STAGETIMER_HOT_ uint64_t stagetimer_checksum_(uint64_t before, char *block, size_t count) {
    uint64_t sums[2] = {count, 0}; /* two side by side, which the compiler makes one vector of */
    uint64_t weighted[2] = {0, 0};
    memset(block + count, 0, (0 - count) % 16);
    for (size_t at = 0; at < count; at += 16) {
        uint64_t words[2];
        memcpy(words, block + at, 16);
        for (int i = 0; i < 2; i++) {
            sums[i] += words[i];
            weighted[i] += sums[i];
        }
    }
    return (((before * 31 + sums[0]) * 31 + sums[1]) * 31 + weighted[0]) * 31 + weighted[1];
}

static inline int stagetimer_plain_write_(stagetimer_file_ *file, bool last) {
    (void)last;
    if (!file->text.used) {
        return 0;
    }
    file->checksum = stagetimer_checksum_(file->checksum, file->text.data, file->text.used);
    return stagetimer_write_all_(file->descriptor, file->text.data, file->text.used);
}

static inline int stagetimer_plain_verify_(stagetimer_file_ *file) {
    uint64_t checksum = 0;
    size_t count = 0;
    int error;
    while (!(error = stagetimer_read_block_(file->descriptor, file->text.data, &count)) && count) {
        checksum = stagetimer_checksum_(checksum, file->text.data, count);
    }
    return error ? error : checksum == file->checksum ? 0 : EBADMSG;
}

static inline const stagetimer_codec_ *stagetimer_plain_(void) {
    static const stagetimer_codec_ codec = {"", stagetimer_plain_write_, stagetimer_plain_verify_};
    return &codec;
}

static inline int stagetimer_file_drain_(stagetimer_text_ *text) {
    stagetimer_file_ *file = (stagetimer_file_ *)(void *)text;
    const int error = file->codec->write(file, false);
    text->used = 0;
    return error;
}

/* Expands a leading ~ and makes the path absolute, leaving room for a file's name. */
STAGETIMER_COLD_ int stagetimer_absolute_(char absolute[STAGETIMER_PATH_SIZE_], stagetimer_word_ path) {
    char given[STAGETIMER_PATH_SIZE_];
    stagetimer_text_ text = stagetimer_buffer_text_(given, sizeof given);
    const stagetimer_word_ home = stagetimer_env_(STAGETIMER_HOME_);
    const bool is_in_home =
        home.length && path.at[0] == '~' && (path.length == 1 || strchr(STAGETIMER_SEPARATORS_, path.at[1]));
    stagetimer_put_bytes_(&text, home.at, is_in_home ? home.length : 0);
    stagetimer_put_bytes_(&text, path.at + is_in_home, path.length - is_in_home);
    stagetimer_terminate_(&text);
    return text.error ? ENAMETOOLONG : stagetimer_full_path_(absolute, STAGETIMER_PATH_SIZE_ - 256, given);
}

/* Creates a folder and those above it, and checks that files can be made in it. */
STAGETIMER_COLD_ int stagetimer_make_folder_(const char *folder) {
    char path[STAGETIMER_PATH_SIZE_];
    const size_t length = strlen(folder);
    int error = length < sizeof path ? 0 : ENAMETOOLONG;
    for (size_t end = 1; end <= length && length < sizeof path; end++) {
        if (end == length || folder[end] == '/') {
            memcpy(path, folder, end);
            path[end] = '\0';
            const int cause = stagetimer_make_one_folder_(path, 0777);
            /* If this folder's parent is missing, the parent's error says why. */
            error = cause != ENOENT || !error ? cause : error == EEXIST ? ENOTDIR : error;
        }
    }
    return stagetimer_exists_(folder) ? stagetimer_check_folder_(folder) : error ? error : ENOENT;
}

/* A hidden name that no other thread, process or machine that shares the folder is using. */
STAGETIMER_COLD_ int stagetimer_temporary_name_(char path[STAGETIMER_PATH_SIZE_], const char *folder,
                                                const char *suffix) {
    stagetimer_text_ text = stagetimer_buffer_text_(path, STAGETIMER_PATH_SIZE_);
    stagetimer_putf_(&text, "%s/.stagetimer-%d-%ju-%zu%s", folder, stagetimer_pid_(),
                     stagetimer_system_ns_(STAGETIMER_REALTIME_) % 1000000000, (size_t)(uintptr_t)path,
                     suffix);
    stagetimer_terminate_(&text);
    return text.error ? ENAMETOOLONG : 0;
}

/* A failure shows as text.error, so the caller may write regardless and check once, at the close. */
STAGETIMER_COLD_ void stagetimer_file_open_(stagetimer_file_ *file, const char *folder,
                                            const stagetimer_codec_ *codec) {
    memset(file, 0, sizeof *file);
    file->codec = codec;
    file->descriptor = -1;
    file->text.data = (char *)malloc((size_t)2 * STAGETIMER_BLOCK_SIZE_);
    file->text.capacity = STAGETIMER_BLOCK_SIZE_;
    file->text.drain = stagetimer_file_drain_;
    file->text.error = file->text.data ? stagetimer_temporary_name_(file->temporary, folder, ".tmp") : ENOMEM;
    if (!file->text.error) {
        file->descriptor = stagetimer_open_for_writing_(file->temporary, STAGETIMER_AS_NEW_FILE_);
        file->text.error = file->descriptor < 0 ? errno : 0;
    }
}

static inline int stagetimer_file_read_back_(stagetimer_file_ *file) {
    file->descriptor = stagetimer_open_for_reading_(file->temporary);
    if (file->descriptor < 0) {
        return errno;
    }
    const int error = file->codec->verify(file);
    stagetimer_close_descriptor_(file->descriptor);
    return error;
}

/* Finishes and checks the file, which is then at `temporary`. After an error nothing is left of it. */
STAGETIMER_COLD_ int stagetimer_file_close_(stagetimer_file_ *file) {
    int error = file->text.error;
    if (file->descriptor >= 0) {
        file->text.used = error ? 0 : file->text.used;
        const int write_error = file->codec->write(file, true);
        const int close_error = stagetimer_close_descriptor_(file->descriptor);
        error = error ? error : write_error ? write_error : close_error;
        error = error ? error : stagetimer_file_read_back_(file);
        if (error) {
            stagetimer_remove_file_(file->temporary);
        }
    }
    free(file->text.data);
    file->text.data = NULL;
    return error;
}

static inline const char *stagetimer_file_error_(int error) {
    return error == EBADMSG ? "it did not read back as written" : strerror(error);
}
