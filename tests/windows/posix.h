/* What the tests ask of POSIX and Windows lacks. It comes before each of their files, and the library uses
 * none of it. */
#pragma once
#include <direct.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Paths and values are UTF-8, and files are binary. */
int setenv(const char *name, const char *value, int replaces);
int unsetenv(const char *name);
FILE *open_utf8(const char *path, const char *mode);
ssize_t getline(char **line, size_t *size, FILE *stream);
/* The text is there once the stream is closed. */
FILE *open_memstream(char **text, size_t *size);
int close_any_stream(FILE *stream);

#ifdef __cplusplus
}
#else
#define fopen open_utf8
#define fclose close_any_stream
#define mkdir(path, mode) _mkdir(path)
#endif
