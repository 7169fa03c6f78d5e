/* Calls each part inside one request, and prints what was timed. */
#include "stagetimer.h"

void in_c(int *calls);
void in_cxx(int *calls);
void in_archive(int *calls);
void in_shared_c(int *calls);
void in_shared_cxx(int *calls);
void with_switch(int *calls);
void disabled(int *calls);

static int call_parts(void) {
    int calls = 0;
    STAGETIMER_FORWARD(stagetimer_default());
    in_c(&calls);
    in_cxx(&calls);
    in_archive(&calls);
    in_shared_c(&calls);
    in_shared_cxx(&calls);
    with_switch(&calls);
    disabled(&calls);
    return calls;
}

int main(void) {
    const stagetimer_profile_desc profile = {.dir = "."};
    char json[1024];
    printf("calls: %d\n", call_parts());
    stagetimer_format_json(stagetimer_default(), json, sizeof json);
    puts(json);
    stagetimer_profile_start(stagetimer_default(), &profile);
    call_parts();
    return (int)stagetimer_profile_stop(stagetimer_default());
}
