/* Each stage's fastest, median and slowest rank. */
#pragma once
#include "profile.h"

typedef struct {
    const profile *profile;
    uint32_t rank;
} ranked_profile;

/* The profiles are in the order of their ranks, and a rank may have two. */
stagetimer_table_ straggler_table(const ranked_profile *ranks, size_t count);
