/* Feeds a trace's slices to the header's op aggregator, with device time credited to the host. */
#pragma once
#include "slices.h"
#include "../formats/ops.h"

/* Flags in the totals, beside the header's own. */
enum { TALLY_STAGE = 1 << 16, TALLY_CREDITED = 1 << 17, TALLY_NOT_WORK = 1 << 18 };

/* Finishes the slices, and warns about those that cannot be counted as they are. */
stagetimer_ops_ *tally(slices *all, const trace *reader);
/* They last until the command ends. */
const stagetimer_op_rows_ *tally_rows(stagetimer_ops_ *ops, stagetimer_grouping by, stagetimer_sort order);
