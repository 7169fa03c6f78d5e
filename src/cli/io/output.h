/* The files that a command writes. They get their names together, at output_commit(); if the command fails
 * or is interrupted before that, none appears. */
#pragma once
#include "src/cli/base/runtime.h"

/* No output will replace this file, whatever path leads to it. */
void output_protect(const struct stat *input);
/* Fails if `path` cannot be an output, so that a command can find out before its work. */
void output_check(const char *path);
/* Checks several paths, of which any may be NULL. Returns the stream for the results: standard output, unless
 * one of the files takes that. */
FILE *output_check_all(const char *const *paths, size_t count);
/* One at a time. A name that ends in .gz is compressed, and "-" is standard output. */
sink *output_open(const char *path);
void output_close(sink *text);
/* Prints the results first, so that a failure to do so leaves no file either. */
void output_commit(const sink *results, FILE *stream);
/* The folder that `path` is in. */
const char *folder_of(const char *path);
