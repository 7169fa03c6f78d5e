/* The header's functions, compiled once for the extension's other files. */
#define STAGETIMER_IMPLEMENTATION
#include "stagetimer.h"
