/* Numbers a trace's names for the op aggregator. The header's own table of names has a fixed number of
 * buckets, and a trace can have millions of names. */
#pragma once
#include "src/cli/base/map.h"
#include "src/formats/ops.h"

/* One text in two groups is two names: a compiled kernel is often called the same as the op that launches it.
 */
typedef enum { NAME_OP, NAME_STAGE, NAME_KERNEL, NAME_SHAPES } name_group;

/* All zeros is an empty table. */
typedef struct {
    map numbers;
    LIST(const stagetimer_name_ *) all;
    sink key;
    char *spare; /* what is left of the latest block of names */
    size_t spare_size;
} names;

/* `op` is given for shapes only. */
const stagetimer_name_ *name_for(names *table, name_group group, stagetimer_word_ text,
                                 const stagetimer_name_ *op);
