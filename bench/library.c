/* The same scope as in scopes.c, built as a shared library. */
#include "stagetimer.h"
#include "measure.h"

double scope_in_library(void);
TIMED_LOOP(scope_in_library, 50000, STAGETIMER_SCOPE("library"));
