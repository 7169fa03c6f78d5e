/* The library's functions, for the test files that are built with STAGETIMER_EXTERN. */
#define STAGETIMER_IMPLEMENTATION
#include "stagetimer.h"
