/* Comes before stagetimer.h, and renames its calls to those of system.h. Unlike interposed symbols, this
 * works with every linker, libc and sanitizer. */
#pragma once
#include "system.h"
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define malloc watched_malloc
#define calloc watched_calloc
#define realloc watched_realloc
#define free watched_free
#define open watched_open
#define read watched_read
#define write watched_write
#define close watched_close
#define link watched_link
#define rename watched_rename
#define clock_gettime watched_clock_gettime
#define nanosleep watched_nanosleep
#define getpid watched_getpid
