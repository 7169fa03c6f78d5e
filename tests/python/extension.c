/* A Python extension's C, with a bare include. Python loads an extension as ctypes does, so this one needs no
 * Python.h. */
#include "stagetimer.h"

void attention(void) {
    STAGETIMER_SCOPE("attention");
    STAGETIMER_OP("softmax");
    stagetimer_count("heads", 8);
}

void call_back(void (*python)(void)) {
    STAGETIMER_SCOPE("native");
    python();
}
