/* One part of a program, in C or C++: the function PART, which times a stage of that name. */
#include "stagetimer.h"

#ifndef PART
#define PART part
#endif
#define QUOTED(word) #word
#define NAME_OF(word) QUOTED(word)

#ifdef __cplusplus
namespace {
struct timed_object {
    timed_object() {
        STAGETIMER_SCOPE(NAME_OF(PART) ".constructor");
    }
    ~timed_object() {
        STAGETIMER_SCOPE(NAME_OF(PART) ".destructor");
    }
} const for_the_process;
} // namespace

extern "C"
#endif
    __attribute__((visibility("default"))) void
    PART(int *calls);

void PART(int *calls) {
    STAGETIMER_CALL(NAME_OF(PART), ++*calls);
#ifdef STAGETIMER_ZLIB
    stagetimer_default(); /* so this file's switch counts for that timer */
#endif
}
