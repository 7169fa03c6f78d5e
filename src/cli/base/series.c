#include "series.h"

samples *series_named(series *all, const char *name) {
    const uint32_t number = map_text(&all->numbers, word_of(name));
    if (number == all->lists.count) {
        APPEND(all->names, word_text(word_of(name)));
        APPEND(all->lists, ((samples){NULL, 0, 0}));
    }
    return &all->lists.at[number];
}

void samples_add(samples *list, int64_t at, double amount) {
    if (list->count && list->at[list->count - 1].at == at) {
        list->at[list->count - 1].amount += amount;
    } else {
        APPEND(*list, ((sample){amount, at}));
    }
}

static int least_first(const void *a, const void *b) {
    const sample *left = a;
    const sample *right = b;
    return left->amount != right->amount ? COMPARE(left->amount, right->amount)
                                         : COMPARE(left->at, right->at);
}

static int earliest_first(const void *a, const void *b) {
    return COMPARE(((const sample *)a)->at, ((const sample *)b)->at);
}

void samples_sort_by_amount(samples *list) {
    SORT(*list, least_first);
}

void samples_sort_by_time(samples *list) {
    SORT(*list, earliest_first);
}

double samples_mean(const samples *list) {
    double sum = 0;
    for (uint32_t i = 0; i < list->count; i++) {
        sum += list->at[i].amount;
    }
    return list->count ? sum / list->count : 0;
}

bounds samples_bounds(const samples *list) {
    bounds found = {1e300, -1e300};
    for (uint32_t i = 0; i < list->count; i++) {
        found.low = STAGETIMER_MIN_(found.low, list->at[i].amount);
        found.high = STAGETIMER_MAX_(found.high, list->at[i].amount);
    }
    return found;
}
