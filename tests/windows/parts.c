/* Calls a C file and a C++ file inside one request, and prints what was timed. */
#include "stagetimer.h"

void in_c(int *calls);
void in_cxx(int *calls);

int main(void) {
    char json[1024];
    int calls = 0;
    STAGETIMER_FORWARD(stagetimer_default());
    in_c(&calls);
    in_cxx(&calls);
    stagetimer_format_json(stagetimer_default(), json, sizeof json);
    puts(json);
    return calls != 2;
}
