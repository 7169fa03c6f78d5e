/* The library, with its calls renamed to those of kernel.h. */
#include "kernel.h"

#define open kernel_open
#define getrusage kernel_getrusage
#define clock_gettime kernel_clock_gettime
#define malloc counted_malloc
#define calloc counted_calloc
#define realloc counted_realloc
#define free counted_free

#define STAGETIMER_IMPLEMENTATION
#include "stagetimer.h"
