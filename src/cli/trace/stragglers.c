#include "stragglers.h"
#include "src/cli/base/amount.h"

/* Two traces of one rank are two views of the same time, so a stage that both have does not add up. */
static void add_time(series *stages, const char *name, uint32_t rank, uint64_t ns) {
    samples *ranks = series_named(stages, name);
    if (!ranks->count || ranks->at[ranks->count - 1].at != rank) {
        APPEND(*ranks, ((sample){0, rank}));
    }
    sample *last = &ranks->at[ranks->count - 1];
    last->amount = STAGETIMER_MAX_(last->amount, (double)ns);
}

/* Adds the rows that have all of `flags`, the longest first. */
static void gather(series *stages, const stagetimer_ops_ *ops, uint32_t rank, unsigned flags) {
    const stagetimer_op_rows_ *rows = op_rows(ops, STAGETIMER_BY_NAME, STAGETIMER_SORT_CPU, SIZE_MAX);
    for (const stagetimer_op_row_ *row = rows->items; row < rows->items + rows->count; row++) {
        const char *name = stagetimer_op_name_(ops, row->path);
        if ((row->totals.flags & flags) != flags) {
            continue;
        }
        if (row->totals.total_ns || !row->totals.device_ns) {
            add_time(stages, name, rank, row->totals.total_ns);
        }
        if (row->totals.device_ns) {
            add_time(stages, format("%s (%s)", name, ops->device), rank, row->totals.device_ns);
        }
    }
}

static series stages_of(const ranked_profile *ranks, size_t count, unsigned flags) {
    series stages = {0};
    for (size_t i = 0; i < count; i++) {
        gather(&stages, &ranks[i].profile->spans, ranks[i].rank, flags);
        gather(&stages, &ranks[i].profile->ops, ranks[i].rank, flags);
    }
    return stages;
}

stagetimer_table_ straggler_table(const ranked_profile *ranks, size_t count) {
    series stages = stages_of(ranks, count, PATH_STAGE);
    stages = stages.lists.count ? stages : stages_of(ranks, count, 0);
    stagetimer_table_ table =
        new_table("Stage,Ranks,Fastest,,Median,,Slowest,,Spread", 1U | 1U << 3 | 1U << 5 | 1U << 7);
    for (uint32_t i = 0; i < stages.lists.count; i++) {
        samples *times = &stages.lists.at[i];
        samples_sort_by_amount(times);
        const sample shown[] = {times->at[0], times->at[(times->count - 1) / 2], times->at[times->count - 1]};
        name_cell(&table, stages.names.at[i]);
        stagetimer_cellf_(&table, STAGETIMER_PLAIN_, "%u", times->count);
        for (size_t j = 0; j < STAGETIMER_COUNT_(shown); j++) {
            amount_cell(&table, STAGETIMER_PLAIN_, UNIT_TIME, shown[j].amount);
            stagetimer_cellf_(&table, STAGETIMER_DIM_, "rank %jd", shown[j].at);
        }
        amount_cell(&table, STAGETIMER_PLAIN_, UNIT_TIME, shown[2].amount - shown[0].amount);
    }
    return table;
}
