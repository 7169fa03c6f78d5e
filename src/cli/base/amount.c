#include "amount.h"

unit unit_of(const char *name) {
    return ends_with(name, "bytes") || strstr(name, "bytes (") ? UNIT_BYTES : UNIT_PLAIN;
}

void put_amount(sink *out, unit kind, double amount) {
    if (kind == UNIT_TIME) {
        stagetimer_putf_(out, "%s%ju<time>", amount <= -0.5 ? "-" : "", whole_ns(magnitude(amount)));
    } else if (kind == UNIT_BYTES && magnitude(amount) >= 1 << 20) {
        stagetimer_putf_(out, "%g<bytes>", amount);
    } else if (kind == UNIT_BYTES) {
        const bool is_small = magnitude(amount) < 1024;
        stagetimer_putf_(out, "%g<si> %s", is_small ? amount : amount / 1024, is_small ? "B" : "KiB");
    } else {
        stagetimer_putf_(out, "%g<si>%s", amount, kind == UNIT_RATE ? "/s" : "");
    }
}

const char *amount_text(unit kind, double amount) {
    sink text = new_report();
    put_amount(&text, kind, amount);
    return text_of(&text);
}

void amount_cell(stagetimer_table_ *table, stagetimer_style_ style, unit kind, double amount) {
    if (kind == UNIT_TIME && amount >= 0) {
        stagetimer_duration_cell_(table, style, whole_ns(amount));
    } else {
        put_amount(stagetimer_cell_(table, style, ""), kind, amount);
    }
}
