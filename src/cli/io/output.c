#include "output.h"
#include "src/base/gzip.h"
#include <signal.h>

typedef struct {
    stagetimer_file_ file; /* first, so that its text leads here */
    const char *path;
    bool is_stream;
} open_output;

typedef struct pending {
    const char *temporary, *target;
    struct pending *next;
} pending;

typedef struct {
    LIST(struct stat) inputs;
    pending *volatile files; /* also read by the signal handler */
    open_output *current;
    volatile sig_atomic_t are_complete;
} outputs;

static outputs *volatile active;

static void remove_temporaries(void) {
    for (const pending *file = active ? active->files : NULL; file; file = file->next) {
        unlink(file->temporary);
    }
}

static void on_signal(int number) {
    /* A reader that has seen enough of the results, as `head` has, is no reason to lose finished files. */
    const bool keeps_files = number == SIGPIPE && active && active->are_complete;
    for (const pending *file = keeps_files ? active->files : NULL; file; file = file->next) {
        rename(file->temporary, file->target);
    }
    remove_temporaries();
    raise(number);
}

static void abandon(void *object) {
    open_output *current = ((outputs *)object)->current;
    if (current && !current->is_stream) {
        current->file.text.error = ECANCELED;
        stagetimer_file_close_(&current->file);
    }
    remove_temporaries();
    active = NULL;
}

static outputs *state(void) {
    static const int signals[] = {SIGHUP, SIGINT, SIGPIPE, SIGTERM};
    if (!active) {
        active = allocate(1, sizeof *active);
        defer(abandon, active);
        signal(SIGXFSZ, SIG_IGN); /* the write then fails, with a cause to report */
        for (size_t i = 0; i < STAGETIMER_COUNT_(signals); i++) {
            struct sigaction action;
            if (!sigaction(signals[i], NULL, &action) && action.sa_handler == SIG_DFL) {
                action.sa_handler = on_signal;
                action.sa_flags = (int)SA_RESETHAND;
                sigaction(signals[i], &action, NULL);
            }
        }
    }
    return active;
}

const char *folder_of(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? word_text((stagetimer_word_){path, (size_t)(slash - path) + (slash == path)}) : ".";
}

void output_protect(const struct stat *input) {
    outputs *all = state();
    if (S_ISREG(input->st_mode)) {
        APPEND(all->inputs, *input);
    }
}

void output_check(const char *path) {
    const outputs *all = state();
    struct stat found;
    if (ends_with(path, ".gz") && stagetimer_trace_codec_() == stagetimer_plain_()) {
        fail("cannot write %s: gzip needs zlib, and this build has none; leave out the .gz", path);
    }
    if (strcmp(path, "-") ? stat(path, &found) : fstat(STDOUT_FILENO, &found)) {
        return;
    }
    if (S_ISDIR(found.st_mode)) {
        fail("cannot write %s: %s", path, strerror(EISDIR));
    }
    for (uint32_t i = 0; i < all->inputs.count; i++) {
        if (all->inputs.at[i].st_dev == found.st_dev && all->inputs.at[i].st_ino == found.st_ino) {
            fail("will not overwrite the input %s; send the output elsewhere", path);
        }
    }
}

FILE *output_check_all(const char *const *paths, size_t count) {
    FILE *stream = stdout;
    for (size_t i = 0; i < count; i++) {
        for (size_t other = 0; paths[i] && other < i; other++) {
            if (paths[other] && !strcmp(paths[other], paths[i])) {
                fail("%s is named for two outputs", paths[i]);
            }
        }
        if (paths[i]) {
            output_check(paths[i]);
            stream = strcmp(paths[i], "-") ? stream : stderr;
        }
    }
    return stream;
}

static int drain_stream(sink *text) {
    const size_t used = text->used;
    text->used = 0;
    return stagetimer_write_all_(((stagetimer_file_ *)(void *)text)->descriptor, text->data, used);
}

/* A pipe or a device cannot be replaced by renaming, so it is written as it is. */
static void open_stream(open_output *out) {
    out->file.descriptor = strcmp(out->path, "-") ? open(out->path, O_WRONLY) : dup(STDOUT_FILENO);
    out->file.text.error = out->file.descriptor < 0 ? errno : 0;
    out->file.text.data = allocate(STAGETIMER_BLOCK_SIZE_, 1);
    out->file.text.capacity = STAGETIMER_BLOCK_SIZE_;
    out->file.text.drain = drain_stream;
}

static void open_file(open_output *out) {
    char resolved[STAGETIMER_PATH_SIZE_];
    pending *file = allocate(1, sizeof *file);
    file->target = realpath(out->path, resolved) ? format("%s", resolved) : out->path;
    stagetimer_file_open_(&out->file, folder_of(file->target),
                          ends_with(out->path, ".gz") ? stagetimer_trace_codec_() : stagetimer_plain_());
    file->temporary = format("%s", out->file.temporary);
    file->next = active->files;
    __atomic_signal_fence(__ATOMIC_RELEASE); /* pairs with the handler's walk of the list */
    active->files = file;
}

sink *output_open(const char *path) {
    struct stat found;
    output_check(path);
    open_output *out = allocate(1, sizeof *out);
    out->path = path;
    out->file.descriptor = -1;
    out->is_stream = !strcmp(path, "-") || (!stat(path, &found) && !S_ISREG(found.st_mode));
    active->current = out;
    (out->is_stream ? open_stream : open_file)(out);
    if (out->file.text.error) {
        fail("cannot write %s: %s", path, strerror(out->file.text.error));
    }
    return &out->file.text;
}

void output_close(sink *text) {
    open_output *out = (open_output *)(void *)text;
    int error = text->error;
    active->current = NULL;
    if (out->is_stream) {
        error = error ? error : drain_stream(text);
        close(out->file.descriptor);
    } else {
        error = stagetimer_file_close_(&out->file);
    }
    if (error) {
        fail("cannot write %s: %s", out->path, stagetimer_file_error_(error));
    }
    release(out);
}

void output_commit(const sink *results, FILE *stream) {
    state()->are_complete = true;
    print(results, stream);
    for (outputs *all = state(); all->files; all->files = all->files->next) {
        if (rename(all->files->temporary, all->files->target)) {
            fail("cannot write %s: %s", all->files->target, strerror(errno));
        }
    }
}
