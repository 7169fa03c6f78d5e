#include "rows.h"

static void free_rows(void *rows) {
    free(((stagetimer_op_rows_ *)rows)->items);
}

/* Sorting a million rows to show fifty would take longer than reading them. So candidates gather at the
 * front, and whenever there are twice as many as wanted, the cheaper half is dropped. */
static void sort_costliest(stagetimer_op_row_ *rows, size_t count, size_t wanted) {
    size_t candidates = 0;
    bool has_bar = false; /* whether the last of the wanted rows is the one to beat */
    for (size_t i = 0; i < count; i++) {
        if (has_bar && stagetimer_costliest_op_first_(&rows[i], &rows[wanted - 1]) > 0) {
            continue;
        }
        const stagetimer_op_row_ row = rows[i];
        rows[i] = rows[candidates];
        rows[candidates++] = row;
        if (candidates / 2 == wanted) {
            sort(rows, candidates, sizeof *rows, stagetimer_costliest_op_first_);
            candidates = wanted;
            has_bar = true;
        }
    }
    sort(rows, candidates, sizeof *rows, stagetimer_costliest_op_first_);
}

const stagetimer_op_rows_ *op_rows(const stagetimer_ops_ *ops, stagetimer_grouping by, stagetimer_sort order,
                                   size_t in_order) {
    stagetimer_op_rows_ *rows = allocate(1, sizeof *rows);
    defer(free_rows, rows);
    *rows = stagetimer_unsorted_op_rows_(ops, by, order);
    if (!rows->items) {
        fail("out of memory");
    }
    sort_costliest(rows->items, rows->count, in_order);
    return rows;
}
