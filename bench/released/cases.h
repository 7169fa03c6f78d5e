#pragma once

enum { CASE_COUNT = 7 };

typedef struct {
    const char *name;
    double (*run)(void);
} named_case;

#ifndef CASES
#define CASES current_cases
#endif

extern const named_case current_cases[CASE_COUNT], released_cases[CASE_COUNT];
