/* The rows of the op aggregator. They last until the command ends. */
#pragma once
#include "src/cli/base/runtime.h"
#include "src/formats/ops.h"

/* All the rows, of which the first `in_order` are the costliest and sorted. SIZE_MAX sorts them all. */
const stagetimer_op_rows_ *op_rows(const stagetimer_ops_ *ops, stagetimer_grouping by, stagetimer_sort order,
                                   size_t in_order);
