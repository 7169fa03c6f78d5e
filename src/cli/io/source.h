/* The bytes of a file or of standard input, inflated if they start as gzip does. */
#pragma once
#include "src/cli/base/runtime.h"

typedef struct {
    uint64_t line, column; /* from 1, in bytes of the inflated text; 0 for the file as a whole */
} place;

typedef enum {
    FLAW_NOTE,     /* viewers cope; worth a warning */
    FLAW_FORM,     /* viewers do not cope; we read it as it is, and need not say so */
    FLAW_REPAIRED, /* viewers do not cope; we change a value */
    FLAW_LOSS,     /* something is missing */
    FLAW_FATAL     /* reading cannot go on */
} flaw_kind;

typedef struct source {
    const char *name;
    /* Hears of every flaw, and does not return from a fatal one. By default it warns, or fails. */
    void (*on_flaw)(struct source *file, flaw_kind kind, place where, const char *message);
    void *user;
    uint64_t warned[FLAW_FATAL]; /* how many flaws of each kind there were to warn of */
    int descriptor;
    struct stat status;
    struct z_stream_s *gzip;
    bool between_members, is_cut, has_ended;
    uint64_t bytes_read, bytes_inflated;
    size_t start, end; /* what is left in the buffer */
    char buffer[1 << 16];
} source;

/* "-" is standard input. The file is closed when the command ends. */
source *source_open(const char *path);
/* Reads `size` bytes, or fewer at the end. */
size_t source_read(source *file, char *bytes, size_t size);
/* After reading: says how many flaws got no warning of their own. */
void source_sum_up(const source *file);
/* "name:line:column", or the name alone. */
const char *source_locate(const source *file, place where);
