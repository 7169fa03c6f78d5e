/* Amounts for people to read: times, sizes, rates and plain numbers. */
#pragma once
#include "runtime.h"

typedef enum { UNIT_TIME /* nanoseconds */, UNIT_BYTES, UNIT_RATE /* a second */, UNIT_PLAIN } unit;

/* The unit of a count or a gauge, which only its name tells. */
unit unit_of(const char *name);
void put_amount(sink *out, unit kind, double amount);
const char *amount_text(unit kind, double amount);
void amount_cell(stagetimer_table_ *table, stagetimer_style_ style, unit kind, double amount);

static inline double magnitude(double amount) {
    return amount < 0 ? -amount : amount;
}

/* Nanoseconds as a whole number, for "%ju<time>". */
static inline uint64_t whole_ns(double ns) {
    return ns > 0 ? (uint64_t)STAGETIMER_MIN_(ns + 0.5, 1e19) : 0;
}
