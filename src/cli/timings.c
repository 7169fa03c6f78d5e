#include "timings.h"

static samples *stage_named(timings *all, const char *stage) {
    const uint32_t number = map_text(&all->names, word_of(stage));
    if (number == all->stages.count) {
        APPEND(all->stages, ((samples){NULL, 0, 0}));
    }
    return &all->stages.at[number];
}

void timings_add(timings *all, const char *stage, uint32_t owner, int64_t ns) {
    samples *list = stage_named(all, stage);
    sample *last = list->count ? &list->at[list->count - 1] : NULL;
    if (last && last->owner == owner) {
        last->ns = STAGETIMER_MIN_(last->ns + ns, MAX_NS);
    } else {
        APPEND(*list, ((sample){ns, owner}));
    }
}

static int fastest_first(const void *a, const void *b) {
    const sample *left = a;
    const sample *right = b;
    return left->ns != right->ns ? COMPARE(left->ns, right->ns) : COMPARE(left->owner, right->owner);
}

const samples *timings_sorted(timings *all, const char *stage) {
    samples *list = stage_named(all, stage);
    SORT(*list, fastest_first);
    return list;
}
