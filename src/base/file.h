/* Output files. Each is written under a temporary name, read back, and only then given its own, so it
 * appears complete or not at all. Functions return 0 or an errno. */
#pragma once
#include "env.h"
#include "text.h"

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
    stagetimer_text_ text = stagetimer_buffer_text_(absolute, STAGETIMER_PATH_SIZE_ - 256);
    const stagetimer_word_ home = stagetimer_env_("HOME");
    size_t at = 0;
    if (home.length && path.at[0] == '~' && (path.length == 1 || path.at[1] == '/')) {
        stagetimer_put_bytes_(&text, home.at, home.length);
        at = 1;
    } else if (path.at[0] != '/') {
        const int error = stagetimer_current_folder_(absolute, text.capacity);
        if (error) {
            return error;
        }
        text.used = strlen(absolute);
    }
    text.used -= text.used && absolute[text.used - 1] == '/';
    while (at < path.length) {
        size_t length = 0;
        while (at + length < path.length && path.at[at + length] != '/') {
            length++;
        }
        if (length > 1 || (length == 1 && path.at[at] != '.')) {
            stagetimer_put_(&text, "/");
            stagetimer_put_bytes_(&text, path.at + at, length);
        }
        at += length + 1;
    }
    stagetimer_put_(&text, text.used ? "" : "/");
    stagetimer_terminate_(&text);
    return text.error ? ENAMETOOLONG : 0;
}

/* A hidden name that no other thread, process or machine that shares the folder is using. */
STAGETIMER_COLD_ int stagetimer_temporary_name_(char path[STAGETIMER_PATH_SIZE_], const char *folder,
                                                const char *suffix) {
    const unsigned long ns = (unsigned long)(stagetimer_system_ns_(STAGETIMER_REALTIME_) % 1000000000);
    const int length = snprintf(path, STAGETIMER_PATH_SIZE_, "%s/.stagetimer-%d-%lx-%lx%s", folder,
                                stagetimer_pid_(), ns, (unsigned long)(uintptr_t)path, suffix);
    return length < STAGETIMER_PATH_SIZE_ ? 0 : ENAMETOOLONG;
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
