/* The files that a command writes. They get their names together, at output_commit(); if the command fails
 * or is interrupted before that, none appears. */
#pragma once
#include "runtime.h"

/* No output will replace this file, whatever path leads to it. */
void output_protect(const struct stat *input);
/* Fails if `path` cannot be an output, so that a command can find out before its work. */
void output_check(const char *path);
/* One at a time. A name that ends in .gz is compressed, and "-" is standard output. */
sink *output_open(const char *path);
void output_close(sink *text);
void output_commit(void);
/* The folder that `path` is in. */
const char *folder_of(const char *path);
