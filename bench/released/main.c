/* This header beside an earlier release's, in one process. */
#include "../measure.h"
#include "cases.h"

int main(void) {
    bench_case cases[2 * CASE_COUNT];
    for (size_t i = 0; i < CASE_COUNT; i++) {
        cases[2 * i] = (bench_case){released_cases[i].name, released_cases[i].run, 2 * i, 0};
        cases[2 * i + 1] = (bench_case){"now", current_cases[i].run, 2 * i, 1};
    }
    measure("Beside the release", cases, sizeof cases / sizeof *cases, MAX_ROUNDS);
    return 0;
}
